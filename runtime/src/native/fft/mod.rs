//! Fourier transforms over the gang. rustfft does each contiguous line that fits in the cache.
//!
//! | Lines | Method |
//! |---|---|
//! | rows | in place in the result, a few at a time |
//! | columns | a `tile` of neighbours is turned into rows, transformed and turned back |
//! | longer than the cache | as a matrix: down its columns, a twist and a transposition, and down the columns again |
//! | the same, with a large prime factor | `bluestein`: as a convolution of a length that has none |
//!
//! The method and the pieces depend on the shape alone, so the bits do too.

mod bluestein;
mod plans;
mod tile;
mod twist;

pub use plans::Plans;

use super::team::{Scratch, Team};
use crate::error::Result;
use crate::plan::Sense;
use crate::plan::Transform;
use crate::scalar::Scalar;
use plans::{Key, LinePlan, Real};
use rustfft::Fft;
use rustfft::num_complex::Complex;
use std::ptr;
use tile::{Matrix, Tile};
use twist::Twist;

/// A piece of a job has at least this many elements.
const GRAIN: usize = 4096;
/// A line of more bytes is split, so that no step of rustfft's takes more than a few milliseconds.
const LONGEST_WHOLE: usize = 1 << 20;
/// The shorter side of a split line has at least this many elements.
const MIN_SIDE: usize = 4;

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
    // SAFETY: the caller's promise.
    unsafe { along_columns(team, plans, Pass { from, to, count, scale }, sense != Sense::Forward) }
}

/// The shorter side of the matrix that a long line is split into, if the other side fits in the cache or no split
/// could be much better.
fn shorter_side(length: usize, longest_whole: usize) -> Option<usize> {
    let short = (MIN_SIDE..=length.isqrt()).rev().find(|&side| length.is_multiple_of(side))?;
    (length / short <= longest_whole.max(4 * short)).then_some(short)
}

unsafe fn along_columns<T: Real>(team: Team, plans: &Plans, pass: Pass<T>, backward: bool) -> Result<()> {
    let Pass { from: Matrix { start: from, rows: length, columns: inner }, count, scale, .. } = pass;
    let (from, to) = (from.cast::<u8>(), pass.to.start.cast::<u8>());
    let plan = |length| {
        team.check_cancelled()?;
        let key = Key { length, backward };
        plans.get(key, || LinePlan::<T>::new(team.pool(), key))
    };
    let matrix = |start: *mut u8, rows, columns| Matrix { start: start.cast(), rows, columns };
    let longest_whole = LONGEST_WHOLE / size_of::<Complex<T>>();
    // SAFETY, here and below: the matrices of each pass are the caller's arrays, or scratch of the same size.
    if length <= longest_whole {
        let plan = plan(length)?;
        return unsafe {
            if inner == 1 { rows(team, &*plan.fft, pass) } else { columns(team, &*plan.fft, pass, None) }
        };
    }
    let Some(short) = shorter_side(length, longest_whole) else {
        return unsafe { bluestein::transform(team, plans, pass, backward) };
    };
    let long = length / short;
    let (twist, first, second) = (Twist::new(length, inner, backward), plan(short)?, plan(long)?);
    let in_place = ptr::eq(from, to);
    team.with_scratch(if in_place { Scratch::bytes::<Complex<T>>(count * length * inner) } else { 0 }, |scratch| {
        let between = if in_place { scratch.0.as_mut_ptr() } else { to };
        let [from, into] = [from, between].map(|start| matrix(start, short, long * inner));
        unsafe { columns(team, &*first.fft, Pass { from, to: into, count, scale: None }, Some(&twist)) }?;
        let [from, to] = [between, to].map(|start| matrix(start, long, short * inner));
        unsafe { columns(team, &*second.fft, Pass { from, to, count, scale }, None) }
    })
}

fn rescale<T: Real>(lines: &mut [Complex<T>], scale: Option<T>) {
    if let Some(scale) = scale {
        lines.iter_mut().for_each(|z| *z = z.scale(scale));
    }
}

/// For matrices of one column.
unsafe fn rows<T: Real>(team: Team, plan: &dyn Fft<T>, pass: Pass<T>) -> Result<()> {
    let (length, spare) = (plan.len(), plan.get_inplace_scratch_len());
    team.run(pass.count, GRAIN.div_ceil(length), Scratch::bytes::<Complex<T>>(spare), &|piece, mut scratch| {
        let ([from, to], size) = ([pass.from, pass.to].map(|all| all.nth(piece.start).start), piece.len() * length);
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

/// With a `twist` this is the first half of a long transform, and `from` and `to` must be apart.
unsafe fn columns<T: Real>(team: Team, plan: &dyn Fft<T>, pass: Pass<T>, twist: Option<&Twist>) -> Result<()> {
    let Matrix { rows, columns, .. } = pass.from;
    let ((width, pitch), spare) = (Tile::<T>::dimensions(rows, columns), plan.get_inplace_scratch_len());
    let bytes = Scratch::bytes::<Complex<T>>(width * pitch) + Scratch::bytes::<Complex<T>>(spare);
    let across = columns.div_ceil(width);
    // SAFETY: the results are this pass's alone.
    unsafe { team.fault_in(pass.to.start, pass.count * rows * columns) }?;
    team.run(pass.count * across, GRAIN.div_ceil(width * rows), bytes, &|piece, mut scratch| {
        let (storage, spare) = (scratch.take(width * pitch), scratch.take(spare));
        for number in piece {
            let ([from, to], first) =
                ([pass.from, pass.to].map(|all| all.nth(number / across)), number % across * width);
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
            let Some(twist) = twist else {
                unsafe { tile.scatter(to, first) };
                continue;
            };
            for (line, column) in tile.lines.chunks(pitch).zip(first..) {
                unsafe { twist.store(&line[..rows], column, to.start) };
            }
        }
        Ok(())
    })
}
