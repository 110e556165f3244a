//! Checkpoints and products that are refused.

use anygemm::{Checkpoint, Device, Format, Gemm, Quantised, Stored};
use testkit::assert_error;

use super::sample::{ACT_ORDER, Kind, Sample};

#[test]
fn tensors_that_do_not_fit_the_shape_are_named() {
    for kind in Kind::all() {
        let sample = Sample::new(kind, [1, 24, 512]);
        for shape in [[48, 512], [24, 1024], [usize::MAX >> 34, 1 << 20]] {
            let error = Quantised::new(&Device::cpu(), shape, sample.checkpoint()).unwrap_err().to_string();
            assert!(["codes", "scales", "g_idx"].iter().any(|name| error.starts_with(name)), "{kind:?}: {error}");
        }
    }
}

#[test]
fn a_g_idx_that_names_no_group_is_refused() {
    let (sample, device) = (Sample::new(ACT_ORDER, [1, 8, 64]), Device::cpu());
    for bad in [2, -1] {
        let (mut checkpoint, mut groups) = (sample.checkpoint(), [0; 64]);
        groups[5] = bad;
        if let Checkpoint::Gptq { g_idx, .. } = &mut checkpoint {
            *g_idx = Some(Stored::new("layer.g_idx", &groups));
        }
        assert_error!(Quantised::new(&device, [8, 64], checkpoint), Invalid, "layer.g_idx", "column 5", bad);
    }
}

#[test]
fn a_format_must_be_known_and_have_whole_blocks() {
    let (device, blocks) = (Device::cpu(), Stored::new("w", &[0_u8; 144]));
    assert_error!("q4_k_m".parse::<Format>(), Invalid, "q4_k_m", "q4_k");
    assert_error!(
        Quantised::new(&device, [2, 128], Checkpoint::Gguf { format: Format::Q4K, blocks }),
        Invalid,
        "w ",
        256
    );
    assert_error!(
        Quantised::new(&device, [1, 256], Checkpoint::Gguf { format: Format::Int4, blocks }),
        Invalid,
        "w ",
        "int4"
    );
}

#[test]
fn activations_are_floats_of_the_right_depth() {
    let device = Device::cpu();
    let w = Sample::new(Kind::Mxfp4, [1, 8, 64]).upload(&device);
    assert_error!(Gemm::new(&device.zeros::<f64>([2, 64]).unwrap(), w.t()).prepare(), Unsupported, "f64");
    assert_error!(Gemm::new(&device.zeros::<f32>([2, 32]).unwrap(), w.t()).prepare(), Invalid, 32, 64);
    assert_error!(Gemm::new(&w, w.t()).prepare(), Unsupported, "e4m3");
    assert_error!(w.rows(..9), Invalid, 9);
}
