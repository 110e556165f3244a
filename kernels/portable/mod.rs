//! Primitives that need nothing but loads, stores, barriers and shared memory, so that every backend can use them.

pub mod feed;
pub mod layout;
pub mod load;
pub mod reduce;
pub mod scalar;
pub mod stage;
pub mod streams;
mod widening;

use self::stage::SharedStage;
use crate::tile::descriptor::mma_instructions;

mma_instructions! {
    SharedStage:
    fma,
    dp4a,
    gemv,
}
