//! The numbers that a caller passes beside matrices.

use std::fmt;

use crate::Complex;

/// A real or complex number, such as alpha. It converts from `f32`, `f64`, `i32` and their [`Complex`] forms.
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
    pub(crate) re: f64,
    /// A real number has none, and so costs a kernel half as much.
    pub(crate) im: Option<f64>,
}

impl Scalar {
    pub(crate) fn is_zero(self) -> bool {
        self.re == 0.0 && self.im.is_none_or(|im| im == 0.0)
    }
}

macro_rules! conversions {
    ($($type:ty),*) => {$(
        impl From<$type> for Scalar {
            fn from(number: $type) -> Self {
                Self { re: number.into(), im: None }
            }
        }

        impl From<Complex<$type>> for Scalar {
            fn from(number: Complex<$type>) -> Self {
                Self { re: number.re.into(), im: Some(number.im.into()) }
            }
        }
    )*};
}
conversions!(f32, f64, i32);

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.im {
            None => self.re.fmt(f),
            Some(im) => Complex::new(self.re, im).fmt(f),
        }
    }
}
