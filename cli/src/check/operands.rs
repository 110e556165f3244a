//! The operands of a case on a device, and the library's calls on them.

use anygemm::{Device, Explanation, Gemm, Layout, Output, Plan, Quantised, Triangle, Tuned, Unbound};

use super::Inputs;
use super::guarded::{Guarded, inside, length};
use super::indices::{Indices, Pointers};
use crate::addressing::Addressing;
use crate::case::{Addend, Case, Op};
use crate::error::{Error, Result};
use crate::machine::Machine;
use crate::memory::Host;
use crate::resident::{self, Compressed, Resident, Side, Through};

pub struct Operands {
    sources: Sources,
    pub(super) d: Destination,
    /// Where a peer writes, if its D is not of the case's size and type.
    peers_d: Option<Resident>,
}

/// D, and the addresses of its matrices if the case uses an array of pointers.
pub(super) struct Destination {
    pub memory: Resident,
    layout: Layout,
    pointers: Option<Pointers>,
}

impl Destination {
    fn new(device: &Device, case: &Case, memory: Resident) -> Result<Self> {
        let layout = inside(case.stored().d);
        let pointers = (case.addressing == Addressing::Pointers).then(|| Pointers::to(device, &*memory, layout));
        Ok(Self { pointers: pointers.transpose()?, memory, layout })
    }

    fn output(&mut self) -> anygemm::Result<Output<'_>> {
        match &mut self.pointers {
            // SAFETY: the matrices lie apart in `memory`, which is borrowed exclusively while the output lives.
            Some(Pointers { addresses, layout, alignment }) => unsafe {
                self.memory.output_at(addresses, *layout, *alignment)
            },
            None => self.memory.output(self.layout),
        }
    }
}

/// The operands that a call only reads.
struct Sources {
    case: Case,
    indices: Indices,
    a: Resident,
    b: Resident,
    /// Whichever of A and B is sparse, compressed. A peer reads the dense original.
    compressed: Option<Compressed>,
    /// The quantised ones, whose `a` or `b` is empty.
    quantised: [Option<Quantised>; 2],
    c: Option<Resident>,
    bias: Option<Resident>,
}

impl Sources {
    fn gemm(&self) -> Result<Gemm<'_>> {
        let (Self { indices, a, b, compressed, c, bias, .. }, case) = (self, self.case.stored());
        let [a, b] = [(a, case.a, 0), (if case.is_gram { a } else { b }, case.b, 1)].map(|(dense, layout, side)| {
            let (layout, through) = match indices {
                Indices::Rows(rows) if side == 0 => (inside(layout), Through::Indices(rows.view())),
                Indices::Pointers(both) => {
                    let Pointers { addresses, layout, alignment } = &both[side];
                    (*layout, Through::Pointers(addresses.view(), *alignment))
                }
                _ => (inside(layout), Through::Layout),
            };
            let sparse = compressed.as_ref().filter(|_| case.sparse[side]);
            let quantised = self.quantised[side].as_ref().map(|matrix| (matrix, side == 1));
            Side { dense: &**dense, layout, through, sparse, quantised, conjugate: case.conjugate[side] }
        });
        let product = resident::product(a, b)?.precision(case.input.precision).alpha(case.alpha);
        let product = if case.is_gram { product.triangle(Triangle::Lower) } else { product };
        let product = if let Indices::GroupSizes(sizes) = indices { product.groups(sizes) } else { product };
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
    pub fn upload(inputs: &Inputs, device: &Device) -> Result<Self> {
        let upload = |input: &Guarded| resident::upload(device, &input.memory);
        let [a, b] = [(0, &inputs.a), (1, &inputs.b)].map(|(side, dense)| -> Result<_> {
            Ok(match &inputs.weights[side] {
                Some(weights) => {
                    (resident::zeros(device, inputs.case.input.types[side], 0)?, Some(weights.upload(device)?))
                }
                None => (upload(dense)?, None),
            })
        });
        let ((a, a_codes), (b, b_codes)) = (a?, b?);
        let compressed = match inputs.case.sparse {
            [true, _] => Some(Compressed::new(&*a, inputs.a.layout)?),
            [_, true] => Some(Compressed::new(&*b, inputs.b.layout.t())?),
            _ => None,
        };
        let [c, bias] = [&inputs.c, &inputs.bias].map(|input| input.as_ref().map(upload).transpose());
        let indices = Indices::upload(inputs, device, &*a, &*b)?;
        let sources =
            Sources { case: inputs.case, indices, a, b, compressed, quantised: [a_codes, b_codes], c: c?, bias: bias? };
        Ok(Self { sources, d: Destination::new(device, &inputs.case, upload(&inputs.d)?)?, peers_d: None })
    }

    /// Makes room for a peer that computes `case` from the same inputs.
    pub fn admit(&mut self, device: &Device, case: &Case) -> Result<()> {
        if case.input.is_quantised() {
            return Err(Error::Unsupported("it has no product with quantised weights".into()));
        }
        if case.a.span() > self.sources.case.stored().a.span() {
            return Err(Error::Unsupported("its padded batch of A does not fit in this A: leave out pad_a".into()));
        }
        if (case.d, case.output) != (self.sources.case.d, self.sources.case.output) {
            self.peers_d = Some(resident::zeros(device, case.output, length(case.d))?);
        }
        Ok(())
    }

    /// Plans and compiles a kernel for any operands of this case. It borrows a D of its own, so that threads can
    /// prepare several plans at once.
    pub fn prepare(&self, machine: &Machine, plan: Plan) -> Result<Unbound> {
        let case = self.sources.case;
        let gemm = machine.direct(self.sources.gemm()?, plan);
        let memory = resident::zeros(&machine.device, case.output, length(case.stored().d))?;
        let mut d = Destination::new(&machine.device, &case, memory)?;
        Ok(gemm.prepare_for(d.output()?)?.unbind())
    }

    pub fn plan(&self, kernel: &Unbound) -> Result<Plan> {
        Ok(kernel.bind(self.sources.gemm()?)?.plan())
    }

    pub fn explain(&self, kernel: &Unbound) -> Result<Explanation> {
        Ok(kernel.bind(self.sources.gemm()?)?.explain()?)
    }

    pub fn workspace(&self, kernel: &Unbound) -> Result<usize> {
        Ok(kernel.bind(self.sources.gemm()?)?.workspace())
    }

    /// The planner's best `count` plans that agree with `plan`, and at least one.
    pub fn plans(&mut self, machine: &Machine, plan: Plan, count: usize) -> Result<Vec<Plan>> {
        Ok(machine.direct(self.sources.gemm()?, plan).plans_for(self.d.output()?, count.max(1))?)
    }

    pub fn tune(&mut self, machine: &Machine, plan: Plan) -> Result<Tuned> {
        Ok(machine.direct(self.sources.gemm()?, plan).tune_for(self.d.output()?)?)
    }

    pub fn multiply(&mut self, kernel: &Unbound) -> Result<()> {
        let prepared = kernel.bind(self.sources.gemm()?)?;
        Ok(prepared.run(self.d.output()?)?)
    }

    pub fn multiply_unprepared(&mut self, machine: &Machine) -> Result<()> {
        Ok(machine.direct(self.sources.gemm()?, Plan::default()).run(self.d.output()?)?)
    }

    /// Checks that the inputs and their canaries still are what was uploaded.
    pub(super) fn inputs_equal(&self, inputs: &Inputs) -> Result<()> {
        let Sources { a, b, c, bias, .. } = &self.sources;
        let c = c.as_ref().zip(inputs.c.as_ref()).map(|(now, before)| ("C", now, before));
        let bias = bias.as_ref().zip(inputs.bias.as_ref()).map(|(now, before)| ("the bias", now, before));
        let operands = [("A", a, &inputs.a), ("B", b, &inputs.b)].into_iter().zip(&inputs.weights);
        let dense = operands.filter_map(|(operand, weights)| weights.is_none().then_some(operand));
        for (name, resident, before) in dense.chain(c).chain(bias) {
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
        let address = |resident: &Resident, layout| resident.address(inside(layout));
        let d = address(self.peers_d.as_ref().unwrap_or(&self.d.memory), case.d)?;
        let c = match (case.c, c) {
            (Addend::Matrix(_, layout), Some(c)) => address(c, layout)?,
            _ => d,
        };
        let bias = bias.as_ref().zip(case.bias()).map_or(Ok(0), |(bias, layout)| address(bias, layout))?;
        Ok([address(a, case.a)?, address(b, case.b)?, c, d, bias])
    }
}
