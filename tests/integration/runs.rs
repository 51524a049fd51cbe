//! What a run promises that a test program cannot say.

use crate::support::Configuration;
use accel::error::ErrorKind;
use accel::ir::{Element, Scalar};
use accel::jit::{Array, Layout, Task};
use std::time::Duration;

#[test]
fn a_bool_result_is_zero_or_one_whatever_bytes_the_input_has() {
    let source = "pub fn f(a: bool[n]) {
        var updated = a;
        updated[1] = false;
        (a, updated, sort_by_key(-iota(n), a).1, sort(zip(a, iota(n))).0)
    }";
    let mut bytes = [2u8, 0, 255, 1];
    let layout = Layout::new(Element::Real(Scalar::Bool), &[4], None).unwrap();
    // SAFETY: the bytes outlive the array.
    let input = unsafe { Array::wrap(layout, bytes.as_mut_ptr(), None) }.unwrap();
    for configuration in Configuration::selected() {
        let outputs = configuration.build(source, "").unwrap().run(&[&input]).unwrap();
        for (output, expected) in outputs.iter().zip([[1, 0, 1, 1], [1, 0, 1, 1], [1, 1, 0, 1], [0, 1, 1, 1]]) {
            let mut found = [0; 4];
            output.read(&mut found).unwrap();
            assert_eq!(found, expected, "on {configuration}");
        }
    }
}

/// Each would take days, so the test ends only if the cancellation is seen.
#[test]
fn every_kind_of_permute_can_be_cancelled() {
    let bodies = [
        "scatter(fill(9, 0), generate(n, |i| i % 9), 1)",
        "scatter(fill(9, 0), generate(n, |i| i * i & 7), 1, generate(n, |i| i * i == 2))",
        "permute(+, fill((9, 64), 0), generate(n / 64, |i| i % 9), 1)",
        "permute(+, fill(9, 0f32), generate(n, |i| i % 9), 1)",
    ];
    for body in bodies {
        let source = format!("pub fn f() {{ let n = 1 << 55; {body} }}");
        let program = Configuration::new("native:threads=2").build(&source, "").unwrap();
        let task = Task::start(&program, &[], None).unwrap();
        assert!(!task.wait(Duration::from_millis(20)), "{body}");
        task.cancel();
        assert_eq!(task.result().err().map(|error| error.kind), Some(ErrorKind::Cancelled), "{body}");
    }
}
