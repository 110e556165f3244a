//! Device memory whose element type is known only at run time. This is the one file that lists the Rust type of each
//! [`DType`], and all that is generic in it is a call or two deep.

use std::any::Any;

use anygemm::{
    Code, Complex, DType, Device, Element, Expr, F8E4M3, F8E5M2, Factor, Gemm, Layout, Matrix, Output, Quantised,
    Sparse, View, bf16, f16,
};
use rayon::prelude::*;

use crate::error::{Error, Result};
use crate::memory::Host;

/// Downloads move this many bytes at a time: few enough that the allocator reuses their memory.
const DOWNLOAD_CHUNK: usize = 1 << 21;

/// Elements on a device, as one row that layouts give a shape.
pub type Resident = Box<dyn Row>;

pub trait Row: Any + Send + Sync {
    fn dtype(&self) -> DType;
    /// Replaces the elements by those of `host`, which has the same type and length.
    fn write(&mut self, host: &Host) -> anygemm::Result<()>;
    /// Waits for the device and fills `bytes` with the elements from `start` on.
    fn download(&self, start: usize, bytes: &mut [u8]) -> anygemm::Result<()>;
    fn expr(&self, layout: Layout) -> anygemm::Result<Expr<'_>>;
    /// Adds `beta` times this matrix to `gemm`.
    fn add_to<'a>(&'a self, gemm: Gemm<'a>, beta: f32, layout: Layout) -> anygemm::Result<Gemm<'a>>;
    fn output(&mut self, layout: Layout) -> anygemm::Result<Output<'_>>;
    /// The matrices at `addresses` as an output of this type.
    ///
    /// # Safety
    /// As for [`Output::from_pointers`].
    unsafe fn output_at<'a>(
        &self,
        addresses: &'a mut Matrix<u64>,
        layout: Layout,
        alignment: usize,
    ) -> anygemm::Result<Output<'a>>;
    fn address(&self, layout: Layout) -> anygemm::Result<u64>;
    /// These activations as block fp8.
    fn quantise(&self, layout: Layout) -> anygemm::Result<Quantised>;
}

impl<T: Element> Row for Matrix<T> {
    fn dtype(&self) -> DType {
        T::DTYPE
    }

    fn write(&mut self, host: &Host) -> anygemm::Result<()> {
        Matrix::write(self, bytemuck::cast_slice(host.bytes()))
    }

    fn download(&self, start: usize, bytes: &mut [u8]) -> anygemm::Result<()> {
        let elements = self.view_as(Layout::from([bytes.len() / size_of::<T>()]).at(start))?.to_vec()?;
        bytes.copy_from_slice(bytemuck::cast_slice(&elements));
        Ok(())
    }

    fn expr(&self, layout: Layout) -> anygemm::Result<Expr<'_>> {
        Ok(self.view_as(layout)?.into())
    }

    fn add_to<'a>(&'a self, gemm: Gemm<'a>, beta: f32, layout: Layout) -> anygemm::Result<Gemm<'a>> {
        Ok(gemm.plus(beta, self.view_as(layout)?))
    }

    fn output(&mut self, layout: Layout) -> anygemm::Result<Output<'_>> {
        Ok(self.view_as_mut(layout)?.into())
    }

    unsafe fn output_at<'a>(
        &self,
        addresses: &'a mut Matrix<u64>,
        layout: Layout,
        alignment: usize,
    ) -> anygemm::Result<Output<'a>> {
        // SAFETY: the caller vouches for the addresses.
        unsafe { Output::from_pointers::<T>(addresses, layout, alignment) }
    }

    fn address(&self, layout: Layout) -> anygemm::Result<u64> {
        self.view_as(layout)?.address()
    }

    fn quantise(&self, layout: Layout) -> anygemm::Result<Quantised> {
        Quantised::activations(self.view_as(layout)?)
    }
}

/// Waits for the device and fills `bytes` with the elements of `row`.
pub fn read(row: &dyn Row, bytes: &mut [u8]) -> Result<()> {
    let (per_chunk, chunks) = (DOWNLOAD_CHUNK / row.dtype().size(), bytes.par_chunks_mut(DOWNLOAD_CHUNK));
    Ok(chunks.enumerate().try_for_each(|(index, chunk)| row.download(index * per_chunk, chunk))?)
}

impl dyn Row {
    /// Waits for the device and copies the elements to `host`, which has the same type and length.
    pub fn read(&self, host: &mut Host) -> Result<()> {
        read(self, host.bytes_mut())
    }

    fn typed<T: Element>(&self) -> &Matrix<T> {
        (self as &dyn Any).downcast_ref().expect("the caller has matched on the type")
    }
}

pub fn zeros(device: &Device, dtype: DType, len: usize) -> Result<Resident> {
    create(device, dtype, len, None)
}

pub fn upload(device: &Device, host: &Host) -> Result<Resident> {
    create(device, host.dtype(), host.len(), Some(host))
}

fn create(device: &Device, dtype: DType, len: usize, host: Option<&Host>) -> Result<Resident> {
    fn typed<T: Element>(device: &Device, len: usize, host: Option<&Host>) -> anygemm::Result<Resident> {
        Ok(Box::new(match host {
            Some(host) => device.upload::<T>(bytemuck::cast_slice(host.bytes()), [len])?,
            None => device.zeros([len])?,
        }))
    }
    macro_rules! among {
        ($($type:ty),*) => {$(
            if dtype == <$type>::DTYPE {
                return Ok(typed::<$type>(device, len, host)?);
            }
        )*};
    }
    among!(bf16, f16, f32, f64, F8E4M3, F8E5M2, i8, u8, i32, u32, i64);
    among!(Complex<f32>, Complex<f64>, Complex<i8>, Complex<u8>, Complex<i32>, Complex<i64>);
    unreachable!("{dtype} has no Rust type, although a test holds them against DType::ALL")
}

/// A 2:4 matrix on a device.
pub struct Compressed(Box<dyn Any + Send + Sync>);

impl Compressed {
    pub fn require_type(dtype: DType) -> Result<()> {
        match dtype {
            DType::Bf16 | DType::F16 | DType::I8 => Ok(()),
            _ => Err(Error::Unsupported(format!("a sparse operand cannot be {dtype}: choose bf16, f16 or i8").into())),
        }
    }

    /// Compresses along the rows of `layout`, and refuses a matrix that is not 2:4.
    pub fn new(dense: &dyn Row, layout: Layout) -> Result<Self> {
        Self::require_type(dense.dtype())?;
        Ok(Self(match dense.dtype() {
            DType::Bf16 => Box::new(Sparse::<bf16>::compress(dense.typed::<bf16>().view_as(layout)?)?),
            DType::F16 => Box::new(Sparse::<f16>::compress(dense.typed::<f16>().view_as(layout)?)?),
            _ => Box::new(Sparse::<i8>::compress(dense.typed::<i8>().view_as(layout)?)?),
        }))
    }
}

/// How an operand is addressed in its memory.
#[derive(Clone, Copy)]
pub enum Through<'a> {
    Layout,
    /// Gathered by indices: of the layout's rows for A, and of its columns for B.
    Indices(View<'a, i64>),
    /// The addresses of matrices of that layout within the memory, and their alignment.
    Pointers(View<'a, u64>, usize),
}

/// One operand of a product: A or B.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub dense: &'a dyn Row,
    pub layout: Layout,
    pub through: Through<'a>,
    /// The compressed operand, which replaces `dense`. For B it holds the transpose.
    pub sparse: Option<&'a Compressed>,
    /// The quantised operand, which replaces `dense`, and whether its transpose is meant.
    pub quantised: Option<(&'a Quantised, bool)>,
    pub conjugate: bool,
}

impl<'a> Side<'a> {
    /// A dense operand that is read as it lies.
    pub fn plain(dense: &'a dyn Row, layout: Layout) -> Self {
        Self { dense, layout, through: Through::Layout, sparse: None, quantised: None, conjugate: false }
    }

    /// The quantised operand, if it is one.
    fn codes(self, right: bool) -> Option<Factor<'a, Code>> {
        let factor =
            self.quantised.map(|(matrix, is_transposed)| if is_transposed { matrix.t() } else { matrix.into() })?;
        Some(match self.through {
            Through::Indices(indices) if right => factor.gather_columns(indices),
            Through::Indices(indices) => factor.gather_rows(indices),
            _ => factor,
        })
    }

    fn factor<T: Element>(self, right: bool) -> anygemm::Result<Factor<'a, T>> {
        let dense = || self.dense.typed::<T>().view_as(self.layout);
        let factor = match (self.sparse.and_then(|sparse| sparse.0.downcast_ref::<Sparse<T>>()), self.through) {
            (Some(sparse), _) if right => sparse.t(),
            (Some(sparse), _) => sparse.into(),
            (_, Through::Layout) => dense()?.into(),
            (_, Through::Indices(indices)) if right => dense()?.gather_columns(indices),
            (_, Through::Indices(indices)) => dense()?.gather_rows(indices),
            // SAFETY: the matrices lie in `dense`, which is borrowed for as long as the operand lives.
            (_, Through::Pointers(at, alignment)) => unsafe { Factor::from_pointers(at, self.layout, alignment)? },
        };
        Ok(if self.conjugate { factor.conj() } else { factor })
    }
}

pub fn product<'a>(a: Side<'a>, b: Side<'a>) -> Result<Gemm<'a>> {
    fn typed<'a, A: Element, B: Element>(a: Side<'a>, b: Side<'a>) -> anygemm::Result<Gemm<'a>> {
        Ok(match (a.codes(false), b.codes(true)) {
            (None, None) => Gemm::new::<A, B>(a.factor::<A>(false)?, b.factor::<B>(true)?),
            (None, Some(b)) => Gemm::new::<A, Code>(a.factor::<A>(false)?, b),
            (Some(a), None) => Gemm::new::<Code, B>(a, b.factor::<B>(true)?),
            (Some(a), Some(b)) => Gemm::new::<Code, Code>(a, b),
        })
    }
    let types = (a.dense.dtype(), b.dense.dtype());
    types.0.product(types.1)?;
    macro_rules! among {
        ($($left:ty, $right:ty;)*) => {$(
            if types == (<$left>::DTYPE, <$right>::DTYPE) {
                return Ok(typed::<$left, $right>(a, b)?);
            }
        )*};
    }
    among! {
        bf16, bf16; f16, f16; f32, f32; f64, f64; Complex<f32>, Complex<f32>; Complex<f64>, Complex<f64>;
        F8E4M3, F8E4M3; F8E4M3, F8E5M2; F8E5M2, F8E4M3; F8E5M2, F8E5M2;
        bf16, i8; bf16, F8E4M3; bf16, F8E5M2; f16, i8; f16, F8E4M3; f16, F8E5M2;
        i8, bf16; F8E4M3, bf16; F8E5M2, bf16; i8, f16; F8E4M3, f16; F8E5M2, f16;
        i8, i8; i8, u8; u8, i8; u8, u8;
        Complex<i8>, Complex<i8>; Complex<i8>, Complex<u8>; Complex<u8>, Complex<i8>; Complex<u8>, Complex<u8>;
    }
    unreachable!("{types:?} is not listed, although a test holds the pairs against DType::product")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_has_memory_and_every_pair_that_the_library_takes_has_a_product() {
        let all: Vec<_> = DType::ALL.iter().map(|&dtype| zeros(&Device::cpu(), dtype, 1).unwrap()).collect();
        assert!(all.iter().map(|memory| memory.dtype()).eq(DType::ALL.iter().copied()));
        let sides = all.iter().map(|one| Side::plain(&**one, [1, 1].into()));
        for (a, b) in sides.clone().flat_map(|a| sides.clone().map(move |b| (a, b))) {
            assert_eq!(product(a, b).is_ok(), a.dense.dtype().product(b.dense.dtype()).is_ok());
        }
    }
}
