//! Turns a plan's text into kernels: chooses the compiler's options, goes through the binary cache, and wraps the
//! text in the emulation where the device lacks its instructions.

use std::ffi::CString;
use std::iter;
use std::sync::Arc;
use std::time::Instant;

use kernels::generate::Program;
use kernels::problem::{Error, Result};
use kernels::spirv::emulation;
use kernels::tile::Kernel;

use super::Session;
use super::memory::Allocation;
use super::queue::{Dispatch, Object, Value};
use crate::cache::Cache;
use crate::runtime::disk_cache::Key;

use tracing::debug;

/// Makes Intel's GPU compiler use 64-bit addresses throughout.
pub const LARGE_BUFFERS: &str = "-cl-intel-greater-than-4GB-buffer-required";

/// A program, which is compiled at once for the usual memory, and again when it meets a very large allocation.
pub struct Variants {
    builds: Cache<Addressing, Arc<Compiled>>,
    pub(super) session: Arc<Session>,
    program: Program,
    emulated: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Addressing {
    /// Whether the kernels must reach all of an allocation over 4 GB.
    pub large: bool,
    /// Whether an operand is an array of addresses.
    pub pointed: bool,
}

impl Variants {
    pub(super) fn new(session: Arc<Session>, program: Program) -> Result<Self> {
        let emulated = session.properties.emulates(session.id, program.target)?;
        let usual = Addressing { large: false, pointed: program.follows_pointers };
        let variants = Self { builds: Cache::new("builds", usize::MAX), session, program, emulated };
        variants.get(usual).map(|_| variants)
    }

    pub fn get(&self, addressing: Addressing) -> Result<Arc<Compiled>> {
        let compile = || Compiled::new(&self.session, self.program.clone(), self.emulated, addressing).map(Arc::new);
        self.builds.get(&addressing, compile)
    }
}

pub struct Compiled {
    pub kernels: Vec<(Kernel, Object)>,
    /// The kernel that reports which hardware rules the emulated kernels broke, and its output buffer.
    report: Option<(Object, Allocation)>,
    /// Declared last, so that the program is dropped after its kernels.
    _program: Object,
}

impl Compiled {
    fn new(
        session: &Session,
        program: Program,
        emulated: bool,
        Addressing { large, pointed }: Addressing,
    ) -> Result<Self> {
        let Session { queue, properties, .. } = session;
        let standard = if properties.device_atomics { "-cl-std=CL3.0" } else { "-cl-std=CL1.2" };
        let options = [
            if emulated { emulation::OPTIONS } else { standard },
            if properties.is_intel_gpu() { program.options } else { "" },
            if large { LARGE_BUFFERS } else { "" },
        ];
        let options = options.into_iter().filter(|option| !option.is_empty()).collect::<Vec<_>>().join(" ");
        let text = if emulated { emulation::wrap(program.target, &program.text) } else { program.text };
        let built = build(session, &text, &options)?;

        let entry = |name: &str, threads| {
            queue.clone().kernel(&built, &CString::new(name).expect("a kernel's name is a word"), threads)
        };
        let entries = program.kernels.into_iter().map(|kernel| {
            let entry = entry(&kernel.pass.name(), kernel.threads)?;
            if pointed {
                // SAFETY: the kernel is new.
                unsafe { queue.follow_pointers(&entry) }?;
            }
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
    pub(super) unsafe fn check(&self, Session { id, queue, .. }: &Session) -> Result<()> {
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
                Err(Error::driver(format!("a kernel emulated on {id} broke a rule of the hardware: {fault}")))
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
