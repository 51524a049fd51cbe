//! Copies the body of a loop that is tiled in time, for one step on the rows of one window.

use super::steps::{Rows, Step};
use super::{Tile, plane, repeat};
use crate::ir::expr::Formula;
use crate::ir::{Inst, Op, PermuteYields, Region, Scalar, Value};
use crate::passes::rewrite::{Pass, Rewriter};
use rustc_hash::FxHashMap;

pub struct Window<'a> {
    pub step: &'a Step,
    pub tile: Tile,
    /// The window's first row, for a statement that does not lag.
    pub top: Value,
    /// The counter of the original loop.
    pub time: Value,
    pub step_in_block: Value,
    /// The number of rows by which the next statement lags.
    pub lag: Value,
    /// The storage of each of the step's buffers, followed by the records of each array whose pivot row is recorded.
    pub buffers: Vec<Value>,
    /// The first index of each temporary array that has only the window's rows.
    pub starts: FxHashMap<Value, Value>,
}

impl Window<'_> {
    /// Returns the buffers after the step.
    pub fn take_step(mut self, r: &mut Rewriter, body: Region) -> Vec<Value> {
        let old = r.old;
        r.set(old.parameters(body)[0], self.time);
        self.record_pivots(r, old.parameters(body));
        for &inst in old.insts(body) {
            r.visit(&mut self, inst);
            self.record_pivots(r, old.results(inst));
        }
        self.buffers
    }

    /// The rows that the next statement has in this window.
    fn rows(&self, r: &mut Rewriter) -> [Value; 2] {
        let formula = Formula::new(&mut r.b, ());
        let tile = self.tile;
        let lag = formula.expr(self.lag);
        let top = formula.expr(self.top);
        let tile_start = formula.expr(tile.start) + lag * formula.expr(tile.start_slope);
        let start = tile_start.max(top - lag);
        let tile_end = formula.expr(tile.end) + lag * formula.expr(tile.end_slope);
        let end = tile_end.min(top + formula.expr(tile.window_rows) - lag);
        [start.value, end.value]
    }

    fn has_row(&self, r: &mut Rewriter, row: Value) -> Value {
        let [low, high] = self.rows(r);
        r.b.formula([low, high, row], |[low, high, row]| low.le(row) & row.lt(high))
    }

    /// The range of its first index that an instruction has in this window.
    fn range(&self, r: &mut Rewriter, rows: &Rows, extent: Value) -> [Value; 2] {
        let (Rows::From(row) | Rows::One(row)) = rows;
        let row = r.polynomial(row);
        let zero = r.b.i64(0);
        if let Rows::One(_) = rows {
            let has_row = self.has_row(r, row);
            return [zero, r.b.select(has_row, extent, zero)];
        }
        let [low, high] = self.rows(r);
        r.b.formulas([low, high, row, extent], |[low, high, row, extent]| {
            let first = (low - row).min(extent).max(0);
            [first, (high - row).min(extent).max(first)]
        })
    }

    /// The plane that holds the version `array` in this step, if its buffer has several.
    fn plane(&self, r: &mut Rewriter, array: Value) -> Option<Value> {
        let version = self.step.versions[&array];
        let planes = self.step.buffers[version.buffer].planes;
        (planes > 1).then(|| plane(r, self.time, version.age, planes))
    }

    /// Where the element at `index` of a version or a temporary is: an array of the new function, and its index there.
    fn locate(&self, r: &mut Rewriter, array: Value, mut index: Vec<Value>) -> (Value, Vec<Value>) {
        if let Some(version) = self.step.versions.get(&array) {
            if let Some(plane) = self.plane(r, array) {
                index.insert(0, plane);
            }
            return (self.buffers[version.buffer], index);
        }
        index[0] = r.b.sub(index[0], self.starts[&array]);
        (r.get(array), index)
    }

    /// The place among the buffers of the records of `array`, if it has any.
    fn records_of(&self, array: Value) -> Option<usize> {
        let number = self.step.pivot.as_ref()?.recorded.iter().position(|&recorded| recorded == array)?;
        Some(self.step.buffers.len() + number)
    }

    /// Records the pivot rows of `arrays`, which have just been made, if this window has them.
    fn record_pivots(&mut self, r: &mut Rewriter, arrays: &[Value]) {
        let Some(pivot) = &self.step.pivot else { return };
        for &array in arrays {
            let Some(place) = self.records_of(array) else { continue };
            let first_pivot = r.polynomial(&pivot.first);
            let row = r.b.add(first_pivot, self.time);
            let start = r.polynomial(&self.step.temporaries.get(&array).cloned().unwrap_or_default());
            let subscript = r.b.sub(row, start);
            let shape = r.get_all(r.old.shape(array));
            let has_row = self.has_row(r, row);
            let exists = r.b.in_bounds(subscript, shape[0]);
            let is_here = r.b.and(has_row, exists);
            self.buffers[place] = update_if(r, is_here, self.buffers[place], |r, records| {
                self.record_row(r, array, subscript, &shape[1..], records)
            });
        }
    }

    /// The operation that copies the row of `array` at `subscript` into this step's row of `records`.
    fn record_row(&self, r: &mut Rewriter, array: Value, subscript: Value, row_shape: &[Value], records: Value) -> Op {
        let index_in_row = if row_shape.is_empty() { Vec::new() } else { r.b.open_indexed(row_shape.len()) };
        let (source, source_index) = self.locate(r, array, [&[subscript], &index_in_row[..]].concat());
        let value = r.b.index(source, &source_index);
        let index = [&[self.step_in_block], &index_in_row[..]].concat();
        if row_shape.is_empty() {
            return Op::Update { array: records, index, value };
        }
        let extents = r.b.shape(records).to_vec();
        let yields = vec![r.b.bool(true), r.b.offset(&index, &extents), value];
        let element = r.b.close(yields);
        let shape = row_shape.to_vec();
        Op::Permute { targets: vec![records], shape, element, operator: None, distinct: true, in_place: true }
    }

    fn end_statement(&mut self, r: &mut Rewriter) {
        let reach = r.b.i64(self.step.reach);
        self.lag = r.b.add(self.lag, reach);
    }

    /// Emits the parallel operation `inst` for the window's rows alone. A statement becomes a write to its buffers.
    fn emit_restricted(&mut self, r: &mut Rewriter, inst: Inst, rows: &Rows) {
        let old = r.old;
        let (op, results) = (old.op(inst), old.results(inst));
        let mut shape = r.get_all(op.space().expect("rows are those of a parallel operation"));
        let [first, end] = self.range(r, rows, shape[0]);
        let whole_shape = shape.clone();
        shape[0] = r.b.sub(end, first);
        let mut index = r.b.open_indexed(shape.len());
        index[0] = r.b.add(first, index[0]);
        let mut yields = r.inline(self, op.regions()[0], &index);
        let is_temporary = !self.step.versions.contains_key(&results[0]);
        if is_temporary {
            let body = r.b.close(yields);
            let arrays = r.b.push(Op::Generate { shape, body });
            self.starts.extend(results.iter().map(|&array| (array, first)));
            return r.set_results(inst, &arrays);
        }
        let buffers: Vec<usize> = results.iter().map(|result| self.step.versions[result].buffer).collect();
        let targets: Vec<Value> = buffers.iter().map(|&buffer| self.buffers[buffer]).collect();
        if let Op::Generate { .. } = op {
            let mut extents = whole_shape;
            if let Some(plane) = self.plane(r, results[0]) {
                index.insert(0, plane);
                extents.insert(0, r.b.shape(targets[0])[0]);
            }
            let keep = r.b.bool(true);
            let offset = r.b.offset(&index, &extents);
            yields = PermuteYields { keep, offset, fields: &yields }.to_vec();
        }
        let element = r.b.close(yields);
        let operator = match old.op(inst) {
            Op::Permute { operator: Some(operator), .. } => Some(r.operator(self, operator)),
            _ => None,
        };
        let updated = r.b.push(Op::Permute { targets, shape, element, operator, distinct: true, in_place: true });
        for (buffer, array) in buffers.into_iter().zip(updated) {
            self.buffers[buffer] = array;
        }
        self.end_statement(r);
    }

    /// Emits the `Update` instruction `inst`, for the one window that has its element.
    fn update(&mut self, r: &mut Rewriter, inst: Inst) {
        let Op::Update { array, ref index, value } = *r.old.op(inst) else { unreachable!("this is an update") };
        let whole_index = r.get_all(index);
        let value = r.get(value);
        let (storage, index) = self.locate(r, array, whole_index.clone());
        let is_temporary = self.starts.contains_key(&array);
        let is_here =
            if is_temporary { r.b.in_bounds(index[0], r.b.shape(storage)[0]) } else { self.has_row(r, whole_index[0]) };
        let updated = update_if(r, is_here, storage, |_, array| Op::Update { array, index, value });
        if let Some(version) = self.step.versions.get(&array) {
            self.buffers[version.buffer] = updated;
            self.end_statement(r);
        } else {
            self.starts.insert(r.old.results(inst)[0], self.starts[&array]);
            r.set_results(inst, &[updated]);
        }
    }

    /// What the `Index` instruction `read` gives, unless its array is one that every window has whole.
    fn read(&mut self, r: &mut Rewriter, read: Inst, array: Value, index: &[Value]) -> Option<Value> {
        let old = r.old;
        let mut index = r.get_all(index);
        if let Some(copied) = self.step.copied_read(array) {
            let (body, element) = (old.region_of(copied), old.results(copied)[0]);
            r.set_all(old.parameters(body), &index);
            for inst in old.slice(&[element], body) {
                r.visit(self, inst);
            }
            return Some(r.get(element));
        }
        if let Some(place) = self.records_of(array)
            && self.step.reads_pivot(read)
        {
            index[0] = self.step_in_block;
            return Some(r.b.index(self.buffers[place], &index));
        }
        if !self.step.versions.contains_key(&array) && !self.starts.contains_key(&array) {
            return None;
        }
        let (storage, index) = self.locate(r, array, index);
        Some(r.b.index(storage, &index))
    }
}

/// `array` after `update`, if the condition holds. As a loop of at most one iteration, it is sure to stay in place.
fn update_if(
    r: &mut Rewriter,
    condition: Value,
    array: Value,
    update: impl FnOnce(&mut Rewriter, Value) -> Op,
) -> Value {
    let trips = r.b.convert(Scalar::I64, condition);
    let body = |r: &mut Rewriter, _, carried: &[Value]| {
        let op = update(r, carried[0]);
        r.b.push(op)
    };
    repeat(r, trips, &[array], body)[0]
}

impl Pass for Window<'_> {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        match *r.old.op(inst) {
            Op::Check { .. } => {}
            Op::Compute(array) if self.starts.contains_key(&array) => {
                self.starts.insert(r.old.results(inst)[0], self.starts[&array]);
                r.copy(self, inst);
            }
            Op::Update { array, .. } if self.step.has_rows(array) => self.update(r, inst),
            _ if self.step.rows.contains_key(&inst) => self.emit_restricted(r, inst, &self.step.rows[&inst]),
            Op::Index { array, ref index } => match self.read(r, inst, array, index) {
                Some(element) => r.set_results(inst, &[element]),
                None => r.copy(self, inst),
            },
            _ => r.copy(self, inst),
        }
    }
}
