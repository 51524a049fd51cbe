//! The instructions of the host.

use super::{Sense, Slot};
use crate::error::Location;
use crate::failure::Failure;
use crate::foreign::Foreign;
use crate::scalar::Arithmetic;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The `to` of a jump is the number of a step.
#[derive(Clone, Serialize, Deserialize)]
pub enum Step {
    Arithmetic {
        to: Slot,
        operation: Arithmetic<Slot>,
    },
    /// Ends the run unless `holds`.
    Check {
        holds: Slot,
        failure: Arc<Failure>,
        details: Vec<Slot>,
    },
    /// Prints the pieces of `text`, with one of the values between each two.
    Print {
        text: Vec<String>,
        values: Vec<Slot>,
    },
    Jump {
        to: usize,
    },
    JumpUnless {
        condition: Slot,
        to: usize,
    },
    /// Leaves a loop once `counter` has reached `trips`.
    JumpIfDone {
        counter: Slot,
        trips: Slot,
        to: usize,
    },
    /// Goes to the kernel that runs a whole loop, if these arrays are small enough for that many trips.
    JumpIfSmall {
        arrays: Vec<Slot>,
        trips: Slot,
        to: usize,
    },
    /// Counts a trip, looks for cancellation, and goes back.
    Repeat {
        counter: Slot,
        to: usize,
    },
    /// Copies a word. If it is an address, both slots then keep the buffer alive.
    Assign {
        to: Slot,
        from: Slot,
    },
    /// Drops the slot's hold on its buffer, which is freed if no other slot has one.
    Release(Slot),
    Allocate(Allocation),
    /// Loads the element at a row-major offset.
    Read {
        to: Slot,
        array: Slot,
        offset: Slot,
    },
    /// Stores the element at a row-major offset.
    Write {
        from: Slot,
        array: Slot,
        offset: Slot,
    },
    /// Writes the scalars to a vector of that length.
    Fill {
        array: Slot,
        items: Vec<Slot>,
    },
    /// Copies the elements of an array.
    Copy {
        to: Slot,
        from: Slot,
    },
    Routine {
        routine: Routine,
        arguments: Vec<Slot>,
        results: Vec<Slot>,
    },
    /// Launches the kernel of that number, and takes the buffers that it gives.
    Launch(usize),
    /// Sets the extent of `results`, which that kernel filters from `length` elements, to the room that they should
    /// get.
    Reserve {
        kernel: usize,
        length: Slot,
        results: Vec<Slot>,
        output: Option<usize>,
    },
    /// Goes back if a filter has kept more elements than it had `room` for.
    RepeatIfFull {
        results: Vec<Slot>,
        room: Slot,
        to: usize,
    },
    /// Fails unless the caller's array for that output, if there is one, has the shape of `array`.
    CheckOutputShape {
        output: usize,
        array: Slot,
    },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Allocation {
    pub array: Slot,
    /// The output that this storage ends up as.
    pub output: Option<usize>,
    /// An operand whose buffer may be reused, because this array is computed from it element by element and nothing
    /// needs it afterwards.
    pub recycles: Option<Slot>,
    /// Whether the array is a filter's result, whose extent so far is only the room that it should get.
    pub is_filtered: bool,
}

/// Work for a library or for the host's own code.
#[derive(Clone, Serialize, Deserialize)]
pub enum Routine {
    /// Sorts the keys and, if there is a second argument, a payload.
    Sort,
    Fft {
        axis: usize,
        sense: Sense,
    },
    Foreign {
        function: Arc<Foreign>,
        location: Option<Location>,
    },
}

impl Routine {
    pub fn name(&self) -> &str {
        match self {
            Routine::Sort => "sort",
            Routine::Fft { .. } => "fft",
            Routine::Foreign { function, .. } => &function.name,
        }
    }
}
