//! The stream that a device queues its work on: one of cudarc's, or a caller's handle, which a thread may replace for
//! some of its calls.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cudarc::driver::sys::{CUcontext, CUstream};
use cudarc::driver::{CudaContext, CudaStream, result};

/// `CU_STREAM_PER_THREAD`: the handle that means another stream in each thread.
const PER_THREAD: usize = 0x2;

thread_local! {
    /// The stream that this thread has replaced, and the handle that stands in its place.
    static REPLACED: Cell<Option<(*const Raw, CUstream)>> = const { Cell::new(None) };
}

#[derive(Clone)]
pub enum Stream {
    Cudarc(Arc<CudaStream>),
    Raw(Arc<Raw>),
}

pub struct Raw {
    context: Arc<CudaContext>,
    handle: usize,
    /// Whether any call has gone to another stream.
    has_others: AtomicBool,
}

impl Stream {
    pub fn raw(context: Arc<CudaContext>, handle: CUstream) -> Self {
        Self::Raw(Arc::new(Raw { context, handle: handle as usize, has_others: false.into() }))
    }

    pub fn context(&self) -> &Arc<CudaContext> {
        match self {
            Self::Cudarc(stream) => stream.context(),
            Self::Raw(raw) => &raw.context,
        }
    }

    pub fn of_cudarc(&self) -> Option<&Arc<CudaStream>> {
        if let Self::Cudarc(stream) = self { Some(stream) } else { None }
    }

    /// The handle that this thread's work goes to.
    pub fn handle(&self) -> CUstream {
        match self {
            Self::Cudarc(stream) => stream.cu_stream(),
            Self::Raw(raw) => raw.replacement().unwrap_or(raw.handle as CUstream),
        }
    }

    /// A caller with plain handles may use CUDA's runtime, and must find its current device unchanged.
    pub fn keep_context(&self) -> Option<KeptContext> {
        matches!(self, Self::Raw(_)).then(KeptContext::new)
    }

    pub fn is_per_thread(&self) -> bool {
        self.handle() as usize == PER_THREAD
    }

    /// Whether all of the device's work is on this one stream, whose order then tells when memory is free.
    pub fn is_alone(&self) -> bool {
        !self.is_per_thread() && !matches!(self, Self::Raw(raw) if raw.has_others.load(Ordering::Relaxed))
    }

    /// Whether work has gone to other streams, and this thread has named none of them.
    pub fn stands_for_several(&self) -> bool {
        matches!(self, Self::Raw(raw) if raw.has_others.load(Ordering::Relaxed) && raw.replacement().is_none())
    }
}

impl Raw {
    fn replacement(&self) -> Option<CUstream> {
        REPLACED.get().filter(|&(replaced, _)| std::ptr::eq(replaced, self)).map(|(_, handle)| handle)
    }

    /// Sends this thread's work to `handle` until the result is dropped.
    pub fn replace(&self, handle: CUstream) -> impl Drop {
        struct Replacement(Option<(*const Raw, CUstream)>);
        impl Drop for Replacement {
            fn drop(&mut self) {
                REPLACED.set(self.0);
            }
        }
        if handle as usize != self.handle {
            self.has_others.store(true, Ordering::Relaxed);
        }
        Replacement(REPLACED.replace(Some((self, handle))))
    }
}

/// Makes the thread's context current again when it is dropped. CUDA's runtime takes its current device from that.
pub struct KeptContext(Option<CUcontext>);

impl KeptContext {
    pub fn new() -> Self {
        Self(result::ctx::get_current().ok().flatten())
    }
}

impl Drop for KeptContext {
    fn drop(&mut self) {
        if let Some(context) = self.0.filter(|&context| result::ctx::get_current() != Ok(Some(context))) {
            // SAFETY: the context was current on this thread a moment ago.
            _ = unsafe { result::ctx::set_current(context) };
        }
    }
}
