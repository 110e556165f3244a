//! The shapes for which the CPU has ways of its own: vectors, thin products, and batches of small matrices.

use anygemm::DType::Bf16;
use anygemm::{Complex, Device, Layout, Times, bf16, f16, matmul};
use testkit::{Case, Host, assert_same, strided};

/// M, N and K: vectors with K in parts and in chunks with a tail, dot products in strips, a B that is copied, and two
/// blocks each way.
const SHAPES: [[usize; 3]; 8] = [
    [1, 1100, 333],
    [1100, 1, 333],
    [1, 70, 2100],
    [5, 200, 300],
    [200, 5, 300],
    [7, 2100, 70],
    [20, 40, 1024],
    [150, 140, 600],
];

/// Each order of A, B and D.
fn layouts([m, n, k]: [usize; 3]) -> impl Iterator<Item = [Layout; 3]> {
    (0..8).map(move |orders| {
        let layout = |bit: u32, [rows, columns]: [usize; 2]| match orders >> bit & 1 {
            0 => Layout::from([rows, columns]),
            _ => Layout::from([columns, rows]).t(),
        };
        [layout(0, [m, k]), layout(1, [k, n]), layout(2, [m, n])]
    })
}

#[test]
fn thin_products_are_right_in_every_layout() {
    for [a, b, d] in SHAPES[..7].iter().copied().flat_map(layouts) {
        let (case, cpu) = (Case::new(a, b, d), [Device::cpu()]);
        case.check::<f32, f32>(&cpu);
        case.check::<bf16, f32>(&cpu);
        case.check::<f16, f16>(&cpu);
    }
}

#[test]
fn small_matrices_that_share_a_block_are_right_however_they_are_spaced() {
    let (a, b, d) = (Layout::from([9, 50, 6, 8]), Layout::from([9, 50, 8, 5]), Layout::from([9, 50, 6, 5]));
    let layouts = [
        [a, b, d],
        [a, Layout::from([9, 50, 5, 8]).t(), Layout::from([9, 50, 5, 6]).t()],
        [strided([9, 50, 6, 8], [48, 9 * 48, 8, 1], 0), [8, 5].into(), d],
        [a, strided([9, 50, 8, 5], [40, 0, 5, 1], 0), strided([9, 50, 6, 5], [2200, 43, 7, 1], 3)],
    ];
    for [a, b, d] in layouts {
        let plain = Case::new(a, b, d);
        let biased = plain.clone().alpha(2.0).plus(-1.0, Host::integers([5], 3));
        for case in [plain, biased] {
            case.check::<f32, f32>(&[Device::cpu()]);
            case.check::<bf16, bf16>(&[Device::cpu()]);
        }
    }
}

#[test]
fn the_number_of_threads_changes_no_bit() {
    let pools = [1, 2, 5].map(|threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap());
    for [a, b, d] in SHAPES.into_iter().flat_map(|sizes| layouts(sizes).take(4)) {
        let case = Case::of(Host::fractions(Bf16, a, 1), Host::fractions(Bf16, b, 2), d);
        let run = || {
            [case.run::<f32, f32>(&Device::cpu()), case.run::<bf16, f32>(&Device::cpu())]
                .map(|d| d.memory::<f32>())
                .concat()
        };
        let [one, others @ ..] = pools.each_ref().map(|pool| pool.install(run));
        others.iter().for_each(|other| assert_same(other, &one, format_args!("{a} by {b}")));
    }
}

/// The elements of products of `k` copies of `a` and of `b`, as a vector and as a matrix.
fn repeated<A: Times<B>, B: anygemm::Element>(a: A, b: B, k: usize) -> Vec<A::Output> {
    let cpu = Device::cpu();
    let product = |m: usize| {
        let (a, b) = (cpu.upload(&vec![a; m * k], [m, k]).unwrap(), cpu.upload(&vec![b; k * 20], [k, 20]).unwrap());
        matmul(&a, &b).unwrap().to_vec().unwrap()
    };
    [product(1), product(20)].concat()
}

#[test]
fn the_largest_odd_integers_never_outgrow_a_panels_f32() {
    const K: i32 = 4097;
    assert_eq!(repeated(-127_i8, -127_i8, K as usize), [127 * 127 * K; 420]);
    assert_eq!(repeated(-127_i8, 255_u8, K as usize), [-127 * 255 * K; 420]);
    assert_eq!(repeated(255_u8, 255_u8, K as usize), [255 * 255 * K as u32; 420]);
    let product = repeated(Complex::new(255_u8, 254), Complex::new(255_u8, 255), K as usize);
    assert_eq!(product, [Complex::new(255 * K, 255 * 509 * K); 420]);
}
