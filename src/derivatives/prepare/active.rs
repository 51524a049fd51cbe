//! What is active in any derivative, ready or not. The preparing passes change nothing else.

use crate::derivatives::activity::{ActiveValues, Activity};
use crate::derivatives::queries::derivatives;
use crate::ir::{Function, Inst, Mode, Op};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Default)]
pub struct Active {
    /// The instructions that have an active result.
    pub insts: FxHashSet<Inst>,
    /// The instructions that have a result that is active in reverse mode.
    pub in_reverse: FxHashSet<Inst>,
    pub values_in_reverse: ActiveValues,
    /// The active fields of each fold or permute that has an operator.
    pub fields: FxHashMap<Inst, Vec<usize>>,
}

impl Active {
    pub fn of(f: &Function) -> Active {
        let mut active = Active::default();
        for derivative in derivatives(f) {
            let activity = Activity::of(f, derivative);
            let is_reverse = matches!(f.op(derivative), Op::Derivative { mode: Mode::Reverse, .. });
            if is_reverse {
                active.values_in_reverse.extend(&activity.active);
            }
            for &outer in &activity.slice {
                f.walk(outer, &mut |inst| active.note(f, inst, &activity, is_reverse));
            }
        }
        active
    }

    fn note(&mut self, f: &Function, inst: Inst, activity: &Activity, is_reverse: bool) {
        if !activity.has_active_result(f, inst) {
            return;
        }
        self.insts.insert(inst);
        if is_reverse {
            self.in_reverse.insert(inst);
        }
        if let Op::Fold { operator, .. } | Op::Permute { operator: Some(operator), .. } = f.op(inst) {
            let fields = self.fields.entry(inst).or_default();
            fields.extend(activity.fields(f, operator));
            fields.sort_unstable();
            fields.dedup();
        }
    }
}
