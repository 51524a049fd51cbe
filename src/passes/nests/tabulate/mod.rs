//! Computes ahead of a nest, into a table, what the nest would compute many times over.
//!
//! ```text
//! generate((m, n), |i, j| x[i, j] / sum(x[i]))        =>    t = generate(m, |i| sum(x[i]))
//!                                                           generate((m, n), |i, j| x[i, j] / t[i])
//! generate(n, |i| fold(k, |d| a[mirror(i + d)]))      =>    t = generate(n + k - 1, |u| a[mirror(u)])
//!                                                           generate(n, |i| fold(k, |d| t[i + d]))
//! ```
//!
//! A value repeats if its [coordinates](crate::analysis::access::Coordinates) leave out an axis of the nest, or add it
//! to another index. The table has just the values that the nest would have computed, so it reads nothing new.
//! Where the nest is empty, so is the table, unless an array that exists [bounds](crate::passes::extents) its extents.

mod search;

use crate::analysis::access::{Coordinate, extent_of_index};
use crate::ir::{Function, Inst, Op, Reason, Value};
use crate::passes::Abilities;
use crate::passes::rewrite::{Pass, Rewriter, Verbatim, rewrite};
use rustc_hash::FxHashMap;

pub fn run(f: &Function, abilities: Abilities) -> Option<Function> {
    let tables = search::tables(f, abilities);
    (!tables.is_empty()).then(|| rewrite(f, &mut Tabulate { tables, entries: FxHashMap::default() }))
}

fn extent(f: &Function, index: Value) -> Value {
    extent_of_index(f, index).expect("a coordinate has only indices")
}

struct Table {
    coordinates: Vec<Coordinate>,
    /// For each coordinate, whether its axis has the extent of its index even if the nest is empty.
    keeps_extent: Vec<bool>,
    /// Of the loops around its values. One that is in no coordinate may still be used, in a sum that cancels it.
    indices: Vec<Value>,
    /// Of those loops. If one is not positive, the nest would compute none of the values.
    extents: Vec<Value>,
    /// What computes an entry, in order.
    insts: Vec<Inst>,
    /// Whether it may fail, read out of bounds or take any length of time, where the nest would not have run it.
    needs_guard: bool,
    /// Those whose results are stored.
    entries: Vec<Inst>,
}

struct Tabulate {
    /// By the nest that they come before.
    tables: FxHashMap<Inst, Vec<Table>>,
    /// The coordinates and the arrays of each instruction whose results are stored.
    entries: FxHashMap<Inst, (Vec<Coordinate>, Vec<Value>)>,
}

/// By how much a coordinate's least value is below 0, and how many values it has.
fn range(r: &mut Rewriter, coordinate: &Coordinate) -> (Value, Value) {
    let (one, zero) = (r.b.i64(1), r.b.i64(0));
    let (mut below, mut count) = (zero, one);
    for &(index, sign) in coordinate {
        let trips = r.get(extent(r.old, index));
        let last = r.b.sub(trips, one);
        count = r.b.add(count, last);
        if sign < 0 {
            below = r.b.add(below, last);
        }
    }
    (below, if let [(index, _)] = coordinate[..] { r.get(extent(r.old, index)) } else { count })
}

impl Table {
    fn emit(&self, r: &mut Rewriter) -> Vec<Value> {
        let (old, zero) = (r.old, r.b.i64(0));
        let (starts, counts): (Vec<Value>, Vec<Value>) = self.coordinates.iter().map(|sum| range(r, sum)).unzip();
        let mut runs = r.b.bool(true);
        for trips in r.get_all(&self.extents) {
            let is_positive = r.b.less(zero, trips);
            runs = r.b.and(runs, is_positive);
        }
        let mut shape = Vec::new();
        for (&keeps_extent, count) in self.keeps_extent.iter().zip(counts) {
            shape.push(if keeps_extent { count } else { r.b.select(runs, count, zero) });
        }
        let position = r.b.open_indexed(shape.len());
        let needs_branch = self.needs_guard && !self.keeps_extent.contains(&false);
        if needs_branch {
            r.b.open_branch();
        }
        self.indices.iter().for_each(|&index| r.set(index, zero));
        for ((sum, &position), below) in self.coordinates.iter().zip(&position).zip(starts) {
            let (value, sign) = (r.b.sub(position, below), r.b.i64(sum[0].1));
            let first = r.b.mul(value, sign);
            r.set(sum[0].0, first);
        }
        self.insts.iter().for_each(|&inst| r.visit(&mut Verbatim, inst));
        let stored: Vec<Value> = self.entries.iter().flat_map(|&inst| old.results(inst)).copied().collect();
        let mut yields = r.get_all(&stored);
        if needs_branch {
            let then = r.b.close(yields);
            r.b.open_branch();
            let zeros = stored.iter().map(|&value| r.b.zero(old.scalar(value))).collect();
            let otherwise = r.b.close(zeros);
            yields = r.b.push(Op::If { condition: runs, then, otherwise });
        }
        let body = r.b.close(yields);
        r.b.push(Op::Generate { shape, body })
    }
}

impl Pass for Tabulate {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        for table in self.tables.remove(&inst).unwrap_or_default() {
            let mut arrays = table.emit(r);
            arrays.iter().for_each(|&array| r.b.set_reason(array, Reason::Tabulated));
            for &entry in &table.entries {
                let own = arrays.drain(..r.old.results(entry).len()).collect();
                self.entries.insert(entry, (table.coordinates.clone(), own));
            }
        }
        let Some((coordinates, arrays)) = self.entries.get(&inst) else { return r.copy(self, inst) };
        let mut position = Vec::new();
        for sum in coordinates {
            let (mut place, _) = range(r, sum);
            for &(index, sign) in sum {
                let index = r.get(index);
                place = if sign > 0 { r.b.add(place, index) } else { r.b.sub(place, index) };
            }
            position.push(place);
        }
        let results: Vec<Value> = arrays.iter().map(|&array| r.b.index(array, &position)).collect();
        r.set_results(inst, &results);
    }
}
