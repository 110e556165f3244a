//! Logical Vulkan devices that tests take turns at. NVIDIA's driver crashes when a process has created a few dozen.

use std::sync::{Condvar, Mutex, OnceLock};

use anygemm::ash::{self, Entry, vk};
use anygemm::{Device, VulkanGpu};

const MOST: usize = 24;

/// The logical devices that are free, and how many exist. None is ever destroyed.
static POOL: Mutex<(Vec<ash::Device>, usize)> = Mutex::new((Vec::new(), 0));
static RETURNED: Condvar = Condvar::new();

/// The sole use of a logical device, until this is dropped.
pub struct Lease(ash::Device);

/// The GPU of that name, in an instance that is never destroyed.
fn gpu(name: &str) -> &'static VulkanGpu {
    static GPU: OnceLock<VulkanGpu> = OnceLock::new();
    // SAFETY: the instance is of Vulkan 1.3, and lasts.
    GPU.get_or_init(|| unsafe {
        let version = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3);
        let (entry, info) = (Entry::load().unwrap(), vk::InstanceCreateInfo::default());
        let instance = entry.create_instance(&info.application_info(&version), None).unwrap();
        let all = instance.enumerate_physical_devices().unwrap().into_iter();
        all.flat_map(|gpu| VulkanGpu::new(&entry, &instance, gpu)).find(|gpu| gpu.name() == name).unwrap()
    })
}

impl Lease {
    /// A device like `like` on a queue of its own, which may be used while the lease lasts.
    pub fn new(like: &Device) -> (Device, Self) {
        let gpu = gpu(like.name());
        let mut pool =
            RETURNED.wait_while(POOL.lock().unwrap(), |(free, all)| free.is_empty() && *all == MOST).unwrap();
        let logical = pool.0.pop().unwrap_or_else(|| {
            let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
            pool.1 += 1;
            // SAFETY: every GPU that the tests run on has a queue in its first family.
            unsafe { gpu.create_device(vk::DeviceCreateInfo::default().queue_create_infos(&queues)) }.unwrap()
        });
        // SAFETY: the logical device lasts, and nothing else uses its queue.
        (unsafe { Device::from_vulkan(gpu, &logical, 0, logical.get_device_queue(0, 0)) }.unwrap(), Self(logical))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        POOL.lock().unwrap().0.push(self.0.clone());
        RETURNED.notify_one();
    }
}
