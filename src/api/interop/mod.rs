//! Opens each API's devices, and lends them the caller's own queues, memory and arrays.

#[cfg(feature = "faer")]
mod faer;
mod host;
#[cfg(feature = "nalgebra")]
mod nalgebra;
#[cfg(feature = "ndarray")]
mod ndarray;
mod pointers;
#[cfg(cuda)]
mod raw_cuda;
#[cfg(spirv)]
mod spirv;

use std::sync::{Mutex, Weak};

use kernels::problem::Result;

use super::device::{Device, Shared};
use crate::cache::lock;

use cfg_if::cfg_if;

/// Replaces the runtime of a disabled cargo feature with a stub.
#[cfg(not(every_runtime))]
macro_rules! left_out {
    ($module:ident, $feature:literal) => {
        pub mod $module {
            pub fn count() -> usize {
                0
            }

            pub fn open(_: usize) -> kernels::problem::Result<super::Device> {
                let feature = $feature;
                Err(kernels::problem::Error::unsupported(format!(
                    "this build has no {feature} backend: enable anygemm's cargo feature {feature:?}"
                )))
            }
        }
    };
}

cfg_if! {
    if #[cfg(cuda)] { pub mod cuda; } else { left_out!(cuda, "cuda"); }
}
cfg_if! {
    if #[cfg(opencl)] { pub mod opencl; } else { left_out!(opencl, "opencl"); }
}
cfg_if! {
    if #[cfg(level_zero)] { pub mod level_zero; } else { left_out!(level_zero, "level-zero"); }
}
cfg_if! {
    if #[cfg(vulkan)] { pub mod vulkan; } else { left_out!(vulkan, "vulkan"); }
}

/// A list of open devices that does not keep them alive.
struct InUse(Mutex<Vec<Weak<Shared>>>);

impl InUse {
    const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    fn find_or(&self, is_wanted: impl Fn(&Device) -> bool, open: impl FnOnce() -> Result<Device>) -> Result<Device> {
        let mut known = lock(&self.0);
        known.retain(|device| device.strong_count() > 0);
        match known.iter().filter_map(Weak::upgrade).map(Device).find(is_wanted) {
            Some(device) => Ok(device),
            None => open().inspect(|device| known.push(std::sync::Arc::downgrade(&device.0))),
        }
    }
}
