//! Sequential loops over terms.
//!
//! A [`Loop`] is opened and closed by separate calls, so a front end needs no callbacks. Its body is first built on the
//! guess that the carried arrays keep their extents, which saves shape checks and allocations. If the body does change
//! one, the front end records that in [`Resizes`], abandons the body, and builds it again.

use super::{Context, Term};
use crate::error::Result;
use crate::fail;
use crate::ir::{Op, Region, Value};
use rustc_hash::FxHashSet;

/// The extents that a loop has been seen to change.
#[derive(Clone, Default)]
pub struct Resizes {
    /// Pairs of a carried leaf and one of its axes.
    axes: FxHashSet<(usize, usize)>,
    wrong_guesses: usize,
}

impl Resizes {
    /// After this many wrong guesses, all the loop's extents are taken to change. This bounds how often its body is
    /// built again, at the price of treating some fixed extents as variable.
    const MAX_WRONG_GUESSES: usize = 3;

    pub fn includes(&self, leaf: usize, axis: usize) -> bool {
        self.wrong_guesses >= Self::MAX_WRONG_GUESSES || self.axes.contains(&(leaf, axis))
    }

    /// Notes what [`Loop::unexpected_resizes`] found.
    pub fn add(&mut self, resized: Vec<(usize, usize)>) {
        self.axes.extend(resized);
        self.wrong_guesses += 1;
    }
}

/// A sequential loop under construction, whose body is the current region.
pub struct Loop {
    /// The number of trips before this one.
    pub counter: Value,
    /// The carried values as this trip begins.
    pub carried: Vec<Term>,
    trips: Option<Value>,
    /// The initial value of each carried leaf.
    first: Vec<Value>,
    body: Region,
    has_condition: bool,
}

impl Loop {
    /// Opens the body. `resizes(k, axis)` says whether that extent of the k-th leaf of `init` may change.
    pub fn begin(
        cx: &mut Context,
        trips: Option<Value>,
        init: &[Term],
        resizes: impl Fn(usize, usize) -> bool,
    ) -> Result<Self> {
        let init = init.iter().map(|term| cx.typed_data(term)).collect::<Result<Vec<_>>>()?;
        let first: Vec<Value> = init.iter().flat_map(Term::leaves).collect();
        let (counter, parameters) = cx.ir.open_loop(&first, resizes);
        let mut parameters = parameters.into_iter();
        let body = cx.ir.current();
        cx.nesting.loops.insert(body);
        let carried = init.iter().map(|term| term.with_leaves(&mut parameters)).collect();
        Ok(Loop { counter, carried, trips, first, body, has_condition: false })
    }

    /// Unless `condition` holds, the loop ends with the values that this trip began with.
    pub fn proceed_while(&mut self, cx: &mut Context, condition: &Term) -> Result<()> {
        let holds = cx.condition(condition)?;
        if cx.ir.current() != self.body || self.has_condition {
            fail!(Argument, "a loop has at most one condition, which stands directly in its body");
        }
        self.has_condition = true;
        cx.ir.push(Op::While(holds));
        Ok(())
    }

    /// The leaves and axes whose extents `next` changes although [`Self::begin`] was told that they stay.
    pub fn unexpected_resizes(&self, cx: &Context, next: &[Term]) -> Vec<(usize, usize)> {
        let current = cx.ir.carried(self.body);
        let mut resized = Vec::new();
        for (k, next) in next.iter().flat_map(Term::leaves).enumerate() {
            let [first, current, next] = [self.first[k], current[k], next].map(|array| cx.ir.shape(array));
            for axis in 0..first.len() {
                let was_taken_to_stay = current[axis] == first[axis];
                if was_taken_to_stay && next[axis] != first[axis] {
                    resized.push((k, axis));
                }
            }
        }
        resized
    }

    /// Closes the body, which gives a `next` for each carried value. Returns the final carried values, followed by the
    /// values that `last` had in the last trip. If there is no trip, the scalars in `last` are zero.
    pub fn end(mut self, cx: &mut Context, next: &[Term], last: &[Term]) -> Result<Vec<Term>> {
        if next.len() != self.carried.len() {
            fail!(Argument, "the loop carries {} values, but its body gives {}", self.carried.len(), next.len());
        }
        let mut yields = Vec::new();
        for (next, carried) in next.iter().zip(&self.carried) {
            yields.extend(cx.leaves_like(next, carried)?);
        }
        cx.ir.close(yields);

        // For each leaf of the carried values and of `last`, the index of its result.
        let mut result_of_leaf: Vec<usize> = (0..self.first.len()).collect();
        for term in last {
            cx.require_choosable(term)?;
            for leaf in term.leaves() {
                result_of_leaf.push(self.carry_out(cx, leaf));
            }
        }
        let mut results = cx.ir.push(Op::Loop { trips: self.trips, init: self.first.clone(), body: self.body });
        for (k, result) in results.iter_mut().enumerate() {
            let is_unchanged = cx.ir.yields(self.body)[k] == cx.ir.carried(self.body)[k];
            if is_unchanged && !cx.ir.is_array(*result) {
                *result = self.first[k];
            }
        }
        let mut results = result_of_leaf.into_iter().map(|place| results[place]);
        Ok(self.carried.iter().chain(last).map(|term| term.with_leaves(&mut results)).collect())
    }

    /// Makes `value`, from the closed body, a result of the loop, and returns the index of that result. An array that
    /// is already carried keeps its result.
    fn carry_out(&mut self, cx: &mut Context, value: Value) -> usize {
        if cx.ir.is_array(value)
            && let Some(place) = cx.ir.yields(self.body).iter().position(|&next| next == value)
        {
            return place;
        }
        let first = cx.placeholder(value);
        cx.ir.carry(self.body, first, value);
        self.first.push(first);
        self.first.len() - 1
    }
}
