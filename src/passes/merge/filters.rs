//! Runs the folds, scatters and filters that consume a filter over that filter's input, under its test. The filter is
//! then never stored, and its size becomes a count.
//!
//! ```text
//! v = compact(n, |i| (a[i] > 0, a[i]))    =>    s = fold(n, |i| if a[i] > 0 { a[i] } else { 0 }, +)
//! s = fold(len(v), |k| v[k], +)
//! ```
//!
//! A consumer qualifies if it does not need to know an element's place among those kept. Each one evaluates the
//! filter's element again, so several are allowed only where that is cheap.

use super::consumers::{Forwarded, Uses, can_change_space, is_cheap_under_guard, uses_index_only_to_read};
use super::optional::{OptionalFold, guarded};
use super::sinks::{Sink, element_of, space_of};
use crate::analysis::{is_loop, region_cost};
use crate::ir::{BinaryOp, Function, Inst, Op, Operator, Scalar, Value};
use crate::passes::rewrite::{Pass, Rewriter, rewrite};
use rustc_hash::FxHashMap;

/// About what it costs to compact an element, store it and load it again.
const MAX_REPEATED_COST: u64 = 32;

pub fn run(function: &Function) -> Option<Function> {
    let mut filters = function.all_insts();
    filters.retain(|&inst| Sink::of(function, inst) == Some(Sink::Compact));
    if filters.is_empty() {
        return None;
    }
    let uses = Uses::of(function);
    let mut pass = Dissolve::default();
    for filter in filters {
        // A filter that consumes one which dissolves in this round has its own turn in the next.
        if !pass.filter_of.contains_key(&filter)
            && let Some(consumers) = uses.consumers(filter)
            && is_worthwhile(function, &uses, filter, &consumers)
        {
            pass.filter_of.extend(consumers.iter().map(|&consumer| (consumer, filter)));
            let early = consumers.into_iter().filter(|&consumer| can_run_at(function, consumer, filter));
            pass.early_folds.insert(filter, early.collect());
        }
    }
    if pass.early_folds.is_empty() {
        return None;
    }
    Some(rewrite(function, &mut pass))
}

fn size_of(function: &Function, filter: Inst) -> Value {
    function.shape(function.results(filter)[0])[0]
}

fn is_worthwhile(function: &Function, uses: &Uses, filter: Inst, consumers: &[Inst]) -> bool {
    for &consumer in consumers {
        if !can_change_space(function, consumer)
            || !is_cheap_under_guard(function, consumer)
            || !uses_index_only_to_read(function, consumer, function.results(filter))
        {
            return false;
        }
    }
    // Each consumer uses the size once, as its length. Any further use needs a count.
    let needs_count = uses.count(size_of(function, filter)) > consumers.len();
    let element = element_of(function, filter);
    if function.region_contains(element, &is_loop) {
        // Two copies of a sum might round differently, and so disagree on what is kept.
        return consumers.len() + usize::from(needs_count) <= 1;
    }
    // The count needs no loop of its own if it can merge with a fold that runs in the filter's place.
    let counts_alone = needs_count && !consumers.iter().any(|&consumer| can_run_at(function, consumer, filter));
    let evaluations = consumers.len() + usize::from(counts_alone);
    evaluations.saturating_sub(1) as u64 * region_cost(function, element) <= MAX_REPEATED_COST
}

/// Whether `consumer` is a fold that can run where `filter` stands, ahead of any check or branch on the size.
fn can_run_at(function: &Function, consumer: Inst, filter: Inst) -> bool {
    let results = function.results(filter);
    let size = size_of(function, filter);
    // The fold must read no other array, have no check, and use the size only as its length.
    let is_harmless = |op: &Op| match op {
        Op::Index { array, .. } => results.contains(array),
        Op::Fold { seed, .. } => !seed.iter().flatten().any(|&field| field == size),
        _ => op.is_arithmetic() && !op.operands().contains(&size),
    };
    let is_defined_before_filter = |value: Value| {
        let region = function.region_of(filter);
        let is_in_scope = function.ancestors(region).any(|outer| outer == function.defining_region(value));
        let mut later = function.insts(region).iter().skip_while(|&&inst| inst != filter);
        let producer = function.producer(function.defining_value(value));
        is_in_scope && !later.any(|&inst| Some(inst) == producer)
    };
    let is_available = |value: Value| value == size || results.contains(&value) || is_defined_before_filter(value);
    Sink::of(function, consumer) == Some(Sink::Reduce)
        && !function.contains(consumer, &|op| !is_harmless(op))
        && function.op(consumer).regions().iter().all(|&region| !function.yields(region).contains(&size))
        && function.free_values(consumer).into_iter().all(is_available)
}

#[derive(Default)]
struct Dissolve {
    /// The filter that each consumer takes in.
    filter_of: FxHashMap<Inst, Inst>,
    /// For each filter that dissolves, the consumers that move up to its place.
    early_folds: FxHashMap<Inst, Vec<Inst>>,
    forwarded: Forwarded,
}

impl Dissolve {
    /// Emits the size of `filter` as a fold. Pruning removes it if it is unused, unless the element has an assertion.
    fn count(&mut self, r: &mut Rewriter, filter: Inst) -> Value {
        let old = r.old;
        let length = r.get(space_of(old, filter)[0]);
        let element = r.indexed_region(|r, index| {
            let keep = r.inline(self, element_of(old, filter), &[index])[0];
            vec![r.b.convert(Scalar::I64, keep)]
        });
        let operator = Operator::of(&mut r.b, BinaryOp::Add, Scalar::I64);
        let seed = Some(vec![r.b.i64(0)]);
        r.b.push(Op::Fold { length, seed, element, operator })[0]
    }

    /// Emits the element of `filter` for its consumer to read, and returns whether it is kept.
    fn test(&mut self, r: &mut Rewriter, filter: Inst, index: Value) -> Value {
        let yields = r.inline(self, element_of(r.old, filter), &[index]);
        self.forwarded.set(r.old.results(filter), &yields[1..]);
        yields[0]
    }

    /// Emits `consumer` as a loop over the input of `filter`.
    fn consumer(&mut self, r: &mut Rewriter, consumer: Inst, filter: Inst) {
        let old = r.old;
        let length = r.get(space_of(old, filter)[0]);
        let element = element_of(old, consumer);
        if let Op::Fold { seed, operator, .. } = old.op(consumer) {
            let fold = OptionalFold(operator);
            let total = fold.emit(r, self, length, seed.as_deref(), |r, pass, index| {
                let keep = pass.test(r, filter, index);
                let absent = fold.absent(r);
                guarded(r, keep, absent, |r| {
                    let fields = r.inline(pass, element, &[index]);
                    fold.present(r, fields)
                })
            });
            return r.set_results(consumer, &total);
        }

        // The first yield of a scatter or a filter says whether to take the element, so all zeros skip it.
        let element = r.indexed_region(|r, index| {
            let keep = self.test(r, filter, index);
            let zeros = old.yields(element).iter().map(|&field| r.b.zero(old.scalar(field))).collect();
            guarded(r, keep, zeros, |r| r.inline(self, element, &[index]))
        });
        let op = match old.op(consumer) {
            Op::Permute { targets, operator, distinct, .. } => Op::Permute {
                targets: r.get_all(targets),
                shape: vec![length],
                element,
                operator: operator.as_ref().map(|operator| r.operator(self, operator)),
                distinct: *distinct,
                in_place: false,
            },
            _ => Op::Compact { length, element },
        };
        let results = r.b.push(op);
        r.set_results(consumer, &results);
    }
}

impl Pass for Dissolve {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        if let Some(folds) = self.early_folds.get(&inst).cloned() {
            let count = self.count(r, inst);
            r.set(size_of(r.old, inst), count);
            for fold in folds {
                r.b.position = r.old.position(fold);
                self.consumer(r, fold, inst);
            }
        } else if let Some(&filter) = self.filter_of.get(&inst) {
            if !self.early_folds[&filter].contains(&inst) {
                self.consumer(r, inst, filter);
            }
        } else if !self.forwarded.replaces(r, inst) {
            r.copy(self, inst);
        }
    }
}
