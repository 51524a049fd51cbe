//! Finds the values and instructions that the outputs and the checks of a function need.
//!
//! A live instruction needs what it takes to run at all, such as its extents. Each live result adds what only that
//! result takes, so the fields of one instruction live and die separately.

use crate::analysis::{has_essential_check, is_essential};
use crate::ir::{Definition, Function, Inst, Op, PermuteYields, Region, Value};
use std::mem::replace;

pub(super) struct Liveness {
    values: Vec<bool>,
    insts: Vec<bool>,
}

impl Liveness {
    pub fn of(function: &Function) -> Liveness {
        let live = Liveness { values: vec![false; function.value_count()], insts: vec![false; function.inst_count()] };
        let mut marker = Marker { function, live, pending: Vec::new(), filters: Vec::new() };
        for inst in function.all_insts() {
            if is_essential(function.op(inst)) {
                marker.need_owners(inst);
            }
        }
        marker.need_statements(Function::ROOT);
        marker.pending.extend(function.yields(Function::ROOT));
        marker.propagate();
        // A filter's size is the extent of its results, so it keeps one of them even if only the size is needed.
        while let Some(filter) = marker.filters.pop() {
            let results = function.results(filter);
            if !marker.live.of_values(results).contains(&true) {
                marker.pending.push(results[0]);
                marker.propagate();
            }
        }
        marker.live
    }

    pub fn has_inst(&self, inst: Inst) -> bool {
        self.insts[inst.index()]
    }

    /// Whether each of `values` is live.
    pub fn of_values(&self, values: &[Value]) -> Vec<bool> {
        values.iter().map(|value| self.values[value.index()]).collect()
    }
}

/// The value from outside that result `k` of a branch or loop always is.
pub(super) fn passed_through(function: &Function, inst: Inst, k: usize) -> Option<Value> {
    match *function.op(inst) {
        Op::If { then, otherwise, .. } => {
            let value = function.yields(then)[k];
            (value == function.yields(otherwise)[k]).then_some(value)
        }
        Op::Loop { ref init, body, .. } => {
            let next = function.yields(body)[k];
            (next == init[k] || next == function.carried(body)[k]).then_some(init[k])
        }
        _ => None,
    }
}

/// Whether `inst` is there for its effect, and so runs whenever its region does.
fn is_statement(function: &Function, inst: Inst) -> bool {
    let is_check_or_print = |op: &Op| matches!(op, Op::Check { .. } | Op::Print { .. });
    match function.op(inst) {
        Op::While(_) | Op::Independent(_) => true,
        _ => function.results(inst).is_empty() && function.contains(inst, &is_check_or_print),
    }
}

struct Marker<'a> {
    function: &'a Function,
    live: Liveness,
    /// Values that are needed, and perhaps not marked yet.
    pending: Vec<Value>,
    /// The live `Compact`s.
    filters: Vec<Inst>,
}

impl Marker<'_> {
    fn propagate(&mut self) {
        while let Some(value) = self.pending.pop() {
            self.need_value(value);
        }
    }

    /// Keeps all the loops and branches around `inst`.
    fn need_owners(&mut self, mut inst: Inst) {
        while let Some(owner) = self.function.owner(self.function.region_of(inst)) {
            self.need_inst(owner);
            inst = owner;
        }
    }

    fn need_statements(&mut self, region: Region) {
        for &inst in self.function.insts(region) {
            if is_statement(self.function, inst) {
                self.need_inst(inst);
            }
        }
    }

    /// Marks `inst` as live, with what it needs to run at all.
    fn need_inst(&mut self, inst: Inst) {
        if replace(&mut self.live.insts[inst.index()], true) {
            return;
        }
        let function = self.function;
        let op = function.op(inst);
        for region in op.regions() {
            self.need_statements(region);
        }
        match *op {
            Op::Loop { trips, .. } => self.pending.extend(trips),
            Op::Fold { length, .. } => self.pending.push(length),
            Op::Permute { ref shape, element, .. } => {
                let PermuteYields { keep, offset, .. } = PermuteYields::new(function.yields(element));
                self.pending.extend(shape);
                self.pending.extend([keep, offset]);
                // A permute must have a target, even if only its checks are needed.
                if has_essential_check(function, inst) {
                    self.pending.extend(function.results(inst).first());
                }
            }
            Op::Compact { length, element } => {
                let keep = function.yields(element)[0];
                self.pending.extend([length, keep]);
                self.filters.push(inst);
            }
            Op::Sort { keys, .. } => self.pending.push(keys),
            Op::CustomDerivative { rule, .. } => {
                self.pending.extend(op.operands());
                self.pending.extend(function.yields(rule));
            }
            _ => self.pending.extend(op.operands()),
        }
    }

    fn need_value(&mut self, value: Value) {
        if replace(&mut self.live.values[value.index()], true) {
            return;
        }
        let function = self.function;
        self.pending.extend(function.shape(value));
        match function.definition(value) {
            Definition::Constant(_) => {}
            Definition::Extent(array, _) => match function.producer(array) {
                Some(filter) if matches!(function.op(filter), Op::Compact { .. }) => self.need_inst(filter),
                _ => self.pending.push(array),
            },
            Definition::Result(inst, k) => match passed_through(function, inst, k) {
                Some(source) => self.pending.push(source),
                None => self.need_result(inst, k),
            },
            Definition::Parameter(region, k) => self.need_parameter(region, k),
        }
    }

    /// Marks what result `k` of `inst` needs.
    fn need_result(&mut self, inst: Inst, k: usize) {
        self.need_inst(inst);
        let function = self.function;
        let yielded = |region: Region| function.yields(region)[k];
        match *function.op(inst) {
            Op::If { then, otherwise, .. } => self.pending.extend([yielded(then), yielded(otherwise)]),
            Op::Loop { ref init, body, .. } => self.pending.extend([init[k], yielded(body), function.carried(body)[k]]),
            Op::Generate { body, .. } | Op::Tiles { body, .. } | Op::Scan { finish: body, .. } => {
                self.pending.push(yielded(body));
            }
            Op::Fold { ref seed, element, ref operator, .. } => {
                self.pending.push(yielded(element));
                // The results after the operator's fields are only stored.
                if k < function.yields(operator.region).len() {
                    self.pending.extend(seed.as_ref().map(|seed| seed[k]));
                    self.pending.push(yielded(operator.region));
                }
            }
            Op::Permute { ref targets, element, ref operator, .. } => {
                self.pending.extend([targets[k], PermuteYields::new(function.yields(element)).fields[k]]);
                self.pending.extend(operator.as_ref().map(|operator| yielded(operator.region)));
            }
            Op::Compact { element, .. } => self.pending.push(function.yields(element)[k + 1]),
            Op::Sort { payload: Some(payload), .. } if k == 1 => self.pending.push(payload),
            _ => {}
        }
    }

    /// A parameter other than an index takes its value from a field, which must then be computed.
    fn need_parameter(&mut self, region: Region, k: usize) {
        let function = self.function;
        let Some(inst) = function.owner(region) else { return };
        let field_count = function.yields(region).len();
        match function.op(inst) {
            Op::Loop { .. } if k > 0 => self.pending.push(function.results(inst)[k - 1]),
            Op::Fold { operator, .. } | Op::Permute { operator: Some(operator), .. } if operator.region == region => {
                self.pending.push(function.results(inst)[k % field_count]);
            }
            // A scan's field has no result of its own. The operator's left parameter stands for it.
            Op::Scan { element, operator, .. } if operator.region == region => {
                let field = k % field_count;
                self.pending.push(function.parameters(region)[field]);
                self.pending.push(function.yields(region)[field]);
                self.pending.push(function.yields(*element)[field]);
            }
            Op::Scan { shape, operator, finish, .. } if *finish == region && k >= shape.len() => {
                self.pending.push(function.parameters(operator.region)[k - shape.len()]);
            }
            _ => {}
        }
    }
}
