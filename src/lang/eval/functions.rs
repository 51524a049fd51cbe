//! Names of items, closures, and calls, which are all inlined.

use super::enums::{option_variant, path_to};
use super::types::unaliased;
use super::{Flow, Frame, Session, Stop, hints};
use crate::error::{Error, ErrorKind, Result};
use crate::fail;
use crate::ir::{self, Position};
use crate::lang::ast::{self, Expr, ExprKind, Item, Linkage, Local, Module, Name, PatternKind, Target, unqualified};
use crate::lang::library::{is_in_library, library_names, predefined, predefined_for_library};
use crate::lang::spelling::suggestion;
use crate::ops::limits::OPEN_ITEMS_PER_STEP;
use crate::ops::{Call, Context, Function, Term, Untyped, builtin, builtin_names, element_named};
use rustc_hash::FxHashMap;
use std::rc::Rc;

const NAMED_NUMBERS: [(&str, f64); 3] = [("pi", std::f64::consts::PI), ("inf", f64::INFINITY), ("nan", f64::NAN)];

/// A function of the source as a term.
struct Closure {
    session: Rc<Session>,
    code: Rc<ast::Function>,
    captured: FxHashMap<Local, Term>,
    depth: usize,
}

impl Closure {
    fn of_item(session: &Rc<Session>, code: &Rc<ast::Function>) -> Self {
        Closure { session: session.clone(), code: code.clone(), captured: FxHashMap::default(), depth: 0 }
    }

    /// Inlines a call, and returns its result, or `None` if the function never returns.
    fn inline(&self, cx: &mut Context, arguments: &[Term]) -> Result<Option<Term>> {
        let code = &self.code;
        let site = cx.ir.position;
        require_argument_count(code, arguments.len())?;
        cx.spend(self.captured.len())?;
        let outer_calls = cx.calls.len();
        if !self.session.is_library {
            cx.calls.push(Call { callee: code.name.clone(), site });
        }
        let mut frame = Frame::new(&self.session, self.captured.clone());
        let mut arguments = arguments.to_vec();
        for default in code.parameters[arguments.len()..].iter().filter_map(|parameter| parameter.default.as_ref()) {
            arguments.push(frame.value_of(cx, default)?);
        }
        let result = if code.linkage == Linkage::Source {
            frame.bind(cx, &code.parameters, &arguments)?;
            frame.body(cx, code)?
        } else {
            Some(frame.call_foreign(cx, code, &arguments)?)
        };
        cx.calls.truncate(outer_calls);
        cx.ir.position = site;
        Ok(result)
    }
}

fn require_argument_count(code: &ast::Function, given: usize) -> Result<()> {
    let least = code.parameters.iter().filter(|parameter| parameter.default.is_none()).count();
    let most = code.parameters.len();
    if (least..=most).contains(&given) {
        return Ok(());
    }
    let callee = match &code.name {
        Some(name) => format!("`{name}`"),
        None => format!("the closure at {}", code.position),
    };
    let wanted = match (least, most) {
        (1, 1) => "1 argument".into(),
        _ if least == most => format!("{most} arguments"),
        _ => format!("{least} to {most} arguments"),
    };
    fail!(Type, "{callee} takes {wanted}, but is given {given}")
}

impl Function for Closure {
    fn call(&self, cx: &mut Context, arguments: &[Term]) -> Result<Term> {
        Ok(self.inline(cx, arguments)?.unwrap_or_else(Term::unit))
    }

    fn depth(&self) -> usize {
        self.depth
    }
}

/// The function that is the only item of `module`.
pub fn library_function(module: ast::Module, name: &str) -> Term {
    let session = Rc::new(Session { module: Rc::new(module), is_library: true, ..Session::default() });
    let Item::Function(code) = &session.module.items[name] else { unreachable!("the library holds only functions") };
    Term::Function(Rc::new(Closure::of_item(&session, code)))
}

impl Frame {
    pub(super) fn entry(&mut self, cx: &mut Context, code: &ast::Function) -> Result<ir::Program> {
        self.bind_with(cx, &code.parameters, |cx, k, declared, names| {
            let name = if let PatternKind::Name(name) = &code.parameters[k].pattern.kind { name } else { "" };
            let Some(declared) = declared else {
                fail!(Type, "each parameter of a `pub fn` needs a type, such as f32 or f32[n]");
            };
            if code.parameters[k].default.is_some() {
                fail!(Type, "a parameter of a `pub fn` can't have a default, since each run is given all its inputs");
            }
            cx.input(name, declared, names)
        })?;
        let result = self.body(cx, code)?.unwrap_or_else(Term::unit);
        cx.ir.position = code.position;
        cx.finish(code.name.as_deref().unwrap_or_default(), &result)
    }

    pub(super) fn body(&mut self, cx: &mut Context, code: &ast::Function) -> Result<Option<Term>> {
        self.propagate_declared(cx, &code.body, code.result.as_ref())?;
        let outcome =
            self.eval_scope(cx, code.position, Some(Target::Return), |frame, cx| frame.eval(cx, &code.body))?;
        match (outcome.fallthrough, &code.result) {
            (Some(result), Some(declared)) => self.ascribe(cx, &result, declared).map(Some),
            (result, _) => Ok(result),
        }
    }

    /// Evaluates an expression that stands outside any body.
    pub(super) fn value_of(&mut self, cx: &mut Context, expr: &Expr) -> Result<Term> {
        let outcome = self.eval_scope(cx, expr.position, Some(Target::Return), |frame, cx| frame.eval(cx, expr))?;
        Ok(outcome.fallthrough.unwrap_or_else(Term::unit))
    }

    pub(super) fn closure(&self, cx: &mut Context, code: &Rc<ast::Function>) -> Result<Term> {
        cx.spend(code.reads.len())?;
        let reads = &self.session.module.reads[code.reads.clone()];
        let outer = reads.iter().filter(|&&local| local < code.position);
        let captured: FxHashMap<Local, Term> = outer.map(|local| (*local, self.locals[local].clone())).collect();
        let depth = captured.values().map(Term::depth).max().unwrap_or(0);
        Term::function(Closure { captured, depth, ..Closure::of_item(&self.session, code) })
    }

    pub(super) fn call(&mut self, cx: &mut Context, callee: &Expr, arguments: &[Expr], site: Position) -> Flow<Term> {
        let session = self.session.clone();
        if let ExprKind::Global(name) = &callee.kind
            && let Some(Item::Function(code)) = session.module.items.get(name)
        {
            for (argument, parameter) in arguments.iter().zip(&code.parameters) {
                self.propagate_declared(cx, argument, parameter.declared.as_ref())?;
            }
            let arguments = self.eval_all(cx, arguments, site)?;
            // Recursion ends where a constant condition rules the next call out.
            if cx.is_unreachable() && !session.is_library {
                cx.spend(cx.calls.len() / OPEN_ITEMS_PER_STEP)?;
                if cx.calls.iter().any(|call| call.site == site && call.callee == code.name) {
                    return Err(Stop::UNREACHABLE);
                }
            }
            let result = Closure::of_item(&session, code).inline(cx, &arguments)?;
            return result.ok_or(Stop::UNREACHABLE);
        }
        let callee = self.eval(cx, callee)?;
        let arguments = self.eval_all(cx, arguments, site)?;
        Ok(cx.apply(&callee, &arguments)?)
    }

    pub(super) fn global(&self, cx: &mut Context, name: &Name) -> Result<Term> {
        match self.session.module.items.get(name) {
            Some(Item::Function(code)) => Term::function(Closure::of_item(&self.session, code)),
            Some(Item::Const(code)) => self.constant(cx, name, code),
            Some(Item::Struct(_)) => {
                fail!(Type, "{name} is a struct, whose values are written {name} {{ field: value }}")
            }
            Some(Item::Enum(found)) => {
                fail!(Type, "{name} is an enum, whose values are written as {} is", found.enumeration.path(0))
            }
            Some(Item::Alias(_)) => match unqualified(unaliased(&self.session.module, name)) {
                aliased if element_named(aliased).is_some() => Ok(builtin(aliased).expect("each element converts")),
                _ => fail!(Type, "{name} is a type, and only a type of numbers converts when it is called"),
            },
            None => self.predefined(cx, name),
        }
    }

    /// The meaning of a name that is not an item: a number, an operation, a library function, `Some` or `None`.
    fn predefined(&self, cx: &mut Context, name: &Name) -> Result<Term> {
        let own = unqualified(name);
        if let Some((_, value)) = NAMED_NUMBERS.into_iter().find(|&(known, _)| known == own) {
            return Ok(Term::Untyped(Untyped::Float(value)));
        }
        let function = if self.session.is_library { predefined_for_library(own) } else { predefined(own) };
        if let Some(function) = function {
            return Ok(function);
        }
        option_variant(cx, own).unwrap_or_else(|| Err(unknown_name(&self.session.module, name, cx.ir.position)))
    }

    fn constant(&self, cx: &mut Context, name: &Name, code: &ast::Function) -> Result<Term> {
        match self.session.constants.borrow().get(name) {
            Some(Some(value)) => return Ok(value.clone()),
            Some(None) => fail!(Unsupported, "the constant `{name}` is defined in terms of itself"),
            None => {}
        }
        self.session.constants.borrow_mut().insert(name.clone(), None);
        let value = cx.at_top_level(|cx| Frame::new(&self.session, FxHashMap::default()).body(cx, code))?;
        let value = value.unwrap_or_else(Term::unit);
        self.session.constants.borrow_mut().insert(name.clone(), Some(value.clone()));
        Ok(value)
    }
}

/// Whether `name` is an item, a type or built in.
pub fn is_known(module: &Module, name: &str) -> bool {
    let own = unqualified(name);
    module.items.contains_key(name)
        || NAMED_NUMBERS.iter().any(|(number, _)| *number == own)
        || builtin(own).is_some()
        || is_in_library(own)
        || matches!(own, "Option" | "Some" | "None")
        || element_named(own).is_some()
}

pub fn unknown_name(module: &Module, name: &str, position: Position) -> Error {
    let (prefix, name) = name.split_at(name.len() - unqualified(name).len());
    let locals = module.scopes.iter().filter(|(_, scope)| scope.contains(&position)).map(|(name, _)| &**name);
    let items = module.items.keys().filter_map(|item| item.strip_prefix(prefix));
    let mut built_in: Vec<&str> = NAMED_NUMBERS.iter().map(|&(name, _)| name).collect();
    built_in.extend(builtin_names().chain(library_names()).collect::<Vec<_>>());
    let advice = if let Some(replacement) = hints::replacement(name) {
        format!("; write {replacement}")
    } else if let Some(path) = path_to(module, name) {
        format!("; did you mean `{path}`?")
    } else if let Some(imported) = module.public.iter().filter(|item| unqualified(item) == name).min() {
        format!("; did you mean `{imported}`?")
    } else {
        suggestion(name, locals.chain(items).chain(built_in).filter(|&candidate| candidate != name))
    };
    Error::new(ErrorKind::Type, format!("unknown name `{name}`{advice}"))
}

/// Turns the error for a limit into one about recursion, if the same call is open several times in `calls`.
pub(super) fn blame_recursion(error: Error, calls: &[Call]) -> Error {
    /// A named function is recursive if it repeats at all. A closure may repeat without recursion, since one piece of
    /// code can compose many functions, so it is blamed only beyond this many repeats.
    const CLOSURE_REPEATS: usize = 200;
    if error.kind != ErrorKind::Limit {
        return error;
    }
    let mut repeats = FxHashMap::default();
    for call in calls {
        let count = repeats.entry((call.site, &call.callee)).or_insert(0);
        *count += 1;
        let callee = match &call.callee {
            Some(name) if *count > 1 => format!("`{name}`"),
            None if *count > CLOSURE_REPEATS => "a closure".into(),
            _ => continue,
        };
        let message = format!("{callee} is recursive, so inlining it never ends; write a loop with `while` or `for`");
        return Error::new(ErrorKind::Unsupported, message);
    }
    error
}
