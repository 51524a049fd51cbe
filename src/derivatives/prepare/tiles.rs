//! Moves a loop out of an element function, a tile of elements at a time, if it depends on much active data that all
//! the elements share.
//!
//! ```text
//! y = generate(n, |i| loop(m, x[i], |k, s| f(s, c[k])))
//!
//! y = generate(n / T, |t| loop(m, x[t * T..], |k, s| generate(T, |j| f(s[j], c[k]))))
//! ```
//!
//! The adjoint of `c[k]` is a sum over the elements. In the first form, each element would store its terms as a row of
//! a table, on a single lane. In the second, a trip sums them up across the tile, and the tape has the lanes side by
//! side. Where nothing is recorded, the optimiser moves the loop inside again.
//!
//! What comes before the loop in the element, and what comes after it, become maps of their own. The last tile is
//! filled up with copies of the last element, which get no derivative.

use super::active::Active;
use crate::derivatives::accumulators::accumulators;
use crate::derivatives::queries::has_condition;
use crate::derivatives::{arrays, sensitivities};
use crate::ir::expr::Formula;
use crate::ir::{Builder, Function, Inst, Op, Region, Value};
use crate::passes::rewrite::{Pass, Rewriter, Verbatim, rewrite};
use rustc_hash::FxHashMap;

/// A tile is a multiple of this, which is four vectors of the widest registers.
const SHORTEST_TILE: i64 = 32;
/// A few arrays of this length stay in the first-level cache, and adding up the lanes is a small part of a sum over
/// one.
const LONGEST_TILE: i64 = 512;
/// Tiles are made shorter than the longest only so that the threads have about this many to share.
const ENOUGH_TILES: i64 = 32;
/// A tape by tiles costs about as much as forward mode does for this many inputs.
const FEW_INPUTS: usize = 4;

pub fn run(f: &Function) -> Option<Function> {
    let active = Active::of(f);
    let mut loops = FxHashMap::default();
    for &inst in &active.in_reverse {
        let Op::Generate { body, .. } = *f.op(inst) else { continue };
        let has_own_derivative = f.region_contains(body, &|op| matches!(op, Op::Variable(_) | Op::Derivative { .. }));
        if f.is_in_element(inst) || has_own_derivative {
            continue;
        }
        if let Some(&inner) = f.insts(body).iter().find(|&&inner| can_move(f, inner) && pays(f, inner, &active)) {
            loops.insert(inst, inner);
        }
    }
    if loops.is_empty() { None } else { Some(rewrite(f, &mut Tile { loops })) }
}

/// The values that the element computes before the loop `inst`, and that the loop uses.
fn inputs(f: &Function, inst: Inst) -> Vec<Value> {
    let element = f.region_of(inst);
    let mut inputs = f.free_values(inst);
    inputs.retain(|value| f.defining_region(*value) == element && !f.parameters(element).contains(value));
    inputs
}

/// Whether `inst` is a loop that makes as many trips for every element, and holds only scalars for each.
fn can_move(f: &Function, inst: Inst) -> bool {
    let Op::Loop { trips: Some(trips), .. } = *f.op(inst) else { return false };
    f.defining_region(trips) != f.region_of(inst)
        && !has_condition(f, inst)
        && !f.has_array(&inputs(f, inst))
        && !f.has_array(f.results(inst))
}

/// Whether the reverse of the loop `inst` would store values for each element and trip. The reverse of a loop that
/// only has accumulators computes them again instead.
fn pays(f: &Function, inst: Inst, active: &Active) -> bool {
    let element = f.region_of(inst);
    let body = f.op(inst).regions()[0];
    let mut reads_shared = false;
    f.walk_region(body, &mut |read| {
        if let Op::Index { array, index } = f.op(read) {
            reads_shared |= active.in_reverse.contains(&read)
                && !f.defined_in(*array, element)
                && index.iter().any(|&subscript| f.defined_in(subscript, body))
                && !index.iter().any(|subscript| f.parameters(element).contains(subscript));
        }
    });
    let inputs = sensitivities::inputs(f, inst, &active.values_in_reverse);
    let has_many_inputs = inputs.is_some_and(|inputs| inputs.len() > FEW_INPUTS);
    (reads_shared || has_many_inputs) && accumulators(f, inst, &active.values_in_reverse).len() < f.results(inst).len()
}

struct Tile {
    /// The loop that leaves each `Generate`.
    loops: FxHashMap<Inst, Inst>,
}

/// How the last axis of a `Generate` is cut.
struct Tiling {
    outer_shape: Vec<Value>,
    length: Value,
    tile_count: Value,
    tile_length: Value,
}

/// Where an element of a tile lies in the whole shape.
struct TileElement {
    /// Whether it lies in the shape at all, rather than in the padding of the last tile.
    exists: Value,
    index: Vec<Value>,
    /// The index of the last element of its row, which stands in for the padding.
    last_index: Vec<Value>,
}

impl Tiling {
    fn new(b: &mut Builder, shape: &[Value]) -> Tiling {
        let (&length, outer_shape) = shape.split_last().expect("a generate has an axis");
        let formula = Formula::new(b, ());
        let elements = formula.expr(length);
        let shared_out = (elements / (ENOUGH_TILES * SHORTEST_TILE) + 1) * SHORTEST_TILE;
        let tile_length = shared_out.min(LONGEST_TILE).min(elements).max(1).value;
        Tiling { outer_shape: outer_shape.to_vec(), length, tile_count: b.div_ceil(length, tile_length), tile_length }
    }

    fn locate(&self, b: &mut Builder, tile: &[Value], within: Value) -> TileElement {
        let (&number, outer) = tile.split_last().expect("a tile has a number");
        let start = b.mul(number, self.tile_length);
        let position = b.add(start, within);
        let last = b.add_constant(self.length, -1);
        TileElement {
            exists: b.less(position, self.length),
            index: [outer, &[position]].concat(),
            last_index: [outer, &[last]].concat(),
        }
    }

    /// The part of `array` that belongs to `tile`. It is stored, so that the trips need not test for the end.
    fn cut(&self, b: &mut Builder, array: Value, tile: &[Value]) -> Value {
        let part = arrays::tabulate(b, &[self.tile_length], |b, within| {
            let TileElement { exists, index, last_index } = self.locate(b, tile, within[0]);
            let copy_of_last = |b: &mut Builder| {
                let element = b.index(array, &last_index);
                if b.scalar(array).is_float() { b.push(Op::StopGradient(element)) } else { vec![element] }
            };
            b.branch(exists, |b| vec![b.index(array, &index)], copy_of_last)[0]
        });
        b.push(Op::Compute(part))[0]
    }

    /// `tiles` with its last two axes as one.
    fn join(&self, b: &mut Builder, tiles: Value) -> Value {
        let shape = [&self.outer_shape[..], &[b.mul(self.tile_count, self.tile_length)]].concat();
        arrays::tabulate(b, &shape, |b, index| {
            let offset = b.offset(index, &shape);
            b.index(tiles, &[offset])
        })
    }
}

impl Pass for Tile {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        let (Op::Generate { shape, body }, Some(&inner)) = (old.op(inst), self.loops.get(&inst)) else {
            return r.copy(self, inst);
        };
        let shape = r.get_all(shape);
        let inputs = inputs(old, inner);
        let tables = before_loop(r, &shape, inner, &inputs);
        let ends = loop_by_tiles(r, &shape, inner, &inputs, &tables);

        let known = inputs.into_iter().zip(tables).chain(old.results(inner).iter().copied().zip(ends)).collect();
        let body = element_reading(r, *body, inner, &known);
        let results = r.b.push(Op::Generate { shape, body });
        r.set_results(inst, &results);
    }
}

/// A table of each of the `inputs` of the loop `inner`.
fn before_loop(r: &mut Rewriter, shape: &[Value], inner: Inst, inputs: &[Value]) -> Vec<Value> {
    let old = r.old;
    let element = old.region_of(inner);
    let index = r.b.open_indexed(shape.len());
    r.set_all(old.parameters(element), &index);
    for &inst in old.insts(element).iter().take_while(|&&inst| inst != inner) {
        r.visit(&mut Verbatim, inst);
    }
    let yields = r.get_all(inputs);
    let body = r.b.close(yields);
    r.b.push(Op::Generate { shape: shape.to_vec(), body })
}

/// A table of each result of the loop `inner`, whose last axis may be longer than that of `shape`.
fn loop_by_tiles(r: &mut Rewriter, shape: &[Value], inner: Inst, inputs: &[Value], tables: &[Value]) -> Vec<Value> {
    let old = r.old;
    let Op::Loop { trips: Some(trips), init, body } = old.op(inner) else { unreachable!("its trips are counted") };
    let tiling = Tiling::new(&mut r.b, shape);
    let trips = r.get(*trips);
    let tile = r.b.open_indexed(shape.len());
    let tile_inputs: Vec<Value> = tables.iter().map(|&table| tiling.cut(&mut r.b, table, &tile)).collect();
    let open_element = |r: &mut Rewriter| {
        let within = r.b.open_indexed(1);
        let TileElement { mut index, last_index, .. } = tiling.locate(&mut r.b, &tile, within[0]);
        let axis = index.len() - 1;
        index[axis] = r.b.min(index[axis], last_index[axis]);
        r.set_all(old.parameters(old.region_of(inner)), &index);
        for (&input, &array) in inputs.iter().zip(&tile_inputs) {
            let element = r.b.index(array, &within);
            r.set(input, element);
        }
        within
    };
    let close_element = |r: &mut Rewriter, yields: Vec<Value>| {
        let body = r.b.close(yields);
        r.b.push(Op::Generate { shape: vec![tiling.tile_length], body })
    };

    open_element(r);
    let first = r.get_all(init);
    let init = close_element(r, first);
    let (counter, carried) = r.b.open_loop(&init, |_, _| false);
    let within = open_element(r);
    let mut arguments = vec![counter];
    arguments.extend(r.b.index_all(&carried, &within));
    let next = r.inline(&mut Verbatim, *body, &arguments);
    let next = close_element(r, next);
    let body = r.b.close(next);
    let ends = r.b.push(Op::Loop { trips: Some(trips), init, body });

    let body = r.b.close(ends);
    let tiles = r.b.push(Op::Generate { shape: [&tiling.outer_shape[..], &[tiling.tile_count]].concat(), body });
    tiles.into_iter().map(|tiles| tiling.join(&mut r.b, tiles)).collect()
}

/// A copy of `element` that leaves out the loop `inner`, and reads each of the `known` values from its table.
fn element_reading(r: &mut Rewriter, element: Region, inner: Inst, known: &FxHashMap<Value, Value>) -> Region {
    let old = r.old;
    let index = r.b.open_indexed(old.parameters(element).len());
    r.set_all(old.parameters(element), &index);
    for &inst in old.insts(element) {
        if inst != inner {
            r.visit(&mut Verbatim, inst);
        }
        for result in old.results(inst) {
            if let Some(&table) = known.get(result) {
                let value = r.b.index(table, &index);
                r.set(*result, value);
            }
        }
    }
    let yields = r.get_all(old.yields(element));
    r.b.close(yields)
}
