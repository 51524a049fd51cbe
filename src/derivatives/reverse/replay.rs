//! Computes values of closed regions again, in the current one.
//!
//! Unlike a `Rewriter`, this copies within one function, and only what is asked for. A value that is in scope stands
//! for itself, a stored one is read from its table, and any other is computed from its operands.

use crate::ir::{Builder, Definition, Inst, Op, Region, Value};
use rustc_hash::FxHashMap;

/// A scalar or an array lies in `table` at the index `outer`. Both may belong to closed regions themselves.
#[derive(Clone)]
pub struct Stored {
    pub table: Value,
    pub outer: Vec<Value>,
}

pub struct Replay<'a> {
    stored: &'a FxHashMap<Value, Stored>,
    /// An entry lapses when the region of its copy closes.
    copies: FxHashMap<Value, Value>,
}

impl<'a> Replay<'a> {
    pub fn new(stored: &'a FxHashMap<Value, Stored>, bindings: &[(Value, Value)]) -> Self {
        Replay { stored, copies: bindings.iter().copied().collect() }
    }

    fn at_hand(&self, b: &Builder, value: Value) -> Option<Value> {
        self.copies.get(&value).into_iter().chain([&value]).copied().find(|&value| b.depth_of(value).is_some())
    }

    pub fn value(&mut self, b: &mut Builder, value: Value) -> Value {
        if let Some(copy) = self.at_hand(b, value) {
            return copy;
        }
        if let Some(Stored { table, outer }) = self.stored.get(&value) {
            let outer = self.values(b, outer);
            let copy = if outer.is_empty() { self.value(b, *table) } else { self.read(b, *table, &outer) };
            self.copies.insert(value, copy);
            return copy;
        }
        let inst = b.producer(value).expect("what is neither bound nor stored can be computed");
        if !b.op(inst).regions().is_empty() {
            // Inside a branch, these would have to be computed once more for what follows it.
            let scalars: Vec<Value> = b.free_values(inst).into_iter().filter(|&used| !b.is_array(used)).collect();
            self.values(b, &scalars);
        }
        self.copy(b, inst);
        self.copies[&value]
    }

    pub fn values(&mut self, b: &mut Builder, values: &[Value]) -> Vec<Value> {
        values.iter().map(|&value| self.value(b, value)).collect()
    }

    /// The element of `array` at `index`, which is in scope.
    fn read(&mut self, b: &mut Builder, array: Value, index: &[Value]) -> Value {
        if let Some(array) = self.at_hand(b, array) {
            return b.index(array, index);
        }
        let mut index = index.to_vec();
        if index.len() < b.rank(array) {
            let shape = b.shape(array).to_vec();
            let shape = self.values(b, &shape);
            index = b.unflatten(index[0], &shape);
        }
        if let Some(Stored { table, outer }) = self.stored.get(&array) {
            let outer = self.values(b, outer);
            return self.read(b, *table, &[outer, index].concat());
        }
        match (b.producing_op(array), b.definition(array)) {
            (Some(&Op::Generate { body, .. }), Definition::Result(_, field)) => self.inline(b, body, &index)[field],
            _ => {
                let vector = self.value(b, array);
                b.index(vector, &index)
            }
        }
    }

    fn bind(&mut self, b: &Builder, values: &[Value], copies: &[Value]) {
        for (&value, &copy) in values.iter().zip(copies) {
            self.copies.insert(value, copy);
            self.copies.extend(b.own_extents(value).map(|(axis, extent)| (extent, b.shape(copy)[axis])));
        }
    }

    fn inline(&mut self, b: &mut Builder, region: Region, arguments: &[Value]) -> Vec<Value> {
        self.bind(b, b.parameters(region), arguments);
        for inst in b.insts(region).to_vec() {
            self.copy(b, inst);
        }
        let yields = b.yields(region).to_vec();
        self.values(b, &yields)
    }

    pub fn copy(&mut self, b: &mut Builder, inst: Inst) {
        let position = b.position(inst);
        let outer = std::mem::replace(&mut b.position, position);
        let copies = if let Op::Index { array, index } = b.op(inst).clone() {
            let index = self.values(b, &index);
            vec![self.read(b, array, &index)]
        } else {
            let op = self.translate(b, inst);
            b.push(op)
        };
        self.bind(b, b.results(inst), &copies);
        b.position = outer;
    }

    /// A copy of `inst` that is not added yet.
    pub fn translate(&mut self, b: &mut Builder, inst: Inst) -> Op {
        let mut op = b.op(inst).clone();
        op.map_operands(|operand| self.value(b, operand));
        let mut copies = Vec::new();
        for region in op.regions() {
            let parameters = b.parameters(region).to_vec();
            let arguments = match &op {
                Op::If { .. } => {
                    b.open_branch();
                    Vec::new()
                }
                Op::Loop { init, .. } => {
                    let resized = |&carried: &Value| b.own_extents(carried).map(|(axis, _)| axis).collect();
                    let resized: Vec<Vec<usize>> = parameters[1..].iter().map(resized).collect();
                    let (counter, carried) = b.open_loop(init, |k, axis| resized[k].contains(&axis));
                    [vec![counter], carried].concat()
                }
                Op::CustomDerivative { mode, arguments, values, .. } => b.open_rule(*mode, arguments, values),
                _ => b.open_element(&b.scalar_types(&parameters)),
            };
            let yields = self.inline(b, region, &arguments);
            copies.push(b.close(yields));
        }
        for (region, copy) in op.regions_mut().into_iter().zip(copies) {
            *region = copy;
        }
        op
    }

    /// What `value` became, in a region that [`Self::translate`] copied.
    pub fn copy_of(&self, value: Value) -> Value {
        self.copies.get(&value).copied().unwrap_or(value)
    }
}
