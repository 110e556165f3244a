//! One product of arrays that lie on one device, with at most two batch axes and types that multiply as they are.

use anygemm::{
    Complex, DType, Device, DeviceId, Erased, Expr, Factor, Gemm, Layout, Output, Precision, Scalar, Triangle,
    with_element,
};
use pyo3::prelude::*;
use pyo3::types::{PyComplex, PyDict, PyInt, PyTuple};

use crate::array::{Array, with_index};
use crate::devices::{self, on_stream};
use crate::dlpack::{self, Description};
use crate::errors::{Result, raise};
use crate::packed::Packed;

#[pyclass(frozen, module = "anygemm")]
pub struct Formula {
    formula: anygemm::Formula,
    /// Whether it treats each row alike and by itself, so that a batch may be taken as more rows.
    is_row_wise: bool,
}

#[pymethods]
impl Formula {
    #[new]
    fn new(text: &str, is_row_wise: bool) -> Result<Self> {
        Ok(Self { formula: text.parse()?, is_row_wise })
    }

    #[getter]
    fn names(&self) -> Vec<&str> {
        self.formula.names().collect()
    }
}

enum Operand<'a> {
    Dense(&'a Array),
    Packed(&'a Packed),
}

impl<'a> Operand<'a> {
    fn of(object: &'a Bound<'_, PyAny>) -> PyResult<Self> {
        match object.is_exact_instance_of::<Array>() {
            true => Ok(Self::Dense(object.cast::<Array>()?.get())),
            false => Ok(Self::Packed(object.cast::<Packed>()?.get())),
        }
    }

    fn place(&self) -> DeviceId {
        match self {
            Self::Dense(array) => array.description.place,
            Self::Packed(packed) => packed.device.id(),
        }
    }

    fn shape(&self) -> &[usize] {
        match self {
            Self::Dense(array) => array.description.layout.shape(),
            Self::Packed(packed) => &packed.shape,
        }
    }

    fn factor(&self, device: &'a Device, layout: Option<Layout>) -> Result<Factor<'a, Erased>> {
        Ok(match *self {
            Self::Packed(packed) => packed.factor(),
            Self::Dense(array) => with_element!(array.description.dtype, T => {
                Factor::from(array.view_as::<T>(device, layout.unwrap_or(array.description.layout))?).erased()
            }),
        })
    }
}

/// The arrays of a dictionary, and its numbers.
type Named<'py> = (Vec<(String, Bound<'py, Array>)>, Vec<(String, Scalar)>);

fn named<'py>(dictionary: Option<&Bound<'py, PyDict>>) -> PyResult<Named<'py>> {
    let (mut arrays, mut numbers) = Named::default();
    for (name, value) in dictionary.into_iter().flatten() {
        match value.cast::<Array>() {
            Ok(array) => arrays.push((name.extract()?, array.clone())),
            _ if value.is_instance_of::<PyInt>() => numbers.push((name.extract()?, value.extract::<i64>()?.into())),
            _ if value.is_instance_of::<PyComplex>() => {
                numbers.push((name.extract()?, value.extract::<Complex<f64>>()?.into()));
            }
            _ => numbers.push((name.extract()?, value.extract::<f64>()?.into())),
        }
    }
    Ok((arrays, numbers))
}

/// A batch as one matrix of all its rows, if those are evenly spaced.
fn folded(layout: Layout) -> Option<Layout> {
    let ((&columns, lines), strides) = (layout.shape().split_last()?, layout.strides());
    let mut moving = lines.iter().zip(strides).rev().filter(|&(&size, _)| size != 1).map(|(&size, &step)| [size, step]);
    let first = moving.next().unwrap_or([1, 0]);
    let [rows, down] =
        moving.try_fold(first, |[rows, down], [size, step]| (step == rows * down).then_some([rows * size, down]))?;
    Layout::new(&[rows, columns], &[down, strides[lines.len()]]).ok()
}

struct Call<'a, 'py> {
    operands: [Operand<'a>; 2],
    out: Option<&'a Array>,
    formula: Option<&'a Formula>,
    values: Named<'py>,
    /// The indices of gathers, the groups, and a matrix to add, by the names that `_core.pyi` lists.
    tables: Vec<(String, Bound<'py, Array>)>,
    triangle: Option<Triangle>,
}

impl Call<'_, '_> {
    fn inputs(&self) -> impl Iterator<Item = (&str, &Array)> {
        let dense = ["a", "b"].into_iter().zip(&self.operands).filter_map(|(name, operand)| match operand {
            Operand::Dense(array) => Some((name, *array)),
            Operand::Packed(_) => None,
        });
        dense.chain(self.values.0.iter().chain(&self.tables).map(|(name, array)| (&**name, array.get())))
    }

    fn require_one_place(&self) -> Result<()> {
        let place = self.operands[0].place();
        let others =
            self.inputs().chain(self.out.map(|out| ("out", out))).map(|(name, it)| (name, it.description.place));
        match others.chain([("b", self.operands[1].place())]).find(|&(_, other)| other != place) {
            Some((name, other)) => {
                raise!(
                    PyValueError,
                    "a is on {place} but {name} is on {other}: move one, or send host arrays with device="
                )
            }
            None => Ok(()),
        }
    }

    /// The layout of A as one tall matrix, where that gives the same result. B is then read once, not for each matrix.
    fn folded_a(&self) -> Option<Layout> {
        let [Operand::Dense(a), b] = &self.operands else { return None };
        let is_alike = self.formula.is_none_or(|formula| formula.is_row_wise)
            && self.triangle.is_none()
            && self.values.0.iter().all(|(_, value)| value.get().description.rank < 2);
        let (&k, lines) = a.description.layout.shape().split_last()?;
        let fits = |out: &Array| {
            out.description.layout.shape().split_last().is_some_and(|(_, own)| own == lines)
                && folded(out.description.layout).is_some()
        };
        let suits = lines.len() > 1 && matches!(*b.shape(), [rows, _] if rows == k) && self.tables.is_empty();
        folded(a.description.layout).filter(|_| suits && is_alike && self.out.is_none_or(fits))
    }

    fn request<'s>(&'s self, device: &'s Device, folded: Option<Layout>) -> Result<Gemm<'s>> {
        let (mut a, mut b) = (self.operands[0].factor(device, folded)?, self.operands[1].factor(device, None)?);
        for (name, table) in self.tables.iter().map(|(name, table)| (&**name, table.get())) {
            match name {
                "a.rows" => a = with_index!(table, I => a.gather_rows(table.view::<I>(device)?)),
                "a.batch" => a = with_index!(table, I => a.gather_batch(table.view::<I>(device)?)),
                "b.columns" => b = with_index!(table, I => b.gather_columns(table.view::<I>(device)?)),
                "b.batch" => b = with_index!(table, I => b.gather_batch(table.view::<I>(device)?)),
                _ => (),
            }
        }
        let mut gemm = self.triangle.into_iter().fold(Gemm::new(a, b), Gemm::triangle);
        for (name, table) in self.tables.iter().map(|(name, table)| (&**name, table.get())) {
            gemm = match (name, self.operands[1].shape().len() == 2) {
                ("sizes", false) => with_index!(table, I => gemm.groups(table.view::<I>(device)?)),
                ("sizes", true) => with_index!(table, I => gemm.groups_along_k(table.view::<I>(device)?)),
                ("ends", false) => with_index!(table, I => gemm.group_ends(table.view::<I>(device)?)),
                ("ends", true) => with_index!(table, I => gemm.group_ends_along_k(table.view::<I>(device)?)),
                ("addend", _) => with_element!(table.description.dtype, T => gemm.plus(1, table.view::<T>(device)?)),
                _ => gemm,
            };
        }
        let Some(Formula { formula, .. }) = self.formula else { return Ok(gemm) };
        let mut values: Vec<_> = self.values.1.iter().map(|(name, number)| (name, Expr::from(*number))).collect();
        for (name, array) in self.values.0.iter().map(|(name, array)| (name, array.get())) {
            values.push((name, with_element!(array.description.dtype, T => array.view::<T>(device)?.into())));
        }
        let look_up = |name: &str| values.iter().find(|(known, _)| *known == name).map(|(_, value)| value.clone());
        Ok(gemm.epilogue(|acc| formula.build(acc, look_up)))
    }

    /// The type that holds the result, and as in NumPy each array of the formula.
    fn natural_type(&self, gemm: &Gemm<'_>) -> Result<DType> {
        if let ([Operand::Dense(a), Operand::Dense(b)], None) = (&self.operands, self.formula) {
            let product = a.description.dtype.product(b.description.dtype)?;
            if !product.is_integer() {
                return Ok(product);
            }
        }
        let sufficient = gemm.output_types()?[0];
        let types = self.values.0.iter().map(|(_, array)| array.get().description.dtype);
        let is_wider = |dtype: DType| dtype != sufficient && dtype.size() >= sufficient.size();
        Ok(if sufficient.size() == 2 && types.clone().any(is_wider) { DType::F32 } else { sufficient })
    }

    fn result_shape(&self, gemm: &Gemm<'_>, folded_a: Option<Layout>) -> Result<Vec<usize>> {
        let [a, b] = self.operands.each_ref().map(Operand::shape);
        let lines = &a[..a.len() - 1];
        // The usual product is spared the library's general answer, which takes as long as the rest of the call.
        if let ([batch @ .., _, k], [other @ .., rows, n], None, []) = (a, b, self.formula, &self.tables[..])
            && k == rows
            && (other.is_empty() || other == batch)
        {
            return Ok([lines, &[*n]].concat());
        }
        Ok(match *gemm.output_layouts()?[0].shape() {
            [rows, columns] if folded_a.is_some_and(|a| a.shape()[0] == rows) => [lines, &[columns]].concat(),
            ref shape => shape.into(),
        })
    }

    /// Runs `gemm` into `out`, which it sees through `layout`.
    fn run(&self, py: Python<'_>, (device, gemm): (&Device, &Gemm<'_>), out: &Array, layout: Layout) -> Result<()> {
        let dtype = out.description.dtype;
        if !self.inputs().any(|(_, input)| input.overlaps(out)) {
            // SAFETY: no input overlaps it.
            let output = with_element!(dtype, T => Output::from(unsafe { out.view_mut::<T>(device, layout) }?));
            return Ok(py.detach(|| gemm.run(output))?);
        }
        let keeps_some = self.triangle.is_some();
        py.detach(|| {
            with_element!(dtype, T => {
                let mut result = device.zeros::<T>(Layout::row_major(layout.shape())?)?;
                if keeps_some {
                    result.view_mut().copy_from(out.view_as::<T>(device, layout)?)?;
                }
                gemm.run(&mut result)?;
                // SAFETY: the inputs are not used again.
                Ok(unsafe { out.view_mut::<T>(device, layout) }?.copy_from(&result)?)
            })
        })
    }
}

fn precision_named(name: &str) -> Result<Precision> {
    match &*name.to_ascii_lowercase() {
        "full" => Ok(Precision::Full),
        "tf32" => Ok(Precision::Tf32),
        "tf32x3" => Ok(Precision::Tf32x3),
        "native" => Ok(Precision::Native),
        _ => raise!(PyValueError, "there is no precision {name:?}: choose full, native, tf32 or tf32x3"),
    }
}

#[pyfunction]
#[pyo3(signature = (a, b, destination, stream, dtype = None, precision = None, formula = None, values = None, tables = None, triangle = None))]
#[allow(clippy::too_many_arguments, reason = "an object that held them would cost each call more than they do")]
pub fn multiply<'py>(
    a: &Bound<'py, PyAny>,
    b: &Bound<'py, PyAny>,
    destination: &Bound<'py, PyAny>,
    stream: usize,
    dtype: Option<&str>,
    precision: Option<&str>,
    formula: Option<&Formula>,
    values: Option<&Bound<'py, PyDict>>,
    tables: Option<&Bound<'py, PyDict>>,
    triangle: Option<&str>,
) -> Result<Bound<'py, PyAny>> {
    let (py, operands) = (a.py(), [Operand::of(a)?, Operand::of(b)?]);
    let out = destination.cast::<Array>().ok().map(Bound::get);
    let call = Call {
        operands,
        out,
        formula,
        values: named(values)?,
        tables: named(tables)?.0,
        triangle: triangle.map(str::parse).transpose()?,
    };
    call.require_one_place()?;
    let device = devices::open(py, call.operands[0].place())?;
    on_stream(&device, stream, || {
        let folded_a = call.folded_a();
        let mut gemm = call.request(&device, folded_a)?;
        if let Some(name) = precision {
            gemm = gemm.precision(precision_named(name)?);
        }
        let natural = call.natural_type(&gemm)?;
        let dtype =
            out.map(|out| Ok(out.description.dtype)).or(dtype.map(dlpack::type_named)).unwrap_or(Ok(natural))?;
        // Only with an epilogue may the result have any type.
        if dtype != natural && formula.is_none() {
            gemm = gemm.epilogue(|acc| acc);
        }
        let seen = |Description { layout, .. }| folded_a.and_then(|_| folded(layout)).unwrap_or(layout);
        if let Some(out) = out {
            call.run(py, (&device, &gemm), out, seen(out.description))?;
            return Ok(destination.clone());
        }

        let shape = call.result_shape(&gemm, folded_a)?;
        if destination.is_none() {
            let whole = Layout::row_major(&shape)?;
            let result = with_element!(dtype, T => Array::own(py.detach(|| gemm.compute::<T>())?, whole));
            return Ok(Bound::new(py, result)?.into_any());
        }
        let made = destination.call1((PyTuple::new(py, shape)?, dlpack::type_name(dtype)?))?;
        let (result, lent): (Bound<'py, PyAny>, Bound<'py, Array>) = made.extract()?;
        if matches!(call.triangle, Some(Triangle::Lower | Triangle::Upper)) {
            let (array, layout) = (lent.get(), lent.get().description.layout);
            // SAFETY: the array is new.
            with_element!(dtype, T => unsafe { array.view_mut::<T>(&device, layout) }?.copy_from(&device.zeros::<T>([1])?))?;
        }
        call.run(py, (&device, &gemm), lent.get(), seen(lent.get().description))?;
        Ok(result)
    })
}
