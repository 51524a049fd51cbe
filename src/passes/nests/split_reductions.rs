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
use crate::ir::{Function, Inst, Op, Reason, Value};
use crate::passes::rewrite::{Pass, Rewriter, rewrite};
use crate::passes::uses::update_between;
use crate::schedule::{Nest, Processor, Product};
use rustc_hash::{FxHashMap, FxHashSet};

/// Up to this many rows can be read side by side as they are, so a fold over them is not split.
const FEW_ROWS: i64 = 2 * Processor::STREAMS;

pub fn run(f: &Function, processor: &Processor, fuses: bool) -> Option<Function> {
    let uses = std::cell::LazyCell::new(|| ArrayUses::of(f));
    let mut folds = FxHashMap::default();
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
    let nest = Nest::of_generate(f, inst)?;
    if f.is_in_element(inst) {
        return None;
    }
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
    /// The folds, keyed by the nests around them.
    folds: FxHashMap<Inst, LongFold>,
    /// The producers, which are emitted together with their folds.
    moved: FxHashSet<Inst>,
}

impl Split<'_> {
    /// The number of rows in a block. With producers the rows are read twice, so a block fits in three quarters of the
    /// second-level cache.
    fn block_rows(&self, r: &mut Rewriter, long: &LongFold, row_shape: &[Value]) -> Value {
        if long.producers.is_empty() {
            return r.b.i64(SUM_BLOCK);
        }
        let row_size = r.b.size(row_shape);
        let cache_bytes = r.b.i64(self.processor.second_cache_bytes * 3 / 4);
        let element_bytes = r.old.scalar(r.old.results(long.fold)[0]).bytes() as i64;
        r.b.formula([cache_bytes, row_size], |[cache_bytes, row_size]| {
            (cache_bytes / element_bytes / row_size.max(1)).max(FEW_ROWS).min(SUM_BLOCK)
        })
    }

    /// Emits the part of `producer` for the `length` rows from `first` on, and maps its results to that part.
    fn emit_part(&mut self, r: &mut Rewriter, producer: Inst, first: Value, length: Value) {
        let row_in_block = r.b.open_indexed(1)[0];
        let row = r.b.add(first, row_in_block);
        let body = r.old.op(producer).regions()[0];
        // Any further axes of the producer have the extent 1.
        let mut index = vec![r.b.i64(0); r.old.parameters(body).len()];
        index[0] = row;
        let yields = r.inline(self, body, &index);
        let body = r.b.close(yields);
        let parts = r.b.push(Op::Generate { shape: vec![length], body });
        r.set_results(producer, &parts);
    }

    /// Emits the fold of each block of rows, with the blocks as the outermost axis. Without producers that is one flat
    /// nest. With them, each block first computes its part of each, and then has a nest over the columns.
    fn blocks(&mut self, r: &mut Rewriter, long: &LongFold) -> Vec<Value> {
        let old = r.old;
        let (Op::Generate { shape, body }, Op::Fold { length, element, operator, .. }) =
            (old.op(long.nest), old.op(long.fold))
        else {
            unreachable!("a column fold is a `Fold` in a `Generate`")
        };
        let length = r.get(*length);
        let shape = r.get_all(shape);
        let block_rows = self.block_rows(r, long, &shape);
        let is_flat = long.producers.is_empty();
        let mut outer_shape = vec![r.b.div_ceil(length, block_rows)];
        if is_flat {
            outer_shape.extend(&shape);
        }
        let mut index = r.b.open_indexed(outer_shape.len());
        let first = r.b.mul(index[0], block_rows);
        let rows_left = r.b.sub(length, first);
        let length = r.b.min(rows_left, block_rows);
        for &producer in &long.producers {
            self.emit_part(r, producer, first, length);
        }
        if !is_flat {
            index.extend(r.b.open_indexed(shape.len()));
        }
        r.set_all(old.parameters(*body), &index[1..]);
        for &inst in old.insts(*body).iter().take_while(|&&inst| inst != long.fold) {
            r.visit(self, inst);
        }
        let row_in_block = r.b.open_indexed(1)[0];
        let row = r.b.add(first, row_in_block);
        let yields = r.inline(&mut InBlock { producers: &long.producers, row_in_block }, *element, &[row]);
        let element = r.b.close(yields);
        let operator = r.operator(self, operator);
        let mut totals = r.b.push(Op::Fold { length, seed: None, element, operator });
        if !is_flat {
            let body = r.b.close(totals);
            totals = r.b.push(Op::Generate { shape, body });
        }
        let body = r.b.close(totals);
        let partials = r.b.push(Op::Generate { shape: outer_shape, body });
        for &partial in &partials {
            r.b.set_reason(partial, Reason::PartialTotals);
        }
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
        let few = r.b.i64(FEW_ROWS);
        let length = r.get(r.old.op(long.fold).operands()[0]);
        let condition = r.b.less(few, length);
        let then = r.branch_region(|r| {
            let partials = self.blocks(r, &long);
            let by_blocks = r.translate(&mut FromPartials { fold: long.fold, partials }, inst);
            r.b.push(by_blocks)
        });
        let otherwise = r.branch_region(|r| {
            for &producer in &long.producers {
                r.copy(self, producer);
            }
            let unsplit = r.translate(self, inst);
            r.b.push(unsplit)
        });
        let results = r.b.push(Op::If { condition, then, otherwise });
        r.set_results(inst, &results);
    }
}

/// Reads the parts of the producers at the row's index within its block.
struct InBlock<'a> {
    producers: &'a [Inst],
    row_in_block: Value,
}

impl Pass for InBlock<'_> {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        match *r.old.op(inst) {
            Op::Index { array, .. } if r.old.producer(array).is_some_and(|made| self.producers.contains(&made)) => {
                let part = r.get(array);
                let element = r.b.index(part, &[self.row_in_block]);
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
        if inst != self.fold {
            return r.copy(self, inst);
        }
        let Op::Fold { seed, operator, .. } = old.op(inst) else { return r.copy(self, inst) };
        let length = r.b.shape(self.partials[0])[0];
        let column = r.get_all(old.parameters(old.region_of(inst)));
        let index = [r.b.open_indexed(1), column].concat();
        let yields = self.partials.iter().map(|&partial| r.b.index(partial, &index)).collect();
        let element = r.b.close(yields);
        let seed = seed.as_ref().map(|seed| r.get_all(seed));
        let operator = r.operator(self, operator);
        let results = r.b.push(Op::Fold { length, seed, element, operator });
        r.set_results(inst, &results);
    }
}
