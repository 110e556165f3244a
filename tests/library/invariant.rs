//! Batch-invariant products: a row has the same bits however it is called.

use anygemm::DType::{self, *};
use anygemm::{Device, DeviceId, Each, Gemm, Layout, Pairs, Plan, Precision, Problem, Target, emit};
use testkit::needs::accelerators;
use testkit::{Case, Host, Then, assert_error};

use crate::sites::Site;

/// Numbers of both signs and many sizes, whose sum shows the order in which they were added.
fn rough(dtype: DType, layout: impl Into<Layout>, seed: u64) -> Host {
    let most = if dtype.size() == 1 { 127.0 } else { 1.0 };
    Host::random(dtype, layout, seed, |bits| most * f64::from(bits).sin() * 0.5f64.powi(bits as i32 & 7))
}

fn invariant(a: Host, b: Host, d: impl Into<Layout>) -> Case {
    let output = if [F64, C32, C64].contains(&a.dtype) { a.dtype } else { F32 };
    Case { batch_invariant: true, ..Case::writing(a, b, Host::blank(output, d)) }
}

/// A product that is as large as `site` can afford.
fn sized_for(site: &Site, dtype: DType) -> Case {
    let [m, n, k] = if site.is_opencl() { [48, 72, 328] } else { [1536, 392, 4168] };
    invariant(rough(dtype, [m, k], 1), rough(dtype, Layout::from([n, k]).t(), 2), [m, n])
}

/// The bytes of D's elements.
fn bytes(site: &Site, case: &Case, plan: &str) -> Vec<u8> {
    let d = site.call(case, plan).unwrap_or_else(|error| panic!("on {site}: {error}\n{case}")).outputs.remove(0);
    d.bytes[..d.layout.span() * d.dtype.size()].into()
}

/// Multiplies all rows at once, and then in parts, in batches and under each of `plans`.
fn assert_rows_keep_their_bits(site: &Site, case: Case, plans: &[&str]) {
    let ([.., m, k], n, whole) = (case.a.shape, case.d.shape[3], bytes(site, &case, ""));
    let with = |a: Layout, d: Layout| Case { a: case.a.viewed(a), d: Host::blank(case.d.dtype, d), ..case.clone() };
    let parts: &[_] = match site.device.id() {
        DeviceId::Cuda(_) => &[5..6, 3..19, 700..764, 1001..1131, 256..768],
        _ => &[5..6, 30..46],
    };
    let row = whole.len() / m;
    assert!(whole[..row] != whole[row..2 * row]);
    for part in parts {
        let alone = bytes(site, &with(Layout::from([part.len(), k]).at(part.start * k), [part.len(), n].into()), "");
        assert!(alone == whole[part.start * row..part.end * row], "rows {part:?} on {site} of\n{case}");
    }
    assert!(
        bytes(site, &with([6, m / 6, k].into(), [6, m / 6, n].into()), "") == whole,
        "a batch on {site} of\n{case}"
    );
    for plan in plans {
        assert!(bytes(site, &case, plan) == whole, "{plan} on {site} of\n{case}");
    }
}

#[test]
fn rows_and_their_softmax_keep_their_bits_on_opencl() {
    let Some(site) = Site::opencl() else { return };
    assert_rows_keep_their_bits(&site, sized_for(&site, F32), &["tile=16x16x8,swap=1"]);
    assert_rows_keep_their_bits(&site, sized_for(&site, F32).then(Then::Softmax), &[]);
}

#[test]
fn a_row_has_the_same_bits_alone_and_among_2048() {
    let (a, b) = (rough(Bf16, [2048, 328], 1), rough(Bf16, Layout::from([24, 328]).t(), 2));
    for site in accelerators().into_iter().map(Site::native) {
        let all = bytes(&site, &invariant(a.clone(), b.clone(), [2048, 24]), "");
        for row in [0, 1029, 2047] {
            let alone = invariant(a.viewed(Layout::from([1, 328]).at(328 * row)), b.clone(), [1, 24]);
            assert_eq!(bytes(&site, &alone, ""), all[96 * row..][..96], "row {row} on {site}");
        }
    }
}

#[test]
fn rows_keep_their_bits_on_intels_matrix_engines() {
    let Some(site) = Site::emulated(Target::Bmg) else { return };
    assert_rows_keep_their_bits(&site, sized_for(&site, Bf16), &["copy=load,tile=16x16x16,swap=1"]);
}

#[test]
fn rows_keep_their_bits_on_tensor_cores() {
    for site in [Site::cuda(), Site::ampere()].into_iter().flatten() {
        // In the last, each block takes several tiles, and would otherwise walk K both ways.
        let plans =
            &["tile=128x128x64,swap=0", "tile=64x32x128,swap=1", "repack=ab,stages=2", "tile=64x16x64,persistent=1"];
        assert_rows_keep_their_bits(&site, sized_for(&site, Bf16), plans);
        let plans = &["tile=64x64x128,swap=0", "tile=64x32x256,swap=1"];
        assert_rows_keep_their_bits(&site, sized_for(&site, E4m3), plans);
        for precision in [Precision::Tf32, Precision::Tf32x3] {
            let plans = &["tile=64x64x32,swap=0", "tile=64x32x64,swap=1,repack=ab"];
            assert_rows_keep_their_bits(&site, sized_for(&site, F32).precision(precision), plans);
        }
    }
}

#[test]
fn tf32_with_k_across_its_lines_has_the_bits_of_its_repacked_copy() {
    let Some(site) = Site::ampere() else { return };
    let (a, b) = (rough(F32, Layout::from([328, 72]).t(), 1), rough(F32, [328, 72], 2));
    let case = invariant(a, b, [72, 72]).precision(Precision::Tf32);
    assert!(bytes(&site, &case, "repack=none") == bytes(&site, &case, "repack=ab"));
}

#[test]
fn rows_of_wide_and_complex_types_keep_their_bits_on_cuda() {
    let Some(site) = Site::cuda() else { return };
    for dtype in [F32, F64, C32, C64] {
        let plans: &[_] = if dtype.is_complex() { &[] } else { &["swap=0", "swap=1"] };
        assert_rows_keep_their_bits(&site, sized_for(&site, dtype), plans);
    }
}

#[test]
fn reductions_of_rows_keep_their_bits_on_cuda() {
    for site in [Site::cuda(), Site::ampere()].into_iter().flatten() {
        assert_rows_keep_their_bits(&site, sized_for(&site, Bf16).then(Then::Softmax), &[]);
        let sums = sized_for(&site, I8).epilogue(&[], |acc, _| vec![(acc * 0.37).sum(Each::Row)]);
        assert_rows_keep_their_bits(&site, Case { d: Host::blank(F32, [sums.a.shape[2], 1]), ..sums }, &[]);
    }
}

#[test]
fn a_narrow_gate_on_row_major_weights_has_a_plan_on_every_chip() {
    for (&target, n) in Target::ALL.iter().flat_map(|target| [2, 16, 64].map(|n| (target, n))) {
        let problem = Problem::new(Bf16, [128, 64], [64, n]).epilogue(|acc| acc.swiglu(Pairs::SideBySide));
        let refusal = emit(&problem.batch_invariant(), target, Plan::default()).err();
        assert!(refusal.is_none(), "N = {n} on {target}: {refusal:?}");
    }
}

#[test]
fn a_narrow_gate_on_row_major_weights_is_right_on_cuda() {
    let Some(site) = Site::cuda() else { return };
    for n in [2, 16, 64] {
        let case =
            invariant(Host::exact(Bf16, [128, 64], 1), Host::exact(Bf16, [64, n], 2), [0]).epilogue(&[], |acc, _| {
                let [first, second] = acc.halves(Pairs::SideBySide);
                vec![first.relu() * second]
            });
        let sums = case.product();
        let gated = |[.., row, j]: [usize; 4]| sums.at([0, 0, row, j]).max(0.0) * sums.at([0, 0, row, n / 2 + j]);
        let case = case.gives(Host::singles([128, n / 2], gated));
        assert_eq!(case.fault(&site.call(&case, "").unwrap()), None, "N = {n}");
    }
}

#[test]
fn the_data_shows_another_order_and_a_plan_that_has_one_is_refused() {
    for device in accelerators() {
        let a = rough(F32, [16, 328], 1).upload::<f32>(&device);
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
