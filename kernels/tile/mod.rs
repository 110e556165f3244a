//! What the schedule and the backends agree on: the MMA, copy and reduce traits ([`primitives`]), what each instruction
//! declares about itself ([`descriptor`]), and the things that they work on, such as tensors and fragments.

pub mod arguments;
pub mod decoder;
pub mod demands;
pub mod descriptor;
pub mod directory;
pub mod epilogue;
pub mod fragment;
pub mod frame;
pub mod gate;
pub mod links;
pub mod needs;
pub mod primitives;
pub mod requirements;
pub mod runs;
pub mod spec;
pub mod staged;
pub mod tensor;
pub mod tiling;
pub mod work;

pub use self::arguments::{Argument, Constant, Count, POINTED_BITS, TENSOR_MAP_BYTES, TensorMap};
pub use self::descriptor::{CopyDescriptor, MAX_STAGES, MmaDescriptor, MmaInstruction, SharedLayout, StageRoom};
pub use self::fragment::{Fetched, Fragment, Offset, ThreadValueLayout};
pub use self::frame::{Caller, Frame, Kernel};
pub use self::gate::Gate;
pub use self::links::Links;
pub use self::needs::{Needs, Rejection, need};
pub use self::primitives::{
    Accumulator, Backend, Combiner, Consumer, Copier, Merger, Mma, Parts, Reduce, Stages, StridedGroup, Team, WARP,
};
pub use self::requirements::Requirements;
pub use self::spec::Spec;
pub use self::staged::{PerOperand, StagedOperand};
pub use self::tensor::{Member, Tensor};
pub use self::work::{TileScheduler, Work};
