//! Calls that compute a triangle of D, and the 4-bit samples of a correlator.

use anygemm::DType::*;
use anygemm::Triangle::{self, Lower, Mirrored, Upper};
use anygemm::{Complex, ComplexI4, Device, Each, Gemm, Layout, Pairs, Plan, Problem, Target, emit_header};
use testkit::{Case, Host, Indices, assert_error, needs, strided};

use crate::sites::Site;
use crate::ways::{Way, check_ways};

/// Tiles that are square, flat and tall, and whose sides do not divide each other; swapped, split and side by side.
const PORTABLE: &[&str] = &[
    "tile=16x32x16,warps=2x2,split=1,swap=0",
    "tile=32x16x16,split=1,swap=1,persistent=1,raster=2",
    "tile=24x16x16,warps=1x2,teams=2,split=1",
    "tile=16x16x16,split=3,fixup=pass",
    "tile=16x16x16,split=2,fixup=last,stream=5",
];
const HOPPER: &[&str] = &[
    "",
    "mma=mma.sync,tile=64x128x32,store=shared",
    "mma=wgmma,tile=128x256x64,cluster=2x1,persistent=1,store=tma,defer=1,split=1,teams=1",
    "mma=wgmma,tile=64x48x64,cluster=1x2,swap=1,split=1",
    "mma=wgmma,tile=64x64x64,teams=2,store=tma,split=1",
    "mma=wgmma,tile=64x64x32,split=2,fixup=cluster",
];

fn plans(site: &Site) -> Vec<&'static str> {
    match (site.device.target(), site.target) {
        (None, _) => vec![""],
        (_, Some(Target::Bmg)) => vec!["mma=dpas,tile=16x32x32,copy=block,store=block,split=1,swap=0"],
        (_, Some(_)) => vec!["mma=dpas,tile=16x32x32"],
        (Some(Target::Sm90a), _) => [HOPPER, PORTABLE].concat(),
        _ => PORTABLE.into(),
    }
}

fn check(sites: &[Site], cases: &[Case], plans: fn(&Site) -> Vec<&'static str>) {
    let ways =
        |site| plans(site).into_iter().map(move |plan| Way { optional: !plan.is_empty(), ..Way::new(site, plan) });
    check_ways(cases, &|_, _| sites.iter().flat_map(ways).collect());
}

#[test]
fn a_triangle_of_any_shape_is_right_under_every_kind_of_plan_and_the_rest_is_untouched() {
    let large = if needs::cuda().is_some() { vec![[1288, 1544], [2056, 520]] } else { Vec::new() };
    let shapes = [[96, 96], [137, 48], [40, 160], [1, 40], [40, 1]].into_iter().chain(large);
    let case = |[m, n]: [usize; 2], triangle| {
        let (a, b) = (Host::exact(Bf16, [2, m, 104], 1), Host::exact(Bf16, Layout::from([n, 104]).t(), 2));
        Case::writing(a, b, Host::blank(Bf16, [2, m, n])).triangle(triangle)
    };
    let cases: Vec<_> = shapes.flat_map(|shape| [Lower, Upper].map(|triangle| case(shape, triangle))).collect();
    check(&Site::all_with_intel(), &cases, plans);
}

fn quick(site: &Site) -> Vec<&'static str> {
    vec![site.quick_plan()]
}

#[test]
fn a_triangle_goes_with_beta_an_epilogue_gathers_and_every_kind_of_type() {
    let square = |dtype, output| {
        let Case { a, b, .. } = Case::exact([dtype; 2], [72, 72, 40]);
        Case::writing(a, b, Host::blank(output, strided([72, 72], [1, 75], 1)))
    };
    let mut gathered = square(F32, F32);
    gathered.a = gathered.a.lines(Indices::new(I32, &(0..72).map(|row| row * 5 % 72).collect::<Vec<_>>()));
    let cases = [
        Case::new([72, 40], [40, 72], [72, 72]).alpha(2.0).accumulate(-1.0).bias([72]).triangle(Lower),
        gathered.triangle(Upper),
        square(I8, I32).triangle(Upper),
        square(E4m3, F32).triangle(Lower),
        square(F64, F64).triangle(Mirrored),
        square(C32, C32).conjugate([false, true]).alpha(-2.0).triangle(Mirrored),
        square(Ci8, Ci32).conjugate([false, true]).triangle(Mirrored),
        square(Bf16, Bf16).sparse(0).triangle(Lower),
    ];
    check(&Site::all(), &cases, quick);
}

#[test]
fn a_mirrored_gram_matrix_is_exactly_hermitian_and_compute_gives_zeros_outside_a_triangle() {
    const SIDE: usize = 150;
    for site in Site::all_for_slow_case() {
        let a = Host::fractions(C64, [SIDE, 77], 1).upload::<Complex<f64>>(&site.device);
        let gram = |triangle| site.quick(Gemm::new(&a, a.t().conj())).triangle(triangle).compute::<Complex<f64>>();
        let [mirrored, lower] = [Mirrored, Lower].map(|triangle| gram(triangle).unwrap().to_vec().unwrap());
        for (row, column) in (0..SIDE * SIDE).map(|at| (at / SIDE, at % SIDE)) {
            let (own, image) = (row * SIDE + column, column * SIDE + row);
            assert_eq!(mirrored[own], mirrored[image].conj(), "on {site} at {row}, {column}");
            assert_eq!(
                lower[own].re,
                if row < column { 0.0 } else { mirrored[own].re },
                "on {site} at {row}, {column}"
            );
        }
    }
}

#[test]
fn a_number_that_does_not_fit_is_no_fault_outside_the_triangle() {
    for site in Site::all_apart() {
        let one = site.device.upload(&[1_i8; 2], [2, 1]).unwrap();
        let mut d = site.device.upload(&[5, i32::MAX, 6, 7], [2, 2]).unwrap();
        site.quick(Gemm::new(&one, one.t())).accumulate(1).triangle(Lower).run(&mut d).unwrap();
        assert_eq!(d.to_vec().unwrap(), [6, i32::MAX, 7, 8], "on {site}");
    }
}

#[test]
fn what_does_not_go_with_a_triangle_is_refused_by_name() {
    let device = Device::cpu();
    let (x, tall) = (device.zeros::<f32>([4, 4]).unwrap(), device.zeros::<f32>([6, 4]).unwrap());
    let (lower, rows) = (|| Gemm::new(&x, &x).triangle(Lower), device.zeros::<i32>([4]).unwrap());
    assert_error!(lower().epilogue(|acc| acc.swiglu(Pairs::SideBySide)).prepare(), Unsupported, "lower", "gate");
    assert_error!(lower().epilogue(|acc| acc.sum(Each::Row)).prepare(), Unsupported, "reduction");
    assert_error!(lower().scatter_rows(&rows).run(&mut device.zeros::<f32>([4, 4]).unwrap()), Unsupported, "scatter");
    assert_error!(lower().triangle(Upper).prepare(), Invalid, "lower", "upper");
    assert_error!(Gemm::new(&tall, &x).triangle(Mirrored).prepare(), Invalid, "6×4", "square");
    assert_error!(Gemm::new(&x, &x).prepare().unwrap().rebind(lower()), Invalid, "triangle");
    assert_error!("left".parse::<Triangle>(), Invalid, "left", "lower, upper");
    let problem = Problem::new(F16, [64, 64], [64, 64]).triangle(Lower);
    assert_error!(emit_header("own", &problem, Target::Sm80, Plan::default()), Unsupported, "triangle");
}

#[test]
fn four_bit_samples_multiply_as_their_bytes_do_in_either_layout() {
    let samples: Vec<_> = (0..2 * 37 * 131_u32).map(|at| ComplexI4::from_bits((at * at / 7 + at) as u8)).collect();
    let bytes: Vec<_> = samples.iter().map(|sample| sample.to_complex()).collect();
    assert!(bytes.iter().map(|&number| ComplexI4::saturating(number)).eq(samples.iter().copied()));
    assert_eq!(ComplexI4::from_bits(0x87).to_complex(), Complex::new(7, -8));
    for layout in needs::quick_or_slow(&[0][..], &[0, 1])
        .iter()
        .map(|&turned| [Layout::from([2, 37, 131]), Layout::from([2, 131, 37]).t()][turned])
    {
        let wide = Device::cpu().upload(&bytes, [bytes.len()]).unwrap();
        let wide = wide.view_as(layout).unwrap();
        let expected = anygemm::matmul(wide, wide.t().conj()).unwrap().to_vec().unwrap();
        for site in Site::all() {
            let packed = site.device.upload(&samples, [samples.len()]).unwrap();
            let packed = packed.view_as(layout).unwrap();
            let found = site.quick(Gemm::new(packed, packed.t().conj())).compute::<Complex<i32>>();
            assert!(found.unwrap().to_vec().unwrap() == expected, "on {site}");
        }
    }
}
