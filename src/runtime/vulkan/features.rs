//! The features of a device that kernels use, and how they are asked for and enabled.
//!
//! Each is a flag in a structure, and those of core Vulkan also in one that gathers a whole version's. A device may be
//! created with only one of the two, so a flag is set in whichever the caller has chained.

use std::ffi::CStr;
use std::mem::offset_of;
use std::ptr;

use ash::vk::{self, TaggedStructure};

/// A flag: the type of its structure, and its offset there.
type Flag = (vk::StructureType, usize);

#[derive(Clone, Copy)]
pub struct Feature {
    /// Its name in the specification.
    pub name: &'static str,
    flag: Flag,
    gathered: Option<Flag>,
    pub extension: Option<&'static CStr>,
}

macro_rules! feature {
    ($name:literal, $own:ident $(. $member:ident)+ $(, also in $version:ident)? $(, from $extension:ident)?) => {{
        let feature = Feature { name: $name, flag: feature!($own $(. $member)+), gathered: None, extension: None };
        $(let feature = Feature { extension: Some(vk::$extension), ..feature };)?
        feature!(feature, [$($version)?] $(. $member)+)
    }};
    ($structure:ident $(. $member:ident)+) => {
        (vk::$structure::STRUCTURE_TYPE, offset_of!(vk::$structure<'_>, $($member).+))
    };
    ($feature:ident, [] $(. $member:ident)+) => { $feature };
    ($feature:ident, [$version:ident] $(. $member:ident)+) => {
        Feature { gathered: Some(feature!($version $(. $member)+)), ..$feature }
    };
}

/// What any kernel may use.
#[rustfmt::skip]
pub const NEEDED: [Feature; 14] = [
    feature!("shaderInt16", PhysicalDeviceFeatures2.features.shader_int16),
    feature!("shaderInt64", PhysicalDeviceFeatures2.features.shader_int64),
    feature!("shaderInt8", PhysicalDeviceShaderFloat16Int8Features.shader_int8,
        also in PhysicalDeviceVulkan12Features),
    feature!("storageBuffer8BitAccess", PhysicalDevice8BitStorageFeatures.storage_buffer8_bit_access,
        also in PhysicalDeviceVulkan12Features),
    feature!("storageBuffer16BitAccess", PhysicalDevice16BitStorageFeatures.storage_buffer16_bit_access,
        also in PhysicalDeviceVulkan11Features),
    feature!("bufferDeviceAddress", PhysicalDeviceBufferDeviceAddressFeatures.buffer_device_address,
        also in PhysicalDeviceVulkan12Features),
    feature!("vulkanMemoryModel", PhysicalDeviceVulkanMemoryModelFeatures.vulkan_memory_model,
        also in PhysicalDeviceVulkan12Features),
    feature!("timelineSemaphore", PhysicalDeviceTimelineSemaphoreFeatures.timeline_semaphore,
        also in PhysicalDeviceVulkan12Features),
    feature!("subgroupSizeControl", PhysicalDeviceSubgroupSizeControlFeatures.subgroup_size_control,
        also in PhysicalDeviceVulkan13Features),
    feature!("computeFullSubgroups", PhysicalDeviceSubgroupSizeControlFeatures.compute_full_subgroups,
        also in PhysicalDeviceVulkan13Features),
    feature!("shaderIntegerDotProduct", PhysicalDeviceShaderIntegerDotProductFeatures.shader_integer_dot_product,
        also in PhysicalDeviceVulkan13Features),
    feature!("workgroupMemoryExplicitLayout",
        PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR.workgroup_memory_explicit_layout,
        from KHR_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_NAME),
    feature!("workgroupMemoryExplicitLayout8BitAccess",
        PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR.workgroup_memory_explicit_layout8_bit_access,
        from KHR_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_NAME),
    feature!("workgroupMemoryExplicitLayout16BitAccess",
        PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR.workgroup_memory_explicit_layout16_bit_access,
        from KHR_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_NAME),
];

pub const FLOAT64: Feature = feature!("shaderFloat64", PhysicalDeviceFeatures2.features.shader_float64);
pub const FLOAT16: Feature = feature!("shaderFloat16", PhysicalDeviceShaderFloat16Int8Features.shader_float16,
    also in PhysicalDeviceVulkan12Features);
pub const MATRICES: Feature = feature!("cooperativeMatrix", PhysicalDeviceCooperativeMatrixFeaturesKHR.cooperative_matrix,
    from KHR_COOPERATIVE_MATRIX_NAME);
pub const BF16: [Feature; 2] = [bfloat16("shaderBFloat16Type", 0), bfloat16("shaderBFloat16CooperativeMatrix", 2)];

/// A flag of `VkPhysicalDeviceShaderBfloat16FeaturesKHR`, which is newer than `ash`.
const fn bfloat16(name: &'static str, index: usize) -> Feature {
    let flag = (vk::StructureType::from_raw(1_000_141_000), offset_of!(Structure, flags) + 4 * index);
    Feature { name, flag, gathered: None, extension: Some(c"VK_KHR_shader_bfloat16") }
}

/// Room for any structure of features. The largest is that of Vulkan 1.0.
#[repr(C)]
struct Structure {
    kind: vk::StructureType,
    next: *mut Self,
    flags: vk::PhysicalDeviceFeatures,
}

impl Structure {
    fn new(kind: vk::StructureType, next: *mut Self) -> Self {
        Self { kind, next, flags: Default::default() }
    }
}

/// The address of a flag, if its structure is in the chain that starts at `link`.
///
/// # Safety
/// `link` is null, or starts a valid chain of Vulkan's structures.
unsafe fn find(mut link: *mut Structure, (kind, offset): Flag) -> Option<*mut vk::Bool32> {
    // SAFETY: every structure starts with these two members, and its type tells that it has the flag.
    unsafe {
        while !link.is_null() && (*link).kind != kind {
            link = (*link).next;
        }
        (!link.is_null()).then(|| link.byte_add(offset).cast())
    }
}

impl Feature {
    /// # Safety
    /// `gpu` belongs to `instance`, and has Vulkan 1.3 and the `extensions`.
    pub unsafe fn is_offered(self, instance: &ash::Instance, gpu: vk::PhysicalDevice, extensions: &[&CStr]) -> bool {
        const HEAD: vk::StructureType = vk::StructureType::PHYSICAL_DEVICE_FEATURES_2;
        if self.extension.is_some_and(|name| !extensions.contains(&name)) {
            return false;
        }
        let mut own = Structure::new(self.flag.0, ptr::null_mut());
        let mut head = Structure::new(HEAD, if self.flag.0 == HEAD { ptr::null_mut() } else { &raw mut own });
        // SAFETY: the head has the layout of its type, and the device knows the other structure.
        unsafe {
            (instance.fp_v1_1().get_physical_device_features2)(gpu, (&raw mut head).cast());
            find(&raw mut head, self.flag).is_some_and(|flag| *flag == vk::TRUE)
        }
    }
}

/// Gives `create` the caller's `info` with `features` enabled too.
///
/// # Safety
/// `info` is valid, and the structures that are chained to it may be written.
pub unsafe fn enabling<T>(
    features: &[Feature],
    mut info: vk::DeviceCreateInfo<'_>,
    create: impl FnOnce(&vk::DeviceCreateInfo<'_>) -> T,
) -> T {
    // It never grows past its capacity, so its elements stay in place.
    let (mut added, mut chain) = (Vec::with_capacity(features.len() + 1), info.p_next.cast_mut().cast::<Structure>());
    let mut add = |structure: Structure| {
        added.push(structure);
        added.as_mut_ptr().wrapping_add(added.len() - 1)
    };
    // SAFETY: the caller vouches for its pointers, and each added structure has room for all flags of its type.
    unsafe {
        if let Some(&flags) = std::mem::take(&mut info.p_enabled_features).as_ref() {
            chain = add(Structure { flags, ..Structure::new(vk::StructureType::PHYSICAL_DEVICE_FEATURES_2, chain) });
        }
        for feature in features {
            let place = feature.gathered.and_then(|flag| find(chain, flag)).or_else(|| find(chain, feature.flag));
            *place.unwrap_or_else(|| {
                chain = add(Structure::new(feature.flag.0, chain));
                chain.byte_add(feature.flag.1).cast()
            }) = vk::TRUE;
        }
    }
    info.p_next = chain.cast_const().cast();
    create(&info)
}
