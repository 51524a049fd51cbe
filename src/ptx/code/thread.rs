//! One thread of a kernel: how it fails, polls and gets scratch, and how it finds its work.
//!
//! A thread never traps, since that would poison the context, and never exits while others may wait for it. On a
//! failure it claims the run's record, and skips to the end of the innermost [`Thread::guarded`] section.

use super::{MemoryOrder, Space, VECTOR_BYTES, WARP, record};
use crate::ir::{Inst, MathFn, Scalar, Value};
use crate::llvm::{Block, Emitter, Machine, Reg, Ty, Var};
use accel_runtime::gpu::convention::Reciprocal;
use inkwell::llvm_sys::LLVMOpcode::LLVMFMul;
use rustc_hash::FxHashMap;
use std::cell::{Cell, OnceCell, RefCell};
use std::f64::consts::{LN_2, LOG2_E, LOG10_2, TAU};
use std::ops::Deref;
use std::rc::Rc;

/// A poll reads the record only once in this many times, since that goes past the first-level cache.
const POLL_INTERVAL: i64 = 256;
/// Shifting nanoseconds right by this gives about milliseconds.
const MILLISECOND_SHIFT: i64 = 20;
/// One request for scratch counts for at most this many bytes, so that the sum over all threads cannot wrap.
const MAX_SCRATCH_REQUEST: i64 = 1 << 40;
/// An array of at most this size, such as a complex number, always ends up in registers.
const ALWAYS_IN_REGISTERS: i64 = 16;

/// Replaces parallel operations and polls while all threads of a team run the same code on the same values.
pub trait Cooperation {
    /// As [`Machine::parallel`].
    fn parallel(&self, t: &Thread, inst: Inst) -> bool;

    /// As [`Machine::poll`], but all leave or none.
    fn poll(&self, t: &Thread);
}

/// The parameters and variables that every entry point has. They exist once its first basic block has been emitted.
pub(super) struct Frame {
    pub record: Reg,
    /// The address of a word in the host's memory.
    pub cancel_flag: Reg,
    /// The state that stands for the kernel's first check.
    pub first_check: Reg,
    pub heap: Reg,
    pub heap_bytes: Reg,
    /// One for each extent of the kernel's space but the first.
    pub reciprocals: Vec<Reciprocal<Reg>>,
    /// Where the scalars for the host go.
    pub returns: Reg,
    /// If the scalar results stay on the device instead, the arrays of one element that hold them.
    pub device_scalars: Vec<Value>,
    pub failed: Var,
    pub poll_counter: Var,
}

/// The GPU as the emitter's [`Machine`].
#[derive(Default)]
pub(super) struct Context {
    pub frame: OnceCell<Frame>,
    pub checks: FxHashMap<Inst, usize>,
    pub uses_scratch: Cell<bool>,
    /// How many more bytes of arrays may go on the stack.
    pub stack_room: Cell<i64>,
    /// How many blocks a multiprocessor can hold, however few registers they use.
    pub max_blocks: i64,
    /// The end of each guarded section that is being emitted, the innermost last.
    pub section_ends: RefCell<Vec<Block>>,
    pub cooperation: RefCell<Option<Rc<dyn Cooperation>>>,
}

#[derive(Clone, Copy)]
pub struct Thread<'t, 'a> {
    pub(super) e: &'t Emitter<'a>,
    pub(super) context: &'t Context,
}

impl<'a> Deref for Thread<'_, 'a> {
    type Target = Emitter<'a>;

    fn deref(&self) -> &Emitter<'a> {
        self.e
    }
}

impl Machine for Context {
    fn fail(&self, e: &Emitter, check: Inst, details: &[Reg]) {
        let t = Thread { e, context: self };
        t.when(t.claim(t.plus(t.frame().first_check, self.checks[&check] as i64)), || {
            t.store_words(t.word(t.frame().record, record::DETAILS), details);
        });
        t.set(t.frame().failed, t.bool(true));
        t.jump(t.section_end());
    }

    /// Each allocation site keeps its storage while that is large enough, and otherwise takes at least twice as much
    /// from the heap. If the heap runs out, the host launches the kernel again.
    fn scratch(&self, e: &Emitter, bytes: Reg) -> Reg {
        let t = Thread { e, context: self };
        self.uses_scratch.set(true);
        let Frame { record, heap, heap_bytes, .. } = *t.frame();
        let [start, capacity] = [0, -1].map(|initial| t.function_var(t.i64(initial)));
        t.when(t.less(t.get(capacity), bytes), || {
            let alignment = VECTOR_BYTES as i64;
            let grown = t.max(bytes, t.times(t.get(capacity), 2));
            let wanted = t.and(t.plus(grown, alignment), t.i64(-alignment));
            let asked = t.min(wanted, t.i64(MAX_SCRATCH_REQUEST));
            let taken = t.fetch_add(Space::Global, t.word(record, record::DEMAND), asked);
            let is_full = t.less(heap_bytes, t.add(taken, wanted));
            t.when(is_full, || _ = t.claim(t.i64(record::OUT_OF_SCRATCH as i64)));
            t.give_up_if(is_full);
            t.set_all(&[start, capacity], &[taken, wanted]);
        });
        t.address(t.int_type(8), heap, t.get(start))
    }

    fn takes_on_stack(&self, bytes: i64) -> bool {
        if bytes <= ALWAYS_IN_REGISTERS {
            return true;
        }
        self.stack_room.set(self.stack_room.get() - bytes);
        self.stack_room.get() >= 0
    }

    fn poll(&self, e: &Emitter) {
        let t = Thread { e, context: self };
        let cooperation = self.cooperation.borrow().clone();
        match cooperation {
            Some(cooperation) => cooperation.poll(&t),
            None => t.at_poll_interval(t.frame().poll_counter, || t.give_up_if(t.is_run_over())),
        }
    }

    fn parallel(&self, e: &Emitter, inst: Inst) -> bool {
        let cooperation = self.cooperation.borrow().clone();
        cooperation.is_some_and(|cooperation| cooperation.parallel(&Thread { e, context: self }, inst))
    }

    /// Within 2 ULP, subnormals included.
    fn rsqrt(&self, e: &Emitter, x: Reg) -> Option<Reg> {
        (x.ty().bits() == 32).then(|| e.intrinsic("nvvm.rsqrt.approx.f", &[], &[x]))
    }

    fn approximate(&self, e: &Emitter, function: MathFn, x: Reg) -> Reg {
        let t = Thread { e, context: self };
        let number = |value: f64| t.float(Scalar::F32, value, x);
        let scaled = |value: Reg, factor: f64| t.binary(LLVMFMul, value, number(factor));
        // The hardware is accurate only from -π to π.
        let within_one_turn = || {
            let turns = t.apply("rint", &[scaled(x, 1.0 / TAU)]);
            // A turn is subtracted in two parts, because one `f32` is not precise enough.
            let high = f64::from(TAU as f32);
            let reduced = t.apply("fma", &[turns, number(-high), x]);
            t.apply("fma", &[turns, number(-(TAU - high)), reduced])
        };
        match function {
            MathFn::Exp2 => t.approximately("ex2", x),
            MathFn::Exp => t.approximately("ex2", scaled(x, LOG2_E)),
            MathFn::Log2 => t.approximately("lg2", x),
            MathFn::Log => scaled(t.approximately("lg2", x), LN_2),
            MathFn::Log10 => scaled(t.approximately("lg2", x), LOG10_2),
            MathFn::Sin => t.approximately("sin", within_one_turn()),
            MathFn::Cos => t.approximately("cos", within_one_turn()),
            _ => unreachable!("{function:?} is expanded before it is emitted"),
        }
    }
}

/// Failure.
impl Thread<'_, '_> {
    pub(super) fn frame(&self) -> &Frame {
        self.context.frame.get().expect("the kernel has begun")
    }

    fn section_end(&self) -> Block {
        *self.context.section_ends.borrow().last().expect("the whole kernel is guarded")
    }

    /// Writes `state` to the record unless another failure came first. Returns whether it did.
    fn claim(&self, state: Reg) -> Reg {
        let address = self.word(self.frame().record, record::STATE);
        self.is_zero(self.atomically(MemoryOrder::Relaxed, Space::Global, "cas.b64", address, &[self.i64(0), state]))
    }

    /// Whether this thread has skipped work, so that its values mean nothing.
    pub fn has_failed(&self) -> Reg {
        self.get(self.frame().failed)
    }

    /// Whether the run has failed or was cancelled. Threads may disagree.
    pub fn is_run_over(&self) -> Reg {
        self.relay_cancellation();
        self.is_known_to_be_over()
    }

    /// Like [`Self::is_run_over`], but it does not read the host's cancel flag.
    pub fn is_known_to_be_over(&self) -> Reg {
        self.non_zero(self.load_relaxed(Space::Global, 64, self.word(self.frame().record, record::STATE)))
    }

    /// Reading the host's flag crosses the bus, so one thread does it each millisecond and tells the others.
    pub fn relay_cancellation(&self) {
        let last_poll = self.word(self.frame().record, record::LAST_CANCEL_POLL);
        let millisecond = self.shift_right(self.nanoseconds(), self.i32(MILLISECOND_SHIFT));
        let read_flag = || {
            let before = self.atomically(MemoryOrder::Relaxed, Space::Global, "exch.b64", last_poll, &[millisecond]);
            self.when(self.not(self.equal(before, millisecond)), || {
                let is_cancelled = self.non_zero(self.load_from_host(self.frame().cancel_flag));
                self.when(is_cancelled, || _ = self.claim(self.i64(record::CANCELLED as i64)));
            });
        };
        self.usually(self.equal(self.load_relaxed(Space::Global, 64, last_poll), millisecond), || (), read_flag);
    }

    pub fn poll(&self) {
        self.context.poll(self.e);
    }

    /// Does `action` once in `POLL_INTERVAL` times.
    pub(super) fn at_poll_interval(&self, poll_counter: Var, action: impl FnOnce()) {
        self.increase(poll_counter, self.i32(1));
        self.usually(self.non_zero(self.and(self.get(poll_counter), self.i32(POLL_INTERVAL - 1))), || (), action);
    }

    /// Skips to the end of the innermost guarded section.
    pub fn leave_if(&self, condition: Reg) {
        let next = self.new_block();
        self.branch(condition, self.section_end(), next);
        self.move_to(next);
    }

    /// Like [`Self::leave_if`], but the thread then counts as failed, since it has skipped work.
    pub fn give_up_if(&self, condition: Reg) {
        self.set(self.frame().failed, self.or(self.has_failed(), condition));
        self.leave_if(condition);
    }

    /// Emits `section`. A thread that fails or leaves within it goes on after it.
    pub fn guarded(&self, section: impl FnOnce()) {
        let end = self.new_block();
        self.context.section_ends.borrow_mut().push(end);
        section();
        self.context.section_ends.borrow_mut().pop();
        self.jump(end);
        self.move_to(end);
    }

    pub fn guarded_if(&self, condition: Reg, section: impl FnOnce()) {
        self.when(condition, || self.guarded(section));
    }

    /// What `section` gives if `condition` holds and it does not fail, and otherwise `fallback`.
    pub fn attempt(&self, condition: Reg, fallback: &[Reg], section: impl FnOnce() -> Vec<Reg>) -> Vec<Reg> {
        let results = self.vars(fallback);
        self.guarded_if(condition, || self.set_all(&results, &section()));
        self.get_all(&results)
    }

    /// [`Self::attempt`] for a single value.
    pub fn attempt_one(&self, condition: Reg, fallback: Reg, section: impl FnOnce() -> Reg) -> Reg {
        self.attempt(condition, &[fallback], || vec![section()])[0]
    }

    /// Emits with that cooperation, or with none.
    pub fn cooperating<T>(&self, cooperation: Option<Rc<dyn Cooperation>>, emit: impl FnOnce() -> T) -> T {
        let outer = self.context.cooperation.replace(cooperation);
        let result = emit();
        self.context.cooperation.replace(outer);
        result
    }
}

/// Elements.
impl Thread<'_, '_> {
    /// Writes a scalar to each of `arrays`.
    pub fn write_all(&self, arrays: &[Value], offset: Reg, values: &[Reg]) {
        for (&array, &value) in arrays.iter().zip(values) {
            self.write_scalar(self.f.scalar(array), self.uniform(array), offset, value);
        }
    }

    pub fn zeros(&self, types: &[Ty]) -> Vec<Reg> {
        types.iter().map(|ty| ty.zero()).collect()
    }

    pub fn select_all(&self, condition: Reg, then: &[Reg], otherwise: &[Reg]) -> Vec<Reg> {
        then.iter().zip(otherwise).map(|(&a, &b)| self.select(condition, a, b)).collect()
    }

    /// Divides two `i64`s, but branches around the division where the quotient is zero.
    pub fn quotient_often_zero(&self, dividend: Reg, divisor: Reg) -> Reg {
        self.attempt_one(self.at_most(divisor, dividend), self.i64(0), || self.div(dividend, divisor))
    }

    /// The index of a row-major offset in `shape`, found by plain division.
    pub fn unflatten(&self, offset: Reg, shape: &[Reg]) -> Vec<Reg> {
        self.unflatten_by(offset, shape, |rest, axis| self.div(rest, shape[axis]))
    }

    /// The index of an offset in the kernel's own space, found with the reciprocals that the host has passed.
    pub fn index_in_space(&self, offset: Reg, shape: &[Reg]) -> Vec<Reg> {
        self.unflatten_by(offset, shape, |rest, axis| {
            let Reciprocal { multiplier, shift } = self.frame().reciprocals[axis - 1];
            match shape[axis].known() {
                Some(1..) => self.div(rest, shape[axis]),
                _ => {
                    self.shift_right(self.intrinsic("nvvm.mulhi.ull", &[], &[self.add(rest, rest), multiplier]), shift)
                }
            }
        })
    }

    fn unflatten_by(&self, offset: Reg, shape: &[Reg], divide: impl Fn(Reg, usize) -> Reg) -> Vec<Reg> {
        let mut index = vec![offset; shape.len()];
        for axis in (1..shape.len()).rev() {
            index[axis - 1] = divide(index[axis], axis);
            index[axis] = self.sub(index[axis], self.mul(index[axis - 1], shape[axis]));
        }
        index
    }

    /// Stores the kernel's scalar results, either for the host or as device scalars.
    pub fn store_scalar_results(&self, values: &[Reg]) {
        match &self.frame().device_scalars[..] {
            [] => self.store_words(self.frame().returns, values),
            arrays => self.write_all(arrays, self.i64(0), values),
        }
    }

    /// Runs `body` on the numbers below `count` that this block draws from a counter that all blocks share. One thread
    /// draws each, does `prepare`, and hands it on. A block that has drawn a number sees it through, since others may
    /// wait for that; once the run is over it draws no more.
    pub fn work_queue(&self, counter: Reg, count: Reg, prepare: impl FnOnce(), body: impl FnOnce(Reg)) {
        let word = self.int_type(64);
        let is_over = self.var(self.bool(false));
        let slot = self.shared(word, 1);
        let draw = || {
            self.when(self.is_zero(self.thread()), || {
                self.either(
                    self.get(is_over),
                    || _ = self.store(slot, count),
                    || _ = self.store(slot, self.fetch_add(Space::Global, counter, self.i64(1))),
                );
                prepare();
            });
            // Another warp polls meanwhile, so that the two trips to memory overlap.
            let polls = self.equal(self.thread(), self.i32(WARP));
            let sees_end = self.attempt_one(polls, self.bool(false), || self.is_run_over());
            self.set(is_over, self.any_in_block(sees_end));
            self.less(self.load(word, slot), count)
        };
        self.repeat_while(draw, || {
            body(self.load(word, slot));
            self.barrier();
        });
    }

    /// The whole block calls this once it has done one of the `pieces` of a row. It tells whether that was the last, in
    /// which case the block now sees what all the others wrote. A block in which a thread has failed does not count.
    pub fn is_last_to_arrive(&self, row: Reg, pieces: Reg) -> Reg {
        let has_succeeded = self.not(self.any_in_block(self.has_failed()));
        let arrive = || {
            let count = self.at(self.int_type(32), self.word(self.frame().record, record::ARRIVALS), row);
            let last = self.narrow(self.plus(pieces, -1));
            // `inc` wraps to zero after `last`, which leaves the count ready for the next launch.
            self.equal(self.atomically(MemoryOrder::AcquireRelease, Space::Global, "inc.u32", count, &[last]), last)
        };
        let arrives = self.and(has_succeeded, self.is_zero(self.thread()));
        self.any_in_block(self.attempt_one(arrives, self.bool(false), arrive))
    }

    /// Tells the assembler how many blocks must fit on a multiprocessor, and so how many registers it may use.
    pub fn set_min_resident_blocks(&self, count: i64) {
        let count = count.min(self.context.max_blocks);
        self.set_attribute(self.current_function(), "nvvm.minctasm", Some(&count.to_string()));
    }
}
