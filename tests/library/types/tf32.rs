//! f32 operands with fewer bits: only on request, and within the stated bounds.

use anygemm::DType::*;
use anygemm::{Device, Gemm, Layout, Pairs, Precision, Target, f16};
use testkit::needs::runs_slow_cases;
use testkit::{Case, Host, assert_error};

use super::ways::{check, check_on, check_with_intel};
use crate::sites::Site;

/// Short, so that K·ε does not hide the error of the products.
const DEPTH: usize = 4;
/// Each precision, and the power of two that bounds a product's error.
const BOUNDS: [(Precision, i32); 2] = [(Precision::Tf32, -9), (Precision::Tf32x3, -19)];
/// NaNs whose payload lies wholly in the bits that tensor cores ignore.
const LOW_NANS: [u32; 2] = [0x7f80_0001, 0xff80_1fff];

fn fractions(depth: usize) -> Case {
    Case::operands(Host::fractions(F32, [37, depth], 1), Host::fractions(F32, Layout::from([48, depth]).t(), 2))
}

#[test]
fn f32_keeps_every_bit_unless_asked() {
    let case = Case::filled([F32; 2], [37, 48, 1], [1024.5.into(), 1.0.into()]).gives_each(F32, |_, _| 1024.5.into());
    check(&[case, fractions(DEPTH).gives_product_within(F32, 0.0)]);
}

#[test]
fn tf32_and_tf32x3_keep_their_bounds() {
    let within = |depth| {
        BOUNDS
            .map(|(precision, power)| fractions(depth).precision(precision).gives_product_within(F32, 2f64.powi(power)))
    };
    check_with_intel(&[within(DEPTH), within(100)].concat());
}

#[test]
fn infinities_nan_overflow_and_the_largest_numbers_behave_as_in_f32() {
    let largest = f32::MAX.into();
    // Rounded to tf32 this would grow, and leave a negative lower half whose products overflow too.
    let huge = 0.999_999 * 2f64.powi(100);
    let column = [f64::INFINITY, f64::NEG_INFINITY, f64::NAN, largest, -largest, 0.0, 1.0, huge];
    let row = [1.0, -0.5, 0.0, 0.3, f64::INFINITY, f64::NAN, 0.999_999, huge];
    let a = Host::new(F32, [37, DEPTH], |[.., at, k]| if k == 1 { column[at % 8] } else { 1.0 });
    let b = Host::new(F32, Layout::from([48, DEPTH]).t(), |[.., k, at]| if k == 1 { row[at % 8] } else { 1.0 });
    let case = Case::operands(a, b);
    check_with_intel(
        &BOUNDS.map(|(precision, power)| case.clone().precision(precision).gives_product_within(F32, 2f64.powi(power))),
    );
}

/// Operands of ones, each with [`LOW_NANS`] and a true infinity in lines of their own. Each has K along its lines or not.
fn with_low_nans(k_major: [bool; 2], precision: Precision, plan: &str) -> Case {
    let [a, b] = [0, 1].map(|input| {
        let (lines, depth) = ([37, 48][input], 100);
        let layout = if k_major[input] { Layout::from([lines, depth]) } else { Layout::from([depth, lines]).t() };
        let mut host = Host::new(F32, if input == 0 { layout } else { layout.t() }, |_| 1.0);
        let specials = [(5, 0, LOW_NANS[0]), (lines - 1, depth - 1, LOW_NANS[1]), (20, 41, f32::INFINITY.to_bits())];
        for (line, k, bits) in specials {
            let place = host.place(if input == 0 { [0, 0, line, k] } else { [0, 0, k, line] });
            host.bytes[place].copy_from_slice(&bits.to_le_bytes());
        }
        host
    });
    Case::operands(a, b).precision(precision).plan(plan).gives_product(F32)
}

#[test]
fn a_nan_with_only_low_payload_bits_stays_nan() {
    check_with_intel(&BOUNDS.map(|(precision, _)| with_low_nans([true; 2], precision, "")));
}

#[test]
fn such_a_nan_stays_nan_in_every_layout_and_under_a_swap_a_repack_and_a_split() {
    let ways = [
        ([false, false], "swap=1,split=2,fixup=pass"),
        ([false, true], "swap=0"),
        ([true, false], "swap=1"),
        ([true, true], "repack=ab"),
        ([true, true], "split=2,fixup=last"),
    ];
    let cases = ways.map(|(k_major, plan)| with_low_nans(k_major, Precision::Tf32, plan));
    check_on(Site::cuda().as_slice(), &cases);
    check_on(Site::emulated(Target::Bmg).as_slice(), if runs_slow_cases() { &cases } else { &cases[..1] });
}

#[test]
fn such_a_nan_stays_nan_in_a_gathered_row_and_in_the_second_half_of_a_gate() {
    let ([m, n, k], rows) = ([3, 320, 32], [2, 0, 1, 2]);
    let (mut a, mut b) = (vec![1.0f32; m * k], vec![1.0f32; n * k]);
    [a[2 * k + 7], b[(n / 2 + 101) * k + 30]] = LOW_NANS.map(f32::from_bits);
    let ways = [
        (Some(Site::cpu()), ""),
        (Site::emulated(Target::Bmg), "mma=dpas,tile=16x32x16,warps=2x1,swap=0"),
        (Site::ampere(), "mma=mma.sync"),
        (Site::hopper(), "mma=wgmma,tile=128x256x32,swap=0"),
    ];
    for (site, plan) in ways.into_iter().filter_map(|(site, plan)| Some((site?, plan))) {
        let (a, b) = (site.device.upload(&a, [m, k]).unwrap(), site.device.upload(&b, [n, k]).unwrap());
        let indices = site.device.upload::<i32>(&rows, [rows.len()]).unwrap();
        let gemm = Gemm::new(a.gather_rows(&indices), b.t()).precision(Precision::Tf32).epilogue(|acc| {
            let [first, second] = acc.halves(Pairs::SideBySide);
            first * second
        });
        let d = site.aim(gemm, plan).compute::<f32>().unwrap().to_vec().unwrap();
        for (at, value) in d.into_iter().enumerate() {
            let is_nan = rows[at / (n / 2)] == 2 || at % (n / 2) == 101;
            assert!(if is_nan { value.is_nan() } else { value == (k * k) as f32 }, "element {at} is {value} on {site}");
        }
    }
}

#[test]
fn a_precision_for_other_operands_is_refused() {
    let x = Device::cpu().zeros::<f16>([2, 2]).unwrap();
    assert_error!(Gemm::new(&x, &x).precision(Precision::Tf32).compute::<f32>(), Invalid, "Tf32", "f32", "f16");
}
