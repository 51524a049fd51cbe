//! Gives the parsers' fuzz targets seeded mutations of their first inputs.

#[path = "../fuzz/parsers.rs"]
mod parsers;

use crate::differential::choices::Random;
use crate::differential::setting;
use crate::programs::{find, root};
use std::fs;
use std::panic::catch_unwind;
use std::path::PathBuf;

/// What is likely to be at the edge of some rule.
const FRAGMENTS: [&str; 20] = [
    "",
    "0",
    "-1",
    "255",
    "4294967296",
    "72057594037927936",
    "9223372036854775807",
    "18446744073709551615",
    "1e999",
    "[]",
    "()",
    "[",
    "(",
    ",",
    "\"",
    "\n",
    "none",
    "true",
    "\u{feff}",
    "\u{5927}",
];
/// The run stops after this many findings.
const MAX_FINDINGS: usize = 5;

#[test]
fn ir() {
    survives(parsers::ir, find(&root().join("tests/passes"), "ir"));
}

#[test]
fn literal() {
    survives(parsers::literal, seeds("literal"));
}

#[test]
fn npy() {
    survives(parsers::npy, seeds("npy"));
}

#[test]
fn directives() {
    survives(parsers::directives, seeds("directives"));
}

#[test]
fn modules() {
    survives(parsers::modules, seeds("modules"));
}

fn seeds(target: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(root().join("tests/fuzz/seeds").join(target)).unwrap();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn survives(target: fn(&[u8]), paths: Vec<PathBuf>) {
    let inputs: Vec<Vec<u8>> = paths.iter().map(|path| fs::read(path).unwrap()).collect();
    let first = setting("ACCEL_TEST_SEED", 0);
    let mut findings = Vec::new();
    for seed in first..first + setting("ACCEL_TEST_COUNT", 1000) {
        let mut random = Random(seed);
        let mut input = inputs[random.below(inputs.len())].clone();
        for _ in 0..=random.below(3) {
            mutate(&mut input, &mut random);
        }
        if catch_unwind(|| target(&input)).is_err() {
            findings.push(format!("Seed {seed}:\n{}", String::from_utf8_lossy(&input)));
        }
        if findings.len() == MAX_FINDINGS {
            break;
        }
    }
    assert!(findings.is_empty(), "\n{}", findings.join("\n"));
}

/// Replaces a word, a symbol or a list with a fragment, a random byte, or another piece of the input.
fn mutate(input: &mut Vec<u8>, random: &mut Random) {
    if input.is_empty() {
        return;
    }
    let replacement = match random.below(8) {
        0 => vec![random.word() as u8],
        1..=3 => FRAGMENTS[random.below(FRAGMENTS.len())].into(),
        _ => input[some_piece(input, random)].to_vec(),
    };
    let mut replaced = some_piece(input, random);
    if random.below(5) == 0 {
        replaced.end = replaced.start;
    }
    input.splice(replaced, replacement);
}

/// The word at a random place, or the list in brackets that starts there, or else the one byte.
fn some_piece(input: &[u8], random: &mut Random) -> std::ops::Range<usize> {
    let place = random.below(input.len());
    let is_in_word = |byte: &&u8| byte.is_ascii_alphanumeric();
    if input[place].is_ascii_alphanumeric() {
        let before = input[..place].iter().rev().take_while(is_in_word).count();
        return place - before..place + input[place..].iter().take_while(is_in_word).count();
    }
    let list_length = input[place..].iter().position(|&byte| byte == b']').filter(|_| input[place] == b'[');
    place..place + list_length.unwrap_or(0) + 1
}
