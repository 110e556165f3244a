//! Checks the emulation of Intel's builtins against their specifications, with hand-written kernels on the CPU's
//! OpenCL runtime: the layouts, the edges of a region, and every rule broken alone.

mod blocks;
mod matrix;
mod sub_groups;

use std::sync::OnceLock;

use anygemm::Target;
use kernels::spirv::emulation::{OPTIONS, REPORT, REPORT_WORDS, describe, wrap};
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{Buffer, CL_MEM_COPY_HOST_PTR};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;

const NAN: u32 = u32::MAX;

/// A context of our own on the device that the library emulates with.
fn cpu() -> Option<&'static Context> {
    static CONTEXT: OnceLock<Context> = OnceLock::new();
    testkit::needs::emulator().map(|_| CONTEXT.get_or_init(|| crate::opencl::Caller::new(0).unwrap().context))
}

struct Emulated {
    context: &'static Context,
    program: Program,
}

impl Emulated {
    /// The program, or its build log. `KERNEL(lanes)` opens a kernel, in which `lane` is the sub-group's local id.
    fn build(context: &'static Context, target: Target, text: &str) -> Result<Self, String> {
        let text = format!(
            "#define KERNEL(lanes) __kernel __attribute__((intel_reqd_sub_group_size(lanes))) void
             #define lane get_sub_group_local_id()
             {text}"
        );
        Ok(Self { context, program: Program::create_and_build_from_source(context, &wrap(target, &text), OPTIONS)? })
    }

    fn new(target: Target, text: &str) -> Option<Self> {
        Some(Self::build(cpu()?, target, text).unwrap_or_else(|log| panic!("{log}")))
    }

    /// Runs one work-group of `items` on `arrays`, which it updates.
    fn launch(&self, name: &str, items: usize, arrays: &mut [&mut [u32]]) {
        let queue = CommandQueue::create_default(self.context, 0).unwrap();
        let kernel = Kernel::create(&self.program, name).unwrap();
        // SAFETY: each buffer is as long as its array, and the reads block. Every kernel here takes only global
        // pointers, and each test sizes the arrays for what its kernel touches.
        unsafe {
            let copy = |array: &mut &mut [u32]| {
                Buffer::<u32>::create(self.context, CL_MEM_COPY_HOST_PTR, array.len(), array.as_mut_ptr().cast())
            };
            let buffers: Vec<_> = arrays.iter_mut().map(copy).map(Result::unwrap).collect();
            let mut launch = ExecuteKernel::new(&kernel);
            for buffer in &buffers {
                launch.set_arg(buffer);
            }
            launch.set_global_work_size(items).set_local_work_size(items).enqueue_nd_range(&queue).unwrap();
            for (buffer, array) in buffers.iter().zip(arrays) {
                queue.enqueue_read_buffer(buffer, CL_BLOCKING, 0, array, &[]).unwrap();
            }
        }
    }

    fn report(&self) -> Option<String> {
        let mut words = [0; REPORT_WORDS];
        self.launch(REPORT, 1, &mut [&mut words]);
        describe(&words)
    }

    #[track_caller]
    fn assert_broke(&self, rule: &str, value: i32) {
        let report = self.report().unwrap_or_else(|| panic!("nothing was reported for \"{rule}\""));
        let names_value = report.split(' ').any(|word| word == value.to_string());
        assert!(report.contains(rule) && names_value, "expected \"{rule}\" and {value} in: {report}");
    }
}

fn pack(low: u16, high: u16) -> u32 {
    u32::from(low) | u32::from(high) << 16
}

#[test]
fn a_builtin_that_the_chip_or_the_specification_lacks_does_not_build() {
    let Some(context) = cpu() else { return };
    let mad = |a: &str, m: &str| format!("intel_sub_group_bf16_bf16_matrix_mad_k16(({a}{m})0, (int8)0, (float{m})0)");
    let block = |name: &str| format!("intel_sub_group_2d_block_{name}(memory, 64, 1, 64, (int2)0, own)");
    let cases = [
        (Target::Dg2, mad("short", ""), "other sub-group size"),
        (Target::Dg2, mad("short", "8"), "other sub-group size"),
        (Target::Bmg, mad("int", ""), "other sub-group size"),
        (Target::Bmg, mad("int", "8"), "other sub-group size"),
        (Target::Mtl, mad("int", "8"), "undeclared"),
        (Target::Bmg, "intel_sub_group_u8_i8_matrix_mad_k32(0u, (int8)0, 0)".into(), "other sub-group size"),
        (Target::Dg2, "intel_sub_group_tf32_tf32_matrix_mad_k8(0.0f, (float8)0, 0.0f)".into(), "undeclared"),
        (Target::Dg2, block("read_32b_8r16x1c"), "undeclared"),
        (Target::Bmg, block("read_32b_8r16x2c"), "undeclared"),
        (Target::Bmg, block("read_transform_16b_8r16x1c"), "undeclared"),
        (Target::Bmg, block("read_transpose_32b_8r8x1c"), "undeclared"),
        (Target::Bmg, block("write_32b_16r16x1c"), "undeclared"),
    ];
    for (target, call, complaint) in cases {
        let text = format!("__kernel void lacking(__global void* memory) {{ uint own[16]; {call}; }}");
        let log = Emulated::build(context, target, &text).err().unwrap_or_else(|| panic!("{call} builds on {target}"));
        assert!(log.contains(complaint), "{call} on {target}: {log}");
    }
}

#[test]
fn a_damaged_report_is_not_taken_for_a_clean_one() {
    for words in [&[][..], &[0], &[1000, 0]] {
        assert!(describe(words).is_some_and(|report| report.contains("damaged")), "{words:?}");
    }
}
