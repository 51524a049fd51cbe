//! Variables and structured control flow: enough to write a skeleton as one would in C.
//!
//! | Here | In C |
//! |---|---|
//! | `when`, `either`, `usually` | `if`, `if` with `else`, and the same with `__builtin_expect` |
//! | `choose` | `?:` |
//! | `repeat_while`, `repeat` | `while`, and `do` with `while` |
//! | `step`, `count`, `count_nested` | `for` |
//!
//! A branch on a constant emits only the side that is taken, and does not call the other closure.

use super::{Code, Reg, Ty};

/// A mutable variable. LLVM turns it into SSA form.
#[derive(Clone, Copy)]
pub struct Var {
    address: Reg,
    ty: Ty,
}

/// What is expected of a branch.
#[derive(Clone, Copy)]
enum Odds {
    Unknown,
    MostlyTrue,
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
        self.fork(condition, Odds::Unknown, then, otherwise);
    }

    /// Like [`Self::either`], with `rare` laid out of the way.
    pub fn usually(&self, condition: Reg, common: impl FnOnce(), rare: impl FnOnce()) {
        self.fork(condition, Odds::MostlyTrue, common, rare);
    }

    fn fork(&self, condition: Reg, odds: Odds, then: impl FnOnce(), otherwise: impl FnOnce()) {
        match condition.known() {
            Some(0) => return otherwise(),
            Some(_) => return then(),
            None => {}
        }
        let (yes, no, end) = (self.new_block(), self.new_block(), self.new_block());
        match odds {
            Odds::Unknown => self.branch(condition, yes, no),
            Odds::MostlyTrue => self.branch_rarely(self.not(condition), no, yes),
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

    /// Like [`Self::repeat`], for a loop that runs about twice. LLVM would assume 32 trips, and give it registers that
    /// other loops need.
    pub fn repeat_briefly(&self, body: impl FnOnce() -> Reg) {
        let (inside, end) = (self.new_block(), self.new_block());
        self.jump(inside);
        self.move_to(inside);
        self.branch_with_odds(body(), [inside, end], [1, 1]);
        self.move_to(end);
    }

    /// Runs `body` for each `step`-th number from `start` that is less than `end`.
    pub fn for_range_by(&self, start: Reg, end: Reg, step: Reg, body: impl FnOnce(Reg)) {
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

    /// Like [`Self::step`], for a loop that runs about twice. `next` gives each number from the one before.
    pub fn step_briefly(&self, start: Reg, end: Reg, next: impl FnOnce(Reg) -> Reg, body: impl FnOnce(Reg)) {
        let counter = self.var(start);
        self.when(self.less(start, end), || {
            self.repeat_briefly(|| {
                let current = self.get(counter);
                body(current);
                self.set(counter, next(current));
                self.less(self.get(counter), end)
            })
        });
    }

    pub fn for_range(&self, start: Reg, end: Reg, body: impl FnOnce(Reg)) {
        self.for_range_by(start, end, self.i64(1), body);
    }

    /// Runs `body` at each index from `start` to `end`, in row-major order.
    pub fn count_nested(&self, start: &[Reg], end: &[Reg], body: &dyn Fn(&[Reg])) {
        fn nest(code: &Code, start: &[Reg], end: &[Reg], outer: &[Reg], body: &dyn Fn(&[Reg])) {
            match start.get(outer.len()) {
                Some(&first) => {
                    code.for_range(first, end[outer.len()], |i| nest(code, start, end, &[outer, &[i]].concat(), body))
                }
                None => body(outer),
            }
        }
        nest(self, start, end, &[], body);
    }
}
