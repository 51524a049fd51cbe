//! The functions that may be up to 4 ULP off.

use super::{Expansion, FEATURES, Random, limits, special_values};
use crate::ir::{Builder, Constant, Keyword, MathFn, Op, Scalar, eval};
use crate::math::{Features, expand};
use MathFn::*;
use std::f64::consts::{FRAC_PI_2, LN_2};

const TOLERANCE: f64 = 4.0;

/// All but `fmod`, which is exact.
fn functions() -> impl Iterator<Item = MathFn> {
    MathFn::VARIANTS.iter().copied().filter(|&function| function != Fmod)
}

fn expansion(function: MathFn, scalar: Scalar, features: Features) -> Expansion {
    Expansion::new(features, &vec![scalar; function.arity()], |_, operands| Op::Math(function, operands))
}

/// How many ULP `actual` lies above `exact`. Infinite if they differ in sign, or in being NaN or infinite.
fn error(actual: Constant, exact: f64) -> f64 {
    let (precision, least, _) = limits(actual.scalar());
    let (found, rounded) = (actual.as_float(), Constant::from_float(actual.scalar(), exact).as_float());
    let must_be_equal = !found.is_finite() || !rounded.is_finite() || exact == 0.0;
    if found.is_nan() && exact.is_nan() || must_be_equal && found.to_bits() == rounded.to_bits() {
        0.0
    } else if must_be_equal || found.is_sign_negative() != exact.is_sign_negative() {
        f64::INFINITY
    } else {
        (found - exact) / libm::ldexp(1.0, libm::ilogb(exact).max(least) + 1 - precision)
    }
}

/// Compares with the host's `f64` function. For `f64` itself that is no better than what it checks, which is why
/// there is also `reference.txt`.
fn assert_close(expansion: &mut Expansion, function: MathFn, x: Constant, y: Constant) {
    let (actual, exact) = (expansion.run(&[x, y]), eval::math(function, x.as_float(), y.as_float()));
    let error = error(actual, exact);
    assert!(error.abs() <= TOLERANCE, "{function:?}({x}, {y}) is {actual}, {error} ULP from {exact:?}");
}

/// Any bits, moderate numbers, and those near 1 and near the ends of the exponential's range.
fn argument(random: &mut Random, scalar: Scalar) -> f64 {
    let (precision, least, _) = limits(scalar);
    let sign = random.between(-1.0, 1.0).signum();
    sign * match random.bits() % 8 {
        0 => random.any(scalar).as_float(),
        1 => random.between(-30.0, 45.0).exp2(),
        2 => 1.0 + random.between(-1.0, 1.0) * random.between(-f64::from(precision), 0.0).exp2(),
        3 => random.between(f64::from(least - precision - 1), f64::from(least + 4)) * LN_2,
        4 => random.between(0.0, 28.0),
        5 => random.between(0.0, 4.0),
        _ => random.between(0.0, 1.0),
    }
}

fn arguments(random: &mut Random, function: MathFn, scalar: Scalar) -> [Constant; 2] {
    let (precision, least, _) = limits(scalar);
    let (x, y) = (argument(random, scalar), argument(random, scalar));
    let y = match (function, random.bits() % 4) {
        (Pow, 0) => y.round(),
        (Pow, 1 | 2) => random.between(f64::from(least - precision), f64::from(3 - least)) / x.abs().log2(),
        (_, 0) => x * random.between(-2.0, 2.0),
        _ => y,
    };
    [x, y].map(|value| Constant::from_float(scalar, value))
}

fn check_samples(scalar: Scalar, count: usize) {
    let mut random = Random(1);
    for (function, features) in functions().flat_map(|function| FEATURES.map(|each| (function, each))) {
        let mut expansion = expansion(function, scalar, features);
        for _ in 0..count {
            let [x, y] = arguments(&mut random, function, scalar);
            assert_close(&mut expansion, function, x, y);
        }
    }
}

#[test]
fn samples_of_f16() {
    check_samples(Scalar::F16, 200);
}

#[test]
fn samples_of_f32() {
    check_samples(Scalar::F32, 2000);
}

#[test]
fn samples_of_f64() {
    check_samples(Scalar::F64, 2000);
}

/// Every float type with every set of features.
fn variants() -> impl Iterator<Item = (Scalar, Features)> {
    [Scalar::F16, Scalar::F32, Scalar::F64].into_iter().flat_map(|scalar| FEATURES.map(|features| (scalar, features)))
}

#[test]
fn special_values_are_as_in_c() {
    for (scalar, features) in variants() {
        let values = special_values(scalar);
        for function in functions() {
            let mut expansion = expansion(function, scalar, features);
            for &y in if function.arity() == 2 { &values[..] } else { &values[..1] } {
                values.iter().for_each(|&x| assert_close(&mut expansion, function, x, y));
            }
        }
    }
}

#[test]
fn f64_agrees_with_the_high_precision_table() {
    let rows = include_str!("reference.txt").lines().filter(|line| !line.starts_with('#'));
    let rows: Vec<_> = rows.map(|line| line.split_once(' ').unwrap()).collect();
    for (function, features) in functions().flat_map(|function| FEATURES.map(|each| (function, each))) {
        let mut expansion = expansion(function, Scalar::F64, features);
        let name = format!("{function:?}").to_lowercase();
        let own: Vec<_> = rows.iter().filter(|row| row.0 == name).collect();
        assert!(!own.is_empty(), "the table lacks {name}");
        for (_, row) in own {
            let numbers: Vec<f64> = row.split(' ').map(|number| number.parse().unwrap()).collect();
            let [ref inputs @ .., nearest, excess] = numbers[..] else { panic!("{row} is too short") };
            let inputs: Vec<_> = inputs.iter().map(|&x| Constant::from_float(Scalar::F64, x)).collect();
            let error = error(expansion.run(&inputs), nearest) - excess;
            assert!(error.abs() <= TOLERANCE, "{name} {row} is {error} ULP off with {features:?}");
        }
    }
}

#[test]
fn arguments_close_to_multiples_of_half_pi() {
    let closest_f32 = 16_367_173.0 * 2f64.powi(72);
    let multiples = (1..200).chain((8..60).map(|bits| 161 << bits >> 4)).map(|k: i128| k as f64 * FRAC_PI_2);
    let arguments: Vec<f64> = multiples.chain([closest_f32]).flat_map(|x| [x, -2.0 * x]).collect();
    for ((scalar, features), function) in variants().flat_map(|each| [Sin, Cos, Tan].map(|function| (each, function))) {
        let mut expansion = expansion(function, scalar, features);
        for x in arguments.iter().map(|&x| Constant::from_float(scalar, x)) {
            assert_close(&mut expansion, function, x, x);
        }
    }
}

#[test]
fn whole_results_are_exact() {
    for (scalar, features) in variants().filter(|(scalar, _)| *scalar != Scalar::F16) {
        let check = |function: MathFn, cases: Vec<(f64, f64, f64)>| {
            let mut expansion = expansion(function, scalar, features);
            for (x, y, expected) in cases {
                let inputs = [x, y].map(|value| Constant::from_float(scalar, value));
                assert_eq!(expansion.run(&inputs).as_float(), expected, "{function:?}({x}, {y}) in {scalar}");
            }
        };
        let powers = |base: f64, exponents: std::ops::Range<i32>| exponents.map(move |k| (f64::from(k), base.powi(k)));
        check(Exp, vec![(0.0, 0.0, 1.0)]);
        check(Sin, vec![(FRAC_PI_2, 0.0, 1.0), (-FRAC_PI_2, 0.0, -1.0)]);
        check(Cos, vec![(0.0, 0.0, 1.0), (1e-9, 0.0, 1.0), (2.0 * FRAC_PI_2, 0.0, -1.0), (4.0 * FRAC_PI_2, 0.0, 1.0)]);
        check(Cosh, vec![(0.0, 0.0, 1.0)]);
        check(Erfc, vec![(0.0, 0.0, 1.0), (f64::NEG_INFINITY, 0.0, 2.0)]);
        check(Erf, vec![(f64::INFINITY, 0.0, 1.0)]);
        check(Tanh, vec![(f64::INFINITY, 0.0, 1.0)]);
        check(Hypot, vec![(3.0, 4.0, 5.0)]);
        check(Exp2, powers(2.0, -149..128).map(|(k, power)| (k, 0.0, power)).collect());
        check(Log2, powers(2.0, -149..128).map(|(k, power)| (power, 0.0, k)).collect());
        check(Log10, powers(10.0, 0..23).map(|(k, power)| (power, 0.0, k)).collect());
        check(Cbrt, (-255..256).map(f64::from).map(|k| (k * k * k, 0.0, k)).collect());
        let bases = (-15..16).map(f64::from);
        check(Pow, bases.flat_map(|base| powers(base, 0..7).map(move |(k, power)| (base, k, power))).collect());
    }
}

#[test]
fn bounded_functions_stay_within_one() {
    for (scalar, features) in variants() {
        let narrow = 2f64.powi(3 - limits(scalar).0 / 2);
        for (function, centre, width) in
            [(Sin, FRAC_PI_2, narrow), (Cos, 0.0, narrow), (Tanh, 12.0, 10.0), (Erf, 5.0, 2.0)]
        {
            let mut expansion = expansion(function, scalar, features);
            for step in -300..300 {
                let x = Constant::from_float(scalar, centre + width * f64::from(step) / 300.0);
                assert!(expansion.run(&[x]).as_float() <= 1.0, "{function:?}({x}) with {features:?}");
            }
        }
    }
}

#[test]
fn constant_exponents() {
    let mut random = Random(2);
    for (scalar, features) in variants() {
        for y in (-6..=10).map(|halves| Constant::from_float(scalar, f64::from(halves) / 2.0)) {
            let mut expansion = Expansion::new(features, &[scalar], |b, x| Op::Math(Pow, vec![x[0], b.literal(y)]));
            let samples = (0..100).map(|_| Constant::from_float(scalar, argument(&mut random, scalar)));
            samples.chain(special_values(scalar)).for_each(|x| assert_close(&mut expansion, Pow, x, y));
        }
    }
}

#[test]
fn constant_arguments_fold_to_the_bits_that_a_run_gives() {
    for ((scalar, features), function) in variants().flat_map(|each| functions().map(move |function| (each, function)))
    {
        let x = Constant::from_float(scalar, if function == Acosh { 1.7 } else { 0.7 });
        let mut b = Builder::default();
        let op = Op::Math(function, vec![b.literal(x); function.arity()]);
        let folded = expand(&mut b, &op, features).and_then(|value| b.constant(value));
        assert_eq!(folded, Some(expansion(function, scalar, features).run(&[x, x])), "{function:?} in {scalar}");
    }
}
