//! Validation: turns a [`Request`] into a [`Product`], whose shapes agree and whose strides are in one normal form,
//! so that equal products can share a plan.

mod arithmetic;
mod place;
mod quantised;
mod triangle;
mod types;
mod wholes;

use std::sync::Arc;

use kernels::problem::epilogue::{Graph, Op, Partition, StepKind};
use kernels::problem::slot::output_name;
use kernels::problem::{
    BLOCK_ALIGNMENT, DType, Error, MAX_EXTENT, Method, Product, ReduceKind, Repeats, Result, Slot, Sparsity, Target,
    method, require,
};
use kernels::registry;

use self::arithmetic::Arithmetic;
use self::place::Placer;
pub(crate) use self::place::{orientations, place};
pub(crate) use self::types::number_traits;
use self::types::{natural_type, stated};
use super::device::Device;
use super::expr::Pairs;
use super::expr::lower::Lowered;
use super::indices::Sizes;
use super::layout::Layout;
use super::problem::Problem;
use super::request::{Leaf, Operand, Options, Request};
use super::sparse;

/// What validation must know of where a product will run.
#[derive(Clone, Copy)]
pub(crate) struct Machine {
    /// Alignment beyond so many bytes makes no difference to it, and so is left out of the product.
    pub alignment: u32,
    pub has_f64: bool,
    /// Whether it is a header, which is called with other sizes, another alpha and other betas than those stated.
    pub is_header: bool,
}

impl Machine {
    pub fn of(device: &Device, target: Option<Target>) -> Self {
        let description = device.description();
        let has_f64 = description.has_f64 && target.is_none_or(|target| Self::typical(target).has_f64);
        Self { alignment: description.alignment, has_f64, is_header: false }
    }

    pub fn typical(target: Target) -> Self {
        Self { alignment: BLOCK_ALIGNMENT, has_f64: registry::typical(target).double_rate > 0.0, is_header: false }
    }
}

impl Problem {
    pub(crate) fn validate_for(&self, machine: Machine) -> Result<Product> {
        let validated = self.request.validate(&self.request.lower()?, self.outputs.as_deref(), &[], machine);
        validated.map(|(product, _)| product)
    }

    #[cfg(test)]
    pub(crate) fn validate(&self, alignment: u32) -> Result<Product> {
        self.validate_for(Machine { alignment, has_f64: true, is_header: false })
    }
}

impl<'a> Request<'a> {
    /// The dense row-major layout of A·B, or why the two cannot be multiplied.
    pub(crate) fn product_layout(&self) -> Result<Layout> {
        let [a, b] = self.shapes()?;
        let ([.., m, k], [.., b_rows, n]) = (a.shape, b.shape);
        if k != b_rows {
            let hint = match (k == n, m == b_rows) {
                (true, _) => "did you mean b.t()?".into(),
                (_, true) => "did you mean a.t()?".into(),
                _ => format!("A's {k} columns must equal B's {b_rows} rows"),
            };
            return Err(Error::invalid(format!("A is {a} but B is {b}: {hint}")));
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

    /// Without `outputs` they are dense and have `types`, or else their natural ones. The tables that the product
    /// reads come with it.
    pub(crate) fn validate(
        &self,
        lowered: &Lowered<'a>,
        outputs: Option<&[Operand]>,
        types: &[DType],
        machine: Machine,
    ) -> Result<(Product, Vec<Leaf<'a>>)> {
        require!(
            outputs.is_some() || !self.needs_its_outputs(),
            "a call that scatters, or has a list, writes into memory of your choice: use run(&mut d) or prepare_for(&mut d)"
        );
        let ([a, b], graph) = (self.operands(), &lowered.graph);
        self.check_quantised(lowered)?;
        let product = a.dtype.product(b.dtype)?;
        let dense = |(output, &(layout, _)): (usize, &(Layout, bool))| {
            Operand::new(types.get(output).copied().unwrap_or_else(|| natural_type(product, graph, output)), layout)
        };
        let outputs = outputs.map_or_else(|| lowered.outputs.iter().enumerate().map(dense).collect(), <[_]>::to_vec);
        count_outputs(lowered.outputs.len(), outputs.len())?;
        self.check_types(graph, &outputs)?;
        if lowered.inputs.iter().map(|(leaf, _)| &leaf.operand).chain(&outputs).any(|it| it.dtype == DType::U64) {
            return Err(Error::unsupported("u64 is for pointers alone: use i64"));
        }
        if outputs.iter().any(|output| output.dtype == DType::E8m0) {
            return Err(Error::unsupported("e8m0 can be read but not stored: use f32 or bf16"));
        }
        if outputs.iter().any(|output| output.dtype == DType::Ci4) {
            return Err(Error::unsupported("ci4 can be read but not stored: use ci8"));
        }

        let (mut shape, method) = (lowered.product.shape, self.method(lowered)?);
        shape[3] /= graph.halves() as usize;
        let sparse = method.sparse.map(|sparse| sparse.input);
        let mut placer = Placer::new(self, lowered, method, machine.alignment)?;
        let (a, b) = (placer.operand(0, sparse == Some(0))?, placer.operand(1, sparse == Some(1))?);
        let firsts = graph.stores.iter().filter(|store| store.half == 0);
        let placed = firsts.map(|store| placer.output(store.output, outputs[store.output], graph[store.value].varies));
        let (placed, Placer { inputs, tables, ragged, .. }) = (placed.collect::<Result<Vec<_>>>()?, placer);
        let repeats = match self.options {
            Options { unique_indices: true, .. } => Repeats::None,
            Options { accumulates: true, .. } if placed[0].indirection.is_indexed() => Repeats::Add,
            _ if placed.iter().any(|output| output.indirection.is_indexed()) => Repeats::Replace,
            _ => Repeats::None,
        };
        let (depth, method) = (self.shapes()?[0].shape[3], Method { ragged, repeats, ..method });
        let types: Vec<_> = outputs.iter().map(|output| output.dtype).collect();
        let graph = Arc::new(Arithmetic::new(self, lowered, machine)?.typed(&types, repeats == Repeats::Add)?);
        let (stated, invariant) = (Arc::new(stated(lowered, a.dtype)), self.options.invariant);
        let product =
            Product { shape, depth, a, b, method, inputs, outputs: placed, graph, stated, invariant, corner: [0; 3] };
        self.check_triangle(&product)?;
        check_groups(&product).map(|()| (product, tables))
    }

    fn check_types(&self, graph: &Graph, outputs: &[Operand]) -> Result<()> {
        let ([a, b], d) = (self.operands().map(|operand| operand.dtype), outputs[0].dtype);
        let plain = method::outputs([a, b]);
        let turns_complex = graph.is_complex(0) && !a.is_complex();
        if self.results.is_none() && !turns_complex && !plain.contains(&d) {
            let plain: Vec<_> = plain.iter().map(DType::to_string).collect();
            return Err(Error::unsupported(format!(
                "{a} × {b} → {d} is not supported: D must be {}, unless an epilogue converts it",
                plain.join(" or ")
            )));
        }
        require!(
            self.reads_output().is_none() || d.is_complex() == a.is_complex(),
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
        let precision = self.precision.unwrap_or_default();
        require!(
            !precision.is_lowered() || a == DType::F32,
            "{precision:?} precision is for f32 operands, but these are {a}: leave it out"
        );
        Ok(())
    }

    /// What makes no difference to the product is left out.
    fn method(&self, lowered: &Lowered<'_>) -> Result<Method> {
        let (mut sparse, [a, b]) = (None, &self.sides);
        if self.is_listed() && lowered.pairs.is_some() {
            return Err(Error::unsupported(
                "a list and groups along K take no gate: run it as a batch, or with groups of rows",
            ));
        }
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
        let (precision, padding) = (self.precision.unwrap_or_default(), self.options.padding);
        let order = self.reordered().map(|_| lowered.inputs.len());
        Ok(Method {
            precision,
            conjugate,
            sparse,
            order,
            padding,
            copies: self.options.copies,
            triangle: self.options.triangle,
            ..Method::default()
        })
    }

    /// Whether the outputs' shapes do not follow from the product's.
    pub(crate) fn needs_its_outputs(&self) -> bool {
        !self.scatter.is_empty() || matches!(self.sizes, Some(Sizes::List { .. }))
    }
}

/// Only where a tile is at hand is its group known.
fn check_groups(product: &Product) -> Result<()> {
    let graph = &product.graph;
    let is_grouped = |id: &usize| matches!(graph[*id].op, Op::Load { slot: Slot::Input(index), .. } if product.inputs[index].indirection.per_group);
    let loads: Vec<_> = (0..graph.nodes.len()).filter(is_grouped).collect();
    let steps = if loads.is_empty() { Vec::new() } else { Partition::new(graph, ReduceKind::Pass).steps };
    if steps.iter().any(|step| step.kind != StepKind::Product && loads.iter().any(|&id| step.rounds[id].is_some())) {
        return Err(Error::unsupported(
            "a matrix with an entry for each group is used apart from the product: apply it before reducing",
        ));
    }
    Ok(())
}

pub(crate) fn count_outputs(wanted: usize, given: usize) -> Result<()> {
    require!(
        wanted == given,
        "the epilogue returns {wanted} results, but the call has {given} outputs: pass one for each, as in \
         run((&mut d, &mut sums))"
    );
    Ok(())
}
