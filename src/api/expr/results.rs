//! What an epilogue's closure may return.

use kernels::problem::Error;

use super::Expr;

/// What an [epilogue](crate::Gemm::epilogue) returns: an [`Expr`], an array or a `Vec` of them with one for each
/// output, or a `Result` of any of these, whose error the call then returns.
///
/// ```
/// use anygemm::{Device, Gemm, Result};
///
/// let x = Device::best()?.upload(&[1.0f32, 2.0], [1, 2])?;
/// let gemm = Gemm::new(&x, x.t()).epilogue(|acc| -> Result<_> { Ok(acc + x.view().columns(1..)?) });
/// assert_eq!(gemm.compute::<f32>()?.to_vec()?, [7.0]);
/// # Ok::<(), anygemm::Error>(())
/// ```
#[allow(private_bounds, reason = "it is sealed, and its methods are the crate's own")]
pub trait Results<'a>: sealed::List<'a> {}

impl<'a, T: sealed::List<'a>> Results<'a> for T {}

mod sealed {
    use super::*;

    pub(crate) trait List<'a> {
        fn list(self) -> Vec<Expr<'a>>;
    }

    impl<'a> List<'a> for Expr<'a> {
        fn list(self) -> Vec<Expr<'a>> {
            vec![self]
        }
    }

    impl<'a, const N: usize> List<'a> for [Expr<'a>; N] {
        fn list(self) -> Vec<Expr<'a>> {
            self.into()
        }
    }

    impl<'a> List<'a> for Vec<Expr<'a>> {
        fn list(self) -> Self {
            self
        }
    }

    impl<'a, T: List<'a>> List<'a> for Result<T, Error> {
        fn list(self) -> Vec<Expr<'a>> {
            self.map_or_else(|error| vec![Expr::invalid(error)], T::list)
        }
    }
}
