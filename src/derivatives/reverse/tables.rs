//! Makes a `Generate` or a `Loop` keep values from each run of its region.

use super::replay::Replay;
use crate::derivatives::arrays;
use crate::ir::{BinaryOp, Builder, Op, Region, Value};
use rustc_hash::FxHashMap;

/// Adds `op`, and returns its results followed by a table for each of `values`. The tables' outer axes are those of the
/// loop. Where the extents of an array change from run to run, its table has room for the greatest.
pub fn push_with_tables(b: &mut Builder, op: Op, values: &[Value]) -> Vec<Value> {
    let body = op.regions()[0];
    let own_results = b.yields(body).len();
    let outer_rank = op.space().map_or(1, <[Value]>::len);
    let ragged_extents = |b: &Builder, value: Value| -> Vec<Value> {
        b.shape(value).iter().copied().filter(|&extent| b.defining_region(extent) == body).collect()
    };
    let (regular, ragged): (Vec<Value>, Vec<Value>) =
        values.iter().partition(|&&value| ragged_extents(b, value).is_empty());
    let extents: Vec<Value> = ragged.iter().flat_map(|&array| ragged_extents(b, array)).collect();
    let mut results = push_with_regular_tables(b, op, &[&regular[..], &extents].concat());
    let extent_tables = results.split_off(own_results + regular.len());
    let mut tables: FxHashMap<Value, Value> = regular.into_iter().zip(results.split_off(own_results)).collect();

    // The greatest extents are known only now, so the ragged arrays take a second run.
    if let Some(&first) = extent_tables.first() {
        let runs = b.shape(first)[..outer_rank].to_vec();
        let greatest = arrays::reduce(b, BinaryOp::Max, &runs, &mut |b, index| b.index_all(&extent_tables, index));
        let greatest: FxHashMap<Value, Value> = extents.into_iter().zip(greatest).collect();
        let nothing_stored = FxHashMap::default();
        let mut replay = Replay::new(&nothing_stored, &[]);
        let again = replay.translate(b, b.producer(first).expect("a table is a result"));
        let padded = reopened(b, again.regions()[0], |b, _| {
            let mut padded = Vec::new();
            for &array in &ragged {
                let padded_shape: Vec<Value> =
                    b.shape(array).iter().map(|own| *greatest.get(own).unwrap_or(own)).collect();
                padded.push(padded_to(b, replay.copy_of(array), &padded_shape));
            }
            padded
        });
        let results = push_with_regular_tables(b, again, &padded);
        tables.extend(ragged.into_iter().zip(results[results.len() - padded.len()..].iter().copied()));
    }
    results.extend(values.iter().map(|value| tables[value]));
    results
}

/// Adds to the end of the closed `region`. `work` may change what that yields.
pub fn reopened<T>(b: &mut Builder, region: Region, work: impl FnOnce(&mut Builder, &mut Vec<Value>) -> T) -> T {
    let mut yields = b.yields(region).to_vec();
    b.reopen(region);
    let result = work(b, &mut yields);
    b.close(yields);
    result
}

/// Adds a carried value to the loop `op`, which is not pushed yet. It starts as `first`, and each trip applies `step`.
pub fn carry(b: &mut Builder, op: &mut Op, first: Value, step: impl FnOnce(&mut Builder, Value) -> Value) {
    let Op::Loop { init, body, .. } = op else { unreachable!("only loops carry values") };
    init.push(first);
    b.carry(*body, first, first);
    let last = init.len() - 1;
    let carried = b.carried(*body)[last];
    reopened(b, *body, |b, yields| yields[last] = step(b, carried));
}

fn padded_to(b: &mut Builder, array: Value, padded_shape: &[Value]) -> Value {
    let shape = b.shape(array).to_vec();
    arrays::tabulate(b, padded_shape, |b, index| {
        let is_inside = arrays::is_inside(b, index, &shape);
        arrays::read_if(b, is_inside, array, index)
    })
}

/// [`push_with_tables`] for `values` whose shapes are the same in every run.
fn push_with_regular_tables(b: &mut Builder, mut op: Op, values: &[Value]) -> Vec<Value> {
    let body = op.regions()[0];
    let Op::Loop { trips: Some(trips), .. } = op else {
        reopened(b, body, |_, yields| yields.extend(values));
        return if b.yields(body).is_empty() { Vec::new() } else { b.push(op) };
    };
    let counter = b.parameters(body)[0];
    for &value in values {
        let shape = [&[trips], b.shape(value)].concat();
        let blank = arrays::zeroed_table(b, b.scalar(value), &shape);
        carry(b, &mut op, blank, |b, table| arrays::write_row(b, table, counter, value));
    }
    b.push(op)
}
