//! Expands the names in declared types, and hands those types to the array literals that they describe.

use super::Frame;
use crate::error::Result;
use crate::fail;
use crate::ir::{Position, Scalar};
use crate::lang::ast::{self, Expr, ExprKind, Item, Module, Name, Struct, TypeKind, unqualified};
use crate::lang::spelling::suggestion;
use crate::ops::limits::{MAX_DEPTH, MAX_FIELDS, OPEN_ITEMS_PER_STEP};
use crate::ops::{Context, Enumeration, Extent, Kind, Type, element_named};

impl Frame {
    pub(super) fn resolve(&self, cx: &mut Context, declared: &ast::Type) -> Result<Type> {
        let resolved = Resolver::new(&self.session.module).resolve(cx, declared)?;
        cx.ir.position = declared.position;
        Ok(resolved)
    }

    /// Passes the `declared` type down to the array literals in `expr`, before that is evaluated.
    pub(super) fn propagate_declared(
        &mut self,
        cx: &mut Context,
        expr: &Expr,
        declared: Option<&ast::Type>,
    ) -> Result<()> {
        if let Some(declared) = declared {
            let position = cx.ir.position;
            self.propagate_type(expr, &self.resolve(cx, declared)?);
            cx.ir.position = position;
        }
        Ok(())
    }

    pub(super) fn propagate_type(&mut self, expr: &Expr, declared: &Type) {
        match (&expr.kind, declared) {
            (_, Type::Alias(aliased)) => self.propagate_type(expr, aliased),
            (ExprKind::Array(items), Type::Array(..)) => {
                let mut element = declared;
                while let Type::Array(inner, _) | Type::Alias(inner) = element {
                    element = inner;
                }
                self.literal_elements.insert(expr.position, element.clone());
                self.propagate_type_of_all(items, declared);
            }
            (ExprKind::Tuple(fields), Type::Tuple(_, types)) => {
                for (field, declared) in fields.iter().zip(types) {
                    self.propagate_type(field, declared);
                }
            }
            (ExprKind::Block(block), _) => self.propagate_type_of_all(&block.value, declared),
            (ExprKind::If(branch), _) => {
                self.propagate_type(&branch.then, declared);
                self.propagate_type_of_all(&branch.otherwise, declared);
            }
            (ExprKind::Match(code), _) => {
                self.propagate_type_of_all(code.cases.iter().map(|case| &case.body), declared)
            }
            _ => {}
        }
    }

    fn propagate_type_of_all<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>, declared: &Type) {
        for expr in exprs {
            self.propagate_type(expr, declared);
        }
    }
}

/// The extents that are written in `declared`, each with the position of its array type.
pub(super) fn extents_of(declared: &ast::Type) -> Vec<(&ast::Extent, Position)> {
    match &declared.kind {
        TypeKind::Named(_) | TypeKind::Option(_) => Vec::new(),
        TypeKind::Tuple(fields) => fields.iter().flat_map(extents_of).collect(),
        TypeKind::Array(element, extents) => {
            extents.iter().map(|extent| (extent, declared.position)).chain(extents_of(element)).collect()
        }
    }
}

/// The name that `name` stands for, through any aliases.
pub(super) fn unaliased<'m>(module: &'m Module, mut name: &'m str) -> &'m str {
    for _ in 0..MAX_DEPTH {
        match module.items.get(name) {
            Some(Item::Alias(ast::Type { kind: TypeKind::Named(aliased), .. })) => name = aliased,
            _ => break,
        }
    }
    name
}

pub(super) fn struct_named<'m>(module: &'m Module, name: &str) -> Result<&'m Struct> {
    match module.items.get(unaliased(module, name)) {
        Some(Item::Struct(found)) => return Ok(found),
        Some(Item::Enum(_) | Item::Alias(_)) => fail!(Type, "{name} is not a struct"),
        _ => {}
    }
    let is_type = |item: &Item| matches!(item, Item::Struct(_) | Item::Enum(_) | Item::Alias(_));
    let own = module.items.iter().filter(|(_, item)| is_type(item)).map(|(name, _)| &**name);
    let elements = Scalar::ALL.into_iter().map(Scalar::name).chain(["cf32", "cf64"]);
    let is_element = element_named(unqualified(unaliased(module, name))).is_some();
    let name = unqualified(name);
    let advice = match name {
        _ if is_element => fail!(Type, "{name} is not a struct"),
        "float" => "; did you mean `f32`?".into(),
        "double" => "; did you mean `f64`?".into(),
        "int" | "usize" | "isize" => "; did you mean `i64`?".into(),
        "Option" => "; write what it holds too, as in Option<f32>".into(),
        _ => suggestion(name, own.chain(elements.map(|name| -> &str { name }))),
    };
    fail!(Type, "unknown type `{name}`{advice}")
}

/// Expands the structs, enums and aliases in one type.
pub(super) struct Resolver<'m> {
    module: &'m Module,
    /// The types that are being expanded, outermost first.
    open: Vec<Name>,
    field_count: usize,
}

impl<'m> Resolver<'m> {
    pub fn new(module: &'m Module) -> Self {
        Resolver { module, open: Vec::new(), field_count: 0 }
    }

    fn resolve(&mut self, cx: &mut Context, declared: &ast::Type) -> Result<Type> {
        cx.ir.position = declared.position;
        cx.descend(|cx| match &declared.kind {
            TypeKind::Named(name) => self.named(cx, name),
            TypeKind::Tuple(fields) => Ok(Type::Tuple(Kind::Plain, self.all(cx, fields)?)),
            TypeKind::Array(element, extents) => {
                cx.spend(extents.len())?;
                let extents = extents.iter().map(|extent| self.extent(extent)).collect::<Result<_>>()?;
                Ok(Type::Array(Box::new(self.resolve(cx, element)?), extents))
            }
            TypeKind::Option(payload) => {
                let none = Type::Tuple(Kind::Plain, Vec::new());
                let some = Type::Tuple(Kind::Plain, self.all(cx, std::slice::from_ref(payload))?);
                without_arrays(Enumeration::option().with_payloads(vec![none, some]))
            }
        })
    }

    pub fn named(&mut self, cx: &mut Context, name: &Name) -> Result<Type> {
        match (self.module.items.get(name), element_named(unqualified(name))) {
            (None | Some(Item::Function(_) | Item::Const(_)), Some(element)) => Ok(Type::Element(element)),
            (Some(Item::Alias(aliased)), _) => {
                let aliased = self.fields(cx, name, std::slice::from_ref(aliased))?.remove(0);
                Ok(if aliased.rank() > 0 { Type::Alias(Box::new(aliased)) } else { aliased })
            }
            (Some(Item::Enum(found)), _) => {
                without_arrays(found.enumeration.with_payloads(self.fields(cx, name, &found.payloads)?))
            }
            _ => {
                let Struct { record, types } = struct_named(self.module, name)?;
                Ok(Type::Tuple(Kind::Record(record.clone()), self.fields(cx, name, types)?))
            }
        }
    }

    fn extent(&self, extent: &ast::Extent) -> Result<Extent> {
        Ok(match extent {
            ast::Extent::Any => Extent::Any,
            ast::Extent::Fixed(fixed) => Extent::Fixed(*fixed),
            ast::Extent::Binds(name, _) | ast::Extent::Equals(name, _) => Extent::Named(name.clone()),
            ast::Extent::Computed(computed) => match self.open.last() {
                Some(name) => fail!(Type, "an extent in {name} is a name, a number or `_`, not `{}`", computed.text),
                None => Extent::Named(computed.text.clone()),
            },
        })
    }

    /// Resolves the `types` that make up the struct, enum or alias `name`, which they must not contain.
    pub fn fields(&mut self, cx: &mut Context, name: &Name, types: &[ast::Type]) -> Result<Vec<Type>> {
        cx.spend(self.open.len() / OPEN_ITEMS_PER_STEP)?;
        if self.open.contains(name) {
            fail!(Unsupported, "the type {name} contains itself");
        }
        self.open.push(name.clone());
        let fields = self.all(cx, types)?;
        self.open.pop();
        Ok(fields)
    }

    fn all(&mut self, cx: &mut Context, types: &[ast::Type]) -> Result<Vec<Type>> {
        self.field_count += types.len();
        if self.field_count > MAX_FIELDS {
            fail!(Limit, "this type has more than {MAX_FIELDS} fields, counting those of the tuples in it");
        }
        types.iter().map(|field| self.resolve(cx, field)).collect()
    }
}

fn without_arrays(enumeration: Type) -> Result<Type> {
    if enumeration.rank() > 0 {
        fail!(Type, "a variant can't hold an array; use a tuple, or an array of enums such as Option<f32>[n]");
    }
    Ok(enumeration)
}
