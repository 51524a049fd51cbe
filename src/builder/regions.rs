//! Closures, branches and loops, which are opened and closed like brackets.

use super::step::{Id, Item, Step};
use super::{Builder, Handle, draft};
use crate::error::Result;
use crate::fail;
use crate::ops::limits::MAX_DEPTH;
use crate::ops::{Context, Term};

#[derive(Clone, Copy, PartialEq)]
enum Region {
    Closure,
    Then,
    Otherwise,
    Loop { has_range: bool, has_condition: bool },
}

#[derive(Clone, Copy)]
pub(super) struct Open {
    region: Region,
    /// The step that opened it.
    pub begin: Id,
}

impl Open {
    pub fn name(&self) -> &'static str {
        match self.region {
            Region::Closure => "a closure",
            Region::Then => "the first arm of a branch",
            Region::Otherwise => "the second arm of a branch",
            Region::Loop { .. } => "a loop",
        }
    }
}

impl Builder {
    /// Opens the closure for the first of the `arguments` of `name` that is 0, and gives the tuple of its parameters.
    pub fn begin_closure(&mut self, name: &str, arguments: &[Handle]) -> Result<Handle> {
        let given: Vec<Handle> = arguments.iter().copied().filter(|&handle| handle != 0).collect();
        let given = self.in_scope(&given)?;
        self.with_stack_for_call(name, &given, |builder| {
            let mut items = builder.items(&given).into_iter();
            let items: Vec<_> = arguments.iter().map(|&handle| if handle == 0 { None } else { items.next() }).collect();
            let parameters = draft::parameters(&mut builder.scratch, name, &items)?;
            // `end_closure` fills in the end.
            builder.begin(Region::Closure, Step::Closure { end: 0 }, Vec::new(), parameters)
        })
    }

    pub fn end_closure(&mut self, result: Handle) -> Result<Handle> {
        let begin = self.innermost("end a closure", |region| region == Region::Closure)?.begin;
        self.trace[begin].step = Step::Closure { end: self.trace.len() };
        self.end(begin, result, |cx, parameters, result| draft::closure(cx, parameters, result))
    }

    pub fn begin_if(&mut self, condition: Handle) -> Result<()> {
        let condition = self.condition(condition)?;
        self.begin(Region::Then, Step::If, vec![condition], Term::unit()).map(drop)
    }

    pub fn begin_else(&mut self, then: Handle) -> Result<()> {
        self.innermost("begin the second arm of a branch", |region| region == Region::Then)?;
        let then = self.in_scope(&[then])?;
        self.open.pop();
        self.begin(Region::Otherwise, Step::Else, then, Term::unit()).map(drop)
    }

    pub fn end_if(&mut self, otherwise: Handle) -> Result<Handle> {
        let begin = self.innermost("end the second arm of a branch", |region| region == Region::Otherwise)?.begin;
        self.end(self.trace[begin].operands[0], otherwise, draft::either)
    }

    /// Gives the carried value, and the counter if there is a range.
    pub fn begin_loop(&mut self, first: Handle, range: Option<Handle>) -> Result<(Handle, Option<Handle>)> {
        let mut operands = vec![self.id_in_scope(first)?];
        if let Some(range) = range {
            operands.push(self.id_in_scope(range)?);
        }
        self.with_stack_for(&operands.clone(), |builder| {
            let items = builder.items(&operands);
            let cx = &mut builder.scratch;
            let counter = items.get(1).map(|range| draft::counter(cx, range)).transpose()?;
            let first = items[0].term(cx)?;
            let carried = draft::carried(cx, &first)?;
            let region = Region::Loop { has_range: range.is_some(), has_condition: false };
            let carried = builder.begin(region, Step::Loop, operands, carried)?;
            let counter = match counter {
                Some(counter) => Some(builder.record(Step::Counter, Vec::new(), Item::Term(counter))?),
                None => None,
            };
            Ok((carried, counter))
        })
    }

    pub fn proceed_while(&mut self, condition: Handle) -> Result<()> {
        self.innermost("give a loop its condition", |region| matches!(region, Region::Loop { .. }))?;
        if let Some(Open { region: Region::Loop { has_condition, .. }, .. }) = self.open.last_mut() {
            if *has_condition {
                fail!(Argument, "this loop has a condition already");
            }
            *has_condition = true;
        }
        let condition = self.condition(condition)?;
        self.record(Step::While, vec![condition], Item::Term(Term::unit())).map(drop)
    }

    pub fn end_loop(&mut self, next: Handle) -> Result<Handle> {
        let open = self.innermost("end a loop", |region| matches!(region, Region::Loop { .. }))?;
        if open.region == (Region::Loop { has_range: false, has_condition: false }) {
            fail!(Argument, "this loop has neither a range nor a condition, so it would never end");
        }
        self.end(open.begin, next, |cx, carried, next| cx.conform(&next, &carried).map(|_| carried))
    }

    fn condition(&mut self, handle: Handle) -> Result<Id> {
        let id = self.id_in_scope(handle)?;
        self.with_stack_for(&[id], |builder| {
            let term = builder.drafts[id].item.term(&mut builder.scratch)?;
            builder.scratch.condition(&term).map(|_| id)
        })
    }

    /// The innermost open region, which must be `wanted` for the caller's `purpose`.
    fn innermost(&self, purpose: &str, wanted: impl Fn(Region) -> bool) -> Result<Open> {
        match self.open.last() {
            Some(open) if wanted(open.region) => Ok(*open),
            Some(open) => fail!(Argument, "can't {purpose} here: the innermost open region is {}", open.name()),
            None => fail!(Argument, "can't {purpose} here: no region is open"),
        }
    }

    fn begin(&mut self, region: Region, step: Step, operands: Vec<Id>, given: Term) -> Result<Handle> {
        if self.open.len() == MAX_DEPTH {
            fail!(Limit, "the program nests more than {MAX_DEPTH} deep");
        }
        self.open.push(Open { region, begin: self.trace.len() });
        self.record(step, operands, Item::Term(given))
    }

    /// Closes the innermost region, which yields `yielded`. `outcome` finds the type of the result from that value and
    /// the `earlier` one: a closure's parameters, the result of a branch's first arm, or a loop's carried value.
    fn end(
        &mut self,
        earlier: Id,
        yielded: Handle,
        outcome: impl FnOnce(&mut Context, Term, Term) -> Result<Term> + Send,
    ) -> Result<Handle> {
        let ids = [earlier, self.id_in_scope(yielded)?];
        self.with_stack_for(&ids, |builder| {
            let [earlier, yielded] = ids.map(|id| builder.drafts[id].item.term(&mut builder.scratch));
            let result = outcome(&mut builder.scratch, earlier?, yielded?)?;
            builder.open.pop();
            builder.record(Step::End, vec![ids[1]], Item::Term(result))
        })
    }
}
