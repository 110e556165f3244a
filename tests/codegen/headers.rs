//! Headers as a user's compilers see them: nvcc, NVRTC and Intel's. `tests/drivers/header.rs` runs some.

use std::path::Path;
use std::process::Command;

use anygemm::{DType, Each, Expr, Layout, Plan, Problem, Target, emit_header};
use tempfile::TempDir;
use testkit::{assert_error, needs};

use crate::assembler::{assemble, complaints, run};
use crate::kernels::linear;
use crate::{nvrtc, square};

fn header(name: &str, problem: &Problem, target: Target) -> String {
    emit_header(name, problem, target, Plan::default()).unwrap().text().into()
}

/// A header, a kernel that calls its block function, and one that calls its launcher where that can compile.
fn used(name: &str, problem: &Problem, target: Target) -> String {
    let text = header(name, problem, target);
    let (parameters, _) = text.split_once(" check(").unwrap().1.split_once(')').unwrap();
    let arguments: Vec<_> = parameters.split(", ").filter_map(|parameter| parameter.rsplit(' ').next()).collect();
    let arguments = arguments.join(", ");
    format!(
        "{text}
         extern \"C\" __global__ void __launch_bounds__({name}::threads, 1) gemm_{name}({parameters}) {{
           extern __shared__ __align__({name}::shared_alignment) char shared[];
           if ({name}::multiply(shared, {arguments}, blockIdx.x, gridDim.x)) __trap();
         }}
         #ifdef __CUDACC_RDC__
         __global__ void parent_{name}({parameters}) {{ if ({name}::launch({arguments})) __trap(); }}
         #endif\n"
    )
}

/// Runs nvcc in a folder that holds one file.
fn nvcc(root: &Path, [name, text]: [&str; 2], arguments: &[&str]) -> (TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), text).unwrap();
    let mut command = Command::new(root.join("bin/nvcc"));
    command.current_dir(&folder).args(["-I.", "-Werror=all-warnings", "-L"]).arg(root.join("lib")).args(arguments);
    let log = run(&mut command).unwrap();
    (folder, log)
}

#[test]
fn headers_of_many_types_share_a_file_under_nvrtc() {
    let (Some(root), true) = (needs::nvcc(), needs::ptxas()) else { return };
    let bias = Expr::placeholder(DType::F32, [64]);
    let problems = [
        ("gathered", linear(DType::Bf16, [64; 3]).gather_rows(DType::I64, [3, 40])),
        ("fused", linear(DType::F16, [64; 3]).epilogue(|acc| (acc + bias).gelu())),
        ("bytes", linear(DType::I8, [512; 3]).alpha(2).plus(1, DType::I32, [512, 512])),
        ("fp8", linear(DType::E4m3, [512; 3])),
        ("complex", linear(DType::C64, [16; 3]).alpha(2)),
    ];
    let source: String = problems.iter().map(|(name, problem)| used(name, problem, Target::Sm89)).collect();
    let ptx = nvrtc::compile(&root, &source, &["-arch=compute_89", "-rdc=true"]).unwrap();
    let assembly = assemble(&ptx, Target::Sm89, &["--compile-only"]).unwrap();
    assert_eq!(complaints(&assembly.log), [""; 0]);
    for opcode in ["HMMA", "IMMA", "QMMA", "LDGSTS"] {
        assert!(assembly.uses(opcode), "{opcode}");
    }
    assert!(ptx.contains("LaunchDevice"));
}

#[test]
fn the_headers_for_sm_70_compile_with_nvcc_and_assemble_for_that_chip() {
    let (Some(root), true) = (needs::nvcc(), needs::ptxas()) else { return };
    let columns = Layout::from([999, 999]).t();
    let single =
        Problem::new(DType::F32, columns, columns).alpha(2).plus(1, DType::F32, columns).output(DType::F32, columns);
    let source = used("sgemm", &single, Target::Sm70) + &used("hgemm", &linear(DType::F16, [256; 3]), Target::Sm70);
    let (folder, _) = nvcc(&root, ["user.cu", &source], &["-arch=sm_75", "-ptx", "user.cu"]);
    // CUDA 13 has dropped sm_70, and ptxas 12.9 reads PTX up to 8.8.
    let ptx = std::fs::read_to_string(folder.path().join("user.ptx")).unwrap();
    let ptx = ptx.replace(".target sm_75", ".target sm_70").replace(".version 9.0", ".version 8.8");
    let assembly = assemble(&ptx, Target::Sm70, &[]).unwrap();
    assert_eq!(complaints(&assembly.log), [""; 0]);
    assert!(assembly.uses("FFMA") && assembly.uses("HMMA"));
}

#[test]
fn the_cuda_examples_build_without_spills() {
    let Some(root) = needs::nvcc() else { return };
    let text = header("gemm", &linear(DType::Bf16, [4096; 3]), Target::Sm80);
    for (example, mode) in [("launch_from_kernel", "-rdc=true"), ("block_function", "-cubin")] {
        let source = format!("{}/examples/cuda/{example}.cu", env!("CARGO_MANIFEST_DIR"));
        let (_, log) = nvcc(&root, ["gemm.cuh", &text], &["-arch=sm_90", "-Xptxas=-v", mode, &source]);
        let mut accounts = log.lines().filter(|line| line.contains("spill")).peekable();
        assert!(accounts.peek().is_some() && accounts.all(|line| line.contains(" 0 bytes spill stores")), "{log}");
    }
}

#[test]
fn misuse_is_one_error_that_says_the_way_out() {
    let Some(root) = needs::nvcc() else { return };
    let [half, single] = [DType::Bf16, DType::F32].map(|dtype| header("g", &linear(dtype, [16; 3]), Target::Sm80));
    let launch = "__global__ void parent() { if (g::launch(0, 0, 0, 0, 0, 0, 0, 0, 0)) __trap(); }";
    let faults = [
        ("-arch=compute_75", half.clone(), "g needs sm_80 or later"),
        ("-arch=compute_80", half.clone() + launch, "compile with -rdc=true"),
        ("-arch=compute_80", half.clone() + &single, "two different headers are named g"),
    ];
    for (option, source, message) in faults {
        let log = nvrtc::compile(&root, &source, &[option]).unwrap_err();
        assert!(log.contains(message) && log.matches("error: ").count() == 1, "{log}");
    }
    nvrtc::compile(&root, &half.repeat(2), &["-arch=compute_80"]).unwrap();
}

#[test]
fn the_header_for_matrix_engines_compiles_with_intels_compiler() {
    if needs::ocloc() {
        let (folder, text) = (tempfile::tempdir().unwrap(), header("g", &linear(DType::Bf16, [256; 3]), Target::Bmg));
        assert!(text.contains("mma=dpas"));
        let user = "__kernel g_attributes void user(int n, __global ushort* a, __global ushort* d) {
            __local g_shared shared;
            if (g_multiply(&shared, n, n, n, a, n, a, n, d, n, get_group_id(0), get_num_groups(0))) d[0] = 0;
        }";
        std::fs::write(folder.path().join("user.cl"), text + user).unwrap();
        let log = run(Command::new("ocloc").current_dir(&folder).args(["-file", "user.cl", "-device", "bmg"])).unwrap();
        assert!(log.contains("Build succeeded") && !log.contains("warning"), "{log}");
    }
}

#[test]
fn a_name_must_be_a_free_identifier() {
    for name in ["", "9lives", "_x", "x_", "a__b", "a b", "é", "x\n#error", "class", &"x".repeat(65)] {
        assert_error!(emit_header(name, &square(), Target::Sm80, Plan::default()), Invalid, "the header's name");
    }
}

#[test]
fn what_a_header_cannot_do_is_refused_by_name() {
    let emit = |problem: &Problem, plan: &str| emit_header("g", problem, Target::Sm90a, plan.parse().unwrap());
    for field in ["mma=wgmma", "copy=tma", "store=tma", "cluster=2x1", "split=2", "repack=a", "persistent=1"] {
        assert_error!(emit(&square(), field), Unsupported, "one kernel", field);
    }
    assert_error!(emit(&square().epilogue(|acc| acc.sum(Each::Column)), ""), Unsupported, "one kernel", "merge");
    assert_error!(emit(&square().sparse([true, false]), ""), Unsupported, "sparse");
    assert_error!(emit(&Problem::new(DType::F32, [2, 3, 8, 8], [8, 8]), ""), Unsupported, "one batch axis");
    let spread = Layout::new(&[8, 8], &[16, 2]).unwrap();
    assert_error!(emit(&Problem::new(DType::F32, spread, [8, 8]), ""), Unsupported, "leading dimensions");
    assert_error!(emit(&Problem::new(DType::F32, [1, 8], [8, 8]), ""), Invalid, "at least 2×2×2");
}
