//! The dependence test: at which trips of a loop two accesses to one array can touch the same element.
//!
//! Each axis is tested by itself. Subscripts that differ by a constant give a distance, as `a[i]` and `a[i - 1]` do,
//! and subscripts whose ranges don't overlap rule out any dependence.

use super::{Access, Footprint};
use crate::analysis::indices::{extent_of_index, positive_extent};
use crate::analysis::{Intervals, Polynomial};
use crate::ir::{Function, Op, Region, Value};

/// A larger stride might wrap round within a loop that ends.
const MAX_STRIDE: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dependence {
    /// They touch no element in common.
    Never,
    /// They touch the same element only where the second access's index is greater than the first's by this much.
    AtDistance(i64),
    Unknown,
}

impl Dependence {
    /// Whether the dependence may be loop-carried, so that two different trips touch the same element.
    pub fn is_carried(self) -> bool {
        !matches!(self, Dependence::Never | Dependence::AtDistance(0))
    }
}

/// The loop of a nest that is tested for carrying a dependence.
#[derive(Clone, Copy)]
pub struct Carrier<'a> {
    pub f: &'a Function,
    pub intervals: &'a Intervals,
    /// What is defined in here may differ between the two accesses, and nothing else does.
    pub scope: Region,
    /// A parameter of `scope`, or of a loop in it that is around both accesses.
    pub index: Value,
}

impl Carrier<'_> {
    pub fn dependence(&self, first: &Access, second: &Access) -> Dependence {
        if first.subscripts.len() != second.subscripts.len() {
            return Dependence::Unknown;
        }
        let mut found = Dependence::Unknown;
        for (a, b) in first.subscripts.iter().zip(&second.subscripts) {
            found = match (found, self.on_one_axis(a, b)) {
                (_, Dependence::Never) => return Dependence::Never,
                (Dependence::AtDistance(x), Dependence::AtDistance(y)) if x != y => return Dependence::Never,
                (_, Dependence::Unknown) => found,
                (_, known) => known,
            };
        }
        found
    }

    fn varies(&self, atom: Value) -> bool {
        self.f.defined_in(atom, self.scope)
    }

    fn on_one_axis(&self, a: &Polynomial, b: &Polynomial) -> Dependence {
        let varies = |atom: Value| self.varies(atom);
        let (moving, fixed) = a.partition(varies);
        let (other_moving, other_fixed) = b.partition(varies);
        if moving == other_moving
            && let Some(gap) = fixed.minus(&other_fixed).as_number()
        {
            if let Some(stride) = self.only_stride(&moving) {
                return match gap.checked_rem(stride) {
                    Some(0) => Dependence::AtDistance(gap / stride),
                    _ => Dependence::Never,
                };
            }
            if gap == 0 && self.has_index_as_digit(&moving) {
                return Dependence::AtDistance(0);
            }
        }
        let footprint = |subscript| Footprint::of(self.f, self.intervals, subscript, &varies);
        match (footprint(a), footprint(b)) {
            (Some(a), Some(b)) if a.lies_below(&b, self.intervals) || b.lies_below(&a, self.intervals) => {
                Dependence::Never
            }
            _ => Dependence::Unknown,
        }
    }

    /// The stride, if `moving` is a multiple of the index and nothing else.
    fn only_stride(&self, moving: &Polynomial) -> Option<i64> {
        let (stride, rest) = moving.linear_in(self.index)?;
        let stride = stride.as_number()?;
        (rest.is_zero() && (1..MAX_STRIDE).contains(&stride.unsigned_abs())).then_some(stride)
    }

    /// Whether `moving` is a row-major offset, such as `i * n + j`, that has this loop's index as one of its digits.
    /// Equal offsets then imply equal indices.
    fn has_index_as_digit(&self, moving: &Polynomial) -> bool {
        let mut rest = moving.clone();
        let mut place_value = Polynomial::number(1);
        let mut has_index = false;
        while !rest.is_zero() {
            let is_next = |&atom: &Value| {
                self.varies(atom) && rest.linear_in(atom).is_some_and(|(stride, _)| stride == place_value)
            };
            let Some(digit) = rest.atoms().find(is_next) else { return false };
            let Some(extent) = extent_of_index(self.f, digit) else { return false };
            rest = rest.minus(&place_value.times(&Polynomial::atom(digit)));
            place_value = place_value.times(&positive_extent(self.f, unless_zeroed(self.f, extent)));
            if !rest.is_zero() && place_value.atoms().any(|atom| self.varies(atom)) {
                return false;
            }
            has_index |= digit == self.index;
        }
        has_index
    }
}

/// What `extent` is wherever its loop has a trip: `n`, if it is a choice between 0 and `n`.
fn unless_zeroed(f: &Function, extent: Value) -> Value {
    match f.producing_op(extent) {
        Some(&Op::Select(_, zero, other) | &Op::Select(_, other, zero)) if f.integer(zero) == Some(0) => other,
        _ => extent,
    }
}
