//! `anygemm bench` and `anygemm devices`: their rows, in each format.

use serde_json::Value;

use crate::harness::{Folder, devices, has, rows, run};

const HEADER: &str = "group,op,input,output,m,n,k,batch,layout,us,tflops,gbps,peer,peer_us,speedup,plan";

#[test]
fn devices_has_one_default_a_reason_for_each_other_and_the_route_of_each_type() {
    let rows = rows("devices");
    assert_eq!(rows.iter().filter(|row| row["status"] == "default").count(), 1);
    assert!(rows.iter().all(|row| (row["status"] == "default") == row["passed_over"].is_null()));
    let (cpu, table) = (rows.last().unwrap(), run("devices").succeeds().stdout);
    assert_eq!(cpu["device"], "cpu");
    let routes = table.split_once("instruction").unwrap().1;
    for data in ["bf16", "f64", "tf32", "ci8", "2:4 i8"] {
        let instruction = cpu["routes"][data].as_str().unwrap_or_else(|| panic!("no {data} in {cpu}"));
        assert!(
            routes.lines().any(|line| ["cpu", instruction, data].iter().all(|text| line.contains(text))),
            "{table}"
        );
    }
}

#[test]
fn without_a_problem_a_short_benchmark_runs_on_the_best_device() {
    let rows = run("bench --format json").exits(0, &["device: ", "standard normal"]).rows();
    assert!(rows.len() >= 5 && rows.iter().all(|row| row["us"].as_f64().unwrap() > 0.0), "{rows:?}");
}

/// Asserts that the rate in a column is `amount` in a microsecond. Both figures are printed with at most six decimals.
#[track_caller]
fn assert_rate(row: &Value, column: &str, amount: f64) {
    let [us, rate] = ["us", column].map(|column| row[column].as_f64().unwrap());
    assert!((rate - amount / us).abs() < 1e-6 + rate * 2e-4, "{column} in {row}");
}

#[test]
fn rates_follow_from_the_time_the_work_and_the_bytes_of_each_operation() {
    let (operands, d) = (2 * (96 * 64 + 64 * 128), 2 * 96 * 128);
    let plain = [("plain", d), ("bias_gelu", d + 128), ("swiglu", d / 2), ("softmax", d)];
    let indexed = [("gather", d), ("grouped", d), ("pointers", d)];
    let count = |device| if device == "opencl" { testkit::needs::quick_or_slow(1, 4) } else { 4 };
    let everywhere = devices().flat_map(|api| plain.into_iter().take(count(api)).map(move |op| (api, op)));
    for (device, (op, others)) in everywhere.chain(indexed.map(|op| ("cpu", op))) {
        let run = run(&format!("bench 96x128x64 --batch 2 --op {op} --data small-int --format json --device {device}"));
        let row = &run.exits(0, &["integers from -3 to 3"]).rows()[0];
        assert_rate(row, "tflops", f64::from(2 * 64 * d) / 1e6);
        assert_rate(row, "gbps", f64::from(2 * (operands + others)) / 1e3);
    }
}

#[test]
fn an_unsupported_row_has_no_times_and_the_run_goes_on() {
    let folder = Folder::new();
    folder.write("s.csv", "group,input,m,n,k\ntypes,i32,8,8,8\nother,f16,8,8,8\nsmall,f32,8,9,10\n");
    let run =
        folder.run("bench --suite s.csv --group types,SMALL --format csv --device cpu").exits(0, &["i32", "e4m3"]);
    let [header, unsupported, timed] = run.stdout.lines().collect::<Vec<_>>()[..] else { panic!("{}", run.stdout) };
    assert_eq!([header, unsupported], [HEADER, "types,plain,i32,,8,8,8,1,rc,,,,,,,unsupported"]);
    let us = timed.strip_prefix("small,plain,f32,f32,8,9,10,1,rc,").unwrap().split(',').next().unwrap();
    assert!(us.parse::<f64>().unwrap() > 0.0);
}

#[test]
fn each_plan_gets_a_row_and_one_that_cannot_exist_is_skipped() {
    if has("opencl") {
        let line = "bench 128x128x128 --device opencl --format json --plan split=2 --plan mma=wgmma --plan swap=1";
        let rows = run(line).exits(0, &["unsupported with mma=wgmma"]).rows();
        assert_eq!(rows.iter().map(|row| row["us"].is_number()).collect::<Vec<_>>(), [true, false, true]);
        assert!(rows[0]["plan"].as_str().unwrap().contains("split=2"));
        assert!(rows[2]["plan"].as_str().unwrap().contains("swap=1"));
    }
}

#[test]
fn a_label_stays_text_in_a_spreadsheet_and_in_json() {
    let folder = Folder::new();
    folder.write("s.csv", "group,m,n,k\n\"=SUM(1,\"\"2\"\")\",2,2,2\n");
    let bench = |format| folder.run(&format!("bench --suite s.csv --device cpu --format {format}")).succeeds();
    assert!(bench("csv").stdout.contains("\n\"'=SUM(1,\"\"2\"\")\",plain,"));
    assert_eq!(bench("json").rows()[0]["group"], "=SUM(1,\"2\")");
}

#[test]
fn cublaslt_needs_a_cuda_device() {
    run("bench 8x8x8 --device cpu --against cublaslt").exits(2, &["--device cuda"]);
}

#[test]
fn a_complex_product_counts_eight_operations_and_a_sparse_rate_stands_apart() {
    let folder = Folder::new();
    folder.write("s.csv", "op,input,m,n,k\nplain,ci8,96,128,64\nsparse,f16,96,128,64\n");
    let bench = |format| folder.run(&format!("bench --suite s.csv --device cpu --format {format}"));
    let rows = bench("json").exits(0, &["standard normal data and uniform integers"]).rows();
    let columns = ["tflops", "dense_equivalent_tflops"];
    for (index, (row, each)) in rows.iter().zip([8.0, 2.0]).enumerate() {
        assert_rate(row, columns[index], each * 96.0 * 128.0 * 64.0 / 1e6);
        assert!(row[columns[1 - index]].is_null(), "{row}");
    }
    assert!(bench("csv").succeeds().stdout.starts_with(&format!("{HEADER},dense_equivalent_tflops\n")));
    assert!(bench("table").succeeds().stdout.contains("tflops  dense-equivalent tflops"));
}
