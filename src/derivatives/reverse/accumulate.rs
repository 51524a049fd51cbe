//! Emits the additions that contributions stand for, which gives the adjoint of an array.
//!
//! Those whose index has an [`Inverse`] are gathered, all in one `Generate`. The others are scattered by a `Permute`,
//! and so are those that touch a small part of an adjoint that is updated in place. In both cases, the loops that the
//! index does not depend on are summed up first:
//!
//! ```text
//! for i, j, k: da[i, k] += dc[i, j] * b[k, j]    →    da = generate((m, l), |i, k| fold(n, |j| dc[i, j] * b[k, j], +))
//! ```

use super::contribution::{Bindings, Contribution, Loop, Query, bind, extents};
use super::inverse::{self, Inverse, Solution};
use super::ragged::{Flattened, pad};
use crate::derivatives::arrays::{self, Writes};
use crate::ir::{BinaryOp, Builder, PermuteYields, Scalar, Value};

/// Each element of a gather tests each contribution to a single element, so more than these are made one by one.
const MAX_GATHERED_POINTS: usize = 64;

/// The adjoint that contributions are added to.
pub struct Target {
    pub scalar: Scalar,
    pub shape: Vec<Value>,
    /// Its elements so far. `None` means zeros.
    pub dense: Option<Value>,
    /// Whether the work must be proportional to the number of additions, and not to the size of the array.
    pub in_place: bool,
}

struct Gather {
    contribution: Contribution,
    inverse: Inverse,
    /// The [`table_of_sums`], if there are loops to sum over and the inverse has no windows.
    sums: Option<Value>,
}

impl Gather {
    fn new(b: &mut Builder, contribution: Contribution, inverse: Inverse) -> Self {
        let (kept, summed) = split_loops(&contribution, &inverse.kept);
        let mut sums = None;
        if !summed.is_empty() && inverse.windows.is_empty() {
            sums = Some(table_of_sums(b, &contribution, &kept, &summed));
        }
        Gather { contribution, inverse, sums }
    }
}

struct Scatter {
    contribution: Contribution,
    distinct: bool,
    /// If there are loops to sum over, the places of the other loops and the [`table_of_sums`].
    sums: Option<(Vec<usize>, Value)>,
}

impl Scatter {
    fn new(b: &mut Builder, contribution: Contribution, inverse: Option<Inverse>) -> Self {
        let mut sums = None;
        if let Some(places) = inverse::loops_in_index(b, &contribution)
            && places.len() < contribution.loops().len()
        {
            let (kept, summed) = split_loops(&contribution, &places);
            sums = Some((places, table_of_sums(b, &contribution, &kept, &summed)));
        }
        Scatter { contribution, distinct: inverse.is_some_and(|inverse| inverse.is_injective()), sums }
    }
}

/// The loops of `contribution` at `places`, and the others.
fn split_loops(contribution: &Contribution, places: &[usize]) -> (Vec<Loop>, Vec<Loop>) {
    let loops = contribution.loops();
    let others = (0..loops.len()).filter(|place| !places.contains(place)).map(|place| loops[place]).collect();
    (places.iter().map(|&place| loops[place]).collect(), others)
}

/// Sums the terms of `contribution` over the `summed` loops, or gives zero unless `holds`. That test goes inside the
/// loops, like the contribution's own guards, because a pass may move a loop out of a branch.
fn sum(b: &mut Builder, contribution: &Contribution, bindings: &Bindings, summed: &[Loop], holds: Value) -> Value {
    let zero = b.zero(b.scalar(contribution.value));
    arrays::reduce(b, BinaryOp::Add, &extents(summed), &mut |b, indices| {
        let bindings = [bindings.clone(), bind(summed, indices)].concat();
        b.branch(holds, |b| vec![contribution.term(b, &bindings)], |_| vec![zero])
    })[0]
}

/// For each index of the `kept` loops, the sum of the terms of `contribution` over the `summed` loops.
fn table_of_sums(b: &mut Builder, contribution: &Contribution, kept: &[Loop], summed: &[Loop]) -> Value {
    let always = b.bool(true);
    arrays::tabulate(b, &extents(kept), |b, indices| sum(b, contribution, &bind(kept, indices), summed, always))
}

impl Target {
    pub fn accumulate(mut self, b: &mut Builder, contributions: Vec<Contribution>) -> Value {
        let points = contributions.iter().filter(|contribution| contribution.loops().is_empty()).count();
        let mut gathers = Vec::new();
        let mut scatters = Vec::new();
        for mut contribution in contributions {
            if inverse::loops_in_index(b, &contribution).is_none() {
                scatters.push((contribution, None));
                continue;
            }
            pad(b, &mut contribution);
            let shape = self.axes_of(b, &contribution);
            let loops = contribution.loops();
            let Some(inverse) = Inverse::of(b, &contribution, &shape) else {
                scatters.push((contribution, None));
                continue;
            };
            let is_sparse_update = self.in_place && !inverse.covers(b, &loops, &shape);
            let is_one_of_many_points = loops.is_empty() && points > MAX_GATHERED_POINTS;
            if is_sparse_update || is_one_of_many_points {
                scatters.push((contribution, Some(inverse)));
            } else {
                gathers.push(Gather::new(b, contribution, inverse));
            }
        }
        if !gathers.is_empty() {
            self.dense = Some(self.gather(b, &gathers));
        }
        // The sums may read the adjoint that is about to be updated, so they all come first.
        let scatters: Vec<Scatter> =
            scatters.into_iter().map(|(contribution, inverse)| Scatter::new(b, contribution, inverse)).collect();
        let mut dense = self.dense.unwrap_or_else(|| b.zeros(self.scalar, &self.shape));
        for scatter in scatters {
            dense = self.scatter(b, dense, scatter);
        }
        dense
    }

    /// The extents that the index of `contribution` lies within.
    fn axes_of(&self, b: &mut Builder, contribution: &Contribution) -> Vec<Value> {
        if contribution.index.len() == self.shape.len() { self.shape.clone() } else { vec![b.size(&self.shape)] }
    }

    fn gather(&self, b: &mut Builder, gathers: &[Gather]) -> Value {
        arrays::tabulate(b, &self.shape, |b, index| {
            let mut total = self.dense.map(|dense| b.index(dense, index));
            for Gather { contribution, inverse, sums } in gathers {
                let shape = self.axes_of(b, contribution);
                let (kept, summed) = split_loops(contribution, &inverse.kept);
                let index =
                    if shape.len() == index.len() { index.to_vec() } else { vec![b.offset(index, &self.shape)] };
                let term = inverse.gather(b, contribution, &index, &shape, &mut |b, Solution { indices, holds }| {
                    let indices: Vec<Value> = inverse.kept.iter().map(|loop_id| indices[loop_id]).collect();
                    let zero = b.zero(self.scalar);
                    match *sums {
                        Some(sums) => b.branch(*holds, |b| vec![arrays::read(b, sums, &indices)], |_| vec![zero])[0],
                        None => sum(b, contribution, &bind(&kept, &indices), &summed, *holds),
                    }
                });
                total = Some(total.map_or(term, |total| b.add(total, term)));
            }
            total.expect("there is something to gather")
        })
    }

    fn scatter(&self, b: &mut Builder, dense: Value, Scatter { mut contribution, distinct, sums }: Scatter) -> Value {
        if let Some((places, sums)) = sums {
            let (kept, summed) = split_loops(&contribution, &places);
            // The index does not depend on the summed loops, so any value will do for those.
            let unused = b.i64(0);
            return self.add_each(b, dense, &extents(&kept), distinct, &mut |b, indices| {
                let bindings = [bind(&kept, indices), bind(&summed, &vec![unused; summed.len()])].concat();
                let index = contribution.replay(&bindings).values(b, &contribution.index);
                let term = arrays::read(b, sums, indices);
                self.write(b, &contribution, &index, term)
            });
        }
        // Segments of very different lengths would waste most of a padded loop.
        let flattened = Flattened::new(b, &contribution);
        pad(b, &mut contribution);
        let flattened_loops = flattened.as_ref().map_or(0, Flattened::loop_count);
        let inner = contribution.loops().split_off(flattened_loops);
        let mut space = extents(&inner);
        if let Some(flattened) = &flattened {
            space.insert(0, flattened.trips);
        }
        self.add_each(b, dense, &space, distinct, &mut |b, indices| {
            let mut bindings = bind(&inner, &indices[indices.len() - inner.len()..]);
            if let Some(flattened) = &flattened {
                bindings.extend(flattened.bindings(b, indices[0]));
            }
            let otherwise = [b.bool(false), b.i64(0), b.zero(self.scalar)];
            let query = Query { bindings: &bindings, depth: contribution.levels.len(), otherwise: &otherwise };
            contribution.evaluate(b, query, &mut |b, replay| {
                let index = replay.values(b, &contribution.index);
                let term = replay.value(b, contribution.value);
                self.write(b, &contribution, &index, term)
            })
        })
    }

    /// What the element of a `Permute` yields. The index is tested, since the function's own check of it may be pruned.
    fn write(&self, b: &mut Builder, contribution: &Contribution, index: &[Value], term: Value) -> Vec<Value> {
        let shape = self.axes_of(b, contribution);
        vec![arrays::is_inside(b, index, &shape), b.offset(index, &shape), term]
    }

    /// Adds to `dense` what `write` yields at each index of `space`. An empty `space` makes a single update.
    fn add_each(
        &self,
        b: &mut Builder,
        dense: Value,
        space: &[Value],
        distinct: bool,
        write: arrays::Element,
    ) -> Value {
        if !space.is_empty() {
            return Writes { targets: &[dense], shape: space, op: Some(BinaryOp::Add), distinct }.apply(b, write)[0];
        }
        let yields = write(b, &[]);
        let PermuteYields { keep, offset, fields } = PermuteYields::new(&yields);
        let updated = |b: &mut Builder| {
            let old = b.index(dense, &[offset]);
            let sum = b.add(old, fields[0]);
            vec![arrays::update(b, dense, &[offset], sum)]
        };
        b.branch(keep, updated, |_| vec![dense])[0]
    }
}
