//! Turns the arguments of an exported C function into arrays, and hands back its results.
//!
//! Safety, for every `unsafe` block here: the [`Convention`] says what each parameter is, and the header asks of the
//! caller that each pointer is NULL or valid for its extents.

use super::description::{Convention, Extent, Passing};
use super::results;
use crate::array::{Array, Layout, copy};
use crate::call::{Callable, check};
use crate::error::{Error, Result};
use crate::executable::{Control, Shape};
use crate::fail;
use crate::memory::Location;
use crate::signature::Port;
use smallvec::SmallVec;

type Few<T> = SmallVec<[T; 6]>;

/// The address of each parameter of one call.
pub struct Arguments(*const *mut u8);

impl Arguments {
    /// # Safety
    /// The addresses are those of the parameters of a function that has the convention with which this is used.
    pub unsafe fn new(addresses: *const *mut u8) -> Arguments {
        Arguments(addresses)
    }

    pub fn call(&self, callable: &Callable, convention: &Convention) -> Result<()> {
        let signature = callable.signature();
        let allocates = self.check_return_pointers(&signature.outputs, &convention.outputs)?;
        let mut inputs = Few::new();
        let mut outputs = Few::new();
        self.wrap_all("input", &signature.inputs, &convention.inputs, &mut inputs)?;
        self.wrap_all("output", &signature.outputs, &convention.outputs, &mut outputs)?;
        let [inputs, outputs]: [Few<&Array>; 2] = [&inputs, &outputs].map(|arrays| arrays.iter().collect());
        if !allocates {
            return callable.run_into(&inputs, &outputs);
        }
        // The run makes new arrays for all the outputs, and those that the caller has given are copied afterwards.
        let mut given: Few<check::NamedPort> = Few::new();
        for (index, (port, passing)) in signature.outputs.iter().zip(&convention.outputs).enumerate() {
            if !matches!(passing, Passing::Allocated { .. }) {
                given.push(check::NamedPort { role: "output", index, port });
            }
        }
        check::disjoint(&outputs, |place| given[place])?;
        self.return_results(callable, &convention.outputs, callable.run(&inputs)?, &outputs)
    }

    fn address(&self, parameter: usize) -> *mut u8 {
        unsafe { *self.0.add(parameter) }
    }

    fn read<T>(&self, parameter: usize) -> T {
        unsafe { self.address(parameter).cast::<T>().read() }
    }

    /// Fails if a pointer through which an allocated output is returned is NULL. Returns whether there is such an
    /// output.
    fn check_return_pointers(&self, ports: &[Port], outputs: &[Passing]) -> Result<bool> {
        let mut allocates = false;
        for (index, (port, passing)) in ports.iter().zip(outputs).enumerate() {
            let Passing::Allocated { data, extents } = passing else { continue };
            allocates = true;
            let is_null = |parameter: usize| self.read::<*mut u8>(parameter).is_null();
            let is_null_extent = |&extent: &Extent| matches!(extent, Extent::Returned(to) if is_null(to));
            if is_null(*data) || extents.iter().any(is_null_extent) {
                let output = check::NamedPort { role: "output", index, port };
                fail!(Argument, "the place for the address or for an extent of {output} is NULL");
            }
        }
        Ok(allocates)
    }

    fn return_array(&self, data: usize, extents: &[Extent], address: *mut u8, shape: &[i64]) {
        unsafe { self.read::<*mut *mut u8>(data).write(address) };
        for (&extent, &value) in extents.iter().zip(shape) {
            if let Extent::Returned(to) = extent {
                unsafe { self.read::<*mut i64>(to).write(value) };
            }
        }
    }

    /// Adds a view of each array that is the caller's.
    fn wrap_all(
        &self,
        role: &'static str,
        ports: &[Port],
        passings: &[Passing],
        arrays: &mut Few<Array>,
    ) -> Result<()> {
        for (index, (port, passing)) in ports.iter().zip(passings).enumerate() {
            let (data, shape) = match passing {
                Passing::Value(parameter) => (self.address(*parameter), Shape::new()),
                Passing::Pointer { data, extents } => {
                    (self.read(*data), extents.iter().map(|&e| self.extent(e)).collect())
                }
                Passing::Allocated { .. } => continue,
            };
            let named = check::NamedPort { role, index, port };
            let name_argument = |error: Error| Error::new(error.kind, format!("{named}: {error}"));
            let layout = Layout::dense(port.element, &shape)?;
            arrays.push(unsafe { Array::wrap(layout, data, None) }.map_err(name_argument)?);
        }
        Ok(())
    }

    fn extent(&self, extent: Extent) -> i64 {
        match extent {
            Extent::Fixed(extent) => extent,
            Extent::Given(parameter) => self.read(parameter),
            Extent::Count(parameter) => self.read::<i64>(parameter).max(0),
            Extent::Returned(_) => unreachable!("only an allocated array returns its extents"),
        }
    }

    /// Copies some of the results to the `given` arrays, and lends the others to the caller.
    fn return_results(
        &self,
        callable: &Callable,
        passings: &[Passing],
        new_arrays: Vec<Array>,
        given: &[&Array],
    ) -> Result<()> {
        let run = Some(copy::Run { target: callable.context(), control: &Control::default() });
        let mut given = given.iter();
        let mut lent = Vec::new();
        for (index, (passing, result)) in passings.iter().zip(new_arrays).enumerate() {
            if let Passing::Allocated { data, extents } = passing {
                let is_on_host = result.location() == Location::Host;
                let result =
                    if is_on_host { result } else { copy::pack(&result, callable.context().host_pool(), run)? };
                lent.push((*data, extents, result));
            } else {
                let output = given.next().expect("the caller has given each of the other outputs");
                check::output_shape(index, output.layout().ir_shape(), result.layout().ir_shape())?;
                copy::assign(output, &result, run)?;
            }
        }
        // Nothing can fail from here on, so the caller gets all of these or none.
        for (data, extents, result) in lent {
            let shape = result.layout().ir_shape().clone();
            self.return_array(data, extents, results::lend(result), &shape);
        }
        Ok(())
    }
}
