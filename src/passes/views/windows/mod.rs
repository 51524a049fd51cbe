//! An array that a loop appends to, or shrinks and updates, is carried as a *window* on a larger one: that storage,
//! and a start and an extent for each axis.
//!
//! ```text
//! a = a[1..]           →    (start, extent) = (start + 1, extent - 1)
//! a[i] = x             →    storage[start + i] = x
//! a = concat(a, [x])   →    if start + extent == size(storage) { storage = twice as much }
//!                           storage[start + extent] = x
//! ```
//!
//! The storage is a value like any other, so an older window stays what it was. Growing by doubling makes the cost of
//! an append that of its elements, on average.

mod families;
mod growth;

use crate::ir::{Function, Inst, Op, PermuteYields, Region, Value};
use crate::passes::rewrite::{Pass, Rewriter, rewrite};
use families::{Families, Step};
use rustc_hash::{FxHashMap, FxHashSet};

pub fn run(f: &Function) -> Option<Function> {
    let Families { members, narrowed } = families::find(f);
    (!members.is_empty()).then(|| rewrite(f, &mut Windows { members, narrowed, windows: FxHashMap::default() }))
}

/// A box within a larger array. All its fields are values of the new function.
#[derive(Clone)]
struct Window {
    storage: Value,
    start: Vec<Value>,
    extents: Vec<Value>,
}

impl Window {
    /// The old `array` as a window on all of itself.
    fn whole(r: &mut Rewriter, array: Value) -> Window {
        Window {
            storage: r.get(array),
            start: vec![r.b.i64(0); r.old.rank(array)],
            extents: r.get_all(r.old.shape(array)),
        }
    }

    /// The index in the storage of the element at `index` of the window, which may be a row-major offset.
    fn locate(&self, r: &mut Rewriter, index: &[Value]) -> Vec<Value> {
        let index =
            if index.len() < self.extents.len() { r.b.unflatten(index[0], &self.extents) } else { index.into() };
        index.iter().zip(&self.start).map(|(&position, &start)| r.b.add(start, position)).collect()
    }
}

struct Windows {
    /// The arrays that become windows, and how each is made.
    members: FxHashMap<Value, Step>,
    /// As in [`Families`].
    narrowed: FxHashSet<Value>,
    windows: FxHashMap<Value, Window>,
}

impl Windows {
    /// An array that is no member is a window on all of itself.
    fn window(&self, r: &mut Rewriter, array: Value) -> Window {
        self.windows.get(&array).cloned().unwrap_or_else(|| Window::whole(r, array))
    }

    /// Makes `window` stand for the old `array`. A use that needs the whole array gets a view of the window.
    fn define(&mut self, r: &mut Rewriter, array: Value, mut window: Window) {
        for (axis, extent) in r.old.own_extents(array) {
            r.set(extent, window.extents[axis]);
        }
        window.extents = r.get_all(r.old.shape(array));
        let index = r.b.open_indexed(window.extents.len());
        let place = window.locate(r, &index);
        let element = r.b.index(window.storage, &place);
        let body = r.b.close(vec![element]);
        let view = r.b.push(Op::Generate { shape: window.extents.clone(), body });
        r.set(array, view[0]);
        self.windows.insert(array, window);
    }

    /// The new values to pass where the old function passes `arrays` to `joins`, the results of a branch or a loop.
    /// Those that stay as they are come first, and then the storage, start and extents of each window.
    fn pack(&self, r: &mut Rewriter, arrays: &[Value], joins: &[Value]) -> Vec<Value> {
        let (mut others, mut windows) = (Vec::new(), Vec::new());
        for (&array, join) in arrays.iter().zip(joins) {
            if self.members.contains_key(join) {
                // A family that relies on whole rows can't take over the storage of one that does not keep them.
                let needs_copy = self.narrowed.contains(&array) && !self.narrowed.contains(join);
                let Window { storage, start, extents } =
                    if needs_copy { Window::whole(r, array) } else { self.window(r, array) };
                windows.extend([storage].into_iter().chain(start).chain(extents));
            } else {
                others.push(r.get(array));
            }
        }
        [others, windows].concat()
    }

    /// Maps `joins` from what [`Self::pack`] made of them.
    fn unpack(&mut self, r: &mut Rewriter, joins: &[Value], packed: &[Value]) {
        let others = self.others(joins);
        r.set_all(&others, packed);
        let mut rest = packed[others.len()..].iter().copied();
        for &join in joins.iter().filter(|join| !others.contains(join)) {
            let storage = rest.next().expect("each window was packed");
            let limits = r.b.shape(storage).to_vec();
            let zero = r.b.i64(0);
            // The clamps change nothing, and show range analysis that nothing overflows.
            let mut take_clamped = || {
                let mut clamped = Vec::new();
                for (&limit, value) in limits.iter().zip(rest.by_ref()) {
                    let non_negative = r.b.max(value, zero);
                    clamped.push(r.b.min(non_negative, limit));
                }
                clamped
            };
            let start = take_clamped();
            let extents = take_clamped();
            self.define(r, join, Window { storage, start, extents });
        }
    }

    /// Those of `values` that don't become windows.
    fn others(&self, values: &[Value]) -> Vec<Value> {
        values.iter().copied().filter(|value| !self.members.contains_key(value)).collect()
    }

    fn emit_branch(&mut self, r: &mut Rewriter, results: &[Value], condition: Value, sides: [Region; 2]) {
        let condition = r.get(condition);
        let [then, otherwise] = sides.map(|side| {
            r.b.open_branch();
            self.body(r, side);
            let yields = self.pack(r, r.old.yields(side), results);
            r.b.close(yields)
        });
        let packed = r.push_as(&self.others(results), Op::If { condition, then, otherwise });
        self.unpack(r, results, &packed);
    }

    fn emit_loop(&mut self, r: &mut Rewriter, inst: Inst, trips: Option<Value>, init: &[Value], body: Region) {
        let old = r.old;
        let results = old.results(inst);
        let trips = trips.map(|trips| r.get(trips));
        let init = self.pack(r, init, results);
        let places: Vec<usize> = (0..results.len()).filter(|&k| !self.members.contains_key(&results[k])).collect();
        let resizes = |k: usize, axis| places.get(k).is_none_or(|&place| Rewriter::resizes(old, inst, place, axis));
        let (counter, carried) = r.b.open_loop(&init, resizes);
        r.set(old.parameters(body)[0], counter);
        self.unpack(r, old.carried(body), &carried);
        self.body(r, body);
        let yields = self.pack(r, old.yields(body), results);
        let body = r.b.close(yields);
        let packed = r.b.push(Op::Loop { trips, init, body });
        self.unpack(r, results, &packed);
    }

    /// Writes field `field` of `permute` to the window. Only the first axis of that is shorter than the storage's.
    fn scatter(&mut self, r: &mut Rewriter, permute: Inst, field: usize, window: &Window) -> Value {
        let Op::Permute { shape, element, operator, distinct, .. } = r.old.op(permute) else {
            unreachable!("this is a permute")
        };
        let shape = r.get_all(shape);
        let start = r.b.offset(&window.start, &window.extents);
        let index = r.b.open_indexed(shape.len());
        let yields = r.inline(self, *element, &index);
        let PermuteYields { keep, offset, fields } = PermuteYields::new(&yields);
        let offset = r.b.add(start, offset);
        let element = r.b.close(vec![keep, offset, fields[field]]);
        let operator = operator.as_ref().map(|operator| r.operator(self, operator));
        let targets = vec![window.storage];
        r.b.push(Op::Permute { targets, shape, element, operator, distinct: *distinct, in_place: false })[0]
    }

    /// The window that is result `field` of `inst`.
    fn derive(&mut self, r: &mut Rewriter, inst: Inst, field: usize, step: Step) -> Window {
        match (step, r.old.op(inst)) {
            (Step::Slice { source, index }, op) => {
                let body = op.regions()[0];
                let mut window = self.window(r, source);
                let first = vec![r.b.i64(0); index.len()];
                r.set_all(r.old.parameters(body), &first);
                self.emit_arithmetic(r, body);
                let first = r.get_all(&index);
                window.start = window.locate(r, &first);
                window
            }
            (Step::Append(append), _) => self.append(r, inst, &append),
            (Step::Update { source }, Op::Update { index, value, .. }) => {
                let window = self.window(r, source);
                let index = r.get_all(index);
                let value = r.get(*value);
                let index = window.locate(r, &index);
                Window { storage: r.b.push(Op::Update { array: window.storage, index, value })[0], ..window }
            }
            (Step::Update { source }, _) => {
                let window = self.window(r, source);
                Window { storage: self.scatter(r, inst, field, &window), ..window }
            }
            (Step::Join, _) => unreachable!("only branches and loops have joins"),
        }
    }

    fn emit_arithmetic(&mut self, r: &mut Rewriter, region: Region) {
        let old = r.old;
        for &inst in old.insts(region).iter().filter(|&&inst| old.op(inst).is_arithmetic()) {
            r.visit(self, inst);
        }
    }
}

impl Pass for Windows {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let results = r.old.results(inst);
        match *r.old.op(inst) {
            Op::Index { array, ref index } if self.windows.contains_key(&array) && index.len() == r.old.rank(array) => {
                let window = self.window(r, array);
                let index = r.get_all(index);
                let index = window.locate(r, &index);
                let element = r.b.index(window.storage, &index);
                r.set_results(inst, &[element]);
            }
            _ if !results.iter().any(|result| self.members.contains_key(result)) => r.copy(self, inst),
            Op::If { condition, then, otherwise } => self.emit_branch(r, results, condition, [then, otherwise]),
            Op::Loop { trips, ref init, body } => self.emit_loop(r, inst, trips, init, body),
            _ => {
                if !self.others(results).is_empty() {
                    r.copy(self, inst);
                }
                for (field, &result) in results.iter().enumerate() {
                    if let Some(step) = self.members.get(&result).cloned() {
                        let window = self.derive(r, inst, field, step);
                        self.define(r, result, window);
                    }
                }
            }
        }
    }
}
