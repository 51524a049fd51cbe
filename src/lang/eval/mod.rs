//! Walks the syntax tree with terms for values, so that calls inline and what is left is the IR.
//!
//! This is partial evaluation. Functions, tuples and untyped constants exist only during the walk, and each operation
//! on numbers emits instructions through [`crate::ops`]. A variable is an entry in [`Frame::locals`], so an assignment
//! emits nothing: [`flow`] and [`loops`] turn the changed entries into the results of branches and loops.
//!
//! An error is reported at `cx.ir.position`. So that position is set before each step that may fail, and set again
//! after evaluating the step's operands has moved it.

mod bindings;
mod coverage;
mod enums;
mod expressions;
mod flow;
mod foreign;
mod functions;
mod hints;
mod loops;
mod patterns;
mod places;
mod recovery;
mod types;

pub use functions::{is_known, library_function, unknown_name};
pub use recovery::check;

use super::Sources;
use super::ast::{Function, Local, Module, Name};
use super::fault::Fault;
use crate::error::{Error, Result};
use crate::ir::{self, Position};
use crate::ops::{Call, Context, Resizes, Term, Type};
use flow::{Guard, Jump};
use recovery::Recovery;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::rc::Rc;

/// Builds the program for `entry`. An error comes with the calls that were being inlined.
pub fn build(module: Module, sources: &Sources, entry: &Function) -> Result<ir::Program, (Fault, Vec<Call>)> {
    Rc::new(Session { module: Rc::new(module), ..Session::default() }).build(sources, entry)
}

/// What all the calls of one build share.
#[derive(Default)]
struct Session {
    module: Rc<Module>,
    /// Library code sees other names, and does not check the arm that a constant condition rules out.
    is_library: bool,
    /// The value of each `const` that has been used, or `None` while it is being evaluated.
    constants: RefCell<FxHashMap<Name, Option<Term>>>,
    /// The state of error recovery, which only `accel check` has.
    recovery: Option<RefCell<Recovery>>,
    /// The extents that each loop changes, by the position of the loop.
    resizes: RefCell<FxHashMap<Position, Resizes>>,
}

impl Session {
    fn build(self: &Rc<Self>, sources: &Sources, entry: &Function) -> Result<ir::Program, (Fault, Vec<Call>)> {
        let mut cx = Context::default();
        cx.ir.set_files(sources.names().into());
        let program = Frame::new(self, FxHashMap::default()).entry(&mut cx, entry);
        // A constant may be a closure, which refers to the session, so this breaks a reference cycle.
        self.constants.take();
        program.map_err(|error| {
            (Fault { error: functions::blame_recursion(error, &cx.calls), position: cx.ir.position }, cx.calls)
        })
    }
}

/// One call of a function.
struct Frame {
    session: Rc<Session>,
    locals: FxHashMap<Local, Term>,
    /// Each assignment with the value that it replaced, so that the other arm of a branch can start afresh.
    undo_log: Vec<(Local, Term)>,
    /// The branches that an early exit has left open, outermost first.
    guards: Vec<Guard>,
    /// The element type that a declaration gives to the array literal at each position.
    literal_elements: FxHashMap<Position, Type>,
}

impl Frame {
    fn new(session: &Rc<Session>, locals: FxHashMap<Local, Term>) -> Self {
        Frame {
            session: session.clone(),
            locals,
            undo_log: Vec::new(),
            guards: Vec::new(),
            literal_elements: FxHashMap::default(),
        }
    }
}

/// Why an expression has no value.
enum Stop {
    Failed(Error),
    /// Control has left by one of these jumps.
    Jumped(Vec<Jump>),
}

impl Stop {
    /// Control never gets past the expression, as with a call that never returns.
    const UNREACHABLE: Stop = Stop::Jumped(Vec::new());
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Stop::Failed(error)
    }
}

type Flow<T> = Result<T, Stop>;

/// As [`fail!`](crate::fail), in a function that returns [`Flow`].
macro_rules! reject {
    ($($message:tt)+) => {
        return Err($crate::error::Error::new($crate::error::ErrorKind::Type, format!($($message)+)).into())
    };
}
use reject;
