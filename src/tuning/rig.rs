//! The memory on which plans are timed: outputs of its own, and enough copies of A and B that no cache holds them.

use crate::kernels::spec::Product;
use crate::kernels::{BLOCK_ALIGNMENT, Placement};
use crate::problem::Operand;
use crate::runtime::{Buffer, Executable, Input, Inputs, Operands, cpu};
use crate::view::Borrowed;
use crate::{Device, Error, Output, Result, View};

/// Calls rotate through sets of operands that total this much, or through this many.
const ROTATED_BYTES: usize = 200_000_000;
const MAX_SETS: usize = 128;

pub struct Rig<'a> {
    device: &'a Device,
    operands: Inputs<'a>,
    sets: Vec<Set>,
    next: usize,
}

struct Set {
    /// None stands for the caller's own.
    factors: [Option<Scratch>; 2],
    outputs: Vec<Scratch>,
}

/// A matrix with the layout and the alignment of one of the caller's.
struct Scratch {
    operand: Operand,
    buffer: Buffer,
    /// The matrices, if `buffer` holds their addresses.
    _pointed: Option<Buffer>,
}

impl Scratch {
    /// The bytes before its first element.
    fn lead(like: Operand) -> usize {
        (like.address as usize).wrapping_add(like.offset()) % BLOCK_ALIGNMENT as usize
    }

    /// `bytes` from an aligned address, which hold `data` or zeros.
    fn new(device: &Device, like: Operand, bytes: usize, data: Option<&[u8]>) -> Result<Self> {
        let operand = Operand::new(like.dtype, like.layout.at(Self::lead(like) / like.dtype.size()));
        Ok(Self { operand, buffer: filled(device, bytes, data)?, _pointed: None })
    }

    fn output(device: &Device, like: Operand) -> Result<Self> {
        let bytes = like.layout.at(0).span().saturating_mul(like.dtype.size());
        if like.pointers.is_none() {
            return Self::new(device, like, bytes.saturating_add(Self::lead(like)), None);
        }
        let (count, apart) = (like.layout.shape[1], bytes.next_multiple_of(BLOCK_ALIGNMENT as usize));
        let matrices = filled(device, apart.saturating_mul(count), None)?;
        let first = View::<u8>::unchecked(device, matrices.source(), [0].into()).address()?;
        let addresses: Vec<_> = (0..count).map(|index| first + (index * apart) as u64).collect();
        let buffer = filled(device, size_of_val(&*addresses), Some(bytemuck::cast_slice(&addresses)))?;
        Ok(Self { operand: Operand { pointers: Some(0), ..like }, buffer, _pointed: Some(matrices) })
    }
}

fn filled(device: &Device, bytes: usize, data: Option<&[u8]>) -> Result<Buffer> {
    let mut buffer = device.runtime().allocate(bytes)?;
    device.runtime().write(&mut buffer, data).map(|()| buffer)
}

/// The contents for a factor's copies. What a table leads to is not copied.
fn download(input: Input<'_>, placement: Placement) -> Result<Option<Vec<u8>>> {
    if placement.reach.is_indirect() || placement.bytes() == 0 {
        return Ok(None);
    }
    let lead = Scratch::lead(input.operand);
    let mut bytes = cpu::zeroed(lead + placement.bytes())?;
    input.device.runtime().read(input.memory, input.offset(), &mut bytes[lead..]).map(|()| Some(bytes))
}

impl<'a> Rig<'a> {
    pub fn new(device: &'a Device, product: &Product, operands: Inputs<'a>, outputs: &[Operand]) -> Result<Self> {
        let set = |contents: &[Option<Vec<u8>>; 2]| -> Result<Set> {
            let [a, b] = [0, 1].map(|input| {
                let copy = |data| Scratch::new(device, operands.matrices[input].operand, <[u8]>::len(data), Some(data));
                contents[input].as_deref().map(copy).transpose()
            });
            let outputs = outputs.iter().map(|&output| Scratch::output(device, output));
            Ok(Set { factors: [a?, b?], outputs: outputs.collect::<Result<_>>()? })
        };
        let mut sets = vec![set(&[None, None])?];
        let bytes = product.matrices().map(|matrix| matrix.bytes()).fold(1, usize::saturating_add);
        let count = ROTATED_BYTES.div_ceil(bytes).min(MAX_SETS);
        if count > 1 {
            let contents = [download(operands.matrices[0], product.a)?, download(operands.matrices[1], product.b)?];
            while sets.len() < count {
                match set(&contents) {
                    Err(Error::OutOfMemory(_)) => break,
                    set => sets.push(set?),
                }
            }
        }
        Ok(Self { device, operands, sets, next: 0 })
    }

    /// The seconds of each of `calls` calls in a row.
    pub fn time(&mut self, executable: &dyn Executable, calls: usize) -> Result<f64> {
        let elapsed = self.device.runtime().time(&mut || (0..calls).try_for_each(|_| self.call(executable)))?;
        Ok(elapsed.as_secs_f64() / calls as f64)
    }

    fn call(&mut self, executable: &dyn Executable) -> Result<()> {
        self.next = (self.next + 1) % self.sets.len();
        let (device, Set { factors, outputs }) = (self.device, &mut self.sets[self.next]);
        let mut operands = self.operands.clone();
        for (input, copy) in operands.matrices.iter_mut().zip(&*factors) {
            if let Some(Scratch { operand, buffer, .. }) = copy {
                *input = Borrowed { device, memory: buffer.source(), operand: *operand };
            }
        }
        let outputs =
            outputs.iter_mut().map(|d| Output(Borrowed { device, memory: d.buffer.sink(), operand: d.operand }));
        // Results pile up in the outputs from call to call, so their faults mean nothing.
        executable.run(&Operands { reports: false, ..operands.operands() }, &mut outputs.collect::<Vec<_>>())
    }
}
