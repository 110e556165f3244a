//! `DeviceId`: the name by which a device is opened.

use std::fmt;
use std::str::FromStr;

use kernels::problem::{Error, Result};

/// Names a device. It prints and parses as `cpu`, `cuda:N`, `opencl:N`, `level-zero:N` or `vulkan:N`.
///
/// ```
/// use anygemm::DeviceId;
///
/// assert_eq!("cuda".parse(), Ok(DeviceId::Cuda(0)));
/// assert_eq!(DeviceId::OpenCl(1).to_string(), "opencl:1");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceId {
    /// The host's processor.
    Cpu,
    /// An NVIDIA GPU, by its CUDA ordinal.
    Cuda(usize),
    /// An OpenCL device, counted across all platforms with GPUs first.
    OpenCl(usize),
    /// An Intel GPU, counted across all Level Zero drivers.
    LevelZero(usize),
    /// A Vulkan device. Discrete GPUs come first, and software renderers last.
    Vulkan(usize),
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.pad("cpu"),
            Self::Cuda(index) => f.pad(&format!("cuda:{index}")),
            Self::OpenCl(index) => f.pad(&format!("opencl:{index}")),
            Self::LevelZero(index) => f.pad(&format!("level-zero:{index}")),
            Self::Vulkan(index) => f.pad(&format!("vulkan:{index}")),
        }
    }
}

impl FromStr for DeviceId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.trim().to_ascii_lowercase();
        let (api, index) = lower.split_once(':').unwrap_or((&lower, "0"));
        match (api, index.parse()) {
            ("cpu", Ok(0)) => Ok(Self::Cpu),
            ("cuda", Ok(index)) => Ok(Self::Cuda(index)),
            ("opencl", Ok(index)) => Ok(Self::OpenCl(index)),
            ("level-zero", Ok(index)) => Ok(Self::LevelZero(index)),
            ("vulkan", Ok(index)) => Ok(Self::Vulkan(index)),
            _ => Err(Error::invalid(format!(
                "there is no device {text:?}: write cpu, cuda[:N], opencl[:N], level-zero[:N] or vulkan[:N]"
            ))),
        }
    }
}
