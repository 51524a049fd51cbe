//! Small questions that several passes ask: who uses each value, and what regions and loops there are.

use crate::ir::{Function, Inst, Op, Region, Value};
use rustc_hash::FxHashMap;

/// For each array made in `region`, the instructions there that use it. `None` stands for the region's yields.
pub fn users(function: &Function, region: Region) -> FxHashMap<Value, Vec<Option<Inst>>> {
    let mut users: FxHashMap<Value, Vec<Option<Inst>>> = FxHashMap::default();
    let mut add = |values: &[Value], user: Option<Inst>| {
        for &value in values {
            if function.is_array(value) && function.defining_region(value) == region {
                users.entry(value).or_default().push(user);
            }
        }
    };
    for &inst in function.insts(region) {
        add(&function.free_values(inst), Some(inst));
    }
    add(function.yields(region), None);
    users
}

/// How often each value, by its index, is an operand or is yielded.
pub fn use_counts(function: &Function) -> Vec<usize> {
    let mut counts = vec![0; function.value_count()];
    for region in regions(function) {
        for &inst in function.insts(region) {
            for operand in function.op(inst).operands() {
                counts[operand.index()] += 1;
            }
        }
        for yielded in function.yields(region) {
            counts[yielded.index()] += 1;
        }
    }
    counts
}

/// Whether an update lies between two instructions of one region, so that moving the first down could force a copy.
pub fn update_between(function: &Function, first: Inst, last: Inst) -> bool {
    let may_update = |inst: Inst| match function.op(inst) {
        Op::While(_) | Op::Permute { .. } => true,
        // An element function only updates arrays of its own.
        op if op.is_parallel() => false,
        _ => function.contains(inst, &|op| matches!(op, Op::Update { .. } | Op::Permute { .. })),
    };
    let from_first = function.insts(function.region_of(first)).iter().skip_while(|&&inst| inst != first);
    from_first.take_while(|&&inst| inst != last).skip(1).any(|&inst| may_update(inst))
}

/// The extents that the first region of a loop of any kind runs over. A `Loop` without a trip count has none.
pub fn trip_counts(op: &Op) -> &[Value] {
    match op {
        Op::Loop { trips, .. } => trips.as_slice(),
        _ => op.space().unwrap_or_default(),
    }
}

/// Every region of the function.
pub fn regions(function: &Function) -> Vec<Region> {
    let mut regions = vec![Function::ROOT];
    function.walk_region(Function::ROOT, &mut |inst| regions.extend(function.op(inst).regions()));
    regions
}
