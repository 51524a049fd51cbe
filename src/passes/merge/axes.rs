//! Folds the rows and the columns of a matrix in one pass, and computes its elements there if nothing else needs them.
//!
//! ```text
//! t = generate([m, n], |i, j| ..)                    for each block of rows, in parallel:
//! a = generate([m], |i| fold(n, |j| t[i, j]))    =>      for i in the block:
//! b = generate([n], |j| fold(m, |i| t[i, j]))                a[i] = fold(n, |j| { t = ..; part[block, j] += t; t })
//!                                                    b = generate([n], |j| fold(blocks, |k| part[k, j]))
//! ```
//!
//! That needs rows which fill the lanes and fit in the cache, and enough of them for all cores. Any other matrix, and
//! any on a GPU, is folded once along each axis. Its elements are then computed twice, and still never stored.
//!
//! Here a *line* is the fold of one row or one column, such as either `fold` on the left above.

use super::consumers::Uses;
use super::emit::side_by_side;
use super::sinks::{Sink, element_of, index_of, space_of};
use crate::analysis::{SUM_BLOCK, is_loop};
use crate::ir::{CompareOp, Function, Inst, Op, Operator, Value};
use crate::passes::rewrite::{Pass, Rewriter, rewrite};
use crate::passes::uses::regions;
use rustc_hash::{FxHashMap, FxHashSet};

/// In a shorter row, combining the lanes takes longer than reading the row again.
const MIN_COLUMNS: i64 = 128;
/// The totals of this many columns, twice over, fit in the second-level cache.
const MAX_COLUMNS: i64 = 1 << 15;
/// The rows are divided into this many blocks, as far as the two limits on a block's height allow.
const WANTED_BLOCKS: i64 = 64;
/// Each block stores a total for each column, so blocks of fewer rows store more for the same work.
const MIN_BLOCK_ROWS: i64 = 16;
/// A column's total takes one term from each row of the block, and a longer sum would lose accuracy.
const MAX_BLOCK_ROWS: i64 = SUM_BLOCK;
/// With fewer blocks, some cores would have none.
const MIN_BLOCKS: i64 = 16;
const MIN_ROWS: i64 = MIN_BLOCKS * MIN_BLOCK_ROWS;

/// `has_cores` is as in [`crate::passes::Abilities`].
pub fn run(function: &Function, has_cores: bool) -> Option<Function> {
    let mut groups = Vec::new();
    for region in regions(function).into_iter().filter(|&region| !function.in_parallel(region)) {
        // Nothing but maps, folds and arithmetic may lie between the folds of a matrix, since the later ones move up.
        let is_barrier = |&inst: &Inst| !function.op(inst).is_arithmetic() && !may_hold_lines(function, inst);
        for stretch in function.insts(region).split(is_barrier) {
            groups.extend(find_groups(function, stretch));
        }
    }
    if groups.is_empty() {
        return None;
    }
    let uses = Uses::of(function);
    let mut pass = MergeAxes { has_cores, ..MergeAxes::default() };
    for mut folds in groups {
        folds.producer = private_producer(function, &uses, &folds);
        if has_cores || folds.producer.is_some() {
            pass.groups.entry(folds.lines[0].map).or_default().push(folds);
        }
    }
    if pass.groups.is_empty() {
        return None;
    }
    Some(rewrite(function, &mut pass))
}

fn may_hold_lines(function: &Function, inst: Inst) -> bool {
    matches!(Sink::of(function, inst), Some(Sink::Store | Sink::Reduce)) && !function.results(inst).is_empty()
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Along {
    Row,
    Column,
}

/// A fold of one row or column for each index of a map, which may itself have fused into a fold.
struct Line {
    map: Inst,
    fold: Inst,
    along: Along,
    /// The loop-free instructions of the map that precede the fold. They are all that the fold needs from the map.
    prelude: Vec<Inst>,
}

/// The folds along the rows and the columns of one matrix.
struct MatrixFolds {
    matrix: Value,
    /// In the order of the program.
    lines: Vec<Line>,
    /// The map that makes the matrix, if only the lines read that.
    producer: Option<Inst>,
}

impl MatrixFolds {
    fn lines(&self, along: Along) -> Vec<&Line> {
        self.lines.iter().filter(|line| line.along == along).collect()
    }
}

/// The matrices that `stretch` folds along both axes.
fn find_groups(function: &Function, stretch: &[Inst]) -> Vec<MatrixFolds> {
    let place_of: FxHashMap<Inst, usize> = stretch.iter().enumerate().map(|(place, &inst)| (inst, place)).collect();
    let mut groups: Vec<MatrixFolds> = Vec::new();
    for &map in stretch.iter().filter(|&&inst| may_hold_lines(function, inst) && space_of(function, inst).len() == 1) {
        for (matrix, line) in find_lines(function, map) {
            let Some(folds) = groups.iter_mut().find(|folds| folds.matrix == matrix) else {
                groups.push(MatrixFolds { matrix, lines: vec![line], producer: None });
                continue;
            };
            // All the lines run where the first one stands, so what they use must be computed before that.
            let is_ready = |value: Value| {
                let place = function.producer(value).and_then(|producer| place_of.get(&producer));
                place.is_none_or(|&place| place < place_of[&folds.lines[0].map])
            };
            let can_move_up = |&inst: &Inst| function.free_values(inst).into_iter().all(is_ready);
            if line.prelude.iter().all(can_move_up) && can_move_up(&line.fold) {
                folds.lines.push(line);
            }
        }
    }
    groups.retain(|folds| !folds.lines(Along::Row).is_empty() && !folds.lines(Along::Column).is_empty());
    groups
}

/// The lines in `map`, each with its matrix.
fn find_lines(function: &Function, map: Inst) -> Vec<(Value, Line)> {
    let mut lines = Vec::new();
    let mut prelude = Vec::new();
    // The results of loops, and all that depends on them.
    let mut late = FxHashSet::<Value>::default();
    for &inst in function.insts(element_of(function, map)) {
        let needs_loop = function.free_values(inst).iter().any(|&value| late.contains(&function.defining_value(value)));
        if !needs_loop && !function.contains(inst, &is_loop) {
            prelude.push(inst);
            continue;
        }
        if function.results(inst).is_empty() {
            // What follows may rely on this check.
            break;
        }
        if !needs_loop && let Some((matrix, along)) = matrix_of(function, map, inst) {
            lines.push((matrix, Line { map, fold: inst, along, prelude: prelude.clone() }));
        }
        late.extend(function.results(inst));
    }
    lines
}

/// The first matrix of which `fold` takes a whole row or column, if the fold is simple enough to be split up.
fn matrix_of(function: &Function, map: Inst, fold: Inst) -> Option<(Value, Along)> {
    let Op::Fold { length, element, ref operator, .. } = *function.op(fold) else { return None };
    let stores = function.has_array(function.results(fold));
    if stores || operator.identity.is_none() || function.region_contains(element, &is_loop) {
        return None;
    }
    let outer = index_of(function, map)[0];
    let inner = index_of(function, fold)[0];
    let count = space_of(function, map)[0];
    function.insts(element).iter().find_map(|&read| match function.op(read) {
        Op::Index { array, index } if index[..] == [outer, inner] && function.shape(*array) == [count, length] => {
            Some((*array, Along::Row))
        }
        Op::Index { array, index } if index[..] == [inner, outer] && function.shape(*array) == [length, count] => {
            Some((*array, Along::Column))
        }
        _ => None,
    })
}

/// The map that makes the matrix, if only the lines read it, and each only at its own element.
fn private_producer(function: &Function, uses: &Uses, folds: &MatrixFolds) -> Option<Inst> {
    let producer = function.producer(folds.matrix)?;
    if Sink::of(function, producer) != Some(Sink::Store) {
        return None;
    }
    let is_in_step = |read: Inst| {
        let Op::Index { index, .. } = function.op(read) else { unreachable!("reads are `Index`") };
        folds.lines.iter().any(|line| {
            let outer = index_of(function, line.map)[0];
            let inner = index_of(function, line.fold)[0];
            match line.along {
                Along::Row => index[..] == [outer, inner],
                Along::Column => index[..] == [inner, outer],
            }
        })
    };
    let is_private = |&result: &Value| uses.reads(result).is_some_and(|reads| reads.iter().copied().all(is_in_step));
    let can_move = space_of(function, producer).len() == 2
        && function.region_of(producer) == function.region_of(folds.lines[0].map)
        && !function.region_contains(element_of(function, producer), &is_loop);
    (can_move && function.results(producer).iter().all(is_private)).then_some(producer)
}

fn operator_of<'a>(function: &'a Function, line: &Line) -> &'a Operator {
    let Op::Fold { operator, .. } = function.op(line.fold) else { unreachable!("a line is a fold") };
    operator
}

fn identities(r: &mut Rewriter, lines: &[&Line]) -> Vec<Value> {
    let old = r.old;
    let neutrals = lines.iter().flat_map(|line| operator_of(old, line).identity.iter().flatten());
    neutrals.map(|&neutral| r.b.literal(neutral)).collect()
}

/// The extents of a matrix, in the new function.
#[derive(Clone, Copy)]
struct Shape {
    rows: Value,
    columns: Value,
}

/// The totals of one block of rows, in an array for each field.
struct BlockTotals {
    of_rows: Vec<Value>,
    /// These cover only the block's part of each column.
    of_columns: Vec<Value>,
}

#[derive(Default)]
struct MergeAxes {
    has_cores: bool,
    /// The groups that have yet to be emitted, keyed by the map of their first line.
    groups: FxHashMap<Inst, Vec<MatrixFolds>>,
    /// The producer whose elements are being computed where they are read.
    producer: Option<Inst>,
    /// For the fold of each line, a vector of totals for each field. They lack the seed.
    totals: FxHashMap<Inst, Vec<Value>>,
}

impl MergeAxes {
    /// Computes the totals of all the lines of a matrix: in one pass if its shape suits that, and otherwise in two.
    fn emit_totals(&mut self, r: &mut Rewriter, folds: &MatrixFolds) {
        let old = r.old;
        let &[rows, columns] = old.shape(folds.matrix) else { unreachable!("a matrix has two axes") };
        let shape = Shape { rows: r.get(rows), columns: r.get(columns) };
        let [min_rows, min_columns, max_columns] = [MIN_ROWS, MIN_COLUMNS, MAX_COLUMNS].map(|number| r.b.i64(number));
        let mut suits = r.b.bool(self.has_cores);
        for (lesser, greater) in [(min_rows, shape.rows), (min_columns, shape.columns), (shape.columns, max_columns)] {
            let holds = r.b.compare(CompareOp::Le, lesser, greater);
            suits = r.b.and(suits, holds);
        }
        self.producer = folds.producer;
        let mut totals = match r.b.constant(suits) {
            Some(known) if known.is_true() => self.in_one_pass(r, folds, shape),
            Some(_) => self.in_two_passes(r, folds, shape),
            None => {
                let then = r.branch_region(|r| self.in_one_pass(r, folds, shape));
                let otherwise = r.branch_region(|r| self.in_two_passes(r, folds, shape));
                r.b.push(Op::If { condition: suits, then, otherwise })
            }
        };
        self.producer = None;
        for line in [folds.lines(Along::Row), folds.lines(Along::Column)].concat() {
            self.totals.insert(line.fold, totals.drain(..old.results(line.fold).len()).collect());
        }
    }

    /// Emits the preludes of `lines`, with `outer` as the index of their maps.
    fn preludes(&mut self, r: &mut Rewriter, lines: &[&Line], outer: Value) {
        for line in lines {
            r.set(index_of(r.old, line.map)[0], outer);
            for &inst in &line.prelude {
                r.visit(self, inst);
            }
        }
    }

    fn elements(&mut self, r: &mut Rewriter, lines: &[&Line], inner: Value) -> Vec<Value> {
        lines.iter().flat_map(|line| r.inline(self, element_of(r.old, line.fold), &[inner])).collect()
    }

    /// Emits a fold with the operators of `lines`. `element` may yield further fields, to be stored.
    fn fold(
        &mut self,
        r: &mut Rewriter,
        lines: &[&Line],
        length: Value,
        element: impl FnOnce(&mut Rewriter, &mut Self, Value) -> Vec<Value>,
    ) -> Vec<Value> {
        let element = r.indexed_region(|r, index| element(r, self, index));
        let operators: Vec<&Operator> = lines.iter().map(|line| operator_of(r.old, line)).collect();
        let seed = Some(identities(r, lines));
        let operator = side_by_side(r, self, &operators);
        r.b.push(Op::Fold { length, seed, element, operator })
    }

    /// Returns the totals of the rows, and then those of the columns.
    fn in_two_passes(&mut self, r: &mut Rewriter, folds: &MatrixFolds, shape: Shape) -> Vec<Value> {
        let mut totals = Vec::new();
        for (along, count, length) in
            [(Along::Row, shape.rows, shape.columns), (Along::Column, shape.columns, shape.rows)]
        {
            let lines = folds.lines(along);
            let body = r.indexed_region(|r, outer| {
                self.preludes(r, &lines, outer);
                self.fold(r, &lines, length, |r, pass, inner| pass.elements(r, &lines, inner))
            });
            totals.extend(r.b.push(Op::Generate { shape: vec![count], body }));
        }
        totals
    }

    /// Returns the totals of the rows, and then those of the columns.
    fn in_one_pass(&mut self, r: &mut Rewriter, folds: &MatrixFolds, shape: Shape) -> Vec<Value> {
        let one = r.b.i64(1);
        let wanted_blocks = r.b.i64(WANTED_BLOCKS);
        let min_height = r.b.i64(MIN_BLOCK_ROWS);
        let max_height = r.b.i64(MAX_BLOCK_ROWS);
        let height = r.b.div(shape.rows, wanted_blocks);
        let height = r.b.max(height, min_height);
        let height = r.b.min(height, max_height);
        let last_row = r.b.sub(shape.rows, one);
        let last_block = r.b.div(last_row, height);
        let blocks = r.b.add(last_block, one);

        let block = r.b.open_indexed(1)[0];
        let block_totals = self.block(r, folds, shape, block, height);
        let body = r.b.close([&block_totals.of_rows[..], &block_totals.of_columns].concat());
        let by_block = r.b.push(Op::Generate { shape: vec![blocks], body });
        let (by_row, by_column) = by_block.split_at(block_totals.of_rows.len());

        // The rows' totals lie block after block, so the number of a row is its offset among them.
        let mut totals = r.b.generate(&[shape.rows], |b, row| b.index_all(by_row, row));
        let body = r.indexed_region(|r, column| {
            self.fold(r, &folds.lines(Along::Column), blocks, |r, _, block| r.b.index_all(by_column, &[block, column]))
        });
        totals.extend(r.b.push(Op::Generate { shape: vec![shape.columns], body }));
        totals
    }

    /// Emits the loop over the rows of the block that has the number `block`.
    fn block(
        &mut self,
        r: &mut Rewriter,
        folds: &MatrixFolds,
        shape: Shape,
        block: Value,
        height: Value,
    ) -> BlockTotals {
        let old = r.old;
        let rows = folds.lines(Along::Row);
        let columns = folds.lines(Along::Column);
        let first_row = r.b.mul(block, height);
        let remaining = r.b.sub(shape.rows, first_row);
        let trips = r.b.min(remaining, height);
        let row_neutrals = identities(r, &rows);
        let column_neutrals = identities(r, &columns);
        let row_fields = row_neutrals.len();
        let mut init = r.b.generate(&[height], |_, _| row_neutrals);
        init.extend(r.b.generate(&[shape.columns], |_, _| column_neutrals));

        let (counter, carried) = r.b.open_loop(&init, |_, _| false);
        let row = r.b.add(first_row, counter);
        let mut next = self.fold(r, &rows, shape.columns, |r, pass, column| {
            // One map may hold lines of both kinds, so each kind enters it anew.
            pass.preludes(r, &rows, row);
            let mut yields = pass.elements(r, &rows, column);
            let mut running = r.b.index_all(&carried[row_fields..], &[column]);
            for line in &columns {
                pass.preludes(r, &[line], column);
                let new = pass.elements(r, &[line], row);
                let operands: Vec<Value> = running.drain(..new.len()).chain(new).collect();
                yields.extend(r.inline(pass, operator_of(old, line).region, &operands));
            }
            yields
        });
        for (total, &array) in next.iter_mut().zip(&carried[..row_fields]) {
            *total = r.b.push(Op::Update { array, index: vec![counter], value: *total })[0];
        }
        let body = r.b.close(next);
        let mut of_rows = r.b.push(Op::Loop { trips: Some(trips), init, body });
        let of_columns = of_rows.split_off(row_fields);
        BlockTotals { of_rows, of_columns }
    }

    /// Replaces the fold of a line with a read of its total, to which it adds the seed.
    fn read_total(&mut self, r: &mut Rewriter, fold: Inst, totals: &[Value]) {
        let old = r.old;
        let Op::Fold { seed, operator, .. } = old.op(fold) else { unreachable!("a line is a fold") };
        let index = r.get_all(old.parameters(old.region_of(fold)));
        let mut fields = r.b.index_all(totals, &index);
        if let Some(seed) = seed {
            let operands = [r.get_all(seed), fields].concat();
            fields = r.inline(self, operator.region, &operands);
        }
        r.set_results(fold, &fields);
    }
}

impl Pass for MergeAxes {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        for folds in self.groups.remove(&inst).unwrap_or_default() {
            self.emit_totals(r, &folds);
        }
        if let Some(totals) = self.totals.remove(&inst) {
            return self.read_total(r, inst, &totals);
        }
        if let Some(producer) = self.producer
            && let Op::Index { array, index } = old.op(inst)
            && let Some(field) = old.results(producer).iter().position(|result| result == array)
        {
            let index = r.get_all(index);
            let element = r.inline(self, element_of(old, producer), &index)[field];
            return r.set_results(inst, &[element]);
        }
        r.copy(self, inst);
    }
}
