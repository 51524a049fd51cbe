//! Versions of an operation between which the sizes of a run decide, and which of them the build compiles.
//!
//! Every version is emitted, and is the same code whenever it is compiled. The closures of one that the build leaves
//! out are *deferred*: their parent asks the run for their address in place of naming them, so nothing in the module
//! refers to them. The version's other code, which only divides the work, stays in the parent.

use super::Skeleton;
use crate::llvm::Reg;
use crate::options::Precompile;
use accel_runtime::native::KERNEL_FUNCTION;
use accel_runtime::native::services::Service;
use std::cell::Cell;

/// Which of two versions large arrays commonly take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Usual {
    First,
    Second,
    Both,
}

/// The state of deferring the closures of one kernel.
pub struct Deferral {
    precompile: Precompile,
    /// Whether the current function is in a version that the build leaves out.
    is_active: Cell<bool>,
    closures: Cell<usize>,
}

impl Deferral {
    pub fn new(precompile: Precompile) -> Deferral {
        Deferral { precompile, is_active: Cell::new(false), closures: Cell::new(0) }
    }

    /// How many have been deferred so far.
    pub fn closures(&self) -> usize {
        self.closures.get()
    }

    /// The number of a new closure among the kernel's functions, if it is deferred.
    pub fn next_number(&self) -> Option<usize> {
        if !self.is_active.get() {
            return None;
        }
        self.closures.set(self.closures() + 1);
        Some(KERNEL_FUNCTION + self.closures())
    }

    /// Emits the body of a closure. Those inside it are compiled together with it, unless they have versions too.
    pub fn inside_closure<T>(&self, emit: impl FnOnce() -> T) -> T {
        self.with_activity(false, emit)
    }

    fn inside_version(&self, is_usual: bool, emit: impl FnOnce()) {
        let is_left_out = match self.precompile {
            Precompile::All => false,
            Precompile::Usual => !is_usual,
            Precompile::None => true,
        };
        self.with_activity(self.is_active.get() || is_left_out, emit);
    }

    fn with_activity<T>(&self, is_active: bool, emit: impl FnOnce() -> T) -> T {
        let outer = self.is_active.replace(is_active);
        let result = emit();
        self.is_active.set(outer);
        result
    }
}

/// The symbol of the deferred closure that has this number.
pub fn deferred_name(function: usize) -> String {
    format!("deferred_{function}")
}

impl Skeleton<'_> {
    /// Runs the version `first` if `condition` holds, and otherwise `second`.
    pub(super) fn either_version(&self, condition: Reg, usual: Usual, first: impl FnOnce(), second: impl FnOnce()) {
        if condition.known().is_some() {
            return self.either(condition, first, second);
        }
        let deferral = &self.cores.deferral;
        self.either(
            condition,
            || deferral.inside_version(usual != Usual::Second, first),
            || deferral.inside_version(usual != Usual::First, second),
        );
    }

    /// The address of the deferred closure that has this number. The first run to come here compiles it.
    pub(super) fn deferred_function(&self, function: usize) -> Reg {
        let arguments = [self.kernel_number(), self.i64(function as i64)];
        let address = self.service(Service::Deferred, self.pointer_type(), &arguments);
        self.leave_if(self.is_zero(address));
        address
    }
}
