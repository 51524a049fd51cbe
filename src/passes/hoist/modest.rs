//! Decides whether work is *modest*: so small that it may run although the program might never have reached it.
//!
//! The product of the extents of its loops must be at most about the size of an array that exists, or of the loop that
//! the work would leave. Running it needlessly then costs no more than the program has spent or will spend anyway.

use crate::analysis::is_loop;
use crate::ir::{BinaryOp, Definition, Function, Inst, Op, Value};
use crate::passes::extents::bounding_extents;
use crate::passes::uses::trip_counts;

/// A constant size up to this is modest by itself, and constant extents may multiply other work by this much.
pub const MAX_CONSTANT_SIZE: i64 = 1 << 16;
/// Bounds the search: how many operations that compute the extents are looked through.
const MAX_DEPTH: u32 = 8;

/// Whether `inst` does no more than a pass over an array that exists, or over the indices of the loop `owner`.
pub fn is_modest(f: &Function, inst: Inst, owner: Inst) -> bool {
    Limits::of(f, inst, owner).allow(inst, &[])
}

/// As [`is_modest`], even if the arrays and the loop are empty and have huge [inner extents](crate::passes::extents).
pub fn is_modest_when_empty(f: &Function, inst: Inst, owner: Inst) -> bool {
    Limits { may_be_empty: true, ..Limits::of(f, inst, owner) }.allow(inst, &[])
}

struct Limits<'a> {
    f: &'a Function,
    /// The loop that the work would leave.
    owner: Inst,
    /// The shapes of the arrays that the work uses.
    shapes: Vec<&'a [Value]>,
    /// Whether those arrays and that loop may have no elements.
    may_be_empty: bool,
}

impl<'a> Limits<'a> {
    fn of(f: &'a Function, inst: Inst, owner: Inst) -> Self {
        let arrays = f.free_values(inst).into_iter().filter(|&value| f.is_array(value));
        Limits { f, owner, shapes: arrays.map(|array| f.shape(array)).collect(), may_be_empty: false }
    }

    /// Whether every loop in `inst` stays within the limits. `outer` has the extents of the loops around `inst`.
    fn allow(&self, inst: Inst, outer: &[Value]) -> bool {
        let f = self.f;
        let op = f.op(inst);
        let own = match op {
            Op::Loop { trips: None, .. } => return false,
            Op::Sort { keys: array, .. } | Op::Fft { array, .. } => f.shape(*array),
            _ => trip_counts(op),
        };
        let extents = [outer, own].concat();
        if is_loop(op) && !self.fit(&extents, MAX_DEPTH) {
            return false;
        }
        op.regions().iter().flat_map(|&region| f.insts(region)).all(|&nested| self.allow(nested, &extents))
    }

    /// Whether the product of `extents` is at most about the size of one of the shapes, or of the loop.
    fn fit(&self, extents: &[Value], depth: u32) -> bool {
        let f = self.f;
        let space = f.op(self.owner).space().unwrap_or_default();
        let mut shapes = self.shapes.clone();
        for &extent in extents {
            if let Definition::Extent(array, _) = f.definition(extent) {
                shapes.push(f.shape(array));
            }
        }
        if self.may_be_empty {
            for shape in &mut shapes {
                *shape = bounding_extents(f, shape, f.region_of(self.owner), extents);
            }
        }
        // No memory stands behind the extents of a loop, so only work that is empty whenever the loop is can have them.
        let is_loop_a_bound = !self.may_be_empty || space.iter().all(|extent| extents.contains(extent));
        shapes.push(if is_loop_a_bound { space } else { &[] });
        if shapes.iter().any(|shape| self.is_covered(extents, shape)) {
            return true;
        }

        if depth == 0 {
            return false;
        }

        // An extent that is computed from others is replaced by those that bound it.
        let is_computed = |extent: &Value| {
            let is_in_a_shape = space.contains(extent) || self.shapes.iter().any(|shape| shape.contains(extent));
            f.producer(*extent).is_some() && !is_in_a_shape
        };
        let Some(place) = extents.iter().position(is_computed) else { return false };
        let fits_with =
            |parts: &[Value]| self.fit(&[&extents[..place], parts, &extents[place + 1..]].concat(), depth - 1);
        match f.producing_op(extents[place]) {
            Some(&Op::Binary(BinaryOp::Add, a, b)) if f.integer(b).is_some_and(|b| b <= MAX_CONSTANT_SIZE) => {
                fits_with(&[a])
            }
            Some(&(Op::Binary(BinaryOp::Add | BinaryOp::Max, a, b) | Op::Select(_, a, b))) => {
                fits_with(&[a]) && fits_with(&[b])
            }
            Some(&Op::Binary(BinaryOp::Min, a, b)) => fits_with(&[a]) || fits_with(&[b]),
            Some(&Op::Binary(BinaryOp::Sub | BinaryOp::Div, a, _)) => fits_with(&[a]),
            Some(&Op::Binary(BinaryOp::Mul, a, b)) => fits_with(&[a, b]),
            _ => false,
        }
    }

    /// Whether the `extents` that `shape` lacks are small constants.
    fn is_covered(&self, extents: &[Value], shape: &[Value]) -> bool {
        let mut uncovered = extents.to_vec();
        for extent in shape {
            if let Some(place) = uncovered.iter().position(|other| other == extent) {
                uncovered.swap_remove(place);
            }
        }
        self.f.constant_size(&uncovered).is_some_and(|size| size <= MAX_CONSTANT_SIZE)
    }
}
