//! Branches, loops and updates take stored arrays only, so a view that goes through one would be copied. In a loop
//! that makes the run quadratic. These passes bring the cost down to that of the elements that are touched.
//!
//! | Pass | Spares the copy of |
//! |---|---|
//! | `through` | A view that is updated and stored back |
//! | `windows` | An array that a loop appends to, or shrinks and updates |
//! | `selected`, `delayed` | An array whose old value is still read, or chosen, after an update |
//! | `chosen` | A view or a map that a branch chooses |
//! | `carried` | A view that a loop carries |

pub mod carried;
pub mod chosen;
pub mod delayed;
pub mod selected;
pub mod through;
pub mod windows;

use crate::analysis::{Polynomial, is_loop};
use crate::ir::{Function, Inst, Op, Region};

/// The innermost region around `inst` that runs many times.
fn repeating_region(f: &Function, inst: Inst) -> Option<Region> {
    f.ancestors(f.region_of(inst)).find(|&region| f.owner(region).is_some_and(|owner| is_loop(f.op(owner))))
}

fn is_repeated(f: &Function, inst: Inst) -> bool {
    repeating_region(f, inst).is_some()
}

/// Whether `region` consists of reads and arithmetic alone.
fn only_reads_and_computes(f: &Function, region: Region) -> bool {
    !f.region_contains(region, &|op| !op.is_arithmetic() && !matches!(op, Op::Index { .. }))
}

/// What `offset` is at the first index of the parallel operation `inst`, if it counts up from there in row-major order.
fn start_if_contiguous(f: &Function, inst: Inst, offset: &Polynomial) -> Option<Polynomial> {
    let region = f.op(inst).regions()[0];
    let mut position = Polynomial::default();
    for (&index, &extent) in f.parameters(region).iter().zip(f.op(inst).space()?) {
        position = position.times(&Polynomial::of(f, extent)).plus(&Polynomial::atom(index));
    }
    let start = offset.minus(&position);
    let is_invariant = start.atoms().all(|atom| !f.defined_in(atom, region));
    is_invariant.then_some(start)
}
