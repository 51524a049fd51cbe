//! Whether strided arrays share bytes.
//!
//! The answer has to be exact, because the columns of a matrix and the fields of an array of structs are good
//! outputs although their address ranges interleave. Each question comes down to whether a number is a sum of
//! bounded multiples of the strides. That is hard in general, but takes a few steps for layouts that occur.

use super::{Array, Layout};
use crate::scalar::MAX_RANK;
use arrayvec::ArrayVec;
use std::cmp::Reverse;

/// A search that takes longer gives up, and reports an overlap.
const MAX_STEPS: u32 = 1 << 24;

/// Stands for `stride` times any number from 0 to `most`.
#[derive(Clone, Copy)]
struct Term {
    stride: i64,
    most: i64,
}

type Terms = ArrayVec<Term, { 2 * MAX_RANK + 1 }>;

fn terms(layout: &Layout) -> impl Iterator<Item = Term> {
    layout.steps().map(|(extent, stride)| Term { stride: stride.abs(), most: extent - 1 })
}

/// Whether the arrays have a byte in common.
#[inline]
pub fn between(a: &Array, b: &Array) -> bool {
    let (first, second) = (a.span(), b.span());
    first.start.max(second.start) < first.end.min(second.end) && a.location() == b.location() && collide(a, b)
}

fn collide(a: &Array, b: &Array) -> bool {
    // Walk up from the lowest byte of one and down from the highest of the other, and see if they can meet.
    let inside_elements =
        Term { stride: 1, most: (a.layout().element().bytes() + b.layout().element().bytes()) as i64 - 2 };
    let steps = terms(a.layout()).chain(terms(b.layout())).chain([inside_elements]);
    is_sum(steps.collect(), (b.span().end - 1 - a.span().start) as i64)
}

/// Whether two indices name the same element.
#[inline]
pub fn within(layout: &Layout) -> bool {
    !layout.is_dense() && repeats(layout)
}

fn repeats(layout: &Layout) -> bool {
    let mut axes: Terms = terms(layout).collect();
    axes.sort_unstable_by_key(|axis| Reverse(axis.stride));
    // Some axis is the first where the two indices differ. The later ones must undo a step or more along it, and
    // each of those may move either way.
    (0..axes.len()).any(|first| {
        let (Term { stride, most }, later) = (axes[first], &axes[first + 1..]);
        let either_way = later.iter().map(|&axis| Term { most: 2 * axis.most, ..axis });
        is_sum(either_way.chain([Term { stride, most: most - 1 }]).collect(), largest_sum(later) - stride)
    })
}

fn largest_sum(terms: &[Term]) -> i64 {
    terms.iter().map(|term| term.stride * term.most).sum()
}

fn is_sum(mut terms: Terms, total: i64) -> bool {
    terms.retain(|term| term.stride > 0 && term.most > 0);
    terms.sort_unstable_by_key(|term| term.stride);
    // A term whose multiples leave no gaps up to the next stride absorbs it.
    let mut merged = Terms::new();
    for term in terms {
        match merged.last_mut() {
            Some(last) if term.stride % last.stride == 0 && term.stride / last.stride <= last.most + 1 => {
                last.most += term.most * (term.stride / last.stride);
            }
            _ => merged.push(term),
        }
    }
    search(&merged, total, &mut 0)
}

/// Tries each multiple of the largest stride that leaves a remainder within reach of the others.
fn search(terms: &[Term], total: i64, steps: &mut u32) -> bool {
    let Some((&Term { stride, most }, others)) = terms.split_last() else { return total == 0 };
    *steps += 1;
    if *steps > MAX_STEPS {
        return true;
    }
    if total < 0 || total % terms.iter().fold(0, |divisor, term| gcd(divisor, term.stride)) != 0 {
        return false;
    }
    let least = ((total - largest_sum(others)).max(0) as u64).div_ceil(stride as u64) as i64;
    (least..=most.min(total / stride)).any(|count| search(others, total - count * stride, steps))
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
