//! What the schedule and the backends agree on: the MMA, copy and reduce traits ([`primitives`]), what each instruction
//! declares about itself ([`descriptor`]), and the things that they work on, such as tensors and fragments.

pub mod arguments;
pub mod demands;
pub mod descriptor;
pub mod epilogue;
pub mod fragment;
pub mod frame;
pub mod gate;
pub mod links;
pub mod needs;
pub mod primitives;
pub mod requirements;
pub mod spec;
pub mod staged;
pub mod tensor;
pub mod tiling;
pub mod work;
