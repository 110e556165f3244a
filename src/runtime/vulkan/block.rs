//! One allocation of the driver's, with a buffer over all of it.

use std::ptr;
use std::sync::Arc;

use ash::vk;
use kernels::problem::{Error, Result};

use super::context::Context;
use crate::runtime::faults::Records;

/// A place in a buffer: the memory of a view, which counts its offset from here.
#[derive(Clone, Copy, Default)]
pub struct Memory {
    pub buffer: vk::Buffer,
    pub start: u64,
    pub address: u64,
}

/// Who uses a block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Usage {
    Device,
    /// The host reads or writes it, and the device only a little of it or once.
    Host,
    /// The host writes it, and every block of a kernel reads it.
    Arguments,
}

impl Usage {
    /// The properties that its memory may have, the best first.
    fn properties(self) -> [vk::MemoryPropertyFlags; 2] {
        use vk::MemoryPropertyFlags as Flags;
        let mapped = Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
        match self {
            Self::Device => [Flags::DEVICE_LOCAL; 2],
            Self::Host => [mapped | Flags::HOST_CACHED, mapped],
            Self::Arguments => [mapped | Flags::DEVICE_LOCAL, mapped],
        }
    }
}

/// Dropping it frees it at once, so no queued work may need it then.
pub struct Block {
    context: Arc<Context>,
    allocation: vk::DeviceMemory,
    pub memory: Memory,
    pub bytes: u64,
    /// Where the host finds it, unless it is the device's alone.
    pub mapped: *mut u8,
}

// SAFETY: the mapping is valid on any thread, and those who use it keep each other out.
unsafe impl Send for Block {}
// SAFETY: as for `Send`.
unsafe impl Sync for Block {}

// SAFETY: the fault records are a mapped block of their size, and a mapping is aligned to 64 bytes.
unsafe impl Records for Arc<Block> {
    fn host(&self) -> *mut u64 {
        self.mapped.cast()
    }
}

impl Block {
    pub fn new(context: &Arc<Context>, bytes: u64, usage: Usage) -> Result<Self> {
        let (allocation, memory, mapped) = (vk::DeviceMemory::null(), Memory::default(), ptr::null_mut());
        let mut block = Self { context: context.clone(), allocation, memory, bytes, mapped };
        block.allocate(usage).map_err(|status| {
            match context.failed(format_args!("allocate {bytes} bytes"))(status) {
                error @ Error::OutOfMemory(_) => error.with_bytes(bytes as usize),
                error => error,
            }
        })?;
        Ok(block)
    }

    fn allocate(&mut self, usage: Usage) -> Result<(), vk::Result> {
        use vk::BufferUsageFlags as Flags;
        let (device, types) = (&self.context.device, self.context.gpu.properties.memory.memory_types_as_slice());
        let flags = Flags::STORAGE_BUFFER | Flags::SHADER_DEVICE_ADDRESS | Flags::TRANSFER_SRC | Flags::TRANSFER_DST;
        // SAFETY: the size is neither 0 nor above the device's limits, and the memory meets the buffer's requirements.
        unsafe {
            let buffer = device.create_buffer(&vk::BufferCreateInfo::default().size(self.bytes).usage(flags), None)?;
            self.memory.buffer = buffer;
            let needs = device.get_buffer_memory_requirements(buffer);
            let allocate = |wanted| {
                let suits = |&index: &usize| {
                    needs.memory_type_bits >> index & 1 == 1 && types[index].property_flags.contains(wanted)
                };
                let index = (0..types.len()).find(suits).ok_or(vk::Result::ERROR_OUT_OF_DEVICE_MEMORY)?;
                let mut addressed =
                    vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
                let info =
                    vk::MemoryAllocateInfo::default().allocation_size(needs.size).memory_type_index(index as u32);
                device.allocate_memory(&info.push_next(&mut addressed), None)
            };
            let [best, second] = usage.properties();
            self.allocation =
                allocate(best).or_else(|status| if second == best { Err(status) } else { allocate(second) })?;
            device.bind_buffer_memory(buffer, self.allocation, 0)?;
            self.memory.address =
                device.get_buffer_device_address(&vk::BufferDeviceAddressInfo::default().buffer(buffer));
            if usage != Usage::Device {
                self.mapped = device.map_memory(self.allocation, 0, vk::WHOLE_SIZE, Default::default())?.cast();
            }
        }
        Ok(())
    }

    /// The place that lies so many bytes into it.
    pub fn at(&self, start: u64) -> Memory {
        Memory { start, address: self.memory.address + start, ..self.memory }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: no work needs the two any more, and either may be null.
        self.context.destroy(|device| unsafe {
            device.destroy_buffer(self.memory.buffer, None);
            device.free_memory(self.allocation, None);
        });
    }
}
