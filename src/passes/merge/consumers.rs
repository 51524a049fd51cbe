//! Finds the loops that take an array element by element, and hands them its elements without the array.

use super::sinks::{Sink, element_of, index_of, space_of};
use crate::analysis::{is_loop, region_cost, used_whole};
use crate::ir::{Definition, Function, Inst, Op, Value};
use crate::passes::rewrite::Rewriter;
use crate::passes::uses::use_counts;
use rustc_hash::{FxHashMap, FxHashSet};

/// An element that runs under a filter's test takes its time for every lane of a vector in which any is kept. Up to
/// this cost, that is less than what compacting the lanes first would take.
const MAX_GUARDED_COST: u64 = 64;

/// How each value of a function is used.
pub(super) struct Uses<'a> {
    function: &'a Function,
    reads: FxHashMap<Value, Vec<Inst>>,
    used_whole: FxHashSet<Value>,
    counts: Vec<usize>,
}

impl<'a> Uses<'a> {
    pub fn of(function: &'a Function) -> Self {
        let mut uses = Uses {
            function,
            reads: FxHashMap::default(),
            used_whole: function.yields(Function::ROOT).iter().copied().collect(),
            counts: use_counts(function),
        };
        for inst in function.all_insts() {
            if let Op::Index { array, .. } = *function.op(inst) {
                uses.reads.entry(array).or_default().push(inst);
            }
            uses.used_whole.extend(used_whole(function, inst));
        }
        uses
    }

    /// How often `value` is an operand or is yielded.
    pub fn count(&self, value: Value) -> usize {
        self.counts[value.index()]
    }

    /// The reads of `array`, unless it is also used whole.
    pub fn reads(&self, array: Value) -> Option<&[Inst]> {
        if self.used_whole.contains(&array) {
            return None;
        }
        Some(self.reads.get(&array).map_or(&[], Vec::as_slice))
    }

    /// The loops that read the results of `producer`, if each takes the leading index of its reads from its own index
    /// and covers those axes once, and nothing else uses the results.
    pub fn consumers(&self, producer: Inst) -> Option<Vec<Inst>> {
        let function = self.function;
        let mut consumers = Vec::new();
        for &result in function.results(producer) {
            for &read in self.reads(result)? {
                let consumer = self.loop_in_step_with(read)?;
                if !consumers.contains(&consumer) {
                    consumers.push(consumer);
                }
            }
        }
        consumers.iter().all(|&consumer| self.can_move(producer, consumer)).then_some(consumers)
    }

    /// The loop whose own index is the leading index of `read`, and whose space is those axes of the array.
    fn loop_in_step_with(&self, read: Inst) -> Option<Inst> {
        let function = self.function;
        let Op::Index { array, index } = function.op(read) else { unreachable!("reads are `Index`") };
        let Definition::Parameter(region, _) = function.definition(index[0]) else { return None };
        let consumer = function.owner(region)?;
        Sink::of(function, consumer)?;
        let is_in_step = index.len() == function.rank(*array)
            && index.starts_with(index_of(function, consumer))
            && function.shape(*array).starts_with(space_of(function, consumer));
        is_in_step.then_some(consumer)
    }

    /// Whether the work of `producer` would be done at most once in `consumer`, and before any update of what it reads.
    fn can_move(&self, producer: Inst, consumer: Inst) -> bool {
        let function = self.function;
        let home = function.region_of(producer);
        let mut anchor = consumer;
        while function.region_of(anchor) != home {
            match function.owner(function.region_of(anchor)) {
                Some(owner) if matches!(function.op(owner), Op::If { .. }) => anchor = owner,
                _ => return false,
            }
        }
        let sources = function.free_values(producer);
        for &inst in function.insts(home).iter().skip_while(|&&inst| inst != producer).skip(1) {
            if may_update(function, inst, &sources) {
                return false;
            }
            if inst == anchor {
                break;
            }
        }
        true
    }
}

/// Whether `inst` updates some array, and uses one of `arrays` whole.
fn may_update(function: &Function, inst: Inst, arrays: &[Value]) -> bool {
    if !function.contains(inst, &|op| matches!(op, Op::Update { .. } | Op::Permute { .. })) {
        return false;
    }
    let mut uses_whole = false;
    function.walk(inst, &mut |nested| uses_whole |= used_whole(function, nested).any(|array| arrays.contains(&array)));
    uses_whole
}

/// Whether `inst` is a loop that stores nothing at its own index, so that it can run over another space.
pub(super) fn can_change_space(function: &Function, inst: Inst) -> bool {
    match Sink::of(function, inst) {
        Some(Sink::Reduce) => !function.has_array(function.results(inst)),
        Some(Sink::Scatter | Sink::Compact) => true,
        _ => false,
    }
}

/// Whether the element of the loop `inst` is cheap enough to run under a filter's test.
pub(super) fn is_cheap_under_guard(function: &Function, inst: Inst) -> bool {
    let element = element_of(function, inst);
    !function.region_contains(element, &is_loop) && region_cost(function, element) <= MAX_GUARDED_COST
}

/// Whether the loop `inst`, which has one axis, needs its index for nothing but reading `arrays`.
pub(super) fn uses_index_only_to_read(function: &Function, inst: Inst, arrays: &[Value]) -> bool {
    let index = index_of(function, inst)[0];
    let mut has_other_use = false;
    function.walk(inst, &mut |nested| {
        let op = function.op(nested);
        let is_read = matches!(op, Op::Index { array, .. } if arrays.contains(array));
        has_other_use |= !is_read && op.operands().contains(&index);
        has_other_use |= op.regions().iter().any(|&region| function.yields(region).contains(&index));
    });
    !has_other_use
}

/// For arrays that are being made in the loop that reads them, their element at the current index.
#[derive(Default)]
pub(super) struct Forwarded(FxHashMap<Value, Value>);

impl Forwarded {
    pub fn set(&mut self, arrays: &[Value], elements: &[Value]) {
        self.0.extend(arrays.iter().copied().zip(elements.iter().copied()));
    }

    pub fn forget(&mut self, arrays: &[Value]) {
        for array in arrays {
            self.0.remove(array);
        }
    }

    /// If `inst` reads such an array, maps its result to the element and returns true.
    pub fn replaces(&self, r: &mut Rewriter, inst: Inst) -> bool {
        let Op::Index { array, .. } = r.old.op(inst) else { return false };
        let Some(&element) = self.0.get(array) else { return false };
        r.set_results(inst, &[element]);
        true
    }
}
