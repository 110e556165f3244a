//! The C ABI of anygemm. `include/anygemm.h` is its documentation, and states what each function needs of its caller.
//!
//! Every `unsafe` function here is safe to call on those terms: each pointer is null, which is an error, or points to
//! a live value of the type that the header gives it.
#![allow(clippy::missing_safety_doc, reason = "the header states the terms once")]

mod arguments;
mod buffer;
mod call;
mod cuda;
mod device;
mod epilogue;
mod event;
mod gemm;
mod indices;
mod matrix;
mod pointers;
mod status;
mod types;
mod weights;

/// `ANYGEMM_ABI_VERSION`.
#[unsafe(no_mangle)]
pub extern "C" fn anygemm_abi_version() -> u32 {
    2
}
