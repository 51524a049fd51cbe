//! Calls a compiled program on the caller's arrays, whatever their strides and wherever they lie.

mod arrange;
pub mod check;
mod chunks;
mod run;
mod spacing;
#[cfg(test)]
mod tests;

use crate::context::Context;
use crate::executable::Executable;
use crate::signature::Signature;
use spacing::Variants;
use std::sync::Arc;

/// An executable, with what it takes to check its arguments and to bring them into the form that it needs.
pub struct Callable {
    name: String,
    signature: Signature,
    executable: Arc<dyn Executable>,
    variants: Variants,
    context: Context,
}

impl Callable {
    /// `executable` has that signature, and works in the memory of `context`.
    pub fn new(name: String, signature: Signature, executable: Arc<dyn Executable>, context: Context) -> Callable {
        Callable { name, signature, executable, variants: Variants::default(), context }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    #[inline]
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    pub fn context(&self) -> &Context {
        &self.context
    }
}
