//! Stable sorts that one thread runs, written as IR.
//!
//! Both take *columns*: the keys, and then the arrays that move with them.

use super::update_all;
use crate::ir::expr::{Expr, Formula};
use crate::ir::{Builder, Op, Scalar, Value};

/// Whether `x` sorts strictly before `y`. NaN sorts last.
fn precedes<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    x.lt(y) | (x.eq(x) & y.nan())
}

/// Odd-even transposition sort of vectors. It has no branch, so lanes can share it, and it is stable since only
/// neighbours swap.
pub(super) fn sorting_network(b: &mut Builder, columns: &[Value], length: usize) -> Vec<Value> {
    let mut records = Vec::new();
    for place in 0..length {
        let place = b.i64(place as i64);
        records.push(b.index_all(columns, &[place]));
    }
    for round in 0..length {
        for pair in records[round % 2..].chunks_mut(2) {
            if let [first, second] = pair {
                compare_and_swap(b, first, second);
            }
        }
    }
    let mut sorted = Vec::new();
    for column in 0..columns.len() {
        let items = records.iter().map(|record| record[column]).collect();
        sorted.push(b.pure(Op::Vector(items)));
    }
    sorted
}

fn compare_and_swap(b: &mut Builder, first: &mut [Value], second: &mut [Value]) {
    let formula = Formula::new(b, ());
    let swaps = precedes(formula.expr(second[0]), formula.expr(first[0])).value;
    for column in 0..first.len() {
        let (x, y) = (first[column], second[column]);
        let is_integer_key = column == 0 && b.scalar(x).is_integer();
        first[column] = if is_integer_key { b.min(x, y) } else { b.select(swaps, y, x) };
        second[column] = if is_integer_key { b.max(x, y) } else { b.select(swaps, x, y) };
    }
}

/// Bottom-up merge sort of each row. A round merges pairs of runs from one copy of the columns into another, and then
/// the two copies change places.
pub(super) fn merge_sort(b: &mut Builder, columns: &[Value]) -> Vec<Value> {
    let shape = b.shape(columns[0]).to_vec();
    let (&length, outer) = shape.split_last().expect("the keys are an array");
    let rows = b.size(outer);
    let one = b.i64(1);
    let last_state = b.repeat(None, &[&[one], columns, columns].concat(), |b, _, state| {
        let run_length = state[0];
        let (sources, targets) = state[1..].split_at(columns.len());
        let is_unsorted = b.less(run_length, length);
        let pair_length = b.add(run_length, run_length);
        let last_place = b.sub(length, one);
        b.push(Op::While(is_unsorted));
        let last_pair = b.div(last_place, pair_length);
        let pairs = b.add(last_pair, one);
        let merged = b.repeat(Some(rows), targets, |b, row, targets| {
            b.repeat(Some(pairs), targets, |b, pair, targets| {
                let formula = Formula::new(b, ());
                let [row, pair, run_length, length] = [row, pair, run_length, length].map(|value| formula.expr(value));
                let boundary = |runs: i64| (row * length + ((pair * 2 + runs) * run_length).min(length)).value;
                let runs = Runs { start: boundary(0), middle: boundary(1), end: boundary(2) };
                merge(b, sources, targets, runs)
            })
        });
        [&[pair_length], &merged[..], sources].concat()
    });
    last_state[1..=columns.len()].to_vec()
}

/// The offsets of two neighbouring sorted runs.
struct Runs {
    start: Value,
    middle: Value,
    end: Value,
}

/// Returns the updated `targets`. Only the length decides a branch, so none is mispredicted.
fn merge(b: &mut Builder, sources: &[Value], targets: &[Value], runs: Runs) -> Vec<Value> {
    let length = b.sub(runs.end, runs.start);
    let last_state = b.repeat(Some(length), &[&[runs.start, runs.middle], targets].concat(), |b, step, state| {
        let (cursors, targets) = state.split_at(2);
        let formula = Formula::new(b, ());
        let [left, right, middle, end] = [cursors[0], cursors[1], runs.middle, runs.end].map(|at| formula.expr(at));
        let key_at = |offset: Expr| formula.pure(Op::Index { array: sources[0], index: vec![offset.value] });
        let is_right_first = precedes(key_at(right.min(end - 1)), key_at(left));
        let takes_right = left.eq(middle) | (right.lt(end) & is_right_first);
        let next_left = (left + (!takes_right).convert(Scalar::I64)).value;
        let next_right = (right + takes_right.convert(Scalar::I64)).value;
        let taken = takes_right.select(right, left).value;

        let record = b.index_all(sources, &[taken]);
        let place = b.add(runs.start, step);
        [vec![next_left, next_right], update_all(b, targets, place, &record)].concat()
    });
    last_state[2..].to_vec()
}
