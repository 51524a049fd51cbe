//! The IR as text, for people and for cache keys.

use super::{Function, Inst, Op, Region, Value};
use std::fmt::{self, Formatter};

impl fmt::Display for Function {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.print_region(f, Function::ROOT, 0)?;
        writeln!(f)
    }
}

impl Function {
    fn name(&self, value: Value) -> String {
        self.constant(value).map_or_else(|| format!("v{}", value.index()), |constant| constant.to_string())
    }

    fn names(&self, values: &[Value]) -> String {
        values.iter().map(|&value| self.name(value)).collect::<Vec<_>>().join(", ")
    }

    fn declarations(&self, values: &[Value]) -> String {
        let declare = |&value: &Value| match self.shape(value) {
            [] => format!("{}: {}", self.name(value), self.scalar(value)),
            shape => format!("{}: {}[{}]", self.name(value), self.scalar(value), self.names(shape)),
        };
        values.iter().map(declare).collect::<Vec<_>>().join(", ")
    }

    fn print_region(&self, f: &mut Formatter, region: Region, indent: usize) -> fmt::Result {
        writeln!(f, "|{}| {{", self.declarations(self.parameters(region)))?;
        for &inst in self.insts(region) {
            self.print_inst(f, inst, indent + 2)?;
        }
        writeln!(f, "{:indent$}  yield {}", "", self.names(self.yields(region)))?;
        write!(f, "{:indent$}}}", "")
    }

    fn print_inst(&self, f: &mut Formatter, inst: Inst, indent: usize) -> fmt::Result {
        let op = self.op(inst);
        write!(f, "{:indent$}", "")?;
        if !self.results(inst).is_empty() {
            write!(f, "{} = ", self.declarations(self.results(inst)))?;
        }
        write!(f, "{}({})", mnemonic(op), self.names(&op.operands()))?;
        match op {
            Op::Check { failure, .. } => write!(f, " else {:?} {:?}", failure.kind, failure.text.join("{}"))?,
            Op::Scan { axis, direction, .. } => write!(f, " {direction:?} along {axis}")?,
            Op::Fft { axis, sense, .. } => write!(f, " {sense:?} along {axis}")?,
            Op::Foreign { function, .. } => write!(f, " {:?}", function.name)?,
            Op::Registered(name) => write!(f, " {name:?}")?,
            Op::Permute { distinct: true, .. } => write!(f, " distinct")?,
            Op::Loop { trips: Some(_), .. } => write!(f, " counted")?,
            _ => {}
        }
        for region in op.regions() {
            write!(f, " ")?;
            self.print_region(f, region, indent)?;
        }
        writeln!(f)
    }
}

/// The operation's name, in lower case.
pub fn mnemonic(op: &Op) -> String {
    let described = match op {
        Op::Unary(op, _) => format!("{op:?}"),
        Op::Binary(op, ..) => format!("{op:?}"),
        Op::Compare(op, ..) => format!("{op:?}"),
        Op::Math(function, _) => format!("{function:?}"),
        _ => format!("{op:?}"),
    };
    described.chars().take_while(char::is_ascii_alphanumeric).collect::<String>().to_lowercase()
}
