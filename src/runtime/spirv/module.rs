//! Turns a plan's text into kernels: chooses the compiler's options, goes through the binary cache, and wraps the
//! text in the emulation where the device lacks its instructions.

use std::ffi::CString;
use std::iter;

use super::binaries::Key;
use super::{Allocation, Dispatch, Object, Session, Value};
use crate::kernels::spec::Spec;
use crate::kernels::spirv::emulation;
use crate::kernels::{self, Kernel};
use crate::{Error, Result};

/// Makes Intel's GPU compiler use 64-bit addresses throughout.
pub const LARGE_BUFFERS: &str = "-cl-intel-greater-than-4GB-buffer-required";

/// All that decides what a device compiles.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Recipe {
    pub spec: Spec,
    pub emulated: bool,
    /// Whether the kernels must reach all of an allocation over 4 GB.
    pub large: bool,
}

pub struct Module {
    pub kernels: Vec<(Kernel, Object)>,
    /// The kernel that tells which rules the emulated ones broke, and where it writes that.
    report: Option<(Object, Allocation)>,
    /// Last, so that it is dropped after its kernels.
    _program: Object,
}

impl Module {
    pub fn new(session: &Session, Recipe { spec, emulated, large }: Recipe) -> Result<Self> {
        let (program, Session { queue, properties, .. }) = (kernels::generate(&spec), session);
        let standard = if properties.device_atomics { "-cl-std=CL3.0" } else { "-cl-std=CL1.2" };
        let options = [
            if emulated { emulation::OPTIONS } else { standard },
            if properties.is_intel_gpu() { program.options } else { "" },
            if large { LARGE_BUFFERS } else { "" },
        ];
        let options = options.into_iter().filter(|option| !option.is_empty()).collect::<Vec<_>>().join(" ");
        let text = if emulated { emulation::wrap(spec.target, &program.text) } else { program.text };
        let built = build(session, &text, &options)?;

        let entry = |name: &str, threads| {
            queue.clone().kernel(&built, &CString::new(name).expect("a kernel's name is a word"), threads)
        };
        let entries = program.kernels.into_iter().map(|kernel| {
            let entry = entry(kernel.pass.name(), kernel.threads)?;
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

fn build(Session { queue, properties, binaries, .. }: &Session, text: &str, options: &str) -> Result<Object> {
    let Some(binaries) = binaries else { return queue.clone().compile(text, options) };
    let key = Key::of(&[&properties.identity, options, text]);
    if let Some(program) = binaries.get(key).and_then(|binary| queue.clone().load(&binary, options).ok()) {
        return Ok(program);
    }
    let program = queue.clone().compile(text, options)?;
    // Without the file, the next process compiles again and loses nothing else.
    if let Ok(binary) = queue.binary(&program) {
        _ = binaries.put(key, &binary);
    }
    Ok(program)
}
