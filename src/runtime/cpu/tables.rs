//! Reads a call's groups, and checks them and its indices and pointers before anything is multiplied.

use kernels::problem::{Fault, INPUTS, Matrices, Ragged, Result, Slot};

use super::call::Call;

pub fn group_ends(call: &Call<'_>) -> Result<Vec<usize>> {
    let (product, mut start) = (call.product, 0);
    let (table, ends, rows) = match product.method.ragged {
        Some(Ragged::Groups { table, ends }) => (table, ends, product.shape[2] as i64),
        Some(Ragged::Depths { table, ends }) => (table, ends, product.depth as i64),
        _ => return Ok(Vec::new()),
    };
    let table = call.matrix(Slot::Input(table), 0);
    let end = |group| {
        let number = table.entry([0, 0, group]);
        let (size, end) =
            if ends { (number.saturating_sub(start), number) } else { (number, number.saturating_add(start)) };
        match product.method.padding {
            false if size < 0 => return Err(call.fault(Fault::GroupSize, size.cast_unsigned())),
            false if end > rows => return Err(call.fault(Fault::GroupEnd, end.cast_unsigned())),
            _ => start = end.clamp(start, rows),
        }
        Ok(start as usize)
    };
    (0..table.placement.shape[3]).map(end).collect()
}

/// Checks each index and pointer that the call uses. Those of a group without rows are not used.
pub fn check(call: &Call<'_>) -> Result<()> {
    let product = call.product;
    let outputs = (0..product.outputs.len()).map(|output| (Slot::Output(output), call.given(output)));
    for (name, slot) in INPUTS.map(|slot| (slot, slot)).into_iter().chain(outputs) {
        let indirection = call.matrix(slot, 0).placement.indirection;
        let has_rows = |&group: &usize| !call.group(group).is_empty();
        match () {
            _ if !indirection.is_indirect() => (),
            _ if indirection.per_group => (0..product.groups())
                .filter(has_rows)
                .try_for_each(|group| check_one(call, [name, slot], [0, group]))?,
            _ => (0..product.batch()).try_for_each(|matrix| check_one(call, [name, slot], [matrix, 0]))?,
        }
    }
    Ok(())
}

/// Checks the indices and pointers of `slot` for one matrix or group. `name` names the slot in a fault.
fn check_one(call: &Call<'_>, [name, slot]: [Slot; 2], [matrix, group]: [usize; 2]) -> Result<()> {
    let (raw, product) = (call.matrix(slot, 0), call.product);
    let (shape, indirection) = (raw.placement.shape, raw.placement.indirection);
    let within = |fault, [table, half]: [usize; 2], position, bound: usize| {
        let entry = call.matrix(Slot::Input(table), half as u32).in_group(group).entry([matrix, 0, position]);
        if (0..bound as i64).contains(&entry) { Ok(()) } else { Err(call.fault(fault, entry.cast_unsigned())) }
    };
    let index = if indirection.per_group { group } else { matrix % product.shape[1] };
    match indirection.matrices {
        Matrices::Chosen(table) => within(Fault::Matrix(name), [table, 0], 0, shape[1])?,
        Matrices::Pointed if raw.pointer(index) == 0 => return Err(call.fault(Fault::Null(name), index as u64)),
        _ => (),
    }
    let Some((table, axis)) = indirection.lines else { return Ok(()) };
    for half in 0..if axis == 1 { product.graph.halves() as usize } else { 1 } {
        (0..product.shape[2 + axis])
            .try_for_each(|line| within(Fault::Line(name), [table, half], line, shape[2 + axis]))?;
    }
    Ok(())
}
