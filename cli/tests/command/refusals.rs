//! Each mistake gets a message with its values and a way out, the right exit status, and no damage to an output file.

use crate::files::{npy, npy_of, npz, safetensors};
use crate::harness::{Folder, Run, has, run};

/// Runs a command line that writes to `d.npy`, among good files and `bad.npy`, `bad.npz` and `bad.safetensors`.
#[track_caller]
fn refuses(line: &str, bad: &[u8], status: i32, texts: &[&str]) {
    let folder = Folder::new();
    folder.write("a.npy", npy(&[4, 8], &[1.0; 32])).write("b.npy", npy(&[8, 2], &[1.0; 16]));
    folder.write("bad.npy", bad).write("bad.npz", bad).write("bad.safetensors", bad).write("d.npy", "precious");
    Run::of(folder.command(&format!("{line} -o d.npy")).env("CUDA_VISIBLE_DEVICES", "")).exits(status, texts);
    assert_eq!(folder.read("d.npy"), b"precious");
    assert_eq!(folder.file_count(), 6);
}

#[test]
fn a_shape_mismatch_names_the_shapes_and_the_flag_that_helps() {
    refuses("multiply a.npy a.npy", &[], 2, &["A is 4×8 but B is 4×8", "did you mean --transpose-b?"]);
    refuses("multiply a.npy b.npy --transpose-b", &[], 2, &["B is 2×8", "leave out --transpose-b"]);
    refuses("multiply a.npy bad.npy", &npy(&[9, 2], &[0.0; 18]), 2, &["8 columns must equal B's 9 rows"]);
    let batches = npz(&[("a", &npy(&[2, 1, 1], &[0.0; 2])), ("b", &npy(&[4, 3, 1, 1], &[0.0; 12]))], false);
    refuses("multiply bad.npz:a bad.npz:b", &batches, 2, &["batch axes of A are 2 but those of B are 4×3"]);
    refuses("multiply bad.npy b.npy", &npy(&[], &[1.0]), 2, &["A is a scalar"]);
}

#[test]
fn a_shape_that_reaches_past_its_data_is_out_of_bounds() {
    refuses("multiply bad.npy b.npy", &npy(&[4, 8], &[1.0; 31]), 2, &["bad.npy", "128 bytes, but 124", "again"]);
    refuses("multiply bad.npy b.npy", &npy(&[1 << 40, 8], &[]), 2, &["[1099511627776, 8]", "but 0 are there"]);
    refuses("multiply bad.npy b.npy", &npy(&[1 << 32, 1 << 32], &[]), 2, &["4294967296", "more than any file"]);
    let model = safetensors(&[("w", "F32", &[8, 2], &[0; 64])]);
    refuses("multiply a.npy bad.safetensors:w", &model[..model.len() - 1], 2, &["64 bytes, but 63", "again"]);
    refuses("multiply a.npy bad.safetensors:w", &safetensors(&[("w", "F32", &[8, 3], &[0; 64])]), 2, &["damaged"]);
}

#[test]
#[cfg_attr(not(unix), ignore = "it needs files with holes")]
fn a_huge_file_is_judged_by_its_start() {
    let folder = Folder::new();
    // Holes take no room on a disk, but would in memory.
    let cases = [(npy(&[1 << 40], &[]), "are there"), (npy(&[2], &[]), "more follows"), (vec![], "not a .npy")];
    for (start, why) in cases {
        let path = folder.write("huge.npy", start).path("huge.npy");
        std::fs::File::options().write(true).open(path).unwrap().set_len(1 << 39).unwrap();
        folder.run("multiply huge.npy huge.npy -o d.npy").exits(2, &[why]);
    }
    refuses("multiply a.npy bad.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff{", 2, &["claims 4294967295 bytes"]);
    refuses("multiply a.npy bad.npy", &npy(&[8], &[1.0; 8]).repeat(2), 2, &["32 bytes", "one array to a file"]);
}

#[test]
fn a_tensor_with_more_axes_or_elements_than_numpy_allows_is_refused() {
    let deep = safetensors(&[("x", "F32", &[1; 50_000], &[0; 4])]);
    refuses("multiply a.npy b.npy --epilogue acc+x --with x=bad.safetensors:x", &deep, 2, &["50000 axes", "64"]);
    refuses("multiply bad.safetensors:x b.npy", &deep, 2, &["50000 axes"]);
    let empty = safetensors(&[("x", "F32", &[0, 1 << 40, 1 << 40, 8], &[])]);
    refuses("multiply bad.safetensors:x b.npy", &empty, 2, &["more than any file holds"]);
}

#[test]
fn a_damaged_archive_or_a_name_that_it_lacks_is_refused() {
    let array = npy(&[8, 2], &[1.0; 16]);
    let mut archive = npz(&[("bias", &array), ("weight", &array)], false);
    refuses("multiply a.npy bad.npz:wieght", &archive, 2, &["no array \"wieght\"", "[\"weight\", \"bias\"]"]);
    refuses("multiply a.npy bad.npz", &archive, 2, &["2 arrays", "FILE.npz:ARRAY"]);
    refuses("multiply a.npy bad.npz:bias", &archive[..archive.len() / 2], 2, &["bad.npz", "numpy.savez"]);
    let first = archive.windows(4).position(|bytes| bytes == 1.0_f32.to_le_bytes()).unwrap();
    archive[first] = 1;
    refuses("multiply a.npy bad.npz:bias", &archive, 2, &["checksum", "damaged"]);
}

#[test]
fn an_impossible_plan_is_named() {
    refuses("multiply a.npy b.npy --plan stages=many", &[], 2, &["stages=many", "a whole number"]);
    refuses("multiply a.npy b.npy --plan stages=2 --device cpu", &[], 2, &["stages=2", "leave out"]);
    refuses("multiply a.npy b.npy --plan stages=2 --plan split=1 --device cpu", &[], 2, &["stages=2", "split=1"]);
    refuses("multiply a.npy b.npy --plan stages=2 --plan stages=3 --device cpu", &[], 2, &["stages", "2", "3"]);
    Folder::new().run("emit 64x64x64 --target sm_80 --plan mma=wgmma").exits(2, &["wgmma", "sm_80"]);
    refuses("emit 64x64x64 --target sm_80", &[], 2, &[".ptx", "not as .npy"]);
    if has("opencl") {
        refuses("multiply a.npy b.npy --plan copy=tma --device opencl", &[], 2, &["tma"]);
    }
}

#[test]
fn a_missing_driver_or_device_is_an_error() {
    // A build without the backend calls the request unsupported.
    let status = if cfg!(feature = "cuda") { 1 } else { 2 };
    refuses("multiply a.npy b.npy --device cuda", &[], status, &["error: "]);
    refuses("multiply a.npy b.npy --device gpu", &[], 2, &["\"gpu\"", "cuda[:N]"]);
}

#[test]
fn without_a_gpu_the_default_device_says_why() {
    let folder = Folder::new();
    let mut command = folder.command("verify 2x2x2");
    command.env("CUDA_VISIBLE_DEVICES", "").env("OCL_ICD_VENDORS", folder.path("")).env_remove("OCL_ICD_FILENAMES");
    command.env("VK_DRIVER_FILES", folder.path("none.json"));
    Run::of(&mut command).exits(0, &["device: cpu", "not cuda:0: ", "not opencl:0: "]);
}

#[test]
fn too_little_memory_names_the_bytes() {
    let tall = npy(&[10_000_000, 0], &[]);
    refuses("multiply bad.npy bad.npy --transpose-b --device cpu", &tall, 1, &["800000000000000 bytes", "smaller"]);
    run("bench 10000000x10000000x8").exits(1, &["too little memory", "smaller"]);
    assert!(run("verify 10000000x10000000x8").exits(1, &[]).stdout.contains("too little memory"));
}

#[test]
fn a_file_cut_short_anywhere_is_refused() {
    let (array, model) = (npy(&[8, 2], &[1.0; 16]), safetensors(&[("w", "F32", &[8, 2], &[0; 64])]));
    for (name, file) in [("bad.npy", array), ("bad.safetensors:w", model)] {
        for length in (0..file.len()).step_by(7) {
            refuses(&format!("multiply a.npy {name}"), &file[..length], 2, &["error: bad."]);
        }
    }
}

#[test]
fn a_file_of_another_kind_is_refused_for_what_it_is() {
    refuses("multiply a.npy bad.npy", b"1,2\n3,4\n", 2, &["not a .npy file", "numpy.save"]);
    refuses("multiply a.npy bad.npy", b"PK\x03\x04", 2, &[".npz"]);
    refuses("multiply a.npy bad.npy", &npy_of("<U2", false, "1,", &[0; 8]), 2, &["<U2", "only numbers"]);
    refuses("multiply a.npy bad.npy", &npy_of("<f4", false, &"(".repeat(5000), &[]), 2, &["bad.npy"]);
    refuses("multiply a.npy absent.npy", &[], 2, &["absent.npy", "check the path"]);
}

#[test]
fn a_missing_tensor_lists_the_nearest_names_first() {
    let model = safetensors(&[("embedding", "F32", &[1], &[0; 4]), ("dense.weight", "F32", &[1], &[0; 4])]);
    refuses("multiply a.npy bad.safetensors:dense.wieght", &model, 2, &["\"dense.wieght\"", "[\"dense.weight\", "]);
    refuses("multiply a.npy bad.safetensors", &model, 2, &[":TENSOR", "embedding"]);
}

#[test]
fn a_type_that_does_not_suit_the_data_or_the_flags_is_refused() {
    let complex = npy_of("<c8", false, "1,", &[0; 8]);
    refuses("multiply bad.npy bad.npy --as f32", &complex, 2, &["c32", "no imaginary part"]);
    refuses("multiply a.npy b.npy --as ci8", &[], 2, &["A is 4×8", "last axis of 2"]);
    refuses("multiply a.npy b.npy --sparse a", &[], 2, &["f32", "bf16, f16 or i8"]);
    refuses("multiply a.npy b.npy --output-type f16 --output-type f32", &[], 2, &["--output-type", "multiple times"]);
}

#[test]
fn a_bad_problem_names_its_part() {
    run("bench 8x8").exits(2, &["\"8x8\"", "MxNxK"]);
    run("verify 8x8xk").exits(2, &["k of the problem", "whole number"]);
    run("verify 8x8x8 --layout nt").exits(2, &["--layout", "\"nt\"", "rc, rr"]);
    run("verify 8x8x8 --alpha nan").exits(2, &["--alpha", "finite"]);
    run("verify 8x8x8 --beta 1e-50").exits(2, &["--beta", "\"1e-50\"", "range of f32"]);
    run("verify 3000000000x8x8 --device cpu").exits(2, &["3000000000", "at most"]);
    run("bench 8x8x8 --pad-a 18446744073709551615 --device cpu").exits(2, &["larger than any memory"]);
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let problems = ["bench 8x8x8 --device cpu", "verify 8x8x8 --device cpu", "emit 8x8x8 --target sm_80"];
    for line in problems.into_iter().chain(["devices", "completions bash"]) {
        let (folder, (reader, writer)) = (Folder::new(), std::io::pipe().unwrap());
        drop(reader);
        let run = Run::of(folder.command(line).stdout(writer)).exits(1, &[]);
        assert!(!run.stderr.contains("error"), "{}", run.stderr);
    }
}
