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
use crate::input::Input;
use crate::memory::Host;
use crate::number::{Format, parts};

const POOL: usize = 1 << 19;
/// The length of a run. It is prime, so that runs do not line up with rows or tiles.
const RUN: usize = 1021;
/// How many standard deviations of a sum must fit in the integers that the output holds exactly.
const HEADROOM: f64 = 6.0;
/// The largest standard deviation of sums that leaves an activation or a softmax few that it flattens to 0.
const GENTLE: f64 = 4.0;
/// The terms of a sum that are not 0 beside quantised weights, which are larger and have few zeros.
const QUANTISED_TERMS: usize = 16;
/// 2²⁷: the limit of a uniform 32-bit addend. f32 cannot hold all below it, and their sums fit in 32 bits.
const WIDE: f64 = 134_217_728.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Data {
    Normal,
    /// Any 8-bit integer of the matrix's signedness; in a matrix of 32-bit integers, any up to [`WIDE`].
    Uniform,
    /// Everywhere −128, or 255 if the type has no sign.
    Extreme,
    /// Integers from `-limit`, or 0 if the type has no sign, to `limit`. One in `one_in` is kept and the others are 0.
    Integers {
        limit: i8,
        one_in: u32,
    },
    /// Every element is 1, or 1 + i.
    Ones,
}

impl Data {
    /// Data whose every sum is exact in f32, in any order.
    pub const EXACT: Self = Self::Integers { limit: 2, one_in: 1 };

    /// The data on which a product of `input` is timed, and its error and its repeatability are checked.
    pub fn random(input: Input) -> Self {
        if input.is_integer() { Self::Uniform } else { Self::Normal }
    }

    /// Integers from −2 to 2, with so many zeros that the sums are also exact in D's type. Rounding then hides nothing
    /// from a projection, which notices a single wrong element in the largest result. Before a fused operation
    /// there are enough zeros that it hides nothing either.
    pub fn unrounded(case: &Case) -> Self {
        let terms = case.sizes()[2] * parts(case.input.types[0]);
        if case.input.is_quantised() {
            return Self::Integers { limit: 2, one_in: (terms.div_ceil(QUANTISED_TERMS) as u32).next_power_of_two() };
        }
        let (deviation, exact_below) = (2.0 * (terms as f64).sqrt(), Format::of(case.output).exact_below());
        let wanted = if case.op == Op::Plain { exact_below / HEADROOM } else { GENTLE };
        Self::Integers { limit: 2, one_in: ((deviation / wanted).ceil() as u32).next_power_of_two() }
    }

    /// The largest magnitude, if all values are small integers.
    pub fn integer_limit(self) -> Option<f64> {
        match self {
            Self::Normal | Self::Uniform | Self::Extreme => None,
            Self::Integers { limit, .. } => Some(limit.into()),
            Self::Ones => Some(1.0),
        }
    }

    /// Whether a result on this data can be a fault, because it lies outside the range of an i32 or u32 D.
    pub fn may_overflow(self, case: &Case) -> bool {
        let ([a, b], output) = (case.input.types, Format::of(case.output));
        if !matches!(case.output.part(), DType::I32 | DType::U32) || !case.input.is_integer() {
            return false;
        }
        let limit = |dtype| self.integer_limit().unwrap_or(Format::of(dtype).greatest.min(WIDE) + 1.0);
        let product = f64::from(case.alpha.abs()) * limit(a) * limit(b) * (case.sizes()[2] * parts(a)) as f64;
        product + f64::from(case.beta.abs()) * limit(case.output) > output.greatest
    }

    /// Fills memory with this data. The same seed gives the same elements, on any number of threads.
    pub fn fill(self, memory: &mut Host, seed: u64) -> Result<()> {
        let (pool, size) = (self.pool(memory.dtype())?, memory.dtype().size());
        memory.bytes_mut().par_chunks_mut(RUN * size).with_min_len(256).enumerate().for_each(|(index, run)| {
            let start = Rng::with_seed(seed << 48 | index as u64).u32(..(POOL - RUN) as u32) as usize;
            run.copy_from_slice(&pool.bytes()[start * size..][..run.len()]);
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
        (0..POOL * parts(dtype)).for_each(|place| pool.set(place, self.draw(dtype, &mut rng)));
        Ok(pools.entry((self, dtype)).or_insert(Arc::new(pool)).clone())
    }

    fn draw(self, dtype: DType, rng: &mut Rng) -> f64 {
        let Format { least, greatest, .. } = Format::of(dtype);
        let mut within = |limit: f64| rng.i32(least.max(-limit) as i32..=greatest.min(limit) as i32).into();
        match self {
            // Box and Muller's transform.
            Self::Normal => (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos(),
            Self::Uniform => within(if dtype.is_integer() { WIDE } else { 128.0 }),
            Self::Extreme if least < 0.0 => -128.0,
            Self::Extreme => 255.0,
            Self::Integers { limit, one_in } => {
                let value = within(limit.into());
                if rng.u32(..one_in) == 0 { value } else { 0.0 }
            }
            Self::Ones => 1.0,
        }
    }
}

impl fmt::Display for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Normal => f.write_str("standard normal data"),
            Self::Uniform => f.write_str("uniform integers"),
            Self::Extreme => f.write_str("extreme integers"),
            Self::Integers { limit, one_in: 1 } => write!(f, "integers from -{limit} to {limit}"),
            Self::Integers { limit, .. } => write!(f, "sparse integers from -{limit} to {limit}"),
            Self::Ones => f.write_str("ones"),
        }
    }
}
