//! Arithmetic on integer constants, which never wraps.

use super::untyped::TruncationId;
use super::{Context, Term, Untyped};
use crate::error::{Error, ErrorKind, Result};
use crate::fail;
use crate::ir::Scalar;

/// Gives `None` for a result that is too large, or for a division by zero.
pub(super) type Define = fn(&[i128]) -> Option<i128>;

/// An operation on integer constants whose true result is a fraction.
#[derive(Clone, Copy)]
pub(super) enum Truncation {
    Quotient { dividend: i128, divisor: i128 },
    Power { base: i128, exponent: i128 },
}

impl Truncation {
    fn of(name: &str, operands: &[i128]) -> Option<Truncation> {
        match (name, operands) {
            ("/", &[dividend, divisor]) if dividend % divisor != 0 => Some(Truncation::Quotient { dividend, divisor }),
            ("pow", &[base, exponent]) if exponent < 0 && base.unsigned_abs() > 1 => {
                Some(Truncation::Power { base, exponent })
            }
            _ => None,
        }
    }

    /// The error for using the truncated result as a `float`.
    pub fn error_for_use_as(self, float: Scalar) -> Error {
        let (written, whole, fraction) = match self {
            Truncation::Quotient { dividend, divisor } => {
                (format!("{dividend} / {divisor}"), dividend / divisor, format!("{dividend}.0 / {divisor}"))
            }
            Truncation::Power { base, exponent } => {
                (format!("pow({base}, {exponent})"), 0, format!("pow({base}.0, {exponent})"))
            }
        };
        let message = format!(
            "{written} is {whole}, since its operands are integers, and is then used as {float}; write {fraction} for \
             the fraction, or {float}({written}) to keep the whole number"
        );
        Error::new(ErrorKind::Type, message)
    }
}

/// `value` as a constant that remembers whether it, or one of its `operands`, has lost a fraction.
fn untyped_result(cx: &mut Context, value: i128, truncation: Option<Truncation>, operands: &[Term]) -> Term {
    for operand in operands {
        if let Term::Untyped(Untyped::Truncated(_, origin)) = *operand {
            return Term::Untyped(Untyped::Truncated(value, origin));
        }
    }
    let Some(truncation) = truncation else { return Term::integer(value) };
    cx.truncations.push(truncation);
    Term::Untyped(Untyped::Truncated(value, TruncationId(cx.truncations.len() as u32 - 1)))
}

/// The exact result of the operation `name`, or `None` if it must be computed in the IR instead.
pub(super) fn compute(cx: &mut Context, name: &str, define: Define, operands: &[Term]) -> Result<Option<Term>> {
    let integer = |term: &Term| if let Term::Untyped(constant) = term { constant.integer() } else { None };
    let Some(integers) = operands.iter().map(integer).collect::<Option<Vec<_>>>() else { return Ok(None) };
    match define(&integers) {
        Some(value) => Ok(Some(untyped_result(cx, value, Truncation::of(name, &integers), operands))),
        // With a zero operand this is no overflow but a division by zero, which fails only if a run reaches it.
        None if integers.contains(&0) => Ok(None),
        None => fail!(Type, "the constant that `{name}` gives here needs more than 128 bits; use a float"),
    }
}

pub(super) fn shift_left(operands: &[i128]) -> Option<i128> {
    let (value, count) = (operands[0], operands[1]);
    if value == 0 || count < 0 {
        return Some(0);
    }
    value.checked_mul(pow(&[2, count])?)
}

/// As for typed integers, the count is taken as unsigned, so a negative one shifts everything out.
pub(super) fn shift_right(operands: &[i128]) -> Option<i128> {
    let count = (operands[1] as u128).min(u128::from(i128::BITS - 1));
    Some(operands[0] >> count)
}

pub(super) fn div_floor(operands: &[i128]) -> Option<i128> {
    let (dividend, divisor) = (operands[0], operands[1]);
    let quotient = dividend.checked_div(divisor)?;
    let was_rounded_up = dividend % divisor != 0 && (dividend < 0) != (divisor < 0);
    Some(if was_rounded_up { quotient - 1 } else { quotient })
}

pub(super) fn mod_floor(operands: &[i128]) -> Option<i128> {
    let (dividend, divisor) = (operands[0], operands[1]);
    let remainder = dividend.checked_rem(divisor)?;
    let has_wrong_sign = remainder != 0 && (remainder < 0) != (divisor < 0);
    Some(if has_wrong_sign { remainder + divisor } else { remainder })
}

pub(super) fn pow(operands: &[i128]) -> Option<i128> {
    match (operands[0], operands[1]) {
        (0, ..=-1) => None,
        (base @ (-1 | 1), exponent) => Some(if exponent & 1 == 1 { base } else { 1 }),
        (0, 1..) | (_, ..=-1) => Some(0),
        (base, exponent) => base.checked_pow(exponent.try_into().ok()?),
    }
}

pub(super) fn gcd(operands: &[i128]) -> Option<i128> {
    let (mut a, mut b) = (operands[0].unsigned_abs(), operands[1].unsigned_abs());
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a.try_into().ok()
}

pub(super) fn lcm(operands: &[i128]) -> Option<i128> {
    (operands[0] / gcd(operands)?.max(1)).checked_mul(operands[1])?.checked_abs()
}
