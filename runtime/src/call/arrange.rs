//! A run on arrays that are not all dense, disjoint and in the target's memory.
//!
//! Each array is used where it lies if that can be done, by an executable that is compiled for its strides. Otherwise
//! an input is copied before the run, and an output after it.

use super::Callable;
use super::spacing::{Classified, classify};
use crate::array::{Array, copy, overlap};
use crate::error::Result;
use crate::executable::{Control, Dense, Executable, Shape, Spacing};
use std::borrow::Cow;

/// How the executable reaches one input or output.
enum Placement {
    /// In place, as a dense array.
    Dense,
    /// In place, with kernels that are compiled for its strides.
    Spaced(Classified),
    /// Through a dense copy.
    Copied,
}

impl Placement {
    fn spacing(&self) -> Option<Spacing> {
        if let Placement::Spaced(classified) = self { Some(classified.spacing.clone()) } else { None }
    }
}

/// What to do with an array that is not dense.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Strided {
    UseInPlace,
    Copy,
}

/// The inputs of the executable: the program's own, and then the strides of each spaced array as scalars. They point
/// into `sources` and `placements`.
fn lend_arguments(sources: &[Cow<Array>], placements: &[Placement]) -> Vec<Dense> {
    let mut arguments: Vec<Dense> = sources.iter().map(|source| source.lend()).collect();
    for placement in placements {
        if let Placement::Spaced(classified) = placement {
            for number in &classified.stride_arguments {
                let data = std::ptr::from_ref(number).cast_mut().cast();
                arguments.push(Dense { data, shape: Shape::new(), owner: None });
            }
        }
    }
    arguments
}

/// The outputs of the executable. An output that is an unchanged input gets the address of that input, so that the run
/// finds it in place and only checks its shape. The caller must copy it afterwards.
fn lend_results(
    executable: &dyn Executable,
    sources: &[Cow<Array>],
    destinations: &[Option<Cow<Array>>],
) -> Vec<Option<Dense>> {
    let mut results = Vec::new();
    for (index, destination) in destinations.iter().enumerate() {
        let mut result = destination.as_ref().map(|destination| destination.lend());
        if let Some(input) = executable.forwarded_input(index) {
            let result = result.get_or_insert_with(|| sources[input].lend());
            result.data = sources[input].data();
        }
        results.push(result);
    }
    results
}

impl Callable {
    /// Writes into `outputs`, or if there are none, makes new arrays.
    pub(super) fn run_arranged(
        &self,
        inputs: &[&Array],
        outputs: Option<&[&Array]>,
        control: &Control,
    ) -> Result<Vec<Array>> {
        let outputs = outputs.unwrap_or_default();
        let target = &self.context;
        let run = Some(copy::Run { target, control });
        let (executable, placements) = self.choose_executable(inputs, outputs)?;
        let (input_placements, output_placements) = placements.split_at(inputs.len());

        let mut sources: Vec<Cow<Array>> = Vec::new();
        for (&input, placement) in inputs.iter().zip(input_placements) {
            let pool = if input.is_scalar() { target.host_pool() } else { target.pool() };
            sources.push(match placement {
                Placement::Copied => Cow::Owned(copy::pack(input, pool, run)?),
                _ => Cow::Borrowed(input),
            });
        }
        let mut destinations: Vec<Option<Cow<Array>>> = vec![None; self.signature.outputs.len()];
        for (index, (&output, placement)) in outputs.iter().zip(output_placements).enumerate() {
            destinations[index] = Some(match placement {
                Placement::Copied => Cow::Owned(Array::allocate(target.pool(), output.layout().packed())?),
                _ => Cow::Borrowed(output),
            });
        }

        let arguments = lend_arguments(&sources, &placements);
        let mut results = lend_results(executable, &sources, &destinations);
        // SAFETY: the arrays were checked against the signature, and outlive the run. Their placements keep them apart.
        unsafe { executable.run(&arguments, &mut results, control)? };

        let mut new_arrays = Vec::new();
        for (index, (destination, result)) in destinations.iter().zip(results).enumerate() {
            let forwarded = executable.forwarded_input(index).map(|input| &*sources[input]);
            match (destination, forwarded) {
                (None, None) => new_arrays.push(self.adopt_result(index, result)?),
                (None, Some(input)) => new_arrays.push(copy::pack(input, target.pool(), run)?),
                (Some(to), Some(input)) if !to.is_same_view(input) => copy::assign(to, input, run)?,
                (Some(_), _) => {}
            }
        }
        // The temporary outputs are copied last, since that may overwrite inputs.
        for (output, destination) in outputs.iter().zip(&destinations) {
            if let Some(Cow::Owned(temporary)) = destination {
                copy::assign(output, temporary, run)?;
            }
        }
        Ok(new_arrays)
    }

    /// The executable, and the placements of the inputs and the given outputs.
    fn choose_executable(&self, inputs: &[&Array], outputs: &[&Array]) -> Result<(&dyn Executable, Vec<Placement>)> {
        let placements = self.placements(inputs, outputs, Strided::UseInPlace);
        let mut spacings: Vec<Option<Spacing>> = placements.iter().map(Placement::spacing).collect();
        if spacings.iter().all(Option::is_none) {
            return Ok((&*self.executable, placements));
        }
        spacings.resize(inputs.len() + self.signature.outputs.len(), None);
        match self.variants.get(&*self.executable, &spacings)? {
            Some(variant) => Ok((variant, placements)),
            None => Ok((&*self.executable, self.placements(inputs, outputs, Strided::Copy))),
        }
    }

    fn placements(&self, inputs: &[&Array], outputs: &[&Array], strided: Strided) -> Vec<Placement> {
        let executable = &*self.executable;
        let in_place = |port: usize, array: &Array| {
            if array.layout().is_dense() {
                Placement::Dense
            } else if strided == Strided::UseInPlace && executable.admits_spacing(port) {
                classify(array.layout()).map_or(Placement::Copied, Placement::Spaced)
            } else {
                Placement::Copied
            }
        };
        let mut placements = Vec::new();
        for (index, input) in inputs.iter().enumerate() {
            placements.push(if self.is_in_readable_memory(input) { in_place(index, input) } else { Placement::Copied });
        }
        for (index, output) in outputs.iter().enumerate() {
            let forwarded = executable.forwarded_input(index);
            let clobbers = |input: usize| {
                if matches!(placements[input], Placement::Copied) {
                    return false;
                }
                let may_be_same_array = forwarded == Some(input) || executable.may_overwrite(index, input);
                if may_be_same_array && output.is_same_view(inputs[input]) {
                    return false;
                }
                overlap::between(inputs[input], output)
            };
            let placement = if (0..inputs.len()).any(clobbers) {
                Placement::Copied
            } else if forwarded.is_some() {
                // No kernel writes this output, so its strides and its location do not matter.
                Placement::Dense
            } else if output.location() == self.context.location() {
                in_place(inputs.len() + index, output)
            } else {
                Placement::Copied
            };
            placements.push(placement);
        }
        placements
    }
}
