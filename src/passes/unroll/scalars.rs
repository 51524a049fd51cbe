//! Scalar replacement: a loop or branch that passes small arrays on by value passes their elements instead.
//!
//! ```text
//! loop(v = [x, y]) { yield [v[1], v[0] + v[1]] }    =>    loop(v0 = x, v1 = y) { yield v1, v0 + v1 }
//! ```

use crate::ir::{Function, Inst, Op, Region, Value};
use crate::passes::rewrite::{Pass, Rewriter};

/// The most elements of an array that is kept in registers: those of a 4 by 4 matrix.
pub(super) const MAX_SMALL_ARRAY: i64 = 16;

/// The number of elements of `value`, if it is a small array.
fn small_size(function: &Function, value: Value) -> Option<i64> {
    let size = function.constant_size(function.shape(value))?;
    (function.is_array(value) && (1..=MAX_SMALL_ARRAY).contains(&size)).then_some(size)
}

pub(super) fn carries_small_arrays(function: &Function, inst: Inst) -> bool {
    let is_candidate = match function.op(inst) {
        Op::Loop { .. } => true,
        Op::If { .. } => function.region_of(inst) != Function::ROOT,
        _ => false,
    };
    let results = function.results(inst);
    is_candidate
        && function.has_array(results)
        && results.iter().all(|&result| !function.is_array(result) || small_size(function, result).is_some())
        && !function.contains(inst, &|op| matches!(op, Op::Update { .. } | Op::Permute { .. }))
}

/// Emits the loop or branch `inst` with scalars in place of its small arrays, and returns its results as arrays again.
pub(super) fn carry_as_scalars(r: &mut Rewriter, pass: &mut impl Pass, inst: Inst) -> Vec<Value> {
    let like = r.old.results(inst);
    let mut scalars_of = |r: &mut Rewriter, region: Region| {
        let yields = pass.body(r, region);
        take_apart(r, like, &yields)
    };
    let op = match *r.old.op(inst) {
        Op::Loop { trips, ref init, body } => {
            let trips = trips.map(|trips| r.get(trips));
            let init = r.get_all(init);
            let init = take_apart(r, like, &init);
            let (counter, scalars) = r.b.open_loop(&init, |_, _| false);
            let carried = put_together(r, like, &scalars);
            r.set_all(r.old.parameters(body), &[vec![counter], carried].concat());
            let yields = scalars_of(r, body);
            Op::Loop { trips, init, body: r.b.close(yields) }
        }
        Op::If { condition, then, otherwise } => Op::If {
            condition: r.get(condition),
            then: r.branch_region(|r| scalars_of(r, then)),
            otherwise: r.branch_region(|r| scalars_of(r, otherwise)),
        },
        ref op => unreachable!("{op:?} carries nothing"),
    };
    let scalars = r.b.push(op);
    put_together(r, like, &scalars)
}

/// The elements of `values`, which have the shapes of the old values `like`, in one list.
fn take_apart(r: &mut Rewriter, like: &[Value], values: &[Value]) -> Vec<Value> {
    let mut scalars = Vec::new();
    for (&like, &value) in like.iter().zip(values) {
        let Some(size) = small_size(r.old, like) else {
            scalars.push(value);
            continue;
        };
        for offset in 0..size {
            let offset = r.b.i64(offset);
            scalars.push(r.b.index(value, &[offset]));
        }
    }
    scalars
}

/// Undoes [`take_apart`].
fn put_together(r: &mut Rewriter, like: &[Value], scalars: &[Value]) -> Vec<Value> {
    let mut scalars = scalars.iter().copied();
    let mut values = Vec::new();
    for &like in like {
        match small_size(r.old, like) {
            Some(size) => {
                let vector = r.b.pure(Op::Vector(scalars.by_ref().take(size as usize).collect()));
                values.push(reshaped_like(r, like, vector));
            }
            None => values.extend(scalars.next()),
        }
    }
    values
}

/// A view of `vector` in the shape of the old array `like`. After fusion, its reads take the vector's items directly.
pub(super) fn reshaped_like(r: &mut Rewriter, like: Value, vector: Value) -> Value {
    let shape = r.get_all(r.old.shape(like));
    if shape.len() == 1 {
        return vector;
    }
    r.b.generate(&shape, |b, index| {
        let offset = b.offset(index, &shape);
        vec![b.index(vector, &[offset])]
    })[0]
}
