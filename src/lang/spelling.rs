//! Finds the name that a misspelt one was likely meant to be.

/// These two bound the time of a search, which is the product of both lengths for each candidate.
const MAX_NAME_LENGTH: usize = 40;
const MAX_CANDIDATES: usize = 20_000;
/// A name may have one mistake for about this many bytes.
const BYTES_PER_MISTAKE: usize = 3;

/// "; did you mean ..?" with the candidate that is nearest to `name`, or nothing if none is near.
pub fn suggestion<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    if name.len() > MAX_NAME_LENGTH {
        return String::new();
    }
    let tolerance = name.len().div_ceil(BYTES_PER_MISTAKE);
    let of_similar_length =
        candidates.into_iter().filter(|candidate| candidate.len().abs_diff(name.len()) <= tolerance);
    let scored = of_similar_length.take(MAX_CANDIDATES).map(|candidate| (edit_distance(name, candidate), candidate));
    match scored.min_by_key(|&(distance, _)| distance) {
        Some((distance, nearest)) if distance <= tolerance && distance < name.len() => {
            format!("; did you mean `{nearest}`?")
        }
        _ => String::new(),
    }
}

/// The fewest insertions, deletions, replacements and swaps of neighbours that turn `a` into `b`, ignoring case.
fn edit_distance(a: &str, b: &str) -> usize {
    let [a, b] = [a, b].map(|name| name.to_ascii_lowercase().into_bytes());
    // `rows[i][j]` is the distance from `a[..i]` to `b[..j]`.
    let mut rows = vec![(0..=b.len()).collect::<Vec<_>>()];
    for i in 0..a.len() {
        let mut row = vec![i + 1];
        for j in 0..b.len() {
            let by_replacing = rows[i][j] + usize::from(a[i] != b[j]);
            let by_deleting = rows[i][j + 1] + 1;
            let by_inserting = row[j] + 1;
            let mut least = by_replacing.min(by_deleting).min(by_inserting);
            if i > 0 && j > 0 && a[i] == b[j - 1] && a[i - 1] == b[j] {
                least = least.min(rows[i - 1][j - 1] + 1);
            }
            row.push(least);
        }
        rows.push(row);
    }
    rows[a.len()][b.len()]
}
