//! A product with a quantised layer. The layer passes through the rules for shapes as an array without elements.

use anygemm::{DType, Device, Format};
use anygemm_files::QuantisedLayer;

use super::array::{Array, allocate, count};
use super::files::Contents;
use super::{convert, promote};
use crate::error::{Result, bad_input};
use crate::input::Input;
use crate::memory::{self, Host};
use crate::resident;

/// What an operand is multiplied as, in place of its array.
pub enum Codes {
    /// A layer, and whether its transpose is meant.
    Layer(Box<QuantisedLayer>, bool),
    /// The array, quantised along K to block fp8.
    Activations,
}

pub type Operand = (Array, Option<Codes>);

impl Codes {
    pub fn t(self) -> Self {
        if let Self::Layer(layer, is_transposed) = self { Self::Layer(layer, !is_transposed) } else { self }
    }
}

/// A layer's weights in f32.
pub fn dequantised(layer: &QuantisedLayer) -> Result<Array> {
    let (device, shape) = (Device::cpu(), layer.shape().to_vec());
    memory::require(&device, count(&shape).saturating_mul(size_of::<f32>()), 0)?;
    let (weights, mut elements) = (layer.upload(&device)?.dequantise::<f32>()?, allocate(DType::F32, count(&shape))?);
    resident::read(&weights, elements.bytes_mut())?;
    Ok(Array::new(shape, elements))
}

/// A and B, of which at least one is quantised, after what `--as` has `asked` for.
pub fn operands(contents: [Contents; 2], asked: Option<Input>) -> Result<[Operand; 2]> {
    let [a, b] = contents;
    let [a, b] = [(a, "A", 0), (b, "B", 1)].map(|(contents, name, side)| match contents {
        Contents::Dense(array) => activations(array, name, asked.map(|input| (input.types[side], input.formats[side]))),
        Contents::Quantised(layer) => {
            let (shape, elements) = (layer.shape().to_vec(), Host::zeros(DType::Bf16, 0)?);
            Ok((Array::new(shape, elements), Some(Codes::Layer(layer, false))))
        }
    });
    let mut both = [a?, b?];
    if let Some(dtype) = both.iter().find(|(_, codes)| codes.is_none()).map(|(array, _)| array.dtype()) {
        for (array, _) in both.iter_mut().filter(|(_, codes)| codes.is_some()) {
            *array = Array::new(array.shape.clone(), Host::zeros(dtype, 0)?);
        }
    }
    Ok(both)
}

fn activations(array: Array, name: &str, asked: Option<(DType, Option<Format>)>) -> Result<Operand> {
    let (array, codes) = match asked {
        Some((dtype, None)) => (convert::as_asked(array, name, dtype)?, None),
        Some((_, Some(Format::Fp8Block))) => (array, Some(Codes::Activations)),
        Some((_, Some(format))) => {
            return Err(bad_input!("--as cannot quantise {name} to {format}: choose bf16, f16, f32 or fp8_block"));
        }
        None => (array, None),
    };
    match array.dtype() {
        DType::Bf16 | DType::F16 | DType::F32 => Ok((array, codes)),
        dtype if !dtype.is_complex() && promote::holds(DType::F32, &array) => {
            Ok((convert::convert(array, name, DType::F32)?, codes))
        }
        _ => Err(bad_input!(
            "{name} holds {}, but quantised weights multiply with bf16, f16 or f32: add --as f32 to round it",
            array.scalar
        )),
    }
}
