//! The harness itself: its rounding is right, and it notices each way in which an output can be wrong.

use anygemm::DType::*;
use anygemm::{Device, Plan};
use testkit::numbers::{decode, encode, stored};
use testkit::{Case, Host, Outcome, assert_same, strided};

#[test]
fn the_reference_rounds_as_rust_does_and_decodes_what_it_encodes() {
    for bits in (0..u32::MAX).step_by(65_521) {
        let single = f32::from_bits(bits);
        let (x, beside) = (f64::from(single), f64::from(single) * 1.000_000_1);
        assert_eq!(decode(F32, bits.into()).to_string(), x.to_string());
        assert_eq!(stored(F32, beside).to_string(), f64::from(beside as f32).to_string());
        assert_eq!(stored(F16, x).to_string(), anygemm::f16::from_f32(single).to_f64().to_string());
    }
    for dtype in [E4m3, E5m2, Bf16, F16] {
        for bits in (0..1 << (8 * dtype.size())).filter(|&bits| !decode(dtype, bits).is_nan()) {
            assert_eq!(encode(dtype, decode(dtype, bits)), bits, "{dtype}");
        }
    }
    assert_eq!([decode(E4m3, 0x7e), decode(E4m3, 1), decode(E5m2, 0x7b)], [448.0, 1.0 / 512.0, 57_344.0]);
}

/// What the harness says of a right result after `spoil` has changed it.
fn verdict(case: &Case, spoil: impl Fn(&mut Host)) -> String {
    let mut outcome: Outcome = case.call(&Device::cpu(), None, Plan::default()).unwrap();
    assert_eq!(case.fault(&outcome), None);
    spoil(&mut outcome.outputs[0]);
    case.fault(&outcome).unwrap_or_default()
}

#[test]
fn one_wrong_bit_in_either_part_or_in_the_padding_is_noticed() {
    let case = Case::exact([Ci8; 2], [3, 5, 7]).gives_product(Ci32);
    for (byte, words) in [(0, "1 wrong"), (15 * 8 - 4, "[0, 0, 2, 4]"), (15 * 8, "padding at 15")] {
        assert!(verdict(&case, |d| d.bytes[byte] ^= 1).contains(words), "byte {byte}");
    }
}

#[test]
fn an_unwritten_element_is_noticed_also_where_it_should_be_nan() {
    let mut case = Case::new([2, 4], [4, 3], strided([2, 3], [4, 1], 0));
    case.a.set([0, 0, 1, 0], f64::NAN);
    let case = case.solved();
    for at in [[0, 0, 0, 2], [0, 0, 1, 2]] {
        let (before, place) = (case.outputs()[0], case.d.place(at));
        let unwrite = |d: &mut Host| d.bytes[place.clone()].copy_from_slice(&before.bytes[place.clone()]);
        assert!(verdict(&case, unwrite).contains(&format!("1 wrong elements; the first, at {at:?}")));
    }
    assert!(verdict(&case, |d| d.set([0, 0, 0, 3], f64::NAN)).contains("padding at 3"));
}

#[test]
fn an_element_may_be_off_by_its_slack_and_no_more() {
    let case = Case::filled([F32; 2], [2, 2, 1], [1.0.into(); 2]).gives_about(Host::filled([2, 2], 1.0), |_| 0.25);
    assert_eq!(verdict(&case, |d| d.set([0; 4], 1.25)), "");
    assert!(verdict(&case, |d| d.set([0; 4], f64::from(1.25f32.next_up()))).contains("1 wrong"));
}

#[test]
#[should_panic(expected = "1 wrong elements; the first, at 2")]
fn slices_that_differ_in_one_element_are_not_the_same() {
    assert_same(&[1.0, f32::NAN, f32::NAN], &[1.0, f32::NAN, 0.0], "three elements");
}
