//! Casts: rounding a value to those of a narrower type, in the middle of an epilogue.

use super::real::{Number, Real};
use crate::kernels::DType;

/// Which of its two neighbours a [cast](crate::Expr::cast) gives for a value that the type lacks.
///
/// ```
/// use anygemm::{DType, Device, Gemm, Rounding};
///
/// let (a, b) = (Device::cpu().upload(&[257.0f32], [1, 1])?, Device::cpu().upload(&[1.0f32], [1, 1])?);
/// let up = Gemm::new(&a, &b).epilogue(|acc| acc.cast(DType::Bf16, Rounding::Up)).compute::<f32>()?;
/// assert_eq!(up.to_vec()?, [258.0]);
/// # Ok::<(), anygemm::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rounding {
    /// The nearer, or the one with an even last digit. This is also how an output is rounded.
    #[default]
    NearestEven,
    /// The smaller in magnitude.
    TowardZero,
    /// The one towards −∞.
    Down,
    /// The one towards +∞.
    Up,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cast {
    pub dtype: DType,
    pub rounding: Rounding,
    /// Whether what lies beyond the type's range, infinities too, becomes its largest finite value.
    pub saturates: bool,
}

impl Cast {
    pub fn apply<N: Number>(self, x: N) -> N {
        let (x, most) = (Real(x), self.dtype.largest());
        let x = if self.saturates { x.max(-most).min(most) } else { x };
        let step = |steps| Real(x.0.narrowed(self.dtype, steps));
        let nearest = step(0);
        let Real(result) = match self.rounding {
            Rounding::NearestEven => nearest,
            Rounding::TowardZero => x.abs().if_below(nearest.abs(), step(-1), nearest),
            Rounding::Down => x.if_below(nearest, x.if_below(0.0, step(1), step(-1)), nearest),
            Rounding::Up => nearest.if_below(x, x.if_below(0.0, step(-1), step(1)), nearest),
        };
        result
    }
}
