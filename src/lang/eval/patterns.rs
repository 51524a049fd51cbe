//! Takes values apart by patterns, and turns a `match` into a chain of branches.

use super::coverage::{Cover, uncovered};
use super::enums::Variant;
use super::types::struct_named;
use super::{Flow, Frame, reject};
use crate::error::Result;
use crate::fail;
use crate::ir::{Position, Value};
use crate::lang::ast::{Case, Expr, Local, Match, Name, Path, Pattern, PatternKind, RangeExpr};
use crate::ops::limits::FIELDS_PER_STEP;
use crate::ops::{Context, Kind, Term, Untyped};

/// The result of testing a value against a pattern.
struct PatternTest {
    /// The run-time condition that the value matches.
    matches: Value,
    /// The names that the pattern binds, with their values if it matches.
    bound: Vec<(Name, Local, Term)>,
    cover: Cover,
}

impl PatternTest {
    fn always(cx: &mut Context) -> PatternTest {
        PatternTest { matches: cx.ir.bool(true), bound: Vec::new(), cover: Cover::Anything }
    }
}

impl Frame {
    /// Declares the names of a pattern that can't fail.
    pub(super) fn destructure(&mut self, cx: &mut Context, pattern: &Pattern, value: &Term) -> Result<()> {
        let test = self.try_pattern(cx, pattern, value)?.expect("only a case can be ruled out");
        self.locals.extend(test.bound.into_iter().map(|(_, local, value)| (local, value)));
        Ok(())
    }

    pub(super) fn eval_match(&mut self, cx: &mut Context, code: &Match, position: Position) -> Flow<Term> {
        let subject = self.eval(cx, &code.subject)?;
        let mut cases = Vec::new();
        let mut covers = Vec::new();
        for case in &code.cases {
            let Some(PatternTest { matches, bound, cover }) = self.try_pattern(cx, &case.pattern, &subject)? else {
                continue;
            };
            self.locals.extend(bound.into_iter().map(|(_, local, value)| (local, value)));
            cases.push((case, matches));
            if case.guard.is_none() {
                covers.push(cover);
            }
        }
        cx.ir.position = position;
        if let Some(missing) = uncovered(cx, &covers, &subject)? {
            reject!("this `match` has no case for `{missing}`; add one, or end it with `_ =>`");
        }
        // The cases are exhaustive, so the last one without a guard needs no test, and those after it are unreachable.
        let last = cases.iter().rposition(|(case, _)| case.guard.is_none()).expect("some case covers the subject");
        self.first_case_of(cx, &cases[..=last], position)
    }

    /// Evaluates the first of `cases` that matches. Each comes with its condition, and the last is taken without a
    /// test.
    fn first_case_of(&mut self, cx: &mut Context, cases: &[(&Case, Value)], position: Position) -> Flow<Term> {
        let (&(case, mut matches), rest) = cases.split_first().expect("there is a case");
        if rest.is_empty() {
            return self.eval(cx, &case.body);
        }
        if let Some(guard) = &case.guard {
            let holds = self.short_circuit(cx, matches, "&&", guard.position, guard)?;
            matches = cx.condition(&holds)?;
        }
        let otherwise = |frame: &mut Frame, cx: &mut Context| cx.descend(|cx| frame.first_case_of(cx, rest, position));
        self.choose(cx, matches, position, &|frame, cx| frame.eval(cx, &case.body), Some(&otherwise))
    }

    /// Returns `None` if the pattern can never match: it has a `Some` where the value is a `None` of unknown type.
    fn try_pattern(&mut self, cx: &mut Context, pattern: &Pattern, value: &Term) -> Result<Option<PatternTest>> {
        cx.ir.position = pattern.position;
        cx.spend(1)?;
        match &pattern.kind {
            PatternKind::Ignored | PatternKind::Rest => Ok(Some(PatternTest::always(cx))),
            PatternKind::Name(name) => Ok(Some(PatternTest {
                bound: vec![(name.clone(), pattern.position, value.clone())],
                ..PatternTest::always(cx)
            })),
            PatternKind::Tuple(patterns) => self.try_tuple(cx, patterns, value),
            PatternKind::Struct(name, patterns) => self.try_struct(cx, name.as_ref(), patterns, value),
            PatternKind::Equals(expected) => {
                let (matches, expected) = self.compare_with(cx, "==", value, expected)?;
                let cover = expected.map_or(Cover::Unknown, |expected| Cover::Integers(expected..=expected));
                Ok(Some(PatternTest { matches, bound: Vec::new(), cover }))
            }
            PatternKind::Range(range) => self.try_range(cx, range, value).map(Some),
            PatternKind::Variant(path, payload) => self.try_variant(cx, path, payload, value),
            PatternKind::Alternatives(alternatives) => self.try_alternatives(cx, alternatives, value),
        }
    }

    fn try_tuple(&mut self, cx: &mut Context, patterns: &[Pattern], value: &Term) -> Result<Option<PatternTest>> {
        let (before, after) = match rest_in(patterns) {
            Some(rest) => (&patterns[..rest], &patterns[rest + 1..]),
            None => (patterns, &[][..]),
        };
        let listed = before.len() + after.len();
        let has_rest = listed < patterns.len();
        let count = if has_rest { value.components().len().max(listed) } else { listed };
        cx.unpack(value, count)?;
        let mut fields: Vec<(usize, &Pattern)> = before.iter().enumerate().collect();
        fields.extend((count - after.len()..).zip(after));
        self.try_fields(cx, &fields, value)
    }

    fn try_struct(
        &mut self,
        cx: &mut Context,
        name: Option<&Name>,
        patterns: &[(Name, Pattern)],
        value: &Term,
    ) -> Result<Option<PatternTest>> {
        let mut value = value.clone();
        if let Some(name) = name {
            let record = struct_named(&self.session.module, name)?.record.clone();
            value = Term::tuple(Kind::Record(record.clone()), cx.unpack_record(&value, &record)?.to_vec())?;
        }
        let mut fields = Vec::new();
        for (name, pattern) in patterns {
            cx.ir.position = pattern.position;
            cx.spend(value.components().len() / FIELDS_PER_STEP)?;
            let place = cx.field_index(&value, name)?;
            if fields.iter().any(|&(earlier, _)| earlier == place) && !matches!(pattern.kind, PatternKind::Name(_)) {
                fail!(Type, "`{name}` is given twice");
            }
            fields.push((place, pattern));
        }
        self.try_fields(cx, &fields, &value)
    }

    fn try_variant(
        &mut self,
        cx: &mut Context,
        path: &Path,
        payload: &Pattern,
        value: &Term,
    ) -> Result<Option<PatternTest>> {
        let Variant { enumeration, number, .. } = self.variant_at(&path.enumeration, &path.variant)?;
        let Some(tagged) = value.as_enum().filter(|tagged| *tagged.enumeration == enumeration) else {
            fail!(Type, "this pattern is for {}, but the value is {}", enumeration.name, cx.describe(value));
        };
        require_scalar(cx, value)?;
        let fields = &tagged.payloads[number];
        if fields.is_unknown() {
            return Ok(None);
        }
        let count = fields.components().len();
        if let PatternKind::Tuple(given) = &payload.kind
            && given.len() != count
            && rest_in(given).is_none()
        {
            let plural = if count == 1 { "" } else { "s" };
            fail!(Type, "{} has {count} field{plural}, but this pattern has {}", enumeration.path(number), given.len());
        }
        let Some(inner) = self.try_pattern(cx, payload, fields)? else { return Ok(None) };
        let is_variant = cx.is_variant(tagged, number);
        let cover = Cover::Variant(number, Box::new(inner.cover));
        Ok(Some(PatternTest { matches: cx.ir.and(is_variant, inner.matches), bound: inner.bound, cover }))
    }

    /// Each pattern comes with the number of its field.
    fn try_fields(
        &mut self,
        cx: &mut Context,
        patterns: &[(usize, &Pattern)],
        tuple: &Term,
    ) -> Result<Option<PatternTest>> {
        let fields = tuple.components();
        cx.spend(fields.len())?;
        let mut whole = PatternTest::always(cx);
        let mut covers = vec![Cover::Anything; fields.len()];
        for &(k, pattern) in patterns {
            let Some(part) = self.try_pattern(cx, pattern, &fields[k])? else { return Ok(None) };
            whole.matches = cx.ir.and(whole.matches, part.matches);
            whole.bound.extend(part.bound);
            if !matches!(part.cover, Cover::Anything) {
                covers[k] = part.cover;
            }
        }
        Ok(Some(PatternTest { cover: Cover::Fields(covers), ..whole }))
    }

    fn try_alternatives(
        &mut self,
        cx: &mut Context,
        alternatives: &[Pattern],
        value: &Term,
    ) -> Result<Option<PatternTest>> {
        let mut whole: Option<PatternTest> = None;
        let mut covers = Vec::new();
        for (k, pattern) in alternatives.iter().enumerate() {
            let Some(next) = self.try_pattern(cx, pattern, value)? else { continue };
            covers.push(next.cover.clone());
            let Some(earlier) = &mut whole else {
                if k > 0 && !next.bound.is_empty() {
                    fail!(Type, "the type of a `None` must be known here; declare it, as in `Option<f32>`");
                }
                whole = Some(next);
                continue;
            };
            cx.spend(next.bound.len().pow(2))?;
            for (name, _, bound) in &mut earlier.bound {
                let (.., other) = next.bound.iter().find(|(own, ..)| own == name).expect("both bind the same names");
                *bound = cx.call("select", &[earlier.matches.into(), bound.clone(), other.clone()])?;
            }
            earlier.matches = cx.ir.or(earlier.matches, next.matches);
        }
        Ok(whole.map(|whole| PatternTest { cover: Cover::Either(covers), ..whole }))
    }

    fn try_range(&mut self, cx: &mut Context, range: &RangeExpr, value: &Term) -> Result<PatternTest> {
        let mut matches = cx.ir.bool(true);
        let (mut least, mut greatest) = (Some(i128::MIN), Some(i128::MAX));
        if let Some(start) = &range.start {
            (matches, least) = self.compare_with(cx, ">=", value, start)?;
        }
        if let Some(end) = &range.end {
            let (is_below, end) = self.compare_with(cx, if range.includes_end { "<=" } else { "<" }, value, end)?;
            matches = cx.ir.and(matches, is_below);
            greatest = end.map(|end| end.saturating_sub((!range.includes_end).into()));
        }
        let cover = match (least, greatest) {
            (Some(least), Some(greatest)) => Cover::Integers(least..=greatest),
            _ => Cover::Unknown,
        };
        Ok(PatternTest { matches, bound: Vec::new(), cover })
    }

    /// Emits `value operator other`. Also returns the value of `other`, if that is a constant integer or `bool`.
    fn compare_with(
        &mut self,
        cx: &mut Context,
        operator: &str,
        value: &Term,
        other: &Expr,
    ) -> Result<(Value, Option<i128>)> {
        require_scalar(cx, value)?;
        let other = self.value_of(cx, other)?;
        let holds = cx.call(operator, &[value.clone(), other.clone()])?;
        let known = match other {
            _ if value.as_tuple().is_some() => None,
            Term::Untyped(Untyped::Integer(known)) => Some(known),
            Term::Typed(other) if !cx.ir.scalar(other).is_float() => cx.ir.constant(other).map(|it| it.as_integer()),
            _ => None,
        };
        Ok((cx.condition(&holds)?, known))
    }
}

/// The place of the `..` among the patterns of a tuple.
fn rest_in(patterns: &[Pattern]) -> Option<usize> {
    patterns.iter().position(|pattern| matches!(pattern.kind, PatternKind::Rest))
}

fn require_scalar(cx: &Context, value: &Term) -> Result<()> {
    if cx.rank(value) > 0 {
        fail!(Type, "a pattern tests one value, not {}; use map(|x| match x {{ .. }}, a)", cx.describe(value));
    }
    Ok(())
}
