//! Batch-invariant products: a row has the same bits however it is called.

use anygemm::{Complex, DType, Device, DeviceId, Each, Element, Expr, F8E4M3, Gemm, Layout, Pairs, Plan, Precision};
use anygemm::{Problem, Target, View, bf16, emit};
use testkit::assert_error;
use testkit::needs::accelerators;

use crate::sites::Site;

/// Numbers of both signs and many sizes, whose sum shows the order in which they were added.
fn rough(count: usize, seed: u64) -> impl Iterator<Item = f32> {
    let mut state = seed;
    (0..count).map(move |_| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        ((state >> 40) as f32 / (1 << 23) as f32 - 1.0) * 0.5f32.powi((state >> 32) as i32 & 7)
    })
}

struct Trial<T> {
    element: fn(f32) -> T,
    precision: Precision,
    epilogue: for<'a> fn(Expr<'a>) -> Expr<'a>,
    /// Each must give the default's bits.
    plans: &'static [&'static str],
}

impl<T: Element> Trial<T> {
    fn of(element: fn(f32) -> T) -> Self {
        Self { element, precision: Precision::Full, epilogue: |acc| acc, plans: &[] }
    }

    /// Multiplies all rows at once, and then in parts and batches.
    fn run<D: Element + bytemuck::Pod>(&self, site: &Site) {
        let device = &site.device;
        let (m, n, k, parts): (_, _, _, &[_]) = match matches!(device.id(), DeviceId::Cuda(_)) {
            true => (1536, 392, 4168, &[5..6, 3..19, 700..764, 1001..1131, 256..768]),
            false => (48, 72, 328, &[5..6, 30..46]),
        };
        let upload =
            |rows, seed| device.upload(&rough(rows * k, seed).map(self.element).collect::<Vec<_>>(), [rows, k]);
        let (a, b) = (upload(m, 1).unwrap(), upload(n, 2).unwrap());
        let bytes = |a: View<'_, T>, plan: &str| {
            let gemm = Gemm::new(a, b.t()).precision(self.precision).epilogue(self.epilogue).batch_invariant();
            bytemuck::cast_slice::<D, u8>(&site.aim(gemm, plan).compute::<D>().unwrap().to_vec().unwrap()).to_vec()
        };
        let (whole, what) = (bytes(a.view(), ""), format!("{} at {:?} on {site}", T::DTYPE, self.precision));
        let row = whole.len() / m;
        assert!(whole[..row] != whole[row..2 * row]);
        for part in parts {
            let alone = bytes(a.view().rows(part.clone()).unwrap(), "");
            assert!(alone == whole[part.start * row..part.end * row], "rows {part:?} of {what}");
        }
        let batch = device.upload(&a.to_vec().unwrap(), Layout::from([6, m / 6, k])).unwrap();
        assert!(bytes(batch.view(), "") == whole, "a batch of {what}");
        for plan in self.plans {
            assert!(bytes(a.view(), plan) == whole, "{plan} of {what}");
        }
    }
}

fn complex<T: From<f32>>(x: f32) -> Complex<T> {
    Complex::new(x.into(), (x * 1000.0).sin().into())
}

fn softmax(acc: Expr<'_>) -> Expr<'_> {
    acc.softmax()
}

#[test]
fn rows_keep_their_bits_on_opencl() {
    let Some(site) = Site::opencl() else { return };
    Trial { plans: &["tile=16x16x8,swap=1"], ..Trial::of(|x| x) }.run::<f32>(&site);
}

#[test]
fn a_row_has_the_same_bits_alone_and_among_2048() {
    for device in accelerators() {
        let [a, b] = [2048, 24].map(|rows| {
            device.upload(&rough(rows * 328, rows as u64).map(bf16::from_f32).collect::<Vec<_>>(), [rows, 328]).unwrap()
        });
        let bits = |rows| {
            let d = Gemm::new(a.view().rows(rows).unwrap(), b.t()).batch_invariant().compute::<f32>().unwrap();
            bytemuck::cast_vec::<f32, u32>(d.to_vec().unwrap())
        };
        let all = bits(0..2048);
        for row in [0, 1029, 2047] {
            assert_eq!(bits(row..row + 1), all[24 * row..][..24], "row {row} on {device}");
        }
    }
}

#[test]
fn a_softmax_keeps_its_bits_on_opencl() {
    let Some(site) = Site::opencl() else { return };
    Trial { epilogue: softmax, ..Trial::of(|x| x) }.run::<f32>(&site);
}

#[test]
fn rows_keep_their_bits_on_intels_matrix_engines() {
    let Some(site) = Site::emulated(Target::Bmg) else { return };
    Trial { plans: &["copy=load,tile=16x16x16,swap=1"], ..Trial::of(bf16::from_f32) }.run::<f32>(&site);
}

#[test]
fn rows_keep_their_bits_on_tensor_cores() {
    for site in [Site::cuda(), Site::ampere()].into_iter().flatten() {
        // In the last, each block takes several tiles, and would otherwise walk K both ways.
        let plans =
            &["tile=128x128x64,swap=0", "tile=64x32x128,swap=1", "repack=ab,stages=2", "tile=64x16x64,persistent=1"];
        Trial { plans, ..Trial::of(bf16::from_f32) }.run::<f32>(&site);
        let plans = &["tile=64x64x128,swap=0", "tile=64x32x256,swap=1"];
        Trial { plans, ..Trial::of(|x| F8E4M3::from_f32(64.0 * x)) }.run::<f32>(&site);
        for precision in [Precision::Tf32, Precision::Tf32x3] {
            let plans = &["tile=64x64x32,swap=0", "tile=64x32x64,swap=1,repack=ab"];
            Trial { precision, plans, ..Trial::of(|x| x) }.run::<f32>(&site);
        }
    }
}

#[test]
fn tf32_with_k_across_its_lines_has_the_bits_of_its_repacked_copy() {
    let Some(site) = Site::ampere() else { return };
    let [a, b] = [1, 2].map(|seed| site.device.upload(&rough(328 * 72, seed).collect::<Vec<_>>(), [328, 72]).unwrap());
    let [in_place, repacked] = ["repack=none", "repack=ab"].map(|plan| {
        let gemm = Gemm::new(a.t(), &b).precision(Precision::Tf32).batch_invariant();
        bytemuck::cast_vec::<f32, u32>(site.aim(gemm, plan).compute::<f32>().unwrap().to_vec().unwrap())
    });
    assert!(in_place == repacked);
}

#[test]
fn rows_of_wide_and_complex_types_keep_their_bits_on_cuda() {
    let Some(site) = Site::cuda() else { return };
    Trial { plans: &["swap=0", "swap=1"], ..Trial::of(|x| x) }.run::<f32>(&site);
    Trial { plans: &["swap=0", "swap=1"], ..Trial::of(|x| f64::from(x) / 3.0) }.run::<f64>(&site);
    Trial::of(complex::<f32>).run::<Complex<f32>>(&site);
    Trial::of(|x| complex::<f64>(x) / 3.0).run::<Complex<f64>>(&site);
}

#[test]
fn reductions_of_rows_keep_their_bits_on_cuda() {
    for site in [Site::cuda(), Site::ampere()].into_iter().flatten() {
        Trial { epilogue: softmax, ..Trial::of(bf16::from_f32) }.run::<f32>(&site);
        Trial { epilogue: |acc| (acc * 0.37).sum(Each::Row), ..Trial::of(|x| (127.0 * x) as i8) }.run::<f32>(&site);
    }
}

#[test]
fn a_narrow_gate_on_row_major_weights_has_a_plan_on_every_chip() {
    for (&target, n) in Target::ALL.iter().flat_map(|target| [2, 16, 64].map(|n| (target, n))) {
        let problem = Problem::new(DType::Bf16, [128, 64], [64, n]).epilogue(|acc| acc.swiglu(Pairs::SideBySide));
        let refusal = emit(&problem.batch_invariant(), target, Plan::default()).err();
        assert!(refusal.is_none(), "N = {n} on {target}: {refusal:?}");
    }
}

#[test]
fn a_narrow_gate_on_row_major_weights_is_right_on_cuda() {
    let Some(site) = Site::cuda() else { return };
    for n in [2, 16, 64] {
        let results = [Device::cpu(), site.device.clone()].map(|device| {
            let [a, b] = [[128, 64], [64, n]].map(|shape| {
                let whole = rough(shape[0] * shape[1], shape[0] as u64).map(|x| bf16::from_f32((4.0 * x).round()));
                device.upload(&whole.collect::<Vec<_>>(), shape).unwrap()
            });
            let gemm = Gemm::new(&a, &b).epilogue(|acc| {
                let [first, second] = acc.halves(Pairs::SideBySide);
                first.relu() * second
            });
            let gemm = if device == site.device { gemm.batch_invariant() } else { gemm };
            gemm.compute::<f32>().unwrap().to_vec().unwrap()
        });
        assert!(results[0] == results[1], "N = {n}");
    }
}

#[test]
fn the_data_shows_another_order_and_a_plan_that_has_one_is_refused() {
    for device in accelerators() {
        let a = device.upload(&rough(16 * 328, 1).collect::<Vec<_>>(), [16, 328]).unwrap();
        let gemm = |split| Gemm::new(&a, a.t()).plan(format!("tile=16x16x16,split={split}").parse().unwrap());
        let [whole, halves] = [1, 2].map(|split| gemm(split).compute::<f32>().unwrap().to_vec().unwrap());
        assert_ne!(whole, halves, "{device}");
        assert_error!(gemm(2).batch_invariant().prepare(), Unsupported, "split=2", "batch-invariant", "split=1");
        let ordinary = gemm(2).prepare().unwrap();
        assert_error!(ordinary.rebind(gemm(2).batch_invariant()), Invalid, "batch_invariant()");
    }
}

#[test]
fn the_cpu_refuses_by_name() {
    let a = Device::cpu().zeros::<f32>([2, 2]).unwrap();
    assert_error!(Gemm::new(&a, &a).batch_invariant().prepare(), Unsupported, "CPU", "batch-invariant");
}
