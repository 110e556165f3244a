//! DLPack's structures, and the capsules in which Python's libraries pass them around.

use std::any::Any;
use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use anygemm::{DType, DeviceId, Layout};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::errors::{Result, raise};

const CAPSULE: &CStr = c"dltensor";
const VERSIONED_CAPSULE: &CStr = c"dltensor_versioned";

/// `DLDeviceType`.
const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
const CUDA_MANAGED: i32 = 13;

/// Each type with its name in NumPy and its `DLDataTypeCode`.
const TYPES: [(DType, &str, u8); 14] = [
    (DType::Bf16, "bfloat16", 4),
    (DType::F16, "float16", 2),
    (DType::F32, "float32", 2),
    (DType::F64, "float64", 2),
    (DType::C32, "complex64", 5),
    (DType::C64, "complex128", 5),
    (DType::I8, "int8", 0),
    (DType::I32, "int32", 0),
    (DType::I64, "int64", 0),
    (DType::U8, "uint8", 1),
    (DType::U32, "uint32", 1),
    (DType::E4m3, "float8_e4m3fn", 10),
    (DType::E5m2, "float8_e5m2", 12),
    (DType::E8m0, "float8_e8m0fnu", 14),
];

pub fn type_named(name: &str) -> Result<DType> {
    match TYPES.iter().find(|&&(_, known, _)| known == name) {
        Some(&(dtype, ..)) => Ok(dtype),
        None => raise!(PyTypeError, "anygemm has no type {name}: use {}", TYPES.map(|(_, name, _)| name).join(", ")),
    }
}

fn entry(dtype: DType) -> Result<(&'static str, u8)> {
    match TYPES.iter().find(|&&(known, ..)| known == dtype) {
        Some(&(_, name, code)) => Ok((name, code)),
        None => raise!(PyTypeError, "Python's arrays have no type for {dtype}: name another out_dtype"),
    }
}

pub fn type_name(dtype: DType) -> Result<&'static str> {
    entry(dtype).map(|(name, _)| name)
}

/// `DLTensor`.
#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensor`.
#[repr(C)]
struct Managed {
    tensor: Tensor,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Managed),
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: *const c_void,
    flags: u64,
    tensor: Tensor,
}

/// Where an array's elements are. One without axes has the layout of a single element.
#[derive(Clone, Copy)]
pub struct Description {
    pub place: DeviceId,
    pub dtype: DType,
    pub layout: Layout,
    pub rank: usize,
}

/// The array in a capsule, and the address of its first element. The capsule keeps it, and deletes it in the end.
pub fn read(capsule: &Bound<'_, PyCapsule>) -> Result<(Description, usize)> {
    // SAFETY: a capsule of either name holds that structure, whose arrays have `rank` entries.
    let (tensor, shape, strides) = unsafe {
        let tensor = if capsule.is_valid_checked(Some(VERSIONED_CAPSULE)) {
            let versioned = capsule.pointer_checked(Some(VERSIONED_CAPSULE))?.cast::<Versioned>().as_ref();
            if versioned.version[0] != 1 {
                raise!(PyBufferError, "the array uses DLPack {}, but anygemm knows version 1", versioned.version[0]);
            }
            &versioned.tensor
        } else {
            &capsule.pointer_checked(Some(CAPSULE))?.cast::<Managed>().as_ref().tensor
        };
        let numbers = |first: *const i64| std::slice::from_raw_parts(first, tensor.rank as usize);
        let shape = if tensor.rank > 0 { numbers(tensor.shape) } else { &[1] };
        (tensor, shape, (tensor.rank > 0 && !tensor.strides.is_null()).then(|| numbers(tensor.strides)))
    };
    let place = match tensor.device_type {
        CPU | CUDA_HOST => DeviceId::Cpu,
        CUDA | CUDA_MANAGED => DeviceId::Cuda(tensor.device_id as usize),
        other => raise!(PyBufferError, "the array is on a device of DLPack's type {other}: move it to the CPU or CUDA"),
    };
    let is_its_type = |&&(dtype, _, code): &&(DType, _, u8)| {
        (code, 8 * dtype.size(), 1) == (tensor.code, tensor.bits.into(), tensor.lanes)
    };
    let Some(&(dtype, ..)) = TYPES.iter().find(is_its_type) else {
        raise!(
            PyTypeError,
            "anygemm has no type with DLPack's code {} and {} bits: convert the array",
            tensor.code,
            tensor.bits
        )
    };
    let shape = Vec::from_iter(shape.iter().map(|&size| size as usize));
    // A stride that is never used may be anything.
    let used = |(&stride, &size): (&i64, &usize)| if size > 1 && !shape.contains(&0) { stride } else { 0 };
    let layout = match strides {
        Some(strides) => Layout::new(&shape, &Vec::from_iter(strides.iter().zip(&shape).map(used)))?,
        None => Layout::row_major(&shape)?,
    };
    let address = tensor.data.expose_provenance() + tensor.byte_offset as usize;
    Ok((Description { place, dtype, layout, rank: tensor.rank as usize }, address))
}

/// DLPack's type and number of a device.
pub fn device(place: DeviceId) -> Result<(i32, i32)> {
    match place {
        DeviceId::Cpu => Ok((CPU, 0)),
        DeviceId::Cuda(ordinal) => Ok((CUDA, ordinal as i32)),
        _ => raise!(PyBufferError, "the memory of {place} cannot be shared"),
    }
}

/// An array that another library has been given, with all that it points to.
#[repr(C)]
struct Exported {
    managed: Managed,
    _axes: [Vec<i64>; 2],
    _owner: Arc<dyn Any + Send + Sync>,
}

/// A capsule for the array at `address`, which keeps the `owner` of that memory.
pub fn export(
    py: Python<'_>,
    (Description { place, dtype, layout, rank }, address): (Description, usize),
    owner: Arc<dyn Any + Send + Sync>,
) -> Result<Bound<'_, PyCapsule>> {
    unsafe extern "C" fn deleter(managed: *mut Managed) {
        // SAFETY: it is the first field of the box made below, and is deleted once.
        drop(unsafe { Box::from_raw(managed.cast::<Exported>()) });
    }
    unsafe extern "C" fn delete_unless_taken(capsule: *mut pyo3::ffi::PyObject) {
        // SAFETY: a library that takes the array renames the capsule.
        unsafe {
            if pyo3::ffi::PyCapsule_IsValid(capsule, CAPSULE.as_ptr()) == 1 {
                deleter(pyo3::ffi::PyCapsule_GetPointer(capsule, CAPSULE.as_ptr()).cast());
            }
        }
    }
    let ((device_type, device_id), (_, code)) = (device(place)?, entry(dtype)?);
    let axes = [layout.shape(), layout.strides()].map(|numbers| Vec::from_iter(numbers.iter().map(|&it| it as i64)));
    let tensor = Tensor {
        data: ptr::with_exposed_provenance_mut(address),
        device_type,
        device_id,
        rank: rank as i32,
        code,
        bits: (8 * dtype.size()) as u8,
        lanes: 1,
        shape: axes[0].as_ptr(),
        strides: axes[1].as_ptr(),
        byte_offset: 0,
    };
    let managed = Managed { tensor, context: ptr::null_mut(), deleter };
    let exported = NonNull::from(Box::leak(Box::new(Exported { managed, _axes: axes, _owner: owner })));
    // SAFETY: the capsule holds what its name promises, until it or its taker deletes that.
    Ok(unsafe { PyCapsule::new_with_pointer_and_destructor(py, exported.cast(), CAPSULE, Some(delete_unless_taken)) }?)
}
