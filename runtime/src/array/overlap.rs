//! Whether strided arrays share bytes.
//!
//! The answer has to be exact, because the columns of a matrix and the fields of an array of structs are good
//! outputs although their address ranges interleave. Each question comes down to whether a number is a sum of
//! bounded multiples of the strides, which is a bounded linear Diophantine equation. That is hard in general, but takes
//! a few steps for the layouts that occur in practice.

use super::{Array, Layout};
use crate::scalar::MAX_RANK;
use arrayvec::ArrayVec;
use std::cmp::Reverse;

/// A search that takes longer gives up, and reports an overlap.
const MAX_STEPS: u32 = 1 << 24;

/// Stands for `stride` times any number from 0 to `max_count`.
#[derive(Clone, Copy)]
struct Term {
    stride: i64,
    max_count: i64,
}

type Terms = ArrayVec<Term, { 2 * MAX_RANK + 1 }>;

fn terms(layout: &Layout) -> impl Iterator<Item = Term> {
    layout.strided_axes().map(|(extent, stride)| Term { stride: stride.abs(), max_count: extent - 1 })
}

/// Whether the arrays have a byte in common.
#[inline]
pub fn between(a: &Array, b: &Array) -> bool {
    let (first, second) = (a.span(), b.span());
    let spans_overlap = first.start.max(second.start) < first.end.min(second.end);
    spans_overlap && a.location() == b.location() && share_a_byte(a, b)
}

fn share_a_byte(a: &Array, b: &Array) -> bool {
    // Walk up from the lowest byte of one and down from the highest of the other, and see if they can meet.
    let inside_elements =
        Term { stride: 1, max_count: (a.layout().element().bytes() + b.layout().element().bytes()) as i64 - 2 };
    let all_terms = terms(a.layout()).chain(terms(b.layout())).chain([inside_elements]);
    let distance = b.span().end - 1 - a.span().start;
    has_solution(all_terms.collect(), distance as i64)
}

/// Whether two indices name the same element.
#[inline]
pub fn within(layout: &Layout) -> bool {
    !layout.is_dense() && has_repeated_element(layout)
}

fn has_repeated_element(layout: &Layout) -> bool {
    let mut axes: Terms = terms(layout).collect();
    axes.sort_unstable_by_key(|axis| Reverse(axis.stride));
    // Some axis is the first where the two indices differ. The later ones must undo a step or more along it, and
    // each of those may move either way.
    (0..axes.len()).any(|first| {
        let Term { stride, max_count } = axes[first];
        let later = &axes[first + 1..];
        // A move from -n to n steps is counted from 0 to 2 n, which adds `largest_sum(later)` to the total.
        let either_way = later.iter().map(|&axis| Term { max_count: 2 * axis.max_count, ..axis });
        let after_first_step = Term { stride, max_count: max_count - 1 };
        has_solution(either_way.chain([after_first_step]).collect(), largest_sum(later) - stride)
    })
}

fn largest_sum(terms: &[Term]) -> i64 {
    terms.iter().map(|term| term.stride * term.max_count).sum()
}

/// Whether the terms can add up to `total`.
fn has_solution(mut terms: Terms, total: i64) -> bool {
    terms.retain(|term| term.stride > 0 && term.max_count > 0);
    terms.sort_unstable_by_key(|term| term.stride);
    // A term whose multiples leave no gaps up to the next stride absorbs it.
    let mut merged = Terms::new();
    for term in terms {
        match merged.last_mut() {
            Some(last) if term.stride % last.stride == 0 && term.stride / last.stride <= last.max_count + 1 => {
                last.max_count += term.max_count * (term.stride / last.stride);
            }
            _ => merged.push(term),
        }
    }
    search(&merged, total, &mut 0)
}

/// Tries each multiple of the largest stride that leaves a remainder within reach of the others.
fn search(terms: &[Term], total: i64, steps: &mut u32) -> bool {
    let Some((&Term { stride, max_count }, others)) = terms.split_last() else { return total == 0 };
    *steps += 1;
    if *steps > MAX_STEPS {
        return true;
    }
    if total < 0 {
        return false;
    }
    let common_divisor = terms.iter().fold(0, |divisor, term| gcd(divisor, term.stride));
    if total % common_divisor != 0 {
        return false;
    }
    let beyond_the_others = (total - largest_sum(others)).max(0);
    let min_count = (beyond_the_others as u64).div_ceil(stride as u64) as i64;
    (min_count..=max_count.min(total / stride)).any(|count| search(others, total - count * stride, steps))
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
