//! The bytes of a file in the cache: a checksum of the rest, the whole key, and the code.
//!
//! Since the key is there to compare, the hash in the file's name need only be fast.

use std::hash::{DefaultHasher, Hasher};

/// Puts each part after its length, so that different lists give different bytes.
pub fn join(parts: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut joined = Vec::new();
    for part in parts.iter().map(AsRef::as_ref) {
        joined.extend((part.len() as u64).to_le_bytes());
        joined.extend_from_slice(part);
    }
    joined
}

/// Undoes [`join`].
pub fn split(mut joined: &[u8]) -> Vec<&[u8]> {
    let next = || {
        let (length, rest) = joined.split_first_chunk()?;
        let (part, rest) = rest.split_at_checked(u64::from_le_bytes(*length) as usize)?;
        joined = rest;
        Some(part)
    };
    std::iter::from_fn(next).collect()
}

/// A hash that is the same in every process that has this build of the library.
pub fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

/// The bytes of an entry. `label` comes from [`join`], so no label is the start of another.
pub fn pack(label: &[u8], code: &[u8]) -> Vec<u8> {
    let body = [label, code].concat();
    [&hash(&body).to_le_bytes(), &body[..]].concat()
}

/// The code, if the entry is whole and has that label.
pub fn unpack<'a>(entry: &'a [u8], label: &[u8]) -> Option<&'a [u8]> {
    let (checksum, body) = entry.split_first_chunk()?;
    let code = body.strip_prefix(label)?;
    let is_intact = u64::from_le_bytes(*checksum) == hash(body);
    is_intact.then_some(code)
}
