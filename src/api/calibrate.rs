//! Times a spread of products and plans on a device, and fits the planner's model of its chip to them.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use kernels::problem::{BLOCK_ALIGNMENT, Chip, DType, Error, Plan, Precision, Product, Result, Target};
use tracing::debug;

use super::device::Device;
use super::layout::Layout;
use super::problem::Problem;
use super::validate::Machine;
use crate::dispatch::{ProductKey, tuning};
use crate::parallel;
use crate::planner::fit::{self, Timings};
use crate::planner::{self, Choice, samples};
use crate::runtime::{Buffer, Executable, Operands, Region, Runtime, cpu};

/// The types that are timed, in turn. Each has an instruction or a rate of its own, and 16-bit floats matter most.
#[rustfmt::skip]
const TYPES: [(DType, Precision); 9] = {
    use {DType::*, Precision::*};
    [(F16, Full), (F32, Full), (Bf16, Full), (F64, Full), (F16, Full), (I8, Full), (F32, Tf32), (Bf16, Full), (C32, Full)]
};
/// The places, in the planner's ranking, of the plans that are timed for each product.
const PLACES: [usize; 7] = [0, 2, 4, 8, 16, 32, 64];
/// The most products. After each of these numbers of them the model is fitted, so that it ranks the next ones better.
const PRODUCTS: usize = 400;
const REFITS: [usize; 3] = [10, 40, 120];
/// The time after which no kernel is compiled or timed. It leaves room for the last of those, and for the fit.
const DEADLINE: Duration = Duration::from_secs(22);
/// The seconds of the calls that are timed together, and the most such calls. A product's sizes are halved until one
/// call should take no longer.
const BURST: f64 = 1e-3;
const MAX_CALLS: usize = 48;
/// The bytes through which the operands rotate, so that no cache holds them. The results have as many.
const ROTATED_BYTES: usize = 256 << 20;

/// What [`Device::calibrate`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Calibration {
    /// How many plans were timed.
    pub timed: usize,
    /// The median share by which the planner mispredicts their times.
    pub error: f64,
    /// The same without the calibration.
    pub default_error: f64,
    /// The tuning file that now holds the calibration. Without one, only this process uses it.
    pub file: Option<PathBuf>,
}

impl Device {
    /// Times kernels of many types and sizes on this card, and keeps its true rates in the [tuning
    /// file](crate::use_tuning_file). Every product on that model of card is then planned with them, in any process, so
    /// its result may round differently than before.
    ///
    /// It blocks for up to 30 s, takes up to 600 MB of the device's memory, and needs the device to itself. The CPU has
    /// no plans, which is an error.
    ///
    /// ```no_run
    /// let found = anygemm::Device::best()?.calibrate()?;
    /// println!("predictions were off by {:.0}%, and are by {:.0}%", 100.0 * found.default_error, 100.0 * found.error);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn calibrate(&self) -> Result<Calibration> {
        self.calibrate_with(None)
    }

    /// [Calibrates](Self::calibrate) the calls that name [`target`](crate::Gemm::target).
    ///
    /// ```no_run
    /// anygemm::Device::best()?.calibrate_for(anygemm::Target::Sm80)?;
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn calibrate_for(&self, target: Target) -> Result<Calibration> {
        self.calibrate_with(Some(target))
    }

    fn calibrate_with(&self, target: Option<Target>) -> Result<Calibration> {
        let (start, first, file) = (Instant::now(), self.runtime().chip(target)?, tuning::writable_file()?);
        let (mut memory, mut chip, mut timings) = (Memory::new(self.runtime(), &first)?, first, Vec::new());
        let (indices, room, mut refits) =
            (Vec::from_iter(0..PRODUCTS), memory.bytes / 2, REFITS.into_iter().peekable());
        // Compiling and timing take turns, since a busy host would spoil the timings.
        for indices in indices.chunks(parallel::cores().min(REFITS[0])).take_while(|_| start.elapsed() < DEADLINE) {
            let entries = parallel::map(indices, |&index| self.entry(index, target, &chip, room));
            let entries: Vec<_> = entries.into_iter().filter_map(Result::transpose).collect::<Result<_>>()?;
            let plans: Vec<_> = entries
                .iter()
                .flat_map(|(key, choices)| choices.iter().map(move |choice| (key, choice.plan())))
                .collect();
            let compile = |&(key, plan): &(&ProductKey, Plan)| {
                (start.elapsed() < DEADLINE).then(|| self.dispatcher().prepare(&ProductKey { plan, ..key.clone() }))
            };
            let mut executables = parallel::map(&plans, compile).into_iter();
            for (ProductKey { product, .. }, choices) in entries {
                let mut plans = Vec::new();
                for (Choice { spec, needs, .. }, executable) in choices.into_iter().zip(&mut executables) {
                    let Some(executable) = executable else { continue };
                    let seconds = memory.time(self.runtime(), &product, &*executable?)?;
                    debug!(problem = %product, plan = %Plan::from(spec.config), us = seconds * 1e6, "timed a plan");
                    plans.push((spec, needs, seconds));
                }
                timings.extend((!plans.is_empty()).then_some(Timings { product, plans }));
            }
            if refits.next_if(|&count| timings.len() >= count && start.elapsed() < DEADLINE).is_some() {
                chip = fit::adjusted(&first, &timings);
            }
        }
        let (chip, timed) = (fit::adjusted(&first, &timings), timings.iter().map(|timings| timings.plans.len()).sum());
        if timed == 0 {
            return Err(Error::driver(format!(
                "{self} compiled no kernel within {DEADLINE:?}: calibrate on a quiet machine"
            )));
        }
        let [default_error, error] = [first, chip].map(|chip| fit::error(&chip, &timings));
        let note = format!("{timed} plans were timed, and are predicted within {:.0}% (median)", 100.0 * error);
        debug!(took = ?start.elapsed(), "calibrated: {note}");
        tuning::keep_calibration(self.runtime(), chip, file.as_deref(), note)?;
        Ok(Calibration { timed, error, default_error, file })
    }

    /// The `index`th product, whose matrices take at most `room` bytes, and its plans. None if the chip lacks its type.
    fn entry(
        &self,
        index: usize,
        target: Option<Target>,
        chip: &Chip,
        room: usize,
    ) -> Result<Option<(ProductKey, Vec<Choice>)>> {
        let ((dtype, precision), mut sizes) = (TYPES[index % TYPES.len()], samples::sizes(index));
        if dtype == DType::F64 && chip.double_rate == 0.0 {
            return Ok(None);
        }
        loop {
            // Of seven products, two have other layouts than a linear layer, and one has unaligned lines.
            let aligned = |size: usize| size.next_multiple_of(16) - usize::from(index % 7 == 6);
            let [batch, m, n, k] = [sizes[0], sizes[1], aligned(sizes[2]), aligned(sizes[3])];
            let a = if index % 7 == 4 { Layout::from([batch, k, aligned(m)]).t() } else { [batch, m, k].into() };
            let b = if matches!(index % 7, 2 | 4) { [batch, k, n].into() } else { Layout::from([batch, n, k]).t() };
            let product = Problem::new(dtype, a, b).precision(precision).validate_for(Machine::of(self, target))?;
            let key = self.key(product, Plan::default(), target)?;
            let (product, chip) = (&key.product, &Chip { distrusted: key.distrusted, ..*chip });
            let bytes: usize = product.matrices().map(|matrix| matrix.bytes()).sum();
            let largest = sizes.iter_mut().max().filter(|size| **size > 1);
            match largest {
                Some(size) if bytes > room || planner::choose(product, chip, Plan::default())?.seconds > BURST => {
                    *size /= 2
                }
                _ => {
                    let plans = planner::ranked(product, chip, Plan::default(), PLACES[PLACES.len() - 1] + 1)?;
                    let choices = PLACES
                        .iter()
                        .filter_map(|&place| plans.get(place))
                        .map(|&plan| planner::choose(product, chip, plan));
                    return Ok(Some((key.clone(), choices.collect::<Result<_>>()?)));
                }
            }
        }
    }
}

/// The memory on which every product is timed.
struct Memory {
    operands: Buffer,
    results: Buffer,
    bytes: usize,
    /// Where the next call's matrices start in each.
    next: usize,
}

impl Memory {
    fn new(runtime: &dyn Runtime, chip: &Chip) -> Result<Self> {
        let bytes = ROTATED_BYTES.min((chip.memory / 16) as usize);
        let (mut data, mut state) = (cpu::zeroed::<u64>(bytes / 8)?, 1_u64);
        for word in &mut data {
            // A chip draws more power on random bits. These make numbers of modest size, in any type.
            state = state.wrapping_mul(0x5851_F42D_4C95_7F2D).wrapping_add(1);
            *word = (state ^ state >> 32) & 0x81FF_81FF_81FF_81FF | 0x3E00_3E00_3E00_3E00;
        }
        let (bytes, mut operands) = (size_of_val(&*data), runtime.allocate(size_of_val(&*data))?);
        runtime.write(&mut operands, Some(bytemuck::cast_slice(&data)))?;
        Ok(Self { operands, results: runtime.allocate(bytes)?, bytes, next: 0 })
    }

    /// The seconds of one call: the better of two bursts.
    fn time(&mut self, runtime: &dyn Runtime, product: &Product, executable: &dyn Executable) -> Result<f64> {
        let [a, b, d] = [product.a, product.b, product.outputs[0]]
            .map(|matrix| matrix.bytes().next_multiple_of(4 * BLOCK_ALIGNMENT as usize));
        let mut call = || {
            let offset = if self.next + d.max(a + b) > self.bytes { 0 } else { self.next };
            self.next = offset + d.max(a + b);
            let matrices = [offset, offset + a].map(|offset| Region { memory: self.operands.memory(), offset });
            let operands = Operands { reports: false, ..Operands::new(&matrices, &[]) };
            executable.run(&operands, &[Region { memory: self.results.memory_mut(), offset }])
        };
        let mut burst = |calls: usize| {
            Ok::<_, Error>(
                runtime.time(&mut || (0..calls).try_for_each(|_| call()))?.as_secs_f64().max(1e-9) / calls as f64,
            )
        };
        executable.reserve()?;
        let calls = ((BURST / burst(1)?.min(burst(1)?)) as usize).clamp(1, MAX_CALLS);
        Ok(burst(calls)?.min(burst(calls)?))
    }
}
