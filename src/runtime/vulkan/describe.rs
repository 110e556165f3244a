//! A device's properties, and what follows from them: its family, and the chip to plan for.

use std::ffi::CStr;

use ash::vk;
use kernels::problem::shaders::{MATRIX_TYPES, Shaders};
use kernels::problem::{Chip, DType, MAX_VECTOR, Target};
use kernels::registry;
use kernels::tile::WARP;

use crate::runtime::{Description, DeviceId};

/// How many compiled programs a device caches at least.
const MODULES: usize = 256;
/// PCI vendor numbers.
const NVIDIA: u32 = 0x10de;
const AMD: u32 = 0x1002;
const INTEL: u32 = 0x8086;
/// `VK_COMPONENT_TYPE_BFLOAT16_KHR`, which is newer than `ash`.
const BFLOAT16: vk::ComponentTypeKHR = vk::ComponentTypeKHR::from_raw(1_000_141_000);
/// The warps of an SM in NVIDIA's chips for data centres. The others have fewer.
const DATA_CENTRE_WARPS: u32 = 64;
/// The SMs and the bytes a second of a typical integrated GPU.
const INTEGRATED: (u32, f64) = (8, 1e11);
/// The most bytes of push constants that are used.
const MAX_PUSHED: u32 = 256;

/// The type of A and B, and M, N and K.
pub type Shape = (DType, [u8; 3]);

#[derive(Clone)]
pub struct Properties {
    pub name: String,
    /// Identifies the driver and the device, as part of the disk cache's key.
    pub identity: String,
    pub is_gpu: bool,
    pub chip: Chip,
    pub memory: vk::PhysicalDeviceMemoryProperties,
    pub largest_buffer: u64,
    /// The most blocks of one dispatch.
    pub most_blocks: u32,
}

/// A shape of cooperative matrices, if kernels can use it.
pub fn usable(shape: &vk::CooperativeMatrixPropertiesKHR<'_>, has_bf16: bool) -> Option<Shape> {
    use vk::ComponentTypeKHR as Type;
    let dtype = match (shape.a_type, shape.c_type) {
        (Type::FLOAT16, Type::FLOAT32) => DType::F16,
        (BFLOAT16, Type::FLOAT32) if has_bf16 => DType::Bf16,
        (Type::SINT8, Type::SINT32) => DType::I8,
        (Type::UINT8, Type::UINT32) => DType::U8,
        _ => return None,
    };
    let is_plain = (shape.b_type, shape.result_type, shape.saturating_accumulation, shape.scope)
        == (shape.a_type, shape.c_type, vk::FALSE, vk::ScopeKHR::SUBGROUP);
    let divides_tiles = [shape.m_size, shape.n_size].iter().all(|side| [8, 16].contains(side))
        && [8, 16, 32].contains(&(shape.k_size * dtype.bytes()));
    (is_plain && divides_tiles).then(|| (dtype, [shape.m_size, shape.n_size, shape.k_size].map(|size| size as u8)))
}

/// For 16, 32 and 64 bits, whether a kernel may set a float mode. Widths that cannot differ get it only together.
fn modes(offered: [vk::Bool32; 3], independence: vk::ShaderFloatControlsIndependence) -> [bool; 3] {
    let [half, single, double] = offered.map(|it| it == vk::TRUE);
    match independence {
        vk::ShaderFloatControlsIndependence::ALL => [half, single, double],
        vk::ShaderFloatControlsIndependence::TYPE_32_ONLY => [half && double, single, half && double],
        _ => [half && single && double; 3],
    }
}

/// What tells the families apart.
#[derive(Clone, Copy, Default)]
struct Marks {
    vendor: u32,
    kind: vk::PhysicalDeviceType,
    shaders: Shaders,
    warps_per_sm: u32,
    /// Whether dot products of mixed signs are fast. AMD added that along with its matrix units.
    mixes_signs: bool,
}

impl Marks {
    /// Whether the chip has matrix units. Some drivers offer cooperative matrices without, and emulate them slowly.
    fn has_matrix_units(self) -> bool {
        self.shaders.shape(DType::F16).is_some()
            && match self.vendor {
                AMD => self.mixes_signs,
                INTEL => self.shaders.lanes > Some(8) || self.kind == vk::PhysicalDeviceType::DISCRETE_GPU,
                // Mesa's software renderer crashes on its matrices with any wider sub-group.
                _ => self.kind != vk::PhysicalDeviceType::CPU || self.shaders.lanes == Some(8),
            }
    }

    fn target(self) -> Target {
        match (self.vendor, self.has_matrix_units()) {
            (NVIDIA, true) if self.warps_per_sm >= DATA_CENTRE_WARPS => Target::VulkanHopper,
            (NVIDIA, true) => Target::VulkanGeforce,
            (AMD, true) if self.shaders.shape(DType::Bf16).is_some() => Target::VulkanRdna4,
            (AMD, true) => Target::VulkanRdna3,
            (AMD, false) => Target::VulkanRadeon,
            (INTEL, true) if self.shaders.lanes > Some(8) => Target::VulkanBmg,
            (INTEL, true) => Target::VulkanDg2,
            (_, true) if self.kind == vk::PhysicalDeviceType::CPU => Target::VulkanLavapipe,
            _ => Target::Vulkan,
        }
    }

    /// The family's typical chip, with the size of this one if its driver tells how many `sms` it has.
    fn chip(self, sms: Option<u32>) -> Chip {
        let (typical, is_integrated) =
            (registry::typical(self.target()), self.kind == vk::PhysicalDeviceType::INTEGRATED_GPU);
        let sms = sms.unwrap_or(if is_integrated { INTEGRATED.0 } else { typical.sms });
        let (size, mut chip) = (f64::from(sms) / f64::from(typical.sms), typical);
        let matrices = if self.has_matrix_units() { self.shaders.matrices } else { Default::default() };
        chip.capabilities.shaders = Shaders { matrices, ..self.shaders };
        let bandwidth = if is_integrated { INTEGRATED.1 } else { size * typical.bandwidth };
        Chip { sms, bandwidth, cache: size * typical.cache, ..chip }
    }
}

fn shaders(
    limits: &vk::PhysicalDeviceLimits,
    floats: &vk::PhysicalDeviceFloatControlsProperties<'_>,
    lanes: Option<u32>,
    shapes: &[Shape],
) -> Shaders {
    let largest = |dtype| {
        let own = shapes.iter().filter(|shape| shape.0 == dtype && lanes.is_some()).map(|&(_, shape)| shape);
        own.max_by_key(|shape| shape.map(u32::from).iter().product::<u32>())
    };
    let subnormals = [
        floats.shader_denorm_preserve_float16,
        floats.shader_denorm_preserve_float32,
        floats.shader_denorm_preserve_float64,
    ];
    let specials = [
        floats.shader_signed_zero_inf_nan_preserve_float16,
        floats.shader_signed_zero_inf_nan_preserve_float32,
        floats.shader_signed_zero_inf_nan_preserve_float64,
    ];
    let rounding = [
        floats.shader_rounding_mode_rte_float16,
        floats.shader_rounding_mode_rte_float32,
        floats.shader_rounding_mode_rte_float64,
    ];
    Shaders {
        lanes: lanes.map(|lanes| lanes as u8),
        matrices: MATRIX_TYPES.map(largest),
        keeps_subnormals: modes(subnormals, floats.denorm_behavior_independence),
        keeps_specials: specials.map(|it| it == vk::TRUE),
        rounds_to_even: modes(rounding, floats.rounding_mode_independence),
        pushed_words: (limits.max_push_constants_size.min(MAX_PUSHED) / 4) as u8,
    }
}

impl Properties {
    /// The properties, or what the device lacks.
    ///
    /// # Safety
    /// `gpu` belongs to `instance`, and has Vulkan 1.3 and the `extensions`.
    pub unsafe fn new(
        instance: &ash::Instance,
        gpu: vk::PhysicalDevice,
        extensions: &[&CStr],
        shapes: &[Shape],
        has_f64: bool,
    ) -> Result<Self, &'static str> {
        let mut v11 = vk::PhysicalDeviceVulkan11Properties::default();
        let mut v13 = vk::PhysicalDeviceVulkan13Properties::default();
        let mut floats = vk::PhysicalDeviceFloatControlsProperties::default();
        let mut nvidia = vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV::default();
        let mut amd = vk::PhysicalDeviceShaderCorePropertiesAMD::default();
        let mut all =
            vk::PhysicalDeviceProperties2::default().push_next(&mut v11).push_next(&mut v13).push_next(&mut floats);
        if extensions.contains(&vk::NV_SHADER_SM_BUILTINS_NAME) {
            all = all.push_next(&mut nvidia);
        }
        if extensions.contains(&vk::AMD_SHADER_CORE_PROPERTIES_NAME) {
            all = all.push_next(&mut amd);
        }
        // SAFETY: the device knows each of the structures.
        let memory = unsafe {
            instance.get_physical_device_properties2(gpu, &mut all);
            instance.get_physical_device_memory_properties(gpu)
        };
        let basic @ vk::PhysicalDeviceProperties { vendor_id: vendor, device_type: kind, limits, .. } = all.properties;

        // A sub-group of Intel's has the same registers at any size, so the smallest leaves a thread the most.
        let lanes = if vendor == INTEL { v13.min_subgroup_size } else { v13.max_subgroup_size.min(WARP) };
        let can_be_fixed = (v13.min_subgroup_size..=WARP).contains(&lanes)
            && v13.required_subgroup_size_stages.contains(vk::ShaderStageFlags::COMPUTE)
            && v11.subgroup_supported_operations.contains(vk::SubgroupFeatureFlags::SHUFFLE);
        let shaders = shaders(&limits, &floats, can_be_fixed.then_some(lanes), shapes);
        let [_, has_single, has_double] = [0, 1, 2].map(|at| shaders.keeps_specials[at] && shaders.rounds_to_even[at]);
        if !has_single {
            return Err("shaderSignedZeroInfNanPreserveFloat32 or shaderRoundingModeRTEFloat32");
        }

        let mixes_signs = v13.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated == vk::TRUE;
        let marks = Marks { vendor, kind, shaders, warps_per_sm: nvidia.shader_warps_per_sm, mixes_signs };
        let units = amd.shader_engine_count * amd.shader_arrays_per_engine_count * amd.compute_units_per_shader_array;
        let chip = marks.chip(Some(nvidia.shader_sm_count.max(units)).filter(|&sms| sms > 0));
        let in_sub_groups =
            if can_be_fixed { lanes.saturating_mul(v13.max_compute_workgroup_subgroups) } else { u32::MAX };
        let threads = limits.max_compute_work_group_invocations.min(limits.max_compute_work_group_size[0]);
        let heaps =
            memory.memory_heaps_as_slice().iter().filter(|it| it.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
        let chip = Chip {
            memory: heaps.map(|heap| heap.size).max().unwrap_or(0),
            threads_per_block: chip.threads_per_block.min(threads).min(in_sub_groups),
            shared_per_block: chip.shared_per_block.min(limits.max_compute_shared_memory_size),
            watchdog: chip.watchdog.filter(|_| kind != vk::PhysicalDeviceType::CPU),
            // A driver may emulate the f64 that its family lacks.
            double_rate: if has_f64 && has_double { chip.double_rate.max(1.0) } else { 0.0 },
            ..chip
        };
        let name = basic.device_name_as_c_str().unwrap_or_default().to_string_lossy().into_owned();
        let (version, cache) = (basic.driver_version, u128::from_be_bytes(basic.pipeline_cache_uuid));
        Ok(Self {
            identity: format!("Vulkan {name} {vendor:x}:{:x} {version} {cache:x}", basic.device_id),
            name,
            is_gpu: kind != vk::PhysicalDeviceType::CPU,
            largest_buffer: v11.max_memory_allocation_size.min(v13.max_buffer_size).min(chip.memory),
            chip,
            memory,
            most_blocks: limits.max_compute_work_group_count[0],
        })
    }

    pub fn description(&self, id: DeviceId) -> Description {
        Description {
            id,
            name: self.name.clone(),
            identity: self.identity.clone(),
            has_been_tested: false,
            target: Some(self.chip.target),
            sms: self.chip.sms as usize,
            memory: Some(self.chip.memory),
            alignment: MAX_VECTOR,
            modules: MODULES,
            has_f64: self.chip.double_rate > 0.0,
            lacks_tf32: false,
            only_by_name: (!self.is_gpu).then_some("it is a software renderer"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn like(target: Target, vendor: u32) -> Marks {
        let (shaders, kind) = (registry::typical(target).capabilities.shaders, vk::PhysicalDeviceType::DISCRETE_GPU);
        Marks { vendor, kind, shaders, warps_per_sm: 48, mixes_signs: true }
    }

    #[test]
    fn each_family_is_told_by_its_own_marks() {
        use Target::*;
        let vendors = [(VulkanGeforce, NVIDIA), (VulkanRadeon, AMD), (VulkanRdna3, AMD), (VulkanRdna4, AMD)];
        for (target, vendor) in vendors.into_iter().chain([(VulkanDg2, INTEL), (VulkanBmg, INTEL), (Vulkan, INTEL)]) {
            assert_eq!(like(target, vendor).target(), target);
        }
        assert_eq!(Marks { warps_per_sm: 64, ..like(VulkanHopper, NVIDIA) }.target(), VulkanHopper);
    }

    #[test]
    fn matrices_that_a_driver_only_emulates_are_not_used() {
        let rdna2 = Marks { mixes_signs: false, ..like(Target::VulkanRdna3, AMD) };
        let iris = Marks { kind: vk::PhysicalDeviceType::INTEGRATED_GPU, ..like(Target::VulkanDg2, INTEL) };
        let matrices = [rdna2, iris].map(|marks| marks.chip(None).capabilities.shaders.matrices);
        assert_eq!(matrices, [[None; 4]; 2]);
    }
}
