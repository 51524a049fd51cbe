//! Multiplies slices of `f16` on tensor cores. The products are exact, and the sums are `f32`.
//!
//! The warps of a block stand in 2 rows of 4. A warp's part of the tile is cut into squares of 8 by 8, in each of which
//! a lane has two neighbours of one row.

use super::slice::{Place, Slice};
use super::{COLUMNS, ROWS};
use crate::analysis::summed_product;
use crate::ir::{Function, Op, Scalar, Value};
use crate::llvm::{Reg, Var};
use crate::ptx::code::Thread;
use crate::schedule::Contraction;

/// The first architecture with these instructions, and the first at which one takes 16 terms rather than 8.
const FIRST_ARCHITECTURE: u32 = 75;
const TAKES_16_TERMS: u32 = 80;

/// The side of the matrices that `ldmatrix` loads.
const SQUARE: i64 = 8;
const WARPS_ACROSS: i64 = 4;
/// How many neighbouring columns of a square each lane has.
pub const RUN: i64 = 2;
/// How many terms a slice holds.
pub const DEPTH: i64 = 32;
/// With this many elements between lines, each starts at a multiple of 16 bytes, and any eight in a row start in
/// different banks.
pub const PADDING: i64 = 8;

/// The `f16` of the row and that of the column, if the contraction is a sum of their products that may be fused.
pub fn factors(f: &Function, contraction: &Contraction, architecture: u32) -> Option<[Value; 2]> {
    let Op::Fold { element, ref operator, .. } = *f.op(contraction.reduction.outermost()) else { return None };
    let (&[row], &[column], &[_]) = (&contraction.rows.packed[..], &contraction.columns.packed[..], f.yields(element))
    else {
        return None;
    };
    let multiplied = summed_product(f, operator.region, element, 0)?;
    let narrow = |value: Value| match *f.producing_op(value)? {
        Op::Convert(Scalar::F32, narrow) if f.scalar(narrow) == Scalar::F16 => Some(narrow),
        _ => None,
    };
    let multiplies_factors = multiplied == [row, column] || multiplied == [column, row];
    if architecture < FIRST_ARCHITECTURE || !multiplies_factors {
        return None;
    }
    Some([narrow(row)?, narrow(column)?])
}

/// Where the warp's part of the tile begins, if each thread has `count` rows or columns.
fn corner_of_warp(t: &Thread, side: usize, count: i64) -> Reg {
    match side {
        ROWS => t.times(t.div(t.warp(), t.i32(WARPS_ACROSS)), count * SQUARE),
        _ => t.times(t.rem(t.warp(), t.i32(WARPS_ACROSS)), count / RUN * SQUARE),
    }
}

/// Where in the tile the `k`-th of a thread's `count` rows or columns is.
pub fn position(t: &Thread, side: usize, count: i64, k: Reg) -> Reg {
    let lane = t.lane_in_warp();
    let lanes_per_row = t.i32(SQUARE / RUN);
    let (square, in_square) = match side {
        ROWS => (k, t.div(lane, lanes_per_row)),
        _ => (t.div(k, t.i32(RUN)), t.add(t.times(t.rem(lane, lanes_per_row), RUN), t.rem(k, t.i32(RUN)))),
    };
    t.add(corner_of_warp(t, side, count), t.add(t.times(square, SQUARE), in_square))
}

/// For each 8 of the warp's rows or columns, the squares of the 8 terms from `term` on, and of the next 8.
fn load_squares(t: &Thread, slice: &Slice, stage: Reg, count: i64, term: i64) -> Vec<[Reg; 2]> {
    let side = slice.format.side;
    let (scalar, buffer) = slice.buffers.0[0];
    let (term_stride, position_stride) = slice.strides();
    // Each 8 lanes point at the lines of one square. The second and the fourth have the later positions.
    let bit = |value: i64| t.non_zero(t.and(t.thread(), t.i32(value)));
    let [position, later_terms] = [SQUARE, 2 * SQUARE].map(|value| t.times(t.narrow(bit(value)), SQUARE));
    let position = t.add(corner_of_warp(t, side, count), position);
    let line = t.and(t.thread(), t.i32(SQUARE - 1));
    let place = match slice.lines_have_terms {
        true => Place { term: later_terms, position: t.add(position, line) },
        false => Place { term: t.add(later_terms, line), position },
    };
    let first = slice.offset(t, stage, place);
    let mut squares = Vec::new();
    let squares_across = if side == ROWS { count } else { count / RUN };
    for pair in 0..squares_across / 2 {
        let offset = t.plus(first, 2 * SQUARE * pair * position_stride + term * term_stride);
        let loaded = t.load_matrices(t.element_address(scalar, buffer, offset), !slice.lines_have_terms);
        squares.extend([[loaded[0], loaded[2]], [loaded[1], loaded[3]]]);
    }
    squares
}

/// Adds the product of a stage to `sums`, which are by row and then by column.
pub fn multiply(t: &Thread, slices: &[Slice; 2], stage: Reg, per_thread: [i64; 2], sums: &[Var], architecture: u32) {
    let width = per_thread[COLUMNS] as usize;
    let at_once = if architecture >= TAKES_16_TERMS { 2 } else { 1 };
    for term in (0..DEPTH).step_by(2 * SQUARE as usize) {
        let [rows, columns] = [ROWS, COLUMNS].map(|side| load_squares(t, &slices[side], stage, per_thread[side], term));
        // One instruction makes 16 rows by 8 columns, of which a thread has 2 by 2.
        for (row, pair) in (0..).step_by(2).zip(rows.chunks(2)) {
            let left = [pair[0][0], pair[1][0], pair[0][1], pair[1][1]];
            for (column, right) in (0..).step_by(RUN as usize).zip(&columns) {
                let own = [0, 1, width, width + 1].map(|k| sums[row * width + column + k]);
                for (left, right) in left.chunks(2 * at_once).zip(right.chunks(at_once)) {
                    t.set_all(&own, &t.multiply_matrices(left, right, &t.get_all(&own)));
                }
            }
        }
    }
}
