//! The common epilogues on so many full tiles that each persistent block takes several.

use anygemm::DType::{Bf16, F32};
use anygemm::{Each, Layout, Pairs, Target};
use testkit::Host;

use super::formula::{ACC, Formula, Op};
use crate::sites::{Site, in_parallel};

#[test]
fn bias_and_gelu_swiglu_and_row_sums_are_right_on_a_large_product() {
    let Some(site) = Site::cuda() else { return };
    let hopper = ["teams=1,persistent=1", "teams=2,warps=4x1,tile=128x128x64", "teams=2,warps=4x1,tile=64x256x64"];
    let plans = [&[""][..], if site.device.target() == Some(Target::Sm90a) { &hopper } else { &[] }].concat();

    let (m, n, k) = (2560, 2576, 80);
    let mut linear = Formula::exact(Bf16, [m, k], Layout::from([n, k]).t(), 0.0625);
    let bias = linear.matrix(Host::fractions(Bf16, [n], 3));
    let hidden = linear.apply("add", &[ACC, bias]);
    let recipes = [
        (Op::Apply("gelu"), Bf16),
        (Op::Swiglu(Pairs::SideBySide), Bf16),
        (Op::Swiglu(Pairs::Interleaved), Bf16),
        (Op::Sum(Each::Row), F32),
    ];
    in_parallel(&recipes, |&(op, dtype)| {
        let mut formula = linear.clone();
        let result = formula.add(op, &[hidden]);
        let formula = formula.store(&[result], dtype);
        in_parallel(&plans, |plan| drop(formula.assert_right(&site, plan)));
    });
}
