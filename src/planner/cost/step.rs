//! One tile's work in one step of K.

use kernels::problem::{Chip, Config, DType, Language, MAX_VECTOR};
use kernels::tile::{Spec, StagedOperand, WARP};

use super::waves::whole;
use super::{Call, only_if, overlapped, penalty};

/// The bytes of a line of L2.
pub const CACHE_LINE: u32 = 128;
/// Warps that copy or decode for themselves read their first fragments ahead, and so need a stage this share of a step
/// early.
const EARLY_WAIT: f64 = 0.3;
/// The share of a load's latency by which the slowest of a step's loads comes later.
const LATE_SHARE: f64 = 0.5;
/// On a chip with little shared memory, the share of a step's work during which none of a block's loads is on its way.
const SERIAL_SHARE: f64 = 0.6;
/// The penalty on a tile whose vectors do not divide evenly among the threads that copy them.
const UNEVEN_TILE: f64 = 0.1;
/// An operand of these bytes lies in so few slices of L2 that they serve it at half their rate, if all SMs read it past
/// their L1.
const HOT_BYTES: f64 = 48e3;

/// The share of a scheduler's slots that warps fill as they decode fragments.
const DECODING_SHARE: f64 = 0.6;
/// The cycles of each step in which a block's warps all wait before they decode, and the share of decoding that delays
/// an asynchronous MMA.
const DECODING_STALL: f64 = 200.0;
const EXPOSED_DECODING: f64 = 0.7;
/// About the instructions for each weight that a copy decodes: usually, and in SPIR-V, which cannot permute bytes.
const WIDENING: [f64; 2] = [8.0, 15.3];

/// The products of two elements that an SM adds in a cycle.
pub fn rate(spec: &Spec, chip: &Chip) -> f64 {
    spec.mma.rate(spec, chip) / f64::from(spec.mma.products(spec.dtype()))
}

/// The issue slots, counted for each thread, that decoding takes in a step.
fn decoding(spec: &Spec, staged: &[StagedOperand]) -> f64 {
    let (Config { tile: [m, _, k], warps: [_, across], .. }, mut widened) = (spec.config, 0);
    for staged in staged.iter().filter(|staged| staged.form.encoding.is_some()) {
        widened += staged.extents[0] * k;
    }
    f64::from(m * k * across / 2) * spec.mma.decoding_instructions(spec) / DECODING_SHARE
        + f64::from(widened) * WIDENING[usize::from(spec.capabilities.language == Language::Spirv)]
}

pub struct Step {
    /// The time of the warps' instructions, that of decoding beside an asynchronous MMA, and that of shared memory.
    issuing: f64,
    decoding: f64,
    shared: f64,
    /// The warps that each scheduler has of a tile, and the penalty that they share out.
    warps: f64,
    few_warps: f64,
    /// What a tile waits if its SM has no other, and the least that it takes.
    handover: f64,
    least: f64,
    /// The steps whose loads are on their way, and the time in which the first arrives.
    ahead: f64,
    pub first_fill: f64,
    /// The factor on the time of its loads, and the share of its work that they wait for.
    queued: f64,
    serial: f64,
    /// Each operand's tile, along the kernel's M and N.
    pub operands: [Fill; 2],
}

#[derive(Clone, Copy)]
pub struct Fill {
    bytes: f64,
    /// The bytes of one of its lines.
    pub line: u32,
    /// The lines of its side streams.
    side_lines: f64,
    /// Whether lines that lie beyond M or N are copied too.
    overhangs: bool,
}

impl Step {
    /// The blocks of an SM take `shared_bytes` of it together.
    pub fn new(spec: &Spec, shared_bytes: u32, chip: &Chip) -> Self {
        let (config, copy, costs, staged) = (spec.config, spec.copy, &chip.costs, StagedOperand::all(spec));
        let ([m, n, k], [rows, columns]) = (config.tile.map(f64::from), spec.mma.reuse(spec));
        let (size, kept) = (f64::from(spec.dtype().bytes()), if spec.sparsity().is_some() { 0.5 } else { 1.0 });
        let operands = [0, 1].map(|side| {
            let form = staged[side].form;
            let (extents, bytes) = match staged[side].stream() {
                Some(_) => (staged[side].extents, staged[side].bytes().into()),
                None => ([config.tile[side], config.tile[2]], [m * kept, n][side] * k * size),
            };
            let streams = staged[2..].iter().filter(|other| other.side == side && other.stream().is_some());
            Fill {
                bytes,
                line: extents[form.inner] * form.dtype.bytes(),
                side_lines: f64::from(streams.map(|planes| planes.bytes()).sum::<u32>()) / f64::from(CACHE_LINE),
                overhangs: form.inner == 0 || spec.is_grouped(),
            }
        });
        let (math, fills) = (m * n * k * kept / rate(spec, chip), operands[0].bytes + operands[1].bytes);
        let share = if spec.decoder().is_some() { operands[0].bytes / (m * k * size) } else { kept };
        let reads = m * n * k * size * (rows.recip() + share / columns);
        let decoding = decoding(spec, &staged) / f64::from(chip.schedulers * WARP);
        let held = u32::from(copy.bypasses_registers || spec.mma.is_asynchronous());
        let ahead = if copy.is_by_threads && !copy.bypasses_registers { 1 } else { config.stages - held };
        // L1 gets what the blocks leave of shared memory.
        let taken = f64::from(shared_bytes) / f64::from(chip.shared_per_sm);
        let step = Self {
            issuing: math,
            decoding: 0.0,
            shared: (reads + only_if(!copy.fills_registers, fills)) / chip.shared_rate,
            warps: 1.0,
            few_warps: 0.0,
            handover: only_if(copy.has_producer, costs.handover),
            least: 0.0,
            ahead: ahead.into(),
            first_fill: fills / chip.fill_rate,
            queued: penalty(spec.capabilities.small_shared, costs.starved * taken * taken),
            serial: only_if(spec.capabilities.small_shared, SERIAL_SHARE),
            operands,
        };
        let warps = f64::from(spec.team_size() / spec.lanes) / f64::from(chip.schedulers);
        if spec.mma.is_asynchronous() {
            // Instructions that use registers beside the accumulator cannot stay in flight.
            let waits =
                spec.is_transposed(0) || spec.promotes() || spec.sparsity().is_some() || spec.dtype().is_complex();
            let waits = waits || spec.decoder().is_some();
            let handover = only_if(waits && warps == 1.0, step.handover);
            return Self { handover, least: costs.least_step, decoding, ..step };
        }

        let by_element = spec.mma.is_scalar() || spec.requirements[0].transposes[0];
        let (mut dearer, mut conflicts, mut narrowest, mut passes_l1) = (0.0, 0.0, MAX_VECTOR, false);
        for &StagedOperand { form, side, skewed, .. } in &staged {
            let is_transposed = form.inner == 0 && (by_element || (copy.fills_registers && side == 0));
            dearer += if skewed { costs.skewed } else { only_if(is_transposed, costs.transposed) };
            conflicts += only_if(spec.requirements[0].prefers_mn_major && form.inner == 1, costs.register_conflicts);
            narrowest = narrowest.min(if skewed { MAX_VECTOR / 2 } else { form.vector });
            passes_l1 |= copy.bypasses_registers && !skewed && form.vector < MAX_VECTOR;
        }
        // A narrow copy costs as much as a wide one.
        let copies = only_if(copy.is_by_threads, fills * f64::from(MAX_VECTOR / narrowest));
        let moving = reads * (1.0 + dearer) * costs.exposed_reads + copies * costs.exposed_copies;
        let issuing = (math * (1.0 + conflicts) + decoding + moving / chip.shared_rate)
            * penalty(!copy.has_producer, costs.self_fed)
            * penalty(copy.is_by_threads && !(config.tile[0] * config.tile[1]).is_power_of_two(), UNEVEN_TILE)
            * penalty(passes_l1, costs.starved * taken * taken);
        let few_warps = only_if(!copy.has_producer || spec.sum_type == DType::F64, costs.few_warps);
        Self { issuing, warps, few_warps, ..step }
    }

    /// The least that [`cycles`](Self::cycles) can be.
    pub fn floor(&self, is_alone: bool, chip: &Chip) -> f64 {
        self.issuing
            .max(self.decoding)
            .max(self.shared)
            .max(only_if(is_alone, self.least.max(chip.costs.latency / self.ahead)))
    }

    /// An SM's time for it, when `together` tiles share the SM; and the bytes that a tile draws from L2.
    pub fn cycles(&self, call: &Call<'_>, together: f64) -> (f64, f64) {
        let (spec, costs, [m, n, k]) = (call.geometry.spec, &call.chip.costs, call.geometry.product.sizes());
        let (warps, alone) = (self.warps * together, together.recip());
        // The scheduler with the most warps sets the pace.
        let busiest = if spec.copy.is_by_threads {
            whole(self.warps * whole(together)) * together / whole(together)
        } else {
            warps.max(1.0)
        };
        let issuing = self.issuing * call.multiplied * (1.0 + self.few_warps / warps.max(1.0)) * busiest / warps;
        let issuing = match self.decoding {
            0.0 => issuing,
            decoding => overlapped([issuing + EXPOSED_DECODING * decoding, decoding]) + DECODING_STALL * alone,
        } + self.handover * alone;
        // An SM's own units overlap better than it does with its loads.
        let busy =
            overlapped([issuing, self.shared * call.multiplied, self.least * alone].map(|time| time * time)).sqrt();

        let (extents, covered) = (spec.ordered([m, n]), spec.covered());
        let (repacked, pitches) = (spec.ordered(spec.config.repack.inputs()), spec.ordered(call.traffic.pitches));
        let past_k = (1.0 - k as f64 / (call.steps * f64::from(spec.config.tile[2]))).max(0.0);
        let sizes = spec.ordered(call.traffic.operands);
        let crowd = only_if(spec.copy.bypasses_registers, (call.waves[0].count + call.waves[1].busy).min(1.0));
        let (mut drawn, mut served, mut lines) = (0.0, 0.0, 0.0);
        for (side, Fill { bytes, line, side_lines, overhangs }) in self.operands.into_iter().enumerate() {
            let span = CACHE_LINE.min(1 << line.trailing_zeros());
            let is_cut = side == usize::from(spec.config.swap);
            let inside =
                (extents[side] as f64 / f64::from(covered[side])).min(if is_cut { call.multiplied } else { 1.0 });
            let uneven = penalty(!repacked[side] && pitches[side].trailing_zeros() < span.ilog2(), costs.uneven_lines);
            let own = bytes * inside * uneven / f64::from(spec.config.cluster[1 - side]);
            let outside = only_if(overhangs && call.multiplied == 1.0, bytes * (1.0 - inside)) + own * past_k;
            drawn += own;
            served += own * (1.0 + crowd * HOT_BYTES / sizes[side].max(1.0));
            lines += (own + only_if(spec.copy.has_producer, outside * costs.outside_line)) / f64::from(span);
            lines += side_lines * inside;
        }
        // A stage that a cluster shares is free only when all its blocks have said so.
        let latency = costs.latency + only_if(spec.cluster_size() > 1, costs.cluster_start);
        let waits_early = spec.copy.bypasses_registers || (self.decoding > 0.0 && self.ahead <= 1.0);
        let ahead = self.ahead - only_if(waits_early && call.steps > self.ahead, EARLY_WAIT);
        let filling = only_if(spec.copy.has_producer || spec.copy.is_by_threads, lines * costs.line);
        // With one stage on its way, every load that is late holds up the whole block.
        let late = only_if(ahead < 1.0, LATE_SHARE * latency * alone * alone);
        let waiting = (latency * self.queued + busy * self.serial) / ahead * alone;
        (overlapped([busy + late, filling * self.queued, waiting]).max(served / call.chip.fill_rate), drawn)
    }
}
