//! Scalars with operators that build IR, so that formulas read as formulas.

use super::{BinaryOp, Builder, CompareOp, Constant, MathFn, Op, Scalar, UnaryOp, Value};
use std::cell::RefCell;
use std::ops;

/// The builder that expressions share. `K` is any context that their user needs, such as the features of a target.
pub struct Formula<'a, K = ()> {
    builder: RefCell<&'a mut Builder>,
    pub context: K,
}

impl<'a, K> Formula<'a, K> {
    pub fn new(builder: &'a mut Builder, context: K) -> Self {
        Formula { builder: RefCell::new(builder), context }
    }

    pub fn expr(&'a self, value: Value) -> Expr<'a, K> {
        Expr { formula: self, value }
    }

    pub fn pure(&'a self, op: Op) -> Expr<'a, K> {
        self.expr(self.builder.borrow_mut().pure(op))
    }

    pub fn literal(&'a self, constant: Constant) -> Expr<'a, K> {
        self.expr(self.builder.borrow_mut().literal(constant))
    }

    fn push<const N: usize>(&'a self, op: Op) -> [Expr<'a, K>; N] {
        let results = self.builder.borrow_mut().push(op);
        std::array::from_fn(|k| self.expr(results[k]))
    }
}

impl Builder {
    /// Builds what `body` computes from `inputs`, as in `b.formula([i, n], |[i, n]| i.max(0).min(n - 1))`.
    pub fn formula<const N: usize>(
        &mut self,
        inputs: [Value; N],
        body: impl for<'a> FnOnce([Expr<'a>; N]) -> Expr<'a>,
    ) -> Value {
        let [result] = self.formulas(inputs, |inputs| [body(inputs)]);
        result
    }

    /// [`Self::formula`] with several results.
    pub fn formulas<const N: usize, const M: usize>(
        &mut self,
        inputs: [Value; N],
        body: impl for<'a> FnOnce([Expr<'a>; N]) -> [Expr<'a>; M],
    ) -> [Value; M] {
        let formula = Formula::new(self, ());
        body(inputs.map(|value| formula.expr(value))).map(|result| result.value)
    }
}

/// A float, an integer or a `bool`.
pub struct Expr<'a, K = ()> {
    pub formula: &'a Formula<'a, K>,
    pub value: Value,
}

impl<K> Copy for Expr<'_, K> {}

impl<K> Clone for Expr<'_, K> {
    fn clone(&self) -> Self {
        *self
    }
}

/// An expression `E`, or a number that takes the type of the one that it meets.
pub trait Operand<E>: Copy {
    /// `self` as an expression of the type of `other`.
    fn beside(self, other: E) -> E;
}

impl<K> Operand<Self> for Expr<'_, K> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'a, K> Operand<Expr<'a, K>> for f64 {
    fn beside(self, other: Expr<'a, K>) -> Expr<'a, K> {
        other.formula.literal(Constant::from_float(other.scalar(), self))
    }
}

impl<'a, K> Operand<Expr<'a, K>> for i64 {
    fn beside(self, other: Expr<'a, K>) -> Expr<'a, K> {
        other.formula.literal(Constant::from_integer(other.scalar(), self.into()))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<K, T: Operand<Self>> ops::$trait<T> for Expr<'_, K> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(BinaryOp::$op, other)
            }
        }

        impl<'a, K> ops::$trait<Expr<'a, K>> for f64 {
            type Output = Expr<'a, K>;

            fn $method(self, other: Expr<'a, K>) -> Expr<'a, K> {
                self.beside(other).binary(BinaryOp::$op, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr Shr);

impl<K> ops::Neg for Expr<'_, K> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(UnaryOp::Neg)
    }
}

impl<K> ops::Not for Expr<'_, K> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(UnaryOp::Not)
    }
}

impl<K> Expr<'_, K> {
    pub fn scalar(self) -> Scalar {
        self.formula.builder.borrow().scalar(self.value)
    }

    pub fn known(self) -> Option<Constant> {
        self.formula.builder.borrow().constant(self.value)
    }

    /// `number`, of this expression's type.
    pub fn constant(self, number: impl Operand<Self>) -> Self {
        number.beside(self)
    }

    pub fn convert(self, to: Scalar) -> Self {
        self.formula.pure(Op::Convert(to, self.value))
    }

    pub fn bitcast(self, to: Scalar) -> Self {
        self.formula.pure(Op::Bitcast(to, self.value))
    }

    pub fn unary(self, op: UnaryOp) -> Self {
        self.formula.pure(Op::Unary(op, self.value))
    }

    pub fn binary(self, op: BinaryOp, other: impl Operand<Self>) -> Self {
        self.formula.pure(Op::Binary(op, self.value, other.beside(self).value))
    }

    pub fn math(self, function: MathFn) -> Self {
        self.formula.pure(Op::Math(function, vec![self.value]))
    }

    pub fn math_with(self, function: MathFn, other: Self) -> Self {
        self.formula.pure(Op::Math(function, vec![self.value, other.value]))
    }

    pub fn compare(self, op: CompareOp, other: impl Operand<Self>) -> Self {
        self.formula.pure(Op::Compare(op, self.value, other.beside(self).value))
    }

    pub fn select(self, then: Self, otherwise: impl Operand<Self>) -> Self {
        self.formula.pure(Op::Select(self.value, then.value, otherwise.beside(then).value))
    }

    /// `self` where `condition` fails, and `replacement` where it holds.
    pub fn unless(self, condition: Self, replacement: impl Operand<Self>) -> Self {
        condition.select(replacement.beside(self), self)
    }

    pub fn abs(self) -> Self {
        if self.scalar().is_unsigned() { self } else { self.unary(UnaryOp::Abs) }
    }

    pub fn sqrt(self) -> Self {
        self.unary(UnaryOp::Sqrt)
    }

    pub fn round(self) -> Self {
        self.unary(UnaryOp::Round)
    }

    pub fn trunc(self) -> Self {
        self.unary(UnaryOp::Trunc)
    }

    pub fn copysign(self, sign: Self) -> Self {
        self.binary(BinaryOp::Copysign, sign)
    }

    pub fn min(self, other: impl Operand<Self>) -> Self {
        self.binary(BinaryOp::Min, other)
    }

    pub fn max(self, other: impl Operand<Self>) -> Self {
        self.binary(BinaryOp::Max, other)
    }

    pub fn eq(self, other: impl Operand<Self>) -> Self {
        self.compare(CompareOp::Eq, other)
    }

    pub fn ne(self, other: impl Operand<Self>) -> Self {
        self.compare(CompareOp::Ne, other)
    }

    pub fn lt(self, other: impl Operand<Self>) -> Self {
        self.compare(CompareOp::Lt, other)
    }

    pub fn le(self, other: impl Operand<Self>) -> Self {
        self.compare(CompareOp::Le, other)
    }

    pub fn gt(self, other: impl Operand<Self>) -> Self {
        self.constant(other).lt(self)
    }

    pub fn ge(self, other: impl Operand<Self>) -> Self {
        self.constant(other).le(self)
    }

    pub fn nan(self) -> Self {
        self.ne(self)
    }

    pub fn infinite(self) -> Self {
        self.abs().eq(f64::INFINITY)
    }

    pub fn finite(self) -> Self {
        self.abs().lt(f64::INFINITY)
    }
}

fn values<K>(exprs: &[Expr<K>]) -> Vec<Value> {
    exprs.iter().map(|expr| expr.value).collect()
}

/// `rare()` where `condition` holds, and `usual` elsewhere. The code of `rare` runs only if some lane needs it.
pub fn rarely<'a, K, const N: usize>(
    condition: Expr<'a, K>,
    usual: [Expr<'a, K>; N],
    rare: impl FnOnce() -> [Expr<'a, K>; N],
) -> [Expr<'a, K>; N] {
    if let Some(known) = condition.known() {
        return if known.is_true() { rare() } else { usual };
    }
    let builder = &condition.formula.builder;
    builder.borrow_mut().open_branch();
    let yields = rare();
    let then = builder.borrow_mut().close(values(&yields));
    builder.borrow_mut().open_branch();
    let otherwise = builder.borrow_mut().close(values(&usual));
    condition.formula.push(Op::If { condition: condition.value, then, otherwise })
}

/// Applies `step` to a counter and the state, `trips` times.
pub fn repeat<'a, K, const N: usize>(
    trips: i64,
    init: [Expr<'a, K>; N],
    step: impl FnOnce(Expr<'a, K>, [Expr<'a, K>; N]) -> [Expr<'a, K>; N],
) -> [Expr<'a, K>; N] {
    build_loop(Some(init[0].formula.literal(Constant::i64(trips))), init, step)
}

/// Applies `step` for as long as `condition` holds.
pub fn repeat_while<'a, K>(
    init: Expr<'a, K>,
    condition: impl FnOnce(Expr<'a, K>) -> Expr<'a, K>,
    step: impl FnOnce(Expr<'a, K>) -> Expr<'a, K>,
) -> Expr<'a, K> {
    let [last] = build_loop(None, [init], |_, [state]| {
        let [] = state.formula.push(Op::While(condition(state).value));
        [step(state)]
    });
    last
}

fn build_loop<'a, K, const N: usize>(
    trips: Option<Expr<'a, K>>,
    init: [Expr<'a, K>; N],
    step: impl FnOnce(Expr<'a, K>, [Expr<'a, K>; N]) -> [Expr<'a, K>; N],
) -> [Expr<'a, K>; N] {
    let formula = init[0].formula;
    let init = values(&init);
    let (counter, carried) = formula.builder.borrow_mut().open_loop(&init, |_, _| false);
    let yields = step(formula.expr(counter), std::array::from_fn(|k| formula.expr(carried[k])));
    let body = formula.builder.borrow_mut().close(values(&yields));
    formula.push(Op::Loop { trips: trips.map(|trips| trips.value), init, body })
}
