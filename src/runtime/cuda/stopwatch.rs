//! Times work on the device's own clock. The stream is held up while the host queues the work, so that short kernels
//! run back to back. Unlike a graph's capture, that suits any stream and leaves other threads free to use it.

use std::ffi::c_void;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use cudarc::driver::sys::CUevent_flags::CU_EVENT_DEFAULT;
use cudarc::driver::{CudaEvent, result};
use kernels::problem::Result;

use super::queue::Queue;

/// The time-out after which the held stream goes on in any case, as the host may be waiting for it.
const LONGEST_HOLD: Duration = Duration::from_millis(20);

pub fn time(queue: &Queue, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
    unsafe extern "C" fn hold(release: *mut c_void) {
        // SAFETY: the driver passes back the box made below, once.
        _ = unsafe { Box::<Receiver<()>>::from_raw(release.cast()) }.recv_timeout(LONGEST_HOLD);
    }
    queue.enter_uncaptured("time a call")?;
    let (stream, failed) = (&queue.stream, queue.failed("time a call"));
    let event = || stream.context().new_event(Some(CU_EVENT_DEFAULT)).map_err(&failed);
    let (start, end, (holding, release)) = (event()?, event()?, mpsc::channel::<()>());
    // SAFETY: the stream is alive, and `hold` makes no call to the driver.
    unsafe { result::stream::launch_host_function(stream.handle(), hold, Box::into_raw(Box::new(release)).cast()) }
        .map_err(&failed)?;
    // SAFETY: the event and the stream are alive.
    let record =
        |event: &CudaEvent| unsafe { result::event::record(event.cu_event(), stream.handle()) }.map_err(&failed);
    record(&start)?;
    work()?;
    record(&end)?;
    drop(holding);
    end.synchronize().map_err(&failed)?;

    let mut milliseconds = 0.0;
    // SAFETY: both events are alive and complete, and their context is current since the wait above.
    unsafe { (queue.driver.elapsed_time)(&mut milliseconds, start.cu_event(), end.cu_event()) }
        .result()
        .map_err(&failed)?;
    Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
}
