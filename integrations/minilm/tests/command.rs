//! The program on the real model, which the first run downloads, against candle's own BERT.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use anygemm::{Device, DeviceId};
use tempfile::{TempDir, tempdir};

/// Runs the program in `folder`, and gives what it printed: to standard output if it passed, or as its error.
fn minilm(folder: &Path, arguments: &str) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_minilm"));
    let output = command.current_dir(folder).args(["--repeat", "0"]).args(arguments.split(' ')).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// A folder in which the program has run with `arguments`.
fn after(arguments: &str) -> TempDir {
    let folder = tempdir().unwrap();
    minilm(folder.path(), arguments).unwrap();
    folder
}

fn embeddings(folder: &TempDir, file: &str) -> Vec<Vec<f32>> {
    serde_json::from_slice(&fs::read(folder.path().join(file)).unwrap()).unwrap()
}

/// The CPU, and the first devices of OpenCL, CUDA and Vulkan where they exist.
fn devices() -> impl Iterator<Item = &'static str> {
    let required = std::env::var("ANYGEMM_REQUIRE").unwrap_or_default();
    ["cpu", "opencl", "cuda", "vulkan"].into_iter().filter(move |name| {
        let Err(why) = Device::open(name.parse::<DeviceId>().unwrap()) else { return true };
        assert!(!required.split(',').any(|need| need == *name), "ANYGEMM_REQUIRE names {name}: {why}");
        // The test harness would swallow `eprintln!`.
        _ = writeln!(std::io::stderr(), "skipped all that needs {name}: {why}");
        false
    })
}

#[test]
fn embeddings_match_candles_on_every_device() {
    let folder = after("--candle --output candle.json");
    let expected = embeddings(&folder, "candle.json");
    for device in devices() {
        for (dtype, least) in [("f32", 0.9999), ("bf16", 0.999), ("f16", 0.999)] {
            let arguments = format!("--device {device} --type {dtype} --output ours.json --against candle.json");
            minilm(folder.path(), &arguments).unwrap();
            let found = embeddings(&folder, "ours.json");
            assert_eq!((found.len(), found[0].len()), (12, 384));
            for (found, expected) in found.iter().zip(&expected) {
                // Both must have the length 1, so this also holds ours to that.
                let cosine: f32 = found.iter().zip(expected).map(|(x, y)| x * y).sum();
                assert!((least..=1.0001).contains(&cosine), "{dtype} on {device}: {cosine}");
            }
        }
    }
}

#[test]
fn padding_and_neighbours_do_not_change_an_embedding() {
    let folder = after("--device cpu --output together.json");
    let alone = minilm(folder.path(), "--device cpu --batch 1 --against together.json").unwrap();
    assert!(alone.contains("lowest cosine with together.json: 1.0000000"), "{alone}");
}

#[test]
fn a_cut_model_gives_the_same_bits_and_names_a_word_that_it_lacks() {
    let folder = after("--device cpu --cut small --output whole.json");
    minilm(folder.path(), "--device cpu --model small --output cut.json").unwrap();
    assert_eq!(embeddings(&folder, "cut.json"), embeddings(&folder, "whole.json"));
    assert!(fs::metadata(folder.path().join("small/model.safetensors")).unwrap().len() < 45_000_000);

    fs::write(folder.path().join("other.txt"), "A zebra.").unwrap();
    let error = minilm(folder.path(), "--device cpu --model small other.txt").unwrap_err();
    assert!(error.contains("none for the token \"zebra\""), "{error}");
    let error = minilm(folder.path(), "--model small --cut small").unwrap_err();
    assert!(error.contains("cannot make the new folder small"), "{error}");
}

#[test]
fn the_comparison_notices_another_sentence() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("one.txt"), "The door is open.").unwrap();
    fs::write(folder.path().join("other.txt"), "The door is open!").unwrap();
    minilm(folder.path(), "--device cpu one.txt --output one.json").unwrap();
    let error = minilm(folder.path(), "--device cpu other.txt --against one.json").unwrap_err();
    assert!(error.contains("sentence 1 has a cosine of 0."), "{error}");
}

#[test]
fn bad_input_is_named() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("empty.txt"), "\n \n").unwrap();
    for (arguments, expected) in [
        ("empty.txt", "has no sentence"),
        ("missing.txt", "cannot read missing.txt"),
        ("--model nowhere", "cannot read nowhere"),
        ("--type f8", "possible values: f32, bf16, f16"),
    ] {
        let error = minilm(folder.path(), arguments).unwrap_err();
        assert!(error.contains(expected), "{arguments}: {error}");
    }
}
