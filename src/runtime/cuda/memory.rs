//! Device memory as a call uses it: our own allocations, and the slices and addresses that a caller lends.

use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use cudarc::driver::{CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DeviceSlice, SyncOnDrop};

use super::queue::{Queue, Resource};
use crate::cache::lock;

pub struct Allocation {
    pub(super) resource: Arc<Resource>,
    pub(super) bytes: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum Memory<'a> {
    Own(&'a Allocation),
    Slice(&'a dyn Readable),
    SliceMut(Divisible<'a>),
    /// Memory whose lifetime and order the caller vouches for.
    Address(u64),
}

impl<'a> Memory<'a> {
    pub fn address(self) -> u64 {
        match self {
            Self::Own(allocation) => allocation.resource.address(),
            Self::Slice(slice) => slice.address(),
            Self::SliceMut(Divisible { address, .. }) | Self::Address(address) => address,
        }
    }

    /// Orders the work that is about to be queued with the memory's other uses, as far as cudarc knows of them.
    pub(super) fn lease(self, queue: &'a Queue) -> Lease<'a> {
        let stream = || queue.stream.of_cudarc().expect("only a device on cudarc's stream is lent its slices");
        let mut lease = Lease { address: 0, resource: None, _read: None, written: None };
        match self {
            Self::Own(allocation) => (lease.address, lease.resource) = (self.address(), Some(&allocation.resource)),
            Self::Slice(slice) => {
                let (address, guard) = slice.read(stream());
                (lease.address, lease._read) = (address, Some(guard));
            }
            Self::SliceMut(slice) => {
                slice.touch(stream(), |guard| std::mem::forget(guard));
                (lease.address, lease.written) = (slice.address, Some((slice, &**stream())));
            }
            Self::Address(address) => lease.address = address,
        }
        lease
    }
}

/// A mutable borrow of a cudarc slice, which the blocks of a split view share. cudarc is told of each use as a write.
#[derive(Clone, Copy)]
pub(crate) struct Divisible<'a> {
    slice: NonNull<dyn Writable + 'a>,
    address: u64,
}

// SAFETY: the slice is `Send`, and is reached only under a lock.
unsafe impl Send for Divisible<'_> {}
// SAFETY: as above.
unsafe impl Sync for Divisible<'_> {}

impl<'a> Divisible<'a> {
    pub fn new(slice: &'a mut dyn Writable) -> Self {
        Self { address: slice.address(), slice: slice.into() }
    }

    /// Has `stream` wait for the slice's earlier uses. The guard that `then` gets records a write when it is dropped.
    fn touch(mut self, stream: &CudaStream, then: fn(SyncOnDrop<'_>)) {
        static TURNS: Mutex<()> = Mutex::new(());
        let _turn = lock(&TURNS);
        // SAFETY: the slice is borrowed for `'a`, and the lock keeps other references to it from existing.
        then(unsafe { self.slice.as_mut() }.write(stream));
    }
}

/// A borrow of device memory that lasts while work on it is being queued. Dropping it records the use with cudarc.
pub(super) struct Lease<'a> {
    pub address: u64,
    /// Our own allocation, for a graph to keep alive.
    pub resource: Option<&'a Arc<Resource>>,
    _read: Option<SyncOnDrop<'a>>,
    written: Option<(Divisible<'a>, &'a CudaStream)>,
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        if let Some((slice, stream)) = self.written {
            slice.touch(stream, |guard| drop(guard));
        }
    }
}

pub(crate) trait Readable: Sync {
    fn address(&self) -> u64;
    fn read<'a>(&'a self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>);
}

pub(crate) trait Writable: Readable + Send {
    fn write<'a>(&'a mut self, stream: &'a CudaStream) -> SyncOnDrop<'a>;
}

/// cudarc memory that [`View::from_cuda`](crate::View::from_cuda) borrows: a `CudaSlice`, `CudaView` or `CudaViewMut`.
///
/// It is sealed, because kernels trust its address and length.
#[allow(private_bounds, reason = "it is sealed, and its methods are the crate's own")]
pub trait CudaMemory<T>: DeviceSlice<T> + Readable {}

/// cudarc memory that [`ViewMut::from_cuda`](crate::ViewMut::from_cuda) borrows: a `CudaSlice` or `CudaViewMut`.
#[allow(private_bounds, reason = "it is sealed, and its methods are the crate's own")]
pub trait CudaMemoryMut<T>: CudaMemory<T> + Writable {}

macro_rules! lendable {
    ($($type:ty),*; $($mutable:ty),*) => {
        $(impl<T: Sync> Readable for $type {
            fn address(&self) -> u64 {
                let (address, guard) = self.device_ptr(DeviceSlice::stream(self));
                // Dropping the guard would record a read here, in place of one that may be queued on another stream.
                std::mem::forget(guard);
                address
            }

            fn read<'a>(&'a self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
                self.device_ptr(stream)
            }
        }

        impl<T: Sync> CudaMemory<T> for $type {})*

        $(impl<T: Send + Sync> Writable for $mutable {
            fn write<'a>(&'a mut self, stream: &'a CudaStream) -> SyncOnDrop<'a> {
                self.device_ptr_mut(stream).1
            }
        }

        impl<T: Send + Sync> CudaMemoryMut<T> for $mutable {})*
    };
}
lendable!(CudaSlice<T>, CudaView<'_, T>, CudaViewMut<'_, T>; CudaSlice<T>, CudaViewMut<'_, T>);
