//! Picks the fastest of some plans by a deadline. Threads compile as many as they can, and a *heat* times each briefly.
//! The best then meet the default in a *final*, on fresh timings, so that no plan wins by luck.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kernels::problem::{Error, Plan, Result};

use super::Tuned;
use super::rig::Rig;
use crate::dispatch::{Dispatcher, ProductKey};
use crate::parallel;
use crate::runtime::Executable;

use tracing::debug;

/// The deadlines, from the start, for compiling, for starting a heat, and for starting a round of the final.
const COMPILING_ENDS: Duration = Duration::from_millis(2500);
const HEATS_END: Duration = Duration::from_millis(5000);
const FINAL_ENDS: Duration = Duration::from_millis(6500);
const HEAT_ROUNDS: usize = 2;
/// How many plans meet the default in the final.
const FINALISTS: usize = 6;
const FINAL_ROUNDS: usize = 15;
/// The fewest rounds of the final that measure the noise well enough to replace the default.
const LEAST_ROUNDS: usize = 3;
/// The seconds of a burst of calls that are timed together, and the most calls in it.
const BURST: f64 = 2e-3;
const MAX_CALLS: usize = 128;
/// The longest rest in seconds. Each burst is followed by a rest twice as long, which keeps a GPU within its power.
const MAX_REST: f64 = 20e-3;
/// The least relative noise. It covers what varies only between processes, such as where memory lies.
const LEAST_NOISE: f64 = 0.01;

struct Runner {
    executable: Arc<dyn Executable>,
    calls: usize,
    /// The time of one call in each burst, in ascending order.
    seconds: Vec<f64>,
}

impl Runner {
    fn warm_up(executable: Arc<dyn Executable>, rig: &mut Rig<'_>) -> Result<Self> {
        executable.reserve()?;
        let once = rig.time(&*executable, 1)?;
        let mut runner = Self { executable, calls: 1, seconds: vec![once] };
        // A first call may load the kernel, so its time is trusted only if it is very slow.
        if once < COMPILING_ENDS.as_secs_f64() / 4.0 {
            runner.seconds = vec![rig.time(&*runner.executable, 1)?];
            runner.calls = ((BURST / runner.median()) as usize).clamp(1, MAX_CALLS);
        }
        Ok(runner)
    }

    fn burst(&mut self, rig: &mut Rig<'_>) -> Result<()> {
        let seconds = rig.time(&*self.executable, self.calls)?;
        self.seconds.insert(self.seconds.partition_point(|&other| other < seconds), seconds);
        rig.runtime.rest(Duration::from_secs_f64((2.0 * seconds * self.calls as f64).min(MAX_REST)));
        Ok(())
    }

    fn median(&self) -> f64 {
        self.seconds[self.seconds.len() / 2]
    }

    /// Half the interquartile range of the timings, relative to their median.
    fn spread(&self) -> f64 {
        let quarter = self.seconds.len() / 4;
        (self.seconds[self.seconds.len() - 1 - quarter] - self.seconds[quarter]) / (2.0 * self.median())
    }
}

/// Races `plans`, of which the first is the default.
pub fn run(
    dispatcher: &Dispatcher,
    key: &ProductKey,
    plans: &[Plan],
    rig: &mut Rig<'_>,
    start: Instant,
) -> Result<Tuned> {
    let mut compiled = compile(dispatcher, key, plans, start).into_iter();
    let mut default = Runner::warm_up(compiled.next().expect("the default is always compiled")?, rig)?;
    // Reserves time for the shortest final between the default and one other plan.
    let call = Duration::from_secs_f64(default.median());
    let heats_end = HEATS_END.min(FINAL_ENDS.saturating_sub(call * (2 * LEAST_ROUNDS + 2 + HEAT_ROUNDS) as u32));

    let mut others = Vec::new();
    for executable in compiled.take_while(|_| start.elapsed() < heats_end) {
        match executable.and_then(|executable| heat(executable, default.median(), rig)) {
            Ok(runner) => others.push(runner),
            Err(error) => {
                debug!(%error, "passed over a plan");
                // After a fault in a kernel the device accepts no more work.
                dispatcher.runtime().synchronize()?;
            }
        }
    }
    let timed = others.len() + 1;
    others.sort_by(|one, other| one.seconds[0].total_cmp(&other.seconds[0]));
    let affordable = FINAL_ENDS.saturating_sub(start.elapsed()).div_duration_f64(call * LEAST_ROUNDS as u32) as usize;
    others.truncate(FINALISTS.min(affordable.saturating_sub(1)));
    others.retain(|other| other.seconds[0] < 2.0 * default.median());

    if affordable > 0 {
        let mut field: Vec<_> = [&mut default].into_iter().chain(&mut others).collect();
        field.iter_mut().for_each(|runner| runner.seconds.clear());
        for _ in (0..FINAL_ROUNDS).take_while(|&round| round == 0 || start.elapsed() < FINAL_ENDS) {
            field.iter_mut().try_for_each(|runner| runner.burst(rig))?;
            field.rotate_left(1);
        }
    }
    let (winner, noise) = verdict(&default, &others);
    let [time, default_time] = [winner, &default].map(|runner| Duration::from_secs_f64(runner.median()));
    Ok(Tuned { plan: winner.executable.plan(), time, default_plan: plans[0], default_time, noise, timed, file: None })
}

/// Compiles as long a prefix of `plans` as the deadline allows, and at least the first.
fn compile(
    dispatcher: &Dispatcher,
    key: &ProductKey,
    plans: &[Plan],
    start: Instant,
) -> Vec<Result<Arc<dyn Executable>>> {
    let prepare = |&plan: &Plan| {
        let is_due = plan == plans[0] || start.elapsed() < COMPILING_ENDS;
        is_due.then(|| dispatcher.prepare(&ProductKey { plan, ..key.clone() }))
    };
    parallel::map(plans, prepare).into_iter().flatten().collect()
}

/// Times a plan briefly, and no further once it is far behind the `default`'s seconds.
fn heat(executable: Arc<dyn Executable>, default: f64, rig: &mut Rig<'_>) -> Result<Runner, Error> {
    let mut runner = Runner::warm_up(executable, rig)?;
    if runner.median() < 3.0 * default {
        runner.seconds.clear();
        (0..HEAT_ROUNDS).try_for_each(|_| runner.burst(rig))?;
    }
    debug!(plan = %runner.executable.plan(), us = runner.seconds[0] * 1e6, "timed a plan");
    Ok(runner)
}

/// The fastest plan that beats `default` by more than their combined noise, or else `default`; and that noise.
fn verdict<'a>(default: &'a Runner, others: &'a [Runner]) -> (&'a Runner, f64) {
    let noise = |runner: &Runner| runner.spread().hypot(default.spread()).max(LEAST_NOISE);
    let wins = |runner: &&Runner| {
        runner.seconds.len() >= LEAST_ROUNDS && runner.median() * (1.0 + noise(runner)) < default.median()
    };
    let winner = others.iter().filter(wins).min_by(|one, other| one.median().total_cmp(&other.median()));
    let winner = winner.unwrap_or(default);
    (winner, noise(winner))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::Nothing;

    #[test]
    fn the_default_stays_unless_another_plan_beats_it_beyond_the_noise() {
        let runner = |seconds: &[f64]| Runner { executable: Arc::new(Nothing), calls: 1, seconds: seconds.into() };
        let default = runner(&[100.0; 5]);
        let winner =
            |others: &[&[f64]]| verdict(&default, &others.iter().copied().map(runner).collect::<Vec<_>>()).0.median();
        let (close, erratic, brief) = (&[99.5; 5], &[60.0, 70.0, 90.0, 110.0, 130.0], &[50.0; 2]);
        assert_eq!(winner(&[close, erratic, brief, &[120.0; 5]]), 100.0);
        assert_eq!(winner(&[erratic, &[97.0; 5], &[95.0; 5]]), 95.0);
    }
}
