//! `accel explain`

use crate::failure::Failure;
use crate::program::Selection;
use accel::backend::Explanation;
use std::io::{self, Write};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// What to show
    #[arg(long, value_enum, default_value = "plan")]
    form: Form,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Form {
    /// The kernels with their schedules, the stored arrays and the remaining checks
    Plan,
    /// Accel's optimised intermediate representation
    Ir,
    /// LLVM's intermediate representation
    Llvm,
    /// The CPU's assembly language, or with --target ptx, PTX
    #[value(alias = "asm")]
    Assembly,
}

pub fn main(arguments: &Arguments) -> Result<(), Failure> {
    let form = match arguments.form {
        Form::Plan => Explanation::Plan,
        Form::Ir => Explanation::Ir,
        Form::Llvm => Explanation::LlvmIr,
        Form::Assembly => Explanation::Assembly,
    };
    let selection = &arguments.selection;
    let stand_in = accel::ptx::stand_in_for(selection.target())?;
    if let Some(spec) = &stand_in {
        writeln!(io::stderr(), "note: this machine has no GPU, so the target is {spec}")?;
    }
    let text = selection.build_for(stand_in.as_deref().unwrap_or(selection.target()))?.program.explain(form)?;
    // LLVM ends each listing with a zero byte.
    Ok(io::stdout().write_all(text.replace('\0', "").as_bytes())?)
}
