//! Finds a product's fastest plan by timing, and remembers it. `docs/profiling.md` describes the method and the file.

mod epilogue;
mod file;
mod format;
#[cfg(test)]
mod fuzz;
mod key;
mod race;
mod rig;
mod store;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::{debug, info, warn};

use self::format::Entry;
use self::key::Key;
use self::rig::Rig;
pub(crate) use self::store::edition;
pub use self::store::use_tuning_file;
use crate::problem::Operand;
use crate::runtime::{Executable, Request};
use crate::{Device, Dropped, Gemm, Outputs, Plan, Result, planner, text};

/// The most plans that are tried.
const CANDIDATES: usize = 96;

/// What tuning found. [`Gemm::tune`] has an example.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tuned {
    /// The winner. It is the default unless another plan beat that by more than the noise.
    pub plan: Plan,
    /// One call of it.
    pub time: Duration,
    /// The planner's own choice.
    pub default_plan: Plan,
    /// One call of that.
    pub default_time: Duration,
    /// How far the ratio of the two times may be off, as a share of it.
    pub noise: f64,
    /// How many plans were timed.
    pub timed: usize,
    /// The tuning file that now holds the winner. Without one, this process alone knows it.
    pub file: Option<PathBuf>,
}

impl Gemm<'_> {
    /// Times the planner's best plans for the outputs that [`prepare`](Self::prepare) assumes, and keeps the winner in the
    /// [tuning file](use_tuning_file). Later calls with the same device model, types, layouts, epilogue and fixed fields
    /// use it, in any process; a GEMM that is already prepared keeps its plan.
    ///
    /// It blocks for up to 10 s, unless single calls take seconds. It reads the inputs, so give it typical data, and
    /// writes to memory of its own. The CPU has no plans, which is an error.
    ///
    /// ```
    /// use anygemm::{Device, Gemm};
    ///
    /// # let folder = tempfile::tempdir().unwrap();
    /// # anygemm::use_tuning_file(Some(&folder.path().join("tuning.txt")))?;
    /// let device = Device::best()?;
    /// let x = device.upload(&[0.5f32; 64 * 64], [64, 64])?;
    /// let gemm = Gemm::new(&x, x.t());
    /// match gemm.tune() {
    ///     Ok(tuned) => assert!(tuned.time <= tuned.default_time && gemm.prepare()?.plan() == tuned.plan),
    ///     Err(error) => assert!(error.to_string().contains("the CPU")),
    /// }
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn tune(&self) -> Result<Tuned> {
        let (product, _) = self.resolve(None, &[])?;
        let outputs = product.outputs.iter().zip(self.output_layouts()?);
        self.tune_with(&outputs.map(|(output, layout)| Operand::new(output.dtype, layout)).collect::<Vec<_>>())
    }

    /// [Tunes](Self::tune) for outputs of the types and layouts of `outputs`, which it neither reads nor writes.
    ///
    /// ```
    /// # use anygemm::{Device, Gemm, bf16};
    /// # anygemm::use_tuning_file(None)?;
    /// let device = Device::best()?;
    /// let (x, mut d) = (device.upload(&[bf16::ONE; 64], [1, 64])?, device.upload(&[7.0f32], [1, 1])?);
    /// if device.target().is_some() {
    ///     Gemm::new(&x, x.t()).accumulate(1.0).tune_for(&mut d)?;
    /// }
    /// assert_eq!(d.to_vec()?, [7.0]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn tune_for<'d>(&self, outputs: impl Outputs<'d>) -> Result<Tuned> {
        self.tune_with(&self.describe(&outputs.list()?)?)
    }

    fn tune_with(&self, outputs: &[Operand]) -> Result<Tuned> {
        let (start, device, (product, operands)) = (Instant::now(), self.device(), self.resolve(Some(outputs), &[])?);
        let request = self.request(product);
        let chip = device.chip_for(&request.product, request.target)?;
        let plans = planner::ranked(&request.product, &chip, request.plan, CANDIDATES)?;
        let file = store::writable_file()?;

        let mut rig = Rig::new(device, &request.product, operands, outputs)?;
        let tuned = Tuned { file, ..race::run(device, &request, &plans, &mut rig, start)? };
        let Tuned { plan, time, default_time, timed, .. } = tuned;
        let note = format!("{time:.2?} against the default's {default_time:.2?}, the best of {timed} plans");
        debug!(problem = text::product(&request.product), %plan, took = ?start.elapsed(), "tuned to {note}");
        store::keep(tuned.file.as_deref(), Entry { key: Key::new(device, &request), plan: plan.to_string(), note })?;
        Ok(tuned)
    }
}

/// The completed plan that is stored for `request`, if one is, or why it cannot be used.
pub(crate) fn stored_plan(device: &Device, request: &Request) -> Option<Result<Plan, Box<Dropped>>> {
    let chip = device.runtime().chip(request.target).ok()?;
    let text = store::find(|| Key::new(device, request))?;
    let refused = |plan, error| {
        Box::new(Dropped { plan, predicted: None, reason: format!("the tuned plan is refused: {error}") })
    };
    Some(text.parse().map_err(|error| refused(Plan::default(), error)).and_then(|stored| {
        // An old or edited file may lack or contradict the caller's fixed fields.
        let plan = request.plan.completed_by(stored);
        planner::choose(&request.product, &chip, plan).map(|chosen| chosen.plan()).map_err(|error| refused(plan, error))
    }))
}

/// Plans and compiles, with the tuned plan if there is one that works.
pub(crate) fn prepare(device: &Device, request: &Request) -> Result<Arc<dyn Executable>> {
    let prepare = |plan| device.runtime().prepare(&Request { plan, ..request.clone() });
    let failure = match stored_plan(device, request).map(|stored| stored.map(prepare)) {
        None => return device.runtime().prepare(request),
        Some(Ok(Ok(executable))) => {
            info!("{} runs its tuned plan", text::product(&request.product));
            return Ok(executable);
        }
        Some(Ok(Err(error))) => format!("the tuned plan fails: {error}"),
        Some(Err(dropped)) => dropped.reason,
    };
    warn!("{failure}; {} runs its default plan until it is tuned again", text::product(&request.product));
    device.runtime().prepare(request)
}
