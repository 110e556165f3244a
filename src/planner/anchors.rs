//! Bounds how many kernels are compiled when M changes from call to call. A few values of M, the *anchors*, get the
//! planner's free choice, and each M between them takes the best kernel of the anchors around it.
//!
//! An anchor's choice follows from the product and the chip alone, so no plan depends on what was planned before.

use std::sync::LazyLock;

use kernels::problem::epilogue::Op;
use kernels::problem::{BLOCK_ALIGNMENT, Chip, Config, Placement, Plan, Product, Slot};
use kernels::registry;

use super::finalists::Finalists;
use super::{Choice, judge, judge_each, search};
use crate::cache::Cache;

/// The anchors. With M = 1, whose layouts are a special case, they make 24 kernels at most. Most are above 128: below
/// that a GEMM is memory-bound, and a tile that is too wide costs little.
#[rustfmt::skip]
const ANCHORS: [usize; 23] = [
    8, 16, 32, 64, 128, 160, 192, 256, 320, 384, 512, 640, 768, 832, 1024, 1280, 1536, 1792, 2048, 2304, 2560, 3072, 4096,
];
/// How many anchors on each side of M have their kernels tried.
const NEIGHBOURS: usize = 2;
/// How many anchors' choices are cached at least.
const REMEMBERED: usize = 1024;

/// The best of the anchors' kernels, with the fields of `fixed`. None where anchors do not apply.
pub(super) fn best(product: &Product, chip: &Chip, fixed: Plan) -> Option<Choice> {
    let m = product.shape[2];
    let above = ANCHORS.iter().position(|&anchor| anchor >= m).filter(|_| m > 1 && is_resizable(product))?;
    let around = if ANCHORS[above] == m { [0, 1] } else { [NEIGHBOURS; 2] };
    let near = &ANCHORS[above.saturating_sub(around[0])..ANCHORS.len().min(above + around[1])];
    best_of(product, chip, fixed, near).or_else(|| best_of(product, chip, fixed, &ANCHORS))
}

fn best_of(product: &Product, chip: &Chip, fixed: Plan, anchors: &[usize]) -> Option<Choice> {
    let (mut finalists, mut like) = (Finalists::default(), None);
    for config in anchors.iter().filter_map(|&anchor| choice(resized(product, anchor), chip, fixed)) {
        let spec = registry::spec(product, chip, config, like.as_ref());
        finalists.consider(&spec, &judge(product, chip, &spec));
        let kernel = spec.key().config;
        judge_each(product, chip, fixed.completed_by(without_arguments(config)), |spec, verdict| {
            if spec.key().config == kernel {
                finalists.consider(spec, &verdict);
            }
        });
        like = Some(spec);
    }
    finalists.winner(product, chip)
}

/// Clears the plan fields that can change without compiling another kernel.
fn without_arguments(config: Config) -> Plan {
    Plan { raster: None, split: None, ..config.into() }
}

fn choice(anchor: Product, chip: &Chip, fixed: Plan) -> Option<Config> {
    /// The cache's key. A `Chip` holds floats and cannot be hashed, so its text stands for it.
    type Key = (Product, String, Plan);
    static CHOICES: LazyLock<Cache<Key, Option<Config>>> = LazyLock::new(|| Cache::new("anchors", REMEMBERED));
    let key = (anchor, format!("{chip:?}"), fixed);
    CHOICES.get(&key, || Ok(search(&key.0, chip, fixed).map(|best| best.spec.config))).ok()?
}

/// Whether M can be varied: the product is a single matrix whose rows are addressed directly.
fn is_resizable(product: &Product) -> bool {
    product.batch() == 1
        && product.method.ragged.is_none()
        && product.method.sparse.is_none_or(|sparse| sparse.input == 1)
        && product.matrices().all(|matrix| !matrix.indirection.is_indirect())
}

/// The same product with `m` rows. Contiguous columns get a pitch that follows from `m`, and keep their alignment.
fn resized(product: &Product, m: usize) -> Product {
    let (mut resized, rows) = (product.clone(), product.shape[2]);
    let resize = |matrix: &mut Placement| {
        if matrix.strides[2] == 1 && matrix.strides[3] >= rows {
            let (whole, pitch) = (BLOCK_ALIGNMENT as usize, matrix.strides[3]);
            let aligned = if matrix.shape[3] == 1 { 0 } else { (1 << pitch.trailing_zeros()) % whole };
            matrix.strides[3] = m.next_multiple_of(whole) + aligned;
        }
        matrix.shape[2] = m;
    };
    let has_rows = |input: usize| {
        let mut loads = product.graph.nodes.iter().filter(|node| node.varies.axes[0]);
        loads.any(|node| matches!(node.op, Op::Load { slot, .. } if slot == Slot::Input(input)))
    };
    resized.shape[2] = m;
    resize(&mut resized.a);
    resized.inputs.iter_mut().enumerate().filter(|&(input, _)| has_rows(input)).for_each(|(_, input)| resize(input));
    resized.outputs.iter_mut().filter(|output| output.shape[2] == rows).for_each(resize);
    resized
}

#[cfg(test)]
mod tests {
    use kernels::problem::{DType, Target};

    use crate::api::expr::Expr;
    use crate::api::layout::Layout;
    use crate::api::problem::Problem;
    use crate::planner::choose;

    use std::collections::HashSet;

    use super::*;

    fn linear(m: usize, [n, k]: [usize; 2]) -> Problem {
        Problem::new(DType::Bf16, [m, k], Layout::from([n, k]).t())
    }

    #[test]
    fn a_sweep_of_m_compiles_at_most_24_kernels() {
        let fused = |m| {
            let [bias, residual] = [Layout::from([768]), Layout::from([m, 768])];
            let [bias, residual] = [bias, residual].map(|layout| Expr::placeholder(DType::Bf16, layout));
            linear(m, [768, 3071]).epilogue(|acc| (acc + bias).gelu() + residual)
        };
        let sweeps: [(Target, &dyn Fn(usize) -> Problem); 3] = [
            (Target::Sm90a, &|m| linear(m, [4096, 4096])),
            (Target::Sm90a, &fused),
            (Target::Bmg, &|m| linear(m, [11008, 4096]).batch_invariant()),
        ];
        for (target, problem) in sweeps {
            let kernel = |m| choose(&problem(m).validate(16).unwrap(), &registry::typical(target), Plan::default());
            let kernels: HashSet<_> = (1..=4096).map(|m| kernel(m).unwrap().spec.key()).collect();
            assert!(kernels.len() <= 24, "{} kernels on {target}", kernels.len());
        }
    }

    #[test]
    fn an_m_between_anchors_loses_little_and_an_anchor_nothing() {
        let (chip, mut all) = (registry::typical(Target::Sm90a), Vec::new());
        for sizes in [[4096, 4096], [6144, 4096], [28672, 4096], [4096, 14336], [768, 3072]] {
            let loss = |m| {
                let product = linear(m, sizes).validate(16).unwrap();
                choose(&product, &chip, Plan::default()).unwrap().seconds
                    / search(&product, &chip, Plan::default()).unwrap().seconds
            };
            assert_eq!([16, 384, 2048].map(loss), [1.0; 3]);
            let losses: Vec<_> = (2..4096).step_by(97).chain([20, 40, 80, 150]).map(loss).collect();
            println!(
                "N and K {sizes:?}: mean {:.3}, worst {:.3}",
                mean(&losses),
                losses.iter().copied().fold(0.0, f64::max)
            );
            all.extend(losses);
        }
        assert!(mean(&all) < 1.05, "{}", mean(&all));
    }

    fn mean(ratios: &[f64]) -> f64 {
        (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp()
    }
}
