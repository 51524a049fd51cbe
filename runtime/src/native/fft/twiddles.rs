//! The twiddle factors, by which the four-step method multiplies between its two passes.

use super::plans::Real;
use rustfft::FftDirection;
use rustfft::num_complex::{Complex, Complex64};
use std::f64::consts::TAU;

/// A line is multiplied in blocks of this length. Each block's factors are its first one times a table that all share.
const BLOCK: usize = 32;

/// The n-th roots of unity. Each is the product of two, which come from tables of about √n entries.
pub struct Twiddles {
    /// The roots for the low `shift` bits of a phase.
    fine: Vec<Complex64>,
    /// The roots for its other bits.
    coarse: Vec<Complex64>,
    shift: u32,
    /// The distance between the elements of a line.
    stride: usize,
}

impl Twiddles {
    pub fn new(length: usize, stride: usize, direction: FftDirection) -> Twiddles {
        let shift = length.ilog2().div_ceil(2);
        let turn = match direction {
            FftDirection::Forward => -TAU,
            FftDirection::Inverse => TAU,
        };
        let root = |phase: usize| Complex64::cis(turn * (phase as f64 / length as f64));
        let fine = (0..1 << shift).map(root).collect();
        let coarse = (0..length).step_by(1 << shift).map(root).collect();
        Twiddles { fine, coarse, shift, stride }
    }

    /// `phase` is less than the length.
    pub fn root<T: Real>(&self, phase: usize) -> Complex<T> {
        let root = self.coarse[phase >> self.shift] * self.fine[phase & (self.fine.len() - 1)];
        Complex::new(T::nearest(root.re), T::nearest(root.im))
    }

    /// `line` is the transform of the j-th part of a long line. This multiplies its k-th element by the root j k, and
    /// makes it the j-th row.
    ///
    /// # Safety
    /// `matrix` is valid, has a `column` of this length, and nobody else touches the row that takes its place.
    pub unsafe fn store<T: Real>(&self, line: &[Complex<T>], column: usize, matrix: *mut Complex<T>) {
        let stride = self.stride;
        let j = column / stride;
        let row = matrix.wrapping_add(j * line.len() * stride + column % stride);
        let table: [Complex<T>; BLOCK] = std::array::from_fn(|k| self.root(j * k.min(line.len() - 1)));
        for (block, first) in line.chunks(BLOCK).zip((0..).step_by(BLOCK)) {
            let common: Complex<T> = self.root(j * first);
            let twiddled = block.iter().zip(&table).map(|(&z, &factor)| z * (common * factor)).zip(first..);
            // SAFETY: the row has a place for each element. The first case can be vectorised.
            match stride {
                1 => twiddled.for_each(|(z, k)| unsafe { row.add(k).write(z) }),
                _ => twiddled.for_each(|(z, k)| unsafe { row.add(k * stride).write(z) }),
            }
        }
    }
}
