//! Type-checks each step as it arrives.
//!
//! The steps are evaluated one after another in a scratch program that is never run, and that has no nesting. The
//! parameters and results of a region are replaced by new inputs of the same types. So no step is evaluated twice,
//! however deeply it is nested.

use super::step::{Input, Item, named, terms};
use crate::error::{Error, ErrorKind, Result};
use crate::fail;
use crate::ir::Scalar;
use crate::ops::{Arm, Branch, Context, Extent, Function, Kind, NamedExtents, Term};
use std::cell::RefCell;
use std::rc::Rc;

/// A finished closure, of which only the types are kept. Calling it checks the arguments, and emits nothing of its
/// body.
struct Traced {
    parameters: Term,
    result: Term,
}

impl Function for Traced {
    fn call(&self, cx: &mut Context, arguments: &[Term]) -> Result<Term> {
        let parameters = self.parameters.components();
        let all_fit = arguments.len() == parameters.len()
            && arguments.iter().zip(parameters).all(|(argument, parameter)| fits(cx, argument, parameter));
        if !all_fit {
            let given = cx.describe(&Term::tuple(Kind::Plain, arguments.to_vec())?);
            fail!(Type, "a closure that was built for {} is given {given}", cx.describe(&self.parameters));
        }
        Ok(self.result.clone())
    }

    fn depth(&self) -> usize {
        self.parameters.depth().max(self.result.depth())
    }
}

fn fits(cx: &mut Context, argument: &Term, parameter: &Term) -> bool {
    match (argument.extended_array(), parameter.extended_array()) {
        (Some(array), Some(like)) => cx.conform(array, like).is_ok(),
        (None, None) => cx.conform(argument, parameter).is_ok(),
        _ => false,
    }
}

/// Takes the place of a closure that is not built yet. Calling it records the arguments, and aborts the operation.
#[derive(Clone, Default)]
struct Probe(Rc<RefCell<Option<Vec<Term>>>>);

impl Function for Probe {
    fn call(&self, _: &mut Context, arguments: &[Term]) -> Result<Term> {
        self.0.replace(Some(arguments.to_vec()));
        Err(Error::new(ErrorKind::Argument, "the closures of an operation must be built in their order"))
    }
}

pub fn input(cx: &mut Context, input: &Input) -> Result<Term> {
    cx.input(&input.name, &input.declared_type(|_| Extent::Any), &mut NamedExtents::default())
}

/// The tuple of parameters of the closure that is the first missing one of `arguments`. It is found by calling the
/// operation `name` with a [`Probe`] in that place.
pub fn parameters(cx: &mut Context, name: &str, arguments: &[Option<Item>]) -> Result<Term> {
    let Some(missing) = arguments.iter().position(Option::is_none) else {
        fail!(Argument, "the arguments of `{name}` have no 0 in the place of the closure");
    };
    let probe = Probe::default();
    let mut filled = Vec::new();
    for (k, argument) in arguments.iter().enumerate() {
        filled.push(match argument {
            Some(item) => item.clone(),
            None if k == missing => Item::Term(Term::function(probe.clone())?),
            None => Item::Term(Term::function(Probe::default())?),
        });
    }
    let arguments = terms(cx, &filled)?;
    // A boundary is called only when its array is read.
    let outcome = match (name, missing, &arguments[..]) {
        ("extend", 1, [array, boundary]) | ("stencil", 1, [_, boundary, array]) => read_outside(cx, array, boundary),
        _ => cx.apply(&named(name)?, &arguments),
    };
    cx.abandon_regions(0);
    let Some(given) = probe.0.take() else {
        outcome?;
        fail!(Type, "argument {missing} of `{name}`, counted from 0, is not a function");
    };
    cx.unknown_like(&Term::tuple(Kind::Plain, given)?)
}

fn read_outside(cx: &mut Context, array: &Term, boundary: &Term) -> Result<Term> {
    let extended = cx.call("extend", &[array.clone(), boundary.clone()])?;
    cx.index(&extended, &vec![Term::integer(-1).into(); cx.rank(array)])
}

pub fn closure(cx: &Context, parameters: Term, result: Term) -> Result<Term> {
    cx.require_data(&result)?;
    Term::function(Traced { parameters, result })
}

/// A term with the type of a branch whose arms give `then` and `otherwise`.
pub fn either(cx: &mut Context, then: Term, otherwise: Term) -> Result<Term> {
    let condition = cx.ir.input(Scalar::Bool, &[]);
    let mut branch = Branch::new(cx, condition);
    for arm in [Arm::Then, Arm::Otherwise] {
        branch.enter(cx, arm);
        branch.leave(cx, arm);
    }
    Ok(branch.join(cx, &[[Some(then), Some(otherwise)]])?.remove(0))
}

/// A term with the type of the carried value of a loop that starts with `first`.
pub fn carried(cx: &mut Context, first: &Term) -> Result<Term> {
    let first = cx.typed_data(first)?;
    cx.unknown_like(&first)
}

pub fn counter(cx: &mut Context, range: &Item) -> Result<Term> {
    let integers = cx.progression(range.range(cx)?)?;
    let trip = cx.ir.input(Scalar::I64, &[]);
    Ok(integers.at(cx, trip).into())
}
