//! Takes conditions apart.

use crate::ir::{BinaryOp, CompareOp, Function, Inst, Op, Scalar, Value};
use rustc_hash::FxHashSet;

/// How many logical operators deep a recursive search follows a condition. Parts may be shared, so without a limit the
/// time could be exponential.
pub const MAX_CONDITION_DEPTH: u32 = 8;

/// `condition`, and all that must hold if it does.
pub fn conjuncts(function: &Function, condition: Value) -> FxHashSet<Value> {
    let mut found = FxHashSet::default();
    let mut pending = vec![condition];
    while let Some(part) = pending.pop() {
        if found.insert(part)
            && let Some(&Op::Binary(BinaryOp::And, a, b)) = function.producing_op(part)
        {
            pending.extend([a, b]);
        }
    }
    found
}

/// Whether `inst` checks that two integers are equal. What follows may use either for the other, and so depend on the
/// check without mentioning anything that the check does.
pub fn equates(function: &Function, inst: Inst) -> bool {
    let Op::Check { holds, .. } = *function.op(inst) else { return false };
    let is_equation = |part: Value| match function.producing_op(part) {
        Some(&Op::Compare(CompareOp::Eq, left, _)) => function.scalar(left) == Scalar::I64,
        _ => false,
    };
    conjuncts(function, holds).into_iter().any(is_equation)
}
