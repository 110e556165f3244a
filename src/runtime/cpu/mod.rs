//! The CPU runtime: host memory, and work that has finished when the call returns. Start reading at [`schedule`];
//! [`direct`] is the short cut for a plain product of f32 or f64.

mod block;
mod buffer;
mod call;
mod convert;
mod direct;
mod evaluate;
#[cfg(target_arch = "x86_64")]
mod integers;
mod kernel;
mod memory;
mod multiply;
mod narrow;
mod numbers;
mod packed_row;
mod quantised;
mod reduce;
mod scatter;
mod schedule;
mod tables;
mod tasks;
mod threads;
mod triangle;
mod vector;

use std::sync::Arc;

use kernels::generate::Program;
use kernels::problem::{Chip, Error, MAX_VECTOR, Product, Result, Target};

use self::direct::Direct;
use super::id::DeviceId;
use super::memory::Memory;
use super::{Description, Executable, Module, Runtime};

pub(crate) use self::buffer::{Buffer, Pointer, zeroed};
pub(crate) use self::narrow::widen_e8m0;
pub(crate) use self::packed_row::{PackedRow, Unpacked};
pub(crate) use self::threads::with as with_threads;

pub(crate) struct Cpu(Description);

impl Cpu {
    pub fn new() -> Self {
        Self(Description {
            id: DeviceId::Cpu,
            name: model().unwrap_or_else(|| format!("{} processor", std::env::consts::ARCH)),
            identity: String::new(),
            has_been_tested: true,
            target: None,
            sms: std::thread::available_parallelism().map_or(1, usize::from),
            memory: None,
            // The CPU needs no alignment, but refuses what a GPU would, so that programs stay portable.
            alignment: MAX_VECTOR,
            modules: 0,
            has_f64: true,
            lacks_tf32: false,
            only_by_name: None,
        })
    }
}

fn model() -> Option<String> {
    use std::io::BufRead;
    let lines = std::io::BufReader::new(std::fs::File::open("/proc/cpuinfo").ok()?).lines();
    let line = lines.map_while(Result::ok).find(|line| line.starts_with("model name"))?;
    Some(line.split_once(':')?.1.trim().into())
}

pub(crate) fn executable(product: &Product) -> Arc<dyn Executable> {
    match (Direct::<f32>::new(product), Direct::<f64>::new(product)) {
        (Some(single), _) => Arc::new(single),
        (_, Some(double)) => Arc::new(double),
        _ => Arc::new(schedule::Schedule::new(product)),
    }
}

impl Runtime for Cpu {
    fn description(&self) -> &Description {
        &self.0
    }

    fn allocate(&self, bytes: usize) -> Result<super::Buffer> {
        Buffer::zeros(bytes).map(super::Buffer::Host)
    }

    fn write(&self, buffer: &mut super::Buffer, data: Option<&[u8]>) -> Result<()> {
        #[allow(irrefutable_let_patterns, reason = "a build without GPU features has one kind")]
        let super::Buffer::Host(buffer) = buffer else { unreachable!("a runtime is handed only its own memory") };
        let to = buffer.bytes_mut();
        match data {
            Some(data) => to.copy_from_slice(data),
            None => to.fill(0),
        }
        Ok(())
    }

    /// New memory is zeros already, and takes no pages until it is written.
    fn filled(&self, bytes: usize, data: Option<&[u8]>) -> Result<super::Buffer> {
        let mut buffer = self.allocate(bytes)?;
        data.map_or(Ok(()), |data| self.write(&mut buffer, Some(data))).map(|()| buffer)
    }

    fn read(&self, from: Memory<'_>, offset: usize, to: &mut [u8]) -> Result<()> {
        // SAFETY: those bytes are borrowed, so they are not `to`.
        unsafe { from.host().at(offset).copy_to_nonoverlapping(to.as_mut_ptr(), to.len()) };
        Ok(())
    }

    fn chip(&self, _: Option<Target>) -> Result<Chip> {
        Err(Error::unsupported("the CPU runs no generated kernels, so it has no plans: choose a GPU, or opencl"))
    }

    fn load(&self, _: Program) -> Result<Arc<dyn Module>> {
        unreachable!("the CPU has no chip to generate a program for")
    }

    fn aside(&self, work: &mut dyn FnMut(Box<dyn Runtime>) -> Result<()>) -> Result<()> {
        work(Box::new(Self::new()))
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}
