//! Cases that other libraries have got wrong. Each has an exact result.

use anygemm::{Checkpoint, Format, Gemm, Quantised, Stored, bf16, f16};

use super::harness::{Activation, in_each_way};

/// Checks x·Wᵀ, in each way that takes the type of `x`.
fn check<T: Activation>(cases: &[(Checkpoint<'_>, &[f32], &[f32])]) {
    in_each_way::<T, _>(cases, true, |&(checkpoint, x, expected), way| {
        let device = &way.site.device;
        let w = Quantised::new(device, [expected.len(), x.len()], checkpoint).unwrap();
        let x = device.upload(&Vec::from_iter(x.iter().copied().map(T::of)), [1, x.len()]).unwrap();
        let found = way.aim(Gemm::new(&x, w.t())).compute::<f32>().unwrap().to_vec().unwrap();
        testkit::assert_same(&found, expected, format!("{checkpoint:?} on {} with [{}]", way.site, way.plan));
    });
}

fn gptq<'a>(
    version: u32,
    group: usize,
    [qweight, qzeros]: [&'a [u32]; 2],
    scales: &'a [f16],
    g_idx: Option<&'a [i32]>,
) -> Checkpoint<'a> {
    Checkpoint::Gptq {
        bits: 4,
        group: Some(group),
        version,
        qweight: Stored::new("qweight", qweight),
        qzeros: Stored::new("qzeros", qzeros),
        scales: Stored::new("scales", scales),
        g_idx: g_idx.map(|g_idx| Stored::new("g_idx", g_idx)),
    }
}

fn gguf(format: Format, bytes: &[u8]) -> Checkpoint<'_> {
    Checkpoint::Gguf { format, blocks: Stored::new("weight", bytes) }
}

#[test]
fn short_groups_act_order_both_zeros_and_each_order_of_nibbles_are_right() {
    let [one, four, sixteen, half] = [1.0, 4.0, 16.0, 0.5].map(f16::from_f32);
    let (alternating, counting) = (Vec::from_iter((0..64).map(|k| k % 2)), Vec::from_iter((0..32).map(|k| k as f32)));
    let (scales, nines) = ([[one, four], [one, sixteen], [half; 2]], [0x9999_9999; 24]);
    let (codes, ones) = ([0x7654_3210_u32; 32], [one; 8]);
    let awq = Checkpoint::Awq {
        group: Some(32),
        qweight: Stored::new("qweight", &codes),
        qzeros: Stored::new("qzeros", &[0x10_u32]),
        scales: Stored::new("scales", &ones),
    };
    let q4_0 = [&half.to_le_bytes()[..], &[0xf0; 16]].concat();
    let cases: [(_, &[f32], &[f32]); 6] = [
        (gptq(2, 128, [&nines, &[8, 8]], &scales[0], None), &[1.0; 192], &[384.0]),
        (gptq(2, 32, [&[0xa9a9_a9a9; 8], &[8, 8]], &scales[1], Some(&alternating)), &[1.0; 64], &[1056.0]),
        (gptq(1, 32, [&nines[..4], &[7]], &scales[2][..1], None), &[1.0; 32], &[16.0]),
        (gptq(2, 32, [&nines[..4], &[7]], &scales[2][..1], None), &[1.0; 32], &[32.0]),
        (awq, &[1.0; 32], &[0.0, 128.0, 0.0, 160.0, 64.0, 192.0, 96.0, 224.0]),
        (gguf(Format::Q4_0, &q4_0), &counting, &[836.0]),
    ];
    check::<bf16>(&cases);
    check::<f16>(&cases);
}

#[test]
fn bf16_activations_do_not_pass_through_f16() {
    let [scale, minimum] = [1.0 / 64.0, -1.0 / 32.0].map(|number| f16::from_f32(number).to_le_bytes());
    check::<bf16>(&[(
        gguf(Format::Q4_1, &[&scale[..], &minimum, &[0x33; 16]].concat()),
        &[131_072.0; 32],
        &[65_536.0],
    )]);
}

#[test]
fn a_zero_point_far_from_the_middle_code_costs_no_digits() {
    // Only the last weight is not 0, so the large activations must leave no trace.
    let (scale, x) = ([f16::ONE], Vec::from_iter((0..32).map(|k| if k < 31 { 1e6 / (k + 3) as f32 } else { 0.1 })));
    check::<f32>(&[(gptq(2, 32, [&[0, 0, 0, 0x1000_0000], &[0]], &scale, None), &x, &[0.1])]);
}

fn mxfp4<'a>(codes: &'a [u8], scales: &'a [u8]) -> Checkpoint<'a> {
    Checkpoint::Mxfp4 { weight: Stored::new("weight", codes), scale: Stored::new("scale", scales) }
}

#[test]
fn a_scale_may_lie_beyond_the_range_of_f16_or_be_nan() {
    let cases: [(_, &[f32], &[f32]); 3] = [
        (mxfp4(&[0x22; 16], &[104]), &[1.0; 32], &[1.0 / 262_144.0]),
        (mxfp4(&[0x22; 16], &[143]), &[1.0; 32], &[2_097_152.0]),
        (mxfp4(&[0x22; 16], &[255]), &[1.0; 32], &[f32::NAN]),
    ];
    check::<bf16>(&cases);
    check::<f16>(&cases);
}

#[test]
fn the_scales_of_one_matrix_may_span_more_than_the_range_of_f16() {
    for device in testkit::needs::devices_for_slow_case().into_iter().chain([anygemm::Device::cpu()]) {
        let w = Quantised::new(&device, [2, 32], mxfp4(&[0x22; 32], &[87, 157])).unwrap();
        let x = device.upload(&[f16::ONE; 32], [1, 32]).unwrap();
        let found = Gemm::new(&x, w.t()).compute::<f32>().unwrap().to_vec().unwrap();
        assert_eq!(found, [2_f32.powi(-35), 2_f32.powi(35)], "on {device}");
    }
}
