//! How each parallel operation is spread over threads and lanes.
//!
//! A skeleton emits the code for one operation at the current place. An operation that is nested in another, on one
//! lane, gets the same skeleton again, so a few long rows use the whole machine as well as many short ones do.
//!
//! Most skeletons are the same three loops. [`jobs`] divides the index space among the threads, plain loops run over
//! the outer axes of each piece, and a [`sweep`] runs along the last axis:
//!
//! ```text
//! generate([m, n], |i, j| body)   =>   share([m, n], |piece| {
//!                                          for i in the rows of piece {
//!                                              the part of body that does not depend on j
//!                                              for j in the columns of piece, a vector at a time { the rest of body }
//!                                          }
//!                                      })
//! ```
//!
//! Throughout, `s` is the [`Skeleton`]. A `Reg` is a value of the generated code, and an `i64` is known at compile
//! time. Likewise `s.when` and `s.count` emit a branch and a loop, whereas `if` and `for` decide what is emitted.

mod batch;
mod blocked_permute;
mod buffers;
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
use inkwell::module::Linkage;
use rustc_hash::FxHashMap;
use std::cell::{OnceCell, RefCell};
use std::ops::Deref;
use versions::Deferral;

/// The state of emitting one kernel.
struct KernelState<'a> {
    cpu: &'a Cpu,
    /// The kernels that this one calls, by their instructions.
    callees: FxHashMap<Inst, Callee<'a>>,
    /// The position of each check in [`Kernel::checks`].
    checks: FxHashMap<Inst, i64>,
    /// This kernel's number. Equal kernels share their code, so it is only known at run time.
    number: OnceCell<Reg>,
    /// The functions that are being written, outermost first.
    frames: RefCell<Vec<Frame>>,
    /// For each row that is computed inside a larger result, whether that result gets non-temporal stores.
    streamed_rows: RefCell<FxHashMap<Value, Reg>>,
    deferral: Deferral,
}

struct Callee<'a> {
    kernel: &'a Kernel,
    /// The callee's number minus the caller's.
    distance: i64,
}

/// The indices from `start` up to, but not including, `end`.
#[derive(Clone, Copy)]
struct Bounds {
    start: Reg,
    end: Reg,
}

impl Bounds {
    fn length(self, code: &Code) -> Reg {
        code.sub(self.end, self.start)
    }
}

/// An [`Emitter`] that can also emit parallel operations, and calls to the runtime.
#[derive(Clone, Copy)]
pub struct Skeleton<'a> {
    e: &'a Emitter<'a>,
    state: &'a KernelState<'a>,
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

/// Like [`emit_kernel`], but the function does not refer to the [versions] that `precompile` leaves out. Returns the
/// number of deferred closures.
pub fn emit_kernel_deferring(
    code: &Code,
    planned: &Planned,
    number: usize,
    name: &str,
    cpu: &Cpu,
    precompile: Precompile,
) -> usize {
    let f = &planned.f;
    let kernel = &planned.kernels[number];
    let mut callees = FxHashMap::default();
    for &callee_number in &kernel.callees {
        let callee = &planned.kernels[callee_number];
        callees.insert(callee.inst, Callee { kernel: callee, distance: callee_number as i64 - number as i64 });
    }
    let state = KernelState {
        cpu,
        callees,
        checks: kernel.checks(f).into_iter().zip(0..).collect(),
        number: OnceCell::new(),
        frames: RefCell::default(),
        streamed_rows: RefCell::default(),
        deferral: Deferral::new(precompile),
    };
    let e = Emitter::new(code, f, &planned.intervals, &state);
    let s = Skeleton { e: &e, state: &state };
    let function = s.function(name, Linkage::External, |words| {
        // A kernel gets its number where a closure gets its captured values.
        state.number.get_or_init(|| e.to_word(e.current_function().parameter(1)));
        e.bind_uniform(&kernel.arguments, &e.load_words(words, &e.types_of(&kernel.arguments)));
        e.bind_tables(kernel.inst);
        e.bind_spacings(&planned.spaced, &kernel.arguments);
        for &result in f.results(kernel.inst) {
            let is_allocated_by_host = f.is_array(result) && kernel.arguments.contains(&result);
            if is_allocated_by_host {
                e.set_destination(result, e.uniform(result));
            }
        }
        e.inst(kernel.inst, Lanes::SCALAR);
        for &array in &kernel.new_buffers {
            s.give_to_host(array);
        }
        e.store_words(words, &e.uniforms(&kernel.returns));
    });
    code.cut_if_huge(function);
    state.deferral.closures()
}

/// The schedule of the kernel of that number, in words. Those of the loops inside follow, a line each.
pub fn describe(planned: &Planned, number: usize, cpu: &Cpu) -> String {
    let scheduler = Scheduler { f: &planned.f, intervals: &planned.intervals, processor: &cpu.processor };
    scheduler.describe(planned.kernels[number].inst)
}

impl Machine for KernelState<'_> {
    fn fail(&self, e: &Emitter, check: Inst, details: &[Reg]) {
        Skeleton { e, state: self }.fail(check, details);
    }

    fn scratch(&self, e: &Emitter, bytes: Reg) -> Reg {
        Skeleton { e, state: self }.scratch(bytes)
    }

    fn poll(&self, e: &Emitter) {
        Skeleton { e, state: self }.poll();
    }

    fn parallel(&self, e: &Emitter, inst: Inst) -> bool {
        let skeleton = Skeleton { e, state: self };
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
        let Some(callee) = self.callees.get(&inst) else { return false };
        Skeleton { e, state: self }.call_kernel(callee.distance, callee.kernel);
        true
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
        self.state.cpu
    }

    fn nest(&self, inst: Inst) -> Nest<'a> {
        Nest::of(self.e.f, inst).expect("the operation is parallel")
    }

    fn scheduler(&self) -> Scheduler<'_> {
        Scheduler { f: self.f, intervals: self.intervals, processor: &self.cpu().processor }
    }

    /// The vector width for a loop over the parameter `axis` of `region`, when only one version of it is emitted.
    fn width(&self, region: Region, axis: usize) -> Width {
        self.scheduler().width(self.nest(self.f.owner(region).expect("the region is an operation's")), axis)
    }
}

/// Whether `inst` should be one plain loop, because a skeleton would make too much code.
///
/// A skeleton emits its element several times and its operator a dozen, so a skeleton at every level of a nest would take
/// exponential time. The outermost level, which has the threads, and the innermost few, which have the lanes, are enough.
fn would_multiply_code(f: &Function, inst: Inst) -> bool {
    const INNER_LEVELS: usize = 3;
    let is_level = |op: &Op| matches!(op, Op::Generate { .. } | Op::Fold { .. } | Op::Scan { .. });
    let op = f.op(inst);
    let mut enclosing = f.ancestors(f.region_of(inst)).filter_map(|region| f.owner(region));
    if !is_level(op) || !enclosing.any(|owner| is_level(f.op(owner))) {
        return false;
    }
    let operator_has_loops = op.regions().get(1).is_some_and(|&operator| f.region_contains(operator, &Op::is_parallel));
    if operator_has_loops {
        return true;
    }
    has_more_levels(f, inst, INNER_LEVELS) && Product::find(f, inst).is_none()
}

/// Whether parallel operations nest more than `levels` deep, counting from `inst`.
fn has_more_levels(f: &Function, inst: Inst, levels: usize) -> bool {
    let own_levels = usize::from(f.op(inst).is_parallel());
    if own_levels > levels {
        return true;
    }
    let mut nested = f.op(inst).regions().into_iter().flat_map(|region| f.insts(region));
    nested.any(|&nested| has_more_levels(f, nested, levels - own_levels))
}

/// Whether it pays to apply `operator` to vectors.
fn suits_lanes(f: &Function, operator: &Operator) -> bool {
    !f.region_contains(operator.region, &is_loop_or_vector) && fits_lanes(f, operator.region)
}

fn is_loop_or_vector(op: &Op) -> bool {
    is_loop(op) || matches!(op, Op::Vector(_))
}

/// An upper estimate of the stack that a kernel of `planned` takes.
pub fn stack_bytes(planned: &Planned) -> usize {
    /// Room to spill a few vector registers for each value.
    const BYTES_PER_SCALAR: usize = 256;
    /// The result of a loop or a `Vector` may be a small array, which the emitter puts on the stack.
    const BYTES_PER_SMALL_ARRAY: usize = 2048;
    let f = &planned.f;
    let of_kernel = |kernel: &Kernel| {
        let mut bytes = 0;
        f.walk(kernel.inst, &mut |inst| {
            let per_result = if is_loop_or_vector(f.op(inst)) { BYTES_PER_SMALL_ARRAY } else { BYTES_PER_SCALAR };
            bytes += f.results(inst).len() * per_result;
        });
        bytes
    };
    planned.kernels.iter().map(of_kernel).max().unwrap_or(0)
}
