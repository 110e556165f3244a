//! Times work by the wall clock. Unlike CUDA's, a graphics driver lowers the GPU's clock several times over unless it
//! is busy nearly all the time. So after a pause the work is repeated until the clock is up again.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use kernels::problem::Result;

use super::queue::Queue;
use crate::cache::lock;

/// The longest pause that needs no warm-up, and the length of one. An H200 reaches its top clock after 0.35 s.
const PAUSE: Duration = Duration::from_millis(50);
const WARM_UP: Duration = Duration::from_millis(500);
/// A round of the warm-up grows to this length, so that the GPU seldom waits for the host.
const ROUND: Duration = Duration::from_millis(8);

/// Holds when the last timing ended.
#[derive(Default)]
pub struct Stopwatch(Mutex<Option<Instant>>);

impl Stopwatch {
    pub fn time(&self, queue: &Queue, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        queue.synchronize()?;
        let is_warm = !queue.context.gpu.properties.is_gpu || lock(&self.0).is_some_and(|end| end.elapsed() < PAUSE);
        let (first, mut repeats) = (Instant::now(), 1);
        loop {
            let start = Instant::now();
            (0..repeats).try_for_each(|_| work()).and(queue.synchronize())?;
            let elapsed = start.elapsed();
            if is_warm || first.elapsed() > WARM_UP {
                *lock(&self.0) = Some(Instant::now());
                return Ok(elapsed / repeats);
            }
            repeats <<= u32::from(elapsed < ROUND);
        }
    }
}
