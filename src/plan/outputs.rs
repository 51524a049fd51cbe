//! Finds the arrays that need no buffer of their own: those that can be made straight in the caller's output, and those
//! that can overwrite an operand.

use crate::analysis::{Collapse, is_loop, reads_only_at, storage_root};
use crate::ir::{Definition, Function, Inst, Op, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// For the arrays whose storage ends up as an output, the number of that output.
pub fn destinations(f: &Function) -> FxHashMap<Value, usize> {
    let mut destinations = FxHashMap::default();
    for (number, &output) in f.yields(Function::ROOT).iter().enumerate() {
        if !f.is_array(output) {
            continue;
        }
        let mut pending = vec![output];
        while let Some(array) = pending.pop() {
            let root = storage_root(f, array);
            destinations.entry(root).or_insert(number);
            // Either side of a branch may make its array in the output.
            if let Definition::Result(inst, field) = f.definition(root)
                && let Op::If { then, otherwise, .. } = *f.op(inst)
            {
                for side in [then, otherwise] {
                    let yielded = f.yields(side)[field];
                    if f.defining_region(storage_root(f, yielded)) == side {
                        pending.push(yielded);
                    }
                }
            }
        }
    }
    destinations
}

/// Whether `inst` reads each element of `old` only to make the same element of its result `new`.
pub fn works_in_place(f: &Function, inst: Inst, old: Value, new: Value) -> bool {
    if f.shape(old) != f.shape(new) || f.scalar(old).bytes() != f.scalar(new).bytes() {
        return false;
    }
    let op = f.op(inst);
    match *op {
        Op::Copy(_) | Op::Fft { .. } => true,
        Op::Generate { body, .. } | Op::Fold { element: body, .. } => {
            let space = op.space().unwrap_or_default();
            space.len() == f.rank(new)
                && !f.region_contains(body, &is_loop)
                && Collapse::of(f, space, body).offset.is_some_and(|offset| reads_only_at(f, inst, old, &[offset]))
        }
        _ => false,
    }
}

/// For each output and input, whether the caller may pass one array as both.
pub fn overwritable(f: &Function) -> Vec<Vec<bool>> {
    let inputs = f.parameters(Function::ROOT);
    let outputs = f.yields(Function::ROOT);
    let mut last_reader: FxHashMap<Value, Inst> = FxHashMap::default();
    // Branches and loops pass arrays on, so an input that meets one may be read later under another name.
    let mut may_be_aliased = FxHashSet::default();
    for &inst in f.insts(Function::ROOT) {
        let is_control_flow = !f.op(inst).is_parallel() && !f.op(inst).regions().is_empty();
        for input in f.free_values(inst).into_iter().filter(|&value| f.is_input(value)) {
            last_reader.insert(input, inst);
            if is_control_flow {
                may_be_aliased.insert(input);
            }
        }
    }
    let allows = |output: Value, input: Value| {
        let root = storage_root(f, output);
        if !f.is_array(root) || outputs.contains(&input) || may_be_aliased.contains(&input) {
            return false;
        }
        let Some(producer) = f.producer(root) else { return false };
        last_reader.get(&input) == Some(&producer) && works_in_place(f, producer, input, root)
    };
    outputs.iter().map(|&output| inputs.iter().map(|&input| allows(output, input)).collect()).collect()
}
