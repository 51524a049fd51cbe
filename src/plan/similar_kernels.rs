//! Finds the kernels that differ only in offsets which the host computes, as when each reads its own slice of an array.
//!
//! Such kernels have different [canonical forms](super::equal_kernels), since a back end may use what it knows of an
//! offset. It seldom does, and one trial can show that for a whole group. The first kernel is emitted again from a
//! *general* copy of the function, in which each offset is an input of which nothing is known. The whole group has one
//! form there, so that code is right for each of them. It is taken only if it is the very code that the first kernel
//! would have had.
//!
//! ```text
//! a = mul(n, 2); generate(n, |i| w[a + i])         generate(n, |i| w[input_1 + i])
//! b = mul(n, 3); generate(n, |i| w[b + i])    =>   generate(n, |i| w[input_2 + i])
//! ```

use super::equal_kernels::{DistinctKernels, canonical_form};
use super::{Kernel, Planned};
use crate::analysis::Intervals;
use crate::error::Result;
use crate::ir::{Op, Scalar, Value};
use crate::passes::uses::trip_counts;
use once_cell::race::OnceBox;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// A trial takes two emissions, and saves one for each kernel but the first.
const MIN_GROUP_SIZE: usize = 4;

impl Planned {
    /// Like [`Self::distinct_kernels`], but similar kernels share their code too. `emit` gives the code for the kernel
    /// of that number, in any form that is equal only for equal code.
    pub fn dissimilar_kernels(&self, emit: impl Fn(&Planned, usize) -> Result<Vec<u8>>) -> Result<DistinctKernels> {
        let distinct = self.distinct_kernels();
        if distinct.originals.len() < MIN_GROUP_SIZE {
            return Ok(distinct);
        }
        let general = self.with_unknown_offsets();
        let mut groups: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for &number in distinct.originals.iter().filter(|&&number| !self.kernels[number].is_driver) {
            let key = (canonical_form(&general, number), self.length_bounds(number));
            groups.entry(key).or_default().push(number);
        }
        let mut first_of_group = FxHashMap::default();
        for group in groups.values().filter(|group| group.len() >= MIN_GROUP_SIZE) {
            if emit(&general, group[0])? == emit(self, group[0])? {
                first_of_group.extend(group.iter().map(|&number| (number, group[0])));
            }
        }
        let originals = distinct.code_of.iter().map(|&place| distinct.originals[place]);
        Ok(DistinctKernels::by_key(originals.map(|number| *first_of_group.get(&number).unwrap_or(&number))))
    }

    /// The bounds on the lengths of the kernel's loops. They decide how a fold associates, so a kernel must keep its own.
    fn length_bounds(&self, number: usize) -> Vec<(i128, i128)> {
        let mut bounds = Vec::new();
        self.f.walk(self.kernels[number].inst, &mut |inst| {
            for &length in trip_counts(self.f.op(inst)) {
                let interval = self.intervals.of(length);
                bounds.push((interval.least, interval.greatest));
            }
        });
        bounds
    }

    /// The general copy. It serves only to encode and emit the kernels that are not drivers.
    fn with_unknown_offsets(&self) -> Planned {
        let f = &self.f;
        let mut extents: FxHashSet<Value> = f.values().flat_map(|value| f.shape(value)).copied().collect();
        extents.extend(f.all_insts().into_iter().flat_map(|inst| trip_counts(f.op(inst))));
        let is_offset = |value: Value| {
            f.scalar(value) == Scalar::I64
                && f.producing_op(value).is_some_and(Op::is_arithmetic)
                && !extents.contains(&value)
        };
        let mut general = f.clone();
        let mut kernels = self.kernels.clone();
        for Kernel { inst, arguments, .. } in kernels.iter_mut().filter(|kernel| !kernel.is_driver) {
            let mut inputs = FxHashMap::default();
            for argument in arguments.iter_mut().filter(|argument| is_offset(**argument)) {
                *argument = *inputs.entry(*argument).or_insert_with(|| general.add_scalar_input(Scalar::I64));
            }
            general.map_uses(*inst, &|value| *inputs.get(&value).unwrap_or(&value));
        }
        Planned {
            intervals: Intervals::of_function(&general),
            f: general,
            kernels,
            spaced: self.spaced.clone(),
            plan: self.plan.clone(),
            abilities: self.abilities,
            origins: Default::default(),
            admits_spacing: OnceBox::new(),
        }
    }
}
