//! `anygemm profile`: rankings, combinations, and Ctrl-C.

use std::collections::HashSet;

use crate::harness::{devices_with_plans, has, rows, run};

#[test]
fn the_best_plans_are_ranked_by_time_and_the_default_is_marked() {
    for device in devices_with_plans() {
        let rows = rows(&format!("profile 128x96x64 --top 4 --device {device}"));
        assert_eq!(rows.iter().map(|row| row["plan"].as_str().unwrap()).collect::<HashSet<_>>().len(), 4);
        assert!(rows.is_sorted_by_key(|row| row["us"].as_f64().unwrap()), "{rows:?}");
        assert!(rows.iter().zip(1..).all(|(row, rank)| row["rank"] == rank), "{rows:?}");
        assert!(rows.iter().all(|row| (row["mark"] == "default") == (row["changes"] == "")), "{rows:?}");
        assert_eq!(rows.iter().filter(|row| row["mark"] == "default").count(), 1);
    }
}

#[test]
fn each_combination_has_a_row_and_a_sparse_rate_has_its_own_name() {
    if has("opencl") {
        let line = "profile 64x64x64 --op sparse --device opencl --plan stages=2|3,raster=3|5 --format json";
        let rows = run(line).succeeds().rows();
        let (timed, refused) = rows.split_at(3);
        assert!(timed.iter().all(|row| row["dense_equivalent_tflops"].is_number() && row.get("tflops").is_none()));
        assert_eq!(
            refused.iter().map(|row| &row["plan"]).collect::<Vec<_>>(),
            ["stages=3,raster=3", "stages=3,raster=5"]
        );
        assert!(refused.iter().all(|row| row["note"].to_string().contains("1 or 2 stages")), "{refused:?}");
        run("profile 64x64x64 --device opencl --plan stages=7|8").exits(2, &["stages=7", "1 or 2 stages"]);
    }
}

#[test]
fn bad_combinations_are_refused() {
    run("profile 8x8x8 --plan stages=2|x").exits(2, &["stages=x", "a whole number"]);
    run("profile 8x8x8 --plan stages=2|3 --top 5").exits(2, &["--top 5", "2 plans"]);
    run("profile 8x8x8 --top 2001").exits(2, &["2001", "2000"]);
    let values = "1|2|3|4|5|6|7|8|9|10|11|12|13";
    run(&format!("profile 8x8x8 --plan stages={values},raster={values},split={values}")).exits(2, &["2197", "2000"]);
}

#[test]
#[cfg(unix)]
fn ctrl_c_keeps_the_plans_that_were_timed() {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use crate::harness::{Folder, Run};

    if !has("opencl") {
        return;
    }
    // These plans share one kernel, so each is quick.
    let rasters: Vec<_> = (1..=2000).map(|raster| raster.to_string()).collect();
    let (folder, sweep) = (Folder::new(), rasters.join("|"));
    let mut command = folder.command(&format!("profile 128x96x64 --device opencl --format json --plan raster={sweep}"));
    let mut child = command.env("ANYGEMM_LOG", "debug").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // Plans are compiled in lots, and one lot is timed before the next is planned.
    let mut notes = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    let lot = 2 * std::thread::available_parallelism().unwrap().get();
    notes.by_ref().filter(|line| line.contains("planned")).nth(lot).unwrap();
    assert!(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success());
    let notes = std::thread::spawn(move || notes.any(|line| line.contains("error: interrupted")));

    let rows = Run::after(child.wait_with_output().unwrap()).exits(130, &[]).rows();
    assert!((lot..2000).contains(&rows.len()) && rows.iter().all(|row| row["us"].is_number()), "{rows:?}");
    assert!(notes.join().unwrap());
}
