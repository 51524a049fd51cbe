//! Generated functions: their calls to the library, their scratch storage, and their one way out on failure.

use super::Skeleton;
use super::versions::deferred_name;
use crate::ir::{Failure, Inst};
use crate::llvm::{Block, Reg, Ty, Var};
use accel_runtime::native::services::{Field, Service};
use inkwell::llvm_sys::LLVMAtomicOrdering::LLVMAtomicOrderingMonotonic;

pub struct Frame {
    run: Reg,
    stop: Reg,
    failed: Block,
    /// Room for those of a check that fails.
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
        look(self.cores.frames.borrow_mut().last_mut().expect("code is in a function"))
    }

    /// How many functions are open.
    pub(super) fn depth(&self) -> usize {
        self.cores.frames.borrow().len()
    }

    /// Defines a function of the type [`accel_runtime::native::services::Entry`]. `body` gets the address of its arguments.
    pub(super) fn function(&self, name: &str, exported: bool, body: impl FnOnce(Reg)) -> Reg {
        let function = self.define(name, self.int_type(32), &[self.pointer_type(); 3], exported);
        self.cpu().set_attributes(self, function);
        let (run, status) = (function.parameter(0), self.var(self.i32(0)));
        let stop = self.load(self.pointer_type(), self.word(run, Field::Stop as usize));
        let (failed, exit) = (self.new_block(), self.new_block());
        let details = self.stack(self.int_type(64).array(Failure::MAX_DETAILS as u64));
        self.cores.frames.borrow_mut().push(Frame { run, stop, failed, details, scratch: Vec::new() });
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
        self.cores.frames.borrow_mut().pop();
        function
    }

    /// Like [`Self::function`], but `body` may use the scalars and addresses that are at hand here.
    pub(super) fn closure(&self, name: &str, body: impl FnOnce(Reg)) -> Closure {
        let (here, deferral) = (self.here(), &self.cores.deferral);
        let deferred = deferral.next_number();
        let name = deferred.map_or(name.into(), deferred_name);
        let function = deferral.inside_closure(|| self.function(&name, false, body));
        let captured = self.capture(function, function.parameter(1));
        self.cut_if_huge(function);
        self.move_to(here);
        let function = deferred.map_or(function, |number| self.deferred_function(number));
        Closure { function, captured: self.words(&captured) }
    }

    pub(super) fn invoke(&self, closure: Closure, arguments: Reg) {
        let status = self.call(
            closure.function,
            self.int_type(32),
            &[self.frame(|frame| frame.run), closure.captured, arguments],
        );
        self.leave_if(self.non_zero(status));
    }

    pub(super) fn service(&self, service: Service, result: Ty, arguments: &[Reg]) -> Reg {
        let run = self.frame(|frame| frame.run);
        let table = self.load(self.pointer_type(), self.word(run, Field::Services as usize));
        self.call(
            self.load(self.pointer_type(), self.word(table, service as usize)),
            result,
            &[&[run], arguments].concat(),
        )
    }

    pub(super) fn threads(&self) -> Reg {
        self.load(self.int_type(64), self.word(self.frame(|frame| frame.run), Field::Threads as usize))
    }

    pub(super) fn kernel_number(&self) -> Reg {
        *self.cores.number.get().expect("the kernel has begun")
    }

    /// The plan's kernel whose number is `distance` more than this one's.
    pub(super) fn other_kernel(&self, distance: i64) -> Closure {
        let table = self.load(self.pointer_type(), self.word(self.frame(|frame| frame.run), Field::Kernels as usize));
        let number = self.plus(self.kernel_number(), distance);
        let function = self.load(self.pointer_type(), self.address(self.pointer_type(), table, number));
        Closure { function, captured: self.unpack_word(number, self.pointer_type()) }
    }

    pub(super) fn leave_if(&self, condition: Reg) {
        let stay = self.new_block();
        self.branch_rarely(condition, self.frame(|frame| frame.failed), stay);
        self.move_to(stay);
    }

    pub(super) fn fail(&self, check: Inst, details: &[Reg]) {
        let place = self.frame(|frame| frame.details);
        self.store_words(place, details);
        self.service(
            Service::Fail,
            self.void_type(),
            &[self.kernel_number(), self.i64(self.cores.checks[&check]), place],
        );
        self.jump(self.frame(|frame| frame.failed));
    }

    pub(super) fn poll(&self) {
        let stop =
            self.ordered(self.load(self.int_type(32), self.frame(|frame| frame.stop)), LLVMAtomicOrderingMonotonic);
        self.leave_if(self.non_zero(stop));
    }

    pub(super) fn scratch(&self, bytes: Reg) -> Reg {
        let (storage, capacity) = (self.function_var(self.pointer_type().zero()), self.function_var(self.i64(-1)));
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
