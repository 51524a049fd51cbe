//! Which arrays share storage, and how they are read.

use crate::ir::{Constant, Definition, Function, Inst, Op, Value};

/// The array whose storage `array` is sure to have, once updates are made in place.
pub fn storage_root(f: &Function, array: Value) -> Value {
    lineage(f, array).last().unwrap_or(array)
}

/// `array`, the one that it is an update of, and so on.
fn lineage(f: &Function, array: Value) -> impl Iterator<Item = Value> + '_ {
    std::iter::successors(Some(array), |&array| predecessor(f, array))
}

fn predecessor(f: &Function, array: Value) -> Option<Value> {
    let Definition::Result(inst, k) = f.definition(array) else { return None };
    match f.op(inst) {
        _ if !f.is_array(array) => None,
        Op::Update { array, .. } => Some(*array),
        Op::Permute { targets, .. } => Some(targets[k]),
        Op::Loop { init, body, .. } => {
            let inside = lineage(f, f.yields(*body)[k]).take_while(|&array| f.home(array) == *body);
            (inside.last() == Some(f.parameters(*body)[k + 1])).then_some(init[k])
        }
        Op::If { then, otherwise, .. } => {
            let [a, b] =
                [*then, *otherwise].map(|side| lineage(f, f.yields(side)[k]).find(|&array| f.home(array) != side));
            a.filter(|_| a == b)
        }
        _ => None,
    }
}

/// Whether the device runs `inst`, which is outside all kernels, as one kernel.
pub fn is_kernel(f: &Function, inst: Inst) -> bool {
    match f.op(inst) {
        op if op.is_routine() => false,
        Op::Loop { init, .. } => {
            let stays = |(&result, &first): (&Value, &Value)| {
                !f.is_array(result) || storage_root(f, result) == storage_root(f, first)
            };
            !f.contains(inst, &Op::is_parallel) && f.results(inst).iter().zip(init).all(stays)
        }
        op => op.is_parallel(),
    }
}

/// Whether `reader` uses `array` only to read the element at `index`.
pub fn reads_only_at(f: &Function, reader: Inst, array: Value, index: &[Value]) -> bool {
    let mut only = true;
    f.walk(reader, &mut |inst| {
        let op = f.op(inst);
        only &= match op {
            Op::Index { array: read, index: at } => *read != array || at == index,
            _ => {
                !op.operands().contains(&array) && op.regions().iter().all(|&region| !f.yields(region).contains(&array))
            }
        };
    });
    only
}

/// The elements of a vector literal that holds only constants. Kernels keep such a table in their own code.
pub fn constant_items(f: &Function, array: Value) -> Option<Vec<Constant>> {
    let Op::Vector(items) = f.producing_op(array)? else { return None };
    items.iter().map(|&item| f.constant(item)).collect()
}
