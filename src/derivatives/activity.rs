//! Which values a derivative is about.
//!
//! A derivative flows along an edge from one float to another. A value is *active* if it lies on a path from a variable
//! to an output, and no other value gets a tangent or an adjoint. An edge *discards* if its end may be made without its
//! start, as with a branch, a filter or a slice. The adjoint of anything before such an edge may be a zero that stands
//! for "not used", and that must win over an infinite or undefined factor.

use super::queries::is_derivative;
use super::rules;
use crate::ir::{BinaryOp, Definition, Function, Inst, Op, Operator, Region, Value};
use rustc_hash::{FxHashMap, FxHashSet};

pub type ActiveValues = FxHashSet<Value>;

pub struct Activity {
    /// The instructions that depend on the variables and that the outputs depend on, in any way, and in their order.
    /// Those nested in them are not listed.
    pub slice: Vec<Inst>,
    pub active: ActiveValues,
    discardable: FxHashSet<Value>,
}

impl Activity {
    pub fn of(f: &Function, derivative: Inst) -> Activity {
        let Op::Derivative { variables, outputs, seeds, .. } = f.op(derivative) else {
            unreachable!("only a derivative has activity")
        };
        let slice = slice(f, derivative, variables, outputs);
        let mut graph = Graph {
            f,
            ends: Edges::default(),
            starts: Edges::default(),
            discarding: Vec::new(),
            last_trips: Vec::new(),
        };
        for &outer in &slice {
            f.walk(outer, &mut |inst| graph.add(inst));
        }
        let (varied, useful) = (reachable(&graph.ends, variables), reachable(&graph.starts, outputs));
        let active: FxHashSet<Value> = varied.intersection(&useful).copied().collect();

        let mut discarded = Vec::new();
        for &(start, end) in &graph.discarding {
            if active.contains(&end) {
                discarded.push(start);
            }
        }
        for &(yielded, result) in &graph.last_trips {
            if active.contains(&yielded) && !active.contains(&result) {
                discarded.push(yielded);
            }
        }
        // A caller leaves an output out by giving it a seed of zero.
        if !seeds.iter().all(|&seed| f.constant(seed).is_some_and(|seed| seed.as_float() != 0.0)) {
            discarded.extend(outputs);
        }
        Activity { slice, active, discardable: reachable(&graph.starts, &discarded) }
    }

    pub fn is_ready(&self, f: &Function) -> bool {
        !self.slice.iter().any(|&inst| f.contains(inst, &is_derivative))
    }

    pub fn is_active(&self, value: Value) -> bool {
        self.active.contains(&value)
    }

    pub fn has_active_result(&self, f: &Function, inst: Inst) -> bool {
        f.results(inst).iter().any(|&result| self.is_active(result))
    }

    /// Where in `values` the active ones are.
    pub fn places(&self, values: &[Value]) -> Vec<usize> {
        (0..values.len()).filter(|&k| self.is_active(values[k])).collect()
    }

    /// The active fields of what `operator` combines.
    pub fn fields(&self, f: &Function, operator: &Operator) -> Vec<usize> {
        self.places(&f.parameters(operator.region)[..f.yields(operator.region).len()])
    }

    pub fn may_be_discarded(&self, value: Value) -> bool {
        self.discardable.contains(&value)
    }
}

/// See [`Activity::slice`].
fn slice(f: &Function, derivative: Inst, variables: &[Value], outputs: &[Value]) -> Vec<Inst> {
    let around = f.ancestors(f.region_of(derivative)).filter_map(|region| f.owner(region));
    let ends: Vec<Inst> = [derivative].into_iter().chain(around).collect();
    let (mut dependent, mut candidates) = (FxHashSet::default(), Vec::new());
    for &end in ends.iter().rev() {
        for &inst in f.insts(f.region_of(end)).iter().take_while(|&&inst| inst != end) {
            if matches!(f.op(inst), Op::Variable(_)) && variables.contains(&f.results(inst)[0]) {
                dependent.insert(f.results(inst)[0]);
            } else if !dependent.is_empty() {
                let used: Vec<Value> = f.free_values(inst).into_iter().map(|value| f.defining_value(value)).collect();
                if used.iter().any(|value| dependent.contains(value)) {
                    dependent.extend(f.results(inst));
                    candidates.push((inst, used));
                }
            }
        }
    }
    let (mut needed, mut slice) = (outputs.iter().copied().collect::<FxHashSet<_>>(), Vec::new());
    for (inst, used) in candidates.into_iter().rev() {
        if f.results(inst).iter().any(|result| needed.contains(result)) {
            needed.extend(used);
            slice.push(inst);
        }
    }
    slice.reverse();
    slice
}

/// Whether `index` runs through all of `array`, given the parallel operations around it.
pub fn covers(f: &Function, array: Value, index: &[Value]) -> bool {
    let spans = |axis: usize| match f.definition(index[axis]) {
        Definition::Parameter(region, k) if !index[..axis].contains(&index[axis]) => {
            f.owner(region).and_then(|owner| f.op(owner).space()?.get(k)) == Some(&f.shape(array)[axis])
        }
        _ => false,
    };
    index.len() == f.rank(array) && (0..index.len()).all(spans)
}

type Edges = FxHashMap<Value, Vec<Value>>;

fn reachable(edges: &Edges, from: &[Value]) -> FxHashSet<Value> {
    let (mut found, mut pending) = (FxHashSet::default(), from.to_vec());
    while let Some(value) = pending.pop() {
        if found.insert(value) {
            pending.extend(edges.get(&value).into_iter().flatten());
        }
    }
    found
}

/// The edges along which a derivative flows.
struct Graph<'a> {
    f: &'a Function,
    /// By start.
    ends: Edges,
    /// By end.
    starts: Edges,
    discarding: Vec<(Value, Value)>,
    /// What each loop yields, with its result.
    last_trips: Vec<(Value, Value)>,
}

impl Graph<'_> {
    fn edge(&mut self, start: Value, end: Value, discards: bool) {
        let f = self.f;
        if !f.scalar(start).is_float() || !f.scalar(end).is_float() || f.constant(start).is_some() {
            return;
        }
        self.ends.entry(start).or_default().push(end);
        self.starts.entry(end).or_default().push(start);
        if discards || self.may_be_skipped(f.home(end), f.home(start)) {
            self.discarding.push((start, end));
        }
    }

    fn pairwise(&mut self, starts: &[Value], ends: &[Value], discards: bool) {
        for (&start, &end) in starts.iter().zip(ends) {
            self.edge(start, end, discards);
        }
    }

    fn each_to_each(&mut self, starts: &[Value], ends: &[Value], discards: bool) {
        for &start in starts {
            for &end in ends {
                self.edge(start, end, discards);
            }
        }
    }

    /// Whether `inner` lies in `outer`, with a branch or a loop between them.
    fn may_be_skipped(&self, inner: Region, outer: Region) -> bool {
        let (f, mut is_conditional) = (self.f, false);
        for region in f.ancestors(inner) {
            if region == outer {
                return is_conditional;
            }
            is_conditional |= f.owner(region).is_some_and(|owner| !f.op(owner).is_parallel());
        }
        false
    }

    /// Connects the operands of `operator` with its own results. Its left parameters stand for the fields.
    fn operator(&mut self, operator: &Operator, operands: &[&[Value]], totals: &[Value], discards: bool) {
        let yields = self.f.yields(operator.region);
        let (left, right) = self.f.parameters(operator.region).split_at(yields.len());
        for values in operands {
            self.pairwise(values, left, discards);
        }
        self.pairwise(yields, left, false);
        self.pairwise(left, right, false);
        self.pairwise(left, totals, false);
    }

    fn add(&mut self, inst: Inst) {
        let f = self.f;
        let (op, results) = (f.op(inst), f.results(inst));
        match op {
            Op::Select(..) | Op::Binary(BinaryOp::Min | BinaryOp::Max, ..) | Op::Update { .. } => {
                self.each_to_each(&op.operands(), results, true)
            }
            Op::StopGradient(_) => {}
            _ if op.is_arithmetic() && rules::is_piecewise_constant(op) => {}
            Op::Index { array, index } => self.edge(*array, results[0], !covers(f, *array, index)),
            Op::If { then, otherwise, .. } => {
                self.pairwise(f.yields(*then), results, true);
                self.pairwise(f.yields(*otherwise), results, true);
            }
            Op::Loop { init, body, .. } => {
                let carried = f.carried(*body);
                self.pairwise(init, carried, false);
                self.pairwise(f.yields(*body), carried, false);
                self.pairwise(carried, results, false);
                self.last_trips.extend(f.yields(*body).iter().copied().zip(results.iter().copied()));
            }
            Op::Generate { body, .. } => self.pairwise(f.yields(*body), results, false),
            Op::Fold { seed, element, operator, .. } => {
                self.operator(operator, &[f.yields(*element), seed.as_deref().unwrap_or_default()], results, false)
            }
            Op::Scan { shape, element, operator, finish, .. } => {
                self.operator(operator, &[f.yields(*element)], &f.parameters(*finish)[shape.len()..], false);
                self.pairwise(f.yields(*finish), results, false);
            }
            Op::Permute { targets, element, operator: Some(operator), .. } => {
                self.operator(operator, &[targets, &f.yields(*element)[2..]], results, true)
            }
            Op::Permute { targets, element, operator: None, .. } => {
                self.pairwise(targets, results, true);
                self.pairwise(&f.yields(*element)[2..], results, true);
            }
            Op::Compact { element, .. } => self.pairwise(&f.yields(*element)[1..], results, true),
            Op::Sort { .. } => self.pairwise(&op.operands(), results, false),
            Op::CustomDerivative { arguments, values, .. } => {
                self.each_to_each(arguments, results, true);
                self.pairwise(values, results, false);
            }
            _ => self.each_to_each(&op.operands(), results, false),
        }
    }
}
