//! Calls of an `extern fn`, which mean `if has_foreign(name) { foreign(name, ..) } else { fallback }`.

use super::Frame;
use super::bindings::ascribe_if_declared;
use super::types::extents_of;
use crate::error::Result;
use crate::fail;
use crate::lang::ast::{self, Extent, Linkage, Name};
use crate::ops::{Arm, Branch, Context, Kind, Term};
use rustc_hash::FxHashMap;

impl Frame {
    pub(super) fn call_foreign(&mut self, cx: &mut Context, code: &ast::Function, arguments: &[Term]) -> Result<Term> {
        let site = cx.ir.position;
        let (Some(name), Some(result)) = (&code.name, &code.result) else {
            cx.ir.position = code.position;
            fail!(Type, "an `extern fn` needs a result type, such as `-> f64[n]`");
        };
        let mut given = Vec::new();
        self.bind_with(cx, &code.parameters, |cx, k, declared, names| {
            let value = ascribe_if_declared(cx, &arguments[k], declared, names)?;
            let value = cx.typed_data(&value)?;
            given.push(value.clone());
            Ok(value)
        })?;
        let extents = self.named_extents(cx, result)?;
        let declared = self.resolve(cx, result)?;
        let call = [
            Term::Text(ast::unqualified(name).into()),
            cx.zeros_of(&declared, &extents)?,
            Term::tuple(Kind::Plain, given)?,
        ];
        cx.ir.position = site;
        if code.linkage == Linkage::Foreign {
            return cx.call("foreign", &call);
        }
        let is_registered = cx.call("has_foreign", &call[..1])?;
        let mut branch = Branch::new(cx, cx.condition(&is_registered)?);
        branch.enter(cx, Arm::Then);
        let foreign = cx.call("foreign", &call)?;
        branch.leave(cx, Arm::Then);
        branch.enter(cx, Arm::Otherwise);
        let fallback = self.body(cx, code)?;
        branch.leave(cx, Arm::Otherwise);
        Ok(branch.join(cx, &[[Some(foreign), fallback]])?.remove(0))
    }

    /// The value of each extent that has a name in the `declared` result.
    fn named_extents(&mut self, cx: &mut Context, declared: &ast::Type) -> Result<FxHashMap<Name, Term>> {
        let mut found = FxHashMap::default();
        for (extent, _) in extents_of(declared) {
            let (name, value) = match extent {
                Extent::Equals(name, Some(local)) => (name, self.locals[local].clone()),
                Extent::Computed(computed) => (&computed.text, self.value_of(cx, &computed.formula)?),
                _ => continue,
            };
            found.insert(name.clone(), value);
        }
        Ok(found)
    }
}
