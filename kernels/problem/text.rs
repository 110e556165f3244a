//! Parses the names of types, targets and triangles, and words sizes for messages.

use std::fmt::Display;
use std::str::FromStr;

use super::dtype::DType;
use super::error::{Error, Result};
use super::target::Target;
use super::triangle::Triangle;

/// What NumPy, PyTorch and safetensors call the types.
const ALIASES: &[(DType, &[&str])] = &[
    (DType::Bf16, &["bfloat16"]),
    (DType::F16, &["fp16", "float16", "half"]),
    (DType::F32, &["fp32", "float32", "single"]),
    (DType::F64, &["fp64", "float64", "double"]),
    (DType::E4m3, &["fp8_e4m3", "f8_e4m3", "float8_e4m3fn"]),
    (DType::E5m2, &["fp8_e5m2", "f8_e5m2", "float8_e5m2"]),
    (DType::E8m0, &["e8m0", "f8_e8m0", "float8_e8m0fnu"]),
    (DType::I8, &["int8"]),
    (DType::U8, &["uint8"]),
    (DType::I32, &["int32"]),
    (DType::U32, &["uint32"]),
    (DType::I64, &["int64"]),
    (DType::C32, &["complex64"]),
    (DType::C64, &["complex128"]),
];

pub fn sizes(sizes: &[usize]) -> String {
    sizes.iter().map(usize::to_string).collect::<Vec<_>>().join("×")
}

/// Finds the member of `all` that prints as `text`.
fn one_of<T: Copy + Display>(kind: &str, text: &str, all: &[T]) -> Result<T> {
    all.iter().copied().find(|member| member.to_string().eq_ignore_ascii_case(text.trim())).ok_or_else(|| {
        let names: Vec<_> = all.iter().map(T::to_string).collect();
        Error::invalid(format!("there is no {kind} {text:?}: choose from {}", names.join(", ")))
    })
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let alias = ALIASES.iter().find(|(_, names)| names.iter().any(|name| name.eq_ignore_ascii_case(text.trim())));
        alias.map_or_else(|| one_of("type", text, Self::ALL), |&(dtype, _)| Ok(dtype))
    }
}

impl FromStr for Triangle {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        one_of("triangle", text, Self::ALL)
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        one_of("target", text, Self::ALL)
    }
}
