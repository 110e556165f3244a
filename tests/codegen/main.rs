//! The PTX that the library prints, as NVIDIA's assembler sees it: accepted for every chip, free of spills and of
//! serialised wgmma, and made of the instructions that its plan promises. No GPU is needed.

mod assembler;
mod emulation;
mod headers;
mod intel;
mod kernels;
mod nvrtc;
mod vulkan;

use anygemm::{Plan, Problem, Target, emit};
use rayon::prelude::*;
use testkit::needs;

use assembler::{Assembly, assemble, complaints};
use kernels::Kernel;

/// mma.sync has its operands from these, except for f64 and for lines at odd addresses.
const MATRIX_LOADS: &str = "LDSM|DMMA";

/// The SASS instructions that a field of a complete plan calls for, of which a `|` parts the alternatives, and those
/// that it rules out.
const INSTRUCTIONS: &[(&str, &[&str], &[&str])] = &[
    ("mma=wgmma", &["HGMMA|IGMMA|QGMMA"], &["HMMA", "IMMA"]),
    ("mma=mma.sync", &["HMMA|IMMA|QMMA|DMMA", MATRIX_LOADS], &["HGMMA"]),
    ("mma=wmma", &["HMMA"], &["HGMMA"]),
    ("mma=fma", &["FFMA|DFMA"], &["HMMA", "HGMMA", "DMMA"]),
    ("mma=dp4a", &["IDP"], &["IMMA", "IGMMA"]),
    ("copy=tma", &["UTMALDG"], &["LDGSTS"]),
    ("copy=async", &["LDGSTS"], &["UTMALDG"]),
    ("copy=load", &["LDG"], &["LDGSTS", "UTMALDG"]),
    ("store=tma", &["UTMASTG"], &[]),
    ("store=direct", &["STG"], &["UTMASTG"]),
];

fn has(plan: Plan, field: &str) -> bool {
    plan.to_string().split(',').any(|given| given == field)
}

fn wrong_instructions(plan: Plan, odd: bool, assembly: &Assembly) -> Vec<String> {
    let mut faults = Vec::new();
    for (field, wanted, banned) in INSTRUCTIONS.iter().filter(|(field, ..)| has(plan, field)) {
        let wanted = wanted.iter().map(|&names| if odd && names == MATRIX_LOADS { "LDSM|LDS" } else { names });
        let absent = wanted.filter(|names| !names.split('|').any(|name| assembly.uses(name)));
        faults.extend(absent.map(|name| format!("{field}, but the SASS has no {name}")));
        let present = banned.iter().filter(|name| assembly.uses(name));
        faults.extend(present.map(|name| format!("{field}, but the SASS has {name}")));
    }
    faults
}

/// All that is wrong with one kernel.
fn inspect(Kernel { name, problem, plan, expected, odd }: &Kernel, target: Target) -> Result<(), String> {
    let source =
        emit(problem, target, plan.parse().unwrap()).map_err(|error| format!("{name} on {target}: {error}"))?;
    let complete = source.plan();
    let mut faults = match assemble(source.text(), target, &[]) {
        Ok(assembly) => [complaints(&assembly.log), wrong_instructions(complete, *odd, &assembly)].concat(),
        Err(log) => vec![log],
    };
    let fields = plan.split(',').chain(expected.split(',')).filter(|field| !field.is_empty());
    faults.extend(fields.filter(|field| !has(complete, field)).map(|field| format!("the plan lacks {field}")));
    let report = format!("{name} [{plan}] on {target} as {complete}:\n    {}", faults.join("\n    "));
    if faults.is_empty() { Ok(()) } else { Err(report) }
}

/// A chip whose kernels are nearly those of another waits for the full run.
fn is_due(target: Target) -> bool {
    !matches!(target, Target::Sm86 | Target::Sm121 | Target::ArlH | Target::Lnl | Target::Ptl)
        || needs::runs_slow_cases()
}

/// All of `cases` in the full run, and otherwise a few, of which `turn` chooses the first.
fn sample<T>(cases: impl IntoIterator<Item = T>, turn: usize) -> Vec<T> {
    let stride = needs::quick_or_slow(11, 1);
    cases.into_iter().skip(turn % stride).step_by(stride).collect()
}

fn assert_sound(targets: &[Target], kernels: fn(Target) -> Vec<Kernel>) {
    let due = targets.iter().filter(|&&target| needs::ptxas() && is_due(target)).enumerate();
    let cases = due.flat_map(|(turn, &target)| sample(kernels(target), turn).into_iter().map(move |it| (it, target)));
    let cases = Vec::from_iter(cases).into_par_iter();
    let faults: Vec<_> = cases.filter_map(|(kernel, target)| inspect(&kernel, target).err()).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

const RECENT: [Target; 7] = {
    use Target::*;
    [Sm80, Sm86, Sm89, Sm90a, Sm100, Sm120, Sm121]
};

#[test]
fn the_planners_kernels_assemble_cleanly() {
    assert_sound(&RECENT, kernels::planned);
}

#[test]
fn forced_plans_assemble_cleanly() {
    assert_sound(&RECENT, kernels::forced);
}

#[test]
fn every_type_assembles_cleanly_with_its_fastest_instruction() {
    use Target::{Sm70, Sm75, Sm80, Sm89, Sm90a, Sm100, Sm120, Sm121};
    assert_sound(&[Sm70, Sm75, Sm80, Sm89, Sm90a, Sm100, Sm120, Sm121], kernels::typed);
}

#[test]
fn the_common_epilogues_assemble_cleanly() {
    assert_sound(&[Target::Sm90a, Target::Sm80], kernels::fused);
}

#[test]
fn every_format_of_weights_assembles_cleanly() {
    let targets = [Target::Sm80, Target::Sm90a, Target::Sm75, Target::Sm120];
    assert_sound(needs::quick_or_slow(&targets[..2], &targets), kernels::quantised);
}

fn square() -> Problem {
    Problem::new(anygemm::DType::Bf16, [4096, 4096], [4096, 4096])
}

#[test]
fn the_forced_plans_vary_every_field_that_nvidia_has() {
    let plain = [Target::Sm80, Target::Sm90a].into_iter().flat_map(kernels::forced);
    let forced: Vec<_> = plain.chain(kernels::fused(Target::Sm90a)).collect();
    let complete = emit(&square(), Target::Sm90a, Plan::default()).unwrap().plan().to_string();
    let fields = complete.split(',').map(|field| field.split_inclusive('=').next().unwrap());
    for field in fields.filter(|&field| field != "grf=") {
        let settings = forced.iter().flat_map(|kernel| kernel.plan.split(','));
        let values: std::collections::HashSet<_> = settings.filter(|setting| setting.starts_with(field)).collect();
        assert!(values.len() > 1, "the forced plans set {field} to {values:?} alone");
    }
}

#[test]
fn the_check_notices_a_spill() {
    if needs::ptxas() {
        // The kernel's own launch bounds would override the limit on registers.
        let source = emit(&square(), Target::Sm80, Plan::default()).unwrap();
        let starved = assemble(source.text(), Target::Sm80, &["--maxrregcount=32", "--override-directive-values"]);
        let found = complaints(&starved.unwrap().log);
        assert!(found.iter().any(|complaint| complaint.contains("spill stores")), "{found:?}");
    }
}

#[test]
fn the_check_notices_serialised_wgmma() {
    if needs::ptxas() {
        // Code that may be linked with other code cannot keep wgmma in flight across a call.
        let source = emit(&square(), Target::Sm90a, Plan::default()).unwrap();
        let text = source.text().replacen(".visible .entry", ".extern .func elsewhere();\n.visible .entry", 1);
        let text = text.replace("wgmma.commit_group", "call.uni elsewhere, ();\nwgmma.commit_group");
        let found = complaints(&assemble(&text, Target::Sm90a, &["--compile-only"]).unwrap().log);
        assert!(found.iter().any(|complaint| complaint.contains("serialized")), "{found:?}");
    }
}

#[test]
fn the_check_notices_missing_tensor_instructions() {
    if needs::ptxas() {
        let plain = emit(&square(), Target::Sm80, "mma=fma".parse().unwrap()).unwrap();
        let assembly = assemble(plain.text(), Target::Sm80, &[]).unwrap();
        let found = wrong_instructions("mma=mma.sync".parse().unwrap(), false, &assembly);
        assert!(found.iter().any(|fault| fault.contains("no HMMA")), "{found:?}");
    }
}
