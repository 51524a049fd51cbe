//! Finds the kernels that can share their code, as the layers of a network do.
//!
//! Each kernel is encoded as a *canonical form*, a string of bytes that is equal only for kernels that get equal code.
//! The form numbers the values as they appear, and has all that a back end may know about those from outside: types,
//! shapes, bounds, and the arithmetic that made them. Positions and messages are left out, since code reports a failed
//! check by its place among [`super::Kernel::checks`].

use super::Planned;
use crate::analysis::constant_items;
use crate::cache::Recorder;
use crate::ir::{Function, Inst, Op, Value};
use rustc_hash::FxHashMap;
use std::collections::HashMap;
use std::hash::Hash;

/// A value that takes a longer chain of arithmetic equals only itself, so that a form stays linear in its kernel.
const MAX_DEFINITION_DEPTH: u32 = 12;

/// The kernels that need code of their own.
pub struct DistinctKernels {
    /// Their numbers in the plan.
    pub originals: Vec<usize>,
    /// For each kernel of the plan, the place in `originals` of the one whose code it runs.
    pub code_of: Vec<usize>,
}

impl DistinctKernels {
    /// Takes a key for each kernel. Kernels with equal keys share their code.
    pub(super) fn by_key<K: Eq + Hash>(keys: impl Iterator<Item = K>) -> DistinctKernels {
        let mut originals = Vec::new();
        let mut code_of = Vec::new();
        let mut seen = HashMap::new();
        for (number, key) in keys.enumerate() {
            let code = *seen.entry(key).or_insert(originals.len());
            if code == originals.len() {
                originals.push(number);
            }
            code_of.push(code);
        }
        DistinctKernels { originals, code_of }
    }
}

impl Planned {
    pub fn distinct_kernels(&self) -> DistinctKernels {
        DistinctKernels::by_key((0..self.kernels.len()).map(|number| canonical_form(self, number)))
    }
}

pub(super) fn canonical_form(planned: &Planned, number: usize) -> Vec<u8> {
    let kernel = &planned.kernels[number];
    let mut encoder = Encoder { planned, numbers: FxHashMap::default(), output: Recorder::default() };
    encoder.inst(kernel.inst, MAX_DEFINITION_DEPTH);
    for values in [&kernel.arguments, &kernel.returns, &kernel.device_scalars, &kernel.new_buffers] {
        encoder.uses(values, MAX_DEFINITION_DEPTH);
    }
    // A driver's callees count by their distance from it.
    encoder.write(kernel.callees.iter().map(|callee| number.wrapping_sub(*callee)).collect::<Vec<_>>());
    encoder.output.into_bytes()
}

/// The tag that starts each mention of a value.
#[derive(Hash)]
enum Mention {
    /// It has appeared before, and got this number.
    Again(usize),
    /// It is a result or a parameter of the instruction that is being encoded.
    Defined,
    /// It comes from arithmetic outside the kernel, whose instruction follows.
    Computed,
    /// It comes from outside, and not from arithmetic.
    Opaque,
    /// Its arithmetic is too deep to follow, so it equals only itself.
    Unique(Value),
}

struct Encoder<'a> {
    planned: &'a Planned,
    /// The values that have appeared so far, numbered in that order.
    numbers: FxHashMap<Value, usize>,
    output: Recorder,
}

impl Encoder<'_> {
    fn write(&mut self, item: impl Hash) {
        item.hash(&mut self.output);
    }

    /// `depth` is how many more arithmetic instructions outside the kernel may be followed.
    fn inst(&mut self, inst: Inst, depth: u32) {
        let f = &self.planned.f;
        let op = f.op(inst);
        self.operation(op);
        self.uses(&op.operands(), depth);
        for region in op.regions() {
            self.definitions(f.parameters(region), depth);
            self.write(f.insts(region).len());
            for &nested in f.insts(region) {
                self.inst(nested, depth);
            }
            self.uses(f.yields(region), depth);
        }
        self.definitions(f.results(inst), depth);
    }

    /// Writes all of `op` but its operands and regions.
    fn operation(&mut self, op: &Op) {
        if let Op::Check { failure, .. } = op {
            return self.write((std::mem::discriminant(op), failure.kind));
        }
        let mut blank = op.without_operands();
        for region in blank.regions_mut() {
            *region = Function::ROOT;
        }
        self.write(blank);
    }

    fn definitions(&mut self, values: &[Value], depth: u32) {
        self.write(values.len());
        for &value in values {
            self.introduce(value, Mention::Defined, depth);
        }
    }

    fn uses(&mut self, values: &[Value], depth: u32) {
        let f = &self.planned.f;
        self.write(values.len());
        for &value in values {
            let arithmetic = f.producer(value).filter(|&inst| f.op(inst).is_arithmetic());
            match (self.numbers.get(&value), arithmetic) {
                (Some(&number), _) => self.write(Mention::Again(number)),
                (None, Some(inst)) if depth > 0 => {
                    self.write(Mention::Computed);
                    self.inst(inst, depth - 1);
                }
                (None, Some(_)) => self.introduce(value, Mention::Unique(value), depth),
                (None, None) => self.introduce(value, Mention::Opaque, depth),
            }
        }
    }

    /// Numbers `value`, and writes what a back end may know about it.
    fn introduce(&mut self, value: Value, mention: Mention, depth: u32) {
        let Planned { f, intervals, spaced, .. } = self.planned;
        self.numbers.insert(value, self.numbers.len());
        let interval = intervals.of(value);
        self.write((mention, f.scalar(value), f.constant(value), interval.least, interval.greatest));
        self.uses(f.shape(value), depth);
        if f.is_array(value) {
            self.write((constant_items(f, value), spaced.iter().find(|spaced| spaced.array == value)));
        }
    }
}
