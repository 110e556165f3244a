//! The OpenCL C that the library prints, as Intel's GPU compiler sees it: free of spills for every chip, with DPAS and
//! block loads where the chip and the operands allow, and with a tight main loop. No GPU is needed.

use std::process::Command;

use anygemm::DType::*;
use anygemm::{Format, Layout, Plan, Precision, Problem, Target, emit};
use rayon::prelude::*;
use testkit::{needs, say};

use crate::assembler::run;
use crate::kernels::{bias_gelu, linear, softmax, swiglu};
use crate::{has, is_due, sample, square};

/// What the plan's own `grf` asks for, or what a reader of the emitted text would pass.
const LARGE_GRF: &str = "-cl-intel-256-GRF-per-thread";
const AUTO_GRF: &str = "-cl-intel-enable-auto-large-GRF-mode";

pub struct Compiled {
    /// The properties of all kernels.
    info: String,
    /// The lines of the kernel `gemm`.
    lines: Vec<String>,
}

pub fn compile(text: &str, target: Target, option: &str) -> Result<Compiled, String> {
    let (folder, device) = (tempfile::tempdir().unwrap(), target.to_string());
    std::fs::write(folder.path().join("k.cl"), text).unwrap();
    let ocloc =
        |arguments: &[&str]| run(Command::new("ocloc").current_dir(&folder).args(arguments).args(["-device", &device]));
    let options = format!("-cl-std=CL3.0 {option}");
    ocloc(&["compile", "-file", "k.cl", "-options", &options, "-output", "k", "-output_no_suffix"])?;
    ocloc(&["disasm", "-file", "k.bin", "-dump", "d"])?;
    let read =
        |name| std::fs::read_to_string(folder.path().join("d").join(name)).map_err(|error| format!("{name}: {error}"));
    let gemm = if text.contains("void gemm(") { read(".text.gemm.asm")? } else { String::new() };
    let lines = gemm.lines().map(str::trim).filter(|line| !line.is_empty()).map(String::from).collect();
    Ok(Compiled { info: read(".ze_info")?, lines })
}

impl Compiled {
    /// Spilled registers and arrays that did not stay in registers both live in scratch memory.
    pub fn spills(&self) -> bool {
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

/// The planner's kernel as its plan asks to have it built, or else with `option`.
fn planned(problem: &Problem, target: Target, option: Option<&str>) -> Compiled {
    let source = emit(problem, target, Plan::default()).unwrap();
    compile(source.text(), target, option.unwrap_or(if has(source.plan(), "grf=large") { LARGE_GRF } else { "" }))
        .unwrap()
}

/// No kernel of a sample of `cases` spills, or has the `fault` that it is searched for.
fn assert_sound<'a, T: Sync>(
    cases: impl IntoIterator<Item = (&'a str, &'a Problem, Target, T)>,
    options: &[Option<&str>],
    fault: impl Fn(&Compiled, &T) -> Option<String> + Sync,
) {
    let cases = sample(cases.into_iter().filter(|case| is_due(case.2)), 0);
    let builds: Vec<_> = cases.iter().flat_map(|case| options.iter().map(move |&option| (case, option))).collect();
    let inspect = |((name, problem, target, wanted), option): (&(&'a str, &'a Problem, _, _), _)| {
        let compiled = planned(problem, *target, option);
        let why = compiled.spills().then(|| "spills".into()).or_else(|| fault(&compiled, wanted))?;
        Some(format!("{name} on {target} with {option:?} {why}"))
    };
    let faults: Vec<_> = if needs::ocloc() { builds.into_par_iter().filter_map(inspect).collect() } else { vec![] };
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn the_planners_kernels_compile_cleanly_for_every_chip() {
    use Target::{ArlH, Bmg, Dg2, Lnl, Mtl, Ptl, Pvc};
    let problems = problems();
    let cases = problems.iter().flat_map(|(name, problem, blockable)| {
        [Dg2, Mtl, ArlH, Pvc, Lnl, Bmg, Ptl].map(|target| {
            let (matrix, blocks) = (!name.starts_with("f32") && target != Mtl, matches!(target, Pvc | Lnl | Bmg | Ptl));
            (*name, problem, target, [matrix, blocks && *blockable])
        })
    });
    assert_sound(cases, &[None, Some(AUTO_GRF)], |compiled, &[matrix, blocks]| match () {
        _ if compiled.uses("dpas") != matrix => Some("is wrong about dpas".into()),
        _ => (blocks && !compiled.uses("load_block2d")).then(|| "has no block load".into()),
    });
}

#[test]
fn every_format_of_weights_reaches_dpas_without_spills() {
    let sizes = [[1, 4096, 4096], [48, 4096, 4096], [4096; 3]].into_iter().cycle();
    let problem =
        |(&format, sizes): (&Format, _)| (format.to_string(), linear(Bf16, sizes).quantised([None, Some(format)]));
    let problems = Vec::from_iter(Format::ALL.iter().zip(sizes).map(problem));
    let cases = problems.iter().flat_map(|(name, problem)| {
        [Target::Dg2, Target::Bmg, Target::Pvc].map(|target| (&**name, problem, target, ()))
    });
    assert_sound(cases, &[None], |compiled, ()| (!compiled.uses("dpas")).then(|| "has no dpas".into()));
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
    let cases = problems.iter().flat_map(|(name, problem, targets, words)| {
        targets.iter().map(move |&target| (*name, problem, target, *words))
    });
    assert_sound(cases, &[None], |compiled, words| {
        let found = compiled.lines.iter().any(|line| words.iter().all(|word| format!("{line} ").contains(word)));
        (!found).then(|| format!("has no {words:?}"))
    });
}

#[test]
fn the_common_epilogues_do_not_spill_on_intel() {
    let problems = [
        ("bias and GELU", bias_gelu()),
        ("SwiGLU", swiglu()),
        ("short softmax", softmax(128)),
        ("long softmax", softmax(32768)),
    ];
    let cases =
        problems.iter().flat_map(|(name, problem)| [Target::Bmg, Target::Dg2].map(|on| (*name, problem, on, ())));
    assert_sound(cases, &[None], |_, ()| None);
}

#[test]
fn the_main_loop_on_bmg_has_at_most_three_other_instructions_for_two_dpas() {
    let problems = [("A·Bᵀ", linear(Bf16, [4096; 3])), ("A·B", square())];
    for (name, problem) in problems.iter().filter(|_| needs::ocloc()) {
        let [dpas, others] = planned(problem, Target::Bmg, Some(LARGE_GRF)).main_loop();
        say(&format!("bf16 4096³ {name} on bmg: a step has {dpas} dpas and {others} other instructions"));
        assert!(dpas >= 32 && 2 * others <= 3 * dpas, "{name}");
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
