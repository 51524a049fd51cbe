//! What it costs to put the lanes on one axis or another, in plain vector loads for each vector of work.

use super::{Condition, Nest, Processor};
use crate::analysis::{Variation, Variety, inst_count, is_loop, region_cost, storage_root};
use crate::ir::{Definition, Function, Inst, Op, Region, Value};
use rustc_hash::FxHashSet;

/// The longest array of which each lane may have its own.
pub const MAX_PER_LANE: i64 = 256;
/// How many times more a loop counts than the one around it.
const NESTING: u64 = 8;
/// A loop of fewer trips than this leaves most lanes idle.
const FEW_TRIPS: i64 = 8;
/// What it costs to enter a loop, and to store the part of a vector that a short row fills.
const MASKED_STEP_COST: u64 = 16;
/// Rows that are made up to this length leave so many lanes idle that it pays to scatter them.
pub const SHORT_ROW: i64 = 7;
/// The lanes that a vector of work is reckoned to have.
const TYPICAL_LANES: u64 = 8;

/// The work of a nest's innermost parallel loops and of its recurrences, by where the lanes are.
pub struct LaneCosts {
    /// With a lane for each index of the nest, which runs the loops by itself.
    pub across: u64,
    /// With the lanes on those loops.
    pub within: u64,
    innermost: Vec<Inst>,
}

impl LaneCosts {
    /// For lanes on that axis of `nest`.
    pub fn of(nest: Nest, axis: usize) -> LaneCosts {
        let f = nest.f;
        let (mut innermost, mut recurrences) = (Vec::new(), Vec::new());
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
        let outer = Variation::of(f, nest.body, nest.indices[axis], true);
        let (mut across, mut within) = (0, 0);
        for &inst in &innermost {
            let weight = NESTING.pow(loop_depth(f, inst, nest.body).min(8));
            across += weight * cost_across(f, inst, &outer);
            within += weight * cost_within(f, inst);
        }
        // Each lane reads a row of its own, and the processor fetches ahead in only so many.
        let streams: u64 = recurrences.iter().map(|&inst| gathered_from_memory(f, inst, &outer) * TYPICAL_LANES).sum();
        if streams > 2 * Processor::STREAMS as u64 {
            recurrences.clear();
        }
        for &inst in &recurrences {
            let (weight, body) = (NESTING.pow(loop_depth(f, inst, nest.body).min(8)), f.op(inst).regions()[0]);
            across += weight * (region_cost(f, body) + read_cost(f, body, &outer));
            within += weight * region_cost(f, body) * TYPICAL_LANES;
        }
        // A long row that could have had lanes of its own is scattered to its place instead.
        let is_long = |&&row: &&Value| !is_small(f, row) && !is_filled_in_order(f, row, nest.body);
        let long_rows = f.yields(nest.body).iter().filter(is_long).count() as u64;
        across += long_rows * 2 * Processor::GATHER_COST;
        LaneCosts { across, within, innermost }
    }

    /// Where lanes across cost more for long rows: the lengths up to which they cost less all the same, since starting
    /// and ending the loops of a row costs more than gathering its few elements.
    pub fn break_even(&self, nest: Nest) -> Option<Vec<Condition>> {
        let (f, mut lengths, mut overhead) = (nest.f, Vec::new(), 0);
        for &inst in &self.innermost {
            let (length, own_overhead) = match *f.op(inst) {
                Op::Fold { length, ref operator, .. } => (length, (8 + 4 * inst_count(f, operator.region)).min(48)),
                Op::Generate { ref shape, .. } if shape.len() == 1 => (shape[0], MASKED_STEP_COST),
                _ => return None,
            };
            if f.defined_in(length, nest.body) {
                return None;
            }
            lengths.push(length);
            overhead += own_overhead;
        }
        let longest = (overhead * (Processor::GATHER_COST + 1) / self.across) as i64;
        (longest >= 2).then(|| lengths.into_iter().map(|length| Condition::AtMost(length, longest)).collect())
    }
}

/// Whether lanes on that axis of `nest` would do little but gather, in a `for` loop whose length differs from lane to
/// lane. One lane then reads the same elements with less ado, and waits for no other.
pub fn only_gathers(nest: Nest, axis: usize) -> bool {
    let (f, variation) = (nest.f, nest.along(axis));
    f.region_contains(nest.body, &|op| {
        let Op::Loop { trips: Some(trips), body, .. } = *op else { return false };
        variation.variety(trips) == Variety::Irregular && read_cost(f, body, &variation) > region_cost(f, body)
    })
}

/// Whether `inst` is an innermost `for` loop that updates an array, and so has one lane unless those go across.
fn is_recurrence(f: &Function, inst: Inst) -> bool {
    let Op::Loop { trips: Some(_), body, .. } = *f.op(inst) else { return false };
    f.results(inst).iter().any(|&result| f.is_array(result)) && !f.region_contains(body, &is_loop)
}

/// How many arrays from outside all element functions `inst` reads with a jump from lane to lane.
fn gathered_from_memory(f: &Function, inst: Inst, outer: &Variation) -> u64 {
    let mut arrays = FxHashSet::default();
    f.walk(inst, &mut |read| {
        if let Op::Index { array, ref index } = *f.op(read)
            && outer.variety(index[0]) == Variety::Irregular
            && !f.in_parallel(f.home(array))
        {
            arrays.insert(array);
        }
    });
    arrays.len() as u64
}

/// Whether a sequential loop of `region` fills `row`, which would leave lanes of its own idle.
fn is_filled_in_order(f: &Function, row: Value, region: Region) -> bool {
    f.home(row) == region && matches!(f.producing_op(row), Some(Op::Loop { .. }))
}

fn is_small(f: &Function, array: Value) -> bool {
    f.constant_size(f.shape(array)).is_some_and(|size| size <= MAX_PER_LANE)
}

/// How many loops lie between `inst` and `region`.
fn loop_depth(f: &Function, inst: Inst, region: Region) -> u32 {
    let around = f.ancestors(f.region_of(inst)).take_while(|&inner| inner != region).filter_map(|inner| f.owner(inner));
    around.filter(|&owner| is_loop(f.op(owner))).count() as u32
}

fn read_cost(f: &Function, region: Region, variation: &Variation) -> u64 {
    let mut cost = 0;
    f.walk_region(region, &mut |inst| {
        if let Op::Index { index, .. } = f.op(inst) {
            cost += match variation.variety(index[0]) {
                Variety::Stride(0) => 0,
                Variety::Stride(1 | -1) => 1,
                Variety::Stride(2..=Processor::NEAR_STRIDE) => 2,
                _ => Processor::GATHER_COST,
            };
        }
    });
    cost
}

fn cost_across(f: &Function, inst: Inst, outer: &Variation) -> u64 {
    let extents = f.op(inst).space().unwrap_or_default();
    let is_ragged = extents.iter().any(|&extent| outer.variety(extent) == Variety::Irregular);
    // Each lane waits for the longest.
    (read_cost(f, f.op(inst).regions()[0], outer) + 1) * if is_ragged { 2 } else { 1 }
}

fn cost_within(f: &Function, inst: Inst) -> u64 {
    let nest = Nest::of(f, inst).expect("the loop is parallel");
    let variation = Variation::of(f, nest.body, nest.indices[nest.last_axis()], true);
    let reads = read_cost(f, nest.body, &variation) + 1;
    if f.integer(nest.extents[nest.last_axis()]).is_some_and(|trips| trips < FEW_TRIPS) {
        return reads * FEW_TRIPS as u64;
    }
    let keeps_order = match f.op(inst) {
        Op::Scan { .. } => true,
        Op::Fold { operator, .. } => operator.identity.is_none(),
        _ => false,
    };
    // That takes shuffles.
    if keeps_order { 2 * reads } else { reads }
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

/// What it takes for each lane to have its own of the arrays that `region` makes, if that can be.
pub fn conditions_for_lanes(f: &Function, region: Region) -> Option<Vec<Condition>> {
    let (mut conditions, mut fits, mut has_recurrence) = (Vec::new(), true, false);
    f.walk_region(region, &mut |inst| {
        has_recurrence |= is_recurrence(f, inst);
        let passes_on = matches!(f.op(inst), Op::If { .. } | Op::Loop { .. });
        fits &= match f.op(inst) {
            Op::Permute { shape, element, operator: None, .. } => {
                let writes_all = f.constant(f.yields(*element)[0]).is_some_and(|keep| keep.is_true());
                writes_all && shape.iter().all(|&extent| is_same_in_all_lanes(f, extent, region))
            }
            // Only a skeleton does these, which takes one lane.
            Op::Permute { .. } | Op::Compact { .. } | Op::Sort { .. } => false,
            _ => true,
        };
        // One that is kept only for its checks has no result to show that it is ragged.
        if let Op::Generate { shape, .. } | Op::Scan { shape, .. } = f.op(inst) {
            fits &= !shape.iter().any(|&extent| f.defined_in(extent, region));
        }
        for &array in f.results(inst).iter().filter(|&&result| f.is_array(result)) {
            match *f.shape(array) {
                _ if passes_on && storage_root(f, array) == array => fits = false,
                _ if is_small(f, array) => {}
                [length] if !f.defined_in(length, region) => conditions.push(Condition::AtMost(length, MAX_PER_LANE)),
                _ => fits = false,
            }
        }
    });
    for &row in f.yields(region).iter().filter(|&&row| !is_small(f, row)) {
        fits &= f.defined_in(row, region);
        // Only a sequential loop gains enough to pay for scattering a long row.
        if !has_recurrence && !is_filled_in_order(f, row, region) {
            let length = f.shape(row)[0];
            fits &= f.constant(length).is_none();
            conditions.push(Condition::AtMost(length, SHORT_ROW));
        }
    }
    fits.then_some(conditions)
}

/// Whether `region` can always run on many lanes at once: its arrays are small, and stay where they are made.
pub fn fits_lanes(f: &Function, region: Region) -> bool {
    conditions_for_lanes(f, region).is_some_and(|conditions| conditions.is_empty())
}
