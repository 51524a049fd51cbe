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
use rustc_hash::{FxHashMap, FxHashSet};

/// Each is a branch around the rest.
const MAX_CHECKS: usize = 64;
/// While its atoms stay below two to this power, divided by its degree, a small polynomial cannot wrap.
const SAFE_BITS: usize = 48;
/// The rest says what a small polynomial is. Its terms, their coefficients, and the sums that its loop indices stand for
/// may together multiply 2^`SAFE_BITS` by less than the 2^15 that an `i64` has left.
const MAX_DEGREE: usize = 2;
const MAX_TERMS: usize = 6;
const MAX_COEFFICIENT: u64 = 4;
const MAX_TERMS_OF_TRIPS: usize = 4;
const MAX_DEPENDENT_LOOPS: usize = 3;

/// Takes the checks out of the scalar loop nests where all of them are affine.
pub fn run(f: &Function) -> Option<Function> {
    let intervals = std::cell::LazyCell::new(|| Intervals::of_function(f));
    let (mut loops, mut inside) = (FxHashMap::default(), FxHashSet::default());
    f.walk_region(Function::ROOT, &mut |inst| {
        if !inside.contains(&inst)
            && checks_each_element(f, inst)
            && let Some(checks) = Checks::of(f, &intervals, inst).filter(Checks::are_affine)
        {
            f.walk(inst, &mut |nested| _ = inside.insert(nested));
            loops.insert(inst, checks);
        }
    });
    (!loops.is_empty()).then(|| rewrite(f, &mut HoistChecks(loops)))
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
    /// What is enough for all checks to hold, if they are affine.
    sufficient: Option<Sufficient>,
}

/// A test ahead of a loop, which implies all its checks.
#[derive(Default)]
struct Sufficient {
    /// The conditions that are the same at every trip.
    conditions: Vec<Value>,
    /// None of these is negative.
    margins: Vec<Polynomial>,
    /// So that nothing wraps, the magnitude of each of these is below two to that power.
    bits: FxHashMap<Value, usize>,
}

impl Checks {
    /// `None` if the loop `inst` does anything else that can be observed, or may leave early.
    pub fn of(f: &Function, intervals: &Intervals, inst: Inst) -> Option<Checks> {
        let mut checks = Checks { of_loop: inst, count: 0, carried: FxHashSet::default(), sufficient: None };
        if !checks.visit(f, inst) || checks.count > MAX_CHECKS {
            return None;
        }
        let (mut sufficient, mut are_affine) = (Sufficient::default(), true);
        f.walk(inst, &mut |nested| {
            if let Op::Check { holds, .. } = *f.op(nested) {
                let mut parts: Vec<Value> = conjuncts(f, holds).into_iter().collect();
                parts.sort_unstable();
                let body = f.op(inst).regions()[0];
                are_affine &= parts.into_iter().all(|part| sufficient.add(f, intervals, body, part).is_some());
            }
        });
        Some(Checks { sufficient: are_affine.then_some(sufficient), ..checks })
    }

    pub fn are_affine(&self) -> bool {
        self.sufficient.is_some()
    }

    /// Returns whether `inst` can be left out, but for checks that can run by themselves.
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
            _ => limits(op).to_vec(),
        };
        self.count += usize::from(is_check(op));
        if let Op::Loop { body, .. } = *op {
            self.carried.extend(&f.parameters(body)[1..]);
        }
        let mut nested = op.regions().into_iter().flat_map(|region| f.insts(region));
        if controls.iter().any(|value| is_carried(self, value)) || !nested.all(|&nested| self.visit(f, nested)) {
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
            None => self.hold_in(r, self.of_loop),
        };
        let condition = r.b.unary(UnaryOp::Not, all_hold);
        let then = r.branch_region(|r| {
            self.report_in(r, self.of_loop);
            Vec::new()
        });
        let otherwise = r.branch_region(|_| Vec::new());
        r.b.push(Op::If { condition, then, otherwise });
    }

    /// Copies `inst` for the checks after it, unless they cannot need it.
    fn copy(&self, r: &mut Rewriter, inst: Inst) {
        if r.old.results(inst).first().is_some_and(|result| !self.carried.contains(result)) {
            r.visit(&mut WithoutChecks, inst);
        }
    }

    /// Emits the checks in `inst`, with the loops and branches around them.
    fn report_in(&self, r: &mut Rewriter, inst: Inst) {
        let (old, op) = (r.old, r.old.op(inst));
        let region = |r: &mut Rewriter, region: Region| {
            for &nested in old.insts(region) {
                if old.contains(nested, &is_check) {
                    self.report_in(r, nested);
                }
                self.copy(r, nested);
            }
            r.b.close(Vec::new())
        };
        r.b.position = old.position(inst);
        let skeleton = match *op {
            Op::Check { .. } => r.translate(&mut WithoutChecks, inst),
            Op::If { condition, then, otherwise } => {
                let [then, otherwise] = [then, otherwise].map(|side| {
                    r.b.open_branch();
                    region(r, side)
                });
                Op::If { condition: r.get(condition), then, otherwise }
            }
            Op::Loop { trips, body, .. } => {
                let (counter, _) = r.b.open_loop(&[], |_, _| false);
                r.set(old.parameters(body)[0], counter);
                Op::Loop { body: region(r, body), trips: trips.map(|trips| r.get(trips)), init: Vec::new() }
            }
            _ => {
                let index = r.b.open_indexed(limits(op).len());
                r.set_all(old.parameters(op.regions()[0]), &index);
                Op::Generate { body: region(r, op.regions()[0]), shape: r.get_all(limits(op)) }
            }
        };
        r.b.push(skeleton);
    }

    /// Emits whether all the checks in `inst` hold, which a parallel fold finds out.
    fn hold_in(&self, r: &mut Rewriter, inst: Inst) -> Value {
        let (old, op) = (r.old, r.old.op(inst));
        match *op {
            Op::Check { holds, .. } => r.get(holds),
            Op::If { condition, then, otherwise } => {
                let [then, otherwise] = [then, otherwise].map(|side| {
                    r.b.open_branch();
                    let all = self.hold_along(r, old.insts(side));
                    r.b.close(vec![all])
                });
                let condition = r.get(condition);
                r.b.push(Op::If { condition, then, otherwise })[0]
            }
            _ => {
                let (body, zero, always) = (op.regions()[0], r.b.i64(0), r.b.bool(true));
                let lengths: Vec<Value> = r.get_all(limits(op)).into_iter().map(|limit| r.b.max(limit, zero)).collect();
                for &index in &old.parameters(body)[..lengths.len()] {
                    let own = r.b.open_indexed(1)[0];
                    r.set(index, own);
                }
                let mut all = self.hold_along(r, old.insts(body));
                for length in lengths.into_iter().rev() {
                    let element = r.b.close(vec![all]);
                    let operator = Operator::of(&mut r.b, BinaryOp::And, Scalar::Bool);
                    all = r.b.push(Op::Fold { length, seed: Some(vec![always]), element, operator })[0];
                }
                all
            }
        }
    }

    /// What follows a check runs only if that holds, since it may rely on it.
    fn hold_along(&self, r: &mut Rewriter, insts: &[Inst]) -> Value {
        let Some(place) = insts.iter().position(|&inst| r.old.contains(inst, &is_check)) else { return r.b.bool(true) };
        insts[..place].iter().for_each(|&inst| self.copy(r, inst));
        let (condition, never) = (self.hold_in(r, insts[place]), r.b.bool(false));
        if !insts[place + 1..].iter().any(|&inst| r.old.contains(inst, &is_check)) {
            return condition;
        }
        let then = r.branch_region(|r| {
            self.copy(r, insts[place]);
            vec![self.hold_along(r, &insts[place + 1..])]
        });
        let otherwise = r.branch_region(|_| vec![never]);
        r.b.push(Op::If { condition, then, otherwise })[0]
    }
}

/// The extents that the first region of a loop of any kind runs over.
fn limits(op: &Op) -> &[Value] {
    if let Op::Loop { trips, .. } = op { trips.as_slice() } else { op.space().unwrap_or_default() }
}

impl Sufficient {
    /// Adds what makes `condition` hold at every index of the loops in `body`, if that can be said.
    fn add(&mut self, f: &Function, intervals: &Intervals, body: Region, condition: Value) -> Option<()> {
        let varies = |value: Value| f.defined_in(value, body);
        match f.producing_op(condition) {
            Some(Op::Binary(BinaryOp::And, ..)) => {}
            _ if !varies(condition) => self.conditions.push(condition),
            Some(&Op::Compare(op @ (CompareOp::Lt | CompareOp::Le), low, high)) if f.scalar(low) == Scalar::I64 => {
                let [low, high] = [low, high].map(|side| Polynomial::of(f, side));
                self.keep_from_wrapping(f, body, &low)?;
                self.keep_from_wrapping(f, body, &high)?;
                let margin = high.minus(&low).offset(-i64::from(op == CompareOp::Lt));
                self.margins.push(Footprint::of(f, intervals, &margin, &varies)?.least);
            }
            _ => return None,
        }
        Some(())
    }

    /// Adds bounds on the atoms under which `sum` is exact. `None` if it is not small enough to have any.
    fn keep_from_wrapping(&mut self, f: &Function, body: Region, sum: &Polynomial) -> Option<()> {
        let degree = sum.terms().map(|(factors, _)| factors.len()).max().unwrap_or(0);
        let is_small = |(factors, coefficient): (&[Value], i64)| {
            coefficient.unsigned_abs() <= if factors.is_empty() { 1 << (SAFE_BITS / 2) } else { MAX_COEFFICIENT }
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
            let trips = positive_extent(f, extent_of_index(f, atom)?);
            let is_plain = |(factors, coefficient): (&[Value], i64)| match factors.len() {
                0 => coefficient.unsigned_abs() <= 1 << (SAFE_BITS / degree),
                length => length == 1 && coefficient.abs() == 1,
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
            let (zero, margin) = (r.b.i64(0), r.polynomial(margin));
            conditions.push(r.b.compare(CompareOp::Le, zero, margin));
        }
        let mut bits: Vec<(Value, usize)> = self.bits.iter().map(|(&atom, &bits)| (atom, bits)).collect();
        bits.sort_unstable();
        for (atom, bits) in bits {
            let (atom, least, most) = (r.get(atom), r.b.i64(-(1 << bits)), r.b.i64(1 << bits));
            conditions.extend([r.b.less(least, atom), r.b.less(atom, most)]);
        }
        let always = r.b.bool(true);
        conditions.into_iter().fold(always, |all, condition| r.b.and(all, condition))
    }
}
