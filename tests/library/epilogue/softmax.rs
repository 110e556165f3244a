//! Softmax and its logarithms, for rows of any length and under each way of reducing them. Each row of a formula is one
//! hard case, so that one kernel serves them all.

use anygemm::DType::{self, Bf16, F16, F32};
use anygemm::Target;
use approx::abs_diff_eq;
use testkit::Host;
use testkit::needs::quick_or_slow;

use super::formula::{ACC, Formula, Op};
use crate::sites::{Site, in_parallel};

const HIDDEN: f32 = f32::NEG_INFINITY;

/// What is added to the logit in column `j` of `n`, row by row.
const MASKS: [fn(usize, usize) -> f32; 16] = [
    |_, _| 0.0,
    |_, _| HIDDEN,
    |j, n| if j == n / 2 { f32::NAN } else { 0.0 },
    // It absorbs every logit, so all are equal.
    |_, _| f32::MIN,
    |_, _| 1e4,
    // Padding that took part as 0 would outweigh this row.
    |_, _| -1e4,
    |j, _| if j % 3 == 0 { -1e4 } else { 1e4 },
    |j, n| if j <= n / 3 { 0.0 } else { HIDDEN },
    |j, n| if j == n - 1 { 0.0 } else { HIDDEN },
    |j, n| if j >= n / 2 { 0.0 } else { f32::MIN },
    |j, _| if j % 2 == 0 { f32::MIN } else { HIDDEN },
    // Each part of the row has a larger maximum than those before it, or a smaller.
    |j, n| (200 * j / n) as f32,
    |j, n| -((200 * j / n) as f32),
    |j, n| if j == n - 1 { f32::NAN } else { HIDDEN },
    |j, n| if j == n / 2 { f32::INFINITY } else { [0.0, HIDDEN, f32::MAX][j % 3] },
    |j, n| if j == n - 1 { f32::NAN } else { [f32::INFINITY, 0.0][j % 2] },
];
const ALL_HIDDEN: usize = 1;
const WITH_NAN: [usize; 3] = [2, 13, 15];
const WITH_INFINITY: usize = 14;
const ALL_EQUAL: usize = 3;

/// The results `ops` of A·B / 4 + mask, with `rows` rows that take the masks in turn.
fn masked([rows, n]: [usize; 2], ops: &[Op], dtype: DType) -> Formula {
    let mut formula = Formula::exact(Bf16, [rows, 32], [32, n], 1.0);
    let mask = Host::singles([rows, n], |[.., row, j]| MASKS[row % MASKS.len()](j, n));
    let (scale, mask) = (formula.number(0.25), formula.matrix(mask));
    let logits = formula.apply("mul_add", &[ACC, scale, mask]);
    let results: Vec<_> = ops.iter().map(|&op| formula.add(op, &[logits])).collect();
    let types = [dtype, F32, F32];
    results.into_iter().zip(types).fold(formula, |formula, (id, dtype)| formula.store(&[id], dtype))
}

/// What needs no reference. The first output is an f32 softmax.
fn assert_rows_sum_to_one(results: &[Vec<f32>], n: usize, plan: &str) {
    for (row, values) in results[0].chunks(n).take(MASKS.len()).enumerate() {
        let sum: f64 = values.iter().map(|&value| f64::from(value)).sum();
        let right = match row {
            ALL_HIDDEN => values.iter().all(|&value| value == 0.0),
            _ if WITH_NAN.contains(&row) || row == WITH_INFINITY => values.iter().all(|value| value.is_nan()),
            // The sum of N ones is exact, so this finds one element too many or too few among 200,000.
            ALL_EQUAL => abs_diff_eq!(sum, 1.0, epsilon = 1e-6),
            _ => abs_diff_eq!(sum, 1.0, epsilon = 1e-5),
        };
        assert!(right, "row {row} of {n} columns sums to {sum} with the plan {plan}");
    }
}

/// Softmax, log-softmax and log-sum-exp together, for each plan at each of its widths.
fn assert_all_three(site: Option<Site>, lines: &[(&str, &[usize])]) {
    let Some(site) = site else { return };
    let jobs: Vec<_> = lines.iter().flat_map(|&(plan, widths)| widths.iter().map(move |&n| (plan, n))).collect();
    in_parallel(&jobs, |&(plan, n)| {
        let formula = masked([MASKS.len(), n], &[Op::Softmax, Op::LogSoftmax, Op::LogSumExp], F32);
        assert_rows_sum_to_one(&formula.assert_right(&site, plan), n, plan);
    });
}

/// Softmax as the only output, in 16 bits.
fn assert_alone(site: Option<Site>, lines: &[(&str, [usize; 2], DType)]) {
    let Some(site) = site else { return };
    in_parallel(lines, |&(plan, shape, dtype)| drop(masked(shape, &[Op::Softmax], dtype).assert_right(&site, plan)));
}

#[test]
fn softmax_is_right_at_every_width_on_the_cpu() {
    let short: Vec<_> = (1..=70).collect();
    assert_all_three(
        Some(Site::cpu()),
        &[("", &[quick_or_slow(20_000, 200_000), 4097, 1024, 513, 512, 257, 255, 129, 128]), ("", &short)],
    );
    assert_alone(Some(Site::cpu()), &[("", [150, 1000], Bf16), ("", [16, 5000], F16)]);
}

#[test]
fn softmax_is_right_under_each_way_of_reducing_on_opencl() {
    let lines: [(_, &[_]); _] = [
        ("tile=16x32x16,swap=0,reduce=pass", &[quick_or_slow(20_000, 200_000)]),
        ("tile=16x32x16,swap=0,reduce=tile", quick_or_slow(&[29][..], &[1, 29, 31])),
        ("tile=16x32x16,reduce=rescale", quick_or_slow(&[4097][..], &[33, 4097])),
    ];
    assert_all_three(Site::opencl(), &lines);
}

#[test]
fn softmax_is_right_on_emulated_xe() {
    assert_alone(Site::emulated(Target::Bmg), &[("tile=16x64x32,swap=0,reduce=tile", [16, 56], Bf16)]);
    assert_alone(Site::emulated(Target::Dg2), &[("tile=16x32x16,reduce=rescale", [16, 101], F16)]);
    assert_all_three(Site::emulated(Target::Bmg), &[("tile=16x32x32,reduce=pass", &[4097])]);
}

#[test]
fn softmax_is_right_at_every_width_on_cuda() {
    let lines: [(_, &[_]); _] = [
        ("", &[200_000, 50_257, 4096, 2049, 1024, 257, 256, 100, 7, 2, 1]),
        ("reduce=pass", &[200_000, 1001, 1]),
        ("reduce=rescale", &[200_000, 1001, 1]),
        ("reduce=tile", &[128, 77, 1]),
        ("reduce=pass,swap=1", &[1001]),
        ("mma=mma.sync,tile=64x64x16,split=2,fixup=pass", &[1001]),
        ("mma=mma.sync,tile=64x64x16,split=2,fixup=last,reduce=rescale", &[1001]),
    ];
    assert_all_three(Site::cuda(), &lines);
    assert_alone(Site::cuda(), &[("", [300, 32_000], Bf16), ("reduce=rescale", [300, 5001], F16)]);
}

#[test]
fn softmax_is_right_under_each_way_of_reducing_on_cuda_as_sm_80() {
    let lines: [(_, &[_]); _] = [("reduce=tile", &[128, 77]), ("reduce=pass", &[4097]), ("reduce=rescale", &[4097])];
    assert_all_three(Site::ampere(), &lines);
}

#[test]
fn a_cluster_holds_a_row() {
    let lines: [(_, &[_]); _] = [
        ("mma=wgmma,tile=64x128x64,cluster=1x2,swap=0,reduce=tile", &[256, 129, 5]),
        ("mma=wgmma,tile=64x128x64,cluster=1x8,swap=0,reduce=tile", &[1024, 777]),
    ];
    let Some(site) = Site::hopper() else { return };
    assert_all_three(Some(site.clone()), &lines);
    let looping = [
        ("mma=wgmma,tile=128x256x64,cluster=1x8,swap=0,reduce=tile", [4200, 2040], Bf16),
        ("teams=2,warps=4x1,tile=64x128x64,cluster=1x4,swap=0,reduce=tile", [13_000, 400], Bf16),
        ("teams=2,warps=4x1,tile=128x128x64,reduce=rescale", [600, 15_000], Bf16),
    ];
    assert_alone(Some(site), &looping);
}

#[test]
fn the_logarithms_of_a_hidden_row_and_of_one_with_infinity_have_their_stated_values() {
    for site in Site::all_for_slow_case() {
        let formula = masked([MASKS.len(), 40], &[Op::LogSoftmax, Op::LogSumExp], F32);
        let results = formula.assert_right(&site, site.quick_plan());
        assert_eq!(results[0][ALL_HIDDEN * 40..][..40], [HIDDEN; 40], "{site}");
        assert_eq!(results[1][ALL_HIDDEN], HIDDEN, "{site}");
        assert!(results[0][WITH_INFINITY * 40..][..40].iter().all(|value| value.is_nan()), "{site}");
        assert_eq!(results[1][WITH_INFINITY], f32::INFINITY, "{site}");
    }
}
