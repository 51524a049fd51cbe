//! How each primitive runs on a GPU. A skeleton emits entry points, and fills in the runtime's recipe of the same name,
//! which launches them.

mod coalescing;
mod compact;
mod fold;
mod index_space;
mod map;
mod operands;
mod permute;
mod product;
mod row;
mod rows;
mod scan;
mod segments;
mod serial;
mod sort;
mod tiles;

pub use operands::Operands;
pub use sort::emit_sort;

use super::code::ModuleBuilder;
use crate::ir::{Inst, Op};
use crate::options::MathMode;
use crate::plan::Planned;
use crate::schedule::{Processor, Scheduler, Strategy};
use accel_runtime::gpu::recipe::Recipe;

pub trait Skeleton: Send + Sync {
    fn emit(&self, module: &ModuleBuilder);

    /// How to launch what [`Self::emit`] makes. It holds for every architecture.
    fn recipe(&self, operands: &Operands) -> Recipe;

    /// For `explain`.
    fn describe(&self) -> String;
}

/// `inst` is one of a plan's kernels.
pub fn choose(planned: &Planned, inst: Inst, math: MathMode) -> Box<dyn Skeleton> {
    let f = &planned.f;
    let strategy = || {
        let scheduler = Scheduler { f, intervals: &planned.intervals, processor: &Processor::GPU };
        scheduler.schedule(inst).versions.remove(0).strategy
    };
    match (f.op(inst), row::Nest::of(f, inst)) {
        (_, Some(nest)) if nest.is_ragged => Box::new(segments::Segments(nest)),
        (_, Some(nest)) => match strategy() {
            Strategy::Product(mut product) => {
                product::Product::or(f, inst, product.contractions.remove(0), rows::Rows::new(f, nest))
            }
            _ => Box::new(rows::Rows::new(f, nest)),
        },
        (Op::Generate { .. }, _) => match strategy() {
            Strategy::InOrder(traversal) => tiles::Tiles::or(f, inst, &traversal, map::Map::new(f, inst)),
            _ => Box::new(map::Map::new(f, inst)),
        },
        (Op::Fold { .. }, _) => fold::Fold::or_serial(f, inst),
        (Op::Scan { .. }, _) => Box::new(scan::Scan::new(f, inst)),
        (Op::Permute { .. }, _) => Box::new(permute::Permute::new(f, inst, math)),
        (Op::Compact { .. }, _) => Box::new(compact::Compact::new(f, inst)),
        _ => Box::new(serial::Serial(inst)),
    }
}
