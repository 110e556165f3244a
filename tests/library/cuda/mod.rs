//! Living inside a CUDA application: its streams, its memory, its kernels and its graphs.

mod endurance;
mod graphs;
mod lending;
mod raw;
mod slow_fill;
mod streams;

use std::sync::{Arc, LazyLock};

use anygemm::Device;
use anygemm::cudarc::driver::{CudaContext, CudaStream};
use testkit::needs;

/// The application's context, if there is a GPU.
fn context() -> Option<Arc<CudaContext>> {
    static CONTEXT: LazyLock<Arc<CudaContext>> = LazyLock::new(|| CudaContext::new(0).unwrap());
    needs::cuda().map(|_| CONTEXT.clone())
}

/// A new stream, and the device that queues its work there.
fn new_stream(context: &Arc<CudaContext>) -> (Arc<CudaStream>, Device) {
    let stream = context.new_stream().unwrap();
    (stream.clone(), device_on(stream))
}

/// The same in the application's context, if there is a GPU.
fn stream() -> Option<(Arc<CudaStream>, Device)> {
    context().as_ref().map(new_stream)
}

fn device_on(stream: Arc<CudaStream>) -> Device {
    // SAFETY: the tests keep their slices longer than their graphs, and their threads write to no shared memory.
    unsafe { Device::from_cuda_stream_unchecked(stream) }.unwrap()
}

fn each_kind_of_stream(context: &Arc<CudaContext>) -> [(&'static str, Arc<CudaStream>); 3] {
    let created = context.new_stream().unwrap();
    [("created", created), ("default", context.default_stream()), ("per-thread", context.per_thread_stream())]
}
