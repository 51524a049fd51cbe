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

/// A larger body is not worth a second version for short rows.
const SMALL_BODY: u64 = 60;
/// Lanes within must cost this many times as much as lanes across, or they get a version for where indices are few.
const CLEAR_MARGIN: u64 = 3;
/// The most rows, columns and terms of a product that is not blocked.
const SMALL_MATRIX: i64 = 12;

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
    /// `inst` is a parallel operation whose reads have single offsets.
    pub fn schedule(&self, inst: Inst) -> Schedule {
        let nest = Nest::of(self.f, inst).expect("the operation is parallel");
        if !self.processor.has_lanes() {
            return Schedule::only(self.for_gpu(nest));
        }
        if !matches!(self.f.op(inst), Op::Generate { .. }) {
            let collapse = Collapse::of(self.f, nest.extents, nest.body);
            let width = self.width(nest, nest.last_axis());
            return Schedule::only(Strategy::InOrder(Traversal { collapse, width, tiling: None }));
        }
        if let Some(product) = Product::find(self.f, inst).filter(|_| self.processor.decides(inst, "product", true)) {
            let mut versions = Vec::from_iter(self.version_for_small_matrices(nest, &product));
            versions.push(Version { conditions: Vec::new(), strategy: Strategy::Product(product) });
            return Schedule { versions };
        }
        if let Some(interchange) = self.interchange(nest) {
            return Schedule::only(Strategy::ReductionOutside(interchange));
        }
        let mut versions = Vec::new();
        if let Some(conditions) = self.conditions_across(nest, nest.last_axis()).map(strictest) {
            versions.push(Version { conditions, strategy: Strategy::InOrder(self.across(nest)) });
        }
        if versions.last().is_none_or(|version| !version.conditions.is_empty()) {
            let collapse = Collapse::of(self.f, nest.extents, nest.body);
            let strategy = Strategy::InOrder(Traversal { collapse, width: Width::SCALAR, tiling: None });
            versions.push(Version { conditions: Vec::new(), strategy });
        }
        Schedule { versions }
    }

    /// An element function often multiplies matrices so small that packing them would take most of the time.
    fn version_for_small_matrices(&self, nest: Nest, product: &Product) -> Option<Version> {
        let (f, &[row_axis], [contraction]) = (self.f, &product.row_axes[..], &product.contractions[..]) else {
            return None;
        };
        let [depth] = contraction.reduction.extents(f)[..] else { return None };
        let lengths = [nest.extents[row_axis], nest.extents[nest.last_axis()], depth];
        let may_be_small = |&length: &Value| self.intervals.of(length).least <= SMALL_MATRIX.into();
        let conditions = strictest(lengths.map(|length| Condition::AtMost(length, SMALL_MATRIX)).into());
        (f.is_in_element(nest.inst) && lengths.iter().all(may_be_small) && fits_lanes(f, nest.body))
            .then(|| Version { conditions, strategy: Strategy::InOrder(self.across(nest)) })
    }

    /// Neighbouring threads take neighbouring indices. They go along an outer axis if fewer reads jump that way.
    fn for_gpu(&self, nest: Nest) -> Strategy {
        let f = self.f;
        if let Some(product) = Product::find(f, nest.inst).filter(|product| product.is_plain(f)) {
            return Strategy::Product(product);
        }
        let mut offsets = Vec::new();
        f.walk(nest.inst, &mut |inst| {
            if let Op::Index { index, .. } = f.op(inst) {
                offsets.push(index[0]);
            }
        });
        let mut best: Option<(usize, usize)> = None;
        for axis in [nest.last_axis()].into_iter().chain(0..nest.last_axis()) {
            let along = nest.along(axis);
            let is_near = |offset: &&Value| matches!(along.variety(**offset), Variety::Stride(stride) if stride.abs() <= Processor::NEAR_STRIDE);
            let moves = offsets.iter().filter(is_near).any(|&offset| along.variety(offset) != Variety::Stride(0));
            let jumps = offsets.len() - offsets.iter().filter(is_near).count();
            if best.is_none_or(|(_, fewest)| moves && jumps < fewest) {
                best = Some((axis, jumps));
            }
        }
        let tiling = best.filter(|&(axis, _)| axis != nest.last_axis());
        let tiling = tiling.map(|(axis, _)| Tiling { axis, rows: Processor::WARP, columns: Processor::WARP });
        Strategy::InOrder(Traversal {
            collapse: Collapse::of(f, nest.extents, nest.body),
            width: Width::SCALAR,
            tiling,
        })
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
        self.processor.draw(nest.inst, "unroll", 3).map_or(width, |power| width.unrolled(1 << power))
    }

    /// When each lane should take an index of `axis`, if ever.
    fn conditions_across(&self, nest: Nest, axis: usize) -> Option<Vec<Condition>> {
        let f = self.f;
        let mut conditions = conditions_for_lanes(f, nest.body)?;
        if f.region_contains(nest.body, &|op| matches!(op, Op::Update { .. })) {
            let variation = Variation::of(f, nest.body, nest.indices[axis], true);
            let scatters = |op: &Op| matches!(op, Op::Update { index, .. } if variation.varies(index[0]));
            if f.region_contains(nest.body, &scatters) {
                return None;
            }
        }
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
            conditions.extend(costs.break_even(nest).filter(|_| inst_count(f, nest.body) <= SMALL_BODY)?);
        }
        if costs.within < CLEAR_MARGIN * costs.across {
            conditions.push(Condition::ManyIndices);
        }
        Some(conditions)
    }

    /// With the lanes on the innermost axis, and on as many more as collapse into it.
    fn across(&self, nest: Nest) -> Traversal {
        let f = self.f;
        let collapse = Collapse::in_interior(f, self.intervals, nest.extents, nest.body);
        let trips = f.constant_size(&nest.extents[nest.extents.len() - collapse.axes..]);
        let width = self.full_width(nest, nest.last_axis()).fitted(trips);
        match self.tiling(nest).filter(|_| collapse.axes == 1) {
            Some(tiling) => Traversal { collapse, width: width.unrolled(1), tiling: Some(tiling) },
            None => Traversal { collapse, width, tiling: None },
        }
    }

    /// For a body that reads an array in order along an outer axis, and jumps through it along the innermost.
    fn tiling(&self, nest: Nest) -> Option<Tiling> {
        if nest.has_loops() || nest.last_axis() == 0 {
            return None;
        }
        let across = nest.along(nest.last_axis());
        let axis = (0..nest.last_axis()).rev().find(|&axis| {
            let along = nest.along(axis);
            self.f.region_contains(
                nest.body,
                &|op| matches!(op, Op::Index { index, .. } if TransposedRead::crosses(&along, &across, index[0])),
            )
        })?;
        // The lines that a tile's column touches stay in the first-level cache, and the tile in the second.
        let rows = self.processor.first_cache_bytes / 256;
        Some(Tiling { axis, rows, columns: 2 * rows })
    }

    fn interchange(&self, nest: Nest) -> Option<Interchange> {
        let f = self.f;
        let reduction = nest.sole_reduction()?;
        let length = reduction.extents(f)[0];
        let across = nest.along(nest.last_axis());
        let (invariant, _) = across.split(f, nest.body);
        let is_known_ahead = reduction.totals(f).iter().all(|&total| across.varies(total))
            && !across.varies(length)
            && (!f.defined_in(length, nest.body) || f.producer(length).is_none_or(|inst| invariant.contains(&inst)));
        let needs_blocks = reduction.operator(f).is_some_and(|operator| rounds(f, operator))
            && self.intervals.of(length).greatest > SUM_BLOCK.into();
        // Fewer rows than this are all followed at once anyway.
        let is_long = self.intervals.of(length).greatest > (2 * Processor::STREAMS).into();
        let pays = is_long && nest.walks_down_columns(&reduction);
        if !is_known_ahead || needs_blocks || !self.processor.decides(nest.inst, "interchange", pays) {
            return None;
        }
        let collapse = Collapse::of(f, nest.extents, nest.body);
        let traversal = Traversal { collapse, width: self.full_width(nest, nest.last_axis()), tiling: None };
        let strip = self.processor.first_cache_bytes / 8;
        Some(Interchange { reduction, traversal, strip, jam: Processor::STREAMS })
    }
}

/// Without those that another implies.
fn strictest(conditions: Vec<Condition>) -> Vec<Condition> {
    let mut kept: Vec<Condition> = Vec::new();
    for condition in conditions {
        let known = kept.iter_mut().find_map(|other| match (condition, other) {
            (Condition::AtMost(length, most), Condition::AtMost(same, limit)) if length == *same => Some((most, limit)),
            _ => None,
        });
        match known {
            Some((most, limit)) => *limit = most.min(*limit),
            None => kept.push(condition),
        }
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
        let (f, terms) = (self.f, reduction.innermost_region(self.f));
        let variations: Vec<Variation> = (0..self.extents.len()).map(|axis| self.along(axis)).collect();
        let down = Variation::of(f, terms, f.parameters(terms)[0], false);
        f.region_contains(terms, &|op| {
            let Op::Index { index, .. } = op else { return false };
            let (&innermost, outer) = index.split_last().expect("a read has a subscript");
            let jumps = outer.iter().any(|&subscript| down.varies(subscript))
                || !matches!(down.variety(innermost), Variety::Stride(-7..=7));
            let across = &variations[self.last_axis()];
            jumps
                && across.variety(innermost) == Variety::Stride(1)
                && !outer.iter().any(|&subscript| across.varies(subscript))
                && variations.iter().all(|variation| index.iter().any(|&subscript| variation.varies(subscript)))
        })
    }
}
