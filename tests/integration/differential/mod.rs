//! Holds every target to the interpreter, on generated programs.

pub mod choices;
mod generator;
mod shrink;
mod watchdog;

use crate::support::{Configuration, Layout, Likeness, Outcome, Tensor, run, trace};
use choices::Choices;
use generator::{Sample, generate};
use std::env;
use watchdog::Watchdog;

/// The run stops after this many failures, since shrinking one takes seconds.
const MAX_FAILURES: u64 = 3;
/// If this many programs in a row miss the filter, the generator is taken never to write what it asks for.
const MAX_SKIPPED: usize = 10_000;

#[test]
fn targets_agree_with_the_interpreter() {
    let jury = Jury::new();
    let failures = selected_samples().take(setting("ACCEL_TEST_COUNT", 150) as usize).filter_map(|(seed, sample)| {
        trace(format_args!("// Seed {seed}\n{sample}"));
        let watchdog = Watchdog::start(format!("// Seed {seed}\n{sample}"));
        let fault = jury.judge(&sample).err()?;
        drop(watchdog);
        let small = shrink::shrink(sample, |sample| jury.judge(sample).is_err_and(|other| other.is_like(&fault)));
        Some(format!("// Seed {seed}\n{}", jury.report(&small, jury.judge(&small).err().unwrap_or(fault))))
    });
    let reports: Vec<_> = failures.take(setting("ACCEL_TEST_FAILURES", MAX_FAILURES) as usize).collect();
    assert!(reports.is_empty(), "\n{}", reports.join("\n"));
}

/// The generated programs whose source contains `ACCEL_TEST_FILTER`, with their seeds.
fn selected_samples() -> impl Iterator<Item = (u64, Sample)> {
    let filter = env::var("ACCEL_TEST_FILTER").unwrap_or_default();
    let mut seeds = setting("ACCEL_TEST_SEED", 0)..;
    std::iter::repeat_with(move || {
        let mut samples = seeds.by_ref().take(MAX_SKIPPED).map(|seed| (seed, generate(Choices::random(seed), None)));
        let found = samples.find(|(_, sample)| sample.source.contains(&filter));
        found.unwrap_or_else(|| panic!("none of {MAX_SKIPPED} generated programs in a row contains `{filter}`"))
    })
}

#[test]
fn recorded_choices_replay_to_the_same_program() {
    for seed in 0..50 {
        let sample = generate(Choices::random(seed), None);
        assert_eq!(generate(Choices::replay(sample.choices.clone()), None).to_string(), sample.to_string());
    }
}

#[test]
fn shrinking_leaves_little_but_the_culprit() {
    let guilty = |sample: &Sample| sample.source.contains("reverse(");
    let samples = (0..).map(|seed| generate(Choices::random(seed), None));
    let large = samples.filter(|sample| guilty(sample) && sample.source.lines().count() > 15).take(7);
    let mut small: Vec<Sample> = large.map(|sample| shrink::shrink(sample, guilty)).collect();
    assert!(small.iter().all(guilty));
    // A culprit deep inside nested blocks keeps those blocks, so the median is what counts.
    small.sort_by_key(|sample| sample.source.lines().count());
    let median = &small[small.len() / 2];
    assert!(median.source.lines().count() <= 8, "{median}");
}

pub fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number: {text}")))
}

struct Fault {
    configuration: String,
    /// The kind of a wrong error, or what else is wrong. Shrinking keeps it, so as not to slip to another bug.
    category: String,
    detail: String,
}

impl Fault {
    fn is_like(&self, other: &Fault) -> bool {
        (&self.configuration, &self.category) == (&other.configuration, &other.category)
    }
}

struct Jury {
    reference: Configuration,
    others: Vec<Configuration>,
}

impl Jury {
    fn new() -> Jury {
        let others = Configuration::selected().into_iter().filter(|other| other.backend() != "interp").collect();
        Jury { reference: Configuration::new("interp"), others }
    }

    fn judge(&self, sample: &Sample) -> Result<(), Fault> {
        let blame = |configuration: &Configuration, (category, detail)| Fault {
            configuration: configuration.to_string(),
            category,
            detail,
        };
        let expected = outcome(&self.reference, sample, Layout::Dense);
        if let Err(error) = &expected
            && sample.risk.is_none_or(|risk| risk.kind != error.kind)
        {
            return Err(blame(&self.reference, (format!("{:?} error", error.kind), error.message.clone())));
        }
        let may_succeed = sample.risk.is_some_and(|risk| risk.skippable);
        let mut seen: Vec<(&Configuration, Outcome)> = Vec::new();
        for configuration in &self.others {
            // The same code on the same device gives the same bits, whatever the threads and the strides.
            let same_code = |other: &Configuration| {
                (other.backend(), other.schedules(), &other.options)
                    == (configuration.backend(), configuration.schedules(), &configuration.options)
            };
            let twin = seen.iter().find(|(other, _)| same_code(other));
            let actual = outcome(configuration, sample, if twin.is_some() { Layout::Dense } else { sample.layout });
            if !(may_succeed && expected.is_err() && actual.is_ok()) {
                compare(&expected, &actual, Likeness::Within(sample.tolerance))
                    .map_err(|why| blame(configuration, why))?;
            }
            if let (Some((other, first @ Ok(_))), Ok(_)) = (twin, &actual) {
                let unlike = |(_, detail)| blame(configuration, (format!("other bits than on {other}"), detail));
                compare(first, &actual, Likeness::Bits).map_err(unlike)?;
            }
            seen.push((configuration, actual));
        }
        Ok(())
    }

    /// A test program that shows the fault.
    fn report(&self, sample: &Sample, Fault { configuration, category, detail }: Fault) -> String {
        let expected = match outcome(&self.reference, sample, Layout::Dense) {
            Ok(outputs) => format!("output: {}", outputs.iter().map(Tensor::to_string).collect::<Vec<_>>().join(", ")),
            Err(error) => format!("error: {:?}", error.kind),
        };
        format!("// On {configuration}, {category}: {}\n{sample}// {expected}\n", detail.replace('\n', "\n// "))
    }
}

fn outcome(configuration: &Configuration, sample: &Sample, layout: Layout) -> Outcome {
    run(&*configuration.build(&sample.source, &sample.options)?, &sample.inputs, layout)
}

/// The category and the detail of any difference.
fn compare(expected: &Outcome, actual: &Outcome, likeness: Likeness) -> Result<(), (String, String)> {
    match (expected, actual) {
        (Ok(expected), Ok(actual)) => {
            let mut pairs = expected.iter().zip(actual).enumerate();
            let wrong = pairs.find_map(|(k, (x, y))| Some(format!("output {k} {}", x.mismatch(y, likeness)?)));
            wrong.map_or(Ok(()), |detail| Err(("a wrong result".into(), detail)))
        }
        (Err(expected), Err(actual)) if expected.kind == actual.kind => Ok(()),
        (_, Err(actual)) => Err((format!("{:?} error", actual.kind), actual.message.clone())),
        (Err(expected), Ok(_)) => Err(("a lost check".into(), expected.message.clone())),
    }
}
