//! `anygemm calibrate`, and what later processes make of its entry in the tuning file.

use std::time::{Duration, Instant};

use testkit::needs;

use crate::harness::{Folder, devices_with_plans, run};

#[test]
fn a_calibration_is_kept_beside_other_entries_and_used_until_it_is_damaged() {
    for device in devices_with_plans().filter(|_| needs::runs_slow_cases()) {
        let (folder, start) = (Folder::new(), Instant::now());
        folder.write("tuning.txt", "anygemm-tuning 1\n\n# Mine.\n\nend\n");
        folder.run(&format!("calibrate --device {device}")).exits(0, &["kept the calibration", "tuning.txt"]);
        assert!(device != "cuda" || start.elapsed() < Duration::from_secs(30));
        let text = String::from_utf8(folder.read("tuning.txt")).unwrap();
        assert!(text.contains("# Mine.") && text.contains("problem  calibration"), "{text}");

        let bench = format!("bench 64x64x64 --device {device}");
        folder.run(&bench).exits(0, &["follow its calibration"]);
        folder.write("tuning.txt", text.replace("latency=", "latency=-"));
        folder.run(&bench).exits(0, &["WARN the calibration", "latency=-"]);
    }
}

#[test]
fn the_cpu_has_nothing_to_calibrate() {
    run("calibrate --device cpu").exits(2, &["cpu", "plan"]);
}
