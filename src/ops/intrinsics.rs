//! The functions that only the standard library can call.
//!
//! They answer questions about types and ranks with constants, and report errors under the name of the library
//! function. No program can name them, so their arguments are trusted.

use super::shapes::replaced;
use super::{Context, Function, Term, derivatives};
use crate::error::{Error, ErrorKind, Result};
use crate::ir::{Element, Mode, Position, Scalar, Value};
use std::rc::Rc;

/// The call in a user's program that library code is being inlined for.
#[derive(Clone, Copy)]
pub struct LibraryCall {
    pub name: &'static str,
    pub site: Position,
}

#[derive(Clone, Copy)]
struct Intrinsic(fn(&mut Context, &[Term]) -> Result<Term>);

impl Function for Intrinsic {
    fn call(&self, cx: &mut Context, arguments: &[Term]) -> Result<Term> {
        // An argument of the wrong sort is reported under the name that the program called.
        let name = cx.library_call.map_or(cx.operation, |call| call.name);
        let outer = std::mem::replace(&mut cx.operation, name);
        let result = (self.0)(cx, arguments);
        cx.operation = outer;
        result
    }
}

pub fn intrinsic(name: &str) -> Option<Term> {
    let intrinsic = Intrinsic(match name {
        // Types, ranks and axes
        "rank" => |cx, x| Ok(Term::integer(cx.rank(&x[0]) as i128)),
        "axis_of" => axis_of,
        "is" => |cx, x| answer(cx, |cx| is(cx, &x[0], text(&x[1]))),
        "is_given" => |cx, x| answer(cx, |_| !x[0].is_unit()),
        "is_text" => |cx, x| answer(cx, |_| matches!(&x[0], Term::Text(given) if &**given == text(&x[1]))),
        "is_known" => |cx, x| answer(cx, |cx| x[0].leaves().iter().all(|&leaf| cx.ir.constant(leaf).is_some())),
        "is_nested" => |cx, _| answer(cx, Context::in_element_function),
        "like" => like,
        "zero_like" => |cx, x| cx.typed_data(&x[0]).map(|typed| cx.zeros_like(&typed)),
        // Indices of any rank
        "generate_at" => generate_at,
        "with_axis" => with_axis,
        "array_of" => array_of,
        // Derivatives
        "with_jvp" => |cx, x| derivatives::library_rule(cx, Mode::Forward, x),
        "with_vjp" => |cx, x| derivatives::library_rule(cx, Mode::Reverse, x),
        "without_gradient" => {
            |cx, x| if cx.is_differentiating { derivatives::stop_gradient(cx, x) } else { Ok(x[0].clone()) }
        }
        // Errors
        "needs" => needs,
        "require_shape" => |cx, x| require(cx, ErrorKind::Shape, x),
        "require_value" => |cx, x| require(cx, ErrorKind::Arithmetic, x),
        _ => return None,
    });
    Some(Term::Function(Rc::new(intrinsic)))
}

fn text(term: &Term) -> &str {
    let Term::Text(text) = term else { unreachable!("the library gives a text") };
    text
}

fn answer(cx: &mut Context, question: impl FnOnce(&mut Context) -> bool) -> Result<Term> {
    let holds = question(cx);
    Ok(cx.ir.bool(holds).into())
}

/// Whether `term` belongs to `class`. The name of a scalar type matches real and complex elements of that type.
fn is(cx: &Context, term: &Term, class: &str) -> bool {
    let element = cx.element_type(term);
    match class {
        "constant" => matches!(term, Term::Untyped(_)),
        "tuple" => term.as_tuple().is_some(),
        "number" => element.is_some(),
        "complex" => matches!(element, Some(Element::Complex(_))),
        "float" => element.is_some_and(|element| element.part().is_float()),
        "integer" => element.is_some_and(|element| element.part().is_integer()),
        _ => element.is_some_and(|element| element.part().name() == class),
    }
}

/// `axis_of(a, axis)` is the number of that axis of `a`, counted from the start.
fn axis_of(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let (_, axis) = cx.array_along(&arguments[0], Some(&arguments[1]))?;
    Ok(Term::integer(axis as i128))
}

/// `like(a, x)` is `x` converted to the type of the elements of `a`.
fn like(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let element = cx.element_type(&arguments[0]).unwrap_or(Element::Real(Scalar::F64));
    cx.call(&element.to_string(), &arguments[1..])
}

/// `generate_at(shape, f)` gives `f` the index as one value.
fn generate_at(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let shape = cx.given_shape(&arguments[0])?;
    cx.tabulate(&shape, |cx, index| cx.apply(&arguments[1], &[Term::from_axes(index)]))
}

/// `with_axis(index, axis, f)` is an index or a shape with `f` applied to one component.
fn with_axis(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let index = cx.index_components(&arguments[0])?;
    let axis = cx.axis(&arguments[1], index.len())?;
    let component = cx.apply(&arguments[2], &[index[axis].into()])?;
    Ok(Term::from_axes(&replaced(&index, axis, cx.index_value(&component, "an index")?)))
}

/// `array_of(index)` is an index or a shape as a vector, so that a component can be chosen by its number.
fn array_of(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let components = arguments[0].components();
    cx.literal(&[components.len()], components)
}

/// `needs(argument, "what it should be")` fails the build.
fn needs(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let name = cx.library_call.map_or("", |call| call.name);
    let message = format!("`{name}` can't take {}; it needs {}", cx.describe(&arguments[0]), text(&arguments[1]));
    Err(Error::new(ErrorKind::Type, message))
}

/// `require_*(condition, message, details...)` fails the run unless the condition holds. There is an integer detail for
/// each `{}` in the message.
fn require(cx: &mut Context, kind: ErrorKind, arguments: &[Term]) -> Result<Term> {
    let holds = cx.condition(&arguments[0])?;
    let mut details: Vec<Value> = Vec::new();
    for detail in &arguments[2..] {
        details.push(cx.index_value(detail, "a detail")?);
    }
    cx.check(holds, kind, text(&arguments[1]), &details);
    Ok(Term::unit())
}

impl Context {
    /// Attributes the instructions and errors that follow to `call`, or with `None` to their own positions. Returns the
    /// previous setting.
    pub fn attribute_to(&mut self, call: Option<LibraryCall>) -> Option<LibraryCall> {
        self.ir.pinned_position = call.map(|call| call.site);
        std::mem::replace(&mut self.library_call, call)
    }
}
