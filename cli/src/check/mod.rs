//! The checker. A [`Trial`] is a case with data and a reference; it puts its operands on a device, and judges what a
//! call leaves there. The reference is plain f64 loops and shares no code with the library.

mod accuracy;
mod data;
mod fused;
mod guarded;
mod indices;
mod operands;
mod reference;
mod sum;
#[cfg(test)]
mod tests;
mod weights;

use std::ops::Range;

use anygemm::{Device, Layout};

pub use self::data::Data;
use self::fused::Rows;
use self::guarded::{Guarded, Plane, Sheet};
pub use self::operands::Operands;
use self::reference::Reference;
pub use self::weights::Weights;
use crate::addressing::{self, Addressing};
use crate::case::{Addend, Case, Op};
use crate::error::{Error, Result};
use crate::memory::Host;

/// The period of the inputs' rows, where they repeat. It is prime, so that no tile lines up with it.
const PERIOD: usize = 31;
/// 2⁻⁸: the error of the coarsest tanh instruction that another library may use for GELU.
const ROUGH_TANH: f64 = 1.0 / 256.0;

/// The operands of a case as they are before a call.
pub struct Inputs {
    case: Case,
    /// A quantised one is empty until a trial needs its weights.
    a: Guarded,
    b: Guarded,
    weights: [Option<Weights>; 2],
    c: Option<Guarded>,
    bias: Option<Guarded>,
    /// D's initial contents: all canaries, unless the case adds to it.
    d: Guarded,
    /// For a gather: the rows of `a` that it reads, and a copy of them.
    drawn: Vec<i64>,
    gathered: Option<Guarded>,
    /// The rows of each group.
    groups: Vec<Range<usize>>,
}

impl Inputs {
    pub fn new(case: Case, data: Data) -> Result<Self> {
        // An addend that must not be read is left full of canaries.
        let addend = (case.beta != 0.0).then_some(data);
        let stored = case.stored();
        let c = match stored.c {
            Addend::Matrix(dtype, layout) => Some(Guarded::new(dtype, layout, addend, 3)?),
            Addend::None | Addend::Output => None,
        };
        let [a, b] = [(0, stored.a), (1, stored.b)].map(|(side, layout)| -> Result<_> {
            let weights =
                case.input.formats[side].map(|format| Weights::new(format, side, layout, data)).transpose()?;
            let layout = if weights.is_some() { Layout::from([0, 0]) } else { layout };
            Ok((Guarded::new(case.input.types[side], layout, Some(data), side as u64 + 1)?, weights))
        });
        let ((mut a, a_weights), (mut b, b_weights)) = (a?, b?);
        if case.is_gram {
            b = Guarded { memory: a.memory.clone(), layout: a.layout.t() };
        }
        match case.sparse {
            [true, _] => a.prune(a.layout),
            [_, true] => b.prune(b.layout.t()),
            _ => {}
        }
        let (gathers, [m, ..]) = (case.addressing == Addressing::Gather, case.sizes());
        let drawn = addressing::draw_rows(if gathers { case.batch() * m } else { 0 });
        Ok(Self {
            gathered: gathers.then(|| a.gather(&drawn, case.a)).transpose()?,
            drawn,
            groups: addressing::draw_groups(if case.addressing == Addressing::Grouped { case.batch() } else { 0 }, m),
            case,
            a,
            b,
            weights: [a_weights, b_weights],
            c,
            bias: case.bias().map(|layout| Guarded::new(case.output, layout, Some(data), 5)).transpose()?,
            d: Guarded::new(case.output, stored.d, addend.filter(|_| case.c == Addend::Output), 4)?,
        })
    }

    /// The bytes of one copy of a case's operands, canaries included.
    pub fn bytes(case: &Case) -> usize {
        let bytes =
            case.stored().matrices().map(|(_, dtype, layout)| guarded::length(layout).saturating_mul(dtype.size()));
        bytes.fold(0, usize::saturating_add)
    }

    /// Makes D repeat itself after `period` rows.
    fn repeat_rows(&mut self, period: usize) {
        let addend = if self.case.c == Addend::Output { Some(&mut self.d) } else { self.c.as_mut() };
        [&mut self.a].into_iter().chain(addend).for_each(|matrix| matrix.repeat_rows(period));
    }

    /// The rows of A, C and D that a plane has: all, or those of its group.
    fn rows(&self, plane: Plane) -> Range<usize> {
        self.groups.get(plane.batch[1]).cloned().unwrap_or(0..self.case.sizes()[0])
    }

    /// The real products, as a sheet of A and one of B, that add up to a plane of A·B.
    fn terms(&self, plane: Plane) -> Vec<[Sheet<'_>; 2]> {
        let [a, b] = [(self.gathered.as_ref().unwrap_or(&self.a), 0), (&self.b, 1)].map(|(operand, side)| {
            move |part| operand.sheet(Plane { part, ..plane }).negated_if(part == 1 && self.case.conjugate[side])
        });
        match (self.case.input.is_complex(), plane.part) {
            (false, _) => vec![[a(0), b(0)]],
            (true, 0) => vec![[a(0), b(0)], [a(1), b(1).negated_if(true)]],
            (true, _) => vec![[a(0), b(1)], [a(1), b(0)]],
        }
    }

    /// What beta multiplies in a plane, if anything is read there.
    fn addend(&self, plane: Plane) -> Option<Sheet<'_>> {
        let addend = if self.case.c == Addend::Output { Some(&self.d) } else { self.c.as_ref() };
        let read = addend.filter(|c| self.case.beta != 0.0 && (plane.part == 0 || c.memory.dtype().is_complex()));
        read.map(|c| c.sheet(plane))
    }
}

enum Expected {
    Product(Reference),
    Fused(Rows),
}

pub struct Trial {
    inputs: Inputs,
    data: Data,
    expected: Expected,
    /// D's memory after the latest call.
    result: Guarded,
}

impl Trial {
    pub fn new(case: Case, data: Data) -> Result<Self> {
        Self::tolerating(case, data, 0.0)
    }

    /// The trial of another library's result.
    pub fn of_peer(case: Case) -> Result<Self> {
        Self::tolerating(case, Data::unrounded(&case), ROUGH_TANH)
    }

    fn tolerating(case: Case, data: Data, tanh_error: f64) -> Result<Self> {
        let mut inputs = Inputs::new(case, data)?;
        for (dense, weights) in [&mut inputs.a, &mut inputs.b].into_iter().zip(&inputs.weights) {
            if let Some(weights) = weights {
                *dense = weights.dense()?;
            }
        }
        let expected = if case.op == Op::Plain || case.d.span() == 0 {
            Expected::Product(Reference::new(&inputs, data))
        } else {
            // With repeating rows, a few reference rows give every element of even the largest result.
            let repeats = data == Data::unrounded(&case) && case.input.formats[0].is_none();
            let period = repeats.then_some(PERIOD).inspect(|&rows| inputs.repeat_rows(rows));
            Expected::Fused(Rows::new(&inputs, data, period, tanh_error))
        };
        let result = Guarded { memory: Host::zeros(case.output, inputs.d.memory.len())?, layout: inputs.d.layout };
        Ok(Self { inputs, data, expected, result })
    }

    pub fn upload(&self, device: &Device) -> Result<Operands> {
        Operands::upload(&self.inputs, device)
    }

    /// Resets D, lets `call` multiply, and judges the result and the memory around it.
    pub fn check(&mut self, operands: &mut Operands, call: impl FnOnce(&mut Operands) -> Result<()>) -> Result<()> {
        self.run(operands, call)?;
        self.judge().map_err(|fault| Error::Wrong(format!("on {}, {fault}", self.data)))
    }

    /// After [`check`](Self::check): a second call must give the same bits, and neither may have changed an input.
    pub fn repeat(&mut self, operands: &mut Operands, call: impl FnOnce(&mut Operands) -> Result<()>) -> Result<()> {
        let first = self.result.memory.clone();
        self.run(operands, call)?;
        if let Some(position) = first.first_difference(&self.result.memory) {
            let (before, now, place) =
                (first.show(position), self.result.memory.show(position), self.result.name("D", position));
            return Err(Error::Wrong(format!(
                "on {}, {place} was {before} after one run and {now} after another",
                self.data
            )));
        }
        operands.inputs_equal(&self.inputs)
    }

    fn run(&mut self, operands: &mut Operands, call: impl FnOnce(&mut Operands) -> Result<()>) -> Result<()> {
        operands.d.memory.write(&self.inputs.d.memory)?;
        call(operands)?;
        operands.d.memory.read(&mut self.result.memory)?;
        match self.inputs.case.is_gram.then(|| self.result.mirror()).flatten() {
            Some(at) => {
                Err(Error::Wrong(format!("{}, above the diagonal, was overwritten", self.result.name("D", at))))
            }
            None => Ok(()),
        }
    }

    fn judge(&self) -> Result<(), String> {
        match &self.expected {
            Expected::Product(reference) => reference.judge(&self.inputs, &self.result)?,
            Expected::Fused(rows) => rows.judge(&self.inputs.case, &self.result)?,
        }
        match self.result.touched_canary() {
            Some(at) => {
                Err(format!("{} was overwritten with {}", self.result.name("D", at), self.result.memory.show(at)))
            }
            None => Ok(()),
        }
    }
}
