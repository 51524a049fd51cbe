//! The step between the two halves of a long transform.

use super::plans::Real;
use rustfft::num_complex::{Complex, Complex64};
use std::f64::consts::TAU;

/// The factors of this many neighbours are one table, times one number.
const BLOCK: usize = 32;

/// The n-th roots of unity, each as the product of two, from tables of about √n entries.
pub struct Twist {
    fine: Vec<Complex64>,
    coarse: Vec<Complex64>,
    shift: u32,
    /// The distance between the elements of a line.
    stride: usize,
}

impl Twist {
    pub fn new(length: usize, stride: usize, backward: bool) -> Twist {
        let (shift, turn) = (length.ilog2().div_ceil(2), if backward { TAU } else { -TAU });
        let root = |phase: usize| Complex64::cis(turn * (phase as f64 / length as f64));
        let (fine, coarse) = ((0..1 << shift).map(root), (0..length).step_by(1 << shift).map(root));
        Twist { fine: fine.collect(), coarse: coarse.collect(), shift, stride }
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
        let (j, stride) = (column / self.stride, self.stride);
        let row = matrix.wrapping_add(j * line.len() * stride + column % stride);
        let within: [Complex<T>; BLOCK] = std::array::from_fn(|k| self.root(j * k.min(line.len() - 1)));
        for (block, first) in line.chunks(BLOCK).zip((0..).step_by(BLOCK)) {
            let common: Complex<T> = self.root(j * first);
            let twisted = block.iter().zip(&within).map(|(&z, &own)| z * (common * own)).zip(first..);
            // SAFETY: the row has a place for each element. The first case can be vectorised.
            match stride {
                1 => twisted.for_each(|(z, k)| unsafe { row.add(k).write(z) }),
                _ => twisted.for_each(|(z, k)| unsafe { row.add(k * stride).write(z) }),
            }
        }
    }
}
