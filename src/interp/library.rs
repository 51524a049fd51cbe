//! Fourier transforms, by the textbook and in `f64`, and calls of foreign functions.

use super::array::Array;
use super::machine::{Data, Datum, Machine};
use crate::error::Result;
use crate::ir::{Constant, Foreign, Inst, Located, Sense, Value};
use rustfft::num_complex::Complex64;
use smallvec::smallvec;
use std::f64::consts::TAU;

/// The longest transform of an odd length that is summed as it is defined.
const LONGEST_DIRECT: usize = 64;

impl Machine<'_> {
    pub fn fft(&mut self, array: Value, axis: usize, sense: Sense) -> Result<Data> {
        let (scalar, mut array) = (self.f.scalar(array), self.array(array).copy(self.pool)?);
        if array.size() == 0 {
            return Ok(smallvec![array.into()]);
        }
        let (length, stride) =
            (array.shape()[axis] as usize, array.shape()[axis + 1..].iter().product::<i64>() as usize);
        let sign = if sense == Sense::Forward { -1.0 } else { 1.0 };
        let divisor = if sense == Sense::Inverse { length as f64 } else { 1.0 };
        for block in (0..array.size()).step_by(length * stride) {
            for first in (block..block + stride).step_by(2) {
                self.poll()?;
                let offsets = (0..length).map(|k| first + k * stride);
                let load = |at: usize| Complex64::new(array.get(at).as_float(), array.get(at + 1).as_float());
                let line: Vec<Complex64> = offsets.clone().map(load).collect();
                for (at, z) in offsets.zip(transform(&line, sign)) {
                    array.set(at, Constant::from_float(scalar, z.re / divisor));
                    array.set(at + 1, Constant::from_float(scalar, z.im / divisor));
                }
            }
        }
        Ok(smallvec![array.into()])
    }

    pub fn foreign(&mut self, inst: Inst, function: &Foreign, arguments: &[Value]) -> Result<Data> {
        let (mut scalars, mut arrays) = (Vec::new(), Vec::<Located>::new());
        let given = self.data(arguments);
        for datum in &given {
            match datum {
                Datum::Scalar(scalar) => scalars.push(*scalar),
                Datum::Array(array) => arrays.push((array.bytes().as_ptr().cast_mut(), array.shape().into())),
            }
        }
        let mut results = self.allocate(self.f.results(inst))?;
        let locate = |array: &mut Array| (array.bytes_mut().as_mut_ptr(), array.shape().into());
        let places: Vec<Located> = results.iter_mut().map(locate).collect();
        function.call(self.f.position(inst), &scalars, &arrays, &places, std::ptr::null_mut())?;
        Ok(results.into_iter().map(Datum::from).collect())
    }
}

/// `y[k] = Σ x[j] exp(sign 2πi j k / n)`
fn transform(x: &[Complex64], sign: f64) -> Vec<Complex64> {
    let n = x.len();
    let root = |phase: usize, period: usize| Complex64::cis(sign * TAU * (phase % period) as f64 / period as f64);
    if n.is_multiple_of(2) {
        let [even, odd] = [0, 1].map(|k| transform(&x[k..].iter().copied().step_by(2).collect::<Vec<_>>(), sign));
        return (0..n).map(|k| even[k % (n / 2)] + odd[k % (n / 2)] * root(k, n)).collect();
    }
    if n <= LONGEST_DIRECT {
        return (0..n).map(|k| (1..n).fold(x[0], |sum, j| sum + x[j] * root(j * k, n))).collect();
    }
    // As 2 j k = j² + k² - (k - j)², this is a convolution, for which any greater length will do.
    let (padded, chirp) = ((2 * n).next_power_of_two(), |k: usize| root(k * k, 2 * n));
    let (mut signal, mut filter) = (vec![Complex64::ZERO; padded], vec![Complex64::ZERO; padded]);
    for k in 0..n {
        signal[k] = x[k] * chirp(k);
        filter[k] = chirp(k).conj();
        filter[(padded - k) % padded] = filter[k];
    }
    let product: Vec<_> = transform(&signal, -1.0).iter().zip(transform(&filter, -1.0)).map(|(a, b)| a * b).collect();
    (0..n).zip(transform(&product, 1.0)).map(|(k, y)| y * chirp(k) / padded as f64).collect()
}
