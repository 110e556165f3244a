//! A caller's own OpenCL queue, buffers, unified shared memory and events.

use std::ffi::c_void;
use std::ptr;
use std::time::Duration;

use anygemm::{Device, DeviceId, Gemm, Layout, View, ViewMut, bf16, matmul};
use opencl3::command_queue::{CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CommandQueue};
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, Device as ClDevice, get_all_devices};
use opencl3::event::{CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS, Event, create_user_event, get_event_info};
use opencl3::memory::{Buffer, CL_MEM_COPY_HOST_PTR, CL_MEM_READ_ONLY, CL_MEM_USE_HOST_PTR, ClMem};
use testkit::needs::{self, skip};
use testkit::{Case, assert_error, assert_same};

const SIZE: usize = 24;
const COUNT: usize = SIZE * SIZE;
const ORDERS: [u64; 2] = [0, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE];

/// An application with a context and a queue of its own, on the device `opencl:0`.
pub struct Caller {
    pub context: Context,
    pub queue: CommandQueue,
    pub device: Device,
}

impl Caller {
    pub fn new(order: u64) -> Option<Self> {
        let ours = needs::opencl()?;
        let mut all = get_all_devices(CL_DEVICE_TYPE_ALL).unwrap().into_iter().map(ClDevice::new);
        let context = Context::from_device(&all.find(|device| device.name().unwrap().trim() == ours.name())?).unwrap();
        let queue = CommandQueue::create_default(&context, order).unwrap();
        // SAFETY: the queue is live.
        let device = unsafe { Device::from_opencl(queue.get()) }.unwrap();
        assert_eq!(device.id(), DeviceId::OpenCl(0));
        Some(Self { context, queue, device })
    }

    pub fn buffer<T>(&self, flags: u64, data: &[T]) -> Buffer<T> {
        // SAFETY: the data is copied before the call returns.
        unsafe {
            Buffer::create(&self.context, flags | CL_MEM_COPY_HOST_PTR, data.len(), data.as_ptr().cast_mut().cast())
        }
        .unwrap()
    }

    /// A read that waits for nothing but the queue's own order.
    pub fn read(&self, buffer: &Buffer<f32>, count: usize) -> Vec<f32> {
        let mut data = vec![0.0; count];
        // SAFETY: the read blocks.
        unsafe { self.queue.enqueue_read_buffer(buffer, 1, 0, &mut data, &[]) }.unwrap();
        data
    }

    fn view(&self, buffer: &Buffer<f32>, layout: impl Into<Layout>) -> anygemm::Result<View<'_, f32>> {
        // SAFETY: each test keeps its buffers for longer than their views.
        unsafe { View::from_opencl(&self.device, buffer.get(), layout) }
    }

    fn view_mut(&self, buffer: &Buffer<f32>, layout: impl Into<Layout>) -> anygemm::Result<ViewMut<'_, f32>> {
        // SAFETY: as for `view`, and no test reads its output as an input.
        unsafe { ViewMut::from_opencl(&self.device, buffer.get(), layout) }
    }

    /// An event that happens when it is given to [`open`].
    fn gate(&self) -> Event {
        Event::new(create_user_event(self.context.get()).unwrap())
    }

    /// A function of cl_intel_unified_shared_memory, if the device has that.
    fn extension(&self, name: &std::ffi::CStr) -> Option<*mut c_void> {
        let platform = ClDevice::new(self.context.default_device()).platform().unwrap();
        let loader = cl3::load_library().as_ref().unwrap();
        loader.clGetExtensionFunctionAddressForPlatform(platform, name.as_ptr()).filter(|found| !found.is_null())
    }

    /// Runs `body` with `count` floats of unified shared memory that the host can reach.
    pub fn with_usm(&self, count: usize, body: impl FnOnce(*mut f32)) {
        type Allocate = unsafe extern "system" fn(*mut c_void, *const u64, usize, u32, *mut i32) -> *mut f32;
        type Free = unsafe extern "system" fn(*mut c_void, *mut f32) -> i32;
        let Some((allocate, free)) =
            self.extension(c"clHostMemAllocINTEL").zip(self.extension(c"clMemBlockingFreeINTEL"))
        else {
            // SAFETY: the pointer is refused unread.
            let refused = unsafe { View::<f32>::from_usm(&self.device, ptr::dangling(), [1, 1]) };
            assert_error!(refused, Unsupported, "cl_intel_unified_shared_memory");
            return skip("the device has no unified shared memory");
        };
        // SAFETY: the extension gives the functions these types, and the memory is freed once, after its use.
        unsafe {
            let allocate = std::mem::transmute::<*mut c_void, Allocate>(allocate);
            let memory = allocate(self.context.get(), ptr::null(), 4 * count, 64, ptr::null_mut());
            assert!(!memory.is_null());
            body(memory);
            assert_eq!(std::mem::transmute::<*mut c_void, Free>(free)(self.context.get(), memory), 0);
        }
    }
}

/// Gives work that wrongly ignores the gate the time to run, and then lets the rest go.
fn open(gate: &Event, meanwhile: impl FnOnce()) {
    std::thread::sleep(Duration::from_millis(200));
    meanwhile();
    opencl3::event::set_user_event_status(gate.get(), CL_COMPLETE).unwrap();
}

fn has_happened(event: &anygemm::Event) -> bool {
    get_event_info(event.as_raw(), CL_EVENT_COMMAND_EXECUTION_STATUS).unwrap().to_int() == CL_COMPLETE
}

#[test]
fn a_product_follows_the_callers_earlier_commands_and_precedes_its_later_ones() {
    for caller in ORDERS.into_iter().filter_map(Caller::new) {
        let case = Case::dense([SIZE, SIZE, 512], 0);
        let [a, b] = [&case.a, &case.b].map(|host| caller.buffer(0, &host.elements()));
        let (mut late, d) = (caller.buffer(0, &vec![f32::NAN; SIZE * 512]), caller.buffer(0, &[0.0; COUNT]));
        let mut copy = caller.buffer(0, &[0.0; COUNT]);
        // Two passes, which must keep their order too.
        let gemm = Gemm::new(caller.view(&late, case.a.layout).unwrap(), caller.view(&b, case.b.layout).unwrap());
        let gemm = gemm.plan("split=2,fixup=pass".parse().unwrap()).prepare().unwrap();

        let gate = caller.gate();
        // SAFETY: the buffers are as long as the copies.
        unsafe {
            caller.queue.enqueue_copy_buffer(&a, &mut late, 0, 0, 4 * SIZE * 512, &[gate.get()]).unwrap();
            gemm.run(caller.view_mut(&d, [SIZE, SIZE]).unwrap()).unwrap();
            caller.queue.enqueue_copy_buffer(&d, &mut copy, 0, 0, 4 * COUNT, &[]).unwrap();
        }
        caller.queue.flush().unwrap();
        open(&gate, || ());
        caller.queue.finish().unwrap();
        assert_same(&caller.read(&copy, COUNT), &case.expected().elements(), &caller.device);
    }
}

#[test]
fn a_product_waits_for_the_callers_events_and_gives_its_own_even_when_d_is_empty() {
    for caller in ORDERS.into_iter().filter_map(Caller::new) {
        let (device, other_queue) = (&caller.device, CommandQueue::create_default(&caller.context, 0).unwrap());
        let (ones, mut a) = (device.upload(&[1.0f32; COUNT], [SIZE, SIZE]).unwrap(), caller.buffer(0, &[0.0; COUNT]));
        for rows in [SIZE, 0] {
            let (gate, gemm) = (caller.gate(), Gemm::new(caller.view(&a, [rows, SIZE]).unwrap(), &ones));
            // SAFETY: the event is of the device's context.
            unsafe { device.wait_for(&[gate.get()]) }.unwrap();
            let (d, done) = (gemm.compute::<f32>().unwrap(), device.record().unwrap());
            open(&gate, || {
                assert!(!has_happened(&done));
                // SAFETY: the write blocks.
                unsafe { other_queue.enqueue_write_buffer(&mut a, 1, 0, &[2.0; COUNT], &[]) }.unwrap();
            });
            done.wait().unwrap();
            assert!(has_happened(&done));
            assert_eq!(d.to_vec().unwrap(), vec![2.0 * SIZE as f32; rows * SIZE]);
        }
    }
}

#[test]
fn the_device_outlives_the_callers_handles_and_a_dropped_matrix_its_work() {
    let Some(caller) = Caller::new(0) else { return };
    let (gate, Caller { device, context, queue }) = (caller.gate(), caller);
    drop((queue, context));
    let a = device.upload(&[1.0f32; COUNT], [SIZE, SIZE]).unwrap();
    // SAFETY: the event is of the device's context.
    unsafe { device.wait_for(&[gate.get()]) }.unwrap();
    let d = matmul(&a, &a).unwrap();
    drop((a, device));
    open(&gate, || ());
    assert_eq!(d.to_vec().unwrap(), [SIZE as f32; COUNT]);
}

#[test]
fn a_sub_buffer_is_counted_from_its_own_start_and_bounded_by_its_own_end() {
    let Some(caller) = Caller::new(0) else { return };
    let origin = ClDevice::new(caller.context.default_device()).mem_base_addr_align().unwrap() as usize / 32;
    let case = Case::dense([SIZE; 3], 0);
    let whole = caller.buffer(0, &[vec![f32::NAN; origin + 1], case.a.elements(), vec![f32::NAN; 9]].concat());
    // SAFETY: the range lies within the buffer.
    let part = unsafe { whole.create_sub_buffer(0, origin, COUNT + 1) }.unwrap();

    let a = caller.view(&part, case.a.layout.at(1)).unwrap();
    assert_same(&a.to_vec().unwrap(), &case.a.elements(), "the download");
    let d = matmul(a, &case.b.upload::<f32>(&caller.device)).unwrap();
    assert_same(&d.to_vec().unwrap(), &case.expected().elements(), "the product");
    assert_error!(caller.view(&part, case.a.layout.at(2)), Invalid, "out of bounds", COUNT + 2, COUNT + 1);
}

#[test]
fn pointers_into_unified_shared_memory_are_multiplied_in_place() {
    let Some(caller) = Caller::new(0) else { return };
    let (device, case) = (&caller.device, Case::dense([SIZE; 3], 0).accumulate(2.0));
    let memory = [&[f32::NAN][..], &case.a.elements(), &case.b.elements(), &case.d.elements()].concat();
    // SAFETY: the three matrices lie apart in the allocation, which the host touches only while the device is idle.
    caller.with_usm(memory.len(), |base| unsafe {
        base.copy_from(memory.as_ptr(), memory.len());
        let [a, b, d] = [0, 1, 2].map(|index| base.add(1 + index * COUNT));
        let view = |pointer, layout| View::from_usm(device, pointer, layout);
        let gemm = Gemm::new(view(a, case.a.layout).unwrap(), view(b, case.b.layout).unwrap());
        gemm.accumulate(2.0).run(ViewMut::from_usm(device, d, [SIZE, SIZE]).unwrap()).unwrap();
        assert_same(&view(d, case.d.layout).unwrap().to_vec().unwrap(), &case.expected().elements(), "the download");
        assert_same(std::slice::from_raw_parts(d, COUNT), &case.expected().elements(), "the memory");

        // K = 0 needs no memory.
        let empty = view(ptr::null(), [SIZE, 0].into()).unwrap();
        assert_eq!(matmul(empty, empty.t()).unwrap().to_vec().unwrap(), [0.0; COUNT]);

        assert_error!(view(d.add(1), case.d.layout), Invalid, "out of bounds", COUNT, COUNT - 1);
        assert_error!(view(a.byte_add(2), case.a.layout), Invalid, "align it to 4 bytes");
        assert_error!(view(memory.as_ptr(), case.a.layout), Invalid, "not unified shared memory");
        assert_error!(view(ptr::null(), case.a.layout), Invalid, "0x0 is not unified shared memory");
    });
}

#[test]
fn a_pointers_own_alignment_is_what_a_prepared_kernel_is_held_to() {
    let Some(caller) = Caller::new(0) else { return };
    caller.with_usm(COUNT + 16, |base| {
        // SAFETY: each matrix lies in the allocation, and none is read.
        let at =
            |bytes| unsafe { View::<bf16>::from_usm(&caller.device, base.byte_add(bytes).cast(), [8, 8]) }.unwrap();
        let prepared = Gemm::new(at(0), at(0)).prepare().unwrap();
        prepared.rebind(Gemm::new(at(64), at(0))).unwrap();
        assert_error!(prepared.rebind(Gemm::new(at(32), at(0))), Invalid, "aligned to 64", "aligned to 32");
    });
}

#[test]
fn a_buffer_that_kernels_cannot_use_is_refused_with_the_reason() {
    let Some((caller, stranger)) = Caller::new(0).zip(Caller::new(0)) else { return };
    let (ours, theirs) = (caller.buffer(CL_MEM_READ_ONLY, &[0.0; 4]), stranger.buffer(0, &[0.0; 4]));
    assert_error!(caller.view(&theirs, [2, 2]), Invalid, "another context");
    assert_error!(caller.view_mut(&ours, [2, 2]), Invalid, "CL_MEM_READ_ONLY", "an output");
    assert_error!(caller.view(&ours, [2, 3]), Invalid, "needs 6", "has 4");

    let mut host = [0.0f32; 32];
    let odd = host.as_mut_ptr().wrapping_add(host.as_ptr().align_offset(64) + 4).cast();
    // SAFETY: the host memory outlives its buffer, and every other handle is live or refused unread.
    unsafe {
        let in_place = Buffer::create(&caller.context, CL_MEM_USE_HOST_PTR, 4, odd).unwrap();
        assert_error!(caller.view(&in_place, [2, 2]), Invalid, "align that to 64 bytes");
        assert_error!(View::<f32>::from_opencl(&caller.device, ptr::null_mut(), [2, 2]), Invalid, "null");
        assert_error!(View::<f32>::from_opencl(&Device::cpu(), ours.get(), [2, 2]), Unsupported, "cpu", "from_opencl");
        assert_error!(Device::from_opencl(ptr::null_mut()), Invalid, "null");
        assert_error!(caller.device.wait_for(&[ptr::null_mut()]), Invalid, "event 0", "null");
    }
    assert_error!(Device::cpu().record(), Unsupported, "cpu has no events");
}
