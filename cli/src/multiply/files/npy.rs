//! NumPy's `.npy` files. npyz reads and writes the header; nothing in it is trusted until the file's length agrees.

use std::fs::File;
use std::io::{self, Read, Write};

use anygemm::DType;
use npyz::{Endianness, NpyHeader, Order, TypeChar, WriterBuilder};

use super::Stored;
use crate::memory::Host;
use crate::multiply::scalar::Scalar;
use crate::number::parts;

const MAGIC: &[u8] = b"\x93NUMPY";
/// The limit of `numpy.load`.
const MAX_HEADER: usize = 10_000;
/// The magic, the version and the longest form of the header's length.
const MAX_PREFIX: usize = MAGIC.len() + 2 + 4;
const DAMAGED: &str = "the file is damaged, so save or copy it again";

pub fn read_file(file: File) -> Result<Stored, String> {
    let length = file.metadata().ok().filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
    read(file, length)
}

/// Reads all of `file`, which has `length` bytes if that is known.
pub fn read(mut file: impl Read, length: Option<u64>) -> Result<Stored, String> {
    let unreadable = |error: io::Error| match error.kind() {
        io::ErrorKind::IsADirectory => format!("{error}; check the path"),
        _ => format!("{error}: {DAMAGED}"),
    };
    let mut bytes = Vec::new();
    file.by_ref().take((MAX_PREFIX + MAX_HEADER) as u64).read_to_end(&mut bytes).map_err(unreadable)?;
    let start = screen_header(&bytes)?;
    let header =
        NpyHeader::from_reader(&bytes[..start]).map_err(|_| format!("its header cannot be read: {DAMAGED}"))?;
    let (scalar, big_endian) = scalar(&header.dtype()).ok_or_else(|| {
        format!(
            "it holds {}, but only numbers of up to 64 bits a part can be multiplied: convert it",
            header.dtype().descr()
        )
    })?;
    let shape: Vec<_> = header.shape().iter().map(|&size| size as usize).collect();
    let needed = header.len().saturating_mul(scalar.size() as u64);
    let mismatch = |present: u64| match present < needed {
        true => format!("its shape {shape:?} of {scalar} takes {needed} bytes, but {present} are there: {DAMAGED}"),
        false => {
            format!("more follows the {needed} bytes of its shape {shape:?} of {scalar}: save one array to a file")
        }
    };
    bytes.drain(..start);
    // A pipe has no length, so its memory grows only with what arrives.
    if let Some(length) = length {
        let present = length.saturating_sub(start as u64);
        if present != needed {
            return Err(mismatch(present));
        }
        bytes
            .try_reserve_exact((needed as usize).saturating_sub(bytes.len()))
            .map_err(|_| format!("its {needed} bytes do not fit in memory: multiply it in smaller blocks"))?;
    }
    file.take((needed + 1).saturating_sub(bytes.len() as u64)).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 != needed {
        return Err(mismatch(bytes.len() as u64));
    }
    Ok(Stored { scalar, shape, fortran: header.order() == Order::Fortran, big_endian, bytes })
}

/// Finds where the header ends. npyz allocates the length that it states, recurses into its brackets and multiplies its
/// sizes, all unchecked, so headers that would abuse that are refused here.
fn screen_header(bytes: &[u8]) -> Result<usize, String> {
    let (text, length) = match bytes.strip_prefix(MAGIC) {
        Some([1, _, low, high, text @ ..]) => (text, usize::from(u16::from_le_bytes([*low, *high]))),
        Some([2 | 3, _, a, b, c, d, text @ ..]) => (text, u32::from_le_bytes([*a, *b, *c, *d]) as usize),
        Some(_) => return Err(format!("it has no header of version 1, 2 or 3: {DAMAGED}")),
        None if bytes.starts_with(b"PK") => {
            return Err("it is a zip archive: if numpy.savez wrote it, give it as FILE.npz:ARRAY".into());
        }
        None => {
            let others = "FILE.npz:ARRAY or FILE.safetensors:TENSOR";
            return Err(format!("it is not a .npy file: give one from numpy.save, {others}"));
        }
    };
    let start = bytes.len() - text.len();
    let header = text
        .get(..length)
        .filter(|_| length <= MAX_HEADER)
        .map(String::from_utf8_lossy)
        .ok_or_else(|| format!("its header claims {length} bytes, more than it has or NumPy reads: {DAMAGED}"))?;
    if header.matches(['{', '(', '[']).count() > 2 {
        return Err("it holds records or times, not numbers: save one field, as numbers, in an array of its own".into());
    }
    let mut numbers = header.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty());
    match numbers.try_fold(1_isize, |all, digits| all.checked_mul(digits.parse::<isize>().ok()?.max(1))) {
        Some(_) => Ok(start + length),
        None => Err(format!("its header {:?} describes more than any file holds: {DAMAGED}", header.trim())),
    }
}

/// The element type, and whether it is big-endian.
fn scalar(dtype: &npyz::DType) -> Option<(Scalar, bool)> {
    let npyz::DType::Plain(plain) = dtype else { return None };
    let scalar = match (plain.type_char(), plain.num_bytes()?) {
        (TypeChar::Float, 2) => Scalar::Known(DType::F16),
        (TypeChar::Float, 4) => Scalar::Known(DType::F32),
        (TypeChar::Float, 8) => Scalar::Known(DType::F64),
        (TypeChar::Complex, 8) => Scalar::Known(DType::C32),
        (TypeChar::Complex, 16) => Scalar::Known(DType::C64),
        (TypeChar::Int, bytes @ (1 | 2 | 4 | 8)) => Scalar::integer(true, bytes),
        (TypeChar::Uint, bytes @ (1 | 2 | 4 | 8)) => Scalar::integer(false, bytes),
        (TypeChar::Bool, 1) => Scalar::Bool,
        _ => return None,
    };
    Some((scalar, plain.endianness() == Endianness::Big))
}

/// A float that NumPy lacks is widened, and a complex integer is stored as its two parts.
pub fn stored_type(dtype: DType) -> DType {
    match dtype {
        DType::Bf16 | DType::E4m3 | DType::E5m2 => DType::F32,
        _ if dtype.is_integer() => dtype.part(),
        _ => dtype,
    }
}

/// Writes `elements` in C order. The parts of complex integers make a further axis.
pub fn write(file: &mut dyn Write, shape: &[usize], elements: &Host) -> io::Result<()> {
    let (dtype, stored) = (elements.dtype(), stored_type(elements.dtype()));
    let kind = match stored {
        DType::I8 | DType::I32 | DType::I64 => 'i',
        DType::U8 | DType::U32 | DType::U64 => 'u',
        DType::C32 | DType::C64 => 'c',
        _ => 'f',
    };
    let order = match stored.size() {
        1 => '|',
        _ if cfg!(target_endian = "big") => '>',
        _ => '<',
    };
    let descr = npyz::DType::Plain(format!("{order}{kind}{}", stored.size()).parse().map_err(io::Error::other)?);
    let pair = (parts(dtype) > parts(stored)).then_some(2);
    let shape: Vec<_> = shape.iter().map(|&size| size as u64).chain(pair).collect();
    npyz::WriteOptions::new_header_only().dtype(descr).shape(&shape).writer(&mut *file).write_header_only()?;
    match stored.part() == dtype.part() {
        true => file.write_all(elements.bytes()),
        false => (0..elements.len()).try_for_each(|index| file.write_all(&(elements.get(index) as f32).to_ne_bytes())),
    }
}
