//! Where a call's results go: one output, or several of any types.

use std::fmt;

use arrayvec::ArrayVec;
use kernels::problem::{MAX_OUTPUTS, Result, require};

use super::element::Element;
use super::matrix::Matrix;
use super::view::{Input, ViewMut};
use crate::runtime::Region;

/// A [`ViewMut`] of any element type, for a list of outputs whose types are known only at run time.
///
/// ```
/// use anygemm::{Device, Each, Gemm, Output, bf16};
///
/// let device = Device::best()?;
/// let x = device.upload(&[1.0f32, 2.0], [2, 1])?;
/// let (mut d, mut total) = (device.zeros::<bf16>([2, 2])?, device.zeros::<f32>([1])?);
/// let gemm = Gemm::new(&x, x.t()).epilogue(|acc| [acc.relu(), acc.sum(Each::Call)]);
/// gemm.run(vec![Output::from(&mut d), Output::from(&mut total)])?;
/// assert_eq!(total.to_vec()?, [9.0]);
/// # Ok::<(), anygemm::Error>(())
/// ```
pub struct Output<'d>(pub(crate) Input<'d>);

impl<'d, T: Element> From<ViewMut<'d, T>> for Output<'d> {
    fn from(view: ViewMut<'d, T>) -> Self {
        Self(view.borrowed)
    }
}

impl<'d, T: Element> From<&'d mut Matrix<T>> for Output<'d> {
    fn from(matrix: &'d mut Matrix<T>) -> Self {
        matrix.view_mut().into()
    }
}

impl<'d, T: Element> From<&'d mut ViewMut<'_, T>> for Output<'d> {
    fn from(view: &'d mut ViewMut<'_, T>) -> Self {
        ViewMut::from(view).into()
    }
}

impl fmt::Debug for Output<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Output({} {} on {})", self.0.operand.layout, self.0.operand.dtype, self.0.device.id())
    }
}

/// What a call writes to: a `&mut Matrix`, a [`ViewMut`], a tuple of up to four of those, or a `Vec` of [`Output`]s.
/// There is one for each expression that the [epilogue](crate::Gemm::epilogue) returns.
///
/// ```
/// use anygemm::{Device, Each, Gemm};
///
/// let device = Device::best()?;
/// let x = device.upload(&[1.0f32, -2.0], [2, 1])?;
/// let (mut d, mut peaks) = (device.zeros::<f32>([2, 2])?, device.zeros::<f32>([2])?);
/// Gemm::new(&x, x.t()).epilogue(|acc| [acc.relu(), acc.largest_abs(Each::Row)]).run((&mut d, &mut peaks))?;
/// assert_eq!((d.to_vec()?, peaks.to_vec()?), (vec![1.0, 0.0, 0.0, 4.0], vec![2.0, 4.0]));
/// # Ok::<(), anygemm::Error>(())
/// ```
#[allow(private_bounds, reason = "it is sealed, and its methods are the crate's own")]
pub trait Outputs<'d>: sealed::List<'d> {}

impl<'d, T: sealed::List<'d>> Outputs<'d> for T {}

pub(crate) type OutputList<'d> = ArrayVec<Output<'d>, MAX_OUTPUTS>;

pub(crate) fn regions<'d>(outputs: &[Output<'d>]) -> ArrayVec<Region<'d>, MAX_OUTPUTS> {
    outputs.iter().map(|Output(output)| output.region()).collect()
}

mod sealed {
    use super::*;

    pub(crate) trait List<'d> {
        fn list(self) -> Result<OutputList<'d>>;
    }

    impl<'d, T: Into<Output<'d>>> List<'d> for T {
        fn list(self) -> Result<OutputList<'d>> {
            Ok([self.into()].into_iter().collect())
        }
    }

    impl<'d> List<'d> for Vec<Output<'d>> {
        fn list(self) -> Result<OutputList<'d>> {
            require!(self.len() <= MAX_OUTPUTS, "the call has {} outputs, but the most is {MAX_OUTPUTS}", self.len());
            Ok(self.into_iter().collect())
        }
    }

    macro_rules! tuples {
        ($(($($index:tt $type:ident),+))*) => {$(
            impl<'d, $($type: Into<Output<'d>>),+> List<'d> for ($($type),+) {
                fn list(self) -> Result<OutputList<'d>> {
                    Ok([$(self.$index.into()),+].into_iter().collect())
                }
            }
        )*};
    }
    tuples!((0 A, 1 B) (0 A, 1 B, 2 C) (0 A, 1 B, 2 C, 3 D));
}
