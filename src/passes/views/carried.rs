//! A loop variable that is always a strided view of one array is carried as an offset, strides and extents.
//!
//! ```text
//! v = a                                  (start, length) = (0, n)
//! for .. { s += v[0]; v = v[1..] }   →   for .. { s += a[start]; (start, length) = (start + 1, length - 1) }
//! ```
//!
//! That array is the view's *base*. It is defined outside the loop, and so is the same at every trip.

use super::only_reads_and_computes;
use crate::analysis::{Handovers, handed_from, loop_result};
use crate::ir::{BinaryOp, Builder, Definition, Function, Inst, Op, Region, Value};
use crate::passes::rewrite::{Pass, Rewriter, rewrite};
use rustc_hash::{FxHashMap, FxHashSet};

/// An index is followed back through this many operations.
const MAX_DEPTH: u32 = 6;

pub fn run(f: &Function) -> Option<Function> {
    let handovers = Handovers::of(f);
    let mut bases = FxHashMap::default();
    f.walk_region(Function::ROOT, &mut |inst| {
        let Op::Loop { body, .. } = *f.op(inst) else { return };
        for &variable in f.parameters(body).iter().filter(|&&variable| f.is_array(variable)) {
            if !bases.contains_key(&variable)
                && let Some(Family { base, joins }) = family(f, &handovers, &bases, inst, variable)
            {
                bases.extend(joins.into_iter().map(|join| (join, base)));
            }
        }
    });
    (!bases.is_empty()).then(|| rewrite(f, &mut Carried { bases, layouts: FxHashMap::default() }))
}

/// Loop variables and results that are all views of one base.
struct Family {
    base: Value,
    /// The values at which control flow merges such views: carried values, and results of loops and branches.
    joins: Vec<Value>,
}

/// The family of `variable`, if that is always a view of one array from outside the loop `owner`, and carrying its
/// layout saves a copy. `bases` has the joins of earlier loops.
fn family(
    f: &Function,
    handovers: &Handovers,
    bases: &FxHashMap<Value, Value>,
    owner: Inst,
    variable: Value,
) -> Option<Family> {
    let body = f.op(owner).regions()[0];
    let is_inside = |array: Value| f.defined_in(array, body) || f.producer(array) == Some(owner);
    let mut around = f.ancestors(f.region_of(owner)).filter_map(|region| f.owner(region));
    let is_repeated = around.any(|outer| matches!(f.op(outer), Op::Loop { .. }));
    let mut pending = vec![variable];
    let mut seen = FxHashSet::default();
    let mut base = None;
    let mut joins = Vec::new();
    let mut saves_a_copy = false;
    while let Some(array) = pending.pop() {
        if !seen.insert(array) {
            continue;
        }
        // A view of an array that is handed on may have to be stored, which costs less than keeping that array.
        if let Some(Strided { source, .. }) = Strided::of(f, array)
            && (is_inside(array) || handovers.from(source).is_empty())
        {
            saves_a_copy |= is_inside(array);
            pending.push(source);
        } else if is_inside(array) {
            // Of the arrays that no instruction produces, only a carried value can be inside.
            if f.producing_op(array).is_some_and(|op| !matches!(op, Op::If { .. } | Op::Loop { .. })) {
                return None;
            }
            joins.push(array);
            pending.extend(handed_from(f, array).into_iter().chain(loop_result(f, array)));
            for to in handovers.from(array).iter().map(|handover| handover.to) {
                if is_inside(to) {
                    pending.push(to);
                } else if is_repeated {
                    // The result would be copied each time that it is handed on, which might cost more than the loop.
                    return None;
                }
            }
        } else {
            // Going back to the base of an earlier loop keeps the reads of a chain of loops short.
            let root = *bases.get(&array).unwrap_or(&array);
            if *base.get_or_insert(root) != root {
                return None;
            }
        }
    }
    let base = base?;
    saves_a_copy.then_some(Family { base, joins })
}

/// A view whose index into its source is linear in its own.
struct Strided<'a> {
    f: &'a Function,
    body: Region,
    source: Value,
    index: &'a [Value],
}

impl<'a> Strided<'a> {
    fn of(f: &'a Function, array: Value) -> Option<Self> {
        let Definition::Result(inst, field) = f.definition(array) else { return None };
        let Op::Generate { body, .. } = *f.op(inst) else { return None };
        let element = f.yields(body)[field];
        let Op::Index { array: source, index } = f.producing_op(element)? else { return None };
        let view = Strided { f, body, source: *source, index };
        let is_plain = f.defining_region(element) == body
            && index.len() == f.rank(*source)
            && only_reads_and_computes(f, body)
            && !view.varies(*source);
        (is_plain && index.iter().all(|&at| view.is_linear(at, MAX_DEPTH))).then_some(view)
    }

    fn varies(&self, value: Value) -> bool {
        self.f.defining_region(value) == self.body
    }

    fn is_linear(&self, value: Value, depth: u32) -> bool {
        let both = |a, b| depth > 0 && self.is_linear(a, depth - 1) && self.is_linear(b, depth - 1);
        if !self.varies(value) {
            return true;
        }
        match self.f.producing_op(value) {
            None => true,
            Some(&Op::Binary(BinaryOp::Add | BinaryOp::Sub, a, b)) => both(a, b),
            Some(&Op::Binary(BinaryOp::Mul, a, b)) => !(self.varies(a) && self.varies(b)) && both(a, b),
            Some(_) => false,
        }
    }

    /// Emits the same coefficient of each subscript.
    fn coefficients(&self, r: &mut Rewriter, which: Coefficient) -> Vec<Value> {
        self.index.iter().map(|&subscript| self.coefficient(r, subscript, which)).collect()
    }

    /// Emits a coefficient of `value`, which is linear in the view's index.
    fn coefficient(&self, r: &mut Rewriter, value: Value, which: Coefficient) -> Value {
        if !self.varies(value) {
            return if which == Coefficient::Constant { r.get(value) } else { r.b.i64(0) };
        }
        let Some(&Op::Binary(op, a, b)) = self.f.producing_op(value) else {
            // The value is one of the view's indices.
            return r.b.i64(if which == Coefficient::Of(value) { 1 } else { 0 });
        };
        let [a, b] = [a, b].map(|operand| {
            let is_invariant_factor = op == BinaryOp::Mul && !self.varies(operand);
            if is_invariant_factor { r.get(operand) } else { self.coefficient(r, operand, which) }
        });
        r.b.binary(op, a, b)
    }
}

/// Names a coefficient of a subscript that is linear in the index of a view.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Coefficient {
    /// The subscript of the view's first element.
    Constant,
    /// How much the subscript grows with this index.
    Of(Value),
}

/// Where a view lies in its base.
#[derive(Clone)]
struct Layout {
    /// The row-major offset of its first element.
    offset: Value,
    strides: Vec<Value>,
    extents: Vec<Value>,
}

impl Layout {
    /// The layout as the list of scalars that a loop carries, or a branch yields.
    fn values(&self) -> Vec<Value> {
        [&[self.offset], &self.strides[..], &self.extents[..]].concat()
    }

    fn from_values(rank: usize, values: &mut impl Iterator<Item = Value>) -> Layout {
        let offset = values.next().expect("each layout was packed");
        let strides = values.by_ref().take(rank).collect();
        Layout { offset, strides, extents: values.take(rank).collect() }
    }
}

/// `start`, moved by a number of strides along each axis.
fn advance(b: &mut Builder, start: Value, steps: &[Value], strides: &[Value]) -> Value {
    let mut offset = start;
    for (&count, &stride) in steps.iter().zip(strides) {
        let distance = b.mul(count, stride);
        offset = b.add(offset, distance);
    }
    offset
}

struct Carried {
    /// The base of each join.
    bases: FxHashMap<Value, Value>,
    /// The layout of each join that has been emitted.
    layouts: FxHashMap<Value, Layout>,
}

impl Carried {
    fn layout(&self, r: &mut Rewriter, array: Value, base: Value) -> Layout {
        let old = r.old;
        let zero = r.b.i64(0);
        let extents = r.get_all(old.shape(array));
        if array == base {
            let strides = (1..=extents.len()).map(|inner| r.b.size(&extents[inner..])).collect();
            return Layout { offset: zero, strides, extents };
        }
        let Some(view) = Strided::of(old, array) else { return Layout { extents, ..self.layouts[&array].clone() } };
        let source = self.layout(r, view.source, base);
        let first = view.coefficients(r, Coefficient::Constant);
        let offset = advance(&mut r.b, source.offset, &first, &source.strides);
        let mut strides = Vec::new();
        for &index in old.parameters(view.body) {
            let steps = view.coefficients(r, Coefficient::Of(index));
            strides.push(advance(&mut r.b, zero, &steps, &source.strides));
        }
        Layout { offset, strides, extents }
    }

    /// The new values to pass where the old function passes `arrays` to `joins`. Those that stay as they are come
    /// first, and then the layouts of the views. `shift` is subtracted from each offset.
    fn pack(&self, r: &mut Rewriter, arrays: &[Value], joins: &[Value], shift: Value) -> Vec<Value> {
        let (mut others, mut layouts) = (Vec::new(), Vec::new());
        for (&array, join) in arrays.iter().zip(joins) {
            match self.bases.get(join) {
                Some(&base) => {
                    let mut layout = self.layout(r, array, base);
                    layout.offset = r.b.sub(layout.offset, shift);
                    layouts.extend(layout.values());
                }
                None => others.push(r.get(array)),
            }
        }
        [others, layouts].concat()
    }

    /// Maps `values` from what [`Self::pack`] made of them. `shift` is added to the offsets.
    fn unpack(&mut self, r: &mut Rewriter, values: &[Value], packed: &[Value], shift: Value) {
        let old = r.old;
        let others = self.others(values);
        r.set_all(&others, packed);
        let mut rest = packed[others.len()..].iter().copied();
        for &join in values {
            let Some(&base) = self.bases.get(&join) else { continue };
            let mut layout = Layout::from_values(old.rank(join), &mut rest);
            layout.offset = r.b.add(layout.offset, shift);
            for (axis, extent) in old.own_extents(join) {
                r.set(extent, layout.extents[axis]);
            }
            let base = r.get(base);
            let shape = r.get_all(old.shape(join));
            let view = r.b.generate(&shape, |b, index| {
                let offset = advance(b, layout.offset, index, &layout.strides);
                vec![b.index(base, &[offset])]
            });
            r.set(join, view[0]);
            self.layouts.insert(join, layout);
        }
    }

    /// Those of `values` that are not carried as layouts.
    fn others(&self, values: &[Value]) -> Vec<Value> {
        values.iter().copied().filter(|value| !self.bases.contains_key(value)).collect()
    }

    fn emit_branch(&mut self, r: &mut Rewriter, results: &[Value], condition: Value, sides: [Region; 2]) {
        let condition = r.get(condition);
        let [then, otherwise] = [0, 1].map(|k| {
            r.b.open_branch();
            self.body(r, sides[k]);
            // Even where both sides give one offset, a read must depend on the branch, or its checks could be lost.
            let shift = r.b.i64(k as i64);
            let mut yields = self.pack(r, r.old.yields(sides[k]), results, shift);
            yields.push(shift);
            r.b.close(yields)
        });
        let packed = r.push_as(&self.others(results), Op::If { condition, then, otherwise });
        self.unpack(r, results, &packed, packed[packed.len() - 1]);
    }

    fn emit_loop(&mut self, r: &mut Rewriter, inst: Inst, trips: Option<Value>, init: &[Value], body: Region) {
        let old = r.old;
        let results = old.results(inst);
        let zero = r.b.i64(0);
        let trips = trips.map(|trips| r.get(trips));
        let init = self.pack(r, init, results, zero);
        let places: Vec<usize> = (0..results.len()).filter(|&k| !self.bases.contains_key(&results[k])).collect();
        let (counter, carried) = r.b.open_loop(&init, |k, axis| Rewriter::resizes(old, inst, places[k], axis));
        r.set(old.parameters(body)[0], counter);
        self.unpack(r, old.carried(body), &carried, zero);
        self.body(r, body);
        let yields = self.pack(r, old.yields(body), results, zero);
        let body = r.b.close(yields);
        let packed = r.b.push(Op::Loop { trips, init, body });
        self.unpack(r, results, &packed, zero);
    }
}

impl Pass for Carried {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let results = r.old.results(inst);
        match *r.old.op(inst) {
            _ if !results.iter().any(|result| self.bases.contains_key(result)) => r.copy(self, inst),
            Op::If { condition, then, otherwise } => self.emit_branch(r, results, condition, [then, otherwise]),
            Op::Loop { trips, ref init, body } => self.emit_loop(r, inst, trips, init, body),
            _ => unreachable!("only branches and loops have joins"),
        }
    }
}
