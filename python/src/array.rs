//! An array of any type on any device: one that a library has lent, or one of our own.

use std::any::Any;
use std::ptr;
use std::sync::Arc;

use anygemm::{DType, Device, DeviceId, Element, Layout, Matrix, View, ViewMut, with_element};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyTuple};

use crate::devices::{self, on_stream};
use crate::dlpack::{self, Description};
use crate::errors::{Result, raise};

/// Elements on a device. Other libraries take it through DLPack.
#[pyclass(frozen, module = "anygemm")]
pub struct Array {
    pub description: Description,
    memory: Memory,
}

enum Memory {
    Lent {
        capsule: Py<PyCapsule>,
        address: usize,
    },
    /// A `Matrix` of the array's type.
    Own(Arc<dyn Any + Send + Sync>),
}

impl Array {
    /// The array that sees `matrix` through `layout`.
    pub fn own<T: Element>(matrix: Matrix<T>, layout: Layout) -> Self {
        let description =
            Description { place: matrix.device().id(), dtype: T::DTYPE, layout, rank: layout.shape().len() };
        Self { description, memory: Memory::Own(Arc::new(matrix)) }
    }

    /// The memory as `T`, which is the array's type, through its own `layout` or one with the same elements.
    pub fn view_as<'a, T: Element>(&'a self, device: &'a Device, layout: Layout) -> anygemm::Result<View<'a, T>> {
        match (&self.memory, self.description.place) {
            (Memory::Own(matrix), _) => matrix.downcast_ref::<Matrix<T>>().expect("it has that type").view_as(layout),
            // SAFETY: the capsule keeps the elements, and their library frees them in the order of its stream.
            (&Memory::Lent { address, .. }, place) => unsafe {
                match place {
                    DeviceId::Cpu => View::from_raw_parts(ptr::with_exposed_provenance(address), layout),
                    _ => View::from_cuda_pointer(device, ptr::with_exposed_provenance(address), layout),
                }
            },
        }
    }

    pub fn view<'a, T: Element>(&'a self, device: &'a Device) -> anygemm::Result<View<'a, T>> {
        self.view_as(device, self.description.layout)
    }

    /// As [`view_as`](Self::view_as), for an output.
    ///
    /// # Safety
    /// No other view that is in use [overlaps](Self::overlaps) it.
    pub unsafe fn view_mut<'a, T: Element>(&self, device: &'a Device, layout: Layout) -> Result<ViewMut<'a, T>> {
        let Memory::Lent { address, .. } = self.memory else { raise!(PyValueError, "an anygemm.Array is read-only") };
        // SAFETY: as for an input; and the caller vouches for the rest.
        Ok(unsafe {
            match self.description.place {
                DeviceId::Cpu => ViewMut::from_raw_parts(ptr::with_exposed_provenance_mut(address), layout),
                _ => ViewMut::from_cuda_pointer(device, ptr::with_exposed_provenance_mut(address), layout),
            }
        }?)
    }

    /// Whether two lent arrays may share an element.
    pub fn overlaps(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|Self { description, memory }| match *memory {
            Memory::Lent { address, .. } => address..address + description.layout.span() * description.dtype.size(),
            Memory::Own(_) => 0..0,
        });
        ours.start.max(theirs.start) < ours.end.min(theirs.end)
    }

    /// Copies the elements to another device. A transposed or broadcast array of the host keeps its layout.
    fn moved<T: Element>(&self, [from, to]: [&Device; 2]) -> Result<Self> {
        let layout = self.description.layout;
        let count = layout.shape().iter().product();
        let (whole, seen) = if layout.span() <= count {
            (Layout::from([layout.span()]), layout)
        } else {
            (layout, Layout::row_major(layout.shape())?)
        };
        let matrix = to.upload(&self.view_as::<T>(from, whole)?.to_vec()?, [seen.span()])?;
        let mut moved = Self::own(matrix, seen);
        moved.description.rank = self.description.rank;
        Ok(moved)
    }
}

#[pymethods]
impl Array {
    /// `dtype` replaces the type in the capsule by one of the same size.
    #[new]
    #[pyo3(signature = (capsule, dtype = None))]
    fn new(capsule: Bound<'_, PyCapsule>, dtype: Option<&str>) -> Result<Self> {
        let (mut description, address) = dlpack::read(&capsule)?;
        if let Some(dtype) = dtype.map(dlpack::type_named).transpose()? {
            if dtype.size() != description.dtype.size() {
                raise!(PyTypeError, "an array of {} cannot be read as {dtype}", description.dtype);
            }
            description.dtype = dtype;
        }
        Ok(Self { description, memory: Memory::Lent { capsule: capsule.unbind(), address } })
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.description.layout.shape()[..self.description.rank])
    }

    #[getter]
    fn ndim(&self) -> usize {
        self.description.rank
    }

    #[getter]
    fn dtype(&self) -> Result<&'static str> {
        dlpack::type_name(self.description.dtype)
    }

    #[getter]
    fn device(&self) -> String {
        self.description.place.to_string()
    }

    /// A copy on another device, for which it waits.
    fn to(&self, py: Python<'_>, device: &str, stream: usize) -> Result<Self> {
        let (from, to) = (devices::open(py, self.description.place)?, devices::open(py, device.parse()?)?);
        let gpu = if from.id() == DeviceId::Cpu { &to } else { &from };
        py.detach(|| {
            on_stream(gpu, stream, || with_element!(self.description.dtype, T => self.moved::<T>([&from, &to])))
        })
    }

    /// Queues a copy into a lent array of the same type on the same device.
    fn copy_into(&self, py: Python<'_>, target: &Self, stream: usize) -> Result<()> {
        let (Description { place, dtype, layout, .. }, device) =
            (target.description, devices::open(py, self.description.place)?);
        if (place, dtype) != (self.description.place, self.description.dtype) || self.overlaps(target) {
            raise!(PyValueError, "the target is {dtype} on {place}, but must be like the source, and apart from it");
        }
        py.detach(|| {
            on_stream(&device, stream, || {
                with_element!(dtype, T => {
                    // SAFETY: the two do not overlap.
                    let mut target = unsafe { target.view_mut::<T>(&device, layout) }?;
                    Ok(target.copy_from(self.view::<T>(&device)?)?)
                })
            })
        })
    }

    fn __dlpack_device__(&self) -> Result<(i32, i32)> {
        dlpack::device(self.description.place)
    }

    /// It waits for its device, so any stream may use the array.
    #[pyo3(signature = (**_options))]
    fn __dlpack__<'py>(&self, py: Python<'py>, _options: Option<&Bound<'_, PyDict>>) -> Result<Bound<'py, PyCapsule>> {
        let matrix = match &self.memory {
            Memory::Own(matrix) => matrix.clone(),
            Memory::Lent { capsule, .. } => Arc::new(capsule.clone_ref(py)),
        };
        let device = devices::open(py, self.description.place)?;
        py.detach(|| device.synchronize())?;
        let address = with_element!(self.description.dtype, T => self.view::<T>(&device)?.address()?);
        dlpack::export(py, (self.description, address as usize), matrix)
    }
}

/// Evaluates an expression in which a name stands for the type of an array of indices.
macro_rules! with_index {
    ($array:expr, $name:ident => $body:expr) => {{
        $array.require_one_of(&[anygemm::DType::I32, anygemm::DType::U32, anygemm::DType::I64], "indices and sizes")?;
        anygemm::with_element!($array.description.dtype, $name in [i32, u32, i64] => $body)
    }};
}
pub(crate) use with_index;

impl Array {
    /// Checks the array's type. `what` says, in the plural, what it is used as.
    pub fn require_one_of(&self, types: &[DType], what: &str) -> Result<()> {
        if !types.contains(&self.description.dtype) {
            let names = types.iter().map(|&dtype| dlpack::type_name(dtype)).collect::<Result<Vec<_>>>()?;
            raise!(PyTypeError, "{what} must be {}, not {}", names.join(" or "), self.dtype()?);
        }
        Ok(())
    }
}
