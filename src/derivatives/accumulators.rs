//! Finds the carried values that a loop only adds to, such as `total` in `for c in a { total += c * power; }`.
//!
//! The adjoint of such an *accumulator* is the same at every trip. If a loop has no other active carried value, no trip
//! of its reverse waits for another, and so it needs no tape.

use super::activity::ActiveValues;
use crate::ir::{BinaryOp, Function, Inst, Op, Region, Value};
use rustc_hash::FxHashSet;

/// The places of the active accumulators among the values that the loop `inst` carries.
pub fn accumulators(f: &Function, inst: Inst, active: &ActiveValues) -> Vec<usize> {
    let body = f.op(inst).regions()[0];
    let mut places = Vec::new();
    for (place, &carried) in f.carried(body).iter().enumerate() {
        if !active.contains(&carried) {
            continue;
        }
        let mut search = Search { f, active, totals: FxHashSet::from_iter([carried]) };
        let is_only_added_to = search.follow_region(body);
        if is_only_added_to && search.totals_among(f.yields(body)) == [place] {
            places.push(place);
        }
    }
    places
}

struct Search<'a> {
    f: &'a Function,
    active: &'a ActiveValues,
    /// The values that are the accumulator, or an element of it, plus terms that do not depend on it.
    totals: FxHashSet<Value>,
}

impl Search<'_> {
    /// The places in `values` that hold a total.
    fn totals_among(&self, values: &[Value]) -> Vec<usize> {
        (0..values.len()).filter(|&place| self.totals.contains(&values[place])).collect()
    }

    /// Adds the totals that `region` computes. Returns `false` if it uses a total in any other way.
    fn follow_region(&mut self, region: Region) -> bool {
        self.f.insts(region).iter().all(|&inst| self.follow(inst))
    }

    fn follow(&mut self, inst: Inst) -> bool {
        let results = self.f.results(inst);
        if !results.iter().any(|result| self.active.contains(result)) {
            return true;
        }
        let Some(places) = self.results_that_are_totals(inst) else { return false };
        self.totals.extend(places.into_iter().map(|place| results[place]));
        true
    }

    /// The places of the results that are totals, or `None` if `inst` does more with one than add to it or pass it on.
    fn results_that_are_totals(&mut self, inst: Inst) -> Option<Vec<usize>> {
        let f = self.f;
        let op = f.op(inst);
        let total_operands = self.totals_among(&op.operands());
        if let Op::Loop { init, body, .. } = op {
            let carried = f.carried(*body);
            self.totals.extend(self.totals_among(init).into_iter().map(|place| carried[place]));
        }
        let mut yielded = Vec::new();
        for region in op.regions() {
            if !self.follow_region(region) {
                return None;
            }
            yielded.push(self.totals_among(f.yields(region)));
        }
        // Exactly one operand of a sum may be a total, and it must be neither negated nor multiplied.
        match (op, &total_operands[..]) {
            (Op::Binary(BinaryOp::Add, ..), [_]) | (Op::Binary(BinaryOp::Sub, ..), [0]) | (Op::Fma(..), [2]) => {
                Some(vec![0])
            }
            (Op::Index { array, index }, [0]) if is_own_element(f, *array, index) => Some(vec![0]),
            (Op::Generate { .. }, _) => yielded.pop(),
            (Op::If { .. }, _) if yielded[0] == yielded[1] => yielded.pop(),
            (Op::Loop { init, .. }, _) => yielded.pop().filter(|places| *places == self.totals_among(init)),
            (_, []) if yielded.iter().all(Vec::is_empty) => Some(Vec::new()),
            _ => None,
        }
    }
}

/// Whether `index` is that of a `Generate` with the shape of `array`.
fn is_own_element(f: &Function, array: Value, index: &[Value]) -> bool {
    let region = f.defining_region(index[0]);
    let has_shape = |owner: Inst| matches!(f.op(owner), Op::Generate { shape, .. } if shape == f.shape(array));
    f.parameters(region) == index && f.owner(region).is_some_and(has_shape)
}
