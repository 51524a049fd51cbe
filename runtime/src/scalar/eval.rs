//! The meaning of the arithmetic primitives, for the host's side of a plan, constant folding and `interp`.

use super::{Arithmetic, BinaryOp, CompareOp, Constant, Elementary, Scalar, UnaryOp};
use std::cmp::Ordering;

impl<V> Arithmetic<V> {
    #[inline]
    pub fn evaluate(self, get: impl Fn(V) -> Constant) -> Constant {
        match self {
            Arithmetic::Unary(op, a) => unary(op, get(a)),
            Arithmetic::Binary(op, a, b) => binary(op, get(a), get(b)),
            Arithmetic::Compare(op, a, b) => Constant::bool(compare(op, get(a), get(b))),
            Arithmetic::Select(condition, a, b) => get(if get(condition).is_true() { a } else { b }),
            Arithmetic::Fma(a, b, c) => fma(get(a), get(b), get(c)),
            Arithmetic::Convert(to, a) => convert(to, get(a)),
            Arithmetic::Bitcast(to, a) => Constant::from_bits(to, get(a).bits()),
            Arithmetic::Elementary(function, a) => elementary(function, get(a)),
        }
    }
}

pub fn convert(to: Scalar, a: Constant) -> Constant {
    if a.scalar().is_float() {
        Constant::from_float(to, a.as_float())
    } else {
        Constant::from_integer(to, a.as_integer())
    }
}

fn sign_bit(scalar: Scalar) -> u64 {
    1 << (scalar.bits() - 1)
}

pub fn unary(op: UnaryOp, a: Constant) -> Constant {
    let scalar = a.scalar();
    let bits = |bits: u64| Constant::from_bits(scalar, bits);
    let float = |function: fn(f64) -> f64| Constant::from_float(scalar, function(a.as_float()));
    match op {
        UnaryOp::Neg if scalar.is_float() => bits(a.bits() ^ sign_bit(scalar)),
        UnaryOp::Abs if scalar.is_float() => bits(a.bits() & !sign_bit(scalar)),
        UnaryOp::Neg => bits(a.bits().wrapping_neg()),
        UnaryOp::Abs => bits(a.as_integer().unsigned_abs() as u64),
        UnaryOp::Not => bits(!a.bits()),
        UnaryOp::Popcount => bits(a.bits().count_ones().into()),
        UnaryOp::Clz => bits((a.bits().leading_zeros() - (64 - scalar.bits())).into()),
        UnaryOp::Ctz => bits(a.bits().trailing_zeros().min(scalar.bits()).into()),
        UnaryOp::Sqrt => float(f64::sqrt),
        UnaryOp::Rsqrt => float(|x| x.sqrt().recip()),
        UnaryOp::Floor => float(f64::floor),
        UnaryOp::Ceil => float(f64::ceil),
        UnaryOp::Trunc => float(f64::trunc),
        UnaryOp::Round => float(f64::round_ties_even),
    }
}

pub fn binary(op: BinaryOp, a: Constant, b: Constant) -> Constant {
    let scalar = a.scalar();
    if op == BinaryOp::Copysign {
        let magnitude = a.bits() & !sign_bit(scalar);
        let sign = b.bits() & sign_bit(scalar);
        return Constant::from_bits(scalar, magnitude | sign);
    }
    if scalar.is_float() {
        // `f64` is wide enough that rounding again to a narrower type gives the correctly rounded result.
        return Constant::from_float(scalar, float_binary(op, a.as_float(), b.as_float()));
    }
    let (x, y) = (a.as_integer(), b.as_integer());
    let divisor = if y == 0 { 1 } else { y };
    let count = b.bits() as u32 & (scalar.bits() - 1);
    let result = match op {
        BinaryOp::Add => x + y,
        BinaryOp::Sub => x - y,
        BinaryOp::Mul => x.wrapping_mul(y),
        BinaryOp::Div => x / divisor,
        BinaryOp::Rem => x % divisor,
        BinaryOp::Min => x.min(y),
        BinaryOp::Max => x.max(y),
        BinaryOp::And => x & y,
        BinaryOp::Or => x | y,
        BinaryOp::Xor => x ^ y,
        BinaryOp::Shl => x << count,
        BinaryOp::Shr => x >> count,
        BinaryOp::Rotl => (x << count) | (i128::from(a.bits()) >> (scalar.bits() - count)),
        BinaryOp::Copysign => unreachable!(),
    };
    Constant::from_bits(scalar, result as u64)
}

fn float_binary(op: BinaryOp, x: f64, y: f64) -> f64 {
    match op {
        BinaryOp::Add => x + y,
        BinaryOp::Sub => x - y,
        BinaryOp::Mul => x * y,
        BinaryOp::Div => x / y,
        BinaryOp::Min if x.is_nan() || y < x => y,
        BinaryOp::Max if x.is_nan() || y > x => y,
        BinaryOp::Min | BinaryOp::Max => x,
        _ => unreachable!("{op:?} of floats"),
    }
}

pub fn compare(op: CompareOp, a: Constant, b: Constant) -> bool {
    let order = if a.scalar().is_float() {
        a.as_float().partial_cmp(&b.as_float())
    } else {
        Some(a.as_integer().cmp(&b.as_integer()))
    };
    match op {
        CompareOp::Eq => order == Some(Ordering::Equal),
        CompareOp::Ne => order != Some(Ordering::Equal),
        CompareOp::Lt => order == Some(Ordering::Less),
        CompareOp::Le => order.is_some_and(Ordering::is_le),
    }
}

fn fma(a: Constant, b: Constant, c: Constant) -> Constant {
    let (x, y, z) = (a.as_float(), b.as_float(), c.as_float());
    let exact = if a.scalar() == Scalar::F32 { (x as f32).mul_add(y as f32, z as f32).into() } else { x.mul_add(y, z) };
    Constant::from_float(a.scalar(), exact)
}

/// These come from the `libm` crate, so that an exported program does not need the system's.
fn elementary(function: Elementary, a: Constant) -> Constant {
    let function = match function {
        Elementary::Exp => libm::exp,
        Elementary::Exp2 => libm::exp2,
        Elementary::Log => libm::log,
        Elementary::Log2 => libm::log2,
        Elementary::Log10 => libm::log10,
        Elementary::Sin => libm::sin,
        Elementary::Cos => libm::cos,
    };
    Constant::from_float(a.scalar(), function(a.as_float()))
}
