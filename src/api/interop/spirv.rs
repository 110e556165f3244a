//! The part of the public bridge that OpenCL and Level Zero share: unified shared memory, and events.

use kernels::problem::{Error, Result, require};

use crate::api::device::Device;
use crate::api::element::Element;
use crate::api::gemm::Gemm;
use crate::api::layout::Layout;
use crate::api::output::Outputs;
use crate::api::view::{View, ViewMut};
use crate::runtime::Memory;
use crate::runtime::spirv::{self, Event, Handle, Spirv};

use std::ffi::c_void;

impl Device {
    /// An event that happens when all the work queued so far has finished, also if that is none.
    ///
    /// ```
    /// # use anygemm::{Device, DeviceId};
    /// # let Ok(device) = Device::open(DeviceId::OpenCl(0)) else { return Ok(()) };
    /// let a = device.upload(&[2.0f32], [1, 1])?;
    /// let square = anygemm::matmul(&a, &a)?;
    /// device.record()?.wait()?;
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn record(&self) -> Result<Event> {
        Spirv::of(self.runtime(), "events")?.record()
    }

    /// Holds all later work on this device back until each of `events` has happened. The host does not wait.
    ///
    /// ```
    /// # use anygemm::{Device, DeviceId};
    /// # let Ok(device) = Device::open(DeviceId::OpenCl(0)) else { return Ok(()) };
    /// let event = device.record()?;
    /// // SAFETY: the event is of this device's context, and outlives the wait.
    /// unsafe { device.wait_for(&[event.as_raw()]) }?;
    /// device.synchronize()?;
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    ///
    /// # Safety
    /// Each is a live `cl_event` or `ze_event_handle_t` of this device's API and context. Level Zero counts no
    /// references, so there an event must be neither reset nor destroyed until the device has passed the wait.
    pub unsafe fn wait_for(&self, events: &[*mut c_void]) -> Result<()> {
        let queue = Spirv::of(self.runtime(), "events")?.queue();
        if let Some(index) = events.iter().position(|event| event.is_null()) {
            return Err(Error::invalid(format!("event {index} of {} is null: leave it out", events.len())));
        }
        let events: Vec<_> = events.iter().copied().map(Handle).collect();
        // SAFETY: the caller vouches for the events.
        if events.is_empty() { Ok(()) } else { unsafe { queue.wait_for(&events) } }
    }

    /// The allocation that `pointer` lies in, if all of `layout` does too.
    fn unified<T: Element>(&self, pointer: *const T, layout: Layout) -> Result<spirv::Memory> {
        let queue = Spirv::of(self.runtime(), "unified shared memory")?.queue();
        if layout.span() == 0 {
            return Ok(spirv::Memory::NONE);
        }
        require!(
            pointer.is_aligned(),
            "{pointer:?} cannot point to {}: align it to {} bytes",
            T::DTYPE,
            size_of::<T>()
        );
        let found = if pointer.is_null() { None } else { queue.locate(Handle(pointer.cast_mut().cast()))? };
        let (base, bytes) = found.ok_or_else(|| {
            Error::invalid(format!(
                "{pointer:?} is not unified shared memory of {}: allocate it in the context of the device's queue",
                self.id()
            ))
        })?;
        let start = pointer.addr() - base.0.addr();
        layout.within(bytes.saturating_sub(start) / size_of::<T>())?;
        Ok(spirv::Memory::unified(base, bytes, start))
    }
}

impl<'a, T: Element> View<'a, T> {
    /// Lends unified shared memory to an OpenCL or Level Zero device, without copying: a pointer into a device, shared
    /// or host allocation of its context, such as SYCL's `malloc_device` gives. The layout is checked against the
    /// allocation. An empty layout may have any pointer.
    ///
    /// ```no_run
    /// # use anygemm::{Device, Gemm, View, ViewMut};
    /// # fn square(device: &Device, x: *const f32, y: *mut f32) -> anygemm::Result<()> {
    /// // SAFETY: x and y are two allocations, which are freed only after the device has been synchronised.
    /// let (x, y) = unsafe { (View::from_usm(device, x, [64, 64])?, ViewMut::from_usm(device, y, [64, 64])?) };
    /// Gemm::new(x, x).run(y)?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Safety
    /// The device can reach the memory. Until the view is gone and the work queued on it has finished, the memory is
    /// not freed, and nothing writes its elements that is not ordered with that work.
    pub unsafe fn from_usm(device: &'a Device, pointer: *const T, layout: impl Into<Layout>) -> Result<Self> {
        let layout = layout.into();
        Ok(Self::unchecked(device, Memory::Spirv(device.unified(pointer, layout)?), layout))
    }
}

impl<'a, T: Element> ViewMut<'a, T> {
    /// Lends unified shared memory as an output: see [`View::from_usm`].
    ///
    /// # Safety
    /// As for [`View::from_usm`]; nor may anything else read the elements, an input of the same call included.
    pub unsafe fn from_usm(device: &'a Device, pointer: *mut T, layout: impl Into<Layout>) -> Result<Self> {
        let layout = layout.into().distinct()?;
        Ok(Self::unchecked(device, Memory::Spirv(device.unified(pointer, layout)?), layout))
    }
}

impl Gemm<'_> {
    /// [Runs](Self::run) after [waiting for](Device::wait_for) `events`. A call that is refused queues no wait.
    ///
    /// ```
    /// # use anygemm::{Device, DeviceId, Gemm};
    /// # let Ok(device) = Device::open(DeviceId::OpenCl(0)) else { return Ok(()) };
    /// let (x, mut d) = (device.upload(&[3.0f32], [1, 1])?, device.zeros::<f32>([1, 1])?);
    /// let event = device.record()?;
    /// // SAFETY: the event is of this device's context, and outlives the wait.
    /// unsafe { Gemm::new(&x, &x).run_after(&[event.as_raw()], &mut d) }?;
    /// assert_eq!(d.to_vec()?, [9.0]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    ///
    /// # Safety
    /// As for [`Device::wait_for`].
    pub unsafe fn run_after<'d>(&self, events: &[*mut c_void], outputs: impl Outputs<'d>) -> Result<()> {
        self.run_with(outputs, |executable| {
            executable.reserve()?;
            // SAFETY: the caller vouches for the events.
            unsafe { self.device().wait_for(events) }
        })
    }
}
