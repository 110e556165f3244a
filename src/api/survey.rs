//! Lists this machine's devices in order of preference, and chooses among them.

use std::sync::atomic::{AtomicBool, Ordering};

use kernels::problem::Result;

use super::device::Device;
use super::interop;
use crate::runtime::{DeviceId, process};

/// A device, or the reason why there is none of its kind.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Candidate {
    /// The id to pass to [`Device::open`].
    pub id: DeviceId,
    /// What [`Device::open`] returns for that id.
    pub device: Result<Device>,
    /// Why [`Device::best`] does not choose this device; `None` for the one that it chooses.
    pub passed_over: Option<String>,
}

/// Opens every device, in the order in which [`Device::best`] tries them. An API without a driver or a device gives
/// one entry, which holds the error. A GPU is listed once for each API that reaches it.
///
/// ```
/// let candidates = anygemm::diagnostics::survey();
/// let chosen = candidates.iter().find(|candidate| candidate.passed_over.is_none());
/// assert_eq!(chosen.map(|candidate| candidate.id), Some(anygemm::Device::best()?.id()));
/// # Ok::<(), anygemm::Error>(())
/// ```
pub fn survey() -> Vec<Candidate> {
    let mut chosen = None;
    let judge = |id| {
        let device = Device::open(id);
        let passed_over = objection(&device).or_else(|| chosen.map(|first| format!("{first} comes first")));
        chosen = chosen.or(passed_over.is_none().then_some(id));
        Candidate { id, device, passed_over }
    };
    ids().map(judge).collect()
}

/// Whether a GPU that [`best`] could give has been opened. A forked child is not handed the CPU in its place.
pub(super) static HAS_OPENED_GPU: AtomicBool = AtomicBool::new(false);

/// The first suitable device. The search stops there, so that a machine with an NVIDIA GPU never loads OpenCL.
pub(crate) fn best() -> Result<Device> {
    if process::has_inherited_drivers() {
        let refusal = if HAS_OPENED_GPU.load(Ordering::Relaxed) { process::require_own_drivers() } else { Ok(()) };
        return refusal.map(|()| Device::cpu());
    }
    let fit = ids().map(Device::open).find(|device| objection(device).is_none());
    Ok(fit.and_then(Result::ok).unwrap_or_else(Device::cpu))
}

fn ids() -> impl Iterator<Item = DeviceId> {
    let api = |count: fn() -> usize, id: fn(usize) -> DeviceId| {
        std::iter::once_with(count).flat_map(move |count| (0..count.max(1)).map(id))
    };
    api(interop::cuda::count, DeviceId::Cuda)
        .chain(api(interop::opencl::count, DeviceId::OpenCl))
        .chain(api(interop::level_zero::count, DeviceId::LevelZero))
        .chain(api(interop::vulkan::count, DeviceId::Vulkan))
        .chain([DeviceId::Cpu])
}

fn objection(device: &Result<Device>) -> Option<String> {
    match device {
        Ok(device) => device.description().only_by_name.map(String::from),
        Err(error) => Some(error.to_string()),
    }
}
