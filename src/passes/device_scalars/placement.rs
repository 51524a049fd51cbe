//! Decides which of the scalars outside kernels stay on the device.
//!
//! The host needs extents, the conditions of its branches and the trip counts of its loops, and so all that those are
//! computed from. Any other scalar stays on the device if it comes from a kernel or an array, or depends on one that
//! does.

use crate::analysis::is_kernel;
use crate::error::ErrorKind;
use crate::ir::{Function, Inst, Op, Region, Value};
use rustc_hash::{FxHashMap, FxHashSet};

type Edges = FxHashMap<Value, Vec<Value>>;

pub(super) fn scalars_on_device(function: &Function) -> FxHashSet<Value> {
    let mut flow = Flow { function, sources: Edges::default(), needed_by_host: Vec::new(), from_device: Vec::new() };
    flow.visit(Function::ROOT);
    let mut users = Edges::default();
    for (&value, sources) in &flow.sources {
        for &source in sources {
            users.entry(source).or_default().push(value);
        }
    }
    let on_host = reachable(flow.needed_by_host, &flow.sources, &FxHashSet::default());
    reachable(flow.from_device, &users, &on_host)
}

/// Whether `inst` only computes or checks scalars, and quickly, so that either side can run it.
pub(super) fn is_scalar_step(function: &Function, inst: Inst) -> bool {
    let is_plain = |op: &Op| op.is_arithmetic() || matches!(op, Op::Index { .. } | Op::Check { .. } | Op::If { .. });
    !function.contains(inst, &|op| !is_plain(op)) && !function.has_array(function.results(inst))
}

pub(super) fn is_gpu_kernel(function: &Function, inst: Inst) -> bool {
    let kernels_fork = false;
    is_kernel(function, inst, kernels_fork)
}

pub(super) fn reads_array(function: &Function, inst: Inst) -> bool {
    function.contains(inst, &|op| matches!(op, Op::Index { .. }))
}

/// The values that `edges` lead to from `pending`, without passing any of `excluded`.
fn reachable(mut pending: Vec<Value>, edges: &Edges, excluded: &FxHashSet<Value>) -> FxHashSet<Value> {
    let mut reached = FxHashSet::default();
    while let Some(value) = pending.pop() {
        if !excluded.contains(&value) && reached.insert(value) {
            pending.extend(edges.get(&value).into_iter().flatten());
        }
    }
    reached
}

/// How scalars flow outside the kernels.
struct Flow<'a> {
    function: &'a Function,
    /// For each scalar, those that must be on the host if it is.
    sources: Edges,
    needed_by_host: Vec<Value>,
    /// What kernels return, and what is read from arrays.
    from_device: Vec<Value>,
}

impl Flow<'_> {
    /// Arrays are always on the device, so they are left out.
    fn link(&mut self, value: Value, sources: &[Value]) {
        if !self.function.is_array(value) {
            let scalars = sources.iter().filter(|&&source| !self.function.is_array(source));
            self.sources.entry(value).or_default().extend(scalars);
        }
    }

    /// Links `scalars` in a ring, so that all end up on one side.
    fn keep_together(&mut self, scalars: &[Value]) {
        for (k, &scalar) in scalars.iter().enumerate() {
            self.link(scalar, &[scalars[(k + 1) % scalars.len()]]);
        }
    }

    fn need_extents(&mut self, values: &[Value]) {
        for &value in values {
            self.needed_by_host.extend(self.function.shape(value));
        }
    }

    fn visit(&mut self, region: Region) {
        let function = self.function;
        for &inst in function.insts(region) {
            self.need_extents(function.results(inst));
            if is_scalar_step(function, inst) {
                self.visit_scalar_step(inst);
            } else if is_gpu_kernel(function, inst) {
                self.visit_kernel(inst);
            } else {
                self.visit_host_operation(inst);
            }
        }
    }

    fn visit_scalar_step(&mut self, inst: Inst) {
        let function = self.function;
        let results = function.results(inst);
        self.keep_together(results);
        if reads_array(function, inst) {
            self.from_device.extend(results);
        }
        if let Some(&first) = results.first() {
            self.link(first, &function.free_values(inst));
        }
        // The host relies on shapes being right.
        if matches!(function.op(inst), Op::Check { failure, .. } if failure.kind == ErrorKind::Shape) {
            self.needed_by_host.extend(function.op(inst).operands());
        }
    }

    fn visit_kernel(&mut self, inst: Inst) {
        let function = self.function;
        let mut scalars = function.results(inst).to_vec();
        scalars.retain(|&result| !function.is_array(result));
        self.keep_together(&scalars);
        self.from_device.extend(scalars);
        self.needed_by_host.extend(function.op(inst).operands());
        function.walk(inst, &mut |nested| self.needed_by_host.extend(function.op(nested).space().unwrap_or_default()));
    }

    fn visit_host_operation(&mut self, inst: Inst) {
        let function = self.function;
        let results = function.results(inst);
        match *function.op(inst) {
            Op::If { condition, then, otherwise } => {
                self.needed_by_host.push(condition);
                for side in [then, otherwise] {
                    self.visit(side);
                    self.need_extents(function.yields(side));
                    for (&result, &yielded) in results.iter().zip(function.yields(side)) {
                        self.link(result, &[yielded]);
                    }
                }
            }
            Op::Loop { trips, ref init, body } => {
                self.needed_by_host.extend(trips);
                self.visit(body);
                for (k, &carried) in function.carried(body).iter().enumerate() {
                    self.link(carried, &[init[k], function.yields(body)[k], results[k]]);
                    self.link(results[k], &[carried]);
                }
            }
            // This becomes a kernel, which takes its operands from either side.
            Op::Update { .. } => {}
            ref op => self.needed_by_host.extend(op.operands()),
        }
    }
}
