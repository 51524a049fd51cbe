//! Puts the lanes on the axis along which memory is read in order.

use crate::analysis::{Variation, Variety, inst_count, is_heavy, storage_root};
use crate::ir::{Function, Inst, Op, Region, Value};

/// The longest array of which each lane may have its own.
const MAX_PER_LANE: i64 = 256;
/// What a read that jumps from lane to lane costs, in plain vector loads.
const GATHER: u64 = 6;
/// How many times more a loop counts than the one around it.
const NESTING: u64 = 8;
/// A larger element is not worth a second version for short rows.
const SMALL_ELEMENT: u64 = 60;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Placement {
    /// Each lane takes an index and runs the loops inside by itself, provided that all of these hold.
    Across(Vec<Condition>),
    /// One index at a time, which leaves the lanes to the operations inside.
    Within,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// There are indices for all lanes and threads.
    Many,
    /// This length, which is known before the loop, is at most that.
    Short(Value, i64),
}

impl Placement {
    /// For a loop over `index`, a parameter of `region`.
    pub fn of(f: &Function, region: Region, index: Value) -> Placement {
        let outer = Variation::of(f, region, index, true);
        let scatters = |op: &Op| matches!(op, Op::Update { index, .. } if outer.varies(index[0]));
        let Some(mut conditions) = per_lane_lengths(f, region).filter(|_| !f.region_contains(region, &scatters)) else {
            return Placement::Within;
        };
        let mut innermost = Vec::new();
        for inst in Variation::of(f, region, index, false).split(f, region).1 {
            f.walk(inst, &mut |inst| {
                if f.op(inst).is_parallel() && !f.region_contains(f.op(inst).regions()[0], &Op::is_parallel) {
                    innermost.push(inst);
                }
            });
        }
        let total = |cost: &dyn Fn(Inst) -> u64| {
            innermost.iter().map(|&inst| cost(inst) * weight(f, inst, region)).sum::<u64>()
        };
        let (across, within) = (total(&|inst| cost_across(f, inst, &outer)), total(&|inst| cost_within(f, inst)));
        if within < across {
            let Some(short) = short_rows(f, region, &innermost, across) else { return Placement::Within };
            conditions.extend([short, Condition::Many]);
        } else if within < 3 * across {
            conditions.push(Condition::Many);
        }
        Placement::Across(conditions)
    }

    /// Whether the lanes go across, where only one version of the loop is emitted.
    pub fn is_usually_across(&self) -> bool {
        let Placement::Across(conditions) = self else { return false };
        conditions.iter().all(|&condition| condition == Condition::Many)
    }
}

/// Up to what length gathering from many rows costs less than combining the lanes of each.
fn short_rows(f: &Function, region: Region, innermost: &[Inst], across: u64) -> Option<Condition> {
    let &[fold] = innermost else { return None };
    let Op::Fold { length, ref operator, .. } = *f.op(fold) else { return None };
    let longest = (8 + 4 * inst_count(f, operator.region)).min(48) * (GATHER + 1) / across;
    let is_possible = !f.defined_in(length, region) && inst_count(f, region) <= SMALL_ELEMENT && longest >= 2;
    is_possible.then_some(Condition::Short(length, longest as i64))
}

/// What it takes for each lane to have the arrays that `region` makes, if that can be.
fn per_lane_lengths(f: &Function, region: Region) -> Option<Vec<Condition>> {
    let is_small = |array: Value| f.constant_size(f.shape(array)).is_some_and(|size| size <= MAX_PER_LANE);
    let (mut conditions, mut fits) = (Vec::new(), f.yields(region).iter().all(|&row| is_small(row)));
    f.walk_region(region, &mut |inst| {
        let passes_on = matches!(f.op(inst), Op::If { .. } | Op::Loop { .. });
        // One that is kept only for its checks has no result to show that it is ragged.
        if let Op::Generate { shape, .. } | Op::Scan { shape, .. } = f.op(inst) {
            fits &= !shape.iter().any(|&extent| f.defined_in(extent, region));
        }
        for &array in f.results(inst).iter().filter(|&&result| f.is_array(result)) {
            match *f.shape(array) {
                _ if passes_on && storage_root(f, array) == array => fits = false,
                _ if is_small(array) => {}
                [length] if !f.defined_in(length, region) => conditions.push(Condition::Short(length, MAX_PER_LANE)),
                _ => fits = false,
            }
        }
    });
    fits.then_some(conditions)
}

/// Whether `region` can always run on many lanes at once: its arrays are small, and stay where they are made.
pub fn fits_lanes(f: &Function, region: Region) -> bool {
    per_lane_lengths(f, region).is_some_and(|conditions| conditions.is_empty())
}

fn weight(f: &Function, inst: Inst, region: Region) -> u64 {
    let around = f.ancestors(f.region_of(inst)).take_while(|&inner| inner != region).filter_map(|inner| f.owner(inner));
    NESTING.pow(around.filter(|&owner| is_heavy(f.op(owner))).count().min(8) as u32)
}

/// What the reads in `region` cost, in plain vector loads.
fn read_cost(f: &Function, region: Region, variation: &Variation) -> u64 {
    let mut cost = 0;
    f.walk_region(region, &mut |inst| {
        if let Op::Index { index, .. } = f.op(inst) {
            cost += match variation.variety(index[0]) {
                Variety::Stride(0) => 0,
                Variety::Stride(1 | -1) => 1,
                Variety::Stride(2..=4) => 2,
                _ => GATHER,
            };
        }
    });
    cost
}

fn cost_across(f: &Function, inst: Inst, outer: &Variation) -> u64 {
    let is_ragged =
        f.op(inst).space().unwrap_or_default().iter().any(|&extent| outer.variety(extent) == Variety::Irregular);
    (read_cost(f, f.op(inst).regions()[0], outer) + 1) * if is_ragged { 2 } else { 1 }
}

fn cost_within(f: &Function, inst: Inst) -> u64 {
    let (op, element) = (f.op(inst), f.op(inst).regions()[0]);
    let (space, index) = (op.space().unwrap_or_default(), f.parameters(element));
    let reads = read_cost(f, element, &Variation::of(f, element, index[index.len() - 1], true)) + 1;
    let is_short = f.integer(space[space.len() - 1]).is_some_and(|length| length < 8);
    let shuffles =
        matches!(op, Op::Scan { .. }) || matches!(op, Op::Fold { operator, .. } if operator.identity.is_none());
    reads * if is_short { 8 } else { 1 + u64::from(shuffles) }
}

/// An outer axis along which `body` reads an array in order that it jumps through along the last.
pub fn transposed_axis(f: &Function, body: Region) -> Option<usize> {
    let (&last, outer) = f.parameters(body).split_last().filter(|_| !f.region_contains(body, &is_heavy))?;
    let along_last = Variation::of(f, body, last, false);
    outer.iter().rposition(|&index| {
        let along = Variation::of(f, body, index, false);
        let crosses = |offset: Value| {
            matches!(along.variety(offset), Variety::Stride(1 | -1))
                && !matches!(along_last.variety(offset), Variety::Stride(-8..=8))
        };
        f.region_contains(body, &|op| matches!(op, Op::Index { index, .. } if crosses(index[0])))
    })
}
