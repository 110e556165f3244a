//! A product of any types, with what each of its outputs must hold. Outputs start as poison, or as what is
//! accumulated into, and the memory around them must stay as it was.

use std::fmt;
use std::sync::Arc;

use anygemm::{DType, Expr, Gemm, Layout, Precision, Result, Scalar};
use testkit::host::{Index, indices};

use super::array::{Array, Number};
use super::memory;
use crate::sites::Site;

/// Makes the results of `acc` and the trial's inputs.
type Epilogue = dyn for<'a> Fn(Expr<'a>, &[Expr<'a>]) -> Vec<Expr<'a>> + Send + Sync;

#[derive(Clone)]
struct Answer {
    before: Array,
    after: Array,
    /// How far each part of each element may be from `after`, in row-major order.
    slack: Vec<f64>,
}

#[derive(Clone)]
pub struct Trial {
    pub factors: [Array; 2],
    pub precision: Precision,
    /// The fields that it fixes, wherever there is a plan.
    pub plan: String,
    conjugated: [bool; 2],
    pub sparse: Option<usize>,
    alpha: Scalar,
    beta: Scalar,
    /// Without a C, beta multiplies the first output.
    c: Option<Array>,
    inputs: Vec<Array>,
    epilogue: Option<Arc<Epilogue>>,
    answers: Vec<Answer>,
}

impl Trial {
    pub fn new(a: Array, b: Array) -> Self {
        Self {
            factors: [a, b],
            precision: Precision::Full,
            plan: String::new(),
            conjugated: [false; 2],
            sparse: None,
            alpha: 1.into(),
            beta: 0.into(),
            c: None,
            inputs: Vec::new(),
            epilogue: None,
            answers: Vec::new(),
        }
    }

    /// [Exact](Array::exact) factors with K along their lines, which every instruction reads as they are.
    pub fn exact([a, b]: [DType; 2], [m, n, k]: [usize; 3]) -> Self {
        Self::new(Array::exact(a, [m, k], 1), Array::exact(b, Layout::from([n, k]).t(), 2))
    }

    /// The same with one value in each factor.
    pub fn filled([a, b]: [DType; 2], [m, n, k]: [usize; 3], values: [Number; 2]) -> Self {
        Self::new(Array::new(a, [m, k], |_| values[0]), Array::new(b, Layout::from([n, k]).t(), |_| values[1]))
    }

    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    pub fn plan(self, plan: &str) -> Self {
        Self { plan: plan.into(), ..self }
    }

    pub fn conjugate(self, conjugated: [bool; 2]) -> Self {
        Self { conjugated, ..self }
    }

    /// Zeroes two of each four neighbours along K in A (0) or B (1), in each of the six ways, and compresses it.
    pub fn sparse(mut self, input: usize) -> Self {
        const DROPPED: [[usize; 2]; 6] = [[0, 1], [0, 2], [0, 3], [1, 2], [1, 3], [2, 3]];
        let factor = &mut self.factors[input];
        for index in factor.indices() {
            let (line, k) = (index[1] * 1009 + index[2 + input], index[3 - input]);
            let way = testkit::host::random((line * 4099 + k / 4) as u64)() as usize % DROPPED.len();
            if DROPPED[way].contains(&(k % 4)) {
                factor.set(index, 0.0.into());
            }
        }
        Self { sparse: Some(input), ..self }
    }

    pub fn alpha(self, alpha: impl Into<Scalar>) -> Self {
        Self { alpha: alpha.into(), ..self }
    }

    pub fn plus(self, beta: impl Into<Scalar>, c: &Array) -> Self {
        Self { beta: beta.into(), c: Some(c.clone()), ..self }
    }

    /// Starts the first output, which has been stated, as `d`.
    pub fn accumulate(mut self, beta: impl Into<Scalar>, d: &Array) -> Self {
        self.answers[0].before = d.clone();
        Self { beta: beta.into(), ..self }
    }

    pub fn epilogue(
        self,
        inputs: &[Array],
        build: impl for<'a> Fn(Expr<'a>, &[Expr<'a>]) -> Vec<Expr<'a>> + Send + Sync + 'static,
    ) -> Self {
        Self { inputs: inputs.to_vec(), epilogue: Some(Arc::new(build)), ..self }
    }

    /// Of A·B.
    pub fn shape(&self) -> Index {
        let [a, b] = self.factors.each_ref().map(|factor| factor.shape);
        [a[0].max(b[0]), a[1].max(b[1]), a[2], b[3]]
    }

    /// Whether the first output has half the product's columns.
    pub fn is_gated(&self) -> bool {
        2 * self.answers[0].after.shape[3] == self.shape()[3]
    }

    /// Σ term(a, b) over K for each element, as c64.
    fn sums(&self, term: fn(Number, Number) -> Number) -> Array {
        let ([outer, inner, m, n], k) = (self.shape(), self.factors[0].shape[3]);
        let [rows, columns] = [0, 1].map(|input| {
            let element = |[o, i, line, k]: Index| {
                let x = self.factors[input].get(if input == 0 { [o, i, line, k] } else { [o, i, k, line] });
                if self.conjugated[input] { x.conj() } else { x }
            };
            indices([outer, inner, [m, n][input], k]).map(element).collect::<Vec<_>>()
        });
        Array::new(DType::C64, self.shape(), |[o, i, row, column]| {
            let [row, column] = [(o * inner + i) * m + row, (o * inner + i) * n + column];
            (0..k).map(|at| term(rows[row * k + at], columns[column * k + at])).sum::<Number>()
        })
    }

    /// A·B.
    pub fn product(&self) -> Array {
        self.sums(if self.factors[0].dtype.is_complex() { |a, b| a * b } else { |a, b| (a.re * b.re).into() })
    }

    /// The next output must be `after`, with each part of each element within its `slack`.
    pub fn gives_about(mut self, after: Array, slack: impl Fn(Index) -> f64) -> Self {
        let (before, slack) = (Array::poisoned(after.dtype, after.layout), after.indices().map(slack).collect());
        self.answers.push(Answer { before, after, slack });
        self
    }

    pub fn gives(self, after: Array) -> Self {
        self.gives_about(after, |_| 0.0)
    }

    /// The next output must be `value` of each element of the product, rounded once.
    pub fn gives_each(self, dtype: DType, value: impl Fn(Number, Index) -> Number) -> Self {
        let (product, shape) = (self.product(), self.shape());
        self.gives(Array::new(dtype, shape, |index| value(product.get(index), index)))
    }

    pub fn gives_product(self, dtype: DType) -> Self {
        self.gives_each(dtype, |acc, _| acc)
    }

    /// The product, within (u + K·ε)·Σ|a||b|.
    pub fn gives_product_within(self, dtype: DType, u: f64) -> Self {
        let epsilon = if dtype.part() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        let (product, sizes) = (self.product(), self.sums(|a, b| (a.norm() * b.norm()).into()));
        let bound = u + self.factors[0].shape[3] as f64 * epsilon;
        self.gives_about(Array::new(dtype, product.layout, |at| product.get(at)), |at| bound * sizes.get(at).re)
    }

    /// All the memory of each output.
    pub fn run(&self, site: &Site, plan: &str) -> Result<Vec<Vec<u8>>> {
        let upload = |arrays: &mut dyn Iterator<Item = &Array>| -> Result<Vec<_>> {
            arrays.map(|array| memory::upload(array, &site.device)).collect()
        };
        let (mut factors, c) = (upload(&mut self.factors.iter())?, upload(&mut self.c.iter())?);
        let inputs = upload(&mut self.inputs.iter())?;
        let mut outputs = upload(&mut self.answers.iter().map(|answer| &answer.before))?;
        if let Some(input) = self.sparse {
            factors[input].compress(input)?;
        }
        let gemm = memory::multiply([&*factors[0], &*factors[1]], self.conjugated);
        let gemm: Gemm<'_> = gemm.precision(self.precision).alpha(self.alpha);
        let mut gemm = if let [c] = &c[..] { c.add_to(gemm, self.beta) } else { gemm.accumulate(self.beta) };
        if let Some(build) = &self.epilogue {
            gemm = gemm.epilogue(|acc| build(acc, &inputs.iter().map(|input| input.expr()).collect::<Vec<_>>()));
        }
        site.aim(gemm, plan).run(outputs.iter_mut().map(|output| output.output()).collect::<Vec<_>>())?;
        outputs.iter().map(|output| output.download()).collect()
    }

    /// What is wrong with the first output that is.
    pub fn fault(&self, outputs: Vec<Vec<u8>>) -> Option<String> {
        assert!(!outputs.is_empty(), "the trial states no answer");
        (0..).zip(&self.answers).zip(outputs).find_map(|((number, answer), bytes)| {
            answer.fault(bytes).map(|fault| format!("output {number}, {}, {fault}", answer.after))
        })
    }
}

impl Answer {
    fn fault(&self, bytes: Vec<u8>) -> Option<String> {
        if bytes == self.after.bytes {
            return None;
        }
        let (after, mut found) = (&self.after, Array { bytes, ..self.before.clone() });
        let is_wrong = |&(index, &slack): &(Index, &f64)| {
            let near =
                |x: f64, y: f64| x == y || (x.is_nan() && y.is_nan()) || (y.is_finite() && (x - y).abs() <= slack);
            let (x, y) = (found.get(index), after.get(index));
            !near(x.re, y.re) || !near(x.im, y.im)
        };
        let wrong: Vec<_> = after.indices().zip(&self.slack).filter(is_wrong).collect();
        if let Some(&(index, slack)) = wrong.first() {
            let (count, x, y) = (wrong.len(), found.get(index), after.get(index));
            return Some(format!("has {count} wrong elements; the first, {index:?}, is {x:e}, not {y:e} ± {slack:e}"));
        }
        after.indices().for_each(|at| found.bytes[after.place(at)].copy_from_slice(&after.bytes[after.place(at)]));
        let stray = found.bytes.iter().zip(&after.bytes).position(|(found, expected)| found != expected);
        stray.map(|byte| format!("has its padding overwritten at byte {byte}"))
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { factors: [a, b], precision, conjugated, sparse, .. } = self;
        write!(f, "A is {a}, B is {b}; {precision:?}, conjugated {conjugated:?}, sparse {sparse:?}")
    }
}

#[test]
fn a_wrong_part_and_a_stray_write_are_noticed() {
    let trial = Trial::exact([DType::Ci8; 2], [3, 5, 7]).gives_product(DType::Ci32);
    let right = trial.run(&Site::cpu(), "").unwrap();
    assert_eq!(trial.fault(right.clone()), None);
    for (byte, words) in [(0, "1 wrong"), (15 * 8 - 4, "[0, 0, 2, 4]"), (15 * 8, "padding")] {
        let mut outputs = right.clone();
        outputs[0][byte] ^= 1;
        assert!(trial.fault(outputs).is_some_and(|fault| fault.contains(words)), "byte {byte}");
    }
}
