//! Declared values and their extents, and struct literals.

use super::types::{Resolver, extents_of, struct_named};
use super::{Flow, Frame, reject};
use crate::error::Result;
use crate::fail;
use crate::ir::{Position, Value};
use crate::lang::ast::{self, Binding, ComputedExtent, Item, Mutability, Name, Struct, StructLiteral};
use crate::lang::spelling::suggestion;
use crate::ops::{Context, Extent, Kind, NamedExtents, Term, Type};
use rustc_hash::FxHashMap;

pub(super) fn ascribe_if_declared(
    cx: &mut Context,
    value: &Term,
    declared: Option<&Type>,
    names: &mut NamedExtents,
) -> Result<Term> {
    match declared {
        Some(declared) => cx.ascribe(value, declared, names),
        None => Ok(value.clone()),
    }
}

impl Frame {
    /// Declares the names of each binding for its value.
    pub(super) fn bind(&mut self, cx: &mut Context, bindings: &[Binding], values: &[Term]) -> Result<()> {
        self.bind_with(cx, bindings, |cx, k, declared, names| {
            let value = ascribe_if_declared(cx, &values[k], declared, names)?;
            if bindings[k].mutability == Mutability::Mutable { cx.typed_data(&value) } else { Ok(value) }
        })
    }

    /// Declares the names of each binding for the value that `value_of` gives. That is called with the index of the
    /// binding and its declared type, and must bind the named extents of that type.
    pub(super) fn bind_with(
        &mut self,
        cx: &mut Context,
        bindings: &[Binding],
        mut value_of: impl FnMut(&mut Context, usize, Option<&Type>, &mut NamedExtents) -> Result<Term>,
    ) -> Result<()> {
        let mut names = NamedExtents::default();
        for (k, Binding { pattern, declared, .. }) in bindings.iter().enumerate() {
            cx.ir.position = pattern.position;
            let declared = declared.as_ref().map(|declared| self.resolve(cx, declared)).transpose()?;
            let value = value_of(cx, k, declared.as_ref(), &mut names)?;
            self.destructure(cx, pattern, &value)?;
        }
        let types: Vec<&ast::Type> = bindings.iter().filter_map(|binding| binding.declared.as_ref()).collect();
        self.bind_extents(cx, &types, &names)
    }

    /// `value` as a function's result of the `declared` type.
    pub(super) fn ascribe(&mut self, cx: &mut Context, value: &Term, declared: &ast::Type) -> Result<Term> {
        let resolved = self.resolve(cx, declared)?;
        let mut names = NamedExtents::default();
        let value = cx.ascribe(value, &resolved, &mut names)?;
        self.bind_extents(cx, &[declared], &names)?;
        Ok(value)
    }

    /// Declares or checks each extent that has a name. Formulas come last, since they may use any of the others.
    fn bind_extents(&mut self, cx: &mut Context, types: &[&ast::Type], names: &NamedExtents) -> Result<()> {
        let mut extents: Vec<_> = types.iter().flat_map(|declared| extents_of(declared)).collect();
        extents.sort_by_key(|(extent, _)| matches!(extent, ast::Extent::Computed(_)));
        for (extent, position) in extents {
            cx.ir.position = position;
            let name = match extent {
                ast::Extent::Any | ast::Extent::Fixed(_) => continue,
                ast::Extent::Binds(name, _) | ast::Extent::Equals(name, _) => name,
                ast::Extent::Computed(computed) => &computed.text,
            };
            let Some(&value) = names.get(name) else { fail!(Type, "an array must have some field") };
            match extent {
                ast::Extent::Binds(_, local) => {
                    self.locals.insert(*local, value.into());
                }
                ast::Extent::Equals(_, Some(local)) => cx.check_named_extent(name, &self.locals[local], value)?,
                ast::Extent::Computed(computed) => self.bind_formula(cx, computed, value)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Solves a formula such as `m + 1` for its new name, or else checks that `extent` equals it.
    fn bind_formula(&mut self, cx: &mut Context, computed: &ComputedExtent, extent: Value) -> Result<()> {
        let ComputedExtent { text, formula, solves } = computed;
        if let Some((name, offset)) = solves {
            if !matches!(self.session.module.items.get(name), Some(Item::Const(_))) {
                self.locals.insert(formula.position, cx.solve_extent(text, extent, *offset));
                return Ok(());
            }
            // The parser took the name for a new one, but it is a constant.
            self.locals.insert(formula.position, self.global(cx, name)?);
        }
        let value = self.value_of(cx, formula)?;
        cx.check_named_extent(text, &value, extent)
    }

    pub(super) fn struct_literal(&mut self, cx: &mut Context, code: &StructLiteral, position: Position) -> Flow<Term> {
        match &code.variant {
            Some(variant) => self.variant_literal(cx, code, variant, position),
            None => self.record(cx, &code.name, code, position),
        }
    }

    /// Evaluates the fields of `code` as a value of the struct `name`.
    pub(super) fn record(
        &mut self,
        cx: &mut Context,
        name: &str,
        code: &StructLiteral,
        position: Position,
    ) -> Flow<Term> {
        let session = self.session.clone();
        let Struct { record, types } = struct_named(&session.module, name)?;
        let types = Resolver::new(&session.module).fields(cx, &record.name, types)?;
        let field_indices: FxHashMap<&Name, usize> = record.fields.iter().zip(0..).collect();
        let mut fields = vec![None; types.len()];
        for (name, expr) in &code.fields {
            if let Some(&k) = field_indices.get(name) {
                self.propagate_type(expr, &types[k]);
            }
            let value = self.eval(cx, expr)?;
            let Some(&k) = field_indices.get(name) else {
                let advice = suggestion(name, record.fields.iter().map(|field| &**field));
                reject!("{} has no field `{name}`{advice}", record.name);
            };
            // Fields that are arrays make an array of structs.
            let outer = vec![Extent::Any; cx.rank(&value).saturating_sub(types[k].rank())];
            let declared = Type::Array(Box::new(types[k].clone()), outer);
            fields[k] = Some(cx.ascribe(&value, &declared, &mut NamedExtents::default())?);
        }
        if let Some(base) = &code.base {
            let base = self.eval(cx, base)?;
            for (field, old) in fields.iter_mut().zip(cx.unpack_record(&base, record)?) {
                field.get_or_insert_with(|| old.clone());
            }
        }
        cx.ir.position = position;
        if let Some(k) = fields.iter().position(Option::is_none) {
            reject!("the field `{}` of {} is missing", record.fields[k], record.name);
        }
        Ok(Term::tuple(Kind::Record(record.clone()), fields.into_iter().flatten().collect())?)
    }
}
