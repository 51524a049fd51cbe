//! The reference target: the unoptimised IR, evaluated as plainly as possible on one thread.
//!
//! It also checks what the IR takes on trust. An unchecked access out of range, or an array whose extents are not
//! the ones that its type names, is an internal error.

mod array;
mod liveness;
mod machine;
mod parallel;
mod routines;

use crate::backend::{Backend, Compiled, Explanation};
use crate::error::Result;
use crate::fail;
use crate::ir::{Function, Program, verify};
use crate::memory::Pool;
use crate::options::Options;
use crate::process::thread;
use accel_runtime::context::Context;
use accel_runtime::executable::{Control, Dense, Executable};
use array::Array;
use liveness::Liveness;
use machine::{Datum, Machine};
use std::ptr;
use std::sync::Arc;

pub struct Interp {
    pool: Arc<Pool>,
}

impl Interp {
    pub fn new() -> Self {
        Interp { pool: Pool::host() }
    }
}

impl Default for Interp {
    fn default() -> Self {
        Self::new()
    }
}

impl Backend for Interp {
    fn compile(&self, program: Program, _: &Options) -> Result<Arc<dyn Compiled>> {
        let function = program.function;
        verify(&function)?;
        Ok(Arc::new(Interpreted { liveness: Liveness::new(&function), function, pool: self.pool.clone() }))
    }

    fn context(&self) -> Context {
        Context::new(self.pool.clone())
    }

    fn description(&self) -> String {
        "interp: the reference interpreter".into()
    }
}

struct Interpreted {
    function: Function,
    liveness: Liveness,
    pool: Arc<Pool>,
}

impl Interpreted {
    fn evaluate(&self, inputs: Vec<Array>, control: &Control) -> Result<Vec<Datum>> {
        // Evaluation recurses as deeply as regions nest, and callers' stacks are small.
        thread::on_stack("accel-interp", thread::stack_for(self.function.inst_count()), || {
            let arguments = inputs.into_iter().map(Datum::from);
            let mut machine = Machine::new(&self.function, &self.liveness, &self.pool, control);
            Ok(machine.call(Function::ROOT, arguments)?.into_vec())
        })
    }
}

impl Executable for Interpreted {
    unsafe fn run(&self, inputs: &[Dense], outputs: &mut [Option<Dense>], control: &Control) -> Result<()> {
        let mut copies = Vec::new();
        for (input, &parameter) in inputs.iter().zip(self.function.parameters(Function::ROOT)) {
            let mut copy = Array::zeroed(&self.pool, self.function.scalar(parameter), &input.shape)?;
            let bytes = copy.bytes_mut();
            // SAFETY: the input has the parameter's type, so as many bytes as its new copy.
            unsafe { copy_bytes(input.data, bytes.as_mut_ptr(), bytes.len()) };
            copies.push(copy);
        }
        for (k, (result, output)) in self.evaluate(copies, control)?.into_iter().zip(outputs).enumerate() {
            let result = result.into_array(&self.pool)?;
            let (shape, bytes) = (result.shape(), result.bytes());
            let output = match output {
                Some(given) if given.shape[..] == *shape => given,
                Some(given) => fail!(Shape, "output {k} has shape {:?}, but the result has {shape:?}", given.shape),
                None => {
                    let buffer = Arc::new(self.pool.allocate(bytes.len())?);
                    let shape = shape.iter().copied().collect();
                    output.insert(Dense { data: buffer.as_ptr(), shape, owner: Some(buffer) })
                }
            };
            // SAFETY: the output has the result's type and shape, and the result is the interpreter's own.
            unsafe { copy_bytes(bytes.as_ptr(), output.data, bytes.len()) };
        }
        Ok(())
    }
}

impl Compiled for Interpreted {
    fn explain(&self, form: Explanation) -> Result<String> {
        match form {
            Explanation::Plan => Ok("interpreted one operation at a time, storing every array\n".into()),
            Explanation::Ir => Ok(self.function.to_string()),
            Explanation::LlvmIr | Explanation::Assembly => fail!(Unsupported, "the interp target generates no code"),
        }
    }
}

/// # Safety
/// As for [`ptr::copy_nonoverlapping`], except that the pointers of an empty array may be anything.
unsafe fn copy_bytes(from: *const u8, to: *mut u8, count: usize) {
    if count > 0 {
        // SAFETY: the caller's promise.
        unsafe { ptr::copy_nonoverlapping(from, to, count) }
    }
}

#[cfg(test)]
mod tests;
