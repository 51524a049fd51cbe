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
use super::selections::{self, Winner};
use crate::analysis::field_op;
use crate::derivatives::arrays::{self, ScanSpace, Writes};
use crate::derivatives::queries::has_condition;
use crate::derivatives::sensitivities::suits_forward_mode;
use crate::ir::{BinaryOp, CompareOp, Function, Inst, Op, Operator, PermuteYields, Region, Value};
use crate::passes::rewrite::{Pass, Rewriter, Verbatim, rewrite_if};

pub fn run(f: &Function) -> Option<Function> {
    let active = Active::of(f);
    rewrite_if(f, |inst| form(f, &active, inst).is_some(), &mut Normalise { active: &active })
}

/// The rows of the table above.
#[derive(Clone, Copy)]
enum Form {
    Sort,
    SelectingFold,
    SelectingPermute,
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
            Some(Form::SelectingPermute)
        }
        _ if !active.in_reverse.contains(&inst) => None,
        Op::Fold { operator, .. } if !is_sum(operator) => Some(Form::GeneralFold),
        Op::Permute { operator: Some(operator), .. } if !is_sum(operator) => Some(Form::GeneralPermute),
        Op::Permute { operator: None, distinct: false, .. } => Some(Form::Scatter),
        Op::Compact { .. } => Some(Form::Filter),
        Op::Loop { .. } if has_condition(f, inst) && !suits_forward_mode(f, inst, &active.values_in_reverse) => {
            Some(Form::ConditionalLoop)
        }
        _ => None,
    }
}

struct Normalise<'a> {
    active: &'a Active,
}

impl Pass for Normalise<'_> {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        let active = self.active;
        let Some(form) = form(old, active, inst) else { return r.copy(self, inst) };
        let results = match form {
            Form::Sort => sort(r, inst),
            Form::SelectingFold => selections::fold(r, self, inst, &active.fields[&inst]),
            Form::SelectingPermute => selections::permute(r, self, inst, Winner::FirstWithBestValue),
            Form::Scatter => selections::permute(r, self, inst, Winner::First),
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
    let order = argsort(r, columns[0]);
    let shape = r.b.shape(columns[0]).to_vec();
    r.b.generate(&shape, |b, index| {
        let source = [&index[..index.len() - 1], &[b.index(order, index)]].concat();
        columns.iter().map(|&column| b.index(column, &source)).collect()
    })
}

/// Emits a copy of the loop `inst` that also counts the trips that it completes, and returns that count.
fn count_trips(r: &mut Rewriter, inst: Inst) -> Value {
    let mut counting = r.translate(&mut Verbatim, inst);
    let Op::Loop { init, body, .. } = &mut counting else { unreachable!("a copy") };
    let zero = r.b.i64(0);
    let yields = r.b.yields(*body).to_vec();
    r.b.reopen(*body);
    let counter = r.b.parameters(*body)[0];
    let completed = r.b.add_constant(counter, 1);
    r.b.close(yields);
    r.b.carry(*body, zero, completed);
    init.push(zero);
    r.b.push(counting).pop().expect("the count is the last result")
}

/// The offset of a write that is not made. It sorts before all the others.
const NOWHERE: i64 = -1;

/// A permute with an operator, whose targets and shape are new values and whose regions are old.
struct Permute<'a> {
    targets: Vec<Value>,
    shape: Vec<Value>,
    element: Region,
    operator: &'a Operator,
    /// The number of indices in `shape`. A *writer* is the row-major number of one of them.
    count: Value,
}

/// The writes of a permute in the order of their offsets, as two vectors.
struct SortedWrites {
    offsets: Value,
    writers: Value,
}

impl Normalise<'_> {
    fn filter(&mut self, r: &mut Rewriter, inst: Inst) -> Vec<Value> {
        let Op::Compact { length, element } = *r.old.op(inst) else { unreachable!("it is a filter") };
        let length = r.get(length);
        let place = r.b.open_indexed(1)[0];
        let keep = r.inline(&mut Verbatim, element, &[place])[0];
        let kept = r.b.close(vec![keep, place]);
        let places = r.b.push(Op::Compact { length, element: kept })[0];

        let shape = r.b.shape(places).to_vec();
        let index = r.b.open_indexed(1);
        let place = r.b.index(places, &index);
        let fields = r.inline(self, element, &[place]).split_off(1);
        let body = r.b.close(fields);
        r.b.push(Op::Generate { shape, body })
    }

    fn counted_loop(&mut self, r: &mut Rewriter, inst: Inst) -> Vec<Value> {
        let old = r.old;
        let Op::Loop { init, body, .. } = old.op(inst) else { unreachable!("it is a loop") };
        let trips = Some(count_trips(r, inst));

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
        let length = r.get(*length);
        let seed = seed.as_ref().map(|seed| r.get_all(seed));
        let zero = r.b.i64(0);
        // Without a seed, the first element takes its role.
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
        // Scan `first` followed by the other elements, and take the last total.
        let count = r.b.add_constant(rest, 1);
        let index = r.b.open_indexed(1)[0];
        let condition = r.b.less(zero, index);
        let then = r.branch_region(|r| {
            let place = r.b.add_constant(index, skipped - 1);
            r.inline(self, *element, &[place])
        });
        let otherwise = r.branch_region(|_| first);
        let elements = r.b.push(Op::If { condition, then, otherwise });

        let fields = r.b.scalar_types(&elements);
        let element = r.b.close(elements);
        let operator = r.operator(self, operator);
        let totals = ScanSpace::of_vector(&count).push_scan(&mut r.b, element, operator, &fields);
        r.b.index_all(&totals, &[rest])
    }

    fn general_permute(&mut self, r: &mut Rewriter, inst: Inst) -> Vec<Value> {
        let Op::Permute { targets, shape, element, operator: Some(operator), .. } = r.old.op(inst) else {
            unreachable!("it is a permute with an operator")
        };
        let (targets, shape) = (r.get_all(targets), r.get_all(shape));
        let count = r.b.size(&shape);
        let zero = r.b.i64(0);
        let permute = Permute { targets, shape, element: *element, operator, count };
        let sorted = self.sort_writes(r, &permute);
        let totals = self.scan_writes(r, &permute, &sorted);

        // The last write to each offset has the total of them all, and combines that with the old element.
        let index = r.b.open_indexed(1);
        let offset = r.b.index(sorted.offsets, &index);
        let next = r.b.add_constant(index[0], 1);
        let has_next = r.b.less(next, count);
        let next_offset = r.b.branch(has_next, |b| vec![b.index(sorted.offsets, &[next])], |b| vec![b.i64(NOWHERE)])[0];
        let is_last = r.b.compare(CompareOp::Ne, offset, next_offset);
        let is_made = r.b.compare(CompareOp::Le, zero, offset);
        let keep = r.b.and(is_last, is_made);
        let then = r.branch_region(|r| {
            let mut operands = r.b.index_all(&totals, &index);
            operands.extend(r.b.index_all(&permute.targets, &[offset]));
            r.inline(self, operator.region, &operands)
        });
        let otherwise = r.branch_region(|r| totals.iter().map(|&total| r.b.zero(r.b.scalar(total))).collect());
        let fields = r.b.push(Op::If { condition: keep, then, otherwise });
        let yields = PermuteYields { keep, offset, fields: &fields }.to_vec();
        Writes::distinct(&permute.targets, &[count]).close(&mut r.b, yields)
    }

    /// Emits the element of `permute` for one `writer`, and returns what it yields.
    fn write_of(&mut self, r: &mut Rewriter, permute: &Permute, writer: Value) -> Vec<Value> {
        let index = r.b.unflatten(writer, &permute.shape);
        r.inline(self, permute.element, &index)
    }

    fn sort_writes(&mut self, r: &mut Rewriter, permute: &Permute) -> SortedWrites {
        let nowhere = r.b.i64(NOWHERE);
        let writer = r.b.open_indexed(1)[0];
        let yields = self.write_of(r, permute, writer);
        let write = PermuteYields::new(&yields);
        let offset = r.b.select(write.keep, write.offset, nowhere);
        let body = r.b.close(vec![offset, writer]);
        let unsorted = r.b.push(Op::Generate { shape: vec![permute.count], body });
        let sorted = r.b.push(Op::Sort { keys: unsorted[0], payload: Some(unsorted[1]) });
        SortedWrites { offsets: sorted[0], writers: sorted[1] }
    }

    /// A segmented scan of the sorted writes, with a segment for each offset. Returns the running totals of each field.
    fn scan_writes(&mut self, r: &mut Rewriter, permute: &Permute, sorted: &SortedWrites) -> Vec<Value> {
        // Each element is an offset, followed by the fields.
        let index = r.b.open_indexed(1);
        let offset = r.b.index(sorted.offsets, &index);
        let writer = r.b.index(sorted.writers, &index);
        let yields = self.write_of(r, permute, writer);
        let elements = [&[offset], PermuteYields::new(&yields).fields].concat();
        let scalars = r.b.scalar_types(&elements);
        let element = r.b.close(elements);

        let parameters = r.b.open_element(&scalars.repeat(2));
        let (left, right) = parameters.split_at(scalars.len());
        let is_same_segment = r.b.compare(CompareOp::Eq, left[0], right[0]);
        // The operator of a permute takes the new scalars on the left.
        let then = r.branch_region(|r| r.inline(self, permute.operator.region, &[&right[1..], &left[1..]].concat()));
        let otherwise = r.branch_region(|_| right[1..].to_vec());
        let totals = r.b.push(Op::If { condition: is_same_segment, then, otherwise });
        let segmented = Operator { region: r.b.close([&right[..1], &totals].concat()), identity: None };
        ScanSpace::of_vector(&permute.count).push_scan(&mut r.b, element, segmented, &scalars).split_off(1)
    }
}
