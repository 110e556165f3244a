//! An [`Operand`] on a device. This is the one place where run-time types become Rust's.

use std::any::Any;

use anygemm::{Complex, DType, Device, Element, Expr, F8E4M3, Factor, Gemm, Layout, List, Matrix, Output, Result};
use anygemm::{View, bf16, f16};

use super::operand::{Indices, Operand};

/// Indices with 1 before, between and after them, which names a row in nearly any table.
pub enum Placed {
    Narrow(Matrix<i32>, Layout),
    Wide(Matrix<i64>, Layout),
}

/// Evaluates `$body` with `$view` as a view of [`Placed`] indices, whichever type they have.
macro_rules! with_view {
    ($placed:expr, |$view:ident| $body:expr) => {
        match $placed {
            $crate::indexed::memory::Placed::Narrow(memory, layout) => {
                let $view = memory.view_as(*layout).unwrap();
                $body
            }
            $crate::indexed::memory::Placed::Wide(memory, layout) => {
                let $view = memory.view_as(*layout).unwrap();
                $body
            }
        }
    };
}
pub(super) use with_view;

impl Placed {
    pub fn new(Indices { dtype, shape, values, step }: &Indices, device: &Device) -> Result<Self> {
        let mut memory = vec![1; values.len() * step + 64];
        memory.iter_mut().skip(1).step_by(*step).zip(values).for_each(|(place, &value)| *place = value);
        let dense = Layout::row_major(shape)?;
        let strides: Vec<_> = dense.strides().iter().map(|stride| (stride * step).cast_signed()).collect();
        let layout = Layout::new(shape, &strides)?.at(1);
        if *dtype == DType::I64 {
            return Ok(Self::Wide(device.upload(&memory, [memory.len()])?, layout));
        }
        let narrow: Vec<i32> = memory.iter().map(|&value| value.try_into().unwrap()).collect();
        Ok(Self::Narrow(device.upload(&narrow, [narrow.len()])?, layout))
    }
}

/// What names the elements of an operand.
struct Route {
    lines: Option<Placed>,
    matrices: Option<Placed>,
    /// The addresses, the layout of the matrix at each, and their alignment.
    pointers: Option<(Matrix<u64>, Layout, usize)>,
    turned: bool,
    conjugated: bool,
}

impl Route {
    /// `address` is that of the array's first element.
    fn new(operand: &Operand, device: &Device, address: Result<u64>) -> Result<Self> {
        let place = |indices: Option<&Indices>| indices.map(|indices| Placed::new(indices, device)).transpose();
        let (array, mut pointers) = (&operand.array, None);
        if operand.pointed {
            let (first, stride) = (address?, (array.strides[1] * array.dtype.size()) as u64);
            let found = (0..operand.shape(2)[1]).map(|matrix| operand.find(2, [0, matrix, 0, 0]));
            let addresses: Vec<_> = found.map(|at| at.map_or(0, |at| first + at[1] as u64 * stride)).collect();
            let strides: Vec<_> = array.layout.strides()[1..].iter().map(|stride| stride.cast_signed()).collect();
            let (layout, alignment) =
                (Layout::new(&array.shape[2..], &strides)?, (first | stride | 64).trailing_zeros());
            pointers = Some((device.upload(&addresses, [addresses.len()])?, layout, 1 << alignment));
        }
        Ok(Self {
            lines: place(operand.lines.as_ref())?,
            matrices: place(operand.matrices.as_ref().filter(|_| !operand.pointed))?,
            pointers,
            turned: operand.turned,
            conjugated: operand.conjugated,
        })
    }
}

pub trait Memory: Any {
    fn expr(&self) -> Expr<'_>;
    fn output(&mut self) -> Result<Output<'_>>;
    /// This as A times `b`, which has the same type, or the products that `list` finds in the two.
    fn times<'a>(&'a self, b: &'a dyn Any, list: Option<&'a List>) -> Result<Gemm<'a>>;
    /// The elements and their padding.
    fn download(&self) -> Result<Vec<u8>>;
}

struct Held<T: Element> {
    memory: Matrix<T>,
    layout: Layout,
    route: Route,
}

impl<T: Element> Held<T> {
    fn view(&self) -> View<'_, T> {
        self.memory.view_as(self.layout).unwrap()
    }

    fn factor(&self, right: bool) -> Result<Factor<'_, T>> {
        let Route { lines, matrices, pointers, turned, conjugated } = &self.route;
        let mut factor = match pointers {
            // SAFETY: each address is null or that of a matrix in `memory`, which the factor borrows.
            Some((addresses, layout, alignment)) => unsafe { Factor::from_pointers(addresses, *layout, *alignment)? },
            None => self.view().into(),
        };
        if let Some(matrices) = matrices {
            factor = with_view!(matrices, |indices| factor.gather_batch(indices));
        }
        if let Some(lines) = lines {
            let turn = |factor| if *turned { Factor::t(factor) } else { factor };
            factor = turn(with_view!(lines, |indices| match right == *turned {
                true => turn(factor).gather_rows(indices),
                false => turn(factor).gather_columns(indices),
            }));
        }
        Ok(if *conjugated { factor.conj() } else { factor })
    }
}

impl<T: Element> Memory for Held<T> {
    fn expr(&self) -> Expr<'_> {
        self.view().into()
    }

    fn output(&mut self) -> Result<Output<'_>> {
        match &mut self.route.pointers {
            // SAFETY: each address is null or that of another matrix in `memory`, which the output borrows.
            Some((addresses, layout, alignment)) => unsafe {
                Output::from_pointers::<T>(addresses, *layout, *alignment)
            },
            None => Ok(self.memory.view_as_mut(self.layout)?.into()),
        }
    }

    fn times<'a>(&'a self, b: &'a dyn Any, list: Option<&'a List>) -> Result<Gemm<'a>> {
        let b: &Self = b.downcast_ref().expect("both factors have one type");
        Ok(match list {
            Some(list) => Gemm::list(self.view(), b.view(), list),
            None => Gemm::new(self.factor(false)?, b.factor(true)?),
        })
    }

    fn download(&self) -> Result<Vec<u8>> {
        Ok(bytemuck::cast_slice(&self.memory.to_vec()?).to_vec())
    }
}

fn hold<T: Element>(operand: &Operand, device: &Device) -> Result<Box<dyn Memory>> {
    let (elements, layout) = (bytemuck::pod_collect_to_vec::<u8, T>(&operand.array.bytes), operand.array.layout);
    let memory = device.upload(&elements, [elements.len()])?;
    let route = Route::new(operand, device, memory.view_as(layout)?.address())?;
    Ok(Box::new(Held { memory, layout, route }))
}

pub fn upload(operand: &Operand, device: &Device) -> Result<Box<dyn Memory>> {
    let hold = match operand.array.dtype {
        DType::Bf16 => hold::<bf16>,
        DType::F16 => hold::<f16>,
        DType::F32 => hold::<f32>,
        DType::F64 => hold::<f64>,
        DType::E4m3 => hold::<F8E4M3>,
        DType::I8 => hold::<i8>,
        DType::I32 => hold::<i32>,
        DType::C32 => hold::<Complex<f32>>,
        other => panic!("these tests lack {other}"),
    };
    hold(operand, device)
}
