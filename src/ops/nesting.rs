//! What may happen inside an element function: which values depend on the element, and what must move out.

use super::Context;
use crate::error::{ErrorKind, Result};
use crate::fail;
use crate::ir::{Definition, Function, Inst, Op, Region, Scalar, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// The outermost element function on whose parameters a value depends.
type Source = Option<Region>;

#[derive(Default)]
pub(super) struct Nesting {
    pub open: OpenRegions,
    /// The first values of each loop's carried ones.
    pub loops: FxHashMap<Region, Vec<Value>>,
    /// The regions whose parameters are indices.
    pub index_regions: FxHashSet<Region>,
    /// By value, as far as they have been asked for.
    sources: Vec<Source>,
    /// The carried values of the closed loops in element functions, each with its next value.
    feedback: Vec<(Value, Value)>,
    /// Carried values that depend on the element only from the second trip on.
    fed_back: FxHashMap<Value, Region>,
    /// Extents in element functions that had to be regular, and were as far as was known.
    regular: Vec<Value>,
}

/// What [`Nesting`] had noted when a loop began.
#[derive(Clone, Copy)]
pub(super) struct LoopMark {
    feedback: usize,
    regular: usize,
}

/// Stacks of regions, whose closed ones are dropped on the next look.
#[derive(Default)]
pub(super) struct OpenRegions {
    elements: Vec<Region>,
    pub unreachable: Vec<Region>,
}

impl Nesting {
    pub fn mark(&self) -> LoopMark {
        LoopMark { feedback: self.feedback.len(), regular: self.regular.len() }
    }

    fn source(&self, f: &Function, value: Value) -> Source {
        let of = |value: &Value| self.sources[value.index()];
        let exits = |body: Region| f.insts(body).iter().filter(|&&inst| matches!(f.op(inst), Op::While(_)));
        let controls = |op: &Op| -> Vec<Value> {
            match *op {
                Op::Loop { trips, body, .. } => {
                    exits(body).flat_map(|&inst| f.op(inst).operands()).chain(trips).collect()
                }
                _ => op.operands().to_vec(),
            }
        };
        let yielded = |op: &Op, pick: &dyn Fn(&[Value]) -> Vec<Value>| {
            let regions = op.regions();
            let values = regions.iter().flat_map(|&region| pick(f.yields(region)));
            values.filter_map(|value| of(&value)).filter(|source| !regions.contains(source)).min()
        };
        let outermost = |values: &[Value], other: Source| values.iter().filter_map(of).chain(other).min();
        match f.definition(value) {
            Definition::Constant(_) | Definition::Parameter(Function::ROOT, _) => None,
            Definition::Parameter(region, k) => match self.loops.get(&region) {
                Some(init) => {
                    let first = k.checked_sub(1).and_then(|k| init.get(k)).and_then(of);
                    first.or(self.fed_back.get(&value).copied())
                }
                None => Some(region),
            },
            Definition::Result(inst, k) => match f.op(inst) {
                op @ Op::If { .. } => outermost(&controls(op), yielded(op, &|yields| vec![yields[k]])),
                _ if k > 0 => of(&f.results(inst)[0]),
                op => outermost(&[&controls(op)[..], &op.operands()].concat(), yielded(op, &<[Value]>::to_vec)),
            },
            Definition::Extent(array, axis) => match f.definition(array) {
                Definition::Parameter(region, k) => of(&f.shape(*self.loops.get(&region)?.get(k - 1)?)[axis]),
                Definition::Result(inst, k) => match f.op(inst) {
                    op @ Op::Compact { .. } => outermost(&controls(op), yielded(op, &|yields| vec![yields[0]])),
                    op => {
                        let first = if let Op::Loop { init, .. } = op { of(&f.shape(init[k])[axis]) } else { None };
                        let next = yielded(op, &|yields| vec![f.shape(yields[k])[axis]]);
                        outermost(&controls(op), first.into_iter().chain(next).min())
                    }
                },
                _ => None,
            },
        }
    }
}

impl Context {
    /// Opens a region that runs once per element, and returns its parameters.
    pub(super) fn open_element(&mut self, parameters: &[Scalar]) -> Vec<Value> {
        let parameters = self.ir.open_element(parameters);
        self.nesting.open.elements.push(self.ir.current());
        parameters
    }

    pub(super) fn open_indexed(&mut self, rank: usize) -> Vec<Value> {
        let index = self.open_element(&vec![Scalar::I64; rank]);
        self.nesting.index_regions.insert(self.ir.current());
        index
    }

    pub(super) fn in_element_function(&mut self) -> bool {
        let elements = &mut self.nesting.open.elements;
        while elements.pop_if(|region| !self.ir.is_open(*region)).is_some() {}
        !elements.is_empty()
    }

    /// Whether a constant condition keeps the current region from ever running.
    pub fn is_unreachable(&mut self) -> bool {
        let unreachable = &mut self.nesting.open.unreachable;
        while unreachable.pop_if(|region| !self.ir.is_open(*region)).is_some() {}
        !unreachable.is_empty()
    }

    pub(super) fn depends_on_element(&mut self, value: Value) -> bool {
        if !self.in_element_function() {
            return false;
        }
        for next in self.ir.values_from(self.nesting.sources.len()) {
            let source = self.nesting.source(&self.ir, next);
            self.nesting.sources.push(source);
        }
        self.nesting.sources[value.index()].is_some()
    }

    /// Refuses a shape that differs from element to element. `subject` is what would need to store it.
    pub(super) fn require_regular(&mut self, shape: &[Value], subject: &str) -> Result<()> {
        if shape.iter().any(|&extent| self.depends_on_element(extent)) {
            fail!(
                Unsupported,
                "{subject} can't take or give an array whose shape depends on the element; inside an element function \
                 such an array may only be folded, indexed or measured. Use a fixed shape with a mask, a loop, or the \
                 segmented operations on one flat array"
            );
        }
        if self.in_element_function() {
            let computed = shape.iter().filter(|&&extent| self.ir.depth_of(extent) != Some(0));
            self.nesting.regular.extend(computed);
        }
        Ok(())
    }

    /// A loop's body is built as if its carried values depended on no more than their first ones. Once that `body` is
    /// closed, this follows them round the loop, and looks again at the shapes in it that had to be regular.
    pub(super) fn require_regular_trips(&mut self, body: Region, mark: LoopMark) -> Result<()> {
        if !self.in_element_function() {
            return Ok(());
        }
        let (&counter, carried) = self.ir.parameters(body).split_first().expect("a loop has a counter");
        self.nesting.feedback.extend(carried.iter().copied().zip(self.ir.yields(body).iter().copied()));
        let extents = self.nesting.regular.split_off(mark.regular);
        let mut changed = extents.iter().any(|&extent| extent > counter);
        self.spend(extents.len())?;
        while std::mem::take(&mut changed) {
            self.spend(self.ir.value_count() - counter.index())?;
            for k in mark.feedback..self.nesting.feedback.len() {
                let (carried, next) = self.nesting.feedback[k];
                if self.depends_on_element(next) && !self.depends_on_element(carried) {
                    // An element function inside the loop is no concern of the loop's.
                    let source = self.nesting.sources[next.index()].filter(|&source| self.ir.is_open(source));
                    changed |= source.is_some_and(|source| self.nesting.fed_back.insert(carried, source).is_none());
                }
            }
            self.nesting.sources.truncate(counter.index());
        }
        self.require_regular(&extents, "an operation in this loop")
    }

    /// Moves out of the closed `body` of a `Generate` what it must do even for no elements: computing the extents of
    /// the arrays that it yields, and the shape checks that don't depend on the index.
    pub(super) fn lift_shape_work(&mut self, body: Region) -> Result<()> {
        let f: &Function = &self.ir;
        let check_kind = |inst| if let Op::Check { failure, .. } = f.op(inst) { Some(failure.kind) } else { None };
        let checks_shape = |inst| matches!(check_kind(inst), Some(ErrorKind::Shape | ErrorKind::Memory));
        let extents = f.yields(body).iter().flat_map(|&array| f.shape(array));
        let extents: Vec<Value> = extents.copied().filter(|&extent| f.home(extent) == body).collect();
        if extents.is_empty() && !f.insts(body).iter().any(|&inst| checks_shape(inst)) {
            return Ok(());
        }

        let maker = |value: Value| match f.definition(value) {
            Definition::Extent(array, _) => f.producer(array),
            _ => f.producer(value),
        };
        // The instructions that don't depend on the index, and those of the body that each one uses.
        let mut invariant: FxHashMap<Inst, Vec<Inst>> = FxHashMap::default();
        for &inst in f.insts(body) {
            let local = f.free_values(inst).into_iter().filter(|&value| f.home(value) == body);
            if let Some(uses) = local.map(|value| maker(value).filter(|used| invariant.contains_key(used))).collect() {
                invariant.insert(inst, uses);
            }
        }
        let makers = extents.iter().map(|&extent| maker(extent).filter(|inst| invariant.contains_key(inst)));
        let Some(mut lifted) = makers.collect::<Option<FxHashSet<Inst>>>() else {
            fail!(
                Unsupported,
                "the function of `{}` returns an array whose shape depends on the element, so the result would be \
                 ragged. Fold that array, give it a fixed shape, or make one flat array with expand",
                self.operation
            );
        };
        // A read that moves takes along the checks before it, one of which guards it.
        let mut moves_a_read = false;
        for &inst in f.insts(body).iter().rev() {
            let guards = moves_a_read && check_kind(inst).is_some_and(|kind| kind != ErrorKind::Assert);
            if let Some(uses) = invariant.get(&inst).filter(|_| lifted.contains(&inst) || checks_shape(inst) || guards)
            {
                moves_a_read |= check_kind(inst).is_none() && !f.op(inst).is_arithmetic();
                lifted.extend(uses.iter().chain([&inst]));
            }
        }
        self.ir.lift(body, |inst| lifted.contains(&inst));
        Ok(())
    }
}
