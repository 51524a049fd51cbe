//! What kind of thing an operator or an instruction is.

use crate::ir::{BinaryOp, Constant, Function, Inst, Op, Operator, Region};

/// The commutative operation that an operator applies to field `k` of its two operands, if that is all it does there.
pub fn field_op(f: &Function, operator: Region, k: usize) -> Option<BinaryOp> {
    let (parameters, fields) = (f.parameters(operator), f.yields(operator));
    let operands = [parameters[k], parameters[fields.len() + k]];
    match *f.producing_op(fields[k])? {
        Op::Binary(op, a, b) if op.is_commutative() && (operands == [a, b] || operands == [b, a]) => Some(op),
        _ => None,
    }
}

/// The neutral element of an operator that works field by field.
pub fn fieldwise_identity(f: &Function, operator: Region) -> Option<Vec<Constant>> {
    let fields = f.yields(operator).iter().enumerate();
    let is_plain = f.insts(operator).iter().all(|&inst| f.op(inst).is_arithmetic());
    is_plain.then(|| fields.map(|(k, &field)| field_op(f, operator, k)?.identity(f.scalar(field))).collect())?
}

/// Whether a fold with `operator` must be blocked to keep its rounding error small.
pub fn sums_floats(operator: &Operator) -> bool {
    operator
        .identity
        .iter()
        .flatten()
        .any(|&neutral| neutral.scalar().is_float() && Some(neutral) == BinaryOp::Add.identity(neutral.scalar()))
}

pub fn has_essential_check(f: &Function, inst: Inst) -> bool {
    f.contains(inst, &|op| matches!(op, Op::Check { failure, .. } if failure.is_essential()))
}

/// Whether `inst` may fail, or never end.
pub fn has_effect(f: &Function, inst: Inst) -> bool {
    f.contains(inst, &|op| matches!(op, Op::Check { .. } | Op::Foreign { .. } | Op::Loop { trips: None, .. }))
}

/// Whether `op` is a loop of some kind.
pub fn is_heavy(op: &Op) -> bool {
    op.is_parallel() || matches!(op, Op::Loop { .. } | Op::Copy(_))
}
