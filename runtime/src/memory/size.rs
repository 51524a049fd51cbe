//! Amounts of memory as people write them.

use std::fmt;

/// A number of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub usize);

const PREFIXES: [&str; 6] = ["K", "M", "G", "T", "P", "E"];

impl Size {
    /// Reads `4096`, `512k`, `1.5G` or `2 GiB`. Units are powers of 1024.
    pub fn parse(text: &str) -> Option<Size> {
        let number_length = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let (number, unit) = text.split_at(number_length);
        let unit = unit.trim_start().to_ascii_uppercase();
        let prefix = unit.strip_suffix("IB").or(unit.strip_suffix('B')).unwrap_or(&unit);
        let power = match prefix {
            "" => 0,
            _ => 1 + PREFIXES.iter().position(|&known| known == prefix)?,
        };
        let bytes = number.parse::<f64>().ok()? * (1u64 << (10 * power)) as f64;
        (bytes < usize::MAX as f64).then_some(Size(bytes as usize))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0.max(1).ilog2() as usize / 10 {
            0 => write!(f, "{} bytes", self.0),
            power => write!(f, "{:.1} {}iB", self.0 as f64 / (1u64 << (10 * power)) as f64, PREFIXES[power - 1]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Size;

    #[test]
    fn sizes_are_read_and_written() {
        for (text, bytes) in [("77", 77), ("512k", 512 << 10), ("1.5G", 3 << 29), ("2 GiB", 2 << 30), ("3MB", 3 << 20)]
        {
            assert_eq!(Size::parse(text), Some(Size(bytes)), "{text}");
        }
        for text in ["", "G", "-1", "2X", "1e3", "99999E", "1.2.3"] {
            assert_eq!(Size::parse(text), None, "{text}");
        }
        assert_eq!([0, 3 << 29, usize::MAX].map(|bytes| Size(bytes).to_string()), ["0 bytes", "1.5 GiB", "16.0 EiB"]);
    }
}
