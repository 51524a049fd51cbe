//! Rows whose lengths the host knows. One entry point serves teams of any width, and rows that are whole or split.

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
        let RowsArguments { width, rows, tasks, pieces, phase, runs_next_phase, partials, storage } = arguments;
        let team = Team::new(t, width, self.nest.most_fields);
        let (number, teams) = team.in_grid(t);
        let partials = t.global(partials);
        let storage = t.global(storage);
        let is_split = t.less(t.i64(1), pieces);
        let runs_next_phase = t.and(t.bool(!self.nest.phases.is_empty()), t.non_zero(runs_next_phase));
        t.for_range_by(number, tasks, teams, |task| {
            let task = t.opaque(task);
            let piece = t.quotient_often_zero(task, rows);
            let row = t.sub(task, t.mul(piece, rows));
            let slot = t.select(is_split, row, number);
            // The block that is the last to finish a piece of the row takes a second trip, for the next phase.
            let is_second_trip = t.var(t.bool(false));
            t.repeat(|| {
                let phase = t.add(phase, t.wide(t.get(is_second_trip)));
                let part = Part { pieces, piece, phase, slot, partials, storage, limit: None };
                t.guarded(|| self.nest.row(t, team, row, part));
                let may_continue = t.and(runs_next_phase, t.not(t.get(is_second_trip)));
                t.set(is_second_trip, t.bool(true));
                t.attempt_one(may_continue, t.bool(false), || t.is_last_to_arrive(row, pieces))
            });
            team.poll(t);
        });
    }
}

/// Whether more accesses are coalesced if neighbouring threads take neighbouring rows than if they share one row.
fn are_columns(f: &Function, nest: &Nest) -> Option<bool> {
    let Op::Generate { body, .. } = *f.op(nest.inst) else { return None };
    let across = Variation::of(f, body, *f.parameters(body).last()?);
    // How many more reads would be scattered with the threads along the row than across.
    let mut advantage = 0;
    for &inst in &nest.shared {
        let element = f.op(inst).regions()[0];
        let along = Variation::of(f, element, *f.parameters(element).last()?);
        // An array is written along the row.
        advantage -= f.results(inst).iter().filter(|&&result| f.is_array(result)).count() as i64;
        f.walk_region(element, &mut |inst: Inst| {
            if let Op::Index { index, .. } = f.op(inst) {
                let [along, across] = [&along, &across].map(|variation| variation.variety(index[0]));
                if across.is_coalesced() && !along.is_near() {
                    advantage += 1;
                } else if along.is_coalesced() && !across.is_near() {
                    advantage -= 1;
                }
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
