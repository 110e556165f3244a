//! cuBLASLt as a peer: its top heuristics, with f32 sums and ample workspace, on anygemm's own buffers and stream.
//! It is column-major, so it is asked for Dᵀ = Bᵀ·Aᵀ, and the first operand that it sees is B.

mod api;

use std::rc::Rc;
use std::sync::Arc;

use anygemm::cudarc::driver::CudaStream;
use anygemm::{DType, Device, Layout, Matrix};

use self::api::{Api, Heuristic, Owned, Raw};
use super::{Call, Peer};
use crate::case::{Case, Op, shape};
use crate::check::Operands;
use crate::error::{Error, Result};
use crate::output::note;
use crate::workload::Workload;

const HEURISTICS: usize = 12;
const WORKSPACE_BYTES: usize = 128 << 20;
/// The alignment that cuBLASLt assumes unless it is told of less.
const FULL_ALIGNMENT: u64 = 256;

pub struct CublasLt {
    handle: Owned,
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
    alpha: f32,
    beta: f32,
}

impl CublasLt {
    pub fn load(device: &Device, stream: &Arc<CudaStream>) -> Result<Self> {
        let api = Api::load()?;
        stream.context().bind_to_thread()?;
        // SAFETY: the two functions are a pair, and the version has no preconditions.
        let (handle, version) = unsafe { (api.own(|raw| (api.create)(raw), api.destroy)?, (api.version)()) };
        note!("peer: cuBLASLt {}.{}.{}", version / 10_000, version / 100 % 100, version % 100);
        Ok(Self { handle, api, stream: stream.clone(), workspace: device.zeros([WORKSPACE_BYTES / size_of::<f32>()])? })
    }

    fn describe(&self, workload: &Workload, case: &Case) -> Result<Description> {
        let (api, [a_rows, b_rows]) = (&self.api, workload.row_major());
        // SAFETY: the two functions are a pair.
        let operation =
            unsafe { api.own(|raw| (api.create_operation)(raw, api::COMPUTE_32F, api::R_32F), api.destroy_operation) }?;
        // Read as column-major, a row-major matrix already is the transpose that is wanted.
        for (attribute, row_major) in api::DESC_TRANSPOSE.into_iter().zip([b_rows, a_rows]) {
            // SAFETY: the attribute is an operation's, and an `int32_t`.
            unsafe { api.set(api.set_operation, &operation, attribute, i32::from(!row_major)) }?;
        }
        if case.op == Op::BiasGelu {
            // SAFETY: the attribute is an operation's, and a `uint32_t`.
            unsafe { api.set(api.set_operation, &operation, api::DESC_EPILOGUE, api::EPILOGUE_GELU_BIAS) }?;
        }
        Ok(Description {
            operation,
            first: self.layout(case.input, if b_rows { case.b } else { case.b.t() })?,
            second: self.layout(case.input, if a_rows { case.a } else { case.a.t() })?,
            output: self.layout(case.output, case.d)?,
            alpha: case.alpha,
            beta: case.beta,
        })
    }

    /// Describes a row-major layout as the column-major one of its transpose.
    fn layout(&self, dtype: DType, layout: Layout) -> Result<Owned> {
        let api = &self.api;
        let dtype = match dtype {
            DType::Bf16 => api::R_16BF,
            DType::F16 => api::R_16F,
            DType::F32 => api::R_32F,
            other => return Err(Error::Unsupported(format!("the benchmark knows no cuBLASLt type for {other}"))),
        };
        let ([_, batch, lines, length], strides) = (shape(layout), layout.strides());
        let pitch = strides[strides.len() - 2].max(1) as i64;
        // SAFETY: the two functions are a pair, and the attributes are a layout's, an `int32_t` and an `int64_t`.
        unsafe {
            let create = |raw| (api.create_layout)(raw, dtype, length as u64, lines as u64, pitch);
            let described = api.own(create, api.destroy_layout)?;
            if batch > 1 {
                api.set(api.set_layout, &described, api::LAYOUT_BATCH_COUNT, batch as i32)?;
                api.set(api.set_layout, &described, api::LAYOUT_BATCH_STRIDE, strides[0] as i64)?;
            }
            Ok(described)
        }
    }

    /// The addresses of A, B, C and D. That of a bias is no argument of a call, and goes into `problem`.
    fn bind(&self, problem: &Description, operands: &Operands) -> Result<[u64; 4]> {
        let [a, b, c, d, bias] = operands.cuda_addresses()?;
        if bias != 0 {
            // SAFETY: the attribute is an operation's, and a pointer.
            unsafe { self.api.set(self.api.set_operation, &problem.operation, api::DESC_BIAS, bias as Raw) }?;
        }
        Ok([a, b, c, d])
    }

    fn heuristics(&self, problem: &Description, operands: &Operands) -> Result<Vec<Heuristic>> {
        let (api, [a, b, c, d]) = (&self.api, self.bind(problem, operands)?);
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
        let (mut results, mut found) = ([Heuristic::default(); HEURISTICS], 0);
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
                HEURISTICS as i32,
                results.as_mut_ptr(),
                &raw mut found,
            )
        };
        api.check("list algorithms", status)?;
        Ok(results.into_iter().take(found as usize).filter(|result| result.status == 0).collect())
    }

    /// `operands` must be of the case that `problem` describes, or have admitted it.
    fn multiply(&self, problem: &Description, heuristic: &Heuristic, operands: &mut Operands) -> Result<()> {
        let [a, b, c, d] = self.bind(problem, operands)?.map(|address| address as Raw);
        let workspace = self.workspace.view().cuda_address().unwrap_or_default() as Raw;
        self.stream.context().bind_to_thread()?;
        // SAFETY: the layouts are those of the operands, whose memory, like the workspace, is on this stream and
        // outlives the work queued there.
        let status = unsafe {
            (self.api.matmul)(
                self.handle.raw,
                problem.operation.raw,
                &raw const problem.alpha,
                b,
                problem.first.raw,
                a,
                problem.second.raw,
                &raw const problem.beta,
                c,
                problem.output.raw,
                d,
                problem.output.raw,
                &raw const heuristic.algorithm,
                workspace,
                WORKSPACE_BYTES,
                self.stream.cu_stream().cast(),
            )
        };
        self.api.check("multiply", status)
    }
}

impl Peer for CublasLt {
    fn name(&self) -> &'static str {
        "cublaslt"
    }

    fn fuses(&self, op: Op) -> bool {
        op == Op::BiasGelu
    }

    fn algorithms(&self, workload: &Workload, case: &Case, operands: &Operands) -> Result<Vec<Call<'_>>> {
        self.stream.context().bind_to_thread()?;
        let problem = Rc::new(self.describe(workload, case)?);
        let calls = self.heuristics(&problem, operands)?.into_iter().map(|heuristic| -> Call<'_> {
            let problem = problem.clone();
            Box::new(move |operands| self.multiply(&problem, &heuristic, operands))
        });
        Ok(calls.collect())
    }
}
