//! Quantising floats.

use anygemm::{Checkpoint, Device, Format, Quantised, Stored, bf16};
use testkit::assert_error;

use super::harness::{activations, assert_near};

/// With the relative error in norm that each may have on uniform numbers.
const MADE: [(Format, f64); 5] = [
    (Format::Int4, 0.08),
    (Format::Int8, 0.005),
    (Format::Q8_0, 0.005),
    (Format::Mxfp4, 0.15),
    (Format::Fp8Block, 0.03),
];

fn round_trip(numbers: &[f32], shape: [usize; 3], format: Format) -> Vec<f32> {
    let matrix = Device::cpu().upload(numbers, shape).unwrap();
    Quantised::quantise(&matrix, format).unwrap().dequantise::<f32>().unwrap().to_vec().unwrap()
}

#[test]
fn each_format_keeps_numbers_as_well_as_its_bits_allow_whatever_the_shape() {
    let numbers = activations(2 * 131, 300).concat();
    let singles = Vec::from_iter(numbers.iter().map(|&number| number as f32));
    for (format, error) in MADE {
        assert_near(&round_trip(&singles, [2, 131, 300], format), &numbers, error, &format.to_string());
        assert_eq!(round_trip(&[0.0; 70], [1, 2, 35], format), [0.0; 70], "{format}");
    }
}

#[test]
fn q8_0_has_the_scale_and_the_codes_of_its_definition() {
    let numbers = Vec::from_iter((0..32).map(|k| (k as f32 - 20.0) * 0.37));
    let scale = 20.0 * 0.37 / 127.0_f32;
    let codes = numbers.iter().map(|number| ((number / scale).round() as i8).cast_unsigned());
    let block = Vec::from_iter(anygemm::f16::from_f32(scale).to_le_bytes().into_iter().chain(codes));
    let checkpoint = Checkpoint::Gguf { format: Format::Q8_0, blocks: Stored::new("w", &block) };
    let read = Quantised::new(&Device::cpu(), [1, 32], checkpoint).unwrap().dequantise::<f32>().unwrap();
    assert_eq!(round_trip(&numbers, [1, 1, 32], Format::Q8_0), read.to_vec().unwrap());
}

#[test]
fn mxfp4_rounds_a_tie_to_the_even_code() {
    let found = round_trip(&[6.0, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, -5.0], [1, 1, 8], Format::Mxfp4);
    assert_eq!(found, [6.0, 0.0, 1.0, 1.0, 2.0, 2.0, 4.0, -4.0]);
}

#[test]
fn what_cannot_be_quantised_is_refused() {
    let device = Device::cpu();
    let infinite = device.upload(&[bf16::ONE, bf16::ONE, bf16::ONE, bf16::INFINITY], [2, 2]).unwrap();
    assert_error!(Quantised::quantise(&infinite, Format::Int4), Invalid, "row 1, column 1", "inf");
    assert_error!(Quantised::quantise(&infinite, Format::Q4K), Unsupported, "q4_k", "q8_0");
    assert_error!(Quantised::quantise(&device.zeros::<i8>([2, 2]).unwrap(), Format::Int4), Unsupported, "i8");
}
