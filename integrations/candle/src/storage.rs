//! candle's storage as anygemm's views: inputs are lent where they lie, and a result is written into the memory that its
//! tensor will own.

use anygemm::{Device, Element, Erased, Expr, Factor, Layout, Output, View, ViewMut};
use candle_core::{DType, Error, Result, Storage, StorageRef, Tensor, WithDType, bail};

#[cfg(feature = "cuda")]
use crate::cuda::{self, OnGpu};

/// Without CUDA, any type will do.
#[cfg(not(feature = "cuda"))]
pub trait OnGpu {}
#[cfg(not(feature = "cuda"))]
impl<T> OnGpu for T {}

/// Evaluates `$body` with `$type` as the Rust type of a candle `DType`, or returns an error.
macro_rules! with_element {
    ($dtype:expr, $type:ident => $body:expr) => {
        with_element!($dtype, $type => $body; BF16 anygemm::bf16, F16 anygemm::f16, F32 f32, F64 f64,
            F8E4M3 anygemm::F8E4M3, U8 u8, U32 u32, I32 i32, I64 i64)
    };
    ($dtype:expr, $type:ident => $body:expr; $($name:ident $element:ty),*) => {
        match $dtype {
            $(candle_core::DType::$name => {
                type $type = $element;
                $body
            })*
            other => candle_core::bail!("anygemm has no element type for {other:?} here: convert the tensor with to_dtype"),
        }
    };
}
pub(crate) use with_element;

/// A tensor whose storage is locked for reading.
pub struct Lent<'a> {
    storage: StorageRef<'a>,
    layout: Layout,
    #[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "host slices know their device"))]
    device: &'a Device,
}

impl<'a> Lent<'a> {
    /// The tensor must be on `home`, for which `device` stands.
    pub fn new(tensor: &'a Tensor, home: &candle_core::Device, device: &'a Device) -> Result<Self> {
        if !tensor.device().same_device(home) {
            bail!("the first operand is on {home:?} but a tensor is on {:?}: use to_device", tensor.device());
        }
        let layout = if tensor.rank() == 0 { Ok([1].into()) } else { Layout::new(tensor.dims(), tensor.stride()) };
        let layout = layout.map_err(Error::wrap)?.at(tensor.layout().start_offset());
        Ok(Self { storage: tensor.storage_and_layout().0, layout, device })
    }

    pub fn dtype(&self) -> DType {
        self.storage.dtype()
    }

    pub fn view<T: Element + WithDType + OnGpu>(&self) -> Result<View<'_, T>> {
        match &*self.storage {
            Storage::Cpu(storage) => View::from_slice(storage.as_slice()?, self.layout),
            #[cfg(feature = "cuda")]
            Storage::Cuda(storage) => View::from_cuda(self.device, storage.as_cuda_slice::<T>()?, self.layout),
            _ => unreachable!("only the devices that can be reached have an anygemm device"),
        }
        .map_err(Error::wrap)
    }

    pub fn factor(&self) -> Result<Factor<'_, Erased>> {
        Ok(with_element!(self.dtype(), T => Factor::from(self.view::<T>()?).erased()))
    }

    pub fn expr(&self) -> Result<Expr<'_>> {
        Ok(with_element!(self.dtype(), T => self.view::<T>()?.into()))
    }
}

/// The memory of a result that is yet to be written.
pub trait Blank {
    fn output<'a>(&'a mut self, device: &'a Device, layout: Layout) -> anygemm::Result<Output<'a>>;
    fn into_storage(self: Box<Self>) -> Storage;
}

impl<T: Element + WithDType> Blank for Vec<T> {
    fn output<'a>(&'a mut self, _: &'a Device, layout: Layout) -> anygemm::Result<Output<'a>> {
        ViewMut::from_slice(self, layout).map(Output::from)
    }

    fn into_storage(self: Box<Self>) -> Storage {
        Storage::Cpu(T::to_cpu_storage_owned(*self))
    }
}

/// Memory on `home` for a result with that dense `layout`.
pub fn blank(dtype: DType, layout: Layout, home: &candle_core::Device) -> Result<Box<dyn Blank>> {
    with_element!(dtype, T => match home {
        #[cfg(feature = "cuda")]
        candle_core::Device::Cuda(gpu) => cuda::blank::<T>(layout, gpu),
        _ => match bytemuck::try_zeroed_vec::<T>(layout.span()) {
            Ok(elements) => Ok(Box::new(elements)),
            Err(()) => bail!("the host cannot allocate a {layout} result: multiply in smaller blocks"),
        },
    })
}
