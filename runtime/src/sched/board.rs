//! The tables at which jobs are worked on.
//!
//! A table is reused from job to job and freed only with the gang. So any thread may look at any table at any time,
//! and only the task, which lives on its owner's stack, needs guarding.

use super::job::Task;
use super::sleep::{Bed, News};
use super::sync::{AtomicBool, AtomicU64, Mutex, Stealer, Worker};
use crossbeam_utils::CachePadded;
use std::any::Any;
use std::ops::{ControlFlow, Range};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{OnceLock, PoisonError};
use std::{iter, panic};

/// Where a job stands among the jobs nested in one call from outside.
#[derive(Clone, Copy)]
pub struct Lineage {
    /// The table of the outermost job, or [`Self::STEP`].
    pub root: u32,
    /// The seat of the thread that called from outside.
    pub guest: u16,
    pub depth: u16,
}

impl Lineage {
    /// The root of a step, which has no table.
    pub const STEP: u32 = u32::MAX;

    pub fn is_below(self, other: Lineage) -> bool {
        self.root == other.root && self.depth > other.depth
    }

    fn pack(self) -> u64 {
        u64::from(self.root) << 32 | u64::from(self.guest) << 16 | u64::from(self.depth)
    }

    fn unpack(bits: u64) -> Lineage {
        Lineage { root: (bits >> 32) as u32, guest: (bits >> 16) as u16, depth: bits as u16 }
    }
}

/// A job as it lies on a table.
pub struct Posting<'a> {
    pub task: &'a Task<'a>,
    pub grains: Range<u64>,
    pub owner: usize,
    /// How many seats start with a share, counting round from the owner's.
    pub shares: usize,
}

/// One worker's place at a table.
pub struct Seat {
    /// Whether this seat's share has yet to be claimed.
    pub reserved: AtomicBool,
    pub stealer: Stealer<Range<u64>>,
    deque: Worker<Range<u64>>,
}

// SAFETY: only `deque` is not `Sync`, and `Seat::deque` lets one thread at a time have it.
unsafe impl Sync for Seat {}

impl Seat {
    fn new() -> Seat {
        let deque = Worker::new_lifo();
        Seat { reserved: AtomicBool::new(false), stealer: deque.stealer(), deque }
    }

    /// # Safety
    /// The caller owns or visits the table, and this is its seat.
    pub unsafe fn deque(&self) -> &Worker<Range<u64>> {
        &self.deque
    }
}

const FREE: u64 = 0;
const TAKEN: u64 = 1;
/// Open with no visitors. Each visitor adds one.
const OPEN: u64 = 2;

/// The part of a table that changes with every job.
#[derive(Default)]
struct Door {
    state: AtomicU64,
    lineage: AtomicU64,
    posting: AtomicPtr<Posting<'static>>,
}

pub struct Table {
    pub number: u32,
    pub seats: Box<[CachePadded<Seat>]>,
    pub owner_bed: Bed,
    door: CachePadded<Door>,
    abandoned: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    next: OnceLock<Box<Table>>,
}

impl Table {
    fn new(number: u32, seats: usize) -> Table {
        Table {
            number,
            seats: (0..seats).map(|_| CachePadded::new(Seat::new())).collect(),
            owner_bed: Bed::default(),
            door: CachePadded::default(),
            abandoned: AtomicBool::new(false),
            panic: Mutex::new(None),
            next: OnceLock::new(),
        }
    }

    /// Reserves the shares and lets visitors in.
    ///
    /// # Safety
    /// The caller has taken the table, and `posting` stays where it is until [`Self::try_close`] succeeds.
    pub unsafe fn open(&self, posting: &Posting, lineage: Lineage) {
        for seat in self.round_from(posting.owner).take(posting.shares) {
            self.seats[seat].reserved.store(true, Relaxed);
        }
        self.door.posting.store(std::ptr::from_ref(posting).cast_mut().cast(), Relaxed);
        self.door.lineage.store(lineage.pack(), Relaxed);
        self.door.state.store(OPEN, Release);
    }

    /// Every seat, starting with `first`.
    pub fn round_from(&self, first: usize) -> impl Iterator<Item = usize> + use<> {
        (first..self.seats.len()).chain(0..first)
    }

    /// The lineage of the job, if one is open. Only a hint to those who are not at the table.
    pub fn lineage(&self) -> Option<Lineage> {
        (self.door.state.load(Acquire) >= OPEN).then(|| Lineage::unpack(self.door.lineage.load(Relaxed)))
    }

    /// Calls `work` if a job is open, and keeps it open meanwhile.
    pub fn visit(&self, work: impl FnOnce(&Posting, Lineage)) {
        let door = &self.door;
        if door.state.fetch_update(Acquire, Relaxed, |state| (state >= OPEN).then_some(state + 1)).is_err() {
            return;
        }
        // SAFETY: the posting stays until the table closes, which it cannot while we are counted.
        work(unsafe { &*door.posting.load(Relaxed) }, Lineage::unpack(door.lineage.load(Relaxed)));
        if door.state.fetch_sub(1, Release) == OPEN + 1 {
            self.owner_bed.wake(News::publish());
        }
    }

    /// Shuts the door, unless there are visitors.
    pub fn try_close(&self) -> bool {
        let state = &self.door.state;
        state.load(Relaxed) == OPEN && state.compare_exchange(OPEN, TAKEN, AcqRel, Relaxed).is_ok()
    }

    pub fn abandon(&self, panic: Option<Box<dyn Any + Send>>) {
        if panic.is_some() {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = panic;
        }
        self.abandoned.store(true, Relaxed);
    }

    pub fn is_abandoned(&self) -> bool {
        self.abandoned.load(Relaxed)
    }

    /// Frees a closed table, and passes on how its job ended.
    pub fn free(&self) -> ControlFlow<()> {
        if !self.is_abandoned() {
            self.door.state.store(FREE, Release);
            return ControlFlow::Continue(());
        }
        let panic = self.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        self.abandoned.store(false, Relaxed);
        self.door.state.store(FREE, Release);
        panic.map_or(ControlFlow::Break(()), |payload| panic::resume_unwind(payload))
    }
}

/// A list of tables, as long as the most jobs that ever ran at once.
pub struct Board {
    first: Table,
}

impl Board {
    pub fn new(seats: usize) -> Board {
        Board { first: Table::new(0, seats) }
    }

    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        iter::successors(Some(&self.first), |table| table.next.get().map(Box::as_ref))
    }

    /// Takes the first free table, or adds one.
    pub fn take(&self) -> &Table {
        let mut table = &self.first;
        loop {
            let state = &table.door.state;
            if state.load(Relaxed) == FREE && state.compare_exchange(FREE, TAKEN, Acquire, Relaxed).is_ok() {
                return table;
            }
            table = table.next.get_or_init(|| Box::new(Table::new(table.number + 1, table.seats.len())));
        }
    }
}

impl Drop for Board {
    /// Does not recurse, because the last handle may be released on a small stack.
    fn drop(&mut self) {
        let mut next = self.first.next.take();
        while let Some(mut table) = next {
            next = table.next.take();
        }
    }
}
