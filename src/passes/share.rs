//! Merges equal branches that only do arithmetic, such as the boundary tests that the taps of a stencil repeat.
//! (The builder merges everything that has no region.)

use super::rewrite::{Pass, Rewriter, Verbatim, rewrite_if};
use crate::ir::{Function, Inst, Op, Region, Value};
use rustc_hash::FxHashMap;

pub fn run(f: &Function) -> Option<Function> {
    rewrite_if(f, |inst| is_pure(f, inst), &mut Share::default())
}

fn is_pure(f: &Function, inst: Inst) -> bool {
    matches!(f.op(inst), Op::If { .. })
        && !f.contains(inst, &|op| !op.is_arithmetic() && !matches!(op, Op::If { .. }))
        && f.results(inst).iter().all(|&result| !f.is_array(result))
}

/// A branch is spelt out as a list of these, which does not depend on what its own values are called.
#[derive(PartialEq, Eq, Hash)]
enum Word {
    /// With its operands blanked, since they follow.
    Op(Op),
    Open,
    Close,
    Outer(Value),
    Inner(usize),
}

#[derive(Default)]
struct Share {
    seen: FxHashMap<Vec<Word>, (Region, Vec<Value>)>,
}

fn spell(r: &mut Rewriter, inst: Inst, blank: Value, inner: &mut FxHashMap<Value, usize>, words: &mut Vec<Word>) {
    let (old, mut op) = (r.old, r.old.op(inst).clone());
    let name = |r: &mut Rewriter, inner: &FxHashMap<Value, usize>, value: Value| {
        inner.get(&value).map_or_else(|| Word::Outer(r.get(value)), |&number| Word::Inner(number))
    };
    words.extend(op.operands().into_iter().map(|operand| name(r, inner, operand)));
    for side in op.regions() {
        words.push(Word::Open);
        old.insts(side).iter().for_each(|&inst| spell(r, inst, blank, inner, words));
        words.extend(old.yields(side).iter().map(|&value| name(r, inner, value)));
        words.push(Word::Close);
    }
    op.map_operands(|_| blank);
    words.extend(op.is_arithmetic().then_some(Word::Op(op)));
    old.results(inst).iter().for_each(|&result| _ = inner.insert(result, inner.len()));
}

impl Pass for Share {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        if !is_pure(r.old, inst) {
            return r.copy(self, inst);
        }
        let (blank, mut words) = (r.b.i64(0), Vec::new());
        spell(r, inst, blank, &mut FxHashMap::default(), &mut words);
        if let Some((_, results)) = self.seen.get(&words).filter(|(region, _)| r.b.is_open(*region)) {
            return r.set_results(inst, results);
        }
        r.copy(&mut Verbatim, inst);
        self.seen.insert(words, (r.b.current(), r.get_all(r.old.results(inst))));
    }
}
