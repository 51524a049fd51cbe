//! Checks, branches and loops, masked where the lanes may disagree.

use super::shortcuts::bounds_test;
use super::{Emitter, Guess, Lanes, Val};
use crate::analysis::{is_loop, origins_in, region_cost};
use crate::ir::{BinaryOp, Inst, Op, Region, Scalar, Type, Value};
use crate::llvm::{Reg, Var};

/// A side of a branch that costs no more than this runs without asking whether any lane takes it.
const UNGUARDED_COST: u64 = 24;
/// A loop of at most this many trips need not look for cancellation.
const SHORT_TRIPS: i64 = 4096;
/// An array that more carried values than this may hold is copied, since each would need storage and tests.
const MAX_HOLDERS: usize = 3;

/// A check's condition is taken apart to this depth, which is enough for the subscripts of three axes.
const MAX_SPLITS: u32 = 3;

/// Holds a value while control flow splits and joins.
struct Join {
    value: Value,
    var: Var,
    varies: bool,
    /// The axes whose extents are defined together with an array.
    extents: Vec<(usize, Value, Var)>,
}

impl Emitter<'_> {
    pub(super) fn check(&self, inst: Inst, holds: Value, details: &[Value], lanes: Lanes) {
        let report = |failures: &[Reg], lane: &dyn Fn() -> Reg| {
            if failures.iter().all(|failed| failed.known() == Some(0)) {
                return;
            }
            let fail = self.new_block();
            for &failed in failures {
                let pass = self.new_block();
                self.branch_rarely(failed, fail, pass);
                self.move_to(pass);
            }
            let pass = self.here();
            self.move_to(fail);
            let lane = lane();
            let details: Vec<Reg> = details.iter().map(|&detail| self.lane_of(detail, lane)).collect();
            self.machine.fail(self, inst, &details);
            self.move_to(pass);
        };
        let first_active = || lanes.mask.map_or(self.i64(0), |mask| self.first_active(mask));
        match (self.value(holds), self.guessed(self.value(holds))) {
            (Val::Uniform(known), _) if known.known().is_some() => report(&[self.not(known)], &first_active),
            (Val::Uniform(_), _) => {
                report(&self.ways_to_fail(holds, self.f.region_of(inst), MAX_SPLITS), &first_active)
            }
            (_, Some(guess)) => self.usually(
                self.and(guess.when, guess.value.uniform()),
                || (),
                || {
                    self.each_active(lanes, |lane| report(&[self.not(self.lane_of(holds, lane))], &|| lane));
                },
            ),
            (mask, None) => {
                let outside = self.f.producing_op(holds).and_then(|op| self.out_of_bounds(op, lanes));
                let failing = outside.unwrap_or_else(|| self.not(mask.reg()));
                let active = lanes.mask.map(|active| self.resize(active, failing.ty().bits(), true));
                let failing = active.map_or(failing, |active| self.and(active, failing));
                report(&[self.any(failing)], &|| self.first_active(failing));
            }
        }
    }

    /// The uniform condition `holds` is false if any of these is true. A comparison and its own branch are one
    /// instruction, where joining two comparisons takes three more. Only what `region` computes is taken apart.
    fn ways_to_fail(&self, holds: Value, region: Region, splits: u32) -> Vec<Reg> {
        let f = self.f;
        let is_local = |value: Value| f.constant(value).is_none() && f.home(value) == region;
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
                return vec![self.not(self.below(self.uniform(index), self.uniform(extent)))];
            }
            return [left, right].into_iter().flat_map(|part| self.ways_to_fail(part, region, splits - 1)).collect();
        }
        vec![self.not(self.uniform(holds))]
    }

    fn join(&self, value: Value, varies: bool, lanes: Lanes) -> Join {
        let varies = varies && !self.f.is_array(value);
        let ty = if varies { self.lane_type(self.f.scalar(value), lanes) } else { self.type_of(value) };
        let extents = self.f.own_extents(value).map(|(axis, extent)| (axis, extent, self.var(self.i64(0)))).collect();
        Join { value, var: self.var(ty.zero()), varies, extents }
    }

    /// What `join` should hold to be `source`.
    fn arriving(&self, join: &Join, source: Value, lanes: Lanes) -> Reg {
        if join.varies { self.spread(self.value(source), lanes) } else { self.value(source).reg() }
    }

    fn arrive(&self, join: &Join, source: Value, reg: Reg) {
        self.set(join.var, reg);
        for &(axis, _, var) in &join.extents {
            self.set(var, self.uniform(self.f.shape(source)[axis]));
        }
    }

    fn depart(&self, join: &Join, lanes: Lanes) {
        let reg = self.get(join.var);
        // Across lanes, the only arrays that pass through control flow are those that are updated in place.
        let per_lane = self.f.is_array(join.value) && lanes.width > 1;
        self.bind(
            join.value,
            if per_lane {
                Val::PerLane(reg)
            } else if join.varies {
                Val::Varying(reg)
            } else {
                Val::Uniform(reg)
            },
        );
        for &(_, extent, var) in &join.extents {
            self.bind(extent, Val::Uniform(self.get(var)));
        }
    }

    pub(super) fn conditional(&self, results: &[Value], condition: Value, sides: [Region; 2], lanes: Lanes) {
        let condition = self.value(condition);
        if let Some(truth) = condition.reg().known() {
            let side = sides[usize::from(truth == 0)];
            self.bind_all(results, &self.region(side, &[], lanes));
            for (&result, &source) in results.iter().zip(self.f.yields(side)) {
                self.f
                    .own_extents(result)
                    .for_each(|(axis, extent)| self.bind(extent, self.value(self.f.shape(source)[axis])));
            }
            return;
        }
        let joins: Vec<Join> = results.iter().map(|&result| self.join(result, lanes.varies(result), lanes)).collect();
        // `only` limits the results to some lanes.
        let side = |region: Region, lanes: Lanes, only: Option<Reg>| {
            self.region(region, &[], lanes);
            for (join, &source) in joins.iter().zip(self.f.yields(region)) {
                let new = self.arriving(join, source, lanes);
                let only = only.filter(|_| join.varies);
                self.arrive(join, source, only.map_or(new, |mask| self.blend(mask, new, self.get(join.var))));
            }
        };
        let Val::Varying(mask) = condition else {
            self.either(condition.uniform(), || side(sides[0], lanes, None), || side(sides[1], lanes, None));
            return joins.iter().for_each(|join| self.depart(join, lanes));
        };
        for (region, mask, only) in [(sides[0], mask, None), (sides[1], self.not(mask), Some(self.not(mask)))] {
            let taken = self.restrict(lanes, mask);
            let harmless = self.f.insts(region).iter().all(|&inst| self.f.op(inst).is_arithmetic());
            let runs = if harmless && region_cost(self.f, region) <= UNGUARDED_COST {
                self.bool(true)
            } else {
                self.any(self.active(taken))
            };
            self.when(runs, || side(region, taken, only));
        }
        joins.iter().for_each(|join| self.depart(join, lanes));
        self.guess_first_side(results, condition, sides[0]);
    }

    /// Where all lanes usually take the first side, and that hands back an index, the result is usually that index.
    fn guess_first_side(&self, results: &[Value], condition: Val, side: Region) {
        let Some(taken) = self.guessed(condition) else { return };
        for (&result, &source) in results.iter().zip(self.f.yields(side)) {
            if self.f.home(source) != side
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
        let (counter, carried) = (f.parameters(body)[0], &f.parameters(body)[1..]);
        let exit_test =
            f.insts(body).iter().find_map(|&inst| if let Op::While(test) = *f.op(inst) { Some(test) } else { None });
        let diverges = trips.into_iter().chain(exit_test).any(|value| lanes.varies(value));
        let current: Vec<Join> = carried.iter().map(|&value| self.join(value, lanes.varies(value), lanes)).collect();
        let last: Vec<Join> = results.iter().map(|&value| self.join(value, lanes.varies(value), lanes)).collect();
        for (join, &first) in current.iter().zip(init) {
            self.arrive(join, first, self.arriving(join, first, lanes));
        }
        let (count, active) = (self.var(self.i64(0)), diverges.then(|| self.var(self.active(lanes))));
        let (head, end) = (self.new_block(), self.new_block());
        self.jump(head);
        self.move_to(head);
        let trip = self.get(count);
        self.bind(counter, Val::Uniform(trip));
        current.iter().for_each(|join| self.depart(join, lanes));
        let mut lanes = Lanes { mask: active.map(|active| self.get(active)).or(lanes.mask), ..lanes };
        // Lanes that have left go on computing nonsense, so that only the results need blending, and only here.
        for (join, &source) in last.iter().zip(carried) {
            let new = self.arriving(join, source, lanes);
            self.arrive(
                join,
                source,
                if diverges && join.varies { self.blend_active(lanes, new, self.get(join.var)) } else { new },
            );
        }
        let stay_while = |lanes: &mut Lanes, condition: Val| {
            if let Val::Varying(mask) = condition {
                *lanes = self.restrict(*lanes, mask);
            }
            let (stay, goes_on) =
                (self.new_block(), if let Val::Uniform(reg) = condition { reg } else { self.any(self.active(*lanes)) });
            self.branch(goes_on, stay, end);
            self.move_to(stay);
        };
        if let Some(trips) = trips {
            let remains = self.is_before(trip, self.value(trips), lanes);
            stay_while(&mut lanes, remains);
        }
        let is_long = trips.is_none_or(|trips| self.intervals.of(trips).greatest > SHORT_TRIPS.into());
        if is_long || f.region_contains(body, &is_loop) {
            self.machine.poll(self);
        }
        let is_copied = if lanes.width == 1 { self.rotate_storage(body) } else { vec![false; carried.len()] };
        self.statements(f.insts(body), |&inst| match *f.op(inst) {
            Op::While(condition) => {
                self.conjuncts(condition, body).into_iter().for_each(|part| stay_while(&mut lanes, part))
            }
            _ => self.inst(inst, lanes),
        });
        let next =
            current.iter().zip(f.yields(body)).zip(is_copied).map(|((join, &source), is_copied)| match is_copied {
                true => self.carry_array(join.value, source),
                false => self.arriving(join, source, lanes),
            });
        for ((join, &source), reg) in current.iter().zip(f.yields(body)).zip(next.collect::<Vec<_>>()) {
            self.arrive(join, source, reg);
        }
        self.set(count, self.plus(trip, 1));
        active.inspect(|&active| self.set(active, self.active(lanes)));
        self.jump(head);
        self.move_to(end);
        last.iter().for_each(|join| self.depart(join, lanes));
    }

    /// Asks that each array which `body` makes and carries on be made where no carried array is now. That serves for
    /// what is made once a trip. Returns for each carried value whether it must be copied all the same.
    fn rotate_storage(&self, body: Region) -> Vec<bool> {
        let (f, carried) = (self.f, &self.f.parameters(body)[1..]);
        let origins = |&value: &Value| if f.is_array(value) { origins_in(f, value, body) } else { Vec::new() };
        let origins: Vec<Vec<Value>> = carried.iter().map(origins).collect();
        let holders_of = |array: Value| -> Vec<Value> {
            carried.iter().zip(&origins).filter(|(_, own)| own.contains(&array)).map(|(&holder, _)| holder).collect()
        };
        let can_rotate = |&array: &Value| {
            let mut around = f.ancestors(f.home(array)).take_while(|&region| region != body);
            around.all(|region| f.owner(region).is_some_and(|owner| matches!(f.op(owner), Op::If { .. })))
                && holders_of(array).len() <= MAX_HOLDERS
        };
        for &array in origins.iter().flatten().filter(|array| can_rotate(array)) {
            self.holders.borrow_mut().insert(array, holders_of(array));
        }
        origins.iter().map(|own| !own.iter().all(can_rotate)).collect()
    }

    /// Storage for `array` that none of `holders` has, out of one more than there are of those.
    pub(super) fn unheld_storage(&self, array: Value, holders: &[Value], tried: usize) -> Reg {
        let allocate = || self.temporary(self.f.scalar(array), self.size(array), Lanes::SCALAR).reg();
        if tried == holders.len() {
            return allocate();
        }
        let (chosen, last_time) = (self.var(self.pointer_type().zero()), self.function_var(self.i64(-1)));
        let holds_it = |&holder: &Value| self.equal(self.to_word(self.uniform(holder)), self.get(last_time));
        let is_held = holders.iter().map(holds_it).fold(self.bool(false), |any, holds| self.or(any, holds));
        let take_it = || {
            self.set(chosen, allocate());
            self.set(last_time, self.to_word(self.get(chosen)));
        };
        self.either(is_held, || self.set(chosen, self.unheld_storage(array, holders, tried + 1)), take_it);
        self.get(chosen)
    }

    /// A condition as its uniform and its varying half, where it has them: a branch is cheaper than a mask.
    fn conjuncts(&self, condition: Value, body: Region) -> Vec<Val> {
        match self.f.producing_op(condition) {
            Some(&Op::Binary(BinaryOp::And, a, b)) if self.f.home(condition) == body => {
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

    /// The address at which `next` enters the next trip as `current`. The place in the body that made it will
    /// reuse its storage, so unless it is still `current` it moves to whichever of two others is free.
    fn carry_array(&self, current: Value, next: Value) -> Reg {
        let old = self.uniform(current);
        let (address, first_store) = (self.var(old), self.function_var(self.pointer_type().zero()));
        let move_to_new = || {
            let storage = self.temporary(self.f.scalar(next), self.size(next), Lanes::SCALAR);
            self.copy(next, storage, Val::Uniform(self.i64(0)), Lanes::SCALAR);
            self.set(address, storage.reg());
        };
        self.when(self.not(self.equal(self.uniform(next), old)), || {
            self.either(self.equal(self.get(first_store), old), move_to_new, || {
                move_to_new();
                self.set(first_store, self.get(address));
            });
        });
        self.get(address)
    }
}
