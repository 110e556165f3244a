//! A product to shard, and its answer. The elements are small integers, so every order of summation is exact.

use anygemm::{View, bf16};
use anyhow::{Result, ensure};

/// Row-major A and B on the host.
pub struct Sample {
    /// M, N and K.
    sizes: [usize; 3],
    a: Vec<bf16>,
    b: Vec<bf16>,
    d: Vec<f32>,
}

impl Sample {
    pub fn new(sizes @ [m, n, k]: [usize; 3]) -> Self {
        let states = std::iter::successors(Some(1u32), |state| Some(state.wrapping_mul(747_796_405).wrapping_add(1)));
        let mut numbers = states.map(|state| ((state >> 16) % 5) as f32 - 2.0);
        let [a, b] = [m * k, k * n].map(|count| Vec::from_iter(numbers.by_ref().take(count)));
        let d = (0..m * n).map(|index| (0..k).map(|i| a[index / n * k + i] * b[i * n + index % n]).sum()).collect();
        let [a, b] = [a, b].map(|values| values.into_iter().map(bf16::from_f32).collect());
        Self { sizes, a, b, d }
    }

    pub fn operands(&self) -> Result<[View<'_, bf16>; 2]> {
        let [m, n, k] = self.sizes;
        Ok([View::from_slice(&self.a, [m, k])?, View::from_slice(&self.b, [k, n])?])
    }

    /// Fails unless `found` starts with D.
    pub fn check(&self, found: &[f32]) -> Result<()> {
        let [m, n, _] = self.sizes;
        ensure!(found.len() >= self.d.len(), "{} elements are too few for a {m}×{n} D", found.len());
        for (index, (found, expected)) in found.iter().zip(&self.d).enumerate() {
            ensure!(found == expected, "D[{}, {}] is {found}, not {expected}", index / n, index % n);
        }
        Ok(())
    }
}
