//! Recognises a program that can be run on any parts of its arrays, one after another or side by side.

use crate::analysis::Collapse;
use crate::ir::{CompareOp, Function, Inst, Op, Region, Value};
use rustc_hash::FxHashSet;

/// Whether each element of the results depends only on the same element of the arrays, and on scalars, provided that all
/// the arrays have one shape. Nothing may depend on its first extent.
pub fn is_element_wise(f: &Function) -> bool {
    let arrays = Vec::from_iter(f.parameters(Function::ROOT).iter().copied().filter(|&input| f.is_array(input)));
    let lengths: FxHashSet<Value> = arrays.iter().map(|&array| f.shape(array)[0]).collect();
    let Some((&map, before)) = f.insts(Function::ROOT).split_last() else { return false };
    // Before the map, the lengths may only be checked to be equal.
    let mut comparisons = FxHashSet::default();
    for &inst in before {
        match *f.op(inst) {
            Op::Compare(CompareOp::Eq, a, b) if lengths.contains(&a) && lengths.contains(&b) => {
                comparisons.insert(f.results(inst)[0]);
            }
            Op::Check { holds, .. } if comparisons.contains(&holds) => {}
            ref op if op.is_arithmetic() || matches!(op, Op::Check { .. } | Op::Vector(_)) => {
                if op.operands().iter().any(|value| lengths.contains(value) || comparisons.contains(value)) {
                    return false;
                }
            }
            _ => return false,
        }
    }
    let forbidden = lengths.iter().chain(&comparisons).copied().collect();
    lengths.iter().all(|&length| f.constant(length).is_none())
        && f.yields(Function::ROOT).iter().all(|output| f.results(map).contains(output))
        && maps_elements(f, map, &arrays, &forbidden)
}

/// Whether `inst` is a map that reads `arrays` only at its own offset, and uses neither that offset for anything else
/// nor any `forbidden` value.
fn maps_elements(f: &Function, inst: Inst, arrays: &[Value], forbidden: &FxHashSet<Value>) -> bool {
    let Op::Generate { ref shape, body } = *f.op(inst) else { return false };
    if !arrays.iter().any(|&array| f.shape(array) == shape)
        || arrays.iter().chain(f.results(inst)).any(|&array| f.rank(array) != shape.len())
    {
        return false;
    }
    let collapse = Collapse::of(f, shape, body);
    let Some(offset) = collapse.offset.filter(|_| collapse.axes == shape.len()) else { return false };
    let is_allowed = |value: &Value| *value != offset && !arrays.contains(value) && !forbidden.contains(value);
    let yields_allowed = |region: Region| f.yields(region).iter().all(is_allowed);
    let is_element_wise = |op: &Op| {
        let reads_own_element =
            matches!(op, Op::Index { array, index } if arrays.contains(array) && *index == [offset]);
        let uses_allowed = reads_own_element || op.operands().iter().all(is_allowed);
        !op.is_observable() && uses_allowed && op.regions().into_iter().all(yields_allowed)
    };
    yields_allowed(body) && !f.region_contains(body, &|op| !is_element_wise(op))
}
