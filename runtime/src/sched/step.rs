//! Steps, which are short jobs with one piece for each thread. A loop over arrays runs one after another.
//!
//! The cost of a step is in the cache lines that pass between cores. So the leader hands each worker its piece in a
//! *mailbox*, a line that only those two touch, and the same line reports the piece done. `README.md` has the protocol.

use super::job::Action;
use super::sleep::{Parker, WakeFence};
use super::sync::{AtomicBool, AtomicU64, Mutex};
use crossbeam_utils::CachePadded;
use std::any::Any;
use std::cell::UnsafeCell;
use std::ops::ControlFlow;
use std::panic::{self, AssertUnwindSafe, catch_unwind};
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

// The states of a mailbox.
const EMPTY: u64 = 0;
const POSTED: u64 = 1;
const CLAIMED: u64 = 2;

/// One thread's part of a step.
#[derive(Clone, Copy)]
pub struct Assignment<'a> {
    pub action: &'a Action<'a>,
    pub piece: u64,
    /// The leader's worker index.
    pub caller: u16,
}

#[derive(Default)]
struct Mailbox {
    state: AtomicU64,
    assignment: UnsafeCell<Option<Assignment<'static>>>,
}

// SAFETY: the leader writes `assignment` only while the state is `EMPTY`, and only the thread that claims it reads it.
unsafe impl Sync for Mailbox {}

pub struct Steps {
    mailboxes: Box<[CachePadded<Mailbox>]>,
    /// No worker reads this, so its cache line stays with a leader that runs many steps.
    has_leader: CachePadded<AtomicBool>,
    pub leader_parker: Parker,
    abandoned: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Steps {
    pub fn new(workers: usize) -> Steps {
        Steps {
            mailboxes: (0..workers).map(|_| CachePadded::default()).collect(),
            has_leader: CachePadded::default(),
            leader_parker: Parker::default(),
            abandoned: AtomicBool::new(false),
            panic: Mutex::new(None),
        }
    }

    /// Makes the caller the leader, unless there is one. It must then call [`Self::end`].
    pub fn try_lead(&self) -> bool {
        !self.has_leader.swap(true, Acquire)
    }

    /// # Safety
    /// The caller is the leader, has posted nothing else to `worker` in this step, and keeps the action alive until
    /// [`Self::is_done`] holds for that worker.
    pub unsafe fn post(&self, worker: usize, assignment: Assignment) {
        let mailbox = &self.mailboxes[worker];
        // SAFETY: the mailbox is empty, so nobody reads the assignment. The caller keeps the action alive.
        unsafe { *mailbox.assignment.get() = Some(std::mem::transmute::<Assignment, Assignment<'static>>(assignment)) };
        mailbox.state.store(POSTED, Release);
    }

    /// Writes nothing, so that a worker which waits does not slow the leader.
    pub fn has_assignment(&self, worker: usize) -> bool {
        self.mailboxes[worker].state.load(Relaxed) == POSTED
    }

    /// Calls `work` on the assignment for `worker`, unless another thread has claimed it. `work` must not panic.
    pub fn claim(&self, worker: usize, work: impl FnOnce(Assignment)) {
        let mailbox = &self.mailboxes[worker];
        if mailbox.state.compare_exchange(POSTED, CLAIMED, Acquire, Relaxed).is_err() {
            return;
        }
        // SAFETY: the assignment stays as it is, and its action alive, until the mailbox is empty again.
        if let Some(assignment) = unsafe { *mailbox.assignment.get() } {
            work(assignment);
        }
        mailbox.state.store(EMPTY, Release);
        self.leader_parker.wake(WakeFence::issue());
    }

    /// Runs a piece with that worker index, unless the step is abandoned. A panic is kept for [`Self::end`] to resume.
    pub fn run_piece(&self, Assignment { action, piece, .. }: Assignment, worker: usize) {
        if self.abandoned.load(Relaxed) {
            return;
        }
        match catch_unwind(AssertUnwindSafe(|| action(piece..piece + 1, worker))) {
            Ok(ControlFlow::Continue(())) => return,
            Ok(ControlFlow::Break(())) => {}
            Err(panic) => *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic),
        }
        self.abandoned.store(true, Relaxed);
    }

    /// Whether the piece that was posted to `worker` has ended. If so, its writes are visible to the calling thread.
    pub fn is_done(&self, worker: usize) -> bool {
        self.mailboxes[worker].state.load(Acquire) == EMPTY
    }

    /// Gives up the lead once every worker is done, and passes on how the step ended.
    pub fn end(&self) -> ControlFlow<()> {
        if !self.abandoned.load(Relaxed) {
            self.has_leader.store(false, Release);
            return ControlFlow::Continue(());
        }
        let panic = self.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        self.abandoned.store(false, Relaxed);
        self.has_leader.store(false, Release);
        match panic {
            Some(payload) => panic::resume_unwind(payload),
            None => ControlFlow::Break(()),
        }
    }
}
