//! Rewrites each Fourier transform as what the device can do.
//!
//! Where no library will do it, as inside an element function, it becomes the ordinary loops of [`loops`]. Where the
//! library lacks only the scaling or the axis, those are added around it:
//!
//! ```text
//! fft(a, axis 1 of 3, inverse)    =>    swap_axes(fft(swap_axes(a), axis 0, backward)) / n
//! ```

mod complex;
mod loops;

use super::rewrite::{Pass, Rewriter, rewrite_if};
use crate::ir::{Builder, Function, Inst, Op, Sense, Value};
use complex::{Complex, complex_shape};

/// Which transforms the device's library does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FftLibrary {
    None,
    /// All but [`Sense::Inverse`], along the first axis or the last.
    Unscaled,
    Complete,
}

pub fn run(function: &Function, library: FftLibrary) -> Option<Function> {
    rewrite_if(function, |inst| lowering(function, inst, library).is_some(), &mut Fourier { library })
}

enum Lowering {
    Loops,
    AroundLibrary,
}

fn lowering(function: &Function, inst: Inst, library: FftLibrary) -> Option<Lowering> {
    let Op::Fft { array, axis, sense } = *function.op(inst) else { return None };
    if library == FftLibrary::None || function.is_in_element(inst) {
        return Some(Lowering::Loops);
    }
    let is_beyond_unscaled = sense == Sense::Inverse || is_middle_axis(function, array, axis);
    (library == FftLibrary::Unscaled && is_beyond_unscaled).then_some(Lowering::AroundLibrary)
}

fn is_middle_axis(function: &Function, array: Value, axis: usize) -> bool {
    0 < axis && axis + 1 < complex_shape(function, array).len()
}

/// Swaps `axis` of a complex array with the first. The last axis stays, so neighbours are still read together.
fn swap_with_first_axis(b: &mut Builder, array: Value, axis: usize) -> Value {
    let mut shape = b.shape(array).to_vec();
    shape.swap(0, axis);
    b.generate(&shape, |b, index| {
        let mut index = index.to_vec();
        index.swap(0, axis);
        vec![b.index(array, &index)]
    })[0]
}

fn transform_by_library(b: &mut Builder, array: Value, axis: usize, sense: Sense) -> Value {
    if !is_middle_axis(b, array, axis) {
        return b.push(Op::Fft { array, axis, sense })[0];
    }
    let array = swap_with_first_axis(b, array, axis);
    let transformed = b.push(Op::Fft { array, axis: 0, sense })[0];
    swap_with_first_axis(b, transformed, axis)
}

struct Fourier {
    library: FftLibrary,
}

impl Pass for Fourier {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let Op::Fft { array, axis, sense } = *r.old.op(inst) else { return r.copy(self, inst) };
        let Some(lowering) = lowering(r.old, inst, self.library) else { return r.copy(self, inst) };
        let array = r.get(array);
        let b = &mut r.b;
        let unscaled_sense = if sense == Sense::Inverse { Sense::Backward } else { sense };
        let unscaled = match lowering {
            Lowering::Loops => loops::transform(b, array, axis, unscaled_sense),
            Lowering::AroundLibrary => {
                let interleaved = transform_by_library(b, array, axis, unscaled_sense);
                Complex::from_interleaved(b, interleaved)
            }
        };
        let shape = complex_shape(b, array).to_vec();
        let result = b.generate(&shape, |b, index| {
            let mut element = unscaled.read(b, index, &shape);
            if sense == Sense::Inverse {
                element = element.divided_by_count(b, shape[axis]);
            }
            vec![b.pure(Op::Vector(element.to_vec()))]
        });
        r.set_results(inst, &result);
    }
}
