//! The request: [`matmul`] for one line, [`Gemm`] for everything else.

use std::fmt;

use crate::error::require;
use crate::problem::{Addend, Operand};
use crate::runtime::{Call, Executable, Input, Request, Sink};
use crate::view::Borrowed;
use crate::{Device, Element, Matrix, Plan, Prepared, Problem, Result, Target, Unbound, View, ViewMut};

/// Multiplies two matrices, or batches of them, on the device that holds them.
///
/// Batch axes broadcast as in `numpy.matmul`. Sums are kept in f32 and rounded once. On a GPU the call returns as soon
/// as the work is queued.
///
/// ```
/// use anygemm::{Device, bf16};
///
/// let device = Device::best()?;
/// let batch = device.upload(&[bf16::ONE; 5 * 2 * 32], [5, 2, 32])?;
/// let weights = device.upload(&[bf16::ONE; 32 * 3], [32, 3])?;
/// let product = anygemm::matmul(&batch, &weights)?;
/// assert_eq!(product.shape(), [5, 2, 3]);
/// assert_eq!(product.to_vec()?, [bf16::from_f32(32.0); 30]);
/// # Ok::<(), anygemm::Error>(())
/// ```
pub fn matmul<'a, A: Element, B: Element>(
    a: impl Into<View<'a, A>>,
    b: impl Into<View<'a, B>>,
) -> Result<Matrix<A::Output>> {
    Gemm::new(a, b).compute()
}

/// A request for D = alpha·A·B + beta·C.
///
/// [`run`](Self::run) and [`compute`](Self::compute) find their plan and kernel in the device's cache, so they suit
/// shapes that change from call to call. [`prepare`](Self::prepare) does that look-up once.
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
#[derive(Clone, Copy)]
#[must_use = "a request does nothing until it is run"]
pub struct Gemm<'a> {
    a: Input<'a>,
    b: Input<'a>,
    c: Addend<Input<'a>>,
    alpha: f32,
    beta: f32,
    plan: Plan,
    target: Option<Target>,
}

impl<'a> Gemm<'a> {
    /// D = A·B.
    pub fn new<A: Element, B: Element>(a: impl Into<View<'a, A>>, b: impl Into<View<'a, B>>) -> Self {
        let (a, b) = (a.into().borrowed, b.into().borrowed);
        Self { a, b, c: Addend::None, alpha: 1.0, beta: 0.0, plan: Plan::default(), target: None }
    }

    /// Multiplies the product by `alpha`.
    pub fn alpha(self, alpha: f32) -> Self {
        Self { alpha, ..self }
    }

    /// Adds `beta`·C. C may have any element type and broadcasts to D's shape. It is not read when `beta` is 0.
    pub fn plus<C: Element>(self, beta: f32, c: impl Into<View<'a, C>>) -> Self {
        Self { c: Addend::Matrix(c.into().borrowed), beta, ..self }
    }

    /// Adds `beta` times what D held before the call, in place of a C. D is not read when `beta` is 0.
    pub fn accumulate(self, beta: f32) -> Self {
        Self { c: Addend::Output, beta, ..self }
    }

    /// Fixes the fields that `plan` names; the planner chooses the rest.
    pub fn plan(self, plan: Plan) -> Self {
        Self { plan, ..self }
    }

    /// Plans and generates for `target` in place of the device's own chip. The device must be able to run the result.
    pub fn target(self, target: Target) -> Self {
        Self { target: Some(target), ..self }
    }

    /// Queues the product into a new dense matrix of type `D`: the inputs' type, or f32.
    pub fn compute<D: Element>(&self) -> Result<Matrix<D>> {
        require!(
            !self.accumulates(),
            "accumulate({}) adds to an existing D, but compute() makes a new one: call run(&mut d)",
            self.beta
        );
        let layout = self.problem(None).output_layout()?;
        let request = self.request(Some(Operand::new(D::DTYPE, layout)))?;
        let mut d = Matrix::allocate(self.device(), layout)?;
        self.launch(&*self.device().executable(&request)?, d.view_mut().borrowed)?;
        Ok(d)
    }

    /// Queues the product into `d`.
    pub fn run<'d, D: Element>(&self, d: impl Into<ViewMut<'d, D>>) -> Result<()> {
        let d = d.into().borrowed;
        self.on_one_device("D", d.device)?;
        self.launch(&*self.device().executable(&self.request(Some(d.operand))?)?, d)
    }

    /// Plans and compiles for a dense row-major D of the inputs' type. This also warms the cache that
    /// [`run`](Self::run), [`compute`](Self::compute) and [`matmul`] use.
    pub fn prepare(&self) -> Result<Prepared<'a>> {
        self.prepare_with(None)
    }

    /// Plans and compiles for outputs of the type and layout of `d`.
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
    pub fn prepare_for<'d, D: Element>(&self, d: impl Into<ViewMut<'d, D>>) -> Result<Prepared<'a>> {
        let d = d.into().borrowed;
        self.on_one_device("D", d.device)?;
        self.prepare_with(Some(d.operand))
    }

    fn prepare_with(&self, d: Option<Operand>) -> Result<Prepared<'a>> {
        let request = self.request(d)?;
        let executable = self.device().executable(&request)?;
        executable.reserve()?;
        Ok(Prepared::new(Unbound::new(self.device().clone(), request.product, executable), *self))
    }

    pub(crate) fn device(&self) -> &'a Device {
        self.a.device
    }

    /// The addend that is really read.
    fn addend(&self) -> Addend<Input<'a>> {
        if self.beta == 0.0 { Addend::None } else { self.c }
    }

    /// Whether C is the output itself.
    pub(crate) fn accumulates(&self) -> bool {
        matches!(self.addend(), Addend::Output)
    }

    fn problem(&self, d: Option<Operand>) -> Problem {
        let c = match self.addend() {
            Addend::None => Addend::None,
            Addend::Matrix(c) => Addend::Matrix(c.operand),
            Addend::Output => Addend::Output,
        };
        Problem { a: self.a.operand, b: self.b.operand, c, d, scaled: self.alpha != 1.0 }
    }

    pub(crate) fn request(&self, d: Option<Operand>) -> Result<Request> {
        self.on_one_device("B", self.b.device)?;
        if let Addend::Matrix(c) = self.addend() {
            self.on_one_device("C", c.device)?;
        }
        Ok(Request {
            product: self.problem(d).validate(self.device().description().alignment)?,
            plan: self.plan,
            target: self.target,
        })
    }

    pub(crate) fn on_one_device(&self, name: &str, device: &Device) -> Result<()> {
        let (here, there) = (self.device().id(), device.id());
        require!(
            device == self.device(),
            "A is on {here} but {name} is on {}{there}: upload or lend every operand to one Device",
            if here == there { "another stream of " } else { "" }
        );
        Ok(())
    }

    /// The caller has checked that `executable` was made for these operands.
    pub(crate) fn launch<'d>(&self, executable: &dyn Executable, d: Borrowed<'d, Sink<'d>>) -> Result<()> {
        executable.run(Call { a: self.a, b: self.b, c: self.addend(), d, alpha: self.alpha, beta: self.beta })
    }
}

impl fmt::Debug for Gemm<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (a, b) = (self.a.operand.layout, self.b.operand.layout);
        write!(f, "Gemm({a} by {b}, alpha {}, beta {}, on {})", self.alpha, self.beta, self.device().id())
    }
}
