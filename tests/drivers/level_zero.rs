//! A caller's own Level Zero context, list or queue, pointers and events, on Intel's driver without hardware. Nothing
//! runs there, so the loader's tracing layer shows what is asked of the driver, and in which order.

use std::ffi::c_void;
use std::ptr;
use std::sync::Mutex;

use anygemm::{Device, DeviceId, Gemm, LevelZeroQueue, View, ViewMut, matmul};
use libloading::Library;
use testkit::child::in_child;
use testkit::no_gpu::CHIPS;
use testkit::{assert_error, needs};

use crate::gpu::{child, exercise, on, passes_without_leaks};

type Handle = *mut c_void;
type Status = u32;

/// A descriptor of ze_api.h whose fields all have 32 bits: its type, a null link, and the fields.
#[repr(C)]
struct Descriptor(u32, usize, [u32; 5]);

const GPU_DRIVERS: Descriptor = Descriptor(0x2_0021, 0, [1, 0, 0, 0, 0]);
const CONTEXT: Descriptor = Descriptor(0xd, 0, [0; 5]);
const ASYNCHRONOUS_QUEUE: Descriptor = Descriptor(0xe, 0, [0, 0, 0, 2, 0]);
const LIST: Descriptor = Descriptor(0xf, 0, [0; 5]);
const DEVICE_MEMORY: Descriptor = Descriptor(0x15, 0, [0; 5]);

/// Calls a function of the loader, which must succeed. Each argument must have the function's type for it.
macro_rules! ze {
    ($name:ident($($argument:expr),*)) => {{
        let library = std::mem::ManuallyDrop::new(Library::new("libze_loader.so.1").unwrap());
        let function = library.get::<unsafe extern "C" fn($(ze!(@any $argument)),*) -> Status>(stringify!($name));
        assert_eq!(function.unwrap()($($argument),*), 0, stringify!($name));
    }};
    (@any $argument:expr) => { _ };
}

/// The handle that a function writes to its last argument.
macro_rules! make {
    ($name:ident($($argument:expr),*)) => {{
        let mut handle: Handle = ptr::null_mut();
        ze!($name($($argument,)* &raw mut handle));
        handle
    }};
}

/// An application with a context of its own, an immediate list and a queue.
struct Caller {
    context: Handle,
    gpu: Handle,
    list: Handle,
    queue: Handle,
}

impl Caller {
    fn new() -> Self {
        // SAFETY: each call has the arguments that ze_api.h asks for.
        unsafe {
            let mut wanted = GPU_DRIVERS;
            let mut driver: Handle = ptr::null_mut();
            ze!(zeInitDrivers(&mut 1_u32, &raw mut driver, &raw mut wanted));
            let gpu = make!(zeDeviceGet(driver, &mut 1_u32));
            let context = make!(zeContextCreate(driver, &CONTEXT));
            let group = ASYNCHRONOUS_QUEUE;
            let list = make!(zeCommandListCreateImmediate(context, gpu, &group));
            Self { context, gpu, list, queue: make!(zeCommandQueueCreate(context, gpu, &group)) }
        }
    }

    fn lend(&self, queue: LevelZeroQueue) -> anygemm::Result<Device> {
        // SAFETY: each test drops its devices before the caller, and has one thread.
        unsafe { Device::from_level_zero(self.context, self.gpu, queue) }
    }

    fn devices(&self) -> impl Iterator<Item = Device> {
        let queues = [LevelZeroQueue::ImmediateList(self.list), LevelZeroQueue::CommandQueue(self.queue)];
        queues.into_iter().map(|queue| self.lend(queue).unwrap())
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        // SAFETY: the devices are gone, and destroyed none of these.
        unsafe {
            ze!(zeCommandQueueDestroy(self.queue));
            ze!(zeCommandListDestroy(self.list));
            ze!(zeContextDestroy(self.context));
        }
    }
}

/// A letter for each barrier (`|`), kernel (`K`), fill (`0`) and release of memory (`F`) that the driver was given.
static TRACE: Mutex<String> = Mutex::new(String::new());

extern "C" fn note<const LETTER: char>(_: Handle, _: Status, _: Handle, _: Handle) {
    TRACE.lock().unwrap().push(LETTER);
}

fn trace_of(work: impl FnOnce()) -> String {
    TRACE.lock().unwrap().clear();
    work();
    std::mem::take(&mut TRACE.lock().unwrap())
}

/// Runs `body` in a child whose calls are traced.
fn traced(chips: &[&str], body: impl FnOnce(&Caller)) {
    const ZEL_STRUCTURE_TYPE_TRACER_DESC: usize = 1;
    const BEFORE: u32 = 0;
    if in_child() {
        let caller = Caller::new();
        // SAFETY: each call has the arguments that zel_tracing_api.h asks for; the user's data is never read.
        unsafe {
            let tracer = make!(zelTracerCreate(&[ZEL_STRUCTURE_TYPE_TRACER_DESC, 0, 1]));
            ze!(zelTracerCommandListAppendBarrierRegisterCallback(tracer, BEFORE, note::<'|'> as Handle));
            ze!(zelTracerCommandListAppendLaunchKernelRegisterCallback(tracer, BEFORE, note::<'K'> as Handle));
            ze!(zelTracerCommandListAppendMemoryFillRegisterCallback(tracer, BEFORE, note::<'0'> as Handle));
            ze!(zelTracerMemFreeRegisterCallback(tracer, BEFORE, note::<'F'> as Handle));
            ze!(zelTracerSetEnabled(tracer, 1_u8));
        }
        body(&caller);
    } else if needs::no_gpu() {
        let cache = tempfile::tempdir().unwrap();
        for chip in chips {
            passes_without_leaks(child(chip, cache.path()).env("ZE_ENABLE_TRACING_LAYER", "1"));
        }
    }
}

#[test]
fn a_callers_list_or_queue_takes_every_kind_of_command_and_its_pointers() {
    on(&CHIPS, |_| {
        let caller = Caller::new();
        for device in caller.devices() {
            assert_eq!(device.id(), DeviceId::LevelZero(0));
            exercise(&device);
            // SAFETY: the two matrices lie apart in the allocation, which is freed after the work.
            unsafe {
                let kind = DEVICE_MEMORY;
                let base =
                    make!(zeMemAllocDevice(caller.context, &kind, 1_usize << 16, 64_usize, caller.gpu)).cast::<f32>();
                let a = View::from_usm(&device, base.add(1), [8, 8]).unwrap();
                Gemm::new(a, a).run(ViewMut::from_usm(&device, base.add(128), [8, 8]).unwrap()).unwrap();
                let empty = View::<f32>::from_usm(&device, ptr::null(), [8, 0]).unwrap();
                assert_eq!(matmul(empty, empty.t()).unwrap().to_vec().unwrap().len(), 64);

                assert_error!(View::from_usm(&device, base.add(1), [128, 128]), Invalid, "needs 16384", "has 16383");
                assert_error!(View::from_usm(&device, &0.0_f32, [1, 1]), Invalid, "not unified shared memory");
                assert_error!(View::<f32>::from_opencl(&device, base.cast(), [1, 1]), Unsupported, "cl_mem");
                ze!(zeMemFree(caller.context, base));
            }
        }
    });
}

#[test]
fn a_null_handle_and_a_list_that_is_not_immediate_are_refused() {
    on(&["bmg"], |_| {
        let caller = Caller::new();
        assert_error!(caller.lend(LevelZeroQueue::CommandQueue(ptr::null_mut())), Invalid, "queue is null");
        // SAFETY: each call has the arguments that ze_api.h asks for.
        unsafe {
            let list = make!(zeCommandListCreate(caller.context, caller.gpu, &LIST));
            assert_error!(caller.lend(LevelZeroQueue::ImmediateList(list)), Invalid, "not immediate");
            ze!(zeCommandListDestroy(list));
        }
    });
}

#[test]
fn barriers_keep_each_pass_apart_from_the_next_and_from_the_callers_commands() {
    traced(&["bmg"], |caller| {
        for device in caller.devices() {
            let (a, mut d) = (device.zeros::<f32>([8, 1024]).unwrap(), None);
            assert_eq!(trace_of(|| d = device.zeros::<f32>([8, 8]).ok()), "|0|");
            let gemm = Gemm::new(&a, a.t()).plan("split=2,fixup=pass,repack=none".parse().unwrap()).prepare().unwrap();
            assert_eq!(trace_of(|| gemm.run(d.as_mut().unwrap()).unwrap()), "|K|K|");
        }
    });
}

/// Without hardware, an event of an immediate list happens only when the host waits for it.
#[test]
fn a_dropped_matrix_is_freed_after_its_work_and_not_before() {
    traced(&["bmg"], |caller| {
        let device = caller.devices().next().unwrap();
        let a = device.zeros::<f32>([8, 8]).unwrap();
        let d = matmul(&a, &a).unwrap();
        assert_eq!(trace_of(|| drop(a)), "");
        assert_eq!(trace_of(|| device.synchronize().unwrap()), "||F");
        assert_eq!(trace_of(|| drop(d)), "F");
    });
}

#[test]
fn eight_threads_share_one_device() {
    on(&["bmg"], |_| {
        let device = Device::open(DeviceId::LevelZero(0)).unwrap();
        let a = device.zeros::<f32>([8, 8]).unwrap();
        // More calls than one pool has events.
        let work = || {
            let products: Vec<_> = (0..100).map(|_| matmul(&a, &a).unwrap()).collect();
            products[99].to_vec().unwrap().len()
        };
        let lengths =
            std::thread::scope(|scope| [(); 8].map(|()| scope.spawn(work)).map(|thread| thread.join().unwrap()));
        assert_eq!(lengths, [64; 8]);
    });
}

#[test]
fn the_leak_checker_sees_a_device_that_is_never_dropped() {
    if in_child() {
        std::mem::forget(Device::open(DeviceId::LevelZero(0)).unwrap());
    } else if needs::no_gpu() {
        let leaks = testkit::no_gpu::leaks(&crate::gpu::passes(&mut child("bmg", "".as_ref())));
        assert!(leaks.iter().any(|line| line.contains("zeContextDestroy")), "{leaks:?}");
    }
}
