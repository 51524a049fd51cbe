//! The program under construction, its budget, and its run-time checks.
//!
//! Inlining can make a short source into a huge program. So every piece of work that the source can repeat is counted
//! with [`Context::spend`], which fails the build once the [limits](super::limits) are reached.

use super::exact::Truncation;
use super::limits::{MAX_DEPTH, REGIONS_PER_STEP, STEPS_PER_OPERATION, STEPS_PER_TUPLE, TEXT_BYTES_PER_STEP};
use super::nesting::Nesting;
use super::{LibraryCall, Range, Term, builtin};
use crate::error::{Error, ErrorKind, Result};
use crate::fail;
use crate::ir::{Builder, Failure, MAX_OPERATIONS, Port, Position, Region, Value};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// An error at run time lists at most this many of the calls that led to it.
const MAX_CALLS_IN_CHAIN: usize = 12;
/// This many bytes of that list count as one step against the limits.
const CHAIN_BYTES_PER_STEP: usize = 256;

/// A function of the source that is being inlined.
pub struct Call {
    /// The function's name, or `None` for a closure.
    pub callee: Option<Rc<str>>,
    pub site: Position,
}

pub struct Context {
    /// A front end sets `ir.position` before each operation.
    pub ir: Builder,
    /// The calls that are being inlined, outermost first. They stay here after an error, so that it can list them.
    pub calls: Vec<Call>,
    pub(super) inputs: Vec<Port>,
    /// The name of the operation that is being defined, for messages.
    pub(super) operation: &'static str,
    pub(super) library_call: Option<LibraryCall>,
    pub(super) nesting: Nesting,
    /// Whether the function of a derivative is being built.
    pub(super) is_differentiating: bool,
    /// For an extent, the older one that a check has shown it to equal. That holds while the check's region is open.
    pub(super) equal_extents: FxHashMap<Value, (Value, Region)>,
    /// For each vector that was made from a range, that range. As a subscript, the vector means the range.
    pub(super) named_ranges: FxHashMap<Value, Range>,
    /// The conditions on shapes that have been checked. While the check's region is open, they need no other.
    checked_conditions: FxHashMap<Value, Region>,
    /// The operations on integer constants that dropped a fraction, kept for the error if a result is used as a float.
    pub(super) truncations: Vec<Truncation>,
    /// The work so far, in the unit of [`super::limits`].
    steps: usize,
    /// How many of the builder's values `steps` includes.
    counted_values: usize,
    /// How many calls of [`Self::descend`] are in progress.
    depth: usize,
}

impl Default for Context {
    fn default() -> Self {
        Context {
            ir: Builder::default(),
            calls: Vec::new(),
            inputs: Vec::new(),
            operation: "[]",
            library_call: None,
            nesting: Nesting::default(),
            is_differentiating: false,
            equal_extents: FxHashMap::default(),
            named_ranges: FxHashMap::default(),
            checked_conditions: FxHashMap::default(),
            truncations: Vec::new(),
            steps: 0,
            counted_values: 0,
            depth: 0,
        }
    }
}

impl Context {
    /// Applies the operation that has this name.
    pub fn call(&mut self, name: &str, arguments: &[Term]) -> Result<Term> {
        let Some(function) = builtin(name) else { fail!(Type, "there is no operation `{name}`") };
        self.apply(&function, arguments)
    }

    pub fn apply(&mut self, function: &Term, arguments: &[Term]) -> Result<Term> {
        let Term::Function(function) = function else {
            fail!(Type, "expected a function, found {}", self.describe(function));
        };
        self.spend(arguments.len())?;
        let position = self.ir.position;
        let result = function.call(self, arguments)?;
        self.ir.position = position;
        Ok(result)
    }

    /// Applies a function that takes one `i64` per axis.
    pub(super) fn apply_at(&mut self, function: &Term, index: &[Value]) -> Result<Term> {
        self.apply(function, &index.iter().copied().map(Term::Typed).collect::<Vec<_>>())
    }

    /// Counts `steps`, and the values made since the last call, against the limits.
    pub fn spend(&mut self, steps: usize) -> Result<()> {
        let new_values = self.ir.value_count() - self.counted_values;
        self.counted_values = self.ir.value_count();
        self.steps += steps + new_values + new_values * self.ir.depth() / REGIONS_PER_STEP;
        if self.ir.inst_count() + self.steps / STEPS_PER_OPERATION > MAX_OPERATIONS {
            fail!(Limit, "with its functions inlined, the program has more than {MAX_OPERATIONS} operations");
        }
        if self.depth.max(self.ir.depth()) > MAX_DEPTH {
            fail!(Limit, "with its functions inlined, the program nests more than {MAX_DEPTH} deep");
        }
        Ok(())
    }

    /// Counts the cost of making one term like `term`, not including its fields.
    pub fn spend_on(&mut self, term: &Term) -> Result<()> {
        self.spend(if let Term::Tuple(_) = term { STEPS_PER_TUPLE } else { 1 })
    }

    pub(super) fn spend_on_text(&mut self, text: &str) -> Result<()> {
        self.spend(text.len() / TEXT_BYTES_PER_STEP)
    }

    /// Runs one level of a front end's recursion, within the limits.
    pub fn descend<T, E: From<Error>>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, E>) -> Result<T, E> {
        self.depth += 1;
        let result = match self.spend(1) {
            Ok(()) => work(self),
            Err(error) => Err(error.into()),
        };
        self.depth -= 1;
        result
    }

    /// Builds something that depends on no open region, outside all of them.
    pub fn at_top_level<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let regions = self.ir.suspend();
        let open = std::mem::take(&mut self.nesting.open);
        let result = work(self);
        self.abandon_regions(0);
        self.nesting.open = open;
        self.ir.resume(regions);
        result
    }

    /// Closes and forgets the innermost regions until only `depth` are open, after an error or a wrong guess.
    pub fn abandon_regions(&mut self, depth: usize) {
        while self.ir.depth() > depth {
            self.ir.close(Vec::new());
        }
    }

    /// Fails the run unless `holds`. Each `{}` in the message stands for one of `details`.
    pub(super) fn check(&mut self, holds: Value, kind: ErrorKind, message: &str, details: &[Value]) {
        if self.ir.constant(holds).is_some_and(|known| known.is_true()) {
            return;
        }
        if matches!(kind, ErrorKind::Shape | ErrorKind::Memory) {
            if self.checked_conditions.get(&holds).is_some_and(|&region| self.ir.is_open(region)) {
                return;
            }
            self.checked_conditions.insert(holds, self.ir.current());
        }
        self.fail_unless(holds, Failure::new(kind, message), details);
    }

    /// Emits a bounds check, which the option `checks=off` removes.
    pub(super) fn check_optionally(&mut self, holds: Value, message: &str, details: &[Value]) {
        self.fail_unless(holds, Failure { is_optional: true, ..Failure::new(ErrorKind::Bounds, message) }, details);
    }

    /// Emits a check, after adding the current position and the chain of calls to its `failure`.
    pub(super) fn fail_unless(&mut self, holds: Value, mut failure: Failure, details: &[Value]) {
        if let Some(call) = self.library_call {
            failure.text[0].insert_str(0, &format!("in `{}`: ", call.name));
        }
        let position = self.library_call.map_or(self.ir.position, |call| call.site);
        failure.location = position.locate(self.ir.files());
        failure.calls = self.chain_of_calls();
        if let Some(calls) = &failure.calls {
            self.steps += calls.len() / CHAIN_BYTES_PER_STEP;
        }
        self.ir.check(holds, failure, details.to_vec());
    }

    /// A line for each of the innermost calls. Closures are left out, since they stand where they are used.
    fn chain_of_calls(&self) -> Option<String> {
        let mut chain = String::new();
        for Call { callee, site } in self.calls.iter().rev().take(MAX_CALLS_IN_CHAIN) {
            if let (Some(callee), Some(site)) = (callee, site.locate(self.ir.files())) {
                chain += &format!("\n{site}: in `{callee}`, called here");
            }
        }
        if self.calls.len() > MAX_CALLS_IN_CHAIN {
            chain += &format!("\n(and {} more calls)", self.calls.len() - MAX_CALLS_IN_CHAIN);
        }
        (!chain.is_empty()).then_some(chain)
    }
}

/// The part of a check's message that shows a shape or an index: `[{}, {}]` for rank 2.
pub(super) fn placeholders(rank: usize) -> String {
    format!("[{}]", vec!["{}"; rank].join(", "))
}
