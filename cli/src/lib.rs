//! The `accel` command. Each subcommand is a module with its own `Arguments` and a `main`.

mod bench;
mod check;
mod devices;
mod explain;
mod export;
mod failure;
mod inputs;
mod npy;
mod program;
mod run;
mod signals;
mod test;

use clap::Parser;
use failure::Failure;
use std::env;
use std::process::ExitCode;

/// Checks, runs, tests, times and exports Accel programs.
#[derive(Parser)]
#[command(name = "accel", version, arg_required_else_help = true)]
#[command(
    after_help = "The exit status is 1 if a program is wrong or fails, 2 if the command line is, and 130 after Ctrl-C."
)]
enum Command {
    /// Report the errors and warnings in source files
    Check(check::Arguments),
    /// Run a program, and print its results or save them
    Run(run::Arguments),
    /// Run the cases that programs have in their `// input:` and `// output:` comments
    Test(test::Arguments),
    /// Time a program and each of its kernels
    Bench(bench::Arguments),
    /// Show what a program is compiled to
    Explain(explain::Arguments),
    /// Make a C library that runs a program without the compiler
    Export(export::Arguments),
    /// List the targets of this machine
    Devices,
}

pub fn main() -> ExitCode {
    match execute(Command::parse_from(env::args_os().map(inputs::shield_negative_number))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}

fn execute(command: Command) -> Result<(), Failure> {
    let interrupt = signals::install()?;
    match command {
        Command::Check(arguments) => check::main(&arguments),
        Command::Run(arguments) => run::main(&arguments, &interrupt),
        Command::Test(arguments) => test::main(&arguments),
        Command::Bench(arguments) => bench::main(&arguments),
        Command::Explain(arguments) => explain::main(&arguments),
        Command::Export(arguments) => export::main(&arguments),
        Command::Devices => devices::main(),
    }
}
