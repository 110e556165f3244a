//! The factors of the pairwise test design: the ways in which problems differ, and the case for one level of each.

use anygemm::{DType, Layout, Precision};

use super::plans::Kernel;
use super::types::Family;
use crate::addressing::Addressing;
use crate::case::{Addend, Case, Op};
use crate::error::Result;
use crate::input::Input;

/// Pitches that are multiples of this many elements are aligned for every access; of single bytes, twice as many.
const ALIGNED: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    /// The types of the inputs and of D.
    Types(Input, DType),
    /// Stands for the types, conjugations and sparse operands of its members, which are used in rotation.
    Family(&'static Family),
    /// Whether A and B are conjugated.
    Conjugate([bool; 2]),
    Sparse([bool; 2]),
    /// The storage order of A (0), B (1), or C and D (2).
    Order(usize, Order),
    Edge(Edge),
    /// The padding and alignment of A, B, and C and D.
    Fits([Fit; 3]),
    Batch(Batch),
    Epilogue(Epilogue),
    Op(Op),
    Kernel(Kernel),
    /// Further fields of the plan, as text.
    Fields(&'static str),
}

pub const ROW_MAJOR_B: Level = Level::Order(1, Order::Rows);
pub const COLUMN_MAJOR_D: Level = Level::Order(2, Order::Columns);
pub const BATCHED: Level = Level::Batch(Batch::Strided);
pub const MANY_TILES: Level = Level::Edge(Edge::ManyTiles);
pub const TF32: Level = Level::Types(Input::f32_as(Precision::Tf32), DType::F32);

/// The level with A and B of one type, and D of the given type.
pub const fn same(input: DType, output: DType) -> Level {
    Level::Types(Input::of(input), output)
}

pub const fn sizes(m: usize, n: usize, k: usize) -> Level {
    Level::Edge(Edge::Sizes([m, n, k]))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    Rows,
    Columns,
    /// Neither stride is 1.
    Strided,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edge {
    /// The sizes M, N and K.
    Sizes([usize; 3]),
    /// More tiles than the device holds blocks, so that each block takes several.
    ManyTiles,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fit {
    /// No gaps, whatever alignment that gives.
    Dense,
    /// A gap after each line, which keeps the next one aligned.
    Padded,
    OddPitch,
    /// Padded, and starting this many elements past an aligned address.
    Shifted(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Batch {
    None,
    Strided,
    /// One A for the whole batch, by a stride of 0.
    SharedA,
    /// One B for the whole batch, by having no batch axis.
    SharedB,
    /// Sequences and heads, with B shared among the heads.
    TwoAxes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Epilogue {
    None,
    Alpha,
    /// A C of D's type and layout.
    Matrix,
    /// One f32 row, added to every row.
    Row,
    /// One column in A's type, added to every column.
    Column,
    InPlace,
}

/// The factors for bf16, f16 and f32.
pub fn of_problems() -> Vec<Vec<Level>> {
    use DType::{Bf16, F16, F32};
    let types = [(Bf16, Bf16), (F16, F16), (F32, F32), (Bf16, F32), (F16, F32)];
    let sizes = [
        [40, 24, 0],
        [33, 65, 1],
        [1, 200, 264],
        [137, 1, 72],
        [256, 256, 256],
        [264, 520, 200],
        [259, 135, 333],
        [24, 40, 2056],
    ];
    among(types.map(|(input, output)| same(input, output)).into(), &sizes)
}

/// The factors for these `types`, at these `sizes` and with many tiles.
pub fn among(types: Vec<Level>, sizes: &[[usize; 3]]) -> Vec<Vec<Level>> {
    use Fit::{Dense, OddPitch, Padded, Shifted};
    let orders =
        |operand| [Order::Rows, Order::Columns, Order::Strided].map(|order| Level::Order(operand, order)).into();
    let fits = [
        [Dense; 3],
        [Padded; 3],
        [OddPitch; 3],
        [Padded, Shifted(1), Padded],
        [Shifted(1), Padded, Shifted(1)],
        [Shifted(4), Shifted(2), Shifted(2)],
    ];
    let epilogues =
        [Epilogue::None, Epilogue::Alpha, Epilogue::Matrix, Epilogue::Row, Epilogue::Column, Epilogue::InPlace];
    vec![
        types,
        orders(0),
        orders(1),
        orders(2),
        sizes.iter().copied().map(Edge::Sizes).chain([Edge::ManyTiles]).map(Level::Edge).collect(),
        fits.map(Level::Fits).into(),
        [Batch::None, Batch::Strided, Batch::SharedA, Batch::SharedB, Batch::TwoAxes].map(Level::Batch).into(),
        epilogues.map(Level::Epilogue).into(),
    ]
}

impl Edge {
    pub fn k(self) -> usize {
        match self {
            Self::Sizes([.., k]) => k,
            Self::ManyTiles => 136,
        }
    }

    /// Whether every line of every operand is a whole number of the widest accesses.
    pub fn is_aligned(self) -> bool {
        match self {
            Self::Sizes(sizes) => sizes.iter().all(|&size| size > 0 && size % ALIGNED == 0),
            Self::ManyTiles => true,
        }
    }

    fn sizes(self, units: usize, matrices: usize, output: DType) -> [usize; 3] {
        /// The bytes of D for each SM: two and a half of the largest tiles, with accumulators of at least 4 bytes.
        const BYTES_PER_UNIT: usize = 128 * 256 * 4 * 5 / 2;
        let side =
            (units.clamp(4, 160) * BYTES_PER_UNIT / output.size().max(4) / matrices).isqrt().next_multiple_of(64)
                + ALIGNED;
        match self {
            Self::Sizes(sizes) => sizes,
            Self::ManyTiles => [side, side + 2 * ALIGNED, self.k()],
        }
    }
}

/// The case for `levels` on a device with `units` SMs. Factors that are left out take their plainest level.
pub fn case(levels: &[Level], units: usize) -> Result<Case> {
    let (mut input, mut output, mut edge) = (Input::of(DType::Bf16), DType::Bf16, Edge::Sizes([1; 3]));
    let (mut conjugate, mut sparse) = ([false; 2], [false; 2]);
    let (mut orders, mut fits) = ([Order::Rows, Order::Columns, Order::Rows], [Fit::Dense; 3]);
    let (mut batch, mut epilogue, mut op) = (Batch::None, Epilogue::None, Op::Plain);
    for &level in levels {
        match level {
            Level::Types(of_inputs, of_d) => (input, output) = (of_inputs, of_d),
            Level::Conjugate(level) => conjugate = level,
            Level::Sparse(level) => sparse = level,
            Level::Order(operand, order) => orders[operand] = order,
            Level::Edge(level) => edge = level,
            Level::Fits(level) => fits = level,
            Level::Batch(level) => batch = level,
            Level::Epilogue(level) => epilogue = level,
            Level::Op(level) => op = level,
            Level::Family(_) | Level::Kernel(_) | Level::Fields(_) => {}
        }
    }
    let axes: [&[usize]; 3] = match batch {
        Batch::None => [&[]; 3],
        Batch::Strided | Batch::SharedA => [&[3]; 3],
        Batch::SharedB => [&[2], &[], &[2]],
        Batch::TwoAxes => [&[2, 3], &[2, 1], &[2, 3]],
    };
    let [m, n, k] = edge.sizes(units, axes[2].iter().product(), output);
    let types = [input.types[0], input.types[1], output];
    let lay = |operand: usize, sizes| {
        let shared = operand == 0 && batch == Batch::SharedA;
        place(types[operand], axes[operand], shared, sizes, orders[operand], fits[operand])
    };
    let (a, b, d) = (lay(0, [m, k])?, lay(1, [k, n])?, lay(2, [m, op.columns(n)])?);
    let (alpha, beta, c) = match epilogue {
        Epilogue::None => (1.0, 0.0, Addend::None),
        // A whole alpha keeps an integer product exact.
        Epilogue::Alpha if output.is_integer() => (-3.0, 0.0, Addend::None),
        Epilogue::Alpha => (-0.5, 0.0, Addend::None),
        Epilogue::Matrix => (2.0, -3.0, Addend::Matrix(output, lay(2, [m, n])?)),
        Epilogue::Row => {
            (1.0, 1.0, Addend::Matrix(DType::F32, place(DType::F32, &[], false, [1, n], Order::Rows, fits[2])?))
        }
        Epilogue::Column => (-1.0, 2.0, Addend::Matrix(types[0], lay(2, [m, 1])?)),
        Epilogue::InPlace => (1.0, 0.5, Addend::Output),
    };
    // A negative result would be a fault, and a row of f32 can give one.
    let (alpha, beta, c) = match c {
        _ if output != DType::U32 => (alpha, beta, c),
        Addend::Matrix(DType::F32, layout) => (alpha, beta, Addend::Matrix(output, layout)),
        _ => (f32::abs(alpha), f32::abs(beta), c),
    };
    Ok(Case {
        op,
        addressing: Addressing::Strided,
        input,
        conjugate,
        sparse,
        is_gram: false,
        output,
        a,
        b,
        c,
        d,
        alpha,
        beta,
    })
}

/// Lays out a batch of matrices, which are all the same one if they are `shared`.
fn place(
    dtype: DType,
    batch: &[usize],
    shared: bool,
    [rows, columns]: [usize; 2],
    order: Order,
    fit: Fit,
) -> Result<Layout> {
    let (lines, length, step) = match order {
        Order::Rows => (rows, columns, 1),
        Order::Columns => (columns, rows, 1),
        Order::Strided => (rows, columns, 2),
    };
    let unit = if dtype.size() == 1 { 2 * ALIGNED } else { ALIGNED };
    let padded = (length * step).next_multiple_of(unit) + unit;
    let (pitch, gap, offset) = match fit {
        Fit::Dense => (length * step, 0, 0),
        Fit::Padded => (padded, unit, 0),
        Fit::OddPitch => (padded + 1, 3, 0),
        Fit::Shifted(offset) => (padded, unit, offset),
    };
    let (mut strides, mut reach) = (vec![pitch as isize, step as isize], lines * pitch);
    for size in batch.iter().rev() {
        strides.insert(0, if shared { 0 } else { (reach + gap) as isize });
        reach = (reach + gap) * size;
    }
    let layout = Layout::new(&[batch, &[lines, length]].concat(), &strides)?.at(offset);
    Ok(if order == Order::Columns { layout.t() } else { layout })
}
