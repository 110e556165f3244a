//! Shards a product across all of a machine's NVIDIA GPUs, by rows and then by K, and combines it over NCCL. Each GPU's
//! product and collective share a stream, so the host waits for nothing in between.

mod sample;
mod shard;

use anygemm::{Device, DeviceId, ViewMut};
use anyhow::{Context, Result, anyhow, ensure};
use cudarc::driver::{CudaContext, CudaSlice};
use cudarc::nccl::result::NcclError;
use cudarc::nccl::{self, Comm, ReduceOp};

use crate::sample::Sample;
use crate::shard::{Cut, Shard};

/// M, N and K.
const SIZES: [usize; 3] = [500, 384, 1000];

fn main() -> Result<()> {
    // cudarc panics where a library is missing; these two give errors instead.
    Device::open(DeviceId::Cuda(0))?;
    // SAFETY: it only loads NCCL, whose initialisers ask nothing of the caller.
    let has_nccl = unsafe { nccl::sys::is_culib_present() };
    ensure!(has_nccl, "libnccl.so is missing: install NCCL, or link that name to libnccl.so.2 in LD_LIBRARY_PATH");

    let ordinals = 0..CudaContext::device_count()? as usize;
    let devices = ordinals.map(|ordinal| Device::open(DeviceId::Cuda(ordinal))).collect::<Result<Vec<_>, _>>()?;
    let streams = devices.iter().map(|device| device.cuda_stream().cloned().context("a CUDA device has a stream"));
    let comms = Comm::from_devices(streams.collect::<Result<_>>()?).map_err(failed)?;

    let sample = Sample::new(SIZES);
    for cut in [Cut::Rows, Cut::K] {
        let (mut contributions, mut results) = (Vec::new(), Vec::new());
        for (device, comm) in devices.iter().zip(&comms) {
            let shard = Shard::new(device, sample.operands()?, cut, comm.rank(), comm.world_size())?;
            let count: usize = shard.contribution.iter().product();
            let mut contribution = comm.stream().alloc_zeros::<f32>(count)?;
            shard.multiply(ViewMut::from_cuda(device, &mut contribution, shard.contribution)?)?;
            contributions.push(contribution);
            results.push(comm.stream().alloc_zeros::<f32>(match cut {
                Cut::Rows => count * comm.world_size(),
                Cut::K => count,
            })?);
        }
        combine(cut, &comms, &contributions, &mut results).map_err(failed)?;
        for ((device, comm), d) in devices.iter().zip(&comms).zip(&results) {
            sample.check(&comm.stream().clone_dtoh(d)?).with_context(|| format!("cut by {cut:?}, on {device}"))?;
            println!("cut by {cut:?}: rank {} of {}, {device}, has all of D", comm.rank(), comm.world_size());
        }
    }
    Ok(())
}

/// Queues the collective that leaves D in each rank's result. One thread drives all ranks, so their calls form a group.
fn combine(
    cut: Cut,
    comms: &[Comm],
    parts: &[CudaSlice<f32>],
    results: &mut [CudaSlice<f32>],
) -> Result<(), NcclError> {
    nccl::group_start()?;
    for ((comm, part), result) in comms.iter().zip(parts).zip(results) {
        match cut {
            Cut::Rows => comm.all_gather(part, result)?,
            Cut::K => comm.all_reduce(part, result, &ReduceOp::Sum)?,
        };
    }
    nccl::group_end().map(drop)
}

fn failed(error: NcclError) -> anyhow::Error {
    anyhow!("NCCL failed with {:?}: run with NCCL_DEBUG=WARN for its reason", error.0)
}
