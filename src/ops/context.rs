//! The program under construction, its budget, and its run-time checks.

use super::exact::Truncation;
use super::limits::{MAX_DEPTH, REGIONS_PER_STEP, STEPS_PER_OPERATION, STEPS_PER_TUPLE, TEXT_BYTES_PER_STEP};
use super::nesting::Nesting;
use super::{LibraryCall, Range, Term, builtin};
use crate::error::{Error, ErrorKind, Result};
use crate::fail;
use crate::ir::{Builder, Failure, MAX_OPERATIONS, Port, Position, Region, Value};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// How many of the calls that led to it an error at run time names.
const MAX_CALLS_IN_CHAIN: usize = 12;
/// So much of that chain's text counts against the limits as one step does.
const CHAIN_BYTES_PER_STEP: usize = 256;

/// A function of the source that is being inlined.
pub struct Call {
    /// A closure has none.
    pub callee: Option<Rc<str>>,
    pub site: Position,
}

pub struct Context {
    /// A front end sets `ir.position` before each operation.
    pub ir: Builder,
    /// Outermost first. An error leaves them here.
    pub calls: Vec<Call>,
    pub(super) inputs: Vec<Port>,
    /// The name of the operation that is being defined, for messages.
    pub(super) operation: &'static str,
    pub(super) library_call: Option<LibraryCall>,
    pub(super) nesting: Nesting,
    /// Whether the function of a derivative is being built.
    pub(super) is_differentiating: bool,
    /// Extents that a check has shown to equal an older one, for as long as the region is open.
    pub(super) equal_extents: FxHashMap<Value, (Value, Region)>,
    /// The range that each of these vectors was made from, which is what it means as a subscript.
    pub(super) named_ranges: FxHashMap<Value, Range>,
    /// Conditions on shapes that have been checked, for as long as the region is open.
    established: FxHashMap<Value, Region>,
    /// The divisions of integer constants that dropped a remainder.
    pub(super) divisions: Vec<Truncation>,
    /// The work so far, in the unit of [`super::limits`].
    steps: usize,
    /// How many of the builder's values `steps` includes.
    counted_values: usize,
    /// That of the front end's recursion.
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
            established: FxHashMap::default(),
            divisions: Vec::new(),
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

    /// Counts work against the limits.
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

    /// Counts the making of something like `term`, apart from its fields.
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

    /// After an error, closes and forgets the regions that are open below `depth`.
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
            if self.established.get(&holds).is_some_and(|&region| self.ir.is_open(region)) {
                return;
            }
            self.established.insert(holds, self.ir.current());
        }
        self.fail_unless(holds, Failure::new(kind, message), details);
    }

    /// The same for an index, which `checks=off` leaves unchecked.
    pub(super) fn check_optionally(&mut self, holds: Value, message: &str, details: &[Value]) {
        self.fail_unless(holds, Failure { is_optional: true, ..Failure::new(ErrorKind::Bounds, message) }, details);
    }

    pub(super) fn fail_unless(&mut self, holds: Value, mut failure: Failure, details: &[Value]) {
        if let Some(call) = self.library_call {
            failure.text[0].insert_str(0, &format!("in `{}`: ", call.name));
        }
        failure.location = self.library_call.map_or(self.ir.position, |call| call.site).locate(self.ir.files());
        failure.calls = self.chain_of_calls();
        self.steps += failure.calls.as_ref().map_or(0, |calls| calls.len() / CHAIN_BYTES_PER_STEP);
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

/// The places in a check's message for a shape or an index.
pub(super) fn slots(rank: usize) -> String {
    format!("[{}]", vec!["{}"; rank].join(", "))
}
