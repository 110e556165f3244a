//! Caches each thread's TMA tensor maps, since a program tends to reuse the same addresses.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::fast::FixedState;

use super::tensor_map::Encoded;

/// The slots of the cache, which is direct-mapped: a new map evicts the one in its slot.
const PLACES: usize = 1024;

/// A kernel argument's process-wide number, and its address. A tensor map depends on nothing else.
type Key = [u64; 2];

struct Maps {
    keys: Vec<Key>,
    maps: Vec<Encoded>,
}

thread_local!(static MAPS: RefCell<Maps> = Maps { keys: vec![[0; 2]; PLACES], maps: vec![Encoded::default(); PLACES] }.into());

/// Reserves `count` process-wide numbers for kernel arguments, and returns the first. None is 0.
pub fn number_arguments(count: usize) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(count as u64, Ordering::Relaxed)
}

pub fn get<E>(key: Key, encode: impl Fn() -> Result<Encoded, E>) -> Result<Encoded, E> {
    let find = |kept: &RefCell<Maps>| {
        let (Maps { keys, maps }, place) =
            (&mut *kept.borrow_mut(), FixedState::default().hash_one(key) as usize % PLACES);
        if keys[place] != key {
            (maps[place], keys[place]) = (encode()?, key);
        }
        Ok(maps[place])
    };
    // A thread that is ending may have dropped its maps.
    MAPS.try_with(find).unwrap_or_else(|_| encode())
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_map_is_encoded_again_only_for_another_argument_or_address_or_after_a_failure() {
        let (first, count) = (number_arguments(2), Cell::new(0));
        let encodes = |key, works: bool| {
            let before = count.get();
            let encode = || {
                count.set(count.get() + 1);
                works.then(Encoded::default).ok_or(())
            };
            assert_eq!(get(key, encode).is_ok(), works);
            count.get() > before
        };
        for key in [[first, 4096], [first + 1, 4096], [first, 8192]] {
            assert_eq!([encodes(key, false), encodes(key, true), encodes(key, true)], [true, true, false]);
        }
    }
}
