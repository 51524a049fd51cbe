//! Matrix products in the wide sense.
//!
//! A reduction is a *contraction* if each term is arithmetic on values that depend on the row alone and values that
//! depend on the column alone. All-pairs distances, min-plus products and convolutional layers are such. The column is
//! the nest's innermost axis, the row is any set of the others, and the rest are a batch.

use super::nest::loops_in;
use super::{Nest, Processor, Reduction, Width};
use crate::analysis::{Polynomial, Variation, has_effect};
use crate::ir::{CompareOp, Function, Inst, Op, Region, Scalar, Value};
use rustc_hash::FxHashSet;

// Beyond the next three limits, the panels and registers of a blocked product run out.
/// The most values that one factor packs for each term.
const MAX_PACKED: usize = 4;
/// The most totals of one contraction.
const MAX_TOTALS: usize = 3;
/// The most instructions that combine the two factors into a term.
const MAX_PRODUCT_INSTS: usize = 24;
/// Bounds the size of the code, since each contraction has its own microkernels.
const MAX_CONTRACTIONS: usize = 4;
/// With fewer rows or columns than this, too little is used twice to repay the packing.
const MIN_EXTENT: i64 = 4;

/// A nest whose loops are all contractions over the same rows and columns.
pub struct Product {
    /// The axes that together number the rows, in ascending order.
    pub row_axes: Vec<usize>,
    pub guard: Option<Guard>,
    pub contractions: Vec<Contraction>,
}

/// A condition on the indices that makes the domain of the contractions a triangle. Their totals are needed where
/// `offset + row_slope * row + column_slope * column` is not negative. The slopes are -1, 0 or 1.
pub struct Guard {
    /// The side of the branch that the contractions are in. Without one, a `Select` discards the other totals.
    pub side: Option<Region>,
    pub offset: Polynomial,
    pub row_slope: i64,
    pub column_slope: i64,
}

pub struct Contraction {
    pub reduction: Reduction,
    pub rows: Factor,
    pub columns: Factor,
    /// The instructions of a term that depend on both the row and the column, or on the totals so far.
    pub product: Vec<Inst>,
}

/// What can be computed knowing only the row, or only the column.
#[derive(Default)]
pub struct Factor {
    /// The instructions ahead of the reduction, and then those inside it.
    pub insts: Vec<Inst>,
    /// The values that the product takes from them.
    pub packed: Vec<Value>,
}

/// The sizes at which a core cuts a contraction, from the registers outwards.
#[derive(Clone, Copy)]
pub struct Blocking {
    /// The lanes, which are the columns of the block of totals that stays in registers.
    pub width: Width,
    /// The rows of that block.
    pub block_rows: i64,
    /// The terms that are packed at a time, so that a panel of columns stays in the first-level cache.
    pub depth: i64,
    /// The rows that are packed at a time, for the second-level cache.
    pub band_rows: i64,
    /// The most rows and columns that a thread takes at a time.
    pub tile_rows: i64,
    pub tile_columns: i64,
}

impl Product {
    /// Recognises the `Generate` `inst` as a product, and chooses its row axes.
    pub fn find(f: &Function, inst: Inst) -> Option<Product> {
        let nest = Nest::of_generate(f, inst).filter(|nest| nest.extents.len() > 1)?;
        // The reductions stand directly in the body, or all in one side of a branch.
        let mut loops = loops_in(f, nest.body);
        let branch = match loops[..] {
            [only] if matches!(f.op(only), Op::If { .. }) => Some(only),
            _ => None,
        };
        if let Some(branch) = branch {
            loops = f.op(branch).regions().into_iter().flat_map(|side| loops_in(f, side)).collect();
        }
        let reductions: Vec<Reduction> = loops.iter().map(|&inst| Reduction::of(f, inst)).collect::<Option<_>>()?;
        if !(1..=MAX_CONTRACTIONS).contains(&loops.len())
            || loops.iter().any(|&inst| f.region_of(inst) != f.region_of(loops[0]))
            || is_short(nest, nest.last_axis())
            || nest.has_arrays()
        {
            return None;
        }

        let variations: Vec<Variation> = (0..nest.extents.len()).map(|axis| nest.along(axis)).collect();
        let search = Search { nest, branch, reductions, variations };
        let mut outer_axes = (0..nest.last_axis()).rev().filter(|&axis| !is_short(nest, axis));
        let mut best = outer_axes.find_map(|axis| search.with_rows(vec![axis]))?;
        if best.guard.is_some() {
            return Some(best);
        }
        // With more row axes, more rows share each packed column.
        for axis in (0..nest.last_axis()).rev() {
            if best.row_axes.contains(&axis) {
                continue;
            }
            let mut row_axes = best.row_axes.clone();
            row_axes.push(axis);
            row_axes.sort_unstable();
            if let Some(wider) = search.with_rows(row_axes)
                && wider.work_per_term() <= best.work_per_term()
            {
                best = wider;
            }
        }
        Some(best)
    }

    /// The instructions and the loads of row factors that one term takes, at each row and column.
    fn work_per_term(&self) -> usize {
        self.contractions.iter().map(|contraction| contraction.product.len() + contraction.rows.packed.len()).sum()
    }

    /// Whether it is a single fold, outside any branch, whose rows include the last axis but one.
    pub fn is_plain(&self, f: &Function) -> bool {
        let [Contraction { reduction, .. }] = &self.contractions[..] else { return false };
        let rank = f.parameters(f.region_of(reduction.outermost())).len();
        self.guard.as_ref().is_none_or(|guard| guard.side.is_none())
            && reduction.loops.len() == 1
            && !reduction.is_ordered(f)
            && self.row_axes.last() == Some(&(rank - 2))
    }
}

/// Whether `axis` is known to be too short for the rows or the columns of a product.
fn is_short(nest: Nest, axis: usize) -> bool {
    nest.f.integer(nest.extents[axis]).is_some_and(|extent| extent < MIN_EXTENT)
}

/// The search for the row axes of one nest.
struct Search<'a> {
    nest: Nest<'a>,
    /// The `If` that the reductions are in.
    branch: Option<Inst>,
    reductions: Vec<Reduction>,
    /// How the body's values change along each axis.
    variations: Vec<Variation>,
}

impl Search<'_> {
    /// The product that has these row axes, if every reduction is then a contraction.
    fn with_rows(&self, row_axes: Vec<usize>) -> Option<Product> {
        let f = self.nest.f;
        let guard = if self.branch.is_some() {
            let side = f.region_of(self.reductions[0].outermost());
            Some(Guard::of(self.nest, side, row_axes[0])?)
        } else {
            self.guard_of_select(&row_axes)
        };
        let on_row = |value: Value| row_axes.iter().any(|&axis| self.variations[axis].varies(value));
        let on_column = |value: Value| self.variations[self.nest.last_axis()].varies(value);
        let totals: Vec<Value> = self.reductions.iter().flat_map(|reduction| reduction.totals(f)).copied().collect();
        // Factors are packed ahead of the reductions, so none can use a total.
        let uses_total = |factor: &Factor| {
            let used = factor.insts.iter().flat_map(|&inst| f.free_values(inst));
            used.chain(factor.packed.iter().copied()).any(|value| totals.contains(&value))
        };
        let mut contractions = Vec::new();
        for reduction in &self.reductions {
            let contraction = Contraction::of(self.nest, reduction, &self.preceding(reduction), &on_row, &on_column)?;
            if uses_total(&contraction.rows) || uses_total(&contraction.columns) {
                return None;
            }
            contractions.push(contraction);
        }
        Some(Product { row_axes, guard, contractions })
    }

    /// The guard, if all that follows from the totals is arithmetic that ends in one side of a `Select`.
    fn guard_of_select(&self, row_axes: &[usize]) -> Option<Guard> {
        let f = self.nest.f;
        let &[row_axis] = row_axes else { return None };
        let mut from_totals = FxHashSet::default();
        // The condition of the `Select`, and the truth for which it takes the totals.
        let mut selection = None;
        for &inst in f.insts(self.nest.body) {
            let is_reduction = self.reductions.iter().any(|reduction| reduction.outermost() == inst);
            if !is_reduction && !f.free_values(inst).iter().any(|value| from_totals.contains(value)) {
                continue;
            }
            if let Op::Select(condition, if_true, if_false) = *f.op(inst)
                && selection.is_none()
                && from_totals.contains(&if_true) != from_totals.contains(&if_false)
            {
                selection = Some((condition, from_totals.contains(&if_true)));
            } else if is_reduction || f.op(inst).is_arithmetic() {
                from_totals.extend(f.results(inst).iter().copied());
            } else {
                return None;
            }
        }
        let (condition, truth) = selection?;
        if f.yields(self.nest.body).iter().any(|value| from_totals.contains(value)) {
            return None;
        }
        Guard::of_condition(self.nest, condition, truth, row_axis)
    }

    /// The instructions that run before `reduction`, except for the branch around it and the other reductions.
    fn preceding(&self, reduction: &Reduction) -> Vec<Inst> {
        let f = self.nest.f;
        let mut insts = Vec::new();
        for last in self.branch.into_iter().chain([reduction.outermost()]) {
            insts.extend(f.insts(f.region_of(last)).iter().take_while(|&&inst| inst != last));
        }
        insts.retain(|&inst| self.reductions.iter().all(|other| other.outermost() != inst));
        insts
    }
}

impl Guard {
    /// The guard of `side`, if that is a side of a branch in the body of `nest` and cuts out a triangle.
    pub fn of(nest: Nest, side: Region, row_axis: usize) -> Option<Guard> {
        let Op::If { condition, then, .. } = *nest.f.owning_op(side)? else { return None };
        let guard = Guard::of_condition(nest, condition, side == then, row_axis)?;
        Some(Guard { side: Some(side), ..guard })
    }

    /// The guard of the indices at which `condition` equals `truth`.
    fn of_condition(nest: Nest, condition: Value, truth: bool, row_axis: usize) -> Option<Guard> {
        let f = nest.f;
        let Op::Compare(op @ (CompareOp::Lt | CompareOp::Le), low, high) = *f.producing_op(condition)? else {
            return None;
        };
        // The margin is not negative just where the condition equals `truth`.
        let [low_sum, high_sum] = [low, high].map(|bound| Polynomial::within(f, bound, nest.body));
        let margin = high_sum.minus(&low_sum).offset(if op == CompareOp::Lt { -1 } else { 0 });
        let margin = if truth { margin } else { margin.scaled(-1).offset(-1) };
        let (row_slope, rest) = margin.linear_in(nest.indices[row_axis])?;
        let (column_slope, offset) = rest.linear_in(nest.indices[nest.last_axis()])?;
        let row_slope = row_slope.as_number()?;
        let column_slope = column_slope.as_number()?;
        let is_known = |atom: Value| nest.indices.contains(&atom) || !f.defined_in(atom, nest.body);
        let is_triangle = f.scalar(low) == Scalar::I64
            && [row_slope, column_slope].iter().all(|slope| (-1..=1).contains(slope))
            && offset.atoms().all(is_known)
            && [low, high].iter().all(|&bound| Polynomial::of(f, bound).is_far_from_overflow(f));
        is_triangle.then_some(Guard { side: None, offset, row_slope, column_slope })
    }
}

impl Contraction {
    /// Whether `reduction` would be a contraction if two nests were one. It is in `columns`, which is in `rows`.
    pub fn is_latent(rows: Nest, columns: Nest, reduction: &Reduction) -> bool {
        if is_short(rows, rows.last_axis()) || is_short(columns, columns.last_axis()) {
            return false;
        }
        let by_row = rows.along(rows.last_axis());
        let by_column = columns.along(columns.last_axis());
        let on_row = |value| by_row.varies(value);
        let on_column = |value| by_column.varies(value);
        let insts = rows.f.insts(columns.body).iter().copied();
        let preceding: Vec<Inst> = insts.take_while(|&inst| inst != reduction.outermost()).collect();
        Contraction::of(rows, reduction, &preceding, &on_row, &on_column).is_some()
    }

    /// Divides the instructions of `reduction`, and those `preceding` it, among the two factors and their product.
    /// `on_row` and `on_column` say whether a value depends on the row and on the column.
    fn of(
        nest: Nest,
        reduction: &Reduction,
        preceding: &[Inst],
        on_row: &dyn Fn(Value) -> bool,
        on_column: &dyn Fn(Value) -> bool,
    ) -> Option<Contraction> {
        let f = nest.f;
        let totals = reduction.totals(f);
        if totals.len() > MAX_TOTALS
            || reduction.extents(f).iter().any(|&extent| f.defined_in(extent, nest.body))
            || !totals.iter().all(|&total| on_column(total))
        {
            return None;
        }

        let mut rows = Factor::default();
        let mut columns = Factor::default();
        let mut product = Vec::new();
        let mut product_values: FxHashSet<Value> = reduction.carried(f).iter().copied().collect();
        let term_insts = reduction.insts(f);
        for &inst in preceding.iter().chain(&term_insts) {
            let used = f.free_values(inst);
            let needs_row = used.iter().any(|&value| on_row(value));
            let needs_column = used.iter().any(|&value| on_column(value));
            let needs_both = (needs_row && needs_column) || used.iter().any(|value| product_values.contains(value));
            if !needs_both {
                // An instruction that needs neither goes into both factors.
                if !needs_column {
                    rows.insts.push(inst);
                }
                if !needs_row {
                    columns.insts.push(inst);
                }
            } else if term_insts.contains(&inst) {
                if !f.op(inst).is_arithmetic() {
                    return None;
                }
                product.push(inst);
                product_values.extend(f.results(inst));
            } else if has_effect(f, inst) {
                // Such a check might guard a factor's reads.
                return None;
            }
        }

        // The factors pack whatever the product takes from them.
        let operands = product.iter().flat_map(|&inst| f.op(inst).operands());
        for value in operands.chain(f.yields(reduction.innermost_region(f)).iter().copied()) {
            if !f.defined_in(value, nest.body) || product_values.contains(&value) {
                continue;
            }
            let factor = match (on_row(value), on_column(value)) {
                (true, true) => return None,
                (false, true) => &mut columns,
                (_, false) => &mut rows,
            };
            if !factor.packed.contains(&value) {
                factor.packed.push(value);
            }
        }

        let terms = reduction.regions(f)[0];
        let is_matrix = |factor: &Factor, varies: &dyn Fn(Value) -> bool| {
            factor.packed.len() <= MAX_PACKED
                && factor.packed.iter().any(|&value| f.defined_in(value, terms) && varies(value))
        };
        if product.len() > MAX_PRODUCT_INSTS || !is_matrix(&rows, on_row) || !is_matrix(&columns, on_column) {
            return None;
        }
        Some(Contraction { reduction: reduction.clone(), rows, columns, product })
    }

    /// The size of the widest element among the totals and the packed columns.
    fn element_bytes(&self, f: &Function) -> usize {
        let values = self.reduction.totals(f).iter().chain(&self.columns.packed);
        values.map(|&value| f.scalar(value).bytes()).max().unwrap_or(8)
    }

    /// The registers that a microkernel needs besides those of its totals.
    fn operand_registers(&self) -> usize {
        let temporaries = self.product.len().min(Blocking::MAX_TEMPORARIES);
        Blocking::ACROSS as usize * self.columns.packed.len() + self.rows.packed.len() + temporaries
    }
}

impl Blocking {
    /// The registers across a block. With two, each row's factor is broadcast once for two multiply-adds.
    const ACROSS: u32 = 2;
    /// At most this many registers are set aside for the intermediate values of a term.
    const MAX_TEMPORARIES: usize = 4;
    /// The heights that a block may have, the best first. Each divides [`Self::BAND_UNIT`].
    const BLOCK_ROWS: [i64; 6] = [12, 8, 6, 4, 3, 2];
    /// A band has this many rows for each [`Self::CACHE_BYTES_PER_BAND_UNIT`] of the first-level cache.
    const BAND_UNIT: i64 = 24;
    const CACHE_BYTES_PER_BAND_UNIT: i64 = 8 << 10;
    /// The columns that a panel is reckoned to have: two 512-bit registers of `f32`.
    const PANEL_COLUMNS: i64 = 32;

    pub fn of(f: &Function, product: &Product, processor: &Processor) -> Blocking {
        // All the contractions share one blocking, so each need is that of the most demanding one.
        let greatest =
            |measure: &dyn Fn(&Contraction) -> usize| product.contractions.iter().map(measure).max().unwrap_or(1);
        let element_bytes = greatest(&|contraction| contraction.element_bytes(f));
        let operand_registers = greatest(&Contraction::operand_registers);
        let totals = greatest(&|contraction| contraction.reduction.totals(f).len());

        let free_registers = (processor.registers.count as usize).saturating_sub(operand_registers);
        let max_block_rows = (free_registers / (Self::ACROSS as usize * totals)) as i64;
        // A panel of columns is as deep as fills the cache, with narrow elements counted as `f32`.
        let depth = processor.first_cache_bytes / Self::PANEL_COLUMNS / element_bytes.max(size_of::<f32>()) as i64;
        let band_rows = Self::BAND_UNIT * (processor.first_cache_bytes / Self::CACHE_BYTES_PER_BAND_UNIT).max(1);
        Blocking {
            width: Width::of_elements(8 * element_bytes as u32, processor.registers).unrolled(Self::ACROSS),
            block_rows: Self::BLOCK_ROWS.into_iter().find(|&rows| rows <= max_block_rows).unwrap_or(1),
            depth,
            band_rows,
            // A larger tile reuses its packed columns more often, and leaves fewer tiles to share among the threads.
            tile_rows: band_rows * 11 / 2,
            tile_columns: 2 * depth,
        }
    }

    pub fn block_columns(&self) -> i64 {
        self.width.full().into()
    }
}
