//! A caller's own stream handles and device addresses.

use std::ptr;

use cudarc::driver::sys::{self, CUpointer_attribute, CUstream};
use kernels::problem::{Error, Result, require};

use super::queue::outside_capture;
use super::stream::{KeptContext, Stream};
use super::{Cuda, driver, failed, primary_context};
use crate::runtime::id::DeviceId;
use crate::runtime::process;

impl Cuda {
    /// # Safety
    /// `handle` is a live stream, and outlives the runtime.
    pub unsafe fn on_handle(ordinal: usize, handle: CUstream) -> Result<Self> {
        process::require_own_drivers()?;
        driver::driver()?;
        let (_kept, id) = (KeptContext::new(), DeviceId::Cuda(ordinal));
        outside_capture(|| {
            let (context, mut owner) = (primary_context(ordinal)?, ptr::null_mut());
            // SAFETY: the caller vouches for the stream.
            unsafe { sys::cuStreamGetCtx(handle, &mut owner) }.result().map_err(failed(id, "query the stream"))?;
            require!(
                owner == context.cu_ctx(),
                "the stream {handle:?} is not of {id}'s primary context, which CUDA's runtime uses: name its own GPU"
            );
            Self::new(Stream::raw(context, handle))
        })
    }

    /// # Safety
    /// `handle` is a live stream of this runtime's context.
    pub unsafe fn on_stream<R>(&self, handle: CUstream, work: impl FnOnce() -> R) -> Result<R> {
        process::require_own_drivers()?;
        let Stream::Raw(raw) = &self.session.queue.stream else {
            return Err(Error::invalid(format!(
                "this {} is bound to one stream: make it with Device::from_raw_cuda",
                self.description.id
            )));
        };
        let _guards = (KeptContext::new(), raw.replace(handle));
        Ok(work())
    }

    /// Checks that the driver knows `address`, which it does not of the host's ordinary memory.
    pub fn require_reachable(&self, address: u64) -> Result<()> {
        let (mut reached, attribute) = (0_u64, CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER);
        self.session.queue.bind()?;
        // SAFETY: that attribute is an address, and any number may be asked about.
        let found = unsafe { sys::cuPointerGetAttribute((&raw mut reached).cast(), attribute, address) };
        require!(
            found.result().is_ok(),
            "{address:#x} is not memory that {} can reach: allocate it there, or copy it there",
            self.description.id
        );
        Ok(())
    }
}
