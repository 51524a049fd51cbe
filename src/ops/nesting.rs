//! Element functions. Arrays inside one may have any shape, but those that it returns must have the same shape for all
//! elements. This module tracks which regions are element functions, and makes their results regular.

use super::{Context, Term};
use crate::error::{ErrorKind, Result};
use crate::ir::{Function, Inst, Op, Region, Scalar, Value};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Default)]
pub(super) struct Nesting {
    pub open: OpenRegions,
    /// The regions whose parameters are indices.
    pub index_regions: FxHashSet<Region>,
    /// The bodies of loops, whose first parameter counts the trips.
    pub loops: FxHashSet<Region>,
}

/// Stacks of regions, outermost first. Closing a region does not pop it: that is left to the next query.
#[derive(Default)]
pub(super) struct OpenRegions {
    /// The element functions.
    elements: Vec<Region>,
    /// The arms that a constant condition rules out.
    pub unreachable: Vec<Region>,
}

impl Context {
    /// Opens a region that runs once per element, and returns its parameters.
    pub(super) fn open_element(&mut self, parameters: &[Scalar]) -> Vec<Value> {
        let parameters = self.ir.open_element(parameters);
        self.nesting.open.elements.push(self.ir.current());
        parameters
    }

    pub(super) fn open_indexed(&mut self, rank: usize) -> Vec<Value> {
        let index = self.open_element(&vec![Scalar::I64; rank]);
        self.nesting.index_regions.insert(self.ir.current());
        index
    }

    pub(super) fn in_element_function(&mut self) -> bool {
        let elements = &mut self.nesting.open.elements;
        while elements.pop_if(|region| !self.ir.is_open(*region)).is_some() {}
        !elements.is_empty()
    }

    /// Whether a constant condition keeps the current region from ever running.
    pub fn is_unreachable(&mut self) -> bool {
        let unreachable = &mut self.nesting.open.unreachable;
        while unreachable.pop_if(|region| !self.ir.is_open(*region)).is_some() {}
        !unreachable.is_empty()
    }

    /// Takes the closed `body` of a `Generate` over `shape`, and returns it, or a copy of it, such that the extents of
    /// the arrays that it yields are all defined outside it.
    ///
    /// An extent that may depend on the index is computed beforehand by a copy of the body for the first element, or is
    /// 0 if there is no element. Each element then checks that it has the same extent. Later passes remove the rest of
    /// that copy.
    pub(super) fn with_one_shape(&mut self, body: Region, shape: &[Value]) -> Result<Region> {
        self.lift_shape_work(body);
        // The number of the yield, and the axis, of each extent that may depend on the index.
        let mut varying = Vec::new();
        for (k, &array) in self.ir.yields(body).iter().enumerate() {
            for (axis, &extent) in self.ir.shape(array).iter().enumerate() {
                if self.ir.defining_region(extent) == body {
                    varying.push((k, axis));
                }
            }
        }
        if varying.is_empty() {
            return Ok(body);
        }
        let zero = self.ir.i64(0);
        let size = self.ir.size(shape);
        let has_elements = self.ir.less(zero, size);
        let extents_of_first = self.ir.branch(
            has_elements,
            |b| {
                let arrays = b.duplicate(body, &vec![zero; shape.len()]);
                varying.iter().map(|&(k, axis)| b.shape(arrays[k])[axis]).collect()
            },
            |_| vec![zero; varying.len()],
        );
        let index = self.open_indexed(shape.len());
        let arrays = self.ir.duplicate(body, &index);
        let mut shapes: Vec<Vec<Value>> = arrays.iter().map(|&array| self.ir.shape(array).to_vec()).collect();
        let message = format!(
            "the result of `{}` would be ragged: its function gives an extent of {{}} for the first element and {{}} \
             for another. `flat_map` joins vectors of different lengths",
            self.operation
        );
        for (&(k, axis), first) in varying.iter().zip(extents_of_first) {
            let own = std::mem::replace(&mut shapes[k][axis], first);
            self.check_equal_extents(first, own, &message, &[first, own]);
        }
        let mut yields = Vec::new();
        for (array, shape) in arrays.into_iter().zip(shapes) {
            yields.extend(self.restricted(&Term::Typed(array), &shape)?.leaves());
        }
        let body = self.ir.close(yields);
        self.spend(varying.len())?;
        Ok(body)
    }

    /// Moves out of the closed `body` of a `Generate` what it must do even for no elements: the shape checks, and
    /// computing the extents of the arrays that it yields, as far as those don't depend on the index.
    fn lift_shape_work(&mut self, body: Region) {
        let lifted = shape_work(&self.ir, body);
        if !lifted.is_empty() {
            self.ir.lift(body, |inst| lifted.contains(&inst));
        }
    }
}

fn check_kind(function: &Function, inst: Inst) -> Option<ErrorKind> {
    if let Op::Check { failure, .. } = function.op(inst) { Some(failure.kind) } else { None }
}

fn checks_shape(function: &Function, inst: Inst) -> bool {
    matches!(check_kind(function, inst), Some(ErrorKind::Shape | ErrorKind::Memory))
}

/// The instructions of `body` that don't depend on its index, each mapped to the instructions of `body` that it uses.
fn invariant_insts(function: &Function, body: Region) -> FxHashMap<Inst, Vec<Inst>> {
    let mut invariant = FxHashMap::default();
    'insts: for &inst in function.insts(body) {
        let mut used = Vec::new();
        for value in function.free_values(inst) {
            if function.defining_region(value) != body {
                continue;
            }
            match function.producer(function.defining_value(value)) {
                Some(producer) if invariant.contains_key(&producer) => used.push(producer),
                _ => continue 'insts,
            }
        }
        invariant.insert(inst, used);
    }
    invariant
}

/// What [`Context::lift_shape_work`] moves.
fn shape_work(function: &Function, body: Region) -> FxHashSet<Inst> {
    let mut extents: Vec<Value> =
        function.yields(body).iter().flat_map(|&array| function.shape(array)).copied().collect();
    extents.retain(|&extent| function.defining_region(extent) == body);
    if extents.is_empty() && !function.insts(body).iter().any(|&inst| checks_shape(function, inst)) {
        return FxHashSet::default();
    }
    let invariant = invariant_insts(function, body);
    let mut lifted: FxHashSet<Inst> =
        extents.iter().filter_map(|&extent| function.producer(function.defining_value(extent))).collect();
    lifted.retain(|inst| invariant.contains_key(inst));
    // If a read is lifted, the checks before it are lifted too, since one of them may guard it.
    let mut lifts_later_read = false;
    for &inst in function.insts(body).iter().rev() {
        let Some(used) = invariant.get(&inst) else { continue };
        let kind = check_kind(function, inst);
        let may_guard_read = lifts_later_read && kind.is_some_and(|kind| kind != ErrorKind::Assert);
        if lifted.contains(&inst) || checks_shape(function, inst) || may_guard_read {
            let may_read = kind.is_none() && !function.op(inst).is_arithmetic();
            lifts_later_read |= may_read;
            lifted.insert(inst);
            lifted.extend(used);
        }
    }
    lifted
}
