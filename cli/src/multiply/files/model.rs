//! One tensor or layer of a GGUF file or a safetensors checkpoint.

use std::path::Path;

use anygemm::DType;
use anygemm_files::{Dtype, Layer, Model, Tensor};

use super::{Contents, Stored, choose};
use crate::error::{Result, bad_input};
use crate::multiply::scalar::Scalar;
use crate::output::note;

pub const EXTENSIONS: [&str; 3] = [".safetensors", ".safetensors.index.json", ".gguf"];

pub fn read(path: &Path, extension: &str, name: &str) -> Result<Contents> {
    let model = Model::open(path).map_err(|why| bad_input!("{why}"))?;
    let in_file = |why| bad_input!("{}: {why}", path.display());
    let name = match model.only_name() {
        _ if model.has(name) => name.into(),
        Some(only) if name.is_empty() => only.into(),
        _ => choose(model.names().map(String::from).collect(), name, "tensor", extension).map_err(in_file)?,
    };
    match model.layer(&name).map_err(|why| bad_input!("{why}"))? {
        Layer::Dense(tensor) => {
            if let Some(other) = model.companion(&name).filter(|_| tensor.dtype.bitsize() <= 8) {
                note!("{name} is read as it is stored, without {other}: leave out \".weight\" to read the whole layer");
            }
            dense(tensor).and_then(Stored::checked).map_err(in_file)?.decode().map(Contents::Dense)
        }
        Layer::Quantised(layer) => Ok(Contents::Quantised(layer)),
    }
}

fn dense(Tensor { name, dtype, shape, bytes }: Tensor) -> Result<Stored, String> {
    let scalar = match dtype {
        Dtype::BF16 => Scalar::Known(DType::Bf16),
        Dtype::F16 => Scalar::Known(DType::F16),
        Dtype::F32 => Scalar::Known(DType::F32),
        Dtype::F64 => Scalar::Known(DType::F64),
        Dtype::F8_E4M3 => Scalar::Known(DType::E4m3),
        Dtype::F8_E5M2 => Scalar::Known(DType::E5m2),
        Dtype::C64 => Scalar::Known(DType::C32),
        Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64 => Scalar::integer(true, dtype.bitsize() / 8),
        Dtype::U8 | Dtype::U16 | Dtype::U32 | Dtype::U64 => Scalar::integer(false, dtype.bitsize() / 8),
        Dtype::BOOL => Scalar::Bool,
        Dtype::F8_E8M0 => {
            let bytes =
                bytes.into_iter().flat_map(|byte| anygemm::F8E8M0::from_bits(byte).to_f32().to_le_bytes()).collect();
            return dense(Tensor { name, dtype: Dtype::F32, shape, bytes });
        }
        other => {
            return Err(format!(
                "{name:?} holds {other}, which is not supported: convert it to e4m3, e5m2 or a wider float"
            ));
        }
    };
    Ok(Stored { scalar, shape, fortran: false, big_endian: false, bytes })
}
