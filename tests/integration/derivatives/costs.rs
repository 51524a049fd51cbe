//! What derivatives cost in memory and in kernels, and the sizes at which loops start to take checkpoints.

use super::floats;
use crate::support::{Configuration, Layout, Likeness, Tensor, run};
use accel::backend::Explanation;

fn waves(shape: &[usize]) -> Tensor {
    floats(shape, |k| (k as f64 * 0.37).sin())
}

/// The outputs, and the most memory in KiB that the run took.
fn run_on(target: &str, source: &str, shape: &[usize]) -> (Vec<Tensor>, usize) {
    let program = Configuration::new(target).build(source, "").unwrap_or_else(|error| panic!("{source}\n{error}"));
    let outputs = run(&program, &[waves(shape)], Layout::Dense).unwrap_or_else(|error| panic!("{source}\n{error}"));
    (outputs, program.target().pool().statistics().peak >> 10)
}

fn plan_of(source: &str) -> String {
    Configuration::new("native").build(source, "").unwrap().explain(Explanation::Plan).unwrap()
}

/// Checks the gradient of `f` against its forward derivative, and returns the memory that both took.
fn checked_memory(f: &str, shape: &[usize]) -> usize {
    let extents = ["n", "m, n"][shape.len() - 1];
    let source = format!(
        "pub fn main(x: f64[{extents}]) {{ let f = {f}; (jvp(f, x, cos(x)).1, fold_all(+, 0, grad(f, x) * cos(x))) }}"
    );
    let (outputs, memory) = run_on("native:threads=2", &source, shape);
    assert_eq!(outputs[0].mismatch(&outputs[1], Likeness::Within(1e-9)), None, "{f}");
    memory
}

#[test]
fn a_sum_over_all_pairs_stores_no_table() {
    // One table would take 8 MiB.
    for f in [
        "|x| sum(generate(n, |i| sum(exp(-(x - x[i]) * (x - x[i])))))",
        "|x| sum(sum(generate((n, n), |i, j| rsqrt(1 + pow(x[i] - x[j], 2)))))",
        "|x| sum(generate(n, |i| { let e = exp(x * x[i]); sum(e * x) / sum(e) }))",
        "|x| sum(generate(n, |i| { var s = 0.0; for j in 0..n { if j != i { s += sin(x[i] - 2 * x[j]); } } s }))",
        "|x| sum(generate(n, |i| sum(sin(x[..i] * x[i]))))",
    ] {
        assert!(checked_memory(f, &[1024]) < 1024, "{f}");
    }
}

#[test]
fn pairs_of_long_vectors_are_taken_in_blocks() {
    // The table of distances would take 32 MiB.
    let f = "|x| sum(generate(m, |i| sum(generate(m, |j| exp(-sum(pow(x[i] - x[j], 2)))))))";
    assert!(checked_memory(f, &[2048, 5]) < 10 << 10);
}

#[test]
fn a_long_loop_takes_checkpoints() {
    // A state takes 64 KiB, so all of them would take 128 MiB.
    let f =
        "|x| { var u = x; for _ in 0..2000 { u += 0.001 * stencil(|w| w[-1] * w[1] - w[0], Wrap, u); } sum(u * u) }";
    assert!(checked_memory(f, &[8192]) < 20 << 10);
    let in_each_element =
        "|x| sum(map(|v| { var u = fill(n, v); for _ in 0..50000 { u += 1e-4 * sin(u * v); } sum(u) }, x))";
    assert!(checked_memory(in_each_element, &[4]) < 1024);
}

#[test]
fn a_loop_saves_only_what_it_overwrites() {
    // A copy for each trip would take 2 GiB, and one for each segment 16 MiB.
    let f = "|x| { var a = x; for i in 1..n { a[i] = sin(a[i - 1] * a[i]) + x[i]; } sum(a * a) }";
    assert!(checked_memory(f, &[1 << 14]) < 2048);
    let in_segments =
        "|x| { var a = x; for t in 0..3000 { for i in 1..n { a[i] += 1e-4 * sin(a[i - 1]); } } sum(a * a) }";
    assert!(checked_memory(in_segments, &[1024]) < 40 << 10);
    let in_a_part =
        "|x| { var a = x; for t in 0..3000 { for i in 1..400 { a[i] += 1e-4 * sin(a[i - 1]); } } sum(a * a) }";
    assert!(checked_memory(in_a_part, &[1024]) < 24 << 10);
}

#[test]
fn an_elimination_saves_only_its_pivot_rows_and_columns() {
    // The matrix takes 128 KiB. Checkpoints of it would take 3 MiB.
    let f = "|x| {
        var a = x + 128 * eye(n);
        for k in 0..n { a[k + 1.., k + 1..] -= outer(a[k + 1.., k] / a[k, k], a[k, k + 1..]); }
        sum(log(diagonal(a)))
    }";
    assert!(checked_memory(f, &[128, 128]) < 1536);
}

#[test]
fn a_loop_that_only_adds_has_no_tape() {
    let source = "pub fn main(x: f64[n], t: f64) {
        grad(|x| { var (total, power) = (0.0, 1.0); for c in x { total += sin(c * power); power *= t; } total }, x)
    }";
    let plan = plan_of(source);
    assert!(!plan.contains("must remember"), "{plan}");
}

#[test]
fn small_loops_of_element_functions_store_nothing() {
    for element in [
        "{ var u = v; while u < 9 { u += 1 + sin(u * v); } u }",
        "{ var (u, w) = (v, x[0]); for _ in 0..n { (u, w) = (u + w * x[1], w - sin(u)); } u }",
    ] {
        let plan = plan_of(&format!("pub fn main(x: f64[n]) {{ grad(|x| sum(map(|v| {element}, x)), x) }}"));
        assert!(!plan.contains("must remember") && !plan.contains("each worker stores"), "{element}\n{plan}");
    }
}

#[test]
fn loops_over_shared_parameters_are_taken_in_tiles() {
    // The last tile is not full. A term for each element and trip would take 2 MiB in a block of elements.
    let f = "|x| sum(map(|t| { var s = t; for c in x { s = s * t + c; } s * s }, x / 2))";
    assert!(checked_memory(f, &[1001]) < 1024);
}

#[test]
fn the_reverse_of_an_affine_read_is_a_gather() {
    for f in [
        "stencil(|w| w[-1, 0] * w[0, 1] + w[1, -1], Clamp, x)",
        "stencil(|w| w[-1, 0] * w[0, 2], Wrap, x)",
        "stencil(|w| w[-1, 0] * w[0, 2], Mirror, x)",
        "stencil(|w| w[-1, 0] * w[0, 2], 0, x)",
        "transpose(reverse(x))[1..n by 2, 2..]",
        "reshape((n, m), x)",
        "generate(min(m, n), |i| x[i, i] * x[0, n - 1 - i])",
        "generate((m, n / 2), |i, j| sum(generate(m, |k| x[i, j + k] * x[k, j])))",
        "generate((m / 2, n / 2), |i, j| x[2 * i, 2 * j] * x[2 * i + 1, 2 * j + 1])",
        "matmul(x, transpose(x))",
    ] {
        let source = format!("pub fn main(x: f64[m, n]) {{ grad(|x| fold_all(+, 0, sin({f})), x) }}");
        let plan = plan_of(&source);
        assert!(!plan.contains("permute"), "{f}\n{plan}");
    }
}

#[test]
fn bits_repeat_across_thread_counts() {
    let source = "pub fn main(x: f64[m, n]) {
        grad(|x| fold_all(+, 0, sin(stencil(|w| w[-1, 0] * w[0, 1], Clamp, x) * x[0] + x[1, 1])), x)
    }";
    let [one, several] = ["native:threads=1", "native:threads=5"].map(|target| run_on(target, source, &[300, 400]).0);
    assert_eq!(one[0].mismatch(&several[0], Likeness::Bits), None);
}
