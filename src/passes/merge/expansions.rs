//! Runs the folds, scatters and filters that consume an `expand` without storing anything of the expanded size.
//!
//! `expand` stores the *owner* of each of its results: the last element of its input whose results start at or before
//! that place. On cores, a fold becomes a fold over the owners of folds over their results. Any other consumer keeps
//! its flat space, which balances the load, and finds each owner by a short search in the starts.
//!
//! ```text
//! owner = scan(max, marks)                   =>    fold(n, |i| fold(start[i + 1] - start[i], |j| f(i, start[i] + j)))
//! fold(total, |k| f(owner[k], k))
//! ```

use super::consumers::{Forwarded, Uses, can_change_space};
use super::optional::OptionalFold;
use super::sinks::space_of;
use crate::analysis::field_op;
use crate::ir::{BinaryOp, Builder, CompareOp, Direction, Function, Inst, Op, UnaryOp, Value};
use crate::passes::rewrite::{Pass, Rewriter, rewrite};
use rustc_hash::FxHashMap;

/// The table of owners has an entry for about every `2^SEARCH_STEPS` elements of the input, so that a search between
/// two entries takes about this many steps.
const SEARCH_STEPS: i64 = 3;

/// `has_cores` is as in [`crate::passes::Abilities`].
pub fn run(function: &Function, has_cores: bool) -> Option<Function> {
    let found: Vec<_> = function.all_insts().into_iter().filter_map(|inst| Expansion::find(function, inst)).collect();
    if found.is_empty() {
        return None;
    }
    let uses = Uses::of(function);
    let mut pass = Dissolve::default();
    for expansion in found {
        if let Some(consumers) = uses.consumers(expansion.owners)
            && consumers.iter().all(|&consumer| can_change_space(function, consumer))
        {
            pass.expansions.insert(function.results(expansion.owners)[0], expansion);
            for consumer in consumers {
                if has_cores && matches!(function.op(consumer), Op::Fold { .. }) {
                    pass.nested_folds.entry(consumer).or_insert(expansion);
                }
            }
        }
    }
    if pass.expansions.is_empty() {
        return None;
    }
    Some(rewrite(function, &mut pass))
}

#[derive(Clone, Copy)]
struct Expansion {
    /// The scan that makes the owners.
    owners: Inst,
    /// Where the results of each element start, and then their total. It starts at zero and never decreases.
    starts: Value,
    /// The length of the input.
    length: Value,
}

impl Expansion {
    /// Recognises what `ops::filter::expand` writes: the running maximum of a vector in which each element that has
    /// results has marked their start with its index. Only the front end can promise that such marks are distinct.
    fn find(function: &Function, owners: Inst) -> Option<Expansion> {
        let Op::Scan { direction: Direction::Left, element, ref operator, finish, .. } = *function.op(owners) else {
            return None;
        };
        let read_at = |value: Value, at: Value| match function.producing_op(value)? {
            Op::Index { array, index } if index[..] == [at] => Some(*array),
            _ => None,
        };
        // The scan's element is `marks[place]`.
        let &[place] = function.parameters(element) else { return None };
        let &[mark] = function.yields(element) else { return None };
        let marks = function.producing_op(read_at(mark, place)?)?;
        // The marks come from `if starts[owner] < .. { marks[starts[owner]] = owner }`.
        let Op::Permute { element: marking, operator: None, distinct: true, ref shape, .. } = *marks else {
            return None;
        };
        let &[owner] = function.parameters(marking) else { return None };
        let &[has_results, start, marked] = function.yields(marking) else { return None };
        let starts = read_at(start, owner)?;
        let is_expansion = marked == owner
            && matches!(function.producing_op(has_results), Some(&Op::Compare(CompareOp::Lt, left, _)) if left == start)
            && field_op(function, operator.region, 0) == Some(BinaryOp::Max)
            && function.yields(finish) == &function.parameters(finish)[1..];
        is_expansion.then_some(Expansion { owners, starts, length: shape[0] })
    }
}

/// The owners of the places that are multiples of a power of two, in the new function.
#[derive(Clone, Copy)]
struct OwnerTable {
    starts: Value,
    owners: Value,
    shift: Value,
}

impl OwnerTable {
    fn new(b: &mut Builder, starts: Value, length: Value, total: Value) -> Self {
        let (zero, one) = (b.i64(0), b.i64(1));
        let divisor = b.max(length, one);
        let mean_results = b.div(total, divisor);
        let mean_results = b.max(mean_results, one);
        // The shift is `log2(mean_results) + SEARCH_STEPS`.
        let leading_zeros = b.unary(UnaryOp::Clz, mean_results);
        let greatest_shift = b.i64(i64::from(i64::BITS - 1) + SEARCH_STEPS);
        let shift = b.sub(greatest_shift, leading_zeros);
        // The last place needs an entry at or before it, and one after it.
        let last_entry = b.binary(BinaryOp::Shr, total, shift);
        let entries = b.add_constant(last_entry, 2);
        let last = b.sub(length, one);
        let owners = b.generate(&[entries], |b, entry| {
            let place = b.binary(BinaryOp::Shl, entry[0], shift);
            vec![search(b, starts, place, [zero, last])]
        });
        OwnerTable { starts, owners: owners[0], shift }
    }

    fn owner(self, b: &mut Builder, place: Value) -> Value {
        let entry = b.binary(BinaryOp::Shr, place, self.shift);
        let one = b.i64(1);
        let next = b.add(entry, one);
        let bounds = [entry, next].map(|at| b.index(self.owners, &[at]));
        search(b, self.starts, place, bounds)
    }
}

/// The last index within the inclusive `bounds` whose start is at most `place`, by bisection.
fn search(b: &mut Builder, starts: Value, place: Value, bounds: [Value; 2]) -> Value {
    let one = b.i64(1);
    let most_steps = b.i64(i64::BITS.into());
    let found = b.repeat(Some(most_steps), &bounds, |b, _, bounds| {
        let (low, high) = (bounds[0], bounds[1]);
        let is_open = b.less(low, high);
        b.push(Op::While(is_open));
        let sum = b.add(low, high);
        let lower_middle = b.binary(BinaryOp::Shr, sum, one);
        let upper_middle = b.add(lower_middle, one);
        let start = b.index(starts, &[upper_middle]);
        let is_before = b.less(place, start);
        vec![b.select(is_before, low, upper_middle), b.select(is_before, lower_middle, high)]
    });
    found[0]
}

#[derive(Default)]
struct Dissolve {
    /// The expansions that dissolve, keyed by their old vector of owners.
    expansions: FxHashMap<Value, Expansion>,
    /// The table that replaces each such vector.
    tables: FxHashMap<Value, OwnerTable>,
    /// The consumers that become a fold of folds.
    nested_folds: FxHashMap<Inst, Expansion>,
    forwarded: Forwarded,
}

impl Dissolve {
    fn nested_fold(&mut self, r: &mut Rewriter, inst: Inst, expansion: Expansion) {
        let old = r.old;
        let Op::Fold { seed, element, operator, .. } = old.op(inst) else { unreachable!("only folds are nested") };
        let fold = OptionalFold(operator);
        let owners = old.results(expansion.owners);
        let starts = r.get(expansion.starts);
        let length = r.get(expansion.length);
        let one = r.b.i64(1);
        let total = fold.emit(r, self, length, seed.as_deref(), |r, pass, owner| {
            let next = r.b.add(owner, one);
            let [start, end] = [owner, next].map(|at| r.b.index(starts, &[at]));
            let count = r.b.sub(end, start);
            pass.forwarded.set(owners, &[owner]);
            fold.emit(r, pass, count, None, |r, pass, number| {
                let place = r.b.add(start, number);
                let fields = r.inline(pass, *element, &[place]);
                fold.present(r, fields)
            })
        });
        self.forwarded.forget(owners);
        r.set_results(inst, &total);
    }
}

impl Pass for Dissolve {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        if self.forwarded.replaces(r, inst) {
            return;
        }
        if let Some(&expansion) = self.nested_folds.get(&inst) {
            return self.nested_fold(r, inst, expansion);
        }
        if let Op::Index { array, index } = old.op(inst)
            && let Some(table) = self.tables.get(array)
        {
            let place = r.get(index[0]);
            let owner = table.owner(&mut r.b, place);
            return r.set_results(inst, &[owner]);
        }
        if let &[owners] = old.results(inst)
            && let Some(expansion) = self.expansions.get(&owners)
        {
            let starts = r.get(expansion.starts);
            let length = r.get(expansion.length);
            let total = r.get(space_of(old, inst)[0]);
            self.tables.insert(owners, OwnerTable::new(&mut r.b, starts, length, total));
            return;
        }
        r.copy(self, inst);
    }
}
