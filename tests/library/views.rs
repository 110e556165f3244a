//! Properties of layouts and views over random shapes and strides, from a fixed seed, and host slices as operands.

use std::collections::HashSet;

use anygemm::DType::F32;
use anygemm::{Device, Gemm, Layout, View, ViewMut, bf16};
use proptest::prelude::*;
use testkit::needs::{accelerators, devices, quick_or_slow};
use testkit::{Case, Host, assert_same, indices, strided};

fn seeded(cases: u32) -> ProptestConfig {
    // Shrinking would compile a kernel at each step.
    ProptestConfig { max_shrink_iters: 0, ..testkit::fuzzing::seeded(cases) }
}

/// Any small layout: perhaps empty, perhaps overlapping itself.
fn any_layout() -> impl Strategy<Value = Layout> {
    (prop::array::uniform4(0..5_usize), prop::array::uniform4(0..24_usize), 0..8_usize)
        .prop_map(|(shape, strides, offset)| strided(shape, strides, offset))
}

/// A layout whose axes nest in any order, with gaps between them.
fn nested(shape: [usize; 4]) -> impl Strategy<Value = Layout> {
    let gap = prop_oneof![3 => Just(0), 1 => 1..9_usize];
    (Just([0, 1, 2, 3]).prop_shuffle(), prop::array::uniform4(gap), 0..9_usize).prop_map(
        move |(order, gaps, offset)| {
            let (mut strides, mut reach) = ([0; 4], 1);
            for axis in order {
                strides[axis] = reach + gaps[axis];
                reach = strides[axis] * shape[axis];
            }
            strided(shape, strides, offset)
        },
    )
}

/// The layouts of A, B and D, with A's inner and B's outer batch axis perhaps broadcast.
fn any_product() -> impl Strategy<Value = (Layout, Layout, Layout)> {
    (prop::array::uniform2(1..4_usize), prop::array::uniform3(1..80_usize), any::<[bool; 2]>()).prop_flat_map(
        |([outer, inner], [m, n, k], shared)| {
            let a = [outer, if shared[0] { 1 } else { inner }, m, k];
            let b = [if shared[1] { 1 } else { outer }, inner, k, n];
            (nested(a), nested(b), nested([outer, inner, m, n]))
        },
    )
}

/// Sizes, strides and offsets whose sums and products pass the end of a `usize`.
fn extreme() -> impl Strategy<Value = usize> {
    prop_oneof![4 => 0..4_usize, 1 => (30..63_u32, 0..3_usize).prop_map(|(bits, less)| (2 << bits) - 1 - less)]
}

fn positions(layout: Layout) -> Vec<usize> {
    let host = Host::filled(layout, 0.0);
    indices(host.shape).map(|index| host.position(index)).collect()
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn a_view_is_accepted_exactly_when_all_its_elements_are_in_bounds(layout in any_layout(), length in 0..160_usize) {
        let inside = positions(layout).iter().all(|&position| position < length);
        prop_assert_eq!(View::from_slice(&vec![0.0f32; length], layout).is_ok(), inside);
    }

    #[test]
    fn no_two_elements_of_an_accepted_output_share_memory(layout in any_layout()) {
        let all = positions(layout);
        let distinct = all.iter().collect::<HashSet<_>>().len() == all.len();
        prop_assert!(distinct || ViewMut::from_slice(&mut [0.0f32; 512], layout).is_err());
    }

    #[test]
    fn no_overflow_lets_a_view_out_of_its_memory(
        shape in prop::array::uniform4(extreme()),
        strides in prop::array::uniform4(extreme()),
        offset in extreme(),
    ) {
        let reach = |axis: usize| (shape[axis] as u128 - 1) * strides[axis] as u128;
        let inside = shape.contains(&0) || offset as u128 + (0..4).map(reach).sum::<u128>() < 16;
        prop_assert_eq!(View::from_slice(&[0u8; 16], strided(shape, strides, offset)).is_ok(), inside);
    }

    #[test]
    fn a_range_is_accepted_exactly_when_a_slice_would_take_it(start in extreme(), end in extreme()) {
        let data = [1u8, 2, 3];
        let row = View::from_slice(&data, [3])?;
        let found = |view: anygemm::Result<View<'_, u8>>| view.ok().map(|view| view.to_vec().unwrap());
        prop_assert_eq!(found(row.columns(start..end)), data.get(start..end).map(Vec::from));
        prop_assert_eq!(found(row.t().rows(start..=end)), data.get(start..=end).map(Vec::from));
    }
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn slicing_and_transposing_select_the_right_elements(
        layout in nested([2, 3, 6, 7]),
        (outer, top, bottom, left, right) in (0..2_usize, 0..4_usize, 3..7_usize, 0..4_usize, 3..8_usize),
    ) {
        let host = Host::fractions(F32, layout, 1);
        let expected: Vec<_> = indices([1, 3, right - left, bottom - top])
            .map(|[_, inner, column, row]| host.at([outer, inner, top + row, left + column]))
            .collect();
        for device in devices() {
            let memory = host.viewed([layout.span()]).upload::<f32>(&device);
            let view = memory.view_as(layout)?.batch(outer)?.rows(top..bottom)?.columns(left..right)?.t();
            prop_assert_eq!(view.shape(), [3, right - left, bottom - top]);
            prop_assert_eq!(&view.to_vec()?, &expected, "{}", device);
        }
    }

    #[test]
    fn the_cpu_multiplies_in_any_layout((a, b, d) in any_product()) {
        let case = Case::new(a, b, d).alpha(0.5).accumulate(-2.0);
        case.check::<f32, f32>(&[Device::cpu()]);
        case.check::<bf16, bf16>(&[Device::cpu()]);
    }
}

proptest! {
    #![proptest_config(seeded(quick_or_slow(3, 6)))]

    #[test]
    fn accelerators_multiply_in_any_layout((a, b, d) in any_product()) {
        Case::new(a, b, d).alpha(0.5).accumulate(-2.0).check::<bf16, bf16>(&accelerators());
    }
}

#[test]
fn host_slices_are_multiplied_where_they_lie() {
    let case = Case::new(strided([9, 20], [23, 1], 1), Layout::from([11, 20]).t(), strided([9, 11], [13, 1], 3));
    let [a, b, mut d] = [&case.a, &case.b, &case.d].map(|host| host.memory::<bf16>());
    Gemm::new(View::from_slice(&a, case.a.layout).unwrap(), View::from_slice(&b, case.b.layout).unwrap())
        .run(ViewMut::from_slice(&mut d, case.d.layout).unwrap())
        .unwrap();
    assert_same(&d, &case.expected().memory(), "host slices");
}
