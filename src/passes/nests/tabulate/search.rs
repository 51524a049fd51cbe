//! Finds the values of a nest that are worth a table, and what it takes to compute each by itself.

use super::{Table, extent};
use crate::analysis::access::{Coordinate, Coordinates, positive_extent};
use crate::analysis::{Facts, Intervals, has_effect, inst_cost, is_loop, may_leave_early};
use crate::ir::{BinaryOp, Function, Inst, Op, Region, Scalar, Value};
use crate::passes::Abilities;
use crate::passes::extents::bounding_extents;
use crate::schedule::{Nest, Product};
use rustc_hash::{FxHashMap, FxHashSet};

/// A math function costs this much, and is worth a read instead.
const COSTLY: u64 = 24;
/// An axis that is known to be shorter than this repeats too little.
const FEW_REPEATS: i64 = 8;

/// The tables to emit ahead of each nest.
pub(super) fn tables(f: &Function, abilities: Abilities) -> FxHashMap<Inst, Vec<Table>> {
    let safe_reads = std::cell::LazyCell::new(|| Facts::reads_in_bounds(f, &Intervals::of_function(f)));
    let mut found = FxHashMap::default();
    let mut taken = FxHashSet::default();
    for nest in f.all_insts().into_iter().filter(|&inst| may_repeat(f, inst)) {
        let mut search = Search::new(f, nest, abilities);
        search.visit(search.body, &[]);
        let tables = search.tables(&|read| safe_reads.contains(&read), &mut taken);
        if !tables.is_empty() {
            found.insert(nest, tables);
        }
    }
    found
}

/// Whether `inst` is a loop over more than one index in all.
fn may_repeat(f: &Function, inst: Inst) -> bool {
    indices(f, inst).is_some_and(|own| own.len() > 1 || f.region_contains(f.op(inst).regions()[0], &is_loop))
}

/// The indices of `inst`, if its first region runs for every one of them.
fn indices(f: &Function, inst: Inst) -> Option<&[Value]> {
    match *f.op(inst) {
        Op::Loop { trips: Some(_), body, .. } if !may_leave_early(f, body) => Some(&f.parameters(body)[..1]),
        Op::Generate { body, .. } | Op::Fold { element: body, .. } | Op::Permute { element: body, .. } => {
            Some(f.parameters(body))
        }
        _ => None,
    }
}

fn mentions(coordinates: &[Coordinate], index: Value) -> bool {
    coordinates.iter().flatten().any(|&(other, _)| other == index)
}

/// The oldest index in `coordinate`.
fn first_index(coordinate: &Coordinate) -> Value {
    coordinate[0].0
}

/// Inside a loop over a product, [`Facts`] takes the factors to be positive. What it proved from that, such as that a
/// read needs no check, does not hold in a table without that loop's axis.
fn leaves_loop_over_product(f: &Function, statement: &Statement, coordinates: &[Coordinate]) -> bool {
    statement.indices.iter().any(|&index| {
        !mentions(coordinates, index) && matches!(f.producing_op(extent(f, index)), Some(Op::Binary(BinaryOp::Mul, ..)))
    })
}

/// What computing a value takes, along its most expensive chain of operands.
#[derive(Clone, Copy, Default)]
struct Effort {
    cost: u64,
    has_loop: bool,
    reads: bool,
    /// Whether it clamps, wraps or tests a sum of indices.
    has_boundary: bool,
    /// Whether it reads an element that is far from that of the next lane.
    gathers: bool,
}

/// An instruction that runs at every index of the loops around it.
struct Statement {
    inst: Inst,
    indices: Vec<Value>,
}

struct Search<'a> {
    f: &'a Function,
    nest: Inst,
    body: Region,
    abilities: Abilities,
    coordinates: Coordinates<'a>,
    /// The index that has the lanes, if the nest is a loop inside each of them.
    lane_index: Option<Value>,
    efforts: FxHashMap<Value, Effort>,
    /// The statements of the nest, in program order.
    statements: Vec<Statement>,
    /// The candidates for a table: the values that are yielded, or used by an instruction that has other coordinates or
    /// makes an array.
    frontier: FxHashSet<Value>,
}

impl<'a> Search<'a> {
    fn new(f: &'a Function, nest: Inst, abilities: Abilities) -> Self {
        let body = f.op(nest).regions()[0];
        let around = f.owner(f.region_of(nest)).and_then(|owner| Nest::of_generate(f, owner));
        let has_lanes =
            |around: &Nest| abilities.has_cores && !around.has_arrays() && Product::find(f, around.inst).is_none();
        let lane_index = around.filter(has_lanes).map(|around| around.indices[around.last_axis()]);
        Search {
            f,
            nest,
            body,
            abilities,
            coordinates: Coordinates::new(f, body),
            lane_index,
            efforts: FxHashMap::default(),
            statements: Vec::new(),
            frontier: FxHashSet::default(),
        }
    }

    /// `outer` has the indices of the loops around the one whose body is `region`.
    fn visit(&mut self, region: Region, outer: &[Value]) {
        let f = self.f;
        let own = f.owner(region).and_then(|owner| indices(f, owner)).expect("only loops are entered");
        for &index in own {
            self.coordinates.add_index(index);
        }
        let around = [outer, own].concat();
        for &inst in f.insts(region) {
            self.coordinates.add(inst);
            let effort = self.effort(inst);
            self.efforts.extend(f.results(inst).iter().map(|&result| (result, effort)));
            let together = self.coordinates.of_inst(inst);
            for value in f.free_values(inst) {
                if self.coordinates.of(value) != together.as_deref() || f.has_array(f.results(inst)) {
                    self.frontier.insert(value);
                }
            }
            self.statements.push(Statement { inst, indices: around.clone() });
            let is_fixed = |&index: &Value| !f.defined_in(extent(f, index), self.body);
            if indices(f, inst).is_some_and(|inner| inner.iter().all(is_fixed)) {
                self.visit(f.op(inst).regions()[0], &around);
            }
        }
        self.frontier.extend(f.yields(region));
    }

    fn effort(&self, inst: Inst) -> Effort {
        let f = self.f;
        let op = f.op(inst);
        let mut effort = Effort::default();
        let used = f.free_values(inst);
        for earlier in used.iter().filter_map(|value| self.efforts.get(value)) {
            effort.cost = effort.cost.max(earlier.cost);
            effort.has_loop |= earlier.has_loop;
            effort.reads |= earlier.reads;
            effort.has_boundary |= earlier.has_boundary;
            effort.gathers |= earlier.gathers;
        }
        let is_window = |&value: &Value| {
            f.scalar(value) == Scalar::I64 && self.coordinates.of(value).into_iter().flatten().any(|sum| sum.len() > 1)
        };
        effort.cost = effort.cost.saturating_add(inst_cost(f, inst));
        effort.has_loop |= f.contains(inst, &is_loop);
        effort.reads |= f.contains(inst, &|op| matches!(op, Op::Index { .. }));
        effort.has_boundary |=
            matches!(op, Op::Binary(BinaryOp::Min | BinaryOp::Max | BinaryOp::Rem, ..) | Op::If { .. })
                && used.iter().any(is_window);
        if let (Op::Index { index, .. }, Some(lane)) = (op, self.lane_index) {
            effort.gathers |= index[..index.len() - 1].contains(&lane);
        }
        effort
    }

    /// The coordinates of the results of `statement`, if they repeat and are worth a table.
    fn worthwhile(&self, statement: &Statement) -> Option<Vec<Coordinate>> {
        let f = self.f;
        let results = f.results(statement.inst);
        if !results.iter().any(|result| self.frontier.contains(result)) || f.has_array(results) {
            return None;
        }
        let coordinates = self.coordinates.of(results[0])?;
        let is_coordinate = |index: Value| coordinates.iter().any(|sum| sum.len() == 1 && first_index(sum) == index);
        let is_long = |index: Value| f.integer(extent(f, index)).is_none_or(|trips| trips >= FEW_REPEATS);
        let repeats = indices(f, self.nest)?.iter().any(|&index| !is_coordinate(index) && is_long(index));
        if coordinates.is_empty() || !repeats {
            return None;
        }
        let effort = self.efforts[&results[0]];
        let pays = self.pays(statement, coordinates, effort);
        let is_plain_condition = f.scalar(results[0]) == Scalar::Bool && !effort.has_loop;
        if !self.abilities.processor.decides(statement.inst, "tabulate", pays) || is_plain_condition || !self.has_room()
        {
            return None;
        }
        Some(coordinates.to_vec())
    }

    /// Whether reading the results of `statement` from a table is expected to be faster than computing them.
    fn pays(&self, statement: &Statement, coordinates: &[Coordinate], effort: Effort) -> bool {
        let f = self.f;
        let nest = f.op(self.nest);
        let is_generate_on_cpu = self.abilities.has_cores && matches!(nest, Op::Generate { .. });
        if f.is_in_element(self.nest) && !is_generate_on_cpu {
            // A table would be the first array of a lane, or of a GPU's thread.
            return effort.gathers;
        }
        if matches!(nest, Op::Loop { .. }) {
            return false;
        }
        if effort.has_loop || (effort.has_boundary && effort.reads) {
            return true;
        }
        // What stays the same along a row is computed once for the row anyway, and so are the factors of a product.
        let innermost = statement.indices[statement.indices.len() - 1];
        effort.cost >= COSTLY && mentions(coordinates, innermost) && Product::find(f, self.nest).is_none()
    }

    /// Whether there is storage for a table. A GPU's thread has little of its own.
    fn has_room(&self) -> bool {
        self.abilities.has_cores || !self.f.is_in_element(self.nest)
    }

    /// Whether the nest's arrays bound `length`, for work that also has loops of the extents `own`. Any other length
    /// may be huge where the nest is empty.
    fn follows_from_shapes(&self, length: Value, own: &[Value]) -> bool {
        let f = self.f;
        let mut own_and_parts = own.to_vec();
        for &extent in own {
            own_and_parts.extend(positive_extent(f, extent).atoms());
        }
        let mut bounds = Vec::new();
        for array in f.free_values(self.nest) {
            bounds.extend(bounding_extents(f, f.shape(array), f.region_of(self.nest), &own_and_parts));
        }
        let polynomial = positive_extent(f, length);
        let mut atoms = polynomial.atoms();
        bounds.contains(&length) || atoms.all(|atom| f.defined_in(atom, self.body) || bounds.contains(&atom))
    }

    /// The extent of the first index of each coordinate.
    fn extents_of(&self, coordinates: &[Coordinate]) -> Vec<Value> {
        coordinates.iter().map(|sum| extent(self.f, first_index(sum))).collect()
    }

    /// The extents of a parallel loop are never negative, so a table can keep them, and share its axes.
    fn keeps_extent(&self, sum: &Coordinate, coordinates: &[Coordinate]) -> bool {
        let f = self.f;
        let index = first_index(sum);
        let is_parallel = f.owner(f.defining_region(index)).is_some_and(|owner| f.op(owner).is_parallel());
        sum.len() == 1 && is_parallel && self.follows_from_shapes(extent(f, index), &self.extents_of(coordinates))
    }

    /// Whether `insts` may fail, read out of bounds or take any length of time, in a table for a nest that is empty.
    /// There they stand in loops of the extents `outer`.
    fn is_unsafe_alone(&self, insts: &[Inst], outer: &[Value], is_safe: &dyn Fn(Inst) -> bool) -> bool {
        let f = self.f;
        insts.iter().any(|&inst| match f.op(inst) {
            Op::Check { .. } | Op::Loop { .. } | Op::Update { .. } | Op::Permute { .. } => true,
            Op::Index { .. } => !is_safe(inst),
            op => {
                let lengths = op.space().unwrap_or_default();
                let own = [outer, lengths].concat();
                lengths.iter().any(|&length| !self.follows_from_shapes(length, &own))
                    || op.regions().iter().any(|&region| self.is_unsafe_alone(f.insts(region), &own, is_safe))
            }
        })
    }

    /// `taken` has the instructions that are in the table of a nest further out, and all that is inside them.
    fn tables(&self, is_safe: &dyn Fn(Inst) -> bool, taken: &mut FxHashSet<Inst>) -> Vec<Table> {
        let f = self.f;
        let mut tables: Vec<Table> = Vec::new();
        for (place, statement) in self.statements.iter().enumerate() {
            let Some(coordinates) = self.worthwhile(statement) else { continue };
            if taken.contains(&statement.inst) {
                continue;
            }
            let Some(insts) = self.slice(place, &coordinates, is_safe) else { continue };
            if !self.is_small_enough(&coordinates, &insts) {
                continue;
            }
            f.walk(statement.inst, &mut |inst| {
                taken.insert(inst);
            });
            let extents: Vec<Value> = statement.indices.iter().map(|&index| extent(f, index)).collect();
            let needs_guard = self.is_unsafe_alone(&insts, &self.extents_of(&coordinates), is_safe)
                || leaves_loop_over_product(f, statement, &coordinates);
            match tables.iter_mut().find(|table| table.coordinates == coordinates && table.extents == extents) {
                Some(table) => {
                    let in_order = self.statements.iter().map(|statement| statement.inst);
                    table.insts = in_order.filter(|inst| insts.contains(inst) || table.insts.contains(inst)).collect();
                    table.indices.extend(&statement.indices);
                    table.needs_guard |= needs_guard;
                    table.entries.push(statement.inst);
                }
                None => tables.push(Table {
                    keeps_extent: coordinates.iter().map(|sum| self.keeps_extent(sum, &coordinates)).collect(),
                    coordinates,
                    indices: statement.indices.clone(),
                    extents,
                    insts,
                    needs_guard,
                    entries: vec![statement.inst],
                }),
            }
        }
        tables
    }

    /// The backward slice of the statement at `place`, with the earlier checks that need no other coordinates. Returns
    /// `None` if those instructions are not safe to run by themselves.
    fn slice(&self, place: usize, coordinates: &[Coordinate], is_safe: &dyn Fn(Inst) -> bool) -> Option<Vec<Inst>> {
        let f = self.f;
        let last = self.statements[place].inst;
        let around: Vec<Region> = f.ancestors(f.region_of(last)).collect();
        let mut insts = Vec::new();
        let mut needed = FxHashSet::default();
        let mut omits_check = false;
        for inst in self.statements[..=place].iter().rev().map(|statement| statement.inst) {
            let is_around = f.op(inst).regions().iter().any(|region| around.contains(region));
            if is_around || !around.contains(&f.region_of(inst)) {
                continue;
            }
            let is_covered =
                || self.coordinates.of_inst(inst).is_some_and(|own| own.iter().all(|sum| coordinates.contains(sum)));
            let is_needed = inst == last || f.results(inst).iter().any(|result| needed.contains(result));
            if is_needed || (matches!(f.op(inst), Op::Check { .. }) && is_covered()) {
                needed.extend(f.free_values(inst).into_iter().map(|value| f.defining_value(value)));
                insts.push(inst);
            } else {
                omits_check |= has_effect(f, inst);
            }
        }
        insts.reverse();

        let mut relies_on_checks = false;
        let mut may_fail = false;
        let mut is_observable = false;
        for &inst in &insts {
            may_fail |= has_effect(f, inst);
            f.walk(inst, &mut |nested| match f.op(nested) {
                Op::Index { .. } => relies_on_checks |= !is_safe(nested),
                Op::Loop { trips: None, .. } | Op::Update { .. } | Op::Permute { .. } => relies_on_checks = true,
                op => is_observable |= op.is_observable(),
            });
        }
        // A loop reports the error of its earliest trip, and a table that of any.
        let is_ordered = around
            .iter()
            .take_while(|&&region| region != f.region_of(self.nest))
            .any(|&region| f.owner(region).is_some_and(|owner| matches!(f.op(owner), Op::Loop { .. })));
        let loses_needed_check = omits_check && relies_on_checks;
        let may_report_other_error = may_fail && is_ordered;
        if loses_needed_check || may_report_other_error || is_observable {
            return None;
        }
        Some(insts)
    }

    /// Whether the table is no larger than the nest's result with a margin, or than an array that it is made from.
    fn is_small_enough(&self, coordinates: &[Coordinate], insts: &[Inst]) -> bool {
        let f = self.f;
        let own = if matches!(f.op(self.nest), Op::Generate { .. }) { f.parameters(self.body) } else { &[] };
        let covers = |array: Value| {
            let mut shape = f.shape(array).to_vec();
            coordinates.iter().all(|sum| {
                let Some(place) = shape.iter().position(|&other| other == extent(f, first_index(sum))) else {
                    return false;
                };
                shape.swap_remove(place);
                true
            })
        };
        coordinates.iter().all(|sum| own.contains(&first_index(sum)))
            || insts.iter().flat_map(|&inst| f.free_values(inst)).any(covers)
    }
}
