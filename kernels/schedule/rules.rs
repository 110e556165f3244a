//! Which plans the schedule itself can carry out, whatever the primitives.

use super::long_sum::SECTION;
use crate::problem::ozaki::CELL;
use crate::problem::{Config, Fixup, ReduceKind};
use crate::tile::{Rejection, Spec, need};

pub fn needs(spec: &Spec) -> Result<(), Rejection> {
    let Config { teams, copy, split, fixup, cluster, reduce, .. } = spec.config;
    need!(
        Operands,
        split > 1 || fixup == Fixup::Last,
        "fixup={fixup} would change nothing with split=1: use a larger split, or fixup=last"
    );
    need!(Mechanism, teams > 0, "teams=0 must be at least 1");
    if spec.tiles_per_block() > 1 {
        need!(
            Mechanism,
            split == 1 && spec.method.ragged.is_none(),
            "teams={teams} with copy={copy} goes with neither a split, groups nor a list: use teams=1"
        );
        need!(
            Mechanism,
            spec.partition().deferred().next().is_none(),
            "teams={teams} with copy={copy} cannot reduce across blocks: use teams=1"
        );
    }
    need!(
        Mechanism,
        !spec.method.is_listed() || (split == 1 && cluster == [1, 1]),
        "a list's problems and groups along K have sizes of their own: use split=1 and cluster=1x1"
    );
    need!(
        Shape,
        spec.method.filter.is_none()
            || (spec.cluster_tile().iter().all(|&side| CELL.is_multiple_of(side)) && spec.tiles_per_block() == 1),
        "with emulate=1 a cluster's tiles must divide {CELL}×{CELL}, and a block has one at a time: use another tile"
    );
    let stream = spec.config.stream;
    need!(
        Mechanism,
        stream == 0 || (spec.splits(Fixup::Last) && spec.method.ragged.is_none()),
        "stream={stream} needs a split above 1 with fixup=last, and neither groups nor a list"
    );
    need!(
        Mechanism,
        !spec.splits(Fixup::Cluster) || !spec.holds_rows() || spec.ordered(spec.config.warps)[1] == 1,
        "with fixup=cluster the warps of a row end in different blocks: use reduce=pass"
    );
    need!(
        Mechanism,
        !spec.splits(Fixup::Pass) || !spec.is_grouped(),
        "with fixup=pass the second kernel knows no groups: use fixup=last, or split=1"
    );
    need!(
        Mechanism,
        reduce != ReduceKind::Rescale || !(spec.config.swap || spec.splits(Fixup::Pass)),
        "reduce=rescale goes with neither swap=1 nor fixup=pass"
    );
    need!(
        Mechanism,
        reduce != ReduceKind::Rescale || spec.epilogue.outputs.iter().all(|output| !output.indirection.is_indirect()),
        "reduce=rescale would scale a row twice that two indices name: use reduce=pass"
    );
    need!(
        Shape,
        !(spec.invariant && spec.has_long_sum()) || SECTION.is_multiple_of(spec.config.tile[2]),
        "a batch-invariant product of this K promotes its sum every {SECTION} of K: make the tile's K a power of two"
    );
    Ok(())
}
