//! Every format against its definition.

use anygemm::{Checkpoint, Device, Format, Gemm, Quantised, Stored, Target, bf16, f16};
use testkit::needs::devices;

use super::harness::{Activation, activations, assert_near, in_each_way, times, upload};
use super::sample::{ACT_ORDER, BLOCK_FP8, INT4, Kind, Sample};

/// x·Wᵀ for each kind, with each number of rows of x.
fn check<T: Activation>(kinds: &[Kind], rows: &[usize], [n, k]: [usize; 2]) {
    let samples = Vec::from_iter(kinds.iter().map(|&kind| Sample::new(kind, [1, n, k])));
    in_each_way::<T, _>(&samples, true, |sample, way| {
        let (w, k) = (sample.upload(&way.site.device), sample.shape[2]);
        for &m in &rows[..if way.site.is_opencl() { 1 } else { rows.len() }] {
            let x = activations(m, k);
            let expected = times(x.iter().map(Vec::as_slice), (0..n).map(|row| sample.row(row)));
            way.check::<T>(Gemm::new(&upload::<T>(way, &x, [m, k]), w.t()), &expected, (sample.kind, [m, n, k]));
        }
    });
}

#[test]
fn every_format_multiplies_with_bf16() {
    check::<bf16>(&Kind::all(), &[37, 1], [75, 768]);
}

#[test]
fn every_format_multiplies_with_f16_and_may_have_a_short_last_group() {
    check::<f16>(&Kind::all(), &[19, 3], [67, 333]);
}

#[test]
fn every_format_multiplies_with_f32() {
    check::<f32>(&Kind::all(), &[9, 1], [41, 600]);
}

#[test]
fn a_matrix_may_be_one_row_of_a_few_weights() {
    check::<f32>(&[Kind::CompressedTensors(INT4, true), ACT_ORDER, BLOCK_FP8], &[50, 1], [1, 3]);
}

#[test]
fn dequantise_gives_each_weight_of_every_format_rounded_once() {
    let samples = Vec::from_iter(Kind::all().into_iter().map(|kind| Sample::new(kind, [2, 27, 300])));
    in_each_way::<f32, _>(&samples, false, |sample, way| {
        let found = sample.upload(&way.site.device).dequantise::<f32>().unwrap().to_vec().unwrap();
        let largest = sample.weights.iter().fold(0.0_f64, |largest, weight| largest.max(weight.abs()));
        assert_eq!(found.len(), sample.weights.len());
        for (at, (&found, expected)) in found.iter().zip(&sample.weights).enumerate() {
            let is_near = (f64::from(found) - expected).abs() <= largest * f64::from(f32::EPSILON);
            assert!(is_near, "{:?} on {}: weight {at} is {found}, not {expected}", sample.kind, way.site);
        }
    });
}

#[test]
fn a_copy_rounds_weights_to_the_nearest_even_bf16_also_just_below_a_power_of_two() {
    let Some(device) = testkit::needs::vulkan() else { return };
    if !matches!(device.target(), Some(Target::VulkanHopper | Target::VulkanRdna4 | Target::VulkanBmg)) {
        return testkit::needs::skip(format!("{device} may have no cooperative matrices of bf16"));
    }
    // Each row is a block of Q4_1, with its scale and its minimum. The last row has ties.
    let rows = [[0x0491, 0x3bff], [0x8491, 0xbbff], [0x0001, 0x0000], [0x7bff, 0xfbff], [0x1c00, 0x3c00_u16]];
    let block = |row: &[u16; 2]| row.map(u16::to_le_bytes).concat().into_iter().chain((0..16).map(|code| code * 0x11));
    let blocks = Vec::from_iter(rows.iter().flat_map(block));
    let checkpoint = Checkpoint::Gguf { format: Format::Q4_1, blocks: Stored::new("w", &blocks) };
    let w = Quantised::new(&device, [rows.len(), 32], checkpoint).unwrap();
    let identity = Vec::from_iter((0..32 * 32).map(|at| if at % 33 == 0 { bf16::ONE } else { bf16::ZERO }));
    let identity = device.upload(&identity, [32, 32]).unwrap();
    let gemm = Gemm::new(&identity, w.t()).plan("mma=coopmat,repack=none".parse().unwrap());
    let weight = |code: u8, row: [u16; 2]| {
        let [scale, minimum] = row.map(|bits| f16::from_bits(bits).to_f32());
        bf16::from_f32(scale.mul_add((code % 16).into(), minimum)).to_f32()
    };
    let expected = Vec::from_iter((0..32).flat_map(|code| rows.map(|row| weight(code, row))));
    assert_eq!(gemm.compute::<f32>().unwrap().to_vec().unwrap(), expected);
}

#[test]
fn weights_take_little_more_room_than_in_their_file() {
    // A group that is no power of two has its scale repeated.
    for kind in
        Kind::all().into_iter().filter(|kind| !matches!(kind, Kind::CompressedTensors(how, _) if how.group == Some(48)))
    {
        let sample = Sample::new(kind, [1, 24, 4096]);
        let (bytes, file) = (sample.upload(&Device::cpu()).bytes(), sample.file_bytes());
        // The table of act-order is as large for a few rows as for thousands.
        let table = if matches!(kind, Kind::Gptq(how, _) if how.is_shuffled) { 4 * 4096 } else { 0 };
        assert!((bytes - table) as f64 <= 1.15 * file as f64, "{kind:?} takes {bytes} bytes, from {file}");
    }
}

#[test]
fn block_fp8_weights_multiply_with_quantised_activations() {
    let sample = Sample::new(BLOCK_FP8, [1, 136, 700]);
    in_each_way::<bf16, _>(&[70, 1], false, |&m, way| {
        let x = activations(m, 700);
        let codes = Quantised::activations(&upload::<bf16>(way, &x, [m, 700])).unwrap();
        let rounded = codes.dequantise::<f32>().unwrap().to_vec().unwrap();
        // e4m3 has three bits after the first.
        assert_near(&rounded, &x.concat(), 1.0 / 32.0, "the activations");
        let rounded = Vec::from_iter(rounded.into_iter().map(f64::from));
        let expected = times(rounded.chunks(700), (0..136).map(|row| sample.row(row)));
        way.check::<bf16>(Gemm::new(&codes, sample.upload(&way.site.device).t()), &expected, m);
    });
}

#[test]
fn a_product_without_terms_is_zero() {
    for device in devices() {
        let w = Quantised::quantise(&device.zeros::<f32>([3, 0]).unwrap(), Format::Int4).unwrap();
        let d = anygemm::matmul(&device.zeros::<f32>([2, 0]).unwrap(), w.t()).unwrap();
        assert_eq!(d.to_vec().unwrap(), [0.0; 6], "on {device}");
    }
}
