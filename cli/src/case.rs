//! A product down to its last stride: what `verify` checks, `bench` times and `emit` prints.

use std::fmt;

use anygemm::{DType, Expr, Format, Layout, Pairs, Problem, Triangle};

use crate::addressing::{self, Addressing, shape};
use crate::error::{Error, Result};
use crate::input::Input;
use crate::number::parts;
use crate::output::sizes;

/// D = op(alpha·A·B + beta·C). The layouts are those of the plain batched product: see [`Case::stored`].
#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub op: Op,
    pub addressing: Addressing,
    pub input: Input,
    /// Whether A and B are conjugated.
    pub conjugate: [bool; 2],
    /// Whether A, or B, is 2:4 along K. Its layout is that of the matrix before it is compressed.
    pub sparse: [bool; 2],
    /// Whether B is A transposed, in the same memory, and only the lower triangle is computed.
    pub is_gram: bool,
    pub output: DType,
    pub a: Layout,
    pub b: Layout,
    pub c: Addend,
    pub d: Layout,
    pub alpha: f32,
    pub beta: f32,
}

/// The fused epilogue that follows the product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Plain,
    /// GELU in its tanh form, after a bias for each column.
    BiasGelu,
    /// SiLU of the left half of the columns, times the right half.
    Swiglu,
    /// Softmax along each row.
    Softmax,
}

impl Op {
    pub const ALL: [Self; 4] = [Self::Plain, Self::BiasGelu, Self::Swiglu, Self::Softmax];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::BiasGelu => "bias_gelu",
            Self::Swiglu => "swiglu",
            Self::Softmax => "softmax",
        }
    }

    /// The columns of D, for a product of `n`.
    pub fn columns(self, n: usize) -> usize {
        if self == Self::Swiglu { n / 2 } else { n }
    }

    pub fn epilogue<'a>(self, acc: Expr<'a>, bias: Option<Expr<'a>>) -> Expr<'a> {
        let acc = bias.into_iter().fold(acc, |acc, bias| acc + bias);
        match self {
            Self::Plain => acc,
            Self::BiasGelu => acc.gelu_tanh(),
            Self::Swiglu => acc.swiglu(Pairs::SideBySide),
            Self::Softmax => acc.softmax(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addend {
    None,
    Matrix(DType, Layout),
    /// The addend is what D held before the call.
    Output,
}

impl Case {
    /// The case with the layouts that its operands have in memory, which differ for a gather and a grouped GEMM.
    pub fn stored(&self) -> Self {
        let (addressing, mut c) = (self.addressing, self.c);
        if let Addend::Matrix(_, layout) = &mut c {
            *layout = addressing.d(*layout);
        }
        Self { a: addressing.a(self.a), b: addressing.b(self.b), c, d: addressing.d(self.d), ..*self }
    }

    pub fn sizes(&self) -> [usize; 3] {
        let ([.., m, k], [.., n]) = (shape(self.a), shape(self.b));
        [m, n, k]
    }

    /// How many matrices D has.
    pub fn batch(&self) -> usize {
        let [outer, inner, ..] = shape(self.d);
        outer * inner
    }

    /// The operations of one call. A complex multiplication is four real ones, a sparse operand's zeros count,
    /// and a Gram matrix has half.
    pub fn flops(&self) -> f64 {
        let each = if self.is_gram { 1 } else { 2 } * parts(self.input.types[0]).pow(2);
        self.sizes().iter().fold(each as f64 * self.batch() as f64, |flops, &size| flops * size as f64)
    }

    /// The bytes that a call must move: each operand once. A sparse one has half its elements, and two bits for each.
    pub fn traffic(&self) -> f64 {
        let bytes = self.matrices().enumerate().map(|(index, (_, dtype, layout))| {
            let dense = dtype.size() as f64;
            let each = if self.sparse.get(index) == Some(&true) { (dense + 0.25) / 2.0 } else { dense };
            let each = self.input.formats.get(index).copied().flatten().map_or(each, Format::weight_bytes);
            shape(layout).iter().fold(each, |all, &size| all * size as f64)
        });
        bytes.sum()
    }

    pub fn has_doubles(&self) -> bool {
        self.matrices().any(|(_, dtype, _)| dtype.part() == DType::F64)
    }

    /// The layout of the bias, if there is one. It has D's type, and the whole batch shares it.
    pub fn bias(&self) -> Option<Layout> {
        (self.op == Op::BiasGelu).then(|| Layout::from([self.sizes()[1]]))
    }

    /// The name, type and layout of each operand that has memory of its own.
    pub fn matrices(&self) -> impl Iterator<Item = (&'static str, DType, Layout)> + use<> {
        let c = if let Addend::Matrix(dtype, layout) = self.c { Some(("C", dtype, layout)) } else { None };
        let always =
            [("A", self.input.types[0], self.a), ("B", self.input.types[1], self.b), ("D", self.output, self.d)];
        always.into_iter().chain(c).chain(self.bias().map(|layout| ("bias", self.output, layout)))
    }

    /// The case as a `Problem` for `emit`, if that can express all of it.
    pub fn to_emit(self) -> Result<Problem> {
        if self.addressing == Addressing::Pointers {
            return Err(Error::Unsupported(
                "kernels for pointers are only made for a device: emit the op plain".into(),
            ));
        }
        Ok(self.problem())
    }

    /// The case as a `Problem`, in which an array of pointers counts as a strided batch.
    pub fn problem(&self) -> Problem {
        let Input { types: [a, b], formats, precision } = self.input;
        let stored = self.stored();
        let operands = Problem::new(a, stored.a, stored.b).types(a, b).conjugate(self.conjugate).sparse(self.sparse);
        let operands = operands.quantised(formats);
        let operands = match self.addressing {
            Addressing::Gather => operands.gather_rows(DType::I64, addressing::index_layout(self.d)),
            Addressing::Grouped => operands.groups(DType::I32, self.batch()),
            Addressing::Strided | Addressing::Pointers => operands,
        };
        let product = operands.precision(precision).output(self.output, stored.d);
        let product = if self.is_gram { product.triangle(Triangle::Lower) } else { product };
        let scaled = if self.alpha == 1.0 { product } else { product.scaled() };
        let sum = match stored.c {
            Addend::Matrix(dtype, layout) if self.beta != 0.0 => scaled.plus(1, dtype, layout),
            Addend::Output if self.beta != 0.0 => scaled.plus(1, self.output, stored.d),
            _ => scaled,
        };
        let bias = self.bias().map(|layout| Expr::placeholder(self.output, layout));
        if self.op == Op::Plain { sum } else { sum.epilogue(|acc| self.op.epilogue(acc, bias)) }
    }
}

/// All that it takes to repeat the case, as in `4x8x2 bf16→f32; A 4×2 strides [2, 1]; B …`.
impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [m, n, k] = self.sizes();
        if self.addressing != Addressing::Strided {
            write!(f, "{} ", self.addressing.name())?;
        }
        if self.is_gram {
            write!(f, "gram ")?;
        }
        if self.op != Op::Plain {
            write!(f, "{} ", self.op.name())?;
        }
        write!(f, "{m}x{n}x{k} {}→{}", self.input, self.output)?;
        for (index, (name, _, layout)) in self.stored().matrices().enumerate() {
            let word = |flags: [bool; 2], word| if flags.get(index) == Some(&true) { word } else { "" };
            let (sparse, conjugated) = (word(self.sparse, "sparse "), word(self.conjugate, "conjugated "));
            write!(f, "; {sparse}{conjugated}{name} {} strides {:?}", sizes(layout.shape()), layout.strides())?;
            if layout.offset() > 0 {
                write!(f, " offset {}", layout.offset())?;
            }
        }
        if self.alpha != 1.0 {
            write!(f, "; alpha {}", self.alpha)?;
        }
        match self.c {
            Addend::None => Ok(()),
            Addend::Matrix(dtype, _) => write!(f, "; beta {} times C in {dtype}", self.beta),
            Addend::Output => write!(f, "; beta {} times D", self.beta),
        }
    }
}
