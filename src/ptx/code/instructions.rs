//! The instructions that only a GPU has.
//!
//! Those with a memory order are inline assembly, because LLVM drops the order and scope of `atomicrmw`.

use super::{BLOCK, Thread, VECTOR_BYTES, WARP};
use crate::ir::Scalar;
use crate::llvm::{Reg, Ty};
use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::{LLVMInlineAsmDialect, LLVMLinkage, LLVMOpcode};

/// The memory orders of PTX.
#[derive(Clone, Copy)]
pub enum MemoryOrder {
    Relaxed,
    Acquire,
    Release,
    AcquireRelease,
}

impl MemoryOrder {
    fn qualifier(self) -> &'static str {
        match self {
            MemoryOrder::Relaxed => "relaxed",
            MemoryOrder::Acquire => "acquire",
            MemoryOrder::Release => "release",
            MemoryOrder::AcquireRelease => "acq_rel",
        }
    }
}

/// LLVM's numbers for PTX's state spaces.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Space {
    Global = 1,
    Shared = 3,
}

impl Space {
    /// The scope of all threads that can reach it, and its name.
    fn qualifiers(self) -> &'static str {
        if self == Space::Global { "gpu.global" } else { "cta.shared" }
    }
}

/// Which lane a shuffle reads from.
#[derive(Clone, Copy)]
pub enum Shuffle {
    Lane(Reg),
    Below(Reg),
    Above(Reg),
}

/// Places and addresses.
impl Thread<'_, '_> {
    fn special(&self, name: &str) -> Reg {
        self.intrinsic(&format!("nvvm.read.ptx.sreg.{name}"), &[], &[])
    }

    pub fn wide(&self, narrow: Reg) -> Reg {
        self.resize_unsigned(narrow, 64)
    }

    pub fn narrow(&self, wide: Reg) -> Reg {
        self.resize_unsigned(wide, 32)
    }

    /// The thread's number within its block, as an `i32`.
    pub fn thread(&self) -> Reg {
        self.special("tid.x")
    }

    pub fn lane_in_warp(&self) -> Reg {
        self.and(self.thread(), self.i32(WARP - 1))
    }

    pub fn warp(&self) -> Reg {
        self.div(self.thread(), self.i32(WARP))
    }

    pub fn block(&self) -> Reg {
        self.wide(self.special("ctaid.x"))
    }

    pub fn blocks(&self) -> Reg {
        self.wide(self.special("nctaid.x"))
    }

    pub fn thread_in_grid(&self) -> Reg {
        self.add(self.times(self.block(), BLOCK), self.wide(self.thread()))
    }

    fn space_type(&self, space: Space) -> Ty {
        // SAFETY: the type belongs to the module's context.
        Ty(unsafe { LLVMPointerTypeInContext(LLVMGetTypeContext(self.pointer_type().0), space as u32) })
    }

    fn change_space(&self, address: Reg, to: Ty) -> Reg {
        self.cast(LLVMOpcode::LLVMAddrSpaceCast, address, to)
    }

    /// The pointer that the host has passed as this word. LLVM follows it, and names the space in each access.
    pub fn global(&self, word: Reg) -> Reg {
        self.change_space(
            self.cast(LLVMOpcode::LLVMIntToPtr, word, self.space_type(Space::Global)),
            self.pointer_type(),
        )
    }

    /// A new array in the block's shared memory.
    pub fn shared(&self, element: Ty, count: i64) -> Reg {
        let ty = element.array(count as u64).0;
        // SAFETY: the type and the module have one context.
        let array = unsafe {
            let array =
                LLVMAddGlobalInAddressSpace(self.module.as_mut_ptr(), ty, c"shared".as_ptr(), Space::Shared as u32);
            LLVMSetInitializer(array, LLVMGetUndef(ty));
            LLVMSetLinkage(array, LLVMLinkage::LLVMInternalLinkage);
            LLVMSetAlignment(array, VECTOR_BYTES as u32);
            array
        };
        self.change_space(Reg(array), self.pointer_type())
    }

    /// The address of an element. `index` is an integer of any width.
    pub fn at(&self, ty: Ty, array: Reg, index: Reg) -> Reg {
        self.address(ty, array, self.wide(index))
    }

    pub fn load_at(&self, ty: Ty, array: Reg, index: Reg) -> Reg {
        self.load(ty, self.at(ty, array, index))
    }

    pub fn store_at(&self, array: Reg, index: Reg, value: Reg) {
        self.store(self.at(value.ty(), array, index), value);
    }

    pub fn xor(&self, a: Reg, b: Reg) -> Reg {
        self.binary(LLVMOpcode::LLVMXor, a, b)
    }

    pub fn shift_left(&self, a: Reg, count: Reg) -> Reg {
        self.binary(LLVMOpcode::LLVMShl, a, self.resize_unsigned(count, a.ty().bits()))
    }

    /// A logical shift, which fills with zeros.
    pub fn shift_right(&self, a: Reg, count: Reg) -> Reg {
        self.binary(LLVMOpcode::LLVMLShr, a, self.resize_unsigned(count, a.ty().bits()))
    }

    /// The bits of any scalar, as an integer.
    pub fn bits_of(&self, value: Reg) -> Reg {
        self.bitcast(value, self.int_type(value.ty().bits()))
    }

    /// The bits of `values` in `i32`s. A 64-bit value takes two, with the low half first.
    pub fn split_into_i32s(&self, values: &[Reg]) -> Vec<Reg> {
        let mut parts = Vec::new();
        for &value in values {
            if value.ty().bits() == 64 {
                let high = self.shift_right(self.bits_of(value), self.i32(32));
                parts.push(self.narrow(self.bits_of(value)));
                parts.push(self.narrow(high));
            } else {
                parts.push(self.narrow(self.bits_of(value)));
            }
        }
        parts
    }

    /// Undoes [`Self::split_into_i32s`].
    pub fn join_i32s(&self, parts: &[Reg], types: &[Ty]) -> Vec<Reg> {
        let mut parts = parts.iter().copied();
        let mut next = || parts.next().expect("each type has its parts");
        let whole = |&ty: &Ty| match (next(), ty.bits()) {
            (low, 64) => self.bitcast(self.or(self.wide(low), self.shift_left(self.wide(next()), self.i32(32))), ty),
            (low, bits) => self.bitcast(self.resize_unsigned(low, bits), ty),
        };
        types.iter().map(whole).collect()
    }
}

/// Barriers, votes and shuffles. A set of lanes, such as the `members` that take part, is an `i32` with a bit for each.
impl Thread<'_, '_> {
    pub fn all_lanes(&self) -> Reg {
        self.i32(-1)
    }

    /// The set of the lanes whose numbers are greater than `lane`.
    pub fn lanes_after(&self, lane: Reg) -> Reg {
        self.shift_left(self.i32(!1), lane)
    }

    pub fn barrier(&self) {
        self.intrinsic("nvvm.barrier.cta.sync.aligned.all", &[], &[self.i32(0)]);
    }

    /// A barrier that tells whether `holds` in any thread.
    pub fn any_in_block(&self, holds: Reg) -> Reg {
        self.intrinsic("nvvm.barrier.cta.red.or.aligned.all", &[], &[self.i32(0), holds])
    }

    pub fn warp_barrier(&self, members: Reg) {
        self.intrinsic("nvvm.bar.warp.sync", &[], &[members]);
    }

    pub fn ballot(&self, members: Reg, holds: Reg) -> Reg {
        self.intrinsic("nvvm.vote.ballot.sync", &[], &[members, holds])
    }

    /// The lanes of the whole warp that agree with this one on whether the `i32` `holds` is zero. Given separate
    /// instructions, the assembler would select between two registers rather than invert one.
    pub fn lanes_that_agree(&self, holds: Reg) -> Reg {
        let text = "{ .reg .pred holds; setp.ne.b32 holds, $1, 0; vote.sync.ballot.b32 $0, holds, -1; @!holds not.b32 $0, $0; }";
        self.assembly(text, Some(self.int_type(32)), &[holds])
    }

    /// The lanes of the whole warp that have the same `i64`.
    pub fn lanes_with_same(&self, value: Reg) -> Reg {
        self.intrinsic("nvvm.match.any.sync.i64", &[], &[self.all_lanes(), value])
    }

    /// How many lanes of the set come before this one.
    pub fn count_before(&self, lanes: Reg) -> Reg {
        self.apply("ctpop", &[self.and(lanes, self.special("lanemask.lt"))])
    }

    /// Whether no lane of the set comes after this one.
    pub fn is_last_of(&self, lanes: Reg) -> Reg {
        self.is_zero(self.and(lanes, self.lanes_after(self.lane_in_warp())))
    }

    /// The first of a set of lanes, or 32.
    pub fn first_of(&self, lanes: Reg) -> Reg {
        self.apply("cttz", &[lanes, self.bool(false)])
    }

    /// Shuffles `values` within each group of that many `lanes`. A lane whose source would lie outside its group gets
    /// its own values.
    pub fn shuffle_lanes(&self, members: Reg, lanes: Reg, source: Shuffle, values: &[Reg]) -> Vec<Reg> {
        let (mode, operand, limit) = match source {
            Shuffle::Lane(lane) => ("idx", lane, WARP - 1),
            Shuffle::Below(distance) => ("up", distance, 0),
            Shuffle::Above(distance) => ("down", distance, WARP - 1),
        };
        // The last operand of `shfl` has the mask of the group's number from bit 8 on, and the limit below that.
        let groups = self.plus(self.times(self.sub(self.i32(WARP), lanes), 1 << 8), limit);
        let shuffle =
            |part| self.intrinsic(&format!("nvvm.shfl.sync.{mode}.i32"), &[], &[members, part, operand, groups]);
        let parts: Vec<Reg> = self.split_into_i32s(values).into_iter().map(shuffle).collect();
        self.join_i32s(&parts, &values.iter().map(|value| value.ty()).collect::<Vec<_>>())
    }

    /// Keeps the assembler from unrolling the loop whose first block this is, which would only take more registers.
    pub fn keep_rolled(&self) {
        self.assembly(".pragma \"nounroll\";", None, &[]);
    }

    /// The same integer, of which LLVM knows nothing. It costs no instruction.
    ///
    /// This is for the counters of loops. LLVM would give each address that depends on one a counter of its own, and
    /// compute its start and its step ahead of the loop. Those take up to six registers for each array and each
    /// level of a nest, to save an addition.
    pub fn opaque(&self, value: Reg) -> Reg {
        self.inline_assembly(&format!("mov.b{} $0, $1;", value.ty().bits()), Some(value.ty()), &[value], false)
    }

    /// The device's clock.
    pub fn nanoseconds(&self) -> Reg {
        self.special("globaltimer")
    }

    pub fn sleep(&self, nanoseconds: Reg) {
        self.intrinsic("nvvm.nanosleep", &[], &[nanoseconds]);
    }
}

/// Special units.
impl Thread<'_, '_> {
    /// Applies the approximate form of an `instruction` such as `ex2` to an `f32`.
    pub(super) fn approximately(&self, instruction: &str, x: Reg) -> Reg {
        let text = format!("{instruction}.approx.f32 $0, $1;");
        self.bitcast(self.inline_assembly(&text, Some(self.int_type(32)), &[self.bits_of(x)], false), x.ty())
    }

    /// Starts a copy of 4, 8 or 16 aligned bytes from global memory to shared, without a register. From `sm_80` on.
    pub fn start_copy(&self, to: Reg, from: Reg, bytes: usize) {
        // Only the widest kind can go past the first-level cache.
        let name = format!("nvvm.cp.async.{}.shared.global.{bytes}", if bytes == 16 { "cg" } else { "ca" });
        let to = self.change_space(to, self.space_type(Space::Shared));
        self.intrinsic(&name, &[], &[to, self.change_space(from, self.space_type(Space::Global))]);
    }

    /// Waits for the copies that this thread has started.
    pub fn await_copies(&self) {
        self.intrinsic("nvvm.cp.async.wait.all", &[], &[]);
    }

    /// The warp loads four matrices of 8 by 8 `f16` from shared memory, each lane giving the address of one row. Of
    /// each matrix, lane `4 * r + c` gets columns `2 * c` and `2 * c + 1` of row `r`. From `sm_75` on.
    pub fn load_matrices(&self, row: Reg, is_transposed: bool) -> [Reg; 4] {
        let name = format!("nvvm.ldmatrix.sync.aligned.m8n8.x4{}.b16", if is_transposed { ".trans" } else { "" });
        let shared = self.space_type(Space::Shared);
        let matrices = self.intrinsic(&name, &[shared], &[self.change_space(row, shared)]);
        [0, 1, 2, 3].map(|k| self.bitcast(self.field(matrices, k), self.scalar_type(Scalar::F16).times(2)))
    }

    /// The warp adds a product to 16 by 8 `sums`. For each 8 terms, `left` has two matrices and `right` one, with the
    /// terms as their columns. It takes 8 terms from `sm_75` on, and 16 from `sm_80` on.
    pub fn multiply_matrices(&self, left: &[Reg], right: &[Reg], sums: &[Reg]) -> [Reg; 4] {
        let name = format!("nvvm.mma.m16n8k{}.row.col.f32.f32", 8 * right.len());
        let results = self.intrinsic(&name, &[], &[left, right, sums].concat());
        [0, 1, 2, 3].map(|k| self.field(results, k))
    }
}

/// Accesses that may race with those of other threads.
impl Thread<'_, '_> {
    /// In `text`, `$0` is the result if there is one, and the operands follow.
    fn assembly(&self, text: &str, result: Option<Ty>, operands: &[Reg]) -> Reg {
        self.inline_assembly(text, result, operands, true)
    }

    fn inline_assembly(&self, text: &str, result: Option<Ty>, operands: &[Reg], has_effects: bool) -> Reg {
        let register_class = |ty: Ty| if ty.bits() == 64 { "l" } else { "r" };
        let mut constraints = Vec::new();
        if let Some(ty) = result {
            constraints.push(format!("={}", register_class(ty)));
        }
        constraints.extend(operands.iter().map(|operand| register_class(operand.ty()).to_string()));
        if has_effects {
            constraints.push("~{memory}".into());
        }
        let constraints = constraints.join(",");
        let result = result.unwrap_or(self.void_type());
        let mut types: Vec<_> = operands.iter().map(|operand| operand.ty().0).collect();
        // SAFETY: the strings come with their lengths, and the types have one context.
        let callee = unsafe {
            LLVMGetInlineAsm(
                LLVMFunctionType(result.0, types.as_mut_ptr(), types.len() as u32, 0),
                text.as_ptr().cast(),
                text.len(),
                constraints.as_ptr().cast(),
                constraints.len(),
                has_effects.into(),
                0,
                LLVMInlineAsmDialect::LLVMInlineAsmDialectATT,
                0,
            )
        };
        self.call(Reg(callee), result, operands)
    }

    /// Loads an integer of 32 or 64 bits.
    pub fn load_relaxed(&self, space: Space, bits: u32, address: Reg) -> Reg {
        let text = format!("ld.relaxed.{}.b{bits} $0, [$1];", space.qualifiers());
        self.assembly(&text, Some(self.int_type(bits)), &[self.change_space(address, self.space_type(space))])
    }

    /// A word of page-locked memory, which the host may change at any time.
    pub fn load_from_host(&self, address: Reg) -> Reg {
        let address = self.change_space(address, self.space_type(Space::Global));
        self.assembly("ld.relaxed.sys.global.b64 $0, [$1];", Some(self.int_type(64)), &[address])
    }

    /// Stores to global memory. The order is relaxed or release.
    pub fn store_ordered(&self, order: MemoryOrder, address: Reg, value: Reg) {
        let order = order.qualifier();
        let bits = value.ty().bits();
        let address = self.change_space(address, self.space_type(Space::Global));
        let operand = self.resize_unsigned(self.bits_of(value), bits.max(32));
        self.assembly(&format!("st.{order}.gpu.global.b{bits} [$0], $1;"), None, &[address, operand]);
    }

    /// Does an `operation` such as `add.u32` or `cas.b64`, and returns the old bits.
    pub fn atomically(&self, order: MemoryOrder, space: Space, operation: &str, address: Reg, operands: &[Reg]) -> Reg {
        let order = order.qualifier();
        let rest = if operands.len() == 2 { "$2, $3" } else { "$2" };
        let text = format!("atom.{order}.{}.{operation} $0, [$1], {rest};", space.qualifiers());
        let address = self.change_space(address, self.space_type(space));
        let operands: Vec<Reg> = [address].into_iter().chain(operands.iter().map(|&x| self.bits_of(x))).collect();
        self.assembly(&text, Some(operands[1].ty()), &operands)
    }

    /// Adds to a counter of the amount's width, and returns what it held.
    pub fn fetch_add(&self, space: Space, counter: Reg, amount: Reg) -> Reg {
        self.atomically(MemoryOrder::Relaxed, space, &format!("add.u{}", amount.ty().bits()), counter, &[amount])
    }
}
