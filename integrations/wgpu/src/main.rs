//! A wgpu shader fills a matrix, anygemm multiplies it, and a second shader adds up the product's diagonal. All three
//! work in one buffer, in the order of one queue. Only the final number comes to the host.

mod shared;

use anygemm::{Gemm, View, ViewMut};
use anyhow::{Result, ensure};

use self::shared::Shared;

/// As in the shaders. The buffer has X, then Y, then Y's trace.
const SIDE: usize = 64;
const MATRIX_BYTES: u64 = (SIDE * SIDE * size_of::<f32>()) as u64;

/// Queues one of the shaders.
fn run(Shared { device, queue, .. }: &Shared, shader: &str, buffer: &wgpu::Buffer, groups: u32) {
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: Some(shader),
        layout: None,
        module: &device.create_shader_module(wgpu::include_wgsl!("shaders.wgsl")),
        entry_point: Some(shader),
        compilation_options: Default::default(),
        cache: None,
    });
    let entries = &[wgpu::BindGroupEntry { binding: 0, resource: buffer.as_entire_binding() }];
    let layout = &pipeline.get_bind_group_layout(0);
    let mut commands = device.create_command_encoder(&Default::default());
    let mut pass = commands.begin_compute_pass(&Default::default());
    pass.set_pipeline(&pipeline);
    pass.set_bind_group(0, &device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries }), &[]);
    pass.dispatch_workgroups(groups, 1, 1);
    drop(pass);
    queue.submit([commands.finish()]);
}

fn main() -> Result<()> {
    let shared = Shared::open()?;
    let (buffer, handle) = shared.buffer(2 * MATRIX_BYTES + 4)?;
    // SAFETY: the views lie apart in the buffer, which outlives their work, and the queue orders all that uses them.
    let (x, y, trace) = unsafe {
        (
            View::<f32>::from_vulkan(&shared.anygemm, handle, 0..MATRIX_BYTES, [SIDE, SIDE])?,
            ViewMut::<f32>::from_vulkan(&shared.anygemm, handle, MATRIX_BYTES..2 * MATRIX_BYTES, [SIDE, SIDE])?,
            View::<f32>::from_vulkan(&shared.anygemm, handle, 2 * MATRIX_BYTES..buffer.size(), [1])?,
        )
    };

    run(&shared, "fill", &buffer, SIDE as u32);
    Gemm::new(x, x.t()).run(y)?;
    run(&shared, "trace", &buffer, 1);

    let (found, expected) = (trace.to_vec()?[0], (0..SIDE * SIDE).map(|at| (at % 7).pow(2)).sum::<usize>());
    ensure!(found == expected as f32, "the trace of X·Xᵀ is {found}, but should be {expected}");
    println!("on {}, the trace of X·Xᵀ is {found}", shared.anygemm);
    Ok(())
}
