//! What a call with a triangle may not have.

use kernels::problem::{Error, Product, Result, Triangle, require};

use crate::api::request::Request;

impl Request<'_> {
    pub(super) fn check_triangle(&self, product: &Product) -> Result<()> {
        let Some(triangle) = product.method.triangle else { return Ok(()) };
        let (graph, [m, n, _]) = (&product.graph, product.whole_sizes());
        let what = match () {
            _ if graph.gated => "a gate",
            _ if graph.reduces() => "a reduction",
            _ if !(0..product.outputs.len()).all(|output| graph.is_whole(output)) => {
                "an output that is not a whole matrix"
            }
            _ if product.method.ragged.is_some() => "groups or a list",
            _ if product.outputs.iter().any(|output| output.indirection.is_indexed()) => "a scatter",
            _ => "",
        };
        if !what.is_empty() {
            return Err(Error::unsupported(format!("the {triangle} triangle does not go with {what}: leave one out")));
        }
        if triangle == Triangle::Mirrored {
            require!(m == n, "D is {m}×{n}, but only a square one can be mirrored: ask for the lower triangle");
            let mut types = product.outputs.iter().map(|output| output.dtype);
            let is_plain = self.results.is_none() && self.addends.count() == 0 && self.alpha.is_none();
            if let Some(dtype) = types.find(|dtype| dtype.is_complex() && dtype.is_integer() && !is_plain) {
                return Err(Error::unsupported(format!(
                    "{dtype} may not hold the conjugate of a result with alpha, beta or an epilogue: mirror into c32 or \
                     c64, or ask for the lower triangle"
                )));
            }
        }
        Ok(())
    }
}
