//! Captures calls as a CUDA graph, and times its replay between two events.

use std::ffi::c_int;
use std::sync::Arc;
use std::time::Duration;

use anygemm::cudarc::driver::sys::{CUevent, CUevent_flags, CUgraphInstantiate_flags, CUstreamCaptureMode};
use anygemm::cudarc::driver::{CudaEvent, CudaGraph, CudaStream, DriverError};
use libloading::Library;

use crate::error::{Error, Result};

const DRIVER: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

type ElapsedTime = unsafe extern "C" fn(milliseconds: *mut f32, start: CUevent, end: CUevent) -> c_int;

pub struct Stopwatch {
    stream: Arc<CudaStream>,
    start: CudaEvent,
    end: CudaEvent,
    /// cudarc's own binding needs a symbol that drivers before 12.8 lack.
    elapsed_time: ElapsedTime,
    _driver: Library,
}

pub struct Graph<'a> {
    stopwatch: &'a Stopwatch,
    graph: CudaGraph,
}

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        Self::Failed(format!("the CUDA driver failed during a timing: {error}"))
    }
}

impl Stopwatch {
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        let missing = |error| Error::Failed(format!("cannot load cuEventElapsedTime from {DRIVER}: {error}"));
        // SAFETY: the stream shows that this library is loaded already, so no initialiser runs.
        let driver = unsafe { Library::new(DRIVER) }.map_err(missing)?;
        // SAFETY: the type is that of cuda.h, and the pointer is stored beside the library.
        let elapsed_time = *unsafe { driver.get::<ElapsedTime>("cuEventElapsedTime") }.map_err(missing)?;
        let event = || stream.context().new_event(Some(CUevent_flags::CU_EVENT_DEFAULT));
        Ok(Self { stream: stream.clone(), start: event()?, end: event()?, elapsed_time, _driver: driver })
    }

    /// Captures what `calls` queue, and uploads the graph so that no replay pays for that.
    pub fn capture(&self, calls: impl FnOnce() -> Result<()>) -> Result<Graph<'_>> {
        self.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
        let queued = calls();
        // The capture has to end even if a call failed. cudarc demands a flag, and this one is harmless.
        let graph = self.stream.end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
        queued?;
        let graph = graph?.ok_or_else(|| Error::Failed("the CUDA driver captured no graph".into()))?;
        graph.upload()?;
        self.stream.synchronize()?;
        Ok(Graph { stopwatch: self, graph })
    }
}

impl Graph<'_> {
    pub fn time(&self) -> Result<Duration> {
        let Stopwatch { stream, start, end, elapsed_time, .. } = self.stopwatch;
        start.record(stream)?;
        self.graph.launch()?;
        end.record(stream)?;
        end.synchronize()?;
        let mut milliseconds = 0.0;
        // SAFETY: both events are alive and complete, and their context is current since the wait above.
        let status = unsafe { elapsed_time(&raw mut milliseconds, start.cu_event(), end.cu_event()) };
        let elapsed = Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).ok().filter(|_| status == 0);
        elapsed.ok_or_else(|| Error::Failed(format!("cuEventElapsedTime gave {milliseconds} ms and status {status}")))
    }
}
