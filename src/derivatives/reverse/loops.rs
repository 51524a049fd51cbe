//! The reverse of a loop: one that takes the trips from the last to the first.
//!
//! Each trip gets its carried values back from the [tape](super::tape), runs the body again and sweeps through it. The
//! loop carries the adjoints of those values, and of the arrays that the body reads, which it updates in place. An
//! array that other elements of a parallel operation read too gets contributions instead.
//!
//! The adjoint of an [accumulator](crate::derivatives::accumulators) never changes, so it is not carried. If all the
//! active values are accumulators, the trips are taken in their own order, and compute their carried values as they go.

use super::export::OpenLevel;
use super::recordings::RecordedLoop;
use super::tape::Tape;
use super::{Sweep, tables};
use crate::derivatives::arrays::{self, Writes, pick};
use crate::derivatives::rules::with_strong_zero;
use crate::derivatives::sensitivities::Sensitivity;
use crate::ir::expr::Formula;
use crate::ir::{BinaryOp, Inst, Op, PermuteYields, Value};
use crate::passes::rewrite::{Rewriter, Verbatim};
use rustc_hash::FxHashMap;

impl Sweep<'_, '_> {
    pub(super) fn reverse_loop(&mut self, inst: Inst) {
        match self.recordings.loops[&inst].clone() {
            RecordedLoop::Trips { accumulators, tape } => self.reverse_trips(inst, &accumulators, tape.as_deref()),
            RecordedLoop::Sensitivities(sensitivities) => self.apply_sensitivities(inst, &sensitivities),
        }
    }

    fn apply_sensitivities(&mut self, inst: Inst, sensitivities: &[Sensitivity]) {
        let old = self.r.old;
        let adjoints: FxHashMap<Value, Option<Value>> =
            old.results(inst).iter().map(|&result| (result, self.take(result))).collect();
        for Sensitivity { input, derivatives } in sensitivities {
            for (result, derivative) in derivatives {
                let Some(adjoint) = adjoints[result] else { continue };
                let formula = Formula::new(&mut self.r.b, ());
                let (adjoint, derivative) = (formula.expr(adjoint), formula.expr(*derivative));
                let product = with_strong_zero(adjoint, with_strong_zero(derivative, adjoint * derivative));
                let term = product.convert(old.scalar(*input)).value;
                self.add(*input, term);
            }
        }
    }

    fn reverse_trips(&mut self, inst: Inst, accumulators: &[usize], tape: Option<&Tape>) {
        let old = self.r.old;
        let Op::Loop { trips: Some(trips), init, body } = old.op(inst) else { unreachable!("its trips are counted") };
        let parameters = old.carried(*body);
        // `places` are those of the active carried values whose adjoints change from trip to trip.
        let (accumulators, places): (Vec<usize>, Vec<usize>) =
            self.activity.places(parameters).into_iter().partition(|place| accumulators.contains(place));
        let threaded = self.owned_arrays(inst);
        let unchanging = self.take_all_or_zeros(&pick(old.results(inst), &accumulators));

        // The new loop carries the adjoints of `places` and of `threaded`, and then its `state`. With a tape, that is
        // the arrays that are updated in place and the memory of a segment. Without, it is the old carried values.
        let first_adjoints = self.take_all_or_zeros(&[pick(old.results(inst), &places), threaded.clone()].concat());
        let adjoint_count = first_adjoints.len();
        let in_place = tape.map_or(&[][..], |tape| &tape.in_place);
        if self.is_in_loop() && !in_place.is_empty() {
            self.accumulate_pending_reads();
        }
        let first_state = match tape {
            Some(tape) => [self.r.get_all(&pick(old.results(inst), in_place)), tape.last_segment.clone()].concat(),
            None => self.r.get_all(init),
        };
        let first = [first_adjoints, first_state].concat();
        let trips = self.r.get(*trips);
        let zero = self.r.b.i64(0);
        let trips = self.r.b.binary(BinaryOp::Max, trips, zero);
        let resizes = |k: usize, axis: usize| {
            let place = if tape.is_some() { places.get(k).copied() } else { k.checked_sub(adjoint_count) };
            place.is_some_and(|place| Rewriter::resizes(old, inst, place, axis))
        };

        let (counter, carried) = self.r.b.open_loop(&first, resizes);
        let (carried_adjoints, state) = carried.split_at(adjoint_count);
        self.levels.push(OpenLevel { index: vec![counter], depth: self.r.b.depth(), is_parallel: false });
        let mark = self.restored.len();
        let (mut adjoints, next) = self.with_fresh_adjoints(|sweep| {
            let passed_on = sweep.run_trip_again(inst, tape, counter, state);
            sweep.add_all(&threaded, &carried_adjoints[places.len()..]);
            sweep.add_all(&pick(old.yields(*body), &places), carried_adjoints);
            sweep.add_all(&pick(old.yields(*body), &accumulators), &unchanging);
            sweep.sweep_region(*body);
            let next_adjoints = sweep.take_all_or_zeros(&[pick(parameters, &places), threaded.clone()].concat());
            [next_adjoints, sweep.r.get_all(&pick(parameters, in_place)), passed_on].concat()
        });
        // Each trip hands an accumulator the adjoint that it was given, which is added just once, after the loop.
        for accumulator in pick(parameters, &accumulators) {
            adjoints.remove(&accumulator);
        }
        self.revert_restorations(mark);
        let (exporter, outflow) = self.outflow(adjoints, &[trips]);
        self.levels.pop();

        // The sums and tables that leave the body become further carried values.
        let b = &mut self.r.b;
        let mut op = Op::Loop { trips: Some(trips), init: first.clone(), body: b.close(next) };
        for sum in &outflow.sums {
            let zero = b.zero(b.scalar(sum.term));
            tables::carry(b, &mut op, zero, |b, total| b.add(total, sum.term));
        }
        let results = tables::push_with_tables(b, op, &exporter.to_store);

        self.add_all(&[pick(init, &places), threaded].concat(), &results);
        self.add_all(&pick(init, &accumulators), &unchanging);
        if self.is_in_loop() {
            for (&place, &restored) in in_place.iter().zip(&results[adjoint_count..]) {
                self.restore(init[place], restored);
            }
        }
        let (totals, tables) = results[first.len()..].split_at(outflow.sums.len());
        self.receive(&exporter, outflow, totals, tables);
    }

    /// Runs the trip of the loop `inst` that the reverse loop is at. Returns the next `state`, without the arrays that
    /// are updated in place, since the sweep has yet to restore those.
    fn run_trip_again(&mut self, inst: Inst, tape: Option<&Tape>, counter: Value, state: &[Value]) -> Vec<Value> {
        let old = self.r.old;
        let body = old.op(inst).regions()[0];
        let Some(tape) = tape else {
            self.run_again(body, &[&[counter], state].concat());
            return self.r.get_all(old.yields(body));
        };
        let (in_place, memory) = state.split_at(tape.in_place.len());
        let trip = tape.recall(self.r, counter, in_place, memory);
        self.r.set_all(old.parameters(body), &trip.arguments);
        for &statement in old.insts(body) {
            self.run_inst_again(statement);
            tape.recall_results(self.r, &trip, statement);
        }
        trip.memory
    }

    /// Writes back what the `Update` or `Permute` `inst` overwrote, unless nothing has read its results.
    pub(super) fn undo(&mut self, inst: Inst) {
        let old = self.r.old;
        let region = old.region_of(inst);
        let results = old.results(inst);
        let mut later = old.insts(region).iter().rev().take_while(|&&other| other != inst);
        if !later.any(|&other| old.free_values(other).iter().any(|used| results.contains(used))) {
            return;
        }
        self.accumulate_pending_reads();
        let updated = self.r.get_all(results);
        let overwritten = self.recordings.overwritten[&inst].clone();
        let restored = match old.op(inst) {
            Op::Update { index, .. } => {
                let index = self.r.get_all(index);
                vec![arrays::update(&mut self.r.b, updated[0], &index, overwritten[0])]
            }
            Op::Permute { shape, element, distinct, .. } => {
                let shape = self.r.get_all(shape);
                let index = self.r.b.open_indexed(shape.len());
                let yields = self.r.inline(&mut Verbatim, *element, &index);
                let fields = self.r.b.index_all(&overwritten, &index);
                let write_back = PermuteYields { fields: &fields, ..PermuteYields::new(&yields) }.to_vec();
                let writes = Writes { targets: &updated, shape: &shape, op: None, distinct: *distinct };
                writes.close(&mut self.r.b, write_back)
            }
            _ => unreachable!("it is a write"),
        };
        for (target, restored) in old.op(inst).operands().into_iter().zip(restored) {
            self.restore(target, restored);
        }
    }

    /// Accumulates the contributions that have loops now, since they may read an array that is about to be restored.
    fn accumulate_pending_reads(&mut self) {
        let mut pending = Vec::new();
        for (&array, adjoint) in &self.adjoints {
            // An array that is updated gets a dense adjoint when the sweep reaches its writer. Making one sooner would
            // cost a pass over the whole array.
            let is_cheap =
                adjoint.dense.is_some() || matches!(self.r.old.producing_op(array), Some(Op::Generate { .. }));
            if is_cheap && adjoint.contributions.iter().any(|contribution| !contribution.loops().is_empty()) {
                pending.push(array);
            }
        }
        for array in pending {
            if self.owns(array) {
                let adjoint = self.take_or_zeros(array);
                self.add(array, adjoint);
            }
        }
    }
}
