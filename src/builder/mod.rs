//! The front end for programs that are built by calls, without callbacks.
//!
//! A [`Builder`] records each call as a step of a trace. `draft` types the step at once, so that the caller can ask
//! what it has made. `replay` makes the IR at the end, running the steps of a closure as often as `ops` applies it.

mod draft;
mod regions;
mod replay;
mod step;

pub use step::{Axis, Expression, Input};

use crate::error::{Error, Result};
use crate::fail;
use crate::ir::{self, Element, MAX_OPERATIONS, Position};
use crate::lang::is_in_library;
use crate::ops::{Context, Term};
use crate::options::Options;
use crate::process::FloatMode;
use crate::process::{panic, thread};
use regions::Open;
use std::sync::atomic::{AtomicU64, Ordering};
use step::{Id, Item, Node, Step};

/// An operation takes a few steps, for its constants and fields.
const MAX_STEPS: usize = 4 * MAX_OPERATIONS;

/// A handle has the step in these low bits, and the builder's serial number above them.
const STEP_BITS: u32 = 24;

/// Typing a step recurses through its tuples, and bisects a list of arrays. Within these bounds, any stack will do.
const SHALLOW_TUPLES: usize = 4;
const SHALLOW_OPERANDS: usize = 32;

/// What starting a thread counts as against the limits.
const THREAD_STEPS: usize = 64;

/// A value, as the caller holds it. It is never 0.
pub type Handle = u64;

/// What a value is.
pub enum ValueKind {
    /// A scalar or an array.
    Typed(Element),
    /// With the type that it gets where it meets none.
    Untyped(Element),
    /// With the number of its fields.
    Tuple(usize),
    /// With the type of its elements, unless they are tuples.
    Extended(Option<Element>),
    Function,
    Boundary,
    Range,
    Text,
}

pub struct Builder {
    name: String,
    serial: u64,
    pub position: Position,
    trace: Vec<Node>,
    /// One for each step.
    drafts: Vec<Draft>,
    /// The program in which the steps are typed.
    scratch: Context,
    /// Outermost first.
    open: Vec<Open>,
    failure: Option<Error>,
}

struct Draft {
    item: Item,
    /// The innermost region around the value, unless that can be used everywhere.
    home: Option<Home>,
}

#[derive(Clone, Copy)]
struct Home {
    /// Its place in `Builder::open`, for as long as it is open.
    depth: usize,
    /// The step that opened it.
    begin: Id,
}

// SAFETY: only the `Rc`s in `drafts` and `scratch` are not `Send`. No method takes or gives one, so all the clones of
// each are in one builder, and move with it.
unsafe impl Send for Builder {}

impl Builder {
    pub fn new(name: &str) -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(1);
        Builder {
            name: name.into(),
            serial: SERIALS.fetch_add(1, Ordering::Relaxed),
            position: Position::default(),
            trace: Vec::new(),
            drafts: Vec::new(),
            scratch: Context::default(),
            open: Vec::new(),
            failure: None,
        }
    }

    /// The first error.
    pub fn status(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Does `work` unless something has failed, and keeps its error. The other methods are to be called through this.
    pub fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Option<T> {
        if self.failure.is_some() {
            return None;
        }
        let _mode = FloatMode::standard();
        match panic::catch(|| work(self)) {
            Ok(result) => Some(result),
            Err(error) => {
                self.failure = Some(error.at(self.position.locate(&[])));
                None
            }
        }
    }

    /// An input can be used everywhere, wherever it is declared.
    pub fn input(&mut self, input: Input) -> Result<Handle> {
        let item = Item::Term(draft::input(&mut self.scratch, &input)?);
        let handle = self.record(Step::Input(Box::new(input)), Vec::new(), item)?;
        self.drafts.last_mut().expect("a step was recorded").home = None;
        Ok(handle)
    }

    pub fn expression(&mut self, expression: Expression, operands: &[Handle]) -> Result<Handle> {
        let operands = self.in_scope(operands)?;
        let callee = if let Expression::Call(name) = &expression { name.clone() } else { String::new() };
        self.with_stack_for_call(&callee, &operands.clone(), |builder| {
            let items = builder.items(&operands);
            let item = expression.evaluate(&mut builder.scratch, &items)?;
            builder.record(Step::Expression(expression), operands, item)
        })
    }

    /// What a value is, and its rank. It need not be in scope any more.
    pub fn describe(&mut self, handle: Handle) -> Result<(ValueKind, usize)> {
        let id = self.id(handle)?;
        self.with_stack_for(&[id], |builder| {
            let Item::Term(term) = &builder.drafts[id].item else { return Ok((ValueKind::Range, 1)) };
            let (cx, array) = (&builder.scratch, term.extended_array().unwrap_or(term));
            let kind = match (term, cx.element_type(array)) {
                (Term::Extended(_), element) => ValueKind::Extended(element),
                (_, Some(element)) if term.is_constant() => ValueKind::Untyped(element),
                (_, Some(element)) => ValueKind::Typed(element),
                (Term::Function(_), _) => ValueKind::Function,
                (Term::Edge(_), _) => ValueKind::Boundary,
                (Term::Text(_), _) => ValueKind::Text,
                _ => ValueKind::Tuple(term.components().len()),
            };
            Ok((kind, cx.rank(array)))
        })
    }

    /// The program that gives `result`. The builder is unchanged, even by a failure.
    pub fn finish(&self, result: Handle, options: &Options) -> Result<ir::Program> {
        self.status()?;
        if let Some(open) = self.open.last() {
            fail!(Argument, "{} is still open", open.name());
        }
        if let Some(entry) = options.entry.as_ref().filter(|&entry| *entry != self.name) {
            fail!(Argument, "there is no entry point `{entry}`; this builder's is `{}`", self.name);
        }
        let (trace, name, result) = (&self.trace, &self.name, self.in_scope(&[result])?[0]);
        thread::on_stack("accel-build", thread::stack_for(trace.len()), || replay::replay(trace, name, result))
    }

    fn id(&self, handle: Handle) -> Result<Id> {
        let id = (handle % (1 << STEP_BITS)) as Id;
        match handle >> STEP_BITS {
            _ if handle == 0 => fail!(Argument, "a value is needed, but 0 is given"),
            serial if serial == self.serial && id < self.trace.len() => Ok(id),
            _ => fail!(Argument, "the value {handle:#x} is not from this builder"),
        }
    }

    fn in_scope(&self, handles: &[Handle]) -> Result<Vec<Id>> {
        let resolve = |&handle: &Handle| {
            let id = self.id(handle)?;
            match self.drafts[id].home {
                Some(Home { depth, begin }) if self.open.get(depth).is_none_or(|open| open.begin != begin) => {
                    fail!(Argument, "a value is used outside the closure, branch or loop that it was made in")
                }
                _ => Ok(id),
            }
        };
        handles.iter().map(resolve).collect()
    }

    fn items(&self, ids: &[Id]) -> Vec<Item> {
        ids.iter().map(|&id| self.drafts[id].item.clone()).collect()
    }

    fn record(&mut self, step: Step, operands: Vec<Id>, item: Item) -> Result<Handle> {
        if self.trace.len() == MAX_STEPS {
            fail!(Limit, "the program is built with more than {MAX_STEPS} calls");
        }
        let handle = (self.serial << STEP_BITS) | self.trace.len() as u64;
        self.trace.push(Node { step, operands, position: self.position });
        let home = self.open.last().map(|open| Home { depth: self.open.len() - 1, begin: open.begin });
        self.drafts.push(Draft { item, home });
        Ok(handle)
    }

    /// Does `work` on the values `ids`, on a helper thread if the caller's stack might be too small.
    fn with_stack_for<T: Send>(&mut self, ids: &[Id], work: impl FnOnce(&mut Self) -> Result<T> + Send) -> Result<T> {
        if ids.len() <= SHALLOW_OPERANDS && ids.iter().all(|&id| self.drafts[id].is_shallow()) {
            return work(self);
        }
        self.on_helper_thread(work)
    }

    /// The same for a call. Inlining library code recurses as deep as that nests.
    fn with_stack_for_call<T: Send>(
        &mut self,
        callee: &str,
        ids: &[Id],
        work: impl FnOnce(&mut Self) -> Result<T> + Send,
    ) -> Result<T> {
        let is_library = |&id: &Id| match &self.trace[id].step {
            Step::Expression(Expression::Builtin(name)) => is_in_library(name),
            _ => false,
        };
        if is_in_library(callee) || ids.iter().any(is_library) {
            return self.on_helper_thread(work);
        }
        self.with_stack_for(ids, work)
    }

    fn on_helper_thread<T: Send>(&mut self, work: impl FnOnce(&mut Self) -> Result<T> + Send) -> Result<T> {
        self.scratch.spend(THREAD_STEPS)?;
        thread::on_stack("accel-build", thread::stack_for(self.trace.len()), || work(self))
    }
}

impl Draft {
    fn is_shallow(&self) -> bool {
        let is_shallow = |term: &Term| term.depth() <= SHALLOW_TUPLES;
        match &self.item {
            Item::Term(term) => is_shallow(term),
            Item::Range(range) => [&range.start, &range.end, &range.step].into_iter().flatten().all(is_shallow),
        }
    }
}

impl Drop for Builder {
    fn drop(&mut self) {
        if self.drafts.iter().all(Draft::is_shallow) {
            return;
        }
        let clear = |builder: &mut Builder| {
            builder.drafts.clear();
            Ok(())
        };
        let dropped = thread::on_stack("accel-build", thread::stack_for(self.trace.len()), || clear(self));
        if dropped.is_err() {
            // Without a thread, a leak is better than a stack overflow.
            std::mem::forget(std::mem::take(&mut self.drafts));
        }
    }
}
