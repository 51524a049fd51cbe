//! Gives any bytes to one of the parsers. Each function returns if they are read or refused, and panics on a finding.
//!
//! The fuzz targets of the same names call these, and so does `tests/integration/mutations.rs`.

#[path = "../../cli/src/npy.rs"]
mod npy_file;

use accel::error::{ErrorKind, Result};
use accel::ir::{self, Element, MAX_RANK, Scalar, Style};
use accel::jit::{Program, Target, parse_options};
use accel::options::Options;
use accel::testing::{Likeness, Tensor, cases};
use std::fs;
use std::sync::{Arc, LazyLock};

static INTERP: LazyLock<Arc<Target>> = LazyLock::new(|| Target::new("interp").unwrap());

/// What parses must print, and parse back to the same. The two halves of a pass test are taken one by one.
pub fn ir(bytes: &[u8]) {
    let style = Style { renumbers: true, shows_positions: true };
    for text in String::from_utf8_lossy(bytes).split("// expected:") {
        if let Ok(function) = ir::parse(text) {
            let printed = function.to_text(style);
            let parsed = ir::parse(&printed).unwrap_or_else(|error| panic!("{error}, in\n{printed}"));
            assert_eq!(parsed.to_text(style), printed);
        }
    }
}

/// What parses as any type must print, and parse back to the same.
pub fn literal(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if asks_for_much_memory(&text) {
        return;
    }
    let complex = [Scalar::F32, Scalar::F64].map(Element::Complex);
    for element in Scalar::ALL.map(Element::Real).into_iter().chain(complex) {
        let Some(tensor) = Tensor::parse(&text, element) else { continue };
        assert!(tensor.shape.len() <= MAX_RANK, "the rank is {}", tensor.shape.len());
        let printed = tensor.to_string();
        let parsed = Tensor::parse(&printed, element).unwrap_or_else(|| panic!("`{printed}` is no {element}"));
        assert_eq!(tensor.mismatch(&parsed, Likeness::Bits), None, "as {element}");
    }
}

/// Whether an `iota` or a `fill` may have a size that is allowed, but would take too long here.
fn asks_for_much_memory(text: &str) -> bool {
    for arguments in text.split("iota(").skip(1).chain(text.split("fill(").skip(1)) {
        let mut size = 1u64;
        for number in arguments.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()) {
            size = size.saturating_mul(number);
            if (1 << 12..=1 << 28).contains(&size) {
                return true;
            }
        }
    }
    false
}

/// What is read must be written, and read back the same.
pub fn npy(bytes: &[u8]) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    let Ok((layout, elements)) = npy_file::read(file.path()) else { return };
    assert_eq!(elements.len(), layout.bytes());
    npy_file::write(file.path(), &layout, &elements).unwrap();
    let (layout_again, elements_again) = npy_file::read(file.path()).unwrap();
    assert_eq!((layout_again.to_string(), elements_again), (layout.to_string(), elements));
}

/// Each case is tried on a program that returns its inputs. It may pass or fail.
pub fn directives(bytes: &[u8]) {
    static PROGRAM: LazyLock<Result<Arc<Program>>> =
        LazyLock::new(|| Program::build(&INTERP, "pub fn main(a: i32[m, n], x: f32) { (a, x) }", &Options::default()));
    let text = String::from_utf8_lossy(bytes);
    if asks_for_much_memory(&text.replace(['\n', '\r', '/', ' '], "")) {
        return;
    }
    for case in cases(&text).unwrap_or_default() {
        _ = parse_options(&case.settings.build_options());
        if let Err(problem) = case.check(&PROGRAM, true) {
            assert!(!problem.starts_with("unexpected Internal"), "{problem}");
        }
    }
}

/// Lines of `====` separate the program from its modules `a`, `b` and `c`.
pub fn modules(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let mut parts = text.split("====\n");
    let program = parts.next().unwrap_or_default();
    let folder = tempfile::tempdir().unwrap();
    for (name, module) in ["a.acc", "b.acc", "c.acc"].into_iter().zip(parts) {
        fs::write(folder.path().join(name), module).unwrap();
    }
    let options = Options { search_path: vec![folder.path().into()], ..Options::default() };
    if let Err(error) = Program::build(&INTERP, program, &options) {
        assert_ne!(error.kind, ErrorKind::Internal, "{error}");
    }
}
