//! Products of wide floats that are emulated on 8-bit integers.

mod alone;
mod bound;
mod calls;
mod exact;
mod planning;
mod special;

use anygemm::DType::{self, C32, C64, F32, F64};
use anygemm::{Layout, Target};
use testkit::{Case, Host, Index, Number, needs};

use crate::sites::Site;

const FORCED: &str = "emulate=1";

/// Each chip that has a native kernel to fall back on, with the types that are tested there. OpenCL compiles slowly, so
/// outside the full run DPAS has one type.
fn guarded() -> Vec<(Site, DType)> {
    let older = [Target::Sm70, Target::Sm75, Target::Sm89]
        .map(|target| Site::cuda().map(|it| Site { target: Some(target), ..it }));
    let nvidia = [Site::cuda()]
        .into_iter()
        .chain(older)
        .flatten()
        .flat_map(|site| [F32, F64, C32, C64].map(|it| (site.clone(), it)));
    let types = needs::quick_or_slow(&[F64][..], &[F32, F64, C32, C64]);
    Site::emulated(Target::Bmg)
        .into_iter()
        .flat_map(|site| types.iter().map(move |&it| (site.clone(), it)))
        .chain(nvidia)
        .collect()
}

/// The same for a chip without f64.
fn without_f64() -> Vec<(Site, DType)> {
    let types = needs::quick_or_slow(&[F64][..], &[F64, C64]);
    Site::emulated(Target::Dg2).into_iter().flat_map(|site| types.iter().map(move |&it| (site.apart(), it))).collect()
}

/// A batch of products with K-major operands. Each function is given a matrix, a line and a K.
fn product(dtype: DType, [batch, m, n, k]: [usize; 4], mut element: impl FnMut(usize, [usize; 3]) -> Number) -> Case {
    let a = Host::new(dtype, [batch, m, k], |[_, matrix, row, k]: Index| element(0, [matrix, row, k]));
    let b = Host::new(dtype, Layout::from([batch, n, k]).t(), |[_, matrix, k, column]: Index| {
        element(1, [matrix, column, k])
    });
    Case::writing(a, b, Host::blank(dtype, [batch, m, n]))
}

fn run(site: &Site, case: &Case) -> Host {
    site.call(case, FORCED).unwrap_or_else(|error| panic!("on {site}: {error}\n{case}")).outputs.remove(0)
}
