//! The operands of a case on a device, and the library's calls on them.

use anygemm::{Device, Gemm, Plan, Unbound};

use super::Inputs;
use super::guarded::{Guarded, inside, length};
use crate::case::{Addend, Case, Op};
use crate::devices::Machine;
use crate::error::{Error, Result};
use crate::memory::Host;
use crate::resident::{self, Compressed, Resident, Side};

pub struct Operands {
    sources: Sources,
    pub(super) d: Resident,
    /// Where a peer writes, if its D is not of the case's size and type.
    peers_d: Option<Resident>,
}

/// What a call only reads.
struct Sources {
    case: Case,
    a: Resident,
    b: Resident,
    /// The sparse one of those two, compressed. A peer reads it as it was.
    compressed: Option<Compressed>,
    c: Option<Resident>,
    bias: Option<Resident>,
}

impl Sources {
    fn gemm(&self) -> Result<Gemm<'_>> {
        let Self { case, a, b, compressed, c, bias } = self;
        let [a, b] = [(a, case.a, 0), (b, case.b, 1)].map(|(dense, layout, side)| Side {
            dense: &**dense,
            layout: inside(layout),
            sparse: compressed.as_ref().filter(|_| case.sparse[side]),
            conjugate: case.conjugate[side],
        });
        let product = resident::product(a, b)?.precision(case.input.precision).alpha(case.alpha);
        let sum = match (case.c, c) {
            (Addend::Matrix(_, layout), Some(c)) => c.add_to(product, case.beta, inside(layout))?,
            (Addend::Output, _) => product.accumulate(case.beta),
            _ => product,
        };
        let bias = bias.as_ref().zip(case.bias()).map(|(bias, layout)| bias.expr(inside(layout))).transpose()?;
        Ok(if case.op == Op::Plain { sum } else { sum.epilogue(|acc| case.op.epilogue(acc, bias)) })
    }
}

impl Operands {
    pub(super) fn upload(inputs: &Inputs, device: &Device) -> Result<Self> {
        let upload = |input: &Guarded| resident::upload(device, &input.memory);
        let (a, b) = (upload(&inputs.a)?, upload(&inputs.b)?);
        let compressed = match inputs.case.sparse {
            [true, _] => Some(Compressed::new(&*a, inputs.a.layout)?),
            [_, true] => Some(Compressed::new(&*b, inputs.b.layout.t())?),
            _ => None,
        };
        let [c, bias] = [&inputs.c, &inputs.bias].map(|input| input.as_ref().map(upload).transpose());
        let sources = Sources { case: inputs.case, a, b, compressed, c: c?, bias: bias? };
        Ok(Self { sources, d: upload(&inputs.d)?, peers_d: None })
    }

    /// Makes room for a peer that computes `case` from the same inputs.
    pub fn admit(&mut self, device: &Device, case: &Case) -> Result<()> {
        if (case.d, case.output) != (self.sources.case.d, self.sources.case.output) {
            self.peers_d = Some(resident::zeros(device, case.output, length(case.d))?);
        }
        Ok(())
    }

    /// Plans and compiles for any operands of this case. It borrows a D of its own, so that threads can prepare
    /// several plans at once.
    pub fn prepare(&self, machine: &Machine, plan: Plan) -> Result<Unbound> {
        let case = self.sources.case;
        let gemm = machine.direct(self.sources.gemm()?, plan);
        let mut d = resident::zeros(&machine.device, case.output, length(case.d))?;
        Ok(gemm.prepare_for(d.output(inside(case.d))?)?.unbind())
    }

    /// The complete plan of `kernel`.
    pub fn plan(&self, kernel: &Unbound) -> Result<Plan> {
        Ok(kernel.bind(self.sources.gemm()?)?.plan())
    }

    /// Queues one call.
    pub fn multiply(&mut self, kernel: &Unbound) -> Result<()> {
        let prepared = kernel.bind(self.sources.gemm()?)?;
        Ok(prepared.run(self.d.output(inside(self.sources.case.d))?)?)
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
                return Err(Error::Wrong(format!("{} was overwritten with {}", before.name(name, at), now.show(at))));
            }
        }
        Ok(())
    }

    /// The first elements of A, B, C, a peer's D and the bias on a CUDA device. Where there is no C, D stands for it,
    /// and where there is no bias, 0.
    #[cfg(feature = "cuda")]
    pub fn cuda_addresses(&self) -> Result<[u64; 5]> {
        let Sources { case, a, b, c, bias, .. } = &self.sources;
        let address = |resident: &Resident, layout| {
            let address = resident.cuda_address(inside(layout))?;
            address.ok_or_else(|| Error::Unsupported("the operands are not on a CUDA device: use --device cuda".into()))
        };
        let d = address(self.peers_d.as_ref().unwrap_or(&self.d), case.d)?;
        let c = match (case.c, c) {
            (Addend::Matrix(_, layout), Some(c)) => address(c, layout)?,
            _ => d,
        };
        let bias = bias.as_ref().zip(case.bias()).map_or(Ok(0), |(bias, layout)| address(bias, layout))?;
        Ok([address(a, case.a)?, address(b, case.b)?, c, d, bias])
    }
}
