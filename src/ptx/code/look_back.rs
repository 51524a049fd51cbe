//! How a block learns the total of all tiles before its own, in one pass.
//!
//! The tiles are the leaves of a tree in which each node has 32 children. Each tile publishes its own total, and the
//! last tile under a node also that of the node. What precedes a tile is then its earlier siblings, those of its
//! parent, and so on, and one warp folds each level:
//!
//! ```text
//! before tile 1091 = 1024 + 2 * 32 + 3:   level 2: node 0    level 1: nodes 32, 33    level 0: tiles 1088 to 1090
//! ```
//!
//! In Merrill and Garland's decoupled look-back, the totals that a tile combines depend on how far the others have got.
//! Here they depend only on its number, so the bits repeat, and rounding errors grow with the depth of the tree. No
//! total waits for one of the same level, so there is no chain of waits either.
//!
//! Every 32 bits of a total travel in one 64-bit word with the mark that they are there, so relaxed accesses suffice.
//! Tiles are drawn from a counter, so each that is waited for belongs to a block that is already running.

use super::{MemoryOrder, Monoid, Space, Team, Thread, WARP, WARPS};
use crate::ir::{Function, Value};
use crate::llvm::Reg;

const BITS_PER_LEVEL: i64 = WARP.ilog2() as i64;
const IS_PUBLISHED: i64 = 1 << 32;
/// The nanoseconds between two polls of a total that is not there yet, about half a trip to the second-level cache.
const PAUSE: i64 = 100;

pub struct LookBack {
    /// Zeroed words, [`LookBack::words`] for each tile.
    pub totals: Reg,
    pub tile: Reg,
    pub tiles: Reg,
}

impl LookBack {
    /// How many words each tile needs. Each level has half the room of the one below, so all levels together
    /// take twice the room of the tiles' own totals.
    pub fn words(f: &Function, fields: &[Value]) -> i64 {
        2 * fields.iter().map(|&field| i64::from(f.scalar(field).bits().div_ceil(32))).sum::<i64>()
    }

    pub fn has_successor(&self, t: &Thread) -> Reg {
        t.less(t.plus(self.tile, 1), self.tiles)
    }

    /// The total of the tiles before this one, or for the first the identity if there is one. The whole block calls
    /// this with its `total`, and meets at a barrier before it does so again.
    pub fn run(&self, t: &Thread, monoid: &Monoid, total: &[Reg]) -> Vec<Reg> {
        let by_level = t.shared(t.int_type(64), WARPS * total.len() as i64);
        let slot = |level: Reg| t.at(t.int_type(64), by_level, t.times(level, total.len() as i64));
        t.when(t.is_zero(t.thread()), || self.publish(t, t.i32(0), total));
        t.when(t.non_zero(self.earlier_siblings(t, t.warp())), || self.fold_level(t, monoid, total, slot(t.warp())));
        t.barrier();

        // Every thread combines the levels. A higher level covers earlier tiles.
        let before = monoid.start(t);
        let has_any = t.var(t.bool(false));
        let level = t.var(t.i32(0));
        t.repeat(|| {
            t.when(t.non_zero(self.earlier_siblings(t, t.get(level))), || {
                let earlier = t.load_words(slot(t.get(level)), &monoid.types);
                let later = t.get_all(&before);
                let has_later = t.or(t.bool(monoid.identity.is_some()), t.get(has_any));
                t.set_all(&before, &monoid.combine_if(t, has_later, &earlier, &later, &earlier));
                t.set(has_any, t.bool(true));
            });
            t.increase(level, t.i32(1));
            t.non_zero(self.ancestor(t, t.get(level)))
        });
        t.get_all(&before)
    }

    /// The number of the node above this tile, among those of its level.
    fn ancestor(&self, t: &Thread, level: Reg) -> Reg {
        t.shift_right(self.tile, t.times(level, BITS_PER_LEVEL))
    }

    /// How many nodes with the same parent come before this tile's ancestor on that level.
    fn earlier_siblings(&self, t: &Thread, level: Reg) -> Reg {
        t.and(t.narrow(self.ancestor(t, level)), t.i32(WARP - 1))
    }

    fn address(&self, t: &Thread, level: Reg, node: Reg, words: usize) -> Reg {
        let room = t.times(self.tiles, 2);
        let place = t.add(t.sub(room, t.shift_right(room, level)), node);
        t.at(t.int_type(64), self.totals, t.times(place, words as i64))
    }

    /// Publishes the total of the ancestor on that level.
    fn publish(&self, t: &Thread, level: Reg, total: &[Reg]) {
        t.when(self.has_successor(t), || {
            let parts = t.split_into_i32s(total);
            let address = self.address(t, level, self.ancestor(t, level), parts.len());
            for (k, &part) in parts.iter().enumerate() {
                t.store_ordered(MemoryOrder::Relaxed, t.word(address, k), t.or(t.i64(IS_PUBLISHED), t.wide(part)));
            }
        });
    }

    /// Leaves in `slot` the total of the earlier siblings on this warp's level. If the tile is the last under their
    /// parent, the warp goes on down the levels, and publishes the parent's total.
    fn fold_level(&self, t: &Thread, monoid: &Monoid, total: &[Reg], slot: Reg) {
        let parent_level = t.plus(t.warp(), 1);
        let is_first_lane = t.is_zero(t.lane_in_warp());
        let tiles_under_parent = t.shift_left(t.i64(1), t.times(parent_level, BITS_PER_LEVEL));
        let ends_parent = t.is_zero(t.and(t.plus(self.tile, 1), t.plus(tiles_under_parent, -1)));
        let level = t.var(t.warp());
        let sum = monoid.start(t);
        t.repeat(|| {
            let is_own_level = t.equal(t.get(level), t.warp());
            let siblings = self.fold_earlier_siblings(t, monoid, t.get(level));
            t.when(t.and(is_own_level, is_first_lane), || t.store_words(slot, &siblings));
            monoid.extend(t, &sum, t.not(is_own_level), &siblings);
            t.increase(level, t.i32(-1));
            t.and(ends_parent, t.at_most(t.i32(0), t.get(level)))
        });
        t.when(t.and(t.and(ends_parent, is_first_lane), self.has_successor(t)), || {
            self.publish(t, parent_level, &monoid.combine(t, &t.get_all(&sum), total));
        });
    }

    /// Waits for the totals of the earlier siblings on that level, a lane for each, and folds them. There is at least
    /// one.
    fn fold_earlier_siblings(&self, t: &Thread, monoid: &Monoid, level: Reg) -> Vec<Reg> {
        let count = self.earlier_siblings(t, level);
        let parts = t.vars(&t.split_into_i32s(&t.zeros(&monoid.types)));
        let first = t.and(self.ancestor(t, level), t.i64(-WARP));
        let sibling = t.add(first, t.wide(t.min(t.lane_in_warp(), t.plus(count, -1))));
        let address = self.address(t, level, sibling, parts.len());
        let is_missing = || {
            let mut marks = t.i64(IS_PUBLISHED);
            for (k, &part) in parts.iter().enumerate() {
                let word = t.load_relaxed(Space::Global, 64, t.word(address, k));
                t.set(part, t.narrow(word));
                marks = t.and(marks, word);
            }
            t.non_zero(t.ballot(t.all_lanes(), t.is_zero(marks)))
        };
        t.repeat_while(is_missing, || t.sleep(t.i32(PAUSE)));
        Team::new(t, t.i32(WARP), 0).fold_lanes(t, monoid, &t.join_i32s(&t.get_all(&parts), &monoid.types), count)
    }
}
