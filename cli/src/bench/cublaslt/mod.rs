//! cuBLASLt as a peer: its top heuristics, with ample workspace, on anygemm's own buffers and stream.
//! It is column-major, so it is asked for Dᵀ = Bᵀ·Aᵀ, and the first operand that it sees is B.

mod api;
mod cublas;
mod rank_k;
mod types;

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use anygemm::cudarc::driver::CudaStream;
use anygemm::{DType, Device, Matrix};

use self::api::{Api, Heuristic, Owned, Raw};
use self::cublas::Cublas;
use self::types::{Arithmetic, Stored};
use super::{Call, Peer};
use crate::addressing::shape;
use crate::case::{Case, Op};
use crate::check::Operands;
use crate::error::{Error, Result};
use crate::output::note;
use crate::workload::{GRAM, Workload};

const HEURISTICS: usize = 12;
const WORKSPACE_BYTES: usize = 128 << 20;
/// The alignment that cuBLASLt assumes unless it is told of less.
const FULL_ALIGNMENT: u64 = 256;

pub struct CublasLt {
    handle: Owned,
    /// cuBLAS, which is loaded for the first problem that needs it.
    cublas: OnceCell<Result<Cublas>>,
    api: Api,
    stream: Arc<CudaStream>,
    workspace: Matrix<f32>,
}

/// One problem in cuBLASLt's terms. C has the layout of D.
struct Description {
    operation: Owned,
    first: Owned,
    second: Owned,
    output: Owned,
    arithmetic: Arithmetic,
}

impl CublasLt {
    pub fn load(device: &Device, stream: &Arc<CudaStream>) -> Result<Self> {
        let api = Api::load()?;
        stream.context().bind_to_thread()?;
        // SAFETY: the two functions are a pair, and the version has no preconditions.
        let (handle, version) = unsafe { (api.own(|raw| (api.create)(raw), api.destroy)?, (api.version)()) };
        note!("peer: cuBLASLt {}.{}.{}", version / 10_000, version / 100 % 100, version % 100);
        Ok(Self {
            handle,
            cublas: OnceCell::new(),
            api,
            stream: stream.clone(),
            workspace: device.zeros([WORKSPACE_BYTES / size_of::<f32>()])?,
        })
    }

    fn describe(&self, workload: &Workload, case: &Case) -> Result<Description> {
        let (api, arithmetic, [first, second, output]) =
            (&self.api, Arithmetic::new(case)?, Stored::all(workload, case)?);
        // SAFETY: the two functions are a pair.
        let operation = unsafe {
            api.own(|raw| (api.create_operation)(raw, arithmetic.compute, arithmetic.scale), api.destroy_operation)
        }?;
        for (attribute, stored) in api::DESC_TRANSPOSE.into_iter().zip([first, second]) {
            // SAFETY: the attribute is an operation's, and an `int32_t`.
            unsafe { api.set(api.set_operation, &operation, attribute, stored.operation) }?;
        }
        if case.op == Op::BiasGelu {
            // SAFETY: the attribute is an operation's, and a `uint32_t`.
            unsafe { api.set(api.set_operation, &operation, api::DESC_EPILOGUE, api::EPILOGUE_GELU_BIAS) }?;
        }
        let (first, second, output) = (self.layout(first)?, self.layout(second)?, self.layout(output)?);
        Ok(Description { operation, first, second, output, arithmetic })
    }

    fn layout(&self, stored: Stored) -> Result<Owned> {
        let (api, [_, batch, lines, length], [pitch, stride]) = (&self.api, shape(stored.layout), stored.strides());
        // SAFETY: the two functions are a pair, and the attributes are a layout's, an `int32_t` and an `int64_t`.
        unsafe {
            let create = |raw| (api.create_layout)(raw, stored.dtype, length as u64, lines as u64, pitch);
            let described = api.own(create, api.destroy_layout)?;
            if batch > 1 {
                api.set(api.set_layout, &described, api::LAYOUT_BATCH_COUNT, batch as i32)?;
                api.set(api.set_layout, &described, api::LAYOUT_BATCH_STRIDE, stride)?;
            }
            Ok(described)
        }
    }

    /// The addresses of A, B, C and D. That of a bias is no argument of a call, and goes into `problem`.
    fn bind(&self, problem: &Description, [a, b, c, d, bias]: [u64; 5]) -> Result<[u64; 4]> {
        if bias != 0 {
            // SAFETY: the attribute is an operation's, and a pointer.
            unsafe { self.api.set(self.api.set_operation, &problem.operation, api::DESC_BIAS, bias as Raw) }?;
        }
        Ok([a, b, c, d])
    }

    /// Up to `COUNT` algorithms, the likeliest first.
    fn heuristics<const COUNT: usize>(&self, problem: &Description, addresses: [u64; 5]) -> Result<Vec<Heuristic>> {
        let (api, [a, b, c, d]) = (&self.api, self.bind(problem, addresses)?);
        // SAFETY: the two functions are a pair, and the attributes are a preference's, a `uint64_t` and `uint32_t`s.
        let preference = unsafe {
            let preference = api.own(|raw| (api.create_preference)(raw), api.destroy_preference)?;
            api.set(api.set_preference, &preference, api::PREFERENCE_MAX_WORKSPACE, WORKSPACE_BYTES as u64)?;
            for (attribute, address) in api::PREFERENCE_ALIGNMENT.into_iter().zip([b, a, c, d]) {
                api.set(
                    api.set_preference,
                    &preference,
                    attribute,
                    1_u32 << (address | FULL_ALIGNMENT).trailing_zeros(),
                )?;
            }
            preference
        };
        let (mut results, mut found) = ([Heuristic::default(); COUNT], 0);
        // SAFETY: the descriptors are alive, and `results` has room for as many as are asked for.
        let status = unsafe {
            (api.heuristics)(
                self.handle.raw,
                problem.operation.raw,
                problem.first.raw,
                problem.second.raw,
                problem.output.raw,
                problem.output.raw,
                preference.raw,
                COUNT as i32,
                results.as_mut_ptr(),
                &raw mut found,
            )
        };
        api.check("list algorithms", status)?;
        Ok(results.into_iter().take(found as usize).filter(|result| result.status == 0).collect())
    }

    /// Queues the product. The addresses must be those of the matrices that `problem` describes.
    fn multiply(&self, problem: &Description, heuristic: &Heuristic, addresses: [u64; 5]) -> Result<()> {
        let [a, b, c, d] = self.bind(problem, addresses)?.map(|address| address as Raw);
        self.stream.context().bind_to_thread()?;
        // SAFETY: the layouts are those of the operands, whose memory, like the workspace, is on this stream and
        // outlives the work queued there.
        let status = unsafe {
            (self.api.matmul)(
                self.handle.raw,
                problem.operation.raw,
                &raw const problem.arithmetic.alpha,
                b,
                problem.first.raw,
                a,
                problem.second.raw,
                &raw const problem.arithmetic.beta,
                c,
                problem.output.raw,
                d,
                problem.output.raw,
                &raw const heuristic.algorithm,
                self.workspace(),
                WORKSPACE_BYTES,
                self.stream.cu_stream().cast(),
            )
        };
        self.api.check("multiply", status)
    }

    fn workspace(&self) -> Raw {
        self.workspace.view().cuda_address().unwrap_or_default() as Raw
    }

    /// The stream's context must be current.
    fn cublas(&self) -> Result<&Cublas> {
        // SAFETY: the handle is dropped before the stream and the workspace are.
        let load =
            || unsafe { Cublas::load(&self.api, self.stream.cu_stream().cast(), self.workspace(), WORKSPACE_BYTES) };
        self.cublas.get_or_init(load).as_ref().map_err(Clone::clone)
    }

    fn by_cublas(&self, workload: &Workload, case: &Case) -> Result<Call<'_>> {
        let gram = case.is_gram.then(|| rank_k::Description::new(case)).transpose()?;
        let (problem, cublas) = (cublas::Description::new(workload, case)?, self.cublas()?);
        Ok(Box::new(move |operands| {
            let [a, b, _, d, _] = operands.cuda_addresses()?.map(|address| address as Raw);
            self.stream.context().bind_to_thread()?;
            // SAFETY: the operands are of `case` or have admitted it, and their memory outlives the work on its stream.
            let status = unsafe {
                gram.as_ref().map_or_else(|| cublas.multiply(&problem, [b, a, d]), |gram| cublas.gram(gram, [a, d]))
            };
            self.api.check("multiply", status)
        }))
    }
}

fn is_complex_integer(workload: &Workload) -> bool {
    workload.input.is_complex() && workload.input.is_integer()
}

fn has_rank_k(workload: &Workload) -> bool {
    workload.op == GRAM && rank_k::takes(workload.input.types[0]) && !workload.input.precision.is_lowered()
}

fn needs_cublas(workload: &Workload) -> bool {
    is_complex_integer(workload) || has_rank_k(workload)
}

impl Peer for CublasLt {
    fn name(&self, workload: &Workload) -> &'static str {
        if needs_cublas(workload) { "cublas" } else { "cublaslt" }
    }

    fn counterpart(&self, workload: &Workload) -> Workload {
        let mut counterpart = workload.clone();
        if workload.op != Op::BiasGelu.name() && !has_rank_k(workload) {
            counterpart.op = Op::Plain.name();
        }
        if is_complex_integer(workload) {
            counterpart.output = Some(DType::C32);
        }
        counterpart
    }

    fn algorithms(&self, workload: &Workload, case: &Case, operands: &Operands) -> Result<Vec<Call<'_>>> {
        self.stream.context().bind_to_thread()?;
        if needs_cublas(workload) {
            return Ok(vec![self.by_cublas(workload, case)?]);
        }
        let problem = Rc::new(self.describe(workload, case)?);
        let calls = self.heuristics::<HEURISTICS>(&problem, operands.cuda_addresses()?)?.into_iter().map(
            |heuristic| -> Call<'_> {
                let problem = problem.clone();
                Box::new(move |operands| self.multiply(&problem, &heuristic, operands.cuda_addresses()?))
            },
        );
        Ok(calls.collect())
    }

    fn multiply_unprepared(&self, workload: &Workload, case: &Case, [a, b, d]: [u64; 3]) -> Result<()> {
        self.stream.context().bind_to_thread()?;
        let (problem, addresses) = (self.describe(workload, case)?, [a, b, d, d, 0]);
        match self.heuristics::<1>(&problem, addresses)?.first() {
            Some(heuristic) => self.multiply(&problem, heuristic, addresses),
            None => Err(Error::Unsupported(format!("cuBLASLt offers no algorithm for {workload}").into())),
        }
    }
}
