//! Finds the kernels that can share their code, as the layers of a network do.
//!
//! Each kernel is spelt out with its values numbered as they appear, and with all that a back end may know about those
//! from outside: types, shapes, bounds, and the arithmetic that made them. Positions and messages are left out, since
//! code reports a failed check by its place among [`super::Kernel::checks`].

use super::Planned;
use crate::analysis::constant_items;
use crate::cache::Recorder;
use crate::ir::{Function, Inst, Op, Value};
use rustc_hash::FxHashMap;
use std::collections::HashMap;
use std::hash::Hash;

/// A value that takes a longer chain of arithmetic equals only itself, so that spelling stays linear in the kernel.
const MAX_DEFINITION_DEPTH: u32 = 12;

/// The kernels that need code of their own.
pub struct DistinctKernels {
    /// Their numbers.
    pub originals: Vec<usize>,
    /// For each kernel of the plan, the place in `originals` of the one whose code it runs.
    pub code_of: Vec<usize>,
}

impl DistinctKernels {
    /// `keys` has one for each kernel, and those with equal keys share their code.
    pub(super) fn by_key<K: Eq + Hash>(keys: impl Iterator<Item = K>) -> DistinctKernels {
        let (mut originals, mut code_of, mut seen) = (Vec::new(), Vec::new(), HashMap::new());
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
        DistinctKernels::by_key((0..self.kernels.len()).map(|number| spell(self, number)))
    }
}

pub(super) fn spell(planned: &Planned, number: usize) -> Vec<u8> {
    let kernel = &planned.kernels[number];
    let mut speller = Speller { planned, numbers: FxHashMap::default(), spelling: Recorder::default() };
    speller.inst(kernel.inst, MAX_DEFINITION_DEPTH);
    for values in [&kernel.arguments, &kernel.returns, &kernel.cells, &kernel.gives] {
        speller.uses(values, MAX_DEFINITION_DEPTH);
    }
    speller.write(kernel.callees.iter().map(|callee| number.wrapping_sub(*callee)).collect::<Vec<_>>());
    speller.spelling.into_bytes()
}

/// What follows, where a value is mentioned.
#[derive(Hash)]
enum Mention {
    Again(usize),
    Defined,
    Computed,
    Opaque,
    Unique(Value),
}

struct Speller<'a> {
    planned: &'a Planned,
    numbers: FxHashMap<Value, usize>,
    spelling: Recorder,
}

impl Speller<'_> {
    fn write(&mut self, word: impl Hash) {
        word.hash(&mut self.spelling);
    }

    fn inst(&mut self, inst: Inst, depth: u32) {
        let (f, op) = (&self.planned.f, self.planned.f.op(inst));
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

    /// All of `op` but its operands and regions.
    fn operation(&mut self, op: &Op) {
        if let Op::Check { failure, .. } = op {
            return self.write((std::mem::discriminant(op), failure.kind));
        }
        let mut blank = op.clone();
        blank.map_operands(|_| Value::default());
        blank.regions_mut().into_iter().for_each(|region| *region = Function::ROOT);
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
            match (self.numbers.get(&value), arithmetic, depth.checked_sub(1)) {
                (Some(&number), _, _) => self.write(Mention::Again(number)),
                (None, Some(inst), Some(depth)) => {
                    self.write(Mention::Computed);
                    self.inst(inst, depth);
                }
                (None, Some(_), None) => self.introduce(value, Mention::Unique(value), depth),
                (None, None, _) => self.introduce(value, Mention::Opaque, depth),
            }
        }
    }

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
