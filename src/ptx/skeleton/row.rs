//! One element of a `Generate` that has folds, maps or scans in it, computed by a team.
//!
//! That element is called a *row*. All threads of the team run its code on the same values, and divide among themselves
//! each parallel operation that they meet. The rest of the code is repeated by every thread, so it must not update an
//! array or make a large one.
//!
//! If rows are too few to fill the device, each operation is *split* into pieces, which takes a launch, a *phase*, of
//! its own. In a phase a team skips the earlier operations, whose results are stored, does its piece, and stops. A fold
//! takes a second phase to combine the pieces, which may be left to the team that ends last:
//!
//! ```text
//! generate(m, |i| sum(a[i]) / max(b[i]))
//!
//! phase 0, a team for each piece:   sum a piece of a[i]
//! phase 1, a team for each row:     combine those sums
//! phase 2, a team for each piece:   load the sum, and find the maximum of a piece of b[i]
//! phase 3, a team for each row:     load the sum, combine the maxima, divide, and write the result
//! ```

use super::Operands;
use super::fold::Fold;
use super::map::Map;
use super::scan::Scan;
use crate::ir::{Direction, Function, Inst, Op, Operator, Value};
use crate::llvm::{Lanes, Reg, Val, Var};
use crate::ptx::code::{Batch, Batching, Cooperation, Monoid, SharedRange, Team, Thread};
use accel_runtime::gpu::recipe::nest::{self as recipe, GRANULE, PARTIALS_IN_FLIGHT, Phase};
use std::rc::Rc;

/// An operation over at most this many elements is not divided. Every thread of the team does all of it.
const SHORT_SPACE: i64 = 16;
/// The most elements of an array that every thread of a team may make for itself.
const SMALL_ARRAY: i64 = 128;
/// The most elements of a fold in flight. Rows need registers for other things, and ragged ones are mostly short.
const ROW_ITEMS: usize = 8;
const RAGGED_ITEMS: usize = 4;

/// A kernel that teams can run.
#[derive(Clone)]
pub struct Nest {
    pub inst: Inst,
    /// The parallel operations that the threads of a team divide among themselves, in program order.
    pub shared: Vec<Inst>,
    /// Whether the length of any of those depends on the row.
    pub is_ragged: bool,
    /// Empty if rows cannot be split.
    pub phases: Vec<Phase>,
    /// The arrays that a team keeps for itself.
    pub stored: Vec<Value>,
    /// The most fields that one operator has.
    pub most_fields: usize,
    /// How many fields all operators have together.
    pub all_fields: usize,
    /// The most elements that a thread has in flight.
    pub items: usize,
}

fn fields_of(f: &Function, inst: Inst) -> &[Value] {
    match f.op(inst) {
        Op::Fold { operator, .. } | Op::Scan { operator, .. } => f.yields(operator.region),
        _ => &[],
    }
}

fn fold_in_row(f: &Function, inst: Inst, is_ragged: bool) -> Fold {
    Fold::with_items(f, inst, if is_ragged { RAGGED_ITEMS } else { ROW_ITEMS })
}

fn items_of(f: &Function, inst: Inst, is_ragged: bool) -> usize {
    match f.op(inst) {
        Op::Fold { .. } => fold_in_row(f, inst, is_ragged).items(),
        Op::Scan { .. } => Scan::new(f, inst).items,
        _ => Map::new(f, inst).items,
    }
}

impl Nest {
    /// Returns `None` unless `inst` is a `Generate` that a team can run, and has an operation for the team to divide.
    pub fn of(f: &Function, inst: Inst) -> Option<Nest> {
        let Op::Generate { body, .. } = *f.op(inst) else { return None };
        let outside = f.free_values(inst);
        let host_knows = |value: &Value| f.constant(*value).is_some() || outside.contains(value);
        let mut shared = Vec::new();
        if !collect_shared(f, f.insts(body), &host_knows, &mut shared) || shared.is_empty() {
            return None;
        }

        // An array that the row yields is computed in the kernel's result, and needs no storage.
        let mut stored = Vec::new();
        for &result in shared.iter().flat_map(|&nested| f.results(nested)) {
            if f.is_array(result) && !f.yields(body).contains(&result) {
                stored.push(result);
            }
        }
        let is_ragged = !shared.iter().flat_map(|&nested| f.op(nested).space().unwrap_or_default()).all(host_knows);

        let is_outermost = |nested: Inst| f.owner(f.region_of(nested)) == Some(inst);
        let is_splittable = |&nested: &Inst| is_outermost(nested) && !matches!(f.op(nested), Op::Scan { .. });
        let stores_ragged_rows = is_ragged && !stored.is_empty();
        let can_split = shared.iter().all(is_splittable) && !stores_ragged_rows;
        let phases = if can_split { phases_of_row(f, &shared) } else { Vec::new() };

        let items = shared.iter().map(|&nested| items_of(f, nested, is_ragged)).max()?.min(ROW_ITEMS);
        let field_counts = || shared.iter().map(|&nested| fields_of(f, nested).len());
        let most_fields = field_counts().max()?;
        let all_fields = field_counts().sum();
        Some(Nest { inst, shared, is_ragged, phases, stored, most_fields, all_fields, items })
    }

    pub fn recipe(&self, operands: &Operands) -> recipe::Nest {
        recipe::Nest {
            space: operands.space(self.inst),
            phases: self.phases.clone(),
            stored: self.stored.iter().map(|&array| operands.size_of(array)).collect(),
            most_fields: self.most_fields as i64,
            all_fields: self.all_fields as i64,
        }
    }

    /// Computes the row of that number, or as much of it as `part` says.
    pub fn row(&self, t: &Thread, team: Team, number: Reg, part: Part) {
        let f = t.f;
        let Op::Generate { ref shape, body } = *f.op(self.inst) else { unreachable!("a nest is a `Generate`") };
        self.bind_stored_arrays(t, part);

        // A shared operation writes straight into the kernel's result. All else that the row yields is copied there.
        let yields = f.yields(body);
        let results = t.uniforms(f.results(self.inst));
        let row_in = |array: Reg, value: Value| t.element_address(f.scalar(value), array, t.mul(number, t.size(value)));
        let mut copied = Vec::new();
        for (k, (&value, &result)) in yields.iter().zip(&results).enumerate() {
            let is_shared = f.producer(value).is_some_and(|inst| self.shared.contains(&inst));
            let is_repeated = yields[..k].contains(&value);
            if f.is_array(value) && is_shared && !is_repeated {
                t.bind(value, Val::Uniform(row_in(result, value)));
            } else {
                copied.push((value, result));
            }
        }

        let index: Vec<Val> = t.index_in_space(number, &t.uniforms(shape)).into_iter().map(Val::Uniform).collect();
        let row: Rc<dyn Cooperation> = Rc::new(Row { nest: self.clone(), team, part });
        t.cooperating(Some(row), || t.region(body, &index, Lanes::SCALAR));

        for (value, result) in copied {
            let scalar = f.scalar(value);
            let from = t.uniform(value);
            let to = row_in(result, value);
            t.for_range_by(t.wide(team.rank), t.size(value), t.wide(team.width), |k| {
                let element = if f.is_array(value) { t.read_scalar(scalar, from, k) } else { from };
                t.write_scalar(scalar, to, k, element);
            });
        }
    }

    /// Lays the stored arrays out one after another in the row's slot of `part.storage`.
    fn bind_stored_arrays(&self, t: &Thread, part: Part) {
        let padded_bytes = |array: Value| {
            let bytes = t.times(t.size(array), t.f.scalar(array).bytes() as i64);
            t.times(t.div_ceil(bytes, t.i64(GRANULE)), GRANULE)
        };
        let mut slot_bytes = t.i64(0);
        for &array in &self.stored {
            slot_bytes = t.add(slot_bytes, padded_bytes(array));
        }
        let mut offset = t.mul(part.slot, slot_bytes);
        for &array in &self.stored {
            t.bind(array, Val::Uniform(t.address(t.int_type(8), part.storage, offset)));
            offset = t.add(offset, padded_bytes(array));
        }
    }
}

/// The phases that an operation takes when it is split.
fn phases_of(f: &Function, inst: Inst) -> &'static [Phase] {
    if matches!(f.op(inst), Op::Fold { .. }) { &[Phase::Pieces, Phase::Rows] } else { &[Phase::Pieces] }
}

fn phases_of_row(f: &Function, shared: &[Inst]) -> Vec<Phase> {
    let mut phases = Vec::new();
    for &inst in shared {
        phases.extend(phases_of(f, inst));
    }
    // The code after the last operation needs a phase that has one team for each row.
    if phases.last() != Some(&Phase::Rows) {
        phases.push(Phase::Rows);
    }
    phases
}

/// Adds to `shared` the operations among `insts` that a team would divide. Returns false if a team cannot divide one of
/// those, or if its threads cannot all repeat one of the other instructions.
fn collect_shared(f: &Function, insts: &[Inst], host_knows: &dyn Fn(&Value) -> bool, shared: &mut Vec<Inst>) -> bool {
    for &inst in insts {
        let op = f.op(inst);
        let arrays = || f.results(inst).iter().filter(|&&result| f.is_array(result));
        let is_small = |array: &Value| f.constant_size(f.shape(*array)).is_some_and(|size| size <= SMALL_ARRAY);
        let is_short = op.space().and_then(|space| f.constant_size(space)).is_some_and(|size| size <= SHORT_SPACE);
        let is_cheap_to_repeat = is_short && arrays().all(is_small);
        if op.is_parallel() && !is_cheap_to_repeat {
            shared.push(inst);
            let has_known_shapes = arrays().all(|&array| f.shape(array).iter().all(host_knows));
            let is_too_wide = fields_of(f, inst).len() > Team::MAX_FIELDS;
            let scans_many_lines = matches!(op, Op::Scan { shape, .. } if shape.len() > 1);
            if !has_known_shapes || is_too_wide || scans_many_lines {
                return false;
            }
            continue;
        }
        let is_repeatable = match op {
            Op::Update { .. } => false,
            Op::If { .. } => true,
            _ => arrays().all(is_small),
        };
        let mut collect_in = |region| collect_shared(f, f.insts(region), host_knows, shared);
        if !is_repeatable || !op.regions().iter().all(|&region| collect_in(region)) {
            return false;
        }
    }
    true
}

/// The part of a row that a team computes in one launch.
#[derive(Clone, Copy)]
pub struct Part {
    /// How many pieces each operation has. With one, the row is done whole, and `phase` means nothing.
    pub pieces: Reg,
    pub piece: Reg,
    pub phase: Reg,
    /// The index of the row's place in `partials` and `storage`.
    pub slot: Reg,
    /// A slot has a word for each field of each fold's total, and then `most_fields` words for each piece.
    pub partials: Reg,
    pub storage: Reg,
    /// At an operation that is longer than this, the team sets the variable and leaves.
    pub limit: Option<(Reg, Var)>,
}

impl Part {
    pub fn whole(t: &Thread, slot: Reg, storage: Reg) -> Part {
        Part { pieces: t.i64(1), piece: t.i64(0), phase: t.i64(0), slot, partials: storage, storage, limit: None }
    }
}

struct Row {
    nest: Nest,
    team: Team,
    part: Part,
}

impl Cooperation for Row {
    fn parallel(&self, t: &Thread, inst: Inst) -> bool {
        let Some(place) = self.nest.shared.iter().position(|&shared| shared == inst) else { return false };
        t.cooperating(None, || self.share_out(t, inst, &self.nest.shared[..place]));
        true
    }

    fn poll(&self, t: &Thread) {
        self.team.poll(t);
    }
}

/// This team's piece of one shared operation. If the row is not split, the piece is the whole operation.
struct Piece {
    inst: Inst,
    /// The number of elements of the whole operation.
    total_length: Reg,
    is_split: Reg,
    /// How many phases ago the pieces were computed. It is zero if they are to be computed now.
    age: Reg,
    /// The length of every piece but the last.
    full_length: Reg,
    start: Reg,
    end: Reg,
}

impl Row {
    /// Emits the shared operation `inst`, which follows the shared operations `earlier`.
    fn share_out(&self, t: &Thread, inst: Inst, earlier: &[Inst]) {
        let team = &self.team;
        let piece = self.find_piece(t, inst, earlier);
        match t.f.op(inst) {
            Op::Fold { seed, operator, .. } => self.fold(t, &piece, operator, seed.as_deref(), earlier),
            Op::Scan { .. } => self.compute_piece(t, &piece, || Scan::new(t.f, inst).line(t, team, &[t.i64(0)])),
            _ => t.when(t.is_zero(piece.age), || {
                let Piece { start, end, .. } = piece;
                let share =
                    SharedRange { start, end, rank: team.rank, width: team.width, team: t.i64(0), teams: t.i64(1) };
                self.compute_piece(t, &piece, || t.guarded(|| Map::new(t.f, inst).generate(t, share)));
            }),
        }
        team.sync_or_leave(t);
    }

    /// The team leaves the row here if the operation is over the limit, or belongs to a later phase.
    fn find_piece(&self, t: &Thread, inst: Inst, earlier: &[Inst]) -> Piece {
        let Part { pieces, piece, phase, .. } = self.part;
        let total_length = t.product(&t.uniforms(t.f.op(inst).space().unwrap_or_default()));
        if let Some((limit, is_too_long)) = self.part.limit {
            t.set(is_too_long, t.less(limit, total_length));
            t.leave_if(t.get(is_too_long));
        }
        let is_split = if self.nest.phases.is_empty() { t.bool(false) } else { t.less(t.i64(1), pieces) };
        let first_phase = earlier.iter().map(|&inst| phases_of(t.f, inst).len() as i64).sum();
        let age = t.select(is_split, t.sub(phase, t.i64(first_phase)), t.i64(0));
        t.leave_if(t.less(age, t.i64(0)));

        let full_length = t.attempt_one(is_split, total_length, || {
            let granules = t.div_ceil(total_length, t.times(pieces, GRANULE));
            t.max(t.times(granules, GRANULE), t.i64(1))
        });
        let start = t.select(is_split, t.mul(piece, full_length), t.i64(0));
        let end = t.min(total_length, t.add(start, full_length));
        Piece { inst, total_length, is_split, age, full_length, start, end }
    }

    /// Does `work` on the piece. If the row is split, the team then leaves it, and an empty piece is skipped.
    fn compute_piece(&self, t: &Thread, piece: &Piece, work: impl FnOnce()) {
        t.leave_if(t.and(piece.is_split, t.at_most(piece.total_length, piece.start)));
        // Some threads may still be reading what was stored here before.
        if t.f.results(piece.inst).iter().any(|result| self.nest.stored.contains(result)) {
            self.team.sync_or_leave(t);
        }
        work();
        t.leave_if(piece.is_split);
    }

    /// Depending on the phase, this folds the piece, combines the totals of all pieces, or loads the combined total.
    fn fold(&self, t: &Thread, piece: &Piece, operator: &Operator, seed: Option<&[Value]>, earlier: &[Inst]) {
        let Row { nest, team, part } = self;
        let monoid = Monoid::new(t, operator, Direction::Left);
        let total = t.vars(&t.zeros(&monoid.types));

        let words_before = |pieces: Reg| t.plus(t.times(pieces, nest.most_fields as i64), nest.all_fields as i64);
        let slot = t.at(t.int_type(64), part.partials, t.mul(part.slot, words_before(part.pieces)));
        let total_address = t.word(slot, earlier.iter().map(|&inst| fields_of(t.f, inst).len()).sum());
        let partial_address = |piece: Reg| t.at(t.int_type(64), slot, words_before(piece));
        let publish = |address: Reg| {
            t.when(t.and(piece.is_split, t.is_zero(team.rank)), || t.store_words(address, &t.get_all(&total)));
        };

        let fold_piece = || {
            // A ragged row seldom starts where a run is aligned.
            let longest_run = if nest.is_ragged { 1 } else { ROW_ITEMS };
            let fold = fold_in_row(t.f, piece.inst, nest.is_ragged);
            t.set_all(&total, &fold.total_of(t, team, &monoid, [piece.start, piece.end], longest_run));
            publish(partial_address(part.piece));
        };
        let combine_pieces = || {
            let read = |batch: &Batch| {
                batch.positions().map(|piece| t.load_words(partial_address(piece), &monoid.types)).collect()
            };
            let batching = Batching::unaligned(t, PARTIALS_IN_FLIGHT.min(nest.items));
            let nonempty_pieces = [t.i64(0), t.div_ceil(piece.total_length, piece.full_length)];
            t.set_all(&total, &team.fold(t, &monoid, nonempty_pieces, batching, &read));
            publish(total_address);
        };
        let load_total = || t.set_all(&total, &t.load_words(total_address, &monoid.types));
        t.either(
            t.is_zero(piece.age),
            || self.compute_piece(t, piece, fold_piece),
            || t.either(t.equal(piece.age, t.i64(1)), combine_pieces, load_total),
        );
        let result = monoid.with_seed(t, seed, t.get_all(&total), piece.total_length);
        t.bind_uniform(t.f.results(piece.inst), &result);
    }
}
