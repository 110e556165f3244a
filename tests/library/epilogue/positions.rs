//! What depends on an element's place: indices, argmax and rotary embedding.

use anygemm::{Device, Expr, Gemm, Matrix, Pairs, f16};
use testkit::assert_error;

use crate::sites::Site;

/// Each site, with the plans that give a row to one tile and to several.
fn ways() -> Vec<(Site, &'static str)> {
    let plans = |site: &Site| match site.device.target() {
        None => &[""][..],
        _ if site.is_opencl() => &["tile=16x16x16,reduce=pass"],
        _ => &["", "reduce=tile", "reduce=pass,swap=1,split=2"],
    };
    Site::all().into_iter().flat_map(|site| plans(&site).iter().map(move |&plan| (site.clone(), plan))).collect()
}

/// Operands whose product has the `rows` given, through an identity.
fn operands(device: &Device, rows: &[Vec<f32>]) -> [Matrix<f16>; 2] {
    let (m, k) = (rows.len(), 256);
    let identity = Vec::from_iter((0..m * k).map(|at| f16::from(u8::from(at / k == at % k))));
    let mut b = Vec::from_iter(rows.concat().into_iter().map(f16::from_f32));
    b.resize(k * rows[0].len(), f16::ZERO);
    [device.upload(&identity, [m, k]).unwrap(), device.upload(&b, [k, rows[0].len()]).unwrap()]
}

fn table(rows: usize, columns: usize, value: impl Fn(usize, usize) -> f32) -> Vec<Vec<f32>> {
    (0..rows).map(|row| (0..columns).map(|column| value(row, column)).collect()).collect()
}

#[test]
fn argmax_is_the_first_of_the_largest_and_a_nan_beats_all() {
    let (m, n) = (21, 200);
    let rows = table(m, n, |row, column| -1.0 - ((column * 7 + row * 13) % 90) as f32);
    let mut expected = Vec::from_iter(rows.iter().map(|row| row.iter().position(|&x| x == -1.0).unwrap() as i32));
    let mut added = vec![0.0; m * n];
    added[..n].fill(f32::NEG_INFINITY);
    (added[n + 150], added[n + 199], added[n + 3], added[2 * n + 199]) = (f32::NAN, f32::NAN, f32::INFINITY, 100.0);
    expected[..3].copy_from_slice(&[0, 150, 199]);
    for (site, plan) in ways() {
        let ([a, b], added) = (operands(&site.device, &rows), site.device.upload(&added, [m, n]).unwrap());
        let gemm = site.aim(Gemm::new(&a, &b).epilogue(|acc| (acc + &added).argmax()), plan);
        assert_eq!(gemm.output_types().unwrap(), [anygemm::DType::I32]);
        assert_eq!(gemm.compute::<i32>().unwrap().to_vec().unwrap(), expected, "on {site} with [{plan}]");
    }
}

#[test]
fn argmax_tells_integers_apart_that_f32_would_not() {
    for site in Site::all_for_slow_case() {
        let (one, large) = (site.device.upload(&[1_i8; 3], [3]).unwrap(), [1 << 30, (1 << 30) + 1, 1 << 30]);
        let large = site.device.upload::<i32>(&large, [3]).unwrap();
        let gemm = Gemm::new(one.view().columns(..1).unwrap(), &one).epilogue(|acc| (acc + &large).argmax());
        assert_eq!(site.quick(gemm).compute::<i64>().unwrap().to_vec().unwrap(), [1], "on {site}");
    }
}

#[test]
fn rope_turns_each_pair_and_indices_count_the_columns_of_the_product() {
    let (m, n) = (19, 72);
    let rows = table(m, n, |row, column| ((row * 5 + column * 3) % 17) as f32);
    let [cos, sin] = [3, 5].map(|period| table(m, n / 2, |row, pair| ((row + pair) % period) as f32 / 4.0));
    for ((site, plan), turn) in
        ways().into_iter().filter(|(_, plan)| *plan != "reduce=tile").flat_map(|way| [(way.clone(), 0), (way, 1)])
    {
        let (pairs, step, apart) = [(Pairs::SideBySide, 1, n / 2), (Pairs::Interleaved, 2, 1)][turn];
        let mut expected = table(m, n, |row, column| (1000 * row + 10_000 * column) as f32);
        for (row, pair) in (0..m).flat_map(|row| (0..n / 2).map(move |pair| (row, pair))) {
            let ([x, y], cos, sin) =
                ([0, apart].map(|next| rows[row][pair * step + next]), cos[row][pair], sin[row][pair]);
            expected[row][pair * step] += x * cos - y * sin;
            expected[row][pair * step + apart] += x * sin + y * cos;
        }
        let [a, b] = operands(&site.device, &rows);
        let [cos, sin] = [&cos, &sin].map(|table| site.device.upload(&table.concat(), [m, n / 2]).unwrap());
        let gemm = Gemm::new(&a, &b)
            .epilogue(|acc| acc.rope(&cos, &sin, pairs) + Expr::row_index() * 1000 + Expr::column_index() * 10_000);
        let found = site.aim(gemm, &plan.replace("reduce=pass", "")).compute::<f32>().unwrap().to_vec().unwrap();
        assert_eq!(found, expected.concat(), "{pairs:?} on {site} with [{plan}]");
    }
}

#[test]
fn a_row_index_counts_through_groups_and_starts_again_in_each_matrix() {
    for site in Site::all_for_slow_case() {
        let (zeros, sizes) = (site.device.zeros::<f16>([2, 8, 8]).unwrap(), site.device.upload(&[3, 5], [2]).unwrap());
        let (grouped, batched) =
            (Gemm::new(zeros.view().batch(0).unwrap(), &zeros).groups(&sizes), Gemm::new(&zeros, &zeros));
        for gemm in [grouped, batched] {
            let found =
                site.quick(gemm.epilogue(|acc| acc + Expr::row_index())).compute::<f32>().unwrap().to_vec().unwrap();
            assert!(found.iter().enumerate().all(|(at, &row)| row == (at / 8 % 8) as f32), "on {site}: {found:?}");
        }
    }
}

#[test]
fn rope_needs_half_the_columns_and_argmax_needs_any() {
    let x = Device::cpu().zeros::<f32>([4, 4]).unwrap();
    assert_error!(Gemm::new(&x, &x).epilogue(|acc| acc.rope(&x, &x, Pairs::Interleaved)).prepare(), Invalid, "columns");
    assert_error!(
        Gemm::new(&x, x.view().columns(..0).unwrap()).epilogue(|acc| acc.argmax()).prepare(),
        Invalid,
        "argmax",
        "4×0"
    );
}
