//! `anygemm_buffer`: a row of elements that a device owns.

use std::any::Any;
use std::ffi::c_void;

use anygemm::{DType, Element, Matrix, Result, with_element};

use crate::device::Named;
use crate::pointers::{given, hand_out, host, host_mut, take_back};
use crate::status::{Status, guard, invalid};
use crate::types::dtype;

pub struct Buffer {
    dtype: DType,
    /// A `Matrix` of the buffer's element type.
    matrix: Box<dyn Any>,
}

fn mismatch<T: Element>(held: DType) -> anygemm::Error {
    invalid!("the buffer holds {held}, not {}: give the matrix the buffer's type", T::DTYPE)
}

impl Buffer {
    pub fn get<T: Element>(&self) -> Result<&Matrix<T>> {
        self.matrix.downcast_ref().ok_or_else(|| mismatch::<T>(self.dtype))
    }

    pub fn get_mut<T: Element>(&mut self) -> Result<&mut Matrix<T>> {
        self.matrix.downcast_mut().ok_or_else(|| mismatch::<T>(self.dtype))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anygemm_buffer_create(
    device: *const Named,
    code: i32,
    count: usize,
    buffer: *mut *mut Buffer,
) -> Status {
    // SAFETY: the header's terms.
    unsafe {
        hand_out("buffer", buffer, || {
            let (device, dtype) = (&given("the device", device)?.device, dtype(code)?);
            with_element!(dtype, T => Ok(Buffer { dtype, matrix: Box::new(device.zeros::<T>([count])?) }))
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anygemm_buffer_write(buffer: *mut Buffer, from: *const c_void, count: usize) -> Status {
    // SAFETY: the header's terms.
    guard(|| unsafe {
        let buffer = buffer.as_mut().ok_or_else(|| invalid!("the buffer is null"))?;
        with_element!(buffer.dtype, T => buffer.get_mut::<T>()?.write(host(from.cast(), count)?))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anygemm_buffer_read(buffer: *const Buffer, to: *mut c_void, count: usize) -> Status {
    // SAFETY: the header's terms.
    guard(|| unsafe {
        let buffer = given("the buffer", buffer)?;
        with_element!(buffer.dtype, T => {
            let elements = buffer.get::<T>()?.view_as([count])?.to_vec()?;
            host_mut(to.cast(), count).map(|to| to.copy_from_slice(&elements))
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anygemm_buffer_release(buffer: *mut Buffer) {
    // SAFETY: the header's terms.
    unsafe { take_back(buffer) }
}
