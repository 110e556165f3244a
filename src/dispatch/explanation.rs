//! Reports the resources that a prepared GEMM's kernel uses, and why its plan won.

use std::fmt;
use std::time::Duration;

use kernels::banks::{Conflicts, conflicts};
use kernels::problem::{Plan, Result};
use kernels::tile::Needs;

use super::{Dispatcher, ProductKey, tuning};
use crate::planner;
use crate::runtime::Executable;

/// How many slower plans, and how many impossible ones, the report shows.
const SHOWN: usize = 3;
/// The reason given for a plan that lost although its predicted time is lower.
const OVERRULED: &str = "the search did not reach it, as a first sketch of it seemed slow";

/// A prepared GEMM's plan and what follows from it. It prints as a short report. Where a plan has several kernels,
/// the figures for threads, registers and shared memory are those of the one that multiplies.
///
/// ```
/// use anygemm::{Device, Gemm};
///
/// let device = Device::best()?;
/// let a = device.zeros::<f32>([64, 64])?;
/// let gemm = Gemm::new(&a, &a).prepare()?;
/// match gemm.explain() {
///     Ok(explanation) => {
///         assert_eq!(explanation.plan, gemm.plan());
///         println!("{explanation}");
///     }
///     Err(error) => assert!(error.to_string().contains("the CPU")),
/// }
/// # Ok::<(), anygemm::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// The complete plan.
    pub plan: Plan,
    /// The moduli with which the product is emulated on 8-bit integers, or the fewest on a chip without f64. None if it
    /// is native. The plan and the figures of a block are then those of the kernel that multiplies the residues.
    pub moduli: Option<usize>,
    /// Whether the plan comes from the tuning file.
    pub tuned: bool,
    /// The threads of a block.
    pub threads: u32,
    /// The registers that each thread starts with.
    pub registers: u32,
    /// Whether `registers` is the planner's estimate, because the driver does not report it.
    pub registers_estimated: bool,
    /// The shared memory of a block, in bytes.
    pub shared_bytes: u32,
    /// The share of an SM's (or Xe core's) threads, from 0 to 1, that its resident blocks use.
    pub occupancy: f64,
    /// The predicted wavefronts of the main loop's reads of shared memory, over the fewest that could move those bytes:
    /// 1 has no bank conflict. None if threads make no such access, and on Intel's GPUs, whose banks differ.
    pub read_conflicts: Option<f64>,
    /// As `read_conflicts`, for the main loop's writes to shared memory.
    pub write_conflicts: Option<f64>,
    /// A call's time by the cost model, which is made to rank plans and may be far off.
    pub predicted: Duration,
    /// The peak operations a second of the plan's instruction in the cost model, at the chip's top clock.
    pub peak_flops: f64,
    /// The device's memory bandwidth in the cost model, in bytes a second.
    pub bandwidth: f64,
    /// The other candidates: a refused tuned plan, the feasible ones by predicted time, and then the infeasible ones.
    pub dropped: Vec<Dropped>,
}

/// A plan that was considered and not chosen.
///
/// ```
/// # use anygemm::{Device, Gemm};
/// let a = Device::best()?.zeros::<f32>([64, 64])?;
/// if let Ok(explanation) = Gemm::new(&a, &a).prepare()?.explain() {
///     let impossible = explanation.dropped.iter().filter(|dropped| dropped.predicted.is_none());
///     impossible.for_each(|dropped| println!("{}: {}", dropped.plan, dropped.reason));
/// }
/// # Ok::<(), anygemm::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Dropped {
    /// The plan. It is empty for a tuned plan that cannot be read.
    pub plan: Plan,
    /// The plan's time by the cost model, if the plan is feasible.
    pub predicted: Option<Duration>,
    /// Why the plan was not chosen.
    pub reason: String,
}

impl Explanation {
    pub(crate) fn new(dispatcher: &Dispatcher, key: &ProductKey, executable: &dyn Executable) -> Result<Self> {
        let (plan, chip) = (executable.plan(), dispatcher.chip_for(key)?);
        let emulation = dispatcher.emulation(&ProductKey { plan, ..key.clone() })?;
        let product = emulation.as_ref().map_or(&key.product, |it| &it.parts[it.main()].0.product);
        let choice = planner::choose(product, &chip, plan)?;
        let usage = executable.usage().expect("each plan has a kernel that multiplies");
        let (threads, shared_bytes) = (usage.threads, usage.shared_bytes);
        let registers = usage.registers.unwrap_or(choice.needs.registers);
        let blocks = Needs { threads, shared_bytes, registers, ..choice.needs }.blocks_per_sm(&chip);
        let Conflicts { reads, writes } = conflicts(&choice.spec);

        let stored = tuning::stored_plan(dispatcher, key);
        let tuned = matches!(stored, Some(Ok(stored)) if stored == plan);
        let others = match &emulation {
            None => planner::dropped(product, &chip, key.plan, plan),
            Some(emulation) if emulation.scheme.is_alone => Vec::new(),
            Some(emulation) => vec![(Plan { emulate: Some(false), ..Plan::default() }, Ok(emulation.times.native))],
        };
        let seconds = emulation.as_ref().map_or(choice.seconds, |emulation| emulation.times.emulated);
        let scheme = emulation.as_ref().map(|emulation| emulation.scheme);
        let products = scheme.map_or(1.0, |it| it.planes(0).len() as f64 / f64::from(it.dtype.parts().pow(2)));
        let others = others.into_iter().map(|(plan, verdict)| {
            let predicted = verdict.as_ref().ok().map(|&seconds| duration(seconds));
            let reason = verdict.map(|other| match other / seconds {
                _ if tuned => "tuning preferred another".into(),
                ratio if ratio < 1.0 && scheme.is_none() => {
                    format!("it is predicted to take {ratio:.3} times as long, but {OVERRULED}")
                }
                ratio => format!("it is predicted to take {ratio:.3} times as long"),
            });
            Dropped { plan, predicted, reason: reason.unwrap_or_else(|reason| reason) }
        });
        Ok(Self {
            plan,
            moduli: scheme.map(|scheme| scheme.moduli(0)),
            tuned,
            threads,
            registers,
            registers_estimated: usage.registers.is_none(),
            shared_bytes,
            occupancy: (f64::from(blocks * threads) / f64::from(chip.threads_per_sm)).min(1.0),
            read_conflicts: reads,
            write_conflicts: writes,
            predicted: duration(seconds),
            peak_flops: choice.peak_flops(&chip) / products,
            bandwidth: chip.bandwidth,
            dropped: stored.and_then(Result::err).map(|refused| *refused).into_iter().chain(others).collect(),
        })
    }
}

fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { plan, threads, registers, shared_bytes, predicted, .. } = self;
        let source = if self.registers_estimated { "estimated" } else { "as compiled" };
        let [reads, writes] = [self.read_conflicts, self.write_conflicts]
            .map(|conflicts| conflicts.map_or("no figure".into(), |ratio| format!("{ratio:.2}×")));
        writeln!(f, "{} plan: {plan}", if self.tuned { "tuned" } else { "chosen" })?;
        match self.moduli {
            Some(moduli) => {
                writeln!(f, "arithmetic: emulated on 8-bit integers with {moduli} moduli, where the guard allows")?
            }
            None => writeln!(f, "arithmetic: native")?,
        }
        writeln!(
            f,
            "block: {threads} threads of {registers} registers ({source}), {shared_bytes} bytes of shared memory"
        )?;
        writeln!(f, "occupancy: {:.0}%", 100.0 * self.occupancy)?;
        writeln!(f, "predicted shared-memory wavefronts: reads {reads}, writes {writes}")?;
        write!(f, "predicted time: {predicted:.1?}")?;
        for (exists, verdict) in [(true, "lost"), (false, "cannot exist")] {
            let mut dropped: Vec<_> = self.dropped.iter().filter(|one| one.predicted.is_some() == exists).collect();
            write!(f, "\nother plans that {verdict}: {}", dropped.len())?;
            dropped.dedup_by_key(|one| if exists { Ok(one.plan) } else { Err(&one.reason) });
            dropped
                .iter()
                .take(SHOWN)
                .try_for_each(|Dropped { plan, reason, .. }| write!(f, "\n  {plan}\n    {reason}"))?;
        }
        Ok(())
    }
}
