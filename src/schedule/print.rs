//! Schedules in words, for `explain`. The axes of a nest are called i, j, k and so on, from the outermost.

use super::{Blocking, Condition, Nest, Product, Scheduler, Strategy, Traversal, Version, Width};
use crate::ir::{Inst, Op, mnemonic};

impl Scheduler<'_> {
    /// The schedule of the kernel `inst`. Those of the loops inside it that have their own follow, a line each.
    pub fn describe(&self, inst: Inst) -> String {
        let mut text = match Nest::of(self.f, inst) {
            Some(nest) => self.describe_nest(nest),
            None if self.f.contains(inst, &|op| matches!(op, Op::Independent(_))) => "threads on its tiles".into(),
            None if self.f.contains(inst, &Op::is_parallel) => "threads and lanes on the operations inside".into(),
            None => "one thread, one lane".into(),
        };
        self.describe_inside(inst, 1, &mut text);
        text
    }

    fn describe_inside(&self, inst: Inst, depth: usize, text: &mut String) {
        let f = self.f;
        let has_one_lane =
            |version: &Version| matches!(version.strategy, Strategy::InOrder(Traversal { width: Width::SCALAR, .. }));
        if f.op(inst).space().is_some() && !self.schedule(inst).versions.iter().any(has_one_lane) {
            return;
        }
        for &inner in f.op(inst).regions().into_iter().flat_map(|region| f.insts(region)) {
            let nest = Nest::of(f, inner);
            if let Some(nest) = nest {
                let indent = "    ".repeat(depth);
                let name = mnemonic(f.op(inner));
                *text += &format!("\n{indent}{name} at {}; {}", f.position(inner), self.describe_nest(nest));
            }
            self.describe_inside(inner, depth + usize::from(nest.is_some()), text);
        }
    }

    fn describe_nest(&self, nest: Nest) -> String {
        let inst = nest.inst;
        let mut versions = Vec::new();
        for version in self.schedule(inst).versions {
            let strategy = match &version.strategy {
                Strategy::InOrder(traversal) => describe_traversal(nest, traversal),
                Strategy::ReductionOutside(interchange) => format!(
                    "the reduction outside strips of {}, {} terms at a time, {}",
                    interchange.strip,
                    interchange.jam,
                    describe_traversal(nest, &interchange.traversal)
                ),
                Strategy::Product(product) => self.describe_product(nest, product),
            };
            let conditions: Vec<String> = version.conditions.iter().map(describe_condition).collect();
            versions.push(match conditions[..] {
                [] => strategy,
                _ => format!("if {}: {strategy}", conditions.join(" and ")),
            });
        }
        format!("axes {}: {}", names(0..nest.extents.len(), ", "), versions.join("; otherwise "))
    }

    fn describe_product(&self, nest: Nest, product: &Product) -> String {
        let blocking = Blocking::of(self.f, product, self.processor);
        let mut text = format!(
            "packed and blocked, rows {}, columns {}, {} by {} in registers, {} terms at a time",
            names(product.row_axes.iter().copied(), "*"),
            name(nest.last_axis()),
            blocking.block_rows,
            blocking.block_columns(),
            blocking.depth
        );
        if product.contractions.iter().any(|contraction| contraction.reduction.is_ordered(self.f)) {
            text += ", in order";
        }
        if product.contractions.len() > 1 {
            text += &format!(", {} products", product.contractions.len());
        }
        if product.guard.is_some() {
            text += ", over a triangle";
        }
        text
    }
}

fn name(axis: usize) -> char {
    char::from(b'i' + axis as u8)
}

fn names(axes: impl Iterator<Item = usize>, separator: &str) -> String {
    axes.map(|axis| name(axis).to_string()).collect::<Vec<_>>().join(separator)
}

fn describe_condition(condition: &Condition) -> String {
    match condition {
        Condition::ManyIndices => "the indices are many".into(),
        Condition::AtMost(_, most) => format!("an inner length is at most {most}"),
    }
}

fn describe_traversal(nest: Nest, traversal: &Traversal) -> String {
    let Traversal { collapse, width, tiling } = traversal;
    if *width == Width::SCALAR {
        let has_inner_loops = nest.f.region_contains(nest.body, &Op::is_parallel);
        return if has_inner_loops { "lanes on the inner loops".into() } else { "one lane".into() };
    }
    let rank = nest.extents.len();
    let mut text = format!("{} lanes on {}", width.register, names(rank - collapse.axes..rank, "*"));
    if !collapse.edges.is_empty() {
        text += " between the edges";
    }
    if width.unroll > 1 {
        text += &format!(", unrolled {} times", width.unroll);
    }
    if let Some(tiling) = tiling {
        let axes = [tiling.axis, rank - 1].into_iter();
        text += &format!(", tiles of {} by {} on {}", tiling.rows, tiling.columns, names(axes, " and "));
    }
    text
}
