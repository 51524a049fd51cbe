//! A plan together with machine code for its kernels.

use super::launch::Launcher;
use super::{DeferredCode, Host};
use crate::error::Result;
use crate::executable::{Control, Dense, Executable};
use crate::fail;
use crate::isa::Isa;
use crate::plan::Plan;
use crate::process::{FloatMode, thread};
use crate::trace::Profile;
use std::sync::Arc;

/// Any caller has this much stack to spare.
const GUARANTEED_STACK: usize = 24 << 10;
/// The room that is assumed on a stack whose size is not known.
const ASSUMED_STACK: usize = 1 << 20;

/// The machine code of a plan.
pub struct Kernels {
    /// The address of each kernel's function, which is a [`super::services::Entry`].
    pub entries: Vec<usize>,
    pub isa: Isa,
    /// The most stack that any of them takes.
    pub stack_bytes: usize,
    /// They write results that are larger than this past the cache, and the host's copies do the same.
    pub streaming_bytes: i64,
}

pub struct Program {
    pub(super) host: Arc<Host>,
    pub(super) plan: Arc<Plan>,
    pub(super) kernels: Kernels,
    pub(super) deferred: Option<Box<dyn DeferredCode>>,
    pub(super) profile: Arc<Profile>,
    /// Whether this machine has the instructions that the kernels use.
    can_run: bool,
}

impl Program {
    /// `profile` has the counters of [`Plan::profile`].
    ///
    /// # Safety
    /// The kernels were compiled for this plan, and stay in memory for as long as the program lives.
    pub unsafe fn new(host: Arc<Host>, plan: Arc<Plan>, kernels: Kernels, profile: Arc<Profile>) -> Program {
        Program { host, plan, can_run: kernels.isa.runs_here(), kernels, deferred: None, profile }
    }

    /// For kernels that were compiled with some of their functions left out.
    ///
    /// # Safety
    /// `deferred` gives those very functions.
    pub unsafe fn with_deferred_code(self, deferred: Box<dyn DeferredCode>) -> Program {
        Program { deferred: Some(deferred), ..self }
    }
}

/// A closure that is not `Send`, but runs on another thread while the thread that made it waits.
struct AssertSend<F>(F);

// SAFETY: what it holds are addresses of arrays, which any thread may use.
unsafe impl<F> Send for AssertSend<F> {}

impl<F: FnMut() -> Result<()>> AssertSend<F> {
    fn call(&mut self) -> Result<()> {
        self.0()
    }
}

impl Executable for Program {
    #[inline]
    unsafe fn run(&self, inputs: &[Dense], outputs: &mut [Option<Dense>], control: &Control) -> Result<()> {
        let Kernels { isa, stack_bytes, .. } = self.kernels;
        if !self.can_run {
            fail!(
                Unsupported,
                "the target is set to {}, but this processor has only {}",
                isa.name(),
                Isa::host().name()
            );
        }
        let mut run = || {
            let _mode = FloatMode::standard();
            // SAFETY: the caller's promise, and the kernels are this plan's.
            unsafe { self.plan.run(&mut Launcher::new(self, control), inputs, outputs, control) }
        };
        let has_enough_stack = stack_bytes <= GUARANTEED_STACK
            || thread::stack_room().unwrap_or(ASSUMED_STACK) > stack_bytes + GUARANTEED_STACK;
        if has_enough_stack {
            return run();
        }
        let mut run = AssertSend(run);
        thread::on_stack("accel-run", thread::RUN_STACK + stack_bytes, move || run.call())
    }

    fn may_overwrite(&self, output: usize, input: usize) -> bool {
        self.plan.may_overwrite(output, input)
    }

    fn forwarded_input(&self, output: usize) -> Option<usize> {
        self.plan.forwarded_input(output)
    }

    fn profile(&self) -> Option<&Profile> {
        Some(&self.profile)
    }
}
