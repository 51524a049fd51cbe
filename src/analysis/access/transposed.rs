//! Transposed reads: those that are contiguous along an outer loop, and strided along the one that has the lanes.

use super::variation::{Variation, Variety};
use crate::analysis::Polynomial;
use crate::ir::{Function, Inst, Op, Region, Value};

/// A start or a stride is followed back through this many operations.
const MAX_DEPTH: u32 = 12;

/// A read at `start + along + stride * across`, where the lanes are on the index `across`.
pub struct TransposedRead {
    pub read: Inst,
    pub start: Polynomial,
    pub stride: Polynomial,
}

impl TransposedRead {
    /// Whether `offset` is contiguous along one index, and jumps along the other.
    pub fn crosses(along: &Variation, across: &Variation, offset: Value) -> bool {
        let is_near = across.variety(offset).is_near();
        matches!(along.variety(offset), Variety::Stride(1 | -1)) && !is_near
    }

    /// The transposed reads among `insts`, which run for every index of the nest `body`. Only those before the first
    /// check count, since they must be safe to make ahead of the other instructions.
    pub fn all(function: &Function, body: Region, insts: &[Inst], along: Value, across: Value) -> Vec<TransposedRead> {
        let is_check = |op: &Op| matches!(op, Op::Check { .. });
        let before_checks = insts.iter().take_while(|&&inst| !function.contains(inst, &is_check));
        before_checks.filter_map(|&inst| Self::of(function, body, inst, along, across)).collect()
    }

    /// The start and the stride must follow by arithmetic from the other indices, and from what is outside the nest.
    fn of(function: &Function, body: Region, read: Inst, along: Value, across: Value) -> Option<TransposedRead> {
        let Op::Index { array, ref index } = *function.op(read) else { return None };
        let (stride_along, rest) = Polynomial::within(function, index[0], body).linear_in(along)?;
        let (stride, start) = rest.linear_in(across)?;
        let is_near = stride.as_number().is_some_and(|stride| stride.abs() <= Variety::NEAR_STRIDE);
        if stride_along.as_number() != Some(1) || is_near || function.defined_in(array, body) {
            return None;
        }
        let is_invariant = |atom: Value| is_computable(function, body, atom, [along, across], MAX_DEPTH);
        let can_compute_ahead = start.atoms().chain(stride.atoms()).all(is_invariant);
        can_compute_ahead.then_some(TransposedRead { read, start, stride })
    }
}

/// Whether arithmetic gives `value` without the indices `moving`.
fn is_computable(function: &Function, body: Region, value: Value, moving: [Value; 2], depth: u32) -> bool {
    match function.producing_op(value) {
        Some(op) if function.defined_in(value, body) => {
            op.is_arithmetic()
                && depth > 0
                && op.operands().iter().all(|&operand| is_computable(function, body, operand, moving, depth - 1))
        }
        _ => !moving.contains(&value),
    }
}
