//! Grouped GEMM: groups of rows whose sizes only the device knows. Each group starts a new row of tiles, so there are
//! at most as many such rows as without groups, plus one for each. A small kernel writes a *directory* with an entry
//! for each of them; the grid and the order of tiles then stay as they always are. Groups along K have an
//! entry each.

use super::passes::THREADS;
use crate::ir::{self, Type, Value, Variable};
use crate::problem::{Fault, Ragged, Slot};
use crate::tile::directory::{ENTRY_BYTES, Entry};
use crate::tile::{Count, Frame, Tensor};

/// The group sizes that a thread loads at once.
const BATCH: u32 = 16;

/// Writes the directory. Each thread walks through all groups, and keeps the one that its row of tiles falls in.
pub fn directory(frame: &Frame<'_>) {
    let spec = frame.spec;
    let (table, ends, rows) = match spec.method.ragged {
        Some(Ragged::Groups { table, ends }) => (table, ends, Count::Size(2)),
        Some(Ragged::Depths { table, ends }) => (table, ends, Count::Extent(Slot::A, 3)),
        _ => unreachable!("only groups have a directory"),
    };
    let (sizes, rows) = (frame.tensor(Slot::Input(table)), frame.count(rows));
    let (row, groups, height) = (frame.block * THREADS + frame.thread, sizes.extent(1), spec.cluster_rows());
    let entry = [0.into(), rows, rows, 0.into()].map(Variable::new);
    let (start, before) = (Variable::new(0), Variable::new(0));
    let (bad_group, bad_start) = (Variable::new(groups), Variable::new(0));
    ir::count(0, groups + 1, BATCH, |first| {
        let batch: Vec<_> =
            (0..BATCH).map(|next| first + next).map(|group| (group, sizes.index(group, group.lt(groups)))).collect();
        for (group, [number, negative]) in batch {
            let (from, number, exists) = (start.get(), negative.select(0, number), group.lt(groups));
            let stated = if ends { number.saturating_sub(from) } else { number };
            let size = exists.select(stated, rows).min(rows - from);
            if !spec.method.padding {
                let is_bad = negative | stated.gt(size) | if ends { number.lt(from) } else { false.into() };
                let is_first = is_bad & group.lt(bad_group.get());
                bad_group.set(is_first.select(group, bad_group.get()));
                bad_start.set(is_first.select(from, bad_start.get()));
            }
            let within = row - before.get();
            let tiles = if spec.is_grouped() { (size + (height - 1)) / height } else { 1.into() };
            let found = [group.min(groups - 1), from + within * height, from + size, exists.select(1, 0)];
            entry.iter().zip(found).for_each(|(word, found)| word.set(within.lt(tiles).select(found, word.get())));
            start.set(from + size);
            before.set(before.get() + tiles);
        }
    });
    ir::store(
        Entry::address(frame, row),
        ENTRY_BYTES,
        &entry.map(Variable::get),
        row.lt(frame.count(Count::Lines(frame.pass))),
    );
    if !spec.method.padding {
        ir::when(row.is(0) & bad_group.get().lt(groups), || {
            report(frame, sizes, ends, bad_group.get(), bad_start.get())
        });
    }
}

/// Says what is wrong with a group that begins at the row `start`.
fn report(frame: &Frame<'_>, table: Tensor<'_>, ends: bool, group: Value, start: Value) {
    let [number, start] = [table.entry(group, true.into()), start].map(|number| number.convert(Type::I64));
    let whole = |number| Value::whole(Type::I64, number);
    let (size, end) = match ends {
        true => (number.max(whole(i64::MIN) + start) - start, number),
        false => (number, number.min(whole(i64::MAX) - start) + start),
    };
    frame.report(Fault::GroupSize, size, size.lt(whole(0)));
    frame.report(Fault::GroupEnd, end, size.ge(whole(0)));
}
