//! Matrices of any element type on the host, with all the memory around them. Their indexing shares no code with the
//! library's.

use std::fmt;
use std::ops::Range;

use anygemm::{Complex, DType, Device, Element, Layout, Matrix};
use fastrand::Rng;

use super::indices::Route;
use super::numbers;

/// How many elements of padding follow the last element.
const GUARD: usize = 256;
/// Memory of this byte is NaN in every float, and not 0 in any integer. It surrounds inputs, and fills outputs.
const POISON: u8 = 0xff;
/// The byte that surrounds outputs. It makes a finite number, so that a stray write of NaN shows too.
pub(crate) const CANARY: u8 = 0xbc;

/// Two batch indices, a row and a column.
pub type Index = [usize; 4];
/// Holds every element of every type exactly.
pub type Number = Complex<f64>;

/// An element whose values f32 holds.
pub trait Float: Element + Into<f32> + PartialEq {}

impl<T: Element + Into<f32> + PartialEq> Float for T {}

pub fn rounded<T: Element>(values: &[f32]) -> Vec<T> {
    Host::singles([values.len()], |at| values[at[3]]).elements()
}

/// A layout with these strides, `offset` elements into its memory.
pub fn strided<const N: usize>(shape: [usize; N], strides: [usize; N], offset: usize) -> Layout {
    Layout::new(&shape, &strides).unwrap().at(offset)
}

/// Every index of a shape, in row-major order.
pub fn indices([outer, inner, rows, columns]: Index) -> impl Iterator<Item = Index> {
    let matrices = (0..outer).flat_map(move |o| (0..inner).map(move |i| (o, i)));
    matrices.flat_map(move |(o, i)| (0..rows).flat_map(move |row| (0..columns).map(move |column| [o, i, row, column])))
}

#[derive(Clone)]
pub struct Host {
    pub dtype: DType,
    pub layout: Layout,
    /// The elements and the padding before, between and after them.
    pub bytes: Vec<u8>,
    pub shape: Index,
    /// 0 along each axis of size 1, which broadcasts it.
    pub strides: Index,
    pub route: Route,
    padding: u8,
}

impl Host {
    fn padded(dtype: DType, layout: Layout, padding: u8) -> Self {
        let (mut shape, mut strides) = ([1; 4], [0; 4]);
        for (axis, (&size, &stride)) in (4 - layout.shape().len()..).zip(layout.shape().iter().zip(layout.strides())) {
            (shape[axis], strides[axis]) = (size, if size == 1 { 0 } else { stride });
        }
        let bytes = vec![padding; (layout.span() + GUARD) * dtype.size()];
        Self { dtype, layout, bytes, shape, strides, route: Route::default(), padding }
    }

    fn fill(mut self, element: &mut dyn FnMut(Index) -> Number) -> Self {
        self.indices().for_each(|at| self.set(at, element(at)));
        self
    }

    /// An input whose elements have yet to be set.
    pub fn poisoned(dtype: DType, layout: impl Into<Layout>) -> Self {
        Self::padded(dtype, layout.into(), POISON)
    }

    /// An output of poison between canaries.
    pub fn blank(dtype: DType, layout: impl Into<Layout>) -> Self {
        let mut host = Self::padded(dtype, layout.into(), CANARY);
        for at in host.indices() {
            let place = host.place(at);
            host.bytes[place].fill(POISON);
        }
        host
    }

    /// Rounds each element as an output would. A real type drops the imaginary part.
    pub fn new<T: Into<Number>>(dtype: DType, layout: impl Into<Layout>, mut element: impl FnMut(Index) -> T) -> Self {
        Self::poisoned(dtype, layout).fill(&mut |at| element(at).into())
    }

    /// A matrix of f32.
    pub fn singles(layout: impl Into<Layout>, mut element: impl FnMut(Index) -> f32) -> Self {
        Self::new(DType::F32, layout, |at| f64::from(element(at)))
    }

    /// One f32 everywhere.
    pub fn filled(layout: impl Into<Layout>, value: f32) -> Self {
        Self::singles(layout, |_| value)
    }

    /// Each part is what `part` makes of 24 random bits.
    pub fn random(dtype: DType, layout: impl Into<Layout>, seed: u64, part: impl Fn(u32) -> f64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut next = || part(rng.u32(..) >> 8);
        Self::new(dtype, layout, |_| Number::new(next(), if dtype.is_complex() { next() } else { 0.0 }))
    }

    /// Values whose products sum exactly in any order: −2 to 2 for floats. Bytes take their whole range, and half
    /// of them are at one of its ends.
    pub fn exact(dtype: DType, layout: impl Into<Layout>, seed: u64) -> Self {
        let range = numbers::range(dtype.part());
        Self::random(dtype, layout, seed, |bits| match bits >> 22 {
            _ if !dtype.is_integer() => f64::from(bits % 5) - 2.0,
            end @ (0 | 1) => range[end as usize],
            _ => range[0] + f64::from(bits >> 8 & 0xff),
        })
    }

    /// [Exact](Self::exact) values in f32.
    pub fn integers(layout: impl Into<Layout>, seed: u64) -> Self {
        Self::exact(DType::F32, layout, seed)
    }

    /// Values from −1 to 1 that use all of the type's bits.
    pub fn fractions(dtype: DType, layout: impl Into<Layout>, seed: u64) -> Self {
        Self::random(dtype, layout, seed, |bits| f64::from(bits).sin())
    }

    fn copied(&self, dtype: DType, padding: u8) -> Self {
        if (dtype, padding) == (self.dtype, self.padding) {
            return self.clone();
        }
        Self { route: self.route.clone(), ..Self::padded(dtype, self.layout, padding).fill(&mut |at| self.get(at)) }
    }

    /// The same matrix, rounded to another type.
    pub fn to(&self, dtype: DType) -> Self {
        self.copied(dtype, self.padding)
    }

    /// The same matrix between canaries, for an output.
    pub fn guarded(&self) -> Self {
        self.copied(self.dtype, CANARY)
    }

    /// The same memory under another layout.
    pub fn viewed(&self, layout: impl Into<Layout>) -> Self {
        Self { bytes: self.bytes.clone(), ..Self::padded(self.dtype, layout.into(), self.padding) }
    }

    pub fn indices(&self) -> impl Iterator<Item = Index> + use<> {
        indices(self.shape)
    }

    /// Where an element lies in the memory.
    pub fn position(&self, [outer, inner, row, column]: Index) -> usize {
        let strides = self.strides;
        self.layout.offset() + outer * strides[0] + inner * strides[1] + row * strides[2] + column * strides[3]
    }

    /// The bytes of an element.
    pub fn place(&self, at: Index) -> Range<usize> {
        let (position, size) = (self.position(at), self.dtype.size());
        position * size..(position + 1) * size
    }

    pub(crate) fn decode(&self, bytes: &[u8]) -> Number {
        let part = self.dtype.part();
        let value = |bytes: &[u8]| match part {
            DType::F32 => f32::from_le_bytes(bytes.try_into().unwrap()).into(),
            DType::F64 => f64::from_le_bytes(bytes.try_into().unwrap()),
            _ => numbers::decode(part, bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))),
        };
        let (re, im) = bytes.split_at(part.size());
        Number::new(value(re), if im.is_empty() { 0.0 } else { value(im) })
    }

    pub fn get(&self, at: Index) -> Number {
        self.decode(&self.bytes[self.place(at)])
    }

    /// A real element that f32 holds.
    pub fn at(&self, at: Index) -> f32 {
        self.get(at).re as f32
    }

    pub fn set(&mut self, at: Index, value: impl Into<Number>) {
        self.store(at, value.into());
    }

    fn store(&mut self, at: Index, value: Number) {
        let (part, place) = (self.dtype.part(), self.place(at));
        let store = |bytes: &mut [u8], x: f64| match part {
            DType::F32 => bytes.copy_from_slice(&(x as f32).to_le_bytes()),
            DType::F64 => bytes.copy_from_slice(&x.to_le_bytes()),
            _ => bytes.copy_from_slice(&numbers::encode(part, numbers::stored(part, x)).to_le_bytes()[..bytes.len()]),
        };
        let (re, im) = self.bytes[place].split_at_mut(part.size());
        store(re, value.re);
        if !im.is_empty() {
            store(im, value.im);
        }
    }

    /// All the memory, with the elements rounded to `T`.
    pub fn memory<T: Element>(&self) -> Vec<T> {
        bytemuck::pod_collect_to_vec(&self.to(T::DTYPE).bytes)
    }

    /// The elements alone, in row-major order.
    pub fn elements<T: Element>(&self) -> Vec<T> {
        let memory = self.memory();
        self.indices().map(|at| memory[self.position(at)]).collect()
    }

    /// The elements alone, as a dense row-major matrix.
    pub fn upload<T: Element>(&self, device: &Device) -> Matrix<T> {
        device.upload(&self.elements(), Layout::row_major(self.layout.shape()).unwrap()).unwrap()
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { dtype, layout, route, .. } = self;
        write!(f, "{dtype} {layout} with strides {:?} at {}{route}", layout.strides(), layout.offset())
    }
}
