//! `accel run`

use crate::failure::{Failure, counted};
use crate::inputs::Inputs;
use crate::npy;
use crate::program::Selection;
use crate::signals::Interrupt;
use accel::ir::{Constant, Element};
use accel::jit::{Array, Task};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    inputs: Inputs,
    /// Save a result instead of printing it; give this once for each
    #[arg(long, short, value_name = "FILE.npy")]
    out: Vec<PathBuf>,
}

pub fn main(arguments: &Arguments, interrupt: &Interrupt) -> Result<(), Failure> {
    let built = arguments.selection.build()?;
    let results = built.program.signature().outputs.len();
    let files = arguments.out.len();
    if files != 0 && files != results {
        let results = counted(results, "result");
        let files = counted(files, "time");
        return Err(Failure::usage(format!("the program has {results}, but --out is given {files}")));
    }
    check_destinations(&arguments.out)?;
    let inputs = arguments.inputs.arrays(&built.program)?;
    let task = Task::start(&built.program, &Vec::from_iter(&inputs), None).map_err(Failure::usage)?;
    interrupt.wait_for(&task)?;
    let results = task.result().map_err(|error| built.illustrate(error))?;

    let mut stdout = BufWriter::new(io::stdout().lock());
    for (number, result) in results.iter().enumerate() {
        let layout = result.layout();
        let bytes = bytes_of(result)?;
        if let Some(path) = arguments.out.get(number) {
            npy::write(path, layout, &bytes)
                .map_err(|cause| Failure::new(format!("cannot write {}: {cause}", path.display())))?;
        } else {
            print(&mut stdout, layout.element(), layout.shape(), &bytes)?;
            writeln!(stdout)?;
        }
    }
    Ok(stdout.flush()?)
}

/// Refuses, before the run, the paths that would lose a result or replace a file of another kind.
fn check_destinations(paths: &[PathBuf]) -> Result<(), Failure> {
    let mut files = Vec::new();
    for path in paths {
        let refuse = |problem: &str| Failure::usage(format!("cannot write {}: {problem}", path.display()));
        if path.extension().is_some_and(|extension| !extension.eq_ignore_ascii_case("npy")) {
            return Err(refuse("--out saves only .npy files"));
        }
        let absolute = std::path::absolute(path).map_err(|cause| refuse(&cause.to_string()))?;
        let (Some(folder), Some(name)) = (absolute.parent(), absolute.file_name()) else {
            return Err(refuse("it is a folder"));
        };
        let file = folder.canonicalize().map_err(|cause| refuse(&cause.to_string()))?.join(name);
        // A device such as /dev/null may take several results.
        let is_device = || !file.is_file() && file.exists();
        if files.contains(&file) && !is_device() {
            return Err(refuse("--out names it twice, but each result needs a file of its own"));
        }
        files.push(file);
    }
    Ok(())
}

fn bytes_of(array: &Array) -> Result<Vec<u8>, Failure> {
    let mut bytes = vec![0; array.layout().bytes()];
    array.read(&mut bytes)?;
    Ok(bytes)
}

/// Writes a dense array as the literal that would give it as an argument.
fn print(out: &mut impl Write, element: Element, shape: &[i64], bytes: &[u8]) -> io::Result<()> {
    let Some((&extent, inner)) = shape.split_first() else {
        let part = |bytes: &[u8]| Constant::from_bytes(element.part(), bytes).without_suffix();
        let (first, second) = bytes.split_at(element.part().bytes());
        return match element {
            Element::Real(_) => write!(out, "{}", part(first)),
            Element::Complex(_) => write!(out, "({}, {})", part(first), part(second)),
        };
    };
    if extent == 0 && !inner.is_empty() {
        // `[]` would lose the inner axes.
        let extents: Vec<String> = shape.iter().map(i64::to_string).collect();
        write!(out, "fill(({}), ", extents.join(", "))?;
        print(out, element, &[], &vec![0; element.bytes()])?;
        return write!(out, ")");
    }
    let item_bytes = bytes.len() / extent.max(1) as usize;
    write!(out, "[")?;
    for item in 0..extent as usize {
        write!(out, "{}", if item == 0 { "" } else { ", " })?;
        print(out, element, inner, &bytes[item * item_bytes..][..item_bytes])?;
    }
    write!(out, "]")
}
