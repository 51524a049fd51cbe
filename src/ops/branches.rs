//! Branches over terms.
//!
//! A [`Branch`] is opened and closed by separate calls, so a front end needs no callbacks. Joining it gives the results
//! of the two arms a common type. It emits an `If`, or only selects if both arms are cheap.

use super::{Context, Term};
use crate::error::Result;
use crate::fail;
use crate::ir::{BinaryOp, Function, Op, Region, UnaryOp, Value};
use rustc_hash::FxHashMap;

/// If the two arms together have at most this many instructions, all cheap, both are computed and a select picks the
/// result. A higher limit removes more branches, and does more work that is thrown away.
const SPECULATED_OPERATIONS: usize = 6;

#[derive(Clone, Copy, PartialEq)]
pub enum Arm {
    Then,
    Otherwise,
}

impl Arm {
    const BOTH: [Arm; 2] = [Arm::Then, Arm::Otherwise];

    pub fn opposite(self) -> Arm {
        match self {
            Arm::Then => Arm::Otherwise,
            Arm::Otherwise => Arm::Then,
        }
    }
}

/// What each arm gives for one result. `None` says that nothing reads the result after that arm.
pub type Choice = [Option<Term>; 2];

/// An `if` under construction. Enter and leave its arms in any order and as often as needed, then join them.
///
/// Under a constant condition the live arm is built in place, and the other is checked and dropped.
pub struct Branch {
    condition: Value,
    /// The arm that is always taken, if the condition is a constant.
    live: Option<Arm>,
    regions: [Option<Region>; 2],
}

impl Branch {
    /// `condition` is a scalar `bool`, as [`Context::condition`] gives it.
    pub fn new(cx: &Context, condition: Value) -> Self {
        let live = cx.ir.constant(condition).map(|known| if known.is_true() { Arm::Then } else { Arm::Otherwise });
        Branch { condition, live, regions: [None; 2] }
    }

    pub fn enter(&mut self, cx: &mut Context, arm: Arm) {
        if self.live == Some(arm) {
            return;
        }
        match self.regions[arm as usize] {
            Some(region) => cx.ir.reopen(region),
            None => cx.ir.open_branch(),
        }
        self.regions[arm as usize] = Some(cx.ir.current());
        if self.live.is_some() {
            cx.nesting.open.unreachable.push(cx.ir.current());
        }
    }

    pub fn leave(&self, cx: &mut Context, arm: Arm) {
        if self.live != Some(arm) {
            cx.ir.close(Vec::new());
        }
    }

    /// Ends the branch, whose arms have been left, with a result per choice.
    pub fn join(mut self, cx: &mut Context, choices: &[Choice]) -> Result<Vec<Term>> {
        if let Some(live) = self.live {
            return choices.iter().map(|choice| self.take_live(cx, live, choice)).collect();
        }
        let likes = choices.iter().map(|choice| cx.type_of_choice(choice)).collect::<Result<Vec<_>>>()?;
        let given_by_then = self.given_leaves(cx, Arm::Then, choices, &likes)?;
        let given_by_otherwise = self.given_leaves(cx, Arm::Otherwise, choices, &likes)?;
        let then = self.fill_gaps(cx, Arm::Then, &given_by_then, &given_by_otherwise, &likes);
        let otherwise = self.fill_gaps(cx, Arm::Otherwise, &given_by_otherwise, &given_by_then, &likes);
        let mut results = self.choose(cx, &then, &otherwise).into_iter();
        Ok(likes.iter().map(|like| like.with_leaves(&mut results)).collect())
    }

    /// The value that `arm` gives for each leaf of `likes`, or `None` where it gives no result.
    fn given_leaves(
        &mut self,
        cx: &mut Context,
        arm: Arm,
        choices: &[Choice],
        likes: &[Term],
    ) -> Result<Vec<Option<Value>>> {
        self.enter(cx, arm);
        let mut given = Vec::new();
        for (choice, like) in choices.iter().zip(likes) {
            match &choice[arm as usize] {
                Some(term) => given.extend(cx.leaves_like(term, like)?.into_iter().map(Some)),
                None => given.resize(given.len() + like.leaves().len(), None),
            }
        }
        self.leave(cx, arm);
        Ok(given)
    }

    /// Completes the leaves that `arm` gives, `own`, with a value that is never read wherever it gives none.
    fn fill_gaps(
        &mut self,
        cx: &mut Context,
        arm: Arm,
        own: &[Option<Value>],
        other: &[Option<Value>],
        likes: &[Term],
    ) -> Vec<Value> {
        self.enter(cx, arm);
        let mut leaves = Vec::new();
        for (k, like) in likes.iter().flat_map(Term::leaves).enumerate() {
            let mut leaf = own[k];
            if leaf.is_none() && cx.ir.is_array(like) && other[k].is_some() {
                // The other arm may give the same array for another leaf, as when it returns a variable. Repeating
                // this arm's value for that leaf lets the two share one result.
                leaf = (0..own.len()).filter(|&j| other[j] == other[k]).find_map(|j| own[j]);
            }
            leaves.push(leaf.unwrap_or_else(|| cx.dummy_like(&like.into()).first_leaf()));
        }
        self.leave(cx, arm);
        leaves
    }

    /// Ends the branch, whose arms have been left, by moving both into the current region so that they always run.
    pub fn speculate(&self, cx: &mut Context) {
        for region in self.regions.into_iter().flatten() {
            cx.ir.lift(region, |_| true);
        }
    }

    /// The result of `choice` under a constant condition. The dead arm still takes part in choosing its type.
    fn take_live(&mut self, cx: &mut Context, live: Arm, choice: &Choice) -> Result<Term> {
        let dead = live.opposite();
        match (&choice[live as usize], &choice[dead as usize]) {
            (Some(term), Some(other)) if term.is_data() || other.is_data() => {
                let like = cx.type_of_choice(choice)?;
                self.enter(cx, dead);
                cx.conform(other, &like)?;
                self.leave(cx, dead);
                cx.conform(term, &like)
            }
            (Some(term), _) => Ok(term.clone()),
            (None, _) => cx.type_of_choice(choice).map(|like| cx.dummy_like(&like)),
        }
    }

    /// Emits the `If`, or only selects if the arms are cheap.
    fn choose(mut self, cx: &mut Context, then: &[Value], otherwise: &[Value]) -> Vec<Value> {
        let regions = self.regions.map(|region| region.expect("both arms have been entered"));
        let pairs: Vec<[Value; 2]> = then.iter().zip(otherwise).map(|(&a, &b)| [a, b]).collect();
        let chooses_arrays = pairs.iter().any(|&[a, b]| a != b && cx.ir.is_array(a));
        if !chooses_arrays && are_cheap(&cx.ir, regions) {
            self.speculate(cx);
            return cx.ir.select_all(self.condition, then, otherwise);
        }

        // Scalars from outside the arms need no result, and equal pairs share one.
        let must_be_yielded = |value: Value| cx.ir.is_array(value) || cx.ir.depth_of(value).is_none();
        let mut yielded = Vec::new();
        let mut result_of = FxHashMap::default();
        for &pair @ [a, b] in &pairs {
            if a == b || result_of.contains_key(&pair) {
                continue;
            }
            if must_be_yielded(a) || must_be_yielded(b) {
                result_of.insert(pair, yielded.len());
                yielded.push(pair);
            }
        }
        for arm in Arm::BOTH {
            self.enter(cx, arm);
            cx.ir.close(yielded.iter().map(|pair| pair[arm as usize]).collect());
        }
        let results = cx.ir.push(Op::If { condition: self.condition, then: regions[0], otherwise: regions[1] });
        let mut chosen = Vec::new();
        for pair @ [a, b] in pairs {
            chosen.push(match result_of.get(&pair) {
                Some(&k) => results[k],
                None => cx.ir.select(self.condition, a, b),
            });
        }
        chosen
    }
}

fn are_cheap(function: &Function, arms: [Region; 2]) -> bool {
    let [then, otherwise] = arms.map(|arm| function.insts(arm));
    then.len() + otherwise.len() <= SPECULATED_OPERATIONS
        && then.iter().chain(otherwise).all(|&inst| is_cheap(function.op(inst)))
}

fn is_cheap(op: &Op) -> bool {
    use {BinaryOp::*, UnaryOp::*};
    op.is_arithmetic() && !matches!(op, Op::Math(..) | Op::Binary(Div | Rem, ..) | Op::Unary(Sqrt | Rsqrt, _))
}

impl Context {
    /// An `if` in the definition of an operation. Under a constant condition only the live arm is built.
    pub(super) fn branch(
        &mut self,
        condition: Value,
        then: impl FnOnce(&mut Self) -> Result<Term>,
        otherwise: impl FnOnce(&mut Self) -> Result<Term>,
    ) -> Result<Term> {
        let mut branch = Branch::new(self, condition);
        match branch.live {
            Some(Arm::Then) => return then(self),
            Some(Arm::Otherwise) => return otherwise(self),
            None => {}
        }
        branch.enter(self, Arm::Then);
        let then = then(self)?;
        branch.leave(self, Arm::Then);
        branch.enter(self, Arm::Otherwise);
        let otherwise = otherwise(self)?;
        branch.leave(self, Arm::Otherwise);
        Ok(branch.join(self, &[[Some(then), Some(otherwise)]])?.remove(0))
    }

    fn type_of_choice(&mut self, choice: &Choice) -> Result<Term> {
        for term in choice.iter().flatten() {
            self.require_choosable(term)?;
        }
        match choice {
            [Some(a), Some(b)] if !self.ranks_agree(a, b) => {
                fail!(Type, "one branch gives {} and the other {}", self.describe(a), self.describe(b))
            }
            [Some(a), Some(b)] => self.common_type(a, b),
            [Some(only), None] | [None, Some(only)] => Ok(only.clone()),
            [None, None] => Ok(Term::unit()),
        }
    }

    pub(super) fn require_choosable(&mut self, term: &Term) -> Result<()> {
        self.spend(term.weight())?;
        if !term.is_data() {
            fail!(Type, "{} can't be chosen at run time; use it inside the branch instead", self.describe(term));
        }
        Ok(())
    }

    /// A term that is in scope, has the type of `like`, and is never read.
    fn dummy_like(&mut self, like: &Term) -> Term {
        like.map_leaves(&mut |leaf| match self.ir.depth_of(leaf) {
            Some(_) if !self.ir.is_array(leaf) => leaf,
            _ => self.placeholder(leaf),
        })
    }

    /// A value of the type of `like` that is never read. In an element function an array keeps its shape, since only an
    /// array whose shape does not depend on the path taken can have a copy in each lane.
    pub(super) fn placeholder(&mut self, like: Value) -> Value {
        let keeps_shape = self.ir.is_array(like) && self.in_element_function();
        self.ir.placeholder(like, keeps_shape)
    }
}
