//! The host's part of a program: shape arithmetic and checks, buffers, launches, and loops over whole arrays.
//!
//! A [`Plan`] is a flat list of steps over numbered slots, so that running it needs no recursion and, while the slots
//! fit on the stack, no allocation. All else is left to a [`Device`]. A plan is plain data that refers to nothing in
//! the compiler, so it can be stored and exported.

mod device;
mod execute;
mod filters;
mod step;
mod storage;

pub use device::{Column, Device, Sense, Transform};
pub use filters::{MAX_SAMPLING_PITCH, ROOM_FOR_SAMPLING, SAMPLING_RATIO};
pub use step::{Allocation, Routine, Step};

use crate::error::Location;
use crate::failure::Failure;
use crate::foreign::Callback;
use crate::scalar::Scalar;
use crate::trace::Profile;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Plan {
    /// The type of each slot.
    pub types: Vec<SlotType>,
    /// What each slot holds at the start, which is its value if it is a constant.
    pub initial: Vec<u64>,
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
    pub steps: Vec<Step>,
    pub kernels: Vec<KernelInterface>,
    /// The names of the routines that the steps call, each once.
    pub routines: Vec<String>,
    /// The strides of the inputs and outputs that are not dense.
    pub spaced: Vec<SpacedArray<Slot>>,
    /// For each output, whether it may have the storage of each input.
    pub overwritable: Vec<Vec<bool>>,
}

/// The place of a 64-bit word in a run's frame. The word holds a scalar's bits or an array's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Slot(pub u32);

impl Slot {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SlotType {
    pub scalar: Scalar,
    /// The slots of an array's extents. A scalar has none.
    pub extents: Vec<Slot>,
}

/// What the host knows of a kernel.
///
/// The kernel is passed the word of each argument, and what it returns replaces the first words. The last argument of a
/// filter says how many elements there is room for, or is [`ROOM_FOR_SAMPLING`].
#[derive(Clone, Serialize, Deserialize)]
pub struct KernelInterface {
    /// A name for profiles and traces, such as `fold at 3:14`.
    pub name: String,
    pub location: Option<Location>,
    pub arguments: Vec<Slot>,
    pub returns: Vec<Slot>,
    /// The arrays for which the kernel makes new buffers itself.
    pub new_buffers: Vec<Slot>,
    /// What each of its checks reports. The kernel names a failed check by its index here.
    pub failures: Vec<Arc<Failure>>,
}

/// An array whose element at a row-major offset is `offset * step` scalars from the first, and for each gap a further
/// `skip` for every whole block before it. `V` names a number or an array: it is a [`Slot`], or a value of the IR.
#[derive(Clone, Hash, Serialize, Deserialize)]
pub struct SpacedArray<V> {
    pub array: V,
    pub step: V,
    /// The value of `step`, if the kernels are compiled for it.
    pub known_step: Option<i64>,
    pub gaps: Vec<Gap<V>>,
}

#[derive(Clone, Copy, Hash, Serialize, Deserialize)]
pub struct Gap<V> {
    /// A block has this axis and all inside it.
    pub first_axis: usize,
    pub skip: V,
}

impl Plan {
    #[inline]
    pub fn is_array(&self, slot: Slot) -> bool {
        !self.types[slot.index()].extents.is_empty()
    }

    pub fn may_overwrite(&self, output: usize, input: usize) -> bool {
        self.overwritable[output][input]
    }

    /// The input that this output is, unchanged.
    pub fn forwarded_input(&self, output: usize) -> Option<usize> {
        self.inputs.iter().position(|&input| input == self.outputs[output] && self.is_array(input))
    }

    /// Counters for the kernels, by their numbers. After them comes one for each kind of routine.
    pub fn profile(&self) -> Profile {
        let names = self.kernels.iter().map(|kernel| &kernel.name).chain(&self.routines);
        Profile::new(names).located(self.kernels.iter().map(|kernel| kernel.location.clone()))
    }

    /// The number of the counter for `sort`, `fft` or a foreign function.
    pub fn counter_of(&self, routine: &str) -> usize {
        self.kernels.len() + self.routines.iter().position(|name| name == routine).expect("the plan has that routine")
    }

    /// Gives each foreign call its callback, which a plan loses when it is stored.
    pub fn set_callbacks(&mut self, mut find: impl FnMut(&str) -> Option<Callback>) {
        for step in &mut self.steps {
            if let Step::Routine { routine: Routine::Foreign { function, .. }, .. } = step {
                Arc::make_mut(function).callback = find(&function.name);
            }
        }
    }
}
