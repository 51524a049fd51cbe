//! The steps that a builder records, and the evaluation of those that `draft` and `replay` treat alike.

use crate::error::Result;
use crate::fail;
use crate::ir::{Constant, Element, Position};
use crate::lang::predefined;
use crate::ops::limits::TEXT_BYTES_PER_STEP;
use crate::ops::{Context, Extent, Kind, Range, Record, Subscript, Term, Type, Untyped};
use std::rc::Rc;

/// The index of a step in the trace, which also names the value that the step gives.
pub type Id = usize;

#[derive(Clone)]
pub struct Node {
    pub step: Step,
    pub operands: Vec<Id>,
    pub position: Position,
}

/// The steps of a region follow the step that opens it, up to an `Else` or an `End`.
#[derive(Clone)]
pub enum Step {
    Input(Box<Input>),
    Expression(Expression),
    /// Opens a closure, and gives the tuple of its parameters.
    Closure {
        end: Id,
    },
    /// Opens the first arm. The operand is the condition.
    If,
    /// Yields its operand from the first arm, and opens the second.
    Else,
    /// Opens a loop, and gives the carried value. The operands are its first value and any range to run through.
    Loop,
    /// Directly after a `Loop` that has a range: gives the integer that the trip has reached.
    Counter,
    /// Ends the innermost loop unless its operand is true.
    While,
    /// Yields its operand from the innermost region, and gives the closure, or the result of the `If` or `Loop`.
    End,
}

#[derive(Clone)]
pub struct Input {
    pub name: String,
    pub element: Element,
    pub axes: Vec<Axis>,
}

#[derive(Clone)]
pub enum Axis {
    Any,
    Fixed(i64),
    Named(String),
}

impl Input {
    pub fn declared_type(&self, extent: impl FnMut(&Axis) -> Extent) -> Type {
        Type::Array(Box::new(Type::Element(self.element)), self.axes.iter().map(extent).collect())
    }
}

/// A step whose value depends on its operands alone.
#[derive(Clone)]
pub enum Expression {
    Untyped(Untyped),
    /// A scalar or an array of this shape. A complex element takes two constants.
    Data(Element, Vec<usize>, Vec<Constant>),
    Text(String),
    Builtin(String),
    /// An array of this shape, whose items are the operands.
    Array(Vec<usize>),
    Tuple,
    /// A struct with this name and these field names, whose fields are the operands.
    Struct(String, Vec<String>),
    Field(usize),
    /// The operands are the start, the end and the step, as far as the range has them.
    Range {
        has_start: bool,
        has_end: bool,
        has_step: bool,
    },
    Call(String),
    /// The operands are the array and the subscripts.
    Index,
    /// The operands are the array, the value and the subscripts.
    Update,
}

/// What a step gives.
#[derive(Clone)]
pub enum Item {
    Term(Term),
    Range(Box<Range>),
}

impl Item {
    /// Outside a subscript or a loop, a range stands for a vector.
    pub fn term(&self, cx: &mut Context) -> Result<Term> {
        match self {
            Item::Term(term) => Ok(term.clone()),
            Item::Range(range) => cx.range_vector(range),
        }
    }

    pub fn range(&self, cx: &Context) -> Result<&Range> {
        match self {
            Item::Range(range) => Ok(range),
            Item::Term(term) => fail!(Type, "a loop runs through a range, not {}", cx.describe(term)),
        }
    }

    fn subscript(&self) -> Subscript {
        match self {
            Item::Term(point) => Subscript::Point(point.clone()),
            Item::Range(range) => Subscript::Range(range.clone()),
        }
    }
}

/// The operation, boundary or library function that has this name.
pub fn named(name: &str) -> Result<Term> {
    let Some(found) = predefined(name) else { fail!(Type, "there is no operation `{name}`") };
    Ok(found)
}

pub fn terms(cx: &mut Context, items: &[Item]) -> Result<Vec<Term>> {
    items.iter().map(|item| item.term(cx)).collect()
}

impl Expression {
    pub fn evaluate(&self, cx: &mut Context, operands: &[Item]) -> Result<Item> {
        cx.spend(1 + operands.len())?;
        let first_subscript = match self {
            Expression::Index => 1,
            Expression::Update => 2,
            _ => operands.len(),
        };
        let (values, subscripts) = operands.split_at(first_subscript);
        let terms = terms(cx, values)?;
        let subscripts: Vec<Subscript> = subscripts.iter().map(Item::subscript).collect();
        let term = match self {
            Expression::Untyped(constant) => Ok(Term::Untyped(*constant)),
            Expression::Data(element, shape, constants) => data(cx, *element, shape, constants),
            Expression::Text(text) => {
                cx.spend(text.len() / TEXT_BYTES_PER_STEP)?;
                Ok(Term::Text(text.as_str().into()))
            }
            Expression::Builtin(name) => named(name),
            Expression::Array(shape) => cx.literal(shape, &terms),
            Expression::Tuple => Term::tuple(Kind::Plain, terms),
            Expression::Struct(name, fields) => {
                cx.spend(fields.iter().map(|field| 1 + field.len() / TEXT_BYTES_PER_STEP).sum())?;
                let fields = fields.iter().map(|field| field.as_str().into()).collect();
                Term::tuple(Kind::Record(Rc::new(Record { name: name.as_str().into(), fields })), terms)
            }
            Expression::Field(k) => cx.field(&terms[0], &k.to_string()),
            Expression::Range { has_start, has_end, has_step } => {
                let mut terms = terms.into_iter();
                let mut part = |is_given: bool| if is_given { terms.next() } else { None };
                let (start, end, step) = (part(*has_start), part(*has_end), part(*has_step));
                return Ok(Item::Range(Box::new(Range { start, end, includes_end: false, step })));
            }
            Expression::Call(name) => cx.apply(&named(name)?, &terms),
            Expression::Index => cx.index(&terms[0], &subscripts),
            Expression::Update => cx.update(&terms[0], &subscripts, &terms[1]),
        };
        term.map(Item::Term)
    }
}

fn data(cx: &mut Context, element: Element, shape: &[usize], constants: &[Constant]) -> Result<Term> {
    cx.spend(constants.len())?;
    let mut items: Vec<Term> = constants.iter().map(|&constant| cx.ir.literal(constant).into()).collect();
    if let Element::Complex(_) = element {
        items = items.chunks(2).map(|parts| Term::tuple(Kind::Complex, parts.to_vec())).collect::<Result<_>>()?;
    }
    match (shape, &items[..]) {
        ([], [only]) => Ok(only.clone()),
        (_, []) => cx.literal(shape, &[]).and_then(|empty| cx.call(&element.to_string(), &[empty])),
        _ => cx.literal(shape, &items),
    }
}
