//! What the index of a loop runs up to.

use super::polynomial::Polynomial;
use crate::ir::{BinaryOp, Definition, Function, Op, Region, Value};

/// Whether `region` is the operator of a fold, scan or permute. Its parameters are then operands, not indices.
pub(super) fn is_operator(function: &Function, region: Region) -> bool {
    match function.owning_op(region) {
        Some(Op::Fold { operator, .. } | Op::Scan { operator, .. } | Op::Permute { operator: Some(operator), .. }) => {
            operator.region == region
        }
        _ => false,
    }
}

/// The number of trips of the loop whose index is `value`, if it is one.
pub fn extent_of_index(function: &Function, value: Value) -> Option<Value> {
    let Definition::Parameter(region, k) = function.definition(value) else { return None };
    match *function.owning_op(region)? {
        Op::Loop { trips, .. } if k == 0 => trips,
        _ if is_operator(function, region) => None,
        ref op => op.space()?.get(k).copied(),
    }
}

/// `extent` as it is seen inside its loop. There it is positive, so `max(end, start) - start` is `end - start`.
pub fn positive_extent(function: &Function, extent: Value) -> Polynomial {
    let whole = Polynomial::of(function, extent);
    for atom in whole.atoms() {
        let Some(&Op::Binary(BinaryOp::Max, a, b)) = function.producing_op(atom) else { continue };
        let rest = whole.minus(&Polynomial::atom(atom));
        for (start, end) in [(a, b), (b, a)] {
            if rest.plus(&Polynomial::of(function, start)).is_zero() {
                return rest.plus(&Polynomial::of(function, end));
            }
        }
    }
    whole
}
