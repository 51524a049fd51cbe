//! Scalars with operators that build IR, so that formulas read as formulas.

use super::Features;
use crate::ir::{BinaryOp, Builder, CompareOp, Constant, Op, Scalar, UnaryOp, Value};
use std::cell::RefCell;
use std::ops;

/// Where expressions are built.
pub struct Context<'a> {
    builder: RefCell<&'a mut Builder>,
    pub features: Features,
}

impl<'a> Context<'a> {
    pub fn new(builder: &'a mut Builder, features: Features) -> Self {
        Context { builder: RefCell::new(builder), features }
    }

    pub fn expr(&'a self, value: Value) -> Expr<'a> {
        Expr { context: self, value }
    }

    pub fn pure(&'a self, op: Op) -> Expr<'a> {
        self.expr(self.builder.borrow_mut().pure(op))
    }

    fn literal(&'a self, constant: Constant) -> Expr<'a> {
        self.expr(self.builder.borrow_mut().literal(constant))
    }

    fn push<const N: usize>(&'a self, op: Op) -> [Expr<'a>; N] {
        let results = self.builder.borrow_mut().push(op);
        std::array::from_fn(|k| self.expr(results[k]))
    }
}

/// Numbers that differ between `f32` and `f64`.
pub struct Table {
    pub single: &'static [f32],
    pub double: &'static [f64],
}

/// A float, an integer or a `bool`.
#[derive(Clone, Copy)]
pub struct Expr<'a> {
    context: &'a Context<'a>,
    value: Value,
}

/// An expression, or a number that takes the type of the expression that it meets.
pub trait Operand<'a>: Copy {
    fn beside(self, other: Expr<'a>) -> Expr<'a>;
}

impl<'a> Operand<'a> for Expr<'a> {
    fn beside(self, _: Expr<'a>) -> Expr<'a> {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, other: Expr<'a>) -> Expr<'a> {
        other.context.literal(Constant::from_float(other.scalar(), self))
    }
}

impl<'a> Operand<'a> for i64 {
    fn beside(self, other: Expr<'a>) -> Expr<'a> {
        other.context.literal(Constant::from_integer(other.scalar(), self.into()))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<'a, T: Operand<'a>> ops::$trait<T> for Expr<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(BinaryOp::$op, other)
            }
        }

        impl<'a> ops::$trait<Expr<'a>> for f64 {
            type Output = Expr<'a>;

            fn $method(self, other: Expr<'a>) -> Expr<'a> {
                self.beside(other).binary(BinaryOp::$op, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div);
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

impl<'a> Expr<'a> {
    pub fn value(self) -> Value {
        self.value
    }

    pub fn scalar(self) -> Scalar {
        self.context.builder.borrow().scalar(self.value)
    }

    pub fn is_single(self) -> bool {
        self.scalar() == Scalar::F32
    }

    pub fn features(self) -> Features {
        self.context.features
    }

    pub fn known(self) -> Option<Constant> {
        self.context.builder.borrow().constant(self.value)
    }

    /// A constant of this expression's type.
    pub fn constant(self, number: impl Operand<'a>) -> Self {
        number.beside(self)
    }

    /// The numbers in `table` for this expression's type.
    pub fn numbers(self, table: &Table) -> Vec<f64> {
        if self.is_single() { table.single.iter().copied().map(f64::from).collect() } else { table.double.to_vec() }
    }

    fn unary(self, op: UnaryOp) -> Self {
        self.context.pure(Op::Unary(op, self.value))
    }

    fn binary(self, op: BinaryOp, other: impl Operand<'a>) -> Self {
        self.context.pure(Op::Binary(op, self.value, other.beside(self).value))
    }

    fn compare(self, op: CompareOp, other: impl Operand<'a>) -> Self {
        self.context.pure(Op::Compare(op, self.value, other.beside(self).value))
    }

    pub fn abs(self) -> Self {
        self.unary(UnaryOp::Abs)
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

    pub fn convert(self, to: Scalar) -> Self {
        self.context.pure(Op::Convert(to, self.value))
    }

    pub fn bitcast(self, to: Scalar) -> Self {
        self.context.pure(Op::Bitcast(to, self.value))
    }

    pub fn equals(self, other: impl Operand<'a>) -> Self {
        self.compare(CompareOp::Eq, other)
    }

    pub fn below(self, other: impl Operand<'a>) -> Self {
        self.compare(CompareOp::Lt, other)
    }

    pub fn above(self, other: impl Operand<'a>) -> Self {
        other.beside(self).below(self)
    }

    /// `self` where `condition` fails, and `replacement` where it holds.
    pub fn unless(self, condition: Self, replacement: impl Operand<'a>) -> Self {
        select(condition, replacement.beside(self), self)
    }

    /// Keeps a NaN, and so is one instruction where `Min` is three.
    pub fn at_most(self, limit: impl Operand<'a>) -> Self {
        self.unless(self.above(limit), limit)
    }

    /// Keeps a NaN, as [`Self::at_most`] does.
    pub fn at_least(self, limit: impl Operand<'a>) -> Self {
        self.unless(self.below(limit), limit)
    }

    /// `self * factor + addend`, rounded once if the target can, and otherwise twice.
    pub fn mul_add(self, factor: impl Operand<'a>, addend: impl Operand<'a>) -> Self {
        if self.features().fma {
            self.context.pure(Op::Fma(self.value, factor.beside(self).value, addend.beside(self).value))
        } else {
            self * factor + addend
        }
    }

    pub fn polynomial(self, table: &Table) -> Self {
        let coefficients = self.numbers(table);
        if coefficients.len() < 10 {
            return self.horner(coefficients.into_iter());
        }
        // Two chains halve the latency for one more multiply. The largest terms stay in one, which rounds less.
        let (head, tail) = coefficients.split_at(2);
        let chain = |first: usize| (self * self).horner(tail[first..].iter().copied().step_by(2));
        chain(1).mul_add(self, chain(0)).mul_add(self, head[1]).mul_add(self, head[0])
    }

    fn horner(self, mut coefficients: impl DoubleEndedIterator<Item = f64>) -> Self {
        let highest = self.constant(coefficients.next_back().expect("the table covers this type"));
        coefficients.rfold(highest, |sum, coefficient| sum.mul_add(self, coefficient))
    }

    /// The element of `table` at this index, which must be in range, as an `f64`.
    pub fn look_up(self, table: &[u32]) -> Self {
        let item = |&item: &u32| self.context.literal(Constant::from_integer(Scalar::F64, item.into())).value;
        let array = self.context.pure(Op::Vector(table.iter().map(item).collect())).value;
        self.context.pure(Op::Index { array, index: vec![self.convert(Scalar::I64).value] })
    }
}

pub fn select<'a>(condition: Expr<'a>, then: Expr<'a>, otherwise: Expr<'a>) -> Expr<'a> {
    condition.context.pure(Op::Select(condition.value, then.value, otherwise.value))
}

fn values(exprs: &[Expr]) -> Vec<Value> {
    exprs.iter().map(|expr| expr.value).collect()
}

/// `usual`, except where `condition` holds. `rare` runs only if it does so in some lane.
pub fn rarely<'a, const N: usize>(
    condition: Expr<'a>,
    usual: [Expr<'a>; N],
    rare: impl FnOnce() -> [Expr<'a>; N],
) -> [Expr<'a>; N] {
    if let Some(known) = condition.known() {
        return if known.is_true() { rare() } else { usual };
    }
    let builder = &condition.context.builder;
    builder.borrow_mut().open_branch();
    let yields = rare();
    let then = builder.borrow_mut().close(values(&yields));
    builder.borrow_mut().open_branch();
    let otherwise = builder.borrow_mut().close(values(&usual));
    condition.context.push(Op::If { condition: condition.value, then, otherwise })
}

/// Applies `step` to a counter and the state, `trips` times.
pub fn repeat<'a, const N: usize>(
    trips: i64,
    init: [Expr<'a>; N],
    step: impl FnOnce(Expr<'a>, [Expr<'a>; N]) -> [Expr<'a>; N],
) -> [Expr<'a>; N] {
    build_loop(Some(init[0].context.literal(Constant::i64(trips))), init, step)
}

/// Applies `step` for as long as `condition` holds.
pub fn repeat_while<'a>(
    init: Expr<'a>,
    condition: impl FnOnce(Expr<'a>) -> Expr<'a>,
    step: impl FnOnce(Expr<'a>) -> Expr<'a>,
) -> Expr<'a> {
    let [last] = build_loop(None, [init], |_, [state]| {
        let [] = state.context.push(Op::While(condition(state).value));
        [step(state)]
    });
    last
}

fn build_loop<'a, const N: usize>(
    trips: Option<Expr<'a>>,
    init: [Expr<'a>; N],
    step: impl FnOnce(Expr<'a>, [Expr<'a>; N]) -> [Expr<'a>; N],
) -> [Expr<'a>; N] {
    let (context, init) = (init[0].context, values(&init));
    let (counter, carried) = context.builder.borrow_mut().open_loop(&init, |_, _| false);
    let yields = step(context.expr(counter), std::array::from_fn(|k| context.expr(carried[k])));
    let body = context.builder.borrow_mut().close(values(&yields));
    context.push(Op::Loop { trips: trips.map(Expr::value), init, body })
}
