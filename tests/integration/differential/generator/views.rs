//! Operations that move elements without changing them.

use super::scope::Block;
use super::types::Kind;
use super::{Generator, Production, list, require, tuple};
use accel::ir::Scalar;

pub const PRODUCTIONS: &[(usize, Production)] = &[
    (6, part_of_new_array),
    (8, part_of_variable),
    (12, guarded_read),
    (4, extended_read),
    (3, slice),
    (2, take_or_drop),
    (5, transpose),
    (2, reverse),
    (3, reshape),
    (2, replicate),
    (3, concat),
    (3, gather),
    (2, backpermute),
    (5, stencil),
    (2, iota),
    (3, vector),
    (2, compute),
];

/// Brackets that apply `subscript` to one axis.
pub fn on_axis(axis: usize, subscript: &str) -> String {
    format!("[{}{subscript}]", ".., ".repeat(axis))
}

impl Generator {
    /// An array with one more axis than `kind`, and its extent. It is often made outside the current loops.
    fn array_to_read(&mut self, kind: &Kind, axis: usize) -> Option<(String, usize)> {
        let bound = self.visible(|variable| variable.bound.is_some()).and_then(|index| index.bound);
        let make = |g: &mut Self| {
            let bound = bound.filter(|&bound| g.fits(&kind.with_new_axis(axis, bound).shape));
            let extent = bound.or_else(|| g.any_extent(&kind.shape))?;
            Some((g.value(&kind.with_new_axis(axis, extent)), extent))
        };
        if self.choose.one_in(3) { make(self) } else { self.hoisted(make) }
    }

    /// What lies outside an array of that kind. `reads` is the number of times that it may be asked.
    fn boundary(&mut self, kind: &Kind, reads: usize) -> String {
        match self.choose.below(5) {
            way @ 0..=2 if kind.size() > 0 => ["Clamp", "Wrap", "Mirror"][way].into(),
            4 => {
                let index = (0..kind.rank()).map(|_| self.variable(&Kind::new(Scalar::I64, &[]))).collect();
                self.closure(reads, index, |g| g.leaf(&kind.element()))
            }
            _ => self.value(&kind.element()),
        }
    }

    /// An index that is often near `0..extent` and may be outside.
    pub fn stray_index(&mut self, extent: usize) -> String {
        match (self.choose.below(4), self.visible(|variable| variable.bound.is_some())) {
            (0..3, Some(i)) => format!("{} {}", i.name, self.choose.pick(&["+ 1", "- 1", "- 9", "* 2", "+ 0"])),
            (3, _) => self.integer(),
            _ => format!("{} % ({} + 3)", self.integer(), self.extent(extent)),
        }
    }
}

fn part_of_new_array(g: &mut Generator, kind: &Kind) -> Option<String> {
    let axis = g.choose.below(kind.rank() + 1);
    let (array, extent) = g.array_to_read(kind, axis)?;
    require(extent > 0)?;
    Some(format!("{array}{}", on_axis(axis, &g.index(extent))))
}

fn part_of_variable(g: &mut Generator, kind: &Kind) -> Option<String> {
    let fits = |whole: &Kind| whole.rank() > kind.rank() && whole.shape.ends_with(&kind.shape) && whole.size() > 0;
    let whole = g.visible(|variable| fits(&variable.kind))?;
    let index = list(g.indices(&whole.kind.shape[..whole.kind.rank() - kind.rank()]));
    let part = g.bind(&Kind::new(whole.kind.ty, &kind.shape), format!("{}[{index}]", whole.name));
    Some(kind.convert(&part, whole.kind.ty))
}

fn guarded_read(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(!kind.is_array())?;
    let (array, extent) = g.array_to_read(kind, 0)?;
    let index = g.stray_index(extent);
    let (i, n) = (g.bind(&Kind::new(Scalar::I64, &[]), format!("i64({index})")), g.extent(extent));
    let otherwise = g.block(Block::branch(), |g| g.value(kind));
    Some(match g.choose.below(3) {
        0 => format!("if {i} >= 0 && {i} < {n} {{ {array}[{i}] }} else {otherwise}"),
        1 => format!("if {i} < 0 || {i} >= {n} {otherwise} else {{ {array}[{i}] }}"),
        _ => format!("if u64({i}) < u64({n}) {{ {array}[{i}] }} else {otherwise}"),
    })
}

fn extended_read(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(!kind.is_array())?;
    let (array, extent) = g.array_to_read(kind, 0)?;
    let boundary = g.boundary(&kind.with_new_axis(0, extent), 1);
    Some(format!("extend({array}, {boundary})[{}]", g.stray_index(extent)))
}

fn slice(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(kind.is_array())?;
    let (axis, _) = g.any_axis(kind.rank());
    let (before, after, step) = (g.choose.below(3), g.choose.below(3), g.choose.pick(&[1, 1, 2, 3]));
    let end = before + (kind.shape[axis] * step).saturating_sub(g.choose.below(step));
    let whole = kind.with_extent(axis, end + after);
    require(g.fits(&whole.shape))?;
    let n = g.extent(end + after);
    let range = match step {
        1 if after == 0 => format!("{before}.."),
        1 if before == 0 => format!("..{}", g.extent(end)),
        1 => format!("{before}..{n} - {after}"),
        _ => format!("{before}..{n} - {after} by {}", if after == 0 { g.extent(step) } else { step.to_string() }),
    };
    Some(format!("{}{}", g.value(&whole), on_axis(axis, &range)))
}

fn take_or_drop(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(kind.is_array())?;
    let ((axis, named), spare) = (g.any_axis(kind.rank()), g.choose.below(4));
    let whole = g.value(&kind.with_extent(axis, kind.shape[axis] + spare));
    let beyond = if spare == 0 { 2 } else { 0 };
    Some(match g.choose.one_in(2) {
        true => format!("drop({} - {beyond}, {whole}{named})", g.extent(spare)),
        false => format!("take({} + {beyond}, {whole}{named})", g.extent(kind.shape[axis])),
    })
}

fn transpose(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(kind.rank() > 1)?;
    let second = 1 + g.choose.below(kind.rank() - 1);
    let first = g.choose.below(second);
    let mut source = kind.clone();
    source.shape.swap(first, second);
    let named = if first == kind.rank() - 2 { String::new() } else { format!(", {first}, {second}") };
    Some(format!("transpose({}{named})", g.value(&source)))
}

fn reverse(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(kind.is_array())?;
    Some(format!("reverse({}{})", g.value(kind), g.any_axis(kind.rank()).1))
}

impl Generator {
    /// The shape of some matrix with `size` elements.
    pub fn matrix_shape(&mut self, size: usize) -> [usize; 2] {
        let divisors: Vec<usize> = (1..=33).filter(|&rows| size.is_multiple_of(rows)).take(6).collect();
        let rows = self.choose.pick(&divisors);
        [rows, size / rows]
    }
}

fn reshape(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(kind.is_array())?;
    let size = kind.size();
    let matrix = g.matrix_shape(size);
    Some(match kind.rank() {
        1 => format!("flatten({})", g.value_of(kind.ty, &matrix)),
        _ if g.choose.one_in(2) => {
            format!("reshape({}, {})", g.shape(&kind.shape), g.value_of(kind.ty, &matrix))
        }
        _ => format!("reshape({}, {})", g.shape(&kind.shape), g.value_of(kind.ty, &[size])),
    })
}

fn replicate(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(kind.rank() > 1)?;
    let (axis, mut part) = (g.choose.below(kind.rank()), kind.clone());
    let count = part.shape.remove(axis);
    Some(format!("replicate({}, {}, {axis})", g.extent(count), g.value(&part)))
}

fn concat(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(kind.is_array())?;
    let (axis, named) = g.any_axis(kind.rank());
    let n = kind.shape[axis];
    let cut = g.choose.pick(&[n / 2, n / 3, 0, n, n.min(1), n.saturating_sub(1)]);
    let [first, second] = [cut, n - cut].map(|extent| g.value(&kind.with_extent(axis, extent)));
    Some(format!("concat({first}, {second}{named})"))
}

fn gather(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(kind.is_array())?;
    let (outer, inner) = kind.shape.split_at(kind.rank() - g.choose.below(kind.rank()));
    let extent = g.any_extent(inner)?.max(1);
    let index = g.index_array(outer, extent);
    Some(format!("gather({index}, {})", g.value(&Kind::new(kind.ty, inner).with_new_axis(0, extent))))
}

impl Generator {
    /// An array of indices in `0..extent`, which is not empty.
    pub fn index_array(&mut self, shape: &[usize], extent: usize) -> String {
        if self.choose.one_in(2) {
            let ty = self.any_scalar_type();
            return format!("mod_floor(i64({}), {})", self.value_of(ty, shape), self.extent(extent));
        }
        let indices = self.some_indices(shape.iter().product(), extent);
        self.integer_input(shape, &indices)
    }
}

fn backpermute(g: &mut Generator, kind: &Kind) -> Option<String> {
    let rank = 1 + g.choose.below(2);
    let source = Kind::new(kind.ty, &g.any_shape(rank));
    require(kind.is_array() && source.size() > 0)?;
    let array = g.value(&source);
    let index = g.index_closure(&kind.shape, |g| tuple(g.indices(&source.shape)));
    Some(format!("backpermute({}, {index}, {array})", g.shape(&kind.shape)))
}

fn stencil(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(kind.is_array())?;
    let (array, boundary, window) = (g.value(kind), g.boundary(kind, kind.size()), g.name("w"));
    let body = g.block(Block::element_function(kind.size(), vec![]), |g| {
        let mut taps = Vec::new();
        for _ in 0..2 + g.choose.below(2) {
            let offset = list((0..kind.rank()).map(|_| g.choose.pick(&[0, 1, -1, 1, -1, 2, -3, 10])));
            taps.push(g.bind(&kind.element(), format!("{window}[{offset}]")));
        }
        match g.choose.one_in(3) {
            true => g.value(&kind.element()),
            false => taps.join(if kind.ty.part() == Scalar::Bool { " ^ " } else { " - " }),
        }
    });
    Some(format!("stencil(|{window}| {body}, {boundary}, {array})"))
}

fn iota(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(kind.rank() == 1)?;
    Some(kind.convert(&format!("iota({})", g.extent(kind.size())), Scalar::I64.into()))
}

fn vector(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(kind.rank() == 1 && (1..=5).contains(&kind.size()))?;
    Some(format!("[{}]", list((0..kind.size()).map(|_| g.value(&kind.element())))))
}

fn compute(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(kind.is_array())?;
    Some(format!("compute({})", g.value(kind)))
}
