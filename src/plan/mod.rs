//! Divides an optimised function between the host and the device.
//!
//! The host's part becomes a [`Plan`], which the runtime executes. Each [`Kernel`] is left to a back end.

mod driver;
mod element_wise;
mod equal_kernels;
mod explain;
mod lower;
mod outputs;
mod similar_kernels;
mod spacing;

pub use element_wise::is_element_wise;

use crate::analysis::{Intervals, constant_items};
use crate::ir::{Function, Inst, Op, Value};
use crate::passes;
use accel_runtime::plan::Plan;
use once_cell::race::OnceBox;
use std::sync::Arc;

pub type SpacedArray = accel_runtime::plan::SpacedArray<Value>;

/// An optimised function with its plan, and what the back ends need to compile its kernels.
pub struct Planned {
    pub f: Function,
    pub intervals: Intervals,
    /// Numbered as the plan numbers them.
    pub kernels: Vec<Kernel>,
    /// The inputs and outputs that are not dense.
    pub spaced: Vec<SpacedArray>,
    pub plan: Arc<Plan>,
    abilities: passes::Abilities,
    origins: lower::Origins,
    /// Whether each input and output admits a spacing. It is computed on demand, since most programs never ask.
    admits_spacing: OnceBox<Vec<bool>>,
}

/// One instruction that the device runs: a parallel operation other than a routine, or a `Loop` that updates in place.
///
/// Its arguments are its free values (but no table of constants), then the arrays that it must fill, and for a `Compact`
/// the result's extent. [`accel_runtime::plan::KernelInterface`] says how they are passed.
#[derive(Clone)]
pub struct Kernel {
    pub inst: Inst,
    pub arguments: Vec<Value>,
    /// The scalar results, or the extent of a `Compact`'s.
    pub returns: Vec<Value>,
    /// The device scalars that take the scalar results instead, on a GPU. They are the last arguments.
    pub device_scalars: Vec<Value>,
    /// Whether it is a [driver].
    pub is_driver: bool,
    /// The numbers of the kernels that a driver calls.
    pub callees: Vec<usize>,
    /// The arrays for which a driver makes new buffers. It returns their extents where those change.
    pub new_buffers: Vec<Value>,
}

impl Kernel {
    /// A kernel that takes the free values of `inst`, and has no results yet.
    fn new(f: &Function, inst: Inst) -> Kernel {
        let mut arguments = f.free_values(inst);
        arguments.retain(|&value| constant_items(f, value).is_none());
        Kernel {
            inst,
            arguments,
            returns: Vec::new(),
            device_scalars: Vec::new(),
            is_driver: false,
            callees: Vec::new(),
            new_buffers: Vec::new(),
        }
    }

    /// Its `Check` instructions. Code tells which has failed by its place here.
    pub fn checks(&self, f: &Function) -> Vec<Inst> {
        let mut checks = Vec::new();
        f.walk(self.inst, &mut |inst| {
            if let Op::Check { .. } = f.op(inst) {
                checks.push(inst);
            }
        });
        checks
    }
}

impl Planned {
    /// `f` has been through the passes.
    pub fn new(f: Function, abilities: passes::Abilities) -> Planned {
        Planned::with_spaced_arrays(f, abilities, Vec::new())
    }

    fn with_spaced_arrays(f: Function, abilities: passes::Abilities, spaced: Vec<SpacedArray>) -> Planned {
        let lower::Lowered { plan, kernels, origins } = lower::lower(&f, abilities.has_cores, &spaced);
        let intervals = Intervals::of_function(&f);
        let admits_spacing = OnceBox::new();
        Planned { f, intervals, kernels, spaced, plan: Arc::new(plan), abilities, origins, admits_spacing }
    }
}
