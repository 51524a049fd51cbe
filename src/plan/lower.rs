//! From the instructions outside all kernels to steps.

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
/// The target of a jump until [`Lowering::land`] sets it.
const PENDING: usize = usize::MAX;

pub struct Lowered {
    pub plan: Plan,
    pub kernels: Vec<Kernel>,
    pub origins: Origins,
}

/// Where the parts of a plan come from, for explaining it.
#[derive(Default)]
pub struct Origins {
    /// By the numbers of the checks, prints and routines among the steps.
    pub insts: FxHashMap<usize, Inst>,
    pub values: FxHashMap<Slot, Value>,
}

/// `forks` says whether a kernel can start parallel work itself.
pub fn lower(f: &Function, forks: bool, spaced: &[SpacedArray]) -> Lowered {
    let mut lowering = Lowering {
        f,
        forks,
        spaced,
        plan: Plan { overwritable: overwritable(f), ..Plan::default() },
        kernels: Vec::new(),
        origins: Origins::default(),
        slots: vec![None; f.value_count()],
        destinations: destinations(f),
        on_host: FxHashSet::default(),
        cells: FxHashMap::default(),
        exit: None,
    };
    assert_eq!(lowering.new_word(), ZERO);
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
    forks: bool,
    spaced: &'a [SpacedArray],
    plan: Plan,
    kernels: Vec<Kernel>,
    origins: Origins,
    /// The slot of each value that the host knows, by [`Value::index`].
    slots: Vec<Option<Slot>>,
    destinations: FxHashMap<Value, usize>,
    /// The values that something other than a kernel uses.
    on_host: FxHashSet<Value>,
    /// For the scalars that a kernel leaves on the device, the arrays of one element that hold them.
    cells: FxHashMap<Value, Value>,
    /// The jump that the `While` of the current loop made.
    exit: Option<usize>,
}

impl Lowering<'_> {
    fn find_host_uses(&mut self, region: Region) {
        let f = self.f;
        self.on_host.extend(f.yields(region));
        for &inst in f.insts(region) {
            self.on_host.extend(f.op(inst).operands());
            if let Op::Compute(vector) = *f.op(inst) {
                self.cells.extend(f.producing_op(vector).map(|vector| (vector.operands()[0], f.results(inst)[0])));
            }
            if !is_kernel(f, inst, self.forks) {
                f.op(inst).regions().into_iter().for_each(|nested| self.find_host_uses(nested));
            }
        }
    }

    fn new_slot(&mut self, ty: SlotType, initial: u64) -> Slot {
        self.plan.types.push(ty);
        self.plan.initial.push(initial);
        Slot(self.plan.initial.len() as u32 - 1)
    }

    /// A slot that no value has, and that is only assigned to and from.
    fn new_word(&mut self) -> Slot {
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
        let (array, step) = (self.slot(spaced.array), self.slot(spaced.step));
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
    fn land(&mut self, jump: usize) {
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
            gives: self.slots_of(&kernel.gives),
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
        let (arguments, results) = (self.slots_of(arguments), self.slots_of(self.f.results(inst)));
        self.plan.routines.push(routine.name().into());
        self.push_for(inst, Step::Routine { routine, arguments, results });
    }

    fn release(&mut self, values: &[Value]) {
        for &array in values.iter().filter(|&&value| self.f.is_array(value)) {
            let slot = self.slot(array);
            self.push(Step::Release(slot));
        }
    }

    /// Gives each of `to`, with the extents that it defines, the value of `from`, all at once.
    fn assign(&mut self, to: &[Value], from: &[Value]) {
        let f = self.f;
        let extents = to
            .iter()
            .zip(from)
            .flat_map(|(&to, &from)| f.own_extents(to).map(move |(axis, own)| (own, f.shape(from)[axis])));
        let pairs: Vec<(Value, Value)> = to.iter().copied().zip(from.iter().copied()).chain(extents).collect();
        let written: FxHashSet<Value> = pairs.iter().map(|pair| pair.0).collect();
        let mut moves = Vec::new();
        for (to, from) in pairs {
            let (target, source) = (self.slot(to), self.slot(from));
            let spare = written.contains(&from).then(|| self.new_word());
            spare.inspect(|&spare| _ = self.push(Step::Assign { to: spare, from: source }));
            moves.push((target, source, spare));
        }
        for (to, from, spare) in moves {
            self.push(Step::Assign { to, from: spare.unwrap_or(from) });
            spare.inspect(|&spare| _ = self.push(Step::Release(spare)));
        }
    }

    /// The arrays of `region` by the instruction after which nothing needs them. Those that it yields are left out.
    fn deaths(&self, region: Region) -> FxHashMap<Inst, Vec<Value>> {
        let f = self.f;
        let mut needed: FxHashSet<Value> = f.yields(region).iter().copied().collect();
        let mut dying_at = |inst: Inst| {
            // Leaving a loop hands on all that it carries.
            let carried = if let Op::While(_) = f.op(inst) { f.parameters(region) } else { &[] };
            let touched = f.free_values(inst).into_iter().chain(f.results(inst).iter().chain(carried).copied());
            touched
                .filter(|&value| {
                    f.is_array(value) && f.home(value) == region && !f.is_input(value) && needed.insert(value)
                })
                .collect()
        };
        f.insts(region).iter().rev().map(|&inst| (inst, dying_at(inst))).collect()
    }

    fn region(&mut self, region: Region) {
        let deaths = self.deaths(region);
        for &inst in self.f.insts(region) {
            self.inst(inst, &deaths[&inst]);
            self.release(&deaths[&inst]);
        }
    }

    /// Runs `region`, and moves what it yields to `results`.
    fn region_into(&mut self, region: Region, results: &[Value]) {
        let f = self.f;
        self.region(region);
        self.assign(results, f.yields(region));
        let local = f.yields(region).iter().filter(|&&value| f.home(value) == region && !results.contains(&value));
        self.release(&local.copied().collect::<Vec<_>>());
    }

    fn allocate(&mut self, inst: Inst, dying: &[Value]) -> Vec<Value> {
        let f = self.f;
        let arrays: Vec<Value> = f.results(inst).iter().copied().filter(|&result| f.is_array(result)).collect();
        let mut spare: Vec<Value> = dying.iter().copied().filter(|array| !arrays.contains(array)).collect();
        for &array in &arrays {
            let recycles =
                spare.iter().position(|&old| works_in_place(f, inst, old, array)).map(|k| spare.swap_remove(k));
            self.push_allocation(array, recycles);
        }
        arrays
    }

    fn inst(&mut self, inst: Inst, dying: &[Value]) {
        let (f, op, results) = (self.f, self.f.op(inst), self.f.results(inst));
        match *op {
            _ if is_kernel(f, inst, self.forks) => self.launch(inst, dying),
            Op::Check { holds, ref failure, ref details } => {
                let (holds, details) = (self.slot(holds), self.slots_of(details));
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
                self.land(skip_then);
                self.region_into(otherwise, results);
                self.land(skip_otherwise);
            }
            Op::Loop { trips, ref init, body } if self.can_drive(inst) => {
                let arrays = self.slots_of(&driver::deciding_arrays(f, inst));
                let (first_callee, trips_slot) = (self.kernels.len(), trips.map_or(ZERO, |trips| self.slot(trips)));
                let to_driver = self.push(Step::JumpIfSmall { arrays, trips: trips_slot, to: PENDING });
                self.repeat(inst, trips, init, body, dying);
                let skip_driver = self.push(Step::Jump { to: PENDING });
                self.land(to_driver);
                self.drive(inst, init, first_callee);
                self.land(skip_driver);
            }
            Op::Loop { trips, ref init, body } => self.repeat(inst, trips, init, body, dying),
            Op::While(condition) => {
                let condition = self.slot(condition);
                self.exit = Some(self.push(Step::JumpUnless { condition, to: PENDING }));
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
            Op::Vector(ref items) if self.cells.contains_key(&items[0]) => {}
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

    fn repeat(&mut self, inst: Inst, trips: Option<Value>, init: &[Value], body: Region, dying: &[Value]) {
        let f = self.f;
        let (counter, carried) = (self.slot(f.parameters(body)[0]), &f.parameters(body)[1..]);
        self.push(Step::Assign { to: counter, from: ZERO });
        self.assign(carried, init);
        let mut inside: FxHashSet<Value> = f.insts(body).iter().flat_map(|&inst| f.free_values(inst)).collect();
        inside.extend(f.yields(body));
        self.release(
            &init.iter().copied().filter(|first| dying.contains(first) && !inside.contains(first)).collect::<Vec<_>>(),
        );

        let (head, outer_exit) = (self.plan.steps.len(), self.exit.take());
        let done = trips
            .map(|trips| self.slot(trips))
            .map(|trips| self.push(Step::JumpIfDone { counter, trips, to: PENDING }));
        self.region_into(body, carried);
        self.push(Step::Repeat { counter, to: head });
        let exit = std::mem::replace(&mut self.exit, outer_exit);
        done.into_iter().chain(exit).for_each(|jump| self.land(jump));

        self.assign(f.results(inst), carried);
        let before_exit =
            f.insts(body).iter().take_while(|&&inst| exit.is_some() && !matches!(f.op(inst), Op::While(_)));
        self.release(&before_exit.flat_map(|&inst| f.results(inst)).chain(carried).copied().collect::<Vec<_>>());
    }

    fn can_drive(&self, inst: Inst) -> bool {
        self.forks
            && !self.f.contains(inst, &Op::is_routine)
            && !prints(self.f, inst)
            && self.count_loops(inst) <= driver::MAX_CALLEES
    }

    /// The kernels in `inst`, and the loops of the host.
    fn count_loops(&self, inst: Inst) -> usize {
        let (f, op) = (self.f, self.f.op(inst));
        if is_kernel(f, inst, self.forks) {
            return 1;
        }
        let nested = op.regions().into_iter().flat_map(|region| f.insts(region));
        nested.map(|&nested| self.count_loops(nested)).sum::<usize>() + usize::from(matches!(op, Op::Loop { .. }))
    }

    /// Runs the loop `inst` as one kernel, which calls those from `first_callee` on.
    fn drive(&mut self, inst: Inst, init: &[Value], first_callee: usize) {
        let (f, results) = (self.f, self.f.results(inst));
        let gives: Vec<Value> = driver::replaced_arrays(f, inst).into_iter().map(|k| results[k]).collect();
        let mut returns = Vec::new();
        for (&result, &first) in results.iter().zip(init) {
            if !f.is_array(result) {
                returns.push(result);
            } else if gives.contains(&result) {
                returns.extend(f.own_extents(result).map(|(_, extent)| extent));
            } else {
                self.assign(&[result], &[first]);
            }
        }
        let mut arguments = f.free_values(inst);
        arguments.retain(|&value| constant_items(f, value).is_none());
        let is_callee = |&number: &usize| driver::calls(f, self.kernels[number].inst);
        let callees = (first_callee..self.kernels.len()).filter(is_callee).collect();
        self.push_launch(Kernel { inst, arguments, returns, cells: Vec::new(), is_driver: true, callees, gives });
    }

    fn launch(&mut self, inst: Inst, dying: &[Value]) {
        let (f, op, results) = (self.f, self.f.op(inst), self.f.results(inst));
        let mut arguments = f.free_values(inst);
        arguments.retain(|&value| constant_items(f, value).is_none());
        let mut returns: Vec<Value> = results.iter().copied().filter(|&result| !f.is_array(result)).collect();
        match op {
            Op::Permute { targets: updated, .. } | Op::Loop { init: updated, .. } => {
                let arrays = results.iter().zip(updated).filter(|&(&result, _)| f.is_array(result));
                arrays.for_each(|(&result, &old)| self.assign(&[result], &[old]));
            }
            Op::Compact { length, .. } => return self.filter(inst, *length, arguments, dying),
            _ => arguments.extend(self.allocate(inst, dying)),
        }
        let cells: Vec<Value> = returns.iter().filter_map(|scalar| self.cells.get(scalar)).copied().collect();
        for &array in &cells {
            returns.clear();
            arguments.push(array);
            self.push_allocation(array, None);
        }
        self.push_launch(Kernel {
            inst,
            arguments,
            returns,
            cells,
            is_driver: false,
            callees: Vec::new(),
            gives: Vec::new(),
        });
    }

    /// Reserves room for the results, and launches the filter again if they did not fit.
    fn filter(&mut self, inst: Inst, length: Value, mut arguments: Vec<Value>, dying: &[Value]) {
        let arrays = self.f.results(inst);
        let extent = self.f.shape(arrays[0])[0];
        let (length, results) = (self.slot(length), self.slots_of(arrays));
        let output = arrays.iter().find_map(|array| self.destinations.get(array)).copied();
        self.push(Step::Reserve { kernel: self.kernels.len(), length, results: results.clone(), output });
        let start = self.plan.steps.len();
        arguments.extend(self.allocate(inst, dying));
        arguments.push(extent);
        let (room, reserved) = (self.new_word(), self.slot(extent));
        self.push(Step::Assign { to: room, from: reserved });
        let (returns, cells) = (vec![extent], Vec::new());
        self.push_launch(Kernel {
            inst,
            arguments,
            returns,
            cells,
            is_driver: false,
            callees: Vec::new(),
            gives: Vec::new(),
        });
        for (array, &slot) in arrays.iter().zip(&results) {
            if let Some(&output) = self.destinations.get(array) {
                self.push(Step::Fit { output, array: slot });
            }
        }
        self.push(Step::RepeatIfFull { results, room, to: start });
    }
}
