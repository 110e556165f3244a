//! Memory of any runtime, owned and borrowed.

use kernels::problem::{Error, Result};

use super::cpu;
#[cfg(cuda)]
use super::cuda;
#[cfg(spirv)]
use super::spirv;

/// Memory that a matrix owns.
pub(crate) enum Buffer {
    Host(cpu::Buffer),
    #[cfg(cuda)]
    Cuda(cuda::Allocation),
    #[cfg(spirv)]
    Spirv(spirv::Allocation),
}

/// Borrowed memory that a run reads.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Host(&'a [u8]),
    #[cfg(cuda)]
    Cuda(&'a dyn cuda::Readable),
    #[cfg(spirv)]
    Spirv(spirv::Memory),
}

/// Borrowed memory that a run writes.
pub(crate) enum Sink<'a> {
    Host(&'a mut [u8]),
    #[cfg(cuda)]
    Cuda(&'a mut dyn cuda::Writable),
    #[cfg(spirv)]
    Spirv(spirv::Memory),
}

/// A matrix, as a runtime sees it: its memory, and the bytes from the start of that to its first element.
#[derive(Clone, Copy)]
pub(crate) struct Region<Memory> {
    pub memory: Memory,
    pub offset: usize,
}

/// Maps each kind of memory to the same kind of another enum.
macro_rules! convert {
    ($value:expr, $to:ident, |$host:ident| $bytes:expr) => {
        match $value {
            Self::Host($host) => $to::Host($bytes),
            #[cfg(cuda)]
            Self::Cuda(memory) => $to::Cuda(memory),
            #[cfg(spirv)]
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

impl Source<'_> {
    /// The address at which a kernel finds this memory.
    pub fn pointer(self) -> Result<u64> {
        let start = match self {
            Self::Host(bytes) => Some(bytes.as_ptr().expose_provenance() as u64),
            #[cfg(cuda)]
            Self::Cuda(memory) => Some(memory.address()),
            #[cfg(spirv)]
            Self::Spirv(memory) => memory.is_pointer.then_some(memory.address),
        };
        start.ok_or_else(|| {
            Error::unsupported("an OpenCL buffer has no address: lend unified shared memory, or use gather_batch")
        })
    }
}

impl Sink<'_> {
    pub fn reborrow(&mut self) -> Sink<'_> {
        match self {
            Self::Host(bytes) => Sink::Host(bytes),
            #[cfg(cuda)]
            Self::Cuda(memory) => Sink::Cuda(&mut **memory),
            #[cfg(spirv)]
            Self::Spirv(memory) => Sink::Spirv(*memory),
        }
    }
}

/// Defines the accessors by which each runtime unwraps its own kind of memory. A view is made with its memory's device,
/// and a call checks that all devices are equal, so no other kind can arrive.
macro_rules! accessors {
    ($enum:ident { $($(#[$cfg:meta])* $method:ident: $variant:ident -> $type:ty,)* }) => {
        #[allow(unreachable_patterns, reason = "a build without GPU features has one kind")]
        impl<'a> $enum<'a> {
            /// An address that is as well aligned as the memory, for the devices whose kernels depend on that.
            pub fn address(&self) -> u64 {
                match self {
                    #[cfg(cuda)]
                    Self::Cuda(memory) => memory.address(),
                    #[cfg(spirv)]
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
    #[cfg(cuda)] cuda: Cuda -> &'a dyn cuda::Readable,
    #[cfg(spirv)] spirv: Spirv -> spirv::Memory,
});

accessors!(Sink {
    host: Host -> &'a mut [u8],
    #[cfg(cuda)] cuda: Cuda -> &'a mut dyn cuda::Writable,
    #[cfg(spirv)] spirv: Spirv -> spirv::Memory,
});
