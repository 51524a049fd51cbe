//! A view of the IR as loop nests: a [`Nest`] is one parallel operation, and a [`Reduction`] is a nest of folds or
//! `for` loops inside it. Both only refer to instructions, and are valid for the function in which they were found.

use crate::analysis::{Variation, field_op, has_essential_check, is_loop};
use crate::ir::{BinaryOp, Constant, Function, Inst, Op, Operator, Region, Value};

/// The parallel axes of an operation, and the body that runs at each index. What the body yields goes to the
/// operation's sinks: it is stored, folded, scanned, scattered or compacted.
#[derive(Clone, Copy)]
pub struct Nest<'a> {
    pub f: &'a Function,
    pub inst: Inst,
    pub extents: &'a [Value],
    pub indices: &'a [Value],
    pub body: Region,
}

impl<'a> Nest<'a> {
    pub fn of(f: &'a Function, inst: Inst) -> Option<Self> {
        let extents = f.op(inst).space()?;
        let body = f.op(inst).regions()[0];
        Some(Nest { f, inst, extents, indices: f.parameters(body), body })
    }

    /// The nest of `inst` if it is a `Generate`, whose only sink is to store its elements.
    pub fn of_generate(f: &'a Function, inst: Inst) -> Option<Self> {
        Self::of(f, inst).filter(|_| matches!(f.op(inst), Op::Generate { .. }))
    }

    pub fn last_axis(&self) -> usize {
        self.extents.len() - 1
    }

    /// How the body's values change along `axis`.
    pub fn along(&self, axis: usize) -> Variation {
        Variation::of(self.f, self.body, self.indices[axis])
    }

    /// As [`Self::along`], for lanes on `axis`: the arrays and folds of the body vary, since each lane has its own.
    pub(super) fn across_lanes(&self, axis: usize) -> Variation {
        Variation::across_lanes(self.f, self.body, self.indices[axis])
    }

    pub fn has_loops(&self) -> bool {
        self.f.region_contains(self.body, &is_loop)
    }

    pub fn yields_rows(&self) -> bool {
        self.f.has_array(self.f.yields(self.body))
    }

    /// Whether the body makes or updates an array.
    pub fn has_arrays(&self) -> bool {
        let mut found = self.yields_rows();
        self.f.walk_region(self.body, &mut |inst| found |= self.f.has_array(self.f.results(inst)));
        found
    }
}

/// The instructions of `region` that are loops, or have one inside.
pub fn loops_in(f: &Function, region: Region) -> Vec<Inst> {
    f.insts(region).iter().copied().filter(|&inst| f.contains(inst, &is_loop)).collect()
}

/// Loops, one directly inside another, that together reduce the *terms* of a box to a few scalars.
///
/// Either all are folds with one commutative operator, whose terms may be grouped freely. Or all are `for` loops that
/// pass their scalars on. Such a reduction is *ordered*: it can be interrupted and resumed, but not regrouped.
#[derive(Clone, Debug)]
pub struct Reduction {
    /// Outermost first.
    pub loops: Vec<Inst>,
}

impl Reduction {
    /// The reduction whose outermost loop is `inst`, unless some loop inside does not belong to it.
    pub fn of(f: &Function, inst: Inst) -> Option<Reduction> {
        let mut loops = vec![inst];
        loop {
            let outer = loops[loops.len() - 1];
            let region = reduced_region(f, outer)?;
            match loops_in(f, region)[..] {
                [] => return Some(Reduction { loops }),
                [inner] if continues(f, outer, inner) => loops.push(inner),
                _ => return None,
            }
        }
    }

    pub fn outermost(&self) -> Inst {
        self.loops[0]
    }

    pub fn is_ordered(&self, f: &Function) -> bool {
        self.operator(f).is_none()
    }

    pub fn operator<'a>(&self, f: &'a Function) -> Option<&'a Operator> {
        if let Op::Fold { operator, .. } = f.op(self.outermost()) { Some(operator) } else { None }
    }

    /// The values that the totals start from, or `None` for a fold without a seed.
    pub fn initial<'a>(&self, f: &'a Function) -> Option<&'a [Value]> {
        match f.op(self.outermost()) {
            Op::Loop { init, .. } => Some(init),
            Op::Fold { seed, .. } => seed.as_deref(),
            _ => None,
        }
    }

    pub fn totals<'a>(&self, f: &'a Function) -> &'a [Value] {
        f.results(self.outermost())
    }

    pub fn extents(&self, f: &Function) -> Vec<Value> {
        self.loops.iter().map(|&inst| f.op(inst).operands()[0]).collect()
    }

    pub fn regions(&self, f: &Function) -> Vec<Region> {
        self.loops.iter().map(|&inst| f.op(inst).regions()[0]).collect()
    }

    pub fn indices(&self, f: &Function) -> Vec<Value> {
        self.regions(f).into_iter().map(|region| f.parameters(region)[0]).collect()
    }

    /// The region that yields a term, or the next totals if the reduction is ordered.
    pub fn innermost_region(&self, f: &Function) -> Region {
        f.op(self.loops[self.loops.len() - 1]).regions()[0]
    }

    /// The totals so far, as the innermost region of an ordered reduction sees them.
    pub fn carried<'a>(&self, f: &'a Function) -> &'a [Value] {
        f.carried(self.innermost_region(f))
    }

    /// All that is computed for one term, in order.
    pub fn insts(&self, f: &Function) -> Vec<Inst> {
        let all = self.regions(f).into_iter().flat_map(|region| f.insts(region));
        all.copied().filter(|inst| !self.loops.contains(inst)).collect()
    }
}

/// The body of `inst`, if that can be a loop of a reduction.
fn reduced_region(f: &Function, inst: Inst) -> Option<Region> {
    let totals = f.results(inst);
    if totals.is_empty() || f.has_array(totals) {
        return None;
    }
    match *f.op(inst) {
        Op::Fold { element, operator: Operator { identity: Some(_), .. }, .. } => Some(element),
        Op::Loop { trips: Some(_), body, .. } if !f.region_contains(body, &|op| matches!(op, Op::While(_))) => {
            Some(body)
        }
        _ => None,
    }
}

/// Whether all that `outer` does at a trip is to go on with the reduction in `inner`.
fn continues(f: &Function, outer: Inst, inner: Inst) -> bool {
    let region = f.region_of(inner);
    let (last, before) = f.insts(region).split_last().expect("the region has the inner loop");
    if *last != inner || f.yields(region) != f.results(inner) {
        return false;
    }
    // With no inner trips there is no term, and so nothing would run such a check.
    if before.iter().any(|&inst| has_essential_check(f, inst)) {
        return false;
    }
    match (f.op(outer), f.op(inner)) {
        // The outer totals must go straight into the inner loop, and nowhere else.
        (Op::Loop { .. }, Op::Loop { trips, init, body }) => {
            let carried = f.carried(region);
            let others = before.iter().chain(f.insts(*body)).flat_map(|&inst| f.free_values(inst));
            let mut uses = others.chain(*trips).chain(f.yields(*body).iter().copied());
            init == carried && !uses.any(|value| carried.contains(&value))
        }
        // Each field must have the same operator in both folds, and an inner seed that changes nothing.
        (Op::Fold { seed, operator, .. }, Op::Fold { seed: inner_seed, operator: inner_operator, .. }) => {
            (0..f.results(outer).len()).all(|field| {
                let Some(op) = field_op(f, operator.region, field) else { return false };
                let constant = |seed: &Option<Vec<Value>>| seed.as_ref().and_then(|seed| f.constant(seed[field]));
                let scalar = f.scalar(f.results(outer)[field]);
                // A sum starts from +0, which only changes a total of -0. Once is as good as many times.
                let zero = Some(Constant::zero(scalar));
                let are_sums_from_zero = op == BinaryOp::Add && constant(inner_seed) == zero && constant(seed) == zero;
                let is_neutral =
                    inner_seed.is_none() || constant(inner_seed) == op.identity(scalar) || are_sums_from_zero;
                is_neutral && field_op(f, inner_operator.region, field) == Some(op)
            })
        }
        _ => false,
    }
}
