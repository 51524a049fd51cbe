//! Transposed reads: those that are contiguous along an outer loop, and strided along the one that has the lanes.

use super::variation::{Variation, Variety};
use crate::analysis::Polynomial;
use crate::ir::{Function, Inst, Op, Region, Value};

/// Up to this stride, the lanes' elements share their cache lines.
const NEAR: i64 = 4;
/// Through how many operations a start or a stride is followed.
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
        let is_near = matches!(across.variety(offset), Variety::Stride(stride) if stride.abs() <= NEAR);
        matches!(along.variety(offset), Variety::Stride(1 | -1)) && !is_near
    }

    /// Those of `insts`, which run for every index of the nest `body`, that are safe ahead of the rest. Their start and
    /// stride follow by arithmetic from the other indices, and from what is outside the nest.
    pub fn all(function: &Function, body: Region, insts: &[Inst], along: Value, across: Value) -> Vec<TransposedRead> {
        let transposed = |read: Inst| {
            let Op::Index { array, ref index } = *function.op(read) else { return None };
            let (unit, rest) = Polynomial::within(function, index[0], body).linear_in(along)?;
            let (stride, start) = rest.linear_in(across)?;
            let is_transposed = unit.as_number() == Some(1)
                && stride.as_number().is_none_or(|stride| stride.abs() > NEAR)
                && !function.defined_in(array, body)
                && start
                    .atoms()
                    .chain(stride.atoms())
                    .all(|atom| is_computable(function, body, atom, [along, across], MAX_DEPTH));
            is_transposed.then_some(TransposedRead { read, start, stride })
        };
        let is_check = |op: &Op| matches!(op, Op::Check { .. });
        insts.iter().copied().take_while(|&inst| !function.contains(inst, &is_check)).filter_map(transposed).collect()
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
