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
/// How many cheap operations are repeated so as to store their one costly operand, which others may share.
const SHARED_DISTANCE: u32 = 6;
/// A replay recurses through the operands of what it computes.
const MAX_HEIGHT: u32 = 512;
/// Each contribution that reads again repeats all the checks of the region, so with more than these it stores instead.
const MAX_CHECKS: usize = 32;

/// A parallel operation or a loop that the sweep is in.
pub struct OpenLevel {
    pub index: Vec<Value>,
    /// That of its region in the builder.
    pub depth: usize,
    pub is_parallel: bool,
}

/// Of computing a scalar, or an element of an array, from what is outside the region or stored.
#[derive(Clone, Copy, Default)]
struct Cost {
    work: u64,
    height: u32,
}

pub struct Exporter {
    region: Region,
    /// The loops that run the region, or nothing for a branch.
    loops: Vec<Level>,
    index: Vec<Value>,
    /// Of the values that can be computed again.
    costs: FxHashMap<Value, Cost>,
    checks: Vec<Inst>,
    /// What the region must yield, in order.
    pub wanted: Vec<Value>,
}

/// The walk through what one contribution needs.
struct Walk {
    seen: FxHashSet<Value>,
    needs: Vec<Value>,
    stored: Vec<Value>,
    repeats_reads: bool,
    may_store_scalars: bool,
    inner_loops: usize,
}

/// A contribution whose tables are yet to be made.
pub struct Exported {
    part: Contribution,
    /// Each stored value, with its place in [`Exporter::wanted`].
    places: Vec<(Value, usize)>,
    /// Whether those tables have several axes, and may be much larger than the array that it adds to.
    pub has_large_tables: bool,
}

impl Exporter {
    /// For the current region, which runs at each `index` of `shape`. `tables` are never computed again.
    pub fn new(b: &Builder, index: &[Value], shape: &[Value], tables: &FxHashSet<Value>) -> Self {
        let region = b.current();
        let checks: Vec<Inst> = b.insts(region).iter().copied().filter(|&inst| guards_reads(b.op(inst))).collect();
        // After a branch that updates an array, a read of the old one would force a copy.
        let writes = index.is_empty() && b.region_contains(region, &is_write);
        let may_read = checks.len() <= MAX_CHECKS && !writes;
        let (loops, index) = (Level::loops(index, shape), index.to_vec());
        let mut exporter = Exporter { region, loops, index, costs: FxHashMap::default(), checks, wanted: Vec::new() };
        for &inst in b.insts(region) {
            let is_allowed = may_read || !reads_memory(b, inst);
            if let Some(cost) = exporter.cost(b, inst).filter(|cost| is_allowed && cost.height <= MAX_HEIGHT) {
                let results = b.results(inst).iter().filter(|result| !tables.contains(result));
                exporter.costs.extend(results.map(|&result| (result, cost)));
            }
        }
        exporter
    }

    /// Nothing, if the results of `inst` must be stored.
    fn cost(&self, f: &Function, inst: Inst) -> Option<Cost> {
        let (mut is_light, mut cost) = (true, Cost::default());
        f.walk(inst, &mut |nested| {
            let (op, results) = (f.op(nested), f.results(nested));
            is_light &= match op {
                Op::Generate { body, .. } => nested == inst && f.yields(*body).iter().all(|&item| !f.is_array(item)),
                Op::Index { .. } | Op::Vector(_) => true,
                Op::Derivative { .. } => false,
                _ => !is_loop(op) && op.operands().iter().chain(results).all(|&value| !f.is_array(value)),
            };
            if op.regions().is_empty() && results.iter().any(|&result| f.scalar(result).is_float()) {
                cost.work += inst_cost(f, nested);
            }
        });
        if !is_light {
            return None;
        }
        for used in f.free_values(inst).into_iter().filter(|&used| f.home(used) == self.region) {
            match self.costs.get(&used) {
                Some(operand) => {
                    cost.work = cost.work.saturating_add(operand.work);
                    cost.height = cost.height.max(operand.height + 1);
                }
                // An element of such an array is smaller to store than all of it.
                None if f.is_array(used) => return None,
                None => {}
            }
        }
        Some(cost)
    }

    /// The place of `value` among those that the region must yield.
    pub fn want(&mut self, value: Value) -> usize {
        self.wanted.iter().position(|&other| other == value).unwrap_or_else(|| {
            self.wanted.push(value);
            self.wanted.len() - 1
        })
    }

    /// Adds the region's levels to `part`. `around` are the loops between the region, its own included, and the array
    /// that `part` adds to.
    pub fn export(&mut self, b: &Builder, mut part: Contribution, around: &[OpenLevel]) -> Exported {
        let inner_loops = part.loops().len();
        let mut walk = Walk {
            seen: self.index.iter().copied().collect(),
            needs: Vec::new(),
            stored: Vec::new(),
            repeats_reads: part.repeats_reads,
            may_store_scalars: !self.loops.is_empty() && (inner_loops > 0 || table_is_small(b, &part, around)),
            inner_loops,
        };
        for &value in &part.needs {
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
            if let Level::Loop(each) = level {
                walk.needs.push(each.extent);
            }
        }
        part.levels.splice(0..0, levels);
        (part.needs, part.repeats_reads) = (walk.needs, walk.repeats_reads);
        let places: Vec<(Value, usize)> = walk.stored.into_iter().map(|value| (value, self.want(value))).collect();
        let has_axes = |&(value, _): &(Value, usize)| self.index.len() + b.rank(value) > 1;
        let has_large_tables = part.loops().len() > part.index.len() && places.iter().any(has_axes);
        Exported { part, places, has_large_tables }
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
        if f.home(value) != self.region {
            return walk.needs.push(value);
        }
        let Some(inst) = f.producer(value).filter(|_| self.costs.contains_key(&value)) else {
            return walk.stored.push(value);
        };
        let operands = f.free_values(inst);
        let pays = match f.rank(value) {
            0 => walk.may_store_scalars && f.scalar(value).is_float(),
            rank => walk.inner_loops > rank,
        };
        if pays && self.is_costly(value) {
            let has_one_costly_operand = operands.iter().filter(|&&operand| self.is_costly(operand)).count() == 1;
            if distance == 0 || !has_one_costly_operand || !f.op(inst).is_arithmetic() || inst_cost(f, inst) > 1 {
                return walk.stored.push(value);
            }
        }
        walk.repeats_reads |= reads_memory(f, inst);
        for operand in operands {
            self.visit(f, operand, distance.saturating_sub(1), walk);
        }
    }

    /// `tables` has one for each wanted value.
    pub fn complete(&self, b: &Builder, Exported { mut part, places, .. }: Exported, tables: &[Value]) -> Contribution {
        for (value, place) in places {
            part.stored.insert(value, Stored { table: tables[place], outer: self.index.clone() });
            part.needs.extend(b.shape(tables[place]).iter().chain([&tables[place]]));
        }
        part
    }
}

fn guards_reads(op: &Op) -> bool {
    matches!(op, Op::Check { failure, .. } if matches!(failure.kind, ErrorKind::Bounds | ErrorKind::Shape))
}

fn reads_memory(f: &Function, inst: Inst) -> bool {
    f.contains(inst, &|op| matches!(op, Op::Index { .. }))
}

/// Whether a table with an element for each trip of the loops `around` is a vector, or like the array that `part` adds
/// to.
fn table_is_small(b: &Builder, part: &Contribution, around: &[OpenLevel]) -> bool {
    let loops: Vec<Value> = around.iter().flat_map(|level| level.index.iter().copied()).collect();
    let (mut used, mut pending) = (FxHashSet::default(), part.index.clone());
    while let Some(value) = pending.pop() {
        if used.insert(value)
            && b.depth_of(value).is_none_or(|depth| around.first().is_some_and(|outermost| depth >= outermost.depth))
            && let Some(inst) = b.producer(value).filter(|_| !b.is_array(value))
        {
            pending.extend(b.free_values(inst));
        }
    }
    loops.len() <= 1 || loops.len() <= part.index.len() && loops.iter().all(|index| used.contains(index))
}
