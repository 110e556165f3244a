//! Validation: turns a [`Statement`] into a [`Product`], whose shapes agree and whose strides are in one normal form,
//! so that equal products can share a plan.

use std::sync::Arc;

use crate::error::require;
use crate::expr::lower::Lowered;
use crate::kernels::arguments::Slot;
use crate::kernels::epilogue::{Combine, Function, Graph, Node, Op, Store};
use crate::kernels::method::{self, Method, Sparsity};
use crate::kernels::spec::Product;
use crate::kernels::{MAX_EXTENT, Placement};
use crate::problem::{Addend, Operand, Statement};
use crate::{DType, Error, Layout, Pairs, Precision, Problem, Result, sparse, text};

impl Problem {
    pub(crate) fn validate(&self, alignment: u32) -> Result<Product> {
        self.statement.validate(&self.statement.lower()?, self.outputs.as_deref(), &[], alignment)
    }
}

impl Statement<'_> {
    /// The dense row-major layout of A·B, or why the two cannot be multiplied.
    pub(crate) fn product_layout(&self) -> Result<Layout> {
        let [a, b] = self.factors().map(|factor| factor.layout);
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

    /// Without `outputs` they are dense and have `types`, or else their natural ones. Alignment beyond `alignment` bytes
    /// makes no difference to the device, and so is left out of the product.
    pub(crate) fn validate(
        &self,
        lowered: &Lowered<'_>,
        outputs: Option<&[Operand]>,
        types: &[DType],
        alignment: u32,
    ) -> Result<Product> {
        let ([a, b], graph) = (self.factors(), &lowered.graph);
        let product = a.dtype.product(b.dtype)?;
        let dense = |(output, &(layout, _)): (usize, &(Layout, bool))| {
            Operand::new(types.get(output).copied().unwrap_or_else(|| natural_type(product, graph, output)), layout)
        };
        let outputs = outputs.map_or_else(|| lowered.outputs.iter().enumerate().map(dense).collect(), <[_]>::to_vec);
        count_outputs(lowered.outputs.len(), outputs.len())?;
        self.check_types(graph, &outputs)?;
        let graph = typed(lowered, method::sum([a.dtype, b.dtype]), &outputs);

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
        let (mut shape, depth, method) = (lowered.product.shape, a.layout.shape[3], self.method(lowered)?);
        shape[3] /= graph.halves() as usize;
        let inputs = lowered.inputs.iter().map(|&(leaf, paired)| place(leaf.operand, paired));
        let (mut factors, mut inputs) = ([a, b], inputs.collect::<Result<Vec<_>>>()?);
        if let Some(Sparsity { input, .. }) = method.sparse {
            let along_rows = |layout: Layout| if input == 0 { layout } else { layout.t() };
            let [kept, indices] = sparse::layouts(along_rows(factors[input].layout).shape);
            factors[input].layout = along_rows(kept);
            inputs.push(place(Operand::new(DType::U32, indices), false)?);
        }
        Ok(Product {
            shape,
            depth,
            a: place(factors[0], false)?,
            b: place(factors[1], true)?,
            method,
            inputs,
            outputs: outputs.into_iter().zip(&lowered.outputs).enumerate().map(output).collect::<Result<_>>()?,
            graph: Arc::new(graph),
        })
    }

    fn check_types(&self, graph: &Graph, outputs: &[Operand]) -> Result<()> {
        let ([a, b], d) = (self.factors().map(|factor| factor.dtype), outputs[0].dtype);
        let plain = method::outputs([a, b]);
        let turns_complex = graph.is_complex(0) && !a.is_complex();
        if self.results.is_none() && !turns_complex && !plain.contains(&d) {
            let plain: Vec<_> = plain.iter().map(DType::to_string).collect();
            return Err(Error::Unsupported(format!(
                "{a} × {b} → {d} is not supported: D must be {}, unless an epilogue converts it",
                plain.join(" or ")
            )));
        }
        require!(
            !matches!(self.c, Addend::Output) || d.is_complex() == a.is_complex(),
            "accumulate() adds D, which is {d}, to a product of {a}: both must be real or both complex, or use plus()"
        );
        for (index, output) in outputs.iter().enumerate() {
            require!(
                !(graph.gated && output.dtype.is_complex()),
                "{} is {}, but the outputs of a gate are real: give it a real type",
                output_name(index),
                output.dtype
            );
            require!(
                output.dtype.is_complex() || !graph.is_complex(index),
                "{} is {}, but its value is complex: give it a complex type, or take re() or im()",
                output_name(index),
                output.dtype
            );
        }
        require!(
            self.precision == Precision::Full || a == DType::F32,
            "{:?} precision is for f32 factors, but these are {a}: leave it out",
            self.precision
        );
        Ok(())
    }

    /// What makes no difference to the product is left out.
    fn method(&self, lowered: &Lowered<'_>) -> Result<Method> {
        let (mut sparse, [a, b]) = (None, self.sides);
        require!(
            a.sparse.is_none() || b.sparse.is_none(),
            "A and B are both sparse, but only one may be: decompress one"
        );
        for (input, side) in [a, b].into_iter().enumerate() {
            let Some(axis) = side.sparse else { continue };
            sparse::check_type(side.operand.dtype)?;
            require!(
                axis != input,
                "{} is sparse across K, but must be sparse along it: pass &sparse as A, or sparse.t() as B",
                ["A", "B"][input]
            );
            let (indices, interleaved) = (Slot::Input(lowered.inputs.len()), lowered.pairs == Some(Pairs::Interleaved));
            sparse = (a.operand.layout.shape[3] > 0).then_some(Sparsity { input, indices, interleaved });
        }
        let conjugate = self.sides.map(|side| side.conjugated && side.operand.dtype.is_complex());
        Ok(Method { precision: self.precision, conjugate, sparse })
    }
}

/// A whole matrix has the product's type, and a reduction that of its arithmetic; each is complex if its value is.
fn natural_type(product: DType, graph: &Graph, output: usize) -> DType {
    let part = if graph.is_whole(output) || product.part() == DType::F64 { product.part() } else { DType::F32 };
    let complex = DType::ALL.iter().copied().find(|dtype| dtype.is_complex() && dtype.part() == part);
    if graph.is_complex(output) { complex.unwrap_or(DType::C32) } else { part }
}

/// Each output is computed in f64 if it or the `sum` is f64; in its own 32-bit integers if nothing on the way to it can
/// be a fraction, or in i32 where u32 would lose a sign that counts; and else in f32.
fn typed(lowered: &Lowered<'_>, sum: DType, outputs: &[Operand]) -> Graph {
    let graph = &lowered.graph;
    if sum == DType::F32 && outputs.iter().all(|output| output.dtype.part() != DType::F64) {
        return graph.clone();
    }
    let is_whole = graph.derive(|_, node, is_whole: &[bool]| {
        let own = match node.op {
            Op::Sum { .. } => sum.is_integer(),
            Op::Scalar(index) => f64::from(lowered.scalars[index] as i32) == lowered.scalars[index],
            Op::Load { slot: Slot::Input(index), .. } => lowered.inputs[index].0.operand.dtype.is_integer(),
            Op::Load { .. } => outputs[0].dtype.is_integer(),
            Op::Apply(function) => function.is_exact(),
            Op::Cast(cast) => cast.dtype.is_integer(),
            _ => true,
        };
        own && node.operands.iter().all(|&operand| is_whole[operand])
    });
    graph.typed(|store: &Store| match outputs[store.output].dtype.part() {
        part if part == DType::F64 || sum == DType::F64 => Some(DType::F64),
        DType::U32 if is_whole[store.value] && needs_signs(lowered, sum)[store.value] => Some(DType::I32),
        part @ (DType::I32 | DType::U32) if is_whole[store.value] => Some(part),
        _ => Some(DType::F32),
    })
}

/// For each node, whether a value that can be negative is compared on the way to it. Sums and products wrap to the same
/// bits in u32 as in i32, but comparisons do not.
fn needs_signs(lowered: &Lowered<'_>, sum: DType) -> Vec<bool> {
    use Function::{Minus, MulAdd, Negated, Plus, Times};
    let any = |node: &Node, of: &[bool]| node.operands.iter().any(|&operand| of[operand]);
    let is_signed = lowered.graph.derive(|_, node, is_signed| match node.op {
        Op::Sum { .. } => sum != DType::U32,
        Op::Scalar(index) => lowered.scalars[index] < 0.0,
        Op::Load { slot: Slot::Input(index), .. } => lowered.inputs[index].0.operand.dtype.range()[0] < 0.0,
        Op::Apply(Minus | Negated) => true,
        _ => any(node, is_signed),
    });
    lowered.graph.derive(|_, node, needs| match node.op {
        Op::Apply(Plus | Minus | Negated | Times | MulAdd) => any(node, needs),
        Op::Apply(_) | Op::Cast(_) | Op::Gather { combine: Combine::Max, .. } => any(node, &is_signed),
        _ => any(node, needs),
    })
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
