//! Seeded property tests, and text for fuzzing a parser: sound samples after a few random edits.
//! `ANYGEMM_ROUNDS` multiplies the cases, and `ANYGEMM_SEED` chooses others.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

/// What parsers stumble over, in any format: the ends of number types, and characters of odd width or case.
const AWKWARD: &str = "0 1 -1 +1 00 4096 4097 2147483647 2147483648 4294967295 4294967296 9223372036854775807 \
    18446744073709551615 18446744073709551616 1e39 1e-50 1e 0x10 . , ; = # \" ' ( ) | - x × − İ ß ٣ 😀 \u{feff} \u{200b} \
    \u{a0} \u{3000} \u{85} \u{2028} \u{1b} \0 \t \r \n \r\n nan inf";

/// A fixed seed needs no file of past failures.
pub fn seeded(cases: u32) -> ProptestConfig {
    let [rounds, seed] = ["ANYGEMM_ROUNDS", "ANYGEMM_SEED"].map(|name| crate::setting(name).unwrap_or(1));
    let cases = u32::try_from(u64::from(cases).saturating_mul(rounds)).unwrap_or(u32::MAX);
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..Default::default() }
}

/// Runs of letters, runs of digits, and single other characters.
fn tokens(text: &str) -> Vec<String> {
    let characters: Vec<_> = text.chars().collect();
    let alike = |x: &char, y: &char| x.is_alphabetic() && y.is_alphabetic() || x.is_numeric() && y.is_numeric();
    characters.chunk_by(alike).map(String::from_iter).collect()
}

#[derive(Clone, Debug)]
enum Edit {
    Replace(String),
    Insert(String),
    Remove(usize),
    /// So many tokens, so many times.
    Repeat(usize, usize),
    Exchange(Index),
    Cut,
}

impl Edit {
    fn apply(self, tokens: &mut Vec<String>, at: Index) {
        let count = tokens.len();
        let at = at.index(count + 1);
        let run = |length: usize| at..count.min(at + length);
        match self {
            Self::Replace(word) => drop(tokens.splice(run(1), [word])),
            Self::Insert(word) => tokens.insert(at, word),
            Self::Remove(length) => drop(tokens.drain(run(length))),
            Self::Repeat(length, times) => tokens.insert(at, tokens[run(length)].concat().repeat(times)),
            Self::Exchange(other) if at < count => tokens.swap(at, other.index(count)),
            Self::Exchange(_) | Self::Cut => tokens.truncate(at),
        }
    }
}

/// One of `samples`, edited with their own tokens, the format's `words`, awkward ones and any characters.
pub fn mutations(samples: &[&str], words: &[&str]) -> impl Strategy<Value = String> + use<> {
    let samples: Vec<_> = samples.iter().map(|sample| tokens(sample)).collect();
    let own: Vec<_> = samples.iter().flatten().cloned().chain(words.iter().map(|&word| word.into())).collect();
    let awkward: Vec<_> = AWKWARD.split(' ').chain([" "]).map(String::from).collect();
    let word = prop_oneof![4 => select(own), 4 => select(awkward), 1 => any::<char>().prop_map(String::from)];
    let edit = prop_oneof![
        8 => word.clone().prop_map(Edit::Replace),
        4 => word.prop_map(Edit::Insert),
        3 => (1..6_usize).prop_map(Edit::Remove),
        2 => (1..24_usize, select(vec![1, 1, 2, 70, 300])).prop_map(|(length, times)| Edit::Repeat(length, times)),
        2 => any::<Index>().prop_map(Edit::Exchange),
        1 => Just(Edit::Cut),
    ];
    (select(samples), prop::collection::vec((edit, any::<Index>()), 0..5)).prop_map(|(mut tokens, edits)| {
        edits.into_iter().for_each(|(edit, at)| edit.apply(&mut tokens, at));
        tokens.concat()
    })
}

/// Whether a message can be printed: it has no character that would steer a terminal.
pub fn is_printable(message: &str) -> bool {
    !message.is_empty() && !message.contains(|character: char| character.is_control() && character != '\n')
}
