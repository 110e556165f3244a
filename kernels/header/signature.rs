//! The parameters of a header's functions. They follow from one sample product: its types, which axis of each matrix is
//! dense, and what is broadcast.

use std::fmt;

use crate::problem::epilogue::Op;
use crate::problem::{DType, Indirection, Placement, Product, Slot};
use crate::tile::{Constant, Spec};

/// The places of alpha and of each beta among an epilogue's numbers, and of each beta's C among its inputs.
#[derive(Clone, Default)]
pub struct Terms {
    pub alpha: Option<usize>,
    pub addends: Vec<[usize; 2]>,
}

impl Terms {
    /// The names of the beta and the C of the addend whose C is this input. All but the first have a number.
    pub fn addend(&self, input: usize) -> Option<[String; 2]> {
        let number = self.addends.iter().position(|&[_, c]| c == input)?;
        Some(["beta", "c"].map(|name| if number == 0 { name.into() } else { format!("{name}{number}") }))
    }

    /// The numbers that are a header's parameters, by name.
    pub fn numbers(&self) -> impl Iterator<Item = (String, usize)> {
        let betas = self.addends.iter().filter_map(|&[beta, c]| self.addend(c).map(|[name, _]| (name, beta)));
        self.alpha.map(|alpha| ("alpha".into(), alpha)).into_iter().chain(betas)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Size,
    /// A leading dimension or a batch stride, in elements.
    Stride,
    Input(DType),
    Output(DType),
    Number(DType),
}

pub struct Parameter {
    pub name: String,
    pub kind: Kind,
}

/// A size as the schedule sees it: a parameter, divided by 2 where it counts pairs.
#[derive(Clone, Copy)]
pub struct Extent {
    pub size: &'static str,
    pub divisor: u32,
}

pub struct Matrix {
    pub name: String,
    pub slot: Slot,
    pub dtype: DType,
    /// The matrix's rows and columns; none along an axis on which it is broadcast.
    pub extents: [Option<Extent>; 2],
    /// The axis along which its elements follow each other.
    pub inner: usize,
    /// The parameters for the other axis and for the batch, unless it repeats along those.
    pub leading: Option<String>,
    pub stride: Option<String>,
    /// Whether its columns are taken in pairs.
    pub paired: bool,
    /// The bytes of one access.
    pub vector: u32,
}

pub struct Signature<'a> {
    pub spec: &'a Spec,
    pub matrices: Vec<Matrix>,
    /// The epilogue's numbers. All but alpha and beta become constants.
    pub scalars: &'a [Constant],
    pub terms: Terms,
    /// Whether the columns of a pair are neighbours.
    pub interleaved: bool,
}

impl<'a> Signature<'a> {
    /// Fails, with the reason, if a matrix of `product` has no leading dimension.
    pub fn new(
        product: &Product,
        spec: &'a Spec,
        scalars: &'a [Constant],
        terms: Terms,
        interleaved: bool,
    ) -> Result<Self, String> {
        let mut signature = Self { spec, matrices: Vec::new(), scalars, terms, interleaved };
        let [m, k, table_rows] = ["m", "k", "table_rows"].map(|size| Extent { size, divisor: 1 });
        let n = Extent { size: "n", divisor: product.graph.halves() };
        signature.add(
            "a".into(),
            Slot::A,
            product.a,
            [if signature.indices().is_some() { table_rows } else { m }, k],
        )?;
        signature.add("b".into(), Slot::B, product.b, [k, n])?;
        let mut others = (0..).map(|number| format!("input{number}"));
        for (index, &input) in product.inputs.iter().enumerate() {
            let (name, extents) = match signature.terms.addend(index) {
                _ if Some(index) == signature.indices() => ("rows".into(), [m, m]),
                Some([_, c]) => (c, [m, n]),
                None => (others.next().unwrap_or_default(), [m, n]),
            };
            signature.add(name, Slot::Input(index), input, extents)?;
        }
        for (index, &output) in product.outputs.iter().enumerate() {
            let name = if index == 0 { "d".into() } else { format!("output{index}") };
            signature.add(name, Slot::Output(index), output, [m, n])?;
        }
        Ok(signature)
    }

    fn add(&mut self, name: String, slot: Slot, placement: Placement, extents: [Extent; 2]) -> Result<(), String> {
        let (Placement { dtype, shape, mut strides, .. }, paired) = (placement, placement.twin.is_some());
        if paired && self.interleaved {
            strides[3] /= 2;
        }
        let form = Placement { strides, indirection: Indirection::default(), ..placement }.form();
        if !form.dense {
            return Err(format!(
                "{name} has the strides {:?}, but a header takes leading dimensions: make its rows or its columns dense",
                &strides[2..]
            ));
        }
        // Indices are read one at a time.
        let widest = if self.indices().map(Slot::Input) == Some(slot) { 1 } else { self.spec.config.vector };
        let moves = |axis: usize| shape[axis] > 1 && strides[axis] != 0;
        self.matrices.push(Matrix {
            slot,
            dtype,
            extents: [0, 1].map(|axis| (shape[2 + axis] > 1).then_some(extents[axis])),
            inner: form.inner,
            leading: moves(3 - form.inner).then(|| format!("ld{}{name}", if name.len() > 1 { "_" } else { "" })),
            stride: moves(1).then(|| format!("stride_{name}")),
            paired,
            vector: self.spec.form(slot).limited(widest).vector,
            name,
        });
        Ok(())
    }

    /// The sizes, each matrix with its strides, then alpha and beta.
    pub fn parameters(&self) -> Vec<Parameter> {
        let parameter = |name: &str, kind| Parameter { name: name.into(), kind };
        let mut parameters: Vec<_> = self.sizes().map(|size| parameter(size, Kind::Size)).collect();
        for matrix in &self.matrices {
            let kind = if matches!(matrix.slot, Slot::Output(_)) { Kind::Output } else { Kind::Input };
            parameters.push(parameter(&matrix.name, kind(matrix.dtype)));
            parameters.extend(matrix.strides().map(|stride| parameter(stride, Kind::Stride)));
        }
        parameters
            .extend(self.terms.numbers().map(|(name, index)| parameter(&name, Kind::Number(self.number_type(index)))));
        parameters
    }

    pub fn sizes(&self) -> impl Iterator<Item = &'static str> {
        ["m", "n", "k"]
            .into_iter()
            .chain(self.spec.batched.then_some("batch"))
            .chain(self.indices().map(|_| "table_rows"))
    }

    /// The input that chooses A's rows.
    fn indices(&self) -> Option<usize> {
        self.spec.inputs[0].indirection.lines.map(|(table, _)| table)
    }

    /// The widest type in which the epilogue uses a number.
    fn number_type(&self, index: usize) -> DType {
        let nodes = &self.spec.partition().graph.nodes;
        let is_used = |&dtype: &DType| nodes.iter().any(|node| node.op == Op::Scalar(index) && node.dtype == dtype);
        [DType::F64, DType::F32].into_iter().find(is_used).unwrap_or(DType::I32)
    }

    /// The rows of A and the columns of B in one tile.
    pub fn tile(&self) -> [u32; 2] {
        self.spec.ordered([self.spec.config.tile[0], self.spec.config.tile[1]])
    }
}

impl Matrix {
    pub fn strides(&self) -> impl Iterator<Item = &String> {
        self.leading.iter().chain(&self.stride)
    }

    /// Its rows or its columns in C, with both columns of each pair.
    pub fn length(&self, axis: usize) -> String {
        match self.extents[axis] {
            None => "1".into(),
            Some(extent) if self.paired => extent.size.into(),
            Some(extent) => extent.to_string(),
        }
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.divisor == 1 { f.write_str(self.size) } else { write!(f, "{} / {}", self.size, self.divisor) }
    }
}

impl fmt::Display for Matrix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let order = ["column", "row"][self.inner];
        write!(f, "{}: {} [{}, {}], {order}-major", self.name, self.dtype, self.length(0), self.length(1))
    }
}
