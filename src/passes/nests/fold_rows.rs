//! A table whose rows are made whole, and then only folded down its columns, is folded as each row is made.
//!
//! ```text
//! t = generate(m, |i| scan(..))             partial = generate(m / B, |b| loop(B, identity, |i, totals| {
//! generate(n, |j| fold(m, |i| t[i, j]))  →      row = scan(..); generate(n, |j| totals[j] + row[j]) }))
//!                                           generate(n, |j| fold(m / B, |b| partial[b, j]))
//! ```

use super::split_reductions::FromPartials;
use super::tidy;
use crate::analysis::{ArrayUses, SUM_BLOCK};
use crate::ir::{Function, Inst, Op, Reason, Region, Value};
use crate::passes::rewrite::{Pass, Rewriter, Verbatim, rewrite};
use crate::schedule::{Nest, Product};
use rustc_hash::{FxHashMap, FxHashSet};

/// Blocks are shorter than [`SUM_BLOCK`] rows only so that threads have about this many to share.
const ENOUGH_BLOCKS: i64 = 32;

pub fn run(f: &Function) -> Option<Function> {
    let uses = std::cell::LazyCell::new(|| ArrayUses::of(f));
    let mut folds = FxHashMap::default();
    for nest in f.all_insts() {
        let Some(fold) = column_fold(f, nest) else { continue };
        let tables = tables(f, &uses, nest, fold);
        if !tables.is_empty() {
            folds.insert(nest, ColumnFold { fold, tables });
        }
    }
    let moved = folds.values().flat_map(|fold| &fold.tables).copied().collect();
    (!folds.is_empty()).then(|| tidy(rewrite(f, &mut FoldRows { folds, moved })))
}

struct ColumnFold {
    fold: Inst,
    /// The instructions that make the tables which only it reads.
    tables: Vec<Inst>,
}

/// The only fold in the element function of the nest `inst`, unless that nest is a matrix product.
fn column_fold(f: &Function, inst: Inst) -> Option<Inst> {
    let nest = Nest::of_generate(f, inst)?;
    if f.is_in_element(inst) {
        return None;
    }
    let reduction = nest.sole_reduction().filter(|reduction| !reduction.is_ordered(f))?;
    let has_fixed_length = !f.defined_in(reduction.extents(f)[0], nest.body);
    (has_fixed_length && Product::find(f, inst).is_none()).then(|| reduction.outermost())
}

/// The producers whose rows only `fold` reads, each at its own index.
fn tables(f: &Function, uses: &ArrayUses, nest: Inst, fold: Inst) -> Vec<Inst> {
    let Op::Fold { length, element, .. } = *f.op(fold) else { unreachable!("this is a fold") };
    let is_read_by_row = |&table: &Value| {
        let is_in_row = |read: Inst| match f.op(read) {
            Op::Index { index, .. } => index.len() > 1 && index[0] == f.parameters(element)[0],
            _ => false,
        };
        f.rank(table) > 1 && uses.of_array(table).iter().all(|place| place.inst().is_some_and(is_in_row))
    };
    let can_move = |&producer: &Inst| {
        let makes_rows = match f.op(producer) {
            Op::Generate { shape, .. } => *shape == [length],
            Op::Scan { shape, axis, .. } => shape[0] == length && *axis > 0,
            _ => false,
        };
        makes_rows
            && f.region_of(producer) == f.region_of(nest)
            && f.results(producer).iter().all(is_read_by_row)
            && !f.free_values(producer).into_iter().any(|source| uses.is_handed_on_between(source, producer, nest))
    };
    let producers = f.free_values(fold).into_iter().filter_map(|value| f.producer(value));
    let mut tables: Vec<Inst> = producers.filter(can_move).collect();
    tables.sort_unstable();
    tables.dedup();
    tables
}

struct FoldRows {
    /// The folds, keyed by the nests around them.
    folds: FxHashMap<Inst, ColumnFold>,
    /// The tables, which are emitted a row at a time inside their folds.
    moved: FxHashSet<Inst>,
}

impl Pass for FoldRows {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        if let Some(column_fold) = self.folds.remove(&inst) {
            let partials = fold_blocks(r, inst, &column_fold);
            let op = r.translate(&mut FromPartials { fold: column_fold.fold, partials }, inst);
            let results = r.b.push(op);
            r.set_results(inst, &results);
        } else if !self.moved.contains(&inst) {
            r.copy(self, inst);
        }
    }
}

/// The totals of each block of rows, with the blocks as the outermost axis.
fn fold_blocks(r: &mut Rewriter, nest: Inst, &ColumnFold { fold, ref tables }: &ColumnFold) -> Vec<Value> {
    let old = r.old;
    let (Op::Generate { shape, body }, Op::Fold { length, element, operator, .. }) = (old.op(nest), old.op(fold))
    else {
        unreachable!("a column fold is a `Fold` in a `Generate`")
    };
    let length = r.get(*length);
    let shape = r.get_all(shape);
    let [enough, longest, one] = [ENOUGH_BLOCKS, SUM_BLOCK, 1].map(|number| r.b.i64(number));
    let block_rows = r.b.div_ceil(length, enough);
    let block_rows = r.b.min(block_rows, longest);
    let block_rows = r.b.max(block_rows, one);
    let blocks = r.b.div_ceil(length, block_rows);

    // Each block is a loop over its rows, which carries the total of each column.
    let block_number = r.b.open_indexed(1)[0];
    let first = r.b.mul(block_number, block_rows);
    let rows_left = r.b.sub(length, first);
    let trips = Some(r.b.min(rows_left, block_rows));
    let identity = operator.identity.iter().flatten().map(|&neutral| r.b.literal(neutral)).collect();
    let init = r.b.generate(&shape, |_, _| identity);
    let (row_in_block, totals) = r.b.open_loop(&init, |_, _| false);
    let row = r.b.add(first, row_in_block);
    for &table in tables {
        let rows = make_row(r, table, row);
        r.set_results(table, &rows);
    }

    // Each trip combines its row with the totals.
    let index = r.b.open_indexed(shape.len());
    r.set_all(old.parameters(*body), &index);
    for &inst in old.insts(*body).iter().take_while(|&&inst| inst != fold) {
        r.visit(&mut Verbatim, inst);
    }
    let terms = r.inline(&mut InRow { tables }, *element, &[row]);
    let so_far: Vec<Value> = totals.iter().map(|&total| r.b.index(total, &index)).collect();
    let combined = r.inline(&mut Verbatim, operator.region, &[so_far, terms].concat());
    let body = r.b.close(combined);
    let next = r.b.push(Op::Generate { shape, body });

    let body = r.b.close(next);
    let totals = r.b.push(Op::Loop { trips, init, body });
    let body = r.b.close(totals);
    let partials = r.b.push(Op::Generate { shape: vec![blocks], body });
    for &partial in &partials {
        r.b.set_reason(partial, Reason::PartialTotals);
    }
    partials
}

/// Emits one `row` of each result of `table`, which is a `Generate` of rows or a `Scan` along them.
fn make_row(r: &mut Rewriter, table: Inst, row: Value) -> Vec<Value> {
    let old = r.old;
    let Op::Scan { shape, axis, direction, element, operator, finish } = old.op(table) else {
        return r.inline(&mut Verbatim, old.op(table).regions()[0], &[row]);
    };
    let [element, finish] = [*element, *finish].map(|region: Region| {
        let types = old.scalar_types(&old.parameters(region)[1..]);
        let arguments = [vec![row], r.b.open_element(&types)].concat();
        let yields = r.inline(&mut Verbatim, region, &arguments);
        r.b.close(yields)
    });
    let shape = r.get_all(&shape[1..]);
    let operator = r.operator(&mut Verbatim, operator);
    r.b.push(Op::Scan { shape, axis: axis - 1, direction: *direction, element, operator, finish })
}

/// Reads the current rows in place of the tables.
struct InRow<'a> {
    tables: &'a [Inst],
}

impl Pass for InRow<'_> {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        match r.old.op(inst) {
            Op::Index { array, index } if r.old.producer(*array).is_some_and(|table| self.tables.contains(&table)) => {
                let row = r.get(*array);
                let index = r.get_all(&index[1..]);
                let element = r.b.index(row, &index);
                r.set_results(inst, &[element]);
            }
            _ => r.copy(self, inst),
        }
    }
}
