//! A case's types and transposes in the enums that cuBLAS and cuBLASLt share: `library_types.h` and `cublas_api.h`.

use std::ffi::c_int;

use anygemm::{DType, Layout, Precision};

use crate::case::Case;
use crate::error::{Error, Result};
use crate::workload::Workload;

const COMPUTE_32F: c_int = 68;
const COMPUTE_64F: c_int = 70;
const COMPUTE_32I: c_int = 72;
const COMPUTE_32F_FAST_TF32: c_int = 77;
const OP_N: c_int = 0;
pub const OP_T: c_int = 1;
pub const OP_C: c_int = 2;

/// `cudaDataType_t`.
pub fn data_type(dtype: DType) -> Result<c_int> {
    Ok(match dtype {
        DType::F32 => 0,
        DType::F64 => 1,
        DType::F16 => 2,
        DType::I8 => 3,
        DType::C32 => 4,
        DType::C64 => 5,
        DType::Ci8 => 7,
        DType::I32 => 10,
        DType::Bf16 => 14,
        DType::E4m3 => 28,
        DType::E5m2 => 29,
        other => return Err(Error::Unsupported(format!("it has no product with {other}").into())),
    })
}

/// The types in which the library accumulates and scales.
pub struct Arithmetic {
    /// `cublasComputeType_t`.
    pub compute: c_int,
    /// The type of alpha and beta.
    pub scale: c_int,
    pub alpha: Scalar,
    pub beta: Scalar,
}

/// A number of any type up to c64, whose imaginary part is 0.
#[repr(C, align(16))]
pub struct Scalar([u8; 16]);

impl Arithmetic {
    pub fn new(case: &Case) -> Result<Self> {
        let (compute, scale) = match case.output {
            DType::F64 | DType::C64 => (COMPUTE_64F, case.output),
            DType::I32 => (COMPUTE_32I, DType::I32),
            DType::C32 => (COMPUTE_32F, DType::C32),
            _ if case.input.precision == Precision::Tf32 => (COMPUTE_32F_FAST_TF32, DType::F32),
            _ => (COMPUTE_32F, DType::F32),
        };
        let scalar = |value: f32| {
            let mut bytes = [0; 16];
            match crate::number::store(scale, value.into(), &mut bytes[..scale.part().size()]) == f64::from(value) {
                true => Ok(Scalar(bytes)),
                false => Err(Error::Unsupported(format!("it cannot scale an {scale} product by {value}").into())),
            }
        };
        Ok(Self { compute, scale: data_type(scale)?, alpha: scalar(case.alpha)?, beta: scalar(case.beta)? })
    }
}

/// A matrix as a column-major library sees it.
#[derive(Clone, Copy)]
pub struct Stored {
    pub dtype: c_int,
    /// `cublasOperation_t`: what gives the transpose of the case's matrix.
    pub operation: c_int,
    /// The matrix's layout, whose contiguous lines are the library's columns.
    pub layout: Layout,
}

impl Stored {
    /// B, A and D, since the library is asked for Dᵀ = Bᵀ·Aᵀ.
    pub fn all(workload: &Workload, case: &Case) -> Result<[Self; 3]> {
        let operand = |side: usize, layout: Layout| {
            let (dtype, conjugate) = (case.input.types[side], case.conjugate[side] && case.input.is_complex());
            // Read as column-major, a row-major matrix already is the transpose that is wanted.
            let (operation, layout) = match (workload.row_major()[side], conjugate) {
                (true, false) => (OP_N, layout),
                (false, false) => (OP_T, layout.t()),
                (false, true) => (OP_C, layout.t()),
                (true, true) => return Err(Error::Unsupported("it cannot conjugate a row-major operand".into())),
            };
            Ok(Self { dtype: data_type(dtype)?, operation, layout })
        };
        let d = Self { dtype: data_type(case.output)?, operation: OP_N, layout: case.d };
        Ok([operand(1, case.b)?, operand(0, case.a)?, d])
    }

    /// The leading dimension, and the elements from one matrix of a batch to the next.
    pub fn strides(self) -> [i64; 2] {
        let strides = self.layout.strides();
        [strides[strides.len() - 2].max(1) as i64, strides[0] as i64]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn described(input: &str, settings: &[(&str, &str)]) -> Result<(Arithmetic, [Stored; 3])> {
        let mut workload = Workload::plain("", DType::Bf16, [3, 5, 7], 2);
        [("input", input)].iter().chain(settings).for_each(|(column, text)| workload.set(column, text).unwrap());
        let case = workload.case()?;
        Ok((Arithmetic::new(&case)?, Stored::all(&workload, &case)?))
    }

    #[test]
    fn alpha_has_the_type_that_the_compute_type_asks_for() {
        let alpha = |input| described(input, &[("alpha", "2")]).map(|(sums, _)| (sums.compute, sums.alpha.0)).unwrap();
        let padded = |bytes: &[u8]| std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0));
        assert_eq!(alpha("i8"), (COMPUTE_32I, padded(&2_i32.to_ne_bytes())));
        assert_eq!(alpha("c64"), (COMPUTE_64F, padded(&2_f64.to_ne_bytes())));
        assert_eq!(alpha("tf32"), (COMPUTE_32F_FAST_TF32, padded(&2_f32.to_ne_bytes())));
        assert_eq!(alpha("tf32x3"), (COMPUTE_32F, padded(&2_f32.to_ne_bytes())));
        assert!(described("i8", &[("alpha", "0.5")]).is_err());
    }

    #[test]
    fn b_comes_first_and_only_a_transpose_can_be_conjugated() {
        let (_, stored) = described("c32", &[("conjugate", "b"), ("pad_b", "1")]).unwrap();
        assert_eq!(
            stored.map(|one| (one.operation, one.strides())),
            [(OP_C, [8, 40]), (OP_N, [7, 21]), (OP_N, [5, 15])]
        );
        assert!(described("c32", &[("conjugate", "a")]).is_err());
    }
}
