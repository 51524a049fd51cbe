//! Counter-based random numbers: Philox4x32-10, of Salmon, Moraes, Dror and Shaw.

use super::{Context, Kind, Term, Untyped};
use crate::error::Result;
use crate::ir::Scalar::{F64, I64, U32, U64};
use crate::ir::expr::Expr;
use crate::ir::{MathFn, Scalar, UnaryOp, Value};
use std::f64::consts::TAU;

// These three are part of the definition of Philox4x32-10.
const ROUNDS: usize = 10;
const MULTIPLIERS: [i64; 2] = [0xD251_1F53, 0xCD9E_8D57];
const KEY_STEPS: [i64; 2] = [0x9E37_79B9, 0xBB67_AE85];

const LOW_HALF: i64 = 0xFFFF_FFFF;

/// Each word is the low half of a `u64`, whose high half may hold anything. That is what SIMD's widening multiplies
/// take, so no lanes have to be moved between the rounds.
fn rounds<'a>(mut counter: [Expr<'a>; 4], mut key: [Expr<'a>; 2]) -> [Expr<'a>; 4] {
    for _ in 0..ROUNDS {
        let [first, second] = [0, 1].map(|k| (counter[2 * k] & LOW_HALF) * MULTIPLIERS[k]);
        counter = [(second >> 32) ^ counter[1] ^ key[0], second, (first >> 32) ^ counter[3] ^ key[1], first];
        key = [key[0] + KEY_STEPS[0], key[1] + KEY_STEPS[1]];
    }
    counter
}

fn word(cx: &mut Context, term: &Term, scalar: Scalar) -> Result<Value> {
    let like = cx.ir.zero(scalar).into();
    Ok(cx.leaves_like(term, &like)?[0])
}

pub(super) fn philox(cx: &mut Context, operands: &[Term]) -> Result<Term> {
    let given = [cx.unpack(&operands[0], 4)?, cx.unpack(&operands[1], 2)?].concat();
    let words = given.iter().map(|term| word(cx, term, U32)).collect::<Result<Vec<_>>>()?;
    let result = cx.ir.formulas(std::array::from_fn(|k| words[k]), |words: [Expr; 6]| {
        let [a, b, c, d, k0, k1] = words.map(|word| word.convert(U64));
        rounds([a, b, c, d], [k0, k1]).map(|word| word.convert(U32))
    });
    Term::tuple(Kind::Plain, result.map(Term::Typed).to_vec())
}

/// The 128 random bits for `(seed, counter)`. The seed is Philox's key and the counter the first half of its counter,
/// each split into two words with the low one first.
fn draw(cx: &mut Context, operands: &[Term]) -> Result<[Value; 2]> {
    let seed = word(cx, &operands[0], U64)?;
    let counter = match operands[1] {
        Term::Untyped(constant @ (Untyped::Integer(0..) | Untyped::Truncated(0.., _))) => cx.typed(constant, U64)?,
        ref other => cx.index_value(other, "the counter")?,
    };
    Ok(cx.ir.formulas([seed, counter], |[seed, counter]| {
        let (counter, zero) = (counter.convert(U64), seed.constant(0));
        let [a, b, c, d] = rounds([counter, counter >> 32, zero, zero], [seed, seed >> 32]);
        [(a & LOW_HALF) | (b << 32), (c & LOW_HALF) | (d << 32)]
    }))
}

/// The upper 53 bits, as a number in [0, 1).
fn fraction(bits: Expr<'_>) -> Expr<'_> {
    let unused_bits = i64::from(u64::BITS - f64::MANTISSA_DIGITS);
    (bits >> unused_bits).convert(I64).convert(F64) * (f64::EPSILON / 2.0)
}

pub(super) fn bits(cx: &mut Context, operands: &[Term]) -> Result<Term> {
    Ok(draw(cx, operands)?[0].into())
}

pub(super) fn uniform(cx: &mut Context, operands: &[Term]) -> Result<Term> {
    let bits = draw(cx, operands)?;
    Ok(cx.ir.formula(bits, |[bits, _]| fraction(bits)).into())
}

/// The Box-Muller transform.
pub(super) fn normal(cx: &mut Context, operands: &[Term]) -> Result<Term> {
    let bits = draw(cx, operands)?;
    let normal = cx.ir.formula(bits, |[first, second]| {
        let radius = ((-fraction(first) + 1).math(MathFn::Log) * -2).unary(UnaryOp::Sqrt);
        radius * (fraction(second) * TAU).math(MathFn::Cos)
    });
    Ok(normal.into())
}
