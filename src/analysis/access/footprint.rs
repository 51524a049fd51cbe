//! The range that a subscript covers while some loops run.

use crate::analysis::indices::{extent_of_index, positive_extent};
use crate::analysis::{Intervals, Polynomial};
use crate::ir::{BinaryOp, Function, Op, Value};

/// How many loop indices are replaced by their ends for one bound.
const MAX_LOOPS: usize = 16;

/// `subscript` without the clamps that keep it within an axis of that `extent`.
pub fn unclamped(function: &Function, mut subscript: Value, extent: Value) -> Value {
    while let Some(&Op::Binary(op @ (BinaryOp::Min | BinaryOp::Max), a, b)) = function.producing_op(subscript) {
        let limit =
            if op == BinaryOp::Min { Polynomial::of(function, extent).offset(-1) } else { Polynomial::number(0) };
        if Polynomial::of(function, b) == limit {
            subscript = a;
        } else if Polynomial::of(function, a) == limit {
            subscript = b;
        } else {
            break;
        }
    }
    subscript
}

/// The least and the greatest value of a subscript, in terms of what does not vary.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Footprint {
    pub least: Polynomial,
    pub greatest: Polynomial,
}

impl Footprint {
    /// Each atom that `varies` must be the index of a loop, with a stride whose sign is known.
    pub fn of(
        function: &Function,
        intervals: &Intervals,
        subscript: &Polynomial,
        varies: &dyn Fn(Value) -> bool,
    ) -> Option<Footprint> {
        Some(Footprint {
            least: greatest(function, intervals, subscript.scaled(-1), varies)?.scaled(-1),
            greatest: greatest(function, intervals, subscript.clone(), varies)?,
        })
    }

    pub fn lies_below(&self, other: &Footprint, intervals: &Intervals) -> bool {
        is_nonnegative(intervals, &other.least.minus(&self.greatest).offset(-1))
    }
}

/// An upper bound on `subscript`. Inner indices go first, since their extents may depend on outer ones.
fn greatest(
    function: &Function,
    intervals: &Intervals,
    mut subscript: Polynomial,
    varies: &dyn Fn(Value) -> bool,
) -> Option<Polynomial> {
    for _ in 0..MAX_LOOPS {
        let Some(index) = subscript.atoms().filter(|&atom| varies(atom)).max() else { return Some(subscript) };
        let last = last_value(function, index)?;
        let (stride, rest) = subscript.linear_in(index)?;
        subscript = if is_nonnegative(intervals, &stride) {
            rest.plus(&stride.times(&last))
        } else if is_nonnegative(intervals, &stride.scaled(-1)) {
            rest
        } else {
            return None;
        };
    }
    None
}

/// An upper bound on the loop index `index`. Of an extent `min(left, size)`, as a block has, it takes the size.
fn last_value(function: &Function, index: Value) -> Option<Polynomial> {
    let extent = extent_of_index(function, index)?;
    match function.producing_op(extent) {
        Some(&Op::Binary(BinaryOp::Min, _, size)) if function.integer(size).is_some() => {
            Some(Polynomial::of(function, size).offset(-1))
        }
        _ => Some(positive_extent(function, extent).offset(-1)),
    }
}

/// Whether no term of `polynomial` can be negative.
fn is_nonnegative(intervals: &Intervals, polynomial: &Polynomial) -> bool {
    polynomial.terms().all(|(_, coefficient)| coefficient > 0)
        && polynomial.atoms().all(|atom| intervals.of(atom).least >= 0)
}
