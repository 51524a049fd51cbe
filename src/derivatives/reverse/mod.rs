//! Reverse mode: a sweep through the active code from its end, which collects an adjoint for each active value.
//!
//! The sweep reads the old function and writes the new one. Where it meets a region, it opens one of its own, runs the
//! old one there again to have its values, and then sweeps through it. Adjoints are kept by old value.
//!
//! The adjoint of a read is an addition to one element, and many elements may read the same one. So the adjoint of an
//! array is collected as a list of [`Contribution`]s, and becomes an array only when the sweep reaches its definition.
//!
//! | Module | Its job |
//! |---|---|
//! | `scalars` | Applies the rules of arithmetic |
//! | `parallel`, `scans`, `branches`, `loops` | The rules of the operations that have regions |
//! | `elements` | Sweeps through the elements of any parallel operation |
//! | `contribution` | Additions to an array that are yet to be made, and their code |
//! | `export` | Takes contributions out of a region: what they compute again, and what is stored for them |
//! | `accumulate`, `inverse`, `ragged` | Turns contributions into gathers, or else into scatters |
//! | `replay`, `tables` | Computes values of closed regions again, or makes a loop store them |
//! | `recordings` | What the function notes for the sweep as it runs |
//! | `tape`, `history`, `journal` | What a loop remembers of its trips |

mod accumulate;
mod branches;
mod contribution;
mod elements;
mod export;
mod history;
mod inverse;
mod journal;
mod loops;
mod parallel;
mod ragged;
mod recordings;
mod replay;
mod scalars;
mod scans;
mod tables;
mod tape;

pub use recordings::Recordings;

use super::activity::Activity;
use super::queries::is_write;
use super::request::Request;
use super::rules::{Ties, Zeros};
use super::{arrays, custom};
use crate::ir::{BinaryOp, Inst, MAX_OPERATIONS, Mode, Op, Region, Sense, Value};
use crate::passes::rewrite::{Rewriter, Verbatim};
use accumulate::Target;
use contribution::Contribution;
use export::OpenLevel;
use rustc_hash::{FxHashMap, FxHashSet};
use scalars::Chain;
use std::collections::BTreeMap;

/// The adjoints of the variables. The active instructions of the slice must be among the `recordings`.
pub fn adjoints(r: &mut Rewriter, request: &Request, recordings: &mut Recordings) -> Vec<Value> {
    let mut sweep = Sweep {
        r,
        activity: request.activity,
        recordings,
        adjoints: Adjoints::new(),
        levels: Vec::new(),
        ties: Ties::Halves,
        zeros: request.zeros,
        restored: Vec::new(),
        bypassed: FxHashSet::default(),
        chains: FxHashMap::default(),
    };
    sweep.add_all(request.outputs, &request.seeds);
    sweep.sweep(&request.activity.slice);
    sweep.take_all_or_zeros(request.variables)
}

/// An adjoint that is still being collected: the sum of `dense` and `contributions`. A scalar has only `dense`.
#[derive(Default)]
struct Adjoint {
    dense: Option<Value>,
    contributions: Vec<Contribution>,
}

/// Ordered, so that the same program always gives the same code.
type Adjoints = BTreeMap<Value, Adjoint>;

struct Sweep<'a, 'f> {
    r: &'a mut Rewriter<'f>,
    activity: &'a Activity,
    recordings: &'a mut Recordings,
    /// What has been collected in the innermost region. A missing one is zero.
    adjoints: Adjoints,
    /// The parallel operations and loops that the sweep is in, outermost first.
    levels: Vec<OpenLevel>,
    ties: Ties,
    zeros: Zeros,
    /// The old arrays whose updates have been undone, each with the new value that it was mapped to before.
    restored: Vec<(Value, Value)>,
    /// The old reads to skip, because the adjoint of their array already includes what they would add.
    bypassed: FxHashSet<Inst>,
    /// The chain that each new scalar adjoint belongs to, if any.
    chains: FxHashMap<Value, Chain>,
}

impl Sweep<'_, '_> {
    /// Adds `term` to the adjoint of the old `value`, whose type and shape it has.
    fn add(&mut self, value: Value, term: Value) {
        if !self.activity.is_active(value) {
            return;
        }
        let dense = match self.adjoints.get(&value).and_then(|adjoint| adjoint.dense) {
            None => term,
            Some(_) if self.r.b.is_array(term) => {
                let contribution = Contribution::of_array(&mut self.r.b, term);
                return self.add_contribution(value, contribution);
            }
            Some(sum) => self.add_terms(sum, term),
        };
        self.adjoints.entry(value).or_default().dense = Some(dense);
    }

    fn add_all(&mut self, values: &[Value], terms: &[Value]) {
        for (&value, &term) in values.iter().zip(terms) {
            self.add(value, term);
        }
    }

    fn add_contribution(&mut self, array: Value, contribution: Contribution) {
        self.adjoints.entry(array).or_default().contributions.push(contribution);
    }

    /// Removes the adjoint of `value`, and returns it as one scalar or array. `None` means zero.
    fn take(&mut self, value: Value) -> Option<Value> {
        let Adjoint { dense, contributions } = self.adjoints.remove(&value)?;
        if contributions.is_empty() {
            return dense;
        }
        let old = self.r.old;
        let is_updated = old.producing_op(value).is_some_and(is_write);
        let in_place = dense.is_some() && (self.is_in_loop() || is_updated);
        let target = Target { scalar: old.scalar(value), shape: self.r.get_all(old.shape(value)), dense, in_place };
        Some(target.accumulate(&mut self.r.b, contributions))
    }

    fn take_each(&mut self, values: &[Value]) -> Vec<Option<Value>> {
        values.iter().map(|&value| self.take(value)).collect()
    }

    fn take_or_zeros(&mut self, value: Value) -> Value {
        self.take(value).unwrap_or_else(|| {
            let shape = self.r.get_all(self.r.old.shape(value));
            self.r.b.zeros(self.r.old.scalar(value), &shape)
        })
    }

    fn take_all_or_zeros(&mut self, values: &[Value]) -> Vec<Value> {
        values.iter().map(|&value| self.take_or_zeros(value)).collect()
    }

    fn is_in_loop(&self) -> bool {
        self.levels.last().is_some_and(|level| !level.is_parallel)
    }

    /// Whether no other element of a parallel operation can see `array`, so that its adjoint may be updated in place.
    fn owns(&mut self, array: Value) -> bool {
        let array = self.r.get(array);
        let innermost = self.levels.iter().rfind(|level| level.is_parallel);
        innermost.is_none_or(|level| self.r.b.depth_of(array) >= Some(level.depth))
    }

    /// Runs `work` on an empty set of adjoints, and returns those that it leaves, with its own result.
    fn with_fresh_adjoints<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> (Adjoints, T) {
        let outer = std::mem::take(&mut self.adjoints);
        let result = work(self);
        (std::mem::replace(&mut self.adjoints, outer), result)
    }

    /// Emits `region` again in the current place, applied to `arguments`.
    fn run_again(&mut self, region: Region, arguments: &[Value]) {
        let old = self.r.old;
        self.r.set_all(old.parameters(region), arguments);
        for &inst in old.insts(region) {
            self.run_inst_again(inst);
        }
    }

    fn run_inst_again(&mut self, inst: Inst) {
        if self.r.b.inst_count() > MAX_OPERATIONS || !self.needs_recording(inst) {
            self.r.visit(&mut Verbatim, inst);
        } else {
            self.r.visit(self.recordings, inst);
        }
    }

    fn needs_recording(&self, inst: Inst) -> bool {
        self.activity.has_active_result(self.r.old, inst) || is_write(self.r.old.op(inst))
    }

    fn sweep_region(&mut self, region: Region) {
        self.sweep(self.r.old.insts(region));
    }

    fn sweep(&mut self, insts: &[Inst]) {
        let old = self.r.old;
        let outer = self.r.b.position;
        for &inst in insts.iter().rev() {
            // The program has grown too large, which `expand` will report.
            if self.r.b.inst_count() > MAX_OPERATIONS {
                for result in old.results(inst) {
                    self.adjoints.remove(result);
                }
                continue;
            }
            self.r.b.position = old.position(inst);
            let has_adjoint = old.results(inst).iter().any(|result| self.adjoints.contains_key(result));
            match old.op(inst) {
                op if is_write(op) => self.reverse_write(inst, has_adjoint),
                _ if has_adjoint => self.reverse(inst),
                _ => {}
            }
        }
        self.r.b.position = outer;
    }

    fn reverse(&mut self, inst: Inst) {
        let old = self.r.old;
        let op = old.op(inst);
        let result = old.results(inst)[0];
        match op {
            _ if op.is_arithmetic() => self.reverse_arithmetic(inst),
            Op::Index { .. } if self.bypassed.contains(&inst) => {
                self.adjoints.remove(&result);
            }
            Op::Index { array, index } => {
                let index = self.r.get_all(index);
                let adjoint = self.take_or_zeros(result);
                self.add_contribution(*array, Contribution::of_element(index, adjoint));
            }
            Op::Vector(items) => {
                let adjoint = self.take_or_zeros(result);
                for (place, &item) in items.iter().enumerate() {
                    let place = self.r.b.i64(place as i64);
                    let term = self.r.b.index(adjoint, &[place]);
                    self.add(item, term);
                }
            }
            Op::Variable(source) | Op::Copy(source) => {
                let adjoint = self.take_or_zeros(result);
                self.add(*source, adjoint);
            }
            Op::Compute(source) => {
                let adjoint = self.take_or_zeros(result);
                let stored = self.r.b.push(Op::Compute(adjoint))[0];
                self.add(*source, stored);
            }
            Op::Fft { array, axis, sense } => {
                let adjoint = self.take_or_zeros(result);
                let term = self.conjugate_transform(adjoint, *axis, *sense);
                self.add(*array, term);
            }
            Op::CustomDerivative { arguments, values, .. } => {
                let adjoints = self.take_all_or_zeros(old.results(inst));
                self.add_all(values, &adjoints);
                if arguments.iter().any(|&argument| self.activity.is_active(argument)) {
                    let terms = custom::apply(self.r, inst, Mode::Reverse, adjoints);
                    self.add_all(arguments, &terms);
                }
            }
            Op::If { .. } => self.reverse_if(inst),
            Op::Loop { .. } => self.reverse_loop(inst),
            Op::Generate { .. } => self.reverse_generate(inst),
            Op::Fold { .. } => self.reverse_sum(inst),
            Op::Scan { .. } => self.reverse_scan(inst),
            op => unreachable!("{op:?} is not active once the code is prepared"),
        }
    }

    /// Applies the conjugate transpose of a Fourier transform.
    fn conjugate_transform(&mut self, array: Value, axis: usize, sense: Sense) -> Value {
        let b = &mut self.r.b;
        let opposite = if sense == Sense::Forward { Sense::Backward } else { Sense::Forward };
        let transformed = b.push(Op::Fft { array, axis, sense: opposite })[0];
        if sense != Sense::Inverse {
            return transformed;
        }
        let shape = b.shape(array).to_vec();
        let length = b.convert(b.scalar(array), shape[axis]);
        arrays::tabulate(b, &shape, |b, index| {
            let element = b.index(transformed, index);
            b.binary(BinaryOp::Div, element, length)
        })
    }

    /// Reverses an `Update` or a `Permute`. In a loop it is also undone, so that the old array needs no copy.
    fn reverse_write(&mut self, inst: Inst, has_adjoint: bool) {
        let old = self.r.old;
        let adjoints = self.take_each(old.results(inst));
        if self.is_in_loop() {
            self.undo(inst);
        }
        match (old.op(inst), adjoints[0]) {
            (Op::Update { array, index, value }, Some(adjoint)) => {
                let index = self.r.get_all(index);
                let zero = self.r.b.zero(old.scalar(*value));
                let term = self.r.b.index(adjoint, &index);
                self.add(*value, term);
                let rest = arrays::update(&mut self.r.b, adjoint, &index, zero);
                self.add(*array, rest);
            }
            _ if has_adjoint => self.reverse_permute(inst, &adjoints),
            _ => {}
        }
    }
}
