//! Updates, branches and loops make no array of their own: each *hands on* the storage of another. This is the
//! may-alias relation of arrays.

use crate::ir::{Definition, Function, Inst, Op, Region, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// The arrays whose storage `array` may have been handed. There are none if it has its own.
pub fn handed_from(function: &Function, array: Value) -> Vec<Value> {
    let Some((inst, k)) = place_of(function, array) else { return Vec::new() };
    match function.op(inst) {
        Op::Update { array, .. } => vec![*array],
        Op::Permute { targets, .. } => vec![targets[k]],
        Op::If { then, otherwise, .. } => vec![function.yields(*then)[k], function.yields(*otherwise)[k]],
        Op::Loop { init, body, .. } => vec![init[k], function.yields(*body)[k]],
        _ => Vec::new(),
    }
}

/// The instruction of which `array` is a result or a carried value, and its number among those.
fn place_of(function: &Function, array: Value) -> Option<(Inst, usize)> {
    match function.definition(array) {
        Definition::Result(inst, k) => Some((inst, k)),
        // Only a loop has arrays for parameters, and its counter comes before them.
        Definition::Parameter(body, k) => function.owner(body).map(|owner| (owner, k - 1)),
        _ => None,
    }
}

/// The arrays that are made inside `region`, and whose storage `array` might have.
pub fn origins_in(function: &Function, array: Value, region: Region) -> Vec<Value> {
    let mut pending = vec![array];
    let mut seen = FxHashSet::default();
    let mut origins = Vec::new();
    while let Some(array) = pending.pop() {
        if function.defined_in(array, region) && seen.insert(array) {
            let sources = handed_from(function, array);
            if sources.is_empty() {
                origins.push(array);
            }
            pending.extend(sources);
        }
    }
    origins
}

/// A step that hands an array on as `to`.
#[derive(Clone, Copy)]
pub struct Handover {
    pub by: Inst,
    pub to: Value,
}

/// The steps that hand on each array of a function. A loop hands it to its carried value.
pub struct Handovers(FxHashMap<Value, Vec<Handover>>);

impl Handovers {
    pub fn of(function: &Function) -> Self {
        let mut handovers: FxHashMap<Value, Vec<Handover>> = FxHashMap::default();
        function.walk_region(Function::ROOT, &mut |by| {
            let receivers = if let Op::Loop { body, .. } = *function.op(by) {
                function.parameters(body)
            } else {
                function.results(by)
            };
            for &to in receivers.iter().filter(|&&to| function.is_array(to)) {
                for from in handed_from(function, to) {
                    handovers.entry(from).or_default().push(Handover { by, to });
                }
            }
        });
        Self(handovers)
    }

    pub fn from(&self, array: Value) -> &[Handover] {
        self.0.get(&array).map_or(&[], Vec::as_slice)
    }

    /// Arrays that handovers connect form a class. These are the members of the classes that are updated.
    pub fn updated_classes(&self, function: &Function) -> FxHashSet<Value> {
        let mut pending = Vec::new();
        for step in self.0.values().flatten() {
            if matches!(function.op(step.by), Op::Update { .. } | Op::Permute { .. }) {
                pending.push(step.to);
            }
        }
        let mut updated = FxHashSet::default();
        while let Some(array) = pending.pop() {
            if updated.insert(array) {
                pending.extend(handed_from(function, array));
                pending.extend(self.from(array).iter().map(|step| step.to));
                pending.extend(loop_result(function, array));
            }
        }
        updated
    }
}

/// What `array` is after its loop, if it is a carried value.
pub fn loop_result(function: &Function, array: Value) -> Option<Value> {
    let (inst, k) = place_of(function, array)?;
    let result = function.results(inst)[k];
    (result != array).then_some(result)
}
