//! The CPU runtime: host memory, and work that has finished when the call returns. Start reading at [`schedule`];
//! [`direct`] is the short cut for a plain product of f32 or f64.

mod block;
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
mod vector;

use std::sync::Arc;

use kernels::generate::Program;
use kernels::problem::{Chip, Error, MAX_VECTOR, Product, Result, Target};

use self::direct::Direct;
use super::id::DeviceId;
use super::memory::Source;
use super::{Description, Executable, Module, Runtime};

pub(crate) use self::narrow::widen_e8m0;
pub(crate) use self::packed_row::{PackedRow, Unpacked};
pub(crate) use self::threads::with as with_threads;

/// Host memory that is aligned for every element type.
pub(crate) struct Buffer {
    words: Vec<u128>,
    bytes: usize,
}

impl Buffer {
    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.bytes]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.bytes]
    }
}

/// `count` zeros, or an error where `vec!` would abort.
pub(crate) fn zeroed<T: bytemuck::Pod>(count: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(count)
        .map_err(|()| Error::cannot_allocate(DeviceId::Cpu, count.saturating_mul(size_of::<T>()), ""))
}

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
        Ok(super::Buffer::Host(Buffer { words: zeroed(bytes.div_ceil(size_of::<u128>()))?, bytes }))
    }

    fn write(&self, buffer: &mut super::Buffer, data: Option<&[u8]>) -> Result<()> {
        let to = buffer.sink().host();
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

    fn read(&self, from: Source<'_>, offset: usize, to: &mut [u8]) -> Result<()> {
        to.copy_from_slice(&from.host()[offset..][..to.len()]);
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
