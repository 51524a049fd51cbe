//! Computes a stored producer a row at a time, inside the one consumer that reads it row by row.
//!
//! The row stays in cache and takes storage per worker. That serves a fold followed by a map over the same rows, and
//! a stencil along the rows of another stencil.

use super::rewrite::{Pass, Rewriter, rewrite};
use super::uses::{regions, update_between, users};
use crate::analysis::Contraction;
use crate::ir::{Function, Inst, Op, Region, Value};
use rustc_hash::{FxHashMap, FxHashSet};

pub fn run(f: &Function) -> Option<Function> {
    let mut pass = Rows { nests: FxHashMap::default(), moved: FxHashSet::default(), rows: FxHashMap::default() };
    for region in regions(f).into_iter().filter(|&region| !f.in_parallel(region)) {
        find_nests(f, region, &mut pass);
    }
    (!pass.moved.is_empty()).then(|| rewrite(f, &mut pass))
}

/// Producers in reverse order, and the number of outer axes that they share with their consumer.
struct Nest {
    producers: Vec<Inst>,
    axes: usize,
}

fn generate(f: &Function, inst: Inst) -> Option<(&[Value], Region)> {
    match f.op(inst) {
        Op::Generate { shape, body } if Contraction::find(f, inst).is_none() => Some((shape, *body)),
        _ => None,
    }
}

fn find_nests(f: &Function, region: Region, pass: &mut Rows) {
    let users = users(f, region);
    let mut consumer_of: FxHashMap<Inst, Inst> = FxHashMap::default();
    for &producer in f.insts(region).iter().rev().filter(|&&inst| generate(f, inst).is_some()) {
        let Some(readers) = f
            .results(producer)
            .iter()
            .filter_map(|result| users.get(result))
            .flatten()
            .copied()
            .collect::<Option<Vec<Inst>>>()
        else {
            continue;
        };
        let consumers: FxHashSet<Inst> =
            readers.iter().map(|reader| *consumer_of.get(reader).unwrap_or(reader)).collect();
        let axes = readers.iter().map(|&reader| shared_axes(f, producer, reader)).min().unwrap_or(0);
        if let [consumer] = consumers.into_iter().collect::<Vec<_>>()[..]
            && axes > 0
            && !update_between(f, producer, consumer)
        {
            let nest = pass.nests.entry(consumer).or_insert(Nest { producers: Vec::new(), axes });
            nest.axes = nest.axes.min(axes);
            nest.producers.push(producer);
            consumer_of.insert(producer, consumer);
            pass.moved.insert(producer);
        }
    }
}

/// On how many outer axes `reader` reads `producer` only at its own index.
fn shared_axes(f: &Function, producer: Inst, reader: Inst) -> usize {
    let (Some((made, _)), Some((shape, body))) = (generate(f, producer), generate(f, reader)) else { return 0 };
    let common = |a: &[Value], b: &[Value]| a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let (results, mut axes) = (f.results(producer), common(made, shape));
    f.walk(reader, &mut |inst| match f.op(inst) {
        Op::Index { array, index } if results.contains(array) => {
            axes = if index.len() == f.rank(*array) { axes.min(common(index, f.parameters(body))) } else { 0 };
        }
        op if op
            .operands()
            .iter()
            .chain(op.regions().iter().flat_map(|&region| f.yields(region)))
            .any(|used| results.contains(used)) =>
        {
            axes = 0
        }
        _ => {}
    });
    // A fold down columns is better left to walk whole rows, and plain maps are merged as siblings.
    let is_row_wise = |inst: Inst| {
        let (own, mut in_order) = (f.parameters(f.op(inst).regions()[0])[0], true);
        f.walk(inst, &mut |inst| {
            in_order &= !matches!(f.op(inst), Op::Index { index, .. } if index[1..].contains(&own))
        });
        in_order
    };
    let has_rows = |inst: Inst, shape: &[Value]| {
        shape.len() > axes || f.region_contains(f.op(inst).regions()[0], &Op::is_parallel)
    };
    if is_row_wise(producer) && is_row_wise(reader) && has_rows(producer, made) && has_rows(reader, shape) {
        axes
    } else {
        0
    }
}

struct Rows {
    /// By consumer.
    nests: FxHashMap<Inst, Nest>,
    moved: FxHashSet<Inst>,
    /// For each array of a moved producer, its current row and the number of axes that the row lacks.
    rows: FxHashMap<Value, (Value, usize)>,
}

impl Rows {
    fn row(&mut self, r: &mut Rewriter, inst: Inst, outer: &[Value]) -> Vec<Value> {
        let Op::Generate { shape, body } = r.old.op(inst) else { unreachable!("nests are made of `Generate`") };
        r.b.position = r.old.position(inst);
        if shape.len() == outer.len() {
            return r.inline(self, *body, outer);
        }
        let shape = r.get_all(&shape[outer.len()..]);
        let inner = r.b.open_indexed(shape.len());
        let yields = r.inline(self, *body, &[outer, &inner].concat());
        let body = r.b.close(yields);
        r.b.push(Op::Generate { shape, body })
    }
}

impl Pass for Rows {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        if let Some(Nest { producers, axes }) = self.nests.remove(&inst) {
            let shape = r.get_all(&old.op(inst).operands()[..axes]);
            let outer = r.b.open_indexed(axes);
            for &producer in producers.iter().rev() {
                let rows = self.row(r, producer, &outer);
                self.rows.extend(old.results(producer).iter().zip(rows).map(|(&array, row)| (array, (row, axes))));
            }
            let rows = self.row(r, inst, &outer);
            let body = r.b.close(rows);
            let results = r.b.push(Op::Generate { shape, body });
            r.set_results(inst, &results);
        } else if let Op::Index { array, index } = old.op(inst)
            && let Some(&(row, axes)) = self.rows.get(array)
        {
            let index = r.get_all(&index[axes..]);
            let element = if index.is_empty() { row } else { r.b.index(row, &index) };
            r.set_results(inst, &[element]);
        } else if !self.moved.contains(&inst) {
            r.copy(self, inst);
        }
    }
}
