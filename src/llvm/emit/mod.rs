//! Walks regions of the IR, keeping track of what each value is in LLVM.
//!
//! A region may be emitted many times, as for the main loop and the tail of a sweep. A value is therefore bound to its
//! latest emission, which dominates the current place whenever the value is in scope. What is known of a vector beyond
//! its lanes, such as a stride, is kept by its register, and so cannot outlive the emission that it belongs to.
//!
//! Under a mask at least one lane is active. The others may hold any bits, so arithmetic must not trap on them, and they
//! touch no memory outside their arrays.

mod access;
mod arithmetic;
mod cascade;
mod control;
mod lanes;
mod machine;
mod sequential;
mod shortcuts;
mod spacing;

pub use cascade::{Cascade, Groups, Tally};
pub use lanes::{Lanes, Val};
pub use machine::Machine;

use crate::analysis::{Assumption, Intervals, Polynomial, constant_items};
use crate::ir::{Function, Inst, Op, Operator, Region, Scalar, Value};
use crate::llvm::{Code, Reg, Ty};
use access::{Gather, Source};
use rustc_hash::FxHashMap;
use spacing::Spaced;
use std::cell::RefCell;
use std::ops::Deref;
use std::rc::Rc;

/// A fast path for a varying value. If the scalar `when` holds, as it usually does, the value equals the uniform or
/// linear `value`. See [`shortcuts`].
#[derive(Clone, Copy)]
struct Guess {
    pub when: Reg,
    pub value: Val,
}

/// What each value is bound to in one of several copies of a region whose instructions are emitted in turn.
pub struct Bindings(FxHashMap<Value, Val>);

/// Emits the instructions of one IR function. It dereferences to the [`Code`] that it writes to.
pub struct Emitter<'a> {
    pub f: &'a Function,
    pub intervals: &'a Intervals,
    machine: &'a dyn Machine,
    code: &'a Code,
    values: RefCell<FxHashMap<Value, Val>>,
    guesses: RefCell<FxHashMap<Reg, Guess>>,
    /// For each vector of `i64` that was widened from `i32`, the narrow vector.
    narrow: RefCell<FxHashMap<Reg, Reg>>,
    /// For each vector that is `base + lane * stride` with a stride that only the run knows, the base and the stride.
    strides: RefCell<FxHashMap<Reg, (Reg, Reg)>>,
    /// For each vector that was read at a constant stride from an unchanging array, and perhaps widened, where it was
    /// read.
    sources: RefCell<FxHashMap<Reg, Source>>,
    /// The scalar offset of each lane, for the next gather at the same offsets.
    gathers: RefCell<FxHashMap<Gather, Vec<Reg>>>,
    /// For each function, the stack space through which a gather unpacks its offsets.
    spill_areas: RefCell<FxHashMap<Reg, Reg>>,
    /// The arrays that are not dense, by their addresses.
    spaced: RefCell<FxHashMap<Reg, Rc<Spaced>>>,
    /// The address at which each of these arrays is to be made. See [`Self::set_destination`].
    destinations: RefCell<FxHashMap<Value, Reg>>,
    /// For each array that a loop makes, the carried values that may still hold its storage from an earlier trip.
    holders: RefCell<FxHashMap<Value, Vec<Value>>>,
    /// The clamps and tests whose outcome is known in the interior of a sweep.
    assumptions: RefCell<FxHashMap<Value, Assumption>>,
    /// The totals of the reductions that were computed ahead. See [`Self::with_totals`].
    totals: RefCell<FxHashMap<Inst, Vec<Reg>>>,
}

impl<'a> Deref for Emitter<'a> {
    type Target = Code;

    fn deref(&self) -> &Code {
        self.code
    }
}

/// Arrays of a constant size up to this many bytes, over all lanes, go on the stack.
const STACK_BYTES: i64 = 1024;

impl<'a> Emitter<'a> {
    pub fn new(code: &'a Code, f: &'a Function, intervals: &'a Intervals, machine: &'a dyn Machine) -> Self {
        Emitter {
            f,
            intervals,
            machine,
            code,
            values: RefCell::default(),
            guesses: RefCell::default(),
            narrow: RefCell::default(),
            strides: RefCell::default(),
            sources: RefCell::default(),
            gathers: RefCell::default(),
            spill_areas: RefCell::default(),
            spaced: RefCell::default(),
            destinations: RefCell::default(),
            holders: RefCell::default(),
            assumptions: RefCell::default(),
            totals: RefCell::default(),
        }
    }

    pub fn value(&self, value: Value) -> Val {
        match self.f.constant(value) {
            Some(constant) => Val::Uniform(self.constant(constant)),
            None => self.values.borrow()[&value],
        }
    }

    pub fn values(&self, values: &[Value]) -> Vec<Val> {
        values.iter().map(|&value| self.value(value)).collect()
    }

    /// The scalar or the address of a value that does not vary.
    pub fn uniform(&self, value: Value) -> Reg {
        self.value(value).uniform()
    }

    pub fn uniforms(&self, values: &[Value]) -> Vec<Reg> {
        values.iter().map(|&value| self.uniform(value)).collect()
    }

    /// The number of elements of an array.
    pub fn size(&self, array: Value) -> Reg {
        self.product(&self.uniforms(self.f.shape(array)))
    }

    /// The type of `value` on one lane. An array is a pointer.
    pub fn type_of(&self, value: Value) -> Ty {
        if self.f.is_array(value) { self.pointer_type() } else { self.scalar_type(self.f.scalar(value)) }
    }

    pub fn types_of(&self, values: &[Value]) -> Vec<Ty> {
        values.iter().map(|&value| self.type_of(value)).collect()
    }

    /// Binds the constant vectors that `inst` uses to read-only data.
    pub fn bind_tables(&self, inst: Inst) {
        for array in self.f.free_values(inst) {
            if let Some(items) = constant_items(self.f, array) {
                let mut bytes = Vec::new();
                for item in &items {
                    bytes.extend(&item.bits().to_le_bytes()[..item.scalar().bytes()]);
                }
                self.bind(array, Val::Uniform(self.table(&bytes)));
            }
        }
    }

    pub fn bind(&self, value: Value, to: Val) {
        self.values.borrow_mut().insert(value, to);
    }

    pub fn bind_all(&self, values: &[Value], to: &[Val]) {
        values.iter().zip(to).for_each(|(&value, &to)| self.bind(value, to));
    }

    pub fn bind_uniform(&self, values: &[Value], to: &[Reg]) {
        values.iter().zip(to).for_each(|(&value, &to)| self.bind(value, Val::Uniform(to)));
    }

    /// A copy of what each value is bound to now.
    pub fn bindings(&self) -> Bindings {
        Bindings(self.values.borrow().clone())
    }

    /// Runs `emit` with `bindings` in place of the emitter's own. What it binds goes into `bindings`.
    pub fn with_bindings<T>(&self, bindings: &mut Bindings, emit: impl FnOnce() -> T) -> T {
        std::mem::swap(&mut *self.values.borrow_mut(), &mut bindings.0);
        let result = emit();
        std::mem::swap(&mut *self.values.borrow_mut(), &mut bindings.0);
        result
    }

    /// Binds the extents that are defined together with the array `result` to those of `source`.
    pub fn bind_extents_like(&self, result: Value, source: Value) {
        for (axis, extent) in self.f.own_extents(result) {
            self.bind(extent, self.value(self.f.shape(source)[axis]));
        }
    }

    /// Asks that the instruction which makes `array` write it at `address`.
    pub fn set_destination(&self, array: Value, address: Reg) {
        self.destinations.borrow_mut().insert(array, address);
    }

    /// Binds `array` to storage for its elements, and returns that.
    pub fn allocate(&self, array: Value, lanes: Lanes) -> Val {
        let directed = self.destinations.borrow_mut().remove(&array);
        let holders = self.holders.borrow().get(&array).cloned();
        let storage = match (directed, holders) {
            (Some(address), _) if lanes.width == 1 => Val::Uniform(address),
            (_, Some(holders)) if lanes.width == 1 => Val::Uniform(self.unheld_storage(array, &holders, 0)),
            _ => self.temporary(self.f.scalar(array), self.size(array), lanes),
        };
        self.bind(array, storage);
        storage
    }

    /// Storage for `size` elements on each lane.
    pub fn temporary(&self, scalar: Scalar, size: Reg, lanes: Lanes) -> Val {
        let bytes = self.times(size, scalar.bytes() as i64 * i64::from(lanes.width));
        let address = match (size.known(), bytes.known()) {
            (Some(size), Some(bytes @ 0..=STACK_BYTES)) if self.machine.takes_on_stack(bytes) => {
                self.stack(self.stored_type(scalar).times(lanes.width).array(size as u64))
            }
            _ => self.machine.scratch(self, bytes),
        };
        if lanes.width == 1 { Val::Uniform(address) } else { Val::PerLane(address) }
    }

    /// Runs `emit` with the outcome of these clamps and tests taken as known.
    pub fn assuming<T>(&self, decided: &FxHashMap<Value, Assumption>, emit: impl FnOnce() -> T) -> T {
        self.assumptions.borrow_mut().extend(decided);
        let result = emit();
        self.assumptions.borrow_mut().retain(|value, _| !decided.contains_key(value));
        result
    }

    /// Emits with these totals in place of the reductions that would compute them.
    pub fn with_totals(&self, totals: FxHashMap<Inst, Vec<Reg>>, emit: impl FnOnce()) {
        let outer = self.totals.replace(totals);
        emit();
        self.totals.replace(outer);
    }

    /// Binds the results of the fold or loop `inst`, given the `totals` of its terms. A fold's seed is combined here.
    pub fn bind_totals(&self, inst: Inst, totals: &[Reg], lanes: Lanes) {
        let results = match self.f.op(inst) {
            Op::Fold { seed: Some(seed), operator, .. } => {
                self.combine(operator, &self.spread_all(&self.values(seed), lanes), totals, lanes)
            }
            _ => totals.to_vec(),
        };
        for (&result, total) in self.f.results(inst).iter().zip(results) {
            self.bind(result, lanes.wrap(total));
        }
    }

    /// Emits a polynomial whose atoms are all bound and uniform.
    pub fn polynomial(&self, polynomial: &Polynomial) -> Reg {
        self.polynomial_of(polynomial, |atom| self.uniform(atom))
    }

    /// Emits a polynomial, with `atom` giving the value of each atom.
    pub fn polynomial_of(&self, polynomial: &Polynomial, atom: impl Fn(Value) -> Reg) -> Reg {
        let mut sum = self.i64(0);
        for (factors, coefficient) in polynomial.terms() {
            let factors: Vec<Reg> = factors.iter().map(|&factor| atom(factor)).collect();
            sum = self.add(sum, self.times(self.product(&factors), coefficient));
        }
        sum
    }

    fn assumption(&self, value: Value) -> Option<Assumption> {
        self.assumptions.borrow().get(&value).copied()
    }

    /// Emits `region` on these arguments, and returns what it yields.
    pub fn region(&self, region: Region, arguments: &[Val], lanes: Lanes) -> Vec<Val> {
        self.bind_all(self.f.parameters(region), arguments);
        self.insts(self.f.insts(region), lanes);
        self.values(self.f.yields(region))
    }

    pub fn insts(&self, insts: &[Inst], lanes: Lanes) {
        self.statements(insts, |&inst| self.inst(inst, lanes));
    }

    /// Applies `operator` to registers as wide as `lanes`.
    pub fn combine(&self, operator: &Operator, left: &[Reg], right: &[Reg], lanes: Lanes) -> Vec<Reg> {
        let arguments: Vec<Val> = left.iter().chain(right).map(|&reg| lanes.wrap(reg)).collect();
        self.spread_all(&self.region(operator.region, &arguments, Lanes { variation: None, ..lanes }), lanes)
    }

    /// Like [`Self::combine`], but only in the lanes of `mask`, if that is given. The other lanes get `left`.
    pub fn combine_where(
        &self,
        mask: Option<Reg>,
        operator: &Operator,
        left: &[Reg],
        right: &[Reg],
        lanes: Lanes,
    ) -> Vec<Reg> {
        let Some(mask) = mask else { return self.combine(operator, left, right, lanes) };
        let result = self.vars(left);
        let lanes = self.restrict(lanes, mask);
        self.when(self.any(self.active(lanes)), || {
            let combined = self.combine(operator, left, right, lanes);
            for ((&field, new), &old) in result.iter().zip(combined).zip(left) {
                self.set(field, self.blend_active(lanes, new, old));
            }
        });
        self.get_all(&result)
    }

    /// The operator's neutral element on each lane, if it has one.
    pub fn identity(&self, operator: &Operator, lanes: Lanes) -> Option<Vec<Reg>> {
        let identity = operator.identity.as_ref()?;
        Some(identity.iter().map(|&field| self.spread(Val::Uniform(self.constant(field)), lanes)).collect())
    }

    /// Emits `inst`, and binds its results. Some guards below offer it to the [`Machine`], which emits it if it
    /// accepts.
    pub fn inst(&self, inst: Inst, lanes: Lanes) {
        let op = self.f.op(inst);
        let results = self.f.results(inst);
        match op {
            _ if op.is_arithmetic() => {
                let result = match self.assumption(results[0]) {
                    Some(Assumption::Truth(truth)) => Val::Uniform(self.bool(truth)),
                    Some(Assumption::Equals(other)) => self.value(other),
                    Some(Assumption::Beside(index, by)) => self.shifted(self.value(index), self.i64(by), lanes),
                    None => self.arithmetic_across(op, lanes),
                };
                self.bind(results[0], result);
            }
            Op::Fold { .. } | Op::Loop { .. } if self.totals.borrow().contains_key(&inst) => {
                let totals = self.totals.borrow()[&inst].clone();
                self.bind_totals(inst, &totals, lanes);
            }
            _ if self.machine.call_kernel(self, inst) => {}
            Op::Check { holds, details, .. } => self.check(inst, *holds, details, lanes),
            Op::If { condition, then, otherwise } => self.conditional(results, *condition, [*then, *otherwise], lanes),
            Op::Independent(_) => {}
            Op::Loop { .. } if lanes.width == 1 && self.machine.parallel(self, inst) => {}
            Op::Loop { trips, init, body } => self.sequential_loop(results, *trips, init, *body, lanes),
            Op::Index { array, index } => self.bind(results[0], self.index(*array, index[0], lanes)),
            Op::Update { array, index, value } => {
                let storage = self.value(*array);
                self.write(self.f.scalar(*array), storage, self.value(index[0]), self.value(*value), lanes);
                self.bind(results[0], storage);
            }
            Op::Vector(items) => {
                let storage = self.allocate(results[0], lanes);
                for (k, &item) in items.iter().enumerate() {
                    self.write(self.f.scalar(item), storage, Val::Uniform(self.i64(k as i64)), self.value(item), lanes);
                }
            }
            Op::Copy(array) => self.copy(*array, self.allocate(results[0], lanes), Val::Uniform(self.i64(0)), lanes),
            _ if lanes.width == 1 && self.machine.parallel(self, inst) => {}
            _ => self.sequential(inst, lanes),
        }
    }
}
