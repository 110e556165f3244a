//! Whether a plan can run: whether its kernel exists, fits the chip, and can count and hold this product.

use kernels::problem::{Chip, DType, Error, Fixup, Grf, Placement, Product, Repeats, Result};
use kernels::schedule::geometry::{COUNTER_BYTES, Geometry};
use kernels::tile::{Needs, Rejection, Spec, need};
use kernels::{generate, registry};

use super::invariant;

/// A grid, and so every count in a kernel, stays below 2³¹.
const MAX_BLOCKS: usize = i32::MAX as usize;

/// The largest count in a kernel, with room for the last block's spare threads.
const MAX_COUNT: usize = MAX_BLOCKS - 1024;

/// Refuses matrices that no plan could handle.
pub(super) fn check_matrices(product: &Product, chip: &Chip) -> Result<()> {
    for Placement { dtype, alignment, .. } in product.matrices() {
        let target = chip.target;
        let refusal = match () {
            _ if dtype.part() == DType::F64 && chip.double_rate == 0.0 => {
                format!(
                    "a matrix is {dtype}, but this {target} chip has no f64, and emulates only plain products without \
                     alpha, beta, an epilogue or indices: use f32, or the CPU"
                )
            }
            _ if alignment < dtype.bytes() => {
                format!("a {dtype} matrix is aligned to {alignment} bytes, but a GPU needs {}: move it", dtype.bytes())
            }
            _ => continue,
        };
        return Err(Error::unsupported(refusal));
    }
    if chip.double_rate == 0.0 && product.graph.nodes.iter().any(|node| node.dtype == DType::F64) {
        return Err(Error::unsupported(format!(
            "a number is outside f32's range, but this {} chip has no f64: use another number, or the CPU",
            chip.target
        )));
    }
    Ok(())
}

fn held_columns(spec: &Spec) -> usize {
    (spec.ordered(spec.covered())[1] * spec.ordered(spec.config.cluster)[1]) as usize
}

/// Whether a block or cluster holds a whole row, if it has to.
pub(super) fn holds_a_row(Geometry { product, spec }: Geometry<'_>) -> bool {
    !spec.holds_rows() || (1..=held_columns(spec)).contains(&product.shape[3])
}

/// The kernel's resource needs, if it is feasible for this chip and this product.
pub(super) fn check(geometry: Geometry<'_>, chip: &Chip) -> Result<Needs, Rejection> {
    let (spec, [_, n, k]) = (geometry.spec, geometry.product.sizes());
    let (config, [tile_m, tile_n, tile_k]) = (spec.config, spec.config.tile);
    let last = spec.splits(Fixup::Last);
    need!(Mechanism, chip.device_atomics || !last, "fixup=last needs device-wide atomics: use fixup=pass");
    need!(
        Operands,
        k > 0 || config.repack.inputs() == [false; 2],
        "with K = 0 there is nothing to repack: use repack=none and copy=load"
    );
    need!(
        Operands,
        holds_a_row(geometry),
        "reduce=tile needs a row in one block or cluster, which holds {} of its {n} columns: use reduce=pass",
        held_columns(spec)
    );
    let needs = generate::needs_on(geometry, chip)?;
    invariant::check(geometry)?;
    need!(
        Resources,
        registry::is_trusted(config.mma, config.copy, chip),
        "mma={} with copy={} has failed its first-use proof on this device: update the driver, or use another of either",
        config.mma,
        config.copy
    );
    // Intel's large register file halves an Xe core's threads.
    let threads = chip.threads_per_block.min(chip.threads_per_sm >> u32::from(config.grf == Grf::Large));
    need!(
        Resources,
        needs.threads <= threads,
        "the block has {} threads, but this chip allows {threads}: use fewer warps",
        needs.threads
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
    let (steps, workspace) = (geometry.steps(), geometry.workspace());
    let counted = geometry.whole_and_split()[1].saturating_mul(spec.cluster_size() as usize);
    need!(
        Resources,
        (config.stream as usize + 2).saturating_mul(steps) <= MAX_COUNT,
        "stream={} cannot count {steps} steps of {tile_k} in K for each worker: use stream=0",
        config.stream
    );
    need!(
        Resources,
        config.split as usize <= steps.max(1),
        "split={} is more than the {steps} steps of {tile_k} in K: use a smaller split",
        config.split
    );
    need!(
        Resources,
        !last || counted <= COUNTER_BYTES / 4,
        "fixup=last counts at most {} tiles, not {counted}: use fixup=pass",
        COUNTER_BYTES / 4
    );
    let most = chip.max_workspace();
    let blocks = geometry.pieces().saturating_mul(spec.cluster_size() as usize);
    need!(Resources, blocks <= MAX_BLOCKS, "there are {blocks} tiles, above {MAX_BLOCKS}: multiply in blocks");
    let count = geometry.largest_count();
    need!(
        Resources,
        count <= MAX_COUNT,
        "a second kernel would visit {count} places, above {MAX_COUNT}: multiply in blocks"
    );
    need!(
        Resources,
        workspace <= most || spec.method.repeats == Repeats::None,
        "a scatter whose indices may repeat needs {workspace} bytes of workspace, above the limit of {most}: promise \
         unique_indices(), or multiply fewer rows at once"
    );
    need!(
        Resources,
        workspace <= most,
        "split={}, repack={} and reduce={} need {workspace} bytes of workspace, above the limit of {most}: use less of them",
        config.split,
        config.repack,
        config.reduce
    );
    Ok(needs)
}
