//! Declared types, and a program's inputs and outputs.

use super::shapes::require_rank;
use super::term::axes;
use super::{Context, Kind, Term};
use crate::error::{ErrorKind, Result};
use crate::fail;
use crate::ir::{self, Definition, Dimension, Element, MAX_ELEMENTS, Port, Scalar, Signature, Value};
use rustc_hash::FxHashMap;
use std::rc::Rc;

#[derive(Clone)]
pub enum Extent {
    Any,
    Fixed(i64),
    /// The first use of a name binds it, and later ones must agree.
    Named(Rc<str>),
}

/// The extents that names are bound to. The fields of a struct have names of their own.
pub type NamedExtents = FxHashMap<Rc<str>, Value>;

#[derive(Clone)]
pub enum Type {
    Element(Element),
    /// Plain, a record or an enum.
    Tuple(Kind, Vec<Type>),
    Array(Box<Type>, Vec<Extent>),
    /// Like a record, this has names of its own for its extents.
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

/// An axis around the leaves of a type. The first leaf that has it fixes its value for the others.
struct Axis {
    value: Option<Value>,
    name: Option<Rc<str>>,
}

/// A walk over the leaves of a type.
struct Leaves<'a> {
    axes: Vec<Axis>,
    /// Where in `axes` those begin whose names are in `names`.
    scope: usize,
    names: &'a mut NamedExtents,
}

impl Leaves<'_> {
    fn enter(&mut self, cx: &mut Context, extents: &[Extent]) -> Result<()> {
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

    fn leave(&mut self, extents: &[Extent]) {
        self.axes.truncate(self.axes.len() - extents.len());
    }

    fn in_fields<T>(&mut self, kind: &Kind, visit: impl FnOnce(&mut Self) -> T) -> T {
        if *kind == Kind::Plain { visit(self) } else { self.with_own_names(visit) }
    }

    fn with_own_names<T>(&mut self, visit: impl FnOnce(&mut Self) -> T) -> T {
        let outer = (std::mem::replace(&mut self.scope, self.axes.len()), std::mem::take(self.names));
        let result = visit(self);
        (self.scope, *self.names) = outer;
        self.publish();
        result
    }

    /// An earlier axis that must have the extent of this one.
    fn twin(&self, axis: usize) -> Option<usize> {
        let name = self.axes[axis].name.as_ref()?;
        let start = if axis < self.scope { 0 } else { self.scope };
        (start..axis).find(|&earlier| self.axes[earlier].name.as_ref() == Some(name))
    }

    fn bind(&mut self, shape: &[Value]) {
        for (axis, &extent) in self.axes.iter_mut().zip(shape) {
            axis.value.get_or_insert(extent);
        }
        self.publish();
    }

    fn publish(&mut self) {
        for axis in &self.axes[self.scope..] {
            if let (Some(name), Some(value)) = (&axis.name, axis.value) {
                self.names.entry(name.clone()).or_insert(value);
            }
        }
    }
}

/// The name of the port, or ports, of the `k`-th field of the tuple that has the name `whole`.
fn field_name(whole: &str, kind: &Kind, k: usize) -> String {
    let own = match kind {
        Kind::Record(record) => record.fields[k].to_string(),
        Kind::Enum(_) if k == 0 => "tag".into(),
        Kind::Enum(enumeration) => enumeration.variants[k - 1].to_string(),
        _ if whole.is_empty() => String::new(),
        _ => k.to_string(),
    };
    if whole.is_empty() { own } else { format!("{whole}.{own}") }
}

impl Context {
    /// Adds an input for each scalar field of `declared`. The name may be empty.
    pub fn input(&mut self, name: &str, declared: &Type, names: &mut NamedExtents) -> Result<Term> {
        self.at_top_level(|cx| {
            let given = cx.inputs_of(name, declared, &mut Leaves { axes: Vec::new(), scope: 0, names })?;
            cx.received(&given)
        })
    }

    fn inputs_of(&mut self, name: &str, declared: &Type, leaves: &mut Leaves) -> Result<Term> {
        self.spend(1 + name.len() / 16)?;
        match declared {
            Type::Element(element) => self.port(name, *element, leaves),
            Type::Tuple(kind, fields) => leaves.in_fields(kind, |leaves| {
                let field = |(k, field)| self.inputs_of(&field_name(name, kind, k), field, leaves);
                Term::tuple(kind.clone(), fields.iter().enumerate().map(field).collect::<Result<_>>()?)
            }),
            Type::Array(element, extents) => {
                leaves.enter(self, extents)?;
                self.inputs_of(name, element, leaves).inspect(|_| leaves.leave(extents))
            }
            Type::Alias(aliased) => leaves.with_own_names(|leaves| self.inputs_of(name, aliased, leaves)),
        }
    }

    fn port(&mut self, name: &str, element: Element, leaves: &mut Leaves) -> Result<Term> {
        let dimension =
            |(k, axis): (usize, &Axis)| match (axis.value.map(|value| self.ir.definition(value)), leaves.twin(k)) {
                (Some(Definition::Constant(fixed)), _) => Dimension::Fixed(fixed.as_i64()),
                (Some(Definition::Extent(array, axis)), _) => match self.ir.definition(array) {
                    Definition::Parameter(_, input) => Dimension::Same { input, axis },
                    _ => unreachable!("only inputs bind the names of inputs"),
                },
                (_, Some(axis)) => Dimension::Same { input: self.inputs.len(), axis },
                _ => Dimension::Any,
            };
        let dimensions: Vec<Dimension> = leaves.axes.iter().enumerate().map(dimension).collect();
        let input = match element {
            Element::Real(scalar) => self.ir.input(scalar, &dimensions),
            Element::Complex(part) => self.ir.input(part, &[&dimensions[..], &[Dimension::Fixed(2)]].concat()),
        };
        let shape = self.ir.shape(input)[..dimensions.len()].to_vec();
        leaves.bind(&shape);
        let extent_names = leaves.axes.iter().map(|axis| axis.name.as_deref().map(String::from)).collect();
        self.inputs.push(Port { name: name.into(), element, dimensions, extent_names });
        if let Element::Real(_) = element {
            return Ok(input.into());
        }
        self.separated(input)
    }

    /// `term` as a value of the `declared` type, whose extents are checked at run time.
    pub fn ascribe(&mut self, term: &Term, declared: &Type, names: &mut NamedExtents) -> Result<Term> {
        self.ascribe_leaves(term, declared, &mut Leaves { axes: Vec::new(), scope: 0, names })
    }

    fn ascribe_leaves(&mut self, term: &Term, declared: &Type, leaves: &mut Leaves) -> Result<Term> {
        self.spend_on(term)?;
        match declared {
            Type::Element(element) => self.ascribe_element(term, *element, leaves),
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
                leaves.in_fields(kind, |leaves| {
                    let fields = fields.iter().zip(types).map(|(field, ty)| self.ascribe_leaves(field, ty, leaves));
                    Term::tuple(kind.clone(), fields.collect::<Result<_>>()?)
                })
            }
            Type::Array(element, extents) => {
                leaves.enter(self, extents)?;
                self.ascribe_leaves(term, element, leaves).inspect(|_| leaves.leave(extents))
            }
            Type::Alias(aliased) => leaves.with_own_names(|leaves| self.ascribe_leaves(term, aliased, leaves)),
        }
    }

    fn ascribe_element(&mut self, term: &Term, element: Element, leaves: &mut Leaves) -> Result<Term> {
        if self.rank(term) != leaves.axes.len() {
            fail!(Type, "expected {element}{}, found {}", axes(leaves.axes.len()), self.describe(term));
        }
        let like = match element {
            Element::Real(scalar) => self.ir.zero(scalar).into(),
            Element::Complex(part) => Term::complex(self.ir.zero(part).into(), self.ir.zero(part).into()),
        };
        let term = self.conform_elements(term, &like)?;
        let shape = self.shape_of(&term);
        for (k, &extent) in shape.iter().enumerate() {
            if let Some(required) = leaves.axes[k].value.or(leaves.twin(k).map(|twin| shape[twin])) {
                let name = leaves.axes[k].name.as_ref().map_or(String::new(), |name| format!("`{name}` = "));
                let message = format!("axis {k} has extent {{}}, but its type says {name}{{}}");
                self.equal_extent(extent, required, &message, &[extent, required]);
            }
        }
        leaves.bind(&shape);
        Ok(term)
    }

    /// Checks at run time that the integer `variable` equals the extent that has its name.
    pub fn require_extent(&mut self, name: &str, variable: &Term, extent: Value) -> Result<()> {
        let value = self.count_value(variable, &format!("`{name}` names an extent, so it"))?;
        self.equal_extent(extent, value, &format!("`{name}` is {{}}, but that extent is {{}}"), &[value, extent]);
        Ok(())
    }

    /// The `m` for which `extent` is `m + offset`, as the `formula` in its type says.
    pub fn solve_extent(&mut self, formula: &str, extent: Value, offset: i64) -> Term {
        let (least, solution) = (self.ir.i64(offset), self.shifted(extent, -offset));
        let holds = self.ir.compare(ir::CompareOp::Le, least, extent);
        self.check(holds, ErrorKind::Shape, &format!("an extent of {{}} is too small to be `{formula}`"), &[extent]);
        solution.into()
    }

    /// Ends the program, with an output for each scalar field of `result`. Every region must be closed.
    pub fn finish(&mut self, name: &str, result: &Term) -> Result<ir::Program> {
        let result = self.data(result)?;
        let mut outputs = Vec::new();
        self.outputs_of("", &result, &mut outputs)?;
        let (outputs, values) = outputs.into_iter().unzip();
        let signature = Signature { inputs: std::mem::take(&mut self.inputs), outputs };
        let function = std::mem::take(&mut self.ir).finish(values);
        let function = crate::derivatives::expand(function).map_err(|refusal| {
            self.ir.position = refusal.position;
            refusal.error
        })?;
        Ok(ir::Program { name: name.into(), signature, function })
    }

    fn outputs_of(&mut self, name: &str, term: &Term, outputs: &mut Vec<(Port, Value)>) -> Result<()> {
        self.spend(1 + name.len() / 16)?;
        if let Some(tuple) = term.as_stored_tuple() {
            let mut fields = tuple.fields.iter().enumerate();
            return fields
                .try_for_each(|(k, field)| self.outputs_of(&field_name(name, &tuple.kind, k), field, outputs));
        }
        let (element, value) = match *term {
            Term::Typed(value) => (Element::Real(self.ir.scalar(value)), value),
            _ => (Element::Complex(self.ir.scalar(term.leaves()[0])), self.interleaved(term)),
        };
        outputs.push((Port::of_rank(name, element, self.rank(term)), value));
        Ok(())
    }
}
