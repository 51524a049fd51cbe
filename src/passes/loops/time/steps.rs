//! What one step of a loop over arrays does to each of their rows. A row is an index on the outermost axis.
//!
//! The arrays that the loop carries live in *buffers*, and an instruction that writes a buffer is a *statement*. Any
//! other array that a step makes is a *temporary*. A loop can be tiled if each row that it computes reads either rows
//! at a short constant distance, as in a stencil, or only its own row and one *pivot* row, as in an elimination.

use crate::analysis::access::{Access, positive_extent, unclamped};
use crate::analysis::{Facts, Polynomial, is_loop, predecessor, used_whole};
use crate::ir::{Function, Inst, Op, Region, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// A stencil that reaches further than this leaves too little of a tile.
const MAX_REACH: i64 = 8;
/// A statement covers an array if it leaves out no more rows than this.
const MAX_BORDER: i64 = 16;
/// A temporary that is not tied to any row is made again by every window. With up to this many elements, that is
/// accepted whatever its rank.
const MAX_SMALL_TEMPORARY: i64 = 64;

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
    /// A parallel operation works on this row plus its first index.
    From(Polynomial),
    /// The instruction works on this row alone.
    One(Polynomial),
}

/// The analysis of the loop's body.
#[derive(Default)]
pub struct Step {
    pub buffers: Vec<Buffer>,
    pub versions: FxHashMap<Value, Version>,
    /// The rows of each instruction that is restricted to a window. Every window repeats the others in full.
    pub rows: FxHashMap<Inst, Rows>,
    /// How many instructions write a buffer.
    pub statements: i64,
    /// The greatest distance in rows between what an instruction computes and what it reads from a buffer.
    pub reach: i64,
    pub pivot: Option<Pivot>,
    /// The row that the first element of each temporary array is for.
    pub temporaries: FxHashMap<Value, Polynomial>,
}

/// One more row that all rows read. It moves down by one at each step.
#[derive(Default)]
pub struct Pivot {
    /// The pivot row of the first step.
    pub first: Polynomial,
    /// The instructions that read the pivot row.
    pub reads: FxHashSet<Inst>,
    /// The arrays whose pivot rows must be recorded. A buffer needs no record if a pivot row is never written again.
    pub recorded: Vec<Value>,
    /// The arrays that only copy from a pivot row, each with the read that gives its elements.
    pub copies: FxHashMap<Value, Inst>,
    /// Whether no step writes a row above its pivot.
    pub spares_earlier_rows: bool,
}

impl Step {
    /// The number of rows by which each step lags behind the one before.
    pub fn lag(&self) -> i64 {
        self.statements * self.reach
    }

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

/// Walks the body of a loop in order. A visit returns `None` if the loop can't be tiled.
struct Finder<'a, 'f> {
    f: &'f Function,
    facts: &'a mut Facts<'f>,
    body: Region,
    step: Step,
    /// The latest version of each buffer that is updated in place.
    current: FxHashMap<usize, Value>,
    /// Where each statement starts to write.
    starts: Vec<Polynomial>,
    /// Whether some statement writes its array down to the last row, or nearly so.
    covers_a_buffer: bool,
}

impl Step {
    /// `None` unless the loop `inst` carries only arrays, and each row of them depends on a few others.
    pub fn of<'f>(f: &'f Function, facts: &mut Facts<'f>, inst: Inst) -> Option<Step> {
        let Op::Loop { trips: Some(_), body, .. } = *f.op(inst) else { return None };
        let carried = f.carried(body);
        if !carried.iter().all(|&array| f.is_array(array) && f.own_extents(array).next().is_none()) {
            return None;
        }
        let mark = facts.mark();
        facts.enter(body);
        let mut finder = Finder {
            f,
            facts,
            body,
            step: Step::default(),
            current: FxHashMap::default(),
            starts: Vec::new(),
            covers_a_buffer: false,
        };
        let visited = finder.visit_body();
        finder.facts.forget_since(mark);
        visited?;
        finder.finish()
    }
}

impl Finder<'_, '_> {
    fn visit_body(&mut self) -> Option<()> {
        let f = self.f;
        let carried = f.carried(self.body);
        for (place, next) in f.yields(self.body).iter().enumerate() {
            // An array that only moves to another place belongs to the buffer of the array that replaces it.
            if !carried.contains(next) {
                self.add_buffer(place)?;
            }
        }
        if !carried.iter().all(|array| self.step.versions.contains_key(array)) {
            return None;
        }
        f.insts(self.body).iter().try_for_each(|&inst| self.visit(inst))
    }

    /// Adds the buffer for the carried array at `place`, which each step updates in place or replaces with a new array.
    fn add_buffer(&mut self, place: usize) -> Option<()> {
        let f = self.f;
        let carried = f.carried(self.body);
        let buffer = self.step.buffers.len();
        let newest = f.yields(self.body)[place];
        let producer = f.producer(newest).filter(|&producer| f.region_of(producer) == self.body)?;
        let mut places = vec![place];
        let mut planes = 1;
        if let Op::Generate { shape, .. } = f.op(producer) {
            places = self.places_by_age(place, shape)?;
            let oldest = carried[places[places.len() - 1]];
            let oldest_after_updates = self.last_update(oldest);
            planes = places.len() as i64;
            if !self.can_overwrite(oldest_after_updates, producer) {
                planes += 1;
            }
            if oldest_after_updates != oldest {
                if planes != 1 {
                    return None;
                }
                self.current.insert(buffer, oldest);
            }
            if self.step.versions.contains_key(&newest) {
                return None;
            }
            self.step.versions.insert(newest, Version { buffer, age: 0 });
        } else {
            self.current.insert(buffer, carried[place]);
        }
        for (age, &place) in (1..).zip(&places) {
            self.step.versions.insert(carried[place], Version { buffer, age });
        }
        self.step.buffers.push(Buffer { carried: places, planes });
        Some(())
    }

    /// The places among the carried values through which an array moves as it ages, starting from `newest`. In
    /// `(u, previous) = (next, u)` they are those of `u` and `previous`. All must have that `shape`.
    fn places_by_age(&self, newest: usize, shape: &[Value]) -> Option<Vec<usize>> {
        let f = self.f;
        let mut places = Vec::new();
        let mut next_place = Some(newest);
        while let Some(place) = next_place {
            let array = f.carried(self.body)[place];
            if places.contains(&place) || f.shape(array) != shape {
                return None;
            }
            places.push(place);
            next_place = f.yields(self.body).iter().position(|&yielded| yielded == array);
        }
        Some(places)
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

    /// Whether the `Generate` `producer` is the last to read `old`, and reads only the element that it replaces.
    fn can_overwrite(&self, old: Value, producer: Inst) -> bool {
        let f = self.f;
        let own_index = f.parameters(f.op(producer).regions()[0]);
        let mut later = f.insts(self.body).iter().skip_while(|&&inst| inst != producer).skip(1);
        let reads_elsewhere = |op: &Op| matches!(op, Op::Index { array, index } if *array == old && index != own_index);
        !f.contains(producer, &reads_elsewhere) && !later.any(|&inst| f.free_values(inst).contains(&old))
    }

    fn visit(&mut self, inst: Inst) -> Option<()> {
        let f = self.f;
        let results = f.results(inst);
        let has_loops = |region: Region| f.region_contains(region, &is_loop);
        match *f.op(inst) {
            Op::Check { holds, .. } => self.facts.assume(holds, true),
            Op::Generate { body, .. } if results.iter().any(|result| self.step.versions.contains_key(result)) => {
                let planes = |result: &Value| Some(self.step.buffers[self.step.versions.get(result)?.buffer].planes);
                if has_loops(body) || results.iter().any(|result| planes(result) != planes(&results[0])) {
                    return None;
                }
                self.visit_statement(inst, Rows::From(Polynomial::default()))?;
                for result in results {
                    self.current.entry(self.step.versions[result].buffer).and_modify(|current| *current = *result);
                }
            }
            Op::Permute { ref targets, element, distinct: true, in_place, .. } if !has_loops(element) => {
                let reads_target = |op: &Op| op.operands().iter().any(|array| targets.contains(array));
                if !in_place && f.region_contains(element, &reads_target) {
                    return None;
                }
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
            Op::Generate { ref shape, body } if !has_loops(body) && f.rank(*results.first()?) == shape.len() => {
                self.visit_temporary(inst)?
            }
            Op::Compute(array) if !self.step.versions.contains_key(&array) => {
                if let Some(start) = self.step.temporaries.get(&array) {
                    self.step.temporaries.insert(results[0], start.clone());
                } else if let Some(read) = self.step.copied_read(array) {
                    self.step.pivot.as_mut()?.copies.insert(results[0], read);
                }
            }
            _ if f.contains(inst, &is_loop) || f.has_array(results) => return None,
            _ => self.visit_reads(inst, None)?,
        }
        Some(())
    }

    /// Makes `result` the latest version of the buffer of `target`. Only the latest version may be updated.
    fn note_update(&mut self, target: Value, result: Value) -> Option<()> {
        let version = *self.step.versions.get(&target)?;
        self.step.versions.insert(result, version);
        let previous = self.current.insert(version.buffer, result);
        (previous == Some(target)).then_some(())
    }

    /// Whether `row` is the same at every index of `inst`.
    fn is_invariant_in(&self, inst: Inst, row: &Polynomial) -> bool {
        self.f.op(inst).regions().iter().all(|&region| row.atoms().all(|atom| !self.f.defined_in(atom, region)))
    }

    fn rows_written(&mut self, permute: Inst) -> Option<Rows> {
        let f = self.f;
        let element = f.op(permute).regions()[0];
        let target = f.op(permute).operands()[0];
        let reads = f.insts(element).iter().filter_map(|&inst| Access::of(f, inst));
        let alike: Vec<Access> = reads.filter(|read| f.shape(read.array) == f.shape(target)).collect();
        let mark = self.facts.mark();
        self.facts.enter(element);
        let write = Access::written_by(f, self.facts, permute, &alike);
        self.facts.forget_since(mark);
        let (stride, start) = write.subscripts[0].linear_in(f.parameters(element)[0])?;
        if write.subscripts.len() != f.rank(target) || !self.is_invariant_in(permute, &start) {
            return None;
        }
        match stride.as_number()? {
            0 => Some(Rows::One(start)),
            1 => Some(Rows::From(start)),
            _ => None,
        }
    }

    fn visit_statement(&mut self, inst: Inst, rows: Rows) -> Option<()> {
        let f = self.f;
        let (Rows::From(start) | Rows::One(start)) = &rows;
        if let Rows::From(_) = rows {
            let end = start.plus(&positive_extent(f, f.op(inst).space()?[0]));
            let border = Polynomial::of(f, f.shape(f.results(inst)[0])[0]).minus(&end).as_number();
            self.covers_a_buffer |= border.is_some_and(|border| border <= MAX_BORDER);
        }
        self.starts.push(start.clone());
        self.step.statements += 1;
        self.visit_reads(inst, Some(&rows))?;
        self.step.rows.insert(inst, rows);
        Some(())
    }

    /// Visits a `Generate` whose arrays last for one step. It is restricted to a window if it has a read whose row
    /// moves with its first index.
    fn visit_temporary(&mut self, inst: Inst) -> Option<()> {
        let f = self.f;
        let Some(start) = Access::all_in(f, inst).iter().find_map(|read| self.first_row_read(inst, read)) else {
            self.visit_reads(inst, None)?;
            self.note_copies(inst);
            return self.is_cheap_to_repeat(inst).then_some(());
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

    /// The row that `read` takes at the first index of the `Generate` `inst`, if it takes the next row at each next
    /// one.
    fn first_row_read(&self, inst: Inst, read: &Access) -> Option<Polynomial> {
        let first_index = self.f.parameters(self.f.op(inst).regions()[0])[0];
        let (stride, start) = read.subscripts[0].linear_in(first_index)?;
        if stride.as_number() != Some(1) || !self.is_invariant_in(inst, &start) {
            return None;
        }
        match self.step.temporaries.get(&read.array) {
            Some(first_row) => Some(start.plus(first_row)),
            None => self.step.versions.contains_key(&read.array).then_some(start),
        }
    }

    /// Whether every window can afford the whole temporary `inst`. A copy from a pivot row is never made, and anything
    /// else must be small, or have fewer axes than the buffers.
    fn is_cheap_to_repeat(&self, inst: Inst) -> bool {
        let f = self.f;
        let results = f.results(inst);
        let is_copy = results.iter().all(|&array| self.step.copied_read(array).is_some());
        let is_small = f.constant_size(f.shape(results[0])).is_some_and(|size| size <= MAX_SMALL_TEMPORARY);
        is_copy || is_small || self.step.versions.keys().all(|&version| f.rank(results[0]) < f.rank(version))
    }

    /// Finds the results of the `Generate` `inst` that only copy from a pivot row. No window needs to make those.
    fn note_copies(&mut self, inst: Inst) {
        let f = self.f;
        let body = f.op(inst).regions()[0];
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

    /// Notes which rows `inst` reads, relative to the `rows` that it works on, if it has any.
    fn visit_reads(&mut self, inst: Inst, rows: Option<&Rows>) -> Option<()> {
        let f = self.f;
        let own_row = rows.map(|rows| match rows {
            Rows::From(start) => start.plus(&Polynomial::atom(f.parameters(f.op(inst).regions()[0])[0])),
            Rows::One(row) => row.clone(),
        });
        let mut nested = Vec::new();
        f.walk(inst, &mut |inner| nested.push(inner));
        for inner in nested {
            if let Op::Index { .. } = f.op(inner) {
                self.visit_read(inst, own_row.as_ref(), inner)?;
                continue;
            }
            // A window has only some rows of an array, so only a statement may take that array whole, as its target.
            let is_statement = inner == inst && rows.is_some();
            if !is_statement && used_whole(f, inner).any(|array| self.step.has_rows(array)) {
                return None;
            }
        }
        Some(())
    }

    /// Counts `read`, which `reader` makes for its `own_row`, towards the reach or as a read of the pivot row.
    fn visit_read(&mut self, reader: Inst, own_row: Option<&Polynomial>, read: Inst) -> Option<()> {
        let f = self.f;
        let Op::Index { array, ref index } = *f.op(read) else { unreachable!("this is a read") };
        if !self.step.has_rows(array) {
            return Some(());
        }
        if index.len() != f.rank(array) {
            return None;
        }
        if self.step.copied_read(array).is_some() {
            return Some(());
        }
        if let Some(start) = self.step.temporaries.get(&array) {
            let row = start.plus(&Polynomial::of(f, index[0]));
            return if Some(&row) == own_row { Some(()) } else { self.note_pivot(read, array, row) };
        }
        let buffer = self.step.versions[&array].buffer;
        let is_overwritten = self.current.get(&buffer).is_some_and(|&current| current != array);
        if is_overwritten {
            return None;
        }
        // If the reader's result has as many rows as the array, a clamp only brings the read nearer to its own row.
        let row_count = f.shape(array)[0];
        let ignores_clamps = own_row.is_some() && f.shape(f.results(reader)[0])[0] == row_count;
        let row = Polynomial::of(f, if ignores_clamps { unclamped(f, index[0], row_count) } else { index[0] });
        match own_row.and_then(|own_row| row.minus(own_row).as_number()) {
            Some(distance) => self.step.reach = self.step.reach.max(distance.checked_abs()?),
            None => self.note_pivot(read, array, Polynomial::of(f, index[0]))?,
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
        let f = self.f;
        let mut step = self.step;
        let yields_latest_versions =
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
        (yields_latest_versions && is_legal && self.covers_a_buffer).then_some(step)
    }
}
