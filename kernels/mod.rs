//! Writes device code. This is safe Rust that needs no driver and knows nothing of the host's types.

mod dtype;
mod placement;
pub mod plan;
mod target;

pub use dtype::DType;
pub use placement::{MAX_EXTENT, Placement};
pub use plan::Plan;
pub use target::Target;
