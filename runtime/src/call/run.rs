//! The fast path of a run. Arrays that are dense, disjoint and in the target's memory are passed as they are, and then
//! nothing here allocates or locks. All other runs are left to [`super::arrange`].

use super::{Callable, check};
use crate::array::{Array, overlap};
use crate::error::Result;
use crate::executable::{Control, Dense};
use crate::memory::Location;
use crate::trace::{self, Activity};
use smallvec::SmallVec;

type Inputs = SmallVec<[Dense; 16]>;
type Outputs = SmallVec<[Option<Dense>; 8]>;

impl Callable {
    /// Returns new arrays, which are on the target.
    pub fn run(&self, inputs: &[&Array]) -> Result<Vec<Array>> {
        check::inputs(&self.signature.inputs, inputs)?;
        self.run_checked(inputs, &Control::default())
    }

    /// Writes into `outputs`, which may overlap the inputs but not each other.
    pub fn run_into(&self, inputs: &[&Array], outputs: &[&Array]) -> Result<()> {
        check::inputs(&self.signature.inputs, inputs)?;
        check::outputs(&self.signature.outputs, outputs)?;
        self.run_checked_into(inputs, outputs, &Control::default())
    }

    /// This is for callers that must check the count before they can read their list of arrays.
    #[inline]
    pub fn check_input_count(&self, given: usize) -> Result<()> {
        check::count("input", &self.signature.inputs, given)
    }

    #[inline]
    pub fn check_output_count(&self, given: usize) -> Result<()> {
        check::count("output", &self.signature.outputs, given)
    }

    /// As [`Self::run`], once the inputs have passed [`check::inputs`].
    pub fn run_checked(&self, inputs: &[&Array], control: &Control) -> Result<Vec<Array>> {
        trace::span(Activity::Run, format_args!("run {}", self.name), || {
            if !inputs.iter().all(|input| self.can_read_directly(input)) {
                return self.run_arranged(inputs, None, control);
            }
            let mut results: Outputs = self.signature.outputs.iter().map(|_| None).collect();
            self.execute(inputs, &mut results, control)?;
            results.into_iter().enumerate().map(|(index, result)| self.adopt_result(index, result)).collect()
        })
    }

    /// As [`Self::run_into`], once the arrays have passed [`check::inputs`] and [`check::outputs`].
    #[inline]
    pub fn run_checked_into(&self, inputs: &[&Array], outputs: &[&Array], control: &Control) -> Result<()> {
        trace::span(Activity::Run, format_args!("run {}", self.name), || {
            let is_direct = inputs.iter().all(|input| self.can_read_directly(input))
                && outputs.iter().enumerate().all(|(index, output)| self.can_write_directly(index, output, inputs));
            if !is_direct {
                if let Some(rows) = self.rows_per_chunk(inputs, outputs) {
                    return self.run_in_chunks(inputs, outputs, rows, control);
                }
                return self.run_arranged(inputs, Some(outputs), control).map(drop);
            }
            let mut results: Outputs = outputs.iter().map(|output| Some(output.lend())).collect();
            self.execute(inputs, &mut results, control)
        })
    }

    /// The given `results` are disjoint from the inputs, or may overwrite them.
    #[inline]
    fn execute(&self, inputs: &[&Array], results: &mut [Option<Dense>], control: &Control) -> Result<()> {
        let arguments: Inputs = inputs.iter().map(|input| input.lend()).collect();
        // SAFETY: the arrays are dense, were checked against the signature, and outlive the run.
        unsafe { self.executable.run(&arguments, results, control) }
    }

    pub(super) fn adopt_result(&self, output: usize, result: Option<Dense>) -> Result<Array> {
        let port = &self.signature.outputs[output];
        let result = result.expect("a run sets every output");
        Array::adopt(self.context.pool(), port.element, port.dimensions.len(), result)
    }

    /// An executable reads scalars from the host, and arrays from the target's memory.
    #[inline]
    pub(super) fn is_in_readable_memory(&self, input: &Array) -> bool {
        let required = if input.is_scalar() { Location::Host } else { self.context.location() };
        input.location() == required
    }

    #[inline]
    fn can_read_directly(&self, input: &Array) -> bool {
        input.layout().is_dense() && self.is_in_readable_memory(input)
    }

    #[inline]
    fn can_write_directly(&self, index: usize, output: &Array, inputs: &[&Array]) -> bool {
        let clobbers = |(input_index, input): (usize, &&Array)| {
            let is_safe_in_place = || output.is_same_view(input) && self.executable.may_overwrite(index, input_index);
            overlap::between(input, output) && !is_safe_in_place()
        };
        output.layout().is_dense()
            && output.location() == self.context.location()
            && !inputs.iter().enumerate().any(clobbers)
    }
}
