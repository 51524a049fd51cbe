//! The loops of a contribution whose extents depend on the loops around them, as those of segments do.
//!
//! A gather needs a rectangle, so it pads such a loop to its greatest extent. A scatter can take exactly the trips.

use super::contribution::{Bindings, Contribution, Level, Loop, Query, bind, extents};
use crate::derivatives::arrays::{self, Lines, Writes};
use crate::ir::{BinaryOp, Builder, Scalar, Value};

/// The first level of `part` that is a loop whose extent depends on the levels around it.
fn ragged_level(b: &Builder, part: &Contribution) -> Option<(usize, Loop)> {
    part.levels.iter().enumerate().find_map(|(depth, level)| match *level {
        Level::Loop(each) if b.depth_of(each.extent).is_none() => Some((depth, each)),
        _ => None,
    })
}

fn loops_around(part: &Contribution, depth: usize) -> Vec<Loop> {
    let mut loops = part.loops();
    loops.truncate(part.levels[..depth].iter().filter(|level| matches!(level, Level::Loop(_))).count());
    loops
}

/// The extent of the loop `ragged` at that `depth`, or zero if it is not reached.
fn ragged_extent(b: &mut Builder, part: &Contribution, bindings: &Bindings, (depth, ragged): (usize, Loop)) -> Value {
    let query = Query { bindings, depth, otherwise: &[b.i64(0)] };
    part.evaluate(b, query, &mut |b, replay| vec![replay.value(b, ragged.extent)])[0]
}

/// Lets each ragged loop run to its greatest extent, with a test.
pub fn pad(b: &mut Builder, part: &mut Contribution) {
    while let Some((depth, ragged)) = ragged_level(b, part) {
        let outer = loops_around(part, depth);
        let greatest = arrays::reduce(b, BinaryOp::Max, &extents(&outer), &mut |b, indices| {
            vec![ragged_extent(b, part, &bind(&outer, indices), (depth, ragged))]
        });
        part.levels[depth] = Level::Loop(Loop { extent: greatest[0], limit: Some(ragged.extent), ..ragged });
    }
}

/// A ragged loop and those around it as one loop, which has exactly their trips.
pub struct Flattened {
    pub outer: Vec<Loop>,
    ragged: Loop,
    pub trips: Value,
    /// By trip: the row-major number of its outer index. By that number: its first trip.
    owners: Value,
    starts: Value,
}

impl Flattened {
    /// Nothing, unless `part` has a ragged loop inside another.
    pub fn new(b: &mut Builder, part: &Contribution) -> Option<Flattened> {
        let (depth, ragged) = ragged_level(b, part)?;
        let outer = loops_around(part, depth);
        if outer.is_empty() {
            return None;
        }
        let (shape, zero) = (extents(&outer), b.i64(0));
        let count = b.size(&shape);
        let with_end = b.add_constant(count, 1);
        let starts = Lines::of_vector(&with_end).scan(b, BinaryOp::Add, &mut |b, index| {
            let (has_previous, previous) = (b.less(zero, index[0]), b.add_constant(index[0], -1));
            let length = |b: &mut Builder| {
                let bindings = bind(&outer, &b.unflatten(previous, &shape));
                vec![ragged_extent(b, part, &bindings, (depth, ragged))]
            };
            b.branch(has_previous, length, |_| vec![zero])
        })[0];
        let trips = b.index(starts, &[count]);
        let blank = arrays::blank_table(b, Scalar::I64, &[trips]);
        let marks = Writes::distinct(&[blank], &[count]).apply(b, &mut |b, owner| {
            let next = b.add_constant(owner[0], 1);
            let (start, end) = (b.index(starts, owner), b.index(starts, &[next]));
            vec![b.less(start, end), start, owner[0]]
        })[0];
        let owners = Lines::of_vector(&trips).scan(b, BinaryOp::Max, &mut |b, trip| vec![b.index(marks, trip)])[0];
        Some(Flattened { outer, ragged, trips, owners, starts })
    }

    /// The indices of the loops at that `trip`.
    pub fn bindings(&self, b: &mut Builder, trip: Value) -> Bindings {
        let owner = b.index(self.owners, &[trip]);
        let start = b.index(self.starts, &[owner]);
        let mut bindings = bind(&self.outer, &b.unflatten(owner, &extents(&self.outer)));
        bindings.push((self.ragged.index, b.sub(trip, start)));
        bindings
    }
}
