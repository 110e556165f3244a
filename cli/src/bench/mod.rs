//! `anygemm bench`: checks each problem, then times it with each plan, in turn with a peer if one is asked for.
//! `docs/benchmark.md` states the method.

mod arena;
mod clock;
#[cfg(feature = "cuda")]
mod cublaslt;
#[cfg(feature = "cuda")]
mod graph;
mod report;

use anygemm::{Device, Plan, Unbound};
use rayon::prelude::*;

use self::arena::Arena;
use self::clock::{Clock, Side};
use self::report::{Report, Timing};
use crate::args::{self, Bench, TimedData};
use crate::case::{Case, Op};
use crate::check::{Data, Operands};
use crate::devices::Machine;
use crate::error::{Error, Result};
use crate::output::note;
use crate::workload::Workload;

/// The timings of each side of which the median is reported.
const ROUNDS: usize = 11;
/// The timings of each of a peer's algorithms by which the fastest is chosen.
const TUNING_ROUNDS: usize = 5;

/// Queues one product of the operands.
type Call<'a> = Box<dyn Fn(&mut Operands) -> Result<()> + 'a>;

/// Another library to compare with.
trait Peer {
    fn name(&self) -> &'static str;
    /// Whether it has `op` of its own. If not, it is timed on the product alone.
    fn fuses(&self, op: Op) -> bool;
    /// The ways in which it offers to multiply operands that are aligned like `operands`.
    fn algorithms(&self, workload: &Workload, case: &Case, operands: &Operands) -> Result<Vec<Call<'_>>>;
}

pub fn run(args: &Bench) -> Result<()> {
    let chosen = args.problems.read()?;
    let machine = Machine::open(&args.on)?;
    let workloads = chosen.unwrap_or_else(|| short_suite(&machine.device));
    let data = match args.data {
        TimedData::Normal => Data::Normal,
        TimedData::SmallInt => Data::Integers { limit: 3, one_in: 1 },
    };
    let bench = Session {
        peer: args.against.map(|peer| load(peer, &machine.device)).transpose()?,
        plans: if args.plan.is_empty() { vec![Plan::default()] } else { args.plan.clone() },
        clock: Clock::new(&machine.device)?,
        machine,
        data,
    };
    note!("timing {data} {}", bench.clock);

    let peer = bench.peer.as_ref().map(|peer| peer.name());
    let mut report = Report::start(args.format, &workloads, bench.plans.len(), peer)?;
    let ran = workloads.iter().try_for_each(|workload| bench.workload(workload, &mut report));
    let verdict = report.finish();
    ran.and(verdict)
}

fn load(args::Peer::Cublaslt: args::Peer, device: &Device) -> Result<Box<dyn Peer>> {
    #[cfg(feature = "cuda")]
    if let Some(stream) = device.cuda_stream() {
        return Ok(Box::new(cublaslt::CublasLt::load(device, stream)?));
    }
    Err(Error::Unsupported(format!("cuBLASLt cannot run on {device}: choose --device cuda, or leave out --against")))
}

/// A few problems of each kind that take seconds in all.
fn short_suite(device: &Device) -> Vec<Workload> {
    let side = match (device.id(), device.units()) {
        (anygemm::DeviceId::Cuda(_), _) => 4096,
        (_, 16..) => 1024,
        _ => 512,
    };
    vec![
        Workload::plain("square", "bf16", [side; 3], 1),
        Workload::plain("square", "f16", [side; 3], 1),
        Workload::plain("square", "f32", [side; 3], 1),
        Workload::plain("prefill", "bf16", [side / 8, 2 * side, side], 1),
        Workload::plain("decode", "bf16", [16, 2 * side, side], 1),
        Workload::plain("awkward", "bf16", [side - 1; 3], 1),
        Workload::plain("batched", "bf16", [128; 3], side / 16),
    ]
}

struct Session {
    machine: Machine,
    clock: Clock,
    peer: Option<Box<dyn Peer>>,
    plans: Vec<Plan>,
    data: Data,
}

impl Session {
    /// Reports one row for each plan. It fails only if the run cannot go on.
    fn workload(&self, workload: &Workload, report: &mut Report) -> Result<()> {
        let mut arena = match workload.case().and_then(|case| Arena::new(&self.machine.device, case, self.data)) {
            Ok(arena) => arena,
            Err(error) => return self.plans.iter().try_for_each(|&plan| report.untimed(workload, plan, error.clone())),
        };
        let (machine, operands) = (&self.machine, arena.operands());
        let prepare = |&plan| operands.prepare(machine, plan).and_then(|kernel| Ok((operands.plan(&kernel)?, kernel)));
        let kernels: Vec<_> = self.plans.par_iter().with_max_len(1).map(prepare).collect();

        let peer = self.peer.as_deref().filter(|_| kernels.iter().any(Result::is_ok));
        let mut peer = peer.map(|peer| self.tune(peer, workload, &mut arena)).transpose().unwrap_or_else(|error| {
            report.without_peer(workload, error);
            None
        });
        for (&asked, kernel) in self.plans.iter().zip(kernels) {
            match kernel {
                Err(error) => report.untimed(workload, asked, error)?,
                Ok((plan, kernel)) => match self.time(&kernel, peer.as_mut(), &mut arena) {
                    Ok(timing) => report.timed(workload, &arena.case, plan, timing)?,
                    Err(error) => report.untimed(workload, plan, error)?,
                },
            }
            // After a fault in a kernel the device accepts no more work.
            self.machine.device.synchronize()?;
        }
        Ok(())
    }

    /// The peer's fastest algorithm, checked.
    fn tune<'a>(&'a self, peer: &'a dyn Peer, workload: &Workload, arena: &mut Arena) -> Result<Side<'a>> {
        let device = &self.machine.device;
        let case = if peer.fuses(arena.case.op) { arena.case } else { workload.product().case()? };
        arena.sets.iter_mut().try_for_each(|set| set.admit(device, &case))?;
        let calls = peer.algorithms(workload, &case, &arena.sets[0])?;
        let mut refusal = Error::Unsupported("it offers no algorithm for this problem".into());
        let sides = calls.into_iter().map(|call| self.clock.record(call, &mut arena.sets));
        let mut sides: Vec<_> = sides.filter_map(|side| side.map_err(|error| refusal = error).ok()).collect();
        let seconds = clock::race(&mut sides.iter_mut().collect::<Vec<_>>(), &mut arena.sets, TUNING_ROUNDS)?;
        let (_, fastest) = seconds.into_iter().zip(sides).min_by(|a, b| a.0.total_cmp(&b.0)).ok_or(refusal)?;
        arena.check_peer(device, case, &fastest.call)?;
        Ok(fastest)
    }

    fn time<'a>(&'a self, kernel: &Unbound, peer: Option<&mut Side<'a>>, arena: &mut Arena) -> Result<Timing> {
        let kernel = kernel.clone();
        let call: Call<'_> = Box::new(move |operands| operands.multiply(&kernel));
        arena.check_exactly(&call)?;
        arena.check_precision_once(&call)?;
        let mut ours = self.clock.record(call, &mut arena.sets)?;
        let mut sides: Vec<_> = [&mut ours].into_iter().chain(peer).collect();
        let seconds = clock::race(&mut sides, &mut arena.sets, ROUNDS)?;
        Ok(Timing { seconds: seconds[0], peer_seconds: seconds.get(1).copied() })
    }
}
