//! What the memory of an output may hold after a call.

use std::collections::BTreeMap;

use testkit::host::Index;

use crate::types::array::{Array, Number};

/// A value, and how far a result may be from it.
pub type Bounded = (Number, f64);

pub struct Answer {
    pub before: Array,
    /// For each element that is written, by its first byte: its index, and the value that it must have, if any.
    written: BTreeMap<usize, (Index, Option<Bounded>)>,
    /// One element of the output's type.
    rounder: Array,
}

impl Answer {
    pub fn untouched(before: &Array) -> Self {
        Self { before: before.clone(), written: BTreeMap::new(), rounder: Array::poisoned(before.dtype, [1]) }
    }

    /// An element must have `value`, rounded once, in place of what it held or was allowed before.
    pub fn allow(&mut self, at: Index, (value, slack): Bounded) {
        self.rounder.set([0; 4], value);
        self.written.insert(self.before.place(at).start, (at, Some((self.rounder.get([0; 4]), slack))));
    }

    /// Lets an element hold anything.
    pub fn ignore(&mut self, at: Index) {
        self.written.insert(self.before.place(at).start, (at, None));
    }

    /// What is wrong with `bytes`, which are all the memory.
    pub fn fault(&self, bytes: Vec<u8>) -> Option<String> {
        let mut found = Array { bytes, ..self.before.clone() };
        let is_right = |(at, (value, slack)): &(Index, Bounded)| (found.get(*at) - value).l1_norm() <= *slack;
        let stated = self.written.values().filter_map(|&(at, value)| Some((at, value?)));
        let wrong: Vec<_> = stated.filter(|element| !is_right(element)).collect();
        if let Some(&(at, (y, slack))) = wrong.first() {
            let (count, x) = (wrong.len(), found.get(at));
            return Some(format!("has {count} wrong elements; the first, {at:?}, is {x}, not {y} ± {slack:e}"));
        }
        for place in self.written.values().map(|&(at, _)| self.before.place(at)) {
            found.bytes[place.clone()].copy_from_slice(&self.before.bytes[place]);
        }
        let stray = found.bytes.iter().zip(&self.before.bytes).position(|(found, before)| found != before);
        stray.map(|byte| format!("is overwritten at position {}, which nothing names", byte / found.dtype.size()))
    }
}

#[test]
fn a_wrong_element_an_unwritten_one_and_a_stray_write_are_noticed() {
    let mut answer = Answer::untouched(&Array::poisoned(anygemm::DType::F32, [2]));
    [1.0, 2.0].into_iter().for_each(|value| answer.allow([0; 4], (value.into(), 0.0)));
    let fault = |values: &[f64]| {
        let mut found = answer.before.clone();
        (0..).zip(values).for_each(|(column, &value)| found.set([0, 0, 0, column], value.into()));
        answer.fault(found.bytes).unwrap_or_default()
    };
    assert_eq!(fault(&[2.0]), "");
    assert!(
        fault(&[1.0]).contains("1 wrong") && fault(&[]).contains("NaN") && fault(&[2.0, 0.0]).contains("position 1")
    );
}
