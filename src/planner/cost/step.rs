//! One block's work in one step of K.

use kernels::cuda::chips::Architecture;
use kernels::cuda::is_trimmed;
use kernels::problem::{Chip, CopyKind, DType, Fixup, MAX_VECTOR, MmaKind, Target};
use kernels::tile::{Spec, StagedOperand};

use super::memory::pitch;
use super::{Model, Weights, norm, penalty};

/// An SM's schedulers, each of which needs a warp.
const SCHEDULERS: f64 = 4.0;
/// The bytes of a line of L2.
pub const CACHE_LINE: u32 = 128;
/// An accumulator of this many registers leaves few for anything else.
const LONG_SUM: u32 = 128;
/// Where nothing was timed, whole vectors are taken to lose this share if they go through registers and need not.
const NEEDLESS_REGISTERS: f64 = 0.1;
/// Block loads transpose only 32-bit elements, so an M-major A is unpacked in registers.
const UNPACKING: f64 = 0.25;

/// The products of two elements that an SM adds in a cycle.
pub fn rate(spec: &Spec, chip: &Chip) -> f64 {
    spec.mma.rate(spec, chip) / f64::from(spec.mma.products(spec.dtype()))
}

pub struct Step {
    /// The cycles at the instruction's full rate.
    pub math: f64,
    /// The bytes that warps read from the stage, that fill it, and that the block draws from L2.
    reads: f64,
    pub fills: f64,
    pub drawn: f64,
    /// The lines that TMA writes, and those of them that lie outside the matrix.
    lines: f64,
    outside: f64,
    /// The bytes in panels that are narrower than a line of L2, times the extra lines that this takes.
    narrow: f64,
}

impl Step {
    pub fn new(model: &Model<'_>) -> Self {
        let (spec, config) = (model.spec, model.spec.config);
        let ([m, n, k], [warp_m, warp_n]) = (config.tile.map(f64::from), spec.warp_tile().map(f64::from));
        // An element is read once for all the rows or columns that one read serves.
        let served = match config.mma {
            MmaKind::WGMMA if spec.dtype().is_complex() => [64.0 / 3.0, warp_n / 2.0],
            MmaKind::WGMMA => [64.0, warp_n],
            _ if spec.mma.is_scalar() => [warp_m / 2.0, warp_n / 4.0],
            _ => [warp_m, warp_n],
        };
        let (size, kept) = (f64::from(spec.dtype().bytes()), if spec.sparsity().is_some() { 0.5 } else { 1.0 });
        let (math, reads) =
            (m * n * k * kept / rate(spec, model.chip), m * n * k * size * (served[0].recip() + kept / served[1]));
        let rounds: f64 = model.waves.iter().map(|wave| wave.count).sum();
        let extents = spec.ordered([model.product.shape[2], model.product.shape[3]]);
        let mut step = Self { math, reads, fills: 0.0, drawn: 0.0, lines: 0.0, outside: 0.0, narrow: 0.0 };

        for (matrix, stream @ StagedOperand { side, form, .. }) in
            model.sources().into_iter().zip(StagedOperand::all(spec))
        {
            let bytes = [m * kept, n][side] * k * size;
            let inside = (extents[side] as f64 / f64::from(spec.covered()[side])).min(1.0);
            let line = [config.tile[side], config.tile[2]][form.inner] * form.dtype.bytes();
            let span = CACHE_LINE.min(1 << line.trailing_zeros());
            let uneven = penalty(!pitch(matrix).is_multiple_of(span as usize), model.w.uneven_lines);
            let (lines, sharers) = (bytes / f64::from(span) * uneven, f64::from(config.cluster[1 - side]));
            step.narrow += bytes * f64::from(CACHE_LINE / span - 1);
            step.fills += bytes;
            let spread = model.bytes(matrix) / (model.w.hot_share * model.chip.cache);
            let hot = penalty(rounds > 1.0, model.w.hot_lines / spread.mul_add(spread, 1.0));
            step.drawn += bytes * inside * uneven * hot / sharers;
            if is_trimmed(spec, stream) {
                step.lines += lines * inside / sharers;
                continue;
            }
            step.lines += lines / sharers;
            // The last block of a ragged side is the slowest. All wait for it, unless later waves even that out.
            let (covered, clusters) = (spec.covered()[side] as usize, model.geometry.grid()[side].max(1));
            let excess = (clusters * config.cluster[side] as usize * covered).saturating_sub(extents[side]);
            let weight = if clusters == 1 { 1.0 } else { model.w.ragged_edge / rounds.clamp(1.0, clusters as f64) };
            step.outside += lines * (excess as f64 / covered as f64).min(1.0) * weight;
        }
        step
    }

    /// An SM's time for it, when `together` blocks share the SM.
    pub fn cycles(&self, model: &Model<'_>, together: f64) -> f64 {
        let (spec, config, w) = (model.spec, model.spec.config, model.w);
        let (busy, ahead) = match config.copy {
            CopyKind::Tma if config.mma == MmaKind::WGMMA => (self.warpgroups(model, together), config.stages - 1),
            CopyKind::Tma => (self.warps(model, together, 0.0) * w.fed_warps + w.handover / together, config.stages),
            CopyKind::Block => {
                let math = self.math * (SCHEDULERS / (f64::from(spec.team_size() / spec.lanes) * together)).max(1.0);
                (
                    (math * penalty(spec.operands()[0].inner == 0, UNPACKING)).max(self.reads / w.shared_rate),
                    config.stages,
                )
            }
            CopyKind::Async => (self.warps(model, together, 1.0), config.stages - 1),
            CopyKind::Load => (self.warps(model, together, 1.0 + w.through_registers), 1),
        };
        let engine =
            if config.copy == CopyKind::Tma { self.lines * w.line + self.outside * w.outside_line } else { 0.0 };
        let filling = self.fills / model.chip.fill_rate * w.fill + engine;
        // The first loads all start together.
        let steps: f64 = model.waves.iter().map(|wave| wave.count * wave.steps).sum();
        let later = 1.0 - (f64::from(ahead) * together / steps).min(1.0) * w.first_loads.min(1.0);
        let latency = later * w.latency / (f64::from(ahead) * together);
        norm([busy, filling, latency], w.step_order) + if spec.cluster_size() > 1 { w.cluster_step } else { 0.0 }
    }

    fn warpgroups(&self, model: &Model<'_>, together: f64) -> f64 {
        let (spec, w) = (model.spec, model.w);
        let alone = spec.team_size() == 128 && together == 1.0;
        let turns = spec.is_transposed(0);
        let waits = turns || spec.promotes() || spec.sparsity().is_some() || spec.dtype().is_complex();
        let math = self.math * w.wgmma * penalty(turns || spec.promotes(), w.involved);
        let shared = (self.fills.mul_add(w.shared_write, self.reads) + self.narrow * w.narrow_panels) / w.shared_rate;
        norm([math, shared, w.least_step / together], w.step_order) + if waits && alone { w.unlagged } else { 0.0 }
    }

    /// Warps that read their own fragments, and move each byte of the stage in so many `trips`.
    fn warps(&self, model: &Model<'_>, together: f64, trips: f64) -> f64 {
        let (spec, w, streams) = (model.spec, model.w, StagedOperand::all(model.spec));
        let each = f64::from(spec.team_size() / spec.lanes) * together / SCHEDULERS;
        let turned = if spec.requirements[0].transposes[0] { w.turned_reads } else { 0.0 };
        let along =
            streams.iter().filter(|stream| spec.requirements[0].prefers_mn_major && stream.form.inner == 1).count();
        let (slowness, read_rate, across) = match () {
            _ if spec.mma.is_scalar() => (w.warp_fma, w.scalar_read_rate, w.scalar_across),
            _ if spec.sum_type == DType::F64 => (w.warp_double, w.double_read_rate, w.double_across),
            _ if model.chip.target == Target::Sm90a => (w.warp_tensor, w.warp_read_rate, turned),
            // On Hopper the tensor cores wait for such warps and hide some of their reads. Elsewhere they are the
            // limit.
            _ => (1.0, w.warp_read_rate, turned),
        };
        let skewed = streams.iter().any(|stream| stream.skewed);
        let thirst = match spec.config.copy {
            CopyKind::Tma if spec.sum_type == DType::F64 => w.few_double_warps,
            CopyKind::Tma => w.few_fed_warps,
            _ if skewed => w.few_skewed_warps,
            _ => w.few_warps,
        };
        let few = (1.0 + thirst / each.max(1.0)) / each.min(1.0);
        let dearer = |stream: &StagedOperand| match stream.form.inner {
            1 if stream.skewed => w.skewed_reads,
            _ if stream.skewed => w.skewed_across,
            inner => across * (1 - inner) as f64,
        };
        let reads = self.reads * (1.0 + streams.iter().map(dearer).sum::<f64>()) / read_rate;
        // A narrow load costs as much as a wide one.
        let narrowest = streams.iter().map(|stream| if stream.skewed { 8 } else { stream.form.vector }).min();
        // Narrow copies pass through L1.
        let is_starved = spec.config.copy == CopyKind::Async
            && streams.iter().any(|stream| !stream.skewed && stream.form.vector < MAX_VECTOR)
            && model.starves_l1();
        // Whole vectors gain nothing from their way through registers.
        let is_needless = spec.config.copy == CopyKind::Load && narrowest == Some(MAX_VECTOR);
        let lacks_timings =
            Architecture::of(spec.target).is_some_and(|chip| chip.is_at_least([8, 0]) && !chip.is_specific());
        let is_cramped = spec.splits(Fixup::Last) && spec.accumulators() >= LONG_SUM;
        few * penalty(is_cramped, w.cramped)
            * penalty(spec.tiles_per_block() > 1 && spec.team_size() > spec.lanes, w.shared_barriers)
            * penalty(is_starved, w.starved)
            * penalty(is_needless, if lacks_timings { NEEDLESS_REGISTERS } else { w.needless_registers })
            * penalty(!spec.team_size().is_power_of_two(), w.odd_warps)
            * (self.math * slowness * w.register_conflicts.mul_add(along as f64, 1.0)
                + reads
                + self.fills * trips * 16.0 / narrowest.map_or(1.0, f64::from) / w.warp_copy_rate)
    }

    pub fn cycles_lost_to_power(&self, w: &Weights) -> f64 {
        (self.reads * w.read_power + self.drawn * w.cache_power) / 1024.0
    }
}
