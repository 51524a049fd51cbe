//! Folds. Threads take *chunks* of the elements, a chunk consists of *blocks*, and a block is one sweep.
//!
//! The length alone fixes the chunks and the blocks, and their totals are combined pairwise and in order. So the bits
//! of the result are the same however the work is shared.

use super::generate::Sink;
use super::jobs::{MIN_SHARED_WORK, Space};
use super::sweep::{Hooks, Step, Sweep};
use super::{Skeleton, suits_lanes};
use crate::analysis::{SUM_BLOCK, deciding_total, inst_count, is_loop};
use crate::ir::{Constant, Inst, Op, Operator, Region, Value};
use crate::llvm::{Cascade, Lanes, Reg, Val, Var};
use crate::schedule::Width;
use accel_runtime::native::services::GRAIN;
use inkwell::llvm_sys::LLVMAtomicOrdering::LLVMAtomicOrderingMonotonic;
use inkwell::llvm_sys::LLVMOpcode::LLVMLShr;
use std::cell::Cell;

/// More chunks would balance the threads better, but leave more totals for one thread to combine.
const MAX_CHUNKS: i64 = 1024;
/// A fold of up to this many registers of elements is emitted in line as one block, since it is not worth a call.
const SHORT_FOLD_REGISTERS: i64 = 16;
/// A nested fold gets a second copy of its code for short lengths only if its element has at most so many instructions.
const SMALL_ELEMENT: u64 = 60;

struct Folding<'a> {
    s: Skeleton<'a>,
    length: Value,
    element: Region,
    operator: &'a Operator,
    sink: Sink,
    /// The total that makes the remaining elements irrelevant, if there is one.
    deciding: Option<Vec<Constant>>,
}

impl Skeleton<'_> {
    pub(super) fn fold(&self, inst: Inst) {
        let f = self.f;
        let Op::Fold { length, seed, element, operator } = f.op(inst) else { unreachable!("this is a fold") };
        let sink = self.sink(inst);
        let deciding = deciding_total(f, inst);
        let folding = Folding { s: *self, length: *length, element: *element, operator, sink, deciding };
        let width = folding.width();
        let count = self.uniform(*length);
        let zero = self.i64(0);
        let total = match seed {
            Some(seed) => self.vars(&self.uniforms(seed)),
            None => self.accumulators(operator, Lanes::SCALAR),
        };
        self.when(self.less(zero, count), || {
            let of_elements = self.accumulators(operator, Lanes::SCALAR);
            let short = || {
                let is_whole_vectors = count.known().is_some_and(|count| count % i64::from(width.full()) == 0);
                let width = if is_whole_vectors { width } else { width.unrolled(1) };
                self.set_all(&of_elements, &folding.block(zero, count, width));
            };
            let long = || {
                let is_inline = self.stays_inline(inst);
                let result = if is_inline { folding.blocks(zero, count, width) } else { folding.chunks(inst, width) };
                self.set_all(&of_elements, &result);
            };
            self.either(folding.is_short(inst, count, width), short, long);
            let mut result = self.get_all(&of_elements);
            if seed.is_some() {
                result = self.combine(operator, &self.get_all(&total), &result, Lanes::SCALAR);
            }
            self.set_all(&total, &result);
        });
        self.bind_uniform(f.results(inst), &self.get_all(&total));
    }
}

impl Folding<'_> {
    /// Each unrolled step has an accumulator for each field. Together they get at most half of the registers.
    fn width(&self) -> Width {
        let s = &self.s;
        let width = if suits_lanes(s.f, self.operator) { s.width(self.element, 0) } else { Width::SCALAR };
        let fields = s.f.yields(self.operator.region).len().max(1) as u32;
        let registers_per_field = (s.cpu().registers().count / 2 / fields).max(1);
        width.unrolled(width.unroll.min(1 << registers_per_field.ilog2()))
    }

    /// Whether the fold `inst`, of `count` elements, takes the code for short lengths.
    fn is_short(&self, inst: Inst, count: Reg, width: Width) -> Reg {
        let (s, f) = (&self.s, self.s.f);
        let limit = SHORT_FOLD_REGISTERS * i64::from(width.register);
        if s.intervals.of(self.length).greatest <= limit.into() {
            return s.bool(true);
        }
        let is_worth_a_copy = f.in_parallel(f.region_of(inst))
            && inst_count(f, self.element) <= SMALL_ELEMENT
            && !f.region_contains(self.element, &is_loop);
        if is_worth_a_copy { s.at_most(count, s.i64(limit)) } else { s.bool(false) }
    }

    /// The total of all elements, from chunks that the threads share.
    fn chunks(&self, inst: Inst, width: Width) -> Vec<Reg> {
        let s = &self.s;
        let length = s.uniform(self.length);
        let types = s.types_of(s.f.yields(self.operator.region));
        let work = s.total_work(length, s.element_work(inst));
        // A fold that is too small to share is one chunk, whose total goes on the stack.
        let chunk_length = s.var(length);
        let count = s.var(s.i64(1));
        let partials = s.var(s.stack(s.int_type(64).array(types.len() as u64)));
        s.when(s.at_most(s.i64(MIN_SHARED_WORK), work), || {
            // A power of two divides among the threads as a map of the same arrays does, so each finds them in its cache.
            let grains = s.min(s.div(work, s.i64(GRAIN)), s.i64(MAX_CHUNKS));
            let wanted = next_power_of_two(s, grains);
            s.set(chunk_length, s.round_up(s.div_ceil(length, wanted), width.full().into()));
            s.set(count, s.div_ceil(length, s.get(chunk_length)));
            s.set(partials, s.scratch(s.times(s.get(count), 8 * types.len() as i64)));
        });
        let (chunk_length, count, partials) = (s.get(chunk_length), s.get(count), s.get(partials));
        let partial = |number: Reg| s.address(s.int_type(64), partials, s.times(number, types.len() as i64));
        let decision = self.deciding.is_some().then(|| s.words(&[s.i64(0)]));
        s.share(inst, Space { shape: &[count], minimum: &[1], work }, |piece| {
            s.for_range(piece.start[0], piece.end[0], |number| {
                let start = s.mul(number, chunk_length);
                let total = || self.blocks(start, s.min(s.add(start, chunk_length), length), width);
                s.store_words(partial(number), &self.unless_decided(decision, total));
            });
        });
        self.cascade().run(s, |number| (s.load_words(partial(number), &types), s.equal(s.plus(number, 1), count)))
    }

    /// The total of a chunk. Once a thread has reached the deciding total, it sets the word at `decision`, and the
    /// chunks that have not begun take that total without computing anything.
    fn unless_decided(&self, decision: Option<Reg>, chunk: impl FnOnce() -> Vec<Reg>) -> Vec<Reg> {
        let s = &self.s;
        let (Some(decision), Some(deciding)) = (decision, self.deciding.as_deref()) else { return chunk() };
        let total = s.vars(&deciding.iter().map(|&field| s.constant(field)).collect::<Vec<_>>());
        let is_open = s.is_zero(s.ordered(s.load(s.int_type(64), decision), LLVMAtomicOrderingMonotonic));
        s.when(is_open, || {
            s.set_all(&total, &chunk());
            s.when(s.is_decided(Some(deciding), &s.get_all(&total), Lanes::SCALAR), || {
                s.ordered(s.store(decision, s.i64(1)), LLVMAtomicOrderingMonotonic);
            });
        });
        s.get_all(&total)
    }

    fn cascade(&self) -> Cascade<'_> {
        Cascade { operator: self.operator, lanes: Lanes::SCALAR, has_block: None }
    }

    /// The total of the elements from `start` to `end`, of which there is at least one.
    fn blocks(&self, start: Reg, end: Reg, width: Width) -> Vec<Reg> {
        let s = &self.s;
        let size = SUM_BLOCK * i64::from(width.full());
        if self.deciding.is_some() {
            return self.until_decided(start, end, width);
        }
        if s.intervals.of(self.length).greatest <= size.into() {
            return self.block(start, end, width);
        }
        self.cascade().run(s, |number| {
            let first = s.add(start, s.times(number, size));
            let last = s.min(s.plus(first, size), end);
            (self.block(first, last, width), s.equal(last, end))
        })
    }

    /// Like [`Self::blocks`], but stops at the deciding total. The blocks double in length, so that a fold which is
    /// decided early does little work, while a long one needs few tests.
    fn until_decided(&self, start: Reg, end: Reg, width: Width) -> Vec<Reg> {
        let s = &self.s;
        let step = i64::from(width.full());
        let total = s.accumulators(self.operator, Lanes::SCALAR);
        let next = s.var(start);
        let size = s.var(s.i64(step));
        s.repeat(|| {
            let first = s.get(next);
            let last = s.min(s.add(first, s.get(size)), end);
            let own = self.block(first, last, width);
            s.set_all(&total, &s.combine(self.operator, &s.get_all(&total), &own, Lanes::SCALAR));
            s.set(next, last);
            s.set(size, s.min(s.times(s.get(size), 2), s.i64(SUM_BLOCK * step)));
            s.poll();
            let has_more = s.less(last, end);
            let is_decided = s.is_decided(self.deciding.as_deref(), &s.get_all(&total), Lanes::SCALAR);
            s.and(has_more, s.not(is_decided))
        });
        s.get_all(&total)
    }

    fn block(&self, start: Reg, end: Reg, width: Width) -> Vec<Reg> {
        let sweep = Sweep::new(self.s, self.element, 0, Some(self.length), width);
        sweep.enter(&[start]);
        if self.operator.identity.is_some() {
            self.any_order(&sweep, start, end)
        } else {
            self.in_order(&sweep.in_order(), start, end)
        }
    }

    /// Emits the element, stores what is to be stored, and returns what is to be folded.
    fn element(&self, sweep: &Sweep, step: Step) -> Vec<Val> {
        let s = &self.s;
        let fields = s.f.yields(self.operator.region).len();
        let mut yields = sweep.element(step);
        s.write_results(&self.sink, &s.f.yields(self.element)[fields..], step.index, step.lanes);
        yields.truncate(fields);
        yields
    }

    /// Folds a block with an accumulator in each lane. Each loop of the sweep has accumulators of its own width.
    fn any_order(&self, sweep: &Sweep, start: Reg, end: Reg) -> Vec<Reg> {
        let s = &self.s;
        let width = sweep.width;
        let mut widths = vec![width.full(), width.register, 1];
        widths.dedup();
        let running: Vec<Vec<Var>> =
            widths.iter().map(|&lanes| s.accumulators(self.operator, width.lanes(lanes))).collect();
        let has_edges = Cell::new(false);
        sweep.run(start, end, Hooks::default(), &|step| {
            self.element(sweep, step);
            has_edges.set(has_edges.get() || step.lanes.width == 1);
            let own = widths.iter().position(|&lanes| lanes == step.lanes.width).expect("a sweep has these widths");
            s.absorb(self.operator, &running[own], self.element, step.lanes);
        });
        let mut total = s.get_all(&running[0]);
        for (&lanes, running) in widths.iter().zip(&running).skip(1) {
            total = self.reduce_lanes(total, lanes, width);
            if lanes > 1 || has_edges.get() {
                total = s.combine(self.operator, &total, &s.get_all(running), width.lanes(lanes));
            }
        }
        total
    }

    /// Folds a block without reordering its elements. The lanes hold the totals of consecutive ranges. Each step puts
    /// the new vector after them, and combines neighbours, which leaves one vector again.
    fn in_order(&self, sweep: &Sweep, start: Reg, end: Reg) -> Vec<Reg> {
        let s = &self.s;
        let width = sweep.width;
        let total = s.accumulators(self.operator, Lanes::SCALAR);
        let wide = s.accumulators(self.operator, width.lanes(width.full()));
        let is_empty = s.var(s.bool(true));
        let wide_is_empty = s.var(s.bool(true));
        let append = |new: &[Reg]| {
            s.accumulate(&total, s.get(is_empty), new, |old| s.combine(self.operator, old, new, Lanes::SCALAR));
            s.set(is_empty, s.bool(false));
        };
        let after_main = || append(&self.reduce_lanes(s.get_all(&wide), 1, width));
        sweep.run(start, end, Hooks { after_main: Some(&after_main), ..Hooks::default() }, &|step| {
            let new = s.spread_all(&self.element(sweep, step), step.lanes);
            if step.lanes.width == 1 {
                return append(&new);
            }
            s.accumulate(&wide, s.get(wide_is_empty), &new, |old| self.combine_neighbours(old, &new, step.lanes));
            s.set(wide_is_empty, s.bool(false));
        });
        s.get_all(&total)
    }

    /// Takes `[a, b]` and `[c, d]` to `[a + b, c + d]`.
    fn combine_neighbours(&self, earlier: &[Reg], later: &[Reg], lanes: Lanes) -> Vec<Reg> {
        let s = &self.s;
        let every_other = |first: u32| {
            let mut fields = Vec::new();
            for (&earlier, &later) in earlier.iter().zip(later) {
                fields.push(s.shuffle(earlier, later, (0..lanes.width).map(|lane| 2 * lane + first)));
            }
            fields
        };
        s.combine(self.operator, &every_other(0), &every_other(1), lanes)
    }

    /// Combines pairs of lanes until `to` lanes are left.
    fn reduce_lanes(&self, mut fields: Vec<Reg>, to: u32, width: Width) -> Vec<Reg> {
        while let Some(first) = fields.first() {
            let half = first.ty().width() / 2;
            if half < to {
                break;
            }
            let left = self.half_of_lanes(&fields, half, 0);
            let right = self.half_of_lanes(&fields, half, 1);
            fields = self.s.combine(self.operator, &left, &right, width.lanes(half));
        }
        fields
    }

    /// The left (`side` 0) or right (`side` 1) operands for one round of [`Self::reduce_lanes`]. They are the low and
    /// the high lanes if the order is free, and otherwise the even and the odd ones.
    fn half_of_lanes(&self, fields: &[Reg], half: u32, side: u32) -> Vec<Reg> {
        let s = &self.s;
        let commutes = self.operator.identity.is_some();
        let source = |lane: u32| if commutes { side * half + lane } else { 2 * lane + side };
        let mut operands = Vec::new();
        for (&field, &value) in fields.iter().zip(s.f.yields(self.operator.region)) {
            operands.push(match half {
                1 => s.lane(Val::Varying(field), s.f.scalar(value), s.i64(side.into())),
                _ => s.shuffle(field, field, (0..half).map(source)),
            });
        }
        operands
    }
}

/// Rounds `number` up to a power of two. It must be at least 2.
fn next_power_of_two(s: &Skeleton, number: Reg) -> Reg {
    let top_bit = s.i64(i64::MIN);
    let leading_zeros = s.apply("ctlz", &[s.plus(number, -1), s.bool(false)]);
    s.binary(LLVMLShr, top_bit, s.plus(leading_zeros, -1))
}
