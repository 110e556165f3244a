//! `anygemm_event`: marks the completion of a product.

use std::ffi::c_void;

use anygemm::Event;

use crate::pointers::{given, take_back};
use crate::status::{Status, guard};

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anygemm_event_native(event: *const Event) -> *mut c_void {
    // SAFETY: the header's terms.
    unsafe { event.as_ref() }.map_or(std::ptr::null_mut(), Event::as_raw)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anygemm_event_wait(event: *const Event) -> Status {
    // SAFETY: the header's terms.
    guard(|| unsafe { given("the event", event) }?.wait())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anygemm_event_release(event: *mut Event) {
    // SAFETY: the header's terms.
    unsafe { take_back(event) }
}
