//! The cost model that chooses where a nest's SIMD lanes go.
//!
//! In a nest with inner loops, such as a sum of each row, the lanes can go two ways. *Across* the nest, each lane takes
//! one index and runs the inner loops by itself, so reads along a row become gathers. *Within* it, the nest takes one
//! index at a time, and the lanes go on the inner loops. [`conditions_for_lanes`] says when across is legal, and
//! [`LaneCosts`] compares the two. Costs are counted in plain vector loads for each vector of work.

use super::{Condition, Nest, Processor};
use crate::analysis::{Variation, Variety, inst_count, is_loop, region_cost, storage_root};
use crate::ir::{Definition, Function, Inst, Op, Region, Value};
use rustc_hash::FxHashSet;

/// The longest array of which each lane may have its own.
pub const MAX_PER_LANE: i64 = 256;
/// How many times more a loop counts than the one around it, in place of its unknown trip count.
const WEIGHT_PER_LOOP: u64 = 8;
/// Deeper loops count no more than those at this depth, which keeps the costs from overflowing.
const MAX_WEIGHTED_DEPTH: u32 = 8;
/// A loop of fewer trips than this leaves most lanes idle.
const FEW_TRIPS: i64 = 8;
/// What it costs to enter a loop, and to store the part of a vector that a short row fills.
const MASKED_STEP_COST: u64 = 16;
/// What it costs to start a fold and to combine its lanes at the end: a fixed part, a part for each instruction of the
/// operator, and a cap. Higher values put the lanes across for longer rows.
const FOLD_BASE_COST: u64 = 8;
const FOLD_COST_PER_INST: u64 = 4;
const MAX_FOLD_COST: u64 = 48;
/// What it costs to scatter a row to its place, where each lane has made its own.
const SCATTER_COST: u64 = 2 * Processor::GATHER_COST;
/// Rows that are made up to this length leave so many lanes idle that it pays to scatter them.
pub const SHORT_ROW: i64 = 7;
/// A version for short rows is left out unless it would serve rows of at least this length.
const MIN_BREAK_EVEN_LENGTH: i64 = 2;
/// The lanes that a vector of work is reckoned to have.
const TYPICAL_LANES: u64 = 8;
/// With lanes across, each reads rows of its own. Beyond this many rows in all, the prefetcher is taken to lose track.
const MAX_STREAMS: u64 = 2 * Processor::STREAMS as u64;

/// The cost of a nest's innermost parallel loops and of its recurrences, for each place that the lanes can go.
pub struct LaneCosts {
    /// With a lane for each index of the nest, which runs the inner loops by itself.
    pub across: u64,
    /// With the lanes on the inner loops.
    pub within: u64,
    /// The innermost parallel loops.
    innermost: Vec<Inst>,
}

impl LaneCosts {
    /// The costs where lanes across would go on that `axis` of `nest`.
    pub fn of(nest: Nest, axis: usize) -> LaneCosts {
        let f = nest.f;
        let mut innermost = Vec::new();
        let mut recurrences = Vec::new();
        let (_, varying) = nest.along(axis).split(f, nest.body);
        for inst in varying {
            f.walk(inst, &mut |inst| {
                if f.op(inst).is_parallel() && !f.region_contains(f.op(inst).regions()[0], &Op::is_parallel) {
                    innermost.push(inst);
                } else if is_recurrence(f, inst) {
                    recurrences.push(inst);
                }
            });
        }

        let outer = nest.across_lanes(axis);
        let weight_of = |inst: Inst| WEIGHT_PER_LOOP.pow(loop_depth(f, inst, nest.body).min(MAX_WEIGHTED_DEPTH));
        let mut across = 0;
        let mut within = 0;
        for &inst in &innermost {
            let weight = weight_of(inst);
            across += weight * cost_across(f, inst, &outer);
            within += weight * cost_within(f, inst);
        }

        // A recurrence can't use lanes within, which favours lanes across for as long as their rows are prefetched.
        let streams: u64 = recurrences.iter().map(|&inst| gathered_from_memory(f, inst, &outer) * TYPICAL_LANES).sum();
        if streams <= MAX_STREAMS {
            for &inst in &recurrences {
                let weight = weight_of(inst);
                let body = f.op(inst).regions()[0];
                across += weight * (region_cost(f, body) + read_cost(f, body, &outer));
                within += weight * region_cost(f, body) * TYPICAL_LANES;
            }
        }

        // A long row that could have had lanes of its own is scattered to its place instead.
        for &row in f.yields(nest.body) {
            if !is_small(f, row) && !is_filled_in_order(f, row, nest.body) {
                across += SCATTER_COST;
            }
        }
        LaneCosts { across, within, innermost }
    }

    /// The conditions under which lanes across win although they cost more for each element. They do for short rows,
    /// where starting and ending the loops of a row costs more than gathering its few elements.
    pub fn break_even(&self, nest: Nest) -> Option<Vec<Condition>> {
        let f = nest.f;
        let mut lengths = Vec::new();
        let mut overhead_per_row = 0;
        for &inst in &self.innermost {
            let (length, overhead) = match *f.op(inst) {
                Op::Fold { length, ref operator, .. } => {
                    let overhead = FOLD_BASE_COST + FOLD_COST_PER_INST * inst_count(f, operator.region);
                    (length, overhead.min(MAX_FOLD_COST))
                }
                Op::Generate { ref shape, .. } if shape.len() == 1 => (shape[0], MASKED_STEP_COST),
                _ => return None,
            };
            // A condition is tested before the nest starts.
            if f.defined_in(length, nest.body) {
                return None;
            }
            lengths.push(length);
            overhead_per_row += overhead;
        }
        // Where lanes across cost just one gathering loop, the break-even length equals the overhead.
        let one_gathering_loop = Processor::GATHER_COST + 1;
        let break_even = (overhead_per_row * one_gathering_loop / self.across) as i64;
        if break_even < MIN_BREAK_EVEN_LENGTH {
            return None;
        }
        Some(lengths.into_iter().map(|length| Condition::AtMost(length, break_even)).collect())
    }
}

/// Whether lanes on that axis of `nest` would do little but gather, in a `for` loop whose length differs from lane to
/// lane. A single lane then reads the same elements in fewer instructions, and waits for no other.
pub fn only_gathers(nest: Nest, axis: usize) -> bool {
    let f = nest.f;
    let variation = nest.along(axis);
    f.region_contains(nest.body, &|op| {
        let Op::Loop { trips: Some(trips), body, .. } = *op else { return false };
        variation.variety(trips) == Variety::Irregular && read_cost(f, body, &variation) > region_cost(f, body)
    })
}

/// Whether `inst` is an innermost `for` loop that updates an array, and so has one lane unless those go across.
fn is_recurrence(f: &Function, inst: Inst) -> bool {
    let Op::Loop { trips: Some(_), body, .. } = *f.op(inst) else { return false };
    f.has_array(f.results(inst)) && !f.region_contains(body, &is_loop)
}

/// How many arrays from outside all element functions `inst` reads with a jump from lane to lane.
fn gathered_from_memory(f: &Function, inst: Inst, outer: &Variation) -> u64 {
    let mut arrays = FxHashSet::default();
    f.walk(inst, &mut |read| {
        if let Op::Index { array, ref index } = *f.op(read)
            && outer.variety(index[0]) == Variety::Irregular
            && !f.in_parallel(f.defining_region(array))
        {
            arrays.insert(array);
        }
    });
    arrays.len() as u64
}

/// Whether a sequential loop of `region` fills `row`, which would leave lanes of its own idle.
fn is_filled_in_order(f: &Function, row: Value, region: Region) -> bool {
    f.defining_region(row) == region && matches!(f.producing_op(row), Some(Op::Loop { .. }))
}

fn is_small(f: &Function, array: Value) -> bool {
    f.constant_size(f.shape(array)).is_some_and(|size| size <= MAX_PER_LANE)
}

/// How many loops lie between `inst` and `region`.
fn loop_depth(f: &Function, inst: Inst, region: Region) -> u32 {
    let around = f.ancestors(f.region_of(inst)).take_while(|&inner| inner != region).filter_map(|inner| f.owner(inner));
    around.filter(|&owner| is_loop(f.op(owner))).count() as u32
}

/// The cost of the reads in `region`, where the lanes differ as `variation` says.
fn read_cost(f: &Function, region: Region, variation: &Variation) -> u64 {
    let mut cost = 0;
    f.walk_region(region, &mut |inst| {
        if let Op::Index { index, .. } = f.op(inst) {
            cost += match variation.variety(index[0]) {
                Variety::Stride(0) => 0,
                Variety::Stride(1 | -1) => 1,
                Variety::Stride(2..=Variety::NEAR_STRIDE) => 2,
                _ => Processor::GATHER_COST,
            };
        }
    });
    cost
}

/// The cost of a step of the parallel loop `inst`, with the lanes on the axis that `outer` describes.
fn cost_across(f: &Function, inst: Inst, outer: &Variation) -> u64 {
    let cost = read_cost(f, f.op(inst).regions()[0], outer) + 1;
    let extents = f.op(inst).space().unwrap_or_default();
    // Where the lengths differ, each lane waits for the longest.
    let is_ragged = extents.iter().any(|&extent| outer.variety(extent) == Variety::Irregular);
    if is_ragged { 2 * cost } else { cost }
}

/// The cost of a step of the parallel loop `inst`, with the lanes on its own last axis.
fn cost_within(f: &Function, inst: Inst) -> u64 {
    let nest = Nest::of(f, inst).expect("the loop is parallel");
    let cost = read_cost(f, nest.body, &nest.across_lanes(nest.last_axis())) + 1;
    if f.integer(nest.extents[nest.last_axis()]).is_some_and(|trips| trips < FEW_TRIPS) {
        return cost * FEW_TRIPS as u64;
    }
    // Combining the lanes in their order takes shuffles.
    let keeps_order = match f.op(inst) {
        Op::Scan { .. } => true,
        Op::Fold { operator, .. } => operator.identity.is_none(),
        _ => false,
    };
    if keeps_order { 2 * cost } else { cost }
}

/// Whether `extent` follows by arithmetic from what is outside `region`, and from the counters of the loops inside.
fn is_same_in_all_lanes(f: &Function, extent: Value, region: Region) -> bool {
    let is_counter = |value: Value| match f.definition(value) {
        Definition::Parameter(body, 0) => matches!(f.owning_op(body), Some(Op::Loop { .. })),
        _ => false,
    };
    let operands = f.slice(&[extent], region).into_iter().flat_map(|inst| f.op(inst).operands());
    operands.chain([extent]).all(|value| {
        !f.defined_in(value, region) || is_counter(value) || f.producing_op(value).is_some_and(Op::is_arithmetic)
    })
}

/// Whether many lanes can run `op`, which is nested in `region`, side by side.
fn can_run_in_lanes(f: &Function, op: &Op, region: Region) -> bool {
    match op {
        Op::Permute { shape, element, operator: None, .. } => {
            let writes_all = f.constant(f.yields(*element)[0]).is_some_and(|keep| keep.is_true());
            writes_all && shape.iter().all(|&extent| is_same_in_all_lanes(f, extent, region))
        }
        // Only a skeleton does these, which takes one lane.
        Op::Permute { .. } | Op::Compact { .. } | Op::Sort { .. } => false,
        // One that is kept only for its checks has no result to show that it is ragged.
        Op::Generate { shape, .. } | Op::Scan { shape, .. } => {
            !shape.iter().any(|&extent| f.defined_in(extent, region))
        }
        _ => true,
    }
}

/// The conditions under which many lanes can run `region`, each with its own copy of the arrays that it makes. Returns
/// `None` if they never can.
pub fn conditions_for_lanes(f: &Function, region: Region) -> Option<Vec<Condition>> {
    let mut conditions = Vec::new();
    let mut has_recurrence = false;
    for inst in f.nested_insts(region) {
        if !can_run_in_lanes(f, f.op(inst), region) {
            return None;
        }
        has_recurrence |= is_recurrence(f, inst);
        let is_control_flow = matches!(f.op(inst), Op::If { .. } | Op::Loop { .. });
        for &array in f.results(inst).iter().filter(|&&result| f.is_array(result)) {
            // Which storage such a result has could differ from lane to lane.
            if is_control_flow && storage_root(f, array) == array {
                return None;
            }
            if is_small(f, array) {
                continue;
            }
            match *f.shape(array) {
                [length] if !f.defined_in(length, region) => conditions.push(Condition::AtMost(length, MAX_PER_LANE)),
                _ => return None,
            }
        }
    }
    for &row in f.yields(region).iter().filter(|&&row| !is_small(f, row)) {
        if !f.defined_in(row, region) {
            return None;
        }
        // Only a sequential loop gains enough to pay for scattering a long row.
        if !has_recurrence && !is_filled_in_order(f, row, region) {
            let length = f.shape(row)[0];
            if f.constant(length).is_some() {
                return None;
            }
            conditions.push(Condition::AtMost(length, SHORT_ROW));
        }
    }
    Some(conditions)
}

/// Whether `region` can always run on many lanes at once: its arrays are small, and stay where they are made.
pub fn fits_lanes(f: &Function, region: Region) -> bool {
    conditions_for_lanes(f, region).is_some_and(|conditions| conditions.is_empty())
}
