//! `accel bench`

use crate::failure::{Failure, counted};
use crate::inputs::Inputs;
use crate::program::{Built, Selection};
use accel::error::Result;
use accel::jit::Array;
use accel::memory::Size;
use accel::trace::KernelTime;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

/// Unless told how often, the program is run until either of these is reached.
const MEASURING_TIME: Duration = Duration::from_millis(500);
const MAX_RUNS: usize = 100_000;
/// A longer line of source is cut.
const MAX_SOURCE_CHARACTERS: usize = 60;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    inputs: Inputs,
    /// How many runs to time [default: as many as fit in half a second]
    #[arg(long, value_name = "COUNT")]
    runs: Option<NonZeroUsize>,
}

pub fn main(arguments: &Arguments) -> Result<(), Failure> {
    let start = Instant::now();
    let built = arguments.selection.build()?;
    let program = &built.program;
    let build_time = start.elapsed();
    let inputs = arguments.inputs.arrays(program)?;
    let inputs = Vec::from_iter(&inputs);

    // The first run also fills the memory pool and wakes the threads.
    time_run(&built, &inputs)?;
    let start = Instant::now();
    let is_enough = |done: usize| match arguments.runs {
        Some(runs) => done == runs.get(),
        None => done == MAX_RUNS || (done > 0 && start.elapsed() >= MEASURING_TIME),
    };
    let mut times = Vec::new();
    while !is_enough(times.len()) {
        times.push(time_run(&built, &inputs)?);
    }
    times.sort();

    let mut stdout = io::stdout().lock();
    writeln!(stdout, "target  {}", program.target().description().to_string_lossy())?;
    writeln!(stdout, "build   {build_time:.1?}")?;
    let median = times[times.len() / 2];
    let best = times[0];
    let runs = counted(times.len(), "run");
    writeln!(stdout, "run     {median:.2?}, the median of {runs}; the best took {best:.2?}")?;
    writeln!(stdout, "memory  {} at the peak, with the inputs", Size(program.target().pool().statistics().peak))?;

    report_kernels(&mut stdout, &built, &inputs, times.len().div_ceil(2))
}

/// Timing the kernels slows short ones, and makes a GPU wait, so it gets runs of its own.
fn report_kernels(out: &mut impl Write, built: &Built, inputs: &[&Array], profiled_runs: usize) -> Result<(), Failure> {
    let Some(profile) = built.program.profile().filter(|profile| profile.kernels().len() > 0) else { return Ok(()) };
    profile.switch(true);
    for _ in 0..profiled_runs {
        time_run(built, inputs)?;
    }
    let mut table = vec![["kernel", "launches", "time", "bytes/s", "peak memory", "source"].map(String::from)];
    table.extend(profile.kernels().map(|kernel| row(built, &kernel, profiled_runs as u64)));
    writeln!(out)?;
    Ok(write_table(out, &table)?)
}

fn time_run(built: &Built, inputs: &[&Array]) -> Result<Duration> {
    let start = Instant::now();
    built.program.run(inputs).map_err(|error| built.illustrate(error))?;
    Ok(start.elapsed())
}

/// The launches and the time are those of one run.
fn row(built: &Built, kernel: &KernelTime, runs: u64) -> [String; 6] {
    let line = kernel.location.and_then(|location| built.sources.line_at(location)).unwrap_or_default().trim();
    let mut source: String = line.chars().take(MAX_SOURCE_CHARACTERS).collect();
    if source.len() < line.len() {
        source += "...";
    }
    [
        kernel.name.to_string_lossy().into_owned(),
        (kernel.launches / runs).to_string(),
        format!("{:.2?}", Duration::from_nanos(kernel.nanoseconds / runs)),
        format!("{:.2} GB/s", kernel.bytes as f64 / kernel.nanoseconds.max(1) as f64),
        Size(kernel.peak_bytes as usize).to_string(),
        source,
    ]
}

/// The first and the last column hold words, and those between them numbers.
fn write_table(out: &mut impl Write, table: &[[String; 6]]) -> io::Result<()> {
    let width = |column: usize| table.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; 5] = std::array::from_fn(width);
    for [name, numbers @ .., source] in table {
        write!(out, "{name:0$}", widths[0])?;
        for (number, &width) in numbers.iter().zip(&widths[1..]) {
            write!(out, "  {number:>width$}")?;
        }
        writeln!(out, "  {source}")?;
    }
    Ok(())
}
