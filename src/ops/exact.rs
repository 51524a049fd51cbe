//! Arithmetic on integer constants, which never wraps.

use super::{Term, Untyped};
use crate::error::Result;
use crate::fail;

/// Gives `None` for a result that is too large, or for a division by zero.
pub(super) type Define = fn(&[i128]) -> Option<i128>;

/// The result, if all of `operands` are integer constants.
pub(super) fn compute(name: &str, define: Define, operands: &[Term]) -> Result<Option<Term>> {
    let integer = |term: &Term| if let Term::Untyped(Untyped::Integer(value)) = term { Some(*value) } else { None };
    let Some(integers) = operands.iter().map(integer).collect::<Option<Vec<_>>>() else { return Ok(None) };
    match define(&integers) {
        Some(value) => Ok(Some(Term::integer(value))),
        // A zero can't overflow. Dividing by it fails only if it is reached, when the program runs.
        None if integers.contains(&0) => Ok(None),
        None => fail!(Type, "the constant that `{name}` gives here needs more than 128 bits; use a float"),
    }
}

pub(super) fn shift_left(x: &[i128]) -> Option<i128> {
    if x[0] == 0 || x[1] < 0 { Some(0) } else { x[0].checked_mul(pow(&[2, x[1]])?) }
}

pub(super) fn shift_right(x: &[i128]) -> Option<i128> {
    Some(x[0] >> (x[1] as u128).min(127))
}

pub(super) fn div_floor(x: &[i128]) -> Option<i128> {
    Some(x[0].checked_div(x[1])? - i128::from(x[0] % x[1] != 0 && (x[0] < 0) != (x[1] < 0)))
}

pub(super) fn mod_floor(x: &[i128]) -> Option<i128> {
    let rest = x[0].checked_rem(x[1])?;
    Some(if rest != 0 && (rest < 0) != (x[1] < 0) { rest + x[1] } else { rest })
}

pub(super) fn pow(x: &[i128]) -> Option<i128> {
    match (x[0], x[1]) {
        (0, ..=-1) => None,
        (base @ (-1 | 1), exponent) => Some(if exponent & 1 == 1 { base } else { 1 }),
        (0, 1..) | (_, ..=-1) => Some(0),
        (base, exponent) => base.checked_pow(exponent.try_into().ok()?),
    }
}

pub(super) fn gcd(x: &[i128]) -> Option<i128> {
    let (mut a, mut b) = (x[0].unsigned_abs(), x[1].unsigned_abs());
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a.try_into().ok()
}

pub(super) fn lcm(x: &[i128]) -> Option<i128> {
    (x[0] / gcd(x)?.max(1)).checked_mul(x[1])?.checked_abs()
}
