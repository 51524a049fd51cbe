//! Generated functions: their calls to the runtime, their scratch storage, and their one exit.
//!
//! Kernels and closures all have the signature `(run, captured, arguments) -> status`. The status is 0 for success, and
//! 1 if the run has failed or was cancelled. Both ways out pass through the block that releases the scratch storage.

use super::Skeleton;
use super::versions::deferred_name;
use crate::ir::{Failure, Inst};
use crate::llvm::{Block, Reg, Ty, Var};
use accel_runtime::native::services::{Field, Service};
use inkwell::llvm_sys::LLVMAtomicOrdering::LLVMAtomicOrderingMonotonic;
use inkwell::module::Linkage;

/// The state of a function that is being written.
pub struct Frame {
    /// The address of the run's state, whose words are the [`Field`]s.
    run: Reg,
    /// The address of the flag that tells all threads to stop.
    stop: Reg,
    /// The block that returns a failure.
    failed: Block,
    /// Stack space for the values that a failing check reports.
    details: Reg,
    /// The storage to release on the way out.
    scratch: Vec<Var>,
}

/// A function, and the address of the values that it captured.
#[derive(Clone, Copy)]
pub struct Closure {
    pub function: Reg,
    pub captured: Reg,
}

impl Skeleton<'_> {
    fn frame<T>(&self, look: impl FnOnce(&mut Frame) -> T) -> T {
        look(self.state.frames.borrow_mut().last_mut().expect("code is in a function"))
    }

    /// How many functions are open.
    pub(super) fn depth(&self) -> usize {
        self.state.frames.borrow().len()
    }

    /// Defines a function of the type [`accel_runtime::native::services::Entry`]. `body` gets the address of its arguments.
    pub(super) fn function(&self, name: &str, linkage: Linkage, body: impl FnOnce(Reg)) -> Reg {
        let is_exported = linkage == Linkage::External;
        let function = self.define(name, self.int_type(32), &[self.pointer_type(); 3], is_exported);
        self.cpu().set_attributes(self, function);
        let run = function.parameter(0);
        let status = self.var(self.i32(0));
        let stop = self.load(self.pointer_type(), self.word(run, Field::Stop as usize));
        let (failed, exit) = (self.new_block(), self.new_block());
        let details = self.stack(self.int_type(64).array(Failure::MAX_DETAILS as u64));
        self.state.frames.borrow_mut().push(Frame { run, stop, failed, details, scratch: Vec::new() });
        body(function.parameter(2));
        self.jump(exit);
        self.move_to(failed);
        self.set(status, self.i32(1));
        self.jump(exit);
        self.move_to(exit);
        for storage in self.get_all(&self.frame(|frame| frame.scratch.clone())) {
            self.when(self.non_zero(storage), || _ = self.service(Service::Release, self.void_type(), &[storage]));
        }
        self.ret(Some(self.get(status)));
        self.state.frames.borrow_mut().pop();
        function
    }

    /// Like [`Self::function`], but `body` may use the scalars and addresses of the current function.
    pub(super) fn closure(&self, name: &str, body: impl FnOnce(Reg)) -> Closure {
        let here = self.here();
        let deferral = &self.state.deferral;
        let deferred_number = deferral.next_number();
        let name = deferred_number.map_or(name.into(), deferred_name);
        let function = deferral.inside_closure(|| self.function(&name, Linkage::Internal, body));
        let captured = self.capture(function, function.parameter(1));
        self.cut_if_huge(function);
        self.move_to(here);
        let function = match deferred_number {
            Some(number) => self.deferred_function(number),
            None => function,
        };
        Closure { function, captured: self.words(&captured) }
    }

    /// Calls `closure` on this thread, and leaves the current function if the call fails.
    pub(super) fn invoke(&self, closure: Closure, arguments: Reg) {
        let run = self.frame(|frame| frame.run);
        let status = self.call(closure.function, self.int_type(32), &[run, closure.captured, arguments]);
        self.leave_if(self.non_zero(status));
    }

    /// Calls the runtime, through the run's table of services.
    pub(super) fn service(&self, service: Service, result: Ty, arguments: &[Reg]) -> Reg {
        let run = self.frame(|frame| frame.run);
        let table = self.run_field(Field::Services, self.pointer_type());
        let function = self.load(self.pointer_type(), self.word(table, service as usize));
        self.call(function, result, &[&[run], arguments].concat())
    }

    /// Calls a service that returns a status, and leaves the current function if it fails.
    pub(super) fn fallible_service(&self, service: Service, arguments: &[Reg]) {
        let status = self.service(service, self.int_type(32), arguments);
        self.leave_if(self.non_zero(status));
    }

    fn run_field(&self, field: Field, ty: Ty) -> Reg {
        self.load(ty, self.word(self.frame(|frame| frame.run), field as usize))
    }

    pub(super) fn threads(&self) -> Reg {
        self.run_field(Field::Threads, self.int_type(64))
    }

    pub(super) fn kernel_number(&self) -> Reg {
        *self.state.number.get().expect("the kernel has begun")
    }

    /// The plan's kernel whose number is `distance` more than this one's.
    pub(super) fn other_kernel(&self, distance: i64) -> Closure {
        let table = self.run_field(Field::Kernels, self.pointer_type());
        let number = self.plus(self.kernel_number(), distance);
        let function = self.load(self.pointer_type(), self.address(self.pointer_type(), table, number));
        Closure { function, captured: self.unpack_word(number, self.pointer_type()) }
    }

    /// Returns a failure from the current function if `condition` holds.
    pub(super) fn leave_if(&self, condition: Reg) {
        let stay = self.new_block();
        self.branch_rarely(condition, self.frame(|frame| frame.failed), stay);
        self.move_to(stay);
    }

    pub(super) fn fail(&self, check: Inst, details: &[Reg]) {
        let stored_details = self.frame(|frame| frame.details);
        self.store_words(stored_details, details);
        let arguments = [self.kernel_number(), self.i64(self.state.checks[&check]), stored_details];
        self.service(Service::Fail, self.void_type(), &arguments);
        self.jump(self.frame(|frame| frame.failed));
    }

    pub(super) fn poll(&self) {
        let flag = self.frame(|frame| frame.stop);
        let must_stop = self.ordered(self.load(self.int_type(32), flag), LLVMAtomicOrderingMonotonic);
        self.leave_if(self.non_zero(must_stop));
    }

    /// See [`crate::llvm::Machine::scratch`]. Each call site has its own buffer, which only grows.
    pub(super) fn scratch(&self, bytes: Reg) -> Reg {
        let storage = self.function_var(self.pointer_type().zero());
        // A negative capacity makes the first request allocate, even if it is for no bytes.
        let capacity = self.function_var(self.i64(-1));
        self.frame(|frame| frame.scratch.push(storage));
        let grow = || {
            self.set(storage, self.service(Service::Grow, self.pointer_type(), &[self.get(storage), bytes]));
            self.set(capacity, bytes);
            self.leave_if(self.is_zero(self.get(storage)));
        };
        self.usually(self.at_most(bytes, self.get(capacity)), || (), grow);
        self.get(storage)
    }
}
