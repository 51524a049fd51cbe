//! The command is a library, so that `scripts/package` can link it again without compiling it.

fn main() -> std::process::ExitCode {
    accel_cli::main()
}
