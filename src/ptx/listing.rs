//! A program for a GPU that is not there. It can be explained, and not run.

use super::source::Source;
use crate::backend::{Compiled, Explanation};
use crate::error::Result;
use crate::fail;
use accel_runtime::executable::{Control, Dense, Executable};

pub struct Listing {
    pub source: Source,
    /// As in `sm_90`.
    pub architecture: u32,
}

impl Executable for Listing {
    unsafe fn run(&self, _inputs: &[Dense], _outputs: &mut [Option<Dense>], _control: &Control) -> Result<()> {
        let architecture = self.architecture;
        fail!(Device, "the target `ptx:architecture=sm_{architecture}` has no device; use `ptx` to run on a GPU");
    }
}

impl Compiled for Listing {
    fn explain(&self, form: Explanation) -> Result<String> {
        self.source.explain(form, self.architecture)
    }
}
