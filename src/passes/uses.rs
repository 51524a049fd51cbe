//! Who uses each array, for the passes that move a producer down to its only consumer.

use crate::ir::{Function, Inst, Op, Region, Value};
use rustc_hash::FxHashMap;

/// For each array made in `region`, the instructions there that use it. `None` stands for the region's yields.
pub fn users(f: &Function, region: Region) -> FxHashMap<Value, Vec<Option<Inst>>> {
    let mut users: FxHashMap<Value, Vec<Option<Inst>>> = FxHashMap::default();
    let uses =
        f.insts(region).iter().flat_map(|&inst| f.free_values(inst).into_iter().map(move |value| (value, Some(inst))));
    for (value, user) in uses.chain(f.yields(region).iter().map(|&value| (value, None))) {
        if f.is_array(value) && f.home(value) == region {
            users.entry(value).or_default().push(user);
        }
    }
    users
}

/// Whether an update lies between two instructions of one region, so that moving the first down could force a copy.
pub fn update_between(f: &Function, first: Inst, last: Inst) -> bool {
    let between =
        f.insts(f.region_of(first)).iter().skip_while(|&&inst| inst != first).take_while(|&&inst| inst != last);
    between.skip(1).any(|&inst| {
        matches!(f.op(inst), Op::While(_))
            || !f.op(inst).is_parallel() && f.contains(inst, &|op| matches!(op, Op::Update { .. } | Op::Permute { .. }))
            || matches!(f.op(inst), Op::Permute { .. })
    })
}

/// Every region of the function.
pub fn regions(f: &Function) -> Vec<Region> {
    let mut regions = vec![Function::ROOT];
    f.walk_region(Function::ROOT, &mut |inst| regions.extend(f.op(inst).regions()));
    regions
}
