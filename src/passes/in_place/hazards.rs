//! Finds the updates that read their own targets, and decides how each is made.
//!
//! An update in place runs its indices in any order, so it is right only if no index reads what another writes. Where the
//! dependence test can't rule that out, the read counts as a hazard.

use crate::analysis::access::{Access, Carrier, Dependence};
use crate::analysis::{ArrayUses, Facts, Intervals, Polynomial, Variation, has_essential_check, is_loop, used_whole};
use crate::ir::{Constant, Function, Inst, Op, Region, Value};
use rustc_hash::FxHashMap;

/// An update that leaves no more than this many elements of each axis alone may as well write them too.
const MAX_BORDER: i64 = 8;

pub struct SliceUpdate {
    /// The `Generate`s that hold its new elements, and read its targets.
    pub producers: Vec<Inst>,
    pub method: Method,
}

pub enum Method {
    /// With these reads saved beforehand. `is_distinct` says that no two indices write one element.
    InPlace { saved: Vec<SavedRead>, is_distinct: bool },
    /// The update writes a box, whose first index is `start`. Unless the border is known to be thin, each run must see.
    NewArray { start: Vec<Polynomial>, is_certain: bool },
    /// The new elements are stored, and then copied back.
    Temporary,
    /// The update is a `Generate`, which with these reads saved can take over the buffer of the array that it replaces.
    Whole { saved: Vec<SavedRead> },
}

/// A read whose subscripts depend only on these axes of the update.
pub struct SavedRead {
    pub inst: Inst,
    pub axes: Vec<usize>,
}

/// The updates by their instructions.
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
        let (f, mark) = (self.f, self.facts.mark());
        self.facts.enter(region);
        for &inst in f.insts(region) {
            match *f.op(inst) {
                Op::Check { holds, .. } | Op::While(holds) => self.facts.assume(holds, true),
                _ => f.op(inst).regions().into_iter().for_each(|nested| self.visit(nested)),
            }
        }
        if let Some(owner) = f.owner(region)
            && matches!(*f.op(owner), Op::Permute { element, in_place: false, .. } if element == region)
            && let Some(update) = self.slice_update(owner)
        {
            self.updates.insert(owner, update);
        }
        if matches!(f.owning_op(region), Some(Op::Loop { .. })) && !f.in_parallel(region) {
            for &inst in f.insts(region) {
                if let Some(saved) = self.reads_that_keep_a_buffer(inst) {
                    self.updates.insert(inst, SliceUpdate { producers: Vec::new(), method: Method::Whole { saved } });
                }
            }
        }
        self.facts.forget_since(mark);
    }

    /// The reads to save, if they alone keep `inst` from making its array in the buffer of one that dies there.
    fn reads_that_keep_a_buffer(&self, inst: Inst) -> Option<Vec<SavedRead>> {
        let f = self.f;
        let (Op::Generate { shape, body }, &[result]) = (f.op(inst), f.results(inst)) else { return None };
        let is_replaced = |&old: &Value| {
            f.shape(old) == shape
                && f.type_of(old) == f.type_of(result)
                && f.home(old) == f.region_of(inst)
                && !self.uses.is_used_after(old, inst)
        };
        let old = f.free_values(inst).into_iter().find(is_replaced).filter(|_| !f.region_contains(*body, &is_loop))?;
        let mut saved = Vec::new();
        for place in self.uses.within(old, inst) {
            let read = place.inst()?;
            let Op::Index { index, .. } = f.op(read) else { return None };
            if index != f.parameters(*body) {
                saved.push(SavedRead { inst: read, axes: fewer_axes(f, read, *body)? });
            }
        }
        // What is only read is a temporary, and no new version of the old array.
        let is_only_read = self.uses.of_array(result).iter().all(|&place| self.uses.is_read(place));
        (!saved.is_empty() && !is_only_read).then_some(saved)
    }

    /// `None` if `permute` is best left as it is.
    fn slice_update(&self, permute: Inst) -> Option<SliceUpdate> {
        let f = self.f;
        let Op::Permute { ref targets, element, distinct, ref operator, .. } = *f.op(permute) else { return None };
        let (index, mut producers) = (f.parameters(element), Vec::new());
        for &inst in f.insts(element) {
            if let Op::Index { array, .. } = *f.op(inst)
                && let Some(producer) = f.producer(array).filter(|producer| !producers.contains(producer))
                && self.can_move_into(producer, permute)
            {
                producers.push(producer);
            }
        }

        // Each read of a target, with the region whose parameters are the index of the update there.
        let mut reads: Vec<(Access, Region)> = Vec::new();
        let mut is_only_indexed = true;
        for scope in producers.iter().map(|&producer| f.op(producer).regions()[0]).chain([element]) {
            f.walk_region(scope, &mut |inst| {
                is_only_indexed &= used_whole(f, inst).all(|array| !targets.contains(&array));
                if matches!(f.op(inst), Op::Index { array, .. } if targets.contains(array)) {
                    reads.extend(Access::of(f, inst).map(|read| (read, scope)));
                }
            });
        }
        let operator_reads_target = operator.as_ref().is_some_and(|operator| {
            f.region_contains(operator.region, &|op| op.operands().iter().any(|array| targets.contains(array)))
        });
        if !is_only_indexed || operator_reads_target {
            return None;
        }

        let certain = reads.iter().filter(|(read, scope)| f.region_of(read.inst) == *scope);
        let certain: Vec<Access> = certain.map(|(read, scope)| read.renamed(f.parameters(*scope), index)).collect();
        let write = Access::written_by(f, &self.facts, permute, &certain);
        let new_array = self.new_array(permute, &write);
        // An input is copied in any case, and one pass over it is better than two.
        if targets.iter().all(|&target| f.is_input(target)) {
            let method = new_array.filter(|method| matches!(method, Method::NewArray { is_certain: true, .. }))?;
            return Some(SliceUpdate { producers, method });
        }
        let is_distinct = distinct || !self.may_meet_elsewhere(&write, &write, element, true);
        if reads.is_empty() && is_distinct == distinct {
            return None;
        }

        let mut saved = Vec::new();
        for (read, scope) in &reads {
            let mut own_write = write.renamed(index, f.parameters(*scope));
            if *scope != element && own_write.subscripts.iter().any(|subscript| self.varies_in(subscript, element)) {
                // Where the write goes depends on data, so nothing is known of it.
                own_write.subscripts.clear();
            }
            if self.may_meet_elsewhere(&own_write, read, *scope, is_distinct) {
                let Some(axes) = fewer_axes(f, read.inst, *scope).filter(|_| *scope != element) else {
                    return Some(SliceUpdate { producers, method: new_array.unwrap_or(Method::Temporary) });
                };
                saved.push(SavedRead { inst: read.inst, axes });
            }
        }
        Some(SliceUpdate { producers, method: Method::InPlace { saved, is_distinct } })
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
    fn may_meet_elsewhere(&self, write: &Access, read: &Access, scope: Region, is_distinct: bool) -> bool {
        let f = self.f;
        if write.subscripts.is_empty() {
            return true;
        }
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
        if f.constant(f.yields(*element)[0]) != Some(Constant::bool(true))
            || f.in_parallel(f.region_of(permute))
            || f.contains(permute, &|op| matches!(op, Op::Check { .. }))
            || f.region_contains(*element, &is_loop)
            || [write.subscripts.len(), f.rank(targets[0])] != [shape.len(); 2]
        {
            return None;
        }
        let (mut start, mut is_certain) = (Vec::new(), true);
        for (axis, &index) in f.parameters(*element).iter().enumerate() {
            let (first, extent) = (write.subscripts[axis].minus(&Polynomial::atom(index)), f.shape(targets[0])[axis]);
            let border = Polynomial::of(f, extent).minus(&Polynomial::of(f, shape[axis]));
            // A border that grows with the array leaves a slice that may be far smaller than that.
            let grows = border.atoms().any(|atom| Polynomial::of(f, extent).atoms().any(|part| part == atom));
            if self.varies_in(&first, *element) || grows || border.as_number().is_some_and(|border| border > MAX_BORDER)
            {
                return None;
            }
            is_certain &= border.as_number().is_some();
            start.push(first);
        }
        let is_in_loop = f.ancestors(*element).any(|region| matches!(f.owning_op(region), Some(Op::Loop { .. })));
        (is_certain || is_in_loop).then_some(Method::NewArray { start, is_certain })
    }
}

/// The axes of `body` that `read` depends on, if each element makes it and those are not all the axes.
fn fewer_axes(f: &Function, read: Inst, body: Region) -> Option<Vec<usize>> {
    let index = f.parameters(body);
    let depends_on = |&axis: &usize| Variation::of(f, body, index[axis], false).affects(f, read);
    let axes: Vec<usize> = (0..index.len()).filter(depends_on).collect();
    (f.region_of(read) == body && axes.len() < index.len()).then_some(axes)
}
