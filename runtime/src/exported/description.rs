//! What the compiler tells the runtime about an exported function. It is stored in the library, as `postcard` bytes.

use crate::gpu::{ProgramText, Recipes};
use crate::isa::Isa;
use crate::plan::Plan;
use crate::signature::Signature;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Description<'a> {
    pub name: String,
    pub signature: Signature,
    pub convention: Convention,
    /// The foreign functions that it calls. The function's table of symbols starts with these.
    pub foreign: Vec<String>,
    /// The plainest instruction set comes first.
    #[serde(borrow)]
    pub versions: Vec<Version<'a>>,
    /// A [`GpuVersion`], still encoded, so that only a runtime for GPUs has the code that reads it.
    #[serde(borrow)]
    pub gpu_version: Option<&'a [u8]>,
}

/// The function as it was compiled for one instruction set.
#[derive(Serialize, Deserialize)]
pub struct Version<'a> {
    pub isa: Isa,
    /// A [`Plan`], still encoded, since a process needs only one of the versions.
    pub plan: &'a [u8],
    /// The index of its first kernel in the function's table of symbols.
    pub first_kernel: usize,
    /// These two are as in [`crate::native::Kernels`].
    pub stack_bytes: usize,
    pub streaming_bytes: i64,
}

impl Version<'_> {
    pub fn decode_plan(&self) -> Plan {
        postcard::from_bytes(self.plan).expect("the compiler of this runtime has encoded the plan")
    }
}

/// The function as it was compiled for GPUs. It has a plan of its own, since the passes differ.
#[derive(Serialize, Deserialize)]
pub struct GpuVersion {
    pub plan: Plan,
    pub recipes: Recipes,
    pub text: ProgramText,
}

/// How the inputs and outputs are spread over the parameters of the C function. A number is a parameter's index.
#[derive(Clone, Serialize, Deserialize)]
pub struct Convention {
    pub inputs: Vec<Passing>,
    pub outputs: Vec<Passing>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Passing {
    /// The parameter is the scalar itself.
    Value(usize),
    /// The parameter points to the caller's dense array.
    Pointer { data: usize, extents: Vec<Extent> },
    /// The parameter points to where the address of a new array goes, since the data decide its size.
    Allocated { data: usize, extents: Vec<Extent> },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Extent {
    Fixed(i64),
    /// The parameter is the extent.
    Given(usize),
    /// The parameter is an input of the program, which checks for itself that it is not negative.
    Count(usize),
    /// The parameter points to where the extent goes.
    Returned(usize),
}
