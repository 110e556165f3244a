//! The public bridge to Vulkan: a caller's own device, queue and buffers.

use std::ops::Range;

use ash::vk;
use kernels::problem::Result;

use super::host::require_placeable;
use crate::api::device::Device;
use crate::api::element::Element;
use crate::api::layout::Layout;
use crate::api::view::{View, ViewMut};
use crate::runtime::Memory;
pub(crate) use crate::runtime::vulkan::count;
use crate::runtime::vulkan::{Vulkan, VulkanGpu};

pub fn open(index: usize) -> Result<Device> {
    Vulkan::open(index).map(Device::new)
}

impl Device {
    /// A new device that submits its work to the caller's `queue`, which is of that `family`. Keep it for as long as
    /// you multiply: it holds the compiled kernels.
    ///
    /// Each call is submitted before it returns. Barriers put it after all earlier work on the queue and before all
    /// later work. Memory is lent with [`View::from_vulkan`].
    ///
    /// ```no_run
    /// use anygemm::ash::{self, vk};
    /// use anygemm::{Device, VulkanGpu};
    ///
    /// # fn share(entry: &ash::Entry, instance: &ash::Instance, physical: vk::PhysicalDevice) -> anygemm::Result<()> {
    /// let queues = [vk::DeviceQueueCreateInfo::default().queue_family_index(0).queue_priorities(&[1.0])];
    /// // SAFETY: the instance is of Vulkan 1.3, and it and the logical device outlive `device`.
    /// let device = unsafe {
    ///     let gpu = VulkanGpu::new(entry, instance, physical)?;
    ///     let logical = gpu.create_device(vk::DeviceCreateInfo::default().queue_create_infos(&queues))?;
    ///     Device::from_vulkan(&gpu, &logical, 0, logical.get_device_queue(0, 0))?
    /// };
    /// let a = device.upload(&[2.0f32], [1, 1])?;
    /// assert_eq!(anygemm::matmul(&a, &a)?.to_vec()?, [4.0]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Safety
    /// `device` was made by [`gpu.create_device`](VulkanGpu::create_device), and has the queue. It stays live until this
    /// device, with all its clones, matrices and prepared GEMMs, has been dropped. While one of those is being called
    /// or dropped, no other thread uses the queue, except through that same device.
    pub unsafe fn from_vulkan(gpu: &VulkanGpu, device: &ash::Device, family: u32, queue: vk::Queue) -> Result<Self> {
        // SAFETY: the caller vouches for the handles.
        unsafe { Vulkan::on_queue(gpu, device, family, queue) }.map(Self::new)
    }

    /// # Safety
    /// As for [`View::from_vulkan`].
    unsafe fn vulkan_memory<'a, T: Element>(
        &self,
        buffer: vk::Buffer,
        bytes: Range<u64>,
        layout: Layout,
    ) -> Result<Memory<'a>> {
        layout.within(usize::try_from(bytes.end.saturating_sub(bytes.start)).unwrap_or(usize::MAX) / size_of::<T>())?;
        // SAFETY: the caller vouches for the buffer.
        let memory = unsafe { Vulkan::lent(self.runtime(), Some(buffer).filter(|_| layout.span() > 0), bytes.start) }?;
        require_placeable::<T>(memory.address as usize, layout, size_of::<T>()).map(|()| Memory::Vulkan(memory))
    }
}

impl<'a, T: Element> View<'a, T> {
    /// Lends some `bytes` of a buffer to a device from [`Device::from_vulkan`], without copying. The layout is checked
    /// against them.
    ///
    /// ```no_run
    /// # use anygemm::{Device, Gemm, View, ViewMut, ash::vk};
    /// # fn square(device: &Device, buffer: vk::Buffer) -> anygemm::Result<()> {
    /// // SAFETY: the buffer has 2,048 bytes, and is destroyed only after the device has been synchronised.
    /// let (x, y) = unsafe {
    ///     let x = View::<f32>::from_vulkan(device, buffer, 0..1024, [16, 16])?;
    ///     (x, ViewMut::<f32>::from_vulkan(device, buffer, 1024..2048, [16, 16])?)
    /// };
    /// Gemm::new(x, x).run(y)
    /// # }
    /// ```
    ///
    /// # Safety
    /// The buffer is the device's, has those bytes, and is bound to memory that was allocated with `DEVICE_ADDRESS`. Its
    /// usage has `SHADER_DEVICE_ADDRESS`, and `TRANSFER_SRC` if the view is downloaded. The queue's family may use it.
    /// Until the view is gone and the work queued on it has finished, it is not destroyed, and nothing writes its
    /// elements that is not ordered with that work.
    pub unsafe fn from_vulkan(
        device: &'a Device,
        buffer: vk::Buffer,
        bytes: Range<u64>,
        layout: impl Into<Layout>,
    ) -> Result<Self> {
        let layout = layout.into();
        // SAFETY: the caller vouches for the buffer.
        Ok(Self::unchecked(device, unsafe { device.vulkan_memory::<T>(buffer, bytes, layout) }?, layout))
    }
}

impl<'a, T: Element> ViewMut<'a, T> {
    /// Lends a buffer's bytes as an output: see [`View::from_vulkan`].
    ///
    /// # Safety
    /// As for [`View::from_vulkan`]; nor may anything else read the elements, an input of the same call included.
    pub unsafe fn from_vulkan(
        device: &'a Device,
        buffer: vk::Buffer,
        bytes: Range<u64>,
        layout: impl Into<Layout>,
    ) -> Result<Self> {
        let layout = layout.into().distinct()?;
        // SAFETY: the caller vouches for the buffer.
        Ok(Self::unchecked(device, unsafe { device.vulkan_memory::<T>(buffer, bytes, layout) }?, layout))
    }
}
