//! Loads Vulkan, and numbers its devices.

use std::sync::LazyLock;

use ash::vk;
use kernels::problem::{Error, Result};

use super::context::failed;
use super::gpu::VulkanGpu;

const ADVICE: &str = "install your GPU's graphics driver (on Debian, libvulkan1 and mesa-vulkan-drivers)";

/// The loader, an instance that lasts as long as the process, and its devices in order of preference.
struct Loaded {
    entry: ash::Entry,
    instance: ash::Instance,
    devices: Vec<vk::PhysicalDevice>,
}

static LOADED: LazyLock<Result<Loaded>> = LazyLock::new(|| {
    // SAFETY: this is the system's Vulkan loader, and all that comes from it keeps it loaded.
    let entry = unsafe { ash::Entry::load() }.map_err(|error| {
        Error::no_driver(format!("the Vulkan loader is not installed ({error}): {ADVICE}")).with_source(error)
    })?;
    let application = vk::ApplicationInfo::default().engine_name(c"anygemm").api_version(vk::API_VERSION_1_3);
    let no_driver = |status| match status {
        vk::Result::ERROR_INCOMPATIBLE_DRIVER | vk::Result::ERROR_INITIALIZATION_FAILED => {
            Error::no_driver(format!("the Vulkan loader finds no driver with a device: {ADVICE}"))
                .with_code(status.as_raw())
        }
        _ => failed("Vulkan", "list its devices")(status),
    };
    // SAFETY: the structures are valid, and the instance is never destroyed.
    unsafe {
        let info = vk::InstanceCreateInfo::default().application_info(&application);
        let instance = entry.create_instance(&info, None).map_err(no_driver)?;
        Ok(Loaded { devices: ordered(&instance).map_err(no_driver)?, entry, instance })
    }
});

/// Discrete GPUs come first, and software renderers last.
///
/// # Safety
/// The instance is live.
pub unsafe fn ordered(instance: &ash::Instance) -> Result<Vec<vk::PhysicalDevice>, vk::Result> {
    // SAFETY: the devices are the instance's.
    unsafe {
        let mut devices = instance.enumerate_physical_devices()?;
        devices.sort_by_key(|&device| rank(instance.get_physical_device_properties(device).device_type));
        Ok(devices)
    }
}

fn rank(kind: vk::PhysicalDeviceType) -> u32 {
    match kind {
        vk::PhysicalDeviceType::DISCRETE_GPU => 0,
        vk::PhysicalDeviceType::INTEGRATED_GPU => 1,
        vk::PhysicalDeviceType::CPU => 3,
        _ => 2,
    }
}

pub fn count() -> usize {
    LOADED.as_ref().map_or(0, |loaded| loaded.devices.len())
}

pub fn gpu(index: usize) -> Result<VulkanGpu> {
    let Loaded { entry, instance, devices } = LOADED.as_ref().map_err(Clone::clone)?;
    let &handle = devices.get(index).ok_or_else(|| match devices.len() {
        0 => Error::no_driver(format!("Vulkan has no device: {ADVICE}")),
        count => Error::no_driver(format!("there is no vulkan:{index}: the last is vulkan:{}", count - 1)),
    })?;
    // SAFETY: the instance is of Vulkan 1.3, and is never destroyed.
    unsafe { VulkanGpu::new(entry, instance, handle) }
}
