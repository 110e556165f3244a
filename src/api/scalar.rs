//! The numbers that a caller passes beside matrices.

use std::fmt;

use kernels::tile::Constant;
use num_complex::Complex;

/// A real or complex number, such as alpha. It converts from `f32`, `f64`, `i32`, `u32`, `i64` and their [`Complex`]
/// forms, and keeps each exactly.
///
/// ```
/// use anygemm::{Complex, Device, Gemm};
///
/// let x = Device::best()?.upload(&[Complex::new(2.0f32, 0.0)], [1, 1])?;
/// let turned = Gemm::new(&x, &x).alpha(Complex::new(0.0, 1.0)).compute::<Complex<f32>>()?;
/// assert_eq!(turned.to_vec()?, [Complex::new(0.0, 4.0)]);
/// # Ok::<(), anygemm::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scalar {
    pub(crate) re: Constant,
    /// A real number has none, and so costs a kernel half as much.
    pub(crate) im: Option<Constant>,
}

impl Scalar {
    pub(crate) fn parts(self) -> impl Iterator<Item = Constant> {
        [self.re].into_iter().chain(self.im)
    }

    pub(crate) fn is_zero(self) -> bool {
        self.parts().all(|part| part.nearest == 0.0)
    }

    pub(crate) fn whole(self) -> Option<Complex<i128>> {
        Some(Complex::new(self.re.whole?.into(), self.im.map_or(Some(0), |im| im.whole)?.into()))
    }

    /// The parts of the product of two whole numbers, if an i64 holds each.
    pub(crate) fn times_exactly(self, other: Self) -> Option<[Constant; 2]> {
        let (x, y) = self.whole().zip(other.whole())?;
        let (re, im) = ((x.re * y.re).checked_sub(x.im * y.im)?, (x.re * y.im).checked_add(x.im * y.re)?);
        Some([i64::try_from(re).ok()?, i64::try_from(im).ok()?].map(Constant::from))
    }

    pub(crate) fn times(self, other: Self) -> Self {
        let [re, im] = self.times_exactly(other).unwrap_or_else(|| {
            let product = match (self.im, other.im) {
                (None, _) => other.nearest() * self.re.nearest,
                (_, None) => self.nearest() * other.re.nearest,
                _ => self.nearest() * other.nearest(),
            };
            [product.re, product.im].map(Constant::from)
        });
        Self { re, im: self.im.or(other.im).map(|_| im) }
    }

    fn nearest(self) -> Complex<f64> {
        Complex::new(self.re.nearest, self.im.map_or(0.0, |im| im.nearest))
    }
}

macro_rules! conversions {
    ($($type:ty: $wide:ty),*) => {$(
        impl From<$type> for Scalar {
            fn from(number: $type) -> Self {
                Self { re: <$wide>::from(number).into(), im: None }
            }
        }

        impl From<Complex<$type>> for Scalar {
            fn from(number: Complex<$type>) -> Self {
                Self { im: Some(Self::from(number.im).re), ..Self::from(number.re) }
            }
        }
    )*};
}
conversions!(f32: f64, f64: f64, i32: i64, u32: i64, i64: i64);

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.re.whole, self.im) {
            (Some(whole), None) => whole.fmt(f),
            (None, None) => self.re.nearest.fmt(f),
            _ => self.nearest().fmt(f),
        }
    }
}
