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
    pub f: &'a Function,
    pub pool: &'a Arc<Pool>,
    liveness: &'a Liveness,
    control: &'a Control,
    values: Vec<Option<Datum>>,
    line: Line,
}

impl<'a> Machine<'a> {
    pub fn new(f: &'a Function, liveness: &'a Liveness, pool: &'a Arc<Pool>, control: &'a Control) -> Self {
        Machine { f, pool, liveness, control, values: vec![None; f.value_count()], line: Line::default() }
    }

    /// Runs a region that is not a loop's body, and returns what it yields.
    pub fn call(&mut self, region: Region, arguments: impl IntoIterator<Item = Datum>) -> Result<Data> {
        Ok(self.enter(region, arguments)?.expect("the verifier allows `While` only in a loop"))
    }

    /// Returns `None` if a `While` stopped the region.
    fn enter(&mut self, region: Region, arguments: impl IntoIterator<Item = Datum>) -> Result<Option<Data>> {
        let (f, liveness) = (self.f, self.liveness);
        self.poll()?;
        self.define(f.parameters(region), arguments)?;
        self.release(liveness.at_entry(region));
        for &inst in f.insts(region) {
            match f.op(inst) {
                Op::While(condition) if !self.scalar(*condition).is_true() => return Ok(None),
                op if op.is_arithmetic() => {
                    let result = eval::arithmetic(op, |operand| self.scalar(operand));
                    self.values[f.results(inst)[0].index()] = Some(Datum::Scalar(result));
                }
                _ => {
                    let results = self.execute(inst)?;
                    self.define(f.results(inst), results)?;
                    self.release(&liveness.at(inst).after);
                }
            }
        }
        let yields = self.data(f.yields(region));
        self.release(liveness.at_exit(region));
        Ok(Some(yields))
    }

    fn execute(&mut self, inst: Inst) -> Result<Data> {
        Ok(match self.f.op(inst) {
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
                let mut vector = Array::zeroed(self.pool, self.f.scalar(items[0]), &[items.len() as i64])?;
                items.iter().enumerate().for_each(|(k, &item)| vector.set(k, self.scalar(item)));
                smallvec![vector.into()]
            }
            Op::Compute(array) | Op::Copy(array) => self.data(&[*array]),
            _ => self.execute_parallel(inst)?,
        })
    }

    fn repeat(&mut self, trips: i64, mut carried: Data, body: Region) -> Result<Data> {
        for trip in 0..trips {
            let counter = Datum::Scalar(Constant::i64(trip));
            carried = match self.enter(body, [counter].into_iter().chain(carried))? {
                Some(next) => next,
                None => {
                    let parameters = &self.f.parameters(body)[1..];
                    let last = self.data(parameters);
                    self.release(parameters);
                    self.f.insts(body).iter().for_each(|&inst| self.release(self.f.results(inst)));
                    return Ok(last);
                }
            };
        }
        Ok(carried)
    }

    pub fn poll(&self) -> Result<()> {
        self.control.poll()
    }

    fn define(&mut self, values: &[Value], data: impl IntoIterator<Item = Datum>) -> Result<()> {
        for (&value, datum) in values.iter().zip(data) {
            if let Datum::Array(array) = &datum {
                for (axis, extent) in self.f.own_extents(value) {
                    self.values[extent.index()] = Some(Datum::Scalar(Constant::i64(array.shape()[axis])));
                }
                require_shape(array, &self.integers(self.f.shape(value)))?;
            }
            self.values[value.index()] = Some(datum);
        }
        Ok(())
    }

    fn release(&mut self, values: &[Value]) {
        values.iter().for_each(|value| self.values[value.index()] = None);
    }

    /// Fetches operands of `inst`, keeping no reference to those that nothing needs again.
    pub fn take(&mut self, inst: Inst, operands: &[Value]) -> Data {
        let data = self.data(operands);
        self.release(&self.liveness.at(inst).before);
        data
    }

    pub fn data(&self, values: &[Value]) -> Data {
        let datum = |&value: &Value| self.f.constant(value).map_or_else(|| self.live(value).clone(), Datum::Scalar);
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
        self.f.constant(value).unwrap_or_else(|| self.live(value).scalar())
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
