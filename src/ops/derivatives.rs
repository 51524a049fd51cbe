//! The type rules of derivatives.
//!
//! The function is built in place like any other, on a copy of its argument that is marked as a `Variable`. A
//! `Derivative` then names what is wanted, and [`crate::derivatives`] works it out once the program is whole. Only
//! floats take part: the derivative of any other field is zero.

use super::shapes::require_rank;
use super::{Context, Kind, Term};
use crate::error::{Error, Result};
use crate::fail;
use crate::ir::{CompareOp, Constant, Mode, Op, Value};

/// A function, applied at a point to differentiate at.
struct Application {
    point: Term,
    value: Term,
}

impl Application {
    fn new(cx: &mut Context, point: &Term, function: impl FnOnce(&mut Context, Term) -> Result<Term>) -> Result<Self> {
        if floats(cx, point).is_empty() {
            return Err(cx.needs("floats to differentiate by: convert it with f32(..) or f64(..)", point));
        }
        let point = marked(cx, point, Op::Variable);
        let outer = std::mem::replace(&mut cx.is_differentiating, true);
        let value = function(cx, point.clone());
        cx.is_differentiating = outer;
        Ok(Application { point, value: cx.typed_data(&value?)? })
    }

    fn of(cx: &mut Context, function: &Term, point: &Term) -> Result<Self> {
        Self::new(cx, point, |cx, point| cx.apply(function, &[point]))
    }

    /// Emits the derivative. There is a seed for each float of the point in forward mode, and for each float of the
    /// value in reverse mode.
    fn derivative(&self, cx: &mut Context, mode: Mode, seeds: Vec<Value>) -> Vec<Value> {
        let (variables, outputs) = (floats(cx, &self.point), floats(cx, &self.value));
        cx.ir.push(Op::Derivative { mode, variables, outputs, seeds })
    }

    fn require_scalar(&self, cx: &Context) -> Result<Value> {
        match self.value {
            Term::Typed(value) if cx.ir.scalar(value).is_float() && !cx.ir.is_array(value) => Ok(value),
            _ => fail!(
                Type,
                "the function of `{}` must give one real float, not {}; add it up with sum(..), or use vjp or jacobian",
                cx.operation,
                cx.describe(&self.value)
            ),
        }
    }

    fn gradient(&self, cx: &mut Context) -> Result<Term> {
        let value = self.require_scalar(cx)?;
        let one = Constant::from_integer(cx.ir.scalar(value), 1);
        let one = cx.ir.literal(one);
        let adjoints = self.derivative(cx, Mode::Reverse, vec![one]);
        Ok(derivative_term(cx, &self.point, adjoints))
    }

    /// The blocks of the Jacobian: for each float of the value and each float of the point, an array with the axes of
    /// both. Forward mode takes a derivative for each element of the point, and reverse mode for each element of the
    /// value.
    fn blocks(&self, cx: &mut Context, mode: Mode) -> Result<Term> {
        let (variables, outputs) = (floats(cx, &self.point), floats(cx, &self.value));
        let seeded = if mode == Mode::Forward { &variables } else { &outputs };
        let mut strips = Vec::new();
        for chosen in 0..seeded.len() {
            let shape = cx.ir.shape(seeded[chosen]).to_vec();
            let strip = cx.tabulate(&shape, |cx, index| {
                let seeds = unit_seeds(cx, seeded, chosen, index)?;
                Term::tuple(Kind::Plain, self.derivative(cx, mode, seeds).into_iter().map(Term::Typed).collect())
            })?;
            strips.push(strip.leaves());
        }
        let block = |cx: &mut Context, row: usize, column: usize| match mode {
            Mode::Forward => with_outer_axes_last(cx, strips[column][row], cx.ir.rank(variables[column])),
            Mode::Reverse => Ok(strips[row][column].into()),
        };
        let mut blocks = Vec::new();
        for row in 0..outputs.len() {
            for (column, &variable) in variables.iter().enumerate() {
                let block = block(cx, row, column)?;
                // Both modes give the float type of the point, even if the value has another.
                blocks.push(cx.call(cx.ir.scalar(variable).name(), &[block])?);
            }
        }
        Term::tuple(Kind::Plain, blocks)
    }

    /// Arranges `blocks` in the form of the value, with each of its leaves replaced by the form of the point.
    fn nested(&self, blocks: &Term) -> Term {
        let mut blocks = blocks.leaves().into_iter();
        self.value.map_parts(&mut |_| self.point.with_leaves(&mut blocks))
    }

    fn require_real_floats(&self, cx: &mut Context) -> Result<()> {
        for term in [&self.point, &self.value] {
            let has_only_floats = floats(cx, term).len() == term.leaves().len();
            if !has_only_floats || term.contains(&|part| part.as_complex().is_some()) {
                return Err(cx.needs("real floats only, in the argument and in the function's result", term));
            }
        }
        cx.spend(self.point.weight() * self.value.weight())?;
        require_rank(cx.rank(&self.point) + cx.rank(&self.value))
    }
}

fn floats(cx: &Context, term: &Term) -> Vec<Value> {
    term.leaves().into_iter().filter(|&leaf| cx.ir.scalar(leaf).is_float()).collect()
}

/// `term` with the instruction `mark` applied to each of its floats.
fn marked(cx: &mut Context, term: &Term, mark: fn(Value) -> Op) -> Term {
    term.map_leaves(&mut |leaf| if cx.ir.scalar(leaf).is_float() { cx.ir.push(mark(leaf))[0] } else { leaf })
}

/// A derivative in the form of `like`: these floats, the same variant of each enum, and zeros elsewhere.
fn derivative_term(cx: &mut Context, like: &Term, floats: Vec<Value>) -> Term {
    let mut are_tags = Vec::new();
    note_tags(like, &mut are_tags);
    let (mut floats, mut are_tags) = (floats.into_iter(), are_tags.into_iter());
    like.map_leaves(&mut |leaf| {
        let scalar = cx.ir.scalar(leaf);
        if are_tags.next() == Some(true) {
            leaf
        } else if scalar.is_float() {
            floats.next().expect("there is a derivative for each float")
        } else {
            let shape = cx.ir.shape(leaf).to_vec();
            cx.ir.zeros(scalar, &shape)
        }
    })
}

/// Notes for each leaf of `term` whether it is the tag of an enum.
fn note_tags(term: &Term, are_tags: &mut Vec<bool>) {
    match (term.as_enum(), term) {
        (Some(tagged), _) => {
            are_tags.push(true);
            tagged.payloads.iter().for_each(|payload| note_tags(payload, are_tags));
        }
        (None, Term::Tuple(tuple)) => tuple.fields.iter().for_each(|field| note_tags(field, are_tags)),
        _ => are_tags.extend(term.leaves().iter().map(|_| false)),
    }
}

/// The floats of `term`, which must have the type and the shape of `like`. `rule` says so, for the error.
fn floats_like(cx: &mut Context, term: &Term, like: &Term, rule: &str) -> Result<Vec<Value>> {
    let term = cx
        .conform(term, like)
        .map_err(|error| Error::new(error.kind, format!("in `{}`, {rule}: {error}", cx.operation)))?;
    let given = floats(cx, &term);
    for (&value, wanted) in given.iter().zip(floats(cx, like)) {
        cx.common_shape(&[value.into(), wanted.into()]);
    }
    Ok(given)
}

/// A basis vector: an array of zeros for each of `like`, except for a one at `index` of `like[chosen]`.
fn unit_seeds(cx: &mut Context, like: &[Value], chosen: usize, index: &[Value]) -> Result<Vec<Value>> {
    let mut seeds = Vec::new();
    for (k, &leaf) in like.iter().enumerate() {
        let (shape, scalar) = (cx.ir.shape(leaf).to_vec(), cx.ir.scalar(leaf));
        let seed = cx.tabulate(&shape, |cx, place| {
            let mut is_chosen = cx.ir.bool(k == chosen);
            for (&own, &wanted) in place.iter().zip(index) {
                let is_equal = cx.ir.compare(CompareOp::Eq, own, wanted);
                is_chosen = cx.ir.and(is_chosen, is_equal);
            }
            Ok(cx.ir.convert(scalar, is_chosen).into())
        })?;
        seeds.extend(seed.leaves());
    }
    Ok(seeds)
}

fn with_outer_axes_last(cx: &mut Context, array: Value, count: usize) -> Result<Term> {
    let mut shape = cx.ir.shape(array).to_vec();
    shape.rotate_left(count);
    cx.view(&array.into(), &shape, |_, index| {
        let mut index = index.to_vec();
        index.rotate_right(count);
        index
    })
}

fn element_count(cx: &mut Context, term: &Term) -> Value {
    let mut count = cx.ir.i64(0);
    for leaf in term.leaves() {
        let shape = cx.ir.shape(leaf).to_vec();
        let size = cx.ir.size(&shape);
        count = cx.ir.add(count, size);
    }
    count
}

pub(super) fn grad(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let point = cx.typed_data(&arguments[1])?;
    Application::of(cx, &arguments[0], &point)?.gradient(cx)
}

pub(super) fn value_and_grad(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let point = cx.typed_data(&arguments[1])?;
    let application = Application::of(cx, &arguments[0], &point)?;
    let gradient = application.gradient(cx)?;
    Ok(Term::pair(application.value, gradient))
}

pub(super) fn jvp(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let point = cx.typed_data(&arguments[1])?;
    let application = Application::of(cx, &arguments[0], &point)?;
    let seeds = floats_like(cx, &arguments[2], &point, "the direction must be like the argument")?;
    let tangents = application.derivative(cx, Mode::Forward, seeds);
    let tangent = derivative_term(cx, &application.value, tangents);
    Ok(Term::pair(application.value, tangent))
}

pub(super) fn vjp(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let point = cx.typed_data(&arguments[1])?;
    let application = Application::of(cx, &arguments[0], &point)?;
    let seeds = floats_like(cx, &arguments[2], &application.value, "the seed must be like the function's result")?;
    let adjoints = application.derivative(cx, Mode::Reverse, seeds);
    let cotangent = derivative_term(cx, &point, adjoints);
    Ok(Term::pair(application.value, cotangent))
}

/// Takes the mode that needs fewer derivatives, at run time if only the shapes can tell.
pub(super) fn jacobian(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let point = cx.typed_data(&arguments[1])?;
    let application = Application::of(cx, &arguments[0], &point)?;
    application.require_real_floats(cx)?;
    let is_forward = if cx.rank(&point) == 0 && cx.rank(&application.value) > 0 {
        cx.ir.bool(true)
    } else if cx.rank(&point) > 0 && cx.rank(&application.value) == 0 {
        cx.ir.bool(false)
    } else {
        let (columns, rows) = (element_count(cx, &point), element_count(cx, &application.value));
        cx.ir.compare(CompareOp::Le, columns, rows)
    };
    let blocks =
        cx.branch(is_forward, |cx| application.blocks(cx, Mode::Forward), |cx| application.blocks(cx, Mode::Reverse))?;
    Ok(application.nested(&blocks))
}

pub(super) fn hessian(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let point = cx.typed_data(&arguments[1])?;
    let application =
        Application::new(cx, &point, |cx, point| Application::of(cx, &arguments[0], &point)?.gradient(cx))?;
    application.require_real_floats(cx)?;
    let blocks = application.blocks(cx, Mode::Forward)?;
    Ok(application.nested(&blocks))
}

pub(super) fn stop_gradient(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    cx.require_data(&arguments[0])?;
    Ok(marked(cx, &arguments[0], Op::StopGradient))
}

/// `custom_jvp(f, rule, x)` or `custom_vjp(f, rule, x)`, as `mode` says.
pub(super) fn custom(cx: &mut Context, mode: Mode, arguments: &[Term]) -> Result<Term> {
    let point = cx.typed_data(&arguments[2])?;
    let constant = marked(cx, &point, Op::StopGradient);
    let value = cx.apply(&arguments[0], &[constant])?;
    let value = cx.typed_data(&value)?;
    let (seeded, derived, requirement) = match mode {
        Mode::Forward => (&point, &value, "the rule must give something like the function's result"),
        Mode::Reverse => (&value, &point, "the rule must give something like the argument"),
    };

    let (variables, values) = (floats(cx, &point), floats(cx, &value));
    let mut results = cx.ir.open_rule(mode, &variables, &values);
    let seed = derivative_term(cx, seeded, results.split_off(values.len()));
    let result = replacing_floats(cx, &value, results);
    let derivative = cx.apply(&arguments[1], &[point.clone(), result, seed])?;
    let yields = floats_like(cx, &derivative, derived, requirement)?;
    let rule = cx.ir.close(yields);

    let results = cx.ir.push(Op::CustomDerivative { mode, arguments: variables, values, rule });
    Ok(replacing_floats(cx, &value, results))
}

/// [`custom`] for the standard library. It builds the rule only inside a derivative, so other programs don't pay for
/// it.
pub(super) fn library_rule(cx: &mut Context, mode: Mode, arguments: &[Term]) -> Result<Term> {
    if cx.is_differentiating { custom(cx, mode, arguments) } else { cx.apply(&arguments[0], &arguments[2..]) }
}

fn replacing_floats(cx: &Context, term: &Term, floats: Vec<Value>) -> Term {
    let mut floats = floats.into_iter();
    term.map_leaves(&mut |leaf| {
        if cx.ir.scalar(leaf).is_float() { floats.next().expect("there is a replacement for each float") } else { leaf }
    })
}
