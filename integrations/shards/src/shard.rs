//! The arithmetic of sharding: which part of A and B each rank holds, and what it contributes to D. It knows no
//! particular kind of device, and nothing of how the contributions travel.

use std::ops::Range;

use anygemm::{Device, Gemm, Matrix, View, ViewMut, bf16};
use anyhow::{Result, ensure};

/// Shares are multiples of this, so that rows of bf16 start on 16-byte boundaries.
const STEP: usize = 8;

/// The axis of the product that the ranks divide.
#[derive(Clone, Copy, Debug)]
pub enum Cut {
    /// Each rank has some rows of A and all of B. The contributions, one after another, start with D.
    Rows,
    /// Each rank has some columns of A and those rows of B. The sum of the contributions is D.
    K,
}

/// One rank's part of the operands, on its device.
pub struct Shard {
    a: Matrix<bf16>,
    b: Matrix<bf16>,
    /// The shape of its contribution. Collectives need one size from all ranks, so the last ones may leave rows unused.
    pub contribution: [usize; 2],
}

impl Shard {
    /// Copies the part of `a` and `b` that is due to `rank`, of `ranks`, to its device.
    pub fn new(device: &Device, [a, b]: [View<'_, bf16>; 2], cut: Cut, rank: usize, ranks: usize) -> Result<Self> {
        ensure!(rank < ranks, "there is no rank {rank} among {ranks}");
        let (m, k, n) = match (a.shape(), b.shape()) {
            (&[m, k], &[depth, n]) if k == depth => (m, k, n),
            (a, b) => anyhow::bail!("A is {a:?} and B is {b:?}, but they must be [M, K] and [K, N]"),
        };
        let (a, b, rows) = match cut {
            Cut::Rows => (a.rows(share(m, rank, ranks))?, b, longest_share(m, ranks)),
            Cut::K => (a.columns(share(k, rank, ranks))?, b.rows(share(k, rank, ranks))?, m),
        };
        let upload = |part: View<'_, bf16>| device.upload(&part.to_vec()?, [part.shape()[0], part.shape()[1]]);
        Ok(Self { a: upload(a)?, b: upload(b)?, contribution: [rows, n] })
    }

    /// Queues the contribution. It is f32 so that partial sums are not rounded to bf16 before they meet. A rank with no
    /// share of K contributes zeros.
    pub fn multiply(&self, contribution: ViewMut<'_, f32>) -> Result<()> {
        Ok(Gemm::new(&self.a, &self.b).run(contribution.rows(..self.a.shape()[0])?)?)
    }
}

fn longest_share(size: usize, ranks: usize) -> usize {
    size.div_ceil(ranks).next_multiple_of(STEP)
}

fn share(size: usize, rank: usize, ranks: usize) -> Range<usize> {
    let start = |rank: usize| size.min(rank * longest_share(size, ranks));
    start(rank)..start(rank + 1)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use anygemm::DeviceId;

    use super::*;
    use crate::sample::Sample;

    /// The ranks take these in turn.
    fn devices() -> Vec<Device> {
        let opencl = Device::open(DeviceId::OpenCl(0)).map_err(|why| {
            let required = std::env::var("ANYGEMM_REQUIRE").unwrap_or_default();
            assert!(!required.split(',').any(|need| need == "opencl"), "ANYGEMM_REQUIRE names opencl: {why}");
            // The test harness would swallow `eprintln!`.
            writeln!(std::io::stderr(), "skipped all that needs opencl: {why}")
        });
        [Device::cpu()].into_iter().chain(opencl).collect()
    }

    /// Runs each rank on a device, and does on the host what NCCL's collective would.
    fn sharded(sample: &Sample, cut: Cut, ranks: usize, devices: &[Device]) -> Result<Vec<f32>> {
        let contribute = |(rank, device): (usize, &Device)| {
            let shard = Shard::new(device, sample.operands()?, cut, rank, ranks)?;
            let [rows, columns] = shard.contribution;
            let mut contribution = device.upload(&vec![f32::NAN; rows * columns], shard.contribution)?;
            shard.multiply(contribution.view_mut())?;
            Ok(contribution.to_vec()?)
        };
        let parts = (0..ranks).zip(devices.iter().cycle()).map(contribute).collect::<Result<Vec<_>>>()?;
        assert!(parts.iter().all(|part| part.len() == parts[0].len()), "a collective takes one size from all ranks");
        Ok(match cut {
            Cut::Rows => parts.concat(),
            Cut::K => (0..parts[0].len()).map(|index| parts.iter().map(|part| part[index]).sum()).collect(),
        })
    }

    #[test]
    fn the_contributions_of_any_number_of_ranks_make_the_product() -> Result<()> {
        let devices = devices();
        // Even shares, ragged ones, and ranks that are left with nothing.
        for sizes in [[64, 24, 128], [61, 24, 75], [3, 24, 9]] {
            let sample = Sample::new(sizes);
            for (cut, ranks) in [Cut::Rows, Cut::K].into_iter().flat_map(|cut| [1, 2, 3, 8].map(|ranks| (cut, ranks))) {
                let checked = sample.check(&sharded(&sample, cut, ranks, &devices)?);
                assert!(checked.is_ok(), "{sizes:?} by {cut:?} over {ranks} ranks: {checked:?}");
            }
        }
        Ok(())
    }

    #[test]
    fn the_check_notices_a_wrong_or_missing_element() -> Result<()> {
        let sample = Sample::new([8, 3, 20]);
        let mut d = sharded(&sample, Cut::K, 2, &[Device::cpu()])?;
        assert!(sample.check(&d[..23]).is_err());
        d[23] += 1.0;
        assert!(sample.check(&d).unwrap_err().to_string().starts_with("D[7, 2] is"));
        Ok(())
    }

    #[test]
    fn a_rank_out_of_range_and_operands_that_do_not_fit_are_refused() -> Result<()> {
        let sample = Sample::new([2, 3, 4]);
        let [a, b] = sample.operands()?;
        let refusal = |operands, rank| Shard::new(&Device::cpu(), operands, Cut::K, rank, 2).err().unwrap().to_string();
        assert_eq!(refusal([a, b], 2), "there is no rank 2 among 2");
        assert!(refusal([a, a], 0).starts_with("A is [2, 4] and B is [2, 4]"));
        Ok(())
    }
}
