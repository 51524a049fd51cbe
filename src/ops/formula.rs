//! Scalar arithmetic of the IR, written with Rust's operators.

use super::Context;
use crate::ir::{BinaryOp, Builder, CompareOp, Constant, MathFn, Op, Scalar, UnaryOp, Value};
use std::cell::RefCell;
use std::ops;

/// A scalar inside a [`formula`].
#[derive(Clone, Copy)]
pub(super) struct Expr<'a> {
    ir: &'a RefCell<&'a mut Builder>,
    value: Value,
}

pub(super) fn formula<const N: usize>(
    cx: &mut Context,
    inputs: [Value; N],
    body: impl for<'a> FnOnce([Expr<'a>; N]) -> Expr<'a>,
) -> Value {
    formulas(cx, inputs, |inputs| [body(inputs)])[0]
}

pub(super) fn formulas<const N: usize, const M: usize>(
    cx: &mut Context,
    inputs: [Value; N],
    body: impl for<'a> FnOnce([Expr<'a>; N]) -> [Expr<'a>; M],
) -> [Value; M] {
    let ir = RefCell::new(&mut cx.ir);
    body(inputs.map(|value| Expr { ir: &ir, value })).map(|result| result.value)
}

/// An expression, or a number that takes the type of the one beside it.
pub(super) trait Operand: Copy {
    fn beside(self, other: Expr) -> Value;
}

impl Operand for Expr<'_> {
    fn beside(self, _: Expr) -> Value {
        self.value
    }
}

impl Operand for i64 {
    fn beside(self, other: Expr) -> Value {
        let constant = Constant::from_integer(other.scalar(), self.into());
        other.ir.borrow_mut().literal(constant)
    }
}

impl Operand for f64 {
    fn beside(self, other: Expr) -> Value {
        let constant = Constant::from_float(other.scalar(), self);
        other.ir.borrow_mut().literal(constant)
    }
}

impl Expr<'_> {
    fn make(self, op: Op) -> Self {
        Expr { value: self.ir.borrow_mut().pure(op), ..self }
    }

    pub fn scalar(self) -> Scalar {
        self.ir.borrow().scalar(self.value)
    }

    /// `number`, of this type.
    pub fn constant(self, number: impl Operand) -> Self {
        Expr { value: number.beside(self), ..self }
    }

    pub fn to(self, scalar: Scalar) -> Self {
        self.make(Op::Convert(scalar, self.value))
    }

    pub fn unary(self, op: UnaryOp) -> Self {
        self.make(Op::Unary(op, self.value))
    }

    pub fn binary(self, op: BinaryOp, other: impl Operand) -> Self {
        self.make(Op::Binary(op, self.value, other.beside(self)))
    }

    pub fn math(self, function: MathFn) -> Self {
        self.make(Op::Math(function, vec![self.value]))
    }

    pub fn math_with(self, function: MathFn, other: Self) -> Self {
        self.make(Op::Math(function, vec![self.value, other.value]))
    }

    pub fn compare(self, op: CompareOp, other: impl Operand) -> Self {
        self.make(Op::Compare(op, self.value, other.beside(self)))
    }

    pub fn select(self, then: Self, otherwise: impl Operand) -> Self {
        self.make(Op::Select(self.value, then.value, otherwise.beside(then)))
    }

    pub fn abs(self) -> Self {
        if self.scalar().is_unsigned() { self } else { self.unary(UnaryOp::Abs) }
    }

    pub fn min(self, other: impl Operand) -> Self {
        self.binary(BinaryOp::Min, other)
    }

    pub fn max(self, other: impl Operand) -> Self {
        self.binary(BinaryOp::Max, other)
    }

    pub fn eq(self, other: impl Operand) -> Self {
        self.compare(CompareOp::Eq, other)
    }

    pub fn ne(self, other: impl Operand) -> Self {
        self.compare(CompareOp::Ne, other)
    }

    pub fn lt(self, other: impl Operand) -> Self {
        self.compare(CompareOp::Lt, other)
    }

    pub fn le(self, other: impl Operand) -> Self {
        self.compare(CompareOp::Le, other)
    }

    pub fn gt(self, other: impl Operand) -> Self {
        self.constant(other).lt(self)
    }

    pub fn ge(self, other: impl Operand) -> Self {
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

macro_rules! operators {
    ($($name:ident $method:ident $op:ident),*) => {$(
        impl<T: Operand> ops::$name<T> for Expr<'_> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(BinaryOp::$op, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr Shr);

impl ops::Neg for Expr<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(UnaryOp::Neg)
    }
}

impl ops::Not for Expr<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(UnaryOp::Not)
    }
}
