//! Plans for inputs and outputs that are not dense.
//!
//! Such a plan has the same IR as the dense one, and so the same kernels, widths and order of every fold: the bits of
//! a result do not depend on where its inputs lie. Only the step from a row-major offset to an address differs. The
//! numbers that this step needs are further scalar inputs, after the program's own.
//!
//! A *port* is an input or an output. Ports are numbered with the inputs first.

use super::{Planned, SpacedArray};
use crate::analysis::{is_loop, used_whole};
use crate::ir::{Function, Inst, Op, Region, Scalar, Value};
use accel_runtime::executable::Spacing;
use accel_runtime::plan::Gap;
use rustc_hash::FxHashSet;

/// Reading an element again in each of up to this many trips costs less than copying it first.
const FEW_TRIPS: i64 = 8;

impl Planned {
    /// The plan for these `spacings`, one for each port. Only a port that [`Self::admits_spacing`] may have one.
    pub fn with_spacings(&self, spacings: &[Option<Spacing>]) -> Planned {
        let mut function = self.f.clone();
        let mut spaced = Vec::new();
        for (array, spacing) in ports(&self.f).zip(spacings) {
            let Some(spacing) = spacing else { continue };
            let step = function.add_scalar_input(Scalar::I64);
            let mut gaps = Vec::new();
            for &first_axis in &spacing.gaps {
                gaps.push(Gap { first_axis, skip: function.add_scalar_input(Scalar::I64) });
            }
            spaced.push(SpacedArray { array, step, known_step: spacing.step, gaps });
        }
        Planned::with_spaced_arrays(function, self.abilities, spaced)
    }

    /// Whether that port is best read or written where it lies, rather than through a dense copy.
    pub fn admits_spacing(&self, port: usize) -> bool {
        self.admits_spacing.get_or_init(|| Box::new(ports_that_admit_spacing(&self.f, self.abilities.has_cores)))[port]
    }
}

fn ports(f: &Function) -> impl Iterator<Item = Value> {
    f.parameters(Function::ROOT).iter().chain(f.yields(Function::ROOT)).copied()
}

fn ports_that_admit_spacing(f: &Function, has_cores: bool) -> Vec<bool> {
    let mut needed_dense = FxHashSet::default();
    f.walk_region(Function::ROOT, &mut |inst| {
        needed_dense.extend(used_whole(f, inst));
        if let Op::Index { array, .. } = *f.op(inst)
            && f.defining_region(array) == Function::ROOT
            && is_repeated(f, inst)
        {
            needed_dense.insert(array);
        }
    });
    let mut admits = Vec::new();
    for &input in f.parameters(Function::ROOT) {
        admits.push(f.is_array(input) && !needed_dense.contains(&input));
    }
    let outputs = f.yields(Function::ROOT);
    for &output in outputs {
        let is_unique = outputs.iter().filter(|&&other| other == output).count() == 1;
        admits.push(is_unique && can_be_made_spaced(f, output, has_cores) && !needed_dense.contains(&output));
    }
    admits
}

fn can_be_made_spaced(f: &Function, array: Value, has_cores: bool) -> bool {
    match f.producing_op(array) {
        // A core can make a row in its cache, and spread it from there.
        Some(Op::Generate { .. }) if has_cores => true,
        Some(Op::Generate { shape, .. } | Op::Scan { shape, .. }) => shape.len() == f.rank(array),
        Some(Op::Fold { .. }) => f.is_array(array),
        _ => false,
    }
}

/// Whether some long loop around the `Index` instruction `read` has no bearing on which element it reads. The array is
/// then read many times over, and a dense copy pays for itself.
fn is_repeated(f: &Function, read: Inst) -> bool {
    let mut sources = FxHashSet::default();
    let mut pending: Vec<Value> = f.op(read).operands()[1..].to_vec();
    while let Some(value) = pending.pop() {
        if sources.insert(value)
            && let Some(producer) = f.producer(value)
        {
            pending.extend(f.free_values(producer));
        }
    }
    f.ancestors(f.region_of(read)).any(|region| repeats_without(f, region, &sources))
}

/// Whether `region` runs many times for the same values of those of its parameters that are among `sources`.
fn repeats_without(f: &Function, region: Region, sources: &FxHashSet<Value>) -> bool {
    let Some(op) = f.owning_op(region).filter(|op| is_loop(op)) else { return false };
    let is_long = |extent: Value| f.integer(extent).is_none_or(|trips| trips > FEW_TRIPS);
    let parameters = f.parameters(region);
    if let Op::Loop { trips, .. } = op {
        return trips.is_none_or(is_long) && !parameters.iter().any(|parameter| sources.contains(parameter));
    }
    let mut axes = op.space().unwrap_or_default().iter().zip(parameters);
    axes.any(|(&extent, index)| is_long(extent) && !sources.contains(index))
}
