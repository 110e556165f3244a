//! Validation: turns a [`Problem`] into a [`Product`], whose shapes agree and whose strides are in one normal form,
//! so that equal products can share a plan.

use crate::error::require;
use crate::kernels::spec::Product;
use crate::kernels::{MAX_EXTENT, Placement};
use crate::problem::{Addend, Operand};
use crate::{DType, Error, Layout, Problem, Result, text};

impl Problem {
    /// The dense row-major layout of A·B, or why the two cannot be multiplied.
    pub fn output_layout(&self) -> Result<Layout> {
        let (a, b) = (self.a.layout, self.b.layout);
        let ([.., m, k], [.., b_rows, n]) = (a.shape, b.shape);
        if k != b_rows {
            let hint = match (k == n, m == b_rows) {
                (true, _) => "did you mean b.t()?".into(),
                (_, true) => "did you mean a.t()?".into(),
                _ => format!("A's {k} columns must equal B's {b_rows} rows"),
            };
            return Err(Error::Invalid(format!("A is {a} but B is {b}: {hint}")));
        }
        let mut shape = [1, 1, m, n];
        for (size, (left, right)) in shape[..2].iter_mut().zip(a.shape.into_iter().zip(b.shape)) {
            require!(
                left == right || left == 1 || right == 1,
                "A is {a} but B is {b}: the batch sizes {left} and {right} must be equal, or one of them 1"
            );
            *size = if left == 1 { right } else { left };
        }
        require!(
            [m, n, k, shape[0].max(1).saturating_mul(shape[1].max(1))].iter().all(|&size| size <= MAX_EXTENT),
            "A is {a} and B is {b}, but M, N, K and the batch may each be at most {MAX_EXTENT}: multiply in blocks"
        );
        let rank = a.shape().len().max(b.shape().len()).max(2);
        Ok(Layout::dense(&shape[shape.len() - rank..]))
    }

    /// Alignment beyond `alignment` bytes makes no difference to the device, and so is left out of the product.
    pub(crate) fn validate(&self, alignment: u32) -> Result<Product> {
        let Self { a, b, scaled, .. } = *self;
        let natural = self.output_layout()?;
        let d = self.d.unwrap_or(Operand::new(a.dtype, natural));
        require!(
            d.layout.shape == natural.shape,
            "A is {} and B is {}, so D must be {natural}, but it is {}",
            a.layout,
            b.layout,
            d.layout
        );
        if a.dtype != b.dtype || (d.dtype != a.dtype && d.dtype != DType::F32) {
            return Err(Error::Unsupported(format!(
                "{} × {} → {} is not supported: A and B must both be bf16, f16 or f32, and D that type or f32",
                a.dtype, b.dtype, d.dtype
            )));
        }
        let c = match self.c {
            Addend::None => None,
            Addend::Output => Some(d),
            Addend::Matrix(c) => {
                let layout = c.layout.broadcast(&natural.shape).map_err(|_| {
                    Error::Invalid(format!("C is {} but D is {natural}: each axis of C must match or be 1", c.layout))
                })?;
                Some(Operand { layout, ..c })
            }
        };
        let place = |operand| place(operand, alignment);
        let (a, b, c, d_placed) = (place(a)?, place(b)?, c.map(place).transpose()?, place(d)?);
        d.layout.distinct()?;
        Ok(Product { a, b, c, d: d_placed, scaled })
    }
}

fn place(Operand { dtype, layout, address }: Operand, alignment: u32) -> Result<Placement> {
    require!(
        layout.span().checked_mul(dtype.size()).is_some_and(|bytes| isize::try_from(bytes).is_ok()),
        "a {} {dtype} matrix with strides {:?} is larger than any memory: multiply in blocks",
        text::sizes(layout.shape()),
        layout.strides()
    );
    let first = address.wrapping_add((layout.offset() as u64).wrapping_mul(dtype.size() as u64));
    Ok(Placement::new(dtype, layout.shape, layout.strides, first | u64::from(alignment)))
}
