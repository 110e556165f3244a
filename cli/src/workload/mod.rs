//! A problem as users state it: a row of a problem file, or PROBLEM and its flags. It may name an operation or a type
//! that the library lacks; [`Workload::case`] finds out.

mod file;

use std::fmt;

use anygemm::{DType, Layout};

pub use self::file::read;
use crate::case::{Addend, Case, Op};
use crate::error::{Error, Result, bad_input};

const COLUMNS: &[&str] = &[
    "group", "op", "input", "output", "m", "n", "k", "batch", "layout", "pad_a", "pad_b", "pad_d", "offset_a",
    "offset_b", "offset_d", "alpha", "beta",
];
const OPS: &[&str] = &["plain", "bias_gelu", "swiglu", "softmax", "gather", "grouped", "sparse"];
const LAYOUTS: &[&str] = &["rc", "rr", "cr", "cc"];
const TYPES: &[&str] = &[
    "bf16", "f16", "f32", "f64", "tf32", "tf32x3", "e4m3", "e5m2", "i8", "u8", "i32", "u32", "c32", "c64", "ci8",
    "cu8", "ci32",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub group: String,
    pub op: &'static str,
    pub input: &'static str,
    output: Option<&'static str>,
    /// M, N and K.
    pub sizes: [usize; 3],
    pub batch: usize,
    pub layout: &'static str,
    /// Of A, B and D.
    pads: [usize; 3],
    offsets: [usize; 3],
    alpha: f32,
    beta: f32,
}

impl Default for Workload {
    fn default() -> Self {
        Self {
            group: String::new(),
            op: "plain",
            input: "bf16",
            output: None,
            sizes: [0; 3],
            batch: 1,
            layout: "rc",
            pads: [0; 3],
            offsets: [0; 3],
            alpha: 1.0,
            beta: 0.0,
        }
    }
}

impl Workload {
    /// A plain product with the default layout.
    pub fn plain(group: &str, input: &'static str, sizes: [usize; 3], batch: usize) -> Self {
        Self { group: group.into(), input, sizes, batch, ..Self::default() }
    }

    /// Reads one cell, or says what is wrong with it.
    pub fn set(&mut self, column: &str, text: &str) -> Result<(), String> {
        let text = text.trim();
        match column {
            "group" => self.group = text.into(),
            "op" => self.op = one_of("operation", OPS, text)?,
            "input" => self.input = one_of("type", TYPES, text)?,
            "output" => self.output = Some(one_of("type", TYPES, text)?),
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
            _ => return Err(format!("there is no such column: choose from {}", COLUMNS.join(", "))),
        }
        Ok(())
    }

    /// The stated type of D, or else the natural one for the inputs.
    pub fn output(&self) -> &'static str {
        self.output.unwrap_or(match self.input {
            "e4m3" | "e5m2" => "bf16",
            "tf32" | "tf32x3" => "f32",
            "i8" => "i32",
            "u8" => "u32",
            "ci8" | "cu8" => "ci32",
            same => same,
        })
    }

    /// The same without what follows the product.
    pub fn product(&self) -> Self {
        Self { op: Op::Plain.name(), ..self.clone() }
    }

    /// Whether A and B are row-major.
    pub fn row_major(&self) -> [bool; 2] {
        [self.layout.starts_with('r'), self.layout.ends_with('r')]
    }

    /// The types and layouts to hand to the library.
    pub fn case(&self) -> Result<Case> {
        let op = Op::ALL.into_iter().find(|op| op.name() == self.op).ok_or_else(|| {
            let names = Op::ALL.map(Op::name).join(", ");
            Error::Unsupported(format!("the operation {} is not supported yet: choose from {names}", self.op))
        })?;
        let (input, output) = (supported(self.input)?, supported(self.output())?);
        if op == Op::Plain && output != input && output != DType::F32 {
            return Err(Error::Unsupported(format!("{input} inputs give no {output} output: choose {input} or f32")));
        }
        let ([m, n, k], [a_rows, b_rows]) = (self.sizes, self.row_major());
        let (a, b) = (self.place(0, [m, k], a_rows)?, self.place(1, [k, n], b_rows)?);
        let d = self.place(2, [m, op.columns(n)], true)?;
        let c = if self.beta == 0.0 { Addend::None } else { Addend::Matrix(output, self.place(2, [m, n], true)?) };
        let case = Case { op, input, output, a, b, c, d, alpha: self.alpha, beta: self.beta };
        case.problem().output_layout()?;
        Ok(case)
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

/// The workloads of `groups`, or all if none is named.
pub fn select(mut workloads: Vec<Workload>, groups: &[String]) -> Result<Vec<Workload>> {
    let belongs = |workload: &Workload, group: &str| workload.group.to_lowercase() == group.trim().to_lowercase();
    if let Some(missing) = groups.iter().find(|group| !workloads.iter().any(|workload| belongs(workload, group))) {
        let mut present: Vec<_> = workloads.iter().map(|workload| workload.group.as_str()).collect();
        present.sort_unstable();
        present.dedup();
        return Err(bad_input!("the problem file has no group {missing:?}: choose from {present:?}"));
    }
    workloads.retain(|workload| groups.is_empty() || groups.iter().any(|group| belongs(workload, group)));
    Ok(workloads)
}

fn supported(name: &str) -> Result<DType> {
    name.parse().map_err(|_| {
        let names: Vec<_> = DType::ALL.iter().map(DType::to_string).collect();
        Error::Unsupported(format!("the type {name} is not supported yet: choose from {}", names.join(", ")))
    })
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
    number
        .filter(|number: &f32| number.is_finite() && !grouped)
        .ok_or_else(|| format!("{text:?} is not a plain finite number: write it as in -0.5"))
}
