//! One pass of the radix sort, which reads and writes each key once (Adinets and Merrill's Onesweep).
//!
//! A block counts the digits of its tile and publishes the counts. It orders the tile in shared memory, and meanwhile
//! the tiles before it make progress, so that the look-back for where each digit's keys go is short. Then it writes the
//! keys, and those with the same digit go to neighbouring addresses.

use super::{Sort, bits_type};
use crate::ir::Scalar;
use crate::llvm::Reg;
use crate::ptx::code::{BLOCK, MemoryOrder, Monoid, Space, Team, Thread, WARP, WARPS};
use accel_runtime::gpu::recipe::sort::{DIGIT_BITS, DIGITS, SweepArguments};

/// A status has a count, and above this bit a tag: `2 * pass + 1` for the tile's own count, and one more for where the
/// keys of the next tile go. So the statuses of earlier passes need not be cleared.
const TAG_SHIFT: i64 = 56;

/// A block's state. Each thread has some items of the tile, and looks after one digit.
struct Sweep<'s> {
    sort: &'s Sort,
    arguments: SweepArguments<Reg>,
    team: Team,
    /// For each warp and digit: at first how many keys have that digit, and then the place in the tile for the next
    /// one.
    counters: Reg,
    /// For each digit, what must be added to a key's place in the tile to get its offset in the result.
    bases: Reg,
    /// The ordered tile, in shared memory like the two tables above.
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

    /// Loads this thread's items of the `count` elements from `start` on, and `padding` for items past those. Each warp
    /// takes a contiguous part.
    fn load(&self, t: &Thread, array: Reg, start: Reg, count: Reg, padding: Reg) -> Vec<Reg> {
        let place = t.add(t.times(t.warp(), WARP * self.sort.items()), t.lane_in_warp());
        let first = t.at(padding.ty(), t.global(array), t.add(start, t.wide(place)));
        let left = t.sub(count, place);
        let item = |k: i64| {
            let is_in_range = t.less(t.i32(k * WARP), left);
            t.attempt_one(is_in_range, padding, || t.load_at(padding.ty(), first, t.i64(k * WARP)))
        };
        (0..self.sort.items()).map(item).collect()
    }

    fn tile(&self, t: &Thread, ticket: Reg) {
        let SweepArguments { length, tiles, .. } = self.arguments;
        let row = t.quotient_often_zero(ticket, tiles);
        let tile = t.sub(ticket, t.mul(row, tiles));
        let passed = t.times(tile, self.sort.tile_length());
        let start = t.add(t.mul(row, length), passed);
        let count = t.narrow(t.min(t.sub(length, passed), t.i64(self.sort.tile_length())));
        let has_keys = t.less(t.times(t.warp(), WARP * self.sort.items()), count);

        // The padding of a row's last tile goes after every key, and nobody looks back at its count.
        let keys = self.load(t, self.arguments.keys, start, count, self.sort.greatest_key(t));
        let digits = self.count_digits_in_warp(t, &keys, has_keys);
        t.barrier();

        // Each thread sums its digit over the warps, and turns their counts into places in the tile.
        let counters = Vec::from_iter((0..WARPS).map(|warp| self.counter(t, t.i32(warp), t.thread())));
        let by_warp: Vec<Reg> = counters.iter().map(|&counter| t.load(t.int_type(32), counter)).collect();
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

        // Each thread finds where the tile's first key with its digit goes, and publishes where the next tile's does.
        let first = t.var(t.add(start, t.wide(lower_digits)));
        t.usually(
            t.non_zero(tile),
            || t.set(first, self.look_back(t, ticket)),
            || t.when(has_successor, || t.set(first, t.add(start, self.lower_digits_in_row(t, row)))),
        );
        let next_tiles = t.add(t.get(first), t.wide(of_digit));
        t.when(has_successor, || self.publish(t, ticket, t.plus(self.own_tag(t), 1), next_tiles));
        t.store_at(self.bases, t.thread(), t.sub(t.get(first), t.wide(lower_digits)));
        t.barrier();
        self.write_out(t, count);
    }

    /// Counts the digits of `keys` in the warp's own counters, and returns those digits.
    fn count_digits_in_warp(&self, t: &Thread, keys: &[Reg], warp_has_keys: Reg) -> Vec<Reg> {
        for first in (0..DIGITS).step_by(WARP as usize) {
            t.store(self.counter(t, t.warp(), t.plus(t.lane_in_warp(), first)), t.i32(0));
        }
        t.warp_barrier(t.all_lanes());
        let digits: Vec<Reg> = keys.iter().map(|&key| self.digit(t, key)).collect();
        t.when(warp_has_keys, || {
            for &digit in &digits {
                t.fetch_add(Space::Shared, self.counter(t, t.warp(), digit), t.i32(1));
            }
        });
        digits
    }

    /// The sum of `own` over the threads of the block before this one.
    fn sum_before(&self, t: &Thread, own: Reg) -> Reg {
        let monoid = Monoid::count(t, own.ty().bits());
        let warp = self.team.within_warp(t);
        let in_warp = warp.scan_lanes(t, &monoid, &[own], t.bool(true));
        let (earlier_warps, _) = self.team.scan_warps(t, &monoid, &warp.last_of(t, &in_warp), t.i32(WARPS));
        t.add(t.select(t.is_zero(t.warp()), own.ty().zero(), earlier_warps[0]), t.sub(in_warp[0], own))
    }

    /// How many keys of the whole row have a lower digit than this thread's.
    fn lower_digits_in_row(&self, t: &Thread, row: Reg) -> Reg {
        let line = t.add(t.times(row, self.sort.passes()), self.arguments.pass);
        let place = t.add(t.times(line, DIGITS), t.wide(t.thread()));
        self.sum_before(t, t.load_at(t.int_type(64), t.global(self.arguments.counts), place))
    }

    /// Each item takes the next place for its digit, after those of earlier lanes.
    fn order_in_shared_memory(&self, t: &Thread, keys: &[Reg], digits: &[Reg], start: Reg, count: Reg) {
        let load_payload = |scalar| self.load(t, self.arguments.payload, start, count, bits_type(t, scalar).zero());
        let all = t.all_lanes();
        let payload = self.payload.map(|(scalar, tile)| (tile, load_payload(scalar)));
        for (k, (&key, &digit)) in keys.iter().zip(digits).enumerate() {
            // The peers are the lanes whose digit is the same in every bit.
            let mut peers = all;
            for bit in 0..DIGIT_BITS {
                peers = t.and(peers, t.lanes_that_agree(t.and(digit, t.i32(1 << bit))));
            }
            let counter = self.counter(t, t.warp(), digit);
            let place = t.add(t.load(t.int_type(32), counter), t.count_before(peers));
            t.warp_barrier(all);
            t.when(t.is_last_of(peers), || _ = t.store(counter, t.plus(place, 1)));
            t.warp_barrier(all);
            t.store_at(self.keys, place, key);
            if let Some((tile, values)) = &payload {
                t.store_at(*tile, place, values[k]);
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
        t.store_ordered(MemoryOrder::Relaxed, self.status(t, ticket), t.or(t.shift_left(tag, t.i32(TAG_SHIFT)), count));
    }

    /// Where the tile's first key with this thread's digit goes. The first tile of a row ends the walk at the latest.
    fn look_back(&self, t: &Thread, ticket: Reg) -> Reg {
        let sum = t.var(t.i64(0));
        let earlier = t.var(t.plus(ticket, -1));
        let own_tag = t.narrow(self.own_tag(t));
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

    /// Copies the `count` ordered elements from shared memory to the result.
    fn write_out(&self, t: &Thread, count: Reg) {
        let thread = t.wide(t.thread());
        let left = t.sub(count, t.thread());
        let write = |passed: i64| {
            let place = t.plus(thread, passed);
            let key = t.load_at(bits_type(t, self.sort.keys), self.keys, place);
            let offset = t.plus(t.add(t.load_at(t.int_type(64), self.bases, self.digit(t, key)), thread), passed);
            t.store_at(t.global(self.arguments.sorted), offset, key);
            if let Some((scalar, tile)) = self.payload {
                t.store_at(t.global(self.arguments.moved), offset, t.load_at(bits_type(t, scalar), tile, place));
            }
        };
        for passed in (0..self.sort.items()).map(|k| k * BLOCK) {
            t.when(t.less(t.i32(passed), left), || write(passed));
        }
    }
}
