//! Ranges, `a..b by s`. In a subscript a range must lie inside its axis. In a `for`, or as a vector, it may be empty or
//! run downwards.

use super::{Context, Term};
use crate::analysis::Polynomial;
use crate::error::{ErrorKind, Result};
use crate::fail;
use crate::ir::{BinaryOp, Op, Scalar, Value};
use std::rc::Rc;

/// How many levels of an expression `is_small` looks through. Each can double the magnitude, and the leaves are at most
/// [`MAX_ELEMENTS`](crate::ir::MAX_ELEMENTS), so this depth leaves room in an `i64` for a difference.
const SEARCH_DEPTH: usize = 4;

#[derive(Clone, Default)]
pub struct Range {
    pub start: Option<Term>,
    pub end: Option<Term>,
    pub includes_end: bool,
    pub step: Option<Term>,
}

/// An arithmetic progression of `count` integers, which have the type of `start`.
#[derive(Clone, Copy)]
pub struct Progression {
    start: Value,
    step: Value,
    pub count: Value,
}

impl Progression {
    /// The `k`-th of them.
    pub fn at(&self, cx: &mut Context, k: Value) -> Value {
        let distance = cx.ir.mul(k, self.step);
        let distance = cx.ir.convert(cx.ir.scalar(self.start), distance);
        cx.ir.add(self.start, distance)
    }
}

impl Context {
    /// The indices that a view takes from an axis.
    pub(super) fn span(&mut self, range: &Range, extent: Value) -> Result<Progression> {
        let zero = self.ir.i64(0);
        let start = range.start.as_ref().map_or(Ok(zero), |start| self.index_value(start, "the start of a range"))?;
        let end = range.end.as_ref().map_or(Ok(extent), |end| self.index_value(end, "the end of a range"))?;
        let end = self.ir.add_constant(end, range.includes_end.into());
        if (start, end) != (zero, extent) {
            let holds = self.ir.formula([start, end, extent], |[lo, hi, n]| lo.ge(0) & lo.le(hi) & hi.le(n));
            let message = "the range {}..{} is out of bounds for an extent of {}";
            self.check(holds, ErrorKind::Bounds, message, &[start, end, extent]);
        }
        let mut count = self.difference(end, start);
        let step = self.step(range)?;
        if self.ir.integer(step) != Some(1) {
            let forward = self.ir.less(zero, step);
            self.check(forward, ErrorKind::Bounds, "the step of a view can't be negative, and is {}", &[step]);
            count = self.ir.formula([count, step], |[n, step]| n.gt(0).select((n - 1) / step + 1, n));
        }
        Ok(Progression { start, step, count })
    }

    /// The values that a `for` runs through.
    pub fn progression(&mut self, range: &Range) -> Result<Progression> {
        let (Some(start), Some(end)) = (&range.start, &range.end) else {
            fail!(Type, "the range of a `for` needs a start and an end");
        };
        let like = self.common_type(start, end)?;
        let like = self.with_default_types(&like)?;
        self.index_value(&like, "a bound of `for`")?;
        let (start, end) = (self.leaves_like(start, &like)?[0], self.leaves_like(end, &like)?[0]);
        let step = self.step(range)?;
        let count = match self.ir.integer(step) {
            _ if self.ir.scalar(start) == Scalar::U64 => None,
            Some(1) => self.count_of_unit_steps(start, end, range.includes_end),
            Some(-1) => self.count_of_unit_steps(end, start, range.includes_end),
            _ => None,
        };
        let count = count.unwrap_or_else(|| self.count_of_any_steps(start, end, step, range.includes_end));
        Ok(Progression { start, step, count })
    }

    /// The count for a step of 1 or -1, in a form that range analysis understands, so that it can remove the checks of
    /// the loop's indices. Returns `None` if that form might overflow.
    fn count_of_unit_steps(&mut self, low: Value, high: Value, includes_end: bool) -> Option<Value> {
        let (low, high) = (self.ir.convert(Scalar::I64, low), self.ir.convert(Scalar::I64, high));
        let is_small = self.is_small(low, SEARCH_DEPTH) && self.is_small(high, SEARCH_DEPTH);
        if includes_end {
            if !is_small {
                return None;
            }
            return Some(self.ir.formula([low, high], |[low, high]| (high + 1).max(low) - low));
        }
        if self.ir.integer(low) == Some(0) && self.is_extent(high) {
            return Some(high);
        }
        Some(self.ir.formula([low, high], |[low, high]| {
            // The count must fit in an `i64`.
            let high = if is_small { high } else { high.min(low.min(0) + i64::MAX) };
            high.max(low) - low
        }))
    }

    /// The count for any step. The distance is computed as unsigned, where it can't overflow, and the count saturates.
    fn count_of_any_steps(&mut self, start: Value, end: Value, step: Value, includes_end: bool) -> Value {
        self.ir.formula([start, end, step], |[start, end, step]| {
            let is_downward = step.lt(0);
            let (low, high) = (is_downward.select(end, start), is_downward.select(start, end));
            let has_first = if includes_end { low.le(high) } else { low.lt(high) };
            let distance_to_last = high.convert(Scalar::U64) - low.convert(Scalar::U64) - i64::from(!includes_end);
            let further_steps = distance_to_last / step.abs().convert(Scalar::U64);
            has_first.select(further_steps.min(i64::MAX - 1).convert(Scalar::I64) + 1, 0)
        })
    }

    /// The vector of the values that a `for` over `range` runs through.
    pub fn range_vector(&mut self, range: &Range) -> Result<Term> {
        let values = self.progression(range)?;
        self.check_size(&[values.count]);
        self.tabulate(&[values.count], |cx, index| Ok(values.at(cx, index[0]).into()))
    }

    /// `range` as a value, which [`Self::range_of`] recognises.
    pub fn range_term(&mut self, range: Range) -> Result<Term> {
        if range.start.is_none() || range.end.is_none() {
            for part in [&range.start, &range.end, &range.step].into_iter().flatten() {
                self.index_value(part, "each part of a range")?;
            }
            return Ok(Term::OpenRange(Rc::new(range)));
        }
        let vector = self.range_vector(&range)?;
        self.named_ranges.insert(vector.first_leaf(), range);
        Ok(vector)
    }

    /// The range that `term` was made from, if it came from [`Self::range_term`].
    pub fn range_of(&self, term: &Term) -> Option<Range> {
        match term {
            Term::Typed(vector) => self.named_ranges.get(vector).cloned(),
            Term::OpenRange(range) => Some((**range).clone()),
            _ => None,
        }
    }

    fn step(&mut self, range: &Range) -> Result<Value> {
        let Some(step) = &range.step else { return Ok(self.ir.i64(1)) };
        let step = self.count_value(step, "a step")?;
        let moves = self.ir.formula([step], |[step]| step.ne(0));
        self.check(moves, ErrorKind::Arithmetic, "the step of a range is 0", &[]);
        Ok(step)
    }

    /// Whether `value` is plainly too small for a difference to overflow.
    fn is_small(&self, value: Value, depth: usize) -> bool {
        match self.ir.producing_op(value) {
            Some(&Op::Convert(_, narrow)) => self.ir.scalar(narrow).bits() < 64 && !self.ir.scalar(narrow).is_float(),
            Some(&Op::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Min | BinaryOp::Max, a, b)) => {
                depth > 0 && self.is_small(a, depth - 1) && self.is_small(b, depth - 1)
            }
            _ => self.is_extent(value) || self.ir.integer(value).is_some_and(|known| i32::try_from(known).is_ok()),
        }
    }

    /// `end - start`, in a form that shows when a window such as `i * k..(i + 1) * k` has one length for all elements.
    fn difference(&mut self, end: Value, start: Value) -> Value {
        let [from, to] = [start, end].map(|bound| Polynomial::of(&self.ir, bound));
        let length = to.minus(&from);
        let cancels = from.atoms().any(|atom| length.atoms().all(|kept| kept != atom));
        if cancels { length.emit(&mut self.ir, |atom| atom) } else { self.ir.sub(end, start) }
    }
}
