//! Handles repeated scatter indices: the last row replaces the others, or all are added up in their order.

use std::collections::{HashMap, HashSet};

use kernels::problem::epilogue::{Combine, Function, Host, checked_on_host, fit_on_host};
use kernels::problem::{Fault, Result, Slot};

use super::block::Block;
use super::call::Call;
use super::numbers::{fault_bits, with_number};

use rayon::prelude::*;

/// A matrix of the product's batch, and one of its rows.
type Row = [usize; 2];

/// For each place in a scattered output, the rows that go there.
fn sources(call: &Call<'_>, slot: Slot) -> Vec<Vec<Row>> {
    let (output, mut places, mut sources) = (call.matrix(slot, 0), HashMap::new(), Vec::new());
    let [.., rows, columns] = call.product.visited(*output.placement);
    for [matrix, row, _] in (Block { start: [0; 3], size: [call.product.batch(), rows, columns] }).lines() {
        let Some(run) = output.run([matrix, row, 0], 1) else { continue };
        let place = *places.entry(run.first).or_insert(sources.len());
        sources.resize_with(places.len(), Vec::new);
        sources[place].push([matrix, row]);
    }
    sources
}

/// The rows that are not stored: all but the first of an accumulated set, or else all but the last. They are found even
/// if the caller has promised unique indices, since two threads must never write one element.
pub fn displaced(call: &Call<'_>) -> HashSet<(Slot, Row)> {
    let outputs =
        (0..call.product.outputs.len()).filter(|&output| call.product.outputs[output].indirection.is_indexed());
    let of = |slot| {
        sources(call, slot).into_iter().flat_map(move |mut rows| {
            rows.swap_remove(if slot == Slot::Scattered { 0 } else { rows.len() - 1 });
            rows.into_iter().map(move |row| (slot, row))
        })
    };
    outputs.map(|output| call.given(output)).flat_map(of).collect()
}

/// Adds up the staged rows of each place, and rounds the sum into D.
pub fn add_repeats(call: &Call<'_>) -> Result<()> {
    let staged = call.product.stored(0);
    let planes = staged.dtype.parts() * (1 + u32::from(staged.twin.is_some()));
    sources(call, Slot::Scattered).par_iter().try_for_each(|rows| {
        (0..planes).try_for_each(|plane| with_number!(staged.dtype.part(), |N| add::<N>(call, rows, plane)))
    })
}

fn add<N: Host>(call: &Call<'_>, rows: &[Row], plane: u32) -> Result<()> {
    let [from, to] = [Slot::Output(0), Slot::Scattered].map(|slot| call.matrix(slot, plane));
    let block = |[matrix, row]: Row| Block { start: [matrix, row, 0], size: [1, 1, to.placement.shape[3]] };
    let (mut sums, mut terms) = (Vec::<N>::new(), Vec::<N>::new());
    from.load(block(rows[0]), &mut sums);
    for &row in &rows[1..] {
        from.load(block(row), &mut terms);
        for (sum, &term) in sums.iter_mut().zip(&terms) {
            if N::DTYPE.is_integer() {
                checked_on_host(Function::Plus, [sum.whole(), term.whole()])
                    .map_err(|rough| call.fault(Fault::Overflow, fault_bits(rough)))?;
            }
            *sum = Combine::Sum.apply(*sum, term);
        }
    }
    if to.placement.dtype.is_strict() {
        let fails = |&&sum: &&N| with_number!(to.placement.dtype.part(), |D| fit_on_host::<N, D>(sum).is_none());
        sums.iter().find(fails).map_or(Ok(()), |&sum| Err(call.fault(Fault::range(0, N::DTYPE), fault_bits(sum))))?;
    }
    to.store(block(rows[0]), &sums);
    Ok(())
}
