//! A GEMM whose plan, kernel and workspace are ready, and the checks that let it move to other memory.

use std::fmt;
use std::sync::Arc;

use crate::error::require;
use crate::kernels::Placement;
use crate::kernels::spec::Product;
use crate::problem::Operand;
use crate::runtime::Executable;
use crate::{Device, Element, Gemm, Plan, Result, ViewMut};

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
#[derive(Clone, Debug)]
pub struct Prepared<'a> {
    unbound: Unbound,
    gemm: Gemm<'a>,
}

impl<'a> Prepared<'a> {
    pub(crate) fn new(unbound: Unbound, gemm: Gemm<'a>) -> Self {
        Self { unbound, gemm }
    }

    /// Queues the product into `d`, which must have the type and layout that the GEMM was prepared for.
    pub fn run<'d, D: Element>(&self, d: impl Into<ViewMut<'d, D>>) -> Result<()> {
        let d = d.into().borrowed;
        self.gemm.on_one_device("D", d.device)?;
        self.unbound.accepts(&self.gemm, Some(d.operand))?;
        self.gemm.launch(&*self.unbound.executable, d)
    }

    /// The same kernel on other inputs: see [`Unbound::bind`].
    pub fn rebind<'b>(&self, gemm: Gemm<'b>) -> Result<Prepared<'b>> {
        self.unbound.bind(gemm)
    }

    /// Keeps the kernel and gives the inputs back.
    pub fn unbind(self) -> Unbound {
        self.unbound
    }

    /// The complete plan. It is empty on the CPU and for an empty D, which need none.
    pub fn plan(&self) -> Plan {
        self.unbound.executable.plan()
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
    product: Product,
    executable: Arc<dyn Executable>,
}

impl Unbound {
    pub(crate) fn new(device: Device, product: Product, executable: Arc<dyn Executable>) -> Self {
        Self { device, product, executable }
    }

    /// Takes the operands, alpha and beta of `gemm`; the plan stays as it was prepared.
    ///
    /// Each operand must have the type, shape and strides that were prepared for, and be aligned at least as well.
    /// Alpha can differ from 1 only if it did then, and beta is 0 exactly if it was then.
    pub fn bind<'a>(&self, gemm: Gemm<'a>) -> Result<Prepared<'a>> {
        require!(
            gemm.device() == &self.device,
            "this GEMM was prepared on {}, but A is on another Device ({}): prepare it there",
            self.device.id(),
            gemm.device().id()
        );
        self.accepts(&gemm, None)?;
        Ok(Prepared::new(self.clone(), gemm))
    }

    /// Checks the inputs of `gemm` against what was prepared, and the output too if it is known.
    fn accepts(&self, gemm: &Gemm<'_>, d: Option<Operand>) -> Result<()> {
        let (prepared, given) = (self.product, gemm.request(d)?.product);
        require!(prepared.scaled || !given.scaled, "this GEMM was prepared with alpha = 1: prepare it with another");
        require!(
            prepared.c.is_some() == given.c.is_some(),
            "this GEMM was prepared with beta {} 0: prepare another for this beta",
            if prepared.c.is_some() { "≠" } else { "=" }
        );
        fits("A", prepared.a, given.a, "prepare another")?;
        fits("B", prepared.b, given.b, "prepare another")?;
        if d.is_some() {
            fits("D", prepared.d, given.d, "use prepare_for(&mut d)")?;
        }
        match prepared.c.zip(given.c) {
            Some((prepared, given)) if d.is_some() || !gemm.accumulates() => {
                fits("C", prepared, given, "prepare another")
            }
            _ => Ok(()),
        }
    }
}

fn fits(name: &str, prepared: Placement, given: Placement, way_out: &str) -> Result<()> {
    require!(
        given.alignment >= prepared.alignment && Placement { alignment: prepared.alignment, ..given } == prepared,
        "this GEMM was prepared for {name} as {prepared}, but was given {given}: {way_out}"
    );
    Ok(())
}

impl fmt::Debug for Unbound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [m, n, k] = self.product.sizes();
        write!(f, "Unbound({m}×{n}×{k} on {}, plan {:?})", self.device.id(), self.executable.plan().to_string())
    }
}
