//! Reads the values of `input` and `output` directives.

use super::Tensor;
use crate::ir::{Constant, Element, MAX_RANK, Port, Scalar};

/// A [`Tensor`] takes 16 bytes for each scalar, so this is 4 GiB.
const MAX_ELEMENTS: usize = 1 << 28;
/// An empty array may have longer axes, as long as the strides of every [`Layout`](super::Layout) stay far from
/// wrapping.
const MAX_SIZE_IF_EMPTY: usize = 1 << 48;

impl Tensor {
    /// Gives nothing unless `text` is one value with such elements.
    pub fn parse(text: &str, element: Element) -> Option<Tensor> {
        let mut depth = 0;
        for character in text.chars() {
            depth += nesting(character);
            // The parts of a complex number are one further in.
            if depth > MAX_RANK as i32 + 1 {
                return None;
            }
        }
        tensor(text, element).filter(|tensor| is_within_limits(&tensor.shape))
    }
}

/// How the depth of brackets changes at `character`.
fn nesting(character: char) -> i32 {
    match character {
        '[' | '(' => 1,
        ']' | ')' => -1,
        _ => 0,
    }
}

/// A value per port, or `None` for `_`.
pub fn parse(text: &str, ports: &[Port]) -> Result<Vec<Option<Tensor>>, String> {
    let items = split(text);
    if items.len() != ports.len() {
        return Err(format!("the case has {} values where the program has {}", items.len(), ports.len()));
    }
    let value = |(item, port): (&str, &Port)| {
        let value = Tensor::parse(item, port.element).filter(|tensor| tensor.shape.len() == port.dimensions.len());
        match value {
            None if item != "_" => Err(format!("`{item}` is no {} of rank {}", port.element, port.dimensions.len())),
            _ => Ok(value),
        }
    };
    items.into_iter().zip(ports).map(value).collect()
}

/// Cuts at the commas outside brackets. The list may end in a comma; any other gap is an empty item, which is no value.
fn split(text: &str) -> Vec<&str> {
    let mut depth = 0;
    let is_separator = |c: char| {
        depth += nesting(c);
        c == ',' && depth == 0
    };
    let mut items: Vec<&str> = text.split(is_separator).map(str::trim).collect();
    if items.last() == Some(&"") {
        items.pop();
    }
    items
}

/// The items of the list in `text`, if that starts with `open` and ends with `close`.
fn between<'a>(text: &'a str, open: &str, close: char) -> Option<Vec<&'a str>> {
    Some(split(text.strip_prefix(open)?.strip_suffix(close)?))
}

fn shape(text: &str) -> Option<Vec<usize>> {
    let extents = between(text, "(", ')').unwrap_or(vec![text]).into_iter().map(|extent| extent.parse().ok());
    let shape: Vec<usize> = extents.collect::<Option<_>>()?;
    is_within_limits(&shape).then_some(shape)
}

fn is_within_limits(shape: &[usize]) -> bool {
    let size = shape.iter().fold(1usize, |size, &extent| size.saturating_mul(extent.max(1)));
    let limit = if shape.contains(&0) { MAX_SIZE_IF_EMPTY } else { MAX_ELEMENTS };
    size <= limit && shape.len() <= MAX_RANK
}

fn tensor(text: &str, element: Element) -> Option<Tensor> {
    if let Some(&[extents]) = between(text, "iota(", ')').as_deref() {
        return Some(Tensor::iota(element, &shape(extents)?));
    }
    if let Some(&[extents, value]) = between(text, "fill(", ')').as_deref() {
        let value = tensor(value, element).filter(|value| value.shape.is_empty())?;
        return Some(Tensor::from_fn(element, &shape(extents)?, |_, part| value.scalars[part]));
    }
    if let Some(items) = between(text, "[", ']') {
        let rows = items.into_iter().map(|item| tensor(item, element)).collect::<Option<Vec<_>>>()?;
        let inner = rows.first().map_or(vec![], |row| row.shape.clone());
        let scalars = rows.iter().flat_map(|row| &row.scalars).copied().collect();
        let regular = rows.iter().all(|row| row.shape == inner);
        return regular.then(|| Tensor { element, shape: [vec![rows.len()], inner].concat(), scalars });
    }
    let (ty, count) = Tensor::parts(element);
    let parts = between(text, "(", ')').unwrap_or(vec![text]);
    let scalars = parts.into_iter().map(|part| scalar(part, ty)).collect::<Option<Vec<_>>>()?;
    (scalars.len() == count).then_some(Tensor { element, shape: vec![], scalars })
}

fn scalar(text: &str, ty: Scalar) -> Option<Constant> {
    if ty == Scalar::Bool {
        return text.parse().ok().map(Constant::bool);
    }
    let text = &text.replace('_', "");
    if ty == Scalar::F32 {
        // Through `f64`, it would round twice.
        return Some(Constant::from_float(ty, text.parse::<f32>().ok()?.into()));
    }
    if ty.is_float() {
        return Some(Constant::from_float(ty, text.parse().ok()?));
    }
    let integer = text.strip_prefix("0x").map_or(text.parse(), |digits| i128::from_str_radix(digits, 16)).ok()?;
    (ty.range().0..=ty.range().1).contains(&integer).then(|| Constant::from_integer(ty, integer))
}
