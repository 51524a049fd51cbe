//! Small questions about the IR that several parts of differentiation ask.

use crate::ir::{BinaryOp, Function, Inst, Op, Value};

pub fn is_derivative(op: &Op) -> bool {
    matches!(op, Op::Derivative { .. })
}

/// Whether `op` only passes its operands on, and says something about their derivatives.
pub fn is_annotation(op: &Op) -> bool {
    matches!(op, Op::Variable(_) | Op::StopGradient(_) | Op::CustomDerivative { .. })
}

pub fn is_write(op: &Op) -> bool {
    matches!(op, Op::Update { .. } | Op::Permute { .. })
}

/// The derivatives that are yet to be expanded, in their order.
pub fn derivatives(f: &Function) -> Vec<Inst> {
    f.all_insts().into_iter().filter(|&inst| is_derivative(f.op(inst))).collect()
}

/// Whether the loop `inst` may end before its count of trips.
pub fn has_condition(f: &Function, inst: Inst) -> bool {
    let body = f.op(inst).regions()[0];
    f.insts(body).iter().any(|&nested| matches!(f.op(nested), Op::While(_)))
}

/// Strips any `max(_, 0)` from `extent`, so that it can be compared with others as a polynomial.
pub fn unclamped(f: &Function, extent: Value) -> Value {
    match f.producing_op(extent) {
        Some(&Op::Binary(BinaryOp::Max, count, zero)) if f.integer(zero) == Some(0) => unclamped(f, count),
        _ => extent,
    }
}
