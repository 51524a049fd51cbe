//! Branches and loops pass on stored arrays only, so a view that goes through one would be copied. These passes send
//! the scalars that describe it through instead, and make the view again on the other side, where it can fuse.

pub mod carried;
pub mod chosen;

use crate::ir::{Function, Inst, Op, Value};
use rustc_hash::FxHashMap;

/// A step that hands an array on, in its own storage, as `to`.
#[derive(Clone, Copy)]
struct Handover {
    by: Inst,
    to: Value,
}

/// For each array, the updates, branches and loops that hand it on. A loop hands it to its carried value.
fn handovers(f: &Function) -> FxHashMap<Value, Vec<Handover>> {
    let mut handovers: FxHashMap<Value, Vec<Handover>> = FxHashMap::default();
    f.walk_region(Function::ROOT, &mut |by| {
        let (sources, targets) = match f.op(by) {
            Op::If { then, otherwise, .. } => (vec![f.yields(*then), f.yields(*otherwise)], f.results(by)),
            Op::Loop { init, body, .. } => (vec![init, f.yields(*body)], &f.parameters(*body)[1..]),
            Op::Update { array, .. } => (vec![std::slice::from_ref(array)], f.results(by)),
            Op::Permute { targets, .. } => (vec![&targets[..]], f.results(by)),
            _ => return,
        };
        for (&from, &to) in sources.iter().flat_map(|sources| sources.iter().zip(targets)) {
            if f.is_array(from) {
                handovers.entry(from).or_default().push(Handover { by, to });
            }
        }
    });
    handovers
}
