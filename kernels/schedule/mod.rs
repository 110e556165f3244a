//! The one tiled GEMM. It is written against the [`Backend`] trait and names no vendor: read this file first.
//!
//! [`tiles`] and [`share`] say who works on what, [`split`] adds up split-K, and [`tile`] hands the accumulator to the
//! epilogue; [`tables`] checks the indices of its tile. [`repack`], [`groups`], [`links`], [`sweep`], [`merge`] and
//! [`scatter_add`] are the small kernels that may run before and after, and [`ozaki`] those of an emulated product.
//! [`geometry`] is the same arithmetic on the host, and [`rules`] says which plans all this can carry out.

mod checks;
mod evaluate;
pub mod geometry;
pub mod grid;
pub mod groups;
mod helpers;
pub mod links;
mod long_sum;
pub mod merge;
pub mod ozaki;
mod parts;
pub mod passes;
mod quantised;
pub mod repack;
mod rules;
pub mod scatter_add;
mod share;
mod split;
mod states;
pub mod sweep;
mod tables;
mod tf32;
mod tile;
mod tiles;
mod triangle;

use self::tables::Entries;
use self::tile::Tile;
use crate::ir::{self, Value};
use crate::tile::{Backend, Fragment, Frame, Mma, Spec, Stages, Team, Work};
pub use rules::needs;
pub use split::{partials_in_flight, registers as split_registers};
pub use tiles::Tiles;

/// Records the body of the GEMM kernel that takes one step of the epilogue.
pub fn gemm(frame: &Frame<'_>, backend: &impl Backend, step: usize) {
    let (mma, copy, reduce) = (backend.mma(), backend.copy(), backend.reduce());

    copy.pipeline(&Tiles::new(frame), &|team, work, stages| {
        let (outputs, entries) = (tile::look_up_outputs(frame, work), Entries::fetch(frame, team, work));
        let tile = Tile { frame, team, copy: &*copy, reduce: &*reduce, lanes: mma.lanes(), outputs };
        let sums = long_sum::in_sections(frame.spec, work.steps, |steps| {
            accumulate((frame.spec, &*mma), team, (work, steps), stages)
        });
        entries.check(frame);
        let sums = tile.place(work, sums); // the user's rows and columns from here on
        let sums = quantised::finish(frame, work, sums);
        let sums = tf32::restore_nans(frame, work, sums);
        split::finish(frame, (&*copy, &*reduce), team, work, sums, |sums| {
            tile.evaluate(&frame.spec.partition().steps[step], work, sums)
        });
    });
}

/// The K loop. Where a group ends within the tile, it runs in a form that leaves out the rest.
fn accumulate<Stage>(
    (spec, mma): (&Spec, &dyn Mma<Stage>),
    team: &Team,
    (work, steps): (&Work, Value),
    stages: &dyn Stages<Stage>,
) -> Vec<Fragment> {
    let sum = mma.begin(team);
    sum.seek(work.depth);
    // Stages are released as late as the MMA needs them, and no later.
    let run = |multiply: &dyn Fn(&Stage)| {
        ir::count(0, steps, 1, |step| {
            multiply(&stages.acquire());
            ir::when(step.ge(mma.lag()), || stages.release());
        });
        sum.drain()
    };
    let parts = match spec.mma.prefix_step(spec).zip(work.member.limits[0]) {
        None => run(&|stage| sum.multiply(stage)),
        Some((step, end)) => {
            let ((first, rows), origin) = (sum.share(), work.origin[usize::from(spec.config.swap)]);
            let needed = (team.uniform)((end.saturating_sub(origin + first).min(rows) + (step - 1)) / step);
            for prefix in 0..=rows / step {
                ir::when(needed.is(prefix), || _ = run(&|stage| sum.multiply_prefix(stage, prefix * step)));
            }
            sum.drain()
        }
    };
    for held in 0..mma.lag() {
        ir::when(steps.gt(held), || stages.release());
    }
    parts
}
