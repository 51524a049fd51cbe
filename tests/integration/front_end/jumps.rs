//! Random nests of loops, branches and jumps, against a direct evaluation. `interp` can't check these, since it runs
//! what the front end has made of them.

use crate::support::{Configuration, Layout, Likeness, Tensor, run};
use accel::ir::{Constant, Element, Scalar};

const PROGRAMS: u64 = 300;
/// Those that also run on the targets that compile, where the inputs diverge within a vector.
const COMPILED_PROGRAMS: u64 = 20;
const INPUTS: i64 = 40;

type State = [i64; 3];

/// Holds if a variable leaves this remainder.
#[derive(Clone, Copy)]
struct Test(usize, i64);

enum Statement {
    Mix(usize, usize, i64),
    If(Test, Vec<Statement>, Vec<Statement>),
    /// Of some trips, in one of several spellings.
    Loop(u64, i64, Vec<Statement>),
    Jump(Jump),
}

/// A loop is known by the number of loops around it.
#[derive(Clone, Copy, PartialEq)]
enum Jump {
    Break(u64),
    Continue(u64),
    Return(usize),
}

struct Random(u64);

impl Random {
    fn below(&mut self, count: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) % count
    }

    fn block(&mut self, depth: u64, loops: u64) -> Vec<Statement> {
        let mut block: Vec<_> = (0..self.below(4)).map(|_| self.statement(depth, loops)).collect();
        let jumps = [Jump::Return(self.below(3) as usize), Jump::Break(self.below(loops.max(1)))];
        match self.below(8) {
            0 => block.push(Statement::Jump(jumps[0])),
            1 | 2 if loops > 0 => block.push(Statement::Jump(jumps[1])),
            3 if loops > 0 => block.push(Statement::Jump(Jump::Continue(self.below(loops)))),
            _ => {}
        }
        block
    }

    fn statement(&mut self, depth: u64, loops: u64) -> Statement {
        let (variable, other, number) = (self.below(3) as usize, self.below(3) as usize, self.below(4) as i64);
        match self.below(if depth == 0 { 1 } else { 5 }) {
            0 => Statement::Mix(variable, other, number),
            1 => Statement::If(Test(variable, number), self.block(depth - 1, loops), self.block(depth - 1, loops)),
            2 => Statement::If(Test(variable, number), self.block(depth - 1, loops), Vec::new()),
            3 => Statement::If(Test(variable, number), self.block(0, loops), Vec::new()),
            _ => Statement::Loop(self.below(4), number, self.block(depth - 1, loops + 1)),
        }
    }
}

fn text(block: &[Statement], loops: u64) -> String {
    let statement = |statement: &Statement| match statement {
        Statement::Mix(v, w, k) => format!("v{v} = (v{v} * 5 + v{w} + {k}) % 1009;"),
        // A remainder of 3 is never left, and the front end is told so.
        Statement::If(Test(_, 3), a, b) => format!("if false {{ {} }} else {{ {} }}", text(a, loops), text(b, loops)),
        Statement::If(Test(v, k), a, b) if b.is_empty() => format!("if v{v} % 3 == {k} {{ {} }}", text(a, loops)),
        Statement::If(Test(v, k), a, b) => {
            format!("if v{v} % 3 == {k} {{ {} }} else {{ {} }}", text(a, loops), text(b, loops))
        }
        Statement::Loop(spelling, trips, body) => {
            let head = match spelling {
                0 => format!("for _ in 0..{trips} {{"),
                1 => format!("while k < {trips} {{ k += 1;"),
                2 => format!("while {{ k += 1; k <= {trips} }} {{"),
                _ => format!("loop {{ if k == {trips} {{ break; }} k += 1;"),
            };
            format!("{{ var k = 0; 'l{loops}: {head} {} }} }}", text(body, loops + 1))
        }
        Statement::Jump(Jump::Break(level)) => format!("break 'l{level};"),
        Statement::Jump(Jump::Continue(level)) => format!("continue 'l{level};"),
        Statement::Jump(Jump::Return(v)) => format!("return -v{v};"),
    };
    block.iter().map(statement).collect::<Vec<_>>().join("\n")
}

fn execute(block: &[Statement], loops: u64, state: &mut State) -> Result<(), Jump> {
    for statement in block {
        match statement {
            Statement::Mix(v, w, k) => state[*v] = (state[*v] * 5 + state[*w] + k) % 1009,
            Statement::If(Test(v, k), a, b) => execute(if state[*v] % 3 == *k { a } else { b }, loops, state)?,
            Statement::Loop(_, trips, body) => {
                for _ in 0..*trips {
                    match execute(body, loops + 1, state) {
                        Err(jump) if jump == Jump::Break(loops) => break,
                        Err(jump) if jump == Jump::Continue(loops) => continue,
                        other => other?,
                    }
                }
            }
            Statement::Jump(jump) => return Err(*jump),
        }
    }
    Ok(())
}

#[test]
fn jumps_go_where_they_say() {
    let configurations = Configuration::selected();
    for seed in 0..PROGRAMS {
        let mut random = Random(seed);
        let block: Vec<_> = (0..4).map(|_| random.statement(4, 0)).collect();
        let source = format!(
            "fn f(x) {{ var (v0, v1, v2) = (x, x / 3, x / 9); {} v0 + 1009 * (v1 + 1009 * v2) }}
             pub fn main() {{ generate({INPUTS}, f) }}",
            text(&block, 0)
        );
        let expected = (0..INPUTS).map(|x| {
            let mut state = [x, x / 3, x / 9];
            Constant::i64(match execute(&block, 0, &mut state) {
                Err(Jump::Return(v)) => -state[v],
                _ => state[0] + 1009 * (state[1] + 1009 * state[2]),
            })
        });
        let expected =
            Tensor { element: Element::Real(Scalar::I64), shape: vec![INPUTS as usize], scalars: expected.collect() };
        for target in configurations.iter().filter(|target| seed < COMPILED_PROGRAMS || target.backend() == "interp") {
            let outputs = target.build(&source, "").and_then(|program| run(&program, &[], Layout::Dense));
            let outputs = outputs.unwrap_or_else(|error| panic!("on {target}: {error}\n{source}"));
            assert_eq!(expected.mismatch(&outputs[0], Likeness::Bits), None, "on {target}:\n{source}");
        }
    }
}
