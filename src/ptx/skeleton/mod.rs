//! How each primitive runs on a GPU. A skeleton emits entry points, and fills in the runtime's recipe of the same name,
//! which launches them.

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

    /// The strategy in a few words, for `explain`.
    fn describe(&self) -> String;
}

/// Picks the skeleton for `inst`, which is one of the plan's kernels.
pub fn choose(planned: &Planned, inst: Inst, math: MathMode) -> Box<dyn Skeleton> {
    let f = &planned.f;
    let strategy = || {
        let scheduler = Scheduler { f, intervals: &planned.intervals, processor: &Processor::GPU };
        scheduler.schedule(inst).versions.remove(0).strategy
    };
    if let Some(nest) = row::Nest::of(f, inst) {
        if nest.is_ragged {
            return Box::new(segments::Segments(nest));
        }
        let rows = rows::Rows::new(f, nest);
        return match strategy() {
            Strategy::Product(mut product) => product::Product::or_rows(f, inst, product.contractions.remove(0), rows),
            _ => Box::new(rows),
        };
    }
    match f.op(inst) {
        Op::Generate { .. } => {
            let map = map::Map::new(f, inst);
            if let Strategy::InOrder(traversal) = strategy()
                && let Some(tiles) = tiles::Tiles::new(f, inst, &traversal, map)
            {
                return Box::new(tiles);
            }
            Box::new(map)
        }
        Op::Fold { .. } => fold::Fold::or_serial(f, inst),
        Op::Scan { .. } => Box::new(scan::Scan::new(f, inst)),
        Op::Permute { .. } => Box::new(permute::Permute::new(f, inst, math)),
        Op::Compact { .. } => Box::new(compact::Compact::new(f, inst)),
        _ => Box::new(serial::Serial(inst)),
    }
}
