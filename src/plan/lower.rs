//! Lowers the instructions outside all kernels to the steps of a plan.
//!
//! Each value that the host knows gets a *slot*, and branches and loops become jumps. An array is allocated just before
//! the step that fills it, and released just after the last step that needs it. The function has been through
//! `ownership`, so the result of an update simply takes over the buffer of its operand.

use super::explain::kernel_name;
use super::outputs::{destinations, overwritable, works_in_place};
use super::{Kernel, SpacedArray, driver};
use crate::analysis::{constant_items, is_kernel, prints};
use crate::ir::{Function, Inst, Op, Region, Scalar, Value};
use accel_runtime::plan::{self, Allocation, Gap, KernelInterface, Plan, Routine, Slot, SlotType, Step};
use accel_runtime::scalar::Arithmetic;
use rustc_hash::{FxHashMap, FxHashSet};

/// The slot that holds zero.
const ZERO: Slot = Slot(0);
/// The target of a jump until [`Lowering::bind_jump`] sets it.
const PENDING: usize = usize::MAX;

pub struct Lowered {
    pub plan: Plan,
    pub kernels: Vec<Kernel>,
    pub origins: Origins,
}

/// Where the parts of a plan come from, for explaining it.
#[derive(Default)]
pub struct Origins {
    /// The instruction behind each step that checks, prints or calls a routine, keyed by the number of the step.
    pub insts: FxHashMap<usize, Inst>,
    pub values: FxHashMap<Slot, Value>,
}

/// `kernels_fork` says whether a kernel can start parallel work itself.
pub fn lower(f: &Function, kernels_fork: bool, spaced: &[SpacedArray]) -> Lowered {
    let mut lowering = Lowering {
        f,
        kernels_fork,
        spaced,
        plan: Plan { overwritable: overwritable(f), ..Plan::default() },
        kernels: Vec::new(),
        origins: Origins::default(),
        slots: vec![None; f.value_count()],
        destinations: destinations(f),
        on_host: FxHashSet::default(),
        device_scalars: FxHashMap::default(),
        loop_exit: None,
    };
    assert_eq!(lowering.new_temporary(), ZERO);
    lowering.find_host_uses(Function::ROOT);
    lowering.plan.inputs = lowering.slots_of(f.parameters(Function::ROOT));
    lowering.region(Function::ROOT);
    lowering.plan.outputs = lowering.slots_of(f.yields(Function::ROOT));
    lowering.plan.spaced = spaced.iter().map(|array| lowering.spaced_array(array)).collect();
    let Lowering { mut plan, kernels, origins, .. } = lowering;
    plan.routines.sort();
    plan.routines.dedup();
    Lowered { plan, kernels, origins }
}

struct Lowering<'a> {
    f: &'a Function,
    kernels_fork: bool,
    spaced: &'a [SpacedArray],
    plan: Plan,
    kernels: Vec<Kernel>,
    origins: Origins,
    /// The slot of each value that the host knows, by [`Value::index`].
    slots: Vec<Option<Slot>>,
    /// The number of the output that each array is made straight in, if any.
    destinations: FxHashMap<Value, usize>,
    /// The values that something other than the body of a kernel uses.
    on_host: FxHashSet<Value>,
    /// For the scalars that a kernel leaves on the device, the arrays of one element that hold them.
    device_scalars: FxHashMap<Value, Value>,
    /// The jump that the `While` of the current loop made.
    loop_exit: Option<usize>,
}

impl Lowering<'_> {
    fn is_kernel(&self, inst: Inst) -> bool {
        is_kernel(self.f, inst, self.kernels_fork)
    }

    /// Fills in `on_host` and `device_scalars`.
    fn find_host_uses(&mut self, region: Region) {
        let f = self.f;
        self.on_host.extend(f.yields(region));
        for &inst in f.insts(region) {
            self.on_host.extend(f.op(inst).operands());
            // `Compute(Vector([x]))` marks `x` as a device scalar.
            if let Op::Compute(vector) = *f.op(inst)
                && let Some(vector) = f.producing_op(vector)
            {
                self.device_scalars.insert(vector.operands()[0], f.results(inst)[0]);
            }
            if !self.is_kernel(inst) {
                for nested in f.op(inst).regions() {
                    self.find_host_uses(nested);
                }
            }
        }
    }

    fn new_slot(&mut self, ty: SlotType, initial: u64) -> Slot {
        self.plan.types.push(ty);
        self.plan.initial.push(initial);
        Slot(self.plan.initial.len() as u32 - 1)
    }

    /// A slot that belongs to no value, and that is only assigned to and from.
    fn new_temporary(&mut self) -> Slot {
        self.new_slot(SlotType { scalar: Scalar::U64, extents: Vec::new() }, 0)
    }

    fn slot(&mut self, value: Value) -> Slot {
        if let Some(slot) = self.slots[value.index()] {
            return slot;
        }
        let ty = SlotType { scalar: self.f.scalar(value), extents: self.slots_of(self.f.shape(value)) };
        let slot = self.new_slot(ty, self.f.constant(value).map_or(0, |constant| constant.bits()));
        self.slots[value.index()] = Some(slot);
        self.origins.values.insert(slot, value);
        slot
    }

    fn slots_of(&mut self, values: &[Value]) -> Vec<Slot> {
        values.iter().map(|&value| self.slot(value)).collect()
    }

    fn spaced_array(&mut self, spaced: &SpacedArray) -> plan::SpacedArray<Slot> {
        let gaps =
            spaced.gaps.iter().map(|gap| Gap { first_axis: gap.first_axis, skip: self.slot(gap.skip) }).collect();
        let array = self.slot(spaced.array);
        let step = self.slot(spaced.step);
        plan::SpacedArray { array, step, known_step: spaced.known_step, gaps }
    }

    /// Returns the step's number.
    fn push(&mut self, step: Step) -> usize {
        self.plan.steps.push(step);
        self.plan.steps.len() - 1
    }

    fn push_for(&mut self, inst: Inst, step: Step) {
        let number = self.push(step);
        self.origins.insts.insert(number, inst);
    }

    /// Points an earlier jump at the next step.
    fn bind_jump(&mut self, jump: usize) {
        let here = self.plan.steps.len();
        if let Step::Jump { to }
        | Step::JumpUnless { to, .. }
        | Step::JumpIfDone { to, .. }
        | Step::JumpIfSmall { to, .. } = &mut self.plan.steps[jump]
        {
            *to = here;
        }
    }

    /// Adds the kernel to the plan, and a step that launches it.
    fn push_launch(&mut self, mut kernel: Kernel) {
        let f = self.f;
        // The steps and gaps of the arrays that are not dense go ahead of the other arguments.
        let mut spacings = Vec::new();
        for spaced in self.spaced.iter().filter(|spaced| kernel.arguments.contains(&spaced.array)) {
            spacings.push(spaced.step);
            spacings.extend(spaced.gaps.iter().map(|gap| gap.skip));
        }
        kernel.arguments.splice(..0, spacings);
        let failure = |check: Inst| match f.op(check) {
            Op::Check { failure, .. } => failure.clone(),
            _ => unreachable!("it is a check"),
        };
        let interface = KernelInterface {
            name: kernel_name(f, kernel.inst),
            location: f.location(kernel.inst),
            arguments: self.slots_of(&kernel.arguments),
            returns: self.slots_of(&kernel.returns),
            new_buffers: self.slots_of(&kernel.new_buffers),
            failures: kernel.checks(f).into_iter().map(failure).collect(),
        };
        self.push(Step::Launch(self.kernels.len()));
        self.plan.kernels.push(interface);
        self.kernels.push(kernel);
    }

    fn push_allocation(&mut self, array: Value, recycles: Option<Value>) {
        let allocation = Allocation {
            array: self.slot(array),
            output: self.destinations.get(&array).copied(),
            recycles: recycles.map(|old| self.slot(old)),
            is_filtered: matches!(self.f.producing_op(array), Some(Op::Compact { .. })),
        };
        self.push(Step::Allocate(allocation));
    }

    fn push_routine(&mut self, inst: Inst, routine: Routine, arguments: &[Value], dying: &[Value]) {
        self.allocate(inst, dying);
        let arguments = self.slots_of(arguments);
        let results = self.slots_of(self.f.results(inst));
        self.plan.routines.push(routine.name().into());
        self.push_for(inst, Step::Routine { routine, arguments, results });
    }

    fn release(&mut self, values: &[Value]) {
        for &array in values.iter().filter(|&&value| self.f.is_array(value)) {
            let slot = self.slot(array);
            self.push(Step::Release(slot));
        }
    }

    /// A parallel move: gives each of `targets`, with the extents that it defines, the value of its source.
    fn assign(&mut self, targets: &[Value], sources: &[Value]) {
        let f = self.f;
        let mut pairs: Vec<(Value, Value)> = targets.iter().copied().zip(sources.iter().copied()).collect();
        for (&target, &source) in targets.iter().zip(sources) {
            for (axis, extent) in f.own_extents(target) {
                pairs.push((extent, f.shape(source)[axis]));
            }
        }

        // A source that is also a target is saved first.
        let overwritten: FxHashSet<Value> = pairs.iter().map(|&(target, _)| target).collect();
        let mut moves = Vec::new();
        for (target, source) in pairs {
            let to = self.slot(target);
            let mut from = self.slot(source);
            let is_saved = overwritten.contains(&source);
            if is_saved {
                let temporary = self.new_temporary();
                self.push(Step::Assign { to: temporary, from });
                from = temporary;
            }
            moves.push((to, from, is_saved));
        }
        for (to, from, is_saved) in moves {
            self.push(Step::Assign { to, from });
            if is_saved {
                self.push(Step::Release(from));
            }
        }
    }

    /// For each instruction of `region`, the region's arrays that nothing needs after it. Yielded arrays are left out.
    fn last_uses(&self, region: Region) -> FxHashMap<Inst, Vec<Value>> {
        let f = self.f;
        let mut needed_later: FxHashSet<Value> = f.yields(region).iter().copied().collect();
        let mut last_uses = FxHashMap::default();
        for &inst in f.insts(region).iter().rev() {
            let mut touched = f.free_values(inst);
            touched.extend(f.results(inst));
            // Leaving a loop hands on all that it carries.
            if let Op::While(_) = f.op(inst) {
                touched.extend(f.parameters(region));
            }
            let mut dying = Vec::new();
            for value in touched {
                let is_local_array = f.is_array(value) && f.defining_region(value) == region && !f.is_input(value);
                if is_local_array && needed_later.insert(value) {
                    dying.push(value);
                }
            }
            last_uses.insert(inst, dying);
        }
        last_uses
    }

    fn region(&mut self, region: Region) {
        let last_uses = self.last_uses(region);
        for &inst in self.f.insts(region) {
            let dying = &last_uses[&inst];
            self.inst(inst, dying);
            self.release(dying);
        }
    }

    /// Runs `region`, and moves what it yields to `results`.
    fn region_into(&mut self, region: Region, results: &[Value]) {
        let f = self.f;
        self.region(region);
        self.assign(results, f.yields(region));
        let mut local = f.yields(region).to_vec();
        local.retain(|&value| f.defining_region(value) == region && !results.contains(&value));
        self.release(&local);
    }

    /// Allocates the array results of `inst`, and returns them. Each reuses the buffer of a dying operand if it can.
    fn allocate(&mut self, inst: Inst, dying: &[Value]) -> Vec<Value> {
        let f = self.f;
        let arrays: Vec<Value> = f.results(inst).iter().copied().filter(|&result| f.is_array(result)).collect();
        let mut spare: Vec<Value> = dying.iter().copied().filter(|array| !arrays.contains(array)).collect();
        for &array in &arrays {
            let reusable = spare.iter().position(|&old| works_in_place(f, inst, old, array));
            let recycles = reusable.map(|place| spare.swap_remove(place));
            self.push_allocation(array, recycles);
        }
        arrays
    }

    /// Lowers `inst`, after which nothing needs the `dying` arrays.
    fn inst(&mut self, inst: Inst, dying: &[Value]) {
        if self.is_kernel(inst) {
            return self.kernel(inst, dying);
        }
        let f = self.f;
        let op = f.op(inst);
        let results = f.results(inst);
        match *op {
            Op::Check { holds, ref failure, ref details } => {
                let holds = self.slot(holds);
                let details = self.slots_of(details);
                self.push_for(inst, Step::Check { holds, failure: failure.clone(), details });
            }
            Op::Print { ref text, ref values } => {
                let values = self.slots_of(values);
                self.push_for(inst, Step::Print { text: text.clone(), values });
            }
            Op::If { condition, then, otherwise } => {
                let condition = self.slot(condition);
                let skip_then = self.push(Step::JumpUnless { condition, to: PENDING });
                self.region_into(then, results);
                let skip_otherwise = self.push(Step::Jump { to: PENDING });
                self.bind_jump(skip_then);
                self.region_into(otherwise, results);
                self.bind_jump(skip_otherwise);
            }
            Op::Loop { trips, ref init, body } if self.can_have_driver(inst) => {
                let arrays = self.slots_of(&driver::deciding_arrays(f, inst));
                let first_callee = self.kernels.len();
                let trips_slot = trips.map_or(ZERO, |trips| self.slot(trips));
                let to_driver = self.push(Step::JumpIfSmall { arrays, trips: trips_slot, to: PENDING });
                self.host_loop(inst, trips, init, body, dying);
                let skip_driver = self.push(Step::Jump { to: PENDING });
                self.bind_jump(to_driver);
                self.driver(inst, init, first_callee);
                self.bind_jump(skip_driver);
            }
            Op::Loop { trips, ref init, body } => self.host_loop(inst, trips, init, body, dying),
            Op::While(condition) => {
                let condition = self.slot(condition);
                self.loop_exit = Some(self.push(Step::JumpUnless { condition, to: PENDING }));
            }
            Op::Index { array, ref index } => {
                let [to, array, offset] = [results[0], array, index[0]].map(|value| self.slot(value));
                self.push(Step::Read { to, array, offset });
            }
            Op::Update { array: old, ref index, value } => {
                let [from, array, offset] = [value, old, index[0]].map(|value| self.slot(value));
                self.push(Step::Write { from, array, offset });
                self.assign(results, &[old]);
            }
            Op::Compute(_) | Op::Independent(_) => {}
            // The kernel that makes a device scalar writes its array.
            Op::Vector(ref items) if self.device_scalars.contains_key(&items[0]) => {}
            // A table of constants that only kernels read is compiled into them.
            Op::Vector(_) if !self.on_host.contains(&results[0]) && constant_items(f, results[0]).is_some() => {}
            Op::Vector(ref items) => {
                self.allocate(inst, dying);
                let step = Step::Fill { array: self.slot(results[0]), items: self.slots_of(items) };
                self.push(step);
            }
            Op::Copy(from) => {
                self.allocate(inst, dying);
                let step = Step::Copy { to: self.slot(results[0]), from: self.slot(from) };
                self.push(step);
            }
            Op::Sort { .. } => self.push_routine(inst, Routine::Sort, &op.operands(), dying),
            Op::Fft { array, axis, sense } => self.push_routine(inst, Routine::Fft { axis, sense }, &[array], dying),
            Op::Foreign { ref function, ref arguments, .. } => {
                let routine = Routine::Foreign { function: function.clone(), location: f.location(inst) };
                self.push_routine(inst, routine, arguments, dying);
            }
            _ => {
                let step = Step::Arithmetic { operation: self.arithmetic(op), to: self.slot(results[0]) };
                self.push(step);
            }
        }
    }

    fn arithmetic(&mut self, op: &Op) -> Arithmetic<Slot> {
        if let Op::Math(function, operands) = op {
            let function = function.as_elementary().expect("the other functions have been expanded");
            return Arithmetic::Elementary(function, self.slot(operands[0]));
        }
        op.as_arithmetic(|operand| self.slot(operand)).expect("all other instructions are arithmetic")
    }

    fn host_loop(&mut self, inst: Inst, trips: Option<Value>, init: &[Value], body: Region, dying: &[Value]) {
        let f = self.f;
        let counter = self.slot(f.parameters(body)[0]);
        let carried = f.carried(body);
        self.push(Step::Assign { to: counter, from: ZERO });
        self.assign(carried, init);

        // An initial array that is needed only as a carried value is released now, and not after the loop.
        let mut used_inside: FxHashSet<Value> = f.insts(body).iter().flat_map(|&inst| f.free_values(inst)).collect();
        used_inside.extend(f.yields(body));
        let mut handed_over = init.to_vec();
        handed_over.retain(|value| dying.contains(value) && !used_inside.contains(value));
        self.release(&handed_over);

        let head = self.plan.steps.len();
        let outer_exit = self.loop_exit.take();
        let count_exit = trips.map(|trips| {
            let trips = self.slot(trips);
            self.push(Step::JumpIfDone { counter, trips, to: PENDING })
        });
        self.region_into(body, carried);
        self.push(Step::Repeat { counter, to: head });
        let while_exit = std::mem::replace(&mut self.loop_exit, outer_exit);
        for jump in [count_exit, while_exit].into_iter().flatten() {
            self.bind_jump(jump);
        }

        self.assign(f.results(inst), carried);
        // A `While` leaves in the middle of a trip, when the arrays made above it may still be held.
        if while_exit.is_some() {
            for &above in f.insts(body).iter().take_while(|&&inst| !matches!(f.op(inst), Op::While(_))) {
                self.release(f.results(above));
            }
        }
        self.release(carried);
    }

    fn can_have_driver(&self, inst: Inst) -> bool {
        self.kernels_fork
            && !self.f.contains(inst, &Op::is_routine)
            && !prints(self.f, inst)
            && self.count_loops(inst) <= driver::MAX_CALLEES
    }

    /// Counts the kernels and the loops of the host in `inst`.
    fn count_loops(&self, inst: Inst) -> usize {
        if self.is_kernel(inst) {
            return 1;
        }
        let op = self.f.op(inst);
        let nested = op.regions().into_iter().flat_map(|region| self.f.insts(region));
        nested.map(|&nested| self.count_loops(nested)).sum::<usize>() + usize::from(matches!(op, Op::Loop { .. }))
    }

    /// Runs the loop `inst` as one kernel, which calls those from `first_callee` on.
    fn driver(&mut self, inst: Inst, init: &[Value], first_callee: usize) {
        let f = self.f;
        let results = f.results(inst);
        let mut kernel = Kernel { is_driver: true, ..Kernel::new(f, inst) };
        kernel.new_buffers = driver::replaced_arrays(f, inst).into_iter().map(|k| results[k]).collect();
        for (&result, &initial) in results.iter().zip(init) {
            if !f.is_array(result) {
                kernel.returns.push(result);
            } else if kernel.new_buffers.contains(&result) {
                kernel.returns.extend(f.own_extents(result).map(|(_, extent)| extent));
            } else {
                self.assign(&[result], &[initial]);
            }
        }
        let is_callee = |&number: &usize| driver::calls(f, self.kernels[number].inst);
        kernel.callees = (first_callee..self.kernels.len()).filter(is_callee).collect();
        self.push_launch(kernel);
    }

    /// Gives the results of the kernel `inst` their storage, and launches it.
    fn kernel(&mut self, inst: Inst, dying: &[Value]) {
        let f = self.f;
        let results = f.results(inst);
        let mut kernel = Kernel::new(f, inst);
        match f.op(inst) {
            Op::Permute { targets: updated, .. } | Op::Loop { init: updated, .. } => {
                for (&result, &old) in results.iter().zip(updated) {
                    if f.is_array(result) {
                        self.assign(&[result], &[old]);
                    }
                }
            }
            Op::Compact { length, .. } => return self.filter(kernel, *length, dying),
            _ => kernel.arguments.extend(self.allocate(inst, dying)),
        }

        // Either all the scalar results stay on the device, or all are returned.
        let scalars: Vec<Value> = results.iter().copied().filter(|&result| !f.is_array(result)).collect();
        kernel.device_scalars = scalars.iter().filter_map(|scalar| self.device_scalars.get(scalar)).copied().collect();
        if kernel.device_scalars.is_empty() {
            kernel.returns = scalars;
        }
        for &array in &kernel.device_scalars {
            kernel.arguments.push(array);
            self.push_allocation(array, None);
        }
        self.push_launch(kernel);
    }

    /// Reserves room for the results, launches the filter, and launches it again if they did not fit.
    fn filter(&mut self, mut kernel: Kernel, length: Value, dying: &[Value]) {
        let arrays = self.f.results(kernel.inst);
        let extent = self.f.shape(arrays[0])[0];
        let length = self.slot(length);
        let results = self.slots_of(arrays);
        let output = arrays.iter().find_map(|array| self.destinations.get(array)).copied();
        self.push(Step::Reserve { kernel: self.kernels.len(), length, results: results.clone(), output });
        let start = self.plan.steps.len();
        kernel.arguments.extend(self.allocate(kernel.inst, dying));

        // The extent goes in as the room that is reserved, and comes back as the number of elements that are kept.
        kernel.arguments.push(extent);
        kernel.returns.push(extent);
        let room = self.new_temporary();
        let reserved = self.slot(extent);
        self.push(Step::Assign { to: room, from: reserved });
        self.push_launch(kernel);
        for (array, &slot) in arrays.iter().zip(&results) {
            if let Some(&output) = self.destinations.get(array) {
                self.push(Step::CheckOutputShape { output, array: slot });
            }
        }
        self.push(Step::RepeatIfFull { results, room, to: start });
    }
}
