//! Host memory whose element type is known only at run time, and the check that work fits in memory.

use std::ops::Range;

use anygemm::{DType, Device};

use crate::error::{Error, Result};
use crate::number;

/// Elements on the host. A *position* counts elements, and a *place* real numbers, of which a complex element has two.
#[derive(Clone)]
pub struct Host {
    dtype: DType,
    len: usize,
    /// The storage, in words so that it is aligned for every type.
    words: Vec<u64>,
}

impl Host {
    pub fn zeros(dtype: DType, len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(dtype.size());
        let words = bytemuck::try_zeroed_vec(bytes.div_ceil(size_of::<u64>()))
            .map_err(|()| too_little("the host", bytes, "cannot allocate that"))?;
        Ok(Self { dtype, len, words })
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len * self.dtype.size()]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.len * self.dtype.size()]
    }

    /// The bytes of a range of positions.
    pub fn elements(&self, range: Range<usize>) -> &[u8] {
        &self.bytes()[range.start * self.dtype.size()..range.end * self.dtype.size()]
    }

    pub fn elements_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        let size = self.dtype.size();
        &mut self.bytes_mut()[range.start * size..range.end * size]
    }

    pub fn get(&self, place: usize) -> f64 {
        let mut line = [0.0];
        self.load(place, 0, &mut line);
        line[0]
    }

    /// Rounds `value` to the type.
    pub fn set(&mut self, place: usize, value: f64) {
        let (dtype, size) = (self.dtype, self.dtype.part().size());
        number::store(dtype, value, &mut self.bytes_mut()[place * size..][..size]);
    }

    /// Fills `line` from the places that begin at `start`, `stride` apart.
    pub fn load(&self, start: usize, stride: usize, line: &mut [f64]) {
        number::load(self.dtype, self.bytes(), start, stride, line);
    }

    /// The element at `position`, as text.
    pub fn show(&self, position: usize) -> String {
        let part = |place| number::show(self.dtype, self.get(place));
        match self.dtype.is_complex() {
            true => format!("({}, {})", part(2 * position), part(2 * position + 1)),
            false => part(position),
        }
    }

    /// The first position at which two memories of one type and length differ in any bit.
    pub fn first_difference(&self, other: &Self) -> Option<usize> {
        let differs = |&at: &usize| self.elements(at..at + 1) != other.elements(at..at + 1);
        if self.words == other.words { None } else { (0..self.len).find(differs) }
    }
}

/// Refuses work that cannot fit before any of it starts. Linux grants more memory than it has, and then ends the
/// process that uses it.
pub fn require(device: &Device, on_device: usize, on_host: usize) -> Result<()> {
    let (on_device, on_host) = match device.memory() {
        Some(_) => (on_device, on_host),
        None => (0, on_host.saturating_add(on_device)),
    };
    match (device.memory(), available_on_host()) {
        (Some(has), _) if on_device as u64 > has => {
            Err(too_little(&device.to_string(), on_device, &format!("has {has}")))
        }
        (_, Some(has)) if on_host as u64 > has => Err(too_little("the host", on_host, &format!("has {has} available"))),
        _ => Ok(()),
    }
}

fn available_on_host() -> Option<u64> {
    let text = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes = text.lines().find_map(|line| line.strip_prefix("MemAvailable:")?.strip_suffix("kB"))?;
    kibibytes.trim().parse::<u64>().ok()?.checked_mul(1024)
}

fn too_little(place: &str, bytes: usize, lack: &str) -> Error {
    Error::Failed(format!("too little memory: this needs {bytes} bytes, but {place} {lack}: choose smaller sizes"))
}
