//! Drivers, which run a whole loop of the host as one kernel.
//!
//! A loop that makes new arrays is the host's, since the host shares buffers well. But where the arrays are short, a
//! trip's launches and allocations would cost far more than its work. Such a loop therefore also gets a *driver*: a
//! kernel that runs all its trips, and calls the same kernels as the host would. So both give the same bits.
//!
//! A driver keeps each array of the loop until the loop ends, and copies the results once. That is why it is used only
//! where those arrays are small, or the trips are many.

use crate::analysis::{inst_count, is_kernel, is_loop, storage_root};
use crate::ir::{Function, Inst, Op, Region, Value};

/// A loop with more kernels than this seldom works on short arrays, and its driver would add to each build. The reverse
/// derivative of a loop has several times the kernels of the loop itself.
pub const MAX_CALLEES: usize = 128;
/// A loop over scalars of up to this many instructions is compiled into the driver again, which spares the call.
const SHORT_LOOP: u64 = 64;
/// Only targets whose kernels can start parallel work have drivers.
const KERNELS_FORK: bool = true;

/// Whether a driver calls the kernel of `inst`, which is inside its loop, rather than compile `inst` again.
pub fn calls(f: &Function, inst: Inst) -> bool {
    let is_short_loop = matches!(*f.op(inst), Op::Loop { body, .. } if inst_count(f, body) <= SHORT_LOOP)
        && !f.contains(inst, &|op| op.is_parallel() || matches!(op, Op::Independent(_)));
    is_kernel(f, inst, KERNELS_FORK) && !is_short_loop
}

/// The numbers of the arrays that the loop `inst` carries and that may end up in other storage than they began in.
pub fn replaced_arrays(f: &Function, inst: Inst) -> Vec<usize> {
    let Op::Loop { init, .. } = f.op(inst) else { return Vec::new() };
    let is_replaced =
        |&k: &usize| f.is_array(init[k]) && storage_root(f, f.results(inst)[k]) != storage_root(f, init[k]);
    (0..init.len()).filter(is_replaced).collect()
}

/// The arrays whose sizes decide whether the driver runs the loop `inst`. Their extents are known ahead of it.
pub fn deciding_arrays(f: &Function, inst: Inst) -> Vec<Value> {
    let Op::Loop { ref init, body, .. } = *f.op(inst) else { return Vec::new() };
    let mut search = Search { f, body, arrays: Vec::new(), has_unknown_size: false };
    search.arrays.extend(replaced_arrays(f, inst).into_iter().map(|k| init[k]));
    search.visit(body, Runs::EachTrip);
    // What a loop makes at each trip is seldom much larger than what it is given.
    if search.has_unknown_size {
        search.arrays.extend(f.free_values(inst).into_iter().filter(|&value| f.is_array(value)));
    }
    search.arrays
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Runs {
    EachTrip,
    InBranch,
}

/// Collects the arrays that the kernels in a loop's `body` make.
struct Search<'a> {
    f: &'a Function,
    body: Region,
    /// The arrays whose extents are known ahead of the loop.
    arrays: Vec<Value>,
    /// Whether each trip makes some other array.
    has_unknown_size: bool,
}

impl Search<'_> {
    fn visit(&mut self, region: Region, runs: Runs) {
        let f = self.f;
        for &inst in f.insts(region) {
            match f.op(inst) {
                Op::If { then, otherwise, .. } => {
                    self.visit(*then, Runs::InBranch);
                    self.visit(*otherwise, Runs::InBranch);
                }
                Op::Loop { body, .. } if !is_kernel(f, inst, KERNELS_FORK) => self.visit(*body, runs),
                // These update their arrays in place.
                Op::Loop { .. } | Op::Permute { .. } => {}
                op if is_loop(op) => {
                    for &array in f.results(inst).iter().filter(|&&result| f.is_array(result)) {
                        if f.shape(array).iter().any(|&extent| f.defined_in(extent, self.body)) {
                            self.has_unknown_size |= runs == Runs::EachTrip;
                        } else {
                            self.arrays.push(array);
                        }
                    }
                }
                _ => {}
            }
        }
    }
}
