//! Test programs give the same bits and errors exported as from the compiler, on each instruction set of this machine,
//! or on the targets of `ACCEL_TEST_TARGETS`.
//!
//! Each file is exported as one shared library. A C shim, compiled against its header, calls each function with arguments
//! that are given by their addresses.

use crate::programs::{find, name, read, root};
use crate::support::{Configuration, Likeness, Outcome, Tensor, run, trace};
use accel::error::Error;
use accel::export::{self, Entry, Interface, Settings};
use accel::ir::{Constant, Port};
use accel::jit::parse_options;
use accel::lang::Sources;
use accel::testing::{self, Case, Expectation, Layout};
use accel_runtime::capi::error::{acc_error, acc_error_message, acc_error_release, kind_of};
use accel_runtime::exported::description::{Extent, Passing};
use accel_runtime::isa::Architecture;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_void};
use std::path::Path;
use std::process::Command;
use std::{env, fs, mem, ptr, slice};

/// One in this many files is tested, unless `ACCEL_TEST_LONG` is set.
const SAMPLE: usize = 12;

#[test]
#[ignore = "needs the runtime's archive, which `scripts/test export` builds"]
fn test_programs_give_the_same_bits() {
    let targets = targets();
    let step = if env::var_os("ACCEL_TEST_LONG").is_some() { 1 } else { SAMPLE };
    let filter = env::var("ACCEL_TEST_FILTER").unwrap_or_default();
    let files = find(&root().join("tests/programs"), "acc");
    let (mut compared, mut failures) = (0, Vec::new());
    for path in files.iter().filter(|path| name(path).contains(&filter)).step_by(step) {
        trace(name(path));
        compared += check_file(path, &targets, &mut failures);
    }
    println!("{compared} runs were compared");
    assert!(compared > 0 && failures.is_empty(), "{}", failures.join("\n"));
}

fn targets() -> Vec<Configuration> {
    if env::var_os("ACCEL_TEST_TARGETS").is_some() {
        return Configuration::selected();
    }
    let isas = Architecture::HOST.isas().iter().filter(|isa| isa.runs_here());
    isas.map(|isa| Configuration::new(&format!("native:isa={}", isa.name()))).collect()
}

/// Returns how many runs it has compared.
fn check_file(path: &Path, targets: &[Configuration], failures: &mut Vec<String>) -> usize {
    let text = read(path);
    let mut by_options: BTreeMap<String, Vec<Case>> = BTreeMap::new();
    for case in testing::cases(&text).unwrap() {
        if matches!(case.expectation, Expectation::Output(_) | Expectation::Error { .. }) {
            by_options.entry(case.settings.build_options()).or_default().push(case);
        }
    }
    let (mut entries, mut groups) = (Vec::new(), Vec::new());
    for (options, cases) in by_options {
        // What does not build has nothing to export.
        let Ok(programs) = Result::<Vec<_>, _>::from_iter(targets.iter().map(|target| target.build(&text, &options)))
        else {
            continue;
        };
        let (sources, options) = (Sources::from_text(text.as_bytes(), &[]).unwrap(), parse_options(&options).unwrap());
        let mut entry =
            Entry::from_sources(&sources, &[programs[0].name().to_str().unwrap().into()], &options).unwrap().remove(0);
        entry.program.name = format!("entry_{}", entries.len());
        entries.push(entry);
        groups.push((programs, cases));
    }
    if entries.is_empty() {
        return 0;
    }
    let has_ptx = targets.iter().any(|target| target.backend() == "ptx");
    let (library, mut compared) = (Library::export(&entries, has_ptx), 0);
    for (number, (programs, cases)) in groups.iter().enumerate() {
        for (target, program) in targets.iter().zip(programs) {
            library.use_target(&target.to_string());
            for case in cases {
                let Ok(inputs) = case.inputs(program.signature()) else { continue };
                let expected = run(program, &inputs, Layout::default());
                let Some(actual) = library.call(number, &entries[number], &inputs, &expected) else { continue };
                let place = format!("{}:{} on {target}", name(path), case.line);
                let difference = difference(&expected, &actual, target.backend() == "ptx");
                failures.extend(difference.map(|difference| format!("{place}: {difference}")));
                compared += 1;
            }
        }
    }
    compared
}

/// Where threads race, any element that fails may be the one whose numbers the message has.
fn difference(expected: &Outcome, actual: &Outcome, threads_race: bool) -> Option<String> {
    let message = |error: &Error| match error.message.split_once(": ") {
        Some((place, text)) if threads_race => format!("{place}: {}", text.replace(|c: char| c.is_ascii_digit(), "")),
        _ => error.message.clone(),
    };
    match (expected, actual) {
        (Ok(expected), Ok(actual)) => expected.iter().zip(actual).find_map(|(e, a)| e.mismatch(a, Likeness::Bits)),
        (Err(expected), Err(actual)) if (expected.kind, message(expected)) == (actual.kind, message(actual)) => None,
        _ => Some(format!("{:?} is not {:?}", actual.as_ref().err(), expected.as_ref().err())),
    }
}

type Shim = unsafe extern "C" fn(*const *const u64, *mut *mut acc_error) -> i32;

struct Library(*mut c_void);

impl Library {
    fn export(entries: &[Entry], has_ptx: bool) -> Library {
        let folder = tempfile::tempdir().unwrap();
        let runtime =
            Path::new(&env::var_os("ACCEL_LIB").expect("scripts/test sets it")).with_file_name("libaccel_export.a");
        let settings = Settings { runtime: Some(runtime), has_ptx, ..Settings::default() };
        export::export("tested", entries, folder.path(), &settings).unwrap();
        let mut shims = String::from("#include \"tested.h\"\n");
        for (number, entry) in entries.iter().enumerate() {
            let parameters = Interface::of(&entry.program).parameters.into_iter().enumerate();
            let arguments: String =
                parameters.map(|(k, parameter)| format!("*({}*)at[{k}], ", parameter.c_type)).collect();
            shims += &format!(
                "int shim_{number}(void **at, acc_error **err) {{ (void)at; return tested_entry_{number}({arguments}err); }}\n"
            );
        }
        fs::write(folder.path().join("shims.c"), shims).unwrap();
        let flags =
            "-std=c99 -Wall -Wextra -Werror -pedantic -shared -fPIC -o shims.so shims.c libtested.a -lpthread -lm -ldl";
        assert!(Command::new("cc").args(flags.split(' ')).current_dir(&folder).status().unwrap().success());
        let path = CString::new(folder.path().join("shims.so").to_str().unwrap()).unwrap();
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) };
        assert!(!handle.is_null(), "{:?}", unsafe { CStr::from_ptr(libc::dlerror()) });
        Library(handle)
    }

    fn symbol(&self, name: &str) -> *mut c_void {
        let address = unsafe { libc::dlsym(self.0, CString::new(name).unwrap().as_ptr()) };
        assert!(!address.is_null(), "{name}");
        address
    }

    fn use_target(&self, spec: &str) {
        let function: extern "C" fn(*const c_char, usize) -> i32 =
            unsafe { mem::transmute(self.symbol("tested_use_target")) };
        assert_eq!(function(CString::new(spec).unwrap().as_ptr(), 0), 0);
    }

    /// The caller's outputs get the shapes of those that are `expected`. Gives nothing for inputs whose shapes contradict
    /// their types, since C cannot say such a thing, nor for a failure whose outputs would be huge.
    fn call(&self, number: usize, entry: &Entry, inputs: &[Tensor], expected: &Outcome) -> Option<Outcome> {
        let (interface, signature) = (Interface::of(&entry.program), &entry.program.signature);
        let mut call = Call { words: vec![None; interface.parameters.len()], memory: Vec::new() };
        for (passing, input) in interface.convention.inputs.iter().zip(inputs) {
            call.pass_input(passing, input)?;
        }
        for (k, (passing, port)) in interface.convention.outputs.iter().zip(&signature.outputs).enumerate() {
            call.pass_output(passing, port, expected.as_ref().ok().map(|outputs| &outputs[k].shape[..]))?;
        }
        let words: Vec<u64> = call.words.iter().map(|word| word.expect("each parameter has a part")).collect();
        let (addresses, mut error) = (Vec::from_iter(words.iter().map(ptr::from_ref)), ptr::null_mut());
        let shim: Shim = unsafe { mem::transmute(self.symbol(&format!("shim_{number}"))) };
        if let Some(kind) = kind_of(unsafe { shim(addresses.as_ptr(), &mut error) }) {
            let message = unsafe { CStr::from_ptr(acc_error_message(error)) }.to_str().unwrap().to_string();
            unsafe { acc_error_release(error) };
            return Some(Err(Error::new(kind, message)));
        }
        let outputs = interface.convention.outputs.iter().zip(&signature.outputs);
        Some(Ok(outputs.map(|(passing, port)| self.take_output(&call, passing, port)).collect()))
    }

    fn take_output(&self, call: &Call, passing: &Passing, port: &Port) -> Tensor {
        let (address, extents) = match passing {
            Passing::Pointer { data, extents } => (call.word(*data), extents),
            Passing::Allocated { data, extents } => (unsafe { *(call.word(*data) as *const u64) }, extents),
            Passing::Value(_) => unreachable!(),
        };
        let shape: Vec<usize> = extents.iter().map(|&extent| call.extent(extent)).collect();
        let (scalar, parts) = Tensor::parts(port.element);
        let tensor = Tensor::from_fn(port.element, &shape, |offset, part| {
            let start = address as usize + (offset * parts + part) * scalar.bytes();
            Constant::from_bytes(scalar, unsafe { slice::from_raw_parts(start as *const u8, scalar.bytes()) })
        });
        if let Passing::Allocated { .. } = passing {
            let release: extern "C" fn(u64) = unsafe { mem::transmute(self.symbol("tested_release_result")) };
            release(address);
        }
        tensor
    }
}

/// The arguments of one call, and the memory that they point to.
struct Call {
    words: Vec<Option<u64>>,
    memory: Vec<Vec<u64>>,
}

impl Call {
    const MOST_BYTES: usize = 1 << 28;

    fn word(&self, parameter: usize) -> u64 {
        self.words[parameter].unwrap()
    }

    fn point_at_copy(&mut self, parameter: usize, bytes: &[u8]) {
        let mut memory = vec![0u64; bytes.len().div_ceil(8)];
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), memory.as_mut_ptr().cast(), bytes.len()) };
        self.words[parameter] = Some(memory.as_mut_ptr() as u64);
        self.memory.push(memory);
    }

    fn extent(&self, extent: Extent) -> usize {
        match extent {
            Extent::Fixed(extent) => extent as usize,
            Extent::Given(parameter) | Extent::Count(parameter) => (self.word(parameter) as i64).max(0) as usize,
            Extent::Returned(parameter) => unsafe { *(self.word(parameter) as *const usize) },
        }
    }

    fn pass_input(&mut self, passing: &Passing, input: &Tensor) -> Option<()> {
        match passing {
            Passing::Value(parameter) => self.words[*parameter] = Some(input.scalars[0].bits()),
            Passing::Pointer { data, extents } => {
                let bytes =
                    input.scalars.iter().flat_map(|x| x.bits().to_le_bytes().into_iter().take(x.scalar().bytes()));
                self.point_at_copy(*data, &Vec::from_iter(bytes));
                self.give_extents(extents, Some(&input.shape));
                return extents.iter().map(|&extent| self.extent(extent)).eq(input.shape.iter().copied()).then_some(());
            }
            Passing::Allocated { .. } => unreachable!(),
        }
        input.shape.is_empty().then_some(())
    }

    fn pass_output(&mut self, passing: &Passing, port: &Port, shape: Option<&[usize]>) -> Option<()> {
        let (Passing::Pointer { data, extents } | Passing::Allocated { data, extents }) = passing else {
            unreachable!()
        };
        self.give_extents(extents, shape);
        let mut bytes = size_of::<u64>();
        if let Passing::Pointer { .. } = passing {
            bytes = extents
                .iter()
                .try_fold(port.element.bytes(), |bytes, &extent| bytes.checked_mul(self.extent(extent)))?;
        }
        (bytes <= Self::MOST_BYTES).then(|| self.point_at_copy(*data, &vec![0xa5; bytes]))
    }

    fn give_extents(&mut self, extents: &[Extent], shape: Option<&[usize]>) {
        for (axis, &extent) in extents.iter().enumerate() {
            match extent {
                Extent::Given(parameter) => {
                    _ = self.words[parameter].get_or_insert(shape.map_or(0, |shape| shape[axis] as u64))
                }
                Extent::Returned(parameter) => self.point_at_copy(parameter, &[0xa5; 8]),
                Extent::Fixed(_) | Extent::Count(_) => {}
            }
        }
    }
}
