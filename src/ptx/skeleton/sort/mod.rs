//! Sorts rows. In a short row, each key counts those that go before it. A long one takes a radix sort from the lowest
//! byte up: one launch counts the digits of all bytes, and then a [`sweep`] for each byte moves the keys.

mod sweep;

use crate::ir::Scalar;
use crate::llvm::{Reg, Ty};
use crate::ptx::code::{
    BLOCK, Batching, Fields, Layout, ModuleBuilder, SharedRange, Space, Team, Thread, VECTOR_BYTES,
};
use accel_runtime::gpu::EntryPoint;
use accel_runtime::gpu::recipe::sort::{self as recipe, CountArguments, DIGIT_BITS, DIGITS, ShortRowsArguments};
use std::ops::Deref;

/// The blocks of a sweep that must fit on a multiprocessor. That leaves 64 registers for each thread, and twice as many
/// if a key and its payload take more than one register.
const SWEEPING_BLOCKS: i64 = 4;
/// While digits are counted, a thread reads runs of at most this many keys, and has this many runs in flight.
const MAX_COUNTING_RUN: usize = 4;
const COUNTING_RUNS: usize = 4;

/// The recipe, which has the types and the size of a tile, with the means to emit its code.
struct Sort(recipe::Sort);

impl Deref for Sort {
    type Target = recipe::Sort;

    fn deref(&self) -> &recipe::Sort {
        &self.0
    }
}

pub fn emit_sort(module: &ModuleBuilder, recipe: recipe::Sort) {
    let sort = Sort(recipe);
    module.entry(EntryPoint::SortShortRows, |t, arguments| sort.sort_short_rows(t, arguments));
    module.entry(EntryPoint::SortCount, |t, arguments| sort.count_digits(t, arguments));
    module.entry(EntryPoint::SortSweep, |t, arguments| {
        t.set_min_resident_blocks(if sort.element_bytes() > 4 { SWEEPING_BLOCKS / 2 } else { SWEEPING_BLOCKS });
        sort.sweep(t, arguments);
    });
}

fn bits_type(t: &Thread, scalar: Scalar) -> Ty {
    t.int_type(8 * scalar.bytes() as u32)
}

impl Sort {
    /// An unsigned number that orders as the key does. Both zeros of a float get the same, and every NaN the greatest.
    fn ordinal(&self, t: &Thread, key: Reg) -> Reg {
        let number = |value: i64| t.int(key.ty(), value);
        let sign = number(i64::MIN >> (64 - key.ty().bits()));
        let infinity = match self.keys {
            Scalar::Bool => return t.resize_unsigned(t.non_zero(key), 8),
            Scalar::F16 => half::f16::INFINITY.to_bits().into(),
            Scalar::BF16 => half::bf16::INFINITY.to_bits().into(),
            Scalar::F32 => f32::INFINITY.to_bits().into(),
            Scalar::F64 => f64::INFINITY.to_bits() as i64,
            integer => return if integer.is_signed() { t.xor(key, sign) } else { key },
        };
        let magnitude = t.and(key, t.not(sign));
        let ordered = t.select(t.less(key, number(0)), t.sub(sign, magnitude), t.add(sign, magnitude));
        let is_nan = t.less(number(infinity), magnitude);
        t.select(is_nan, number(-1), ordered)
    }

    fn greatest_key(&self, t: &Thread) -> Reg {
        let ty = bits_type(t, self.keys);
        t.int(ty, if self.keys.is_signed() { i64::MAX >> (64 - ty.bits()) } else { -1 })
    }

    fn digit(&self, t: &Thread, key: Reg, shift: Reg) -> Reg {
        t.and(t.narrow(t.shift_right(self.ordinal(t, key), shift)), t.i32(DIGITS - 1))
    }

    fn sort_short_rows(&self, t: &Thread, arguments: ShortRowsArguments<Reg>) {
        let ShortRowsArguments { size, length, keys, sorted, payload, moved } = arguments;
        let ty = bits_type(t, self.keys);
        let keys = t.global(keys);
        t.for_range_by(t.thread_in_grid(), size, t.times(t.blocks(), BLOCK), |offset| {
            let key = t.load_at(ty, keys, offset);
            let column = t.narrow(t.rem(offset, length));
            let start = t.sub(offset, t.wide(column));
            let own = self.ordinal(t, key);
            let before = t.var(t.i32(0));
            t.for_range_by(t.i32(0), t.narrow(length), t.i32(1), |k| {
                let other = self.ordinal(t, t.load_at(ty, t.at(ty, keys, start), k));
                let precedes = t.or(t.unsigned_less(other, own), t.and(t.equal(other, own), t.less(k, column)));
                t.increase(before, t.narrow(precedes));
            });
            let place = t.add(start, t.wide(t.get(before)));
            t.store_at(t.global(sorted), place, key);
            if let Some(scalar) = self.payload {
                t.store_at(t.global(moved), place, t.load_at(bits_type(t, scalar), t.global(payload), offset));
            }
            t.poll();
        });
    }

    /// Makes a histogram of the digits of every pass. A block counts a chunk of a row in shared memory, and then adds
    /// its counts to the row's.
    fn count_digits(&self, t: &Thread, arguments: CountArguments<Reg>) {
        let CountArguments { rows, length, chunks, chunk_length, keys, counts } = arguments;
        let team = Team::new(t, t.i32(BLOCK), 0);
        let count_type = t.int_type(32);
        let bins = t.shared(count_type, self.passes() * DIGITS);
        let bin = |pass: i64, digit: Reg| t.at(count_type, t.at(count_type, bins, t.i64(pass * DIGITS)), digit);
        let count_key = |key: Reg| {
            for pass in 0..self.passes() {
                t.fetch_add(Space::Shared, bin(pass, self.digit(t, key, t.i32(pass * DIGIT_BITS))), t.i32(1));
            }
        };
        let run = (VECTOR_BYTES / self.keys.bytes()).min(MAX_COUNTING_RUN);
        t.for_range_by(t.block(), t.mul(rows, chunks), t.blocks(), |task| {
            let row = t.div(task, chunks);
            let start = t.mul(t.rem(task, chunks), chunk_length);
            for pass in 0..self.passes() {
                t.store(bin(pass, t.thread()), t.i32(0));
            }
            t.barrier();
            let keys = Fields(vec![(self.keys, t.global(keys))]).after(t, t.mul(row, length));
            let end = t.min(t.add(start, chunk_length), length);
            let share =
                SharedRange { start, end, rank: t.thread(), width: t.i32(BLOCK), team: t.i64(0), teams: t.i64(1) };
            let whole = Layout { items: COUNTING_RUNS * run, run };
            let batching = Batching { whole, is_aligned: keys.are_aligned(t, run), partial: COUNTING_RUNS };
            t.guarded(|| {
                share.each_batch(t, batching, &|batch| {
                    for (item, key) in batch.items.iter().zip(keys.read(t, batch)) {
                        let key = t.bits_of(t.to_stored(self.keys, key[0]));
                        t.when(item.is_in_range, || count_key(key));
                    }
                });
            });
            team.sync_or_leave(t);
            for pass in 0..self.passes() {
                let place = t.add(t.times(t.plus(t.times(row, self.passes()), pass), DIGITS), t.wide(t.thread()));
                let total = t.at(t.int_type(64), t.global(counts), place);
                let count = t.load(count_type, bin(pass, t.thread()));
                t.when(t.non_zero(count), || _ = t.fetch_add(Space::Global, total, t.wide(count)));
            }
        });
    }
}
