//! Prints a problem's kernels for a chip that need not be present.

use kernels::problem::{Error, Language, Plan, Result, Target, require};
use kernels::schedule::geometry::COUNTER_BYTES;
use kernels::spirv::chips::Xe;
use kernels::{generate, registry};

use super::problem::Problem;
use super::validate::Machine;
use crate::planner;
use crate::runtime::ocloc::Ocloc;

/// The text of a plan's kernels.
#[derive(Clone, Debug)]
pub struct Source {
    plan: Plan,
    target: Target,
    text: String,
}

impl Source {
    /// The complete plan.
    pub fn plan(&self) -> Plan {
        self.plan
    }

    /// One self-contained PTX module or OpenCL C program. A comment at its top says how to launch each kernel.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The same OpenCL C program as a SPIR-V module, for `zeModuleCreate` or `clCreateProgramWithIL`. This needs no
    /// device, but it does need the library of Intel's offline compiler, `libocloc`.
    ///
    /// ```
    /// use anygemm::{DType, Error, Plan, Problem, Target};
    ///
    /// let problem = Problem::new(DType::Bf16, [512, 512], [512, 512]);
    /// match anygemm::emit(&problem, Target::Bmg, Plan::default())?.spirv() {
    ///     Err(Error::NoDriver(message)) => assert!(message.contains("install intel-ocloc")),
    ///     module => assert!(module?.starts_with(&0x0723_0203_u32.to_le_bytes())),
    /// }
    /// # Ok::<(), Error>(())
    /// ```
    pub fn spirv(&self) -> Result<Vec<u8>> {
        let target = self.target;
        require!(
            registry::typical(target).capabilities.language == Language::OpenClC,
            "the kernels for {target} are PTX, which has no SPIR-V form: choose an Intel target, or opencl"
        );
        let chip = Xe::of(target).map(|_| target.to_string());
        Ocloc::get()?.spirv(&self.text, chip.as_deref(), "-cl-std=CL3.0")
    }
}

/// Plans `problem` for a typical card with the chip `target`, and prints its kernels. No device or driver is needed.
///
/// ```
/// use anygemm::{DType, Problem, Target};
///
/// let problem = Problem::new(DType::Bf16, [4096, 4096], [4096, 4096]);
/// let source = anygemm::emit(&problem, Target::Sm90a, "stages=3".parse()?)?;
/// assert!(source.text().contains("wgmma.mma_async"));
/// assert!(source.plan().to_string().contains("stages=3"));
/// # Ok::<(), anygemm::Error>(())
/// ```
pub fn emit(problem: &Problem, target: Target, plan: Plan) -> Result<Source> {
    let product = problem.validate_for(Machine::typical(target))?;
    require!(!product.is_empty(), "D is {}, which is empty, so there is no kernel to print", problem.output_layout()?);
    let chip = registry::typical(target);
    let choice = plan.check().map_err(Error::invalid).and_then(|()| planner::choose(&product, &chip, plan))?;
    let (program, geometry, plan) = (generate::program(&choice.spec), choice.geometry(&product), choice.plan());

    let [m, n, k] = product.whole_sizes();
    let mut header =
        vec![format!("anygemm {m}x{n}x{k}, batch {}, for {target}", product.batch()), format!("plan {plan}")];
    if geometry.workspace() > 0 {
        header.push(format!("workspace: {} bytes, the first {} zero", geometry.workspace(), COUNTER_BYTES));
    }
    for kernel in &program.kernels {
        let (name, blocks) = (kernel.pass.name(), geometry.blocks(kernel.pass, choice.resident(&chip)));
        let (threads, shared) = (kernel.threads, kernel.shared_bytes);
        header
            .push(format!("{name}: {blocks} blocks of {threads} threads, {shared} bytes of shared memory; arguments:"));
        header.extend(kernel.arguments.iter().map(|&argument| match geometry.number(argument) {
            Some(number) => format!("  {argument:?} = {number}"),
            None => format!("  {argument:?}"),
        }));
    }
    let header: String = header.iter().map(|line| format!("// {line}\n")).collect();
    Ok(Source { plan, target, text: format!("{header}\n{}", program.text) })
}
