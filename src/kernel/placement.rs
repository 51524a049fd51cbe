//! Puts the lanes on the axis along which memory is read in order.

use crate::analysis::{Variation, Variety, is_heavy, storage_root};
use crate::ir::{Function, Inst, Op, Region, Value};

/// The longest array of which each lane may have its own.
const MAX_PER_LANE: i64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// Each lane takes an index, and runs the loops inside by itself.
    Across,
    /// One index at a time, which leaves the lanes to the operations inside.
    Within,
    /// `Across` if there are enough indices.
    Either,
}

impl Placement {
    /// For a loop over `index`, a parameter of `region`.
    pub fn of(f: &Function, region: Region, index: Value) -> Placement {
        let outer = Variation::of(f, region, index, true);
        let scatters = |op: &Op| matches!(op, Op::Update { index, .. } if outer.varies(index[0]));
        if !fits_lanes(f, region) || f.region_contains(region, &scatters) {
            return Placement::Within;
        }
        let mut innermost = Vec::new();
        for inst in Variation::of(f, region, index, false).split(f, region).1 {
            f.walk(inst, &mut |inst| {
                if f.op(inst).is_parallel() && !f.region_contains(f.op(inst).regions()[0], &Op::is_parallel) {
                    innermost.push(inst);
                }
            });
        }
        let across: u32 = innermost.iter().map(|&inst| cost_across(f, inst, &outer)).sum();
        let within: u32 = innermost.iter().map(|&inst| cost_within(f, inst)).sum();
        match () {
            _ if innermost.is_empty() || within > 2 * across + 4 => Placement::Across,
            _ if within < across => Placement::Within,
            _ => Placement::Either,
        }
    }
}

/// Whether `region` can run on many lanes at once: its arrays are small, and stay where they are made.
pub fn fits_lanes(f: &Function, region: Region) -> bool {
    let mut fits = true;
    f.walk_region(region, &mut |inst| {
        let passes_on = matches!(f.op(inst), Op::If { .. } | Op::Loop { .. });
        let is_small = |&array: &Value| f.constant_size(f.shape(array)).is_some_and(|size| size <= MAX_PER_LANE);
        let mut arrays = f.results(inst).iter().filter(|&&result| f.is_array(result));
        fits &= arrays.all(|array| is_small(array) && !(passes_on && storage_root(f, *array) == *array));
    });
    fits && f.yields(region).iter().all(|&row| f.constant_size(f.shape(row)).is_some_and(|size| size <= MAX_PER_LANE))
}

/// What the reads in `region` cost, in plain vector loads.
fn read_cost(f: &Function, region: Region, variation: &Variation) -> u32 {
    let mut cost = 0;
    f.walk_region(region, &mut |inst| {
        if let Op::Index { index, .. } = f.op(inst) {
            cost += match variation.variety(index[0]) {
                Variety::Stride(0) => 0,
                Variety::Stride(1 | -1) => 1,
                Variety::Stride(2..=4) => 2,
                _ => 6,
            };
        }
    });
    cost
}

fn cost_across(f: &Function, inst: Inst, outer: &Variation) -> u32 {
    let is_ragged =
        f.op(inst).space().unwrap_or_default().iter().any(|&extent| outer.variety(extent) == Variety::Irregular);
    (read_cost(f, f.op(inst).regions()[0], outer) + 1) * if is_ragged { 2 } else { 1 }
}

fn cost_within(f: &Function, inst: Inst) -> u32 {
    let (op, element) = (f.op(inst), f.op(inst).regions()[0]);
    let (space, index) = (op.space().unwrap_or_default(), f.parameters(element));
    let reads = read_cost(f, element, &Variation::of(f, element, index[index.len() - 1], true)) + 1;
    let is_short = f.integer(space[space.len() - 1]).is_some_and(|length| length < 8);
    let shuffles =
        matches!(op, Op::Scan { .. }) || matches!(op, Op::Fold { operator, .. } if operator.identity.is_none());
    reads * if is_short { 8 } else { 1 + u32::from(shuffles) }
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
