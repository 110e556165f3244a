//! The MMA for a few tokens times quantised weights, on a chip whose tensor cores cannot be fed from registers. The
//! weights stay packed in the stage. Each thread decodes whole rows, and multiplies them by every token at once, so
//! that no weight is rounded or written back to shared memory.

use super::layout::{CHUNK, needs_grain};
use super::stage::{SharedStage, SharedTile};
use super::streams::Streams;
use crate::ir::{self, Type, Value, Variable};
use crate::problem::encoding::{BLOCK, PIECE, SLICE, Stream};
use crate::problem::{Chip, CopyKind, DType, Language, MmaKind, Plan, Precision, Product};
use crate::tile::decoder::{Affine, Decoder};
use crate::tile::needs::{whole_blocks, whole_pairs};
use crate::tile::{
    Accumulator, CopyDescriptor, Fragment, Frame, Gate, Mma, MmaDescriptor, MmaInstruction, Rejection, Requirements,
    Spec, StridedGroup, Team, WARP, need,
};

const TILES: &[[u32; 3]] =
    &[[128, 1, 256], [128, 1, 128], [128, 2, 128], [128, 4, 128], [128, 1, 64], [128, 2, 64], [128, 4, 64]];
/// The most tokens for which the planner tries it.
const MAX_TOKENS: usize = 8;
/// The most multiplies of a thread in a step, which is unrolled.
const MAX_UNROLLED: u32 = 1024;
/// About the registers that decoding a row keeps: its codes, its scales, and the weights of a slice.
const ROW_REGISTERS: u32 = 32;

impl MmaKind {
    /// Fused multiply-adds on weights that each thread decodes for itself, for a few tokens.
    pub const GEMV: Self = Self("gemv");
}

/// The rows of each thread.
fn rows(spec: &Spec) -> u32 {
    spec.warp_tile()[0] / WARP
}

pub struct Descriptor;

impl MmaDescriptor for Descriptor {
    fn kind(&self) -> MmaKind {
        MmaKind::GEMV
    }

    fn takes(&self, _: &Chip, dtype: DType, _: Precision) -> Option<Requirements> {
        let exists = matches!(dtype, DType::Bf16 | DType::F16 | DType::F32);
        exists.then_some(Requirements { k_major: true, ..Requirements::plain(dtype) })
    }

    fn needs(&self, spec: &Spec) -> Result<u32, Rejection> {
        let ([m, n, k], tokens) = (spec.config.tile, spec.warp_tile()[1]);
        whole_blocks(spec, [WARP, Gate::of(spec, 1).halves(), SLICE])?;
        whole_pairs(spec, [WARP, 1])?;
        needs_grain(spec, CHUNK, "mma=gemv")?;
        need!(
            Operands,
            spec.ordered(spec.packed_encodings())[1].is_none(),
            "mma=gemv decodes only its operand along M"
        );
        need!(
            Resources,
            k <= BLOCK && spec.positions().saturating_mul(k) <= MAX_UNROLLED,
            "with mma=gemv, tile={m}x{n}x{k} may have a K of at most {BLOCK}, and at most {MAX_UNROLLED} products for \
             each thread: use a smaller tile"
        );
        Ok(spec.accumulators() + rows(spec) * ROW_REGISTERS + tokens * SLICE)
    }

    fn tiles(&self, _: &Spec, _: &Chip, _: &Product) -> Vec<[u32; 3]> {
        TILES.into()
    }

    /// Two rows for each thread halve the work on the activations, and one leaves more warps.
    fn warps(&self, _: &Spec, _: &Chip, [m, ..]: [u32; 3], _: u32) -> Vec<[u32; 2]> {
        [2, 1].map(|rows| [(m / (rows * WARP)).max(1), 1]).into()
    }

    fn invariant_tile(&self, _: u32, _: u32) -> ([u32; 3], [u32; 2]) {
        unreachable!("a batch-invariant product takes mma=fma, which comes first")
    }

    /// A thread also widens each activation.
    fn rate(&self, spec: &Spec, chip: &Chip) -> f64 {
        chip.fma_rate / (1.0 + f64::from(rows(spec).max(1)).recip())
    }

    /// All lanes read the same activations, which takes as long as if eight of them read different ones.
    fn reuse(&self, spec: &Spec) -> [f64; 2] {
        let [rows, tokens] = spec.warp_tile().map(f64::from);
        [rows / 8.0, tokens]
    }

    fn is_scalar(&self) -> bool {
        true
    }

    fn reads(&self, copy: &CopyDescriptor) -> bool {
        copy.kind == CopyKind::Load
    }

    fn decodes(&self) -> bool {
        true
    }

    fn decoding_instructions(&self, spec: &Spec) -> f64 {
        spec.decoder().map_or(0.0, |decoder| if decoder.has_plain_nibbles() { 6.0 } else { 9.0 })
    }

    /// The other backends decode for their tensor cores, or have not been timed with it.
    fn is_outdone(&self, product: &Product, chip: &Chip, _: &CopyDescriptor, _: Plan) -> bool {
        let [m, n, _] = product.sizes();
        let tokens = match product.encodings() {
            [None, Some(_)] => m,
            [Some(_), None] => n,
            _ => usize::MAX,
        };
        tokens > MAX_TOKENS || chip.capabilities.language != Language::Spirv
    }
}

impl MmaInstruction<SharedStage> for Descriptor {
    fn primitive<'f>(&self, frame: &'f Frame<'f>) -> Box<dyn Mma<SharedStage> + 'f> {
        Box::new(Gemv(frame.spec))
    }
}

struct Gemv<'s>(&'s Spec);

struct Rows<'s> {
    spec: &'s Spec,
    /// The thread's first row, from which its others are a warp apart, and its first token.
    origin: [Value; 2],
    /// The K of the next stage.
    depth: Variable,
    /// For each row, the sum with each token.
    sums: Vec<Vec<Variable>>,
}

impl Mma<SharedStage> for Gemv<'_> {
    fn begin(&self, team: &Team) -> Box<dyn Accumulator<SharedStage> + '_> {
        let (spec, [row, token]) = (self.0, team.warp_origin(self.0.config.warps, self.0.warp_tile()));
        let zeros = |_| (0..spec.warp_tile()[1]).map(|_| Variable::zero(Type::F32)).collect();
        let sums = (0..rows(spec)).map(zeros).collect();
        Box::new(Rows { spec, origin: [row + team.lane, token], depth: Variable::new(0), sums })
    }

    fn lanes(&self) -> [StridedGroup; 2] {
        StridedGroup::grid([WARP, 1])
    }
}

/// The slice at `k` of a plain tile's row, which is `step` after `origin`.
fn plain_slice(tile: SharedTile, origin: Value, step: u32, k: u32) -> Vec<Value> {
    let (dtype, width) = (tile.layout.dtype, CHUNK / tile.layout.dtype.bytes());
    let chunk = |k| ir::unpack(dtype, &ir::load(tile.address([origin, 0.into()], [step, k]), CHUNK, true), width);
    (k..k + SLICE).step_by(width as usize).flat_map(chunk).collect()
}

/// One packed row during one step.
struct PackedRow<'a> {
    streams: Streams<'a>,
    decoder: Decoder,
    origin: Value,
    step: u32,
    block: Option<[Value; 2]>,
    /// What the last slice used: a read of each stream, and its group.
    words: [Vec<Value>; 3],
    group: Option<Affine>,
}

impl<'a> PackedRow<'a> {
    fn new(streams: Streams<'a>, decoder: Decoder, origin: Value, step: u32) -> Self {
        let block = (decoder.encoding.bits(Stream::BlockScales) > 0)
            .then(|| decoder.block(streams.scales(Stream::BlockScales, origin, step, 0)[0]));
        Self { streams, decoder, origin, step, block, words: Default::default(), group: None }
    }

    /// The weights of the slice at `k`, which follows the last.
    fn slice(&mut self, k: u32) -> Vec<Value> {
        let (&Self { streams, decoder, origin, step, .. }, encoding) = (&*self, self.decoder.encoding);
        if k.is_multiple_of(encoding.group.into()) {
            let (read, index) =
                if encoding.bits(Stream::Scales) > 0 { streams.locate(Stream::Scales, k) } else { (0, 1) };
            if index == 0 {
                self.words[Stream::Scales as usize] = streams.scales(Stream::Scales, origin, step, read);
            }
            self.group = Some(decoder.group(&self.words[Stream::Scales as usize], index, self.block));
        }
        let [low, high] =
            [Stream::Codes, Stream::HighBits].map(|it| (encoding.bits(it) > 0).then(|| self.piece(it, k)));
        decoder.slice(low.expect("there are codes"), high, self.group.expect("a step starts a group"))
    }

    /// The piece of a stream of codes that has the slice at `k`, and the bit of each byte at which that starts.
    fn piece(&mut self, stream: Stream, k: u32) -> (Vec<Value>, Value) {
        let (&Self { streams, origin, step, .. }, encoding) = (&*self, self.decoder.encoding);
        let (covered, bits) = (encoding.piece_columns(stream), encoding.bits(stream));
        if k.is_multiple_of(covered) {
            let address = match stream {
                Stream::Codes => streams.tile(stream).address([origin, 0.into()], [step, k / covered * PIECE]),
                _ => streams.address(stream, origin, step, k / covered * PIECE),
            };
            self.words[stream as usize] = ir::load(address, PIECE, true);
        }
        (self.words[stream as usize].clone(), (streams.passed(stream) + k % covered) / SLICE * bits)
    }
}

impl Accumulator<SharedStage> for Rows<'_> {
    fn seek(&self, depth: Value) {
        self.depth.set(depth);
    }

    fn multiply(&self, stage: &SharedStage) {
        let (spec, [row, token]) = (self.spec, self.origin);
        let packed = Streams::next(spec, stage, self.depth)[0].zip(spec.decoder());
        let new = |index| packed.map(|(streams, decoder)| PackedRow::new(streams, decoder, row, index * WARP));
        let mut rows: Vec<_> = (0..rows(spec)).map(new).collect();
        for k in (0..spec.config.tile[2]).step_by(SLICE as usize) {
            let tokens: Vec<_> = (0..spec.warp_tile()[1]).map(|step| plain_slice(stage[1], token, step, k)).collect();
            for ((index, packed), sums) in (0..).zip(&mut rows).zip(&self.sums) {
                let weights =
                    packed.as_mut().map_or_else(|| plain_slice(stage[0], row, index * WARP, k), |it| it.slice(k));
                for (sum, token) in sums.iter().zip(&tokens) {
                    sum.set(weights.iter().zip(token).fold(sum.get(), |sum, (weight, &x)| weight.fma(x, sum)));
                }
            }
        }
    }

    fn drain(&self) -> Vec<Fragment> {
        let offsets =
            (0..rows(self.spec)).flat_map(|row| (0..self.spec.warp_tile()[1]).map(move |token| [row * WARP, token]));
        vec![Fragment::places(self.origin, offsets.collect()).with(self.sums.concat().into_iter().map(Variable::get))]
    }
}
