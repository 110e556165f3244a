//! A caller's own device, queue and buffers.

use std::any::Any;

use ash::vk::{self, Handle};
use kernels::problem::{Error, Result, require};

use super::block::Memory;
use super::context::{Context, failed};
use super::gpu::VulkanGpu;
use super::{Vulkan, loader};
use crate::runtime::{DeviceId, Runtime, process};

impl Vulkan {
    /// # Safety
    /// As for `Device::from_vulkan`.
    pub unsafe fn on_queue(gpu: &VulkanGpu, device: &ash::Device, family: u32, queue: vk::Queue) -> Result<Self> {
        process::require_own_drivers()?;
        require!(!queue.is_null(), "the queue is null");
        let (name, families) = (&gpu.properties.name, gpu.families());
        require!(
            families.get(family as usize).is_some_and(|it| it.queue_flags.contains(vk::QueueFlags::COMPUTE)),
            "{name} has {} families of queues, and family {family} is none that can compute",
            families.len()
        );
        // SAFETY: the caller vouches for the instance, the device and the queue.
        unsafe {
            let all = loader::ordered(&gpu.instance).map_err(failed(name, "list its instance's devices"))?;
            let id = DeviceId::Vulkan(all.iter().position(|&other| other == gpu.handle).unwrap_or(0));
            Self::new(Context { id, gpu: gpu.clone(), device: device.clone(), is_lent: true }, family, queue)
        }
    }

    /// The place that is `start` bytes into a buffer of the device of `runtime`. An empty view has no buffer.
    ///
    /// # Safety
    /// The buffer is bound to memory, and was made for device addresses.
    pub unsafe fn lent(runtime: &dyn Runtime, buffer: Option<vk::Buffer>, start: u64) -> Result<Memory> {
        let own =
            (runtime as &dyn Any).downcast_ref::<Self>().filter(|own| own.context().is_lent).ok_or_else(|| {
                let id = runtime.description().id;
                Error::unsupported(format!(
                    "{id} takes no Vulkan buffer: lend the buffer's device with Device::from_vulkan"
                ))
            })?;
        process::require_own_drivers()?;
        let Some(buffer) = buffer else { return Ok(Memory::default()) };
        require!(!buffer.is_null(), "the buffer is null");
        let info = vk::BufferDeviceAddressInfo::default().buffer(buffer);
        // SAFETY: the caller vouches for the buffer.
        Ok(Memory { buffer, start, address: unsafe { own.context().device.get_buffer_device_address(&info) } + start })
    }
}
