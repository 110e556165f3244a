//! A matrix of any element type on the host, as bytes, with the memory around it.

use std::fmt;

use anygemm::{Complex, DType, Layout};
use testkit::host::{Index, indices, random};

use super::numbers;

/// Holds every element of every type exactly.
pub type Number = Complex<f64>;

/// How many elements of padding follow the last element.
const GUARD: usize = 256;
/// Padding of this byte is NaN in every float, and not 0 in any integer.
const POISON: u8 = 0xff;

#[derive(Clone)]
pub struct Array {
    pub dtype: DType,
    pub layout: Layout,
    pub bytes: Vec<u8>,
    pub shape: Index,
    /// 0 along each axis of size 1, which broadcasts it.
    pub strides: Index,
}

impl Array {
    /// Nothing but padding.
    pub fn poisoned(dtype: DType, layout: impl Into<Layout>) -> Self {
        let (layout, mut shape, mut strides) = (layout.into(), [1; 4], [0; 4]);
        for (axis, (&size, &stride)) in (4 - layout.shape().len()..).zip(layout.shape().iter().zip(layout.strides())) {
            (shape[axis], strides[axis]) = (size, if size == 1 { 0 } else { stride });
        }
        Self { dtype, layout, bytes: vec![POISON; (layout.span() + GUARD) * dtype.size()], shape, strides }
    }

    /// Rounds each element as an output would. A real type drops the imaginary part.
    pub fn new<T: Into<Number>>(dtype: DType, layout: impl Into<Layout>, mut element: impl FnMut(Index) -> T) -> Self {
        let mut array = Self::poisoned(dtype, layout);
        array.indices().for_each(|index| array.set(index, element(index).into()));
        array
    }

    /// Each part is what `part` makes of 24 random bits.
    pub fn random(dtype: DType, layout: impl Into<Layout>, seed: u64, part: impl Fn(u32) -> f64) -> Self {
        let mut next = random(seed);
        Self::new(dtype, layout, |_| Number::new(part(next()), part(next())))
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

    /// Values from −1 to 1 that use all of the type's bits.
    pub fn fractions(dtype: DType, layout: impl Into<Layout>, seed: u64) -> Self {
        Self::random(dtype, layout, seed, |bits| f64::from(bits).sin())
    }

    pub fn indices(&self) -> impl Iterator<Item = Index> + use<> {
        indices(self.shape)
    }

    /// The bytes of one element.
    pub fn place(&self, index: Index) -> std::ops::Range<usize> {
        let position = self.layout.offset() + (0..4).map(|axis| index[axis] * self.strides[axis]).sum::<usize>();
        position * self.dtype.size()..(position + 1) * self.dtype.size()
    }

    pub fn get(&self, index: Index) -> Number {
        let part = self.dtype.part();
        let bits = |bytes: &[u8]| bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let mut parts =
            self.bytes[self.place(index)].chunks(part.size()).map(|bytes| numbers::decode(part, bits(bytes)));
        Number::new(parts.next().unwrap(), parts.next().unwrap_or(0.0))
    }

    pub fn set(&mut self, index: Index, value: Number) {
        let (part, place) = (self.dtype.part(), self.place(index));
        for (bytes, x) in self.bytes[place].chunks_mut(part.size()).zip([value.re, value.im]) {
            bytes.copy_from_slice(&numbers::encode(part, numbers::stored(part, x)).to_le_bytes()[..part.size()]);
        }
    }
}

impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} with strides {:?} at {}", self.dtype, self.layout, self.layout.strides(), self.layout.offset())
    }
}
