//! Sweeps through the elements of a parallel operation, in a `Generate` over the same indices.
//!
//! What the elements add to a scalar, or to one and the same element of an array, is summed up at once. All else leaves
//! as contributions. Where those need tables that outgrow the arrays they add to, the elements are taken a block at a
//! time.

use super::contribution::Contribution;
use super::export::{Exported, Exporter, OpenLevel};
use super::{Adjoint, Adjoints, Sweep, tables};
use crate::analysis::Polynomial;
use crate::derivatives::arrays::{self, pick};
use crate::ir::expr::Formula;
use crate::ir::{BinaryOp, Builder, Op, Region, Value};
use std::collections::{BTreeMap, BTreeSet};

/// The tables of a block should stay in the caches.
const BLOCK_BYTES: i64 = 1 << 20;
/// But a block must give every thread and lane work, and a matrix product must have rows to share its packing among.
const MIN_BLOCK_ROWS: i64 = 256;

/// Elements that have been swept, in a region that is closed but not part of an operation yet.
struct Swept {
    body: Region,
    exporter: Exporter,
    outflow: Outflow,
}

type Element<'a, 's, 'f> = &'a dyn Fn(&mut Sweep<'s, 'f>, &[Value]);

/// What the runs of a region add to values from outside it.
#[derive(Default)]
pub(super) struct Outflow {
    /// To a scalar, or to the element of an array at an index that is the same for all.
    pub sums: Vec<Summand>,
    pub parts: Vec<(Value, Exported)>,
}

pub(super) struct Summand {
    pub target: Value,
    pub index: Vec<Value>,
    pub term: Value,
}

impl<'s, 'f> Sweep<'s, 'f> {
    /// Sorts what is left of the `adjoints` of the current region, which is that of the innermost level.
    pub(super) fn outflow(&mut self, adjoints: Adjoints, shape: &[Value]) -> (Exporter, Outflow) {
        let (mut outflow, mut parts, depth) = (Outflow::default(), Vec::new(), self.r.b.depth());
        for (target, Adjoint { whole, parts: own_parts }) in adjoints {
            let b = &mut self.r.b;
            match whole {
                Some(term) if !b.is_array(term) => outflow.sums.push(Summand { target, index: Vec::new(), term }),
                Some(array) => parts.push((target, Contribution::of_array(b, array))),
                None => {}
            }
            for part in with_rows_merged(b, own_parts, &mut self.recordings.tables) {
                let is_outside = |&point: &Value| b.depth_of(point).is_some_and(|own| own < depth);
                if part.loops().is_empty() && part.index.iter().all(is_outside) {
                    outflow.sums.push(Summand { target, term: part.term(b, &[]), index: part.index });
                } else {
                    parts.push((target, part));
                }
            }
        }
        let index = &self.levels.last().expect("a level is open").index;
        let mut exporter = Exporter::new(&self.r.b, index, shape, &self.recordings.tables);
        for (target, part) in parts {
            let array = self.r.get(target);
            let home = self.r.b.depth_of(array);
            let outermost = self.levels.iter().position(|level| level.is_parallel && Some(level.depth) > home);
            let around = &self.levels[outermost.unwrap_or(self.levels.len())..];
            outflow.parts.push((target, exporter.export(&self.r.b, part, around)));
        }
        (exporter, outflow)
    }

    /// Adds `outflow` to the adjoints, given the total of each of its sums and the tables that `exporter` wanted.
    pub(super) fn receive(&mut self, exporter: &Exporter, outflow: Outflow, totals: &[Value], tables: &[Value]) {
        self.recordings.tables.extend(tables);
        for (Summand { target, index, .. }, &total) in outflow.sums.into_iter().zip(totals) {
            if index.is_empty() {
                self.add(target, total);
                continue;
            }
            // If no run reached the read, its index may be anything.
            let mut shape = self.r.get_all(self.r.old.shape(target));
            if index.len() < shape.len() {
                shape = vec![self.r.b.size(&shape)];
            }
            let is_inside = arrays::is_inside(&mut self.r.b, &index, &shape);
            let mut part = Contribution::of_element(index, total);
            part.guard(is_inside);
            self.add_part(target, part);
        }
        for (target, exported) in outflow.parts {
            let part = exporter.complete(&self.r.b, exported, tables);
            self.add_part(target, part);
        }
    }

    /// Runs `element`, which sweeps, at each index of `shape`.
    pub(super) fn in_parallel(&mut self, shape: &[Value], element: impl Fn(&mut Self, &[Value])) {
        let swept = self.sweep_elements(shape, &element);
        let has_large_tables = swept.outflow.parts.iter().any(|(_, exported)| exported.has_large_tables);
        if has_large_tables && !self.levels.iter().any(|level| level.is_parallel) {
            self.in_blocks(shape, &swept, &element);
        } else {
            self.push_elements(shape, swept);
        }
    }

    fn sweep_elements(&mut self, shape: &[Value], element: Element<'_, 's, 'f>) -> Swept {
        let index = self.r.b.open_indexed(shape.len());
        self.levels.push(OpenLevel { index: index.clone(), depth: self.r.b.depth(), is_parallel: true });
        let (adjoints, ()) = self.nested(Adjoints::new(), |sweep| element(sweep, &index));
        let (exporter, outflow) = self.outflow(adjoints, shape);
        self.levels.pop();
        Swept { body: self.r.b.close(Vec::new()), exporter, outflow }
    }

    fn push_elements(&mut self, shape: &[Value], Swept { body, mut exporter, outflow }: Swept) {
        let places: Vec<usize> = outflow.sums.iter().map(|sum| exporter.want(sum.term)).collect();
        let b = &mut self.r.b;
        let tables = tables::push_with_tables(b, Op::Generate { shape: shape.to_vec(), body }, &exporter.wanted);
        let mut totals = Vec::new();
        if !places.is_empty() {
            let terms = pick(&tables, &places);
            totals = arrays::reduce(b, BinaryOp::Add, shape, &mut |b, index| {
                terms.iter().map(|&terms| b.index(terms, index)).collect()
            });
        }
        self.receive(&exporter, outflow, &totals, &tables);
    }

    /// Sweeps anew, in a loop over blocks of the outermost axis that carries the adjoints. `trial` shows which those
    /// are.
    fn in_blocks(&mut self, shape: &[Value], trial: &Swept, element: Element<'_, 's, 'f>) {
        let Outflow { sums, parts } = &trial.outflow;
        let targets: BTreeSet<Value> =
            sums.iter().map(|sum| sum.target).chain(parts.iter().map(|part| part.0)).collect();
        let targets: Vec<Value> = targets.into_iter().collect();
        let init = self.take_all(&targets);

        let b = &mut self.r.b;
        let rows = block_rows(b, &shape[1..], &trial.exporter.wanted);
        let blocks = b.div_ceil(shape[0], rows);
        let (block, carried) = b.open_loop(&init, |_, _| false);
        let start = b.mul(block, rows);
        let left = b.sub(shape[0], start);
        let block_shape = [&[b.binary(BinaryOp::Min, left, rows)], &shape[1..]].concat();
        self.levels.push(OpenLevel { index: vec![block], depth: self.r.b.depth(), is_parallel: false });
        let (_, next) = self.nested(Adjoints::new(), |sweep| {
            sweep.add_all(&targets, &carried);
            let swept = sweep.sweep_elements(&block_shape, &|sweep, index| {
                let row = sweep.r.b.add(start, index[0]);
                element(sweep, &[&[row], &index[1..]].concat());
            });
            sweep.push_elements(&block_shape, swept);
            sweep.take_all(&targets)
        });
        self.levels.pop();
        let body = self.r.b.close(next);
        let results = self.r.b.push(Op::Loop { trips: Some(blocks), init, body });
        self.add_all(&targets, &results);
    }
}

/// How many rows of that `shape` make a block, if each element stores `values`. Extents that vary count as one.
fn block_rows(b: &mut Builder, shape: &[Value], values: &[Value]) -> Value {
    let mut row_bytes = b.i64(0);
    for &value in values {
        let mut factors = [shape, b.shape(value)].concat();
        factors.retain(|&extent| b.depth_of(extent).is_some());
        factors.push(b.i64(b.scalar(value).bytes() as i64));
        let bytes = b.size(&factors);
        row_bytes = b.add(row_bytes, bytes);
    }
    let formula = Formula::new(b, ());
    let row_bytes = formula.expr(row_bytes).max(1);
    (row_bytes.constant(BLOCK_BYTES) / row_bytes).max(MIN_BLOCK_ROWS).value
}

/// Contributions to fixed columns of a row that was looked up become one, so that a single scatter makes them. The
/// vectors of their terms join the `tables`.
fn with_rows_merged(b: &mut Builder, parts: Vec<Contribution>, tables: &mut impl Extend<Value>) -> Vec<Contribution> {
    let (mut merged, mut rows) = (Vec::new(), BTreeMap::<Vec<Value>, Vec<(i64, Contribution)>>::new());
    for part in parts {
        let is_looked_up = |&point: &Value| {
            Polynomial::of(b, point)
                .atoms()
                .any(|atom| matches!(b.producing_op(atom), Some(Op::Index { .. } | Op::Convert(..))))
        };
        let (&last, row) = part.index.split_last().expect("an index has a component");
        match b.integer(last) {
            Some(column) if part.levels.is_empty() && row.iter().any(is_looked_up) => {
                rows.entry(row.to_vec()).or_default().push((column, part))
            }
            _ => merged.push(part),
        }
    }
    for (row, mut members) in rows {
        members.sort_by_key(|(column, _)| *column);
        let (first, last) = (members[0].0, members[members.len() - 1].0);
        let is_mostly_gaps = last.abs_diff(first) >= 2 * members.len() as u64;
        if members.len() == 1 || is_mostly_gaps {
            merged.extend(members.into_iter().map(|(_, part)| part));
            continue;
        }
        let mut terms = vec![b.zero(b.scalar(members[0].1.value)); last.abs_diff(first) as usize + 1];
        for (column, part) in members {
            let term = &mut terms[column.abs_diff(first) as usize];
            *term = if b.constant(*term).is_some_and(|known| known.bits() == 0) {
                part.value
            } else {
                b.add(*term, part.value)
            };
        }
        let terms = b.pure(Op::Vector(terms));
        tables.extend([terms]);
        merged.push(Contribution::of_part(b, terms, &row, first));
    }
    merged
}
