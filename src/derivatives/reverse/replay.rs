//! Computes values of closed regions again, in the current one.
//!
//! Unlike a `Rewriter`, this copies within one function, and only what is asked for. A value that is in scope stands
//! for itself, a stored one is read from its table, and any other is computed from its operands.

use crate::ir::{Builder, Definition, Inst, Op, Region, Value};
use rustc_hash::FxHashMap;

/// A scalar or an array that is stored as `table[outer]`. The table and the index may belong to closed regions too.
#[derive(Clone)]
pub struct Stored {
    pub table: Value,
    pub outer: Vec<Value>,
}

pub struct Replay<'a> {
    stored: &'a FxHashMap<Value, Stored>,
    /// The latest copy of each value. A copy can be used only while its region is open.
    copies: FxHashMap<Value, Value>,
}

impl<'a> Replay<'a> {
    pub fn new(stored: &'a FxHashMap<Value, Stored>, bindings: &[(Value, Value)]) -> Self {
        Replay { stored, copies: bindings.iter().copied().collect() }
    }

    /// The copy of `value` if that is in scope, or else `value` itself if that is.
    fn in_scope(&self, b: &Builder, value: Value) -> Option<Value> {
        match self.copies.get(&value) {
            Some(&copy) if b.depth_of(copy).is_some() => Some(copy),
            _ if b.depth_of(value).is_some() => Some(value),
            _ => None,
        }
    }

    pub fn value(&mut self, b: &mut Builder, value: Value) -> Value {
        if let Some(copy) = self.in_scope(b, value) {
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
            // Compute the captured scalars first. Copies made inside a branch would be out of scope after it.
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
        if let Some(array) = self.in_scope(b, array) {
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
            let arguments = b.open_like(region, &op);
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
