//! Makes a case's call on a device. This is the one place where run-time types become Rust's.

use std::any::Any;

use anygemm::{Complex, DType, Device, Element, Expr, F8E4M3, F8E5M2, Factor, Gemm, Layout, List, Matrix, Output};
use anygemm::{Plan, Result, Scalar, Sparse, Target, View, bf16, f16};

use super::case::{Case, Outcome};
use super::host::{Host, Number};
use super::indices::{Groups, Indices, Route};
use super::reference::Then;

/// Indices with 1 before, between and after them, which names a row in nearly any table.
enum Placed {
    Narrow(Matrix<i32>, Layout),
    Wide(Matrix<i64>, Layout),
}

/// Calls a method with a view of [`Placed`] indices, whichever type they have.
macro_rules! by_indices {
    ($receiver:ident.$method:ident($placed:expr)) => {
        match $placed {
            Placed::Narrow(memory, layout) => $receiver.$method(memory.view_as(*layout)?),
            Placed::Wide(memory, layout) => $receiver.$method(memory.view_as(*layout)?),
        }
    };
}

fn place(indices: Option<&Indices>, device: &Device) -> Result<Option<Placed>> {
    let Some(Indices { dtype, shape, values, step }) = indices else { return Ok(None) };
    let mut memory = vec![1; values.len() * step + 64];
    memory.iter_mut().skip(1).step_by(*step).zip(values).for_each(|(place, &value)| *place = value);
    let strides: Vec<_> = Layout::row_major(shape)?.strides().iter().map(|stride| stride * step).collect();
    let layout = Layout::new(shape, &strides)?.at(1);
    if *dtype == DType::I64 {
        return Ok(Some(Placed::Wide(device.upload(&memory, [memory.len()])?, layout)));
    }
    let narrow: Vec<i32> = memory.iter().map(|&value| value.try_into().unwrap()).collect();
    Ok(Some(Placed::Narrow(device.upload(&narrow, [narrow.len()])?, layout)))
}

/// The indices of a route's lines and of its matrices.
fn place_route(route: &Route, device: &Device) -> Result<[Option<Placed>; 2]> {
    Ok([place(route.lines.as_ref(), device)?, place(route.matrices.as_ref().filter(|_| !route.pointed), device)?])
}

/// The addresses of the chosen matrices, the layout at each, and their alignment.
type Pointers = (Matrix<u64>, Layout, usize);

fn point(host: &Host, device: &Device, first: u64) -> Result<Pointers> {
    let stride = (host.strides[1] * host.dtype.size()) as u64;
    let found = (0..host.chosen(2)[1]).map(|matrix| host.find(2, [0, matrix, 0, 0]));
    let addresses: Vec<_> = found.map(|at| at.map_or(0, |at| first + at[1] as u64 * stride)).collect();
    let layout = Layout::new(&host.shape[2..], &host.layout.strides()[1..])?;
    Ok((device.upload(&addresses, [addresses.len()])?, layout, 1 << (first | stride | 64).trailing_zeros()))
}

/// A [`Host`] on a device.
trait Memory: Any {
    fn expr(&self) -> Expr<'_>;
    fn add_to<'a>(&'a self, gemm: Gemm<'a>, beta: Scalar) -> Gemm<'a>;
    fn output(&mut self) -> Result<Output<'_>>;
    /// The elements and their padding.
    fn download(&self) -> Result<Vec<u8>>;
}

struct Held<T: Element> {
    memory: Matrix<T>,
    layout: Layout,
    route: Route,
    indices: [Option<Placed>; 2],
    pointers: Option<Pointers>,
    sparse: Option<Sparse<T>>,
}

impl<T: Element> Held<T> {
    fn upload(host: &Host, device: &Device) -> Result<Box<dyn Memory>> {
        let (elements, layout, route) = (bytemuck::pod_collect_to_vec(&host.bytes), host.layout, host.route.clone());
        let memory = device.upload::<T>(&elements, [elements.len()])?;
        let (view, mut sparse) = (memory.view_as(layout)?, None);
        let pointers = if route.pointed { Some(point(host, device, view.address()?)?) } else { None };
        // The compressor is then compiled for these types alone.
        if const { matches!(T::DTYPE, DType::Bf16 | DType::F16 | DType::I8) } {
            sparse =
                route.sparse.map(|input| Sparse::compress(if input == 0 { view } else { view.t() })).transpose()?;
        }
        assert_eq!(sparse.is_some(), route.sparse.is_some(), "{} has no sparse form", T::DTYPE);
        Ok(Box::new(Self { memory, layout, indices: place_route(&route, device)?, route, pointers, sparse }))
    }

    fn view(&self) -> View<'_, T> {
        self.memory.view_as(self.layout).unwrap()
    }

    fn factor(&self, is_b: bool) -> Result<Factor<'_, T>> {
        let (Route { turned, conjugated, .. }, [lines, matrices]) = (&self.route, &self.indices);
        let mut factor = match (&self.pointers, &self.sparse) {
            // SAFETY: each address is null or that of a matrix in `memory`, which the operand borrows.
            (Some((addresses, layout, aligned)), _) => unsafe { Factor::from_pointers(addresses, *layout, *aligned)? },
            (_, Some(sparse)) if is_b => sparse.t(),
            (_, Some(sparse)) => sparse.into(),
            _ => self.view().into(),
        };
        if let Some(matrices) = matrices {
            factor = by_indices!(factor.gather_batch(matrices));
        }
        if let Some(lines) = lines {
            let turn = |factor| if *turned { Factor::t(factor) } else { factor };
            let table = turn(factor);
            factor = turn(match is_b == *turned {
                true => by_indices!(table.gather_rows(lines)),
                false => by_indices!(table.gather_columns(lines)),
            });
        }
        Ok(if *conjugated { factor.conj() } else { factor })
    }
}

impl<T: Element> Memory for Held<T> {
    fn expr(&self) -> Expr<'_> {
        match self.layout.shape() {
            [.., _, 1] if self.route.as_vector => self.view().t().per_row(),
            [.., 1, _] if self.route.as_vector => self.view().per_column(),
            _ => self.view().into(),
        }
    }

    fn add_to<'a>(&'a self, gemm: Gemm<'a>, beta: Scalar) -> Gemm<'a> {
        gemm.plus(beta, self.view())
    }

    fn output(&mut self) -> Result<Output<'_>> {
        match &mut self.pointers {
            // SAFETY: each address is null or that of another matrix in `memory`, which the output borrows.
            Some((addresses, layout, aligned)) => unsafe { Output::from_pointers::<T>(addresses, *layout, *aligned) },
            None => Ok(self.memory.view_as_mut(self.layout)?.into()),
        }
    }

    fn download(&self) -> Result<Vec<u8>> {
        Ok(bytemuck::cast_slice(&self.memory.to_vec()?).to_vec())
    }
}

fn upload(hosts: Vec<&Host>, device: &Device) -> Result<Vec<Box<dyn Memory>>> {
    let upload = |host: &Host| {
        macro_rules! types {
            ($($type:ty),*) => {$(
                if host.dtype == <$type>::DTYPE {
                    return Held::<$type>::upload(host, device);
                }
            )*};
        }
        types!(bf16, f16, f32, f64, F8E4M3, F8E5M2, i8, u8, i32, u32, i64);
        types!(Complex<f32>, Complex<f64>, Complex<i8>, Complex<u8>, Complex<i32>, Complex<i64>);
        panic!("the tests lack {}", host.dtype)
    };
    hosts.into_iter().map(upload).collect()
}

fn multiply<'a>([a, b]: [&'a dyn Any; 2], list: Option<&'a List>) -> Result<Gemm<'a>> {
    macro_rules! pairs {
        ($($a:ty: $($b:ty),*;)*) => {$($(
            if let (Some(a), Some(b)) = (a.downcast_ref::<Held<$a>>(), b.downcast_ref::<Held<$b>>()) {
                return Ok(match list {
                    Some(list) => Gemm::list(a.view(), b.view(), list),
                    None => Gemm::new(a.factor(false)?, b.factor(true)?),
                });
            }
        )*)*};
    }
    pairs! {
        bf16: bf16; f16: f16; f32: f32; f64: f64; Complex<f32>: Complex<f32>; Complex<f64>: Complex<f64>;
        F8E4M3: F8E4M3, F8E5M2; F8E5M2: F8E4M3, F8E5M2; i8: i8, u8; u8: i8, u8;
        Complex<i8>: Complex<i8>, Complex<u8>; Complex<u8>: Complex<i8>, Complex<u8>;
    }
    panic!("these types have no product")
}

fn views(outputs: &mut [Box<dyn Memory>]) -> Result<Vec<Output<'_>>> {
    outputs.iter_mut().map(|output| output.output()).collect()
}

fn scalar(number: Number) -> Scalar {
    if number.im == 0.0 { number.re.into() } else { number.into() }
}

impl Case {
    /// The outputs before the call.
    pub fn outputs(&self) -> Vec<&Host> {
        if self.answers.is_empty() { vec![&self.d] } else { self.answers.iter().map(|answer| &answer.before).collect() }
    }

    /// Makes the call with `target` and `plan` in place of the case's own.
    pub fn call(&self, device: &Device, target: Option<Target>, plan: Plan) -> Result<Outcome> {
        let operands = upload([&self.a, &self.b].into_iter().chain(&self.c).collect(), device)?;
        let inputs = upload(self.inputs.iter().collect(), device)?;
        let list = self.list.as_ref().map(|problems| List::new(device, problems)).transpose()?;
        let groups = place(self.groups.as_ref().map(Groups::numbers), device)?;
        let [rows, matrices] = place_route(&self.outputs()[0].route, device)?;

        let gemm = multiply([&*operands[0], &*operands[1]], list.as_ref())?;
        let gemm = gemm.precision(self.precision).alpha(scalar(self.alpha)).plan(plan);
        let mut gemm = target.into_iter().fold(gemm, Gemm::target);
        gemm = self.triangle.into_iter().fold(gemm, Gemm::triangle);
        gemm = operands[2..].iter().fold(gemm, |gemm, c| c.add_to(gemm, scalar(self.beta)));
        gemm = if self.accumulates() { gemm.accumulate(scalar(self.beta)) } else { gemm };
        gemm = if self.padding { gemm.padding() } else { gemm };
        gemm = if self.unique_indices { gemm.unique_indices() } else { gemm };
        gemm = if self.batch_invariant { gemm.batch_invariant() } else { gemm };
        gemm = match (&groups, &self.groups) {
            (Some(sizes), Some(Groups::Sizes(_))) if self.along_k => by_indices!(gemm.groups_along_k(sizes)),
            (Some(ends), _) if self.along_k => by_indices!(gemm.group_ends_along_k(ends)),
            (Some(sizes), Some(Groups::Sizes(_))) => by_indices!(gemm.groups(sizes)),
            (Some(ends), _) => by_indices!(gemm.group_ends(ends)),
            _ => gemm,
        };
        gemm = if let Some(rows) = &rows { by_indices!(gemm.scatter_rows(rows)) } else { gemm };
        gemm = if let Some(matrices) = &matrices { by_indices!(gemm.scatter_batch(matrices)) } else { gemm };
        let inputs: Vec<_> = inputs.iter().map(|input| input.expr()).collect();
        gemm = match &self.epilogue {
            Some(build) => gemm.epilogue(|acc| build(acc, &inputs)),
            None if inputs.is_empty() && self.then == Then::Store => gemm,
            None => gemm.epilogue(|acc| self.then.results(inputs.iter().fold(acc, |acc, bias| acc + bias))),
        };

        let after = |run: &dyn Fn(Vec<Output<'_>>) -> Result<()>| -> Result<Vec<Vec<u8>>> {
            let mut outputs = upload(self.outputs(), device)?;
            run(views(&mut outputs)?)?;
            outputs.iter().map(|output| output.download()).collect()
        };
        let (plan, memories) = if self.twice {
            let prepared = gemm.prepare_for(views(&mut upload(self.outputs(), device)?)?)?;
            let (plan, first, second) = (prepared.plan(), after(&|d| prepared.run(d)), after(&|d| prepared.run(d)));
            let [first, second] = [first, second].map(|run| run.unwrap_or_else(|error| panic!("[{plan}]: {error}")));
            assert!(first == second, "on {device} with [{plan}], a second run gives other bits\n{self}");
            (plan, first)
        } else {
            (plan, after(&|d| gemm.run(d))?)
        };
        let mut outputs: Vec<_> = self.outputs().into_iter().cloned().collect();
        outputs.iter_mut().zip(memories).for_each(|(output, bytes)| output.bytes = bytes);
        Ok(Outcome { plan, outputs })
    }
}
