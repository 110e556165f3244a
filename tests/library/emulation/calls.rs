//! What else a call may have: layouts, batches, conjugation, epilogues, triangles, and little workspace.

use anygemm::DType::{self, F32};
use anygemm::{Each, Expr, Layout, Triangle};
use testkit::{Case, Host, Number, Then, needs, strided};

use super::{FORCED, guarded};
use crate::sites::{Site, in_parallel};

/// Small integers, apart from a NaN in the last row and in the last column. So some cells are native.
fn operands(dtype: DType, a: impl Into<Layout>, b: impl Into<Layout>, d: impl Into<Layout>) -> Case {
    let (mut a, mut b) = (Host::exact(dtype, a, 1), Host::exact(dtype, b, 2));
    a.set([0, 0, a.shape[2] - 1, 0], f64::NAN);
    b.set([0, 0, 0, b.shape[3] - 1], f64::NAN);
    Case::writing(a, b, Host::blank(dtype, d))
}

fn cases(dtype: DType) -> Vec<Case> {
    let (k_major, tall) = (|[k, n]: [usize; 2]| Layout::from([n, k]).t(), || Layout::from([2, 1, 300, 24]));
    let square = || operands(dtype, [300, 24], k_major([24, 300]), [300, 300]);
    let indexed =
        operands(dtype, [520, 24], k_major([24, 40]), [520, 40]).epilogue(&[], |acc, _| vec![&acc + Expr::row_index()]);
    let mut all = vec![
        operands(dtype, tall(), [3, 24, 20], [2, 3, 300, 20])
            .alpha(2.0)
            .onto(-1.0, Host::exact(dtype, [2, 3, 300, 20], 3)),
        operands(dtype, strided([37, 27], [2, 75], 1), [27, 270], k_major([37, 270])).conjugate([true, false]),
        square().conjugate([false, true]).triangle(Triangle::Mirrored),
        operands(dtype, [300, 24], [24, 520], [300, 520]).conjugate([true; 2]).triangle(Triangle::Upper),
        indexed.gives_each(dtype, |acc, at| acc + at[2] as f64),
    ];
    if !dtype.is_complex() {
        let finite = Case::exact([dtype; 2], [37, 48, 24]);
        let (product, sums) = (finite.product(), finite.clone().epilogue(&[], |acc, _| vec![acc.sum(Each::Row)]));
        let sum = |row| (0..48).map(|column| product.get([0, 0, row, column])).sum::<Number>();
        all.push(sums.gives(Host::new(dtype, [37, 1], |at| sum(at[2]))));
        all.push(Case::writing(finite.a, finite.b, Host::blank(F32, [37, 24])).then(Then::Swiglu));
    }
    all.into_iter().map(Case::solved).collect()
}

fn check(site: &Site, case: &Case) {
    let outcome =
        site.call(&Case { twice: true, ..case.clone() }, FORCED).unwrap_or_else(|error| panic!("{error}\n{case}"));
    assert_eq!((outcome.plan.emulate, case.fault(&outcome)), (Some(true), None), "on {site}\n{case}");
}

#[test]
fn emulated_and_native_cells_make_up_each_kind_of_call() {
    let is_due = |(site, _): &(Site, DType)| site.target.is_none() || needs::runs_slow_cases();
    let jobs = guarded()
        .into_iter()
        .filter(is_due)
        .flat_map(|(site, dtype)| cases(dtype).into_iter().map(move |case| (site.clone(), case)));
    in_parallel(&jobs.collect::<Vec<_>>(), |(site, case)| check(site, case));
}

#[test]
fn a_small_workspace_cuts_the_product_into_windows() {
    const LIMIT: usize = 3 << 19;
    for site in [Site::opencl(), Site::cuda()].into_iter().flatten().map(|site| site.apart()) {
        site.device.set_workspace_limit(LIMIT);
        let all = cases(F32);
        in_parallel(&all[..if site.is_opencl() { needs::quick_or_slow(1, all.len()) } else { all.len() }], |case| {
            check(&site, case)
        });
        assert!((1..=LIMIT).contains(&site.device.workspace()), "on {site}");
    }
}
