//! `anygemm tune`, and what later processes make of its file.

use crate::harness::{Folder, Run, devices_with_plans, has};

#[test]
fn a_new_process_uses_the_stored_plan_as_far_as_it_can() {
    for device in devices_with_plans() {
        let (folder, problem) = (Folder::new(), format!("128x96x64 --device {device} --format json"));
        let bench = |flags: &str, notes: &[&str]| {
            let rows = folder.run(&format!("bench {problem} {flags}")).exits(0, notes).rows();
            rows[0]["plan"].as_str().unwrap().to_owned()
        };
        let default = bench("", &[]);
        assert_eq!(folder.file_count(), 0, "nothing is tuned unasked");

        let tuned = &folder.run(&format!("tune {problem}")).exits(0, &["kept 1 of 1", "tuning.txt"]).rows()[0];
        assert!(tuned["us"].as_f64().unwrap() <= tuned["default_us"].as_f64().unwrap(), "{tuned}");
        let (plan, text) = (tuned["plan"].as_str().unwrap(), String::from_utf8(folder.read("tuning.txt")).unwrap());
        assert_eq!(bench("--explain", &["runs its tuned plan", &format!("tuned plan: {plan}")]), plan);

        // A plan from before most fields existed, in a file that was shipped.
        folder.write("shipped.txt", text.replace(plan, "raster=7"));
        assert!(bench("--tuning-file shipped.txt", &[]).contains("raster=7") && !default.contains("raster=7"));
        folder.write("tuning.txt", folder.read("shipped.txt"));
        assert_eq!(bench("--untuned", &[]), default);
        assert!(!bench("--alpha 2", &[]).contains("raster=7"));

        for (stored, why) in [("stages=4000", "stages=4000"), ("raster=7,future=1", "no field \"future\"")] {
            folder.write("tuning.txt", text.replace(plan, stored));
            assert_eq!(bench("", &["WARN the tuned plan is refused", why]), default);
        }
    }
}

/// Version 0.1.0 wrote the file on another device, whose name is all that is changed.
#[test]
fn a_released_file_still_selects_its_plans_with_and_without_an_epilogue() {
    if !has("opencl") {
        return;
    }
    let (folder, released) = (Folder::new(), include_str!("released_tuning.txt"));
    let problem = |mma| {
        let fixed = "copy=load,tile=16x16x16,warps=2x2,teams=1,swap=0,split=1,persistent=0,stages=1";
        format!("16x32x16 --device opencl --plan mma={mma},{fixed}")
    };
    let device = |text: &str| text.lines().find(|line| line.starts_with("device")).unwrap().to_owned();
    folder.run(&format!("tune {}", problem("fma"))).exits(0, &["kept 1 of 1"]);
    let here = device(&String::from_utf8(folder.read("tuning.txt")).unwrap());
    folder.write("tuning.txt", released.replace(&device(released), &here));
    let integers = ("dp4a", "--input-type i8 --alpha 2 --beta 1");
    for (mma, flags) in [("fma", ""), ("fma", "--op bias_gelu"), ("fma", "--op softmax"), integers] {
        folder.run(&format!("bench {} {flags}", problem(mma))).exits(0, &["runs its tuned plan"]);
    }
}

#[test]
fn a_damaged_or_newer_file_is_reported_and_left_intact() {
    let files =
        [("anygemm-tuning 1\ndevice GPU\nprob", "damaged, as line 3"), ("anygemm-tuning 2\n?", "has version 2")];
    for (text, why) in files.into_iter().filter(|_| has("opencl")) {
        let folder = Folder::new();
        folder.write("tuning.txt", text);
        folder.run("tune 128x96x64 --device opencl").exits(2, &["error: the tuning file", "tuning.txt", why]);
        folder.run("bench 128x96x64 --device opencl --tuning-file tuning.txt").exits(2, &[why]);
        folder.run("verify 128x96x64 --device opencl").exits(0, &["no tuned plan is used", why]);
        assert_eq!((folder.read("tuning.txt"), folder.file_count()), (text.into(), 1));
    }
    Folder::new().run("bench 8x8x8 --tuning-file missing.txt").exits(2, &["no tuning file missing.txt"]);
}

#[test]
fn events_tell_of_planning_compiling_and_caching() {
    let folder = Folder::new();
    let verify = |level| {
        let mut command = folder.command("verify 16x16x16 --device opencl");
        Run::of(command.env("ANYGEMM_LOG", level).env("ANYGEMM_CACHE_DIR", "cache"))
    };
    verify("loud").exits(2, &["ANYGEMM_LOG", "\"loud\""]);
    if has("opencl") {
        verify("trace").exits(0, &["costed a plan", "DEBUG planned", "DEBUG compiled", "cache=\"products\" hit=false"]);
        verify("debug").exits(0, &["loaded a binary from the cache on disk"]);
    }
}
