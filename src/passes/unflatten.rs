//! Turns a fold over all the elements of a matrix back into a fold over rows, where it would otherwise divide to find
//! the row and the column.

use super::rewrite::{Pass, Rewriter, rewrite_if};
use crate::ir::{BinaryOp, Builder, Function, Inst, Op, Operator, Region, Value};
use rustc_hash::FxHashMap;

pub fn run(f: &Function) -> Option<Function> {
    rewrite_if(f, |inst| row_length(f, inst).is_some(), &mut Unflatten::default())
}

/// A factor of the length of `inst` by which its element divides the index.
fn row_length(f: &Function, inst: Inst) -> Option<Value> {
    let Op::Fold { length, element, ref operator, .. } = *f.op(inst) else { return None };
    let &Op::Binary(BinaryOp::Mul, a, b) = f.producing_op(length)? else { return None };
    let divides = |by: Value| {
        f.region_contains(element, &|op| match *op {
            Op::Binary(BinaryOp::Div | BinaryOp::Rem, k, n) => k == f.parameters(element)[0] && n == by,
            _ => false,
        })
    };
    let is_plain = operator.identity.is_some() && f.results(inst).iter().all(|&result| !f.is_array(result));
    [b, a].into_iter().find(|&columns| is_plain && divides(columns))
}

#[derive(Default)]
struct Unflatten {
    /// What each division of a flat index has become.
    parts: FxHashMap<Op, Value>,
}

/// A divisor that the user chose may be negative. Where it is an extent, range analysis removes this again.
fn magnitude(b: &mut Builder, divisor: Value) -> Value {
    let zero = b.i64(0);
    let negated = b.sub(zero, divisor);
    b.binary(BinaryOp::Max, divisor, negated)
}

impl Unflatten {
    fn row(
        &mut self,
        r: &mut Rewriter,
        element: Region,
        operator: &Operator,
        row: Value,
        old_divisor: Value,
    ) -> Vec<Value> {
        let (flat, divisor, zero) = (r.old.parameters(element)[0], r.get(old_divisor), r.b.i64(0));
        let (columns, is_negative, negated) =
            (magnitude(&mut r.b, divisor), r.b.less(divisor, zero), r.b.sub(zero, row));
        let (start, quotient) = (r.b.mul(row, columns), r.b.select(is_negative, negated, row));
        let column = r.b.open_indexed(1)[0];
        self.parts.extend(
            [(BinaryOp::Div, quotient), (BinaryOp::Rem, column)]
                .map(|(op, part)| (Op::Binary(op, flat, old_divisor), part)),
        );
        let offset = r.b.add(start, column);
        let yields = r.inline(self, element, &[offset]);
        let element = r.b.close(yields);
        let operator = r.operator(self, operator);
        r.b.push(Op::Fold { length: columns, seed: None, element, operator })
    }
}

impl Pass for Unflatten {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let results = match (r.old.op(inst), row_length(r.old, inst)) {
            (Op::Fold { length, seed, element, operator }, Some(columns)) => {
                let [length, divisor] = [*length, columns].map(|value| r.get(value));
                let divisor = magnitude(&mut r.b, divisor);
                let length = r.b.binary(BinaryOp::Div, length, divisor);
                let row = r.b.open_indexed(1)[0];
                let totals = self.row(r, *element, operator, row, columns);
                let element = r.b.close(totals);
                let (seed, operator) = (seed.as_ref().map(|seed| r.get_all(seed)), r.operator(self, operator));
                r.b.push(Op::Fold { length, seed, element, operator })
            }
            (op, _) if self.parts.contains_key(op) => vec![self.parts[op]],
            _ => return r.copy(self, inst),
        };
        r.set_results(inst, &results);
    }
}
