//! Level Zero takes no OpenCL C. Intel's OpenCL driver can make a GPU's binary from it; failing that, Intel's offline
//! compiler makes SPIR-V, which the Level Zero driver finishes.

use kernels::problem::{Error, Result};
use opencl3::device::Device as ClDevice;

use super::describe::Described;
use super::sys::{ZE_MODULE_FORMAT_IL_SPIRV, ZE_MODULE_FORMAT_NATIVE};
use crate::runtime::INTEL_PACKAGES;
use crate::runtime::id::DeviceId;
use crate::runtime::ocloc::{self, Ocloc};
use crate::runtime::spirv::{Handle, LARGE_BUFFERS, cl};

/// OpenCL's options, and Level Zero's names for them.
const OPTIONS: [(&str, &str); 4] = [
    (LARGE_BUFFERS, "-ze-opt-greater-than-4GB-buffer-required"),
    ("-cl-intel-256-GRF-per-thread", "-ze-opt-large-register-file"),
    ("-cl-intel-enable-auto-large-GRF-mode", "-ze-intel-enable-auto-large-GRF-mode"),
    ("-cl-opt-disable", "-ze-opt-disable"),
];

pub enum Compiler {
    OpenCl(cl::Context),
    Offline { ocloc: &'static Ocloc, ip_version: Option<u32> },
}

/// What a module is made from.
pub struct Code {
    pub format: u32,
    pub bytes: Vec<u8>,
    pub flags: String,
}

impl Compiler {
    /// Chooses a GPU's compiler, and amends the GPU's properties with that compiler's features and identity.
    pub fn choose(id: DeviceId, Described { properties, pci_device, .. }: &mut Described) -> Result<Self> {
        let same_chip = |device: &ClDevice| {
            let theirs = (cl::pci_device(device) == Some(*pci_device)).then(|| cl::properties(device))?.ok()?;
            properties.ip_version.is_none_or(|ours| theirs.ip_version == Some(ours)).then_some((*device, theirs))
        };
        if let Some((device, theirs)) = cl::devices().unwrap_or_default().iter().find_map(same_chip) {
            (properties.matrix_instructions, properties.block_io) = (theirs.matrix_instructions, theirs.block_io);
            (properties.tf32, properties.ip_version) = (theirs.tf32, theirs.ip_version);
            properties.identity += &format!(" through {}", theirs.identity);
            return cl::Context::new(id, device).map(Self::OpenCl);
        }
        let ocloc = Ocloc::get().map_err(|_| {
            Error::no_driver(format!(
                "{id} ({}) has no compiler for OpenCL C: install intel-opencl-icd with ocl-icd-libopencl1, or else \
                 intel-ocloc for its {}, {INTEL_PACKAGES}",
                properties.name,
                ocloc::LIBRARY
            ))
        })?;
        Ok(Self::Offline { ocloc, ip_version: properties.ip_version })
    }

    pub fn compile(&self, text: &str, options: &str) -> Result<Code> {
        match self {
            Self::OpenCl(context) => {
                let program = context.compile(text, options)?;
                let bytes = context.binary(Handle(program.get()))?;
                Ok(Code { format: ZE_MODULE_FORMAT_NATIVE, bytes, flags: String::new() })
            }
            Self::Offline { ocloc, ip_version } => {
                let bytes = ocloc.spirv(text, ip_version.map(|version| version.to_string()).as_deref(), options)?;
                Ok(Code { format: ZE_MODULE_FORMAT_IL_SPIRV, bytes, flags: flags(options) })
            }
        }
    }
}

/// The options that remain to be applied to SPIR-V. Intel's driver passes those that it has no name for on to the
/// compiler that it shares with OpenCL.
fn flags(options: &str) -> String {
    let remaining = options.split_whitespace().filter(|option| !option.starts_with("-cl-std="));
    let renamed =
        remaining.map(|option| OPTIONS.iter().find(|names| names.0 == option).map_or(option, |names| names.1));
    renamed.collect::<Vec<_>>().join(" ")
}
