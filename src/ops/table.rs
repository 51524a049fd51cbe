//! Every operation of the language, by name.
//!
//! A row gives the name, the parameters as messages show them, and the definition. The function that makes the row says
//! what the definition is given: see [`super::operation`].

use super::arithmetic::{self, Domain::*};
use super::operation::{Operation, arithmetic, arrays, elements, fields};
use super::scan::ScanKind::{Complete, Exclusive, Inclusive, Unseeded};
use super::stencil::Edge;
use super::{Term, complex, derivatives, exact, filter, fold, foreign, fourier, generate, matmul, order};
use super::{permute, print, random, scan, segments, sort, stencil, views};
use crate::ir::Direction::{Left, Right};
use crate::ir::{BinaryOp, CompareOp, MathFn, Mode, Op, Scalar, Sense, UnaryOp};
use rustc_hash::FxHashMap;
use std::rc::Rc;
use std::sync::LazyLock;

macro_rules! unary {
    ($name:literal, $domain:ident, $op:ident) => {
        arithmetic($name, "x", $domain, |cx, x| cx.ir.unary(UnaryOp::$op, x[0]))
    };
}

macro_rules! binary {
    ($name:literal, $domain:ident, $op:ident) => {
        arithmetic($name, "a, b", $domain, |cx, x| cx.ir.binary(BinaryOp::$op, x[0], x[1]))
    };
}

macro_rules! math {
    ($name:literal, $parameters:literal, $function:ident) => {
        arithmetic($name, $parameters, Floats, |cx, x| cx.ir.pure(Op::Math(MathFn::$function, x.to_vec())))
    };
}

macro_rules! conversion {
    ($name:literal, $scalar:ident) => {
        fields($name, "x", |cx, x| arithmetic::convert(cx, &x[0], Scalar::$scalar).map(Term::Typed))
    };
}

static OPERATIONS: &[Operation] = &[
    // Operators
    binary!("+", Numbers, Add).exact(|x| x[0].checked_add(x[1])).complex(complex::add),
    binary!("-", Numbers, Sub).exact(|x| x[0].checked_sub(x[1])).complex(complex::subtract),
    binary!("*", Numbers, Mul).exact(|x| x[0].checked_mul(x[1])).complex(complex::multiply),
    arithmetic("/", "a, b", Numbers, arithmetic::divide).exact(|x| x[0].checked_div(x[1])).complex(complex::divide),
    arithmetic("%", "a, b", Numbers, arithmetic::remainder).exact(|x| x[0].checked_rem(x[1])),
    unary!("neg", Numbers, Neg).exact(|x| x[0].checked_neg()).complex(complex::negate),
    unary!("!", Bits, Not).exact(|x| Some(!x[0])),
    binary!("&", Bits, And).exact(|x| Some(x[0] & x[1])),
    binary!("|", Bits, Or).exact(|x| Some(x[0] | x[1])),
    binary!("^", Bits, Xor).exact(|x| Some(x[0] ^ x[1])),
    binary!("&&", Bools, And),
    binary!("||", Bools, Or),
    fields("<<", "a, count", arithmetic::shift_left).exact(exact::shift_left),
    fields(">>", "a, count", arithmetic::shift_right).exact(exact::shift_right),
    elements("==", "a, b", |cx, x| order::compare(cx, CompareOp::Eq, &x[0], &x[1])),
    elements("!=", "a, b", |cx, x| order::compare(cx, CompareOp::Ne, &x[0], &x[1])),
    elements("<", "a, b", |cx, x| order::compare(cx, CompareOp::Lt, &x[0], &x[1])),
    elements("<=", "a, b", |cx, x| order::compare(cx, CompareOp::Le, &x[0], &x[1])),
    elements(">", "a, b", |cx, x| order::compare(cx, CompareOp::Lt, &x[1], &x[0])),
    elements(">=", "a, b", |cx, x| order::compare(cx, CompareOp::Le, &x[1], &x[0])),
    fields("select", "c, a, b", arithmetic::select),
    // Conversions
    conversion!("bool", Bool),
    conversion!("i8", I8),
    conversion!("i16", I16),
    conversion!("i32", I32),
    conversion!("i64", I64),
    conversion!("u8", U8),
    conversion!("u16", U16),
    conversion!("u32", U32),
    conversion!("u64", U64),
    conversion!("f16", F16),
    conversion!("bf16", BF16),
    conversion!("f32", F32),
    conversion!("f64", F64),
    fields("cf32", "x", |cx, x| complex::convert(cx, &x[0], Scalar::F32)),
    fields("cf64", "x", |cx, x| complex::convert(cx, &x[0], Scalar::F64)),
    arithmetic("to_bits", "x", Floats, |cx, x| cx.ir.pure(Op::Bitcast(cx.ir.scalar(x[0]).unsigned(), x[0]))),
    fields("from_bits", "x", arithmetic::from_bits),
    // Numbers of any type
    unary!("abs", Numbers, Abs).exact(|x| x[0].checked_abs()).complex(complex::abs),
    arithmetic("sign", "x", Numbers, arithmetic::sign).exact(|x| Some(x[0].signum())),
    elements("min", "a, b", |cx, x| order::extreme(cx, BinaryOp::Min, x)).exact(|x| Some(x[0].min(x[1]))),
    elements("max", "a, b", |cx, x| order::extreme(cx, BinaryOp::Max, x)).exact(|x| Some(x[0].max(x[1]))),
    elements("clamp", "x, lo, hi", order::clamp).exact(|x| Some(x[0].max(x[1]).min(x[2]))),
    arithmetic("div_floor", "a, b", Numbers, arithmetic::div_floor).exact(exact::div_floor),
    arithmetic("mod_floor", "a, b", Numbers, arithmetic::mod_floor).exact(exact::mod_floor),
    arithmetic("pow", "x, y", Numbers, arithmetic::pow).exact(exact::pow).complex(complex::pow),
    // Integers
    arithmetic("gcd", "a, b", Integers, arithmetic::gcd).exact(exact::gcd),
    arithmetic("lcm", "a, b", Integers, arithmetic::lcm).exact(exact::lcm),
    unary!("popcount", Integers, Popcount),
    unary!("clz", Integers, Clz),
    unary!("ctz", Integers, Ctz),
    fields("rotl", "a, count", |cx, x| arithmetic::rotate(cx, x, Left)),
    fields("rotr", "a, count", |cx, x| arithmetic::rotate(cx, x, Right)),
    // Floats
    unary!("sqrt", Floats, Sqrt).complex(complex::sqrt),
    unary!("rsqrt", Floats, Rsqrt),
    unary!("floor", Floats, Floor),
    unary!("ceil", Floats, Ceil),
    unary!("trunc", Floats, Trunc),
    unary!("round", Floats, Round),
    binary!("copysign", Floats, Copysign),
    arithmetic("fma", "a, b, c", Floats, |cx, x| cx.ir.pure(Op::Fma(x[0], x[1], x[2]))),
    arithmetic("is_nan", "x", Floats, arithmetic::is_nan).complex(complex::is_nan),
    arithmetic("is_inf", "x", Floats, arithmetic::is_inf).complex(complex::is_inf),
    arithmetic("is_finite", "x", Floats, arithmetic::is_finite).complex(complex::is_finite),
    math!("cbrt", "x", Cbrt),
    math!("hypot", "x, y", Hypot),
    math!("exp", "x", Exp).complex(complex::exp),
    math!("exp2", "x", Exp2),
    math!("expm1", "x", Expm1),
    math!("log", "x", Log).complex(complex::log),
    math!("log2", "x", Log2),
    math!("log10", "x", Log10),
    math!("log1p", "x", Log1p),
    math!("sin", "x", Sin).complex(complex::sin),
    math!("cos", "x", Cos).complex(complex::cos),
    math!("tan", "x", Tan),
    math!("asin", "x", Asin),
    math!("acos", "x", Acos),
    math!("atan", "x", Atan),
    math!("atan2", "y, x", Atan2),
    math!("sinh", "x", Sinh).complex(complex::sinh),
    math!("cosh", "x", Cosh).complex(complex::cosh),
    math!("tanh", "x", Tanh),
    math!("asinh", "x", Asinh),
    math!("acosh", "x", Acosh),
    math!("atanh", "x", Atanh),
    math!("erf", "x", Erf),
    math!("erfc", "x", Erfc),
    // Complex numbers
    fields("complex", "re, im", complex::from_parts),
    arithmetic("real", "z", Numbers, |_, x| x[0]).complex(complex::real),
    arithmetic("imag", "z", Numbers, |cx, x| cx.ir.zero(cx.ir.scalar(x[0]))).complex(complex::imag),
    arithmetic("conj", "z", Numbers, |_, x| x[0]).complex(complex::conj),
    arithmetic("arg", "z", Floats, complex::arg_of_real).complex(complex::arg),
    // Random numbers
    elements("philox", "counter, key", random::philox),
    elements("random_bits", "seed, counter", random::bits),
    elements("random_uniform", "seed, counter", random::uniform),
    elements("random_normal", "seed, counter", random::normal),
    // Making arrays
    arrays("generate", "shape, f", generate::generate),
    arrays("fill", "shape, x", generate::fill),
    arrays("iota", "n", generate::iota),
    arrays("map", "f, a...", generate::map),
    arrays("zip_with", "f, a...", generate::zip_with),
    arrays("zip", "a...", generate::zip),
    arrays("unzip", "a", generate::unzip),
    arrays("compute", "a", generate::compute),
    // Views
    arrays("shape", "a", views::shape),
    arrays("size", "a", views::size),
    arrays("extent", "a, axis", views::extent),
    arrays("reshape", "shape, a", views::reshape),
    arrays("flatten", "a", views::flatten),
    arrays("replicate", "k, a, axis?", views::replicate),
    arrays("transpose", "a, axis?, axis?", views::transpose),
    arrays("reverse", "a, axis?", views::reverse),
    arrays("concat", "a, b, axis?", views::concat),
    arrays("take", "k, a, axis?", views::take),
    arrays("drop", "k, a, axis?", views::drop),
    arrays("backpermute", "shape, p, a", views::backpermute),
    arrays("gather", "indices, a", views::gather),
    arrays("extend", "a, boundary", stencil::extend),
    arrays("stencil", "f, boundary, a", stencil::stencil),
    // Folds
    arrays("fold", "f, z, a, axis?", |cx, x| fold::fold(cx, &x[0], Some(&x[1]), &x[2..])),
    arrays("fold1", "f, a, axis?", |cx, x| fold::fold(cx, &x[0], None, &x[1..])),
    arrays("fold_all", "f, z, a", fold::fold_all),
    arrays("sum", "a, axis?", |cx, x| fold::numbers(cx, "+", 0, x)),
    arrays("product", "a, axis?", |cx, x| fold::numbers(cx, "*", 1, x)),
    arrays("all", "a, axis?", |cx, x| fold::bools(cx, "&", true, x)),
    arrays("any", "a, axis?", |cx, x| fold::bools(cx, "|", false, x)),
    arrays("minimum", "a, axis?", |cx, x| fold::extreme(cx, "min", x)),
    arrays("maximum", "a, axis?", |cx, x| fold::extreme(cx, "max", x)),
    arrays("argmin", "a, axis?", |cx, x| fold::index_of_extreme(cx, BinaryOp::Min, x)),
    arrays("argmax", "a, axis?", |cx, x| fold::index_of_extreme(cx, BinaryOp::Max, x)),
    arrays("matmul", "a, b", matmul::matmul),
    // Scans
    arrays("scanl", "f, z, a, axis?", |cx, x| scan::scan(cx, Left, Complete, x)),
    arrays("scanr", "f, z, a, axis?", |cx, x| scan::scan(cx, Right, Complete, x)),
    arrays("scanl1", "f, a, axis?", |cx, x| scan::scan(cx, Left, Unseeded, x)),
    arrays("scanr1", "f, a, axis?", |cx, x| scan::scan(cx, Right, Unseeded, x)),
    arrays("prescanl", "f, z, a, axis?", |cx, x| scan::scan(cx, Left, Exclusive, x)),
    arrays("prescanr", "f, z, a, axis?", |cx, x| scan::scan(cx, Right, Exclusive, x)),
    arrays("postscanl", "f, z, a, axis?", |cx, x| scan::scan(cx, Left, Inclusive, x)),
    arrays("postscanr", "f, z, a, axis?", |cx, x| scan::scan(cx, Right, Inclusive, x)),
    arrays("prescanl_total", "f, z, a, axis?", |cx, x| scan::with_total(cx, Left, x)),
    arrays("prescanr_total", "f, z, a, axis?", |cx, x| scan::with_total(cx, Right, x)),
    arrays("offsets", "lengths", scan::offsets),
    // Segments
    arrays("fold_seg", "f, z, a, offsets", |cx, x| segments::fold(cx, &x[0], Some(&x[1]), &x[2..])),
    arrays("fold1_seg", "f, a, offsets", |cx, x| segments::fold(cx, &x[0], None, &x[1..])),
    arrays("scanl_seg", "f, z, a, offsets", |cx, x| segments::scan(cx, Left, Complete, x)),
    arrays("scanr_seg", "f, z, a, offsets", |cx, x| segments::scan(cx, Right, Complete, x)),
    arrays("scanl1_seg", "f, a, offsets", |cx, x| segments::scan(cx, Left, Unseeded, x)),
    arrays("scanr1_seg", "f, a, offsets", |cx, x| segments::scan(cx, Right, Unseeded, x)),
    arrays("prescanl_seg", "f, z, a, offsets", |cx, x| segments::scan(cx, Left, Exclusive, x)),
    arrays("prescanr_seg", "f, z, a, offsets", |cx, x| segments::scan(cx, Right, Exclusive, x)),
    arrays("postscanl_seg", "f, z, a, offsets", |cx, x| segments::scan(cx, Left, Inclusive, x)),
    arrays("postscanr_seg", "f, z, a, offsets", |cx, x| segments::scan(cx, Right, Inclusive, x)),
    // Moving elements
    arrays("permute", "f, defaults, indices, values, keep?", |cx, x| permute::permute(cx, Some(&x[0]), &x[1..])),
    arrays("scatter", "defaults, indices, values, keep?", |cx, x| permute::permute(cx, None, x)),
    arrays("filter", "p, a", filter::filter),
    arrays("compact", "keep, a", filter::compact),
    arrays("expand", "count, get, v", filter::expand),
    arrays("sort", "a, axis?", |cx, x| sort::along_axis(cx, x, 1, sort::sort)),
    arrays("argsort", "a, axis?", |cx, x| sort::along_axis(cx, x, 1, sort::argsort)),
    arrays("sort_by_key", "keys, values, axis?", |cx, x| sort::along_axis(cx, x, 2, sort::sort_by_key)),
    arrays("assert", "c, text?, value?...", print::assert),
    arrays("print", "value...", print::print),
    // Derivatives
    arrays("grad", "f, x", derivatives::grad),
    arrays("value_and_grad", "f, x", derivatives::value_and_grad),
    arrays("jvp", "f, x, v", derivatives::jvp),
    arrays("vjp", "f, x, seed", derivatives::vjp),
    arrays("jacobian", "f, x", derivatives::jacobian),
    arrays("hessian", "f, x", derivatives::hessian),
    arrays("stop_gradient", "x", derivatives::stop_gradient),
    arrays("custom_jvp", "f, rule, x", |cx, x| derivatives::custom(cx, Mode::Forward, x)),
    arrays("custom_vjp", "f, rule, x", |cx, x| derivatives::custom(cx, Mode::Reverse, x)),
    // Libraries
    arrays("fft", "a, axis?", |cx, x| fourier::fft(cx, Sense::Forward, x)),
    arrays("ifft", "a, axis?", |cx, x| fourier::fft(cx, Sense::Inverse, x)),
    arrays("foreign", "name, like, arguments", foreign::foreign),
    arrays("has_foreign", "name", foreign::has_foreign),
];

const EDGES: [(&str, Edge); 3] = [("Clamp", Edge::Clamp), ("Wrap", Edge::Wrap), ("Mirror", Edge::Mirror)];

/// The operation or the boundary that has this name.
pub fn builtin(name: &str) -> Option<Term> {
    static BY_NAME: LazyLock<FxHashMap<&str, &Operation>> =
        LazyLock::new(|| OPERATIONS.iter().map(|operation| (operation.name, operation)).collect());
    match BY_NAME.get(name) {
        Some(&operation) => Some(Term::Function(Rc::new(*operation))),
        None => EDGES.iter().find(|(own, _)| *own == name).map(|&(_, edge)| Term::Edge(edge)),
    }
}

pub fn builtin_names() -> impl Iterator<Item = &'static str> {
    OPERATIONS.iter().map(|operation| operation.name).chain(EDGES.map(|(name, _)| name))
}
