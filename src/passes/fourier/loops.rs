//! An unscaled Fourier transform of any length, as ordinary loops.
//!
//! A Stockham stage splits a small factor off the length. It leaves shorter transforms at a longer stride, whose
//! results need no reordering. If a length without small factors remains, Bluestein's method turns it into a
//! convolution, which is done with transforms of a power of two.

use super::complex::{Complex, complex_shape};
use crate::ir::{BinaryOp, Builder, CompareOp, Constant, MathFn, Op, Scalar, Sense, UnaryOp, Value};
use std::f64::consts::TAU;

/// The factors that a stage can split off, the best last.
const RADICES: [i64; 9] = [13, 11, 2, 3, 5, 7, 6, 4, 8];

/// Transforms still to be done: along the middle axis of `data`, as if its shape were `[outer, length, stride]`.
///
/// The arrays really have rank 4, as the result of a [`stage`] does, so that a loop can carry them.
#[derive(Clone, Copy)]
struct Batch {
    data: Complex,
    outer: Value,
    length: Value,
    stride: Value,
}

/// The transform of an interleaved array, in row-major order but of no particular shape.
pub(super) fn transform(b: &mut Builder, array: Value, axis: usize, sense: Sense) -> Complex {
    let shape = complex_shape(b, array).to_vec();
    let (zero, one) = (b.i64(0), b.i64(1));
    let size = b.size(&shape);
    let has_elements = b.less(zero, size);
    let parts = Complex::from_interleaved(b, array);
    let outer = b.size(&shape[..axis]);
    // An empty array needs no table, however long its axis is.
    let length = b.select(has_elements, shape[axis], zero);
    let stride = b.size(&shape[axis + 1..]);
    let batch_shape = [outer, length, one, stride];
    let data = Complex::generate(b, &batch_shape, |b, index| parts.read(b, index, &batch_shape));

    let roots = roots_of_unity(b, b.scalar(array), length);
    let rest = stockham(b, Batch { data, outer, length, stride }, roots, sense);
    let is_unfinished = match b.integer(shape[axis]) {
        Some(known) if is_smooth(known) => b.bool(false),
        _ => b.less(one, rest.length),
    };
    Complex::from_slice(&b.branch(is_unfinished, |b| bluestein(b, rest, sense).to_vec(), |_| rest.data.to_vec()))
}

/// Whether the stages alone finish a transform of this length.
fn is_smooth(length: i64) -> bool {
    length <= 1 || RADICES.iter().find(|&radix| length % radix == 0).is_some_and(|radix| is_smooth(length / radix))
}

/// `exp(-2πi k / length)` for each k below `length`.
fn roots_of_unity(b: &mut Builder, scalar: Scalar, length: Value) -> Complex {
    stored_table(b, length, |b, k| root(b, scalar, k, length))
}

/// `exp(-2πi phase / period)`, computed in `f64`.
fn root(b: &mut Builder, scalar: Scalar, phase: Value, period: Value) -> Complex {
    let phase = b.convert(Scalar::F64, phase);
    let period = b.convert(Scalar::F64, period);
    let share = b.div(phase, period);
    let turn = b.literal(Constant::from_float(Scalar::F64, -TAU));
    let angle = b.mul(share, turn);
    let re = b.pure(Op::Math(MathFn::Cos, vec![angle]));
    let im = b.pure(Op::Math(MathFn::Sin, vec![angle]));
    Complex { re, im }.map(|part| b.convert(scalar, part))
}

fn stored_table(b: &mut Builder, length: Value, entry: impl FnOnce(&mut Builder, Value) -> Complex) -> Complex {
    Complex::generate(b, &[length], |b, index| entry(b, index[0])).map(|part| b.push(Op::Compute(part))[0])
}

/// The best radix that divides `length`, or else 1.
fn choose_radix(b: &mut Builder, length: Value) -> Value {
    let zero = b.i64(0);
    let mut best = b.i64(1);
    for radix in RADICES {
        let radix = b.i64(radix);
        let remainder = b.binary(BinaryOp::Rem, length, radix);
        let divides = b.compare(CompareOp::Eq, remainder, zero);
        best = b.select(divides, radix, best);
    }
    best
}

/// Runs stages while there are small factors, and returns what is left to do.
fn stockham(b: &mut Builder, batch: Batch, roots: Complex, sense: Sense) -> Batch {
    let to_state = |batch: Batch| vec![batch.data.re, batch.data.im, batch.length, batch.stride];
    let from_state =
        |state: &[Value]| Batch { data: Complex::from_slice(state), length: state[2], stride: state[3], ..batch };

    let init = to_state(batch);
    let (_, state) = b.open_loop(&init, |_, axis| axis > 0);
    let current = from_state(&state);
    let radix = choose_radix(b, current.length);
    // Every radix divides a length of zero.
    let factor = b.min(radix, current.length);
    let one = b.i64(1);
    let has_factor = b.less(one, factor);
    b.push(Op::While(has_factor));
    let data = stage(b, current, radix, roots, sense);
    let next = Batch { data, length: b.div(current.length, radix), stride: b.mul(current.stride, radix), ..batch };
    let body = b.close(to_state(next));
    from_state(&b.push(Op::Loop { trips: None, init, body }))
}

/// With n = length and m = n / radix: `y[j, k] = Σ x[t, j] exp(-2πi k (t m + j) / n)`, over t below the radix.
fn stage(b: &mut Builder, batch: Batch, radix: Value, roots: Complex, sense: Sense) -> Complex {
    let Batch { data, outer, length, stride } = batch;
    let zero = b.zero(b.scalar(data.re));
    let m = b.div(length, radix);
    // A phase is a place in the table of roots, which was made for the length of the first stage.
    let period = b.shape(roots.re)[0];
    let phase_per_j = b.div(period, length);
    let phase_per_t = b.div(period, radix);
    Complex::generate(b, &[outer, m, radix, stride], |b, index| {
        let &[outer_index, j, k, inner_index] = index else { unreachable!("there are four axes") };
        let first_phase = b.size(&[phase_per_j, j, k]);
        let phase_step = b.mul(phase_per_t, k);
        let last_state = b.repeat(Some(radix), &[zero, zero, first_phase], |b, t, state| {
            let (sum, phase) = (Complex::from_slice(state), state[2]);
            let x = data.read(b, &[outer_index, t, j, inner_index], &[outer, radix, m, stride]);
            let root = roots.at(b, phase).conjugate_if(b, sense == Sense::Backward);
            let term = x.times(b, root);
            let next_phase = b.add(phase, phase_step);
            let is_in_table = b.less(next_phase, period);
            let wrapped = b.sub(next_phase, period);
            vec![b.add(sum.re, term.re), b.add(sum.im, term.im), b.select(is_in_table, next_phase, wrapped)]
        });
        Complex::from_slice(&last_state)
    })
}

/// The least power of two above the positive `number`.
fn power_of_two_above(b: &mut Builder, number: Value) -> Value {
    let (one, bits) = (b.i64(1), b.i64(i64::BITS.into()));
    let leading_zeros = b.unary(UnaryOp::Clz, number);
    let exponent = b.sub(bits, leading_zeros);
    b.binary(BinaryOp::Shl, one, exponent)
}

/// With the chirp `c[k] = exp(-πi k² / n)`, the transform is `c[k] Σ x[j] c[j] conj(c[k - j])`.
fn bluestein(b: &mut Builder, batch: Batch, sense: Sense) -> Complex {
    let Batch { data, outer, length, stride } = batch;
    let scalar = b.scalar(data.re);
    let is_backward = sense == Sense::Backward;
    let one = b.i64(1);
    let last = b.sub(length, one);
    let period = b.add(length, length);
    // `k - j` runs from `-last` to `last`, and must not wrap round onto itself.
    let span = b.add(last, last);
    let padded = power_of_two_above(b, span);
    let padded_shape = [outer, padded, one, stride];

    let chirps = stored_table(b, length, |b, k| {
        // Exact up to 2³², by when the padded arrays take hundreds of gigabytes.
        let k = b.convert(Scalar::U64, k);
        let modulus = b.convert(Scalar::U64, period);
        let square = b.mul(k, k);
        let phase = b.binary(BinaryOp::Rem, square, modulus);
        root(b, scalar, phase, period)
    });
    let signal = Complex::generate(b, &padded_shape, |b, index| {
        let is_inside = b.less(index[1], length);
        let j = b.min(index[1], last);
        let x = data.read(b, &[index[0], j, index[3]], &[outer, length, stride]);
        let chirp = chirps.at(b, j).conjugate_if(b, is_backward);
        x.times(b, chirp).zero_unless(b, is_inside)
    });
    let filter = Complex::generate(b, &[one, padded, one, one], |b, index| {
        let mirrored = b.sub(padded, index[1]);
        let distance = b.min(index[1], mirrored);
        let is_inside = b.less(distance, length);
        let k = b.min(distance, last);
        chirps.at(b, k).conjugate_if(b, !is_backward).divided_by_count(b, padded).zero_unless(b, is_inside)
    });

    let roots = roots_of_unity(b, scalar, padded);
    let padded_batch = |data: Complex| Batch { data, outer, length: padded, stride };
    let signal = stockham(b, padded_batch(signal), roots, Sense::Forward).data;
    let filter = Batch { data: filter, outer: one, length: padded, stride: one };
    let filter = stockham(b, filter, roots, Sense::Forward).data;
    let product = Complex::generate(b, &padded_shape, |b, index| {
        let x = signal.read(b, index, &padded_shape);
        let weight = filter.at(b, index[1]);
        x.times(b, weight)
    });
    let convolved = stockham(b, padded_batch(product), roots, Sense::Backward).data;
    Complex::generate(b, &[outer, length, one, stride], |b, index| {
        let y = convolved.read(b, index, &padded_shape);
        let chirp = chirps.at(b, index[1]).conjugate_if(b, is_backward);
        y.times(b, chirp)
    })
}
