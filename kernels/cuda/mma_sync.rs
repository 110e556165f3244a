//! Tensor cores on sm_75 and later: each warp loads operand fragments with ldmatrix and multiplies them with mma.sync.
//! Counted in bytes, the fragments of all types up to tf32 are alike.
//!
//! The loads run one slice of K ahead of the multiplies, also from stage to stage, so the tensor cores have work
//! while a warp passes the barrier and waits for a new stage's first fragments.

use super::accumulator::{
    AccumulatorRegisters, BLOCK, LANES, PROMOTED_BYTES, PROMOTED_SLICES, SLICE_BYTES, indices, type_names,
};
use super::chips::since;
use super::double::Double;
use super::packed::{self, Strip};
use super::skewed;
use crate::ir::text::list;
use crate::ir::{self, Type, Value, Variable};
use crate::portable::layout::needs_grain;
use crate::portable::stage::{SharedStage, SharedTile};
use crate::portable::streams::Streams;
use crate::problem::{Chip, DType, MAX_VECTOR, MmaKind, Plan, Precision, Product, Ptx, Target, sparse};
use crate::tile::needs::whole_blocks;
use crate::tile::tiling::{self, MIN_THREADS, SMALL_TILE};
use crate::tile::{
    Accumulator, CopyDescriptor, Fragment, Frame, Mma, MmaDescriptor, MmaInstruction, Rejection, Requirements, Spec,
    StridedGroup, Team,
};

/// The rows of an operand that one ldmatrix brings, as four matrices of 8 rows by 16 bytes.
const LOADED: u32 = 16;
/// The first PTX with the fp8 form of mma.sync.
const FP8_PTX: Ptx = Ptx(8, 4);

/// The tiles that are tried, with K for 16-bit elements.
#[rustfmt::skip]
const TILES: &[[u32; 3]] = &[
    [128, 128, 64], [128, 256, 64], [128, 128, 32], [128, 64, 64], [64, 128, 64], [64, 64, 64], [64, 64, 32],
    [64, 32, 64], [64, 16, 64], [80, 80, 64], [48, 48, 64], [32, 32, 64], [32, 32, 32], [16, 16, 16], [16, 8, 64],
    [128, 256, 32], [128, 64, 32], [64, 64, 128], [64, 32, 128], [64, 16, 128], [32, 32, 128],
];
/// Products of doubles are slow enough for idle SMs to show even where they are small, so those have more sizes.
const DOUBLE_TILES: &[[u32; 3]] = &[[96, 96, 64], [96, 64, 64], [64, 80, 64], [64, 48, 64], [32, 48, 64]];
const WIDE_TILES: &[[u32; 3]] = &[[64, 256, 32], [32, 512, 32], [16, 1024, 16]];
/// Tiles with a packed operand are deep, since it has few bytes.
#[rustfmt::skip]
const PACKED_TILES: &[[u32; 3]] = &[
    [128, 128, 64], [128, 64, 64], [128, 64, 128], [64, 64, 128], [128, 32, 128], [64, 32, 128], [128, 16, 128],
    [64, 16, 128], [128, 16, 256], [64, 16, 256],
];

struct MmaSync<'s>(pub &'s Spec);

/// The ldmatrix instructions for 16 rows of each operand in a slice: two if it is complex, or meets a sparse one.
fn loads(spec: &Spec) -> [u32; 2] {
    let parts = spec.dtype().parts();
    if spec.sparsity().is_some() { [1, 2] } else { [parts; 2] }
}

fn depth(spec: &Spec) -> u32 {
    loads(spec)[1] * SLICE_BYTES / spec.dtype().bytes()
}

/// Which lanes hold the indices for the instruction at `k`. With 8-bit elements all do.
pub fn selector(spec: &Spec, k: u32) -> u32 {
    k % sparse::BLOCK[1] / (2 * SLICE_BYTES / spec.dtype().bytes())
}

/// The registers of one slice: of each operand, and of the indices.
fn registers(spec: &Spec) -> [u32; 3] {
    let ([rows, columns], [a, b]) = (spec.warp_tile().map(|extent| extent / LOADED), loads(spec));
    [4 * rows * a, 4 * columns * b, if spec.sparsity().is_some() { rows } else { 0 }]
}

/// Whether the next step's operands wait in registers, which leaves too few for the largest accumulators.
pub fn is_cramped(spec: &Spec) -> bool {
    spec.copy.passes_registers() && !is_double(spec)
}

/// Whether the assembler turns the fp8 instruction into conversions and the f16 one, as it does for sm_100.
fn is_widened(spec: &Spec, chip: &Chip) -> bool {
    spec.dtype().is_fp8() && chip.target == Target::Sm100
}

/// f64 and c64 have fragments of their own, in [`Double`].
fn is_double(spec: &Spec) -> bool {
    spec.sum_type == DType::F64
}

impl MmaKind {
    /// The tensor cores of NVIDIA's chips from Turing on.
    pub const MMA_SYNC: Self = Self("mma.sync");
}

pub struct Descriptor;

impl MmaDescriptor for Descriptor {
    fn kind(&self) -> MmaKind {
        MmaKind::MMA_SYNC
    }

    fn takes(&self, chip: &Chip, dtype: DType, precision: Precision) -> Option<Requirements> {
        use DType::*;
        let exists = match dtype {
            F16 | I8 | U8 | Ci8 | Cu8 => since(chip.target, [7, 5]),
            Bf16 | F32 | F64 | C64 => since(chip.target, [8, 0]),
            E4m3 | E5m2 => since(chip.target, [8, 9]) && chip.ptx >= FP8_PTX,
            _ => false,
        };
        let (transposes, sparse) = ([dtype == F32 && precision == Precision::Tf32; 2], since(chip.target, [8, 0]));
        Some(Requirements { transposes, sparse, ..Requirements::tensor_core(dtype, precision).filter(|_| exists)? })
    }

    fn needs(&self, spec: &Spec) -> Result<u32, Rejection> {
        if is_double(spec) {
            return Double::needs(spec);
        }
        needs_grain(spec, MAX_VECTOR, "the ldmatrix of mma=mma.sync")?;
        whole_blocks(spec, [LOADED, LOADED, if spec.sparsity().is_some() { sparse::BLOCK[1] } else { depth(spec) }])?;
        let short_sums = if spec.promotes() { spec.accumulators() } else { 0 };
        let decoding = spec.decoder().map_or(0, |_| spec.warp_tile()[0] / LOADED * packed::STRIP_REGISTERS);
        Ok(spec.accumulators() + 2 * registers(spec).iter().sum::<u32>() + short_sums + decoding)
    }

    fn rate(&self, spec: &Spec, chip: &Chip) -> f64 {
        chip.tensor_rate_of(if is_widened(spec, chip) { DType::F16 } else { spec.dtype() })
    }

    fn tiles(&self, spec: &Spec, chip: &Chip, _: &Product) -> Vec<[u32; 3]> {
        if spec.decoder().is_some() {
            return PACKED_TILES.into();
        }
        let usual = [TILES, if is_double(spec) { DOUBLE_TILES } else { &[] }].concat();
        let mut tiles = tiling::for_type(spec, tiling::listed(spec, &usual, WIDE_TILES));
        // The widened fragments of a deep step would spill beside a large accumulator.
        tiles.retain(|&[m, n, k]| {
            !is_widened(spec, chip) || spec.invariant || m * n <= SMALL_TILE || k < PROMOTED_BYTES
        });
        match is_double(spec) || spec.requirements[0].transposes[1] {
            true => tiling::deepened_for_short_steps(spec, tiles, SMALL_TILE << u32::from(is_double(spec))),
            false => tiling::deepened_if_sparse(spec, tiles),
        }
    }

    /// Doubles also try twice the warps, since one leaves its scheduler idle while it reads.
    fn warps(&self, spec: &Spec, _: &Chip, tile @ [m, n, _]: [u32; 3], teams: u32) -> Vec<[u32; 2]> {
        let fit = tiling::fitting_positions(spec);
        let [down, across] = match () {
            // Warps that share rows would each decode them.
            _ if spec.decoder().is_some() && m % LOADED == 0 => {
                let down = (m / LOADED).min(if n > 2 * LOADED { 4 } else { 8 });
                [down, (m * n / (down * spec.lanes * fit)).max(1)]
            }
            // A warp with a small matrix to itself has the most loads in flight.
            _ if teams > 1 && m * n <= spec.lanes * fit / 4 => [1, 1],
            _ if !m.is_power_of_two() && m % LOADED == 0 && m == n => [m / LOADED, 1],
            _ => tiling::share_out(spec, tile, [LOADED; 2], fit >> u32::from(spec.promotes() || is_cramped(spec))),
        };
        let is_few = spec.lanes * down * across < 2 * MIN_THREADS && teams == 1 && m * n > SMALL_TILE;
        [[down, across]].into_iter().chain((is_double(spec) && is_few).then_some([down, 2 * across])).collect()
    }

    fn invariant_tile(&self, bytes: u32, registers: u32) -> ([u32; 3], [u32; 2]) {
        ([64, 128 / registers, PROMOTED_BYTES / bytes], [2, 2])
    }

    fn reads_skewed(&self) -> bool {
        true
    }

    fn decodes(&self) -> bool {
        true
    }

    fn decoding_instructions(&self, spec: &Spec) -> f64 {
        spec.decoder().map_or(0.0, packed::instructions)
    }

    fn promotion_bytes(&self) -> Option<u32> {
        Some(PROMOTED_BYTES)
    }

    fn ptx(&self, spec: &Spec) -> Option<Ptx> {
        spec.dtype().is_fp8().then_some(FP8_PTX)
    }

    /// Where there is TMA, wgmma reads 16-bit floats in every layout.
    fn is_outdone(&self, product: &Product, _: &Chip, copy: &CopyDescriptor, plan: Plan) -> bool {
        matches!(product.a.dtype, DType::Bf16 | DType::F16)
            && copy.has_producer
            && plan.copy.is_none()
            && product.encodings() == [None; 2]
    }
}

impl MmaInstruction<SharedStage> for Descriptor {
    fn primitive<'f>(&self, frame: &'f Frame<'f>) -> Box<dyn Mma<SharedStage> + 'f> {
        if is_double(frame.spec) { Box::new(Double(frame.spec)) } else { Box::new(MmaSync(frame.spec)) }
    }
}

type Slice<Register> = [Vec<Register>; 3];

struct Warp<'s> {
    spec: &'s Spec,
    /// For each operand, the row and K whose address this lane gives to ldmatrix.
    origins: [[Value; 2]; 2],
    corner: [Value; 2],
    lane: Value,
    /// The slice that is loaded but not yet multiplied. It starts as zeros.
    pending: Slice<Variable>,
    sum: AccumulatorRegisters,
    /// The K of the next stage.
    depth: Variable,
}

impl Mma<SharedStage> for MmaSync<'_> {
    fn begin(&self, team: &Team) -> Box<dyn Accumulator<SharedStage> + '_> {
        let Self(spec) = self;
        let (forms, lane, width) = (spec.operands(), team.lane, MAX_VECTOR / spec.dtype().bytes());
        let corner = team.warp_origin(spec.config.warps, spec.warp_tile());
        let origins = [0, 1].map(|side| {
            // Eight lanes name the lines of one matrix. A's registers go down the rows first, B's along K.
            let [down, along] = if side == 0 { [lane / 8 % 2, lane / 16] } else { [lane / 16, lane / 8 % 2] };
            let (mut origin, outer) = ([corner[side] + down * 8, along * width], 1 - forms[side].inner);
            origin[outer] = origin[outer] + lane % 8;
            origin
        });
        let pending = registers(spec).map(|count| (0..count).map(|_| Variable::new(0)).collect());
        let sum = AccumulatorRegisters::new(spec, corner, lane, BLOCK[0]);
        Box::new(Warp { spec, origins, corner, lane, pending, sum, depth: Variable::new(0) })
    }

    fn lanes(&self) -> [StridedGroup; 2] {
        LANES
    }
}

impl Warp<'_> {
    /// The slice at `k`. A packed operand comes from its `strips`.
    fn load(&self, stage: &SharedStage, strips: &mut [Strip<'_>], k: u32) -> Slice<Value> {
        let (spec, width) = (self.spec, SLICE_BYTES / self.spec.dtype().bytes());
        let rows = |side: usize| (0..spec.warp_tile()[side]).step_by(LOADED as usize);
        let [a, b] = [0, 1].map(|side| {
            if side == 0 && !strips.is_empty() {
                return strips.iter_mut().flat_map(|strip| strip.slice(k)).collect();
            }
            let first = k * loads(spec)[side] / loads(spec)[1];
            let strip = |row| {
                let load = |index| {
                    let (tile, step) = (stage[side], [row, first + index * width]);
                    match tile.skew {
                        Some(skew) => skewed::load_matrices(tile, skew, side, [self.corner[side], self.lane], step),
                        None if spec.is_transposed(side) => self.load_transposed(tile, side, step),
                        None => load_matrices(spec, tile, self.origins[side], step),
                    }
                };
                let mut words: Vec<_> = (0..loads(spec)[side]).flat_map(load).collect();
                for index in (0..4).filter(|_| spec.dtype().is_complex()) {
                    [words[index], words[index + 4]] = ir::deinterleave([words[index], words[index + 4]]);
                }
                words
            };
            rows(side).flat_map(strip).collect()
        });
        let words = spec
            .sparsity()
            .map(|_| &stage[2])
            .map(|&tile| rows(0).map(|row| indices(tile, self.corner[0], self.lane, [row, k])).collect());
        [a, b, words.unwrap_or_default()]
    }

    /// The words of an ldmatrix, read one by one from an MN-major tile. If both operands are read so, a lane takes
    /// neighbours along K to avoid bank conflicts, unless batch invariance forbids that change in the sum's order.
    fn load_transposed(&self, tile: SharedTile, side: usize, [row, k]: [u32; 2]) -> [Value; 4] {
        let [stride, second] = if self.spec.is_transposed(1 - side) && !self.spec.invariant { [2, 1] } else { [1, 4] };
        let origin = [self.corner[side] + self.lane / 4, self.lane % 4 * stride];
        [0, 1, 2, 3].map(|word| {
            let [down, along] = if side == 0 { [word % 2, word / 2] } else { [word / 2, word % 2] };
            tile.read(self.spec, origin, [row + down * 8, k + along * second], 4)[0]
        })
    }

    fn pending(&self) -> Slice<Value> {
        self.pending.each_ref().map(|registers| registers.iter().map(|register| register.get()).collect())
    }

    /// Has `multiply` add to the accumulator, through a temporary one where results are promoted.
    fn promoting(&self, multiply: impl FnOnce(&AccumulatorRegisters)) {
        if !self.spec.promotes() {
            return multiply(&self.sum);
        }
        let short = AccumulatorRegisters::new(self.spec, [0.into(); 2], self.lane, BLOCK[0]);
        multiply(&short);
        let [sums, shorts] = [&self.sum, &short].map(|sum| sum.strips.concat().concat());
        sums.into_iter().zip(shorts).for_each(|(sum, short)| sum.set(sum.get() + short.get()));
    }

    /// Multiplies the slice at `k`.
    fn add(&self, sum: &AccumulatorRegisters, [a, b, indices]: &Slice<Value>, k: u32) {
        let (spec, [a_words, b_words]) = (self.spec, loads(self.spec).map(|loads| 4 * loads as usize));
        for term in spec.terms().all() {
            for (strip, a) in a.chunks(a_words).enumerate() {
                let sparse = indices.get(strip).map(|&word| (word ^ sparse::BLANK, selector(spec, k)));
                // Every second strip goes backwards, so that neighbouring instructions always share an operand.
                let blocks = 2 * b.len() / b_words;
                for block in (0..blocks).map(|block| if strip % 2 == 0 { block } else { blocks - 1 - block }) {
                    let pairs = b[block / 2 * b_words..][..b_words].chunks(4).map(|words| &words[block % 2 * 2..][..2]);
                    let b =
                        pairs.skip(term.parts[1]).take(1 + usize::from(sparse.is_some())).collect::<Vec<_>>().concat();
                    multiply(spec, sum.block(strip, term.accumulator, block), &a[4 * term.parts[0]..][..4], &b, sparse);
                }
            }
        }
    }

    fn last(&self) -> u32 {
        self.spec.config.tile[2] - depth(self.spec)
    }
}

impl Accumulator<SharedStage> for Warp<'_> {
    fn seek(&self, depth: Value) {
        self.depth.set(depth);
    }

    fn multiply(&self, stage: &SharedStage) {
        let mut strips = Vec::new();
        if self.spec.decoder().is_some() {
            let streams = Streams::next(self.spec, stage, self.depth)[0].expect("it is packed");
            let rows = (0..self.spec.warp_tile()[0]).step_by(LOADED as usize);
            strips.extend(rows.map(|row| Strip::new(streams, self.corner[0], row, self.lane)));
        }
        let (mut slice, mut at) = (self.pending(), self.last());
        let slices: Vec<_> = (0..self.spec.config.tile[2]).step_by(depth(self.spec) as usize).collect();
        for slices in slices.chunks(PROMOTED_SLICES) {
            self.promoting(|sum| {
                for &k in slices {
                    let next = self.load(stage, &mut strips, k);
                    self.add(sum, &std::mem::replace(&mut slice, next), std::mem::replace(&mut at, k));
                }
            });
        }
        self.pending.iter().flatten().zip(slice.into_iter().flatten()).for_each(|(register, word)| register.set(word));
    }

    fn drain(&self) -> Vec<Fragment> {
        self.promoting(|sum| self.add(sum, &self.pending(), self.last()));
        self.sum.fragments(|sums| self.spec.terms().finish(sums))
    }
}

/// Four matrices with K along a lane's word, whichever way the lines of a 16-bit tile run.
pub fn load_matrices(spec: &Spec, tile: SharedTile, origin: [Value; 2], step: [u32; 2]) -> [Value; 4] {
    let (address, words) = (tile.operand_address(spec, origin, step), [Type::U32; 4].map(ir::declare));
    let transpose = if tile.layout.inner == 1 { "" } else { ".trans" };
    ir::intrinsic(format!("ldmatrix.sync.aligned.m8n8.x4{transpose}.shared.b16 {{{}}}, [{address}]", list(words)));
    ir::model(|| _ = ir::load(address, MAX_VECTOR, true));
    words
}

/// Adds the product of one block. `sparse` is a lane's indices, and the selector of the lanes that supply them.
fn multiply(spec: &Spec, sum: &[Variable], a: &[Value], b: &[Value], sparse: Option<(Value, u32)>) {
    let kind = match sparse {
        None => "",
        Some(_) if since(spec.target, [10, 0]) => ".sp::ordered_metadata",
        Some(_) => ".sp",
    };
    let issue = |sum: &[Variable], a: &[Value], b: &[Value]| {
        let ([total, left, right], part) = (type_names(spec), spec.dtype().part());
        let shape = format!("m{}n8k{}", 4 * sum.len(), b.len() as u32 * MAX_VECTOR / part.bytes());
        let (sum, a, b) = (list(sum), list(a), list(b));
        let indices = sparse.map(|(word, selector)| format!(", {word}, {selector}")).unwrap_or_default();
        ir::intrinsic(format!(
            "mma{kind}.sync.aligned.{shape}.row.col.{total}.{left}.{right}.{total} {{{sum}}}, {{{a}}}, {{{b}}}, {{{sum}}}{indices}"
        ));
    };
    if since(spec.target, [8, 0]) {
        issue(sum, a, b);
    } else {
        // Turing's instructions have half the K, and on integers half the rows too.
        let registers = if spec.dtype().is_integer() { 1 } else { 2 };
        for (a, b) in a.chunks(2).zip(b.chunks(1)) {
            sum.chunks(2 * registers).zip(a.chunks(registers)).for_each(|(sum, a)| issue(sum, a, b));
        }
    }
}
