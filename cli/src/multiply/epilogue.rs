//! `--epilogue` and `--with`: a formula, and the arrays that its names stand for.

use std::path::PathBuf;
use std::str::FromStr;

use anygemm::{DType, Device, Expr, Formula, Layout};

use super::array::{Array, Scalar};
use super::axes::Axes;
use crate::error::{Result, bad_input};
use crate::input::Input;
use crate::memory::Host;
use crate::resident::{self, Resident};

/// The functions that make fractions of integers. Each name also stands for those that contain it.
const FRACTIONAL: [&str; 10] = ["sqrt", "exp", "log", "tanh", "sigmoid", "silu", "gelu", "swiglu", "geglu", "softmax"];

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

/// An operand keeps its type, or takes the nearest that the library has. Only an f64 product computes in f64, so
/// beside any other nothing is lost by narrowing, and the device need not have that type.
fn operand_type(array: &Array, input: Input) -> DType {
    let float = if input.is_double() { DType::F64 } else { DType::F32 };
    match array.scalar {
        Scalar::Known(DType::F64) => float,
        Scalar::Known(DType::C64) if !input.is_double() => DType::C32,
        Scalar::Known(dtype) => dtype,
        Scalar::Bool => DType::U8,
        _ => [DType::I32, DType::U32].into_iter().find(|&dtype| array.fits(dtype)).unwrap_or(float),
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
    pub fn load(formula: Formula, bindings: &[Binding], axes: &Axes, input: Input) -> Result<Self> {
        let load = |Binding { name, file }: &Binding| {
            let array = Array::read(file)?;
            let dtype = operand_type(&array, input);
            let (rank, layout) = (array.shape.len(), axes.operand(name, &array)?);
            Ok(Operand { name: name.clone(), rank, layout, elements: array.convert(name, dtype)? })
        };
        Ok(Self { formula, operands: bindings.iter().map(load).collect::<Result<_>>()? })
    }

    /// The most axes of any operand.
    pub fn rank(&self) -> usize {
        self.operands.iter().map(|operand| operand.rank).max().unwrap_or(0)
    }

    /// Whether it has a division, a function, a number or an operand that can make a fraction of integers. `text` is
    /// its formula.
    pub fn has_fractions(&self, text: &str) -> bool {
        let is_name = |word: &str| self.operands.iter().any(|operand| operand.name == word);
        let mut words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '.');
        let fractional = |word: &str| match word.parse::<f64>() {
            Ok(number) => number.is_finite() && number.fract() != 0.0,
            // Only an exponent's minus sign cuts a number short.
            Err(_) if word.starts_with(|c: char| c.is_ascii_digit() || c == '.') => text.contains(&format!("{word}-")),
            Err(_) => !is_name(word) && FRACTIONAL.iter().any(|function| word.contains(function)),
        };
        let floats = self.operands.iter().any(|operand| !operand.elements.dtype().is_integer());
        floats || text.contains('/') || words.any(fractional)
    }

    pub fn bytes(&self) -> usize {
        self.operands.iter().map(|operand| operand.elements.len() * operand.elements.dtype().size()).sum()
    }

    /// The expression without memory, which is enough to check it and to find its shape.
    pub fn outline(&self, acc: Expr<'static>) -> anygemm::Result<Expr<'static>> {
        self.build(acc, |_, operand| Ok(Expr::placeholder(operand.elements.dtype(), operand.layout)))
    }

    pub fn upload(&self, device: &Device) -> Result<Vec<Resident>> {
        self.operands.iter().map(|operand| resident::upload(device, &operand.elements)).collect()
    }

    /// The expression on what [`upload`](Self::upload) gave.
    pub fn expr<'a>(&self, acc: Expr<'a>, uploaded: &'a [Resident]) -> anygemm::Result<Expr<'a>> {
        self.build(acc, |index, operand| uploaded[index].expr(operand.layout))
    }

    /// A real scalar is passed as a number, and any other operand as what `matrix` makes of it.
    fn build<'a>(
        &self,
        acc: Expr<'a>,
        matrix: impl Fn(usize, &Operand) -> anygemm::Result<Expr<'a>>,
    ) -> anygemm::Result<Expr<'a>> {
        let exprs = self.operands.iter().enumerate().map(|(index, operand)| match operand.rank {
            0 if !operand.elements.dtype().is_complex() => Ok(operand.elements.get(0).into()),
            _ => matrix(index, operand),
        });
        let exprs = exprs.collect::<anygemm::Result<Vec<_>>>()?;
        self.formula
            .build(acc, |name| Some(exprs[self.operands.iter().position(|operand| operand.name == name)?].clone()))
    }
}
