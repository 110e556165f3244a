//! `anygemm_device`: opening one, or making one from the caller's queue.

use std::ffi::{CStr, CString, c_char, c_void};

use anygemm::{Device, LevelZeroQueue};

use crate::pointers::{given, hand_out, take_back};
use crate::status::{Status, c_text, guard, invalid};

const ZE_IMMEDIATE_LIST: i32 = 1;
const ZE_COMMAND_QUEUE: i32 = 2;

pub struct Named {
    pub device: Device,
    name: CString,
}

impl From<Device> for Named {
    fn from(device: Device) -> Self {
        Self { name: c_text(&device.to_string()), device }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anygemm_device_open(name: *const c_char, device: *mut *mut Named) -> Status {
    // SAFETY: the header's terms.
    unsafe {
        hand_out("device", device, || match name.is_null() {
            true => Ok(Device::best()?.into()),
            false => Ok(Device::open(CStr::from_ptr(name).to_string_lossy().parse()?)?.into()),
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anygemm_device_from_cuda(
    ordinal: i32,
    stream: *mut c_void,
    device: *mut *mut Named,
) -> Status {
    let ordinal = usize::try_from(ordinal).map_err(|_| invalid!("there is no GPU {ordinal}: they count from 0"));
    // SAFETY: the header's terms.
    unsafe { hand_out("device", device, || Ok(crate::cuda::device(ordinal?, stream)?.into())) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anygemm_device_from_opencl(queue: *mut c_void, device: *mut *mut Named) -> Status {
    // SAFETY: the header's terms.
    unsafe { hand_out("device", device, || Ok(Device::from_opencl(queue)?.into())) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anygemm_device_from_level_zero(
    ze_context: *mut c_void,
    ze_device: *mut c_void,
    kind: i32,
    ze_queue: *mut c_void,
    device: *mut *mut Named,
) -> Status {
    let queue = match kind {
        ZE_IMMEDIATE_LIST => Ok(LevelZeroQueue::ImmediateList(ze_queue)),
        ZE_COMMAND_QUEUE => Ok(LevelZeroQueue::CommandQueue(ze_queue)),
        _ => {
            Err(invalid!("there is no kind of queue {kind}: use ANYGEMM_ZE_IMMEDIATE_LIST or ANYGEMM_ZE_COMMAND_QUEUE"))
        }
    };
    // SAFETY: the header's terms.
    unsafe { hand_out("device", device, || Ok(Device::from_level_zero(ze_context, ze_device, queue?)?.into())) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anygemm_device_name(device: *const Named) -> *const c_char {
    // SAFETY: the header's terms.
    unsafe { device.as_ref() }.map_or(c"", |device| &device.name).as_ptr()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anygemm_device_synchronize(device: *const Named) -> Status {
    // SAFETY: the header's terms.
    guard(|| unsafe { given("the device", device) }?.device.synchronize())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anygemm_device_release(device: *mut Named) {
    // SAFETY: the header's terms.
    unsafe { take_back(device) }
}
