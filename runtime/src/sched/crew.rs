//! What the threads of a gang do: post jobs, work on them, help each other, and rest.

use super::board::{Board, Lineage, Posting, Table};
use super::job::Task;
use super::search::{Search, Searcher};
use super::sleep::{Bed, News, Patience};
use super::step::{Order, Steps};
use super::sync::{AtomicBool, thread_local};
use std::cell::Cell;
use std::ops::{ControlFlow, Range};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;

/// The job that a thread is working on.
#[derive(Clone, Copy)]
struct Place {
    crew: *const Crew,
    seat: usize,
    lineage: Lineage,
    /// The number of its table, unless it is a step.
    table: Option<u32>,
}

/// What a worker has waited for.
enum Call<'a> {
    Step,
    Job(&'a Table),
    Dismissal,
}

thread_local! {
    static PLACE: Cell<Option<Place>> = const { Cell::new(None) };
}

/// The state that a gang's threads share. A thread has the same seat at every table, and that is its worker index.
pub struct Crew {
    board: Board,
    steps: Steps,
    /// Where the worker of each seat sleeps when it has no job.
    beds: Box<[Bed]>,
    search: Search,
    patience: Patience,
    dismissed: AtomicBool,
}

impl Crew {
    pub fn new(seats: usize, search: Search, patience: Patience) -> Crew {
        let beds = (0..seats).map(|_| Bed::default()).collect();
        Crew {
            board: Board::new(seats),
            steps: Steps::new(seats),
            beds,
            search,
            patience,
            dismissed: AtomicBool::new(false),
        }
    }

    /// The life of a worker thread.
    ///
    /// # Safety
    /// No other thread serves this seat.
    pub unsafe fn serve(&self, seat: usize) {
        let welcome = |lineage: Lineage| usize::from(lineage.guest) != seat;
        let poll = || {
            if self.steps.has_order(seat) {
                Some(Call::Step)
            } else if self.dismissed.load(Relaxed) {
                Some(Call::Dismissal)
            } else {
                self.find_table(seat, welcome).map(Call::Job)
            }
        };
        loop {
            match self.beds[seat].wait(self.patience, poll) {
                Call::Step => self.steps.claim(seat, |order| self.take_part(order, seat)),
                Call::Job(table) => self.help(table, seat, welcome),
                Call::Dismissal => return,
            }
        }
    }

    /// Makes [`Self::serve`] return.
    pub fn dismiss(&self) {
        self.dismissed.store(true, Relaxed);
        let news = News::publish();
        for bed in &self.beds {
            bed.wake(news);
        }
    }

    /// Runs a task to its end. A caller from outside takes the seat `guest`, and that seat's worker stays away.
    pub fn run(&self, task: &Task, guest: u16) -> ControlFlow<()> {
        let table = self.board.take();
        let (seat, lineage) = match self.place() {
            Some(Place { seat, lineage, .. }) => (seat, Lineage { depth: lineage.depth + 1, ..lineage }),
            None => (guest.into(), Lineage { root: table.number, guest, depth: 0 }),
        };
        let grains = task.job.grains();
        let shares = (grains.end - grains.start).min(self.beds.len() as u64) as usize;
        let posting = Posting { task, grains, owner: seat, shares };
        // SAFETY: we return only after closing the table, and `work` lets no panic through.
        unsafe { table.open(&posting, lineage) };
        // Beside other jobs, the workers with shares may be busy, so that others are worth waking in their stead.
        let reach = if table.number == 0 { shares } else { self.beds.len() };
        self.rouse(table, lineage, table.round_from(seat).take(reach), shares.saturating_sub(1));

        self.work(table, &posting, lineage, seat, self.search.for_owner());
        // Every share is claimed now, so that all the work that is left is in the hands of visitors. Meanwhile we help
        // only with what they might be waiting for: a stranger's job could keep us for any length of time.
        let welcome = |other: Lineage| other.is_below(lineage);
        let poll = || {
            if table.try_close() {
                Some(None)
            } else if self.search.sees_work(table, seat) {
                Some(Some(table))
            } else {
                self.find_table(seat, welcome).map(Some)
            }
        };
        while let Some(found) = table.owner_bed.wait(self.patience, poll) {
            if std::ptr::eq(found, table) {
                self.work(table, &posting, lineage, seat, self.search);
            } else {
                self.help(found, seat, welcome);
            }
        }
        table.free()
    }

    /// As [`Self::run`], for a short task whose grains are `0..n`, and no more than the seats.
    pub fn run_step(&self, task: &Task, guest: u16) -> ControlFlow<()> {
        let pieces = task.job.range.end;
        match self.place() {
            // While nobody has taken what this thread offers of its outer job, nobody is idle.
            Some(place) if self.has_offer(place) => {
                (0..pieces).try_for_each(|piece| (task.action)(piece..piece + 1, place.seat))
            }
            None if self.steps.try_lead() => self.lead(task, guest),
            _ => self.run(task, guest),
        }
    }

    fn lead(&self, task: &Task, guest: u16) -> ControlFlow<()> {
        let (own_seat, lineage) = (usize::from(guest), Lineage { root: Lineage::STEP, guest, depth: 0 });
        let seats = (own_seat + 1..self.beds.len()).chain(0..own_seat).take(task.job.range.end as usize - 1);
        for (seat, piece) in seats.clone().zip(1..) {
            // SAFETY: we return only once every seat is done, and nothing below lets a panic through.
            unsafe { self.steps.post(seat, Order { action: task.action, piece, guest }) };
        }
        let news = News::publish();
        for seat in seats.clone() {
            self.beds[seat].wake(news);
        }

        self.take_part(Order { action: task.action, piece: 0, guest }, own_seat);
        // The workers that have not come by now are asleep, preempted or busy with another job.
        for seat in seats.clone().filter(|&seat| self.steps.has_order(seat)) {
            self.steps.claim(seat, |order| self.take_part(order, own_seat));
        }
        let welcome = |other: Lineage| other.is_below(lineage);
        let poll = || {
            let is_done = seats.clone().all(|seat| self.steps.is_done(seat));
            if is_done { Some(None) } else { self.find_table(own_seat, welcome).map(Some) }
        };
        while let Some(table) = self.steps.leader_bed.wait(self.patience, poll) {
            self.help(table, own_seat, welcome);
        }
        self.steps.end()
    }

    fn take_part(&self, order: Order, seat: usize) {
        let lineage = Lineage { root: Lineage::STEP, guest: order.guest, depth: 0 };
        let outer = PLACE.with(|place| place.replace(Some(Place { crew: self, seat, lineage, table: None })));
        self.steps.carry_out(order, seat);
        PLACE.with(|place| place.set(outer));
    }

    /// Where the calling thread is, if it works on a job of this crew.
    fn place(&self) -> Option<Place> {
        PLACE.with(Cell::get).filter(|place| std::ptr::eq(place.crew, self))
    }

    fn has_offer(&self, place: Place) -> bool {
        let table = place.table.and_then(|number| self.board.tables().nth(number as usize));
        table.is_some_and(|table| !table.seats[place.seat].stealer.is_empty())
    }

    fn find_table(&self, seat: usize, welcome: impl Fn(Lineage) -> bool) -> Option<&Table> {
        self.board.tables().find(|table| table.lineage().is_some_and(&welcome) && self.search.sees_work(table, seat))
    }

    fn help(&self, table: &Table, seat: usize, welcome: impl Fn(Lineage) -> bool) {
        table.visit(|posting, lineage| {
            // The table may have passed to another job since we looked.
            if welcome(lineage) {
                self.work(table, posting, lineage, seat, self.search);
            }
        });
    }

    /// Works until the search finds nothing, which leaves the seat's deque empty.
    fn work(&self, table: &Table, posting: &Posting, lineage: Lineage, seat: usize, search: Search) {
        let here = Place { crew: self, seat, lineage, table: Some(table.number) };
        let outer = PLACE.with(|place| place.replace(Some(here)));
        // SAFETY: a seat belongs to its worker, except that in the jobs of one root the guest has it instead.
        let deque = unsafe { table.seats[seat].deque() };
        let mut searcher = Searcher { table, posting, seat, deque, random: seat as u64 };
        let mut work = || {
            while let Some(grains) = searcher.find(search) {
                self.run_grains(&searcher, lineage, grains);
            }
        };
        // After a panic the search goes on, and drops what it finds.
        while let Err(panic) = catch_unwind(AssertUnwindSafe(&mut work)) {
            table.abandon(Some(panic));
        }
        PLACE.with(|place| place.set(outer));
    }

    /// Lazy binary splitting: before each grain, offer half of what is left, unless the last offer still stands.
    fn run_grains(&self, searcher: &Searcher, lineage: Lineage, mut grains: Range<u64>) {
        let &Searcher { table, posting: Posting { task, .. }, seat, deque, .. } = searcher;
        let splits = self.search.steals();
        while !grains.is_empty() && !table.is_abandoned() {
            let half = (grains.end - grains.start) / 2;
            if splits && half > 0 && deque.is_empty() {
                deque.push(grains.end - half..grains.end);
                grains.end -= half;
                self.rouse(table, lineage, table.round_from(seat), 1);
            }
            if (task.action)(task.job.piece(grains.start), seat).is_break() {
                table.abandon(None);
            }
            grains.start += 1;
        }
    }

    /// Tells of new work at a table: to the owners that wait for it, and to `wanted` sleeping workers among `seats`.
    fn rouse(&self, table: &Table, lineage: Lineage, seats: impl Iterator<Item = usize>, wanted: usize) {
        let news = News::publish();
        table.owner_bed.wake(news);
        if lineage.root == Lineage::STEP {
            self.steps.leader_bed.wake(news);
        }
        if lineage.depth > 0 {
            for elder in self.board.tables().filter(|other| other.lineage().is_some_and(|l| lineage.is_below(l))) {
                elder.owner_bed.wake(news);
            }
        }
        let workers = seats.filter(|&seat| seat != usize::from(lineage.guest));
        workers.filter(|&seat| self.beds[seat].wake(news)).take(wanted).for_each(drop);
    }
}
