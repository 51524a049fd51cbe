//! Scans. Along rows, each vector is scanned in its register, and a long row is an ordered job of blocks that pass
//! through the cache once. Along an outer axis, each lane has a column. Where the operator rounds, every way goes
//! in blocks, each of which is scanned by itself and then combined with the total of those before it.

use super::generate::Sink;
use super::jobs::{Piece, Space, Steps};
use super::sweep::{Hooks, Step, Sweep};
use super::versions::Usual;
use super::{Skeleton, suits_lanes};
use crate::analysis::{SUM_BLOCK, region_cost};
use crate::ir::{Direction, Inst, Op, Operator, Region, Scalar, Value};
use crate::llvm::{Groups, Lanes, Reg, Tally, Val};
use crate::schedule::{Width, fits_lanes};
use accel_runtime::native::services::GRAIN;

/// With this many rows, threads need not share one.
const MANY_ROWS: i64 = 64;
/// Reading ahead starts anew with each block of an ordered job, so blocks grow to this many bytes...
const BLOCK_BYTES: i64 = 128 << 10;
/// ...as long as there are so many of them, which balances the load on any machine.
const MANY_BLOCKS: i64 = 256;
/// The columns whose running values are kept at a time.
const STRIP: i64 = 2048;
/// How many vectors one running total takes along a row, where the operator rounds to that type.
const STRETCH_F32: i64 = 512;
const STRETCH_F64: i64 = 4096;

struct Scanning<'a> {
    s: Skeleton<'a>,
    inst: Inst,
    shape: &'a [Value],
    extents: Vec<Reg>,
    direction: Direction,
    element: Region,
    operator: &'a Operator,
    finish: Region,
    sink: Sink,
    width: Width,
    is_blocked: bool,
}

impl Skeleton<'_> {
    pub(super) fn scan(&self, inst: Inst) {
        let f = self.f;
        let Op::Scan { ref shape, axis, direction, element, ref operator, finish } = *f.op(inst) else {
            unreachable!("this is a scan")
        };
        let last = shape.len() - 1;
        let is_plain = axis < last || f.insts(operator.region).iter().all(|&inst| f.op(inst).is_arithmetic());
        let width = if is_plain && suits_lanes(f, operator) && fits_lanes(f, finish) {
            self.width(element, last).unrolled(1)
        } else {
            Width::SCALAR
        };
        let (extents, sink) = (self.uniforms(shape), self.sink(inst));
        let (s, is_blocked) = (*self, self.needs_blocks(operator, shape[axis]));
        let scanning =
            Scanning { s, inst, shape, extents, direction, element, operator, finish, sink, width, is_blocked };
        if axis == last { scanning.rows() } else { scanning.columns(axis) }
    }

    /// The least length for the blocks of an ordered job whose elements run `element`.
    pub(super) fn block_length(&self, element: Region) -> i64 {
        1 << (GRAIN / (region_cost(self.f, element).min(GRAIN as u64) as i64 + 2)).clamp(64, 16384).ilog2()
    }

    /// The greatest, for blocks that keep `fields`.
    pub(super) fn longest_block(&self, fields: &[Value]) -> i64 {
        let bytes: i64 = fields.iter().map(|&field| self.f.scalar(field).bytes() as i64).sum();
        1 << (BLOCK_BYTES / bytes.max(4)).max(1).ilog2()
    }

    /// The length of the blocks for `count` elements. The limits are powers of two.
    pub(super) fn block_for(&self, count: Reg, shortest: i64, longest: i64) -> Reg {
        let even_share = self.and(self.div(count, self.i64(MANY_BLOCKS)), self.i64(-shortest));
        self.clamp(even_share, self.i64(shortest), self.i64(longest))
    }

    /// Where each of some arrays of `length` starts in a buffer, and the size of that.
    pub(super) fn lay_out(&self, fields: &[Value], length: i64) -> (Vec<i64>, i64) {
        // Arrays that start a power of two apart would compete for the same cache sets.
        let sizes = fields.iter().map(|&field| (length * self.f.scalar(field).bytes() as i64 + 127) & -64);
        let mut starts: Vec<i64> = [0]
            .into_iter()
            .chain(sizes.scan(0, |end, size| {
                *end += size;
                Some(*end)
            }))
            .collect();
        let bytes = starts.pop().unwrap_or(0);
        (starts, bytes)
    }

    pub(super) fn arrays_in(&self, buffer: Reg, starts: &[i64]) -> Vec<Reg> {
        starts.iter().map(|&start| self.address(self.int_type(8), buffer, self.i64(start))).collect()
    }
}

impl Scanning<'_> {
    fn fields(&self) -> &[Value] {
        self.s.f.yields(self.element)
    }

    fn length(&self) -> Reg {
        self.extents[self.extents.len() - 1]
    }

    fn step(&self, passed: &[Reg], next: &[Reg], lanes: Lanes) -> Vec<Reg> {
        self.s.scan_step(self.operator, self.direction, passed, next, lanes)
    }

    fn load(&self, arrays: &[Reg], place: Val, lanes: Lanes) -> Vec<Reg> {
        let (s, fields) = (&self.s, self.fields().iter().zip(arrays));
        fields
            .map(|(&field, &array)| s.spread(s.read(s.f.scalar(field), Val::Uniform(array), place, lanes), lanes))
            .collect()
    }

    fn save(&self, arrays: &[Reg], place: Val, values: &[Reg], lanes: Lanes) {
        for ((&field, &array), &value) in self.fields().iter().zip(arrays).zip(values) {
            self.s.write(self.s.f.scalar(field), Val::Uniform(array), place, lanes.wrap(value), lanes);
        }
    }

    /// Makes the results' elements for `step`, in the row that `index` is in.
    fn finish(&self, index: &[Reg], step: Step, scanned: &[Reg]) {
        let (s, lanes) = (&self.s, Lanes { variation: None, ..step.lanes });
        let outer = index[..index.len() - 1].iter().map(|&at| Val::Uniform(at));
        s.region(
            self.finish,
            &outer.chain([step.index]).chain(scanned.iter().map(|&reg| lanes.wrap(reg))).collect::<Vec<_>>(),
            lanes,
        );
        s.drain(
            &self.sink,
            s.f.yields(self.finish),
            s.shifted(step.index, s.row_start(index, &self.extents), lanes),
            lanes,
        );
    }

    fn share(&self, lines: &[Reg], minimum: &[i64], body: impl FnOnce(&Piece)) {
        let (s, size) = (&self.s, self.s.product(&self.extents));
        let work = s.total_work(size, s.element_work(self.inst));
        s.when(s.non_zero(size), || s.share(self.inst, Space { shape: lines, minimum, work }, body));
    }

    fn rows(&self) {
        let (s, last) = (&self.s, self.shape.len() - 1);
        let lines = [&self.extents[..last], &[s.i64(1)]].concat();
        let block = s.block_length(self.element).min(self.longest_stretch());
        let is_short = s.at_most(self.length(), s.i64(2 * block));
        let alone =
            s.or(s.bool(s.stays_inline(self.inst)), s.or(is_short, s.at_most(s.i64(MANY_ROWS), s.product(&lines))));
        // Where there can be several rows, there are seldom so few and so long that threads must share one.
        let is_single_row = last == 0 && !s.f.in_parallel(s.f.region_of(self.inst));
        let usual = if is_single_row { Usual::Both } else { Usual::First };
        self.share(&lines, &vec![1; lines.len()], |piece| {
            s.each_row(piece, &|index| {
                s.either_version(alone, usual, || self.alone(index), || self.in_blocks(index, block));
            });
        });
    }

    /// The most elements that may be scanned without starting a new block.
    fn longest_stretch(&self) -> i64 {
        let is_single = |&field: &Value| self.s.f.scalar(field) == Scalar::F32;
        let vectors = if self.fields().iter().any(is_single) { STRETCH_F32 } else { STRETCH_F64 };
        if self.is_blocked { vectors * i64::from(self.width.full()) } else { i64::MAX }
    }

    /// One thread scans the row that `index` is in.
    fn alone(&self, index: &[Reg]) {
        let (s, length) = (&self.s, self.length());
        if !self.is_blocked {
            self.stretch(index, s.i64(0), length, &|step, scanned| self.finish(index, step, scanned));
            return;
        }
        let (before, block) = (s.accumulators(self.operator, Lanes::SCALAR), s.i64(self.longest_stretch()));
        s.step(s.i64(0), length, block, |start| {
            let end = s.min(s.add(start, block), length);
            let total = self.stretch(index, start, end, &|step, local| {
                self.finish(index, step, &self.after(&s.get_all(&before), s.is_zero(start), local, step.lanes));
            });
            s.when(s.less(end, length), || {
                let combine = |passed: &[Reg], next: &[Reg]| self.step(passed, next, Lanes::SCALAR);
                s.set_all(&before, &Tally::add_on_stack(s, s.div(start, block), &total, &combine));
                s.poll();
            });
        });
    }

    /// From what a block has scanned by itself to the true values, given the scalar total of the blocks `before`.
    fn after(&self, before: &[Reg], is_first: Reg, local: &[Reg], lanes: Lanes) -> Vec<Reg> {
        let (s, scanned) = (&self.s, self.s.vars(local));
        let before: Vec<Reg> = before.iter().map(|&field| s.spread(Val::Uniform(field), lanes)).collect();
        s.accumulate(&scanned, is_first, local, |local| self.step(&before, local, lanes));
        s.get_all(&scanned)
    }

    fn reversal(&self) -> Option<Reg> {
        (self.direction == Direction::Right).then(|| self.length())
    }

    fn in_blocks(&self, index: &[Reg], shortest: i64) {
        let s = &self.s;
        let longest = s.longest_block(self.fields()).min(self.longest_stretch()).max(shortest);
        let block = s.block_for(self.length(), shortest, longest);
        let (starts, buffer_bytes) = s.lay_out(self.fields(), longest);
        let bounds = |number: Reg| (s.mul(number, block), s.min(s.mul(s.plus(number, 1), block), self.length()));
        let step = |passed: &[Reg], next: &[Reg]| self.step(passed, next, Lanes::SCALAR);
        let groups = Groups { combine: &step };
        let prepare = |number: Reg, buffer: Reg| {
            let ((start, end), arrays) = (bounds(number), s.arrays_in(buffer, &starts));
            let total = self.stretch(index, start, end, &|step, scanned| {
                self.save(&arrays, step.place(s, start), scanned, step.lanes)
            });
            if self.is_blocked { Groups::single(s, &total) } else { total }
        };
        let finish = |number: Reg, buffer: Reg, passed: &[Reg]| {
            let before = if self.is_blocked { groups.total(s, passed) } else { passed.to_vec() };
            let ((start, end), arrays) = (bounds(number), s.arrays_in(buffer, &starts));
            let skew = |position: Reg| {
                s.skew(&self.sink, s.add(s.row_start(index, &self.extents), position), s.sub(end, start), self.width)
            };
            let hooks = Hooks { skew: self.reversal().is_none().then_some(&skew), ..Hooks::default() };
            Sweep::bare(*s, self.width.unrolled(2)).reversed(self.reversal()).run(start, end, hooks, &|step| {
                let local = self.load(&arrays, step.place(s, start), step.lanes);
                self.finish(index, step, &self.after(&before, s.is_zero(number), &local, step.lanes));
            });
        };
        let combine = |passed: &[Reg], next: &[Reg]| {
            if self.is_blocked { groups.extend(s, passed, next) } else { step(passed, next) }
        };
        let fields = s.types_of(self.fields());
        let types = if self.is_blocked { Groups::state_types(s, &fields) } else { fields };
        s.in_order(
            s.div_ceil(self.length(), block),
            Steps { types: &types, buffer_bytes, prepare: &prepare, combine: &combine, finish: &finish },
        );
    }

    /// Scans the positions from `start` to `end` of a row, hands the values to `consume`, and returns the last.
    fn stretch(&self, index: &[Reg], start: Reg, end: Reg, consume: &dyn Fn(Step, &[Reg])) -> Vec<Reg> {
        let (s, last) = (&self.s, self.shape.len() - 1);
        let sweep =
            Sweep::new(*s, self.element, last, Some(self.shape[last]), self.width).in_order().reversed(self.reversal());
        let wide = self.width.lanes(self.width.full());
        // The total so far, in every lane.
        let carry = s.accumulators(self.operator, wide);
        let first_lane = || {
            let fields = s.get_all(&carry).into_iter().zip(self.fields());
            fields.map(|(reg, &field)| s.lane(wide.wrap(reg), s.f.scalar(field), s.i64(0))).collect::<Vec<_>>()
        };
        sweep.enter(index);
        sweep.run(start, end, Hooks::default(), &|step| {
            let (lanes, is_first) =
                (step.lanes, s.and(s.bool(self.operator.identity.is_none()), s.equal(step.position, start)));
            let (local, total) = self.within_register(s.spread_all(&sweep.element(step), lanes), lanes);
            let scanned = s.vars(&local);
            if lanes.width == 1 {
                s.accumulate(&scanned, is_first, &local, |local| self.step(&first_lane(), local, lanes));
                s.set_all(
                    &carry,
                    &s.get_all(&scanned).into_iter().map(|reg| s.spread(Val::Uniform(reg), wide)).collect::<Vec<_>>(),
                );
            } else {
                s.accumulate(&carry, is_first, &total, |passed| {
                    s.set_all(&scanned, &self.step(passed, &local, lanes));
                    self.step(passed, &total, lanes)
                });
            }
            consume(step, &s.get_all(&scanned));
        });
        first_lane()
    }

    /// Sklansky's scan: in groups of doubling size, the upper half takes in the last lane of the lower. Also returns
    /// the total, in every lane.
    fn within_register(&self, fields: Vec<Reg>, lanes: Lanes) -> (Vec<Reg>, Vec<Reg>) {
        let (s, all) = (&self.s, 0..lanes.width);
        // Mask registers have no shuffles, so a `bool` stays in a vector throughout.
        let mask_bits = if lanes.width == 1 { 1 } else { (s.cpu().registers().bits / lanes.width).clamp(8, 64) };
        let with_masks = |fields: &[Reg], bits: u32| -> Vec<Reg> {
            let is_mask = |&field: &Value| s.f.scalar(field) == Scalar::Bool;
            let resize = |(&reg, field)| match is_mask(field) {
                true if bits == 1 => s.mask_to_bits(reg),
                true => s.resize(reg, bits, true),
                false => reg,
            };
            fields.iter().zip(self.fields()).map(resize).collect()
        };
        let has_masks = self.fields().iter().any(|&field| s.f.scalar(field) == Scalar::Bool);
        let inner = if has_masks && lanes.mask_bits == 1 { Lanes { mask_bits, ..lanes } } else { lanes };
        let mut fields = with_masks(&fields, inner.mask_bits);
        for half in (0..lanes.width.ilog2()).map(|level| 1 << level) {
            let source = |lane: u32| lane & !(2 * half - 1) | (half - 1);
            let passed: Vec<Reg> = fields.iter().map(|&reg| s.shuffle(reg, reg, all.clone().map(source))).collect();
            let upper = |lane: u32| if lane & half == 0 { lane } else { lane + lanes.width };
            let combined = self.step(&passed, &fields, inner);
            for (field, new) in fields.iter_mut().zip(combined) {
                *field = s.shuffle(*field, new, all.clone().map(upper));
            }
        }
        let last_lane =
            |&reg: &Reg| if lanes.width == 1 { reg } else { s.shuffle(reg, reg, all.clone().map(|_| lanes.width - 1)) };
        let total: Vec<Reg> = fields.iter().map(last_lane).collect();
        (with_masks(&fields, lanes.mask_bits), with_masks(&total, lanes.mask_bits))
    }

    fn columns(&self, axis: usize) {
        let (s, last) = (&self.s, self.shape.len() - 1);
        let (mut lines, mut minimum) = (self.extents.clone(), vec![1; self.shape.len()]);
        (lines[axis], minimum[last]) = (s.i64(1), STRIP / 8);
        self.share(&lines, &minimum, |piece| {
            let (starts, bytes) = s.lay_out(self.fields(), STRIP);
            // The strips are the running values and then, for blocks, the total before this one and a tally's levels.
            let levels = Tally::levels(s, s.div(self.extents[axis], s.i64(SUM_BLOCK)));
            let strips = if self.is_blocked { s.plus(levels, 2) } else { s.i64(1) };
            let buffer = s.scratch(s.times(strips, bytes));
            let strip = |number: Reg| s.arrays_in(s.address(s.int_type(8), buffer, s.times(number, bytes)), &starts);
            let sweep = Sweep::new(*s, self.element, last, Some(self.shape[last]), self.width.unrolled(2));
            s.each_row(piece, &|line| {
                s.in_strips(piece, STRIP, |start, end| {
                    s.count(s.i64(0), self.extents[axis], |k| {
                        let mut index = line.to_vec();
                        index[axis] = if self.direction == Direction::Left {
                            k
                        } else {
                            s.sub(s.plus(self.extents[axis], -1), k)
                        };
                        sweep.enter(&index);
                        sweep.run(start, end, Hooks::default(), &|step| {
                            let (new, place) = (s.spread_all(&sweep.element(step), step.lanes), step.place(s, start));
                            self.finish(&index, step, &self.down_column(k, &new, &strip, place, step.lanes));
                        });
                        s.poll();
                    });
                });
            });
        });
    }

    /// Takes in the `k`-th elements of the columns at `place` in the strips, and returns their scanned values.
    fn down_column(&self, k: Reg, new: &[Reg], strip: &dyn Fn(Reg) -> Vec<Reg>, place: Val, lanes: Lanes) -> Vec<Reg> {
        let (s, scanned) = (&self.s, self.s.vars(new));
        let load = |number: Reg| self.load(&strip(number), place, lanes);
        let save = |number: Reg, values: &[Reg]| self.save(&strip(number), place, values, lanes);
        let combine = |passed: &[Reg], next: &[Reg]| self.step(passed, next, lanes);
        let (running, before) = (s.i64(0), s.i64(1));
        let within = if self.is_blocked { s.rem(k, s.i64(SUM_BLOCK)) } else { k };
        s.accumulate(&scanned, s.is_zero(within), new, |new| combine(&load(running), new));
        let local = s.get_all(&scanned);
        save(running, &local);
        if self.is_blocked {
            let block = s.div(k, s.i64(SUM_BLOCK));
            s.accumulate(&scanned, s.is_zero(block), &local, |local| combine(&load(before), local));
            s.when(s.equal(within, s.i64(SUM_BLOCK - 1)), || {
                let tally = Tally {
                    load: &|level| load(s.plus(level, 2)),
                    store: &|level, values| save(s.plus(level, 2), values),
                    combine: &combine,
                };
                save(before, &tally.add(s, block, &local));
            });
        }
        s.get_all(&scanned)
    }
}
