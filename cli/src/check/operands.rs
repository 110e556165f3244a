//! The operands of a case on a device, and the library's calls on them.

use anygemm::{Device, Gemm, Plan, Unbound};

use super::Inputs;
use super::guarded::{inside, length};
use crate::case::{Addend, Case};
use crate::devices::Machine;
use crate::error::{Error, Result};
use crate::memory::{Host, Resident, with_matrix};

pub struct Operands {
    sources: Sources,
    pub(super) d: Resident,
}

/// What a call only reads.
struct Sources {
    case: Case,
    a: Resident,
    b: Resident,
    c: Option<Resident>,
}

impl Sources {
    fn gemm(&self) -> Result<Gemm<'_>> {
        let Self { case, a, b, c } = self;
        let product = with_matrix!(a, a => with_matrix!(b, b => {
            Gemm::new(a.view_as(inside(case.a))?, b.view_as(inside(case.b))?).alpha(case.alpha)
        }));
        Ok(match (case.c, c) {
            (Addend::Matrix(_, layout), Some(c)) => {
                with_matrix!(c, c => product.plus(case.beta, c.view_as(inside(layout))?))
            }
            (Addend::Output, _) => product.accumulate(case.beta),
            _ => product,
        })
    }
}

impl Operands {
    pub(super) fn upload(inputs: &Inputs, device: &Device) -> Result<Self> {
        let (a, b) = (inputs.a.memory.upload(device)?, inputs.b.memory.upload(device)?);
        let c = inputs.c.as_ref().map(|c| c.memory.upload(device)).transpose()?;
        Ok(Self { sources: Sources { case: inputs.case, a, b, c }, d: inputs.d.memory.upload(device)? })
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

    /// Checks that A, B, C and their canaries still are what was uploaded.
    pub(super) fn inputs_equal(&self, inputs: &Inputs) -> Result<()> {
        let Sources { a, b, c, .. } = &self.sources;
        let c = c.as_ref().zip(inputs.c.as_ref()).map(|(now, before)| ("C", now, before));
        for (name, resident, before) in [("A", a, &inputs.a), ("B", b, &inputs.b)].into_iter().chain(c) {
            let mut now = Host::zeros(before.memory.dtype(), before.memory.len())?;
            resident.read(&mut now)?;
            if let Some(at) = now.first_difference(&before.memory) {
                return Err(Error::Wrong(format!("{} was overwritten with {}", before.name(name, at), now.get(at))));
            }
        }
        Ok(())
    }

    /// The first elements of A, B, C and D on a CUDA device. Where there is no C, D stands for it.
    #[cfg(feature = "cuda")]
    pub fn cuda_addresses(&self) -> Result<[u64; 4]> {
        let Sources { case, a, b, c } = &self.sources;
        let address = |resident: &Resident, layout| {
            let address = with_matrix!(resident, matrix => matrix.view_as(inside(layout))?.cuda_address());
            address.ok_or_else(|| Error::Unsupported("the operands are not on a CUDA device: use --device cuda".into()))
        };
        let d = address(&self.d, case.d)?;
        let c = match (case.c, c) {
            (Addend::Matrix(_, layout), Some(c)) => address(c, layout)?,
            _ => d,
        };
        Ok([address(a, case.a)?, address(b, case.b)?, c, d])
    }
}
