//! Pairwise testing: covers every pair of levels of different factors with few rows, greedily and repeatably.

use std::collections::BTreeSet;

use fastrand::Rng;

/// How often a pair is tried with other levels before it counts as impossible.
const ATTEMPTS: usize = 24;

/// A factor's index and the index of one of its levels.
type Choice = (usize, usize);

/// Rows with one level of each factor. `allowed` is asked about partial rows too, and must refuse only those that no
/// further level can mend.
pub fn cover<Level: Copy>(factors: &[Vec<Level>], allowed: impl Fn(&[Level]) -> bool, seed: u64) -> Vec<Vec<Level>> {
    let levels = |row: &[Choice]| row.iter().map(|&(factor, level)| factors[factor][level]).collect::<Vec<_>>();
    let allowed = |row: &[Choice]| allowed(&levels(row));
    let choices = |factor: usize| (0..factors[factor].len()).map(move |level| (factor, level));
    let all: Vec<_> = (0..factors.len()).flat_map(choices).collect();
    let mut open: BTreeSet<_> = pairs(&all).filter(|pair| pair[0].0 != pair[1].0 && allowed(pair)).collect();

    let (mut rows, mut rng) = (Vec::new(), Rng::with_seed(seed));
    let mut shuffle_key = move || rng.u32(..);
    // The pairs of the largest factors need the most rows, so they go first and the others ride along.
    let rarity = |pair: &&[Choice; 2]| factors[pair[0].0].len() * factors[pair[1].0].len();
    while let Some(&first) = open.iter().max_by_key(rarity) {
        let gain = |row: &[Choice], new: Choice| row.iter().filter(|&&old| open.contains(&pair(old, new))).count();
        let attempts = (0..ATTEMPTS).filter_map(|_| {
            let mut rest: Vec<_> =
                (0..factors.len()).filter(|&factor| first.iter().all(|old| old.0 != factor)).collect();
            rest.sort_by_cached_key(|_| shuffle_key());
            rest.into_iter().try_fold(first.to_vec(), |mut row, factor| {
                let fitting = choices(factor).filter(|&new| allowed(&[&row[..], &[new]].concat()));
                row.push(fitting.max_by_key(|&new| (gain(&row, new), shuffle_key()))?);
                Some(row)
            })
        });
        let best = attempts.max_by_key(|row| pairs(row).filter(|pair| open.contains(pair)).count());
        open.remove(&first);
        if let Some(mut row) = best {
            row.sort_unstable();
            for pair in pairs(&row) {
                open.remove(&pair);
            }
            rows.push(levels(&row));
        }
    }
    rows
}

fn pair(one: Choice, other: Choice) -> [Choice; 2] {
    [one.min(other), one.max(other)]
}

fn pairs(row: &[Choice]) -> impl Iterator<Item = [Choice; 2]> {
    row.iter().enumerate().flat_map(|(index, &one)| row[..index].iter().map(move |&other| pair(one, other)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_allowed_pair_is_in_a_row_and_the_forbidden_one_in_none() {
        let factors: Vec<Vec<u32>> = (0..6).map(|factor| (0..4).map(|level| 10 * factor + level).collect()).collect();
        let rows = cover(&factors, |row| !(row.contains(&1) && row.contains(&52)), 0);
        assert!(rows.len() < 32, "{} rows", rows.len());
        for one in factors.concat() {
            for other in factors.concat().into_iter().filter(|other| other / 10 > one / 10) {
                let covered = rows.iter().any(|row| row.contains(&one) && row.contains(&other));
                assert_eq!(covered, (one, other) != (1, 52), "{one} and {other}");
            }
        }
    }
}
