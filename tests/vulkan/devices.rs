//! Finding and opening devices, and what is said where that fails.

use std::ffi::{CStr, c_void};

use anygemm::ash::{self, vk};
use anygemm::{DType, Device, DeviceId, Gemm, Plan, Problem, Target, VulkanGpu};
use testkit::child::{self, in_child, isolated};
use testkit::{assert_error, events, needs};

use crate::caller::{Caller, VULKAN, real};
use crate::{ones, works};

#[test]
#[cfg(target_os = "linux")]
fn a_missing_loader_names_its_package() {
    // The search for a library ends at the first file of its name, even if that does not load.
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("libvulkan.so.1"), "").unwrap();
    isolated(
        |child| child.env("LD_LIBRARY_PATH", folder.path()),
        || assert_error!(Device::open(DeviceId::Vulkan(0)), NoDriver, "loader is not installed", "libvulkan1"),
    );
}

#[test]
fn a_loader_without_a_driver_names_the_driver() {
    if in_child() || needs::vulkan().is_some() {
        isolated(
            |child| child.env("VK_DRIVER_FILES", "none.json"),
            || assert_error!(Device::open(DeviceId::Vulkan(0)), NoDriver, "no driver", "graphics driver"),
        );
    }
}

#[test]
fn a_missing_feature_is_named() {
    unsafe extern "system" fn features(gpu: vk::PhysicalDevice, all: *mut vk::PhysicalDeviceFeatures2<'_>) {
        // SAFETY: this stands for that function.
        unsafe {
            (VULKAN.1.fp_v1_1().get_physical_device_features2)(gpu, all);
            (*all).features.shader_int64 = vk::FALSE;
        }
    }
    let Some(caller) = Caller::new() else { return };
    let load =
        |name: &CStr| if name == c"vkGetPhysicalDeviceFeatures2" { features as *const c_void } else { real(name) };
    // SAFETY: the instance is live, and the function that is replaced keeps its type.
    let gpu = unsafe { VulkanGpu::new(&VULKAN.0, &ash::Instance::load_with(load, VULKAN.1.handle()), caller.physical) };
    assert_error!(gpu, Unsupported, caller.gpu.name(), "lacks shaderInt64:");
}

#[test]
fn a_software_renderer_is_used_only_by_name() {
    let is_software = |it: &anygemm::diagnostics::Candidate| {
        it.device.as_ref().is_ok_and(|device| device.target() == Some(Target::VulkanLavapipe))
    };
    let Some(software) = anygemm::diagnostics::survey().into_iter().find(is_software) else {
        return needs::skip("no lavapipe");
    };
    assert_eq!(software.passed_over.as_deref(), Some("it is a software renderer"));
    assert_ne!(Device::best().unwrap().id(), software.id);
    works(&Device::open(software.id.to_string().parse().unwrap()).unwrap());
}

#[test]
fn a_device_runs_its_own_target_and_the_plain_one() {
    let Some(device) = needs::vulkan() else { return };
    let x = device.upload(&[3_i8; 32 * 32], [32, 32]).unwrap();
    let plain = Gemm::new(&x, x.t()).target(Target::Vulkan);
    assert_eq!(plain.prepare().unwrap().plan().mma, Some(anygemm::plan::MmaKind::DP4A));
    assert_eq!(plain.compute::<i32>().unwrap().to_vec().unwrap(), [9 * 32; 32 * 32]);
    assert_error!(Gemm::new(&x, &x).target(Target::Sm80).prepare(), Unsupported, "sm_80", "use vulkan");
}

#[test]
fn a_header_is_refused_for_vulkan() {
    let header =
        anygemm::emit_header("gemm", &Problem::new(DType::F32, [8, 8], [8, 8]), Target::Vulkan, Plan::default());
    assert_error!(header, Unsupported, "vulkan takes SPIR-V");
}

#[test]
fn a_route_is_proved_and_a_kernel_compiled_once_for_all_processes() {
    let counts = || {
        let (events, device) = (events::record(), needs::vulkan().unwrap());
        let x = ones(&device, 8);
        assert_eq!(
            Gemm::new(&x, &x).plan("split=1".parse().unwrap()).compute::<f32>().unwrap().to_vec().unwrap(),
            [8.0; 64]
        );
        format!("{:?}", ["proved a route", "DEBUG compiled", "from the cache on disk"].map(|text| events.count(text)))
    };
    if !child::is_child(counts) && needs::vulkan().is_some() {
        let cache = tempfile::tempdir().unwrap();
        let run =
            || child::command().env_remove("ANYGEMM_PROVE").env("ANYGEMM_CACHE_DIR", cache.path()).spawn().unwrap();
        assert_eq!([child::answer(run()), child::answer(run())], ["[1, 2, 0]", "[0, 0, 1]"]);
    }
}

#[test]
fn the_validation_layer_stops_a_program_that_misuses_vulkan() {
    let misuse = || {
        // SAFETY: it is not, since a buffer's size must be above 0; but the layer ends this child first.
        _ = unsafe { Caller::new().unwrap().device.create_buffer(&vk::BufferCreateInfo::default(), None) };
    };
    if std::env::var_os("VK_VALIDATION_DEBUG_ACTION").is_none() {
        return needs::skip("no validation layer is set to stop it");
    }
    if !child::runs_in_child(misuse) {
        let output = child::command().output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.code().is_none() && said.contains("VUID-VkBufferCreateInfo"), "{output:?}");
    }
}
