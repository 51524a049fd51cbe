//! Finds the updates that read their own targets, and decides how each is made.
//!
//! An update in place runs its indices in any order, so it is right only if no index reads what another writes. Where
//! the dependence test can't rule that out, the read counts as a hazard.

use crate::analysis::access::{Access, Carrier, Dependence};
use crate::analysis::{
    ArrayUses, Facts, Intervals, Polynomial, Variation, always_writes, has_essential_check, is_loop, used_whole,
};
use crate::ir::{Function, Inst, Op, Region, Value};
use rustc_hash::FxHashMap;

/// An update that leaves no more than this many elements of each axis alone may as well write them too.
const MAX_BORDER: i64 = 8;

pub struct SliceUpdate {
    /// The `Generate`s that hold its new elements, and read its targets.
    pub producers: Vec<Inst>,
    pub method: Method,
}

pub enum Method {
    /// The update is made in place, after these reads are saved. `is_distinct` says that no two indices write one
    /// element.
    InPlace { saved: Vec<SavedRead>, is_distinct: bool },
    /// The update writes a box whose first index is `start`, and becomes a new array with the old border. Unless the
    /// border is known to be thin, a test at run time chooses between that and a temporary.
    NewArray { start: Vec<Polynomial>, has_thin_border: bool },
    /// The new elements are stored, and then copied back.
    Temporary,
    /// The update is a `Generate` that replaces a whole array. Once these reads are saved, it can reuse the buffer.
    Whole { saved: Vec<SavedRead> },
}

/// A read whose subscripts depend only on these axes of the update.
pub struct SavedRead {
    pub inst: Inst,
    pub axes: Vec<usize>,
}

/// A read of one of the arrays that an update writes.
struct TargetRead {
    access: Access,
    /// The element function of the update, or of one of its producers. Its parameters are the index of the update.
    scope: Region,
}

/// Finds the updates that the pass changes, keyed by their instructions.
pub fn find(f: &Function) -> FxHashMap<Inst, SliceUpdate> {
    if !f.region_contains(Function::ROOT, &|op| matches!(op, Op::Permute { .. } | Op::Loop { .. })) {
        return FxHashMap::default();
    }
    let intervals = Intervals::of_function(f);
    let facts = Facts::new(f, &intervals);
    let mut search = Search { f, intervals: &intervals, facts, uses: ArrayUses::of(f), updates: FxHashMap::default() };
    search.visit(Function::ROOT);
    search.updates
}

struct Search<'a> {
    f: &'a Function,
    intervals: &'a Intervals,
    facts: Facts<'a>,
    uses: ArrayUses<'a>,
    updates: FxHashMap<Inst, SliceUpdate>,
}

impl Search<'_> {
    fn visit(&mut self, region: Region) {
        let f = self.f;
        let mark = self.facts.mark();
        self.facts.enter(region);
        for &inst in f.insts(region) {
            match *f.op(inst) {
                Op::Check { holds, .. } | Op::While(holds) => self.facts.assume(holds, true),
                _ => {
                    for nested in f.op(inst).regions() {
                        self.visit(nested);
                    }
                }
            }
        }
        // A `Permute` is examined at the end of its element function, where the checks in that have become facts.
        if let Some(owner) = f.owner(region)
            && matches!(*f.op(owner), Op::Permute { element, in_place: false, .. } if element == region)
            && let Some(update) = self.slice_update(owner)
        {
            self.updates.insert(owner, update);
        }
        if matches!(f.owning_op(region), Some(Op::Loop { .. })) && !f.in_parallel(region) {
            for &inst in f.insts(region) {
                if let Some(saved) = self.reads_blocking_buffer_reuse(inst) {
                    self.updates.insert(inst, SliceUpdate { producers: Vec::new(), method: Method::Whole { saved } });
                }
            }
        }
        self.facts.forget_since(mark);
    }

    /// The reads to save, if only they prevent the `Generate` `inst` from reusing the buffer of an array that it is the
    /// last to use.
    fn reads_blocking_buffer_reuse(&self, inst: Inst) -> Option<Vec<SavedRead>> {
        let f = self.f;
        let (Op::Generate { shape, body }, &[result]) = (f.op(inst), f.results(inst)) else { return None };
        let is_replaced = |&old: &Value| {
            f.shape(old) == shape
                && f.type_of(old) == f.type_of(result)
                && f.defining_region(old) == f.region_of(inst)
                && !self.uses.is_used_after(old, inst)
        };
        let old = f.free_values(inst).into_iter().find(is_replaced)?;
        if f.region_contains(*body, &is_loop) {
            return None;
        }
        let mut saved = Vec::new();
        for place in self.uses.within(old, inst) {
            let read = place.inst()?;
            let Op::Index { index, .. } = f.op(read) else { return None };
            if index != f.parameters(*body) {
                saved.push(SavedRead { inst: read, axes: fewer_axes(f, read, *body)? });
            }
        }
        // A result that is only read is a temporary, rather than a new version of the old array.
        let is_only_read = self.uses.of_array(result).iter().all(|&place| self.uses.is_read(place));
        (!saved.is_empty() && !is_only_read).then_some(saved)
    }

    /// Decides how `permute` is made. Returns `None` if it is best left as it is.
    fn slice_update(&self, permute: Inst) -> Option<SliceUpdate> {
        let f = self.f;
        let Op::Permute { ref targets, element, distinct, ref operator, .. } = *f.op(permute) else { return None };
        let producers = self.movable_producers(permute, element);
        let reads = target_reads(f, targets, &producers, element)?;
        let uses_target = |op: &Op| op.operands().iter().any(|array| targets.contains(array));
        if operator.as_ref().is_some_and(|operator| f.region_contains(operator.region, &uses_target)) {
            return None;
        }

        let mut unconditional_reads = Vec::new();
        for TargetRead { access, scope } in &reads {
            if f.region_of(access.inst) == *scope {
                unconditional_reads.push(access.renamed(f.parameters(*scope), f.parameters(element)));
            }
        }
        let write = Access::written_by(f, &self.facts, permute, &unconditional_reads);
        let new_array = self.new_array(permute, &write);
        // An input is copied in any case, and one pass over it is better than two.
        if targets.iter().all(|&target| f.is_input(target)) {
            let Some(method @ Method::NewArray { has_thin_border: true, .. }) = new_array else { return None };
            return Some(SliceUpdate { producers, method });
        }
        let is_distinct = distinct || !self.may_conflict(&write, &write, element, true);
        if reads.is_empty() && is_distinct == distinct {
            return None;
        }
        let method = match self.reads_to_save(&write, element, &reads, is_distinct) {
            Some(saved) => Method::InPlace { saved, is_distinct },
            None => new_array.unwrap_or(Method::Temporary),
        };
        Some(SliceUpdate { producers, method })
    }

    /// The producers that `permute` reads, and that can be computed in its `element` function instead.
    fn movable_producers(&self, permute: Inst, element: Region) -> Vec<Inst> {
        let f = self.f;
        let mut producers = Vec::new();
        for &inst in f.insts(element) {
            if let Op::Index { array, .. } = *f.op(inst)
                && let Some(producer) = f.producer(array)
                && !producers.contains(&producer)
                && self.can_move_into(producer, permute)
            {
                producers.push(producer);
            }
        }
        producers
    }

    /// The hazards among `reads`, or `None` if one of them can't be saved. `write` is in terms of the parameters of
    /// `element`.
    fn reads_to_save(
        &self,
        write: &Access,
        element: Region,
        reads: &[TargetRead],
        is_distinct: bool,
    ) -> Option<Vec<SavedRead>> {
        let f = self.f;
        let mut saved = Vec::new();
        for &TargetRead { access: ref read, scope } in reads {
            let is_in_producer = scope != element;
            let write = write.renamed(f.parameters(element), f.parameters(scope));
            // If the place of the write depends on data, nothing is known about it in a producer.
            let is_write_unknown =
                is_in_producer && write.subscripts.iter().any(|subscript| self.varies_in(subscript, element));
            if is_write_unknown || self.may_conflict(&write, read, scope, is_distinct) {
                if !is_in_producer {
                    return None;
                }
                saved.push(SavedRead { inst: read.inst, axes: fewer_axes(f, read.inst, scope)? });
            }
        }
        Some(saved)
    }

    fn varies_in(&self, subscript: &Polynomial, region: Region) -> bool {
        subscript.atoms().any(|atom| self.f.defined_in(atom, region))
    }

    /// Whether `producer` reads a target of `permute`, and is only there to be read by it, at its own index.
    fn can_move_into(&self, producer: Inst, permute: Inst) -> bool {
        let f = self.f;
        let (Op::Generate { shape, body }, Op::Permute { targets, shape: space, element, .. }) =
            (f.op(producer), f.op(permute))
        else {
            return false;
        };
        // A producer with loops of its own has a skeleton to suit them, and its temporary costs little beside them.
        if shape != space
            || f.region_of(producer) != f.region_of(permute)
            || f.region_contains(*body, &is_loop)
            || has_essential_check(f, producer)
        {
            return false;
        }
        let is_own_read = |user: Inst| {
            f.region_of(user) == *element
                && matches!(f.op(user), Op::Index { index, .. } if index == f.parameters(*element))
        };
        let is_only_read_here = |&array: &Value| {
            f.rank(array) == shape.len()
                && self.uses.of_array(array).iter().all(|place| place.inst().is_some_and(is_own_read))
        };
        let sources: Vec<Value> = f.free_values(producer).into_iter().filter(|&value| f.is_array(value)).collect();
        f.results(producer).iter().all(is_only_read_here)
            && sources.iter().any(|source| targets.contains(source))
            && !sources.iter().any(|&source| self.uses.is_handed_on_between(source, producer, permute))
    }

    /// Whether `read` might take an element that `write` changes at another index of `scope`, or at any index if the
    /// writes are not distinct.
    fn may_conflict(&self, write: &Access, read: &Access, scope: Region, is_distinct: bool) -> bool {
        let f = self.f;
        let (flat_write, flat_read) = (write.flattened(f), read.flattened(f));
        if is_distinct && !read.is_write && flat_write.subscripts == flat_read.subscripts {
            return false;
        }
        let has_same_axes = write.subscripts.len() == read.subscripts.len();
        let (write, read) = if has_same_axes { (write, read) } else { (&flat_write, &flat_read) };
        let mut may_meet = !is_distinct;
        for &index in f.parameters(scope) {
            match (Carrier { f, intervals: self.intervals, scope, index }).dependence(write, read) {
                Dependence::Never => return false,
                dependence => may_meet |= dependence.is_carried(),
            }
        }
        may_meet
    }

    /// The method for a `permute` that overwrites all of its targets but a border.
    fn new_array(&self, permute: Inst, write: &Access) -> Option<Method> {
        let f = self.f;
        let Op::Permute { targets, shape, element, operator: None, .. } = f.op(permute) else { return None };
        // In an element function, arrays that stay in place can have a lane each.
        if !always_writes(f, *element)
            || f.is_in_element(permute)
            || f.contains(permute, &|op| matches!(op, Op::Check { .. }))
            || f.region_contains(*element, &is_loop)
            || write.subscripts.len() != shape.len()
            || f.rank(targets[0]) != shape.len()
        {
            return None;
        }
        let mut start = Vec::new();
        let mut has_thin_border = true;
        for (axis, &index) in f.parameters(*element).iter().enumerate() {
            let first = write.subscripts[axis].minus(&Polynomial::atom(index));
            let extent = Polynomial::of(f, f.shape(targets[0])[axis]);
            let border = extent.minus(&Polynomial::of(f, shape[axis]));
            // A border that grows with the array leaves a slice that may be far smaller than the array.
            let border_grows = border.atoms().any(|atom| extent.atoms().any(|part| part == atom));
            let is_border_thick = border.as_number().is_some_and(|border| border > MAX_BORDER);
            if self.varies_in(&first, *element) || border_grows || is_border_thick {
                return None;
            }
            has_thin_border &= border.as_number().is_some();
            start.push(first);
        }
        let is_in_loop = f.ancestors(*element).any(|region| matches!(f.owning_op(region), Some(Op::Loop { .. })));
        (has_thin_border || is_in_loop).then_some(Method::NewArray { start, has_thin_border })
    }
}

/// The reads of `targets` in `producers` and in `element`, or `None` if those use a target in any other way.
fn target_reads(f: &Function, targets: &[Value], producers: &[Inst], element: Region) -> Option<Vec<TargetRead>> {
    let mut reads = Vec::new();
    for scope in producers.iter().map(|&producer| f.op(producer).regions()[0]).chain([element]) {
        for inst in f.nested_insts(scope) {
            if used_whole(f, inst).any(|array| targets.contains(&array)) {
                return None;
            }
            if matches!(f.op(inst), Op::Index { array, .. } if targets.contains(array)) {
                reads.push(TargetRead { access: Access::of(f, inst)?, scope });
            }
        }
    }
    Some(reads)
}

/// The axes of `body` that `read` depends on, if each element makes it and those are not all the axes.
fn fewer_axes(f: &Function, read: Inst, body: Region) -> Option<Vec<usize>> {
    let index = f.parameters(body);
    let depends_on = |&axis: &usize| Variation::of(f, body, index[axis]).affects(f, read);
    let axes: Vec<usize> = (0..index.len()).filter(depends_on).collect();
    (f.region_of(read) == body && axes.len() < index.len()).then_some(axes)
}
