//! Makes the variants of enums.

use super::types::{Resolver, unaliased};
use super::{Flow, Frame, reject};
use crate::error::Result;
use crate::fail;
use crate::ir::Position;
use crate::lang::ast::{self, Item, Module, Name, Path, StructLiteral, TypeKind, unqualified};
use crate::lang::spelling::suggestion;
use crate::ops::{Context, Enumeration, Function, Kind, Term, Type};
use std::rc::Rc;

/// A variant with fields in parentheses, as a function of them.
struct Constructor {
    path: String,
    field_count: usize,
    /// The enum and the number of the variant, or `None` for `Some`, which takes its type from its argument.
    declared: Option<(Type, usize)>,
}

impl Function for Constructor {
    fn call(&self, cx: &mut Context, arguments: &[Term]) -> Result<Term> {
        if arguments.len() != self.field_count {
            let plural = if self.field_count == 1 { "" } else { "s" };
            fail!(Type, "{} has {} field{plural}, but is given {}", self.path, self.field_count, arguments.len());
        }
        match &self.declared {
            Some((declared, variant)) => cx.variant(declared, *variant, &Term::tuple(Kind::Plain, arguments.to_vec())?),
            None => cx.some(&arguments[0]),
        }
    }
}

/// `Some` or `None`, if that is the name.
pub(super) fn option_variant(cx: &mut Context, name: &str) -> Option<Result<Term>> {
    match name {
        "None" => Some(cx.none()),
        "Some" => Some(Term::function(Constructor { path: name.into(), field_count: 1, declared: None })),
        _ => None,
    }
}

/// What a path names.
pub(super) struct Variant<'m> {
    pub enumeration: Rc<Enumeration>,
    pub number: usize,
    /// The declared type of the payload. The variants of `Option` have none.
    payload: Option<&'m ast::Type>,
}

impl Frame {
    pub(super) fn variant_at(&self, enumeration: &str, variant: &str) -> Result<Variant<'_>> {
        let module = &self.session.module;
        let name = unaliased(module, enumeration);
        let (enumeration, payloads) = match module.items.get(name) {
            Some(Item::Enum(found)) => (found.enumeration.clone(), &found.payloads[..]),
            _ if unqualified(name) == "Option" => (Enumeration::option(), &[][..]),
            Some(_) => fail!(Type, "{name} is not an enum"),
            None => {
                let enums = module.items.iter().filter(|(_, item)| matches!(item, Item::Enum(_)));
                fail!(Type, "unknown enum `{name}`{}", suggestion(name, enums.map(|(name, _)| &**name)))
            }
        };
        let Some(number) = enumeration.variants.iter().position(|own| &**own == variant) else {
            let advice = suggestion(variant, enumeration.variants.iter().map(|own| &**own));
            fail!(Type, "{name} has no variant `{variant}`{advice}");
        };
        Ok(Variant { enumeration, number, payload: payloads.get(number) })
    }

    /// A variant without fields, or the function that makes one with fields.
    pub(super) fn variant(&self, cx: &mut Context, path: &Path) -> Result<Term> {
        let Variant { enumeration, number, payload } = self.variant_at(&path.enumeration, &path.variant)?;
        let Some(payload) = payload else { return option_variant(cx, &path.variant).expect("Option has the variant") };
        let declared = self.type_of_enum(cx, &enumeration)?;
        let path = enumeration.path(number);
        match &payload.kind {
            TypeKind::Tuple(fields) if fields.is_empty() => cx.variant(&declared, number, &Term::unit()),
            TypeKind::Tuple(fields) => {
                Term::function(Constructor { path, field_count: fields.len(), declared: Some((declared, number)) })
            }
            _ => fail!(Type, "the fields of {path} have names, so write {path} {{ field: value }}"),
        }
    }

    pub(super) fn variant_literal(
        &mut self,
        cx: &mut Context,
        code: &StructLiteral,
        variant: &Name,
        position: Position,
    ) -> Flow<Term> {
        let Variant { enumeration, number, payload } = self.variant_at(&code.name, variant)?;
        let Some(TypeKind::Named(fields)) = payload.map(|payload| &payload.kind) else {
            reject!("{} has no named fields", enumeration.path(number));
        };
        let fields = fields.clone();
        let declared = self.type_of_enum(cx, &enumeration)?;
        let payload = self.record(cx, &fields, code, position)?;
        Ok(cx.variant(&declared, number, &payload)?)
    }

    fn type_of_enum(&self, cx: &mut Context, enumeration: &Enumeration) -> Result<Type> {
        let position = cx.ir.position;
        let declared = Resolver::new(&self.session.module).named(cx, &enumeration.name)?;
        cx.ir.position = position;
        Ok(declared)
    }
}

/// The path of a variant called `name`, if some enum has one. It is suggested when `name` alone is unknown.
pub(super) fn path_to(module: &Module, name: &str) -> Option<String> {
    let paths = module.items.values().filter_map(|item| {
        let Item::Enum(ast::Enum { enumeration, .. }) = item else { return None };
        Some(enumeration.path(enumeration.variants.iter().position(|variant| &**variant == name)?))
    });
    paths.min()
}
