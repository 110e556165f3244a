//! The memory on which plans are timed: outputs of its own, and enough copies of A and B that no cache holds them.

use kernels::problem::{BLOCK_ALIGNMENT, Error, Placement, Product, Result};

use crate::runtime::{Buffer, Executable, Inputs, Operands, Region, Runtime, cpu};

/// Calls rotate through enough operand sets to total these bytes, up to the number of sets below.
const ROTATED_BYTES: usize = 200_000_000;
const MAX_SETS: usize = 128;

/// The memory that one of the caller's outputs covers.
pub struct Footprint {
    /// The bytes from an aligned address to the first element, and from there to the end of the last.
    pub lead: usize,
    pub bytes: usize,
    /// The number of matrices, if the output is an array of pointers.
    pub pointers: Option<usize>,
}

pub struct Rig<'a> {
    pub runtime: &'a dyn Runtime,
    inputs: Inputs<'a>,
    sets: Vec<Set>,
    next: usize,
}

struct Set {
    /// Copies of A and B. None stands for the caller's own operand.
    operands: [Option<Scratch>; 2],
    outputs: Vec<Scratch>,
}

/// A matrix with the layout and the alignment of one of the caller's.
struct Scratch {
    buffer: Buffer,
    offset: usize,
    /// The matrices, if `buffer` holds their addresses.
    _pointed: Option<Buffer>,
}

impl Scratch {
    fn output(runtime: &dyn Runtime, &Footprint { lead, bytes, pointers }: &Footprint) -> Result<Self> {
        let Some(count) = pointers else {
            return Ok(Self {
                buffer: runtime.filled(bytes.saturating_add(lead), None)?,
                offset: lead,
                _pointed: None,
            });
        };
        let apart = bytes.next_multiple_of(BLOCK_ALIGNMENT as usize);
        let matrices = runtime.filled(apart.saturating_mul(count), None)?;
        let first = matrices.memory().pointer()?;
        let addresses: Vec<_> = (0..count).map(|index| first + (index * apart) as u64).collect();
        let buffer = runtime.filled(size_of_val(&*addresses), Some(bytemuck::cast_slice(&addresses)))?;
        Ok(Self { buffer, offset: 0, _pointed: Some(matrices) })
    }
}

/// An operand's contents for its copies, and the offset of its first element. Indirect operands are not copied.
fn download(runtime: &dyn Runtime, from: Region<'_>, placement: Placement) -> Result<Option<(Vec<u8>, usize)>> {
    if placement.indirection.is_indirect() || placement.bytes() == 0 {
        return Ok(None);
    }
    let lead = (from.memory.address() as usize).wrapping_add(from.offset) % BLOCK_ALIGNMENT as usize;
    let mut bytes = cpu::zeroed(lead + placement.bytes())?;
    runtime.read(from.memory, from.offset, &mut bytes[lead..]).map(|()| Some((bytes, lead)))
}

impl<'a> Rig<'a> {
    pub fn new(runtime: &'a dyn Runtime, product: &Product, inputs: Inputs<'a>, outputs: &[Footprint]) -> Result<Self> {
        let set = |contents: &[Option<(Vec<u8>, usize)>; 2]| -> Result<Set> {
            let copy = |&(ref data, offset): &(Vec<u8>, usize)| {
                runtime.filled(data.len(), Some(data)).map(|buffer| Scratch { buffer, offset, _pointed: None })
            };
            let [a, b] = contents.each_ref().map(|contents| contents.as_ref().map(copy).transpose());
            let outputs = outputs.iter().map(|output| Scratch::output(runtime, output));
            Ok(Set { operands: [a?, b?], outputs: outputs.collect::<Result<_>>()? })
        };
        let mut sets = vec![set(&[None, None])?];
        let bytes = product.matrices().map(|matrix| matrix.bytes()).fold(1, usize::saturating_add);
        let count = ROTATED_BYTES.div_ceil(bytes).min(MAX_SETS);
        if count > 1 {
            let contents =
                [download(runtime, inputs.matrices[0], product.a)?, download(runtime, inputs.matrices[1], product.b)?];
            while sets.len() < count {
                match set(&contents) {
                    Err(Error::OutOfMemory(_)) => break,
                    set => sets.push(set?),
                }
            }
        }
        Ok(Self { runtime, inputs, sets, next: 0 })
    }

    /// The average seconds of a call, over `calls` calls in a row.
    pub fn time(&mut self, executable: &dyn Executable, calls: usize) -> Result<f64> {
        let elapsed = self.runtime.time(&mut || (0..calls).try_for_each(|_| self.call(executable)))?;
        Ok(elapsed.as_secs_f64() / calls as f64)
    }

    fn call(&mut self, executable: &dyn Executable) -> Result<()> {
        self.next = (self.next + 1) % self.sets.len();
        let (Set { operands, outputs }, mut inputs) = (&mut self.sets[self.next], self.inputs.clone());
        for (input, copy) in inputs.matrices.iter_mut().zip(&*operands) {
            if let Some(Scratch { buffer, offset, .. }) = copy {
                *input = Region { memory: buffer.memory(), offset: *offset };
            }
        }
        let outputs = outputs.iter_mut().map(|d| Region { memory: d.buffer.memory_mut(), offset: d.offset });
        // Results may accumulate in the outputs from call to call, so faults are not reported.
        executable.run(&Operands { reports: false, ..inputs.operands() }, &outputs.collect::<Vec<_>>())
    }
}
