//! The CPU runtime: host memory, and work that has finished when the call returns. Start reading at [`schedule`];
//! [`direct`] is the short cut for a plain product of f32 or f64.

mod block;
mod call;
mod convert;
mod direct;
mod evaluate;
mod kernel;
mod memory;
mod multiply;
mod narrow;
mod numbers;
mod reduce;
mod scatter;
mod schedule;
mod tables;
mod tasks;
mod vector;

use std::sync::Arc;

use self::direct::Direct;
use super::{Description, Executable, Request, Runtime, Source};
use crate::kernels::MAX_VECTOR;
use crate::kernels::spec::Product;
use crate::planner::Chip;
use crate::{DeviceId, Error, Plan, Result, Target};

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
        .map_err(|()| Error::out_of_memory(DeviceId::Cpu, count.saturating_mul(size_of::<T>()), ""))
}

pub(crate) struct Cpu(Description);

impl Cpu {
    pub fn new() -> Self {
        Self(Description {
            id: DeviceId::Cpu,
            name: model().unwrap_or_else(|| format!("{} processor", std::env::consts::ARCH)),
            target: None,
            units: std::thread::available_parallelism().map_or(1, usize::from),
            memory: None,
            // It needs none, but refuses what a GPU would, so that a program that works here works there.
            alignment: MAX_VECTOR,
            has_f64: true,
            lacks_tf32: false,
            only_by_name: None,
        })
    }
}

/// The processor's name, where the system tells.
fn model() -> Option<String> {
    use std::io::BufRead;
    let lines = std::io::BufReader::new(std::fs::File::open("/proc/cpuinfo").ok()?).lines();
    let line = lines.map_while(Result::ok).find(|line| line.starts_with("model name"))?;
    Some(line.split_once(':')?.1.trim().into())
}

fn executable(product: &Product) -> Arc<dyn Executable> {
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

    fn read(&self, from: Source<'_>, offset: usize, to: &mut [u8]) -> Result<()> {
        to.copy_from_slice(&from.host()[offset..][..to.len()]);
        Ok(())
    }

    fn chip(&self, _: Option<Target>) -> Result<Chip> {
        Err(Error::Unsupported("the CPU runs no generated kernels, so it has no plans: choose a GPU, or opencl".into()))
    }

    fn prepare(&self, request: &Request) -> Result<Arc<dyn Executable>> {
        let refuse = |what| {
            Err(Error::Unsupported(format!("the CPU runs no generated kernels: leave out {what}, or choose a GPU")))
        };
        match request.target {
            Some(target) => refuse(format!("the target {target}")),
            None if request.product.keeps_order() => Err(Error::Unsupported(
                "the CPU adds in an order that follows M, so it has no batch-invariant mode: choose a GPU, or opencl"
                    .into(),
            )),
            None if request.plan != Plan::default() => refuse(format!("the plan {}", request.plan)),
            None => Ok(executable(&request.product)),
        }
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}
