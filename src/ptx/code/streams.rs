//! Computes several elements of a region at once, and reads runs with one instruction where that is possible.
//!
//! A *stream* is a read whose offset is the index plus something that does not change along it, such as `x[i * n + j]`
//! along `j`. Its runs are aligned if the array is, and if that something is a multiple of the run. Here that comes to
//! `n % 4 == 0`, which is tested once, ahead of the loop.

use super::{Fields, Thread, VECTOR_BYTES};
use crate::analysis::{Variation, Variety};
use crate::ir::{BinaryOp, Function, Inst, Op, Region, Value};
use crate::llvm::{Bindings, Lanes, Reg};

/// An array of a constant size up to this may live in registers, where it has no address.
const SMALL_ARRAY: i64 = 1024;
/// How deep an offset is taken apart.
const MAX_DEPTH: u32 = 8;

/// Finds out when the runs of an offset are aligned.
pub struct Alignment<'a> {
    pub f: &'a Function,
    /// The conditions are on values from outside this.
    pub scope: Region,
    pub index: Value,
    pub variation: &'a Variation,
    pub run: usize,
}

impl Alignment<'_> {
    /// The values that must be multiples of the run, or `None` if `offset` is not that of a stream.
    pub fn conditions(&self, offset: Value) -> Option<Vec<Value>> {
        self.of_line(offset, MAX_DEPTH)
    }

    fn of_line(&self, value: Value, depth: u32) -> Option<Vec<Value>> {
        if value == self.index {
            return Some(Vec::new());
        }
        let (line, shift) = match *self.f.producing_op(value)? {
            Op::Binary(BinaryOp::Add | BinaryOp::Sub, a, b) if !self.variation.varies(b) => (a, b),
            Op::Binary(BinaryOp::Add, a, b) if !self.variation.varies(a) => (b, a),
            _ => return None,
        };
        let depth = depth.checked_sub(1)?;
        Some([self.of_line(line, depth)?, self.of_multiple(shift, depth)?].concat())
    }

    fn of_multiple(&self, value: Value, depth: u32) -> Option<Vec<Value>> {
        if let Some(known) = self.f.integer(value) {
            return (known % self.run as i64 == 0).then(Vec::new);
        }
        if !self.f.defined_in(value, self.scope) {
            return Some(vec![value]);
        }
        let part = |value| self.of_multiple(value, depth.checked_sub(1)?);
        match *self.f.producing_op(value)? {
            Op::Binary(BinaryOp::Add | BinaryOp::Sub, a, b) => Some([part(a)?, part(b)?].concat()),
            Op::Binary(BinaryOp::Mul, a, b) => part(b).or_else(|| part(a)),
            _ => None,
        }
    }
}

struct Stream {
    read: Inst,
    array: Value,
    offset: Value,
}

pub struct Streams {
    region: Region,
    /// One where runs are of no use.
    pub run: usize,
    streams: Vec<Stream>,
    /// Of the run, if the streams are aligned.
    multiples: Vec<Value>,
}

impl Streams {
    pub fn none(region: Region) -> Streams {
        Streams { region, run: 1, streams: Vec::new(), multiples: Vec::new() }
    }

    /// Those along `index`, in runs of at most `longest`. The arrays `written` are streams too.
    pub fn of(f: &Function, region: Region, index: Value, written: &[Value], longest: usize) -> Streams {
        let variation = Variation::of(f, region, index);
        let (mut in_order, mut others) = (Vec::new(), 0);
        for &read in f.insts(region) {
            let Op::Index { array, ref index } = *f.op(read) else { continue };
            if f.defined_in(array, region) || f.constant_size(f.shape(array)).is_some_and(|size| size <= SMALL_ARRAY) {
                continue;
            }
            match variation.variety(index[0]) {
                Variety::Stride(0) => {}
                Variety::Stride(1) => in_order.push(Stream { read, array, offset: index[0] }),
                _ => others += usize::from(is_arithmetic(f, region, index[0], 0)),
            }
        }
        let arrays = in_order.iter().map(|stream| &stream.array).chain(written);
        let widest = arrays.map(|&array| f.scalar(array).bytes()).max().unwrap_or(VECTOR_BYTES);
        let alignment =
            Alignment { f, scope: region, index, variation: &variation, run: longest.min(VECTOR_BYTES / widest) };
        let mut found = Streams { run: alignment.run, ..Streams::none(region) };
        for stream in in_order {
            match alignment.conditions(stream.offset) {
                Some(multiples) => {
                    found.streams.push(stream);
                    found.multiples.extend(multiples);
                }
                None => others += 1,
            }
        }
        // Runs spread the lanes of other regular reads further apart, and take a register for each of their addresses.
        if found.run == 1 || others >= found.streams.len() + written.len() { Streams::none(region) } else { found }
    }

    /// Adds the condition that `value` is a multiple of the run.
    pub fn requiring_multiple(mut self, f: &Function, value: Value) -> Streams {
        if f.integer(value).is_some_and(|known| known % self.run as i64 != 0) {
            return Streams::none(self.region);
        }
        self.multiples.push(value);
        self
    }

    /// Keeps only the streams that can be read before anything else of their element is done.
    pub fn that_can_be_prefetched(mut self, f: &Function) -> Streams {
        // A read may be safe only because of a check before it.
        let is_check = |op: &Op| matches!(op, Op::Check { .. });
        let unguarded = Vec::from_iter(f.insts(self.region).iter().take_while(|&&inst| !f.contains(inst, &is_check)));
        let region = self.region;
        self.streams.retain(|stream| unguarded.contains(&&stream.read) && is_arithmetic(f, region, stream.offset, 0));
        if self.streams.is_empty() { Streams::none(region) } else { self }
    }

    pub fn count(&self) -> usize {
        self.streams.len()
    }

    /// Whether whole batches can be read in runs, and written so to `written`.
    pub fn are_aligned(&self, t: &Thread, written: &[Value]) -> Reg {
        if self.run == 1 {
            return t.bool(true);
        }
        let arrays: Vec<Value> =
            self.streams.iter().map(|stream| stream.array).chain(written.iter().copied()).collect();
        t.and(Fields::of(t, &arrays).are_aligned(t, self.run), t.are_multiples(&self.multiples, self.run))
    }

    /// Emits the region for each list of arguments, and returns what each yields. Each `run` lists are of neighbours.
    ///
    /// They take turns instruction by instruction, so that all their loads are under way before a check or a second
    /// load waits for the first.
    pub fn in_lockstep(&self, t: &Thread, run: usize, arguments: impl IntoIterator<Item = Vec<Reg>>) -> Vec<Vec<Reg>> {
        let (f, region) = (t.f, self.region);
        let mut elements: Vec<Bindings> = Vec::new();
        for arguments in arguments {
            t.bind_uniform(f.parameters(region), &arguments);
            elements.push(t.bindings());
        }
        t.statements(f.insts(region), |&inst| {
            let Some(stream) = self.streams.iter().find(|stream| run > 1 && stream.read == inst) else {
                for element in &mut elements {
                    t.with_bindings(element, || t.inst(inst, Lanes::SCALAR));
                }
                return;
            };
            for neighbours in elements.chunks_mut(run) {
                let offset = t.with_bindings(&mut neighbours[0], || t.uniform(stream.offset));
                let values = stream.read_run(t, offset, run);
                for (element, value) in neighbours.iter_mut().zip(values) {
                    t.with_bindings(element, || t.bind_uniform(f.results(inst), &[value]));
                }
            }
        });
        elements.iter_mut().map(|element| t.with_bindings(element, || t.uniforms(f.yields(region)))).collect()
    }

    /// One run of each stream, from the element with these arguments on.
    pub fn prefetch(&self, t: &Thread, arguments: &[Reg]) -> Vec<Reg> {
        let mut done = t.f.parameters(self.region).iter().copied().zip(arguments.iter().copied()).collect();
        let outside = |value: Value| (!t.f.defined_in(value, self.region)).then(|| t.uniform(value));
        let read = |stream: &Stream| stream.read_run(t, t.recompute(stream.offset, &outside, &mut done), self.run);
        self.streams.iter().flat_map(read).collect()
    }

    /// Emits the region for the `k`-th element of the runs that were `prefetched`.
    pub fn one_of_run(&self, t: &Thread, arguments: &[Reg], prefetched: &[Reg], k: usize) -> Vec<Reg> {
        t.bind_uniform(t.f.parameters(self.region), arguments);
        for &inst in t.f.insts(self.region) {
            match self.streams.iter().position(|stream| stream.read == inst) {
                Some(number) => t.bind_uniform(t.f.results(inst), &[prefetched[number * self.run + k]]),
                None => t.inst(inst, Lanes::SCALAR),
            }
        }
        t.uniforms(t.f.yields(self.region))
    }
}

impl Stream {
    fn read_run(&self, t: &Thread, offset: Reg, run: usize) -> Vec<Reg> {
        t.read_run(t.f.scalar(self.array), t.uniform(self.array), offset, run)
    }
}

/// Whether `value` is plain arithmetic on the parameters of `region` and on values from outside it.
fn is_arithmetic(f: &Function, region: Region, value: Value, depth: u32) -> bool {
    match f.producing_op(value) {
        Some(op) if f.defined_in(value, region) => {
            op.is_arithmetic()
                && depth < MAX_DEPTH
                && op.operands().iter().all(|&operand| is_arithmetic(f, region, operand, depth + 1))
        }
        _ => !f.defined_in(value, region) || f.parameters(region).contains(&value),
    }
}

impl Thread<'_, '_> {
    /// `of` is a power of two.
    pub fn are_multiples(&self, values: &[Value], of: usize) -> Reg {
        let all_bits = values.iter().fold(self.i32(0), |bits, &value| self.or(bits, self.narrow(self.uniform(value))));
        self.is_zero(self.and(all_bits, self.i32(of as i64 - 1)))
    }
}
