//! Kernel counts and temporary bytes.

use super::explain;
use crate::support::Configuration;
use accel::backend::Explanation;
use accel::jit::Array;

const SIDE: i64 = 1024;

/// A program whose inputs have extents of `SIDE`, its kernels, and the most memory that it may take besides its
/// inputs and outputs, in KiB.
const EXPECTED: &[(&str, usize, usize)] = &[
    ("pub fn f(x: f32[m, n], y: f32[m, n]) { sum(flatten(x * y)) }", 1, 16),
    ("pub fn f(x: f32[m, n]) { let v = flatten(x); (sum(v), maximum(v), sum(v * v)) }", 1, 16),
    ("pub fn f(x: f32[m, n]) { (x + 1, x * x) }", 1, 0),
    ("pub fn f(x: f32[m, n]) { sqrt(sum(x * x)) }", 1, 16),
    ("pub fn f(x: f32[m, n]) { 2 * scanl1(+, x) + x }", 1, 0),
    ("pub fn f(x: f32[m, n]) { generate(m, |i| { let e = exp(x[i] - maximum(x[i])); e / sum(e) }) }", 1, 32),
    (
        "pub fn f(x: f32[m, n]) { stencil(|w| w[0, -2] * w[0, 2] + w[0, 1] * w[0, -1], Clamp, stencil(|w| w[-2, 0] * w[2, 0] + w[1, 0] * w[-1, 0], Clamp, x)) }",
        1,
        32,
    ),
    ("pub fn f(x: f32[m, n]) { sum(filter(|v| v >= 0, x)) }", 1, 16),
    ("pub fn f(x: f32[m, n]) { maximum(scanl1(+, flatten(x))) }", 3, 64),
    ("pub fn f(x: f32[m, n]) { (scanl1(+, x), scanl1(max, x)) }", 1, 0),
    ("pub fn f(x: f32[m, n]) { sum(x, 0) }", 3, 64),
    ("pub fn f(a: f32[m, k], b: f32[k, n]) { max(matmul(2 * a, transpose(b)), 0) }", 1, 4096),
    ("pub fn f(x: i32[m, n]) { permute(+, fill(256, 0i32), x, 1) }", 2, 32),
    ("pub fn f(x: f32[m, n]) { var a = x; for t in 0..10 { a = sqrt(a) + a; } sum(a) }", 1, 16),
];

#[test]
fn kernels_and_temporaries_are_few() {
    for &(source, kernels, most) in EXPECTED {
        let plan = explain("native:threads=2", source, Explanation::Plan);
        assert_eq!(plan.lines().filter(|line| line.starts_with("kernel ")).count(), kernels, "{source}\n{plan}");

        let program = Configuration::new("native:threads=2").build(source, "").unwrap();
        let elsewhere = Configuration::new("interp").build("pub fn f() { 0 }", "").unwrap();
        let create = |element, shape: &[i64]| Array::create(elsewhere.target(), element, shape, None).unwrap();
        let ports = program.signature();
        let inputs: Vec<Array> = ports.inputs.iter().map(|port| create(port.element, &[SIDE, SIDE])).collect();
        let inputs: Vec<&Array> = inputs.iter().collect();
        let like = Configuration::new("native:threads=1").build(source, "").unwrap().run(&inputs).unwrap();
        let outputs: Vec<&Array> = like.iter().collect();

        program.run_into(&inputs, &outputs).unwrap();
        let peak = program.target().pool().statistics().peak;
        assert!(peak <= most << 10, "{peak} bytes for {source}");
    }
}

#[test]
fn arrays_that_change_places_in_a_loop_are_not_copied() {
    let copies = |swap: &str| {
        let source = format!(
            "pub fn f(x: i64[n]) {{ generate(2, |q| {{
                var (a, b) = (x + q, x + 1);
                for i in 1..n {{ {swap} a[i] = b[i - 1]; }}
                a[n - 1]
            }}) }}"
        );
        explain("native", &source, Explanation::LlvmIr).matches("call void @llvm.memcpy").count()
    };
    for swap in ["(a, b) = (b, a);", "if x[i] > 0 { (a, b) = (b, a); }", "for _ in 0..x[i] { (a, b) = (b, a); }"] {
        assert_eq!(copies(swap), 0, "{swap}");
    }
}

#[test]
fn a_small_fold_asks_for_no_memory() {
    let program = Configuration::new("native").build("pub fn f(x: f32[n]) { sum(x * x) }", "").unwrap();
    let x = Array::create(program.target(), program.signature().inputs[0].element, &[1000], None).unwrap();
    let total = program.run(&[&x]).unwrap();
    let before = program.target().pool().statistics().requests;
    program.run_into(&[&x], &[&total[0]]).unwrap();
    assert_eq!(program.target().pool().statistics().requests, before);
}

#[test]
fn a_filter_takes_memory_for_what_it_keeps() {
    // The sample sees nothing of the second test, which needs the filter to run again, and all of the third.
    let pitch = accel_runtime::plan::MAX_SAMPLING_PITCH;
    for (test, kept, most_mib) in [
        ("i % 1000000 == 7".to_string(), 4, 2),
        (format!("i % {pitch} >= {}", pitch / 2), 1_998_848, 18),
        (format!("i % {pitch} < 2048"), 67_584, 2),
    ] {
        let source = format!("pub fn f() {{ filter(|i| {test}, iota(4000000)) }}");
        let program = Configuration::new("native:threads=2,memory=24M").build(&source, "").unwrap();
        let result = program.run(&[]).unwrap();
        assert_eq!(result[0].layout().shape(), [kept], "{source}");
        let peak = program.target().pool().statistics().peak;
        assert!(peak <= most_mib << 20, "{peak} bytes for {source}");
    }
}

#[test]
fn a_table_that_is_folded_along_both_axes_is_not_stored() {
    for (rows, columns) in [(1024, 1024), (25_000, 40)] {
        let table = format!("generate(({rows}, {columns}), |i, j| exp(f32(i - j) * 1e-6))");
        let source = format!("pub fn f() {{ let t = {table}; (maximum(sum(t, 0)), maximum(sum(t, 1))) }}");
        let program = Configuration::new("native:threads=2").build(&source, "").unwrap();
        program.run(&[]).unwrap();
        let peak = program.target().pool().statistics().peak;
        assert!(peak <= 512 << 10, "{peak} bytes for {source}");
    }
}

#[test]
fn attention_keeps_one_short_tile_of_scores_for_each_thread() {
    const KEYS: usize = 16384;
    let source = "pub fn f(q: f32[m, d], k: f32[n, d]) { matmul(softmax(matmul(q, transpose(k))), k) }";
    let maker = format!("pub fn f() {{ (fill((200, 4), 1f32), fill(({KEYS}, 4), 1f32)) }}");
    let inputs = Configuration::new("native:threads=1").build(&maker, "").unwrap().run(&[]).unwrap();
    let program = Configuration::new("native:threads=2").build(source, "").unwrap();
    program.run(&inputs.iter().collect::<Vec<_>>()).unwrap();
    // A tile has 48 rows. The rest is for packed factors, and for the pool's rounding.
    let peak = program.target().pool().statistics().peak;
    assert!(peak <= 2 * 64 * KEYS * size_of::<f32>(), "{peak} bytes");
}
