//! The public API: devices, matrices and views, the request with its epilogue, and the bridges to other APIs. A request
//! is validated here, and becomes a `Product` for the layers below.

pub mod calibrate;
mod call_key;
mod copy;
pub mod device;
pub mod element;
pub mod emit;
pub mod expr;
pub mod factor;
pub mod gemm;
pub mod header;
pub mod indices;
#[allow(unsafe_code, reason = "it is the boundary to the caller's own memory and handles")]
mod interop;
pub mod layout;
pub mod list;
pub mod matmul;
pub mod matrix;
mod merge;
pub mod output;
pub mod prepared;
pub mod problem;
mod proof;
pub mod quantised;
mod request;
pub mod route;
pub mod scalar;
pub mod sparse;
pub mod survey;
mod tune;
pub mod validate;
pub mod view;
