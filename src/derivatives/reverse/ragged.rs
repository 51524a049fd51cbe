//! The loops of a contribution whose extents depend on the loops around them, as those of segments do.
//!
//! A gather needs a rectangle, so it pads such a loop to its greatest extent. A scatter can take exactly the trips.

use super::contribution::{Bindings, Contribution, Level, Loop, Query, bind, extents};
use crate::derivatives::arrays::{self, ScanSpace, Writes};
use crate::ir::{BinaryOp, Builder, Scalar, Value};

/// The first level of `contribution` that is a loop whose extent depends on the levels around it.
fn ragged_level(b: &Builder, contribution: &Contribution) -> Option<(usize, Loop)> {
    contribution.levels.iter().enumerate().find_map(|(depth, level)| match *level {
        Level::Loop(a_loop) if b.depth_of(a_loop.extent).is_none() => Some((depth, a_loop)),
        _ => None,
    })
}

fn loops_around(contribution: &Contribution, depth: usize) -> Vec<Loop> {
    let mut loops = contribution.loops();
    loops.truncate(contribution.levels[..depth].iter().filter(|level| matches!(level, Level::Loop(_))).count());
    loops
}

/// The extent of the loop `ragged` at that `depth`, or zero if it is not reached.
fn ragged_extent(
    b: &mut Builder,
    contribution: &Contribution,
    bindings: &Bindings,
    (depth, ragged): (usize, Loop),
) -> Value {
    let query = Query { bindings, depth, otherwise: &[b.i64(0)] };
    contribution.evaluate(b, query, &mut |b, replay| vec![replay.value(b, ragged.extent)])[0]
}

/// Lets each ragged loop run to its greatest extent, with a test.
pub fn pad(b: &mut Builder, contribution: &mut Contribution) {
    while let Some((depth, ragged)) = ragged_level(b, contribution) {
        let outer = loops_around(contribution, depth);
        let greatest = arrays::reduce(b, BinaryOp::Max, &extents(&outer), &mut |b, indices| {
            vec![ragged_extent(b, contribution, &bind(&outer, indices), (depth, ragged))]
        });
        contribution.levels[depth] = Level::Loop(Loop { extent: greatest[0], limit: Some(ragged.extent), ..ragged });
    }
}

/// A ragged loop and those around it as one loop, which has exactly their trips.
pub struct Flattened {
    outer: Vec<Loop>,
    ragged: Loop,
    pub trips: Value,
    /// For each trip, the row-major offset of its index in the outer loops.
    owners: Value,
    /// For each such offset, its first trip.
    starts: Value,
}

impl Flattened {
    /// Returns `None` unless `contribution` has a ragged loop inside another.
    pub fn new(b: &mut Builder, contribution: &Contribution) -> Option<Flattened> {
        let (depth, ragged) = ragged_level(b, contribution)?;
        let outer = loops_around(contribution, depth);
        if outer.is_empty() {
            return None;
        }
        let shape = extents(&outer);
        let zero = b.i64(0);
        let count = b.size(&shape);
        // An exclusive prefix sum of the extents, with the total as a last element.
        let with_end = b.add_constant(count, 1);
        let starts = ScanSpace::of_vector(&with_end).scan(b, BinaryOp::Add, &mut |b, index| {
            let has_previous = b.less(zero, index[0]);
            let previous = b.add_constant(index[0], -1);
            let length = |b: &mut Builder| {
                let bindings = bind(&outer, &b.unflatten(previous, &shape));
                vec![ragged_extent(b, contribution, &bindings, (depth, ragged))]
            };
            b.branch(has_previous, length, |_| vec![zero])
        })[0];
        let trips = b.index(starts, &[count]);
        // Each owner marks its first trip, if it has one, and a running maximum fills in the others.
        let blank = arrays::zeroed_table(b, Scalar::I64, &[trips]);
        let marks = Writes::distinct(&[blank], &[count]).apply(b, &mut |b, owner| {
            let next = b.add_constant(owner[0], 1);
            let (start, end) = (b.index(starts, owner), b.index(starts, &[next]));
            vec![b.less(start, end), start, owner[0]]
        })[0];
        let owners = ScanSpace::of_vector(&trips).scan(b, BinaryOp::Max, &mut |b, trip| vec![b.index(marks, trip)])[0];
        Some(Flattened { outer, ragged, trips, owners, starts })
    }

    /// How many loops have become one.
    pub fn loop_count(&self) -> usize {
        self.outer.len() + 1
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
