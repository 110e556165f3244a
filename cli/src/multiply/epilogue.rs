//! `--epilogue` and `--with`: a formula, and the arrays that its names stand for.

use std::path::PathBuf;
use std::str::FromStr;

use anygemm::{DType, Device, Expr, Formula, Layout};

use super::array::Array;
use super::axes::Axes;
use crate::error::{Result, bad_input};
use crate::memory::{Host, Resident, with_matrix};

/// One `--with NAME=FILE`.
#[derive(Clone)]
pub struct Binding {
    name: String,
    file: PathBuf,
}

impl FromStr for Binding {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.split_once('=').filter(|(_, file)| !file.is_empty());
        let (name, file) = parts.ok_or("write NAME=FILE, as in bias=bias.npy")?;
        Formula::check_name(name.trim()).map_err(|error| error.to_string())?;
        Ok(Self { name: name.trim().into(), file: file.into() })
    }
}

/// Parses the formula, and holds its names against the bindings. No file is read yet.
pub fn parse(text: &str, bindings: &[Binding]) -> Result<Formula> {
    let formula: Formula = text.parse()?;
    let given: Vec<_> = bindings.iter().map(|binding| binding.name.as_str()).collect();
    if let Some((_, twice)) = given.iter().enumerate().find(|&(index, name)| given[..index].contains(name)) {
        return Err(bad_input!("--with gives {twice} twice: keep one"));
    }
    let unused = given.iter().find(|&&given| formula.names().all(|name| name != given));
    let any = Expr::from(0.0);
    match (formula.build(any.clone(), |name| given.contains(&name).then(|| any.clone())), unused) {
        (Err(missing), Some(unused)) => {
            Err(bad_input!("{missing}\n--with gives {unused}, which is unused: did you mean that?"))
        }
        (Err(missing), None) => Err(bad_input!("{missing}\ngive each name an array with --with NAME=FILE")),
        (Ok(_), Some(unused)) => {
            Err(bad_input!("--with gives {unused}, but the formula does not use it: leave it out"))
        }
        (Ok(_), None) => Ok(formula),
    }
}

pub struct Epilogue {
    formula: Formula,
    operands: Vec<Operand>,
}

struct Operand {
    name: String,
    /// The axes that it has in its file.
    rank: usize,
    layout: Layout,
    elements: Host,
}

impl Epilogue {
    pub fn load(formula: Formula, bindings: &[Binding], axes: &Axes) -> Result<Self> {
        let load = |Binding { name, file }: &Binding| {
            let array = Array::read(file)?;
            // The arithmetic is in f32, so nothing is lost on the way there.
            let dtype = array.scalar.dtype().unwrap_or(DType::F32);
            let (rank, layout) = (array.shape.len(), axes.operand(name, &array)?);
            Ok(Operand { name: name.clone(), rank, layout, elements: array.convert(name, dtype)? })
        };
        Ok(Self { formula, operands: bindings.iter().map(load).collect::<Result<_>>()? })
    }

    /// The most axes of any operand.
    pub fn rank(&self) -> usize {
        self.operands.iter().map(|operand| operand.rank).max().unwrap_or(0)
    }

    pub fn bytes(&self) -> usize {
        self.operands.iter().map(|operand| operand.elements.len() * operand.elements.dtype().size()).sum()
    }

    /// The expression without memory, which is enough to check it and to find its shape.
    pub fn outline(&self, acc: Expr<'static>) -> anygemm::Result<Expr<'static>> {
        self.build(acc, |_, operand| Ok(Expr::placeholder(operand.elements.dtype(), operand.layout)))
    }

    pub fn upload(&self, device: &Device) -> Result<Vec<Resident>> {
        self.operands.iter().map(|operand| operand.elements.upload(device)).collect()
    }

    /// The expression on what [`upload`](Self::upload) gave.
    pub fn expr<'a>(&self, acc: Expr<'a>, uploaded: &'a [Resident]) -> anygemm::Result<Expr<'a>> {
        self.build(
            acc,
            |index, operand| with_matrix!(&uploaded[index], all => all.view_as(operand.layout).map(Expr::from)),
        )
    }

    /// A scalar is passed as a number, and any other operand as what `matrix` makes of it.
    fn build<'a>(
        &self,
        acc: Expr<'a>,
        matrix: impl Fn(usize, &Operand) -> anygemm::Result<Expr<'a>>,
    ) -> anygemm::Result<Expr<'a>> {
        let exprs = self.operands.iter().enumerate().map(|(index, operand)| match operand.rank {
            0 => Ok(operand.elements.get(0).into()),
            _ => matrix(index, operand),
        });
        let exprs = exprs.collect::<anygemm::Result<Vec<_>>>()?;
        self.formula
            .build(acc, |name| Some(exprs[self.operands.iter().position(|operand| operand.name == name)?].clone()))
    }
}
