//! Finds the arrays that become windows. A *family* is a cycle of arrays, each made from the one before by a slice, an
//! append or an update, or passed on by a branch or a loop.

use crate::analysis::{Polynomial, handed_from, has_essential_check, loop_result};
use crate::ir::{CompareOp, Definition, Function, Inst, Op, Region, Value};
use crate::passes::views::only_reads_and_computes;
use rustc_hash::{FxHashMap, FxHashSet};

/// Arrays of a constant size up to this are copied faster than a window is kept.
const SMALL_ARRAY: i64 = 64;

/// How a member of a family is made.
#[derive(Clone)]
pub enum Step {
    /// It is carried by a loop, or is the result of a loop or a branch.
    Join,
    /// Its elements are those of `source` at `index`, which is its own index moved by a constant amount.
    Slice {
        source: Value,
        index: Vec<Value>,
    },
    Append(Append),
    Update {
        source: Value,
    },
}

/// A `Generate` whose element is `if index[axis] < split { .. } else { .. }`, where one side only shows `source`.
#[derive(Clone)]
pub struct Append {
    pub source: Value,
    pub axis: usize,
    pub split: Value,
    pub is_at_front: bool,
    /// The side that gives the new elements, and what it yields for them.
    pub side: Region,
    pub element: Value,
}

impl Step {
    fn sources(&self, f: &Function, array: Value) -> Vec<Value> {
        match *self {
            Step::Slice { source, .. } | Step::Append(Append { source, .. }) | Step::Update { source } => vec![source],
            Step::Join => match f.definition(array) {
                Definition::Result(inst, k) if matches!(f.op(inst), Op::Loop { .. }) => {
                    vec![f.carried(f.op(inst).regions()[0])[k]]
                }
                _ => handed_from(f, array),
            },
        }
    }
}

/// The families that gain by windows.
#[derive(Default)]
pub struct Families {
    pub members: FxHashMap<Value, Step>,
    /// The members whose rows may be shorter than those of their storage. No scatter writes to these.
    pub narrowed: FxHashSet<Value>,
}

/// How the arrays of a function are made from one another.
#[derive(Default)]
struct Graph {
    /// The ways in which each array can be seen as a step. A `concat` has two.
    steps: FxHashMap<Value, Vec<Step>>,
    sources: FxHashMap<Value, Vec<Value>>,
    successors: FxHashMap<Value, Vec<Value>>,
}

impl Graph {
    /// `variables` are the arrays that loops carry.
    fn of(f: &Function, variables: &[Value]) -> Graph {
        let mut graph = Graph::default();
        graph.steps.extend(variables.iter().map(|&variable| (variable, vec![Step::Join])));
        f.walk_region(Function::ROOT, &mut |inst| {
            for (field, &result) in f.results(inst).iter().enumerate() {
                if f.is_array(result) {
                    graph.steps.insert(result, ways_to_make(f, inst, field));
                }
            }
        });
        for (&array, ways) in &graph.steps {
            for source in ways.iter().flat_map(|step| step.sources(f, array)) {
                graph.sources.entry(array).or_default().push(source);
                graph.successors.entry(source).or_default().push(array);
            }
        }
        graph
    }
}

pub fn find(f: &Function) -> Families {
    let mut variables = Vec::new();
    f.walk_region(Function::ROOT, &mut |inst| {
        if let Op::Loop { body, .. } = *f.op(inst) {
            variables.extend(f.parameters(body).iter().copied().filter(|&variable| f.is_array(variable)));
        }
    });
    if variables.is_empty() {
        return Families::default();
    }
    let Graph { steps, sources, successors } = Graph::of(f, &variables);
    let mut found = Families::default();
    let mut seen = FxHashSet::default();
    for variable in variables {
        if seen.contains(&variable) {
            continue;
        }
        // Outer loops come first, so a cycle through this variable stays inside its loop.
        let later = reachable(variable, &successors, &|array| f.defined_in(array, f.defining_region(variable)));
        let cycle = reachable(variable, &sources, &|array| later.contains(&array));
        let mut family = FxHashMap::default();
        for &array in &cycle {
            let is_on_cycle = |step: &&Step| step.sources(f, array).iter().any(|source| cycle.contains(source));
            if let Some(step) = steps[&array].iter().find(is_on_cycle) {
                family.insert(array, step.clone());
            }
        }
        seen.extend(cycle.iter().copied());
        if gains_by_windows(f, &family) {
            let results: Vec<Value> = cycle.iter().filter_map(|&array| loop_result(f, array)).collect();
            if changes_rows(f, &family) {
                found.narrowed.extend(family.keys().chain(&results).copied());
            }
            found.members.extend(results.into_iter().map(|result| (result, Step::Join)));
            found.members.extend(family);
        }
    }
    found
}

/// The arrays that `edges` lead to from `start`, through allowed ones alone.
fn reachable(
    start: Value,
    edges: &FxHashMap<Value, Vec<Value>>,
    is_allowed: &dyn Fn(Value) -> bool,
) -> FxHashSet<Value> {
    let mut reached = FxHashSet::default();
    let mut pending = vec![start];
    while let Some(array) = pending.pop() {
        if is_allowed(array) && reached.insert(array) {
            pending.extend(edges.get(&array).into_iter().flatten());
        }
    }
    reached
}

fn gains_by_windows(f: &Function, family: &FxHashMap<Value, Step>) -> bool {
    let appends = family.values().any(|step| matches!(step, Step::Append(_)));
    let shrinks = family.values().any(|step| matches!(step, Step::Slice { .. }));
    let updates = family.values().any(|step| matches!(step, Step::Update { .. }));
    let saves_copies = appends || (shrinks && updates);
    let may_be_large =
        family.keys().any(|&array| f.constant_size(f.shape(array)).is_none_or(|size| size > SMALL_ARRAY));
    // A scatter has row-major offsets, which are those of the storage only if the rows are as long.
    let scatters = family.keys().any(|&array| matches!(f.producing_op(array), Some(Op::Permute { .. })));
    let is_legal = !scatters || !changes_rows(f, family);
    saves_copies && may_be_large && is_legal
}

/// Whether any step changes an extent other than the outermost.
fn changes_rows(f: &Function, family: &FxHashMap<Value, Step>) -> bool {
    family.iter().any(|(&array, step)| match *step {
        Step::Append(Append { axis: 1.., .. }) => true,
        Step::Slice { source, .. } | Step::Append(Append { source, .. }) => f.shape(array)[1..] != f.shape(source)[1..],
        _ => false,
    })
}

/// The steps that result `field` of `inst` may be taken for.
fn ways_to_make(f: &Function, inst: Inst, field: usize) -> Vec<Step> {
    match *f.op(inst) {
        Op::If { .. } | Op::Loop { .. } => vec![Step::Join],
        Op::Update { array, .. } => vec![Step::Update { source: array }],
        // The fields may lie differently in their storage, so each must be written alone.
        Op::Permute { ref targets, distinct, ref operator, .. }
            if targets.len() == 1 || (distinct && operator.is_none()) =>
        {
            vec![Step::Update { source: targets[field] }]
        }
        Op::Generate { body, .. } if !has_essential_check(f, inst) => {
            let element = f.yields(body)[field];
            let mut steps = Vec::from_iter(slice(f, body, element));
            steps.extend(appends(f, inst, element).unwrap_or_default());
            steps
        }
        _ => Vec::new(),
    }
}

/// A read in an element function, at a fixed distance from that function's own index.
struct ShiftedRead<'a> {
    source: Value,
    index: &'a [Value],
    /// The distance on each axis.
    shifts: Vec<Polynomial>,
}

fn shifted_read(f: &Function, body: Region, element: Value) -> Option<ShiftedRead<'_>> {
    let Op::Index { array, index } = f.producing_op(element)? else { return None };
    let own_index = f.parameters(body);
    if index.len() != own_index.len() || f.rank(*array) != own_index.len() || f.defined_in(*array, body) {
        return None;
    }
    let shift = |(&position, &own): (&Value, &Value)| Polynomial::of(f, position).minus(&Polynomial::atom(own));
    let shifts: Vec<Polynomial> = index.iter().zip(own_index).map(shift).collect();
    let is_constant = shifts.iter().flat_map(Polynomial::atoms).all(|atom| !f.defined_in(atom, body));
    is_constant.then_some(ShiftedRead { source: *array, index, shifts })
}

/// Whether the arithmetic of `body` can be emitted by itself, because it uses no read or branch of `body`.
fn has_plain_arithmetic(f: &Function, body: Region) -> bool {
    let is_plain =
        |operand: &Value| f.defining_region(*operand) != body || f.producing_op(*operand).is_none_or(Op::is_arithmetic);
    f.insts(body).iter().all(|&inst| !f.op(inst).is_arithmetic() || f.op(inst).operands().iter().all(is_plain))
}

fn slice(f: &Function, body: Region, element: Value) -> Option<Step> {
    let ShiftedRead { source, index, .. } = shifted_read(f, body, element)?;
    let is_slice = only_reads_and_computes(f, body) && has_plain_arithmetic(f, body);
    is_slice.then(|| Step::Slice { source, index: index.to_vec() })
}

/// A `concat` appends to its first operand, and also puts elements in front of its second.
fn appends(f: &Function, generate: Inst, element: Value) -> Option<Vec<Step>> {
    let Op::Generate { ref shape, body } = *f.op(generate) else { return None };
    let Definition::Result(branch, field) = f.definition(element) else { return None };
    let Op::If { condition, then, otherwise } = *f.op(branch) else { return None };
    let &Op::Compare(CompareOp::Lt, position, split) = f.producing_op(condition)? else { return None };
    let axis = f.parameters(body).iter().position(|&index| index == position)?;
    if f.defined_in(split, body)
        || f.region_of(branch) != body
        || f.insts(body).iter().any(|&inst| inst != branch && !f.op(inst).is_arithmetic())
        || !has_plain_arithmetic(f, body)
    {
        return None;
    }
    let mut steps = Vec::new();
    for (kept, side, is_at_front) in [(then, otherwise, false), (otherwise, then, true)] {
        let Some(ShiftedRead { source, mut shifts, .. }) = shifted_read(f, body, f.yields(kept)[field]) else {
            continue;
        };
        let split_point = Polynomial::of(f, split);
        // This is the length of the first operand, if the side `kept` shows all of `source`.
        let mut length = Polynomial::of(f, f.shape(source)[axis]);
        if is_at_front {
            shifts[axis] = shifts[axis].plus(&split_point);
            length = Polynomial::of(f, shape[axis]).minus(&length);
        }
        if shifts.iter().all(Polynomial::is_zero) && length == split_point && only_reads_and_computes(f, kept) {
            steps.push(Step::Append(Append { source, axis, split, is_at_front, side, element: f.yields(side)[field] }));
        }
    }
    Some(steps)
}
