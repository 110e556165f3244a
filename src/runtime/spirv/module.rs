//! Turns a plan's text into kernels: chooses the compiler's options, goes through the binary cache, and wraps the
//! text in the emulation where the device lacks its instructions.

use std::ffi::CString;
use std::iter;
use std::time::Instant;

use tracing::debug;

use super::binaries::Key;
use super::{Allocation, Dispatch, Object, Session, Value};
use crate::kernels::spec::Spec;
use crate::kernels::spirv::emulation;
use crate::kernels::{self, Kernel, Program};
use crate::{Error, Result, Target};

/// Makes Intel's GPU compiler use 64-bit addresses throughout.
pub const LARGE_BUFFERS: &str = "-cl-intel-greater-than-4GB-buffer-required";

/// All that decides what a device compiles.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Recipe {
    pub spec: Spec,
    pub emulated: bool,
    /// Whether the kernels must reach all of an allocation over 4 GB.
    pub large: bool,
    /// Whether an operand is an array of addresses.
    pub pointed: bool,
}

pub struct Module {
    pub kernels: Vec<(Kernel, Object)>,
    /// The kernel that tells which rules the emulated ones broke, and where it writes that.
    report: Option<(Object, Allocation)>,
    /// Last, so that it is dropped after its kernels.
    _program: Object,
}

impl Module {
    pub fn new(session: &Session, &Recipe { ref spec, emulated, large, pointed }: &Recipe) -> Result<Self> {
        let module = Self::of(session, kernels::generate(spec), spec.target, emulated, large)?;
        for (_, kernel) in module.kernels.iter().filter(|_| pointed) {
            // SAFETY: the module is new.
            unsafe { session.queue.follow_pointers(kernel) }?;
        }
        Ok(module)
    }

    fn of(session: &Session, program: Program, target: Target, emulated: bool, large: bool) -> Result<Self> {
        let Session { queue, properties, .. } = session;
        let standard = if properties.device_atomics { "-cl-std=CL3.0" } else { "-cl-std=CL1.2" };
        let options = [
            if emulated { emulation::OPTIONS } else { standard },
            if properties.is_intel_gpu() { program.options } else { "" },
            if large { LARGE_BUFFERS } else { "" },
        ];
        let options = options.into_iter().filter(|option| !option.is_empty()).collect::<Vec<_>>().join(" ");
        let text = if emulated { emulation::wrap(target, &program.text) } else { program.text };
        let built = build(session, &text, &options)?;

        let entry = |name: &str, threads| {
            queue.clone().kernel(&built, &CString::new(name).expect("a kernel's name is a word"), threads)
        };
        let entries = program.kernels.into_iter().map(|kernel| {
            let entry = entry(&kernel.pass.name(), kernel.threads)?;
            Ok((kernel, entry))
        });
        let report = || Ok((entry(emulation::REPORT, 1)?, Allocation::new(queue, 4 * emulation::REPORT_WORDS)?));
        Ok(Self {
            kernels: entries.collect::<Result<_>>()?,
            report: emulated.then(report).transpose()?,
            _program: built,
        })
    }

    /// Waits for emulated kernels, and fails if they did what the hardware forbids.
    ///
    /// # Safety
    /// No other thread is using this module's kernels.
    pub unsafe fn check(&self, Session { id, queue, .. }: &Session) -> Result<()> {
        let Some((kernel, record)) = &self.report else { return Ok(()) };
        // SAFETY: the kernel's one argument is where it writes `REPORT_WORDS` words.
        unsafe {
            queue.set_argument(kernel, 0, Value::Memory(record.memory))?;
            queue.launch(&mut iter::once(Dispatch { kernel, blocks: 1, threads: 1 }))?;
        }
        let mut words = [0_u32; emulation::REPORT_WORDS];
        queue.read(record.memory, 0, bytemuck::cast_slice_mut(&mut words))?;
        match emulation::describe(&words) {
            Some(fault) => {
                Err(Error::Driver(format!("a kernel emulated on {id} broke a rule of the hardware: {fault}")))
            }
            None => Ok(()),
        }
    }
}

fn build(Session { id, queue, properties, binaries, .. }: &Session, text: &str, options: &str) -> Result<Object> {
    let start = Instant::now();
    let compile = || {
        let program = queue.clone().compile(text, options)?;
        debug!(device = %id, bytes = text.len(), took = ?start.elapsed(), "compiled");
        Ok(program)
    };
    let Some(binaries) = binaries else { return compile() };
    let key = Key::of(&[&properties.identity, options, text]);
    if let Some(program) = binaries.get(key).and_then(|binary| queue.clone().load(&binary, options).ok()) {
        debug!(device = %id, took = ?start.elapsed(), "loaded a binary from the cache on disk");
        return Ok(program);
    }
    let program = compile()?;
    // Without the file, the next process compiles again and loses nothing else.
    if let Ok(Err(error)) = queue.binary(&program).map(|binary| binaries.put(key, &binary)) {
        debug!(%error, "cannot keep a binary in the cache on disk");
    }
    Ok(program)
}

#[cfg(all(test, feature = "opencl"))]
mod tests {
    use std::any::Any;

    use super::*;
    use crate::kernels::spec::Pass;
    use crate::runtime::spirv::Spirv;

    #[test]
    fn a_rule_that_an_emulated_kernel_breaks_fails_that_call_and_not_the_next() {
        let Some(device) = crate::skip::emulator() else { return };
        let session = &(device.runtime() as &dyn Any).downcast_ref::<Spirv>().unwrap().session;
        let text =
            "__kernel __attribute__((intel_reqd_sub_group_size(16))) void NAME(__global uint* base, uint pitch) {
            uint value;
            intel_sub_group_2d_block_read_32b_1r16x1c(base, 64, 1, pitch, (int2)(0, 0), &value);
        }";
        let (queue, memory) = (&session.queue, Allocation::new(&session.queue, 128).unwrap());
        // The second module comes from the binary cache, if there is one.
        for _ in 0..2 {
            let kernels = vec![Kernel {
                pass: Pass::Gemm(0),
                threads: 16,
                shared_bytes: 0,
                arguments: Vec::new(),
                faults: Vec::new(),
            }];
            let program = Program { kernels, text: text.replace("NAME", &Pass::Gemm(0).name()), options: "" };
            let module = Module::of(session, program, Target::Bmg, true, false).unwrap();
            let kernel = &module.kernels[0].1;
            // SAFETY: the kernel takes these two arguments and reads 64 bytes, and only this thread knows it.
            let run = |pitch| unsafe {
                queue.set_argument(kernel, 0, Value::Memory(memory.memory))?;
                queue.set_argument(kernel, 1, Value::Word(pitch))?;
                queue.launch(&mut iter::once(Dispatch { kernel, blocks: 1, threads: 16 }))?;
                module.check(session)
            };
            assert!(matches!(run(72), Err(Error::Driver(text)) if text.contains("pitch") && text.contains("72")));
            assert_eq!(run(80), Ok(()));
        }
    }
}
