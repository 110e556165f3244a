//! The first-use proof. Except on Hopper through CUDA, a route (an MMA instruction with a copy) is used only after it
//! has multiplied small whole numbers as the CPU does. A route that fails is left out of every plan.

use std::mem::take;
use std::sync::LazyLock;
use std::{env, thread};

use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};
use kernels::problem::{DType, Error, Plan, Precision, Product, Result, Target};
use kernels::registry;
use tracing::{debug, warn};

use super::device::Device;
use super::layout::Layout;
use super::problem::Problem;
use super::validate::Machine;
use crate::cache::Cache;
use crate::dispatch::{Dispatcher, ProductKey};
use crate::runtime::disk_cache::{DiskCache, Key};
use crate::runtime::{Operands, Region, cpu, process};
use crate::{parallel, planner};

/// M, N and K of the proof: several tiles and steps with ragged ends, and lines that every copy reads in place.
const SIZES: [usize; 3] = [80, 112, 192];

/// What `ANYGEMM_PROVE` asks for: proofs on every chip, or on none.
static ASKED: LazyLock<Option<bool>> = LazyLock::new(|| match env::var("ANYGEMM_PROVE").ok()?.trim() {
    "0" => Some(false),
    "1" => Some(true),
    "" => None,
    other => {
        warn!("ANYGEMM_PROVE is {other:?}, not 0 or 1, so it is ignored");
        None
    }
});

/// All of a product that decides which forms of a route's instructions it uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Subject {
    target: Option<Target>,
    types: [DType; 2],
    precision: Precision,
    /// Whether A and B are row-major, and whether they are 2:4.
    by_rows: [bool; 2],
    sparse: [bool; 2],
}

/// The routes that have failed, for each subject with the `mma` and `copy` that the caller fixed.
pub(crate) type Verdicts = Cache<(Subject, Plan), u64>;

impl Device {
    /// The key by which `product` is planned. This proves the routes that its plan may take, unless that is done.
    pub(crate) fn key(&self, product: Product, plan: Plan, target: Option<Target>) -> Result<ProductKey> {
        let (description, mut distrusted) = (self.description(), 0);
        if description.target.is_none() {
            return Ok(ProductKey { product, plan, target, distrusted });
        }
        process::require_own_drivers()?;
        if ASKED.unwrap_or(!description.has_been_tested) && !product.is_empty() {
            let (a, b, method) = (product.a, product.b, product.method);
            let subject = Subject {
                target,
                types: [a.dtype, b.dtype],
                precision: method.precision,
                by_rows: [a, b].map(|operand| operand.form().inner == 1),
                sparse: [0, 1].map(|input| method.sparse.is_some_and(|sparse| sparse.input == input)),
            };
            let key = ProductKey { product: product.clone(), plan, target, distrusted };
            let mut fixed = Plan { mma: plan.mma, copy: plan.copy, ..Plan::default() };
            let scheme = planner::ozaki::scheme(&product, &*self.dispatcher().chip_for(&key)?, plan)?;
            if scheme.is_some() {
                let (bytes, fixed) =
                    (Subject { types: [DType::U8; 2], by_rows: [true, false], ..subject }, take(&mut fixed));
                let sample = || bytes.problem().validate_for(Machine::of(self, target));
                distrusted = self.verdicts().get(&(bytes, fixed), || self.failing_routes(bytes, &sample()?, fixed))?;
            }
            if scheme.is_none_or(|scheme| !scheme.is_alone) {
                distrusted |=
                    self.verdicts().get(&(subject, fixed), || self.failing_routes(subject, &product, fixed))?;
            }
        }
        Ok(ProductKey { product, plan, target, distrusted })
    }

    /// Each failure may make the planner turn to routes that it would not have tried, so this goes in rounds.
    fn failing_routes(&self, subject: Subject, product: &Product, fixed: Plan) -> Result<u64> {
        let (mut chip, mut tried) = (self.runtime().chip(subject.target)?, 0);
        loop {
            let routes = planner::routes(&chip, product, fixed).into_iter().map(|(mma, copy)| (mma.kind(), copy.kind));
            let routes: Vec<_> = routes.filter(|&(mma, copy)| tried & registry::route_bit(mma, copy) == 0).collect();
            if routes.is_empty() {
                return Ok(chip.distrusted);
            }
            let faults = parallel::map(&routes, |&(mma, copy)| {
                self.fault(subject, Plan { mma: Some(mma), copy: Some(copy), ..Plan::default() })
            });
            for ((mma, copy), fault) in routes.into_iter().zip(faults) {
                tried |= registry::route_bit(mma, copy);
                if let Some(fault) = fault? {
                    let ([a, b], target) = (subject.types, chip.target);
                    warn!(
                        "on {self}, mma={mma} with copy={copy} for {target} is not used on {a} × {b}, because {fault}"
                    );
                    chip.distrusted |= registry::route_bit(mma, copy);
                }
            }
        }
    }

    /// What is wrong with a route, if anything. The disk cache remembers a success for all processes with this driver.
    fn fault(&self, subject: Subject, route: Plan) -> Result<Option<String>> {
        let words = format!("{} proves {route} on {subject:?}", env!("CARGO_PKG_VERSION"));
        let (key, cache) = (Key::of(&[&self.description().identity, &words]), DiskCache::locate());
        if cache.as_ref().is_some_and(|cache| cache.get(key).is_some()) {
            return Ok(None);
        }
        let product = subject.problem().validate_for(Machine::of(self, subject.target))?;
        let (expected, mut outcome) =
            (multiply(Device::host().dispatcher(), &product, Plan::default(), None)?, Ok(Vec::new()));
        // Failing to open the queue says nothing of the route. A thread of its own has no graph capture under way.
        let aside = || {
            self.runtime().aside(&mut |runtime| {
                outcome = multiply(&Dispatcher::new(runtime), &product, route, subject.target);
                Ok(())
            })
        };
        let joined = thread::scope(|scope| thread::Builder::new().spawn_scoped(scope, aside).map(|it| it.join()));
        joined
            .map_err(|error| Error::driver(format!("cannot start a thread to prove {route} on {self}: {error}")))?
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        let found = match outcome {
            // The planner will refuse the caller's product for the same reason, and in its terms.
            Err(Error::Unsupported(_)) => return Ok(None),
            Err(error @ Error::Driver(_)) => return Ok(Some(format!("its proof failed to run: {error}"))),
            found => found?,
        };
        let size = product.outputs[0].dtype.size();
        let wrong = found.chunks(size).zip(expected.chunks(size)).filter(|(found, expected)| found != expected).count();
        if wrong > 0 {
            return Ok(Some(format!("{wrong} of the {} results of its proof were wrong", expected.len() / size)));
        }
        debug!(device = %self.id(), %route, "proved a route");
        _ = cache.map(|cache| cache.put(key, &[]));
        Ok(None)
    }
}

impl Subject {
    fn problem(self) -> Problem {
        let ([m, n, k], [a, b]) = (SIZES, self.types);
        let layout = |[rows, columns]: [usize; 2], by_rows| match by_rows {
            true => Layout::from([rows, columns]),
            false => Layout::from([columns, rows]).t(),
        };
        let operands = Problem::new(a, layout([m, k], self.by_rows[0]), layout([k, n], self.by_rows[1]));
        operands.types(a, b).precision(self.precision).sparse(self.sparse)
    }
}

/// The bytes of D, for operands that are the same in every call. Zeros are valid metadata for a 2:4 operand.
fn multiply(dispatcher: &Dispatcher, product: &Product, plan: Plan, target: Option<Target>) -> Result<Vec<u8>> {
    let executable = dispatcher.prepare(&ProductKey { product: product.clone(), plan, target, distrusted: 0 })?;
    let runtime = dispatcher.runtime();
    let buffers = product.matrices().zip(0..).map(|(matrix, index)| {
        let count = matrix.bytes() / matrix.dtype.part().size();
        let data = (index < 2)
            .then(|| Vec::from_iter((0..count).flat_map(|place| number(matrix.dtype.part(), 2 * place + index))));
        runtime.filled(matrix.bytes(), data.as_deref())
    });
    let mut buffers = buffers.collect::<Result<Vec<_>>>()?;
    let (mut d, mut bytes) =
        (buffers.pop().expect("a product has an output"), cpu::zeroed(product.outputs[0].bytes())?);
    let matrices: Vec<_> = buffers.iter().map(|buffer| Region { memory: buffer.memory(), offset: 0 }).collect();
    executable.run(&Operands::new(&matrices, &[]), &[Region { memory: d.memory_mut(), offset: 0 }])?;
    runtime.read(d.memory(), 0, &mut bytes).map(|()| bytes)
}

/// The bytes of a whole number from −2 to 2, or from 0 to 4 if `dtype` has no sign. It varies irregularly with `seed`.
fn number(dtype: DType, seed: usize) -> Vec<u8> {
    let number = ((seed as u32).wrapping_mul(0x9E37_79B9).rotate_left(13).wrapping_mul(0x85EB_CA6B) >> 16) % 5;
    let signed = number as f32 - 2.0;
    match dtype {
        DType::Bf16 => bf16::from_f32(signed).to_le_bytes().into(),
        DType::F16 => f16::from_f32(signed).to_le_bytes().into(),
        DType::F32 => signed.to_le_bytes().into(),
        DType::F64 => f64::from(signed).to_le_bytes().into(),
        DType::E4m3 => vec![F8E4M3::from_f32(signed).to_bits()],
        DType::E5m2 => vec![F8E5M2::from_f32(signed).to_bits()],
        DType::I8 => (signed as i8).to_le_bytes().into(),
        _ => vec![number as u8],
    }
}
