//! A stream, and the lifetime of what is queued on it. Memory and modules are released only after the work that uses
//! them: in stream order, or when the last graph that captured them is destroyed.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr;
use std::sync::{Arc, Mutex};

use cudarc::driver::sys::{self, CUgraph, CUmodule, CUresult, CUstreamCaptureMode};
use cudarc::driver::{DriverError, result};
use kernels::problem::{Error, Result};

use super::driver::{Cuda12, Driver};
use super::stream::Stream;
use crate::cache::lock;
use crate::runtime::id::DeviceId;
use crate::runtime::process;

/// `CU_STREAM_CAPTURE_STATUS_ACTIVE`.
const CAPTURING: u32 = 1;
/// `CU_USER_OBJECT_NO_DESTRUCTOR_SYNC` and `CU_GRAPH_USER_OBJECT_MOVE`.
const NO_DESTRUCTOR_SYNC: u32 = 1;
const MOVE_TO_GRAPH: u32 = 1;

/// The resources that were given up on a thread that must not release them, such as the one on which the driver reports
/// a destroyed graph. The next allocation or wait drops them.
static RELEASED: Mutex<Vec<Arc<Resource>>> = Mutex::new(Vec::new());

#[derive(Clone)]
pub struct Queue {
    pub stream: Stream,
    pub driver: &'static Driver,
}

impl Queue {
    pub fn id(&self) -> DeviceId {
        DeviceId::Cuda(self.stream.context().ordinal())
    }

    /// Turns a driver failure into an error.
    pub fn failed<'a>(&self, action: &'a str) -> impl Fn(DriverError) -> Error + use<'a> {
        super::failed(self.id(), action)
    }

    /// Makes the context current.
    pub fn bind(&self) -> Result<()> {
        process::require_own_drivers()?;
        self.stream.context().bind_to_thread().map_err(self.failed("use its context"))
    }

    /// Makes the context current, and tells whether the stream is being captured. Every use of the stream starts here.
    pub fn enter(&self) -> Result<Option<Capture>> {
        self.bind()?;
        let (mut status, mut capture) = (0, Capture { id: 0, graph: ptr::null_mut() });
        // SAFETY: the outputs are valid, and the last two are optional.
        let found = unsafe {
            let (id, graph) = (&raw mut capture.id, &raw mut capture.graph);
            (self.driver.capture_info)(self.stream.handle(), &mut status, id, graph, ptr::null_mut(), ptr::null_mut())
        };
        found.result().map_err(self.failed("query its stream"))?;
        Ok((status == CAPTURING).then_some(capture))
    }

    /// Like [`Self::enter`], for what a graph cannot hold.
    pub fn enter_uncaptured(&self, action: &str) -> Result<()> {
        match self.enter()? {
            Some(_) => Err(Error::invalid(format!(
                "{} cannot {action} during graph capture: end the capture first",
                self.id()
            ))),
            None => Ok(()),
        }
    }

    pub fn synchronize(&self) -> Result<()> {
        self.wait(self.stream.stands_for_several()).map_err(self.failed("finish its work"))?;
        drop_released();
        Ok(())
    }

    /// Waits for the stream, or for all of its context. That must be current.
    fn wait(&self, for_all: bool) -> Result<(), DriverError> {
        if for_all {
            self.stream.context().synchronize()
        } else {
            // SAFETY: the stream is alive.
            unsafe { result::stream::synchronize(self.stream.handle()) }
        }
    }

    pub fn allocate(&self, bytes: usize) -> Result<Arc<Resource>> {
        // No pool in a capture, whose graph would own the memory, or with several streams, which have no one order.
        let pooled = self.enter()?.is_none() && self.stream.context().has_async_alloc() && self.stream.is_alone();
        drop_released();
        // SAFETY: the context is current. The driver has no empty allocations, so an empty one gets a byte.
        let address = outside_capture(|| unsafe {
            match bytes.max(1) {
                bytes if isize::try_from(bytes).is_err() => Err(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY)),
                bytes if pooled => result::malloc_async(self.stream.handle(), bytes),
                bytes => result::malloc_sync(bytes),
            }
        });
        let address = address.map_err(|error| match (error.0, result::mem_get_info()) {
            (CUresult::CUDA_ERROR_OUT_OF_MEMORY | CUresult::CUDA_ERROR_INVALID_VALUE, Ok((free, total))) => {
                Error::cannot_allocate(self.id(), bytes, &format!(", as {free} of its {total} are free"))
                    .with_code(error.0 as u32)
            }
            _ => self.failed("allocate memory")(error),
        })?;
        Ok(self.own(Handle::Memory { address, pooled }))
    }

    pub fn own(&self, handle: Handle) -> Arc<Resource> {
        Arc::new(Resource { queue: self.clone(), handle })
    }

    /// Queues zeros into those `bytes` of `memory`, which must have them.
    pub fn zero(&self, memory: &Arc<Resource>, bytes: Range<usize>) -> Result<()> {
        if let Some(capture) = self.enter()? {
            capture.keep(vec![memory.clone()]).map_err(self.failed("capture a call"))?;
        }
        // SAFETY: the range lies within the allocation, which outlives the work.
        unsafe { result::memset_d8_async(memory.address() + bytes.start as u64, 0, bytes.len(), self.stream.handle()) }
            .map_err(self.failed("clear memory"))
    }
}

fn drop_released() {
    let released = std::mem::take(&mut *lock(&RELEASED));
    drop(released);
}

/// Runs driver calls that a capture would otherwise forbid, because they take effect at once and are not replayed.
pub fn outside_capture<T>(calls: impl FnOnce() -> T) -> T {
    let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: this only swaps a setting of the calling thread with `mode`.
    let mut exchange = || _ = unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) };
    exchange();
    let result = calls();
    exchange();
    result
}

/// A graph capture in progress.
pub struct Capture {
    pub id: u64,
    graph: CUgraph,
}

impl Capture {
    /// Keeps `resources` until the graph, its instances and their launches are all gone.
    pub fn keep(&self, resources: Vec<Arc<Resource>>) -> Result<(), DriverError> {
        unsafe extern "C" fn release(resources: *mut c_void) {
            // SAFETY: the driver passes back the box made below, once.
            lock(&RELEASED).extend(*unsafe { Box::<Vec<Arc<Resource>>>::from_raw(resources.cast()) });
        }
        let (mut object, resources) = (ptr::null_mut(), Box::into_raw(Box::new(resources)));
        // SAFETY: the graph is the one being captured, and takes over the object's only reference.
        unsafe {
            sys::cuUserObjectCreate(&mut object, resources.cast(), Some(release), 1, NO_DESTRUCTOR_SYNC).result()?;
            sys::cuGraphRetainUserObject(self.graph, object, 1, MOVE_TO_GRAPH).result()
        }
    }
}

#[derive(Clone, Copy)]
pub enum Handle {
    Memory {
        address: u64,
        pooled: bool,
    },
    /// Host memory that kernels can write.
    Pinned(*mut c_void),
    Module(CUmodule),
    /// A `CUlibrary`, which owns its module.
    Library(*mut c_void, Cuda12),
}

/// A driver object that queued work may use.
pub struct Resource {
    queue: Queue,
    handle: Handle,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Resource {}
// SAFETY: as above.
unsafe impl Sync for Resource {}

impl Resource {
    pub fn address(&self) -> u64 {
        match self.handle {
            Handle::Memory { address, .. } => address,
            Handle::Pinned(host) => host.expose_provenance() as u64,
            _ => unreachable!("code has no address"),
        }
    }

    fn release(&self) -> Result<(), DriverError> {
        let Queue { stream, .. } = &self.queue;
        let wait = || self.queue.wait(!stream.is_alone());
        // SAFETY: no graph holds the resource, and the release follows all the work that was queued with it.
        outside_capture(|| unsafe {
            match self.handle {
                Handle::Memory { address, pooled: true } if stream.is_alone() => {
                    result::free_async(address, stream.handle())
                }
                Handle::Memory { address, .. } => wait().and_then(|()| result::free_sync(address)),
                Handle::Pinned(host) => wait().and_then(|()| sys::cuMemFreeHost(host).result()),
                Handle::Module(module) => wait().and_then(|()| result::module::unload(module)),
                Handle::Library(library, driver) => wait().and_then(|()| (driver.unload_library)(library).result()),
            }
        })
    }
}

/// A failure here leaks the resource, which is safe; a broken context shows in the next call.
impl Drop for Resource {
    fn drop(&mut self) {
        // A background thread cannot know whether the caller is about to begin a capture, which a wait would spoil.
        if process::IS_BACKGROUND.get() {
            return lock(&RELEASED).push(self.queue.own(self.handle));
        }
        if process::has_inherited_drivers() {
            return;
        }
        let _kept = self.queue.stream.keep_context();
        _ = match self.queue.enter() {
            // A capturing stream can neither wait nor free, so its graph takes over the release.
            Ok(Some(capture)) => capture.keep(vec![self.queue.own(self.handle)]),
            Ok(None) => self.release(),
            Err(_) => Ok(()),
        };
    }
}
