//! Where a worker looks for its next grains.

use super::slot::{JobSlot, OpenJob, WorkerQueue};
use super::sync::Worker;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// A place where grains may be found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    OwnDeque,
    OwnShare,
    /// The share of a worker that has not claimed it, because it is asleep, preempted, or busy with another job.
    AnyShare,
    /// The grains that another worker has split off.
    AnyDeque,
}

/// The sources that a worker tries, in order, until one has work.
#[derive(Clone, Copy)]
pub struct Search(&'static [Source]);

impl Search {
    pub const STEAL: Search = Search(&[Source::OwnDeque, Source::OwnShare, Source::AnyShare, Source::AnyDeque]);
    pub const STATIC: Search = Search(&[Source::OwnShare]);
    const ALL_SHARES: Search = Search(&[Source::OwnShare, Source::AnyShare]);

    /// The search of a job's owner, which must be able to finish alone.
    pub fn for_owner(self) -> Search {
        if self.0.contains(&Source::AnyShare) { self } else { Search::ALL_SHARES }
    }

    /// Whether workers steal from each other's deques. Otherwise it is pointless to split off grains.
    pub fn steals(self) -> bool {
        self.0.contains(&Source::AnyDeque)
    }

    /// Whether the slot's job is worth joining. This writes nothing, so that idle workers do not slow busy ones.
    pub fn sees_work(self, slot: &JobSlot, worker: usize) -> bool {
        self.0.iter().any(|source| match source {
            Source::OwnDeque => false,
            Source::OwnShare => slot.queues[worker].has_unclaimed_share.load(Relaxed),
            Source::AnyShare => slot.queues.iter().any(|queue| queue.has_unclaimed_share.load(Relaxed)),
            Source::AnyDeque => slot.queues.iter().any(|queue| !queue.stealer.is_empty()),
        })
    }
}

/// One worker's search for the grains of one job.
pub struct Searcher<'a> {
    pub slot: &'a JobSlot,
    pub job: &'a OpenJob<'a>,
    pub worker: usize,
    pub deque: &'a Worker<Range<u64>>,
    /// The state of the generator that picks victims.
    pub random: u64,
}

impl Searcher<'_> {
    pub fn find(&mut self, search: Search) -> Option<Range<u64>> {
        search.0.iter().find_map(|source| match source {
            Source::OwnDeque => self.deque.pop(),
            Source::OwnShare => self.claim_share(self.worker),
            Source::AnyShare => self.take_from_others(Self::claim_share),
            Source::AnyDeque => self.take_from_others(|searcher, victim| steal(&searcher.slot.queues[victim])),
        })
    }

    /// Takes the initial share of `worker`, unless another thread has.
    fn claim_share(&self, worker: usize) -> Option<Range<u64>> {
        let is_unclaimed = &self.slot.queues[worker].has_unclaimed_share;
        let has_claimed = is_unclaimed.load(Relaxed) && is_unclaimed.swap(false, Relaxed);
        if !has_claimed {
            return None;
        }
        // The shares are numbered from the owner's. The first `extra` of them have one more grain than the others.
        let OpenJob { grains, owner, shares, .. } = self.job;
        let share = if worker >= *owner { worker - owner } else { worker + self.slot.queues.len() - owner } as u64;
        let count = grains.end - grains.start;
        let each = count / *shares as u64;
        let extra = count % *shares as u64;
        let start = |share: u64| grains.start + share * each + share.min(extra);
        Some(start(share)..start(share + 1))
    }

    /// Tries every other worker once. Thieves start at random, so that they do not all pick the same victim.
    fn take_from_others(&mut self, take: impl Fn(&Self, usize) -> Option<Range<u64>>) -> Option<Range<u64>> {
        /// 2^64 divided by the golden ratio, the usual multiplier for mixing bits.
        const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
        self.random = self.random.wrapping_add(1).wrapping_mul(MULTIPLIER);
        // This scales the high 32 bits to the number of workers, without a division.
        let first = ((self.random >> 32) * self.slot.queues.len() as u64) >> 32;
        let mut victims = self.slot.workers_from(first as usize).filter(|&victim| victim != self.worker);
        let (victim, grains) = victims.find_map(|victim| Some((victim, take(self, victim)?)))?;
        let task = self.job.task;
        if let Some(observer) = task.observer {
            observer.stolen(task.job.name, self.worker, victim);
        }
        Some(grains)
    }
}

/// Losing a race counts as finding nothing, since the winner has the only range that was there.
fn steal(victim: &WorkerQueue) -> Option<Range<u64>> {
    if victim.stealer.is_empty() { None } else { victim.stealer.steal().success() }
}
