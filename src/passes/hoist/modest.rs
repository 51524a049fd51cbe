//! What may run although the program might never have reached it.

use crate::analysis::is_heavy;
use crate::ir::{BinaryOp, Definition, Function, Inst, Op, Value};

/// Constant extents may multiply the work by this much.
const SMALL: i64 = 1 << 16;
/// How many operations of the extents are looked through.
const DEPTH: u32 = 8;

/// Whether `inst` does no more than a pass over an array that exists, or over the indices of the loop `owner`.
pub fn is_modest(f: &Function, inst: Inst, owner: Inst) -> bool {
    let arrays = f.free_values(inst).into_iter().filter(|&value| f.is_array(value));
    let shapes = arrays.map(|array| f.shape(array)).chain(f.op(owner).space()).collect();
    Limits { f, shapes }.hold(inst, &[])
}

struct Limits<'a> {
    f: &'a Function,
    shapes: Vec<&'a [Value]>,
}

impl Limits<'_> {
    /// `outer` has the extents of the loops around `inst`.
    fn hold(&self, inst: Inst, outer: &[Value]) -> bool {
        let (f, op) = (self.f, self.f.op(inst));
        let own = match op {
            Op::Loop { trips: None, .. } => return false,
            Op::Loop { trips, .. } => trips.as_slice(),
            Op::Sort { keys: array, .. } | Op::Fft { array, .. } => f.shape(*array),
            _ => op.space().unwrap_or_default(),
        };
        let extents = [outer, own].concat();
        (!is_heavy(op) || self.fit(&extents, DEPTH))
            && op.regions().iter().flat_map(|&region| f.insts(region)).all(|&nested| self.hold(nested, &extents))
    }

    /// Whether the product of `extents` is at most about the size of one of the shapes.
    fn fit(&self, extents: &[Value], depth: u32) -> bool {
        let f = self.f;
        let measured = extents.iter().filter_map(|&extent| match f.definition(extent) {
            Definition::Extent(array, _) => Some(f.shape(array)),
            _ => None,
        });
        let covers = |shape: &[Value]| {
            let mut rest = extents.to_vec();
            for extent in shape {
                rest.iter().position(|other| other == extent).map(|place| rest.swap_remove(place));
            }
            f.constant_size(&rest).is_some_and(|size| size <= SMALL)
        };
        if self.shapes.iter().copied().chain(measured).chain([&[][..]]).any(covers) {
            return true;
        }
        let is_computed =
            |extent: &Value| f.producer(*extent).is_some() && !self.shapes.iter().any(|shape| shape.contains(extent));
        let Some(place) = extents.iter().position(is_computed).filter(|_| depth > 0) else { return false };
        let with = |parts: &[Value]| self.fit(&[&extents[..place], parts, &extents[place + 1..]].concat(), depth - 1);
        match f.producing_op(extents[place]) {
            Some(&Op::Binary(BinaryOp::Add, a, b)) if f.integer(b).is_some_and(|b| b <= SMALL) => with(&[a]),
            Some(&(Op::Binary(BinaryOp::Add | BinaryOp::Max, a, b) | Op::Select(_, a, b))) => with(&[a]) && with(&[b]),
            Some(&Op::Binary(BinaryOp::Min, a, b)) => with(&[a]) || with(&[b]),
            Some(&Op::Binary(BinaryOp::Sub | BinaryOp::Div, a, _)) => with(&[a]),
            Some(&Op::Binary(BinaryOp::Mul, a, b)) => with(&[a, b]),
            _ => false,
        }
    }
}
