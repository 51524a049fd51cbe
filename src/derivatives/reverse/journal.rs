//! What a loop overwrites in the arrays that it updates in place.
//!
//! A journal is a stack of offsets and old elements, and a mark at the start of each trip. Writing the entries back
//! from the top to a mark restores the array that the trip began with. A run that only counts gives the size of the
//! stack.

use crate::analysis::{Polynomial, is_loop};
use crate::derivatives::arrays::{self, Writes};
use crate::derivatives::queries::{is_write, unclamped};
use crate::ir::expr::Formula;
use crate::ir::{BinaryOp, Builder, CompareOp, Definition, Function, Inst, Op, Region, Scalar, Value};
use crate::passes::rewrite::{Pass, Rewriter, Verbatim};
use rustc_hash::FxHashMap;

/// The offset in the entry of a write that was not made.
const NOWHERE: i64 = -1;

/// For each target of the write `inst`, which is yet to be emitted, the elements that it will overwrite.
pub fn old_elements(r: &mut Rewriter, inst: Inst) -> Vec<Value> {
    match r.old.op(inst) {
        Op::Update { array, index, .. } => {
            let (array, index) = (r.get(*array), r.get_all(index));
            vec![r.b.index(array, &index)]
        }
        Op::Permute { targets, shape, element, .. } => {
            let (targets, shape, index) = (r.get_all(targets), r.get_all(shape), r.b.open_indexed(shape.len()));
            let write = r.inline(&mut Verbatim, *element, &index);
            let elements = targets.iter().map(|&target| arrays::read_if(&mut r.b, write[0], target, &write[1..2]));
            let elements = elements.collect();
            let body = r.b.close(elements);
            r.b.push(Op::Generate { shape, body })
        }
        _ => unreachable!("it is a write"),
    }
}

/// A carried array that each trip makes from the last by writes alone.
#[derive(Clone)]
pub struct InPlace {
    /// Among the carried values.
    pub place: usize,
    scalar: Scalar,
    /// The writes, and the branches and loops around them, each with the result that is the array.
    steps: FxHashMap<Inst, usize>,
}

impl InPlace {
    /// Those of the loop `inst` for which a journal is less work than a copy.
    pub fn all(f: &Function, inst: Inst) -> Vec<InPlace> {
        let (body, mut all) = (f.op(inst).regions()[0], Vec::new());
        for (place, (&first, &last)) in f.carried(body).iter().zip(f.yields(body)).enumerate() {
            let mut array = InPlace { place, scalar: f.scalar(first), steps: FxHashMap::default() };
            if f.is_array(first)
                && array.follow(f, last, body) == Some(first)
                && !array.steps.keys().any(|&step| writes_much(f, step, body))
            {
                all.push(array);
            }
        }
        all
    }

    /// The array that `array` is made from by the steps in `region`, which this notes.
    fn follow(&mut self, f: &Function, mut array: Value, region: Region) -> Option<Value> {
        while let Definition::Result(inst, k) = f.definition(array)
            && f.region_of(inst) == region
        {
            array = match f.op(inst) {
                Op::Update { array, .. } => *array,
                Op::Permute { targets, .. } => targets[k],
                Op::If { then, otherwise, .. } => {
                    let source = self.follow(f, f.yields(*then)[k], *then)?;
                    self.follow(f, f.yields(*otherwise)[k], *otherwise).filter(|&other| other == source)?
                }
                Op::Loop { init, body, .. } => {
                    self.follow(f, f.yields(*body)[k], *body).filter(|&source| source == f.parameters(*body)[k + 1])?;
                    init[k]
                }
                _ => return None,
            };
            self.steps.insert(inst, k);
        }
        Some(array)
    }
}

/// Whether in each run of `body`, `inst` writes a part of its target that grows with each of that array's extents.
fn writes_much(f: &Function, inst: Inst, body: Region) -> bool {
    let op = f.op(inst);
    if !is_write(op) {
        return false;
    }
    let mut counts = op.space().unwrap_or_default().to_vec();
    for region in f.ancestors(f.region_of(inst)).take_while(|&region| region != body) {
        match f.owner(region).map(|owner| f.op(owner)) {
            Some(&Op::Loop { trips: Some(trips), .. }) if !f.defined_in(trips, body) => counts.push(trips),
            _ => return false,
        }
    }
    let grows_with = |count: Value, extent: Value| match (f.integer(count), f.integer(extent)) {
        (Some(count), Some(extent)) => count >= extent - extent / 2,
        _ => {
            let [count, extent] = [count, extent].map(|value| Polynomial::of(f, unclamped(f, value)));
            extent.as_number().is_none() && extent.atoms().all(|atom| count.atoms().any(|own| own == atom))
        }
    };
    for &extent in f.shape(op.operands()[0]) {
        let Some(place) = counts.iter().position(|&count| grows_with(count, extent)) else { return false };
        counts.remove(place);
    }
    true
}

/// How many entries the journal of one array gets.
#[derive(Clone)]
pub struct JournalSize {
    scalar: Scalar,
    in_all: Value,
    in_one_trip: Value,
}

impl JournalSize {
    /// On average, as an `f64`.
    pub fn bytes_per_trip(&self, b: &mut Builder, trips: Value) -> Value {
        let formula = Formula::new(b, ());
        let [entries, trips] = [self.in_all, trips].map(|count| formula.expr(count).convert(Scalar::F64));
        let offset_bytes = Scalar::I64.bytes() as f64;
        (entries / trips.max(1.0) * (offset_bytes + self.scalar.bytes() as f64) + offset_bytes).value
    }

    /// The marks, offsets and old elements for a segment of that many trips.
    pub fn allocate(&self, b: &mut Builder, trips: Value) -> [Value; PARTS] {
        let formula = Formula::new(b, ());
        let [in_all, in_one_trip, trips] = [self.in_all, self.in_one_trip, trips].map(|count| formula.expr(count));
        let is_one_segment = trips.gt(in_all / in_one_trip.max(1));
        let (entries, marks) = (is_one_segment.select(in_all, trips * in_one_trip).value, (trips + 1).value);
        let (marks, offsets) =
            (arrays::blank_table(b, Scalar::I64, &[marks]), arrays::blank_table(b, Scalar::I64, &[entries]));
        let shape = b.shape(offsets).to_vec();
        [marks, offsets, b.zeros(self.scalar, &shape)]
    }
}

/// The arrays of one journal: its marks, its offsets and its old elements.
const PARTS: usize = 3;

/// The pass that makes one trip, and notes what it overwrites.
pub struct Journal<'a> {
    arrays: &'a [InPlace],
    /// For each array the top of its stack, followed unless this only counts by the offsets and the old elements.
    stacks: Vec<Vec<Value>>,
    marks: Vec<Value>,
}

impl<'a> Journal<'a> {
    /// The size of the journal of each of the `arrays` that the loop `inst` carries.
    pub fn measure(r: &mut Rewriter, inst: Inst, trips: Value, arrays: &'a [InPlace]) -> Vec<JournalSize> {
        let old = r.old;
        let Op::Loop { init, body, .. } = old.op(inst) else { unreachable!("it is a loop") };
        if arrays.is_empty() {
            return Vec::new();
        }
        let zero = r.b.i64(0);
        let first = [r.get_all(init), vec![zero; 2 * arrays.len()]].concat();
        let (counter, carried) =
            r.b.open_loop(&first, |k, axis| k < init.len() && Rewriter::resizes(old, inst, k, axis));
        let mut journal = Journal { arrays, stacks: vec![vec![zero]; arrays.len()], marks: Vec::new() };
        let mut next = r.inline(&mut journal, *body, &[&[counter], &carried[..init.len()]].concat());
        for (stack, counts) in journal.stacks.iter().zip(carried[init.len()..].chunks(2)) {
            next.extend([r.b.add(counts[0], stack[0]), r.b.binary(BinaryOp::Max, counts[1], stack[0])]);
        }
        let body = r.b.close(next);
        let counts = r.b.push(Op::Loop { trips: Some(trips), init: first, body }).split_off(init.len());
        let mut sizes = Vec::new();
        for (array, counts) in arrays.iter().zip(counts.chunks(2)) {
            sizes.push(JournalSize { scalar: array.scalar, in_all: counts[0], in_one_trip: counts[1] });
        }
        sizes
    }

    /// Goes on at the start of the trip that has this `row` in its segment.
    pub fn resume(b: &mut Builder, arrays: &'a [InPlace], journals: &[Value], row: Value) -> Self {
        let stacks = journals.chunks(PARTS).map(|parts| vec![b.index(parts[0], &[row]), parts[1], parts[2]]).collect();
        Journal { arrays, stacks, marks: journals.iter().copied().step_by(PARTS).collect() }
    }

    /// The journals at the end of that trip.
    pub fn suspend(self, b: &mut Builder, row: Value) -> Vec<Value> {
        let (next_row, mut journals) = (b.add_constant(row, 1), Vec::new());
        for (stack, marks) in self.stacks.into_iter().zip(self.marks) {
            journals.extend([arrays::update(b, marks, &[next_row], stack[0]), stack[1], stack[2]]);
        }
        journals
    }

    /// The `arrays` as they were before the trip that has this `row`.
    pub fn rewind(b: &mut Builder, journals: &[Value], row: Value, arrays: &[Value]) -> Vec<Value> {
        let (next_row, mut rewound) = (b.add_constant(row, 1), Vec::new());
        for (parts, &array) in journals.chunks(PARTS).zip(arrays) {
            let (bottom, top) = (b.index(parts[0], &[row]), b.index(parts[0], &[next_row]));
            let (count, last) = (b.sub(top, bottom), b.add_constant(top, -1));
            rewound.extend(b.repeat(Some(count), &[array], |b, done, array| {
                let (entry, nowhere) = (b.sub(last, done), b.i64(NOWHERE));
                let (offset, element) = (b.index(parts[1], &[entry]), b.index(parts[2], &[entry]));
                let was_made = b.compare(CompareOp::Ne, offset, nowhere);
                b.branch(was_made, |b| vec![arrays::update(b, array[0], &[offset], element)], |_| array.to_vec())
            }));
        }
        rewound
    }

    fn is_counting(&self) -> bool {
        self.stacks.first().is_some_and(|stack| stack.len() == 1)
    }

    fn set_stacks(&mut self, values: &[Value]) {
        self.stacks = values.chunks(self.stacks[0].len()).map(<[Value]>::to_vec).collect();
    }

    /// Pushes what the write `inst` will overwrite in its target `field` on the stack of the k-th array.
    fn push(&mut self, r: &mut Rewriter, inst: Inst, field: usize, k: usize) {
        let (op, is_counting) = (r.old.op(inst), self.is_counting());
        let (target, shape) = (r.get(op.operands()[field]), r.get_all(op.space().unwrap_or_default()));
        let (stack, count) = (&mut self.stacks[k], r.b.size(&shape));
        let top = stack[0];
        stack[0] = r.b.add(top, count);
        match op {
            _ if is_counting => {}
            Op::Update { index, .. } => {
                let (index, target_shape) = (r.get_all(index), r.b.shape(target).to_vec());
                let (offset, element) = (r.b.offset(&index, &target_shape), r.b.index(target, &index));
                stack[1] = arrays::update(&mut r.b, stack[1], &[top], offset);
                stack[2] = arrays::update(&mut r.b, stack[2], &[top], element);
            }
            _ => {
                let index = r.b.open_indexed(shape.len());
                let (write, nowhere) = (r.inline(&mut Verbatim, op.regions()[0], &index), r.b.i64(NOWHERE));
                let (within, offset) = (r.b.offset(&index, &shape), r.b.select(write[0], write[1], nowhere));
                let element = arrays::read_if(&mut r.b, write[0], target, &write[1..2]);
                let entry = vec![r.b.bool(true), r.b.add(top, within), offset, element];
                let columns = Writes::distinct(&stack[1..], &shape).close(&mut r.b, entry);
                stack[1..].copy_from_slice(&columns);
            }
        }
    }

    /// Copies a branch or a loop, and passes the stacks through it.
    fn thread(&mut self, r: &mut Rewriter, inst: Inst) {
        let (old, before) = (r.old, self.stacks.concat());
        let op = match old.op(inst) {
            Op::If { condition, then, otherwise } => {
                let condition = r.get(*condition);
                let [then, otherwise] = [*then, *otherwise].map(|side| {
                    self.set_stacks(&before);
                    r.b.open_branch();
                    let yields = self.body(r, side);
                    r.b.close([yields, self.stacks.concat()].concat())
                });
                Op::If { condition, then, otherwise }
            }
            Op::Loop { trips, init, body } => {
                let (trips, count) = (trips.map(|trips| r.get(trips)), init.len());
                let init = [r.get_all(init), before].concat();
                let (counter, carried) =
                    r.b.open_loop(&init, |k, axis| k < count && Rewriter::resizes(old, inst, k, axis));
                self.set_stacks(&carried[count..]);
                let yields = r.inline(self, *body, &[&[counter], &carried[..count]].concat());
                Op::Loop { trips, init, body: r.b.close([yields, self.stacks.concat()].concat()) }
            }
            _ => unreachable!("a step is a write, a branch or a loop"),
        };
        let results = r.push_as(old.results(inst), op);
        r.set_results(inst, &results);
        self.set_stacks(&results[old.results(inst).len()..]);
    }
}

impl Pass for Journal<'_> {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let (old, arrays) = (r.old, self.arrays);
        if is_write(old.op(inst)) {
            for (k, array) in arrays.iter().enumerate() {
                if let Some(&field) = array.steps.get(&inst) {
                    self.push(r, inst, field, k);
                }
            }
        } else if arrays.iter().any(|array| array.steps.contains_key(&inst)) {
            if !self.is_counting() || old.contains(inst, &is_loop) {
                return self.thread(r, inst);
            }
            // Counting the updates of both sides spares the count the condition, and so most of the loop's work.
            for (array, stack) in arrays.iter().zip(&mut self.stacks) {
                let mut updates = 0;
                old.walk(inst, &mut |nested| {
                    updates += i64::from(is_write(old.op(nested)) && array.steps.contains_key(&nested))
                });
                stack[0] = r.b.add_constant(stack[0], updates);
            }
        }
        r.copy(&mut Verbatim, inst);
    }
}
