//! A logical device, which every object keeps alive, and the errors of its calls.

use std::fmt::Display;

use ash::vk;
use kernels::problem::{Error, Result};

use super::gpu::{DEVICE_LIST, VulkanGpu};
use crate::cache::lock;
use crate::runtime::{DeviceId, process};

pub struct Context {
    pub id: DeviceId,
    pub gpu: VulkanGpu,
    pub device: ash::Device,
    /// Whether the device and its queue are the caller's.
    pub is_lent: bool,
}

impl Context {
    pub fn failed(&self, what: impl Display) -> impl FnOnce(vk::Result) -> Error {
        failed(self.id, what)
    }

    /// Destroys objects, unless they belong to the process that this one was forked from.
    pub fn destroy(&self, objects: impl FnOnce(&ash::Device)) {
        if !process::has_inherited_drivers() {
            objects(&self.device);
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.is_lent {
            self.destroy(|device| {
                let _turn = lock(&DEVICE_LIST);
                // SAFETY: all of the device's objects are gone, since each held this context.
                unsafe { device.destroy_device(None) }
            });
        }
    }
}

/// The error for a status, which `subject` returned when it was to do `what`.
pub fn failed(subject: impl Display, what: impl Display) -> impl FnOnce(vk::Result) -> Error {
    move |status| {
        let error = match status {
            vk::Result::ERROR_OUT_OF_DEVICE_MEMORY
            | vk::Result::ERROR_OUT_OF_HOST_MEMORY
            | vk::Result::ERROR_TOO_MANY_OBJECTS => Error::out_of_memory(format!(
                "{subject} has too little memory to {what}: drop other matrices, or multiply in smaller blocks"
            )),
            vk::Result::ERROR_DEVICE_LOST => Error::driver(format!(
                "{subject} is lost, and cannot {what}: the GPU was reset or removed, and its matrices are gone; start \
                 the program again"
            )),
            _ => Error::driver(format!("{subject} failed to {what}: Vulkan returned {}, {status}", status.as_raw())),
        };
        error.with_code(status.as_raw()).with_source(status)
    }
}

/// The error of all calls on a device that has dropped some of its work.
pub fn lost(id: DeviceId, status: vk::Result) -> Error {
    if status == vk::Result::ERROR_DEVICE_LOST {
        return failed(id, "take more work")(status);
    }
    let words = format!("{id} is lost, because Vulkan dropped its work ({status}): start the program again");
    Error::driver(words).with_code(status.as_raw()).with_source(status)
}

/// The first family of queues that can compute. One that cannot draw is preferred, since the desktop then keeps its own.
pub fn compute_family(gpu: &VulkanGpu) -> Result<u32> {
    let families = (0..).zip(gpu.families()).filter(|(_, family)| family.queue_flags.contains(vk::QueueFlags::COMPUTE));
    let best = families.min_by_key(|(_, family)| family.queue_flags.contains(vk::QueueFlags::GRAPHICS));
    best.map(|(index, _)| index).ok_or_else(|| {
        Error::unsupported(format!("{} has no compute queue: choose another device", gpu.properties.name))
    })
}
