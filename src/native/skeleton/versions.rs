//! Operations that have several versions, of which each run picks one by its sizes.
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
    is_deferring: Cell<bool>,
    closures: Cell<usize>,
}

impl Deferral {
    pub fn new(precompile: Precompile) -> Deferral {
        Deferral { precompile, is_deferring: Cell::new(false), closures: Cell::new(0) }
    }

    /// How many closures have been deferred so far.
    pub fn closures(&self) -> usize {
        self.closures.get()
    }

    /// The number of a new closure among the kernel's functions, if it is deferred.
    pub fn next_number(&self) -> Option<usize> {
        if !self.is_deferring.get() {
            return None;
        }
        self.closures.set(self.closures() + 1);
        Some(KERNEL_FUNCTION + self.closures())
    }

    /// Emits the body of a closure. The closures inside it are compiled with it, unless they have their own versions.
    pub fn inside_closure<T>(&self, emit: impl FnOnce() -> T) -> T {
        self.with_deferring(false, emit)
    }

    fn inside_version(&self, is_usual: bool, emit: impl FnOnce()) {
        let is_left_out = match self.precompile {
            Precompile::All => false,
            Precompile::Usual => !is_usual,
            Precompile::None => true,
        };
        self.with_deferring(self.is_deferring.get() || is_left_out, emit);
    }

    fn with_deferring<T>(&self, is_deferring: bool, emit: impl FnOnce() -> T) -> T {
        let outer = self.is_deferring.replace(is_deferring);
        let result = emit();
        self.is_deferring.set(outer);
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
        let deferral = &self.state.deferral;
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
