//! Prints a problem's kernels for a chip that need not be present.

use std::collections::HashSet;

use kernels::problem::{Chip, Error, Language, Plan, Product, Result, Target, require};
use kernels::schedule::geometry::{COUNTER_BYTES, Geometry};
use kernels::spirv::chips::Xe;
use kernels::spirv::vulkan;
use kernels::{generate, registry};

use super::problem::Problem;
use super::validate::Machine;
use crate::planner;
use crate::planner::ozaki::{self, Emulation};
use crate::runtime::ocloc::Ocloc;

/// The text of a plan's kernels.
#[derive(Clone, Debug)]
pub struct Source {
    plan: Plan,
    target: Target,
    text: String,
    /// The module of a Vulkan target.
    words: Vec<u32>,
}

impl Source {
    /// The complete plan.
    pub fn plan(&self) -> Plan {
        self.plan
    }

    /// One self-contained PTX module, OpenCL C program or, for Vulkan, SPIR-V module in assembly. A comment at its top
    /// says how to launch each kernel.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The same kernels as a SPIR-V module. That of a Vulkan target is for `vkCreateShaderModule`. Any other is for
    /// `zeModuleCreate` or `clCreateProgramWithIL`, and needs the library of Intel's offline compiler, `libocloc`.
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
        let (target, language) = (self.target, registry::typical(self.target).capabilities.language);
        if language == Language::Spirv {
            return Ok(self.words.iter().flat_map(|word| word.to_le_bytes()).collect());
        }
        require!(
            language == Language::OpenClC,
            "the kernels for {target} are PTX, which has no SPIR-V form: choose an Intel target, opencl, or one of Vulkan"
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
    let (product, chip) = (validated(problem, target, plan)?, registry::typical(target));
    if plan.emulate == Some(true) {
        return Err(Error::unsupported(
            "an emulated product is several programs: leave out emulate=1, or call emit_emulated",
        ));
    }
    Ok(print(planner::choose(&product, &chip, plan)?.geometry(&product), &chip))
}

/// Prints the programs that emulate a product of f32, f64, c32 or c64, in the order in which they run for each window.
/// [`emit`] always gives the native kernels.
///
/// ```
/// use anygemm::{DType, Plan, Problem, Target};
///
/// let problem = Problem::new(DType::F64, [4096, 4096], [4096, 4096]);
/// let sources = anygemm::diagnostics::emit_emulated(&problem, Target::Sm75, Plan::default())?;
/// assert!(sources[3].text().contains("s32.u8.u8.s32"));
/// # Ok::<(), anygemm::Error>(())
/// ```
pub fn emit_emulated(problem: &Problem, target: Target, plan: Plan) -> Result<Vec<Source>> {
    let (product, chip) = (validated(problem, target, plan)?, registry::typical(target));
    let plan = Plan { emulate: Some(true), ..plan };
    let scheme = ozaki::scheme(&product, &chip, plan)?.expect("the plan asks for one");
    let emulation =
        Emulation::new(&product, scheme, (&chip, plan), chip.max_workspace(), &|recipe| recipe.kernel(&chip))?;
    let mut seen = HashSet::new();
    let parts = emulation.parts.iter().filter(|(_, spec)| seen.insert(spec));
    Ok(parts.map(|(part, spec)| print(Geometry { product: &part.product, spec }, &chip)).collect())
}

fn validated(problem: &Problem, target: Target, plan: Plan) -> Result<Product> {
    let product = problem.validate_for(Machine::typical(target))?;
    require!(!product.is_empty(), "D is {}, which is empty, so there is no kernel to print", problem.output_layout()?);
    plan.check().map_err(Error::invalid).map(|()| product)
}

fn print(geometry @ Geometry { product, spec }: Geometry<'_>, chip: &Chip) -> Source {
    let (program, plan, target, [m, n, k]) =
        (generate::program(spec), spec.config.into(), chip.target, product.whole_sizes());
    let mut header = vec![format!("anygemm {m}x{n}x{k}, batch {}, for {target}", product.batch())];
    if spec.method.series.is_none() {
        header.push(format!("plan {plan}"));
        if geometry.workspace() > 0 {
            header.push(format!("workspace: {} bytes, the first {} zero", geometry.workspace(), COUNTER_BYTES));
        }
    }
    let is_vulkan = chip.capabilities.language == Language::Spirv;
    if is_vulkan {
        header.extend(vulkan::arguments::describe(&chip.capabilities.shaders));
    }
    for kernel in &program.kernels {
        let (name, blocks) = (kernel.pass.name(), geometry.blocks(kernel.pass, planner::resident(spec, chip)));
        let (threads, shared) = (kernel.threads, kernel.shared_bytes);
        header
            .push(format!("{name}: {blocks} blocks of {threads} threads, {shared} bytes of shared memory; arguments:"));
        header.extend(kernel.arguments.iter().map(|&argument| {
            let number = geometry.number(argument).map(|number| format!(" = {number}"));
            // The other languages declare their parameters.
            let bits = is_vulkan.then(|| format!(", in {} bits", 32 * vulkan::arguments::words(argument.ty())));
            format!("  {argument:?}{}{}", number.unwrap_or_default(), bits.unwrap_or_default())
        }));
    }
    let (comment, code) = match chip.capabilities.language {
        Language::Spirv => (";", vulkan::disassemble(&program.words)),
        _ => ("//", program.text),
    };
    let header: String = header.iter().map(|line| format!("{comment} {line}\n")).collect();
    Source { plan, target, text: format!("{header}\n{code}"), words: program.words }
}
