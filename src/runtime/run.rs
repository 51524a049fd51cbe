//! One run: from the caller's arrays to the dense, disjoint ones that an executable wants, and back.
//!
//! Arrays that are fit already are passed as they are, and then nothing here allocates or locks.

use super::{Array, Program, check, copy, overlap};
use crate::backend::{Control, Dense};
use crate::error::Result;
use crate::memory::Location;
use crate::trace::{self, Activity};
use smallvec::SmallVec;
use std::fmt;

type Inputs = SmallVec<[Dense; 16]>;
type Outputs = SmallVec<[Option<Dense>; 8]>;

impl Program {
    /// Returns new arrays, which are on the target.
    pub fn run(&self, inputs: &[&Array]) -> Result<Vec<Array>> {
        check::inputs(&self.signature().inputs, inputs)?;
        self.run_checked(inputs, &Control::default())
    }

    /// Writes into `outputs`, which may overlap the inputs but not each other.
    #[inline]
    pub fn run_into(&self, inputs: &[&Array], outputs: &[&Array]) -> Result<()> {
        check::inputs(&self.signature().inputs, inputs)?;
        check::outputs(&self.signature().outputs, outputs)?;
        self.run_checked_into(inputs, outputs, &Control::default())
    }

    /// For callers that must know this before they can look at the arrays.
    #[inline]
    pub fn check_input_count(&self, given: usize) -> Result<()> {
        check::count("input", &self.signature().inputs, given)
    }

    #[inline]
    pub fn check_output_count(&self, given: usize) -> Result<()> {
        check::count("output", &self.signature().outputs, given)
    }

    pub(super) fn run_checked(&self, inputs: &[&Array], control: &Control) -> Result<Vec<Array>> {
        let ports = &self.signature().outputs;
        let mut results: Outputs = ports.iter().map(|_| None).collect();
        trace::span(Activity::Run, Frame(self), || self.execute(inputs, &mut results, control))?;
        let adopted = ports.iter().zip(results).map(|(port, result)| {
            let result = result.expect("a run sets every output");
            Array::adopt(self.target().pool(), port.element, port.dimensions.len(), result)
        });
        adopted.collect()
    }

    #[inline]
    pub(super) fn run_checked_into(&self, inputs: &[&Array], outputs: &[&Array], control: &Control) -> Result<()> {
        trace::span(Activity::Run, Frame(self), || self.execute_into(inputs, outputs, control))
    }

    #[inline]
    fn execute_into(&self, inputs: &[&Array], outputs: &[&Array], control: &Control) -> Result<()> {
        let mut results = Outputs::new();
        let mut detours = Vec::new();
        for (index, &output) in outputs.iter().enumerate() {
            if self.writes_directly(index, output, inputs) {
                results.push(Some(output.lend()));
            } else {
                let temporary = Array::allocate(self.target().pool(), output.layout().packed())?;
                results.push(Some(temporary.lend()));
                detours.push((output, temporary));
            }
        }
        self.execute(inputs, &mut results, control)?;
        detours.iter().try_for_each(|(output, temporary)| copy::assign(output, temporary, Some(self.target())))
    }

    /// The given `results` are disjoint from the inputs that are read directly, or may overwrite them.
    #[inline]
    fn execute(&self, inputs: &[&Array], results: &mut [Option<Dense>], control: &Control) -> Result<()> {
        let target = self.target();
        let mut arguments = Inputs::new();
        let mut copies = Vec::new();
        for input in inputs {
            if self.reads_directly(input) {
                arguments.push(input.lend());
            } else {
                let pool = if is_scalar(input) { target.host_pool() } else { target.pool() };
                let packed = copy::pack(input, pool, Some(target))?;
                arguments.push(packed.lend());
                copies.push(packed);
            }
        }
        // SAFETY: the arrays were checked against the signature, and they and the copies outlive the run.
        unsafe { self.executable().run(&arguments, results, control) }
    }

    #[inline]
    fn reads_directly(&self, input: &Array) -> bool {
        let wanted = if is_scalar(input) { Location::Host } else { self.target().location() };
        input.layout().is_dense() && input.location() == wanted
    }

    #[inline]
    fn writes_directly(&self, index: usize, output: &Array, inputs: &[&Array]) -> bool {
        let clobbers = |(input_index, input): (usize, &&Array)| {
            overlap::between(input, output)
                && self.reads_directly(input)
                && !(is_same_view(input, output) && self.executable().may_overwrite(index, input_index))
        };
        output.layout().is_dense()
            && output.location() == self.target().location()
            && !inputs.iter().enumerate().any(clobbers)
    }
}

/// The name of a run in the timeline.
struct Frame<'a>(&'a Program);

impl fmt::Display for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "run {}", self.0.name().to_string_lossy())
    }
}

fn is_scalar(array: &Array) -> bool {
    array.layout().ir_shape().is_empty()
}

/// Both arrays are dense.
fn is_same_view(a: &Array, b: &Array) -> bool {
    a.span() == b.span() && a.layout().ir_shape() == b.layout().ir_shape()
}
