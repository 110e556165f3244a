//! The bytes that a plan moves between memory and L2.

use kernels::problem::{CopyKind, Evict, MAX_VECTOR, Placement, Product};

use super::{Model, Wave, penalty};

/// A GEMM kernel's traffic. Each byte counts as more where it is slower to move.
pub struct Memory {
    /// On average, in one block's step, and for one tile.
    read: f64,
    written: f64,
    /// In a step whose loads no other block shares.
    unshared: f64,
}

impl Memory {
    /// For each SM of the chip, in one wave.
    pub fn bytes(&self, model: &Model<'_>, wave: Wave) -> f64 {
        let aligned = wave.steps <= (model.geometry.steps() as f64 / wave.splits).ceil();
        let alone = self.unshared * if aligned { model.w.tail_misses } else { 1.0 };
        let read = if wave.streams { self.read.max(alone) } else { self.read };
        wave.busy * (wave.steps * read + self.written / wave.splits)
    }

    /// How much longer those take than at the full bandwidth, where `together` blocks share an SM.
    pub fn slowness(&self, model: &Model<'_>, wave: Wave, together: f64) -> f64 {
        let (config, w) = (model.spec.config, model.w);
        let is_set = config.persistent && !wave.streams && model.waves[0].count > 0.0;
        let idling = (w.idle_units + if is_set { w.set_tail } else { 0.0 }) * (1.0 - wave.busy).max(0.0);
        (1.0 + idling) * penalty(config.copy == CopyKind::Tma && together > 1.0, w.shared_unit)
    }
}

/// The bytes of a matrix's distinct elements, without the gaps between them.
pub fn bytes(product: &Product, matrix: Placement) -> f64 {
    let elements: f64 = product.visited(matrix).iter().map(|&size| size as f64).product();
    let halves = if matrix.twin.is_some() { 2.0 } else { 1.0 };
    let most = if matrix.indirection.is_indirect() { f64::INFINITY } else { matrix.bytes() as f64 };
    (halves * elements * f64::from(matrix.dtype.bytes())).min(most)
}

/// The bytes from a line of a matrix to the next.
pub fn pitch(matrix: Placement) -> usize {
    matrix.strides[2].max(matrix.strides[3]) * matrix.dtype.size()
}

impl Model<'_> {
    pub(super) fn bytes(&self, matrix: Placement) -> f64 {
        bytes(self.product, matrix)
    }

    /// The bytes that a step of the epilogue stores.
    pub(super) fn written(&self, step: usize) -> f64 {
        let stores = self.spec.partition().steps[step].stores.iter();
        stores.map(|store| self.bytes(Placement { twin: None, ..self.product.outputs[store.output] })).sum()
    }

    /// The share of a working set that L2 loses before it is read again.
    fn lost(&self, bytes: f64) -> f64 {
        1.0 / (1.0 + (self.w.kept * self.chip.cache / bytes).powi(3))
    }

    /// Where the main loop reads the operands along the kernel's M and N.
    pub(super) fn sources(&self) -> [Placement; 2] {
        self.spec.ordered(self.spec.sources()).map(|slot| self.geometry.placement(slot))
    }

    pub(super) fn memory(&self, step: usize) -> Memory {
        let (spec, config, w) = (self.spec, self.spec.config, self.w);
        let (grid, steps) = (self.geometry.grid(), self.geometry.steps().max(1) as f64);
        let groups = spec.ordered([self.product.groups().max(1), 1]);
        let clusters = [0, 1].map(|axis| (grid[axis] as f64 / groups[axis] as f64).max(1.0));
        let [rows, columns] = [0, 1].map(|axis| clusters[axis] * f64::from(config.cluster[axis]));
        let (sources, tiles) = (self.sources(), self.geometry.tiles().max(1) as f64);
        let once = sources.map(|matrix| self.bytes(matrix));

        // A band's rows are read again by each of its waves, and all columns by each band.
        let height = rows.min(f64::from(config.raster * config.cluster[0]));
        let width = columns.min((f64::from(self.chip.sms) / height).max(1.0));
        let depth = self.product.depth as f64 * f64::from(spec.dtype().bytes());
        let strips = [0, 1].map(|side| depth * f64::from(config.tile[side]));
        let again = [
            (columns / width - 1.0) * self.lost(height * strips[0] + width * strips[1]),
            (rows / height - 1.0) * self.lost(height * strips[0] + columns * strips[1]),
        ];
        let slowness = [0, 1].map(|side| {
            let (matrix, form) = (sources[side], spec.operands()[side]);
            let run = [config.tile[side], config.tile[2]][form.inner] as usize;
            let apart = matrix.strides[2].max(matrix.strides[3]) > run;
            let run = (run * form.dtype.size()).max(32) as f64;
            let (own, narrow) = (clusters[1 - side].recip(), f64::from(MAX_VECTOR / form.vector.max(4) - 1));
            let through_l1 =
                if config.copy == CopyKind::Async && form.vector >= 4 { narrow * w.narrow_reads } else { 0.0 };
            1.0 + if apart { w.short_runs * 128.0 / run } else { 0.0 } + through_l1 + w.several_readers * (1.0 - own)
        });
        let factors: f64 = (0..2).map(|side| once[side] * (1.0 + again[side]) * slowness[side]).sum();
        let others: f64 = self.product.inputs.iter().map(|&matrix| self.bytes(matrix)).sum();
        let read = (factors + others) / tiles / steps;
        let written = if self.leaves_partials() {
            0.0
        } else {
            let slowness = penalty(config.evict != Evict::None, w.evicting)
                * penalty(config.persistent, w.writing_in_step)
                * penalty(config.persistent && config.teams > 1 && !spec.holds_rows(), w.writing_in_turns);
            self.written(step) * w.partial_sectors.mul_add(self.partial_sectors(), 1.0) * slowness / tiles
        };
        let unshared = (0..2).map(|side| strips[side] / steps * self.lost(once[side])).sum();
        Memory { read, written, unshared }
    }
}
