//! Folds. The length alone fixes the chunks that threads take and the blocks within them, and results combine
//! pairwise in order, so the bits are the same however the work is shared.

use super::generate::Sink;
use super::jobs::Space;
use super::sweep::{Hooks, Step, Sweep};
use super::{Skeleton, suits_lanes};
use crate::analysis::{SUM_BLOCK, deciding_total, inst_count, is_loop};
use crate::ir::{Constant, Inst, Op, Operator, Region, Value};
use crate::llvm::{Cascade, Lanes, Reg, Val, Var};
use crate::schedule::Width;
use accel_runtime::native::services::GRAIN;
use inkwell::llvm_sys::LLVMAtomicOrdering::LLVMAtomicOrderingMonotonic;
use inkwell::llvm_sys::LLVMOpcode::LLVMLShr;

const MOST_CHUNKS: i64 = 1024;
/// A nested fold of up to this many registers is not worth a call, unless its element is longer than `SMALL_ELEMENT`.
const SHORT: i64 = 16;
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
        let (sink, deciding) = (self.sink(inst), deciding_total(f, inst));
        let folding = Folding { s: *self, length: *length, element: *element, operator, sink, deciding };
        let width = if suits_lanes(f, operator) { self.width(*element, 0) } else { Width::SCALAR };
        // Each field has an accumulator in each register.
        let width = width.unrolled(width.unroll.min(
            1 << (self.cpu().registers().count / 2 / f.yields(operator.region).len().max(1) as u32).max(1).ilog2(),
        ));
        let (count, zero) = (self.uniform(*length), self.i64(0));
        let total = seed
            .as_ref()
            .map_or_else(|| self.accumulators(operator, Lanes::SCALAR), |seed| self.vars(&self.uniforms(seed)));
        self.when(self.less(zero, count), || {
            let rest = self.accumulators(operator, Lanes::SCALAR);
            let short_limit = SHORT * i64::from(width.register);
            let is_short = match self.intervals.of(*length).greatest <= short_limit.into() {
                true => self.bool(true),
                false
                    if f.in_parallel(f.region_of(inst))
                        && inst_count(f, *element) <= SMALL_ELEMENT
                        && !f.region_contains(*element, &is_loop) =>
                {
                    self.at_most(count, self.i64(short_limit))
                }
                false => self.bool(false),
            };
            let narrow = if count.known().is_some_and(|count| count % i64::from(width.full()) == 0) {
                width
            } else {
                width.unrolled(1)
            };
            let long = || {
                if self.stays_inline(inst) { folding.blocks(zero, count, width) } else { folding.chunks(inst, width) }
            };
            self.either(
                is_short,
                || self.set_all(&rest, &folding.block(zero, count, narrow)),
                || self.set_all(&rest, &long()),
            );
            let rest = self.get_all(&rest);
            self.set_all(
                &total,
                &if seed.is_some() {
                    self.combine(operator, &self.get_all(&total), &rest, Lanes::SCALAR)
                } else {
                    rest
                },
            );
        });
        self.bind_uniform(f.results(inst), &self.get_all(&total));
    }
}

impl Folding<'_> {
    fn chunks(&self, inst: Inst, width: Width) -> Vec<Reg> {
        let s = &self.s;
        let (length, types) = (s.uniform(self.length), s.types_of(s.f.yields(self.operator.region)));
        let work = s.total_work(length, s.element_work(inst));
        let (chunk, count) = (s.var(length), s.var(s.i64(1)));
        let partials = s.var(s.stack(s.int_type(64).array(types.len() as u64)));
        s.when(s.at_most(s.i64(2 * GRAIN), work), || {
            // A power of two divides among the threads as a map of the same arrays does, so each finds them in its cache.
            let grains = s.min(s.div(work, s.i64(GRAIN)), s.i64(MOST_CHUNKS));
            let wanted =
                s.binary(LLVMLShr, s.i64(i64::MIN), s.plus(s.apply("ctlz", &[s.plus(grains, -1), s.bool(false)]), -1));
            let whole = i64::from(width.full());
            s.set(chunk, s.and(s.plus(s.div_ceil(length, wanted), whole - 1), s.i64(-whole)));
            s.set(count, s.div_ceil(length, s.get(chunk)));
            s.set(partials, s.scratch(s.times(s.get(count), 8 * types.len() as i64)));
        });
        let (chunk, count, partials) = (s.get(chunk), s.get(count), s.get(partials));
        let partial = |number: Reg| s.address(s.int_type(64), partials, s.times(number, types.len() as i64));
        let decision = self.deciding.is_some().then(|| s.words(&[s.i64(0)]));
        s.share(inst, Space { shape: &[count], minimum: &[1], work }, |piece| {
            s.count(piece.start[0], piece.end[0], |number| {
                let start = s.mul(number, chunk);
                let total = || self.blocks(start, s.min(s.add(start, chunk), length), width);
                s.store_words(partial(number), &self.unless_decided(decision, total));
            });
        });
        self.cascade().run(s, |number| (s.load_words(partial(number), &types), s.equal(s.plus(number, 1), count)))
    }

    /// The total of a chunk, or the deciding one if any thread has reached that and said so in the word `decision`.
    fn unless_decided(&self, decision: Option<Reg>, chunk: impl FnOnce() -> Vec<Reg>) -> Vec<Reg> {
        let (s, Some(decision), Some(deciding)) = (&self.s, decision, self.deciding.as_deref()) else { return chunk() };
        let total = s.vars(&deciding.iter().map(|&field| s.constant(field)).collect::<Vec<_>>());
        s.when(s.is_zero(s.ordered(s.load(s.int_type(64), decision), LLVMAtomicOrderingMonotonic)), || {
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

    /// The total from `start` to `end`, which is further on.
    fn blocks(&self, start: Reg, end: Reg, width: Width) -> Vec<Reg> {
        let (s, size) = (&self.s, SUM_BLOCK * i64::from(width.full()));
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

    /// Blocks double in length, so that a total which is decided early costs little, and one that never is no more.
    fn until_decided(&self, start: Reg, end: Reg, width: Width) -> Vec<Reg> {
        let (s, step) = (&self.s, i64::from(width.full()));
        let (total, next, size) = (s.accumulators(self.operator, Lanes::SCALAR), s.var(start), s.var(s.i64(step)));
        s.repeat(|| {
            let first = s.get(next);
            let last = s.min(s.add(first, s.get(size)), end);
            let own = self.block(first, last, width);
            s.set_all(&total, &s.combine(self.operator, &s.get_all(&total), &own, Lanes::SCALAR));
            s.set(next, last);
            s.set(size, s.min(s.times(s.get(size), 2), s.i64(SUM_BLOCK * step)));
            s.poll();
            s.and(s.less(last, end), s.not(s.is_decided(self.deciding.as_deref(), &s.get_all(&total), Lanes::SCALAR)))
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
        let (s, fields) = (&self.s, self.s.f.yields(self.operator.region).len());
        let mut yields = sweep.element(step);
        s.drain(&self.sink, &s.f.yields(self.element)[fields..], step.index, step.lanes);
        yields.truncate(fields);
        yields
    }

    /// Each lane has an accumulator.
    fn any_order(&self, sweep: &Sweep, start: Reg, end: Reg) -> Vec<Reg> {
        let (s, width) = (&self.s, sweep.width);
        let mut widths = vec![width.full(), width.register, 1];
        widths.dedup();
        let running: Vec<Vec<Var>> =
            widths.iter().map(|&lanes| s.accumulators(self.operator, width.lanes(lanes))).collect();
        let has_edges = std::cell::Cell::new(false);
        sweep.run(start, end, Hooks::default(), &|step| {
            self.element(sweep, step);
            has_edges.set(has_edges.get() || step.lanes.width == 1);
            let own = widths.iter().position(|&lanes| lanes == step.lanes.width).expect("a sweep has these widths");
            s.absorb(self.operator, &running[own], self.element, step.lanes);
        });
        let mut total = s.get_all(&running[0]);
        for (&lanes, running) in widths.iter().zip(&running).skip(1) {
            total = self.narrow(total, lanes, width);
            if lanes > 1 || has_edges.get() {
                total = s.combine(self.operator, &total, &s.get_all(running), width.lanes(lanes));
            }
        }
        total
    }

    /// The lanes hold the totals of consecutive stretches. Pairing neighbours makes room for the next vector.
    fn in_order(&self, sweep: &Sweep, start: Reg, end: Reg) -> Vec<Reg> {
        let (s, width) = (&self.s, sweep.width);
        let (total, wide) =
            (s.accumulators(self.operator, Lanes::SCALAR), s.accumulators(self.operator, width.lanes(width.full())));
        let (is_empty, wide_is_empty) = (s.var(s.bool(true)), s.var(s.bool(true)));
        let append = |new: &[Reg]| {
            s.accumulate(&total, s.get(is_empty), new, |old| s.combine(self.operator, old, new, Lanes::SCALAR));
            s.set(is_empty, s.bool(false));
        };
        let after_main = || append(&self.narrow(s.get_all(&wide), 1, width));
        sweep.run(start, end, Hooks { after_main: Some(&after_main), ..Hooks::default() }, &|step| {
            let new = s.spread_all(&self.element(sweep, step), step.lanes);
            if step.lanes.width == 1 {
                return append(&new);
            }
            s.accumulate(&wide, s.get(wide_is_empty), &new, |old| {
                let every_other = |first: u32| {
                    let pick = |(&old, &new): (&Reg, &Reg)| {
                        s.shuffle(old, new, (0..step.lanes.width).map(|lane| 2 * lane + first))
                    };
                    old.iter().zip(&new).map(pick).collect::<Vec<_>>()
                };
                s.combine(self.operator, &every_other(0), &every_other(1), step.lanes)
            });
            s.set(wide_is_empty, s.bool(false));
        });
        s.get_all(&total)
    }

    /// Combines lanes until `to` are left.
    fn narrow(&self, mut fields: Vec<Reg>, to: u32, width: Width) -> Vec<Reg> {
        let (s, scalars) = (&self.s, self.s.f.yields(self.operator.region));
        while let Some(half) = fields.first().map(|field| field.ty().width() / 2).filter(|&half| half >= to) {
            let side = |side: u32| {
                let lane =
                    |lane: u32| if self.operator.identity.is_some() { side * half + lane } else { 2 * lane + side };
                let pick = |(&field, &like): (&Reg, &Value)| match half {
                    1 => s.lane(Val::Varying(field), s.f.scalar(like), s.i64(side.into())),
                    _ => s.shuffle(field, field, (0..half).map(lane)),
                };
                fields.iter().zip(scalars).map(pick).collect::<Vec<_>>()
            };
            fields = s.combine(self.operator, &side(0), &side(1), width.lanes(half));
        }
        fields
    }
}
