//! Keeps scalars on a GPU, so that the host need not wait for them.
//!
//! A *device scalar* is an array of one element that stands for a scalar. [`placement`] chooses which scalars become
//! such. Arithmetic and checks on them become kernels of one thread, and so does each update of an element. A scalar
//! output may become a device scalar too.
//!
//! ```text
//! total = fold(n, ..)                         total = compute([fold(n, ..)])
//! scale = 1 / total                     =>    scale = generate(1, |_| 1 / total[0])
//! y = generate(n, |i| x[i] * scale)           y = generate(n, |i| x[i] * scale[0])
//! ```
//!
//! `Compute(Vector([x]))` directly after the kernel that makes `x` tells the plan to have it written there.

mod placement;

use super::rewrite::{Pass, Rewriter, Verbatim, rewrite};
use crate::ir::{Function, Inst, Op, PermuteYields, Region, Value};
use placement::{is_gpu_kernel, is_scalar_step, reads_array, scalars_on_device};
use rustc_hash::{FxHashMap, FxHashSet};

pub fn run(function: &Function) -> Function {
    rewrite(function, &mut DeviceScalars { on_device: scalars_on_device(function), arrays: FxHashMap::default() })
}

struct DeviceScalars {
    /// The scalars of the old function that stay on the device.
    on_device: FxHashSet<Value>,
    /// The new array that holds each of those. The rewriter maps such a scalar only inside a kernel that has loaded it.
    arrays: FxHashMap<Value, Value>,
}

/// The instructions of one region that use each value.
struct Users<'a> {
    yields: &'a [Value],
    by_value: FxHashMap<Value, Vec<Inst>>,
}

impl<'a> Users<'a> {
    fn of(function: &'a Function, region: Region) -> Self {
        let mut by_value: FxHashMap<Value, Vec<Inst>> = FxHashMap::default();
        for &inst in function.insts(region) {
            for value in function.free_values(inst) {
                by_value.entry(value).or_default().push(inst);
            }
        }
        Users { yields: function.yields(region), by_value }
    }

    fn is_used_outside(&self, value: Value, group: &FxHashSet<Inst>) -> bool {
        let mut users = self.by_value.get(&value).into_iter().flatten();
        self.yields.contains(&value) || users.any(|user| !group.contains(user))
    }
}

impl DeviceScalars {
    /// Whether `inst` is scalar work that must go into a kernel of one thread.
    fn is_device_step(&self, function: &Function, inst: Inst) -> bool {
        if !is_scalar_step(function, inst) {
            return false;
        }
        if let Some(result) = function.results(inst).first() {
            return self.on_device.contains(result);
        }
        // A check runs where its operands are.
        reads_array(function, inst) || function.free_values(inst).iter().any(|value| self.on_device.contains(value))
    }

    /// Loads the device scalars among the old `values`, for the kernel region that is open.
    fn load(&self, r: &mut Rewriter, values: &[Value]) {
        let zero = r.b.i64(0);
        for &value in values {
            if let Some(&array) = self.arrays.get(&value) {
                let scalar = r.b.index(array, &[zero]);
                r.set(value, scalar);
            }
        }
    }

    /// The new values to pass for the old `values`, each to the receiver at its place. A host scalar is put in an array
    /// if its receiver is on the device.
    fn hand_over(&self, r: &mut Rewriter, values: &[Value], receivers: &[Value]) -> Vec<Value> {
        let mut handed = Vec::new();
        for (&value, receiver) in values.iter().zip(receivers) {
            if let Some(&array) = self.arrays.get(&value) {
                handed.push(array);
            } else if self.on_device.contains(receiver) {
                let scalar = r.get(value);
                let one = r.b.i64(1);
                handed.extend(r.b.generate(&[one], |_, _| vec![scalar]));
            } else {
                handed.push(r.get(value));
            }
        }
        handed
    }

    /// Maps the `old` values to `new` ones, which are arrays for the device scalars.
    fn define(&mut self, r: &mut Rewriter, old: &[Value], new: &[Value]) {
        for (&old, &new) in old.iter().zip(new) {
            if self.on_device.contains(&old) {
                self.arrays.insert(old, new);
            } else {
                r.set(old, new);
            }
        }
    }

    /// Emits `steps` as one kernel of one thread, which keeps the results that others use.
    fn emit_steps(&mut self, r: &mut Rewriter, steps: &[Inst], users: &Users) {
        let Some(&first) = steps.first() else { return };
        let old = r.old;
        let group: FxHashSet<Inst> = steps.iter().copied().collect();
        let mut inputs = Vec::new();
        let mut outputs = Vec::new();
        for &step in steps {
            inputs.extend(old.free_values(step));
            outputs.extend(old.results(step));
        }
        outputs.retain(|&output| users.is_used_outside(output, &group));

        let body = r.indexed_region(|r, _| {
            self.load(r, &inputs);
            for &step in steps {
                r.visit(&mut Verbatim, step);
            }
            r.get_all(&outputs)
        });
        r.b.position = old.position(first);
        let shape = vec![r.b.i64(1)];
        let arrays = r.b.push(Op::Generate { shape, body });
        self.define(r, &outputs, &arrays);
    }

    /// Copies a region that the host runs, and whose yields go to `receivers`.
    fn host_region(&mut self, r: &mut Rewriter, region: Region, receivers: &[Value]) -> Vec<Value> {
        let old = r.old;
        let users = Users::of(old, region);
        let mut device_steps = Vec::new();
        for &inst in old.insts(region) {
            if self.is_device_step(old, inst) {
                device_steps.push(inst);
            } else if is_scalar_step(old, inst) && !reads_array(old, inst) {
                // This goes ahead of the waiting steps, so that it does not split their kernel.
                r.visit(&mut Verbatim, inst);
            } else {
                self.emit_steps(r, &device_steps, &users);
                device_steps.clear();
                r.visit(self, inst);
            }
        }
        self.emit_steps(r, &device_steps, &users);
        self.hand_over(r, old.yields(region), receivers)
    }

    /// Copies a kernel, and marks those of its results that are device scalars.
    fn kernel(&self, r: &mut Rewriter, inst: Inst) -> Vec<Value> {
        let op = r.translate(&mut InKernel(self), inst);
        let mut results = r.b.push(op);
        for (result, old_result) in results.iter_mut().zip(r.old.results(inst)) {
            if self.on_device.contains(old_result) {
                let vector = r.b.pure(Op::Vector(vec![*result]));
                *result = r.b.push(Op::Compute(vector))[0];
            }
        }
        results
    }
}

impl Pass for DeviceScalars {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        let old_results = old.results(inst);
        let results = match *old.op(inst) {
            _ if is_scalar_step(old, inst) => return r.copy(&mut Verbatim, inst),
            _ if is_gpu_kernel(old, inst) => self.kernel(r, inst),
            Op::If { condition, then, otherwise } => {
                let condition = r.get(condition);
                let then = r.branch_region(|r| self.host_region(r, then, old_results));
                let otherwise = r.branch_region(|r| self.host_region(r, otherwise, old_results));
                r.b.push(Op::If { condition, then, otherwise })
            }
            Op::Loop { trips, ref init, body } => {
                let trips = trips.map(|trips| r.get(trips));
                let init = self.hand_over(r, init, old_results);
                let (counter, carried) = r.b.open_loop(&init, |k, axis| Rewriter::resizes(old, inst, k, axis));
                r.set(old.parameters(body)[0], counter);
                self.define(r, old.carried(body), &carried);
                let yields = self.host_region(r, body, old_results);
                let body = r.b.close(yields);
                r.b.push(Op::Loop { trips, init, body })
            }
            // Unlike a copy from the host, a kernel does nothing once a check on the device has failed.
            Op::Update { array, ref index, value } => {
                let targets = vec![r.get(array)];
                let shape = vec![r.b.i64(1)];
                let element = r.indexed_region(|r, _| {
                    self.load(r, &[index[0], value]);
                    PermuteYields { keep: r.b.bool(true), offset: r.get(index[0]), fields: &[r.get(value)] }.to_vec()
                });
                r.b.push(Op::Permute { targets, shape, element, operator: None, distinct: true, in_place: false })
            }
            _ => return r.copy(&mut Verbatim, inst),
        };
        self.define(r, old_results, &results);
    }

    fn body(&mut self, r: &mut Rewriter, root: Region) -> Vec<Value> {
        self.host_region(r, root, r.old.yields(root))
    }
}

/// Copies the regions of a kernel, each of which first loads the device scalars that it needs.
struct InKernel<'a>(&'a DeviceScalars);

impl Pass for InKernel<'_> {
    fn body(&mut self, r: &mut Rewriter, region: Region) -> Vec<Value> {
        let mut used = Vec::new();
        for &inst in r.old.insts(region) {
            used.extend(r.old.free_values(inst));
        }
        used.extend(r.old.yields(region));
        self.0.load(r, &used);
        r.copy_body(&mut Verbatim, region)
    }
}
