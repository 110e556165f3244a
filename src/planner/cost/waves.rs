//! How a product's tiles fill a chip: in whole waves, and a last one.

use kernels::problem::Chip;
use kernels::schedule::geometry::Geometry;

use super::{Traffic, only_if};

/// One plan for one product on one chip.
pub struct Call<'a> {
    pub geometry: Geometry<'a>,
    pub traffic: &'a Traffic,
    pub chip: &'a Chip,
    /// The clusters along the kernel's M and N, the tiles of all matrices, and the steps that cover K.
    pub grid: [f64; 2],
    pub tiles: f64,
    pub steps: f64,
    pub waves: [Wave; 2],
    /// The average share of a tile that is multiplied, which is less than 1 where a group's end cuts tiles short.
    pub multiplied: f64,
}

/// Pieces of work that run at the same time, one to an SM.
#[derive(Clone, Copy)]
pub struct Wave {
    /// How many such waves follow each other, and the share of the SMs that each keeps busy.
    pub count: f64,
    pub busy: f64,
    /// The steps of a piece, and the pieces of a tile.
    pub steps: f64,
    pub splits: f64,
}

impl Wave {
    pub fn idle(self) -> f64 {
        (1.0 - self.busy).max(0.0)
    }
}

/// As `f64::ceil` for a count. That is a call to the C library on most builds, and the planner needs thousands.
pub fn whole(count: f64) -> f64 {
    let below = count as i64 as f64;
    below + only_if(below < count, 1.0)
}

impl<'a> Call<'a> {
    pub fn new(geometry: Geometry<'a>, traffic: &'a Traffic, chip: &'a Chip) -> Self {
        let (spec, config) = (geometry.spec, geometry.spec.config);
        let (grid, steps) = (geometry.grid().map(|count| count as f64), geometry.steps() as f64);
        let (size, launched) = (f64::from(spec.cluster_size()), spec.launched_together());
        let usable = f64::from(chip.sms_in_clusters(launched));
        let (sms, splits) = (f64::from(chip.sms).max(usable), f64::from(config.split));
        let even = Wave { count: 0.0, busy: usable / sms, steps: whole(steps / splits), splits };
        // On average, a group fills half of its last row of tiles, and a small one has a row to itself.
        let (groups, rows) = (geometry.product.groups() as f64, geometry.product.shape[2] as f64);
        let (height, most) = (f64::from(spec.cluster_rows()), spec.ordered(grid)[0].max(1.0));
        let filled = if groups > 0.0 { (rows / height + groups / 2.0).max(groups.min(rows)).min(most) } else { most };
        let tiles = filled / most * grid[0] * grid[1] * geometry.product.batch() as f64 * size;
        let shortened = |step: u32| {
            ((rows + groups.min(rows) * f64::from(step) / 2.0) / (filled * height).max(1.0))
                .max(f64::from(step) / height)
        };
        let multiplied = spec.mma.prefix_step(spec).map_or(1.0, shortened).min(1.0);
        let waves = if config.stream > 0 {
            let [unsplit, split] = geometry.whole_and_split().map(|tiles| tiles as f64 * size);
            let (share, workers) = (geometry.share().max(1) as f64, f64::from(config.stream * launched));
            let rounds = whole(workers / usable);
            let (count, busy) = (only_if(split > 0.0, rounds), split * steps / share / rounds / sms);
            let tail = Wave { count, busy, steps: share, splits: whole(steps / share) };
            [Wave { count: unsplit / workers.min(usable), steps, splits: 1.0, ..even }, tail]
        } else {
            let pieces = (tiles * splits).max(1.0);
            let count = whole(pieces / usable) - 1.0;
            [Wave { count, ..even }, Wave { count: 1.0, busy: (pieces - count * usable) / sms, ..even }]
        };
        Self { geometry, traffic, chip, grid, tiles: tiles.max(1.0), steps: steps.max(1.0), waves, multiplied }
    }

    /// How many tiles share an SM that has `room` for so many. It takes them in even lots.
    pub fn together(&self, room: f64) -> f64 {
        let (config, rounds) = (self.geometry.spec.config, self.waves[0].count + self.waves[1].count);
        if config.stream > 0 && config.persistent { 1.0 } else { (rounds / whole(rounds / room).max(1.0)).max(1.0) }
    }
}
