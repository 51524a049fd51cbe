//! The innermost loop of every skeleton: runs a region along one index, many lanes at a time.
//!
//! The main loop takes whole vectors from the interior, where no clamp or boundary test is needed. What is left of
//! the interior goes a masked register at a time, and the edges go one by one, or masked too if they may be long.

use super::{Skeleton, prefetch};
use crate::analysis::{Edge, Interior, Variation, inst_count, slice_guards};
use crate::ir::{Inst, Region, Value};
use crate::llvm::{Lanes, Reg, Val};
use crate::schedule::Width;
use inkwell::llvm_sys::LLVMOpcode::LLVMAShr;
use rustc_hash::FxHashMap;
use std::cell::RefCell;

/// A body of more instructions than this is emitted only masked, which halves its build.
const LARGE: u64 = 1500;

pub struct Sweep<'a> {
    s: Skeleton<'a>,
    pub width: Width,
    body: Option<Body>,
    /// Whether positions must come in order, in which case no step is masked.
    in_order: bool,
    /// The extent, if the index counts down from it as the position counts up.
    reversed: Option<Reg>,
}

struct Body {
    region: Region,
    index: Value,
    variation: Variation,
    /// What the index does not affect, and the rest.
    early: Vec<Inst>,
    late: Vec<Inst>,
    interior: Interior,
    /// The reads to prefetch for.
    streams: Vec<Inst>,
}

/// The loops of a sweep.
#[derive(Clone, Copy)]
enum Stage {
    /// Whole vectors.
    Main,
    /// A masked register at a time, for a long edge or in place of all the other loops.
    Masked,
    /// A masked register at a time, for what the main loop leaves.
    Tail,
    /// One by one, likewise.
    Edge,
}

/// One trip of a sweep.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    /// Of the first lane.
    pub position: Reg,
    pub index: Val,
    pub lanes: Lanes<'a>,
}

impl Step<'_> {
    /// The lanes' positions, counted from `start`.
    pub fn place(&self, s: &Skeleton, start: Reg) -> Val {
        let base = s.sub(self.position, start);
        if self.lanes.width == 1 { Val::Uniform(base) } else { Val::Linear { base, stride: 1 } }
    }
}

/// What a sweep may do besides its steps.
#[derive(Default)]
pub struct Hooks<'a> {
    /// Given where the main loop could start, how many positions it had better skip.
    pub skew: Option<&'a dyn Fn(Reg) -> Reg>,
    /// Runs after the main loop, if that took any step.
    pub after_main: Option<&'a dyn Fn()>,
}

impl<'a> Sweep<'a> {
    /// Along that parameter of `region`. Unless the parameter is known to run up to `extent`, there is no interior.
    pub fn new(s: Skeleton<'a>, region: Region, axis: usize, extent: Option<Value>, width: Width) -> Self {
        let (f, index) = (s.f, s.f.parameters(region)[axis]);
        let (early, late) = Variation::of(f, region, index, false).split(f, region);
        let interior = extent.filter(|_| width.full() > 1).map(|extent| {
            Interior::with_guards(f, s.intervals, region, index, extent, &early, slice_guards(f, region))
        });
        let variation = Variation::of(f, region, index, true);
        let streams = prefetch::streams(f, region, &variation, &late);
        Sweep {
            body: Some(Body { region, index, variation, early, late, interior: interior.unwrap_or_default(), streams }),
            ..Sweep::bare(s, width)
        }
    }

    /// A sweep that knows nothing of what its steps do.
    pub fn bare(s: Skeleton<'a>, width: Width) -> Self {
        Sweep { s, width, body: None, in_order: false, reversed: None }
    }

    pub fn in_order(self) -> Self {
        Sweep { in_order: true, ..self }
    }

    pub fn reversed(self, extent: Option<Reg>) -> Self {
        Sweep { reversed: extent, ..self }
    }

    /// Sets the region's other parameters, and emits what only they affect. At least one step must follow.
    pub fn enter(&self, index: &[Reg]) {
        if let Some(body) = &self.body {
            self.s.bind_uniform(self.s.f.parameters(body.region), index);
            self.s.insts(&body.early, Lanes::SCALAR);
        }
    }

    /// Emits the region for `step`, and returns what it yields.
    pub fn element(&self, step: Step) -> Vec<Val> {
        self.element_with(step, &|_| false)
    }

    /// The same, but `replaces` may emit other code for an instruction, and then returns true.
    pub fn element_with(&self, step: Step, replaces: &dyn Fn(Inst) -> bool) -> Vec<Val> {
        self.statements(step, replaces);
        self.s.values(self.s.f.yields(self.body.as_ref().expect("the sweep has a region").region))
    }

    /// The same without the yields, so that `replaces` may leave instructions out.
    pub fn statements(&self, step: Step, replaces: &dyn Fn(Inst) -> bool) {
        let body = self.body.as_ref().expect("the sweep has a region");
        self.s.poll_before(body.region);
        self.s.bind(body.index, step.index);
        self.s.statements(&body.late, |&inst| {
            if !replaces(inst) {
                self.s.inst(inst, step.lanes);
                if body.streams.contains(&inst) {
                    self.s.prefetch(inst, step.lanes);
                }
            }
        });
    }

    /// Runs `visit` on the positions from `start` to `end`.
    pub fn run(&self, start: Reg, end: Reg, hooks: Hooks, visit: &dyn Fn(Step)) {
        let (s, full) = (&self.s, i64::from(self.width.full()));
        if full == 1 {
            return self.steps(start, end, Stage::Main, visit);
        }
        let none = Interior::default();
        let interior = self.body.as_ref().map_or(&none, |body| &body.interior);
        let has_edges = !interior.edges.is_empty();
        if !has_edges && !self.in_order && self.body.as_ref().is_some_and(|body| inst_count(s.f, body.region) > LARGE) {
            return self.steps(start, end, Stage::Masked, visit);
        }
        let (low, high) = self.interior_within(start, end);
        let first = hooks.skew.map_or(low, |skew| s.min(s.add(low, skew(low)), high));
        let last = s.add(first, s.and(s.sub(high, first), s.i64(-full)));
        let main = || {
            s.when(s.less(first, last), || {
                s.assuming(&interior.assumptions, || self.steps(first, last, Stage::Main, visit));
                hooks.after_main.inspect(|after| after());
            })
        };
        let rest = |[outer_start, outer_end, inner_start, inner_end]: [Reg; 4]| match self.in_order {
            true => self.steps(s.min(outer_start, inner_start), s.max(outer_end, inner_end), Stage::Edge, visit),
            false => {
                let edge = if interior.has_long_edge { Stage::Masked } else { Stage::Edge };
                s.when(s.bool(has_edges), || self.steps(outer_start, outer_end, edge, visit));
                s.assuming(&interior.assumptions, || self.steps(inner_start, inner_end, Stage::Tail, visit));
            }
        };
        let (before, after) = ([start, low, low, first], [high, end, last, high]);
        if !has_edges && hooks.skew.is_none() {
            main();
            return rest(after);
        }
        // One copy of the slow code serves both ends.
        let is_before = s.var(s.less(start, last));
        s.repeat_briefly(|| {
            let at_start = s.get(is_before);
            rest(std::array::from_fn(|k| s.select(at_start, before[k], after[k])));
            s.when(at_start, main);
            s.set(is_before, s.bool(false));
            at_start
        });
    }

    fn steps(&self, start: Reg, end: Reg, stage: Stage, visit: &dyn Fn(Step)) {
        let (width, masked) = match stage {
            Stage::Main => (self.width.full(), false),
            Stage::Masked | Stage::Tail => (self.width.register, true),
            Stage::Edge => (1, false),
        };
        let (s, stride) = (&self.s, self.s.i64(width.into()));
        let body = |position| {
            let mut lanes =
                Lanes { variation: self.body.as_ref().map(|body| &body.variation), ..self.width.lanes(width) };
            lanes.mask = masked.then(|| s.first_lanes(s.min(s.sub(end, position), stride), lanes));
            let (base, stride) =
                self.reversed.map_or((position, 1), |extent| (s.sub(s.plus(extent, -1), position), -1));
            visit(Step {
                position,
                index: if width == 1 { Val::Uniform(base) } else { Val::Linear { base, stride } },
                lanes,
            });
        };
        match stage {
            Stage::Main | Stage::Masked => s.step(start, end, stride, body),
            // Strength reduction takes long, and gains nothing in a loop that hardly runs. It cannot see past `freeze`.
            Stage::Tail | Stage::Edge if self.has_single_row() => {
                s.step_briefly(start, end, |position| s.freeze(s.add(position, stride)), body)
            }
            Stage::Tail | Stage::Edge => s.step_briefly(start, end, |position| s.add(position, stride), body),
        }
    }

    /// Whether this is the only axis of a kernel. If it is not, rows may be short, and most of the time be in their ends.
    fn has_single_row(&self) -> bool {
        let (f, Some(body)) = (self.s.f, &self.body) else { return false };
        let is_nested = f.parent(body.region).is_some_and(|outer| f.in_parallel(outer));
        f.parameters(body.region).len() == 1 && !is_nested
    }

    /// The positions from `start` to `end` that are in the interior.
    fn interior_within(&self, start: Reg, end: Reg) -> (Reg, Reg) {
        let (s, Some(body)) = (&self.s, &self.body) else { return (start, end) };
        let is_ready = |value: Value| {
            !s.f.defined_in(value, body.region) || s.f.producer(value).is_none_or(|inst| body.early.contains(&inst))
        };
        let done = RefCell::new(FxHashMap::default());
        let atom = |atom| s.recompute(atom, &|value| is_ready(value).then(|| s.uniform(value)), &mut done.borrow_mut());
        s.within_edges(&body.interior.edges, [start, end], self.reversed, &atom).into()
    }
}

impl Skeleton<'_> {
    /// The part of a range of positions that is inside all `edges`. `reversed` is as for a sweep.
    pub(super) fn within_edges(
        &self,
        edges: &[Edge],
        [start, end]: [Reg; 2],
        reversed: Option<Reg>,
        atom: &dyn Fn(Value) -> Reg,
    ) -> [Reg; 2] {
        if edges.is_empty() {
            return [start, end];
        }
        let (mut low, mut high) = (start, end);
        for edge in edges {
            let mut room = self.i64(edge.room.constant as i64);
            for &(value, factor) in &edge.room.terms {
                let wide = self.resize(atom(value), 64, self.f.scalar(value).is_signed());
                room = self.add(room, self.times(wide, factor as i64));
            }
            // The first index that is inside, or the first that no longer is.
            let steps = self.binary(LLVMAShr, room, self.i64(edge.slope.unsigned_abs().ilog2().into()));
            let limit = if edge.slope > 0 { self.sub(self.i64(0), steps) } else { self.plus(steps, 1) };
            let limit = reversed.map_or(limit, |extent| self.sub(extent, limit));
            if (edge.slope > 0) == reversed.is_none() {
                low = self.max(low, limit)
            } else {
                high = self.min(high, limit)
            }
        }
        [self.min(low, end), self.max(high, self.min(low, end))]
    }
}
