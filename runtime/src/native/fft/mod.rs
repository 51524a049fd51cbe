//! Fourier transforms over the gang. rustfft does each contiguous line that fits in the cache.
//!
//! | Lines | Method |
//! |---|---|
//! | rows | in place in the result, a few at a time |
//! | columns | a `tile` of neighbouring columns is transposed into rows, transformed and transposed back |
//! | longer than the cache | the four-step method: as a matrix, down its columns, `twiddles`, and down them again |
//! | the same, with a large prime factor | `bluestein`: as a convolution of a length that has none |
//!
//! The method and the pieces depend only on the shape, so the results have the same bits for any number of threads.

mod bluestein;
mod plans;
mod tile;
mod twiddles;

pub use plans::Plans;

use super::team::{Scratch, Team};
use crate::error::Result;
use crate::plan::{Sense, Transform};
use crate::scalar::Scalar;
use plans::{Key, LinePlan, Real};
use rustfft::num_complex::Complex;
use rustfft::{Fft, FftDirection};
use std::ptr;
use std::sync::Arc;
use tile::{Matrix, Tile, TileShape};
use twiddles::Twiddles;

/// A piece of a job has at least this many elements.
const GRAIN: usize = 4096;
/// A line of more bytes is split, so that no step of rustfft's takes more than a few milliseconds.
const MAX_UNSPLIT_BYTES: usize = 1 << 20;
/// The shorter side of a split line has at least this many elements.
const MIN_SIDE: usize = 4;
/// A split whose longer side is at most this many times its shorter side counts as nearly square.
const MAX_ASPECT_RATIO: usize = 4;

/// # Safety
/// As for [`crate::plan::Device::fft`], on the host.
pub unsafe fn transform(team: Team, plans: &Plans, transform: Transform) -> Result<()> {
    // SAFETY: the caller's promise, and the type is that of the parts.
    unsafe {
        match transform.scalar {
            Scalar::F32 => typed::<f32>(team, plans, transform),
            _ => typed::<f64>(team, plans, transform),
        }
    }
}

/// The transforms down the columns of `count` matrices that follow each other. `from` and `to` are the same, or apart.
#[derive(Clone, Copy)]
struct Pass<T> {
    from: Matrix<T>,
    to: Matrix<T>,
    count: usize,
    /// What the results are multiplied by.
    scale: Option<T>,
}

unsafe fn typed<T: Real>(team: Team, plans: &Plans, transform: Transform) -> Result<()> {
    let Transform { outer: count, length, inner, sense, from, to, .. } = transform;
    let scale = (sense == Sense::Inverse).then(|| T::nearest(1.0 / length as f64));
    let [from, to] = [from, to].map(|start| Matrix { start: start.cast_mut().cast(), rows: length, columns: inner });
    let direction = if sense == Sense::Forward { FftDirection::Forward } else { FftDirection::Inverse };
    // SAFETY: the caller's promise.
    unsafe { along_columns(team, plans, Pass { from, to, count, scale }, direction) }
}

/// The shorter side of the squarest matrix with `length` elements. It is `None` unless the longer side fits in the
/// cache or the matrix is nearly square.
fn shorter_side(length: usize, max_unsplit: usize) -> Option<usize> {
    let short = (MIN_SIDE..=length.isqrt()).rev().find(|&side| length.is_multiple_of(side))?;
    let long = length / short;
    if long <= max_unsplit || long <= MAX_ASPECT_RATIO * short { Some(short) } else { None }
}

/// Picks the method for a pass, and runs it.
///
/// # Safety
/// Here and in each method: the matrices of the pass are valid, and nobody else touches them.
unsafe fn along_columns<T: Real>(team: Team, plans: &Plans, pass: Pass<T>, direction: FftDirection) -> Result<()> {
    let length = pass.from.rows;
    let max_unsplit = MAX_UNSPLIT_BYTES / size_of::<Complex<T>>();
    // SAFETY, here and below: the caller's promise.
    if length <= max_unsplit {
        let plan = line_plan::<T>(team, plans, Key { length, direction })?;
        return unsafe {
            if pass.from.columns == 1 { rows(team, &*plan.fft, pass) } else { columns(team, &*plan.fft, pass, None) }
        };
    }
    match shorter_side(length, max_unsplit) {
        Some(short) => unsafe { four_step(team, plans, pass, direction, short) },
        None => unsafe { bluestein::transform(team, plans, pass, direction) },
    }
}

fn line_plan<T: Real>(team: Team, plans: &Plans, key: Key) -> Result<Arc<LinePlan<T>>> {
    team.check_cancelled()?;
    plans.get(key, || LinePlan::new(team.pool(), key))
}

/// Treats each line as a matrix of `short` rows. It transforms the columns of that, multiplies by the twiddle factors
/// while it transposes, and transforms the columns again.
unsafe fn four_step<T: Real>(
    team: Team,
    plans: &Plans,
    pass: Pass<T>,
    direction: FftDirection,
    short: usize,
) -> Result<()> {
    let Pass { from, to, count, scale } = pass;
    let Matrix { rows: length, columns: inner, .. } = from;
    let long = length / short;
    let twiddles = Twiddles::new(length, inner, direction);
    let short_plan = line_plan::<T>(team, plans, Key { length: short, direction })?;
    let long_plan = line_plan::<T>(team, plans, Key { length: long, direction })?;
    let with_short_columns = |start| Matrix { start, rows: short, columns: long * inner };
    let with_long_columns = |start| Matrix { start, rows: long, columns: short * inner };

    // The first pass transposes, so it cannot write where it reads.
    let in_place = ptr::eq(from.start, to.start);
    let scratch_bytes = if in_place { Scratch::bytes::<Complex<T>>(count * length * inner) } else { 0 };
    team.with_scratch(scratch_bytes, |scratch| {
        let between = if in_place { scratch.0.as_mut_ptr().cast() } else { to.start };
        let first = Pass { from: with_short_columns(from.start), to: with_short_columns(between), count, scale: None };
        let second = Pass { from: with_long_columns(between), to: with_long_columns(to.start), count, scale };
        // SAFETY, for both: the matrices are the caller's arrays, or scratch of the same size.
        unsafe { columns(team, &*short_plan.fft, first, Some(&twiddles)) }?;
        unsafe { columns(team, &*long_plan.fft, second, None) }
    })
}

fn rescale<T: Real>(lines: &mut [Complex<T>], scale: Option<T>) {
    if let Some(scale) = scale {
        lines.iter_mut().for_each(|z| *z = z.scale(scale));
    }
}

/// Transforms contiguous lines, which are matrices of one column.
unsafe fn rows<T: Real>(team: Team, plan: &dyn Fft<T>, pass: Pass<T>) -> Result<()> {
    let length = plan.len();
    let spare = plan.get_inplace_scratch_len();
    team.run(pass.count, GRAIN.div_ceil(length), Scratch::bytes::<Complex<T>>(spare), &|piece, mut scratch| {
        let [from, to] = [pass.from, pass.to].map(|matrices| matrices.nth(piece.start).start);
        let size = piece.len() * length;
        // SAFETY: these rows are this piece's alone.
        let lines = unsafe {
            if from != to {
                ptr::copy_nonoverlapping(from, to, size);
            }
            std::slice::from_raw_parts_mut(to, size)
        };
        plan.process_with_scratch(lines, scratch.take(spare));
        rescale(lines, pass.scale);
        Ok(())
    })
}

/// Transforms strided lines, a tile at a time. With `twiddles`, this is the first pass of [`four_step`]: the results
/// are stored transposed, so `from` and `to` must not overlap.
unsafe fn columns<T: Real>(team: Team, plan: &dyn Fft<T>, pass: Pass<T>, twiddles: Option<&Twiddles>) -> Result<()> {
    let Matrix { rows, columns, .. } = pass.from;
    let TileShape { width, pitch } = TileShape::choose::<T>(rows, columns);
    let spare = plan.get_inplace_scratch_len();
    let bytes = Scratch::bytes::<Complex<T>>(width * pitch) + Scratch::bytes::<Complex<T>>(spare);
    let tiles_per_matrix = columns.div_ceil(width);
    // SAFETY: the results are this pass's alone.
    unsafe { team.fault_in(pass.to.start, pass.count * rows * columns) }?;
    team.run(pass.count * tiles_per_matrix, GRAIN.div_ceil(width * rows), bytes, &|piece, mut scratch| {
        let storage = scratch.take(width * pitch);
        let spare = scratch.take(spare);
        for number in piece {
            let [from, to] = [pass.from, pass.to].map(|matrices| matrices.nth(number / tiles_per_matrix));
            let first = number % tiles_per_matrix * width;
            let mut tile = Tile { lines: &mut storage[..width.min(columns - first) * pitch], pitch };
            // SAFETY, here and below: these columns are this tile's alone, and so are the places of their results.
            unsafe { tile.gather(from, first) };
            if pitch == rows {
                plan.process_with_scratch(tile.lines, spare);
                rescale(tile.lines, pass.scale);
            } else {
                for line in tile.lines.chunks_mut(pitch) {
                    team.check_cancelled()?;
                    plan.process_with_scratch(&mut line[..rows], spare);
                    rescale(&mut line[..rows], pass.scale);
                }
            }
            let Some(twiddles) = twiddles else {
                unsafe { tile.scatter(to, first) };
                continue;
            };
            for (line, column) in tile.lines.chunks(pitch).zip(first..) {
                unsafe { twiddles.store(&line[..rows], column, to.start) };
            }
        }
        Ok(())
    })
}
