//! The state of a run, and the sequential operations.

use super::array::{Array, Axes};
use super::liveness::Liveness;
use crate::error::Result;
use crate::fail;
use crate::ir::{Constant, Function, Inst, Op, Region, Value, eval, interpolate};
use crate::memory::Pool;
use crate::process::output::Line;
use accel_runtime::executable::Control;
use smallvec::{SmallVec, smallvec};
use std::sync::Arc;

/// What a value holds.
#[derive(Clone)]
pub enum Datum {
    Scalar(Constant),
    Array(Arc<Array>),
}

pub type Data = SmallVec<[Datum; 4]>;

impl From<Array> for Datum {
    fn from(array: Array) -> Self {
        if array.shape().is_empty() { Datum::Scalar(array.get(0)) } else { Datum::Array(Arc::new(array)) }
    }
}

impl Datum {
    pub fn scalar(&self) -> Constant {
        match self {
            Datum::Scalar(scalar) => *scalar,
            Datum::Array(_) => unreachable!("the verifier allows only a scalar here"),
        }
    }

    /// An array that may be changed: this one if nothing else refers to it, otherwise a copy.
    pub fn into_array(self, pool: &Arc<Pool>) -> Result<Array> {
        match self {
            Datum::Array(array) => Arc::try_unwrap(array).or_else(|shared| shared.copy(pool)),
            Datum::Scalar(scalar) => {
                let mut array = Array::zeroed(pool, scalar.scalar(), &[])?;
                array.set(0, scalar);
                Ok(array)
            }
        }
    }
}

pub struct Machine<'a> {
    pub function: &'a Function,
    pub pool: &'a Arc<Pool>,
    liveness: &'a Liveness,
    control: &'a Control,
    values: Vec<Option<Datum>>,
    line: Line,
}

impl<'a> Machine<'a> {
    pub fn new(function: &'a Function, liveness: &'a Liveness, pool: &'a Arc<Pool>, control: &'a Control) -> Self {
        Machine { function, pool, liveness, control, values: vec![None; function.value_count()], line: Line::default() }
    }

    /// Runs a region that is not a loop's body, and returns what it yields.
    pub fn call(&mut self, region: Region, arguments: impl IntoIterator<Item = Datum>) -> Result<Data> {
        Ok(self.enter(region, arguments)?.expect("the verifier allows `While` only in a loop"))
    }

    /// Returns `None` if a `While` stopped the region.
    fn enter(&mut self, region: Region, arguments: impl IntoIterator<Item = Datum>) -> Result<Option<Data>> {
        let function = self.function;
        let liveness = self.liveness;
        self.poll()?;
        self.define(function.parameters(region), arguments)?;
        self.release(liveness.at_entry(region));
        for &inst in function.insts(region) {
            match function.op(inst) {
                Op::While(condition) if !self.scalar(*condition).is_true() => return Ok(None),
                op if op.is_arithmetic() => {
                    let result = eval::arithmetic(op, |operand| self.scalar(operand));
                    self.values[function.results(inst)[0].index()] = Some(Datum::Scalar(result));
                }
                _ => {
                    let results = self.execute(inst)?;
                    self.define(function.results(inst), results)?;
                    self.release(&liveness.at(inst).after);
                }
            }
        }
        let yields = self.data(function.yields(region));
        self.release(liveness.at_exit(region));
        Ok(Some(yields))
    }

    fn execute(&mut self, inst: Inst) -> Result<Data> {
        Ok(match self.function.op(inst) {
            Op::Check { holds, failure, details } if !self.scalar(*holds).is_true() => {
                return Err(failure.report(&self.integers(details)));
            }
            Op::Check { .. } | Op::While(_) => smallvec![],
            Op::Print { text, values } => {
                let text = interpolate(text, values.iter().map(|&value| self.scalar(value)));
                self.line.write(&text)?;
                smallvec![]
            }
            Op::If { condition, then, otherwise } => {
                self.call(if self.scalar(*condition).is_true() { *then } else { *otherwise }, [])?
            }
            Op::Loop { trips, init, body } => {
                let trips = trips.map_or(i64::MAX, |trips| self.integer(trips));
                let carried = self.take(inst, init);
                self.repeat(trips, carried, *body)?
            }
            Op::Index { array, index } => {
                let array = self.array(*array);
                smallvec![Datum::Scalar(array.get(array.locate(&self.integers(index))?))]
            }
            Op::Update { array, index, value } => {
                let mut array = self.take(inst, &[*array]).remove(0).into_array(self.pool)?;
                array.set(array.locate(&self.integers(index))?, self.scalar(*value));
                smallvec![array.into()]
            }
            Op::Vector(items) => {
                let mut vector = Array::zeroed(self.pool, self.function.scalar(items[0]), &[items.len() as i64])?;
                for (k, &item) in items.iter().enumerate() {
                    vector.set(k, self.scalar(item));
                }
                smallvec![vector.into()]
            }
            Op::Compute(array) | Op::Copy(array) => self.data(&[*array]),
            _ => self.execute_parallel(inst)?,
        })
    }

    fn repeat(&mut self, trips: i64, mut carried: Data, body: Region) -> Result<Data> {
        for trip in 0..trips {
            let counter = Datum::Scalar(Constant::i64(trip));
            match self.enter(body, [counter].into_iter().chain(carried))? {
                Some(next) => carried = next,
                None => return Ok(self.leave_early(body)),
            }
        }
        Ok(carried)
    }

    /// Returns the values that the stopped trip began with, and lets go of all that it made.
    fn leave_early(&mut self, body: Region) -> Data {
        let function = self.function;
        let last = self.data(function.carried(body));
        self.release(function.carried(body));
        for &inst in function.insts(body) {
            self.release(function.results(inst));
        }
        last
    }

    pub fn poll(&self) -> Result<()> {
        self.control.poll()
    }

    fn define(&mut self, values: &[Value], data: impl IntoIterator<Item = Datum>) -> Result<()> {
        for (&value, datum) in values.iter().zip(data) {
            if let Datum::Array(array) = &datum {
                for (axis, extent) in self.function.own_extents(value) {
                    self.values[extent.index()] = Some(Datum::Scalar(Constant::i64(array.shape()[axis])));
                }
                require_shape(array, &self.integers(self.function.shape(value)))?;
            }
            self.values[value.index()] = Some(datum);
        }
        Ok(())
    }

    fn release(&mut self, values: &[Value]) {
        for value in values {
            self.values[value.index()] = None;
        }
    }

    /// Fetches operands of `inst`, keeping no reference to those that nothing needs again.
    pub fn take(&mut self, inst: Inst, operands: &[Value]) -> Data {
        let data = self.data(operands);
        self.release(&self.liveness.at(inst).before);
        data
    }

    pub fn data(&self, values: &[Value]) -> Data {
        let datum =
            |&value: &Value| self.function.constant(value).map_or_else(|| self.live(value).clone(), Datum::Scalar);
        values.iter().map(datum).collect()
    }

    fn live(&self, value: Value) -> &Datum {
        self.values[value.index()].as_ref().expect("a value is kept until its last use")
    }

    pub fn array(&self, value: Value) -> &Array {
        match self.live(value) {
            Datum::Array(array) => array,
            Datum::Scalar(_) => unreachable!("the verifier allows only an array here"),
        }
    }

    fn scalar(&self, value: Value) -> Constant {
        self.function.constant(value).unwrap_or_else(|| self.live(value).scalar())
    }

    fn integer(&self, value: Value) -> i64 {
        self.scalar(value).as_i64()
    }

    pub fn integers(&self, values: &[Value]) -> Axes {
        values.iter().map(|&value| self.integer(value)).collect()
    }
}

pub fn require_shape(array: &Array, declared: &[i64]) -> Result<()> {
    if array.shape() != declared {
        fail!(Internal, "an array has shape {:?} where the IR says {declared:?}", array.shape());
    }
    Ok(())
}
