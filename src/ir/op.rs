//! The primitives, and what each means.

use super::{BinaryOp, CompareOp, Constant, Failure, Foreign, Region, Scalar, Sense, UnaryOp, Value};
use accel_runtime::scalar::{Arithmetic, Elementary};
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};
use std::sync::Arc;

/// Float functions that stay whole until a pass expands them, so that `interp` checks the expansion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum MathFn {
    Cbrt,
    Exp,
    Exp2,
    Expm1,
    Log,
    Log2,
    Log10,
    Log1p,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    Erf,
    Erfc,
    Atan2,
    Hypot,
    Pow,
    /// The exact remainder of truncating division.
    Fmod,
}

impl MathFn {
    pub fn arity(self) -> usize {
        if matches!(self, MathFn::Atan2 | MathFn::Hypot | MathFn::Pow | MathFn::Fmod) { 2 } else { 1 }
    }

    /// The same function, if a GPU has an instruction that approximates it in `f32`.
    pub fn as_elementary(self) -> Option<Elementary> {
        Some(match self {
            MathFn::Exp => Elementary::Exp,
            MathFn::Exp2 => Elementary::Exp2,
            MathFn::Log => Elementary::Log,
            MathFn::Log2 => Elementary::Log2,
            MathFn::Log10 => Elementary::Log10,
            MathFn::Sin => Elementary::Sin,
            MathFn::Cos => Elementary::Cos,
            _ => return None,
        })
    }
}

/// An associative operator on k scalars: a region from 2k parameters, the left operand's first, to k results.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Operator {
    pub region: Region,
    /// Present only if the operator is commutative and cannot fail. Any number of these may be folded in without
    /// changing the total.
    pub identity: Option<Vec<Constant>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Direction {
    /// `y[k] = f(y[k - 1], x[k])`
    Left,
    /// `y[k] = f(x[k], y[k + 1])`
    Right,
}

/// Which way derivatives flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Mode {
    /// Tangents, from the inputs to the outputs.
    Forward,
    /// Adjoints, from the outputs to the inputs.
    Reverse,
}

/// Indices, extents and lengths are `i64`. Extents, and their products, lie in `0..=MAX_ELEMENTS`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Op {
    Unary(UnaryOp, Value),
    Binary(BinaryOp, Value, Value),
    Compare(CompareOp, Value, Value),
    /// The operands are a condition, the scalar if it is true, and the scalar if it is false.
    Select(Value, Value, Value),
    /// `a * b + c`, rounded once.
    Fma(Value, Value, Value),
    /// Integers wrap; floats truncate and saturate to integers, NaN giving 0; to `bool` is `!= 0`.
    Convert(Scalar, Value),
    Bitcast(Scalar, Value),
    Math(MathFn, Vec<Value>),

    /// Ends the run unless `holds`. Later instructions may rely on it. The details are `i64`.
    Check {
        holds: Value,
        failure: Arc<Failure>,
        details: Vec<Value>,
    },
    /// Prints the pieces of `text`, with one of the scalars between each two. Prints keep their order, and none is
    /// dropped or repeated. After the first pass, none is nested in a parallel operation.
    Print {
        text: Vec<String>,
        values: Vec<Value>,
    },
    If {
        condition: Value,
        then: Region,
        otherwise: Region,
    },
    /// Runs `body`, at most `trips` times if that is given. Its parameters are a counter from 0 and the carried
    /// values; it yields the next carried values. The results are the carried values at the end.
    Loop {
        trips: Option<Value>,
        init: Vec<Value>,
        body: Region,
    },
    /// Unless the condition holds, leaves the loop with the carried values that this trip began with.
    /// It stands directly in the body, at most once.
    While(Value),
    /// Stands directly in the body of a `Loop`, and promises that no trip touches an element that another writes. If
    /// the arrays are updated in place, trips may then run at once. The operand is a lower bound on the work of a trip,
    /// in simple instructions.
    Independent(Value),

    /// Reads an element, unchecked. There is an index per axis, or a single row-major offset.
    Index {
        array: Value,
        index: Vec<Value>,
    },
    /// The array with one element replaced, unchecked. The index is as for `Index`.
    Update {
        array: Value,
        index: Vec<Value>,
        value: Value,
    },
    /// A vector of these scalars, at least one.
    Vector(Vec<Value>),
    /// The array itself. Nothing fuses across this.
    Compute(Value),
    /// The same elements in storage of their own.
    Copy(Value),
    /// An array per yield of `body`, which gets an index per axis. A yielded array adds its axes as inner ones,
    /// and its extents must be defined outside `body`.
    Generate {
        shape: Vec<Value>,
        body: Region,
    },
    /// An array per yield of `body`, which gets the number of a tile and yields that tile's rows. Each tile but the
    /// last has `rows` of them, and the `count` tiles have `length` in all. Their other extents are defined outside
    /// `body`.
    Tiles {
        count: Value,
        rows: Value,
        length: Value,
        body: Region,
    },
    /// Combines the seed and `element(0)` to `element(length - 1)`. Without a seed `length` is positive.
    /// `element` may yield more scalars than the operator takes: each of those gives a vector as a further result.
    Fold {
        length: Value,
        seed: Option<Vec<Value>>,
        element: Region,
        operator: Operator,
    },
    /// The inclusive scan, along `axis`, of the scalars that `element` yields at each index of `shape`. `finish`
    /// gets the index and the scanned scalars, and yields the elements of the results.
    Scan {
        shape: Vec<Value>,
        axis: usize,
        direction: Direction,
        element: Region,
        operator: Operator,
        finish: Region,
    },
    /// `targets`, which have one shape, updated from each index of `shape`. `element` yields whether to update, an
    /// unchecked row-major offset, and a scalar per target. The operator, which is commutative, gets the new
    /// scalars on the left; without one they overwrite. `distinct` promises that no offset is updated twice.
    /// `in_place` promises that no index reads an element of a target that another writes, so that `element` needs no
    /// copy of their old values.
    Permute {
        targets: Vec<Value>,
        shape: Vec<Value>,
        element: Region,
        operator: Option<Operator>,
        distinct: bool,
        in_place: bool,
    },
    /// `element` yields whether to keep it, then a scalar per result. The results are vectors of those kept.
    Compact {
        length: Value,
        element: Region,
    },
    /// Sorts each innermost row by `keys`: ascending, stable, the zeros equal, NaN last. `payload` has the same
    /// shape and moves along. The results are the keys, then the payload.
    Sort {
        keys: Value,
        payload: Option<Value>,
    },
    /// The Fourier transform along `axis` of an `f32` or `f64` array, whose last axis holds the two parts.
    Fft {
        array: Value,
        axis: usize,
        sense: Sense,
    },
    /// Calls the host, which may fail, for a result of each shape. A complex scalar argument is its two parts, and a
    /// real scalar result is a vector of one. It is never nested in a parallel operation.
    Foreign {
        function: Arc<Foreign>,
        arguments: Vec<Value>,
        shapes: Vec<Vec<Value>>,
    },
    /// Whether the target has the foreign function of that name. Linking replaces this with a constant.
    Registered(Arc<str>),

    // These four take floats only, and `derivatives::expand` replaces them before a front end hands on its program.
    /// The value itself, as a point to differentiate at.
    Variable(Value),
    /// The value itself, with a derivative of zero.
    StopGradient(Value),
    /// The derivative of `outputs` by `variables`, applied to `seeds`. In forward mode there is a seed per variable and
    /// a result per output, and in reverse mode the other way round.
    Derivative {
        mode: Mode,
        variables: Vec<Value>,
        outputs: Vec<Value>,
        seeds: Vec<Value>,
    },
    /// `values` themselves, whose derivative by `arguments` is what `rule` yields. The parameters of `rule` are the
    /// results, followed by seeds as for `Derivative`.
    CustomDerivative {
        mode: Mode,
        arguments: Vec<Value>,
        values: Vec<Value>,
        rule: Region,
    },
}

/// What the element of an [`Op::Permute`] yields.
#[derive(Clone, Copy)]
pub struct PermuteYields<'a> {
    /// Whether to update at all.
    pub keep: Value,
    pub offset: Value,
    /// One for each target.
    pub fields: &'a [Value],
}

impl<'a> PermuteYields<'a> {
    /// How many yields precede the fields.
    pub const HEADER: usize = 2;

    pub fn new(yields: &'a [Value]) -> Self {
        PermuteYields { keep: yields[0], offset: yields[1], fields: &yields[Self::HEADER..] }
    }

    pub fn to_vec(self) -> Vec<Value> {
        [&[self.keep, self.offset], self.fields].concat()
    }
}

/// Visits the operands of `$op`, by shared or by mutable reference as it is given.
macro_rules! each_operand {
    ($op:expr, $visit:ident) => {
        match $op {
            Op::Unary(_, a)
            | Op::Convert(_, a)
            | Op::Bitcast(_, a)
            | Op::While(a)
            | Op::Independent(a)
            | Op::Compute(a)
            | Op::Copy(a) => $visit(a),
            Op::Binary(_, a, b) | Op::Compare(_, a, b) => [a, b].into_iter().for_each($visit),
            Op::Select(a, b, c) | Op::Fma(a, b, c) | Op::Tiles { count: a, rows: b, length: c, .. } => {
                [a, b, c].into_iter().for_each($visit)
            }
            Op::Math(_, all) | Op::Vector(all) | Op::Generate { shape: all, .. } | Op::Scan { shape: all, .. } => {
                all.into_iter().for_each($visit)
            }
            Op::Check { holds: first, details: rest, .. } | Op::Index { array: first, index: rest } => {
                [first].into_iter().chain(rest).for_each($visit)
            }
            Op::Print { values, .. } => values.into_iter().for_each($visit),
            Op::If { condition: a, .. } | Op::Compact { length: a, .. } => $visit(a),
            Op::Loop { trips, init, .. } => trips.into_iter().chain(init).for_each($visit),
            Op::Update { array, index, value } => [array].into_iter().chain(index).chain([value]).for_each($visit),
            Op::Fold { length, seed, .. } => [length].into_iter().chain(seed.into_iter().flatten()).for_each($visit),
            Op::Permute { targets, shape, .. } => targets.into_iter().chain(shape).for_each($visit),
            Op::Sort { keys, payload } => [keys].into_iter().chain(payload).for_each($visit),
            Op::Fft { array, .. } => $visit(array),
            Op::Foreign { arguments, shapes, .. } => {
                arguments.into_iter().chain(shapes.into_iter().flatten()).for_each($visit)
            }
            Op::Registered(_) => {}
            Op::Variable(a) | Op::StopGradient(a) => $visit(a),
            Op::Derivative { variables, outputs, seeds, .. } => {
                variables.into_iter().chain(outputs).chain(seeds).for_each($visit)
            }
            Op::CustomDerivative { arguments, values, .. } => arguments.into_iter().chain(values).for_each($visit),
        }
    };
}

/// The regions of `$op`, by shared or by mutable reference as it is given.
macro_rules! regions {
    ($op:expr) => {
        match $op {
            Op::If { then, otherwise, .. } => smallvec![then, otherwise],
            Op::Loop { body, .. } | Op::Generate { body, .. } | Op::Tiles { body, .. } => smallvec![body],
            Op::Compact { element, .. } | Op::Permute { element, operator: None, .. } => smallvec![element],
            Op::Fold { element, operator: Operator { region, .. }, .. }
            | Op::Permute { element, operator: Some(Operator { region, .. }), .. } => smallvec![element, region],
            Op::Scan { element, operator: Operator { region, .. }, finish, .. } => smallvec![element, region, finish],
            Op::CustomDerivative { rule, .. } => smallvec![rule],
            _ => smallvec![],
        }
    };
}

impl Op {
    pub fn operands(&self) -> SmallVec<[Value; 4]> {
        let mut operands = SmallVec::new();
        let mut collect = |value: &Value| operands.push(*value);
        each_operand!(self, collect);
        operands
    }

    pub fn map_operands(&mut self, mut replace: impl FnMut(Value) -> Value) {
        let mut visit = |value: &mut Value| *value = replace(*value);
        each_operand!(self, visit);
    }

    /// A copy whose operands are all one dummy value, to compare or hash an operation apart from its operands.
    pub fn without_operands(&self) -> Op {
        let mut blank = self.clone();
        blank.map_operands(|_| Value::default());
        blank
    }

    #[inline]
    pub fn regions(&self) -> SmallVec<[Region; 3]> {
        // Every walk asks this of every instruction, and most are arithmetic.
        if self.is_arithmetic() {
            return SmallVec::new();
        }
        let regions: SmallVec<[&Region; 3]> = regions!(self);
        regions.into_iter().copied().collect()
    }

    pub fn regions_mut(&mut self) -> SmallVec<[&mut Region; 3]> {
        regions!(self)
    }

    /// Whether this maps scalars to a scalar, and is safe to run anywhere.
    pub fn is_arithmetic(&self) -> bool {
        use Op::*;
        matches!(
            self,
            Unary(..) | Binary(..) | Compare(..) | Select(..) | Fma(..) | Convert(..) | Bitcast(..) | Math(..)
        )
    }

    /// The operation as the host evaluates it, if it is arithmetic and no math function.
    pub fn as_arithmetic<V>(&self, mut operand: impl FnMut(Value) -> V) -> Option<Arithmetic<V>> {
        Some(match *self {
            Op::Unary(op, a) => Arithmetic::Unary(op, operand(a)),
            Op::Binary(op, a, b) => Arithmetic::Binary(op, operand(a), operand(b)),
            Op::Compare(op, a, b) => Arithmetic::Compare(op, operand(a), operand(b)),
            Op::Select(condition, a, b) => Arithmetic::Select(operand(condition), operand(a), operand(b)),
            Op::Fma(a, b, c) => Arithmetic::Fma(operand(a), operand(b), operand(c)),
            Op::Convert(to, a) => Arithmetic::Convert(to, operand(a)),
            Op::Bitcast(to, a) => Arithmetic::Bitcast(to, operand(a)),
            _ => return None,
        })
    }

    /// Whether this works on many elements, in no fixed order.
    pub fn is_parallel(&self) -> bool {
        use Op::*;
        matches!(self, Generate { .. } | Tiles { .. } | Fold { .. } | Scan { .. } | Permute { .. } | Compact { .. })
            || self.is_routine()
    }

    /// Whether the host can tell how often, or in what order, this runs.
    pub fn is_observable(&self) -> bool {
        matches!(self, Op::Foreign { .. } | Op::Print { .. })
    }

    /// Whether this is work for a library or the host, and not for generated code.
    pub fn is_routine(&self) -> bool {
        matches!(self, Op::Sort { .. } | Op::Fft { .. } | Op::Foreign { .. })
    }

    /// The extents that the first region of a parallel operation runs over, one per parameter.
    pub fn space(&self) -> Option<&[Value]> {
        match self {
            Op::Generate { shape, .. } | Op::Scan { shape, .. } | Op::Permute { shape, .. } => Some(shape),
            Op::Fold { length, .. } | Op::Compact { length, .. } | Op::Tiles { count: length, .. } => {
                Some(std::slice::from_ref(length))
            }
            _ => None,
        }
    }
}
