//! Reads an array by its name on the command line: a `.npy` file, standard input, or one member of a `.npz`,
//! `.safetensors` or `.gguf` file.

mod model;
pub mod npy;
mod npz;

use std::fs::File;
use std::io;
use std::path::Path;

use anygemm_files::QuantisedLayer;

use super::array::{Array, allocate, count};
use super::quantised;
use super::scalar::Scalar;
use crate::error::{Result, bad_input};

/// NumPy's limit.
const MAX_AXES: usize = 64;
const SUGGESTIONS: usize = 5;

/// An array as a file stores it.
pub struct Stored {
    scalar: Scalar,
    shape: Vec<usize>,
    /// Whether the first axis varies fastest.
    fortran: bool,
    big_endian: bool,
    /// Exactly the elements.
    bytes: Vec<u8>,
}

pub enum Contents {
    Dense(Array),
    Quantised(Box<QuantisedLayer>),
}

impl Contents {
    /// The array, or a layer's weights in f32.
    pub fn dense(self) -> Result<Array> {
        match self {
            Self::Dense(array) => Ok(array),
            Self::Quantised(layer) => quantised::dequantised(&layer),
        }
    }
}

pub fn read(name: &Path) -> Result<Array> {
    read_as_stored(name)?.dense()
}

pub fn read_as_stored(name: &Path) -> Result<Contents> {
    let open = |path| File::open(path).map_err(|error| format!("{error}; check the path"));
    let (path, stored) = match split(name) {
        Some((path, npz::EXTENSION, member)) => (path, open(path).and_then(|file| npz::read(file, member))),
        Some((path, extension, member)) => return model::read(path, extension, member),
        None if name == Path::new("-") => (Path::new("standard input"), npy::read(io::stdin().lock(), None)),
        None => (name, open(name).and_then(npy::read_file)),
    };
    stored
        .and_then(Stored::checked)
        .map_err(|why| bad_input!("{}: {why}", path.display()))?
        .decode()
        .map(Contents::Dense)
}

/// The file, its extension and the member of `FILE.npz:ARRAY` or `FILE.safetensors:TENSOR`. The member's name may hold
/// colons, and may be missing.
fn split(name: &Path) -> Option<(&Path, &'static str, &str)> {
    let text = name.to_str()?;
    let lower = text.to_ascii_lowercase() + ":";
    let end = |extension: &'static str| Some((lower.find(&format!("{extension}:"))? + extension.len(), extension));
    let (end, extension) = model::EXTENSIONS.into_iter().chain([npz::EXTENSION]).filter_map(end).min()?;
    Some((Path::new(&text[..end]), extension, text.get(end + 1..).unwrap_or_default()))
}

/// Which of a file's `names` is `wanted`. A file with one member needs no name. `kind` is what its members are called.
fn choose(mut names: Vec<String>, wanted: &str, kind: &str, extension: &str) -> Result<String, String> {
    let count = names.len();
    if let Some(found) = names.iter().position(|name| name == wanted || wanted.is_empty() && count == 1) {
        return Ok(names.swap_remove(found));
    }
    if !wanted.is_empty() {
        names.sort_by_cached_key(|name| (!name.contains(wanted), strsim::levenshtein(name, wanted)));
    }
    names.truncate(SUGGESTIONS);
    let form = format!("FILE{extension}:{}", kind.to_uppercase());
    Err(match wanted {
        _ if count == 0 => format!("it has no {kind}: save one in it"),
        "" => format!("name one of its {count} {kind}s, as in {form}; the first are {names:?}"),
        _ => format!("it has no {kind} {wanted:?}; the nearest of its {count} names are {names:?}"),
    })
}

impl Stored {
    /// An empty array has no bytes that would limit its other sizes.
    fn checked(self) -> Result<Self, String> {
        let rank = self.shape.len();
        if rank > MAX_AXES {
            return Err(format!("the array has {rank} axes, but the most is {MAX_AXES}: merge some"));
        }
        match self.shape.iter().try_fold(1_isize, |all, &size| all.checked_mul(size.max(1).try_into().ok()?)) {
            Some(_) => Ok(self),
            None => Err(format!("its shape {:?} describes more than any file holds: save it again", self.shape)),
        }
    }

    fn decode(self) -> Result<Array> {
        let Self { scalar, mut shape, fortran, big_endian, mut bytes } = self;
        if big_endian != cfg!(target_endian = "big") {
            bytes.chunks_exact_mut(scalar.part_size()).for_each(<[u8]>::reverse);
        }
        let mut elements = allocate(scalar.dtype(), count(&shape))?;
        let mut widen = |value: fn([u8; 2]) -> i32| {
            let pairs = elements.bytes_mut().as_chunks_mut().0.iter_mut().zip(bytes.as_chunks().0);
            pairs.for_each(|(wide, &short)| *wide = value(short).to_ne_bytes());
        };
        match scalar {
            Scalar::I16 => widen(|short| i16::from_ne_bytes(short).into()),
            Scalar::U16 => widen(|short| u16::from_ne_bytes(short).into()),
            // Any byte but 0 is true: Pillow writes 255.
            Scalar::Bool => elements.bytes_mut().iter_mut().zip(bytes).for_each(|(bit, byte)| *bit = byte.min(1)),
            Scalar::Known(_) => elements.bytes_mut().copy_from_slice(&bytes),
        }
        // Fortran order is the C order of the reversed axes.
        if fortran {
            shape.reverse();
        }
        let mut array = Array { scalar, ..Array::new(shape, elements) };
        if fortran {
            array.shape.reverse();
            array.strides.reverse();
        }
        Ok(array)
    }
}
