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
    if shape.is_empty() || rows.iter().any(|&row| f.shape(row) != shape) {
        return None;
    }
    let can_flatten = |inst: Inst| match f.op(inst) {
        Op::Generate { body, .. } if makes_row(inst) => !f.has_array(f.yields(*body)) || row_shape(f, inst).is_some(),
        // An essential check must run even if the rows are empty, and the flat body then would not.
        _ => !f.contains(inst, &is_loop) && !has_essential_check(f, inst),
    };
    let uses_row = |inst: Inst| f.free_values(inst).iter().any(|value| rows.contains(value));
    f.insts(body).iter().all(|&inst| can_flatten(inst) && !uses_row(inst)).then_some(shape)
}

struct Flatten;

impl Flatten {
    /// Emits the scalars at `index`, whose first subscripts are for `body`, and the rest for the rows that it yields.
    fn element(&mut self, r: &mut Rewriter, body: Region, index: &[Value]) -> Vec<Value> {
        let old = r.old;
        let (outer, inner) = index.split_at(old.parameters(body).len());
        if inner.is_empty() {
            return r.inline(self, body, outer);
        }
        r.set_all(old.parameters(body), outer);
        let mut inlined: Vec<(Inst, Vec<Value>)> = Vec::new();
        for &inst in old.insts(body) {
            match *old.op(inst) {
                Op::Generate { body, .. } => inlined.push((inst, self.element(r, body, inner))),
                _ => r.visit(self, inst),
            }
        }
        let mut scalars = Vec::new();
        for &row in old.yields(body) {
            if let Definition::Result(producer, field) = old.definition(row)
                && let Some((_, element)) = inlined.iter().find(|(inst, _)| *inst == producer)
            {
                scalars.push(element[field]);
            } else {
                let row = r.get(row);
                scalars.push(r.b.index(row, inner));
            }
        }
        scalars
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
