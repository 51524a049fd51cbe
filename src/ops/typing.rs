//! The rules by which constants get types, and by which two terms agree.
//!
//! The type of a term is not kept apart from it. Where a function needs a type, it takes a term that has it, by
//! convention called `like`, and ignores that term's value.

use super::term::{Tuple, axes};
use super::{Context, Kind, Term, Untyped};
use crate::error::{Error, ErrorKind, Result};
use crate::fail;
use crate::ir::{Dimension, Element, Scalar, Type, Value};

impl Context {
    /// Gives each constant in `term` its default type.
    pub fn with_default_types(&mut self, term: &Term) -> Result<Term> {
        self.spend_on(term)?;
        match term {
            Term::Untyped(constant) => Ok(self.typed(*constant, constant.default_type())?.into()),
            Term::Tuple(tuple) => {
                let fields = tuple.fields.iter().map(|field| self.with_default_types(field)).collect::<Result<_>>()?;
                Term::tuple(tuple.kind.clone(), fields)
            }
            _ => Ok(term.clone()),
        }
    }

    /// Prepares `term` to be stored: requires it to consist of numbers, and gives its constants their default types.
    pub fn typed_data(&mut self, term: &Term) -> Result<Term> {
        self.require_data(term)?;
        self.with_default_types(term)
    }

    pub fn require_data(&self, term: &Term) -> Result<()> {
        if !term.is_data() {
            fail!(Type, "expected a scalar, a tuple or an array, found {}", self.describe(term));
        }
        Ok(())
    }

    /// The element type of a real or complex scalar or array. For a constant, it is the default type.
    pub fn element_type(&self, term: &Term) -> Option<Element> {
        let scalar = |term: &Term| match *term {
            Term::Typed(value) => Some(self.ir.scalar(value)),
            Term::Untyped(constant) => Some(constant.default_type()),
            _ => None,
        };
        match term.as_complex() {
            Some(parts) => scalar(&parts[0]).map(Element::Complex),
            None => scalar(term).map(Element::Real),
        }
    }

    /// A term with the type of `term`, made of new inputs. That is for a program that is only typed, and never run.
    pub fn unknown_like(&mut self, term: &Term) -> Result<Term> {
        self.spend(term.weight())?;
        Ok(term.map_parts(&mut |part| match part {
            Term::Extended(extended) => extended.clamped(),
            _ => part
                .map_leaves(&mut |leaf| self.ir.input(self.ir.scalar(leaf), &vec![Dimension::Any; self.ir.rank(leaf)])),
        }))
    }

    /// `term` with the type of `like`, ranks included.
    pub fn conform(&mut self, term: &Term, like: &Term) -> Result<Term> {
        let conformed = self.conform_elements(term, like)?;
        if !self.ranks_agree(&conformed, like) {
            let advice = if self.rank(term) == 0 { "; fill(shape, x) makes an array of a scalar" } else { "" };
            fail!(Type, "expected {}, found {}{advice}", self.describe(like), self.describe(term));
        }
        Ok(conformed)
    }

    /// `term` as one element of `array`.
    pub(super) fn conform_to_element(&mut self, term: &Term, array: &Term) -> Result<Term> {
        let like = self.zeros_like(array);
        self.conform(term, &like)
    }

    pub(super) fn ranks_agree(&self, a: &Term, b: &Term) -> bool {
        match (a, b) {
            (Term::Tuple(a), Term::Tuple(b)) => a.fields.iter().zip(&b.fields).all(|(a, b)| self.ranks_agree(a, b)),
            _ => self.rank(a) == self.rank(b),
        }
    }

    /// `term` with the element type of `like`, at its own rank.
    pub(super) fn conform_elements(&mut self, term: &Term, like: &Term) -> Result<Term> {
        self.spend_on(like)?;
        let term = &match (term.as_enum(), like.as_enum()) {
            (Some(value), Some(like)) => self.with_payloads_of(value, like)?,
            _ => term.clone(),
        };
        match (term, like) {
            _ if like.is_unknown() && !term.is_unknown() => {
                fail!(Type, "the type of a `None` must be known here; declare it, as in `let x: Option<f32> = None;`")
            }
            (Term::Untyped(constant), Term::Typed(value)) => Ok(self.typed(*constant, self.ir.scalar(*value))?.into()),
            (Term::Untyped(constant), Term::Untyped(other)) => Ok(match *constant {
                Untyped::Integer(value) if other.is_float() => Term::Untyped(Untyped::Float(value as f64)),
                Untyped::Chosen(..) | Untyped::Truncated(..) if other.is_float() => {
                    let value = self.typed(*constant, Scalar::F64)?;
                    self.untyped_chosen(value)
                }
                _ => term.clone(),
            }),
            (Term::Typed(a), Term::Typed(b)) if self.ir.scalar(*a) == self.ir.scalar(*b) => Ok(term.clone()),
            (_, Term::Tuple(tuple)) => {
                let (kind, fields) = as_fields_of(term, tuple).ok_or_else(|| self.unexpected(term, like))?;
                let fields = fields.iter().zip(&tuple.fields).map(|(field, like)| self.conform_elements(field, like));
                Term::tuple(kind, fields.collect::<Result<_>>()?)
            }
            _ => Err(self.unexpected(term, like)),
        }
    }

    /// A term of the element type that both `a` and `b` conform to. Its leaves are only examples.
    pub(super) fn common_type(&mut self, a: &Term, b: &Term) -> Result<Term> {
        self.spend(1)?;
        match (a, b) {
            (unknown, known) | (known, unknown) if unknown.is_unknown() && !known.is_unknown() => {
                let zeros = self.scalar_zeros(known);
                self.common_type(known, &zeros)
            }
            (Term::Untyped(a), Term::Untyped(b)) => Ok(Term::Untyped(self.either(*a, *b))),
            (Term::Typed(x), Term::Typed(y)) if self.ir.scalar(*x) == self.ir.scalar(*y) => Ok(a.clone()),
            (typed @ Term::Typed(_), Term::Untyped(_)) | (Term::Untyped(_), typed @ Term::Typed(_)) => {
                Ok(typed.clone())
            }
            (Term::Tuple(tuple), other) | (other, Term::Tuple(tuple)) => {
                let (kind, fields) = as_fields_of(other, tuple).ok_or_else(|| self.mismatch(a, b))?;
                let fields = tuple.fields.iter().zip(&fields).map(|(a, b)| self.common_type(a, b));
                Term::tuple(kind, fields.collect::<Result<_>>()?)
            }
            _ => Err(self.mismatch(a, b)),
        }
    }

    pub(super) fn common_type_of_all(&mut self, first: &Term, rest: &[Term]) -> Result<Term> {
        let mut like = first.clone();
        for term in rest {
            like = self.common_type(&like, term)?;
        }
        Ok(like)
    }

    /// Conforms `term` to `like`, and returns an IR value for each leaf of `like`. A constant becomes one only where
    /// `like` is typed, or is chosen at run time.
    pub(super) fn leaves_like(&mut self, term: &Term, like: &Term) -> Result<Vec<Value>> {
        fn collect(cx: &mut Context, term: &Term, like: &Term, leaves: &mut Vec<Value>) -> Result<()> {
            match (term, like) {
                (Term::Typed(value), _) => leaves.push(*value),
                (Term::Untyped(constant), Term::Untyped(Untyped::Chosen(carrier, _))) => {
                    leaves.push(cx.typed(*constant, cx.ir.scalar(*carrier))?)
                }
                (Term::Tuple(tuple), Term::Tuple(like)) => {
                    for (field, like) in tuple.fields.iter().zip(&like.fields) {
                        collect(cx, field, like, leaves)?;
                    }
                }
                _ => {}
            }
            Ok(())
        }
        let conformed = self.conform(term, like)?;
        let mut leaves = Vec::new();
        collect(self, &conformed, like, &mut leaves)?;
        Ok(leaves)
    }

    fn unexpected(&self, term: &Term, like: &Term) -> Error {
        let advice = self.conversion(like, term).map_or(String::new(), |to| format!("; convert it with {to}(..)"));
        Error::new(ErrorKind::Type, format!("expected {}, found {}{advice}", self.describe(like), self.describe(term)))
    }

    pub(super) fn mismatch(&self, a: &Term, b: &Term) -> Error {
        let advice = match (self.conversion(a, b), self.conversion(b, a)) {
            (Some(first), Some(second)) => format!("; convert one of them with {first}(..) or {second}(..)"),
            (Some(only), None) | (None, Some(only)) => format!("; convert one of them with {only}(..)"),
            (None, None) => String::new(),
        };
        Error::new(ErrorKind::Type, format!("mismatched types {} and {}{advice}", self.describe(a), self.describe(b)))
    }

    /// The conversion that takes `from` to the element type of `to`, if there is one.
    fn conversion(&self, to: &Term, from: &Term) -> Option<String> {
        match (to, from, to.as_complex()) {
            (Term::Typed(to), Term::Typed(_), _) => Some(self.ir.scalar(*to).to_string()),
            (_, _, Some([Term::Typed(part), _])) if self.element_type(from).is_some() => {
                Some(format!("c{}", self.ir.scalar(*part)))
            }
            _ => None,
        }
    }

    /// The error for an argument of the wrong sort.
    pub(super) fn needs(&self, wanted: &str, found: &Term) -> Error {
        Error::new(
            ErrorKind::Type,
            format!("`{}` can't take {}; it needs {wanted}", self.operation, self.describe(found)),
        )
    }

    /// The value of `term`, which must be a scalar `bool`.
    pub fn condition(&self, term: &Term) -> Result<Value> {
        match *term {
            Term::Typed(value) if self.ir.type_of(value) == (Type { scalar: Scalar::Bool, rank: 0 }) => Ok(value),
            Term::Typed(value) if self.ir.scalar(value) == Scalar::Bool => {
                let axes = axes(self.ir.rank(value));
                fail!(Type, "a condition must be one bool, not bool{axes}; use all(..), any(..) or select(c, a, b)")
            }
            _ => fail!(Type, "a condition must be bool, not {}; compare it, as in x != 0", self.describe(term)),
        }
    }

    /// A scalar of any integer type, as `i64`. `role` names it in the error.
    pub(super) fn index_value(&mut self, term: &Term, role: &str) -> Result<Value> {
        match *term {
            Term::Untyped(constant) if !constant.is_float() => self.typed(constant, Scalar::I64),
            Term::Typed(value) if self.ir.scalar(value).is_integer() && !self.ir.is_array(value) => {
                Ok(self.ir.convert(Scalar::I64, value))
            }
            _ => {
                let advice = if self.rank(term) == 0 && term.is_data() { "; convert it with i64(..)" } else { "" };
                fail!(Type, "{role} must be an integer, not {}{advice}", self.describe(term))
            }
        }
    }

    /// As [`Self::index_value`], but a huge `u64` stays huge instead of turning negative.
    pub(super) fn count_value(&mut self, term: &Term, role: &str) -> Result<Value> {
        match *term {
            Term::Typed(value) if self.ir.type_of(value) == (Type { scalar: Scalar::U64, rank: 0 }) => {
                let greatest = self.typed(Untyped::Integer(i64::MAX.into()), Scalar::U64)?;
                let limited = self.ir.min(value, greatest);
                Ok(self.ir.convert(Scalar::I64, limited))
            }
            _ => self.index_value(term, role),
        }
    }
}

/// Splits `term` into one field for each of `like`, and returns the kind that the two share too. A constant is repeated
/// in each field, except that in a complex number it is the real part.
fn as_fields_of(term: &Term, like: &Tuple) -> Option<(Kind, Vec<Term>)> {
    let kind = &like.kind;
    let count = like.fields.len();
    match term {
        Term::Untyped(_) if *kind == Kind::Complex => Some((Kind::Complex, vec![term.clone(), Term::integer(0)])),
        Term::Untyped(_) if count > 0 && !matches!(kind, Kind::Enum(_)) => {
            Some((kind.clone(), vec![term.clone(); count]))
        }
        Term::Tuple(tuple) if tuple.fields.len() == count => {
            Some((common_kind(&tuple.kind, kind)?, tuple.fields.clone()))
        }
        _ => None,
    }
}

/// The kind that two tuples share. A plain tuple can be taken for a struct, but one struct not for another.
pub(super) fn common_kind(a: &Kind, b: &Kind) -> Option<Kind> {
    match (a, b) {
        (Kind::Plain, record @ Kind::Record(_)) | (record @ Kind::Record(_), Kind::Plain) => Some(record.clone()),
        _ if a == b => Some(a.clone()),
        _ => None,
    }
}
