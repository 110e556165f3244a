//! A GEMM whose plan, kernel and workspace are ready, and the checks for rebinding it to other operands.

use std::fmt;
use std::sync::Arc;

use kernels::problem::slot::output_name;
use kernels::problem::{Error, Indirection, Matrices, Placement, Plan, Product, Result, require};

use super::device::Device;
use super::expr::Pairs;
use super::gemm::{Gemm, on_one_device};
use super::output::{Output, Outputs, regions};
use super::request::Operand;
use super::validate::{count_outputs, orientations, place};
use crate::dispatch::ProductKey;
use crate::dispatch::explanation::Explanation;
use crate::runtime::{Executable, Inputs};

/// A [`Gemm`] that is planned and compiled. On a GPU, running it neither allocates nor waits, and it can be captured
/// in a CUDA graph. The exception is a plan with a [workspace](Self::workspace): each graph, and each thread of a
/// per-thread stream, allocates one of its own at its first run.
///
/// ```
/// use anygemm::{Device, Gemm};
///
/// let device = Device::best()?;
/// let (one, two) = (device.upload(&[1.0f32], [1, 1])?, device.upload(&[2.0f32], [1, 1])?);
/// let mut d = device.zeros::<f32>([1, 1])?;
///
/// let gemm = Gemm::new(&one, &two).prepare()?;
/// gemm.run(&mut d)?;
/// assert_eq!(d.to_vec()?, [2.0]);
///
/// gemm.rebind(Gemm::new(&two, &two))?.run(&mut d)?;
/// assert_eq!(d.to_vec()?, [4.0]);
/// # Ok::<(), anygemm::Error>(())
/// ```
#[derive(Clone)]
pub struct Prepared<'a> {
    unbound: Unbound,
    operands: Inputs<'a>,
}

impl<'a> Prepared<'a> {
    pub(crate) fn new(unbound: Unbound, operands: Inputs<'a>) -> Self {
        Self { unbound, operands }
    }

    /// Queues the results into `outputs`, which must have the types and layouts that the GEMM was prepared for.
    pub fn run<'d>(&self, outputs: impl Outputs<'d>) -> Result<()> {
        let outputs = outputs.list()?;
        self.unbound.takes(&outputs)?;
        self.unbound.executable.run(&self.operands.operands(), &regions(&outputs))
    }

    /// The same kernel on other inputs: see [`Unbound::bind`].
    pub fn rebind<'b>(&self, gemm: Gemm<'b>) -> Result<Prepared<'b>> {
        self.unbound.bind(gemm)
    }

    /// Keeps the kernel, and ends the borrow of the inputs.
    pub fn unbind(self) -> Unbound {
        self.unbound
    }

    /// The complete plan. It is empty on the CPU and for an empty D, which need none.
    pub fn plan(&self) -> Plan {
        self.unbound.executable.plan()
    }

    /// The kernel's resource use, and why its plan won. This plans again, and compiles nothing. The CPU and an empty D
    /// have no plan to explain, which is an error. [`Explanation`] has an example.
    pub fn explain(&self) -> Result<Explanation> {
        Explanation::new(self.unbound.device.dispatcher(), &self.unbound.key, &*self.unbound.executable)
    }

    /// The bytes of device memory that a run uses beside its operands.
    pub fn workspace(&self) -> usize {
        self.unbound.executable.workspace()
    }
}

/// A prepared GEMM that borrows nothing, so it can be stored beside its operands and they can change between runs.
///
/// ```
/// use anygemm::{Device, Gemm};
///
/// let device = Device::best()?;
/// let mut x = device.zeros::<f32>([1, 1])?;
/// let mut y = device.zeros::<f32>([1, 1])?;
/// let square = Gemm::new(&x, &x).prepare()?.unbind();
///
/// x.write(&[3.0])?;
/// square.bind(Gemm::new(&x, &x))?.run(&mut y)?;
/// assert_eq!(y.to_vec()?, [9.0]);
/// # Ok::<(), anygemm::Error>(())
/// ```
#[derive(Clone)]
pub struct Unbound {
    device: Device,
    key: Arc<ProductKey>,
    /// The outputs as the caller gave them, if any is addressed through indices or pointers.
    indirect: Option<Arc<[Operand]>>,
    pairs: Option<Pairs>,
    /// Whether the kernel multiplies by alpha, and whether it adds beta·C.
    scaled: bool,
    adds: bool,
    executable: Arc<dyn Executable>,
}

impl Unbound {
    pub(crate) fn new(
        gemm: &Gemm<'_>,
        key: ProductKey,
        outputs: Option<&[Operand]>,
        executable: Arc<dyn Executable>,
    ) -> Self {
        let (scaled, adds) = (gemm.request.alpha.is_some(), gemm.request.addends.count() > 0);
        let indirect = outputs
            .filter(|_| key.product.outputs.iter().any(|output| output.indirection.is_indirect()))
            .map(Arc::from);
        let pairs = gemm.request.pairs().ok().flatten();
        Self { indirect, device: gemm.device().clone(), key: Arc::new(key), pairs, scaled, adds, executable }
    }

    /// Takes the operands and the numbers of `gemm`. The plan stays as it was prepared, so `gemm` may fix only fields
    /// that agree with it.
    ///
    /// Each operand must have the type, shape and strides that were prepared for, and be aligned at least as well.
    /// Alpha can differ from 1 only if it did then, beta is 0 exactly if it was then, and the epilogue has the same
    /// operations. A complex number stays complex, and for an output of i32, u32 or i64 a whole one stays whole.
    /// Otherwise a number that needs other arithmetic, such as 1e300 in place of 2, compiles a second kernel.
    pub fn bind<'a>(&self, mut gemm: Gemm<'a>) -> Result<Prepared<'a>> {
        require!(
            gemm.device() == &self.device,
            "this GEMM was prepared on {}, but A is on another Device ({}): prepare it there",
            self.device.id(),
            gemm.device().id()
        );
        let (target, plan) = (self.key.target.or(self.device.target()), self.executable.plan());
        if let Some(field) = gemm.plan.first_field_not_in(plan.completed_by(self.key.plan)) {
            return Err(Error::invalid(format!("this GEMM was prepared without {field}: prepare one with it")));
        }
        if let Some(other) = gemm.target.filter(|&other| Some(other) != target) {
            return Err(Error::invalid(format!(
                "this GEMM was not prepared for the target {other}: prepare one for it"
            )));
        }
        gemm.target = self.key.target;
        let request = &mut gemm.request;
        require!(
            self.scaled || request.alpha.is_none(),
            "this GEMM was prepared with alpha = 1: prepare it with another"
        );
        require!(
            self.key.product.invariant || !request.options.invariant,
            "this GEMM was prepared without batch_invariant(): prepare one with it"
        );
        request.alpha = request.alpha.or(self.scaled.then_some(1.into()));
        require!(
            self.adds == (request.addends.count() > 0),
            "this GEMM was prepared with beta {} 0: prepare another for this beta",
            if self.adds { "≠" } else { "=" }
        );
        // Checks the operand types first, or the error would blame the prepared output's type instead.
        for ((name, prepared), given) in
            [("A", self.key.product.a), ("B", self.key.product.b)].into_iter().zip(request.operands())
        {
            let (prepared, given) = (prepared.dtype, given.dtype);
            require!(
                prepared == given,
                "this GEMM was prepared for {name} as {prepared}, but was given {given}: prepare another"
            );
        }
        let types: Vec<_> = self.key.product.outputs.iter().map(|output| output.dtype).collect();
        let (prepared, (given, operands)) = (&self.key.product, gemm.resolve(self.indirect.as_deref(), &types)?);
        require!(
            prepared.method == given.method && (prepared.depth == given.depth || given.method.sparse.is_none()),
            "this GEMM was prepared with another precision, conjugation, triangle, sparse operand, grouping, padding or \
             scatter: prepare one for this"
        );
        require!(
            prepared.inputs.len() == given.inputs.len()
                && (self.indirect.is_none() || prepared.outputs == given.outputs),
            "this GEMM was prepared for another epilogue, or with other kinds of indices: prepare one for this"
        );
        let names = ["A", "B"].into_iter().chain(std::iter::repeat(gemm.input_name()));
        for (name, (prepared, given)) in names.zip(prepared.read().zip(given.read())) {
            fits(|| name.into(), prepared, given, "prepare another")?;
        }
        let keeps_wholes = |(output, placement): (usize, &Placement)| {
            !placement.dtype.is_strict() || prepared.graph.is_exact(output) == given.graph.is_exact(output)
        };
        require!(
            prepared.stated.graph == given.stated.graph
                && self.pairs == gemm.request.pairs()?
                && prepared.outputs.iter().enumerate().all(keeps_wholes),
            "this GEMM was prepared for another epilogue, or another kind of C or number: prepare one for this"
        );
        if prepared.graph == given.graph {
            return Ok(Prepared::new(self.clone(), operands));
        }
        let product = Product { graph: given.graph, stated: given.stated, ..prepared.clone() };
        let key = ProductKey { product, ..*self.key };
        let executable = self.device.dispatcher().executable(key.clone())?;
        executable.reserve()?;
        Ok(Prepared::new(Self { key: Arc::new(key), executable, ..self.clone() }, operands))
    }

    /// Checks a run's outputs against what was prepared.
    fn takes(&self, outputs: &[Output<'_>]) -> Result<()> {
        count_outputs(self.key.product.outputs.len(), outputs.len())?;
        for (index, (Output(output), &prepared)) in outputs.iter().zip(&self.key.product.outputs).enumerate() {
            on_one_device(&self.device, || output_name(index), output.device)?;
            let first = self.indirect.as_ref().map(|outputs| outputs[index]);
            require!(
                first.is_some_and(|first| first.pointers.is_some()) == output.operand.pointers.is_some(),
                "{} is given by pointers either when it is prepared or when it is run: use prepare_for(&mut d)",
                output_name(index)
            );
            let prepared = match (prepared.indirection.matrices, first) {
                (Matrices::Listed(_), Some(memory)) => {
                    Placement { alignment: prepared.alignment, ..place(memory, None, 1)? }
                }
                _ => Placement { indirection: Indirection::default(), ..prepared },
            };
            let layout = orientations(output.operand.layout).find(|layout| layout.shape == prepared.whole_shape());
            let pairs = self.pairs.filter(|_| layout.is_some() && prepared.twin.is_some());
            let operand = Operand { layout: layout.unwrap_or(output.operand.layout), ..output.operand };
            let given = place(operand, pairs, self.device.description().alignment)?;
            fits(|| output_name(index), prepared, given, "use prepare_for(&mut d)")?;
        }
        Ok(())
    }
}

fn fits(name: impl FnOnce() -> String, prepared: Placement, given: Placement, way_out: &str) -> Result<()> {
    require!(
        given.alignment >= prepared.alignment && Placement { alignment: prepared.alignment, ..given } == prepared,
        "this GEMM was prepared for {} as {prepared}, but was given {given}: {way_out}",
        name()
    );
    Ok(())
}

impl fmt::Debug for Unbound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [m, n, k] = self.key.product.sizes();
        write!(f, "Unbound({m}×{n}×{k} on {}, plan {:?})", self.device.id(), self.executable.plan().to_string())
    }
}

impl fmt::Debug for Prepared<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Prepared").field(&self.unbound).finish()
    }
}
