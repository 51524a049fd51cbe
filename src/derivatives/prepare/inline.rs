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
    /// Those that only move elements, however often they are read. They go first, since they hide how their sources
    /// are read.
    Views,
    /// Those with one active read, which takes no element twice.
    ReadOnce,
}

pub fn run(f: &Function, producers: Producers) -> Option<Function> {
    let active = Active::of(f);
    let mut reads: FxHashMap<Inst, Vec<Inst>> = FxHashMap::default();
    let (mut used_whole, mut epochs, mut epoch) = (FxHashSet::default(), FxHashMap::default(), 0);
    f.walk_region(Function::ROOT, &mut |inst| {
        let op = f.op(inst);
        // Between two instructions of one epoch, no array is updated.
        if is_write(op) || matches!(op, Op::Loop { .. }) && f.contains(inst, &is_write) {
            epoch += 1;
        }
        epochs.insert(inst, epoch);
        match op {
            Op::Index { array, .. } if active.insts.contains(&inst) => {
                if let Some(producer) = f.producer(*array) {
                    reads.entry(producer).or_default().push(inst);
                }
            }
            _ if active.insts.contains(&inst) || is_derivative(op) => {
                let yields = op.regions().into_iter().flat_map(|region| f.yields(region).to_vec());
                used_whole.extend(op.operands().into_iter().chain(yields).filter_map(|value| f.producer(value)));
            }
            _ => {}
        }
    });

    let (mut inlined, kept) = (FxHashSet::default(), kept_on_tapes(f, &active));
    for (&producer, reads) in &reads {
        let Op::Generate { shape, body } = f.op(producer) else { continue };
        if f.yields(*body).iter().any(|&element| f.is_array(element)) || f.region_contains(*body, &is_derivative) {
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
        // After an update, the producer's sources may be gone, unless they are copied.
        let is_possible = |read: &Inst| epochs[read] == epochs[&producer] && f.op(*read).operands().len() > shape.len();
        let is_wanted = match producers {
            Producers::Views => view_reads(f, *body).is_some_and(|count| count <= 1),
            Producers::ReadOnce => !used_whole.contains(&producer) && is_read_once(f, producer, *body, reads),
        };
        if is_wanted && (producers == Producers::Views || reads.iter().all(is_possible)) {
            inlined.extend(reads.iter().copied().filter(is_possible));
        }
    }
    (!inlined.is_empty()).then(|| rewrite(f, &mut Inline { inlined, elements: FxHashMap::default() }))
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

/// `reads` may be several if they take different fields of one element.
fn is_read_once(f: &Function, producer: Inst, body: Region, reads: &[Inst]) -> bool {
    let (first, home) = (reads[0], f.region_of(producer));
    let place = |read: Inst| (f.region_of(read), f.op(read).operands()[1..].to_vec());
    if reads.iter().any(|&read| place(read) != place(first)) {
        return false;
    }
    let between = f.ancestors(f.region_of(first)).take_while(|&region| region != home);
    let loops: Vec<&Op> = between.filter_map(|region| Some(f.op(f.owner(region)?))).filter(|op| is_loop(op)).collect();
    // The reverse of a reader runs it again. That is too costly for an element with loops, unless it is the only one
    // read.
    loops.is_empty()
        || !f.region_contains(body, &is_loop) && loops.iter().all(|op| op.is_parallel()) && is_injective(f, first, home)
}

struct Inline {
    inlined: FxHashSet<Inst>,
    /// The last element of each producer: its index, its fields, and the region that they are in.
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
        let (Op::Index { array, index }, true) = (old.op(inst), self.inlined.contains(&inst)) else {
            return r.copy(self, inst);
        };
        let Definition::Result(producer, field) = old.definition(*array) else { unreachable!("it has a producer") };
        let (index, region) = (r.get_all(index), r.b.current());
        if !self.elements.get(&producer).is_some_and(|last| last.index == index && last.region == region) {
            let fields = r.inline(self, old.op(producer).regions()[0], &index);
            self.elements.insert(producer, Element { index, fields, region });
        }
        r.set_results(inst, &[self.elements[&producer].fields[field]]);
    }
}
