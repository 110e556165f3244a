//! `anygemm_type`: the numbers of the element types.

use anygemm::DType::{self, *};
use anygemm::Result;

use crate::status::invalid;

/// The element types in the header's order, which counts from 1.
const NUMBERED: [DType; 18] =
    [Bf16, F16, F32, F64, E4m3, E5m2, I8, U8, I32, U32, C32, C64, Ci8, Cu8, Ci32, I64, Ci64, Ci4];

pub fn dtype(code: i32) -> Result<DType> {
    let found = (1..).zip(NUMBERED).find(|&(number, _)| number == code);
    found.map(|(_, dtype)| dtype).ok_or_else(|| invalid!("there is no type {code}: use ANYGEMM_BF16 to ANYGEMM_CI4"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_has_the_number_that_the_header_gives_it() {
        let header = include_str!("../include/anygemm.h");
        for &dtype in DType::ALL.iter().chain(&[Ci4]) {
            let (_, rest) = header.split_once(&format!("ANYGEMM_{} = ", dtype.to_string().to_uppercase())).unwrap();
            let code = rest.split([',', ' ']).next().unwrap().parse().unwrap();
            assert_eq!(super::dtype(code), Ok(dtype));
        }
    }
}
