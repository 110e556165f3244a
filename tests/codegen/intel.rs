//! The OpenCL C that the library prints, as Intel's GPU compiler sees it: free of spills for every chip, with DPAS and
//! block loads where the chip and the operands allow, and with a tight main loop. No GPU is needed.

use std::process::Command;

use anygemm::DType::*;
use anygemm::{Layout, Plan, Precision, Problem, Target, emit};
use rayon::prelude::*;
use testkit::{needs, say};

use crate::assembler::run;
use crate::kernels::linear;
use crate::{epilogues, has, is_due, sample};

/// What the plan's own `grf` asks for, or what a reader of the emitted text would pass.
const LARGE_GRF: &str = "-cl-intel-256-GRF-per-thread";
const AUTO_GRF: &str = "-cl-intel-enable-auto-large-GRF-mode";

struct Compiled {
    /// The properties of all kernels.
    info: String,
    /// The lines of the kernel `gemm`.
    lines: Vec<String>,
}

fn compile(text: &str, target: Target, option: &str) -> Result<Compiled, String> {
    let (folder, device) = (tempfile::tempdir().unwrap(), target.to_string());
    std::fs::write(folder.path().join("k.cl"), text).unwrap();
    let ocloc =
        |arguments: &[&str]| run(Command::new("ocloc").current_dir(&folder).args(arguments).args(["-device", &device]));
    ocloc(&[
        "compile",
        "-file",
        "k.cl",
        "-options",
        &format!("-cl-std=CL3.0 {option}"),
        "-output",
        "k",
        "-output_no_suffix",
    ])?;
    ocloc(&["disasm", "-file", "k.bin", "-dump", "d"])?;
    let read =
        |name| std::fs::read_to_string(folder.path().join("d").join(name)).map_err(|error| format!("{name}: {error}"));
    let lines =
        read(".text.gemm.asm")?.lines().map(str::trim).filter(|line| !line.is_empty()).map(String::from).collect();
    Ok(Compiled { info: read(".ze_info")?, lines })
}

impl Compiled {
    /// Spilled registers and arrays that did not stay in registers both live in scratch memory.
    fn spills(&self) -> bool {
        assert!(self.info.contains("grf_count"), "the compiler said nothing of registers: {}", self.info);
        ["spill_size", "private_size", "per_thread_memory_buffers"].iter().any(|key| self.info.contains(key))
    }

    fn uses(&self, text: &str) -> bool {
        self.lines.iter().any(|line| line.contains(text))
    }

    /// The instructions of the loop that holds DPAS, those that are DPAS and the others.
    fn main_loop(&self) -> [usize; 2] {
        let first = self.lines.iter().position(|line| line.contains("dpas")).unwrap();
        let start_of = |line: &String| {
            let labels = line.split_whitespace().filter(|word| word.starts_with('L') && !word.ends_with(':'));
            labels.filter_map(|label| self.lines[..first].iter().position(|line| *line == format!("{label}:"))).next()
        };
        let (start, end) = (first..self.lines.len()).find_map(|end| Some((start_of(&self.lines[end])?, end))).unwrap();
        let instructions = self.lines[start..=end].iter().filter(|line| !line.ends_with(':'));
        let (dpas, others): (Vec<_>, Vec<_>) = instructions.partition(|line| line.contains("dpas"));
        [dpas.len(), others.len()]
    }
}

/// A name, a problem, and whether its operands allow block loads, as they are or repacked.
fn problems() -> Vec<(&'static str, Problem, bool)> {
    let (rows, columns) = (Layout::from([4096, 4096]), Layout::from([4096, 4096]).t());
    vec![
        ("bf16 A·Bᵀ", linear(Bf16, [4096; 3]), true),
        ("f16 A·B with alpha and C", Problem::new(F16, rows, rows).alpha(2).plus(1, F16, rows), true),
        ("bf16 Aᵀ·B to f32", Problem::new(Bf16, columns, rows).output(F32, rows), true),
        ("bf16 one row", linear(Bf16, [1, 4096, 4096]), true),
        ("f16 skinny with a bias", linear(F16, [16, 12288, 8192]).plus(1, F32, [12288]), true),
        ("bf16 long K", linear(Bf16, [128, 128, 65536]), true),
        ("bf16 large and odd", linear(Bf16, [4095, 4097, 4099]), true),
        ("f16 small and odd, batched", Problem::new(F16, [64, 33, 27], [64, 27, 19]), false),
        ("f32 A·Bᵀ with alpha and C", linear(F32, [4096; 3]).alpha(2).plus(1, F32, rows), false),
    ]
}

fn inspect(problem: &Problem, [narrow, blockable]: [bool; 2], target: Target) -> Result<(), String> {
    let source = emit(problem, target, Plan::default()).map_err(|error| error.to_string())?;
    let plan = source.plan();
    let matrix = narrow && target != Target::Mtl;
    let blocks = blockable && matches!(target, Target::Pvc | Target::Lnl | Target::Bmg | Target::Ptl);
    for option in [if has(plan, "grf=large") { LARGE_GRF } else { "" }, AUTO_GRF] {
        let compiled = compile(source.text(), target, option)?;
        let faults = [
            (compiled.spills(), "spills"),
            (compiled.uses("dpas") != matrix, "is wrong about dpas"),
            (blocks && !compiled.uses("load_block2d"), "has no block load"),
        ];
        if let Some((_, fault)) = faults.into_iter().find(|&(found, _)| found) {
            return Err(format!("{plan} with {option:?} {fault}"));
        }
    }
    Ok(())
}

fn assert_sound(target: Target) {
    if needs::ocloc() && is_due(target) {
        let fault = |(name, problem, blockable): &(&str, _, _)| {
            inspect(problem, [!name.starts_with("f32"), *blockable], target).err().map(|why| format!("{name}: {why}"))
        };
        let faults: Vec<_> = sample(problems(), target).par_iter().filter_map(fault).collect();
        assert!(faults.is_empty(), "on {target}:\n{}", faults.join("\n"));
    }
}

macro_rules! for_targets {
    ($($name:ident: $target:ident,)*) => {$(
        #[test]
        fn $name() {
            assert_sound(Target::$target);
        }
    )*};
}

for_targets! {
    the_planners_kernels_compile_cleanly_for_dg2: Dg2,
    the_planners_kernels_compile_cleanly_for_mtl: Mtl,
    the_planners_kernels_compile_cleanly_for_arl_h: ArlH,
    the_planners_kernels_compile_cleanly_for_pvc: Pvc,
    the_planners_kernels_compile_cleanly_for_lnl: Lnl,
    the_planners_kernels_compile_cleanly_for_bmg: Bmg,
    the_planners_kernels_compile_cleanly_for_ptl: Ptl,
}

#[test]
fn every_type_compiles_without_spills_to_the_instruction_that_it_should_have() {
    use Target::{Bmg, Dg2, Mtl, Pvc};
    let large = |dtype| linear(dtype, [4096; 3]);
    let beams = Problem::new(Ci8, [256, 256, 512], Layout::from([256, 256, 512]).t()).conjugate([false, true]);
    // Each line of the assembly that is meant has all of these words.
    let problems: [(_, _, &[Target], &[&str]); 15] = [
        ("i8", large(I8), &[Bmg, Pvc, Dg2], &["dpas", ":b "]),
        ("u8 by i8, one row", linear(U8, [1, 4096, 4096]).types(U8, I8), &[Bmg, Dg2], &["dpas", ":ub ", ":b "]),
        ("u8 A·B", Problem::new(U8, [4096, 4096], [4096, 4096]), &[Bmg], &["dpas", ":ub "]),
        ("ci8", large(Ci8), &[Bmg, Dg2], &["dpas", ":b "]),
        ("ci8 batch", beams, &[Pvc], &["dpas", ":b "]),
        ("tf32", large(F32).precision(Precision::Tf32), &[Bmg, Pvc], &["dpas", ":tf32"]),
        ("tf32x3", large(F32).precision(Precision::Tf32x3), &[Bmg], &["dpas", ":tf32"]),
        ("i8", large(I8), &[Mtl], &["dp4a"]),
        ("cu8", large(Cu8), &[Mtl], &["dp4a"]),
        ("c32", large(C32), &[Bmg, Dg2], &["mad", ":f "]),
        ("f64", large(F64), &[Bmg, Mtl], &["mad", ":df"]),
        ("c64", large(C64), &[Pvc], &["mad", ":df"]),
        ("e4m3", large(E4m3), &[Bmg, Dg2], &["dpas", ":hf"]),
        ("2:4 bf16", large(Bf16).sparse([false, true]), &[Bmg], &["dpas", ":bf"]),
        ("2:4 i8", large(I8).sparse([true, false]), &[Dg2], &["dpas", ":b "]),
    ];
    if needs::ocloc() {
        let kernels = sample(problems.iter().flat_map(|entry| entry.2.iter().map(move |&target| (entry, target))), Bmg);
        let faults = kernels.par_iter().filter_map(|&((name, problem, _, words), target)| {
            let source = emit(problem, target, Plan::default()).unwrap();
            let (plan, text) = (source.plan(), source.text());
            let compiled = compile(text, target, if has(plan, "grf=large") { LARGE_GRF } else { "" }).unwrap();
            let found = compiled.lines.iter().any(|line| words.iter().all(|word| format!("{line} ").contains(word)));
            let fault = if compiled.spills() { "spills".into() } else { format!("has no {words:?}") };
            (compiled.spills() || !found).then(|| format!("{name} on {target} as {plan} {fault}"))
        });
        let faults: Vec<_> = faults.collect();
        assert!(faults.is_empty(), "{}", faults.join("\n"));
    }
}

#[test]
fn the_common_epilogues_do_not_spill_on_intel() {
    if needs::ocloc() {
        let problems = [
            ("bias and GELU", epilogues::bias_gelu()),
            ("SwiGLU", epilogues::swiglu()),
            ("short softmax", epilogues::softmax(128)),
            ("long softmax", epilogues::softmax(32768)),
        ];
        let kernels = sample(problems.iter().flat_map(|x| [(x, Target::Bmg), (x, Target::Dg2)]), Target::Bmg);
        let fault = |&((name, problem), target): &(&(&str, Problem), Target)| {
            let source = emit(problem, target, Plan::default()).unwrap();
            let option = if has(source.plan(), "grf=large") { LARGE_GRF } else { "" };
            let spills = compile(source.text(), target, option).unwrap().spills();
            spills.then(|| format!("{name} spills on {target} as {}", source.plan()))
        };
        let faults: Vec<_> = kernels.par_iter().filter_map(fault).collect();
        assert!(faults.is_empty(), "{}", faults.join("\n"));
    }
}

fn square(target: Target, problem: &Problem, option: &str) -> Compiled {
    compile(emit(problem, target, Plan::default()).unwrap().text(), target, option).unwrap()
}

#[test]
fn the_main_loop_on_bmg_has_at_most_three_other_instructions_for_two_dpas() {
    if needs::ocloc() {
        for (name, problem) in
            [("A·Bᵀ", linear(Bf16, [4096; 3])), ("A·B", Problem::new(Bf16, [4096, 4096], [4096, 4096]))]
        {
            let [[dpas, others], dg2] =
                [Target::Bmg, Target::Dg2].map(|target| square(target, &problem, LARGE_GRF).main_loop());
            say(&format!(
                "bf16 4096³ {name}: dpas and other instructions a step: bmg {:?}, dg2 {dg2:?}",
                [dpas, others]
            ));
            assert!(dpas >= 32 && 2 * others <= 3 * dpas, "{name}: {others} others for {dpas} dpas");
        }
    }
}

#[test]
fn the_check_notices_a_spill_on_intel() {
    if needs::ocloc() {
        let source = emit(&linear(Bf16, [4096; 3]), Target::Bmg, Plan::default()).unwrap();
        let starved = source.text().replace("num-thread-per-eu 4", "num-thread-per-eu 8");
        assert!(compile(&starved, Target::Bmg, "").unwrap().spills());
    }
}
