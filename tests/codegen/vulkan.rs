//! The SPIR-V that the library prints: valid for every family of GPUs, and built well by Mesa's compilers for AMD's and
//! Intel's. No GPU is needed.

use std::process::Command;

use anygemm::{Plan, Source, Target, emit};
use rayon::prelude::*;
use testkit::needs;

use crate::kernels::{self, Kernel};

fn families() -> impl Iterator<Item = Target> {
    Target::ALL.iter().copied().filter(|target| target.to_string().starts_with("vulkan"))
}

/// The default plans for a spread of problems, types, epilogues and formats.
fn defaults(target: Target) -> Vec<Kernel> {
    let all = [kernels::planned, kernels::typed, kernels::fused, kernels::quantised].map(|list| list(target));
    let has_types = |kernel: &Kernel| target != Target::VulkanDg2 || !kernel.name[1..].starts_with("64");
    all.into_iter().flatten().filter(|kernel| kernel.plan.is_empty() && has_types(kernel)).collect()
}

fn source(Kernel { name, problem, .. }: &Kernel, target: Target) -> Source {
    emit(problem, target, Plan::default()).unwrap_or_else(|error| panic!("{name} on {target}: {error}"))
}

/// What the validator finds wrong with a module.
fn complaint(module: &[u8]) -> Option<String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, module).unwrap();
    let output = Command::new("spirv-val").args(["--target-env", "vulkan1.3"]).arg(file.path()).output().unwrap();
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into())
}

#[test]
fn every_module_is_valid() {
    let targets = families().filter(|_| needs::spirv_val()).enumerate();
    let cases = targets
        .flat_map(|(turn, target)| crate::sample(defaults(target), turn).into_iter().map(move |it| (it, target)));
    let fault = |(kernel, target): (Kernel, Target)| {
        complaint(&source(&kernel, target).spirv().unwrap()).map(|why| format!("{} on {target}: {why}", kernel.name))
    };
    let faults: Vec<_> = Vec::from_iter(cases).into_par_iter().filter_map(fault).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn a_module_that_is_cut_short_is_not_valid() {
    let module = emit(&crate::square(), Target::Vulkan, Plan::default()).unwrap().spirv().unwrap();
    assert!(!needs::spirv_val() || complaint(&module[..module.len() - 4]).is_some());
}

#[cfg(vulkan)]
mod mesa {
    use std::collections::HashSet;

    use anygemm::ash::{Entry, vk};
    use anygemm::plan::MmaKind;
    use anygemm::{Device, VulkanGpu};
    use testkit::child;

    use super::*;

    /// Each chip's name in `no-vulkan-gpu`, its target, its sub-group size and its matrix instruction.
    const CHIPS: [(&str, Target, u32, &str); 4] = [
        ("navi31", Target::VulkanRdna3, 32, "v_wmma"),
        ("gfx1201", Target::VulkanRdna4, 32, "v_wmma"),
        ("dg2", Target::VulkanDg2, 8, "dpas."),
        ("bmg", Target::VulkanBmg, 16, "dpas."),
    ];
    const MARK: &str = "compiling ";

    /// A driver compiles a module that it has seen no second time.
    fn distinct(target: Target) -> Vec<(Kernel, Source)> {
        let (all, mut seen) = (defaults(target).into_iter().map(|it| (source(&it, target), it)), HashSet::new());
        all.filter(|(source, _)| seen.insert(source.spirv().unwrap()))
            .map(|(source, kernel)| (kernel, source))
            .collect()
    }

    /// Has the driver, which prints its code and its statistics, compile the GEMM kernel of each default plan.
    fn compile_all(target: Target, lanes: u32) {
        assert_eq!(Device::best().unwrap().target(), Some(target));
        let version = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3);
        let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
        let constants = [vk::PushConstantRange { stage_flags: vk::ShaderStageFlags::COMPUTE, offset: 0, size: 256 }];
        // SAFETY: the modules are for this device's family, and nothing is destroyed.
        unsafe {
            let entry = Entry::load().unwrap();
            let instance =
                entry.create_instance(&vk::InstanceCreateInfo::default().application_info(&version), None).unwrap();
            let gpu = VulkanGpu::new(&entry, &instance, instance.enumerate_physical_devices().unwrap()[0]).unwrap();
            let device = gpu.create_device(vk::DeviceCreateInfo::default().queue_create_infos(&queues)).unwrap();
            let layout = vk::PipelineLayoutCreateInfo::default().push_constant_ranges(&constants);
            let layout = device.create_pipeline_layout(&layout, None).unwrap();
            for (kernel, source) in distinct(target) {
                let words: Vec<u32> = bytemuck::pod_collect_to_vec(&source.spirv().unwrap());
                let module =
                    device.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(&words), None).unwrap();
                let mut size =
                    vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default().required_subgroup_size(lanes);
                let stage = vk::PipelineShaderStageCreateInfo::default()
                    .flags(vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS)
                    .stage(vk::ShaderStageFlags::COMPUTE)
                    .module(module)
                    .name(c"gemm")
                    .push_next(&mut size);
                testkit::say(&format!("{MARK}{} as {}", kernel.name, source.plan()));
                let info = vk::ComputePipelineCreateInfo::default().stage(stage).layout(layout);
                device.create_compute_pipelines(vk::PipelineCache::null(), &[info], None).unwrap();
            }
        }
    }

    fn fault(report: &str, instruction: &str) -> Option<String> {
        let title = report.lines().next().unwrap();
        if title.contains(&format!("mma={}", MmaKind::COOPMAT)) != report.contains(instruction) {
            return Some(format!("{title}: its plan and its code differ on {instruction}"));
        }
        let statistics =
            report.lines().rfind(|line| line.starts_with("Spilled VGPRs") || line.contains("spills:fills"));
        let is_clean = statistics.is_some_and(|line| line == "Spilled VGPRs: 0" || line.contains(" 0:0 spills"));
        (!is_clean).then(|| format!("{title}: {}", statistics.unwrap_or("no statistics")))
    }

    #[test]
    fn mesa_builds_the_default_plans_with_matrix_instructions_and_without_spills() {
        let own = || CHIPS.into_iter().find(|chip| std::env::var("AMDGPU_GPU_ID").unwrap() == chip.0).unwrap();
        if child::runs_in_child(|| compile_all(own().1, own().2)) || !needs::runs_slow_cases() || !needs::mesa() {
            return;
        }
        let commands = CHIPS.map(|(chip, ..)| {
            let mut command = Command::new("no-vulkan-gpu");
            command.arg(chip).arg(std::env::current_exe().unwrap());
            command.env("RADV_DEBUG", "shaderstats,asm,cs").env("INTEL_DEBUG", "cs");
            child::as_child(command)
        });
        let faults = |(mut command, (chip, target, _, instruction)): (Command, _)| {
            let output = command.output().unwrap();
            let log = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success(), "on {chip}: {}", log.rsplit(MARK).next().unwrap());
            let reports: Vec<_> = log.split(MARK).skip(1).collect();
            assert_eq!(reports.len(), distinct(target).len());
            Vec::from_iter(reports.iter().filter_map(|report| Some(format!("{chip}, {}", fault(report, instruction)?))))
        };
        let faults: Vec<_> = commands.into_par_iter().zip(CHIPS).flat_map_iter(faults).collect();
        assert!(faults.is_empty(), "{}", faults.join("\n"));
    }
}
