//! The types and shapes of each operation's results.

use super::Builder;
use crate::ir::{Constant, Mode, Op, Region, Scalar, Value};

/// The type of the elements, and the shape. An extent is `None` if it is defined together with the result.
type ResultType = (Scalar, Vec<Option<Value>>);

impl Builder {
    /// For each axis, the extent of `a` if `b` has the same one.
    pub(super) fn common_extents(&self, a: Value, b: Value) -> Vec<Option<Value>> {
        self.shape(a).iter().zip(self.shape(b)).map(|(x, y)| (x == y).then_some(*x)).collect()
    }

    /// An extent is known if both sides have it.
    fn branch_result_types(&self, then: Region, otherwise: Region) -> Vec<ResultType> {
        let mut types = Vec::new();
        for (&a, &b) in self.yields(then).iter().zip(self.yields(otherwise)) {
            types.push((self.scalar(a), self.common_extents(a, b)));
        }
        types
    }

    /// An extent is known if the body declares it fixed, or yields either the extent that it got or the initial one.
    fn loop_result_types(&self, init: &[Value], body: Region) -> Vec<ResultType> {
        let mut types = Vec::new();
        for (k, &first) in init.iter().enumerate() {
            let versions = [first, self.carried(body)[k], self.yields(body)[k]];
            let extent = |axis: usize| {
                let [first, current, next] = versions.map(|array| self.shape(array)[axis]);
                (current == first || next == current || next == first).then_some(first)
            };
            types.push((self.scalar(first), (0..self.rank(first)).map(extent).collect()));
        }
        types
    }

    pub(super) fn result_types(&self, op: &Op) -> Vec<ResultType> {
        let array = |like: Value, outer: &[Value]| {
            (self.scalar(like), outer.iter().chain(self.shape(like)).copied().map(Some).collect())
        };
        let like = |value: &Value| array(*value, &[]);
        match op {
            Op::Compare(..) | Op::Registered(_) => vec![(Scalar::Bool, vec![])],
            Op::Convert(to, _) | Op::Bitcast(to, _) => vec![(*to, vec![])],
            Op::Unary(_, a) | Op::Binary(_, a, _) | Op::Select(_, a, _) | Op::Fma(a, ..) => vec![like(a)],
            Op::Update { array: a, .. } | Op::Fft { array: a, .. } | Op::Compute(a) | Op::Copy(a) => vec![like(a)],
            Op::Math(_, operands) => vec![like(&operands[0])],
            Op::Check { .. } | Op::Print { .. } | Op::While(_) | Op::Independent(_) => vec![],
            Op::Index { array, .. } => vec![(self.scalar(*array), vec![])],
            Op::Vector(items) => vec![array(items[0], &[self.constants[&Constant::i64(items.len() as i64)]])],
            Op::If { then, otherwise, .. } => self.branch_result_types(*then, *otherwise),
            Op::Loop { init, body, .. } => self.loop_result_types(init, *body),
            Op::Generate { shape, body } | Op::Scan { shape, finish: body, .. } => {
                self.yields(*body).iter().map(|&element| array(element, shape)).collect()
            }
            Op::Tiles { length, body, .. } => {
                let whole =
                    |&tile: &Value| [length].into_iter().chain(&self.shape(tile)[1..]).copied().map(Some).collect();
                self.yields(*body).iter().map(|tile| (self.scalar(*tile), whole(tile))).collect()
            }
            Op::Fold { length, element, operator, .. } => {
                let (folded, stored) = self.yields(*element).split_at(self.yields(operator.region).len());
                folded.iter().map(like).chain(stored.iter().map(|&element| array(element, &[*length]))).collect()
            }
            Op::Permute { targets, .. } => targets.iter().map(like).collect(),
            Op::Compact { element, .. } => {
                self.yields(*element)[1..].iter().map(|&kept| (self.scalar(kept), vec![None])).collect()
            }
            Op::Sort { keys, payload } => [keys].into_iter().chain(payload).map(like).collect(),
            Op::Variable(a) | Op::StopGradient(a) => vec![like(a)],
            Op::Derivative { mode: Mode::Forward, outputs: values, .. }
            | Op::Derivative { mode: Mode::Reverse, variables: values, .. }
            | Op::CustomDerivative { values, .. } => values.iter().map(like).collect(),
            Op::Foreign { function, shapes, .. } => {
                let scalars = function.outputs.iter().map(|form| form.element.part());
                scalars.zip(shapes.iter().map(|shape| shape.iter().copied().map(Some).collect())).collect()
            }
        }
    }
}
