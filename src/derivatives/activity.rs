//! Activity analysis: finds the values that need a tangent or an adjoint.
//!
//! A derivative flows along an edge from one float to another. A value is *active* if it lies on a path from a variable
//! to an output, and no other value gets a tangent or an adjoint.
//!
//! An edge *discards* if its target may be computed without using its source, as with a branch, a filter or a slice.
//! The adjoint of a value before such an edge may be a zero that means "not used". That zero must stay zero even when
//! it is multiplied by infinity or NaN.

use super::queries::is_derivative;
use super::rules;
use crate::ir::{BinaryOp, Definition, Function, Inst, Op, Operator, PermuteYields, Region, Value};
use rustc_hash::{FxHashMap, FxHashSet};

pub type ActiveValues = FxHashSet<Value>;

pub struct Activity {
    /// The instructions that depend on the variables and that the outputs depend on, in any way, and in their order.
    /// Those nested in them are not listed.
    pub slice: Vec<Inst>,
    pub active: ActiveValues,
    /// The values whose adjoint may be a zero that means "not used".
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
            successors: Edges::default(),
            predecessors: Edges::default(),
            discarding: Vec::new(),
            loop_yields_and_results: Vec::new(),
        };
        for &outer in &slice {
            f.walk(outer, &mut |inst| graph.add(inst));
        }
        let varied = reachable(&graph.successors, variables);
        let useful = reachable(&graph.predecessors, outputs);
        let active: FxHashSet<Value> = varied.intersection(&useful).copied().collect();

        let mut discarded = Vec::new();
        for &(source, target) in &graph.discarding {
            if active.contains(&target) {
                discarded.push(source);
            }
        }
        // If a loop's result is inactive, then what its last trip yields there is not used.
        for &(yielded, result) in &graph.loop_yields_and_results {
            if active.contains(&yielded) && !active.contains(&result) {
                discarded.push(yielded);
            }
        }
        // A caller leaves an output out by giving it a seed of zero.
        let may_be_zero = |&seed: &Value| f.constant(seed).is_none_or(|seed| seed.as_float() == 0.0);
        if seeds.iter().any(may_be_zero) {
            discarded.extend(outputs);
        }
        Activity { slice, active, discardable: reachable(&graph.predecessors, &discarded) }
    }

    /// Whether the code to differentiate holds no other derivative.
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
    let enclosing = f.ancestors(f.region_of(derivative)).filter_map(|region| f.owner(region));
    let path_to_root: Vec<Inst> = [derivative].into_iter().chain(enclosing).collect();

    // Go forwards through all that precedes the derivative, and collect what depends on the variables.
    let mut dependent = FxHashSet::default();
    let mut candidates = Vec::new();
    for &end in path_to_root.iter().rev() {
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

    // Go backwards through those, and keep what the outputs depend on.
    let mut needed: FxHashSet<Value> = outputs.iter().copied().collect();
    let mut slice = Vec::new();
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
    let mut found = FxHashSet::default();
    let mut pending = from.to_vec();
    while let Some(value) = pending.pop() {
        if found.insert(value) {
            pending.extend(edges.get(&value).into_iter().flatten());
        }
    }
    found
}

/// Whether the target of an edge always uses its source.
#[derive(Clone, Copy, PartialEq)]
enum Usage {
    Always,
    MayDiscard,
}

use Usage::{Always, MayDiscard};

/// The edges along which a derivative flows.
struct Graph<'a> {
    f: &'a Function,
    successors: Edges,
    predecessors: Edges,
    /// The source and the target of each edge that discards.
    discarding: Vec<(Value, Value)>,
    /// Each value that a loop's body yields, with the result of the loop that it becomes.
    loop_yields_and_results: Vec<(Value, Value)>,
}

impl Graph<'_> {
    fn edge(&mut self, source: Value, target: Value, usage: Usage) {
        let f = self.f;
        if !f.scalar(source).is_float() || !f.scalar(target).is_float() || f.constant(source).is_some() {
            return;
        }
        self.successors.entry(source).or_default().push(target);
        self.predecessors.entry(target).or_default().push(source);
        if usage == MayDiscard || self.may_be_skipped(f.defining_region(target), f.defining_region(source)) {
            self.discarding.push((source, target));
        }
    }

    fn pairwise(&mut self, sources: &[Value], targets: &[Value], usage: Usage) {
        for (&source, &target) in sources.iter().zip(targets) {
            self.edge(source, target, usage);
        }
    }

    fn each_to_each(&mut self, sources: &[Value], targets: &[Value], usage: Usage) {
        for &source in sources {
            for &target in targets {
                self.edge(source, target, usage);
            }
        }
    }

    /// Whether `inner` lies in `outer`, with a branch or a loop between them.
    fn may_be_skipped(&self, inner: Region, outer: Region) -> bool {
        let f = self.f;
        let mut is_conditional = false;
        for region in f.ancestors(inner) {
            if region == outer {
                return is_conditional;
            }
            is_conditional |= f.owner(region).is_some_and(|owner| !f.op(owner).is_parallel());
        }
        false
    }

    /// Connects the operands of `operator` with its own results. Its left parameters stand for the fields.
    fn operator(&mut self, operator: &Operator, operands: &[&[Value]], totals: &[Value], usage: Usage) {
        let yields = self.f.yields(operator.region);
        let (left, right) = self.f.parameters(operator.region).split_at(yields.len());
        for values in operands {
            self.pairwise(values, left, usage);
        }
        self.pairwise(yields, left, Always);
        self.pairwise(left, right, Always);
        self.pairwise(left, totals, Always);
    }

    fn add(&mut self, inst: Inst) {
        let f = self.f;
        let (op, results) = (f.op(inst), f.results(inst));
        match op {
            Op::Select(..) | Op::Binary(BinaryOp::Min | BinaryOp::Max, ..) | Op::Update { .. } => {
                self.each_to_each(&op.operands(), results, MayDiscard)
            }
            Op::StopGradient(_) => {}
            _ if op.is_arithmetic() && rules::is_piecewise_constant(op) => {}
            Op::Index { array, index } => {
                let usage = if covers(f, *array, index) { Always } else { MayDiscard };
                self.edge(*array, results[0], usage)
            }
            Op::If { then, otherwise, .. } => {
                self.pairwise(f.yields(*then), results, MayDiscard);
                self.pairwise(f.yields(*otherwise), results, MayDiscard);
            }
            Op::Loop { init, body, .. } => {
                let carried = f.carried(*body);
                self.pairwise(init, carried, Always);
                self.pairwise(f.yields(*body), carried, Always);
                self.pairwise(carried, results, Always);
                self.loop_yields_and_results.extend(f.yields(*body).iter().copied().zip(results.iter().copied()));
            }
            Op::Generate { body, .. } => self.pairwise(f.yields(*body), results, Always),
            Op::Fold { seed, element, operator, .. } => {
                self.operator(operator, &[f.yields(*element), seed.as_deref().unwrap_or_default()], results, Always)
            }
            Op::Scan { shape, element, operator, finish, .. } => {
                self.operator(operator, &[f.yields(*element)], &f.parameters(*finish)[shape.len()..], Always);
                self.pairwise(f.yields(*finish), results, Always);
            }
            Op::Permute { targets, element, operator: Some(operator), .. } => {
                self.operator(operator, &[targets, PermuteYields::new(f.yields(*element)).fields], results, MayDiscard)
            }
            Op::Permute { targets, element, operator: None, .. } => {
                self.pairwise(targets, results, MayDiscard);
                self.pairwise(PermuteYields::new(f.yields(*element)).fields, results, MayDiscard);
            }
            Op::Compact { element, .. } => self.pairwise(&f.yields(*element)[1..], results, MayDiscard),
            Op::Sort { .. } => self.pairwise(&op.operands(), results, Always),
            Op::CustomDerivative { arguments, values, .. } => {
                self.each_to_each(arguments, results, MayDiscard);
                self.pairwise(values, results, Always);
            }
            _ => self.each_to_each(&op.operands(), results, Always),
        }
    }
}
