//! Which arrays can be made straight in the caller's, and which may take the place of another.

use crate::analysis::{Collapse, is_loop, reads_only_at, storage_root};
use crate::ir::{Definition, Function, Inst, Op, Value};
use rustc_hash::FxHashMap;

/// For the arrays whose storage ends up as an output, the number of that output.
pub fn destinations(f: &Function) -> FxHashMap<Value, usize> {
    let mut destinations = FxHashMap::default();
    for (k, &output) in f.yields(Function::ROOT).iter().enumerate().filter(|&(_, &output)| f.is_array(output)) {
        let mut pending = vec![output];
        while let Some(array) = pending.pop() {
            let root = storage_root(f, array);
            destinations.entry(root).or_insert(k);
            if let Definition::Result(inst, field) = f.definition(root)
                && let Op::If { then, otherwise, .. } = *f.op(inst)
            {
                let made_inside =
                    |side| Some(f.yields(side)[field]).filter(|&array| f.home(storage_root(f, array)) == side);
                pending.extend([then, otherwise].into_iter().filter_map(made_inside));
            }
        }
    }
    destinations
}

/// Whether `inst` reads each element of `old` only to make the same element of its result `new`.
pub fn works_in_place(f: &Function, inst: Inst, old: Value, new: Value) -> bool {
    let op = f.op(inst);
    f.shape(old) == f.shape(new)
        && f.scalar(old).bytes() == f.scalar(new).bytes()
        && match *op {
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
    let (inputs, outputs) = (f.parameters(Function::ROOT), f.yields(Function::ROOT));
    // Branches and loops pass arrays on, so an input that meets one may be read under another name.
    let mut last_reader: FxHashMap<Value, Option<Inst>> = FxHashMap::default();
    for &inst in f.insts(Function::ROOT) {
        let passes_on = !f.op(inst).is_parallel() && !f.op(inst).regions().is_empty();
        for input in f.free_values(inst).into_iter().filter(|&value| f.is_input(value)) {
            let entry = last_reader.entry(input).or_insert(Some(inst));
            *entry = entry.and(Some(inst)).filter(|_| !passes_on);
        }
    }
    let allows = |output: Value, input: Value| {
        let root = storage_root(f, output);
        let maker = f.producer(root).filter(|_| f.is_array(root) && !outputs.contains(&input));
        maker
            .is_some_and(|maker| last_reader.get(&input) == Some(&Some(maker)) && works_in_place(f, maker, input, root))
    };
    outputs.iter().map(|&output| inputs.iter().map(|&input| allows(output, input)).collect()).collect()
}
