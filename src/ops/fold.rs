//! Folds, and the operators that folds, scans and permutes combine elements with.

use super::context::placeholders;
use super::shapes::{Array, inserted, removed};
use super::{Context, Term, builtin};
use crate::error::{Error, ErrorKind, Result};
use crate::ir::{BinaryOp, Op, Operator, Scalar, Value};

impl Context {
    /// `function(a, b)`, which must have the type of its operands.
    pub(super) fn combine(&mut self, function: &Term, a: &Term, b: &Term) -> Result<Term> {
        let result = self.apply(function, &[a.clone(), b.clone()])?;
        self.conform(&result, a).map_err(|error| {
            let rule = format!("the operator of `{}` must return the type of the elements", self.operation);
            Error::new(error.kind, format!("{rule}: {error}"))
        })
    }

    /// The operator that `body` defines on two elements of `array`.
    pub(super) fn operator(
        &mut self,
        array: &Term,
        body: impl FnOnce(&mut Self, &Term, &Term) -> Result<Term>,
    ) -> Result<Operator> {
        let scalars = self.ir.scalar_types(&array.leaves());
        let parameters = self.open_element(&scalars.repeat(2));
        let (a, b) = parameters.split_at(scalars.len());
        let result = body(self, &array.with_leaves(a.iter().copied()), &array.with_leaves(b.iter().copied()))?;
        Ok(Operator { region: self.ir.close(result.leaves()), identity: None })
    }

    /// Folds `element(0)` to `element(length - 1)`, which are typed scalars or tuples of them.
    pub(super) fn fold(
        &mut self,
        function: &Term,
        seed: Option<&Term>,
        length: Value,
        element: impl FnOnce(&mut Self, Value) -> Result<Term>,
    ) -> Result<Term> {
        let index = self.open_indexed(1);
        let like = element(self, index[0])?;
        let element = self.ir.close(like.leaves());
        let seed = match seed {
            Some(seed) => Some(self.conform_to_element(seed, &like)?.leaves()),
            None => None,
        };
        let operator = self.operator(&like, |cx, a, b| cx.combine(function, a, b))?;
        Ok(like.with_leaves(self.ir.push(Op::Fold { length, seed, element, operator })))
    }

    fn check_not_empty(&mut self, array: &Array, axis: usize) {
        let zero = self.ir.i64(0);
        let holds = self.ir.less(zero, array.shape[axis]);
        let shape = placeholders(array.rank());
        let message = format!("`{}` needs an element, but axis {axis} of shape {shape} is empty", self.operation);
        self.check(holds, ErrorKind::Shape, &message, &array.shape);
    }
}

/// Folds along one axis. `subject` is the array and, optionally, the axis.
pub(super) fn fold(cx: &mut Context, function: &Term, seed: Option<&Term>, subject: &[Term]) -> Result<Term> {
    let (array, axis) = cx.array_along(&subject[0], subject.get(1))?;
    if seed.is_none() {
        cx.check_not_empty(&array, axis);
    }
    cx.tabulate(&removed(&array.shape, axis), |cx, outer| {
        cx.fold(function, seed, array.shape[axis], |cx, k| Ok(cx.read(&array.term, &inserted(outer, axis, k))))
    })
}

pub(super) fn fold_all(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let array = cx.array(&arguments[2])?;
    let size = cx.ir.size(&array.shape);
    cx.fold(&arguments[0], Some(&arguments[1]), size, |cx, k| Ok(cx.read(&array.term, &[k])))
}

pub(super) fn builtin_operator(operator: &str) -> Term {
    builtin(operator).expect("the operator is in the table")
}

fn holds_bool(cx: &Context, leaf: &Value) -> bool {
    cx.ir.scalar(*leaf) == Scalar::Bool
}

/// `sum` or `product`.
pub(super) fn numbers(cx: &mut Context, operator: &str, seed: i128, subject: &[Term]) -> Result<Term> {
    if subject[0].leaves().iter().any(|leaf| holds_bool(cx, leaf)) {
        return Err(cx.needs("numbers: convert it, as in i64(..)", &subject[0]));
    }
    fold(cx, &builtin_operator(operator), Some(&Term::integer(seed)), subject)
}

/// `all` or `any`.
pub(super) fn bools(cx: &mut Context, operator: &str, seed: bool, subject: &[Term]) -> Result<Term> {
    let array = cx.array(&subject[0])?;
    if !array.term.leaves().iter().all(|leaf| holds_bool(cx, leaf)) {
        return Err(cx.needs("bools: compare it, as in x != 0", &subject[0]));
    }
    let seed = array.term.map_leaves(&mut |_| cx.ir.bool(seed));
    fold(cx, &builtin_operator(operator), Some(&seed), subject)
}

/// `minimum` or `maximum`.
pub(super) fn extreme(cx: &mut Context, operator: &str, subject: &[Term]) -> Result<Term> {
    cx.require_order(&subject[0])?;
    if let Some(second) = subject.get(1) {
        let is_float = cx.element_type(second).is_some_and(|element| element.part().is_float());
        if cx.rank(second) > 0 || is_float {
            let wanted = format!("an axis as its second argument: element by element, write {operator}(a, b)");
            return Err(cx.needs(&wanted, second));
        }
    }
    fold(cx, &builtin_operator(operator), None, subject)
}

/// `argmin` or `argmax`. The lower index wins a tie, whichever side it is on, so the operator is commutative.
pub(super) fn index_of_extreme(cx: &mut Context, op: BinaryOp, subject: &[Term]) -> Result<Term> {
    let (array, axis) = cx.array_along(&subject[0], subject.get(1))?;
    cx.require_order(&array.term)?;
    cx.check_not_empty(&array, axis);
    let fields = array.term.leaves();
    let worst = fields.iter().map(|&field| op.identity(cx.ir.scalar(field)));
    // The worst value at index 0 can serve as the identity: if no element beats that value, all tie and 0 is right.
    let identity = worst.chain([BinaryOp::Add.identity(Scalar::I64)]).collect();
    cx.tabulate(&removed(&array.shape, axis), |cx, outer| {
        let k = cx.open_indexed(1)[0];
        let indexed = Term::pair(cx.read(&array.term, &inserted(outer, axis, k)), k.into());
        let element = cx.ir.close(indexed.leaves());
        let operator = cx.operator(&indexed, |cx, a, b| {
            let (a, b) = (a.leaves(), b.leaves());
            let (fields_of_a, index_of_a) = a.split_at(fields.len());
            let (fields_of_b, index_of_b) = b.split_at(fields.len());
            let is_earlier = cx.ir.less(index_of_b[0], index_of_a[0]);
            let b_wins = cx.beats(op, fields_of_b, fields_of_a, is_earlier);
            Ok(indexed.with_leaves(cx.ir.select_all(b_wins, &b, &a)))
        })?;
        let operator = Operator { identity, ..operator };
        let winner = cx.ir.push(Op::Fold { length: array.shape[axis], seed: None, element, operator });
        Ok(winner[fields.len()].into())
    })
}
