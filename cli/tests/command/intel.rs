//! The command on Intel's GPU drivers without hardware, which `no-gpu` supplies.

use crate::harness::Folder;

const SPIRV_MAGIC: [u8; 4] = 0x0723_0203_u32.to_le_bytes();

#[test]
#[cfg(all(feature = "opencl", feature = "level-zero"))]
fn devices_lists_the_chip_once_for_each_api_and_chooses_it() {
    let Some(run) = Folder::new().without_hardware("bmg", "devices --format json") else { return };
    let rows = run.succeeds().rows();
    let gpus = rows.iter().filter(|row| row["target"] == "bmg");
    let gpus: Vec<_> = gpus.map(|row| ["device", "status"].map(|column| row[column].as_str().unwrap())).collect();
    assert_eq!(gpus, [["opencl:0", "default"], ["level-zero:0", "available"]]);
}

#[test]
#[cfg(feature = "level-zero")]
fn verify_reaches_level_zero_and_is_not_fooled_when_nothing_runs() {
    let Some(run) = Folder::new().without_hardware("arl-h", "verify 64x64x64 --device level-zero") else { return };
    let run = run.exits(1, &["device: level-zero:0 (Intel"]);
    assert!(format!("{}{}", run.stdout, run.stderr).contains("0 passed, 1 failed"));
}

#[test]
fn emit_writes_spirv_for_an_intel_target_and_refuses_it_for_nvidias() {
    let folder = Folder::new();
    folder.run("emit 64x64x64 --target sm_80 --form spirv -o k.spv").exits(2, &["sm_80", "PTX"]);
    assert_eq!(folder.file_count(), 0);
    let line = "emit 64x64x64 --target bmg --form spirv -o k.spv";
    let Some(run) = folder.without_hardware("mtl", line) else { return };
    assert_eq!(run.exits(0, &["plan: "]).stdout, "");
    assert!(folder.read("k.spv").starts_with(&SPIRV_MAGIC));
    assert_eq!(folder.file_count(), 1);
}
