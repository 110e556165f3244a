//! A physical device: whether kernels can run on it, and how a logical device is made for them.

use std::ffi::CStr;
use std::fmt;
use std::sync::Mutex;

use ash::vk;
use kernels::problem::{Error, Result};

use super::context::failed;
use super::describe::Properties;
use super::features::{self, BF16, FLOAT16, FLOAT64, Feature, MATRICES, NEEDED};
use crate::cache::lock;

/// Held while a logical device is created or destroyed. Some loaders and drivers fail if two threads do that at once.
pub(super) static DEVICE_LIST: Mutex<()> = Mutex::new(());

/// A Vulkan GPU that has all that anygemm needs. It creates the logical device that your program and anygemm share:
/// see [`Device::from_vulkan`](crate::Device::from_vulkan).
#[derive(Clone)]
pub struct VulkanGpu {
    /// Keeps the loader in memory.
    _entry: ash::Entry,
    pub(super) instance: ash::Instance,
    pub(super) handle: vk::PhysicalDevice,
    pub(super) properties: Properties,
    features: Vec<Feature>,
}

impl VulkanGpu {
    /// Examines a physical device. If anygemm cannot use it, the error names what it lacks.
    ///
    /// # Safety
    /// `instance` was made by `entry` for Vulkan 1.3 or later, has `gpu`, and outlives all that is made from the result.
    pub unsafe fn new(entry: &ash::Entry, instance: &ash::Instance, gpu: vk::PhysicalDevice) -> Result<Self> {
        // SAFETY: the caller vouches for the handles, and nothing of Vulkan 1.3 is asked of an older device.
        unsafe {
            let basic = instance.get_physical_device_properties(gpu);
            let name = basic.device_name_as_c_str().unwrap_or_default().to_string_lossy();
            let lacks = |what: &str| {
                Error::unsupported(format!("{name} lacks {what}: update its Vulkan driver, or choose another device"))
            };
            if basic.api_version < vk::API_VERSION_1_3 {
                let [major, minor] = [vk::api_version_major, vk::api_version_minor].map(|it| it(basic.api_version));
                return Err(lacks(&format!("Vulkan 1.3, and has {major}.{minor}")));
            }
            let listed =
                instance.enumerate_device_extension_properties(gpu).map_err(failed(&name, "list extensions"))?;
            let extensions: Vec<_> = listed.iter().filter_map(|it| it.extension_name_as_c_str().ok()).collect();
            let has = |feature: &Feature| feature.is_offered(instance, gpu, &extensions);
            let missing: Vec<_> = NEEDED.iter().filter(|feature| !has(feature)).map(|feature| feature.name).collect();
            if !missing.is_empty() {
                return Err(lacks(&missing.join(" and ")));
            }

            let optional: [&[Feature]; 3] = [&[FLOAT64], &[MATRICES, FLOAT16], &BF16];
            let [f64, matrices, bf16] = optional.map(|features| features.iter().all(has));
            let offered =
                optional.into_iter().zip([f64, matrices, matrices && bf16]).filter(|&(_, is_offered)| is_offered);
            let features = NEEDED.iter().chain(offered.flat_map(|(features, _)| features)).copied().collect();
            let shapes = match matrices {
                true => ash::khr::cooperative_matrix::Instance::new(entry, instance)
                    .get_physical_device_cooperative_matrix_properties(gpu)
                    .map_err(failed(&name, "list cooperative matrices"))?
                    .iter()
                    .filter_map(|shape| super::describe::usable(shape, bf16))
                    .collect(),
                false => Vec::new(),
            };
            let properties = Properties::new(instance, gpu, &extensions, &shapes, f64).map_err(lacks)?;
            Ok(Self { _entry: entry.clone(), instance: instance.clone(), handle: gpu, properties, features })
        }
    }

    /// The GPU's name, as its vendor gives it.
    pub fn name(&self) -> &str {
        &self.properties.name
    }

    /// Creates a logical device with the queues, extensions and features of `info`, and those that anygemm uses. You
    /// own it, and destroy it.
    ///
    /// # Safety
    /// `info` is valid for `vkCreateDevice`. This sets flags in the structures of features that are chained to it, so
    /// they were borrowed mutably, as `push_next` does.
    pub unsafe fn create_device(&self, info: vk::DeviceCreateInfo<'_>) -> Result<ash::Device> {
        let _turn = lock(&DEVICE_LIST);
        // SAFETY: the caller vouches for `info`, and the device has the features and their extensions.
        let device = unsafe {
            let asked = (0..info.enabled_extension_count as usize).map(|at| *info.pp_enabled_extension_names.add(at));
            let ours = self.features.iter().filter_map(|feature| feature.extension);
            let mut names: Vec<&CStr> = asked.map(|name| CStr::from_ptr(name)).chain(ours).collect();
            names.sort_unstable();
            names.dedup();
            let names: Vec<_> = names.into_iter().map(CStr::as_ptr).collect();
            features::enabling(&self.features, info.enabled_extension_names(&names), |info| {
                self.instance.create_device(self.handle, info, None)
            })
        };
        device.map_err(failed(&self.properties.name, "create a device"))
    }

    pub(super) fn families(&self) -> Vec<vk::QueueFamilyProperties> {
        // SAFETY: the instance outlives this value.
        unsafe { self.instance.get_physical_device_queue_family_properties(self.handle) }
    }
}

impl fmt::Debug for VulkanGpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "VulkanGpu({})", self.properties.name)
    }
}
