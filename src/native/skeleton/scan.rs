//! Scans.
//!
//! | The scanned axis | How it runs |
//! |---|---|
//! | The last, in short or many rows | A thread takes whole rows, and scans each vector within its register. |
//! | The last, in a few long rows | A row is an ordered job of blocks, which each pass through the cache once. |
//! | An outer one | Each lane has a column. |
//!
//! If the operator rounds, all three go in blocks. Each block is scanned by itself, and then combined with the total of
//! those before it.

use super::generate::Sink;
use super::jobs::{Piece, Space, Steps};
use super::sweep::{Hooks, Step, Sweep};
use super::versions::Usual;
use super::{Skeleton, suits_lanes};
use crate::analysis::SUM_BLOCK;
use crate::ir::{Direction, Inst, Op, Operator, Region, Scalar, Value};
use crate::llvm::{Groups, Lanes, Reg, Tally, Val};
use crate::schedule::{Width, fits_lanes};

/// With this many rows, threads need not share one.
const MANY_ROWS: i64 = 64;
/// The number of columns whose running values are kept at a time.
const STRIP: i64 = 2048;
/// The threads may divide a strip into this many pieces. More would use more threads, but read shorter rows.
const PIECES_PER_STRIP: i64 = 8;
/// The most vectors in one block of a row, if the operator rounds to that type. Longer blocks are less accurate.
const BLOCK_VECTORS_F32: i64 = 512;
const BLOCK_VECTORS_F64: i64 = 4096;

// A scan of columns keeps several strips of values in its buffer. These are their numbers.
/// The running values within the current block.
const RUNNING_STRIP: i64 = 0;
/// The total of the earlier blocks.
const EARLIER_STRIP: i64 = 1;
/// The first level of the [`Tally`] of the blocks. The other levels follow it.
const FIRST_TALLY_STRIP: i64 = 2;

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
    /// Whether the operator rounds, and the axis may be long enough for that to matter.
    is_blocked: bool,
}

impl Skeleton<'_> {
    pub(super) fn scan(&self, inst: Inst) {
        let f = self.f;
        let Op::Scan { ref shape, axis, direction, element, ref operator, finish } = *f.op(inst) else {
            unreachable!("this is a scan")
        };
        let last = shape.len() - 1;
        // A scan along rows only uses lanes if its operator is plain arithmetic.
        let allows_lanes = axis < last || f.insts(operator.region).iter().all(|&inst| f.op(inst).is_arithmetic());
        let width = if allows_lanes && suits_lanes(f, operator) && fits_lanes(f, finish) {
            self.width(element, last).unrolled(1)
        } else {
            Width::SCALAR
        };
        let extents = self.uniforms(shape);
        let sink = self.sink(inst);
        let is_blocked = self.needs_blocks(operator, shape[axis]);
        let scanning =
            Scanning { s: *self, inst, shape, extents, direction, element, operator, finish, sink, width, is_blocked };
        if axis == last { scanning.rows() } else { scanning.columns(axis) }
    }
}

impl Scanning<'_> {
    fn fields(&self) -> &[Value] {
        self.s.f.yields(self.element)
    }

    fn length(&self) -> Reg {
        self.extents[self.extents.len() - 1]
    }

    fn for_range_by(&self, passed: &[Reg], next: &[Reg], lanes: Lanes) -> Vec<Reg> {
        self.s.scan_step(self.operator, self.direction, passed, next, lanes)
    }

    fn load(&self, arrays: &[Reg], place: Val, lanes: Lanes) -> Vec<Reg> {
        let s = &self.s;
        let mut values = Vec::new();
        for (&field, &array) in self.fields().iter().zip(arrays) {
            values.push(s.spread(s.read(s.f.scalar(field), Val::Uniform(array), place, lanes), lanes));
        }
        values
    }

    fn save(&self, arrays: &[Reg], place: Val, values: &[Reg], lanes: Lanes) {
        for ((&field, &array), &value) in self.fields().iter().zip(arrays).zip(values) {
            self.s.write(self.s.f.scalar(field), Val::Uniform(array), place, lanes.wrap(value), lanes);
        }
    }

    /// Makes the results' elements for `step`, in the row that `index` is in.
    fn finish(&self, index: &[Reg], step: Step, scanned: &[Reg]) {
        let s = &self.s;
        let lanes = Lanes { variation: None, ..step.lanes };
        let mut arguments: Vec<Val> = index[..index.len() - 1].iter().copied().map(Val::Uniform).collect();
        arguments.push(step.index);
        arguments.extend(scanned.iter().map(|&reg| lanes.wrap(reg)));
        s.region(self.finish, &arguments, lanes);
        let offset = s.shifted(step.index, s.row_start(index, &self.extents), lanes);
        s.write_results(&self.sink, s.f.yields(self.finish), offset, lanes);
    }

    /// Divides `lines` among the threads. That is the scan's shape, with an extent of 1 on the scanned axis.
    fn share(&self, lines: &[Reg], minimum: &[i64], body: impl FnOnce(&Piece)) {
        let s = &self.s;
        let size = s.product(&self.extents);
        let work = s.total_work(size, s.element_work(self.inst));
        s.when(s.non_zero(size), || s.share(self.inst, Space { shape: lines, minimum, work }, body));
    }

    fn rows(&self) {
        let s = &self.s;
        let last = self.shape.len() - 1;
        let lines = [&self.extents[..last], &[s.i64(1)]].concat();
        let block = s.shortest_block(self.element).min(self.max_block_length());
        let is_short = s.at_most(self.length(), s.i64(2 * block));
        let is_inline = s.bool(s.stays_inline(self.inst));
        let has_many_rows = s.at_most(s.i64(MANY_ROWS), s.product(&lines));
        let one_thread_per_row = s.or(is_inline, s.or(is_short, has_many_rows));
        // Where there can be several rows, there are seldom so few and so long that threads must share one.
        let is_single_row = last == 0 && !s.f.in_parallel(s.f.region_of(self.inst));
        let usual = if is_single_row { Usual::Both } else { Usual::First };
        self.share(&lines, &vec![1; lines.len()], |piece| {
            s.each_row(piece, &|index| {
                let alone = || self.row_on_one_thread(index);
                let together = || self.row_on_many_threads(index, block);
                s.either_version(one_thread_per_row, usual, alone, together);
            });
        });
    }

    /// The most elements that may be scanned without starting a new block.
    fn max_block_length(&self) -> i64 {
        let is_f32 = |&field: &Value| self.s.f.scalar(field) == Scalar::F32;
        let vectors = if self.fields().iter().any(is_f32) { BLOCK_VECTORS_F32 } else { BLOCK_VECTORS_F64 };
        if self.is_blocked { vectors * i64::from(self.width.full()) } else { i64::MAX }
    }

    /// Scans the row that `index` is in.
    fn row_on_one_thread(&self, index: &[Reg]) {
        let s = &self.s;
        let length = self.length();
        if !self.is_blocked {
            self.scan_range(index, s.i64(0), length, &|step, scanned| self.finish(index, step, scanned));
            return;
        }
        let before = s.accumulators(self.operator, Lanes::SCALAR);
        let block = s.i64(self.max_block_length());
        s.for_range_by(s.i64(0), length, block, |start| {
            let end = s.min(s.add(start, block), length);
            let total = self.scan_range(index, start, end, &|step, local| {
                let scanned = self.with_earlier_blocks(&s.get_all(&before), s.is_zero(start), local, step.lanes);
                self.finish(index, step, &scanned);
            });
            s.when(s.less(end, length), || {
                let combine = |passed: &[Reg], next: &[Reg]| self.for_range_by(passed, next, Lanes::SCALAR);
                s.set_all(&before, &Tally::add_on_stack(s, s.div(start, block), &total, &combine));
                s.poll();
            });
        });
    }

    /// Combines the `local` values, which a block has scanned alone, with the scalar total of the blocks `before` it.
    fn with_earlier_blocks(&self, before: &[Reg], is_first: Reg, local: &[Reg], lanes: Lanes) -> Vec<Reg> {
        let s = &self.s;
        let scanned = s.vars(local);
        let before: Vec<Reg> = before.iter().map(|&field| s.spread(Val::Uniform(field), lanes)).collect();
        s.accumulate(&scanned, is_first, local, |local| self.for_range_by(&before, local, lanes));
        s.get_all(&scanned)
    }

    /// The argument for [`Sweep::reversed`].
    fn reversal(&self) -> Option<Reg> {
        (self.direction == Direction::Right).then(|| self.length())
    }

    /// Scans the row that `index` is in as an ordered job, whose blocks have at least `shortest` elements.
    fn row_on_many_threads(&self, index: &[Reg], shortest: i64) {
        let s = &self.s;
        let longest = s.longest_block(self.fields()).min(self.max_block_length()).max(shortest);
        let block = s.block_for(self.length(), shortest, longest);
        let layout = s.lay_out(self.fields(), longest);
        let bounds = |number: Reg| (s.mul(number, block), s.min(s.mul(s.plus(number, 1), block), self.length()));
        let step = |passed: &[Reg], next: &[Reg]| self.for_range_by(passed, next, Lanes::SCALAR);
        let groups = Groups { combine: &step };
        let prepare = |number: Reg, buffer: Reg| {
            let (start, end) = bounds(number);
            let arrays = layout.arrays_in(s, buffer);
            let total = self.scan_range(index, start, end, &|step, scanned| {
                self.save(&arrays, step.place(s, start), scanned, step.lanes)
            });
            if self.is_blocked { Groups::single(s, &total) } else { total }
        };
        let finish = |number: Reg, buffer: Reg, passed: &[Reg]| {
            let before = if self.is_blocked { groups.total(s, passed) } else { passed.to_vec() };
            let (start, end) = bounds(number);
            let arrays = layout.arrays_in(s, buffer);
            let peel = |position: Reg| {
                let offset = s.add(s.row_start(index, &self.extents), position);
                s.alignment_peel(&self.sink, offset, s.sub(end, start), self.width)
            };
            let hooks = Hooks { peel: self.reversal().is_none().then_some(&peel), ..Hooks::default() };
            Sweep::bare(*s, self.width.unrolled(2)).reversed(self.reversal()).run(start, end, hooks, &|step| {
                let local = self.load(&arrays, step.place(s, start), step.lanes);
                self.finish(index, step, &self.with_earlier_blocks(&before, s.is_zero(number), &local, step.lanes));
            });
        };
        let combine = |passed: &[Reg], next: &[Reg]| {
            if self.is_blocked { groups.extend(s, passed, next) } else { step(passed, next) }
        };
        let fields = s.types_of(self.fields());
        let types = if self.is_blocked { Groups::state_types(s, &fields) } else { fields };
        let steps =
            Steps { types: &types, buffer_bytes: layout.bytes, prepare: &prepare, combine: &combine, finish: &finish };
        s.in_order(s.div_ceil(self.length(), block), steps);
    }

    /// Scans the positions from `start` to `end` of a row, hands the values to `consume`, and returns the last.
    fn scan_range(&self, index: &[Reg], start: Reg, end: Reg, consume: &dyn Fn(Step, &[Reg])) -> Vec<Reg> {
        let s = &self.s;
        let last = self.shape.len() - 1;
        let sweep =
            Sweep::new(*s, self.element, last, Some(self.shape[last]), self.width).in_order().reversed(self.reversal());
        let wide = self.width.lanes(self.width.full());
        // The total so far, in every lane.
        let carry = s.accumulators(self.operator, wide);
        let scalar_carry = || {
            let fields = s.get_all(&carry).into_iter().zip(self.fields());
            fields.map(|(reg, &field)| s.lane(wide.wrap(reg), s.f.scalar(field), s.i64(0))).collect::<Vec<_>>()
        };
        sweep.enter(index);
        sweep.run(start, end, Hooks::default(), &|step| {
            let lanes = step.lanes;
            // Without an identity, the carry holds nothing before the first step.
            let is_first = s.and(s.bool(self.operator.identity.is_none()), s.equal(step.position, start));
            let (local, total) = self.within_register(s.spread_all(&sweep.element(step), lanes), lanes);
            let scanned = s.vars(&local);
            if lanes.width == 1 {
                s.accumulate(&scanned, is_first, &local, |local| self.for_range_by(&scalar_carry(), local, lanes));
                let scalars: Vec<Val> = s.get_all(&scanned).into_iter().map(Val::Uniform).collect();
                s.set_all(&carry, &s.spread_all(&scalars, wide));
            } else {
                s.accumulate(&carry, is_first, &total, |passed| {
                    s.set_all(&scanned, &self.for_range_by(passed, &local, lanes));
                    self.for_range_by(passed, &total, lanes)
                });
            }
            consume(step, &s.get_all(&scanned));
        });
        scalar_carry()
    }

    /// Sklansky's scan: in groups of doubling size, the upper half takes in the last lane of the lower. Also returns
    /// the total, in every lane.
    fn within_register(&self, fields: Vec<Reg>, lanes: Lanes) -> (Vec<Reg>, Vec<Reg>) {
        let s = &self.s;
        let all = 0..lanes.width;
        // Mask registers have no shuffles, so a `bool` stays in a vector throughout.
        let mask_bits = if lanes.width == 1 { 1 } else { (s.cpu().registers().bits / lanes.width).clamp(8, 64) };
        let has_masks = self.fields().iter().any(|&field| s.f.scalar(field) == Scalar::Bool);
        let inner = if has_masks && lanes.mask_bits == 1 { Lanes { mask_bits, ..lanes } } else { lanes };
        let mut fields = self.resize_masks(&fields, inner.mask_bits);
        for level in 0..lanes.width.ilog2() {
            let half = 1u32 << level;
            let last_of_lower_half = |lane: u32| (lane & !(2 * half - 1)) | (half - 1);
            let passed: Vec<Reg> =
                fields.iter().map(|&reg| s.shuffle(reg, reg, all.clone().map(last_of_lower_half))).collect();
            let combined = self.for_range_by(&passed, &fields, inner);
            let new_in_upper_half = |lane: u32| if lane & half == 0 { lane } else { lane + lanes.width };
            for (field, new) in fields.iter_mut().zip(combined) {
                *field = s.shuffle(*field, new, all.clone().map(new_in_upper_half));
            }
        }
        let last_lane =
            |&reg: &Reg| if lanes.width == 1 { reg } else { s.shuffle(reg, reg, all.clone().map(|_| lanes.width - 1)) };
        let total: Vec<Reg> = fields.iter().map(last_lane).collect();
        (self.resize_masks(&fields, lanes.mask_bits), self.resize_masks(&total, lanes.mask_bits))
    }

    /// `values`, with lanes of that many `bits` in each field that is a `bool`.
    fn resize_masks(&self, values: &[Reg], bits: u32) -> Vec<Reg> {
        let s = &self.s;
        let resize = |(&reg, &field): (&Reg, &Value)| match s.f.scalar(field) {
            Scalar::Bool if bits == 1 => s.mask_to_bits(reg),
            Scalar::Bool => s.resize_signed(reg, bits),
            _ => reg,
        };
        values.iter().zip(self.fields()).map(resize).collect()
    }

    fn columns(&self, axis: usize) {
        let s = &self.s;
        let last = self.shape.len() - 1;
        let mut lines = self.extents.clone();
        lines[axis] = s.i64(1);
        let mut minimum = vec![1; self.shape.len()];
        minimum[last] = STRIP / PIECES_PER_STRIP;
        self.share(&lines, &minimum, |piece| {
            let layout = s.lay_out(self.fields(), STRIP);
            let levels = Tally::levels(s, s.div(self.extents[axis], s.i64(SUM_BLOCK)));
            let strips = if self.is_blocked { s.plus(levels, FIRST_TALLY_STRIP) } else { s.i64(1) };
            let buffer = s.scratch(s.times(strips, layout.bytes));
            let strip = |number: Reg| layout.arrays_in(s, s.byte_address(buffer, s.times(number, layout.bytes)));
            let sweep = Sweep::new(*s, self.element, last, Some(self.shape[last]), self.width.unrolled(2));
            s.each_row(piece, &|line| {
                s.in_strips(piece, STRIP, |start, end| {
                    s.for_range(s.i64(0), self.extents[axis], |k| {
                        let mut index = line.to_vec();
                        index[axis] = match self.direction {
                            Direction::Left => k,
                            Direction::Right => s.sub(s.plus(self.extents[axis], -1), k),
                        };
                        sweep.enter(&index);
                        sweep.run(start, end, Hooks::default(), &|step| {
                            let new = s.spread_all(&sweep.element(step), step.lanes);
                            let place = step.place(s, start);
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
        let s = &self.s;
        let scanned = s.vars(new);
        let load = |number: Reg| self.load(&strip(number), place, lanes);
        let save = |number: Reg, values: &[Reg]| self.save(&strip(number), place, values, lanes);
        let combine = |passed: &[Reg], next: &[Reg]| self.for_range_by(passed, next, lanes);
        let (running, before) = (s.i64(RUNNING_STRIP), s.i64(EARLIER_STRIP));
        let within = if self.is_blocked { s.rem(k, s.i64(SUM_BLOCK)) } else { k };
        s.accumulate(&scanned, s.is_zero(within), new, |new| combine(&load(running), new));
        let local = s.get_all(&scanned);
        save(running, &local);
        if self.is_blocked {
            let block = s.div(k, s.i64(SUM_BLOCK));
            s.accumulate(&scanned, s.is_zero(block), &local, |local| combine(&load(before), local));
            s.when(s.equal(within, s.i64(SUM_BLOCK - 1)), || {
                let tally = Tally {
                    load: &|level| load(s.plus(level, FIRST_TALLY_STRIP)),
                    store: &|level, values| save(s.plus(level, FIRST_TALLY_STRIP), values),
                    combine: &combine,
                };
                save(before, &tally.add(s, block, &local));
            });
        }
        s.get_all(&scanned)
    }
}
