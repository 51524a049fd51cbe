//! Computes the new elements of a slice where they are written, rather than in a temporary that is copied back.
//!
//! ```text
//! t = generate([n - 1], |i| a[i + 1] + b[i + 1])        a2 = permute([a], in_place, [n - 1], |i| {
//! a2 = permute([a], [n - 1], |i| (i + 1, t[i]))     →       (i + 1, a[i + 1] + b[i + 1]) })
//! ```
//!
//! Fusion leaves `t` stored, because it reads the array that is updated. What can be done depends on the *hazards*:
//! the reads of an element that another index writes.
//!
//! | Hazards | The update |
//! |---|---|
//! | None | Is made in place. |
//! | Reads that ignore an axis, as those of a pivot row do | Is made in place, after those elements are saved. |
//! | Others, where all but a border is written | Becomes a new array with the old border, so a loop swaps buffers. |
//! | Others | Keeps its temporary. |
//!
//! A pivot row is also saved where a loop replaces the whole array, so that the plan can reuse its buffer.

mod hazards;

use super::rewrite::{Pass, Rewriter, Verbatim, rewrite};
use crate::analysis::Polynomial;
use crate::ir::{CompareOp, Definition, Function, Inst, Op, PermuteYields, Reason, Value};
use hazards::{Method, SavedRead, SliceUpdate};
use rustc_hash::{FxHashMap, FxHashSet};

pub fn run(f: &Function) -> Option<Function> {
    let updates = hazards::find(f);
    let mut merged = FxHashSet::default();
    for update in updates.values().filter(|update| !matches!(update.method, Method::Temporary)) {
        merged.extend(&update.producers);
    }
    (!updates.is_empty()).then(|| rewrite(f, &mut InPlace { updates, merged }))
}

struct InPlace {
    /// The updates that are still to be emitted, keyed by their instructions.
    updates: FxHashMap<Inst, SliceUpdate>,
    /// The producers that move into their update.
    merged: FxHashSet<Inst>,
}

impl Pass for InPlace {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        if self.merged.contains(&inst) {
            return;
        }
        let Some(SliceUpdate { producers, method }) = self.updates.remove(&inst) else { return r.copy(self, inst) };
        let mut element =
            Element { producers: &producers, saved: FxHashMap::default(), computed: FxHashMap::default() };
        match method {
            Method::InPlace { saved, is_distinct } => {
                element.save_reads(r, inst, saved);
                let mut op = r.translate(&mut element, inst);
                if let Op::Permute { distinct, in_place, .. } = &mut op {
                    (*distinct, *in_place) = (is_distinct, true);
                }
                let results = r.b.push(op);
                r.set_results(inst, &results);
            }
            Method::Whole { saved } => {
                element.save_reads(r, inst, saved);
                r.copy(&mut element, inst);
            }
            Method::NewArray { start, has_thin_border: true } => {
                let results = new_array(r, inst, &start, &mut element);
                r.set_results(inst, &results);
            }
            Method::NewArray { start, has_thin_border: false } => {
                let condition = writes_most(r, inst);
                let then = r.branch_region(|r| new_array(r, inst, &start, &mut element));
                let otherwise = r.branch_region(|r| {
                    for &producer in &producers {
                        r.visit(&mut Verbatim, producer);
                    }
                    with_temporaries(r, inst, &producers)
                });
                let results = r.b.push(Op::If { condition, then, otherwise });
                r.set_results(inst, &results);
            }
            Method::Temporary => {
                let results = with_temporaries(r, inst, &producers);
                r.set_results(inst, &results);
            }
        }
    }
}

/// Copies `permute` as it is, and records why the arrays of its `producers`, which are already emitted, are stored.
fn with_temporaries(r: &mut Rewriter, permute: Inst, producers: &[Inst]) -> Vec<Value> {
    for &array in producers.iter().flat_map(|&producer| r.old.results(producer)) {
        let array = r.get(array);
        r.b.set_reason(array, Reason::OverlapsUpdate(r.old.position(permute)));
    }
    let op = r.translate(&mut Verbatim, permute);
    r.b.push(op)
}

/// Whether `permute` writes over half of its targets, so that copying the rest costs less than copying that back.
fn writes_most(r: &mut Rewriter, permute: Inst) -> Value {
    let old = r.old;
    let space = r.get_all(old.op(permute).space().unwrap_or_default());
    let shape = r.get_all(old.shape(old.results(permute)[0]));
    let written = r.b.size(&space);
    let size = r.b.size(&shape);
    let rest = r.b.sub(size, written);
    r.b.less(rest, written)
}

/// Stores what `read` gives at each index of its axes. The whole body is run, so that its checks still guard the read.
fn save(r: &mut Rewriter, update: Inst, read: &SavedRead) -> Value {
    let old = r.old;
    let space = r.get_all(old.op(update).space().unwrap_or_default());
    let zero = r.b.i64(0);
    let mut shape: Vec<Value> = read.axes.iter().map(|&axis| space[axis]).collect();
    if shape.is_empty() {
        shape.push(r.b.i64(1));
    }
    // An update of no elements reads nothing.
    for axis in (0..space.len()).filter(|axis| !read.axes.contains(axis)) {
        let has_elements = r.b.less(zero, space[axis]);
        shape[0] = r.b.select(has_elements, shape[0], zero);
    }
    let own_index = r.b.open_indexed(shape.len());
    let mut index = vec![zero; space.len()];
    for (&axis, &position) in read.axes.iter().zip(&own_index) {
        index[axis] = position;
    }
    r.inline(&mut Verbatim, old.region_of(read.inst), &index);
    let element = r.get_all(old.results(read.inst));
    let body = r.b.close(element);
    let saved = r.b.push(Op::Generate { shape, body })[0];
    r.b.set_reason(saved, Reason::SavedFromUpdate(old.position(update)));
    saved
}

/// The results of `permute`, which writes a box from `start` on, as a `Generate` of the targets' shape.
fn new_array(r: &mut Rewriter, permute: Inst, start: &[Polynomial], element: &mut Element) -> Vec<Value> {
    let Op::Permute { targets, shape: counts, element: region, .. } = r.old.op(permute) else {
        unreachable!("an update is a permute")
    };
    let shape = r.get_all(r.old.shape(targets[0]));
    let counts = r.get_all(counts);
    let index = r.b.open_indexed(shape.len());
    let mut is_inside = r.b.bool(true);
    let mut index_in_box = Vec::new();
    for axis in 0..shape.len() {
        let first = r.polynomial(&start[axis]);
        let end = r.b.add(first, counts[axis]);
        if !start[axis].is_zero() {
            let is_past_start = r.b.compare(CompareOp::Le, first, index[axis]);
            is_inside = r.b.and(is_inside, is_past_start);
        }
        if end != shape[axis] {
            let is_before_end = r.b.less(index[axis], end);
            is_inside = r.b.and(is_inside, is_before_end);
        }
        index_in_box.push(r.b.sub(index[axis], first));
    }
    let then = r.branch_region(|r| r.inline(element, *region, &index_in_box).split_off(PermuteYields::HEADER));
    let otherwise =
        r.branch_region(|r| r.get_all(targets).into_iter().map(|target| r.b.index(target, &index)).collect());
    let elements = r.b.push(Op::If { condition: is_inside, then, otherwise });
    let body = r.b.close(elements);
    r.b.push(Op::Generate { shape, body })
}

/// Copies the element of an update, with the code of its producers in place of their reads.
struct Element<'a> {
    producers: &'a [Inst],
    /// For each read that was saved, the array and the axes that index it.
    saved: FxHashMap<Inst, (Value, Vec<usize>)>,
    /// The element of each producer, once it is computed.
    computed: FxHashMap<Inst, Vec<Value>>,
}

impl Element<'_> {
    /// Stores what each of `reads` gives, ahead of `update`.
    fn save_reads(&mut self, r: &mut Rewriter, update: Inst, reads: Vec<SavedRead>) {
        for read in reads {
            let array = save(r, update, &read);
            self.saved.insert(read.inst, (array, read.axes));
        }
    }
}

impl Pass for Element<'_> {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        if let Some((array, axes)) = self.saved.get(&inst) {
            let parameters = old.parameters(old.region_of(inst));
            let mut index: Vec<Value> = axes.iter().map(|&axis| r.get(parameters[axis])).collect();
            if index.is_empty() {
                index.push(r.b.i64(0));
            }
            let element = r.b.index(*array, &index);
            r.set_results(inst, &[element]);
        } else if let Op::Index { array, index } = old.op(inst)
            && let Definition::Result(producer, field) = old.definition(*array)
            && self.producers.contains(&producer)
        {
            if !self.computed.contains_key(&producer) {
                let index = r.get_all(index);
                let element = r.inline(self, old.op(producer).regions()[0], &index);
                self.computed.insert(producer, element);
            }
            r.set_results(inst, &[self.computed[&producer][field]]);
        } else {
            r.copy(self, inst);
        }
    }
}
