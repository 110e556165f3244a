//! One Vulkan device and queue for both libraries, and buffers that both can use.

use anygemm::VulkanGpu;
use anygemm::ash::vk;
use anyhow::{Context, Result};
use wgpu::hal::vulkan::{self, Api};

pub struct Shared {
    /// Declared first, so that it is dropped before wgpu destroys the device.
    pub anygemm: anygemm::Device,
    pub queue: wgpu::Queue,
    pub device: wgpu::Device,
}

impl Shared {
    pub fn open() -> Result<Self> {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
        let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
        let wanted = wgpu::DeviceDescriptor::default();
        // SAFETY: the device is made with all that either library asks for, and only this thread uses its one queue.
        unsafe {
            let hal = adapter.as_hal::<Api>().context("wgpu's adapter is not Vulkan's")?;
            let vulkan = hal.shared_instance();
            let gpu = VulkanGpu::new(vulkan.entry(), vulkan.raw_instance(), hal.raw_physical_device())?;

            let extensions = hal.required_device_extensions(wanted.required_features);
            let mut features = hal.physical_device_features(&extensions, wanted.required_features);
            let names: Vec<_> = extensions.iter().map(|name| name.as_ptr()).collect();
            let queues = [vk::DeviceQueueCreateInfo::default().queue_family_index(0).queue_priorities(&[1.0])];
            let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues).enabled_extension_names(&names);
            let raw = gpu.create_device(features.add_to_device_create(info))?;

            let (features, limits, hints) = (wanted.required_features, &wanted.required_limits, &wanted.memory_hints);
            let open = hal.device_from_raw(raw.clone(), None, &extensions, features, limits, hints, 0, 0)?;
            let (device, queue) = adapter.create_device_from_hal(open, &wanted)?;
            Ok(Self {
                anygemm: anygemm::Device::from_vulkan(&gpu, &raw, 0, raw.get_device_queue(0, 0))?,
                queue,
                device,
            })
        }
    }

    /// A buffer in the GPU's memory that wgpu owns, and its handle. wgpu's own have no device address.
    pub fn buffer(&self, size: u64) -> Result<(wgpu::Buffer, vk::Buffer)> {
        use vk::BufferUsageFlags as Usage;
        let usage = Usage::STORAGE_BUFFER | Usage::TRANSFER_SRC | Usage::SHADER_DEVICE_ADDRESS;
        // SAFETY: the memory suits the buffer, and wgpu is told its true size and usage.
        unsafe {
            let hal = self.device.as_hal::<Api>().context("wgpu's device is not Vulkan's")?;
            let raw = hal.raw_device();
            let buffer = raw.create_buffer(&vk::BufferCreateInfo::default().size(size).usage(usage), None)?;
            let needs = raw.get_buffer_memory_requirements(buffer);
            let types =
                hal.shared_instance().raw_instance().get_physical_device_memory_properties(hal.raw_physical_device());
            let suits = |&index: &u32| {
                let is_local =
                    types.memory_types[index as usize].property_flags.contains(vk::MemoryPropertyFlags::DEVICE_LOCAL);
                is_local && needs.memory_type_bits >> index & 1 == 1
            };
            let index = (0..types.memory_type_count).find(suits).context("the GPU has no memory for a buffer")?;
            let mut flags = vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
            let info = vk::MemoryAllocateInfo::default().allocation_size(needs.size).memory_type_index(index);
            let memory = raw.allocate_memory(&info.push_next(&mut flags), None)?;
            raw.bind_buffer_memory(buffer, memory, 0)?;

            let usage = wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC;
            let description = wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
            let owned = vulkan::Buffer::from_raw_managed(buffer, memory, 0, size);
            Ok((self.device.create_buffer_from_hal::<Api>(owned, &description), buffer))
        }
    }
}
