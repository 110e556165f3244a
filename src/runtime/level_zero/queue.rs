//! The commands of a Level Zero device: memory, modules, copies and launches.

use std::ffi::{CStr, CString, c_void};
use std::ptr::{self, null};
use std::sync::Arc;

use kernels::problem::{BLOCK_ALIGNMENT, Error, Result};

use super::compiler::{Code, Compiler};
use super::context::Context;
use super::driver::{check, failed, fetch, list};
use super::engine::Engine;
use super::sys::*;
use crate::runtime::spirv::{Dispatch, Handle, Kind, Memory, Object, Queue, Signal, Value};

/// The null handle, for a command that signals no event.
const NO_EVENT: Handle = Handle::NULL;

pub struct ZeQueue {
    pub engine: Engine,
    pub compiler: Compiler,
    pub context: Arc<Context>,
    /// The bytes of the largest allocation: as the device states it, and with relaxed limits.
    pub stated_limit: u64,
    pub limit: u64,
}

impl ZeQueue {
    fn module(self: Arc<Self>, Code { format, bytes, flags }: Code) -> Result<Object> {
        let Context { id, api, device, .. } = *self.context;
        let flags = CString::new(flags).expect("options are words");
        let code = ze_module_desc_t {
            format,
            inputSize: bytes.len(),
            pInputModule: bytes.as_ptr(),
            pBuildFlags: flags.as_ptr(),
            ..Default::default()
        };
        let (mut log, mut text) = (Handle::NULL, Vec::new());
        // SAFETY: the code and the flags outlive the call. The log is ours whether or not it succeeds, and so is the
        // module if it does.
        unsafe {
            let module = fetch(|module| (api.zeModuleCreate)(self.context.handle(), device, &code, module, &mut log));
            if log != Handle::NULL {
                text = list(|bytes, text| (api.zeModuleBuildLogGetString)(log, bytes, text)).unwrap_or_default();
                (api.zeModuleBuildLogDestroy)(log);
            }
            let text = String::from_utf8_lossy(&text);
            let action = format!("build a kernel ({})", text.trim_matches(['\0', '\n']));
            Ok(Object::new(self, Kind::Program, module.map_err(failed(id, action))?))
        }
    }

    /// Copies, and waits for that.
    ///
    /// # Safety
    /// Both ranges are valid until this returns.
    unsafe fn copy(&self, to: *mut c_void, from: *const c_void, bytes: usize, verb: &str) -> Result<()> {
        let Context { id, api, .. } = *self.context;
        // SAFETY: the caller vouches for the ranges.
        let copy =
            |list| check(unsafe { (api.zeCommandListAppendMemoryCopy)(list, to, from, bytes, NO_EVENT, 0, null()) });
        self.engine.complete(copy).map_err(failed(id, format_args!("{verb} {bytes} bytes")))
    }
}

impl Queue for ZeQueue {
    fn allocate(self: Arc<Self>, bytes: usize) -> Result<(Object, Memory)> {
        let Context { id, api, device, .. } = *self.context;
        if bytes as u64 > self.limit {
            return Err(Error::cannot_allocate(id, bytes, &format!(", as it has {}", self.limit)));
        }
        let flags = ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE;
        let mut relaxed = ze_relaxed_allocation_limits_exp_desc_t { flags, ..Default::default() };
        let extension = if bytes as u64 > self.stated_limit { (&raw mut relaxed).cast() } else { ptr::null_mut() };
        let (kind, alignment) =
            (ze_device_mem_alloc_desc_t { pNext: extension, ..Default::default() }, BLOCK_ALIGNMENT);
        let attempt = || {
            // SAFETY: the context and the device are live, and the descriptions outlive the call.
            fetch(|base| unsafe {
                (api.zeMemAllocDevice)(self.context.handle(), &kind, bytes, alignment as usize, device, base)
            })
        };
        // Dropped matrices are freed only when their work ends, so waiting may make room.
        let base = attempt().or_else(|_| self.engine.complete(|_| Ok(())).and_then(|()| attempt()));
        let base = base.map_err(failed(id, format_args!("allocate {bytes} bytes")))?;
        // SAFETY: the allocation is new.
        Ok((unsafe { Object::new(self, Kind::Memory, base) }, Memory::unified(base, bytes, 0)))
    }

    fn allocate_on_host(self: Arc<Self>, bytes: usize) -> Result<Option<(Object, Memory)>> {
        let Context { id, api, .. } = *self.context;
        let kind = ze_host_mem_alloc_desc_t::default();
        // SAFETY: the context is live, the description outlives the call, and the allocation is new.
        unsafe {
            let base =
                fetch(|base| (api.zeMemAllocHost)(self.context.handle(), &kind, bytes, BLOCK_ALIGNMENT as usize, base));
            let base = base.map_err(failed(id, format_args!("allocate {bytes} bytes on the host")))?;
            Ok(Some((Object::new(self, Kind::Memory, base), Memory::unified(base, bytes, 0))))
        }
    }

    fn locate(&self, pointer: Handle) -> Result<Option<(Handle, usize)>> {
        let (Context { id, api, .. }, context, mut bytes) = (&*self.context, self.context.handle(), 0);
        // SAFETY: any pointer may be asked about, and only a known one for its range.
        let mut find = || unsafe {
            let found = fetch(|found| (api.zeMemGetAllocProperties)(context, pointer, found, ptr::null_mut()))?;
            if found.r#type == ZE_MEMORY_TYPE_UNKNOWN {
                return Ok(None);
            }
            let base = fetch(|base| (api.zeMemGetAddressRange)(context, pointer, base, &mut bytes))?;
            Ok(Some((base, bytes)))
        };
        find().map_err(failed(*id, "find a pointer"))
    }

    unsafe fn release(&self, kind: Kind, handle: Handle) {
        // SAFETY: the caller gives the object up.
        unsafe { self.engine.release(kind, handle) }
    }

    fn zero(&self, to: &Object, bytes: usize) -> Result<()> {
        static ZERO: u8 = 0;
        let (Context { id, api, .. }, to) = (&*self.context, to.handle());
        let fill = |list| {
            // SAFETY: the allocation has that many bytes, and outlives the work.
            check(unsafe { (api.zeCommandListAppendMemoryFill)(list, to, &ZERO, 1, bytes, NO_EVENT, 0, null()) })
        };
        self.engine.submit(fill).map(drop).map_err(failed(*id, format_args!("clear {bytes} bytes")))
    }

    fn write(&self, to: &Object, data: &[u8]) -> Result<()> {
        // SAFETY: the allocation is as long as `data`.
        unsafe { self.copy(to.handle().0, data.as_ptr().cast(), data.len(), "upload") }
    }

    fn read(&self, from: Memory, offset: usize, to: &mut [u8]) -> Result<()> {
        // SAFETY: the range lies within a checked view.
        unsafe { self.copy(to.as_mut_ptr().cast(), from.handle.0.wrapping_byte_add(offset), to.len(), "download") }
    }

    fn compile(self: Arc<Self>, text: &str, options: &str) -> Result<Object> {
        let code = self.compiler.compile(text, options)?;
        self.module(code)
    }

    fn binary(&self, program: &Object) -> Result<Vec<u8>> {
        let Context { id, api, .. } = *self.context;
        // SAFETY: the module is live, and the list has the room that the call is told of.
        list(|bytes, binary| unsafe { (api.zeModuleGetNativeBinary)(program.handle(), bytes, binary) })
            .map_err(failed(id, "hand over a binary"))
    }

    fn load(self: Arc<Self>, binary: &[u8], _: &str) -> Result<Object> {
        self.module(Code { format: ZE_MODULE_FORMAT_NATIVE, bytes: binary.into(), flags: String::new() })
    }

    fn kernel(self: Arc<Self>, program: &Object, name: &CStr, threads: u32) -> Result<Object> {
        let Context { id, api, .. } = *self.context;
        let named = ze_kernel_desc_t { pKernelName: name.as_ptr(), ..Default::default() };
        // SAFETY: the module is live, the name outlives the call, and the kernel is new.
        unsafe {
            let kernel = fetch(|kernel| (api.zeKernelCreate)(program.handle(), &named, kernel));
            let kernel = Object::new(self, Kind::Kernel, kernel.map_err(failed(id, "load a kernel"))?);
            check((api.zeKernelSetGroupSize)(kernel.handle(), threads, 1, 1))
                .map_err(failed(id, format_args!("give a kernel {threads} threads")))?;
            Ok(kernel)
        }
    }

    unsafe fn follow_pointers(&self, kernel: &Object) -> Result<()> {
        let Context { id, api, .. } = *self.context;
        let kinds = ZE_KERNEL_INDIRECT_ACCESS_FLAG_HOST
            | ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE
            | ZE_KERNEL_INDIRECT_ACCESS_FLAG_SHARED;
        // SAFETY: the kernel is live, and the caller keeps other threads from it.
        check(unsafe { (api.zeKernelSetIndirectAccess)(kernel.handle(), kinds) })
            .map_err(failed(id, "let a kernel follow pointers"))
    }

    unsafe fn set_argument(&self, kernel: &Object, index: u32, value: Value) -> Result<()> {
        let Context { id, api, .. } = *self.context;
        let (bytes, value): (_, *const c_void) = match &value {
            Value::Word(word) => (size_of_val(word), ptr::from_ref(word).cast()),
            Value::Long(long) => (size_of_val(long), ptr::from_ref(long).cast()),
            Value::Memory(Memory { handle, .. }) => (size_of_val(handle), ptr::from_ref(handle).cast()),
        };
        // SAFETY: the caller vouches for the type, and the driver copies the value before it returns.
        check(unsafe { (api.zeKernelSetArgumentValue)(kernel.handle(), index, bytes, value) })
            .map_err(failed(id, format_args!("set argument {index} of a kernel")))
    }

    unsafe fn launch(&self, dispatches: &mut dyn Iterator<Item = Dispatch<'_>>) -> Result<()> {
        let Context { id, api, .. } = *self.context;
        let append = |list| {
            for (pass, Dispatch { kernel, blocks, .. }) in dispatches.enumerate() {
                // SAFETY: the caller vouches for the kernel, whose arguments are copied as it is appended.
                unsafe {
                    if pass > 0 {
                        self.engine.barrier(list, NO_EVENT)?;
                    }
                    check((api.zeCommandListAppendLaunchKernel)(
                        list,
                        kernel.handle(),
                        &[blocks, 1, 1],
                        NO_EVENT,
                        0,
                        null(),
                    ))?;
                }
            }
            Ok(())
        };
        self.engine.submit(append).map(drop).map_err(failed(id, "launch a kernel"))
    }

    unsafe fn wait_for(&self, events: &[Handle]) -> Result<()> {
        let (Context { id, api, .. }, count) = (&*self.context, events.len() as u32);
        // SAFETY: the caller vouches for the events.
        let wait = |list| check(unsafe { (api.zeCommandListAppendBarrier)(list, NO_EVENT, count, events.as_ptr()) });
        self.engine.submit(wait).map(drop).map_err(failed(*id, format_args!("wait for {count} events")))
    }

    fn record(&self) -> Result<Arc<dyn Signal>> {
        Ok(self.engine.submit(|_| Ok(())).map_err(failed(self.context.id, "record an event"))?)
    }

    fn synchronize(&self) -> Result<()> {
        self.engine.complete(|_| Ok(())).map_err(failed(self.context.id, "finish its work"))
    }
}
