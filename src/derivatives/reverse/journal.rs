//! An undo log for each array that a loop updates in place, so that the array need not be saved at each trip.
//!
//! A journal is a stack of entries, each an offset and the element that was overwritten there. A *mark* records the
//! height of the stack at the start of each trip. Writing the entries back, from the top down to a mark, restores the
//! array that the trip began with. To size the stack, a copy of the loop runs first and only counts the writes.

use crate::analysis::{Polynomial, is_loop};
use crate::derivatives::arrays::{self, Writes};
use crate::derivatives::queries::{is_write, unclamped};
use crate::ir::expr::Formula;
use crate::ir::{Builder, CompareOp, Definition, Function, Inst, Op, PermuteYields, Region, Scalar, Value};
use crate::passes::rewrite::{Pass, Rewriter, Verbatim};
use rustc_hash::FxHashMap;

/// The offset in the entry of a write that was not made.
const NOWHERE: i64 = -1;

/// For each target of the write `inst`, which is yet to be emitted, the elements that it will overwrite.
pub fn old_elements(r: &mut Rewriter, inst: Inst) -> Vec<Value> {
    match r.old.op(inst) {
        Op::Update { array, index, .. } => {
            let array = r.get(*array);
            let index = r.get_all(index);
            vec![r.b.index(array, &index)]
        }
        Op::Permute { targets, shape, element, .. } => {
            let targets = r.get_all(targets);
            let shape = r.get_all(shape);
            let index = r.b.open_indexed(shape.len());
            let yields = r.inline(&mut Verbatim, *element, &index);
            let write = PermuteYields::new(&yields);
            let elements = targets.iter().map(|&target| arrays::read_at_write(&mut r.b, target, write)).collect();
            let body = r.b.close(elements);
            r.b.push(Op::Generate { shape, body })
        }
        _ => unreachable!("it is a write"),
    }
}

/// A carried array that each trip makes from the last by writes alone.
#[derive(Clone)]
pub struct InPlace {
    /// Its place among the carried values.
    pub place: usize,
    scalar: Scalar,
    /// The writes, and the branches and loops around them, each with the place of the array among its results.
    steps: FxHashMap<Inst, usize>,
}

impl InPlace {
    /// The arrays of the loop `inst` for which a journal is less work than a copy.
    pub fn all(f: &Function, inst: Inst) -> Vec<InPlace> {
        let body = f.op(inst).regions()[0];
        let mut all = Vec::new();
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

    /// Follows `array` back through the writes in `region`, adds them to the steps, and returns the array that they
    /// start from. Returns `None` if anything but writes makes it.
    fn follow(&mut self, f: &Function, mut array: Value, region: Region) -> Option<Value> {
        while let Definition::Result(inst, k) = f.definition(array)
            && f.region_of(inst) == region
        {
            array = match f.op(inst) {
                Op::Update { array, .. } => *array,
                Op::Permute { targets, .. } => targets[k],
                Op::If { then, otherwise, .. } => {
                    let source = self.follow(f, f.yields(*then)[k], *then)?;
                    if self.follow(f, f.yields(*otherwise)[k], *otherwise)? != source {
                        return None;
                    }
                    source
                }
                Op::Loop { init, body, .. } => {
                    if self.follow(f, f.yields(*body)[k], *body)? != f.carried(*body)[k] {
                        return None;
                    }
                    init[k]
                }
                _ => return None,
            };
            self.steps.insert(inst, k);
        }
        Some(array)
    }
}

/// Whether `inst` overwrites much of its target in each run of `body`, so that a copy is cheaper than a journal. It
/// does if each axis of the target has a loop of its own around the write, whose length grows with that axis.
fn writes_much(f: &Function, inst: Inst, body: Region) -> bool {
    let op = f.op(inst);
    if !is_write(op) {
        return false;
    }
    let mut counts = op.space().unwrap_or_default().to_vec();
    for region in f.ancestors(f.region_of(inst)).take_while(|&region| region != body) {
        match f.owning_op(region) {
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
    total_entries: Value,
    max_entries_per_trip: Value,
}

impl JournalSize {
    /// The average size of a trip's entries and its mark, as an `f64`.
    pub fn bytes_per_trip(&self, b: &mut Builder, trips: Value) -> Value {
        let formula = Formula::new(b, ());
        let [entries, trips] = [self.total_entries, trips].map(|count| formula.expr(count).convert(Scalar::F64));
        let offset_bytes = Scalar::I64.bytes() as f64;
        (entries / trips.max(1.0) * (offset_bytes + self.scalar.bytes() as f64) + offset_bytes).value
    }

    /// The marks, offsets and old elements for a segment of that many trips.
    pub fn allocate(&self, b: &mut Builder, trips: Value) -> [Value; ARRAYS_PER_JOURNAL] {
        let formula = Formula::new(b, ());
        let [total, max_per_trip, trips] =
            [self.total_entries, self.max_entries_per_trip, trips].map(|count| formula.expr(count));
        // This is `min(total, trips * max_per_trip)`, where the product might overflow.
        let total_is_smaller = trips.gt(total / max_per_trip.max(1));
        let entry_count = total_is_smaller.select(total, trips * max_per_trip).value;
        let mark_count = (trips + 1).value;
        let marks = arrays::zeroed_table(b, Scalar::I64, &[mark_count]);
        let offsets = arrays::zeroed_table(b, Scalar::I64, &[entry_count]);
        let shape = b.shape(offsets).to_vec();
        [marks, offsets, b.zeros(self.scalar, &shape)]
    }
}

/// The arrays of one journal. Loops carry those of all journals as a flat list, each in the order of these fields.
struct Buffers {
    marks: Value,
    offsets: Value,
    elements: Value,
}

const ARRAYS_PER_JOURNAL: usize = 3;

impl Buffers {
    fn all(journals: &[Value]) -> impl Iterator<Item = Buffers> {
        journals.chunks(ARRAYS_PER_JOURNAL).map(|chunk| Buffers {
            marks: chunk[0],
            offsets: chunk[1],
            elements: chunk[2],
        })
    }
}

/// A journal's stack in the middle of a trip.
#[derive(Clone, Copy)]
struct Stack {
    top: Value,
    /// The arrays of offsets and of old elements, or `None` in a run that only counts.
    entries: Option<[Value; 2]>,
}

/// The pass that emits one trip, and logs what it overwrites.
pub struct Journal<'a> {
    arrays: &'a [InPlace],
    /// One for each of `arrays`.
    stacks: Vec<Stack>,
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
        // The copy of the loop carries two more values for each array: the total count, and the greatest of one trip.
        let first = [r.get_all(init), vec![zero; 2 * arrays.len()]].concat();
        let (counter, carried) =
            r.b.open_loop(&first, |k, axis| k < init.len() && Rewriter::resizes(old, inst, k, axis));
        let mut journal =
            Journal { arrays, stacks: vec![Stack { top: zero, entries: None }; arrays.len()], marks: Vec::new() };
        let mut next = r.inline(&mut journal, *body, &[&[counter], &carried[..init.len()]].concat());
        for (stack, counts) in journal.stacks.iter().zip(carried[init.len()..].chunks(2)) {
            next.push(r.b.add(counts[0], stack.top));
            next.push(r.b.max(counts[1], stack.top));
        }
        let body = r.b.close(next);
        let counts = r.b.push(Op::Loop { trips: Some(trips), init: first, body }).split_off(init.len());
        let mut sizes = Vec::new();
        for (array, counts) in arrays.iter().zip(counts.chunks(2)) {
            sizes.push(JournalSize { scalar: array.scalar, total_entries: counts[0], max_entries_per_trip: counts[1] });
        }
        sizes
    }

    /// Starts to log the trip that has this `row` in its segment.
    pub fn resume(b: &mut Builder, arrays: &'a [InPlace], journals: &[Value], row: Value) -> Self {
        let mut journal = Journal { arrays, stacks: Vec::new(), marks: Vec::new() };
        for Buffers { marks, offsets, elements } in Buffers::all(journals) {
            let top = b.index(marks, &[row]);
            journal.stacks.push(Stack { top, entries: Some([offsets, elements]) });
            journal.marks.push(marks);
        }
        journal
    }

    /// Ends that trip by marking the start of the next, and returns the arrays of the journals.
    pub fn suspend(self, b: &mut Builder, row: Value) -> Vec<Value> {
        let next_row = b.add_constant(row, 1);
        let mut journals = Vec::new();
        for (stack, marks) in self.stacks.into_iter().zip(self.marks) {
            journals.push(arrays::update(b, marks, &[next_row], stack.top));
            journals.extend(stack.entries.expect("a resumed journal has entries"));
        }
        journals
    }

    /// The `arrays` as they were before the trip that has this `row`.
    pub fn rewind(b: &mut Builder, journals: &[Value], row: Value, arrays: &[Value]) -> Vec<Value> {
        let next_row = b.add_constant(row, 1);
        let mut rewound = Vec::new();
        for (Buffers { marks, offsets, elements }, &array) in Buffers::all(journals).zip(arrays) {
            let bottom = b.index(marks, &[row]);
            let top = b.index(marks, &[next_row]);
            let count = b.sub(top, bottom);
            let last = b.add_constant(top, -1);
            rewound.extend(b.repeat(Some(count), &[array], |b, done, array| {
                let entry = b.sub(last, done);
                let nowhere = b.i64(NOWHERE);
                let offset = b.index(offsets, &[entry]);
                let element = b.index(elements, &[entry]);
                let was_made = b.compare(CompareOp::Ne, offset, nowhere);
                b.branch(was_made, |b| vec![arrays::update(b, array[0], &[offset], element)], |_| array.to_vec())
            }));
        }
        rewound
    }

    fn is_counting(&self) -> bool {
        self.stacks.first().is_some_and(|stack| stack.entries.is_none())
    }

    /// The stacks as a flat list, for a branch to yield or a loop to carry.
    fn stack_values(&self) -> Vec<Value> {
        let mut values = Vec::new();
        for stack in &self.stacks {
            values.push(stack.top);
            if let Some(entries) = stack.entries {
                values.extend(entries);
            }
        }
        values
    }

    /// The inverse of [`Self::stack_values`].
    fn set_stacks(&mut self, values: &[Value]) {
        let mut values = values.iter().copied();
        let mut next = || values.next().expect("each stack has its values");
        for stack in &mut self.stacks {
            stack.top = next();
            if let Some(entries) = &mut stack.entries {
                *entries = [next(), next()];
            }
        }
    }

    /// Logs what the write `inst` will overwrite in its target `field`, on the stack of the k-th array.
    fn push(&mut self, r: &mut Rewriter, inst: Inst, field: usize, k: usize) {
        let op = r.old.op(inst);
        let target = r.get(op.operands()[field]);
        let shape = r.get_all(op.space().unwrap_or_default());
        let count = r.b.size(&shape);
        let stack = &mut self.stacks[k];
        let top = stack.top;
        stack.top = r.b.add(top, count);

        let Some([offsets, elements]) = stack.entries else { return };
        if let Op::Update { index, .. } = op {
            let index = r.get_all(index);
            let target_shape = r.b.shape(target).to_vec();
            let offset = r.b.offset(&index, &target_shape);
            let element = r.b.index(target, &index);
            let offsets = arrays::update(&mut r.b, offsets, &[top], offset);
            let elements = arrays::update(&mut r.b, elements, &[top], element);
            stack.entries = Some([offsets, elements]);
        } else {
            // Each index of a permute gets an entry, whether it writes or not.
            let index = r.b.open_indexed(shape.len());
            let yields = r.inline(&mut Verbatim, op.regions()[0], &index);
            let write = PermuteYields::new(&yields);
            let nowhere = r.b.i64(NOWHERE);
            let within = r.b.offset(&index, &shape);
            let offset = r.b.select(write.keep, write.offset, nowhere);
            let element = arrays::read_at_write(&mut r.b, target, write);
            let entry = vec![r.b.bool(true), r.b.add(top, within), offset, element];
            let updated = Writes::distinct(&[offsets, elements], &shape).close(&mut r.b, entry);
            stack.entries = Some([updated[0], updated[1]]);
        }
    }

    /// Copies a branch or a loop, and passes the stacks through it.
    fn thread(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        let before = self.stack_values();
        let op = match old.op(inst) {
            Op::If { condition, then, otherwise } => {
                let condition = r.get(*condition);
                let [then, otherwise] = [*then, *otherwise].map(|side| {
                    self.set_stacks(&before);
                    r.b.open_branch();
                    let yields = self.body(r, side);
                    r.b.close([yields, self.stack_values()].concat())
                });
                Op::If { condition, then, otherwise }
            }
            Op::Loop { trips, init, body } => {
                let trips = trips.map(|trips| r.get(trips));
                let count = init.len();
                let init = [r.get_all(init), before].concat();
                let (counter, carried) =
                    r.b.open_loop(&init, |k, axis| k < count && Rewriter::resizes(old, inst, k, axis));
                self.set_stacks(&carried[count..]);
                let yields = r.inline(self, *body, &[&[counter], &carried[..count]].concat());
                Op::Loop { trips, init, body: r.b.close([yields, self.stack_values()].concat()) }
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
        let old = r.old;
        let arrays = self.arrays;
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
            // Counting the updates of both sides makes the count independent of the condition, so that most of the
            // counting loop can be pruned.
            for (array, stack) in arrays.iter().zip(&mut self.stacks) {
                let mut updates = 0;
                old.walk(inst, &mut |nested| {
                    updates += i64::from(is_write(old.op(nested)) && array.steps.contains_key(&nested))
                });
                stack.top = r.b.add_constant(stack.top, updates);
            }
        }
        r.copy(&mut Verbatim, inst);
    }
}
