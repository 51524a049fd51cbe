//! Rewrites each `Permute`, `Compact` and `Sort` inside an element function as loops that update an array.

use super::rewrite::{Pass, Rewriter, rewrite_if};
use crate::ir::{BinaryOp, Builder, CompareOp, Function, Inst, Op, Operator, Region, Scalar, UnaryOp, Value};

/// The longest vector that is sorted without loops.
const FEW: i64 = 25;

pub fn run(f: &Function) -> Option<Function> {
    rewrite_if(f, |inst| is_nested(f, inst), &mut Sequentialise)
}

fn is_nested(f: &Function, inst: Inst) -> bool {
    matches!(f.op(inst), Op::Permute { .. } | Op::Compact { .. } | Op::Sort { .. }) && f.in_parallel(f.region_of(inst))
}

fn update(b: &mut Builder, arrays: &[Value], offset: Value, values: &[Value]) -> Vec<Value> {
    arrays
        .iter()
        .zip(values)
        .map(|(&array, &value)| b.push(Op::Update { array, index: vec![offset], value })[0])
        .collect()
}

fn read(b: &mut Builder, arrays: &[Value], offset: Value) -> Vec<Value> {
    arrays.iter().map(|&array| b.index(array, &[offset])).collect()
}

struct Sequentialise;

impl Sequentialise {
    fn permute(
        &mut self,
        r: &mut Rewriter,
        targets: &[Value],
        shape: &[Value],
        element: Region,
        operator: Option<&Operator>,
    ) -> Vec<Value> {
        let (targets, shape) = (r.get_all(targets), r.get_all(shape));
        let size = r.b.size(&shape);
        let (counter, carried) = r.b.open_loop(&targets, |_, _| false);
        let index = r.b.unflatten(counter, &shape);
        let yields = r.inline(self, element, &index);
        r.b.open_branch();
        let mut values = yields[2..].to_vec();
        if let Some(operator) = operator {
            values.extend(read(&mut r.b, &carried, yields[1]));
            values = r.inline(self, operator.region, &values);
        }
        let updated = update(&mut r.b, &carried, yields[1], &values);
        let then = r.b.close(updated);
        r.b.open_branch();
        let otherwise = r.b.close(carried);
        let next = r.b.push(Op::If { condition: yields[0], then, otherwise });
        let body = r.b.close(next);
        r.b.push(Op::Loop { trips: Some(size), init: targets, body })
    }

    fn compact(&mut self, r: &mut Rewriter, length: Value, element: Region) -> Vec<Value> {
        let old = r.old;
        let (length, start) = (r.get(length), r.b.i64(0));
        let zeros: Vec<Value> = old.yields(element)[1..].iter().map(|&field| r.b.zero(old.scalar(field))).collect();
        let init = [vec![start], r.b.generate(&[length], |_, _| zeros)].concat();
        let (counter, carried) = r.b.open_loop(&init, |_, _| false);
        let yields = r.inline(self, element, &[counter]);
        // An element that is not kept is overwritten by the next.
        let arrays = update(&mut r.b, &carried[1..], carried[0], &yields[1..]);
        let step = r.b.convert(Scalar::I64, yields[0]);
        let count = r.b.add(carried[0], step);
        let body = r.b.close([vec![count], arrays].concat());
        let filled = r.b.push(Op::Loop { trips: Some(length), init, body });
        r.b.generate(&filled[..1], |b, index| read(b, &filled[1..], index[0]))
    }
}

/// Whether `x` sorts strictly before `y`.
fn precedes(b: &mut Builder, x: Value, y: Value) -> Value {
    let less = b.less(x, y);
    let (x_is_number, y_is_nan) = (b.compare(CompareOp::Eq, x, x), b.compare(CompareOp::Ne, y, y));
    let before_nan = b.and(x_is_number, y_is_nan);
    b.binary(BinaryOp::Or, less, before_nan)
}

/// Odd-even transposition sort. It has no branch, so lanes can share it, and it is stable since only neighbours swap.
fn sort_few(b: &mut Builder, columns: &[Value], length: usize) -> Vec<Value> {
    let places: Vec<Value> = (0..length).map(|place| b.i64(place as i64)).collect();
    let mut records: Vec<Vec<Value>> = places.iter().map(|&place| read(b, columns, place)).collect();
    for left in (0..length).flat_map(|round| (round % 2..length - 1).step_by(2)) {
        let (first, second) = (records[left].clone(), records[left + 1].clone());
        let swaps = precedes(b, second[0], first[0]);
        for (field, (&x, &y)) in first.iter().zip(&second).enumerate() {
            [records[left][field], records[left + 1][field]] = match field == 0 && b.scalar(x).is_integer() {
                true => [BinaryOp::Min, BinaryOp::Max].map(|op| b.binary(op, x, y)),
                false => [b.select(swaps, y, x), b.select(swaps, x, y)],
            };
        }
    }
    (0..columns.len()).map(|field| b.pure(Op::Vector(records.iter().map(|record| record[field]).collect()))).collect()
}

/// Shell sort, on keys with their first positions to make it stable. It needs no second array, and for the short rows
/// that element functions mostly sort it is insertion sort.
fn sort(b: &mut Builder, keys: Value, payload: Option<Value>) -> Vec<Value> {
    let shape = b.shape(keys).to_vec();
    let (rows, length) = (b.size(&shape[..shape.len() - 1]), shape[shape.len() - 1]);
    let columns = b.generate(&shape, |b, index| vec![b.index(keys, index), b.offset(index, &shape)]);
    let [one, three] = [1, 3].map(|number| b.i64(number));
    let sorted = b.repeat(Some(rows), &columns, |b, row, columns| {
        let start = b.mul(row, length);
        let rounds = b.repeat(None, &[length, columns[0], columns[1]], |b, _, state| {
            let goes_on = b.less(one, state[0]);
            b.push(Op::While(goes_on));
            let third = b.binary(BinaryOp::Div, state[0], three);
            let gap = b.binary(BinaryOp::Or, third, one);
            let trips = b.sub(length, gap);
            let columns = b.repeat(Some(trips), &state[1..], |b, k, columns| {
                let place = b.add(k, gap);
                insert(b, columns, start, place, gap)
            });
            vec![gap, columns[0], columns[1]]
        });
        rounds[1..].to_vec()
    });
    let moved = payload.map(|payload| {
        b.generate(&shape, |b, index| {
            let source = b.index(sorted[1], index);
            vec![b.index(payload, &[source])]
        })[0]
    });
    [sorted[0]].into_iter().chain(moved).collect()
}

/// Moves the element at `place`, in the row at `start`, left in steps of `gap` until it is in order.
fn insert(b: &mut Builder, columns: &[Value], start: Value, place: Value, gap: Value) -> Vec<Value> {
    let hole = b.add(start, place);
    let item = read(b, columns, hole);
    let state = b.repeat(None, &[hole, columns[0], columns[1]], |b, _, state| {
        let left = b.sub(state[0], gap);
        let (outside, safe) = (b.less(left, start), b.binary(BinaryOp::Max, left, start));
        let other = read(b, &state[1..], safe);
        let (before, after, earlier) =
            (precedes(b, item[0], other[0]), precedes(b, other[0], item[0]), b.less(item[1], other[1]));
        let (not_after, inside) = (b.unary(UnaryOp::Not, after), b.unary(UnaryOp::Not, outside));
        let wins_tie = b.and(not_after, earlier);
        let belongs_left = b.binary(BinaryOp::Or, before, wins_tie);
        let moves = b.and(inside, belongs_left);
        b.push(Op::While(moves));
        [vec![left], update(b, &state[1..], state[0], &other)].concat()
    });
    update(b, &state[1..], state[0], &item)
}

impl Pass for Sequentialise {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let results = match r.old.op(inst) {
            _ if !is_nested(r.old, inst) => return r.copy(self, inst),
            Op::Permute { targets, shape, element, operator, .. } => {
                self.permute(r, targets, shape, *element, operator.as_ref())
            }
            Op::Compact { length, element } => self.compact(r, *length, *element),
            op => {
                let operands = r.get_all(&op.operands());
                match r.b.constant_size(r.b.shape(operands[0])).filter(|_| r.b.rank(operands[0]) == 1) {
                    Some(length @ 1..=FEW) => sort_few(&mut r.b, &operands, length as usize),
                    _ => sort(&mut r.b, operands[0], operands.get(1).copied()),
                }
            }
        };
        r.set_results(inst, &results);
    }
}
