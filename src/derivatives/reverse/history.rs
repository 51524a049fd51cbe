//! Tables in which a loop saves values, with a row for each trip or checkpoint.

use crate::derivatives::arrays::{self, pick};
use crate::ir::expr::Formula;
use crate::ir::{BinaryOp, Builder, Constant, Inst, Op, Scalar, Value};
use crate::passes::rewrite::{Rewriter, Verbatim};

/// The type and shape of one row of a table.
#[derive(Clone)]
pub struct RowType {
    scalar: Scalar,
    shape: Vec<Value>,
    /// Along these, the value's extent changes from trip to trip, and `shape` has the greatest.
    pub resized_axes: Vec<usize>,
}

impl RowType {
    pub fn allocate(&self, b: &mut Builder, rows: Value) -> Value {
        arrays::zeroed_table(b, self.scalar, &[&[rows], &self.shape[..]].concat())
    }
}

/// The size in bytes of one row of each of `row_types` together, as an `f64`.
pub fn bytes<'a>(b: &mut Builder, row_types: impl IntoIterator<Item = &'a RowType>) -> Value {
    let mut total = b.literal(Constant::zero(Scalar::F64));
    for row_type in row_types {
        let size = b.size(&row_type.shape);
        let formula = Formula::new(b, ());
        total = (formula.expr(total) + formula.expr(size).convert(Scalar::F64) * row_type.scalar.bytes() as f64).value;
    }
    total
}

/// The row type for each value that the loop `inst` carries, and then for each of `results`, which its body computes.
pub fn row_types(r: &mut Rewriter, inst: Inst, trips: Value, results: &[Value]) -> Vec<RowType> {
    let old = r.old;
    let Op::Loop { init, body, .. } = old.op(inst) else { unreachable!("it is a loop") };
    let values = [old.carried(*body), results].concat();
    let mut changing: Vec<Value> = values.iter().flat_map(|&value| old.shape(value)).copied().collect();
    changing.retain(|&extent| old.defining_region(extent) == *body);
    let greatest = greatest_extents(r, inst, trips, &changing);

    let mut row_types = Vec::new();
    for (place, &value) in values.iter().enumerate() {
        let mut row_type = RowType { scalar: old.scalar(value), shape: Vec::new(), resized_axes: Vec::new() };
        for (axis, &extent) in old.shape(value).iter().enumerate() {
            let is_carried = place < init.len();
            let is_resized = !is_carried || Rewriter::resizes(old, inst, place, axis);
            match changing.iter().position(|&other| other == extent) {
                Some(nth) if is_resized => {
                    row_type.shape.push(greatest[nth]);
                    row_type.resized_axes.push(axis);
                }
                Some(_) => row_type.shape.push(r.get(old.shape(init[place])[axis])),
                None => row_type.shape.push(r.get(extent)),
            }
        }
        row_types.push(row_type);
    }
    row_types
}

/// The greatest value of each of `extents` in the loop `inst`. This emits a copy of the loop, most of which is pruned.
fn greatest_extents(r: &mut Rewriter, inst: Inst, trips: Value, extents: &[Value]) -> Vec<Value> {
    let old = r.old;
    let Op::Loop { init, body, .. } = old.op(inst) else { unreachable!("it is a loop") };
    if extents.is_empty() {
        return Vec::new();
    }
    let first = [r.get_all(init), vec![r.b.i64(0); extents.len()]].concat();
    let (counter, carried) = r.b.open_loop(&first, |k, axis| k < init.len() && Rewriter::resizes(old, inst, k, axis));
    let (state, greatest) = carried.split_at(init.len());
    let mut next = r.inline(&mut Verbatim, *body, &[&[counter], state].concat());
    for (&extent, &so_far) in extents.iter().zip(greatest) {
        let extent = r.get(extent);
        next.push(r.b.binary(BinaryOp::Max, so_far, extent));
    }
    let body = r.b.close(next);
    r.b.push(Op::Loop { trips: Some(trips), init: first, body }).split_off(init.len())
}

/// The tables of some carried values: one for each, followed by one for each of its extents that changes.
#[derive(Clone)]
pub struct History {
    pub row_types: Vec<RowType>,
}

impl History {
    pub fn table_count(&self) -> usize {
        self.row_types.iter().map(|row_type| 1 + row_type.resized_axes.len()).sum()
    }

    pub fn allocate(&self, b: &mut Builder, rows: Value) -> Vec<Value> {
        let mut tables = Vec::new();
        for row_type in &self.row_types {
            tables.push(row_type.allocate(b, rows));
            tables.extend(row_type.resized_axes.iter().map(|_| b.zeros(Scalar::I64, &[rows])));
        }
        tables
    }

    pub fn write(&self, b: &mut Builder, tables: &[Value], row: Value, values: &[Value]) -> Vec<Value> {
        let mut entries = Vec::new();
        for (row_type, &value) in self.row_types.iter().zip(values) {
            entries.push(value);
            entries.extend(pick(b.shape(value), &row_type.resized_axes));
        }
        tables.iter().zip(entries).map(|(&table, entry)| arrays::write_row(b, table, row, entry)).collect()
    }

    pub fn read(&self, b: &mut Builder, mut tables: &[Value], row: Value) -> Vec<Value> {
        let mut values = Vec::new();
        for row_type in &self.row_types {
            let mut shape = row_type.shape.clone();
            for (&axis, &extents) in row_type.resized_axes.iter().zip(&tables[1..]) {
                shape[axis] = b.index(extents, &[row]);
            }
            values.push(arrays::subarray(b, tables[0], &[row], &shape));
            tables = &tables[1 + row_type.resized_axes.len()..];
        }
        values
    }
}
