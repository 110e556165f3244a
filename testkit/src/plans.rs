//! The plans that a test runs on a device. Test matrices are small, and for those the planner picks small tiles, so
//! the kernels that serve large products have to be asked for.

use anygemm::{DType, Device, DeviceId, Target};

/// The planner's own choice, then on CUDA each way of multiplying inputs of type `input`, with a full-size tile.
/// OpenCL compiles a small tile much faster, so outside the full run it takes that in place of the planner's.
pub fn kernel_plans(device: &Device, input: DType) -> &'static [&'static str] {
    const HALF: [&str; 4] = [
        "",
        "mma=mma.sync,tile=128x128x32",
        "mma=wgmma,tile=128x128x64,swap=0,split=1",
        "mma=wgmma,tile=64x64x64,swap=1,cluster=2x1,store=direct",
    ];
    match (device.id(), input) {
        (DeviceId::Cuda(_), DType::F32) => &["", "mma=fma,tile=128x128x16"],
        (DeviceId::Cuda(_), _) if device.target() == Some(Target::Sm90a) => &HALF,
        (DeviceId::Cuda(_), _) => &HALF[..2],
        (DeviceId::OpenCl(_), _) if !crate::is_full() => &["tile=16x16x16"],
        _ => &[""],
    }
}

/// The plans that split the K of 16-bit inputs: one for each way of adding up the parts. The CPU has only its own.
pub fn split_plans(device: &Device) -> &'static [&'static str] {
    const CUDA: [&str; 6] = [
        "mma=mma.sync,split=4,fixup=last",
        "mma=mma.sync,split=4,fixup=pass",
        "mma=wgmma,split=4,fixup=last",
        "mma=wgmma,split=4,fixup=pass",
        "mma=wgmma,split=4,fixup=cluster",
        "mma=wgmma,split=4,stream=132",
    ];
    match device.id() {
        DeviceId::Cpu => &[""],
        DeviceId::Cuda(_) if device.target() == Some(Target::Sm90a) => &CUDA,
        DeviceId::Cuda(_) => &CUDA[..2],
        _ if crate::is_full() => &["split=4"],
        _ => &["split=4,tile=16x16x16"],
    }
}
