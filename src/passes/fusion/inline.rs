//! Producer fusion: replaces each read of a chosen `Generate` with the code of its element.
//!
//! ```text
//! t = generate(n, |i| 2 * a[i])    =>    fold(n, |i| 2 * a[i], +)
//! fold(n, |i| t[i], +)
//! ```
//!
//! [`producers`] chooses the `Generate`s. A chosen one is *delayed*: nothing is computed until an element is read.

use super::producers;
use super::reshape::Reshape;
use crate::analysis::has_essential_check;
use crate::ir::{Definition, Function, Inst, Op, Region, Value};
use crate::passes::rewrite::{Pass, Rewriter, rewrite};
use rustc_hash::{FxHashMap, FxHashSet};
use std::borrow::Cow;

pub fn run(f: &Function, fusion: bool) -> Option<Function> {
    let producers::Decisions { delayed, stored } = producers::decide(f, fusion);
    let mut f = Cow::Borrowed(f);
    for (producer, reason) in stored {
        for array in f.results(producer).to_vec() {
            if f.reason(array) != Some(reason) {
                f.to_mut().set_reason(array, reason);
            }
        }
    }
    if !delayed.is_empty() {
        return Some(rewrite(&f, &mut Fuse { delayed, computed: FxHashMap::default() }));
    }
    match f {
        Cow::Owned(with_reasons) => Some(with_reasons),
        Cow::Borrowed(_) => None,
    }
}

/// Elements by their index, with the region that they were computed in.
type Elements = FxHashMap<Vec<Value>, (Region, Vec<Value>)>;

struct Fuse {
    delayed: FxHashSet<Inst>,
    /// The elements of each delayed producer that have been emitted, so that reads at one index share their code.
    computed: FxHashMap<Inst, Elements>,
}

impl Fuse {
    /// The element of `producer` that `read` takes.
    fn element(&mut self, r: &mut Rewriter, producer: Inst, read: Inst) -> Vec<Value> {
        let Op::Generate { shape, body } = r.old.op(producer) else { unreachable!("only a `Generate` is delayed") };
        let index = match Reshape::of(r.old, read) {
            Some(reshape) => reshape.index(r),
            None => {
                let subscripts = r.get_all(&r.old.op(read).operands()[1..]);
                let is_offset = subscripts.len() < shape.len();
                if is_offset {
                    let shape = r.get_all(shape);
                    r.b.unflatten(subscripts[0], &shape)
                } else {
                    subscripts
                }
            }
        };
        if let Some((region, element)) = self.computed[&producer].get(&index)
            && r.b.is_open(*region)
        {
            return element.clone();
        }
        let element = r.inline(self, *body, &index);
        self.computed.entry(producer).or_default().insert(index, (r.b.current(), element.clone()));
        element
    }
}

impl Pass for Fuse {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        if self.delayed.contains(&inst) {
            self.computed.insert(inst, Elements::default());
            // Its consumers may skip elements, so it stays for its checks alone.
            if has_essential_check(old, inst) {
                r.copy(self, inst);
            }
        } else if let Op::Index { array, .. } = old.op(inst)
            && let Definition::Result(producer, field) = old.definition(*array)
            && self.delayed.contains(&producer)
        {
            let element = self.element(r, producer, inst);
            r.set_results(inst, &[element[field]]);
        } else if let Some(reshape) = Reshape::of(old, inst)
            && !reshape.needs_division()
        {
            // With a subscript for each axis, the next round can tell which axes of the array its reader has.
            let array = r.get(old.op(inst).operands()[0]);
            let index = reshape.index(r);
            let element = r.b.index(array, &index);
            r.set_results(inst, &[element]);
        } else {
            r.copy(self, inst);
        }
    }
}
