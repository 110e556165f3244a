//! `anygemm sweep`: which plans it times, and in which order.

use crate::harness::{devices_with_plans, run};

#[test]
fn the_default_comes_first_and_a_plan_that_cannot_exist_is_named_and_left_out() {
    for device in devices_with_plans() {
        let run = |line: &str| run(&format!("{line} 128x96x64 --device {device} --format json"));
        let sweep = run("sweep --top 1 --plan raster=7 --plan tile=3x3x3 --plan raster=7");
        let timed = sweep.exits(0, &["no problem has a plan with tile=3x3x3"]).rows();
        assert_eq!(timed.len(), 2, "{timed:?}");
        assert_eq!(timed[0]["plan"], run("verify").succeeds().rows()[0]["plan"]);
        assert!(timed[1]["plan"].to_string().contains("raster=7,"), "{timed:?}");
        assert!(timed.iter().all(|row| row["m"] == 128 && row["us"].as_f64().unwrap() > 0.0), "{timed:?}");
    }
}

#[test]
fn it_needs_a_problem_and_a_device_with_plans() {
    run("sweep").exits(2, &["PROBLEM", "--suite"]);
    run("sweep 8x8x8 --device cpu").exits(2, &["cpu", "plan"]);
}
