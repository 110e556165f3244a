//! `anygemm_type`: the numbers of the element types, and the step from such a number to a Rust type.

use anygemm::DType::{self, *};
use anygemm::Result;

use crate::status::invalid;

/// The element types in the header's order, which counts from 1.
const NUMBERED: [DType; 17] = [Bf16, F16, F32, F64, E4m3, E5m2, I8, U8, I32, U32, C32, C64, Ci8, Cu8, Ci32, I64, Ci64];

pub fn dtype(code: i32) -> Result<DType> {
    let found = (1..).zip(NUMBERED).find(|&(number, _)| number == code);
    found.map(|(_, dtype)| dtype).ok_or_else(|| invalid!("there is no type {code}: use ANYGEMM_BF16 to ANYGEMM_CI64"))
}

/// Evaluates an expression in which `$name` is the Rust type of a [`DType`], which is one of those listed, or any.
macro_rules! with_type {
    ($dtype:expr, $name:ident => $body:expr) => {{
        use anygemm::{Complex, F8E4M3, F8E5M2, bf16, f16};
        with_type!($dtype, $name in [
            bf16, f16, f32, f64, F8E4M3, F8E5M2, i8, u8, i32, u32, i64,
            Complex<f32>, Complex<f64>, Complex<i8>, Complex<u8>, Complex<i32>, Complex<i64>
        ] => $body)
    }};
    ($dtype:expr, $name:ident in [$($type:ty),*] => $body:expr) => {
        match $dtype {
            $(<$type as anygemm::Element>::DTYPE => {
                type $name = $type;
                $body
            })*
            other => unreachable!("{other} is not among the listed types"),
        }
    };
}
pub(crate) use with_type;

#[cfg(test)]
mod tests {
    use anygemm::Element;

    use super::*;

    #[test]
    fn every_type_has_the_number_that_the_header_gives_it_and_a_rust_type() {
        let header = include_str!("../include/anygemm.h");
        for &dtype in DType::ALL {
            let (_, rest) = header.split_once(&format!("ANYGEMM_{} = ", dtype.to_string().to_uppercase())).unwrap();
            let code = rest.split([',', ' ']).next().unwrap().parse().unwrap();
            assert_eq!(super::dtype(code), Ok(with_type!(dtype, T => T::DTYPE)));
        }
    }
}
