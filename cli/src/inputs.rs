//! A program's inputs, from the words of a command line.

use crate::failure::{Failure, counted};
use crate::npy;
use accel::ir::{Constant, Element, Port, Scalar};
use accel::jit::{Array, Layout, Program, Target};
use accel::ops::element_named;
use accel::testing::Tensor;
use std::ffi::OsString;
use std::path::Path;

/// Random integers are below this, which every type can hold.
const RANDOM_INTEGERS: u64 = 100;
const F16_MANTISSA_DIGITS: u32 = 11;
const BF16_MANTISSA_DIGITS: u32 = 8;

#[derive(clap::Args)]
pub struct Inputs {
    /// One for each input: a literal such as 2.5 or "[1, 2, 3]", a .npy file, or random:f32[1000,3]
    #[arg(value_name = "ARG")]
    words: Vec<String>,
}

/// Puts a space before a negative number, which a literal ignores. Clap would take `-1e-3` or `-inf` for options.
pub fn shield_negative_number(word: OsString) -> OsString {
    match word.to_str() {
        Some(text) if text.starts_with('-') && Tensor::parse(text, Element::Real(Scalar::F64)).is_some() => {
            format!(" {text}").into()
        }
        _ => word,
    }
}

impl Inputs {
    /// The arrays are in the memory of the program's target.
    pub fn arrays(&self, program: &Program) -> Result<Vec<Array>, Failure> {
        let ports = &program.signature().inputs;
        if self.words.len() != ports.len() {
            let list: Vec<String> = ports.iter().map(|port| format!("{}: {port}", port.name)).collect();
            let name = program.name().to_string_lossy();
            let wanted = counted(ports.len(), "argument");
            let message = format!("`{name}({})` takes {wanted}, but is given {}", list.join(", "), self.words.len());
            return Err(Failure::usage(message));
        }
        let mut arrays = Vec::new();
        for (number, (word, port)) in self.words.iter().zip(ports).enumerate() {
            let refuse = |problem| {
                Failure::usage(format!("argument {} (`{}`) must be {port}, but {problem}", number + 1, port.name))
            };
            let array = array_of(word, port, program.target(), number as u64).map_err(refuse)?;
            if array.layout().element() != port.element || array.layout().rank() != port.dimensions.len() {
                return Err(refuse(format!("`{}` is {}", word.trim(), array.layout())));
            }
            arrays.push(array);
        }
        Ok(arrays)
    }
}

fn array_of(word: &str, port: &Port, target: &Target, seed: u64) -> Result<Array, String> {
    let (layout, bytes) = if let Some(type_name) = word.strip_prefix("random:") {
        random(type_name, seed).map_err(|problem| format!("`{word}` {problem}"))?
    } else if let Some(tensor) = literal(word, port.element) {
        let shape: Vec<i64> = tensor.shape.iter().map(|&extent| extent as i64).collect();
        let layout = Layout::dense(tensor.element, &shape).map_err(|error| error.message)?;
        (layout, tensor.scalars.into_iter().flat_map(Constant::to_bytes).collect())
    } else if word.ends_with(".npy") || Path::new(word).exists() {
        npy::read(Path::new(word)).map_err(|cause| format!("{word} cannot be read: {cause}"))?
    } else {
        return Err(format!(
            "`{word}` is not a literal such as 2.5 or [1, 2] with rows of one length, a .npy file, or random:TYPE[SHAPE]"
        ));
    };
    Array::create(target, layout.element(), layout.shape(), Some(&bytes)).map_err(|error| error.message)
}

/// A literal has the `wanted` type if it can. Otherwise it gets its own, for the message.
fn literal(word: &str, wanted: Element) -> Option<Tensor> {
    let reals = [Scalar::Bool, Scalar::I64, Scalar::F64].map(Element::Real);
    let mut elements = [wanted].into_iter().chain(reals).chain([Element::Complex(Scalar::F64)]);
    elements.find_map(|element| Tensor::parse(word.trim(), element))
}

/// From `f32[1000,3]`. The same seed always gives the same elements.
fn random(type_name: &str, seed: u64) -> Result<(Layout, Vec<u8>), String> {
    let malformed = || "does not name a type and a shape, as random:f32[1000,3] does".to_string();
    let (element, extents) = type_name.split_once('[').unwrap_or((type_name, "]"));
    let element = element_named(element).ok_or_else(malformed)?;
    let mut shape = Vec::new();
    for extent in extents.strip_suffix(']').ok_or_else(malformed)?.split_terminator(',') {
        shape.push(extent.trim().replace('_', "").parse().map_err(|_| malformed())?);
    }
    let layout = Layout::dense(element, &shape).map_err(|error| format!("is impossible: {error}"))?;
    let scalar = element.part();
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(layout.bytes()).map_err(|_| "does not fit in memory")?;
    let stream = mix(seed);
    for counter in 0..(layout.bytes() / scalar.bytes()) as u64 {
        bytes.extend(random_scalar(scalar, mix(stream.wrapping_add(counter))).to_bytes());
    }
    Ok((layout, bytes))
}

fn random_scalar(scalar: Scalar, bits: u64) -> Constant {
    // With no more digits than the type has, nothing rounds up to 1.
    let digits = match scalar {
        Scalar::Bool => return Constant::bool(bits & 1 == 1),
        Scalar::F16 => F16_MANTISSA_DIGITS,
        Scalar::BF16 => BF16_MANTISSA_DIGITS,
        Scalar::F32 => f32::MANTISSA_DIGITS,
        Scalar::F64 => f64::MANTISSA_DIGITS,
        _ => return Constant::from_integer(scalar, (bits % RANDOM_INTEGERS).into()),
    };
    Constant::from_float(scalar, (bits >> (64 - digits)) as f64 / (1u64 << digits) as f64)
}

/// Output number `counter` of the generator SplitMix64.
fn mix(counter: u64) -> u64 {
    let mut bits = counter.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}
