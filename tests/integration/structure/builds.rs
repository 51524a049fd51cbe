//! What keeps builds short: equal kernels share their code, and the code of a nest grows with its depth, not faster.

use super::explain;
use crate::support::{Configuration, Layout, Likeness, Tensor, run};
use accel::backend::Explanation;
use accel::error::ErrorKind;
use accel::ir::{Element, Scalar};
use accel::options::Options;
use accel::passes::{self, Abilities, FftLibrary};
use accel::plan::Planned;
use accel::schedule::{Processor, Registers};
use accel::{lang, math};

const PARAMETERS: &str = "x: i64[n], y: i64[m], at: i64[_]";

fn source(body: &str) -> String {
    format!("pub fn f({PARAMETERS}) {{\n{body}\n}}")
}

fn planned(source: &str) -> Planned {
    let processor = Processor::core(Registers { bits: 256, count: 16, has_masks: false }, 2);
    let features = math::Features { fma: true, f16_conversions: true };
    let (options, abilities) =
        (Options::default(), Abilities { features, has_cores: true, processor, fft: FftLibrary::None });
    let function = lang::compile(source, &options).unwrap().function;
    Planned::new(passes::optimise(&function, &options, abilities).unwrap(), abilities)
}

fn distinct_kernels(body: &str) -> usize {
    planned(&source(body)).distinct_kernels().originals.len()
}

#[test]
fn kernels_are_equal_only_if_all_that_code_may_rely_on_is() {
    assert_eq!(distinct_kernels(&format!("var a = x; {} a", "a = scanl1(+, a * 3); ".repeat(20))), 1);
    assert_eq!(distinct_kernels("(sum(x * 3), sum(y * 3))"), 1);
    assert_eq!(distinct_kernels("(sum(x * 3), sum(y * 5))"), 2);
    assert_eq!(distinct_kernels("(sum(x % (m & 7 | 1)), sum(y % (n | 1)))"), 2);
    assert_eq!(distinct_kernels("(sum(gather(x & 1, [1, 2])), sum(gather(y & 1, [1, 3])))"), 2);
}

#[test]
fn kernels_that_read_their_own_slices_share_code_if_it_does_not_depend_on_which() {
    let steps: String = (2..10).map(|row| format!("a = scanl1(+, a ^ w[{row}]); ")).collect();
    let source = format!("pub fn f(w: i64[10, n]) {{ var a = iota(n) * 3; a = scanl1(max, a); {steps} a }}");
    let planned = planned(&source);
    let count = |emit: &dyn Fn(&Planned) -> usize| {
        planned.dissimilar_kernels(|planned, _| Ok(emit(planned).to_le_bytes().into())).unwrap().originals.len()
    };
    assert_eq!([count(&|_| 0), count(&|planned| planned.f.value_count())], [2, 9]);

    let inputs = [Tensor::iota(Element::Real(Scalar::I64), &[10, 37])];
    let outcome =
        |target| run(&Configuration::new(target).build(&source, "").unwrap(), &inputs, Layout::Dense).unwrap();
    assert_eq!(outcome("interp")[0].mismatch(&outcome("native")[0], Likeness::Bits), None);
}

#[test]
fn kernels_that_share_code_report_their_own_failures() {
    let source = source("let a = sum(gather(x, at));\nlet b = sum(gather(y, at));\n(a, b)");
    let program = Configuration::new("native:threads=2").build(&source, "").unwrap();
    let outcome = |lengths: [usize; 3]| {
        run(&program, &lengths.map(|length| Tensor::iota(Element::Real(Scalar::I64), &[length])), Layout::Dense)
    };
    assert_eq!(outcome([3, 5, 5]).unwrap().iter().map(Tensor::to_string).collect::<Vec<_>>(), ["3", "10"]);
    let line = |lengths| outcome(lengths).err().unwrap().location.unwrap().line;
    assert_eq!([line([5, 3, 4]), line([3, 5, 4])], [2, 3]);
}

#[test]
fn so_do_those_that_a_driver_calls() {
    let step = "for i in 0..9 { a = gather(gather(a, y), at); assert(sum(a) >= 0); }";
    let source = source(&format!("var a = x;\n{step}\na += 9;\n{step}\na"));
    let program = Configuration::new("native:threads=2").build(&source, "").unwrap();
    let inputs = [3, 3, 3].map(|length| Tensor::iota(Element::Real(Scalar::I64), &[length]));
    let error = run(&program, &inputs, Layout::Dense).err().unwrap();
    assert_eq!((error.kind, error.location.unwrap().line), (ErrorKind::Bounds, 5));
}

#[test]
fn code_grows_no_faster_than_the_depth_of_a_nest() {
    let maps = |inner: String, k: usize| format!("generate(m, |i{k}| x[i{k}] + compute({inner} + i{k})[0])");
    let operators = |inner: String, k: usize| {
        format!(
            "fold(|a{k}, b{k}| max(max(a{k}, b{k}), {inner}), 0, x + {})",
            if k == 0 { "1".into() } else { format!("a{}", k - 1) }
        )
    };
    for (wrap, innermost) in [(&maps as &dyn Fn(String, usize) -> String, "y"), (&operators, "y[0]")] {
        let lines = |depth: usize| {
            let nest = (0..depth).rev().fold(innermost.to_string(), wrap);
            explain("native", &source(&nest), Explanation::LlvmIr).lines().count()
        };
        assert!(lines(8) < 3 * lines(4));
    }
}
