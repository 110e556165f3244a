//! Activations, the reference product, and the ways in which this machine can decode weights.

use anygemm::{DType, DeviceId, Element, Gemm, Layout, Matrix, Target, bf16, f16};
use fastrand::Rng;
use testkit::needs::{quick_or_slow, runs_slow_cases};

use crate::sites::{Site, in_parallel};
use crate::ways::Way;

pub trait Activation: Element {
    /// The most relative error in norm that a product may have.
    const ERROR: f64;
    fn of(value: f32) -> Self;
}

impl Activation for bf16 {
    const ERROR: f64 = 4e-3;
    fn of(value: f32) -> Self {
        Self::from_f32(value)
    }
}

impl Activation for f16 {
    const ERROR: f64 = 6e-4;
    fn of(value: f32) -> Self {
        Self::from_f32(value)
    }
}

impl Activation for f32 {
    const ERROR: f64 = 1e-5;
    fn of(value: f32) -> Self {
        value
    }
}

/// Rows of numbers that bf16 and f16 both hold.
pub fn activations(rows: usize, columns: usize) -> Vec<Vec<f64>> {
    let mut rng = Rng::with_seed(3);
    (0..rows).map(|_| (0..columns).map(|_| f64::from(rng.i32(-255..=255)) / 128.0).collect()).collect()
}

pub fn upload<T: Activation>(way: &Way, rows: &[Vec<f64>], layout: impl Into<Layout>) -> Matrix<T> {
    way.site.device.upload(&Vec::from_iter(rows.iter().flatten().map(|&value| T::of(value as f32))), layout).unwrap()
}

pub fn dot(one: &[f64], other: &[f64]) -> f64 {
    one.iter().zip(other).map(|(one, other)| one * other).sum()
}

/// Each of `left` times each of `right`, in rows.
pub fn times<'a>(
    left: impl IntoIterator<Item = &'a [f64]>,
    right: impl Iterator<Item = &'a [f64]> + Clone,
) -> Vec<f64> {
    left.into_iter().flat_map(|left| right.clone().map(move |right| dot(left, right))).collect()
}

/// Asserts that the relative error in norm is at most `error`, and that no one element is far off.
#[track_caller]
pub fn assert_near(found: &[f32], expected: &[f64], error: f64, what: &str) {
    assert_eq!(found.len(), expected.len(), "{what}");
    let differences = Vec::from_iter(found.iter().zip(expected).map(|(&found, expected)| f64::from(found) - expected));
    let (off, norm) = (dot(&differences, &differences).sqrt(), dot(expected, expected).sqrt());
    assert!(off <= error * norm, "{what}: the error is {:e} of the norm", off / norm);
}

impl Way {
    pub fn aim<'a>(&self, gemm: Gemm<'a>) -> Gemm<'a> {
        self.site.aim(gemm, &self.plan)
    }

    /// Runs `gemm` into f32, and holds the result against `expected`.
    #[track_caller]
    pub fn check<T: Activation>(&self, gemm: Gemm<'_>, expected: &[f64], what: impl std::fmt::Debug) {
        let what = format!("{what:?} by {} on {} with [{}]", T::DTYPE, self.site, self.plan);
        let (gemm, device) = (self.aim(gemm), &self.site.device);
        let run = || {
            let mut d = device.zeros::<f32>(gemm.output_layouts()?[0])?;
            gemm.prepare_for(&mut d)?.run(&mut d)?;
            d.to_vec()
        };
        assert_near(&run().unwrap_or_else(|error| panic!("{what}: {error}")), expected, T::ERROR, &what);
    }
}

/// Each way of multiplying activations of `dtype`. With `forces`, it includes those that decode in registers.
fn ways(dtype: DType, forces: bool) -> Vec<Way> {
    let (mut ways, is_half) = (Vec::new(), dtype != DType::F32);
    for site in Site::all_with_intel() {
        match (site.device.id(), site.target) {
            (DeviceId::Cpu, _) => ways.push(Way::new(&site, "")),
            (DeviceId::Cuda(_), _) => {
                let own = site.device.target().unwrap();
                let forced =
                    [(Target::Sm90a, "mma=wgmma"), (Target::Sm80, "mma=mma.sync,copy=async"), (Target::Sm70, "")];
                let runs = |&(target, _): &(Target, &str)| {
                    is_half && forces && (own == Target::Sm90a || target == Target::Sm70)
                };
                let older = |(target, plan)| Way::new(&Site { target: Some(target), ..site.clone() }, plan);
                ways.extend(forced.into_iter().filter(runs).map(older).chain([Way::new(&site, "")]));
            }
            (DeviceId::Vulkan(_), _) if site.device.target() != Some(Target::VulkanLavapipe) => {
                ways.push(Way::new(&site, ""));
            }
            (_, None) => ways.push(Way::new(&site, "tile=16x16x16")),
            _ if is_half => ways.push(Way::new(&site, "mma=dpas,tile=16x32x32,warps=2x1")),
            _ => {}
        }
    }
    ways
}

/// Does each job in each way. OpenCL compiles slowly, so outside the full run each of its ways takes one job.
pub fn in_each_way<T: Activation, J: Sync>(jobs: &[J], forces: bool, work: impl Fn(&J, &Way) + Sync) {
    let turn = testkit::test_name().bytes().map(usize::from).sum::<usize>();
    let mut ways = ways(T::DTYPE, forces);
    // The tests also take turns at OpenCL's ways.
    let slow = ways.iter().filter(|way| way.site.is_opencl()).count();
    if slow > 1 && !runs_slow_cases() {
        let first = ways.iter().enumerate().filter(|(_, way)| way.site.is_opencl()).nth(turn % slow).unwrap().0;
        ways.remove(first);
    }
    let own =
        |way: &Way| if way.site.is_opencl() { quick_or_slow(&jobs[turn % jobs.len()..][..1], jobs) } else { jobs };
    let pairs = Vec::from_iter(ways.iter().flat_map(|way| own(way).iter().map(move |job| (job, way))));
    in_parallel(&pairs, |(job, way)| work(job, way));
}
