//! Code that a run compiles for itself. `tests/python/test_environment.py` has what takes a process of its own.

use crate::support::{Configuration, Layout, Likeness, Tensor, run};
use accel::ir::{Element, Scalar};
use std::thread;

/// Bodies of `f(rows, columns)`, each with versions for the shapes below. All of them round.
const BODIES: [&str; 5] = [
    "scanl1(+, a)",
    "sum(transpose(a) * a[0, 0])",
    "generate(rows, |i| sum(scanl1(+, a[i])))",
    "var v = a[0]; for i in 0..3 { v = reverse(v) / sum(v); } v",
    "permute(+, fill(7, 0f32), iota(rows * columns) % 7, flatten(a))",
];
const SHAPES: [[i64; 2]; 3] = [[3, 5], [2, 150_000], [300, 100]];

#[test]
fn racing_first_runs_give_the_bits_of_code_that_was_built_ahead() {
    let configuration = Configuration::new("native:threads=3");
    let scalar = |number: i64| Tensor::parse(&number.to_string(), Element::Real(Scalar::I64)).unwrap();
    for body in BODIES {
        let source = format!(
            "pub fn f(rows: i64, columns: i64) {{
                let a = generate((rows, columns), |i, j| 1 / f32(1 + i + j));
                {body}
            }}"
        );
        let build = |amount| configuration.build(&source, &format!("precompile={amount}")).unwrap();
        let [all, usual, none] = ["all", "usual", "none"].map(build);
        for shape in SHAPES {
            let inputs = shape.map(scalar);
            let expected = run(&all, &inputs, Layout::Dense).unwrap();
            thread::scope(|scope| {
                for program in [&usual, &usual, &none, &none] {
                    scope.spawn(|| {
                        let actual = run(program, &inputs, Layout::Dense).unwrap();
                        assert_eq!(expected[0].mismatch(&actual[0], Likeness::Bits), None, "{body} at {shape:?}");
                    });
                }
            });
        }
    }
}

#[test]
fn a_check_in_deferred_code_fails_the_run_with_its_place() {
    let source = "pub fn f(n: i64) { scanl1(+, generate((2, n), |i, j| { assert(j != 99999, \"at {}\", i); j })) }";
    let program = Configuration::new("native:threads=1").build(source, "").unwrap();
    let length = Tensor::parse("100000", Element::Real(Scalar::I64)).unwrap();
    let error = run(&program, &[length], Layout::Dense).err().unwrap();
    assert!(error.message.contains("at 0") && error.location.is_some(), "{error}");
}
