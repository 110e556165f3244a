//! A process that is forked while its parent's threads multiply and compile.

use std::ffi::c_int;
use std::panic::{self, AssertUnwindSafe};

use anygemm::Target::{VulkanGeforce, VulkanHopper};
use anygemm::{Device, matmul};
use testkit::child::isolated;
use testkit::{assert_error, needs};

unsafe extern "C" {
    fn fork() -> c_int;
    fn waitpid(process: c_int, status: *mut c_int, options: c_int) -> c_int;
    safe fn _exit(status: c_int) -> !;
    safe fn alarm(seconds: u32) -> u32;
}

/// Runs `body` in a forked child, which then ends with `exit`. A hang or a crash fails the test.
fn forked(exit: fn(i32) -> !, body: impl FnOnce()) {
    // SAFETY: the child runs only `body`, which is what is tested, and the status has a place.
    unsafe {
        let (child, mut status) = (fork(), -1);
        if child == 0 {
            alarm(20);
            exit(panic::catch_unwind(AssertUnwindSafe(body)).is_err().into());
        }
        assert_eq!((waitpid(child, &mut status, 0), status), (child, 0));
    }
}

fn multiplies_on_all_threads(device: &Device) {
    let x = device.upload(&vec![1.0_f32; 600 * 64], [600, 64]).unwrap();
    assert!(matmul(&x, x.t()).unwrap().to_vec().unwrap().iter().all(|&sum| sum == 64.0));
}

#[test]
fn a_child_multiplies_on_the_cpu_and_is_refused_its_parents_gpu() {
    isolated(
        // At an exit, Vulkan's validation layer waits for its own threads.
        |child| child.env("ANYGEMM_COMPILE_THREADS", "3").env_remove("VK_INSTANCE_LAYERS"),
        || {
            let best = Device::best().unwrap();
            let devices = needs::devices();
            devices.iter().for_each(multiplies_on_all_threads);
            let mut matrices: Vec<_> =
                devices.iter().map(|device| (device, device.zeros::<f32>([64, 64]).unwrap())).collect();
            // At an exit, Intel's CPU runtime for OpenCL waits for queued work, which a child has no threads to do.
            devices.iter().for_each(|device| device.synchronize().unwrap());
            // NVIDIA's Vulkan driver crashes in a child's exit handlers.
            let is_nvidia = |device: &Device| matches!(device.target(), Some(VulkanGeforce | VulkanHopper));
            let exit: fn(i32) -> ! =
                if devices.iter().any(is_nvidia) { |code| _exit(code) } else { std::process::exit };
            forked(exit, || {
                for (device, x) in matrices.drain(..).filter(|(device, _)| device.target().is_some()) {
                    assert_error!(matmul(&x, &x), Unsupported, "forked", "Device::cpu()");
                    assert_error!(x.to_vec(), Unsupported, "forked");
                    assert_error!(Device::open(device.id()), Unsupported, "forked");
                    device.finish_compiling();
                }
                assert_eq!(Device::best().is_ok(), best.target().is_none());
                multiplies_on_all_threads(&Device::cpu());
                forked(exit, || multiplies_on_all_threads(&Device::cpu()));
            });
            devices.iter().for_each(multiplies_on_all_threads);
        },
    );
}
