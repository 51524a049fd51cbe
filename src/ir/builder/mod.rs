//! Builds functions. As instructions arrive it folds constants, shares equal values, and places arithmetic
//! outside the loops that it does not depend on.

mod duplicate;
mod results;
mod shorthands;

use super::function::{InstData, RegionData, ValueData};
use super::{
    Constant, Definition, Dimension, Function, Inst, Mode, Op, Position, Reason, Region, Scalar, Value, simplify,
};
use rustc_hash::FxHashMap;
use std::ops::Deref;
use std::sync::Arc;

/// How often a region runs each time that its parent does.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Runs {
    AtMostOnce,
    PerTrip,
    PerElement,
}

/// A region that is being built.
struct Scope {
    region: Region,
    runs: Runs,
    /// The keys of `Builder::shared` that end with this scope.
    shared: Vec<Op>,
}

/// Regions that are set aside while something is built at the top level.
pub struct Suspended(Vec<Scope>);

/// Regions are opened and closed like brackets, then handed to [`Builder::push`] inside an [`Op`].
/// The function so far can be queried through `Deref`.
pub struct Builder {
    function: Function,
    scopes: Vec<Scope>,
    /// The place in `scopes` of each open region.
    depths: FxHashMap<Region, usize>,
    constants: FxHashMap<Constant, Value>,
    /// The value of each pure operation so far, for common subexpression elimination.
    shared: FxHashMap<Op, Value>,
    /// The source position that each new instruction gets.
    pub position: Position,
    /// If set, this overrides `position`.
    pub pinned_position: Option<Position>,
}

impl Deref for Builder {
    type Target = Function;

    fn deref(&self) -> &Function {
        &self.function
    }
}

impl Default for Builder {
    fn default() -> Self {
        let mut builder = Builder {
            function: Function::default(),
            scopes: Vec::new(),
            depths: FxHashMap::default(),
            constants: FxHashMap::default(),
            shared: FxHashMap::default(),
            position: Position::default(),
            pinned_position: None,
        };
        builder.open(Runs::AtMostOnce);
        builder
    }
}

impl Builder {
    /// Names the files that positions refer to.
    pub fn set_files(&mut self, files: Arc<[String]>) {
        self.function.files = files;
    }

    /// Adds an input, whose extents are trusted to be as `dimensions` say.
    pub fn input(&mut self, scalar: Scalar, dimensions: &[Dimension]) -> Value {
        let input = self.parameter(Function::ROOT, scalar);
        for (axis, dimension) in dimensions.iter().enumerate() {
            let extent = match *dimension {
                Dimension::Any => self.value(Scalar::I64, Definition::Extent(input, axis)),
                Dimension::Fixed(extent) => self.i64(extent),
                Dimension::Same { input, axis } => self.shape(self.parameters(Function::ROOT)[input])[axis],
            };
            self.function.values[input.index()].shape.push(extent);
        }
        input
    }

    pub fn finish(mut self, outputs: Vec<Value>) -> Function {
        assert_eq!(self.scopes.len(), 1, "a region is still open");
        self.close(outputs);
        self.function
    }

    /// Opens a branch of an `If`.
    pub fn open_branch(&mut self) {
        self.open(Runs::AtMostOnce);
    }

    /// Opens a region of a parallel operation, and returns its parameters.
    pub fn open_element(&mut self, parameters: &[Scalar]) -> Vec<Value> {
        let region = self.open(Runs::PerElement);
        parameters.iter().map(|&scalar| self.parameter(region, scalar)).collect()
    }

    /// Opens a region whose parameters are `rank` indices.
    pub fn open_indexed(&mut self, rank: usize) -> Vec<Value> {
        self.open_element(&vec![Scalar::I64; rank])
    }

    /// Opens the body of a `Loop`, and returns its counter and carried values. `resizes(k, axis)` says whether
    /// that extent of the k-th value might change from trip to trip.
    pub fn open_loop(&mut self, init: &[Value], resizes: impl Fn(usize, usize) -> bool) -> (Value, Vec<Value>) {
        let region = self.open(Runs::PerTrip);
        let counter = self.parameter(region, Scalar::I64);
        let mut carried = Vec::new();
        for (k, &first) in init.iter().enumerate() {
            let parameter = self.parameter(region, self.scalar(first));
            let extents = self.shape(first).iter().enumerate();
            let shape = extents.map(|(axis, &extent)| if resizes(k, axis) { None } else { Some(extent) }).collect();
            self.set_shape(parameter, shape);
            carried.push(parameter);
        }
        (counter, carried)
    }

    /// Opens the rule of a `CustomDerivative` that will have these fields, and returns its parameters.
    pub fn open_rule(&mut self, mode: Mode, arguments: &[Value], values: &[Value]) -> Vec<Value> {
        let region = self.open(Runs::AtMostOnce);
        let seeded = if mode == Mode::Forward { arguments } else { values };
        let mut parameters = Vec::new();
        for &value in values.iter().chain(seeded) {
            let parameter = self.parameter(region, self.scalar(value));
            self.function.values[parameter.index()].shape = self.shape(value).to_vec();
            parameters.push(parameter);
        }
        parameters
    }

    /// Closes the innermost open region.
    pub fn close(&mut self, yields: Vec<Value>) -> Region {
        let scope = self.scopes.pop().expect("a region is open");
        self.depths.remove(&scope.region);
        for op in &scope.shared {
            self.shared.remove(op);
        }
        self.function.regions[scope.region.index()].yields = yields;
        scope.region
    }

    /// Opens a closed region again, which no instruction owns yet, to add to its end.
    pub fn reopen(&mut self, region: Region) {
        self.enter(Scope { region, runs: Runs::AtMostOnce, shared: Vec::new() });
    }

    /// Adds a carried value to the closed `body` of a loop that is not pushed yet. The body yields `next` for it.
    pub fn carry(&mut self, body: Region, first: Value, next: Value) {
        let carried = self.parameter(body, self.scalar(first));
        self.set_shape(carried, self.common_extents(first, next));
        self.function.regions[body.index()].yields.push(next);
    }

    /// Makes the root the current region, until [`Self::resume`].
    pub fn suspend(&mut self) -> Suspended {
        self.depths.retain(|_, depth| *depth == 0);
        Suspended(self.scopes.split_off(1))
    }

    pub fn resume(&mut self, suspended: Suspended) {
        for scope in suspended.0 {
            self.enter(scope);
        }
    }

    /// The innermost open region.
    pub fn current(&self) -> Region {
        self.scopes[self.scopes.len() - 1].region
    }

    /// Whether the current region itself belongs to a parallel operation.
    pub fn is_building_element(&self) -> bool {
        self.scopes[self.depth()].runs == Runs::PerElement
    }

    /// The number of open regions around the current one.
    pub fn depth(&self) -> usize {
        self.scopes.len() - 1
    }

    pub fn is_open(&self, region: Region) -> bool {
        self.depths.contains_key(&region)
    }

    /// The depth of the region that defines `value`, or `None` if that is closed.
    pub fn depth_of(&self, value: Value) -> Option<usize> {
        self.depths.get(&self.defining_region(value)).copied()
    }

    /// Moves the chosen instructions of the closed `region` to the end of the current one, in their order.
    /// They must use nothing that stays behind.
    pub fn lift(&mut self, region: Region, chosen: impl Fn(Inst) -> bool) {
        let current = self.current();
        let insts = std::mem::take(&mut self.function.regions[region.index()].insts);
        for inst in insts {
            let home = if chosen(inst) { current } else { region };
            self.function.insts[inst.index()].region = home;
            self.function.regions[home.index()].insts.push(inst);
        }
    }

    /// Gives the new result of an `If` an extent that both sides are known to have, though they name it differently.
    pub fn settle_extent(&mut self, result: Value, axis: usize, extent: Value) {
        self.function.values[result.index()].shape[axis] = extent;
    }

    pub fn set_reason(&mut self, array: Value, reason: Reason) {
        self.function.set_reason(array, reason);
    }

    pub fn literal(&mut self, constant: Constant) -> Value {
        if let Some(&value) = self.constants.get(&constant) {
            return value;
        }
        let value = self.value(constant.scalar(), Definition::Constant(constant));
        self.constants.insert(constant, value);
        value
    }

    /// Adds an operation, and returns its results. They may be values that already exist.
    pub fn push(&mut self, op: Op) -> Vec<Value> {
        match op {
            _ if op.is_arithmetic() || matches!(op, Op::Index { .. } | Op::Vector(_)) => vec![self.pure(op)],
            Op::Check { holds, .. } | Op::While(holds) if self.constant(holds).is_some_and(Constant::is_true) => vec![],
            _ => self.append(self.depth(), op),
        }
    }

    /// Adds an operation that has one result, no regions and no effect.
    pub fn pure(&mut self, op: Op) -> Value {
        let op = match simplify::simplify(self, op) {
            Ok(value) => return value,
            Err(op) => op,
        };
        if let Some(&value) = self.shared.get(&op)
            && self.depth_of(value).is_some()
        {
            return value;
        }
        // A read stays below the checks and branches that make it safe.
        let depth = if matches!(op, Op::Index { .. }) { self.depth() } else { self.invariant_depth(&op) };
        let value = self.append(depth, op.clone())[0];
        self.scopes[depth].shared.push(op.clone());
        self.shared.insert(op, value);
        value
    }

    /// The depth just outside the outermost loop that `op` does not depend on.
    fn invariant_depth(&self, op: &Op) -> usize {
        let depths = op.operands().into_iter().map(|operand| self.depth_of(operand).expect("the operand is in scope"));
        let deepest_operand = depths.max().unwrap_or(0);
        let is_just_outside_loop = |&depth: &usize| self.scopes[depth + 1].runs != Runs::AtMostOnce;
        (deepest_operand..self.depth()).find(is_just_outside_loop).unwrap_or(self.depth())
    }

    fn open(&mut self, runs: Runs) -> Region {
        let region = Region::new(self.function.regions.len());
        self.function.regions.push(RegionData::default());
        self.enter(Scope { region, runs, shared: Vec::new() });
        region
    }

    fn enter(&mut self, scope: Scope) {
        self.depths.insert(scope.region, self.scopes.len());
        self.scopes.push(scope);
    }

    fn value(&mut self, scalar: Scalar, definition: Definition) -> Value {
        self.function.values.push(ValueData { scalar, shape: Vec::new(), definition });
        Value::new(self.function.values.len() - 1)
    }

    fn parameter(&mut self, region: Region, scalar: Scalar) -> Value {
        let parameter = self.value(scalar, Definition::Parameter(region, self.parameters(region).len()));
        self.function.regions[region.index()].parameters.push(parameter);
        parameter
    }

    /// `None` stands for an extent that is defined together with the array.
    fn set_shape(&mut self, array: Value, shape: Vec<Option<Value>>) {
        for (axis, extent) in shape.into_iter().enumerate() {
            let extent = extent.unwrap_or_else(|| self.value(Scalar::I64, Definition::Extent(array, axis)));
            self.function.values[array.index()].shape.push(extent);
        }
    }

    fn append(&mut self, depth: usize, op: Op) -> Vec<Value> {
        let inst = Inst::new(self.inst_count());
        let region = self.scopes[depth].region;
        let mut results: Vec<Value> = Vec::new();
        for (scalar, mut shape) in self.result_types(&op) {
            // The results of a filter all have the length that is defined together with the first.
            if let (Op::Compact { .. }, Some(&first)) = (&op, results.first()) {
                shape = vec![Some(self.shape(first)[0])];
            }
            let result = self.value(scalar, Definition::Result(inst, results.len()));
            self.set_shape(result, shape);
            results.push(result);
        }
        for nested in op.regions() {
            self.function.regions[nested.index()].owner = Some(inst);
        }
        let position = self.pinned_position.unwrap_or(self.position);
        self.function.insts.push(InstData { op, results: results.clone(), region, position });
        self.function.regions[region.index()].insts.push(inst);
        results
    }
}
