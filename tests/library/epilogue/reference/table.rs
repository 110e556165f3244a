//! Batches of matrices of spans: NumPy's broadcasting, the product, and what combines many elements.

use anygemm::{Each, Pairs};
use testkit::{Case, Host, Index, indices};

use super::span::{Span, TINY, ULP};

#[derive(Clone)]
pub struct Table {
    pub shape: Index,
    /// In row-major order.
    pub spans: Vec<Span>,
}

/// The shape to which all of `shapes` broadcast, if there is one.
pub fn broadcast(shapes: impl IntoIterator<Item = Index>) -> Option<Index> {
    shapes.into_iter().try_fold([1; 4], |all, shape| {
        let fits = (0..4).all(|axis| all[axis] == shape[axis] || all[axis] == 1 || shape[axis] == 1);
        fits.then(|| std::array::from_fn(|axis| if all[axis] == 1 { shape[axis] } else { all[axis] }))
    })
}

/// The most additions that a term of a reduction passes through. A short one may take any order; a long one must add
/// in parts, as one running sum would lose too much.
fn additions(terms: usize) -> usize {
    terms.min(256 + terms / 256)
}

impl Table {
    pub fn new(shape: Index, element: impl FnMut(Index) -> Span) -> Self {
        Self { shape, spans: indices(shape).map(element).collect() }
    }

    pub fn of(host: &Host) -> Self {
        Self::new(host.shape, |index| Span::at(host.get(index).re))
    }

    /// An axis of size 1 takes any index.
    pub fn at(&self, index: Index) -> Span {
        let step = |position, axis| position * self.shape[axis] + if self.shape[axis] == 1 { 0 } else { index[axis] };
        self.spans[(0..4).fold(0, step)]
    }

    pub fn elementwise(operands: &[&Self], function: impl Fn(&[Span]) -> Span) -> Self {
        let mut values = vec![Span::NAN; operands.len()];
        Self::new(broadcast(operands.iter().map(|table| table.shape)).expect("the shapes broadcast"), |index| {
            values.iter_mut().zip(operands).for_each(|(value, table)| *value = table.at(index));
            function(&values)
        })
    }

    /// A·B, for finite inputs. Matrix engines may truncate, so each addition counts as two roundings.
    pub fn product(case: &Case) -> Self {
        let (sums, sizes, k) = (case.product(), case.magnitudes(), case.a.shape[3] as f64);
        let unit = unit(&case.a) * unit(&case.b);
        Self::new(sums.shape, |index| {
            let size = sizes.get(index).re;
            Span::at(sums.get(index).re).within(0.0, if size * ULP < unit { 0.0 } else { k * ULP * size })
        })
    }

    pub fn half(&self, pairs: Pairs, half: usize) -> Self {
        let [outer, inner, rows, columns] = self.shape;
        let column = |j| if pairs == Pairs::Interleaved { 2 * j + half } else { half * columns / 2 + j };
        Self::new([outer, inner, rows, columns / 2], |[outer, inner, row, j]| self.at([outer, inner, row, column(j)]))
    }

    fn reduce(&self, each: Each, combine: impl Fn(&[Span]) -> Span) -> Self {
        let kept = match each {
            Each::Row => [true, true, true, false],
            Each::Column => [true, true, false, true],
            Each::Matrix => [true, true, false, false],
            Each::Call => [false; 4],
            _ => panic!("the reference lacks {each:?}"),
        };
        let only = |wanted| std::array::from_fn(|axis| if kept[axis] == wanted { self.shape[axis] } else { 1 });
        Self::new(only(true), |first| {
            let term = |offset: Index| self.at(std::array::from_fn(|axis| first[axis] + offset[axis]));
            combine(&indices(only(false)).map(term).collect::<Vec<_>>())
        })
    }

    pub fn sum(&self, each: Each) -> Self {
        self.reduce(each, |terms| Span::sum(terms, additions(terms.len())))
    }

    pub fn largest(&self, each: Each) -> Self {
        self.reduce(each, largest)
    }

    pub fn logsumexp(&self) -> Self {
        self.reduce(Each::Row, |logits| {
            let row = Row::new(logits);
            Span::corners([row.shift, row.logarithm], |[shift, logarithm]| shift + logarithm).nearest()
        })
    }

    pub fn log_softmax(&self) -> Self {
        self.along_rows(|logit, row| row.log_probability(logit).within(ULP, 0.0))
    }

    pub fn softmax(&self) -> Self {
        self.along_rows(|logit, row| match row.log_probability(logit) {
            Span { high: f64::NEG_INFINITY, .. } => Span::at(0.0),
            logarithm => logarithm.map(f64::exp).within((12.0 + 2.0 * logarithm.magnitude().min(128.0)) * ULP, TINY),
        })
    }

    fn along_rows(&self, element: impl Fn(Span, &Row) -> Span) -> Self {
        let mut spans = Vec::with_capacity(self.spans.len());
        for logits in self.spans.chunks(self.shape[3].max(1)) {
            let row = Row::new(logits);
            spans.extend(logits.iter().map(|&logit| element(logit, &row)));
        }
        Self { shape: self.shape, spans }
    }
}

/// The greatest power of two, up to 1, of which every element is a multiple.
fn unit(host: &Host) -> f64 {
    host.indices().map(|index| host.get(index).re).fold(1.0, |mut unit: f64, value| {
        assert!(value.is_finite(), "the reference multiplies finite numbers alone");
        while (value / unit).fract() != 0.0 {
            unit /= 2.0;
        }
        unit
    })
}

fn largest(terms: &[Span]) -> Span {
    terms.iter().fold(Span::at(f64::NEG_INFINITY), |most, &term| most.max(term))
}

/// A row's log Σ eˣ, as a shift plus the logarithm of the sum after that shift.
struct Row {
    shift: Span,
    logarithm: Span,
}

impl Row {
    fn new(logits: &[Span]) -> Self {
        let most = largest(logits);
        if !most.high.is_finite() {
            let may_be_finite = most.low < most.high;
            return Self { shift: if may_be_finite { Span::ANY } else { most }, logarithm: Span::at(0.0) };
        }
        let sum = |side: fn(&Span) -> f64| logits.iter().map(|x| (side(x) - most.high).exp()).sum::<f64>().ln();
        // The terms' own errors grow with their distance from the shift, whose weighted mean is at most log N.
        let count = logits.len();
        let error = (32.0 + 2.0 * (count as f64).ln() + additions(count) as f64 / 2.0) * ULP;
        let logarithm = Span { low: sum(|x| x.low), high: sum(|x| x.high) }.within(4.0 * ULP, error);
        Self { shift: Span::at(most.high), logarithm }
    }

    fn log_probability(&self, logit: Span) -> Span {
        if self.shift == Span::at(f64::NEG_INFINITY) {
            return self.shift;
        }
        if self.shift == Span::at(f64::INFINITY) {
            return Span::NAN;
        }
        Span::corners([logit, self.shift, self.logarithm], |[logit, shift, logarithm]| logit - shift - logarithm)
    }
}
