//! Times calls in bursts that rotate through the operand sets: on CUDA as a graph between two events, elsewhere by the
//! wall clock.

use std::fmt;
use std::time::{Duration, Instant};

use anygemm::{Device, DeviceId};

use super::Call;
#[cfg(feature = "cuda")]
use super::graph::{Graph, Stopwatch};
use crate::check::Operands;
use crate::error::Result;

const BURST: Duration = Duration::from_millis(2);
/// Under Vulkan a burst includes a submission and a wait in the kernel's driver, which must be a small part of it.
const VULKAN_BURST: Duration = Duration::from_millis(16);
const MAX_CALLS: usize = 4096;
/// The longest rest. Each burst is followed by a rest twice as long, which keeps a GPU's clocks up.
const MAX_REST: Duration = Duration::from_millis(20);

pub enum Clock {
    Wall(Device),
    #[cfg(feature = "cuda")]
    Events(Stopwatch),
}

/// One contestant: a call, and a burst of it.
pub struct Side<'a> {
    pub call: Call<'a>,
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
        Ok(Self::Wall(device.clone()))
    }

    /// Warms `call` up and finds how many calls fill a burst.
    pub fn record<'a>(&'a self, call: Call<'a>, sets: &mut [Operands]) -> Result<Side<'a>> {
        let is_vulkan = matches!(self, Self::Wall(device) if matches!(device.id(), DeviceId::Vulkan(_)));
        self.fill(if is_vulkan { VULKAN_BURST } else { BURST }, call, sets)
    }

    /// How many calls take about `length`.
    pub fn calls_in(&self, length: Duration, call: Call<'_>, sets: &mut [Operands]) -> Result<usize> {
        self.fill(length, call, sets).map(|side| side.calls)
    }

    /// Warms `call` up for bursts of so many `calls`.
    pub fn repeat<'a>(&'a self, call: Call<'a>, sets: &mut [Operands], calls: usize) -> Result<Side<'a>> {
        call(&mut sets[0])?;
        Ok(Side { burst: self.burst(&call, sets, calls)?, calls, call })
    }

    fn fill<'a>(&'a self, length: Duration, call: Call<'a>, sets: &mut [Operands]) -> Result<Side<'a>> {
        // A graph starts at the same set each time, so it has to visit them all.
        let unit = if matches!(self, Self::Wall(_)) { 1 } else { sets.len() };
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

    #[cfg_attr(not(feature = "cuda"), allow(unused_variables, reason = "only a graph holds its calls"))]
    fn burst(&self, call: &Call<'_>, sets: &mut [Operands], calls: usize) -> Result<Burst<'_>> {
        match self {
            Self::Wall(device) => Ok(Burst::Loop { device, next: 1 }),
            #[cfg(feature = "cuda")]
            Self::Events(stopwatch) => stopwatch.capture(|| rotate(call, sets, 0, calls)).map(Burst::Graph),
        }
    }
}

impl fmt::Display for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if matches!(self, Self::Wall(_)) { "by the wall clock" } else { "in CUDA graphs" })
    }
}

impl Side<'_> {
    /// The seconds of a call in one more burst.
    pub fn sample(&mut self, sets: &mut [Operands]) -> Result<f64> {
        Ok(self.time(sets)?.as_secs_f64() / self.calls as f64)
    }

    /// Runs one burst, and rests.
    fn time(&mut self, sets: &mut [Operands]) -> Result<Duration> {
        let elapsed = match &mut self.burst {
            Burst::Loop { device, next } => {
                device.synchronize()?;
                let start = Instant::now();
                rotate(&self.call, sets, *next, self.calls)?;
                device.synchronize()?;
                *next += self.calls;
                start.elapsed()
            }
            #[cfg(feature = "cuda")]
            Burst::Graph(graph) => graph.time()?,
        };
        std::thread::sleep(MAX_REST.min(2 * elapsed));
        Ok(elapsed)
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
