//! Variables, structured control flow and integer shorthands: enough to write a skeleton as one would in C.

use super::{Code, Reg, Ty};
use inkwell::IntPredicate;
use inkwell::llvm_sys::LLVMOpcode::*;

/// A mutable variable. LLVM turns it into SSA form.
#[derive(Clone, Copy)]
pub struct Var {
    address: Reg,
    ty: Ty,
}

impl Code {
    pub fn var(&self, initial: Reg) -> Var {
        let var = Var { address: self.stack(initial.ty()), ty: initial.ty() };
        self.set(var, initial);
        var
    }

    /// A variable that gets its initial value once, when the function is entered.
    pub fn function_var(&self, initial: Reg) -> Var {
        self.at_entry(|| {
            let here = self.stack_here(initial.ty());
            self.store(here, initial);
            Var { address: here, ty: initial.ty() }
        })
    }

    pub fn get(&self, var: Var) -> Reg {
        self.load(var.ty, var.address)
    }

    pub fn set(&self, var: Var, value: Reg) {
        self.store(var.address, value);
    }

    pub fn vars(&self, initial: &[Reg]) -> Vec<Var> {
        initial.iter().map(|&value| self.var(value)).collect()
    }

    pub fn get_all(&self, vars: &[Var]) -> Vec<Reg> {
        vars.iter().map(|&var| self.get(var)).collect()
    }

    pub fn set_all(&self, vars: &[Var], values: &[Reg]) {
        vars.iter().zip(values).for_each(|(&var, &value)| self.set(var, value));
    }

    pub fn increase(&self, var: Var, by: Reg) {
        self.set(var, self.add(self.get(var), by));
    }

    pub fn when(&self, condition: Reg, then: impl FnOnce()) {
        self.either(condition, then, || ());
    }

    pub fn either(&self, condition: Reg, then: impl FnOnce(), otherwise: impl FnOnce()) {
        self.fork(condition, false, then, otherwise);
    }

    /// Like [`Self::either`], with `rare` laid out of the way.
    pub fn usually(&self, condition: Reg, common: impl FnOnce(), rare: impl FnOnce()) {
        self.fork(condition, true, common, rare);
    }

    fn fork(&self, condition: Reg, likely: bool, then: impl FnOnce(), otherwise: impl FnOnce()) {
        match condition.known() {
            Some(0) => return otherwise(),
            Some(_) => return then(),
            None => {}
        }
        let (yes, no, end) = (self.new_block(), self.new_block(), self.new_block());
        if likely {
            self.branch_rarely(self.not(condition), no, yes)
        } else {
            self.branch(condition, yes, no)
        }
        self.move_to(yes);
        then();
        self.jump(end);
        self.move_to(no);
        otherwise();
        self.jump(end);
        self.move_to(end);
    }

    /// The value of whichever side runs.
    pub fn choose(&self, condition: Reg, ty: Ty, common: impl FnOnce() -> Reg, rare: impl FnOnce() -> Reg) -> Reg {
        let result = self.var(ty.zero());
        self.usually(condition, || self.set(result, common()), || self.set(result, rare()));
        self.get(result)
    }

    pub fn repeat_while(&self, condition: impl FnOnce() -> Reg, body: impl FnOnce()) {
        let (test, inside, end) = (self.new_block(), self.new_block(), self.new_block());
        self.jump(test);
        self.move_to(test);
        self.branch(condition(), inside, end);
        self.move_to(inside);
        body();
        self.jump(test);
        self.move_to(end);
    }

    /// Runs `body` once, then again while it returns true.
    pub fn repeat(&self, body: impl FnOnce() -> Reg) {
        let (inside, end) = (self.new_block(), self.new_block());
        self.jump(inside);
        self.move_to(inside);
        self.branch(body(), inside, end);
        self.move_to(end);
    }

    /// Runs `body` for each `step`-th number from `start` that is less than `end`.
    pub fn step(&self, start: Reg, end: Reg, step: Reg, body: impl FnOnce(Reg)) {
        let counter = self.var(start);
        self.when(self.less(start, end), || {
            self.repeat(|| {
                let current = self.get(counter);
                body(current);
                self.set(counter, self.add(current, step));
                self.less(self.get(counter), end)
            })
        });
    }

    pub fn count(&self, start: Reg, end: Reg, body: impl FnOnce(Reg)) {
        self.step(start, end, self.i64(1), body);
    }

    /// Runs `body` at each index from `start` to `end`, in row-major order.
    pub fn count_nested(&self, start: &[Reg], end: &[Reg], body: &dyn Fn(&[Reg])) {
        fn nest(code: &Code, start: &[Reg], end: &[Reg], outer: &[Reg], body: &dyn Fn(&[Reg])) {
            match start.get(outer.len()) {
                Some(&first) => {
                    code.count(first, end[outer.len()], |i| nest(code, start, end, &[outer, &[i]].concat(), body))
                }
                None => body(outer),
            }
        }
        nest(self, start, end, &[], body);
    }
}

/// Signed integers, in scalars or vectors.
impl Code {
    pub fn add(&self, a: Reg, b: Reg) -> Reg {
        self.binary(LLVMAdd, a, b)
    }

    pub fn plus(&self, a: Reg, constant: i64) -> Reg {
        if constant == 0 { a } else { self.add(a, self.int(a.ty(), constant)) }
    }

    pub fn sub(&self, a: Reg, b: Reg) -> Reg {
        self.binary(LLVMSub, a, b)
    }

    pub fn mul(&self, a: Reg, b: Reg) -> Reg {
        self.binary(LLVMMul, a, b)
    }

    pub fn times(&self, a: Reg, constant: i64) -> Reg {
        if constant == 1 { a } else { self.mul(a, self.int(a.ty(), constant)) }
    }

    /// Of numbers that are not negative, by one that is positive.
    pub fn div(&self, a: Reg, b: Reg) -> Reg {
        self.binary(LLVMUDiv, a, b)
    }

    pub fn rem(&self, a: Reg, b: Reg) -> Reg {
        self.binary(LLVMURem, a, b)
    }

    pub fn div_ceil(&self, a: Reg, b: Reg) -> Reg {
        self.div(self.add(a, self.plus(b, -1)), b)
    }

    pub fn and(&self, a: Reg, b: Reg) -> Reg {
        match (a.known(), b.known()) {
            (Some(-1), _) | (_, Some(0)) => b,
            (_, Some(-1)) | (Some(0), _) => a,
            _ => self.binary(LLVMAnd, a, b),
        }
    }

    pub fn or(&self, a: Reg, b: Reg) -> Reg {
        match (a.known(), b.known()) {
            (Some(0), _) | (_, Some(-1)) => b,
            (_, Some(0)) | (Some(-1), _) => a,
            _ => self.binary(LLVMOr, a, b),
        }
    }

    pub fn not(&self, a: Reg) -> Reg {
        self.binary(LLVMXor, a, self.int(a.ty(), -1))
    }

    pub fn min(&self, a: Reg, b: Reg) -> Reg {
        a.known().zip(b.known()).map_or_else(|| self.apply("smin", &[a, b]), |(x, y)| self.int(a.ty(), x.min(y)))
    }

    pub fn max(&self, a: Reg, b: Reg) -> Reg {
        a.known().zip(b.known()).map_or_else(|| self.apply("smax", &[a, b]), |(x, y)| self.int(a.ty(), x.max(y)))
    }

    pub fn clamp(&self, a: Reg, least: Reg, greatest: Reg) -> Reg {
        self.min(self.max(a, least), greatest)
    }

    pub fn less(&self, a: Reg, b: Reg) -> Reg {
        self.compare(IntPredicate::SLT, a, b)
    }

    pub fn at_most(&self, a: Reg, b: Reg) -> Reg {
        self.compare(IntPredicate::SLE, a, b)
    }

    /// `a < b` as unsigned numbers.
    pub fn below(&self, a: Reg, b: Reg) -> Reg {
        self.compare(IntPredicate::ULT, a, b)
    }

    /// Also of pointers.
    pub fn equal(&self, a: Reg, b: Reg) -> Reg {
        if a == b && a.ty().width() == 1 { self.bool(true) } else { self.compare(IntPredicate::EQ, a, b) }
    }

    pub fn is_zero(&self, a: Reg) -> Reg {
        self.equal(a, a.ty().zero())
    }

    pub fn non_zero(&self, a: Reg) -> Reg {
        self.compare(IntPredicate::NE, a, a.ty().zero())
    }

    /// Truncates or extends each lane to `bits`.
    pub fn resize(&self, a: Reg, bits: u32, signed: bool) -> Reg {
        let extend = if signed { LLVMSExt } else { LLVMZExt };
        self.cast(if bits < a.ty().bits() { LLVMTrunc } else { extend }, a, self.int_type(bits).times(a.ty().width()))
    }

    pub fn product(&self, factors: &[Reg]) -> Reg {
        factors.iter().copied().reduce(|a, b| self.mul(a, b)).unwrap_or_else(|| self.i64(1))
    }

    /// The row-major offset of `index` in `shape`.
    pub fn offset(&self, index: &[Reg], shape: &[Reg]) -> Reg {
        index.iter().zip(shape).fold(self.i64(0), |outer, (&i, &extent)| self.add(self.mul(outer, extent), i))
    }

    /// A value of any scalar or pointer type as the 64-bit word in which the host passes it.
    pub fn to_word(&self, value: Reg) -> Reg {
        if value.ty() == self.pointer_type() {
            return self.cast(LLVMPtrToInt, value, self.int_type(64));
        }
        self.resize(self.bitcast(value, self.int_type(value.ty().bits())), 64, false)
    }

    pub fn unpack_word(&self, word: Reg, ty: Ty) -> Reg {
        if ty == self.pointer_type() {
            self.cast(LLVMIntToPtr, word, ty)
        } else {
            self.bitcast(self.resize(word, ty.bits(), false), ty)
        }
    }

    /// The address of the `index`-th 64-bit word.
    pub fn word(&self, base: Reg, index: usize) -> Reg {
        self.address(self.int_type(64), base, self.i64(index as i64))
    }

    /// The address of a copy of `values` on the stack, a word each.
    pub fn words(&self, values: &[Reg]) -> Reg {
        let base = self.stack(self.int_type(64).array(values.len() as u64));
        self.store_words(base, values);
        base
    }

    pub fn store_words(&self, base: Reg, values: &[Reg]) {
        for (k, &value) in values.iter().enumerate() {
            self.store(self.word(base, k), self.to_word(value));
        }
    }

    pub fn load_words(&self, base: Reg, types: &[Ty]) -> Vec<Reg> {
        let load = |(k, &ty): (usize, &Ty)| self.unpack_word(self.load(self.int_type(64), self.word(base, k)), ty);
        types.iter().enumerate().map(load).collect()
    }
}
