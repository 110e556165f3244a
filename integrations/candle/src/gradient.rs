//! Gives the results of a call their place in candle's graph, and works out the gradients of its tensors.
//!
//! An epilogue's gradients are one more fused product, which computes A·B again if they depend on it. Then two plain
//! products give those of A and B.

use std::sync::{Mutex, PoisonError};

use anygemm::Expr;
use candle_core::{CpuStorage, CudaStorage, CustomOp3, D, DType, Error, Layout, Result, Shape, Storage, Tensor, bail};

use crate::call::{Call, Epilogue, Groups, Right, variable};

/// The most outputs of one call.
const MAX_OUTPUTS: usize = 4;

/// Runs a call. Its results track gradients if any of its tensors does.
pub fn tracked(call: Call, dtypes: &[Option<DType>]) -> Result<Vec<Tensor>> {
    call.check()?;
    let (a, b) = (&call.a, call.b.dense().cloned().unwrap_or_else(|| call.a.detach()));
    let others = Vec::from_iter(call.tensors.iter().filter(|tensor| is_tracked(tensor)));
    if !is_tracked(a) && !is_tracked(&b) && others.is_empty() {
        return call.detached(dtypes);
    }
    // An operation has at most three arguments, so the epilogue's tensors are joined into one.
    let others = if others.is_empty() { a.detach() } else { joined(&others)? };
    let attach = |(output, result)| {
        a.apply_op3(&b, &others, Node { call: call.clone(), output, result: Mutex::new(Some(result)) })
    };
    call.run(dtypes)?.into_iter().enumerate().map(attach).collect()
}

fn is_tracked(tensor: &Tensor) -> bool {
    tensor.track_op() && !tensor.dtype().is_int()
}

/// The elements of all tensors in one vector, of a type that holds them.
fn joined(tensors: &[&Tensor]) -> Result<Tensor> {
    let first = tensors[0].dtype();
    let dtype = match tensors.iter().map(|tensor| tensor.dtype()) {
        all if all.clone().all(|dtype| dtype == first) => first,
        all if all.clone().any(|dtype| dtype == DType::F64) => DType::F64,
        _ => DType::F32,
    };
    Tensor::cat(&tensors.iter().map(|tensor| tensor.to_dtype(dtype)?.flatten_all()).collect::<Result<Vec<_>>>()?, 0)
}

/// Adds up a gradient over the axes along which `tensor` was broadcast.
fn summed_for(tensor: &Tensor, gradient: &Tensor) -> Result<Tensor> {
    let added = gradient.rank().saturating_sub(tensor.rank());
    let own = |axis: usize| (axis + tensor.rank()).checked_sub(gradient.rank()).map_or(1, |axis| tensor.dims()[axis]);
    let axes = Vec::from_iter(
        (0..gradient.rank()).filter(|&axis| (axis < added || own(axis) == 1) && gradient.dims()[axis] != 1),
    );
    // candle adds up a narrow type in that type.
    let wide = if gradient.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
    let sum = if axes.is_empty() { gradient.clone() } else { gradient.to_dtype(wide)?.sum_keepdim(axes)? };
    sum.to_dtype(tensor.dtype())?.reshape(tensor.shape())
}

/// One result of a call. It has been computed, so going forwards only hands it over.
struct Node {
    call: Call,
    output: usize,
    result: Mutex<Option<(Storage, Shape)>>,
}

impl Node {
    fn hand_over(&self) -> (Storage, Shape) {
        self.result.lock().unwrap_or_else(PoisonError::into_inner).take().expect("candle goes forwards once")
    }

    /// The gradients of the product and of each of the epilogue's tensors, in the result's shape, where they are wanted
    /// and not zero.
    fn through_epilogue(&self, gradient: &Tensor, wanted: &[bool]) -> Result<Vec<Option<Tensor>>> {
        let Some(Epilogue { variables, results }) = &self.call.epilogue else {
            return Ok(vec![Some(gradient.clone())]);
        };
        let chosen =
            Vec::from_iter(variables.iter().zip(wanted).filter(|&(_, &is_wanted)| is_wanted).map(|(it, _)| it.clone()));
        let seed = variable();
        let mut found = results[self.output].gradients(&seed, &chosen).map_err(Error::wrap)?.into_iter();
        let exprs =
            Vec::from_iter(wanted.iter().map(|&is_wanted| if is_wanted { found.next().flatten() } else { None }));

        // A bias has the gradient of the product, and a residual that of the result.
        let (mut known, mut new) = (vec![(seed.clone(), gradient.clone())], Vec::<Expr<'static>>::new());
        for expr in exprs.iter().flatten() {
            if !expr.is(&seed) && !new.iter().any(|other| other.is(expr)) {
                new.push(expr.clone());
            }
        }
        for results in new.chunks(MAX_OUTPUTS) {
            let mut call = self.call.clone();
            if !results.iter().any(|result| result.uses(&variables[0])) {
                call.leave_out_k()?;
            }
            call.tensors.push(gradient.clone());
            call.epilogue = Some(Epilogue {
                variables: [&variables[..], std::slice::from_ref(&seed)].concat(),
                results: results.into(),
            });
            known.extend(
                results.iter().cloned().zip(call.detached(&vec![Some(self.gradient_type(gradient)); results.len()])?),
            );
        }
        let look_up = |expr: Expr<'static>| known.iter().find(|(other, _)| other.is(&expr)).map(|(_, it)| it.clone());
        Ok(exprs.into_iter().map(|expr| look_up(expr?)).collect())
    }

    /// The operands' type, unless the result or a tensor of the epilogue is wider.
    fn gradient_type(&self, gradient: &Tensor) -> DType {
        let floats = self.call.tensors.iter().filter(|tensor| is_tracked(tensor)).chain([gradient]).map(Tensor::dtype);
        floats.fold(
            self.call.a.dtype(),
            |wide, dtype| if dtype.size_in_bytes() > wide.size_in_bytes() { dtype } else { wide },
        )
    }

    fn product(&self, a: &Tensor, b: Right, groups: Option<Groups>) -> Result<Tensor> {
        Ok(Call::plain(a, b, groups, self.call.precision).detached(&[None])?.remove(0))
    }

    fn gradient_of_a(&self, gradient: &Tensor) -> Result<Tensor> {
        summed_for(&self.call.a, &self.product(gradient, self.call.b.t()?, self.call.groups.clone())?)
    }

    fn gradient_of_b(&self, b: &Tensor, gradient: &Tensor) -> Result<Tensor> {
        let (mut a, mut gradient) = (self.call.a.detach(), gradient.clone());
        if b.rank() == 2 {
            // The batch becomes part of K.
            (a, gradient) = (a.flatten_to(D::Minus2)?, gradient.flatten_to(D::Minus2)?);
        }
        let groups = self.call.groups.clone().map(|groups| Groups { along_k: true, ..groups });
        summed_for(b, &self.product(&a.t()?, Right::Dense(gradient), groups)?)
    }

    fn gradient_of_tensor(&self, tensor: &Tensor, gradient: Option<&Tensor>) -> Result<Tensor> {
        match gradient {
            None => tensor.zeros_like(),
            Some(_) if self.call.groups.is_some() && tensor.rank() > 2 && tensor.dims()[tensor.rank() - 3] > 1 => {
                bail!(
                    "a {:?} tensor has an entry for each group, which anygemm cannot differentiate: select its rows first",
                    tensor.dims()
                )
            }
            Some(gradient) => summed_for(tensor, gradient),
        }
    }
}

impl Call {
    /// Makes K 0 where that is possible, for an epilogue that does not use the product.
    fn leave_out_k(&mut self) -> Result<()> {
        if let Right::Dense(b) = &self.b {
            (self.a, self.b) = (self.a.narrow(D::Minus1, 0, 0)?, Right::Dense(b.narrow(D::Minus2, 0, 0)?));
        }
        Ok(())
    }
}

impl CustomOp3 for Node {
    fn name(&self) -> &'static str {
        "anygemm"
    }

    fn cpu_fwd(
        &self,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let (Storage::Cpu(storage), shape) = self.hand_over() else {
            unreachable!("the result is on the operands' device")
        };
        Ok((storage, shape))
    }

    fn cuda_fwd(
        &self,
        _: &CudaStorage,
        _: &Layout,
        _: &CudaStorage,
        _: &Layout,
        _: &CudaStorage,
        _: &Layout,
    ) -> Result<(CudaStorage, Shape)> {
        let (Storage::Cuda(storage), shape) = self.hand_over() else {
            unreachable!("the result is on the operands' device")
        };
        Ok((storage, shape))
    }

    /// candle wants a gradient for each argument that it tracks, so zeros stand for none.
    fn bwd(
        &self,
        a: &Tensor,
        b: &Tensor,
        others: &Tensor,
        _: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        if gradient.track_op() {
            bail!("anygemm has no second derivatives: unset CANDLE_GRAD_DO_NOT_DETACH");
        }
        let (tensors, [for_a, for_b]) = (&self.call.tensors, [a, b].map(is_tracked));
        if (for_a || for_b) && a.dtype().size_in_bytes() == 1 {
            bail!("anygemm has no gradients for {:?} operands: detach them, or use a wider type", a.dtype());
        }
        let wanted = Vec::from_iter([for_a || for_b].into_iter().chain(tensors.iter().map(is_tracked)));
        let found = self.through_epilogue(gradient, &wanted)?;

        let of_product = found[0].as_ref().map(|gradient| gradient.to_dtype(a.dtype())).transpose()?;
        let of_a = || of_product.as_ref().map_or_else(|| a.zeros_like(), |gradient| self.gradient_of_a(gradient));
        let of_b = || of_product.as_ref().map_or_else(|| b.zeros_like(), |gradient| self.gradient_of_b(b, gradient));
        let tracked = tensors.iter().zip(&found[1..]).filter(|(tensor, _)| is_tracked(tensor));
        let each = tracked
            .map(|(tensor, found)| self.gradient_of_tensor(tensor, found.as_ref()))
            .collect::<Result<Vec<_>>>()?;
        let of_others = || joined(&Vec::from_iter(&each))?.to_dtype(others.dtype()).map(|all| all.detach());
        Ok((
            for_a.then(of_a).transpose()?,
            for_b.then(of_b).transpose()?,
            (!each.is_empty()).then(of_others).transpose()?,
        ))
    }
}
