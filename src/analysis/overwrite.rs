//! Which arrays that an element function makes can take the storage of an earlier one.

use super::{Polynomial, is_loop, used_whole};
use crate::ir::{Function, Inst, Op, Region, Value};

/// Pairs of an array that `inst` is the last to read, and a result that can be written over it. Both are only ever read
/// by elements, so nothing else has their storage. Reads have single offsets.
pub fn overwritten_arrays(f: &Function, inst: Inst) -> Vec<[Value; 2]> {
    let Op::Generate { body, .. } = f.op(inst) else { return Vec::new() };
    let region = f.region_of(inst);
    let is_local_map = |&array: &Value| {
        f.defining_region(array) == region
            && f.is_array(array)
            && matches!(f.producing_op(array), Some(Op::Generate { .. }))
    };
    let mut spare: Vec<Value> = f.free_values(inst).into_iter().filter(is_local_map).collect();
    let mut pairs = Vec::new();
    for (&new, &element) in f.results(inst).iter().zip(f.yields(*body)) {
        let fits = |&old: &Value| {
            f.shape(old) == f.shape(new)
                && f.scalar(old).bytes() == f.scalar(new).bytes()
                && is_read_before_overwritten(f, inst, old, element)
                && !is_used_later(f, inst, old)
                && is_only_indexed(f, region, old)
        };
        if let Some(place) = spare.iter().position(fits)
            && is_only_indexed(f, region, new)
        {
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
    // This is the loop that writes the scalars: `inst` itself, or the one that makes its row.
    let writer = match f.producer(element) {
        _ if !f.is_array(element) => inst,
        Some(row) if f.region_of(row) == body && matches!(f.op(row), Op::Generate { .. }) => row,
        _ => return false,
    };
    let writes_rows = writer != inst;
    if f.region_contains(f.op(writer).regions()[0], &is_loop) || (writes_rows && is_used_later(f, writer, old)) {
        return false;
    }
    for read in f.nested_insts(body) {
        let Op::Index { array, ref index } = *f.op(read) else { continue };
        if array != old {
            continue;
        }
        let mut own_index = f.parameters(body).to_vec();
        if writes_rows {
            // The read may be in any loop over the whole row, since such a loop stays within that row.
            let inner = f.region_of(read);
            let space = f.owner(inner).and_then(|owner| f.op(owner).space());
            if inner == body || space != Some(f.shape(element)) {
                return false;
            }
            own_index.extend(f.parameters(inner));
        }
        let reads_own_element = own_index.len() == f.rank(old)
            && Polynomial::of(f, index[0]) == Polynomial::row_major(f, &own_index, f.shape(old));
        if !reads_own_element {
            return false;
        }
    }
    true
}
