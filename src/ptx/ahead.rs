//! Compiles a program for every GPU at once, to be exported.

use super::code::distinct_architectures;
use super::source::{Source, abilities};
use crate::error::Result;
use crate::ir::Function;
use crate::llvm::Output;
use crate::options::Options;
use crate::passes::{self, FftLibrary};
use accel_runtime::exported::description::GpuVersion;

/// `function` has not been through the passes. Needs a large stack, and no driver.
///
/// Fourier transforms become kernels of ours. A plan that calls cuFFT would not run where that is missing, and needs the
/// compiler when cuFFT refuses a size.
pub fn compile_ahead(function: &Function, options: &Options) -> Result<GpuVersion> {
    let source = Source::new(passes::optimise(function, options, abilities(FftLibrary::None))?, options.math);
    let text = source.generate(&distinct_architectures(), Output::Assembly)?;
    Ok(GpuVersion { plan: (*source.planned.plan).clone(), recipes: source.recipes(), text })
}
