//! A program's kernels on one device.

use super::modules::Modules;
use super::recipe::Recipes;
use super::resources::Resources;
use super::session::{KernelsView, Run, Session};
use crate::error::Result;
use crate::executable::Dense;
use crate::process::FloatMode;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;

pub struct Kernels {
    resources: Arc<Resources>,
    recipes: Recipes,
    modules: Arc<Modules>,
    /// For each kernel, the bytes of scratch that its last launch needed.
    demands: Vec<AtomicI64>,
}

impl Kernels {
    /// The recipes and the modules come from the same compilation.
    pub fn new(resources: Arc<Resources>, recipes: Recipes, modules: Arc<Modules>) -> Kernels {
        let demands = recipes.kernels.iter().map(|_| AtomicI64::new(0)).collect();
        Kernels { resources, recipes, modules, demands }
    }

    pub fn modules(&self) -> &Modules {
        &self.modules
    }

    /// Whether arrays of one shape on the host may be cut along their first axis, and the parts run side by side.
    pub fn runs_in_chunks(&self) -> bool {
        self.recipes.is_element_wise && self.resources.gpu.has_own_streams()
    }

    /// # Safety
    /// As for [`crate::plan::Plan::run`], and these are the kernels of that plan.
    pub unsafe fn run(&self, run: Run, inputs: &[Dense], outputs: &mut [Option<Dense>]) -> Result<()> {
        // The host does some of the arithmetic.
        let _mode = FloatMode::standard();
        let Kernels { resources, recipes, modules, demands } = self;
        let mut session = Session::new(KernelsView { resources, recipes, modules, demands }, run)?;
        // SAFETY: the caller's promises.
        unsafe { run.plan.run(&mut session, inputs, outputs, run.control) }
    }
}
