//! Rows whose lengths only the device finds out, such as segments. Blocks draw them from a work queue.
//!
//! A row goes through *rounds* of ever wider teams until one finds it short enough. The first three take place within a
//! block, on a batch of rows and with lists in shared memory. Longer rows are listed in global memory for a launch
//! that gives each a block, and the longest for launches that split them. So the host never waits for the lengths.

use super::row::{Nest, Part};
use super::{Operands, Skeleton};
use crate::llvm::Reg;
use crate::ptx::code::{BLOCK, ModuleBuilder, Space, Team, Thread, WARP};
use accel_runtime::gpu::EntryPoint;
use accel_runtime::gpu::recipe::Recipe;
use accel_runtime::gpu::recipe::segments::{
    self as recipe, BatchesArguments, ListedArguments, MAX_BATCH, MAX_SHORT_ROW,
};

struct Round {
    /// How many threads each team has.
    width: i64,
    longest_row: i64,
}

/// The rounds that take place within a block.
const ROUNDS: [Round; 3] = [
    Round { width: 1, longest_row: 8 },
    Round { width: 8, longest_row: 128 },
    Round { width: WARP, longest_row: MAX_SHORT_ROW },
];
const LAST_ROUND: i64 = ROUNDS.len() as i64 - 1;

pub struct Segments(pub Nest);

/// A list of rows in global memory, in no particular order. Both fields are addresses that the host has passed.
#[derive(Clone, Copy)]
struct RowList {
    count: Reg,
    rows: Reg,
}

impl RowList {
    fn append(self, t: &Thread, row: Reg) {
        t.store_at(t.global(self.rows), t.fetch_add(Space::Global, t.global(self.count), t.i64(1)), row);
    }
}

/// The rows of a batch that have been passed on to each round but the first, in shared memory. All numbers are `i32`.
struct RoundLists {
    counts: Reg,
    /// For each round, the places of its rows in the batch.
    places: Reg,
}

impl RoundLists {
    fn new(t: &Thread) -> RoundLists {
        let counts = t.shared(t.int_type(32), LAST_ROUND);
        let places = t.shared(t.int_type(32), LAST_ROUND * MAX_BATCH);
        RoundLists { counts, places }
    }

    fn count_address(&self, t: &Thread, round: Reg) -> Reg {
        t.at(t.int_type(32), self.counts, t.plus(round, -1))
    }

    fn place_address(&self, t: &Thread, round: Reg, k: Reg) -> Reg {
        t.at(t.int_type(32), self.places, t.add(t.times(t.plus(round, -1), MAX_BATCH), k))
    }

    fn clear(&self, t: &Thread) {
        for round in 1..=LAST_ROUND {
            t.store(self.count_address(t, t.i32(round)), t.i32(0));
        }
    }

    fn append(&self, t: &Thread, round: Reg, place: Reg) {
        let k = t.fetch_add(Space::Shared, self.count_address(t, round), t.i32(1));
        t.store(self.place_address(t, round, k), place);
    }
}

/// A property of the round with that `number`, as an `i32`.
fn of_round(t: &Thread, number: Reg, property: impl Fn(&Round) -> i64) -> Reg {
    let mut chosen = t.i32(1);
    for (candidate, round) in (0..).zip(&ROUNDS) {
        chosen = t.select(t.equal(number, t.i32(candidate)), t.i32(property(round)), chosen);
    }
    chosen
}

impl Segments {
    /// Computes the row unless it is longer than `limit`. Returns whether it was, but only to the team's first thread.
    fn try_row(&self, t: &Thread, team: Team, row: Reg, limit: Reg, part: Part) -> Reg {
        let is_too_long = t.var(t.bool(false));
        t.guarded(|| self.0.row(t, team, row, Part { limit: Some((limit, is_too_long)), ..part }));
        t.and(t.get(is_too_long), t.is_zero(team.rank))
    }

    /// The first launch: each block draws batches of rows, and takes each batch through the rounds.
    fn batches(&self, t: &Thread, arguments: BatchesArguments<Reg>) {
        let BatchesArguments { queue, rows, batch, storage, long_count, long_rows } = arguments;
        let too_long = RowList { count: long_count, rows: long_rows };
        let lists = RoundLists::new(t);
        let run_round = |first: Reg, round: Reg| {
            let width = of_round(t, round, |round| round.width);
            let limit = of_round(t, round, |round| round.longest_row);
            let team = Team::new(t, width, 0).within_warp(t);
            // The first round takes every row of the batch, and a later one reads its list.
            let load_unless_first_round = |in_first_round: Reg, address: Reg| {
                t.attempt_one(t.non_zero(round), in_first_round, || t.load(t.int_type(32), address))
            };
            let rows_in_batch = t.narrow(t.min(batch, t.sub(rows, first)));
            let count = load_unless_first_round(rows_in_batch, lists.count_address(t, round));
            let (number, teams) = team.in_block(t);
            t.for_range_by(t.narrow(number), count, t.narrow(teams), |k| {
                let place = load_unless_first_round(k, lists.place_address(t, round, k));
                let row = t.add(first, t.wide(place));
                let next = t.plus(round, 1);
                let part = Part::whole(t, t.sub(t.thread_in_grid(), t.wide(team.rank)), t.global(storage));
                t.when(self.try_row(t, team, row, t.wide(limit), part), || {
                    let has_next_round = t.less(round, t.i32(LAST_ROUND));
                    t.either(has_next_round, || lists.append(t, next, place), || too_long.append(t, row));
                });
            });
            t.barrier();
        };
        let run_batch = |ticket: Reg| {
            t.for_range_by(t.i32(0), t.i32(LAST_ROUND + 1), t.i32(1), |round| run_round(t.mul(ticket, batch), round));
        };
        t.work_queue(t.global(queue), t.div_ceil(rows, batch), || lists.clear(t), run_batch);
    }

    /// The later launches: each block takes a row that an earlier launch has listed, or a piece of one.
    fn listed(&self, t: &Thread, arguments: ListedArguments<Reg>) {
        let ListedArguments {
            queue, count, rows, limit, all_pieces, phase, has_task_per_piece, partials, storage, ..
        } = arguments;
        let too_long = RowList { count: arguments.long_count, rows: arguments.long_rows };
        let word = t.int_type(64);
        let team = Team::new(t, t.i32(BLOCK), self.0.most_fields);
        let count = t.load(word, t.global(count));
        t.leave_if(t.is_zero(count));
        let pieces = t.max(t.div(all_pieces, count), t.i64(1));
        // With too many rows to split, the first phase does them whole.
        let is_whole = t.equal(pieces, t.i64(1));
        t.leave_if(t.and(is_whole, t.non_zero(phase)));
        let run_task = |task: Reg| {
            let entry = t.rem(task, count);
            let piece = t.div(task, count);
            let row = t.load_at(word, t.global(rows), entry);
            let slot = t.select(is_whole, t.block(), entry);
            let part =
                Part { pieces, piece, phase, partials: t.global(partials), ..Part::whole(t, slot, t.global(storage)) };
            t.when(self.try_row(t, team, row, limit, part), || too_long.append(t, row));
        };
        let queue = t.global(queue);
        let tasks = t.select(t.non_zero(has_task_per_piece), t.mul(count, pieces), count);
        t.work_queue(queue, tasks, || (), run_task);
    }
}

impl Skeleton for Segments {
    fn emit(&self, module: &ModuleBuilder) {
        module.entry(EntryPoint::Segments, |t, own| self.batches(t, own));
        module.entry(EntryPoint::LongSegments, |t, own| self.listed(t, own));
    }

    fn recipe(&self, operands: &Operands) -> Recipe {
        Recipe::Segments(recipe::Segments(self.0.recipe(operands)))
    }

    fn describe(&self) -> String {
        "rows from a work queue, each with 1 to 256 threads or more, by its length".into()
    }
}
