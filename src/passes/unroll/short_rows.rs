//! Unrolls a very short last axis of a `Generate`, so that the lanes go to the axis before it.
//!
//! ```text
//! generate([n, 3], |i, k| f(i, k))    =>    generate([n], |i| [f(i, 0), f(i, 1), f(i, 2)])
//! ```

use super::vectors_of_fields;
use crate::analysis::{Collapse, MAX_UNROLLED_SIZE, inst_count};
use crate::ir::{Function, Inst, Op};
use crate::passes::rewrite::{Pass, Rewriter, rewrite_if};

/// Enough for the channels of a pixel, or the coordinates of a point.
pub(super) const MAX_ROW_LENGTH: i64 = 4;

pub fn short_rows(function: &Function) -> Option<Function> {
    rewrite_if(function, |inst| short_row_length(function, inst).is_some(), &mut ShortRows)
}

fn short_row_length(function: &Function, inst: Inst) -> Option<i64> {
    let Op::Generate { ref shape, body } = *function.op(inst) else { return None };
    let [.., outer_extent, row_extent] = shape[..] else { return None };
    let length = function.integer(row_extent)?;
    let is_worthwhile = (1..=MAX_ROW_LENGTH).contains(&length)
        && !function.has_array(function.yields(body))
        && function.integer(outer_extent).is_none_or(|outer| outer > 2 * length)
        && length as u64 * inst_count(function, body) <= MAX_UNROLLED_SIZE
        // Axes that run as one fill the lanes as they are.
        && Collapse::of(function, shape, body).axes == 1;
    is_worthwhile.then_some(length)
}

/// Emits the `Generate` `inst` with a vector for each of its rows, which have that `length`.
pub(super) fn unroll_last_axis(r: &mut Rewriter, pass: &mut impl Pass, inst: Inst, length: i64) {
    let Op::Generate { shape, body } = r.old.op(inst) else { unreachable!("only a `Generate` has rows") };
    let shape = r.get_all(&shape[..shape.len() - 1]);
    let outer_index = if shape.is_empty() { Vec::new() } else { r.b.open_indexed(shape.len()) };
    let mut elements = Vec::new();
    for column in 0..length {
        let index = [&outer_index[..], &[r.b.i64(column)]].concat();
        elements.push(r.inline(pass, *body, &index));
    }
    let mut results = vectors_of_fields(&mut r.b, &elements);
    if !shape.is_empty() {
        let body = r.b.close(results);
        results = r.b.push(Op::Generate { shape, body });
    }
    r.set_results(inst, &results);
}

struct ShortRows;

impl Pass for ShortRows {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        match short_row_length(r.old, inst) {
            Some(length) => unroll_last_axis(r, self, inst, length),
            None => r.copy(self, inst),
        }
    }
}
