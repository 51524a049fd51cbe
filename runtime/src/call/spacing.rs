//! Classifies the strides of an array as a [`Spacing`], and caches the executables that are compiled for such classes.

use crate::array::Layout;
use crate::error::Result;
use crate::executable::{Executable, Spacing};
use crate::trace::{self, Activity};
use arrayvec::ArrayVec;
use once_cell::race::OnceBox;
use smallvec::SmallVec;

/// Up to this many scalars, a step is compiled in: it is then the size of a struct, which does not change between runs.
const MAX_KNOWN_STEP: u64 = 32;
/// A program that meets more combinations of classes than this copies the arrays of the later ones.
const MAX_VARIANTS: usize = 32;

/// The class of a layout, and the numbers that a run passes for it: the step, and what each gap skips.
pub struct Classified {
    pub spacing: Spacing,
    pub stride_arguments: SmallVec<[i64; 4]>,
}

/// Returns `None` for a dense layout, and for one whose axes lie in another order. A loop over the latter would use one
/// element of each cache line, so it is faster to transpose it first.
pub fn classify(layout: &Layout) -> Option<Classified> {
    if layout.is_dense() {
        return None;
    }
    // In the IR, the parts of a complex number are the innermost axis.
    let parts = (layout.element().bytes() / layout.element().part().bytes()) as i64;
    let strides = layout.strides().iter().map(|stride| stride.wrapping_mul(parts)).chain([1]);
    let mut axes = Vec::new();
    for (axis, (&extent, stride)) in layout.ir_shape().iter().zip(strides).enumerate() {
        if extent > 1 {
            axes.push(Axis { number: axis, extent, stride });
        }
    }
    let nonzero_strides = axes.iter().map(|axis| axis.stride.unsigned_abs()).filter(|&distance| distance > 0);
    if !nonzero_strides.rev().is_sorted() {
        return None;
    }
    let step = axes.last()?.stride;
    let mut gaps = ArrayVec::new();
    let mut stride_arguments = SmallVec::from_slice(&[step]);
    for (outer, inner) in axes.iter().zip(&axes[1..]) {
        let skip = outer.stride - inner.stride * inner.extent;
        if skip != 0 {
            gaps.push(outer.number + 1);
            stride_arguments.push(skip);
        }
    }
    let step = (step.unsigned_abs() <= MAX_KNOWN_STEP).then_some(step);
    Some(Classified { spacing: Spacing { step, gaps }, stride_arguments })
}

struct Axis {
    number: usize,
    extent: i64,
    /// In scalars.
    stride: i64,
}

/// A program's executables for arrays that are not dense. They are made on first need, and looked up without a lock.
#[derive(Default)]
pub struct Variants([OnceBox<Variant>; MAX_VARIANTS]);

struct Variant {
    spacings: Vec<Option<Spacing>>,
    executable: Box<dyn Executable>,
}

impl Variants {
    /// The variant of `dense` for those spacings, or `None` if it is new and there is no room for it.
    pub fn get(&self, dense: &dyn Executable, spacings: &[Option<Spacing>]) -> Result<Option<&dyn Executable>> {
        let compile = || -> Result<Box<Variant>> {
            let executable = trace::span(Activity::Build, "build for strides", || dense.with_spacings(spacings))?;
            Ok(Box::new(Variant { spacings: spacings.to_vec(), executable }))
        };
        for slot in &self.0 {
            let variant = slot.get_or_try_init(compile)?;
            if variant.spacings == spacings {
                return Ok(Some(&*variant.executable));
            }
        }
        Ok(None)
    }
}
