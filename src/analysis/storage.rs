//! Which arrays are sure to share storage, and how they are read. For those that may share it, see `handover`.

use crate::ir::{Constant, Definition, Function, Inst, Op, Region, Value};

/// The array whose storage `array` is sure to have, once updates are made in place.
pub fn storage_root(function: &Function, array: Value) -> Value {
    lineage(function, array).last().unwrap_or(array)
}

/// `array`, the one that it is an update of, and so on.
fn lineage(function: &Function, array: Value) -> impl Iterator<Item = Value> + '_ {
    // Unlike `successors`, this never looks a step ahead, which at each of a chain of branches would double the work.
    let mut previous = None;
    std::iter::from_fn(move || {
        let next = match previous {
            None => array,
            Some(previous) => predecessor(function, previous)?,
        };
        previous = Some(next);
        previous
    })
}

/// The array that `array` is sure to be an update of, by one instruction.
pub fn predecessor(function: &Function, array: Value) -> Option<Value> {
    let Definition::Result(inst, k) = function.definition(array) else { return None };
    match function.op(inst) {
        _ if !function.is_array(array) => None,
        Op::Update { array, .. } => Some(*array),
        Op::Permute { targets, .. } => Some(targets[k]),
        Op::Loop { init, body, .. } => {
            let inside = lineage(function, function.yields(*body)[k])
                .take_while(|&array| function.defining_region(array) == *body);
            (inside.last() == Some(function.carried(*body)[k])).then_some(init[k])
        }
        Op::If { then, otherwise, .. } => {
            let source_of = |side: Region| {
                lineage(function, function.yields(side)[k]).find(|&array| function.defining_region(array) != side)
            };
            let source = source_of(*then);
            if source == source_of(*otherwise) { source } else { None }
        }
        _ => None,
    }
}

/// The arrays that `inst` itself uses other than by reading an element.
pub fn used_whole(function: &Function, inst: Inst) -> impl Iterator<Item = Value> + '_ {
    let op = function.op(inst);
    let yields = op.regions().into_iter().flat_map(|region| function.yields(region)).copied();
    op.operands()
        .into_iter()
        .chain(yields)
        .filter(move |&value| function.is_array(value) && !matches!(op, Op::Index { .. }))
}

/// Whether `reader` uses `array` only to read the element at `index`.
pub fn reads_only_at(function: &Function, reader: Inst, array: Value, index: &[Value]) -> bool {
    let mut only = true;
    function.walk(reader, &mut |inst| {
        only &= match function.op(inst) {
            Op::Index { array: read, index: at } => *read != array || at == index,
            _ => used_whole(function, inst).all(|used| used != array),
        };
    });
    only
}

/// The elements of a vector literal that holds only constants. Kernels keep such a table in their own code.
pub fn constant_items(function: &Function, array: Value) -> Option<Vec<Constant>> {
    let Op::Vector(items) = function.producing_op(array)? else { return None };
    items.iter().map(|&item| function.constant(item)).collect()
}
