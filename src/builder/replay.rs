//! Makes the IR of a finished trace, with the calls to `ops` that the text front end would make.

use super::step::{Axis, Id, Item, Node, Step};
use crate::error::Result;
use crate::ir;
use crate::ops::{Arm, Branch, Context, Extent, Function, Kind, Loop, NamedExtents, Resizes, Term};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::rc::Rc;

/// The regions of `trace` must be balanced, and each operand in scope.
pub fn replay(trace: &[Node], name: &str, result: Id) -> Result<ir::Program> {
    let items = RefCell::new(vec![None; trace.len()]);
    let replay = Rc::new(Replay { trace: trace.to_vec(), items, resizes: RefCell::default() });
    let mut cx = Context::default();
    let program = replay.program(&mut cx, name, result);
    // The closures among the items refer to the replay, so this breaks a reference cycle.
    replay.items.take();
    program.map_err(|error| error.at(cx.ir.position.locate(&[])))
}

struct Replay {
    trace: Vec<Node>,
    /// The value that each step gave when it last ran. A closure can't call itself, so no earlier value is needed.
    items: RefCell<Vec<Option<Item>>>,
    /// The extents that each loop changes, by the step that opens the loop.
    resizes: RefCell<FxHashMap<Id, Resizes>>,
}

struct Closure {
    replay: Rc<Replay>,
    begin: Id,
}

impl Function for Closure {
    fn call(&self, cx: &mut Context, arguments: &[Term]) -> Result<Term> {
        self.replay.set(self.begin, Term::tuple(Kind::Plain, arguments.to_vec())?);
        Ok(self.replay.region(cx, self.begin + 1, None)?.0)
    }
}

/// The loop whose body is being replayed.
type Enclosing<'a> = Option<&'a mut Loop>;

impl Replay {
    fn get(&self, id: Id) -> Item {
        self.items.borrow()[id].clone().expect("the operand is in scope")
    }

    fn set(&self, id: Id, term: Term) {
        self.items.borrow_mut()[id] = Some(Item::Term(term));
    }

    /// The first operand of a step.
    fn operand(&self, cx: &mut Context, id: Id) -> Result<Term> {
        cx.ir.position = self.trace[id].position;
        self.get(self.trace[id].operands[0]).term(cx)
    }

    fn program(self: &Rc<Self>, cx: &mut Context, name: &str, result: Id) -> Result<ir::Program> {
        let mut names = NamedExtents::default();
        for (id, node) in self.trace.iter().enumerate() {
            let Step::Input(input) = &node.step else { continue };
            let declared = input.declared_type(|axis| match axis {
                Axis::Any => Extent::Any,
                Axis::Fixed(extent) => Extent::Fixed(*extent),
                Axis::Named(name) => Extent::Named(name.as_str().into()),
            });
            cx.ir.position = node.position;
            self.set(id, cx.input(&input.name, &declared, &mut names)?);
        }
        self.steps(cx, 0, None)?;
        let result = self.get(result).term(cx)?;
        cx.finish(name, &result)
    }

    /// Runs a region from its `first` step on. Returns what it yields, and the step that ends it.
    fn region(self: &Rc<Self>, cx: &mut Context, first: Id, enclosing: Enclosing) -> Result<(Term, Id)> {
        let end = cx.descend(|cx| self.steps(cx, first, enclosing))?;
        Ok((self.operand(cx, end)?, end))
    }

    /// Runs the steps from `id` to the end of their region. Returns the step that ends it, or the length of the trace.
    fn steps(self: &Rc<Self>, cx: &mut Context, mut id: Id, mut enclosing: Enclosing) -> Result<Id> {
        while let Some(node) = self.trace.get(id) {
            cx.ir.position = node.position;
            cx.spend(1)?;
            match &node.step {
                Step::Input(_) | Step::Counter => {}
                Step::Expression(expression) => {
                    let operands: Vec<Item> = node.operands.iter().map(|&operand| self.get(operand)).collect();
                    let item = expression.evaluate(cx, &operands)?;
                    self.items.borrow_mut()[id] = Some(item);
                }
                &Step::Closure { end } => {
                    self.set(end, Term::function(Closure { replay: self.clone(), begin: id })?);
                    id = end;
                }
                Step::If => id = self.branch(cx, id)?,
                Step::Loop => id = self.repeat(cx, id)?,
                Step::While => {
                    let condition = self.operand(cx, id)?;
                    enclosing.as_mut().expect("the condition is in a loop").proceed_while(cx, &condition)?;
                }
                Step::Else | Step::End => break,
            }
            id += 1;
        }
        Ok(id)
    }

    /// Runs the `If` at `id`, and returns the step that ends its second arm.
    fn branch(self: &Rc<Self>, cx: &mut Context, mut id: Id) -> Result<Id> {
        let condition = self.operand(cx, id)?;
        let mut branch = Branch::new(cx, cx.condition(&condition)?);
        let mut choice = [None, None];
        for arm in [Arm::Then, Arm::Otherwise] {
            branch.enter(cx, arm);
            let (yielded, end) = self.region(cx, id + 1, None)?;
            branch.leave(cx, arm);
            choice[arm as usize] = Some(yielded);
            id = end;
        }
        self.set(id, branch.join(cx, &[choice])?.remove(0));
        Ok(id)
    }

    /// Runs the `Loop` at `begin`, and returns the step that ends it. The body is built again for as long as it changes
    /// an extent that was guessed to stay.
    fn repeat(self: &Rc<Self>, cx: &mut Context, begin: Id) -> Result<Id> {
        let integers = match self.trace[begin].operands.get(1) {
            Some(&range) => Some(cx.progression(self.get(range).range(cx)?)?),
            None => None,
        };
        let first = [self.operand(cx, begin)?];
        loop {
            let depth = cx.ir.depth();
            let known = self.resizes.borrow().get(&begin).cloned().unwrap_or_default();
            let trips = integers.map(|integers| integers.count);
            let mut open_loop = Loop::begin(cx, trips, &first, |k, axis| known.includes(k, axis))?;
            self.set(begin, open_loop.carried[0].clone());
            if let Some(integers) = integers {
                self.set(begin + 1, integers.at(cx, open_loop.counter).into());
            }
            let (next, end) = self.region(cx, begin + 1, Some(&mut open_loop))?;
            let next = [cx.conform(&next, &open_loop.carried[0])?];
            let resized = open_loop.unexpected_resizes(cx, &next);
            if resized.is_empty() {
                self.set(end, open_loop.end(cx, &next, &[])?.remove(0));
                return Ok(end);
            }
            cx.abandon_regions(depth);
            self.resizes.borrow_mut().entry(begin).or_default().add(resized);
        }
    }
}
