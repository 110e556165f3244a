//! Products without elements, and results of other shapes than the product's.

use anygemm::DType::{Bf16, F32};
use anygemm::{Device, Each, Gemm, Layout, Pairs};
use testkit::Host;

use super::formula::{ACC, Formula, Op};
use crate::sites::Site;

const LEAST: f32 = f32::NEG_INFINITY;

/// Runs each of `ops` on A·B, and returns the elements of the results.
fn results(site: &Site, [batch, m, n]: [usize; 3], ops: &[Op]) -> Vec<Vec<f32>> {
    let mut formula = Formula::exact(Bf16, [batch, m, 16], [16, n], 1.0);
    let ids: Vec<_> = ops.iter().map(|&op| formula.add(op, &[ACC])).collect();
    formula.store(&ids, F32).assert_right(site, site.quick_plan())
}

#[test]
fn rows_without_elements_sum_to_zero_and_have_no_largest() {
    for site in Site::all() {
        let found =
            results(&site, [1, 3, 0], &[Op::Softmax, Op::Sum(Each::Row), Op::Largest(Each::Row), Op::LogSumExp]);
        assert_eq!(found, [vec![], vec![0.0; 3], vec![LEAST; 3], vec![LEAST; 3]], "{site}");
    }
}

#[test]
fn columns_and_batches_without_elements_sum_to_zero() {
    for site in Site::all_for_slow_case() {
        let found = results(&site, [2, 0, 3], &[Op::Sum(Each::Column), Op::Largest(Each::Matrix), Op::Sum(Each::Row)]);
        assert_eq!(found, [vec![0.0; 6], vec![LEAST; 2], vec![]], "{site}");
        let found = results(&site, [0, 4, 3], &[Op::Sum(Each::Matrix), Op::Sum(Each::Call)]);
        assert_eq!(found, [vec![], vec![0.0]], "{site}");
    }
}

#[test]
fn with_a_k_of_zero_the_epilogue_sees_zeros_and_may_ignore_them() {
    let mut formula = Formula::exact(Bf16, [20, 0], [0, 36], 1.0);
    let (bias, number) = (formula.matrix(Host::fractions(F32, [36], 3)), formula.number(1.5));
    let hidden = formula.apply("add", &[ACC, bias]);
    let (gelu, sums) = (formula.apply("gelu", &[hidden]), formula.add(Op::Sum(Each::Row), &[hidden]));
    let formula = formula.store(&[gelu, sums, bias, number], F32);
    for site in Site::all() {
        formula.assert_right(&site, site.quick_plan());
    }
}

#[test]
fn a_nan_reaches_the_reductions_of_its_own_row_and_column_alone() {
    let mut formula = Formula::exact(Bf16, [20, 16], [16, 36], 1.0);
    let spoilt = formula.matrix(Host::singles([20, 36], |at| if at == [0, 0, 17, 33] { f32::NAN } else { 0.0 }));
    let x = formula.apply("add", &[ACC, spoilt]);
    let ops = [Op::Largest(Each::Row), Op::LargestAbs(Each::Column), Op::Sum(Each::Column), Op::Largest(Each::Call)];
    let ids = ops.map(|op| formula.add(op, &[x]));
    let formula = formula.store(&ids, F32);
    for site in Site::all() {
        let memories = formula.assert_right(&site, site.quick_plan());
        assert!(memories.iter().all(|memory| memory.iter().filter(|x| x.is_nan()).count() == 1), "{site}");
    }
}

#[test]
fn each_result_has_the_shape_that_numpy_would_keep() {
    let device = Device::cpu();
    let (a, b) = (device.zeros::<f32>([3, 5, 2]).unwrap(), device.zeros::<f32>([2, 8]).unwrap());
    let sums = Gemm::new(&a, &b).epilogue(|acc| super::generator::EACH.map(|each| acc.sum(each)));
    let expected = [[3, 5, 1].into(), [3, 1, 8].into(), [3, 1, 1].into(), Layout::from([1, 1])];
    assert_eq!(sums.output_layouts().unwrap(), expected);
    let gated = Gemm::new(&a, &b).epilogue(|acc| [acc.swiglu(Pairs::Interleaved), acc.logsumexp(), acc]);
    assert_eq!(gated.output_layouts().unwrap(), [[3, 5, 4], [3, 5, 1], [3, 5, 8]].map(Layout::from));
}

#[test]
fn an_output_as_wide_as_the_product_has_both_halves_beside_a_gate() {
    let gate = |keeps_gated: bool, layout: Layout| {
        let mut formula = Formula::exact(Bf16, [136, 32], Layout::from([288, 32]).t(), 1.0);
        let gated = formula.add(Op::Swiglu(Pairs::SideBySide), &[ACC]);
        let other = if keeps_gated { gated } else { formula.add(Op::Sum(Each::Column), &[gated]) };
        formula.outputs.push((ACC, Host::blank(Bf16, layout)));
        formula.store(&[other], Bf16)
    };
    let [by_rows, by_columns] = [Layout::from([136, 288]), Layout::from([288, 136]).t()];
    gate(true, by_rows).assert_right(&Site::cpu(), "");
    let Some(hopper) = Site::hopper() else { return };
    for (keeps_gated, layout) in [(true, by_rows), (false, by_rows), (false, by_columns)] {
        for plan in ["", "store=tma,swap=0", "mma=fma,store=tma", "store=shared", "store=direct"] {
            gate(keeps_gated, layout).assert_right(&hopper, plan);
        }
    }
}

#[test]
fn a_single_column_that_accumulates_its_own_row_sums_is_read_before_it_is_written() {
    for site in Site::all_for_slow_case() {
        let [a, b] = [&[1.0f32, 2.0][..], &[1.0]].map(|column| site.device.upload(column, [column.len(), 1]).unwrap());
        let [mut d, mut other] = [(); 2].map(|()| site.device.upload(&[10.0f32, 20.0], [2, 1]).unwrap());
        let gemm = Gemm::new(&a, &b).accumulate(1.0).epilogue(|acc| {
            let sums = (&acc * 2.0).sum(Each::Row);
            [sums.clone(), acc + sums]
        });
        site.quick(gemm).run((&mut d, &mut other)).unwrap();
        assert_eq!([d, other].map(|x| x.to_vec().unwrap()), [[22.0, 44.0], [33.0, 66.0]], "{site}");
    }
}
