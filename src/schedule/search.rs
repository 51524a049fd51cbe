//! Chooses a schedule for a nest.
//!
//! The strategies are tried from the one that reuses most to the one that reuses least, and the first that is legal and
//! pays is taken. Each is judged in time that is linear in the size of the nest, for each of its axes.

use super::cost::{LaneCosts, conditions_for_lanes, fits_lanes, only_gathers};
use super::nest::loops_in;
use super::{
    Condition, Interchange, Nest, Processor, Product, Reduction, Schedule, Strategy, Tiling, Traversal, Version, Width,
};
use crate::analysis::access::TransposedRead;
use crate::analysis::{Collapse, Intervals, SUM_BLOCK, Variation, Variety, inst_count, rounds};
use crate::ir::{Function, Inst, Op, Value};

/// A body of more instructions than this is not worth a second version for short rows.
const SMALL_BODY: u64 = 60;
/// Unless lanes within cost this many times as much as lanes across, they get a version for when the indices are few.
const CLEAR_MARGIN: u64 = 3;
/// The most rows, columns and terms of a product that is not blocked.
const SMALL_MATRIX: i64 = 12;
/// A reduction that steps by up to this many elements still counts as walking along a row.
const MAX_STRIDE_IN_ROW: i64 = 7;
/// A transposing tile has a row for each this many bytes of the first-level cache. At a 64-byte line for each row, one
/// of its columns then takes a quarter of that cache.
const CACHE_BYTES_PER_TILE_ROW: i64 = 256;
/// A strip has a total for each this many bytes of the first-level cache, so a strip of `f64` just fills it.
const CACHE_BYTES_PER_TOTAL: i64 = 8;

#[derive(Clone, Copy)]
pub struct Scheduler<'a> {
    pub f: &'a Function,
    pub intervals: &'a Intervals,
    pub processor: &'a Processor,
}

impl Schedule {
    fn only(strategy: Strategy) -> Schedule {
        Schedule { versions: vec![Version { conditions: Vec::new(), strategy }] }
    }
}

impl Scheduler<'_> {
    /// The schedule of the parallel operation `inst`, whose reads must have been linearised to single offsets.
    pub fn schedule(&self, inst: Inst) -> Schedule {
        let nest = Nest::of(self.f, inst).expect("the operation is parallel");
        if !self.processor.has_lanes() {
            return Schedule::only(self.for_gpu(nest));
        }
        if !matches!(self.f.op(inst), Op::Generate { .. }) {
            let traversal = untiled(nest, self.width(nest, nest.last_axis()));
            return Schedule::only(Strategy::InOrder(traversal));
        }
        if let Some(product) = Product::find(self.f, inst)
            && self.processor.decides(inst, "product", true)
        {
            let mut versions = Vec::from_iter(self.version_for_small_matrices(nest, &product));
            versions.push(Version { conditions: Vec::new(), strategy: Strategy::Product(product) });
            return Schedule { versions };
        }
        if let Some(interchange) = self.interchange(nest) {
            return Schedule::only(Strategy::ReductionOutside(interchange));
        }

        let one_lane = || Strategy::InOrder(untiled(nest, Width::SCALAR));
        let Some(conditions) = self.conditions_across(nest, nest.last_axis()) else {
            return Schedule::only(one_lane());
        };
        let across = Strategy::InOrder(self.across(nest));
        if conditions.is_empty() {
            return Schedule::only(across);
        }
        let preferred = Version { conditions: strictest(conditions), strategy: across };
        let fallback = Version { conditions: Vec::new(), strategy: one_lane() };
        Schedule { versions: vec![preferred, fallback] }
    }

    /// An element function often multiplies matrices so small that packing them would take most of the time.
    fn version_for_small_matrices(&self, nest: Nest, product: &Product) -> Option<Version> {
        let f = self.f;
        let [row_axis] = product.row_axes[..] else { return None };
        let [contraction] = &product.contractions[..] else { return None };
        let [depth] = contraction.reduction.extents(f)[..] else { return None };
        let lengths = [nest.extents[row_axis], nest.extents[nest.last_axis()], depth];
        let may_be_small = |&length: &Value| self.intervals.of(length).least <= SMALL_MATRIX.into();
        if !f.is_in_element(nest.inst) || !lengths.iter().all(may_be_small) || !fits_lanes(f, nest.body) {
            return None;
        }
        let conditions = strictest(lengths.map(|length| Condition::AtMost(length, SMALL_MATRIX)).into());
        Some(Version { conditions, strategy: Strategy::InOrder(self.across(nest)) })
    }

    fn for_gpu(&self, nest: Nest) -> Strategy {
        if let Some(product) = Product::find(self.f, nest.inst)
            && product.is_plain(self.f)
        {
            return Strategy::Product(product);
        }
        let mut traversal = untiled(nest, Width::SCALAR);
        let axis = best_coalesced_axis(nest);
        if axis != nest.last_axis() {
            traversal.tiling = Some(Tiling { axis, rows: Processor::WARP, columns: Processor::WARP });
        }
        Strategy::InOrder(traversal)
    }

    /// The lanes for that axis of a nest that gets only one version.
    pub fn width(&self, nest: Nest, axis: usize) -> Width {
        match self.conditions_across(nest, axis).as_deref() {
            Some([] | [Condition::ManyIndices]) => self.full_width(nest, axis),
            _ => Width::SCALAR,
        }
    }

    fn full_width(&self, nest: Nest, axis: usize) -> Width {
        let width = Width::of(self.f, nest.body, nest.indices[axis], self.processor.registers);
        // Random schedules unroll 1, 2 or 4 times.
        match self.processor.draw(nest.inst, "unroll", 3) {
            Some(power) => width.unrolled(1 << power),
            None => width,
        }
    }

    /// The conditions under which each lane should take an index of `axis`, or `None` if it never should.
    fn conditions_across(&self, nest: Nest, axis: usize) -> Option<Vec<Condition>> {
        let f = self.f;
        let mut conditions = conditions_for_lanes(f, nest.body)?;
        if f.region_contains(nest.body, &|op| matches!(op, Op::Update { .. })) {
            let variation = nest.across_lanes(axis);
            let scatters = |op: &Op| matches!(op, Op::Update { index, .. } if variation.varies(index[0]));
            if f.region_contains(nest.body, &scatters) {
                return None;
            }
        }

        // Lanes across are legal. The rest asks whether they pay.
        if let Some(choice) = self.processor.draw(nest.inst, "lanes", 4) {
            return (choice > 0).then_some(conditions);
        }
        if !nest.has_loops() {
            return Some(conditions);
        }
        if only_gathers(nest, axis) {
            return None;
        }
        let costs = LaneCosts::of(nest, axis);
        if costs.within < costs.across {
            let rows_are_short = costs.break_even(nest)?;
            if inst_count(f, nest.body) > SMALL_BODY {
                return None;
            }
            conditions.extend(rows_are_short);
        }
        if costs.within < CLEAR_MARGIN * costs.across {
            conditions.push(Condition::ManyIndices);
        }
        Some(conditions)
    }

    /// The traversal with the lanes on the innermost axis, and on as many more as collapse into it.
    fn across(&self, nest: Nest) -> Traversal {
        let f = self.f;
        let collapse = Collapse::in_interior(f, self.intervals, nest.extents, nest.body);
        let trips = f.constant_size(&nest.extents[nest.extents.len() - collapse.axes..]);
        let width = self.full_width(nest, nest.last_axis()).fitted(trips);
        if collapse.axes == 1
            && let Some(tiling) = self.transposing_tiles(nest)
            && self.processor.decides(nest.inst, "tiles", true)
        {
            return Traversal { collapse, width: width.unrolled(1), tiling: Some(tiling) };
        }
        Traversal { collapse, width, tiling: None }
    }

    /// Tiles for a body that reads an array in order along an outer axis, and jumps through it along the innermost.
    fn transposing_tiles(&self, nest: Nest) -> Option<Tiling> {
        if nest.has_loops() || nest.last_axis() == 0 {
            return None;
        }
        let across = nest.along(nest.last_axis());
        let axis = (0..nest.last_axis()).rev().find(|&axis| {
            let along = nest.along(axis);
            let is_transposed_read =
                |op: &Op| matches!(op, Op::Index { index, .. } if TransposedRead::crosses(&along, &across, index[0]));
            self.f.region_contains(nest.body, &is_transposed_read)
        })?;
        // The lines that a tile's column touches stay in the first-level cache, and the tile in the second.
        let rows = self.processor.first_cache_bytes / CACHE_BYTES_PER_TILE_ROW;
        Some(Tiling { axis, rows, columns: 2 * rows })
    }

    /// Moves the nest's one reduction outside its innermost axis, if that is legal and pays.
    fn interchange(&self, nest: Nest) -> Option<Interchange> {
        let f = self.f;
        let reduction = nest.sole_reduction()?;
        let length = reduction.extents(f)[0];
        let across = nest.along(nest.last_axis());
        if across.varies(length) || !reduction.totals(f).iter().all(|&total| across.varies(total)) {
            return None;
        }
        // The length must be known before the innermost axis starts.
        let (invariant, _) = across.split(f, nest.body);
        if f.defined_in(length, nest.body) && f.producer(length).is_some_and(|inst| !invariant.contains(&inst)) {
            return None;
        }
        // A long sum must be added up in blocks to stay accurate, and this strategy keeps one running total.
        let max_length = self.intervals.of(length).greatest;
        if reduction.operator(f).is_some_and(|operator| rounds(f, operator)) && max_length > SUM_BLOCK.into() {
            return None;
        }

        // With fewer rows than this, the prefetcher follows them all at once anyway.
        let is_long = max_length > (2 * Processor::STREAMS).into();
        let pays = is_long && nest.walks_down_columns(&reduction);
        if !self.processor.decides(nest.inst, "interchange", pays) {
            return None;
        }
        let traversal = untiled(nest, self.full_width(nest, nest.last_axis()));
        let strip = self.processor.first_cache_bytes / CACHE_BYTES_PER_TOTAL;
        Some(Interchange { reduction, traversal, strip, jam: Processor::STREAMS })
    }
}

fn untiled(nest: Nest, width: Width) -> Traversal {
    Traversal { collapse: Collapse::of(nest.f, nest.extents, nest.body), width, tiling: None }
}

/// The axis along which a GPU's neighbouring threads should go. It is the innermost, unless fewer reads jump along
/// another.
fn best_coalesced_axis(nest: Nest) -> usize {
    let f = nest.f;
    let mut offsets = Vec::new();
    f.walk(nest.inst, &mut |inst| {
        if let Op::Index { index, .. } = f.op(inst) {
            offsets.push(index[0]);
        }
    });
    let mut best_axis = nest.last_axis();
    let mut fewest_jumps = 0;
    for axis in [nest.last_axis()].into_iter().chain(0..nest.last_axis()) {
        let along = nest.along(axis);
        let mut jumps = 0;
        let mut has_near_read = false;
        for &offset in &offsets {
            match along.variety(offset) {
                Variety::Stride(0) => {}
                variety if variety.is_near() => has_near_read = true,
                _ => jumps += 1,
            }
        }
        if axis == nest.last_axis() || (has_near_read && jumps < fewest_jumps) {
            best_axis = axis;
            fewest_jumps = jumps;
        }
    }
    best_axis
}

/// Merges the conditions on each length into one, which has the lowest of their limits.
fn strictest(conditions: Vec<Condition>) -> Vec<Condition> {
    let mut kept: Vec<Condition> = Vec::new();
    'conditions: for condition in conditions {
        for earlier in &mut kept {
            if let Condition::AtMost(length, limit) = condition
                && let Condition::AtMost(earlier_length, earlier_limit) = earlier
                && *earlier_length == length
            {
                *earlier_limit = limit.min(*earlier_limit);
                continue 'conditions;
            }
        }
        kept.push(condition);
    }
    kept
}

impl Nest<'_> {
    /// The one loop of the body, if it is a reduction along one axis, and nothing in the body is an array.
    pub fn sole_reduction(&self) -> Option<Reduction> {
        let [only] = loops_in(self.f, self.body)[..] else { return None };
        Reduction::of(self.f, only).filter(|reduction| reduction.loops.len() == 1 && !self.has_arrays())
    }

    /// Whether `reduction` jumps a row at each term, through an array that is as large as all the indices together.
    pub fn walks_down_columns(&self, reduction: &Reduction) -> bool {
        let f = self.f;
        let terms = reduction.innermost_region(f);
        let variations: Vec<Variation> = (0..self.extents.len()).map(|axis| self.along(axis)).collect();
        let across = &variations[self.last_axis()];
        let down = Variation::of(f, terms, f.parameters(terms)[0]);
        let strides_in_row = -MAX_STRIDE_IN_ROW..=MAX_STRIDE_IN_ROW;
        f.region_contains(terms, &|op| {
            let Op::Index { index, .. } = op else { return false };
            let (&innermost, outer) = index.split_last().expect("a read has a subscript");
            let terms_share_row = !outer.iter().any(|&subscript| down.varies(subscript))
                && matches!(down.variety(innermost), Variety::Stride(stride) if strides_in_row.contains(&stride));
            let is_contiguous_across = across.variety(innermost) == Variety::Stride(1)
                && !outer.iter().any(|&subscript| across.varies(subscript));
            let is_indexed_by = |variation: &Variation| index.iter().any(|&subscript| variation.varies(subscript));
            !terms_share_row && is_contiguous_across && variations.iter().all(is_indexed_by)
        })
    }
}
