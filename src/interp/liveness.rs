//! Finds where each array is needed for the last time.
//!
//! The interpreter counts references, and updates an array in place if it holds the only one. All it needs from
//! here is when to let go of a reference.

use crate::ir::{Function, Inst, Op, Region, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// The arrays whose last use is one instruction.
#[derive(Clone, Default)]
pub struct LastUses {
    /// These are released as soon as the operands are fetched, so that the instruction may update them in place.
    pub before: Vec<Value>,
    /// These are released when the instruction is done.
    pub after: Vec<Value>,
}

#[derive(Default)]
pub struct Liveness {
    insts: Vec<LastUses>,
    /// The arrays that each region is given and never uses.
    unused: FxHashMap<Region, Vec<Value>>,
    /// The arrays that each region owns and yields.
    yielded: FxHashMap<Region, Vec<Value>>,
}

impl Liveness {
    pub fn new(function: &Function) -> Self {
        let mut liveness = Liveness { insts: vec![LastUses::default(); function.inst_count()], ..Default::default() };
        liveness.analyse(function, Function::ROOT, &[]);
        liveness
    }

    pub fn at(&self, inst: Inst) -> &LastUses {
        &self.insts[inst.index()]
    }

    pub fn at_entry(&self, region: Region) -> &[Value] {
        &self.unused[&region]
    }

    pub fn at_exit(&self, region: Region) -> &[Value] {
        &self.yielded[&region]
    }

    /// A region owns the arrays that it defines. A branch runs at most once, so it also inherits those whose last
    /// use is its `If`.
    fn analyse(&mut self, function: &Function, region: Region, inherited: &[Value]) {
        let given = [function.parameters(region), inherited].concat();
        let results = function.insts(region).iter().flat_map(|&inst| function.results(inst));
        let mut pending: FxHashSet<Value> =
            given.iter().chain(results).copied().filter(|&v| function.is_array(v)).collect();
        // The walk goes backwards, so the first use to claim an array is its last.
        let mut claim = |used: &[Value]| used.iter().copied().filter(|v| pending.remove(v)).collect::<Vec<_>>();

        self.yielded.insert(region, claim(function.yields(region)));
        for &inst in function.insts(region).iter().rev() {
            let op = function.op(inst);
            let captured = claim(&captured(function, inst));
            let (before, mut after) = match op {
                Op::Loop { init: taken, .. } | Op::Permute { targets: taken, .. } => (claim(taken), captured.clone()),
                Op::Update { array, .. } => (claim(&[*array]), vec![]),
                // The loop may end here, with the values that the trip began with.
                Op::While(_) => (vec![], claim(function.parameters(region))),
                _ => (vec![], [captured.clone(), claim(&op.operands())].concat()),
            };
            after.extend(claim(function.results(inst)));
            self.insts[inst.index()] = LastUses { before, after };
            let inherited = if matches!(op, Op::If { .. }) { &captured[..] } else { &[] };
            for nested in op.regions() {
                self.analyse(function, nested, inherited);
            }
        }
        self.unused.insert(region, claim(&given));
    }
}

/// Every value that the regions of `inst` use.
fn captured(function: &Function, inst: Inst) -> Vec<Value> {
    let mut used = Vec::new();
    function.walk(inst, &mut |nested| {
        if nested != inst {
            used.extend(function.op(nested).operands());
        }
        used.extend(function.op(nested).regions().into_iter().flat_map(|region| function.yields(region)));
    });
    used
}
