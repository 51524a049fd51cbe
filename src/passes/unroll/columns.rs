//! Turns an array of short vectors into an array for each component, if all its readers say which one they want.
//!
//! ```text
//! t = generate(n, |i| [f(i), g(i)])    =>    (u, v) = generate(n, |i| (f(i), g(i)))
//! t[j, 0] * t[j, 1]                          u[j] * v[j]
//! ```
//!
//! A producer of rows is always stored, but one of scalars can fuse.

use super::fused;
use crate::analysis::ArrayUses;
use crate::ir::{Function, Inst, Op, Value};
use crate::passes::prune;
use crate::passes::rewrite::{Pass, Rewriter, rewrite};
use crate::schedule::Nest;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::LazyCell;

pub fn split_columns(function: &Function) -> Option<Function> {
    let uses = LazyCell::new(|| ArrayUses::of(function));
    let mut producers = FxHashSet::default();
    for nest in function.all_insts().into_iter().filter_map(|inst| Nest::of_generate(function, inst)) {
        let can_split = |(&array, &element): (&Value, &Value)| {
            let is_by_column = |read: Option<Inst>| read.is_some_and(|read| column(function, read).is_some());
            if !function.is_array(element) {
                return true;
            }
            let is_literal = matches!(function.producing_op(element), Some(Op::Vector(_)));
            is_literal && uses.of_array(array).iter().all(|place| is_by_column(place.inst()))
        };
        if nest.yields_rows() && function.results(nest.inst).iter().zip(function.yields(nest.body)).all(can_split) {
            producers.insert(nest.inst);
        }
    }
    if producers.is_empty() {
        return None;
    }
    let split = rewrite(function, &mut SplitColumns { producers, columns: FxHashMap::default() });
    Some(fused(prune::run(&split)))
}

/// The last subscript, if `inst` is a read by axes and that one is a constant within its axis.
fn column(function: &Function, inst: Inst) -> Option<usize> {
    let Op::Index { array, index } = function.op(inst) else { return None };
    let shape = function.shape(*array);
    let column = function.integer(*index.last()?)?;
    let length = function.integer(*shape.last()?)?;
    (index.len() == shape.len() && (0..length).contains(&column)).then_some(column as usize)
}

struct SplitColumns {
    producers: FxHashSet<Inst>,
    /// The new arrays that stand for each old one.
    columns: FxHashMap<Value, Vec<Value>>,
}

impl SplitColumns {
    fn split(&mut self, r: &mut Rewriter, nest: Nest) {
        let old = r.old;
        let shape = r.get_all(nest.extents);
        let index = r.b.open_indexed(shape.len());
        r.inline(self, nest.body, &index);
        let components = |element: &Value| match old.producing_op(*element) {
            Some(Op::Vector(items)) => items.clone(),
            _ => vec![*element],
        };
        let elements = old.yields(nest.body);
        let scalars = r.get_all(&elements.iter().flat_map(components).collect::<Vec<_>>());
        let body = r.b.close(scalars);
        let mut arrays = r.b.push(Op::Generate { shape, body }).into_iter();
        for (&array, element) in old.results(nest.inst).iter().zip(elements) {
            let own: Vec<Value> = arrays.by_ref().take(components(element).len()).collect();
            if old.is_array(*element) {
                self.columns.insert(array, own);
            } else {
                r.set(array, own[0]);
            }
        }
    }
}

impl Pass for SplitColumns {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        if self.producers.contains(&inst) {
            self.split(r, Nest::of(old, inst).expect("a producer is a nest"));
        } else if let Op::Index { array, index } = old.op(inst)
            && let Some(columns) = self.columns.get(array)
        {
            let outer_index = r.get_all(&index[..index.len() - 1]);
            let element = r.b.index(columns[column(old, inst).expect("all reads are by column")], &outer_index);
            r.set_results(inst, &[element]);
        } else {
            r.copy(self, inst);
        }
    }
}
