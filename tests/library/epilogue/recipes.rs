//! The common epilogues on so many full tiles that each persistent block takes several.

use anygemm::DType::{Bf16, F32};
use anygemm::{Each, Layout, Pairs, Target};
use testkit::host::Host;

use super::formula::{ACC, Formula, Op};
use super::trial::Trial;
use crate::sites::{Site, in_parallel};

#[test]
fn bias_and_gelu_swiglu_and_row_sums_are_right_on_a_large_product() {
    let Some(site) = Site::cuda() else { return };
    let hopper = ["teams=1,persistent=1", "teams=2,warps=4x1,tile=128x128x64", "teams=2,warps=4x1,tile=64x256x64"];
    let plans = [&[""][..], if site.device.target() == Some(Target::Sm90a) { &hopper } else { &[] }].concat();

    let (m, n, k) = (2560, 2576, 80);
    let linear = Formula::new(Bf16, Host::integers([m, k], 1), Host::integers(Layout::from([n, k]).t(), 2));
    let mut linear = linear.scaled(0.0625, None);
    let bias = linear.matrix(Bf16, Host::fractions::<f32>([n], 3));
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
        let trial = Trial::new(formula).store(result, dtype);
        in_parallel(&plans, |plan| drop(trial.assert_right(&site, plan)));
    });
}
