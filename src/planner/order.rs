//! The order in which a plan adds. Two plans of one product with equal orders give the same bits, so one may run in
//! place of the other.
//!
//! This holds for kernels that [ascend](kernels::tile::Spec::ascending): each element's accumulator then meets the same
//! instructions on the same numbers, whatever the tile's M and N, the copy, the repack and the store.

use kernels::problem::{Fixup, Plan};
use kernels::schedule::geometry::Geometry;
use kernels::schedule::sweep;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Order {
    /// None where the sum is exact.
    along_k: Option<AlongK>,
    /// The plan fields that must be alike.
    pub fields: Plan,
}

#[derive(Clone, Copy, PartialEq)]
struct AlongK {
    /// K with the zeros that fill the last step, where they could turn a sum of −0 into +0.
    padded: Option<usize>,
    /// The K of split-K's shorter parts, and how many are a step longer.
    part: usize,
    longer: usize,
    /// The K of a step, if anything happens between steps that are not the same in every plan.
    step: Option<u32>,
    is_long: bool,
    is_compressed: bool,
    /// Whether a second kernel adds up the parts in pairs, and not one after the other.
    pairs_up: bool,
    /// Whether both operands are transposed as they are read, which reorders K within an instruction.
    is_reordered: bool,
    /// Whether K is walked in the order in which a quantised operand is stored.
    is_sorted: bool,
    /// The K of each sum of a quantised operand's codes, if those are scaled only afterwards.
    scaled: Option<u32>,
}

impl Order {
    pub fn of(geometry: Geometry<'_>) -> Self {
        let (spec, config, steps) = (geometry.spec, geometry.spec.config, geometry.steps());
        let (plan, step, split) = (Plan::from(config), config.tile[2], config.split as usize);
        let interval =
            spec.mma.promotion_bytes().filter(|_| spec.promotes()).map_or(1, |bytes| bytes / spec.dtype().bytes());
        let along_k = (!spec.dtype().is_integer()).then(|| AlongK {
            padded: (split == 1 && !spec.clears_zero_sign()).then_some(steps * step as usize),
            part: if split > 1 { steps / split * step as usize } else { 0 },
            longer: steps % split,
            step: (steps % split > 0 || spec.has_long_sum() || step % interval > 0).then_some(step),
            is_long: spec.has_long_sum(),
            is_compressed: spec.sparsity().is_some(),
            pairs_up: spec.splits(Fixup::Pass) && config.split > sweep::BATCH,
            is_reordered: spec.is_transposed(0) && spec.is_transposed(1) && !spec.invariant,
            is_sorted: spec.reorders(0) || spec.reorders(1),
            scaled: spec.mma.scaled_depth(spec),
        });
        let fields = match along_k {
            // Which thread has which element decides the order of a reduction, and the grid that of stream-K.
            _ if spec.epilogue.graph.reduces() || (along_k.is_some() && config.stream > 0) => {
                let raster = plan.raster.filter(|_| config.stream > 0);
                Plan { raster, stages: None, persistent: None, store: None, defer: None, evict: None, ..plan }
            }
            Some(_) => {
                // Swapping A and B exchanges the two products of an imaginary part.
                let swap = plan.swap.filter(|_| spec.dtype().is_complex());
                Plan { mma: plan.mma, split: plan.split, stream: plan.stream, swap, ..Plan::default() }
            }
            None => Plan::default(),
        };
        Self { along_k, fields }
    }
}
