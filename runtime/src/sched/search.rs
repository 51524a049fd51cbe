//! Where a worker looks for its next grains.

use super::board::{Posting, Seat, Table};
use super::sync::Worker;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// One link of a search.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    OwnDeque,
    OwnShare,
    /// The share of a worker that has not come: it is asleep, preempted, or busy with another job.
    AnyShare,
    /// What another worker has on offer.
    AnyDeque,
}

/// A chain of sources, of which the first that has work wins.
#[derive(Clone, Copy)]
pub struct Search(&'static [Source]);

impl Search {
    pub const STEAL: Search = Search(&[Source::OwnDeque, Source::OwnShare, Source::AnyShare, Source::AnyDeque]);
    pub const STATIC: Search = Search(&[Source::OwnShare]);
    const SWEEP: Search = Search(&[Source::OwnShare, Source::AnyShare]);

    /// The search of a job's owner, which must be able to finish alone.
    pub fn for_owner(self) -> Search {
        if self.0.contains(&Source::AnyShare) { self } else { Search::SWEEP }
    }

    /// Whether anyone would take what a worker offers.
    pub fn steals(self) -> bool {
        self.0.contains(&Source::AnyDeque)
    }

    /// Whether it is worth sitting down at the table. Writes nothing, so that idle workers do not slow busy ones.
    pub fn sees_work(self, table: &Table, seat: usize) -> bool {
        self.0.iter().any(|source| match source {
            Source::OwnDeque => false,
            Source::OwnShare => table.seats[seat].reserved.load(Relaxed),
            Source::AnyShare => table.seats.iter().any(|seat| seat.reserved.load(Relaxed)),
            Source::AnyDeque => table.seats.iter().any(|seat| !seat.stealer.is_empty()),
        })
    }
}

/// A worker at a table.
pub struct Searcher<'a> {
    pub table: &'a Table,
    pub posting: &'a Posting<'a>,
    pub seat: usize,
    pub deque: &'a Worker<Range<u64>>,
    /// The state of the generator that picks victims.
    pub random: u64,
}

impl Searcher<'_> {
    pub fn find(&mut self, search: Search) -> Option<Range<u64>> {
        search.0.iter().find_map(|source| match source {
            Source::OwnDeque => self.deque.pop(),
            Source::OwnShare => self.claim_share(self.seat),
            Source::AnyShare => self.rob(Self::claim_share),
            Source::AnyDeque => self.rob(|searcher, victim| steal(&searcher.table.seats[victim])),
        })
    }

    fn claim_share(&self, seat: usize) -> Option<Range<u64>> {
        let reserved = &self.table.seats[seat].reserved;
        (reserved.load(Relaxed) && reserved.swap(false, Relaxed)).then(|| {
            let Posting { grains, owner, shares, .. } = self.posting;
            let rank = if seat >= *owner { seat - owner } else { seat + self.table.seats.len() - owner } as u64;
            let count = grains.end - grains.start;
            let (each, extra) = (count / *shares as u64, count % *shares as u64);
            let start = |rank: u64| grains.start + rank * each + rank.min(extra);
            start(rank)..start(rank + 1)
        })
    }

    /// Tries every other seat once. Thieves start at random, so that they do not all fall on one victim.
    fn rob(&mut self, take: impl Fn(&Self, usize) -> Option<Range<u64>>) -> Option<Range<u64>> {
        self.random = self.random.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let first = ((self.random >> 32) * self.table.seats.len() as u64) >> 32;
        let mut victims = self.table.round_from(first as usize).filter(|&victim| victim != self.seat);
        let (victim, grains) = victims.find_map(|victim| Some((victim, take(self, victim)?)))?;
        let task = self.posting.task;
        if let Some(observer) = task.observer {
            observer.stolen(task.job.name, self.seat, victim);
        }
        Some(grains)
    }
}

/// Losing a race counts as finding nothing, since the winner has the only range that was there.
fn steal(victim: &Seat) -> Option<Range<u64>> {
    if victim.stealer.is_empty() { None } else { victim.stealer.steal().success() }
}
