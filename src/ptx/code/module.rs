//! A module of PTX: its entry points, and the parameters that all of them begin with.

use super::thread::{Context, Frame};
use super::{Arguments, BLOCK, Thread, bytes_read};
use crate::analysis::inst_count;
use crate::error::{ErrorKind, Result};
use crate::ir::{Function, Inst, Op, Region, Value};
use crate::llvm::{Code, Compiler, Emitter, Output, Reg, Val};
use crate::plan::{Kernel, Planned};
use inkwell::llvm_sys::{LLVMCallConv, core::LLVMSetFunctionCallConv};
use std::cell::Cell;

/// Architectures that LLVM knows, and the oldest PTX version that has each. A newer device takes the nearest below it.
const ARCHITECTURES: [(u32, u32); 8] =
    [(70, 63), (75, 65), (80, 70), (86, 71), (89, 78), (90, 78), (100, 86), (120, 87)];

/// The driver sets a kernel's frame aside for every thread that can be resident, some 270,000 on an H100, and outside
/// the memory cap. So arrays that would make it larger than this go to scratch instead.
const MODEST_FRAME: u64 = 2 << 10;
/// A thread can have 512 KiB, and the assembler needs some of that for spills.
const MAX_FRAME: u64 = 256 << 10;

/// The last line of a module whose threads ask for scratch.
const SCRATCH_NOTE: &str = "// This module uses scratch.\n";

pub fn uses_scratch(ptx: &[u8]) -> bool {
    ptx.ends_with(SCRATCH_NOTE.as_bytes())
}

/// The 64-bit words that every entry takes before its own: the [`Self::FIXED`] ones, two for each extent of the
/// kernel's space but the first, and the kernel's arguments.
pub struct Parameters;

impl Parameters {
    /// The record, the state of the kernel's first check, the heap, its size, where to return scalars, and the cancel flag.
    pub const FIXED: usize = 6;
    /// PTX allows 4 KiB of parameters. Longer lists of arguments are passed in memory.
    pub const MAX_ARGUMENTS: usize = 400;

    pub fn divided<'f>(f: &'f Function, kernel: &Kernel) -> &'f [Value] {
        f.op(kernel.inst).space().and_then(|space| space.get(1..)).unwrap_or_default()
    }

    /// A multiplier and a shift with which `n / divisor` is `high_word(2 * n * multiplier) >> shift`, for `n < 2^63`.
    pub fn reciprocal(divisor: u64) -> [u64; 2] {
        let divisor = divisor.clamp(1, 1 << 63);
        let shift = divisor.next_power_of_two().ilog2();
        [((1u128 << (63 + shift)) / u128::from(divisor)) as u64 + 1, shift.into()]
    }
}

/// How many blocks must fit on a multiprocessor, which tells the assembler how many registers it may use. Left to
/// itself it uses few, which suits a small kernel, and spills a larger one rather than fit a block less.
fn blocks_to_fit(f: &Function, inst: Inst) -> Option<i64> {
    let regions = f.op(inst).regions();
    let size: u64 = regions.iter().map(|&region| inst_count(f, region)).sum();
    let has_teams = regions.iter().any(|&region| f.region_contains(region, &Op::is_parallel));
    match (f.op(inst), size) {
        (_, 65..) => Some(1),
        (Op::Generate { .. }, ..=8) => None,
        (Op::Generate { .. }, ..=16) if !has_teams => None,
        (Op::Scan { .. }, _) => Some(2),
        _ if has_teams => Some(2),
        _ => Some(3),
    }
}

/// The threads that a multiprocessor holds, on every device that may run code for that architecture.
fn resident_threads(architecture: u32) -> i64 {
    if architecture < 80 { 1024 } else { 1536 }
}

pub struct ModuleBuilder<'a> {
    code: &'a Code,
    plan: &'a Planned,
    /// As in `sm_90`.
    pub architecture: u32,
    /// A sort has none.
    kernel: Option<&'a Kernel>,
    uses_scratch: Cell<bool>,
    /// The bytes of arrays that each entry may put on the stack.
    stack_room: i64,
}

/// LLVM's code generator for a device.
pub struct Generator {
    compiler: Compiler,
    architecture: u32,
}

impl Generator {
    pub fn new(architecture: u32) -> Result<Generator> {
        let &(known, version) =
            ARCHITECTURES.iter().rfind(|known| known.0 <= architecture).unwrap_or(&ARCHITECTURES[0]);
        let compiler = Compiler::new("nvptx64-nvidia-cuda", &format!("sm_{known}"), &format!("+ptx{version}"))?;
        Ok(Generator { compiler, architecture: known })
    }

    /// The text of a module with the entries that `emit` adds.
    pub fn build(
        &self,
        plan: &Planned,
        kernel: Option<&Kernel>,
        output: Output,
        emit: impl Fn(&ModuleBuilder),
    ) -> Result<Vec<u8>> {
        let Generator { ref compiler, architecture } = *self;
        let attempt = |stack_room: i64, max_frame: u64| -> Result<Vec<u8>> {
            let code = compiler.new_code();
            let builder =
                ModuleBuilder { code: &code, plan, architecture, kernel, uses_scratch: Cell::new(false), stack_room };
            emit(&builder);
            let mut text = compiler.compile_within(&code, output, max_frame)?;
            text.retain(|&byte| byte != 0);
            if builder.uses_scratch.get() && output == Output::Assembly {
                text.extend(SCRATCH_NOTE.as_bytes());
            }
            Ok(text)
        };
        // Only LLVM knows which of the arrays on the stack become registers.
        match attempt(i64::MAX, MODEST_FRAME) {
            Err(error) if error.kind == ErrorKind::Limit => attempt(MODEST_FRAME as i64, MAX_FRAME),
            outcome => outcome,
        }
    }
}

impl ModuleBuilder<'_> {
    pub fn f(&self) -> &Function {
        &self.plan.f
    }

    /// Whether the kernel does next to nothing but move one word for each element. Its skeleton then knows how many
    /// registers it needs.
    pub fn is_small(&self) -> bool {
        let f = self.f();
        let regions = self.kernel.map(|kernel| f.op(kernel.inst).regions()).unwrap_or_default();
        let bytes = |&region: &Region| f.yields(region).iter().map(|&field| f.scalar(field).bytes()).sum::<usize>();
        regions.iter().map(|&region| inst_count(f, region)).sum::<u64>() <= 4
            && regions.iter().all(|region| bytes(region) < 8 && bytes_read(f, *region) <= 4)
    }

    /// Adds an entry point with arguments of its own. `body` runs unless the run is already over.
    pub fn entry<Own: Arguments<Reg>>(&self, name: &str, body: impl FnOnce(&Thread, Own)) {
        let (code, f) = (self.code, &self.plan.f);
        let arguments = self.kernel.map_or(&[][..], |kernel| &kernel.arguments);
        let in_memory = arguments.len() > Parameters::MAX_ARGUMENTS;
        let first_argument =
            Parameters::FIXED + 2 * self.kernel.map_or(0, |kernel| Parameters::divided(f, kernel).len());
        let first_own = first_argument + if in_memory { 1 } else { arguments.len() };

        let function = code.define(name, code.void_type(), &vec![code.int_type(64); first_own + Own::COUNT], true);
        // SAFETY: it is a function.
        unsafe { LLVMSetFunctionCallConv(function.0, LLVMCallConv::LLVMPTXKernelCallConv as u32) };
        code.set_attribute(function, "nvvm.maxntid", Some(&BLOCK.to_string()));
        code.set_attribute(function, "convergent", None);

        let checks = self.kernel.map(|kernel| kernel.checks(f)).unwrap_or_default();
        let context = Context {
            checks: checks.into_iter().zip(0..).collect(),
            stack_room: self.stack_room.into(),
            max_blocks: resident_threads(self.architecture) / BLOCK,
            ..Context::default()
        };
        let emitter = Emitter::new(code, f, &self.plan.intervals, &context);
        let t = Thread { e: &emitter, context: &context };
        if let Some(blocks) = self.kernel.and_then(|kernel| blocks_to_fit(f, kernel.inst)) {
            t.fit_blocks(blocks);
        }
        let word = |k: usize| function.parameter(k);
        context.frame.get_or_init(|| Frame {
            record: t.global(word(0)),
            cancel_flag: t.global(word(5)),
            first_check: word(1),
            heap: t.global(word(2)),
            heap_bytes: word(3),
            returns: t.global(word(4)),
            cells: self.kernel.map(|kernel| kernel.cells.clone()).unwrap_or_default(),
            divisors: (Parameters::FIXED..first_argument).map(word).collect(),
            failed: t.var(t.bool(false)),
            fuel: t.var(t.i32(0)),
        });
        t.guarded(|| {
            // A queue of short kernels would otherwise never hear of a cancellation.
            t.when(t.is_zero(t.thread_in_grid()), || t.relay_cancellation());
            t.leave_if(t.any_in_block(t.is_known_to_be_over()));
            for (k, &argument) in arguments.iter().enumerate() {
                let word = match in_memory {
                    true => t.load(t.int_type(64), t.word(t.global(word(first_argument)), k)),
                    false => word(first_argument + k),
                };
                let value =
                    if f.is_array(argument) { t.global(word) } else { t.unpack_word(word, t.type_of(argument)) };
                t.bind(argument, Val::Uniform(value));
            }
            self.kernel.inspect(|kernel| t.bind_tables(kernel.inst));
            t.bind_spacings(&self.plan.spaced, arguments);
            let mut own = (first_own..).map(word);
            body(&t, Own::from_words(|| own.next().expect("the range has no end")));
        });
        t.ret(None);
        code.cut_if_huge(function);
        self.uses_scratch.set(self.uses_scratch.get() || context.uses_scratch.get());
    }
}

#[cfg(test)]
mod tests {
    use super::Parameters;

    #[test]
    fn reciprocals_divide_exactly() {
        for divisor in (1..300).chain((2..=56).flat_map(|k| [(1 << k) - 1, 1 << k, (1 << k) + 1])) {
            let [multiplier, shift] = Parameters::reciprocal(divisor);
            let top = i64::MAX as u64 / divisor * divisor;
            for n in [0, divisor - 1, divisor, 77 * divisor - 1, top - 1, top, i64::MAX as u64] {
                assert_eq!((u128::from(2 * n) * u128::from(multiplier)) >> 64 >> shift, u128::from(n / divisor));
            }
        }
    }
}
