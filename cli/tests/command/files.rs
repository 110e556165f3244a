//! Writes and reads array files from the formats' specifications, with none of the command's code.

use std::io::{Cursor, Write};

use anygemm::f16;
use serde_json::{Value, json};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

/// `shape` is the inside of a Python tuple, such as `2, 3`.
pub fn npy_of(descr: &str, fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if fortran { "True" } else { "False" };
    let header = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape}), }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

/// An f32 array in C order.
pub fn npy(shape: &[usize], values: &[f32]) -> Vec<u8> {
    let shape: String = shape.iter().map(|size| format!("{size}, ")).collect();
    npy_of("<f4", false, &shape, &bytes(values, f32::to_le_bytes))
}

/// The same of `<f8`, or of `<c16` with two numbers for each element.
pub fn f64s(descr: &str, shape: &str, values: &[f64]) -> Vec<u8> {
    npy_of(descr, false, shape, bytemuck::cast_slice(values))
}

/// An array in C order of an integer type such as `>i2`, or of `|b1`.
pub fn integers(descr: &str, shape: &[usize], values: &[i128]) -> Vec<u8> {
    let (size, shape): (usize, String) =
        (descr[2..].parse().unwrap(), shape.iter().map(|size| format!("{size}, ")).collect());
    let encode = |value: &i128| match descr.starts_with('>') {
        true => value.to_be_bytes()[16 - size..].to_vec(),
        false => value.to_le_bytes()[..size].to_vec(),
    };
    npy_of(descr, false, &shape, &values.iter().flat_map(encode).collect::<Vec<_>>())
}

/// What `numpy.savez` writes, or `numpy.savez_compressed`.
pub fn npz(arrays: &[(&str, &[u8])], compressed: bool) -> Vec<u8> {
    let method = if compressed { CompressionMethod::Deflated } else { CompressionMethod::Stored };
    let options = SimpleFileOptions::default().compression_method(method).large_file(true);
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, array) in arrays {
        archive.start_file(format!("{name}.npy"), options).unwrap();
        archive.write_all(array).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

pub fn bytes<const N: usize>(values: &[f32], encode: impl Fn(f32) -> [u8; N]) -> Vec<u8> {
    values.iter().copied().flat_map(encode).collect()
}

/// Each tensor is a name, a type, a shape and its bytes.
pub fn safetensors(tensors: &[(&str, &str, &[usize], &[u8])]) -> Vec<u8> {
    let (mut header, mut data) = (json!({"__metadata__": {"format": "pt"}}), Vec::new());
    for &(name, dtype, shape, bytes) in tensors {
        header[name] = json!({"dtype": dtype, "shape": shape, "data_offsets": [data.len(), data.len() + bytes.len()]});
        data.extend(bytes);
    }
    let header = Value::to_string(&header);
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
}

#[derive(Debug, PartialEq)]
pub enum Loaded {
    F16(Vec<usize>, Vec<f32>),
    F32(Vec<usize>, Vec<f32>),
    /// NumPy's name of any other type. A complex value is two numbers.
    Other(String, Vec<usize>, Vec<f64>),
    /// 64-bit integers.
    Wide(String, Vec<usize>, Vec<i128>),
}

impl Loaded {
    /// The elements, which must have an integer type.
    #[track_caller]
    pub fn integers(self) -> Vec<i128> {
        match self {
            Self::Wide(_, _, values) => values,
            Self::Other(descr, _, values) if descr.contains(['i', 'u']) => {
                values.iter().map(|&it| it as i128).collect()
            }
            other => panic!("{other:?} has no integer type"),
        }
    }
}

pub fn f32s(shape: &[usize], values: &[f32]) -> Loaded {
    Loaded::F32(shape.into(), values.into())
}

pub fn other(descr: &str, shape: &[usize], values: &[f64]) -> Loaded {
    Loaded::Other(descr.into(), shape.into(), values.into())
}

pub fn load(file: &[u8]) -> Loaded {
    let (header, data) = file[10..].split_at(u16::from_le_bytes([file[8], file[9]]).into());
    let header = str::from_utf8(header).unwrap();
    assert!(file.starts_with(b"\x93NUMPY\x01\x00") && header.contains("False"), "{header}");
    let sizes = header.split(['(', ')']).nth(1).unwrap().split(',').map(str::trim).filter(|size| !size.is_empty());
    let shape = sizes.map(|size| size.parse().unwrap()).collect();
    fn numbers<const N: usize, T: Into<U>, U>(data: &[u8], decode: fn([u8; N]) -> T) -> Vec<U> {
        data.as_chunks().0.iter().map(|&bytes| decode(bytes).into()).collect()
    }
    let descr = header.split('\'').nth(3).unwrap();
    let values = match descr {
        "<f2" => return Loaded::F16(shape, numbers(data, f16::from_le_bytes)),
        "<f4" => return Loaded::F32(shape, numbers(data, f32::from_le_bytes)),
        "<i8" => return Loaded::Wide(descr.into(), shape, numbers(data, i64::from_le_bytes)),
        "<u8" => return Loaded::Wide(descr.into(), shape, numbers(data, u64::from_le_bytes)),
        "<c8" => numbers(data, f32::from_le_bytes),
        "<f8" | "<c16" => numbers(data, f64::from_le_bytes),
        "|i1" => numbers(data, i8::from_le_bytes),
        "<i4" => numbers(data, i32::from_le_bytes),
        "<u4" => numbers(data, u32::from_le_bytes),
        _ => panic!("{header}"),
    };
    Loaded::Other(descr.into(), shape, values)
}
