//! Takes the active reads that are the same at every trip out of the scalar loops of element functions. A loop whose
//! parameters lie in an array then depends on a few scalars, which suits [forward
//! mode](crate::derivatives::sensitivities).
//!
//! ```text
//! loop(m, y0, |k, y| { check(j < n); y * a[j] })    →    p = if j < n { a[j] } else { 0 }
//!                                                        loop(m, y0, |k, y| { check(j < n); y * p })
//! ```

use super::active::Active;
use crate::derivatives::arrays;
use crate::ir::{Function, Inst, Op, Value};
use crate::passes::rewrite::{Pass, Rewriter, rewrite};
use rustc_hash::{FxHashMap, FxHashSet};

pub fn run(f: &Function) -> Option<Function> {
    let active = Active::of(f);
    let mut pass = Hoist::default();
    // Outer loops come first, so each read goes as far out as it can.
    f.walk_region(Function::ROOT, &mut |inst| {
        let Op::Loop { body, .. } = *f.op(inst) else { return };
        let carries_arrays = f.has_array(f.results(inst));
        if !active.in_reverse.contains(&inst) || !f.is_in_element(inst) || carries_arrays {
            return;
        }
        f.walk_region(body, &mut |read| {
            let Op::Index { array, index } = f.op(read) else { return };
            let is_invariant = !index.iter().chain([array]).any(|&operand| f.defined_in(operand, body));
            let can_move = is_invariant && index.len() == f.rank(*array) && active.in_reverse.contains(&read);
            if can_move && pass.moved.insert(read) {
                pass.reads.entry(inst).or_default().push(read);
            }
        });
    });
    if pass.moved.is_empty() { None } else { Some(rewrite(f, &mut pass)) }
}

#[derive(Default)]
struct Hoist {
    /// For each loop, the reads that move to just before it.
    reads: FxHashMap<Inst, Vec<Inst>>,
    moved: FxHashSet<Inst>,
}

impl Pass for Hoist {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let mut elements: FxHashMap<Vec<Value>, Value> = FxHashMap::default();
        for &read in self.reads.get(&inst).into_iter().flatten() {
            let operands = r.get_all(&r.old.op(read).operands());
            let (array, index) = (operands[0], operands[1..].to_vec());
            let element = *elements.entry(operands).or_insert_with(|| {
                let shape = r.b.shape(array).to_vec();
                let is_inside = arrays::is_inside(&mut r.b, &index, &shape);
                arrays::read_if(&mut r.b, is_inside, array, &index)
            });
            r.set_results(read, &[element]);
        }
        if !self.moved.contains(&inst) {
            r.copy(self, inst);
        }
    }
}
