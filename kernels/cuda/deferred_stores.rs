//! Deferred stores: the last boxes of a tile, which a warp keeps in registers and stores one by one during the next
//! tile's K loop. The tensor cores then wait only for the rounding, and not for TMA.

use super::staged_store::DeferredStore;
use crate::ir::{self, Value, Variable};

pub struct DeferredStores {
    /// The index of the first deferred box among the tile's boxes.
    pub first: u32,
    deferred_stores: Vec<DeferredStore<Variable>>,
    /// How many boxes are yet to be stored.
    left: Variable,
}

impl DeferredStores {
    /// Room for the boxes in `range`, each with so many `coordinates`, and `groups` of so many `words`.
    pub fn new(range: std::ops::Range<u32>, coordinates: usize, [groups, words]: [usize; 2]) -> Self {
        let zeros = |count| (0..count).map(|_| Variable::new(0)).collect::<Vec<_>>();
        let deferred_store =
            |_| DeferredStore { coordinates: zeros(coordinates), words: (0..groups).map(|_| zeros(words)).collect() };
        Self { first: range.start, deferred_stores: range.map(deferred_store).collect(), left: Variable::new(0) }
    }

    pub fn keep(&self, index: u32, DeferredStore { coordinates, words }: DeferredStore<Value>) {
        let kept = &self.deferred_stores[(index - self.first) as usize];
        let registers = kept.coordinates.iter().chain(kept.words.iter().flatten());
        registers.zip(coordinates.into_iter().chain(words.concat())).for_each(|(register, word)| register.set(word));
        self.left.set(self.deferred_stores.len() as u32);
    }

    /// Has `issue` store the next box, if one is left.
    pub fn next(&self, issue: impl Fn(u32, DeferredStore<Value>)) {
        ir::when(self.left.get().gt(0), || self.oldest(issue));
    }

    pub fn all(&self, issue: impl Fn(u32, DeferredStore<Value>)) {
        ir::count(0, self.left.get(), 1, |_| self.oldest(issue));
    }

    fn oldest(&self, issue: impl Fn(u32, DeferredStore<Value>)) {
        let (left, get) =
            (self.left.get(), |registers: &Vec<Variable>| registers.iter().map(|word| word.get()).collect());
        for (done, DeferredStore { coordinates, words }) in (0..).zip(&self.deferred_stores) {
            ir::when(left.is(self.deferred_stores.len() as u32 - done), || {
                issue(
                    self.first + done,
                    DeferredStore { coordinates: get(coordinates), words: words.iter().map(get).collect() },
                )
            });
        }
        self.left.set(left - 1);
    }
}
