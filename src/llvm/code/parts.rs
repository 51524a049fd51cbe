//! Cuts a huge function into parts, since LLVM's code generator takes time that grows with the square of its size.
//!
//! A part is a run of whole statements, so a short loop is never cut. It becomes a function that says by which exit
//! it left. The values that pass between parts go through a frame on the stack.

use super::inspect::Use;
use super::{Block, Code, Reg, Ty};
use rustc_hash::FxHashMap;

/// A function of fewer LLVM instructions stays whole.
const HUGE: usize = 6000;
/// A part has at least this many, which dwarf the cost of its call.
const PART: usize = 1500;

/// Where the functions that are being written could be cut.
#[derive(Default)]
pub(super) struct Cuts {
    /// The blocks that are in no part, oldest first.
    pub loose: Vec<Block>,
    /// Inner ones come before those around them.
    parts: Vec<Part>,
}

struct Part {
    /// Ends with the only jump into the part, to its first block.
    before: Block,
    blocks: Vec<Block>,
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
        let Cuts { loose, parts } = &mut *self.cuts.borrow_mut();
        // Functions are written one inside the other, so this one's are the newest.
        take_last(loose, |block| block.function() == function);
        let parts = take_last(parts, |part| part.before.function() == function);
        if !parts.is_empty() && function.blocks().flat_map(Block::insts).nth(HUGE).is_some() {
            let calls: Vec<(Reg, Reg)> = parts.iter().map(|part| self.extract_part(function, part)).collect();
            self.connect(function, &calls);
        }
    }

    /// Returns the new function, and the call of it, which has no frame yet.
    fn extract_part(&self, whole: Reg, part: &Part) -> (Reg, Reg) {
        let function = self.define("part", self.int_type(32), &[self.pointer_type()], false);
        self.copy_attributes(whole, function);
        part.blocks.iter().for_each(|&block| self.adopt_block(function, block));
        self.jump(part.blocks[0]);

        // For each place outside, the block that returns its number.
        let mut exits: Vec<(Block, Block)> = Vec::new();
        for &block in &part.blocks {
            for (k, target) in block.successors().enumerate().filter(|(_, target)| target.function() != function) {
                let number = exits.iter().position(|exit| exit.0 == target).unwrap_or(exits.len());
                if number == exits.len() {
                    self.move_to(self.append_block(function));
                    self.ret(Some(self.i32(number as i64)));
                    exits.push((target, self.here()));
                }
                self.redirect(block, k, exits[number].1);
            }
        }
        self.reopen(part.before);
        let call = self.call(function, self.int_type(32), &[self.pointer_type().zero()]);
        self.switch(call, &exits.iter().map(|exit| exit.0).collect::<Vec<_>>());
        (function, call)
    }

    /// Makes the frame, and sends through it each value that is used outside its function.
    fn connect(&self, whole: Reg, calls: &[(Reg, Reg)]) {
        let parts = || calls.iter().map(|&(part, _)| part);
        for variable in whole.entry().insts().filter(|inst| inst.is_stack_space()).collect::<Vec<_>>() {
            if let Some(owner) = sole_user(variable) {
                self.move_before(owner.entry().terminator());
                self.adopt(variable);
            }
        }
        let uses: Vec<Use> = parts().chain([whole]).flat_map(Reg::foreign_uses).collect();
        let (mut offsets, mut passed, mut bytes) = (FxHashMap::default(), Vec::new(), 0u32);
        for &Use { value, .. } in &uses {
            offsets.entry(value).or_insert_with(|| {
                let offset = bytes.next_multiple_of(slot_bytes(value.ty()).min(Self::VECTOR_ALIGNMENT));
                bytes = offset + slot_bytes(value.ty());
                passed.push(value);
                offset
            });
        }
        self.move_to(whole.entry());
        let own_frame = self.align(self.stack(self.int_type(8).array(bytes.into())), Self::VECTOR_ALIGNMENT);
        let frame = |function: Reg| if function == whole { own_frame } else { function.parameter(0) };
        let slot = |value: Reg| {
            self.address(self.int_type(8), frame(self.current_function()), self.i64(offsets[&value].into()))
        };
        // Unless they are pinned, LLVM compares each of these accesses with every other, in the hope of merging them.
        for value in passed {
            self.move_after(if value.block().is_none() { own_frame } else { value });
            self.pinned(self.store(slot(value), value));
        }
        let mut loaded = FxHashMap::default();
        for found in uses {
            self.move_before(found.user);
            let load = || self.pinned(self.load(found.value.ty(), slot(found.value)));
            self.replace(found, *loaded.entry((self.here(), found.value)).or_insert_with(load));
        }
        for &(_, call) in calls {
            let no_frame = Use { user: call, operand: 0, value: self.pointer_type().zero() };
            self.replace(no_frame, frame(call.home().expect("it is an instruction")));
        }
    }
}

/// Removes the wanted items at the end, and returns them.
fn take_last<T>(items: &mut Vec<T>, is_wanted: impl Fn(&T) -> bool) -> Vec<T> {
    items.split_off(items.iter().rposition(|item| !is_wanted(item)).map_or(0, |last| last + 1))
}

/// The one function that loads and stores `variable`, if its address goes nowhere else. There it can be a register.
fn sole_user(variable: Reg) -> Option<Reg> {
    let first = variable.users().next()?.home();
    first.filter(|_| {
        first != variable.home() && variable.users().all(|user| user.accesses(variable) && user.home() == first)
    })
}

fn slot_bytes(ty: Ty) -> u32 {
    (ty.bits().div_ceil(8) * ty.width()).next_power_of_two()
}

/// The statements since the last part.
struct Run {
    before: Block,
    /// Its first block's place among the loose ones.
    first: usize,
    /// The blocks up to this place are counted, and the newest of them up to `last`.
    counted: usize,
    last: (Block, Option<Reg>),
    size: usize,
}

impl Run {
    fn start(code: &Code) -> Run {
        let (before, first) = (code.here(), code.cuts.borrow().loose.len());
        code.next_block();
        Run { before, first, counted: first + 1, last: (code.here(), None), size: 0 }
    }

    /// The number of instructions so far that are in no inner part.
    fn measure(&mut self, code: &Code) -> usize {
        let loose = &code.cuts.borrow().loose;
        let added = self.last.0.insts_after(self.last.1).count();
        self.size += added + loose[self.counted..].iter().flat_map(|block| block.insts()).count();
        (self.counted, self.last) = (loose.len(), (code.here(), code.here().last_inst()));
        self.size
    }

    fn finish(&self, code: &Code) {
        let blocks = code.cuts.borrow_mut().loose.split_off(self.first);
        code.cuts.borrow_mut().parts.push(Part { before: self.before, blocks });
        code.next_block();
    }
}
