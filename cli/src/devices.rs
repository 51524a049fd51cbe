//! `accel devices`

use crate::failure::Failure;
use accel::jit::Target;
use std::io::{self, Write};

pub fn main() -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    let mut list = |spec: &str, description: &str| {
        // A description starts with the name of its back end, which the spec already shows.
        let without_back_end = description.split_once(": ").filter(|(back_end, _)| spec.starts_with(back_end));
        writeln!(stdout, "{spec:14}{}", without_back_end.map_or(description, |(_, rest)| rest))
    };
    list("native", &Target::new("native")?.description().to_string_lossy())?;
    for ordinal in 0.. {
        let spec = format!("ptx:device={ordinal}");
        match Target::new(&spec) {
            Ok(gpu) => list(&spec, &gpu.description().to_string_lossy())?,
            Err(error) => {
                if ordinal == 0 {
                    list("ptx", &format!("unavailable: {error}"))?;
                }
                break;
            }
        }
    }
    Ok(list("interp", &Target::new("interp")?.description().to_string_lossy())?)
}
