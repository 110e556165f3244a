//! A caller's own device, queue and buffers.

use anygemm::ash::vk;
use anygemm::{Device, Gemm, View, ViewMut};
use testkit::{assert_error, needs};

use crate::caller::Caller;
use crate::{ones, works};

#[test]
fn a_call_is_submitted_before_it_returns_and_works_on_the_callers_buffer() {
    let Some(caller) = Caller::new() else { return };
    let device = caller.lend();
    caller.with_buffer(11, |buffer, floats| {
        // SAFETY: the views lie apart in the buffer, and the host waits for the queue before it reads them.
        unsafe {
            (*floats).copy_from_slice(&[9.0, 1.0, 2.0, 3.0, 4.0, 9.0, 0.0, 0.0, 0.0, 0.0, 9.0]);
            let x = View::<f32>::from_vulkan(&device, buffer, 4..20, [2, 2]).unwrap();
            for _ in 0..10 {
                let y = ViewMut::<f32>::from_vulkan(&device, buffer, 24..40, [2, 2]).unwrap();
                Gemm::new(x, x).accumulate(1.0).run(y).unwrap();
            }
            caller.device.queue_wait_idle(caller.queue()).unwrap();
            assert_eq!((&*floats)[5..], [9.0, 70.0, 100.0, 150.0, 220.0, 9.0]);
            assert_eq!(x.t().to_vec().unwrap(), [1.0, 3.0, 2.0, 4.0]);
        }
    });
}

#[test]
fn a_buffer_is_checked_before_it_is_used() {
    let Some(caller) = Caller::new() else { return };
    let (lent, own) = (caller.lend(), needs::vulkan().unwrap());
    caller.with_buffer(16, |buffer, _| {
        // SAFETY: the buffer has the bytes, and no work is queued.
        let view = |device, buffer, bytes, rows| unsafe { View::<f32>::from_vulkan(device, buffer, bytes, [rows, 4]) };
        assert_error!(view(&lent, buffer, 4..64, 4), Invalid, "16", "15");
        assert_error!(view(&lent, buffer, 2..64, 3), Invalid, "aligned to 4 bytes");
        assert_error!(view(&lent, vk::Buffer::null(), 0..64, 4), Invalid, "buffer is null");
        assert_error!(view(&own, buffer, 0..64, 4), Unsupported, "Device::from_vulkan");
        assert_eq!(view(&lent, vk::Buffer::null(), 0..0, 0).unwrap().to_vec().unwrap(), []);
    });
}

#[test]
fn a_queue_is_checked_before_it_is_used() {
    let Some(caller) = Caller::new() else { return };
    // SAFETY: both are refused.
    let lend = |family, queue| unsafe { Device::from_vulkan(&caller.gpu, &caller.device, family, queue) };
    assert_error!(lend(99, caller.queue()), Invalid, "family 99");
    assert_error!(lend(0, vk::Queue::null()), Invalid, "queue is null");
}

#[test]
fn a_device_may_be_dropped_while_its_work_is_queued() {
    let Some(caller) = Caller::new() else { return };
    let device = caller.lend();
    let (x, rows) = (ones(&device, 128), device.upload(&[5_i32; 128], [128]).unwrap());
    Gemm::new(x.view().gather_rows(&rows), &x).plan("split=2".parse().unwrap()).compute::<f32>().unwrap();
    drop((x, rows, device));
    works(&caller.lend());
}
