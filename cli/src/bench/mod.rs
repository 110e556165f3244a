//! `anygemm bench`: checks each problem, then times it with each plan, in turn with a peer if one is asked for.
//! `docs/benchmark.md` states the method.

#[cfg(feature = "cuda")]
mod cublaslt;
mod replay;
mod report;

use anygemm::{DType, Device, Plan};
use rayon::prelude::*;

pub use self::replay::PlanningListener;
use self::report::{Report, Timing};
use crate::args::{self, Bench, TimedData};
use crate::case::Case;
use crate::check::Operands;
use crate::error::{Error, Result};
use crate::machine::Machine;
use crate::output::note;
use crate::timing::{Arena, Call, Clock, Side, race};
use crate::workload::Workload;

/// How many timings of each side go into the reported median.
const ROUNDS: usize = 11;
/// How many times each of a peer's algorithms is timed to choose the fastest.
const TUNING_ROUNDS: usize = 5;

/// More calls than the library waits for before it compiles a kernel for one shape.
const WARMING_CALLS: usize = 32;

/// Another library to compare with.
pub trait Peer {
    /// The library that is timed on `workload`.
    fn name(&self, workload: &Workload) -> &'static str;
    /// The workload that the peer is timed on in place of `workload`: the nearest that it supports, on the same inputs.
    fn counterpart(&self, workload: &Workload) -> Workload;
    /// The peer's algorithms for operands that are aligned like `operands`.
    fn algorithms(&self, workload: &Workload, case: &Case, operands: &Operands) -> Result<Vec<Call<'_>>>;
    /// Queues a plain product of the A, B and D at these addresses, by the algorithm that the peer names first.
    fn multiply_unprepared(&self, workload: &Workload, case: &Case, addresses: [u64; 3]) -> Result<()>;
}

pub fn run(args: &Bench) -> Result<()> {
    if args.replay {
        return args.player.map_or_else(|| replay::run(args), |player| replay::play(args, player));
    }
    let chosen = args.problems.read()?;
    let machine = Machine::open(&args.on)?;
    let workloads = chosen.map_or_else(|| args.problems.select("the short suite", short_suite(&machine.device)), Ok)?;
    let bench = Session {
        peer: args.against.map(|peer| load(peer, &machine.device)).transpose()?,
        plans: if args.plan.is_empty() { vec![Plan::default()] } else { args.plan.clone() },
        clock: Clock::new(&machine.device)?,
        machine,
        data: args.data,
        explain: args.explain,
        unprepared: args.unprepared,
    };
    let mut kinds: Vec<_> = workloads.iter().map(|workload| args.data.of(workload).to_string()).collect();
    kinds.sort_unstable();
    kinds.dedup();
    note!("timing {} {}", kinds.join(" and "), bench.clock);

    let peers = workloads.iter().filter_map(|workload| Some(bench.peer.as_ref()?.name(workload)));
    let mut report = Report::start(
        args.format,
        &workloads,
        bench.plans.len() + usize::from(args.unprepared),
        &peers.collect::<Vec<_>>(),
    )?;
    let ran = workloads.iter().try_for_each(|workload| bench.workload(workload, &mut report));
    let verdict = report.finish();
    ran.and(verdict)
}

pub fn load(args::Peer::Cublaslt: args::Peer, device: &Device) -> Result<Box<dyn Peer>> {
    #[cfg(feature = "cuda")]
    if let Some(stream) = device.cuda_stream() {
        return Ok(Box::new(cublaslt::CublasLt::load(device, stream)?));
    }
    Err(Error::Unsupported(
        format!("cuBLASLt cannot run on {device}: choose --device cuda, or leave out --against").into(),
    ))
}

/// A few problems of each kind that take seconds in all.
fn short_suite(device: &Device) -> Vec<Workload> {
    let side = match (device.id(), device.units()) {
        (anygemm::DeviceId::Cuda(_), _) => 4096,
        (_, 16..) => 1024,
        _ => 512,
    };
    vec![
        Workload::plain("square", DType::Bf16, [side; 3], 1),
        Workload::plain("square", DType::F16, [side; 3], 1),
        Workload::plain("square", DType::F32, [side; 3], 1),
        Workload::plain("prefill", DType::Bf16, [side / 8, 2 * side, side], 1),
        Workload::plain("decode", DType::Bf16, [16, 2 * side, side], 1),
        Workload::plain("awkward", DType::Bf16, [side - 1; 3], 1),
        Workload::plain("batched", DType::Bf16, [128; 3], side / 16),
    ]
}

struct Session {
    machine: Machine,
    clock: Clock,
    peer: Option<Box<dyn Peer>>,
    plans: Vec<Plan>,
    data: TimedData,
    explain: bool,
    unprepared: bool,
}

/// A peer's fastest algorithm.
struct Rival<'a> {
    name: &'static str,
    side: Side<'a>,
}

impl Session {
    /// Reports one row for each plan. It fails only if the run cannot go on.
    fn workload(&self, workload: &Workload, report: &mut Report) -> Result<()> {
        let mut arena =
            match workload.case().and_then(|case| Arena::new(&self.machine.device, case, self.data.of(workload))) {
                Ok(arena) => arena,
                Err(error) => {
                    return self
                        .plans
                        .iter()
                        .try_for_each(|plan| report.untimed(workload, &plan.to_string(), error.clone()));
                }
            };
        let (machine, operands) = (&self.machine, arena.operands());
        let prepare = |&plan| operands.prepare(machine, plan).and_then(|kernel| Ok((operands.plan(&kernel)?, kernel)));
        let kernels: Vec<_> = self.plans.par_iter().with_max_len(1).map(prepare).collect();

        for (_, kernel) in kernels.iter().flatten().filter(|_| self.explain) {
            note!(
                "{workload}: {}",
                operands.explain(kernel).map_or_else(|why| why.to_string(), |text| text.to_string())
            );
        }

        let peer = self.peer.as_deref().filter(|_| kernels.iter().any(Result::is_ok));
        let mut rival = peer.and_then(|peer| {
            let (name, tuned) = (peer.name(workload), self.tune(peer, workload, &mut arena));
            Some(Rival { name, side: tuned.map_err(|error| report.without_peer(workload, name, error)).ok()? })
        });
        let prepared = self.plans.iter().zip(kernels).map(|(&asked, kernel)| match kernel {
            Ok((plan, kernel)) => {
                (plan.to_string(), Ok(Box::new(move |operands: &mut Operands| operands.multiply(&kernel)) as Call<'_>))
            }
            Err(error) => (asked.to_string(), Err(error)),
        });
        let mut calls: Vec<_> = prepared.collect();
        calls.extend(self.unprepared.then(|| ("unprepared".into(), self.warm(&mut arena))));
        for (plan, call) in calls {
            let give_up = &mut |name: &str, error| report.without_peer(workload, name, error);
            match call.and_then(|call| self.time(call, rival.as_mut(), &mut arena, give_up)) {
                Ok(timing) => report.timed(workload, &arena.case, &plan, timing)?,
                Err(error) => report.untimed(workload, &plan, error)?,
            }
            // After a fault in a kernel the device accepts no more work.
            self.machine.device.synchronize()?;
        }
        Ok(())
    }

    /// The call that is not prepared, checked as it runs at first and then repeated until it runs its fastest kernel.
    fn warm(&self, arena: &mut Arena) -> Result<Call<'_>> {
        let call: Call<'_> = Box::new(|operands| operands.multiply_unprepared(&self.machine));
        arena.check_exactly(&call)?;
        for _ in 0..2 {
            (0..WARMING_CALLS).try_for_each(|_| call(&mut arena.sets[0]))?;
            self.machine.device.finish_compiling();
        }
        Ok(call)
    }

    /// The peer's fastest algorithm that passes the check.
    fn tune<'a>(&'a self, peer: &'a dyn Peer, workload: &Workload, arena: &mut Arena) -> Result<Side<'a>> {
        let device = &self.machine.device;
        let workload = &peer.counterpart(workload);
        let case = workload.case()?;
        arena.sets.iter_mut().try_for_each(|set| set.admit(device, &case))?;
        let calls = peer.algorithms(workload, &case, &arena.sets[0])?;
        let mut refusal = Error::Unsupported("it offers no algorithm for this problem".into());
        let sides = calls.into_iter().map(|call| self.clock.record(call, &mut arena.sets));
        let mut sides: Vec<_> = sides.filter_map(|side| side.map_err(|error| refusal = error).ok()).collect();
        let seconds = race(&mut sides.iter_mut().collect::<Vec<_>>(), &mut arena.sets, TUNING_ROUNDS)?;
        let check = |side: &Side<'_>| arena.check_peer(device, case, &side.call);
        let (side, passed_over) =
            fastest_right(seconds.into_iter().zip(sides).collect(), check).unwrap_or(Err(refusal))?;
        if let Some(passed_over) = passed_over {
            note!(
                "{workload}: {} is timed with its fastest algorithm that passes the check; {passed_over}",
                peer.name(workload)
            );
        }
        Ok(side)
    }

    /// Times `call` against `rival`. If that fails, `give_up` is told why, and `call` is timed alone.
    fn time<'a>(
        &'a self,
        call: Call<'a>,
        rival: Option<&mut Rival<'a>>,
        arena: &mut Arena,
        give_up: &mut dyn FnMut(&str, Error),
    ) -> Result<Timing> {
        arena.check_exactly(&call)?;
        arena.check_precision_once(&call)?;
        let mut ours = self.clock.record(call, &mut arena.sets)?;
        if let Some(Rival { name, side }) = rival {
            match race(&mut [&mut ours, side], &mut arena.sets, ROUNDS) {
                Ok(seconds) => return Ok(Timing { seconds: seconds[0], peer: Some((name, seconds[1])) }),
                Err(error) => give_up(name, error),
            }
        }
        Ok(Timing { seconds: race(&mut [&mut ours], &mut arena.sets, ROUNDS)?[0], peer: None })
    }
}

/// The fastest of the timed algorithms that passes `check`, with a note on any faster ones that failed. If all fail,
/// the result is the error of the fastest; if there are none, it is nothing.
fn fastest_right<T>(
    mut timed: Vec<(f64, T)>,
    mut check: impl FnMut(&T) -> Result<()>,
) -> Option<Result<(T, Option<String>)>> {
    timed.sort_by(|one, other| one.0.total_cmp(&other.0));
    let (least, mut first_fault) = (timed.first()?.0, None);
    for (faster, (seconds, algorithm)) in timed.into_iter().enumerate() {
        match check(&algorithm) {
            Ok(()) => {
                let share = least / seconds;
                let words = |fault| format!("{faster} failed it, the fastest in {share:.3} of the time: {fault}");
                return Some(Ok((algorithm, first_fault.map(words))));
            }
            Err(fault @ Error::Wrong(_)) => _ = first_fault.get_or_insert(fault),
            Err(error) => return Some(Err(error)),
        }
    }
    first_fault.map(Err)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_is_timed_with_its_fastest_algorithm_that_is_right() {
        let choose = |wrong: &[char]| {
            let check =
                |name: &char| if wrong.contains(name) { Err(Error::Wrong(format!("{name} is off"))) } else { Ok(()) };
            fastest_right(vec![(4.0, 'c'), (1.0, 'a'), (2.0, 'b')], check).unwrap().map_err(|error| error.to_string())
        };
        assert_eq!(choose(&['b']), Ok(('a', None)));
        assert_eq!(choose(&['a']), Ok(('b', Some("1 failed it, the fastest in 0.500 of the time: a is off".into()))));
        assert_eq!(choose(&['a', 'b', 'c']), Err("a is off".into()));
    }
}
