//! The bytes that a plan moves between memory and L2.

use kernels::problem::{Fixup, Placement, Product, StoreKind};
use kernels::tile::Spec;

use super::ending::Ending;
use super::step::{CACHE_LINE, Step};
use super::waves::{Call, Wave};
use super::{only_if, penalty};

/// A product's data, whatever the plan.
#[derive(Clone, Copy)]
pub struct Traffic {
    /// The bytes of the distinct elements of A and B, of the epilogue's inputs, and of the outputs.
    pub operands: [f64; 2],
    pub inputs: f64,
    pub outputs: f64,
    /// The elements of the product.
    pub results: f64,
    /// The bytes from a line to the next, in A and B, and in D.
    pub pitches: [usize; 2],
    pub output_pitch: usize,
}

impl Traffic {
    pub fn of(product: &Product) -> Self {
        let elements = |shape: [usize; 4]| shape.into_iter().map(|size| size as f64).product::<f64>();
        let bytes = |&matrix: &Placement| {
            let halves = if matrix.twin.is_some() { 2.0 } else { 1.0 };
            let most = if matrix.indirection.is_indirect() { f64::INFINITY } else { matrix.bytes() as f64 };
            (halves * elements(product.visited(matrix)) * matrix.form().element_bytes()).min(most)
        };
        let pitch = |matrix: &Placement| matrix.strides[2].max(matrix.strides[3]).saturating_mul(matrix.unit());
        Self {
            operands: [&product.a, &product.b].map(bytes),
            inputs: product.inputs.iter().map(bytes).sum(),
            outputs: product.outputs.iter().map(bytes).sum::<f64>() * product.share(),
            results: elements(product.shape) * product.share(),
            pitches: [&product.a, &product.b].map(pitch),
            output_pitch: pitch(&product.outputs[0]),
        }
    }
}

/// The bytes that a repack makes of each byte of A (0) or B (1).
pub fn growth(spec: &Spec, input: usize) -> f64 {
    let decompresses = spec.method.sparse.is_some_and(|sparse| sparse.input == input);
    let copies = if spec.requirements[input].tf32x3 { 3 } else { 1 + u32::from(decompresses) };
    f64::from(copies * spec.packed[input].dtype.bytes()) / spec.inputs[input].element_bytes()
}

/// A GEMM kernel's traffic. Each byte counts as more where it is slower to move.
pub struct Memory {
    /// On average, in one tile's step, and at its end.
    read: f64,
    written: f64,
    /// In a step whose loads no other block shares.
    unshared: f64,
}

impl Memory {
    pub fn new(call: &Call<'_>, step: &Step, ending: &Ending) -> Self {
        let (product, spec, traffic, costs) =
            (call.geometry.product, call.geometry.spec, call.traffic, &call.chip.costs);
        let (config, groups) = (spec.config, spec.ordered([product.groups().max(1), 1]));
        let clusters = [0, 1].map(|axis| (call.grid[axis] / groups[axis] as f64).max(1.0));
        let [rows, columns] = [0, 1].map(|axis| clusters[axis] * f64::from(config.cluster[axis]));
        let grown = |input| if config.repack.inputs()[input] { growth(spec, input) } else { 1.0 };
        let once = spec.ordered([0, 1].map(|input| traffic.operands[input] * grown(input)));
        // The share of a working set that L2 loses before it is read again.
        let lost = |bytes: f64| (1.0 - call.chip.cache / bytes).max(0.0);

        // A band's rows are read again by each of its waves, and all columns by each band.
        let height = rows.min(f64::from(config.raster * config.cluster[0]));
        let width = columns.min((f64::from(call.chip.sms) / height).max(1.0));
        let sizes = spec.ordered(spec.sources()).map(|slot| spec.form(slot).element_bytes());
        let strips = [0, 1].map(|side| product.depth as f64 * sizes[side] * f64::from(config.tile[side]));
        let again = [
            (columns / width - 1.0) * lost(height * strips[0] + width * strips[1]),
            (rows / height - 1.0) * lost(height * strips[0] + columns * strips[1]),
        ];
        let operands = [0, 1].map(|side| {
            let (line, pitch) = (step.operands[side].line, spec.ordered(traffic.pitches)[side]);
            let runs = only_if(pitch > line as usize, f64::from(CACHE_LINE) / f64::from(line.max(CACHE_LINE / 4)));
            let slowness = 1.0 + costs.short_runs * runs + costs.several_readers * (1.0 - clusters[1 - side].recip());
            once[side] * (1.0 + again[side]) * slowness
        });
        let slowness = penalty(config.persistent, costs.writing_in_step)
            * penalty(config.persistent && config.teams > 1 && !spec.holds_rows(), costs.writing_in_step)
            * penalty(spec.copy.is_by_threads && config.store == StoreKind::Direct, costs.short_runs)
            * (1.0 + costs.partial_sectors * ending.partial_sectors(traffic.output_pitch));
        let unshared = |side: usize| strips[side] / call.steps * lost(once[side]);
        Self {
            read: (operands[0] + operands[1] + traffic.inputs) / (call.tiles * call.steps),
            written: only_if(!spec.splits(Fixup::Pass), ending.bytes * traffic.results * slowness / call.tiles),
            unshared: if config.stream > 0 { unshared(0) + unshared(1) } else { 0.0 },
        }
    }

    /// For each SM of the chip, in one wave. The workers of stream-K share loads only if they are in step along K.
    pub fn bytes(&self, call: &Call<'_>, wave: Wave) -> f64 {
        let is_in_step = (wave.steps - 1.0) * wave.splits < call.steps;
        let read = if is_in_step { self.read } else { self.read.max(self.unshared) };
        wave.busy * (wave.steps * read + self.written / wave.splits)
    }
}
