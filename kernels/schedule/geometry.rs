//! The host's side of the schedule: the numbers that its kernels ask for, the workspace and the size of each grid.

use super::passes;
use crate::kernels::arguments::{Argument, Count, Slot, reciprocal};
use crate::kernels::placement::MAX_VECTOR;
use crate::kernels::plan::Fixup;
use crate::kernels::spec::{PACKED, Pass, Product, Spec};
use crate::kernels::{DType, Placement};

/// The counters come first in every workspace and nothing else is put there, so they stay zero from call to call.
pub const COUNTER_BYTES: usize = 256 << 10;
/// Each part of the workspace starts at a multiple of this.
const PART_ALIGNMENT: usize = 256;

/// A product under a plan.
#[derive(Clone, Copy)]
pub struct Geometry<'a> {
    pub product: &'a Product,
    pub spec: &'a Spec,
}

impl Geometry<'_> {
    /// The cluster-sized tiles of one matrix, along the kernel's M and N.
    pub fn grid(self) -> [usize; 2] {
        let ([m, n, _], config) = (self.product.sizes(), self.spec.config);
        let sizes = self.spec.ordered([m, n]);
        [0, 1].map(|axis| sizes[axis].div_ceil((config.tile[axis] * config.cluster[axis]) as usize))
    }

    /// The block-sized tiles of all matrices.
    pub fn tiles(self) -> usize {
        let [rows, columns] = self.grid();
        (rows * columns).saturating_mul(self.product.batch()).saturating_mul(self.spec.cluster_size() as usize)
    }

    pub fn pieces(self) -> usize {
        (self.tiles() / self.spec.cluster_size() as usize).saturating_mul(self.spec.config.split as usize)
    }

    /// The steps that cover K.
    pub fn steps(self) -> usize {
        self.product.sizes()[2].div_ceil(self.spec.config.tile[2] as usize)
    }

    pub fn placement(self, slot: Slot) -> Placement {
        let Product { a, b, c, d, .. } = *self.product;
        match slot {
            Slot::A => a,
            Slot::B => b,
            Slot::C => c.expect("only an epilogue with a C reads one"),
            Slot::D => d,
            Slot::PackedA => a.packed(),
            Slot::PackedB => b.packed(),
            Slot::Partials => {
                let [outer, batch, m, n] = d.shape;
                Placement::padded(DType::F32, [outer * self.spec.config.split as usize, batch, m, n], self.spec.d.inner)
            }
            Slot::Counters => unreachable!("the counters are not a matrix"),
        }
    }

    /// The bytes of each part of the workspace, in order.
    fn parts(self) -> [(Slot, usize); 4] {
        let config = self.spec.config;
        let packed =
            |input: usize| if config.repack.inputs()[input] { self.placement(PACKED[input]).bytes() } else { 0 };
        let partials = match config.fixup {
            _ if config.split == 1 => 0,
            Fixup::Pass => self.placement(Slot::Partials).bytes(),
            Fixup::Last => {
                self.tiles().saturating_mul(config.split as usize * 4 * (config.tile[0] * config.tile[1]) as usize)
            }
        };
        [
            (Slot::Counters, COUNTER_BYTES),
            (Slot::PackedA, packed(0)),
            (Slot::PackedB, packed(1)),
            (Slot::Partials, partials),
        ]
    }

    fn end_of(parts: impl Iterator<Item = (Slot, usize)>) -> usize {
        let aligned = |bytes: usize| bytes.checked_next_multiple_of(PART_ALIGNMENT).unwrap_or(usize::MAX);
        parts.fold(0, |end, (_, bytes)| end.saturating_add(aligned(bytes)))
    }

    /// Where a slot starts in the workspace, if it is there.
    pub fn workspace_offset(self, slot: Slot) -> Option<usize> {
        let parts = self.parts();
        parts.iter().position(|&(part, _)| part == slot).map(|index| Self::end_of(parts.into_iter().take(index)))
    }

    /// The bytes of the workspace; 0 for a plan that is one kernel with no K split.
    pub fn workspace(self) -> usize {
        let needed = self.spec.config.split > 1 || self.spec.config.repack.inputs().contains(&true);
        if needed { Self::end_of(self.parts().into_iter()) } else { 0 }
    }

    /// The blocks to launch for a pass, on a chip that holds `resident` GEMM blocks at once.
    pub fn blocks(self, pass: Pass, resident: usize) -> usize {
        let vectors = |slot: Slot, matrices: Placement| {
            let lines = self.placement(slot).shape[3 - self.spec.form(slot).inner];
            (self.count(Count::Vectors(slot)) * lines * matrices.shape[0] * matrices.shape[1])
                .div_ceil(passes::THREADS as usize)
        };
        let cluster = self.spec.cluster_size() as usize;
        match pass {
            Pass::Repack(input) => vectors(PACKED[input], self.placement(PACKED[input])),
            Pass::Gemm if self.spec.config.persistent => self.pieces().min((resident / cluster).max(1)) * cluster,
            Pass::Gemm => self.pieces() * cluster,
            Pass::Sum => vectors(Slot::Partials, self.product.d),
        }
    }

    /// The value of an argument that follows from the product and the plan alone.
    pub fn number(self, argument: Argument) -> Option<u64> {
        match argument {
            Argument::Offset(slot) => self.workspace_offset(slot).map(|offset| offset as u64),
            Argument::Stride(slot, axis) => {
                let placement = self.placement(slot);
                Some(placement.strides[axis] as u64 * u64::from(placement.dtype.bytes()))
            }
            Argument::Count(count) => Some(self.count(count) as u64),
            Argument::Multiplier(count) => Some(reciprocal(self.count(count) as u32)[0].into()),
            Argument::Shift(count) => Some(reciprocal(self.count(count) as u32)[1].into()),
            Argument::Allocation(_) | Argument::Alpha | Argument::Beta | Argument::TensorMap(_) => None,
        }
    }

    /// The planner has made sure that each count is below 2³¹.
    fn count(self, count: Count) -> usize {
        let ([rows, columns], splits) = (self.grid(), self.spec.config.split as usize);
        let height = rows.clamp(1, self.spec.config.raster as usize);
        match count {
            Count::Extent(slot, axis) => self.placement(slot).shape[axis],
            Count::LastMatrix(slot, axis) => self.placement(slot).distinct_shape()[axis] - 1,
            Count::Vectors(slot) => {
                let form = self.spec.form(slot);
                self.placement(slot).shape[2 + form.inner] * form.dtype.size() / MAX_VECTOR as usize
            }
            Count::Pieces => self.pieces(),
            Count::Tiles => rows * columns,
            Count::BandHeight => height,
            Count::BandTiles => height * columns,
            Count::FullBands => rows / height,
            Count::LastBandHeight => rows % height,
            Count::Splits => splits,
            Count::Steps => self.steps() / splits,
            Count::LongSplits => self.steps() % splits,
        }
    }
}
