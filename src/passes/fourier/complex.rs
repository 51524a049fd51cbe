//! Complex scalars and arrays as pairs of real ones.

use crate::ir::{Builder, Constant, Function, Op, UnaryOp, Value};

/// The shape of an interleaved array, without the last axis that holds the two parts.
pub(super) fn complex_shape(function: &Function, interleaved: Value) -> &[Value] {
    &function.shape(interleaved)[..function.rank(interleaved) - 1]
}

/// Two scalars, or two arrays of one shape.
#[derive(Clone, Copy)]
pub(super) struct Complex {
    pub re: Value,
    pub im: Value,
}

impl Complex {
    /// From the first two of `values`.
    pub fn from_slice(values: &[Value]) -> Complex {
        Complex { re: values[0], im: values[1] }
    }

    pub fn to_vec(self) -> Vec<Value> {
        vec![self.re, self.im]
    }

    pub fn map(self, mut apply: impl FnMut(Value) -> Value) -> Complex {
        Complex { re: apply(self.re), im: apply(self.im) }
    }

    pub fn generate(b: &mut Builder, shape: &[Value], body: impl FnOnce(&mut Builder, &[Value]) -> Complex) -> Complex {
        Complex::from_slice(&b.generate(shape, |b, index| body(b, index).to_vec()))
    }

    pub fn from_interleaved(b: &mut Builder, array: Value) -> Complex {
        let shape = complex_shape(b, array).to_vec();
        let places = Complex { re: b.i64(0), im: b.i64(1) };
        Complex::generate(b, &shape, |b, index| places.map(|place| b.index(array, &[index, &[place]].concat())))
    }

    /// The element at a row-major offset.
    pub fn at(self, b: &mut Builder, offset: Value) -> Complex {
        self.map(|array| b.index(array, &[offset]))
    }

    /// The element at `index`, as if the arrays had that `shape`.
    pub fn read(self, b: &mut Builder, index: &[Value], shape: &[Value]) -> Complex {
        let offset = b.offset(index, shape);
        self.at(b, offset)
    }

    pub fn times(self, b: &mut Builder, other: Complex) -> Complex {
        let (re_re, im_im) = (b.mul(self.re, other.re), b.mul(self.im, other.im));
        let (re_im, im_re) = (b.mul(self.re, other.im), b.mul(self.im, other.re));
        Complex { re: b.sub(re_re, im_im), im: b.add(re_im, im_re) }
    }

    pub fn divided_by_count(self, b: &mut Builder, count: Value) -> Complex {
        let scalar = b.scalar(self.re);
        let one = b.literal(Constant::from_float(scalar, 1.0));
        let count = b.convert(scalar, count);
        let factor = b.div(one, count);
        self.map(|part| b.mul(part, factor))
    }

    pub fn conjugate_if(self, b: &mut Builder, condition: bool) -> Complex {
        if condition { Complex { re: self.re, im: b.pure(Op::Unary(UnaryOp::Neg, self.im)) } } else { self }
    }

    pub fn zero_unless(self, b: &mut Builder, condition: Value) -> Complex {
        let zero = b.zero(b.scalar(self.re));
        self.map(|part| b.select(condition, part, zero))
    }
}
