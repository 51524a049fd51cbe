//! Computes the elements of active arrays where they are read, so that those arrays need no adjoint.
//!
//! The optimiser could not do this later: reverse mode gives each array further readers, and an array with several is
//! stored. Without this pass, a sum over all pairs would keep its table.
//!
//! ```text
//! t = generate(n, |i| exp(x[i]))
//! s = fold(n, |i| t[i], +)          →    s = fold(n, |i| exp(x[i]), +)
//! ```

use super::active::Active;
use crate::analysis::{is_injective, is_loop, view_reads};
use crate::derivatives::activity::covers;
use crate::derivatives::needs::Needs;
use crate::derivatives::queries::{is_derivative, is_write};
use crate::ir::{Definition, Function, Inst, Op, Region, Value};
use crate::passes::rewrite::{Pass, Rewriter, rewrite};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Clone, Copy, PartialEq)]
pub enum Producers {
    /// The maps that only move elements, however often they are read. They are inlined first, since they hide how their
    /// sources are read.
    Views,
    /// The maps with one active read, which takes no element twice.
    ReadOnce,
}

pub fn run(f: &Function, producers: Producers) -> Option<Function> {
    let active = Active::of(f);
    let uses = Uses::of(f, &active);
    let kept = kept_on_tapes(f, &active);
    let mut inlined = FxHashSet::default();
    for (&producer, reads) in &uses.reads {
        let Op::Generate { shape, body } = f.op(producer) else { continue };
        if f.has_array(f.yields(*body)) || f.region_contains(*body, &is_derivative) {
            continue;
        }
        // A slice that a tape keeps must stay whole. If only a part of it is read, the tape had better keep that.
        let reads_all_of_kept = |&read: &Inst| match f.op(read) {
            Op::Index { array, index } => kept.contains(array) && covers(f, *array, index),
            _ => false,
        };
        if view_reads(f, *body).is_some() && reads.iter().any(reads_all_of_kept) {
            continue;
        }
        let can_inline = |read: &Inst| {
            // After an update, the producer's sources may be gone, unless they are copied.
            let is_before_next_update = uses.epochs[read] == uses.epochs[&producer];
            let has_subscript_per_axis = f.op(*read).operands().len() > shape.len();
            is_before_next_update && has_subscript_per_axis
        };
        let is_wanted = match producers {
            Producers::Views => view_reads(f, *body).is_some_and(|count| count <= 1),
            Producers::ReadOnce => {
                !uses.used_whole.contains(&producer)
                    && is_read_once(f, producer, *body, reads)
                    && reads.iter().all(can_inline)
            }
        };
        if is_wanted {
            inlined.extend(reads.iter().copied().filter(can_inline));
        }
    }
    if inlined.is_empty() {
        return None;
    }
    Some(rewrite(f, &mut Inline { inlined, elements: FxHashMap::default() }))
}

/// How the active code uses the results of each producer.
#[derive(Default)]
struct Uses {
    /// The active reads of each producer.
    reads: FxHashMap<Inst, Vec<Inst>>,
    /// The producers whose results are used other than by a read.
    used_whole: FxHashSet<Inst>,
    /// The epoch of each instruction. Between two instructions of one epoch, no array is updated.
    epochs: FxHashMap<Inst, usize>,
}

impl Uses {
    fn of(f: &Function, active: &Active) -> Uses {
        let mut uses = Uses::default();
        let mut epoch = 0;
        f.walk_region(Function::ROOT, &mut |inst| {
            let op = f.op(inst);
            let is_loop_with_writes = matches!(op, Op::Loop { .. }) && f.contains(inst, &is_write);
            if is_write(op) || is_loop_with_writes {
                epoch += 1;
            }
            uses.epochs.insert(inst, epoch);
            match op {
                Op::Index { array, .. } if active.insts.contains(&inst) => {
                    if let Some(producer) = f.producer(*array) {
                        uses.reads.entry(producer).or_default().push(inst);
                    }
                }
                _ if active.insts.contains(&inst) || is_derivative(op) => {
                    let yields = op.regions().into_iter().flat_map(|region| f.yields(region).to_vec());
                    let used = op.operands().into_iter().chain(yields);
                    uses.used_whole.extend(used.filter_map(|value| f.producer(value)));
                }
                _ => {}
            }
        });
        uses
    }
}

/// The results that loops save for their reverse.
fn kept_on_tapes(f: &Function, active: &Active) -> FxHashSet<Value> {
    let mut kept = FxHashSet::default();
    for &inst in &active.in_reverse {
        if matches!(f.op(inst), Op::Loop { .. }) {
            kept.extend(Needs::of(f, inst, &active.values_in_reverse).kept);
        }
    }
    kept
}

/// Whether `reads` take each element of `producer` at most once. Several reads count as one if they take fields of the
/// same element.
fn is_read_once(f: &Function, producer: Inst, body: Region, reads: &[Inst]) -> bool {
    let first = reads[0];
    let home = f.region_of(producer);
    let place = |read: Inst| (f.region_of(read), f.op(read).operands()[1..].to_vec());
    if reads.iter().any(|&read| place(read) != place(first)) {
        return false;
    }
    let between = f.ancestors(f.region_of(first)).take_while(|&region| region != home);
    let loops: Vec<&Op> = between.filter_map(|region| f.owning_op(region)).filter(|op| is_loop(op)).collect();
    if loops.is_empty() {
        return true;
    }
    // The reverse of a reader runs it again, which is too costly for many elements that have loops of their own.
    !f.region_contains(body, &is_loop) && loops.iter().all(|op| op.is_parallel()) && is_injective(f, first, home)
}

struct Inline {
    inlined: FxHashSet<Inst>,
    /// The latest element that was computed of each producer, which reads of its other fields can share.
    elements: FxHashMap<Inst, Element>,
}

struct Element {
    index: Vec<Value>,
    fields: Vec<Value>,
    region: Region,
}

impl Pass for Inline {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        if !self.inlined.contains(&inst) {
            return r.copy(self, inst);
        }
        let Op::Index { array, index } = old.op(inst) else { unreachable!("only reads are inlined") };
        let Definition::Result(producer, field) = old.definition(*array) else { unreachable!("it has a producer") };
        let index = r.get_all(index);
        let region = r.b.current();
        if !self.elements.get(&producer).is_some_and(|last| last.index == index && last.region == region) {
            let fields = r.inline(self, old.op(producer).regions()[0], &index);
            self.elements.insert(producer, Element { index, fields, region });
        }
        r.set_results(inst, &[self.elements[&producer].fields[field]]);
    }
}
