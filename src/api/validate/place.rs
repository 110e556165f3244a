//! Puts each matrix of a statement, and each table through which one is found, in its normal form.

use kernels::problem::epilogue::Varies;
use kernels::problem::slot::output_name;
use kernels::problem::{
    DType, Error, Indirection, MAX_EXTENT, MAX_VECTOR, Matrices, Method, Placement, Ragged, Result, Sparsity, require,
    text,
};

use crate::api::expr::Pairs;
use crate::api::expr::lower::Lowered;
use crate::api::indices::{Indices, Sizes};
use crate::api::layout::Layout;
use crate::api::request::{Leaf, Operand, Request};
use crate::api::sparse;

/// Gathers the product's inputs: the epilogue's matrices, then the tables.
pub struct Placer<'s, 'a> {
    request: &'s Request<'a>,
    lowered: &'s Lowered<'a>,
    alignment: u32,
    pub inputs: Vec<Placement>,
    /// The memory of the tables, except for a sparse operand's indices.
    pub tables: Vec<Leaf<'a>>,
    pub ragged: Option<Ragged>,
    /// How outputs are scattered.
    scatter: Indirection,
}

impl<'s, 'a> Placer<'s, 'a> {
    /// The indices of a sparse operand, or the order of a quantised one, follow the epilogue's matrices.
    pub fn new(request: &'s Request<'a>, lowered: &'s Lowered<'a>, method: Method, alignment: u32) -> Result<Self> {
        let (inputs, tables, scatter) = Default::default();
        let mut placer = Self { request, lowered, alignment, inputs, tables, ragged: None, scatter };
        for &(leaf, paired) in &lowered.inputs {
            let placement = place(leaf.operand, lowered.pairs.filter(|_| paired), alignment)?;
            placer.inputs.push(placer.grouped(placer.in_rows(placement), placement.shape[1] > 1));
        }
        if let Some(Sparsity { input, .. }) = method.sparse {
            let [_, indices] = placer.compressed(input);
            let placement = place(Operand::new(DType::U32, indices), None, alignment)?;
            placer.inputs.push(placer.grouped(placement, input == 1));
        }
        if let Some((input, packing)) = request.reordered() {
            let is_shared = request.sides[input].shares_order;
            let [outer, inner, ..] = if is_shared { [1; 4] } else { request.sides[input].operand.layout.shape };
            let placement =
                place(Operand::new(DType::U32, [outer, inner, 2, packing.length]), None, size_of::<u32>() as u32)?;
            placer.inputs.push(placer.grouped(placement, input == 1 && !is_shared));
        }
        placer.ragged = match request.sizes {
            Some(Sizes::Groups { table, ends, along_k }) => {
                let table = placer.indices(table, 0, None, false)?;
                Some(if along_k { Ragged::Depths { table, ends } } else { Ragged::Groups { table, ends } })
            }
            Some(Sizes::List { table, .. }) => {
                Some(Ragged::List { table: placer.table(table, place(table.operand, None, alignment)?) })
            }
            None => None,
        };
        let scatter = &request.scatter;
        require!(!scatter.repeated, "the call has two sets of groups, or of indices to scatter by: keep one");
        if !scatter.is_empty() {
            let product = lowered.product;
            let chosen = scatter.chosen(
                "D",
                if scatter.matrices.is_some() { [product.shape[2], product.shape[3]].into() } else { product },
            )?;
            require!(
                chosen.shape == product.shape && !request.is_listed(),
                "the product is {product} but the indices to scatter by describe {chosen}: give one for each row or \
                 matrix, and none with a list or groups along K"
            );
            placer.scatter = placer.indirection(scatter, false, false)?;
        }
        Ok(placer)
    }

    fn grouped(&self, mut placement: Placement, has_entries: bool) -> Placement {
        placement.indirection.per_group = has_entries && self.request.groups().is_some();
        placement
    }

    /// A matrix whose rows are the product's. A group starts at any of them, so columns are not aligned for its tiles.
    fn in_rows(&self, placement: Placement) -> Placement {
        let is_cut = self.request.groups().is_some() && placement.form().inner == 0;
        Placement {
            alignment: if is_cut { placement.alignment.min(placement.dtype.bytes()) } else { placement.alignment },
            ..placement
        }
    }

    fn table(&mut self, leaf: Leaf<'a>, placement: Placement) -> usize {
        self.tables.push(leaf);
        self.inputs.push(placement);
        self.inputs.len() - 1
    }

    /// Adds indices as a batch of rows: their last axis becomes the row, or with `shift` 2 each row has one index.
    fn indices(&mut self, leaf: Leaf<'a>, shift: usize, pairs: Option<Pairs>, of_b: bool) -> Result<usize> {
        let Operand { dtype, layout, .. } = leaf.operand;
        require!(matches!(dtype, DType::I32 | DType::U32 | DType::I64), "indices must be i32, u32 or i64, not {dtype}");
        let mut rows = Layout::dense(&[1; 4]).at(layout.offset());
        for (to, from) in if shift == 2 { &[(0, 2), (1, 3)][..] } else { &[(0, 1), (1, 2), (3, 3)] }.iter().copied() {
            (rows.shape[to], rows.strides[to]) = (layout.shape[from], layout.strides[from]);
        }
        let placement = place(Operand { layout: rows, ..leaf.operand }, pairs, self.alignment)?;
        Ok(self.table(leaf, self.grouped(placement, of_b)))
    }

    fn indirection(&mut self, indices: &Indices<'a>, of_b: bool, paired: bool) -> Result<Indirection> {
        let (axis, mut indirection) = (usize::from(of_b), Indirection::default());
        if let Some(leaf) = indices.lines[axis] {
            indirection.lines = Some((self.indices(leaf, 0, self.lowered.pairs.filter(|_| paired), of_b)?, axis));
        }
        if let Some(leaf) = indices.matrices {
            indirection.matrices = Matrices::Chosen(self.indices(leaf, 2, None, of_b)?);
        }
        Ok(indirection)
    }

    /// The layouts of a sparse operand's kept elements and of its indices.
    fn compressed(&self, input: usize) -> [Layout; 2] {
        let along_rows = |layout: Layout| if input == 0 { layout } else { layout.t() };
        let [kept, indices] = sparse::layouts(along_rows(self.request.sides[input].operand.layout).shape);
        [along_rows(kept), indices]
    }

    /// A (0) or B (1), which may be `compressed`.
    pub fn operand(&mut self, input: usize, compressed: bool) -> Result<Placement> {
        let (side, name) = (&self.request.sides[input], ["A", "B"][input]);
        require!(
            side.indices.lines[1 - input].is_none(),
            "{name} is gathered along K, but only A's rows and B's columns can be: gather it beforehand"
        );
        require!(
            side.sparse.is_none() || side.indices.is_empty(),
            "{name} is sparse, and so cannot be gathered: decompress it"
        );
        require!(
            input == 1 || side.sparse.is_none() || self.request.groups().is_none(),
            "A is sparse, and so cannot be cut into groups: decompress it"
        );
        let (mut operand, mut indirection) = (side.operand, self.indirection(&side.indices, input == 1, input == 1)?);
        if compressed {
            operand.layout = self.compressed(input)[0];
        }
        if let Some(Sizes::List { bounds, .. }) = self.request.sizes {
            (operand, indirection.matrices) = (bounds[input].cover(name, operand)?, Matrices::Listed(input));
        } else if self.request.is_listed() {
            // A group starts at any K, so lines that run along K are not aligned.
            let mut placement = place(operand, None, self.alignment)?;
            if placement.form().inner != input {
                placement.alignment = operand.dtype.bytes();
            }
            placement.indirection.matrices = Matrices::Listed(input);
            return Ok(placement);
        }
        // Under a gate it is the indices of gathered columns that are paired.
        let pairs = self.lowered.pairs.filter(|_| input == 1);
        let mut placement = self.reached(name, operand, pairs.filter(|_| indirection.lines.is_none()), indirection)?;
        placement.twin = placement.twin.or(pairs.map(|_| 0));
        if let Some(packing) = self.request.packing(input, self.lowered.pairs) {
            // Where there is one row or one column, the usual strides might run the other way.
            placement.strides[2 + packing.axis] = operand.layout.strides[2 + packing.axis];
            let apart = if pairs == Some(Pairs::Interleaved) && indirection.lines.is_none() { 2 } else { 1 };
            placement.strides[3 - packing.axis] = apart * operand.layout.strides[3 - packing.axis];
            placement = Placement { packing: Some(packing), alignment: MAX_VECTOR, ..placement };
            // Each matrix's table is found by the index that chooses it.
            if let Some(table) = self
                .request
                .reordered()
                .filter(|&(other, _)| other == input && !side.shares_order)
                .map(|_| self.lowered.inputs.len())
            {
                self.inputs[table].indirection.matrices = indirection.matrices;
            }
            return Ok(self.grouped(placement, input == 1));
        }
        Ok(if input == 0 { self.in_rows(placement) } else { self.grouped(placement, true) })
    }

    fn reached(
        &self,
        name: &str,
        operand: Operand,
        pairs: Option<Pairs>,
        mut indirection: Indirection,
    ) -> Result<Placement> {
        let layout = operand.layout;
        require!(
            layout.shape.iter().all(|&size| size <= MAX_EXTENT),
            "{name} is {layout}, but each axis may have at most {MAX_EXTENT} entries: pass a part of it"
        );
        if operand.pointers.is_some() {
            require!(
                indirection.matrices == Matrices::Strided,
                "{name} is given by pointers, so nothing else can choose its matrices"
            );
            indirection.matrices = Matrices::Pointed;
        }
        Ok(Placement { indirection, ..place(operand, pairs, self.alignment)? })
    }

    /// An output whose value `varies` so.
    pub fn output(&self, index: usize, mut given: Operand, varies: Varies) -> Result<Placement> {
        let ((natural, paired), name) = (self.lowered.outputs[index], output_name(index));
        let mut indirection = Indirection {
            matrices: if varies.batch { self.scatter.matrices } else { Matrices::Strided },
            lines: self.scatter.lines.filter(|_| varies.axes[0]),
            per_group: false,
        };
        if let (Some(Sizes::List { bounds, .. }), 0, Varies::BY_ELEMENT) = (self.request.sizes, index, varies) {
            require!(given.pointers.is_none(), "a list says where each D is: pass their memory, and no pointers");
            (given, indirection.matrices) = (bounds[2].cover("D", given)?, Matrices::Listed(2));
        }
        // Indices choose from an axis of any size, and may send all matrices' rows to one.
        let suits = |layout: &Layout| {
            (0..4).all(|axis| match (axis, indirection.matrices) {
                (0, Matrices::Chosen(_)) => layout.shape[0] == 1,
                (1, Matrices::Chosen(_)) => true,
                (0..=2, _) if indirection.lines.is_some() && (axis == 2 || layout.shape[axis] == 1) => true,
                _ => layout.shape[axis] == natural.shape[axis],
            })
        };
        let Some(layout) = orientations(given.layout).find(suits) else {
            let [a, b] = self.request.shapes()?;
            return Err(Error::invalid(format!(
                "A is {a} and B is {b}, so {name} must be {natural}, but it is {}",
                given.layout
            )));
        };
        let placement =
            self.reached(&name, Operand { layout, ..given }, self.lowered.pairs.filter(|_| paired), indirection)?;
        let placement = self.in_rows(placement);
        if matches!(placement.indirection.matrices, Matrices::Pointed | Matrices::Listed(_)) {
            Ok(placement)
        } else {
            layout.distinct().map(|_| placement)
        }
    }
}

/// A vector may stand for a column as well as for a row.
pub(crate) fn orientations(layout: Layout) -> impl Iterator<Item = Layout> {
    [layout].into_iter().chain((layout.shape().len() == 1).then(|| layout.t()))
}

/// With `pairs`, the placement has the first column of each pair, and its twin the second.
pub(crate) fn place(operand: Operand, pairs: Option<Pairs>, alignment: u32) -> Result<Placement> {
    let Operand { dtype, layout, .. } = operand;
    layout.require_multipliable("a matrix of the call")?;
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
    Ok(Placement { twin, ..Placement::new(dtype, shape, strides, operand.first() | u64::from(alignment)) })
}
