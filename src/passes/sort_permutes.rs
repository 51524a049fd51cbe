//! On a GPU, gives a fixed order to the updates of a permute whose operator rounds, so that its bits repeat.
//!
//! With few targets the skeleton does that itself, with a copy of them for each warp. With many, the updates go in
//! rounds, each of which is sorted by offset. A scan then combines those of one offset, and its last total is applied:
//!
//! ```text
//! permute(+, a, at, v)    =>    (keys, terms) = sort(at, v)
//!                               totals = the scan of terms with +, starting afresh where the key changes
//!                               permute(+, a, keys, totals, where the next key differs), with distinct offsets
//! ```

use super::rewrite::{Pass, Rewriter, Verbatim, rewrite_if};
use crate::analysis::permute_rounds;
use crate::ir::expr::Formula;
use crate::ir::{
    Builder, CompareOp, Constant, Direction, Function, Inst, Op, Operator, PermuteYields, Region, Scalar, Value,
};

/// Up to this many targets, a warp makes few enough updates of its copy to keep the rounding error small.
const FEW_TARGETS: i64 = 4096;
/// The updates of one round. This many fill a device, and their buffers take under 100 MiB for one `f32` field.
const ROUND: i64 = 1 << 22;
/// Keys have 32 bits, which halves the work of the sort. So a round takes only the updates to a window of this many
/// targets, and the one key that is left over stands for no update.
const WINDOW: i64 = u32::MAX as i64;

pub fn run(function: &Function) -> Option<Function> {
    rewrite_if(function, |inst| needs_order(function, inst), &mut SortPermutes)
}

fn needs_order(function: &Function, inst: Inst) -> bool {
    permute_rounds(function, inst) && !function.is_in_element(inst)
}

struct SortPermutes;

impl Pass for SortPermutes {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        if !needs_order(r.old, inst) {
            return r.copy(self, inst);
        }
        let shape = r.get_all(r.old.shape(r.old.results(inst)[0]));
        let size = r.b.size(&shape);
        let few = r.b.i64(FEW_TARGETS);
        let condition = r.b.less(few, size);
        let results = match r.b.constant(condition) {
            Some(known) if known.is_true() => in_rounds(r, inst, size),
            Some(_) => return r.copy(self, inst),
            None => {
                let then = r.branch_region(|r| in_rounds(r, inst, size));
                let otherwise = r.branch_region(|r| {
                    let permute = r.translate(&mut Verbatim, inst);
                    r.b.push(permute)
                });
                r.push_as(r.old.results(inst), Op::If { condition, then, otherwise })
            }
        };
        r.set_results(inst, &results);
    }
}

/// Some consecutive updates, of which only those to one window of the targets are made.
#[derive(Clone, Copy)]
struct Round {
    first_update: Value,
    length: Value,
    /// The offset that key 0 stands for.
    window_start: Value,
}

/// The updates of one round, in the order of their keys.
struct Sorted {
    round: Round,
    keys: Value,
    fields: Vec<Value>,
}

/// Emits the permute `inst` as a loop with one round for each pair of a stretch of updates and a window of targets.
fn in_rounds(r: &mut Rewriter, inst: Inst, target_size: Value) -> Vec<Value> {
    let Op::Permute { targets, shape, element, operator: Some(operator), .. } = r.old.op(inst) else {
        unreachable!("it has an operator")
    };
    let targets = r.get_all(targets);
    let shape = r.get_all(shape);
    let updates = r.b.size(&shape);
    let window_size = r.b.i64(WINDOW);
    let round_length = r.b.i64(ROUND);
    let windows = r.b.div_ceil(target_size, window_size);
    let rounds_per_window = r.b.div_ceil(updates, round_length);
    let trips = r.b.mul(rounds_per_window, windows);

    let (trip, carried) = r.b.open_loop(&targets, |_, _| false);
    let formula = Formula::new(&mut r.b, ());
    let [trip, windows, updates] = [trip, windows, updates].map(|value| formula.expr(value));
    let first_update = trip / windows * ROUND;
    let round = Round {
        first_update: first_update.value,
        length: (updates - first_update).min(ROUND).value,
        window_start: (trip % windows * WINDOW).value,
    };
    let unsorted = round.keys_and_fields(r, &shape, *element);
    let (keys, fields) = sort(&mut r.b, unsorted[0], &unsorted[1..]);
    let sorted = Sorted { round, keys, fields };
    let totals = sorted.running_totals(r, operator);
    let updated = sorted.apply_last(r, carried, &totals, operator);
    let body = r.b.close(updated);
    r.b.push(Op::Loop { trips: Some(trips), init: targets, body })
}

impl Round {
    /// Emits the round's vector of keys, and then one for each field. `element` and `shape` are those of the permute.
    fn keys_and_fields(self, r: &mut Rewriter, shape: &[Value], element: Region) -> Vec<Value> {
        let body = r.indexed_region(|r, position| {
            let update = r.b.add(self.first_update, position);
            let index = r.b.unflatten(update, shape);
            let yields = r.inline(&mut Verbatim, element, &index);
            let PermuteYields { keep, offset, fields } = PermuteYields::new(&yields);
            let formula = Formula::new(&mut r.b, ());
            let within = formula.expr(offset) - formula.expr(self.window_start);
            let is_kept = formula.expr(keep) & within.ge(0) & within.lt(WINDOW);
            let key = is_kept.select(within, WINDOW).convert(Scalar::U32).value;
            [&[key], fields].concat()
        });
        r.b.push(Op::Generate { shape: vec![self.length], body })
    }
}

/// A `Sort` has one payload, so several fields are gathered afterwards by their old places.
fn sort(b: &mut Builder, keys: Value, fields: &[Value]) -> (Value, Vec<Value>) {
    if let [field] = *fields {
        let sorted = b.push(Op::Sort { keys, payload: Some(field) });
        return (sorted[0], vec![sorted[1]]);
    }
    let shape = b.shape(keys).to_vec();
    let places = b.generate(&shape, |b, index| vec![b.convert(Scalar::U32, index[0])])[0];
    let sorted = b.push(Op::Sort { keys, payload: Some(places) });
    let fields = b.generate(&shape, |b, index| {
        let place = b.index(sorted[1], index);
        let place = b.convert(Scalar::I64, place);
        b.index_all(fields, &[place])
    });
    (sorted[0], fields)
}

fn is_update(b: &mut Builder, key: Value) -> Value {
    let none = b.literal(Constant::from_integer(Scalar::U32, WINDOW.into()));
    b.compare(CompareOp::Ne, key, none)
}

impl Sorted {
    /// A segmented scan, whose first field is the key.
    fn running_totals(&self, r: &mut Rewriter, operator: &Operator) -> Vec<Value> {
        let columns = [&[self.keys], &self.fields[..]].concat();
        let types = r.b.scalar_types(&columns);
        let element = r.indexed_region(|r, position| r.b.index_all(&columns, &[position]));

        let operands = r.b.open_element(&types.repeat(2));
        let (left, right) = operands.split_at(types.len());
        let (left_key, left_fields) = (left[0], &left[1..]);
        let (right_key, right_fields) = (right[0], &right[1..]);
        let is_same = r.b.compare(CompareOp::Eq, left_key, right_key);
        let is_kept = is_update(&mut r.b, right_key);
        let condition = r.b.and(is_same, is_kept);
        // A permute's operator takes the new fields on the left.
        let then = r.branch_region(|r| r.inline(&mut Verbatim, operator.region, &[right_fields, left_fields].concat()));
        let otherwise = r.branch_region(|_| right_fields.to_vec());
        let total = r.b.push(Op::If { condition, then, otherwise });
        let operator = Operator { region: r.b.close([vec![right_key], total].concat()), identity: None };

        let parameters = r.b.open_element(&[&[Scalar::I64], &types[..]].concat());
        let [_position, _key, totals @ ..] = &parameters[..] else { unreachable!("there is a key") };
        let finish = r.b.close(totals.to_vec());
        let shape = vec![self.round.length];
        r.b.push(Op::Scan { shape, axis: 0, direction: Direction::Left, element, operator, finish })
    }

    /// Updates `targets` with the last of `totals` in each run of equal keys.
    fn apply_last(&self, r: &mut Rewriter, targets: Vec<Value>, totals: &[Value], operator: &Operator) -> Vec<Value> {
        let element = r.indexed_region(|r, position| {
            let b = &mut r.b;
            let last = b.add_constant(self.round.length, -1);
            let next = b.add_constant(position, 1);
            let next = b.min(next, last);
            let key = b.index(self.keys, &[position]);
            let next_key = b.index(self.keys, &[next]);
            let key_changes = b.compare(CompareOp::Ne, key, next_key);
            let is_last = b.compare(CompareOp::Eq, position, last);
            let ends_run = b.or(key_changes, is_last);
            let is_kept = is_update(b, key);
            let within = b.convert(Scalar::I64, key);
            PermuteYields {
                keep: b.and(ends_run, is_kept),
                offset: b.add(self.round.window_start, within),
                fields: &b.index_all(totals, &[position]),
            }
            .to_vec()
        });
        let operator = Some(r.operator(&mut Verbatim, operator));
        let shape = vec![self.round.length];
        r.b.push(Op::Permute { targets, shape, element, operator, distinct: true, in_place: false })
    }
}
