//! Emits the statements of a parallel nest, one after another.
//!
//! The *stage* of a statement is a `Generate` over the loops around it. At each trip it gives whether the statement is
//! reached, what it writes, and the values that later statements need. A `Permute` or a `Fold` then applies the writes.

use super::{ParallelNest, is_loop_body, path};
use crate::analysis::Polynomial;
use crate::analysis::access::positive_extent;
use crate::ir::{BinaryOp, Function, Inst, Op, Operator, Region, Value};
use crate::passes::hoist_checks::WithoutChecks;
use crate::passes::loops::statements::{Kind, Statement};
use crate::passes::loops::trips;
use crate::passes::rewrite::Rewriter;
use rustc_hash::FxHashMap;

/// Takes the variables of `nest` from their first versions to their last.
pub(super) fn emit(r: &mut Rewriter, nest: &ParallelNest, first_versions: Vec<Value>) -> Vec<Value> {
    let mut stages = Stages { nest, latest: first_versions, stored: FxHashMap::default(), emitted: 0 };
    stages.versions_in(r, nest.inst);
    stages.latest
}

struct Stages<'a> {
    nest: &'a ParallelNest,
    /// Of each variable, after the statements so far.
    latest: Vec<Value>,
    /// The array that has each shared value, for each trip.
    stored: FxHashMap<Value, Value>,
    /// How many statements are done.
    emitted: usize,
}

impl Stages<'_> {
    /// Emits the statements in `inst`, and maps each version to what its variable then is.
    fn versions_in(&mut self, r: &mut Rewriter, inst: Inst) {
        let (old, statements) = (r.old, &self.nest.statements);
        let map_versions = |stages: &Self, r: &mut Rewriter, values: &[Value]| {
            for value in values {
                if let Some(&variable) = statements.versions.get(value) {
                    r.set(*value, stages.latest[variable]);
                }
            }
        };
        match statements.list.get(self.emitted).filter(|statement| statement.inst == inst) {
            Some(statement) => {
                r.b.position = old.position(inst);
                self.latest[statement.variable] = self.statement(r, statement);
                self.emitted += 1;
            }
            None => {
                for region in old.op(inst).regions() {
                    map_versions(self, r, old.parameters(region));
                    for &nested in old.insts(region) {
                        self.versions_in(r, nested);
                    }
                }
            }
        }
        map_versions(self, r, old.results(inst));
    }

    /// Emits the stage of `statement`, and then the scatter or the fold that gives the next version of its variable.
    fn statement(&mut self, r: &mut Rewriter, statement: &Statement) -> Value {
        let (old, target, zero) = (r.old, self.latest[statement.variable], r.b.i64(0));
        let path = path(old, self.nest.inst, statement.inst);
        let bodies: Vec<Region> = path.iter().copied().filter(|&region| is_loop_body(old, region)).collect();
        let counters: Vec<Value> = bodies.iter().map(|&body| old.parameters(body)[0]).collect();
        let covers = self.covers_target(old, statement, &path);
        let mut shape: Vec<Value> = Vec::new();
        for &body in &bodies {
            let trips = r.get(trips(old, body));
            shape.push(if covers { r.b.shape(target)[shape.len()] } else { r.b.max(trips, zero) });
        }
        let is_certain = path == bodies;
        let mut slice = r.get_all(old.op(statement.inst).space().unwrap_or_default());
        if !is_certain {
            // The extents of a slice that no trip reaches may be negative.
            for extent in &mut slice {
                *extent = r.b.max(*extent, zero);
            }
        }

        let index = r.b.open_indexed(shape.len());
        r.set_all(&counters, &index);
        let (written, shared) = self.stage(r, statement, &path, &slice);
        let body = r.b.close([written.clone(), shared.iter().map(|&(_, new)| new).collect()].concat());
        let stage = r.b.push(Op::Generate { shape: shape.clone(), body });
        self.stored.extend(shared.iter().map(|&(value, _)| value).zip(stage[written.len()..].iter().copied()));
        let [keeps, values, ..] = stage[..] else { unreachable!("a stage says what to write, and whether") };
        if covers {
            return values;
        }
        if let (Kind::Accumulate { op, .. }, false) = (statement.kind, r.b.is_array(target)) {
            return fold_all(r, op, target, keeps, values);
        }

        shape.extend(slice);
        let index = r.b.open_indexed(shape.len());
        let (outer, inner) = index.split_at(counters.len());
        let keeps = if is_certain { r.b.bool(true) } else { r.b.index(keeps, outer) };
        let offset = match statement.kind {
            Kind::Accumulate { .. } => r.b.index(stage[2], outer),
            _ => {
                r.set_all(&counters, outer);
                offset_of(r, self.nest.inst, statement.inst, inner, keeps)
            }
        };
        let value = r.b.index(values, &index);
        let element = r.b.close(vec![keeps, offset, value]);
        let operator = match statement.kind {
            Kind::Accumulate { op, .. } => Some(Operator::of(&mut r.b, op, old.scalar(old.results(statement.inst)[0]))),
            _ => None,
        };
        let distinct = operator.is_none();
        r.b.push(Op::Permute { targets: vec![target], shape, element, operator, distinct, in_place: false })[0]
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

    /// Emits the regions of `path` as far as `statement`. Returns whether it is reached and what it writes, and each
    /// value that this stage is to store.
    fn stage(
        &self,
        r: &mut Rewriter,
        statement: &Statement,
        path: &[Region],
        slice: &[Value],
    ) -> (Vec<Value>, Vec<(Value, Value)>) {
        let old = r.old;
        let (&region, inner_path) = path.split_first().expect("a statement is in a loop");
        let last = inner_path.first().and_then(|&inner| old.owner(inner)).unwrap_or(statement.inst);
        for &inst in old.insts(region).iter().take_while(|&&inst| inst != last) {
            self.copy(r, inst);
        }
        let own = self.nest.shared[self.emitted].iter().filter(|&&value| old.home(value) == region);
        let mut shared: Vec<(Value, Value)> = own.map(|&value| (value, r.get(value))).collect();
        let (written, inner_shared) = match (inner_path.first(), old.op(last)) {
            (None, _) => (written_by(r, statement, slice), Vec::new()),
            (Some(&side), &Op::If { condition, then, .. }) => {
                r.b.open_branch();
                let (written, inner) = self.stage(r, statement, inner_path, slice);
                let yields = [written.clone(), inner.iter().map(|&(_, new)| new).collect()].concat();
                let taken = r.b.close(yields.clone());
                r.b.open_branch();
                let zeros = yields.iter().map(|&value| r.b.placeholder(value, true)).collect();
                let skipped = r.b.close(zeros);
                let (condition, (then, otherwise)) =
                    (r.get(condition), if side == then { (taken, skipped) } else { (skipped, taken) });
                let mut results = r.b.push(Op::If { condition, then, otherwise });
                let values = results.split_off(written.len());
                (results, inner.iter().map(|&(value, _)| value).zip(values).collect())
            }
            _ => self.stage(r, statement, inner_path, slice),
        };
        shared.extend(inner_shared);
        (written, shared)
    }

    /// Copies an instruction that comes before a statement, unless it is one itself, or an earlier stage has its result.
    fn copy(&self, r: &mut Rewriter, inst: Inst) {
        let (old, statements) = (r.old, &self.nest.statements);
        let is_version = |result: &Value| statements.versions.contains_key(result);
        if old.results(inst).is_empty()
            || old.results(inst).iter().any(is_version)
            || statements.absorbed.contains(&inst)
        {
            return;
        }
        r.visit(&mut WithoutChecks, inst);
        for &result in old.results(inst) {
            if let Some(&array) = self.stored.get(&result) {
                let loops = path(old, self.nest.inst, inst).into_iter().filter(|&region| is_loop_body(old, region));
                let index = r.get_all(&loops.map(|body| old.parameters(body)[0]).collect::<Vec<_>>());
                let element = r.b.index(array, &index);
                r.set(result, element);
            }
        }
    }
}

/// Whether `statement` writes, the element or the slice, and for an accumulation into an array the offset.
fn written_by(r: &mut Rewriter, statement: &Statement, slice: &[Value]) -> Vec<Value> {
    let (old, always) = (r.old, r.b.bool(true));
    match (statement.kind, old.op(statement.inst)) {
        (Kind::Accumulate { term, .. }, Op::Update { array, index, .. }) => {
            vec![always, r.get(term), update_offset(r, *array, index)]
        }
        (Kind::Accumulate { term, condition, .. }, _) => vec![condition.map_or(always, |c| r.get(c)), r.get(term)],
        (_, Op::Update { value, .. }) => vec![always, r.get(*value)],
        (_, op) => {
            let shape = slice.to_vec();
            let index = r.b.open_indexed(shape.len());
            let yields = r.inline(&mut WithoutChecks, op.regions()[0], &index);
            let body = r.b.close(vec![yields[2]]);
            vec![always, r.b.push(Op::Generate { shape, body })[0]]
        }
    }
}

fn update_offset(r: &mut Rewriter, array: Value, index: &[Value]) -> Value {
    let (index, shape) = (r.get_all(index), r.get_all(r.old.shape(array)));
    if index.len() == shape.len() { r.b.offset(&index, &shape) } else { index[0] }
}

/// Where `statement` writes, at the `inner` index of its slice. Reads that this takes are of arrays that stay as they are.
fn offset_of(r: &mut Rewriter, outermost: Inst, statement: Inst, inner: &[Value], is_reached: Value) -> Value {
    let old = r.old;
    let wanted = match old.op(statement) {
        Op::Update { index, .. } => index.clone(),
        op => {
            r.set_all(old.parameters(op.regions()[0]), inner);
            vec![old.yields(op.regions()[0])[1]]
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
    let (then, zero) = (r.b.close(vec![offset]), r.b.i64(0));
    r.b.open_branch();
    let otherwise = r.b.close(vec![zero]);
    r.b.push(Op::If { condition: is_reached, then, otherwise })[0]
}

/// `seed`, combined with those of `values` that are kept.
fn fold_all(r: &mut Rewriter, op: BinaryOp, seed: Value, keeps: Value, values: Value) -> Value {
    let (scalar, shape) = (r.b.scalar(seed), r.b.shape(values).to_vec());
    let neutral = r.b.literal(op.identity(scalar).expect("a commutative operation has an identity"));
    let index: Vec<Value> = shape.iter().map(|_| r.b.open_indexed(1)[0]).collect();
    let (is_kept, value) = (r.b.index(keeps, &index), r.b.index(values, &index));
    let mut total = r.b.select(is_kept, value, neutral);
    for (axis, &length) in shape.iter().enumerate().rev() {
        let (element, operator) = (r.b.close(vec![total]), Operator::of(&mut r.b, op, scalar));
        let seed = Some(vec![if axis == 0 { seed } else { neutral }]);
        total = r.b.push(Op::Fold { length, seed, element, operator })[0];
    }
    total
}
