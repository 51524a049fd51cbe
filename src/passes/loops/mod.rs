//! Passes for `for` loops that update arrays an element at a time, as a C program does.
//!
//! Each pass here keeps the results and the errors of the sequential loop. Those that reorder trips first run the
//! loop's [checks](super::hoist_checks) by themselves, and learn from its [statements] which trips depend on one
//! another.
//!
//! A loop with no trips checks nothing. Its inner trip counts and slices may then be negative or huge, and no pass may
//! spend time or memory in proportion to them.

pub mod forward;
pub mod parallelise;
pub mod promote;
pub mod split;
mod statements;
pub mod time;
pub mod wavefront;

use super::rewrite::Rewriter;
use crate::ir::{Function, Op, Region, Value};

/// The trip count of the `for` loop that has this body.
fn trips(f: &Function, body: Region) -> Value {
    f.op(f.owner(body).expect("a loop has the body")).operands()[0]
}

/// Emits a loop that carries `arrays`, whose extents stay as they are. `body` gets the counter and the arrays.
fn repeat(
    r: &mut Rewriter,
    trips: Value,
    arrays: &[Value],
    body: impl FnOnce(&mut Rewriter, Value, &[Value]) -> Vec<Value>,
) -> Vec<Value> {
    let (counter, carried) = r.b.open_loop(arrays, |_, _| false);
    let yields = body(r, counter, &carried);
    let body = r.b.close(yields);
    r.b.push(Op::Loop { trips: Some(trips), init: arrays.to_vec(), body })
}
