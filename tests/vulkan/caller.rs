//! A program with a Vulkan device of its own. Some of the functions that it lends count their calls, or fail.

use std::cell::RefCell;
use std::ffi::{CStr, c_void};
use std::mem::transmute;
use std::sync::LazyLock;

use anygemm::ash::{self, vk};
use anygemm::{Device, VulkanGpu};
use testkit::needs;

pub static VULKAN: LazyLock<(ash::Entry, ash::Instance)> = LazyLock::new(|| {
    let version = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3);
    // SAFETY: this is the system's loader.
    unsafe {
        let entry = ash::Entry::load().unwrap();
        let instance = entry.create_instance(&vk::InstanceCreateInfo::default().application_info(&version), None);
        (entry, instance.unwrap())
    }
});

/// What this thread's calls have done, and how they are to fail.
#[derive(Default)]
pub struct Spy {
    /// The blocks of each dispatch, for each submission and for the next.
    pub submitted: Vec<Vec<u32>>,
    recorded: Vec<u32>,
    pub allocations: usize,
    /// What submissions return in place of running.
    pub refusal: Option<vk::Result>,
    /// Whether semaphores have the count by which some drivers tell of a lost device.
    pub has_wild_counts: bool,
    /// How many of the next allocations fail.
    pub failing_allocations: usize,
}

thread_local!(pub static SPY: RefCell<Spy> = RefCell::default());

/// The address of the loader's function, which serves any device.
pub fn real(name: &CStr) -> *const c_void {
    // SAFETY: the instance is live.
    let function = unsafe { VULKAN.0.get_instance_proc_addr(VULKAN.1.handle(), name.as_ptr()) };
    function.map_or(std::ptr::null(), |function| function as _)
}

unsafe extern "system" fn submit(
    queue: vk::Queue,
    count: u32,
    infos: *const vk::SubmitInfo<'_>,
    fence: vk::Fence,
) -> vk::Result {
    if let Some(refusal) = SPY.with_borrow(|spy| spy.refusal) {
        return refusal;
    }
    SPY.with_borrow_mut(|spy| spy.submitted.push(std::mem::take(&mut spy.recorded)));
    // SAFETY: this stands for that function.
    unsafe { transmute::<*const c_void, vk::PFN_vkQueueSubmit>(real(c"vkQueueSubmit"))(queue, count, infos, fence) }
}

unsafe extern "system" fn count(device: vk::Device, semaphore: vk::Semaphore, count: *mut u64) -> vk::Result {
    // SAFETY: this stands for that function.
    unsafe {
        let real = transmute::<*const c_void, vk::PFN_vkGetSemaphoreCounterValue>(real(c"vkGetSemaphoreCounterValue"));
        let status = real(device, semaphore, count);
        if SPY.with_borrow(|spy| spy.has_wild_counts) {
            *count = u64::MAX;
        }
        status
    }
}

unsafe extern "system" fn dispatch(commands: vk::CommandBuffer, x: u32, y: u32, z: u32) {
    SPY.with_borrow_mut(|spy| spy.recorded.push(x * y * z));
    // SAFETY: this stands for that function.
    unsafe { transmute::<*const c_void, vk::PFN_vkCmdDispatch>(real(c"vkCmdDispatch"))(commands, x, y, z) }
}

unsafe extern "system" fn allocate(
    device: vk::Device,
    info: *const vk::MemoryAllocateInfo<'_>,
    callbacks: *const vk::AllocationCallbacks<'_>,
    memory: *mut vk::DeviceMemory,
) -> vk::Result {
    if let Some(fewer) = SPY.with_borrow(|spy| spy.failing_allocations.checked_sub(1)) {
        SPY.with_borrow_mut(|spy| spy.failing_allocations = fewer);
        return vk::Result::ERROR_OUT_OF_DEVICE_MEMORY;
    }
    SPY.with_borrow_mut(|spy| spy.allocations += 1);
    // SAFETY: this stands for that function.
    unsafe {
        transmute::<*const c_void, vk::PFN_vkAllocateMemory>(real(c"vkAllocateMemory"))(device, info, callbacks, memory)
    }
}

pub struct Caller {
    pub physical: vk::PhysicalDevice,
    pub gpu: VulkanGpu,
    pub device: ash::Device,
}

impl Caller {
    /// It enables features of its own as most programs do, in the structures that gather a version's.
    pub fn new() -> Option<Self> {
        let (own, (entry, instance)) = (needs::vulkan()?, &*VULKAN);
        let mut v12 = vk::PhysicalDeviceVulkan12Features::default().host_query_reset(true);
        let v10 = vk::PhysicalDeviceFeatures::default().robust_buffer_access(true);
        let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
        let info =
            vk::DeviceCreateInfo::default().queue_create_infos(&queues).enabled_features(&v10).push_next(&mut v12);
        // SAFETY: the instance is never destroyed, and each function that is replaced keeps its type.
        unsafe {
            let all = instance.enumerate_physical_devices().unwrap().into_iter();
            let mut usable = all.filter_map(|it| Some((it, VulkanGpu::new(entry, instance, it).ok()?)));
            let (physical, gpu) = usable.find(|(_, gpu)| gpu.name() == own.name()).unwrap();
            let spied = |name: &CStr| match name.to_bytes() {
                b"vkQueueSubmit" => submit as _,
                b"vkGetSemaphoreCounterValue" => count as _,
                b"vkCmdDispatch" => dispatch as _,
                b"vkAllocateMemory" => allocate as _,
                _ => real(name),
            };
            let device = ash::Device::load_with(spied, gpu.create_device(info).unwrap().handle());
            Some(Self { physical, gpu, device })
        }
    }

    pub fn queue(&self) -> vk::Queue {
        // SAFETY: the device was made with that queue.
        unsafe { self.device.get_device_queue(0, 0) }
    }

    pub fn lend(&self) -> Device {
        // SAFETY: each test drops the device before the caller.
        unsafe { Device::from_vulkan(&self.gpu, &self.device, 0, self.queue()) }.unwrap()
    }

    /// Lends `work` a buffer of so many floats, and the same floats as the host sees them.
    pub fn with_buffer(&self, count: usize, work: impl FnOnce(vk::Buffer, *mut [f32])) {
        use vk::{BufferUsageFlags as Usage, MemoryPropertyFlags as Property};
        let info = vk::BufferCreateInfo::default().size(4 * count as u64);
        let mut flags = vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
        // SAFETY: the memory suits the buffer, and both are destroyed only when the device is idle.
        unsafe {
            let buffer = self
                .device
                .create_buffer(&info.usage(Usage::SHADER_DEVICE_ADDRESS | Usage::TRANSFER_SRC), None)
                .unwrap();
            let types = VULKAN.1.get_physical_device_memory_properties(self.physical).memory_types;
            let mapped = types
                .iter()
                .position(|it| it.property_flags.contains(Property::HOST_VISIBLE | Property::HOST_COHERENT));
            let info = vk::MemoryAllocateInfo::default()
                .allocation_size(self.device.get_buffer_memory_requirements(buffer).size)
                .memory_type_index(mapped.unwrap() as u32);
            let memory = self.device.allocate_memory(&info.push_next(&mut flags), None).unwrap();
            self.device.bind_buffer_memory(buffer, memory, 0).unwrap();
            let floats = self.device.map_memory(memory, 0, vk::WHOLE_SIZE, Default::default()).unwrap();
            work(buffer, std::ptr::slice_from_raw_parts_mut(floats.cast(), count));
            self.device.device_wait_idle().unwrap();
            self.device.destroy_buffer(buffer, None);
            self.device.free_memory(memory, None);
        }
    }
}

/// The validation layer stops the program here if anygemm has left an object behind.
impl Drop for Caller {
    fn drop(&mut self) {
        // SAFETY: all that was made from the device is gone.
        unsafe { self.device.destroy_device(None) }
    }
}
