//! `anygemm emit`, which needs no device.

use crate::harness::{Folder, run};

#[test]
fn a_plan_changes_the_kernel_and_is_shown_complete() {
    let kernel = run("emit 512x512x512 --target sm_90a --plan mma=fma").exits(0, &["plan: mma=fma,tile="]).stdout;
    assert!(kernel.contains("fma.rn.f32") && !kernel.contains("wgmma.mma_async"));
}

#[test]
fn a_file_gets_what_standard_output_would() {
    let (folder, line) = (Folder::new(), "emit 100x200x300 --input-type f16 --layout cc --beta 1 --target sm_89");
    assert_eq!(folder.write("k.ptx", "old").run(&format!("{line} -o k.ptx")).succeeds().stdout, "");
    assert_eq!(folder.read("k.ptx"), folder.run(line).succeeds().stdout.as_bytes());
}

#[test]
fn a_fused_operation_is_part_of_the_kernel() {
    for op in ["plain", "bias_gelu", "swiglu", "softmax"] {
        let kernel = run(&format!("emit 512x256x64 --op {op} --target sm_90a")).succeeds().stdout;
        assert_eq!(kernel.contains("ex2."), op != "plain", "{op}");
    }
    run("emit 8x7x8 --op swiglu --target sm_90a").exits(2, &["8×7", "even"]);
}

#[test]
fn each_target_and_type_gets_its_instruction_and_only_a_sparse_problem_a_sparse_one() {
    let kernels = [
        ("--target sm_80 --form kernel", "mma.sync"),
        ("--target sm_90a", "wgmma.mma_async"),
        ("--target opencl", "fma("),
        ("--target sm_90a --input-type u8xi8 --plan swap=0", ".s32.u8.s8"),
        ("--target sm_90a --input-type u8xi8 --plan swap=1", ".s32.s8.u8"),
        ("--target sm_90a --input-type e4m3", ".e4m3.e4m3"),
        ("--target sm_80 --input-type tf32", ".tf32.tf32"),
        ("--target sm_80 --input-type c64 --conjugate b", ".f64.f64.f64.f64"),
        ("--target sm_75 --input-type ci8", ".s32.s8.s8"),
        ("--target sm_70 --input-type ci8", "dp4a"),
        ("--target sm_70 --input-type f16", "wmma.mma"),
        ("--target sm_80 --op sparse", "mma.sp"),
        ("--target sm_90a --op sparse_b", "wgmma.mma_async.sp"),
    ];
    for (flags, instruction) in kernels {
        let kernel = run(&format!("emit 4096x4096x4096 {flags}")).succeeds().stdout;
        let language = if flags.contains("opencl") { "kernel " } else { flags[2..].split(" --").next().unwrap() };
        assert!(kernel.contains(instruction) && kernel.contains(language), "{flags} gives no {instruction}");
        assert_eq!(kernel.contains("mma.sp") || kernel.contains("async.sp"), flags.contains("sparse"), "{flags}");
    }
    run("emit 8x8x8 --target sm_80 --input-type c32 --op softmax").exits(2, &["softmax needs real numbers"]);
    run("emit 8x8x8 --target sm_80 --input-type u8 --op sparse").exits(2, &["bf16, f16 or i8"]);
}

#[test]
fn a_vulkan_target_gives_assembly_or_a_module_but_no_header() {
    let (folder, line) = (Folder::new(), "emit 512x512x512 --target vulkan-rdna4");
    assert!(run(line).exits(0, &["mma=coopmat"]).stdout.contains("OpCooperativeMatrixMulAddKHR"));
    folder.run(&format!("{line} --form spirv -o gemm.spv")).succeeds();
    assert_eq!(folder.read("gemm.spv")[..4], 0x0723_0203_u32.to_le_bytes());
    run(&format!("{line} --form header")).exits(2, &["vulkan-rdna4 takes SPIR-V"]);
}

#[test]
fn a_header_has_the_given_name_and_layouts() {
    let line = "emit 99x99x99 --input-type f32 --layout cc --column-major-output --beta 1 --form header --target";
    let cuda = run(&format!("{line} sm_70 --name sgemm")).exits(0, &["plan: mma=fma"]).stdout;
    assert!(cuda.contains("namespace sgemm {") && cuda.matches("column-major").count() == 4);
    assert!(run(&format!("{line} opencl")).succeeds().stdout.contains("gemm_multiply("));
    run(&format!("{line} sm_70 --name a-b")).exits(2, &["\"a-b\"", "letters and digits"]);
    run("emit 8x8x8 --target sm_80 --name sgemm").exits(2, &["--form header"]);
}
