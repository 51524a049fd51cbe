//! The front end for programs that are built by calls, without callbacks.
//!
//! A [`Builder`] records each call as a step of a trace, and evaluates the trace twice. `draft` type-checks each step
//! as it arrives, so that the caller can ask for the type of its result. `replay` makes the IR at the end, and runs the
//! steps of a closure each time that `ops` applies it.
//!
//! The first error is kept, and makes every later call do nothing. A value can be used only while the region in which
//! it was made is open.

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

/// The most calls that a builder records. An operation takes a few steps, for its constants and fields.
const MAX_STEPS: usize = 4 * MAX_OPERATIONS;

/// A handle has the step's index in this many low bits, which is enough for `MAX_STEPS`, and the builder's serial
/// number above them.
const STEP_BITS: u32 = 24;

/// Type-checking a step recurses through nested tuples, and to bisect a list of operands. Up to this depth and this
/// number, it runs on the caller's stack. Beyond them it runs on a helper thread, which is slower.
const MAX_SHALLOW_DEPTH: usize = 4;
const MAX_SHALLOW_OPERANDS: usize = 32;

/// Starting a helper thread counts as this many steps against the limits, which bounds how many a build can start.
const THREAD_STEPS: usize = 64;

/// A value, as the caller holds it. It is never 0.
pub type Handle = u64;

/// What a value is.
pub enum ValueKind {
    /// A scalar or an array.
    Typed(Element),
    /// An untyped constant, with its default type.
    Untyped(Element),
    /// A tuple, with the number of its fields.
    Tuple(usize),
    /// An extended array, with the type of its elements unless they are tuples.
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
    /// The type-checked result of each step of `trace`.
    drafts: Vec<Draft>,
    /// The program in which the steps are typed.
    scratch: Context,
    /// The open regions, outermost first.
    open: Vec<Open>,
    failure: Option<Error>,
}

struct Draft {
    item: Item,
    /// The region in which the value was made, or `None` if it can be used everywhere.
    home: Option<Home>,
}

#[derive(Clone, Copy)]
struct Home {
    /// The region's index in `Builder::open`, for as long as it is open.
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

    /// Returns the first error, if there has been one.
    pub fn status(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Runs `work` unless an earlier call has failed, and keeps its error. Callers wrap each of the other methods in
    /// this.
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
            let cx = &builder.scratch;
            let array = term.extended_array().unwrap_or(term);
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
        if let Some(entry) = &options.entry
            && *entry != self.name
        {
            fail!(Argument, "there is no entry point `{entry}`; this builder's is `{}`", self.name);
        }
        let result = self.id_in_scope(result)?;
        let (trace, name) = (&self.trace, &self.name);
        thread::on_stack("accel-build", thread::stack_for(trace.len()), || replay::replay(trace, name, result))
    }

    fn id(&self, handle: Handle) -> Result<Id> {
        if handle == 0 {
            fail!(Argument, "a value is needed, but 0 is given");
        }
        let serial = handle >> STEP_BITS;
        let id = (handle % (1 << STEP_BITS)) as Id;
        if serial != self.serial || id >= self.trace.len() {
            fail!(Argument, "the value {handle:#x} is not from this builder");
        }
        Ok(id)
    }

    fn id_in_scope(&self, handle: Handle) -> Result<Id> {
        let id = self.id(handle)?;
        if let Some(home) = self.drafts[id].home {
            let is_open = self.open.get(home.depth).is_some_and(|open| open.begin == home.begin);
            if !is_open {
                fail!(Argument, "a value is used outside the closure, branch or loop that it was made in");
            }
        }
        Ok(id)
    }

    fn in_scope(&self, handles: &[Handle]) -> Result<Vec<Id>> {
        handles.iter().map(|&handle| self.id_in_scope(handle)).collect()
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
        if ids.len() <= MAX_SHALLOW_OPERANDS && ids.iter().all(|&id| self.drafts[id].is_shallow()) {
            return work(self);
        }
        self.on_helper_thread(work)
    }

    /// Like [`Self::with_stack_for`], but a call that may inline library code always gets a helper thread, since that
    /// recurses as deeply as the code nests.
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
        let is_shallow = |term: &Term| term.depth() <= MAX_SHALLOW_DEPTH;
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
