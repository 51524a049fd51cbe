//! What other targets leave to a library or the host: sorts, Fourier transforms, and calls of foreign functions. A
//! transform is computed in `f64`, by radix-2 steps and then either the definition or Bluestein's algorithm.

use super::array::Array;
use super::machine::{Data, Datum, Machine, require_shape};
use crate::error::Result;
use crate::fail;
use crate::ir::{CompareOp, Constant, Foreign, Inst, Located, Sense, Value, eval};
use rustfft::num_complex::Complex64;
use smallvec::smallvec;
use std::cmp::Ordering;
use std::f64::consts::TAU;

/// The longest transform of an odd length that is summed as it is defined.
const LONGEST_DIRECT: usize = 64;

impl Machine<'_> {
    pub fn sort(&mut self, keys: Value, payload: Option<Value>, results: &[Value]) -> Result<Data> {
        let mut arrays = self.allocate(results)?;
        let keys = self.array(keys);
        let mut order = Vec::new();
        let mut spare = Vec::new();
        if order.try_reserve_exact(keys.size()).is_err() || spare.try_reserve_exact(keys.size()).is_err() {
            fail!(Memory, "not enough memory to sort {} elements", keys.size());
        }
        for place in 0..keys.size() {
            self.poll()?;
            order.push(place);
        }
        let length = keys.shape()[keys.shape().len() - 1] as usize;
        for row in order.chunks_mut(length.max(1)) {
            self.merge_sort(keys, row, &mut spare)?;
        }
        let payload = payload.map(|payload| self.array(payload));
        for (sorted, source) in arrays.iter_mut().zip([keys].into_iter().chain(payload)) {
            require_shape(source, keys.shape())?;
            for (to, &from) in order.iter().enumerate() {
                self.poll()?;
                sorted.set(to, source.get(from));
            }
        }
        Ok(arrays.into_iter().map(Datum::from).collect())
    }

    /// Sorts `places` by their keys, and keeps equals in order. The standard library's sorts cannot be cancelled.
    fn merge_sort(&self, keys: &Array, places: &mut [usize], earlier: &mut Vec<usize>) -> Result<()> {
        if places.len() < 2 {
            return Ok(());
        }
        let middle = places.len() / 2;
        self.merge_sort(keys, &mut places[..middle], earlier)?;
        self.merge_sort(keys, &mut places[middle..], earlier)?;
        earlier.clear();
        earlier.extend(&places[..middle]);
        let mut later = middle;
        for (merged, &place) in earlier.iter().enumerate() {
            while later < places.len() && key_order(keys.get(places[later]), keys.get(place)).is_lt() {
                self.poll()?;
                places[merged + later - middle] = places[later];
                later += 1;
            }
            self.poll()?;
            places[merged + later - middle] = place;
        }
        Ok(())
    }

    pub fn fft(&mut self, array: Value, axis: usize, sense: Sense) -> Result<Data> {
        let scalar = self.function.scalar(array);
        let mut array = self.array(array).copy(self.pool)?;
        if array.size() == 0 {
            return Ok(smallvec![array.into()]);
        }
        let length = array.shape()[axis] as usize;
        let stride = array.shape()[axis + 1..].iter().product::<i64>() as usize;
        let sign = if sense == Sense::Forward { -1.0 } else { 1.0 };
        let divisor = if sense == Sense::Inverse { length as f64 } else { 1.0 };
        for block in (0..array.size()).step_by(length * stride) {
            for first in (block..block + stride).step_by(2) {
                let load = |at: usize| Complex64::new(array.get(at).as_float(), array.get(at + 1).as_float());
                let line = self.tabulate(length, |k| load(first + k * stride))?;
                for (k, z) in self.transform(&line, sign)?.into_iter().enumerate() {
                    self.poll()?;
                    let at = first + k * stride;
                    array.set(at, Constant::from_float(scalar, z.re / divisor));
                    array.set(at + 1, Constant::from_float(scalar, z.im / divisor));
                }
            }
        }
        Ok(smallvec![array.into()])
    }

    pub fn foreign(&mut self, inst: Inst, function: &Foreign, arguments: &[Value]) -> Result<Data> {
        let mut scalars = Vec::new();
        let mut arrays = Vec::<Located>::new();
        let given = self.data(arguments);
        for datum in &given {
            match datum {
                Datum::Scalar(scalar) => scalars.push(*scalar),
                Datum::Array(array) => arrays.push((array.bytes().as_ptr().cast_mut(), array.shape().into())),
            }
        }
        let mut results = self.allocate(self.function.results(inst))?;
        let locate = |array: &mut Array| (array.bytes_mut().as_mut_ptr(), array.shape().into());
        let places: Vec<Located> = results.iter_mut().map(locate).collect();
        function.call(|| self.function.location(inst), &scalars, &arrays, &places, std::ptr::null_mut())?;
        Ok(results.into_iter().map(Datum::from).collect())
    }

    fn tabulate(&self, length: usize, element: impl Fn(usize) -> Complex64) -> Result<Vec<Complex64>> {
        let mut line = Vec::new();
        if line.try_reserve_exact(length).is_err() {
            fail!(Memory, "not enough memory for a Fourier transform of length {length}");
        }
        for k in 0..length {
            self.poll()?;
            line.push(element(k));
        }
        Ok(line)
    }

    /// `y[k] = Σ x[j] exp(sign 2πi j k / n)`
    fn transform(&self, x: &[Complex64], sign: f64) -> Result<Vec<Complex64>> {
        let n = x.len();
        let root = |phase: usize, period: usize| Complex64::cis(sign * TAU * (phase % period) as f64 / period as f64);
        if n.is_multiple_of(2) {
            let even = self.transform(&self.tabulate(n / 2, |k| x[2 * k])?, sign)?;
            let odd = self.transform(&self.tabulate(n / 2, |k| x[2 * k + 1])?, sign)?;
            return self.tabulate(n, |k| even[k % (n / 2)] + odd[k % (n / 2)] * root(k, n));
        }
        if n <= LONGEST_DIRECT {
            return self.tabulate(n, |k| (1..n).fold(x[0], |sum, j| sum + x[j] * root(j * k, n)));
        }
        // Bluestein's algorithm: as 2 j k = j² + k² - (k - j)², this is a convolution, which can be padded.
        let padded = (2 * n).next_power_of_two();
        let chirp = |k: usize| root(k * k, 2 * n);
        let signal = self.tabulate(padded, |k| if k < n { x[k] * chirp(k) } else { Complex64::ZERO })?;
        let filter = self.tabulate(padded, |k| {
            let distance = k.min(padded - k);
            if distance < n { chirp(distance).conj() } else { Complex64::ZERO }
        })?;
        let (signal, filter) = (self.transform(&signal, -1.0)?, self.transform(&filter, -1.0)?);
        let convolved = self.transform(&self.tabulate(padded, |k| signal[k] * filter[k])?, 1.0)?;
        self.tabulate(n, |k| convolved[k] * chirp(k) / padded as f64)
    }
}

/// Ascending, with the zeros equal and NaN last.
fn key_order(a: Constant, b: Constant) -> Ordering {
    let is_nan = |x| eval::compare(CompareOp::Ne, x, x);
    let less = |x, y| eval::compare(CompareOp::Lt, x, y);
    is_nan(a).cmp(&is_nan(b)).then(less(b, a).cmp(&less(a, b)))
}
