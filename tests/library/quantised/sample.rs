//! Random tensors in each checkpoint's layout, written one field at a time.

use anygemm::DType::{self, *};
use anygemm::{Checkpoint, Device, Format, Layout, Quantised, Stored};
use fastrand::Rng;
use testkit::numbers::{decode, encode, stored};

use super::gguf::{self, E2M1};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Gguf(Format),
    /// With the version.
    Gptq(Integers, u32),
    Awq(Integers),
    /// With whether the codes are packed in words.
    CompressedTensors(Integers, bool),
    Mxfp4,
    /// With whether the global scale divides.
    Nvfp4(bool),
    /// The types of the codes and of the scales, and what shares a scale.
    Fp8(DType, DType, Share),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Integers {
    pub bits: usize,
    pub group: Option<usize>,
    pub scales: DType,
    pub has_zeros: bool,
    pub is_shuffled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Share {
    Tensor,
    Row,
    Block([usize; 2]),
}

pub const INT4: Integers = Integers { bits: 4, group: Some(128), scales: Bf16, has_zeros: false, is_shuffled: false };
pub const ASYMMETRIC: Integers = Integers { scales: F16, has_zeros: true, ..INT4 };
pub const ACT_ORDER: Kind = Kind::Gptq(Integers { is_shuffled: true, group: Some(32), ..ASYMMETRIC }, 1);
pub const BLOCK_FP8: Kind = Kind::Fp8(E4m3, F32, Share::Block([128, 128]));

impl Kind {
    pub fn all() -> Vec<Self> {
        let gguf = Format::ALL.iter().filter(|format| format.gguf_block().is_some()).map(|&format| Self::Gguf(format));
        let others = [
            Self::Gptq(ASYMMETRIC, 1),
            Self::Gptq(Integers { bits: 8, group: None, ..ASYMMETRIC }, 1),
            Self::Gptq(Integers { bits: 8, group: Some(64), is_shuffled: true, ..ASYMMETRIC }, 2),
            ACT_ORDER,
            Self::Awq(Integers { group: Some(64), ..ASYMMETRIC }),
            Self::CompressedTensors(INT4, true),
            Self::CompressedTensors(Integers { group: Some(48), has_zeros: true, ..INT4 }, true),
            Self::CompressedTensors(Integers { bits: 8, group: Some(512), ..INT4 }, true),
            Self::CompressedTensors(Integers { bits: 8, group: None, scales: F32, has_zeros: true, ..INT4 }, false),
            Self::Mxfp4,
            Self::Nvfp4(false),
            Self::Nvfp4(true),
            BLOCK_FP8,
            Self::Fp8(E4m3, Bf16, Share::Row),
            Self::Fp8(E5m2, F32, Share::Tensor),
            Self::Fp8(E4m3, E8m0, Share::Block([24, 32])),
        ];
        gguf.chain(others).collect()
    }

    /// The least K from `wanted` on that it allows.
    pub fn depth(self, wanted: usize) -> usize {
        wanted.next_multiple_of(match self {
            Self::Gguf(format) => format.gguf_block().unwrap()[0],
            Self::Mxfp4 => 32,
            Self::Nvfp4(_) => 16,
            _ => 1,
        })
    }
}

#[derive(Clone, Default)]
struct Tensor(Option<DType>, Vec<u8>);

impl Tensor {
    /// Sets a field of `bits`, counted in fields from the low bits of the first byte.
    fn set(&mut self, dtype: DType, index: usize, bits: usize, value: u64) {
        let first = index * bits / 8;
        self.0 = Some(dtype);
        self.1.resize(self.1.len().max((first + 1).next_multiple_of(dtype.size())), 0);
        let bytes = (value << (index * bits % 8)).to_le_bytes();
        (0..bits.div_ceil(8)).for_each(|byte| self.1[first + byte] |= bytes[byte]);
    }

    /// Stores the number of `dtype` that is nearest to `value`, and returns it.
    fn set_float(&mut self, dtype: DType, index: usize, value: f64) -> f64 {
        let (bits, value) = match dtype {
            E8m0 => ((127.0 + value.abs().log2().round()) as u64, value.abs().log2().round().exp2()),
            _ => (encode(dtype, stored(dtype, value)), stored(dtype, value)),
        };
        self.set(dtype, index, 8 * dtype.size(), bits);
        value
    }
}

pub struct Sample {
    pub kind: Kind,
    /// The matrices, their rows and their columns.
    pub shape: [usize; 3],
    /// The codes, the scales, the zero points or global scales, and the groups.
    tensors: [Tensor; 4],
    pub weights: Vec<f64>,
}

fn scale(rng: &mut Rng) -> f64 {
    (1.0 + 3.0 * rng.f64()) / if rng.u8(..4) == 0 { -256.0 } else { 256.0 }
}

impl Sample {
    pub fn new(kind: Kind, [batch, rows, depth]: [usize; 3]) -> Self {
        let shape @ [.., columns] = [batch, rows, kind.depth(depth)];
        let (mut sample, mut rng) =
            (Self { kind, shape, tensors: Default::default(), weights: Vec::new() }, Rng::with_seed(7));
        for _ in 0..batch {
            let (mut own, size) = (<[Tensor; 4]>::default(), [rows, columns]);
            sample.weights.extend(match kind {
                Kind::Gguf(format) => blocks(format, rows * columns, &mut own[0], &mut rng),
                Kind::Gptq(how, _) | Kind::Awq(how) | Kind::CompressedTensors(how, _) => {
                    integers(kind, how, size, &mut own, &mut rng)
                }
                _ => floats(kind, size, &mut own, &mut rng),
            });
            for (all, own) in sample.tensors.iter_mut().zip(own) {
                all.0 = own.0;
                all.1.extend(own.1);
            }
        }
        sample
    }

    pub fn checkpoint(&self) -> Checkpoint<'_> {
        let names = ["codes", "scales", "zeros", "g_idx"];
        let tensor = |index: usize| {
            self.tensors[index].0.map(|dtype| Stored { name: names[index], dtype, bytes: &self.tensors[index].1 })
        };
        let needed = |index| tensor(index).unwrap();
        let (weight, g_idx) = (needed(0), tensor(3));
        match self.kind {
            Kind::Gguf(format) => Checkpoint::Gguf { format, blocks: weight },
            Kind::Gptq(Integers { bits, group, .. }, version) => Checkpoint::Gptq {
                bits: bits as u32,
                group,
                version,
                qweight: weight,
                qzeros: needed(2),
                scales: needed(1),
                g_idx,
            },
            Kind::Awq(Integers { group, .. }) => {
                Checkpoint::Awq { group, qweight: weight, qzeros: needed(2), scales: needed(1) }
            }
            Kind::CompressedTensors(Integers { bits, group, .. }, _) => Checkpoint::CompressedTensors {
                bits: bits as u32,
                group,
                weight,
                scale: needed(1),
                zero_point: tensor(2),
                g_idx,
            },
            Kind::Mxfp4 => Checkpoint::Mxfp4 { weight, scale: needed(1) },
            Kind::Nvfp4(divides) => Checkpoint::Nvfp4 { weight, scale: needed(1), global_scale: needed(2), divides },
            Kind::Fp8(.., Share::Block(block)) => Checkpoint::Fp8 { weight, scale: needed(1), block: Some(block) },
            Kind::Fp8(..) => Checkpoint::Fp8 { weight, scale: needed(1), block: None },
        }
    }

    /// A single matrix has no batch axis.
    pub fn layout(&self) -> Layout {
        Layout::row_major(&self.shape[usize::from(self.shape[0] == 1)..]).unwrap()
    }

    pub fn upload(&self, device: &Device) -> Quantised {
        Quantised::new(device, self.layout(), self.checkpoint()).unwrap()
    }

    pub fn file_bytes(&self) -> usize {
        self.tensors.iter().map(|tensor| tensor.1.len()).sum()
    }

    /// A row of the weights, counted through all matrices.
    pub fn row(&self, index: usize) -> &[f64] {
        &self.weights[index * self.shape[2]..][..self.shape[2]]
    }
}

fn blocks(format: Format, count: usize, codes: &mut Tensor, rng: &mut Rng) -> Vec<f64> {
    let [weights, size] = format.gguf_block().unwrap();
    *codes = Tensor(Some(U8), vec![0; count / weights * size]);
    rng.fill(&mut codes.1);
    for block in codes.1.chunks_mut(size) {
        for &at in gguf::halves(format) {
            block[at..at + 2].copy_from_slice(&encode(F16, scale(rng) / 16.0).to_le_bytes()[..2]);
        }
        if format == Format::Mxfp4 {
            block[0] = rng.u8(118..124);
        }
    }
    codes.1.chunks(size).flat_map(|block| (0..weights).map(|index| gguf::weight(format, block, index))).collect()
}

fn integers(
    kind: Kind,
    how: Integers,
    [rows, columns]: [usize; 2],
    tensors: &mut [Tensor; 4],
    rng: &mut Rng,
) -> Vec<f64> {
    let ([codes, scales, zeros, g_idx], Integers { bits, .. }) = (tensors, how);
    let (size, each, middle) = (how.group.unwrap_or(columns), 32 / bits, 1_u64 << (bits - 1));
    let (groups, mut group_of) = (columns.div_ceil(size), Vec::from_iter((0..columns).map(|column| column / size)));
    if how.is_shuffled {
        rng.shuffle(&mut group_of);
        group_of.iter().enumerate().for_each(|(column, &group)| g_idx.set(I32, column, 32, group as u64));
    }
    let (mut weights, awq) = (Vec::new(), |row: usize| row / 8 * 8 + [0, 4, 1, 5, 2, 6, 3, 7][row % 8]);
    let (across, along) = (rows.next_multiple_of(each), columns.next_multiple_of(each));
    for row in 0..rows {
        let mut own = |group: usize| {
            let zero = if how.has_zeros { rng.u64(..2 * middle) } else { middle };
            match kind {
                Kind::Gptq(_, version) => {
                    zeros.set(
                        I32,
                        group * across + row,
                        bits,
                        (zero + 2 * middle - u64::from(version == 1)) % (2 * middle),
                    );
                }
                Kind::Awq(_) => zeros.set(I32, group * across + awq(row), bits, zero),
                _ if !how.has_zeros => {}
                Kind::CompressedTensors(_, true) => {
                    zeros.set(I32, (row / each * groups + group) * each + row % each, bits, zero)
                }
                _ => zeros.set(I8, row * groups + group, 8, zero.wrapping_sub(middle) & 0xff),
            }
            let place =
                if matches!(kind, Kind::CompressedTensors(..)) { row * groups + group } else { group * rows + row };
            (zero as f64, scales.set_float(how.scales, place, scale(rng)))
        };
        let groups: Vec<_> = (0..groups).map(&mut own).collect();
        for (column, &group) in group_of.iter().enumerate() {
            let code = rng.u64(..2 * middle);
            match kind {
                Kind::Gptq(..) => codes.set(I32, (column / each * rows + row) * each + column % each, bits, code),
                Kind::Awq(_) => codes.set(I32, column * across + awq(row), bits, code),
                Kind::CompressedTensors(_, true) => codes.set(I32, row * along + column, bits, code),
                _ => codes.set(I8, row * columns + column, 8, code.wrapping_sub(middle) & 0xff),
            }
            weights.push((code as f64 - groups[group].0) * groups[group].1);
        }
    }
    weights
}

fn floats(
    kind: Kind,
    [rows, columns]: [usize; 2],
    [codes, scales, global, _]: &mut [Tensor; 4],
    rng: &mut Rng,
) -> Vec<f64> {
    let (dtype, [height, width], unit) = match kind {
        Kind::Mxfp4 => (E8m0, [1, 32], 1.0),
        Kind::Nvfp4(_) => (E4m3, [1, 16], 4096.0),
        Kind::Fp8(_, dtype, Share::Block(block)) => (dtype, block, 1.0),
        Kind::Fp8(_, dtype, share) => (dtype, [if share == Share::Row { 1 } else { rows }, columns], 1.0),
        _ => unreachable!(),
    };
    let overall = match kind {
        Kind::Nvfp4(true) => global.set_float(F32, 0, unit / scale(rng).abs()).recip(),
        Kind::Nvfp4(false) => global.set_float(F32, 0, scale(rng).abs() / unit),
        _ => 1.0,
    };
    let along = columns.div_ceil(width);
    let own: Vec<_> =
        (0..rows.div_ceil(height) * along).map(|at| scales.set_float(dtype, at, unit * scale(rng).abs())).collect();
    let weight = |at: usize| {
        let code = match kind {
            Kind::Fp8(dtype, ..) => {
                let finite = std::iter::repeat_with(|| decode(dtype, rng.u64(..256))).find(|code| code.abs() <= 448.0);
                codes.set_float(dtype, at, finite.unwrap())
            }
            _ => {
                let code = rng.usize(..16);
                codes.set(U8, at, 4, code as u64);
                E2M1[code]
            }
        };
        code * own[at / columns / height * along + at % columns / width] * overall
    };
    (0..rows * columns).map(weight).collect()
}
