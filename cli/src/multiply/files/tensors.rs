//! One tensor of a `.safetensors` file. Only the header and that tensor are read, however large the model is.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use anygemm::DType;
use safetensors::Dtype;
use safetensors::tensor::Metadata;

use super::{Stored, choose};
use crate::multiply::scalar::Scalar;

pub const EXTENSION: &str = ".safetensors";
/// The format's own limit.
const MAX_HEADER: u64 = 100_000_000;
const DAMAGED: &str = "the file is damaged or not safetensors, so download or save it again";

pub fn read(mut file: File, tensor: &str) -> Result<Stored, String> {
    let (start, metadata) = read_header(&mut file)?;
    let tensor = choose(metadata.offset_keys(), tensor, "tensor", EXTENSION)?;
    let info = metadata.info(&tensor).expect("the name is one of the header's");
    let scalar = match info.dtype {
        Dtype::BF16 => Scalar::Known(DType::Bf16),
        Dtype::F16 => Scalar::Known(DType::F16),
        Dtype::F32 => Scalar::Known(DType::F32),
        Dtype::F64 => Scalar::Known(DType::F64),
        Dtype::F8_E4M3 => Scalar::Known(DType::E4m3),
        Dtype::F8_E5M2 => Scalar::Known(DType::E5m2),
        Dtype::C64 => Scalar::Known(DType::C32),
        Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64 => Scalar::integer(true, info.dtype.bitsize() / 8),
        Dtype::U8 | Dtype::U16 | Dtype::U32 | Dtype::U64 => Scalar::integer(false, info.dtype.bitsize() / 8),
        Dtype::BOOL => Scalar::Bool,
        other => {
            return Err(format!(
                "{tensor:?} holds {other}, which is not supported: convert it to e4m3, e5m2 or a wider float"
            ));
        }
    };
    let (first, end) = info.data_offsets;
    let bytes = read_at(&mut file, start + first as u64, (end - first) as u64).map_err(|error| error.to_string())?;
    Ok(Stored { scalar, shape: info.shape.clone(), fortran: false, big_endian: false, bytes })
}

/// Where the data starts, and tensors whose shapes and offsets agree with each other and with the file's length.
fn read_header(file: &mut File) -> Result<(u64, Metadata), String> {
    let mut prefix = [0; 8];
    let length = file.metadata().map_err(|error| error.to_string())?.len();
    file.read_exact(&mut prefix).map_err(|_| format!("it has no header: {DAMAGED}"))?;
    let header = u64::from_le_bytes(prefix);
    if header > MAX_HEADER.min(length.saturating_sub(8)) {
        return Err(format!("its header claims {header} bytes, in a file of {length}: {DAMAGED}"));
    }
    let text = read_at(file, 8, header).map_err(|error| error.to_string())?;
    let metadata: Metadata =
        serde_json::from_slice(&text).map_err(|error| format!("its header cannot be read ({error}): {DAMAGED}"))?;
    let (needed, present) = (metadata.data_len() as u64, length - 8 - header);
    if needed != present {
        return Err(format!("its tensors take {needed} bytes, but {present} are there: {DAMAGED}"));
    }
    Ok((8 + header, metadata))
}

fn read_at(file: &mut File, start: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = bytemuck::try_zeroed_vec(length as usize).map_err(|()| io::ErrorKind::OutOfMemory)?;
    file.seek(SeekFrom::Start(start))?;
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}
