//! An array that a branch chooses, and that is then only read, becomes a view that branches at each read.
//!
//! ```text
//! b = if c { a } else { generate([n], |i| -a[i]) }    →    b = generate([n], |i| if c { a[i] } else { -a[i] })
//! ```

use super::is_repeated;
use crate::analysis::{ArrayUses, Handovers, has_essential_check, is_injective, is_loop, used_whole, view_reads};
use crate::ir::{Definition, Function, Inst, Op, Region, Value};
use crate::passes::rewrite::{Pass, Rewriter, rewrite};
use rustc_hash::{FxHashMap, FxHashSet};

/// The most views of one side that are inlined in a read.
const MAX_VIEWS: usize = 32;

/// What the sides of a branch may make.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Chosen {
    Views,
    /// Any `Generate` without loops, where the branch is itself in a loop.
    Maps,
}

/// Where a branch chooses the result of another, a run takes the inner one, and the next run the outer.
pub fn run(f: &Function, chosen: Chosen) -> Option<Function> {
    let mut consumed: FxHashSet<Value> = f.yields(Function::ROOT).iter().copied().collect();
    let mut branches = Vec::new();
    for inst in f.all_insts() {
        match f.op(inst) {
            Op::If { .. } if f.has_array(f.results(inst)) => branches.push(inst),
            Op::If { .. } => {}
            _ => consumed.extend(used_whole(f, inst)),
        }
    }
    branches.retain(|&branch| chosen == Chosen::Views || is_repeated(f, branch));
    if branches.is_empty() {
        return None;
    }
    let handovers = Handovers::of(f);
    let (updated, uses) = (handovers.updated_classes(f), ArrayUses::of(f));
    let mut search = Search { f, chosen, updated, handovers, uses, only_read: FxHashSet::default() };
    // Instructions are numbered as they end, so this puts a branch before all those whose results it passes on.
    branches.sort_by_key(|&branch| std::cmp::Reverse(branch));
    for &result in branches.iter().flat_map(|&branch| f.results(branch)) {
        let stays_read = search.handovers.from(result).iter().all(|handover| search.only_read.contains(&handover.to));
        if f.is_array(result) && !consumed.contains(&result) && stays_read {
            search.only_read.insert(result);
        }
    }
    let mut choices = FxHashMap::default();
    for branch in branches {
        let own = search.choices(branch);
        if !own.is_empty() {
            choices.insert(branch, own);
        }
    }
    (!choices.is_empty()).then(|| rewrite(f, &mut Choose(choices)))
}

/// A result of a branch that becomes a view.
struct Choice {
    field: usize,
    sides: [Side; 2],
}

/// How to read, after the branch, the array that one side yields.
#[derive(Default)]
struct Side {
    /// The views of this side that lead to it.
    views: Vec<Inst>,
    /// The arrays from outside the branch that it shows.
    sources: Vec<Value>,
    /// What the side must yield in its place: the scalars that the views use, or the array if it is no such view.
    captured: Vec<Value>,
}

struct Search<'a> {
    f: &'a Function,
    chosen: Chosen,
    updated: FxHashSet<Value>,
    handovers: Handovers,
    uses: ArrayUses<'a>,
    /// The results of branches that nothing needs whole.
    only_read: FxHashSet<Value>,
}

impl Search<'_> {
    fn view(&self, array: Value) -> Option<(Inst, Region)> {
        let (f, inst) = (self.f, self.f.producer(array)?);
        let Op::Generate { ref shape, body } = *f.op(inst) else { return None };
        let is_flat = f.results(inst).iter().all(|&result| f.rank(result) == shape.len());
        let is_light = match self.chosen {
            Chosen::Views => view_reads(f, body).is_some(),
            Chosen::Maps => {
                !f.region_contains(body, &|op| is_loop(op) || matches!(op, Op::Vector(_) | Op::Update { .. }))
            }
        };
        (is_flat && is_light && !has_essential_check(f, inst)).then_some((inst, body))
    }

    /// Whether no element of the result of a branch is read twice by one read, so that fusion will not store it.
    fn is_read_once(&self, array: Value) -> bool {
        let f = self.f;
        let mut reads = self.uses.of_array(array).iter().filter_map(|place| place.inst());
        reads.all(|read| is_injective(f, read, f.home(array)))
            && self.handovers.from(array).iter().all(|handover| self.is_read_once(handover.to))
    }

    /// Follows `array` through the views of `region` to arrays outside it.
    fn follow(&self, array: Value, region: Region, side: &mut Side) -> Option<()> {
        let f = self.f;
        if !f.defined_in(array, region) {
            side.sources.push(array);
            return Some(());
        }
        let (view, body) = self.view(array).filter(|_| side.views.len() < MAX_VIEWS)?;
        side.views.push(view);
        side.captured.extend(f.free_values(view).into_iter().filter(|&v| !f.is_array(v) && f.defined_in(v, region)));
        for inst in f.nested_insts(body) {
            for operand in f.op(inst).operands() {
                if f.is_array(operand) {
                    self.follow(operand, region, side)?;
                }
            }
        }
        Some(())
    }

    fn choices(&self, branch: Inst) -> Vec<Choice> {
        let fields = self.f.results(branch).iter().enumerate().filter(|(_, result)| self.only_read.contains(result));
        fields.filter_map(|(field, _)| self.choice(branch, field)).collect()
    }

    fn choice(&self, branch: Inst, field: usize) -> Option<Choice> {
        let (f, regions) = (self.f, self.f.op(branch).regions());
        let arrays = [0, 1].map(|k| f.yields(regions[k])[field]);
        let sides = [0, 1].map(|k| {
            let mut side = Side::default();
            self.follow(arrays[k], regions[k], &mut side).map(|()| side)
        });
        let stores = sides.iter().any(Option::is_none);
        let updated = || sides.iter().flatten().flat_map(|side| &side.sources).filter(|a| self.updated.contains(a));
        let copies_a_view = (0..2).any(|k| {
            sides[k].is_some() && self.view(arrays[k]).is_some() && f.constant_size(f.shape(arrays[k])) != Some(0)
        });
        // An array that is updated later would be copied too. But one that the branch itself gives up can't be read
        // after it without a copy.
        let is_given_up = |&source: &Value| {
            self.handovers.from(source).iter().any(|handover| {
                let is_inside = handover.by == branch || regions.iter().any(|&side| f.defined_in(handover.to, side));
                is_inside && !self.only_read.contains(&handover.to)
            })
        };
        let saves_a_copy = match self.chosen {
            Chosen::Views => copies_a_view || !stores && updated().next().is_some(),
            // If the choice were stored after all, a side that costs nothing now would make a copy.
            Chosen::Maps => {
                let computes = |side: &Option<Side>| side.as_ref().is_some_and(|side| !side.views.is_empty());
                sides.iter().all(computes) || sides.iter().any(computes) && self.is_read_once(f.results(branch)[field])
            }
        };
        // In an element function, the side that makes no array could not stand in with an empty one.
        if !saves_a_copy || updated().any(is_given_up) || stores && f.in_parallel(f.region_of(branch)) {
            return None;
        }
        let mut stored = arrays.into_iter().map(|array| Side { captured: vec![array], ..Side::default() });
        Some(Choice { field, sides: sides.map(|side| side.or(stored.next()).expect("there are two sides")) })
    }
}

struct Choose(FxHashMap<Inst, Vec<Choice>>);

impl Pass for Choose {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        let (Some(choices), &Op::If { condition, then, otherwise }) = (self.0.remove(&inst), old.op(inst)) else {
            return r.copy(self, inst);
        };
        let (regions, results) = ([then, otherwise], old.results(inst));
        let unchanged = (0..results.len()).filter(|&k| choices.iter().all(|choice| choice.field != k));
        // Each new result: the value that it becomes, and what the sides yield for it.
        let yielded = |k: usize| regions.map(|side| old.yields(side)[k]);
        let mut outputs: Vec<(Value, [Option<Value>; 2])> =
            unchanged.map(|k| (results[k], yielded(k).map(Some))).collect();
        let kept: Vec<Value> = outputs.iter().map(|output| output.0).collect();
        for Choice { field, sides } in &choices {
            let extents = old.own_extents(results[*field]);
            outputs.extend(extents.map(|(axis, own)| (own, yielded(*field).map(|array| Some(old.shape(array)[axis])))));
            outputs.extend(sides[0].captured.iter().map(|&value| (value, [Some(value), None])));
            outputs.extend(sides[1].captured.iter().map(|&value| (value, [None, Some(value)])));
        }

        let condition = r.get(condition);
        let [then, otherwise] = [0, 1].map(|k| {
            r.b.open_branch();
            self.body(r, regions[k]);
            let mut yields: Vec<Value> = Vec::new();
            for &(like, values) in &outputs {
                yields.push(if let Some(value) = values[k] { r.get(value) } else { placeholder(r, like) });
            }
            // The reads test this and not the condition, so that they depend on the checks of the side.
            yields.push(r.b.bool(k == 0));
            r.b.close(yields)
        });
        let new = r.push_as(&kept, Op::If { condition, then, otherwise });
        outputs.iter().zip(&new).for_each(|(output, &new)| r.set(output.0, new));

        for Choice { field, sides } in &choices {
            let shape = r.get_all(old.shape(results[*field]));
            let index = r.b.open_indexed(shape.len());
            let [then, otherwise] = [0, 1].map(|k| {
                r.b.open_branch();
                let element = Inline(&sides[k].views).read(r, yielded(*field)[k], index.clone());
                r.b.close(vec![element])
            });
            let element = r.b.push(Op::If { condition: new[outputs.len()], then, otherwise });
            let body = r.b.close(element);
            let view = r.b.push(Op::Generate { shape, body });
            r.set(results[*field], view[0]);
        }
    }
}

/// Zero, or an empty array, of the type of the old value `like`.
fn placeholder(r: &mut Rewriter, like: Value) -> Value {
    let shape = vec![r.b.i64(0); r.old.rank(like)];
    r.b.zeros(r.old.scalar(like), &shape)
}

/// Replaces the reads of these views with their code.
struct Inline<'a>(&'a [Inst]);

impl Inline<'_> {
    fn read(&mut self, r: &mut Rewriter, array: Value, mut index: Vec<Value>) -> Value {
        let old = r.old;
        if let Definition::Result(view, field) = old.definition(array)
            && let Op::Generate { shape, body } = old.op(view)
            && self.0.contains(&view)
        {
            if index.len() < shape.len() {
                let shape = r.get_all(shape);
                index = r.b.unflatten(index[0], &shape);
            }
            return r.inline(self, *body, &index)[field];
        }
        let array = r.get(array);
        r.b.index(array, &index)
    }
}

impl Pass for Inline<'_> {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let Op::Index { array, index } = r.old.op(inst) else { return r.copy(self, inst) };
        let index = r.get_all(index);
        let element = self.read(r, *array, index);
        r.set_results(inst, &[element]);
    }
}
