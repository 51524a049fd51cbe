//! Folds and permutes whose result is one of their operands. Only that operand gets a derivative, so they become a
//! search for its index and a read of it.
//!
//! ```text
//! m = fold(n, |i| d(i), min)    →    _, k = fold(n, |i| (d(i), i), argmin)
//!                                    m = d(k)
//! ```

use crate::analysis::field_op;
use crate::derivatives::arrays::{self, Writes};
use crate::ir::expr::Formula;
use crate::ir::{
    BinaryOp, Builder, CompareOp, Constant, Function, Inst, Op, Operator, PermuteYields, Region, Scalar, Value,
};
use crate::passes::rewrite::{Pass, Rewriter, Verbatim};

/// The index of a fold's seed, which comes before every element.
const SEED: i64 = -1;

/// Whether in each of these `fields`, `operator` gives the same field of one of its operands.
pub fn selects(f: &Function, operator: &Operator, fields: &[usize]) -> bool {
    let yields = f.yields(operator.region);
    let (left, right) = f.parameters(operator.region).split_at(yields.len());
    fields.iter().all(|&k| match f.producing_op(yields[k]) {
        Some(&(Op::Binary(BinaryOp::Min | BinaryOp::Max, a, b) | Op::Select(_, a, b))) => {
            [a, b] == [left[k], right[k]] || [a, b] == [right[k], left[k]]
        }
        _ => false,
    })
}

/// One operand of the operator of a search.
#[derive(Clone, Copy)]
struct Candidate {
    value: Value,
    index: Value,
}

/// Whether `right` wins a minimum or a maximum. NaN loses, and the lower index wins a tie, so this commutes.
fn right_wins(b: &mut Builder, op: BinaryOp, left: Candidate, right: Candidate) -> Value {
    let formula = Formula::new(b, ());
    let beats = |one: Candidate, other: Candidate| {
        let (one, other) = (formula.expr(one.value), formula.expr(other.value));
        let is_no_better = if op == BinaryOp::Min { one.ge(other) } else { one.le(other) };
        !is_no_better & one.eq(one)
    };
    let is_earlier = formula.expr(right.index).lt(formula.expr(left.index));
    (beats(right, left) | !beats(left, right) & is_earlier).value
}

/// Extends `operator` with a further field for each of `fields`: the index of the element that the field came from.
fn searching(r: &mut Rewriter, operator: &Operator, fields: &[usize]) -> Operator {
    let old = r.old;
    let region = operator.region;
    let count = old.yields(region).len();
    let mut scalars: Vec<Scalar> = old.yields(region).iter().map(|&field| old.scalar(field)).collect();
    scalars.resize(count + fields.len(), Scalar::I64);
    let parameters = r.b.open_element(&scalars.repeat(2));
    let (left, right) = parameters.split_at(scalars.len());
    let mut yields = r.inline(&mut Verbatim, region, &[&left[..count], &right[..count]].concat());
    let mut commutes = true;
    for (k, &field) in fields.iter().enumerate() {
        let [left, right] = [left, right].map(|side| Candidate { value: side[field], index: side[count + k] });
        let index = match (old.producing_op(old.yields(region)[field]), field_op(old, region, field)) {
            (Some(&Op::Select(condition, chosen, _)), _) => {
                commutes = false;
                let condition = r.get(condition);
                let is_left = r.get(chosen) == left.value;
                let (then, otherwise) = if is_left { (left, right) } else { (right, left) };
                r.b.select(condition, then.index, otherwise.index)
            }
            (_, op) => {
                let wins = right_wins(&mut r.b, op.expect("it is a minimum or a maximum"), left, right);
                yields[field] = r.b.select(wins, right.value, left.value);
                r.b.select(wins, right.index, left.index)
            }
        };
        yields.push(index);
    }
    // The identity of a minimum or a maximum is NaN. If nothing beats it, index 0 is as good an answer as any.
    let identity = match &operator.identity {
        Some(identity) if commutes => Some([identity.clone(), vec![Constant::i64(0); fields.len()]].concat()),
        _ => None,
    };
    Operator { region: r.b.close(yields), identity }
}

/// Emits the fold `inst`, whose operator [`selects`] in these `fields`, as a search and a second run of each winner.
pub fn fold(r: &mut Rewriter, pass: &mut impl Pass, inst: Inst, fields: &[usize]) -> Vec<Value> {
    let Op::Fold { length, seed, element, operator } = r.old.op(inst) else { unreachable!("it is a fold") };
    let length = r.get(*length);
    let seed = seed.as_ref().map(|seed| r.get_all(seed));
    let index = r.b.open_indexed(1)[0];
    let seed_index = r.b.i64(SEED);
    let candidates = [r.inline(&mut Verbatim, *element, &[index]), vec![index; fields.len()]].concat();
    let search = Op::Fold {
        length,
        seed: seed.as_ref().map(|seed| [&seed[..], &vec![seed_index; fields.len()]].concat()),
        element: r.b.close(candidates),
        operator: searching(r, operator, fields),
    };
    let mut results = r.b.push(search);
    let winners = results.split_off(results.len() - fields.len());
    for (&field, winner) in fields.iter().zip(winners) {
        results[field] = match &seed {
            None => r.inline(pass, *element, &[winner])[field],
            Some(seed) => {
                let condition = r.b.less(seed_index, winner);
                let then = r.branch_region(|r| vec![r.inline(pass, *element, &[winner])[field]]);
                let otherwise = r.branch_region(|_| vec![seed[field]]);
                r.b.push(Op::If { condition, then, otherwise })[0]
            }
        };
    }
    results
}

/// Opens an element region and emits `element` in it. Returns what that yields, and the row-major number of its index.
fn open_write(r: &mut Rewriter, pass: &mut impl Pass, element: Region, shape: &[Value]) -> (Vec<Value>, Value) {
    let index = r.b.open_indexed(shape.len());
    (r.inline(pass, element, &index), r.b.offset(&index, shape))
}

/// Which of the writes to one element takes effect.
#[derive(Clone, Copy, PartialEq)]
pub enum Winner {
    /// For a scatter.
    First,
    /// For a minimum or a maximum. No write wins if the old element is as good.
    FirstWithBestValue,
}

/// Emits the permute `inst` as an election of one writer for each element, and then the distinct writes of the winners.
pub fn permute(r: &mut Rewriter, pass: &mut impl Pass, inst: Inst, winner: Winner) -> Vec<Value> {
    let Op::Permute { targets, shape, element, .. } = r.old.op(inst) else { unreachable!("it is a permute") };
    let targets = r.get_all(targets);
    let shape = r.get_all(shape);
    let no = r.b.bool(false);
    let mut best_values = None;
    if winner == Winner::FirstWithBestValue {
        let unchanged = r.translate(&mut Verbatim, inst);
        best_values = Some(r.b.push(unchanged)[0]);
    }

    let target_shape = r.b.shape(targets[0]).to_vec();
    let nobody = r.b.i64(i64::MAX);
    let vacant = [arrays::tabulate(&mut r.b, &target_shape, |_, _| nobody)];
    let (yields, writer) = open_write(r, &mut Verbatim, *element, &shape);
    let write = PermuteYields::new(&yields);
    let is_candidate = |b: &mut Builder| {
        let Some(best_values) = best_values else { return vec![b.bool(true)] };
        let best = b.index(best_values, &[write.offset]);
        let old = b.index(targets[0], &[write.offset]);
        let is_best = b.compare(CompareOp::Eq, write.fields[0], best);
        let beats_old = b.compare(CompareOp::Ne, old, best);
        vec![b.and(is_best, beats_old)]
    };
    let is_candidate = r.b.branch(write.keep, is_candidate, |_| vec![no])[0];
    let election = Writes { targets: &vacant, shape: &shape, op: Some(BinaryOp::Min), distinct: false };
    let winners = election.close(&mut r.b, vec![is_candidate, write.offset, writer])[0];

    let (yields, writer) = open_write(r, pass, *element, &shape);
    let write = PermuteYields::new(&yields);
    let has_won = |b: &mut Builder| {
        let elected = b.index(winners, &[write.offset]);
        vec![b.compare(CompareOp::Eq, elected, writer)]
    };
    let keep = r.b.branch(write.keep, has_won, |_| vec![no])[0];
    Writes::distinct(&targets, &shape).close(&mut r.b, PermuteYields { keep, ..write }.to_vec())
}
