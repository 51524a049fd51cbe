//! The innermost loop of every skeleton: runs a region along one index, many lanes at a time.
//!
//! The main loop takes whole vectors from the interior, where no clamp or boundary test is needed. What is left of
//! the interior goes a masked register at a time, and the edges go one by one, or masked too if they may be long.
//!
//! ```text
//! start        low         first                  last       high        end
//!   |   edge    |   tail    |      main loop       |   tail   |   edge    |
//!               |<---------------- the interior ------------->|
//! ```
//!
//! `first` is after `low` only if the caller peels some positions, to align the main loop's stores.

use super::{Bounds, Skeleton, prefetch};
use crate::analysis::{Edge, Interior, Variation, inst_count, slice_guards};
use crate::ir::{Inst, Region, Value};
use crate::llvm::{Lanes, Reg, Val};
use crate::schedule::Width;
use inkwell::llvm_sys::LLVMOpcode::LLVMAShr;
use rustc_hash::FxHashMap;
use std::cell::RefCell;

/// A body of more instructions than this is emitted only once, masked, which halves its compile time.
const LARGE_BODY: u64 = 1500;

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
    /// The instructions that do not depend on the index. They are emitted once, ahead of the loops.
    invariant_insts: Vec<Inst>,
    dependent_insts: Vec<Inst>,
    interior: Interior,
    prefetched_reads: Vec<Inst>,
}

/// The loops of a sweep.
#[derive(Clone, Copy)]
enum Stage {
    /// Whole vectors.
    Main,
    /// A masked register at a time, for a long edge or in place of all the other loops.
    Masked,
    /// A masked register at a time, for the part of the interior that the main loop leaves.
    Tail,
    /// One element at a time, for a short edge, or for all that the main loop leaves if the order matters.
    Edge,
}

/// The positions on one side of the main loop.
#[derive(Clone, Copy)]
struct Remainder {
    edge: Bounds,
    tail: Bounds,
}

/// One trip of a sweep.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    /// The position of the first lane. It differs from the index only in a reversed sweep.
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
    /// Gets the first position of the interior, and returns how many positions to peel off ahead of the main loop.
    pub peel: Option<&'a dyn Fn(Reg) -> Reg>,
    /// Runs after the main loop, if that took any step.
    pub after_main: Option<&'a dyn Fn()>,
}

impl<'a> Sweep<'a> {
    /// A sweep along the parameter `axis` of `region`. It finds an interior only if that parameter's `extent` is given.
    pub fn new(s: Skeleton<'a>, region: Region, axis: usize, extent: Option<Value>, width: Width) -> Self {
        let f = s.f;
        let index = f.parameters(region)[axis];
        let (invariant_insts, dependent_insts) = Variation::of(f, region, index).split(f, region);
        let interior = match extent {
            Some(extent) if width.full() > 1 => {
                Interior::with_guards(f, s.intervals, region, index, extent, &invariant_insts, slice_guards(f, region))
            }
            _ => Interior::default(),
        };
        let variation = Variation::across_lanes(f, region, index);
        let prefetched_reads = prefetch::streams(f, region, &variation, &dependent_insts);
        let body = Body { region, index, variation, invariant_insts, dependent_insts, interior, prefetched_reads };
        Sweep { body: Some(body), ..Sweep::bare(s, width) }
    }

    /// A sweep without a region, whose caller emits all that its steps do.
    pub fn bare(s: Skeleton<'a>, width: Width) -> Self {
        Sweep { s, width, body: None, in_order: false, reversed: None }
    }

    pub fn in_order(self) -> Self {
        Sweep { in_order: true, ..self }
    }

    pub fn reversed(self, extent: Option<Reg>) -> Self {
        Sweep { reversed: extent, ..self }
    }

    /// Binds the region's parameters, and emits its invariant instructions. At least one step must follow.
    pub fn enter(&self, index: &[Reg]) {
        if let Some(body) = &self.body {
            self.s.bind_uniform(self.s.f.parameters(body.region), index);
            self.s.insts(&body.invariant_insts, Lanes::SCALAR);
        }
    }

    /// Emits the region for `step`, and returns what it yields.
    pub fn element(&self, step: Step) -> Vec<Val> {
        self.element_with(step, &|_| false)
    }

    /// Like [`Self::element`], but `replaces` may emit other code for an instruction, and then returns true.
    pub fn element_with(&self, step: Step, replaces: &dyn Fn(Inst) -> bool) -> Vec<Val> {
        self.statements(step, replaces);
        self.s.values(self.s.f.yields(self.body.as_ref().expect("the sweep has a region").region))
    }

    /// Like [`Self::element_with`], but does not read the yields, so `replaces` may leave instructions out.
    pub fn statements(&self, step: Step, replaces: &dyn Fn(Inst) -> bool) {
        let body = self.body.as_ref().expect("the sweep has a region");
        self.s.poll_before(body.region);
        self.s.bind(body.index, step.index);
        self.s.statements(&body.dependent_insts, |&inst| {
            if !replaces(inst) {
                self.s.inst(inst, step.lanes);
                if body.prefetched_reads.contains(&inst) {
                    self.s.prefetch(inst, step.lanes);
                }
            }
        });
    }

    /// Runs `visit` on the positions from `start` to `end`.
    pub fn run(&self, start: Reg, end: Reg, hooks: Hooks, visit: &dyn Fn(Step)) {
        let s = &self.s;
        let full = i64::from(self.width.full());
        let whole = Bounds { start, end };
        if full == 1 {
            return self.steps(whole, Stage::Main, visit);
        }
        let no_interior = Interior::default();
        let interior = self.body.as_ref().map_or(&no_interior, |body| &body.interior);
        let has_edges = !interior.edges.is_empty();
        if !has_edges && !self.in_order && self.has_large_body() {
            return self.steps(whole, Stage::Masked, visit);
        }
        let Bounds { start: low, end: high } = self.interior_within(whole);
        let first = match hooks.peel {
            Some(peel) => s.min(s.add(low, peel(low)), high),
            None => low,
        };
        let last = s.add(first, s.round_down(s.sub(high, first), full));
        let main = || {
            s.when(s.less(first, last), || {
                s.assuming(&interior.assumptions, || {
                    self.steps(Bounds { start: first, end: last }, Stage::Main, visit)
                });
                if let Some(after_main) = hooks.after_main {
                    after_main();
                }
            })
        };
        let before = Remainder { edge: Bounds { start, end: low }, tail: Bounds { start: low, end: first } };
        let after = Remainder { edge: Bounds { start: high, end }, tail: Bounds { start: last, end: high } };
        if !has_edges && hooks.peel.is_none() {
            main();
            return self.remainder(after, interior, visit);
        }
        // This loop has up to two trips, so that one copy of the slow code serves both sides of the main loop.
        let is_first_trip = s.var(s.less(start, last));
        s.repeat_briefly(|| {
            let is_before = s.get(is_first_trip);
            let pick = |before: Bounds, after: Bounds| Bounds {
                start: s.select(is_before, before.start, after.start),
                end: s.select(is_before, before.end, after.end),
            };
            let remainder = Remainder { edge: pick(before.edge, after.edge), tail: pick(before.tail, after.tail) };
            self.remainder(remainder, interior, visit);
            s.when(is_before, main);
            s.set(is_first_trip, s.bool(false));
            is_before
        });
    }

    fn remainder(&self, Remainder { edge, tail }: Remainder, interior: &Interior, visit: &dyn Fn(Step)) {
        let s = &self.s;
        if self.in_order {
            let both = Bounds { start: s.min(edge.start, tail.start), end: s.max(edge.end, tail.end) };
            return self.steps(both, Stage::Edge, visit);
        }
        let edge_stage = if interior.has_long_edge { Stage::Masked } else { Stage::Edge };
        s.when(s.bool(!interior.edges.is_empty()), || self.steps(edge, edge_stage, visit));
        s.assuming(&interior.assumptions, || self.steps(tail, Stage::Tail, visit));
    }

    /// Emits one of the sweep's loops.
    fn steps(&self, Bounds { start, end }: Bounds, stage: Stage, visit: &dyn Fn(Step)) {
        let s = &self.s;
        let (width, is_masked) = match stage {
            Stage::Main => (self.width.full(), false),
            Stage::Masked | Stage::Tail => (self.width.register, true),
            Stage::Edge => (1, false),
        };
        let stride = s.i64(width.into());
        let body = |position| {
            let variation = self.body.as_ref().map(|body| &body.variation);
            let mut lanes = Lanes { variation, ..self.width.lanes(width) };
            lanes.mask = is_masked.then(|| s.first_lanes(s.min(s.sub(end, position), stride), lanes));
            let (base, direction) = match self.reversed {
                Some(extent) => (s.sub(s.plus(extent, -1), position), -1),
                None => (position, 1),
            };
            let index = if width == 1 { Val::Uniform(base) } else { Val::Linear { base, stride: direction } };
            visit(Step { position, index, lanes });
        };
        match stage {
            Stage::Main | Stage::Masked => s.for_range_by(start, end, stride, body),
            // Strength reduction takes long, and gains nothing in a loop that hardly runs. It cannot see past `freeze`.
            Stage::Tail | Stage::Edge if self.has_single_row() => {
                s.step_briefly(start, end, |position| s.freeze(s.add(position, stride)), body)
            }
            Stage::Tail | Stage::Edge => s.step_briefly(start, end, |position| s.add(position, stride), body),
        }
    }

    fn has_large_body(&self) -> bool {
        self.body.as_ref().is_some_and(|body| inst_count(self.s.f, body.region) > LARGE_BODY)
    }

    /// Whether this is the only axis of a kernel. Otherwise rows may be short, and their ends take most of the time.
    fn has_single_row(&self) -> bool {
        let f = self.s.f;
        let Some(body) = &self.body else { return false };
        let is_nested = f.parent(body.region).is_some_and(|outer| f.in_parallel(outer));
        f.parameters(body.region).len() == 1 && !is_nested
    }

    /// The part of `positions` that is in the interior.
    fn interior_within(&self, positions: Bounds) -> Bounds {
        let s = &self.s;
        let Some(body) = &self.body else { return positions };
        let is_bound = |value: Value| {
            !s.f.defined_in(value, body.region)
                || s.f.producer(value).is_none_or(|inst| body.invariant_insts.contains(&inst))
        };
        let if_bound = |value: Value| is_bound(value).then(|| s.uniform(value));
        let recomputed = RefCell::new(FxHashMap::default());
        let atom = |atom| s.recompute(atom, &if_bound, &mut recomputed.borrow_mut());
        s.within_edges(&body.interior.edges, positions, self.reversed, &atom)
    }
}

impl Skeleton<'_> {
    /// The part of `positions` that is inside all `edges`. `reversed` is as for a [`Sweep`], and `atom` emits the
    /// values that the edges depend on.
    pub(super) fn within_edges(
        &self,
        edges: &[Edge],
        positions: Bounds,
        reversed: Option<Reg>,
        atom: &dyn Fn(Value) -> Reg,
    ) -> Bounds {
        if edges.is_empty() {
            return positions;
        }
        let Bounds { start: mut low, end: mut high } = positions;
        for edge in edges {
            let mut room = self.i64(edge.room.constant as i64);
            for &(value, factor) in &edge.room.terms {
                let wide = self.resize(atom(value), 64, self.f.scalar(value).is_signed());
                room = self.add(room, self.times(wide, factor as i64));
            }
            // Solving `room + slope * index >= 0` gives the first index that is inside, or the first that no longer is.
            let steps = self.binary(LLVMAShr, room, self.i64(edge.slope.unsigned_abs().ilog2().into()));
            let limit = if edge.slope > 0 { self.sub(self.i64(0), steps) } else { self.plus(steps, 1) };
            let limit = reversed.map_or(limit, |extent| self.sub(extent, limit));
            let is_lower_limit = (edge.slope > 0) == reversed.is_none();
            if is_lower_limit {
                low = self.max(low, limit);
            } else {
                high = self.min(high, limit);
            }
        }
        Bounds { start: self.min(low, positions.end), end: self.max(high, self.min(low, positions.end)) }
    }
}
