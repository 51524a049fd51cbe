//! What is known of the integers at one place in a function: from the loops and branches around it, and from the checks
//! before it.
//!
//! A fact is an [`Affine`] sum that is not negative, so `i < n` is kept as `n - i - 1`. Facts form a stack, which grows
//! and shrinks as a walk enters and leaves regions. The [`prover`] answers questions from them.

mod prover;

use super::affine::Affine;
use super::conditions::MAX_CONDITION_DEPTH;
use super::indices::extent_of_index;
use super::intervals::Intervals;
use super::polynomial::Polynomial;
use crate::ir::{BinaryOp, CompareOp, Function, Inst, Op, Region, UnaryOp, Value};
use rustc_hash::{FxHashMap, FxHashSet};

pub struct Facts<'a> {
    function: &'a Function,
    intervals: &'a Intervals,
    /// The facts, keyed by their youngest atom. Each list is in the order that they were added.
    facts: FxHashMap<Value, Vec<Affine>>,
    /// The youngest atom of each fact, in the order that the facts were added.
    history: Vec<Value>,
}

impl<'a> Facts<'a> {
    pub fn new(function: &'a Function, intervals: &'a Intervals) -> Self {
        Facts { function, intervals, facts: FxHashMap::default(), history: Vec::new() }
    }

    /// Visits each instruction, with what is known just before it.
    pub fn walk(function: &'a Function, intervals: &'a Intervals, visit: &mut dyn FnMut(&mut Facts<'a>, Inst)) {
        Facts::new(function, intervals).walk_region(Function::ROOT, &|_| true, visit);
    }

    /// Collects what `find` returns for each instruction. It is not asked about those that are nested in a match.
    pub fn find_outermost<T>(
        function: &'a Function,
        intervals: &'a Intervals,
        mut find: impl FnMut(&mut Facts<'a>, Inst) -> Option<T>,
    ) -> FxHashMap<Inst, T> {
        let mut matches = FxHashMap::default();
        let mut inside_matches = FxHashSet::default();
        Facts::walk(function, intervals, &mut |facts, inst| {
            if !inside_matches.contains(&inst)
                && let Some(found) = find(facts, inst)
            {
                function.walk(inst, &mut |nested| {
                    inside_matches.insert(nested);
                });
                matches.insert(inst, found);
            }
        });
        matches
    }

    /// The reads that are in bounds whatever the checks inside loops say.
    pub fn reads_in_bounds(function: &'a Function, intervals: &'a Intervals) -> FxHashSet<Inst> {
        let is_outside_loops = |check: Inst| function.region_of(check) == Function::ROOT;
        let mut reads = FxHashSet::default();
        Facts::new(function, intervals).walk_region(Function::ROOT, &is_outside_loops, &mut |facts, inst| {
            if let Op::Index { array, index } = function.op(inst)
                && facts.is_in_bounds(*array, index)
            {
                reads.insert(inst);
            }
        });
        reads
    }

    /// Only the checks and loop exits that `trusts` accepts add facts.
    fn walk_region(&mut self, region: Region, trusts: &dyn Fn(Inst) -> bool, visit: &mut dyn FnMut(&mut Self, Inst)) {
        let function = self.function;
        let mark = self.mark();
        self.enter(region);
        for &inst in function.insts(region) {
            visit(self, inst);
            for nested in function.op(inst).regions() {
                self.walk_region(nested, trusts, visit);
            }
            if let Op::Check { holds, .. } | Op::While(holds) = *function.op(inst)
                && trusts(inst)
            {
                self.assume(holds, true);
            }
        }
        self.forget_since(mark);
    }

    /// Whether `index` has a subscript for each axis of `array`, which lies within it.
    pub fn is_in_bounds(&self, array: Value, index: &[Value]) -> bool {
        let is_inside = |(&subscript, &extent)| self.is_non_negative(subscript) && self.is_less(subscript, extent);
        index.len() == self.function.rank(array) && index.iter().zip(self.function.shape(array)).all(is_inside)
    }

    /// A point to come back to with [`Self::forget_since`].
    pub fn mark(&self) -> usize {
        self.history.len()
    }

    pub fn forget_since(&mut self, mark: usize) {
        for atom in self.history.drain(mark..) {
            self.facts.get_mut(&atom).expect("the history lists facts").pop();
        }
    }

    /// The facts whose youngest atom is `atom`.
    fn about(&self, atom: Value) -> &[Affine] {
        self.facts.get(&atom).map_or(&[], Vec::as_slice)
    }

    fn affine(&self, value: Value) -> Affine {
        Affine::of(self.function, self.intervals, value)
    }

    /// `b - a`
    fn gap(&self, a: Value, b: Value) -> Affine {
        self.affine(b).minus(&self.affine(a))
    }

    fn add(&mut self, fact: Affine) {
        if let Some(&(youngest, _)) = fact.terms.last()
            && fact.is_small()
        {
            self.facts.entry(youngest).or_default().push(fact);
            self.history.push(youngest);
        }
    }

    fn assume_less(&mut self, a: Value, b: Value) {
        self.add(self.gap(a, b).offset(-1));
    }

    fn assume_at_most(&mut self, a: Value, b: Value) {
        self.add(self.gap(a, b));
    }

    /// Takes in what holds at the start of `region`: the condition of a branch, or that indices are below their
    /// extents.
    pub fn enter(&mut self, region: Region) {
        let function = self.function;
        if let Some(&Op::If { condition, then, .. }) = function.owning_op(region) {
            self.assume(condition, region == then);
        }
        for &index in function.parameters(region) {
            let Some(extent) = extent_of_index(function, index) else { continue };
            self.add(self.positive_extent(extent).minus(&Affine::atom(index)).offset(-1));
            if let Some(Op::Binary(BinaryOp::Mul, ..)) = function.producing_op(extent) {
                // A product that is not zero has no factor that is.
                for factor in Polynomial::of_factors(function, extent).atoms() {
                    if self.is_non_negative(factor) {
                        self.add(self.affine(factor).offset(-1));
                    }
                }
            }
        }
    }

    /// As [`super::indices::positive_extent`], but as an exact sum.
    fn positive_extent(&self, extent: Value) -> Affine {
        let whole = self.affine(extent);
        for &(atom, factor) in &whole.terms {
            let Some(&Op::Binary(BinaryOp::Max, a, b)) = self.function.producing_op(atom) else { continue };
            if factor != 1 {
                continue;
            }
            let rest = whole.without(atom);
            for (start, end) in [(a, b), (b, a)] {
                if rest.plus(&self.affine(start), 1) == Affine::number(0) {
                    return rest.plus(&self.affine(end), 1);
                }
            }
        }
        whole
    }

    pub fn assume(&mut self, condition: Value, truth: bool) {
        self.assume_within(condition, truth, MAX_CONDITION_DEPTH);
    }

    fn assume_within(&mut self, condition: Value, truth: bool, depth: u32) {
        if depth == 0 {
            return;
        }
        match (self.function.producing_op(condition), truth) {
            (Some(&Op::Unary(UnaryOp::Not, a)), _) => self.assume_within(a, !truth, depth - 1),
            (Some(&Op::Binary(BinaryOp::And, a, b)), true) | (Some(&Op::Binary(BinaryOp::Or, a, b)), false) => {
                self.assume_within(a, truth, depth - 1);
                self.assume_within(b, truth, depth - 1);
            }
            (Some(&Op::Compare(op, a, b)), _) if self.function.scalar(a).is_integer() => match (op, truth) {
                (CompareOp::Lt, true) => self.assume_less(a, b),
                (CompareOp::Le, false) => self.assume_less(b, a),
                (CompareOp::Le, true) => self.assume_at_most(a, b),
                (CompareOp::Lt, false) => self.assume_at_most(b, a),
                (CompareOp::Eq, true) | (CompareOp::Ne, false) => {
                    self.assume_at_most(a, b);
                    self.assume_at_most(b, a);
                }
                (CompareOp::Ne, true) | (CompareOp::Eq, false) => self.assume_different(a, b),
            },
            _ => {}
        }
    }

    /// `a != b` can be written as a fact only if it is already known which of the two is the smaller.
    fn assume_different(&mut self, a: Value, b: Value) {
        if self.is_at_most(a, b) {
            self.assume_less(a, b);
        } else if self.is_at_most(b, a) {
            self.assume_less(b, a);
        }
    }

    pub fn is_less(&self, a: Value, b: Value) -> bool {
        self.proves(self.gap(a, b).offset(-1))
    }

    pub fn is_at_most(&self, a: Value, b: Value) -> bool {
        self.proves(self.gap(a, b))
    }

    pub fn is_non_negative(&self, a: Value) -> bool {
        self.proves(self.affine(a))
    }

    /// The outcome of comparing two integers, if it is certain.
    pub fn decide(&self, op: CompareOp, a: Value, b: Value) -> Option<bool> {
        match op {
            CompareOp::Lt if self.is_less(a, b) => Some(true),
            CompareOp::Lt if self.is_at_most(b, a) => Some(false),
            CompareOp::Le if self.is_at_most(a, b) => Some(true),
            CompareOp::Le if self.is_less(b, a) => Some(false),
            CompareOp::Eq if self.is_at_most(a, b) && self.is_at_most(b, a) => Some(true),
            CompareOp::Eq if self.is_less(a, b) || self.is_less(b, a) => Some(false),
            CompareOp::Ne => self.decide(CompareOp::Eq, a, b).map(|equal| !equal),
            _ => None,
        }
    }

    /// Whether `goal` is sure not to be negative.
    pub(super) fn proves(&self, goal: Affine) -> bool {
        prover::proves(self, &goal)
    }
}
