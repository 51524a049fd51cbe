use super::{compile, error_of};
use accel::error::ErrorKind;
use accel::lang::MAX_SOURCE_BYTES;

fn in_main(body: &str) -> String {
    format!("pub fn main(x: i64, a: i64[n]) {{ {body} }}")
}

fn numbered(count: usize, line: impl Fn(usize, usize) -> String) -> String {
    (1..=count).map(|k| line(k, k - 1) + "\n").collect()
}

#[track_caller]
fn assert_beyond_limits(source: &str, limit: &str) {
    let error = error_of(source);
    assert!(error.kind == ErrorKind::Limit && error.message.contains(limit), "{source:.100}\n{error:?}");
    assert!(error.message.len() < 5000);
}

#[test]
fn source_size() {
    let padded = |size: usize| in_main(&" ".repeat(size - in_main("").len()));
    compile(&padded(MAX_SOURCE_BYTES)).unwrap();
    assert_beyond_limits(&padded(MAX_SOURCE_BYTES + 1), "16 MiB");
    assert_beyond_limits(&in_main(&"x".repeat(2000)), "longer than");
}

#[test]
fn every_kind_of_nesting() {
    let openers =
        ["(", "[", "{", "-", "!", "|x|", "f(", "x=", "if x {", "if x {} else ", "while x {", "return ", "S{f:"];
    for opener in openers {
        assert_beyond_limits(&in_main(&opener.repeat(1_000_000)), "nests more than");
    }
    for (start, repeated) in [("let ", "("), ("let ", "S{f:"), ("let x: ", "("), ("x", ".0"), ("x", "[0]"), ("x", "()")]
    {
        assert_beyond_limits(&in_main(&format!("{start}{}", repeated.repeat(1_000_000))), "nests more than");
    }
    let chain = numbered(5000, |k, j| format!("fn f{k}(x) {{ f{j}(x) }} const C{k} = C{j};"));
    assert_beyond_limits(&(in_main("f5000(x)") + &chain), "nests more than");
    assert_beyond_limits(&(in_main("C5000") + &chain), "nests more than");
    assert_beyond_limits(&in_main(&numbered(5000, |k, _| format!("if x == {k} {{ return; }}"))), "nests more than");
    assert_beyond_limits(&in_main(&format!("let f = abs; {}", "let f = |x| f(x);".repeat(5000))), "deep");
}

#[test]
fn tuples_that_double() {
    assert_beyond_limits(&in_main(&"let x = (x, x);".repeat(60)), "fields");
    let structs = numbered(60, |k, j| format!("struct S{k} {{ a: S{j}, b: S{j} }}"));
    assert_beyond_limits(&format!("struct S0 {{ a: f32 }} {structs} pub fn main(s: S60) {{}}"), "fields");
}

#[test]
fn functions_that_double() {
    let functions = numbered(60, |k, j| format!("fn f{k}(x) {{ f{j}(f{j}(x)) }}"));
    assert_beyond_limits(&format!("fn f0(x) {{ x * x + x }} {functions} {}", in_main("f60(x)")), "operations");
}

#[test]
fn closures_that_double_and_compute_nothing() {
    let body = format!("let f = |x| x; {} f(x)", "let f = twice(f);".repeat(60));
    assert_beyond_limits(&format!("fn twice(f) {{ |x| f(f(x)) }} {}", in_main(&body)), "operations");
}

#[test]
fn many_operations_deep_inside() {
    let body = format!("var s = x; {} {} {} s", "if x > 0 {".repeat(900), "s *= s;".repeat(20_000), "}".repeat(900));
    assert_beyond_limits(&in_main(&body), "operations");
}

#[test]
fn large_programs_within_the_limits_build_to_their_size() {
    let operations = |body: String| compile(&in_main(&body)).unwrap().function.inst_count();
    assert_eq!(operations(format!("x{}", " * x".repeat(20_000))), 20_000);
    assert_eq!(operations(format!("{}x{}", "(".repeat(2000), ")".repeat(2000))), 0);
    assert_eq!(operations("let x = x * x;".repeat(60) + "x"), 60);
    assert!(operations(numbered(1000, |k, _| format!("if x == {k} {{ a[{k}] }} else")) + "{ 0 }") < 10_000);
    let resizing = format!("var b = a; {} b = b[1..]; {} b", "for _ in 0..x {".repeat(40), "}".repeat(40));
    assert!(operations(resizing) < 20_000);
}
