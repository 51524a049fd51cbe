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

/// If a branch chooses the result of another, one run of the pass rewrites the inner branch, and the next the outer.
pub fn run(f: &Function, chosen: Chosen) -> Option<Function> {
    let mut needed_whole: FxHashSet<Value> = f.yields(Function::ROOT).iter().copied().collect();
    let mut branches = Vec::new();
    for inst in f.all_insts() {
        match f.op(inst) {
            Op::If { .. } if f.has_array(f.results(inst)) => branches.push(inst),
            Op::If { .. } => {}
            _ => needed_whole.extend(used_whole(f, inst)),
        }
    }
    branches.retain(|&branch| chosen == Chosen::Views || is_repeated(f, branch));
    if branches.is_empty() {
        return None;
    }
    let handovers = Handovers::of(f);
    // Instructions are numbered as they end, so this puts a branch before all those whose results it passes on.
    branches.sort_by_key(|&branch| std::cmp::Reverse(branch));
    let mut only_read = FxHashSet::default();
    for &result in branches.iter().flat_map(|&branch| f.results(branch)) {
        let is_only_read_later = handovers.from(result).iter().all(|handover| only_read.contains(&handover.to));
        if f.is_array(result) && !needed_whole.contains(&result) && is_only_read_later {
            only_read.insert(result);
        }
    }
    let updated = handovers.updated_classes(f);
    let search = Search { f, chosen, updated, handovers, uses: ArrayUses::of(f), only_read };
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
    /// The arrays whose storage is updated at some point.
    updated: FxHashSet<Value>,
    handovers: Handovers,
    uses: ArrayUses<'a>,
    /// The results of branches that nothing needs whole.
    only_read: FxHashSet<Value>,
}

impl Search<'_> {
    /// The `Generate` that makes `array` and its element function, if that may be inlined in a read.
    fn view(&self, array: Value) -> Option<(Inst, Region)> {
        let f = self.f;
        let inst = f.producer(array)?;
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
        reads.all(|read| is_injective(f, read, f.defining_region(array)))
            && self.handovers.from(array).iter().all(|handover| self.is_read_once(handover.to))
    }

    /// Follows `array` through the views of `region` to arrays outside it.
    fn follow(&self, array: Value, region: Region, side: &mut Side) -> Option<()> {
        let f = self.f;
        if !f.defined_in(array, region) {
            side.sources.push(array);
            return Some(());
        }
        if side.views.len() >= MAX_VIEWS {
            return None;
        }
        let (view, body) = self.view(array)?;
        side.views.push(view);
        for value in f.free_values(view) {
            if !f.is_array(value) && f.defined_in(value, region) {
                side.captured.push(value);
            }
        }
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

    /// How to read result `field` of `branch` as a view, if that saves a copy.
    fn choice(&self, branch: Inst, field: usize) -> Option<Choice> {
        let f = self.f;
        let regions = f.op(branch).regions();
        let arrays = [0, 1].map(|k| f.yields(regions[k])[field]);
        // A side is `None` if its array is stored in any case.
        let sides = [0, 1].map(|k| {
            let mut side = Side::default();
            self.follow(arrays[k], regions[k], &mut side)?;
            Some(side)
        });
        let has_stored_side = sides.iter().any(Option::is_none);
        let sources = sides.iter().flatten().flat_map(|side| &side.sources);
        let updated_sources: Vec<Value> = sources.copied().filter(|source| self.updated.contains(source)).collect();
        let saves_a_copy = match self.chosen {
            Chosen::Views => {
                let copies_a_view = (0..2).any(|k| {
                    let is_empty = f.constant_size(f.shape(arrays[k])) == Some(0);
                    sides[k].is_some() && self.view(arrays[k]).is_some() && !is_empty
                });
                // An array that is updated later would be copied too.
                let copies_a_source = !has_stored_side && !updated_sources.is_empty();
                copies_a_view || copies_a_source
            }
            Chosen::Maps => match sides.iter().flatten().filter(|side| !side.views.is_empty()).count() {
                0 => false,
                // If the choice were stored after all, the side that costs nothing now would make a copy.
                1 => self.is_read_once(f.results(branch)[field]),
                _ => true,
            },
        };
        if !saves_a_copy || updated_sources.iter().any(|&source| self.is_consumed_by(branch, source)) {
            return None;
        }
        // In an element function, the side that makes no array could not stand in with an empty one.
        if has_stored_side && f.is_in_element(branch) {
            return None;
        }
        let stored = |array: Value| Side { captured: vec![array], ..Side::default() };
        let [then, otherwise] = sides;
        let sides = [then.unwrap_or_else(|| stored(arrays[0])), otherwise.unwrap_or_else(|| stored(arrays[1]))];
        Some(Choice { field, sides })
    }

    /// Whether `branch` hands on the storage of `source`, which then can't be read after it without a copy.
    fn is_consumed_by(&self, branch: Inst, source: Value) -> bool {
        let regions = self.f.op(branch).regions();
        self.handovers.from(source).iter().any(|handover| {
            let is_inside = handover.by == branch || regions.iter().any(|&side| self.f.defined_in(handover.to, side));
            is_inside && !self.only_read.contains(&handover.to)
        })
    }
}

/// A result of the new branch, in values of the old function.
struct Output {
    /// The value that it stands for after the branch.
    replaces: Value,
    /// What each side yields for it. A side that has nothing yields a placeholder.
    yielded: [Option<Value>; 2],
}

/// What the two sides of `branch` yield for its result `field`.
fn yielded(f: &Function, branch: Inst, field: usize) -> [Value; 2] {
    let regions = f.op(branch).regions();
    [0, 1].map(|k| f.yields(regions[k])[field])
}

/// The outputs that the view for `choice` needs: its extents, and what each side captures.
fn outputs_for(f: &Function, branch: Inst, choice: &Choice) -> Vec<Output> {
    let arrays = yielded(f, branch, choice.field);
    let mut outputs = Vec::new();
    for (axis, extent) in f.own_extents(f.results(branch)[choice.field]) {
        outputs.push(Output { replaces: extent, yielded: arrays.map(|array| Some(f.shape(array)[axis])) });
    }
    for &value in &choice.sides[0].captured {
        outputs.push(Output { replaces: value, yielded: [Some(value), None] });
    }
    for &value in &choice.sides[1].captured {
        outputs.push(Output { replaces: value, yielded: [None, Some(value)] });
    }
    outputs
}

/// Emits the view that replaces a result of `branch`. `took_then` says which side ran.
fn emit_view(r: &mut Rewriter, branch: Inst, choice: &Choice, took_then: Value) {
    let old = r.old;
    let result = old.results(branch)[choice.field];
    let arrays = yielded(old, branch, choice.field);
    let shape = r.get_all(old.shape(result));
    let index = r.b.open_indexed(shape.len());
    let [then, otherwise] =
        [0, 1].map(|k| r.branch_region(|r| vec![Inline(&choice.sides[k].views).read(r, arrays[k], index.clone())]));
    let element = r.b.push(Op::If { condition: took_then, then, otherwise });
    let body = r.b.close(element);
    let view = r.b.push(Op::Generate { shape, body });
    r.set(result, view[0]);
}

struct Choose(FxHashMap<Inst, Vec<Choice>>);

impl Pass for Choose {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        let (Some(choices), &Op::If { condition, then, otherwise }) = (self.0.remove(&inst), old.op(inst)) else {
            return r.copy(self, inst);
        };
        let mut unchanged = Vec::new();
        let mut outputs = Vec::new();
        for (field, &result) in old.results(inst).iter().enumerate() {
            if choices.iter().all(|choice| choice.field != field) {
                unchanged.push(result);
                outputs.push(Output { replaces: result, yielded: yielded(old, inst, field).map(Some) });
            }
        }
        for choice in &choices {
            outputs.extend(outputs_for(old, inst, choice));
        }

        let condition = r.get(condition);
        let regions = [then, otherwise];
        let [then, otherwise] = [0, 1].map(|k| {
            r.b.open_branch();
            self.body(r, regions[k]);
            let mut yields = Vec::new();
            for output in &outputs {
                yields.push(match output.yielded[k] {
                    Some(value) => r.get(value),
                    None => placeholder(r, output.replaces),
                });
            }
            // The reads test this and not the condition, so that they depend on the checks of the side.
            yields.push(r.b.bool(k == 0));
            r.b.close(yields)
        });
        let results = r.push_as(&unchanged, Op::If { condition, then, otherwise });
        for (output, &result) in outputs.iter().zip(&results) {
            r.set(output.replaces, result);
        }
        let took_then = results[outputs.len()];
        for choice in &choices {
            emit_view(r, inst, choice, took_then);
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
