//! A `select` between two versions of one array, on a single condition, becomes a branch, which copies nothing.
//!
//! ```text
//! generate([n], |i| select(c, updated[i], a[i]))    →    if c { updated } else { a }
//! ```

use crate::analysis::storage_root;
use crate::ir::{Function, Inst, Op, Value};
use crate::passes::rewrite::{Pass, Rewriter, rewrite_if};

pub fn run(f: &Function) -> Option<Function> {
    rewrite_if(f, |inst| Selection::of(f, inst).is_some(), &mut Selected)
}

struct Selection {
    condition: Value,
    if_true: Vec<Value>,
    if_false: Vec<Value>,
}

impl Selection {
    fn of(f: &Function, inst: Inst) -> Option<Selection> {
        let Op::Generate { ref shape, body } = *f.op(inst) else { return None };
        let &Op::Select(condition, ..) = f.producing_op(*f.yields(body).first()?)? else { return None };
        if f.defined_in(condition, body)
            || f.region_contains(body, &|op| !matches!(op, Op::Select(..) | Op::Index { .. }))
        {
            return None;
        }
        let source = |element: Value| match f.producing_op(element)? {
            Op::Index { array, index } if index == f.parameters(body) && f.shape(*array) == shape => Some(*array),
            _ => None,
        };
        let mut selection = Selection { condition, if_true: Vec::new(), if_false: Vec::new() };
        for &element in f.yields(body) {
            let &Op::Select(own_condition, if_true, if_false) = f.producing_op(element)? else { return None };
            let (if_true, if_false) = (source(if_true)?, source(if_false)?);
            if own_condition != condition || storage_root(f, if_true) != storage_root(f, if_false) {
                return None;
            }
            selection.if_true.push(if_true);
            selection.if_false.push(if_false);
        }
        Some(selection)
    }
}

struct Selected;

impl Pass for Selected {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let Some(Selection { condition, if_true, if_false }) = Selection::of(r.old, inst) else {
            return r.copy(self, inst);
        };
        let condition = r.get(condition);
        let if_true = r.get_all(&if_true);
        let if_false = r.get_all(&if_false);
        let results = r.b.branch(condition, |_| if_true, |_| if_false);
        r.set_results(inst, &results);
    }
}
