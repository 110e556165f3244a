//! `anygemm ablate`: both views, their gains, and the report.

use serde_json::Value;

use crate::harness::{Folder, devices_with_plans, run};

fn number(row: &Value, column: &str) -> f64 {
    row[column].as_f64().unwrap_or_else(|| panic!("no {column} in {row}"))
}

#[test]
fn the_ladder_ends_at_the_default_plan_and_the_report_reproduces_each_row() {
    for device in devices_with_plans() {
        let (folder, problem) = (Folder::new(), format!("128x96x64 --alpha -2 --device {device} --data small-int"));
        let rows =
            folder.run(&format!("ablate {problem} --format json --report r.html --chart c.svg")).succeeds().rows();
        let timed = rows.iter().filter(|row| !row["us"].is_null());
        let (ladder, removals): (Vec<_>, Vec<_>) = timed.partition(|row| row["view"] == "ladder");
        let default = &folder.run(&format!("bench {problem} --format json")).succeeds().rows()[0]["plan"];
        assert!(ladder.len() >= 6 && removals.len() >= 4 && ladder[0]["optimisation"] == "naive", "{rows:?}");
        assert_eq!([&ladder[ladder.len() - 1]["plan"], &removals[0]["plan"]], [default; 2]);

        let steps = ladder.windows(2).map(|two| (two[1], two[0], two[1]));
        for (row, without, with) in steps.chain(removals[1..].iter().map(|&row| (row, row, removals[0]))) {
            let gain = number(without, "us") / number(with, "us");
            assert!((number(row, "gain") - gain).abs() < 1e-3 * (1.0 + gain), "{row}");
            assert!(number(row, "gain_noise") > 0.0 && number(row, "occupancy") > 0.0, "{row}");
            assert!(number(row, "registers") > 0.0 && number(row, "shared_bytes") > 0.0, "{row}");
            assert_eq!(row["registers_by"], if device == "cuda" { "driver" } else { "estimate" });
        }
        let conflicts =
            |name| number(ladder.iter().find(|rung| rung["optimisation"] == name).unwrap(), "write_conflicts");
        assert!(device == "vulkan" || conflicts("naive") > conflicts("coalesced loads"), "{ladder:?}");
        assert!(rows.iter().all(|row| row["us"].is_number() || row["note"].to_string().contains("cannot exist: ")));

        let [page, chart] = ["r.html", "c.svg"].map(|name| String::from_utf8(folder.read(name)).unwrap());
        assert!(
            page.matches("<svg").count() == 3 && !["<script", "src=", "href="].iter().any(|link| page.contains(link))
        );
        assert!(ladder.iter().all(|rung| chart.contains(rung["optimisation"].as_str().unwrap())), "{chart}");
        let commands: Vec<_> =
            page.split("<code>anygemm ").skip(1).map(|rest| rest.split('<').next().unwrap()).collect();
        assert_eq!(commands.len(), ladder.len() + removals.len());
        assert!(commands[1].contains("--alpha -2"), "{}", commands[1]);
        let again = folder.run(&format!("{} --format json", commands[1])).exits(0, &["integers from -3 to 3"]).rows();
        assert_eq!(again[0]["plan"], ladder[1]["plan"]);
    }
}

#[test]
fn mistakes_are_found_before_any_work() {
    run("ablate 64x64x64 --report nowhere/r.html").exits(2, &["nowhere/r.html", "folder does not exist"]);
    run("ablate 64x64x64 --report same --chart ./same").exits(2, &["both name same"]);
    run("ablate 64x64x0").exits(2, &["K = 0"]);
    for command in ["ablate", "profile", "tune"] {
        run(&format!("{command} 64x64x64 --device cpu")).exits(2, &["the CPU", "--device opencl"]);
        run(command).exits(2, &[]);
    }
}
