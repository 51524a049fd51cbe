//! Emits the statements of a parallel nest, one after another.
//!
//! The *stage* of a statement is a `Generate` over the loops around it. At each trip it gives whether the statement is
//! reached, what it writes, and the values that later statements need. A `Permute` or a `Fold` then applies the writes.

use super::{ParallelNest, is_unconditional, loop_bodies, path};
use crate::analysis::Polynomial;
use crate::analysis::access::positive_extent;
use crate::ir::{BinaryOp, Function, Inst, Op, Operator, PermuteYields, Region, Value};
use crate::passes::hoist_checks::WithoutChecks;
use crate::passes::loops::statements::{Kind, Statement};
use crate::passes::loops::trips;
use crate::passes::rewrite::Rewriter;
use rustc_hash::FxHashMap;

/// Takes the variables of `nest` from their first versions to their last.
pub(super) fn emit(r: &mut Rewriter, nest: &ParallelNest, first_versions: Vec<Value>) -> Vec<Value> {
    let mut stages = Stages { nest, latest: first_versions, stored: FxHashMap::default(), emitted: 0 };
    stages.emit_statements_in(r, nest.inst);
    stages.latest
}

struct Stages<'a> {
    nest: &'a ParallelNest,
    /// The version of each variable after the statements that have been emitted.
    latest: Vec<Value>,
    /// For each shared value, the array that holds it with an element for each trip.
    stored: FxHashMap<Value, Value>,
    /// How many statements are done.
    emitted: usize,
}

/// What a stage computes for one trip, or the arrays that hold that for all trips.
struct StageValues {
    /// The description of the write, as [`describe_write`] returns it.
    write: Vec<Value>,
    /// Each old value that later statements need, with its new value.
    shared: Vec<(Value, Value)>,
}

impl StageValues {
    fn to_yields(&self) -> Vec<Value> {
        let mut yields = self.write.clone();
        yields.extend(self.shared.iter().map(|&(_, new)| new));
        yields
    }

    /// Takes apart the `results` of an instruction whose region yielded [`Self::to_yields`].
    fn with_results(&self, results: &[Value]) -> StageValues {
        let (write, shared) = results.split_at(self.write.len());
        let shared = self.shared.iter().zip(shared).map(|(&(old, _), &new)| (old, new)).collect();
        StageValues { write: write.to_vec(), shared }
    }
}

/// The counters of the loops on `path`.
fn counters(f: &Function, path: &[Region]) -> Vec<Value> {
    loop_bodies(f, path).into_iter().map(|body| f.parameters(body)[0]).collect()
}

impl Stages<'_> {
    /// Emits the statements in `inst`, and maps each version to what its variable is at that point.
    fn emit_statements_in(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        let nest = self.nest;
        if let Some(statement) = nest.statements.list.get(self.emitted)
            && statement.inst == inst
        {
            r.b.position = old.position(inst);
            self.latest[statement.variable] = self.emit_statement(r, statement);
            self.emitted += 1;
        } else {
            for region in old.op(inst).regions() {
                self.map_versions(r, old.parameters(region));
                for &nested in old.insts(region) {
                    self.emit_statements_in(r, nested);
                }
            }
        }
        self.map_versions(r, old.results(inst));
    }

    /// Maps each of `values` that is a version to the latest version of its variable.
    fn map_versions(&self, r: &mut Rewriter, values: &[Value]) {
        for value in values {
            if let Some(&variable) = self.nest.statements.versions.get(value) {
                r.set(*value, self.latest[variable]);
            }
        }
    }

    /// Emits the stage of `statement`, and then the scatter or the fold that gives the next version of its variable.
    fn emit_statement(&mut self, r: &mut Rewriter, statement: &Statement) -> Value {
        let old = r.old;
        let target = self.latest[statement.variable];
        let zero = r.b.i64(0);
        let path = path(old, self.nest.inst, statement.inst);
        let covers_target = self.covers_target(old, statement, &path);
        let mut shape = Vec::new();
        for (axis, body) in loop_bodies(old, &path).into_iter().enumerate() {
            let trips = r.get(trips(old, body));
            shape.push(if covers_target { r.b.shape(target)[axis] } else { r.b.max(trips, zero) });
        }
        let mut slice = r.get_all(old.op(statement.inst).space().unwrap_or_default());
        if !is_unconditional(old, &path) {
            // The extents of a slice that no trip reaches may be negative.
            for extent in &mut slice {
                *extent = r.b.max(*extent, zero);
            }
        }

        let index = r.b.open_indexed(shape.len());
        r.set_all(&counters(old, &path), &index);
        let trip = self.emit_trip(r, statement, &path, &slice);
        let body = r.b.close(trip.to_yields());
        let arrays = r.b.push(Op::Generate { shape: shape.clone(), body });
        let StageValues { write, shared } = trip.with_results(&arrays);
        self.stored.extend(shared);

        let [keeps, values, ..] = write[..] else { unreachable!("a stage says what to write, and whether") };
        if covers_target {
            return values;
        }
        if let Kind::Accumulate { op, .. } = statement.kind
            && !r.b.is_array(target)
        {
            return fold_all(r, op, target, keeps, values);
        }
        shape.extend(slice);
        self.emit_scatter(r, statement, &path, shape, &write)
    }

    /// Applies the writes that the stage of `statement` has stored in the arrays `write`. `shape` has an axis for each
    /// loop on `path`, and then those of the statement's slice.
    fn emit_scatter(
        &self,
        r: &mut Rewriter,
        statement: &Statement,
        path: &[Region],
        shape: Vec<Value>,
        write: &[Value],
    ) -> Value {
        let old = r.old;
        let (keeps, values) = (write[0], write[1]);
        let counters = counters(old, path);
        let index = r.b.open_indexed(shape.len());
        let (trip, index_in_slice) = index.split_at(counters.len());
        let keep = if is_unconditional(old, path) { r.b.bool(true) } else { r.b.index(keeps, trip) };
        let offset = if statement.accumulates() {
            let offsets = write[2];
            r.b.index(offsets, trip)
        } else {
            r.set_all(&counters, trip);
            offset_of(r, self.nest.inst, statement.inst, index_in_slice, keep)
        };
        let value = r.b.index(values, &index);
        let element = r.b.close(vec![keep, offset, value]);
        let operator = match statement.kind {
            Kind::Accumulate { op, .. } => Some(Operator::of(&mut r.b, op, old.scalar(old.results(statement.inst)[0]))),
            _ => None,
        };
        let distinct = operator.is_none();
        let targets = vec![self.latest[statement.variable]];
        r.b.push(Op::Permute { targets, shape, element, operator, distinct, in_place: false })[0]
    }

    /// Whether `statement` writes each element of its array, at the index of its trip.
    fn covers_target(&self, f: &Function, statement: &Statement, path: &[Region]) -> bool {
        let (Kind::Element, Op::Update { array, index, .. }) = (statement.kind, f.op(statement.inst)) else {
            return false;
        };
        index.len() == f.rank(*array)
            && index.len() == path.len()
            && path.iter().zip(index).zip(f.shape(*array)).all(|((&region, subscript), &extent)| {
                f.parameters(region).first() == Some(subscript)
                    && positive_extent(f, trips(f, region)) == Polynomial::of(f, extent)
            })
    }

    /// Emits one trip of the stage of `statement`: the code of the regions on `path`, as far as the statement.
    fn emit_trip(&self, r: &mut Rewriter, statement: &Statement, path: &[Region], slice: &[Value]) -> StageValues {
        let old = r.old;
        let (&region, inner_path) = path.split_first().expect("a statement is in a loop");
        // This is the statement itself, or the loop or branch that leads to it.
        let last = inner_path.first().and_then(|&inner| old.owner(inner)).unwrap_or(statement.inst);
        for &inst in old.insts(region).iter().take_while(|&&inst| inst != last) {
            self.copy(r, inst);
        }
        let mut shared = Vec::new();
        for &value in &self.nest.shared[self.emitted] {
            if old.defining_region(value) == region {
                shared.push((value, r.get(value)));
            }
        }
        let inner = match (inner_path.first(), old.op(last)) {
            (None, _) => StageValues { write: describe_write(r, statement, slice), shared: Vec::new() },
            (Some(&side), &Op::If { condition, then, .. }) => {
                r.b.open_branch();
                let inner = self.emit_trip(r, statement, inner_path, slice);
                let yields = inner.to_yields();
                let taken = r.b.close(yields.clone());
                let skipped = r.branch_region(|r| yields.iter().map(|&value| r.b.placeholder(value, true)).collect());
                let condition = r.get(condition);
                let (then, otherwise) = if side == then { (taken, skipped) } else { (skipped, taken) };
                inner.with_results(&r.b.push(Op::If { condition, then, otherwise }))
            }
            _ => self.emit_trip(r, statement, inner_path, slice),
        };
        shared.extend(inner.shared);
        StageValues { write: inner.write, shared }
    }

    /// Copies an instruction that precedes a statement, unless it has no results or is part of a statement itself.
    /// A result that an earlier stage has stored is read from there instead.
    fn copy(&self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        let statements = &self.nest.statements;
        let makes_version = old.results(inst).iter().any(|result| statements.versions.contains_key(result));
        if old.results(inst).is_empty() || makes_version || statements.absorbed.contains(&inst) {
            return;
        }
        r.visit(&mut WithoutChecks, inst);
        for &result in old.results(inst) {
            if let Some(&array) = self.stored.get(&result) {
                let index = r.get_all(&counters(old, &path(old, self.nest.inst, inst)));
                let element = r.b.index(array, &index);
                r.set(result, element);
            }
        }
    }
}

/// Returns whether `statement` writes, then the element or slice that it writes, and then the offset if it accumulates
/// into an array.
fn describe_write(r: &mut Rewriter, statement: &Statement, slice: &[Value]) -> Vec<Value> {
    let old = r.old;
    let always = r.b.bool(true);
    match (statement.kind, old.op(statement.inst)) {
        (Kind::Accumulate { term, .. }, Op::Update { array, index, .. }) => {
            vec![always, r.get(term), update_offset(r, *array, index)]
        }
        (Kind::Accumulate { term, condition: Some(condition), .. }, _) => vec![r.get(condition), r.get(term)],
        (Kind::Accumulate { term, condition: None, .. }, _) => vec![always, r.get(term)],
        (_, Op::Update { value, .. }) => vec![always, r.get(*value)],
        (_, op) => {
            let shape = slice.to_vec();
            let index = r.b.open_indexed(shape.len());
            let yields = r.inline(&mut WithoutChecks, op.regions()[0], &index);
            let body = r.b.close(vec![PermuteYields::new(&yields).fields[0]]);
            vec![always, r.b.push(Op::Generate { shape, body })[0]]
        }
    }
}

fn update_offset(r: &mut Rewriter, array: Value, index: &[Value]) -> Value {
    let index = r.get_all(index);
    let shape = r.get_all(r.old.shape(array));
    if index.len() == shape.len() { r.b.offset(&index, &shape) } else { index[0] }
}

/// Computes the offset that `statement` writes at the `inner` index of its slice. Any read that this needs is of an
/// array that the nest does not change.
fn offset_of(r: &mut Rewriter, outermost: Inst, statement: Inst, inner: &[Value], is_reached: Value) -> Value {
    let old = r.old;
    let wanted = match old.op(statement) {
        Op::Update { index, .. } => index.clone(),
        op => {
            r.set_all(old.parameters(op.regions()[0]), inner);
            vec![PermuteYields::new(old.yields(op.regions()[0])).offset]
        }
    };
    let needed = old.slice(&wanted, old.op(outermost).regions()[0]);
    // A read may be safe only under the conditions round the statement. Arithmetic stays where analyses can see it.
    let needs_guard = r.b.constant(is_reached).is_none() && needed.iter().any(|&inst| !old.op(inst).is_arithmetic());
    if needs_guard {
        r.b.open_branch();
    }
    for inst in needed {
        r.visit(&mut WithoutChecks, inst);
    }
    let offset = match old.op(statement) {
        Op::Update { array, index, .. } => update_offset(r, *array, index),
        _ => r.get(wanted[0]),
    };
    if !needs_guard {
        return offset;
    }
    let then = r.b.close(vec![offset]);
    let zero = r.b.i64(0);
    let otherwise = r.branch_region(|_| vec![zero]);
    r.b.push(Op::If { condition: is_reached, then, otherwise })[0]
}

/// Combines `seed` with the elements of `values` at which `keeps` is true, by one nested fold for each axis.
fn fold_all(r: &mut Rewriter, op: BinaryOp, seed: Value, keeps: Value, values: Value) -> Value {
    let scalar = r.b.scalar(seed);
    let shape = r.b.shape(values).to_vec();
    let neutral = r.b.literal(op.identity(scalar).expect("a commutative operation has an identity"));
    let index: Vec<Value> = shape.iter().map(|_| r.b.open_indexed(1)[0]).collect();
    let is_kept = r.b.index(keeps, &index);
    let value = r.b.index(values, &index);
    let mut total = r.b.select(is_kept, value, neutral);
    for (axis, &length) in shape.iter().enumerate().rev() {
        let element = r.b.close(vec![total]);
        let operator = Operator::of(&mut r.b, op, scalar);
        let seed = Some(vec![if axis == 0 { seed } else { neutral }]);
        total = r.b.push(Op::Fold { length, seed, element, operator })[0];
    }
    total
}
