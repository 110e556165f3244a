//! `anygemm_matrix`: checks a caller's description of an operand, and makes a typed view of it.

use std::ffi::c_void;
use std::ops::Range;

use anygemm::{DType, Device, Element, Layout, Result, View, ViewMut};

use crate::buffer::Buffer;
use crate::pointers::{given, host, host_mut};
use crate::status::{about, invalid};
use crate::types::dtype;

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
            _ => return Err(invalid!("there is no memory {memory}: use ANYGEMM_HOST, _BUFFER, _CL_MEM or _USM")),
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
            (Memory::Host | Memory::Usm, Memory::Host | Memory::Usm) => {
                [self, other].map(|operand| operand.bytes(operand.data.addr()))
            }
            _ => return false,
        };
        ours.start.max(theirs.start) < ours.end.min(theirs.end)
    }

    /// The first element and the elements up to the last, so that a slice takes in nothing before the matrix.
    fn extent<T>(&self) -> Result<(*mut T, usize)> {
        if self.data.is_null() || self.layout.span() == 0 {
            return Ok((std::ptr::null_mut(), self.layout.span()));
        }
        if isize::try_from(self.bytes(self.data.addr()).end).is_err() {
            return Err(invalid!("it reaches past the end of all memory: correct the offset and the strides"));
        }
        Ok((self.data.cast::<T>().wrapping_add(self.layout.offset()), self.layout.at(0).span()))
    }

    /// # Safety
    /// The header's terms for an input hold for `'a`, and `T` is the operand's type.
    pub unsafe fn view<'a, T: Element>(&self, device: &'a Device) -> Result<View<'a, T>> {
        let Self { data, layout, .. } = *self;
        // SAFETY: the caller vouches for the memory.
        let view = || unsafe {
            match self.memory {
                Memory::Host => {
                    let (first, count) = self.extent()?;
                    View::from_slice(host(first, count)?, layout.at(0))
                }
                Memory::Buffer => given("the buffer", data.cast::<Buffer>())?.get()?.view_as(layout),
                Memory::ClMem => View::from_opencl(device, data, layout),
                Memory::Usm => View::from_usm(device, data.cast(), layout),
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
                Memory::Host => {
                    let (first, count) = self.extent()?;
                    ViewMut::from_slice(host_mut(first, count)?, layout.at(0))
                }
                Memory::Buffer => {
                    let buffer = data.cast::<Buffer>().as_mut().ok_or_else(|| invalid!("the buffer is null"))?;
                    buffer.get_mut()?.view_as_mut(layout)
                }
                Memory::ClMem => ViewMut::from_opencl(device, data, layout),
                Memory::Usm => ViewMut::from_usm(device, data.cast(), layout),
            }
        };
        view().and_then(|view| is_on(device, view.device()).map(|()| view)).map_err(about(&self.name))
    }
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
