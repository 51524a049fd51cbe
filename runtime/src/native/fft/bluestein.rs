//! Bluestein's method, for a long line whose length has no two factors that fit in the cache.
//!
//! With the chirp `c[k] = exp(∓πi k² / n)`, the transform is `c[k] Σ x[j] c[j] conj(c[k - j])`. That sum is a
//! convolution, for which any length from `2 n - 1` up will do. rustfft has the method too, but on one thread, in
//! memory of its own, and without a pause in which to notice a cancellation.

use super::plans::{Key, Plan, Plans, Real};
use super::tile::Matrix;
use super::twiddles::Twiddles;
use super::{GRAIN, Pass, along_columns};
use crate::error::Result;
use crate::memory::Buffer;
use crate::native::team::{Scratch, Team};
use rustfft::FftDirection;
use rustfft::num_complex::Complex;
use rustfft::num_traits::Zero;
use std::marker::PhantomData;
use std::ops::Range;

struct Convolution<T> {
    chirp: Chirp,
    /// The length of the convolution.
    padded: usize,
    /// The transform of the conjugate chirp, divided by `padded`.
    spectrum: Buffer,
    precision: PhantomData<T>,
}

impl<T: Real> Plan for Convolution<T> {
    fn bytes(&self) -> usize {
        self.spectrum.capacity()
    }
}

struct Chirp {
    roots: Twiddles,
    period: usize,
}

impl Chirp {
    /// Calls `visit` with each `k` of the range and `c[k]`.
    fn for_each<T: Real>(&self, range: Range<usize>, mut visit: impl FnMut(usize, Complex<T>)) {
        // The phase is k² modulo the period, which grows by 2 k + 1 from one element to the next.
        let mut phase = ((range.start as u128).pow(2) % self.period as u128) as usize;
        for k in range {
            visit(k, self.roots.root(phase));
            phase += 2 * k + 1;
            if phase >= self.period {
                phase -= self.period;
            }
        }
    }
}

/// A length of at least `least` that has only the factors for which rustfft is fastest.
fn padded_length(least: usize) -> usize {
    let candidates = [1, 3, 9, 27].map(|odd: usize| odd * least.div_ceil(odd).next_power_of_two());
    candidates.into_iter().min().expect("there are candidates")
}

fn line<T>(start: *mut u8, length: usize) -> Matrix<T> {
    Matrix { start: start.cast(), rows: length, columns: 1 }
}

/// Calls `action` on pieces of the range, on all threads.
fn in_pieces(team: Team, range: Range<usize>, action: &(dyn Fn(Range<usize>) + Sync)) -> Result<()> {
    team.run(range.len(), GRAIN, 0, &|piece, _| {
        action(range.start + piece.start..range.start + piece.end);
        Ok(())
    })
}

impl<T: Real> Convolution<T> {
    fn new(team: Team, plans: &Plans, Key { length, direction }: Key) -> Result<Self> {
        let padded = padded_length(2 * length - 1);
        let chirp = Chirp { roots: Twiddles::new(2 * length, 1, direction), period: 2 * length };
        let bytes = Scratch::bytes::<Complex<T>>(padded);
        let [filter, spectrum] = [team.pool().allocate(bytes)?, team.pool().allocate(bytes)?];
        let [from, to] = [&filter, &spectrum].map(|buffer| line::<T>(buffer.as_ptr(), padded));
        // SAFETY, for each access: the buffers are ours and that long, and each place is in one piece.
        in_pieces(team, 0..length, &|piece| {
            chirp.for_each(piece, |k, c: Complex<T>| unsafe {
                *from.at(k, 0) = c.conj();
                *from.at(if k == 0 { 0 } else { padded - k }, 0) = c.conj();
            })
        })?;
        in_pieces(team, length..padded - length + 1, &|piece| {
            piece.for_each(|k| unsafe { *from.at(k, 0) = Complex::zero() })
        })?;
        let scale = Some(T::nearest(1.0 / padded as f64));
        unsafe { along_columns(team, plans, Pass { from, to, count: 1, scale }, FftDirection::Forward) }?;
        Ok(Convolution { chirp, padded, spectrum, precision: PhantomData })
    }
}

/// # Safety
/// The matrices of the pass are valid, and nobody else touches them.
pub unsafe fn transform<T: Real>(team: Team, plans: &Plans, pass: Pass<T>, direction: FftDirection) -> Result<()> {
    let Matrix { rows: length, columns, .. } = pass.from;
    let key = Key { length, direction };
    let plan = plans.get(key, || Convolution::<T>::new(team, plans, key))?;
    let Convolution { ref chirp, padded, .. } = *plan;
    let scale = pass.scale.unwrap_or(T::one());
    let bytes = Scratch::bytes::<Complex<T>>(padded);
    let buffers = [team.pool().allocate(bytes)?, team.pool().allocate(bytes)?];
    let [signal, product, spectrum] =
        [&buffers[0], &buffers[1], &plan.spectrum].map(|buffer| line::<T>(buffer.as_ptr(), padded));
    // SAFETY, for each access: the caller's promise, the buffers are that long, and each place is in one piece.
    for number in 0..pass.count * columns {
        let [from, to] = [pass.from, pass.to].map(|matrices| matrices.nth(number / columns));
        let column = number % columns;
        // Multiply the line by the chirp, and pad it with zeros.
        in_pieces(team, 0..length, &|piece| {
            chirp.for_each(piece, |k, c: Complex<T>| unsafe { *signal.at(k, 0) = *from.at(k, column) * c })
        })?;
        in_pieces(team, length..padded, &|piece| piece.for_each(|k| unsafe { *signal.at(k, 0) = Complex::zero() }))?;
        // Convolve it with the conjugate chirp, by multiplying their transforms.
        let forward = Pass { from: signal, to: product, count: 1, scale: None };
        unsafe { along_columns(team, plans, forward, FftDirection::Forward) }?;
        in_pieces(team, 0..padded, &|piece| {
            piece.for_each(|k| unsafe { *product.at(k, 0) = *product.at(k, 0) * *spectrum.at(k, 0) })
        })?;
        let backward = Pass { from: product, to: signal, count: 1, scale: None };
        unsafe { along_columns(team, plans, backward, FftDirection::Inverse) }?;
        // Multiply by the chirp again.
        in_pieces(team, 0..length, &|piece| {
            chirp.for_each(piece, |k, c: Complex<T>| unsafe { *to.at(k, column) = (*signal.at(k, 0) * c).scale(scale) })
        })?;
    }
    Ok(())
}
