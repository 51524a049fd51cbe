//! Rewrites active operations as simpler ones, so that few need a rule of their own.
//!
//! Where the values decide which elements go where, a first step finds the places, and only the second, which moves
//! the elements, is active.
//!
//! | Operation | Becomes | In |
//! |---|---|---|
//! | A sort | A sort of indices, and a gather | Both modes |
//! | A fold or permute that picks one operand | A search for the winner, and a read of it | Both modes |
//! | A foreign call with a fallback | The fallback | Both modes |
//! | A fold that is no sum | The end of a scan, or in an element function a loop | Reverse |
//! | A permute that is no sum | A sort by place, and a segmented scan | Reverse |
//! | A scatter that may collide | An election of one writer per place, and distinct writes | Reverse |
//! | A filter | A filter of indices, and a gather | Reverse |
//! | A loop with a condition, unless it suits forward mode | One that counts the trips, and a counted one | Reverse |

use super::active::Active;
use super::selections;
use crate::analysis::field_op;
use crate::derivatives::arrays::{self, Lines, Writes};
use crate::derivatives::queries::has_condition;
use crate::derivatives::sensitivities;
use crate::ir::{BinaryOp, CompareOp, Function, Inst, Op, Operator, Region, Scalar, Value};
use crate::passes::rewrite::{Pass, Rewriter, Verbatim, rewrite_if};

pub fn run(f: &Function) -> Option<Function> {
    let active = Active::of(f);
    rewrite_if(f, |inst| form(f, &active, inst).is_some(), &mut Normalise { active: &active })
}

#[derive(Clone, Copy)]
enum Form {
    Sort,
    SelectingFold,
    SelectingPermute(BinaryOp),
    Fallback(Region),
    GeneralFold,
    GeneralPermute,
    Scatter,
    Filter,
    ConditionalLoop,
}

fn form(f: &Function, active: &Active, inst: Inst) -> Option<Form> {
    if !active.insts.contains(&inst) {
        return None;
    }
    let is_sum = |operator: &Operator| {
        active.fields[&inst].iter().all(|&field| field_op(f, operator.region, field) == Some(BinaryOp::Add))
    };
    let suits_forward_mode = || sensitivities::suit(f, inst, &active.values_in_reverse, sensitivities::MAX_INPUTS);
    match f.op(inst) {
        Op::Sort { .. } => Some(Form::Sort),
        Op::If { condition, otherwise, .. } if matches!(f.producing_op(*condition), Some(Op::Registered(_))) => {
            Some(Form::Fallback(*otherwise))
        }
        Op::Fold { operator, .. } if selections::selects(f, operator, &active.fields[&inst]) => {
            Some(Form::SelectingFold)
        }
        Op::Permute { targets, operator: Some(operator), .. }
            if targets.len() == 1 && matches!(field_op(f, operator.region, 0), Some(BinaryOp::Min | BinaryOp::Max)) =>
        {
            field_op(f, operator.region, 0).map(Form::SelectingPermute)
        }
        _ if !active.in_reverse.contains(&inst) => None,
        Op::Fold { operator, .. } if !is_sum(operator) => Some(Form::GeneralFold),
        Op::Permute { operator: Some(operator), .. } if !is_sum(operator) => Some(Form::GeneralPermute),
        Op::Permute { operator: None, distinct: false, .. } => Some(Form::Scatter),
        Op::Compact { .. } => Some(Form::Filter),
        Op::Loop { .. } if has_condition(f, inst) && !suits_forward_mode() => Some(Form::ConditionalLoop),
        _ => None,
    }
}

struct Normalise<'a> {
    active: &'a Active,
}

impl Pass for Normalise<'_> {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let (old, active) = (r.old, self.active);
        let Some(form) = form(old, active, inst) else { return r.copy(self, inst) };
        let results = match form {
            Form::Sort => sort(r, inst),
            Form::SelectingFold => selections::fold(r, self, inst, &active.fields[&inst]),
            Form::SelectingPermute(op) => selections::permute(r, self, inst, Some(op)),
            Form::Scatter => selections::permute(r, self, inst, None),
            Form::Fallback(fallback) => self.body(r, fallback),
            Form::GeneralFold => self.general_fold(r, inst),
            Form::GeneralPermute => self.general_permute(r, inst),
            Form::Filter => self.filter(r, inst),
            Form::ConditionalLoop => self.counted_loop(r, inst),
        };
        r.set_results(inst, &results);
    }
}

/// Where each element of the sorted rows of `keys` comes from.
fn argsort(r: &mut Rewriter, keys: Value) -> Value {
    let shape = r.b.shape(keys).to_vec();
    let places = arrays::tabulate(&mut r.b, &shape, |_, index| index[index.len() - 1]);
    r.b.push(Op::Sort { keys, payload: Some(places) })[1]
}

fn sort(r: &mut Rewriter, inst: Inst) -> Vec<Value> {
    let columns = r.get_all(&r.old.op(inst).operands());
    let (order, shape) = (argsort(r, columns[0]), r.b.shape(columns[0]).to_vec());
    r.b.generate(&shape, |b, index| {
        let source = [&index[..index.len() - 1], &[b.index(order, index)]].concat();
        columns.iter().map(|&column| b.index(column, &source)).collect()
    })
}

impl Normalise<'_> {
    fn filter(&mut self, r: &mut Rewriter, inst: Inst) -> Vec<Value> {
        let Op::Compact { length, element } = *r.old.op(inst) else { unreachable!("it is a filter") };
        let (length, place) = (r.get(length), r.b.open_indexed(1)[0]);
        let keep = r.inline(&mut Verbatim, element, &[place])[0];
        let kept = r.b.close(vec![keep, place]);
        let places = r.b.push(Op::Compact { length, element: kept })[0];

        let (shape, index) = (r.b.shape(places).to_vec(), r.b.open_indexed(1));
        let place = r.b.index(places, &index);
        let fields = r.inline(self, element, &[place]).split_off(1);
        let body = r.b.close(fields);
        r.b.push(Op::Generate { shape, body })
    }

    fn counted_loop(&mut self, r: &mut Rewriter, inst: Inst) -> Vec<Value> {
        let old = r.old;
        let Op::Loop { init, body, .. } = old.op(inst) else { unreachable!("it is a loop") };
        let mut counting = r.translate(&mut Verbatim, inst);
        let Op::Loop { init: counting_init, body: counting_body, .. } = &mut counting else { unreachable!("a copy") };
        let (none, yields) = (r.b.i64(0), r.b.yields(*counting_body).to_vec());
        r.b.reopen_branch(*counting_body);
        let counter = r.b.parameters(*counting_body)[0];
        let made = r.b.add_constant(counter, 1);
        r.b.close(yields);
        r.b.carry(*counting_body, none, made);
        counting_init.push(none);
        let trips = r.b.push(counting).pop();

        let init = r.get_all(init);
        let (counter, carried) = r.b.open_loop(&init, |k, axis| Rewriter::resizes(old, inst, k, axis));
        r.set_all(old.parameters(*body), &[&[counter], &carried[..]].concat());
        for &inst in old.insts(*body).iter().filter(|&&inst| !matches!(old.op(inst), Op::While(_))) {
            r.visit(self, inst);
        }
        let yields = r.get_all(old.yields(*body));
        let body = r.b.close(yields);
        r.b.push(Op::Loop { trips, init, body })
    }

    fn general_fold(&mut self, r: &mut Rewriter, inst: Inst) -> Vec<Value> {
        let old = r.old;
        let Op::Fold { length, seed, element, operator } = old.op(inst) else { unreachable!("it is a fold") };
        let (length, seed, zero) = (r.get(*length), seed.as_ref().map(|seed| r.get_all(seed)), r.b.i64(0));
        let skipped = i64::from(seed.is_none());
        let first = seed.unwrap_or_else(|| r.inline(self, *element, &[zero]));
        let rest = r.b.add_constant(length, -skipped);
        if old.is_in_element(inst) {
            let (counter, totals) = r.b.open_loop(&first, |_, _| false);
            let place = r.b.add_constant(counter, skipped);
            let next = r.inline(self, *element, &[place]);
            let totals = r.inline(self, operator.region, &[totals, next].concat());
            let body = r.b.close(totals);
            return r.b.push(Op::Loop { trips: Some(rest), init: first, body });
        }
        let (count, index) = (r.b.add_constant(rest, 1), r.b.open_indexed(1)[0]);
        let condition = r.b.less(zero, index);
        r.b.open_branch();
        let place = r.b.add_constant(index, skipped - 1);
        let next = r.inline(self, *element, &[place]);
        let then = r.b.close(next);
        r.b.open_branch();
        let otherwise = r.b.close(first);
        let elements = r.b.push(Op::If { condition, then, otherwise });

        let fields = r.b.scalar_types(&elements);
        let element = r.b.close(elements);
        let operator = r.operator(self, operator);
        let totals = Lines::of_vector(&count).push_scan(&mut r.b, element, operator, &fields);
        totals.into_iter().map(|totals| r.b.index(totals, &[rest])).collect()
    }

    fn general_permute(&mut self, r: &mut Rewriter, inst: Inst) -> Vec<Value> {
        let Op::Permute { targets, shape, element, operator: Some(operator), .. } = r.old.op(inst) else {
            unreachable!("it is a permute with an operator")
        };
        let (targets, shape) = (r.get_all(targets), r.get_all(shape));
        let (count, zero, nowhere) = (r.b.size(&shape), r.b.i64(0), r.b.i64(-1));
        let write_at = |pass: &mut Self, r: &mut Rewriter, writer: Value| {
            let index = r.b.unflatten(writer, &shape);
            r.inline(pass, *element, &index)
        };
        let writer = r.b.open_indexed(1)[0];
        let write = write_at(self, r, writer);
        let place = r.b.select(write[0], write[1], nowhere);
        let body = r.b.close(vec![place, writer]);
        let unsorted = r.b.push(Op::Generate { shape: vec![count], body });
        let sorted = r.b.push(Op::Sort { keys: unsorted[0], payload: Some(unsorted[1]) });
        let (places, writers) = (sorted[0], sorted[1]);

        // Each total is that of the writes to one place so far, which lie side by side.
        let index = r.b.open_indexed(1);
        let (place, writer) = (r.b.index(places, &index), r.b.index(writers, &index));
        let elements = [&[place], &write_at(self, r, writer)[2..]].concat();
        let fields = r.b.scalar_types(&elements);
        let scanned = r.b.close(elements);
        let parameters = r.b.open_element(&fields.repeat(2));
        let (left, right) = parameters.split_at(fields.len());
        let condition = r.b.compare(CompareOp::Eq, left[0], right[0]);
        r.b.open_branch();
        let combined = r.inline(self, operator.region, &[&right[1..], &left[1..]].concat());
        let then = r.b.close(combined);
        r.b.open_branch();
        let otherwise = r.b.close(right[1..].to_vec());
        let totals = r.b.push(Op::If { condition, then, otherwise });
        let segmented = Operator { region: r.b.close([&right[..1], &totals].concat()), identity: None };
        let totals = Lines::of_vector(&count).push_scan(&mut r.b, scanned, segmented, &fields).split_off(1);

        let index = r.b.open_indexed(1);
        let (place, next) = (r.b.index(places, &index), r.b.add_constant(index[0], 1));
        let has_next = r.b.less(next, count);
        let next_place = r.b.branch(has_next, |b| vec![b.index(places, &[next])], |_| vec![nowhere])[0];
        let (is_last, is_kept) =
            (r.b.compare(CompareOp::Ne, place, next_place), r.b.compare(CompareOp::Le, zero, place));
        let condition = r.b.and(is_last, is_kept);
        r.b.open_branch();
        let mut operands: Vec<Value> = totals.iter().map(|&totals| r.b.index(totals, &index)).collect();
        operands.extend(targets.iter().map(|&target| r.b.index(target, &[place])));
        let combined = r.inline(self, operator.region, &operands);
        let then = r.b.close(combined);
        r.b.open_branch();
        let unused = fields[1..].iter().map(|&field: &Scalar| r.b.zero(field)).collect();
        let otherwise = r.b.close(unused);
        let values = r.b.push(Op::If { condition, then, otherwise });
        Writes::distinct(&targets, &[count]).close(&mut r.b, [vec![condition, place], values].concat())
    }
}
