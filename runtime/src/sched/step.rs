//! Steps: short jobs with one piece for each thread, as a loop over arrays has one after another.
//!
//! What a step costs is the cache lines that pass between cores. So the leader hands each worker its piece in a
//! *mailbox*, a line that only those two touch, and the same line reports the piece done. `README.md` has the protocol.

use super::job::Action;
use super::sleep::{Bed, News};
use super::sync::{AtomicBool, AtomicU64, Mutex};
use crossbeam_utils::CachePadded;
use std::any::Any;
use std::cell::UnsafeCell;
use std::ops::ControlFlow;
use std::panic::{self, AssertUnwindSafe, catch_unwind};
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const EMPTY: u64 = 0;
const POSTED: u64 = 1;
const CLAIMED: u64 = 2;

/// One thread's part of a step.
#[derive(Clone, Copy)]
pub struct Order<'a> {
    pub action: &'a Action<'a>,
    pub piece: u64,
    /// The leader's seat.
    pub guest: u16,
}

#[derive(Default)]
struct Mailbox {
    state: AtomicU64,
    order: UnsafeCell<Option<Order<'static>>>,
}

// SAFETY: the leader writes `order` only while the state is `EMPTY`, and only the thread that claims it reads it.
unsafe impl Sync for Mailbox {}

pub struct Steps {
    mailboxes: Box<[CachePadded<Mailbox>]>,
    /// No worker reads this, so taking the lead again and again costs no transfer.
    has_leader: CachePadded<AtomicBool>,
    pub leader_bed: Bed,
    abandoned: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Steps {
    pub fn new(seats: usize) -> Steps {
        Steps {
            mailboxes: (0..seats).map(|_| CachePadded::default()).collect(),
            has_leader: CachePadded::default(),
            leader_bed: Bed::default(),
            abandoned: AtomicBool::new(false),
            panic: Mutex::new(None),
        }
    }

    /// Makes the caller the leader, unless there is one. It must then call [`Self::end`].
    pub fn try_lead(&self) -> bool {
        !self.has_leader.swap(true, Acquire)
    }

    /// # Safety
    /// The caller leads, has posted nothing else to `seat` in this step, and keeps the action alive until
    /// [`Self::is_done`] says that the seat is.
    pub unsafe fn post(&self, seat: usize, order: Order) {
        let mailbox = &self.mailboxes[seat];
        // SAFETY: the mailbox is empty, so nobody reads the order. The caller's promise stands for the lifetime.
        unsafe { *mailbox.order.get() = Some(std::mem::transmute::<Order, Order<'static>>(order)) };
        mailbox.state.store(POSTED, Release);
    }

    /// Writes nothing, so that a worker which waits does not slow the leader.
    pub fn has_order(&self, seat: usize) -> bool {
        self.mailboxes[seat].state.load(Relaxed) == POSTED
    }

    /// Calls `work` on the order for `seat`, unless another thread has claimed it. `work` must not panic.
    pub fn claim(&self, seat: usize, work: impl FnOnce(Order)) {
        let mailbox = &self.mailboxes[seat];
        if mailbox.state.compare_exchange(POSTED, CLAIMED, Acquire, Relaxed).is_err() {
            return;
        }
        // SAFETY: the order stays as it is, and its action alive, until the mailbox is empty again.
        if let Some(order) = unsafe { *mailbox.order.get() } {
            work(order);
        }
        mailbox.state.store(EMPTY, Release);
        self.leader_bed.wake(News::publish());
    }

    /// Runs a piece as the worker of `seat`, unless the step is abandoned. Lets no panic through.
    pub fn carry_out(&self, Order { action, piece, .. }: Order, seat: usize) {
        if self.abandoned.load(Relaxed) {
            return;
        }
        match catch_unwind(AssertUnwindSafe(|| action(piece..piece + 1, seat))) {
            Ok(ControlFlow::Continue(())) => return,
            Ok(ControlFlow::Break(())) => {}
            Err(panic) => *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic),
        }
        self.abandoned.store(true, Relaxed);
    }

    /// If so, what the piece of `seat` wrote can be seen.
    pub fn is_done(&self, seat: usize) -> bool {
        self.mailboxes[seat].state.load(Acquire) == EMPTY
    }

    /// Gives up the lead once every seat is done, and passes on how the step ended.
    pub fn end(&self) -> ControlFlow<()> {
        if !self.abandoned.load(Relaxed) {
            self.has_leader.store(false, Release);
            return ControlFlow::Continue(());
        }
        let panic = self.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        self.abandoned.store(false, Relaxed);
        self.has_leader.store(false, Release);
        panic.map_or(ControlFlow::Break(()), |payload| panic::resume_unwind(payload))
    }
}
