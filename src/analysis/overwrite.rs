//! Which arrays that an element function makes can take the storage of an earlier one.

use super::{Polynomial, is_loop, used_whole};
use crate::ir::{Function, Inst, Op, Region, Value};

/// Pairs of an array that `inst` is the last to read, and a result that can be written over it. Both are only ever read
/// by elements, so nothing else has their storage. Reads have single offsets.
pub fn overwritten_arrays(f: &Function, inst: Inst) -> Vec<[Value; 2]> {
    let (Op::Generate { body, .. }, region) = (f.op(inst), f.region_of(inst)) else { return Vec::new() };
    let is_stage = |&array: &Value| {
        f.home(array) == region && f.is_array(array) && matches!(f.producing_op(array), Some(Op::Generate { .. }))
    };
    let mut spare: Vec<Value> = f.free_values(inst).into_iter().filter(is_stage).collect();
    let mut pairs = Vec::new();
    for (&new, &element) in f.results(inst).iter().zip(f.yields(*body)) {
        let fits = |&old: &Value| {
            f.shape(old) == f.shape(new)
                && f.scalar(old).bytes() == f.scalar(new).bytes()
                && is_read_before_overwritten(f, inst, old, element)
                && !is_used_later(f, inst, old)
                && is_only_indexed(f, region, old)
        };
        if let Some(place) = spare.iter().position(fits).filter(|_| is_only_indexed(f, region, new)) {
            pairs.push([spare.swap_remove(place), new]);
        }
    }
    pairs
}

fn is_used_later(f: &Function, inst: Inst, array: Value) -> bool {
    let mut later = f.insts(f.region_of(inst)).iter().skip_while(|&&other| other != inst).skip(1);
    later.any(|&other| f.free_values(other).contains(&array))
}

fn is_only_indexed(f: &Function, region: Region, array: Value) -> bool {
    let mut is_used_whole = f.yields(region).contains(&array);
    f.walk_region(region, &mut |inst| is_used_whole |= used_whole(f, inst).any(|used| used == array));
    !is_used_whole
}

/// Whether the `Generate` `inst` reads no element of `old` once `element`, a scalar or a row, may have replaced it.
fn is_read_before_overwritten(f: &Function, inst: Inst, old: Value, element: Value) -> bool {
    let body = f.op(inst).regions()[0];
    // The loop that writes the scalars.
    let writer = match f.producer(element) {
        _ if !f.is_array(element) => inst,
        Some(row) if f.region_of(row) == body && matches!(f.op(row), Op::Generate { .. }) => row,
        _ => return false,
    };
    let mut is_safe = !f.region_contains(f.op(writer).regions()[0], &is_loop);
    is_safe &= writer == inst || !is_used_later(f, writer, old);
    f.walk(inst, &mut |read| {
        if let Op::Index { array, ref index } = *f.op(read)
            && array == old
        {
            let mut own = f.parameters(body).to_vec();
            if writer != inst {
                // Any loop over the whole row stays in it.
                let inner = f.region_of(read);
                let space = f.owner(inner).and_then(|owner| f.op(owner).space());
                is_safe &= inner != body && space == Some(f.shape(element));
                own.extend(f.parameters(inner));
            }
            is_safe = is_safe
                && own.len() == f.rank(old)
                && Polynomial::of(f, index[0]) == Polynomial::row_major(f, &own, f.shape(old));
        }
    });
    is_safe
}
