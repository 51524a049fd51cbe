use super::{compile, error_of};
use accel::error::ErrorKind::{self, Argument, Syntax, Type};
use accel::lang::Sources;

#[track_caller]
fn assert_fails(source: &str, kind: ErrorKind, parts: &[&str]) {
    let error = error_of(source);
    assert!(error.kind == kind && parts.iter().all(|part| error.message.contains(part)), "{source}\n{error:?}");
}

#[test]
fn an_error_shows_its_line_and_the_calls_that_led_to_it() {
    let source = "fn add(a, b) {\r\n\t/* ü */ a + b\r\n}\r\npub fn main(x: f32[n], y: f64) { map(|v| add(v, y), x) }";
    let call = "4 | pub fn main(x: f32[n], y: f64) { map(|v| add(v, y), x) }";
    let expected = [
        "2:12: mismatched types f32 and f64; convert one of them with f32(..) or f64(..)",
        "  |",
        "2 |     /* ü */ a + b",
        "  |               ^",
        "4:42: in `add`, called here",
        "  |",
        call,
        &format!("  | {:>42}", "^"),
        "4:34: in a closure, called here",
        "  |",
        call,
        &format!("  | {:>34}", "^"),
    ];
    assert_eq!(error_of(source).message, expected.join("\n"));
}

#[test]
fn long_lines_and_long_traces_are_cut() {
    let padding = " ".repeat(10_000);
    let helpers: String = (0..100).map(|k| format!("fn f{k}() {{ f{}() }}{padding}", k + 1)).collect();
    let message = error_of(&format!("pub fn main() {{ f0() }} {helpers}")).message;
    assert!(message.len() < 3000 && message.contains("(and 94 more calls)"), "{message}");
    let lines: Vec<_> = message.lines().collect();
    assert!(lines[2][lines[3].len() - 1..].starts_with("f100"), "{message}");
}

#[test]
fn a_misspelt_name_suggests_the_nearest() {
    for (body, nearest) in [
        ("sqtr(1.0)", "sqrt"),
        ("let total = 1; totl", "total"),
        ("let total = 1; (|| totl)()", "total"),
        ("helpr()", "helper"),
        ("stencil(|x| x[0], clamp_, [1])", "clamp"),
        ("let x: f33 = 1; x", "f32"),
        ("Piont { size: 1 }", "Point"),
        ("Point { siez: 1 }", "size"),
    ] {
        let source = format!("fn helper() {{}} struct Point {{ size: f32 }} pub fn main() {{ {body} }}");
        assert_fails(&source, Type, &[&format!("did you mean `{nearest}`?")]);
    }
    for body in ["qqqqq", "{ let hidden = 1; } hiden"] {
        assert!(!error_of(&format!("pub fn main() {{ {body} }}")).message.contains("did you mean"), "{body}");
    }
}

#[test]
fn syntax_errors_say_what_to_write() {
    for (body, place, advice) in [
        ("(1 + ", "3:1", "expected an expression, found `}`"),
        ("f(1 2)", "2:5", "the `)` for the `(` at 2:2"),
        ("let x = 1 x", "2:11", "expected `;`"),
        ("let mut x = 1;", "2:5", "`var`"),
        ("1 as f32", "2:3", "f32(x)"),
        ("1. + 2", "2:2", "a digit after its point"),
        ("12px", "2:1", "`12px` is not a number"),
        ("1 < 2 < 3", "2:7", "can't be chained"),
        ("1 + 2 = 3;", "2:3", "only a variable"),
        ("for i in 0..3 { map(|x| { break; }, [1]); }", "2:27", "in no loop"),
        ("/* never", "2:1", "never closed"),
        ("assert(true, \"\\q\");", "2:14", "escapes"),
        ("assert(true, “no”);", "2:14", "smart quote"),
        ("assert(true, \"no”);", "2:14", "smart quote"),
        ("1\u{a0}+ 2", "2:2", "non-breaking space"),
        ("1 − 2", "2:3", "typographic dash"),
        ("1\u{200b}", "2:2", "invisible"),
        ("# comment", "2:1", "starts with //"),
    ] {
        assert_fails(&format!("pub fn main() {{\n{body}\n}}"), Syntax, &[&format!("{place}: "), advice]);
    }
}

#[test]
fn habits_from_numpy_get_advice() {
    for (body, advice) in [
        ("a ** 2", "pow(a, b)"),
        ("a ^ 2", "pow(a, b)"),
        ("a @ a", "matmul(a, b)"),
        ("a[1:3]", "a[1..3]"),
        ("a[::2]", "by 2"),
        ("a[-1]", "write n - 1"),
        ("a[..-2]", "write n - 2"),
        ("var b = a; b[-1] = 0; b", "write n - 1"),
        ("zeros(n)", "fill(shape, 0f32)"),
        ("sum(a, axis=0)", "no keyword arguments; the axis comes last, as in sum(a, 0)"),
        ("let axis = 0; sum(a, axis=axis)", "no keyword arguments"),
        ("sum(a, axis: 0)", "no keyword arguments"),
        ("fill(n, 0, dtype=f32)", "fill(n, 0f32)"),
        ("clamp(a, lo=0, hi=1)", "leave out `lo`"),
        ("max(a)", "maximum(a)"),
        ("maximum(a, 0.0)", "max(a, b)"),
        ("minimum(a, a)", "min(a, b)"),
        ("var b = a; b[a > 2] = 0; b", "select(mask, x, a)"),
        ("var s = 0; for x in a { s += x; } s", "`var s: f32 = ..`"),
        ("var s = 0.0; for x in a { s = max(s, x); } s", "`var s: f32 = ..`"),
        ("var s = 0; for x in bf16(a) { s += x; } s", "`var s: bf16 = ..`"),
        ("var s = 0; for x in complex(a, a) { s += x; } s", "`var s: cf32 = ..`"),
        ("print(\"{n}\")", "a plain `{}`"),
    ] {
        let message = error_of(&format!("pub fn main(a: f32[n]) {{ {body} }}")).message;
        assert!(message.contains(advice), "{message}");
    }
}

#[test]
fn a_string_reads_no_files() {
    assert_fails("use geometry; pub fn main() {}", Type, &["1:5: cannot find the module", "path=FOLDER"]);
}

#[test]
fn utf16_is_named() {
    let text = "pub fn main() { 1 }";
    let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let refusal = |bytes: &[u8]| Sources::from_text(bytes, &[]).unwrap_err().message;
    assert!(refusal(&[&[0xff, 0xfe], &little[..]].concat()).contains("UTF-16"));
    // Without a byte-order mark a C string ends after its first byte or before it.
    for length in [0, 1, little.len()] {
        assert!(refusal(&little[..length]).contains("UTF-16"), "{length}");
    }
}

#[test]
fn the_way_that_a_file_is_saved_changes_nothing() {
    let plain = "// a\npub fn main(a: f32[n], i: i64) {\n assert(i > 0, \"two\nlines\"); /* bc */ a[i]\n}\n";
    let ir = |source: &str| compile(source).unwrap().function.to_string();
    let saved =
        plain.replace('\n', "\r\n").replace(" assert", "\tassert").replace("bc", "大小").replace("// a", "// ü");
    assert_eq!(ir(&format!("\u{feff}{saved}")), ir(plain));
}

#[test]
fn an_entry_point_must_be_chosen() {
    assert_fails("fn helper() {}", Argument, &["pub fn"]);
    assert_fails("pub fn a() {} pub fn b() {}", Argument, &["entry=NAME", "a, b"]);
    assert_fails("pub fn a() {} fn a() {}", Type, &["1:18: `a` is defined twice"]);
}
