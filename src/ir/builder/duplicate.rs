//! Copies a region within the function that is being built.

use super::Builder;
use crate::ir::{Op, Region, Value};
use rustc_hash::FxHashMap;

/// The copy of each value that has one.
type Copies = FxHashMap<Value, Value>;

impl Builder {
    /// Adds the instructions of the closed `region` again, for these `arguments`, and returns what they yield.
    pub fn duplicate(&mut self, region: Region, arguments: &[Value]) -> Vec<Value> {
        let position = self.position;
        let yields = self.duplicate_with(region, arguments, &mut Copies::default());
        self.position = position;
        yields
    }

    fn duplicate_with(&mut self, region: Region, arguments: &[Value], copies: &mut Copies) -> Vec<Value> {
        self.note_copies(self.parameters(region), arguments, copies);
        for inst in self.insts(region).to_vec() {
            let mut op = self.op(inst).clone();
            op.map_operands(|operand| copies.get(&operand).copied().unwrap_or(operand));
            let owner = op.clone();
            for nested in op.regions_mut() {
                let parameters = self.open_like(*nested, &owner);
                let yields = self.duplicate_with(*nested, &parameters, copies);
                *nested = self.close(yields);
            }
            self.position = self.function.position(inst);
            let results = self.push(op);
            self.note_copies(self.results(inst), &results, copies);
        }
        self.yields(region).iter().map(|value| *copies.get(value).unwrap_or(value)).collect()
    }

    /// Opens a region of `owner` with the parameters that `region` has.
    pub(crate) fn open_like(&mut self, region: Region, owner: &Op) -> Vec<Value> {
        match owner {
            Op::If { .. } => {
                self.open_branch();
                Vec::new()
            }
            Op::Loop { init, .. } => {
                let own_axes = |&carried: &Value| self.own_extents(carried).map(|(axis, _)| axis).collect();
                let resized: Vec<Vec<usize>> = self.carried(region).iter().map(own_axes).collect();
                let (counter, carried) = self.open_loop(init, |k, axis| resized[k].contains(&axis));
                [vec![counter], carried].concat()
            }
            Op::CustomDerivative { mode, arguments, values, .. } => self.open_rule(*mode, arguments, values),
            _ => self.open_element(&self.scalar_types(self.parameters(region))),
        }
    }

    fn note_copies(&self, originals: &[Value], made: &[Value], copies: &mut Copies) {
        for (&original, &copy) in originals.iter().zip(made) {
            copies.insert(original, copy);
            copies.extend(self.own_extents(original).map(|(axis, extent)| (extent, self.shape(copy)[axis])));
        }
    }
}
