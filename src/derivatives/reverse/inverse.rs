//! Solves the index of a contribution for its loops, so that each element of the adjoint can gather its own terms.
//!
//! Along each axis one loop is the unknown, or several that together count like the digits of one number. Any other
//! loop that the axis depends on is a *window*, which the element must sum over:
//!
//! | Read | The element at `j` gets |
//! |---|---|
//! | `a[2 * i + 1]` | The term of `i = (j - 1) / 2`, if that is whole |
//! | `a[i * m + k]`, with `k` below `m` | The term of `i = j / m` and `k = j % m` |
//! | `a[i + k]` | For each `k`, the term of `i = j - k` |
//! | `a[clamp(i - 1)]` | The term of `i = j + 1`, and that of `i = 0` if `clamp(-1)` is `j` |

use super::contribution::{Bindings, Contribution, Loop, bind};
use crate::analysis::{Polynomial, conjuncts};
use crate::derivatives::arrays;
use crate::derivatives::queries::unclamped;
use crate::ir::{BinaryOp, Builder, CompareOp, Function, Op, Region, Value};
use rustc_hash::FxHashMap;

/// The most indices that a boundary rule may bring back from beyond an edge. Every element of the adjoint must test
/// each of them, so there may be only a few.
const MAX_BEYOND_EDGE: i64 = 16;

/// How to find the trips of a contribution's loops that add to a given element. A loop is named by its place in
/// [`Contribution::loops`].
pub struct Inverse {
    /// One for each axis, in the order in which they are solved.
    equations: Vec<Equation>,
    /// The variables of the polynomials, which stand for the indices of the loops.
    parameters: Vec<Value>,
    /// The loops that the index depends on, in the order of the axes.
    pub kept: Vec<usize>,
    /// The kept loops that are not solved for, but summed over.
    pub windows: Vec<usize>,
}

/// `j[axis] = stride * unknown + rest`, or a boundary rule applied to that.
struct Equation {
    axis: usize,
    /// The loops that are the unknown's digits, most significant first. Without any, the equation is only tested.
    digits: Vec<usize>,
    stride: Polynomial,
    rest: Polynomial,
    /// Present if a boundary rule applies.
    overhang: Option<Overhang>,
}

/// How many values of the unknown give an index outside the axis, before the boundary rule brings it back.
#[derive(Clone, Copy)]
struct Overhang {
    before_start: i64,
    past_end: i64,
}

/// A loop, and how far an index moves with each of its trips.
type Stride = (usize, Polynomial);

/// The code of a contribution's index, in a closed region that is only analysed.
struct IndexCode {
    region: Region,
    /// One for each loop.
    parameters: Vec<Value>,
    index: Vec<Value>,
}

impl IndexCode {
    /// Returns `None` if the index reads memory.
    fn of(b: &mut Builder, contribution: &Contribution, loops: &[Loop]) -> Option<IndexCode> {
        let parameters = b.open_indexed(loops.len());
        let index = contribution.replay(&bind(loops, &parameters)).values(b, &contribution.index);
        let region = b.close(Vec::new());
        if b.region_contains(region, &|op| matches!(op, Op::Index { .. })) {
            return None;
        }
        Some(IndexCode { region, parameters, index })
    }
}

/// The loops that the index of `contribution` depends on, or `None` if the index reads memory.
pub fn loops_in_index(b: &mut Builder, contribution: &Contribution) -> Option<Vec<usize>> {
    let IndexCode { region, parameters, index } = IndexCode::of(b, contribution, &contribution.loops())?;
    let mut used: Vec<Value> = b.insts(region).iter().flat_map(|&inst| b.free_values(inst)).collect();
    used.extend(index);
    Some((0..parameters.len()).filter(|&k| used.contains(&parameters[k])).collect())
}

/// Recognises affine indices and boundary rules in an [`IndexCode`].
struct Pattern<'a> {
    f: &'a Function,
    region: Region,
    parameters: &'a [Value],
    loops: &'a [Loop],
}

impl Pattern<'_> {
    /// `value` as a polynomial, if that is affine in the indices of the loops.
    fn affine(&self, value: Value) -> Option<Polynomial> {
        let polynomial = Polynomial::of(self.f, value);
        for (factors, _) in polynomial.terms() {
            let varying: Vec<Value> =
                factors.iter().copied().filter(|&atom| self.f.defining_region(atom) == self.region).collect();
            match varying[..] {
                [] => {}
                [only] if self.parameters.contains(&only) => {}
                _ => return None,
            }
        }
        Some(polynomial)
    }

    /// Looks through a boundary rule. Returns an affine index that `value` equals whenever that index lies in
    /// `0..extent`.
    fn within(&self, value: Value, extent: &Polynomial) -> Option<Polynomial> {
        let f = self.f;
        if let Some(affine) = self.affine(value) {
            return Some(affine);
        }
        let equals = |value: Value, wanted: &Polynomial| Polynomial::of(f, value) == *wanted;
        let clamped_to = |a: Value, b: Value, bound: Polynomial| {
            if equals(b, &bound) {
                self.within(a, extent)
            } else if equals(a, &bound) {
                self.within(b, extent)
            } else {
                None
            }
        };
        match *f.producing_op(value)? {
            Op::Binary(BinaryOp::Max, a, b) => clamped_to(a, b, Polynomial::number(0)),
            Op::Binary(BinaryOp::Min, a, b) => clamped_to(a, b, extent.offset(-1)),
            Op::Binary(BinaryOp::Rem, dividend, divisor) if equals(divisor, extent) => {
                // An index that wraps may have the extent added to keep it positive, as in `(i - 1 + n) % n`.
                let index = self.affine(dividend)?;
                let without_extent = index.minus(extent);
                let (_, shift) = without_extent.partition(|atom| self.parameters.contains(&atom));
                let is_small_shift = shift.as_number().is_some_and(|shift| shift.abs() <= MAX_BEYOND_EDGE);
                Some(if is_small_shift { without_extent } else { index })
            }
            // `if i < 0 { .. } else { i }`
            Op::Select(condition, _, usual) if self.says_negative(condition, usual, extent) => {
                self.within(usual, extent)
            }
            // `if 0 <= i && i < extent { i } else { .. }`
            Op::If { condition, then, .. } if f.results(f.producer(value)?).len() == 1 => {
                let subscript = f.yields(then)[0];
                let tests_bounds = |test: Value| match f.producing_op(test) {
                    Some(&Op::Compare(CompareOp::Le, low, tested)) => tested == subscript && f.integer(low) == Some(0),
                    Some(&Op::Compare(CompareOp::Lt, tested, high)) => tested == subscript && equals(high, extent),
                    op => matches!(op, Some(Op::Binary(BinaryOp::And, ..))),
                };
                let affine = self.affine(subscript)?;
                conjuncts(f, condition).into_iter().all(tests_bounds).then_some(affine)
            }
            _ => None,
        }
    }

    /// Whether `condition` is `value < 0`, given that `extent` is not negative.
    fn says_negative(&self, condition: Value, value: Value, extent: &Polynomial) -> bool {
        let f = self.f;
        let tested = |test: Value| match f.producing_op(test) {
            Some(&Op::Compare(CompareOp::Lt, tested, zero)) if f.integer(zero) == Some(0) => Some(tested),
            _ => None,
        };
        match f.producing_op(condition) {
            Some(&Op::Select(test, _, usual)) => {
                tested(test).is_some_and(|tested| Polynomial::of(f, tested) == *extent) && tested(usual) == Some(value)
            }
            _ => tested(condition) == Some(value),
        }
    }

    fn extent(&self, loop_id: usize) -> Polynomial {
        Polynomial::of(self.f, self.loops[loop_id].extent)
    }

    /// The loops that `index` depends on, with their strides.
    fn strides(&self, index: &Polynomial) -> Vec<Stride> {
        let mut strides = Vec::new();
        for (loop_id, &parameter) in self.parameters.iter().enumerate() {
            let (stride, _) = index.divide(&[parameter], 1);
            if !stride.is_zero() {
                strides.push((loop_id, stride));
            }
        }
        strides
    }

    /// Chooses the unknown, and returns its digits and its stride. The digits are the longest run of `unsolved` loops
    /// in which each strides over all the later ones together. A tie goes to the run whose first loop may have the most
    /// trips, so that the windows are short.
    fn digits(&self, unsolved: &[Stride]) -> (Vec<usize>, Polynomial) {
        let mut runs = Vec::new();
        for (lowest, stride) in unsolved {
            let mut digits = vec![*lowest];
            let mut span = stride.times(&self.extent(*lowest));
            while let Some((next, _)) = unsolved.iter().find(|(loop_id, own)| *own == span && !digits.contains(loop_id))
            {
                digits.insert(0, *next);
                span = span.times(&self.extent(*next));
            }
            runs.push((digits, stride.clone()));
        }
        let length = |digits: &[usize]| self.f.integer(self.loops[digits[0]].extent).unwrap_or(i64::MAX);
        runs.into_iter().rev().max_by_key(|(digits, _)| (digits.len(), length(digits))).unwrap_or_default()
    }

    /// The overhang of an `equation` that has a boundary rule, on an axis of that `extent`. Returns `None` unless the
    /// index is `i + shift` for a single loop, and leaves the axis by at most a small constant.
    fn overhang(&self, equation: &Equation, extent: Value) -> Option<Overhang> {
        let [digit] = equation.digits[..] else { return None };
        if equation.stride.as_number() != Some(1) {
            return None;
        }
        let shift = equation.rest.as_number()?;
        let extra_trips = self.extent(digit).minus(&Polynomial::of(self.f, extent)).as_number()?;
        if shift.unsigned_abs().max(extra_trips.unsigned_abs()) > MAX_BEYOND_EDGE as u64 {
            return None;
        }
        Some(Overhang { before_start: (-shift).max(0), past_end: (extra_trips + shift).max(0) })
    }
}

impl Inverse {
    /// Inverts the index of `contribution`, if it can. `shape` has an extent for each subscript of the index.
    pub fn of(b: &mut Builder, contribution: &Contribution, shape: &[Value]) -> Option<Inverse> {
        let loops = contribution.loops();
        let IndexCode { region, parameters, index } = IndexCode::of(b, contribution, &loops)?;
        let pattern = Pattern { f: b, region, parameters: &parameters, loops: &loops };
        let mut axes = Vec::new();
        let mut kept = Vec::new();
        for (axis, &subscript) in index.iter().enumerate() {
            let polynomial = pattern.within(subscript, &Polynomial::of(b, shape[axis]))?;
            let strides = pattern.strides(&polynomial);
            for (loop_id, _) in &strides {
                if !kept.contains(loop_id) {
                    kept.push(*loop_id);
                }
            }
            axes.push((axis, strides, polynomial));
        }

        // The axes with the fewest loops are solved first, which leaves fewer unknowns for the others.
        axes.sort_by_key(|(_, strides, _)| strides.len());
        let mut solved = Vec::new();
        let mut windows = Vec::new();
        let mut equations = Vec::new();
        for (axis, strides, polynomial) in axes {
            let unsolved: Vec<Stride> = strides.into_iter().filter(|(loop_id, _)| !solved.contains(loop_id)).collect();
            let (digits, stride) = pattern.digits(&unsolved);
            let (_, rest) = polynomial.partition(|atom| digits.iter().any(|&digit| parameters[digit] == atom));
            // A window with long strides would mostly find nothing.
            let has_windows = unsolved.len() > digits.len();
            if has_windows && unsolved.iter().any(|(_, stride)| stride.as_number().is_none()) {
                return None;
            }
            let mut equation = Equation { axis, digits, stride, rest, overhang: None };
            let has_boundary_rule = pattern.affine(index[axis]).is_none();
            if has_boundary_rule && !equation.digits.is_empty() {
                equation.overhang = Some(pattern.overhang(&equation, shape[axis])?);
            }
            for (loop_id, _) in unsolved {
                if !equation.digits.contains(&loop_id) {
                    windows.push(loop_id);
                }
                solved.push(loop_id);
            }
            equations.push(equation);
        }
        Some(Inverse { equations, parameters, kept, windows })
    }

    /// Whether no two trips of the kept loops have the same index.
    pub fn is_injective(&self) -> bool {
        let is_plain = |equation: &Equation| equation.overhang.is_none() && equation.stride.as_number().is_some();
        self.windows.is_empty() && self.equations.iter().all(is_plain)
    }

    /// Whether the loops reach about every element of `shape`, so that a pass over all of it wastes little.
    pub fn covers(&self, f: &Function, loops: &[Loop], shape: &[Value]) -> bool {
        self.equations.iter().all(|equation| {
            let extent = Polynomial::of(f, shape[equation.axis]);
            let mut reach = Polynomial::number(1);
            for &digit in &equation.digits {
                reach = reach.times(&Polynomial::of(f, unclamped(f, loops[digit].extent)));
            }
            match (extent.as_number(), reach.as_number()) {
                (Some(extent), Some(reach)) => reach >= extent / 2,
                _ => extent.minus(&reach).as_number().is_some(),
            }
        })
    }

    /// Sums `term` over the trips of the kept loops at which `contribution` adds to the element at `index`. `term` gets
    /// each candidate, and must give zero unless the candidate's condition holds.
    pub fn gather(
        &self,
        b: &mut Builder,
        contribution: &Contribution,
        index: &[Value],
        shape: &[Value],
        term: Term,
    ) -> Value {
        let loops = contribution.loops();
        let extents: Vec<Value> = self.windows.iter().map(|&window| loops[window].extent).collect();
        let solver = Solver { inverse: self, contribution, loops: &loops, index, shape };
        arrays::reduce(b, BinaryOp::Add, &extents, &mut |b, windows| {
            let known = Solution {
                indices: self.windows.iter().copied().zip(windows.iter().copied()).collect(),
                holds: b.bool(true),
            };
            vec![solver.solve(b, &self.equations, known, term)]
        })[0]
    }
}

/// A candidate for a trip of the loops that adds to the element in question.
#[derive(Clone)]
pub struct Solution {
    /// The index of each loop that is known so far.
    pub indices: FxHashMap<usize, Value>,
    /// Whether that trip exists and does add to the element.
    pub holds: Value,
}

pub type Term<'a> = &'a mut dyn FnMut(&mut Builder, &Solution) -> Value;

struct Solver<'a> {
    inverse: &'a Inverse,
    contribution: &'a Contribution,
    loops: &'a [Loop],
    index: &'a [Value],
    shape: &'a [Value],
}

/// The values of one equation `subscript = stride * unknown + rest`, where the unknown lies in `0..count`.
struct Emitted {
    subscript: Value,
    stride: Value,
    rest: Value,
    /// `subscript - rest`
    distance: Value,
    /// The extents of the digits, whose product is `count`.
    extents: Vec<Value>,
    count: Value,
}

impl Solver<'_> {
    /// Sums `term` over the solutions of `equations` that extend `known`.
    fn solve(&self, b: &mut Builder, equations: &[Equation], known: Solution, term: Term) -> Value {
        let Some((equation, later)) = equations.split_first() else { return term(b, &known) };
        if equation.digits.is_empty() {
            let tested = self.tested(b, equation.axis, known);
            return self.solve(b, later, tested, term);
        }
        let emitted = self.emit(b, equation, &known);
        let mut solve_later = |b: &mut Builder, known: Solution| self.solve(b, later, known, term);
        let mut sum = self.sum_inside(b, equation, &emitted, &known, &mut solve_later);

        // The boundary rule may send any index beyond an edge to this element, so each of those is tested.
        let Some(Overhang { before_start, past_end }) = equation.overhang else { return sum };
        let first_past_end = b.sub(self.shape[equation.axis], emitted.rest);
        for (first, length) in [(b.i64(0), before_start), (first_past_end, past_end)] {
            if length == 0 {
                continue;
            }
            let length = b.i64(length);
            let outside = arrays::reduce(b, BinaryOp::Add, &[length], &mut |b, nth| {
                let unknown = b.add(first, nth[0]);
                let exists = b.in_bounds(unknown, emitted.count);
                let mut known = known.clone();
                known.holds = b.and(known.holds, exists);
                known.indices.insert(equation.digits[0], unknown);
                let tested = self.tested(b, equation.axis, known);
                vec![solve_later(b, tested)]
            })[0];
            sum = b.add(sum, outside);
        }
        sum
    }

    fn emit(&self, b: &mut Builder, equation: &Equation, known: &Solution) -> Emitted {
        let substitute = |atom: Value| match self.inverse.parameters.iter().position(|&parameter| parameter == atom) {
            Some(loop_id) => known.indices[&loop_id],
            None => atom,
        };
        let subscript = self.index[equation.axis];
        let rest = equation.rest.emit(b, substitute);
        let stride = equation.stride.emit(b, substitute);
        let distance = b.sub(subscript, rest);
        let extents: Vec<Value> = equation.digits.iter().map(|&digit| self.loops[digit].extent).collect();
        let count = b.size(&extents);
        Emitted { subscript, stride, rest, distance, extents, count }
    }

    /// Sums `term` over the solutions of `equation` to which no boundary rule applies.
    fn sum_inside(
        &self,
        b: &mut Builder,
        equation: &Equation,
        emitted: &Emitted,
        known: &Solution,
        term: &mut dyn FnMut(&mut Builder, Solution) -> Value,
    ) -> Value {
        let Emitted { subscript, stride, rest, distance, ref extents, count } = *emitted;
        // There is one candidate, unless the stride is zero at run time. Then every trip is a candidate.
        let zero = b.i64(0);
        let stride_is_zero = b.compare(CompareOp::Eq, stride, zero);
        let one = b.i64(1);
        let candidates = b.select(stride_is_zero, count, one);
        arrays::reduce(b, BinaryOp::Add, &[candidates], &mut |b, nth| {
            let quotient = if b.integer(stride) == Some(-1) { b.sub(rest, subscript) } else { b.div(distance, stride) };
            let unknown = b.select(stride_is_zero, nth[0], quotient);
            let mut known = known.clone();
            if !matches!(b.integer(stride), Some(1 | -1)) {
                let reached = b.mul(unknown, stride);
                let divides_exactly = b.compare(CompareOp::Eq, reached, distance);
                known.holds = b.and(known.holds, divides_exactly);
            }
            if unknown != subscript || count != self.shape[equation.axis] {
                let is_inside = b.in_bounds(unknown, count);
                known.holds = b.and(known.holds, is_inside);
            }
            known.indices.extend(equation.digits.iter().copied().zip(b.unflatten(unknown, extents)));
            vec![term(b, known)]
        })[0]
    }

    /// Adds to `known` the condition that it gives the element's own subscript on that `axis`.
    fn tested(&self, b: &mut Builder, axis: usize, mut known: Solution) -> Solution {
        let unused = b.i64(0);
        let binding = |(k, a_loop): (usize, &Loop)| (a_loop.index, known.indices.get(&k).copied().unwrap_or(unused));
        let bindings: Bindings = self.loops.iter().enumerate().map(binding).collect();
        let subscript = self.contribution.replay(&bindings).value(b, self.contribution.index[axis]);
        let is_own = b.compare(CompareOp::Eq, subscript, self.index[axis]);
        known.holds = b.and(known.holds, is_own);
        known
    }
}
