//! Words a mistake in a formula: its line, cut to fit a terminal, with carets under the fault.

use std::ops::Range;

use kernels::problem::Error;

/// The most characters that are shown of a word, and on each side of a fault.
const SHOWN: usize = 36;
const CUT: &str = "...";

/// The parser stops at any character that is neither ASCII nor a space, so each before `span` is one column wide.
pub fn mistake(text: &str, span: &Range<usize>, message: String) -> Error {
    let (before, after) = text.split_at(span.start);
    let (lead, rest) = (before.rsplit('\n').next().unwrap_or(before), after.split('\n').next().unwrap_or(after));
    let column = lead.chars().count();
    let place = if text.trim_end().contains('\n') {
        format!("line {}, column {}", before.matches('\n').count() + 1, column + 1)
    } else {
        format!("column {}", column + 1)
    };
    let kept = lead.chars().skip(column.saturating_sub(SHOWN)).map(printable);
    let lead: String = if column > SHOWN { CUT } else { "" }.chars().chain(kept).collect();
    let carets = "^".repeat(text[span.clone()].chars().count().clamp(1, SHOWN));
    let line = format!("{lead}{}", short(rest));
    Error::invalid(format!(
        "{place} of the formula: {message}\n  {}\n  {}{carets}",
        line.trim_end(),
        " ".repeat(lead.len())
    ))
}

/// The start of `text`, safe to print.
pub fn short(text: &str) -> String {
    let cut = if text.chars().nth(SHOWN).is_some() { CUT } else { "" };
    text.chars().take(SHOWN).map(printable).chain(cut.chars()).collect()
}

fn printable(character: char) -> char {
    match character {
        _ if character.is_whitespace() => ' ',
        _ if character.is_control() => char::REPLACEMENT_CHARACTER,
        _ => character,
    }
}

/// The end of a message, if one of `known` is a slip or two from `word`.
pub fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let word = short(word).to_ascii_lowercase();
    let (slips, nearest) = known.into_iter().map(|known| (strsim::osa_distance(&word, known), known)).min()?;
    (slips <= nearest.len().div_ceil(4)).then(|| format!(": did you mean {nearest}?"))
}
