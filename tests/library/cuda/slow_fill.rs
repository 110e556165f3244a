//! The application's own kernel: it waits for 20 ms and then fills memory with one bf16 value. Work that is not
//! ordered behind it therefore sees the old contents.

use std::ffi::{CString, c_void};
use std::sync::Arc;

use anygemm::bf16;
use anygemm::cudarc::driver::{CudaContext, CudaStream, result, sys};

const THREADS: u32 = 256;

/// One block. From sm_90 on it lets the next kernel start at once, as kernels tuned for dependent launch do.
fn ptx(compute_major: i32) -> String {
    let (header, release) = match compute_major {
        9.. => (".version 7.8\n.target sm_90", "griddepcontrol.launch_dependents;"),
        _ => (".version 7.0\n.target sm_80", ""),
    };
    format!(
        "{header}
        .address_size 64
        .visible .entry fill(.param .u64 address, .param .u64 count, .param .u16 value) {{
            .reg .pred %more;
            .reg .b16 %value;
            .reg .b32 %thread;
            .reg .b64 %now, %until, %base, %count, %index, %at;
            {release}
            mov.u64 %until, %globaltimer;
            add.u64 %until, %until, 20000000;
        WAIT:
            mov.u64 %now, %globaltimer;
            setp.lt.u64 %more, %now, %until;
            @%more bra WAIT;
            ld.param.u64 %base, [address];
            ld.param.u64 %count, [count];
            ld.param.u16 %value, [value];
            mov.u32 %thread, %tid.x;
            cvt.u64.u32 %index, %thread;
        NEXT:
            setp.lt.u64 %more, %index, %count;
            @!%more ret;
            mad.lo.u64 %at, %index, 2, %base;
            st.global.u16 [%at], %value;
            add.u64 %index, %index, {THREADS};
            bra NEXT;
        }}"
    )
}

/// The loaded kernel. Its module stays for the life of the context.
pub struct SlowFill(sys::CUfunction);

impl SlowFill {
    pub fn load(context: &Arc<CudaContext>) -> Self {
        let text = CString::new(ptx(context.compute_capability().unwrap().0)).unwrap();
        context.bind_to_thread().unwrap();
        // SAFETY: the text is PTX that ends in a NUL, and a context is current.
        let module = unsafe { result::module::load_data(text.as_ptr().cast()) }.unwrap();
        // SAFETY: the module is never unloaded.
        Self(unsafe { result::module::get_function(module, c"fill".into()) }.unwrap())
    }

    /// # Safety
    /// `count` elements at `address` must stay allocated, and be used by no other stream, until the kernel has run.
    pub unsafe fn queue(&self, stream: &CudaStream, mut address: u64, count: usize, mut value: bf16) {
        let mut count = count as u64;
        let mut arguments: [*mut c_void; 3] =
            [(&raw mut address).cast(), (&raw mut count).cast(), (&raw mut value).cast()];
        stream.context().bind_to_thread().unwrap();
        // SAFETY: the arguments match the kernel's parameters, and the caller vouches for the memory.
        unsafe { result::launch_kernel(self.0, (1, 1, 1), (THREADS, 1, 1), 0, stream.cu_stream(), &mut arguments) }
            .unwrap();
    }

    /// Holds up the stream, so that what follows stays queued for a while.
    pub fn stall(&self, stream: &CudaStream) {
        // SAFETY: it writes no element.
        unsafe { self.queue(stream, 0, 0, bf16::ZERO) }
    }
}

#[test]
fn ptxas_accepts_the_kernel() {
    if !testkit::needs::ptxas() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    for major in [8, 9] {
        std::fs::write(folder.path().join("fill.ptx"), ptx(major)).unwrap();
        let mut ptxas = std::process::Command::new("ptxas");
        let run = ptxas.current_dir(&folder).args([&format!("-arch=sm_{major}0"), "fill.ptx"]).output().unwrap();
        assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
    }
}
