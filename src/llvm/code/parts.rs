//! Cuts a huge function into parts, since LLVM's code generator takes time that grows with the square of its size.
//!
//! A part is a run of whole statements, so a short loop is never cut. It becomes a function that says by which exit
//! it left. The values that pass between parts go through a frame on the stack.

use super::inspect::Use;
use super::{Block, Code, Reg, Ty};
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;

/// A function of fewer LLVM instructions stays whole.
const HUGE: usize = 6000;
/// A part has at least this many, which dwarf the cost of its call.
const PART: usize = 1500;

/// Where the functions that are being written could be cut.
#[derive(Default)]
pub(super) struct Cuts {
    /// The blocks that are in no part, oldest first.
    pub unassigned: Vec<Block>,
    /// An inner part comes before the part around it.
    parts: Vec<Part>,
}

struct Part {
    /// The block that ends with the only jump into the part, which goes to its first block.
    before: Block,
    blocks: Vec<Block>,
}

/// A part that has become a function.
struct Outlined {
    function: Reg,
    /// The call of `function`. Its argument, the frame, is null until all parts are connected.
    call: Reg,
}

/// A way out of an outlined part.
struct Exit {
    /// The block outside the part at which the caller goes on.
    target: Block,
    /// The block inside the part that returns this exit's number.
    returning: Block,
}

impl Code {
    /// Emits each statement, and notes the runs of them that would make a part.
    pub fn statements<T>(&self, statements: impl IntoIterator<Item = T>, mut emit: impl FnMut(T)) {
        let mut run = None;
        for statement in statements {
            let current = run.get_or_insert_with(|| Run::start(self));
            emit(statement);
            if current.measure(self) >= PART {
                current.finish(self);
                run = None;
            }
        }
    }

    /// Cuts the finished `function` into parts if it is huge.
    pub fn cut_if_huge(&self, function: Reg) {
        let Cuts { unassigned, parts } = &mut *self.cuts.borrow_mut();
        // Functions are written one inside the other, so this one's are the newest.
        take_last(unassigned, |block| block.function() == function);
        let parts = take_last(parts, |part| part.before.function() == function);
        let is_huge = || function.blocks().flat_map(Block::insts).nth(HUGE).is_some();
        if !parts.is_empty() && is_huge() {
            let outlined: Vec<Outlined> = parts.iter().map(|part| self.outline(function, part)).collect();
            self.connect(function, &outlined);
        }
    }

    /// Moves the blocks of `part` out of the function `whole` into a new one, and calls that in their place.
    fn outline(&self, whole: Reg, part: &Part) -> Outlined {
        let function = self.define("part", self.int_type(32), &[self.pointer_type()], false);
        self.copy_attributes(whole, function);
        for &block in &part.blocks {
            self.adopt_block(function, block);
        }
        self.jump(part.blocks[0]);

        let mut exits: Vec<Exit> = Vec::new();
        for &block in &part.blocks {
            for (k, target) in block.successors().enumerate().filter(|(_, target)| target.function() != function) {
                let number = exits.iter().position(|exit| exit.target == target).unwrap_or(exits.len());
                if number == exits.len() {
                    self.move_to(self.append_block(function));
                    self.ret(Some(self.i32(number as i64)));
                    exits.push(Exit { target, returning: self.here() });
                }
                self.redirect(block, k, exits[number].returning);
            }
        }
        self.reopen(part.before);
        let call = self.call(function, self.int_type(32), &[self.pointer_type().zero()]);
        self.switch(call, &exits.iter().map(|exit| exit.target).collect::<Vec<_>>());
        Outlined { function, call }
    }

    /// Makes the frame, and sends through it each value that is used outside its function.
    fn connect(&self, whole: Reg, parts: &[Outlined]) {
        let variables: Vec<Reg> = whole.entry().insts().filter(|inst| inst.is_stack_space()).collect();
        for variable in variables {
            if let Some(owner) = sole_user(variable) {
                self.move_before(owner.entry().terminator());
                self.adopt(variable);
            }
        }

        let functions = parts.iter().map(|part| part.function).chain([whole]);
        let uses: Vec<Use> = functions.flat_map(Reg::foreign_uses).collect();
        let mut passed = Vec::new();
        let mut offsets = FxHashMap::default();
        let mut bytes = 0u32;
        for &Use { value, .. } in &uses {
            if let Entry::Vacant(entry) = offsets.entry(value) {
                let offset = bytes.next_multiple_of(slot_bytes(value.ty()).min(Self::VECTOR_ALIGNMENT));
                entry.insert(offset);
                bytes = offset + slot_bytes(value.ty());
                passed.push(value);
            }
        }

        self.move_to(whole.entry());
        let own_frame = self.align(self.stack(self.int_type(8).array(bytes.into())), Self::VECTOR_ALIGNMENT);
        let frame = |function: Reg| if function == whole { own_frame } else { function.parameter(0) };
        let slot = |value: Reg| self.byte_address(frame(self.current_function()), self.i64(offsets[&value].into()));
        // Unless they are volatile, LLVM compares each of these accesses with every other, in the hope of merging them.
        for value in passed {
            let is_parameter = value.block().is_none();
            self.move_after(if is_parameter { own_frame } else { value });
            self.volatile(self.store(slot(value), value));
        }
        let mut loaded = FxHashMap::default();
        for found in uses {
            self.move_before(found.user);
            let load = || self.volatile(self.load(found.value.ty(), slot(found.value)));
            self.replace(found, *loaded.entry((self.here(), found.value)).or_insert_with(load));
        }
        for &Outlined { call, .. } in parts {
            let no_frame = Use { user: call, operand: 0, value: self.pointer_type().zero() };
            self.replace(no_frame, frame(call.home().expect("it is an instruction")));
        }
    }
}

/// Removes the wanted items at the end, and returns them.
fn take_last<T>(items: &mut Vec<T>, is_wanted: impl Fn(&T) -> bool) -> Vec<T> {
    items.split_off(items.iter().rposition(|item| !is_wanted(item)).map_or(0, |last| last + 1))
}

/// The one other function that loads and stores `variable`, if its address goes nowhere else. There it can be a
/// register.
fn sole_user(variable: Reg) -> Option<Reg> {
    let function = variable.users().next()?.home()?;
    if variable.home() == Some(function) {
        return None;
    }
    let is_private = variable.users().all(|user| user.accesses(variable) && user.home() == Some(function));
    is_private.then_some(function)
}

fn slot_bytes(ty: Ty) -> u32 {
    (ty.bits().div_ceil(8) * ty.width()).next_power_of_two()
}

/// The statements since the last part.
struct Run {
    before: Block,
    /// The index of its first block in [`Cuts::unassigned`].
    first: usize,
    /// The blocks before this index are included in `size`.
    counted: usize,
    /// The block that was being written when `size` was last counted, and its last instruction at that time.
    last_block: Block,
    last_inst: Option<Reg>,
    size: usize,
}

impl Run {
    fn start(code: &Code) -> Run {
        let before = code.here();
        let first = code.cuts.borrow().unassigned.len();
        code.next_block();
        Run { before, first, counted: first + 1, last_block: code.here(), last_inst: None, size: 0 }
    }

    /// The number of instructions so far that are in no inner part.
    fn measure(&mut self, code: &Code) -> usize {
        let unassigned = &code.cuts.borrow().unassigned;
        self.size += self.last_block.insts_after(self.last_inst).count();
        self.size += unassigned[self.counted..].iter().flat_map(|block| block.insts()).count();
        self.counted = unassigned.len();
        self.last_block = code.here();
        self.last_inst = code.here().last_inst();
        self.size
    }

    fn finish(&self, code: &Code) {
        let blocks = code.cuts.borrow_mut().unassigned.split_off(self.first);
        code.cuts.borrow_mut().parts.push(Part { before: self.before, blocks });
        code.next_block();
    }
}
