//! Copies a function through the builder, letting a pass step in at each instruction.
//!
//! A pass reads `r.old` and emits through `r.b`, where `r` is the [`Rewriter`] and `b` its builder. Old and new values
//! have one type, so an old value must go through [`Rewriter::get`] before it reaches the builder. Whatever replaces an
//! instruction must [`set`](Rewriter::set) each result that is still used. A region may be emitted several times, and
//! its values then stand for their latest copy.

use crate::analysis::{MAX_CONDITION_DEPTH, Polynomial, fieldwise_identity};
use crate::ir::{
    BinaryOp, Builder, CompareOp, Definition, Dimension, Function, Inst, Op, Operator, Region, Scalar, Value,
};
use rustc_hash::FxHashMap;

pub trait Pass: Sized {
    /// Emits what replaces `inst`, and maps its results.
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        r.copy(self, inst);
    }

    /// Emits the body of `region`, whose parameters are mapped, and returns what it should yield.
    fn body(&mut self, r: &mut Rewriter, region: Region) -> Vec<Value> {
        r.copy_body(self, region)
    }
}

/// The pass that changes nothing.
pub struct Verbatim;

impl Pass for Verbatim {}

pub struct Rewriter<'a> {
    pub old: &'a Function,
    pub b: Builder,
    /// The new value of each old one, by its index.
    map: Vec<Option<Value>>,
    /// New values that a check has shown to equal older ones, with the region in which that is known.
    equal: FxHashMap<Value, (Value, Region)>,
}

pub fn rewrite(old: &Function, pass: &mut impl Pass) -> Function {
    let mut r =
        Rewriter { old, b: Builder::default(), map: vec![None; old.value_count()], equal: FxHashMap::default() };
    r.b.set_files(old.files().clone());
    for &input in old.parameters(Function::ROOT) {
        let dimensions: Vec<_> = (0..old.rank(input)).map(|axis| dimension_of(old, input, axis)).collect();
        let new = r.b.input(old.scalar(input), &dimensions);
        r.set(input, new);
    }
    let outputs = pass.body(&mut r, Function::ROOT);
    r.b.finish(outputs)
}

fn dimension_of(function: &Function, input: Value, axis: usize) -> Dimension {
    let extent = function.shape(input)[axis];
    match function.definition(extent) {
        Definition::Extent(array, first_axis) if (array, first_axis) != (input, axis) => {
            let Definition::Parameter(_, first_input) = function.definition(array) else {
                unreachable!("an input's extent belongs to an input")
            };
            Dimension::Same { input: first_input, axis: first_axis }
        }
        _ => function.integer(extent).map_or(Dimension::Any, Dimension::Fixed),
    }
}

/// Rewrites only if some instruction is `relevant`.
pub fn rewrite_if(old: &Function, relevant: impl Fn(Inst) -> bool, pass: &mut impl Pass) -> Option<Function> {
    let mut any = false;
    old.walk_region(Function::ROOT, &mut |inst| any = any || relevant(inst));
    any.then(|| rewrite(old, pass))
}

impl Rewriter<'_> {
    /// What `old` has become.
    pub fn get(&mut self, old: Value) -> Value {
        match self.old.constant(old) {
            Some(constant) => self.b.literal(constant),
            None => self.canonical(self.map[old.index()].expect("a value is mapped before it is used")),
        }
    }

    pub fn get_all(&mut self, old: &[Value]) -> Vec<Value> {
        old.iter().map(|&value| self.get(value)).collect()
    }

    /// Computes a polynomial whose atoms are mapped.
    pub fn polynomial(&mut self, polynomial: &Polynomial) -> Value {
        let atoms: FxHashMap<Value, Value> = polynomial.atoms().map(|atom| (atom, self.get(atom))).collect();
        polynomial.emit(&mut self.b, |atom| atoms[&atom])
    }

    fn canonical(&self, mut new: Value) -> Value {
        while let Some(&(older, region)) = self.equal.get(&new)
            && self.b.is_open(region)
        {
            new = older;
        }
        new
    }

    /// Maps `old`, and the extents that are defined together with it.
    pub fn set(&mut self, old: Value, new: Value) {
        self.map[old.index()] = Some(new);
        if let Some(reason) = self.old.reason(old)
            && self.b.reason(new).is_none()
        {
            self.b.set_reason(new, reason);
        }
        for (axis, extent) in self.old.own_extents(old) {
            self.map[extent.index()] = Some(self.b.shape(new)[axis]);
        }
    }

    pub fn set_all(&mut self, old: &[Value], new: &[Value]) {
        for (&old, &new) in old.iter().zip(new) {
            self.set(old, new);
        }
    }

    pub fn set_results(&mut self, inst: Inst, new: &[Value]) {
        self.set_all(self.old.results(inst), new);
    }

    /// Hands `inst` to `pass`. What that emits gets the position of `inst`.
    pub fn visit(&mut self, pass: &mut impl Pass, inst: Inst) {
        let outer = std::mem::replace(&mut self.b.position, self.old.position(inst));
        pass.inst(self, inst);
        self.b.position = outer;
    }

    pub fn copy_body(&mut self, pass: &mut impl Pass, region: Region) -> Vec<Value> {
        for &inst in self.old.insts(region) {
            self.visit(pass, inst);
        }
        self.get_all(self.old.yields(region))
    }

    /// Emits `region` in the current place, applied to `arguments`.
    pub fn inline(&mut self, pass: &mut impl Pass, region: Region, arguments: &[Value]) -> Vec<Value> {
        self.set_all(self.old.parameters(region), arguments);
        pass.body(self, region)
    }

    /// A new side of a branch, which yields what `emit` returns.
    pub fn branch_region(&mut self, emit: impl FnOnce(&mut Self) -> Vec<Value>) -> Region {
        self.b.open_branch();
        let yields = emit(self);
        self.b.close(yields)
    }

    /// A new element function of one index, which yields what `emit` returns.
    pub fn indexed_region(&mut self, emit: impl FnOnce(&mut Self, Value) -> Vec<Value>) -> Region {
        let index = self.b.open_indexed(1)[0];
        let yields = emit(self, index);
        self.b.close(yields)
    }

    /// A copy of a region of a parallel operation.
    pub fn element(&mut self, pass: &mut impl Pass, region: Region) -> Region {
        let parameters = self.b.open_element(&self.old.scalar_types(self.old.parameters(region)));
        let yields = self.inline(pass, region, &parameters);
        self.b.close(yields)
    }

    pub fn operator(&mut self, pass: &mut impl Pass, operator: &Operator) -> Operator {
        let region = self.element(pass, operator.region);
        Operator { region, identity: operator.identity.clone().or_else(|| fieldwise_identity(&self.b, region)) }
    }

    /// Whether an extent of the k-th value that the loop `inst` carries changes.
    pub fn resizes(old: &Function, inst: Inst, k: usize, axis: usize) -> bool {
        old.own_extents(old.results(inst)[k]).any(|(own, _)| own == axis)
    }

    /// `inst` with its operands mapped and its regions copied, not yet added.
    pub fn translate(&mut self, pass: &mut impl Pass, inst: Inst) -> Op {
        let old = self.old;
        let mut op = old.op(inst).clone();
        op.map_operands(|operand| self.get(operand));
        match &mut op {
            Op::If { then, otherwise, .. } => {
                *then = self.branch_region(|r| pass.body(r, *then));
                *otherwise = self.branch_region(|r| pass.body(r, *otherwise));
            }
            Op::Loop { init, body, .. } => {
                let (counter, carried) = self.b.open_loop(init, |k, axis| Self::resizes(old, inst, k, axis));
                let yields = self.inline(pass, *body, &[&[counter], &carried[..]].concat());
                *body = self.b.close(yields);
            }
            Op::Generate { body: element, .. }
            | Op::Tiles { body: element, .. }
            | Op::Compact { element, .. }
            | Op::Permute { element, operator: None, .. } => {
                *element = self.element(pass, *element);
            }
            Op::Fold { element, operator, .. } | Op::Permute { element, operator: Some(operator), .. } => {
                (*element, *operator) = (self.element(pass, *element), self.operator(pass, operator));
            }
            Op::Scan { element, operator, finish, .. } => {
                (*element, *operator) = (self.element(pass, *element), self.operator(pass, operator));
                *finish = self.element(pass, *finish);
            }
            Op::CustomDerivative { mode, arguments, values, rule } => {
                let parameters = self.b.open_rule(*mode, arguments, values);
                let yields = self.inline(pass, *rule, &parameters);
                *rule = self.b.close(yields);
            }
            _ => {}
        }
        op
    }

    /// Emits `inst` as it is, with `pass` applied to its regions, and maps its results.
    pub fn copy(&mut self, pass: &mut impl Pass, inst: Inst) {
        if let Some(side) = self.known_side(inst) {
            let results = pass.body(self, side);
            return self.set_results(inst, &results);
        }
        let op = self.translate(pass, inst);
        if let Op::Check { holds, .. } = op {
            self.learn_equalities(holds, MAX_CONDITION_DEPTH);
        }
        let results = self.push_as(self.old.results(inst), op);
        self.set_results(inst, &results);
    }

    /// Adds `op`, whose results take the place of `old`. A check in one side of a branch may have renamed an extent
    /// there, which must not make the result's any less known.
    pub fn push_as(&mut self, old: &[Value], op: Op) -> Vec<Value> {
        if !matches!(op, Op::If { .. }) {
            return self.b.push(op);
        }
        let results = self.b.push(op);
        for (&old, &new) in old.iter().zip(&results) {
            let unknown_axes: Vec<usize> = self.b.own_extents(new).map(|(axis, _)| axis).collect();
            for axis in unknown_axes {
                let was_known = self.old.own_extents(old).all(|(own, _)| own != axis);
                if was_known {
                    let extent = self.get(self.old.shape(old)[axis]);
                    self.b.settle_extent(new, axis, extent);
                }
            }
        }
        results
    }

    /// The side that a branch is now known to take.
    pub fn known_side(&mut self, inst: Inst) -> Option<Region> {
        let Op::If { condition, then, otherwise } = *self.old.op(inst) else { return None };
        let condition = self.get(condition);
        self.b.constant(condition).map(|known| if known.is_true() { then } else { otherwise })
    }

    /// Extents that are checked to be equal become one value, so that loops over them can merge.
    fn learn_equalities(&mut self, holds: Value, depth: u32) {
        match self.b.producing_op(holds) {
            Some(&Op::Binary(BinaryOp::And, a, b)) if depth > 0 => {
                self.learn_equalities(a, depth - 1);
                self.learn_equalities(b, depth - 1);
            }
            Some(&Op::Compare(CompareOp::Eq, a, b)) if self.b.scalar(a) == Scalar::I64 => {
                // The one that stays is a constant, or else the one from further out, or else the older.
                let mut pair = [self.canonical(a), self.canonical(b)];
                pair.sort_by_key(|&value| (self.b.constant(value).is_none(), self.b.depth_of(value), value));
                let [kept, replaced] = pair;
                if kept != replaced && self.may_replace(replaced) {
                    self.equal.insert(replaced, (kept, self.b.current()));
                }
            }
            _ => {}
        }
    }

    /// An element function must not rename a value from outside it. The extents of the arrays that it yields become
    /// those of the whole result, which has a shape even if there is no element to check that the names are equal.
    fn may_replace(&self, value: Value) -> bool {
        let is_from_outside = self.b.depth_of(value) != Some(self.b.depth());
        self.b.constant(value).is_none() && !(is_from_outside && self.b.is_building_element())
    }
}
