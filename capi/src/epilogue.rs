//! The epilogue of a call from C: formulas as text, and the numbers and matrices that their names stand for.

use std::ffi::c_char;

use anygemm::{Device, Expr, Formula, Gemm, Result, Scalar, with_element};

use crate::arguments::{Arguments, scalar};
use crate::matrix::{Described, Operand};
use crate::pointers::{host, text};
use crate::status::{about, invalid};

/// `anygemm_value`.
#[repr(C)]
pub struct Value {
    name: *const c_char,
    matrix: *const Described,
    real: f64,
    imag: f64,
}

/// `anygemm_output`.
#[repr(C)]
pub struct Further {
    formula: *const c_char,
    matrix: *const Described,
}

#[derive(Default)]
pub struct Epilogue {
    /// The formulas of D, and then of each further output. A plain product has none.
    formulas: Vec<Formula>,
    numbers: Vec<(String, Scalar)>,
    pub matrices: Vec<Operand>,
    /// The outputs after D.
    pub outputs: Vec<Operand>,
}

impl Epilogue {
    /// # Safety
    /// The header's terms.
    pub unsafe fn read(args: &Arguments) -> Result<Self> {
        let mut epilogue = Self::default();
        // SAFETY: the caller vouches for the pointers.
        unsafe {
            let further = host(args.outputs, args.output_count).map_err(about("outputs"))?;
            if !args.epilogue.is_null() || !further.is_empty() {
                let first = if args.epilogue.is_null() { c"acc".as_ptr() } else { args.epilogue };
                epilogue.formulas.push(text("epilogue", first)?.parse()?);
            }
            for (index, output) in further.iter().enumerate() {
                let name = format!("outputs[{index}]");
                let formula = text("the formula", output.formula).and_then(|text| text.parse());
                epilogue.formulas.push(formula.map_err(about(&name))?);
                epilogue.outputs.push(Operand::read(&name, output.matrix)?);
            }
            for (index, value) in host(args.values, args.value_count).map_err(about("values"))?.iter().enumerate() {
                let name = text(&format!("values[{index}].name"), value.name)?;
                epilogue.admit(&name)?;
                match value.matrix.is_null() {
                    true => epilogue.numbers.push((name, scalar(value.real, value.imag))),
                    false => epilogue.matrices.push(Operand::read(&name, value.matrix)?),
                }
            }
        }
        Ok(epilogue)
    }

    /// A value that no formula reads is refused: it is probably a bias that was meant to be added.
    fn admit(&self, name: &str) -> Result<()> {
        Formula::check_name(name)?;
        if self.formulas.iter().flat_map(Formula::names).all(|used| used != name) {
            return Err(invalid!("values has {name}, but no formula uses it: put it in the epilogue, or leave it out"));
        }
        let mut known = self.numbers.iter().map(|(name, _)| name).chain(self.matrices.iter().map(|x| &x.name));
        match known.any(|known| known == name) {
            true => Err(invalid!("values has {name} twice: keep one")),
            false => Ok(()),
        }
    }

    /// # Safety
    /// The header's terms for an input hold for each matrix during `'a`.
    pub unsafe fn add_to<'a>(&self, gemm: Gemm<'a>, device: &'a Device) -> Result<Gemm<'a>> {
        if self.formulas.is_empty() {
            return Ok(gemm);
        }
        let mut values: Vec<_> = self.numbers.iter().map(|(name, number)| (name, Expr::from(*number))).collect();
        for matrix in &self.matrices {
            // SAFETY: the caller vouches for the memory.
            values.push((&matrix.name, with_element!(matrix.dtype, T => unsafe { matrix.view::<T>(device) }?.into())));
        }
        let look_up = |name: &str| values.iter().find(|(known, _)| *known == name).map(|(_, value)| value.clone());
        Ok(gemm.epilogue(|acc| {
            self.formulas.iter().map(|formula| formula.build(acc.clone(), look_up)).collect::<Result<Vec<_>>>()
        }))
    }
}
