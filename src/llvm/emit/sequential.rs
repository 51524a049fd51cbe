//! The parallel primitives as plain loops, for when an enclosing operation already has the threads and the lanes.

use super::{Cascade, Emitter, Lanes, Tally, Val};
use crate::analysis::{
    Assumption, SUM_BLOCK, deciding_total, is_loop, order_tests, rounds, storage_root, summed_product,
};
use crate::ir::{Constant, Direction, Function, Inst, Op, Operator, Region, Scalar, Value};
use crate::llvm::{Reg, Var};

/// A fold that may stop early tests whether it can after every so many terms.
const TERMS_BETWEEN_DECISIONS: i64 = 16;
/// Any other long fold without blocks looks for cancellation after every so many terms.
const TERMS_BETWEEN_POLLS: i64 = SUM_BLOCK * SUM_BLOCK;
/// The lanes' rows are put in order by one shuffle if they are no longer than this, which keeps them in registers.
const MAX_SHUFFLED_ROW: i64 = 16;

/// A fold that runs as a plain loop. Each lane has a fold of its own, and may have its own length.
struct SequentialFold<'a> {
    e: &'a Emitter<'a>,
    element: Region,
    operator: &'a Operator,
    /// The arrays that the element also fills, with their storage.
    stored: &'a [(Value, Val)],
    lanes: Lanes<'a>,
    length: Val,
    /// The greatest length of any active lane.
    longest: Reg,
}

impl Emitter<'_> {
    pub(super) fn sequential(&self, inst: Inst, lanes: Lanes) {
        let results = self.f.results(inst);
        match self.f.op(inst) {
            Op::Generate { shape, body } => {
                let storage: Vec<Val> = results.iter().map(|&result| self.allocate(result, lanes)).collect();
                self.each_index(shape, &|index, offset| self.generate_element(*body, index, &storage, offset, lanes));
            }
            Op::Fold { length, seed, element, operator } => {
                let (folded, stored) = results.split_at(self.f.yields(operator.region).len());
                let stored: Vec<(Value, Val)> =
                    stored.iter().map(|&array| (array, self.allocate(array, lanes))).collect();
                let seed = seed.as_ref().map(|seed| self.spread_all(&self.values(seed), lanes));
                let total = self.sequential_fold(*length, seed, *element, operator, &stored, lanes);
                for (&result, reg) in folded.iter().zip(total) {
                    self.bind(result, lanes.wrap(reg));
                }
            }
            Op::Scan { .. } => self.sequential_scan(inst, lanes),
            Op::Permute { targets, shape, element, operator: None, .. } => {
                let storage = self.values(targets);
                self.each_index(shape, &|index, _| {
                    let yields = self.region(*element, index, lanes);
                    let (offset, fields) = (yields[1], &yields[2..]);
                    for ((&target, &storage), &value) in targets.iter().zip(&storage).zip(fields) {
                        self.write(self.f.scalar(target), storage, offset, value, lanes);
                    }
                });
                self.bind_all(results, &storage);
            }
            op => unreachable!("{op:?} does not occur inside a kernel"),
        }
    }

    /// Where the operator rounds, each block is scanned by itself, and then combined with the total of those before.
    fn sequential_scan(&self, inst: Inst, lanes: Lanes) {
        let Op::Scan { ref shape, axis, direction, element, ref operator, finish } = *self.f.op(inst) else {
            unreachable!("this is a scan")
        };
        let storage: Vec<Val> = self.f.results(inst).iter().map(|&result| self.allocate(result, lanes)).collect();
        let extents = self.uniforms(shape);
        let mut lines = extents.clone();
        lines[axis] = self.i64(1);
        let length = extents[axis];
        let is_blocked = self.needs_blocks(operator, shape[axis]);
        let step = |passed: &[Reg], next: &[Reg]| self.scan_step(operator, direction, passed, next, lanes);
        self.count_nested(&vec![self.i64(0); shape.len()], &lines, &|line| {
            let running = self.accumulators(operator, lanes);
            let earlier_blocks = self.accumulators(operator, lanes);
            self.for_range(self.i64(0), length, |position| {
                let mut index = line.to_vec();
                index[axis] = match direction {
                    Direction::Left => position,
                    Direction::Right => self.sub(self.plus(length, -1), position),
                };
                let offset = Val::Uniform(self.offset(&index, &extents));
                let mut arguments: Vec<Val> = index.into_iter().map(Val::Uniform).collect();
                let new = self.spread_all(&self.region(element, &arguments, lanes), lanes);
                let in_block = if is_blocked { self.rem(position, self.i64(SUM_BLOCK)) } else { position };
                self.accumulate(&running, self.is_zero(in_block), &new, |old| step(old, &new));
                let local = self.get_all(&running);
                let scanned = self.vars(&local);
                if is_blocked {
                    let block = self.div(position, self.i64(SUM_BLOCK));
                    let after_earlier = |local: &[Reg]| step(&self.get_all(&earlier_blocks), local);
                    self.accumulate(&scanned, self.is_zero(block), &local, after_earlier);
                    self.when(self.equal(in_block, self.i64(SUM_BLOCK - 1)), || {
                        self.set_all(&earlier_blocks, &Tally::add_on_stack(self, block, &local, &step));
                    });
                }
                arguments.extend(self.get_all(&scanned).into_iter().map(|reg| lanes.wrap(reg)));
                self.generate_element(finish, &arguments, &storage, offset, lanes);
            });
        });
    }

    /// Whether one accumulator would lose accuracy over `length` terms.
    pub fn needs_blocks(&self, operator: &Operator, length: Value) -> bool {
        self.intervals.of(length).greatest > SUM_BLOCK.into() && rounds(self.f, operator)
    }

    /// Looks for cancellation if `region` has loops of its own, which might each be too short to do that themselves.
    pub fn poll_before(&self, region: Region) {
        if self.f.region_contains(region, &is_loop) && self.totals.borrow().is_empty() {
            self.machine.poll(self);
        }
    }

    /// Runs `body` on each index of `shape` and its row-major offset.
    fn each_index(&self, shape: &[Value], body: &dyn Fn(&[Val], Val)) {
        let extents = self.uniforms(shape);
        self.count_nested(&vec![self.i64(0); shape.len()], &extents, &|index| {
            let arguments: Vec<Val> = index.iter().copied().map(Val::Uniform).collect();
            body(&arguments, Val::Uniform(self.offset(index, &extents)));
        });
    }

    /// Emits `body`, and writes each scalar or array that it yields as the element at `offset` of its storage.
    pub fn generate_element(&self, body: Region, arguments: &[Val], storage: &[Val], offset: Val, lanes: Lanes) {
        self.direct_rows(body, storage, offset, lanes);
        self.region(body, arguments, lanes);
        for (&element, &storage) in self.f.yields(body).iter().zip(storage) {
            self.write_element(element, storage, offset, lanes);
        }
    }

    /// Asks that the arrays which `body` yields be made in their final place.
    pub fn direct_rows(&self, body: Region, storage: &[Val], offset: Val, lanes: Lanes) {
        for (&row, &storage) in self.f.yields(body).iter().zip(storage) {
            let root = storage_root(self.f, row);
            let is_made_here = self.f.is_array(row) && self.f.defining_region(root) == body;
            if lanes.width == 1 && is_made_here && self.has_dense_rows(storage, self.f.rank(row)) {
                let start = self.mul(offset.uniform(), self.size(row));
                self.set_destination(root, self.element_address(self.f.scalar(row), storage.reg(), start));
            }
        }
    }

    pub fn write_element(&self, element: Value, storage: Val, offset: Val, lanes: Lanes) {
        let scalar = self.f.scalar(element);
        if !self.f.is_array(element) {
            return self.write(scalar, storage, offset, self.value(element), lanes);
        }
        let start = self.scaled(offset, self.size(element), lanes);
        // Short rows of neighbouring lanes lie end to end, so a shuffle puts them in order.
        if let (Val::PerLane(rows), Val::Uniform(base)) = (self.value(element), storage)
            && let Val::Linear { base: first, stride: size @ 1..=MAX_SHUFFLED_ROW } = start
            && lanes.mask.is_none()
            && !self.is_spaced(base)
        {
            let ty = self.stored_type(scalar).times(lanes.width);
            let size = size as u32;
            let columns: Vec<Reg> =
                (0..size).map(|k| self.load(ty, self.address(ty, rows, self.i64(k.into())))).collect();
            let all = self.concatenate(&columns);
            let ordered = self.shuffle(all, all, (0..size * lanes.width).map(|k| k % size * lanes.width + k / size));
            self.store(self.element_address(scalar, base, first), ordered);
        } else {
            self.copy(element, storage, start, lanes);
        }
    }

    /// A variable for each field of `operator`, which starts from its neutral element, or else from zero.
    pub fn accumulators(&self, operator: &Operator, lanes: Lanes) -> Vec<Var> {
        let zero = |&field: &Value| self.lane_type(self.f.scalar(field), lanes).zero();
        let zeros = || self.f.yields(operator.region).iter().map(zero).collect();
        self.vars(&self.identity(operator, lanes).unwrap_or_else(zeros))
    }

    /// Whether `total` is the `deciding` one in all active lanes. See [`deciding_total`].
    pub fn is_decided(&self, deciding: Option<&[Constant]>, total: &[Reg], lanes: Lanes) -> Reg {
        let Some(deciding) = deciding else { return self.bool(false) };
        let mut is_open = self.lane_type(Scalar::Bool, lanes).zero();
        for (decisive, &field) in deciding.iter().zip(total) {
            is_open = self.or(is_open, if decisive.is_true() { self.not(field) } else { field });
        }
        self.not(self.any(self.and(is_open, self.active(lanes))))
    }

    /// Sets `running` to `new` if this is the first operand, and otherwise to what `combine` makes of it.
    pub fn accumulate(&self, running: &[Var], is_first: Reg, new: &[Reg], combine: impl FnOnce(&[Reg]) -> Vec<Reg>) {
        self.usually(
            self.not(is_first),
            || self.set_all(running, &combine(&self.get_all(running))),
            || self.set_all(running, new),
        );
    }

    /// Combines what a scan has passed with what it meets next.
    pub fn scan_step(
        &self,
        operator: &Operator,
        direction: Direction,
        passed: &[Reg],
        next: &[Reg],
        lanes: Lanes,
    ) -> Vec<Reg> {
        let (left, right) = if direction == Direction::Left { (passed, next) } else { (next, passed) };
        self.combine(operator, left, right, lanes)
    }

    /// Combines `running` with the scalars that the emitted region `element` yields, in the active lanes.
    /// Each accumulator must meet its elements in order.
    pub fn absorb(&self, operator: &Operator, running: &[Var], element: Region, lanes: Lanes) {
        self.absorb_part(operator, running, element, self.f.insts(element), lanes);
    }

    /// Like [`Self::absorb`], if only the instructions `emitted` were emitted, and the other values were bound
    /// directly.
    pub fn absorb_part(&self, operator: &Operator, running: &[Var], element: Region, emitted: &[Inst], lanes: Lanes) {
        let fields = &self.f.yields(element)[..running.len()];
        let old = self.get_all(running);
        // The new element never has a lower index than the old ones.
        let in_order = order_tests(self.f, operator, element).into_iter().map(|test| (test, Assumption::Truth(false)));
        let combined = self.assuming(&in_order.collect(), || {
            self.combine(operator, &old, &self.spread_all(&self.values(fields), lanes), lanes)
        });
        for (k, &field) in fields.iter().enumerate() {
            let new = match summed_product(self.f, operator.region, element, k) {
                Some([a, b]) if self.f.producer(field).is_some_and(|inst| emitted.contains(&inst)) => {
                    self.apply("fma", &[self.spread(self.value(a), lanes), self.spread(self.value(b), lanes), old[k]])
                }
                _ => combined[k],
            };
            self.set(running[k], self.blend_active(lanes, new, old[k]));
        }
    }

    /// Returns the totals. Each lane may have its own `length`. `stored` has the arrays that the element also fills.
    fn sequential_fold(
        &self,
        length: Value,
        seed: Option<Vec<Reg>>,
        element: Region,
        operator: &Operator,
        stored: &[(Value, Val)],
        lanes: Lanes,
    ) -> Vec<Reg> {
        let limit = self.value(length);
        let longest = match limit {
            Val::Uniform(reg) => reg,
            _ => {
                let lengths = self.spread(limit, lanes);
                self.apply("vector.reduce.smax", &[self.blend_active(lanes, lengths, lengths.ty().zero())])
            }
        };
        let fold = SequentialFold { e: self, element, operator, stored, lanes, length: limit, longest };
        if self.needs_blocks(operator, length) && !is_nested_operator_with_loops(self.f, operator) {
            return fold.in_blocks(seed);
        }
        let is_short = self.intervals.of(length).greatest <= SUM_BLOCK.into();
        fold.with_one_accumulator(seed, if is_short { SUM_BLOCK } else { TERMS_BETWEEN_POLLS })
    }
}

impl SequentialFold<'_> {
    /// Combines `running` with the terms from `start` to `end`, and returns its new value. If `is_empty` holds,
    /// `running` has no value yet, and the first term replaces it.
    fn accumulate_terms(&self, running: &[Var], start: Reg, end: Reg, is_empty: Reg) -> Vec<Reg> {
        let e = self.e;
        e.for_range(start, end, |k| {
            let lanes = match e.is_before(k, self.length, self.lanes) {
                Val::Varying(mask) => e.restrict(self.lanes, mask),
                _ => self.lanes,
            };
            e.poll_before(self.element);
            let yields = e.region(self.element, &[Val::Uniform(k)], lanes);
            for (&(array, storage), &value) in self.stored.iter().zip(&yields[running.len()..]) {
                e.write(e.f.scalar(array), storage, Val::Uniform(k), value, lanes);
            }
            let is_first = e.and(is_empty, e.equal(k, start));
            let combine = || e.absorb(self.operator, running, self.element, lanes);
            let replace = || e.set_all(running, &e.spread_all(&yields, lanes));
            e.usually(e.not(is_first), combine, replace);
        });
        e.get_all(running)
    }

    /// Folds the terms from left to right, in strips. Between the strips it looks for cancellation, and for a deciding
    /// total.
    fn with_one_accumulator(&self, seed: Option<Vec<Reg>>, terms_between_polls: i64) -> Vec<Reg> {
        let e = self.e;
        let starts_empty = e.bool(seed.is_none() && self.operator.identity.is_none());
        let running = match seed {
            Some(seed) => e.vars(&seed),
            None => e.accumulators(self.operator, self.lanes),
        };
        let deciding = e.f.owner(self.element).and_then(|fold| deciding_total(e.f, fold));
        let strip = if deciding.is_some() { TERMS_BETWEEN_DECISIONS } else { terms_between_polls };
        let next = e.var(e.i64(0));
        let goes_on = || {
            let is_decided = e.is_decided(deciding.as_deref(), &e.get_all(&running), self.lanes);
            e.and(e.less(e.get(next), self.longest), e.not(is_decided))
        };
        e.repeat_while(goes_on, || {
            let start = e.get(next);
            e.set(next, e.plus(start, strip));
            e.when(e.non_zero(start), || e.machine.poll(e));
            let end = e.min(e.get(next), self.longest);
            self.accumulate_terms(&running, start, end, e.and(starts_empty, e.is_zero(start)));
        });
        e.get_all(&running)
    }

    /// Folds each block of [`SUM_BLOCK`] terms by itself, combines the blocks pairwise, and combines the seed last.
    fn in_blocks(&self, seed: Option<Vec<Reg>>) -> Vec<Reg> {
        let SequentialFold { e, operator, lanes, length, longest, .. } = *self;
        let has_identity = operator.identity.is_some();
        // Without a neutral element to stand for them, a lane's empty blocks must be left out.
        let is_ragged = !has_identity && !matches!(length, Val::Uniform(_));
        let has_block = |block: Reg| e.spread(e.is_before(e.times(block, SUM_BLOCK), length, lanes), lanes);
        let cascade = Cascade { operator, lanes, has_block: is_ragged.then_some(&has_block) };
        let total = cascade.run(e, |block| {
            let start = e.times(block, SUM_BLOCK);
            let end = e.min(e.plus(start, SUM_BLOCK), longest);
            let total = self.accumulate_terms(&e.accumulators(operator, lanes), start, end, e.bool(!has_identity));
            (total, e.equal(end, longest))
        });
        let Some(seed) = seed else { return total };
        let seeded = e.vars(&seed);
        let has_total = e.or(e.bool(has_identity), e.non_zero(longest));
        e.when(has_total, || {
            let lanes_with_terms = is_ragged.then(|| has_block(e.i64(0)));
            e.set_all(&seeded, &e.combine_where(lanes_with_terms, operator, &seed, &total, lanes));
        });
        e.get_all(&seeded)
    }
}

/// Whether `operator` is inside another operator and has loops of its own. Blocks emit an operator three times, so in
/// such a nest they would triple the code at each level.
fn is_nested_operator_with_loops(f: &Function, operator: &Operator) -> bool {
    let is_operator = |region: Region| {
        f.owner(region).is_some_and(|owner| f.op(owner).is_parallel() && f.op(owner).regions().get(1) == Some(&region))
    };
    f.region_contains(operator.region, &Op::is_parallel) && f.ancestors(operator.region).skip(1).any(is_operator)
}
