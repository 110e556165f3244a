//! `anygemm_matrix`: checks a caller's description of an operand, and makes a typed view of it.

use std::ffi::c_void;
use std::ops::Range;

use anygemm::{DType, Device, Element, Erased, Factor, Layout, Result, View, ViewMut, with_element};

use crate::buffer::Buffer;
use crate::cuda;
use crate::pointers::given;
use crate::status::{about, invalid};
use crate::types::dtype;
use crate::weights::Weights;

const AXES: usize = 4;

/// `anygemm_matrix`.
#[repr(C)]
pub struct Described {
    data: *const c_void,
    memory: i32,
    dtype: i32,
    offset: i64,
    rank: i64,
    shape: [i64; AXES],
    strides: [i64; AXES],
}

#[derive(Clone, Copy, PartialEq)]
enum Memory {
    Host,
    Buffer,
    ClMem,
    Usm,
    Cuda,
    Weights { is_transposed: bool },
}

/// A validated description of an operand, whose memory has not been checked yet.
pub struct Operand {
    pub name: String,
    data: *mut c_void,
    memory: Memory,
    pub dtype: DType,
    layout: Layout,
}

impl Operand {
    /// # Safety
    /// `described` is null or points to a description.
    pub unsafe fn read(name: &str, described: *const Described) -> Result<Self> {
        // SAFETY: the caller vouches for it.
        Self::new(name, unsafe { given(name, described) }?).map_err(about(name))
    }

    fn new(
        name: &str,
        &Described { data, memory, dtype: code, offset, rank, shape, strides }: &Described,
    ) -> Result<Self> {
        let memory = match memory {
            1 => Memory::Host,
            2 => Memory::Buffer,
            3 => Memory::ClMem,
            4 => Memory::Usm,
            5 => Memory::Cuda,
            6 | 7 => {
                // Weights know their own type and shape.
                let memory = Memory::Weights { is_transposed: memory == 7 };
                return Ok(Self {
                    name: name.into(),
                    data: data.cast_mut(),
                    memory,
                    dtype: DType::U8,
                    layout: [0].into(),
                });
            }
            _ => {
                return Err(invalid!("there is no memory {memory}: use ANYGEMM_HOST, _BUFFER, _CL_MEM, _USM or _CUDA"));
            }
        };
        let axes = usize::try_from(rank).ok().filter(|axes| (1..=AXES).contains(axes));
        let axes = axes.ok_or_else(|| invalid!("the rank is {rank}, but must be from 1 to {AXES}"))?;
        let layout = Layout::new(&numbers("size", &shape[..axes])?, &numbers::<isize>("stride", &strides[..axes])?)?;
        Ok(Self {
            name: name.into(),
            data: data.cast_mut(),
            memory,
            dtype: dtype(code)?,
            layout: layout.at(number("offset", offset)?),
        })
    }

    /// The bytes from the first element to the end of the last, counted from `origin`.
    fn bytes(&self, origin: usize) -> Range<usize> {
        let byte = |element: usize| element.saturating_mul(self.dtype.size()).saturating_add(origin);
        byte(self.layout.offset())..byte(self.layout.span())
    }

    /// Whether both describe the same elements in the same way.
    pub fn is(&self, other: &Self) -> bool {
        (self.data, self.memory, self.dtype, self.layout) == (other.data, other.memory, other.dtype, other.layout)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let [ours, theirs] = match (self.memory, other.memory) {
            // A buffer is borrowed as a whole.
            (Memory::Buffer, Memory::Buffer) => return self.data == other.data,
            (Memory::ClMem, Memory::ClMem) if self.data == other.data => [self.bytes(0), other.bytes(0)],
            (Memory::Host | Memory::Usm | Memory::Cuda, Memory::Host | Memory::Usm | Memory::Cuda) => {
                [self, other].map(|operand| operand.bytes(operand.data.addr()))
            }
            _ => return false,
        };
        ours.start.max(theirs.start) < ours.end.min(theirs.end)
    }

    /// # Safety
    /// The header's terms for an input hold for `'a`.
    pub unsafe fn factor<'a>(&self, device: &'a Device) -> Result<Factor<'a, Erased>> {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let Memory::Weights { is_transposed } = self.memory else {
                return with_element!(self.dtype, T => self.view::<T>(device).map(|view| Factor::from(view).erased()));
            };
            let factor = given("the anygemm_weights", self.data.cast::<Weights>()).map_err(about(&self.name))?.factor();
            Ok(if is_transposed { factor.t() } else { factor })
        }
    }

    /// # Safety
    /// The header's terms for an input hold for `'a`, and `T` is the operand's type.
    pub unsafe fn view<'a, T: Element>(&self, device: &'a Device) -> Result<View<'a, T>> {
        let Self { data, layout, .. } = *self;
        // SAFETY: the caller vouches for the memory.
        let view = || unsafe {
            match self.memory {
                Memory::Host => View::from_raw_parts(data.cast(), layout),
                Memory::Buffer => given("the buffer", data.cast::<Buffer>())?.get()?.view_as(layout),
                Memory::ClMem => View::from_opencl(device, data, layout),
                Memory::Usm => View::from_usm(device, data.cast(), layout),
                Memory::Cuda => cuda::view(device, data.cast(), layout),
                Memory::Weights { .. } => Err(only_a_factor()),
            }
        };
        view().and_then(|view| is_on(device, view.device()).map(|()| view)).map_err(about(&self.name))
    }

    /// # Safety
    /// The header's terms for an output hold for `'a`, `T` is the operand's type, and no live view overlaps it.
    pub unsafe fn view_mut<'a, T: Element>(&self, device: &'a Device) -> Result<ViewMut<'a, T>> {
        let Self { data, layout, .. } = *self;
        // SAFETY: the caller vouches for the memory.
        let view = || unsafe {
            match self.memory {
                Memory::Host => ViewMut::from_raw_parts(data.cast(), layout),
                Memory::Buffer => {
                    let buffer = data.cast::<Buffer>().as_mut().ok_or_else(|| invalid!("the buffer is null"))?;
                    buffer.get_mut()?.view_as_mut(layout)
                }
                Memory::ClMem => ViewMut::from_opencl(device, data, layout),
                Memory::Usm => ViewMut::from_usm(device, data.cast(), layout),
                Memory::Cuda => cuda::view_mut(device, data.cast(), layout),
                Memory::Weights { .. } => Err(only_a_factor()),
            }
        };
        view().and_then(|view| is_on(device, view.device()).map(|()| view)).map_err(about(&self.name))
    }
}

fn only_a_factor() -> anygemm::Error {
    invalid!("it is an anygemm_weights, which only A or B can be")
}

fn is_on(device: &Device, holder: &Device) -> Result<()> {
    match holder == device {
        true => Ok(()),
        false => Err(invalid!(
            "its memory belongs to another device ({}) than the call's ({}): copy it into a buffer of the call's",
            holder.id(),
            device.id()
        )),
    }
}

fn number<N: TryFrom<i64>>(name: &str, value: i64) -> Result<N> {
    N::try_from(value).map_err(|_| invalid!("the {name} {value} is out of range: it must be from 0 to {}", isize::MAX))
}

fn numbers<N: TryFrom<i64>>(name: &str, values: &[i64]) -> Result<Vec<N>> {
    values.iter().map(|&value| number(name, value)).collect()
}
