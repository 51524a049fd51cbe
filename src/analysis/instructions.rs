//! What kind of work an instruction does, and which effects it or anything nested in it may have.

use crate::error::ErrorKind;
use crate::ir::{Function, Inst, Op, PermuteYields, Region, Scalar};
use rustc_hash::FxHashSet;

/// Whether `op` must run even where nothing needs the results of what is around it.
pub fn is_essential(op: &Op) -> bool {
    match op {
        Op::Print { .. } => true,
        Op::Check { failure, .. } => failure.is_essential(),
        _ => false,
    }
}

/// Whether `inst` is or contains an [essential](is_essential) check or a print.
pub fn has_essential_check(function: &Function, inst: Inst) -> bool {
    function.contains(inst, &is_essential)
}

pub fn has_assertion(function: &Function, inst: Inst) -> bool {
    function.contains(inst, &|op| matches!(op, Op::Check { failure, .. } if failure.kind == ErrorKind::Assert))
}

pub fn prints(function: &Function, inst: Inst) -> bool {
    function.contains(inst, &|op| matches!(op, Op::Print { .. }))
}

/// Whether `inst` may fail, print, or never end.
pub fn has_effect(function: &Function, inst: Inst) -> bool {
    function.contains(inst, &|op| {
        matches!(op, Op::Check { .. } | Op::Print { .. } | Op::Foreign { .. } | Op::Loop { trips: None, .. })
    })
}

/// Whether `op` is a loop of some kind.
pub fn is_loop(op: &Op) -> bool {
    op.is_parallel() || matches!(op, Op::Loop { .. } | Op::Copy(_))
}

/// Whether the loop that has this `body` can end before its last trip.
pub fn may_leave_early(function: &Function, body: Region) -> bool {
    function.insts(body).iter().any(|&inst| matches!(function.op(inst), Op::While(_)))
}

/// Whether the `Permute` that has this `element` function is known to write at every index.
pub fn always_writes(function: &Function, element: Region) -> bool {
    let keep = PermuteYields::new(function.yields(element)).keep;
    function.constant(keep).is_some_and(|keep| keep.is_true())
}

/// Whether `inst` is a branch that computes scalars by arithmetic alone, so that either side is safe to run anywhere.
pub fn is_arithmetic_branch(function: &Function, inst: Inst) -> bool {
    matches!(function.op(inst), Op::If { .. })
        && !function.has_array(function.results(inst))
        && !function.contains(inst, &|op| !op.is_arithmetic() && !matches!(op, Op::If { .. }))
}

/// From how many places `body` reads, if it only moves elements: its arithmetic is all on indices, and nothing but
/// its results depends on what it has read.
pub fn view_reads(function: &Function, body: Region) -> Option<usize> {
    let mut loaded = FxHashSet::default();
    for inst in function.nested_insts(body) {
        let only_moves = match function.op(inst) {
            Op::Index { index, .. } => {
                loaded.insert(function.results(inst)[0]);
                index.iter().all(|subscript| !loaded.contains(subscript))
            }
            Op::Select(condition, ..) => !loaded.contains(condition),
            op if op.is_arithmetic() => {
                matches!(function.scalar(function.results(inst)[0]), Scalar::I64 | Scalar::Bool)
                    && op.operands().iter().all(|operand| !loaded.contains(operand))
            }
            op => !is_loop(op),
        };
        if !only_moves {
            return None;
        }
    }
    Some(loaded.len())
}
