//! Checks that a function is well formed: values in scope, and types that agree.

use super::{
    BinaryOp, Constant, Failure, Function, Inst, Op, Operator, Region, Scalar, Type, UnaryOp, Value, mnemonic,
};
use crate::error::Result;
use crate::fail;

pub fn verify(function: &Function) -> Result<()> {
    Verifier { function, visible: vec![false; function.value_count()] }.region(Function::ROOT)
}

struct Verifier<'a> {
    function: &'a Function,
    visible: Vec<bool>,
}

impl Verifier<'_> {
    fn region(&mut self, region: Region) -> Result<()> {
        let function = self.function;
        self.define(function.parameters(region))?;
        for &inst in function.insts(region) {
            let op = function.op(inst);
            self.require(&op.operands())?;
            for nested in op.regions() {
                self.region(nested)?;
            }
            self.define(function.results(inst))?;
            if function.region_of(inst) != region || !self.is_well_typed(inst) {
                fail!(Internal, "{}: malformed {} in the IR: {op:?}", function.position(inst), mnemonic(op));
            }
        }
        self.require(function.yields(region))?;
        let results = function.insts(region).iter().flat_map(|&inst| function.results(inst));
        for &value in function.parameters(region).iter().chain(results) {
            self.set_visible(value, false);
        }
        Ok(())
    }

    fn set_visible(&mut self, value: Value, visible: bool) {
        self.visible[value.index()] = visible;
        for (_, extent) in self.function.own_extents(value) {
            self.visible[extent.index()] = visible;
        }
    }

    fn define(&mut self, values: &[Value]) -> Result<()> {
        for &value in values {
            self.set_visible(value, true);
        }
        // One result may have the extent of another, so the shapes come after them all.
        values.iter().try_for_each(|&value| self.require(self.function.shape(value)))
    }

    fn require(&self, values: &[Value]) -> Result<()> {
        match values.iter().find(|&&value| !self.visible[value.index()] && self.function.constant(value).is_none()) {
            Some(value) => fail!(Internal, "v{} is used outside its scope in the IR", value.index()),
            None => Ok(()),
        }
    }

    fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.function.type_of(value)).collect()
    }

    fn are_scalars_of(&self, values: &[Value], scalar: Scalar) -> bool {
        values.iter().all(|&value| self.function.type_of(value) == Type { scalar, rank: 0 })
    }

    fn are_scalars(&self, values: &[Value]) -> bool {
        !self.function.has_array(values)
    }

    fn is_index_into(&self, array: Value, index: &[Value]) -> bool {
        self.function.is_array(array)
            && [1, self.function.rank(array)].contains(&index.len())
            && self.are_scalars_of(index, Scalar::I64)
    }

    /// Whether `operator` takes and gives scalars of the types of `operands`.
    fn combines(&self, operator: &Operator, operands: &[Value]) -> bool {
        let types = self.types(operands);
        let has_those_types =
            |identity: &Vec<_>| identity.iter().copied().map(Constant::scalar).eq(types.iter().map(|t| t.scalar));
        self.are_scalars(operands)
            && self.types(self.function.yields(operator.region)) == types
            && self.types(self.function.parameters(operator.region)) == types.repeat(2)
            && operator.identity.as_ref().is_none_or(has_those_types)
    }

    fn is_well_typed(&self, inst: Inst) -> bool {
        let function = self.function;
        let op = function.op(inst);
        if let Some(space) = op.space() {
            let index = function.parameters(op.regions()[0]);
            if space.is_empty()
                || space.len() != index.len()
                || !self.are_scalars_of(&[space, index].concat(), Scalar::I64)
            {
                return false;
            }
        }
        match op {
            _ if op.is_arithmetic() => self.are_scalars(&op.operands()) && self.is_well_typed_arithmetic(op),
            Op::Check { holds, failure, details } => {
                self.are_scalars_of(&[*holds], Scalar::Bool)
                    && self.are_scalars_of(details, Scalar::I64)
                    && details.len() + 1 == failure.text.len()
                    && details.len() <= Failure::MAX_DETAILS
            }
            Op::Print { text, values } => self.are_scalars(values) && values.len() + 1 == text.len(),
            Op::If { condition, then, otherwise } => {
                self.are_scalars_of(&[*condition], Scalar::Bool)
                    && self.types(function.yields(*then)) == self.types(function.yields(*otherwise))
            }
            Op::Loop { trips, init, body } => {
                let [counter, carried @ ..] = function.parameters(*body) else { return false };
                let exits = function.insts(*body).iter().filter(|&&inst| matches!(function.op(inst), Op::While(_)));
                self.are_scalars_of(trips.as_slice(), Scalar::I64)
                    && self.are_scalars_of(&[*counter], Scalar::I64)
                    && self.types(init) == self.types(carried)
                    && self.types(init) == self.types(function.yields(*body))
                    && exits.count() <= 1
            }
            Op::While(condition) => {
                let owner = function.owning_op(function.region_of(inst));
                self.are_scalars_of(&[*condition], Scalar::Bool) && matches!(owner, Some(Op::Loop { .. }))
            }
            Op::Index { array, index } => self.is_index_into(*array, index),
            Op::Update { array, index, value } => {
                self.is_index_into(*array, index) && self.are_scalars_of(&[*value], function.scalar(*array))
            }
            Op::Vector(items) => items.first().is_some_and(|&first| self.are_scalars_of(items, function.scalar(first))),
            Op::Compute(array) | Op::Copy(array) => function.is_array(*array),
            Op::Tiles { rows, length, body, .. } => {
                self.are_scalars_of(&[*rows, *length], Scalar::I64)
                    && function.yields(*body).iter().all(|&tile| function.is_array(tile))
            }
            Op::Fold { seed, element, operator, .. } => {
                let folded = function.yields(*element).get(..function.yields(operator.region).len());
                self.are_scalars(function.yields(*element))
                    && folded.is_some_and(|folded| self.combines(operator, folded))
                    && seed.as_ref().is_none_or(|seed| self.combines(operator, seed))
            }
            Op::Scan { shape, axis, element, operator, finish, .. } => {
                *axis < shape.len()
                    && self.combines(operator, function.yields(*element))
                    && self.types(function.parameters(*finish))
                        == self.types(&[shape, function.yields(*element)].concat())
                    && self.are_scalars(function.yields(*finish))
            }
            Op::Permute { targets, element, operator, .. } => {
                let [keep, offset, values @ ..] = function.yields(*element) else { return false };
                let fits = |(&target, &value): (&Value, &Value)| self.are_scalars_of(&[value], function.scalar(target));
                self.are_scalars_of(&[*keep], Scalar::Bool)
                    && targets.first().is_some_and(|&target| self.is_index_into(target, &[*offset]))
                    && targets.len() == values.len()
                    && targets.iter().zip(values).all(fits)
                    && operator.as_ref().is_none_or(|operator| self.combines(operator, values))
            }
            Op::Compact { element, .. } => {
                let yields = function.yields(*element);
                yields.len() > 1 && self.are_scalars_of(&yields[..1], Scalar::Bool) && self.are_scalars(yields)
            }
            Op::Sort { keys, payload } => {
                function.is_array(*keys) && payload.is_none_or(|p| function.rank(p) == function.rank(*keys))
            }
            Op::Fft { array, axis, .. } => {
                // The last axis holds the real and the imaginary part, and is not the one that is transformed.
                let [other_axes @ .., parts] = function.shape(*array) else { return false };
                matches!(function.scalar(*array), Scalar::F32 | Scalar::F64)
                    && *axis < other_axes.len()
                    && function.integer(*parts) == Some(2)
            }
            Op::Foreign { function: foreign, shapes, .. } => {
                !function.is_in_element(inst)
                    && shapes.len() == foreign.outputs.len()
                    && shapes.iter().all(|shape| !shape.is_empty() && self.are_scalars_of(shape, Scalar::I64))
            }
            _ => true,
        }
    }

    fn is_well_typed_arithmetic(&self, op: &Op) -> bool {
        let operands = op.operands();
        let Some(&last) = operands.last() else { return false };
        let scalar = self.function.scalar(last);
        let alike = self.are_scalars_of(&operands, scalar);
        match *op {
            Op::Unary(UnaryOp::Not, _) | Op::Binary(BinaryOp::And | BinaryOp::Or | BinaryOp::Xor, ..) => {
                alike && !scalar.is_float()
            }
            Op::Unary(UnaryOp::Popcount | UnaryOp::Clz | UnaryOp::Ctz, _)
            | Op::Binary(BinaryOp::Rem | BinaryOp::Shl | BinaryOp::Shr | BinaryOp::Rotl, ..) => {
                alike && scalar.is_integer()
            }
            Op::Binary(BinaryOp::Min | BinaryOp::Max, ..) | Op::Compare(..) | Op::Convert(..) => alike,
            Op::Unary(UnaryOp::Neg | UnaryOp::Abs, _)
            | Op::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul | BinaryOp::Div, ..) => {
                alike && scalar != Scalar::Bool
            }
            Op::Select(condition, a, _) => {
                self.are_scalars_of(&[condition], Scalar::Bool) && self.are_scalars_of(&[a], scalar)
            }
            Op::Bitcast(to, _) => to.bits() == scalar.bits(),
            Op::Math(math, _) => alike && scalar.is_float() && operands.len() == math.arity(),
            _ => alike && scalar.is_float(),
        }
    }
}
