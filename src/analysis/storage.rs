//! Which arrays share storage, and how they are read.

use super::is_heavy;
use crate::ir::{Constant, Definition, Function, Inst, Op, Region, Value};
use rustc_hash::FxHashSet;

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

/// Whether `array` might have storage that was made inside `region`, and not only updated or passed around there.
pub fn may_be_made_in(f: &Function, array: Value, region: Region) -> bool {
    let (mut pending, mut seen) = (vec![array], FxHashSet::default());
    while let Some(array) = pending.pop() {
        if !f.defined_in(array, region) || !seen.insert(array) {
            continue;
        }
        let (inst, k) = match f.definition(array) {
            Definition::Result(inst, k) => (inst, k),
            Definition::Parameter(body, k) => (f.owner(body).expect("only a loop's parameters are arrays"), k - 1),
            _ => return true,
        };
        match f.op(inst) {
            Op::Update { array, .. } => pending.push(*array),
            Op::Permute { targets, .. } => pending.push(targets[k]),
            Op::Loop { init, body, .. } => pending.extend([init[k], f.yields(*body)[k]]),
            Op::If { then, otherwise, .. } => pending.extend([f.yields(*then)[k], f.yields(*otherwise)[k]]),
            _ => return true,
        }
    }
    false
}

/// Whether the device runs `inst`, which is outside all kernels, as one kernel. `forks` says that a kernel can start
/// parallel work of its own.
pub fn is_kernel(f: &Function, inst: Inst, forks: bool) -> bool {
    match f.op(inst) {
        op if op.is_routine() => false,
        Op::Loop { init, .. } => {
            let stays = |(&result, &first): (&Value, &Value)| {
                !f.is_array(result) || storage_root(f, result) == storage_root(f, first)
            };
            f.results(inst).iter().zip(init).all(stays)
                && (!f.contains(inst, &Op::is_parallel) || forks && has_light_steps(f, inst))
        }
        op => op.is_parallel(),
    }
}

/// Whether a loop stores so few arrays that it may keep them all, as a kernel does. Such loops tend to update a row or
/// fold a few elements at a trip, which costs less than a launch.
fn has_light_steps(f: &Function, inst: Inst) -> bool {
    let mut stored = 0;
    f.walk(inst, &mut |inst| {
        let makes_arrays = is_heavy(f.op(inst)) && !matches!(f.op(inst), Op::Loop { .. } | Op::Permute { .. });
        let is_large =
            |&&result: &&Value| f.is_array(result) && f.constant_size(f.shape(result)).is_none_or(|size| size > 1024);
        stored += f.results(inst).iter().filter(|result| makes_arrays && is_large(result)).count();
    });
    stored <= 1 && !f.contains(inst, &|op| op.is_routine() || matches!(op, Op::Compact { .. }))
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
