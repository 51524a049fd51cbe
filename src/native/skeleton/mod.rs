//! How each parallel operation is spread over threads and lanes.
//!
//! A skeleton emits the code for one operation at the current place. An operation that is nested in another, on one
//! lane, gets the same skeleton again, so a few long rows use the whole machine as well as many short ones do.

mod batch;
mod blocked_permute;
mod calls;
mod compact;
mod fold;
mod frame;
mod generate;
mod independent;
mod interchange;
mod jobs;
mod permute;
mod permuting;
mod prefetch;
mod product;
mod scan;
mod sort;
mod sweep;
mod tiles;
mod totals;
mod transpose;
mod versions;
mod work;

pub use versions::deferred_name;

use super::cpu::Cpu;
use crate::analysis::is_loop;
use crate::ir::{Function, Inst, Op, Operator, Region, Scalar, Value};
use crate::llvm::{Code, Emitter, Lanes, Machine, Reg};
use crate::options::Precompile;
use crate::plan::{Kernel, Planned};
use crate::schedule::{Nest, Product, Scheduler, Width, fits_lanes};
use frame::Frame;
use rustc_hash::FxHashMap;
use std::cell::{OnceCell, RefCell};
use std::ops::Deref;
use versions::Deferral;

/// The state of emitting one kernel.
struct Cores<'a> {
    cpu: &'a Cpu,
    /// The kernels that this one calls, with their numbers less its own, by their instructions.
    callees: FxHashMap<Inst, (i64, &'a Kernel)>,
    /// The place of each among [`Kernel::checks`].
    checks: FxHashMap<Inst, i64>,
    /// This kernel's number, which only the run knows.
    number: OnceCell<Reg>,
    /// The functions that are being written, outermost first.
    frames: RefCell<Vec<Frame>>,
    /// For rows that are made inside a larger result, whether that is written past the cache.
    streamed_rows: RefCell<FxHashMap<Value, Reg>>,
    deferral: Deferral,
}

#[derive(Clone, Copy)]
pub struct Skeleton<'a> {
    e: &'a Emitter<'a>,
    cores: &'a Cores<'a>,
}

impl<'a> Deref for Skeleton<'a> {
    type Target = Emitter<'a>;

    fn deref(&self) -> &Emitter<'a> {
        self.e
    }
}

/// Adds the kernel of that number to `code`, as its one exported function.
pub fn emit_kernel(code: &Code, planned: &Planned, number: usize, name: &str, cpu: &Cpu) {
    emit_kernel_deferring(code, planned, number, name, cpu, Precompile::All);
}

/// The same, but the function does not refer to the [versions] that a build leaves out. Returns how many closures that
/// defers.
pub fn emit_kernel_deferring(
    code: &Code,
    planned: &Planned,
    number: usize,
    name: &str,
    cpu: &Cpu,
    precompile: Precompile,
) -> usize {
    let (f, kernel) = (&planned.f, &planned.kernels[number]);
    let callees = kernel
        .callees
        .iter()
        .map(|&callee| (planned.kernels[callee].inst, (callee as i64 - number as i64, &planned.kernels[callee])));
    let checks = kernel.checks(f).into_iter().zip(0..).collect();
    let cores = Cores {
        cpu,
        callees: callees.collect(),
        checks,
        number: OnceCell::new(),
        frames: RefCell::default(),
        streamed_rows: RefCell::default(),
        deferral: Deferral::new(precompile),
    };
    let e = Emitter::new(code, f, &planned.intervals, &cores);
    let function = Skeleton { e: &e, cores: &cores }.function(name, true, |words| {
        cores.number.get_or_init(|| e.to_word(e.current_function().parameter(1)));
        e.bind_uniform(&kernel.arguments, &e.load_words(words, &e.types_of(&kernel.arguments)));
        e.bind_tables(kernel.inst);
        e.bind_spacings(&planned.spaced, &kernel.arguments);
        for &result in
            f.results(kernel.inst).iter().filter(|result| f.is_array(**result) && kernel.arguments.contains(result))
        {
            e.direct(result, e.uniform(result));
        }
        e.inst(kernel.inst, Lanes::SCALAR);
        kernel.gives.iter().for_each(|&array| Skeleton { e: &e, cores: &cores }.give_to_host(array));
        e.store_words(words, &e.uniforms(&kernel.returns));
    });
    code.cut_if_huge(function);
    cores.deferral.closures()
}

/// The schedule of the kernel of that number, in words. Those of the loops inside follow, a line each.
pub fn describe(planned: &Planned, number: usize, cpu: &Cpu) -> String {
    let scheduler = Scheduler { f: &planned.f, intervals: &planned.intervals, processor: &cpu.processor };
    scheduler.describe(planned.kernels[number].inst)
}

impl Machine for Cores<'_> {
    fn fail(&self, e: &Emitter, check: Inst, details: &[Reg]) {
        Skeleton { e, cores: self }.fail(check, details);
    }

    fn scratch(&self, e: &Emitter, bytes: Reg) -> Reg {
        Skeleton { e, cores: self }.scratch(bytes)
    }

    fn poll(&self, e: &Emitter) {
        Skeleton { e, cores: self }.poll();
    }

    fn parallel(&self, e: &Emitter, inst: Inst) -> bool {
        let skeleton = Skeleton { e, cores: self };
        match e.f.op(inst) {
            _ if would_multiply_code(e.f, inst) => return false,
            Op::Generate { .. } => skeleton.generate(skeleton.nest(inst)),
            Op::Tiles { .. } => skeleton.tiles(inst),
            Op::Loop { .. } => return skeleton.independent_loop(inst),
            Op::Fold { .. } => skeleton.fold(inst),
            Op::Scan { .. } => skeleton.scan(inst),
            Op::Permute { .. } => skeleton.permute(inst),
            Op::Compact { length, element } => skeleton.compact(inst, *length, *element),
            Op::Sort { keys, .. } => skeleton.sort(inst, *keys),
            _ => return false,
        }
        true
    }

    fn call_kernel(&self, e: &Emitter, inst: Inst) -> bool {
        let callee = self.callees.get(&inst);
        callee.map(|&(distance, kernel)| Skeleton { e, cores: self }.call_kernel(distance, kernel)).is_some()
    }

    fn masks_memory(&self, scalar: Scalar) -> bool {
        self.cpu.instructions().masks_memory(scalar)
    }

    fn has_slow_masked_stores(&self) -> bool {
        self.cpu.has_slow_masked_stores()
    }

    fn lookup_entries(&self, scalar: Scalar, width: u32) -> i64 {
        self.cpu.instructions().lookup_entries(scalar, width)
    }

    fn lookup(&self, e: &Emitter, scalar: Scalar, array: [Reg; 2], offsets: Reg) -> Reg {
        self.cpu.instructions().lookup(e, scalar, array, offsets)
    }

    fn rsqrt(&self, e: &Emitter, x: Reg) -> Option<Reg> {
        self.cpu.instructions().rsqrt(e, x)
    }
}

impl<'a> Skeleton<'a> {
    fn cpu(&self) -> &Cpu {
        self.cores.cpu
    }

    fn nest(&self, inst: Inst) -> Nest<'a> {
        Nest::of(self.e.f, inst).expect("the operation is parallel")
    }

    fn scheduler(&self) -> Scheduler<'_> {
        Scheduler { f: self.f, intervals: self.intervals, processor: &self.cpu().processor }
    }

    /// The width for a loop over that parameter of `region`, where only one version of it is emitted.
    fn width(&self, region: Region, axis: usize) -> Width {
        self.scheduler().width(self.nest(self.f.owner(region).expect("the region is an operation's")), axis)
    }
}

/// Whether `inst` had better be one plain loop.
///
/// A skeleton emits its element several times and its operator a dozen, so a skeleton at every level of a nest would take
/// exponential time. The outermost level, which has the threads, and the innermost few, which have the lanes, are enough.
fn would_multiply_code(f: &Function, inst: Inst) -> bool {
    const INNER_LEVELS: usize = 3;
    let is_level = |op: &Op| matches!(op, Op::Generate { .. } | Op::Fold { .. } | Op::Scan { .. });
    let (op, mut outer) = (f.op(inst), f.ancestors(f.region_of(inst)).filter_map(|region| f.owner(region)));
    if !is_level(op) || !outer.any(|owner| is_level(f.op(owner))) {
        return false;
    }
    let operator_has_loops = op.regions().get(1).is_some_and(|&operator| f.region_contains(operator, &Op::is_parallel));
    operator_has_loops || has_more_levels(f, inst, INNER_LEVELS) && Product::find(f, inst).is_none()
}

/// Whether parallel operations nest more than `levels` deep, counting from `inst`.
fn has_more_levels(f: &Function, inst: Inst, levels: usize) -> bool {
    let Some(levels) = levels.checked_sub(f.op(inst).is_parallel().into()) else { return true };
    let mut nested = f.op(inst).regions().into_iter().flat_map(|region| f.insts(region));
    nested.any(|&nested| has_more_levels(f, nested, levels))
}

/// Whether applying `operator` across lanes is any gain.
fn suits_lanes(f: &Function, operator: &Operator) -> bool {
    !f.region_contains(operator.region, &|op| is_loop(op) || matches!(op, Op::Vector(_)))
        && fits_lanes(f, operator.region)
}

/// The most stack that a kernel of `planned` takes: a few registers for each value, and its small arrays.
pub fn stack_bytes(planned: &Planned) -> usize {
    let of_kernel = |kernel: &Kernel| {
        let mut bytes = 0;
        planned.f.walk(kernel.inst, &mut |inst| {
            bytes += planned.f.results(inst).len()
                * if is_loop(planned.f.op(inst)) || matches!(planned.f.op(inst), Op::Vector(_)) { 2048 } else { 256 };
        });
        bytes
    };
    planned.kernels.iter().map(of_kernel).max().unwrap_or(0)
}
