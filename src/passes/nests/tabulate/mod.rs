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
    /// The indices of the loops around its values. One that is in no coordinate may still be used, in a sum that
    /// cancels it.
    indices: Vec<Value>,
    /// The extents of those loops. If one is not positive, the nest would compute none of the values.
    extents: Vec<Value>,
    /// The instructions that compute an entry, in order.
    insts: Vec<Inst>,
    /// Whether they may fail, read out of bounds or take any length of time, where the nest would not have run them.
    needs_guard: bool,
    /// The instructions whose results are stored.
    entries: Vec<Inst>,
}

struct Tabulate {
    /// The tables to emit ahead of each nest.
    tables: FxHashMap<Inst, Vec<Table>>,
    /// The coordinates and the arrays of each instruction whose results are stored.
    entries: FxHashMap<Inst, (Vec<Coordinate>, Vec<Value>)>,
}

/// The axis of a table that holds the values of one coordinate.
struct Axis {
    /// The position at which the coordinate is 0. Only an index that is subtracted makes it positive.
    origin: Value,
    length: Value,
}

impl Axis {
    fn emit(r: &mut Rewriter, coordinate: &Coordinate) -> Axis {
        let one = r.b.i64(1);
        let mut origin = r.b.i64(0);
        let mut length = one;
        for &(index, sign) in coordinate {
            let trips = r.get(extent(r.old, index));
            let last = r.b.sub(trips, one);
            length = r.b.add(length, last);
            if sign < 0 {
                origin = r.b.add(origin, last);
            }
        }
        if let [(index, _)] = coordinate[..] {
            length = r.get(extent(r.old, index));
        }
        Axis { origin, length }
    }
}

impl Table {
    /// Returns an array for each result of each entry.
    fn emit(&self, r: &mut Rewriter) -> Vec<Value> {
        let old = r.old;
        let zero = r.b.i64(0);
        let axes: Vec<Axis> = self.coordinates.iter().map(|coordinate| Axis::emit(r, coordinate)).collect();
        let mut runs = r.b.bool(true);
        for trips in r.get_all(&self.extents) {
            let is_positive = r.b.less(zero, trips);
            runs = r.b.and(runs, is_positive);
        }
        let mut shape = Vec::new();
        for (&keeps_extent, axis) in self.keeps_extent.iter().zip(&axes) {
            shape.push(if keeps_extent { axis.length } else { r.b.select(runs, axis.length, zero) });
        }
        let position = r.b.open_indexed(shape.len());
        // If any axis is emptied together with the nest, that is guard enough.
        let needs_branch = self.needs_guard && !self.keeps_extent.contains(&false);
        if needs_branch {
            r.b.open_branch();
        }
        // The first index of each coordinate takes its whole value, and all other indices are 0.
        for &index in &self.indices {
            r.set(index, zero);
        }
        for ((coordinate, &position), axis) in self.coordinates.iter().zip(&position).zip(&axes) {
            let (first_index, sign) = coordinate[0];
            let sum = r.b.sub(position, axis.origin);
            let sign = r.b.i64(sign);
            let value = r.b.mul(sum, sign);
            r.set(first_index, value);
        }
        for &inst in &self.insts {
            r.visit(&mut Verbatim, inst);
        }
        let stored: Vec<Value> = self.entries.iter().flat_map(|&inst| old.results(inst)).copied().collect();
        let mut yields = r.get_all(&stored);
        if needs_branch {
            let then = r.b.close(yields);
            let otherwise = r.branch_region(|r| stored.iter().map(|&value| r.b.zero(old.scalar(value))).collect());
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
            for &array in &arrays {
                r.b.set_reason(array, Reason::Tabulated);
            }
            for &entry in &table.entries {
                let own = arrays.drain(..r.old.results(entry).len()).collect();
                self.entries.insert(entry, (table.coordinates.clone(), own));
            }
        }
        let Some((coordinates, arrays)) = self.entries.get(&inst) else { return r.copy(self, inst) };
        let mut position = Vec::new();
        for coordinate in coordinates {
            let mut place = Axis::emit(r, coordinate).origin;
            for &(index, sign) in coordinate {
                let index = r.get(index);
                place = if sign > 0 { r.b.add(place, index) } else { r.b.sub(place, index) };
            }
            position.push(place);
        }
        let results: Vec<Value> = arrays.iter().map(|&array| r.b.index(array, &position)).collect();
        r.set_results(inst, &results);
    }
}
