//! Completes a plan: lists the candidates, drops each that cannot exist with a reason, and takes the one that the
//! cost model finds fastest. It knows chips by their properties, and no shape by heart.

mod candidates;
mod chip;
mod cost;
mod shapes;

pub(crate) use chip::Chip;

use crate::kernels::needs::{Needs, Rejection, need};
use crate::kernels::plan::Fixup;
use crate::kernels::spec::{Product, Spec};
use crate::kernels::{self, COUNTER_BYTES, Geometry};
use crate::{Error, Plan, Result};

/// The most workspace that a plan may take.
const MAX_WORKSPACE: usize = 1 << 30;
/// A grid, and so every count in a kernel, stays below 2³¹.
const MAX_BLOCKS: usize = i32::MAX as usize;

/// A product with a complete plan that exists on its chip.
#[derive(Clone, Copy)]
pub(crate) struct Blueprint {
    pub product: Product,
    pub spec: Spec,
    /// How many blocks of the GEMM kernel the chip holds at once.
    pub resident: usize,
}

impl Blueprint {
    pub fn geometry(&self) -> Geometry<'_> {
        Geometry { product: &self.product, spec: &self.spec }
    }

    pub fn plan(&self) -> Plan {
        self.spec.config.into()
    }
}

/// The best plan for `product`, whose D is not empty, among those that agree with `plan`.
pub(crate) fn choose(product: &Product, chip: &Chip, plan: Plan) -> Result<Blueprint> {
    let (mut best, mut furthest): (Option<(f64, Blueprint)>, Option<Rejection>) = (None, None);
    candidates::each(product, chip, plan, &mut |spec| {
        let geometry = Geometry { product, spec };
        match check(geometry, chip) {
            Ok(needs) => {
                let seconds = cost::seconds(geometry, needs, chip);
                if best.is_none_or(|(least, _)| seconds < least) {
                    let resident = (chip.units * chip.blocks_per_unit(needs)) as usize;
                    best = Some((seconds, Blueprint { product: *product, spec: *spec, resident }));
                }
                true
            }
            Err(rejection) => {
                if furthest.as_ref().is_none_or(|furthest| rejection.hurdle > furthest.hurdle) {
                    furthest = Some(rejection);
                }
                false
            }
        }
    });
    best.map(|(_, blueprint)| blueprint).ok_or_else(|| {
        let ([m, n, k], reason) = (product.sizes(), furthest.map(|rejection| rejection.reason).unwrap_or_default());
        let subject =
            if plan == Plan::default() { "no plan fits".into() } else { format!("the plan {plan} cannot run") };
        Error::Unsupported(format!("{subject} {} {m}×{n}×{k} on {}: {reason}", product.a.dtype, chip.target))
    })
}

/// What the kernel needs, if it exists and fits this chip and this product.
fn check(geometry: Geometry<'_>, chip: &Chip) -> Result<Needs, Rejection> {
    let (spec, k) = (geometry.spec, geometry.product.sizes()[2]);
    let (config, [tile_m, tile_n, tile_k]) = (spec.config, spec.config.tile);
    let last = spec.splits(Fixup::Last);
    need!(Mechanism, chip.device_atomics || !last, "fixup=last needs device-wide atomics: use fixup=pass");
    need!(
        Operands,
        k > 0 || config.repack.inputs() == [false; 2],
        "with K = 0 there is nothing to copy: use copy=load"
    );
    let needs = kernels::needs(spec)?;
    need!(
        Resources,
        needs.threads <= chip.threads_per_block,
        "the block has {} threads, but this chip allows {}: use fewer warps",
        needs.threads,
        chip.threads_per_block
    );
    need!(
        Resources,
        needs.shared_bytes <= chip.shared_per_block,
        "tile={tile_m}x{tile_n}x{tile_k} with stages={} needs {} bytes of shared memory, but a block has {}: use fewer \
         stages or a smaller tile",
        config.stages,
        needs.shared_bytes,
        chip.shared_per_block
    );
    let (steps, tiles, workspace) = (geometry.steps(), geometry.tiles(), geometry.workspace());
    need!(
        Resources,
        config.split as usize <= steps.max(1),
        "split={} is more than the {steps} steps of {tile_k} in K: use a smaller split",
        config.split
    );
    need!(
        Resources,
        !last || tiles <= COUNTER_BYTES / 4,
        "fixup=last counts at most {} tiles, not {tiles}: use fixup=pass",
        COUNTER_BYTES / 4
    );
    let blocks = tiles.saturating_mul(config.split as usize);
    need!(Resources, blocks <= MAX_BLOCKS, "there are {blocks} tiles, above {MAX_BLOCKS}: multiply in blocks");
    need!(
        Resources,
        workspace <= MAX_WORKSPACE,
        "split={} and repack={} need {workspace} bytes of workspace, above the limit of {MAX_WORKSPACE}: use less of either",
        config.split,
        config.repack
    );
    Ok(needs)
}
