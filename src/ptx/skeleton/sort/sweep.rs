//! One pass of the radix sort, which reads and writes each key once (Adinets and Merrill's Onesweep).
//!
//! A block counts the digits of its tile and publishes the counts. It orders the tile in shared memory, and meanwhile
//! the tiles before it get on, so that the look-back for where each digit's keys go is short. Then they go out in runs.

use super::{Sort, bits_type};
use crate::ir::Scalar;
use crate::llvm::Reg;
use crate::ptx::code::{BLOCK, Monoid, Space, Team, Thread, WARP, WARPS};
use accel_runtime::gpu::recipe::sort::{DIGIT_BITS, DIGITS, SweepArguments};

/// A status has a count, and above this bit a tag: `2 * pass + 1` for the tile's own count, and one more for where the
/// keys of the next tile go. So the statuses of earlier passes need not be cleared.
const TAG_SHIFT: i64 = 56;

/// A block's state. Each thread has some items of the tile, and looks after one digit.
struct Sweep<'s> {
    sort: &'s Sort,
    arguments: SweepArguments<Reg>,
    team: Team,
    /// By warp and digit: at first a count, and then the next place in the tile.
    counters: Reg,
    /// By digit: what turns a place in the tile into an offset in the result.
    bases: Reg,
    keys: Reg,
    payload: Option<(Scalar, Reg)>,
}

impl Sort {
    pub(super) fn sweep(&self, t: &Thread, arguments: SweepArguments<Reg>) {
        let sweep = Sweep {
            sort: self,
            arguments,
            team: Team::new(t, t.i32(BLOCK), 1),
            counters: t.shared(t.int_type(32), WARPS * DIGITS),
            bases: t.shared(t.int_type(64), DIGITS),
            keys: t.shared(bits_type(t, self.keys), self.tile_length()),
            payload: self.payload.map(|scalar| (scalar, t.shared(bits_type(t, scalar), self.tile_length()))),
        };
        let tickets = t.mul(arguments.rows, arguments.tiles);
        t.work_queue(t.global(arguments.queue), tickets, || (), |ticket| sweep.tile(t, ticket));
    }
}

impl Sweep<'_> {
    fn digit(&self, t: &Thread, key: Reg) -> Reg {
        self.sort.digit(t, key, t.times(t.narrow(self.arguments.pass), DIGIT_BITS))
    }

    fn counter(&self, t: &Thread, warp: Reg, digit: Reg) -> Reg {
        t.at(t.int_type(32), t.at(t.int_type(32), self.counters, t.times(warp, DIGITS)), digit)
    }

    /// This thread's items of the `count` elements from `start` on. Those of a warp are neighbours.
    fn load(&self, t: &Thread, array: Reg, start: Reg, count: Reg, padding: Reg) -> Vec<Reg> {
        let place = t.add(t.times(t.warp(), WARP * self.sort.items()), t.lane_in_warp());
        let (first, left) = (t.at(padding.ty(), t.global(array), t.add(start, t.wide(place))), t.sub(count, place));
        let item = |k: i64| {
            let read = || vec![t.fetch(padding.ty(), first, t.i64(k * WARP))];
            t.attempt(t.less(t.i32(k * WARP), left), &[padding], read)[0]
        };
        (0..self.sort.items()).map(item).collect()
    }

    fn tile(&self, t: &Thread, ticket: Reg) {
        let (SweepArguments { length, tiles, .. }, half) = (self.arguments, t.int_type(32));
        let row = t.attempt(t.at_most(tiles, ticket), &[t.i64(0)], || vec![t.div(ticket, tiles)])[0];
        let tile = t.sub(ticket, t.mul(row, tiles));
        let passed = t.times(tile, self.sort.tile_length());
        let start = t.add(t.mul(row, length), passed);
        let count = t.narrow(t.min(t.sub(length, passed), t.i64(self.sort.tile_length())));
        let has_keys = t.less(t.times(t.warp(), WARP * self.sort.items()), count);

        // The padding of a row's last tile goes after every key, and nobody looks back at its count.
        let keys = self.load(t, self.arguments.keys, start, count, self.sort.greatest_key(t));
        for first in (0..DIGITS).step_by(WARP as usize) {
            t.store(self.counter(t, t.warp(), t.plus(t.lane_in_warp(), first)), t.i32(0));
        }
        t.warp_barrier(t.i32(-1));
        let digits: Vec<Reg> = keys.iter().map(|&key| self.digit(t, key)).collect();
        t.when(has_keys, || {
            digits.iter().for_each(|&digit| _ = t.take(Space::Shared, self.counter(t, t.warp(), digit), t.i32(1)));
        });
        t.barrier();

        let counters = Vec::from_iter((0..WARPS).map(|warp| self.counter(t, t.i32(warp), t.thread())));
        let by_warp: Vec<Reg> = counters.iter().map(|&counter| t.load(half, counter)).collect();
        let of_digit = by_warp.iter().fold(t.i32(0), |sum, &count| t.add(sum, count));
        let has_successor = t.less(t.plus(tile, 1), tiles);
        t.when(t.and(has_successor, t.non_zero(tile)), || self.publish(t, ticket, self.own_tag(t), t.wide(of_digit)));
        let lower_digits = self.sum_before(t, of_digit);
        let mut place = lower_digits;
        for (&counter, &count) in counters.iter().zip(&by_warp) {
            t.store(counter, place);
            place = t.add(place, count);
        }
        t.barrier();

        t.when(has_keys, || self.order_in_shared_memory(t, &keys, &digits, start, count));
        let first = t.var(t.add(start, t.wide(lower_digits)));
        t.usually(
            t.non_zero(tile),
            || t.set(first, self.look_back(t, ticket)),
            || t.when(has_successor, || t.set(first, t.add(start, self.lower_digits_in_row(t, row)))),
        );
        let next_tiles = t.add(t.get(first), t.wide(of_digit));
        t.when(has_successor, || self.publish(t, ticket, t.plus(self.own_tag(t), 1), next_tiles));
        t.put(self.bases, t.thread(), t.sub(t.get(first), t.wide(lower_digits)));
        t.barrier();
        self.write_out(t, count);
    }

    /// The sum of `own` over the threads of the block before this one.
    fn sum_before(&self, t: &Thread, own: Reg) -> Reg {
        let (monoid, warp) = (Monoid::count(t, own.ty().bits()), self.team.within_warp(t));
        let in_warp = warp.scan_lanes(t, &monoid, &[own], t.bool(true));
        let (earlier_warps, _) = self.team.scan_warps(t, &monoid, &warp.last_of(t, &in_warp), t.i32(WARPS));
        t.add(t.select(t.is_zero(t.warp()), own.ty().zero(), earlier_warps[0]), t.sub(in_warp[0], own))
    }

    fn lower_digits_in_row(&self, t: &Thread, row: Reg) -> Reg {
        let line = t.add(t.times(row, self.sort.passes()), self.arguments.pass);
        let place = t.add(t.times(line, DIGITS), t.wide(t.thread()));
        self.sum_before(t, t.fetch(t.int_type(64), t.global(self.arguments.counts), place))
    }

    /// Each item takes the next place for its digit, after those of earlier lanes.
    fn order_in_shared_memory(&self, t: &Thread, keys: &[Reg], digits: &[Reg], start: Reg, count: Reg) {
        let load_payload = |scalar| self.load(t, self.arguments.payload, start, count, bits_type(t, scalar).zero());
        let (all, payload) = (t.i32(-1), self.payload.map(|(scalar, tile)| (tile, load_payload(scalar))));
        for (k, (&key, &digit)) in keys.iter().zip(digits).enumerate() {
            let agree_on = |bit: i64| t.lanes_that_agree(t.and(digit, t.i32(1 << bit)));
            let peers = (0..DIGIT_BITS).fold(all, |peers, bit| t.and(peers, agree_on(bit)));
            let counter = self.counter(t, t.warp(), digit);
            let place = t.add(t.load(t.int_type(32), counter), t.count_before(peers));
            t.warp_barrier(all);
            t.when(t.is_last_of(peers), || _ = t.store(counter, t.plus(place, 1)));
            t.warp_barrier(all);
            t.put(self.keys, place, key);
            if let Some((tile, values)) = &payload {
                t.put(*tile, place, values[k]);
            }
        }
    }

    fn own_tag(&self, t: &Thread) -> Reg {
        t.plus(t.times(self.arguments.pass, 2), 1)
    }

    fn status(&self, t: &Thread, ticket: Reg) -> Reg {
        t.at(t.int_type(64), t.global(self.arguments.statuses), t.add(t.times(ticket, DIGITS), t.wide(t.thread())))
    }

    fn publish(&self, t: &Thread, ticket: Reg, tag: Reg, count: Reg) {
        t.store_ordered("relaxed", self.status(t, ticket), t.or(t.shift_left(tag, t.i32(TAG_SHIFT)), count));
    }

    /// Where the tile's first key with this thread's digit goes. The first tile of a row ends the walk at the latest.
    fn look_back(&self, t: &Thread, ticket: Reg) -> Reg {
        let (sum, earlier, own_tag) = (t.var(t.i64(0)), t.var(t.plus(ticket, -1)), t.narrow(self.own_tag(t)));
        t.repeat(|| {
            let status = t.load_relaxed(Space::Global, 64, self.status(t, t.get(earlier)));
            let tag = t.narrow(t.shift_right(status, t.i32(TAG_SHIFT)));
            t.when(t.at_most(own_tag, tag), || {
                t.increase(sum, t.and(status, t.i64((1 << TAG_SHIFT) - 1)));
                t.increase(earlier, t.i64(-1));
            });
            t.at_most(tag, own_tag)
        });
        t.get(sum)
    }

    fn write_out(&self, t: &Thread, count: Reg) {
        let (thread, left) = (t.wide(t.thread()), t.sub(count, t.thread()));
        let write = |passed: i64| {
            let place = t.plus(thread, passed);
            let key = t.fetch(bits_type(t, self.sort.keys), self.keys, place);
            let offset = t.plus(t.add(t.fetch(t.int_type(64), self.bases, self.digit(t, key)), thread), passed);
            t.put(t.global(self.arguments.sorted), offset, key);
            if let Some((scalar, tile)) = self.payload {
                t.put(t.global(self.arguments.moved), offset, t.fetch(bits_type(t, scalar), tile, place));
            }
        };
        for passed in (0..self.sort.items()).map(|k| k * BLOCK) {
            t.when(t.less(t.i32(passed), left), || write(passed));
        }
    }
}
