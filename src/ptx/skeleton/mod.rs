//! How each primitive runs on a GPU. A skeleton has two halves, side by side: the kernels, and their launches.

mod coalescing;
mod compact;
mod fold;
mod index_space;
mod map;
mod permute;
mod product;
mod row;
mod rows;
mod scan;
mod segments;
mod serial;
mod sort;
mod tiles;

pub use sort::Sort;

use super::code::ModuleBuilder;
use super::launch::Launch;
use crate::error::Result;
use crate::ir::{Inst, Op};
use crate::options::MathMode;
use crate::plan::Planned;
use crate::schedule::{Processor, Scheduler, Strategy};

pub trait Skeleton: Send + Sync {
    fn emit(&self, module: &ModuleBuilder);

    /// Queues the work. How it is divided depends only on the sizes and the device, so that results repeat.
    fn launch(&self, launch: &mut Launch) -> Result<()>;

    /// For `explain`.
    fn describe(&self) -> String;
}

/// `inst` is one of a plan's kernels.
pub fn choose(plan: &Planned, inst: Inst, math: MathMode) -> Box<dyn Skeleton> {
    let f = &plan.f;
    let strategy = || {
        let scheduler = Scheduler { f, intervals: &plan.intervals, processor: &Processor::GPU };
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

/// Of numbers that are not negative, by one that is positive.
fn div_ceil(a: i64, b: i64) -> i64 {
    (a + b - 1) / b
}
