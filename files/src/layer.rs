//! Puts a layer together from the tensors that share its prefix.

use anygemm::{Checkpoint, DType, Device, Format, Layout, Quantised, Stored};

use crate::config::{self, Integers, Scheme};
use crate::{Dtype, Model, Result, Tensor, error};

/// What follows a layer's name in that of its codes or its weights, and in that of its scales.
pub const CODES: [&str; 5] = [".qweight", ".weight_packed", "_blocks", ".blocks", ".weight"];
const SCALES: [&str; 5] = [".scales", "_scales", ".weight_scale", ".weight_scale_inv", ".scale"];

/// The weights of a layer, as an [N, K] matrix or a batch of them.
#[derive(Clone, Debug)]
pub enum Layer {
    /// Its one tensor.
    Dense(Tensor),
    /// Its codes and their scales.
    Quantised(Box<QuantisedLayer>),
}

/// The tensors of a quantised layer, on the host.
#[derive(Clone, Debug)]
pub struct QuantisedLayer {
    scheme: Scheme,
    shape: Vec<usize>,
    codes: Tensor,
    scales: Option<Tensor>,
    /// The zero points, or NVFP4's global scale.
    third: Option<Tensor>,
    g_idx: Option<Tensor>,
}

pub fn assemble(model: &Model, name: &str) -> Result<Layer> {
    let find = |suffixes: &[&str]| {
        let full =
            suffixes.iter().map(|suffix| format!("{name}{suffix}")).find(|full| model.entries.contains_key(full));
        full.map(|full| model.layer(&full)).transpose()
    };
    let part = |suffixes: &[&str]| {
        Ok(find(suffixes)?.and_then(|layer| if let Layer::Dense(tensor) = layer { Some(tensor) } else { None }))
    };
    let needed = |suffixes: &[&str], is_needed: bool| match part(suffixes)? {
        None if is_needed => Err(error!(
            "{name} is quantised, but lacks the tensor {name}{}: check the shards and the configuration",
            suffixes[0]
        )),
        tensor => Ok(tensor),
    };
    let codes = match find(&CODES)? {
        None => return Err(error!("{}: it has no tensor or layer {name:?}", model.path.display())),
        Some(Layer::Dense(codes)) if !model.is_gguf() && !is_plain(&codes) => codes,
        Some(layer) => return Ok(layer),
    };
    // Integers or fp8 are the weights themselves only if neither a tensor nor a configuration says otherwise.
    let is_alone = codes.name.ends_with(".weight") && !is_bytes(&codes) && model.companion(&codes.name).is_none();
    let Some(scheme) = config::scheme(model, name, !is_alone)? else { return Ok(Layer::Dense(codes)) };
    let is_prefixed = codes.name.ends_with("weight_packed") || codes.name.ends_with(".weight");
    let scales = needed(&SCALES[if is_prefixed { 2 } else { 0 }..], true)?;
    let g_idx = |suffix: &str, integers: Integers| match needed(&[suffix], integers.is_reordered)? {
        // One that was never filled in is empty, or −1 throughout.
        Some(g_idx) if g_idx.bytes.iter().all(|&byte| byte == 0xff) => match integers.is_reordered {
            true => Err(error!("{} is empty or −1 throughout, but the configuration says act-order", g_idx.name)),
            false => Ok(None),
        },
        g_idx => Ok(g_idx),
    };
    let (third, g_idx) = match scheme {
        Scheme::Gptq { integers, .. } => (needed(&[".qzeros"], true)?, g_idx(".g_idx", integers)?),
        Scheme::Awq { .. } => (needed(&[".qzeros"], true)?, None),
        Scheme::CompressedTensors { integers, has_zeros } => (
            // Some symmetric layers have a blank one.
            needed(&[".weight_zero_point"], has_zeros)?
                .filter(|zeros| has_zeros || zeros.bytes.iter().any(|&byte| byte != 0)),
            g_idx(".weight_g_idx", integers)?,
        ),
        Scheme::Nvfp4 { divides } => {
            (needed(&[if divides { ".weight_global_scale" } else { ".weight_scale_2" }], true)?, None)
        }
        _ => (None, None),
    };
    let mut layer = QuantisedLayer { scheme, shape: Vec::new(), codes, scales, third, g_idx };
    layer.shape = layer.find_shape(part(&[".weight_shape"])?).ok_or_else(|| {
        error!(
            "{} has the shape {:?}, which is not that of a matrix in this format",
            layer.codes.name, layer.codes.shape
        )
    })?;
    layer.check_parts()?;
    Ok(Layer::Quantised(layer.into()))
}

fn is_wide_float(tensor: &Tensor) -> bool {
    matches!(tensor.dtype, Dtype::BF16 | Dtype::F16 | Dtype::F32 | Dtype::F64 | Dtype::C64)
}

/// Whether a tensor holds the weights themselves.
fn is_plain(tensor: &Tensor) -> bool {
    tensor.name.ends_with(".weight") && is_wide_float(tensor)
}

/// Whether a tensor may hold packed codes, which mean nothing as numbers.
fn is_bytes(tensor: &Tensor) -> bool {
    matches!(tensor.dtype, Dtype::U8 | Dtype::F4)
}

impl QuantisedLayer {
    pub(crate) fn of_blocks(format: Format, codes: Tensor) -> Self {
        Self { scheme: Scheme::Gguf(format), shape: codes.shape.clone(), codes, scales: None, third: None, g_idx: None }
    }

    /// [N, K] after any batch axes. compressed-tensors `states` it.
    fn find_shape(&self, stated: Option<Tensor>) -> Option<Vec<usize>> {
        let (mut stored, is_packed) = (self.codes.shape.clone(), self.codes.dtype.bitsize() == 32);
        if self.codes.name.ends_with("blocks") {
            let bytes = stored.pop()?;
            *stored.last_mut()? = stored.last()?.checked_mul(bytes)?;
        }
        let (batch, &[rows, columns]) = stored.split_last_chunk()?;
        let codes = |count: usize, bits: u32| count.checked_mul(self.codes.dtype.bitsize())?.checked_div(bits as usize);
        let matrix = match self.scheme {
            Scheme::Gptq { integers, .. } => {
                [columns, self.g_idx.as_ref().map_or(codes(rows, integers.bits), |g_idx| g_idx.shape.last().copied())?]
            }
            Scheme::Awq { .. } => [*self.scales.as_ref()?.shape.last()?, rows],
            Scheme::CompressedTensors { integers, .. } if is_packed => {
                let last = stated
                    .as_ref()
                    .and_then(|stated| stated.bytes.rchunks(stated.dtype.bitsize().div_ceil(8)).next()?.first_chunk());
                [rows, last.map_or(codes(columns, integers.bits), |&bytes| Some(u32::from_le_bytes(bytes) as usize))?]
            }
            Scheme::Mxfp4 | Scheme::Nvfp4 { .. } => [rows, codes(columns, 4)?],
            _ => [rows, columns],
        };
        Some([batch, &matrix].concat())
    }

    /// The library counts a tensor's bytes, which shows neither axes that are exchanged nor floats in place of codes.
    fn check_parts(&self) -> Result<()> {
        let Some(&[rows, columns]) = self.shape.last_chunk() else { return Ok(()) };
        let groups = |group: Option<usize>| columns.div_ceil(group.unwrap_or(columns).max(1));
        let words = |bits: u32| rows.saturating_mul(bits as usize).div_ceil(32);
        let is_packed = self.third.as_ref().is_some_and(|zeros| zeros.dtype.bitsize() == 32);
        let (scales, zeros) = match self.scheme {
            Scheme::Gptq { integers: Integers { bits, group, .. }, .. } => {
                ([groups(group), rows], Some([groups(group), words(bits)]))
            }
            Scheme::Awq { group } => ([groups(group), rows], Some([groups(group), words(4)])),
            Scheme::CompressedTensors { integers: Integers { bits, group, .. }, .. } => {
                ([rows, groups(group)], Some([if is_packed { words(bits) } else { rows }, groups(group)]))
            }
            Scheme::Fp8 { block: Some([height, width]) } => ([rows.div_ceil(height.max(1)), groups(Some(width))], None),
            Scheme::Fp8 { block: None } => ([rows, 1], None),
            Scheme::Nvfp4 { .. } => ([rows, groups(Some(16))], None),
            _ => ([rows, groups(Some(32))], None),
        };
        for (tensor, wanted) in
            [self.scales.as_ref().zip(Some(scales)), self.third.as_ref().zip(zeros)].into_iter().flatten()
        {
            if tensor.shape.last_chunk().is_some_and(|found| *found != wanted && !found.contains(&1)) {
                return Err(error!(
                    "{} has the shape {:?}, but the configuration calls for {wanted:?} beside {rows}×{columns} weights",
                    tensor.name, tensor.shape
                ));
            }
        }
        let mut integers = [&self.codes].into_iter().chain(self.third.iter().filter(|_| zeros.is_some()));
        match integers.find(|tensor| is_wide_float(tensor)) {
            Some(tensor) => Err(error!("{} holds {}, but must hold integers", tensor.name, tensor.dtype)),
            None => Ok(()),
        }
    }

    /// [N, K], after any batch axes.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Its tensors, for [`Quantised::new`].
    pub fn checkpoint(&self) -> Checkpoint<'_> {
        let (weight, g_idx, third) =
            (stored(&self.codes), self.g_idx.as_ref().map(stored), self.third.as_ref().map(stored));
        let (scale, other) = (self.scales.as_ref().map_or(weight, stored), third.unwrap_or(weight));
        match self.scheme {
            Scheme::Gguf(format) => Checkpoint::Gguf { format, blocks: weight },
            Scheme::Gptq { integers: Integers { bits, group, .. }, version } => {
                Checkpoint::Gptq { bits, group, version, qweight: weight, qzeros: other, scales: scale, g_idx }
            }
            Scheme::Awq { group } => Checkpoint::Awq { group, qweight: weight, qzeros: other, scales: scale },
            Scheme::CompressedTensors { integers: Integers { bits, group, .. }, .. } => {
                Checkpoint::CompressedTensors { bits, group, weight, scale, zero_point: third, g_idx }
            }
            Scheme::Mxfp4 => Checkpoint::Mxfp4 { weight, scale },
            Scheme::Nvfp4 { divides } => Checkpoint::Nvfp4 { weight, scale, global_scale: other, divides },
            // MXFP8's scales are saved as bytes.
            Scheme::Fp8 { block } if scale.dtype == DType::U8 => {
                Checkpoint::Fp8 { weight, scale: Stored { dtype: DType::E8m0, ..scale }, block }
            }
            Scheme::Fp8 { block } => Checkpoint::Fp8 { weight, scale, block },
        }
    }

    /// Packs it for `device`, and uploads it.
    pub fn upload(&self, device: &Device) -> anygemm::Result<Quantised> {
        Quantised::new(device, Layout::row_major(&self.shape)?, self.checkpoint())
    }
}

/// A type that the library lacks counts as one that no scale may have.
fn stored(tensor: &Tensor) -> Stored<'_> {
    let dtype = match tensor.dtype {
        Dtype::F4 => DType::U8,
        other => other.to_string().parse().unwrap_or(DType::U64),
    };
    Stored { name: &tensor.name, dtype, bytes: &tensor.bytes }
}
