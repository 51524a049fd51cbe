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
use rustc_hash::FxHashSet;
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
    /// The additions to a scalar, or to an element whose index is the same in every run.
    pub sums: Vec<Summand>,
    /// All other additions, each with the old array whose adjoint it goes to.
    pub contributions: Vec<(Value, Exported)>,
}

/// One run's `adjoint(target)[index] += term`. The index of a scalar is empty.
pub(super) struct Summand {
    pub target: Value,
    pub index: Vec<Value>,
    pub term: Value,
}

impl<'s, 'f> Sweep<'s, 'f> {
    /// Divides the `adjoints` that are left at the end of the innermost level into sums and exported contributions.
    pub(super) fn outflow(&mut self, adjoints: Adjoints, shape: &[Value]) -> (Exporter, Outflow) {
        let mut outflow = Outflow::default();
        let mut contributions = Vec::new();
        let depth = self.r.b.depth();
        for (target, Adjoint { dense, contributions: own_contributions }) in adjoints {
            let b = &mut self.r.b;
            match dense {
                Some(term) if !b.is_array(term) => outflow.sums.push(Summand { target, index: Vec::new(), term }),
                Some(array) => contributions.push((target, Contribution::of_array(b, array))),
                None => {}
            }
            for contribution in with_rows_merged(b, own_contributions, &mut self.recordings.tables) {
                let is_outside = |&subscript: &Value| b.depth_of(subscript).is_some_and(|own| own < depth);
                if contribution.loops().is_empty() && contribution.index.iter().all(is_outside) {
                    outflow.sums.push(Summand { target, term: contribution.term(b, &[]), index: contribution.index });
                } else {
                    contributions.push((target, contribution));
                }
            }
        }
        let index = &self.levels.last().expect("a level is open").index;
        let mut exporter = Exporter::new(&self.r.b, index, shape, &self.recordings.tables);
        for (target, contribution) in contributions {
            let array = self.r.get(target);
            let home = self.r.b.depth_of(array);
            let outermost = self.levels.iter().position(|level| level.is_parallel && Some(level.depth) > home);
            let around = &self.levels[outermost.unwrap_or(self.levels.len())..];
            outflow.contributions.push((target, exporter.export(&self.r.b, contribution, around)));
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
            let mut contribution = Contribution::of_element(index, total);
            contribution.guard(is_inside);
            self.add_contribution(target, contribution);
        }
        for (target, exported) in outflow.contributions {
            let contribution = exporter.complete(&self.r.b, exported, tables);
            self.add_contribution(target, contribution);
        }
    }

    /// Emits a parallel loop over `shape`, in which `element` sweeps through the code of one index.
    pub(super) fn in_parallel(&mut self, shape: &[Value], element: impl Fn(&mut Self, &[Value])) {
        let swept = self.sweep_elements(shape, &element);
        let has_large_tables = swept.outflow.contributions.iter().any(|(_, exported)| exported.has_large_tables);
        if has_large_tables && !self.levels.iter().any(|level| level.is_parallel) {
            self.in_blocks(shape, &swept, &element);
        } else {
            self.push_elements(shape, swept);
        }
    }

    fn sweep_elements(&mut self, shape: &[Value], element: Element<'_, 's, 'f>) -> Swept {
        let index = self.r.b.open_indexed(shape.len());
        self.levels.push(OpenLevel { index: index.clone(), depth: self.r.b.depth(), is_parallel: true });
        let (adjoints, ()) = self.with_fresh_adjoints(|sweep| element(sweep, &index));
        let (exporter, outflow) = self.outflow(adjoints, shape);
        self.levels.pop();
        Swept { body: self.r.b.close(Vec::new()), exporter, outflow }
    }

    fn push_elements(&mut self, shape: &[Value], Swept { body, mut exporter, outflow }: Swept) {
        let places: Vec<usize> = outflow.sums.iter().map(|sum| exporter.request_table(sum.term)).collect();
        let b = &mut self.r.b;
        let tables = tables::push_with_tables(b, Op::Generate { shape: shape.to_vec(), body }, &exporter.to_store);
        let mut totals = Vec::new();
        if !places.is_empty() {
            let terms = pick(&tables, &places);
            totals = arrays::reduce(b, BinaryOp::Add, shape, &mut |b, index| {
                terms.iter().map(|&terms| b.index(terms, index)).collect()
            });
        }
        self.receive(&exporter, outflow, &totals, &tables);
    }

    /// Sweeps the elements again, in a loop over blocks of the outermost axis. The loop carries the adjoints that the
    /// first sweep, `trial`, added to.
    fn in_blocks(&mut self, shape: &[Value], trial: &Swept, element: Element<'_, 's, 'f>) {
        let Outflow { sums, contributions } = &trial.outflow;
        let targets: BTreeSet<Value> =
            sums.iter().map(|sum| sum.target).chain(contributions.iter().map(|&(target, _)| target)).collect();
        let targets: Vec<Value> = targets.into_iter().collect();
        let init = self.take_all_or_zeros(&targets);

        let b = &mut self.r.b;
        let rows = block_rows(b, &shape[1..], &trial.exporter.to_store);
        let blocks = b.div_ceil(shape[0], rows);
        let (block, carried) = b.open_loop(&init, |_, _| false);
        let start = b.mul(block, rows);
        let remaining = b.sub(shape[0], start);
        let block_shape = [&[b.binary(BinaryOp::Min, remaining, rows)], &shape[1..]].concat();
        self.levels.push(OpenLevel { index: vec![block], depth: self.r.b.depth(), is_parallel: false });
        let (_, next) = self.with_fresh_adjoints(|sweep| {
            sweep.add_all(&targets, &carried);
            let swept = sweep.sweep_elements(&block_shape, &|sweep, index| {
                let row = sweep.r.b.add(start, index[0]);
                element(sweep, &[&[row], &index[1..]].concat());
            });
            sweep.push_elements(&block_shape, swept);
            sweep.take_all_or_zeros(&targets)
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

/// Whether `subscript` comes from a read or a conversion, rather than from arithmetic on loop indices.
fn is_data_dependent(b: &Builder, subscript: Value) -> bool {
    let is_data = |atom: Value| matches!(b.producing_op(atom), Some(Op::Index { .. } | Op::Convert(..)));
    Polynomial::of(b, subscript).atoms().any(is_data)
}

/// Merges the contributions to constant columns of one data-dependent row, such as `a[k[i], 0]` and `a[k[i], 1]`, so
/// that a single scatter makes them. The vectors of their terms are added to `tables`.
fn with_rows_merged(
    b: &mut Builder,
    contributions: Vec<Contribution>,
    tables: &mut FxHashSet<Value>,
) -> Vec<Contribution> {
    let mut merged = Vec::new();
    let mut rows: BTreeMap<Vec<Value>, Vec<(i64, Contribution)>> = BTreeMap::new();
    for contribution in contributions {
        let (&last, row) = contribution.index.split_last().expect("an index has a component");
        if let Some(column) = b.integer(last)
            && contribution.levels.is_empty()
            && row.iter().any(|&subscript| is_data_dependent(b, subscript))
        {
            rows.entry(row.to_vec()).or_default().push((column, contribution));
        } else {
            merged.push(contribution);
        }
    }
    for (row, mut members) in rows {
        members.sort_by_key(|(column, _)| *column);
        let (first, last) = (members[0].0, members[members.len() - 1].0);
        let is_mostly_gaps = last.abs_diff(first) >= 2 * members.len() as u64;
        if members.len() == 1 || is_mostly_gaps {
            merged.extend(members.into_iter().map(|(_, contribution)| contribution));
            continue;
        }
        let zero = b.zero(b.scalar(members[0].1.value));
        let mut terms = vec![zero; last.abs_diff(first) as usize + 1];
        for (column, contribution) in members {
            let term = &mut terms[column.abs_diff(first) as usize];
            let is_zero = b.constant(*term).is_some_and(|known| known.bits() == 0);
            *term = if is_zero { contribution.value } else { b.add(*term, contribution.value) };
        }
        let terms = b.pure(Op::Vector(terms));
        tables.insert(terms);
        merged.push(Contribution::of_subarray(b, terms, &row, first));
    }
    merged
}
