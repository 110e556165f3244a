//! Finds a product's fastest plan by timing, and remembers it. `docs/profiling.md` describes the method and the file.

mod calibration;
mod epilogue;
mod file;
mod format;
#[cfg(test)]
mod fuzz;
mod key;
mod race;
mod released;
mod rig;
mod store;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kernels::problem::{Chip, Plan, Result};

use self::format::Entry;
use self::key::Key;
use self::rig::Rig;
pub use self::store::use_tuning_file;
use super::explanation::Dropped;
use super::{Dispatcher, ProductKey};
use crate::planner;
use crate::runtime::{Executable, Inputs, Runtime};

use tracing::{debug, info, warn};

pub(crate) use self::calibration::calibrated;
pub use self::rig::Footprint;
pub(crate) use self::store::{edition, writable_file};

/// The most plans that are tried.
const CANDIDATES: usize = 96;

/// What tuning found. [`Gemm::tune`](crate::Gemm::tune) has an example.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tuned {
    /// The winner. It is the default unless another plan beat that by more than the noise.
    pub plan: Plan,
    /// The time of one call with the winning plan.
    pub time: Duration,
    /// The planner's own choice.
    pub default_plan: Plan,
    /// The time of one call with the default plan.
    pub default_time: Duration,
    /// The relative uncertainty of the ratio of the two times.
    pub noise: f64,
    /// How many plans were timed.
    pub timed: usize,
    /// The tuning file that now holds the winner. Without one, only this process uses the winner.
    pub file: Option<PathBuf>,
}

/// Times the best plans of `key` on `inputs`, with outputs of its own, and stores the winner.
pub fn tune(dispatcher: &Dispatcher, key: &ProductKey, inputs: Inputs<'_>, outputs: &[Footprint]) -> Result<Tuned> {
    let (start, plans, file) = (Instant::now(), dispatcher.plans(key, CANDIDATES)?, store::writable_file()?);
    let mut rig = Rig::new(dispatcher.runtime(), &key.product, inputs, outputs)?;
    let tuned = Tuned { file, ..race::run(dispatcher, key, &plans, &mut rig, start)? };
    let Tuned { plan, time, default_time, timed, .. } = tuned;
    let note = format!("{time:.2?} against the default's {default_time:.2?}, the best of {timed} plans");
    debug!(problem = %key.product, %plan, took = ?start.elapsed(), "tuned to {note}");
    store::keep(
        tuned.file.as_deref(),
        Entry { key: Key::new(dispatcher.runtime().description(), key), plan: plan.to_string(), note },
    )?;
    Ok(tuned)
}

/// Keeps the measured numbers of `chip` for this process, and in `file` if there is one.
pub fn keep_calibration(runtime: &dyn Runtime, chip: Chip, file: Option<&Path>, note: String) -> Result<()> {
    store::keep(file, calibration::entry(runtime, chip, note))
}

/// Whether a tuned plan is stored for `key`, be it usable or not.
pub(crate) fn has_plan(dispatcher: &Dispatcher, key: &ProductKey) -> bool {
    store::find(|| Key::new(dispatcher.runtime().description(), key)).is_some()
}

/// The completed plan that is stored for `key`, if one is, or why it cannot be used.
pub(crate) fn stored_plan(dispatcher: &Dispatcher, key: &ProductKey) -> Option<Result<Plan, Box<Dropped>>> {
    let chip = dispatcher.chip_for(key).ok()?;
    let text = store::find(|| Key::new(dispatcher.runtime().description(), key))?;
    let refused = |plan, error| {
        Box::new(Dropped { plan, predicted: None, reason: format!("the tuned plan is refused: {error}") })
    };
    Some(text.parse().map_err(|error| refused(Plan::default(), error)).and_then(|stored| {
        // An old or edited file may lack or contradict the caller's fixed fields.
        let plan = key.plan.completed_by(stored);
        let completed = match dispatcher.emulation(&ProductKey { plan, ..key.clone() }) {
            Ok(Some(emulation)) => Ok(emulation.plan()),
            native => native.and_then(|_| planner::choose(&key.product, &chip, plan)).map(|chosen| chosen.plan()),
        };
        completed.map_err(|error| refused(plan, error))
    }))
}

/// Plans and compiles, with the tuned plan if there is one that works.
pub(crate) fn prepare(dispatcher: &Dispatcher, key: &ProductKey) -> Result<Arc<dyn Executable>> {
    let prepare = |plan| dispatcher.prepare(&ProductKey { plan, ..key.clone() });
    let failure = match stored_plan(dispatcher, key).map(|stored| stored.map(prepare)) {
        None => return dispatcher.prepare(key),
        Some(Ok(Ok(executable))) => {
            info!("{} runs its tuned plan", key.product);
            return Ok(executable);
        }
        Some(Ok(Err(error))) => format!("the tuned plan fails: {error}"),
        Some(Err(dropped)) => dropped.reason,
    };
    warn!("{failure}; {} runs its default plan until it is tuned again", key.product);
    dispatcher.prepare(key)
}
