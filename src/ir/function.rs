//! A function: arenas of values, instructions and regions, and queries on them.

use super::{Callback, Constant, Op, Reason, Scalar, Signature};
use crate::error::Location;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

/// What a front end makes. The function has a parameter per input and a yield per output.
#[derive(Clone, Debug, Hash, Serialize, Deserialize)]
pub struct Program {
    pub name: String,
    pub signature: Signature,
    pub function: Function,
}

/// A scalar has rank 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub scalar: Scalar,
    pub rank: usize,
}

macro_rules! entity {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        pub struct $name(u32);

        impl $name {
            pub(super) fn new(index: usize) -> Self {
                $name(index as u32)
            }

            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}

entity! {
    /// A scalar or an array, defined once.
    Value
}
entity! {
    /// An operation at its place in a region.
    Inst
}
entity! {
    /// Parameters, instructions and yielded values. It may use the values of the regions around it.
    Region
}

/// A place in the source, counted from 1. Line 0 means that there is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    /// An index into [`Function::files`].
    pub file: u32,
    pub line: u32,
    pub column: u32,
}

impl Position {
    /// Such as ` at 3:14`, or nothing if there is no place.
    pub fn suffix(self) -> String {
        if self.line == 0 { String::new() } else { format!(" at {self}") }
    }

    /// `files` are the names that [`Self::file`] chooses from.
    pub fn locate(self, files: &[String]) -> Option<Location> {
        let file = files.get(self.file as usize).cloned().unwrap_or_default();
        (self.line > 0).then_some(Location { file, line: self.line, column: self.column })
    }
}

/// Shows the line and the column, but not the file.
impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.column == 0 { write!(f, "line {}", self.line) } else { write!(f, "{}:{}", self.line, self.column) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Definition {
    Constant(Constant),
    Parameter(Region, usize),
    Result(Inst, usize),
    /// An extent that is known only once its array is: that of an input, of a loop's carried array, or of the
    /// result of an `If`, a `Loop` or a `Compact`. It is defined together with the array.
    Extent(Value, usize),
}

#[derive(Clone, Debug, Hash, Serialize, Deserialize)]
pub(super) struct ValueData {
    pub scalar: Scalar,
    pub shape: Vec<Value>,
    pub definition: Definition,
}

#[derive(Clone, Debug, Hash, Serialize, Deserialize)]
pub(super) struct InstData {
    pub op: Op,
    pub results: Vec<Value>,
    pub region: Region,
    pub position: Position,
}

#[derive(Clone, Debug, Default, Hash, Serialize, Deserialize)]
pub(super) struct RegionData {
    pub parameters: Vec<Value>,
    pub insts: Vec<Inst>,
    pub yields: Vec<Value>,
    pub owner: Option<Inst>,
}

/// The root region's parameters are the inputs, and its yields the outputs.
#[derive(Clone, Debug, Default, Hash, Serialize, Deserialize)]
pub struct Function {
    pub(super) files: Arc<[String]>,
    pub(super) values: Vec<ValueData>,
    pub(super) insts: Vec<InstData>,
    pub(super) regions: Vec<RegionData>,
    pub(super) reasons: BTreeMap<Value, Reason>,
}

impl Function {
    pub const ROOT: Region = Region(0);

    /// Adds an input after the others. All values and instructions keep their numbers.
    pub fn add_scalar_input(&mut self, scalar: Scalar) -> Value {
        let input = Value::new(self.values.len());
        let parameters = &mut self.regions[Self::ROOT.index()].parameters;
        let definition = Definition::Parameter(Self::ROOT, parameters.len());
        parameters.push(input);
        self.values.push(ValueData { scalar, shape: Vec::new(), definition });
        input
    }

    /// Replaces the operands and the yields of `inst` and of all that is nested in it. Shapes stay as they are.
    pub fn map_uses(&mut self, inst: Inst, replace: &impl Fn(Value) -> Value) {
        self.insts[inst.index()].op.map_operands(replace);
        for region in self.op(inst).regions() {
            for yielded in &mut self.regions[region.index()].yields {
                *yielded = replace(*yielded);
            }
            for nested in self.insts(region).to_vec() {
                self.map_uses(nested, replace);
            }
        }
    }

    /// Gives each foreign call its callback, which a function loses when it is stored.
    pub fn set_callbacks(&mut self, mut find: impl FnMut(&str) -> Option<Callback>) {
        for inst in &mut self.insts {
            if let Op::Foreign { function, .. } = &mut inst.op {
                Arc::make_mut(function).callback = find(&function.name);
            }
        }
    }

    /// One more than the highest [`Value::index`].
    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    pub fn values(&self) -> impl Iterator<Item = Value> + use<> {
        (0..self.values.len()).map(Value::new)
    }

    /// One more than the highest [`Inst::index`].
    pub fn inst_count(&self) -> usize {
        self.insts.len()
    }

    /// The instruction that has this [`Inst::index`].
    pub fn inst(&self, index: usize) -> Inst {
        Inst::new(index)
    }

    pub fn scalar(&self, value: Value) -> Scalar {
        self.values[value.index()].scalar
    }

    /// The extents, outermost first. Using an array uses these too.
    pub fn shape(&self, value: Value) -> &[Value] {
        &self.values[value.index()].shape
    }

    pub fn rank(&self, value: Value) -> usize {
        self.shape(value).len()
    }

    pub fn is_array(&self, value: Value) -> bool {
        self.rank(value) > 0
    }

    pub fn has_array(&self, values: &[Value]) -> bool {
        values.iter().any(|&value| self.is_array(value))
    }

    pub fn scalar_types(&self, values: &[Value]) -> Vec<Scalar> {
        values.iter().map(|&value| self.scalar(value)).collect()
    }

    pub fn type_of(&self, value: Value) -> Type {
        Type { scalar: self.scalar(value), rank: self.rank(value) }
    }

    pub fn definition(&self, value: Value) -> Definition {
        self.values[value.index()].definition
    }

    /// Why `array` is stored or copied, if a pass has said.
    pub fn reason(&self, array: Value) -> Option<Reason> {
        self.reasons.get(&array).copied()
    }

    /// A reason has no effect on what the function does.
    pub fn set_reason(&mut self, array: Value, reason: Reason) {
        self.reasons.insert(array, reason);
    }

    /// The axes and values of the extents that are defined together with `array`.
    pub fn own_extents(&self, array: Value) -> impl Iterator<Item = (usize, Value)> + '_ {
        let extents = self.shape(array).iter().copied().enumerate();
        extents.filter(move |&(axis, extent)| self.definition(extent) == Definition::Extent(array, axis))
    }

    pub fn constant(&self, value: Value) -> Option<Constant> {
        match self.definition(value) {
            Definition::Constant(constant) => Some(constant),
            _ => None,
        }
    }

    /// The value of an integer constant.
    pub fn integer(&self, value: Value) -> Option<i64> {
        self.constant(value).filter(|constant| constant.scalar().is_integer()).map(Constant::as_i64)
    }

    /// The product of `extents`, if all are constants.
    pub fn constant_size(&self, extents: &[Value]) -> Option<i64> {
        extents.iter().try_fold(1i64, |size, &extent| size.checked_mul(self.integer(extent)?))
    }

    /// The array that `value` is defined together with, or else `value` itself.
    pub fn defining_value(&self, value: Value) -> Value {
        if let Definition::Extent(array, _) = self.definition(value) { array } else { value }
    }

    /// The instruction that has `value` as a result.
    pub fn producer(&self, value: Value) -> Option<Inst> {
        match self.definition(value) {
            Definition::Result(inst, _) => Some(inst),
            _ => None,
        }
    }

    pub fn producing_op(&self, value: Value) -> Option<&Op> {
        self.producer(value).map(|inst| self.op(inst))
    }

    /// The region that defines `value`. Constants belong to the root.
    pub fn defining_region(&self, value: Value) -> Region {
        match self.definition(value) {
            Definition::Constant(_) => Self::ROOT,
            Definition::Parameter(region, _) => region,
            Definition::Result(inst, _) => self.region_of(inst),
            Definition::Extent(array, _) => self.defining_region(array),
        }
    }

    pub fn op(&self, inst: Inst) -> &Op {
        &self.insts[inst.index()].op
    }

    pub fn results(&self, inst: Inst) -> &[Value] {
        &self.insts[inst.index()].results
    }

    pub fn position(&self, inst: Inst) -> Position {
        self.insts[inst.index()].position
    }

    /// The names of the source files, where there are any.
    pub fn files(&self) -> &Arc<[String]> {
        &self.files
    }

    pub fn location(&self, inst: Inst) -> Option<Location> {
        self.position(inst).locate(&self.files)
    }

    pub fn region_of(&self, inst: Inst) -> Region {
        self.insts[inst.index()].region
    }

    pub fn parameters(&self, region: Region) -> &[Value] {
        &self.regions[region.index()].parameters
    }

    /// The parameters of a loop's body that follow its counter.
    pub fn carried(&self, body: Region) -> &[Value] {
        &self.parameters(body)[1..]
    }

    pub fn insts(&self, region: Region) -> &[Inst] {
        &self.regions[region.index()].insts
    }

    pub fn yields(&self, region: Region) -> &[Value] {
        &self.regions[region.index()].yields
    }

    /// The instruction that `region` is part of. The root has none, nor has a region that is still being built.
    pub fn owner(&self, region: Region) -> Option<Inst> {
        self.regions[region.index()].owner
    }

    pub fn owning_op(&self, region: Region) -> Option<&Op> {
        self.owner(region).map(|inst| self.op(inst))
    }

    pub fn parent(&self, region: Region) -> Option<Region> {
        self.owner(region).map(|inst| self.region_of(inst))
    }

    /// `region` and the regions around it, innermost first.
    pub fn ancestors(&self, region: Region) -> impl Iterator<Item = Region> + '_ {
        std::iter::successors(Some(region), |&region| self.parent(region))
    }

    /// Whether `region` belongs to a parallel operation, or is nested in one that does.
    pub fn in_parallel(&self, region: Region) -> bool {
        self.ancestors(region).any(|region| self.owning_op(region).is_some_and(Op::is_parallel))
    }

    /// Whether `inst` runs for each element of some parallel operation.
    pub fn is_in_element(&self, inst: Inst) -> bool {
        self.in_parallel(self.region_of(inst))
    }

    pub fn is_input(&self, value: Value) -> bool {
        matches!(self.definition(value), Definition::Parameter(Self::ROOT, _))
    }

    /// Whether `value` is defined in `region` or in one nested in it.
    pub fn defined_in(&self, value: Value, region: Region) -> bool {
        self.ancestors(self.defining_region(value)).any(|ancestor| ancestor == region)
    }

    /// Visits `inst`, then everything nested in it, in order.
    pub fn walk(&self, inst: Inst, visit: &mut impl FnMut(Inst)) {
        visit(inst);
        for region in self.op(inst).regions() {
            self.walk_region(region, visit);
        }
    }

    pub fn walk_region(&self, region: Region, visit: &mut impl FnMut(Inst)) {
        for &inst in self.insts(region) {
            self.walk(inst, visit);
        }
    }

    /// The instructions of `region` and all that is nested in them, in the order of the text.
    pub fn nested_insts(&self, region: Region) -> Vec<Inst> {
        let mut insts = Vec::new();
        self.walk_region(region, &mut |inst| insts.push(inst));
        insts
    }

    pub fn all_insts(&self) -> Vec<Inst> {
        self.nested_insts(Self::ROOT)
    }

    /// Whether `inst` or anything nested in it passes `test`.
    pub fn contains(&self, inst: Inst, test: &impl Fn(&Op) -> bool) -> bool {
        let op = self.op(inst);
        test(op) || op.regions().iter().any(|&region| self.region_contains(region, test))
    }

    pub fn region_contains(&self, region: Region, test: &impl Fn(&Op) -> bool) -> bool {
        self.insts(region).iter().any(|&inst| self.contains(inst, test))
    }

    /// The backward slice of `values`: the instructions in `region`, or nested in it, that compute them, in order.
    pub fn slice(&self, values: &[Value], region: Region) -> Vec<Inst> {
        let mut needed = FxHashSet::default();
        let mut pending = values.to_vec();
        while let Some(value) = pending.pop() {
            if let Some(inst) = self.producer(self.defining_value(value))
                && self.defined_in(value, region)
                && needed.insert(inst)
            {
                pending.extend(self.free_values(inst));
            }
        }
        let mut insts = self.nested_insts(region);
        insts.retain(|inst| needed.contains(inst));
        insts
    }

    /// The values from outside that `inst` uses, the extents of its arrays included and constants left out.
    pub fn free_values(&self, inst: Inst) -> Vec<Value> {
        let op = self.op(inst);
        if op.is_arithmetic() {
            // The operands are a few scalars, so this common case needs no hash sets.
            let mut free = Vec::new();
            for operand in op.operands() {
                if self.constant(operand).is_none() && !free.contains(&operand) {
                    free.push(operand);
                }
            }
            return free;
        }
        let mut inner = FxHashSet::default();
        let mut used = Vec::new();
        self.walk(inst, &mut |inst| {
            let op = self.op(inst);
            used.extend(op.operands());
            for region in op.regions() {
                inner.insert(region);
                used.extend(self.yields(region));
            }
        });
        let mut seen = FxHashSet::default();
        let mut free = Vec::new();
        for operand in &used {
            for &value in self.shape(*operand).iter().chain([operand]) {
                let is_outside = self.constant(value).is_none() && !inner.contains(&self.defining_region(value));
                if is_outside && seen.insert(value) {
                    free.push(value);
                }
            }
        }
        free
    }
}
