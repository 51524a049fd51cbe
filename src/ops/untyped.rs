//! Numbers that have no type until they meet one.
//!
//! In `x + 1`, the constant takes the type of `x`, and it is an error if it does not fit. Arithmetic on constants alone
//! gives another constant, and so does a branch that chooses between two.

use super::{Context, Term};
use crate::error::{Error, ErrorKind, Result};
use crate::ir::{Constant, Op, Scalar, Value, eval};
use rustc_hash::FxHashMap;
use std::fmt;

#[derive(Clone, Copy, Debug)]
pub enum Untyped {
    Integer(i128),
    /// An integer whose computation dropped a fraction, as `1 / 3` does. Using it as a float is an error, since the
    /// fraction was surely meant.
    Truncated(i128, TruncationId),
    Float(f64),
    /// One of several constants, picked by a branch at run time. It is held as `i64`, `u64` or `f64`.
    Chosen(Value, Fits),
}

/// An index into [`Context::truncations`].
#[derive(Clone, Copy, Debug)]
pub struct TruncationId(pub(super) u32);

/// The set of scalar types that can hold a constant.
#[derive(Clone, Copy, Debug)]
pub struct Fits(u16);

impl Fits {
    fn all_that(test: impl Fn(Scalar) -> bool) -> Fits {
        Fits(Scalar::ALL.into_iter().filter(|&scalar| test(scalar)).map(Self::bit).sum())
    }

    fn has(self, scalar: Scalar) -> bool {
        self.0 & Self::bit(scalar) != 0
    }

    fn bit(scalar: Scalar) -> u16 {
        1 << scalar as u16
    }
}

impl Untyped {
    /// The value of an integer that is known.
    pub(super) fn integer(self) -> Option<i128> {
        if let Untyped::Integer(value) | Untyped::Truncated(value, _) = self { Some(value) } else { None }
    }

    pub(super) fn fits(self, scalar: Scalar) -> bool {
        let stays_finite = |value: f64| Constant::from_float(scalar, value).as_float().is_finite() == value.is_finite();
        match self {
            Untyped::Integer(value) if scalar.is_integer() => (scalar.range().0..=scalar.range().1).contains(&value),
            Untyped::Integer(value) => scalar.is_float() && stays_finite(value as f64),
            Untyped::Truncated(value, _) => scalar.is_integer() && Untyped::Integer(value).fits(scalar),
            Untyped::Float(value) => scalar.is_float() && stays_finite(value),
            Untyped::Chosen(_, fits) => fits.has(scalar),
        }
    }

    pub(super) fn is_float(self) -> bool {
        self.integer().is_none() && Self::carrier(&[self]) == Scalar::F64
    }

    /// The type that the constant gets where it meets none.
    pub(super) fn default_type(self) -> Scalar {
        if self.is_float() { Scalar::F64 } else { Scalar::I64 }
    }

    /// The first of `i64`, `u64` and `f64` that holds all of `constants`.
    pub(super) fn carrier(constants: &[Untyped]) -> Scalar {
        let holds_all = |&scalar: &Scalar| constants.iter().all(|constant| constant.fits(scalar));
        [Scalar::I64, Scalar::U64].into_iter().find(holds_all).unwrap_or(Scalar::F64)
    }
}

impl fmt::Display for Untyped {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Untyped::Integer(value) | Untyped::Truncated(value, _) => write!(f, "the constant {value}"),
            Untyped::Float(value) => write!(f, "the constant {value:?}"),
            Untyped::Chosen(..) if self.is_float() => f.write_str("a float constant"),
            Untyped::Chosen(..) => f.write_str("an integer constant"),
        }
    }
}

impl Context {
    /// Gives `constant` a type, which must be able to hold it.
    pub fn typed(&mut self, constant: Untyped, scalar: Scalar) -> Result<Value> {
        if !constant.fits(scalar) {
            return Err(self.does_not_fit(constant, scalar));
        }
        Ok(match constant {
            Untyped::Integer(value) | Untyped::Truncated(value, _) => {
                self.ir.literal(Constant::from_integer(scalar, value))
            }
            Untyped::Float(value) => self.ir.literal(Constant::from_float(scalar, value)),
            Untyped::Chosen(value, _) => match self.ir.producing_op(value) {
                // Choosing between narrow constants is cheaper than narrowing the choice.
                Some(&Op::Select(condition, a, b)) if self.ir.constant(a).and(self.ir.constant(b)).is_some() => {
                    let (a, b) = (self.ir.convert(scalar, a), self.ir.convert(scalar, b));
                    self.ir.select(condition, a, b)
                }
                _ => self.ir.convert(scalar, value),
            },
        })
    }

    fn does_not_fit(&self, constant: Untyped, scalar: Scalar) -> Error {
        if let Untyped::Truncated(_, truncation) = constant
            && scalar.is_float()
        {
            return self.truncations[truncation.0 as usize].error_for_use_as(scalar);
        }
        let advice = match scalar {
            Scalar::Bool => "; write true or false".into(),
            _ if constant.is_float() && scalar.is_integer() => {
                format!("; convert the {scalar} with f32(..) or f64(..), or the constant with {scalar}(..)")
            }
            Scalar::F32 | Scalar::F64 if !constant.is_float() && matches!(constant, Untyped::Chosen(..)) => {
                format!(
                    ", since a division of integers dropped a remainder; write 1.0 / 3 for 1 / 3, or convert with {scalar}(..)"
                )
            }
            _ => String::new(),
        };
        Error::new(ErrorKind::Type, format!("{constant} does not fit in {scalar}{advice}"))
    }

    /// The type of a constant that is either `a` or `b`. If they differ, the result's value is only an example.
    pub(super) fn either(&mut self, a: Untyped, b: Untyped) -> Untyped {
        match (a, b) {
            (Untyped::Integer(x), _) if b.integer() == Some(x) => b,
            (Untyped::Truncated(x, _), _) if b.integer() == Some(x) => a,
            (Untyped::Float(x), Untyped::Float(y)) if x.to_bits() == y.to_bits() => a,
            _ => {
                let fits = Fits::all_that(|scalar| a.fits(scalar) && b.fits(scalar));
                Untyped::Chosen(self.ir.zero(Untyped::carrier(&[a, b])), fits)
            }
        }
    }

    /// Takes the type off a number that was computed from known constants, and folds it if possible.
    pub(super) fn untyped_known(&self, value: Value) -> Term {
        let scalar = self.ir.scalar(value);
        if scalar == Scalar::Bool {
            return value.into();
        }
        match self.evaluate(value) {
            Some(constant) if scalar.is_float() => Term::Untyped(Untyped::Float(constant.as_float())),
            Some(constant) => Term::integer(constant.as_integer()),
            None => self.untyped_chosen(value),
        }
    }

    /// Takes the type off a number that was computed from constants, some of which are chosen at run time.
    pub(super) fn untyped_chosen(&self, value: Value) -> Term {
        let fits = match self.ir.scalar(value) {
            Scalar::Bool => return value.into(),
            scalar if scalar.is_float() => Fits::all_that(Scalar::is_float),
            _ => Fits::all_that(|scalar| scalar != Scalar::Bool),
        };
        Term::Untyped(Untyped::Chosen(value, fits))
    }

    /// Folds `value` to a constant. Unlike the builder's folding, this evaluates math functions too.
    fn evaluate(&self, value: Value) -> Option<Constant> {
        if let Some(constant) = self.ir.constant(value) {
            return Some(constant);
        }
        let op = self.ir.producing_op(value).filter(|op| op.is_arithmetic())?;
        let mut operands = FxHashMap::default();
        for operand in op.operands() {
            operands.insert(operand, self.evaluate(operand)?);
        }
        Some(eval::arithmetic(op, |operand| operands[&operand]))
    }
}
