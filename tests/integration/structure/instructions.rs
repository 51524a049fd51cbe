//! Reads the assembly for each instruction set. Whether it computes the right thing is for the other suites.

use super::explain;
use crate::support::{Configuration, Layout, run};
use accel::backend::Explanation;
use accel_runtime::isa::Architecture;

const DOT: &str = "pub fn f(x: f32[n], y: f32[n]) { sum(x * y) }";
const ESCAPE: &str = "pub fn f(c: f32[n]) {
    map(|c| { var (z, k) = (0f32, 0i32); while k < 100 && z < 4 { z = z * z + c; k += 1; } k }, c)
}";

/// A program, and for SSE2, AVX2, AVX-512 and NEON the start of an instruction that it must have on whole registers.
const EXPECTED: &[(&str, [&str; 4])] = &[
    (DOT, ["mulps", "vfmadd", "vfmadd", "fmla"]),
    (ESCAPE, ["cmpltps", "vcmp", "vcmp", "fcm"]),
    ("pub fn f(x: f32[n]) { 2 * x }", ["movnt", "vmovnt", "vmovnt", "stnp"]),
    ("pub fn f(x: f64[n]) { exp(log(x)) }", ["mulpd", "vfmadd", "vfmadd", "fmla"]),
    ("pub fn f(x: u8[n], y: u8[n]) { max(x, y) + 1 }", ["pmaxub", "vpmaxub", "vpmaxub", "umax"]),
    ("pub fn f(x: i32[n]) { scanl1(+, x) }", ["paddd", "vpaddd", "vpaddd", "add"]),
    ("pub fn f(x: f32[n]) { argmax(x) }", ["cmp", "vcmp", "vcmp", "fcm"]),
    ("pub fn f(x: f32[n]) { filter(|v| v > 0, x) }", ["cmpltps", "vperm", "vpcompressd", "tbl"]),
    ("pub fn f(x: f32[m, n]) { sum(x, 0) }", ["addps", "vaddps", "vaddps", "fadd"]),
    ("pub fn f(x: f32[m, n]) { stencil(|x| x[-1, 0] + x[0, 1], Wrap, x) }", ["addps", "vaddps", "vaddps", "fadd"]),
    ("pub fn f(x: f32[n, 3]) { sqrt(sum(x * x)) }", ["sqrtps", "vsqrtps", "vsqrtps", "fsqrt"]),
    ("pub fn f(a: f64[m, k], b: f64[k, n]) { matmul(a, b) }", ["mulpd", "vfmadd231pd", "vfmadd231pd", "fmla"]),
    (
        "pub fn f(a: i32[n], b: i32[n]) { fold(|p, q| (p.0 * q.0, p.1 * q.0 + q.1), (1, 0), zip(a, b)) }",
        ["pmuludq", "vpmulld", "vpmulld", "mul"],
    ),
];

#[test]
fn kernels_use_whole_vector_registers() {
    let whole_registers: [(&str, &[&str]); 4] =
        [("sse2", &["%xmm"]), ("avx2", &["%ymm"]), ("avx512", &["%zmm"]), ("neon", &[".16b", ".4s", ".2d", "\tq"])];
    for (k, (isa, registers)) in whole_registers.into_iter().enumerate() {
        for (source, instructions) in EXPECTED {
            let assembly = explain(&format!("native:isa={isa}"), source, Explanation::Assembly);
            let is_whole = |line: &str| registers.iter().any(|register| line.contains(register));
            let is_it = |line: &str| line.trim_start().starts_with(instructions[k]) && is_whole(line);
            assert!(assembly.lines().any(is_it), "no {} on {registers:?} for {isa} in {source}", instructions[k]);
        }
    }
}

#[test]
fn older_instruction_sets_get_no_wider_registers() {
    assert!(!explain("native:isa=sse2", DOT, Explanation::Assembly).contains("%ymm"));
    assert!(!explain("native:isa=avx2", DOT, Explanation::Assembly).contains("%zmm"));
}

#[test]
fn code_for_another_kind_of_processor_is_loaded_but_not_run() {
    let isa = if Architecture::HOST == Architecture::X86_64 { "neon" } else { "sse2" };
    // It refers to constants, to its own functions and to the C library.
    let source = "pub fn f() { filter(|x| x > 0, sin(f64(iota(100000)))) }";
    let program = Configuration::new(&format!("native:isa={isa}")).build(source, "").unwrap();
    let error = run(&program, &[], Layout::Dense).err().expect("it does not run");
    assert!(error.to_string().contains(&format!("the target is set to {isa}")), "{error}");
}

#[test]
fn a_lock_in_generated_code_orders_what_it_guards() {
    let source = "pub fn f(at: i64[n], x: (i32, i64)[n], into: (i32, i64)[m]) {
        permute(|a, b| (max(a.0, b.0), a.1 + b.1), into, at, x)
    }";
    let assembly = explain("native:isa=neon", source, Explanation::Assembly);
    assert!(assembly.contains("ldaxr") && assembly.contains("stlr"), "{assembly}");
}

#[test]
fn math_calls_no_library() {
    let source = "pub fn f(x: f32[n]) { sin(x) + pow(x, x) + erfc(x) + atan2(x, 2) + f32(tanh(f64(x))) }";
    let module = explain("native:isa=avx2", source, Explanation::LlvmIr);
    assert!(module.lines().filter(|line| line.starts_with("declare")).all(|line| line.contains("@llvm.")));
    assert!(!explain("native:isa=avx2", source, Explanation::Assembly).contains("@PLT"));
}

#[test]
fn strict_math_fuses_no_multiply() {
    assert!(!explain("native:isa=avx2/math=strict", DOT, Explanation::Assembly).contains("vfmadd"));
}

#[test]
fn sums_math_fuses_only_in_folds() {
    let target = "native:isa=avx2/math=sums";
    assert!(explain(target, DOT, Explanation::Assembly).contains("vfmadd"));
    assert!(!explain(target, "pub fn f(x: f32[n]) { x * x + 1 }", Explanation::Assembly).contains("vfmadd"));
}

#[test]
fn the_fields_of_a_tuple_share_the_offsets_of_a_gather() {
    let offset_loads = |element: &str| {
        let source = format!("pub fn f(at: i32[n], x: {element}[_]) {{ gather(at, x) }}");
        explain("native:isa=avx2", &source, Explanation::LlvmIr).matches("load volatile i32").count()
    };
    assert!(offset_loads("f64") > 0);
    assert_eq!(offset_loads("(f64, f64, f64)"), offset_loads("f64"));
}

#[test]
fn a_search_compares_indices_only_to_merge_its_lanes() {
    let module = explain("native:isa=avx2", "pub fn f(x: f64[n]) { argmin(x) }", Explanation::LlvmIr);
    let main_loop: Vec<_> = module.lines().filter(|line| line.contains("icmp slt <16 x i64>")).collect();
    // What is left turns a mask into bits.
    assert!(!main_loop.is_empty() && main_loop.iter().all(|line| line.ends_with("zeroinitializer")), "{module}");
}
