//! Enums, as tuples that the user can take apart only by matching.
//!
//! The fields are a `u8` tag, which numbers the variant, and then a tuple of fields for each variant, its *payload*.
//! The payloads of the variants that the tag does not select are all zeros. So comparing field by field orders enums as
//! Rust does, and operations that move or sort elements need to know nothing of them. Enums from the host are brought
//! into this form as they arrive.
//!
//! A `None` that has met no `Some` yet has a payload of [`Kind::Unknown`], which becomes zeros of the type that it
//! meets.

use super::term::{Tuple, axes};
use super::{Context, Kind, Term, Type, elementwise};
use crate::error::{ErrorKind, Result};
use crate::ir::{CompareOp, Constant, Element, Scalar, Value};
use std::rc::Rc;

const TAG: Scalar = Scalar::U8;
/// The variants of `Option`.
const NONE: usize = 0;
const SOME: usize = 1;

/// The names that an `enum` gives to a type and its variants.
#[derive(PartialEq, Eq)]
pub struct Enumeration {
    pub name: Rc<str>,
    pub variants: Vec<Rc<str>>,
}

impl Enumeration {
    /// The number of values that a tag can have.
    pub const MAX_VARIANTS: usize = 1 << 8;

    pub fn option() -> Rc<Enumeration> {
        Rc::new(Enumeration { name: "Option".into(), variants: vec!["None".into(), "Some".into()] })
    }

    /// How a program writes the variant of that number.
    pub fn path(&self, variant: usize) -> String {
        let name = &self.variants[variant];
        if *self == *Self::option() { name.to_string() } else { format!("{}::{name}", self.name) }
    }

    /// The type of this enum, given the type of each variant's payload.
    pub fn with_payloads(self: &Rc<Self>, mut payloads: Vec<Type>) -> Type {
        payloads.insert(0, Type::Element(Element::Real(TAG)));
        Type::Tuple(Kind::Enum(self.clone()), payloads)
    }
}

/// A term that is an enum, or an array of them.
#[derive(Clone, Copy)]
pub struct Tagged<'t> {
    pub enumeration: &'t Rc<Enumeration>,
    pub tag: Value,
    pub payloads: &'t [Term],
}

/// Assembles an enum from its tag and the payloads of all its variants.
fn tagged(enumeration: &Rc<Enumeration>, tag: Value, mut payloads: Vec<Term>) -> Result<Term> {
    payloads.insert(0, tag.into());
    Term::tuple(Kind::Enum(enumeration.clone()), payloads)
}

impl Tagged<'_> {
    fn with_payloads(self, payloads: Vec<Term>) -> Result<Term> {
        tagged(self.enumeration, self.tag, payloads)
    }
}

impl Term {
    pub fn as_enum(&self) -> Option<Tagged<'_>> {
        let Term::Tuple(tuple) = self else { return None };
        match &**tuple {
            Tuple { kind: Kind::Enum(enumeration), fields, .. } => {
                Some(Tagged { enumeration, tag: fields[0].first_leaf(), payloads: &fields[1..] })
            }
            _ => None,
        }
    }

    /// Whether this is the `Some` payload of a `None` whose type is not known yet.
    pub fn is_unknown(&self) -> bool {
        matches!(self, Term::Tuple(tuple) if tuple.kind == Kind::Unknown)
    }

    /// Whether this contains a `None` of unknown type for which `other` has a type.
    pub fn has_none_typed_by(&self, other: &Term) -> bool {
        match (self, other) {
            _ if self.is_unknown() => !other.is_unknown(),
            (Term::Tuple(a), Term::Tuple(b)) => a.fields.iter().zip(&b.fields).any(|(a, b)| a.has_none_typed_by(b)),
            _ => false,
        }
    }
}

impl Context {
    fn tag(&mut self, variant: usize) -> Value {
        self.ir.literal(Constant::from_integer(TAG, variant as i128))
    }

    pub fn is_variant(&mut self, value: Tagged, variant: usize) -> Value {
        let tag = self.tag(variant);
        self.ir.compare(CompareOp::Eq, value.tag, tag)
    }

    pub fn none(&mut self) -> Result<Term> {
        let payloads = vec![Term::unit(), Term::tuple(Kind::Unknown, Vec::new())?];
        tagged(&Enumeration::option(), self.tag(NONE), payloads)
    }

    /// `Some` of each element.
    pub fn some(&mut self, value: &Term) -> Result<Term> {
        self.require_data(value)?;
        elementwise::by_element(self, std::slice::from_ref(value), &|cx, element| {
            let payloads = vec![Term::unit(), Term::tuple(Kind::Plain, element.to_vec())?];
            tagged(&Enumeration::option(), cx.tag(SOME), payloads)
        })
    }

    /// That variant of the `declared` enum, for each element of `payload`.
    pub fn variant(&mut self, declared: &Type, variant: usize, payload: &Term) -> Result<Term> {
        self.require_data(payload)?;
        let zeros = self.zeros_of(declared, &Default::default())?;
        let blank = zeros.as_enum().expect("the type is an enum");
        elementwise::by_element(self, std::slice::from_ref(payload), &|cx, element| {
            let mut payloads = blank.payloads.to_vec();
            payloads[variant] = cx.conform(&element[0], &payloads[variant])?;
            tagged(blank.enumeration, cx.tag(variant), payloads)
        })
    }

    /// Scalar zeros in the form of `like`. They are untyped wherever `like` is.
    pub(super) fn scalar_zeros(&mut self, like: &Term) -> Term {
        like.map_parts(&mut |part| match *part {
            Term::Typed(value) => self.ir.zero(self.ir.scalar(value)).into(),
            _ => Term::integer(0),
        })
    }

    /// The enum `value`, with each payload of unknown type replaced by zeros of the type that it has in `like`.
    pub(super) fn with_payloads_of(&mut self, value: Tagged, like: Tagged) -> Result<Term> {
        let mut payloads = value.payloads.to_vec();
        for (payload, like) in payloads.iter_mut().zip(like.payloads) {
            if payload.is_unknown() && !like.is_unknown() {
                *payload = self.scalar_zeros(like);
                let shape = self.ir.shape(value.tag).to_vec();
                if !shape.is_empty() {
                    *payload = self.tabulate(&shape, |_, _| Ok(payload.clone()))?;
                }
            }
        }
        value.with_payloads(payloads)
    }

    /// The variable or array `stored`, with each `None` of unknown type given the type that it has in `value`.
    pub fn infer_none_types(&mut self, stored: &Term, value: &Term) -> Result<Term> {
        if !stored.has_none_typed_by(value) {
            return Ok(stored.clone());
        }
        let like = self.common_type(stored, value)?;
        let like = like.map_parts(&mut |part| match *part {
            Term::Untyped(constant) => self.ir.zero(constant.default_type()).into(),
            _ => part.clone(),
        });
        self.conform_elements(stored, &like)
    }

    /// Checks the tag of each enum in a `term` from the host, and clears the payloads that the tag does not select.
    pub(super) fn validate_enums(&mut self, term: &Term) -> Result<Term> {
        match term {
            _ if !term.contains(&|part| part.as_enum().is_some()) => Ok(term.clone()),
            Term::Tuple(tuple) if term.as_enum().is_none() => {
                let fields = tuple.fields.iter().map(|field| self.validate_enums(field)).collect::<Result<_>>()?;
                Term::tuple(tuple.kind.clone(), fields)
            }
            _ => elementwise::by_element(self, std::slice::from_ref(term), &|cx, element| {
                cx.validate_enum(element[0].as_enum().expect("the elements are enums"))
            }),
        }
    }

    fn validate_enum(&mut self, value: Tagged) -> Result<Term> {
        let last = value.payloads.len() - 1;
        let number = self.ir.convert(Scalar::I64, value.tag);
        let last_tag = self.tag(last);
        let holds = self.ir.compare(CompareOp::Le, value.tag, last_tag);
        let message = format!("a tag is {{}}, but those of {} run from 0 to {last}", value.enumeration.name);
        self.check(holds, ErrorKind::Bounds, &message, &[number]);
        let mut payloads = Vec::new();
        for (variant, payload) in value.payloads.iter().enumerate() {
            let is_used = self.is_variant(value, variant);
            let cleared = payload.map_leaves(&mut |leaf| {
                let zero = self.ir.zero(self.ir.scalar(leaf));
                self.ir.select(is_used, leaf, zero)
            });
            payloads.push(self.validate_enums(&cleared)?);
        }
        value.with_payloads(payloads)
    }

    pub(super) fn describe_enum(&self, value: Tagged) -> String {
        let name = &value.enumeration.name;
        let axes = axes(self.ir.rank(value.tag));
        if *value.enumeration != Enumeration::option() {
            return format!("{name}{axes}");
        }
        match value.payloads[SOME].as_tuple().map(|payload| &payload.fields[..]) {
            Some([only]) => format!("{name}<{}>{axes}", self.describe(only).replace(&axes, "")),
            _ => format!("{name}<_>{axes}"),
        }
    }
}
