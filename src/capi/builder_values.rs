//! The calls that add a value to a builder.

use super::array::checked_rank;
use super::boundary::{list, text};
use super::builder::{acc_builder, acc_value, make, values};
use super::dtype::{acc_dtype, element_of};
use crate::builder::{Axis, Expression, Input};
use crate::error::Result;
use crate::fail;
use crate::ir::{Constant, Element, MAX_OPERATIONS};
use crate::ops::Untyped;
use std::ffi::{c_char, c_void};

/// In the shape of an input, this leaves the extent open.
const ANY_EXTENT: i64 = -1;

/// The extents of an array that the caller lists, and their product.
unsafe fn listed_shape(rank: i32, shape: *const i64) -> Result<(Vec<usize>, usize)> {
    let shape = unsafe { list(shape, checked_rank(rank)?, "shape")? };
    let Ok(shape) = shape.iter().map(|&extent| usize::try_from(extent)).collect::<Result<Vec<_>, _>>() else {
        fail!(Shape, "the shape {shape:?} has a negative extent");
    };
    if shape.iter().fold(1, |size: usize, &extent| size.saturating_mul(extent.max(1))) > MAX_OPERATIONS {
        fail!(Limit, "the shape {shape:?} has more than {MAX_OPERATIONS} elements; make that array an input");
    }
    let size = shape.iter().product();
    Ok((shape, size))
}

/// Adds the next input, which can be used in any region. `shape` and `extent_names` are NULL, or have an entry for each
/// axis. An extent in `shape` is fixed, unless it is -1. Axes that have the same name, not NULL, must have one extent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_input(
    builder: *mut acc_builder,
    name: *const c_char,
    dtype: acc_dtype,
    rank: i32,
    shape: *const i64,
    extent_names: *const *const c_char,
) -> acc_value {
    unsafe {
        make(builder, |builder| {
            let rank = checked_rank(rank)?;
            let shape = list(shape, if shape.is_null() { 0 } else { rank }, "shape")?;
            let names = list(extent_names, if extent_names.is_null() { 0 } else { rank }, "extent_names")?;
            let mut axes = Vec::new();
            for k in 0..rank {
                let extent = shape.get(k).copied().unwrap_or(ANY_EXTENT);
                let extent_name = names.get(k).filter(|name| !name.is_null());
                axes.push(match (extent, extent_name) {
                    (ANY_EXTENT, None) => Axis::Any,
                    (ANY_EXTENT, Some(&name)) => Axis::Named(text(name, "extent_names")?.into()),
                    (0.., None) => Axis::Fixed(extent),
                    (0.., Some(_)) => fail!(Argument, "axis {k} has both a fixed extent and a name"),
                    _ => fail!(Shape, "the extent {extent} is negative, and is not {ANY_EXTENT}"),
                });
            }
            builder.input(Input { name: text(name, "name")?.into(), element: element_of(dtype)?, axes })
        })
    }
}

/// An untyped integer constant.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_integer(builder: *mut acc_builder, number: i64) -> acc_value {
    unsafe { make(builder, |builder| builder.expression(Expression::Untyped(Untyped::Integer(number.into())), &[])) }
}

/// The same for numbers up to `UINT64_MAX`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_unsigned(builder: *mut acc_builder, number: u64) -> acc_value {
    unsafe { make(builder, |builder| builder.expression(Expression::Untyped(Untyped::Integer(number.into())), &[])) }
}

/// An untyped float constant.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_float(builder: *mut acc_builder, number: f64) -> acc_value {
    unsafe { make(builder, |builder| builder.expression(Expression::Untyped(Untyped::Float(number)), &[])) }
}

/// A typed scalar, or a small array, copied from dense `data` into the program.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_constant(
    builder: *mut acc_builder,
    dtype: acc_dtype,
    rank: i32,
    shape: *const i64,
    data: *const c_void,
) -> acc_value {
    unsafe {
        make(builder, |builder| {
            let (element, (shape, size)) = (element_of(dtype)?, listed_shape(rank, shape)?);
            let (Element::Real(part) | Element::Complex(part)) = element;
            let bytes = list(data.cast::<u8>(), size * element.bytes(), "data")?;
            let constants = bytes.chunks(part.bytes()).map(|bytes| Constant::from_bytes(part, bytes)).collect();
            builder.expression(Expression::Data(element, shape, constants), &[])
        })
    }
}

/// The text for an `assert`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_text(builder: *mut acc_builder, string: *const c_char) -> acc_value {
    unsafe { make(builder, |builder| builder.expression(Expression::Text(text(string, "string")?.into()), &[])) }
}

/// An operation as a function, such as "+" for a fold, or one of the boundaries "Clamp", "Wrap" and "Mirror".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_builtin(builder: *mut acc_builder, name: *const c_char) -> acc_value {
    unsafe { make(builder, |builder| builder.expression(Expression::Builtin(text(name, "name")?.into()), &[])) }
}

/// Applies an operation of the language, such as "sum", "sqrt", "f32" or "assert". Operators go by their spelling, but
/// negation is "neg". "&&" and "||" evaluate both sides.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_call(
    builder: *mut acc_builder,
    name: *const c_char,
    arguments: *const acc_value,
    count: usize,
) -> acc_value {
    unsafe {
        make(builder, |builder| {
            builder.expression(Expression::Call(text(name, "name")?.into()), values(arguments, count, "arguments")?)
        })
    }
}

/// `[a, b, ...]`: the array with the outer extents `shape` whose `items`, in row-major order, are scalars or arrays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_array(
    builder: *mut acc_builder,
    rank: i32,
    shape: *const i64,
    items: *const acc_value,
) -> acc_value {
    unsafe {
        make(builder, |builder| {
            let (shape, size) = listed_shape(rank, shape)?;
            builder.expression(Expression::Array(shape), values(items, size, "items")?)
        })
    }
}

/// A tuple, which may be empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_tuple(
    builder: *mut acc_builder,
    fields: *const acc_value,
    count: usize,
) -> acc_value {
    unsafe { make(builder, |builder| builder.expression(Expression::Tuple, values(fields, count, "fields")?)) }
}

/// A tuple whose type and fields have names. Outputs are named after the fields.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_struct(
    builder: *mut acc_builder,
    name: *const c_char,
    field_names: *const *const c_char,
    fields: *const acc_value,
    count: usize,
) -> acc_value {
    unsafe {
        make(builder, |builder| {
            let (fields, names) = (values(fields, count, "fields")?, list(field_names, count, "field_names")?);
            let names = names.iter().map(|&name| text(name, "field_names").map(String::from)).collect::<Result<_>>()?;
            builder.expression(Expression::Struct(text(name, "name")?.into(), names), fields)
        })
    }
}

/// A field of a tuple or a struct, counted from 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_field(builder: *mut acc_builder, tuple: acc_value, index: usize) -> acc_value {
    unsafe { make(builder, |builder| builder.expression(Expression::Field(index), &[tuple])) }
}

/// `start..end by step`, where 0 leaves a part out. Outside a subscript or a loop it is a vector.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_range(
    builder: *mut acc_builder,
    start: acc_value,
    end: acc_value,
    step: acc_value,
) -> acc_value {
    let given: Vec<acc_value> = [start, end, step].into_iter().filter(|&part| part != 0).collect();
    let range = Expression::Range { has_start: start != 0, has_end: end != 0, has_step: step != 0 };
    unsafe { make(builder, |builder| builder.expression(range, &given)) }
}

/// `array[subscripts]`: an element or a view. Each subscript is an integer, a tuple of them, or a range.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_index(
    builder: *mut acc_builder,
    array: acc_value,
    subscripts: *const acc_value,
    count: usize,
) -> acc_value {
    unsafe {
        make(builder, |builder| {
            builder.expression(Expression::Index, &[&[array], values(subscripts, count, "subscripts")?].concat())
        })
    }
}

/// What `array` would be after `array[subscripts] = value`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_update(
    builder: *mut acc_builder,
    array: acc_value,
    subscripts: *const acc_value,
    count: usize,
    value: acc_value,
) -> acc_value {
    unsafe {
        make(builder, |builder| {
            let subscripts = values(subscripts, count, "subscripts")?;
            builder.expression(Expression::Update, &[&[array, value], subscripts].concat())
        })
    }
}
