//! Where the host's work ends and a kernel begins.

use super::instructions::{is_loop, prints};
use super::storage::storage_root;
use crate::ir::{Function, Inst, Op, Value};

/// A kernel may keep any number of arrays of up to this many elements, since each takes only a few pages.
const MAX_SMALL_ARRAY: i64 = 1024;

/// Whether the device runs `inst`, which is outside all kernels, as one kernel. `forks` says that a kernel can start
/// parallel work of its own.
pub fn is_kernel(function: &Function, inst: Inst, forks: bool) -> bool {
    let op = function.op(inst);
    let Op::Loop { init, .. } = op else { return op.is_parallel() && !op.is_routine() };
    let keeps_storage = |(&result, &first): (&Value, &Value)| {
        !function.is_array(result) || storage_root(function, result) == storage_root(function, first)
    };
    if !function.results(inst).iter().zip(init).all(keeps_storage) || prints(function, inst) {
        return false;
    }
    if !function.contains(inst, &Op::is_parallel) {
        return true;
    }
    let is_marked_independent = |op: &Op| matches!(op, Op::Independent(_));
    forks && (has_light_steps(function, inst) || function.contains(inst, &is_marked_independent))
}

/// Whether a loop stores so few arrays that it may keep them all, as a kernel does. Such loops tend to update a row or
/// fold a few elements at a trip, which costs less than a launch.
fn has_light_steps(function: &Function, inst: Inst) -> bool {
    let is_large_array = |value: Value| {
        function.is_array(value)
            && function.constant_size(function.shape(value)).is_none_or(|size| size > MAX_SMALL_ARRAY)
    };
    let mut large_arrays = 0;
    function.walk(inst, &mut |nested| {
        let op = function.op(nested);
        let allocates = is_loop(op) && !matches!(op, Op::Loop { .. } | Op::Permute { .. });
        if allocates {
            large_arrays += function.results(nested).iter().filter(|&&result| is_large_array(result)).count();
        }
    });
    large_arrays <= 1 && !function.contains(inst, &|op| op.is_routine() || matches!(op, Op::Compact { .. }))
}
