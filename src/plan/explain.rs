//! Describes a plan in the user's terms, for `accel explain`: its kernels, temporaries, copies and checks, in order.

use super::Planned;
use crate::analysis::{is_kernel, used_whole};
use crate::ir::{Function, Inst, Op, Value};
use crate::schedule::Product;
use accel_runtime::plan::{Allocation, Step};
use std::collections::BTreeSet;

impl Planned {
    /// `strategy` says how the target runs the kernel of that number.
    pub fn explain(&self, strategy: &dyn Fn(usize) -> String) -> String {
        let f = &self.f;
        let origins = &self.origins;
        let mut lines = Vec::new();
        for (position, step) in self.plan.steps.iter().enumerate() {
            let origin = || origins.insts[&position];
            match *step {
                Step::Allocate(Allocation { array, output: None, .. }) => {
                    lines.extend(describe_temporary(f, origins.values[&array]));
                }
                Step::Launch(number) if self.is_driver(number) => lines.push(format!(
                    "where its arrays are short, the loop{} runs whole, as kernel {number}",
                    place(f, self.kernels[number].inst)
                )),
                Step::Launch(number) => {
                    let inst = self.kernels[number].inst;
                    let name = &self.plan.kernels[number].name;
                    lines.push(format!("kernel {number}: {name}{}; {}", source_lines(f, inst), strategy(number)));
                    lines.extend(inner_notes(f, inst));
                }
                Step::Routine { ref routine, .. } => {
                    let provider = if let Op::Foreign { .. } = f.op(origin()) { "host" } else { "library" };
                    lines.push(format!("kernel of the {provider}: {}{}", routine.name(), place(f, origin())))
                }
                Step::Copy { to, .. } => lines.push(describe_copy(f, origins.values[&to])),
                Step::Check { .. } => {
                    if let Some(text) = describe_check(f, origin()) {
                        lines.push(format!("check, once: {text}"));
                    }
                }
                Step::Print { .. } => {
                    let line = format!("print{}, by the host", place(f, origin()));
                    if lines.last() != Some(&line) {
                        lines.push(line);
                    }
                }
                Step::Repeat { to, .. } => lines.extend(self.describe_loop(&self.plan.steps[to..position])),
                _ => {}
            }
        }
        if lines.is_empty() {
            lines.push("nothing to launch: the host computes the results".into());
        }
        lines.join("\n") + "\n"
    }

    fn is_driver(&self, kernel: usize) -> bool {
        !is_kernel(&self.f, self.kernels[kernel].inst, self.abilities.has_cores)
    }

    fn describe_loop(&self, body: &[Step]) -> Option<String> {
        let mut numbers = Vec::new();
        for step in body {
            if let Step::Launch(number) = *step
                && !self.is_driver(number)
            {
                numbers.push(number.to_string());
            }
        }
        (!numbers.is_empty()).then(|| format!("loop over kernels {}", numbers.join(", ")))
    }
}

/// The name of a kernel in explanations and profiles, such as `fold at 3:14`.
pub(super) fn kernel_name(f: &Function, inst: Inst) -> String {
    let kind = match f.op(inst) {
        _ if Product::find(f, inst).is_some() => "matrix product",
        Op::Generate { .. } if f.results(inst).is_empty() => "checks",
        Op::Generate { .. } if f.contains(inst, &|op| matches!(op, Op::Fold { .. })) => "map of folds",
        Op::Generate { .. } => "map",
        Op::Tiles { .. } => "tiles",
        Op::Fold { .. } => "fold",
        Op::Scan { .. } => "scan",
        Op::Permute { .. } => "permute",
        Op::Compact { .. } => "filter",
        _ => "sequential loop",
    };
    format!("{kind}{}", place(f, inst))
}

/// Returns `None` for a copy, which is described by the step that makes it.
fn describe_temporary(f: &Function, array: Value) -> Option<String> {
    if matches!(f.producing_op(array), Some(Op::Copy(_))) {
        return None;
    }
    let place = f.producer(array).map(|inst| place(f, inst)).unwrap_or_default();
    Some(format!("temporary {}{place}: {}", array_type(f, array), reason_to_store(f, array)))
}

/// The reason that a pass has recorded, or else the use or the operation that leaves no choice.
fn reason_to_store(f: &Function, array: Value) -> String {
    if let Some(reason) = f.reason(array) {
        return reason.to_string();
    }
    let mut whole_use = None;
    f.walk_region(f.defining_region(array), &mut |inst| {
        if whole_use.is_none() && used_whole(f, inst).any(|used| used == array) {
            whole_use = Some(f.op(inst));
        }
    });
    match whole_use {
        Some(Op::Sort { .. }) => "it is sorted".into(),
        Some(op) if op.is_routine() => format!("`{}` takes it whole", routine_name(op)),
        Some(Op::Loop { .. }) => "a loop starts from it".into(),
        Some(Op::Update { .. } | Op::Permute { .. }) => "it is updated in place".into(),
        Some(Op::Copy(_)) => "it is copied".into(),
        Some(Op::If { .. }) => "it passes out of a branch".into(),
        Some(_) => "it is a row of another array".into(),
        None if f.yields(f.defining_region(array)).contains(&array) => {
            "it passes out of a branch, or to a loop's next trip".into()
        }
        None => "its elements cannot be computed one at a time where they are read".into(),
    }
}

fn describe_copy(f: &Function, copy: Value) -> String {
    let place = f.producer(copy).map(|inst| place(f, inst)).unwrap_or_default();
    format!("copy of {}{place}: {}", array_type(f, copy), reason_to_store(f, copy))
}

fn routine_name(op: &Op) -> &str {
    match op {
        Op::Foreign { function, .. } => &function.name,
        Op::Fft { .. } => "fft",
        _ => "sort",
    }
}

fn place(f: &Function, inst: Inst) -> String {
    f.location(inst).map(|location| format!(" at {location}")).unwrap_or_default()
}

fn array_type(f: &Function, array: Value) -> String {
    let extents = f.shape(array).iter().map(|&extent| f.integer(extent).map_or("_".into(), |known| known.to_string()));
    format!("{}[{}]", f.scalar(array), extents.collect::<Vec<_>>().join(", "))
}

/// Lists the lines that `kernel` comes from, as far as they are in its own file.
fn source_lines(f: &Function, kernel: Inst) -> String {
    let mut lines = BTreeSet::new();
    f.walk(kernel, &mut |inst| {
        if f.position(inst).file == f.position(kernel).file {
            lines.insert(f.position(inst).line);
        }
    });
    let lines: Vec<String> = lines.iter().filter(|&&line| line > 0).map(u32::to_string).collect();
    match lines.len() {
        0 => String::new(),
        1 => format!(", from line {}", lines[0]),
        _ => format!(", from lines {}", lines.join(", ")),
    }
}

fn describe_check(f: &Function, inst: Inst) -> Option<String> {
    let Op::Check { failure, .. } = f.op(inst) else { return None };
    let place = failure.location.as_ref().map(|location| format!("{location}: ")).unwrap_or_default();
    Some(place + &failure.text.join("_").replace(['\n', '\r'], " "))
}

/// The checks that remain in a kernel, and the arrays that it stores or copies for itself.
fn inner_notes(f: &Function, kernel: Inst) -> BTreeSet<String> {
    let mut notes = BTreeSet::new();
    f.walk(kernel, &mut |inst| {
        if let Some(text) = describe_check(f, inst) {
            notes.insert(format!("    check: {text}"));
        }
        match f.op(inst) {
            Op::Copy(_) => {
                notes.insert(format!("    {}", describe_copy(f, f.results(inst)[0])));
            }
            Op::Permute { .. } => {}
            op if op.is_parallel() && inst != kernel => {
                let region = f.region_of(inst);
                let who = if f.in_parallel(region) { "each worker stores" } else { "each trip stores" };
                for &array in f.results(inst).iter().filter(|&&result| f.is_array(result)) {
                    if !f.yields(region).contains(&array) {
                        let reason = reason_to_store(f, array);
                        notes.insert(format!("    {who} {}{}: {reason}", array_type(f, array), place(f, inst)));
                    }
                }
            }
            _ => {}
        }
    });
    notes
}
