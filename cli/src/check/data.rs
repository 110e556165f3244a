//! What test matrices hold. Each kind of data is drawn once into a pool, and matrices are stitched from random runs
//! of it, so that filling one costs no more than copying it.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use anygemm::DType;
use fastrand::Rng;
use rayon::prelude::*;

use crate::case::{Case, Op};
use crate::error::Result;
use crate::memory::{Host, Number, with_type};

const POOL: usize = 1 << 19;
/// A prime, so that runs do not line up with rows or tiles.
const RUN: usize = 1021;
/// How many standard deviations of a sum must fit in the integers that the output holds exactly.
const HEADROOM: f64 = 6.0;
/// The largest standard deviation of sums that leaves an activation or a softmax few that it flattens to 0.
const GENTLE: f64 = 4.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Data {
    Normal,
    /// Integers from `-limit` to `limit`. One in `one_in` is kept and the others are 0.
    Integers {
        limit: i8,
        one_in: u32,
    },
    Ones,
}

impl Data {
    /// Every sum of these is exact in f32, in any order.
    pub const EXACT: Self = Self::Integers { limit: 2, one_in: 1 };

    /// Integers from −2 to 2, with so many zeros that the sums are also exact in D's type. Rounding then hides nothing
    /// from a projection, which notices a single wrong element in the largest result. Before a fused operation
    /// there are enough zeros that it hides nothing either.
    pub fn unrounded(case: &Case) -> Self {
        let [.., k] = case.sizes();
        let (deviation, exact_below) =
            (2.0 * (k as f64).sqrt(), with_type!(case.output, T => f64::from(1 << T::PRECISION)));
        let wanted = if case.op == Op::Plain { exact_below / HEADROOM } else { GENTLE };
        Self::Integers { limit: 2, one_in: ((deviation / wanted).ceil() as u32).next_power_of_two() }
    }

    /// The largest magnitude, if all values are integers.
    pub fn integer_limit(self) -> Option<f64> {
        match self {
            Self::Normal => None,
            Self::Integers { limit, .. } => Some(limit.into()),
            Self::Ones => Some(1.0),
        }
    }

    /// The same seed gives the same elements, on any number of threads.
    pub fn fill(self, memory: &mut Host, seed: u64) -> Result<()> {
        let pool = self.pool(memory.dtype())?;
        with_type!(memory.dtype(), T => {
            let runs = memory.elements_mut::<T>().par_chunks_mut(RUN).with_min_len(256).enumerate();
            runs.for_each(|(index, run)| {
                let start = Rng::with_seed(seed << 48 | index as u64).u32(..(POOL - RUN) as u32) as usize;
                run.copy_from_slice(&pool.elements()[start..][..run.len()]);
            });
        });
        Ok(())
    }

    fn pool(self, dtype: DType) -> Result<Arc<Host>> {
        type Pools = HashMap<(Data, DType), Arc<Host>>;
        static POOLS: LazyLock<Mutex<Pools>> = LazyLock::new(Mutex::default);
        let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(pool) = pools.get(&(self, dtype)) {
            return Ok(pool.clone());
        }
        let (mut pool, mut rng) = (Host::zeros(dtype, POOL)?, Rng::with_seed(0));
        with_type!(dtype, T => pool.elements_mut().fill_with(|| T::nearest(self.draw(&mut rng))));
        Ok(pools.entry((self, dtype)).or_insert(Arc::new(pool)).clone())
    }

    fn draw(self, rng: &mut Rng) -> f32 {
        match self {
            // Box and Muller's transform.
            Self::Normal => ((-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos()) as f32,
            Self::Integers { limit, one_in } if rng.u32(..one_in) == 0 => rng.i8(-limit..=limit).into(),
            Self::Integers { .. } => 0.0,
            Self::Ones => 1.0,
        }
    }
}

impl fmt::Display for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Normal => f.write_str("standard normal data"),
            Self::Integers { limit, one_in: 1 } => write!(f, "integers from -{limit} to {limit}"),
            Self::Integers { limit, .. } => write!(f, "sparse integers from -{limit} to {limit}"),
            Self::Ones => f.write_str("ones"),
        }
    }
}
