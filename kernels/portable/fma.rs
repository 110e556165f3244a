//! The descriptor of the MMA that every chip has for floats: fused multiply-adds. Its code is in [`scalar`].

use super::scalar::{self, ScalarMma, USUAL_DEPTH};
use super::stage::SharedStage;
use crate::problem::{Chip, DType, MmaKind, Precision, Product};
use crate::tile::tiling::{self, LEAST_DEPTH, SMALL_TILE};
use crate::tile::{Frame, Mma, MmaDescriptor, MmaInstruction, Rejection, Requirements, Spec};

/// About the instructions that widen an 8-bit float.
const FP8_WIDENING: f64 = 7.0;

impl MmaKind {
    /// Fused multiply-adds, on any chip.
    pub const FMA: Self = Self("fma");
}

/// The K of a step, for a `listed` one. Wide types have fewer.
fn depth(spec: &Spec, listed: u32) -> u32 {
    listed.min(8 * listed / spec.dtype().bytes()).max(LEAST_DEPTH)
}

pub struct Descriptor;

impl MmaDescriptor for Descriptor {
    fn kind(&self) -> MmaKind {
        MmaKind::FMA
    }

    fn takes(&self, chip: &Chip, dtype: DType, _: Precision) -> Option<Requirements> {
        // Vectors along K would put both operands of a product in one bank.
        let prefers_mn_major = dtype == DType::F32 && chip.capabilities.register_banks;
        (!dtype.is_integer()).then_some(Requirements { prefers_mn_major, ..Requirements::plain(dtype) })
    }

    fn needs(&self, spec: &Spec) -> Result<u32, Rejection> {
        scalar::needs(spec)
    }

    fn tiles(&self, spec: &Spec, chip: &Chip, product: &Product) -> Vec<[u32; 3]> {
        let tiles = scalar::tiles(spec, chip, |listed| depth(spec, listed));
        tiling::shortened(product.depth, tiling::deepened_for_short_steps(spec, tiles, SMALL_TILE))
    }

    fn warps(&self, spec: &Spec, chip: &Chip, tile: [u32; 3], _: u32) -> Vec<[u32; 2]> {
        vec![scalar::warps(spec, chip, tile, depth(spec, USUAL_DEPTH))]
    }

    fn invariant_tile(&self, bytes: u32, registers: u32) -> ([u32; 3], [u32; 2]) {
        scalar::invariant_tile(bytes, registers)
    }

    fn rate(&self, spec: &Spec, chip: &Chip) -> f64 {
        match spec.dtype().part() {
            DType::F64 => chip.double_rate,
            part if part.is_fp8() => chip.fma_rate / (1.0 + FP8_WIDENING * scalar::reads_per_multiply(spec)),
            _ => chip.fma_rate,
        }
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
