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

use super::contribution::{Contribution, Loop};
use crate::analysis::{Polynomial, conjuncts};
use crate::derivatives::arrays;
use crate::derivatives::queries::unclamped;
use crate::ir::{BinaryOp, Builder, CompareOp, Function, Op, Region, Value};
use rustc_hash::FxHashMap;

/// Every element tests whether each index that reaches beyond the edge comes to it, so there may be only a few.
const MAX_BEYOND_EDGE: i64 = 16;

/// Loops are named by their place in the contribution.
pub struct Inverse {
    /// In the order in which they are solved.
    equations: Vec<Equation>,
    /// A copy of each loop's index, which the polynomials are in.
    parameters: Vec<Value>,
    /// The loops that the index depends on, in the order of the axes.
    pub kept: Vec<usize>,
    pub windows: Vec<usize>,
}

/// `j[axis] = stride * unknown + rest`, or a boundary rule applied to that.
struct Equation {
    axis: usize,
    /// The unknown's digits, most significant first. Without any, the equation is only tested.
    digits: Vec<usize>,
    stride: Polynomial,
    rest: Polynomial,
    /// For a boundary rule: how many indices fall short of the axis, and how many reach beyond it.
    outside: Option<(i64, i64)>,
}

/// The code that computes the index of a contribution, for analysis only.
struct Pattern<'a> {
    f: &'a Function,
    region: Region,
    parameters: &'a [Value],
    loops: &'a [Loop],
}

/// The code of the index of `part` in a region of its own, the parameters of that, and the index.
fn pattern_of(b: &mut Builder, part: &Contribution, loops: &[Loop]) -> (Region, Vec<Value>, Vec<Value>) {
    let parameters = b.open_indexed(loops.len());
    let bindings: Vec<(Value, Value)> = loops.iter().map(|each| each.index).zip(parameters.iter().copied()).collect();
    let index = part.replay(&bindings).values(b, &part.index);
    (b.close(Vec::new()), parameters, index)
}

/// The loops that the index of `part` depends on, unless that reads memory.
pub fn loops_in_index(b: &mut Builder, part: &Contribution) -> Option<Vec<usize>> {
    let (region, parameters, index) = pattern_of(b, part, &part.loops());
    if b.region_contains(region, &|op| matches!(op, Op::Index { .. })) {
        return None;
    }
    let mut used: Vec<Value> = b.insts(region).iter().flat_map(|&inst| b.free_values(inst)).collect();
    used.extend(index);
    Some((0..parameters.len()).filter(|&k| used.contains(&parameters[k])).collect())
}

impl Pattern<'_> {
    fn affine(&self, value: Value) -> Option<Polynomial> {
        let polynomial = Polynomial::of(self.f, value);
        let is_inner = |atom: &&Value| self.f.home(**atom) == self.region;
        let is_affine =
            polynomial.terms().all(|(factors, _)| match factors.iter().filter(is_inner).collect::<Vec<_>>()[..] {
                [] => true,
                [only] => self.parameters.contains(only),
                _ => false,
            });
        is_affine.then_some(polynomial)
    }

    /// An affine index that `value` equals whenever that index lies in `0..extent`.
    fn within(&self, value: Value, extent: &Polynomial) -> Option<Polynomial> {
        let f = self.f;
        if let Some(affine) = self.affine(value) {
            return Some(affine);
        }
        let is = |value: Value, wanted: &Polynomial| Polynomial::of(f, value) == *wanted;
        let beside = |a: Value, b: Value, bound: Polynomial| match (is(a, &bound), is(b, &bound)) {
            (_, true) => self.within(a, extent),
            (true, _) => self.within(b, extent),
            _ => None,
        };
        match *f.producing_op(value)? {
            Op::Binary(BinaryOp::Max, a, b) => beside(a, b, Polynomial::number(0)),
            Op::Binary(BinaryOp::Min, a, b) => beside(a, b, extent.offset(-1)),
            Op::Binary(BinaryOp::Rem, dividend, divisor) if is(divisor, extent) => {
                let index = self.affine(dividend)?;
                let less_a_turn = index.minus(extent);
                let (_, rest) = less_a_turn.partition(|atom| self.parameters.contains(&atom));
                Some(if rest.as_number().is_some_and(|rest| rest.abs() <= MAX_BEYOND_EDGE) {
                    less_a_turn
                } else {
                    index
                })
            }
            Op::Select(condition, _, usual) if self.says_negative(condition, usual, extent) => {
                self.within(usual, extent)
            }
            Op::If { condition, then, .. } if f.results(f.producer(value)?).len() == 1 => {
                let point = f.yields(then)[0];
                let tests_bounds = |test: Value| match f.producing_op(test) {
                    Some(&Op::Compare(CompareOp::Le, low, tested)) => tested == point && f.integer(low) == Some(0),
                    Some(&Op::Compare(CompareOp::Lt, tested, high)) => tested == point && is(high, extent),
                    op => matches!(op, Some(Op::Binary(BinaryOp::And, ..))),
                };
                self.affine(point).filter(|_| conjuncts(f, condition).into_iter().all(tests_bounds))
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

    fn extent(&self, each: usize) -> Polynomial {
        Polynomial::of(self.f, self.loops[each].extent)
    }

    /// The stride of each loop in `index`.
    fn strides(&self, index: &Polynomial) -> Vec<(usize, Polynomial)> {
        let strides = self.parameters.iter().map(|&parameter| index.divide(&[parameter], 1).0).enumerate();
        strides.filter(|(_, stride)| !stride.is_zero()).collect()
    }

    /// The longest run of the `unsolved` loops in which each has the stride of all the later ones together. Of equals
    /// it is one that may be long, so that the windows are short.
    fn digits(&self, unsolved: &[(usize, Polynomial)]) -> (Vec<usize>, Polynomial) {
        let mut runs = Vec::new();
        for (lowest, stride) in unsolved {
            let (mut digits, mut span) = (vec![*lowest], stride.times(&self.extent(*lowest)));
            while let Some((next, _)) = unsolved.iter().find(|(each, own)| *own == span && !digits.contains(each)) {
                digits.insert(0, *next);
                span = span.times(&self.extent(*next));
            }
            runs.push((digits, stride.clone()));
        }
        let length = |digits: &[usize]| self.f.integer(self.loops[digits[0]].extent).unwrap_or(i64::MAX);
        runs.into_iter().rev().max_by_key(|(digits, _)| (digits.len(), length(digits))).unwrap_or_default()
    }
}

impl Inverse {
    /// `shape` has an extent for each component of the index.
    pub fn of(b: &mut Builder, part: &Contribution, shape: &[Value]) -> Option<Inverse> {
        let loops = part.loops();
        let (region, parameters, index) = pattern_of(b, part, &loops);
        if b.region_contains(region, &|op| matches!(op, Op::Index { .. })) {
            return None;
        }
        let pattern = Pattern { f: b, region, parameters: &parameters, loops: &loops };
        let mut axes = Vec::new();
        for (axis, &point) in index.iter().enumerate() {
            let polynomial = pattern.within(point, &Polynomial::of(b, shape[axis]))?;
            axes.push((axis, pattern.strides(&polynomial), polynomial));
        }
        let mut inverse =
            Inverse { equations: Vec::new(), parameters: parameters.clone(), kept: Vec::new(), windows: Vec::new() };
        for (each, _) in axes.iter().flat_map(|(_, strides, _)| strides) {
            if !inverse.kept.contains(each) {
                inverse.kept.push(*each);
            }
        }

        axes.sort_by_key(|(_, strides, _)| strides.len());
        let mut solved = Vec::new();
        for (axis, strides, polynomial) in axes {
            let unsolved: Vec<(usize, Polynomial)> =
                strides.into_iter().filter(|(each, _)| !solved.contains(each)).collect();
            let (digits, stride) = pattern.digits(&unsolved);
            let rest = polynomial.partition(|atom| digits.iter().any(|&digit| parameters[digit] == atom)).1;
            // A window with long strides would mostly find nothing.
            if unsolved.len() > digits.len() && unsolved.iter().any(|(_, stride)| stride.as_number().is_none()) {
                return None;
            }
            let mut outside = None;
            if pattern.affine(index[axis]).is_none() && !digits.is_empty() {
                let shift = rest.as_number().filter(|_| digits.len() == 1 && stride.as_number() == Some(1))?;
                let excess = pattern.extent(digits[0]).minus(&Polynomial::of(b, shape[axis])).as_number()?;
                if shift.unsigned_abs().max(excess.unsigned_abs()) > MAX_BEYOND_EDGE as u64 {
                    return None;
                }
                outside = Some(((-shift).max(0), (excess + shift).max(0)));
            }
            inverse.windows.extend(unsolved.iter().map(|(each, _)| each).filter(|each| !digits.contains(each)));
            solved.extend(unsolved.iter().map(|(each, _)| *each));
            inverse.equations.push(Equation { axis, digits, stride, rest, outside });
        }
        Some(inverse)
    }

    /// Whether no two trips of the kept loops have the same index.
    pub fn is_injective(&self) -> bool {
        let is_plain = |each: &Equation| each.outside.is_none() && each.stride.as_number().is_some();
        self.windows.is_empty() && self.equations.iter().all(is_plain)
    }

    /// Whether the loops reach about every element of `shape`, so that a pass over all of it wastes little.
    pub fn covers(&self, f: &Function, loops: &[Loop], shape: &[Value]) -> bool {
        self.equations.iter().all(|equation| {
            let whole = Polynomial::of(f, shape[equation.axis]);
            let extents = equation.digits.iter().map(|&digit| Polynomial::of(f, unclamped(f, loops[digit].extent)));
            let reach = extents.fold(Polynomial::number(1), |reach, extent| reach.times(&extent));
            match (whole.as_number(), reach.as_number()) {
                (Some(whole), Some(reach)) => reach >= whole / 2,
                _ => whole.minus(&reach).as_number().is_some(),
            }
        })
    }

    /// The sum of `term` over the indices of the kept loops at which `part` adds to the element at `index`. `term` gets
    /// those and the condition under which they are such indices.
    pub fn gather(&self, b: &mut Builder, part: &Contribution, index: &[Value], shape: &[Value], term: Term) -> Value {
        let loops = part.loops();
        let extents: Vec<Value> = self.windows.iter().map(|&window| loops[window].extent).collect();
        let solver = Solver { inverse: self, part, loops: &loops, index, shape };
        arrays::reduce(b, BinaryOp::Add, &extents, &mut |b, windows| {
            let known = Solution {
                indices: self.windows.iter().copied().zip(windows.iter().copied()).collect(),
                holds: b.bool(true),
            };
            vec![solver.solve(b, &self.equations, known, term)]
        })[0]
    }
}

#[derive(Clone)]
pub struct Solution {
    /// By loop.
    pub indices: FxHashMap<usize, Value>,
    pub holds: Value,
}

pub type Term<'a> = &'a mut dyn FnMut(&mut Builder, &Solution) -> Value;

struct Solver<'a> {
    inverse: &'a Inverse,
    part: &'a Contribution,
    loops: &'a [Loop],
    index: &'a [Value],
    shape: &'a [Value],
}

impl Solver<'_> {
    fn solve(&self, b: &mut Builder, equations: &[Equation], known: Solution, term: Term) -> Value {
        let Some((equation, later)) = equations.split_first() else { return term(b, &known) };
        if equation.digits.is_empty() {
            let tested = self.tested(b, equation.axis, known);
            return self.solve(b, later, tested, term);
        }
        let atom = |atom: Value| match self.inverse.parameters.iter().position(|&parameter| parameter == atom) {
            Some(each) => known.indices[&each],
            None => atom,
        };
        let (point, rest, stride) =
            (self.index[equation.axis], equation.rest.emit(b, atom), equation.stride.emit(b, atom));
        let (distance, zero) = (b.sub(point, rest), b.i64(0));
        let extents: Vec<Value> = equation.digits.iter().map(|&digit| self.loops[digit].extent).collect();
        let count = b.size(&extents);

        // A stride that is zero only at run time makes every index a solution.
        let (is_stuck, one) = (b.compare(CompareOp::Eq, stride, zero), b.i64(1));
        let solutions = b.select(is_stuck, count, one);
        let inside = arrays::reduce(b, BinaryOp::Add, &[solutions], &mut |b, nth| {
            let quotient = if b.integer(stride) == Some(-1) {
                b.sub(rest, point)
            } else {
                b.binary(BinaryOp::Div, distance, stride)
            };
            let (unknown, mut known) = (b.select(is_stuck, nth[0], quotient), known.clone());
            if b.integer(stride).is_none_or(|stride| stride.unsigned_abs() != 1) {
                let reached = b.mul(unknown, stride);
                let is_whole = b.compare(CompareOp::Eq, reached, distance);
                known.holds = b.and(known.holds, is_whole);
            }
            if unknown != point || count != self.shape[equation.axis] {
                let is_inside = b.in_bounds(unknown, count);
                known.holds = b.and(known.holds, is_inside);
            }
            known.indices.extend(equation.digits.iter().copied().zip(b.unflatten(unknown, &extents)));
            vec![self.solve(b, later, known, term)]
        })[0];

        let Some((short, beyond)) = equation.outside else { return inside };
        let first_beyond = b.sub(self.shape[equation.axis], rest);
        let mut sum = inside;
        for (first, length) in [(zero, short), (first_beyond, beyond)].into_iter().filter(|&(_, length)| length > 0) {
            let length = b.i64(length);
            let outside = arrays::reduce(b, BinaryOp::Add, &[length], &mut |b, nth| {
                let (unknown, mut known) = (b.add(first, nth[0]), known.clone());
                let exists = b.in_bounds(unknown, count);
                known.holds = b.and(known.holds, exists);
                known.indices.insert(equation.digits[0], unknown);
                let tested = self.tested(b, equation.axis, known);
                vec![self.solve(b, later, tested, term)]
            })[0];
            sum = b.add(sum, outside);
        }
        sum
    }

    /// `known`, where it gives the element's own index on that `axis`.
    fn tested(&self, b: &mut Builder, axis: usize, mut known: Solution) -> Solution {
        let unused = b.i64(0);
        let binding = |(k, each): (usize, &Loop)| (each.index, known.indices.get(&k).copied().unwrap_or(unused));
        let bindings: Vec<(Value, Value)> = self.loops.iter().enumerate().map(binding).collect();
        let point = self.part.replay(&bindings).value(b, self.part.index[axis]);
        let is_own = b.compare(CompareOp::Eq, point, self.index[axis]);
        known.holds = b.and(known.holds, is_own);
        known
    }
}
