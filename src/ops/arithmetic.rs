//! Operators, conversions and functions of real scalars.

use super::elementwise::ConstantsAs;
use super::{Context, Term, Untyped, complex};
use crate::error::{ErrorKind, Result};
use crate::fail;
use crate::ir::expr::Expr;
use crate::ir::{BinaryOp, Direction, MathFn, Op, Scalar, UnaryOp, Value};

/// Up to this exponent, the roundings of repeated products stay within the error that `pow` may have.
const MAX_MULTIPLIED_FLOAT_POWER: u64 = 4;

const ENUM_ADVICE: &str = "a number: take the enum apart with `match`";

/// The real types that an operation takes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Domain {
    Numbers,
    Floats,
    Integers,
    /// Integers and `bool`.
    Bits,
    Bools,
}

impl Domain {
    fn has(self, scalar: Scalar) -> bool {
        match self {
            Domain::Numbers => scalar != Scalar::Bool,
            Domain::Floats => scalar.is_float(),
            Domain::Integers => scalar.is_integer(),
            Domain::Bits => !scalar.is_float(),
            Domain::Bools => scalar == Scalar::Bool,
        }
    }

    /// The end of the message for an operand outside the domain.
    fn wanted(self) -> &'static str {
        match self {
            Domain::Numbers => "a number: convert it, as in i32(..)",
            Domain::Floats => "a float: convert it with f32(..) or f64(..)",
            Domain::Integers => "an integer: convert it, as in i64(..)",
            Domain::Bits => "an integer or a bool: convert it, as in i64(..) or to_bits(..)",
            Domain::Bools => "a bool: compare it, as in x != 0",
        }
    }
}

/// An operation whose operands all have one type.
#[derive(Clone, Copy)]
pub(super) struct Rule {
    pub domain: Domain,
    pub real: fn(&mut Context, &[Value]) -> Value,
    pub complex: Option<complex::Define>,
}

impl Rule {
    pub fn apply(self, cx: &mut Context, operands: &[Term]) -> Result<Term> {
        let constants = if self.domain == Domain::Floats { ConstantsAs::F64 } else { ConstantsAs::Carrier };
        cx.with_one_type(operands, constants, |cx, typed| {
            let values: Vec<Value> = typed.iter().flat_map(Term::leaves).collect();
            let first = &typed[0];
            if first.as_enum().is_some() {
                return Err(cx.needs(ENUM_ADVICE, first));
            }
            if first.as_complex().is_some() {
                let Some(define) = self.complex else { return Err(cx.needs(complex::REAL_WANTED, first)) };
                return Ok(define(cx, &values));
            }
            if !self.domain.has(cx.ir.scalar(values[0])) {
                let wanted = match cx.operation {
                    "^" => "integers, being exclusive or: a power is pow(a, b)",
                    _ => self.domain.wanted(),
                };
                return Err(cx.needs(wanted, first));
            }
            Ok((self.real)(cx, &values).into())
        })
    }
}

/// An explicit conversion such as `f32(x)`. Converting an enum to an integer gives its tag.
pub(super) fn convert(cx: &mut Context, term: &Term, to: Scalar) -> Result<Value> {
    let value = match *term {
        Term::Typed(value) => value,
        Term::Untyped(Untyped::Truncated(whole, _)) => return convert(cx, &Term::integer(whole), to),
        Term::Untyped(constant) if constant.fits(to) => cx.typed(constant, to)?,
        Term::Untyped(constant) => match Untyped::carrier(&[constant]) {
            Scalar::F64 if !constant.is_float() && !to.is_float() => fail!(Type, "{constant} does not fit in 64 bits"),
            carrier => cx.typed(constant, carrier)?,
        },
        _ => match term.as_enum() {
            Some(value) if to.is_integer() => value.tag,
            Some(_) => return Err(cx.needs(ENUM_ADVICE, term)),
            None => return Err(cx.needs(complex::REAL_WANTED, term)),
        },
    };
    Ok(cx.ir.convert(to, value))
}

pub(super) fn from_bits(cx: &mut Context, operands: &[Term]) -> Result<Term> {
    let typed = match operands[0] {
        Term::Untyped(constant) => cx.typed(constant, Scalar::U64)?.into(),
        ref other => other.clone(),
    };
    let wrong_type = |cx: &Context| cx.needs("u16, u32 or u64", &typed);
    let Term::Typed(bits) = typed else { return Err(wrong_type(cx)) };
    let float = match cx.ir.scalar(bits) {
        Scalar::U16 => Scalar::F16,
        Scalar::U32 => Scalar::F32,
        Scalar::U64 => Scalar::F64,
        _ => return Err(wrong_type(cx)),
    };
    let result = cx.ir.pure(Op::Bitcast(float, bits));
    Ok(cx.untyped_if_operands_are(operands, result.into()))
}

pub(super) fn select(cx: &mut Context, operands: &[Term]) -> Result<Term> {
    let condition = cx.condition(&operands[0])?;
    let like = cx.common_type(&operands[1], &operands[2])?;
    let if_true = cx.leaves_like(&operands[1], &like)?;
    let if_false = cx.leaves_like(&operands[2], &like)?;
    Ok(like.with_leaves(cx.ir.select_all(condition, &if_true, &if_false)))
}

fn is_float(cx: &Context, operands: &[Value]) -> bool {
    cx.ir.scalar(operands[0]).is_float()
}

pub(super) fn divide(cx: &mut Context, operands: &[Value]) -> Value {
    check_divisor(cx, operands[1]);
    cx.ir.div(operands[0], operands[1])
}

pub(super) fn remainder(cx: &mut Context, operands: &[Value]) -> Value {
    check_divisor(cx, operands[1]);
    if is_float(cx, operands) {
        cx.ir.pure(Op::Math(MathFn::Fmod, operands.to_vec()))
    } else {
        cx.ir.binary(BinaryOp::Rem, operands[0], operands[1])
    }
}

fn check_divisor(cx: &mut Context, divisor: Value) {
    if !is_float(cx, &[divisor]) {
        let holds = cx.ir.formula([divisor], |[divisor]| divisor.ne(0));
        cx.check(holds, ErrorKind::Arithmetic, "division by zero", &[]);
    }
}

/// Whether truncating division, which left `rest`, rounded up.
fn rounded_up<'a>(rest: Expr<'a>, divisor: Expr<'a>) -> Expr<'a> {
    divisor.lt(0).select(rest.gt(0), rest.lt(0))
}

pub(super) fn div_floor(cx: &mut Context, operands: &[Value]) -> Value {
    let quotient = divide(cx, operands);
    if is_float(cx, operands) {
        return floor_of_floats(cx, operands[0], operands[1], quotient);
    }
    cx.ir.formula([quotient, operands[0], operands[1]], |[quotient, a, b]| match a.scalar() {
        scalar if scalar.is_signed() => quotient - rounded_up(a % b, b).convert(scalar),
        _ => quotient,
    })
}

/// The floor of the exact `a / b`. The computed `quotient` may have been rounded up to a whole number. The sign of the
/// remainder shows whether it was, and a fused multiply-add gets that sign right.
fn floor_of_floats(cx: &mut Context, a: Value, b: Value, quotient: Value) -> Value {
    let whole = cx.ir.unary(UnaryOp::Floor, quotient);
    let negated = cx.ir.unary(UnaryOp::Neg, whole);
    let rest = cx.ir.pure(Op::Fma(negated, b, a));
    // Zero times an infinite divisor would be NaN.
    cx.ir.formula([whole, rest, a, b], |[whole, rest, a, b]| {
        rounded_up(whole.eq(0).select(a, rest), b).select(whole - 1, whole)
    })
}

pub(super) fn mod_floor(cx: &mut Context, operands: &[Value]) -> Value {
    let rest = remainder(cx, operands);
    if cx.ir.scalar(rest).is_unsigned() {
        return rest;
    }
    cx.ir.formula([rest, operands[1]], |[rest, divisor]| rounded_up(rest, divisor).select(rest + divisor, rest))
}

/// A zero or NaN is its own sign.
pub(super) fn sign(cx: &mut Context, operands: &[Value]) -> Value {
    cx.ir.formula([operands[0]], |[x]| match x.scalar() {
        scalar if scalar.is_float() => x.gt(0).select(x.constant(1), x.lt(0).select(x.constant(-1), x)),
        scalar if scalar.is_signed() => x.min(1).max(-1),
        _ => x.min(1),
    })
}

pub(super) fn is_nan(cx: &mut Context, operands: &[Value]) -> Value {
    cx.ir.formula([operands[0]], |[x]| x.nan())
}

pub(super) fn is_inf(cx: &mut Context, operands: &[Value]) -> Value {
    cx.ir.formula([operands[0]], |[x]| x.infinite())
}

pub(super) fn is_finite(cx: &mut Context, operands: &[Value]) -> Value {
    cx.ir.formula([operands[0]], |[x]| x.finite())
}

/// Emits a loop that applies `step` to `state` until `state[0]` is zero, and returns the final state.
fn until_zero<const N: usize>(
    cx: &mut Context,
    state: [Value; N],
    step: impl for<'a> FnOnce([Expr<'a>; N]) -> [Expr<'a>; N],
) -> Vec<Value> {
    let (_, carried) = cx.ir.open_loop(&state, |_, _| false);
    let goes_on = cx.ir.formula([carried[0]], |[first]| first.ne(0));
    cx.ir.push(Op::While(goes_on));
    let next = cx.ir.formulas(std::array::from_fn(|k| carried[k]), step);
    let body = cx.ir.close(next.to_vec());
    cx.ir.push(Op::Loop { trips: None, init: state.to_vec(), body })
}

/// The absolute values of two integers, as unsigned, so that the most negative integer has one too.
fn magnitudes(cx: &mut Context, operands: &[Value]) -> [Value; 2] {
    cx.ir.formulas([operands[0], operands[1]], |x| x.map(|x| x.abs().convert(x.scalar().unsigned())))
}

pub(super) fn gcd(cx: &mut Context, operands: &[Value]) -> Value {
    let state = magnitudes(cx, operands);
    let divisor = until_zero(cx, state, |[a, b]| [b % a, a])[1];
    cx.ir.convert(cx.ir.scalar(operands[0]), divisor)
}

pub(super) fn lcm(cx: &mut Context, operands: &[Value]) -> Value {
    let [a, b] = magnitudes(cx, operands);
    let scalar = cx.ir.scalar(operands[0]);
    let divisor = gcd(cx, &[a, b]);
    cx.ir.formula([a, b, divisor], |[a, b, divisor]| (a / divisor * b).convert(scalar))
}

/// `base` to a positive power, by squaring.
pub(super) fn power<T: Copy>(base: T, exponent: u64, multiply: &mut impl FnMut(T, T) -> T) -> T {
    let mut result = base;
    for bit in (0..exponent.ilog2()).rev() {
        result = multiply(result, result);
        if exponent & (1 << bit) != 0 {
            result = multiply(result, base);
        }
    }
    result
}

/// The exponent, if it is a constant for which the power is written out as products.
fn multiplied_exponent(cx: &Context, exponent: Value) -> Option<u64> {
    let known = cx.ir.constant(exponent)?;
    if known.scalar().is_float() {
        (1..=MAX_MULTIPLIED_FLOAT_POWER).find(|&whole| whole as f64 == known.as_float())
    } else {
        u64::try_from(known.as_integer()).ok().filter(|&whole| whole > 0)
    }
}

/// A negative power of an integer is the truncated reciprocal.
pub(super) fn pow(cx: &mut Context, operands: &[Value]) -> Value {
    let scalar = cx.ir.scalar(operands[0]);
    if let Some(exponent) = multiplied_exponent(cx, operands[1]) {
        return power(operands[0], exponent, &mut |a, b| cx.ir.mul(a, b));
    }
    if scalar.is_float() {
        return cx.ir.pure(Op::Math(MathFn::Pow, operands.to_vec()));
    }
    // Square and multiply. The state is the remaining exponent, the squared base, and the result so far.
    let mut state = cx.ir.formulas([operands[0], operands[1]], |[base, exponent]| [exponent, base, base.constant(1)]);
    if scalar.is_signed() {
        let holds = cx.ir.formula([operands[0], operands[1]], |[base, exponent]| base.ne(0) | exponent.ge(0));
        cx.check(holds, ErrorKind::Arithmetic, "division by zero: a negative power of 0", &[]);
        // A negative power is zero unless the base is 1 or -1, and then only the parity of the exponent matters.
        state = cx.ir.formulas(state, |[exponent, base, one]| {
            let vanishes = exponent.lt(0) & base.ne(1) & base.ne(-1);
            [exponent.lt(0).select(exponent & 1, exponent), base, (!vanishes).select(one, 0)]
        });
    }
    let final_state = until_zero(cx, state, |[exponent, base, result]| {
        [exponent >> 1, base * base, (exponent & 1).ne(0).select(result * base, result)]
    });
    final_state[2]
}

/// The operands of a shift or a rotation, whose types have nothing to do with each other.
fn integer_and_count(cx: &mut Context, operands: &[Term]) -> Result<[Value; 2]> {
    let mut integer = |operand: &Term| match cx.with_default_types(operand)? {
        Term::Typed(value) if cx.ir.scalar(value).is_integer() => Ok(value),
        _ => Err(cx.needs(Domain::Integers.wanted(), operand)),
    };
    Ok([integer(&operands[0])?, integer(&operands[1])?])
}

/// Shifts by a count that is taken as unsigned, so that a negative one is too large.
fn shift(cx: &mut Context, operands: &[Term], op: BinaryOp) -> Result<Term> {
    let values = integer_and_count(cx, operands)?;
    let shifted = cx.ir.formula(values, |[x, count]| {
        let count = count.convert(count.scalar().unsigned());
        let width = i64::from(x.scalar().bits());
        if op == BinaryOp::Shr && x.scalar().is_signed() {
            x >> count.min(width - 1).convert(x.scalar())
        } else {
            count.lt(width).select(x.binary(op, count.convert(x.scalar())), 0)
        }
    });
    Ok(cx.untyped_if_operands_are(operands, shifted.into()))
}

pub(super) fn shift_left(cx: &mut Context, operands: &[Term]) -> Result<Term> {
    shift(cx, operands, BinaryOp::Shl)
}

pub(super) fn shift_right(cx: &mut Context, operands: &[Term]) -> Result<Term> {
    shift(cx, operands, BinaryOp::Shr)
}

pub(super) fn rotate(cx: &mut Context, operands: &[Term], direction: Direction) -> Result<Term> {
    let values = integer_and_count(cx, operands)?;
    let rotated = cx.ir.formula(values, |[x, count]| {
        let count = count.convert(x.scalar());
        x.binary(BinaryOp::Rotl, if direction == Direction::Left { count } else { -count })
    });
    Ok(cx.untyped_if_operands_are(operands, rotated.into()))
}
