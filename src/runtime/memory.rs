//! Memory of any runtime, owned and borrowed.

use kernels::problem::{Error, Result};

use super::cpu;
#[cfg(cuda)]
use super::cuda;
#[cfg(spirv)]
use super::spirv;
#[cfg(vulkan)]
use super::vulkan;

/// Memory that a matrix owns.
pub(crate) enum Buffer {
    Host(cpu::Buffer),
    #[cfg(cuda)]
    Cuda(cuda::Allocation),
    #[cfg(spirv)]
    Spirv(spirv::Allocation),
    #[cfg(vulkan)]
    Vulkan(vulkan::Allocation),
}

/// Borrowed memory. Several views may share it, each with elements of its own, so it is never used as a whole. Only
/// memory that was borrowed mutably may be given to a run as an output.
#[derive(Clone, Copy)]
pub(crate) enum Memory<'a> {
    Host(cpu::Pointer<'a>),
    #[cfg(cuda)]
    Cuda(cuda::Memory<'a>),
    #[cfg(spirv)]
    Spirv(spirv::Memory),
    #[cfg(vulkan)]
    Vulkan(vulkan::Memory),
}

/// A matrix, as a runtime sees it: its memory, and the bytes from the start of that to its first element.
#[derive(Clone, Copy)]
pub(crate) struct Region<'a> {
    pub memory: Memory<'a>,
    pub offset: usize,
}

impl Buffer {
    pub fn memory(&self) -> Memory<'_> {
        match self {
            Self::Host(buffer) => Memory::Host(buffer.bytes().into()),
            #[cfg(cuda)]
            Self::Cuda(allocation) => Memory::Cuda(cuda::Memory::Own(allocation)),
            #[cfg(spirv)]
            Self::Spirv(allocation) => Memory::Spirv(allocation.memory),
            #[cfg(vulkan)]
            Self::Vulkan(allocation) => Memory::Vulkan(allocation.memory),
        }
    }

    #[allow(unreachable_patterns, reason = "a build without GPU features has one kind")]
    pub fn memory_mut(&mut self) -> Memory<'_> {
        match self {
            Self::Host(buffer) => Memory::Host(buffer.bytes_mut().into()),
            _ => self.memory(),
        }
    }
}

/// Defines the accessors by which each runtime unwraps its own kind of memory. A view is made with its memory's device,
/// and a call checks that all devices are equal, so no other kind can arrive.
macro_rules! accessors {
    ($($(#[$cfg:meta])* $method:ident: $variant:ident -> $type:ty,)*) => {$(
        $(#[$cfg])*
        #[allow(unreachable_patterns, reason = "a build without GPU features has one kind")]
        pub fn $method(self) -> $type {
            match self {
                Self::$variant(memory) => memory,
                _ => unreachable!("a runtime is handed only its own memory"),
            }
        }
    )*};
}

impl<'a> Memory<'a> {
    accessors! {
        host: Host -> cpu::Pointer<'a>,
        #[cfg(cuda)] cuda: Cuda -> cuda::Memory<'a>,
        #[cfg(spirv)] spirv: Spirv -> spirv::Memory,
        #[cfg(vulkan)] vulkan: Vulkan -> vulkan::Memory,
    }

    /// An address that is as well aligned as the memory, for the devices whose kernels depend on that.
    pub fn address(self) -> u64 {
        match self {
            Self::Host(_) => 0,
            #[cfg(cuda)]
            Self::Cuda(memory) => memory.address(),
            #[cfg(spirv)]
            Self::Spirv(memory) => memory.address,
            #[cfg(vulkan)]
            Self::Vulkan(memory) => memory.address,
        }
    }

    /// The address at which a kernel finds this memory.
    pub fn pointer(self) -> Result<u64> {
        let start = match self {
            Self::Host(pointer) => Some(pointer.at(0).expose_provenance() as u64),
            #[cfg(cuda)]
            Self::Cuda(memory) => Some(memory.address()),
            #[cfg(spirv)]
            Self::Spirv(memory) => memory.is_pointer.then_some(memory.address),
            #[cfg(vulkan)]
            Self::Vulkan(memory) => Some(memory.address),
        };
        start.ok_or_else(|| {
            Error::unsupported("an OpenCL buffer has no address: lend unified shared memory, or use gather_batch")
        })
    }
}
