//! The operations on whole arrays that derivatives are made of, as one call each.

use crate::analysis::fieldwise_identity;
use crate::error::ErrorKind;
use crate::ir::{
    BinaryOp, Builder, Constant, Direction, Failure, MAX_ELEMENTS, Op, Operator, PermuteYields, Region, Scalar, Value,
};

/// The element of `array` at `index`, or the scalar itself if the index is empty.
pub fn read(b: &mut Builder, array: Value, index: &[Value]) -> Value {
    if index.is_empty() { array } else { b.index(array, index) }
}

/// The array of `element` at each index, or for an empty `shape` the scalar.
pub fn tabulate(b: &mut Builder, shape: &[Value], element: impl FnOnce(&mut Builder, &[Value]) -> Value) -> Value {
    if shape.is_empty() { element(b, &[]) } else { b.generate(shape, |b, index| vec![element(b, index)])[0] }
}

/// The subarray `array[outer]`, cut down to `shape`.
pub fn subarray(b: &mut Builder, array: Value, outer: &[Value], shape: &[Value]) -> Value {
    tabulate(b, shape, |b, inner| read(b, array, &[outer, inner].concat()))
}

/// `array`, with the values in `shape` as its extents. They must equal its own extents at run time.
pub fn with_shape(b: &mut Builder, array: Value, shape: &[Value]) -> Value {
    if b.shape(array) == shape { array } else { subarray(b, array, &[], shape) }
}

pub fn zeros_like(b: &mut Builder, like: Value) -> Value {
    let shape = b.shape(like).to_vec();
    b.zeros(b.scalar(like), &shape)
}

/// The sum of two scalars, or of two arrays of one shape.
pub fn add(b: &mut Builder, first: Value, second: Value) -> Value {
    let shape = b.shape(first).to_vec();
    tabulate(b, &shape, |b, index| {
        let (first, second) = (read(b, first, index), read(b, second, index));
        b.add(first, second)
    })
}

/// An array of zeros, after a check of its size. The program has no array of that shape, so it has made no such check.
pub fn zeroed_table(b: &mut Builder, scalar: Scalar, shape: &[Value]) -> Value {
    // The product is taken in `f64`, where it can't wrap around.
    let mut size = b.literal(Constant::from_integer(Scalar::F64, 1));
    let limit = b.literal(Constant::from_integer(Scalar::F64, MAX_ELEMENTS.into()));
    for &extent in shape {
        let one = b.i64(1);
        let factor = b.binary(BinaryOp::Max, extent, one);
        let factor = b.convert(Scalar::F64, factor);
        size = b.mul(size, factor);
    }
    let fits = b.less(size, limit);
    b.check(fits, Failure::new(ErrorKind::Memory, "what a derivative must remember is too large"), Vec::new());
    b.zeros(scalar, shape)
}

pub fn is_inside(b: &mut Builder, index: &[Value], shape: &[Value]) -> Value {
    let mut all = b.bool(true);
    for (&subscript, &extent) in index.iter().zip(shape) {
        let inside = b.in_bounds(subscript, extent);
        all = b.and(all, inside);
    }
    all
}

/// The operator that applies `op` to each field.
pub fn fieldwise(b: &mut Builder, op: BinaryOp, fields: &[Scalar]) -> Operator {
    let parameters = b.open_element(&fields.repeat(2));
    let (left, right) = parameters.split_at(fields.len());
    let yields = left.iter().zip(right).map(|(&left, &right)| b.binary(op, left, right)).collect();
    let region = b.close(yields);
    Operator { region, identity: fieldwise_identity(b, region) }
}

/// Emits the body of an element function for an index, and returns what it yields.
pub type Element<'a> = &'a mut dyn FnMut(&mut Builder, &[Value]) -> Vec<Value>;

/// Folds each scalar of `element` over all indices of `shape` with `op`, starting from zero.
pub fn reduce(b: &mut Builder, op: BinaryOp, shape: &[Value], element: Element) -> Vec<Value> {
    let Some((&length, inner_shape)) = shape.split_first() else { return element(b, &[]) };
    // A sum of one term needs no fold.
    let is_single = b.integer(length) == Some(1) && op == BinaryOp::Add;
    let outer = if is_single { b.i64(0) } else { b.open_indexed(1)[0] };
    let terms = reduce(b, op, inner_shape, &mut |b, inner| element(b, &[&[outer], inner].concat()));
    if is_single {
        return terms;
    }
    let fields = b.scalar_types(&terms);
    let element = b.close(terms);
    let seed = Some(fields.iter().map(|&field| b.zero(field)).collect());
    let operator = fieldwise(b, op, &fields);
    b.push(Op::Fold { length, seed, element, operator })
}

/// The indices that a scan runs over, and the axis and direction that it follows.
#[derive(Clone, Copy)]
pub struct ScanSpace<'a> {
    pub shape: &'a [Value],
    pub axis: usize,
    pub direction: Direction,
}

impl<'a> ScanSpace<'a> {
    pub fn of_vector(length: &'a Value) -> Self {
        ScanSpace { shape: std::slice::from_ref(length), axis: 0, direction: Direction::Left }
    }

    /// The scan of what `element` yields, with a result for each of its `fields`.
    pub fn push_scan(self, b: &mut Builder, element: Region, operator: Operator, fields: &[Scalar]) -> Vec<Value> {
        let scanned = b.open_element(&[&vec![Scalar::I64; self.shape.len()][..], fields].concat());
        let finish = b.close(scanned[self.shape.len()..].to_vec());
        let ScanSpace { shape, axis, direction } = self;
        b.push(Op::Scan { shape: shape.to_vec(), axis, direction, element, operator, finish })
    }

    /// Scans each scalar of `element` with `op`.
    pub fn scan(self, b: &mut Builder, op: BinaryOp, element: Element) -> Vec<Value> {
        let index = b.open_indexed(self.shape.len());
        let elements = element(b, &index);
        let fields = b.scalar_types(&elements);
        let element = b.close(elements);
        let operator = fieldwise(b, op, &fields);
        self.push_scan(b, element, operator, &fields)
    }
}

/// A `Permute` without its element.
#[derive(Clone, Copy)]
pub struct Writes<'a> {
    pub targets: &'a [Value],
    pub shape: &'a [Value],
    /// How a value combines with the old element. With `None`, it overwrites the old element.
    pub op: Option<BinaryOp>,
    pub distinct: bool,
}

impl<'a> Writes<'a> {
    pub fn distinct(targets: &'a [Value], shape: &'a [Value]) -> Self {
        Writes { targets, shape, op: None, distinct: true }
    }

    /// Closes the open element region with `yields`, and emits the `Permute`.
    pub fn close(self, b: &mut Builder, yields: Vec<Value>) -> Vec<Value> {
        let element = b.close(yields);
        let fields = b.scalar_types(self.targets);
        let operator = self.op.map(|op| fieldwise(b, op, &fields));
        let targets = self.targets.to_vec();
        let shape = self.shape.to_vec();
        b.push(Op::Permute { targets, shape, element, operator, distinct: self.distinct, in_place: false })
    }

    /// `element` yields whether to write, the offset, and a scalar per target.
    pub fn apply(self, b: &mut Builder, element: Element) -> Vec<Value> {
        let index = b.open_indexed(self.shape.len());
        let yields = element(b, &index);
        self.close(b, yields)
    }
}

pub fn update(b: &mut Builder, array: Value, index: &[Value], value: Value) -> Value {
    b.push(Op::Update { array, index: index.to_vec(), value })[0]
}

/// Writes the scalar or array `value` to `table[row]`, which may be larger, and returns the updated table.
pub fn write_row(b: &mut Builder, table: Value, row: Value, value: Value) -> Value {
    let (shape, table_shape) = (b.shape(value).to_vec(), b.shape(table).to_vec());
    if shape.is_empty() {
        return update(b, table, &[row], value);
    }
    Writes::distinct(&[table], &shape).apply(b, &mut |b, index| {
        let keep = b.bool(true);
        let offset = b.offset(&[&[row], index].concat(), &table_shape);
        vec![keep, offset, b.index(value, index)]
    })[0]
}

/// The element at `index` if `is_wanted`, and otherwise zero without a read.
pub fn read_if(b: &mut Builder, is_wanted: Value, array: Value, index: &[Value]) -> Value {
    let zero = b.zero(b.scalar(array));
    b.branch(is_wanted, |b| vec![b.index(array, index)], |_| vec![zero])[0]
}

/// The element of `array` that `write` addresses, or zero if it writes nothing.
pub fn read_at_write(b: &mut Builder, array: Value, write: PermuteYields) -> Value {
    read_if(b, write.keep, array, &[write.offset])
}

/// The items of `values` at these `places`.
pub fn pick(values: &[Value], places: &[usize]) -> Vec<Value> {
    places.iter().map(|&place| values[place]).collect()
}
