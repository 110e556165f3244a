//! Times calls in bursts that rotate through the operand sets: on CUDA as a graph between two events, elsewhere by the
//! wall clock.

use std::cell::Cell;
use std::fmt;
use std::time::{Duration, Instant};

use anygemm::{Device, Target};

use super::Call;
#[cfg(feature = "cuda")]
use super::graph::{Graph, Stopwatch};
use crate::check::Operands;
use crate::error::Result;
use crate::machine::is_vulkan;

const BURST: Duration = Duration::from_millis(2);
/// Under Vulkan a burst includes a submission and a wait, which must be a small part of it, so it is this many times as
/// long.
const VULKAN_STRETCH: u32 = 8;
const MAX_CALLS: usize = 4096;
/// The longest rest. Each burst is followed by a rest twice as long, which keeps a GPU's clocks up.
const MAX_REST: Duration = Duration::from_millis(20);
/// A graphics driver instead lowers the clocks of a GPU that rests for longer than this.
const PAUSE: Duration = Duration::from_millis(50);
/// How long bursts then run before one counts.
const WARM_UP: Duration = Duration::from_millis(500);

pub enum Clock {
    Wall(Device),
    /// The wall clock for a GPU under Vulkan, with the time at which the last burst ended.
    Vulkan(Device, Cell<Option<Instant>>),
    #[cfg(feature = "cuda")]
    Events(Stopwatch),
}

/// One contestant: a call, and a burst of it.
pub struct Side<'a> {
    pub call: Call<'a>,
    clock: &'a Clock,
    calls: usize,
    burst: Burst<'a>,
}

enum Burst<'a> {
    /// A burst that the host loops over. Each starts at the operand set after the previous burst's last.
    Loop { device: &'a Device, next: usize },
    #[cfg(feature = "cuda")]
    Graph(Graph<'a>),
}

impl Clock {
    pub fn new(device: &Device) -> Result<Self> {
        #[cfg(feature = "cuda")]
        if let Some(stream) = device.cuda_stream() {
            return Stopwatch::new(stream).map(Self::Events);
        }
        let is_vulkan_gpu = device.target().is_some_and(|target| is_vulkan(target) && target != Target::VulkanLavapipe);
        Ok(if is_vulkan_gpu { Self::Vulkan(device.clone(), Cell::default()) } else { Self::Wall(device.clone()) })
    }

    /// Warms `call` up and finds how many calls fill a burst.
    pub fn record<'a>(&'a self, call: Call<'a>, sets: &mut [Operands]) -> Result<Side<'a>> {
        self.fill(BURST, call, sets)
    }

    /// How many calls take about `length`.
    pub fn calls_in(&self, length: Duration, call: Call<'_>, sets: &mut [Operands]) -> Result<usize> {
        self.fill(length, call, sets).map(|side| side.calls)
    }

    /// Warms `call` up for bursts of so many `calls`.
    pub fn repeat<'a>(&'a self, call: Call<'a>, sets: &mut [Operands], calls: usize) -> Result<Side<'a>> {
        call(&mut sets[0])?;
        Ok(Side { burst: self.burst(&call, sets, calls)?, clock: self, calls, call })
    }

    fn fill<'a>(&'a self, length: Duration, call: Call<'a>, sets: &mut [Operands]) -> Result<Side<'a>> {
        // A graph starts at the same set each time, so it has to visit them all.
        let unit = if self.is_wall() { 1 } else { sets.len() };
        let length = if matches!(self, Self::Vulkan(..)) { VULKAN_STRETCH * length } else { length };
        let mut side = self.repeat(call, sets, unit)?;
        // The first estimate includes the latency of starting, and the second corrects it.
        for _ in 0..2 {
            let elapsed = side.time(sets)?.min(side.time(sets)?);
            let wanted = side.calls as f64 * length.div_duration_f64(elapsed);
            let calls = ((wanted / unit as f64).round() as usize).min(MAX_CALLS / unit).max(1) * unit;
            if calls == side.calls {
                break;
            }
            (side.burst, side.calls) = (self.burst(&side.call, sets, calls)?, calls);
        }
        Ok(side)
    }

    fn is_wall(&self) -> bool {
        matches!(self, Self::Wall(_) | Self::Vulkan(..))
    }

    #[cfg_attr(not(feature = "cuda"), allow(unused_variables, reason = "only a graph holds its calls"))]
    fn burst(&self, call: &Call<'_>, sets: &mut [Operands], calls: usize) -> Result<Burst<'_>> {
        match self {
            Self::Wall(device) | Self::Vulkan(device, _) => Ok(Burst::Loop { device, next: 1 }),
            #[cfg(feature = "cuda")]
            Self::Events(stopwatch) => stopwatch.capture(|| rotate(call, sets, 0, calls)).map(Burst::Graph),
        }
    }
}

impl fmt::Display for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_wall() { "by the wall clock" } else { "in CUDA graphs" })
    }
}

impl Side<'_> {
    /// The seconds of a call in one more burst.
    pub fn sample(&mut self, sets: &mut [Operands]) -> Result<f64> {
        Ok(self.time(sets)?.as_secs_f64() / self.calls as f64)
    }

    /// Times one burst, at the GPU's top clocks.
    fn time(&mut self, sets: &mut [Operands]) -> Result<Duration> {
        let Clock::Vulkan(_, ended) = self.clock else {
            return self.run(sets, self.calls).inspect(|&elapsed| std::thread::sleep(MAX_REST.min(2 * elapsed)));
        };
        let (start, mut calls) = (Instant::now(), self.calls);
        while ended.get().is_none_or(|ended| start > ended + PAUSE) && start.elapsed() < WARM_UP {
            calls <<= u32::from(self.run(sets, calls)? < VULKAN_STRETCH * BURST);
        }
        self.run(sets, self.calls).inspect(|_| ended.set(Some(Instant::now())))
    }

    /// Runs one burst. A loop has so many `calls`, and a graph its own.
    fn run(&mut self, sets: &mut [Operands], calls: usize) -> Result<Duration> {
        match &mut self.burst {
            Burst::Loop { device, next } => {
                device.synchronize()?;
                let start = Instant::now();
                rotate(&self.call, sets, *next, calls)?;
                device.synchronize()?;
                *next += calls;
                Ok(start.elapsed())
            }
            #[cfg(feature = "cuda")]
            Burst::Graph(graph) => graph.time(),
        }
    }
}

fn rotate(call: &Call<'_>, sets: &mut [Operands], first: usize, calls: usize) -> Result<()> {
    (first..first + calls).try_for_each(|index| call(&mut sets[index % sets.len()]))
}

/// Times the sides alternately, and gives each one's median in seconds a call.
pub fn race(sides: &mut [&mut Side<'_>], sets: &mut [Operands], rounds: usize) -> Result<Vec<f64>> {
    let mut timings = vec![Vec::new(); sides.len()];
    for _ in 0..rounds {
        for (side, timings) in sides.iter_mut().zip(&mut timings) {
            timings.push(side.sample(sets)?);
        }
    }
    Ok(timings.iter_mut().map(|timings| *timings.select_nth_unstable_by(rounds / 2, f64::total_cmp).1).collect())
}
