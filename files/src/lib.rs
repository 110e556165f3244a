//! Reads the layers of a model for [`anygemm`]: from a GGUF file, or from a safetensors checkpoint whose `config.json`
//! says how it is quantised. Either may be in shards. Only the headers and the wanted tensors are read.
//!
//! ```no_run
//! use anygemm::{Device, bf16};
//! use anygemm_files::{Layer, Model};
//!
//! let (device, model) = (Device::best()?, Model::open("model.gguf")?);
//! if let Layer::Quantised(layer) = model.layer("blk.0.ffn_up.weight")? {
//!     let (w, x) = (layer.upload(&device)?, device.zeros::<bf16>([1, layer.shape()[1]])?);
//!     let y = anygemm::matmul(&x, w.t())?;
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod config;
mod gguf;
mod layer;
mod tensors;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

pub use safetensors::Dtype;
use serde_json::Value;

pub use self::layer::{Layer, QuantisedLayer};

/// Why a model cannot be read. The message names the file or the tensor.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! error {
    ($($message:tt)+) => {
        $crate::Error(format!($($message)+))
    };
}
use error;

/// A dense tensor, or one of the parts of a quantised layer.
#[derive(Clone, Debug)]
pub struct Tensor {
    /// What its file calls it.
    pub name: String,
    /// The type of its elements.
    pub dtype: Dtype,
    /// The size of each axis, of which the last varies fastest.
    pub shape: Vec<usize>,
    /// Its elements, little-endian.
    pub bytes: Vec<u8>,
}

/// Where a file has a tensor, and what that holds.
struct Entry {
    file: PathBuf,
    start: u64,
    length: u64,
    shape: Vec<usize>,
    holds: Holds,
}

enum Holds {
    Elements(Dtype),
    Blocks(anygemm::Format),
    /// A type of GGUF that anygemm lacks.
    Other(&'static str),
}

/// The tensors of one file or of all its shards.
pub struct Model {
    path: PathBuf,
    /// A tensor of a shard that cannot be opened has the reason instead.
    entries: BTreeMap<String, Result<Entry, String>>,
    /// The tensors of the file that was named, if it is one shard of a safetensors checkpoint.
    own: Option<Vec<String>>,
    metadata: Option<Value>,
}

impl Model {
    /// Opens a `.gguf` file, a `.safetensors` file, a `.safetensors.index.json`, or a folder that has
    /// `model.safetensors` or its index. Any shard stands for all of them.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let is_gguf = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"));
        if is_gguf { gguf::open(path) } else { tensors::open(path) }
    }

    /// The names of all its tensors, in alphabetical order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// The one tensor of the file that was opened, if it has no other.
    pub fn only_name(&self) -> Option<&str> {
        let names = self
            .own
            .as_ref()
            .map_or_else(|| self.names().collect(), |own| Vec::from_iter(own.iter().map(String::as_str)));
        if let [name] = names[..] { Some(name) } else { None }
    }

    /// Whether it is a GGUF file.
    pub fn is_gguf(&self) -> bool {
        self.metadata.is_some()
    }

    /// A GGUF file's metadata as an object, or the `config.json` beside a checkpoint.
    pub fn config(&self) -> Result<Value> {
        self.metadata.clone().map_or_else(|| read_json(&self.beside("config.json")), Ok)
    }

    /// The path of a file in the model's folder.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.path.with_file_name(name)
    }

    /// Whether [`layer`](Self::layer) knows the name.
    pub fn has(&self, name: &str) -> bool {
        self.entries.contains_key(name)
            || layer::CODES.iter().any(|suffix| self.entries.contains_key(&format!("{name}{suffix}")))
    }

    /// Another tensor of the layer that has the tensor `weight`, apart from a bias. If the weights are integers or fp8,
    /// that is a sign that they are codes, and that [`layer`](Self::layer) needs their prefix to scale them.
    pub fn companion(&self, weight: &str) -> Option<&str> {
        let prefix = weight.strip_suffix("weight").filter(|prefix| prefix.ends_with('.'))?;
        self.names().find(|name| name.strip_prefix(prefix).is_some_and(|part| !["weight", "bias"].contains(&part)))
    }

    /// The tensor of that name, or else the layer whose tensors have it as their prefix.
    pub fn layer(&self, name: &str) -> Result<Layer> {
        if !self.entries.contains_key(name) {
            return layer::assemble(self, name);
        }
        let entry = self.entry(name)?;
        let tensor = |dtype| {
            let bytes = read_at(&entry.file, entry.start, entry.length)
                .map_err(|why| error!("{}: {name}: {why}", entry.file.display()))?;
            Ok(Tensor { name: name.into(), dtype, shape: entry.shape.clone(), bytes })
        };
        match entry.holds {
            Holds::Elements(dtype) => tensor(dtype).map(Layer::Dense),
            Holds::Blocks(format) => Ok(Layer::Quantised(QuantisedLayer::of_blocks(format, tensor(Dtype::U8)?).into())),
            Holds::Other(format) => Err(error!(
                "{}: {name} holds {format}, which is not supported: quantise the model to Q2_K to Q6_K, Q4_0 to Q8_0, \
                 IQ4_NL, IQ4_XS or MXFP4",
                entry.file.display()
            )),
        }
    }

    fn entry(&self, name: &str) -> Result<&Entry> {
        let entry =
            self.entries.get(name).ok_or_else(|| error!("{}: it has no tensor {name:?}", self.path.display()))?;
        entry.as_ref().map_err(|why| error!("{name} is in {why}"))
    }
}

fn read_json(path: &Path) -> Result<Value> {
    let bytes = fs::read(path).map_err(|why| error!("{}: {why}", path.display()))?;
    serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
        .map_err(|why| error!("{}: it is not JSON ({why}): download or save it again", path.display()))
}

fn open_file(path: &Path) -> Result<File> {
    File::open(path).map_err(|why| error!("{}: {why}; check the path", path.display()))
}

fn read_at(path: &Path, start: u64, length: u64) -> io::Result<Vec<u8>> {
    let (mut file, mut bytes) =
        (File::open(path)?, bytemuck::try_zeroed_vec(length as usize).map_err(|()| io::ErrorKind::OutOfMemory)?);
    file.seek(SeekFrom::Start(start))?;
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}
