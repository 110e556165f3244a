//! The products that make up an emulated one, and where each finds its matrices.

use std::ops::Range;
use std::sync::Arc;

use kernels::problem::epilogue::{Graph, Node, Op, Store, Varies};
use kernels::problem::ozaki::{Filter, Scratch, Series, Verdict};
use kernels::problem::{DType, MAX_VECTOR, Method, Placement, Product, Slot, Triangle, method};

use super::layout::{Layout, Window};
use super::staging::plain;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Some small kernels.
    Series,
    /// The GEMMs of magnitudes and of residues.
    Bounds,
    Residues,
    /// The GEMM for the cells that fail the guard.
    Native,
    /// An epilogue that runs apart.
    Finish,
}

/// The memory that holds a matrix: one of the call's inputs, A and B first, or of its outputs; or the workspace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Holder {
    Input(usize),
    Output(usize),
    Shared,
    Kept,
}

#[derive(Clone, Copy)]
pub(crate) struct Source {
    pub holder: Holder,
    /// In bytes.
    pub offset: usize,
}

pub(crate) struct Part {
    pub role: Role,
    pub product: Product,
    /// One for each of the product's [matrices](Product::matrices).
    pub sources: Vec<Source>,
}

type Placed = (Placement, Source);

impl Source {
    fn moved(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }

    /// Counts from the start of the workspace, now that the shared bytes are known.
    pub(super) fn place_kept_after(&mut self, shared: usize) {
        self.offset += if self.holder == Holder::Kept { shared } else { 0 };
    }
}

impl Part {
    /// The product on the call's own matrices.
    fn of_call(role: Role, product: &Product, inputs: usize) -> Self {
        let holders = (0..2 + inputs).map(Holder::Input).chain((0..product.outputs.len()).map(Holder::Output));
        Self { role, product: product.clone(), sources: holders.map(|holder| Source { holder, offset: 0 }).collect() }
    }

    /// The same with more inputs.
    fn reading(mut self, more: impl IntoIterator<Item = Placed>) -> Self {
        for (placement, source) in more {
            self.sources.insert(2 + self.product.inputs.len(), source);
            self.product.inputs.push(placement);
        }
        self
    }
}

/// All parts, in the order in which they run.
pub fn all(layout: &Layout<'_>) -> Vec<Part> {
    let (staged, mut parts) = (layout.staged, Vec::new());
    for half in 0..staged.halves() {
        let mut core = Part::of_call(Role::Native, &staged.core, staged.core.inputs.len());
        if let Some(finish) = &staged.finish {
            let second = |matrix: &Placement| half * matrix.twin.unwrap_or(0) * matrix.dtype.size();
            core.sources[1] = core.sources[1].moved(second(&finish.b));
            core.sources[2] = layout.waiting().moved(finish.inputs.last().map_or(0, second));
        }
        layout.windows().for_each(|window| parts.extend(of_window(layout, &core, window)));
        if !layout.scheme.is_alone {
            core.product.method.filter =
                Some(Filter { table: core.product.inputs.len(), wanted: Verdict::Native as u32 });
            parts.push(core.reading([layout.all_cells(), layout.flag(0)]));
        }
    }
    parts.extend(staged.finish.iter().map(|finish| {
        let mut part = Part::of_call(Role::Finish, finish, finish.inputs.len());
        part.sources[1 + finish.inputs.len()] = layout.waiting();
        part
    }));
    parts
}

fn of_window(layout: &Layout<'_>, core: &Part, window: Window) -> Vec<Part> {
    let (scheme, scratch) = (layout.scheme, layout.scratch(window));
    // Only a window on the diagonal is a triangle itself.
    let triangle = core.product.method.triangle.filter(|_| window.corner[1] == window.corner[2]);
    let triangle = triangle.map(|own| if own == Triangle::Mirrored { Triangle::Lower } else { own });
    let gemm = |role, planes, output: Scratch, graph: fn(DType) -> Graph| {
        let [a, b, d] = [Scratch::Planes(0), Scratch::Planes(1), output].map(|it| slice(scratch[it.index()], &planes));
        integer_product(role, [a, b, d], Method { triangle, ..Method::default() }, graph)
    };
    let residues = |level: usize| {
        let planes = level.checked_sub(1).map_or(0, |before| scheme.planes(before).len())..scheme.planes(level).len();
        let (table, source) = slice(scratch[Scratch::Table.index()], &planes);
        let column = Placement { shape: [1, planes.len(), 1, 1], alignment: 4, ..table };
        let (verdicts, wanted) = if scheme.is_alone {
            (layout.flag(1 + level), 1)
        } else {
            (scratch[Scratch::Cells.index()], Verdict::Emulated as u32)
        };
        let mut part = gemm(Role::Residues, planes, Scratch::Sums, reducing);
        part.product.method.filter = Some(Filter { table: 2, wanted });
        part.reading([(column, source), (column, source.moved(4)), verdicts])
    };
    // No small kernel depends on more than this alignment, which is the same for all sizes.
    let loose = scratch.map(|(it, source)| (Placement { alignment: it.alignment.min(MAX_VECTOR), ..it }, source));
    let [measure, convert, rebuild] = Series::ALL.map(|which| series(layout, core, window, which).reading(loose));
    let before = [measure, gemm(Role::Bounds, 0..1, Scratch::Bounds, rounding), convert];
    before.into_iter().chain((0..scheme.levels()).map(residues)).chain([rebuild]).collect()
}

fn series(layout: &Layout<'_>, core: &Part, window: Window, series: Series) -> Part {
    let (mut product, mut sources) = (Product { corner: window.corner, ..core.product.clone() }, core.sources.clone());
    product.method.series = Some((series, layout.scheme));
    if series != Series::Rebuild {
        (product.inputs, product.outputs, product.graph) = Default::default();
        sources.truncate(2);
    } else if layout.scheme.is_alone {
        product.outputs[0].dtype = if product.a.dtype.is_complex() { DType::Ci64 } else { DType::I64 };
        product.graph = Arc::new(plain(product.outputs[0].dtype));
    }
    Part { role: Role::Series, product, sources }
}

/// Some planes of a scratch matrix.
fn slice((mut placement, source): Placed, planes: &Range<usize>) -> Placed {
    let source = source.moved(planes.start * placement.strides[1] * placement.dtype.size());
    placement.shape[1] = planes.len();
    (placement, source)
}

/// A product of planes, of which B's have K along their rows too. `graph` is given the type of the sums.
fn integer_product(role: Role, matrices: [Placed; 3], method: Method, graph: fn(DType) -> Graph) -> Part {
    let [a, mut b, d] = matrices.map(|(placement, _)| placement);
    b.shape.swap(2, 3);
    b.strides.swap(2, 3);
    let (depth, (inputs, stated, invariant, corner)) = (a.shape[3], Default::default());
    let graph = Arc::new(graph(method::sum([DType::U8; 2], depth)));
    let product =
        Product { shape: d.shape, depth, a, b, method, inputs, outputs: vec![d], graph, stated, invariant, corner };
    Part { role, product, sources: matrices.map(|(_, source)| source).into() }
}

/// The graph that stores one more node after the accumulator and `loads` words, which each plane has of its own.
fn ending_in(op: Op, [sum, dtype]: [DType; 2], loads: usize) -> Graph {
    let mut graph = plain(sum);
    for input in 0..loads {
        let op = Op::Load { slot: Slot::Input(input), half: 0 };
        graph.insert(Node { op, operands: Vec::new(), varies: Varies::BY_MATRIX, dtype: DType::U32 });
    }
    let value = graph.insert(Node { op, operands: (0..=loads).collect(), varies: Varies::BY_ELEMENT, dtype });
    Graph { stores: vec![Store { output: 0, half: 0, value }], ..graph }
}

fn rounding(sum: DType) -> Graph {
    ending_in(Op::Convert, [sum, DType::F32], 0)
}

fn reducing(sum: DType) -> Graph {
    ending_in(Op::Residue, [sum, DType::U32], 2)
}
