//! The chips that kernels can be generated for.

use std::fmt;

/// A chip to generate kernels for. It prints and parses as in `sm_90a`.
///
/// ```
/// use anygemm::Target;
///
/// assert_eq!("sm_80".parse(), Ok(Target::Sm80));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// NVIDIA Volta: V100.
    Sm70,
    /// NVIDIA Turing: GeForce 20, T4.
    Sm75,
    /// NVIDIA A100 and A30. Its kernels run on every later NVIDIA GPU that has their shared memory.
    Sm80,
    /// NVIDIA Ampere other than the A100: GeForce 30, A10, A40.
    Sm86,
    /// NVIDIA Ada: GeForce 40, L4, L40.
    Sm89,
    /// NVIDIA Hopper: H100, H200. Its kernels run on Hopper alone.
    Sm90a,
    /// NVIDIA Blackwell for data centres: B100, B200.
    Sm100,
    /// NVIDIA Blackwell for desktops: GeForce 50.
    Sm120,
    /// NVIDIA GB10: DGX Spark.
    Sm121,
    /// Intel Arc A and Flex.
    Dg2,
    /// Intel Meteor Lake, and every other Intel GPU without matrix engines, such as Iris Xe.
    Mtl,
    /// Intel Arrow Lake H.
    ArlH,
    /// Intel Data Center GPU Max.
    Pvc,
    /// Intel Lunar Lake.
    Lnl,
    /// Intel Arc B.
    Bmg,
    /// Intel Panther Lake.
    Ptl,
    /// Any OpenCL 1.2 device.
    OpenCl,
    /// Any Vulkan 1.3 device.
    Vulkan,
    /// NVIDIA's desktop GPUs from Turing on, through Vulkan.
    VulkanGeforce,
    /// NVIDIA's H100, H200 and other GPUs for data centres, through Vulkan.
    VulkanHopper,
    /// AMD's GPUs without matrix units, up to Radeon RX 6000, through Vulkan.
    VulkanRadeon,
    /// AMD Radeon RX 7000, through Vulkan.
    VulkanRdna3,
    /// AMD Radeon RX 9000, through Vulkan.
    VulkanRdna4,
    /// Intel Arc A, through Vulkan.
    VulkanDg2,
    /// Intel Arc B, Lunar Lake and Panther Lake, through Vulkan.
    VulkanBmg,
    /// Mesa's software renderer for Vulkan.
    VulkanLavapipe,
}

impl Target {
    /// Every target.
    pub const ALL: &[Self] = &[
        Self::Sm70,
        Self::Sm75,
        Self::Sm80,
        Self::Sm86,
        Self::Sm89,
        Self::Sm90a,
        Self::Sm100,
        Self::Sm120,
        Self::Sm121,
        Self::Dg2,
        Self::Mtl,
        Self::ArlH,
        Self::Pvc,
        Self::Lnl,
        Self::Bmg,
        Self::Ptl,
        Self::OpenCl,
        Self::Vulkan,
        Self::VulkanGeforce,
        Self::VulkanHopper,
        Self::VulkanRadeon,
        Self::VulkanRdna3,
        Self::VulkanRdna4,
        Self::VulkanDg2,
        Self::VulkanBmg,
        Self::VulkanLavapipe,
    ];
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Sm70 => "sm_70",
            Self::Sm75 => "sm_75",
            Self::Sm80 => "sm_80",
            Self::Sm86 => "sm_86",
            Self::Sm89 => "sm_89",
            Self::Sm90a => "sm_90a",
            Self::Sm100 => "sm_100",
            Self::Sm120 => "sm_120",
            Self::Sm121 => "sm_121",
            Self::Dg2 => "dg2",
            Self::Mtl => "mtl",
            Self::ArlH => "arl-h",
            Self::Pvc => "pvc",
            Self::Lnl => "lnl",
            Self::Bmg => "bmg",
            Self::Ptl => "ptl",
            Self::OpenCl => "opencl",
            Self::Vulkan => "vulkan",
            Self::VulkanGeforce => "vulkan-geforce",
            Self::VulkanHopper => "vulkan-hopper",
            Self::VulkanRadeon => "vulkan-radeon",
            Self::VulkanRdna3 => "vulkan-rdna3",
            Self::VulkanRdna4 => "vulkan-rdna4",
            Self::VulkanDg2 => "vulkan-dg2",
            Self::VulkanBmg => "vulkan-bmg",
            Self::VulkanLavapipe => "vulkan-lavapipe",
        })
    }
}
