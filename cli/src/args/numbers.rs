//! The numbers of cases, as `--case` takes them.

use std::ops::RangeInclusive;
use std::str::FromStr;

#[derive(Clone)]
pub struct Numbers(pub RangeInclusive<usize>);

impl FromStr for Numbers {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let last = if last.trim().is_empty() { Ok(usize::MAX) } else { last.trim().parse() };
        let range = first.trim().parse().ok().zip(last.ok()).map(|(first, last)| Self(first..=last));
        range.ok_or_else(|| "write a number, a range such as 20-29, or a start such as 400-".into())
    }
}
