//! A bounded map that builds each value once, even when several threads ask at the same time.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::fast::RandomState;
use kernels::problem::Result;
use tracing::trace;

/// Locks a mutex whose data stays valid if a holder panics.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

type Slot<V> = Arc<Mutex<Option<V>>>;
type Generation<K, V> = HashMap<K, Slot<V>, RandomState>;

/// Keeps the most recently used keys: between `capacity` and twice that many.
pub(crate) struct Cache<K, V> {
    /// The cache's name in `tracing` events.
    name: &'static str,
    capacity: usize,
    /// The young generation, then the old one, which is dropped when the young one is full.
    generations: Mutex<[Generation<K, V>; 2]>,
}

impl<K: Clone + Eq + Hash, V: Clone> Cache<K, V> {
    pub fn new(name: &'static str, capacity: usize) -> Self {
        Self { name, capacity, generations: Mutex::default() }
    }

    /// The value for `key`. Only callers with the same key wait for `build`, and a failure is not kept.
    pub fn get(&self, key: &K, build: impl FnOnce() -> Result<V>) -> Result<V> {
        let slot = self.slot(key);
        let mut value = lock(&slot);
        trace!(cache = self.name, hit = value.is_some(), "looked up");
        match &*value {
            Some(value) => Ok(value.clone()),
            None => Ok(value.insert(build()?).clone()),
        }
    }

    /// Keeps `value` for `key`, in place of any other.
    pub fn insert(&self, key: K, value: V) {
        let [young, old] = &mut *lock(&self.generations);
        self.admit([young, old], key, Arc::new(Mutex::new(Some(value))));
    }

    /// The value for `key`, if it has been built and not yet evicted.
    pub fn find<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let value = lock(&self.generations)[0].get(key).and_then(|slot| slot.try_lock().ok()?.clone());
        trace!(cache = self.name, hit = value.is_some(), "looked up");
        value
    }

    fn slot(&self, key: &K) -> Slot<V> {
        let [young, old] = &mut *lock(&self.generations);
        if let Some(slot) = young.get(key) {
            return slot.clone();
        }
        let slot = old.remove(key).unwrap_or_default();
        self.admit([young, old], key.clone(), slot.clone());
        slot
    }

    fn admit(&self, [young, old]: [&mut Generation<K, V>; 2], key: K, slot: Slot<V>) {
        if young.len() >= self.capacity {
            *old = std::mem::take(young);
        }
        young.insert(key, slot);
    }
}

#[cfg(test)]
mod tests {
    use kernels::problem::Error;

    use super::*;

    #[test]
    fn a_key_in_use_stays_while_others_come_and_go() {
        let cache = Cache::new("numbers", 4);
        for key in 1..100 {
            assert_eq!(cache.get(&0, || Ok(key)), Ok(1));
            assert_eq!(cache.get(&key, || Ok(key)), Ok(key));
        }
        assert_eq!(cache.get(&1, || Ok(-1)), Ok(-1));
    }

    #[test]
    fn a_failure_is_tried_again() {
        let cache = Cache::new("numbers", 4);
        assert!(cache.get(&0, || Err(Error::driver("busy"))).is_err());
        assert_eq!(cache.get(&0, || Ok(7)), Ok(7));
    }
}
