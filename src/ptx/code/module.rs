//! A module of PTX, and what each of its entry points does first: it reads its parameters, as the runtime's
//! `convention` lays them out, and leaves if the run is already over.

use super::thread::{Context, Frame};
use super::{BLOCK, Thread, bytes_read};
use crate::analysis::inst_count;
use crate::error::{ErrorKind, Result};
use crate::ir::{Function, Inst, Op, Region, Value};
use crate::llvm::{Code, Compiler, Emitter, Output, Reg, Val};
use crate::plan::{Kernel, Planned};
use accel_runtime::gpu::convention::{CommonArguments, MAX_INLINE_ARGUMENTS, Reciprocal};
use accel_runtime::gpu::{Arguments, EntryPoint, ModuleText};
use inkwell::llvm_sys::{LLVMCallConv, core::LLVMSetFunctionCallConv};
use std::cell::{Cell, RefCell};

/// An architecture that code is made for.
#[derive(Clone, Copy)]
struct Architecture {
    /// As in `sm_90`.
    number: u32,
    /// As in `+ptx78`. It is about the oldest that has the architecture, so that old drivers can load the code.
    ptx_version: u32,
}

/// Each has instructions that the one before lacks, and that we or LLVM can use. A device takes the nearest at or below
/// its own, and its driver compiles that for the device itself.
const ARCHITECTURES: [Architecture; 5] = [
    Architecture { number: 70, ptx_version: 63 },
    Architecture { number: 75, ptx_version: 65 },
    Architecture { number: 80, ptx_version: 71 },
    Architecture { number: 90, ptx_version: 78 },
    Architecture { number: 100, ptx_version: 86 },
];

fn nearest(architecture: u32) -> Architecture {
    *ARCHITECTURES.iter().rfind(|known| known.number <= architecture).unwrap_or(&ARCHITECTURES[0])
}

/// The newest architecture that we make code for, and that a device of `architecture` can run.
pub fn known_architecture(architecture: u32) -> u32 {
    nearest(architecture).number
}

/// All architectures for which the code may differ, the oldest first.
pub fn distinct_architectures() -> [u32; ARCHITECTURES.len()] {
    ARCHITECTURES.map(|architecture| architecture.number)
}

/// The driver sets a kernel's frame aside for every thread that can be resident, some 270,000 on an H100, and outside
/// the memory cap. So arrays that would make it larger than this go to scratch instead.
const MODEST_FRAME: u64 = 2 << 10;
/// A thread can have 512 KiB, and the assembler needs some of that for spills.
const MAX_FRAME: u64 = 256 << 10;

/// Every architecture has this many.
const REGISTERS_PER_MULTIPROCESSOR: i64 = 64 << 10;
/// A kernel's need of registers is guessed from its instructions in the IR. A map is light up to the first size if it
/// has parallel operations inside, and otherwise up to the second. Any kernel above the third gets all that a thread
/// can have.
const LIGHT_NEST: u64 = 8;
const LIGHT_ELEMENT: u64 = 16;
const HEAVY_KERNEL: u64 = 64;
/// The most instructions of the IR in a kernel that [`ModuleBuilder::is_small`].
const SMALL_KERNEL: u64 = 4;

/// The extents for which the host passes reciprocals: those of the kernel's space but the first.
pub fn divisors(f: &Function, kernel: Inst) -> &[Value] {
    f.op(kernel).space().and_then(|space| space.get(1..)).unwrap_or_default()
}

/// How many blocks must fit on a multiprocessor, which tells the assembler how many registers it may use. Left to
/// itself it uses few, which suits the plainest kernels, and spills any other rather than fit a block less.
fn min_resident_blocks(f: &Function, inst: Inst, entry_point: EntryPoint) -> Option<i64> {
    let op = f.op(inst);
    let size: u64 = op.regions().iter().map(|&region| inst_count(f, region)).sum();
    let has_teams = op.regions().iter().any(|&region| f.region_contains(region, &Op::is_parallel));
    let light_size = if has_teams { LIGHT_NEST } else { LIGHT_ELEMENT };
    let is_light_map = matches!(op, Op::Generate { .. }) && size <= light_size;
    let registers = match entry_point {
        _ if size > HEAVY_KERNEL => 256,
        EntryPoint::Rows if is_light_map => 64,
        // Each run of elements has an index of its own to find.
        EntryPoint::Map if is_light_map && !divisors(f, inst).is_empty() => 48,
        _ if is_light_map => return None,
        _ if has_teams || matches!(op, Op::Scan { .. }) => 128,
        _ => 80,
    };
    Some(REGISTERS_PER_MULTIPROCESSOR / (registers * BLOCK))
}

/// The threads that a multiprocessor holds, on every device that may run code for that architecture.
fn resident_threads(architecture: u32) -> i64 {
    if architecture < 80 { 1024 } else { 1536 }
}

pub struct ModuleBuilder<'a> {
    code: &'a Code,
    planned: &'a Planned,
    /// As in `sm_90`.
    pub architecture: u32,
    /// The module of a sort belongs to no kernel of the plan.
    kernel: Option<&'a Kernel>,
    entry_points: RefCell<Vec<EntryPoint>>,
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
        let Architecture { number, ptx_version } = nearest(architecture);
        let compiler = Compiler::new("nvptx64-nvidia-cuda", &format!("sm_{number}"), &format!("+ptx{ptx_version}"))?;
        Ok(Generator { compiler, architecture: number })
    }

    /// A module with the entry points that `emit` adds.
    pub fn build(
        &self,
        planned: &Planned,
        kernel: Option<&Kernel>,
        output: Output,
        emit: impl Fn(&ModuleBuilder),
    ) -> Result<ModuleText> {
        let Generator { ref compiler, architecture } = *self;
        let attempt = |stack_room: i64, max_frame: u64| -> Result<ModuleText> {
            let code = compiler.new_code();
            let builder = ModuleBuilder {
                code: &code,
                planned,
                architecture,
                kernel,
                entry_points: RefCell::default(),
                uses_scratch: Cell::new(false),
                stack_room,
            };
            emit(&builder);
            let text = String::from_utf8_lossy(&compiler.compile_within(&code, output, max_frame)?).replace('\0', "");
            let entry_points = builder.entry_points.take();
            let uses_scratch = builder.uses_scratch.get();
            Ok(ModuleText { architecture, text, entry_points, uses_scratch })
        };
        // Only LLVM knows which of the arrays on the stack become registers. So the first try puts all of them there.
        match attempt(i64::MAX, MODEST_FRAME) {
            Err(error) if error.kind == ErrorKind::Limit => attempt(MODEST_FRAME as i64, MAX_FRAME),
            outcome => outcome,
        }
    }
}

impl ModuleBuilder<'_> {
    pub fn f(&self) -> &Function {
        &self.planned.f
    }

    /// Whether the kernel does next to nothing but move one word for each element. Its skeleton then knows how many
    /// registers it needs.
    pub fn is_small(&self) -> bool {
        let f = self.f();
        let regions = self.kernel.map(|kernel| f.op(kernel.inst).regions()).unwrap_or_default();
        let moves_one_word = |&region: &Region| {
            let bytes_yielded: usize = f.yields(region).iter().map(|&field| f.scalar(field).bytes()).sum();
            bytes_yielded < size_of::<u64>() && bytes_read(f, region) <= size_of::<u32>()
        };
        let size: u64 = regions.iter().map(|&region| inst_count(f, region)).sum();
        size <= SMALL_KERNEL && regions.iter().all(moves_one_word)
    }

    /// Adds an entry point with arguments of its own. `body` runs unless the run is already over.
    pub fn entry<Own: Arguments<Reg>>(&self, entry_point: EntryPoint, body: impl FnOnce(&Thread, Own)) {
        let code = self.code;
        let f = &self.planned.f;
        let arguments = self.kernel.map_or(&[][..], |kernel| &kernel.arguments);
        let are_in_memory = arguments.len() > MAX_INLINE_ARGUMENTS;
        let reciprocals = self.kernel.map_or(0, |kernel| divisors(f, kernel.inst).len());
        let parameter_count = CommonArguments::<Reg>::COUNT
            + reciprocals * Reciprocal::<Reg>::COUNT
            + if are_in_memory { 1 } else { arguments.len() }
            + Own::COUNT;
        let function = self.define(entry_point, parameter_count);
        let mut parameters = (0..parameter_count).map(|place| function.parameter(place));
        let mut next_parameter = || parameters.next().expect("the parameters have been counted");

        let checks = self.kernel.map(|kernel| kernel.checks(f)).unwrap_or_default();
        let context = Context {
            checks: checks.into_iter().zip(0..).collect(),
            stack_room: self.stack_room.into(),
            max_blocks: resident_threads(self.architecture) / BLOCK,
            ..Context::default()
        };
        let emitter = Emitter::new(code, f, &self.planned.intervals, &context);
        let t = Thread { e: &emitter, context: &context };
        if let Some(blocks) = self.kernel.and_then(|kernel| min_resident_blocks(f, kernel.inst, entry_point)) {
            t.set_min_resident_blocks(blocks);
        }
        let common = CommonArguments::from_words(&mut next_parameter);
        context.frame.get_or_init(|| Frame {
            record: t.global(common.record),
            cancel_flag: t.global(common.cancel_flag),
            first_check: common.first_check,
            heap: t.global(common.heap),
            heap_bytes: common.heap_bytes,
            returns: t.global(common.returns),
            device_scalars: self.kernel.map(|kernel| kernel.device_scalars.clone()).unwrap_or_default(),
            reciprocals: (0..reciprocals).map(|_| Reciprocal::from_words(&mut next_parameter)).collect(),
            failed: t.var(t.bool(false)),
            poll_counter: t.var(t.i32(0)),
        });
        t.guarded(|| {
            // A queue of short kernels would otherwise never hear of a cancellation.
            t.when(t.is_zero(t.thread_in_grid()), || t.relay_cancellation());
            t.leave_if(t.any_in_block(t.is_known_to_be_over()));
            if are_in_memory {
                let words = t.global(next_parameter());
                self.bind_arguments(&t, arguments, |place| t.load(t.int_type(64), t.word(words, place)));
            } else {
                self.bind_arguments(&t, arguments, |_| next_parameter());
            }
            body(&t, Own::from_words(&mut next_parameter));
        });
        t.ret(None);
        code.cut_if_huge(function);
        self.entry_points.borrow_mut().push(entry_point);
        self.uses_scratch.set(self.uses_scratch.get() || context.uses_scratch.get());
    }

    /// Binds the values that the kernel takes from the plan. `word_at` is called once for each place, in order.
    fn bind_arguments(&self, t: &Thread, arguments: &[Value], mut word_at: impl FnMut(usize) -> Reg) {
        for (place, &argument) in arguments.iter().enumerate() {
            let word = word_at(place);
            let value = if t.f.is_array(argument) { t.global(word) } else { t.unpack_word(word, t.type_of(argument)) };
            t.bind(argument, Val::Uniform(value));
        }
        if let Some(kernel) = self.kernel {
            t.bind_tables(kernel.inst);
        }
        t.bind_spacings(&self.planned.spaced, arguments);
    }

    /// Begins a kernel that takes that many words.
    fn define(&self, entry_point: EntryPoint, parameter_count: usize) -> Reg {
        let code = self.code;
        let parameters = vec![code.int_type(64); parameter_count];
        let function = code.define(entry_point.symbol(), code.void_type(), &parameters, true);
        // SAFETY: it is a function.
        unsafe { LLVMSetFunctionCallConv(function.0, LLVMCallConv::LLVMPTXKernelCallConv as u32) };
        code.set_attribute(function, "nvvm.maxntid", Some(&BLOCK.to_string()));
        code.set_attribute(function, "convergent", None);
        function
    }
}
