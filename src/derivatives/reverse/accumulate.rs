//! Makes contributions: adds them up into the adjoint of an array.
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
use crate::ir::{BinaryOp, Builder, Op, Scalar, Value};

/// Each element of a gather tests each contribution to a single element, so more than these are made one by one.
const MAX_GATHERED_POINTS: usize = 64;

/// The adjoint of an array, as far as it is made.
pub struct Target {
    pub scalar: Scalar,
    pub shape: Vec<Value>,
    pub whole: Option<Value>,
    /// Whether the cost must be that of the contributions, and not that of the array.
    pub in_place: bool,
}

struct Gather {
    part: Contribution,
    inverse: Inverse,
    /// What it adds at each index of its kept loops, if that is a sum.
    sums: Option<Value>,
}

struct Scatter {
    part: Contribution,
    distinct: bool,
    /// If it has loops to sum over: the others, and what it adds at each of their indices.
    sums: Option<(Vec<usize>, Value)>,
}

impl Scatter {
    fn new(b: &mut Builder, part: Contribution, inverse: Option<Inverse>) -> Self {
        let places = inverse::loops_in_index(b, &part).filter(|places| places.len() < part.loops().len());
        let sums = places.map(|places| {
            let (kept, summed) = split_loops(&part, &places);
            (places, table_of_sums(b, &part, &kept, &summed))
        });
        Scatter { part, distinct: inverse.is_some_and(|inverse| inverse.is_injective()), sums }
    }
}

/// The loops of `part` at `places`, and the others.
fn split_loops(part: &Contribution, places: &[usize]) -> (Vec<Loop>, Vec<Loop>) {
    let loops = part.loops();
    let others = (0..loops.len()).filter(|place| !places.contains(place)).map(|place| loops[place]).collect();
    (places.iter().map(|&place| loops[place]).collect(), others)
}

/// The sum over the `summed` loops of what `part` adds where `holds`. The test is innermost, as those of the part are,
/// because a pass may move a loop out of a branch.
fn sum(b: &mut Builder, part: &Contribution, bindings: &Bindings, summed: &[Loop], holds: Value) -> Value {
    let zero = b.zero(b.scalar(part.value));
    arrays::reduce(b, BinaryOp::Add, &extents(summed), &mut |b, indices| {
        let bindings = [bindings.clone(), bind(summed, indices)].concat();
        b.branch(holds, |b| vec![part.term(b, &bindings)], |_| vec![zero])
    })[0]
}

/// What `part` adds at each index of its `kept` loops.
fn table_of_sums(b: &mut Builder, part: &Contribution, kept: &[Loop], summed: &[Loop]) -> Value {
    let always = b.bool(true);
    arrays::tabulate(b, &extents(kept), |b, indices| sum(b, part, &bind(kept, indices), summed, always))
}

impl Target {
    pub fn accumulate(mut self, b: &mut Builder, parts: Vec<Contribution>) -> Value {
        let points = parts.iter().filter(|part| part.loops().is_empty()).count();
        let (mut gathers, mut scatters) = (Vec::new(), Vec::new());
        for mut part in parts {
            if inverse::loops_in_index(b, &part).is_none() {
                scatters.push((part, None));
                continue;
            }
            pad(b, &mut part);
            let (shape, loops) = (self.axes_of(b, &part), part.loops());
            match Inverse::of(b, &part, &shape) {
                Some(inverse) if self.in_place && !inverse.covers(b, &loops, &shape) => {
                    scatters.push((part, Some(inverse)))
                }
                Some(inverse) if loops.is_empty() && points > MAX_GATHERED_POINTS => {
                    scatters.push((part, Some(inverse)))
                }
                Some(inverse) => {
                    let (kept, summed) = split_loops(&part, &inverse.kept);
                    let has_table = !summed.is_empty() && inverse.windows.is_empty();
                    gathers.push(Gather {
                        sums: has_table.then(|| table_of_sums(b, &part, &kept, &summed)),
                        part,
                        inverse,
                    });
                }
                None => scatters.push((part, None)),
            }
        }
        if !gathers.is_empty() {
            self.whole = Some(self.gather(b, &gathers));
        }
        // The sums may read the adjoint that is about to be updated, so they all come first.
        let scatters: Vec<Scatter> =
            scatters.into_iter().map(|(part, inverse)| Scatter::new(b, part, inverse)).collect();
        let mut whole = self.whole.unwrap_or_else(|| b.zeros(self.scalar, &self.shape));
        for scatter in scatters {
            whole = self.scatter(b, whole, scatter);
        }
        whole
    }

    /// The extents that the index of `part` lies within.
    fn axes_of(&self, b: &mut Builder, part: &Contribution) -> Vec<Value> {
        if part.index.len() == self.shape.len() { self.shape.clone() } else { vec![b.size(&self.shape)] }
    }

    fn gather(&self, b: &mut Builder, gathers: &[Gather]) -> Value {
        arrays::tabulate(b, &self.shape, |b, index| {
            let mut total = self.whole.map(|whole| b.index(whole, index));
            for Gather { part, inverse, sums } in gathers {
                let (shape, (kept, summed)) = (self.axes_of(b, part), split_loops(part, &inverse.kept));
                let index =
                    if shape.len() == index.len() { index.to_vec() } else { vec![b.offset(index, &self.shape)] };
                let term = inverse.gather(b, part, &index, &shape, &mut |b, Solution { indices, holds }| {
                    let indices: Vec<Value> = inverse.kept.iter().map(|each| indices[each]).collect();
                    let zero = b.zero(self.scalar);
                    match *sums {
                        Some(sums) => b.branch(*holds, |b| vec![arrays::read(b, sums, &indices)], |_| vec![zero])[0],
                        None => sum(b, part, &bind(&kept, &indices), &summed, *holds),
                    }
                });
                total = Some(total.map_or(term, |total| b.add(total, term)));
            }
            total.expect("there is something to gather")
        })
    }

    fn scatter(&self, b: &mut Builder, whole: Value, Scatter { mut part, distinct, sums }: Scatter) -> Value {
        if let Some((places, sums)) = sums {
            let ((kept, summed), unused) = (split_loops(&part, &places), b.i64(0));
            return self.add_each(b, whole, &extents(&kept), distinct, &mut |b, indices| {
                let bindings = [bind(&kept, indices), bind(&summed, &vec![unused; summed.len()])].concat();
                let index = part.replay(&bindings).values(b, &part.index);
                let term = arrays::read(b, sums, indices);
                self.write(b, &part, &index, term)
            });
        }
        // Segments of very different lengths would waste most of a padded loop.
        let flattened = Flattened::new(b, &part);
        pad(b, &mut part);
        let inner = part.loops().split_off(flattened.as_ref().map_or(0, |flattened| flattened.outer.len() + 1));
        let space: Vec<Value> = flattened.iter().map(|flattened| flattened.trips).chain(extents(&inner)).collect();
        self.add_each(b, whole, &space, distinct, &mut |b, indices| {
            let mut bindings = bind(&inner, &indices[indices.len() - inner.len()..]);
            bindings.extend(flattened.iter().flat_map(|flattened| flattened.bindings(b, indices[0])));
            let otherwise = [b.bool(false), b.i64(0), b.zero(self.scalar)];
            let query = Query { bindings: &bindings, depth: part.levels.len(), otherwise: &otherwise };
            part.evaluate(b, query, &mut |b, replay| {
                let (index, term) = (replay.values(b, &part.index), replay.value(b, part.value));
                self.write(b, &part, &index, term)
            })
        })
    }

    /// What the element of a `Permute` yields. The index is tested, since the function's own check of it may be pruned.
    fn write(&self, b: &mut Builder, part: &Contribution, index: &[Value], term: Value) -> Vec<Value> {
        let shape = self.axes_of(b, part);
        vec![arrays::is_inside(b, index, &shape), b.offset(index, &shape), term]
    }

    fn add_each(
        &self,
        b: &mut Builder,
        whole: Value,
        space: &[Value],
        distinct: bool,
        write: arrays::Element,
    ) -> Value {
        if !space.is_empty() {
            return Writes { targets: &[whole], shape: space, op: Some(BinaryOp::Add), distinct }.apply(b, write)[0];
        }
        let write = write(b, &[]);
        let updated = |b: &mut Builder| {
            let old = b.index(whole, &write[1..2]);
            let value = b.add(old, write[2]);
            b.push(Op::Update { array: whole, index: vec![write[1]], value })
        };
        b.branch(write[0], updated, |_| vec![whole])[0]
    }
}
