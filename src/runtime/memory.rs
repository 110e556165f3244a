//! Memory of any runtime, owned and borrowed.

use super::cpu;
#[cfg(feature = "cuda")]
use super::cuda;
#[cfg(any(feature = "opencl", feature = "level-zero"))]
use super::spirv;

/// Memory that a matrix owns.
pub(crate) enum Buffer {
    Host(cpu::Buffer),
    #[cfg(feature = "cuda")]
    Cuda(cuda::Allocation),
    #[cfg(any(feature = "opencl", feature = "level-zero"))]
    Spirv(spirv::Allocation),
}

/// Memory to read.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Host(&'a [u8]),
    #[cfg(feature = "cuda")]
    Cuda(&'a dyn cuda::Readable),
    #[cfg(any(feature = "opencl", feature = "level-zero"))]
    Spirv(spirv::Memory),
}

/// Memory to write.
pub(crate) enum Sink<'a> {
    Host(&'a mut [u8]),
    #[cfg(feature = "cuda")]
    Cuda(&'a mut dyn cuda::Writable),
    #[cfg(any(feature = "opencl", feature = "level-zero"))]
    Spirv(spirv::Memory),
}

/// Maps each kind of memory to the same kind of another enum.
macro_rules! convert {
    ($value:expr, $to:ident, |$host:ident| $bytes:expr) => {
        match $value {
            Self::Host($host) => $to::Host($bytes),
            #[cfg(feature = "cuda")]
            Self::Cuda(memory) => $to::Cuda(memory),
            #[cfg(any(feature = "opencl", feature = "level-zero"))]
            Self::Spirv(allocation) => $to::Spirv(allocation.memory),
        }
    };
}

impl Buffer {
    pub fn source(&self) -> Source<'_> {
        convert!(self, Source, |buffer| buffer.bytes())
    }

    pub fn sink(&mut self) -> Sink<'_> {
        convert!(self, Sink, |buffer| buffer.bytes_mut())
    }
}

impl Sink<'_> {
    pub fn reborrow(&mut self) -> Sink<'_> {
        match self {
            Self::Host(bytes) => Sink::Host(bytes),
            #[cfg(feature = "cuda")]
            Self::Cuda(memory) => Sink::Cuda(&mut **memory),
            #[cfg(any(feature = "opencl", feature = "level-zero"))]
            Self::Spirv(memory) => Sink::Spirv(*memory),
        }
    }
}

/// Gives each runtime its own kind of memory back. A view is made with the device that its memory is on, and a call
/// checks that all devices are equal, so no other kind can arrive.
macro_rules! accessors {
    ($enum:ident { $($(#[$cfg:meta])* $method:ident: $variant:ident -> $type:ty,)* }) => {
        #[allow(unreachable_patterns, reason = "a build without GPU features has one kind")]
        impl<'a> $enum<'a> {
            /// An address that is as well aligned as the memory, for the devices whose kernels depend on that.
            pub fn address(&self) -> u64 {
                match self {
                    #[cfg(feature = "cuda")]
                    Self::Cuda(memory) => memory.address(),
                    #[cfg(any(feature = "opencl", feature = "level-zero"))]
                    Self::Spirv(memory) => memory.address,
                    _ => 0,
                }
            }

            $($(#[$cfg])* pub fn $method(self) -> $type {
                match self {
                    Self::$variant(memory) => memory,
                    _ => unreachable!("a runtime is handed only its own memory"),
                }
            })*
        }
    };
}

accessors!(Source {
    host: Host -> &'a [u8],
    #[cfg(feature = "cuda")] cuda: Cuda -> &'a dyn cuda::Readable,
    #[cfg(any(feature = "opencl", feature = "level-zero"))] spirv: Spirv -> spirv::Memory,
});

accessors!(Sink {
    host: Host -> &'a mut [u8],
    #[cfg(feature = "cuda")] cuda: Cuda -> &'a mut dyn cuda::Writable,
    #[cfg(any(feature = "opencl", feature = "level-zero"))] spirv: Spirv -> spirv::Memory,
});
