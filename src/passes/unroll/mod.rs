//! Unrolls what is short and of constant length, so that small vectors live in registers and the lanes go to the
//! long axis around them.
//!
//! ```text
//! fold(3, |k| a[i, k] * a[i, k], +)    =>    a[i, 0] * a[i, 0] + a[i, 1] * a[i, 1] + a[i, 2] * a[i, 2]
//! ```
//!
//! A loop or branch that stays passes its small arrays on as [`scalars`]. Later passes treat a short last axis that is
//! left: [`jam()`] where it has folds inside, [`split_columns`] where it is read one column at a time, and
//! [`short_rows()`] where it is stored.

mod columns;
mod jam;
mod scalars;
mod short_rows;

pub use columns::split_columns;
pub use jam::jam;
pub use short_rows::short_rows;

use super::fusion::inline;
use super::rewrite::{Pass, Rewriter, rewrite_if};
use crate::analysis::{MATH_FUNCTION_COST, MAX_UNROLLED_SIZE, constant_items, is_loop, summed_product};
use crate::ir::{Builder, Function, Inst, Op, Region, Value};
use scalars::{MAX_SMALL_ARRAY, carries_small_arrays, reshaped_like};

/// Enough for the rounds of the common hash functions: 64 in MD5 and SHA-256, and 80 in SHA-1 and SHA-512.
const MAX_LOOP_TRIPS: i64 = 80;
/// The longest fold that is unrolled. A higher limit gives the lanes to the outer axis more often, but makes more code.
const MAX_FOLD_LENGTH: i64 = 2 * MAX_SMALL_ARRAY;
/// Once the lanes are on the axis outside, a gather has to gather its indices too. So a fold of gathers keeps the lanes
/// as soon as it can fill them.
const MAX_GATHERING_FOLD_LENGTH: i64 = MAX_SMALL_ARRAY - 1;

pub fn small_loops(function: &Function) -> Option<Function> {
    let is_relevant = |inst| unrolled_trips(function, inst).is_some() || carries_small_arrays(function, inst);
    rewrite_if(function, is_relevant, &mut Unroll)
}

/// How often `inst` repeats its regions, if it is to be unrolled.
fn unrolled_trips(function: &Function, inst: Inst) -> Option<i64> {
    let trips = few_constant_trips(function, inst)?;
    (trips as u64 * unrolled_size_of_regions(function, inst)? <= MAX_UNROLLED_SIZE).then_some(trips)
}

/// The size of the regions of `owner` once what is in them is unrolled, or `None` if a loop remains.
fn unrolled_size_of_regions(function: &Function, owner: Inst) -> Option<u64> {
    let mut size = 0;
    for region in function.op(owner).regions() {
        for &inst in function.insts(region) {
            size += unrolled_size(function, inst)?;
        }
    }
    Some(size)
}

fn unrolled_size(function: &Function, inst: Inst) -> Option<u64> {
    let nested = unrolled_size_of_regions(function, inst)?;
    match function.op(inst) {
        Op::While(_) => None,
        Op::Math(..) => Some(MATH_FUNCTION_COST),
        op if is_loop(op) => {
            let size = few_constant_trips(function, inst)? as u64 * nested;
            (size <= MAX_UNROLLED_SIZE).then_some(size)
        }
        _ => Some(nested + 1),
    }
}

/// How often `inst` repeats its regions, if that is a constant within the limit for its kind.
fn few_constant_trips(function: &Function, inst: Inst) -> Option<i64> {
    let stores_arrays = function.has_array(function.results(inst));
    let (trips, limit) = match *function.op(inst) {
        Op::Loop { trips, .. } => (function.integer(trips?)?, MAX_LOOP_TRIPS),
        Op::Fold { length, element, .. } if !stores_arrays => {
            let limit = if gathers(function, element) { MAX_GATHERING_FOLD_LENGTH } else { MAX_FOLD_LENGTH };
            (function.integer(length)?, limit)
        }
        Op::Generate { ref shape, body }
            if function.region_of(inst) != Function::ROOT && !function.has_array(function.yields(body)) =>
        {
            (function.constant_size(shape)?, MAX_SMALL_ARRAY)
        }
        _ => return None,
    };
    (1..=limit).contains(&trips).then_some(trips)
}

/// Whether `element` reads at an index that it has itself read from memory.
fn gathers(function: &Function, element: Region) -> bool {
    let is_loaded = |mut value: Value| {
        if let Some(&Op::Convert(_, narrow)) = function.producing_op(value) {
            value = narrow;
        }
        let Some(&Op::Index { array, .. }) = function.producing_op(value) else { return false };
        function.defining_region(value) == element && constant_items(function, array).is_none()
    };
    let is_gather = |op: &Op| matches!(op, Op::Index { index, .. } if index.iter().copied().any(is_loaded));
    function.region_contains(element, &is_gather)
}

/// A vector for each field of `elements`, of which there is at least one.
fn vectors_of_fields(b: &mut Builder, elements: &[Vec<Value>]) -> Vec<Value> {
    let mut vectors = Vec::new();
    for field in 0..elements[0].len() {
        let items = elements.iter().map(|element| element[field]).collect();
        vectors.push(b.pure(Op::Vector(items)));
    }
    vectors
}

/// Runs fusion again, since unrolling may have made more producers fusible.
fn fused(function: Function) -> Function {
    inline::run(&function, true).unwrap_or(function)
}

struct Unroll;

impl Unroll {
    fn unroll(&mut self, r: &mut Rewriter, inst: Inst, trips: i64) -> Vec<Value> {
        let counters: Vec<Value> = (0..trips).map(|trip| r.b.i64(trip)).collect();
        match *r.old.op(inst) {
            Op::Loop { ref init, body, .. } => {
                let mut carried = r.get_all(init);
                for counter in counters {
                    carried = r.inline(self, body, &[vec![counter], carried].concat());
                }
                carried
            }
            Op::Fold { ref seed, element, ref operator, .. } => {
                let (mut total, remaining) = match seed {
                    Some(seed) => (r.get_all(seed), &counters[..]),
                    None => (r.inline(self, element, &counters[..1]), &counters[1..]),
                };
                for &counter in remaining {
                    total = self.fold_step(r, element, operator.region, &total, counter);
                }
                total
            }
            Op::Generate { ref shape, body } => {
                let shape = r.get_all(shape);
                let mut elements = Vec::new();
                for offset in counters {
                    let index = r.b.unflatten(offset, &shape);
                    elements.push(r.inline(self, body, &index));
                }
                let vectors = vectors_of_fields(&mut r.b, &elements);
                r.old.results(inst).iter().zip(vectors).map(|(&like, vector)| reshaped_like(r, like, vector)).collect()
            }
            ref op => unreachable!("{op:?} has no constant trips"),
        }
    }

    /// Combines `total` with the element at `index`.
    fn fold_step(
        &mut self,
        r: &mut Rewriter,
        element: Region,
        operator: Region,
        total: &[Value],
        index: Value,
    ) -> Vec<Value> {
        let next = r.inline(self, element, &[index]);
        let mut combined = r.inline(self, operator, &[total, &next].concat());
        for (field, sum) in combined.iter_mut().enumerate() {
            if let Some([a, b]) = summed_product(r.old, operator, element, field) {
                let fused = Op::Fma(r.get(a), r.get(b), total[field]);
                *sum = r.b.pure(fused);
            }
        }
        combined
    }
}

impl Pass for Unroll {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let results = match unrolled_trips(r.old, inst) {
            Some(trips) => self.unroll(r, inst, trips),
            None if carries_small_arrays(r.old, inst) => scalars::carry_as_scalars(r, self, inst),
            None => return r.copy(self, inst),
        };
        r.set_results(inst, &results);
    }
}
