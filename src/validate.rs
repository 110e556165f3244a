//! Validation: turns a [`Statement`] into a [`Product`], whose shapes agree and whose strides are in one normal form,
//! so that equal products can share a plan.

use std::sync::Arc;

use crate::error::require;
use crate::expr::lower::Lowered;
use crate::kernels::spec::Product;
use crate::kernels::{MAX_EXTENT, Placement};
use crate::problem::{Operand, Statement};
use crate::{DType, Error, Layout, Pairs, Problem, Result, text};

impl Problem {
    pub(crate) fn validate(&self, alignment: u32) -> Result<Product> {
        self.statement.validate(&self.statement.lower()?, self.outputs.as_deref(), alignment)
    }
}

impl Statement<'_> {
    /// The dense row-major layout of A·B, or why the two cannot be multiplied.
    pub(crate) fn product_layout(&self) -> Result<Layout> {
        let (a, b) = (self.a.layout, self.b.layout);
        let ([.., m, k], [.., b_rows, n]) = (a.shape, b.shape);
        if k != b_rows {
            let hint = match (k == n, m == b_rows) {
                (true, _) => "did you mean b.t()?".into(),
                (_, true) => "did you mean a.t()?".into(),
                _ => format!("A's {k} columns must equal B's {b_rows} rows"),
            };
            return Err(Error::Invalid(format!("A is {a} but B is {b}: {hint}")));
        }
        let mut shape = [1, 1, m, n];
        for (size, (left, right)) in shape[..2].iter_mut().zip(a.shape.into_iter().zip(b.shape)) {
            require!(
                left == right || left == 1 || right == 1,
                "A is {a} but B is {b}: the batch sizes {left} and {right} must be equal, or one of them 1"
            );
            *size = if left == 1 { right } else { left };
        }
        require!(
            [m, n, k, shape[0].max(1).saturating_mul(shape[1].max(1))].iter().all(|&size| size <= MAX_EXTENT),
            "A is {a} and B is {b}, but M, N, K and the batch may each be at most {MAX_EXTENT}: multiply in blocks"
        );
        let rank = a.shape().len().max(b.shape().len()).max(2);
        Ok(Layout::dense(&shape[shape.len() - rank..]))
    }

    /// Without `outputs`, whole matrices have the inputs' type and reductions f32. Alignment beyond `alignment` bytes
    /// makes no difference to the device, and so is left out of the product.
    pub(crate) fn validate(
        &self,
        lowered: &Lowered<'_>,
        outputs: Option<&[Operand]>,
        alignment: u32,
    ) -> Result<Product> {
        let (a, b, graph) = (self.a, self.b, &lowered.graph);
        let natural = |(output, &(layout, _)): (usize, &(Layout, bool))| {
            Operand::new(if graph.is_whole(output) { a.dtype } else { DType::F32 }, layout)
        };
        let outputs = outputs.map_or_else(|| lowered.outputs.iter().enumerate().map(natural).collect(), <[_]>::to_vec);
        count_outputs(lowered.outputs.len(), outputs.len())?;
        let d = outputs[0].dtype;
        if a.dtype != b.dtype || (self.results.is_none() && d != a.dtype && d != DType::F32) {
            return Err(Error::Unsupported(format!(
                "{} × {} → {d} is not supported: A and B must both be bf16, f16 or f32, and D that type or f32",
                a.dtype, b.dtype
            )));
        }

        let place = |operand, paired: bool| place(operand, lowered.pairs.filter(|_| paired), alignment);
        let output = |(index, (given, &(natural, paired))): (usize, (Operand, &(Layout, bool)))| {
            let Some(layout) = oriented(given.layout, natural.shape) else {
                let (name, a, b) = (output_name(index), a.layout, b.layout);
                return Err(Error::Invalid(format!(
                    "A is {a} and B is {b}, so {name} must be {natural}, but it is {}",
                    given.layout
                )));
            };
            let placement = place(Operand { layout, ..given }, paired)?;
            layout.distinct().map(|_| placement)
        };
        let mut shape = lowered.product.shape;
        shape[3] /= graph.halves() as usize;
        Ok(Product {
            shape,
            a: place(a, false)?,
            b: place(b, true)?,
            inputs: lowered.inputs.iter().map(|&(leaf, paired)| place(leaf.operand, paired)).collect::<Result<_>>()?,
            outputs: outputs.into_iter().zip(&lowered.outputs).enumerate().map(output).collect::<Result<_>>()?,
            graph: Arc::new(graph.clone()),
        })
    }
}

pub(crate) fn count_outputs(wanted: usize, given: usize) -> Result<()> {
    require!(
        wanted == given,
        "the epilogue returns {wanted} results, but the call has {given} outputs: pass one for each, as in \
         run((&mut d, &mut sums))"
    );
    Ok(())
}

pub(crate) fn output_name(index: usize) -> String {
    if index == 0 { "D".into() } else { format!("output {index}") }
}

/// An output's layout with the wanted shape, if it has that. A vector may stand for a column as well as for a row.
pub(crate) fn oriented(layout: Layout, shape: [usize; 4]) -> Option<Layout> {
    let column = (layout.shape().len() == 1).then(|| layout.t());
    [layout].into_iter().chain(column).find(|layout| layout.shape == shape)
}

/// With `pairs`, the placement has the first column of each pair, and its twin the second.
pub(crate) fn place(
    Operand { dtype, layout, address }: Operand,
    pairs: Option<Pairs>,
    alignment: u32,
) -> Result<Placement> {
    require!(
        layout.span().checked_mul(dtype.size()).is_some_and(|bytes| isize::try_from(bytes).is_ok()),
        "a {} {dtype} matrix with strides {:?} is larger than any memory: multiply in blocks",
        text::sizes(layout.shape()),
        layout.strides()
    );
    let (mut shape, mut strides) = (layout.shape, layout.strides);
    let twin = pairs.map(|pairs| {
        let (stride, interleaved) = (if layout.span() == 0 { 0 } else { strides[3] }, pairs == Pairs::Interleaved);
        shape[3] /= 2;
        strides[3] = stride * if interleaved { 2 } else { 1 };
        stride * if interleaved { 1 } else { shape[3] }
    });
    let first = address.wrapping_add((layout.offset() as u64).wrapping_mul(dtype.size() as u64));
    Ok(Placement { twin, ..Placement::new(dtype, shape, strides, first | u64::from(alignment)) })
}
