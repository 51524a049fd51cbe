//! Moves parallel axes outside a loop over whole arrays, where each element's history is its own.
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
use crate::analysis::{Facts, Intervals, Polynomial, is_loop, predecessor};
use crate::ir::{Function, Inst, Op, Region, Value};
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
    let (intervals, mut loops, mut inside) = (Intervals::of_function(f), FxHashMap::default(), FxHashSet::default());
    Facts::walk(f, &intervals, &mut |facts, inst| {
        if !inside.contains(&inst)
            && f.contains(inst, &Op::is_parallel)
            && let Some(domain) = Domain::of_leading_axes(f, inst).or_else(|| Domain::of_box(f, facts, inst))
            && let Some(checks) = Checks::of(f, &intervals, inst)
        {
            f.walk(inst, &mut |nested| _ = inside.insert(nested));
            loops.insert(inst, (domain, checks));
        }
    });
    (!loops.is_empty()).then(|| tidy(rewrite(f, &mut Interchange(loops))))
}

struct Domain {
    extents: Vec<Value>,
    /// If the domain is a box in the loop's arrays, and not their leading axes.
    part: Option<Part>,
    /// The arrays in the loop whose leading axes are the domain. Each index of it sees only its own slice of them.
    sliced: FxHashSet<Value>,
    /// For each `Permute`, the offset that it writes within a slice.
    offsets: FxHashMap<Inst, Polynomial>,
}

/// The box that a loop updates. It may have fewer axes than the arrays, as a part of one row does.
struct Part {
    /// The shape of the arrays.
    whole: Vec<Value>,
    /// Where in them the box has its element at `indices`.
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
}

impl Domain {
    fn new(extents: &[Value], part: Option<Part>) -> Domain {
        Domain { extents: extents.to_vec(), part, sliced: FxHashSet::default(), offsets: FxHashMap::default() }
    }

    /// For a loop that updates only one box of its arrays.
    fn of_box(f: &Function, facts: &Facts, inst: Inst) -> Option<Domain> {
        let Op::Loop { trips: Some(_), ref init, body } = *f.op(inst) else { return None };
        let Op::Permute { targets, shape, element, .. } = f.producing_op(*f.yields(body).first()?)? else {
            return None;
        };
        // Where arrays change places, so does all that lies outside the box.
        let keeps_place = |(&last, &first): (&Value, &Value)| predecessor(f, last) == Some(first);
        if !f.results(inst).iter().zip(init).all(keeps_place) {
            return None;
        }
        let (whole, indices) = (f.shape(targets[0]), f.parameters(*element));
        let offset = Polynomial::of(f, f.yields(*element)[1]);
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

    /// With as many of the leading axes as are independent.
    fn of_leading_axes(f: &Function, inst: Inst) -> Option<Domain> {
        let Op::Loop { trips: Some(trips), ref init, .. } = *f.op(inst) else { return None };
        let shape = f.shape(*init.first()?);
        (1..=shape.len()).rev().find_map(|axes| {
            let mut domain = Domain::new(&shape[..axes], None);
            let visits_slice = |&array: &Value| {
                let size = f.shape(array)[axes..].iter().map(|&extent| Polynomial::of(f, extent));
                let Some(size) = size.reduce(|size, extent| size.times(&extent)) else { return true };
                size.minus(&positive_extent(f, trips)).as_number().is_some_and(|skipped| skipped <= MAX_SKIPPED)
            };
            if !init.iter().all(|array| domain.leads(f.shape(*array)) && visits_slice(array)) {
                return None;
            }
            domain.visit_loop(f, inst)?;
            // A loop that replaces whole slices has the lanes on them already, and more of them.
            let is_by_planes = !domain.offsets.is_empty() || init.iter().all(|&array| f.rank(array) == axes);
            is_by_planes.then_some(domain)
        })
    }

    fn leads(&self, shape: &[Value]) -> bool {
        shape.starts_with(&self.extents)
    }

    fn visit_loop(&mut self, f: &Function, inst: Inst) -> Option<()> {
        let body = f.op(inst).regions()[0];
        let carried = &f.parameters(body)[1..];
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
            Op::Generate { shape, body } if *shape == self.extents => self.visit_element(f, *body)?,
            Op::Permute { targets, shape, element, operator: None, distinct: true, .. } if *shape == self.extents => {
                self.visit_element(f, *element)?;
                let writes_always = f.constant(f.yields(*element)[0]).is_some_and(|keeps| keeps.is_true());
                if !writes_always || !targets.iter().all(|target| self.sliced.contains(target)) {
                    return None;
                }
                let offset = self.offset_in_slice(f, targets[0], *element)?;
                self.offsets.insert(inst, offset);
            }
            // Each index repeats whatever else the loop does.
            _ => {
                let is_light = !f.contains(inst, &is_loop) && results.iter().all(|&result| !f.is_array(result));
                return (is_light && f.free_values(inst).iter().all(|value| !self.sliced.contains(value)))
                    .then_some(());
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
        let offset = Polynomial::of(f, f.yields(element)[1]).minus(&start);
        let is_fixed = offset.atoms().all(|atom| !f.defined_in(atom, element));
        (is_fixed && (self.part.is_none() || offset.is_zero())).then_some(offset)
    }

    /// It must read only its own slices.
    fn visit_element(&self, f: &Function, element: Region) -> Option<()> {
        let is_foreign = |op: &Op| match op {
            Op::Index { array, index } if self.sliced.contains(array) => {
                let is_own = match self.part.as_ref().filter(|part| f.shape(*array) == part.whole) {
                    Some(part) => Polynomial::row_major(f, index, &part.whole) == part.offset(f.parameters(element)),
                    None => index.starts_with(f.parameters(element)),
                };
                index.len() != f.rank(*array) || !is_own
            }
            _ => is_loop(op) || matches!(op, Op::Update { .. } | Op::Vector(_)),
        };
        let mut has_arrays = f.yields(element).iter().any(|&value| f.is_array(value));
        f.walk_region(element, &mut |inst| has_arrays |= f.results(inst).iter().any(|&result| f.is_array(result)));
        (!has_arrays && !f.region_contains(element, &is_foreign)).then_some(())
    }
}

struct Interchange(FxHashMap<Inst, (Domain, Checks)>);

impl Pass for Interchange {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let Some((domain, checks)) = self.0.remove(&inst) else { return r.copy(self, inst) };
        let Op::Loop { trips, ref init, body } = *r.old.op(inst) else { unreachable!("only loops are found") };
        checks.emit(r);
        let (mut shape, arrays, trips) = (r.get_all(&domain.extents), r.get_all(init), trips.map(|trips| r.get(trips)));
        if let (Some(Part { is_inside: false, .. }), Some(trips)) = (&domain.part, trips) {
            let zero = r.b.i64(0);
            let runs = r.b.less(zero, trips);
            shape = shape.into_iter().map(|extent| r.b.select(runs, extent, zero)).collect();
        }
        let index = r.b.open_indexed(shape.len());
        let mut slices = Vec::new();
        for &array in &arrays {
            let inner_shape = r.b.shape(array)[shape.len()..].to_vec();
            slices.push(match (&domain.part, &inner_shape[..]) {
                (Some(part), _) => {
                    let offset = part.emit_offset(r, &index);
                    r.b.index(array, &[offset])
                }
                (None, []) => r.b.index(array, &index),
                _ => r.b.generate(&inner_shape, |b, inner| vec![b.index(array, &[&index, inner].concat())])[0],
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
                let index = r.b.open_indexed(shape.len());
                let yields = vec![r.b.bool(true), part.emit_offset(r, &index), r.b.index(*result, &index)];
                let (targets, shape, element) = (vec![target], shape.clone(), r.b.close(yields));
                let write_back =
                    Op::Permute { targets, shape, element, operator: None, distinct: true, in_place: false };
                *result = r.b.push(write_back)[0];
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
                let values = r.inline(self, *element, self.index).split_off(2);
                let offset = r.polynomial(&self.domain.offsets[&inst]);
                let slices = r.get_all(targets);
                let write = |(array, value): (Value, Value)| match r.b.is_array(array) {
                    true => r.b.push(Op::Update { array, index: vec![offset], value })[0],
                    false => value,
                };
                slices.into_iter().zip(values).map(write).collect()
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
