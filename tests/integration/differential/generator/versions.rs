//! Updates that read what they overwrite, go through views, are taken back, or change an array's extent.

use super::scope::{Block, Variable};
use super::types::Kind;
use super::views::on_axis;
use super::{Generator, Production, list, require};
use accel::ir::Scalar;

pub const PRODUCTIONS: &[(usize, Production)] = &[
    (4, slice_from_itself),
    (2, update_through_view),
    (2, update_taken_back),
    (2, sliding_window),
    (1, resizing_loops),
];

impl Generator {
    /// A variable of that kind, after a short loop whose body is `trip`.
    fn after_short_loop(&mut self, kind: &Kind, trip: impl FnOnce(&mut Self, &Variable) -> String) -> Option<String> {
        require(kind.is_array() && kind.size() > 0 && self.fits(&[kind.size(), 2]))?;
        Some(self.block(Block::branch(), |g| {
            let variable = g.mutable(kind);
            let body = g.block(Block::loop_body(2, vec![]), |g| trip(g, &variable));
            let trips = g.extent(2);
            g.statement(format!("for _ in 0..{trips} {body}"));
            variable.name
        }))
    }

    /// A view of `array` that lacks `shed` elements along `axis`, at either end.
    fn shortened(&mut self, array: &Variable, axis: usize, shed: usize) -> String {
        let (start, extent) = (self.choose.below(shed + 1), self.extent(array.kind.shape[axis]));
        format!("{}{}", array.name, on_axis(axis, &format!("{start}..{extent} - {}", shed - start)))
    }
}

fn slice_from_itself(g: &mut Generator, kind: &Kind) -> Option<String> {
    g.after_short_loop(kind, |g, array| {
        let axis = g.choose.below(kind.rank());
        let shed = g.choose.pick(&[1, 0, 2, 9]).min(kind.shape[axis]);
        let (written, shifted) = (g.shortened(array, axis, shed), g.shortened(array, axis, shed));
        let read = match g.choose.below(4) {
            0 | 1 => shifted,
            2 => format!("reverse({shifted}, {})", g.choose.below(kind.rank())),
            _ if axis == 0 => format!("{}[{}]", array.name, g.index(kind.shape[0])),
            _ => format!("{shifted}[{}]", g.index(kind.shape[0])),
        };
        let operator = if kind.ty.part() == Scalar::Bool { "^=" } else { g.choose.pick(&["-=", "="]) };
        format!("{written} {operator} {read};")
    })
}

fn update_through_view(g: &mut Generator, kind: &Kind) -> Option<String> {
    g.after_short_loop(kind, |g, Variable { name, .. }| {
        let is_reshaped = kind.rank() == 1 || g.choose.one_in(3);
        let (place, view_kind) = if is_reshaped && g.choose.one_in(2) {
            let shape = g.matrix_shape(kind.size());
            (format!("reshape({}, {name})", g.shape(&shape)), Kind::new(kind.ty, &shape))
        } else if is_reshaped {
            (format!("flatten({name})"), Kind::new(kind.ty, &[kind.size()]))
        } else {
            let (axis, mut shape) = (g.choose.below(kind.rank()), kind.shape.to_vec());
            let index = g.index(shape.remove(axis));
            let index = g.bind(&Kind::new(Scalar::I64, &[]), format!("i64({index})"));
            (format!("{name}{}", on_axis(axis, &index)), Kind::new(kind.ty, &shape))
        };
        let view = g.variable(&view_kind);
        g.statement(format!("var {} = {place};", view.name));
        g.declare(view.clone());
        let update = g.partial_assignment(&view);
        g.statement(update);
        if is_reshaped {
            format!("{name} = reshape(shape({name}), {});", view.name)
        } else {
            format!("{place} = {};", view.name)
        }
    })
}

fn update_taken_back(g: &mut Generator, kind: &Kind) -> Option<String> {
    g.after_short_loop(kind, |g, array| {
        let (name, old) = (&array.name, g.bind(kind, array.name.clone()));
        for _ in 0..=g.choose.below(2) {
            let update = g.partial_assignment(array);
            g.statement(update);
        }
        let condition = g.value_of(Scalar::Bool, &[]);
        match g.choose.one_in(3) {
            true => format!("{name} = select({condition}, {old}, {name});"),
            false => format!("if {condition} {{ {name} = {old}; }}"),
        }
    })
}

/// Each trip appends at one end, and drops as much at the other.
fn sliding_window(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(!g.in_element_function())?;
    g.after_short_loop(kind, |g, array| {
        let (name, axis, count) = (&array.name, g.choose.below(kind.rank()), g.choose.pick(&[1, 2, 0]));
        if g.choose.one_in(2) {
            let update = g.partial_assignment(array);
            g.statement(update);
        }
        let (more, extent) = (g.value(&kind.with_extent(axis, count)), g.extent(kind.shape[axis]));
        match g.choose.one_in(2) {
            true => format!("{name} = take({extent}, concat({more}, {name}, {axis}), {axis});"),
            false => format!("{name} = drop({count}, concat({name}, {more}, {axis}), {axis});"),
        }
    })
}

/// A loop that lengthens or shortens an array along one axis, by one at each trip.
struct Resizing {
    axis: usize,
    trips: usize,
    grows: bool,
}

/// Loops one after another, each of which resizes one array along an axis of its own, and updates it.
pub fn resizing_loops(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(kind.is_array() && kind.size() > 0 && kind.ty.part() != Scalar::Bool && !g.in_element_function())?;
    // The loops are drawn from the last to the first, which gives the shape to start from.
    let (mut first, mut loops) = (kind.clone(), Vec::new());
    for _ in 0..=g.choose.below(3) {
        let (axis, trips) = (g.choose.below(kind.rank()), g.choose.pick(&[1, 2, 0, 5]));
        let grows = first.shape[axis] > trips && g.choose.one_in(2);
        first.shape[axis] = if grows { first.shape[axis] - trips } else { first.shape[axis] + trips };
        loops.insert(0, Resizing { axis, trips, grows });
    }
    require(g.fits(&first.shape))?;
    Some(g.block(Block::branch(), |g| {
        let (input, array) = (g.input(&first), g.name("t"));
        g.statement(format!("var {array} = {input};"));
        for resizing in loops {
            let (body, trips) = (resizing_trip(g, &array, kind.rank(), &resizing), g.extent(resizing.trips));
            g.statement(format!("for _ in 0..{trips} {{ {body} }}"));
        }
        format!("reshape({}, {array})", g.shape(&kind.shape))
    }))
}

fn resizing_trip(g: &mut Generator, array: &str, rank: usize, &Resizing { axis, grows, .. }: &Resizing) -> String {
    let (edge, old) = (format!("{array}{} + 1", on_axis(axis, "..1")), g.name("t"));
    let resized = match (grows, g.choose.one_in(2)) {
        (true, false) => format!("concat({array}, {edge}, {axis})"),
        (true, true) => format!("concat({edge}, {array}, {axis})"),
        (false, false) => format!("{array}{}", on_axis(axis, "1..")),
        (false, true) => format!("{array}{}", on_axis(axis, &format!("..extent({array}, {axis}) - 1"))),
    };
    let corner = list(vec![0; rank]);
    let place = match g.choose.below(3) {
        0 => format!("[{corner}]"),
        1 => on_axis(g.choose.below(rank), "0"),
        _ => on_axis(g.choose.below(rank), "1.."),
    };
    let (resize, update) = (format!("{array} = {resized};"), format!("{array}{place} += 3;"));
    let trip = if g.choose.one_in(2) { format!("{update} {resize}") } else { format!("{resize} {update}") };
    match g.choose.one_in(4) {
        true => format!("let {old} = {array}; {trip} {array}[{corner}] -= {old}[{corner}];"),
        false => trip,
    }
}
