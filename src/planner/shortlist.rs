//! Saves costing every candidate. Each tile is first costed without clusters and deferred stores, and only the best few
//! are then tried with those.

use kernels::problem::epilogue::Op;
use kernels::problem::{Chip, Config, Plan, Product};

use super::judge_each;

/// How many tiles go on to the second round.
const PLACES: usize = 16;

/// Partial plans that agree with `fixed`, and among whose candidates the best is likely to be.
pub(super) fn of(product: &Product, chip: &Chip, fixed: Plan) -> Vec<Plan> {
    // A row that the epilogue reduces may fit only in a cluster.
    if fixed.tile.is_some() || product.graph.nodes.iter().any(|node| matches!(node.op, Op::Partial { .. })) {
        return vec![fixed];
    }
    let plainest = Plan { cluster: Some([1, 1]), defer: Some(false), ..Plan::default() };
    let mut tiles: Vec<(Plan, f64)> = Vec::new();
    judge_each(product, chip, fixed.completed_by(plainest), |spec, verdict| {
        let Ok((seconds, _)) = verdict else { return };
        // The candidates of one tile are consecutive.
        let plan = fixed.completed_by(tile_of(spec.config));
        match tiles.last_mut() {
            Some((last, least)) if *last == plan => *least = least.min(seconds),
            _ => tiles.push((plan, seconds)),
        }
    });
    let mut times: Vec<_> = tiles.iter().map(|&(_, seconds)| seconds).collect();
    times.sort_by(f64::total_cmp);
    match times.get(PLACES - 1) {
        // The shortlisted plans keep their original order, which settles ties.
        Some(&most) => tiles.into_iter().filter_map(|(plan, seconds)| (seconds <= most).then_some(plan)).collect(),
        None => vec![fixed],
    }
}

fn tile_of(config: Config) -> Plan {
    let Plan { mma, copy, tile, swap, repack, .. } = config.into();
    Plan { mma, copy, tile, swap, repack, ..Plan::default() }
}
