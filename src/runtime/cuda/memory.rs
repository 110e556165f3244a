//! Device memory as a call uses it: our own allocations, and the slices that a caller lends from cudarc.

use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DeviceSlice, SyncOnDrop};

use super::queue::Resource;

pub struct Allocation {
    pub(super) resource: Arc<Resource>,
    pub(super) bytes: usize,
}

/// A borrow of device memory that lasts while work on it is being queued.
pub struct Lease<'a> {
    pub(super) address: u64,
    /// Our own allocation, for a graph to keep alive.
    pub(super) resource: Option<&'a Arc<Resource>>,
    /// cudarc's guard for a lent slice, which records the use when it is dropped.
    _guard: Option<SyncOnDrop<'a>>,
}

pub(crate) trait Readable: Sync {
    fn address(&self) -> u64;
    fn read<'a>(&'a self, stream: &'a CudaStream) -> Lease<'a>;

    fn is_lent(&self) -> bool {
        true
    }
}

pub(crate) trait Writable: Readable + Send {
    fn write<'a>(&'a mut self, stream: &'a CudaStream) -> Lease<'a>;
}

impl Readable for Allocation {
    fn address(&self) -> u64 {
        self.resource.address()
    }

    fn read<'a>(&'a self, _: &'a CudaStream) -> Lease<'a> {
        Lease { address: self.address(), resource: Some(&self.resource), _guard: None }
    }

    fn is_lent(&self) -> bool {
        false
    }
}

impl Writable for Allocation {
    fn write<'a>(&'a mut self, stream: &'a CudaStream) -> Lease<'a> {
        self.read(stream)
    }
}

/// cudarc memory that [`View::from_cuda`](crate::View::from_cuda) borrows: a `CudaSlice`, `CudaView` or `CudaViewMut`.
///
/// It is sealed, because kernels trust its address and length.
#[allow(private_bounds, reason = "it is sealed, and its methods are the crate's own")]
pub trait CudaMemory<T>: DeviceSlice<T> + Readable {}

/// cudarc memory that [`ViewMut::from_cuda`](crate::ViewMut::from_cuda) borrows: a `CudaSlice` or `CudaViewMut`.
#[allow(private_bounds, reason = "it is sealed, and its methods are the crate's own")]
pub trait CudaMemoryMut<T>: CudaMemory<T> + Writable {}

fn lent((address, guard): (u64, SyncOnDrop<'_>)) -> Lease<'_> {
    Lease { address, resource: None, _guard: Some(guard) }
}

macro_rules! lendable {
    ($($type:ty),*; $($mutable:ty),*) => {
        $(impl<T: Sync> Readable for $type {
            fn address(&self) -> u64 {
                let (address, guard) = self.device_ptr(DeviceSlice::stream(self));
                // Dropping the guard would record a read here, in place of one that may be queued on another stream.
                std::mem::forget(guard);
                address
            }

            fn read<'a>(&'a self, stream: &'a CudaStream) -> Lease<'a> {
                lent(self.device_ptr(stream))
            }
        }

        impl<T: Sync> CudaMemory<T> for $type {})*

        $(impl<T: Send + Sync> Writable for $mutable {
            fn write<'a>(&'a mut self, stream: &'a CudaStream) -> Lease<'a> {
                lent(self.device_ptr_mut(stream))
            }
        }

        impl<T: Send + Sync> CudaMemoryMut<T> for $mutable {})*
    };
}
lendable!(CudaSlice<T>, CudaView<'_, T>, CudaViewMut<'_, T>; CudaSlice<T>, CudaViewMut<'_, T>);
