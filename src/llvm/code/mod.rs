//! Writes a module through LLVM's C API.
//!
//! Safety, for every `unsafe` block here: a handle is only ever made by the `Code` whose context owns the object,
//! and is not used after that is dropped. Operand types are checked by LLVM's verifier before code generation.

mod bitcode;
mod capture;
mod edit;
mod flow;
mod handles;
mod inspect;
mod integers;
mod parts;
mod words;

pub use flow::Var;
pub use handles::{Block, Reg, Ty};

use crate::ir::{Constant, Scalar};
use inkwell::attributes::Attribute;
use inkwell::builder::Builder;
use inkwell::context::Context;
use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::prelude::*;
use inkwell::llvm_sys::{LLVMAtomicOrdering, LLVMAtomicRMWBinOp, LLVMAttributeFunctionIndex, LLVMLinkage, LLVMOpcode};
use inkwell::module::Module;
use inkwell::{FloatPredicate, IntPredicate};
use parts::Cuts;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::convert::Infallible;
use std::ffi::{CString, c_char};

const UNNAMED: *const c_char = c"".as_ptr();
/// The odds against a rare branch. They are what LLVM itself uses for `__builtin_expect`.
const RARE_ODDS: i64 = 2000;

/// A module that is being written, and the place in it where the next instruction goes.
pub struct Code {
    pub module: Module<'static>,
    builder: Builder<'static>,
    cuts: RefCell<Cuts>,
    /// The constant tables, by their contents.
    tables: RefCell<FxHashMap<Vec<u8>, Reg>>,
    /// This field comes last, so that it is dropped after the objects that live in it.
    context: Box<Context>,
}

// SAFETY: a context is tied to no thread, and all that lives in this one moves with it. Handles cannot be sent.
unsafe impl Send for Code {}

impl Default for Code {
    fn default() -> Self {
        let Ok(code) = Code::with_module(|context| Ok::<_, Infallible>(context.create_module("accel")));
        code
    }
}

impl Code {
    /// The alignment of the widest vector register, which is also that of a cache line.
    pub const VECTOR_ALIGNMENT: u32 = 64;

    fn with_module<E>(make: impl FnOnce(&'static Context) -> Result<Module<'static>, E>) -> Result<Code, E> {
        let context = Box::new(Context::create());
        // Passes would name the values that they make, and keep a table of those names.
        unsafe { LLVMContextSetDiscardValueNames(context.raw(), 1) };
        // The box keeps the context in place for as long as there is a module.
        let lasting: &'static Context = unsafe { &*std::ptr::from_ref(&*context) };
        Ok(Code {
            module: make(lasting)?,
            builder: lasting.create_builder(),
            cuts: RefCell::default(),
            tables: RefCell::default(),
            context,
        })
    }
}

/// Types and constants.
impl Code {
    pub fn raw_builder(&self) -> LLVMBuilderRef {
        self.builder.as_mut_ptr()
    }

    pub fn int_type(&self, bits: u32) -> Ty {
        Ty(unsafe { LLVMIntTypeInContext(self.context.raw(), bits) })
    }

    pub fn pointer_type(&self) -> Ty {
        Ty(unsafe { LLVMPointerTypeInContext(self.context.raw(), 0) })
    }

    pub fn void_type(&self) -> Ty {
        Ty(unsafe { LLVMVoidTypeInContext(self.context.raw()) })
    }

    /// The type in a register.
    pub fn scalar_type(&self, scalar: Scalar) -> Ty {
        match scalar {
            Scalar::F16 => Ty(unsafe { LLVMHalfTypeInContext(self.context.raw()) }),
            Scalar::F32 => Ty(unsafe { LLVMFloatTypeInContext(self.context.raw()) }),
            Scalar::F64 => Ty(unsafe { LLVMDoubleTypeInContext(self.context.raw()) }),
            _ => self.int_type(scalar.bits()),
        }
    }

    /// The type in memory, where a `bool` is a byte.
    pub fn stored_type(&self, scalar: Scalar) -> Ty {
        self.scalar_type(if scalar == Scalar::Bool { Scalar::U8 } else { scalar })
    }

    /// `value` in every lane of the integer type `ty`.
    pub fn int(&self, ty: Ty, value: i64) -> Reg {
        let bits = value as u64 & (u64::MAX >> (64 - ty.bits()));
        self.splat(Reg(unsafe { LLVMConstInt(ty.element().0, bits, 0) }), ty.width())
    }

    pub fn i64(&self, value: i64) -> Reg {
        self.int(self.int_type(64), value)
    }

    pub fn i32(&self, value: i64) -> Reg {
        self.int(self.int_type(32), value)
    }

    pub fn bool(&self, value: bool) -> Reg {
        self.int(self.int_type(1), value.into())
    }

    pub fn constant(&self, constant: Constant) -> Reg {
        let bits = self.int(self.int_type(constant.scalar().bits()), constant.bits() as i64);
        self.bitcast(bits, self.scalar_type(constant.scalar()))
    }

    /// A constant vector of integers.
    pub fn ints(&self, bits: u32, values: impl IntoIterator<Item = i64>) -> Reg {
        let mut lanes: Vec<_> = values.into_iter().map(|value| self.int(self.int_type(bits), value).0).collect();
        Reg(unsafe { LLVMConstVector(lanes.as_mut_ptr(), lanes.len() as u32) })
    }

    /// The address of read-only data that starts on a cache line.
    pub fn table(&self, bytes: &[u8]) -> Reg {
        *self.tables.borrow_mut().entry(bytes.to_vec()).or_insert_with(|| unsafe {
            let data = LLVMConstStringInContext2(self.context.raw(), bytes.as_ptr().cast(), bytes.len(), 1);
            let global = LLVMAddGlobal(self.module.as_mut_ptr(), LLVMTypeOf(data), c"table".as_ptr());
            LLVMSetInitializer(global, data);
            LLVMSetGlobalConstant(global, 1);
            LLVMSetLinkage(global, LLVMLinkage::LLVMPrivateLinkage);
            LLVMSetAlignment(global, Self::VECTOR_ALIGNMENT);
            Reg(global)
        })
    }
}

/// Functions and blocks.
impl Code {
    fn signature(&self, result: Ty, parameters: impl Iterator<Item = Ty>) -> LLVMTypeRef {
        let mut parameters: Vec<_> = parameters.map(|parameter| parameter.0).collect();
        unsafe { LLVMFunctionType(result.0, parameters.as_mut_ptr(), parameters.len() as u32, 0) }
    }

    /// Adds a function, and moves to the start of its body.
    pub fn define(&self, name: &str, result: Ty, parameters: &[Ty], exported: bool) -> Reg {
        let name = CString::new(name).expect("symbols have no NUL");
        let signature = self.signature(result, parameters.iter().copied());
        let function = Reg(unsafe { LLVMAddFunction(self.module.as_mut_ptr(), name.as_ptr(), signature) });
        if !exported {
            unsafe { LLVMSetLinkage(function.0, LLVMLinkage::LLVMInternalLinkage) };
        }
        self.set_attribute(function, "nounwind", None);
        self.move_to(self.append_block(function));
        function
    }

    /// Sets a function attribute. LLVM's own attributes have no `value`, and those of a target do.
    pub fn set_attribute(&self, function: Reg, key: &str, value: Option<&str>) {
        let attribute = match value {
            Some(value) => self.context.create_string_attribute(key, value),
            None => self.context.create_enum_attribute(Attribute::get_named_enum_kind_id(key), 0),
        };
        unsafe { LLVMAddAttributeAtIndex(function.0, LLVMAttributeFunctionIndex, attribute.as_mut_ptr()) }
    }

    pub fn here(&self) -> Block {
        Block(unsafe { LLVMGetInsertBlock(self.raw_builder()) })
    }

    pub fn current_function(&self) -> Reg {
        self.here().function()
    }

    fn append_block(&self, function: Reg) -> Block {
        Block(unsafe { LLVMAppendBasicBlockInContext(self.context.raw(), function.0, UNNAMED) })
    }

    pub fn new_block(&self) -> Block {
        let block = self.append_block(self.current_function());
        self.cuts.borrow_mut().unassigned.push(block);
        block
    }

    /// Ends this block, and goes on in a new one.
    fn next_block(&self) {
        let next = self.new_block();
        self.jump(next);
        self.move_to(next);
    }

    pub fn move_to(&self, block: Block) {
        unsafe { LLVMPositionBuilderAtEnd(self.raw_builder(), block.0) }
    }

    /// Emits at the very start of the current function.
    pub fn at_entry<T>(&self, emit: impl FnOnce() -> T) -> T {
        let here = self.here();
        unsafe {
            let entry = LLVMGetEntryBasicBlock(self.current_function().0);
            LLVMPositionBuilder(self.raw_builder(), entry, LLVMGetFirstInstruction(entry));
        }
        let result = emit();
        self.move_to(here);
        result
    }

    pub fn jump(&self, to: Block) {
        unsafe { LLVMBuildBr(self.raw_builder(), to.0) };
    }

    pub fn branch(&self, condition: Reg, then: Block, otherwise: Block) {
        unsafe { LLVMBuildCondBr(self.raw_builder(), condition.0, then.0, otherwise.0) };
    }

    /// Jumps to the target of that number.
    fn switch(&self, number: Reg, targets: &[Block]) {
        let switch = unsafe { LLVMBuildSwitch(self.raw_builder(), number.0, targets[0].0, targets.len() as u32) };
        for (k, target) in (0..).zip(targets).skip(1) {
            unsafe { LLVMAddCase(switch, self.i32(k).0, target.0) };
        }
    }

    /// A branch that is seldom taken to `then`.
    pub fn branch_rarely(&self, condition: Reg, then: Block, otherwise: Block) {
        self.branch_with_odds(condition, [then, otherwise], [1, RARE_ODDS]);
    }

    fn branch_with_odds(&self, condition: Reg, [then, otherwise]: [Block; 2], odds: [i64; 2]) {
        let branch = unsafe { LLVMBuildCondBr(self.raw_builder(), condition.0, then.0, otherwise.0) };
        self.annotate(Reg(branch), "prof", Some("branch_weights"), &odds);
    }

    /// Attaches a metadata node of an optional label and some numbers.
    pub fn annotate(&self, inst: Reg, kind: &str, label: Option<&str>, numbers: &[i64]) {
        let context = self.context.raw();
        unsafe {
            let label = label.map(|label| LLVMMDStringInContext2(context, label.as_ptr().cast(), label.len()));
            let numbers = numbers.iter().map(|&number| LLVMValueAsMetadata(self.i32(number).0));
            let mut parts: Vec<_> = label.into_iter().chain(numbers).collect();
            let node = LLVMMetadataAsValue(context, LLVMMDNodeInContext2(context, parts.as_mut_ptr(), parts.len()));
            LLVMSetMetadata(inst.0, self.context.get_kind_id(kind), node);
        }
    }

    pub fn ret(&self, value: Option<Reg>) {
        match value {
            Some(value) => unsafe { LLVMBuildRet(self.raw_builder(), value.0) },
            None => unsafe { LLVMBuildRetVoid(self.raw_builder()) },
        };
    }

    pub fn call(&self, function: Reg, result: Ty, arguments: &[Reg]) -> Reg {
        self.call_as(self.signature(result, arguments.iter().map(|argument| argument.ty())), function, arguments)
    }

    fn call_as(&self, signature: LLVMTypeRef, function: Reg, arguments: &[Reg]) -> Reg {
        let mut arguments: Vec<_> = arguments.iter().map(|argument| argument.0).collect();
        let count = arguments.len() as u32;
        Reg(unsafe {
            LLVMBuildCall2(self.raw_builder(), signature, function.0, arguments.as_mut_ptr(), count, UNNAMED)
        })
    }

    /// Calls `llvm.<name>`, overloaded at `types`.
    pub fn intrinsic(&self, name: &str, types: &[Ty], arguments: &[Reg]) -> Reg {
        let name = format!("llvm.{name}");
        let mut types: Vec<_> = types.iter().map(|ty| ty.0).collect();
        unsafe {
            let id = LLVMLookupIntrinsicID(name.as_ptr().cast(), name.len());
            assert_ne!(id, 0, "LLVM has no {name}");
            let function = LLVMGetIntrinsicDeclaration(self.module.as_mut_ptr(), id, types.as_mut_ptr(), types.len());
            self.call_as(LLVMGlobalGetValueType(function), Reg(function), arguments)
        }
    }

    /// Calls an intrinsic that is overloaded at the type of its first argument.
    pub fn apply(&self, name: &str, arguments: &[Reg]) -> Reg {
        self.intrinsic(name, &[arguments[0].ty()], arguments)
    }
}

/// Arithmetic.
impl Code {
    pub fn binary(&self, opcode: LLVMOpcode, a: Reg, b: Reg) -> Reg {
        Reg(unsafe { LLVMBuildBinOp(self.raw_builder(), opcode, a.0, b.0, UNNAMED) })
    }

    pub fn negate_float(&self, a: Reg) -> Reg {
        Reg(unsafe { LLVMBuildFNeg(self.raw_builder(), a.0, UNNAMED) })
    }

    pub fn compare(&self, predicate: IntPredicate, a: Reg, b: Reg) -> Reg {
        Reg(unsafe { LLVMBuildICmp(self.raw_builder(), predicate.into(), a.0, b.0, UNNAMED) })
    }

    pub fn compare_floats(&self, predicate: FloatPredicate, a: Reg, b: Reg) -> Reg {
        Reg(unsafe { LLVMBuildFCmp(self.raw_builder(), predicate.into(), a.0, b.0, UNNAMED) })
    }

    pub fn select(&self, condition: Reg, a: Reg, b: Reg) -> Reg {
        match condition.known() {
            Some(0) => b,
            Some(_) => a,
            None => Reg(unsafe { LLVMBuildSelect(self.raw_builder(), condition.0, a.0, b.0, UNNAMED) }),
        }
    }

    /// The same value, in a form that LLVM's analyses cannot see through.
    pub fn freeze(&self, a: Reg) -> Reg {
        Reg(unsafe { LLVMBuildFreeze(self.raw_builder(), a.0, UNNAMED) })
    }

    pub fn cast(&self, opcode: LLVMOpcode, a: Reg, to: Ty) -> Reg {
        if a.ty() == to { a } else { Reg(unsafe { LLVMBuildCast(self.raw_builder(), opcode, a.0, to.0, UNNAMED) }) }
    }

    pub fn bitcast(&self, a: Reg, to: Ty) -> Reg {
        self.cast(LLVMOpcode::LLVMBitCast, a, to)
    }

    pub fn splat(&self, scalar: Reg, width: u32) -> Reg {
        if width == 1 {
            return scalar;
        }
        let first = self.insert(scalar.ty().times(width).zero(), self.i64(0), scalar);
        self.shuffle(first, first, (0..width).map(|_| 0))
    }

    /// The integer constant that is in every lane of `vector`.
    pub fn splat_of(&self, vector: Reg) -> Option<i64> {
        if !vector.is_constant() {
            return None;
        }
        let first = self.extract(vector, self.i64(0));
        first.known().filter(|_| self.splat(first, vector.ty().width()) == vector)
    }

    pub fn extract(&self, vector: Reg, lane: Reg) -> Reg {
        Reg(unsafe { LLVMBuildExtractElement(self.raw_builder(), vector.0, lane.0, UNNAMED) })
    }

    pub fn insert(&self, vector: Reg, lane: Reg, scalar: Reg) -> Reg {
        Reg(unsafe { LLVMBuildInsertElement(self.raw_builder(), vector.0, scalar.0, lane.0, UNNAMED) })
    }

    /// Picks lanes from `a` followed by `b`. A single lane comes back as a scalar.
    pub fn shuffle(&self, a: Reg, b: Reg, lanes: impl IntoIterator<Item = u32>) -> Reg {
        let lanes = self.ints(32, lanes.into_iter().map(i64::from));
        let picked = Reg(unsafe { LLVMBuildShuffleVector(self.raw_builder(), a.0, b.0, lanes.0, UNNAMED) });
        if picked.ty().width() == 1 { self.extract(picked, self.i64(0)) } else { picked }
    }

    /// One field of a struct that is in a register.
    pub fn field(&self, aggregate: Reg, index: u32) -> Reg {
        Reg(unsafe { LLVMBuildExtractValue(self.raw_builder(), aggregate.0, index, UNNAMED) })
    }
}

/// Memory. Only the alignment of one lane is assumed.
impl Code {
    /// Stack space for the whole of the current function.
    pub fn stack(&self, ty: Ty) -> Reg {
        self.at_entry(|| self.stack_here(ty))
    }

    fn stack_here(&self, ty: Ty) -> Reg {
        Reg(unsafe { LLVMBuildAlloca(self.raw_builder(), ty.0, UNNAMED) })
    }

    /// The address `offset` values of type `ty` after `base`.
    pub fn address(&self, ty: Ty, base: Reg, mut offset: Reg) -> Reg {
        Reg(unsafe { LLVMBuildGEP2(self.raw_builder(), ty.0, base.0, &mut offset.0, 1, UNNAMED) })
    }

    pub fn byte_address(&self, base: Reg, bytes: Reg) -> Reg {
        self.address(self.int_type(8), base, bytes)
    }

    pub fn memcpy(&self, to: Reg, from: Reg, bytes: Reg) {
        let is_volatile = self.bool(false);
        self.intrinsic("memcpy", &[to.ty(), from.ty(), bytes.ty()], &[to, from, bytes, is_volatile]);
    }

    pub fn align(&self, access: Reg, bytes: u32) -> Reg {
        unsafe { LLVMSetAlignment(access.0, bytes) };
        access
    }

    pub fn load(&self, ty: Ty, address: Reg) -> Reg {
        self.align(Reg(unsafe { LLVMBuildLoad2(self.raw_builder(), ty.0, address.0, UNNAMED) }), ty.bits().div_ceil(8))
    }

    /// Returns the instruction.
    pub fn store(&self, address: Reg, value: Reg) -> Reg {
        let store = Reg(unsafe { LLVMBuildStore(self.raw_builder(), value.0, address.0) });
        self.align(store, value.ty().bits().div_ceil(8))
    }

    /// Keeps a load or store from being optimised away.
    pub fn volatile(&self, access: Reg) -> Reg {
        unsafe { LLVMSetVolatile(access.0, 1) };
        access
    }

    /// Makes a load or store atomic.
    pub fn ordered(&self, access: Reg, ordering: LLVMAtomicOrdering) -> Reg {
        unsafe { LLVMSetOrdering(access.0, ordering) };
        access
    }

    /// Returns the old value.
    pub fn atomic(&self, op: LLVMAtomicRMWBinOp, address: Reg, value: Reg, ordering: LLVMAtomicOrdering) -> Reg {
        Reg(unsafe { LLVMBuildAtomicRMW(self.raw_builder(), op, address.0, value.0, ordering, 0) })
    }

    /// A relaxed compare-and-swap of integers. Returns the old value, and whether it was `expected`.
    pub fn compare_and_swap(&self, address: Reg, expected: Reg, new: Reg) -> (Reg, Reg) {
        let relaxed = LLVMAtomicOrdering::LLVMAtomicOrderingMonotonic;
        let pair = Reg(unsafe {
            LLVMBuildAtomicCmpXchg(self.raw_builder(), address.0, expected.0, new.0, relaxed, relaxed, 0)
        });
        (self.field(pair, 0), self.field(pair, 1))
    }
}
