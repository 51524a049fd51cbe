//! Any sequence of calls to the C builder.

#![no_main]

use accel::capi::{builder::*, builder_regions::*, builder_values::*, program::*, target::*};
use accel::ops::builtin_names;
use accel_runtime::capi::error::*;
use libfuzzer_sys::arbitrary::{self, Arbitrary};
use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};

const MOST_STEPS: usize = 48;
const NAMES: [&CStr; 4] = [c"a", c"n", c"", c"\"%s\n\u{5927}"];
const OPTIONS: [&CStr; 4] = [c"", c"fusion=off", c"math=strict", c"math=fast,checks=off"];
const COMPILERS: [&CStr; 4] =
    [c"native:threads=1,isa=sse2", c"native:threads=1,isa=avx2", c"native:threads=1,isa=avx512", c"ptx"];

/// One of the values so far, counted back from the newest, or else none or an invalid one.
#[derive(Arbitrary, Clone, Copy, Debug)]
struct Pick(u8);

/// Up to five.
#[derive(Arbitrary, Debug)]
struct Picks(u8, [Pick; 5]);

#[derive(Arbitrary, Debug)]
struct Shape(u8, [i8; 9]);

#[derive(Arbitrary, Debug)]
enum Step {
    Input {
        name: u8,
        dtype: u8,
        shape: Shape,
    },
    Integer(i8),
    Unsigned(u64),
    Float(f64),
    Constant {
        dtype: u8,
        shape: Shape,
        byte: u8,
    },
    Text(u8),
    Builtin(u8),
    Call(u8, Picks),
    Array(Picks),
    Tuple(Picks),
    Struct(u8, Picks),
    Field(Pick, u8),
    Range([Pick; 3]),
    Index(Pick, Picks),
    Update(Pick, Picks, Pick),
    /// A closure for this call, which follows when the closure ends.
    BeginClosure(u8, Picks),
    BeginIf(Pick),
    BeginLoop(Pick),
    BeginFor(Pick, Pick),
    While(Pick),
    /// Ends the innermost open region, with the call that suits it.
    End(Pick),
    /// Ends it with any of those calls.
    EndAnyhow(u8, Pick),
    Position(u32, u32),
}

enum Open {
    Closure(CString, Vec<acc_value>),
    Then,
    Else,
    Loop,
}

struct Session {
    builder: *mut acc_builder,
    values: Vec<acc_value>,
    open: Vec<Open>,
}

fn one_of(texts: [&'static CStr; 4], k: u8) -> &'static CStr {
    texts[usize::from(k) % texts.len()]
}

fn operation(k: u8) -> CString {
    CString::new(builtin_names().nth(k.into()).unwrap_or("unknown")).unwrap()
}

impl Shape {
    /// Mostly of low rank, and with extents from -1 to 4.
    fn extents(&self) -> Vec<i64> {
        let rank = usize::from(self.0) % if self.0 < 240 { 3 } else { 10 };
        self.1[..rank].iter().map(|&extent| i64::from(extent).rem_euclid(6) - 1).collect()
    }
}

// SAFETY, throughout: each pointer is to a live builder, to a terminated string, or to as many items as its count says.
impl Session {
    fn new() -> Self {
        let mut builder = null_mut();
        assert_eq!(unsafe { acc_builder_create(c"fuzzed".as_ptr(), &mut builder, null_mut()) }, ACC_OK);
        Session { builder, values: Vec::new(), open: Vec::new() }
    }

    fn value(&self, Pick(k): Pick) -> acc_value {
        match k {
            255 => u64::MAX,
            _ if k >= 224 || self.values.is_empty() => 0,
            _ => self.values[self.values.len() - 1 - usize::from(k) % self.values.len()],
        }
    }

    fn list(&self, Picks(count, picks): &Picks) -> Vec<acc_value> {
        picks[..usize::from(*count) % 6].iter().map(|&pick| self.value(pick)).collect()
    }

    /// Returns whether the builder accepts it.
    fn take(&mut self, step: &Step) -> bool {
        let made = unsafe { self.call(step) };
        self.values.extend((made != 0).then_some(made));
        succeeds(|err| unsafe { acc_builder_status(self.builder, err) })
    }

    unsafe fn call(&mut self, step: &Step) -> acc_value {
        let b = self.builder;
        unsafe {
            match step {
                Step::Input { name, dtype, shape } => {
                    let shape = shape.extents();
                    let named = |&extent: &i64| if extent < 0 && name % 2 == 0 { NAMES[1].as_ptr() } else { null() };
                    let names: Vec<_> = shape.iter().map(named).collect();
                    let (name, dtype) = (one_of(NAMES, name / 2).as_ptr(), i32::from(dtype % 16));
                    acc_builder_input(b, name, dtype, shape.len() as i32, shape.as_ptr(), names.as_ptr())
                }
                Step::Integer(number) => acc_builder_integer(b, (*number).into()),
                Step::Unsigned(number) => acc_builder_unsigned(b, *number),
                Step::Float(number) => acc_builder_float(b, *number),
                Step::Constant { dtype, shape, byte } => {
                    let shape = shape.extents();
                    let data = vec![[u64::from_le_bytes([*byte; 8]); 2]; shape.iter().product::<i64>().max(0) as usize];
                    acc_builder_constant(
                        b,
                        (dtype % 16).into(),
                        shape.len() as i32,
                        shape.as_ptr(),
                        data.as_ptr().cast(),
                    )
                }
                Step::Text(k) => acc_builder_text(b, one_of(NAMES, *k).as_ptr()),
                Step::Builtin(k) => acc_builder_builtin(b, operation(*k).as_ptr()),
                Step::Call(k, picks) => {
                    let arguments = self.list(picks);
                    acc_builder_call(b, operation(*k).as_ptr(), arguments.as_ptr(), arguments.len())
                }
                Step::Array(picks) => {
                    let items = self.list(picks);
                    acc_builder_array(b, 1, &(items.len() as i64), items.as_ptr())
                }
                Step::Tuple(picks) => {
                    let fields = self.list(picks);
                    acc_builder_tuple(b, fields.as_ptr(), fields.len())
                }
                Step::Struct(k, picks) => {
                    let (fields, names) = (self.list(picks), [0, 1, 2, 3, 4].map(|k| one_of(NAMES, k).as_ptr()));
                    acc_builder_struct(b, one_of(NAMES, *k).as_ptr(), names.as_ptr(), fields.as_ptr(), fields.len())
                }
                Step::Field(tuple, k) => acc_builder_field(b, self.value(*tuple), usize::from(k % 4)),
                Step::Range([start, end, step]) => {
                    acc_builder_range(b, self.value(*start), self.value(*end), self.value(*step))
                }
                Step::Index(array, picks) => {
                    let subscripts = self.list(picks);
                    acc_builder_index(b, self.value(*array), subscripts.as_ptr(), subscripts.len())
                }
                Step::Update(array, picks, value) => {
                    let subscripts = self.list(picks);
                    acc_builder_update(b, self.value(*array), subscripts.as_ptr(), subscripts.len(), self.value(*value))
                }
                Step::BeginClosure(k, picks) => {
                    let (name, arguments) = (operation(*k), self.list(picks));
                    let parameters = acc_builder_begin_closure(b, name.as_ptr(), arguments.as_ptr(), arguments.len());
                    self.values.extend(
                        (0..acc_builder_field_count(b, parameters)).map(|k| acc_builder_field(b, parameters, k)),
                    );
                    self.open.push(Open::Closure(name, arguments));
                    0
                }
                Step::BeginIf(condition) => {
                    acc_builder_begin_if(b, self.value(*condition));
                    self.open.push(Open::Then);
                    0
                }
                Step::BeginLoop(first) => {
                    self.open.push(Open::Loop);
                    acc_builder_begin_loop(b, self.value(*first))
                }
                Step::BeginFor(range, first) => {
                    let mut counter = 0;
                    let carried = acc_builder_begin_for(b, self.value(*range), self.value(*first), &mut counter);
                    self.values.push(counter);
                    self.open.push(Open::Loop);
                    carried
                }
                Step::While(condition) => {
                    acc_builder_while(b, self.value(*condition));
                    0
                }
                Step::End(result) => self.open.pop().map_or(0, |open| self.end(open, self.value(*result))),
                Step::EndAnyhow(k, result) => {
                    self.open.pop();
                    let ways = [Open::Closure(CString::default(), Vec::new()), Open::Then, Open::Else, Open::Loop];
                    self.end(ways.into_iter().nth(usize::from(k % 4)).unwrap(), self.value(*result))
                }
                Step::Position(line, column) => {
                    acc_builder_set_position(b, *line, *column);
                    0
                }
            }
        }
    }

    fn end(&mut self, open: Open, result: acc_value) -> acc_value {
        let b = self.builder;
        unsafe {
            match open {
                Open::Closure(name, mut arguments) => {
                    let closure = acc_builder_end_closure(b, result);
                    self.values.push(closure);
                    arguments.iter_mut().filter(|argument| **argument == 0).for_each(|gap| *gap = closure);
                    if name.is_empty() {
                        0
                    } else {
                        acc_builder_call(b, name.as_ptr(), arguments.as_ptr(), arguments.len())
                    }
                }
                Open::Then => {
                    acc_builder_begin_else(b, result);
                    self.open.push(Open::Else);
                    0
                }
                Open::Else => acc_builder_end_if(b, result),
                Open::Loop => acc_builder_end_loop(b, result),
            }
        }
    }

    fn compiles(&self, spec: &CStr, options: &CStr) -> bool {
        let (mut target, mut program) = (null_mut(), null_mut());
        unsafe {
            assert_eq!(acc_target_create(spec.as_ptr(), &mut target, null_mut()), ACC_OK);
            let result = self.value(Pick(0));
            let built =
                succeeds(|err| acc_builder_compile(self.builder, result, target, options.as_ptr(), &mut program, err));
            acc_program_release(program);
            acc_target_release(target);
            built
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        unsafe { acc_builder_release(self.builder) }
    }
}

fn succeeds(call: impl FnOnce(*mut *mut acc_error) -> acc_status) -> bool {
    let mut error = null_mut();
    let status = call(&mut error);
    unsafe {
        assert_ne!(status, ACC_ERR_INTERNAL, "{:?}", CStr::from_ptr(acc_error_message(error)));
        acc_error_release(error);
    }
    status == ACC_OK
}

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<Step>)| {
    let (options, mut steps) = (one_of(OPTIONS, input.0), input.1);
    steps.truncate(MOST_STEPS);
    steps.extend([0; 4].map(|newest| Step::End(Pick(newest))));
    // An error sticks. Starting again without the call that caused it lets most inputs reach the compiler.
    let session = loop {
        let mut session = Session::new();
        match steps.iter().position(|step| !session.take(step)) {
            Some(refused) => steps.remove(refused),
            None => break session,
        };
    };
    if session.compiles(c"interp", options) {
        assert!(session.compiles(one_of(COMPILERS, input.0 / OPTIONS.len() as u8), options));
    }
});
