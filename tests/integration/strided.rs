//! Arrays that are not dense are read and written where they lie, and give the same bits as dense ones.

use crate::support::{Configuration, Layout, Likeness, Tensor, run};
use accel::error::ErrorKind;
use accel::ir::{Constant, Element, Scalar};
use accel::jit::{self, Array, Program};
use std::env;

const F32: Element = Element::Real(Scalar::F32);

fn configuration() -> Configuration {
    let wants_gpu = env::var("ACCEL_TEST_TARGETS").is_ok_and(|targets| targets.contains("ptx"));
    Configuration::new(if wants_gpu { "ptx" } else { "native:threads=3" })
}

/// Numbers whose sums round.
fn noise(element: Element, shape: &[usize]) -> Tensor {
    let number = |offset: usize, part: usize| ((offset * 2 + part) as f64 * 0.618).fract() * 100.0;
    Tensor::from_fn(element, shape, |offset, part| Constant::from_float(element.part(), number(offset, part)))
}

fn peak_bytes(program: &Program) -> usize {
    program.target().pool().statistics().peak
}

/// The block of `parent` that starts at an element, and has that shape and those strides.
fn view(program: &Program, parent: &Array, start: usize, shape: &[i64], strides: &[i64]) -> Array {
    let element = parent.layout().element();
    let layout = jit::Layout::new(element, shape, Some(strides)).unwrap();
    // SAFETY: each test keeps its views inside a parent that outlives them.
    unsafe { Array::wrap(layout, parent.data().add(start * element.bytes()), Some(program.target())) }.unwrap()
}

fn upload(program: &Program, tensor: &Tensor) -> Array {
    let shape: Vec<i64> = tensor.shape.iter().map(|&extent| extent as i64).collect();
    let array = Array::create(program.target(), tensor.element, &shape, None).unwrap();
    let mut bytes = vec![0; array.layout().bytes()];
    Layout::Dense.place(tensor).array.read(&mut bytes).unwrap();
    array.write(&bytes).unwrap();
    array
}

fn assert_same_bits(expected: &Tensor, actual: &Array, what: &str) {
    assert_eq!(expected.mismatch(&Tensor::read(actual).unwrap(), Likeness::Bits), None, "{what}");
}

/// Runs `body` on views with the strides that `strides_of` gives for a shape, and compares with a run on dense arrays.
fn check_in_place(element: Element, shape: &[i64], body: &str, strides_of: fn(&[i64]) -> Vec<i64>) {
    let extents = ["h", "w", "3"][..shape.len()].join(", ");
    let source = format!("pub fn f(a: {element}[{extents}]) {{ {body} }}");
    let program = configuration().build(&source, "").unwrap();
    let place = |element: Element, shape: &[i64]| {
        let strides = strides_of(shape);
        let reaches = || shape.iter().zip(&strides).map(|(extent, stride)| (extent - 1) * stride);
        let start: i64 = reaches().filter(|&reach| reach < 0).map(i64::abs).sum();
        let before = noise(element, &[reaches().map(i64::abs).sum::<i64>() as usize + 1]);
        let parent = upload(&program, &before);
        (view(&program, &parent, start as usize, shape, &strides), parent, before)
    };
    let (input, _parent, _) = place(element, shape);
    let expected = run(&program, &[Tensor::read(&input).unwrap()], Layout::Dense).unwrap().remove(0);
    let result_shape: Vec<i64> = expected.shape.iter().map(|&extent| extent as i64).collect();
    let (output, parent, before) = place(expected.element, &result_shape);
    let what = format!("{source} with strides {:?}", strides_of(shape));

    let (pool, original) = (program.target().pool(), Tensor::read(&output).unwrap());
    // The peak so far is the dense run's. Holding that much makes any further need show.
    let _ballast = pool.allocate(peak_bytes(&program)).unwrap();
    let start = peak_bytes(&program);
    program.run_into(&[&input], &[&output]).unwrap();
    assert!(peak_bytes(&program) - start < input.layout().bytes() / 2, "{what} makes a copy");
    assert_same_bits(&expected, &output, &what);

    let mut bytes = vec![0; output.layout().bytes()];
    Layout::Dense.place(&original).array.read(&mut bytes).unwrap();
    output.write(&bytes).unwrap();
    assert_same_bits(&before, &parent, &format!("the gaps after {what}"));
}

fn spaced(shape: &[i64], step: i64, padding: i64) -> Vec<i64> {
    let mut strides = vec![step; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis] + padding * step.signum();
    }
    strides
}

#[test]
fn fields_of_structs() {
    for body in ["sum(a * a)", "2 * a - a[7]", "scanl1(+, a)", "gather(iota(h) * 7 % h, a)", "a[1..] - a[..h - 1]"] {
        check_in_place(F32, &[50_021], body, |shape| spaced(shape, 6, 0));
    }
    check_in_place(F32, &[20_011], "a * 3", |shape| spaced(shape, -3, 0));
    check_in_place(F32, &[5_003], "a / sum(a)", |shape| spaced(shape, 41, 0));
    check_in_place(Element::Complex(Scalar::F64), &[9_001], "a * a", |shape| spaced(shape, 3, 0));
}

#[test]
fn padded_rows() {
    let blur = "stencil(|x| 0.2 * (x[-1, 0] + x[1, 0] + x[0, -1] + x[0, 0] + x[0, 1]), Clamp, a)";
    for body in [blur, "a + 1", "sum(flatten(a))", "sum(a)", "sum(a, 0)", "scanl1(+, a)", "a > 50"] {
        check_in_place(F32, &[301, 277], body, |shape| spaced(shape, 1, 11));
    }
    let softmax = "generate(h, |i| { let e = exp(a[i] - maximum(a[i])); e / sum(e) })";
    let pairs = "generate(h, |i| [a[i, 0], a[i, 1] + 1])";
    if configuration().backend() == "native" {
        for body in [softmax, pairs] {
            check_in_place(F32, &[301, 277], body, |shape| spaced(shape, 1, 11));
            check_in_place(F32, &[301, 277], body, |shape| spaced(shape, 2, 0));
        }
    }
    let warp = "generate((h, w), |i, j| a[(i + j * j) % h, j * 3 % w])";
    for body in [blur, warp] {
        check_in_place(F32, &[150, 131], body, |shape| spaced(shape, -2, 5));
    }
    // Each worker that happens to take part has a tile of 128 KiB, and those must not look like a copy.
    check_in_place(F32, &[601, 477], "transpose(a)", |shape| spaced(shape, 1, 11));
    check_in_place(F32, &[601, 477], "transpose(a)", |shape| spaced(shape, -2, 5));
    check_in_place(F32, &[9_001, 5], "argmin(a)", |shape| spaced(shape, 1, 3));
    let grey = "generate((h, w), |i, j| a[i, j, 0] + a[i, j, 1] / 2 + a[i, j, 2] / 4)";
    check_in_place(Element::Real(Scalar::U8), &[200, 211, 3], grey, |shape| spaced(shape, 1, 1));
}

#[test]
fn structs_are_updated_in_place() {
    let source = "pub fn f(x: f32[n], v: f32[n]) { (x + 2 * v, v) }";
    let program = configuration().build(source, "").unwrap();
    let structs = upload(&program, &Tensor::iota(F32, &[2000]));
    let [x, v] = [0, 1].map(|field| view(&program, &structs, field, &[1000], &[2]));
    let start = peak_bytes(&program);
    program.run_into(&[&x, &v], &[&x, &v]).unwrap();
    assert!(peak_bytes(&program) - start < 1000);
    let moved = |k: usize| if k.is_multiple_of(2) { 3 * k + 2 } else { k };
    let expected = Tensor::from_fn(F32, &[2000], |k, _| Constant::from_integer(Scalar::F32, moved(k) as i128));
    assert_same_bits(&expected, &structs, source);
}

#[test]
fn fields_that_change_places_do_not_overwrite_each_other() {
    let program = configuration().build("pub fn f(x: f32[n], y: f32[n]) { (y, x) }", "").unwrap();
    let structs = upload(&program, &Tensor::iota(F32, &[20]));
    let [x, y] = [0, 1].map(|field| view(&program, &structs, field, &[10], &[2]));
    program.run_into(&[&x, &y], &[&x, &y]).unwrap();
    let expected = Tensor::from_fn(F32, &[20], |k, _| Constant::from_integer(Scalar::F32, (k ^ 1) as i128));
    assert_same_bits(&expected, &structs, "a swap");
}

#[test]
fn an_output_of_the_wrong_shape_is_refused_before_it_is_written() {
    let program = configuration().build("pub fn f(n: i64) { f32(iota(n)) }", "").unwrap();
    let before = Tensor::iota(F32, &[64]);
    let parent = upload(&program, &before);
    let length = Layout::Dense.place(&Tensor::from_fn(Element::Real(Scalar::I64), &[], |_, _| Constant::i64(100_000)));
    let error = program.run_into(&[&length.array], &[&view(&program, &parent, 0, &[8], &[8])]).unwrap_err();
    assert_eq!(error.kind, ErrorKind::Shape);
    assert_same_bits(&before, &parent, "the output");
}

#[test]
fn a_program_serves_more_kinds_of_strides_than_it_compiles() {
    let program = configuration().build("pub fn f(x: f32[n]) { x[1] }", "").unwrap();
    let parent = upload(&program, &Tensor::iota(F32, &[200]));
    for step in -40..=40 {
        let second = program.run(&[&view(&program, &parent, 100, &[2], &[step])]).unwrap().remove(0);
        assert_eq!(Tensor::read(&second).unwrap().scalars[0].as_float(), (100 + step) as f64);
    }
}
