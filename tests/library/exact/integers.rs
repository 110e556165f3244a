//! Whole numbers at the ends of 32 and 64 bits.

use anygemm::{Complex, DType, Device, Each, Element, Expr, Formula, Gemm, Result, Rounding};
use testkit::assert_error;

use crate::sites::Site;

/// A formula of the product of a row with a column, each of `k` equal elements, and of a matrix `x` of one element.
fn evaluate<T: Element, X: Element, D: Element>(
    site: &Site,
    (ends, k): ([T; 2], usize),
    text: &str,
    x: X,
) -> Result<D> {
    let [a, b] = ends.map(|end| site.device.upload(&vec![end; k], [1, k]).unwrap());
    let (formula, x) = (text.parse::<Formula>()?, site.device.upload(&[x], [1])?);
    let gemm = Gemm::new(&a, b.t()).epilogue(|acc| formula.build(acc, |_| Some((&x).into())));
    Ok(site.quick(gemm).compute::<D>()?.to_vec()?[0])
}

const ONE: ([i8; 2], usize) = ([1, 1], 1);

#[test]
fn a_zero_point_below_an_unsigned_product_gives_a_negative_number() {
    for site in Site::all_apart() {
        assert_eq!(evaluate(&site, ([3u8, 2], 1), "acc + x", -128), Ok(-122), "{site}");
        assert_error!(evaluate::<_, _, u32>(&site, ([3u8, 2], 1), "acc + x", -128), Fault, "-122", "D", "u32", "1×1×1");
    }
}

#[test]
fn a_square_a_wide_operand_and_an_unsigned_sum_keep_all_their_bits() {
    for site in Site::all_for_slow_case() {
        assert_eq!(evaluate(&site, ([127i8; 2], 4), "acc * acc", 0), Ok(4_162_314_256_i64), "{site}");
        assert_eq!(evaluate(&site, ONE, "acc + x", 3_000_000_000_i64), Ok(3_000_000_001_i64), "{site}");
        assert_eq!(evaluate(&site, ([255u8; 2], 40_000), "relu(acc - 5)", 0), Ok(2_600_999_995_u32), "{site}");
        assert_eq!(evaluate(&site, ONE, "acc + 9007199254740993", 0), Ok(9_007_199_254_740_994_i64), "{site}");
    }
}

#[test]
fn a_sum_past_32_bits_is_right_as_a_float_and_a_fault_as_an_i32() {
    for site in Site::all_apart() {
        let x = site.device.upload(&vec![-128i8; 140_000], [1, 140_000]).unwrap();
        let gemm = site.quick(Gemm::new(&x, x.t()));
        assert_eq!(gemm.compute::<f32>().unwrap().to_vec().unwrap(), [2_293_760_000.0], "{site}");
        assert_eq!(gemm.compute::<f64>().unwrap().to_vec().unwrap(), [2_293_760_000.0], "{site}");
        assert_error!(gemm.compute::<i32>().and_then(|d| d.to_vec()), Fault, "2293760000", "i32");
    }
}

#[test]
fn the_sum_of_a_gram_matrix_is_exact() {
    let mut rng = fastrand::Rng::with_seed(1);
    let bytes: Vec<_> = (0..64 * 784).map(|_| rng.u8(..)).collect();
    let column = |k: usize| bytes.iter().skip(k).step_by(784).map(|&byte| i64::from(byte)).sum::<i64>();
    let expected: i64 = (0..784).map(|k| column(k).pow(2)).sum();
    for site in Site::all() {
        let x = site.device.upload(&bytes, [64, 784]).unwrap();
        let gemm = site.quick(Gemm::new(&x, x.t()).epilogue(|acc| acc.sum(Each::Call)));
        assert_eq!(gemm.output_types().unwrap(), [DType::I64]);
        assert_eq!(gemm.compute::<i64>().unwrap().to_vec().unwrap(), [expected], "{site}");
    }
}

#[test]
fn both_ends_of_i64_are_results_and_one_past_them_is_a_fault() {
    for site in Site::all_apart() {
        assert_eq!(evaluate(&site, ONE, "x + acc", i64::MAX - 1), Ok(i64::MAX), "{site}");
        assert_eq!(evaluate(&site, ([1i8, -1], 1), "x + acc", i64::MIN + 1), Ok(i64::MIN), "{site}");
        assert_error!(evaluate::<_, _, i64>(&site, ONE, "x + acc", i64::MAX), Fault, "9.223e18", "64 bits");
        assert_error!(evaluate::<_, _, i64>(&site, ONE, "abs(x * acc)", i64::MIN), Fault, "64 bits");
    }
}

#[test]
fn a_sum_whose_terms_pass_64_bits_in_some_order_is_exact_unless_the_total_does() {
    for site in Site::all_apart() {
        let ones = site.device.upload(&[1i8; 40], [40, 1]).unwrap();
        let sum = |last: i64| {
            let terms = [[i64::MAX; 20], [-i64::MAX; 20]].concat();
            let terms = site.device.upload(&[&terms[..39], &[last]].concat(), [40])?;
            let gemm = Gemm::new(ones.view().rows(..1)?, ones.t()).epilogue(|acc| (acc * &terms).sum(Each::Row));
            site.quick(gemm).compute::<i64>()?.to_vec()
        };
        assert_eq!(sum(-7), Ok(vec![i64::MAX - 7]), "{site}");
        assert_error!(sum(1), Fault, "64 bits");
    }
}

#[test]
fn an_infinity_or_a_nan_is_a_fault_in_an_integer_output_and_a_value_in_a_float_one() {
    for site in Site::all_apart() {
        let mask = "where(acc > 0, -inf, 0)";
        assert_eq!(evaluate(&site, ONE, mask, 0), Ok(f32::NEG_INFINITY), "{site}");
        assert_error!(evaluate::<_, _, i32>(&site, ONE, mask, 0), Fault, "-inf", "i32");
        assert_error!(evaluate::<_, _, i32>(&site, ([1.0f32; 2], 1), "acc * x", f32::NAN), Fault, "NaN");
        assert_error!(evaluate::<_, _, i32>(&site, ([1.0f32; 2], 1), "acc * x", 2_147_483_648_f32), Fault, "2147483");
    }
}

#[test]
fn whole_numbers_cancel_exactly_before_they_meet_a_fraction() {
    for site in Site::all_for_slow_case() {
        let large = ([255u8; 2], 301);
        assert_eq!(evaluate(&site, large, "(acc - x) * 0.5", 19_572_524), Ok(0.5_f32), "{site}");
        assert_eq!(evaluate(&site, large, "where(x, acc, 0)", 0.5_f32), Ok(19_572_525), "{site}");
        assert_eq!(evaluate(&site, large, "acc * 1.5 + 0.5", 0), Ok(29_358_788), "{site}");
    }
}

#[test]
fn wide_whole_numbers_are_compared_and_subtracted_exactly_on_the_way_to_a_float() {
    for site in Site::all_for_slow_case() {
        for x in [(1_i64 << 24) + 1, (1 << 60) + 1] {
            let less = x - 1;
            assert_eq!(evaluate(&site, ONE, &format!("where(acc * x == {less}, 0.5, 0)"), x), Ok(0.0_f32), "{site}");
            assert_eq!(evaluate(&site, ONE, &format!("(acc * x - {less}) * 0.5"), x), Ok(0.5_f32), "{site}");
        }
        assert_eq!(evaluate(&site, ONE, "acc * x * x", 1_i64 << 40), Ok(2_f32.powi(80)), "{site}");
    }
}

#[test]
fn a_whole_number_that_floats_would_round_is_an_error() {
    for site in Site::all_apart() {
        assert_eq!(evaluate(&site, ONE, "max(acc * x, 0.5)", (1_i64 << 53) - 1), Ok((1_i64 << 53) - 1), "{site}");
        assert_error!(evaluate::<_, _, i64>(&site, ONE, "max(acc * x, 0.5)", (1_i64 << 53) + 1), Fault, "last digits");
        assert_eq!(evaluate(&site, ONE, "acc + 9007199254740993.0", 0), Ok(9_007_199_254_740_994_i64), "{site}");
    }
    assert_error!("acc - 9223372036854775810".parse::<Formula>(), Invalid, "beyond 64 bits");
    let one = Device::cpu().upload(&[1i8], [1, 1]).unwrap();
    let twice = Gemm::new(&one, &one).alpha(3_037_000_501_i64).alpha(3_037_000_501_i64);
    assert_error!(twice.compute::<i64>(), Invalid, "3037000501", "64 bits");
}

#[test]
fn an_f64_matrix_and_a_number_past_f32_are_not_narrowed() {
    for site in Site::all_for_slow_case() {
        let one = ([1.0f32; 2], 1);
        assert_eq!(evaluate(&site, one, "acc + x", 1_700_000_000.5), Ok(1_700_000_001.5), "{site}");
        assert_eq!(evaluate(&site, one, "acc + x - 1700000000", 1_700_000_000.5), Ok(1.5_f32), "{site}");
        assert_eq!(evaluate(&site, one, "log(acc * 1e300) > 690", 0), Ok(1.0_f32), "{site}");
        assert_eq!(evaluate(&site, one, "acc * 1e300 * 1e-300", 0), Ok(1.0_f32), "{site}");
    }
}

#[test]
fn the_output_types_hold_the_true_result() {
    use DType::*;
    let device = Device::cpu();
    let (bytes, floats) = (device.zeros::<u8>([3, 600]).unwrap(), device.zeros::<f32>([3, 3]).unwrap());
    let (short, complex) = (bytes.view().columns(..4).unwrap(), device.zeros::<Complex<i8>>([1, 70_000]).unwrap());
    let of = |gemm: Gemm<'_>, build: fn(Expr<'_>) -> Expr<'_>| gemm.epilogue(build).output_types().unwrap()[0];
    let gram = || Gemm::new(&bytes, bytes.t());
    assert_eq!([of(gram(), |acc| acc), of(gram(), |acc| acc - 5), of(gram(), |acc| acc * 200)], [U32, I32, I64]);
    assert_eq!([of(gram(), |acc| acc.softmax()), of(Gemm::new(short, short.t()), |acc| acc.softmax())], [F64, F32]);
    assert_eq!(of(gram(), |acc| (acc / 3).cast(I8, Rounding::Down)), I32);
    let halves = device.zeros::<anygemm::f16>([3, 3]).unwrap();
    let builds: [fn(Expr<'_>) -> Expr<'_>; 5] = [
        |acc| acc + 100,
        |acc| acc + 100_000,
        |acc| acc.cast(F32, Rounding::NearestEven),
        |acc| acc.cast(I32, Rounding::NearestEven),
        |acc| acc.cast(F64, Rounding::NearestEven),
    ];
    assert_eq!(builds.map(|build| of(Gemm::new(&halves, &halves), build)), [F16, F32, F32, I32, F64]);
    assert_eq!(of(Gemm::new(&complex, complex.t()), |acc| acc), Ci64);
    assert_eq!(
        [of(Gemm::new(&floats, &floats), |acc| acc + 1e30), of(Gemm::new(&floats, &floats), |acc| acc + 1e40)],
        [F32, F64]
    );
}
