//! A trip of a loop costs no more than the elements that it touches, and makes no launch where those are few.

use super::explain;
use crate::support::Configuration;
use accel::backend::Explanation;
use accel::ir::{self, Function, Op, Region};
use accel::jit::Array;

const HELPERS: &str = "fn put(a, i, v) { var b = a; b[i] = v; b }\n";

/// Bodies of a function of `x: f64[n]` and `k: i64[n]`, whose loops touch a few elements at each trip.
const LINEAR: &[&str] = &[
    "var a = x[..0]; for v in x { a = concat(a, [v]); } a",
    "var a = x[..0]; for v in x { if v >= 0 { a = concat([v, v], a); } } a",
    "var a = x[..1]; for v in x { a = concat(a[1..], [v + a[0], v]); } a",
    "var a = fill((0, 3), 0.0); for v in x { a = concat(a, [[v, v, v]], 0); } a",
    "var a = x; while size(a) > 1 { a[0] += a[size(a) - 1]; a = a[..size(a) - 1]; } a",
    "var a = x; while size(a) > 1 { a[1] += a[0]; a = drop(1, a); } a",
    "var a = fill((2, n), 0.0); for i in 0..n { a[i % 2] = put(a[i % 2], k[i], x[i]); } a",
    "var a = fill((n, 2), 0.0); for i in 0..n { a[.., i % 2] = put(a[.., i % 2], k[i], x[i]); } a",
    "var a = fill((n, 2), 0.0); for i in 0..n { a = reshape((n, 2), put(flatten(a), k[i], x[i])); } a",
    "var a = fill((n, 2), 0.0); for i in 0..n { a = transpose(put(transpose(a), (1, k[i]), x[i])); } a",
    "var (a, s) = (x, 0.0); for i in 0..n { let old = a; a[k[i]] += 1; s += a[i] - old[i]; } (a, s)",
    "var (a, s) = (x, 0.0); for i in 1..n { let old = a; a[i - 1..=i] = [1.0, s]; s += old[k[i]]; } (a, s)",
    "var a = x; for i in 0..n { let new = put(a, k[i], 1); if new[i] < a[i] { a = new; } } a",
    "var a = x; for i in 0..n { a = select(x[i] < 1, put(a, i, 1), a); } a",
    "var a = x; for i in 0..n { let (p, q) = (put(a, i, 1), put(a, k[i], 2)); a = if a[i] < 1 { p } else { q }; } a",
    "generate(n, |i| put(x, i, 0)[k[i]])",
    "var s = 0.0; for i in 0..n { let b = if i % 2 == 0 { x } else { x * s }; s += b[i]; } s",
    "generate(n, |i| { let b = if x[i] < 0 { x * 2 } else if x[i] < 1 { x + 1 } else { x }; b[k[i]] })",
    "var a = x; for i in 0..n { if a[i] < 0 { return a; } a[k[i]] += 1; } a",
    "var (a, i) = (x, 0); loop { if i == n { break a; } a[k[i]] += 1; i += 1; }",
];

fn source(body: &str) -> String {
    format!("{HELPERS}pub fn f(x: f64[n], k: i64[n]) {{ {body} }}")
}

/// How many arrays whose size is not a constant `region` makes or fills at each trip of a loop.
fn passes_per_trip(f: &Function, region: Region, is_repeated: bool) -> usize {
    let mut passes = 0;
    for &inst in f.insts(region) {
        let op = f.op(inst);
        let extents = if let Op::Copy(array) = op { Some(f.shape(*array)) } else { op.space() };
        passes += usize::from(is_repeated && extents.is_some_and(|extents| f.constant_size(extents).is_none()));
        for nested in op.regions() {
            passes += passes_per_trip(f, nested, is_repeated || !matches!(op, Op::If { .. }));
        }
    }
    passes
}

#[test]
fn no_trip_copies_a_whole_array() {
    for body in LINEAR {
        let program = Configuration::new("native").build(&source(body), "").unwrap();
        let (plan, text) = (program.explain(Explanation::Plan).unwrap(), program.explain(Explanation::Ir).unwrap());
        // Storage that doubles is the exception.
        let growths = plan.matches("room for what the loop appends").count();
        assert_eq!(passes_per_trip(&ir::parse(&text).unwrap(), Function::ROOT, false), growths, "{body}\n{plan}");

        // Ten times the trips ask for only a few more buffers, none of them more than a few times the result's size.
        let requests = [20_000, 200_000].map(|length| {
            let inputs = zeros(length);
            let before = program.target().pool().statistics().requests;
            program.run(&inputs.iter().collect::<Vec<_>>()).unwrap();
            let after = program.target().pool().statistics();
            assert!(after.peak as i64 <= 32 * 8 * length, "{} bytes for {body}", after.peak);
            after.requests - before
        });
        assert!(requests[0] <= 32 && requests[1] <= requests[0] + 8, "{requests:?} requests for {body}");
    }
}

/// The inputs `x` and `k`, from a pool of their own.
fn zeros(length: i64) -> Vec<Array> {
    let source = format!("pub fn f() {{ (fill({length}, 0.0), fill({length}, 0)) }}");
    Configuration::new("native:threads=1").build(&source, "").unwrap().run(&[]).unwrap()
}

#[test]
fn a_copy_that_remains_names_the_use_that_forces_it() {
    let source = "pub fn f(x: f64[n]) {
        var (a, s) = (x, 0.0);
        for i in 0..n {
            let old = a;
            a = scatter(a, [i, 0], [s, s]);
            s += a[0] + old[i64(a[1])];
        }
        s
    }";
    let plan = explain("native", source, Explanation::Plan);
    assert!(plan.contains("copy of f64[_] at 5:17: its old value is still needed at 6:25"), "{plan}");
}

#[test]
fn slices_are_updated_without_temporaries() {
    for (step, temporaries) in [
        ("a[1..] += x[1..];", 0),
        ("a[t + 1.., t + 1..] -= generate((m - t - 1, n - t - 1), |i, j| a[t + 1 + i, t] * a[t, t + 1 + j]);", 0),
        ("a[t, 1..] += a[m - 1 - t, 1..];", 0),
        ("a[..t] -= a[0] * 2;", 1),
        ("a[t, ..t] += reverse(a[t, ..t]);", 1),
    ] {
        let source = format!("pub fn f(x: f64[m, n]) {{ var a = x; for t in 0..m {{ {step} }} a }}");
        let plan = explain("native", &source, Explanation::Plan);
        assert_eq!(plan.matches("stores").count() + plan.matches("temporary").count(), temporaries, "{step}\n{plan}");
    }
}

#[test]
fn a_loop_over_short_arrays_asks_for_memory_once() {
    let source = "pub fn f(x: f64[n], k: i64[n]) {
        var (a, b) = (x, x + 1);
        for _ in 0..1000 { let c = scanl1(+, a); (a, b) = (b, c / (1 + sum(c))); }
        a
    }";
    let program = Configuration::new("native").build(source, "").unwrap();
    program.run(&zeros(16).iter().collect::<Vec<_>>()).unwrap();
    let requests = program.target().pool().statistics().requests;
    assert!(requests < 16, "{requests}");
}

#[test]
fn a_loop_over_small_matrices_keeps_them_in_registers() {
    let source = "pub fn f(q: f64[n]) {
        var pose = [[1.0, 0.0], [0.0, 1.0]];
        for t in q { pose = matmul(pose, [[cos(t), -sin(t)], [sin(t), cos(t)]]); }
        pose[1, 0]
    }";
    let plan = explain("native", source, Explanation::Plan);
    assert_eq!(plan.lines().count(), 1, "{plan}");
}

#[test]
fn scanned_rows_are_folded_as_they_are_made() {
    for table in ["generate(n, |i| scanl1(+, x + f64(i)))", "scanl1(+, generate((n, n), |i, j| x[j] + f64(i)))"] {
        let program = Configuration::new("native:threads=2").build(&source(&format!("sum({table}, 0)")), "").unwrap();
        let length = 2000;
        program.run(&zeros(length).iter().collect::<Vec<_>>()).unwrap();
        let peak = program.target().pool().statistics().peak as i64;
        assert!(peak < 64 * 8 * length, "{peak} bytes for {table}");
    }
}

#[test]
fn recurrences_along_rows_have_a_lane_each() {
    let source = "pub fn f(x: f32[m, n]) {
        generate(m, |i| { var y = x[i]; for j in 1..n { y[j] /= 1 + y[j - 1] * y[j - 1]; } y })
    }";
    let plan = explain("native:isa=avx2", source, Explanation::Plan);
    assert!(plan.lines().any(|line| line.starts_with("kernel 0") && line.contains("8 lanes on i")), "{plan}");
}
