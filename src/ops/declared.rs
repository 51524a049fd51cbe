//! Declared types, and the checks that a term has one.
//!
//! Element types and ranks are checked during the build, and extents at run time. In `(f32[n], i64[n])`, the first `n`
//! binds the name to an extent of the term, and the second emits a check against it.

use super::shapes::require_rank;
use super::term::axes;
use super::{Context, Kind, Term};
use crate::error::{ErrorKind, Result};
use crate::fail;
use crate::ir::{CompareOp, Element, MAX_ELEMENTS, Scalar, Value};
use rustc_hash::FxHashMap;
use std::rc::Rc;

#[derive(Clone)]
pub enum Extent {
    Any,
    Fixed(i64),
    /// The first use of a name binds it, and later ones must agree.
    Named(Rc<str>),
}

/// The extent that each name is bound to. The types inside a struct, an enum or an alias have a separate scope of
/// names.
pub type NamedExtents = FxHashMap<Rc<str>, Value>;

#[derive(Clone)]
pub enum Type {
    Element(Element),
    /// Plain, a record or an enum.
    Tuple(Kind, Vec<Type>),
    Array(Box<Type>, Vec<Extent>),
    /// An alias of an array type. Like a record, it has its own scope for the names of extents.
    Alias(Box<Type>),
}

impl Type {
    /// The highest rank of any field.
    pub fn rank(&self) -> usize {
        match self {
            Type::Element(_) => 0,
            Type::Tuple(_, fields) => fields.iter().map(Type::rank).max().unwrap_or(0),
            Type::Array(element, extents) => extents.len() + element.rank(),
            Type::Alias(aliased) => aliased.rank(),
        }
    }
}

/// The element type that has this name.
pub fn element_named(name: &str) -> Option<Element> {
    match name {
        "cf32" => Some(Element::Complex(Scalar::F32)),
        "cf64" => Some(Element::Complex(Scalar::F64)),
        _ => Scalar::ALL.into_iter().find(|scalar| scalar.name() == name).map(Element::Real),
    }
}

/// An axis of an array type. The first leaf inside that type fixes its extent for the other leaves.
pub(super) struct Axis {
    pub value: Option<Value>,
    pub name: Option<Rc<str>>,
}

/// The state of a walk over the leaves of a type.
pub(super) struct TypeWalk<'a> {
    /// The axes of the array types around the current leaf, outermost first.
    pub axes: Vec<Axis>,
    /// The index in `axes` of the first axis of the current scope, whose names are those in `names`.
    scope_start: usize,
    names: &'a mut NamedExtents,
}

impl<'a> TypeWalk<'a> {
    pub fn new(names: &'a mut NamedExtents) -> Self {
        TypeWalk { axes: Vec::new(), scope_start: 0, names }
    }

    pub fn enter(&mut self, cx: &mut Context, extents: &[Extent]) -> Result<()> {
        require_rank(self.axes.len() + extents.len())?;
        for extent in extents {
            self.axes.push(match extent {
                Extent::Any => Axis { value: None, name: None },
                Extent::Fixed(fixed @ 0..=MAX_ELEMENTS) => Axis { value: Some(cx.ir.i64(*fixed)), name: None },
                Extent::Fixed(fixed @ ..0) => fail!(Type, "no array has the extent {fixed}"),
                Extent::Fixed(_) => fail!(Type, "no array has an extent above {MAX_ELEMENTS}"),
                Extent::Named(name) => Axis { value: self.names.get(name).copied(), name: Some(name.clone()) },
            });
        }
        Ok(())
    }

    pub fn leave(&mut self, extents: &[Extent]) {
        self.axes.truncate(self.axes.len() - extents.len());
    }

    /// Visits the fields of a tuple, in a new scope of names unless the tuple is plain.
    pub fn in_fields<T>(&mut self, kind: &Kind, visit: impl FnOnce(&mut Self) -> T) -> T {
        if *kind == Kind::Plain { visit(self) } else { self.with_own_names(visit) }
    }

    pub fn with_own_names<T>(&mut self, visit: impl FnOnce(&mut Self) -> T) -> T {
        let outer_scope = std::mem::replace(&mut self.scope_start, self.axes.len());
        let outer_names = std::mem::take(self.names);
        let result = visit(self);
        self.scope_start = outer_scope;
        *self.names = outer_names;
        self.bind_known_names();
        result
    }

    /// An earlier axis with the same name, and so the same extent, as `axis`.
    pub fn same_named_axis(&self, axis: usize) -> Option<usize> {
        let name = self.axes[axis].name.as_ref()?;
        let start = if axis < self.scope_start { 0 } else { self.scope_start };
        (start..axis).find(|&earlier| self.axes[earlier].name.as_ref() == Some(name))
    }

    /// Fixes the extent of each axis that has none yet, from the `shape` of a leaf.
    pub fn bind(&mut self, shape: &[Value]) {
        for (axis, &extent) in self.axes.iter_mut().zip(shape) {
            axis.value.get_or_insert(extent);
        }
        self.bind_known_names();
    }

    /// Binds the names of the axes whose values are now known.
    fn bind_known_names(&mut self) {
        for axis in &self.axes[self.scope_start..] {
            if let (Some(name), Some(value)) = (&axis.name, axis.value) {
                self.names.entry(name.clone()).or_insert(value);
            }
        }
    }
}

impl Context {
    /// `term` as a value of the `declared` type, whose extents are checked at run time.
    pub fn ascribe(&mut self, term: &Term, declared: &Type, names: &mut NamedExtents) -> Result<Term> {
        self.ascribe_leaves(term, declared, &mut TypeWalk::new(names))
    }

    fn ascribe_leaves(&mut self, term: &Term, declared: &Type, walk: &mut TypeWalk) -> Result<Term> {
        self.spend_on(term)?;
        match declared {
            Type::Element(element) => self.ascribe_element(term, *element, walk),
            Type::Tuple(kind, types) => {
                let conformed;
                let fields = match kind {
                    Kind::Record(record) => self.unpack_record(term, record)?,
                    Kind::Enum(_) => {
                        let like = self.zeros_of(declared, &FxHashMap::default())?;
                        conformed = self.conform_elements(term, &like)?;
                        &conformed.as_stored_tuple().expect("it is an enum").fields
                    }
                    _ => self.unpack(term, types.len())?,
                };
                walk.in_fields(kind, |walk| {
                    let fields = fields.iter().zip(types).map(|(field, ty)| self.ascribe_leaves(field, ty, walk));
                    Term::tuple(kind.clone(), fields.collect::<Result<_>>()?)
                })
            }
            Type::Array(element, extents) => {
                walk.enter(self, extents)?;
                let term = self.ascribe_leaves(term, element, walk)?;
                walk.leave(extents);
                Ok(term)
            }
            Type::Alias(aliased) => walk.with_own_names(|walk| self.ascribe_leaves(term, aliased, walk)),
        }
    }

    fn ascribe_element(&mut self, term: &Term, element: Element, walk: &mut TypeWalk) -> Result<Term> {
        if self.rank(term) != walk.axes.len() {
            fail!(Type, "expected {element}{}, found {}", axes(walk.axes.len()), self.describe(term));
        }
        let like = self.zero_of(element);
        let term = self.conform_elements(term, &like)?;
        let shape = self.shape_of(&term);
        for (k, &extent) in shape.iter().enumerate() {
            let earlier_extent = walk.same_named_axis(k).map(|earlier| shape[earlier]);
            if let Some(required) = walk.axes[k].value.or(earlier_extent) {
                let name = walk.axes[k].name.as_ref().map_or(String::new(), |name| format!("`{name}` = "));
                let message = format!("axis {k} has extent {{}}, but its type says {name}{{}}");
                self.check_equal_extents(extent, required, &message, &[extent, required]);
            }
        }
        walk.bind(&shape);
        Ok(term)
    }

    /// Checks at run time that the integer `variable` equals the extent that has its name.
    pub fn check_named_extent(&mut self, name: &str, variable: &Term, extent: Value) -> Result<()> {
        let value = self.count_value(variable, &format!("`{name}` names an extent, so it"))?;
        let message = format!("`{name}` is {{}}, but that extent is {{}}");
        self.check_equal_extents(extent, value, &message, &[value, extent]);
        Ok(())
    }

    /// The `m` for which `extent` is `m + offset`, as the `formula` in its type says.
    pub fn solve_extent(&mut self, formula: &str, extent: Value, offset: i64) -> Term {
        let least = self.ir.i64(offset);
        let solution = self.ir.add_constant(extent, -offset);
        let holds = self.ir.compare(CompareOp::Le, least, extent);
        self.check(holds, ErrorKind::Shape, &format!("an extent of {{}} is too small to be `{formula}`"), &[extent]);
        solution.into()
    }

    fn zero_of(&mut self, element: Element) -> Term {
        let zero = self.ir.zero(element.part());
        match element {
            Element::Real(_) => zero.into(),
            Element::Complex(_) => Term::complex(zero.into(), zero.into()),
        }
    }

    /// Zeros of the `declared` type. `names` gives the extents that it may name, as the result of a foreign function does.
    pub fn zeros_of(&mut self, declared: &Type, names: &FxHashMap<Rc<str>, Term>) -> Result<Term> {
        self.spend(1)?;
        match declared {
            Type::Element(element) => Ok(self.zero_of(*element)),
            Type::Tuple(kind, types) => {
                let names = if *kind == Kind::Plain { names } else { &FxHashMap::default() };
                Term::tuple(kind.clone(), types.iter().map(|field| self.zeros_of(field, names)).collect::<Result<_>>()?)
            }
            Type::Alias(aliased) => self.zeros_of(aliased, &FxHashMap::default()),
            Type::Array(element, extents) => {
                let extent = |extent: &Extent| match extent {
                    Extent::Fixed(fixed) => Ok(Term::integer((*fixed).into())),
                    Extent::Named(name) if names.contains_key(name) => Ok(names[name].clone()),
                    _ => fail!(
                        Type,
                        "each extent of a foreign function's result must be a number, an extent of a parameter, or an \
                         integer parameter"
                    ),
                };
                let shape = Term::tuple(Kind::Plain, extents.iter().map(extent).collect::<Result<_>>()?)?;
                let element = self.zeros_of(element, names)?;
                self.call("fill", &[shape, element])
            }
        }
    }
}
