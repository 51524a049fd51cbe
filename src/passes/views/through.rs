//! A view that is updated and then stored back where it came from is updated in its source instead.
//!
//! ```text
//! row = generate([n], |j| a[i, j])
//! new = update(row, [k], x)                            →    a2 = update(a, [i, k], x)
//! a2 = permute([a], [n], |j| (i * n + j, new[j]))
//! ```
//!
//! The way back may also be the view that undoes the first, as with `flatten` and `reshape`. Any updates, branches
//! and loops may lie between the two. The arrays that those pass on are the view's *versions*, and each becomes a
//! version of the source.

use super::{is_repeated, start_if_contiguous};
use crate::analysis::access::Access;
use crate::analysis::{ArrayUses, Handovers, Polynomial, Use, always_writes, handed_from, loop_result, storage_root};
use crate::ir::{Definition, Function, Inst, Op, PermuteYields, Region, Value};
use crate::passes::rewrite::{Pass, Rewriter, Verbatim, rewrite};
use rustc_hash::{FxHashMap, FxHashSet};

/// If views are nested, each run of the pass removes one level.
pub fn run(f: &Function) -> Option<Function> {
    let mut candidates = Vec::new();
    for inst in f.all_insts() {
        if f.op(inst).is_parallel() && is_repeated(f, inst) {
            candidates.extend(RoundTrip::of(f, inst));
        }
    }
    if candidates.is_empty() {
        return None;
    }
    let handovers = Handovers::of(f);
    let uses = ArrayUses::of(f);
    let mut pass = Through::default();
    // Round trips that share an array are left to separate runs.
    let mut involved = FxHashSet::default();
    for trip in candidates {
        let Some(versions) = trip.versions(f, &handovers, &uses) else { continue };
        let arrays = || versions.iter().chain(&trip.view.sources).chain(f.results(trip.back));
        if arrays().any(|array| involved.contains(array)) {
            continue;
        }
        involved.extend(arrays().copied());
        pass.versions.extend(versions.iter().map(|&version| (version, trip.view.clone())));
        pass.replaced.insert(trip.view.inst, trip.view.sources);
        pass.replaced.insert(trip.back, trip.stored);
    }
    (!pass.replaced.is_empty()).then(|| rewrite(f, &mut pass))
}

/// A `Generate` whose fields each read an array at one computed index, and which does nothing else.
#[derive(Clone)]
struct View {
    inst: Inst,
    body: Region,
    sources: Vec<Value>,
    index: Vec<Value>,
    /// The row-major offset of `index`.
    offset: Polynomial,
}

impl View {
    fn of(f: &Function, inst: Inst) -> Option<View> {
        let Op::Generate { body, .. } = *f.op(inst) else { return None };
        let (sources, read) = plain_reads(f, body, f.yields(body))?;
        let offset = Access::of(f, read)?.flattened(f).subscripts.remove(0);
        Some(View { inst, body, sources, index: f.op(read).operands()[1..].to_vec(), offset })
    }

    fn is_contiguous(&self, f: &Function) -> bool {
        start_if_contiguous(f, self.inst, &self.offset).is_some()
    }

    /// The index in the source of the element at `index` of the view. Each may be a row-major offset.
    fn locate(&self, r: &mut Rewriter, mut index: Vec<Value>) -> Vec<Value> {
        let old = r.old;
        let shape = r.get_all(old.op(self.inst).space().unwrap_or_default());
        if index.len() < shape.len() && self.is_contiguous(old) {
            let first = vec![r.b.i64(0); shape.len()];
            let start = self.locate_offset(r, first);
            return vec![r.b.add(start, index[0])];
        }
        if index.len() < shape.len() {
            index = r.b.unflatten(index[0], &shape);
        }
        r.set_all(old.parameters(self.body), &index);
        for &inst in old.insts(self.body).iter().filter(|&&inst| old.op(inst).is_arithmetic()) {
            r.visit(&mut Verbatim, inst);
        }
        r.get_all(&self.index)
    }

    fn locate_offset(&self, r: &mut Rewriter, index: Vec<Value>) -> Value {
        let index = self.locate(r, index);
        let shape = r.get_all(r.old.shape(self.sources[0]));
        r.b.offset(&index, &shape)
    }
}

/// The arrays that `elements` are read from, and one of the reads. They must have one shape, be read at one index,
/// and be all that `region` reads. The rest of it must be arithmetic.
fn plain_reads(f: &Function, region: Region, elements: &[Value]) -> Option<(Vec<Value>, Inst)> {
    let first = f.producer(*elements.first()?)?;
    let Op::Index { array: like, index: first_index } = f.op(first) else { return None };
    let mut arrays = Vec::new();
    for &element in elements {
        let Op::Index { array, index } = f.producing_op(element)? else { return None };
        if index != first_index || f.shape(*array) != f.shape(*like) || f.defining_region(element) != region {
            return None;
        }
        arrays.push(*array);
    }
    let is_plain =
        |&inst: &Inst| f.op(inst).is_arithmetic() || f.results(inst).iter().any(|read| elements.contains(read));
    (f.insts(region).iter().all(is_plain) && !f.defined_in(*like, region)).then_some((arrays, first))
}

/// A view, and the instruction that stores its updated versions back.
struct RoundTrip {
    view: View,
    back: Inst,
    /// The last version of each field of the view, which `back` reads.
    stored: Vec<Value>,
}

impl RoundTrip {
    fn of(f: &Function, back: Inst) -> Option<RoundTrip> {
        let (region, elements) = match *f.op(back) {
            Op::Generate { body, .. } => (body, f.yields(body)),
            Op::Permute { element, operator: None, distinct: true, .. } => {
                (element, PermuteYields::new(f.yields(element)).fields)
            }
            _ => return None,
        };
        let (stored, read) = plain_reads(f, region, elements)?;
        let roots: Vec<Value> = stored.iter().map(|&array| storage_root(f, array)).collect();
        let Definition::Result(view, _) = f.definition(roots[0]) else { return None };
        if roots == stored || roots != f.results(view) || f.region_of(view) != f.region_of(back) {
            return None;
        }
        let view = View::of(f, view)?;
        let read = Access::of(f, read)?;

        // The offset in the source from which the element that `back` reads first came.
        let origin = match start_if_contiguous(f, view.inst, &view.offset) {
            Some(start) => start.plus(&read.flattened(f).subscripts[0]),
            None if read.subscripts.len() == f.rank(roots[0]) => {
                view.offset.substitute(f.parameters(view.body), &read.subscripts)
            }
            None => return None,
        };
        let returns_to_origin = match f.op(back) {
            Op::Permute { targets, shape, .. } => {
                let own_index = f.parameters(region).iter().copied().map(Polynomial::atom);
                *targets == view.sources
                    && shape == f.shape(roots[0])
                    && always_writes(f, region)
                    && read.subscripts.iter().cloned().eq(own_index)
                    && origin == Polynomial::of(f, PermuteYields::new(f.yields(region)).offset)
            }
            op => {
                let shows_each_element_once = view.is_contiguous(f) || size(f, roots[0]) == size(f, view.sources[0]);
                op.space() == Some(f.shape(view.sources[0]))
                    && shows_each_element_once
                    && start_if_contiguous(f, back, &origin).is_some_and(|start| start.is_zero())
            }
        };
        returns_to_origin.then_some(RoundTrip { view, back, stored })
    }

    /// The versions of the view, if they can all live in its source without a copy of that.
    fn versions(&self, f: &Function, handovers: &Handovers, uses: &ArrayUses) -> Option<FxHashSet<Value>> {
        let mut versions = FxHashSet::default();
        let mut pending = f.results(self.view.inst).to_vec();
        while let Some(version) = pending.pop() {
            if versions.insert(version) {
                pending.extend(handovers.from(version).iter().map(|step| step.to).chain(loop_result(f, version)));
            }
        }
        let are_versions = |arrays: &[Value]| arrays.iter().all(|array| versions.contains(array));
        for &version in &versions {
            if !are_versions(&handed_from(f, version)) || f.own_extents(version).next().is_some() {
                return None;
            }
            for &place in uses.of_array(version) {
                let is_allowed = match place {
                    Use::Yield(region) => f.owner(region).is_some_and(|owner| !f.op(owner).is_parallel()),
                    Use::Operand(inst) => match f.op(inst) {
                        Op::Index { .. } | Op::While(_) => true,
                        Op::Permute { targets, .. } if !are_versions(targets) => false,
                        Op::Update { .. } | Op::Permute { .. } | Op::Loop { .. } => !uses.is_used_after(version, inst),
                        _ => false,
                    },
                };
                if !is_allowed {
                    return None;
                }
            }
        }
        // Once the first update is made, the source's old value is gone.
        for (&view, &source) in f.results(self.view.inst).iter().zip(&self.view.sources) {
            if uses.is_used_between(source, uses.first_handover(view)?, self.back) {
                return None;
            }
        }
        Some(versions)
    }
}

fn size(f: &Function, array: Value) -> Polynomial {
    f.shape(array).iter().fold(Polynomial::number(1), |size, &extent| size.times(&Polynomial::of(f, extent)))
}

#[derive(Default)]
struct Through {
    /// The view that each is a version of.
    versions: FxHashMap<Value, View>,
    /// The views and the ways back, with the arrays that take the place of their results.
    replaced: FxHashMap<Inst, Vec<Value>>,
}

impl Pass for Through {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        if let Some(arrays) = self.replaced.get(&inst) {
            let arrays = r.get_all(arrays);
            return r.set_results(inst, &arrays);
        }
        let view = old.op(inst).operands().first().and_then(|array| self.versions.get(array)).cloned();
        let op = match (old.op(inst), view) {
            (Op::Index { .. } | Op::Update { .. }, Some(view)) => {
                let mut op = r.translate(self, inst);
                if let Op::Index { index, .. } | Op::Update { index, .. } = &mut op {
                    *index = view.locate(r, index.clone());
                }
                op
            }
            (Op::Permute { targets, shape, element, operator, distinct, .. }, Some(view)) => {
                let targets = r.get_all(targets);
                let shape = r.get_all(shape);
                let index = r.b.open_indexed(shape.len());
                let mut yields = r.inline(self, *element, &index);
                yields[1] = view.locate_offset(r, vec![yields[1]]);
                let element = r.b.close(yields);
                let operator = operator.as_ref().map(|operator| r.operator(self, operator));
                Op::Permute { targets, shape, element, operator, distinct: *distinct, in_place: false }
            }
            _ => return r.copy(self, inst),
        };
        let results = r.b.push(op);
        r.set_results(inst, &results);
    }
}
