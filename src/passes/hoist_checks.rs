//! Runs the checks of a loop ahead of it.
//!
//! ```text
//! for i in 0..m { check(i < n); y[i] = .. }    =>    if !(m <= n) { for i in 0..m { check(i < n) } }
//!                                                    for i in 0..m { y[i] = .. }
//! ```
//!
//! The test in front may be cautious, since it only spares a loop that has nothing but the checks. That loop runs them
//! in their order, so it reports the error that the original would.

use crate::analysis::access::{Footprint, extent_of_index, positive_extent};
use crate::analysis::{Intervals, Polynomial, conjuncts, is_loop};
use crate::ir::{BinaryOp, CompareOp, Function, Inst, Op, Operator, Region, Scalar, UnaryOp, Value};
use crate::passes::rewrite::{Pass, Rewriter, rewrite};
use crate::passes::uses::trip_counts;
use rustc_hash::{FxHashMap, FxHashSet};

/// Bounds the nesting of the emitted code, in which each check is a branch around the rest.
const MAX_CHECKS: usize = 64;

// The test ahead of a loop is right only if its polynomials do not wrap. So it also requires that each atom is below
// 2^(SAFE_BITS / degree), and only small polynomials are accepted. Their terms, their coefficients, and the sums that
// their loop indices stand for may together multiply 2^SAFE_BITS by less than the 2^15 that an `i64` has left.
const SAFE_BITS: usize = 48;
const MAX_DEGREE: usize = 2;
const MAX_TERMS: usize = 6;
const MAX_COEFFICIENT: u64 = 4;
const MAX_CONSTANT_TERM: u64 = 1 << (SAFE_BITS / 2);
/// The most terms in the trip count of a loop whose index is an atom.
const MAX_TERMS_OF_TRIPS: usize = 4;
/// The longest chain of loops in which each trip count depends on the index of the next.
const MAX_DEPENDENT_LOOPS: usize = 3;

/// Takes the checks out of the scalar loop nests where all of them are affine.
pub fn run(f: &Function) -> Option<Function> {
    let intervals = std::cell::LazyCell::new(|| Intervals::of_function(f));
    let mut checks_of_loop = FxHashMap::default();
    // The instructions inside the loops that have been chosen, so that no inner loop is chosen again.
    let mut covered = FxHashSet::default();
    f.walk_region(Function::ROOT, &mut |inst| {
        if !covered.contains(&inst)
            && checks_each_element(f, inst)
            && let Some(checks) = Checks::of(f, &intervals, inst)
            && checks.are_affine()
        {
            covered.extend(f.nested_insts(f.op(inst).regions()[0]));
            checks_of_loop.insert(inst, checks);
        }
    });
    if checks_of_loop.is_empty() {
        return None;
    }
    Some(rewrite(f, &mut HoistChecks(checks_of_loop)))
}

/// Whether `inst` is a loop outside all parallel ones, with a check in a scalar loop that has no other inside.
fn checks_each_element(f: &Function, inst: Inst) -> bool {
    let is_checked_and_innermost = |op: &Op| match *op {
        Op::Loop { body, .. } => !f.region_contains(body, &is_loop) && f.region_contains(body, &is_check),
        _ => false,
    };
    matches!(f.op(inst), Op::Loop { .. })
        && !f.in_parallel(f.region_of(inst))
        && f.contains(inst, &is_checked_and_innermost)
}

fn is_check(op: &Op) -> bool {
    matches!(op, Op::Check { .. })
}

struct HoistChecks(FxHashMap<Inst, Checks>);

impl Pass for HoistChecks {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        match self.0.remove(&inst) {
            Some(checks) => {
                checks.emit(r);
                r.copy(&mut WithoutChecks, inst);
            }
            None => r.copy(self, inst),
        }
    }
}

/// Copies code without its checks.
pub struct WithoutChecks;

impl Pass for WithoutChecks {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        if !is_check(r.old.op(inst)) {
            r.copy(self, inst);
        }
    }
}

/// The checks of a loop, where none of them depends on what a loop carries.
pub struct Checks {
    of_loop: Inst,
    count: usize,
    /// The values that depend on what a loop carries.
    carried: FxHashSet<Value>,
    /// A test that implies all the checks, if they are affine.
    sufficient: Option<Sufficient>,
}

/// A test ahead of a loop, which implies all its checks.
#[derive(Default)]
struct Sufficient {
    /// The conditions that are the same at every trip.
    conditions: Vec<Value>,
    /// The polynomials that must not be negative.
    margins: Vec<Polynomial>,
    /// So that nothing wraps, the magnitude of each of these atoms must be below two to that power.
    bits: FxHashMap<Value, usize>,
}

impl Checks {
    /// Returns `None` if the loop `inst` does anything else that can be observed, or may leave early.
    pub fn of(f: &Function, intervals: &Intervals, inst: Inst) -> Option<Checks> {
        let mut checks = Checks { of_loop: inst, count: 0, carried: FxHashSet::default(), sufficient: None };
        if !checks.visit(f, inst) || checks.count > MAX_CHECKS {
            return None;
        }
        checks.sufficient = Sufficient::of(f, intervals, inst);
        Some(checks)
    }

    pub fn are_affine(&self) -> bool {
        self.sufficient.is_some()
    }

    /// Counts the checks in `inst` and notes what is carried. Returns whether those checks can run without the rest.
    fn visit(&mut self, f: &Function, inst: Inst) -> bool {
        let op = f.op(inst);
        let is_carried = |checks: &Self, value: &Value| checks.carried.contains(&f.defining_value(*value));
        // The values that decide whether the checks in `inst` run and hold.
        let controls: Vec<Value> = match op {
            Op::While(_) => {
                let owner = f.owner(f.region_of(inst)).expect("a loop has the test");
                return owner != self.of_loop && !f.contains(owner, &is_check);
            }
            Op::Loop { trips: None, .. } if inst == self.of_loop || f.contains(inst, &is_check) => return false,
            Op::Check { .. } => op.operands().to_vec(),
            _ if op.is_observable() => return false,
            _ if !f.contains(inst, &is_check) => Vec::new(),
            Op::If { condition, .. } => vec![*condition],
            _ if op.regions()[1..].iter().any(|&region| f.region_contains(region, &is_check)) => return false,
            _ => trip_counts(op).to_vec(),
        };
        self.count += usize::from(is_check(op));
        if let Op::Loop { body, .. } = *op {
            self.carried.extend(f.carried(body));
        }
        if controls.iter().any(|value| is_carried(self, value)) {
            return false;
        }
        let mut nested = op.regions().into_iter().flat_map(|region| f.insts(region));
        if !nested.all(|&nested| self.visit(f, nested)) {
            return false;
        }
        if f.free_values(inst).iter().any(|value| is_carried(self, value)) {
            self.carried.extend(f.results(inst));
        }
        true
    }

    /// Emits the checks, after which the loop needs none.
    pub fn emit(&self, r: &mut Rewriter) {
        if self.count == 0 {
            return;
        }
        let all_hold = match &self.sufficient {
            Some(sufficient) => sufficient.emit(r),
            None => self.emit_all_hold(r, self.of_loop),
        };
        let condition = r.b.unary(UnaryOp::Not, all_hold);
        let then = r.branch_region(|r| {
            self.emit_checks_alone(r, self.of_loop);
            Vec::new()
        });
        let otherwise = r.branch_region(|_| Vec::new());
        r.b.push(Op::If { condition, then, otherwise });
    }

    /// Copies `inst` for the checks after it to use. They can't need one that has no result, or a carried one.
    fn copy_value(&self, r: &mut Rewriter, inst: Inst) {
        if r.old.results(inst).first().is_some_and(|result| !self.carried.contains(result)) {
            r.visit(&mut WithoutChecks, inst);
        }
    }

    /// Emits the checks in `inst`, with the loops and branches around them.
    fn emit_checks_alone(&self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        let op = old.op(inst);
        let fill_and_close = |r: &mut Rewriter, region: Region| {
            for &nested in old.insts(region) {
                if old.contains(nested, &is_check) {
                    self.emit_checks_alone(r, nested);
                }
                self.copy_value(r, nested);
            }
            r.b.close(Vec::new())
        };
        r.b.position = old.position(inst);
        let stripped = match *op {
            Op::Check { .. } => r.translate(&mut WithoutChecks, inst),
            Op::If { condition, then, otherwise } => {
                let [then, otherwise] = [then, otherwise].map(|side| {
                    r.b.open_branch();
                    fill_and_close(r, side)
                });
                Op::If { condition: r.get(condition), then, otherwise }
            }
            Op::Loop { trips, body, .. } => {
                let (counter, _) = r.b.open_loop(&[], |_, _| false);
                r.set(old.parameters(body)[0], counter);
                let body = fill_and_close(r, body);
                Op::Loop { trips: trips.map(|trips| r.get(trips)), init: Vec::new(), body }
            }
            _ => {
                let element = op.regions()[0];
                let index = r.b.open_indexed(trip_counts(op).len());
                r.set_all(old.parameters(element), &index);
                let body = fill_and_close(r, element);
                Op::Generate { shape: r.get_all(trip_counts(op)), body }
            }
        };
        r.b.push(stripped);
    }

    /// Emits whether all the checks in `inst` hold. Each loop becomes a parallel fold with `and`.
    fn emit_all_hold(&self, r: &mut Rewriter, inst: Inst) -> Value {
        let old = r.old;
        let op = old.op(inst);
        match *op {
            Op::Check { holds, .. } => r.get(holds),
            Op::If { condition, then, otherwise } => {
                let then = r.branch_region(|r| vec![self.emit_all_hold_in_order(r, old.insts(then))]);
                let otherwise = r.branch_region(|r| vec![self.emit_all_hold_in_order(r, old.insts(otherwise))]);
                let condition = r.get(condition);
                r.b.push(Op::If { condition, then, otherwise })[0]
            }
            _ => {
                let body = op.regions()[0];
                let zero = r.b.i64(0);
                let always = r.b.bool(true);
                let counts = r.get_all(trip_counts(op));
                let lengths: Vec<Value> = counts.into_iter().map(|count| r.b.max(count, zero)).collect();
                // There is one fold for each axis, opened from the outermost and closed from the innermost.
                for &index in &old.parameters(body)[..lengths.len()] {
                    let new_index = r.b.open_indexed(1)[0];
                    r.set(index, new_index);
                }
                let mut all_hold = self.emit_all_hold_in_order(r, old.insts(body));
                for length in lengths.into_iter().rev() {
                    let element = r.b.close(vec![all_hold]);
                    let operator = Operator::of(&mut r.b, BinaryOp::And, Scalar::Bool);
                    all_hold = r.b.push(Op::Fold { length, seed: Some(vec![always]), element, operator })[0];
                }
                all_hold
            }
        }
    }

    /// Emits whether all the checks in `insts` hold. What follows a check may rely on it, so it goes in a branch.
    fn emit_all_hold_in_order(&self, r: &mut Rewriter, insts: &[Inst]) -> Value {
        let old = r.old;
        let has_check = |&inst: &Inst| old.contains(inst, &is_check);
        let Some(first) = insts.iter().position(has_check) else { return r.b.bool(true) };
        for &inst in &insts[..first] {
            self.copy_value(r, inst);
        }
        let condition = self.emit_all_hold(r, insts[first]);
        let never = r.b.bool(false);
        let rest = &insts[first + 1..];
        if !rest.iter().any(has_check) {
            return condition;
        }
        let then = r.branch_region(|r| {
            self.copy_value(r, insts[first]);
            vec![self.emit_all_hold_in_order(r, rest)]
        });
        let otherwise = r.branch_region(|_| vec![never]);
        r.b.push(Op::If { condition, then, otherwise })[0]
    }
}

impl Sufficient {
    /// The test for the loop `inst`, or `None` if one of its checks is not affine.
    fn of(f: &Function, intervals: &Intervals, inst: Inst) -> Option<Sufficient> {
        let mut conditions = Vec::new();
        f.walk(inst, &mut |nested| {
            if let Op::Check { holds, .. } = *f.op(nested) {
                let mut parts: Vec<Value> = conjuncts(f, holds).into_iter().collect();
                parts.sort_unstable();
                conditions.extend(parts);
            }
        });
        let mut sufficient = Sufficient::default();
        for condition in conditions {
            sufficient.add(f, intervals, f.op(inst).regions()[0], condition)?;
        }
        Some(sufficient)
    }

    /// Adds what makes `condition` hold at every index of the loops in `body`. Returns `None` if it is not affine.
    fn add(&mut self, f: &Function, intervals: &Intervals, body: Region, condition: Value) -> Option<()> {
        let varies = |value: Value| f.defined_in(value, body);
        match f.producing_op(condition) {
            // Its two sides are among the conjuncts too.
            Some(Op::Binary(BinaryOp::And, ..)) => {}
            _ if !varies(condition) => self.conditions.push(condition),
            Some(&Op::Compare(op @ (CompareOp::Lt | CompareOp::Le), low, high)) if f.scalar(low) == Scalar::I64 => {
                let [low, high] = [low, high].map(|side| Polynomial::of(f, side));
                self.keep_from_wrapping(f, body, &low)?;
                self.keep_from_wrapping(f, body, &high)?;
                let margin = high.minus(&low).offset(if op == CompareOp::Lt { -1 } else { 0 });
                self.margins.push(Footprint::of(f, intervals, &margin, &varies)?.least);
            }
            _ => return None,
        }
        Some(())
    }

    /// Adds bounds on the atoms under which `sum` is exact. Returns `None` if it is not a small polynomial.
    fn keep_from_wrapping(&mut self, f: &Function, body: Region, sum: &Polynomial) -> Option<()> {
        let degree = sum.terms().map(|(factors, _)| factors.len()).max().unwrap_or(0);
        let is_small = |(factors, coefficient): (&[Value], i64)| {
            let limit = if factors.is_empty() { MAX_CONSTANT_TERM } else { MAX_COEFFICIENT };
            coefficient.unsigned_abs() <= limit
        };
        if degree > MAX_DEGREE || sum.terms().count() > MAX_TERMS || !sum.terms().all(is_small) {
            return None;
        }
        let mut pending: Vec<(Value, usize)> = sum.atoms().map(|atom| (atom, 0)).collect();
        while let Some((atom, depth)) = pending.pop() {
            if !f.defined_in(atom, body) {
                let bits = self.bits.entry(atom).or_insert(SAFE_BITS);
                *bits = (SAFE_BITS / degree).min(*bits);
                continue;
            }
            // An atom from inside the loop must be an index, which its trip count bounds.
            let trips = positive_extent(f, extent_of_index(f, atom)?);
            let is_plain = |(factors, coefficient): (&[Value], i64)| match factors.len() {
                0 => coefficient.unsigned_abs() <= 1 << (SAFE_BITS / degree),
                1 => coefficient.abs() == 1,
                _ => false,
            };
            if depth >= MAX_DEPENDENT_LOOPS
                || trips.terms().count() > MAX_TERMS_OF_TRIPS
                || !trips.terms().all(is_plain)
            {
                return None;
            }
            pending.extend(trips.atoms().map(|atom| (atom, depth + 1)));
        }
        Some(())
    }

    fn emit(&self, r: &mut Rewriter) -> Value {
        let mut conditions = r.get_all(&self.conditions);
        for margin in &self.margins {
            let zero = r.b.i64(0);
            let margin = r.polynomial(margin);
            conditions.push(r.b.compare(CompareOp::Le, zero, margin));
        }
        let mut bits: Vec<(Value, usize)> = self.bits.iter().map(|(&atom, &bits)| (atom, bits)).collect();
        bits.sort_unstable();
        for (atom, bits) in bits {
            let atom = r.get(atom);
            let lower_bound = r.b.i64(-(1 << bits));
            let upper_bound = r.b.i64(1 << bits);
            conditions.push(r.b.less(lower_bound, atom));
            conditions.push(r.b.less(atom, upper_bound));
        }
        let mut all_hold = r.b.bool(true);
        for condition in conditions {
            all_hold = r.b.and(all_hold, condition);
        }
        all_hold
    }
}
