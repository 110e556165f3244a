//! The caller's pointers as references, slices and boxes. One that is null is an error and not a crash.

use std::ffi::{CStr, c_char};
use std::{ptr, slice};

use anygemm::Result;

use crate::status::{Status, guard, invalid};

/// # Safety
/// `pointer` is null, or points to a `T` that lives for `'a`.
pub unsafe fn given<'a, T>(name: &str, pointer: *const T) -> Result<&'a T> {
    // SAFETY: the caller vouches for it.
    unsafe { pointer.as_ref() }.ok_or_else(|| invalid!("{name} is null"))
}

/// # Safety
/// `pointer` is null, or points to text that ends in a zero.
pub unsafe fn text(name: &str, pointer: *const c_char) -> Result<String> {
    // SAFETY: the caller vouches for it.
    unsafe { given(name, pointer).map(|_| CStr::from_ptr(pointer).to_string_lossy().into_owned()) }
}

/// Hands the caller a new value through `out`, or null with an error.
///
/// # Safety
/// `out` is null, or can be written.
pub unsafe fn hand_out<T>(name: &str, out: *mut *mut T, make: impl FnOnce() -> Result<T>) -> Status {
    guard(|| {
        if out.is_null() {
            return Err(invalid!("there is no place for the new {name}: pass the address of a pointer"));
        }
        // SAFETY: the caller vouches for it.
        unsafe {
            out.write(ptr::null_mut());
            out.write(Box::into_raw(Box::new(make()?)));
        }
        Ok(())
    })
}

/// # Safety
/// `pointer` is null, or came from [`hand_out`] and is not used again.
pub unsafe fn take_back<T>(pointer: *mut T) {
    guard(|| {
        // SAFETY: the caller vouches for it.
        drop((!pointer.is_null()).then(|| unsafe { Box::from_raw(pointer) }));
        Ok(())
    });
}

/// A pointer from which a slice of `count` can be made, if the memory is there.
fn sliceable<T>(first: *const T, count: usize) -> Result<*mut T> {
    match count {
        0 => Ok(ptr::dangling_mut()),
        _ if first.is_null() => Err(invalid!("the pointer to {count} elements is null")),
        _ if !first.is_aligned() => Err(invalid!("the pointer {first:?} must be aligned to {} bytes", align_of::<T>())),
        _ if std::alloc::Layout::array::<T>(count).is_err() => {
            Err(invalid!("{count} elements are more than any memory"))
        }
        _ => Ok(first.cast_mut()),
    }
}

/// # Safety
/// Unless it is null or misaligned, `first` points to `count` elements that nothing writes during `'a`.
pub unsafe fn host<'a, T>(first: *const T, count: usize) -> Result<&'a [T]> {
    // SAFETY: the caller vouches for it.
    Ok(unsafe { slice::from_raw_parts(sliceable(first, count)?, count) })
}

/// # Safety
/// Unless it is null or misaligned, `first` points to `count` elements that nothing else uses during `'a`.
pub unsafe fn host_mut<'a, T>(first: *mut T, count: usize) -> Result<&'a mut [T]> {
    // SAFETY: the caller vouches for it.
    Ok(unsafe { slice::from_raw_parts_mut(sliceable(first, count)?, count) })
}
