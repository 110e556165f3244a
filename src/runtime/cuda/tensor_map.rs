//! Encodes the descriptors through which Hopper's copy engine reaches a matrix.

use cudarc::driver::DriverError;

use super::driver::Cuda12;
use crate::kernels::arguments::{TENSOR_MAP_BYTES, TensorMap};
use crate::kernels::{MAX_VECTOR, Placement};

/// Values of cuda.h's enums. The engine copies bits, so unsigned integers stand for every type of their size.
const UINT16: u32 = 1;
const UINT32: u32 = 2;
const NO_INTERLEAVE: u32 = 0;
const PROMOTE_256_BYTES: u32 = 3;
const FILL_WITH_ZEROS: u32 = 0;

/// `CUtensorMap`.
#[derive(Clone, Copy, Default)]
#[repr(C, align(128))]
pub struct Encoded([u64; TENSOR_MAP_BYTES as usize / 8]);

impl Encoded {
    /// `placement` is mappable and starts at `address`.
    pub fn new(driver: Cuda12, map: TensorMap, placement: Placement, address: u64) -> Result<Self, DriverError> {
        let mut encoded = Self::default();
        let (inner, bytes, shape) = (placement.form().inner, placement.dtype.bytes(), placement.distinct_shape());
        let sizes = [2 + inner, 3 - inner, 1, 0].map(|axis| shape[axis] as u64);
        // The stride of an axis with one entry is never used, but must still be valid.
        let strides =
            [3 - inner, 1, 0].map(|axis| (placement.strides[axis] as u64 * u64::from(bytes)).max(MAX_VECTOR.into()));
        let (extents, steps) = ([map.span / bytes, map.lines, 1, 1], [1; 4]);
        let (element, rank) = (if bytes == 2 { UINT16 } else { UINT32 }, if map.batched { 4 } else { 2 });
        let swizzle = (map.span / 16).ilog2(); // 1, 2 and 3 stand for 32, 64 and 128 bytes
        // SAFETY: the map is aligned and large enough, and each array has an entry for each axis.
        #[rustfmt::skip]
        let status = unsafe {
            (driver.encode_tiled)(
                encoded.0.as_mut_ptr().cast(), element, rank, address, sizes.as_ptr(), strides.as_ptr(), extents.as_ptr(),
                steps.as_ptr(), NO_INTERLEAVE, swizzle, PROMOTE_256_BYTES, FILL_WITH_ZEROS,
            )
        };
        status.result().map(|()| encoded)
    }
}
