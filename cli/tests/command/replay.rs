//! `anygemm bench --replay` and `--unprepared`, which time the calls of a program that prepares nothing.

use crate::harness::{Folder, devices, devices_with_plans, rows};

#[test]
fn each_group_is_replayed_with_an_empty_and_then_a_full_cache() {
    for device in devices() {
        let folder = Folder::new();
        folder
            .write("calls.csv", "group,input,m,n,k\none,f32,4,16,16\none,f32,5,16,16\none,f32,4,16,16\ntwo,i8,1,1,1\n");
        let groups = if device == "cpu" { "one,two" } else { "one" };
        let line = format!("bench --replay --suite calls.csv --group {groups} --device {device} --format json");
        let rows = folder.run(&line).succeeds().rows();
        let names =
            rows.iter().map(|row| format!("{} {} {}", row["group"], row["calls"], row["cache"]).replace('"', ""));
        let expected = ["one 3 empty", "one 3 full", "two 1 empty", "two 1 full"];
        assert_eq!(Vec::from_iter(names), expected[..2 * groups.split(',').count()]);

        let figure = |name: &str| rows[0][name].as_f64();
        assert!(figure("first_ms") >= figure("longest_ms") && figure("again_ms").is_some(), "{rows:?}");
        if device == "cpu" {
            assert_eq!(figure("plan_us"), None);
        } else {
            assert!(figure("stalls") >= Some(1.0) && figure("again_ms") < figure("first_ms"), "{rows:?}");
            assert!(figure("plan_us") > Some(0.0) && figure("prepare_us") > Some(0.0), "{rows:?}");
        }
    }
}

#[test]
fn a_replay_needs_plain_problems() {
    let folder = Folder::new();
    folder.run("bench --replay").exits(2, &["--suite"]);
    folder.run("bench --replay 8x8x8 --op softmax").exits(2, &["softmax", "cannot be replayed"]);
}

#[test]
fn an_unprepared_call_gets_a_row_after_the_prepared_one() {
    for device in devices_with_plans() {
        let rows = rows(&format!("bench 16x16x16 --input-type f32 --unprepared --device {device}"));
        assert!(rows.len() == 2 && rows[0]["plan"].to_string().contains("tile="), "{rows:?}");
        assert!(rows[1]["plan"] == "unprepared" && rows[1]["us"].as_f64() > Some(0.0), "{rows:?}");
    }
}

#[test]
fn verify_checks_unprepared_calls_too() {
    for device in devices_with_plans() {
        let rows = rows(&format!("verify 5x1x17 --input-type f32 --unprepared --device {device}"));
        assert!(rows.len() == 1 && rows[0]["result"] == "passed", "{rows:?}");
    }
}
