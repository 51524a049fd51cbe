//! The strategies that only large arrays reach, which would take the interpreter too long. Each program counts the
//! places where a parallel operation differs from a sequential loop.

use crate::support::{Configuration, Layout, Tensor, run};
use accel::ir::{Constant, Element, Scalar};
use accel::native::Isa;

const PRELUDE: &str = "
fn noise(i) { let h = u32(i) * 2654435761; (h ^ (h >> 15)) * 40503 >> 8 }
fn wrong(a, b) { fold_all(+, 0, i64(a != b)) }
fn affine(p, q) { (p.0 * q.0, p.1 * q.0 + q.1) }
fn counted(bins, at, v) { var h = fill(bins, 0u32); for i in 0..size(at) { h[at[i]] += v[i]; } h }
fn dotted(a, b, i, j) { var s = 0f32; for k in 0..extent(a, 1) { s += a[i, k] * b[k, j]; } s }
";

const CASES: &[(i64, &str)] = &[
    (5_000_011, "let y = compute(generate(n, noise)); var bad = 0; for i in 0..n { bad += i64(y[i] != noise(i)); } bad"),
    (
        400_003,
        "let x = compute(generate(n, |i| (noise(i) | 1, noise(i + 7))));
         let (left, right, total) = (scanl1(affine, x), scanr1(affine, x), fold1(affine, x));
         var (bad, l, r) = (0, (1u32, 0u32), (1u32, 0u32));
         for i in 0..n {
             l = affine(l, x[i]); r = affine(x[n - 1 - i], r);
             bad += i64(l != left[i]) + i64(r != right[n - 1 - i]);
         }
         bad + i64(l != total)",
    ),
    (
        5_000_011,
        "let y = prescanl(+, 5, generate(n, noise));
         var (bad, s) = (0, 5u32); for i in 0..n { bad += i64(y[i] != s); s += noise(i); } bad",
    ),
    (
        700,
        "let x = compute(generate((n, 5003), |i, j| noise(i * 9001 + j)));
         let (y, totals) = (scanl1(+, x, 0), sum(x, 0));
         wrong(y[1..] - y[..n - 1], x[1..]) + wrong(y[n - 1], totals) + wrong(compute(transpose(x))[17], x[.., 17])",
    ),
    (
        5_000_011,
        "let y = filter(|v| v.0 % 3 == 0, generate(n, |i| (noise(i), i, u8(i))));
         var (bad, k) = (0, 0);
         for i in 0..n { if noise(i) % 3 == 0 { bad += i64(y[k] != (noise(i), i, u8(i))); k += 1; } }
         bad + i64(k != size(y))",
    ),
    (
        300_007,
        "let v = compute(generate(n, noise));
         let each = |bins| { let at = compute(i64(v) % bins); wrong(permute(+, fill(bins, 0u32), at, v), counted(bins, at, v)) };
         each(100) + each(3 * n)",
    ),
    (
        300_007,
        "let v = compute(generate(n, noise));
         let at = map(|v| i64(abs(sin(f64(v))) * f64(n - 1)), v);
         let want = counted(n, compute(at), v);
         let pairs = permute(|a, b| (a.0 + b.0, a.1 + b.1), fill(n, (0u32, 0u32)), at, zip(v, 2 * v));
         let odd = permute(|a, b| a + b + 1, fill(n, 0u32), map(|v| i64(abs(sin(f64(v))) * f64(n - 1)), v), v - 1);
         wrong(pairs.0, want) + wrong(pairs.1, 2 * want) + wrong(odd, want)",
    ),
    (
        601,
        "let a = compute(generate((n, 531), |i, j| f32(noise(i * 999 + j) % 7)));
         let b = compute(generate((531, n - 58), |i, j| f32(noise(i * 777 + j) % 5)));
         let c = compute(matmul(a, b) + 1);
         sum(generate(n, |i| i64(c[i, i * 7 % (n - 58)] != dotted(a, b, i, i * 7 % (n - 58)) + 1)))
             + wrong(sum(c - 1), sum(a * sum(b)))",
    ),
    (
        1_000_003,
        "let x = compute(generate((3, n), |i, j| noise(i * n + j)));
         let totals = sum(x);
         var bad = 0; for i in 0..3 { var s = 0u32; for j in 0..n { s += x[i, j]; } bad += i64(s != totals[i]); } bad",
    ),
    (1 << 28, "i64(sum(generate(n, |i| f32(i >= 0))) != f32(n))"),
];

#[test]
fn large_operations_agree_with_sequential_loops() {
    let isas = Isa::NAMED
        .into_iter()
        .filter(|&(_, isa)| isa < Isa::host())
        .map(|(name, _)| format!("native:threads=3,isa={name}"));
    let i64s = Element::Real(Scalar::I64);
    for configuration in
        isas.chain(["native:threads=2".into(), "native:threads=7".into()]).map(|spec| Configuration::new(&spec))
    {
        for &(n, body) in CASES {
            let outcome =
                configuration.build(&format!("{PRELUDE}pub fn f(n: i64) {{ {body} }}"), "").and_then(|program| {
                    run(&program, &[Tensor::from_fn(i64s, &[], |_, _| Constant::i64(n))], Layout::Dense)
                });
            let mistakes =
                outcome.unwrap_or_else(|error| panic!("{error}\non {configuration} in {body}"))[0].scalars[0];
            assert_eq!(mistakes.as_i64(), 0, "on {configuration} in {body}");
        }
    }
}
