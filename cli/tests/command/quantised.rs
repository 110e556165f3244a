//! Layers of GGUF files and of safetensors checkpoints.

use anygemm::f16;
use serde_json::{Value, json};

use crate::files::{Loaded, bytes, f32s, f64s, npy, safetensors};
use crate::harness::{Folder, rows, run};

const F32: u32 = 0;
const Q4_0: u32 = 2;
const IQ2_XXS: u32 = 16;

/// Each tensor is a name, a type, a shape and its bytes. The file is one of so many `shards`.
fn gguf(tensors: &[(&str, u32, &[u64], &[u8])], shards: u16) -> Vec<u8> {
    let text = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let counts = [tensors.len() as u64, 1].map(u64::to_le_bytes).concat();
    let mut header =
        [b"GGUF\x03\0\0\0", &counts[..], &text("split.count"), &[2, 0, 0, 0], &shards.to_le_bytes()].concat();
    let mut data = Vec::new();
    for &(name, kind, shape, bytes) in tensors {
        header.extend(text(name).into_iter().chain((shape.len() as u32).to_le_bytes()));
        header.extend(shape.iter().rev().flat_map(|size| size.to_le_bytes()));
        header.extend(kind.to_le_bytes().into_iter().chain((data.len() as u64).to_le_bytes()));
        data.extend(bytes);
        data.resize(data.len().next_multiple_of(32), 0);
    }
    header.resize(header.len().next_multiple_of(32), 0);
    [header, data].concat()
}

fn halves(values: &[f32]) -> Vec<u8> {
    bytes(values, |value| f16::from_f32(value).to_le_bytes())
}

/// Two rows: 16 times −4 and 16 times 3.5; and 32 ones.
fn q4_0() -> Vec<u8> {
    [&halves(&[0.5])[..], &[0xf0; 16], &halves(&[1.0]), &[0x99; 16]].concat()
}

fn with_gguf() -> Folder {
    let (folder, counting) = (Folder::new(), Vec::from_iter((0..32).map(|k| k as f32)));
    let tensors: [(_, _, &[u64], &[u8]); 3] = [
        ("w.weight", Q4_0, &[2, 32], &q4_0()),
        ("bias", F32, &[2], &bytes(&[1.0, 2.0], f32::to_le_bytes)),
        ("odd", IQ2_XXS, &[1, 256], &[0; 66]),
    ];
    folder
        .write("m.gguf", gguf(&tensors, 1))
        .write("x.npy", npy(&[1, 32], &counting))
        .write("v.npy", npy(&[32], &counting));
    folder
}

#[test]
fn a_gguf_tensor_is_an_operand_on_either_side_and_dense_ones_serve_the_epilogue() {
    let folder = with_gguf();
    assert_eq!(folder.product("x.npy m.gguf:w.weight --transpose-b"), f32s(&[1, 2], &[836.0, 496.0]));
    assert_eq!(folder.product("m.gguf:w v.npy"), f32s(&[2], &[836.0, 496.0]));
    assert_eq!(folder.product("x.npy m.gguf:w --transpose-b --as f16"), Loaded::F16(vec![1, 2], vec![836.0, 496.0]));
    assert_eq!(
        folder.product("v.npy m.gguf:w --transpose-b --epilogue acc+b --with b=m.gguf:bias"),
        f32s(&[2], &[837.0, 498.0])
    );
    assert_eq!(folder.product("m.gguf:bias m.gguf:w"), f32s(&[32], &[[-2.0; 16], [5.5; 16]].concat()));
}

#[test]
fn any_shard_of_a_gguf_model_finds_the_tensors_of_the_others() {
    let folder = with_gguf();
    folder.write("m-00001-of-00002.gguf", gguf(&[("bias", F32, &[1], &[0; 4])], 2));
    folder.refuses("x.npy m-00001-of-00002.gguf:w --transpose-b", &["m-00002-of-00002.gguf"]);
    folder.write("m-00002-of-00002.gguf", gguf(&[("w", Q4_0, &[2, 32], &q4_0())], 2));
    assert_eq!(folder.product("x.npy m-00001-of-00002.gguf:w --transpose-b"), f32s(&[1, 2], &[836.0, 496.0]));
}

#[test]
fn what_is_wrong_with_a_gguf_operand_is_named() {
    let folder = with_gguf();
    let whole = folder.read("m.gguf");
    folder.write("cut.gguf", &whole[..whole.len() - 140]).write("wide.npy", f64s("<f8", "1, 32", &[1.0; 32]));
    folder.refuses("x.npy m.gguf:odd --transpose-b", &["odd", "IQ2_XXS"]);
    folder.refuses("x.npy m.gguf:v.weight --transpose-b", &["v.weight", "w.weight"]);
    folder.refuses("x.npy m.gguf:w", &["1×32", "2×32", "--transpose-b"]);
    folder.refuses("x.npy cut.gguf:w --transpose-b", &["cut.gguf", "damaged"]);
    folder.refuses("wide.npy m.gguf:w --transpose-b", &["f64", "--as f32"]);
}

/// The tensors of a GPTQ layer of 8 rows, whose 64 columns alternate between two groups.
fn gptq(prefix: &str) -> [Vec<u8>; 2] {
    let name = |suffix: &str| format!("{prefix}.{suffix}");
    let (scales, groups) =
        (halves(&[[1.0; 8], [16.0; 8]].concat()), Vec::from_iter((0..64).flat_map(|k: i32| (k % 2).to_le_bytes())));
    [
        safetensors(&[(&name("qweight"), "I32", &[8, 8], &[0xa9; 256]), (&name("qzeros"), "I32", &[2, 1], &[0x77; 8])]),
        safetensors(&[(&name("scales"), "F16", &[2, 8], &scales), (&name("g_idx"), "I32", &[64], &groups)]),
    ]
}

fn config(settings: Value) -> String {
    json!({"quantization_config": settings}).to_string()
}

#[test]
fn a_sharded_gptq_layer_is_read_as_its_configuration_says() {
    let (folder, [first, second]) = (Folder::new(), gptq("layer"));
    let files = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];
    let map =
        json!({"layer.qweight": files[0], "layer.qzeros": files[0], "layer.scales": files[1], "layer.g_idx": files[1]});
    folder.write(files[0], first).write("x.npy", npy(&[64], &[1.0; 64]));
    folder.write("model.safetensors.index.json", json!({"weight_map": map}).to_string());
    let line = "x.npy model.safetensors:layer --transpose-b";
    folder.refuses(line, &["layer", "config.json", "missing"]);
    let settings = |format| {
        config(
            json!({"quant_method": "GPTQ", "bits": 4, "group_size": 32, "desc_act": true, "checkpoint_format": format}),
        )
    };
    folder.write("config.json", settings("gptq")).refuses(line, &["layer.scales", files[1]]);
    folder.write(files[1], second);
    for file in ["model.safetensors", "model.safetensors.index.json", files[1]] {
        assert_eq!(folder.product(&format!("x.npy {file}:layer --transpose-b")), f32s(&[8], &[1056.0; 8]));
    }
    assert_eq!(folder.write("config.json", settings("gptq_v2")).product(line), f32s(&[8], &[1600.0; 8]));
    folder.write("config.json", settings("marlin")).refuses(line, &["layer", "marlin"]);
    folder
        .write("config.json", config(json!({"quant_method": "gptq", "bits": 4, "group_size": 16})))
        .refuses(line, &["layer.scales"]);
    folder
        .write("config.json", config(json!({"quant_method": "bitsandbytes"})))
        .refuses(line, &["layer", "bitsandbytes", "awq"]);
}

#[test]
fn each_method_has_its_own_tensors() {
    let (two, four) = (2_f32.to_le_bytes(), 4_f32.to_le_bytes());
    let weights = |weights| {
        json!({"quant_method": "compressed-tensors", "config_groups": {
        "other": {"targets": ["Linear"], "weights": {"num_bits": 3}}, "own": {"targets": ["re:.*l$"], "weights": weights}}})
    };
    let (nvfp4, scale) = (("l.weight_scale", "F8_E4M3", &[1, 2][..], &[0x38, 0x40][..]), halves(&[0.5; 8]));
    type Tensors<'a> = &'a [(&'a str, &'a str, &'a [usize], &'a [u8])];
    let cases: [(Value, Tensors<'_>, &[f32]); 7] = [
        (
            json!({"quant_method": "awq", "bits": 4, "group_size": 32, "version": "GEMM"}),
            &[
                ("l.qweight", "I32", &[32, 1], &[0x10, 0x32, 0x54, 0x76].repeat(32)),
                ("l.qzeros", "I32", &[1, 1], &[0x10, 0, 0, 0]),
                ("l.scales", "F16", &[1, 8], &scale),
            ],
            &[0.0, 64.0, 0.0, 80.0, 32.0, 96.0, 48.0, 112.0],
        ),
        (
            weights(json!({"num_bits": 4, "type": "int", "strategy": "group", "group_size": 16, "symmetric": true})),
            &[("l.weight_packed", "I32", &[1, 4], &[0xbb; 16]), ("l.weight_scale", "F16", &[1, 2], &scale[..4])],
            &[48.0],
        ),
        (
            weights(json!({"num_bits": 4, "type": "float", "group_size": 16})),
            &[("l.weight_packed", "U8", &[1, 16], &[0x22; 16]), nvfp4, ("l.weight_global_scale", "F32", &[1], &four)],
            &[12.0],
        ),
        (
            json!({"quant_method": "modelopt", "quant_algo": "NVFP4"}),
            &[("l.weight", "U8", &[1, 16], &[0x22; 16]), nvfp4, ("l.weight_scale_2", "F32", &[], &four)],
            &[192.0],
        ),
        (
            json!({"quant_method": "mxfp4"}),
            &[("l_blocks", "U8", &[1, 1, 16], &[0x22; 16]), ("l_scales", "U8", &[1, 1], &[143])],
            &[2_097_152.0],
        ),
        (
            json!({"quant_method": "fp8", "weight_block_size": [128, 128]}),
            &[("l.weight", "F8_E4M3", &[2, 32], &[0x38; 64]), ("l.weight_scale_inv", "F32", &[1, 1], &two)],
            &[64.0; 2],
        ),
        (json!({"quant_method": "fp8"}), &[("l.weight", "F32", &[1, 32], &two.repeat(32))], &[64.0]),
    ];
    for (settings, tensors, expected) in cases {
        let folder = Folder::new();
        folder
            .write("config.json", config(settings))
            .write("m.safetensors", safetensors(tensors))
            .write("x.npy", npy(&[32], &[1.0; 32]));
        assert_eq!(
            folder.product("x.npy m.safetensors:l --transpose-b"),
            f32s(&[expected.len()], expected),
            "{tensors:?}"
        );
        if tensors.iter().any(|tensor| tensor.0 == "l.weight_scale_inv") {
            assert_eq!(folder.product("x.npy m.safetensors:l --transpose-b --as fp8_block"), f32s(&[2], expected));
        }
    }
}

#[test]
fn codes_are_never_multiplied_without_their_scales_or_with_parts_that_do_not_fit() {
    let (one, scales) = (1_f32.to_le_bytes(), halves(&[1.0; 48]));
    let gptq = json!({"quant_method": "gptq", "bits": 4, "group_size": 16, "desc_act": true});
    let groups = Vec::from_iter((0..32).flat_map(|k: i32| (k % 2).to_le_bytes()));
    let layer = |codes, zeros: &[usize], groups: &[u8]| {
        safetensors(&[
            ("l.qweight", codes, &[4, 24], &[0x99; 384]),
            ("l.qzeros", "I32", zeros, &[0x77; 24]),
            ("l.scales", "F16", &[2, 24], &scales),
            ("l.g_idx", "I32", &[32], groups),
        ])
    };
    let unknown = safetensors(&[("l.weight", "I8", &[1, 32], &[1; 32]), ("l.weight_scales", "F32", &[1], &one)]);
    let (folder, line) = (Folder::new(), "x.npy m.safetensors:l --transpose-b");
    folder.write("x.npy", npy(&[32], &[1.0; 32])).write("config.json", config(gptq));
    assert_eq!(folder.write("m.safetensors", layer("I32", &[2, 3], &groups)).product(line), f32s(&[24], &[32.0; 24]));
    folder.write("m.safetensors", layer("I32", &[3, 2], &groups)).refuses(line, &["l.qzeros", "[2, 3]"]);
    folder.write("m.safetensors", layer("F32", &[2, 3], &groups)).refuses(line, &["l.qweight", "F32"]);
    folder.write("m.safetensors", layer("I32", &[2, 3], &[0xff; 128])).refuses(line, &["l.g_idx", "act-order"]);
    folder.write("config.json", config(json!({"quant_method": "eetq"})));
    folder.write("m.safetensors", unknown).refuses(line, &["eetq"]);
}

#[test]
fn verify_bench_and_emit_know_the_formats() {
    run(&format!("verify --device cpu --group quantised --every {}", testkit::needs::quick_or_slow(11, 1))).succeeds();
    assert_eq!(rows("bench 2x64x256 --input-type BF16xQ6_K --device cpu")[0]["input"], "bf16xq6_k");
    run("emit 16x256x512 --input-type bf16xint4 --target sm_90a").succeeds();
    run("emit 16x256x100 --input-type bf16xq4_k --target sm_90a").exits(2, &["q4_k", "100", "256"]);
}
