//! What cannot be addressed so, and what the error then says.

use anygemm::{Device, Each, Factor, Gemm, Layout, List, Matrix, Output, Pairs, Sparse, bf16};
use testkit::{assert_error, needs, strided};

fn floats(layout: impl Into<Layout>) -> Matrix<f32> {
    Device::cpu().zeros(layout.into()).unwrap()
}

fn indices(layout: impl Into<Layout>) -> Matrix<i32> {
    Device::cpu().zeros(layout.into()).unwrap()
}

/// The layouts of a dense problem, with D at `offset`.
fn problem([m, n, k]: [usize; 3], offset: usize) -> [Layout; 3] {
    [[m, k].into(), [k, n].into(), Layout::from([m, n]).at(offset)]
}

#[test]
fn only_rows_of_a_and_columns_of_b_are_gathered_and_only_once() {
    let (x, four) = (floats([4, 4]), indices([4]));
    assert_error!(Gemm::new(x.gather_columns(&four), &x).prepare(), Invalid, "A is gathered along K");
    assert_error!(Gemm::new(&x, x.gather_rows(&four)).prepare(), Invalid, "B is gathered along K");
    assert_error!(Gemm::new(x.gather_rows(&four).gather_rows(&four), &x).prepare(), Invalid, "two sets of indices");
}

#[test]
fn indices_must_fit_the_batch() {
    let (batch, x) = (floats([3, 4, 4]), floats([4, 4]));
    let product = |a: Factor<'_, f32>| Gemm::new(a, &x).prepare().map(drop);
    assert_error!(product(batch.gather_rows(&indices([2, 4]))), Invalid, "a batch of 3", "one of 2");
    assert_error!(product(x.gather_rows(&indices([1, 1, 1, 4]))), Invalid, "at most three axes");
    assert_error!(product(batch.gather_batch(&indices([1, 1, 2]))), Invalid, "at most three axes and two");
    assert_error!(product(floats([2, 3, 4, 4]).gather_batch(&indices([2]))), Invalid, "2×3×4×4");
}

#[test]
fn a_sparse_operand_is_not_gathered() {
    let dense = Device::cpu().zeros::<bf16>([4, 16]).unwrap();
    let (sparse, four) = (Sparse::<bf16>::compress(dense.view()).unwrap(), indices([4]));
    assert_error!(Gemm::new(Factor::from(&sparse).gather_rows(&four), dense.t()).prepare(), Invalid, "is sparse");
}

#[test]
fn a_scatter_needs_an_index_for_each_row_and_an_output_to_write_into() {
    let (x, four, three) = (floats([4, 4]), indices([4]), indices([3]));
    let gemm = || Gemm::new(&x, &x);
    assert_error!(gemm().scatter_rows(&four).compute::<f32>(), Invalid, "run(&mut d)");
    assert_error!(gemm().scatter_rows(&four).prepare(), Invalid, "prepare_for(&mut d)");
    assert_error!(gemm().scatter_rows(&three).run(&mut floats([9, 4])), Invalid, "4×4", "3×4");
    assert_error!(gemm().scatter_batch(&three).run(&mut floats([9, 4, 4])), Invalid, "3×4×4");
    assert_error!(gemm().scatter_rows(&four).run(&mut floats([9, 5])), Invalid, "9×5");
}

#[test]
fn a_prepared_call_takes_other_indices_but_no_other_kind_or_table() {
    let (x, mut d) = (Device::cpu().upload(&[1.0f32, 2.0], [2, 1]).unwrap(), floats([3, 2]));
    let [first, second] = [[0, 1], [2, 0]].map(|rows| Device::cpu().upload::<i32>(&rows, [2]).unwrap());
    let (gemm, wide) = (|| Gemm::new(&x, x.t()), Device::cpu().zeros::<i64>([2]).unwrap());
    let prepared = gemm().scatter_rows(&first).prepare_for(&mut d).unwrap();
    prepared.rebind(gemm().scatter_rows(&second)).unwrap().run(&mut d).unwrap();
    assert_eq!(d.to_vec().unwrap(), [2.0, 4.0, 0.0, 0.0, 1.0, 2.0]);

    assert_error!(prepared.run(&mut floats([2, 2])), Invalid, "prepare_for");
    assert_error!(prepared.rebind(gemm().scatter_rows(&wide)), Invalid, "i64");
    assert_error!(prepared.rebind(gemm()), Invalid, "");
    let gathered = Gemm::new(x.gather_rows(&first), x.t());
    assert_error!(gemm().prepare().unwrap().rebind(gathered.clone()), Invalid, "prepare");
    assert_error!(gathered.prepare().unwrap().rebind(gemm()), Invalid, "prepare");
}

#[test]
fn groups_take_one_a_and_a_b_for_each() {
    let (a, b, three) = (floats([4, 4]), floats([3, 4, 4]), indices([3]));
    assert_error!(Gemm::new(&a, &b).groups(&indices([2])).prepare(), Invalid, "3×4×4", "2 groups");
    assert_error!(Gemm::new(&b, &b).groups(&three).prepare(), Invalid, "one matrix A");
    assert_error!(Gemm::new(&a, &b).group_ends(&indices([1, 3])).prepare(), Invalid, "a vector");
    assert_error!(Gemm::new(&a, &floats([0, 4, 4])).groups(&indices([0])).prepare(), Invalid, "1 to 65536");
    assert_error!(Gemm::new(&a, &b).groups(&three).run(&mut floats([3, 4, 4])), Invalid, "must be 4×4");
}

#[test]
fn a_matrix_with_an_entry_for_each_group_comes_before_any_reduction_across_them() {
    let (a, b, three, bias) = (floats([4, 4]), floats([3, 4, 4]), indices([3]), floats([3, 1, 4]));
    let gemm = Gemm::new(&a, &b).groups(&three).epilogue(|acc| acc.sum(Each::Column) + &bias);
    assert_error!(gemm.prepare(), Unsupported, "an entry for each group");
}

#[test]
fn indices_lie_on_the_device_of_the_operands() {
    for device in needs::accelerators() {
        let x = device.zeros::<f32>([4, 4]).unwrap();
        assert_error!(Gemm::new(x.gather_rows(&indices([4])), &x).prepare(), Invalid, "indices", "cpu");
    }
}

#[test]
fn i64_is_not_multiplied_and_u64_is_for_pointers_alone() {
    let (x, wide) = (floats([4, 4]), Device::cpu().zeros::<i64>([4, 4]).unwrap());
    let mut addresses = Device::cpu().zeros::<u64>([4, 4]).unwrap();
    assert_error!(Gemm::new(&wide, &wide).prepare(), Unsupported, "i64");
    assert_error!(Gemm::new(&x, &x).plus(1.0, &addresses).prepare(), Unsupported, "u64", "pointers");
    assert_error!(Gemm::new(&x, &x).epilogue(|acc| acc).run(&mut addresses), Unsupported, "u64", "pointers");
}

#[test]
fn pointers_are_a_dense_vector_of_aligned_addresses_of_single_matrices() {
    let mut nulls = Device::cpu().zeros::<u64>([4]).unwrap();
    let (square, spread) = (Layout::from([2, 2]), nulls.view_as(strided([2], [2], 0)).unwrap());
    // SAFETY: null pointers are not followed.
    unsafe {
        assert_error!(Factor::<f32>::from_pointers(spread, square, 4), Invalid, "a dense vector");
        assert_error!(Factor::<f32>::from_pointers(&nulls, square.at(1), 4), Invalid, "offset 1");
        assert_error!(Factor::<f32>::from_pointers(&nulls, [2, 2, 2], 4), Invalid, "one matrix");
        for alignment in [0, 2, 12] {
            assert_error!(Factor::<f32>::from_pointers(&nulls, square, alignment), Invalid, "a power of two");
        }
        let (batch, chosen) = (Factor::<f32>::from_pointers(&nulls, square, 4).unwrap(), indices([4]));
        assert_error!(Gemm::new(batch.gather_batch(&chosen), batch).prepare(), Invalid, "given by pointers");
        assert_error!(Output::from_pointers::<f32>(&mut nulls, strided([2, 2], [1, 1], 0), 4), Invalid, "overlaps");
    }
}

#[test]
fn a_lists_problems_agree_in_shape_and_order_and_write_apart() {
    let (list, [a, b, d]) = (|problems: &[[Layout; 3]]| List::new(&Device::cpu(), problems), problem([2, 2, 2], 4));
    let first = problem([2, 2, 2], 0);
    assert_error!(list(&[first, [a, [3, 2].into(), d]]), Invalid, "problem 1", "3×2");
    assert_error!(list(&[first, [a.t(), b, d]]), Invalid, "every A", "row-major");
    assert_error!(list(&[first, [a, b, d.at(3)]]), Invalid, "problem 1 starts at 3", "ends at 4");
}

#[test]
fn a_list_needs_all_of_its_memories_and_takes_no_gate_or_scatter() {
    let list = List::new(&Device::cpu(), &[problem([2, 4, 3], 1)]).unwrap();
    let (x, two) = (floats([12]), indices([2]));
    let gemm = || Gemm::list(&x, &x, &list);
    assert_error!(Gemm::list(&x, &floats([11]), &list).run(&mut floats([9])), Invalid, "12 elements of B");
    assert_error!(gemm().run(&mut floats([8])), Invalid, "9 elements of D");
    assert_error!(gemm().compute::<f32>(), Invalid, "run(&mut d)");
    assert_error!(gemm().scatter_rows(&two).run(&mut floats([9])), Invalid, "a list");
    assert_error!(gemm().epilogue(|acc| acc.swiglu(Pairs::SideBySide)).run(&mut floats([9])), Unsupported, "gate");

    let prepared = gemm().prepare_for(&mut floats([9])).unwrap();
    assert_error!(prepared.run(&mut floats([8])), Invalid, "prepare_for");
    let further = List::new(&Device::cpu(), &[problem([2, 4, 3], 5)]).unwrap();
    assert_error!(prepared.rebind(Gemm::list(&x, &x, &further)), Invalid, "13 elements of D");
}
