//! Makes every update safe to do in place, by copying an array first where its old value is still needed.
//!
//! Branches and loops pass arrays on without copying, so the arrays that they connect form a class. In a class that
//! is updated, each such step *moves* the array, as an update does: the source must be owned and dead afterwards.

use super::rewrite::{Pass, Rewriter, rewrite};
use crate::analysis::Handovers;
use crate::ir::{Function, Inst, Op, Region, Value};
use rustc_hash::{FxHashMap, FxHashSet};

pub fn run(f: &Function) -> Function {
    let mut analysis = Ownership { f, updated: Handovers::of(f).updated_classes(f), copies: FxHashSet::default() };
    if analysis.updated.is_empty() {
        return f.clone();
    }
    analysis.region(Function::ROOT, Function::ROOT, &mut FxHashSet::default());
    rewrite(f, &mut analysis)
}

/// An operand or a yield, by its number.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Use {
    Operand(Inst, usize),
    Yield(Region, usize),
}

struct Ownership<'a> {
    f: &'a Function,
    updated: FxHashSet<Value>,
    copies: FxHashSet<Use>,
}

impl Ownership<'_> {
    /// Moves `array` at `place`, or else notes that it needs a copy. `scope` is the innermost region that repeats.
    fn take(&mut self, array: Value, place: Use, scope: Region, live: &mut FxHashSet<Value>) {
        let f = self.f;
        // The builder shares equal vectors.
        let owned =
            f.defined_in(array, scope) && !f.is_input(array) && !matches!(f.producing_op(array), Some(Op::Vector(_)));
        if self.updated.contains(&array) && !(live.insert(array) && owned) {
            self.copies.insert(place);
        }
    }

    /// Walks backwards. `live` holds the arrays of updated classes that are used later.
    fn region(&mut self, region: Region, scope: Region, live: &mut FxHashSet<Value>) {
        let f = self.f;
        let passes_on = f.owner(region).is_some_and(|owner| !f.op(owner).is_parallel());
        for (k, &value) in f.yields(region).iter().enumerate() {
            if passes_on {
                self.take(value, Use::Yield(region, k), scope, live);
            }
            self.read(value, live);
        }
        for &inst in f.insts(region).iter().rev() {
            let op = f.op(inst);
            f.results(inst).iter().for_each(|result| _ = live.remove(result));
            match op {
                Op::If { then, otherwise, .. } => {
                    let mut other = live.clone();
                    self.region(*then, scope, live);
                    self.region(*otherwise, scope, &mut other);
                    live.extend(other);
                }
                // Leaving the loop hands on all that it carries.
                Op::While(_) => f.parameters(region).iter().for_each(|&carried| self.read(carried, live)),
                _ => op.regions().into_iter().for_each(|nested| self.region(nested, nested, live)),
            }
            for (k, operand) in op.operands().into_iter().enumerate() {
                if matches!(op, Op::Update { .. } | Op::Permute { .. } | Op::Loop { .. }) {
                    self.take(operand, Use::Operand(inst, k), scope, live);
                }
                self.read(operand, live);
            }
        }
    }

    fn read(&self, value: Value, live: &mut FxHashSet<Value>) {
        if self.updated.contains(&value) {
            live.insert(value);
        }
    }
}

impl Pass for Ownership<'_> {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let operands = r.old.op(inst).operands();
        let copied = (0..operands.len()).filter(|&k| self.copies.contains(&Use::Operand(inst, k)));
        let copies: FxHashMap<usize, Value> = copied.map(|k| (k, copy(r, operands[k]))).collect();
        if copies.is_empty() {
            return r.copy(self, inst);
        }
        let (mut op, mut k) = (r.translate(self, inst), 0);
        op.map_operands(|operand| {
            k += 1;
            copies.get(&(k - 1)).copied().unwrap_or(operand)
        });
        let results = r.b.push(op);
        r.set_results(inst, &results);
    }

    fn body(&mut self, r: &mut Rewriter, region: Region) -> Vec<Value> {
        let mut yields = r.copy_body(self, region);
        for k in (0..yields.len()).filter(|&k| self.copies.contains(&Use::Yield(region, k))) {
            yields[k] = copy(r, r.old.yields(region)[k]);
        }
        yields
    }
}

fn copy(r: &mut Rewriter, array: Value) -> Value {
    let array = r.get(array);
    r.b.push(Op::Copy(array))[0]
}
