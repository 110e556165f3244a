//! The descriptor of the MMA that every chip has for 8-bit integers: dot products of four. Its code is in [`scalar`].

use super::scalar::{self, ScalarMma, USUAL_DEPTH};
use super::stage::SharedStage;
use crate::problem::{Chip, DType, MmaKind, Precision, Product};
use crate::tile::{Frame, Mma, MmaDescriptor, MmaInstruction, Rejection, Requirements, Spec, tiling};

impl MmaKind {
    /// Dot products of four 8-bit integers, on any chip.
    pub const DP4A: Self = Self("dp4a");
}

/// The K of a step, for a `listed` one. It has as many instructions as a step of f32.
fn depth(spec: &Spec, listed: u32) -> u32 {
    4 * listed / spec.dtype().bytes()
}

pub struct Descriptor;

impl MmaDescriptor for Descriptor {
    fn kind(&self) -> MmaKind {
        MmaKind::DP4A
    }

    fn takes(&self, _: &Chip, dtype: DType, _: Precision) -> Option<Requirements> {
        dtype.is_integer().then_some(Requirements { prefers_k_major: true, ..Requirements::plain(dtype) })
    }

    fn needs(&self, spec: &Spec) -> Result<u32, Rejection> {
        scalar::needs(spec)
    }

    fn tiles(&self, spec: &Spec, chip: &Chip, product: &Product) -> Vec<[u32; 3]> {
        tiling::shortened(product.depth, scalar::tiles(spec, chip, |listed| depth(spec, listed)))
    }

    fn warps(&self, spec: &Spec, chip: &Chip, tile: [u32; 3], _: u32) -> Vec<[u32; 2]> {
        vec![scalar::warps(spec, chip, tile, depth(spec, USUAL_DEPTH))]
    }

    fn invariant_tile(&self, bytes: u32, registers: u32) -> ([u32; 3], [u32; 2]) {
        scalar::invariant_tile(bytes, registers)
    }

    fn rate(&self, _: &Spec, chip: &Chip) -> f64 {
        2.0 * chip.fma_rate
    }

    fn reuse(&self, spec: &Spec) -> [f64; 2] {
        scalar::reuse(spec)
    }

    fn is_scalar(&self) -> bool {
        true
    }
}

impl MmaInstruction<SharedStage> for Descriptor {
    fn primitive<'f>(&self, frame: &'f Frame<'f>) -> Box<dyn Mma<SharedStage> + 'f> {
        Box::new(ScalarMma(frame.spec))
    }
}
