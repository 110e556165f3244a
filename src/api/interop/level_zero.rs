//! The public bridge to Level Zero: a caller's own context, device, and command list or queue.

use std::ffi::c_void;

use kernels::problem::Result;

use super::InUse;
use crate::api::device::Device;
use crate::runtime::DeviceId;
pub(crate) use crate::runtime::level_zero::count;
use crate::runtime::level_zero::{self, LevelZeroQueue};

/// Level Zero wants every object destroyed before the process ends, so a device is remembered only while it is in use.
pub fn open(index: usize) -> Result<Device> {
    static DEVICES: InUse = InUse::new();
    DEVICES.find_or(|device| device.id() == DeviceId::LevelZero(index), || level_zero::open(index).map(Device::new))
}

impl Device {
    /// A new device that submits its work to the caller's `queue`, in the caller's `ze_context_handle_t` and on its
    /// `ze_device_handle_t`. Keep it for as long as you multiply: it holds the compiled kernels.
    ///
    /// The queue need not be in order: barriers put each call after all earlier commands and before all later ones.
    /// Memory is lent with [`View::from_usm`](crate::View::from_usm).
    ///
    /// ```no_run
    /// use anygemm::{Device, LevelZeroQueue};
    ///
    /// # let [context, gpu, list] = [std::ptr::null_mut(); 3];
    /// // SAFETY: the three handles outlive `device`, and only this thread appends to the list.
    /// let device = unsafe { Device::from_level_zero(context, gpu, LevelZeroQueue::ImmediateList(list)) }?;
    /// let a = device.upload(&[2.0f32], [1, 1])?;
    /// assert_eq!(anygemm::matmul(&a, &a)?.to_vec()?, [4.0]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    ///
    /// # Safety
    /// The handles belong together and come from the system's loader; a null one is an error. If that loader has
    /// `zeInitDrivers`, this calls it, and Level Zero does not define its use together with `zeDriverGet`: get your
    /// driver with `zeInitDrivers` too. The handles stay live until this device, with all its clones, matrices,
    /// prepared GEMMs and events, has been dropped. While one of those is being called, the caller's own code does not
    /// use the queue from another thread.
    pub unsafe fn from_level_zero(context: *mut c_void, device: *mut c_void, queue: LevelZeroQueue) -> Result<Self> {
        // SAFETY: the caller vouches for the handles.
        unsafe { level_zero::on_queue(context, device, queue) }.map(Self::new)
    }
}
