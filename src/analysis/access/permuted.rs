//! Where a `Permute` writes. Its offset is taken apart into subscripts again, which can be compared axis by axis.

use super::Access;
use crate::analysis::{Facts, Polynomial};
use crate::ir::{BinaryOp, Function, Inst, Op, PermuteYields, Value};

/// How many sums and products of an offset are searched for its subscripts.
const MAX_PARTS: usize = 48;

impl Access {
    /// The write of the `Permute` `inst` to its first target. `facts` are those that hold at the end of its element.
    /// `reads` are of arrays with the targets' shape, and are made by each element.
    ///
    /// An offset has only one list of subscripts that all lie within their axes. Where none is found, the result has
    /// the offset itself.
    pub fn written_by(function: &Function, facts: &Facts, inst: Inst, reads: &[Access]) -> Access {
        let Op::Permute { targets, element, .. } = function.op(inst) else {
            unreachable!("only a permute has an offset")
        };
        let array = targets[0];
        let offset = PermuteYields::new(function.yields(*element)).offset;
        let subscripts = split_offset(function, facts, offset, function.shape(array), reads)
            .unwrap_or_else(|| vec![Polynomial::of(function, offset)]);
        Access { inst, array, subscripts, is_write: true }
    }

    /// The same access, by its row-major offset.
    pub fn flattened(&self, function: &Function) -> Access {
        let mut offset = self.subscripts[0].clone();
        for (subscript, &extent) in self.subscripts.iter().zip(function.shape(self.array)).skip(1) {
            offset = offset.times(&Polynomial::of(function, extent)).plus(subscript);
        }
        Access { subscripts: vec![offset], ..self.clone() }
    }

    /// The same access, with each of the atoms `from` replaced by that of `to`.
    pub fn renamed(&self, from: &[Value], to: &[Value]) -> Access {
        let to: Vec<Polynomial> = to.iter().copied().map(Polynomial::atom).collect();
        let subscripts = self.subscripts.iter().map(|subscript| subscript.substitute(from, &to)).collect();
        Access { subscripts, ..self.clone() }
    }
}

/// Peels the subscripts off `offset`, the last first. A candidate is the subscript of an axis if it is known to lie
/// within that, and leaves a multiple of its extent.
fn split_offset(
    function: &Function,
    facts: &Facts,
    offset: Value,
    shape: &[Value],
    reads: &[Access],
) -> Option<Vec<Polynomial>> {
    let parts = parts_of(function, offset);
    let mut outer = Polynomial::of(function, offset);
    let mut subscripts = Vec::new();
    for (axis, &extent) in shape.iter().enumerate().skip(1).rev() {
        let full_reads = reads.iter().filter(|read| read.subscripts.len() == shape.len());
        let parts_in_bounds = parts.iter().filter(|&&part| facts.is_non_negative(part) && facts.is_less(part, extent));
        let mut candidates = full_reads
            .map(|read| read.subscripts[axis].clone())
            .chain(parts_in_bounds.map(|&part| Polynomial::of(function, part)))
            .chain([Polynomial::number(0)]);
        let extent = Polynomial::of(function, extent);
        let (quotient, subscript) = candidates.find_map(|candidate| {
            let quotient = outer.minus(&candidate).exact_quotient(&extent)?;
            Some((quotient, candidate))
        })?;
        outer = quotient;
        subscripts.push(subscript);
    }
    subscripts.push(outer);
    subscripts.reverse();
    Some(subscripts)
}

/// `offset`, and the operands of the sums and products that it is made of.
fn parts_of(function: &Function, offset: Value) -> Vec<Value> {
    let mut parts = vec![offset];
    let mut next = 0;
    while next < parts.len() && parts.len() < MAX_PARTS {
        if let Some(&Op::Binary(BinaryOp::Add | BinaryOp::Mul, a, b)) = function.producing_op(parts[next]) {
            parts.extend([a, b]);
        }
        next += 1;
    }
    parts
}
