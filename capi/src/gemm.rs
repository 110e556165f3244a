//! `anygemm_gemm` and its prepared form, which queue a request between its events.

use std::ffi::c_void;

use anygemm::{Device, Event, Gemm, Output, Result, Unbound};

use crate::arguments::Arguments;
use crate::call::with_request;
use crate::device::Named;
use crate::pointers::{given, hand_out, host, take_back};
use crate::status::{Status, about, guard};

/// `anygemm_prepared`.
pub struct Prepared {
    device: Device,
    unbound: Unbound,
}

/// Has `run` queue the request. It gets the events to wait for, unless the call has no use for events.
///
/// # Safety
/// The header's terms.
unsafe fn queue(
    device: Result<&Device>,
    args: *const Arguments,
    done: *mut *mut Event,
    run: impl FnOnce(Gemm<'_>, Vec<Output<'_>>, Option<&[*mut c_void]>) -> Result<()>,
) -> Status {
    // SAFETY: the caller vouches for the pointers.
    unsafe {
        let queued = || {
            let (device, args) = (device?, Arguments::read(args)?);
            let events = host(args.wait, args.wait_count).map_err(about("wait"))?;
            let events = Some(events).filter(|events| !(done.is_null() && events.is_empty()));
            with_request(&args, device, |gemm, outputs| run(gemm, outputs, events)).map(|()| device)
        };
        if done.is_null() { guard(|| queued().map(drop)) } else { hand_out("event", done, || queued()?.record()) }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anygemm_gemm(device: *const Named, args: *const Arguments, done: *mut *mut Event) -> Status {
    // SAFETY: the header's terms.
    unsafe {
        queue(
            given("the device", device).map(|named| &named.device),
            args,
            done,
            |gemm, outputs, events| match events {
                Some(events) => gemm.run_after(events, outputs),
                None => gemm.run(outputs),
            },
        )
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anygemm_warm(device: *const Named, args: *const Arguments) -> Status {
    // SAFETY: the header's terms.
    guard(|| unsafe {
        let device = &given("the device", device)?.device;
        with_request(&Arguments::read(args)?, device, |gemm, outputs| gemm.warm_for(outputs))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anygemm_prepare(
    device: *const Named,
    args: *const Arguments,
    prepared: *mut *mut Prepared,
) -> Status {
    // SAFETY: the header's terms.
    unsafe {
        hand_out("prepared product", prepared, || {
            let device = &given("the device", device)?.device;
            let unbound = with_request(&Arguments::read(args)?, device, |gemm, d| Ok(gemm.prepare_for(d)?.unbind()))?;
            Ok(Prepared { device: device.clone(), unbound })
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anygemm_prepared_run(
    prepared: *const Prepared,
    args: *const Arguments,
    done: *mut *mut Event,
) -> Status {
    // SAFETY: the header's terms.
    unsafe {
        let prepared = given("the prepared product", prepared);
        queue(prepared.clone().map(|prepared| &prepared.device), args, done, |gemm, outputs, events| {
            let Prepared { device, unbound } = prepared?;
            let bound = unbound.bind(gemm)?;
            events.map_or(Ok(()), |events| device.wait_for(events))?;
            bound.run(outputs)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anygemm_prepared_release(prepared: *mut Prepared) {
    // SAFETY: the header's terms.
    unsafe { take_back(prepared) }
}
