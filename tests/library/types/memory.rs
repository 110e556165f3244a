//! An [`Array`] on a device. This is the one place where run-time types become Rust's.

use std::any::Any;

use anygemm::{Complex, DType, Device, Element, Expr, F8E4M3, F8E5M2, Factor, Gemm, Layout, Matrix, Output};
use anygemm::{Result, Scalar, Sparse, View, bf16, f16};

use super::array::Array;

pub trait Memory: Any {
    fn expr(&self) -> Expr<'_>;
    fn add_to<'a>(&'a self, gemm: Gemm<'a>, beta: Scalar) -> Gemm<'a>;
    fn output(&mut self) -> Output<'_>;
    /// Makes it sparse along K, as A (0) or B (1).
    fn compress(&mut self, input: usize) -> Result<()>;
    /// The elements and their padding.
    fn download(&self) -> Result<Vec<u8>>;
}

struct Held<T: Element> {
    memory: Matrix<T>,
    layout: Layout,
    sparse: Option<(Sparse<T>, usize)>,
}

impl<T: Element> Held<T> {
    fn view(&self) -> View<'_, T> {
        self.memory.view_as(self.layout).unwrap()
    }

    fn factor(&self, conjugated: bool) -> Factor<'_, T> {
        match &self.sparse {
            Some((sparse, 0)) => sparse.into(),
            Some((sparse, _)) => sparse.t(),
            None if conjugated => self.view().conj(),
            None => self.view().into(),
        }
    }
}

impl<T: Element> Memory for Held<T> {
    fn expr(&self) -> Expr<'_> {
        self.view().into()
    }

    fn add_to<'a>(&'a self, gemm: Gemm<'a>, beta: Scalar) -> Gemm<'a> {
        gemm.plus(beta, self.view())
    }

    fn output(&mut self) -> Output<'_> {
        self.memory.view_as_mut(self.layout).unwrap().into()
    }

    fn compress(&mut self, input: usize) -> Result<()> {
        // The compressor is then compiled for these types alone.
        if const { matches!(T::DTYPE, DType::Bf16 | DType::F16 | DType::I8) } {
            self.sparse = Some((Sparse::compress(if input == 0 { self.view() } else { self.view().t() })?, input));
            return Ok(());
        }
        panic!("{} has no sparse form", T::DTYPE)
    }

    fn download(&self) -> Result<Vec<u8>> {
        Ok(bytemuck::cast_slice(&self.memory.to_vec()?).to_vec())
    }
}

fn hold<T: Element>(array: &Array, device: &Device) -> Result<Box<dyn Memory>> {
    let elements = bytemuck::pod_collect_to_vec::<u8, T>(&array.bytes);
    Ok(Box::new(Held { memory: device.upload(&elements, [elements.len()])?, layout: array.layout, sparse: None }))
}

pub fn upload(array: &Array, device: &Device) -> Result<Box<dyn Memory>> {
    macro_rules! types {
        ($($type:ty),*) => {$(
            if array.dtype == <$type>::DTYPE {
                return hold::<$type>(array, device);
            }
        )*};
    }
    types!(bf16, f16, f32, f64, F8E4M3, F8E5M2, i8, u8, i32, u32);
    types!(Complex<f32>, Complex<f64>, Complex<i8>, Complex<u8>, Complex<i32>, i64, Complex<i64>);
    panic!("the tests lack {}", array.dtype)
}

pub fn multiply<'a>([a, b]: [&'a dyn Any; 2], conjugated: [bool; 2]) -> Gemm<'a> {
    macro_rules! pairs {
        ($($a:ty: $($b:ty),*;)*) => {$($(
            if let (Some(a), Some(b)) = (a.downcast_ref::<Held<$a>>(), b.downcast_ref::<Held<$b>>()) {
                return Gemm::new(a.factor(conjugated[0]), b.factor(conjugated[1]));
            }
        )*)*};
    }
    pairs! {
        bf16: bf16;
        f16: f16;
        f32: f32;
        f64: f64;
        F8E4M3: F8E4M3, F8E5M2;
        F8E5M2: F8E4M3, F8E5M2;
        i8: i8, u8;
        u8: i8, u8;
        Complex<f32>: Complex<f32>;
        Complex<f64>: Complex<f64>;
        Complex<i8>: Complex<i8>, Complex<u8>;
        Complex<u8>: Complex<i8>, Complex<u8>;
    }
    panic!("these types have no product")
}
