//! Encodes tensor maps, the descriptors through which TMA addresses a matrix.

use cudarc::driver::DriverError;
use kernels::problem::{MAX_MAPPED_ELEMENT, MAX_VECTOR, Matrices, Placement};
use kernels::tile::{POINTED_BITS, TENSOR_MAP_BYTES, TensorMap};

use super::driver::Cuda12;

/// Values of cuda.h's enums. TMA copies bits, so unsigned integers of 1, 2, 4 and 8 bytes stand for every type.
const UINTS: [u32; 4] = [0, 1, 2, 4];
const NO_INTERLEAVE: u32 = 0;
const PROMOTE_128_BYTES: u32 = 2;
const PROMOTE_256_BYTES: u32 = 3;
const FILL_WITH_ZEROS: u32 = 0;

/// `CUtensorMap`.
#[derive(Clone, Copy, Default)]
#[repr(C, align(128))]
pub struct Encoded([u64; TENSOR_MAP_BYTES as usize / 8]);

impl Encoded {
    /// Encodes a map of a mappable `placement`, whose matrix starts `offset` bytes after its memory's `start`.
    pub fn new(
        driver: Cuda12,
        map: TensorMap,
        placement: Placement,
        [start, offset]: [u64; 2],
    ) -> Result<Self, DriverError> {
        let mut encoded = Self::default();
        let (inner, bytes, shape) = (placement.form().inner, placement.dtype.bytes(), placement.distinct_shape());
        let (mut sizes, unit) =
            ([2 + inner, 3 - inner, 1, 0].map(|axis| shape[axis] as u64), bytes.min(MAX_MAPPED_ELEMENT as u32));
        sizes[0] *= u64::from(bytes / unit);
        // The stride of an axis with one entry is never used, but must still be valid.
        let mut strides =
            [3 - inner, 1, 0].map(|axis| (placement.strides[axis] as u64 * u64::from(bytes)).max(MAX_VECTOR.into()));
        let mut address = start + offset;
        if placement.indirection.matrices == Matrices::Pointed {
            let vector = u64::from(MAX_VECTOR);
            (sizes[2], sizes[3]) = (1 << POINTED_BITS, 1 << POINTED_BITS);
            (address, strides[1], strides[2]) = (start / vector * vector, vector, vector << POINTED_BITS);
        }
        let lines = if map.last { ((sizes[1] - 1) % u64::from(map.lines)) as u32 + 1 } else { map.lines };
        let (extents, steps) = ([map.span / unit, lines, 1, 1], [1; 4]);
        let (element, rank) = (UINTS[unit.ilog2() as usize], if map.batched { 4 } else { 2 });
        let swizzle = if map.swizzled { (map.span / 16).ilog2() } else { 0 }; // 1, 2 and 3 stand for 32, 64 and 128 bytes
        // L2 promotion pays where it completes a short line, and slows the reading of long ones.
        let promotion = if strides[0] <= 256 { PROMOTE_256_BYTES } else { PROMOTE_128_BYTES };
        // SAFETY: the map is aligned and large enough, and each array has an entry for each axis.
        #[rustfmt::skip]
        let status = unsafe {
            (driver.encode_tiled)(
                encoded.0.as_mut_ptr().cast(), element, rank, address, sizes.as_ptr(), strides.as_ptr(), extents.as_ptr(),
                steps.as_ptr(), NO_INTERLEAVE, swizzle, promotion, FILL_WITH_ZEROS,
            )
        };
        status.result().map(|()| encoded)
    }
}
