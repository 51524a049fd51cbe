//! Whether a warp may count on seeing what another wrote to global memory in the same launch.
//!
//! A warp's writes between two synchronising operations form an *epoch*. Another warp of the block sees them after
//! a barrier; any warp sees them once they have been released and it has acquired since. That is necessary in PTX's
//! memory model but not sufficient, since it ignores which location carried the synchronisation.

/// The serial number of a launch, and an epoch of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Author(pub u64);

impl Author {
    pub const NOBODY: Author = Author(0);
    pub const HOST: Author = Author(1);
}

/// A warp, and how many barriers its block has passed.
#[derive(Clone, Copy)]
pub struct Place {
    pub block: u32,
    pub warp: usize,
    pub barriers: u32,
}

struct Epoch {
    place: Place,
    released: u64,
}

/// One warp's part in the order.
#[derive(Default)]
pub struct View {
    open: Option<usize>,
    acquired: u64,
}

pub struct Visibility {
    launch: u32,
    epochs: Vec<Epoch>,
    clock: u64,
}

impl Visibility {
    pub fn new(launch: u32) -> Self {
        Visibility { launch, epochs: Vec::new(), clock: 0 }
    }

    pub fn author(&mut self, view: &mut View, place: Place) -> Author {
        let epoch = *view.open.get_or_insert_with(|| {
            self.epochs.push(Epoch { place, released: u64::MAX });
            self.epochs.len() - 1
        });
        Author(u64::from(self.launch) << 32 | epoch as u64)
    }

    pub fn is_of_this_launch(&self, author: Author) -> bool {
        author.0 >> 32 == u64::from(self.launch)
    }

    pub fn sees(&self, view: &View, reader: Place, author: Author) -> bool {
        if !self.is_of_this_launch(author) {
            return true;
        }
        let Epoch { place, released } = self.epochs[author.0 as u32 as usize];
        released <= view.acquired
            || place.block == reader.block && (place.warp == reader.warp || place.barriers < reader.barriers)
    }

    /// Releases the warp's own writes, and those that barriers have shown to it.
    pub fn release(&mut self, view: &mut View, behind_barrier: &mut Vec<usize>) {
        self.clock += 1;
        for epoch in behind_barrier.drain(..).chain(view.open.take()) {
            self.epochs[epoch].released = self.clock;
        }
    }

    pub fn acquire(&self, view: &mut View) {
        view.acquired = self.clock;
    }
}

/// A barrier: each warp learns what any of them knows.
pub fn meet(mut views: Vec<&mut View>, behind_barrier: &mut Vec<usize>) {
    let acquired = views.iter().map(|view| view.acquired).max().unwrap_or(0);
    for view in &mut views {
        behind_barrier.extend(view.open.take());
        view.acquired = acquired;
    }
}
