//! Sorts rows. In a short row, each key counts those that go before it. A long one takes a radix sort from the lowest
//! byte up, where each pass counts the digits in chunks of the row, adds up the counts, and moves the keys.

use super::div_ceil;
use crate::error::Result;
use crate::ir::Scalar;
use crate::llvm::{Reg, Ty};
use crate::plan::Column;
use crate::ptx::code::{BLOCK, Item, ModuleBuilder, Monoid, Space, Team, Thread, WARP, WARPS};
use crate::ptx::launch::Launch;

const DIGIT_BITS: i64 = 8;
/// As many as a block has threads, so each thread looks after one.
const DIGITS: i64 = 1 << DIGIT_BITS;
const _: () = assert!(DIGITS == BLOCK);
const ITEMS: usize = 8;
const TILE: i64 = BLOCK * ITEMS as i64;
/// Up to this length, counting beats the passes.
const SHORT_ROW: i64 = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Sort {
    pub keys: Scalar,
    pub payload: Option<Scalar>,
}

/// How a pass divides the rows. Counts are kept by row, then digit, then chunk.
#[derive(Clone, Copy)]
struct Pass {
    rows: Reg,
    length: Reg,
    chunks: Reg,
    chunk_length: Reg,
    shift: Reg,
    counts: Reg,
}

impl Pass {
    fn new(t: &Thread, [rows, length, chunks, chunk_length, shift, counts]: [Reg; 6]) -> Pass {
        Pass { rows, length, chunks, chunk_length, shift, counts: t.global(counts) }
    }

    /// Runs `body` on each of the block's chunks, with its row, its offsets, and its count of this thread's digit.
    fn each_chunk(&self, t: &Thread, team: &Team, body: impl FnOnce(Reg, [Reg; 2], Reg)) {
        t.step(t.block(), t.mul(self.rows, self.chunks), t.blocks(), |task| {
            let (row, chunk) = (t.div(task, self.chunks), t.rem(task, self.chunks));
            let start = t.add(t.mul(row, self.length), t.mul(chunk, self.chunk_length));
            let end = t.min(t.add(start, self.chunk_length), t.mul(t.plus(row, 1), self.length));
            let digit = t.add(t.times(row, DIGITS), t.wide(t.thread()));
            body(row, [start, end], t.at(t.int_type(64), self.counts, t.add(t.mul(digit, self.chunks), chunk)));
            team.poll(t);
        });
    }
}

fn bits_type(t: &Thread, scalar: Scalar) -> Ty {
    t.int_type(8 * scalar.bytes() as u32)
}

impl Sort {
    /// An unsigned number that orders as the key does.
    fn ordinal(&self, t: &Thread, key: Reg) -> Reg {
        let number = |value: i64| t.int(key.ty(), value);
        let sign = number(i64::MIN >> (64 - key.ty().bits()));
        let infinity = match self.keys {
            Scalar::Bool => return t.resize(t.non_zero(key), 8, false),
            Scalar::F16 => half::f16::INFINITY.to_bits().into(),
            Scalar::F32 => f32::INFINITY.to_bits().into(),
            Scalar::F64 => f64::INFINITY.to_bits() as i64,
            integer => return if integer.is_signed() { t.xor(key, sign) } else { key },
        };
        let size = t.and(key, t.not(sign));
        let ordered = t.select(t.less(key, number(0)), t.sub(sign, size), t.add(sign, size));
        t.select(t.less(number(infinity), size), number(-1), ordered)
    }

    fn digit(&self, t: &Thread, pass: &Pass, key: Reg) -> Reg {
        t.and(t.narrow(t.shift_right(self.ordinal(t, key), pass.shift)), t.i32(DIGITS - 1))
    }

    fn load(&self, t: &Thread, team: &Team, scalar: Scalar, array: Reg, items: &[Item]) -> Vec<Reg> {
        let ty = bits_type(t, scalar);
        team.tile_values(t, &[ty], items, &|items| {
            items.iter().map(|item| vec![t.fetch(ty, array, item.position)]).collect()
        })
        .concat()
    }

    fn rank(&self, t: &Thread, [size, length, keys, sorted, payload, moved]: [Reg; 6]) {
        let (ty, keys) = (bits_type(t, self.keys), t.global(keys));
        t.step(t.thread_in_grid(), size, t.times(t.blocks(), BLOCK), |offset| {
            let (key, column) = (t.fetch(ty, keys, offset), t.narrow(t.rem(offset, length)));
            let (start, own, before) = (t.sub(offset, t.wide(column)), self.ordinal(t, key), t.var(t.i32(0)));
            t.step(t.i32(0), t.narrow(length), t.i32(1), |k| {
                let other = self.ordinal(t, t.fetch(ty, t.at(ty, keys, start), k));
                let precedes = t.or(t.below(other, own), t.and(t.equal(other, own), t.less(k, column)));
                t.increase(before, t.narrow(precedes));
            });
            let place = t.add(start, t.wide(t.get(before)));
            t.put(t.global(sorted), place, key);
            if let Some(scalar) = self.payload {
                t.put(t.global(moved), place, t.fetch(bits_type(t, scalar), t.global(payload), offset));
            }
            t.poll();
        });
    }

    fn count(&self, t: &Thread, pass: Pass, keys: Reg) {
        let (team, half) = (Team::new(t, t.i32(BLOCK), 0), t.int_type(32));
        let bins = t.shared(half, DIGITS);
        pass.each_chunk(t, &team, |_, [start, end], count| {
            t.put(bins, t.thread(), t.i32(0));
            t.barrier();
            t.step(start, end, t.i64(TILE), |start| {
                let items = team.tile_items(t, start, end, ITEMS);
                for (item, key) in items.iter().zip(self.load(t, &team, self.keys, keys, &items)) {
                    t.when(item.is_real, || {
                        _ = t.take(Space::Shared, t.at(half, bins, self.digit(t, &pass, key)), t.i32(1))
                    });
                }
            });
            t.barrier();
            t.store(count, t.wide(t.fetch(half, bins, t.thread())));
        });
    }

    /// A warp replaces the counts of one digit in one row by the sum of those before, and notes the total.
    fn add_up(t: &Thread, [lines, chunks, counts, totals]: [Reg; 4]) {
        let (warp, word) = (Team::new(t, t.i32(WARP), 0), t.int_type(64));
        let (number, warps) = warp.in_grid(t);
        t.step(number, lines, warps, |line| {
            let (counts, passed) = (t.at(word, t.global(counts), t.mul(line, chunks)), t.var(t.i64(0)));
            t.step(t.i64(0), chunks, t.i64(WARP * ITEMS as i64), |start| {
                let items = warp.tile_items(t, start, chunks, ITEMS);
                let read = |item: &Item| vec![t.select(item.is_real, t.fetch(word, counts, item.position), t.i64(0))];
                let own = warp.tile_values(t, &[word], &items, &|items| items.iter().map(read).collect());
                let sums = warp.scan_tile(t, &Monoid::count(t), [start, chunks], &items, &own, |total| {
                    let before = t.get(passed);
                    t.increase(passed, total[0]);
                    (t.bool(true), vec![before])
                });
                for ((item, own), sum) in items.iter().zip(own).zip(sums) {
                    t.when(item.is_real, || t.put(counts, item.position, t.sub(sum[0], own[0])));
                }
            });
            t.when(t.is_zero(warp.rank), || t.put(t.global(totals), line, t.get(passed)));
        });
    }

    /// The sum of `own` over the threads of the block before this one.
    fn before_in_block(t: &Thread, team: &Team, own: Reg) -> Reg {
        let (range, items) = ([t.i64(0), t.i64(BLOCK)], [Item { position: t.wide(t.thread()), is_real: t.bool(true) }]);
        let sums =
            team.scan_tile(t, &Monoid::count(t), range, &items, &[vec![own]], |total| (t.bool(false), total.to_vec()));
        t.sub(sums[0][0], own)
    }

    /// How many earlier items of the warp have the same digit as each. `counts` ends up with the warp's totals.
    fn rank_in_warp(t: &Thread, counts: Reg, items: &[Item], digits: &[Reg]) -> Vec<Reg> {
        let all = t.i32(-1);
        let rank = |(item, &digit): (&Item, &Reg)| {
            let peers = (0..DIGIT_BITS).fold(t.ballot(all, item.is_real), |peers, bit| {
                let is_set = t.non_zero(t.and(digit, t.i32(1 << bit)));
                let lanes = t.ballot(all, is_set);
                t.and(peers, t.select(is_set, lanes, t.not(lanes)))
            });
            let (earlier, before) = (t.fetch(t.int_type(32), counts, digit), t.count_before(peers));
            t.warp_barrier(all);
            t.when(t.and(item.is_real, t.is_zero(before)), || {
                t.put(counts, digit, t.add(earlier, t.apply("ctpop", &[peers])))
            });
            t.warp_barrier(all);
            t.add(earlier, before)
        };
        items.iter().zip(digits).map(rank).collect()
    }

    /// Orders each tile in shared memory, so that its keys go out in runs.
    fn scatter(&self, t: &Thread, pass: Pass, [totals, keys, sorted, payload, moved]: [Reg; 5]) {
        let (team, half, word, key_type) =
            (Team::new(t, t.i32(BLOCK), 1), t.int_type(32), t.int_type(64), bits_type(t, self.keys));
        let (counts, bases, tile) = (t.shared(half, WARPS * DIGITS), t.shared(word, DIGITS), t.shared(key_type, TILE));
        let payload_tile = self.payload.map(|scalar| (scalar, t.shared(bits_type(t, scalar), TILE)));
        let of_warp = |warp: Reg| t.at(half, counts, t.times(warp, DIGITS));
        pass.each_chunk(t, &team, |row, [start, end], in_earlier_chunks| {
            let total = t.fetch(word, totals, t.add(t.times(row, DIGITS), t.wide(t.thread())));
            let first = t.add(
                t.add(t.mul(row, pass.length), Self::before_in_block(t, &team, total)),
                t.load(word, in_earlier_chunks),
            );
            // Where the next key with this thread's digit goes.
            let next = t.var(first);
            t.step(start, end, t.i64(TILE), |start| {
                (0..WARPS).for_each(|warp| t.put(of_warp(t.i32(warp)), t.thread(), t.i32(0)));
                let items = team.tile_items(t, start, end, ITEMS);
                let own = self.load(t, &team, self.keys, keys, &items);
                let digits: Vec<Reg> = own.iter().map(|&key| self.digit(t, &pass, key)).collect();
                t.barrier();
                let ranks = Self::rank_in_warp(t, of_warp(t.warp()), &items, &digits);
                t.barrier();

                let by_warp: Vec<Reg> =
                    (0..WARPS).map(|warp| t.fetch(half, of_warp(t.i32(warp)), t.thread())).collect();
                let count = t.wide(by_warp.iter().fold(t.i32(0), |sum, &count| t.add(sum, count)));
                let lower_digits = Self::before_in_block(t, &team, count);
                (0..).zip(by_warp).fold(t.narrow(lower_digits), |before, (warp, count)| {
                    t.put(of_warp(t.i32(warp)), t.thread(), before);
                    t.add(before, count)
                });
                t.put(bases, t.thread(), t.sub(t.get(next), lower_digits));
                t.increase(next, count);
                let carried = payload_tile.map(|(scalar, tile)| (tile, self.load(t, &team, scalar, payload, &items)));
                t.barrier();

                for (k, item) in items.iter().enumerate() {
                    t.when(item.is_real, || {
                        let place = t.add(t.fetch(half, of_warp(t.warp()), digits[k]), ranks[k]);
                        t.put(tile, place, own[k]);
                        carried.iter().for_each(|(tile, values)| t.put(*tile, place, values[k]));
                    });
                }
                t.barrier();
                t.step(t.thread(), t.narrow(t.min(t.sub(end, start), t.i64(TILE))), t.i32(BLOCK), |place| {
                    let key = t.fetch(key_type, tile, place);
                    let offset = t.add(t.fetch(word, bases, self.digit(t, &pass, key)), t.wide(place));
                    t.put(sorted, offset, key);
                    payload_tile
                        .iter()
                        .for_each(|&(scalar, tile)| t.put(moved, offset, t.fetch(bits_type(t, scalar), tile, place)));
                });
            });
        });
    }

    pub fn emit(&self, module: &ModuleBuilder) {
        module.entry("sort_short_rows", |t, own| self.rank(t, own));
        module.entry("sort_count", |t, [pass @ .., keys]: [Reg; 7]| self.count(t, Pass::new(t, pass), t.global(keys)));
        module.entry("sort_add_up", Self::add_up);
        module.entry("sort_scatter", |t, [pass @ .., a, b, c, d, e]: [Reg; 11]| {
            self.scatter(t, Pass::new(t, pass), [a, b, c, d, e].map(|word| t.global(word)));
        });
    }

    pub fn launch(&self, launch: &mut Launch, rows: i64, length: i64, columns: [Option<Column>; 2]) -> Result<()> {
        let size = rows * length;
        let mut from = columns.map(|column| column.map_or(0, |column| column.from as i64));
        let last = columns.map(|column| column.map_or(0, |column| column.to as i64));
        if length <= SHORT_ROW {
            let blocks = div_ceil(size, BLOCK).min(launch.resident("sort_short_rows"));
            return launch.run("sort_short_rows", blocks, &[size, length, from[0], last[0], from[1], last[1]]);
        }
        let resident = launch.resident("sort_scatter");
        // A chunk's counts must fit in 32 bits.
        let chunk_length = (div_ceil(length, TILE * (resident / rows).max(1)) * TILE).min(1 << 30);
        let (chunks, passes) = (div_ceil(length, chunk_length), self.keys.bytes() as i64);
        let (counts, totals) = (launch.temporary(8 * DIGITS * rows * chunks)?, launch.temporary(8 * DIGITS * rows)?);
        let mut spare = [0; 2];
        for (spare, column) in spare.iter_mut().zip(columns).filter(|_| passes > 1) {
            *spare = launch.temporary(column.map_or(0, |column| size * column.scalar.bytes() as i64))?;
        }
        for number in 0..passes {
            let to = if (passes - number) % 2 == 1 { last } else { spare };
            let (pass, blocks) =
                ([rows, length, chunks, chunk_length, number * DIGIT_BITS, counts], resident.min(rows * chunks));
            launch.run("sort_count", blocks, &[&pass[..], &from[..1]].concat())?;
            launch.run(
                "sort_add_up",
                (rows * DIGITS / WARPS).min(launch.resident("sort_add_up")),
                &[rows * DIGITS, chunks, counts, totals],
            )?;
            launch.run("sort_scatter", blocks, &[&pass[..], &[totals, from[0], to[0], from[1], to[1]]].concat())?;
            from = to;
        }
        Ok(())
    }
}
