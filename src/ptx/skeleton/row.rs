//! One element of a `Generate` that has folds, maps or scans in it, computed by a team.
//!
//! All threads of the team run the element's code on the same values, and share out each parallel operation that they
//! meet. If rows are too few to fill the device, each operation is *split* into pieces, which takes a launch, a
//! *phase*, of its own. In a phase a team passes over the earlier operations, whose results are stored, does its
//! piece, and stops. A fold takes a second phase to combine the pieces, which may be left to the team that ends last.

use super::Operands;
use super::fold::Fold;
use super::map::Map;
use super::scan::Scan;
use crate::ir::{Direction, Function, Inst, Op, Value};
use crate::llvm::{Lanes, Reg, Val, Var};
use crate::ptx::code::{Batch, Cooperation, Layout, Monoid, Pace, Share, Team, Thread};
use accel_runtime::gpu::recipe::nest::{self as recipe, GRANULE, PARTIALS_IN_FLIGHT, Phase};
use std::rc::Rc;

/// Every thread of a team does an operation this short for itself, on its stack.
const SHORT_SPACE: i64 = 16;
const SMALL_ARRAY: i64 = 128;
/// The most elements of a fold in flight. Rows need registers for other things, and ragged ones are mostly short.
const ROW_ITEMS: usize = 8;
const RAGGED_ITEMS: usize = 4;

/// A kernel that teams can run.
#[derive(Clone)]
pub struct Nest {
    pub inst: Inst,
    /// The operations that a team shares out.
    pub shared: Vec<Inst>,
    /// Whether the length of any depends on the row.
    pub is_ragged: bool,
    /// Empty if rows cannot be split.
    pub phases: Vec<Phase>,
    /// The arrays that a team keeps for itself.
    pub stored: Vec<Value>,
    /// The most fields that an operator has, and how many all folds have together.
    pub fields: usize,
    pub all_fields: usize,
    /// The most that a thread has in flight.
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
    pub fn of(f: &Function, inst: Inst) -> Option<Nest> {
        let outside = f.free_values(inst);
        let is_known = |value: &Value| f.constant(*value).is_some() || outside.contains(value);
        let mut shared = Vec::new();
        let direct = match *f.op(inst) {
            Op::Generate { body, .. } if collect(f, f.insts(body), &is_known, &mut shared) => f.yields(body),
            _ => return None,
        };
        let arrays = shared.iter().flat_map(|&inst| f.results(inst)).copied().filter(|&result| f.is_array(result));
        let stored: Vec<Value> = arrays.filter(|array| !direct.contains(array)).collect();
        let is_ragged = !shared.iter().flat_map(|&inst| f.op(inst).space().unwrap_or_default()).all(is_known);
        let is_outermost = |nested: Inst| f.owner(f.region_of(nested)) == Some(inst);
        let splits = |&nested: &Inst| is_outermost(nested) && !matches!(f.op(nested), Op::Scan { .. });
        let mut phases = Vec::new();
        if shared.iter().all(splits) && (!is_ragged || stored.is_empty()) {
            for &nested in &shared {
                phases.extend(phases_of(f, nested));
            }
            // The rest of a row is left to a phase that has a team for each.
            if phases.last() != Some(&Phase::Rows) {
                phases.push(Phase::Rows);
            }
        }
        let items = shared.iter().map(|&nested| items_of(f, nested, is_ragged)).max()?.min(ROW_ITEMS);
        let field_counts = || shared.iter().map(|&nested| fields_of(f, nested).len());
        let (fields, all_fields) = (field_counts().max()?, field_counts().sum());
        Some(Nest { inst, shared, is_ragged, phases, stored, fields, all_fields, items })
    }

    pub fn recipe(&self, operands: &Operands) -> recipe::Nest {
        recipe::Nest {
            space: operands.space(self.inst),
            phases: self.phases.clone(),
            stored: self.stored.iter().map(|&array| operands.size_of(array)).collect(),
            most_fields: self.fields as i64,
            all_fields: self.all_fields as i64,
        }
    }

    /// Computes the row of that number, or as much of it as `part` says.
    pub fn row(&self, t: &Thread, team: Team, number: Reg, part: Part) {
        let f = t.f;
        let bytes = |array: Value| {
            t.times(t.div_ceil(t.times(t.size(array), f.scalar(array).bytes() as i64), t.i64(GRANULE)), GRANULE)
        };
        let mut offset = t.mul(part.slot, self.stored.iter().fold(t.i64(0), |sum, &array| t.add(sum, bytes(array))));
        for &array in &self.stored {
            t.bind(array, Val::Uniform(t.address(t.int_type(8), part.storage, offset)));
            offset = t.add(offset, bytes(array));
        }
        let row: Rc<dyn Cooperation> = Rc::new(Row { nest: self.clone(), team, part });
        let Op::Generate { ref shape, body } = *f.op(self.inst) else { unreachable!("a nest is a `Generate`") };
        let outputs: Vec<(Value, Reg)> = f.yields(body).iter().copied().zip(t.uniforms(f.results(self.inst))).collect();
        let start = |value: Value, array: Reg| t.element_address(f.scalar(value), array, t.mul(number, t.size(value)));
        let is_direct = |k: usize| {
            let value = outputs[k].0;
            f.is_array(value)
                && f.producer(value).is_some_and(|inst| self.shared.contains(&inst))
                && !f.yields(body)[..k].contains(&value)
        };
        for (value, array) in (0..outputs.len()).filter(|&k| is_direct(k)).map(|k| outputs[k]) {
            t.bind(value, Val::Uniform(start(value, array)));
        }
        let index: Vec<Val> = t.index_in_space(number, &t.uniforms(shape)).into_iter().map(Val::Uniform).collect();
        t.cooperating(Some(row), || t.region(body, &index, Lanes::SCALAR));
        for (value, array) in (0..outputs.len()).filter(|&k| !is_direct(k)).map(|k| outputs[k]) {
            let (scalar, from, to) = (f.scalar(value), t.uniform(value), start(value, array));
            t.step(t.wide(team.rank), t.size(value), t.wide(team.width), |k| {
                t.write_scalar(scalar, to, k, if f.is_array(value) { t.read_scalar(scalar, from, k) } else { from });
            });
        }
    }
}

/// Those that an operation takes when it is split.
fn phases_of(f: &Function, inst: Inst) -> &'static [Phase] {
    if matches!(f.op(inst), Op::Fold { .. }) { &[Phase::Pieces, Phase::Rows] } else { &[Phase::Pieces] }
}

/// Adds the operations among `insts` that a team would share out, and tells whether all threads can repeat the rest.
fn collect(f: &Function, insts: &[Inst], is_known: &dyn Fn(&Value) -> bool, shared: &mut Vec<Inst>) -> bool {
    insts.iter().all(|&inst| {
        let op = f.op(inst);
        let arrays = || f.results(inst).iter().filter(|&&result| f.is_array(result));
        let is_small = |array: &Value| f.constant_size(f.shape(*array)).is_some_and(|size| size <= SMALL_ARRAY);
        let is_short = op.space().and_then(|space| f.constant_size(space)).is_some_and(|size| size <= SHORT_SPACE);
        let is_repeatable = match op {
            _ if op.is_parallel() && !(is_short && arrays().all(is_small)) => {
                shared.push(inst);
                return arrays().all(|&array| f.shape(array).iter().all(is_known))
                    && fields_of(f, inst).len() <= Team::MAX_FIELDS
                    && !matches!(op, Op::Scan { shape, .. } if shape.len() > 1);
            }
            Op::Update { .. } => false,
            Op::If { .. } => true,
            _ => arrays().all(is_small),
        };
        is_repeatable && op.regions().iter().all(|&region| collect(f, f.insts(region), is_known, shared))
    })
}

/// What a team is to do of a row.
#[derive(Clone, Copy)]
pub struct Part {
    /// How many pieces each operation has. With one, the row is done whole, and `phase` means nothing.
    pub pieces: Reg,
    pub piece: Reg,
    pub phase: Reg,
    /// The number of the row's place in `partials` and `storage`.
    pub slot: Reg,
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

impl Row {
    fn share_out(&self, t: &Thread, inst: Inst, earlier: &[Inst]) {
        let (f, team, Part { pieces, piece, phase, .. }) = (t.f, &self.team, self.part);
        let length = t.product(&t.uniforms(f.op(inst).space().unwrap_or_default()));
        if let Some((limit, is_too_long)) = self.part.limit {
            t.set(is_too_long, t.less(limit, length));
            t.leave_if(t.get(is_too_long));
        }
        let is_split = if self.nest.phases.is_empty() { t.bool(false) } else { t.less(t.i64(1), pieces) };
        let first_phase = earlier.iter().map(|&inst| phases_of(f, inst).len() as i64).sum();
        // How many phases ago this operation's pieces were done.
        let age = t.select(is_split, t.sub(phase, t.i64(first_phase)), t.i64(0));
        t.leave_if(t.less(age, t.i64(0)));
        let share = || vec![t.max(t.times(t.div_ceil(length, t.times(pieces, GRANULE)), GRANULE), t.i64(1))];
        let share = t.attempt(is_split, &[length], share)[0];
        let start = t.select(is_split, t.mul(piece, share), t.i64(0));
        let range = [start, t.min(length, t.add(start, share))];
        let own_piece = |work: &dyn Fn()| {
            t.leave_if(t.and(is_split, t.at_most(length, start)));
            // Some may still be reading what was stored here before.
            if f.results(inst).iter().any(|result| self.nest.stored.contains(result)) {
                team.settle(t);
            }
            work();
            t.leave_if(is_split);
        };
        match f.op(inst) {
            Op::Fold { seed, operator, .. } => {
                let monoid = Monoid::new(t, operator, Direction::Left);
                let (total, fields) = (t.vars(&t.zeros(&monoid.types)), self.nest.fields as i64);
                let words = t.mul(self.part.slot, t.plus(t.times(pieces, fields), self.nest.all_fields as i64));
                let totals = t.at(t.int_type(64), self.part.partials, words);
                let own_total = t.word(totals, earlier.iter().map(|&inst| fields_of(f, inst).len()).sum());
                let partial = |piece: Reg| {
                    t.at(t.int_type(64), totals, t.plus(t.times(piece, fields), self.nest.all_fields as i64))
                };
                let publish =
                    |to: Reg| t.when(t.and(is_split, t.is_zero(team.rank)), || t.store_words(to, &t.get_all(&total)));
                let fold = || {
                    // A ragged row seldom starts where a run is aligned.
                    let longest = if self.nest.is_ragged { 1 } else { ROW_ITEMS };
                    t.set_all(
                        &total,
                        &fold_in_row(f, inst, self.nest.is_ragged).total_of(t, team, &monoid, range, longest),
                    );
                    publish(partial(piece));
                };
                let combine = || {
                    let read = |batch: &Batch| {
                        batch.positions().map(|piece| t.load_words(partial(piece), &monoid.types)).collect()
                    };
                    let items = PARTIALS_IN_FLIGHT.min(self.nest.items);
                    let pace = Pace { whole: Layout::single(items), is_aligned: t.bool(false), partial: items };
                    t.set_all(&total, &team.fold(t, &monoid, [t.i64(0), t.div_ceil(length, share)], pace, &read));
                    publish(own_total);
                };
                let recall = || t.set_all(&total, &t.load_words(own_total, &monoid.types));
                t.either(t.is_zero(age), || own_piece(&fold), || t.either(t.equal(age, t.i64(1)), combine, recall));
                let (total, seed) = (t.get_all(&total), seed.as_ref().map(|seed| t.uniforms(seed)));
                let seeded = seed.map(|seed| monoid.combine_if(t, t.non_zero(length), &seed, &total, &seed));
                t.bind_uniform(f.results(inst), &seeded.unwrap_or(total));
            }
            Op::Scan { .. } => own_piece(&|| Scan::new(f, inst).line(t, team, &[t.i64(0)])),
            _ => t.when(t.is_zero(age), || {
                let ([start, end], Team { rank, width, .. }) = (range, *team);
                let share = Share { start, end, rank, width, team: t.i64(0), teams: t.i64(1) };
                own_piece(&|| t.guarded(|| Map::new(f, inst).generate(t, share)));
            }),
        }
        team.settle(t);
    }
}
