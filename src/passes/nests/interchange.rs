//! Loop interchange: moves parallel axes outside a loop over whole arrays, if no index of those axes depends on
//! another.
//!
//! ```text
//! for l in 0..k { s = generate(n, |j| s[j] + b[l, j]) }    =>    generate(n, |j| { t = s[j]; for l in 0..k { t += b[l, j] }; t })
//! for l in 0..k { x[.., l] += x[.., l - 1] }               =>    generate(m, |i| { r = x[i]; for l in 0..k { r[l] += r[l - 1] }; r })
//! ```
//!
//! The axes that move are called the loop's *domain*: the leading ones of all its arrays, or those of the one
//! box that it updates in them. Each element still takes its steps in their order, so no bit changes.

use super::tidy;
use crate::analysis::access::positive_extent;
use crate::analysis::{Facts, Intervals, Polynomial, always_writes, is_loop, predecessor};
use crate::ir::{Function, Inst, Op, PermuteYields, Region, Value};
use crate::passes::hoist_checks::Checks;
use crate::passes::rewrite::{Pass, Rewriter, rewrite};
use rustc_hash::{FxHashMap, FxHashSet};

/// Each index copies its slice, which pays only if the loop skips at most this many of that slice's elements.
const MAX_SKIPPED: i64 = 8;

pub fn run(f: &Function) -> Option<Function> {
    let is_loop_over_arrays =
        |op: &Op| matches!(*op, Op::Loop { body, .. } if f.region_contains(body, &Op::is_parallel));
    if !f.region_contains(Function::ROOT, &is_loop_over_arrays) {
        return None;
    }
    let intervals = Intervals::of_function(f);
    let loops = Facts::find_outermost(f, &intervals, |facts, inst| {
        if !f.contains(inst, &Op::is_parallel) {
            return None;
        }
        let domain = Domain::of_leading_axes(f, inst).or_else(|| Domain::of_box(f, facts, inst))?;
        let checks = Checks::of(f, &intervals, inst)?;
        Some((domain, checks))
    });
    (!loops.is_empty()).then(|| tidy(rewrite(f, &mut Interchange(loops))))
}

struct Domain {
    extents: Vec<Value>,
    /// The box that the domain is, or `None` if it is the leading axes of the loop's arrays.
    part: Option<Part>,
    /// The arrays in the loop whose leading axes are the domain. Each index of it sees only its own slice of them.
    sliced: FxHashSet<Value>,
    /// For each `Permute`, the offset that it writes within a slice.
    offsets: FxHashMap<Inst, Polynomial>,
}

/// The box that a loop updates. It may have fewer axes than the arrays, as a part of one row does, or more, as a part of
/// a reshaped vector does.
struct Part {
    /// The shape of the arrays.
    whole: Vec<Value>,
    /// The offset in the arrays of the box's element at `indices`.
    offset: Polynomial,
    indices: Vec<Value>,
    /// Whether the box is known to lie within them even if the loop has no trips.
    is_inside: bool,
}

impl Part {
    fn offset(&self, index: &[Value]) -> Polynomial {
        let index: Vec<Polynomial> = index.iter().copied().map(Polynomial::atom).collect();
        self.offset.substitute(&self.indices, &index)
    }

    fn emit_offset(&self, r: &mut Rewriter, index: &[Value]) -> Value {
        r.set_all(&self.indices, index);
        r.polynomial(&self.offset)
    }

    /// Copies `elements`, which have the box's `shape`, into the box of `target`.
    fn write_back(&self, r: &mut Rewriter, elements: Value, shape: &[Value], target: Value) -> Value {
        let index = r.b.open_indexed(shape.len());
        let yields = vec![r.b.bool(true), self.emit_offset(r, &index), r.b.index(elements, &index)];
        let element = r.b.close(yields);
        let shape = shape.to_vec();
        let targets = vec![target];
        r.b.push(Op::Permute { targets, shape, element, operator: None, distinct: true, in_place: false })[0]
    }
}

impl Domain {
    fn new(extents: &[Value], part: Option<Part>) -> Domain {
        Domain { extents: extents.to_vec(), part, sliced: FxHashSet::default(), offsets: FxHashMap::default() }
    }

    /// The domain of a loop that updates only one box of its arrays.
    fn of_box(f: &Function, facts: &Facts, inst: Inst) -> Option<Domain> {
        let Op::Loop { trips: Some(_), ref init, body } = *f.op(inst) else { return None };
        let Op::Permute { targets, shape, element, .. } = f.producing_op(*f.yields(body).first()?)? else {
            return None;
        };
        // A loop that swaps its arrays also changes the elements outside the box.
        let keeps_place = |(&last, &first): (&Value, &Value)| predecessor(f, last) == Some(first);
        if !f.results(inst).iter().zip(init).all(keeps_place) {
            return None;
        }
        let (whole, indices) = (f.shape(targets[0]), f.parameters(*element));
        let offset = Polynomial::of(f, PermuteYields::new(f.yields(*element)).offset);
        let others = offset.atoms().filter(|atom| !indices.contains(atom));
        let is_fixed = shape.iter().copied().chain(others).all(|value| !f.defined_in(value, body));
        if !is_fixed || shape == whole || init.iter().any(|&array| f.shape(array) != whole) {
            return None;
        }
        let fits = |(&extent, &limit)| facts.is_non_negative(extent) && facts.is_at_most(extent, limit);
        let is_corner = shape.len() == whole.len() && offset == Polynomial::row_major(f, indices, whole);
        let is_inside = is_corner && shape.iter().zip(whole).all(fits);
        let part = Part { whole: whole.to_vec(), offset, indices: indices.to_vec(), is_inside };
        let mut domain = Domain::new(shape, Some(part));
        domain.visit_loop(f, inst)?;
        Some(domain)
    }

    /// The domain that has as many of the arrays' leading axes as are independent.
    fn of_leading_axes(f: &Function, inst: Inst) -> Option<Domain> {
        let Op::Loop { trips: Some(trips), ref init, .. } = *f.op(inst) else { return None };
        let shape = f.shape(*init.first()?);
        for axes in (1..=shape.len()).rev() {
            let extents = &shape[..axes];
            let suits = |&array: &Value| {
                f.shape(array).starts_with(extents) && visits_most_of_slice(f, trips, &f.shape(array)[axes..])
            };
            let mut domain = Domain::new(extents, None);
            if !init.iter().all(suits) || domain.visit_loop(f, inst).is_none() {
                continue;
            }
            // A loop that replaces whole slices has the lanes on them already, and more of them.
            let replaces_slices = domain.offsets.is_empty() && init.iter().any(|&array| f.rank(array) != axes);
            if !replaces_slices {
                return Some(domain);
            }
        }
        None
    }

    fn visit_loop(&mut self, f: &Function, inst: Inst) -> Option<()> {
        let body = f.op(inst).regions()[0];
        let carried = f.carried(body);
        if carried.iter().any(|&array| f.own_extents(array).next().is_some()) {
            return None;
        }
        self.sliced.extend(carried);
        for &nested in f.insts(body) {
            self.visit(f, nested)?;
        }
        f.yields(body).iter().all(|next| self.sliced.contains(next)).then_some(())
    }

    /// `None` if `inst` keeps the loop from moving inside.
    fn visit(&mut self, f: &Function, inst: Inst) -> Option<()> {
        let results = f.results(inst);
        match f.op(inst) {
            Op::Loop { trips: Some(_), init, .. } if init.iter().all(|first| self.sliced.contains(first)) => {
                self.visit_loop(f, inst)?
            }
            Op::Generate { shape, body } if *shape == self.extents => {
                if !self.reads_only_own_slices(f, *body) {
                    return None;
                }
            }
            Op::Permute { targets, shape, element, operator: None, distinct: true, .. } if *shape == self.extents => {
                if !self.reads_only_own_slices(f, *element)
                    || !always_writes(f, *element)
                    || !targets.iter().all(|target| self.sliced.contains(target))
                {
                    return None;
                }
                let offset = self.offset_in_slice(f, targets[0], *element)?;
                self.offsets.insert(inst, offset);
            }
            // Each index repeats whatever else the loop does.
            _ => {
                let is_scalar_code = !f.contains(inst, &is_loop) && !f.has_array(results);
                let can_repeat = is_scalar_code && f.free_values(inst).iter().all(|value| !self.sliced.contains(value));
                return can_repeat.then_some(());
            }
        }
        self.sliced.extend(results);
        Some(())
    }

    /// Where a `Permute` writes within its own slice of `target`, if that is the same at each index of the domain.
    fn offset_in_slice(&self, f: &Function, target: Value, element: Region) -> Option<Polynomial> {
        let index = f.parameters(element);
        let start = match &self.part {
            Some(part) => part.offset(index),
            None => {
                let mut start = Polynomial::row_major(f, index, &self.extents);
                for &extent in &f.shape(target)[index.len()..] {
                    start = start.times(&Polynomial::of(f, extent));
                }
                start
            }
        };
        let offset = Polynomial::of(f, PermuteYields::new(f.yields(element)).offset).minus(&start);
        let is_fixed = offset.atoms().all(|atom| !f.defined_in(atom, element));
        (is_fixed && (self.part.is_none() || offset.is_zero())).then_some(offset)
    }

    /// Whether `element` is scalar code without loops, which reads the sliced arrays only at its own index of the
    /// domain.
    fn reads_only_own_slices(&self, f: &Function, element: Region) -> bool {
        let own_index = f.parameters(element);
        let is_allowed = |inst: Inst| match f.op(inst) {
            _ if f.has_array(f.results(inst)) => false,
            Op::Index { array, index } if self.sliced.contains(array) => {
                let is_own = match &self.part {
                    Some(part) if f.shape(*array) == part.whole => {
                        Polynomial::row_major(f, index, &part.whole) == part.offset(own_index)
                    }
                    _ => index.starts_with(own_index),
                };
                is_own && index.len() == f.rank(*array)
            }
            op => !is_loop(op) && !matches!(op, Op::Update { .. } | Op::Vector(_)),
        };
        !f.has_array(f.yields(element)) && f.nested_insts(element).into_iter().all(is_allowed)
    }
}

/// Whether a loop has about as many `trips` as a slice of that shape has elements. A scalar always qualifies.
fn visits_most_of_slice(f: &Function, trips: Value, slice_shape: &[Value]) -> bool {
    let extents = slice_shape.iter().map(|&extent| Polynomial::of(f, extent));
    let Some(size) = extents.reduce(|size, extent| size.times(&extent)) else { return true };
    let skipped = size.minus(&positive_extent(f, trips));
    skipped.as_number().is_some_and(|skipped| skipped <= MAX_SKIPPED)
}

struct Interchange(FxHashMap<Inst, (Domain, Checks)>);

impl Pass for Interchange {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let Some((domain, checks)) = self.0.remove(&inst) else { return r.copy(self, inst) };
        let Op::Loop { trips, ref init, body } = *r.old.op(inst) else { unreachable!("only loops are found") };
        checks.emit(r);
        let mut shape = r.get_all(&domain.extents);
        let arrays = r.get_all(init);
        let trips = trips.map(|trips| r.get(trips));
        if let (Some(Part { is_inside: false, .. }), Some(trips)) = (&domain.part, trips) {
            // A loop with no trips never checks that its box is in bounds, so the box must then be empty.
            let zero = r.b.i64(0);
            let runs = r.b.less(zero, trips);
            shape = shape.into_iter().map(|extent| r.b.select(runs, extent, zero)).collect();
        }
        let index = r.b.open_indexed(shape.len());
        let mut slices = Vec::new();
        for &array in &arrays {
            slices.push(match &domain.part {
                Some(part) => {
                    let offset = part.emit_offset(r, &index);
                    r.b.index(array, &[offset])
                }
                None if r.b.rank(array) == index.len() => r.b.index(array, &index),
                None => {
                    let inner_shape = r.b.shape(array)[index.len()..].to_vec();
                    r.b.generate(&inner_shape, |b, inner| vec![b.index(array, &[&index, inner].concat())])[0]
                }
            });
        }
        let (counter, carried) = r.b.open_loop(&slices, |_, _| false);
        let mut at_index = AtIndex { domain: &domain, index: &index };
        let yields = r.inline(&mut at_index, body, &[&[counter], &carried[..]].concat());
        let body = r.b.close(yields);
        let last = r.b.push(Op::Loop { trips, init: slices, body });
        let body = r.b.close(last);
        let mut results = r.b.push(Op::Generate { shape: shape.clone(), body });
        if let Some(part) = &domain.part {
            for (result, target) in results.iter_mut().zip(arrays) {
                *result = part.write_back(r, *result, &shape, target);
            }
        }
        r.set_results(inst, &results);
    }
}

/// Copies the body of a loop for one index of its domain.
struct AtIndex<'a> {
    domain: &'a Domain,
    index: &'a [Value],
}

impl Pass for AtIndex<'_> {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let results = match r.old.op(inst) {
            Op::Check { .. } => return,
            Op::Generate { body, .. } => r.inline(self, *body, self.index),
            Op::Permute { targets, element, .. } => {
                let values = r.inline(self, *element, self.index).split_off(PermuteYields::HEADER);
                let offset = r.polynomial(&self.domain.offsets[&inst]);
                let slices = r.get_all(targets);
                let mut updated = Vec::new();
                for (slice, value) in slices.into_iter().zip(values) {
                    if r.b.is_array(slice) {
                        updated.push(r.b.push(Op::Update { array: slice, index: vec![offset], value })[0]);
                    } else {
                        updated.push(value);
                    }
                }
                updated
            }
            Op::Index { array, index } if self.domain.sliced.contains(array) => {
                let slice = r.get(*array);
                let inner = r.get_all(&index[index.len() - r.b.rank(slice)..]);
                vec![if inner.is_empty() { slice } else { r.b.index(slice, &inner) }]
            }
            _ => return r.copy(self, inst),
        };
        r.set_results(inst, &results);
    }
}
