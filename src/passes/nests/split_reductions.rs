//! Splits a long fold down columns into blocks of rows. Threads then get whole rows, which they read in order.
//!
//! ```text
//! generate(n, |j| fold(m, |i| a[i, j]))    =>    partial = generate((m / B, n), |b, j| fold(B, |i| a[b * B + i, j]))
//!                                                generate(n, |j| fold(m / B, |b| partial[b, j]))
//! ```
//!
//! A vector that has an element for each row, and is itself reduced from those rows, is computed a block at a time. The
//! rows then come from memory only once.

use crate::analysis::{ArrayUses, SUM_BLOCK, has_essential_check};
use crate::ir::expr::Formula;
use crate::ir::{BinaryOp, Function, Inst, Op, Reason, Value};
use crate::passes::rewrite::{Pass, Rewriter, rewrite};
use crate::passes::uses::update_between;
use crate::schedule::{Nest, Processor, Product};
use rustc_hash::{FxHashMap, FxHashSet};

/// So few rows can be read side by side.
const FEW_ROWS: i64 = 2 * Processor::STREAMS;

pub fn run(f: &Function, processor: &Processor, fuses: bool) -> Option<Function> {
    let (mut folds, uses) = (FxHashMap::default(), std::cell::LazyCell::new(|| ArrayUses::of(f)));
    f.walk_region(Function::ROOT, &mut |inst| {
        if let Some(fold) = long_fold(f, inst) {
            let producers = if fuses { row_producers(f, &uses, inst, fold) } else { Vec::new() };
            folds.insert(inst, LongFold { nest: inst, fold, producers });
        }
    });
    let moved = folds.values().flat_map(|fold| &fold.producers).copied().collect();
    (!folds.is_empty()).then(|| rewrite(f, &mut Split { processor, folds, moved }))
}

struct LongFold {
    nest: Inst,
    fold: Inst,
    /// The vectors that are computed with each block.
    producers: Vec<Inst>,
}

/// The fold down columns in the nest `inst`, if it may have more than a few rows.
fn long_fold(f: &Function, inst: Inst) -> Option<Inst> {
    let nest = Nest::of_generate(f, inst).filter(|_| !f.in_parallel(f.region_of(inst)))?;
    let reduction = nest.sole_reduction().filter(|reduction| !reduction.is_ordered(f))?;
    let length = reduction.extents(f)[0];
    let is_long = !f.defined_in(length, nest.body) && f.integer(length).is_none_or(|length| length > FEW_ROWS);
    (is_long && nest.walks_down_columns(&reduction) && Product::find(f, inst).is_none()).then(|| reduction.outermost())
}

/// The vectors that are reduced from the rows which `fold` reads, and that only it uses, an element for each row.
fn row_producers(f: &Function, uses: &ArrayUses, nest: Inst, fold: Inst) -> Vec<Inst> {
    let Op::Fold { length, element, .. } = *f.op(fold) else { unreachable!("this is a fold") };
    let sources = f.free_values(fold);
    let is_read_by_row = |&array: &Value| {
        let is_own = |read: Inst| matches!(f.op(read), Op::Index { index, .. } if index[..1] == *f.parameters(element));
        f.constant_size(&f.shape(array)[1..]) == Some(1)
            && uses.of_array(array).iter().all(|place| place.inst().is_some_and(is_own))
    };
    let can_move = |&producer: &Inst| {
        Nest::of_generate(f, producer)
            .is_some_and(|vector| vector.extents[0] == length && vector.has_loops() && !vector.yields_rows())
            && f.region_of(producer) == f.region_of(nest)
            && f.results(producer).iter().all(is_read_by_row)
            && f.free_values(producer).iter().any(|array| f.rank(*array) > 1 && sources.contains(array))
            && long_fold(f, producer).is_none()
            && !has_essential_check(f, producer)
            && !update_between(f, producer, nest)
    };
    let mut producers: Vec<Inst> = sources.iter().filter_map(|&value| f.producer(value)).filter(can_move).collect();
    producers.sort_unstable();
    producers.dedup();
    producers
}

struct Split<'a> {
    processor: &'a Processor,
    /// By their nests.
    folds: FxHashMap<Inst, LongFold>,
    moved: FxHashSet<Inst>,
}

impl Split<'_> {
    /// With producers, a block is as many rows as stay in the cache from one reading to the next.
    fn block_rows(&self, r: &mut Rewriter, long: &LongFold, shape: &[Value]) -> Value {
        if long.producers.is_empty() {
            return r.b.i64(SUM_BLOCK);
        }
        let (size, room) = (r.b.size(shape), r.b.i64(self.processor.second_cache_bytes * 3 / 4));
        let bytes = r.old.scalar(r.old.results(long.fold)[0]).bytes() as i64;
        let formula = Formula::new(&mut r.b, ());
        (formula.expr(room) / bytes / formula.expr(size).max(1)).max(FEW_ROWS).min(SUM_BLOCK).value
    }

    /// The fold of each block of rows, with the blocks as the outermost axis.
    fn blocks(&mut self, r: &mut Rewriter, long: &LongFold) -> Vec<Value> {
        let old = r.old;
        let (Op::Generate { shape, body }, Op::Fold { length, element, operator, .. }) =
            (old.op(long.nest), old.op(long.fold))
        else {
            unreachable!("a column fold is a `Fold` in a `Generate`")
        };
        let (length, shape) = (r.get(*length), r.get_all(shape));
        let block = self.block_rows(r, long, &shape);
        let count = r.b.div_ceil(length, block);
        let mut outer_shape = vec![count];
        if long.producers.is_empty() {
            outer_shape.extend(&shape);
        }
        let mut index = r.b.open_indexed(outer_shape.len());
        let first = r.b.mul(index[0], block);
        let left = r.b.sub(length, first);
        let length = r.b.binary(BinaryOp::Min, left, block);
        for &producer in &long.producers {
            let within = r.b.open_indexed(1)[0];
            let row = r.b.add(first, within);
            let body = old.op(producer).regions()[0];
            let mut index = vec![r.b.i64(0); old.parameters(body).len()];
            index[0] = row;
            let yields = r.inline(self, body, &index);
            let body = r.b.close(yields);
            let parts = r.b.push(Op::Generate { shape: vec![length], body });
            r.set_results(producer, &parts);
        }
        if !long.producers.is_empty() {
            index.extend(r.b.open_indexed(shape.len()));
        }
        r.set_all(old.parameters(*body), &index[1..]);
        for &inst in old.insts(*body).iter().take_while(|&&inst| inst != long.fold) {
            r.visit(self, inst);
        }
        let within = r.b.open_indexed(1)[0];
        let row = r.b.add(first, within);
        let yields = r.inline(&mut InBlock { producers: &long.producers, within }, *element, &[row]);
        let (element, operator) = (r.b.close(yields), r.operator(self, operator));
        let mut totals = r.b.push(Op::Fold { length, seed: None, element, operator });
        if !long.producers.is_empty() {
            let body = r.b.close(totals);
            totals = r.b.push(Op::Generate { shape, body });
        }
        let body = r.b.close(totals);
        let partials = r.b.push(Op::Generate { shape: outer_shape, body });
        partials.iter().for_each(|&partial| r.b.set_reason(partial, Reason::PartialTotals));
        partials
    }
}

impl Pass for Split<'_> {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let Some(long) = self.folds.remove(&inst) else {
            if !self.moved.contains(&inst) {
                r.copy(self, inst);
            }
            return;
        };
        let (few, length) = (r.b.i64(FEW_ROWS), r.get(r.old.op(long.fold).operands()[0]));
        let condition = r.b.less(few, length);
        r.b.open_branch();
        let partials = self.blocks(r, &long);
        let staged = r.translate(&mut FromPartials { fold: long.fold, partials }, inst);
        let staged = r.b.push(staged);
        let then = r.b.close(staged);
        r.b.open_branch();
        long.producers.iter().for_each(|&producer| r.copy(self, producer));
        let direct = r.translate(self, inst);
        let direct = r.b.push(direct);
        let otherwise = r.b.close(direct);
        let results = r.b.push(Op::If { condition, then, otherwise });
        r.set_results(inst, &results);
    }
}

/// Reads the parts of the producers at the row's index within its block.
struct InBlock<'a> {
    producers: &'a [Inst],
    within: Value,
}

impl Pass for InBlock<'_> {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        match *r.old.op(inst) {
            Op::Index { array, .. } if r.old.producer(array).is_some_and(|made| self.producers.contains(&made)) => {
                let part = r.get(array);
                let element = r.b.index(part, &[self.within]);
                r.set_results(inst, &[element]);
            }
            _ => r.copy(self, inst),
        }
    }
}

/// Folds the totals of the blocks in place of the rows.
pub(super) struct FromPartials {
    pub fold: Inst,
    pub partials: Vec<Value>,
}

impl Pass for FromPartials {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        let (Op::Fold { seed, operator, .. }, true) = (old.op(inst), inst == self.fold) else {
            return r.copy(self, inst);
        };
        let (length, outer) = (r.b.shape(self.partials[0])[0], r.get_all(old.parameters(old.region_of(inst))));
        let index = [r.b.open_indexed(1), outer].concat();
        let yields = self.partials.iter().map(|&partial| r.b.index(partial, &index)).collect();
        let element = r.b.close(yields);
        let (seed, operator) = (seed.as_ref().map(|seed| r.get_all(seed)), r.operator(self, operator));
        let results = r.b.push(Op::Fold { length, seed, element, operator });
        r.set_results(inst, &results);
    }
}
