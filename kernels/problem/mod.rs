//! Plain data: element types, layouts, the product with its epilogue, the plan, the chip, and errors.
//! Nothing here records or prints a kernel.

pub mod chip;
mod dtype;
pub mod epilogue;
mod error;
pub mod fault;
pub mod indirection;
pub mod interval;
pub mod method;
pub mod op;
pub mod pass;
pub mod placement;
pub mod plan;
mod product;
pub mod ptx;
pub mod slot;
pub mod sparse;
mod target;
pub mod text;

pub use self::chip::Chip;
pub use self::dtype::DType;
pub use self::error::{Details, Error, Result, require};
pub use self::method::Precision;
pub use self::placement::{Form, MAX_EXTENT, MAX_VECTOR, Placement};
pub use self::plan::Plan;
pub use self::product::Product;
pub use self::slot::Slot;
pub use self::target::Target;
