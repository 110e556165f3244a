//! Where the weights come from: a model's files, or a seed.

use anygemm::{Checkpoint, Device, Element, Format, Gemm, Layout, Matrix, Quantised, Stored, bf16, f16};
use anygemm_files::{Dtype, Layer, Model};
use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;

/// A tensor's names in GGUF and in a checkpoint.
pub type Name = [String; 2];

#[expect(clippy::large_enum_variant, reason = "a model has only a few hundred of these")]
pub enum Weights<T: Element> {
    Dense(Matrix<T>),
    Packed(Quantised),
}

impl<T: Element> Weights<T> {
    /// x·Wᵀ.
    pub fn times<'a>(&'a self, x: impl Into<anygemm::Factor<'a, T>>) -> Gemm<'a> {
        match self {
            Self::Dense(w) => Gemm::new(x, w.t()),
            Self::Packed(w) => Gemm::new(x, w.t()),
        }
    }

    /// The rows of some tokens.
    pub fn rows<'a>(&'a self, tokens: &'a Matrix<u32>) -> Gemm<'a> {
        match self {
            Self::Dense(w) => Gemm::copy(w.gather_rows(tokens)),
            Self::Packed(w) => Gemm::copy(w.gather_rows(tokens)),
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Dense(w) => w.layout().span() * size_of::<T>(),
            Self::Packed(w) => w.bytes(),
        }
    }
}

pub struct Source<'a> {
    /// Without files, the weights are random.
    pub model: Option<&'a Model>,
    pub device: &'a Device,
    pub dequantises: bool,
}

impl Source<'_> {
    pub fn has(&self, name: &Name) -> bool {
        self.model.is_none_or(|model| model.has(&name[usize::from(!model.is_gguf())]))
    }

    fn layer(model: &Model, name: &Name) -> Result<Layer> {
        Ok(model.layer(&name[usize::from(!model.is_gguf())])?)
    }

    /// The weights of a norm.
    pub fn vector(&self, name: Name, length: usize) -> Result<Matrix<f32>> {
        let mut rng = seeded(&name);
        let numbers = match self.model {
            Some(model) => floats(Self::layer(model, &name)?, &[length])?,
            None => (0..length).map(|_| 0.5 + rng.f32()).collect(),
        };
        Ok(self.device.upload(&numbers, [length])?)
    }

    /// A matrix whose rows are divided among all axes of `shape` but the last.
    pub fn matrix<T: Element>(&self, name: Name, shape: &[usize]) -> Result<Weights<T>> {
        let (&columns, rows) = shape.split_last().expect("it has axes");
        let (layout, flat) = (Layout::row_major(shape)?, [rows.iter().product(), columns]);
        let packed = match self.model.map(|model| Self::layer(model, &name)).transpose()? {
            None => random(self.device, &name, flat)?,
            Some(Layer::Quantised(layer)) if layer.shape() == flat => layer.upload(self.device)?,
            Some(dense) => {
                let numbers = self.device.upload(&floats(dense, &flat).with_context(|| name.join(" or "))?, layout)?;
                return Ok(Weights::Dense(Gemm::copy(&numbers).epilogue(|same| same).compute()?));
            }
        };
        let packed = packed.split_rows(rows)?;
        Ok(if self.dequantises { Weights::Dense(packed.dequantise()?) } else { Weights::Packed(packed) })
    }
}

/// The numbers of a dense layer, which must have `shape`.
pub fn floats(layer: Layer, shape: &[usize]) -> Result<Vec<f32>> {
    let tensor = match layer {
        Layer::Dense(tensor) => tensor,
        Layer::Quantised(layer) => {
            bail!("a quantised layer is {:?}, but the configuration calls for {shape:?}", layer.shape())
        }
    };
    ensure!(tensor.shape == shape, "{} is {:?}, but the configuration calls for {shape:?}", tensor.name, tensor.shape);
    let halves = tensor.bytes.as_chunks().0.iter();
    Ok(match tensor.dtype {
        Dtype::F32 => tensor.bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect(),
        Dtype::F16 => halves.map(|&bytes| f16::from_le_bytes(bytes).into()).collect(),
        Dtype::BF16 => halves.map(|&bytes| bf16::from_le_bytes(bytes).into()).collect(),
        other => bail!("{} holds {other}, but must hold f32, f16 or bf16", tensor.name),
    })
}

fn seeded(name: &Name) -> Rng {
    Rng::with_seed(name[0].bytes().fold(0, |seed: u64, byte| seed.wrapping_mul(31).wrapping_add(byte.into())))
}

/// Random blocks that keep the size of what they multiply. As in a Q4_K_M file, some matrices are Q6_K.
fn random(device: &Device, name: &Name, [rows, columns]: [usize; 2]) -> Result<Quantised> {
    let is_fine = name[0] == "output.weight"
        || (seeded(name).bool() && ["attn_v", "ffn_down"].iter().any(|part| name[0].contains(part)));
    // Where a block has its f16 scales, and their values for weights with a mean of 0 and a deviation of about 1.
    let (format, scales): (_, &[(usize, f32)]) = if is_fine {
        (Format::Q6K, &[(208, 1.0 / 1400.0)])
    } else {
        (Format::Q4K, &[(0, 1.0 / 260.0), (2, 7.5 / 260.0)])
    };
    let [weights, size] = format.gguf_block().expect("GGUF has it");
    let mut bytes = vec![0; rows * columns / weights * size];
    seeded(name).fill(&mut bytes);
    for &(at, scale) in scales {
        let scale = f16::from_f32(scale / (columns as f32).sqrt()).to_le_bytes();
        bytes.chunks_mut(size).for_each(|block| block[at..at + 2].copy_from_slice(&scale));
    }
    Ok(Quantised::new(device, [rows, columns], Checkpoint::Gguf { format, blocks: Stored::new(&name[0], &bytes) })?)
}
