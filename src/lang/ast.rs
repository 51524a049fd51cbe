//! The syntax tree. Local names are resolved in it; those of items and built-ins are not.

use crate::error::Error;
use crate::ir::{Position, Scalar};
use crate::ops::{Enumeration, Record, Untyped};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;
use std::rc::Rc;

pub type Name = Rc<str>;

/// A local is identified by the position of its declaration. So a local comes from outside a closure, loop or branch
/// exactly if its position is less than the construct's.
pub type Local = Position;

/// All files of a program. An item of a module is known as `module::name`.
#[derive(Default)]
pub struct Module {
    pub items: FxHashMap<Name, Item>,
    /// The items that are marked `pub`.
    pub public: FxHashSet<Name>,
    /// The items that did not parse, and so are missing.
    pub malformed: FxHashSet<Name>,
    /// Each use of a name that is not a local.
    pub mentions: Vec<Mention>,
    /// The variables whose type comes from a number without a suffix, as in `var s = 0;`.
    pub untyped_variables: FxHashMap<Local, Name>,
    /// The `pub fn`s of the first file, in order.
    pub entries: Vec<Rc<Function>>,
    /// The name of each local, and where it is in scope.
    pub scopes: Vec<(Name, Range<Position>)>,
    /// Each use of a local, in order. A closure finds what it captures in its range of these.
    pub reads: Vec<Local>,
    /// Each assignment to a local, in order. A loop finds what it carries in its range of these.
    pub writes: Vec<Local>,
}

pub struct Mention {
    pub name: Name,
    pub position: Position,
    /// The item whose source contains the use.
    pub item: Name,
}

/// `name` without its module.
pub fn unqualified(name: &str) -> &str {
    name.split_once("::").map_or(name, |(_, own)| own)
}

pub enum Item {
    Function(Rc<Function>),
    /// A function of no parameters, evaluated once.
    Const(Rc<Function>),
    Struct(Struct),
    Enum(Enum),
    /// `type Name = ...;`
    Alias(Type),
}

pub struct Enum {
    pub enumeration: Rc<Enumeration>,
    /// The payload of each variant: a tuple, or for named fields a struct that is named as in `Shape::Circle`.
    pub payloads: Vec<Type>,
}

/// `Shape::Circle`
pub struct Path {
    pub enumeration: Name,
    pub variant: Name,
}

pub struct Struct {
    pub record: Rc<Record>,
    pub types: Vec<Type>,
}

pub struct Function {
    /// `None` for a closure.
    pub name: Option<Name>,
    pub position: Position,
    pub parameters: Vec<Binding>,
    pub result: Option<Type>,
    pub body: Expr,
    /// The function's part of [`Module::reads`].
    pub reads: Range<usize>,
    pub linkage: Linkage,
}

/// Who provides a function.
#[derive(Clone, Copy, PartialEq)]
pub enum Linkage {
    Source,
    /// The host provides it, and the body is empty.
    Foreign,
    /// The host may provide it, and the body is the fallback.
    ForeignOrSource,
}

/// What a `let`, a `var` or a parameter declares.
pub struct Binding {
    pub pattern: Pattern,
    pub mutability: Mutability,
    pub declared: Option<Type>,
    /// What a parameter is if the call leaves it out.
    pub default: Option<Expr>,
}

/// Whether a local is declared with `var`.
#[derive(Clone, Copy, PartialEq)]
pub enum Mutability {
    Immutable,
    Mutable,
}

pub struct Pattern {
    pub position: Position,
    pub kind: PatternKind,
}

pub enum PatternKind {
    Ignored,
    /// Declares the local at the pattern's position.
    Name(Name),
    Tuple(Box<[Pattern]>),
    /// `..` in a tuple.
    Rest,
    /// With no name, these are the fields of a variant.
    Struct(Option<Name>, Box<[(Name, Pattern)]>),
    // The others may fail to match, and occur only in a `Match`.
    /// A literal, or the name of a constant.
    Equals(Box<Expr>),
    Range(Box<RangeExpr>),
    /// A variant, and the pattern of its payload.
    Variant(Path, Box<Pattern>),
    /// `a | b`. All the alternatives bind the same names, and the first declares them.
    Alternatives(Box<[Pattern]>),
}

pub struct Type {
    pub position: Position,
    pub kind: TypeKind,
}

pub enum TypeKind {
    Named(Name),
    Tuple(Box<[Type]>),
    Array(Box<Type>, Box<[Extent]>),
    Option(Box<Type>),
}

pub enum Extent {
    Any,
    Fixed(i64),
    /// Declares this local.
    Binds(Name, Local),
    /// Must equal this local, or another extent of the same name.
    Equals(Name, Option<Local>),
    Computed(Box<ComputedExtent>),
}

/// An extent such as `m + 1`.
pub struct ComputedExtent {
    /// The formula as it is written, which is the extent's name.
    pub text: Name,
    pub formula: Expr,
    /// For a formula that is a new name plus a constant, that name and constant. The name is declared at the formula's
    /// position, with the value that solves the formula.
    pub solves: Option<(Name, i64)>,
}

pub struct Expr {
    /// Where an error points: at the operator, if there is one.
    pub position: Position,
    pub kind: ExprKind,
}

pub enum ExprKind {
    Number(Box<Number>),
    Bool(bool),
    Text(Rc<str>),
    Local(Local),
    Global(Name),
    Variant(Box<Path>),
    /// An operator as a function.
    Operator(&'static str),
    Closure(Rc<Function>),
    Tuple(Box<[Expr]>),
    Array(Box<[Expr]>),
    Struct(Box<StructLiteral>),
    Range(Box<RangeExpr>),
    Unary(&'static str, Box<Expr>),
    /// Binary operators that apply from left to right. A list, so that a long sum is not a deep tree.
    Chain(Box<Expr>, Box<[Link]>),
    Call(Box<Expr>, Box<[Expr]>),
    Index(Box<Expr>, Box<[Expr]>),
    Field(Box<Expr>, Name),
    Assign(Box<Assignment>),
    Block(Box<Block>),
    If(Box<If>),
    Match(Box<Match>),
    Loop(Box<Loop>),
    Jump(Target, Option<Box<Expr>>),
    /// An expression that parses but is wrong. Its error is reported only if the entry point reaches it.
    Invalid(Box<Error>),
}

#[derive(Clone, Copy)]
pub struct Number {
    pub value: Untyped,
    pub suffix: Option<Scalar>,
}

pub struct StructLiteral {
    pub name: Name,
    /// The variant, if the literal makes an enum. `name` is then the name of the enum.
    pub variant: Option<Name>,
    pub fields: Vec<(Name, Expr)>,
    /// `..base`
    pub base: Option<Expr>,
}

pub struct RangeExpr {
    pub start: Option<Expr>,
    pub end: Option<Expr>,
    pub includes_end: bool,
    pub step: Option<Expr>,
}

/// An operator of an [`ExprKind::Chain`], with its right operand.
pub struct Link {
    pub operator: &'static str,
    pub position: Position,
    pub operand: Expr,
}

pub struct Assignment {
    /// A `var`, a field or a part of a place, a tuple of places, or `_`.
    pub place: Expr,
    /// `+` for `+=`.
    pub operator: Option<&'static str>,
    pub value: Expr,
}

pub struct Block {
    pub statements: Vec<Statement>,
    pub value: Option<Expr>,
}

pub enum Statement {
    Let {
        binding: Box<Binding>,
        value: Expr,
    },
    /// An expression whose value is dropped by a `;`.
    Dropped(Expr),
    /// An expression such as an `if`, which ends at its closing brace without a `;`. It must have no value.
    Braced(Expr),
}

pub struct If {
    pub condition: Expr,
    pub then: Expr,
    pub otherwise: Option<Expr>,
}

/// `match`, and also `if let` and the body of a `while let`.
pub struct Match {
    pub subject: Expr,
    pub cases: Vec<Case>,
}

pub struct Case {
    pub pattern: Pattern,
    pub guard: Option<Expr>,
    pub body: Expr,
}

/// `for`, `while` or `loop`. A trip binds the pattern, runs `prelude`, tests `condition`, and runs `body`.
pub struct Loop {
    pub over: Option<(Pattern, Expr)>,
    /// The statements before the condition. Neither they nor the condition assign or jump.
    pub prelude: Vec<Statement>,
    pub condition: Option<Expr>,
    pub body: Expr,
    /// The loop's part of [`Module::writes`].
    pub writes: Range<usize>,
    /// Whether the body may jump out of the loop.
    pub leaves_early: bool,
    /// Whether this is a `loop` without a condition, so that only a `break` reaches the code after it.
    pub endless: bool,
}

/// Where a jump goes. A loop is known by its position.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Break(Position),
    Continue(Position),
    Return,
}
