//! Takes contributions out of the region that they were made in, and chooses between rematerialising and storing.
//!
//! Each value of the region that a contribution needs is either computed again with it, or stored in a table that has
//! an element for each run of the region. What has loops of its own is always stored. Plain arithmetic is stored only
//! if it is costly and the table is no larger than data that exists already, so a sum over all pairs gets no table.

use super::contribution::{Contribution, Level};
use super::replay::Stored;
use crate::analysis::{inst_cost, is_loop};
use crate::derivatives::queries::is_write;
use crate::error::ErrorKind;
use crate::ir::{Builder, Function, Inst, Op, Region, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// Up to this cost, computing a value again is no slower than storing and loading it.
const CHEAP: u64 = 16;
/// Up to this many cheap operations are repeated so that their one costly operand is stored instead of their result.
/// Other contributions may then share its table.
const SHARED_DISTANCE: u32 = 6;
/// The longest chain of operands that is computed again. A replay recurses through it, so this bounds its stack.
const MAX_HEIGHT: u32 = 512;
/// Each contribution that reads again repeats all the checks of the region, so with more than these it stores instead.
const MAX_CHECKS: usize = 32;

/// A parallel operation or a loop that the sweep is in.
pub struct OpenLevel {
    pub index: Vec<Value>,
    /// The depth of its region in the builder.
    pub depth: usize,
    pub is_parallel: bool,
}

/// The cost of computing a scalar, or an element of an array, from values that are stored or outside the region.
#[derive(Clone, Copy, Default)]
struct Cost {
    work: u64,
    /// The length of the longest chain of operands.
    height: u32,
}

pub struct Exporter {
    region: Region,
    /// The loops that run the region, or nothing for a branch.
    loops: Vec<Level>,
    index: Vec<Value>,
    /// The cost of each value that can be computed again. Any other value must be stored.
    costs: FxHashMap<Value, Cost>,
    /// The checks that the region's reads may rely on.
    checks: Vec<Inst>,
    /// The values to store, in the order in which the region must yield them.
    pub to_store: Vec<Value>,
}

/// The walk through what one contribution needs.
struct Walk {
    seen: FxHashSet<Value>,
    /// The values that it uses from outside the region.
    needs: Vec<Value>,
    stored: Vec<Value>,
    repeats_reads: bool,
    may_store_scalars: bool,
    /// How many loops the contribution has inside the region.
    inner_loops: usize,
}

/// A contribution whose tables are yet to be made.
pub struct Exported {
    contribution: Contribution,
    /// Each stored value, with its place in [`Exporter::to_store`].
    places: Vec<(Value, usize)>,
    /// Whether those tables have several axes, and may be much larger than the array that it adds to.
    pub has_large_tables: bool,
}

impl Exporter {
    /// Analyses the current region, which runs at each `index` of `shape`. `tables` are never computed again.
    pub fn new(b: &Builder, index: &[Value], shape: &[Value], tables: &FxHashSet<Value>) -> Self {
        let region = b.current();
        let checks: Vec<Inst> = b.insts(region).iter().copied().filter(|&inst| guards_reads(b.op(inst))).collect();
        // After a branch that updates an array, a read of the old one would force a copy.
        let is_branch_with_writes = index.is_empty() && b.region_contains(region, &is_write);
        let may_repeat_reads = checks.len() <= MAX_CHECKS && !is_branch_with_writes;
        let mut exporter = Exporter {
            region,
            loops: Level::loops(index, shape),
            index: index.to_vec(),
            costs: FxHashMap::default(),
            checks,
            to_store: Vec::new(),
        };
        for &inst in b.insts(region) {
            if !may_repeat_reads && reads_memory(b, inst) {
                continue;
            }
            let Some(cost) = exporter.cost(b, inst) else { continue };
            if cost.height > MAX_HEIGHT {
                continue;
            }
            for &result in b.results(inst) {
                if !tables.contains(&result) {
                    exporter.costs.insert(result, cost);
                }
            }
        }
        exporter
    }

    /// The cost of computing `inst` again, or `None` if its results must be stored.
    fn cost(&self, f: &Function, inst: Inst) -> Option<Cost> {
        let mut can_recompute = true;
        let mut cost = Cost::default();
        f.walk(inst, &mut |nested| {
            let (op, results) = (f.op(nested), f.results(nested));
            can_recompute &= match op {
                Op::Generate { body, .. } => nested == inst && !f.has_array(f.yields(*body)),
                Op::Index { .. } | Op::Vector(_) => true,
                Op::Derivative { .. } => false,
                _ => !is_loop(op) && !f.has_array(&op.operands()) && !f.has_array(results),
            };
            if op.regions().is_empty() && results.iter().any(|&result| f.scalar(result).is_float()) {
                cost.work += inst_cost(f, nested);
            }
        });
        if !can_recompute {
            return None;
        }
        for used in f.free_values(inst).into_iter().filter(|&used| f.defining_region(used) == self.region) {
            match self.costs.get(&used) {
                Some(operand) => {
                    cost.work = cost.work.saturating_add(operand.work);
                    cost.height = cost.height.max(operand.height + 1);
                }
                // Storing this result takes less memory than storing the whole array that it reads.
                None if f.is_array(used) => return None,
                None => {}
            }
        }
        Some(cost)
    }

    /// Asks for a table of `value`, and returns its place in [`Self::to_store`].
    pub fn request_table(&mut self, value: Value) -> usize {
        if let Some(place) = self.to_store.iter().position(|&other| other == value) {
            return place;
        }
        self.to_store.push(value);
        self.to_store.len() - 1
    }

    /// Adds the region's levels to `contribution`. `around` are the loops between the region, its own included, and the
    /// array that `contribution` adds to.
    pub fn export(&mut self, b: &Builder, mut contribution: Contribution, around: &[OpenLevel]) -> Exported {
        let inner_loops = contribution.loops().len();
        let mut walk = Walk {
            seen: self.index.iter().copied().collect(),
            needs: Vec::new(),
            stored: Vec::new(),
            repeats_reads: contribution.repeats_reads,
            may_store_scalars: !self.loops.is_empty() && (inner_loops > 0 || table_is_small(b, &contribution, around)),
            inner_loops,
        };
        for &value in &contribution.needs {
            self.visit(b, value, SHARED_DISTANCE, &mut walk);
        }
        let mut levels = self.loops.clone();
        if walk.repeats_reads {
            for &check in &self.checks {
                for operand in b.op(check).operands() {
                    self.visit(b, operand, 0, &mut walk);
                }
                levels.push(Level::Check(check));
            }
        }
        for level in &self.loops {
            if let Level::Loop(a_loop) = level {
                walk.needs.push(a_loop.extent);
            }
        }
        contribution.levels.splice(0..0, levels);
        contribution.needs = walk.needs;
        contribution.repeats_reads = walk.repeats_reads;
        let places: Vec<(Value, usize)> =
            walk.stored.into_iter().map(|value| (value, self.request_table(value))).collect();
        let has_more_loops_than_axes = contribution.loops().len() > contribution.index.len();
        let has_several_axes = |&(value, _): &(Value, usize)| self.index.len() + b.rank(value) > 1;
        let has_large_tables = has_more_loops_than_axes && places.iter().any(has_several_axes);
        Exported { contribution, places, has_large_tables }
    }

    fn is_costly(&self, value: Value) -> bool {
        self.costs.get(&value).is_some_and(|cost| cost.work > CHEAP)
    }

    /// Notes in `walk` whether `value` comes from outside, is stored or is computed again. It may look through
    /// `distance` cheap operations for a costly one to store.
    fn visit(&self, f: &Function, value: Value, distance: u32, walk: &mut Walk) {
        if f.constant(value).is_some() || !walk.seen.insert(value) {
            return;
        }
        if f.defining_region(value) != self.region {
            return walk.needs.push(value);
        }
        let Some(inst) = f.producer(value).filter(|_| self.costs.contains_key(&value)) else {
            return walk.stored.push(value);
        };
        let operands = f.free_values(inst);
        let may_store = match f.rank(value) {
            0 => walk.may_store_scalars && f.scalar(value).is_float(),
            // With more loops than the array has axes, each element would be computed several times.
            rank => walk.inner_loops > rank,
        };
        if may_store && self.is_costly(value) {
            let has_one_costly_operand = operands.iter().filter(|&&operand| self.is_costly(operand)).count() == 1;
            let stores_operand_instead =
                distance > 0 && has_one_costly_operand && f.op(inst).is_arithmetic() && inst_cost(f, inst) <= 1;
            if !stores_operand_instead {
                return walk.stored.push(value);
            }
        }
        walk.repeats_reads |= reads_memory(f, inst);
        for operand in operands {
            self.visit(f, operand, distance.saturating_sub(1), walk);
        }
    }

    /// Points an exported contribution at its tables. `tables` has one for each of [`Self::to_store`].
    pub fn complete(&self, b: &Builder, exported: Exported, tables: &[Value]) -> Contribution {
        let Exported { mut contribution, places, .. } = exported;
        for (value, place) in places {
            let table = tables[place];
            contribution.stored.insert(value, Stored { table, outer: self.index.clone() });
            contribution.needs.extend(b.shape(table));
            contribution.needs.push(table);
        }
        contribution
    }
}

fn guards_reads(op: &Op) -> bool {
    matches!(op, Op::Check { failure, .. } if matches!(failure.kind, ErrorKind::Bounds | ErrorKind::Shape))
}

fn reads_memory(f: &Function, inst: Inst) -> bool {
    f.contains(inst, &|op| matches!(op, Op::Index { .. }))
}

/// Whether a table with an element for each trip of the loops `around` is a vector, or like the array that
/// `contribution` adds to.
fn table_is_small(b: &Builder, contribution: &Contribution, around: &[OpenLevel]) -> bool {
    let loops: Vec<Value> = around.iter().flat_map(|level| level.index.iter().copied()).collect();
    if loops.len() <= 1 {
        return true;
    }
    if loops.len() > contribution.index.len() {
        return false;
    }
    // The table is like the array if the index of the addition depends on every loop.
    let mut used = FxHashSet::default();
    let mut pending = contribution.index.clone();
    while let Some(value) = pending.pop() {
        let is_inside_loops = b.depth_of(value).is_none_or(|depth| depth >= around[0].depth);
        if used.insert(value)
            && is_inside_loops
            && !b.is_array(value)
            && let Some(inst) = b.producer(value)
        {
            pending.extend(b.free_values(inst));
        }
    }
    loops.iter().all(|index| used.contains(index))
}
