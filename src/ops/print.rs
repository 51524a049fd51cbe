//! `print` and `assert`, whose texts have a `{}` for each value that follows them.

use super::term::Tuple;
use super::{Context, Kind, Term, Untyped};
use crate::error::{ErrorKind, Result};
use crate::fail;
use crate::ir::{BinaryOp, Builder, CompareOp, Failure, Op, Scalar, Value};

/// An array with more elements than this is abbreviated: each long axis shows only `ITEMS_AT_EACH_END` at either end.
const MAX_WHOLE_ARRAY: i64 = 1000;
const ITEMS_AT_EACH_END: i64 = 3;

/// `print("text", values...)`, or `print(values...)` with a space between each two.
pub(super) fn print(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let mut message = Message::default();
    if let Term::Text(text) = &arguments[0] {
        message.format(cx, text, &arguments[1..], &mut print_varying)?;
    } else {
        let text = vec!["{}"; arguments.len()].join(" ");
        message.format(cx, &text, arguments, &mut print_varying)?;
    }
    message.write("\n");
    message.print(&mut cx.ir);
    Ok(Term::unit())
}

/// Prints `message` so far, and then an array or an enum, which takes loops or branches to print.
fn print_varying(cx: &mut Context, message: &mut Message, term: &Term) -> Result<()> {
    std::mem::take(message).print(&mut cx.ir);
    let Some(value) = term.as_enum() else {
        print_array(&mut cx.ir, &term.leaves());
        return cx.spend(1);
    };
    if cx.rank(term) > 0 {
        return Err(cx.needs("one enum at a time: print them in a `for` loop", term));
    }
    for (variant, payload) in value.payloads.iter().enumerate().filter(|(_, payload)| !payload.is_unknown()) {
        let print_variant = |cx: &mut Context| {
            let mut message = Message::default();
            // A payload with named fields is a struct, which prints the variant's name itself.
            if payload.as_tuple().is_some_and(|tuple| tuple.kind == Kind::Plain) {
                message.write(&value.enumeration.path(variant));
            }
            if !payload.is_unit() {
                message.write_term(cx, payload, &mut print_varying)?;
            }
            message.print(&mut cx.ir);
            Ok(Term::unit())
        };
        let is_held = cx.is_variant(value, variant);
        cx.branch(is_held, print_variant, |_| Ok(Term::unit()))?;
    }
    Ok(())
}

/// `assert(c, "text", values...)`. Without values, the text is taken as it is.
pub(super) fn assert(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let holds = cx.condition(&arguments[0])?;
    let mut message = Message::default();
    message.write(if arguments.len() == 1 { "assertion failed" } else { "assertion failed: " });
    match &arguments[1..] {
        [] => {}
        [Term::Text(text)] => {
            cx.spend_on_text(text)?;
            message.write(text);
        }
        [Term::Text(text), values @ ..] => message.format(cx, text, values, &mut |cx, _, array| {
            Err(cx.needs("scalars and tuples in its message; `print` shows arrays and enums", array))
        })?,
        [other, ..] => return Err(cx.needs("a text in double quotes", other)),
    }
    let Message { text, values } = message;
    if values.len() > Failure::MAX_DETAILS {
        fail!(Limit, "the message of an `assert` holds at most {} scalars, not {}", Failure::MAX_DETAILS, values.len());
    }
    let types = if values.is_empty() { None } else { Some(values.iter().map(|&value| cx.ir.scalar(value)).collect()) };
    let details: Vec<Value> = values.iter().map(|&value| bits_of(&mut cx.ir, value)).collect();
    cx.fail_unless(holds, Failure { text, types, ..Failure::new(ErrorKind::Assert, "") }, &details);
    Ok(Term::unit())
}

/// An `i64` whose low bits are those of `value`.
fn bits_of(b: &mut Builder, value: Value) -> Value {
    let scalar = b.scalar(value);
    let integer = if scalar.is_float() { b.pure(Op::Bitcast(scalar.unsigned(), value)) } else { value };
    b.convert(Scalar::I64, integer)
}

/// Scalars, and the text before, between and after them.
struct Message {
    text: Vec<String>,
    values: Vec<Value>,
}

/// What to do on meeting an enum, or an array of real or complex numbers.
type OnArray<'a> = dyn FnMut(&mut Context, &mut Message, &Term) -> Result<()> + 'a;

impl Default for Message {
    fn default() -> Self {
        Message { text: vec![String::new()], values: Vec::new() }
    }
}

impl Message {
    fn write(&mut self, text: &str) {
        self.text.last_mut().expect("there is a text after the last value").push_str(text);
    }

    /// Writes a real number, or the two parts of a complex one.
    fn write_number(&mut self, parts: &[Value]) {
        let is_complex = parts.len() > 1;
        for (k, &part) in parts.iter().enumerate() {
            if is_complex {
                self.write(if k == 0 { "(" } else { ", " });
            }
            self.values.push(part);
            self.text.push(String::new());
        }
        if is_complex {
            self.write(")");
        }
    }

    fn write_term(&mut self, cx: &mut Context, term: &Term, on_array: &mut OnArray) -> Result<()> {
        if let Some(tuple) = term.as_tuple() {
            return self.write_tuple(cx, tuple, on_array);
        }
        match term {
            Term::Text(text) => {
                cx.spend_on_text(text)?;
                self.write(text);
            }
            Term::Untyped(Untyped::Integer(integer)) => self.write(&integer.to_string()),
            _ if cx.rank(term) > 0 || term.as_enum().is_some() => on_array(cx, self, term)?,
            _ => self.write_number(&cx.typed_data(term)?.leaves()),
        }
        Ok(())
    }

    fn write_tuple(&mut self, cx: &mut Context, tuple: &Tuple, on_array: &mut OnArray) -> Result<()> {
        let record = if let Kind::Record(record) = &tuple.kind { Some(record) } else { None };
        match record {
            Some(record) => self.write(&format!("{} {{ ", record.name)),
            None => self.write("("),
        }
        for (k, field) in tuple.fields.iter().enumerate() {
            if k > 0 {
                self.write(", ");
            }
            if let Some(record) = record {
                self.write(&format!("{}: ", record.fields[k]));
            }
            self.write_term(cx, field, on_array)?;
        }
        self.write(if record.is_some() { " }" } else { ")" });
        Ok(())
    }

    fn format(&mut self, cx: &mut Context, text: &str, values: &[Term], on_array: &mut OnArray) -> Result<()> {
        cx.spend_on_text(text)?;
        let pieces = split_at_placeholders(text)?;
        if pieces.len() != values.len() + 1 {
            let (wanted, given) = (pieces.len() - 1, values.len());
            fail!(Type, "`{}` needs a `{{}}` for each value, but has {wanted} for {given}", cx.operation);
        }
        self.write(&pieces[0]);
        for (value, after) in values.iter().zip(&pieces[1..]) {
            self.write_term(cx, value, on_array)?;
            self.write(after);
        }
        Ok(())
    }

    fn print(self, b: &mut Builder) {
        b.push(Op::Print { text: self.text, values: self.values });
    }
}

fn split_at_placeholders(text: &str) -> Result<Vec<String>> {
    let (mut pieces, mut piece) = (Vec::new(), String::new());
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        if !matches!(character, '{' | '}') {
            piece.push(character);
            continue;
        }
        match characters.next() {
            Some('}') if character == '{' => pieces.push(std::mem::take(&mut piece)),
            Some(next) if next == character => piece.push(character),
            _ => {
                fail!(Type, "a value is shown by a plain `{{}}`, as in print(\"x = {{}}\", x), and a brace is doubled")
            }
        }
    }
    pieces.push(piece);
    Ok(pieces)
}

fn print_text(b: &mut Builder, text: &str) -> Vec<Value> {
    b.push(Op::Print { text: vec![text.into()], values: Vec::new() })
}

fn print_array(b: &mut Builder, parts: &[Value]) {
    let shape = b.shape(parts[0]).to_vec();
    let one = b.i64(1);
    // An empty row is printed as `[]`, so it counts as an element.
    let extents: Vec<Value> = shape.iter().map(|&extent| b.binary(BinaryOp::Max, extent, one)).collect();
    let size = b.size(&extents);
    let most = b.i64(MAX_WHOLE_ARRAY);
    let is_large = b.less(most, size);
    print_block(b, parts, &[], is_large);
}

/// Prints the part of an array whose outer indices are `outer`.
fn print_block(b: &mut Builder, parts: &[Value], outer: &[Value], is_large: Value) {
    let Some(&extent) = b.shape(parts[0]).get(outer.len()) else {
        let mut message = Message::default();
        message.write_number(&parts.iter().map(|&part| b.index(part, outer)).collect::<Vec<_>>());
        return message.print(b);
    };
    let zero = b.i64(0);
    let one_end = b.i64(ITEMS_AT_EACH_END);
    let both_ends = b.i64(2 * ITEMS_AT_EACH_END);
    let is_long = b.less(both_ends, extent);
    let is_cut = b.and(is_large, is_long);
    let count = b.select(is_cut, both_ends, extent);
    let left_out = b.sub(extent, count);
    print_text(b, "[");
    b.repeat(Some(count), &[], |b, item, _| {
        let follows = b.less(zero, item);
        b.branch(follows, |b| print_text(b, ", "), |_| Vec::new());
        let is_middle = b.compare(CompareOp::Eq, item, one_end);
        let is_at_cut = b.and(is_cut, is_middle);
        b.branch(is_at_cut, |b| print_text(b, "..., "), |_| Vec::new());
        let is_before_cut = b.less(item, one_end);
        let index_after_cut = b.add(item, left_out);
        let index = b.select(is_before_cut, item, index_after_cut);
        print_block(b, parts, &[outer, &[index]].concat(), is_large);
        Vec::new()
    });
    print_text(b, "]");
}
