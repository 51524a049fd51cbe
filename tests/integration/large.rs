//! The strategies that only large arrays reach, which would take the interpreter too long. Each program counts the
//! places where a parallel operation differs from a sequential loop.

use crate::support::{Configuration, Layout, Tensor, run};
use accel::ir::{Constant, Element, Scalar};
use accel_runtime::isa::Isa;

const PRELUDE: &str = "
fn noise(i) { let h = u32(i) * 2654435761; (h ^ (h >> 15)) * 40503 >> 8 }
fn wrong(a, b) { fold_all(+, 0, i64(a != b)) }
fn affine(p, q) { (p.0 * q.0, p.1 * q.0 + q.1) }
fn counted(bins, at, v) { var h = fill(bins, 0u32); for i in 0..size(at) { h[at[i]] += v[i]; } h }
fn table(m, n, element) { compute(generate((m, n), |i, j| element(noise(i * n + j)))) }
fn against(a, element) {
    var bad = 0;
    for i in 0..extent(a, 0) { for j in 0..extent(a, 1) { bad += i64(a[i, j] != element(i, j)); } }
    bad
}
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
    (
        301,
        "let check = |element| { let (a, b) = (table(n, 555, element), table(555, n, element)); against(compute(a + transpose(b)), |i, j| a[i, j] + b[j, i]) };
         check(u8) + check(f32) + check(u64)",
    ),
    (
        203,
        "let x = table(5, n, u32);
         let z = extend(x, Wrap);
         let fine = |i, j| z[i, (j - 1) >> 1] + z[i, j / 2] + z[i, (j + 5) >> 2];
         let coarse = |i, j| z[i, 2 * j - 1] + z[i, 2 * j + 2];
         against(compute(generate((5, 2 * n), fine)), fine) + against(compute(generate((5, n / 2), coarse)), coarse)",
    ),
    (
        19,
        "let (points, centres) = (table(1001, n, |v| i32(v % 9)), table(n + 4, n, |v| i32(v % 7)));
         let far = |i, k| { var s = 0i32; for j in 0..n { s += pow(points[i, j] - centres[k, j], 2); } s };
         let best = compute(generate(1001, |i| { let d = centres - points[i]; minimum(sum(d * d)) }));
         against(reshape((1001, 1), best), |i, _| { var least = far(i, 0); for k in 1..n + 4 { least = min(least, far(i, k)); } least })",
    ),
    (
        40,
        "let (at, words, longs) = (table(3, 100, i64), table(1, n, u32), table(1, n, f64));
         var bad = 0;
         for size in 1..n {
             let (a, b) = (compute(words[0, ..size]), compute(longs[0, ..size]));
             bad += against(compute(gather(at % size, a)), |i, j| a[at[i, j] % size]);
             bad += against(compute(gather(at % size, b)), |i, j| b[at[i, j] % size]);
         }
         bad",
    ),
    (
        1_000_003,
        "let at = |i| i * 7919 % n;
         let y = scatter(fill(n, 0u32), generate(n, at), generate(n, noise));
         var bad = 0; for i in 0..n { bad += i64(y[at(i)] != noise(i)); } bad",
    ),
    (
        70,
        "let (a, b) = (table(n, 300, |v| f32(v % 5)), table(n + 31, 300, |v| f32(v % 3)));
         against(compute(matmul(a, transpose(b))), |i, j| dotted(a, transpose(b), i, j))",
    ),
    (
        1000,
        "let x = table(60, n, i64);
         let big = compute(generate((60, n), |i, j| x[i, j] * 1000003 * 1000003 >> i));
         against(compute(big / 7 + big % 1000 + big / 4), |i, j| big[i, j] / 7 + big[i, j] % 1000 + big[i, j] / 4)",
    ),
    (
        500,
        "let x = table(n, 9, |v| f32(v % 5));
         wrong(compute(generate(n, |i| argsort(generate(9, |j| x[i, j])))), argsort(x))",
    ),
    (
        400_003,
        "let check = |x| wrong(sort(x), gather(argsort(x), x));
         let v = generate(n, noise);
         check(v << 8) + check(v % 50000 / 7 * 7) + check(i64(v) * i64(v) - 99999999) + check(f32(v) - 8e6) + check(-f64(v))",
    ),
    (
        300_007,
        "let v = compute(generate(n, |i| (f64(noise(i) % 1000), noise(i + 1))));
         let each = |bins| {
             var want = fill(bins, (0.0, 0u32));
             for i in 0..n { want[i % bins] = max(want[i % bins], v[i]); }
             let got = permute(max, fill(bins, (0.0, 0u32)), iota(n) % bins, v);
             wrong(got.0, want.0) + wrong(got.1, want.1)
         };
         each(3) + each(700) + each(5000)",
    ),
    (
        1 << 22,
        "let a = compute(fill((4, n + 5), 0.1f32));
         let sums = generate((4, 4), |i, j| sum(a[i] * (a[j] * 10)));
         fold_all(+, 0, i64(abs(sums / (0.1 * f32(n + 5)) - 1) > 1e-5))",
    ),
    (
        100_000,
        "var bad = 0;
         for round in 0..20 {
             let won = scatter(fill((1, n), 0), fill(64, 0), generate((64, n), |i, j| i + round));
             bad += i64(minimum(won[0]) != maximum(won[0]));
         }
         bad",
    ),
    (
        40_001,
        "let (rows, labels) = (table(n, 21, u32), compute(generate(n, |i| noise(i) % 9)));
         let sums = permute(+, fill((9, 21), 0u32), labels, rows);
         wrong(sums[.., 20], counted(9, labels, rows[.., 20])) + wrong(sums[.., 3], counted(9, labels, rows[.., 3]))",
    ),
    (
        1 << 20,
        "let x = compute(generate(n, |i| from_bits(u32(i) * 4099)));
         let (found, exact) = (rsqrt(x), 1 / sqrt(f64(x)));
         sum(i64(!(abs(f64(found) - exact) <= 4e-7 * exact || f64(found) == exact || is_nan(found) && is_nan(exact))))",
    ),
    (
        1_000_000,
        "let ones = generate((n, 2), |i, j| f32(i + j >= 0));
         let is_off = |found, exact| fold_all(+, 0, i64(abs(f64(found) / exact - 1) > 2e-5));
         let (tenths, long) = (ones * 0.1, generate(3 * n, |i| f32(i >= 0) * 0.1));
         is_off(fold(hypot, 0, ones, 0), 1000) + is_off(fold1(|a, b| a + b + 0, tenths, 0), 1e5)
             + is_off(compute(scanl1(+, tenths, 0))[n - 1], 1e5) + is_off(compute(scanr1(+, long))[..1], 3e5)",
    ),
    (
        2_000_003,
        "let at = compute(generate(n, |i| if i % 3 == 0 { noise(i) } else { 0 }));
         let each = |bins| {
             let (sums, counts) = (permute(+, fill(bins, 0f32), at % u32(bins), 0.1), counted(bins, at % u32(bins), fill(n, 1u32)));
             sum(i64(abs(f64(sums) - 0.1 * f64(counts)) > 6e-6 * f64(counts)))
         };
         each(7) + each(n / 2)",
    ),
    (1 << 28, "i64(sum(generate(n, |i| f32(i >= 0))) != f32(n))"),
    (
        59_049,
        "let x = table(3, n, |h| if h % 50 == 0 { f32(h % 2) / 0 } else { f32(h % 97) });
         let bits = |a| compute(generate((3, n), |i, j| to_bits(a[i, j])));
         wrong(bits(generate(3, |i| sort(x[i]))), bits(sort(x))) + wrong(generate(3, |i| argsort(x[i])), argsort(x))",
    ),
];

#[test]
fn large_operations_agree_with_sequential_loops() {
    let isas = Isa::NAMED
        .into_iter()
        .filter(|&(_, isa)| isa.runs_here() && isa != Isa::host())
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

#[test]
fn a_permute_that_rounds_gives_the_same_bits_on_any_number_of_threads() {
    let source = format!(
        "{PRELUDE}pub fn f(n: i64, bins: i64) {{
            let v = compute(generate(n, |i| f32(noise(i)) / 1e6));
            let (at, zeros) = (compute(generate(n, |i| i64(noise(i + 1)) % bins)), fill(bins, 0f32));
            let costly = map(|v, at| (i64(sin(v) * 1e3) + 1000 + at) % bins, v, at);
            let rows = permute(+, fill((bins / 10 + 1, 10), 0f32), at[..n / 10] / 10, reshape((n / 10, 10), v));
            (permute(+, zeros, at, v, v > 1), permute(+, zeros, costly, v), permute(hypot, zeros, at, v), rows)
        }}"
    );
    let scalar = |value: i64| Tensor::from_fn(Element::Real(Scalar::I64), &[], |_, _| Constant::i64(value));
    let programs = [1, 2, 7].map(|threads| Configuration::new(&format!("native:threads={threads}")).build(&source, ""));
    for bins in [3, 1000, 40_000, 150_000] {
        let inputs = [scalar(300_000), scalar(bins)];
        let results =
            programs.each_ref().map(|program| run(program.as_ref().unwrap(), &inputs, Layout::Dense).unwrap());
        assert!(results[0] == results[1] && results[0] == results[2], "with {bins} targets");
    }
}
