//! Rows whose lengths the host knows. One entry point serves teams of any width, and rows that are whole or split.

use super::coalescing::{is_near, is_unit};
use super::row::{Nest, Part};
use super::{Operands, Skeleton};
use crate::analysis::Variation;
use crate::ir::{Function, Inst, Op};
use crate::llvm::Reg;
use crate::ptx::code::{ModuleBuilder, Team, Thread};
use accel_runtime::gpu::EntryPoint;
use accel_runtime::gpu::recipe::Recipe;
use accel_runtime::gpu::recipe::rows::{self as recipe, RowsArguments};

pub struct Rows {
    nest: Nest,
    /// Whether neighbouring rows read neighbouring elements, as the sums of columns do. Then each has one thread.
    are_columns: bool,
}

impl Rows {
    pub fn new(f: &Function, nest: Nest) -> Rows {
        Rows { are_columns: are_columns(f, &nest).unwrap_or(false), nest }
    }

    pub fn own_recipe(&self, operands: &Operands) -> recipe::Rows {
        recipe::Rows {
            nest: self.nest.recipe(operands),
            inner_spaces: self.nest.shared.iter().map(|&inst| operands.space(inst)).collect(),
            items: self.nest.items as i64,
            are_columns: self.are_columns,
        }
    }

    fn run_tasks(&self, t: &Thread, arguments: RowsArguments<Reg>) {
        let RowsArguments { width, rows, tasks, pieces, phase, goes_on, partials, storage } = arguments;
        let team = Team::new(t, width, self.nest.fields);
        let (number, teams) = team.in_grid(t);
        let (partials, storage, is_split) = (t.global(partials), t.global(storage), t.less(t.i64(1), pieces));
        let goes_on = t.and(t.bool(!self.nest.phases.is_empty()), t.non_zero(goes_on));
        t.step(number, tasks, teams, |task| {
            let task = t.opaque(task);
            let piece = t.attempt(t.at_most(rows, task), &[t.i64(0)], || vec![t.div(task, rows)])[0];
            let row = t.sub(task, t.mul(piece, rows));
            let (slot, has_gone_on) = (t.select(is_split, row, number), t.var(t.bool(false)));
            t.repeat(|| {
                let phase = t.add(phase, t.wide(t.get(has_gone_on)));
                let part = Part { pieces, piece, phase, slot, partials, storage, limit: None };
                t.guarded(|| self.nest.row(t, team, row, part));
                let has_done_piece = t.and(goes_on, t.not(t.get(has_gone_on)));
                t.set(has_gone_on, t.bool(true));
                t.attempt(has_done_piece, &[t.bool(false)], || vec![t.is_last_to_arrive(row, pieces)])[0]
            });
            team.poll(t);
        });
    }
}

fn are_columns(f: &Function, nest: &Nest) -> Option<bool> {
    let Op::Generate { body, .. } = *f.op(nest.inst) else { return None };
    let across = Variation::of(f, body, *f.parameters(body).last()?, false);
    // How many more reads would be scattered with the threads along the row than across.
    let mut advantage = 0;
    for &inst in &nest.shared {
        let element = f.op(inst).regions()[0];
        let along = Variation::of(f, element, *f.parameters(element).last()?, false);
        advantage -= f.results(inst).iter().filter(|&&result| f.is_array(result)).count() as i64;
        f.walk_region(element, &mut |inst: Inst| {
            if let Op::Index { index, .. } = f.op(inst) {
                let [along, across] = [&along, &across].map(|variation| variation.variety(index[0]));
                advantage +=
                    i64::from(is_unit(across) && !is_near(along)) - i64::from(is_unit(along) && !is_near(across));
            }
        });
    }
    Some(advantage > 0)
}

impl Skeleton for Rows {
    fn emit(&self, module: &ModuleBuilder) {
        module.entry(EntryPoint::Rows, |t, arguments| self.run_tasks(t, arguments));
    }

    fn recipe(&self, operands: &Operands) -> Recipe {
        Recipe::Rows(self.own_recipe(operands))
    }

    fn describe(&self) -> String {
        let teams = if self.are_columns { "a thread per column" } else { "1 to 256 threads per row, by its length" };
        format!("{teams}{}", if self.nest.phases.is_empty() { "" } else { ", in pieces if they are few and long" })
    }
}
