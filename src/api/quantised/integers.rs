//! Reads the integer formats of safetensors checkpoints: GPTQ, AWQ and compressed-tensors. All are w = (q − z)·s, and
//! differ in where they keep each number.

use kernels::problem::encoding::{Codes, Encoding, Scales};
use kernels::problem::{DType, Error, Result, require};

use super::order::Order;
use super::pack::{Source, stored_group};
use super::stored::{Checkpoint, Stored};
use super::{Quantised, sizes};
use crate::api::device::Device;
use crate::api::layout::Layout;

/// The nibble of AWQ's words that holds each of eight rows.
const AWQ_NIBBLES: [usize; 8] = [0, 4, 1, 5, 2, 6, 3, 7];

/// What the three formats have in common.
pub struct Integers<'a> {
    device: &'a Device,
    layout: Layout,
    bits: usize,
    /// The columns of a group, and the groups of a row.
    group: usize,
    groups: usize,
    stored_group: u16,
    scales: Stored<'a>,
    order: Option<Order>,
}

pub fn read(device: &Device, layout: Layout, checkpoint: Checkpoint<'_>) -> Result<Quantised> {
    let new = |bits: u32, group: Option<usize>, scales: Stored<'_>, g_idx: Option<Stored<'_>>| {
        let [.., columns] = sizes(layout);
        if !matches!(bits, 4 | 8) {
            return Err(Error::unsupported(format!(
                "{} is for codes of {bits} bits, but they must have 4 or 8",
                scales.name
            )));
        }
        scales.require_type(&[DType::Bf16, DType::F16, DType::F32])?;
        let group = group.unwrap_or(columns.max(1));
        let stored_group = stored_group(scales.name, group, columns)?;
        let order = g_idx.map(|g_idx| Order::new(g_idx, sizes(layout), group, stored_group)).transpose()?.flatten();
        Ok((bits as usize, group, columns.div_ceil(group), stored_group, order))
    };
    let with = |scales, (bits, group, groups, stored_group, order)| Integers {
        device,
        layout,
        bits,
        group,
        groups,
        stored_group,
        scales,
        order,
    };
    match checkpoint {
        Checkpoint::Gptq { bits, group, version, qweight, qzeros, scales, g_idx } => {
            require!(
                matches!(version, 1 | 2),
                "{} is said to be of GPTQ's version {version}, but there are 1 and 2",
                qzeros.name
            );
            with(scales, new(bits, group, scales, g_idx)?).gptq(qweight, qzeros, u8::from(version == 1))
        }
        Checkpoint::Awq { group, qweight, qzeros, scales } => {
            with(scales, new(4, group, scales, None)?).awq(qweight, qzeros)
        }
        Checkpoint::CompressedTensors { bits, group, weight, scale, zero_point, g_idx } => {
            with(scale, new(bits, group, scale, g_idx)?).compressed_tensors(weight, zero_point)
        }
        _ => unreachable!("it holds no integers"),
    }
}

/// The `index`th field of `bits` in a word.
fn field(word: u32, bits: usize, index: usize) -> u8 {
    (word >> (index * bits % 32) & ((1 << bits) - 1)) as u8
}

impl Integers<'_> {
    /// The words that hold so many codes.
    fn words(&self, codes: usize) -> usize {
        codes.div_ceil(32 / self.bits)
    }

    fn gptq(self, qweight: Stored<'_>, qzeros: Stored<'_>, missing: u8) -> Result<Quantised> {
        let ([batch, rows, columns], bits, groups) = (sizes(self.layout), self.bits, self.groups);
        let (down, across) = (self.words(columns), self.words(rows));
        qweight.require_shape([batch, down, rows], 4)?;
        qzeros.require_shape([batch, groups, across], 4)?;
        self.scales.require_shape([batch, groups, rows], self.scales.dtype.size())?;
        let codes = |[matrix, row]: [usize; 2], codes: &mut [u8]| {
            for (index, codes) in codes.chunks_mut(32 / bits).enumerate() {
                let word = qweight.word((matrix * down + index) * rows + row);
                codes.iter_mut().enumerate().for_each(|(index, code)| *code = field(word, bits, index));
            }
        };
        self.pack(codes, |[matrix, row, group]| {
            let zero = field(qzeros.word((matrix * groups + group) * across + row * bits / 32), bits, row);
            ((matrix * groups + group) * rows + row, field(u32::from(zero) + u32::from(missing), bits, 0))
        })
    }

    fn awq(self, qweight: Stored<'_>, qzeros: Stored<'_>) -> Result<Quantised> {
        let ([batch, rows, columns], groups) = (sizes(self.layout), self.groups);
        let across = self.words(rows);
        qweight.require_shape([batch, columns, across], 4)?;
        qzeros.require_shape([batch, groups, across], 4)?;
        self.scales.require_shape([batch, groups, rows], self.scales.dtype.size())?;
        let nibble = |tensor: Stored<'_>, line: usize, row: usize| {
            field(tensor.word(line * across + row / 8), 4, AWQ_NIBBLES[row % 8])
        };
        let codes = |[matrix, row]: [usize; 2], codes: &mut [u8]| {
            codes.iter_mut().zip(matrix * columns..).for_each(|(code, line)| *code = nibble(qweight, line, row));
        };
        self.pack(codes, |[matrix, row, group]| {
            ((matrix * groups + group) * rows + row, nibble(qzeros, matrix * groups + group, row))
        })
    }

    fn compressed_tensors(self, weight: Stored<'_>, zero_point: Option<Stored<'_>>) -> Result<Quantised> {
        let ([batch, rows, columns], bits, groups, size) =
            (sizes(self.layout), self.bits, self.groups, self.scales.dtype.size());
        let scale_rows = if groups == 1 && self.scales.bytes.len() == batch * size { 1 } else { rows };
        let (along, down, middle) = (self.words(columns), self.words(scale_rows), 1_u8 << (bits - 1));
        self.scales.require_shape([batch, scale_rows, groups], size)?;
        for (tensor, plain, packed) in
            [(Some(weight), [rows, columns], [rows, along]), (zero_point, [scale_rows, groups], [down, groups])]
        {
            let Some(tensor) = tensor else { continue };
            let is_plain = tensor.dtype == DType::I8;
            let ([lines, length], size) = if is_plain { (plain, 1) } else { (packed, 4) };
            tensor.require_shape([batch, lines, length], size)?;
            let outside =
                tensor.bytes.iter().filter(|_| is_plain).find(|byte| u32::from(byte.wrapping_add(middle)) >> bits > 0);
            require!(
                outside.is_none(),
                "{} holds {}, which does not fit in {bits} bits",
                tensor.name,
                outside.map_or(0, |byte| byte.cast_signed())
            );
        }
        let codes = |[matrix, row]: [usize; 2], codes: &mut [u8]| match (weight.dtype, bits) {
            (DType::I8, _) => {
                codes
                    .iter_mut()
                    .zip(weight.run(matrix * rows + row, columns))
                    .for_each(|(code, byte)| *code = byte.wrapping_add(middle));
            }
            (_, 8) => codes.copy_from_slice(&weight.run(matrix * rows + row, 4 * along)[..columns]),
            _ => super::gguf::add_fields::<4, 1>(weight.run(matrix * rows + row, 4 * along), 0, codes),
        };
        self.pack(codes, |[matrix, row, group]| {
            let (row, place) = (row % scale_rows, (matrix * scale_rows + row % scale_rows) * groups + group);
            let zero = match zero_point {
                None => middle,
                Some(zeros) if zeros.dtype == DType::I8 => zeros.bytes[place].wrapping_add(middle),
                Some(zeros) => field(zeros.word((matrix * down + row * bits / 32) * groups + group), bits, row),
            };
            (place, zero)
        })
    }

    /// Packs the matrix. `group` gives the place of a group's scale and its zero point, by matrix, row and group.
    fn pack(
        self,
        codes: impl Fn([usize; 2], &mut [u8]) + Sync,
        group: impl Fn([usize; 3]) -> (usize, u8) + Sync,
    ) -> Result<Quantised> {
        let Self { device, layout, bits, groups, scales, .. } = self;
        let ([batch, rows, _], size) = (sizes(layout), scales.dtype.size());
        let is_symmetric = (0..batch * rows * groups).all(|index| {
            usize::from(group([index / groups / rows, index / groups % rows, index % groups]).1) == 1 << (bits - 1)
        });
        let kind = if is_symmetric { Scales::Float(scales.dtype) } else { Scales::ZeroPoint(scales.dtype) };
        let encoding = Encoding::new(Codes::Integer(bits as u8), kind, self.stored_group);
        Source { layout, encoding, group: self.group, order: self.order }.pack(device, |[matrix, row], to| {
            codes([matrix, row], &mut to.codes);
            for (place, zero) in (0..groups).map(|index| group([matrix, row, index])) {
                to.scales.extend(scales.run(place, size));
                to.scales.extend(&[zero, 0, 0, 0][..if is_symmetric { 0 } else { size }]);
            }
        })
    }
}
