//! The operands of a case on a device, and the library's calls on them.

use anygemm::{Device, Expr, Gemm, Plan, Unbound};

use super::Inputs;
use super::guarded::{inside, length};
use crate::case::{Addend, Case, Op};
use crate::devices::Machine;
use crate::error::{Error, Result};
use crate::memory::{Host, Resident, with_matrix};

pub struct Operands {
    sources: Sources,
    pub(super) d: Resident,
    /// Where a peer writes, if its D is wider than the case's.
    wide: Option<Resident>,
}

/// What a call only reads.
struct Sources {
    case: Case,
    a: Resident,
    b: Resident,
    c: Option<Resident>,
    bias: Option<Resident>,
}

impl Sources {
    fn gemm(&self) -> Result<Gemm<'_>> {
        let Self { case, a, b, c, bias } = self;
        let product = with_matrix!(a, a => with_matrix!(b, b => {
            Gemm::new(a.view_as(inside(case.a))?, b.view_as(inside(case.b))?).alpha(case.alpha)
        }));
        let sum = match (case.c, c) {
            (Addend::Matrix(_, layout), Some(c)) => {
                with_matrix!(c, c => product.plus(case.beta, c.view_as(inside(layout))?))
            }
            (Addend::Output, _) => product.accumulate(case.beta),
            _ => product,
        };
        let bias = match bias.as_ref().zip(case.bias()) {
            Some((bias, layout)) => Some(with_matrix!(bias, bias => Expr::from(bias.view_as(inside(layout))?))),
            None => None,
        };
        Ok(if case.op == Op::Plain { sum } else { sum.epilogue(|acc| case.op.epilogue(acc, bias)) })
    }
}

impl Operands {
    pub(super) fn upload(inputs: &Inputs, device: &Device) -> Result<Self> {
        let (a, b) = (inputs.a.memory.upload(device)?, inputs.b.memory.upload(device)?);
        let [c, bias] = [&inputs.c, &inputs.bias].map(|input| input.as_ref().map(|input| input.memory.upload(device)));
        let sources = Sources { case: inputs.case, a, b, c: c.transpose()?, bias: bias.transpose()? };
        Ok(Self { sources, d: inputs.d.memory.upload(device)?, wide: None })
    }

    /// Makes room for a peer that computes `case` from the same inputs.
    pub fn admit(&mut self, device: &Device, case: &Case) -> Result<()> {
        if case.d != self.sources.case.d {
            self.wide = Some(Resident::zeros(device, case.output, length(case.d))?);
        }
        Ok(())
    }

    /// Plans and compiles for any operands of this case. It borrows a D of its own, so that threads can prepare
    /// several plans at once.
    pub fn prepare(&self, machine: &Machine, plan: Plan) -> Result<Unbound> {
        let case = self.sources.case;
        let gemm = machine.direct(self.sources.gemm()?, plan);
        let mut d = Resident::zeros(&machine.device, case.output, length(case.d))?;
        Ok(with_matrix!(&mut d, d => gemm.prepare_for(d.view_as_mut(inside(case.d))?))?.unbind())
    }

    /// The complete plan of `kernel`.
    pub fn plan(&self, kernel: &Unbound) -> Result<Plan> {
        Ok(kernel.bind(self.sources.gemm()?)?.plan())
    }

    /// Queues one call.
    pub fn multiply(&mut self, kernel: &Unbound) -> Result<()> {
        let prepared = kernel.bind(self.sources.gemm()?)?;
        Ok(with_matrix!(&mut self.d, d => prepared.run(d.view_as_mut(inside(self.sources.case.d))?))?)
    }

    /// Checks that the inputs and their canaries still are what was uploaded.
    pub(super) fn inputs_equal(&self, inputs: &Inputs) -> Result<()> {
        let Sources { a, b, c, bias, .. } = &self.sources;
        let c = c.as_ref().zip(inputs.c.as_ref()).map(|(now, before)| ("C", now, before));
        let bias = bias.as_ref().zip(inputs.bias.as_ref()).map(|(now, before)| ("the bias", now, before));
        for (name, resident, before) in [("A", a, &inputs.a), ("B", b, &inputs.b)].into_iter().chain(c).chain(bias) {
            let mut now = Host::zeros(before.memory.dtype(), before.memory.len())?;
            resident.read(&mut now)?;
            if let Some(at) = now.first_difference(&before.memory) {
                return Err(Error::Wrong(format!("{} was overwritten with {}", before.name(name, at), now.get(at))));
            }
        }
        Ok(())
    }

    /// The first elements of A, B, C, a peer's D and the bias on a CUDA device. Where there is no C, D stands for it,
    /// and where there is no bias, 0.
    #[cfg(feature = "cuda")]
    pub fn cuda_addresses(&self) -> Result<[u64; 5]> {
        let Sources { case, a, b, c, bias } = &self.sources;
        let address = |resident: &Resident, layout| {
            let address = with_matrix!(resident, matrix => matrix.view_as(inside(layout))?.cuda_address());
            address.ok_or_else(|| Error::Unsupported("the operands are not on a CUDA device: use --device cuda".into()))
        };
        let d = address(self.wide.as_ref().unwrap_or(&self.d), case.d)?;
        let c = match (case.c, c) {
            (Addend::Matrix(_, layout), Some(c)) => address(c, layout)?,
            _ => d,
        };
        let bias = bias.as_ref().zip(case.bias()).map_or(Ok(0), |(bias, layout)| address(bias, layout))?;
        Ok([address(a, case.a)?, address(b, case.b)?, c, d, bias])
    }
}
