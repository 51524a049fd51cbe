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

/// What the executable gets for one input or output.
enum Route {
    Dense,
    Spaced(Classified),
    Copied,
}

impl Route {
    fn spacing(&self) -> Option<Spacing> {
        if let Route::Spaced(classified) = self { Some(classified.spacing.clone()) } else { None }
    }
}

impl Callable {
    /// Writes into `outputs`, or if there are none, makes new arrays.
    pub(super) fn run_arranged(
        &self,
        inputs: &[&Array],
        outputs: Option<&[&Array]>,
        control: &Control,
    ) -> Result<Vec<Array>> {
        let target = &self.context;
        let run = Some(copy::Run { target, control });
        let (executable, routes) = self.choose_executable(inputs, outputs.unwrap_or_default())?;
        let (input_routes, output_routes) = routes.split_at(inputs.len());

        let mut sources: Vec<Cow<Array>> = Vec::new();
        for (&input, route) in inputs.iter().zip(input_routes) {
            let pool = if input.is_scalar() { target.host_pool() } else { target.pool() };
            sources.push(match route {
                Route::Copied => Cow::Owned(copy::pack(input, pool, run)?),
                _ => Cow::Borrowed(input),
            });
        }
        let mut destinations: Vec<Option<Cow<Array>>> = vec![None; self.signature.outputs.len()];
        for (index, (&output, route)) in outputs.unwrap_or_default().iter().zip(output_routes).enumerate() {
            destinations[index] = Some(match route {
                Route::Copied => Cow::Owned(Array::allocate(target.pool(), output.layout().packed())?),
                _ => Cow::Borrowed(output),
            });
        }

        let mut arguments: Vec<Dense> = sources.iter().map(|source| source.lend()).collect();
        for route in &routes {
            if let Route::Spaced(classified) = route {
                let lend = |number: &i64| (&raw const *number).cast_mut().cast();
                let scalars = classified.numbers.iter().map(lend);
                arguments.extend(scalars.map(|data| Dense { data, shape: Shape::new(), owner: None }));
            }
        }
        let mut results: Vec<Option<Dense>> = Vec::new();
        for (index, destination) in destinations.iter().enumerate() {
            let mut result = destination.as_ref().map(|destination| destination.lend());
            // An output that is an input is copied below. The run finds it in place, and only checks its shape.
            if let Some(input) = executable.forwarded_input(index) {
                result.get_or_insert_with(|| sources[input].lend()).data = sources[input].data();
            }
            results.push(result);
        }
        // SAFETY: the arrays were checked against the signature, and outlive the run. Their routes keep them apart.
        unsafe { executable.run(&arguments, &mut results, control)? };

        let mut made = Vec::new();
        for (index, (destination, result)) in destinations.iter().zip(results).enumerate() {
            match (destination, executable.forwarded_input(index).map(|input| &*sources[input])) {
                (None, None) => made.push(self.adopt_result(index, result)?),
                (None, Some(input)) => made.push(copy::pack(input, target.pool(), run)?),
                (Some(to), Some(input)) if !to.is_same_view(input) => copy::assign(to, input, run)?,
                (Some(_), _) => {}
            }
        }
        // These come last, since they may overwrite inputs.
        for (output, destination) in outputs.unwrap_or_default().iter().zip(&destinations) {
            if let Some(Cow::Owned(temporary)) = destination {
                copy::assign(output, temporary, run)?;
            }
        }
        Ok(made)
    }

    /// The executable, and the routes of the inputs and the given outputs.
    fn choose_executable(&self, inputs: &[&Array], outputs: &[&Array]) -> Result<(&dyn Executable, Vec<Route>)> {
        let routes = self.routes(inputs, outputs, true);
        let mut spacings: Vec<Option<Spacing>> = routes.iter().map(Route::spacing).collect();
        if spacings.iter().all(Option::is_none) {
            return Ok((&*self.executable, routes));
        }
        spacings.resize(inputs.len() + self.signature.outputs.len(), None);
        match self.variants.get(&*self.executable, &spacings)? {
            Some(variant) => Ok((variant, routes)),
            None => Ok((&*self.executable, self.routes(inputs, outputs, false))),
        }
    }

    fn routes(&self, inputs: &[&Array], outputs: &[&Array], may_space: bool) -> Vec<Route> {
        let executable = &*self.executable;
        let in_place = |port: usize, array: &Array| {
            if array.layout().is_dense() {
                Route::Dense
            } else if may_space && executable.admits_spacing(port) {
                classify(array.layout()).map_or(Route::Copied, Route::Spaced)
            } else {
                Route::Copied
            }
        };
        let mut routes = Vec::new();
        for (index, input) in inputs.iter().enumerate() {
            routes.push(if self.is_where_it_is_read(input) { in_place(index, input) } else { Route::Copied });
        }
        for (index, output) in outputs.iter().enumerate() {
            let forwarded = executable.forwarded_input(index);
            let clobbers = |input: usize| {
                let is_harmless = forwarded == Some(input) || executable.may_overwrite(index, input);
                let is_safe =
                    matches!(routes[input], Route::Copied) || is_harmless && output.is_same_view(inputs[input]);
                !is_safe && overlap::between(inputs[input], output)
            };
            let route = if (0..inputs.len()).any(clobbers) {
                Route::Copied
            } else if forwarded.is_some() {
                // No kernel sees it.
                Route::Dense
            } else if output.location() == self.context.location() {
                in_place(inputs.len() + index, output)
            } else {
                Route::Copied
            };
            routes.push(route);
        }
        routes
    }
}
