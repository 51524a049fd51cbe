//! A built-in operation, and how a call reaches its definition.
//!
//! A call checks the number of arguments, and then takes arrays and tuples apart as far as the definition asks. So most
//! definitions see only scalars. If those are all integer constants, the exact definition is tried first.

use super::arithmetic::{Domain, Rule};
use super::{Context, Function, Term, complex, elementwise, exact};
use crate::error::Result;
use crate::fail;
use crate::ir::Value;

type Define = fn(&mut Context, &[Term]) -> Result<Term>;

/// What a definition is given.
#[derive(Clone, Copy)]
enum Definition {
    /// The arguments as they are.
    Arrays(Define),
    /// An element of each array.
    Elements(Define),
    /// One field of an element of each array.
    Fields(Define),
    /// Like `Fields`, after the operands have been given one type.
    Arithmetic(Rule),
}

#[derive(Clone, Copy)]
pub(super) struct Operation {
    pub name: &'static str,
    /// The parameters as messages show them. One that ends in `?` is optional, and with `...` it may repeat.
    parameters: &'static str,
    definition: Definition,
    exact: Option<exact::Define>,
}

pub(super) const fn arrays(name: &'static str, parameters: &'static str, define: Define) -> Operation {
    Operation { name, parameters, definition: Definition::Arrays(define), exact: None }
}

pub(super) const fn elements(name: &'static str, parameters: &'static str, define: Define) -> Operation {
    Operation { name, parameters, definition: Definition::Elements(define), exact: None }
}

pub(super) const fn fields(name: &'static str, parameters: &'static str, define: Define) -> Operation {
    Operation { name, parameters, definition: Definition::Fields(define), exact: None }
}

pub(super) const fn arithmetic(
    name: &'static str,
    parameters: &'static str,
    domain: Domain,
    real: fn(&mut Context, &[Value]) -> Value,
) -> Operation {
    let definition = Definition::Arithmetic(Rule { domain, real, complex: None });
    Operation { name, parameters, definition, exact: None }
}

impl Operation {
    /// Adds the definition on integer constants.
    pub const fn exact(mut self, define: exact::Define) -> Self {
        self.exact = Some(define);
        self
    }

    /// Adds the definition on complex numbers.
    pub const fn complex(mut self, define: complex::Define) -> Self {
        if let Definition::Arithmetic(rule) = &mut self.definition {
            rule.complex = Some(define);
        }
        self
    }

    fn require_arguments(&self, given: usize) -> Result<()> {
        let listed = self.parameters.split(',').count();
        let least = listed - self.parameters.matches('?').count();
        let repeats = self.parameters.ends_with("...");
        let most = if repeats { usize::MAX } else { listed };
        if (least..=most).contains(&given) {
            return Ok(());
        }
        let wanted = match listed - least {
            _ if repeats => format!("{least} or more arguments"),
            0 if least == 1 => "1 argument".into(),
            0 => format!("{least} arguments"),
            _ => format!("{least} to {listed} arguments"),
        };
        let advice = match (self.name, given) {
            ("max", 1) => "; the greatest element of an array is maximum(a)",
            ("min", 1) => "; the least element of an array is minimum(a)",
            _ => "",
        };
        fail!(Type, "`{}` takes {wanted} ({}), not {given}{advice}", self.name, self.parameters.replace('?', ""))
    }

    fn define(&self, cx: &mut Context, arguments: &[Term]) -> Result<Term> {
        let innermost = |cx: &mut Context, operands: &[Term]| {
            if let Some(define) = self.exact
                && let Some(constant) = exact::compute(cx, self.name, define, operands)?
            {
                return Ok(constant);
            }
            match self.definition {
                Definition::Arithmetic(rule) => rule.apply(cx, operands),
                Definition::Arrays(define) | Definition::Elements(define) | Definition::Fields(define) => {
                    define(cx, operands)
                }
            }
        };
        match self.definition {
            Definition::Arrays(define) => define(cx, arguments),
            Definition::Elements(_) => elementwise::by_element(cx, arguments, &innermost),
            Definition::Fields(_) | Definition::Arithmetic(_) => elementwise::by_field(cx, arguments, &innermost),
        }
    }
}

impl Function for Operation {
    fn call(&self, cx: &mut Context, arguments: &[Term]) -> Result<Term> {
        self.require_arguments(arguments.len())?;
        cx.spend(arguments.iter().map(Term::weight).sum())?;
        let outer = std::mem::replace(&mut cx.operation, self.name);
        let result = self.define(cx, arguments);
        cx.operation = outer;
        result
    }
}
