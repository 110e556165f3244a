//! Casts: rounding a value to those of a narrower type, in the middle of an epilogue.

use super::real::{Number, Real};
use crate::problem::dtype::DType;

/// Which of its two neighbours `Expr::cast` gives for a value that the type lacks.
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
    /// Whether what lies beyond the type's range, infinities too, becomes its largest finite value. For integers
    /// and 8-bit floats it always does.
    pub saturates: bool,
}

impl Cast {
    pub fn apply<N: Number>(self, x: N) -> N {
        let (part, own) = (self.dtype.part(), x.dtype());
        let range = [part.range()[0].max(own.range()[0]), part.range()[1].min(own.range()[1])];
        let Real(result) = match Real(x) {
            x if own.is_integer() => x.within(range),
            x if part.is_integer() => self.to_integer(x.if_equal(x, x, 0.0).within(range)),
            x if self.saturates || part.is_fp8() => self.to_float(x.within(range)),
            x => self.to_float(x),
        };
        result
    }

    fn to_integer<N: Number>(self, x: Real<N>) -> Real<N> {
        let nearest = x.round();
        let (down, up) =
            (|| x.if_below(nearest, nearest - 1.0, nearest), || nearest.if_below(x, nearest + 1.0, nearest));
        match self.rounding {
            Rounding::NearestEven => nearest,
            Rounding::TowardZero => x.if_below(0.0, up(), down()),
            Rounding::Down => down(),
            Rounding::Up => up(),
        }
    }

    fn to_float<N: Number>(self, x: Real<N>) -> Real<N> {
        if self.dtype.part() == DType::F64 {
            return x;
        }
        let step = |steps| Real(x.0.narrowed(self.dtype.part(), steps));
        let nearest = step(0);
        match self.rounding {
            Rounding::NearestEven => nearest,
            Rounding::TowardZero => x.abs().if_below(nearest.abs(), step(-1), nearest),
            Rounding::Down => x.if_below(nearest, x.if_below(0.0, step(1), step(-1)), nearest),
            Rounding::Up => nearest.if_below(x, x.if_below(0.0, step(-1), step(1)), nearest),
        }
    }
}
