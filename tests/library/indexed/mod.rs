//! Operands that are found through arrays in device memory. The reference copies on the host what the indices name and
//! multiplies the copies, and each of the [`ways`] that this machine has is held to that answer.

mod ways;

mod batches;
mod depths;
mod gathers;
mod groups;
mod lists;
mod refusals;

use anygemm::{DType, Layout};
use testkit::Host;

/// An operand whose products sum exactly in any order.
fn exact(dtype: DType, layout: impl Into<Layout>) -> Host {
    let layout = layout.into();
    Host::exact(dtype, layout, layout.span() as u64 + layout.strides()[0] as u64)
}

/// The same, K-major, from the shape of its transpose: a B as weights are stored.
fn weights(dtype: DType, transpose: impl Into<Layout>) -> Host {
    exact(dtype, transpose.into().t())
}
