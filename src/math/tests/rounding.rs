//! The operations that have only one right result.

use super::{Expansion, FEATURES, Random, limits, special_values};
use crate::ir::{BinaryOp, Builder, CompareOp, Constant, MathFn, Op, Scalar, UnaryOp, eval};
use crate::math::expand;

const FLOATS: [Scalar; 3] = [Scalar::F16, Scalar::F32, Scalar::F64];

/// A number near `2^exponent`, often with so few bits that sums and products of it are exact or ties.
fn sparse(random: &mut Random, scalar: Scalar, exponent: i32) -> Constant {
    let precision = limits(scalar).0;
    let bit = |random: &mut Random| libm::ldexp(1.0, -((random.bits() % precision as u64) as i32));
    let mantissa = match random.bits() % 3 {
        0 => random.between(1.0, 2.0),
        1 => 1.0 + bit(random),
        _ => 2.0 - bit(random) - bit(random),
    };
    Constant::from_float(scalar, libm::ldexp(mantissa, exponent).copysign(random.between(-1.0, 1.0)))
}

#[test]
fn fmod_is_exact() {
    let mut random = Random(3);
    for (scalar, features) in FLOATS.into_iter().flat_map(|scalar| FEATURES.map(|features| (scalar, features))) {
        let mut fmod = Expansion::new(features, &[scalar; 2], |_, operands| Op::Math(MathFn::Fmod, operands));
        let (precision, least, _) = limits(scalar);
        let specials = special_values(scalar);
        specials.iter().for_each(|&x| specials.iter().for_each(|&y| fmod.assert_exact(&[x, y])));
        for _ in 0..500 {
            fmod.assert_exact(&[random.any(scalar), random.any(scalar)]);
            for exponent in [least + precision, 0, 1 - least] {
                let gap = random.between(-2.0, 2.0 * f64::from(precision)) as i32;
                fmod.assert_exact(&[exponent, exponent - gap].map(|exponent| sparse(&mut random, scalar, exponent)));
            }
        }
    }
}

#[test]
fn fma_rounds_once() {
    let mut random = Random(4);
    for scalar in FLOATS {
        let mut fma = Expansion::new(FEATURES[1], &[scalar; 3], |_, x| Op::Fma(x[0], x[1], x[2]));
        let (precision, least, _) = limits(scalar);
        let specials = special_values(scalar);
        for _ in 0..1500 {
            fma.assert_exact(&[(); 3].map(|()| specials[random.bits() as usize % specials.len()]));
            fma.assert_exact(&[(); 3].map(|()| random.any(scalar)));
            for product in [least - (random.bits() % precision as u64) as i32, 0, 1 - least] {
                let gap = (random.between(-2.5, 2.5) * f64::from(precision)) as i32;
                let exponents = [product / 2, product - product / 2, product + gap];
                let [a, b, c] = exponents.map(|exponent| sparse(&mut random, scalar, exponent));
                fma.assert_exact(&[a, b, c]);
                fma.assert_exact(&[a, b, eval::unary(UnaryOp::Neg, eval::binary(BinaryOp::Mul, a, b))]);
            }
        }
    }
}

#[test]
fn f16_arithmetic_rounds_once() {
    use {BinaryOp::*, CompareOp::*, UnaryOp::*};
    let mut random = Random(5);
    let specials = special_values(Scalar::F16);
    let mut pairs: Vec<_> = specials.iter().flat_map(|&x| specials.iter().map(move |&y| [x, y])).collect();
    pairs.extend((0..500).map(|_| [random.any(Scalar::F16), random.any(Scalar::F16)]));
    for features in FEATURES {
        let types = [Scalar::F16; 2];
        let unary = [Neg, Abs, Sqrt, Floor, Ceil, Trunc, Round]
            .map(|op| Expansion::new(features, &types, |_, x| Op::Unary(op, x[0])));
        let binary = [Add, Sub, Mul, Div, Min, Max, Copysign]
            .map(|op| Expansion::new(features, &types, |_, x| Op::Binary(op, x[0], x[1])));
        let compare = [Eq, Ne, Lt, Le].map(|op| Expansion::new(features, &types, |_, x| Op::Compare(op, x[0], x[1])));
        for mut expansion in unary.into_iter().chain(binary).chain(compare) {
            pairs.iter().for_each(|pair| expansion.assert_exact(pair));
        }
    }
}

#[test]
fn conversions_of_f16_round_once() {
    let mut random = Random(6);
    for (other, features) in Scalar::ALL.into_iter().flat_map(|other| FEATURES.map(|features| (other, features))) {
        let mut from = Expansion::new(features, &[Scalar::F16], |_, x| Op::Convert(other, x[0]));
        let mut to = Expansion::new(features, &[other], |_, x| Op::Convert(Scalar::F16, x[0]));
        special_values(Scalar::F16).into_iter().for_each(|x| from.assert_exact(&[x]));
        special_values(Scalar::F64).into_iter().for_each(|x| to.assert_exact(&[eval::convert(other, x)]));
        let ends = [0, 0x03ff, 0x7bff].map(|bits| Constant::from_bits(Scalar::F16, bits));
        for x in ends.into_iter().chain([(); 500].map(|()| random.any(Scalar::F16))) {
            from.assert_exact(&[x]);
            to.assert_exact(&[random.any(other)]);
            // A tie between two `f16`, and the numbers of the other type on either side of it.
            let next = Constant::from_bits(Scalar::F16, x.bits() + 1).as_float().clamp(-65536.0, 65536.0);
            let tie = Constant::from_float(other, x.as_float().midpoint(next));
            for step in [-1, 0, 1] {
                to.assert_exact(&[Constant::from_bits(other, tie.bits().wrapping_add_signed(step))]);
            }
        }
    }
}

#[test]
fn what_the_target_has_is_left_alone() {
    let mut b = Builder::default();
    let [flag, half, single] = [Scalar::Bool, Scalar::F16, Scalar::F32].map(|scalar| b.input(scalar, &[]));
    let native = [
        Op::Fma(single, single, single),
        Op::Binary(BinaryOp::Div, single, single),
        Op::Convert(Scalar::F16, single),
        Op::Convert(Scalar::F32, half),
        Op::Select(flag, half, half),
        Op::Bitcast(Scalar::U16, half),
        Op::Vector(vec![half]),
    ];
    for op in native {
        assert_eq!(expand(&mut b, &op, FEATURES[0]), None, "{op:?}");
    }
}
