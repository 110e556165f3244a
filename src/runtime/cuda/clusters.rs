//! Asks the driver how many blocks run at once in clusters. A cluster cannot span GPCs (groups of SMs), and GPCs differ
//! in size, so some SMs stay idle.

use std::ffi::CStr;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::CUfunction;
use kernels::problem::{Chip, Result};

use super::driver::{LaunchAttribute, LaunchConfig};
use super::module::{compile, function};
use super::queue::{Queue, Resource, outside_capture};

/// A kernel to ask about, since the driver answers occupancy queries only for a kernel.
const EMPTY_KERNEL: &CStr = c".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry empty() { ret; }\n";

/// The resident blocks in clusters of `size`, for a function with these threads and bytes of shared memory.
pub fn resident_blocks(
    queue: &Queue,
    function: CUfunction,
    [threads, shared_bytes]: [u32; 2],
    size: u32,
) -> Option<u32> {
    let (attributes, mut clusters) = (&LaunchAttribute::cluster(size), 0);
    let (grid, block, stream) = ([size, 1, 1], [threads, 1, 1], ptr::null_mut());
    let config = LaunchConfig { grid, block, shared_bytes, stream, attributes, attribute_count: 1 };
    // SAFETY: the function is loaded, and the one attribute outlives the call.
    unsafe { (queue.driver.cuda12?.active_clusters)(&mut clusters, function, &config) }.result().ok()?;
    Some(clusters as u32 * size)
}

/// Fills in [`Chip::unclustered`]. Dropping the result waits for the stream, so keep it as long as the device.
pub fn describe(queue: &Queue, chip: &mut Chip) -> Result<Arc<Resource>> {
    queue.enter()?;
    outside_capture(|| {
        // A block that takes all the shared memory has an SM to itself.
        let ((resource, module), bytes) = (compile(queue, EMPTY_KERNEL)?, chip.shared_per_block);
        // SAFETY: `resource` keeps the module loaded.
        let empty = unsafe { function(module, "empty", bytes) }.map_err(queue.failed("describe its clusters"))?;
        for (size, idle) in (1..).zip(&mut chip.unclustered).skip(1) {
            *idle = chip.sms.saturating_sub(resident_blocks(queue, empty, [1, bytes], size).unwrap_or(0));
        }
        Ok(resource)
    })
}
