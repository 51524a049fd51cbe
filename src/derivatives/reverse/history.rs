//! Tables in which a loop saves values, with a row for each trip or checkpoint.

use crate::derivatives::arrays::{self, pick};
use crate::ir::expr::Formula;
use crate::ir::{BinaryOp, Builder, Constant, Inst, Op, Scalar, Value};
use crate::passes::rewrite::{Rewriter, Verbatim};

/// What a row has room for.
#[derive(Clone)]
pub struct Room {
    scalar: Scalar,
    shape: Vec<Value>,
    /// Along these, the value's extent changes from trip to trip, and `shape` has the greatest.
    pub resized_axes: Vec<usize>,
}

impl Room {
    pub fn allocate(&self, b: &mut Builder, rows: Value) -> Value {
        arrays::blank_table(b, self.scalar, &[&[rows], &self.shape[..]].concat())
    }
}

/// What a row of each of `rooms` takes, as an `f64`.
pub fn bytes<'a>(b: &mut Builder, rooms: impl IntoIterator<Item = &'a Room>) -> Value {
    let mut total = b.literal(Constant::zero(Scalar::F64));
    for room in rooms {
        let size = b.size(&room.shape);
        let formula = Formula::new(b, ());
        total = (formula.expr(total) + formula.expr(size).convert(Scalar::F64) * room.scalar.bytes() as f64).value;
    }
    total
}

/// The room for each value that the loop `inst` carries, and then for each of `results`, which its body computes.
pub fn rooms(r: &mut Rewriter, inst: Inst, trips: Value, results: &[Value]) -> Vec<Room> {
    let old = r.old;
    let Op::Loop { init, body, .. } = old.op(inst) else { unreachable!("it is a loop") };
    let values = [old.carried(*body), results].concat();
    let mut changing: Vec<Value> = values.iter().flat_map(|&value| old.shape(value)).copied().collect();
    changing.retain(|&extent| old.home(extent) == *body);
    let greatest = greatest_extents(r, inst, trips, &changing);

    let mut rooms = Vec::new();
    for (place, &value) in values.iter().enumerate() {
        let mut room = Room { scalar: old.scalar(value), shape: Vec::new(), resized_axes: Vec::new() };
        for (axis, &extent) in old.shape(value).iter().enumerate() {
            let is_resized = place >= init.len() || Rewriter::resizes(old, inst, place, axis);
            match changing.iter().position(|&other| other == extent) {
                Some(nth) if is_resized => {
                    room.shape.push(greatest[nth]);
                    room.resized_axes.push(axis);
                }
                Some(_) => room.shape.push(r.get(old.shape(init[place])[axis])),
                None => room.shape.push(r.get(extent)),
            }
        }
        rooms.push(room);
    }
    rooms
}

/// The greatest value of each of `extents` in the loop `inst`. That takes a run of its own, most of which is pruned.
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
    pub rooms: Vec<Room>,
}

impl History {
    pub fn table_count(&self) -> usize {
        self.rooms.iter().map(|room| 1 + room.resized_axes.len()).sum()
    }

    pub fn allocate(&self, b: &mut Builder, rows: Value) -> Vec<Value> {
        let mut tables = Vec::new();
        for room in &self.rooms {
            tables.push(room.allocate(b, rows));
            tables.extend(room.resized_axes.iter().map(|_| b.zeros(Scalar::I64, &[rows])));
        }
        tables
    }

    pub fn write(&self, b: &mut Builder, tables: &[Value], row: Value, values: &[Value]) -> Vec<Value> {
        let mut entries = Vec::new();
        for (room, &value) in self.rooms.iter().zip(values) {
            entries.push(value);
            entries.extend(pick(b.shape(value), &room.resized_axes));
        }
        tables.iter().zip(entries).map(|(&table, entry)| arrays::write_row(b, table, row, entry)).collect()
    }

    pub fn read(&self, b: &mut Builder, mut tables: &[Value], row: Value) -> Vec<Value> {
        let mut values = Vec::new();
        for room in &self.rooms {
            let mut shape = room.shape.clone();
            for (&axis, &extents) in room.resized_axes.iter().zip(&tables[1..]) {
                shape[axis] = b.index(extents, &[row]);
            }
            values.push(arrays::subarray(b, tables[0], &[row], &shape));
            tables = &tables[1 + room.resized_axes.len()..];
        }
        values
    }
}
