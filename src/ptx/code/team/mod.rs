//! Teams: 1 to 32 neighbouring lanes of a warp, or a whole block, that fold or scan one range together.
//!
//! The width may be a run-time value, so one kernel serves short rows and long ones. Every thread of a team must
//! reach each of these operations, and none leaves one early.

mod fold;
mod scan;

pub use scan::ScanTile;

use super::{BLOCK, Monoid, Shuffle, Thread, WARP, WARPS};
use crate::llvm::{Reg, Ty, Var};

/// A team as one of its threads sees it. All numbers are `i32`.
#[derive(Clone, Copy)]
pub struct Team {
    pub width: Reg,
    /// This thread's place in the team.
    pub rank: Reg,
    /// The team's part of this warp: the number of its lanes, the set of them, and this thread's place among them.
    lanes: Reg,
    members: Reg,
    lane: Reg,
    is_block: Reg,
    /// Shared words, where the warps of a block leave their totals.
    totals: Reg,
    poll_counter: Var,
}

impl Team {
    /// The most fields that an operator of a team may have.
    pub const MAX_FIELDS: usize = 64;

    /// `width` is a power of two. `fields` is the most that an operator has whose totals pass between the team's warps.
    pub fn new(t: &Thread, width: Reg, fields: usize) -> Team {
        let width = t.narrow(width);
        let lanes = t.min(width, t.i32(WARP));
        let [rank, lane] = [width, lanes].map(|count| t.and(t.thread(), t.plus(count, -1)));
        let ones = t.shift_right(t.all_lanes(), t.sub(t.i32(WARP), lanes));
        let members =
            if lanes.known() == Some(WARP) { ones } else { t.shift_left(ones, t.sub(t.lane_in_warp(), lane)) };
        let totals = t.shared(t.int_type(64), WARPS * fields.max(1) as i64);
        let is_block = t.less(t.i32(WARP), width);
        Team { width, rank, lanes, members, lane, is_block, totals, poll_counter: t.var(t.i32(0)) }
    }

    /// Each warp's part of the team, as a team of its own.
    pub fn within_warp(&self, t: &Thread) -> Team {
        Team { width: self.lanes, rank: self.lane, is_block: t.bool(false), poll_counter: t.var(t.i32(0)), ..*self }
    }

    /// The team's number in its block, and how many teams the block has. Both are `i64`.
    pub fn in_block(&self, t: &Thread) -> (Reg, Reg) {
        // The width is a power of two, so its trailing zeros are its logarithm.
        let teams_in = |threads| t.wide(t.shift_right(threads, t.first_of(self.width)));
        (teams_in(t.thread()), teams_in(t.i32(BLOCK)))
    }

    /// The team's number in the grid, and how many teams the grid has.
    pub fn in_grid(&self, t: &Thread) -> (Reg, Reg) {
        let (number, count) = self.in_block(t);
        (t.add(t.mul(t.block(), count), number), t.mul(t.blocks(), count))
    }

    fn is_alone(&self, t: &Thread) -> Reg {
        t.equal(self.width, t.i32(1))
    }

    /// Whether `holds` in any thread. Afterwards each sees what the others have written.
    pub fn any(&self, t: &Thread, holds: Reg) -> Reg {
        let result = t.var(holds);
        let in_warp = || {
            t.warp_barrier(self.members);
            t.set(result, t.non_zero(t.and(t.ballot(self.members, holds), self.members)));
        };
        t.either(self.is_block, || t.set(result, t.any_in_block(holds)), || t.when(t.not(self.is_alone(t)), in_warp));
        t.get(result)
    }

    /// Synchronises the team. If any thread has failed, all leave the guarded section.
    pub fn sync_or_leave(&self, t: &Thread) {
        t.give_up_if(self.any(t, t.has_failed()));
    }

    /// Now and then asks whether the run is over, in which case all threads leave the guarded section.
    pub fn poll(&self, t: &Thread) {
        t.at_poll_interval(self.poll_counter, || t.give_up_if(self.any(t, t.is_run_over())));
    }

    fn shuffle(&self, t: &Thread, source: Shuffle, values: &[Reg]) -> Vec<Reg> {
        t.shuffle_lanes(self.members, self.lanes, source, values)
    }

    /// Runs `step` for the distances 1, 2, 4, ... within the team's lanes.
    fn each_distance(&self, t: &Thread, step: impl Fn(Reg)) {
        if let Some(lanes) = self.lanes.known() {
            for k in 0..lanes.ilog2() {
                step(t.i32(1 << k));
            }
            return;
        }
        let distance = t.var(t.i32(1));
        let next = || {
            step(t.get(distance));
            t.increase(distance, t.get(distance));
        };
        t.repeat_while(|| t.less(t.get(distance), self.lanes), next);
    }

    fn broadcast(&self, t: &Thread, lane: Reg, values: &[Reg]) -> Vec<Reg> {
        self.shuffle_unless_alone(t, Shuffle::Lane(lane), values)
    }

    /// The values of the team's last lane in this warp.
    pub fn last_of(&self, t: &Thread, values: &[Reg]) -> Vec<Reg> {
        self.broadcast(t, t.plus(self.lanes, -1), values)
    }

    fn shuffle_unless_alone(&self, t: &Thread, source: Shuffle, values: &[Reg]) -> Vec<Reg> {
        t.attempt(t.not(self.is_alone(t)), values, || self.shuffle(t, source, values))
    }

    /// Combines, in order, the values of the team's first `count` lanes in this warp. All get the result.
    pub fn fold_lanes(&self, t: &Thread, monoid: &Monoid, values: &[Reg], count: Reg) -> Vec<Reg> {
        let running = t.vars(values);
        self.each_distance(t, |distance| {
            let own = t.get_all(&running);
            let later = self.shuffle(t, Shuffle::Above(distance), &own);
            t.set_all(&running, &monoid.combine_if(t, t.less(t.add(self.lane, distance), count), &own, &later, &own));
        });
        self.broadcast(t, t.i32(0), &t.get_all(&running))
    }

    /// For a block: a team of one lane for each warp. Every warp has several, which all do the same.
    fn lane_per_warp(&self, t: &Thread) -> Team {
        Team { lanes: t.i32(WARPS), members: t.all_lanes(), lane: t.and(t.thread(), t.i32(WARPS - 1)), ..*self }
    }

    /// For a block: passes the `total` of each warp to the lane that [`Self::lane_per_warp`] has for it.
    fn totals_of_warps(&self, t: &Thread, total: &[Reg]) -> Vec<Reg> {
        let types: Vec<Ty> = total.iter().map(|field| field.ty()).collect();
        let slot = |warp: Reg| t.at(t.int_type(64), self.totals, t.times(warp, types.len() as i64));
        t.when(t.is_zero(t.lane_in_warp()), || t.store_words(slot(t.warp()), total));
        t.barrier();
        let totals = t.load_words(slot(t.and(t.thread(), t.i32(WARPS - 1))), &types);
        t.barrier();
        totals
    }

    /// For a block: the total of the warps before this one, unless it is the first, and that of all. `count` of them
    /// have a `total` that means something.
    pub fn scan_warps(&self, t: &Thread, monoid: &Monoid, total: &[Reg], count: Reg) -> (Vec<Reg>, Vec<Reg>) {
        let warps = self.lane_per_warp(t);
        let is_wanted = t.or(t.bool(monoid.is_speculatable), t.less(warps.lane, count));
        let scanned = warps.scan_lanes(t, monoid, &self.totals_of_warps(t, total), is_wanted);
        let of_warp = |warp: Reg| warps.shuffle(t, Shuffle::Lane(warp), &scanned);
        (of_warp(t.plus(t.warp(), -1)), of_warp(t.i32(WARPS - 1)))
    }

    /// The inclusive scan over the team's lanes in this warp. It need be right only where it `is_wanted`.
    pub fn scan_lanes(&self, t: &Thread, monoid: &Monoid, values: &[Reg], is_wanted: Reg) -> Vec<Reg> {
        let running = t.vars(values);
        self.each_distance(t, |distance| {
            let own = t.get_all(&running);
            let earlier = self.shuffle(t, Shuffle::Below(distance), &own);
            let combines = t.and(t.at_most(distance, self.lane), is_wanted);
            t.set_all(&running, &monoid.combine_if(t, combines, &earlier, &own, &own));
        });
        t.get_all(&running)
    }
}
