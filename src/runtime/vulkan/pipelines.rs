//! Has the driver compile a program's kernels, through a pipeline cache that is kept on disk.

use std::ffi::CString;
use std::sync::Arc;
use std::time::Instant;

use ash::vk;
use kernels::generate::Program;
use kernels::problem::Result;
use kernels::tile::Kernel;
use tracing::debug;
use twox_hash::XxHash3_128;

use super::context::Context;
use crate::runtime::disk_cache::{DiskCache, Key};

/// Dropping them destroys them at once, so a batch that runs one keeps them.
pub struct Pipelines {
    context: Arc<Context>,
    pub layout: vk::PipelineLayout,
    pub kernels: Vec<(Kernel, vk::Pipeline)>,
}

impl Pipelines {
    pub fn new(context: &Arc<Context>, program: &Program, disk: Option<&DiskCache>) -> Result<Self> {
        let (start, device, bytes) = (Instant::now(), &context.device, bytemuck::cast_slice(&program.words));
        let key = Key::of(&[&context.gpu.properties.identity, &XxHash3_128::oneshot(bytes).to_string()]);
        let kept = disk.and_then(|disk| disk.get(key));
        let mut pipelines = Self { context: context.clone(), layout: vk::PipelineLayout::null(), kernels: Vec::new() };
        // SAFETY: the data is what this driver gave, as its key and its checksum show.
        let data = unsafe {
            let info = vk::PipelineCacheCreateInfo::default().initial_data(kept.as_deref().unwrap_or_default());
            let cache = device.create_pipeline_cache(&info, None).map_err(context.failed("compile a kernel"))?;
            let data = pipelines.compile(program, cache).map(|()| device.get_pipeline_cache_data(cache));
            device.destroy_pipeline_cache(cache, None);
            data.map_err(context.failed("compile a kernel"))?
        };
        if kept.is_some() {
            debug!(device = %context.id, took = ?start.elapsed(), "loaded a binary from the cache on disk");
            return Ok(pipelines);
        }
        debug!(device = %context.id, bytes = bytes.len(), took = ?start.elapsed(), "compiled");
        // Without the file, the next process compiles again and loses nothing else.
        if let Some(Err(error)) = disk.zip(data.ok()).map(|(disk, data)| disk.put(key, &data)) {
            debug!(%error, "cannot keep a binary in the cache on disk");
        }
        Ok(pipelines)
    }

    fn compile(&mut self, program: &Program, cache: vk::PipelineCache) -> Result<(), vk::Result> {
        let (device, shaders) = (&self.context.device, self.context.gpu.properties.chip.capabilities.shaders);
        let (stage_flags, size) = (vk::ShaderStageFlags::COMPUTE, 4 * u32::from(shaders.pushed_words));
        let constants = [vk::PushConstantRange { stage_flags, offset: 0, size }];
        // SAFETY: the module is valid, was printed for this device's features and limits, and has these entry points.
        unsafe {
            let layout = vk::PipelineLayoutCreateInfo::default().push_constant_ranges(&constants);
            self.layout = device.create_pipeline_layout(&layout, None)?;
            let module =
                device.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(&program.words), None)?;
            let compiled = program.kernels.iter().try_for_each(|kernel| {
                let name = CString::new(kernel.pass.name()).expect("a kernel's name is a word");
                let mut stage =
                    vk::PipelineShaderStageCreateInfo::default().stage(stage_flags).module(module).name(&name);
                let mut size = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default();
                if let Some(lanes) = shaders.lanes {
                    size.required_subgroup_size = lanes.into();
                    stage =
                        stage.flags(vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS).push_next(&mut size);
                }
                let info = vk::ComputePipelineCreateInfo::default().stage(stage).layout(self.layout);
                let created = device.create_compute_pipelines(cache, &[info], None).map_err(|(_, status)| status)?;
                self.kernels.push((kernel.clone(), created[0]));
                Ok(())
            });
            device.destroy_shader_module(module, None);
            compiled
        }
    }
}

impl Drop for Pipelines {
    fn drop(&mut self) {
        // SAFETY: no batch keeps them any more.
        self.context.destroy(|device| unsafe {
            self.kernels.iter().for_each(|&(_, pipeline)| device.destroy_pipeline(pipeline, None));
            device.destroy_pipeline_layout(self.layout, None);
        });
    }
}
