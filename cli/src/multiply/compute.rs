//! Runs the product and its epilogue on the device, and chooses D's type.

use anygemm::{DType, Expr, Gemm, Layout, Plan, Precision};

use super::array::{Array, count};
use super::epilogue::Epilogue;
use super::factor::{Factor, Uploaded};
use super::{digits, promote};
use crate::args::Multiply;
use crate::error::{Error, Result, bad_input};
use crate::input::Input;
use crate::machine::Machine;
use crate::memory::{self, Host};
use crate::resident::{self, Side};

pub struct Computation<'a> {
    pub args: &'a Multiply,
    pub machine: &'a Machine,
    pub epilogue: &'a Epilogue,
    pub has_wide_integers: bool,
}

impl Computation<'_> {
    /// D's elements in C order. `shape` is the product's in the library.
    pub fn run(&self, factors: [Factor; 2], shape: Vec<usize>) -> Result<Host> {
        let ([left, right], device) = (&factors, &self.machine.device);
        if !factors.iter().any(digits::are_needed) {
            let upload = |factor: &Factor, right| factor.upload(device, &factor.array.elements, right);
            let (left, right) = (upload(left, false)?, upload(right, true)?);
            let input = Input::pair(left.side().dense.dtype(), right.side().dense.dtype());
            drop(factors);
            return self.finish(self.product(&left, &right)?, input, None);
        }
        let product = digits::product([left, right], shape, device, |left, right| {
            let gemm = self.product(left, right)?;
            self.download(&gemm, gemm.output_types()?[0])
        })?;
        drop(factors);
        if self.epilogue.is_empty() && self.args.output_type.is_none_or(|dtype| dtype == product.dtype()) {
            return Ok(product.elements);
        }
        self.finish_from(promote::operand(product, "the product", DType::I8)?)
    }

    fn product<'a>(&self, left: &'a Uploaded, right: &'a Uploaded) -> Result<Gemm<'a>> {
        let precision = self.args.convert.map_or(Precision::Full, |input| input.precision);
        let gemm = resident::product(left.side(), right.side())?.precision(precision);
        let gemm = self.args.triangle.into_iter().fold(gemm, Gemm::triangle);
        Ok(self.args.plan.iter().copied().fold(self.machine.direct(gemm, Plan::default()), Gemm::plan))
    }

    /// Applies the epilogue to a finished `product`, as the addend of a product with K = 0.
    fn finish_from(&self, product: Array) -> Result<Host> {
        let (device, [rows, columns]) = (&self.machine.device, product.matrix());
        let (nothing, addend) = (resident::zeros(device, DType::I8, 0)?, resident::upload(device, &product.elements)?);
        let side = |shape: &[usize]| Layout::row_major(shape).map(|layout| Side::plain(&*nothing, layout));
        let gemm = resident::product(side(&[product.batch(), &[rows, 0]].concat())?, side(&[0, columns])?)?;
        let gemm = self.args.triangle.into_iter().fold(gemm, Gemm::triangle);
        let addend = addend.expr(product.layout()?)?;
        self.finish(self.machine.direct(gemm, Plan::default()), Input::of(DType::I8), Some(addend))
    }

    /// The epilogue of `gemm` plus any `addend`. `input` has the types of its operands.
    fn finish(&self, gemm: Gemm<'_>, input: Input, addend: Option<Expr<'_>>) -> Result<Host> {
        let uploaded = self.epilogue.upload(&self.machine.device)?;
        let operands = self.epilogue.operands(&uploaded)?;
        let is_plain = self.epilogue.is_empty() && addend.is_none();
        let fused = gemm
            .clone()
            .epilogue(|acc| self.epilogue.build(addend.into_iter().fold(acc, |acc, addend| acc + addend), &operands));
        let dtype = match self.args.output_type {
            Some(dtype) => dtype,
            None => self.default_type(fused.output_types()?[0]),
        };
        // Only with an epilogue, even an empty one, may D have any type.
        self.download(if is_plain && input.outputs()?.contains(&dtype) { &gemm } else { &fused }, dtype)
    }

    /// Widens the library's `sufficient` type where the files' own types are wider, as NumPy's result is.
    fn default_type(&self, sufficient: DType) -> DType {
        let holds_operands = || self.epilogue.arrays().all(|operand| promote::holds(sufficient, operand));
        match sufficient {
            _ if self.has_wide_integers => widest(sufficient),
            DType::Bf16 | DType::F16 if !holds_operands() => DType::F32,
            _ => sufficient,
        }
    }

    fn download(&self, gemm: &Gemm<'_>, dtype: DType) -> Result<Host> {
        let (device, layout) = (&self.machine.device, gemm.output_layouts()?[0]);
        let (count, bytes) = (count(layout.shape()), count(layout.shape()).saturating_mul(dtype.size()));
        memory::require(device, bytes, bytes)?;
        let (mut d, mut host) = (resident::zeros(device, dtype, count)?, Host::zeros(dtype, count)?);
        // A single product gains nothing from a family of kernels.
        let prepared = gemm.prepare_for(d.output(layout)?)?;
        prepared.run(d.output(layout)?).and_then(|()| device.synchronize()).map_err(without_call)?;
        d.read(&mut host)?;
        Ok(host)
    }
}

/// A fault starts with the library's call, whose types and sizes need not be those of the user's files.
fn without_call(error: anygemm::Error) -> Error {
    match &error {
        anygemm::Error::Fault(details) => bad_input!("the product {}", details.reason()),
        _ => error.into(),
    }
}

/// The type of the same kind with 64 bits a part.
fn widest(dtype: DType) -> DType {
    match (dtype.is_integer(), dtype.is_complex()) {
        (true, false) => DType::I64,
        (true, true) => DType::Ci64,
        (false, false) => DType::F64,
        (false, true) => DType::C64,
    }
}
