//! Products of bytes are exact, and so are the epilogues that keep them whole.

use anygemm::DType::{self, *};
use anygemm::{Device, Each, Gemm, Rounding};
use testkit::numbers::{range, stored};
use testkit::{Case, Host, Number, assert_error};

use super::ways::{check, check_with_intel};
use crate::sites::Site;

const MIXES: [([DType; 2], DType); 4] = [([I8, I8], I32), ([I8, U8], I32), ([U8, I8], I32), ([U8, U8], U32)];
const SIZES: [usize; 3] = [37, 48, 208];

#[test]
fn every_mix_is_exact_with_extreme_values() {
    check_with_intel(&MIXES.map(|(types, sum)| Case::exact(types, SIZES).gives_product(sum)));
}

#[test]
fn sums_past_32_bits_are_exact_with_every_instruction() {
    let cases = MIXES.map(|(types, sum)| {
        let ends = types.map(|dtype| range(dtype)[usize::from(dtype == U8)]);
        let depth = (range(sum)[1] / (ends[0] * ends[1]).abs()) as usize / 64 * 64 + 192;
        assert!((ends[0] * ends[1] * depth as f64).abs() > range(sum)[1] + 1.0);
        Case::filled(types, [2, 16, depth], ends.map(Number::from)).gives_product(I64)
    });
    check_with_intel(&[cases[0].clone().plan("split=1"), cases[3].clone().plan("split=1")]);
    check(&[cases[1].clone().plan("split=3,fixup=pass"), cases[2].clone()]);
}

#[test]
fn a_long_sum_of_varied_bytes_is_exact_and_goes_to_32_bits_where_it_fits() {
    check(&[Case::exact([I8, U8], [19, 24, 70_016]).plan("split=1").gives_product(I32)]);
}

#[test]
fn unsigned_sums_above_2_to_the_31_keep_their_value_in_every_type_that_has_it() {
    let case = Case::filled([U8; 2], [2, 16, 40_000], [255.0.into(); 2]).epilogue(&[], |acc, _| vec![acc; 4]);
    check(&[case.gives_product(F32).gives_product(F64).gives_product(U32).gives_product(I64)]);
}

#[test]
fn scales_for_the_tensor_and_for_each_row_and_column_apply_in_f32_to_bytes_and_to_fp8() {
    let scales = [[1, 1], [37, 1], [1, 48]].map(|shape| Host::fractions(F32, shape, shape[0] as u64));
    let scaled = |acc: Number, at| scales.iter().fold(acc.re, |x, scale| stored(F32, x * scale.get(at).re)).into();
    check_with_intel(&[([U8, I8], F32), ([E4m3; 2], E4m3)].map(|(types, second)| {
        let case = Case::exact(types, SIZES).epilogue(&scales, |acc, x| vec![acc * &x[0] * &x[1] * &x[2]; 2]);
        case.gives_each(Bf16, scaled).gives_each(second, scaled)
    }));
}

#[test]
fn whole_alpha_and_beta_accumulate_exactly() {
    let d = Host::random(I32, [37, 48], 3, |bits| f64::from(bits) * 100.0 - 9e8);
    check(&[Case::exact([I8; 2], SIZES).alpha(-3.0).onto(2.0, d)]);
}

#[test]
fn a_bias_relu_and_reductions_are_exact_above_2_to_the_24_beside_an_f32_output() {
    let bias = Host::random(I32, [48], 3, |bits| f64::from(bits) * 5.0 - 3e7);
    let case = Case::exact([I8, U8], SIZES).epilogue(std::slice::from_ref(&bias), |acc, bias| {
        let y = (&acc + &bias[0]).relu();
        vec![y.clone(), y.sum(Each::Row), (acc.clone() - 50_000_001).largest(Each::Column), acc * 0.5]
    });
    let product = case.product();
    let y = |at| (product.get(at) + bias.get(at)).re.max(0.0);
    let sums = Host::new(I32, [37, 1], |[.., row, _]| (0..48).map(|column| y([0, 0, row, column])).sum::<f64>());
    let peaks = Host::new(I32, [1, 48], |[.., column]| {
        (0..37).map(|row| product.get([0, 0, row, column]).re - 50_000_001.0).fold(f64::MIN, f64::max)
    });
    let case = case.gives_each(I32, |_, at| y(at).into()).gives(sums).gives(peaks);
    check_with_intel(&[case.gives_each(F32, |acc, _| acc * 0.5)]);
}

#[test]
fn a_fraction_is_rounded_into_an_integer_output_and_only_bytes_and_casts_clamp() {
    let case = Case::exact([I8; 2], SIZES).epilogue(&[], |acc, _| {
        vec![&acc * 0.5, acc.min(3e9) * 32_768, &acc * (1.0 / 1024.0), acc.cast(I8, Rounding::Down).abs()]
    });
    let case = case.gives_each(I32, |acc, _| acc * 0.5).gives_each(I64, |acc, _| acc * 32_768.0);
    let case = case.gives_each(I8, |acc, _| acc / 1024.0);
    check(&[case.gives_each(I32, |acc, _| acc.re.clamp(-128.0, 127.0).abs().into())]);
}

#[test]
fn negative_values_compare_as_such_on_the_way_to_an_unsigned_output() {
    let case = Case::exact([I8; 2], SIZES).epilogue(&[], |acc, _| vec![acc.relu(), acc.abs()]);
    let signed = case.gives_each(U32, |acc, _| acc.re.max(0.0).into()).gives_each(U32, |acc, _| acc.re.abs().into());
    let case = Case::exact([U8; 2], SIZES).epilogue(&[], |acc, _| vec![(acc - 3_400_000).relu()]);
    check(&[signed, case.gives_each(U32, |acc, _| (acc.re - 3_400_000.0).max(0.0).into())]);
}

#[test]
fn rebinding_takes_other_whole_numbers_and_refuses_a_fraction() {
    for site in Site::all() {
        let [x, y] = [[100i8, -128], [-7, 127]].map(|row| site.device.upload(&row, [1, 2]).unwrap());
        let mut d = site.device.zeros::<i32>([1, 1]).unwrap();
        let prepared = site.quick(Gemm::new(&x, x.t()).alpha(2)).prepare().unwrap();
        prepared.rebind(Gemm::new(&x, y.t()).alpha(100_001)).unwrap().run(&mut d).unwrap();
        assert_eq!(d.to_vec().unwrap(), [-16_956 * 100_001], "{site}");
        assert_error!(prepared.rebind(Gemm::new(&x, y.t()).alpha(0.5)), Invalid, "prepare");
    }
}

#[test]
fn types_without_a_product_are_refused_with_the_list_of_those_that_have_one() {
    let (bytes, words) = (Device::cpu().zeros::<i8>([2, 2]).unwrap(), Device::cpu().zeros::<i32>([2, 2]).unwrap());
    assert_error!(Gemm::new(&words, &words).compute::<i32>(), Unsupported, "i32 × i32", "i8 and u8");
    assert_error!(Gemm::new(&bytes, &bytes).compute::<i8>(), Unsupported, "i8 × i8 → i8", "i32", "epilogue");
}
