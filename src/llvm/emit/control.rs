//! Checks, branches and loops, masked where the lanes may disagree.
//!
//! A value that passes through control flow lives in a variable, a [`Join`], which LLVM later turns into a phi. A
//! branch on a varying condition runs both sides, each under its mask. A loop whose exit varies runs until its last
//! lane has left.

use super::shortcuts::bounds_test;
use super::{Emitter, Guess, Lanes, Val};
use crate::analysis::{is_loop, origins_in, region_cost};
use crate::ir::{BinaryOp, Inst, Op, Region, Scalar, Type, Value};
use crate::llvm::{Block, Reg, Var};

/// A side of a branch that costs no more than this runs without asking whether any lane takes it.
const UNGUARDED_COST: u64 = 24;
/// A loop of at most this many trips need not look for cancellation.
const SHORT_TRIPS: i64 = 4096;
/// An array that more carried values than this may hold is copied, since each would need storage and tests.
const MAX_HOLDERS: usize = 3;

/// A check's condition is taken apart to this depth, which is enough for the subscripts of three axes.
const MAX_SPLITS: u32 = 3;

/// The variable that holds `value` while control flow splits and joins.
struct Join {
    value: Value,
    var: Var,
    varies: bool,
    /// The axes whose extents are defined together with an array.
    extents: Vec<(usize, Value, Var)>,
}

impl Emitter<'_> {
    pub(super) fn check(&self, inst: Inst, holds: Value, details: &[Value], lanes: Lanes) {
        let fail_if_any =
            |conditions: &[Reg], lane: &dyn Fn() -> Reg| self.fail_if_any(inst, details, conditions, lane);
        let first_active = || lanes.mask.map_or(self.i64(0), |mask| self.first_active(mask));
        match (self.value(holds), self.guessed(self.value(holds))) {
            (Val::Uniform(known), _) if known.known().is_some() => fail_if_any(&[self.not(known)], &first_active),
            (Val::Uniform(_), _) => {
                fail_if_any(&self.failure_conditions(holds, self.f.region_of(inst), MAX_SPLITS), &first_active)
            }
            (_, Some(guess)) => {
                let check_lane = |lane: Reg| fail_if_any(&[self.not(self.lane_of(holds, lane))], &|| lane);
                let surely_holds = self.and(guess.when, guess.value.uniform());
                self.usually(surely_holds, || (), || self.each_active(lanes, check_lane));
            }
            (mask, None) => {
                let outside = self.f.producing_op(holds).and_then(|op| self.out_of_bounds(op, lanes));
                let mut failing = outside.unwrap_or_else(|| self.not(mask.reg()));
                if let Some(active) = lanes.mask {
                    failing = self.and(self.resize_signed(active, failing.ty().bits()), failing);
                }
                fail_if_any(&[self.any(failing)], &|| self.first_active(failing));
            }
        }
    }

    /// Fails `check` if any of the scalar `conditions` holds. The error has the `details` of the lane that `lane`
    /// emits.
    fn fail_if_any(&self, check: Inst, details: &[Value], conditions: &[Reg], lane: &dyn Fn() -> Reg) {
        if conditions.iter().all(|condition| condition.known() == Some(0)) {
            return;
        }
        let fail = self.new_block();
        for &condition in conditions {
            let pass = self.new_block();
            self.branch_rarely(condition, fail, pass);
            self.move_to(pass);
        }
        let pass = self.here();
        self.move_to(fail);
        let lane = lane();
        let details: Vec<Reg> = details.iter().map(|&detail| self.lane_of(detail, lane)).collect();
        self.machine.fail(self, check, &details);
        self.move_to(pass);
    }

    /// Splits the uniform conjunction `holds` into conditions, any of which makes it false. A comparison fuses with its
    /// own branch into one instruction, whereas joining two comparisons takes three more. Only what `region` computes
    /// is split.
    fn failure_conditions(&self, holds: Value, region: Region, splits: u32) -> Vec<Reg> {
        let f = self.f;
        let is_local = |value: Value| f.constant(value).is_none() && f.defining_region(value) == region;
        let is_uniform = |value: Value| matches!(self.value(value), Val::Uniform(_));
        if let Some(op @ &Op::Binary(BinaryOp::And, left, right)) = f.producing_op(holds)
            && splits > 0
            && is_local(holds)
            && is_uniform(left)
            && is_uniform(right)
        {
            if let Some([index, extent]) = bounds_test(f, op)
                && is_local(right)
                && is_uniform(index)
                && is_uniform(extent)
                && self.intervals.of(extent).least >= 0
                && self.uniforms(&[left, right]).iter().all(|part| part.known().is_none())
            {
                return vec![self.not(self.unsigned_less(self.uniform(index), self.uniform(extent)))];
            }
            let mut conditions = self.failure_conditions(left, region, splits - 1);
            conditions.extend(self.failure_conditions(right, region, splits - 1));
            return conditions;
        }
        vec![self.not(self.uniform(holds))]
    }

    fn new_join(&self, value: Value, lanes: Lanes) -> Join {
        let varies = lanes.varies(value) && !self.f.is_array(value);
        let ty = if varies { self.lane_type(self.f.scalar(value), lanes) } else { self.type_of(value) };
        let extents = self.f.own_extents(value).map(|(axis, extent)| (axis, extent, self.var(self.i64(0)))).collect();
        Join { value, var: self.var(ty.zero()), varies, extents }
    }

    /// The register that `join` should hold when it takes the value of `source`.
    fn incoming_value(&self, join: &Join, source: Value, lanes: Lanes) -> Reg {
        if join.varies { self.spread(self.value(source), lanes) } else { self.value(source).reg() }
    }

    /// Stores `reg`, which is the value of `source`, and the extents of `source`.
    fn set_join(&self, join: &Join, source: Value, reg: Reg) {
        self.set(join.var, reg);
        for &(axis, _, var) in &join.extents {
            self.set(var, self.uniform(self.f.shape(source)[axis]));
        }
    }

    /// Binds the value of each of `joins`, and its extents, to what the variables hold now.
    fn bind_joins(&self, joins: &[Join], lanes: Lanes) {
        for join in joins {
            let reg = self.get(join.var);
            // Across lanes, the only arrays that pass through control flow are those that are updated in place.
            let value = if self.f.is_array(join.value) && lanes.width > 1 {
                Val::PerLane(reg)
            } else if join.varies {
                Val::Varying(reg)
            } else {
                Val::Uniform(reg)
            };
            self.bind(join.value, value);
            for &(_, extent, var) in &join.extents {
                self.bind(extent, Val::Uniform(self.get(var)));
            }
        }
    }

    pub(super) fn conditional(&self, results: &[Value], condition: Value, sides: [Region; 2], lanes: Lanes) {
        let [then, otherwise] = sides;
        let condition = self.value(condition);
        if let Some(truth) = condition.reg().known() {
            let side = if truth != 0 { then } else { otherwise };
            self.bind_all(results, &self.region(side, &[], lanes));
            for (&result, &source) in results.iter().zip(self.f.yields(side)) {
                self.bind_extents_like(result, source);
            }
            return;
        }
        let joins: Vec<Join> = results.iter().map(|&result| self.new_join(result, lanes)).collect();
        let Val::Varying(mask) = condition else {
            let side = |region: Region| self.side_of_branch(region, &joins, lanes, None);
            self.either(condition.uniform(), || side(then), || side(otherwise));
            return self.bind_joins(&joins, lanes);
        };
        // The first side writes all lanes of the results, and the second overwrites its own.
        for (region, mask, written) in [(then, mask, None), (otherwise, self.not(mask), Some(self.not(mask)))] {
            let taken = self.restrict(lanes, mask);
            let is_harmless = self.f.insts(region).iter().all(|&inst| self.f.op(inst).is_arithmetic());
            let runs = if is_harmless && region_cost(self.f, region) <= UNGUARDED_COST {
                self.bool(true)
            } else {
                self.any(self.active(taken))
            };
            self.when(runs, || self.side_of_branch(region, &joins, taken, written));
        }
        self.bind_joins(&joins, lanes);
        self.guess_first_side(results, condition, then);
    }

    /// Emits `region`, and stores what it yields in `joins`. With a mask `written`, the other lanes keep what they
    /// have.
    fn side_of_branch(&self, region: Region, joins: &[Join], lanes: Lanes, written: Option<Reg>) {
        self.region(region, &[], lanes);
        for (join, &source) in joins.iter().zip(self.f.yields(region)) {
            let mut new = self.incoming_value(join, source, lanes);
            if let Some(mask) = written
                && join.varies
            {
                new = self.blend(mask, new, self.get(join.var));
            }
            self.set_join(join, source, new);
        }
    }

    /// If all lanes usually take the first `side`, and that yields an index from outside, the result is usually that
    /// index.
    fn guess_first_side(&self, results: &[Value], condition: Val, side: Region) {
        let Some(taken) = self.guessed(condition) else { return };
        for (&result, &source) in results.iter().zip(self.f.yields(side)) {
            if self.f.defining_region(source) != side
                && self.f.type_of(result) == (Type { scalar: Scalar::I64, rank: 0 })
                && let Some(guess) = self.guessed(self.value(source))
            {
                let when = self.and(self.and(taken.when, taken.value.uniform()), guess.when);
                self.guesses.borrow_mut().insert(self.value(result).reg(), Guess { when, value: guess.value });
            }
        }
    }

    pub(super) fn sequential_loop(
        &self,
        results: &[Value],
        trips: Option<Value>,
        init: &[Value],
        body: Region,
        lanes: Lanes,
    ) {
        let f = self.f;
        let counter = f.parameters(body)[0];
        let carried = &f.parameters(body)[1..];
        let exit_test =
            f.insts(body).iter().find_map(|&inst| if let Op::While(test) = *f.op(inst) { Some(test) } else { None });
        let diverges = trips.into_iter().chain(exit_test).any(|value| lanes.varies(value));
        let carried_joins: Vec<Join> = carried.iter().map(|&value| self.new_join(value, lanes)).collect();
        let result_joins: Vec<Join> = results.iter().map(|&value| self.new_join(value, lanes)).collect();
        for (join, &first) in carried_joins.iter().zip(init) {
            self.set_join(join, first, self.incoming_value(join, first, lanes));
        }
        let count = self.var(self.i64(0));
        let remaining_lanes = diverges.then(|| self.var(self.active(lanes)));
        let (head, end) = (self.new_block(), self.new_block());
        self.jump(head);

        self.move_to(head);
        let trip = self.get(count);
        self.bind(counter, Val::Uniform(trip));
        self.bind_joins(&carried_joins, lanes);
        let mut lanes = lanes;
        if let Some(remaining_lanes) = remaining_lanes {
            lanes.mask = Some(self.get(remaining_lanes));
        }
        // Lanes that have left go on computing nonsense, so that only the results need blending, and only here.
        for (join, &source) in result_joins.iter().zip(carried) {
            let mut new = self.incoming_value(join, source, lanes);
            if diverges && join.varies {
                new = self.blend_active(lanes, new, self.get(join.var));
            }
            self.set_join(join, source, new);
        }
        if let Some(trips) = trips {
            lanes = self.exit_unless(self.is_before(trip, self.value(trips), lanes), end, lanes);
        }
        let is_long = trips.is_none_or(|trips| self.intervals.of(trips).greatest > SHORT_TRIPS.into());
        if is_long || f.region_contains(body, &is_loop) {
            self.machine.poll(self);
        }

        let needs_copy = if lanes.width == 1 { self.rotate_storage(body) } else { vec![false; carried.len()] };
        self.statements(f.insts(body), |&inst| match *f.op(inst) {
            Op::While(condition) => {
                for part in self.conjuncts(condition, body) {
                    lanes = self.exit_unless(part, end, lanes);
                }
            }
            _ => self.inst(inst, lanes),
        });

        let mut next = Vec::new();
        for ((join, &source), needs_copy) in carried_joins.iter().zip(f.yields(body)).zip(needs_copy) {
            if needs_copy {
                next.push(self.carry_array(join.value, source));
            } else {
                next.push(self.incoming_value(join, source, lanes));
            }
        }
        for ((join, &source), reg) in carried_joins.iter().zip(f.yields(body)).zip(next) {
            self.set_join(join, source, reg);
        }
        self.set(count, self.plus(trip, 1));
        if let Some(remaining_lanes) = remaining_lanes {
            self.set(remaining_lanes, self.active(lanes));
        }
        self.jump(head);

        self.move_to(end);
        self.bind_joins(&result_joins, lanes);
    }

    /// Jumps to `exit` unless `condition` holds in some active lane. Returns the lanes that stay.
    fn exit_unless<'l>(&self, condition: Val, exit: Block, mut lanes: Lanes<'l>) -> Lanes<'l> {
        if let Val::Varying(mask) = condition {
            lanes = self.restrict(lanes, mask);
        }
        let stay = self.new_block();
        let any_stays = if let Val::Uniform(reg) = condition { reg } else { self.any(self.active(lanes)) };
        self.branch(any_stays, stay, exit);
        self.move_to(stay);
        lanes
    }

    /// Has each array that `body` makes and carries take turns among several buffers, so that it never overwrites one
    /// that a carried value still holds. That only works for an array that is made at most once in a trip.
    ///
    /// Returns, for each carried value, whether it must be copied instead.
    fn rotate_storage(&self, body: Region) -> Vec<bool> {
        let f = self.f;
        let carried = &f.parameters(body)[1..];
        // The arrays of `body` that each carried value may be.
        let origins_of = |&value: &Value| if f.is_array(value) { origins_in(f, value, body) } else { Vec::new() };
        let origins: Vec<Vec<Value>> = carried.iter().map(origins_of).collect();
        let holders_of = |array: Value| -> Vec<Value> {
            carried.iter().zip(&origins).filter(|(_, own)| own.contains(&array)).map(|(&holder, _)| holder).collect()
        };
        let is_branch = |region: Region| f.owner(region).is_some_and(|owner| matches!(f.op(owner), Op::If { .. }));
        let can_rotate = |&array: &Value| {
            let is_made_once =
                f.ancestors(f.defining_region(array)).take_while(|&region| region != body).all(is_branch);
            is_made_once && holders_of(array).len() <= MAX_HOLDERS
        };
        for &array in origins.iter().flatten().filter(|array| can_rotate(array)) {
            self.holders.borrow_mut().insert(array, holders_of(array));
        }
        origins.iter().map(|own| !own.iter().all(can_rotate)).collect()
    }

    /// Storage for `array` that none of `holders` holds. There is one more buffer than there are holders, and this
    /// picks the first that is free, after the `tried` ones that were not.
    pub(super) fn unheld_storage(&self, array: Value, holders: &[Value], tried: usize) -> Reg {
        let allocate = || self.temporary(self.f.scalar(array), self.size(array), Lanes::SCALAR).reg();
        if tried == holders.len() {
            return allocate();
        }
        let chosen = self.var(self.pointer_type().zero());
        // The address that this buffer had when it was last taken.
        let last_address = self.function_var(self.i64(-1));
        let mut is_held = self.bool(false);
        for &holder in holders {
            let holds_it = self.equal(self.to_word(self.uniform(holder)), self.get(last_address));
            is_held = self.or(is_held, holds_it);
        }
        let try_next = || self.set(chosen, self.unheld_storage(array, holders, tried + 1));
        let take_it = || {
            self.set(chosen, allocate());
            self.set(last_address, self.to_word(self.get(chosen)));
        };
        self.either(is_held, try_next, take_it);
        self.get(chosen)
    }

    /// Splits `a && b` unless both vary, since a uniform operand needs only a branch, which is cheaper than a mask.
    fn conjuncts(&self, condition: Value, body: Region) -> Vec<Val> {
        match self.f.producing_op(condition) {
            Some(&Op::Binary(BinaryOp::And, a, b)) if self.f.defining_region(condition) == body => {
                match (self.value(a), self.value(b)) {
                    (Val::Varying(_), Val::Varying(_)) => vec![self.value(condition)],
                    (a, b) => vec![a, b],
                }
            }
            _ => vec![self.value(condition)],
        }
    }

    /// `counter < limit`
    pub(super) fn is_before(&self, counter: Reg, limit: Val, lanes: Lanes) -> Val {
        match limit {
            Val::Uniform(limit) => Val::Uniform(self.less(counter, limit)),
            _ => Val::Varying(
                self.to_mask(self.less(self.splat(counter, lanes.width), self.spread(limit, lanes)), lanes),
            ),
        }
    }

    /// The address at which `next` enters the next trip as `current`. The instruction that made it will reuse its
    /// storage, so unless it is still `current` it is copied to whichever of two other buffers is free.
    fn carry_array(&self, current: Value, next: Value) -> Reg {
        let old = self.uniform(current);
        let address = self.var(old);
        let first_buffer = self.function_var(self.pointer_type().zero());
        // Each of the two calls below emits a buffer of its own.
        let copy_to_buffer = || {
            let storage = self.temporary(self.f.scalar(next), self.size(next), Lanes::SCALAR);
            self.copy(next, storage, Val::Uniform(self.i64(0)), Lanes::SCALAR);
            self.set(address, storage.reg());
        };
        self.when(self.not(self.equal(self.uniform(next), old)), || {
            let is_first_in_use = self.equal(self.get(first_buffer), old);
            self.either(is_first_in_use, copy_to_buffer, || {
                copy_to_buffer();
                self.set(first_buffer, self.get(address));
            });
        });
        self.get(address)
    }
}
