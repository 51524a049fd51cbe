//! What one step of a loop over arrays does to each of their rows. A row is an index on the outermost axis.

use crate::analysis::access::{Access, positive_extent, unclamped};
use crate::analysis::{Facts, Polynomial, is_loop, predecessor, used_whole};
use crate::ir::{Function, Inst, Op, Region, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// A stencil that reaches further than this leaves too little of a tile.
const MAX_REACH: i64 = 8;
/// A statement covers an array if it leaves out no more rows than this.
const MAX_BORDER: i64 = 16;

/// Storage that the loop carries. Where each step makes a new array, there are several *planes*, which take turns.
pub struct Buffer {
    /// The places among the carried values of the arrays that it holds, from the newest to the oldest.
    pub carried: Vec<usize>,
    pub planes: i64,
}

/// An array in the body that is in a buffer.
#[derive(Clone, Copy)]
pub struct Version {
    pub buffer: usize,
    /// How many steps ago it was made, as far as that decides its plane.
    pub age: i64,
}

/// The rows that an instruction works on.
pub enum Rows {
    /// Its first index plus this.
    From(Polynomial),
    One(Polynomial),
}

#[derive(Default)]
pub struct Step {
    pub buffers: Vec<Buffer>,
    pub versions: FxHashMap<Value, Version>,
    /// Instructions that are absent are not about any row, and are repeated whole.
    pub rows: FxHashMap<Inst, Rows>,
    /// How many of those write a buffer.
    pub statements: i64,
    /// The furthest that any of them reads from its own row.
    pub reach: i64,
    pub pivot: Option<Pivot>,
    /// The row that the first element of each temporary array is for.
    pub temporaries: FxHashMap<Value, Polynomial>,
}

/// One more row that all rows read. It moves down by one at each step.
#[derive(Default)]
pub struct Pivot {
    /// That of the first step.
    pub first: Polynomial,
    pub reads: FxHashSet<Inst>,
    /// The versions and temporaries that those read, but for buffers in which a pivot row is never written again.
    pub recorded: Vec<Value>,
    /// The arrays that only copy from a pivot row, each with the read that gives its elements.
    pub copies: FxHashMap<Value, Inst>,
    /// Whether no step writes a row above its pivot.
    pub spares_earlier_rows: bool,
}

impl Step {
    pub fn reads_pivot(&self, inst: Inst) -> bool {
        self.pivot.as_ref().is_some_and(|pivot| pivot.reads.contains(&inst))
    }

    /// The read that gives the elements of `array`, if that is a copy from a pivot row.
    pub fn copied_read(&self, array: Value) -> Option<Inst> {
        self.pivot.as_ref()?.copies.get(&array).copied()
    }

    /// Whether a window has only some rows of `array`, or none.
    pub fn has_rows(&self, array: Value) -> bool {
        self.versions.contains_key(&array) || self.temporaries.contains_key(&array) || self.copied_read(array).is_some()
    }
}

struct Finder<'a, 'f> {
    f: &'f Function,
    facts: &'a mut Facts<'f>,
    body: Region,
    step: Step,
    /// The version of each buffer that is updated in place.
    current: FxHashMap<usize, Value>,
    /// Where each statement starts to write.
    starts: Vec<Polynomial>,
    covers_a_buffer: bool,
}

impl Step {
    /// `None` unless the loop `inst` carries only arrays, and each row of them depends on a few others.
    pub fn of<'f>(f: &'f Function, facts: &mut Facts<'f>, inst: Inst) -> Option<Step> {
        let Op::Loop { trips: Some(_), body, .. } = *f.op(inst) else { return None };
        let carried = &f.parameters(body)[1..];
        if !carried.iter().all(|&array| f.is_array(array) && f.own_extents(array).next().is_none()) {
            return None;
        }
        let (mark, (step, current, starts)) = (facts.mark(), Default::default());
        facts.enter(body);
        let mut finder = Finder { f, facts, body, step, current, starts, covers_a_buffer: false };
        let found = finder.find_buffers().and_then(|()| f.insts(body).iter().try_for_each(|&inst| finder.visit(inst)));
        finder.facts.forget_since(mark);
        found?;
        finder.finish()
    }
}

impl Finder<'_, '_> {
    fn find_buffers(&mut self) -> Option<()> {
        let (f, carried, next) = (self.f, &self.f.parameters(self.body)[1..], self.f.yields(self.body));
        for (place, &newest) in next.iter().enumerate().filter(|(_, next)| !carried.contains(next)) {
            let (buffer, mut places) = (self.step.buffers.len(), vec![place]);
            let maker = f.producer(newest).filter(|&maker| f.region_of(maker) == self.body)?;
            let mut planes = 1;
            if let Op::Generate { shape, .. } = f.op(maker) {
                (shape == f.shape(carried[place])).then_some(())?;
                while let Some(older) = next.iter().position(|&array| array == carried[places[places.len() - 1]]) {
                    (!places.contains(&older) && f.shape(carried[older]) == shape).then_some(())?;
                    places.push(older);
                }
                let oldest = carried[places[places.len() - 1]];
                let updated = self.last_update(oldest);
                planes = places.len() as i64 + i64::from(!self.can_overwrite(updated, maker));
                if updated != oldest {
                    (planes == 1).then_some(())?;
                    self.current.insert(buffer, oldest);
                }
                self.step.versions.insert(newest, Version { buffer, age: 0 }).is_none().then_some(())?;
            } else {
                self.current.insert(buffer, carried[place]);
            }
            for (age, &place) in (1..).zip(&places) {
                self.step.versions.insert(carried[place], Version { buffer, age });
            }
            self.step.buffers.push(Buffer { carried: places, planes });
        }
        carried.iter().all(|array| self.step.versions.contains_key(array)).then_some(())
    }

    /// What `array` has become after the body's updates of it.
    fn last_update(&self, mut array: Value) -> Value {
        for &result in self.f.insts(self.body).iter().flat_map(|&inst| self.f.results(inst)) {
            if predecessor(self.f, result) == Some(array) {
                array = result;
            }
        }
        array
    }

    /// Whether the `Generate` `maker` is the last to read `old`, and reads only the element that it replaces.
    fn can_overwrite(&self, old: Value, maker: Inst) -> bool {
        let (f, own) = (self.f, self.f.parameters(self.f.op(maker).regions()[0]));
        let mut later = f.insts(self.body).iter().skip_while(|&&inst| inst != maker).skip(1);
        let reads_elsewhere = |op: &Op| matches!(op, Op::Index { array, index } if *array == old && index != own);
        !f.contains(maker, &reads_elsewhere) && !later.any(|&inst| f.free_values(inst).contains(&old))
    }

    fn visit(&mut self, inst: Inst) -> Option<()> {
        let (f, results) = (self.f, self.f.results(inst));
        let is_light = |region: Region| !f.region_contains(region, &is_loop);
        match *f.op(inst) {
            Op::Check { holds, .. } => self.facts.assume(holds, true),
            Op::Generate { body, .. } if results.iter().any(|result| self.step.versions.contains_key(result)) => {
                let planes = |result: &Value| Some(self.step.buffers[self.step.versions.get(result)?.buffer].planes);
                (is_light(body) && results.iter().all(|result| planes(result) == planes(&results[0]))).then_some(())?;
                self.visit_statement(inst, Rows::From(Polynomial::default()))?;
                for result in results {
                    self.current.entry(self.step.versions[result].buffer).and_modify(|current| *current = *result);
                }
            }
            Op::Permute { ref targets, element, distinct: true, in_place, .. } if is_light(element) => {
                let reads_target = |op: &Op| op.operands().iter().any(|array| targets.contains(array));
                (in_place || !f.region_contains(element, &reads_target)).then_some(())?;
                let rows = self.rows_written(inst)?;
                self.visit_statement(inst, rows)?;
                for (&target, &result) in targets.iter().zip(results) {
                    self.note_update(target, result)?;
                }
            }
            Op::Update { array, ref index, .. } if index.len() == f.rank(array) => {
                if let Some(start) = self.step.temporaries.get(&array) {
                    self.step.temporaries.insert(results[0], start.clone());
                } else {
                    self.visit_statement(inst, Rows::One(Polynomial::of(f, index[0])))?;
                    self.note_update(array, results[0])?;
                }
            }
            Op::Generate { ref shape, body } if is_light(body) && f.rank(*results.first()?) == shape.len() => {
                self.visit_temporary(inst)?
            }
            Op::Compute(array) if !self.step.versions.contains_key(&array) => {
                if let Some(start) = self.step.temporaries.get(&array) {
                    self.step.temporaries.insert(results[0], start.clone());
                } else if let Some(read) = self.step.copied_read(array) {
                    self.step.pivot.as_mut()?.copies.insert(results[0], read);
                }
            }
            _ if f.contains(inst, &is_loop) || results.iter().any(|&result| f.is_array(result)) => return None,
            _ => self.visit_reads(inst, None)?,
        }
        Some(())
    }

    fn note_update(&mut self, target: Value, result: Value) -> Option<()> {
        let version = *self.step.versions.get(&target)?;
        self.step.versions.insert(result, version);
        (self.current.insert(version.buffer, result) == Some(target)).then_some(())
    }

    fn is_fixed(&self, inst: Inst, sum: &Polynomial) -> bool {
        self.f.op(inst).regions().iter().all(|&region| sum.atoms().all(|atom| !self.f.defined_in(atom, region)))
    }

    fn rows_written(&mut self, permute: Inst) -> Option<Rows> {
        let (f, element) = (self.f, self.f.op(permute).regions()[0]);
        let target = f.op(permute).operands()[0];
        let reads = f.insts(element).iter().filter_map(|&inst| Access::of(f, inst));
        let alike: Vec<Access> = reads.filter(|read| f.shape(read.array) == f.shape(target)).collect();
        let mark = self.facts.mark();
        self.facts.enter(element);
        let write = Access::written_by(f, self.facts, permute, &alike);
        self.facts.forget_since(mark);
        let (stride, start) = write.subscripts[0].linear_in(f.parameters(element)[0])?;
        (write.subscripts.len() == f.rank(target) && self.is_fixed(permute, &start)).then_some(())?;
        match stride.as_number()? {
            0 => Some(Rows::One(start)),
            1 => Some(Rows::From(start)),
            _ => None,
        }
    }

    fn visit_statement(&mut self, inst: Inst, rows: Rows) -> Option<()> {
        let (f, op) = (self.f, self.f.op(inst));
        let (Rows::From(start) | Rows::One(start)) = &rows;
        if let Rows::From(_) = rows {
            let end = start.plus(&positive_extent(f, op.space()?[0]));
            let border = Polynomial::of(f, f.shape(f.results(inst)[0])[0]).minus(&end).as_number();
            self.covers_a_buffer |= border.is_some_and(|border| border <= MAX_BORDER);
        }
        self.starts.push(start.clone());
        self.step.statements += 1;
        self.visit_reads(inst, Some(&rows))?;
        self.step.rows.insert(inst, rows);
        Some(())
    }

    /// An array that lasts for one step. It belongs to the rows that it reads, if they move with its first index.
    fn visit_temporary(&mut self, inst: Inst) -> Option<()> {
        let (f, first_index) = (self.f, self.f.parameters(self.f.op(inst).regions()[0])[0]);
        let start_of = |read: Access| {
            let (stride, start) = read.subscripts[0].linear_in(first_index)?;
            let base = match self.step.temporaries.get(&read.array) {
                Some(base) => base.clone(),
                None => self.step.versions.get(&read.array).map(|_| Polynomial::default())?,
            };
            (stride.as_number() == Some(1) && self.is_fixed(inst, &start)).then(|| start.plus(&base))
        };
        let Some(start) = Access::all_in(f, inst).into_iter().find_map(start_of) else {
            self.visit_reads(inst, None)?;
            self.note_copies(inst);
            // Unless it is a copy, it is made again for every few rows, so it may be no larger than one.
            let is_copy = f.results(inst).iter().all(|&array| self.step.copied_read(array).is_some());
            let rank = f.rank(f.results(inst)[0]);
            let is_small = f.constant_size(f.shape(f.results(inst)[0])).is_some_and(|size| size <= 64);
            return (is_copy || is_small || self.step.versions.keys().all(|&array| rank < f.rank(array))).then_some(());
        };
        let rows = Rows::From(start.clone());
        self.visit_reads(inst, Some(&rows))?;
        self.note_copies(inst);
        for &array in f.results(inst) {
            if self.step.copied_read(array).is_none() {
                self.step.temporaries.insert(array, start.clone());
            }
        }
        self.step.rows.insert(inst, rows);
        Some(())
    }

    /// Finds the results of the `Generate` `inst` that only copy from a pivot row. No window needs to make those.
    fn note_copies(&mut self, inst: Inst) {
        let (f, body) = (self.f, self.f.op(inst).regions()[0]);
        let Some(pivot) = &mut self.step.pivot else { return };
        for (&array, &element) in f.results(inst).iter().zip(f.yields(body)) {
            if let Some(read) = f.producer(element)
                && f.region_of(read) == body
                && pivot.reads.contains(&read)
                && f.slice(&[element], body).iter().all(|&needed| needed == read || f.op(needed).is_arithmetic())
            {
                pivot.copies.insert(array, read);
            }
        }
    }

    /// Notes how far from its `rows` the instruction reads.
    fn visit_reads(&mut self, inst: Inst, rows: Option<&Rows>) -> Option<()> {
        let f = self.f;
        let own_row = rows.map(|rows| match rows {
            Rows::From(start) => start.plus(&Polynomial::atom(f.parameters(f.op(inst).regions()[0])[0])),
            Rows::One(row) => row.clone(),
        });
        let mut nested = Vec::new();
        f.walk(inst, &mut |inner| nested.push(inner));
        for inner in nested {
            let Op::Index { array, ref index } = *f.op(inner) else {
                let is_statement = inner == inst && rows.is_some();
                (is_statement || !used_whole(f, inner).any(|array| self.step.has_rows(array))).then_some(())?;
                continue;
            };
            if !self.step.has_rows(array) {
                continue;
            }
            (index.len() == f.rank(array)).then_some(())?;
            if self.step.copied_read(array).is_some() {
                continue;
            }
            if let Some(start) = self.step.temporaries.get(&array) {
                let row = start.plus(&Polynomial::of(f, index[0]));
                if Some(&row) != own_row.as_ref() {
                    self.note_pivot(inner, array, row)?;
                }
                continue;
            }
            let buffer = self.step.versions[&array].buffer;
            self.current.get(&buffer).is_none_or(|&current| current == array).then_some(())?;
            // Where both have the same rows, a clamp only brings the read nearer.
            let may_clamp = rows.is_some() && f.shape(f.results(inst)[0])[0] == f.shape(array)[0];
            let row = Polynomial::of(f, if may_clamp { unclamped(f, index[0], f.shape(array)[0]) } else { index[0] });
            match own_row.as_ref().and_then(|own| row.minus(own).as_number()) {
                Some(distance) => self.step.reach = self.step.reach.max(distance.checked_abs()?),
                None => self.note_pivot(inner, array, Polynomial::of(f, index[0]))?,
            }
        }
        Some(())
    }

    /// `None` unless `row`, which `read` takes from `array`, is the pivot.
    fn note_pivot(&mut self, read: Inst, array: Value, row: Polynomial) -> Option<()> {
        let f = self.f;
        let (stride, first) = row.linear_in(f.parameters(self.body)[0])?;
        let is_fixed = first.atoms().chain(f.shape(array)[1..].to_vec()).all(|value| !f.defined_in(value, self.body));
        let pivot = self.step.pivot.get_or_insert_with(|| Pivot { first: first.clone(), ..Pivot::default() });
        pivot.reads.insert(read);
        if !pivot.recorded.contains(&array) {
            pivot.recorded.push(array);
        }
        (stride.as_number() == Some(1) && is_fixed && pivot.first == first).then_some(())
    }

    fn finish(self) -> Option<Step> {
        let (f, mut step) = (self.f, self.step);
        let ends_current =
            self.current.iter().all(|(&buffer, &last)| f.yields(self.body)[step.buffers[buffer].carried[0]] == last);
        let is_legal = match &mut step.pivot {
            Some(pivot) => {
                let row = pivot.first.plus(&Polynomial::atom(f.parameters(self.body)[0]));
                let all_start_below = |least: i64| {
                    self.starts.iter().all(|start| start.minus(&row).as_number().is_some_and(|gap| gap >= least))
                };
                pivot.spares_earlier_rows = all_start_below(0);
                if all_start_below(1) {
                    pivot.recorded.retain(|array| !step.versions.contains_key(array));
                }
                step.reach == 0
            }
            None => {
                let is_fixed = |start: &Polynomial| start.atoms().all(|atom| !f.defined_in(atom, self.body));
                let is_near_top = |start: &Polynomial| start.as_number().is_some_and(|row| row <= MAX_BORDER);
                step.reach <= MAX_REACH
                    && (step.reach == 0 || step.temporaries.is_empty())
                    && self.starts.iter().all(is_fixed)
                    && self.starts.iter().any(is_near_top)
            }
        };
        (ends_current && is_legal && self.covers_a_buffer).then_some(step)
    }
}
