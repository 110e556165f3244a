//! Allocations, and copies to and from them.

use testkit::{assert_error, needs};

use crate::caller::{Caller, SPY};
use crate::works;

#[test]
fn every_size_comes_back_as_it_went_and_reused_memory_is_cleared() {
    let Some(device) = needs::vulkan() else { return };
    // Around a word, what a command can carry itself, and what passes through the staging block at once.
    for bytes in [0, 1, 3, 4, 65_535, 65_536, 65_537, (16 << 20) + 5] {
        let data = Vec::from_iter((0..bytes).map(|at| (at % 251 + 1) as u8));
        assert!(device.upload(&data, [bytes]).unwrap().to_vec().unwrap() == data, "{bytes}");
        assert!(device.zeros::<u8>([bytes]).unwrap().to_vec().unwrap() == vec![0; bytes], "{bytes}");
    }
}

#[test]
fn thousands_of_matrices_share_a_few_of_the_drivers_allocations() {
    let Some(caller) = Caller::new() else { return };
    let device = caller.lend();
    let all = Vec::from_iter((0..5000).map(|number| device.upload(&[number], [1]).unwrap()));
    assert_eq!(SPY.with_borrow(|spy| spy.allocations), 1);
    assert!((0..5000).step_by(499).all(|number| all[number].to_vec().unwrap() == [number as i32]));
}

#[test]
fn exhausted_memory_is_an_error_that_harms_nothing() {
    let Some(caller) = Caller::new() else { return };
    let device = caller.lend();
    assert_error!(device.zeros::<u8>([1 << 25, 1 << 25]), OutOfMemory, 1_u64 << 50, "at most");
    SPY.with_borrow_mut(|spy| spy.failing_allocations = 2);
    let error = device.zeros::<u8>([1 << 20]).unwrap_err();
    assert_eq!((error.details().bytes(), error.details().driver_code()), (Some(1 << 20), Some(-2)), "{error}");
    // A second try frees what the pool has kept, and asks for no more than it needs.
    SPY.with_borrow_mut(|spy| spy.failing_allocations = 1);
    works(&device);
}
