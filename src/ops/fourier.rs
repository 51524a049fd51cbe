//! Fourier transforms, whose primitive takes an interleaved array.

use super::{Context, Term};
use crate::error::Result;
use crate::ir::{Op, Sense};

pub(super) fn fft(cx: &mut Context, sense: Sense, arguments: &[Term]) -> Result<Term> {
    let (array, axis) = cx.array_along(&arguments[0], arguments.get(1))?;
    if array.term.as_complex().is_none() {
        return Err(cx.needs("a complex array: convert it with cf32(..) or cf64(..)", &arguments[0]));
    }
    let array = cx.interleaved(&array.term);
    let result = cx.ir.push(Op::Fft { array, axis, sense })[0];
    cx.deinterleaved(result)
}
