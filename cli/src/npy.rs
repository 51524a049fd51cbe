//! NumPy's `.npy` files: a magic string, a version, the length of a header, that header, and the elements.
//!
//! The header is a Python literal such as `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.

use accel::ir::{Element, Scalar};
use accel::jit::{Array, Layout};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

const MAGIC: &[u8] = b"\x93NUMPY";
/// The elements start at a multiple of this.
const ALIGNMENT: usize = 64;

/// Gives the elements in row-major order and this machine's byte order.
pub fn read(path: &Path) -> Result<(Layout, Vec<u8>), String> {
    let mut bytes = fs::read(path).map_err(|cause| cause.to_string())?;
    let (header, start) = Header::parse(&bytes)?;
    let layout = Layout::dense(header.element, &header.shape).map_err(|error| error.message)?;
    bytes.drain(..start);
    if bytes.len() < layout.bytes() {
        return Err(format!("it is cut short: {layout} takes {} bytes, and it has {}", layout.bytes(), bytes.len()));
    }
    bytes.truncate(layout.bytes());
    if header.is_big_endian {
        bytes.chunks_exact_mut(header.element.part().bytes()).for_each(<[u8]>::reverse);
    }
    if header.is_column_major && !bytes.is_empty() {
        bytes = to_row_major(&layout, &mut bytes).map_err(|error| error.message)?;
    }
    Ok((layout, bytes))
}

fn to_row_major(dense: &Layout, column_major: &mut [u8]) -> accel::error::Result<Vec<u8>> {
    let shape = dense.shape();
    let strides: Vec<i64> = (0..shape.len()).map(|axis| shape[..axis].iter().product()).collect();
    let layout = Layout::new(dense.element(), shape, Some(&strides))?;
    let mut row_major = vec![0; column_major.len()];
    // SAFETY: the layout covers exactly these bytes, which outlive the array.
    unsafe { Array::wrap(layout, column_major.as_mut_ptr(), None) }?.read(&mut row_major)?;
    Ok(row_major)
}

/// `bytes` are dense and row-major.
pub fn write(path: &Path, layout: &Layout, bytes: &[u8]) -> io::Result<()> {
    let shape: String = layout.shape().iter().map(|extent| format!("{extent}, ")).collect();
    let code = type_code(layout.element());
    let mut header = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    let version = [1, 0];
    let before = MAGIC.len() + version.len() + size_of::<u16>();
    while !(before + header.len() + 1).is_multiple_of(ALIGNMENT) {
        header.push(' ');
    }
    header.push('\n');
    let mut file = File::create(path)?;
    file.write_all(&[MAGIC, &version, &(header.len() as u16).to_le_bytes(), header.as_bytes()].concat())?;
    file.write_all(bytes)
}

/// Such as `f4`.
fn type_code(element: Element) -> String {
    let kind = match element {
        Element::Complex(_) => 'c',
        Element::Real(Scalar::Bool) => 'b',
        // NumPy lacks this type, and saves that of `ml_dtypes` as plain bytes.
        Element::Real(Scalar::BF16) => 'V',
        Element::Real(scalar) if scalar.is_float() => 'f',
        Element::Real(scalar) if scalar.is_signed() => 'i',
        Element::Real(_) => 'u',
    };
    format!("{kind}{}", element.bytes())
}

struct Header {
    element: Element,
    is_big_endian: bool,
    is_column_major: bool,
    shape: Vec<i64>,
}

impl Header {
    /// Also gives the place where the elements start.
    fn parse(file: &[u8]) -> Result<(Header, usize), String> {
        // Version 1 gives the header's length in two bytes, and later versions in four.
        let (length, rest) = match file.strip_prefix(MAGIC) {
            Some(&[1, _, a, b, ref rest @ ..]) => (u32::from_le_bytes([a, b, 0, 0]), rest),
            Some(&[2 | 3, _, a, b, c, d, ref rest @ ..]) => (u32::from_le_bytes([a, b, c, d]), rest),
            None if file.starts_with(b"PK") => return Err("it is an .npz archive; save one array with np.save".into()),
            _ => return Err("it is not a .npy file".into()),
        };
        let (text, elements) = rest.split_at_checked(length as usize).ok_or("it is cut short in its header")?;
        let text = String::from_utf8_lossy(text).replace('"', "'").replace(char::is_whitespace, "");
        let malformed = "its header is malformed";
        let after = |key: &str| text.split_once(&format!("'{key}':")).map(|(_, value)| value).ok_or(malformed);

        let Some((descriptor, _)) = after("descr")?.strip_prefix('\'').and_then(|rest| rest.split_once('\'')) else {
            return Err("its elements are structs; save each field as a file of its own".into());
        };
        let complex = [Scalar::F32, Scalar::F64].map(Element::Complex);
        let mut elements_known = Scalar::ALL.map(Element::Real).into_iter().chain(complex);
        let code = descriptor.trim_start_matches(['<', '>', '|', '=']);
        let Some(element) = elements_known.find(|&element| type_code(element) == code) else {
            return Err(format!("Accel has no type like its `{descriptor}`"));
        };
        let (extents, _) = after("shape")?.strip_prefix('(').and_then(|rest| rest.split_once(')')).ok_or(malformed)?;
        let mut shape = Vec::new();
        for extent in extents.split_terminator(',') {
            // Python 2 wrote an `L` after each.
            shape.push(extent.trim_end_matches('L').parse().map_err(|_| malformed)?);
        }
        let is_big_endian = descriptor.starts_with('>');
        let is_column_major = after("fortran_order")?.starts_with("True");
        Ok((Header { element, is_big_endian, is_column_major, shape }, file.len() - elements.len()))
    }
}
