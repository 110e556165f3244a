//! A problem as users state it: a row of a problem file, or PROBLEM and its flags. It may name an operation and
//! types whose combination the library lacks; [`Workload::case`] finds out.

mod file;
#[cfg(test)]
mod fuzz;
mod print;
mod rows;

use std::fmt;

use anygemm::{DType, Format, Layout};

pub use self::file::read;
use crate::addressing::Addressing;
use crate::case::{Addend, Case, Op};
use crate::error::{Error, Result, bad_input};
use crate::input::Input;
use crate::resident::Compressed;

const COLUMNS: &[&str] = &[
    "group",
    "op",
    "input",
    "output",
    "m",
    "n",
    "k",
    "batch",
    "layout",
    "pad_a",
    "pad_b",
    "pad_d",
    "offset_a",
    "offset_b",
    "offset_d",
    "alpha",
    "beta",
    "conjugate",
];
const OPS: &[&str] =
    &["plain", "bias_gelu", "swiglu", "softmax", "gather", "grouped", "pointers", "sparse", "sparse_b", GRAM];
pub const GRAM: &str = "gram";
/// The names of the plain products in which A, or B, is sparse.
const SPARSE: [&str; 2] = ["sparse", "sparse_b"];
const LAYOUTS: &[&str] = &["rc", "rr", "cr", "cc"];
const OPERANDS: &[&str] = &["none", "a", "b", "ab"];

#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub group: String,
    pub op: &'static str,
    pub input: Input,
    pub output: Option<DType>,
    /// M, N and K.
    pub sizes: [usize; 3],
    pub batch: usize,
    pub layout: &'static str,
    /// The padding of A, B and D.
    pads: [usize; 3],
    offsets: [usize; 3],
    alpha: f32,
    beta: f32,
    /// Whether A and B are conjugated.
    conjugate: [bool; 2],
}

impl Default for Workload {
    fn default() -> Self {
        Self {
            group: String::new(),
            op: "plain",
            input: Input::of(DType::Bf16),
            output: None,
            sizes: [0; 3],
            batch: 1,
            layout: "rc",
            pads: [0; 3],
            offsets: [0; 3],
            alpha: 1.0,
            beta: 0.0,
            conjugate: [false; 2],
        }
    }
}

impl Workload {
    /// A plain product with the default layout.
    pub fn plain(group: &str, input: DType, sizes: [usize; 3], batch: usize) -> Self {
        Self { group: group.into(), input: Input::of(input), sizes, batch, ..Self::default() }
    }

    /// The workload with these cells, which are written in this command's source as `m=8 layout=rr`.
    pub fn with(self, cells: &str) -> Self {
        self.try_with(cells).unwrap_or_else(|why| panic!("{cells}: {why}"))
    }

    pub fn try_with(mut self, cells: &str) -> Result<Self, String> {
        cells
            .split(' ')
            .filter_map(|cell| cell.split_once('='))
            .try_for_each(|(column, text)| self.set(column, text))?;
        Ok(self)
    }

    /// Reads one cell, or says what is wrong with it.
    pub fn set(&mut self, column: &str, text: &str) -> Result<(), String> {
        let text = text.trim();
        match column {
            "group" => self.group = text.into(),
            "op" => self.op = one_of("operation", OPS, text)?,
            "input" => self.input = text.parse()?,
            "output" => self.output = Some(one_type(text)?),
            "m" => self.sizes[0] = count(text)?,
            "n" => self.sizes[1] = count(text)?,
            "k" => self.sizes[2] = count(text)?,
            "batch" => self.batch = count(text)?,
            "layout" => self.layout = one_of("layout", LAYOUTS, text)?,
            "pad_a" => self.pads[0] = count(text)?,
            "pad_b" => self.pads[1] = count(text)?,
            "pad_d" => self.pads[2] = count(text)?,
            "offset_a" => self.offsets[0] = count(text)?,
            "offset_b" => self.offsets[1] = count(text)?,
            "offset_d" => self.offsets[2] = count(text)?,
            "alpha" => self.alpha = factor(text)?,
            "beta" => self.beta = factor(text)?,
            "conjugate" => {
                let operands = one_of("choice of operands", OPERANDS, text)?;
                self.conjugate = ['a', 'b'].map(|operand| operands.contains(operand));
            }
            _ => return Err(format!("there is no such column: choose from {}", COLUMNS.join(", "))),
        }
        Ok(())
    }

    /// The stated type of D, or else the natural one for the inputs.
    pub fn output(&self) -> Result<DType> {
        self.output.map_or_else(|| self.input.output(), Ok)
    }

    pub fn is_sparse(&self) -> bool {
        SPARSE.contains(&self.op)
    }

    /// Whether A and B are row-major.
    pub fn row_major(&self) -> [bool; 2] {
        [self.layout.starts_with('r'), self.layout.ends_with('r')]
    }

    /// The types and layouts to hand to the library.
    pub fn case(&self) -> Result<Case> {
        let (input, sparse) = (self.input, SPARSE.map(|name| name == self.op));
        let op = Op::ALL.into_iter().find(|op| op.name() == self.op).unwrap_or(Op::Plain);
        let addressing = Addressing::INDEXED.into_iter().find(|way| way.name() == self.op);
        let output = input.output().and(self.output())?;
        if op == Op::Plain {
            input.require_output(output)?;
        } else if input.is_complex() || output.is_complex() {
            return Err(Error::Unsupported(
                format!("{} needs real numbers: choose real types, or plain", self.op).into(),
            ));
        }
        (0..2).filter(|&side| sparse[side]).try_for_each(|side| Compressed::require_type(input.types[side]))?;
        self.check_quantised()?;
        let ([m, n, k], [a_rows, b_rows]) = (self.sizes, self.row_major());
        let (a, b) = (self.place(0, [m, k], a_rows)?, self.place(1, [k, n], b_rows)?);
        let is_gram = self.op == GRAM;
        let (b, conjugate) =
            if is_gram { (self.check_gram().map(|()| a.t())?, [false, true]) } else { (b, self.conjugate) };
        let d = self.place(2, [m, op.columns(n)], true)?;
        let c = if self.beta == 0.0 { Addend::None } else { Addend::Matrix(output, self.place(2, [m, n], true)?) };
        let case = Case {
            op,
            addressing: addressing.unwrap_or(Addressing::Strided),
            input,
            conjugate,
            sparse,
            is_gram,
            output,
            a,
            b,
            c,
            d,
            alpha: self.alpha,
            beta: self.beta,
        };
        case.problem().output_layout()?;
        Ok(case)
    }

    fn check_gram(&self) -> Result<()> {
        let ([m, n, _], [a_rows, b_rows], [a, b]) = (self.sizes, self.row_major(), self.input.types);
        let refusal = match () {
            _ if m != n => format!("M is {m} and N is {n}: make them equal"),
            _ if a_rows == b_rows => format!("the layout is {}: choose rc or cr", self.layout),
            _ if a != b || self.input.is_quantised() => format!("the input is {}: choose one dense type", self.input),
            _ if self.beta != 0.0 || self.pads[1] + self.offsets[1] > 0 || self.conjugate != [false; 2] => {
                "it has a beta, a conjugation, or a padding or offset for B: leave that out".into()
            }
            _ => return Ok(()),
        };
        Err(bad_input!("gram multiplies A by its own conjugate transpose, but {refusal}"))
    }

    fn check_quantised(&self) -> Result<()> {
        for (side, name) in ["A", "B"].into_iter().enumerate() {
            let Some(format) = self.input.formats[side] else { continue };
            let block =
                format.gguf_block().map_or(if format == Format::Nvfp4 { 16 } else { 1 }, |[weights, _]| weights);
            let refusal = match self.op {
                _ if self.row_major()[side] != (side == 0) => "K must run along its lines: choose the layout rc".into(),
                _ if self.pads[side] + self.offsets[side] > 0 => "it has no padding or offset: leave them out".into(),
                _ if !self.sizes[2].is_multiple_of(block) => {
                    format!("K is {}: choose a multiple of {block}", self.sizes[2])
                }
                "pointers" | "sparse" | "sparse_b" => {
                    format!("the op {} takes dense matrices: choose another", self.op)
                }
                "gather" if side == 0 => format!("the op {} takes a quantised B alone", self.op),
                _ => continue,
            };
            return Err(Error::Unsupported(format!("{name} is {format}, but {refusal}").into()));
        }
        Ok(())
    }

    fn place(&self, operand: usize, [rows, columns]: [usize; 2], row_major: bool) -> Result<Layout> {
        let (lines, length) = if row_major { (rows, columns) } else { (columns, rows) };
        let pitch = length.saturating_add(self.pads[operand]);
        let stride = |elements: usize| {
            isize::try_from(elements).map_err(|_| bad_input!("{self} is larger than any memory: choose smaller sizes"))
        };
        let (shape, strides) = ([self.batch, lines, length], [stride(pitch.saturating_mul(lines))?, stride(pitch)?, 1]);
        let first = usize::from(self.batch == 1);
        let layout = Layout::new(&shape[first..], &strides[first..])?.at(self.offsets[operand]);
        Ok(if row_major { layout } else { layout.t() })
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { op, input, sizes: [m, n, k], batch, layout, .. } = self;
        write!(f, "{op} {input} {m}x{n}x{k} {layout}")?;
        if *batch == 1 { Ok(()) } else { write!(f, ", batch {batch}") }
    }
}

/// The column that a heading or a flag names: `Pad A` and `pad-a` are `pad_a`, and `input-type` is `input`.
pub fn column(name: &str) -> String {
    name.trim().to_lowercase().replace([' ', '-'], "_").trim_end_matches("_type").into()
}

/// The items that belong to `groups`, or all if none is named. `source` is what to call the list.
pub fn select<T>(source: &str, mut items: Vec<T>, groups: &[String], label: fn(&T) -> &str) -> Result<Vec<T>> {
    let belongs = |item: &T, group: &str| label(item).to_lowercase() == group.trim().to_lowercase();
    if let Some(missing) = groups.iter().find(|group| !items.iter().any(|item| belongs(item, group))) {
        let mut present: Vec<_> = items.iter().map(label).collect();
        present.sort_unstable();
        present.dedup();
        return Err(bad_input!("{source} has no group {missing:?}: choose from {present:?}"));
    }
    items.retain(|item| groups.is_empty() || groups.iter().any(|group| belongs(item, group)));
    Ok(items)
}

fn one_type(text: &str) -> Result<DType, String> {
    match text.parse()? {
        Input { types: [one, other], formats: [None, None], .. } if one == other => Ok(one),
        _ => Err(format!("{text:?} is a pair of types, but D has one: keep one")),
    }
}

fn one_of(kind: &str, names: &[&'static str], text: &str) -> Result<&'static str, String> {
    let name = names.iter().find(|name| name.eq_ignore_ascii_case(text));
    name.copied().ok_or_else(|| format!("there is no {kind} {text:?}: choose from {}", names.join(", ")))
}

/// Spreadsheets write 512 as `512.0` or `512,00`. Three zeros might be thousands, so they are refused.
fn count(text: &str) -> Result<usize, String> {
    let whole = [".0", ".00", ",0", ",00"].iter().find_map(|zeros| text.strip_suffix(zeros)).unwrap_or(text);
    whole.parse().map_err(|_| format!("{text:?} is not a count: write a whole number in plain digits, as in 4096"))
}

/// Reads a decimal point or a decimal comma, but not `1,000`, which could be either 1 or 1000.
fn factor(text: &str) -> Result<f32, String> {
    let signed = text.replace('−', "-");
    let grouped = signed.split_once(',').is_some_and(|(whole, rest)| rest.len() == 3 && !matches!(whole, "0" | "-0"));
    let number = signed.replace(',', ".").parse().ok();
    let number = number.filter(|number: &f64| number.is_finite() && !grouped);
    let number = number.ok_or_else(|| format!("{text:?} is not a plain finite number: write it as in -0.5"))?;
    match number as f32 {
        near if near.is_finite() && (near == 0.0) == (number == 0.0) => Ok(near),
        _ => Err(format!("{text:?} is outside the range of f32, which alpha and beta have: choose one nearer to 1")),
    }
}
