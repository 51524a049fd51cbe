//! Appends to a window, and moves it to larger storage when it runs out of room.

use super::families::Append;
use super::{Window, Windows};
use crate::analysis::Polynomial;
use crate::ir::{Builder, Inst, Op, Reason, Value};
use crate::passes::rewrite::{Pass, Rewriter};

/// Up to this many new elements are written one by one, which needs no kernel.
const FEW_ELEMENTS: i64 = 4;

impl Windows {
    /// The window that the `Generate` `inst` makes.
    pub(super) fn append(&mut self, r: &mut Rewriter, inst: Inst, append: &Append) -> Window {
        let old = r.old;
        let axis = append.axis;
        let old_shape = old.op(inst).space().unwrap_or_default();
        let shape = r.get_all(old_shape);
        let split = r.get(append.split);
        let zero = r.b.i64(0);
        // The new elements are `count` along the axis, from `first` on.
        let constant_count = Polynomial::of(old, old_shape[axis]).minus(&Polynomial::of(old, append.split)).as_number();
        let (first, count) = match constant_count {
            _ if append.is_at_front => (zero, split),
            Some(count) => (split, r.b.i64(count)),
            None => (split, r.b.sub(shape[axis], split)),
        };
        let natural_count = r.b.max(count, zero);
        let mut window = self.window(r, append.source);
        window = with_room(&mut r.b, &window, append, natural_count);
        if append.is_at_front {
            window.start[axis] = r.b.sub(window.start[axis], count);
        }

        let mut space = shape;
        space[axis] = natural_count;
        let mut element_at = |r: &mut Rewriter, mut index: Vec<Value>| {
            let body = old.op(inst).regions()[0];
            index[axis] = r.b.add(first, index[axis]);
            r.set_all(old.parameters(body), &index);
            self.emit_arithmetic(r, body);
            self.body(r, append.side);
            (window.locate(r, &index), r.get(append.element))
        };
        let mut storage = window.storage;
        if let Some(size @ 1..=FEW_ELEMENTS) = r.b.constant_size(&space) {
            // All are computed before any is written, since they may read the storage.
            let mut elements = Vec::new();
            for offset in 0..size {
                let offset = r.b.i64(offset);
                let index = r.b.unflatten(offset, &space);
                elements.push(element_at(r, index));
            }
            for (index, value) in elements {
                storage = r.b.push(Op::Update { array: storage, index, value })[0];
            }
        } else {
            let index = r.b.open_indexed(space.len());
            let capacity = r.b.shape(storage).to_vec();
            let (place, value) = element_at(r, index);
            let yields = vec![r.b.bool(true), r.b.offset(&place, &capacity), value];
            let element = r.b.close(yields);
            let targets = vec![storage];
            let write = Op::Permute { targets, shape: space, element, operator: None, distinct: true, in_place: false };
            storage = r.b.push(write)[0];
        }
        Window { storage, ..window }
    }
}

/// The same elements, with room for `count` more at the end that `append` names.
fn with_room(b: &mut Builder, window: &Window, append: &Append, count: Value) -> Window {
    let axis = append.axis;
    let zero = b.i64(0);
    let length = window.extents[axis];
    let capacity = b.shape(window.storage)[axis];
    let end = b.add(window.start[axis], length);
    let room_behind = b.sub(capacity, end);
    let (room, other_room) =
        if append.is_at_front { (window.start[axis], room_behind) } else { (room_behind, window.start[axis]) };
    let is_full = b.less(room, count);
    let grow = |b: &mut Builder| {
        // The room at the other end is kept, up to the new length. Otherwise appending at both ends in turn would move
        // the window every time.
        let new_length = b.add(length, count);
        let room = b.add(new_length, count);
        let other_room = b.min(other_room, new_length);
        let spare = b.add(room, other_room);
        let mut shape = window.extents.clone();
        let mut start = vec![zero; window.start.len()];
        shape[axis] = b.add(length, spare);
        start[axis] = if append.is_at_front { room } else { other_room };
        let storage = b.generate(&shape, |b, index| {
            let mut index = index.to_vec();
            index[axis] = b.sub(index[axis], start[axis]);
            let is_kept = b.in_bounds(index[axis], length);
            let padding = b.zero(b.scalar(window.storage));
            let read = |b: &mut Builder| {
                let place: Vec<Value> = index.iter().zip(&window.start).map(|(&at, &start)| b.add(start, at)).collect();
                vec![b.index(window.storage, &place)]
            };
            b.branch(is_kept, read, |_| vec![padding])
        });
        b.set_reason(storage[0], Reason::HasRoomToGrow);
        [storage, start].concat()
    };
    let moved = b.branch(is_full, grow, |_| [&[window.storage], &window.start[..]].concat());
    Window { storage: moved[0], start: moved[1..].to_vec(), extents: window.extents.clone() }
}
