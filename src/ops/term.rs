//! The values of the language.
//!
//! A [`Term`] is a tree whose inner nodes are tuples. Its *parts* are the nodes that are not tuples, and its *leaves*
//! are the IR values among those. Only the leaves reach the IR: tuples, functions and texts exist only during the
//! build.

use super::limits::{MAX_DEPTH, MAX_FIELDS};
use super::stencil::{Edge, Extended};
use super::{Context, Enumeration, Range, Untyped};
use crate::error::Result;
use crate::fail;
use crate::ir::Value;
use std::rc::Rc;

/// A message spells out the fields of a tuple up to this [`Term::weight`], which is about what fits on a line.
const MAX_DESCRIBED_WEIGHT: usize = 24;

/// Something that can be applied. Each call adds its operations to the program anew.
pub trait Function {
    fn call(&self, cx: &mut Context, arguments: &[Term]) -> Result<Term>;

    /// The greatest [`Term::depth`] of the terms that it holds.
    fn depth(&self) -> usize {
        0
    }
}

/// An array of tuples is a tuple of arrays: operations that need one shape check that the fields have it.
#[derive(Clone)]
pub enum Term {
    Untyped(Untyped),
    /// A real scalar or array.
    Typed(Value),
    Tuple(Rc<Tuple>),
    Function(Rc<dyn Function>),
    Edge(Edge),
    Extended(Rc<Extended>),
    Text(Rc<str>),
    /// A range that lacks a start or an end, and so can only be a subscript. A range that has both is a vector.
    OpenRange(Rc<Range>),
}

pub struct Tuple {
    pub kind: Kind,
    pub fields: Vec<Term>,
    weight: usize,
    depth: usize,
}

#[derive(Clone, PartialEq)]
pub enum Kind {
    Plain,
    Record(Rc<Record>),
    /// The real and the imaginary part. To the user this is one scalar.
    Complex,
    /// A tag and a payload for each variant, which to the user are one scalar too.
    Enum(Rc<Enumeration>),
    /// The payload of `Some` in a `None` that has met no other `Option`. It has no fields.
    Unknown,
}

/// The names that a `struct` gives to a tuple and its fields.
#[derive(PartialEq, Eq)]
pub struct Record {
    pub name: Rc<str>,
    pub fields: Vec<Rc<str>>,
}

impl From<Value> for Term {
    fn from(value: Value) -> Self {
        Term::Typed(value)
    }
}

impl Term {
    pub fn unit() -> Term {
        Term::assemble(Kind::Plain, Vec::new())
    }

    pub fn integer(value: i128) -> Term {
        Term::Untyped(Untyped::Integer(value))
    }

    pub fn tuple(kind: Kind, fields: Vec<Term>) -> Result<Term> {
        let tuple = Term::assemble(kind, fields);
        let field_count = tuple.weight() - 1;
        if field_count > MAX_FIELDS {
            fail!(Limit, "this tuple has more than {MAX_FIELDS} fields, counting those of the tuples in it");
        }
        Ok(tuple)
    }

    pub fn function(function: impl Function + 'static) -> Result<Term> {
        if function.depth() >= MAX_DEPTH {
            fail!(Limit, "closures capture each other more than {MAX_DEPTH} deep");
        }
        Ok(Term::Function(Rc::new(function)))
    }

    pub(super) fn pair(first: Term, second: Term) -> Term {
        Term::assemble(Kind::Plain, vec![first, second])
    }

    pub(super) fn complex(re: Term, im: Term) -> Term {
        Term::assemble(Kind::Complex, vec![re, im])
    }

    /// A shape or an index as the user sees it: a bare integer for rank 1.
    pub(super) fn from_axes(axes: &[Value]) -> Term {
        match axes {
            [only] => Term::Typed(*only),
            _ => Term::assemble(Kind::Plain, axes.iter().copied().map(Term::Typed).collect()),
        }
    }

    fn assemble(kind: Kind, mut fields: Vec<Term>) -> Term {
        fields.shrink_to_fit();
        let weight = 1 + fields.iter().map(Term::weight).sum::<usize>();
        let depth = 1 + fields.iter().map(Term::depth).max().unwrap_or(0);
        Term::Tuple(Rc::new(Tuple { kind, fields, weight, depth }))
    }

    /// The number of nodes in the tree, which is the cost of visiting it.
    pub fn weight(&self) -> usize {
        if let Term::Tuple(tuple) = self { tuple.weight } else { 1 }
    }

    /// The length of the longest chain of terms that hold each other, which dropping this one recurses through.
    pub fn depth(&self) -> usize {
        match self {
            Term::Tuple(tuple) => tuple.depth,
            Term::Function(function) => 1 + function.depth(),
            Term::Extended(extended) => 1 + extended.depth(),
            _ => 0,
        }
    }

    /// The tuple, if the user sees this as one. A complex number or an enum is not.
    pub fn as_tuple(&self) -> Option<&Tuple> {
        match self {
            Term::Tuple(tuple) if matches!(tuple.kind, Kind::Plain | Kind::Record(_)) => Some(tuple),
            _ => None,
        }
    }

    /// The tuple, if the host sees this as one array for each field.
    pub(super) fn as_stored_tuple(&self) -> Option<&Tuple> {
        match self {
            Term::Tuple(tuple) if tuple.kind != Kind::Complex => Some(tuple),
            _ => None,
        }
    }

    pub(super) fn as_complex(&self) -> Option<&[Term]> {
        match self {
            Term::Tuple(tuple) if tuple.kind == Kind::Complex => Some(&tuple.fields),
            _ => None,
        }
    }

    /// The array that this extends.
    pub fn extended_array(&self) -> Option<&Term> {
        if let Term::Extended(extended) = self { Some(extended.array()) } else { None }
    }

    /// Whether nothing in this has a type yet.
    pub fn is_constant(&self) -> bool {
        !self.contains(&|part| matches!(part, Term::Typed(_)))
    }

    pub fn is_unit(&self) -> bool {
        self.as_tuple().is_some_and(|tuple| tuple.fields.is_empty())
    }

    /// The fields of a tuple, or else the term itself, as a shape or an index of rank 1 is written.
    pub fn components(&self) -> &[Term] {
        self.as_tuple().map_or(std::slice::from_ref(self), |tuple| &tuple.fields)
    }

    /// Whether this or any term in it passes `test`.
    pub(super) fn contains(&self, test: &impl Fn(&Term) -> bool) -> bool {
        test(self) || matches!(self, Term::Tuple(tuple) if tuple.fields.iter().any(|field| field.contains(test)))
    }

    /// Whether this consists of numbers only.
    pub(super) fn is_data(&self) -> bool {
        !self.contains(&|part| !matches!(part, Term::Untyped(_) | Term::Typed(_) | Term::Tuple(_)))
    }

    /// The IR values in this term, depth first.
    pub(super) fn leaves(&self) -> Vec<Value> {
        fn collect(term: &Term, leaves: &mut Vec<Value>) {
            match term {
                Term::Typed(value) | Term::Untyped(Untyped::Chosen(value, _)) => leaves.push(*value),
                Term::Tuple(tuple) => tuple.fields.iter().for_each(|field| collect(field, leaves)),
                _ => {}
            }
        }
        let mut leaves = Vec::new();
        collect(self, &mut leaves);
        leaves
    }

    /// Panics if the term has no leaf.
    pub(super) fn first_leaf(&self) -> Value {
        self.leaves()[0]
    }

    /// Replaces each term in this one that is not a tuple.
    pub(super) fn map_parts(&self, replace: &mut impl FnMut(&Term) -> Term) -> Term {
        match self {
            Term::Tuple(tuple) => {
                Term::assemble(tuple.kind.clone(), tuple.fields.iter().map(|field| field.map_parts(replace)).collect())
            }
            _ => replace(self),
        }
    }

    pub(super) fn map_leaves(&self, replace: &mut impl FnMut(Value) -> Value) -> Term {
        self.map_parts(&mut |part| match *part {
            Term::Typed(value) => Term::Typed(replace(value)),
            Term::Untyped(Untyped::Chosen(value, fits)) => Term::Untyped(Untyped::Chosen(replace(value), fits)),
            _ => part.clone(),
        })
    }

    /// A term of the same form, whose leaves are taken in order from `leaves`. Any further ones are left unread.
    pub(super) fn with_leaves(&self, leaves: impl IntoIterator<Item = Value>) -> Term {
        let mut leaves = leaves.into_iter();
        self.map_leaves(&mut |_| leaves.next().expect("there is a value for each leaf"))
    }
}

impl Context {
    /// The highest rank of any leaf.
    pub fn rank(&self, term: &Term) -> usize {
        match term {
            Term::Typed(value) => self.ir.rank(*value),
            Term::Tuple(tuple) => tuple.fields.iter().map(|field| self.rank(field)).max().unwrap_or(0),
            _ => 0,
        }
    }

    /// The type of `term`, for a message.
    pub fn describe(&self, term: &Term) -> String {
        match term {
            Term::Untyped(untyped) => untyped.to_string(),
            Term::Function(_) => "a function".into(),
            Term::Edge(_) => "a boundary".into(),
            Term::Extended(_) => "an extended array".into(),
            Term::Text(_) => "a text".into(),
            Term::OpenRange(_) => "a range without a start or an end".into(),
            Term::Typed(value) => format!("{}{}", self.ir.scalar(*value), axes(self.rank(term))),
            Term::Tuple(tuple) => match (&tuple.kind, &tuple.fields[..]) {
                (Kind::Record(record), _) => record.name.to_string(),
                (Kind::Complex, [part @ Term::Typed(_), _]) => format!("c{}", self.describe(part)),
                (Kind::Complex, _) => "a complex constant".into(),
                (Kind::Enum(_), _) => self.describe_enum(term.as_enum().expect("it is an enum")),
                (Kind::Unknown, _) => "_".into(),
                (Kind::Plain, fields) if tuple.weight > MAX_DESCRIBED_WEIGHT => {
                    format!("a tuple of {} fields", fields.len())
                }
                (Kind::Plain, fields) => {
                    format!("({})", fields.iter().map(|field| self.describe(field)).collect::<Vec<_>>().join(", "))
                }
            },
        }
    }

    /// The index of the field of `term` that has this name or number.
    pub fn field_index(&self, term: &Term, name: &str) -> Result<usize> {
        let Some(tuple) = term.as_tuple() else {
            let advice = if term.as_enum().is_some() { "; take an enum apart with `match`" } else { "" };
            fail!(Type, "{} has no fields, so there is no `.{name}`{advice}", self.describe(term));
        };
        let names = if let Kind::Record(record) = &tuple.kind { &record.fields[..] } else { &[] };
        let index = name.parse().ok().or_else(|| names.iter().position(|field| &**field == name));
        match index {
            Some(index) if index < tuple.fields.len() => Ok(index),
            _ if names.is_empty() => fail!(Type, "{} has no field `{name}`", self.describe(term)),
            _ => fail!(Type, "{} has no field `{name}`; its fields are {}", self.describe(term), names.join(", ")),
        }
    }

    pub fn field(&self, term: &Term, name: &str) -> Result<Term> {
        Ok(term.components()[self.field_index(term, name)?].clone())
    }

    /// The fields of a tuple that must have `count` of them.
    pub fn unpack<'t>(&self, term: &'t Term, count: usize) -> Result<&'t [Term]> {
        match term.as_tuple() {
            Some(tuple) if tuple.fields.len() == count => Ok(&tuple.fields),
            _ => fail!(Type, "expected a tuple of {count} fields, found {}", self.describe(term)),
        }
    }

    /// The fields of a tuple that must be this struct, or a plain tuple of as many fields.
    pub fn unpack_record<'t>(&self, term: &'t Term, record: &Rc<Record>) -> Result<&'t [Term]> {
        match term.as_tuple() {
            Some(Tuple { kind: Kind::Record(own), fields, .. }) if own == record => Ok(fields),
            Some(Tuple { kind: Kind::Plain, fields, .. }) if fields.len() == record.fields.len() => Ok(fields),
            _ => fail!(Type, "expected {}, found {}", record.name, self.describe(term)),
        }
    }
}

/// How a type writes `rank` axes.
pub(super) fn axes(rank: usize) -> String {
    if rank == 0 { String::new() } else { format!("[{}]", vec!["_"; rank].join(", ")) }
}
