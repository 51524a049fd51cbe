//! Flattens a `Generate` of rows into one `Generate` over all axes, where rows share no work worth keeping.
//!
//! ```text
//! generate(m, |i| generate(n, |j| a[i] * b[j]))    =>    generate((m, n), |i, j| a[i] * b[j])
//! ```
//!
//! What the outer body does besides making its rows is repeated for each element, so it must have no loop.

use crate::analysis::{has_essential_check, is_loop};
use crate::ir::{Definition, Function, Inst, Op, Region, Value};
use crate::passes::rewrite::{Pass, Rewriter, rewrite_if};

pub fn run(f: &Function) -> Option<Function> {
    rewrite_if(f, |inst| row_shape(f, inst).is_some(), &mut Flatten)
}

/// The shape of the rows that `inst` yields, if it can be flattened.
fn row_shape(f: &Function, inst: Inst) -> Option<&[Value]> {
    let Op::Generate { body, .. } = *f.op(inst) else { return None };
    let rows = f.yields(body);
    let shape = f.shape(*rows.first()?);
    let makes_row = |inst: Inst| f.results(inst).iter().any(|result| rows.contains(result));
    let is_light = |&inst: &Inst| match f.op(inst) {
        Op::Generate { body, .. } if makes_row(inst) => {
            let is_flat = f.yields(*body).iter().all(|&element| !f.is_array(element)) || row_shape(f, inst).is_some();
            is_flat && f.free_values(inst).iter().all(|value| !rows.contains(value))
        }
        // With empty rows the body would not run at all.
        _ => {
            !f.contains(inst, &is_loop)
                && !has_essential_check(f, inst)
                && f.free_values(inst).iter().all(|value| !rows.contains(value))
        }
    };
    (!shape.is_empty() && rows.iter().all(|&row| f.shape(row) == shape) && f.insts(body).iter().all(is_light))
        .then_some(shape)
}

struct Flatten;

impl Flatten {
    /// The scalars at `index` of what `body` yields. The index goes on into the rows.
    fn element(&mut self, r: &mut Rewriter, body: Region, index: &[Value]) -> Vec<Value> {
        let old = r.old;
        let (outer, inner) = index.split_at(old.parameters(body).len());
        if inner.is_empty() {
            return r.inline(self, body, outer);
        }
        r.set_all(old.parameters(body), outer);
        let mut made: Vec<(Inst, Vec<Value>)> = Vec::new();
        for &inst in old.insts(body) {
            match *old.op(inst) {
                Op::Generate { body, .. } => made.push((inst, self.element(r, body, inner))),
                _ => r.visit(self, inst),
            }
        }
        let scalar = |&row: &Value| {
            let found = made.iter().find(|(inst, _)| Some(*inst) == old.producer(row));
            match (found, old.definition(row)) {
                (Some((_, element)), Definition::Result(_, field)) => element[field],
                _ => {
                    let row = r.get(row);
                    r.b.index(row, inner)
                }
            }
        };
        old.yields(body).iter().map(scalar).collect()
    }
}

impl Pass for Flatten {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let (Op::Generate { shape, body }, Some(row)) = (r.old.op(inst), row_shape(r.old, inst)) else {
            return r.copy(self, inst);
        };
        let shape = r.get_all(&[shape, row].concat());
        let index = r.b.open_indexed(shape.len());
        let yields = self.element(r, *body, &index);
        let body = r.b.close(yields);
        let results = r.b.push(Op::Generate { shape, body });
        r.set_results(inst, &results);
    }
}
