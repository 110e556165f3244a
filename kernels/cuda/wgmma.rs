//! Hopper's tensor cores: a warpgroup multiplies 64 rows straight from shared memory, asynchronously.
//!
//! One stage's multiplies stay in flight while the next stage's are issued, so a stage is released one step late.
//! Those that use registers beside the accumulator finish within their step, and another warpgroup fills the gap.

use super::accumulator::{
    AccumulatorRegisters, BLOCK, IN_BLOCK, LANES, PERIODS, PROMOTED_BYTES, PROMOTED_SLICES, SLICE_BYTES, indices,
    type_names,
};
use super::instructions::{WARPGROUP, produce};
use super::mma_sync::{load_matrices, selector};
use super::packed::{self, Strip};
use super::sum_factors::SumFactors;
use crate::ir::text::list;
use crate::ir::{self, Type, Value, Variable};
use crate::portable::layout::{CHUNK, SWIZZLE_LINES};
use crate::portable::stage::{SharedStage, SharedTile, StageRing};
use crate::portable::streams::Streams;
use crate::problem::encoding::SLICE;
use crate::problem::{Chip, DType, MAX_VECTOR, MmaKind, Precision, Product, Ptx, Swizzle, Target, sparse};
use crate::tile::needs::{whole_blocks, whole_pairs};
use crate::tile::requirements::PACKED_DEPTH;
use crate::tile::{
    Accumulator, CopyDescriptor, Fragment, Frame, Mma, MmaDescriptor, MmaInstruction, Rejection, Requirements, Spec,
    StridedGroup, Team, WARP, need, tiling,
};

const WARPS: u32 = WARPGROUP / WARP;
/// The rows of one instruction, and its most columns.
const ROWS: u32 = WARPS * BLOCK[0];
const MAX_COLUMNS: u32 = 256;
/// Above this many, the columns of an integer instruction come in sixteens.
const FINE_INTEGER_COLUMNS: u32 = 32;
/// The most registers for an accumulator together with the temporary one that is promoted to it.
const PROMOTING_REGISTERS: u32 = 192;
/// The registers for a complex A: two forms of it for each of two instructions in flight.
const COMPLEX_REGISTERS: u32 = 16;
/// A gate's run along M: a lane's two rows in a strip are this far apart, and a warp's strips are not neighbours.
const GATE_RUN: u32 = 8;
/// The most forms of the K loop that a grouped kernel has, each for another number of columns.
const MAX_PREFIXES: u32 = 8;
/// The most registers that hold the short sums of unscaled codes.
const LATE_REGISTERS: u32 = 32;
/// The first PTX with sparse wgmma, and the first that mixes a signed and an unsigned operand.
const SPARSE_PTX: Ptx = Ptx(8, 2);
const MIXED_SIGN_PTX: Ptx = Ptx(8, 4);

/// The sides of the tiles that are tried.
const TILE_ROWS: [u32; 4] = [128, 256, 192, 64];
const TILE_COLUMNS: [u32; 17] = [256, 240, 224, 208, 192, 176, 160, 144, 128, 112, 96, 80, 64, 48, 32, 16, 8];
/// Small tiles also take longer steps: each K for 16-bit elements, and the most rows and columns in all that have it.
const TILE_DEPTHS: [(u32, u32); 3] = [(64, u32::MAX), (128, 192), (256, 96)];
/// About how many times fewer bytes a packed operand has.
const PACKED_SHRINK: u32 = 4;
/// TMA copies a row-major B in swizzled panels of 64 columns, and each half of a gate needs a panel of its own.
const GATED_PANELS: usize = 128;

struct Wgmma<'s>(pub &'s Spec);

fn depth(spec: &Spec) -> u32 {
    SLICE_BYTES / spec.dtype().bytes() * if spec.sparsity().is_some() { 2 } else { 1 }
}

/// The columns of one instruction. Halves save registers only in a single strip: with more, the assembler spills.
fn columns(spec: &Spec) -> u32 {
    let [rows, columns] = spec.warp_tile();
    let halves = spec.promotes() && rows == BLOCK[0] && spec.accumulators() + columns / 2 > PROMOTING_REGISTERS;
    if halves && columns.is_multiple_of(2 * BLOCK[1]) { columns / 2 } else { columns }
}

/// The slices of K that are decoded while those before them are multiplied.
fn decoded_slices(spec: &Spec) -> u32 {
    if spec.config.tile[2] > PACKED_DEPTH && spec.warp_tile()[0] == BLOCK[0] { 4 } else { 2 }
}

/// The same where sums over each `depth` are scaled, each of which needs registers.
fn late_slices(spec: &Spec, depth: u32) -> u32 {
    let sums = LATE_REGISTERS / (spec.accumulators() + spec.warp_tile()[1] / 2);
    decoded_slices(spec).min((1 << sums.max(1).ilog2()) * depth / SLICE)
}

fn mixes_signs([a, b]: [DType; 2]) -> bool {
    a.is_integer() && a != b
}

/// The sides that an extent fills, and those that just hold it: the least, and the least power of two.
fn sides_for(sides: &[u32], extent: usize) -> Vec<u32> {
    let least = sides.iter().copied().filter(|&side| side as usize >= extent).min().unwrap_or(u32::MAX);
    sides.iter().copied().filter(|&side| side <= least || side == least.next_power_of_two().max(64)).collect()
}

impl MmaKind {
    /// Hopper's tensor cores, which a warpgroup drives asynchronously.
    pub const WGMMA: Self = Self("wgmma");
}

pub struct Descriptor;

impl MmaDescriptor for Descriptor {
    fn kind(&self) -> MmaKind {
        MmaKind::WGMMA
    }

    fn takes(&self, chip: &Chip, dtype: DType, precision: Precision) -> Option<Requirements> {
        let exists = chip.target == Target::Sm90a && !matches!(dtype, DType::F64 | DType::C32 | DType::C64);
        let (transposes, sparse) =
            ([dtype == DType::F32 && precision == Precision::Tf32, false], chip.ptx >= SPARSE_PTX);
        Some(Requirements { transposes, sparse, ..Requirements::tensor_core(dtype, precision).filter(|_| exists)? })
    }

    fn needs(&self, spec: &Spec) -> Result<u32, Rejection> {
        let (config, dtype, sparse) = (spec.config, spec.dtype(), spec.sparsity().is_some());
        let ([m, n, k], [down, across]) = (config.tile, config.warps);
        let least = depth(spec) * dtype.bytes();
        let span = match config.swizzle {
            Swizzle::Span(span) => span,
            Swizzle::Xor(xor) => CHUNK << xor.bits, // if TMA can write it
        };
        need!(Mechanism, span >= least, "mma=wgmma reads swizzled tiles: use a swizzle from {least} to 128");
        need!(
            Mechanism,
            down % WARPS == 0,
            "mma=wgmma needs a multiple of {WARPS} warps along M, not warps={down}x{across}"
        );
        need!(
            Shape,
            n <= across * MAX_COLUMNS,
            "mma=wgmma has at most {MAX_COLUMNS} columns, but tile={m}x{n}x{k} asks for more"
        );
        // Where N runs along a tile's lines, each warpgroup's columns must be whole swizzled panels.
        let right = StageRing::layouts(spec)[1];
        let multiple = match right.inner {
            1 if dtype.is_integer() && n > across * FINE_INTEGER_COLUMNS => 2 * BLOCK[1],
            1 => BLOCK[1],
            _ if right.swizzled => right.span / dtype.bytes(),
            _ => 2 * BLOCK[1],
        };
        whole_blocks(spec, [BLOCK[0], multiple, if sparse { sparse::BLOCK[1] } else { depth(spec) }])?;
        whole_pairs(spec, PERIODS)?;
        let strips = spec.warp_tile()[0] / BLOCK[0];
        Ok(spec.accumulators()
            + match () {
                _ if spec.decoder().is_some() => {
                    let shorts = |(depth, _)| {
                        late_slices(spec, depth).div_ceil(depth / SLICE) * (strips + 1) * columns(spec) / 2
                    };
                    strips * (2 * 4 * decoded_slices(spec) + packed::STRIP_REGISTERS)
                        + packed::late_scaling(spec).map_or(0, shorts)
                        - if strips == 1 && columns(spec) <= 16 { packed::STRIP_REGISTERS } else { 0 }
                }
                _ if spec.scales_sums() => columns(spec) / 2 + SumFactors::registers(spec),
                _ if spec.promotes() => columns(spec) / 2,
                _ if spec.is_transposed(0) => strips * k / 2,
                _ if sparse => strips * k / sparse::BLOCK[1],
                _ if dtype.is_complex() => COMPLEX_REGISTERS,
                _ => 0,
            })
    }

    fn tiles(&self, spec: &Spec, _: &Chip, product: &Product) -> Vec<[u32; 3]> {
        let has_gated_panels = product.graph.gated && spec.form(spec.sources()[1]).inner == 1;
        let [m, n, k] = product.whole_sizes();
        let [m, n] = spec.ordered([m, if has_gated_panels { n.max(GATED_PANELS) } else { n }]);
        let (rows, columns) = (sides_for(&TILE_ROWS, m), sides_for(&TILE_COLUMNS, n));
        let is_packed = spec.decoder().is_some();
        let depths = |[m, n]: [u32; 2]| {
            let m_bytes = if is_packed { m / PACKED_SHRINK } else { m };
            TILE_DEPTHS.into_iter().filter(move |&(_, most)| m_bytes + n <= most).map(move |(k, _)| [m, n, k])
        };
        let usual: Vec<_> =
            rows.into_iter().flat_map(|m| columns.iter().map(move |&n| [m, n])).flat_map(depths).collect();
        let tiles = tiling::for_type(spec, tiling::listed(spec, &usual, &[[64, 512, 64]]));
        if spec.packed_encodings() == [None; 2] {
            tiling::shortened(k, tiling::deepened_if_sparse(spec, tiles))
        } else {
            tiles
        }
    }

    /// Decoding for few columns is bound by its instructions, and so is also tried with a warp for every strip.
    fn warps(&self, spec: &Spec, _: &Chip, [m, n, _]: [u32; 3], teams: u32) -> Vec<[u32; 2]> {
        let usual = match () {
            _ if n > MAX_COLUMNS => [WARPS, 2],
            _ if teams > 1 => [WARPS, 1],
            _ => [[8, 12].into_iter().find(|warps| m % (BLOCK[0] * warps) == 0).unwrap_or(WARPS), 1],
        };
        let has_more = spec.decoder().is_some() && teams == 1 && n <= ROWS && m / BLOCK[0] > usual[0];
        [usual].into_iter().chain(has_more.then_some([m / BLOCK[0], 1])).collect()
    }

    fn invariant_tile(&self, bytes: u32, registers: u32) -> ([u32; 3], [u32; 2]) {
        ([ROWS, 128 / registers, PROMOTED_BYTES / bytes], [WARPS, 1])
    }

    /// A complex product is three real ones of twice the K.
    fn products(&self, dtype: DType) -> u32 {
        if dtype.is_complex() { 6 } else { 1 }
    }

    /// A complex product reads B in each of its three instructions, and A twice.
    fn reuse(&self, spec: &Spec) -> [f64; 2] {
        let [rows, columns] = [ROWS, spec.warp_tile()[1]].map(f64::from);
        if spec.dtype().is_complex() { [rows / 3.0, columns / 2.0] } else { [rows, columns] }
    }

    fn is_asynchronous(&self) -> bool {
        true
    }

    fn reads(&self, copy: &CopyDescriptor) -> bool {
        copy.has_producer
    }

    fn decodes(&self) -> bool {
        true
    }

    fn scales_sums(&self) -> bool {
        true
    }

    fn decoding_instructions(&self, spec: &Spec) -> f64 {
        match packed::late_scaling(spec) {
            Some((_, instructions)) => instructions,
            None if spec.scales_sums() => SumFactors::instructions(spec),
            None => spec.decoder().map_or(0.0, packed::instructions),
        }
    }

    fn scaled_depth(&self, spec: &Spec) -> Option<u32> {
        packed::late_scaling(spec).map(|(depth, _)| depth)
    }

    fn prefix_step(&self, spec: &Spec) -> Option<u32> {
        let columns = spec.warp_tile()[1];
        let is_plain = !spec.promotes() && spec.dtype().bytes() == 2 && spec.operands()[1].inner == 1;
        if !(spec.is_grouped() && spec.config.swap && is_plain) || packed::late_scaling(spec).is_some() {
            return None;
        }
        (BLOCK[1]..columns)
            .step_by(BLOCK[1] as usize)
            .find(|&step| columns.is_multiple_of(step) && columns / step <= MAX_PREFIXES)
    }

    fn gate_run(&self, spec: &Spec, side: usize) -> u32 {
        if side == 0 { GATE_RUN } else { spec.warp_tile()[side] / 2 }
    }

    fn promotion_bytes(&self) -> Option<u32> {
        Some(PROMOTED_BYTES)
    }

    fn ptx(&self, spec: &Spec) -> Option<Ptx> {
        mixes_signs(spec.dtypes()).then_some(MIXED_SIGN_PTX).or(spec.sparsity().map(|_| SPARSE_PTX))
    }

    fn is_offered(&self, chip: &Chip, dtypes: [DType; 2]) -> bool {
        !mixes_signs(dtypes) || chip.ptx >= MIXED_SIGN_PTX
    }
}

impl MmaInstruction<SharedStage> for Descriptor {
    fn primitive<'f>(&self, frame: &'f Frame<'f>) -> Box<dyn Mma<SharedStage> + 'f> {
        Box::new(Wgmma(frame.spec))
    }
}

struct Warpgroup<'s> {
    spec: &'s Spec,
    /// The group's first row of each operand, and this warp's of A.
    corner: [Value; 2],
    own_row: Value,
    lane: Value,
    sum: AccumulatorRegisters,
    /// The K of the next stage.
    depth: Variable,
}

impl Mma<SharedStage> for Wgmma<'_> {
    fn begin(&self, team: &Team) -> Box<dyn Accumulator<SharedStage> + '_> {
        let Self(spec) = self;
        let (extents, group, groups_down) = (spec.warp_tile(), team.warp / WARPS, spec.config.warps[0] / WARPS);
        let across = if spec.config.warps[1] == 1 { 0.into() } else { group / groups_down };
        let corner = [group % groups_down * (WARPS * extents[0]), across * extents[1]];
        let own_row = corner[0] + team.warp % WARPS * BLOCK[0];
        let sum = AccumulatorRegisters::new(spec, [own_row, corner[1]], team.lane, ROWS);
        Box::new(Warpgroup { spec, corner, own_row, lane: team.lane, sum, depth: Variable::new(0) })
    }

    fn lanes(&self) -> [StridedGroup; 2] {
        LANES
    }

    fn lag(&self) -> u32 {
        let Self(spec) = self;
        let reads_registers = spec.dtype().is_complex()
            || spec.is_transposed(0)
            || packed::late_scaling(spec).is_some()
            || (spec.decoder().is_some() && spec.is_grouped());
        u32::from(!spec.promotes() && spec.sparsity().is_none() && !reads_registers)
    }
}

/// Where one instruction finds A.
enum OperandA {
    Shared(Value),
    Registers([Value; 4]),
    /// A 2:4 operand in shared memory, this lane's indices, and the selector of the lanes that supply them.
    Sparse(Value, Value, u32),
}

impl Warpgroup<'_> {
    /// `sum` becomes A·B, plus what it held if it `adds`.
    fn issue(&self, sum: &[impl std::fmt::Display], a: OperandA, b: Value, adds: bool) {
        let (spec, dtype, adds) = (self.spec, self.spec.dtype(), u32::from(adds));
        // A from registers has no order to state.
        let stated = usize::from(matches!(a, OperandA::Registers(_)));
        let (kind, operands) = match a {
            OperandA::Shared(a) => ("", format!("{a}, {b}")),
            OperandA::Registers(a) => ("", format!("{{{}}}, {b}", list(a))),
            OperandA::Sparse(a, indices, selector) => (".sp", format!("{a}, {b}, {indices}, {selector}")),
        };
        let options = match dtype.bytes() {
            _ if dtype.is_integer() => String::new(),
            2 => format!(", 1, 1, {}", list(spec.operands()[stated..].iter().map(|form| 1 - form.inner))),
            _ => ", 1, 1".into(),
        };
        let (shape, types) = (format!("m{ROWS}n{}k{}", 2 * sum.len(), depth(spec) * dtype.parts()), type_names(spec));
        ir::intrinsic(format!(
            "wgmma.mma_async{kind}.sync.aligned.{shape}.{} {{{}}}, {operands}, {adds}{options}",
            types.join("."),
            list(sum)
        ));
    }

    fn slices(&self) -> Vec<u32> {
        (0..self.spec.config.tile[2]).step_by(depth(self.spec) as usize).collect()
    }

    /// The first row of each strip, and its accumulators.
    fn strips(&self) -> impl Iterator<Item = (u32, &Vec<Vec<Variable>>)> {
        (0..).step_by(ROWS as usize).zip(&self.sum.strips)
    }

    fn dense(&self, [left, right]: [MatrixDescriptor; 2]) {
        group(1, || {
            for k in self.slices() {
                self.strips().for_each(|(row, sums)| {
                    self.issue(&sums[0], OperandA::Shared(left.at([row, k])), right.at([0, k]), true)
                });
            }
        });
    }

    /// wgmma reads 32-bit elements only K-major, so an M-major A goes through registers.
    fn transposing(&self, [left, right]: [MatrixDescriptor; 2]) {
        let origin = [self.own_row + self.lane / 4, self.lane % 4];
        let words = |row, k| {
            let steps = [[row, k], [row + 8, k], [row, k + 4], [row + 8, k + 4]];
            OperandA::Registers(steps.map(|step| ir::load(left.tile.address(origin, step), 4, true)[0]))
        };
        let slice = |k| self.strips().map(move |(row, sums)| (&sums[0], words(row, k), k));
        let loaded: Vec<_> = self.slices().into_iter().flat_map(slice).collect();
        group(0, || loaded.into_iter().for_each(|(sum, a, k)| self.issue(sum, a, right.at([0, k]), true)));
    }

    fn decoding(&self, streams: Streams<'_>, right: MatrixDescriptor) {
        let mut strips: Vec<_> =
            self.strips().map(|(row, _)| Strip::new(streams, self.own_row, row, self.lane)).collect();
        for slices in self.slices().chunks(decoded_slices(self.spec) as usize) {
            let slice = |&k: &u32| Vec::from_iter(strips.iter_mut().map(|strip| (k, strip.slice(k))));
            let decoded: Vec<_> = slices.iter().flat_map(slice).collect();
            group(1, || {
                for ((k, words), sums) in decoded.into_iter().zip(self.sum.strips.iter().cycle()) {
                    self.issue(&sums[0], OperandA::Registers(words), right.at([0, k]), true);
                }
            });
        }
        if Wgmma(self.spec).lag() == 0 {
            wait_until_pending(0);
        }
    }

    /// Multiplies plain codes, and beside them ones. Both sums over each `depth` of K then join the accumulator, by their
    /// group's scale and offset.
    fn scaling_late(&self, streams: Streams<'_>, right: MatrixDescriptor, depth: u32) {
        let strip = |(row, _)| Strip::new(streams, self.own_row, row, self.lane).unscaled();
        let mut strips: Vec<_> = self.strips().map(strip).collect();
        let (ones, count) = (strips[0].ones(), self.spec.warp_tile()[1] as usize / 2);
        // Each lot has the short sums of each strip and then those of the ones. What is due has each strip's scaling.
        let declared = |count| Vec::from_iter((0..count).map(|_| ir::declare(Type::F32)));
        let (together, mut due) = (late_slices(self.spec, depth), Vec::<(u32, Vec<_>)>::new());
        let lots = Vec::from_iter(
            (0..(together * SLICE).div_ceil(depth))
                .map(|_| Vec::from_iter((0..=strips.len()).map(|_| declared(count)))),
        );
        let shorts = |k: u32| &lots[(k / depth) as usize % lots.len()];
        let join = |(k, scalings): (u32, Vec<[[Value; 2]; 2]>)| {
            let shorts = shorts(k);
            for ((sums, short), scaling) in self.sum.strips.iter().zip(shorts).zip(scalings) {
                for (index, sum) in sums[0].iter().enumerate() {
                    let [scale, offset] = scaling[usize::from(IN_BLOCK[index % IN_BLOCK.len()][0] > 0)];
                    sum.set(short[index].fma(scale, shorts[shorts.len() - 1][index].fma(offset, sum.get())));
                }
            }
        };
        for slices in self.slices().chunks(together as usize) {
            let decode = |&k: &u32| Vec::from_iter(strips.iter_mut().map(|strip| strip.slice(k)).chain([ones]));
            let decoded: Vec<_> = slices.iter().map(decode).collect();
            if slices[0] > 0 {
                wait_until_pending(0);
            }
            due.drain(..).for_each(join);
            group(1, || {
                for (&k, fragments) in slices.iter().zip(decoded) {
                    for (short, words) in shorts(k).iter().zip(fragments) {
                        self.issue(short, OperandA::Registers(words), right.at([0, k]), k % depth > 0);
                    }
                }
            });
            due.extend(
                slices
                    .iter()
                    .filter(|&k| (k + SLICE).is_multiple_of(depth))
                    .map(|&k| (k, strips.iter_mut().map(|strip| strip.scaling(k)).collect())),
            );
        }
        wait_until_pending(0);
        due.into_iter().for_each(join);
    }

    fn sparse(&self, [left, right]: [MatrixDescriptor; 2], tile: SharedTile) {
        let blocks = || (0..self.spec.config.tile[2]).step_by(sparse::BLOCK[1] as usize);
        let strip =
            |(row, _)| blocks().map(|k| indices(tile, self.own_row, self.lane, [row, k]) ^ sparse::BLANK).collect();
        let words: Vec<Vec<_>> = self.strips().map(strip).collect();
        group(0, || {
            for k in self.slices() {
                for ((row, sums), words) in self.strips().zip(&words) {
                    let a = OperandA::Sparse(
                        left.at([row, k / 2]),
                        words[(k / sparse::BLOCK[1]) as usize],
                        selector(self.spec, k),
                    );
                    self.issue(&sums[0], a, right.at([0, k]), true);
                }
            }
        });
    }

    /// With the `streams` of two quantised operands, the sums are scaled as they are promoted.
    fn promoting(&self, [left, right]: [MatrixDescriptor; 2], streams: Option<[Streams<'_>; 2]>) {
        let columns = columns(self.spec) as usize;
        for slices in self.slices().chunks(PROMOTED_SLICES) {
            // With registers of their own for each part, the assembler would hold two parts at once, and spill.
            let short = Vec::from_iter((0..columns / 2).map(|_| ir::declare(Type::F32)));
            let strips = Vec::from_iter(self.strips().map(|(row, _)| row));
            let factors = streams
                .map(|streams| SumFactors::new(streams, [self.own_row, self.corner[1]], self.lane, slices[0], &strips));
            for (row, sums) in self.strips() {
                for (column, sums) in (0..).step_by(columns).zip(sums[0].chunks(columns / 2)) {
                    group(0, || {
                        for &k in slices {
                            self.issue(
                                &short,
                                OperandA::Shared(left.at([row, k])),
                                right.at([column, k]),
                                k > slices[0],
                            );
                        }
                    });
                    for (index, (sum, &short)) in sums.iter().zip(&short).enumerate() {
                        let ([down, along], block) =
                            (IN_BLOCK[index % IN_BLOCK.len()], (index / IN_BLOCK.len()) as u32);
                        sum.set(match &factors {
                            Some(factors) => {
                                short.fma(factors.at([row + down, column + block * BLOCK[1] + along]), sum.get())
                            }
                            None => sum.get() + short,
                        });
                    }
                }
            }
        }
    }

    /// B stays interleaved in shared memory, so each complex row is a real one of twice the length. A as it is gives
    /// ar·br + ai·bi, and with its parts exchanged ai·br + ar·bi. A third product isolates the first term of whichever
    /// of the two should have been a difference.
    fn complex(&self, [left, right]: [MatrixDescriptor; 2]) {
        let [a, b] = self.spec.terms().conjugate;
        let origin = [self.own_row + self.lane % BLOCK[0], self.lane / BLOCK[0] * (MAX_VECTOR / 2)];
        for k in self.slices() {
            for (row, sums) in self.strips() {
                let words = load_matrices(self.spec, left.tile, origin, [row, k]);
                let form = |bytes| OperandA::Registers(words.map(|word| ir::permute([word, 0.into()], bytes)));
                let forms =
                    [OperandA::Shared(left.at([row, k])), form(0x2301), form(if a == b { 0x4240 } else { 0x4341 })];
                group(1, || sums.iter().zip(forms).for_each(|(sum, a)| self.issue(sum, a, right.at([0, k]), true)));
            }
        }
        wait_until_pending(0);
    }
}

impl Accumulator<SharedStage> for Warpgroup<'_> {
    fn seek(&self, depth: Value) {
        self.depth.set(depth);
    }

    fn share(&self) -> (Value, u32) {
        (self.corner[1], self.spec.warp_tile()[1])
    }

    fn multiply_prefix(&self, stage: &SharedStage, rows: u32) {
        let mut sum = self.sum.clone();
        sum.strips.iter_mut().flatten().for_each(|sums| sums.truncate(rows as usize / 2));
        if rows > 0 {
            Warpgroup { sum, ..*self }.multiply(stage);
        }
    }

    fn multiply(&self, stage: &SharedStage) {
        let (spec, descriptor) = (self.spec, |side: usize| MatrixDescriptor::new(stage[side], self.corner[side]));
        let both = || [0, 1].map(descriptor);
        match Streams::next(spec, stage, self.depth) {
            [Some(left), Some(right)] => self.promoting(both(), Some([left, right])),
            [Some(left), None] => match packed::late_scaling(spec) {
                Some((depth, _)) => self.scaling_late(left, descriptor(1), depth),
                None => self.decoding(left, descriptor(1)),
            },
            _ if spec.sparsity().is_some() => self.sparse(both(), stage[2]),
            _ if spec.is_transposed(0) => self.transposing(both()),
            _ if spec.promotes() => self.promoting(both(), None),
            _ if spec.dtype().is_complex() => self.complex(both()),
            _ => self.dense(both()),
        }
    }

    fn drain(&self) -> Vec<Fragment> {
        wait_until_pending(0);
        self.sum.fragments(|sums| {
            let [real, imaginary, first] = *sums else { return sums.into() };
            match self.spec.terms().conjugate {
                [false, false] => vec![first + first - real, imaginary],
                [true, true] => vec![first + first - real, -imaginary],
                [true, false] => vec![real, imaginary - first - first],
                [false, true] => vec![real, first + first - imaginary],
            }
        })
    }
}

/// Issues instructions as one group, and waits until at most `pending` groups are in flight.
fn group(pending: u32, issue: impl FnOnce()) {
    ir::intrinsic("wgmma.fence.sync.aligned");
    issue();
    ir::intrinsic("wgmma.commit_group.sync.aligned");
    wait_until_pending(pending);
}

fn wait_until_pending(groups: u32) {
    ir::intrinsic(format!("wgmma.wait_group.sync.aligned {groups}"));
}

/// How wgmma finds a tile in shared memory. Addresses and distances count 16 bytes, in fields of 14 bits:
/// the start at bit 0, the distance between panels at 16, that between groups of 8 lines at 32; the swizzle is at 62.
struct MatrixDescriptor {
    tile: SharedTile,
    low: Value,
    high: u32,
}

impl MatrixDescriptor {
    fn new(tile: SharedTile, row: Value) -> Self {
        let layout = tile.layout;
        // The mask drops the block's rank in its cluster, which a shared address carries in its upper bits.
        let start = ((tile.base + layout.plain_offset([row, 0.into()])).bitcast(Type::U32) & 0x3ffff) >> 4;
        let swizzle = 1 + (128 / layout.span).ilog2();
        let low = start | ((layout.panel_bytes() / 16) << 16);
        Self { tile, low, high: (swizzle << 30) | (SWIZZLE_LINES * layout.span / 16) }
    }

    fn at(&self, position: [u32; 2]) -> Value {
        let low = self.low + self.tile.layout.plain_offset(position.map(Value::from)) / 16;
        produce(Type::U64, "mov.b64", format_args!("{{{low}, {}}}", self.high))
    }
}
