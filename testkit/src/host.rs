//! Matrices on the host, with all the memory around them. Their indexing shares no code with the library's.

use anygemm::{Device, Element, Layout, Matrix, bf16, f16};

/// How many elements of padding follow the last element.
const GUARD: usize = 256;

/// Two batch indices, a row and a column.
pub type Index = [usize; 4];

/// An element that converts to and from f32.
pub trait Float: Element + Into<f32> + PartialEq {
    fn round(value: f32) -> Self;
}

impl Float for bf16 {
    fn round(value: f32) -> Self {
        Self::from_f32(value)
    }
}

impl Float for f16 {
    fn round(value: f32) -> Self {
        Self::from_f32(value)
    }
}

impl Float for f32 {
    fn round(value: f32) -> Self {
        value
    }
}

pub fn rounded<T: Float>(values: &[f32]) -> Vec<T> {
    values.iter().copied().map(T::round).collect()
}

/// A layout with these strides, `offset` elements into its memory.
pub fn strided<const N: usize>(shape: [usize; N], strides: [usize; N], offset: usize) -> Layout {
    Layout::new(&shape, &strides.map(usize::cast_signed)).unwrap().at(offset)
}

/// Every index of a shape, in row-major order.
pub fn indices([outer, inner, rows, columns]: Index) -> impl Iterator<Item = Index> {
    let matrices = (0..outer).flat_map(move |o| (0..inner).map(move |i| (o, i)));
    matrices.flat_map(move |(o, i)| (0..rows).flat_map(move |row| (0..columns).map(move |column| [o, i, row, column])))
}

/// The upper bits of a linear congruential sequence.
pub fn random(seed: u64) -> impl FnMut() -> u32 {
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 40) as u32
    }
}

#[derive(Clone)]
pub struct Host {
    /// The elements and the padding before, between and after them.
    pub memory: Vec<f32>,
    pub layout: Layout,
    pub shape: Index,
    /// 0 along each axis of size 1, which broadcasts it.
    pub strides: Index,
}

impl Host {
    pub fn new(layout: impl Into<Layout>, padding: f32, mut element: impl FnMut(Index) -> f32) -> Self {
        let layout = layout.into();
        let (mut shape, mut strides) = ([1; 4], [0; 4]);
        for (axis, (&size, &stride)) in (4 - layout.shape().len()..).zip(layout.shape().iter().zip(layout.strides())) {
            (shape[axis], strides[axis]) = (size, if size == 1 { 0 } else { stride });
        }
        let mut host = Self { memory: vec![padding; layout.span() + GUARD], layout, shape, strides };
        indices(shape).for_each(|index| host[index] = element(index));
        host
    }

    /// One value everywhere, in padding of NaN.
    pub fn filled(layout: impl Into<Layout>, value: f32) -> Self {
        Self::new(layout, f32::NAN, |_| value)
    }

    /// Integers from −2 to 2, whose products sum exactly in any order, in padding of NaN.
    pub fn integers(layout: impl Into<Layout>, seed: u64) -> Self {
        let mut next = random(seed);
        Self::new(layout, f32::NAN, |_| (next() % 5) as f32 - 2.0)
    }

    /// Numbers from −1 to 1 that `T` holds exactly and whose sums round, in padding of NaN.
    pub fn fractions<T: Float>(layout: impl Into<Layout>, seed: u64) -> Self {
        let mut next = random(seed);
        Self::new(layout, f32::NAN, |_| T::round(next() as f32 / (1 << 23) as f32 - 1.0).into())
    }

    pub fn position(&self, [outer, inner, row, column]: Index) -> usize {
        let strides = self.strides;
        self.layout.offset() + outer * strides[0] + inner * strides[1] + row * strides[2] + column * strides[3]
    }

    /// The elements alone, in row-major order.
    pub fn elements<T: Float>(&self) -> Vec<T> {
        indices(self.shape).map(|index| T::round(self[index])).collect()
    }

    /// The elements alone, as a dense row-major matrix.
    pub fn upload<T: Float>(&self, device: &Device) -> Matrix<T> {
        device.upload(&self.elements(), Layout::row_major(self.layout.shape()).unwrap()).unwrap()
    }

    /// All the memory as one row, to be viewed through `layout`.
    pub fn upload_memory<T: Float>(&self, device: &Device) -> Matrix<T> {
        device.upload(&rounded(&self.memory), [self.memory.len()]).unwrap()
    }
}

impl std::ops::Index<Index> for Host {
    type Output = f32;

    fn index(&self, index: Index) -> &f32 {
        &self.memory[self.position(index)]
    }
}

impl std::ops::IndexMut<Index> for Host {
    fn index_mut(&mut self, index: Index) -> &mut f32 {
        let position = self.position(index);
        &mut self.memory[position]
    }
}
