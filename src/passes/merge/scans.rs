//! Computes a scan that only feeds folds a row or a tile at a time, in the cache of the core that folds it.
//!
//! Rows are independent, so the scan simply moves into the map over them. A single long row is cut into tiles of a
//! fixed length. A first pass totals each tile, and a scan of those totals gives what precedes each. The elements are
//! thus computed twice and never stored, which pays if they are cheap.
//!
//! ```text
//! s = scan(n, |i| a[i], +)        =>    before = scan(tiles, |t| fold(tile t of a, +), +)
//! m = fold(n, |i| s[i], max)            m = fold(tiles, |t| fold(before[t - 1] + scan(tile t of a, +), max), max)
//! ```

use super::consumers::{Forwarded, Uses, can_change_space};
use super::optional::guarded;
use super::sinks::{Sink, element_of, space_of};
use crate::analysis::{has_essential_check, is_loop, region_cost};
use crate::ir::{Direction, Function, Inst, Op, Operator, Region, Scalar, Value};
use crate::passes::rewrite::{Pass, Rewriter, rewrite};
use rustc_hash::{FxHashMap, FxHashSet};

/// A tile of 8-byte elements takes 16 KiB, and so fits in the first-level cache.
const TILE_LENGTH: i64 = 2048;
/// About what it costs to store an element and load it again.
const MAX_REPEATED_COST: u64 = 16;

pub fn run(function: &Function) -> Option<Function> {
    let mut scans = function.all_insts();
    scans.retain(|&inst| {
        matches!(function.op(inst), Op::Scan { shape, axis, .. } if axis + 1 == shape.len())
            && !function.is_in_element(inst)
            && !has_essential_check(function, inst)
    });
    if scans.is_empty() {
        return None;
    }
    let uses = Uses::of(function);
    let mut pass = Tile::default();
    for scan in scans {
        if let Some(&[consumer]) = uses.consumers(scan).as_deref()
            && !pass.scan_of.contains_key(&consumer)
            && (reads_by_rows(function, scan, consumer) || can_fold_by_tiles(function, scan, consumer))
        {
            pass.scan_of.insert(consumer, scan);
            pass.moved.insert(scan);
        }
    }
    if pass.moved.is_empty() {
        return None;
    }
    Some(rewrite(function, &mut pass))
}

/// Whether `consumer` has an index for each row of `scan`.
fn reads_by_rows(function: &Function, scan: Inst, consumer: Inst) -> bool {
    matches!(Sink::of(function, consumer), Some(Sink::Store | Sink::Reduce))
        && space_of(function, consumer).len() + 1 == space_of(function, scan).len()
}

/// Whether `scan` is one long row that is cheap to compute twice, and `consumer` only folds it.
fn can_fold_by_tiles(function: &Function, scan: Inst, consumer: Inst) -> bool {
    let Scan { element, operator, .. } = Scan::of(function, scan);
    let space = space_of(function, scan);
    let repeated = [element, operator.region];
    space.len() == 1
        && function.integer(space[0]).is_none_or(|length| length > TILE_LENGTH)
        && Sink::of(function, consumer) == Some(Sink::Reduce)
        && can_change_space(function, consumer)
        && !function.contains(scan, &|op| is_loop(op) && op != function.op(scan))
        && repeated.iter().map(|&region| region_cost(function, region)).sum::<u64>() <= MAX_REPEATED_COST
}

/// The parts of a scan along the last axis, in the old function.
#[derive(Clone, Copy)]
struct Scan<'a> {
    inst: Inst,
    direction: Direction,
    element: Region,
    operator: &'a Operator,
    finish: Region,
}

impl<'a> Scan<'a> {
    fn of(function: &'a Function, inst: Inst) -> Self {
        let Op::Scan { direction, element, ref operator, finish, .. } = *function.op(inst) else {
            unreachable!("this is a scan")
        };
        Scan { inst, direction, element, operator, finish }
    }
}

#[derive(Default)]
struct Tile {
    /// The scan that moves into each consumer.
    scan_of: FxHashMap<Inst, Inst>,
    moved: FxHashSet<Inst>,
    forwarded: Forwarded,
    /// For the results of a scan that has moved into a map, their current row.
    rows: FxHashMap<Value, Value>,
}

impl Tile {
    /// Emits a scan of `length` elements with the operator of `scan`. `finish` gets the index and the running total.
    fn scan(
        &mut self,
        r: &mut Rewriter,
        scan: Scan,
        length: Value,
        element: impl FnOnce(&mut Rewriter, &mut Self, Value) -> Vec<Value>,
        finish: impl FnOnce(&mut Rewriter, &mut Self, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let element = r.indexed_region(|r, index| element(r, self, index));
        let types = [vec![Scalar::I64], r.b.scalar_types(r.b.yields(element))].concat();
        let operator = r.operator(self, scan.operator);
        let parameters = r.b.open_element(&types);
        let yields = finish(r, self, &parameters);
        let finish = r.b.close(yields);
        r.b.push(Op::Scan { shape: vec![length], axis: 0, direction: scan.direction, element, operator, finish })
    }

    fn fold(
        &mut self,
        r: &mut Rewriter,
        operator: &Operator,
        length: Value,
        seed: Option<Vec<Value>>,
        element: impl FnOnce(&mut Rewriter, &mut Self, Value) -> Vec<Value>,
    ) -> Vec<Value> {
        let element = r.indexed_region(|r, index| element(r, self, index));
        let operator = r.operator(self, operator);
        r.b.push(Op::Fold { length, seed, element, operator })
    }

    /// Emits the row of `scan` at `outer`, for the reads that follow.
    fn row(&mut self, r: &mut Rewriter, scan: Scan, outer: &[Value]) {
        let length = r.get(space_of(r.old, scan.inst)[outer.len()]);
        let rows = self.scan(
            r,
            scan,
            length,
            |r, pass, index| r.inline(pass, scan.element, &[outer, &[index]].concat()),
            |r, pass, parameters| r.inline(pass, scan.finish, &[outer, parameters].concat()),
        );
        self.rows.extend(r.old.results(scan.inst).iter().copied().zip(rows));
    }

    /// Emits `fold` together with the `scan` that it reads, in the two passes that the module's example shows.
    fn fold_by_tiles(&mut self, r: &mut Rewriter, scan: Scan, fold: Inst) {
        let old = r.old;
        let Op::Fold { length, seed, element, operator } = old.op(fold) else { unreachable!("this is a fold") };
        let length = r.get(*length);
        let tile_length = r.b.i64(TILE_LENGTH);
        let tiles = r.b.div_ceil(length, tile_length);
        let start_and_length = |r: &mut Rewriter, tile: Value| {
            let start = r.b.mul(tile, tile_length);
            let rest = r.b.sub(length, start);
            (start, r.b.min(rest, tile_length))
        };
        let element_at = |r: &mut Rewriter, pass: &mut Self, start: Value, index: Value| {
            let place = r.b.add(start, index);
            r.inline(pass, scan.element, &[place])
        };
        let running_total = |_: &mut Rewriter, _: &mut Self, parameters: &[Value]| parameters[1..].to_vec();

        // The first pass totals each tile, and scans those totals.
        let body = r.indexed_region(|r, tile| {
            let (start, count) = start_and_length(r, tile);
            self.fold(r, scan.operator, count, None, |r, pass, index| element_at(r, pass, start, index))
        });
        let totals = r.b.push(Op::Generate { shape: vec![tiles], body });
        let totals = self.scan(r, scan, tiles, |r, _, tile| r.b.index_all(&totals, &[tile]), running_total);

        // The second pass scans each tile by itself, adds what precedes the tile, and folds the results.
        let is_left = scan.direction == Direction::Left;
        let seed = seed.as_ref().map(|seed| r.get_all(seed));
        let results = self.fold(r, operator, tiles, seed, |r, pass, tile| {
            let (start, count) = start_and_length(r, tile);
            let local = pass.scan(r, scan, count, |r, pass, index| element_at(r, pass, start, index), running_total);
            // The carry is the total of the tiles that the scan passes before this one.
            let previous_tile = r.b.add_constant(tile, if is_left { -1 } else { 1 });
            let has_carry = r.b.in_bounds(previous_tile, tiles);
            let zero = r.b.i64(0);
            let previous_tile = r.b.select(has_carry, previous_tile, zero);
            let carry = r.b.index_all(&totals, &[previous_tile]);
            pass.fold(r, operator, count, None, |r, pass, index| {
                let own = r.b.index_all(&local, &[index]);
                let operands = if is_left { [&carry[..], &own].concat() } else { [&own[..], &carry].concat() };
                let scanned = guarded(r, has_carry, own, |r| r.inline(pass, scan.operator.region, &operands));
                let place = r.b.add(start, index);
                let elements = r.inline(pass, scan.finish, &[&[place], &scanned[..]].concat());
                pass.forwarded.set(old.results(scan.inst), &elements);
                r.inline(pass, *element, &[place])
            })
        });
        r.set_results(fold, &results);
    }
}

impl Pass for Tile {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        if self.moved.contains(&inst) || self.forwarded.replaces(r, inst) {
            return;
        }
        if let Op::Index { array, index } = old.op(inst)
            && let Some(&row) = self.rows.get(array)
        {
            let column = r.get(index[index.len() - 1]);
            let element = r.b.index(row, &[column]);
            return r.set_results(inst, &[element]);
        }
        match self.scan_of.get(&inst) {
            Some(&scan) if !reads_by_rows(old, scan, inst) => self.fold_by_tiles(r, Scan::of(old, scan), inst),
            _ => r.copy(self, inst),
        }
    }

    fn body(&mut self, r: &mut Rewriter, region: Region) -> Vec<Value> {
        let old = r.old;
        if let Some(consumer) = old.owner(region)
            && let Some(&scan) = self.scan_of.get(&consumer)
            && reads_by_rows(old, scan, consumer)
            && region == element_of(old, consumer)
        {
            let outer = r.get_all(old.parameters(region));
            self.row(r, Scan::of(old, scan), &outer);
        }
        r.copy_body(self, region)
    }
}
