//! A *kind* of product: its types, layouts and epilogue, and roughly how its matrices are aligned. One kernel can
//! multiply any product of a kind, whatever its sizes.

use std::sync::Arc;

use kernels::problem::encoding::{PLANE_ROWS, Planes};
use kernels::problem::epilogue::{Graph, Op, Varies};
use kernels::problem::{
    BLOCK_ALIGNMENT, Chip, DType, Form, MAX_VECTOR, Method, Packing, Placement, Product, Ragged, Repeats, Slot,
};
use kernels::tile::Spec;
use kernels::tile::epilogue::Epilogue;

/// The axes of a product.
const M: usize = 0;
const N: usize = 1;
const K: usize = 2;

/// All that a kind sees of a size.
#[derive(Clone, Copy, PartialEq)]
enum Size {
    Aligned,
    Ragged,
    /// Whole vectors, but too few of them for 2D block I/O.
    Short,
    One,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Kind {
    /// The forms of A, B, the product's inputs, and from `first_output` on of its outputs.
    forms: Vec<Form>,
    first_output: usize,
    graph: Arc<Graph>,
    method: Method,
    sum_type: DType,
    /// Whether K is too long for an instruction's accumulators.
    is_long: bool,
    /// Whether N and K are 1, which turns matrices into vectors that lie the other way.
    is_unit: [bool; 2],
    invariant: bool,
}

/// A form that promises no more than aligned elements, and aligned lines if it `keeps_lines`.
fn loosened(form: Form, keeps_lines: bool) -> Form {
    let [mappable, blockable] = [form.mappable, form.blockable].map(|holds| holds && keeps_lines);
    Form { vector: form.dtype.bytes(), mappable, blockable, ..form }
}

/// Whether a matrix is a slice of one with longer lines, whose alignment its own sizes cannot spoil.
fn is_slice(matrix: Placement, form: Form) -> bool {
    matrix.shape[3 - form.inner] > 1 && matrix.strides[3 - form.inner] > matrix.shape[2 + form.inner]
}

impl Kind {
    /// A matrix counts as aligned to whole vectors, or to its elements alone. Only A and B gain by aligned lines that
    /// end within a vector.
    pub fn of(product: &Product, chip: &Chip) -> Self {
        let form = |(index, matrix): (usize, Placement)| {
            let form = matrix.form();
            let form = Form { blockable: form.blockable && chip.capabilities.block_io, ..form };
            let is_kept = form.vector == MAX_VECTOR || is_compressed(product.method, index);
            if is_kept { form } else { loosened(form, index < 2 && is_slice(matrix, form)) }
        };
        Self {
            forms: product.matrices().enumerate().map(form).collect(),
            first_output: 2 + product.inputs.len(),
            graph: product.graph.clone(),
            method: product.method,
            sum_type: product.sum_type(),
            is_long: product.unpromoted_splits() > 1,
            is_unit: [product.shape[3] == 1, product.depth == 1],
            invariant: product.invariant,
        }
    }

    /// Whether its products have only two sizes that vary, or one.
    pub(super) fn is_thin(&self) -> bool {
        self.is_unit.contains(&true)
    }

    /// Whether both operands can be read in whole vectors.
    pub(super) fn is_aligned(&self) -> bool {
        self.forms[..2].iter().all(|form| form.vector == MAX_VECTOR)
    }

    /// The kind without any alignment. It is the same for all kinds that differ in nothing else.
    pub fn general(&self) -> Self {
        Self { forms: self.forms.iter().map(|&form| loosened(form, false)).collect(), ..self.clone() }
    }

    /// Whether its kernels can multiply the products of `other`, which has the same [`general`](Self::general) kind.
    pub fn serves(&self, other: &Self) -> bool {
        self.forms.iter().zip(&other.forms).all(|(own, other)| {
            own.vector <= other.vector && own.mappable <= other.mappable && own.blockable <= other.blockable
        })
    }

    /// The kinds that `product` can have with other sizes, its own first.
    pub fn at_any_size(product: &Product, chip: &Chip) -> Vec<Self> {
        let own = Self::of(product, chip);
        let (mut kinds, one_row) = (vec![own.clone()], Arc::new(with_one_row(&own.graph)));
        let short = chip.capabilities.block_io.then_some(Size::Short);
        let each = || [Size::Aligned, Size::Ragged, Size::One].into_iter().chain(short);
        for sizes in each().flat_map(|m| each().flat_map(move |n| each().map(move |k| [m, n, k]))) {
            let forms = product.matrices().enumerate().map(|(index, matrix)| own.resized(index, matrix, sizes, chip));
            let graph = if sizes[M] == Size::One { &one_row } else { &own.graph };
            let is_unit = [N, K].map(|axis| sizes[axis] == Size::One);
            let kind = Self { forms: forms.collect(), graph: graph.clone(), is_unit, ..own.clone() };
            let exists = !(kind.is_thin() && own.method.sparse.is_some());
            kinds.extend(Some(kind).filter(|kind| exists && !kinds.contains(kind)));
        }
        kinds
    }

    /// The form of the `index`th matrix, if M, N and K had these `sizes`.
    fn resized(&self, index: usize, matrix: Placement, sizes: [Size; 3], chip: &Chip) -> Form {
        let (form, axes) = (self.forms[index], *[[M, K], [K, N]].get(index).unwrap_or(&[M, N]));
        if !form.dense || form.encoding.is_some() || is_compressed(self.method, index) {
            return form;
        }
        let is_one = [0, 1].map(|side| sizes[axes[side]] == Size::One || (index >= 2 && matrix.shape[2 + side] == 1));
        let inner = match is_one {
            [true, true] => 1,
            _ if is_one[form.inner] && !is_slice(matrix, form) => 1 - form.inner,
            _ => form.inner,
        };
        let (size, mappable) = (sizes[axes[inner]], form.indirection.is_regular());
        let blockable = mappable && !form.indirection.is_indirect() && chip.capabilities.block_io;
        let aligned =
            Form { inner, vector: MAX_VECTOR, mappable, blockable: blockable && size == Size::Aligned, ..form };
        match size {
            Size::Ragged | Size::One if form.dtype.bytes() < MAX_VECTOR => {
                loosened(aligned, index < 2 && is_slice(matrix, form))
            }
            _ => aligned,
        }
    }

    /// Makes the spec of a [`sample`](Self::sample) fit every product of the kind, and give bits that other kernels
    /// can repeat.
    pub(super) fn widen(&self, spec: Spec) -> Spec {
        let (inputs, mut outputs) = (&self.forms[2..self.first_output], self.forms[self.first_output..].to_vec());
        // Rows whose repeats are added up go to a matrix of our own first.
        let scattered =
            (self.method.repeats == Repeats::Add).then(|| std::mem::replace(&mut outputs[0], spec.epilogue.outputs[0]));
        Spec {
            inputs: [self.forms[0], self.forms[1]],
            epilogue: Arc::new(Epilogue::new(self.graph.clone(), inputs.to_vec(), outputs)),
            scattered,
            sum_type: self.sum_type,
            unpromoted_splits: if self.is_long { u32::MAX } else { 0 },
            batched: true,
            ascending: true,
            ..spec
        }
    }

    /// A product of these sizes that moves about as many bytes as one of the kind. The batch stands for any groups.
    pub(super) fn sample(&self, [batch, m, n, k]: [usize; 4]) -> Product {
        let (graph, method) = (&self.graph, self.method);
        let [n, k] = [0, 1].map(|axis| if self.is_unit[axis] { 1 } else { [n, k][axis] });
        let groups = if let Some(Ragged::Groups { table, .. }) = method.ragged { Some(table) } else { None };
        let shape = if groups.is_some() { [1, 1, batch * m, n] } else { [1, batch, m, n] };
        let place = |(index, &Form { dtype, inner, dense, vector, indirection, encoding, .. }): (usize, &Form)| {
            let k = if is_compressed(method, index) { k.div_ceil(2) } else { k };
            let is_loaded = |op| matches!(op, Op::Load { slot: Slot::Input(input), .. } if input + 2 == index);
            let shape = match index {
                0 => [1, shape[1], shape[2], k],
                1 => [1, batch, k, n],
                _ if groups == Some(index - 2) => [1, 1, 1, batch],
                _ if index >= self.first_output && graph.is_whole(index - self.first_output) => shape,
                _ => graph.nodes.iter().find(|node| is_loaded(node.op)).map_or([1; 4], |load| load.varies.shape(shape)),
            };
            let step = if dense { 1 } else { 2 };
            let pitch =
                (step * shape[2 + inner]).next_multiple_of(MAX_VECTOR as usize) + usize::from(vector < MAX_VECTOR);
            let mut strides = [0, pitch * shape[3 - inner], pitch, pitch];
            strides[2 + inner] = step;
            let twin = (index == 1 && graph.gated).then_some(batch * strides[1]);
            let planes =
                Some(Planes { first: 0, rows: ((shape[1] * shape[3 - inner]) as u32).next_multiple_of(PLANE_ROWS) });
            let packing = encoding.map(|encoding| Packing { encoding, axis: inner, length: shape[2 + inner], planes });
            Placement { dtype, shape, strides, twin, alignment: BLOCK_ALIGNMENT, indirection, packing }
        };
        let mut inputs: Vec<_> = self.forms.iter().enumerate().map(place).collect();
        let outputs = inputs.split_off(self.first_output);
        let (a, b, graph, stated) = (inputs.remove(0), inputs.remove(0), graph.clone(), Arc::default());
        Product {
            shape,
            depth: k,
            a,
            b,
            method,
            inputs,
            outputs,
            graph,
            stated,
            invariant: self.invariant,
            corner: [0; 3],
        }
    }
}

/// Whether the `index`th matrix is a 2:4 operand or its metadata, on whose alignment kernels count.
fn is_compressed(method: Method, index: usize) -> bool {
    method
        .sparse
        .is_some_and(|sparse| sparse.input == index || (index >= 2 && sparse.indices == Slot::Input(index - 2)))
}

/// The graph for M = 1, in which a matrix such as a residual counts as one row that is broadcast.
fn with_one_row(graph: &Graph) -> Graph {
    let mut graph = graph.clone();
    for id in 0..graph.nodes.len() {
        let Varies { axes: [_, across], .. } = graph[id].varies;
        graph.nodes[id].varies = match graph[id].op {
            Op::Load { slot: Slot::Input(_), .. } => Varies { batch: across, axes: [false, across] },
            Op::Apply(_) | Op::Checked(_) | Op::Cast(_) | Op::Convert | Op::Fit { .. } | Op::Complex => {
                graph[id].operands.iter().fold(Varies::NEVER, |all, &operand| all | graph[operand].varies)
            }
            _ => continue,
        };
    }
    graph
}
