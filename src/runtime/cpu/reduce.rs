//! Reductions on the host: combining a strip's elements, and merging the partial results of strips and of blocks. Both
//! are trees that follow from the shape, so errors grow slowly and are the same on any number of threads.

use kernels::problem::epilogue::{Combine, Graph, Host, Id, Op, Step};

use super::block::Block;
use super::evaluate::reduced;
use super::numbers::{Number, Numbers, with_number};

pub fn combine_into<N: Host>(combine: Combine, to: &mut [N], from: &[N]) {
    to.iter_mut().zip(from).for_each(|(to, &from)| *to = combine.apply(*to, from));
}

/// Sets the `values` that lie past `sizes` `along` a reduced axis to the identity, as for a list's smaller problems.
pub fn leave_out<N: Host>(combine: Combine, along: [bool; 2], block: Block, sizes: [usize; 2], values: &mut [N]) {
    for ([_, row, left], line) in block.lines().zip(values.chunks_exact_mut(block.size[2].max(1))) {
        let kept = if along[1] { sizes[1].saturating_sub(left).min(line.len()) } else { line.len() };
        line[if along[0] && row >= sizes[0] { 0 } else { kept }..].fill(N::default().constant(combine.neutral()));
    }
}

/// Replaces `values`, which are row-major with rows of `width`, with the `count` results of combining them `along`
/// the marked axes.
pub fn partial<N: Host>(combine: Combine, along: [bool; 2], width: usize, count: usize, values: &mut Vec<N>) {
    // Halves `lines` until one line of `width` is left, at its start.
    let fold = |mut lines: &mut [N], width: usize| {
        while lines.len() > width {
            let (kept, rest) = lines.split_at_mut((lines.len() / width).div_ceil(2) * width);
            combine_into(combine, kept, rest);
            lines = kept;
        }
    };
    match along {
        _ if values.is_empty() => (),
        [false, false] => (),
        [false, true] => (0..count).for_each(|row| {
            fold(&mut values[row * width..][..width], 1);
            values[row] = values[row * width];
        }),
        [true, _] => fold(values, count),
    }
    values.resize(count, N::default().constant(combine.neutral()));
}

/// A reduction's partial result from one part of the product, or its final result.
pub struct State {
    pub total: Id,
    pub block: Block,
    /// For each word of the reduction's state, an array over the block.
    pub words: Vec<Numbers>,
}

impl State {
    /// The merged states of `whole`, for each of a step's reductions that it contributes to.
    pub fn all_merged(graph: &Graph, step: &Step, whole: Block, parts: &[Self]) -> Vec<Self> {
        let totals = step.totals.iter().filter(|&&total| whole.leads(reduced(graph, total)));
        totals.map(|&total| Self::merged(graph, total, whole, parts)).collect()
    }

    /// The state of `whole` for one reduction, merged in order from those of its `parts`.
    pub fn merged(graph: &Graph, total: Id, whole: Block, parts: &[Self]) -> Self {
        with_number!(graph[total].dtype, |N| Self::merged_as::<N>(graph, total, whole, parts))
    }

    fn merged_as<N: Number>(graph: &Graph, total: Id, whole: Block, parts: &[Self]) -> Self {
        let Op::Total { merge, .. } = graph[total].op else { unreachable!("only a total has a state") };
        let neutral: Vec<_> = merge.neutral(N::DTYPE).into_iter().map(|word| N::default().constant(word)).collect();
        let block = whole.project(graph[total].varies);
        let mut words: Vec<_> = neutral.iter().map(|&word| vec![word; block.len()]).collect();
        let mut parts: Vec<_> =
            parts.iter().filter(|part| part.total == total && !N::of(&part.words[0]).is_empty()).collect();
        parts.sort_by_key(|part| part.block.start);
        for alike in parts.chunk_by(|first, second| first.block == second.block) {
            let (shared, mut states) = (alike[0].block, vec![neutral.clone(); alike.len()]);
            let places = shared.lines().flat_map(|line| (block.index(line)..).take(shared.size[2]));
            for (from, to) in places.enumerate() {
                for (state, part) in states.iter_mut().zip(alike) {
                    state.iter_mut().zip(&part.words).for_each(|(word, array)| *word = N::of(array)[from]);
                }
                words.iter_mut().zip(merge.apply(&states)).for_each(|(array, word)| array[to] = word);
            }
        }
        Self { total, block, words: words.into_iter().map(Numbers::from).collect() }
    }
}
