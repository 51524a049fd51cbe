//! Operations in which many elements meet: folds, scans, permutations, filters and sorts.

use super::operators::small;
use super::types::{Kind, Type};
use super::{Generator, Production, require};
use accel::ir::Scalar;

pub const PRODUCTIONS: &[(usize, Production)] = &[
    (14, fold),
    (3, extreme),
    (8, fold_all),
    (8, ragged_fold),
    (4, segmented_fold),
    (8, matmul),
    (8, scan),
    (1, scan_total),
    (4, segmented_scan),
    (5, permute),
    (3, scatter),
    (8, padded_vector),
    (6, folded_vector),
    (3, scattered_vector),
    (4, both_axes),
    (3, sort),
];

impl Generator {
    /// `kind` with one more axis to fold away, that axis's extent, and the argument that names it.
    fn unfolded(&mut self, kind: &Kind) -> Option<(Kind, usize, String)> {
        let (extent, (axis, named)) = (self.any_extent(&kind.shape)?, self.any_axis(kind.rank() + 1));
        Some((kind.with_new_axis(axis, extent), extent, named))
    }

    /// Folds a vector of at most `length` elements.
    pub fn fold_vector(&mut self, ty: Type, length: usize, vector: String) -> String {
        let (operator, name) = (self.operator(ty, length), self.name("t"));
        self.statement(format!("let {name} = {vector};"));
        let seed = self.operand(&operator, &Kind::new(ty, &[]));
        format!("fold({}, {seed}, {})", operator.function, operator.confine(&Kind::new(ty, &[length]), &name))
    }

    /// A vector whose length depends on data, and a bound on that length.
    pub fn irregular_vector(&mut self, ty: Type) -> Option<(String, usize)> {
        let (way, rank) = (self.choose.below(3), 1 + self.choose.below(2));
        if way == 2 {
            let source = Kind::new(self.any_type(), &[self.any_extent(&[3])?]);
            let (vector, size) = (self.value(&source), source.size());
            let [element, again] = [(); 2].map(|()| self.variable(&source.element()));
            let count = self.closure(size, vec![element], |g| format!("{} & 3", g.integer()));
            let k = self.variable(&Kind::new(Scalar::I64, &[]));
            let get = self.closure(3 * size, vec![again, k], |g| g.value_of(ty, &[]));
            return Some((format!("expand({count}, {get}, {vector})"), 3 * size));
        }
        let source = Kind::new(ty, &self.any_shape(rank));
        let array = self.value(&source);
        if way == 1 {
            return Some((format!("compact({}, {array})", self.value_of(Scalar::Bool, &source.shape)), source.size()));
        }
        let element = self.variable(&source.element());
        let keep = self.closure(source.size(), vec![element], |g| g.value_of(Scalar::Bool, &[]));
        Some((format!("filter({keep}, {array})"), source.size()))
    }

    /// Nothing, or a comma and a mask.
    pub fn optional_mask(&mut self, shape: &[usize]) -> String {
        if self.choose.one_in(3) { format!(", {}", self.value_of(Scalar::Bool, shape)) } else { String::new() }
    }
}

fn fold(g: &mut Generator, kind: &Kind) -> Option<String> {
    let (source, length, named) = g.unfolded(kind)?;
    let operator = g.operator(kind.ty, length);
    let (f, array) = (&operator.function, g.operand(&operator, &source));
    Some(match (g.choose.below(4), operator.fold_name) {
        (0 | 1, Some(name)) => format!("{name}({array}{named})"),
        (2, _) if length > 0 => format!("fold1({f}, {array}{named})"),
        _ => format!("fold({f}, {}, {array}{named})", g.operand(&operator, &kind.element())),
    })
}

fn extreme(g: &mut Generator, kind: &Kind) -> Option<String> {
    let (source, length, named) = g.unfolded(kind)?;
    let name = g.choose.pick(&["minimum", "maximum", "argmin", "argmax"]);
    let (searched, found) =
        if name.starts_with("arg") { (g.any_type(), Scalar::I64.into()) } else { (kind.ty, kind.ty) };
    require(length > 0 && searched.is_ordered())?;
    Some(kind.convert(&format!("{name}({}{named})", g.value_of(searched, &source.shape)), found))
}

fn fold_all(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(!kind.is_array())?;
    let rank = 1 + g.choose.below(3);
    let source = Kind::new(kind.ty, &g.any_shape(rank));
    let operator = g.operator(kind.ty, source.size());
    Some(format!("fold_all({}, {}, {})", operator.function, g.operand(&operator, kind), g.operand(&operator, &source)))
}

/// A fold over a length that differs from element to element.
fn ragged_fold(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(!kind.is_array())?;
    let most = g.any_extent(&[])?;
    let length = format!("i64({})", g.index(most + 1));
    let vector = match g.choose.below(3) {
        0 => format!("{}[..{length}]", g.hoisted(|g| g.value_of(kind.ty, &[most]))),
        1 => format!("drop({length}, {})", g.hoisted(|g| g.value_of(kind.ty, &[most]))),
        _ => format!("generate({length}, {})", g.index_closure(&[most], |g| g.value(kind))),
    };
    Some(g.fold_vector(kind.ty, most, vector))
}

fn segmented_fold(g: &mut Generator, kind: &Kind) -> Option<String> {
    let (&segments, outer) = kind.shape.split_last()?;
    let total = if segments == 0 { 0 } else { g.any_extent(outer)? + g.choose.below(2) * segments };
    let (before, after) = (g.choose.below(2), g.choose.below(2));
    let operator = g.operator(kind.ty, total);
    let array = g.operand(&operator, &kind.with_extent(outer.len(), before + total + after));
    let seeded = total < segments || !g.choose.one_in(3);
    let (f, offsets) = (&operator.function, g.offsets(segments, before, total, usize::from(!seeded)));
    Some(match seeded {
        true => format!("fold_seg({f}, {}, {array}, {offsets})", g.operand(&operator, &kind.element())),
        false => format!("fold1_seg({f}, {array}, {offsets})"),
    })
}

fn matmul(g: &mut Generator, kind: &Kind) -> Option<String> {
    let &[m, n] = &kind.shape[..] else { return None };
    let (k, part) = (g.any_extent(&kind.shape)?, kind.ty.part());
    // Products of small numbers are below 2^10, and their sums must be exact.
    require(!matches!(kind.ty, Type::Pair(_)) && !matches!(part, Scalar::Bool | Scalar::F16) && k < 1 << 13)?;
    let [a, b] = [[m, k], [k, n]].map(|shape| match g.value_of(kind.ty, &shape) {
        matrix if part.is_float() => small(kind, &matrix),
        matrix => matrix,
    });
    Some(format!("matmul({a}, {b})"))
}

/// The name of a scan, whether it has a seed, and whether it adds an element.
fn any_scan(g: &mut Generator) -> (String, bool, bool) {
    let (prefix, suffix) = g.choose.pick(&[("", "1"), ("", ""), ("pre", ""), ("post", "")]);
    let name = format!("{prefix}scan{}{suffix}", g.choose.pick(&["l", "r"]));
    (name, suffix.is_empty(), suffix.is_empty() && prefix.is_empty())
}

/// The arguments of a scan of `source`, up to the array.
fn scan_arguments(g: &mut Generator, source: &Kind, length: usize, seeded: bool) -> String {
    let operator = g.operator(source.ty, length);
    let array = g.operand(&operator, source);
    let seed = if seeded { format!("{}, ", g.operand(&operator, &source.element())) } else { String::new() };
    format!("{}, {seed}{array}", operator.function)
}

fn scan(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(kind.is_array())?;
    let ((axis, named), (name, seeded, longer)) = (g.any_axis(kind.rank()), any_scan(g));
    let length = kind.shape[axis].checked_sub(longer.into())?;
    Some(format!("{name}({}{named})", scan_arguments(g, &kind.with_extent(axis, length), length, seeded)))
}

fn scan_total(g: &mut Generator, kind: &Kind) -> Option<String> {
    let (source, length, named) = g.unfolded(kind)?;
    let (name, arguments) =
        (g.choose.pick(&["prescanl_total", "prescanr_total"]), scan_arguments(g, &source, length, true));
    let both = g.name("t");
    g.statement(format!("let {both} = {name}({arguments}{named});"));
    g.bind(&source, format!("{both}.0"));
    Some(format!("{both}.1"))
}

fn segmented_scan(g: &mut Generator, kind: &Kind) -> Option<String> {
    let (&extent, outer) = kind.shape.split_last()?;
    let (name, seeded, longer) = any_scan(g);
    let segments = g.any_extent(outer)?.max(1);
    let total = extent.checked_sub(if longer { segments } else { 0 })?;
    let (before, after) = (g.choose.below(2), g.choose.below(2));
    let arguments = scan_arguments(g, &kind.with_extent(outer.len(), before + total + after), total, seeded);
    Some(format!("{name}_seg({arguments}, {})", g.offsets(segments, before, total, 0)))
}

/// The destination's axes that an index names, and the shape of what it names.
fn split_destination<'a>(g: &mut Generator, kind: &'a Kind) -> Option<(&'a [usize], &'a [usize])> {
    require(kind.is_array() && kind.size() > 0)?;
    Some(kind.shape.split_at(if kind.rank() > 1 && g.choose.one_in(2) { 2 } else { 1 }))
}

fn zipped(mut indices: Vec<String>) -> String {
    if indices.len() == 1 { indices.remove(0) } else { format!("zip({})", indices.join(", ")) }
}

fn permute(g: &mut Generator, kind: &Kind) -> Option<String> {
    let (indexed, inner) = split_destination(g, kind)?;
    let count = g.any_extent(inner)?;
    let operator = g.commutative_operator(kind.ty, count);
    let defaults = g.operand(&operator, kind);
    let index = zipped(indexed.iter().map(|&extent| g.index_array(&[count], extent)).collect());
    let repeated = inner.is_empty() && g.choose.one_in(4);
    let values = if repeated { kind.element() } else { Kind::new(kind.ty, inner).with_new_axis(0, count) };
    let (f, values) = (&operator.function, g.operand(&operator, &values));
    Some(format!("permute({f}, {defaults}, {index}, {values}{})", g.optional_mask(&[count])))
}

/// No two writes collide.
fn scatter(g: &mut Generator, kind: &Kind) -> Option<String> {
    let (indexed, inner) = split_destination(g, kind)?;
    let places: usize = indexed.iter().product();
    let count = g.choose.pick(&[places, places / 2, 1]);
    let offsets = &g.shuffled(places)[..count];
    let columns = indexed[indexed.len() - 1] as i64;
    let (rows, columns): (Vec<_>, Vec<_>) = offsets.iter().map(|offset| (offset / columns, offset % columns)).unzip();
    let index =
        zipped([rows, columns][2 - indexed.len()..].iter().map(|axis| g.integer_input(&[count], axis)).collect());
    let (defaults, values) = (g.value(kind), g.value(&Kind::new(kind.ty, inner).with_new_axis(0, count)));
    Some(format!("scatter({defaults}, {index}, {values}{})", g.optional_mask(&[count])))
}

fn padded_vector(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(kind.rank() == 1 && !g.may_be_in_empty_generate())?;
    let (vector, _) = g.irregular_vector(kind.ty)?;
    Some(format!("take({}, concat({vector}, {}))", g.extent(kind.size()), g.leaf(kind)))
}

fn folded_vector(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(!kind.is_array())?;
    let (vector, most) = g.irregular_vector(kind.ty)?;
    Some(g.fold_vector(kind.ty, most, vector))
}

/// A histogram of a vector whose length depends on data.
fn scattered_vector(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(kind.rank() == 1 && kind.size() > 0)?;
    let (keys, most) = g.irregular_vector(Scalar::U16.into())?;
    let operator = g.commutative_operator(kind.ty, most);
    let (defaults, value) = (g.operand(&operator, kind), g.operand(&operator, &kind.element()));
    Some(format!("permute({}, {defaults}, i64({keys}) % {}, {value})", operator.function, g.extent(kind.size())))
}

/// Folds the rows of a matrix, and leaves the folds of its columns for others to use.
fn both_axes(g: &mut Generator, kind: &Kind) -> Option<String> {
    let &[rows] = &kind.shape[..] else { return None };
    let columns = g.any_extent(&kind.shape)?;
    let operator = g.operator(kind.ty, rows.max(columns));
    let (table, name) = (g.operand(&operator, &Kind::new(kind.ty, &[rows, columns])), g.name("t"));
    g.statement(format!("let {name} = {table};"));
    let (f, seed, down) = (&operator.function, g.operand(&operator, &kind.element()), g.name("t"));
    g.statement(format!("let {down} = fold({f}, {seed}, {name}, 0);"));
    g.bind(&Kind::new(kind.ty, &[columns]), down);
    Some(format!("fold({f}, {seed}, {name}, 1)"))
}

fn sort(g: &mut Generator, kind: &Kind) -> Option<String> {
    let (way, keys) = (g.choose.below(3), g.any_type());
    require(kind.is_array() && if way == 0 { kind.ty.is_ordered() } else { keys.is_ordered() })?;
    Some(match way {
        0 => format!("sort({})", g.value(kind)),
        1 => kind.convert(&format!("argsort({})", g.value_of(keys, &kind.shape)), Scalar::I64.into()),
        _ => format!("sort_by_key({}, {}).1", g.value_of(keys, &kind.shape), g.value(kind)),
    })
}
