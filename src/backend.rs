//! What building a program asks of a target.

use crate::error::Result;
use crate::fail;
use crate::ir::{Function, Program};
use crate::options::Options;
use accel_runtime::context::Context;
use accel_runtime::executable::Executable;
use std::sync::Arc;

/// The forms in which a program can describe itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Explanation {
    /// Kernels, stored arrays and remaining checks, in the user's terms.
    Plan,
    /// The optimised IR.
    Ir,
    LlvmIr,
    /// Machine assembly, or PTX.
    Assembly,
}

/// What an earlier process has left of a program, for a back end that can run it without looking at its IR.
pub struct Outlined<'a> {
    pub name: &'a str,
    /// The optimised function, from [`crate::cache::encode`]. It makes no foreign call.
    pub function: &'a [u8],
    /// From [`Compiled::outline`].
    pub outline: &'a [u8],
}

pub trait Backend: Send + Sync {
    /// Runs the passes. Needs a large stack.
    fn optimise(&self, function: Function, _options: &Options) -> Result<Function> {
        Ok(function)
    }

    /// All of the target that [`Self::optimise`] depends on. Without this its results are not kept on the disk.
    fn cache_key(&self) -> Option<Vec<u8>> {
        None
    }

    /// Whether another process with the same [`Self::cache_key`] would optimise `function` in the same way.
    fn is_cacheable(&self, _function: &Function) -> bool {
        true
    }

    /// `program` has been through [`Self::optimise`]. Needs a large stack.
    fn compile(&self, program: Program, options: &Options) -> Result<Arc<dyn Compiled>>;

    /// What [`Self::compile`] would make of that program. Needs a large stack.
    fn restore(&self, _program: Outlined, _options: &Options) -> Result<Arc<dyn Compiled>> {
        fail!(Internal, "this target makes no outlines")
    }

    /// The memory and the threads of this target's runs.
    fn context(&self) -> Context;

    fn description(&self) -> String;
}

/// An executable that still has the IR that it was made from.
pub trait Compiled: Executable {
    /// Needs a large stack.
    fn explain(&self, form: Explanation) -> Result<String>;

    /// All that runs need of the IR, for [`Backend::restore`].
    fn outline(&self) -> Option<Vec<u8>> {
        None
    }
}
