//! Grouped GEMM over a list: products of different sizes in one launch.

use std::fmt;

use kernels::problem::{Error, MAX_EXTENT, RECORD_WORDS, Result, require};

use super::device::Device;
use super::element::Element;
use super::gemm::Gemm;
use super::indices::Sizes;
use super::layout::Layout;
use super::matrix::Matrix;
use super::request::Operand;
use super::view::View;

const NAMES: [&str; 3] = ["A", "B", "D"];
/// Offsets that are a multiple of this many elements are as well aligned as any kernel needs.
const ALIGNED: usize = 64;

/// A grouped GEMM: products of different sizes, whose matrices lie in three allocations: one for every A, one for every
/// B and one for every D. [`Gemm::list`] runs them in one launch.
///
/// ```
/// use anygemm::{Device, Gemm, Layout, List};
///
/// let device = Device::best()?;
/// let at = |shape: [usize; 2], offset| Layout::from(shape).at(offset);
/// let list = List::new(&device, &[
///     [at([1, 2], 0), at([2, 1], 0), at([1, 1], 0)],
///     [at([2, 1], 2), at([1, 1], 2), at([2, 1], 1)],
/// ])?;
/// let (a, b) = (device.upload(&[1.0f32, 2.0, 3.0, 4.0], [4])?, device.upload(&[1.0f32, 1.0, 10.0], [3])?);
/// let mut d = device.zeros::<f32>([3])?;
/// Gemm::list(&a, &b, &list).run(&mut d)?;
/// assert_eq!(d.to_vec()?, [3.0, 30.0, 40.0]);
/// # Ok::<(), anygemm::Error>(())
/// ```
pub struct List {
    records: Matrix<u32>,
    bounds: [Bounds; 3],
}

/// The bounds on one operand's size and alignment over all problems of a list.
#[derive(Clone, Copy, Hash)]
pub(crate) struct Bounds {
    /// The number of problems, and the most rows and columns of any.
    pub shape: [usize; 3],
    /// The contiguous axis: 0 for column-major, 1 for row-major.
    inner: usize,
    /// A multiple of every power of two that divides all offsets, pitches and lengths.
    multiple: usize,
    /// The fewest elements that the operand's memory must have.
    span: usize,
}

impl Bounds {
    fn new(name: &str, layouts: &[Layout]) -> Result<Self> {
        let filled = || layouts.iter().filter(|layout| layout.span() > 0);
        let runs_along =
            |&axis: &usize| filled().all(|layout| layout.strides[2 + axis] == 1 || layout.shape[2 + axis] == 1);
        let inner = [1, 0].into_iter().find(runs_along).ok_or_else(|| {
            Error::invalid(format!(
                "every {name} of a list must be row-major, or every one column-major: make two lists"
            ))
        })?;
        let most = |axis: usize| layouts.iter().map(|layout| layout.shape[axis]).max().unwrap_or(0);
        let numbers = filled().flat_map(|layout| [layout.offset(), pitch(layout, inner), layout.shape[2 + inner]]);
        Ok(Self {
            shape: [layouts.len(), most(2), most(3)],
            inner,
            multiple: numbers.fold(ALIGNED, |all, number| all | number),
            span: filled().map(Layout::span).max().unwrap_or(0),
        })
    }

    /// A batch layout that bounds all the matrices in `memory`: as large as each, and no better aligned.
    pub fn cover(self, name: &str, memory: Operand) -> Result<Operand> {
        let Operand { layout, dtype, .. } = memory;
        require!(
            layout.at(0).span() == layout.count() && layout.distinct().is_ok() && layout.count() >= self.span,
            "the list needs {} elements of {name} without gaps, but its memory is {layout} with strides {:?}",
            self.span,
            layout.strides()
        );
        let mut strides = [0, 1, 1];
        strides[2 - self.inner] = self.shape[1 + self.inner].max(1).next_multiple_of(ALIGNED) as isize;
        Ok(Operand {
            layout: Layout::new(&self.shape, &strides)?,
            address: memory.first() | (self.multiple * dtype.size()) as u64,
            ..memory
        })
    }
}

fn pitch(layout: &Layout, inner: usize) -> usize {
    if layout.shape[3 - inner] > 1 { layout.strides[3 - inner] } else { 0 }
}

impl List {
    /// Checks and uploads the layouts of each problem's A, B and D, whose offsets count from the start of their memory.
    ///
    /// Every A is row-major or every A column-major, and likewise B and D. No D may start before another ends.
    pub fn new(device: &Device, problems: &[[Layout; 3]]) -> Result<Self> {
        for (index, [a, b, d]) in problems.iter().enumerate() {
            [a, b, d].into_iter().try_for_each(|layout| layout.require_multipliable("a matrix of the list"))?;
            let ([.., m, k], [.., n]) = (a.shape, b.shape);
            require!(
                [a.shape, b.shape, d.shape] == [[1, 1, m, k], [1, 1, k, n], [1, 1, m, n]]
                    && m.max(n).max(k) <= MAX_EXTENT,
                "problem {index} has A {a}, B {b} and D {d}, but they must be M×K, K×N and M×N, each at most {MAX_EXTENT}"
            );
            d.distinct()?;
        }
        let mut spans: Vec<_> = (0..).zip(problems).map(|(index, [.., d])| (d.offset(), d.span(), index)).collect();
        spans.retain(|&(_, end, _)| end > 0);
        spans.sort_unstable();
        for (&(_, end, first), &(start, _, second)) in spans.iter().zip(spans.iter().skip(1)) {
            require!(
                end <= start,
                "D of problem {second} starts at {start}, but that of problem {first} ends at {end}: move it"
            );
        }
        let [a, b, d] = [0, 1, 2].map(|operand| {
            Bounds::new(NAMES[operand], &problems.iter().map(|layouts| layouts[operand]).collect::<Vec<_>>())
        });
        let bounds = [a?, b?, d?];
        let record = |layouts: &[Layout; 3]| {
            let sizes = [layouts[0].shape[2], layouts[1].shape[3], layouts[0].shape[3], 0].map(|size| size as u32);
            let places =
                [0, 1, 2].map(|operand| [layouts[operand].offset(), pitch(&layouts[operand], bounds[operand].inner)]);
            sizes
                .into_iter()
                .chain(places.into_iter().flatten().flat_map(|long| [long as u32, (long as u64 >> 32) as u32]))
        };
        let words: Vec<_> = problems.iter().flat_map(record).collect();
        Ok(Self { records: device.upload(&words, [problems.len(), RECORD_WORDS as usize])?, bounds })
    }
}

impl<'a> Gemm<'a> {
    /// All products of a [`List`], whose operands lie in the memory of `a` and `b`. The first output is the memory of
    /// every D. An epilogue's matrices and its other outputs are batches as large as the largest problem, of which each
    /// problem uses its own corner.
    pub fn list<A: Element, B: Element>(a: impl Into<View<'a, A>>, b: impl Into<View<'a, B>>, list: &'a List) -> Self {
        let mut gemm = Self::new(a.into(), b.into());
        gemm.request.sizes = Some(Sizes::List { table: list.records.view().borrowed.into(), bounds: list.bounds });
        gemm
    }
}

impl fmt::Debug for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [count, m, n] = self.bounds[2].shape;
        write!(f, "List({count} problems up to {m}×{n} on {})", self.records.device().id())
    }
}
