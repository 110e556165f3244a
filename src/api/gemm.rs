//! The [`Gemm`] builder, which states a product and runs it.

use std::fmt;

use kernels::problem::slot::output_name;
use kernels::problem::{DType, Error, Plan, Precision, Product, Result, Target, Triangle, require};

use super::call_key::{CallKey, Destination};
use super::device::Device;
use super::element::Element;
use super::expr::{Expr, Results};
use super::factor::Factor;
use super::layout::Layout;
use super::matrix::Matrix;
use super::output::{Output, OutputList, Outputs, regions};
use super::prepared::{Prepared, Unbound};
use super::request::{Operand, Request};
use super::scalar::Scalar;
use super::validate::Machine;
use super::view::{Input, View};
use crate::dispatch::ProductKey;
use crate::runtime::Executable;
use crate::runtime::Inputs;

/// A request for D = epilogue(alpha·A·B + beta·C).
///
/// [`run`](Self::run) and [`compute`](Self::compute) choose among a few kernels that serve every size, so they suit
/// shapes that change from call to call; a call that the device has seen is not validated again.
/// [`prepare`](Self::prepare) plans and compiles for one shape alone.
///
/// ```
/// use anygemm::{Device, Gemm, f16};
///
/// let device = Device::best()?;
/// let a = device.upload(&[f16::ONE; 6], [2, 3])?;
/// let bias = device.upload(&[0.25f32, 0.5], [2])?;
/// let d = Gemm::new(&a, a.t()).alpha(2.0).plus(1.0, &bias).compute::<f32>()?;
/// assert_eq!(d.to_vec()?, [6.25, 6.5, 6.25, 6.5]);
/// # Ok::<(), anygemm::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "a request does nothing until it is run"]
pub struct Gemm<'a> {
    pub(crate) inputs: [Input<'a>; 2],
    /// The 2:4 metadata of a sparse operand, or the order of a quantised one's columns.
    pub(crate) table: Option<Input<'a>>,
    pub(crate) request: Request<'a>,
    pub(crate) plan: Plan,
    pub(crate) target: Option<Target>,
}

impl<'a> Gemm<'a> {
    /// D = A·B.
    pub fn new<A: Element, B: Element>(a: impl Into<Factor<'a, A>>, b: impl Into<Factor<'a, B>>) -> Self {
        let (a, b) = (a.into(), b.into());
        let (request, table) = (Request::new([a.side(), b.side()]), a.table.or(b.table));
        Self { inputs: [a.input, b.input], table, request, plan: Plan::default(), target: None }
    }

    /// Lets tensor cores multiply f32 operands with fewer bits, as TF32 or 3×TF32.
    pub fn precision(mut self, precision: Precision) -> Self {
        self.request.set_precision(precision);
        self
    }

    /// Makes the bits of each row of the result independent of M, of the batch and of where the row lies, on one
    /// device. That rules out split-K, which can cost time where M is small, and a [plan](Self::plan) that would add in
    /// another order is refused. So is the CPU, unless the product is empty.
    ///
    /// ```
    /// use anygemm::{Device, Gemm};
    ///
    /// let device = Device::best()?;
    /// let x = device.upload(&(1..=6400).map(|i| 1.0 / i as f32).collect::<Vec<_>>(), [8, 800])?;
    /// let multiply = |rows| Gemm::new(x.view().rows(..rows)?, x.t()).batch_invariant().compute::<f32>()?.to_vec();
    /// match device.target() {
    ///     Some(_) => assert_eq!(multiply(1)?, multiply(8)?[..8]),
    ///     None => assert!(multiply(1).is_err()),
    /// }
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn batch_invariant(mut self) -> Self {
        self.request.options.invariant = true;
        self
    }

    /// Computes only a triangle of D, as BLAS's syrk, herk and gemmt do, in about half the time. The rest of D stays as
    /// it is, and [`compute`](Self::compute) gives zeros there. The epilogue must be element-wise.
    ///
    /// ```
    /// use anygemm::{Complex, Device, Gemm, Triangle};
    ///
    /// let a = Device::best()?.upload(&[Complex::new(1.0f32, 2.0), Complex::new(3.0, 0.0)], [2, 1])?;
    /// let gram = Gemm::new(&a, a.t().conj()).triangle(Triangle::Mirrored).compute::<Complex<f32>>()?;
    /// assert_eq!(gram.to_vec()?, [(5.0, 0.0), (3.0, 6.0), (3.0, -6.0), (9.0, 0.0)].map(|(re, im)| Complex::new(re, im)));
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn triangle(mut self, triangle: Triangle) -> Self {
        self.request.set_triangle(triangle);
        self
    }

    /// Multiplies the product by `alpha`, and by any alpha stated before. If that is 0, an infinity or a NaN in A or B
    /// has no effect.
    pub fn alpha(mut self, alpha: impl Into<Scalar>) -> Self {
        self.request.scale(alpha.into());
        self
    }

    /// Adds `beta`·C, beside any terms added before. C may have any element type and broadcasts to the product's shape.
    /// It is not read when `beta` is 0.
    pub fn plus<C: Element>(mut self, beta: impl Into<Scalar>, c: impl Into<View<'a, C>>) -> Self {
        self.request.add(beta.into(), Some(c.into().borrowed.into()));
        self
    }

    /// Adds `beta` times what D held before the call, beside any terms added before. D is not read when `beta` is 0.
    /// With any `beta`, a [scatter](Self::scatter_rows) then adds up the rows that go to one place. If a scatter states
    /// this after its [epilogue](Self::epilogue), D is added to the epilogue's result, as a residual is to weighted experts.
    pub fn accumulate(mut self, beta: impl Into<Scalar>) -> Self {
        self.request.options.accumulates = true;
        self.request.add(beta.into(), None);
        self
    }

    /// Stores what `build` makes of alpha·A·B + beta·C, in place of that sum. It returns one [`Expr`] for each output,
    /// and an output may then have any type. A second epilogue is given the result of the first.
    ///
    /// ```
    /// use anygemm::{Device, Gemm};
    ///
    /// let device = Device::best()?;
    /// let (q, k) = (device.upload(&[1.0f32], [1, 1])?, device.upload(&[3.0f32, 3.0, 9.0], [3, 1])?);
    /// let mask = device.upload(&[0.0, 0.0, f32::NEG_INFINITY], [3])?;
    /// let weights = Gemm::new(&q, k.t()).epilogue(|acc| (acc * 0.125 + &mask).softmax()).compute::<f32>()?;
    /// assert_eq!(weights.to_vec()?, [0.5, 0.5, 0.0]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn epilogue<R: Results<'a>>(self, build: impl FnOnce(Expr<'a>) -> R) -> Self {
        Self { request: self.request.with_epilogue(build), ..self }
    }

    /// Fixes the fields that `plan` names, beside any fixed before; the planner chooses the rest. Two values for one
    /// field are an error.
    pub fn plan(mut self, plan: Plan) -> Self {
        if let Err(refusal) = plan.check() {
            self.request.contradiction.get_or_insert(refusal);
        }
        let both = plan.completed_by(self.plan);
        if let Some(before) = self.plan.first_field_not_in(both) {
            self.request.contradict(before, plan);
        }
        Self { plan: both, ..self }
    }

    /// Plans and generates for `target` in place of the device's own chip. The device must be able to run the result.
    pub fn target(mut self, target: Target) -> Self {
        if let Some(before) = self.target.replace(target).filter(|&before| before != target) {
            self.request.contradict(format_args!("the target {before}"), target);
        }
        self
    }

    /// For each output, a type that holds its true value whatever the data. Whole results get the narrowest of i32, u32
    /// and i64 that suffices for these types, sizes and numbers; any other result of an integer product gets f32, or
    /// f64 if f32 would round a whole number on the way. A product of floats keeps its type, or f32 in a reduction,
    /// unless an operand or a number needs f64.
    ///
    /// ```
    /// # use anygemm::{DType, Device, Gemm};
    /// let x = Device::cpu().upload(&[127i8; 4], [1, 4])?;
    /// let gemm = Gemm::new(&x, x.t()).epilogue(|acc| [acc.relu(), &acc * &acc, acc / 2]);
    /// assert_eq!(gemm.output_types()?, [DType::I32, DType::I64, DType::F32]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn output_types(&self) -> Result<Vec<DType>> {
        self.request.output_types()
    }

    /// The dense row-major layout of each output, or what is wrong with the request.
    ///
    /// ```
    /// # use anygemm::{Device, Gemm, Layout};
    /// let x = Device::cpu().zeros::<f32>([5, 2])?;
    /// let gemm = Gemm::new(&x, x.t()).epilogue(|acc| [acc.softmax(), acc.logsumexp()]);
    /// assert_eq!(gemm.output_layouts()?, [Layout::from([5, 5]), Layout::from([5, 1])]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn output_layouts(&self) -> Result<Vec<Layout>> {
        self.request.output_layouts()
    }

    /// Queues the one result into a new dense matrix of type `D`. Without an epilogue that is the [product's
    /// type](DType::product), or one that `docs/types.md` lists beside it.
    pub fn compute<D: Element>(&self) -> Result<Matrix<D>> {
        if let Some(beta) = self.request.reads_output() {
            return Err(Error::invalid(format!(
                "accumulate({beta}) adds to an existing D, but compute() makes a new one: call run(&mut d)"
            )));
        }
        require!(
            !self.request.needs_its_outputs(),
            "a call that scatters, or has a list, writes into an existing D, but compute() makes a new one: call run(&mut d)"
        );
        let mut call = CallKey::new(self.device());
        call.collect(self, Destination::New(D::DTYPE));
        let known = call.known();
        // Reports a D that is too large as out of memory, before the planner can refuse it for another reason.
        let layout =
            known.as_ref().map_or_else(|| Ok::<_, Error>(self.output_layouts()?[0]), |known| Ok(known.layout))?;
        let leaves_some = matches!(self.request.options.triangle, Some(Triangle::Lower | Triangle::Upper));
        let mut d = if leaves_some { self.device().zeros(layout) } else { Matrix::allocate(self.device(), layout) }?;
        match known {
            Some(known) => known.executable.run(&call.operands(), &regions(&[(&mut d).into()]))?,
            None => {
                let (known, inputs) = call.learn(self, &[Operand::new(D::DTYPE, layout)])?;
                known.executable.run(&inputs.operands(), &regions(&[(&mut d).into()]))?;
            }
        }
        Ok(d)
    }

    /// Queues the results into `outputs`: for a single result, D.
    pub fn run<'d>(&self, outputs: impl Outputs<'d>) -> Result<()> {
        self.run_with(outputs, |_| Ok(()))
    }

    /// Calls `before` when all that can be refused is past, and then runs.
    pub(super) fn run_with<'d>(
        &self,
        outputs: impl Outputs<'d>,
        before: impl FnOnce(&dyn Executable) -> Result<()>,
    ) -> Result<()> {
        let outputs = outputs.list()?;
        let mut call = CallKey::new(self.device());
        call.collect(self, Destination::Given(&outputs));
        match call.known() {
            Some(known) => {
                before(&*known.executable)?;
                known.executable.run(&call.operands(), &regions(&outputs))
            }
            None => {
                let (known, inputs) = call.learn(self, &self.describe(&outputs)?)?;
                before(&*known.executable)?;
                known.executable.run(&inputs.operands(), &regions(&outputs))
            }
        }
    }

    /// Plans and compiles for dense row-major outputs: whole matrices of the product's type, and reductions in f32 or
    /// f64. Its results may round differently from those of [`run`](Self::run).
    pub fn prepare(&self) -> Result<Prepared<'a>> {
        self.prepare_with(None)
    }

    /// Plans and compiles for outputs of the types and layouts of `outputs`.
    ///
    /// ```
    /// # use anygemm::{Device, Gemm, bf16};
    /// let device = Device::best()?;
    /// let a = device.upload(&[bf16::ONE; 8], [2, 4])?;
    /// let mut d = device.zeros::<f32>([2, 2])?;
    /// Gemm::new(&a, a.t()).prepare_for(&mut d)?.run(&mut d)?;
    /// assert_eq!(d.to_vec()?, [4.0; 4]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn prepare_for<'d>(&self, outputs: impl Outputs<'d>) -> Result<Prepared<'a>> {
        self.prepare_with(Some(&self.describe(&outputs.list()?)?))
    }

    fn prepare_with(&self, outputs: Option<&[Operand]>) -> Result<Prepared<'a>> {
        let (product, operands) = self.resolve(outputs, &[])?;
        let key = self.key(product)?;
        let executable = self.device().dispatcher().executable(key.clone())?;
        executable.reserve()?;
        Ok(Prepared::new(Unbound::new(self, key, outputs, executable), operands))
    }

    /// Compiles, on all cores, the kernels that [`run`](Self::run), [`compute`](Self::compute) and `matmul` need for
    /// products of these types and layouts and with this epilogue, whatever their sizes. Such calls then never wait for
    /// the compiler. Nothing is multiplied. The outputs are those that [`prepare`](Self::prepare) assumes.
    ///
    /// A size of 1 hides which way a matrix is laid out or broadcast, so give it larger ones. A call may still compile
    /// if its K is 0 or above 65,536, or if its N is 1 and its epilogue reads a matrix or vector.
    ///
    /// ```no_run
    /// use anygemm::{Device, Gemm, bf16};
    ///
    /// let device = Device::best()?;
    /// let weights = device.zeros::<bf16>([4096, 1024])?;
    /// Gemm::new(&device.zeros::<bf16>([2, 1024])?, weights.t()).warm()?;
    /// for tokens in [1, 77, 3000] {
    ///     anygemm::matmul(&device.zeros::<bf16>([tokens, 1024])?, weights.t())?;
    /// }
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn warm(&self) -> Result<()> {
        self.warm_with(None)
    }

    /// [Warms](Self::warm) the products whose outputs have the types of `outputs`, and are laid out in the same way.
    ///
    /// ```no_run
    /// # use anygemm::{Device, Gemm, bf16};
    /// let device = Device::best()?;
    /// let (x, mut d) = (device.zeros::<bf16>([2, 8])?, device.zeros::<f32>([2, 2])?);
    /// Gemm::new(&x, x.t()).warm_for(&mut d)?;
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn warm_for<'d>(&self, outputs: impl Outputs<'d>) -> Result<()> {
        self.warm_with(Some(&self.describe(&outputs.list()?)?))
    }

    fn warm_with(&self, outputs: Option<&[Operand]>) -> Result<()> {
        self.device().dispatcher().warm(&self.key(self.resolve(outputs, &[])?.0)?)
    }

    /// Up to `count` different, complete plans for outputs like `outputs`, which agree with the [fixed](Self::plan)
    /// fields. The first is the planner's choice; then its runners-up alternate with variants of the best plans, such
    /// as those with one more stage. Nothing is compiled, and no tuned plan counts. The CPU and an empty D have no
    /// plans, which is an error.
    ///
    /// ```
    /// # use anygemm::{Device, Gemm};
    /// let device = Device::best()?;
    /// let (a, mut d) = (device.zeros::<f32>([256, 256])?, device.zeros::<f32>([256, 256])?);
    /// let plans = Gemm::new(&a, &a).plan("split=1".parse()?).plans_for(&mut d, 5);
    /// match device.target() {
    ///     Some(_) => assert!(plans?.iter().all(|plan| plan.to_string().contains("split=1"))),
    ///     None => assert!(plans.is_err()),
    /// }
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn plans_for<'d>(&self, outputs: impl Outputs<'d>, count: usize) -> Result<Vec<Plan>> {
        let (product, _) = self.resolve(Some(&self.describe(&outputs.list()?)?), &[])?;
        self.device().dispatcher().plans(&self.key(product)?, count)
    }

    pub(crate) fn device(&self) -> &'a Device {
        self.inputs[0].device
    }

    pub(crate) fn describe(&self, outputs: &OutputList<'_>) -> Result<Vec<Operand>> {
        let describe = |(index, output): (usize, &Output<'_>)| {
            on_one_device(self.device(), || output_name(index), output.0.device).map(|()| output.0.operand)
        };
        outputs.iter().enumerate().map(describe).collect()
    }

    /// Validates the request, and returns the product with the inputs that a run reads.
    pub(crate) fn resolve(&self, outputs: Option<&[Operand]>, types: &[DType]) -> Result<(Product, Inputs<'a>)> {
        let (device, lowered) = (self.device(), self.request.lower()?);
        on_one_device(device, || "B".into(), self.inputs[1].device)?;
        let mut matrices = self.inputs.to_vec();
        for (leaf, _) in &lowered.inputs {
            let input = leaf.input.ok_or_else(|| {
                Error::invalid(format!(
                    "the epilogue has a {} placeholder, which has no memory: pass a matrix",
                    leaf.operand.layout
                ))
            })?;
            on_one_device(device, || self.input_name().into(), input.device)?;
            matrices.push(input);
        }
        let (product, tables) = self.request.validate(&lowered, outputs, types, Machine::of(device, self.target))?;
        matrices.extend(self.table.filter(|_| product.method.sparse.is_some() || product.method.order.is_some()));
        for table in tables.into_iter().filter_map(|table| table.input) {
            on_one_device(device, || "a table of indices or sizes".into(), table.device)?;
            matrices.push(table);
        }
        Ok((product, Inputs { matrices: matrices.iter().map(Input::region).collect(), scalars: lowered.scalars }))
    }

    /// The name of an epilogue's input in error messages.
    pub(crate) fn input_name(&self) -> &'static str {
        if self.request.results.is_some() { "a matrix of the epilogue" } else { "C" }
    }

    pub(crate) fn key(&self, product: Product) -> Result<ProductKey> {
        self.device().key(product, self.plan, self.target)
    }
}

pub(crate) fn on_one_device(device: &Device, name: impl FnOnce() -> String, other: &Device) -> Result<()> {
    let (here, there) = (device.id(), other.id());
    require!(
        device == other,
        "A is on {here} but {} is on {}{there}: upload or lend every operand to one Device",
        name(),
        if here == there { "another stream of " } else { "" }
    );
    Ok(())
}

impl fmt::Debug for Gemm<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Request { alpha, addends, .. }, [a, b]) = (&self.request, self.request.operands());
        let (alpha, device) = (alpha.unwrap_or(1.into()), self.device().id());
        let betas: Vec<_> = addends.iter().map(|addend| addend.beta.to_string()).collect();
        let beta = if betas.is_empty() { "0".into() } else { betas.join(" and ") };
        write!(f, "Gemm({} by {}, alpha {alpha}, beta {beta}, on {device})", a.layout, b.layout)
    }
}
