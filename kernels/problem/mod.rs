//! Plain data: element types, layouts, the product with its epilogue, the plan, the chip, and errors.
//! Nothing here records or prints a kernel.

pub mod chip;
pub mod costs;
mod dtype;
pub mod encoding;
pub mod epilogue;
mod error;
pub mod fault;
pub mod indirection;
pub mod interval;
pub mod method;
pub mod op;
pub mod ozaki;
pub mod pass;
pub mod placement;
pub mod plan;
mod product;
pub mod ptx;
pub mod shaders;
pub mod slot;
pub mod sparse;
mod target;
pub mod text;
mod triangle;

pub use self::chip::{Capabilities, Chip, Language, MAX_BLOCKS_PER_SM, MAX_CLUSTER, REGISTER_STEP};
pub use self::dtype::DType;
pub use self::encoding::{Encoding, Packing, Stream};
pub use self::error::{Details, Error, Result, require};
pub use self::fault::{Fault, RECORD_BYTES};
pub use self::indirection::{Indirection, Matrices, RECORD_WORDS, Ragged, Repeats};
pub use self::interval::Interval;
pub use self::method::{Method, Precision, Sparsity, Terms};
pub use self::pass::{Pass, Phase};
pub use self::placement::{BLOCK_ALIGNMENT, Form, MAX_EXTENT, MAX_MAPPED_ELEMENT, MAX_VECTOR, Placement};
pub use self::plan::{Config, CopyKind, Evict, Fixup, Grf, MmaKind, Plan, ReduceKind, Repack, StoreKind, Swizzle, Xor};
pub use self::product::Product;
pub use self::ptx::Ptx;
pub use self::slot::{INPUTS, MAX_INPUTS, MAX_OUTPUTS, MAX_REDUCTIONS, MAX_SCALARS, PACKED, Slot};
pub use self::sparse::{BLANK, BLOCK, INDEX_SHRINK};
pub use self::target::Target;
pub use self::triangle::Triangle;
