//! How calls are timed: on which memory, by which clock, and how many plans are compared. `docs/benchmark.md` states
//! the method.

mod arena;
mod clock;
mod contest;
#[cfg(feature = "cuda")]
mod graph;
mod measurement;

pub use self::arena::{Arena, sets};
pub use self::clock::{Clock, Side, race};
pub use self::contest::Contest;
pub use self::measurement::{Estimate, Measurement, figures};
use crate::args::TimedData;
use crate::check::{Data, Operands};
use crate::error::Result;
use crate::workload::Workload;

/// Queues one product of the operands.
pub type Call<'a> = Box<dyn Fn(&mut Operands) -> Result<()> + 'a>;

impl TimedData {
    pub fn of(self, workload: &Workload) -> Data {
        match self {
            Self::Normal => Data::random(workload.input),
            Self::SmallInt => Data::Integers { limit: 3, one_in: 1 },
        }
    }
}
