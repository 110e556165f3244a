//! A product with a known answer. The inputs lie in NaN, D starts as NaN between canaries, and afterwards all of D's
//! memory must equal an f64 reference that is rounded once.

use std::fmt::Display;

use anygemm::{Device, Gemm, Layout, Plan, Target};

use super::host::{Float, Host, Index, indices, rounded};
use super::plans::kernel_plans;

/// Every type holds it exactly, and no product of the tests gives it.
pub const CANARY: f32 = -0.013_671_875;

#[derive(Clone)]
pub struct Case {
    pub a: Host,
    pub b: Host,
    /// Without a C, beta multiplies what D holds.
    pub c: Option<Host>,
    /// The output before the call.
    pub d: Host,
    pub alpha: f32,
    pub beta: f32,
    pub plan: Plan,
    pub target: Option<Target>,
}

impl Case {
    /// D = A·B on small integers.
    pub fn new(a: impl Into<Layout>, b: impl Into<Layout>, d: impl Into<Layout>) -> Self {
        Self::of(Host::integers(a, 1), Host::integers(b, 2), d)
    }

    /// The same with dense row-major matrices, and a seed for their contents.
    pub fn dense([m, n, k]: [usize; 3], seed: u64) -> Self {
        Self::of(Host::integers([m, k], 2 * seed + 1), Host::integers([k, n], 2 * seed + 2), [m, n])
    }

    pub fn of(a: Host, b: Host, d: impl Into<Layout>) -> Self {
        Self {
            a,
            b,
            c: None,
            d: Host::new(d, CANARY, |_| f32::NAN),
            alpha: 1.0,
            beta: 0.0,
            plan: Plan::default(),
            target: None,
        }
    }

    pub fn alpha(self, alpha: f32) -> Self {
        Self { alpha, ..self }
    }

    pub fn plus(self, beta: f32, c: Host) -> Self {
        Self { beta, c: Some(c), ..self }
    }

    /// Fills D with small integers and adds `beta` times them.
    pub fn accumulate(mut self, beta: f32) -> Self {
        let integers = Host::integers(self.d.layout, 3);
        indices(self.d.shape).for_each(|index| self.d[index] = integers[index]);
        Self { beta, c: None, ..self }
    }

    pub fn plan(self, plan: &str) -> Self {
        Self { plan: plan.parse().unwrap(), ..self }
    }

    /// The K products that add up to one element of A·B.
    pub fn terms(&self, [outer, inner, row, column]: Index) -> impl Iterator<Item = f64> {
        let Self { a, b, .. } = self;
        let (left, right) = (a.position([outer, inner, row, 0]), b.position([outer, inner, 0, column]));
        (0..a.shape[3])
            .map(move |k| f64::from(a.memory[left + k * a.strides[3]]) * f64::from(b.memory[right + k * b.strides[2]]))
    }

    /// The output after the call.
    pub fn expected(&self) -> Host {
        let mut after = self.d.clone();
        for index in indices(after.shape) {
            let added = if self.beta == 0.0 { 0.0 } else { self.beta * self.c.as_ref().unwrap_or(&self.d)[index] };
            after[index] = (f64::from(self.alpha) * self.terms(index).sum::<f64>() + f64::from(added)) as f32;
        }
        after
    }

    /// Multiplies inputs of type `T` into a C and D of type `D`, and returns all of D's memory.
    pub fn run<T: Float, D: Float>(&self, device: &Device) -> Vec<D> {
        self.run_with::<T, D>(device, self.plan)
    }

    fn run_with<T: Float, D: Float>(&self, device: &Device, plan: Plan) -> Vec<D> {
        let (a, b) = (self.a.upload_memory::<T>(device), self.b.upload_memory::<T>(device));
        let c = self.c.as_ref().map(|c| (c.upload_memory::<D>(device), c.layout));
        let mut d = self.d.upload_memory::<D>(device);
        let gemm = Gemm::new(a.view_as(self.a.layout).unwrap(), b.view_as(self.b.layout).unwrap());
        let gemm = match &c {
            Some((c, layout)) => gemm.plus(self.beta, c.view_as(*layout).unwrap()),
            None => gemm.accumulate(self.beta),
        };
        let gemm = self.target.into_iter().fold(gemm, Gemm::target);
        let result = gemm.alpha(self.alpha).plan(plan).run(d.view_as_mut(self.d.layout).unwrap());
        result
            .and_then(|()| d.to_vec())
            .unwrap_or_else(|error| panic!("{}: {error}", self.describe::<T, D>(device, plan)))
    }

    /// Runs on each device, with each of its kernels unless the case has a plan of its own.
    #[track_caller]
    pub fn check<T: Float, D: Float>(&self, devices: &[Device]) {
        let expected = rounded(&self.expected().memory);
        // TMA cannot describe an empty matrix, so there is no wgmma kernel for a K of 0.
        let exists = |plan: &&&str| self.a.shape[3] > 0 || !plan.contains("wgmma");
        for device in devices {
            let plans = if self.plan == Plan::default() {
                kernel_plans(device, T::DTYPE).iter().filter(exists).map(|plan| plan.parse().unwrap()).collect()
            } else {
                vec![self.plan]
            };
            for plan in plans {
                assert_same(&self.run_with::<T, D>(device, plan), &expected, self.describe::<T, D>(device, plan));
            }
        }
    }

    fn describe<T: Float, D: Float>(&self, device: &Device, plan: Plan) -> String {
        let [a, b, d] = [&self.a, &self.b, &self.d]
            .map(|Host { layout, .. }| format!("{layout} with strides {:?} at {}", layout.strides(), layout.offset()));
        format!("{} → {} on {device}, {plan:?}; A is {a}, B is {b}, D is {d}", T::DTYPE, D::DTYPE)
    }
}

/// Asserts that the values are equal, or NaN in the same places, and names the first that is not.
#[track_caller]
pub fn assert_same<T: Float>(found: &[T], expected: &[T], context: impl Display) {
    assert_eq!(found.len(), expected.len(), "{context}: the lengths differ");
    let is_nan = |value: T| value.into().is_nan();
    let mut wrong = (0..found.len()).filter(|&i| found[i] != expected[i] && !(is_nan(found[i]) && is_nan(expected[i])));
    if let Some(first) = wrong.next() {
        let (count, found, expected) = (wrong.count() + 1, found[first], expected[first]);
        panic!("{context}: {count} wrong elements; the first, at {first}, is {found:?} but should be {expected:?}");
    }
}
